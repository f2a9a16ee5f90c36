//! Holds the tensors that keep to a pattern as dense vectors, with an element for each of its positions.
//!
//! A vector has one spare element at its end, which is where an unstored element's position leads. So a
//! write that changes nothing needs no test.

use rustc_hash::{FxHashMap, FxHashSet};

use super::family::Survey;
use super::{Definitions, Site, Timing, serial};
use crate::error::Place;
use crate::ir::dependence::Scalars;
use crate::ir::{
    Args, Base, Block, Expr, ListPart, Op, Outside, Program, Statement, Step, Steps, TensorId,
};
use crate::tensor::Scalar;
use crate::world::Prim;

/// A sparse tensor, as a pattern and a vector.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub pattern: TensorId,
    pub values: TensorId,
    pub fill: Expr,
}

impl Spread {
    /// That of a map which is no more than one.
    pub fn of(program: &Program, statement: &Statement) -> Option<Spread> {
        let graph = &program.graph;
        let (Op::If, &[test, read, fill]) =
            (graph[statement.body].op, &graph[statement.body].args[..])
        else {
            return None;
        };
        let (Op::Stored(pattern, _), Op::Read(values), &[position]) =
            (graph[test].op, graph[read].op, &graph[read].args[..])
        else {
            return None;
        };
        let is_whole = |(&at, &extent): (&Expr, &Expr)| {
            program
                .as_index(at)
                .map(|index| statement.range(index))
                .is_some_and(|range| program.as_int(range.start) == Some(0) && range.end == extent)
        };
        let fits = statement.reducer.is_none()
            && statement.ranges.len() == statement.target.len()
            && program.as_const(fill).is_some()
            && graph[position].op == Op::Position(pattern, Outside::Absent)
            && [test, position].iter().all(|&access| graph[access].args == statement.target)
            && graph[position].indices.len() == statement.target.len()
            && statement.target.iter().zip(&program.tensors[pattern].shape).all(is_whole)
            && matches!(graph[program.tensors[values].shape[0]].args[..], [count, _] if graph[count].op == Op::List(pattern, ListPart::Count));
        fits.then_some(Spread { pattern, values, fill })
    }

    /// The element at some subscripts, or else what `otherwise` is.
    pub fn element(
        self,
        program: &mut Program,
        at: &[Expr],
        outside: Outside,
        otherwise: Expr,
        place: &Place,
    ) -> Expr {
        let [is_stored, position] =
            [Op::Stored(self.pattern, outside), Op::Position(self.pattern, Outside::Absent)]
                .map(|op| program.add(op, at, place));
        let value = program.add(Op::Read(self.values), &[position], place);
        program.add(Op::If, &[is_stored, value, otherwise], place)
    }
}

/// The pattern of a family, and its value outside that.
type Frame = (TensorId, Expr);

struct Holder<'a> {
    out: Steps<'a>,
    definitions: [&'a Definitions; 2],
    /// For each version in a family.
    frames: FxHashMap<TensorId, Frame>,
    /// For each tensor whose elements are read from a vector.
    spreads: FxHashMap<TensorId, Spread>,
    /// The tensors that the steps around still have.
    kept: FxHashSet<TensorId>,
    whole: FxHashSet<TensorId>,
    /// Patterns, each with the copy that serves for it.
    copies: FxHashMap<TensorId, TensorId>,
    scalars: Scalars,
}

