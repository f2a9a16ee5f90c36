//! Works out how each value of a vector loop lies in its lanes.

use rustc_hash::FxHashMap;

use super::variation::{Digits, Variation};
use crate::fault::Fault;
use crate::limits::with_stack;
use crate::loops::{
    Access, Block, Function, Inst, Kind, Op, PICKED_STRIDES, Stability, Step, Type, Value,
};
use crate::target::Target;
use crate::target::tuning::MAX_LANE_SLICE;
use crate::tensor::DType::{self, *};
use crate::tensor::Scalar;
use crate::world::Prim;

/// What is known of a value that differs between lanes.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    /// For a word that grows evenly from lane to lane: by how much. Only lane 0 is computed.
    pub step: Option<i64>,
    /// The operations that give it in one lane, if it can be had without any vector.
    pub slice: Option<u32>,
    /// Whether anything needs it as a vector.
    pub is_vector: bool,
    /// Whether it is made of elements of at most 32 bits alone, so that two half vectors of it can be one.
    pub is_narrow: bool,
}

/// How the lanes of an access reach memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Adjacent,
    /// Each lane is loaded apart, and blended in.
    Blended,
    /// Bytes at this stride are picked out of two loads, if there are eight lanes.
    Picked(u8),
    /// A loop goes through the lanes.
    LaneByLane,
}

/// Whether all lanes take part in a step, as far as the loop's own branches go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    All,
    Masked,
}

pub(super) struct Shapes<'a> {
    function: &'a Function,
    target: &'a Target,
    /// Of all the values that differ between lanes.
    shapes: FxHashMap<Value, Shape>,
}

impl<'a> Shapes<'a> {
    /// Of the marked loop `step`.
    pub fn of(
        function: &'a Function,
        variation: &Variation,
        target: &'a Target,
        step: &Step,
    ) -> Self {
        let mut this = Shapes { function, target, shapes: FxHashMap::default() };
        let counter = step.blocks[0].params[0];
        this.shapes.insert(counter, Shape { step: Some(1), slice: Some(0), ..Shape::default() });
        let digit = variation.digits[counter];
        this.declare(step, variation, digit);
        for block in &step.blocks {
            block.walk(&mut |inst| match inst {
                Inst::Let(value) if variation.loops[*value] & digit != 0 => {
                    this.shapes.insert(*value, this.derive(*value));
                }
                Inst::Let(_) => {}
                Inst::Step(inner) => this.declare(inner, variation, digit),
            });
        }
        step.blocks.iter().for_each(|block| this.demand_block(block, Activity::All));
        this
    }

    pub fn get(&self, value: Value) -> Option<Shape> {
        self.shapes.get(&value).copied()
    }

    pub fn varies(&self, values: &[Value]) -> bool {
        values.iter().any(|value| self.shapes.contains_key(value))
    }

    /// Whether each lane's part of the values can be computed as a scalar.
    pub fn are_sliced(&self, values: &[Value]) -> bool {
        values.iter().all(|&value| self.get(value).is_none_or(|shape| shape.slice.is_some()))
    }

    /// What passes the edge of a block is a vector.
    fn declare(&mut self, step: &Step, variation: &Variation, digit: Digits) {
        for &value in step.blocks.iter().flat_map(|block| &block.params).chain(&step.results) {
            if variation.loops[value] & digit != 0 {
                self.shapes.entry(value).or_insert(Shape { is_vector: true, ..Shape::default() });
            }
        }
    }

    fn step_of(&self, value: Value) -> Option<i64> {
        self.get(value).map_or(Some(0), |shape| shape.step)
    }

