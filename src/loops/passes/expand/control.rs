//! Expands branches and `while` loops. Where the lanes would go different ways, they run under masks.
//!
//! Code under a mask runs only if some lane takes part, unless it is harmless anywhere. So what is the
//! same in all lanes needs no mask.

use super::variation::Digits;
use super::{Expander, Point, Points};
use crate::loops::builder::Motion;
use crate::loops::{Block, Build, Inst, Likelihood, Op, Step, Test, Value};
use crate::target::tuning::{HEAVY_COST, UNGUARDED_COST};

impl Expander<'_> {
    /// The lanes of a point that take part and for which `test` holds.
    pub(super) fn restricted(&mut self, point: Point, test: Value) -> Value {
        let test = self.b.splat(test, self.lane_count());
        point.mask.map_or(test, |mask| self.b.and(mask, test))
    }

    fn under(&self, masks: &[Value]) -> Points {
        let masked = |(&point, &mask)| Point { mask: Some(mask), half: None, ..point };
        self.points.iter().zip(masks).map(masked).collect()
    }

    /// The loops whose points cannot go through a masked step together. A row of a tile has values
    /// of its own that are the same in all lanes, and it may have no lane that takes part.
    fn rows(&self) -> Digits {
        self.lanes.as_ref().map_or(0, |lanes| !lanes.digit)
    }

    pub(super) fn choose(&mut self, step: &Step, likelihood: Likelihood) {
        if self.varies_by_lane(&step.args) {
            return self.apart_if(self.rows(), |this| this.choose_under_masks(step));
        }
        self.apart_if(self.variation.of_all(&step.args), |this| {
            let test = this.operand(step.args[0], this.points[0]);
            let results = this.branch(test, likelihood, |this, taken| {
                this.run_block(&step.blocks[usize::from(!taken)], &[], &step.results)
            });
            this.receive(&step.results, &step.results, &results);
        });
    }

    fn choose_under_masks(&mut self, step: &Step) {
        let [then, otherwise] = [true, false].map(|taken| {
            let points = self.points.clone();
            let mask = |point: Point| {
                let test = self.operand(step.args[0], point);
                let test = if taken { test } else { self.b.not(test) };
                self.restricted(point, test)
            };
            let masks: Vec<_> = points.into_iter().map(mask).collect();
            let arm = &step.blocks[usize::from(!taken)];
            let runs = if self.is_harmless(arm) { self.b.truth(true) } else { self.b.any(&masks) };
            self.branch(runs, Likelihood::Usual, |this, runs| {
                if runs {
                    return this.at_points(this.under(&masks), |this| {
                        this.run_block(arm, &[], &step.results)
                    });
                }
                let slots = this.slots(&step.results);
                let zero = |(at, _): (usize, Point)| {
                    let zero = this.b.zero(this.old.ty(step.results[at]).dtype);
                    this.b.splat(zero, this.lane_count())
                };
                slots.into_iter().map(zero).collect()
            })
        });
        for (slot, (at, point)) in self.slots(&step.results).into_iter().enumerate() {
            let test = self.operand(step.args[0], point);
            let result = self.b.select(test, then[slot], otherwise[slot]);
            self.set(step.results[at], point, result.into());
        }
    }

    fn cost(&self, value: Value) -> u32 {
        if let Op::Prim(prim) = self.old.operation(value).0 { prim.cost() } else { 1 }
    }

    /// Whether a block is cheap, and can run where no lane wants it.
    fn is_harmless(&self, block: &Block) -> bool {
        let cost = block.insts.iter().try_fold(0, |cost, inst| {
            let &Inst::Let(value) = inst else { return None };
            let motion = self.old.operation(value).0.motion(self.old.ty(value).dtype);
            (motion == Motion::Free).then(|| cost + self.cost(value))
        });
        cost.is_some_and(|cost| cost <= UNGUARDED_COST)
    }

    /// A test that is the same at all points.
    fn uniform_test(&mut self, test: Test) -> Test {
        let [a, b] = test.operands().map(|value| self.operand(value, self.points[0]));
        if let Test::Holds(_) = test { Test::Holds(a) } else { Test::Below(a, b) }
    }

    /// A loop that carries `extra` and then the values of `step`. `uniform` are the tests of that which it keeps.
    /// If there is any extra value, the first is a further test.
    fn carry(
        &mut self,
        step: &Step,
        extra: &[Value],
        uniform: &[Test],
        body: impl FnOnce(&mut Self, &[Value], &[Value]) -> Vec<Value>,
    ) {
        let params = &step.blocks[0].params;

        let initial = [extra, &self.send(&step.args, params)].concat();
        let tests = std::cell::RefCell::new(Vec::new());
        let last = self.repeat_while(
            &initial,
            |_| tests.take(),
            |this, carried| {
                let (extra, values) = carried.split_at(extra.len());
                this.receive(params, params, values);
                let kept = uniform.iter().map(|&test| this.uniform_test(test));
                tests.replace(
                    extra.first().copied().map(Test::Holds).into_iter().chain(kept).collect(),
                );
                body(this, extra, values)
            },
        );
        self.receive(&step.results, params, &last[extra.len()..]);
    }

    pub(super) fn repeat_step(&mut self, step: &Step, tests: &[Test]) {
        let body = &step.blocks[0];
        if self.varies_by_lane(&step.controls()) {
            return self.apart_if(self.rows(), |this| this.repeat_under_masks(step, tests));
        }
        self.apart_if(self.variation.of_all(&step.controls()), |this| {
            this.carry(step, &[], tests, |this, _, values| {
                this.run_block(body, values, &body.params)
            });
        });
    }

    /// Whether any lane goes on, and then the lanes of each point that do.
    fn continuing(&mut self, tests: &[Test]) -> Vec<Value> {
        let mut masks = Vec::new();
        for point in self.points.clone() {
            let holds = |test: &Test| {
                let [a, b] = test.operands().map(|value| self.operand(value, point));
                if let Test::Holds(_) = test { a } else { self.b.lt(a, b) }
            };
            let all: Vec<_> = tests.iter().map(holds).collect();
            let all = self.b.all(&all);
            masks.push(self.restricted(point, all));
        }
        [vec![self.b.any(&masks)], masks].concat()
    }

    fn repeat_under_masks(&mut self, step: &Step, tests: &[Test]) {
        let (body, params) = (&step.blocks[0], &step.blocks[0].params);
        let (varying, uniform): (Vec<_>, Vec<_>) =
            tests.iter().partition(|test| self.varies_by_lane(&test.operands()));
        // Lanes that have ended may run on with any values, unless those could take the slow paths of maths functions.
        let mut has_maths = false;
        body.walk(&mut |inst| {
            has_maths |= matches!(*inst, Inst::Let(value) if self.cost(value) > HEAVY_COST)
        });
        let initial = self.send(&step.args, params);
        self.receive(params, params, &initial);
        let first = self.continuing(&varying);
        self.carry(step, &first, &uniform, |this, extra, old| {
            this.at_points(this.under(&extra[1..]), |this| {
                let mut next = this.run_block(body, old, params);
                this.receive(params, params, &next);
                let continuing = this.continuing(&varying);
                for (slot, (at, point)) in this.slots(params).into_iter().enumerate() {
                    let is_kept = has_maths || this.variation.is_used[step.results[at]];
                    if let Some(mask) =
                        point.mask.filter(|_| is_kept && this.shape(params[at]).is_some())
                    {
                        next[slot] = this.b.select(mask, next[slot], old[slot]);
                    }
                }
                [continuing, next].concat()
            })
        });
    }
}