pub(super) fn hold(site: &mut Site<'_>, program: &mut Program, step: &Step) -> Option<Vec<Step>> {
    let mut survey = Survey::of(program, step, site.extents);
    let mut families = survey.families();
    families.retain(|family| survey.gains(family, site));
    let found =
        families.into_iter().filter_map(|family| Some((survey.pattern(&family, site)?, family)));
    let found: Vec<((TensorId, Scalar), _)> = found.collect();
    (!found.is_empty()).then_some(())?;
    let Survey { definitions, mut whole, .. } = survey;
    whole.extend(step.defined());
    let place = match step {
        Step::Loop(each) => &each.place,
        Step::Define(statement) => &statement.place,
        _ => &Place::Unknown,
    };
    let (frames, spreads, kept, copies, scalars) = Default::default();
    let (out, definitions) = (Steps::new(program, place), [site.definitions, &definitions]);
    let mut holder = Holder { out, definitions, frames, spreads, kept, whole, copies, scalars };
    for ((given, fill), family) in found {
        let (out, mut pattern) = (&mut holder.out, given);
        let storage = out.program.tensors[given].ty.storage.as_ref().expect("a pattern is sparse");
        if !storage.ends_in_list() {
            pattern =
                site.in_order(out.program, given, storage.axes().collect(), &mut out.steps, place);
            holder.copies.insert(given, pattern);
        }
        let frame = (pattern, out.program.constant(fill));
        holder.frames.extend(family.versions.iter().map(|&version| (version, frame)));
        if let ([], &[source]) = (&family.versions[..], &family.sources[..]) {
            let values = holder.load(source, frame);
            holder.spreads.insert(source, Spread { pattern, values, fill: frame.1 });
            holder.kept.insert(source);
        }
    }
    holder.step(step.clone(), site.timing);
    Some(holder.out.steps)
}

