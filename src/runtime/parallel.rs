//! Shares a loop among the threads of the current rayon pool.

use std::{mem, ptr};

use parking_lot::Mutex;

use super::context::{Context, Entry, HOST_FAILURE};
use super::entering::enter;
use super::helpers::{pool_threads, share_out};
use super::limits::UNLIMITED;
use crate::error::{Error, Result};
use crate::fault::FAULT_VALUES;
use crate::loops::host::MAX_CHUNKS;

use crate::target::tuning::SHARED_FIBRE;

/// A chunk that failed: its number, its status, and what it left in its context.
type Failure = (usize, u32, [i64; FAULT_VALUES], Option<Error>);

pub(super) fn thread_count(context: &Context) -> usize {
    if context.parallel { pool_threads() } else { 1 }
}

/// # Safety
/// `words` is as [`Host::Parallel`](crate::backend::cpu::machine::abi::Host::Parallel) says.
pub(super) unsafe fn run(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: there are nine words, and the first is a function of the running executable.
    let (function, [_, environment, start, end, grain, apart, lead, shares_fibres, frame_bytes]) = unsafe {
        (
            mem::transmute::<*const (), Entry>(ptr::with_exposed_provenance(*words)),
            *words.cast::<[usize; 9]>(),
        )
    };
    let watch = context.limits().0;
    let (threads, length) = (thread_count(context), (end as i64 - start as i64).max(1) as usize);
    let is_whole = threads == 1 && apart == 0 && ptr::eq(watch, &UNLIMITED);
    let size = if is_whole { length } else { length.div_ceil(MAX_CHUNKS).next_multiple_of(grain) };
    let (mut count, mut bounds) = (length.div_ceil(size), [end as i64; MAX_CHUNKS + 1]);
    for (chunk, bound) in bounds[..count].iter_mut().enumerate() {
        *bound = start as i64 + (chunk * size) as i64;
    }
    // The chunks that end in a very long fibre come last, so that all threads can help with that.
    let mut is_heavy = [false; MAX_CHUNKS];
    if lead != 0 && !is_whole {
        context.with_view(lead, |_, lead| {
            let shares_fibres = shares_fibres == 1 && lead.is_sparse();
            count = if shares_fibres { MAX_CHUNKS } else { count };
            for (chunk, bound) in bounds[..count].iter_mut().enumerate().skip(1) {
                *bound = lead
                    .quantile(chunk, count)
                    .map_or(*bound, |at| (at as i64).clamp(start as i64, end as i64));
            }
            for chunk in
                (0..count).filter(|&chunk| shares_fibres && bounds[chunk] < bounds[chunk + 1])
            {
                let empty = bounds[chunk + 2..=count]
                    .iter()
                    .take_while(|&&bound| bound == bounds[chunk + 1])
                    .count();
                is_heavy[chunk] = (empty * lead.positions() / count) as i64 >= SHARED_FIBRE;
            }
            Ok(())
        })?;
    }
    if let Some(scratch) = &mut context.scratch {
        scratch.slots().assembly.chunk(count)?;
    }
    let (inherited, failure) = (context.inherited(), Mutex::new(None::<Failure>));
    let run_chunk = |chunk: usize| {
        let mut inner = inherited.context(is_heavy[chunk] && threads > 1);
        (inner.header.chunk, inner.error) = (chunk, watch.check().err());
        let status = match inner.error {
            Some(_) => HOST_FAILURE,
            // SAFETY: lowering splits an index only if its parts write distinct elements.
            None => enter(frame_bytes, || unsafe {
                function(
                    &mut inner,
                    environment,
                    bounds[chunk] as usize,
                    bounds[chunk + 1] as usize,
                )
            }),
        };
        if status != 0 {
            inner.spoil();
            // The earliest chunk's failure is the one that a single thread would have met.
            let mut failure = failure.lock();
            if failure.as_ref().is_none_or(|&(earliest, ..)| chunk < earliest) {
                *failure = Some((chunk, status, inner.header.fault, inner.error.take()));
            }
        }
    };
    share_out(count, threads, |chunk| {
        if !is_heavy[chunk] {
            run_chunk(chunk)
        }
    });
    (0..count).filter(|&chunk| is_heavy[chunk]).for_each(run_chunk);
    // SAFETY: there are nine words.
    unsafe { *words = count };
    let Some((_, status, fault, error)) = failure.into_inner() else { return Ok(0) };
    (context.header.fault, context.error) = (fault, error);
    Ok(status)
}
