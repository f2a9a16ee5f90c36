//! Keeps an element in a register if one iteration stores it and the next loads it, as a recurrence does.

use rustc_hash::FxHashMap;

use super::Setting;
use super::copy::{Changes, Copier, counted_loops, counter, rebuild};
use crate::loops::{
    Build, For, Function, Inst, Kind, Likelihood, Mark, Op, Stability, Step, Value,
};

/// For each loop that has such a pair: the load, and the value that is stored.
struct Forwarded(FxHashMap<Value, [Value; 2]>);

pub(super) fn run(function: &mut Function, setting: Setting<'_>) {
    let plan = |(step, each): (&Step, &For)| {
        matches!(each.mark, Mark::Serial).then_some(())?;
        Some((counter(step)?, recurrence(function, step)?))
    };
    let plans: FxHashMap<_, _> = counted_loops(function).into_iter().filter_map(plan).collect();
    if !plans.is_empty() {
        rebuild(function, setting, Forwarded(plans));
    }
}

/// The body must have no other store, which might reach the element, and no check that the load waits for.
fn recurrence(function: &Function, step: &Step) -> Option<[Value; 2]> {
    let (body, counter) = (&step.blocks[0], step.blocks[0].params[0]);
    let mut effects = body.steps().filter(|step| !matches!(step.kind, Kind::Poll(_)));
    let (store @ Step { kind: Kind::Store(stored, _), .. }, None) =
        (effects.next()?, effects.next())
    else {
        return None;
    };
    let (address, dtype) = (&store.args[1..], function.ty(store.args[0]).dtype);
    let mut varying =
        address.iter().filter(|&&term| function.depth(term) >= function.depth(counter));
    (varying.next() == Some(&counter) && varying.next().is_none() && address[0] != counter)
        .then_some(())?;
    let load = |inst: &Inst| {
        let &Inst::Let(value) = inst else { return None };
        let (Op::Load(loaded, Stability::Changing), args) = function.operation(value) else {
            return None;
        };
        let is_before = loaded.offset + dtype.size() as i32 == stored.offset;
        (args == address && is_before && function.ty(value).dtype == dtype).then_some(value)
    };
    Some([body.insts.iter().find_map(load)?, store.args[0]])
}

impl Changes for Forwarded {
    fn step(copier: &mut Copier<'_, Self>, step: &Step) -> Vec<Value> {
        let (Kind::For(each), Some([load, stored])) =
            (&step.kind, counter(step).and_then(|counter| copier.changes.0.remove(&counter)))
        else {
            return copier.step(step);
        };
        let (args, body) = (copier.values(&step.args), &step.blocks[0]);
        let runs = copier.b.lt(args[0], args[1]);
        copier.branch(runs, Likelihood::NearlyAlways, |copier, runs| {
            if !runs {
                return args[2..].into();
            }
            copier.bind(&body.params, &args[..1]);
            let args = [&args[..], &[copier.operation(load)]].concat();
            let mut last = copier.counted(step, each.clone(), &args, |copier, params| {
                copier.bind(&body.params, params);
                copier.bind(&[load], &params[body.params.len()..]);
                let others = body
                    .insts
                    .iter()
                    .filter(|inst| !matches!(inst, Inst::Let(value) if *value == load));
                others.for_each(|inst| copier.instruction(inst));
                copier.values(&[&body.results[..], &[stored]].concat()).to_vec()
            });
            last.pop();
            last
        })
    }
}
