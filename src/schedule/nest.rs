//! Schedules one statement with indices, as a nest of loops.

use super::buffers::Buffers;
use super::order::{Liberties, order};
use super::threads::{Sharing, sharing};
use super::traversal::Traverser;
use super::{
    Bound, Buffer, Collection, Loop, LoopKind, Nest, Reduction, Scan, Traversal, Write, bounds,
    factors, picks,
};
use crate::error::Place;
use crate::ir::transform::{Freedom, Transform};
use crate::ir::{Args, Base, Expr, Extents, MatrixProduct, Program, Statement, TensorId};
use crate::target::Target;

use crate::tensor::Tag;

/// All that a statement is scheduled by, beside itself.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub extents: &'a Extents,
    pub buffers: &'a Buffers,
    pub freedom: Freedom,
    /// It has a device only if the statement runs there.
    pub target: &'a Target,
}

impl Setting<'_> {
    /// The tensor whose memory a result takes over.
    pub fn replaced(self, tensor: TensorId) -> Option<TensorId> {
        if let Some(Buffer::InPlace(old)) = self.buffers.get(tensor) { Some(old) } else { None }
    }

    pub fn is_in_place(self, tensor: TensorId) -> bool {
        self.replaced(tensor).is_some()
    }
}

/// Where the results get their starting values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The nest writes every element exactly once, and needs none in memory.
    Registers,
    Memory,
}

/// The loops of a statement, before threads and bounds are decided.
pub(super) struct Draft<'a> {
    pub statement: &'a Statement,
    pub may: Liberties,
    pub loops: Vec<Loop>,
    pub traversal: Option<Traversal>,
    /// The bodies at the points that are visited.
    pub bodies: Args,
    /// Whether it reaches each element of each result once.
    is_plain: bool,
    flat: usize,
    /// What the library can compute in place of the loops, if that may pay.
    product: Option<MatrixProduct>,
}

/// The statement's nest, after those that write its starting values if it needs any.
pub(super) fn nests(
    program: &mut Program,
    statement: &Statement,
    setting: Setting<'_>,
) -> Vec<Nest> {
    let draft = Draft::new(program, statement, setting);
    let (origin, mut all) = (draft.origin(program), Vec::new());
    // A workspace takes the base of a sparse result itself.
    if origin == Origin::Memory
        && draft.traversal.as_ref().is_none_or(|traversal| traversal.writes.is_none())
    {
        for output in statement.outputs() {
            let is_there = match output.base {
                Base::Tensor(_) => setting.is_in_place(output.tensor),
                Base::Fill(_) => program.tensors[output.tensor].is_written_first,
            };
            if !is_there {
                all.push(starting_values(
                    program,
                    output.tensor,
                    output.base,
                    &statement.place,
                    setting,
                ));
            }
        }
    }
    all.push(draft.finish(program, origin, setting));
    all
}

/// A map that writes a base into a tensor.
pub(super) fn starting_values(
    program: &mut Program,
    tensor: TensorId,
    base: Base,
    place: &Place,
    setting: Setting<'_>,
) -> Nest {
    let source = if let Base::Tensor(base) = base { base } else { tensor };
    let mut copy = program.copy(source, program.tensors[tensor].ty.dtype);
    if let Base::Fill(value) = base {
        copy.body = value;
    }
    let statement = Statement { tensor, place: place.clone(), ..copy };
    Draft::new(program, &statement, setting).finish(program, Origin::Registers, setting)
}

impl<'a> Draft<'a> {
    fn new(program: &mut Program, statement: &'a Statement, setting: Setting<'_>) -> Self {
        let may = Liberties::of(program, statement, setting.freedom);
        let is_plain = statement.outputs().all(|output| {
            program.is_filled(output.tensor, &output.target, &statement.ranges, setting.extents)
        });
        let (loops, flat, traversal, bodies) = match &statement.sparsity {
            None => {
                let (loops, flat) = order(program, statement, &may, setting.target);
                (loops, flat, None, statement.bodies().collect())
            }
            Some(sparsity) => {
                let (loops, traversal, bodies) =
                    Traverser { program, statement, sparsity, setting, may: &may }.traverse();
                (loops, 0, Some(traversal), bodies)
            }
        };
        let is_tagged = matches!(program.tensors[statement.tensor].tag, Some(Tag::Parallel(_)));
        let product = (traversal.is_none()
            && may.reorders
            && !is_tagged
            && setting.target.device.is_none_or(|device| device.has_products))
        .then(|| program.matrix_product(statement))
        .flatten();
        Draft { statement, may, loops, traversal, bodies, is_plain, flat, product }
    }