    fn derive(&self, value: Value) -> Shape {
        let ((op, args), ty) = (self.function.operation(value), self.function.ty(value));
        let step = || match op {
            Op::Prim(Prim::Neg) => self.step_of(args[0])?.checked_neg(),
            Op::Prim(Prim::Add) => self.step_of(args[0])?.checked_add(self.step_of(args[1])?),
            Op::Prim(Prim::Sub) => self.step_of(args[0])?.checked_sub(self.step_of(args[1])?),
            Op::Prim(Prim::Mul) => (0..2).find_map(|side| {
                self.step_of(args[side])?.checked_mul(self.function.integer(args[1 - side])?)
            }),
            _ => None,
        };
        if let Some(step) = (ty == Type::WORD).then(step).flatten() {
            return Shape { step: Some(step), slice: Some(0), ..Shape::default() };
        }
        let mut varying = args.iter().filter_map(|&arg| self.get(arg));
        let is_changing = matches!(op, Op::Load(_, Stability::Changing));
        let cost = if let Op::Prim(prim) = op { prim.cost() } else { 1 };
        let slice = varying.clone().try_fold(cost, |sum, shape| Some(sum + shape.slice?));
        let is_narrow = ty.dtype.size() <= 4
            && match op {
                Op::Load(access, _) => {
                    !is_changing && self.stride(access, args, ty.dtype) == Some(1)
                }
                Op::Prim(prim) if prim.computes_in_f64() => false,
                _ => self.has_vector_form(value) && varying.all(|shape| shape.is_narrow),
            };
        Shape {
            step: None,
            slice: slice.filter(|&cost| cost <= MAX_LANE_SLICE && !is_changing),
            is_vector: false,
            is_narrow,
        }
    }

    /// How many elements apart the lanes of an access are.
    fn stride(&self, access: Access, address: &[Value], dtype: DType) -> Option<i64> {
        debug_assert!(!access.is_masked, "{dtype} is masked before the passes");
        (self.step_of(address[0])? == 0).then_some(())?;
        address[1..].iter().try_fold(0i64, |sum, &term| sum.checked_add(self.step_of(term)?))
    }

    pub fn load_reach(&self, value: Value, activity: Activity) -> Reach {
        let ((op, address), dtype) =
            (self.function.operation(value), self.function.ty(value).dtype);
        let Op::Load(access, _) = op else { unreachable!("{value} is a load") };
        let gathers =
            activity == Activity::All && self.target.moves_lanes && self.are_sliced(address);
        match self.stride(access, address, dtype) {
            Some(1) if self.can_take(activity, dtype) => Reach::Adjacent,
            _ if gathers && dtype.size() > 1 => Reach::Blended,
            Some(stride) if gathers && dtype == U8 && PICKED_STRIDES.contains(&stride) => {
                Reach::Picked(stride as u8)
            }
            _ => Reach::LaneByLane,
        }
    }

    /// `args` are the value and the address.
    pub fn store_reach(&self, access: Access, args: &[Value], activity: Activity) -> Reach {
        let dtype = self.function.ty(args[0]).dtype;
        match self.stride(access, &args[1..], dtype) {
            Some(1) if self.can_take(activity, dtype) => Reach::Adjacent,
            _ => Reach::LaneByLane,
        }
    }

    fn can_take(&self, activity: Activity, dtype: DType) -> bool {
        activity == Activity::All
            || self.target.has_masked_memory && dtype.size() >= 4 && !dtype.is_complex()
    }

    /// Whether a check is made on each lane's scalars, which a gather needs anyway.
    pub fn is_checked_apart(&self, step: &Step, activity: Activity) -> bool {
        matches!(step.kind, Kind::Check(Fault::OutOfRange { .. }, _))
            && activity == Activity::All
            && self.target.moves_lanes
            && self.are_sliced(&step.args)
    }

