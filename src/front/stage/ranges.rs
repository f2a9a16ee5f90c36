//! Infers the range of each index from the subscripts in which it appears.

use super::Stager;
use super::points::Access;
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::ir::{Affine, Expr, IndexId, Linear, Op, Range, Requirement, Step, TensorId};
use crate::limits::MAX_EXTENT;
use crate::world::Prim;

pub(super) struct IndexSpec {
    pub index: IndexId,
    /// The bounds, if they were given.
    pub range: Option<[Expr; 2]>,
    pub place: Place,
}

/// The left side of a statement.
pub(super) struct Left<'a> {
    pub subscripts: &'a [Expr],
    /// The tensor of the same rank that the name stood for before.
    pub earlier: Option<TensorId>,
    /// Whether the statement keeps that tensor's shape.
    pub updates: bool,
    pub place: &'a Place,
}

/// An affine subscript on one axis.
#[derive(Clone)]
struct Use {
    subscript: Affine,
    extent: Expr,
    /// The tensor and the axis, or nothing for a pinned extent.
    axis: Option<(TensorId, usize)>,
    place: Place,
}

/// What is known of one index.
struct Known {
    index: IndexId,
    explicit: Option<[Expr; 2]>,
    /// The use that other plain uses must agree with.
    first_plain: Option<Use>,
    /// The end is the least of these.
    bounds: Vec<Expr>,
    /// The shifted uses that have lowered it, each with how far it is shifted, if that is a matter of shapes.
    shifts: Vec<(Use, Option<Linear>)>,
}

impl Known {
    fn is_open(&self) -> bool {
        self.explicit.is_none() && self.bounds.is_empty()
    }
}

struct Inference<'a, 'w> {
    stager: &'a mut Stager<'w>,
    known: Vec<Known>,
}

impl Stager<'_> {
    /// The ranges of `indices`. Extents that must agree become requirements.
    pub(super) fn ranges(
        &mut self,
        indices: &[IndexSpec],
        accesses: &[Access],
        target: &Left<'_>,
    ) -> Result<Vec<Range>> {
        let (mut reads, mut padded) = (Vec::new(), Vec::new());
        for Access { tensor, subscripts, may_leave, place } in accesses {
            for read in self.uses(*tensor, subscripts.iter().copied(), place) {
                let is_free = read.axis.is_some_and(|(_, axis)| may_leave[axis]);
                if is_free { &mut padded } else { &mut reads }.push(read);
            }
        }
        let written = target.subscripts.iter().copied().map(Some);
        let left =
            target.earlier.map_or(Vec::new(), |tensor| self.uses(tensor, written, target.place));
        let (plain, mut shifted): (Vec<_>, Vec<_>) =
            reads.into_iter().partition(|read| read.subscript.as_plain().is_some());
        let known = |spec: &IndexSpec| Known {
            index: spec.index,
            explicit: spec.range,
            first_plain: None,
            bounds: Vec::new(),
            shifts: Vec::new(),
        };
        let mut inference = Inference { stager: self, known: indices.iter().map(known).collect() };
        shifted.iter().chain(&left).try_for_each(|read| inference.check_offset(read))?;

        let is_shifted = |index| shifted.iter().any(|read| read.subscript.coefficient(index) != 0);
        let kept = left.iter().filter(|written| {
            target.updates && written.subscript.as_plain().is_some_and(|index| !is_shifted(index))
        });
        for read in inference.pinned(indices)?.iter().chain(&plain).chain(kept) {
            inference.agree(read);
        }
        loop {
            if let Some(at) =
                shifted.iter().position(|read| inference.open_indices(read).count() <= 1)
            {
                inference.lower(&shifted.remove(at));
            } else if let Some(written) =
                left.iter().find(|written| inference.open_indices(written).count() == 1)
            {
                inference.lower(written);
            } else if !padded.iter().any(|read| inference.adopt(read)) {
                break;
            }
        }
        for at in 0..indices.len() {
            inference.compare_shifted(at, &left, target.updates);
        }
        let range = |(at, spec): (usize, &IndexSpec)| {
            inference.range(at).ok_or_else(|| {
                let index = &inference.stager.program.indices[spec.index];
                error!(Extent, "nothing determines the extent of `{index}`")
                    .at(&spec.place)
                    .with_help(format!("give it a range, as in `for {index} in 0..n`"))
            })
        };
        let ranges = indices.iter().enumerate().map(range).collect::<Result<_>>()?;
        self.in_order_of_dependence(ranges, target.place)
    }

    /// The order of the loops: that of first appearance, but that each index comes after those that its bounds use.
    fn in_order_of_dependence(&self, mut pending: Vec<Range>, place: &Place) -> Result<Vec<Range>> {
        let (graph, mut ordered) = (&self.program.graph, Vec::<Range>::new());
        while let Some(first) = pending.first() {
            let is_open = |index: &IndexId| ordered.iter().any(|range| range.index == *index);
            let is_ready = |range: &Range| {
                [range.start, range.end]
                    .iter()
                    .all(|&bound| graph[bound].indices.iter().all(is_open))
            };
            let Some(at) = pending.iter().position(is_ready) else {
                return Err(error!(
                    Extent,
                    "the range of `{}` depends on itself", self.program.indices[first.index]
                )
                .at(place));
            };
            ordered.push(pending.remove(at));
        }
        Ok(ordered)
    }

    fn uses(
        &self,
        tensor: TensorId,
        subscripts: impl Iterator<Item = Option<Expr>>,
        place: &Place,
    ) -> Vec<Use> {
        let axes = subscripts.zip(&self.program.tensors[tensor].shape).enumerate();
        let affine = axes.filter_map(|(axis, (subscript, &extent))| {
            let subscript =
                self.program.affine(subscript?).filter(|affine| !affine.terms.is_empty())?;
            Some(Use { subscript, extent, axis: Some((tensor, axis)), place: place.clone() })
        });
        affine.collect()
    }
}

