//! Finds the fibres whose entries are all that a loop needs to visit.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::assume::{Assumption, Known};
use crate::ir::{Expr, Extents, Linear, Loop, Op, Program, Step, TensorId, each_step};
use crate::target::tuning::TRIED_FIBRES;
use crate::tensor::{EntryKind, Scalar};
use crate::world::Prim;

/// The level that stands for the transpose of a matrix that [lists its columns](crate::ir::TensorData::lists_columns).
pub(super) const COLUMNS: usize = 2;

/// The elements of a sparse tensor that a loop's counter goes along.
#[derive(Clone, PartialEq)]
pub(super) struct Fibre {
    pub tensor: TensorId,
    pub axis: usize,
    /// By axis, the subscripts that the loop does not change. One that is missing may be anything.
    pub fixed: SmallVec<[Option<Expr>; 4]>,
    /// The coordinate is `offset + counter`, or `offset - counter` if it `descends`.
    pub offset: Linear,
    pub descends: bool,
}

impl Fibre {
    /// The coordinate for a value of the counter.
    pub fn coordinate(&self, program: &Program, counter: Expr) -> Linear {
        self.offset.clone().plus(if self.descends { -1 } else { 1 }, &program.linear(counter))
    }

    /// The counter for a coordinate.
    pub fn counter(&self, program: &Program, coordinate: Expr) -> Linear {
        let difference = program.linear(coordinate).plus(-1, &self.offset);
        Linear::default().plus(if self.descends { -1 } else { 1 }, &difference)
    }

    /// The level that lists its entries, if the tensor has one.
    pub fn level(&self, program: &Program) -> Option<usize> {
        let tiers = &program.tensors[self.tensor].ty.storage.as_ref()?.tiers;
        let level = self.fixed.iter().flatten().count();
        if program.tensors[self.tensor].lists_columns && level == 1 && tiers[0].axis == self.axis {
            return Some(COLUMNS);
        }
        let can = tiers[level].capabilities();
        let is_below = tiers[..level].iter().all(|tier| self.fixed[tier.axis].is_some());
        (is_below
            && tiers[level].axis == self.axis
            && can.entries == EntryKind::Listed
            && !can.is_full)
            .then_some(level)
    }

    /// The order of the axes of a copy that has such a level.
    pub fn order(&self) -> Vec<usize> {
        let mut axes: Vec<_> = (0..self.fixed.len()).collect();
        axes.sort_by_key(|&axis| (self.fixed[axis].is_none(), axis != self.axis));
        axes
    }

    fn holds(&self, program: &Program, counter: Expr, tensor: TensorId, at: &[Expr]) -> bool {
        tensor == self.tensor
            && self.fixed.iter().zip(at).all(|(fixed, &at)| fixed.is_none_or(|fixed| fixed == at))
            && program.linear(at[self.axis]) == self.coordinate(program, counter)
    }
}

/// The fibres that a loop goes along.
#[derive(Clone)]
pub(super) struct Found {
    pub fibre: Fibre,
    /// An access that every iteration makes, and that fails out of range.
    pub certain: Option<Expr>,
}

/// Fibres such that an iteration does nothing where none of them has an entry.
pub(super) struct Needed {
    pub found: Vec<Found>,
    /// What that depends on: no divisor is 0 or NaN. It can be evaluated ahead of the loop.
    pub condition: Expr,
    /// The same for the divisors that the loop carries. It holds from one iteration to the next that does something.
    pub proviso: Expr,
    /// A value of the counter that must be visited besides.
    pub point: Option<Expr>,
}

/// What each update among some steps updates, and what each tensor that their loops carry starts as.
fn earlier_versions(program: &Program, steps: &[Step]) -> FxHashMap<TensorId, TensorId> {
    let mut earlier = FxHashMap::default();
    each_step(steps, &mut |step| match step {
        Step::Define(update) => {
            earlier.extend(update.base_tensors().map(|base| (update.tensor, base)))
        }
        Step::Loop(each) => {
            let pairs = each.carried.iter().zip(&each.initial);
            earlier.extend(
                pairs.filter_map(|(&carried, &first)| Some((carried, program.as_whole(first)?))),
            )
        }
        _ => {}
    });
    earlier
}