    /// Whether an operation other than a load can be done on all lanes at once.
    pub fn has_vector_form(&self, value: Value) -> bool {
        let (op, args) = self.function.operation(value);
        let operand = self.function.ty(args[0]).dtype;
        match op {
            Op::Cast => !matches!(
                [operand, self.function.ty(value).dtype].map(|dtype| if dtype.is_inexact() {
                    dtype.computed()
                } else {
                    dtype
                }),
                [F32 | F64, U32 | I64 | U64] | [U32 | I64 | U64, F32]
            ),
            Op::Prim(Prim::Rem) | Op::ShiftDown | Op::LowestBit => false,
            Op::Prim(Prim::Div) => operand.is_inexact(),
            Op::Prim(Prim::Mul) => {
                !matches!(operand, I64 | U64) || self.halves_type(value).is_some()
            }
            Op::Prim(Prim::Shl | Prim::Shr) => {
                self.target.shifts_lanes || self.function.constant(args[1]).is_some()
            }
            Op::Prim(Prim::Floor | Prim::Ceil | Prim::Trunc | Prim::Round) => {
                self.target.has_rounding
            }
            _ => true,
        }
    }

    /// For a 64-bit product: a type of 32 bits that both factors fit.
    pub fn halves_type(&self, product: Value) -> Option<DType> {
        let (function, (op, factors)) = (self.function, self.function.operation(product));
        let fits =
            |factor: Value, half| match (function.constant(factor), function.computed(factor)) {
                (Some(value), _) => Scalar::exactly(half, value.to_i128()).is_ok(),
                (_, Some((Op::Cast, &[narrow]))) => function.ty(narrow).dtype.promotes_to(half),
                (_, Some((Op::Prim(prim), &[_, operand])))
                    if (function.ty(factor).dtype, half) == (U64, U32) =>
                {
                    matches!(
                        (prim, function.integer(operand)),
                        (Prim::And, Some(0..=0xffff_ffff)) | (Prim::Shr, Some(32..))
                    )
                }
                _ => false,
            };
        (op == Op::Prim(Prim::Mul) && matches!(function.ty(product).dtype, I64 | U64))
            .then_some(())?;
        [I32, U32].into_iter().find(|&half| factors.iter().all(|&factor| fits(factor, half)))
    }

    /// The activity inside a step.
    pub fn activity_in(&self, step: &Step, outer: Activity) -> Activity {
        let diverges = match step.kind {
            Kind::If(_) => self.varies(&step.args),
            Kind::While(_) => self.varies(&step.controls()),
            _ => false,
        };
        if diverges { Activity::Masked } else { outer }
    }

    fn demand(&mut self, values: &[Value]) {
        for value in values {
            self.shapes.entry(*value).and_modify(|shape| shape.is_vector = true);
        }
    }

    /// Demands those of the operands of scalar code that it cannot compute itself.
    fn demand_unsliced(&mut self, values: &[Value]) {
        for value in values {
            self.shapes.entry(*value).and_modify(|shape| shape.is_vector |= shape.slice.is_none());
        }
    }

    /// Goes backwards, so that every use of a value is seen before its definition.
    fn demand_block(&mut self, block: &Block, activity: Activity) {
        self.demand(&block.results);
        for inst in block.insts.iter().rev() {
            match inst {
                Inst::Let(value)
                    if self
                        .get(*value)
                        .is_some_and(|shape| shape.is_vector && shape.step.is_none()) =>
                {
                    match self.function.operation(*value) {
                        (Op::Load(..), args) => self.demand_unsliced(args),
                        (_, args) if self.has_vector_form(*value) => self.demand(args),
                        (_, args) => self.demand_unsliced(args),
                    }
                }
                Inst::Let(_) => {}
                Inst::Step(step) => self.demand_step(step, activity),
            }
        }
    }

    fn demand_step(&mut self, step: &Step, activity: Activity) {
        self.demand(&step.controls());
        let inner = self.activity_in(step, activity);
        step.blocks.iter().for_each(|block| with_stack(|| self.demand_block(block, inner)));
        match step.kind {
            _ if !step.blocks.is_empty() => self.demand(&step.args),
            Kind::Check(..) if self.is_checked_apart(step, activity) => {}
            Kind::Store(..) | Kind::Check(..) => self.demand(&step.args[..1]),
            _ => {}
        }
        self.demand_unsliced(&step.args);
    }
}
