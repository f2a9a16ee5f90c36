//! Lowers the entry of a kernel or a formula, which takes its arguments and delivers its results.

use std::mem::offset_of;

use super::{Actions, TensorWords};
use crate::error::Place;
use crate::front::stage::Signature;
use crate::ir::{Argument, TensorId};
use crate::loops::host::{Holder, Service};
use crate::loops::{Address, Build, Likelihood, Stability, Value, Values};
use crate::tensor::{DType, Descriptor, Key, Measure, Passing, Tensor};

/// Where a [`Descriptor`] is.
#[derive(Clone, Copy)]
pub(super) struct DescriptorAt {
    pub base: Value,
    pub offset: usize,
}

impl Actions<'_> {
    /// Declares the three words of an entry.
    pub fn entry_words(&mut self) -> [Value; 3] {
        [(); 3].map(|()| self.b.parameter(DType::I64))
    }

    pub fn formula(&mut self, signature: &Signature) -> Vec<Value> {
        let program = self.cx.program;
        let params: Vec<_> =
            signature.inputs.iter().map(|input| self.b.parameter(input.dtype())).collect();
        for &(tensor, Argument::Input(position) | Argument::Output(position)) in &program.inputs {
            self.tensors.insert(tensor, TensorWords::scalar(params[position]));
        }
        self.actions(&self.cx.schedule.actions);
        vec![self.tensors[&program.outputs[0]].data]
    }

    pub fn kernel(&mut self) -> Vec<Value> {
        let program = self.cx.program;
        self.entry_words();
        for &(tensor, argument) in &program.inputs {
            let ty = &program.tensors[tensor].ty;
            let words = if ty.rank() == 0 {
                let data =
                    self.descriptor_field(self.descriptor(argument), offset_of!(Descriptor, data));
                TensorWords::scalar(self.b.load(
                    ty.dtype,
                    Address::field(data, 0),
                    Stability::Changing,
                ))
            } else {
                self.argument(tensor, argument, None)
            };
            self.hold(tensor, words);
        }
        self.actions(&self.cx.schedule.actions);
        for (position, &tensor) in program.outputs.iter().enumerate() {
            if program.tensors[tensor].ty.rank() == 0 {
                let descriptor = self.fit(position, tensor, &[], &Place::Unknown);
                let data = self.descriptor_field(descriptor, offset_of!(Descriptor, data));
                self.b.store(self.tensors[&tensor].data, Address::field(data, 0));
            }
        }
        Vec::new()
    }

    /// An argument that has axes.
    pub fn argument(
        &mut self,
        tensor: TensorId,
        argument: Argument,
        shape: Option<Values>,
    ) -> TensorWords {
        let holder = match argument {
            Argument::Input(at) => Holder::Input(at),
            Argument::Output(at) => Holder::Output(at),
        };
        let holder = Some(self.b.word(holder.to_word() as i64));
        TensorWords { holder, ..self.described(tensor, self.descriptor(argument), shape) }
    }

    pub fn descriptor(&self, argument: Argument) -> DescriptorAt {
        let words = self.b.parameters();
        let (array, offset) = match (argument, &self.cx.schedule.task) {
            (Argument::Input(slot) | Argument::Output(slot), Some(_)) => {
                (1, slot * size_of::<Tensor>() + Tensor::DESCRIPTOR)
            }
            (Argument::Input(position), None) => (0, position * size_of::<Descriptor>()),
            (Argument::Output(position), None) => (1, position * size_of::<Descriptor>()),
        };
        DescriptorAt { base: words[array], offset }
    }

    fn descriptor_field(&mut self, descriptor: DescriptorAt, field: usize) -> Value {
        self.b.field(descriptor.base, descriptor.offset + field)
    }

    pub fn described_shape(&mut self, descriptor: DescriptorAt, rank: usize) -> Values {
        let extents = self.descriptor_field(descriptor, offset_of!(Descriptor, shape));
        let extent = |axis| match axis {
            0 => self.descriptor_field(descriptor, offset_of!(Descriptor, first_extent)),
            _ => self.b.field(extents, 8 * axis),
        };
        (0..rank).map(extent).collect()
    }

    /// Reads a descriptor. Loads that turn out to be unused are dropped later.
    pub fn described(
        &mut self,
        tensor: TensorId,
        descriptor: DescriptorAt,
        shape: Option<Values>,
    ) -> TensorWords {
        let (program, ty) = (self.cx.program, &self.cx.program.tensors[tensor].ty);
        let [data, strides, arrays] = [
            offset_of!(Descriptor, data),
            offset_of!(Descriptor, strides),
            offset_of!(Descriptor, arrays),
        ]
        .map(|field| self.descriptor_field(descriptor, field));
        let stride = |axis| match program.size(tensor, Measure::Stride(axis)) {
            _ if !ty.has_stride(axis) => self.b.word(1),
            Some(stride) => self.b.word(stride),
            None => self.b.field(strides, 8 * axis),
        };
        let strides = (0..ty.rank()).map(stride).collect();
        let fill = program.tensors[tensor].fill.map(|fill| self.eval(fill));
        let arrays = (0..ty.array_words()).map(|at| self.b.field(arrays, 8 * at)).collect();
        let mut shape = shape.unwrap_or_else(|| self.described_shape(descriptor, ty.rank()));
        for (axis, extent) in shape.iter_mut().enumerate() {
            *extent = program
                .size(tensor, Measure::Extent(axis))
                .map_or(*extent, |known| self.b.word(known));
        }
        TensorWords { shape, strides, arrays, fill, ..TensorWords::scalar(data) }
    }

    /// Has the host fit an output to the result, unless it fits already.
    pub fn fit(
        &mut self,
        position: usize,
        tensor: TensorId,
        shape: &[Value],
        place: &Place,
    ) -> DescriptorAt {
        let (descriptor, dtype) =
            (self.descriptor(Argument::Output(position)), self.cx.program.tensors[tensor].ty.dtype);
        let misfits = match self.cx.schedule.outputs.get(position) {
            Some(&key) => self.misfits(descriptor, key, dtype, shape),
            // The slot of a task may be empty.
            None => self.b.truth(true),
        };
        self.when(misfits, Likelihood::Rare, |this| {
            let words =
                [position, dtype as usize, shape.len()].map(|word| this.b.word(word as i64));
            this.find_memory(Service::Fit, &[&words[..], shape].concat(), tensor, place);
        });
        descriptor
    }

    fn misfits(
        &mut self,
        descriptor: DescriptorAt,
        key: Key,
        dtype: DType,
        shape: &[Value],
    ) -> Value {
        let has_other_shape = |this: &mut Self| {
            let given = this.described_shape(descriptor, shape.len());
            let tests: Vec<_> =
                given.iter().zip(shape).map(|(&given, &wanted)| this.b.ne(given, wanted)).collect();
            this.b.any(&tests)
        };
        let mut has_other_type = self.b.truth(false);
        if key.passing() == Passing::Owned {
            let wanted = self.b.word(Key::row_major(dtype, shape.len()).bits() as i64);
            let current = self.descriptor_field(descriptor, offset_of!(Descriptor, current));
            has_other_type = self.b.ne(current, wanted);
        }
        if shape.len() <= 1 {
            let differs = has_other_shape(self);
            return self.b.or(has_other_type, differs);
        }
        // The extents past the first can be read only once the rank is known to be right.
        self.branch(has_other_type, Likelihood::Rare, |this, differs| {
            vec![if differs { has_other_type } else { has_other_shape(this) }]
        })[0]
    }
}
