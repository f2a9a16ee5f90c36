//! Lowers the axis of a scan, which is its innermost loop. The totals are stored after each step.

use super::{Front, NestLowering, Start};
use crate::ir::{Expr, Op};
use crate::loops::{Build, Carry, For, Kind, Likelihood, Mark, Value, Vector};
use crate::schedule::{LoopKind, Scan};

impl NestLowering<'_> {
    pub(super) fn scan(&mut self, front: &Front) -> Vec<Value> {
        let index = self.next_loop(front).index;
        let ([start, end], is_first) =
            (self.ranges[&index], front.is_first_block.unwrap_or_else(|| self.b.truth(true)));
        let totals = self.branch(is_first, Likelihood::Usual, |this, is_first| {
            match (&this.start, &this.reduction().start) {
                _ if !is_first => {
                    let before = this.b.offset(start, -1);
                    this.load(&this.enter(front, before), None)
                }
                (Start::Given(totals), _) => totals.clone(),
                (_, Some(identity)) => this.at(front).all(identity),
                (_, None) => this.first_totals(&this.enter(front, start)),
            }
        });
        if self.reduction().start.is_none() {
            let taken = self.b.count_if(is_first);
            self.ranges.insert(index, [self.b.add(start, taken), end]);
        }
        self.iterate(front, &totals);
        self.ranges.insert(index, [start, end]);
        Vec::new()
    }

    /// Without an identity, the first element is copied.
    fn first_totals(&mut self, front: &Front) -> Vec<Value> {
        let nest = self.nest;
        let mut totals = self.at(front).all(&nest.scan.as_ref().expect("it is a scan").elements);
        for (total, &value) in totals.iter_mut().zip(&nest.values) {
            *total = self.b.cast(*total, self.cx.program.dtype(value));
        }
        self.store(front, &totals);
        totals
    }

    pub(super) fn scan_step(&mut self, scan: &Scan, front: &Front, totals: &[Value]) -> Vec<Value> {
        let nest = self.nest;
        let next = if self.has_vectors
            && matches!(nest.loops[front.depth - 1].kind, LoopKind::Vector(_))
        {
            let (elements, combine) =
                (self.at(front).all(&scan.elements), self.combining_block(totals));
            let types = self.b.types(totals);
            self.b
                .step(Kind::Accumulate, &[totals, &elements].concat(), vec![combine], &types)
                .to_vec()
        } else {
            self.at(front).with_params(totals).all(&nest.values)
        };
        self.store(front, &next);
        next
    }

    /// Goes through a stretch of gaps, at each of which `values` are the next totals. `front` is outside the scan's loop.
    pub fn scan_gaps(
        &mut self,
        front: &Front,
        values: &[Expr],
        range: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let is_total = |(at, &value): (usize, &Expr)| matches!(self.cx.program.graph[value].op, Op::Param(param, _) if param == at);
        let is_steady = values.iter().enumerate().all(is_total) && !self.is_in_vectors(front);
        let fill = Vector {
            copies: 1,
            carry: Carry::Nothing,
            is_repeatable: true,
            streams: None,
            prefetches: None,
        };
        let each = For {
            mark: if is_steady { Mark::Vector(fill) } else { Mark::Serial },
            body_cost: 2,
            written_out_cost: None,
        };
        let last = self.marked(
            each,
            range,
            if is_steady { &[] } else { totals },
            None,
            |this, at, carried| {
                let front = this.enter(front, at);
                let next = this
                    .at(&front)
                    .with_params(if is_steady { totals } else { carried })
                    .all(values);
                this.store(&front, &next);
                next[..carried.len()].into()
            },
        );
        if is_steady { totals.into() } else { last }
    }
}
