//! Passes from loop IR to loop IR. [`run`] is the whole list.

mod copy;
#[cfg(test)]
mod count;
mod divide;
mod expand;
mod forward;
mod hoist;
mod narrow;
mod prune;
mod split;

use super::{Function, Module, Phase, verify};
use crate::error::Result;
use crate::limits::too_many_instructions;
use crate::target::Target;

/// What a pass knows beside its function.
#[derive(Clone, Copy)]
struct Setting<'a> {
    target: &'a Target,
    /// How many values the function may come to have.
    room: usize,
}

pub(crate) use prune::prune;

/// Leaves a module without marked loops, which any back end for the target can translate.
pub(crate) fn run(module: &mut Module, target: &Target) -> Result<()> {
    type Pass = fn(&mut Function, Setting<'_>);
    /// Each with the form that it leaves.
    const PASSES: &[(Pass, Phase)] = &[
        (prune::run, Phase::Marked),
        (hoist::run, Phase::Marked),
        (split::run, Phase::Marked),
        // An interior has fewer branches, so more of it can move.
        (hoist::run, Phase::Marked),
        (forward::run, Phase::Marked),
        (narrow::run, Phase::Marked),
        (divide::run, Phase::Marked),
        (expand::run, Phase::Expanded),
        (prune::run, Phase::Expanded),
        #[cfg(test)]
        (count::run, Phase::Expanded),
    ];
    for &(pass, phase) in PASSES {
        let mut room = module.size_limit;
        for function in &mut module.functions {
            pass(function, Setting { target, room });
            crate::watch::poll()?;
            room = room
                .checked_sub(function.values.len())
                .ok_or_else(|| too_many_instructions(module.size_limit))?;
        }
        if cfg!(debug_assertions) {
            verify(module, phase)?;
        }
    }
    Ok(())
}
