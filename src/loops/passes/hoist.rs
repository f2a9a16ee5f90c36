//! Moves the checks, loads and divisions that a counted loop does not change ahead of it.
//!
//! The builder has moved all that is safe anywhere. These are safe only if the loop runs, so they go under that test.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Setting;
use super::copy::{Changes, Copier, counted_loops, counter, rebuild};
use crate::loops::builder::Motion;
use crate::loops::{Block, Build, Function, Inst, Kind, Likelihood, Op, Step, Value};

/// For each loop that gains by it, which instructions of its body move.
struct Hoisted(FxHashMap<Value, Vec<bool>>);

pub(super) fn run(function: &mut Function, setting: Setting<'_>) {
    let plan =
        |(step, _): (&Step, _)| Some((counter(step)?, invariants(function, &step.blocks[0])?));
    let plans: FxHashMap<_, _> = counted_loops(function).into_iter().filter_map(plan).collect();
    if !plans.is_empty() {
        rebuild(function, setting, Hoisted(plans));
    }
}

/// Gives nothing if only loads would move, which are about as cheap as the registers that they would take.
fn invariants(function: &Function, body: &Block) -> Option<Vec<bool>> {
    let (depth, mut moved, mut pays) =
        (function.depth(body.params[0]), FxHashSet::default(), false);
    let moves = |inst: &Inst| {
        let are_invariant = |args: &[Value]| {
            args.iter().all(|arg| function.depth(*arg) < depth || moved.contains(arg))
        };
        match inst {
            Inst::Let(value) => {
                let (op, args) = function.operation(*value);
                let moves =
                    op.motion(function.ty(*value).dtype) != Motion::Volatile && are_invariant(args);
                pays |= moves && !matches!(op, Op::Load(..));
                moves && moved.insert(*value)
            }
            Inst::Step(step) => {
                let moves = matches!(step.kind, Kind::Check(..)) && are_invariant(&step.args);
                pays |= moves;
                moves
            }
        }
    };
    let plan = body.insts.iter().map(moves).collect();
    pays.then_some(plan)
}

impl Changes for Hoisted {
    fn step(copier: &mut Copier<'_, Self>, step: &Step) -> Vec<Value> {
        let (Kind::For(each), Some(moves)) =
            (&step.kind, counter(step).and_then(|counter| copier.changes.0.remove(&counter)))
        else {
            return copier.step(step);
        };
        let (args, body) = (copier.values(&step.args), &step.blocks[0]);
        let copy = |copier: &mut Copier<'_, Self>, moved: bool| {
            let chosen = body.insts.iter().zip(&moves).filter(|pair| *pair.1 == moved);
            chosen.for_each(|(inst, _)| copier.instruction(inst));
        };
        let runs = copier.b.lt(args[0], args[1]);
        copier.branch(runs, Likelihood::NearlyAlways, |copier, runs| {
            if !runs {
                return args[2..].into();
            }
            copy(copier, true);
            copier.counted(step, each.clone(), &args, |copier, params| {
                copier.bind(&body.params, params);
                copy(copier, false);
                copier.values(&body.results).to_vec()
            })
        })
    }
}