impl Inference<'_, '_> {
    fn position(&self, index: IndexId) -> usize {
        self.known
            .iter()
            .position(|known| known.index == index)
            .expect("the statement lists its indices")
    }

    /// The positions of a subscript's indices, in the statement's order.
    fn indices<'a>(&'a self, read: &'a Use) -> impl Iterator<Item = usize> + 'a {
        (0..self.known.len()).filter(|&at| read.subscript.coefficient(self.known[at].index) != 0)
    }

    fn open_indices<'a>(&'a self, read: &'a Use) -> impl Iterator<Item = usize> + 'a {
        self.indices(read).filter(|&at| self.known[at].is_open())
    }

    fn pinned(&mut self, indices: &[IndexSpec]) -> Result<Vec<Use>> {
        let is_in_kernel = self.stager.frame().function.is_none();
        let (program, mut uses) = (&mut self.stager.program, Vec::new());
        for spec in indices.iter().filter(|_| is_in_kernel) {
            let name = &program.indices[spec.index];
            let Some(&(_, extent)) = self.stager.pins.extents.iter().find(|pin| pin.0 == *name)
            else {
                continue;
            };
            if extent as u64 > MAX_EXTENT as u64 {
                return Err(error!(
                    Limit,
                    "the pinned extent {extent} is above the limit of {MAX_EXTENT}"
                ));
            }
            let subscript =
                Affine { terms: [(spec.index, 1)][..].into(), offset: Linear::default() };
            uses.push(Use {
                subscript,
                extent: program.int(extent as i64),
                axis: None,
                place: spec.place.clone(),
            });
        }
        Ok(uses)
    }