impl Holder<'_> {
    /// Declares the vector of a tensor.
    fn vector(&mut self, tensor: TensorId, pattern: TensorId) -> TensorId {
        let (count, one) =
            (self.out.node(Op::List(pattern, ListPart::Count), &[]), self.out.program.int(1));
        let (length, data) =
            (self.out.prim(Prim::Add, count, one), &self.out.program.tensors[tensor]);
        self.out.program.temporary(data.name.clone(), data.ty.dtype, [length][..].into())
    }

    fn filled(&mut self, like: TensorId, pattern: TensorId, value: Expr) -> TensorId {
        let tensor = self.vector(like, pattern);
        let copy = self.out.program.copy(tensor, self.out.program.dtype(value));
        self.out.steps.push(Step::Define(Statement {
            tensor,
            body: value,
            place: self.out.place.clone(),
            ..copy
        }));
        tensor
    }

    /// A map over a pattern's shape, whose indices are in the order of its levels.
    fn over(&mut self, pattern: TensorId) -> Statement {
        let program = &mut *self.out.program;
        let mut map = program.copy(pattern, program.tensors[pattern].ty.dtype);
        let axes = program.tensors[pattern].ty.storage.iter().flat_map(|storage| storage.axes());
        map.ranges = axes.map(|axis| map.ranges[axis]).collect();
        Statement { place: self.out.place.clone(), ..map }
    }

    /// The vector of a tensor that comes into a family.
    fn load(&mut self, source: TensorId, (pattern, fill): Frame) -> TensorId {
        if let Some(spread) = self.spreads.get(&source).filter(|spread| spread.pattern == pattern) {
            return spread.values;
        }
        let statement = self.definitions.iter().find_map(|all| all.get(source));
        let is_uniform = |statement: &&Statement| {
            statement.reducer.is_none()
                && statement.base == Base::Fill(fill)
                && statement.body == fill
        };
        if statement.filter(is_uniform).is_some() {
            return self.filled(source, pattern, fill);
        }
        let (map, tensor) = (self.over(pattern), self.vector(source, pattern));
        let target =
            [self.out.node(Op::Position(pattern, Outside::Absent), &map.target)][..].into();
        let body = self.out.node(Op::Read(source), &map.target);
        self.out.steps.push(Step::Define(Statement {
            tensor,
            base: Base::Fill(fill),
            target,
            body,
            ..map
        }));
        tensor
    }

    /// Notes the vector of a version, and defines the tensor itself if that is needed.
    fn define(&mut self, version: TensorId, values: TensorId) {
        let (pattern, fill) = self.frames[&version];
        let spread = Spread { pattern, values, fill };
        self.spreads.insert(version, spread);
        if self.whole.contains(&version) {
            let map = self.over(pattern);
            let body =
                spread.element(self.out.program, &map.target, Outside::Absent, fill, &map.place);
            self.out.steps.push(Step::Define(Statement {
                tensor: version,
                base: Base::Fill(fill),
                body,
                ..map
            }));
        }
    }

    /// An expression that reads the vectors. A statement that goes through all of a tensor is better off with that, if it `is_kept`.
    fn expr(&mut self, root: Expr, timing: Timing<'_>) -> Expr {
        self.out.program.rewrite(root, |program, expr, args| {
            let (node, place) = (program.graph[expr].clone(), program.graph.place(expr).clone());
            let (tensor, rank) = (node.op.accessed()?, node.subscripts().len());
            let is_whole = self.kept.contains(&tensor) && rank > 1 && node.indices.len() >= rank;
            match (node.op, self.spreads.get(&tensor).filter(|_| !is_whole)) {
                (Op::Read(_), Some(spread)) => {
                    Some(spread.element(program, args, Outside::Fails, spread.fill, &place))
                }
                (Op::Padded(_), Some(spread)) => {
                    let (mut out, mut otherwise) = (Steps::new(program, &place), spread.fill);
                    for (&at, extent) in args.iter().zip(out.program.tensors[tensor].shape.clone())
                    {
                        let is_within = out.is_within(at, extent);
                        otherwise = if args[rank] == spread.fill {
                            otherwise
                        } else {
                            out.choose(is_within, otherwise, args[rank])
                        };
                    }
                    Some(spread.element(program, &args[..rank], Outside::Absent, otherwise, &place))
                }
                // No derivative goes through a conversion.
                (op, _) if matches!(timing, Timing::Planning) || matches!(op, Op::Stored(..)) => {
                    Some(program.add(op.on(*self.copies.get(&tensor)?), args, &place))
                }
                _ => None,
            }
        })
    }

    /// Puts vectors in place of the values whose receivers are versions.
    fn send(&mut self, values: &mut [Expr], receivers: &[TensorId], timing: Timing<'_>) {
        for (value, receiver) in values.iter_mut().zip(receivers) {
            *value = match self.frames.get(receiver).copied().zip(self.out.program.as_whole(*value))
            {
                Some((frame, source)) => {
                    let vector = self.load(source, frame);
                    self.out.program.value_of(vector)
                }
                None => self.expr(*value, timing),
            };
        }
    }

    /// Puts new vectors in place of the receivers that are versions, and returns the pairs.
    fn receive(&mut self, receivers: &mut [TensorId]) -> Vec<(TensorId, TensorId)> {
        let pair = |receiver: &mut TensorId| {
            let vector = self.vector(*receiver, self.frames.get(receiver)?.0);
            Some((std::mem::replace(receiver, vector), vector))
        };
        receivers.iter_mut().filter_map(pair).collect()
    }

    fn block(
        &mut self,
        block: &mut Block,
        receivers: &[TensorId],
        timing: Timing<'_>,
        start: impl FnOnce(&mut Self),
    ) {
        let outer = std::mem::take(&mut self.out.steps);
        start(self);
        crate::limits::with_stack(|| {
            std::mem::take(&mut block.steps).into_iter().for_each(|step| self.step(step, timing))
        });
        self.send(&mut block.results, receivers, timing);
        block.steps = std::mem::replace(&mut self.out.steps, outer);
    }

    fn step(&mut self, mut step: Step, timing: Timing<'_>) {
        let (receivers, mut received) = (step.defined(), Vec::new());
        match &mut step {
            Step::Define(statement) if self.frames.contains_key(&statement.tensor) => {
                return self.update(statement, timing);
            }
            Step::Define(statement) => {
                if statement.ranges.is_empty()
                    && statement.target.is_empty()
                    && statement.reducer.is_none()
                {
                    self.scalars.define(self.out.program, statement.tensor, statement.body);
                }
                statement.expressions_mut().for_each(|root| *root = self.expr(*root, timing));
            }
            Step::Branch(branch) => {
                branch.test = self.expr(branch.test, timing);
                branch.arms.iter_mut().for_each(|arm| self.block(arm, &receivers, timing, |_| ()));
                received = self.receive(&mut branch.results);
            }
            Step::Loop(each) => {
                self.send(&mut each.initial, &receivers, timing);
                received = self.receive(&mut each.carried);
                self.scalars.enter_loop(each.counter, each.range);
                let free = self.out.program.free(&each.body.steps, &[]);
                self.block(&mut each.body, &receivers, timing, |this| {
                    for &(version, vector) in &received {
                        let is_used = free.iter().any(|operand| operand.tensor() == version);
                        this.enter(version, vector, is_used);
                    }
                });
                self.scalars.leave_loop();
                self.separate(each, &received);
            }
            step => {
                step.entering_mut().into_iter().for_each(|root| *root = self.expr(*root, timing))
            }
        }
        self.out.steps.push(step);
        received.into_iter().for_each(|(version, vector)| self.define(version, vector));
    }

    /// Begins a loop's body, in which a carried version has its vector.
    fn enter(&mut self, version: TensorId, vector: TensorId, is_used: bool) {
        let was_whole = !is_used && self.whole.remove(&version);
        self.define(version, vector);
        self.whole.extend(was_whole.then_some(version));
    }

    /// A carried version is defined both in the body and after the loop. The body keeps a copy of its own only if it needs one.
    fn separate(&mut self, each: &mut crate::ir::Loop, received: &[(TensorId, TensorId)]) {
        let is_version = |step: &mut Step| matches!(step, Step::Define(map) if received.iter().any(|pair| pair.0 == map.tensor));
        let maps: Vec<_> = each.body.steps.extract_if(.., is_version).collect();
        let free = self.out.program.free(&each.body.steps, &each.body.results);
        let is_needed =
            |map: &Step| free.iter().any(|operand| map.defined().contains(&operand.tensor()));
        let count = each.body.steps.len();
        each.body.steps.splice(0..0, maps.into_iter().filter(is_needed));
        if each.body.steps.len() > count {
            each.body = crate::ir::Renamer::default().block(self.out.program, &each.body);
        }
    }

    fn update(&mut self, statement: &Statement, timing: Timing<'_>) {
        let frame = self.frames[&statement.tensor];
        self.out.place = statement.place.clone();
        let (old, base) = match statement.base {
            Base::Tensor(base) => (self.load(base, frame), Some(base)),
            Base::Fill(fill) => (self.filled(statement.tensor, frame.0, fill), None),
        };
        let is_direct = base.is_none_or(|base| {
            serial::is_undisturbed(self.out.program, statement, base, &self.scalars)
        });
        let outside = base.map(|base| {
            (
                base,
                self.spreads.insert(base, Spread { pattern: frame.0, values: old, fill: frame.1 }),
            )
        });
        let mut points = statement.clone();
        points.expressions_mut().for_each(|root| *root = self.expr(*root, timing));
        if let Some((base, None)) = outside {
            self.spreads.remove(&base);
        }
        let position = self.out.node(Op::Position(frame.0, Outside::Fails), &points.target);
        points.target = Args::from_slice(&[position]);
        let new = match is_direct {
            true => serial::update(&mut self.out, &points, old),
            false => self.by_way_of_a_part(points, old),
        };
        self.define(statement.tensor, self.out.program.as_whole(new).expect("it is a vector"));
    }

    /// Computes the new values in a second vector, of which no other element is touched, and copies them back.
    fn by_way_of_a_part(&mut self, points: Statement, old: TensorId) -> Expr {
        let (whole, out) = (self.out.program.value_of(old), &mut self.out);
        let (mut part, zero) = (out.like(whole), out.program.int(0));
        out.program.tensors[part].is_written_first = true;
        let (mut none, fill) = (
            out.program.copy(old, out.program.dtype(whole)),
            out.program.zero(out.program.dtype(whole)),
        );
        (none.tensor, none.ranges[0].end, none.body) = (part, zero, fill);
        out.steps.push(Step::Define(none));
        let copy = |out: &mut Steps<'_>, from: TensorId, to: TensorId| {
            let body = out.node(Op::Read(from), &points.target);
            serial::update(out, &Statement { reducer: None, body, ..points.clone() }, to)
        };
        for is_start in [true, false] {
            let next =
                if is_start { copy(out, old, part) } else { serial::update(out, &points, part) };
            part = out.program.as_whole(next).expect("it is a vector");
        }
        copy(out, part, old)
    }
}
