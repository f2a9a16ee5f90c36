//! Rewrites a step so that the versions of sparse tensors in it are held in dense ones.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::family::Family;
use super::{Definitions, Site, Timing, serial};
use crate::error::Place;
use crate::ir::dependence::Scalars;
use crate::ir::{Base, Block, Expr, Loop, Op, Program, Renamer, Statement, Step, Steps, TensorId};
use crate::limits::with_stack;

/// The dense tensors that hold one version.
pub(super) type Parts = SmallVec<[TensorId; 3]>;

/// A way to hold the tensors of one family.
pub(super) trait Layout: Copy + PartialEq {
    fn fill(self) -> Expr;

    /// Declares the parts that a loop or a branch gives.
    fn declare(self, out: &mut Steps<'_>, like: TensorId) -> Parts;

    /// The parts of a tensor that is its fill everywhere.
    fn empty(self, out: &mut Steps<'_>, like: TensorId) -> Parts;

    fn load(self, out: &mut Steps<'_>, source: TensorId) -> Parts;

    /// Defines a tensor from its parts.
    fn put_together(self, out: &mut Steps<'_>, tensor: TensorId, parts: &[TensorId]);

    /// An operation on the tensor, in terms of its parts.
    fn access(self, out: &mut Steps<'_>, op: Op, args: &[Expr], parts: &[TensorId])
    -> Option<Expr>;

    /// The parts after an update, which reads them already. If it `is_disturbed`, a point may read what another writes.
    fn update(
        self,
        out: &mut Steps<'_>,
        points: Statement,
        parts: &[TensorId],
        is_disturbed: bool,
    ) -> Parts;
}

/// What a padded read gives where nothing is stored.
pub(super) fn padding(out: &mut Steps<'_>, tensor: TensorId, args: &[Expr], fill: Expr) -> Expr {
    let pad = args[args.len() - 1];
    let axes = args.iter().zip(out.program.tensors[tensor].shape.clone()).filter(|_| pad != fill);
    axes.fold(fill, |inside, (&at, extent)| {
        let is_within = out.is_within(at, extent);
        out.choose(is_within, inside, pad)
    })
}

pub(super) struct Holder<'a, L> {
    pub out: Steps<'a>,
    /// Patterns, each with the copy that serves for it.
    pub copies: FxHashMap<TensorId, TensorId>,
    definitions: [&'a Definitions; 2],
    is_planning: bool,
    /// For each version in a family.
    layouts: FxHashMap<TensorId, L>,
    /// For each tensor whose elements are read from parts.
    held: FxHashMap<TensorId, (L, Parts)>,
    /// The versions that are needed with their levels.
    whole: FxHashSet<TensorId>,
    scalars: Scalars,
}

impl<'a, L: Layout> Holder<'a, L> {
    pub fn new<'s: 'a>(
        program: &'a mut Program,
        step: &Step,
        site: &Site<'s>,
        inner: &'a Definitions,
        mut whole: FxHashSet<TensorId>,
    ) -> Self {
        let place = match step {
            Step::Loop(each) => &each.place,
            Step::Define(statement) => &statement.place,
            _ => &Place::Unknown,
        };
        whole.extend(step.defined());
        let ((copies, layouts, held, scalars), is_planning) =
            (Default::default(), matches!(site.timing, Timing::Planning));
        Holder {
            out: Steps::new(program, place),
            copies,
            definitions: [site.definitions, inner],
            is_planning,
            layouts,
            held,
            whole,
            scalars,
        }
    }

    pub fn add(&mut self, family: &Family, layout: L) {
        self.layouts.extend(family.versions.iter().map(|&version| (version, layout)));
        if let ([], &[source]) = (&family.versions[..], &family.sources[..]) {
            let parts = self.load(source, layout);
            self.held.insert(source, (layout, parts));
        }
    }

    pub fn finish(mut self, step: Step) -> Vec<Step> {
        self.step(step);
        self.out.steps
    }

    /// The parts of a tensor that comes into a family.
    fn load(&mut self, source: TensorId, layout: L) -> Parts {
        let statement = self.definitions.iter().find_map(|all| all.get(source));
        let graph = &self.out.program.graph;
        let is_fill = |body: Expr| {
            body == layout.fill()
                || graph[body].op == Op::If
                    && graph[body].args[1..] == [layout.fill(); 2]
                    && matches!(graph[graph[body].args[0]].op, Op::Stored(..))
        };
        let is_uniform = |map: &Statement| {
            map.reducer.is_none() && map.base == Base::Fill(layout.fill()) && is_fill(map.body)
        };
        match self.held.get(&source) {
            Some((own, parts)) if *own == layout => parts.clone(),
            _ if statement.is_some_and(is_uniform) => layout.empty(&mut self.out, source),
            _ => layout.load(&mut self.out, source),
        }
    }

    /// Notes the parts of a version, and defines the tensor itself if that is needed.
    fn define(&mut self, version: TensorId, parts: Parts) {
        let layout = self.layouts[&version];
        if self.whole.contains(&version) {
            layout.put_together(&mut self.out, version, &parts);
        }
        self.held.insert(version, (layout, parts));
    }

    /// An expression that reads the parts.
    fn expr(&mut self, root: Expr) -> Expr {
        self.out.program.rewrite(root, |program, expr, args| {
            let (node, place) = (&program.graph[expr], program.graph.place(expr).clone());
            let (op, tensor) = (node.op, node.op.operand()?.value()?);
            // A statement that goes through all of a tensor is better off with that, if it is still there.
            let is_there =
                !self.layouts.contains_key(&tensor) && node.indices.len() >= args.len().max(2);
            match self.held.get(&tensor).filter(|_| !is_there) {
                Some((layout, parts))
                    if let Some(access) =
                        layout.access(&mut Steps::new(program, &place), op, args, parts) =>
                {
                    Some(access)
                }
                // No derivative goes through a conversion.
                _ if op.accessed().is_some() && self.is_planning
                    || matches!(op, Op::Stored(..)) =>
                {
                    Some(program.add(op.on(*self.copies.get(&tensor)?), args, &place))
                }
                _ => None,
            }
        })
    }

    /// Puts parts in place of the values whose receivers are versions.
    fn send(&mut self, values: &mut Vec<Expr>, receivers: &[TensorId]) {
        for (value, receiver) in std::mem::take(values).into_iter().zip(receivers) {
            match self.layouts.get(receiver).copied().zip(self.out.program.as_whole(value)) {
                Some((layout, source)) => {
                    let parts = self.load(source, layout);
                    values.extend(self.out.values(&parts));
                }
                None => values.push(self.expr(value)),
            }
        }
    }

    /// Puts new parts in place of the receivers that are versions, and returns those with them.
    fn receive(&mut self, receivers: &mut Vec<TensorId>) -> Vec<(TensorId, Parts)> {
        let mut received = Vec::new();
        for receiver in std::mem::take(receivers) {
            let parts =
                self.layouts.get(&receiver).map(|layout| layout.declare(&mut self.out, receiver));
            receivers.extend(parts.as_deref().unwrap_or(&[receiver]));
            received.extend(parts.map(|parts| (receiver, parts)));
        }
        received
    }

    fn block(&mut self, block: &mut Block, receivers: &[TensorId]) {
        let outer = std::mem::take(&mut self.out.steps);
        with_stack(|| {
            std::mem::take(&mut block.steps).into_iter().for_each(|step| self.step(step))
        });
        self.send(&mut block.results, receivers);
        block.steps = std::mem::replace(&mut self.out.steps, outer);
    }

    fn step(&mut self, mut step: Step) {
        let (receivers, mut received) = (step.defined(), Vec::new());
        match &mut step {
            Step::Define(statement) if self.layouts.contains_key(&statement.tensor) => {
                return self.update(statement);
            }
            Step::Define(statement) => {
                if statement.ranges.is_empty()
                    && statement.target.is_empty()
                    && statement.reducer.is_none()
                {
                    self.scalars.define(self.out.program, statement.tensor, statement.body);
                }
                statement.expressions_mut().for_each(|root| *root = self.expr(*root));
            }
            Step::Branch(branch) => {
                branch.test = self.expr(branch.test);
                branch.arms.iter_mut().for_each(|arm| self.block(arm, &receivers));
                received = self.receive(&mut branch.results);
            }
            Step::Loop(each) => received = self.repeat(each, &receivers),
            step => step.entering_mut().into_iter().for_each(|root| *root = self.expr(*root)),
        }
        self.out.steps.push(step);
        received.into_iter().for_each(|(version, parts)| self.define(version, parts));
    }

    fn repeat(&mut self, each: &mut Loop, receivers: &[TensorId]) -> Vec<(TensorId, Parts)> {
        self.send(&mut each.initial, receivers);
        let received = self.receive(&mut each.carried);
        self.held.extend(
            received
                .iter()
                .map(|(version, parts)| (*version, (self.layouts[version], parts.clone()))),
        );
        self.scalars.enter_loop(each.counter, each.range);
        self.block(&mut each.body, receivers);
        self.scalars.leave_loop();
        // A carried version is defined again after the loop, so a body that needs it whole gets a copy of its own.
        let (free, mut start) = (
            self.out.program.free(&each.body.steps, &each.body.results),
            Steps::new(self.out.program, &each.place),
        );
        for (version, parts) in
            received.iter().filter(|pair| free.iter().any(|operand| operand.tensor() == pair.0))
        {
            self.layouts[version].put_together(&mut start, *version, parts);
        }
        if !start.steps.is_empty() {
            each.body.steps.splice(0..0, start.steps);
            each.body = Renamer::default().block(self.out.program, &each.body);
        }
        received
    }

    fn update(&mut self, statement: &Statement) {
        let (layout, mut points) = (self.layouts[&statement.tensor], statement.clone());
        self.out.place = statement.place.clone();
        let (parts, is_disturbed) = match statement.base {
            Base::Tensor(base) => (
                self.load(base, layout),
                !serial::is_undisturbed(self.out.program, statement, base, &self.scalars),
            ),
            Base::Fill(_) => (layout.empty(&mut self.out, statement.tensor), false),
        };
        points.expressions_mut().for_each(|root| *root = self.expr(*root));
        let parts = layout.update(&mut self.out, points, &parts, is_disturbed);
        self.define(statement.tensor, parts);
    }
}
