//! The functions that generated code calls. [`Host`] lists the words that each takes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use super::context::{Context, HOST_FAILURE};
use super::scratch::Slot;
use super::sparse;
use crate::backend::cpu::machine::abi::Host;
use crate::error::{Error, ErrorKind, Result, error};
use crate::loops::host::{DeviceService, Service};
use crate::tensor::{Bits, DType, element_count, with_allowance};
use crate::world::Native;

#[allow(clippy::redundant_closure_call)]
pub(super) fn address(host: Host) -> usize {
    macro_rules! entry {
        ($function:expr) => {{
            super::convention::in_convention! {
                [] fn entry(context: *mut Context, words: *mut usize) -> u32 {
                    // SAFETY: generated code passes its own context, and the words that `Host` lists.
                    unsafe {
                        guarded(super::frame::opened(context), |context| ($function)(context, words))
                    }
                }
            }
            (entry as *const ()).expose_provenance()
        }};
    }
    match host {
        Host::Native => entry!(native),
        Host::Service(Service::Acquire) => entry!(acquire),
        Host::Service(Service::Release) => entry!(release),
        Host::Deepen => entry!(super::routine::deepen),
        Host::Nested => entry!(super::routine::nested),
        Host::Service(Service::Factorise) => entry!(super::linear::dense::run),
        Host::Service(Service::SolveSparse) => entry!(|context, words| building(
            context,
            true,
            |context| super::linear::sparse::solve(context, words)
        )),
        Host::Service(Service::FactoriseSparse) => {
            entry!(|context, words| building(context, true, |context| {
                super::linear::sparse::factorise(context, words)
            }))
        }
        Host::Service(Service::TensorFn) => {
            entry!(|context, words| building(context, true, |context| super::tensor_fn::run(
                context, words
            )))
        }
        Host::Service(Service::Device(service)) => {
            macro_rules! each { ($($name:ident)*) => { match service { $(DeviceService::$name => entry!(|context, words| super::device::serve(DeviceService::$name, context, words)),)* } }; }
            each!(Renew Forget ToDevice ToHost Launch Multiply)
        }
        Host::Service(Service::Exchange) => {
            entry!(|context, words| super::ranks::serve(context, words))
        }
        Host::Service(Service::Frame) => entry!(operate),
        Host::Service(Service::Fit) => entry!(fit),
        Host::Parallel => entry!(super::parallel::run),
        Host::Service(Service::MatrixProduct) => entry!(super::product::run),
        Host::Service(Service::Convert) => {
            entry!(|context, words| building(context, true, |context| sparse::convert(
                context, words
            )))
        }
        Host::Service(Service::Refill) => {
            entry!(|context, words| building(context, true, |context| sparse::refill(
                context, words
            )))
        }
        Host::Service(Service::Open) => {
            entry!(|context, words| building(context, false, |context| sparse::open(
                context, words
            )))
        }
        Host::Service(Service::Finish) => {
            entry!(|context, words| building(context, true, |context| sparse::finish(
                context, words
            )))
        }
        Host::Service(Service::Grow) => {
            entry!(|context, words| building(context, false, |context| sparse::grow(
                context, words
            )))
        }
        Host::Service(Service::Workspace) => {
            entry!(|context, words| building(context, false, |context| sparse::workspace(
                context, words
            )))
        }
        Host::Service(Service::Accumulator) => {
            entry!(|context, words| building(context, false, |context| sparse::accumulator(
                context, words
            )))
        }
        Host::Service(Service::Insert) => entry!(|context, words| sparse::insert(context, words)),
        Host::Service(Service::Drain) => {
            entry!(|context, words| building(context, false, |context| sparse::drain(
                context, words
            )))
        }
    }
}

/// Turns an error or a panic into a status, since nothing may unwind through generated code.
// On Windows the handler stays in a frame of the system's own convention, which its unwinder knows.
#[cfg_attr(windows, inline(never))]
#[cfg_attr(not(windows), inline)]
pub(super) fn guarded(
    context: &mut Context,
    body: impl FnOnce(&mut Context) -> Result<u32>,
) -> u32 {
    let result = catch_unwind(AssertUnwindSafe(|| body(context)));
    result
        .unwrap_or_else(|payload| {
            Err(Error::from_panic(ErrorKind::Internal, "the runtime", payload))
        })
        .unwrap_or_else(|error| {
            context.error = Some(error);
            HOST_FAILURE
        })
}

