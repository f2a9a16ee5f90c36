//! Generates a kernel's entry function, which takes the arrays of input and output descriptors.

use std::mem::offset_of;

use super::{Generator, Held};
use crate::backend::cpu::machine::abi::{Holder, Host, WORD_REGISTERS};
use crate::backend::cpu::machine::{Motion, Type, Value, Values};
use crate::error::Place;
use crate::front::stage::Signature;
use crate::ir::{Argument, TensorId};
use crate::tensor::{DType, Descriptor, Key, Measure, Passing, Scalar, Tensor};

/// Where an argument is: an array, and the offset of its descriptor.
pub(super) type Slot = (Value, usize);

impl Generator<'_> {
    /// Returns a formula's result.
    pub(super) fn entry(&mut self, signature: &Signature) -> Option<Value> {
        let (plan, program) = (self.plan, self.program);
        if let Some((_, stack_words)) = plan.task {
            self.task(stack_words);
            return None;
        }
        for &(tensor, argument) in &program.inputs {
            let ty = &program.tensors[tensor].ty;
            let held = match argument {
                Argument::Input(position) if signature.is_formula() => {
                    Held::scalar(self.word_argument(position, ty.dtype))
                }
                _ if ty.rank() == 0 => {
                    let data = self.field(self.slot(argument), offset_of!(Descriptor, data));
                    Held::scalar(self.load_scalar((data, 0), ty.dtype))
                }
                _ => self.argument(tensor, argument, None),
            };
            self.tensors.insert(tensor, held);
        }
        self.actions(&plan.actions);
        if signature.is_formula() {
            return Some(self.word_result(program.outputs[0]));
        }
        for (position, &tensor) in program.outputs.iter().enumerate() {
            let ty = &program.tensors[tensor].ty;
            if ty.rank() == 0 {
                let slot = self.fit(position, tensor, &[], &Place::Unknown);
                let data = self.field(slot, offset_of!(Descriptor, data));
                let address = self.b.at(data, 0);
                self.b.store(ty.dtype, self.tensors[&tensor].data, address, None);
            }
        }
        None
    }

    /// Holds an argument that has axes.
    pub(super) fn argument(
        &mut self,
        tensor: TensorId,
        argument: Argument,
        shape: Option<Values>,
    ) -> Held {
        let holder = match argument {
            Argument::Input(at) => Holder::Input(at),
            Argument::Output(at) => Holder::Output(at),
        };
        Held {
            holder: Some(self.b.word(holder.to_word() as i64)),
            ..self.described(tensor, self.slot(argument), shape)
        }
    }

    fn word_argument(&mut self, position: usize, dtype: DType) -> Value {
        if position >= WORD_REGISTERS {
            return self.load_scalar((self.b.function.params[1], 8 * position), dtype);
        }
        let register = self.b.function.params[2 + position];
        if dtype.size() == 8 {
            return self.b.bitcast(register, dtype);
        }
        let word = self.b.bitcast(register, DType::U64);
        let bits = self.b.convert(word, DType::U32);
        if dtype.size() == 4 {
            self.b.bitcast(bits, dtype)
        } else {
            self.cast(bits, DType::U32, dtype)
        }
    }

    fn word_result(&mut self, tensor: TensorId) -> Value {
        let (dtype, mut value) =
            (self.program.tensors[tensor].ty.dtype, self.tensors[&tensor].data);
        if dtype.size() < 8 {
            let bits = if dtype.size() == 4 {
                self.b.bitcast(value, DType::U32)
            } else {
                self.cast(value, dtype, DType::U32)
            };
            value = self.b.convert(bits, DType::U64);
        }
        self.b.bitcast(value, DType::F64)
    }

    pub(super) fn slot(&self, argument: Argument) -> Slot {
        if self.plan.task.is_some() {
            let (Argument::Input(slot) | Argument::Output(slot)) = argument;
            return (self.b.function.params[2], slot * size_of::<Tensor>() + Tensor::DESCRIPTOR);
        }
        let (array, position) = match argument {
            Argument::Input(position) => (1, position),
            Argument::Output(position) => (2, position),
        };
        (self.b.function.params[array], position * size_of::<Descriptor>())
    }

    fn load_scalar(&mut self, (base, offset): Slot, dtype: DType) -> Value {
        let address = self.b.at(base, offset);
        self.b.load(Type::scalar(dtype), address, None, Motion::Volatile)
    }

    fn field(&mut self, (array, offset): Slot, field: usize) -> Value {
        self.b.load_word(array, offset + field, Motion::Volatile)
    }

    pub(super) fn described_shape(&mut self, slot: Slot, rank: usize) -> Values {
        let extents = self.field(slot, offset_of!(Descriptor, shape));
        let extent = |axis| match axis {
            0 => self.field(slot, offset_of!(Descriptor, first_extent)),
            _ => self.field((extents, 0), 8 * axis),
        };
        (0..rank).map(extent).collect()
    }

    /// Reads a descriptor. Loads that turn out to be unused are dropped later.
    pub(super) fn described(
        &mut self,
        tensor: TensorId,
        slot: Slot,
        shape: Option<Values>,
    ) -> Held {
        let ty = &self.program.tensors[tensor].ty;
        let [data, strides, arrays] = [
            offset_of!(Descriptor, data),
            offset_of!(Descriptor, strides),
            offset_of!(Descriptor, arrays),
        ]
        .map(|field| self.field(slot, field));
        let stride = |axis| match ty.unit_axis == Some(axis) || ty.is_sparse() {
            true => self.b.word(1),
            false => match self.program.size(tensor, Measure::Stride(axis)) {
                Some(stride) => self.b.word(stride),
                None => self.field((strides, 0), 8 * axis),
            },
        };
        let strides = (0..ty.rank()).map(stride).collect();
        let count = ty.storage.as_ref().map_or(0, |storage| 1 + 2 * storage.array_count());
        let fill = self.program.tensors[tensor].fill.map(|fill| self.invariant(fill));
        let arrays = (0..count).map(|at| self.field((arrays, 0), 8 * at)).collect();
        let mut shape = shape.unwrap_or_else(|| self.described_shape(slot, ty.rank()));
        for (axis, extent) in shape.iter_mut().enumerate() {
            *extent = self
                .program
                .size(tensor, Measure::Extent(axis))
                .map_or(*extent, |known| self.b.word(known));
        }
        Held { data, holder: None, shape, strides, arrays, fill }
    }

    /// Has the host fit an output to the result, unless it fits already.
    pub(super) fn fit(
        &mut self,
        position: usize,
        tensor: TensorId,
        shape: &[Value],
        place: &Place,
    ) -> Slot {
        let (slot, dtype) =
            (self.slot(Argument::Output(position)), self.program.tensors[tensor].ty.dtype);
        let fit = |this: &mut Self| {
            let words =
                [position, dtype as usize, shape.len()].map(|word| this.b.word(word as i64));
            this.host(Host::Fit, &[&words[..], shape].concat(), DType::I64, place);
        };
        // The slot of a task may be empty.
        let Some(key) = self.plan.outputs.get(position) else {
            fit(self);
            return slot;
        };
        let other_shape = |this: &mut Self| {
            let own = this.described_shape(slot, shape.len());
            own.iter().zip(shape).fold(
                this.b.constant(Scalar::Bool(false)),
                |differ, (&own, &wanted)| {
                    let differs = this.b.ne(own, wanted);
                    this.b.or(differ, differs)
                },
            )
        };
        let mut other_type = self.b.constant(Scalar::Bool(false));
        if key.passing() == Passing::Owned {
            let wanted = self.b.word(Key::row_major(dtype, shape.len()).bits() as i64);
            let current = self.field(slot, offset_of!(Descriptor, current));
            other_type = self.b.ne(current, wanted);
        }
        // The extents past the first can be read only once the rank is known to be right.
        let misfits = match shape.len() {
            0 | 1 => {
                let differs = other_shape(self);
                self.b.or(other_type, differs)
            }
            _ => self.branch(other_type, true, |this, other| {
                vec![if other { other_type } else { other_shape(this) }]
            })[0],
        };
        self.when(misfits, true, fit);
        slot
    }
}
