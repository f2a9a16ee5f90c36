//! Orders a dense statement's loops by stride, and marks those to vectorise, unroll and block.

use std::cmp::Reverse;

use super::registers::{Fit, Rows};
use super::strides::{Access, Stride, accesses};
use super::{Loop, LoopKind};
use crate::ir::transform::Freedom;
use crate::ir::{Expr, Identity, IndexId, IndexSet, Op, Program, Range, Statement};
use crate::target::Target;
use crate::target::tuning::{HEAVY_COST, REUSED_BLOCK, SHORT_AXIS, SHORT_FOLD, STREAMED_BLOCK};

/// What a statement's meaning allows.
pub(super) struct Liberties {
    /// The indices of the target, if distinct values of them write distinct elements. That of a scan is left out.
    pub outputs: Option<IndexSet>,
    /// The identity, if the reduced indices may be grouped in any way, in their order.
    pub identity: Option<Identity>,
    /// Whether they may also be visited in any order, and in several accumulators.
    pub reorders: bool,
    pub optimize: bool,
}

impl Liberties {
    pub fn of(program: &Program, statement: &Statement, freedom: Freedom) -> Liberties {
        let mut outputs = program.output_indices(statement);
        outputs
            .iter_mut()
            .for_each(|outputs| outputs.retain(|index| Some(*index) != statement.scan()));
        let (identity, reorders) =
            (freedom.identity(program, statement), freedom.reorders(program, statement));
        Liberties { outputs, identity, reorders, optimize: freedom.optimize }
    }
}

pub(super) fn is_long(program: &Program, range: Range) -> bool {
    program.known_length(range).is_none_or(|length| length > SHORT_AXIS)
}

/// The indices of a statement that is [flat](super::Nest::flat) throughout, in the order of its subscripts.
fn flat_indices(fit: Fit<'_>, may: &Liberties) -> Option<IndexSet> {
    let Fit { program, statement, .. } = fit;
    let (mut all, write) = accesses(program, statement);
    let is_map = statement.reducer.is_none() && !statement.target.is_empty();
    all.extend(is_map.then_some(write));
    all.retain(|access| !access.subscripts.is_empty());
    let first = all.first()?.subscripts;
    let indices: IndexSet = first.iter().map(|&at| program.as_index(at)).collect::<Option<_>>()?;
    let nodes = || {
        program.post_order_by(statement.bodies(), |_, node| {
            if let Op::Read(_) = node.op { &[] } else { &node.args }
        })
    };
    let is_flat = (is_map || statement.target.is_empty() && may.reorders)
        && indices.len() > 1
        && indices.len() == statement.ranges.len()
        && statement
            .ranges
            .iter()
            .all(|&range| indices.contains(&range.index) && !program.is_dependent(range))
        && all.iter().all(|access| {
            access.subscripts == first && access.stride(indices[indices.len() - 1]) == Stride::Unit
        })
        && program.tensors[statement.tensor].tag.is_none()
        && fit.cost() <= 8 * HEAVY_COST
        && nodes().iter().all(|&expr| !matches!(program.graph[expr].op, Op::Index(_)));
    is_flat.then_some(indices)
}

/// The first of the candidates along which the fewest accesses stride.
pub(super) fn vector_choice(
    fit: Fit<'_>,
    candidates: impl Iterator<Item = IndexId>,
) -> Option<IndexId> {
    let (reads, write) = accesses(fit.program, fit.statement);
    let is_written = |range: &Range| write.stride(range.index) != Stride::None;
    // A reduction writes far less often than it reads.
    let write_weight = if fit.statement.ranges.iter().all(is_written) { 3 } else { 1 };
    candidates.min_by_key(|&index| {
        let strided = reads.iter().filter(|read| read.stride(index) == Stride::Other).count();
        let range = fit.statement.range(index);
        let is_short_fold = fit.statement.fold().is_some()
            && !is_written(&range)
            && fit.program.known_length(range).is_some_and(|length| length <= SHORT_FOLD);
        8 * usize::from(fit.stub(index).is_some() || is_short_fold)
            + 2 * strided
            + write_weight * usize::from(write.stride(index) == Stride::Other)
    })
}

fn serial(indices: &[IndexId]) -> Vec<Loop> {
    indices.iter().map(|&index| Loop::new(index, LoopKind::Serial)).collect()
}

