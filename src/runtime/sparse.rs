//! The host functions that build sparse tensors. Each is called with the words that its
//! [`Service`](crate::loops::host::Service) lists, which is all that it needs for its safety.

use std::mem::take;
use std::{ptr, slice};

use parking_lot::Mutex;

use super::context::Context;
use super::helpers::share_out;
use super::scratch::Slot;
use crate::error::{Result, error};
use crate::loops::host::{Holder, MAX_CHUNKS};
use crate::tensor::{
    Bits, Blueprint, DType, Delivery, Part, Scalar, Tensor, View, Workspace, for_dtype,
};

/// # Safety
/// The address is that of a `T` which nothing else uses for `'a`.
unsafe fn exclusive<'a, T>(address: usize) -> &'a mut T {
    // SAFETY: as the caller promises.
    unsafe { &mut *ptr::with_exposed_provenance_mut(address) }
}

fn scalar(dtype: DType, [low, high]: [usize; 2]) -> Scalar {
    Scalar::from_bits(dtype, low as Bits | (high as Bits) << 64)
}

impl Context {
    /// An output or a temporary.
    pub(super) fn tensor(&mut self, holder: usize) -> Result<&mut Tensor> {
        let tensor = match Holder::from_word(holder) {
            // SAFETY: code builds a tensor only in a slot that it has just acquired.
            Holder::Slot(address) => Some(&mut unsafe { exclusive::<Slot>(address) }.tensor),
            Holder::Output(position) => {
                // SAFETY: the outputs stay borrowed throughout the call that owns this context.
                self.sinks
                    .and_then(|mut sinks| unsafe { sinks.as_mut() }.get(position)?.as_tensor())
            }
            Holder::Input(_) => None,
        };
        tensor.ok_or_else(|| error!(Internal, "holder {holder} has no tensor"))
    }

