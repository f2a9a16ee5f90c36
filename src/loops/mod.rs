//! The loop IR: loops, branches, loads, stores and checks on typed values, in structured SSA form.
//!
//! It names nothing in the tensor IR. Addresses and sparse iteration are spelt out, and a user's loop and
//! a statement's loops are the same thing in it. Lowering gives scalar code whose counted loops carry
//! [`Mark`]s. The [`passes`] act on the marks, and a back end translates what they leave.
//!
//! What only the host can do, such as finding memory, is a step of the [`host`] plan.

mod builder;
mod grid;
pub(crate) mod host;
pub(crate) mod passes;
mod print;
mod verify;

use std::sync::Arc;

pub(crate) use builder::{Address, Build, Builder, Sum};
use cranelift_entity::{PrimaryMap, entity_impl};
pub(crate) use grid::{Grid, Grids, Param};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
pub(crate) use verify::{Phase, verify};

use self::host::{HostCall, Launch};
use crate::error::Place;
use crate::fault::Fault;
use crate::limits::with_stack;
use crate::task_frame::Layout;
use crate::tensor::{DType, Scalar};
use crate::world::{Native, Prim};

pub(crate) struct Module {
    /// The routines, and then the entry.
    pub functions: Vec<Function>,
    /// What the entry launches, if the kernel has a device.
    pub grids: Option<Grids>,
    /// That of a task.
    pub frame: Option<Arc<Layout>>,
    /// The most instructions that any later form of it may have.
    pub size_limit: usize,
}

pub(crate) struct Function {
    pub name: String,
    pub role: Role,
    pub values: PrimaryMap<Value, ValueData>,
    /// Its parameters and results are those of the function.
    pub body: Block,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// Takes three words. A kernel's are its arrays of input and output descriptors, and its session with a device. A task's are the
    /// addresses of its frame's words, of its slots, and of the room for the scalars that it yields.
    Entry,
    /// An entry that takes scalars and gives one.
    Formula,
    /// What a [`Kind::Call`] with this number calls.
    Routine(usize),
}

/// A scalar or a vector. Addresses are `i64`, and are called words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Type {
    pub dtype: DType,
    pub lanes: usize,
}

impl Type {
    pub const WORD: Type = Type::scalar(DType::I64);

    pub const fn scalar(dtype: DType) -> Type {
        Type { dtype, lanes: 1 }
    }

    pub fn with(self, dtype: DType) -> Type {
        Type { dtype, ..self }
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Value(u32);
entity_impl!(Value, "v");

pub(crate) type Values = SmallVec<[Value; 4]>;

pub(crate) struct ValueData {
    pub ty: Type,
    /// How many blocks deep it is defined.
    pub depth: usize,
    pub origin: Origin,
}

pub(crate) enum Origin {
    /// A scalar, which needs no instruction.
    Constant(Scalar),
    /// Defined by an [`Inst::Let`].
    Computed(Op, Values),
    /// A parameter of a block, or a result of a step.
    Bound,
}

/// An operation without effects. A scalar operand of a vector operation counts for every lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// It has the interpreter's meaning, but cannot fail: an integer divisor has been checked, and
    /// an integer power is a [`Kind::Native`].
    Prim(Prim),
    /// To the value's type, as Rust's `as` does.
    Cast,
    /// `a * b + c`, which may be rounded once or twice.
    MulAdd,
    Select,
    /// The sum of a counter and its step. It is neither shared nor moved, so that it can take the counter's place.
    Advance,
    /// A word, shifted right by less than 64 bits, with zeros coming in.
    ShiftDown,
    /// The number of the lowest bit that is set in a word that is not 0.
    LowestBit,
    /// Operands: an address, and a mask if the access has one.
    Load(Access, Stability),
    /// The number of the chunk of a [`Launch`] that is running.
    Chunk,

    Splat,
    /// Each lane's number, times this.
    Iota(i64),
    /// Whether a mask has a lane set.
    Any,
    /// Lane 0.
    First,
    /// Exchanges each lane with the one whose number differs in this bit.
    Swap(usize),
    /// The first operand, but for this lane of the second.
    Blend(usize),
    /// The low or the high half of the lanes.
    Half(usize),
    /// Loads eight bytes that lie so far apart, and reads the bytes between them too.
    Pick(Access, u8),
    /// The product of 64-bit lanes whose values all fit this 32-bit type.
    MulHalves(DType),
}

/// The strides of an [`Op::Pick`]: four of its bytes lie within 16, and eight span at least as many.
pub(crate) const PICKED_STRIDES: std::ops::RangeInclusive<i64> = 3..=5;

/// How operands make an address. They are an array and terms, and the element is the sum of the terms.
/// After the passes, there is exactly one term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// Bytes to add.
    pub offset: i32,
    /// Whether a last operand says which lanes take part.
    pub is_masked: bool,
}

