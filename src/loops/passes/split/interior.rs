//! Computes the part of a range in which a survey's assumptions all hold.

use rustc_hash::FxHashMap;

use super::Splitter;
use super::survey::{Assumption, Slopes, Survey};
use crate::limits::{MAX_EXTENT, with_stack};
use crate::loops::Value;
use crate::target::tuning::LEAST_SPLIT_STEPS;
use crate::tensor::DType;
use crate::world::Prim;

/// Words up to this size can be added to and compared without overflow.
const MODERATE: i64 = 1 << 56;

pub(super) struct Interior {
    /// If it is empty, it lies at the end of the period, or of the whole if the next period is no better a place to look.
    pub range: [Value; 2],
    /// That of each [`Assumption::Period`].
    pub quotients: FxHashMap<Value, Value>,
}

/// A linear word: its value at the pivot, with each inner counter at its start.
#[derive(Clone)]
struct Line {
    value: Value,
    slopes: Slopes,
}

struct Solver<'s, 'a> {
    copier: &'s mut Splitter<'a>,
    survey: &'s Survey,
    counter: Value,
    pivot: Value,
    values: FxHashMap<Value, Value>,
    quotients: FxHashMap<Value, Value>,
    /// The interior so far, counted from the pivot.
    range: [Value; 2],
    tests: Vec<Value>,
    /// Where the first period ends, counted from the pivot, and whether all are long.
    period: Option<[Value; 2]>,
}

/// Quotients are those at `pivot`, which lies in `range`.
pub(super) fn find(
    copier: &mut Splitter<'_>,
    survey: &Survey,
    counter: Value,
    range: [Value; 2],
    pivot: Value,
) -> Interior {
    let are_moderate = range.map(|bound| copier.b.is_moderate(bound, 2 * MAX_EXTENT));
    let tests = are_moderate.into();
    let relative = range.map(|bound| copier.b.sub(bound, pivot));
    let (values, quotients) = Default::default();
    let mut solver = Solver {
        copier,
        survey,
        counter,
        pivot,
        values,
        quotients,
        range: relative,
        tests,
        period: None,
    };
    survey.assumptions.iter().for_each(|&(value, assumption)| solver.assume(value, assumption));

    let Solver { copier, quotients, range: [low, high], mut tests, period, .. } = solver;
    let next = period.map_or(range[1], |[end, is_long]| {
        let b = &mut copier.b;
        let (one, goes_on) = (b.word(1), b.all(&[is_long, are_moderate[0], are_moderate[1]]));
        let end = b.max(end, one);
        let end = b.min(end, relative[1]);
        let end = b.add(pivot, end);
        b.select(goes_on, end, range[1])
    });
    tests.push(copier.b.lt(low, high));
    for &fails in &survey.passed {
        let fails = copier.value(fails);
        tests.push(copier.b.not(fails));
    }
    let exists = copier.b.all(&tests);
    let bound = |bound| {
        let bound = copier.b.add(pivot, bound);
        copier.b.select(exists, bound, next)
    };
    Interior { range: [low, high].map(bound), quotients }
}

impl Solver<'_, '_> {
    fn value(&mut self, word: Value) -> Value {
        if !self.survey.slopes.contains_key(&word) {
            let invariant = self.copier.value(word);
            return self.copier.b.cast(invariant, DType::I64);
        }
        if let Some(&known) = self.values.get(&word) {
            return known;
        }
        let value = with_stack(|| self.compute(word));
        self.values.insert(word, value);
        value
    }

    fn compute(&mut self, word: Value) -> Value {
        if word == self.counter {
            return self.pivot;
        }
        if let Some(range) = self.survey.inner.get(&word) {
            return self.value(range[0]);
        }
        let (op, args) = self.copier.old.operation(word);
        let args = Vec::from_iter(args.iter().map(|&arg| self.value(arg)));
        match self.survey.assumption(word) {
            Some(Assumption::Clamped(_, operand)) => self.value(operand),
            Some(Assumption::Period(_)) => {
                let (b, dividend) = (&mut self.copier.b, args[0]);
                let one = b.word(1);
                let divisor = b.max(args[1], one);
                let quotient = b.div(dividend, divisor);
                self.quotients.insert(word, quotient);
                super::in_period(b, op, [dividend, args[1]], quotient)
            }
            _ => self.copier.b.apply(op, DType::I64, &args),
        }
    }