    /// Whether a loop chooses an element of the result, as opposed to reducing into one.
    pub fn is_output(&self, each: &Loop) -> bool {
        self.may.outputs.as_ref().is_none_or(|outputs| outputs.contains(&each.index))
    }

    fn fold_depth(&self) -> usize {
        match self.statement.scan() {
            Some(_) => self.loops.len() - 1,
            None => {
                self.loops.iter().rposition(|each| self.is_output(each)).map_or(0, |last| last + 1)
            }
        }
    }

    fn origin(&self, program: &Program) -> Origin {
        let statement = self.statement;
        let visits_once = |each: &Loop| {
            !each.skips && (self.is_output(each) || matches!(each.kind, LoopKind::Block(_)))
        };
        let visits_all_once = self.is_plain
            && self.may.outputs.is_some()
            && self.loops[..self.fold_depth()].iter().all(visits_once);
        // The library starts from zeros, or from what is in memory.
        let is_zero = matches!(statement.base, Base::Fill(fill) if program.as_const(fill).is_some_and(|fill| fill.is_zero()));
        let updates = statement.reducer.is_some() && statement.base_tensors().next().is_some()
            || self.product.is_some() && !is_zero;
        let is_in_memory =
            match self.traversal.as_ref().and_then(|traversal| traversal.writes.as_ref()) {
                Some(writes) => writes.collection != Collection::InOrder,
                None => !statement.target.is_empty() && (!visits_all_once || updates),
            };
        if is_in_memory { Origin::Memory } else { Origin::Registers }
    }

    fn is_repeatable(&self, program: &Program, origin: Origin, setting: Setting<'_>) -> bool {
        let statement = self.statement;
        let is_whole = |each: &Loop| !matches!(each.kind, LoopKind::Block(_));
        let accumulates = statement.reducer.is_some()
            && (origin == Origin::Memory || !self.loops.iter().all(is_whole));
        let is_read =
            |old| program.tensors_in(statement.roots().chain(statement.bounds())).contains(&old);
        self.traversal.is_none()
            && statement.scan().is_none()
            && !accumulates
            && !statement.tensors().filter_map(|tensor| setting.replaced(tensor)).any(is_read)
    }

    fn finish(mut self, program: &mut Program, origin: Origin, setting: Setting<'_>) -> Nest {
        let (statement, freedom) = (self.statement, setting.freedom);
        let (device, product) = (setting.target.device, self.product.take());
        let sharing =
            if device.is_some() { Sharing::None } else { sharing(program, &self, origin) };
        let chunk_totals = matches!(sharing, Sharing::Scanned(_))
            .then(|| Box::new(chunk_totals(program, statement, setting)));
        let scan = statement.scan().map(|_| Scan { elements: self.bodies.clone(), chunk_totals });
        let factor = if product.is_none() && device.is_none() && freedom.allows(Transform::Factor) {
            self.take_factor(program)
        } else {
            None
        };
        let reduction = self.reduction(program, origin, factor, freedom);
        let values = reduction.as_ref().map_or(self.bodies.clone(), |reduction| {
            next_totals(program, &reduction.combine, &self.bodies)
        });
        let write = |output: crate::ir::Output| Write {
            tensor: output.tensor,
            target: output.target,
            bounds: Default::default(),
        };
        let is_repeatable = self.is_repeatable(program, origin, setting);
        let mut nest = Nest {
            is_repeatable,
            writes: statement.outputs().map(write).collect(),
            cost: program.cost_of_all(&values) + 2,
            values,
            ranges: statement.ranges.clone(),
            fold_depth: self.fold_depth(),
            box_depth: program.box_depth(statement),
            needs_points: !self.is_plain || scan.is_some(),
            loops: self.loops,
            reduction,
            scan,
            traversal: self.traversal,
            bounds: Default::default(),
            certain: Default::default(),
            split: sharing.index().filter(|_| freedom.optimize),
            has_copies: matches!(sharing, Sharing::IntoCopies(_)),
            flat: 0,
            grid: None,
            product,
            has_operators: statement.has_operators(),
            place: statement.place.clone(),
        };
        bounds::classify(program, statement, setting, &mut nest);
        if let Some(device) = device {
            // The lanes of a device are its work items.
            nest.loops
                .iter_mut()
                .filter(|each| matches!(each.kind, LoopKind::Vector(_)))
                .for_each(|each| each.kind = LoopKind::Serial);
            nest.grid = Some(super::device::grid(program, statement, &nest, self.bodies, device));
            return nest;
        }
        if freedom.optimize {
            picks::shorten_step(program, statement, &mut nest);
        }
        if nest
            .bounded_accesses(program)
            .flat_map(|access| access.2)
            .all(|&bound| bound != Bound::Each)
        {
            nest.flat = self.flat;
        }
        nest
    }

