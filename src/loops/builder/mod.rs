//! Builds loop IR, and optimises it on the way: integer constants fold, equal operations are shared,
//! and an operation moves out of every loop that it does not depend on.

mod control;
mod memory;

pub(crate) use control::Build;
use cranelift_entity::PrimaryMap;
pub(crate) use memory::{Address, Sum};
use rustc_hash::FxHashMap;

use super::{Block, Function, Inst, Op, Origin, Role, Stability, Type, Value, ValueData, Values};
use crate::tensor::{DType, Scalar};
use crate::world::{Prim, Simpler};

/// How freely an operation may be moved or shared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Motion {
    /// Safe wherever its operands are defined.
    Free,
    /// Safe only here, but a later equal operation may reuse it.
    Pinned,
    /// Neither moved nor shared.
    Volatile,
}

impl Op {
    /// `dtype` is that of its result.
    pub(super) fn motion(self, dtype: DType) -> Motion {
        match self {
            Op::Advance | Op::Chunk | Op::Load(_, Stability::Changing) => Motion::Volatile,
            Op::Load(_, Stability::Guarded) | Op::Pick(..) | Op::LowestBit => Motion::Pinned,
            Op::Prim(Prim::Div | Prim::Rem) if !dtype.is_inexact() => Motion::Pinned,
            _ => Motion::Free,
        }
    }
}

/// What holds until the end of a scope.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Known {
    Computed(Op, Type, Values),
    /// A check has found this test false.
    RuledOut(Value),
}

/// A block that is being built.
#[derive(Default)]
struct Scope {
    block: Block,
    known: Vec<Known>,
    /// The depth of the innermost block that is no loop's. Nothing moves out of that.
    floor: usize,
}

pub(crate) struct Builder {
    pub function: Function,
    /// Values that every loop and branch carries along, such as the number of entries written.
    pub variables: Vec<Value>,
    scopes: Vec<Scope>,
    known: FxHashMap<Known, Value>,
    constants: FxHashMap<Scalar, Value>,
    /// The results of branches whose arms both give a constant, each with the test and those constants.
    choices: FxHashMap<Value, (Value, [Scalar; 2])>,
    /// How many values the function may have.
    room: usize,
}

macro_rules! binary {
    ($($name:ident $prim:ident),*) => {$(
        pub fn $name(&mut self, a: Value, b: Value) -> Value {
            self.prim(Prim::$prim, &[a, b])
        }
    )*};
}

impl Builder {
    /// `room` is the number of values from which it [is full](Self::is_full).
    pub fn new(name: String, role: Role, room: usize) -> Builder {
        Builder {
            function: Function { name, role, values: PrimaryMap::new(), body: Block::default() },
            variables: Vec::new(),
            scopes: vec![Scope::default()],
            known: FxHashMap::default(),
            constants: FxHashMap::default(),
            choices: FxHashMap::default(),
            room,
        }
    }

    /// Adds a parameter to the function.
    pub fn parameter(&mut self, dtype: DType) -> Value {
        let value = self.declare(Type::scalar(dtype), 0, Origin::Bound);
        self.scopes[0].block.params.push(value);
        value
    }

    pub fn parameters(&self) -> &[Value] {
        &self.scopes[0].block.params
    }

    pub fn finish(mut self, results: &[Value]) -> Function {
        self.function.body = self.close(results);
        self.function
    }

    /// Whether the function has outgrown its room, or the compile must stop. Whoever builds it
    /// should then leave out what it can, and give up afterwards.
    pub fn is_full(&self) -> bool {
        self.function.values.len() > self.room || crate::watch::poll().is_err()
    }

    /// How many more values it may have.
    pub fn room(&self) -> usize {
        self.room.saturating_sub(self.function.values.len())
    }

