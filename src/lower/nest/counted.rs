//! Lowers one counted loop of a nest, with the mark that says how its iterations may run.

use super::{Front, NestLowering};
use crate::loops::{Block, Build, Carry, For, Mark, Value, Vector};
use crate::schedule::LoopKind;
use crate::target::tuning::{
    LIGHT_SCATTER_COST, MAX_BLOCKS, SCATTER_STEPS, SERIAL_BLOCK, VECTOR_BLOCK,
};

impl NestLowering<'_> {
    /// The loop at `front`, over the range that its index has now.
    pub fn each(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        let each = self.next_loop(front);
        let range = self.ranges[&each.index];
        match each.kind {
            LoopKind::Merge(_) => self.merge(front, totals),
            _ if self.share.fixed.contains(&each.index) && !each.skips => {
                self.inside(&self.enter(front, range[0]), totals)
            }
            _ if let Some((_, lanes)) = self.share.lanes.filter(|lanes| lanes.0 == each.index) => {
                self.in_turns(front, range, lanes, totals)
            }
            LoopKind::Serial if self.has_accumulators(front, totals) => {
                self.in_accumulators(front, range, totals)
            }
            LoopKind::Block(size) => self.blocks(front, range, size),
            LoopKind::Serial
                if self.inserts_few(front)
                    && let Some(length) = self.known_length(each.index) =>
            {
                (0..length as i64).fold(totals.to_vec(), |totals, step| {
                    let at = self.b.offset(range[0], step);
                    self.inside(&self.enter(front, at), &totals)
                })
            }
            LoopKind::Serial if self.is_light_scatter(front) => {
                self.counted(front, Mark::Unrolled(SCATTER_STEPS), range, totals)
            }

            LoopKind::Vector(copies) if self.has_vectors => {
                self.vector(front, copies, range, totals)
            }
            LoopKind::Jam(rows) => self.counted(front, Mark::Jammed(rows), range, totals),
            _ => self.in_blocks(front, range, SERIAL_BLOCK, totals, |this, range, totals| {
                this.counted(front, Mark::Serial, range, totals)
            }),
        }
    }

    /// Whether the loop at `front` is the innermost of a scatter whose body costs little more than the loop.
    fn is_light_scatter(&self, front: &Front) -> bool {
        let nest = self.nest;
        nest.has_copies
            && nest.traversal.is_none()
            && nest.cost <= LIGHT_SCATTER_COST
            && front.depth + 1 == nest.loops.len()
            && nest.fold_depth == nest.loops.len()
    }

    fn vector(
        &mut self,
        front: &Front,
        copies: usize,
        range: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let carry = match totals {
            [] => Carry::Nothing,
            _ if self.nest.scan.is_some() => Carry::Scan,
            _ => Carry::Reduction(
                self.reduction().identity.clone().expect("a regrouped reduction has an identity"),
            ),
        };
        let mark = Mark::Vector(Vector {
            copies,
            carry,
            is_repeatable: self.nest.is_repeatable,
            streams: self.streams,
            prefetches: self.prefetches,
        });
        self.in_blocks(front, range, VECTOR_BLOCK, totals, |this, range, totals| {
            this.counted(front, mark.clone(), range, totals)
        })
    }

    /// The block that combines two sets of totals.
    pub fn combining_block(&mut self, totals: &[Value]) -> Block {
        let types = self.b.types(totals).repeat(2);
        self.block(&types, |this, params| {
            this.combine(&params[..totals.len()], &params[totals.len()..])
        })
    }

    pub(super) fn counted(
        &mut self,
        front: &Front,
        mark: Mark,
        range: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let reduces = matches!(mark, Mark::Vector(Vector { carry: Carry::Reduction(_), .. }));
        let combine = reduces.then(|| self.combining_block(totals));
        let each =
            For { mark, body_cost: self.nest.cost, written_out_cost: self.written_out_cost(front) };
        self.marked(each, range, totals, combine, |this, at, totals| {
            this.poll_step(front);
            this.inside(&this.enter(front, at), totals)
        })
    }

    /// The cost of one iteration of the loop at `front`, if all the loops in it have known lengths.
    fn written_out_cost(&self, front: &Front) -> Option<usize> {
        // A search of a sparse level is far longer than its cost says.
        (self.nest.traversal.is_none()
            || matches!(self.next_loop(front).kind, LoopKind::Vector(_)))
        .then_some(())?;
        let body = (self.nest.cost as usize - 2).max(1);
        self.nest.loops[front.depth + 1..].iter().try_fold(body, |cost, each| match each.kind {
            // Even an empty loop takes work to write out.
            LoopKind::Serial | LoopKind::Jam(_) if !each.skips => {
                cost.checked_mul(self.known_length(each.index)?.max(1))
            }
            _ => None,
        })
    }

    pub(super) fn known_length(&self, index: crate::ir::IndexId) -> Option<usize> {
        self.b.known_length(*self.ranges.get(&index)?)
    }

    /// A [`LoopKind::Block`]. The blocks of a sum that would drift grow, so that there are not too many.
    fn blocks(&mut self, front: &Front, [start, end]: [Value; 2], size: i64) -> Vec<Value> {
        let (index, after_first) = (self.next_loop(front).index, self.b.offset(start, 1));
        let (limit, mut step) = (self.b.max(end, after_first), self.b.word(size));
        if self.reduction().is_blocked {
            let length = self.b.sub(limit, start);
            let grown = self.b.floor_div(length, MAX_BLOCKS.into());
            step = self.b.max(step, grown);
        }
        self.count([start, limit], step, &[], |this, first, _| {
            this.poll_step(front);
            let full = this.b.add(first, step);
            this.ranges.insert(index, [first, this.b.min(full, end)]);
            let is_first_block = Some(this.b.eq(first, start));
            this.inside(&Front { depth: front.depth + 1, is_first_block, ..front.clone() }, &[])
        });
        self.ranges.insert(index, [start, end]);
        Vec::new()
    }
}