    fn check_offset(&self, read: &Use) -> Result<()> {
        let descends = read.subscript.terms.iter().any(|term| term.1 < 0);
        let negative = read.subscript.offset.as_constant().is_some_and(|offset| {
            // `len(x) - 1 - i` is right even where the extent is known to be 0 or 1.
            offset < i64::from(descends)
                && !(descends && self.stager.program.as_int(read.extent) == Some(offset + 1))
        });
        if negative && self.indices(read).all(|at| self.known[at].explicit.is_none()) {
            return Err(error!(
                OutOfRange,
                "a negative offset reaches before the start of {}",
                self.describe(read)
            )
            .at(&read.place)
            .with_help("write `pad(x[i-1], 0)`, guard it with `if i > 0`, or give a range: `for i in 1..len(x)`"));
        }
        Ok(())
    }

    fn describe(&self, read: &Use) -> String {
        match read.axis {
            Some((tensor, axis)) => {
                format!("axis {axis} of `{}`", self.stager.program.tensors[tensor].name)
            }
            None => "its pinned extent".into(),
        }
    }

    /// Takes the extent of a plain use, or requires it to equal the one already taken.
    fn agree(&mut self, read: &Use) {
        let at = self.position(read.subscript.terms[0].0);
        if self.known[at].explicit.is_some() {
            return;
        }
        let Some(first) = &self.known[at].first_plain else {
            self.known[at].bounds.push(read.extent);
            self.known[at].first_plain = Some(read.clone());
            return;
        };
        if !self.stager.extents.equal(&self.stager.program, first.extent, read.extent) {
            let index = self.stager.program.indices[self.known[at].index].clone();
            let fault =
                Fault::Disagree { index, sources: [self.describe(first), self.describe(read)] };
            let requirement = Requirement {
                extents: [first.extent, read.extent],
                fault,
                place: read.place.clone(),
            };
            self.stager.emit(Step::Require(requirement));
        }
    }

    /// Lowers the end of one index so that the subscript stays in range: the index that has no
    /// end yet, or else the first that has no explicit range.
    fn lower(&mut self, read: &Use) {
        let inferred = || self.indices(read).find(|&at| self.known[at].explicit.is_none());
        let Some(at) = self.open_indices(read).next().or_else(inferred) else { return };
        let varies = |&bound: &Expr| !self.stager.program.graph[bound].indices.is_empty();
        if self.indices(read).any(|other| self.known[other].explicit.iter().flatten().any(varies)) {
            // The subscript is checked when the statement runs.
            return;
        }
        let step = read.subscript.coefficient(self.known[at].index);
        // The rest of the subscript, at its extreme in the direction in which the index moves it.
        let mut rest = read.subscript.offset.clone();
        for &(index, coefficient) in &read.subscript.terms {
            let other = self.position(index);
            let Some(range) = (other != at).then(|| self.range(other)).flatten() else { continue };
            let program = &self.stager.program;
            let far = (coefficient > 0) == (step > 0);
            rest = rest.plus(
                coefficient,
                &if far {
                    program.linear(range.end).shifted(-1)
                } else {
                    program.linear(range.start)
                },
            );
        }
        let program = &mut self.stager.program;
        let last = program.linear(read.extent).shifted(-1);
        let offset = if step > 0 {
            read.subscript.offset.clone()
        } else {
            last.clone().plus(-1, &read.subscript.offset)
        };
        let shift = if step > 0 { rest.clone() } else { last.plus(-1, &rest) };
        self.known[at].shifts.push((read.clone(), offset.as_constant().map(|_| shift)));
        let room =
            if step > 0 { program.linear(read.extent).shifted(-1).plus(-1, &rest) } else { rest };
        let mut end = program.sum(&room.shifted(step.abs()));
        if step.abs() > 1 {
            let divisor = program.int(step.abs());
            end = program.prim(Prim::Div, &[end, divisor]);
        }
        let bounds = &mut self.known[at].bounds;
        let excess = |bound| self.stager.extents.difference(&self.stager.program, bound, end);
        match bounds.iter_mut().find_map(|bound| Some((excess(*bound)?, bound))) {
            Some((excess, bound)) if excess > 0 => *bound = end,
            Some(_) => {}
            None => bounds.push(end),
        }
    }