    /// Gives up room for the values of another function.
    pub fn spend(&mut self, values: usize) {
        self.room = self.room.saturating_sub(values);
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    pub fn integer(&self, value: Value) -> Option<i64> {
        self.function.integer(value)
    }

    /// The length of a range whose bounds are constants.
    pub fn known_length(&self, [start, end]: [Value; 2]) -> Option<usize> {
        Some(self.integer(end)?.checked_sub(self.integer(start)?)?.max(0) as usize)
    }

    fn depth(&self, value: Value) -> usize {
        self.function.depth(value)
    }

    fn declare(&mut self, ty: Type, depth: usize, origin: Origin) -> Value {
        self.function.values.push(ValueData { ty, depth, origin })
    }

    pub fn constant(&mut self, scalar: Scalar) -> Value {
        let (ty, origin) = (Type::scalar(scalar.dtype()), Origin::Constant(scalar));
        let values = &mut self.function.values;
        *self
            .constants
            .entry(scalar)
            .or_insert_with(|| values.push(ValueData { ty, depth: 0, origin }))
    }

    pub fn word(&mut self, value: i64) -> Value {
        self.constant(Scalar::I64(value))
    }

    pub fn truth(&mut self, value: bool) -> Value {
        self.constant(Scalar::Bool(value))
    }

    pub fn zero(&mut self, dtype: DType) -> Value {
        self.constant(Scalar::zero(dtype))
    }

    /// An operation exactly as given.
    pub fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let (mut motion, key) = (op.motion(ty.dtype), Known::Computed(op, ty, args.into()));
        if matches!(op, Op::Prim(Prim::Div | Prim::Rem)) && self.is_positive(args[1]) {
            motion = Motion::Free;
        }
        if let Some(&value) = self.known.get(&key).filter(|_| motion != Motion::Volatile) {
            return value;
        }
        let innermost = self.scopes.len() - 1;
        let depth = match motion {
            Motion::Free => args
                .iter()
                .map(|&arg| self.depth(arg))
                .fold(self.scopes[innermost].floor, usize::max),
            Motion::Pinned | Motion::Volatile => innermost,
        };
        let value = self.declare(ty, depth, Origin::Computed(op, args.into()));
        self.scopes[depth].block.insts.push(Inst::Let(value));
        if motion != Motion::Volatile {
            self.scopes[depth].known.push(key.clone());
            self.known.insert(key, value);
        }
        value
    }

    /// Whether an integer is a positive constant, or the maximum of one and something else.
    fn is_positive(&self, value: Value) -> bool {
        let least = match self.function.computed(value) {
            Some((Op::Prim(Prim::Max), args)) => args[1],
            _ => value,
        };
        self.integer(least).is_some_and(|least| least > 0)
    }

    pub fn lanes(&self, values: &[Value]) -> usize {
        values.iter().map(|&value| self.ty(value).lanes).max().unwrap_or(1)
    }

    /// An operation with as many lanes as its operands, folded if it can be. `dtype` is that of its result.
    pub fn apply(&mut self, op: Op, dtype: DType, args: &[Value]) -> Value {
        let lanes = self.lanes(args);
        match self.folded(op, dtype, args) {
            Some(value) => self.splat(value, lanes),
            None => self.emit(op, Type { dtype, lanes }, args),
        }
    }

    /// Floats are left alone: the library's maths may differ from a kernel's in the last bit.
    fn folded(&mut self, op: Op, dtype: DType, args: &[Value]) -> Option<Value> {
        let constant = |at: usize| self.function.constant(args[at]);
        match op {
            // The way in which an iteration has ended is such a choice.
            Op::Prim(prim)
                if dtype == DType::Bool
                    && let &[choice, other] = args
                    && let Some(&(test, arms)) = self.choices.get(&choice) =>
            {
                let other = self.function.constant(other)?;
                let [then, otherwise] =
                    arms.map(|arm| prim.eval(&[arm, other]).ok().map(|holds| self.constant(holds)));
                Some(self.select(test, then?, otherwise?))
            }
            Op::Prim(prim) if !self.ty(args[0]).dtype.is_inexact() => {
                let last = args.len() - 1;
                match prim
                    .simplify([constant(0), constant(last)], last == 1 && args[0] == args[1])?
                {
                    Simpler::Operand(at) => Some(args[at]),
                    Simpler::Constant(value) => Some(self.constant(value)),
                }
            }
            Op::Cast if self.ty(args[0]).dtype == dtype => Some(args[0]),
            Op::Cast => constant(0).map(|value| self.constant(value.cast(dtype))),
            Op::Select => match (self.integer(args[0]), constant(1), constant(2)) {
                (Some(test), ..) => Some(args[if test == 0 { 2 } else { 1 }]),
                (_, Some(Scalar::Bool(false)), Some(Scalar::Bool(true))) => Some(self.not(args[0])),
                (_, _, Some(Scalar::Bool(false))) => Some(self.and(args[0], args[1])),
                (_, Some(Scalar::Bool(true)), _) => Some(self.or(args[0], args[2])),
                _ if args[1] == args[2] => Some(args[1]),
                // Under two masks, a value changes only where both hold.
                _ => match self.function.computed(args[1])? {
                    (Op::Select, &[inner, new, old])
                        if old == args[2] && self.ty(inner).is_vector() =>
                    {
                        let both = self.and(args[0], inner);
                        Some(self.select(both, new, old))
                    }
                    _ => None,
                },
            },
            _ => None,
        }
    }

