//! Fuses consecutive statements along a shared axis, so that they run tile by tile.
//!
//! Each nest keeps its own loops. What one writes is still in the cache when the next reads it,
//! and a temporary that nothing else needs shrinks to one tile. Siblings, which only read the same
//! operand, share a group too, and so do operands of one later statement.

use rustc_hash::FxHashMap;

use crate::ir::{Expr, Extents, IndexId, Op, Program, Range, Step, TensorId};
use crate::schedule::{Action, LoopKind, Nest, Write};
use crate::target::tuning::MAX_GROUP;

/// Collects actions in order. The last statements form a group that the next may still join.
#[derive(Default)]
pub(super) struct Tiler {
    actions: Vec<Action>,
    group: Vec<Nest>,
    /// The ways to tile the group that are still possible. Each has an axis for each nest.
    tilings: Vec<Vec<usize>>,
    /// For each matrix, the first statement that reads it.
    readers: FxHashMap<TensorId, TensorId>,
}

impl Tiler {
    /// For steps among which exchanges end the groups, so that what would have fed a new one is in memory.
    pub fn looking_ahead(program: &Program, steps: &[Step]) -> Tiler {
        let mut readers = FxHashMap::default();
        for step in steps.iter().rev() {
            if let Step::Define(statement) = step {
                let operands = program.tensors_in(statement.roots()).into_iter();
                readers.extend(
                    operands
                        .filter(|&it| program.tensors[it].ty.rank() > 1)
                        .map(|it| (it, statement.tensor)),
                );
            }
        }
        Tiler { readers, ..Tiler::default() }
    }

