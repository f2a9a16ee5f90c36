//! The functions that generated code calls. [`Host`] lists the words that each takes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use super::context::{Context, HOST_FAILURE};
use super::sparse;
use crate::error::{Error, ErrorKind, Result, error};
use crate::machine::abi::Host;
use crate::tensor::{DType, element_count};
use crate::world::Native;

pub(super) fn address(host: Host) -> usize {
    macro_rules! entry {
        ($function:path) => {{
            unsafe extern "C" fn entry(context: *mut Context, words: *mut usize) -> u32 {
                // SAFETY: generated code passes its own context, and the words that `Host` lists.
                unsafe { guarded(&mut *context, |context| $function(context, words)) }
            }
            (entry as *const ()).expose_provenance()
        }};
    }
    match host {
        Host::Native => entry!(native),
        Host::Scratch => entry!(scratch),
        Host::Fit => entry!(fit),
        Host::Parallel => entry!(super::parallel::run),
        Host::MatrixProduct => entry!(super::product::run),
        Host::Convert => entry!(sparse::convert),
        Host::Open => entry!(sparse::open),
        Host::Finish => entry!(sparse::finish),
        Host::Grow => entry!(sparse::grow),
        Host::Workspace => entry!(sparse::workspace),
        Host::Accumulator => entry!(sparse::accumulator),
        Host::Drain => entry!(sparse::drain),
    }
}

/// Turns an error or a panic into a status, since nothing may unwind through generated code.
#[inline]
fn guarded(context: &mut Context, body: impl FnOnce(&mut Context) -> Result<u32>) -> u32 {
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
        *words = native
            .call_words(slice::from_raw_parts(words.add(1).cast(), native.params.len()))?
            as usize;
    }
    Ok(0)
}

/// # Safety
/// `words` holds two words, a rank and that many extents, and outlives `'a`.
unsafe fn shaped<'a>(words: *mut usize) -> (usize, usize, &'a [usize]) {
    // SAFETY: as the caller promises.
    unsafe { (*words, *words.add(1), slice::from_raw_parts(words.add(3), *words.add(2))) }
}

/// # Safety
/// `words` is as [`Host::Scratch`] says.
unsafe fn scratch(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: as the caller promises.
    let (slot, size, shape) = unsafe { shaped(words) };
    let address = context.slots().buffer(slot, element_count(shape)? * size)?;
    // SAFETY: there are at least three words.
    unsafe { *words = address.expose_provenance() };
    Ok(0)
}

/// # Safety
/// `words` is as [`Host::Fit`] says, and the context's outputs are still borrowed.
unsafe fn fit(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: as the caller promises. The position is that of an output of the signature, which
    // the descriptors matched.
    unsafe {
        let (position, dtype, shape) = shaped(words);
        let sink = context.sinks.and_then(|mut sinks| sinks.as_mut().get(position));
        let sink = sink.ok_or_else(|| error!(Internal, "there is no output {position} to fit"))?;
        sink.fit(DType::ALL[dtype], shape)?;
        *context.descriptors.add(position) = sink.describe_mut()?;
    }
    Ok(0)
}