fn candidates(program: &Program, each: &Loop, counter: Expr, extents: &Extents) -> Vec<Found> {
    let mut accesses = program
        .accesses(program.all_roots(&each.body.steps).into_iter().chain(each.body.results.clone()));
    accesses.retain(|&(_, tensor)| program.tensors[tensor].ty.is_sparse());
    let (mut inner, mut all) = (FxHashSet::default(), Vec::<Found>::new());
    if accesses.is_empty() {
        return all;
    }
    each_step(&each.body.steps, &mut |step| inner.extend(step.defined()));
    let is_fixed = |expr: Expr| {
        let changes = |tensor| {
            inner.contains(&tensor) || tensor == each.counter || each.carried.contains(&tensor)
        };
        program.graph[expr].indices.is_empty()
            && !program.operands([expr]).iter().any(|operand| changes(operand.tensor()))
    };
    let always =
        each.body.steps.iter().filter(
            |step| !matches!(step, Step::Define(statement) if !statement.ranges.is_empty()),
        );
    let always = always.flat_map(|step| program.step_roots(step)).chain(each.body.results.clone());
    let always: FxHashSet<Expr> = program.unconditional(always).into_iter().collect();
    let earlier = earlier_versions(program, &each.body.steps);
    for (access, version) in accesses {
        let versions = std::iter::successors(Some(version), |later| earlier.get(later).copied());
        let Some(tensor) = versions
            .last()
            .filter(|first| !inner.contains(first) && program.tensors[*first].ty.is_sparse())
        else {
            continue;
        };
        let (node, data) = (&program.graph[access], &program.tensors[tensor]);
        let along = |(axis, &subscript): (usize, &Expr)| {
            let mut offset = program.linear(subscript);
            let (_, step) =
                offset.terms.remove(offset.terms.iter().position(|term| term.0 == counter)?);
            (step.abs() == 1 && offset.terms.iter().all(|term| is_fixed(term.0))).then_some((
                axis,
                offset,
                step < 0,
            ))
        };
        let Some((axis, offset, descends)) = node.subscripts().iter().enumerate().find_map(along)
        else {
            continue;
        };
        let fixed: SmallVec<[Option<Expr>; 4]> =
            node.subscripts().iter().map(|&at| is_fixed(at).then_some(at)).collect();
        let is_single = fixed.iter().flatten().count() + 1 == fixed.len();
        let certain =
            (is_single && tensor == version && node.op.is_checked() && always.contains(&access))
                .then_some(access);
        // What is evaluated ahead of the loop must not fail, unless the first iteration would.
        let is_safe = |&expr: &Expr| {
            certain.is_some() || !program.graph[expr].can_fail && !program.graph[expr].reads
        };
        let storage = data.ty.storage.as_ref().expect("the tensor is sparse");
        let mut searched = storage.axes().take(storage.sparse_depth());
        // An outer axis that costs no more than a dense vector is not worth skipping.
        if searched.any(|other| other == axis)
            && (is_single || !extents.is_affordable(program, data.shape[axis]))
            && fixed.iter().flatten().chain(offset.terms.iter().map(|term| &term.0)).all(is_safe)
        {
            let fibre = Fibre { tensor, axis, fixed, offset, descends };
            match all.iter_mut().find(|found| found.fibre == fibre) {
                Some(found) => found.certain = found.certain.or(certain),
                None => all.push(Found { fibre, certain }),
            }
        }
    }
    all
}

/// The lists of last levels that a loop leaves alone and goes up along, and that are picked by plain subscripts.
pub(super) fn ascending(program: &mut Program, each: &Loop, extents: &Extents) -> Vec<Fibre> {
    let counter = program.value_of(each.counter);
    let is_plain = |&at: &Expr| !program.graph[at].reads && !program.graph[at].can_fail;
    let fits = |fibre: &Fibre| {
        !fibre.descends
            && fibre.offset == Linear::default()
            && !each.carried.contains(&fibre.tensor)
            && fibre.level(program) == Some(fibre.fixed.len() - 1)
            && fibre.fixed.iter().flatten().all(is_plain)
    };
    let all = candidates(program, each, counter, extents).into_iter().map(|found| found.fibre);
    all.filter(fits).take(TRIED_FIBRES).collect()
}