/// # Safety
/// `words` is as [`Host::Native`] says.
unsafe fn native(_: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: the address is from the import table, and the executable owns the function.
    unsafe {
        let native = &*ptr::with_exposed_provenance::<Native>(*words);
        let result = native.call_words(slice::from_raw_parts(words.add(1).cast(), native.words))?;
        words.cast::<Bits>().write_unaligned(result);
    }
    Ok(0)
}

/// # Safety
/// `words` holds two words, a rank and that many extents, and outlives `'a`.
unsafe fn shaped<'a>(words: *mut usize) -> (usize, usize, &'a [usize]) {
    // SAFETY: as the caller promises.
    unsafe { (*words, *words.add(1), slice::from_raw_parts(words.add(3), *words.add(2))) }
}

/// Counts the arrays that `body` grows against the call's limit on memory, if it has one. A
/// result that it `finishes` is charged whole, in place of those.
#[inline]
fn building(
    context: &mut Context,
    finishes: bool,
    body: impl FnOnce(&mut Context) -> Result<u32>,
) -> Result<u32> {
    let body = |context: &mut Context| {
        let result = body(context);
        context.scratch.iter_mut().for_each(|scratch| scratch.slots().sparse_bytes = None);
        result
    };
    let Some(account) = context.limits().1 else { return body(context) };
    let (result, bytes) =
        with_allowance(account.left(), || catch_unwind(AssertUnwindSafe(|| body(context))));
    match finishes {
        true => account.building.store(0, Relaxed),
        false => _ = account.building.fetch_add(bytes, Relaxed),
    }
    result.unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}

impl Context {
    /// Memory from the pool, within the call's limit.
    pub(super) fn acquire(&mut self, bytes: usize) -> Result<&mut Slot> {
        let account = self.limits().1;
        account.map_or(Ok(()), |account| account.charge(bytes))?;
        let slot = self.slots().acquire(bytes)?;
        slot.charged = bytes;
        Ok(slot)
    }

    /// # Safety
    /// The address is that of a slot which this context acquired, and has not released.
    pub(super) unsafe fn release(&mut self, address: usize) {
        // SAFETY: as the caller promises.
        let Slot { number, charged, .. } =
            *unsafe { &*ptr::with_exposed_provenance::<Slot>(address) };
        self.limits().1.into_iter().for_each(|account| account.refund(charged));
        self.slots().release(number);
    }
}

/// # Safety
/// `words` is as [`Service::Acquire`] says.
unsafe fn acquire(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: as the caller promises. There are at least three words.
    unsafe {
        let (_, size, shape) = shaped(words);
        *words = ptr::from_mut(context.acquire(element_count(shape)? * size)?).expose_provenance();
    }
    Ok(0)
}

/// # Safety
/// `words` is as [`Service::Release`] says.
unsafe fn release(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: lowering releases only what it has acquired, and once.
    unsafe { context.release(*words) };
    Ok(0)
}

/// # Safety
/// `words` is as [`Service::Fit`] says, and the context's outputs are still borrowed.
unsafe fn fit(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: as the caller promises. The position is that of an output of the signature, which
    // the descriptors matched.
    unsafe {
        let (position, dtype, shape) = shaped(words);
        if let Some(account) = context.limits().1 {
            account.charge(element_count(shape)? * DType::ALL[dtype].size())?;
        }
        let sink = context.sinks.and_then(|mut sinks| sinks.as_mut().get(position));
        let sink = sink.ok_or_else(|| error!(Internal, "there is no output {position} to fit"))?;
        sink.fit(DType::ALL[dtype], shape)?;
        // A task reads the descriptor in the tensor itself.
        if !context.descriptors.is_null() {
            *context.descriptors.add(position) = sink.describe_mut()?;
        }
    }
    Ok(0)
}

/// # Safety
/// `words` is as [`Service::Frame`] says, and the context is that of a task which is running.
unsafe fn operate(context: &mut Context, words: *mut usize) -> Result<u32> {
    let mut sinks = context.sinks.ok_or_else(|| error!(Internal, "there is no frame"))?;
    // SAFETY: as the caller promises.
    unsafe { sinks.as_mut().operate(*words, context) }.map(|()| 0)
}
