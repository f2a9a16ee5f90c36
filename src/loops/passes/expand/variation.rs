//! Finds which values differ between the iterations that a marked loop runs together.

use cranelift_entity::SecondaryMap;

use crate::limits::with_stack;
use crate::loops::{Block, Carry, For, Function, Inst, Kind, Mark, Step, Value, Vector};

/// A number with one digit for each enclosing loop whose iterations run together. It names one of those
/// iterations in each. With whole digits set, it is a set of such loops.
pub(super) type Digits = u64;

const DIGIT_BITS: u32 = 5;

/// The most iterations that a digit tells apart.
pub(super) const MAX_COPIES: usize = 1 << DIGIT_BITS;

#[derive(Default)]
pub(super) struct Variation {
    /// The loops along which each value varies.
    pub loops: SecondaryMap<Value, Digits>,
    /// For the counter of a marked loop, its own digit. A loop that lies too deep has none, and runs serially.
    pub digits: SecondaryMap<Value, Digits>,
    /// Whether anything reads a value. It is known only inside marked loops.
    pub is_used: SecondaryMap<Value, bool>,
    has_changed: bool,
}

/// The number whose only digit is `digit`, with the value `copy`.
pub(super) fn with_digit(digit: Digits, copy: usize) -> Digits {
    (digit & digit.wrapping_neg()) * copy as Digits
}

impl Variation {
    pub fn of(function: &Function) -> Variation {
        let mut variation = Variation::default();
        variation.find_outermost(function, &function.body);
        variation
    }

    /// The loops along which any of the values varies.
    pub fn of_all(&self, values: &[Value]) -> Digits {
        values.iter().fold(0, |all, &value| all | self.loops[value])
    }

    fn find_outermost(&mut self, function: &Function, block: &Block) {
        for step in block.steps() {
            if matches!(&step.kind, Kind::For(each) if each.mark.copies().is_some()) {
                self.has_changed = true;
                while std::mem::take(&mut self.has_changed) {
                    self.step(function, step, 0);
                }
            } else {
                step.blocks
                    .iter()
                    .for_each(|inner| with_stack(|| self.find_outermost(function, inner)));
            }
        }
    }

    fn add(&mut self, value: Value, loops: Digits) {
        self.has_changed |= loops & !self.loops[value] != 0;
        self.loops[value] |= loops;
    }

    fn add_all(&mut self, values: &[Value], loops: Digits) {
        values.iter().for_each(|&value| self.add(value, loops));
    }

    /// Notes that the values are read, and returns the loops along which they vary.
    fn read(&mut self, values: &[Value]) -> Digits {
        for &value in values {
            // Only the results of loops are asked about, and those come before their readers.
            let is_new = !std::mem::replace(&mut self.is_used[value], true);
            self.has_changed |= is_new && self.loops[value] != 0;
        }
        self.of_all(values)
    }

    /// `enclosing` are the marked loops around it.
    fn block(&mut self, function: &Function, block: &Block, enclosing: Digits) {
        for inst in &block.insts {
            match inst {
                Inst::Let(value) => self.loops[*value] = self.read(function.operation(*value).1),
                Inst::Step(step) => with_stack(|| self.step(function, step, enclosing)),
            }
        }
        self.read(&block.results);
    }

    fn step(&mut self, function: &Function, step: &Step, enclosing: Digits) {
        let operands = self.read(&step.args);
        match &step.kind {
            Kind::While(_) => {
                let tests = self.read(&step.controls());
                self.carry(function, step, enclosing, [tests, 0]);
            }
            Kind::For(each) => self.counted(function, step, each, enclosing),
            kind => {
                // The totals of a scan differ at each step, whatever its elements do.
                let loops = if matches!(kind, Kind::Accumulate) { enclosing } else { operands };
                self.add_all(&step.results, loops);
                for block in &step.blocks {
                    self.add_all(&block.params, loops);
                    self.block(function, block, enclosing);
                    for (&result, &given) in step.results.iter().zip(&block.results) {
                        self.add(result, self.loops[given]);
                    }
                }
            }
        }
    }

    fn counted(&mut self, function: &Function, step: &Step, each: &For, enclosing: Digits) {
        let digit = match each.mark.copies() {
            Some(_) if enclosing.count_zeros() >= DIGIT_BITS => {
                (MAX_COPIES as Digits - 1) << enclosing.count_ones()
            }
            _ => 0,
        };
        let (range, counter) = (self.of_all(&step.args[..2]), step.blocks[0].params[0]);
        self.digits[counter] = digit;
        self.add(counter, range | digit);
        let totals = &step.blocks[0].params[1..];
        match each.mark {
            Mark::Vector(Vector { carry: Carry::Reduction(_), .. }) => {
                self.add_all(totals, enclosing | digit);
                self.add_all(&step.blocks[1].params, enclosing | digit);
                self.block(function, &step.blocks[1], enclosing | digit);
            }
            Mark::Vector(Vector { carry: Carry::Scan, .. }) => self.add_all(totals, enclosing),
            _ => {}
        }
        self.carry(function, step, enclosing | digit, [range, digit]);
    }

    /// Goes through the body of a loop. It is given the loops along which its number of iterations
    /// varies, and its own digit.
    fn carry(
        &mut self,
        function: &Function,
        step: &Step,
        enclosing: Digits,
        [length, digit]: [Digits; 2],
    ) {
        let ((initial, params), body) = (step.carried().unwrap_or_default(), &step.blocks[0]);
        for (&param, &first) in params.iter().zip(initial) {
            self.loops[param] |= self.loops[first];
        }
        self.block(function, body, enclosing);
        for ((&param, &next), &result) in params.iter().zip(&body.results).zip(&step.results) {
            // Where iterations end at different times, each keeps its own last value.
            let ends = if self.is_used[result] { length } else { 0 };
            self.add(param, (self.loops[next] | ends) & !digit);
            self.add(result, (self.loops[param] | length) & !digit);
        }
    }
}