/// `is_usable` says which fibres may serve.
pub(super) fn needed(
    program: &mut Program,
    each: &Loop,
    extents: &Extents,
    is_usable: impl Fn(&Program, &Fibre) -> bool,
) -> Option<Needed> {
    let counter = program.value_of(each.counter);
    let mut all = candidates(program, each, counter, extents);
    all.retain(|Found { fibre, .. }| {
        program.tensors[fibre.tensor].fill.is_some_and(|fill| program.as_const(fill).is_some())
            && is_usable(program, fibre)
    });
    (!all.is_empty()).then_some(())?;
    let mut points = [None].into_iter().chain(special_point(program, each, counter).map(Some));
    let (point, (found, divisors)) = points
        .find_map(|point| Some((point, sufficient(program, each, all.clone(), counter, point)?)))?;
    let [mut condition, mut proviso] = [program.truth(true); 2];
    for divisor in divisors {
        let divisor = match divisor {
            Known::Held(scalar) => program.value_of(scalar),
            Known::Like(value) => program.padded(value),
            _ => unreachable!("it is steady"),
        };
        let is_carried = program
            .operands([divisor])
            .iter()
            .any(|operand| each.carried.contains(&operand.tensor()));
        let (zero, size) =
            (program.zero(program.dtype(divisor)), program.prim(Prim::Abs, &[divisor]));
        let (is_ordinary, all) = (
            program.prim(Prim::Lt, &[zero, size]),
            if is_carried { &mut proviso } else { &mut condition },
        );
        *all = program.both(*all, is_ordinary);
    }
    Some(Needed { found, condition, proviso, point })
}

/// What the body compares its counter with, as for a diagonal, if the loop does not change that.
fn special_point(program: &Program, each: &Loop, counter: Expr) -> Option<Expr> {
    let mut inner = FxHashSet::from_iter(each.carried.iter().copied().chain([each.counter]));
    each_step(&each.body.steps, &mut |step| inner.extend(step.defined()));
    let all = program.all_roots(&each.body.steps).into_iter().chain(each.body.results.clone());
    program.post_order(all).into_iter().find_map(|test| {
        matches!(program.as_prim(test)?, Prim::Eq | Prim::Ne).then_some(())?;
        let sides = &program.graph[test].args;
        let point = sides[1 - sides.iter().position(|&side| side == counter)?];
        let node = &program.graph[point];
        let is_steady =
            program.operands([point]).iter().all(|operand| !inner.contains(&operand.tensor()));
        (is_steady && node.indices.is_empty() && !node.reads && !node.can_fail).then_some(point)
    })
}

/// The fewest of some fibres that suffice, and the divisors that this takes to be ordinary.
fn sufficient(
    program: &Program,
    each: &Loop,
    mut all: Vec<Found>,
    counter: Expr,
    point: Option<Expr>,
) -> Option<(Vec<Found>, Vec<Known>)> {
    all.truncate(TRIED_FIBRES);
    // The fibre that an outer loop picks last is usually the shortest, and the others are looked up again and again.
    all.sort_by_cached_key(|Found { fibre, .. }| {
        let newest = program.tensors_in(fibre.fixed.iter().flatten().copied()).into_iter().max();
        (
            fibre.level(program).is_none_or(|level| level == COLUMNS && fibre.fixed.len() == 2),
            std::cmp::Reverse(newest),
        )
    });
    let mut inner = FxHashSet::from_iter([each.counter]);
    each_step(&each.body.steps, &mut |step| inner.extend(step.defined()));
    let is_steady = |known: Known| match known {
        Known::Held(scalar) => !inner.contains(&scalar),
        Known::Like(value) => {
            let node = &program.graph[value];
            node.indices.is_empty()
                && !node.can_fail
                && program
                    .operands([value])
                    .iter()
                    .all(|operand| !inner.contains(&operand.tensor()))
                && program
                    .accesses([value])
                    .iter()
                    .all(|access| matches!(program.graph[access.0].op, Op::Read(_) | Op::Padded(_)))
        }
        _ => false,
    };
    let suffice = |fibres: &[Found], divides: bool| {
        let unstored = |op: Op, at: &[Expr]| {
            let tensor = op.accessed()?;
            fibres
                .iter()
                .any(|found| found.fibre.holds(program, counter, tensor, at))
                .then_some(())?;
            match op {
                Op::Read(_) => program.as_const(program.tensors[tensor].fill?),
                _ => Some(Scalar::Bool(false)),
            }
        };
        let mut assumption = Assumption::new(program, &unstored);
        assumption.apart = point.map(|point| [counter, point]);
        assumption.is_steady = Some(&is_steady as _).filter(|_| divides);
        (!fibres.is_empty() && assumption.is_idle(each)).then(|| assumption.divisors.take())
    };
    let divides = suffice(&all, false).is_none();
    let mut divisors = suffice(&all, divides)?;
    for at in (0..all.len()).rev() {
        let spared = all.remove(at);
        match suffice(&all, divides) {
            Some(others) => divisors = others,
            None => all.insert(at, spared),
        }
    }
    Some((all, divisors))
}
