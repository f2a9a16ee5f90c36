//! Makes code count its loops' iterations, for the test against cliffs.

use super::Setting;
use crate::cliffs::counter_address;
use crate::loops::{
    Access, Block, Caching, Function, Inst, Kind, Op, Origin, Stability, Step, Type, Value,
    ValueData,
};
use crate::tensor::Scalar;
use crate::world::Prim;

pub(super) fn run(function: &mut Function, _: Setting<'_>) {
    if let Some(address) = counter_address() {
        let mut body = std::mem::take(&mut function.body);
        count_in(function, &mut body, 0, address);
        function.body = body;
    }
}

fn count_in(function: &mut Function, block: &mut Block, depth: usize, address: i64) {
    for inst in &mut block.insts {
        let Inst::Step(step) = inst else { continue };
        for inner in &mut step.blocks {
            count_in(function, inner, depth + 1, address);
            if let Kind::While(_) = step.kind {
                inner.insts.splice(..0, increment(function, depth + 1, address));
            }
        }
    }
}

fn increment(function: &mut Function, depth: usize, address: i64) -> [Inst; 3] {
    let mut word = |depth, origin| -> Value {
        function.values.push(ValueData { ty: Type::WORD, depth, origin })
    };
    let [address, zero, one] =
        [address, 0, 1].map(|constant| word(0, Origin::Constant(Scalar::I64(constant))));
    let access = Access { offset: 0, is_masked: false };
    let old = word(
        depth,
        Origin::Computed(Op::Load(access, Stability::Changing), [address, zero][..].into()),
    );
    let new = word(depth, Origin::Computed(Op::Prim(Prim::Add), [old, one][..].into()));
    let (kind, args) = (Kind::Store(access, Caching::Cached), [new, address, zero][..].into());
    let store = Step { kind, args, blocks: Vec::new(), results: Default::default() };
    [Inst::Let(old), Inst::Let(new), Inst::Step(Box::new(store))]
}
