//! Writes a fibre into a dense vector, so that an inner loop can look its elements up instead of
//! merging with it again and again.

use std::mem::offset_of;

use crate::backend::cpu::generate::Generator;
use crate::backend::cpu::generate::level::{Position, Sum};
use crate::backend::cpu::generate::nest::{Front, Walk};
use crate::backend::cpu::machine::abi::Host;
use crate::backend::cpu::machine::{Motion, Type, Value};
use crate::ir::TensorId;
use crate::loops::{DescentId, Nest};
use crate::tensor::{self, DType, Scalar};
use crate::world::Prim;

/// The slots of the workspaces for an operand and for a result.
const OPERAND: i64 = 0;
pub(super) const RESULT: i64 = 1;

/// A fibre that is in the workspace now.
#[derive(Clone, Copy)]
pub(in crate::backend::cpu::generate) struct Spread {
    /// Whether it stores its fill. A look-up would take that for a gap, so it must then be merged.
    pub holds_fill: Value,
    look_up: Option<LookUp>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LookUp {
    /// An element that equals the fill is skipped.
    Tested,
    /// Every element counts as stored.
    Blind,
}

impl Front {
    pub(super) fn looking_up(&self, how: LookUp) -> Front {
        let mut front = self.clone();
        front.spread.iter_mut().for_each(|spread| spread.look_up = Some(how));
        front
    }
}

impl Generator<'_> {
    /// A workspace that holds a tensor's fill all along one of its axes.
    pub(super) fn workspace(
        &mut self,
        nest: &Nest,
        slot: i64,
        tensor: TensorId,
        axis: usize,
    ) -> Value {
        let (held, dtype) = (self.tensors[&tensor].clone(), self.program.tensors[tensor].ty.dtype);
        let words = [
            self.b.word(slot),
            self.b.word(dtype as i64),
            held.fill.expect("the tensor is sparse"),
            held.shape[axis],
        ];
        self.host(Host::Workspace, &words, DType::I64, &nest.place)
    }

    /// The address of the values of the workspace for the fibre that the nest spreads.
    pub(in crate::backend::cpu::generate) fn spread_workspace(
        &mut self,
        nest: &Nest,
    ) -> Option<Value> {
        let traversal = nest.traversal.as_ref()?;
        let descent = &traversal.descents[traversal.spread?];
        let workspace = self.workspace(
            nest,
            OPERAND,
            descent.tensor,
            self.levels(descent.tensor)[descent.level].0,
        );
        Some(self.b.load_word(workspace, offset_of!(tensor::Spread, values), Motion::Volatile))
    }

    /// Runs `body`. If `front` has just reached the fibre to be spread, that is spread meanwhile.
    pub(super) fn with_spread(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        body: impl FnOnce(&mut Self, &Front) -> Vec<Value>,
    ) -> Vec<Value> {
        let descents = &walk.traversal().descents;
        let is_reached = |&id: &DescentId| {
            descents[id].parent.map_or(0, |parent| descents[parent].depth) == front.depth
        };
        let Some((id, values)) = walk.traversal().spread.filter(is_reached).zip(walk.workspace)
        else {
            return body(self, front);
        };
        let (tensor, parent) = (descents[id].tensor, self.parent_of(walk, front, id));
        let (level, held, ty) = (
            self.level(tensor, descents[id].level),
            self.tensors[&tensor].clone(),
            &self.program.tensors[tensor].ty,
        );
        let (fibre, fill, one) = (
            self.fibre(&*level, &parent),
            held.fill.expect("the tensor is sparse"),
            self.b.word(1),
        );
        let write = |this: &mut Self, entry: Value, value| {
            let address = Sum::from(level.start(&mut this.b, entry.into())).address(
                &mut this.b,
                values,
                ty.dtype,
            );
            this.b.store(ty.dtype, value, address, None);
        };
        let never = self.b.constant(Scalar::Bool(false));
        let spread = |this: &mut Self, entry: Value, any: &[Value]| {
            let address = Sum::from(entry).address(&mut this.b, held.data, ty.dtype);
            let value = match ty.storage.as_ref().is_some_and(|storage| storage.pattern) {
                true => this.b.constant(Scalar::from_int(ty.dtype, 1)),
                false => this.b.load(Type::scalar(ty.dtype), address, None, Motion::Pinned),
            };
            write(this, entry, value);
            let is_fill = this.compare(Prim::Eq, value, fill);
            vec![this.b.or(any[0], is_fill)]
        };
        let holds_fill =
            self.uncounted(|this| this.count([fibre.begin, fibre.end], one, &[never], spread).1[0]);
        let mut inner = front.clone();
        inner.spread = Some(Spread { holds_fill, look_up: None });
        let results = body(self, &inner);
        let clear = |this: &mut Self, entry, _: &[Value]| {
            write(this, entry, fill);
            Vec::new()
        };
        self.uncounted(|this| this.count([fibre.begin, fibre.end], one, &[], clear));
        results
    }

    /// The element at a coordinate within the extent, if the descent's fibre is being looked up.
    pub(super) fn look_up(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        id: DescentId,
        coordinate: &Sum,
    ) -> Option<Position> {
        let (values, how) = walk
            .workspace
            .zip(front.spread?.look_up)
            .filter(|_| walk.traversal().spread == Some(id))?;
        let tensor = walk.traversal().descents[id].tensor;
        let (dtype, fill) = (self.program.tensors[tensor].ty.dtype, self.tensors[&tensor].fill?);
        let address = coordinate.clone().address(&mut self.b, values, dtype);
        let value = self.b.load(Type::scalar(dtype), address, None, Motion::Volatile);
        let present = match how {
            LookUp::Tested => self.compare(Prim::Ne, value, fill),
            LookUp::Blind => self.b.constant(Scalar::Bool(true)),
        };
        Some(Position { present, value: Some(value), ..Position::root(&mut self.b) })
    }
}
