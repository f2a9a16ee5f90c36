//! Loads, stores, and memory on the stack.

use super::{Address, Builder, Motion};
use crate::backend::cpu::machine::{Access, Inst, Op, Type, Value, Values};
use crate::tensor::{DType, Scalar};

impl Builder {
    /// The address `offset` bytes after `base`.
    pub fn at(&mut self, base: Value, offset: usize) -> Address {
        Address { base, index: self.word(0), offset: offset as i32 }
    }

    fn memory_operands(
        &mut self,
        address: Address,
        dtype: DType,
        mask: Option<Value>,
    ) -> (Access, Values) {
        let Address { base, mut index, mut offset } = address;
        let folded = self.function.integer(index).and_then(|index| {
            i32::try_from(index).ok()?.checked_mul(dtype.size() as i32)?.checked_add(offset)
        });
        if let Some(folded) = folded {
            (index, offset) = (self.word(0), folded);
        }
        let narrow =
            (dtype.size() < 4).then_some(if dtype == DType::Bool { DType::U8 } else { dtype });
        (Access { offset, narrow, streams: false }, [base, index].into_iter().chain(mask).collect())
    }

    /// Narrow elements and `bool` cannot be masked.
    pub fn load(
        &mut self,
        ty: Type,
        address: Address,
        mask: Option<Value>,
        motion: Motion,
    ) -> Value {
        let (access, args) = self.memory_operands(address, ty.dtype, mask);
        let value = self.emit(
            Op::Load(access),
            ty.with(access.narrow.map_or(ty.dtype, DType::computed)),
            &args,
            motion,
        );
        if ty.dtype != DType::Bool {
            return value;
        }
        let one = self.bits(value, 1);
        self.eq(value, one)
    }

    pub fn load_word(&mut self, base: Value, offset: usize, motion: Motion) -> Value {
        let address = self.at(base, offset);
        self.load(Type::WORD, address, None, motion)
    }

    /// Stores a value as elements of `dtype`.
    pub fn store(&mut self, dtype: DType, mut value: Value, address: Address, mask: Option<Value>) {
        if dtype == DType::Bool
            && self.ty(value).lanes == 4
            && self.unit().emitter == crate::backend::cpu::machine::Emitter::Wide
        {
            // The product puts each of the four bits at the bottom of a byte. Packing the lanes takes twice the instructions.
            let [spread, ones] =
                [0x0020_4081, 0x0101_0101].map(|bits| self.constant(Scalar::U32(bits)));
            let bits = self.emit(Op::LaneBits, Type::scalar(DType::U32), &[value], Motion::Free);
            let (bits, base) = (self.mul(bits, spread), self.add(address.base, address.index));
            let (bytes, index) = (self.and(bits, ones), self.word(0));
            return self.store(DType::U32, bytes, Address { base, index, ..address }, None);
        }
        if dtype == DType::Bool {
            let [one, zero] = [1, 0].map(|bit| self.constant(Scalar::U32(bit)));
            value = self.select(value, one, zero);
        }
        let (access, mut args) = self.memory_operands(address, dtype, mask);
        args.insert(0, value);
        self.push(Inst::Store { access, args });
    }

    /// Stores a whole vector at an aligned address, around the caches. An [`Op::Fence`] must follow.
    pub fn stream(&mut self, value: Value, address: Address) {
        let (access, mut args) = self.memory_operands(address, self.ty(value).dtype, None);
        args.insert(0, value);
        self.push(Inst::Store { access: Access { streams: true, ..access }, args });
    }

    /// Stores a value as its own type. A narrow one takes the low bytes of the word there.
    pub fn store_at(&mut self, value: Value, base: Value, offset: usize) {
        let address = self.at(base, offset);
        self.store(self.ty(value).dtype, value, address, None);
    }

    /// Reserves bytes of the frame until [`Self::release`] is called with the returned mark.
    pub fn reserve(&mut self, bytes: usize) -> (Value, usize) {
        let mark = self.stack_top;
        self.stack_top += bytes.next_multiple_of(16);
        self.function.stack_bytes = self.function.stack_bytes.max(self.stack_top);
        (self.emit(Op::Stack(mark), Type::WORD, &[], Motion::Volatile), mark)
    }

    pub fn release(&mut self, mark: usize) {
        self.stack_top = mark;
    }
}