    /// Takes the factors that the innermost loops of a sum do not change out of its body.
    fn take_factor(&mut self, program: &mut Program) -> Option<Expr> {
        let is_whole = self
            .loops
            .iter()
            .all(|each| each.gap.is_none() && !matches!(each.kind, LoopKind::Block(_)));
        (self.may.reorders && is_whole).then_some(())?;
        let [body, factor] = factors::split(
            program,
            self.statement,
            &self.loops[self.fold_depth()..],
            self.bodies[0],
        )?;
        self.bodies[0] = body;
        Some(factor)
    }

    fn reduction(
        &self,
        program: &mut Program,
        origin: Origin,
        factor: Option<Expr>,
        freedom: Freedom,
    ) -> Option<Reduction> {
        let (statement, identity) = (self.statement, self.may.identity.clone());
        let combine = program.combination(statement.reducer.as_ref()?);
        let start = match origin {
            _ if statement.scan().is_some() => identity
                .as_ref()
                .map(|parts| parts.iter().map(|&part| program.constant(part)).collect()),
            Origin::Registers => {
                Some(statement.outputs().map(|output| program.scalar_start(output.base)).collect())
            }
            Origin::Memory => None,
        };
        let (laws, dtype) = (
            statement.operator().map(|operator| &program.functions[operator].laws),
            program.dtype(combine[0]),
        );
        Some(Reduction {
            start,
            factor,
            combine,
            is_blocked: identity.is_some()
                && dtype.undrifting().is_some()
                && laws.is_some_and(|laws| !laws.idempotent),
            identity,
            reorders: self.may.reorders,
            ascending: None,
            // A float's annihilator does not win over a NaN that comes later.
            exit: laws
                .and_then(|laws| laws.annihilators.first().copied())
                .filter(|_| freedom.optimize && !dtype.is_inexact()),
        })
    }
}

/// The totals, as parameters, combined with `elements`.
pub(super) fn next_totals(program: &mut Program, combine: &[Expr], elements: &[Expr]) -> Args {
    let totals =
        combine.iter().enumerate().map(|(at, &total)| program.param(at, program.dtype(total)));
    let params: Args = Vec::from_iter(totals).into_iter().chain(elements.iter().copied()).collect();
    combine.iter().map(|&total| program.bind(total, &params)).collect()
}

/// The reduction of a scan's elements to scalars.
fn chunk_totals(program: &mut Program, scan: &Statement, setting: Setting<'_>) -> Nest {
    let (mut reduction, identity) =
        (scan.clone(), setting.freedom.identity(program, scan).unwrap_or_default());
    let total = |(output, start): (crate::ir::Output, crate::tensor::Scalar)| crate::ir::Output {
        tensor: program.scalar("total".into(), start.dtype()),
        base: Base::Fill(program.constant(start)),
        target: Args::new(),
        ..output
    };
    reduction.set_outputs(scan.outputs().zip(identity).map(total).collect());
    reduction.fold_mut().into_iter().for_each(|fold| fold.is_scan = false);
    let mut nest =
        Draft::new(program, &reduction, setting).finish(program, Origin::Registers, setting);
    nest.split = scan.scan();
    nest
}
