//! Holds a tensor that keeps to a pattern as a dense vector, with an element for each of its positions.
//!
//! The vector has one spare element at its end, which is where an unstored element's position leads. So a
//! write that changes nothing needs no test. A loop that adds entries only to the diagonal gets a pattern that has those.

use super::family::Survey;
use super::holder::{Holder, Layout, Parts, padding};
use super::{Site, serial};
use crate::error::Place;
use crate::ir::{Base, Expr, ListPart, Op, Outside, Program, Statement, Step, Steps, TensorId};
use crate::tensor::DType;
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

/// Steps that do what `step` does, with vectors for the families that gain from it and keep to a pattern.
pub(super) fn hold(site: &mut Site<'_>, program: &mut Program, step: &Step) -> Option<Vec<Step>> {
    let mut survey = Survey::of(program, step, site.extents);
    let mut families = survey.families();
    families.retain(|family| survey.gains(family, site));
    let is_loop = matches!(step, Step::Loop(_));
    let with_pattern = |family| {
        let own = |has_diagonal| Some((survey.pattern(&family, site, has_diagonal)?, has_diagonal));
        Some((own(false).or_else(|| own(true).filter(|_| is_loop))?, family))
    };
    let found = Vec::from_iter(families.into_iter().filter_map(with_pattern));
    (!found.is_empty()).then_some(())?;
    let Survey { definitions, whole, .. } = survey;
    let mut holder = Holder::new(program, step, site, &definitions, whole);
    for (((given, fill), has_diagonal), family) in found {
        let (out, mut pattern) = (&mut holder.out, given);
        let storage = out.program.tensors[given].ty.storage.as_ref().expect("a pattern is sparse");
        let axes = Vec::from_iter(storage.axes());
        if has_diagonal {
            pattern = with_diagonal(out, site, given, &axes);
        } else if !storage.ends_in_list()
            || (is_loop || !site.is_repeated) && site.gains_rows(out.program, given)
        {
            pattern = site.in_order(out.program, given, axes, &mut out.steps, &out.place);
            holder.copies.insert(given, pattern);
        }
        let fill = holder.out.program.constant(fill);
        holder.add(&family, Fixed { pattern, fill });
    }
    Some(holder.finish(step.clone()))
}

/// Defines a pattern with the entries of a matrix, and its diagonal.
fn with_diagonal(
    out: &mut Steps<'_>,
    site: &Site<'_>,
    matrix: TensorId,
    axes: &[usize],
) -> TensorId {
    let (mut map, never) = (out.program.copy(matrix, DType::Bool), out.program.truth(false));
    let is_stored = out.node(Op::Stored(matrix, Outside::Absent), &map.target);
    let is_diagonal = out.prim(Prim::Eq, map.target[0], map.target[1]);
    (map.body, map.place) = (out.program.either(is_stored, is_diagonal), out.place.clone());
    let (pattern, format) =
        (map.tensor, out.program.plain_format(site.extents, map.tensor, axes, true).fill(false));
    // Its levels are needed before it is planned.
    out.program
        .make_sparse(site.extents, pattern, &format, never, false)
        .expect("the format has its rank");
    out.program.tensors[pattern].format = format;
    out.steps.push(Step::Define(map));
    pattern
}

#[derive(Clone, Copy, PartialEq)]
struct Fixed {
    pattern: TensorId,
    fill: Expr,
}

impl Fixed {
    fn spread(self, parts: &[TensorId]) -> Spread {
        Spread { pattern: self.pattern, values: parts[0], fill: self.fill }
    }

    /// A map over the pattern's shape, whose indices are in the order of its levels.
    fn over(self, out: &mut Steps<'_>) -> Statement {
        let mut map = out.program.copy(self.pattern, out.program.tensors[self.pattern].ty.dtype);
        let axes =
            out.program.tensors[self.pattern].ty.storage.iter().flat_map(|storage| storage.axes());
        map.ranges = axes.map(|axis| map.ranges[axis]).collect();
        Statement { base: Base::Fill(self.fill), place: out.place.clone(), ..map }
    }
}

impl Layout for Fixed {
    fn fill(self) -> Expr {
        self.fill
    }

    fn declare(self, out: &mut Steps<'_>, like: TensorId) -> Parts {
        let (count, one) =
            (out.node(Op::List(self.pattern, ListPart::Count), &[]), out.program.int(1));
        let (length, data) = (out.prim(Prim::Add, count, one), &out.program.tensors[like]);
        [out.program.temporary(data.name.clone(), data.ty.dtype, [length][..].into())][..].into()
    }

    fn empty(self, out: &mut Steps<'_>, like: TensorId) -> Parts {
        let parts = self.declare(out, like);
        out.fill(parts[0], self.fill);
        parts
    }

    fn load(self, out: &mut Steps<'_>, source: TensorId) -> Parts {
        let (map, parts) = (self.over(out), self.declare(out, source));
        let target =
            [out.node(Op::Position(self.pattern, Outside::Absent), &map.target)][..].into();
        let body = out.node(Op::Read(source), &map.target);
        out.steps.push(Step::Define(Statement { tensor: parts[0], target, body, ..map }));
        parts
    }

    fn put_together(self, out: &mut Steps<'_>, tensor: TensorId, parts: &[TensorId]) {
        let map = self.over(out);
        let body = self.spread(parts).element(
            out.program,
            &map.target,
            Outside::Absent,
            self.fill,
            &map.place,
        );
        out.steps.push(Step::Define(Statement { tensor, body, ..map }));
    }

    fn access(
        self,
        out: &mut Steps<'_>,
        op: Op,
        args: &[Expr],
        parts: &[TensorId],
    ) -> Option<Expr> {
        let (at, outside, otherwise) = match op {
            Op::Read(_) => (args, Outside::Fails, self.fill),
            Op::Padded(tensor) => {
                (&args[..args.len() - 1], Outside::Absent, padding(out, tensor, args, self.fill))
            }
            _ => return None,
        };
        Some(self.spread(parts).element(out.program, at, outside, otherwise, &out.place))
    }

    fn update(
        self,
        out: &mut Steps<'_>,
        mut points: Statement,
        parts: &[TensorId],
        is_disturbed: bool,
    ) -> Parts {
        points.target =
            [out.node(Op::Position(self.pattern, Outside::Fails), &points.target)][..].into();
        let new = if is_disturbed {
            by_way_of_a_part(out, &points, parts[0])
        } else {
            serial::update(out, &points, parts[0])
        };
        [new][..].into()
    }
}

/// Computes the new values in a second vector, of which no other element is touched, and copies them back.
fn by_way_of_a_part(out: &mut Steps<'_>, points: &Statement, old: TensorId) -> TensorId {
    let whole = out.program.value_of(old);
    let part = out.like(whole);
    out.unwritten(part);
    let copy = |out: &mut Steps<'_>, from: TensorId, to: TensorId| {
        let body = out.node(Op::Read(from), &points.target);
        serial::update(out, &Statement { reducer: None, body, ..points.clone() }, to)
    };
    let part = copy(out, old, part);
    let part = serial::update(out, points, part);
    copy(out, part, old)
}
