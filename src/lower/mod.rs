//! Lowers tensor IR to loop IR: chooses each tensor's memory and each statement's loops.
//!
//! Memory safety rests on this module alone. It assumes nothing about how ranges were inferred:
//! every subscript is either proven in range here, or marked to be checked.

mod bounds;
mod nest;
mod order;
mod storage;
mod tile;
mod traversal;

pub(crate) use traversal::blueprint;

use crate::ir::{Extents, Program, Step};
use crate::loops::{Action, Home, Plan};
use crate::tensor::Key;
use crate::transform::Freedom;

/// `outputs` are the keys of the call's outputs.
pub(crate) fn lower(mut program: Program, outputs: &[Key], freedom: Freedom) -> Plan {
    let mut homes = storage::assign_homes(&mut program, outputs);
    let mut extents = Extents::default();
    let mut tiler = tile::Tiler::default();
    for step in std::mem::take(&mut program.steps) {
        let statement = match step {
            Step::Require(requirement) => {
                extents.learn(&requirement);
                tiler.push_early(Action::Require(requirement));
                continue;
            }
            Step::Convert(conversion) => {
                tiler.close(&program);
                tiler.push_early(Action::Acquire(conversion.tensor, conversion.place.clone()));
                tiler.push_early(Action::Convert(conversion));
                continue;
            }
            Step::Define(statement) => statement,
        };
        let (tensor, place) = (statement.tensor, &statement.place);
        if statement.ranges.is_empty() && statement.target.is_empty() {
            let value = nest::scalar_value(&mut program, &statement);
            tiler.push_scalar(&program, tensor, value);
            continue;
        }
        for &range in &statement.ranges {
            if !program.within_limit(range.start) || !program.within_limit(range.end) {
                tiler.push_early(Action::Limit(range, place.clone()));
            }
        }
        let replaces =
            if let Some(&Home::InPlace(old)) = homes.get(&tensor) { Some(old) } else { None };
        // Whatever still reads an in-out argument must finish before its result replaces it.
        if matches!(homes.get(&tensor), Some(&Home::Output(at)) if outputs[at].is_in_out()) {
            tiler.close(&program);
        }
        let nests = nest::nests(&mut program, &statement, &extents, replaces.is_some(), freedom);
        tiler.push_statement(&program, &extents, nests, replaces, freedom.optimize);
    }
    let actions = tiler.finish(&program);
    storage::assign_slots(&program, &actions, &mut homes);
    Plan { program, homes, actions }
}
