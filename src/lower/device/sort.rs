//! A stable radix sort of pairs of words on the device.
//!
//! In each pass, an item counts the digits of its run of keys. The counts go by digit and then by run, so what the earlier
//! ones add up to is where that run's keys with that digit belong.

use super::item::Item;
use super::transfer::Array;
use crate::error::Place;
use crate::loops::{Address, Build, Builder, Stability, Test, Value};
use crate::lower::Actions;
use crate::target::device::{DIGIT_BITS, SORTED_RUN};
use crate::tensor::DType;
use crate::world::Prim;

const DIGITS: i64 = 1 << DIGIT_BITS;

fn word(b: &mut Builder, array: Value, at: Value) -> Value {
    b.load(DType::I64, Address::of(array, at), Stability::Changing)
}

/// One pass, in the host's values.
#[derive(Clone, Copy)]
struct Pass {
    len: Value,
    runs: Value,
    shift: Value,
}

impl Item<'_> {
    /// Goes through a run. `visit` takes each position, and what the counter of its digit was before it went up by one.
    fn count_digits(
        &mut self,
        pass: Pass,
        [keys, counters]: [Value; 2],
        run: Value,
        visit: impl FnOnce(&mut Builder, Value, Value),
    ) {
        let ([len, runs, shift], b) =
            ([pass.len, pass.runs, pass.shift].map(|value| self.pass(value)), &mut self.b);
        let (start, mask) = (b.scale(run, SORTED_RUN), b.word(DIGITS - 1));
        let full = b.offset(start, SORTED_RUN);
        let end = b.min(full, len);
        b.for_each([start, end], |b, at| {
            let key = word(b, keys, at);
            let high = b.prim(Prim::Shr, &[key, shift]);
            let digit = b.and(high, mask);
            let before = b.mul(digit, runs);
            let counter = b.add(before, run);
            let count = word(b, counters, counter);
            let next = b.offset(count, 1);
            b.store(next, Address::of(counters, counter));
            visit(b, at, count);
        });
    }
}

impl Actions<'_> {
    /// Sorts `len` pairs by their first words, which are below `limit`.
    pub(super) fn sort(&mut self, pairs: [&Array; 2], len: Value, limit: Value, place: &Place) {
        let ([zero, one], rounded) =
            ([0, 1].map(|value| self.b.word(value)), self.b.offset(len, SORTED_RUN - 1));
        let (runs, greatest) = (self.b.floor_div(rounded, SORTED_RUN), self.b.offset(limit, -1));
        let spare = [(); 2].map(|()| self.new_array(DType::I64, [len, one], place));
        // Two passes at a time leave the pairs where they were.
        self.repeat_while(
            &[greatest, zero],
            |carried| [Test::Below(zero, carried[0])],
            |this, carried| {
                for (second, [from, to]) in
                    [[pairs, spare.each_ref()], [spare.each_ref(), pairs]].into_iter().enumerate()
                {
                    let shift = this.b.offset(carried[1], second as i64 * DIGIT_BITS);
                    this.sort_by_digit(Pass { len, runs, shift }, from, to, place);
                }
                vec![
                    this.b.floor_div(carried[0], DIGITS * DIGITS),
                    this.b.offset(carried[1], 2 * DIGIT_BITS),
                ]
            },
        );
        spare.iter().for_each(|array| self.drop_array(array));
    }

    fn sort_by_digit(&mut self, pass: Pass, from: [&Array; 2], to: [&Array; 2], place: &Place) {
        let (count, one) = (self.b.scale(pass.runs, DIGITS), self.b.word(1));
        let (mut counts, starts) =
            (self.counts(count, place), self.new_array(DType::I64, [count, one], place));
        self.launch_over(&[pass.runs], place, |item, run| {
            let (held, keys, runs, zero) =
                (item.hold(&counts), item.address(from[0]), item.pass(pass.runs), item.b.word(0));
            item.b.count([run[0], held.count], runs, &[], |b, counter, _| {
                held.store(b, counter, zero, &[zero]);
                Vec::new()
            });
            item.count_digits(pass, [keys, held.arrays[0]], run[0], |_, _, _| ());
        });
        self.combine_partials(&mut counts, place);
        self.launch_over(&[count], place, |item, counter| {
            let (held, starts, zero) = (item.hold(&counts), item.address(&starts), item.b.word(0));
            let start = held.prefix(&mut item.evaluator(), counter[0], zero);
            item.b.store(start[0], Address::of(starts, counter[0]));
        });
        self.launch_over(&[pass.runs], place, |item, run| {
            let ([from, to], starts) = (
                [from, to].map(|pair| pair.map(|array| item.address(array))),
                item.address(&starts),
            );
            item.count_digits(pass, [from[0], starts], run[0], |b, at, position| {
                for (from, to) in from.into_iter().zip(to) {
                    let value = word(b, from, at);
                    b.store(value, Address::of(to, position));
                }
            });
        });
        self.drop_partials(counts);
        self.drop_array(&starts);
    }
}