/// The loops of a dense statement, and how many are [flat](super::Nest::flat).
pub(super) fn order(
    program: &Program,
    statement: &Statement,
    may: &Liberties,
    target: &Target,
) -> (Vec<Loop>, usize) {
    let (fit, written) = (Fit { program, statement, target }, statement.indices());
    let Some(outputs) = &may.outputs else { return (serial(&written), 0) };
    if let Some(indices) =
        (may.optimize && target.device.is_none()).then(|| flat_indices(fit, may)).flatten()
    {
        let mut loops = serial(&indices);
        loops[indices.len() - 1].kind = LoopKind::Vector(fit.unrolling());
        return (loops, indices.len() - 1);
    }
    // The loops that other ranges depend on stay outermost, as they are written.
    let (pinned, free) = written.split_at(program.box_depth(statement));
    let mut outer = outputs.clone();
    outer.retain(|index| free.contains(index));
    let inner = free.iter().copied().filter(|index| !outputs.contains(index)).collect();
    let (reads, write) = accesses(program, statement);
    let mut order = Order { fit, reads, write, outer, inner };
    let vector =
        (may.optimize && !order.is_small_copy()).then(|| order.sort(may.reorders)).flatten();
    let vector = vector.filter(|_| target.device.is_none());
    if vector.is_some() && pinned.is_empty() && order.is_interleaved() {
        let mut loops = serial(&[&order.outer[..], &order.inner].concat());
        loops[order.outer.len() - 1].kind = LoopKind::Vector(fit.unrolling());
        return (loops, 1);
    }
    let loops = match vector {
        Some(vector) => order.tiled(vector),
        None => serial(&[order.outer, order.inner].concat()),
    };
    ([serial(pinned), loops].concat(), 0)
}

struct Order<'a> {
    fit: Fit<'a>,
    reads: Vec<Access<'a>>,
    write: Access<'a>,
    /// The indices of the target, outermost first.
    outer: IndexSet,
    /// The reduced ones.
    inner: IndexSet,
}

/// Indices of which several values go through the body together, each with that number.
type Jams = Vec<(IndexId, usize)>;