    /// Requires the extents along a shifted index to differ by no more than its largest shift. Otherwise
    /// the shortest would cut the others off in silence. A shift by a variable is a window, and explains anything.
    fn compare_shifted(&mut self, at: usize, left: &[Use], updates: bool) {
        let Known { index, first_plain, shifts, .. } = &self.known[at];
        let index = *index;
        let written = left.iter().filter(|written| written.subscript.terms[..] == [(index, 1)]);
        let whole =
            written.clone().filter(|written| updates && written.subscript.as_plain().is_some());
        let uses: Vec<_> = first_plain
            .iter()
            .chain(shifts.iter().map(|shift| &shift.0))
            .chain(whole)
            .cloned()
            .collect();
        let is_pinned = |read: &Use| read.axis.is_none();
        let amounts = shifts.iter().map(|shift| shift.1.clone()).chain(
            written.map(|written| written.subscript.offset.as_constant().map(Linear::constant)),
        );
        let Some(amounts) = amounts.collect::<Option<Vec<_>>>() else { return };
        if shifts.is_empty() || uses.iter().any(is_pinned) {
            return;
        }
        let mut compared = vec![uses[0].extent];
        for read in &uses[1..] {
            let Stager { extents, program, .. } = &mut *self.stager;
            if compared.iter().any(|&extent| extents.equal(program, extent, read.extent)) {
                continue;
            }
            compared.push(read.extent);
            let fixed =
                program.int(amounts.iter().filter_map(Linear::as_constant).fold(0, i64::max));
            let most = amounts.iter().filter(|amount| amount.as_constant().is_none()).fold(
                fixed,
                |most, amount| {
                    let amount = program.sum(amount);
                    program.prim(Prim::Max, &[most, amount])
                },
            );
            // With strides, the extents are compared in steps, of which the last may be partial.
            let steps = [&uses[0], read].map(|read| read.subscript.coefficient(index).abs());
            let [a, b] = [(&uses[0], steps[1]), (read, steps[0])]
                .map(|(read, step)| Linear::default().plus(step, &program.linear(read.extent)));
            let [gap, slack] = [
                a.plus(-1, &b),
                Linear::constant(steps[0] * steps[1] - 1)
                    .plus(steps[0].max(steps[1]), &program.linear(most)),
            ]
            .map(|sum| program.sum(&sum));
            let gap = program.prim(Prim::Abs, &[gap]);
            let is_explained = program.prim(Prim::Le, &[gap, slack]);
            let other =
                program.fold(Op::If, &[is_explained, uses[0].extent, read.extent], &Place::Unknown);
            let (index, sources) =
                (program.indices[index].clone(), [self.describe(&uses[0]), self.describe(read)]);
            self.stager.require(
                [uses[0].extent, other],
                || Fault::Unexplained { index, sources },
                &read.place,
            );
        }
    }

    /// Gives an index that nothing else determines the extent of an axis where it is padded.
    fn adopt(&mut self, read: &Use) -> bool {
        let open: Vec<_> = self.open_indices(read).collect();
        match open[..] {
            [at] if read.subscript.coefficient(self.known[at].index) == 1 => {
                self.known[at].bounds.push(read.extent);
                true
            }
            _ => false,
        }
    }

    fn range(&mut self, at: usize) -> Option<Range> {
        let known = &mut self.known[at];
        known.bounds.iter_mut().for_each(|bound| *bound = self.stager.shortened(*bound));
        let program = &mut self.stager.program;
        let [start, end] = match known.explicit {
            Some(bounds) => bounds,
            None => {
                let least = |a, b| program.prim(Prim::Min, &[a, b]);
                let end = known.bounds.iter().copied().reduce(least)?;
                [program.int(0), end]
            }
        };
        // Clamping keeps the range the same, and lets the end double as an extent.
        let clamps = program.as_int(start).is_some_and(|start| start >= 0);
        Some(Range {
            index: known.index,
            start,
            end: if clamps { program.at_least_zero(end) } else { end },
        })
    }
}
