//! Drops operations whose results nothing uses.

use cranelift_entity::SecondaryMap;

use super::{Block, Function, Inst, Op, Value};

pub(super) fn prune(function: &mut Function) {
    sweep(&mut function.body, &mut SecondaryMap::with_capacity(function.values.len()));
}

/// Walks backwards, so that every use of a value is seen before its definition.
fn sweep(block: &mut Block, used: &mut SecondaryMap<Value, bool>) {
    block.reverse();
    block.retain_mut(|inst| {
        let mut mark = |values: &[Value]| values.iter().for_each(|&value| used[value] = true);
        match inst {
            Inst::Let { value, op, args } => {
                if !used[*value] && !matches!(op, Op::Call | Op::Fence | Op::Prefetch { .. }) {
                    return false;
                }
                args.iter().for_each(|&arg| used[arg] = true);
            }
            Inst::Store { args, .. } => mark(args),
            Inst::Return(status) => mark(&[*status]),
            Inst::Loop { joins, tests, body } => {
                mark(tests.as_flattened());
                joins.iter().for_each(|join| mark(&join.from));
                sweep(body, used);
            }
            Inst::If { test, arms, joins, .. } => {
                mark(&[*test]);
                joins.iter().for_each(|join| mark(&join.from));
                arms.iter_mut().for_each(|arm| sweep(arm, used));
            }
        }
        true
    });
    block.reverse();
}
