//! The machine IR: structured SSA over scalars and vectors, which both emitters read.
//!
//! Each operation is about one instruction. Whatever takes more, from `exp` to a saturating cast,
//! is written once in terms of these, so that the emitters stay small and agree to the bit.

pub(crate) mod abi;
mod builder;
mod print;
mod prune;

pub(crate) use builder::{Address, Builder, Motion};
use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

pub(crate) use crate::loops::Type;
use crate::tensor::{Bits, DType, Scalar};
use crate::world::Prim;

/// What an emitter and the CPU offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unit {
    pub emitter: Emitter,
    pub fma: bool,
    /// Whether `floor` and its kin are instructions.
    pub rounding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Emitter {
    Cranelift,
    Wide,
}

impl Unit {
    pub fn vector_bytes(self) -> usize {
        if self.emitter == Emitter::Wide { 32 } else { 16 }
    }
}

// Only computed types occur here, so nothing is narrower than 32 bits or complex. The operands of an operation have the same number of
// lanes. Where 32-bit and 64-bit elements mix, the narrow ones fill the low half of a register. A vector
// of `bool` is a mask, whose lanes always fill the register.
impl Type {
    /// Whether this is a vector whose lanes fill only the low half of a register.
    pub fn is_half(self, unit: Unit) -> bool {
        self.is_vector() && self.lanes * self.lane_bytes(unit) < unit.vector_bytes()
    }

    /// The bytes that one lane takes in a register.
    pub fn lane_bytes(self, unit: Unit) -> usize {
        match self.dtype {
            DType::Bool if self.is_vector() => unit.vector_bytes() / self.lanes,
            dtype => dtype.size().max(4),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Value(u32);
entity_impl!(Value, "v");

pub(crate) type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ValueData {
    pub ty: Type,
    /// A constant, the same in every lane, has no instruction. Emitters make it where they like.
    pub constant: Option<Scalar>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// `Add Sub Mul Div Rem And Or Xor Shl Shr Eq Ne Lt Le Sqrt Floor Ceil Trunc Round`, with limits:
    /// - bit operations also take floats
    /// - integer `Div` and `Rem` are scalar, and must not overflow or divide by zero
    /// - a shift's count is less than the width, and for Cranelift's vectors is a scalar constant
    /// - integer vectors have only `Eq` and signed `Lt`, no 64-bit `Mul` and no signed 64-bit `Shr`
    Prim(Prim),
    /// `if a < b { a } else { b }`, for floats and 32-bit vectors.
    Lesser,
    /// `if a > b { a } else { b }`, likewise.
    Greater,
    /// The product of vectors of 64-bit integers, whose values all fit `i32`, or if the type is unsigned `u32`.
    MulHalves,
    /// `a * b + c`, rounded once.
    Fma,
    Select,
    /// Between floats, between integer widths, or between a float and a signed integer, which
    /// for a vector has 32 bits. A float out of range gives an unspecified integer.
    Convert,
    Bitcast,
    Splat,
    /// Each lane's number, times this.
    Iota(i64),
    /// Exchanges each lane with the one whose number differs in this bit.
    Swap(usize),
    /// Lane 0.
    First,
    /// The first vector, but for this lane of the second.
    Blend(usize),
    /// The low or the high half of the lanes.
    Half(usize),
    /// The even or the odd lanes. Each 128 bits of the result have those of the first vector, and then those of the second.
    Alternate(usize),
    /// In each 128 bits, the low or the high halves of two vectors, lane by lane in turn.
    Interleave(usize),
    /// Exchanges the second and the third 64 bits of a register of 256, and leaves one of 128 alone.
    SwapMiddle,
    /// The nearest `f16`, as an `f32`.
    RoundToF16,
    /// Loads eight bytes that are `stride` apart, as `u32`. Operands: base and index. It reads the bytes between them too.
    Pick {
        offset: i32,
        stride: u8,
    },
    /// Orders the stores that stream before whatever follows. Its value means nothing.
    Fence,
    /// Asks for the line at `base + index × scale + offset`, which need not exist. Its value means nothing.
    Prefetch {
        offset: i32,
        scale: u8,
    },
    /// Whether a mask has a lane set.
    Any,
    /// A `u32` with one bit for each lane of a mask of four, for the wide emitter.
    LaneBits,
    /// The number of the lowest bit that is set in a word that is not 0.
    LowestBit,
    /// An address in the function's frame.
    Stack(usize),
    /// Operands: base, index, and optionally a mask.
    Load(Access),
    /// Operands: the function's address, and up to four words. Gives its status, a `u32`.
    Call,
}

/// Memory at `base + index × element size + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub offset: i32,
    /// The type in memory, if that is narrower than the one in registers. It is an integer, or for a wide vector `f16`.
    pub narrow: Option<DType>,
    /// For a store of a whole, aligned vector: it goes around the caches. Only a unit with masks has it.
    pub streams: bool,
}

impl Access {
    pub fn element_size(self, ty: Type) -> usize {
        self.narrow.unwrap_or(ty.dtype).size()
    }
}

pub(crate) type Tests = SmallVec<[[Value; 2]; 2]>;
pub(crate) type Block = Vec<Inst>;

/// A value that takes one of two others, depending on the way by which control arrives.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Join {
    pub value: Value,
    pub from: [Value; 2],
}

#[derive(PartialEq)]
pub(crate) enum Inst {
    Let {
        value: Value,
        op: Op,
        args: Values,
    },
    /// Operands: the value, base, index, and optionally a mask.
    Store {
        access: Access,
        args: Values,
    },
    /// Runs `body` while `a < b` for each test `[a, b]`. The joins come from before the loop and
    /// from the end of the body, and keep their last values afterwards.
    Loop {
        joins: Vec<Join>,
        tests: Tests,
        body: Block,
    },
    /// The joins come from the ends of the two arms. `rare` says that the first is seldom taken.
    If {
        test: Value,
        rare: bool,
        arms: [Block; 2],
        joins: Vec<Join>,
    },
    Return(Value),
}

/// The first parameter is the context. [`abi`] has the signatures.
#[derive(PartialEq)]
pub(crate) struct Function {
    pub unit: Unit,
    pub values: PrimaryMap<Value, ValueData>,
    pub params: Values,
    pub result: DType,
    pub body: Block,
    pub stack_bytes: usize,
}

impl Function {
    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    pub fn constant(&self, value: Value) -> Option<Scalar> {
        self.values[value].constant
    }

    /// Whether it is a constant with no bit set.
    pub fn is_zero(&self, value: Value) -> bool {
        self.constant(value).is_some_and(|constant| constant.to_bits() == 0)
    }

    /// The bits of an integer constant, extended as its type asks.
    pub fn integer(&self, value: Value) -> Option<i64> {
        self.constant(value)
            .filter(|constant| !constant.dtype().is_float())
            .map(|constant| constant.to_i128() as i64)
    }

    /// The bytes of a whole register that holds `lane(n)` in lane `n`.
    pub fn vector_image(&self, ty: Type, lane: impl Fn(usize) -> Scalar) -> Vec<u8> {
        let size = ty.lane_bytes(self.unit);
        let bits = |at| if lane(at) == Scalar::Bool(true) { Bits::MAX } else { lane(at).to_bits() };
        (0..self.unit.vector_bytes() / size)
            .flat_map(|at| bits(at).to_le_bytes().into_iter().take(size))
            .collect()
    }
}
