//! Splits a counted loop into its edges and an interior, in which subscripts need no test, do not wrap around
//! and are not clamped. There they are linear in the counter, so vectors can load them whole.
//!
//! The iterations keep their order, and one copy of the loop serves both edges. [`survey`] finds what
//! the interior assumes, and [`interior`] where that holds.

mod interior;
mod survey;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::interior::Interior;
use self::survey::{Assumption, Survey};
use super::Setting;
use super::copy::{Changes, Copier, counter, rebuild};
use crate::limits::with_stack;
use crate::loops::{Block, Build, Builder, For, Function, Kind, Mark, Op, Step, Value, Vector};
use crate::target::tuning::{LEAST_SPLIT_STEPS, SPLITTING_FUNCTION_SIZE};
use crate::world::Prim;

#[derive(Default)]
struct Splits {
    surveys: FxHashMap<Value, Rc<Survey>>,
    /// While an interior is copied: what it assumes, with its quotients.
    assumed: Option<(Rc<Survey>, FxHashMap<Value, Value>)>,
}

type Splitter<'a> = Copier<'a, Splits>;

pub(super) fn run(function: &mut Function, setting: Setting<'_>) {
    let mut splits = Splits::default();
    splits.choose(function, &function.body);
    if !splits.surveys.is_empty() {
        rebuild(function, setting, splits);
    }
}

impl Splits {
    /// Chooses the outermost vector loops, and elsewhere the innermost. Returns whether the block has a loop.
    fn choose(&mut self, function: &Function, block: &Block) -> bool {
        let mut has_loop = false;
        for step in block.steps() {
            let is_vector = matches!(step.kind, Kind::For(For { mark: Mark::Vector(_), .. }));
            let is_outer = !is_vector
                && step.blocks.iter().fold(false, |found, inner| {
                    found | with_stack(|| self.choose(function, inner))
                });
            has_loop |= is_outer || step.carried().is_some();
            if let Some(counter) = counter(step).filter(|_| !is_outer) {
                let [start, end] = [0, 1].map(|at| function.integer(step.args[at]));
                let is_long = start
                    .zip(end)
                    .is_none_or(|(start, end)| end.saturating_sub(start) >= LEAST_SPLIT_STEPS);
                let pays = is_vector || is_long && function.values.len() < SPLITTING_FUNCTION_SIZE;
                self.surveys.extend(
                    pays.then(|| Survey::of(function, step))
                        .flatten()
                        .map(|survey| (counter, Rc::new(survey))),
                );
            }
        }
        has_loop
    }
}

/// A division or a remainder whose quotient is known.
fn in_period(b: &mut Builder, op: Op, [dividend, divisor]: [Value; 2], quotient: Value) -> Value {
    let whole = b.mul(quotient, divisor);
    if op == Op::Prim(Prim::Div) { quotient } else { b.sub(dividend, whole) }
}

impl Changes for Splits {
    fn operation(copier: &mut Splitter<'_>, value: Value) -> Value {
        let Some((survey, quotients)) = &copier.changes.assumed else {
            return copier.operation(value);
        };
        match survey.assumption(value) {
            Some(Assumption::Within(_, truth) | Assumption::Ordered(.., truth)) => {
                copier.b.truth(truth)
            }
            Some(Assumption::Clamped(_, operand)) => copier.value(operand),
            Some(Assumption::Period(words)) => {
                let (quotient, words) = (quotients[&value], words.map(|word| copier.value(word)));
                in_period(&mut copier.b, copier.old.operation(value).0, words, quotient)
            }
            None => copier.operation(value),
        }
    }

    fn step(copier: &mut Splitter<'_>, step: &Step) -> Vec<Value> {
        match (
            &step.kind,
            counter(step).and_then(|counter| copier.changes.surveys.remove(&counter)),
        ) {
            (Kind::For(each), Some(survey)) => split(copier, step, each, &survey),
            (Kind::Check(..), _)
                if copier
                    .changes
                    .assumed
                    .as_ref()
                    .is_some_and(|assumed| assumed.0.passed.contains(&step.args[0])) =>
            {
                Vec::new()
            }
            _ => copier.step(step),
        }
    }
}

fn split(copier: &mut Splitter<'_>, step: &Step, each: &For, survey: &Rc<Survey>) -> Vec<Value> {
    let (args, body) = (copier.values(&step.args), &step.blocks[0]);
    let (start, end, counter) = (args[0], args[1], body.params[0]);
    let edge = match &each.mark {
        Mark::Vector(vector) if survey.has_long_edges => {
            Mark::Vector(Vector { copies: 1, streams: None, prefetches: None, ..vector.clone() })
        }
        _ => Mark::Serial,
    };
    // The edge from `at`, and then the interior.
    let both = |copier: &mut Splitter<'_>,
                at: Value,
                Interior { range, quotients }: Interior,
                carried: &[Value]| {
        let copy = |copier: &mut Splitter<'_>, params: &[Value]| copier.run(body, params);
        let edge = For { mark: edge.clone(), ..*each };
        let carried = copier.counted(step, edge, &[&[at, range[0]], carried].concat(), copy);
        copier.changes.assumed = Some((survey.clone(), quotients));
        let carried = copier.counted(step, each.clone(), &[&range, &carried[..]].concat(), copy);
        copier.changes.assumed = None;
        carried
    };
    if survey.has_periods {
        let last = copier.repeat(&[&[start], &args[2..]].concat(), &[(0, end)], |copier, state| {
            let interior = interior::find(copier, survey, counter, [state[0], end], state[0]);
            [vec![interior.range[1]], both(copier, state[0], interior, &state[1..])].concat()
        });
        return last[1..].into();
    }
    let sum = copier.b.add(start, end);
    let middle = copier.b.floor_div(sum, 2);
    let Interior { range: [low, high], quotients } =
        interior::find(copier, survey, counter, [start, end], middle);
    // The second time round, the interior is empty.
    let last =
        copier.repeat(&[&[start, low, high], &args[2..]].concat(), &[(0, end)], |copier, state| {
            let interior = Interior { range: [state[1], state[2]], quotients };
            [vec![state[2], end, end], both(copier, state[0], interior, &state[3..])].concat()
        });
    last[3..].into()
}
