//! Builds machine IR, and optimises it on the way: constants fold, equal operations are shared,
//! and an operation moves out of every loop that it does not depend on.

mod control;
mod memory;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;

use super::abi::Convention;
use super::{Block, Function, Inst, Op, Type, Unit, Value, ValueData, Values};
use crate::tensor::{DType, Scalar};
use crate::world::{Prim, Simpler};

/// How freely an operation may be moved or shared.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Motion {
    /// Safe wherever its operands are defined.
    Free,
    /// Safe only here, but a later equal operation may reuse it.
    Pinned,
    /// Has an effect, or reads memory that changes.
    Volatile,
}

/// `base + index × element size + offset`
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub base: Value,
    pub index: Value,
    pub offset: i32,
}

type Signature = (Op, Type, Values);

#[derive(Default)]
struct Scope {
    block: Block,
    shared: Vec<Signature>,
    /// Nothing moves out past the arm of a branch. This is the depth of the innermost one.
    floor: usize,
}

pub(crate) struct Builder {
    pub function: Function,
    scopes: Vec<Scope>,
    depths: SecondaryMap<Value, usize>,
    shared: FxHashMap<Signature, Value>,
    constants: FxHashMap<(Scalar, usize), Value>,
    /// The index that each of some words was extended from.
    widened: FxHashMap<Value, Value>,
    /// The operands of each comparison of scalars, and of each `or` of scalar tests.
    tests: FxHashMap<Value, (Prim, [Value; 2])>,
    /// What each of some vectors is made from, by [`Op::SwapMiddle`]. One whose lanes are all alike is its own.
    unswapped: FxHashMap<Value, Value>,
    /// The constant that each of some integers has been masked with.
    masks: FxHashMap<Value, u64>,
    stack_top: usize,
}

macro_rules! binary {
    ($($name:ident $prim:ident),*) => {$(
        pub fn $name(&mut self, a: Value, b: Value) -> Value {
            self.prim(Prim::$prim, &[a, b])
        }
    )*};
}

impl Builder {
    pub fn new(unit: Unit, Convention { params, result }: Convention) -> Builder {
        let mut values = PrimaryMap::new();
        let params = params
            .iter()
            .map(|&dtype| values.push(ValueData { ty: Type::scalar(dtype), constant: None }))
            .collect();
        Builder {
            function: Function { unit, values, params, result, body: Block::new(), stack_bytes: 0 },
            scopes: vec![Scope::default()],
            depths: SecondaryMap::new(),
            shared: FxHashMap::default(),
            constants: FxHashMap::default(),
            widened: FxHashMap::default(),
            tests: FxHashMap::default(),
            unswapped: FxHashMap::default(),
            masks: FxHashMap::default(),
            stack_top: 0,
        }
    }

    /// Ends the function with `result` or else the status of success, and drops what it does not need.
    pub fn finish(mut self, result: Option<Value>) -> Function {
        let result = result.unwrap_or_else(|| self.constant(Scalar::U32(0)));
        self.push(Inst::Return(result));
        self.function.body = std::mem::take(&mut self.scopes[0].block);
        super::prune::prune(&mut self.function);
        self.function
    }

