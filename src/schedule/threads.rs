//! Decides which loop of a nest threads share out, and how their results come together.

use super::nest::{Draft, Origin};
use super::order::is_long;
use super::{Loop, LoopKind, Writes};
use crate::ir::{IndexId, Program};
use crate::target::tuning::{LEAST_SHARED_AXIS, UNSHARED_WORK};
use crate::tensor::Tag;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    None,
    /// The chunks write distinct elements, or each has scalar totals of its own.
    Chunks(IndexId),
    /// Each chunk reduces into a copy of the target.
    IntoCopies(IndexId),
    /// The chunks of a scan are first reduced, which tells each what to start from.
    Scanned(IndexId),
}

impl Sharing {
    pub fn index(self) -> Option<IndexId> {
        match self {
            Sharing::None => None,
            Sharing::Chunks(index) | Sharing::IntoCopies(index) | Sharing::Scanned(index) => {
                Some(index)
            }
        }
    }
}

pub(super) fn sharing(program: &Program, draft: &Draft<'_>, origin: Origin) -> Sharing {
    let (statement, Some(outermost)) = (draft.statement, draft.loops.first()) else {
        return Sharing::None;
    };
    let regroups = draft.may.identity.is_some();
    match draft.tagged_index(program) {
        Some(index) => Sharing::Chunks(index),
        None if draft.is_tiny(program) || draft.is_one_fibre() => Sharing::None,
        None if statement.target.is_empty() && regroups => Sharing::Chunks(outermost.index),
        None if let Some(each) = draft.independent_loop(program) => Sharing::Chunks(each.index),
        None if statement.scan() == Some(outermost.index)
            && regroups
            && draft.loops.len() == 1
            && draft.traversal.is_none() =>
        {
            Sharing::Scanned(outermost.index)
        }
        None if origin == Origin::Memory && regroups && draft.may_have_copies(program) => {
            Sharing::IntoCopies(outermost.index)
        }
        None => Sharing::None,
    }
}

impl Draft<'_> {
    fn sparse_writes(&self) -> Option<&Writes> {
        self.traversal.as_ref()?.writes.as_ref()
    }

    /// The loops whose whole range is known before the nest starts, and may be cut.
    fn cuttable(&self, program: &Program) -> &[Loop] {
        match self.sparse_writes() {
            Some(writes) if writes.ordered == 0 => &[],
            _ if self.traversal.is_some() || !program.is_box(self.statement) => &self.loops[..1],
            _ => &self.loops,
        }
    }

    /// The index that a tag asks for. Whether that is safe to share out is for the check of races to say.
    fn tagged_index(&self, program: &Program) -> Option<IndexId> {
        let Some(Tag::Parallel(axis)) = program.tensors[self.statement.tensor].tag else {
            return None;
        };
        let &index = program.graph[*self.statement.target.get(axis)?].indices.first()?;
        (self.cuttable(program).iter().any(|each| each.index == index)
            && Some(index) != self.statement.scan())
        .then_some(index)
    }

    /// Whether its only loop goes through a row of a matrix, whose extent says nothing of the work.
    fn is_one_fibre(&self) -> bool {
        let mut iterators =
            self.traversal.iter().flat_map(|traversal| traversal.iterators.values());
        self.loops.len() == 1
            && iterators.any(|own| own.steps && own.level > 0)
            && self.traversal.as_ref().is_some_and(|traversal| traversal.lead.is_none())
    }

    fn is_tiny(&self, program: &Program) -> bool {
        let points = program.known_points(self.statement.ranges.iter().copied());
        points.is_some_and(|points| {
            points.saturating_mul(program.cost_of_all(&self.bodies) as usize) <= UNSHARED_WORK
        })
    }

    /// The outermost loop whose iterations write distinct elements, and a long one if there is any.
    fn independent_loop(&self, program: &Program) -> Option<&Loop> {
        let statement = self.statement;
        let is_long = |each: &Loop| is_long(program, statement.range(each.index));
        // The parts of a sparse result are joined in the order of their chunks.
        let keeps_order = |each: &Loop| {
            let has_axis = |&at: &_| {
                program.graph[at].indices[..] == [each.index] && program.ascends(at, each.index)
            };
            self.traversal.is_none() || statement.target.iter().any(has_axis)
        };
        // A short row of vectors is never cut, and its loop is better off knowing its length.
        let is_worth_cutting = |each: &Loop| {
            self.traversal.is_some() || !matches!(each.kind, LoopKind::Vector(_)) || is_long(each)
        };
        let candidates = self.cuttable(program).iter().filter(|each| {
            Some(each.index) != statement.scan()
                && keeps_order(each)
                && is_worth_cutting(each)
                && program.separates(statement, each.index)
        });
        // An outer loop that gives a few threads work is better than cutting the rows inside it.
        let is_enough = |each: &Loop| {
            each.kind == LoopKind::Serial
                && program
                    .known_length(statement.range(each.index))
                    .is_some_and(|length| length >= LEAST_SHARED_AXIS)
        };
        candidates.min_by_key(|each| !is_long(each) && !is_enough(each))
    }

    /// Whether it is a scatter by operators, which cannot fail when the copies are merged.
    fn may_have_copies(&self, program: &Program) -> bool {
        let is_scatter = self.may.outputs.as_ref().is_none_or(|outputs| outputs.is_empty())
            || self.traversal.is_some()
            || !program.is_box(self.statement);
        is_scatter
            && self.sparse_writes().is_none()
            && self.loops.iter().all(|each| each.gap.is_none())
            && self.statement.has_operators()
            && self
                .statement
                .reducer
                .iter()
                .flat_map(|reducer| program.combination(reducer))
                .all(|next| !program.graph[next].can_fail)
    }
}
