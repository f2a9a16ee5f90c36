//! Expands a counted loop: step by step, unrolled, jammed, or written out.

use super::variation::{Digits, MAX_COPIES, with_digit};
use super::{Expander, Form, Lanes, Point, Points};
use crate::loops::{Build, Carry, For, Mark, Step, Value, Vector};
use crate::target::tuning::WRITTEN_OUT_COST;

/// A counted loop, and how its iterations are taken just now.
#[derive(Clone)]
pub(super) struct Pace<'s, 'a> {
    pub step: &'s Step,
    pub each: &'s For,
    /// The iterations or vectors that go through the body together.
    pub copies: usize,
    pub lanes: Option<Lanes<'a>>,
    /// Whether a last vector may take in iterations that have already run.
    pub may_overlap: bool,
}

impl<'s> Pace<'s, '_> {
    pub fn width(&self) -> usize {
        self.lanes.as_ref().map_or(1, |lanes| lanes.count)
    }

    pub fn vector(&self) -> Option<&'s Vector> {
        if let Mark::Vector(vector) = &self.each.mark { Some(vector) } else { None }
    }

    pub fn with_copies(&self, copies: usize) -> Self {
        Pace { copies, ..self.clone() }
    }

    pub fn scalar(&self) -> Self {
        Pace { copies: 1, lanes: None, ..*self }
    }

    /// How far each copy is from the first.
    pub fn offsets(&self) -> Vec<i64> {
        (0..self.copies).map(|copy| (copy * self.width()) as i64).collect()
    }
}

impl<'a> Expander<'a> {
    pub(super) fn digit(&self, step: &Step) -> Digits {
        self.variation.digits[step.blocks[0].params[0]]
    }

    pub(super) fn counted(&mut self, step: &Step, each: &For) {
        self.apart_if(self.variation.of_all(&step.args[..2]), |this| {
            let (initial, params) = step.carried().unwrap_or_default();
            let range = [0, 1].map(|at| this.operand(step.args[at], this.points[0]));
            let (initial, pace) = (
                this.send(initial, params),
                Pace { step, each, copies: 1, lanes: None, may_overlap: false },
            );
            let last = match &each.mark {
                Mark::Unrolled(copies) => this.in_turns(&pace, *copies, range, &initial),
                _ if this.digit(step) == 0 => this.serial(&pace, range, &initial),
                Mark::Jammed(copies) => {
                    let (rest, _) =
                        this.cover(&pace.with_copies(MAX_COPIES.min(*copies)), range, &[]);
                    this.serial(&pace, [rest, range[1]], &[])
                }
                // The lanes belong to the outermost loop that has a use for them.
                Mark::Vector(vector) if this.lanes.is_none() => {
                    this.vector_loop(&pace, vector, range, initial)
                }
                _ => this.serial(&pace, range, &initial),
            };
            this.receive(&step.results, params, &last);
        });
    }

    pub(super) fn serial(
        &mut self,
        pace: &Pace<'_, 'a>,
        range: [Value; 2],
        carried: &[Value],
    ) -> Vec<Value> {
        self.cover(&pace.scalar(), range, carried).1
    }

    /// Takes several steps at a time, each after the stores of the one before.
    fn in_turns(
        &mut self,
        pace: &Pace<'_, 'a>,
        turns: usize,
        [start, end]: [Value; 2],
        carried: &[Value],
    ) -> Vec<Value> {
        let (limit, step) = (self.b.offset(end, 1 - turns as i64), self.b.word(turns as i64));
        let (rest, carried) = self.count([start, limit], step, carried, |this, at, carried| {
            (0..turns as i64).fold(carried.to_vec(), |carried, turn| {
                this.iteration(pace, at, &[turn], None, &carried)
            })
        });
        self.serial(pace, [rest, end], &carried)
    }

