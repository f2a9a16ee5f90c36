//! The memory that each tensor has been given.

use rustc_hash::FxHashMap;

use crate::ir::TensorId;
use crate::schedule::Buffer;

#[derive(Default)]
pub(super) struct Buffers {
    buffers: FxHashMap<TensorId, Buffer>,
    /// For each tensor that is in place of another, an earlier one in the same memory.
    earlier: FxHashMap<TensorId, TensorId>,
}

impl Buffers {
    pub fn get(&self, tensor: TensorId) -> Option<Buffer> {
        self.buffers.get(&tensor).copied()
    }

    pub fn set(&mut self, tensor: TensorId, buffer: Buffer) {
        if let Buffer::InPlace(old) = buffer {
            self.earlier.insert(tensor, self.root(old));
        }
        self.buffers.insert(tensor, buffer);
    }

    /// The first tensor in the same memory.
    pub fn root(&self, mut tensor: TensorId) -> TensorId {
        while let Some(&earlier) = self.earlier.get(&tensor) {
            tensor = earlier;
        }
        tensor
    }

    /// Whether the tensor's memory is from the pool.
    pub fn is_pooled(&self, tensor: TensorId) -> bool {
        matches!(self.get(self.root(tensor)), Some(Buffer::Scratch | Buffer::Passed))
    }

    /// The tensors that are in place of another.
    pub fn successors(&self) -> impl Iterator<Item = TensorId> {
        self.earlier.keys().copied()
    }

    pub fn into_map(self) -> FxHashMap<TensorId, Buffer> {
        self.buffers
    }
}