    fn line(&mut self, word: Value) -> Line {
        let (value, slopes) = (self.value(word), self.survey.slopes.get(&word).cloned().flatten());
        self.tests.push(self.copier.b.is_moderate(value, MODERATE));
        Line { value, slopes: slopes.unwrap_or_default() }
    }

    fn assume(&mut self, value: Value, assumption: Assumption) {
        let level = |value| Line { value, slopes: Slopes::default() };
        let zero = level(self.copier.b.word(0));
        match assumption {
            Assumption::Within(words, _) => {
                let [subscript, extent] = words.map(|word| self.line(word));
                self.require(&subscript, &zero, 0);
                self.require(&extent, &subscript, 1);
            }
            Assumption::Ordered(words, margin, _) => {
                let [greater, lesser] = words.map(|word| self.line(word));
                self.require(&greater, &lesser, margin);
            }
            Assumption::Clamped(words, _) => {
                let [greater, lesser] = words.map(|word| self.line(word));
                self.require(&greater, &lesser, 0);
            }
            Assumption::Period(words) => {
                let ([dividend, divisor], _) =
                    (words.map(|word| self.line(word)), self.value(value));
                let start = level(self.copier.b.mul(self.quotients[&value], divisor.value));
                let end = level(self.copier.b.add(start.value, divisor.value));
                self.require(&start, &zero, 0);
                self.require(&dividend, &start, 0);
                self.require(&end, &dividend, 1);
                let slope = dividend.slopes.of(self.counter);
                if slope > 0 {
                    let b = &mut self.copier.b;
                    let (left, least) = (
                        b.sub(end.value, dividend.value),
                        b.word(slope.saturating_mul(LEAST_SPLIT_STEPS)),
                    );
                    let left = b.offset(left, slope - 1);
                    let own = [b.floor_div(left, slope), b.le(least, divisor.value)];
                    let both =
                        |[end, is_long]: [Value; 2]| [b.min(end, own[0]), b.and(is_long, own[1])];
                    self.period = Some(self.period.map_or(own, both));
                }
            }
        }
    }

    /// Narrows the interior to where `greater - lesser` is at least `margin`, for all values of the inner counters.
    fn require(&mut self, greater: &Line, lesser: &Line, margin: i64) {
        let slopes = greater
            .slopes
            .clone()
            .plus(-1, &lesser.slopes)
            .expect("the survey has taken this difference");
        let difference = self.copier.b.sub(greater.value, lesser.value);
        let mut slack = self.copier.b.offset(difference, -margin);
        for &(counter, slope) in &slopes.0 {
            let Some(range) = self.survey.inner.get(&counter) else { continue };
            let ([start, end], b) = (range.map(|bound| self.value(bound)), &mut self.copier.b);
            self.tests.extend([start, end].map(|bound| b.is_moderate(bound, 2 * MAX_EXTENT)));
            let length = b.sub(end, start);
            let steps = b.offset(length, -1);
            let loss = b.scale(steps, slope.min(0));
            slack = b.add(slack, loss);
        }
        let (slope, b) = (slopes.of(self.counter), &mut self.copier.b);
        if slope == 0 {
            let zero = b.word(0);
            return self.tests.push(b.le(zero, slack));
        }
        let steps = b.floor_div(slack, slope.abs());
        if slope > 0 {
            let first = b.prim(Prim::Neg, &[steps]);
            self.range[0] = b.max(self.range[0], first);
        } else {
            let past = b.offset(steps, 1);
            self.range[1] = b.min(self.range[1], past);
        }
    }
}