    pub fn splat(&mut self, value: Value, lanes: usize) -> Value {
        let ty = self.ty(value);
        if ty.lanes >= lanes { value } else { self.emit(Op::Splat, Type { lanes, ..ty }, &[value]) }
    }

    pub fn prim(&mut self, prim: Prim, args: &[Value]) -> Value {
        self.apply(Op::Prim(prim), prim.result(self.ty(args[0]).dtype), args)
    }

    binary!(add Add, sub Sub, mul Mul, div Div, min Min, max Max, and And, or Or, xor Xor);
    binary!(eq Eq, ne Ne, lt Lt, le Le);

    pub fn not(&mut self, test: Value) -> Value {
        self.prim(Prim::Not, &[test])
    }

    pub fn cast(&mut self, value: Value, dtype: DType) -> Value {
        self.apply(Op::Cast, dtype, &[value])
    }

    pub fn select(&mut self, test: Value, then: Value, otherwise: Value) -> Value {
        self.apply(Op::Select, self.ty(then).dtype, &[test, then, otherwise])
    }

    pub fn offset(&mut self, word: Value, by: i64) -> Value {
        let by = self.word(by);
        self.add(word, by)
    }

    pub fn scale(&mut self, word: Value, by: i64) -> Value {
        let by = self.word(by);
        self.mul(word, by)
    }

    /// A word divided by a positive constant, rounded down.
    pub fn floor_div(&mut self, word: Value, divisor: i64) -> Value {
        if divisor.count_ones() == 1 {
            let bits = self.word(divisor.ilog2().into());
            return self.prim(Prim::Shr, &[word, bits]);
        }
        let (divisor, zero) = (self.word(divisor), self.word(0));
        let quotient = self.div(word, divisor);
        let covered = self.mul(quotient, divisor);
        let rest = self.sub(word, covered);
        let is_short = self.lt(rest, zero);
        let correction = self.count_if(is_short);
        self.sub(quotient, correction)
    }

    /// See [`Op::Advance`].
    pub fn advance(&mut self, counter: Value, step: Value) -> Value {
        self.emit(Op::Advance, Type::WORD, &[counter, step])
    }

    /// 1 or 0, as a word.
    pub fn count_if(&mut self, test: Value) -> Value {
        self.cast(test, DType::I64)
    }

    /// Whether the word `index` lies in `0..extent`.
    pub fn within(&mut self, index: Value, extent: Value) -> Value {
        let [index, extent] = [index, extent].map(|word| self.cast(word, DType::U64));
        self.lt(index, extent)
    }

    /// The opposite of [`Self::within`].
    pub fn outside(&mut self, index: Value, extent: Value) -> Value {
        let [index, extent] = [index, extent].map(|word| self.cast(word, DType::U64));
        self.le(extent, index)
    }

    /// Whether a word is less than `bound` in magnitude.
    pub fn is_moderate(&mut self, word: Value, bound: i64) -> Value {
        let (shifted, span) = (self.offset(word, bound), self.word(2 * bound));
        self.within(shifted, span)
    }

    /// Whether all the tests hold.
    pub fn all(&mut self, tests: &[Value]) -> Value {
        let always = self.truth(true);
        tests.iter().fold(always, |all, &test| self.and(all, test))
    }

    /// Whether any of the tests holds, in any lane.
    pub fn any(&mut self, tests: &[Value]) -> Value {
        let never = self.truth(false);
        let any = tests.iter().fold(never, |any, &test| self.or(any, test));
        if self.ty(any).is_vector() {
            self.emit(Op::Any, Type::scalar(DType::Bool), &[any])
        } else {
            any
        }
    }
}