    /// Adds an action before the open group. If there is one, the action must need only scalars.
    pub fn push_early(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn push_scalar(&mut self, program: &Program, tensor: TensorId, value: Expr) {
        if self.reads_group(program, [value]) {
            self.close(program);
        }
        self.actions.push(Action::Scalar(tensor, value));
    }

    /// Adds the nests of one statement. `replaces` is the tensor whose memory it takes over.
    pub fn push_statement(
        &mut self,
        program: &Program,
        extents: &Extents,
        mut nests: Vec<Nest>,
        replaces: Option<TensorId>,
        fuses: bool,
    ) {
        let (first, last) = (&nests[0], &nests[nests.len() - 1]);
        let with_axes = last.writes.iter().filter(|write| !write.target.is_empty());
        let acquire: Vec<_> =
            with_axes.map(|write| Action::Acquire(write.tensor, last.place.clone())).collect();
        // A plain copy, such as a packed operand, neither starts a group nor interrupts one.
        let is_copy = nests.len() == 1
            && first.box_depth == 0
            && first.traversal.is_none()
            && first.reduction.is_none()
            && matches!(program.graph[first.values[0]].op, Op::Read(_));
        let axes = if fuses && nests.len() == 1 { tile_axes(program, first) } else { Vec::new() };
        let tilings = self.extended_tilings(program, extents, first, &axes, replaces);
        if tilings.is_empty() {
            if is_copy
                && replaces.is_none()
                && !self.group.is_empty()
                && !self.reads_group(program, first.roots())
            {
                self.actions.extend(acquire.into_iter().chain([Action::Run(nests)]));
                return;
            }
            self.close(program);
        }
        self.actions.extend(acquire);
        if axes.is_empty() || is_copy && tilings.is_empty() {
            self.actions.extend(nests.into_iter().map(|nest| Action::Run(vec![nest])));
        } else {
            self.tilings = if tilings.is_empty() {
                axes.into_iter().map(|axis| vec![axis]).collect()
            } else {
                tilings
            };
            self.group.append(&mut nests);
        }
    }

    pub fn finish(mut self, program: &Program) -> Vec<Action> {
        self.close(program);
        self.actions
    }

    fn member(&self, tensor: TensorId) -> Option<usize> {
        self.group.iter().position(|nest| nest.writes.iter().any(|write| write.tensor == tensor))
    }

    fn reads_group(&self, program: &Program, roots: impl IntoIterator<Item = Expr>) -> bool {
        !self.group.is_empty()
            && program.tensors_in(roots).into_iter().any(|tensor| self.member(tensor).is_some())
    }

    /// The tilings of the group with `nest` in it. There are none if it cannot join.
    fn extended_tilings(
        &self,
        program: &Program,
        extents: &Extents,
        nest: &Nest,
        axes: &[usize],
        replaces: Option<TensorId>,
    ) -> Vec<Vec<usize>> {
        if self.group.is_empty() || self.group.len() == MAX_GROUP {
            return Vec::new();
        }
        // Each use of a member's result, with its subscripts.
        let reads = program
            .accesses(nest.roots())
            .into_iter()
            .map(|(read, tensor)| (tensor, program.graph[read].subscripts()));
        let uses = reads.chain(replaces.map(|old| (old, nest.target())));
        let uses: Vec<_> = uses
            .filter_map(|(tensor, subscripts)| Some((self.member(tensor)?, subscripts)))
            .collect();
        // A member may read any part of an earlier tensor, so that must not change between tiles.
        let clobbers = replaces.is_some_and(|old| {
            self.member(old).is_none()
                && program
                    .accesses(self.group.iter().flat_map(Nest::roots))
                    .iter()
                    .any(|read| read.1 == old)
        });
        // The group's function holds one range for each index.
        let differs = |range: &Range| {
            nest.ranges.iter().any(|other| other.index == range.index && other != range)
        };
        if clobbers || self.group.iter().flat_map(|member| &member.ranges).any(differs) {
            return Vec::new();
        }
        let extent = |nest: &Nest, axis: usize| program.tensors[nest.tensor()].shape[axis];
        let reader = self.readers.get(&nest.tensor());
        let is_companion =
            |member: &Nest| reader.is_some() && self.readers.get(&member.tensor()) == reader;
        let is_fed = !uses.is_empty() || self.group.iter().any(is_companion);
        // Tiles that cut the rows of every result would each go through all of memory, in short pieces.
        let cuts_rows = |tiling: &[usize], axis: usize| {
            let has_outer_axis = |(member, &axis): (&Nest, &usize)| {
                member.target()[..axis]
                    .iter()
                    .any(|&at| is_long(program, member, program.as_index(at)))
            };
            let depth = |index| nest.loops.iter().rposition(|each| Some(each.index) == index);
            let is_in_row = depth(program.as_index(nest.target()[axis]))
                .zip(depth(nest.vector_index()))
                .is_some_and(|(cut, vector)| cut + nest.flat >= vector);
            is_in_row && self.group.iter().zip(tiling).chain([(nest, &axis)]).all(has_outer_axis)
        };
        let extend = |tiling: &Vec<usize>| {
            let &axis = axes.iter().find(|&&axis| {
                extents.equal(program, extent(&self.group[0], tiling[0]), extent(nest, axis))
                    && uses.iter().all(|&(member, subscripts)| {
                        subscripts[tiling[member]] == nest.target()[axis]
                    })
                    && !cuts_rows(tiling, axis)
                    && (is_fed || self.has_sibling(program, tiling, nest, axis))
            })?;
            Some([&tiling[..], &[axis]].concat())
        };
        self.tilings.iter().filter_map(extend).collect()
    }

    /// Whether a member reads the same part of some matrix, in each tile, as the nest would along `axis`.
    /// Vectors do not count, because a loop over tiles of them costs about as much as it saves.
    fn has_sibling(&self, program: &Program, tiling: &[usize], nest: &Nest, axis: usize) -> bool {
        let along = |nest: &Nest, axis: usize| -> Vec<(TensorId, usize)> {
            let position = |(read, tensor): (Expr, TensorId)| {
                let subscripts = program.graph[read].subscripts();
                Some((
                    tensor,
                    subscripts
                        .iter()
                        .position(|&at| at == nest.target()[axis] && subscripts.len() > 1)?,
                ))
            };
            program.accesses(nest.values.iter().copied()).into_iter().filter_map(position).collect()
        };
        let reads = along(nest, axis);
        !reads.is_empty()
            && self
                .group
                .iter()
                .zip(tiling)
                .any(|(member, &axis)| along(member, axis).iter().any(|read| reads.contains(read)))
    }

    /// Ends the open group.
    pub fn close(&mut self, program: &Program) {
        let mut group = std::mem::take(&mut self.group);
        if group.len() > 1 {
            for (nest, &axis) in group.iter_mut().zip(&self.tilings[0]) {
                nest.split = program.as_index(nest.target()[axis]);
            }
        }
        self.actions.extend((!group.is_empty()).then_some(Action::Run(group)));
    }
}

/// The axes along which a nest can compute any part of its result alone. That of its vectors comes
/// last, because tiles along it must be wide.
fn tile_axes(program: &Program, nest: &Nest) -> Vec<usize> {
    let is_apart = nest
        .traversal
        .as_ref()
        .is_some_and(|traversal| traversal.writes.is_some() || traversal.scattered.is_some());
    let passes_whole = !program.routines.is_empty()
        && program
            .post_order(nest.roots())
            .into_iter()
            .any(|expr| program.as_whole(expr).is_some());
    let stands_alone = |write: &Write| {
        program.tensors[write.tensor].tag.is_some() || write.target[..] != *nest.target()
    };
    if nest.writes.iter().any(stands_alone)
        || nest.needs_points
        || nest.box_depth > 0
        || nest.has_copies
        || nest.product.is_some()
        || nest.split.is_none() && nest.traversal.is_none()
        || is_apart
        || passes_whole
    {
        return Vec::new();
    }
    let index = |axis: usize| program.as_index(nest.target()[axis]);
    let is_outer = |index: IndexId| nest.traversal.is_none() || nest.loops[0].index == index;
    // A nest has blocks so that it goes through a large operand once. Each tile of a short axis would go through all that lacks the axis.
    let has_blocks = nest.loops.iter().any(|each| matches!(each.kind, LoopKind::Block(_)));
    let reads = if has_blocks { program.accesses(nest.values.iter().copied()) } else { Vec::new() };
    let cuts_all = |index: IndexId| {
        let mut indices = reads.iter().map(|read| &program.graph[read.0].indices);
        is_long(program, nest, Some(index))
            || indices.all(|used| used.len() < 2 || used.contains(&index))
    };
    let mut axes: Vec<_> = (0..nest.target().len())
        .filter(|&axis| index(axis).is_some_and(|index| is_outer(index) && cuts_all(index)))
        .collect();
    axes.sort_by_key(|&axis| {
        (!is_long(program, nest, index(axis)), index(axis) == nest.vector_index())
    });
    axes
}

fn is_long(program: &Program, nest: &Nest, index: Option<IndexId>) -> bool {
    nest.ranges
        .iter()
        .any(|&range| Some(range.index) == index && super::order::is_long(program, range))
}