/// How freely a load may be moved or shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stability {
    /// The memory does not change in this nest, and the address is valid wherever its terms are defined.
    Proven,
    /// The memory does not change in this nest, but the address is valid only here.
    Guarded,
    Changing,
}

#[derive(Default)]
pub(crate) struct Block {
    pub params: Values,
    pub insts: Vec<Inst>,
    pub results: Values,
}

pub(crate) enum Inst {
    Let(Value),
    Step(Box<Step>),
}

/// Whatever has an effect, or holds blocks.
pub(crate) struct Step {
    pub kind: Kind,
    pub args: Values,
    pub blocks: Vec<Block>,
    pub results: Values,
}

#[derive(Clone)]
pub(crate) enum Kind {
    /// Operands: the value, and an address.
    Store(Access, Caching),
    /// Operands: whether it fails, and the values of the fault.
    Check(Fault, Place),
    /// Fails if the call has been told to stop.
    Poll(Place),
    /// Asks for the line at an address, which need not exist. It holds the size of an element.
    Prefetch(Access, u8),
    /// Orders the stores that went around the caches before whatever follows.
    Fence,
    /// Waits for the other items of a group, and for what they have stored in its memory.
    Barrier,
    /// Leaves the entry of a task with a status.
    Return(u32),
    /// Calls a function written in Rust.
    Native(Arc<Native>, Place),
    Call(Call),
    Host(HostCall),

    /// Runs the first block if its operand holds, and else the second. Its results are that block's.
    If(Likelihood),
    /// Runs its block while all the tests hold. The block's parameters start as the operands, and become
    /// the block's results. The step's results are their last values.
    While(Tests),
    /// Like `While`, for each value of a counter. Its first two operands are the range, and the counter
    /// is the block's first parameter. None is left after the passes.
    For(For),
    /// Runs its block once. Loads that rely on unchanging memory stay inside. It holds the name of the result.
    Nest(Arc<str>),
    /// Runs its block once, with the address of so many bytes of the stack.
    Local(usize),
    /// Runs its block for each lane, with that lane's number and its part of each operand. The block's
    /// results make the lanes of the step's.
    EachLane(usize),
    /// The step of a scan. Its block takes the operands, which are totals and then elements, and gives the next totals.
    Accumulate,
    Launch(Launch),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Caching {
    Cached,
    /// A whole, aligned vector goes around the caches. A [`Kind::Fence`] must follow.
    Streamed,
}

/// How often the first arm of a branch is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Likelihood {
    /// So often that what is safe anywhere may move out of the branch.
    NearlyAlways,
    Usual,
    Rare,
}

/// A condition of a loop, on the parameters of its block and on values from before it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Test {
    Below(Value, Value),
    Holds(Value),
}

pub(crate) type Tests = SmallVec<[Test; 2]>;

#[derive(Clone)]
pub(crate) struct Call {
    pub routine: usize,
    pub mode: CallMode,
    pub place: Place,
}

#[derive(Clone)]
pub(crate) enum CallMode {
    Plain,
    /// From inside a nest, whose chunk and workspaces the callee must leave alone.
    Apart,
    /// Within the limits on time, depth and stack. The fault is that for going too deep.
    Recursive(Fault),
}

#[derive(Clone)]
pub(crate) struct For {
    pub mark: Mark,
    /// The cost of the innermost body.
    pub body_cost: u32,
    /// The cost of one iteration with all its loops written out, if they can be.
    pub written_out_cost: Option<usize>,
}

/// How the iterations of a counted loop may run.
#[derive(Clone)]
pub(crate) enum Mark {
    Serial,
    /// This many at a time, one after another.
    Unrolled(usize),
    /// This many go through the inner loops together. The iterations are independent.
    Jammed(usize),
    /// In vector lanes, where that pays.
    Vector(Vector),
}

#[derive(Clone)]
pub(crate) struct Vector {
    /// The vectors that go through the inner loops together.
    pub copies: usize,
    pub carry: Carry,
    /// Whether an iteration may run a second time, because the loop reads nothing that it writes.
    pub is_repeatable: bool,
    /// Whether the result is large enough to be stored around the caches, if it ever may be.
    pub streams: Option<Value>,
    /// Whether the operands are large enough to be prefetched, if they ever may be.
    pub prefetches: Option<Value>,
}