    pub fn unit(&self) -> Unit {
        self.function.unit
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    pub fn push(&mut self, inst: Inst) {
        self.scopes.last_mut().expect("the function's scope is open").block.push(inst);
    }

    fn new_value(&mut self, ty: Type, depth: usize) -> Value {
        let value = self.function.values.push(ValueData { ty, constant: None });
        self.depths[value] = depth;
        value
    }

    fn constant_lanes(&mut self, scalar: Scalar, lanes: usize) -> Value {
        let held = scalar.dtype().computed();
        let scalar = if scalar.dtype() == held { scalar } else { scalar.cast(held) };
        let data = ValueData { ty: Type { dtype: scalar.dtype(), lanes }, constant: Some(scalar) };
        *self.constants.entry((scalar, lanes)).or_insert_with(|| self.function.values.push(data))
    }

    pub fn constant(&mut self, scalar: Scalar) -> Value {
        self.constant_lanes(scalar, 1)
    }

    pub fn word(&mut self, value: i64) -> Value {
        self.constant(Scalar::I64(value))
    }

    /// A float constant of the same type as `like`.
    pub fn float(&mut self, like: Value, value: f64) -> Value {
        self.constant(Scalar::from_float(self.ty(like).dtype, value))
    }

    /// A constant of the same type as `like`, from its bits.
    pub fn bits(&mut self, like: Value, bits: u64) -> Value {
        self.constant(Scalar::from_bits(self.ty(like).dtype, bits.into()))
    }

    pub fn emit(&mut self, op: Op, ty: Type, args: &[Value], motion: Motion) -> Value {
        let signature = (op, ty, Values::from(args));
        if let Some(&value) = self.shared.get(&signature).filter(|_| motion != Motion::Volatile) {
            return value;
        }
        let innermost = self.scopes.len() - 1;
        let depth = match motion {
            Motion::Free => args
                .iter()
                .map(|&arg| self.depths[arg])
                .fold(self.scopes[innermost].floor, usize::max),
            _ => innermost,
        };
        let value = self.new_value(ty, depth);
        self.scopes[depth].block.push(Inst::Let { value, op, args: args.into() });
        if motion != Motion::Volatile {
            self.scopes[depth].shared.push(signature.clone());
            self.shared.insert(signature, value);
        }
        value
    }

    pub fn splat(&mut self, value: Value, lanes: usize) -> Value {
        let ty = self.ty(value);
        match self.function.constant(value) {
            _ if ty.lanes >= lanes => value,
            Some(scalar) => self.constant_lanes(scalar, lanes),
            None => {
                let vector = self.emit(Op::Splat, Type { lanes, ..ty }, &[value], Motion::Free);
                self.unswapped.insert(vector, vector);
                vector
            }
        }
    }

    pub fn lanes(&self, values: &[Value]) -> usize {
        values.iter().map(|&value| self.ty(value).lanes).max().unwrap_or(1)
    }

    /// An operation on lanes, for which scalar operands are broadcast.
    pub fn lanewise(&mut self, op: Op, dtype: DType, args: &[Value]) -> Value {
        let lanes = self.lanes(args);
        let args: Values = args.iter().map(|&arg| self.splat(arg, lanes)).collect();
        let ty = Type { dtype, lanes };
        // Swaps move outwards, so that those of loading complex numbers cancel those of storing them.
        let inner = |&arg: &Value| {
            self.unswapped
                .get(&arg)
                .copied()
                .or(self.function.constant(arg).map(|_| arg))
                .filter(|&inner| self.ty(inner) == ty)
        };
        match ty
            .is_vector()
            .then(|| args.iter().map(inner).collect::<Option<Values>>())
            .flatten()
            .filter(|inner| *inner != args)
        {
            Some(inner) => {
                let result = self.emit(op, ty, &inner, Motion::Free);
                self.swap_middle(result, ty)
            }
            None => self.emit(op, ty, &args, Motion::Free),
        }
    }

    pub fn swap_middle(&mut self, vector: Value, ty: Type) -> Value {
        let keeps_type = self.ty(vector) == ty;
        if let Some(&inner) = self.unswapped.get(&vector).filter(|_| keeps_type) {
            return inner;
        }
        let swapped = self.emit(Op::SwapMiddle, ty, &[vector], Motion::Free);
        self.unswapped.extend(keeps_type.then_some((swapped, vector)));
        swapped
    }

    /// Whether an integer is known to lie between 0 and `most`.
    pub fn is_at_most(&self, value: Value, most: u64) -> bool {
        self.masks.get(&value).is_some_and(|&mask| mask <= most)
    }

    pub fn prim(&mut self, prim: Prim, args: &[Value]) -> Value {
        let (ty, last) = (self.ty(args[0]), args[args.len() - 1]);
        if !ty.dtype.is_float() {
            if let Some(simpler) = self.simplify_integers(prim, args[0], last) {
                return self.splat(simpler, self.lanes(args));
            }
            match prim {
                Prim::Div | Prim::Rem => {
                    return self.emit(Op::Prim(prim), ty, args, Motion::Pinned);
                }
                // The wide emitter holds a scalar test as 0 or 1, so one bit is a test already.
                Prim::Eq
                    if self.unit().emitter == super::Emitter::Wide
                        && !ty.is_vector()
                        && self.function.integer(last) == Some(1)
                        && self.is_at_most(args[0], 1) =>
                {
                    return self.emit(
                        Op::Bitcast,
                        Type::scalar(DType::Bool),
                        &args[..1],
                        Motion::Free,
                    );
                }
                Prim::Shl | Prim::Shr
                    if self.function.constant(last).is_some()
                        && ty.lanes >= self.ty(last).lanes =>
                {
                    return self.emit(Op::Prim(prim), ty, args, Motion::Free);
                }
                _ => {}
            }
        }
        let result = self.lanewise(Op::Prim(prim), prim.result(ty.dtype), args);
        if prim == Prim::And && ty.dtype.is_integer() {
            self.masks.extend(
                args.iter()
                    .find_map(|&arg| self.function.integer(arg))
                    .map(|mask| (result, mask as u64)),
            );
        }
        if self.ty(result) == Type::scalar(DType::Bool)
            && (prim == Prim::Or || prim.is_comparison())
        {
            self.tests.insert(result, (prim, [args[0], last]));
        }
        result
    }

    /// The two comparisons of scalars of this float type of which a test is the `or`.
    fn alternatives(&self, test: Value, dtype: DType) -> Option<[Value; 2]> {
        let &(Prim::Or, both) = self.tests.get(&test)? else { return None };
        let fits =
            |test| self.tests.get(test).is_some_and(|(_, [a, _])| self.ty(*a).dtype == dtype);
        (dtype.is_float() && both.iter().all(fits)).then_some(both)
    }

    fn simplify_integers(&mut self, prim: Prim, a: Value, b: Value) -> Option<Value> {
        Some(match prim.simplify([a, b].map(|value| self.function.constant(value)), a == b)? {
            Simpler::Operand(at) => [a, b][at],
            Simpler::Constant(value) => self.constant(value),
        })
    }

    binary!(add Add, sub Sub, mul Mul, div Div, and And, or Or, xor Xor, eq Eq, ne Ne, lt Lt, le Le);

    pub fn shift(&mut self, prim: Prim, value: Value, count: u32) -> Value {
        let count = self.bits(value, count.into());
        self.prim(prim, &[value, count])
    }

    pub fn not(&mut self, test: Value) -> Value {
        if let Some(&(prim, [a, b])) = self.tests.get(&test)
            && !self.ty(a).dtype.is_float()
        {
            match prim {
                Prim::Eq => return self.ne(a, b),
                Prim::Ne => return self.eq(a, b),
                Prim::Lt => return self.le(b, a),
                Prim::Le => return self.lt(b, a),
                _ => {}
            }
        }
        let truth = self.constant(Scalar::Bool(true));
        self.xor(test, truth)
    }

    pub fn select(&mut self, test: Value, then: Value, otherwise: Value) -> Value {
        let chosen = match self.function.integer(test) {
            Some(0) => otherwise,
            None if self.function.constant(otherwise) == Some(Scalar::Bool(false)) => {
                self.and(test, then)
            }
            None if self.function.constant(then) == Some(Scalar::Bool(true)) => {
                self.or(test, otherwise)
            }
            // Two masks in a row are quicker than joining the tests in general registers.
            None if self.function.is_zero(then)
                && self.lanes(&[then, otherwise]) == 1
                && let Some([first, second]) = self.alternatives(test, self.ty(then).dtype) =>
            {
                let rest = self.select(second, then, otherwise);
                self.select(first, then, rest)
            }
            None if then != otherwise => {
                return self.lanewise(Op::Select, self.ty(then).dtype, &[test, then, otherwise]);
            }
            _ => then,
        };
        self.splat(chosen, self.lanes(&[test, then, otherwise]))
    }

    /// `a * b + c`, fused if the CPU can.
    pub fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        if self.unit().fma {
            return self.lanewise(Op::Fma, self.ty(a).dtype, &[a, b, c]);
        }
        let product = self.mul(a, b);
        self.add(product, c)
    }

    pub fn bitcast(&mut self, value: Value, dtype: DType) -> Value {
        let ty = self.ty(value);
        match self.function.constant(value) {
            _ if ty.dtype == dtype => value,
            Some(scalar) => {
                self.constant_lanes(Scalar::from_bits(dtype, scalar.to_bits()), ty.lanes)
            }
            None => self.lanewise(Op::Bitcast, dtype, &[value]),
        }
    }

    /// Whether a word was extended from a `u32`, and so is not negative.
    pub fn is_widened(&self, value: Value) -> bool {
        self.widened.contains_key(&value)
    }

    pub fn convert(&mut self, value: Value, dtype: DType) -> Value {
        let from = self.ty(value).dtype;
        if let Some(narrow) =
            self.widened.get(&value).filter(|&&narrow| self.ty(narrow).dtype == dtype)
        {
            return *narrow;
        }
        if from == dtype {
            return value;
        }
        let result = self.lanewise(Op::Convert, dtype, &[value]);
        self.widened.extend(((from, dtype) == (DType::U32, DType::I64)).then_some((result, value)));
        result
    }
}