impl Order<'_> {
    /// A small transposing copy, such as a packed operand, is not worth the code of a tile.
    fn is_small_copy(&self) -> bool {
        let Fit { program, statement, .. } = self.fit;
        let strides =
            |&last: &IndexId| self.reads.iter().any(|read| read.stride(last) == Stride::Other);
        statement.reducer.is_none()
            && program.graph[statement.body].op.accessed().is_some()
            && program
                .known_points(statement.ranges.iter().copied())
                .is_some_and(|points| points <= SHORT_AXIS * SHORT_AXIS / 2)
            && self.outer.last().is_some_and(strides)
    }

    /// Whether the last index of the result is short, and follows the one before it through memory in every
    /// access, as the channels of a pixel do. The two then make one long row.
    fn is_interleaved(&self) -> bool {
        let (Fit { program, statement, .. }, &[.., pixel, channel]) = (self.fit, &self.outer[..])
        else {
            return false;
        };
        let range = statement.range(channel);
        let is_short = program.as_int(range.start) == Some(0)
            && program.known_length(range).is_some_and(|length| length < 8);
        let is_window = program
            .known_points(self.inner.iter().map(|&index| statement.range(index)))
            .is_some_and(|points| points <= SHORT_AXIS);
        let follows = |access: &Access<'_>| {
            let has_neither = |&at: &Expr| {
                program.graph[at].indices.iter().all(|index| ![pixel, channel].contains(index))
            };
            match access.subscripts {
                [others @ .., before, last] if program.as_index(*last) == Some(channel) => {
                    others.iter().all(has_neither)
                        && access.stride(channel) == Stride::Unit
                        && program.affine(*before).is_some_and(|affine| {
                            affine.coefficient(pixel) == 1 && affine.coefficient(channel) == 0
                        })
                }
                all => all.iter().all(has_neither),
            }
        };
        let values = || {
            program.post_order_by(statement.bodies(), |_, node| {
                if let Op::Read(_) = node.op { &[] } else { &node.args }
            })
        };
        is_short
            && is_window
            && statement.fold().is_none()
            && is_long(program, statement.range(pixel))
            && program.tensors[statement.tensor].tag.is_none()
            && self.reads.iter().chain([&self.write]).all(follows)
            && values().into_iter().all(|expr| {
                program.as_index(expr).is_none_or(|index| ![pixel, channel].contains(&index))
            })
            && statement.target.iter().all(|&at| program.as_index(at).is_some())
            && program.accesses(statement.bodies()).iter().all(|read| {
                program.graph[read.0].op.is_checked()
                    && program.graph[read.0].args.iter().all(|&at| program.affine(at).is_some())
            })
    }

    /// Puts the indices with the longest strides outermost, and chooses the one to vectorise.
    fn sort(&mut self, reorders: bool) -> Option<IndexId> {
        let distances = |index| self.reads.iter().map(move |read| read.distance(index));
        self.outer.sort_by_key(|&index| {
            Reverse((self.write.distance(index), distances(index).sum::<usize>()))
        });
        if reorders {
            self.inner.sort_by_key(|&index| Reverse(distances(index).max()));
        }
        let candidates =
            self.outer.iter().rev().chain(self.inner.iter().rev().filter(|_| reorders));
        vector_choice(self.fit, candidates.copied())
    }

    /// Whether the rows of a tile along `index` would share something. In a reduction, that is a vector operand
    /// which lacks the index. In a map, it is the cache lines of a transposed operand.
    fn shares(&self, index: IndexId, vector: IndexId) -> bool {
        self.reads.iter().any(|read| match (read.stride(vector), read.stride(index)) {
            (along, across) if self.inner.is_empty() => {
                (along, across) == (Stride::Other, Stride::Unit)
            }
            (along, across) => along != Stride::None && across == Stride::None,
        })
    }

    /// The register tile: its rows, and its vectors.
    fn tile(&self, vector: IndexId) -> (Jams, usize) {
        let (fit @ Fit { program, statement, .. }, is_light) =
            (self.fit, self.fit.cost_along(vector) <= HEAVY_COST);
        // A heavy body is copied only for what the copies then have in common.
        let has_common_part = |index| {
            2 * program
                .weighted_cost(&[statement.body], |indices| u32::from(indices.contains(&index)))
                <= fit.cost()
        };
        let candidates = self
            .outer
            .iter()
            .copied()
            .rev()
            .filter(|&index| index != vector && (is_light || has_common_part(index)));
        let mut sharing =
            candidates.clone().filter(|&index| is_light && self.shares(index, vector));
        // An axis of the result that is too short for a vector goes through the body whole, unless only longer ones share vectors.
        let has_better = !self.inner.is_empty()
            && sharing.clone().next().is_some()
            && sharing.clone().all(|index| fit.stub(index).is_none());
        let (mut jams, mut rows) = (Jams::new(), 1);
        for index in candidates.filter(|_| !has_better) {
            if let Some(length @ 2..) = fit.stub(index)
                && rows * length <= fit.accumulators()
            {
                jams.push((index, length));
                rows *= length;
            }
        }
        if jams.is_empty()
            && let Some(index) = sharing.next()
        {
            let (rows, vectors) = fit.tile(vector, Rows::Free);
            // A tile with more rows than the axis has would never run.
            let length = program.known_length(statement.range(index)).filter(|&length| length > 1);
            return (vec![(index, length.map_or(rows, |length| length.min(rows)))], vectors);
        }
        // A short reduction has no chains to overlap, and its scalar operands are better off with the registers.
        let depth = program.known_points(self.inner.iter().map(|&index| statement.range(index)));
        let is_short = depth.is_some_and(|depth| (2..=fit.accumulators() / rows).contains(&depth));
        let vectors = if !jams.is_empty() && self.outer.contains(&vector) && is_short {
            1
        } else {
            fit.tile(vector, Rows::Fixed(rows)).1
        };
        (jams, vectors)
    }

    /// The loop over blocks of the reduction, if the tile should come back to the result.
    fn blocks(&self, vector: IndexId, jams: &Jams, vectors: usize) -> Option<Loop> {
        let Fit { program, statement, .. } = self.fit;
        let &index = self.inner.first().filter(|_| self.outer.contains(&vector))?;
        // A scan can go on from its result only if that holds its totals unrounded.
        let mut totals =
            statement.fold().into_iter().flat_map(|fold| statement.tensors().zip(&fold.combine));
        let can_resume =
            totals.all(|(tensor, &total)| program.tensors[tensor].ty.dtype == program.dtype(total));
        // With few rows in all, the operand that they share is read from memory about once.
        let rows = program.known_points(
            self.outer
                .iter()
                .filter(|&&other| other != vector)
                .map(|&other| statement.range(other)),
        );
        let is_thin = rows.is_some_and(|rows| rows <= STREAMED_BLOCK as usize)
            && self.fit.vector_count(vector).is_none_or(|count| count > SHORT_AXIS);
        let has_stream = program.accesses(statement.bodies()).iter().any(|read| {
            [index, vector].iter().all(|index| program.graph[read.0].indices.contains(index))
        });
        let size =
            if has_stream && (jams.is_empty() || is_thin) { STREAMED_BLOCK } else { REUSED_BLOCK };
        let is_spanned =
            jams.is_empty() && self.fit.vector_count(vector).is_some_and(|count| count <= vectors);
        let is_long = program
            .known_length(statement.range(index))
            .is_none_or(|length| length > size as usize);
        (can_resume && is_long && !is_spanned).then(|| Loop::new(index, LoopKind::Block(size)))
    }

    fn tiled(mut self, vector: IndexId) -> Vec<Loop> {
        let (jams, vectors) = self.tile(vector);
        let rows = |index| jams.iter().find(|jam| jam.0 == index).map(|jam| jam.1);
        for list in [&mut self.outer, &mut self.inner] {
            list.sort_by_key(|&index| (index == vector, rows(index).is_some()));
        }
        let kind = |index| match rows(index) {
            _ if index == vector => LoopKind::Vector(vectors),
            Some(rows) => LoopKind::Jam(rows),
            None => LoopKind::Serial,
        };
        let mut loops: Vec<_> = self
            .outer
            .iter()
            .chain(&self.inner)
            .map(|&index| Loop::new(index, kind(index)))
            .collect();
        if let Some(blocks) = self.blocks(vector, &jams, vectors) {
            loops.insert(self.outer.len() - 1 - jams.len(), blocks);
        }
        loops
    }
}
