//! Partial results in the device's memory, and the stages that combine them in order.
//!
//! A stage scans each block of [`STAGE`] results in place, and the next takes the last of each whole block. What any
//! number of first results come to is then one look-up for each stage, after the few that the last stage leaves.

use super::item::Item;
use super::transfer::Array;
use crate::error::Place;
use crate::ir::{Args, Identity};
use crate::loops::{Address, Build, Builder, Likelihood, Stability, Test, Value};
use crate::lower::Actions;
use crate::lower::expr::Evaluator;
use crate::schedule::Nest;
use crate::target::device::STAGE;
use crate::tensor::Scalar;

#[derive(Clone)]
struct Monoid {
    identity: Identity,
    /// Without one, they are counts, which add up.
    combine: Option<Args>,
}

/// So many results for each element, as the host has them.
pub(super) struct Partials {
    monoid: Monoid,
    /// One for each total.
    arrays: Vec<Array>,
    pub count: Value,
    elements: Value,
    /// How many results each of those that the stages leave stands for.
    span: Value,
}

/// The same in a work item.
pub(super) struct HeldPartials {
    monoid: Monoid,
    pub arrays: Vec<Value>,
    pub count: Value,
    pub elements: Value,
    span: Value,
}

impl Actions<'_> {
    /// Room for the totals of a nest's reduction.
    pub(super) fn partials(&mut self, nest: &Nest, shape: [Value; 2]) -> Partials {
        let reduction = nest.reduction.as_ref().expect("only a reduction has parts");
        let identity = reduction.identity.clone().expect("a regrouped reduction has an identity");
        self.room_for(
            Monoid { identity, combine: Some(reduction.combine.clone()) },
            shape,
            &nest.place,
        )
    }

    pub(super) fn counts(&mut self, count: Value, place: &Place) -> Partials {
        let one = self.b.word(1);
        self.room_for(
            Monoid { identity: [Scalar::I64(0)][..].into(), combine: None },
            [count, one],
            place,
        )
    }

    fn room_for(
        &mut self,
        monoid: Monoid,
        [count, elements]: [Value; 2],
        place: &Place,
    ) -> Partials {
        let arrays = monoid
            .identity
            .iter()
            .map(|total| self.new_array(total.dtype(), [count, elements], place))
            .collect();
        Partials { monoid, arrays, count, elements, span: self.b.word(1) }
    }

    pub(super) fn drop_partials(&mut self, partials: Partials) {
        partials.arrays.iter().for_each(|array| self.drop_array(array));
    }

    /// Runs the stages, once all results are there.
    pub(super) fn combine_partials(&mut self, partials: &mut Partials, place: &Place) {
        let (most, one) = (self.b.word(STAGE), self.b.word(1));
        let are_many = |carried: &[Value]| [Test::Below(most, carried[0])];
        let last = self.repeat_while(&[partials.count, one], are_many, |this, carried| {
            let (left, span) = (carried[0], carried[1]);
            let rounded = this.b.offset(left, STAGE - 1);
            let blocks = this.b.floor_div(rounded, STAGE);
            this.launch_over(&[partials.elements, blocks], place, |item, at| {
                let (held, left, span) = (item.hold(partials), item.pass(left), item.pass(span));
                let (first, one) = (item.b.scale(at[1], STAGE), item.b.word(1));
                let [second, full] = [1, STAGE].map(|steps| item.b.offset(first, steps));
                let (end, first) = (item.b.min(full, left), item.b.mul(second, span));
                let start = held.load_before(&mut item.b, first, at[0]);
                item.evaluator().count([second, end], one, &start, |this, step, totals| {
                    let past = this.b.offset(step, 1);
                    let past = this.b.mul(past, span);
                    let (totals, last) =
                        (held.take(this, totals, past, at[0]), this.b.offset(past, -1));
                    held.store(this.b, last, at[0], &totals);
                    totals
                });
            });
            vec![this.b.floor_div(left, STAGE), this.b.scale(span, STAGE)]
        });
        partials.span = last[1];
    }
}

impl Item<'_> {
    pub fn hold(&mut self, partials: &Partials) -> HeldPartials {
        self.capture(partials.monoid.combine.iter().flatten().copied());
        let [count, elements, span] =
            [partials.count, partials.elements, partials.span].map(|value| self.pass(value));
        let arrays = partials.arrays.iter().map(|array| self.address(array)).collect();
        HeldPartials { monoid: partials.monoid.clone(), arrays, count, elements, span }
    }
}

impl HeldPartials {
    pub fn identities(&self, b: &mut Builder) -> Vec<Value> {
        self.monoid.identity.iter().map(|&total| b.constant(total)).collect()
    }

    fn position(&self, b: &mut Builder, part: Value, element: Value) -> Value {
        let before = b.mul(part, self.elements);
        b.add(before, element)
    }

    pub fn store(&self, b: &mut Builder, part: Value, element: Value, totals: &[Value]) {
        let at = self.position(b, part, element);
        totals
            .iter()
            .zip(&self.arrays)
            .for_each(|(&total, &array)| b.store(total, Address::of(array, at)));
    }

    /// The result of the part before `past`.
    pub fn load_before(&self, b: &mut Builder, past: Value, element: Value) -> Vec<Value> {
        let part = b.offset(past, -1);
        let at = self.position(b, part, element);
        let load = |(total, &array): (&Scalar, &Value)| {
            b.load(total.dtype(), Address::of(array, at), Stability::Changing)
        };
        self.monoid.identity.iter().zip(&self.arrays).map(load).collect()
    }

    /// Combines totals with that.
    pub fn take(
        &self,
        this: &mut Evaluator<'_>,
        totals: &[Value],
        past: Value,
        element: Value,
    ) -> Vec<Value> {
        let part = self.load_before(this.b, past, element);
        match &self.monoid.combine {
            Some(combine) => this.combined(combine, totals, &part),
            None => vec![this.b.add(totals[0], part[0])],
        }
    }

    /// What the first `count` results of an element come to, after the stages.
    pub fn prefix(&self, this: &mut Evaluator<'_>, count: Value, element: Value) -> Vec<Value> {
        let (identities, past, one) =
            (self.identities(this.b), this.b.offset(count, 1), this.b.word(1));
        let (next, totals) =
            this.count([self.span, past], self.span, &identities, |this, past, totals| {
                self.take(this, totals, past, element)
            });
        let initial = [&[self.span, this.b.sub(next, self.span)], &totals[..]].concat();
        let has_stage = |carried: &[Value]| [Test::Below(one, carried[0])];
        let last = this.repeat_while(&initial, has_stage, |this, carried| {
            let span = this.b.floor_div(carried[0], STAGE);
            let mask = this.b.scale(span, -1);
            let reached = this.b.and(count, mask);
            let is_further = this.b.lt(carried[1], reached);
            let totals = this.branch(is_further, Likelihood::Usual, |this, is_further| {
                if is_further {
                    self.take(this, &carried[2..], reached, element)
                } else {
                    carried[2..].into()
                }
            });
            [vec![span, reached], totals].concat()
        });
        last[2..].into()
    }
}