    /// Covers as much of a range as whole steps of the pace do. Returns where it stopped, and the carried values.
    pub(super) fn cover(
        &mut self,
        pace: &Pace<'_, 'a>,
        [start, end]: [Value; 2],
        carried: &[Value],
    ) -> (Value, Vec<Value>) {
        let (span, offsets) = ((pace.copies * pace.width()) as i64, pace.offsets());
        let steps = self.b.known_length([start, end]).map(|length| length / span as usize);
        let stop = steps.map(|steps| self.b.offset(start, steps as i64 * span));
        if let Some((steps, stop)) =
            steps.zip(stop).filter(|&(steps, _)| self.is_brief(pace, steps))
        {
            let iteration = |carried: Vec<_>, step: i64| {
                let at = self.b.offset(start, step * span);
                self.iteration(pace, at, &offsets, None, &carried)
            };
            return (stop, (0..steps as i64).fold(carried.to_vec(), iteration));
        }
        let prefetches = pace.vector().and_then(|vector| vector.prefetches);
        let prefetches = prefetches.filter(|_| pace.width() > 1 && pace.copies > 1);
        let (limit, step) = (self.b.offset(end, 1 - span), self.b.word(span));
        let (last, carried) = self.count([start, limit], step, carried, |this, at, carried| {
            let next = this.iteration(pace, at, &offsets, None, carried);
            if let Some(is_large) = prefetches {
                let is_large = this.operand(is_large, this.points[0]);
                this.prefetch_ahead(is_large);
            }
            next
        });
        (stop.unwrap_or(last), carried)
    }

    /// Whether so many steps are little enough to write out.
    fn is_brief(&self, pace: &Pace<'_, 'a>, steps: usize) -> bool {
        let copies = steps.saturating_mul(pace.copies * self.points.len());
        steps <= 1
            || pace
                .each
                .written_out_cost
                .is_some_and(|cost| cost.saturating_mul(copies) <= WRITTEN_OUT_COST)
    }

    /// One pass through the body, with a copy of each point at each of the `offsets` from `at`. `tail` are the
    /// lanes that are in range, unless all are. Returns the next carried values.
    pub(super) fn iteration(
        &mut self,
        pace: &Pace<'_, 'a>,
        at: Value,
        offsets: &[i64],
        tail: Option<Value>,
        carried: &[Value],
    ) -> Vec<Value> {
        let (body, digit, width) = (&pace.step.blocks[0], self.digit(pace.step), pace.width());
        let has_pairs = self.target.moves_lanes
            && width == self.target.least_lanes()
            && offsets.len().is_multiple_of(2)
            && offsets[offsets.len() - 1] == ((offsets.len() - 1) * width) as i64;
        let mut points = Points::new();
        for outer in self.points.clone() {
            for (copy, &offset) in offsets.iter().enumerate() {
                let mut point = Point { digits: outer.digits | with_digit(digit, copy), ..outer };
                if pace.lanes.is_some() {
                    point =
                        Point { mask: tail, tail, half: has_pairs.then_some(copy % 2), ..point };
                }
                self.set(body.params[0], point, Form { offset, ..at.into() });
                points.push(point);
            }
        }
        // The longer side of a register tile goes outside, so that fewer operands wait in registers.
        let is_wide = pace.vector().is_some() && self.points.len() < offsets.len();
        let (lanes, columns) = (self.lanes.clone(), self.columns);
        self.lanes = pace.lanes.clone().or(lanes.clone());
        self.columns = if is_wide { digit } else { columns };
        self.stores.clear();
        let next = self.at_points(points, |this| {
            let params = &body.params[1..];
            this.receive(params, params, carried);
            this.instructions(body);
            match pace.vector() {
                Some(Vector { carry: Carry::Scan, .. }) if width > 1 && !this.b.is_full() => {
                    std::mem::take(&mut this.scanned)
                }
                _ => this.send(&body.results, params),
            }
        });
        (self.lanes, self.columns) = (lanes, columns);
        next
    }
}