/// What passes from one iteration of a vector loop to the next.
#[derive(Clone)]
pub(crate) enum Carry {
    Nothing,
    /// Totals with these identities, to which the iterations may add in any order. A second block
    /// takes two sets of totals, and gives their combination.
    Reduction(SmallVec<[Scalar; 2]>),
    /// The results of the block's one [`Kind::Accumulate`], whose operator is associative and commutative.
    Scan,
}

impl Test {
    pub fn operands(self) -> [Value; 2] {
        match self {
            Test::Below(a, b) => [a, b],
            Test::Holds(flag) => [flag; 2],
        }
    }
}

impl Step {
    /// The values that its kind holds.
    pub fn controls(&self) -> Values {
        match &self.kind {
            Kind::While(tests) => tests.iter().flat_map(|test| test.operands()).collect(),
            Kind::For(For { mark: Mark::Vector(vector), .. }) => {
                vector.streams.into_iter().chain(vector.prefetches).collect()
            }
            _ => Values::new(),
        }
    }

    /// For a loop: its operands that are carried, and the parameters that carry them.
    pub fn carried(&self) -> Option<(&[Value], &[Value])> {
        match self.kind {
            Kind::While(_) => Some((&self.args, &self.blocks[0].params)),
            Kind::For(_) => Some((&self.args[2..], &self.blocks[0].params[1..])),
            _ => None,
        }
    }
}

impl Block {
    /// Visits its instructions and those in its steps, each before those that it holds.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        for inst in &self.insts {
            visit(inst);
            if let Inst::Step(step) = inst {
                step.blocks.iter().for_each(|block| with_stack(|| block.walk(visit)));
            }
        }
    }

    /// Its steps, leaving aside those that they hold.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.insts.iter().filter_map(|inst| match inst {
            Inst::Step(step) => Some(&**step),
            Inst::Let(_) => None,
        })
    }
}

impl Function {
    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    /// How many blocks deep a value is defined.
    pub fn depth(&self, value: Value) -> usize {
        self.values[value].depth
    }

    pub fn constant(&self, value: Value) -> Option<Scalar> {
        if let Origin::Constant(scalar) = self.values[value].origin { Some(scalar) } else { None }
    }

    /// The bits of a constant that is no float, extended as its type asks.
    pub fn integer(&self, value: Value) -> Option<i64> {
        let constant = self.constant(value)?;
        (!constant.dtype().is_inexact()).then(|| constant.to_i128() as i64)
    }

    pub fn computed(&self, value: Value) -> Option<(Op, &[Value])> {
        if let Origin::Computed(op, args) = &self.values[value].origin {
            Some((*op, args))
        } else {
            None
        }
    }

    /// The operation and the operands of an [`Inst::Let`].
    pub fn operation(&self, value: Value) -> (Op, &[Value]) {
        self.computed(value).expect("a `Let` defines a computed value")
    }

    /// The numbers of the routines that it calls.
    pub fn callees(&self) -> Vec<usize> {
        let mut callees = Vec::new();
        self.body.walk(&mut |inst| {
            if let Inst::Step(step) = inst
                && let Kind::Call(call) = &step.kind
            {
                callees.push(call.routine);
            }
        });
        callees
    }

    /// The values that a block uses and does not define, in the order of their first use. Constants are left out.
    pub fn free_values(&self, block: &Block) -> Vec<Value> {
        let (mut used, mut seen) = (Vec::new(), FxHashSet::from_iter(block.params.iter().copied()));
        block.walk(&mut |inst| match inst {
            Inst::Let(value) => {
                used.extend(self.operation(*value).1);
                seen.insert(*value);
            }
            Inst::Step(step) => {
                used.extend(step.args.iter().chain(&step.controls()));
                used.extend(step.blocks.iter().flat_map(|inner| &inner.results));
                seen.extend(
                    step.blocks.iter().flat_map(|inner| &inner.params).chain(&step.results),
                );
            }
        });
        used.extend(&block.results);
        used.retain(|&value| self.constant(value).is_none() && seen.insert(value));
        used
    }
}

impl Mark {
    /// How many iterations or vectors go through the body together, if any may.
    pub fn copies(&self) -> Option<usize> {
        match self {
            Mark::Serial | Mark::Unrolled(_) => None,
            Mark::Jammed(copies) | Mark::Vector(Vector { copies, .. }) => Some(*copies),
        }
    }
}