    /// Lends a tensor to `body`, along with the context.
    pub(super) fn with_view<T>(
        &mut self,
        holder: usize,
        body: impl FnOnce(&mut Context, &View<'_>) -> Result<T>,
    ) -> Result<T> {
        static OUTPUTS: Mutex<()> = Mutex::new(());
        let position = match Holder::from_word(holder) {
            Holder::Input(position) => position,
            Holder::Slot(address) => {
                // SAFETY: the slot is held, perhaps by a context that waits for this one, and only read.
                let tensor =
                    unsafe { &*ptr::with_exposed_provenance::<Slot>(address) }.tensor.clone();
                return body(self, &tensor.view());
            }
            Holder::Output(_) => {
                // Several threads may be serving the call.
                let turn = self.descriptors.is_null().then(|| OUTPUTS.lock());
                let tensor = self.tensor(holder)?.clone();
                drop(turn);
                return body(self, &tensor.view());
            }
        };
        // SAFETY: the inputs stay borrowed throughout the call that owns this context.
        let source = self.sources.and_then(|sources| unsafe { sources.as_ref() }.get(position));
        body(
            self,
            &source.ok_or_else(|| error!(Internal, "there is no input {position}"))?.as_view(),
        )
    }

    /// Puts a tensor in its holder, and returns the address of its descriptor. Code reads that at
    /// once, before a holder can move.
    pub(super) fn deliver(&mut self, holder: usize, tensor: Tensor) -> Result<usize> {
        if let Some(account) = self.limits().1 {
            account.building.store(0, std::sync::atomic::Ordering::Relaxed);
            account.charge(tensor.bytes())?;
            if let Holder::Slot(address) = Holder::from_word(holder) {
                // SAFETY: as in `tensor`.
                unsafe { exclusive::<Slot>(address) }.charged = tensor.bytes();
            }
        }
        let held = self.tensor(holder)?;
        *held = tensor;
        Ok(ptr::from_ref(held.descriptor()).expose_provenance())
    }
}

pub(super) unsafe fn convert(context: &mut Context, words: *mut usize) -> Result<u32> {
    context.limits().0.check()?;

    // SAFETY: see the module. The executable owns the blueprint.
    let ([_, holder, source], blueprint) = unsafe {
        (*words.cast::<[usize; 3]>(), &*ptr::with_exposed_provenance::<Blueprint>(*words))
    };
    let mut result = take(context.tensor(holder)?);
    context.with_view(source, |context, source| {
        context.slots().assembly.convert(source, blueprint, &mut result)
    })?;
    // SAFETY: there are three words.
    unsafe { *words = context.deliver(holder, result)? };
    Ok(0)
}

pub(super) unsafe fn refill(context: &mut Context, words: *mut usize) -> Result<u32> {
    context.limits().0.check()?;
    // SAFETY: see the module. The executable owns the blueprint.
    let ([_, holder, source, data, keeps_zeros, fill @ ..], blueprint) = unsafe {
        (*words.cast::<[usize; 7]>(), &*ptr::with_exposed_provenance::<Blueprint>(*words))
    };
    let (mut result, fill) = (take(context.tensor(holder)?), scalar(blueprint.dtype, fill));
    context.with_view(source, |context, source| {
        for_dtype!(blueprint.dtype, T => {
            let data = ptr::with_exposed_provenance::<T>(data);
            // SAFETY: the vector is contiguous, and has an element for each position.
            let values = unsafe { slice::from_raw_parts(data, source.positions()) };
            let assembly = &mut context.slots().assembly;
            assembly.refill(source, values, fill, keeps_zeros == 1, blueprint, &mut result)
        })
    })?;
    // SAFETY: there are seven words.
    unsafe { *words = context.deliver(holder, result)? };
    Ok(0)
}

pub(super) unsafe fn open(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: see the module. The executable owns the delivery.
    let ([_, holder, base, fill @ ..], delivery, shape) = unsafe {
        let delivery = &*ptr::with_exposed_provenance::<Delivery>(*words);
        (
            *words.cast::<[usize; 5]>(),
            delivery,
            slice::from_raw_parts(words.add(5), delivery.order.len()),
        )
    };
    let (old, fill) = (take(context.tensor(holder)?), scalar(delivery.blueprint.dtype, fill));
    context.slots().assembly.open(delivery, old, shape, fill, MAX_CHUNKS)?;
    if base != 0 {
        context
            .with_view(base, |context, base| context.slots().assembly.preload(delivery, base))?;
    }
    // SAFETY: there are at least five words.
    unsafe { *words = context.slots().assembly.parts.as_mut_ptr().expose_provenance() };
    Ok(0)
}

pub(super) unsafe fn finish(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: see the module. The executable owns the delivery.
    unsafe {
        let ([_, holder, chunks], delivery) =
            (*words.cast::<[usize; 3]>(), &*ptr::with_exposed_provenance::<Delivery>(*words));
        let threads = if chunks > 1 { super::parallel::thread_count(context) } else { 1 };
        let result = context
            .slots()
            .assembly
            .finish(delivery, chunks, &|count, job| share_out(count, threads, job))?;
        *words = context.deliver(holder, result)?;
    }
    Ok(0)
}

pub(super) unsafe fn grow(_: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: see the module. Each chunk has a part of its own.
    unsafe { exclusive::<Part>(*words).grow(*words.add(1))? };
    Ok(0)
}

pub(super) unsafe fn workspace(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: see the module.
    unsafe {
        let [slot, dtype, extent, fill @ ..] = *words.cast::<[usize; 5]>();
        let fill = scalar(DType::ALL[dtype], fill);
        *words = ptr::from_mut(context.slots().workspace(slot, fill, extent)?).expose_provenance();
    }
    Ok(0)
}

pub(super) unsafe fn accumulator(_: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: see the module. Each chunk has a part of its own.
    unsafe {
        let at = slice::from_raw_parts(words.add(2), *words.add(1));
        *words = exclusive::<Part>(*words).accumulator(at)?.as_mut_ptr().expose_provenance();
    }
    Ok(0)
}

pub(super) unsafe fn insert(_: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: see the module. Each chunk has a part of its own.
    unsafe { *words = exclusive::<Part>(*words).insert(*words.add(1), *words.add(2)) };
    Ok(0)
}

pub(super) unsafe fn drain(_: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: see the module. Each chunk has a part of its own, and each context its workspaces.
    unsafe {
        let [part, workspace, count, len] = *words.cast::<[usize; 4]>();
        let (part, prefix) = (exclusive::<Part>(part), slice::from_raw_parts(words.add(4), len));
        match workspace {
            0 => part.drain(prefix)?,
            _ => exclusive::<Workspace>(workspace).drain(count, part, prefix)?,
        }
    }
    Ok(0)
}
