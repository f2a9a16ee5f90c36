//! The calls of routines that need the host: for more stack, or for a context of their own.

use std::{mem, ptr};

use super::context::{Context, Entry};
use super::entering::HOST_STACK;
use crate::error::Result;

const SEGMENT: usize = 8 << 20;

/// # Safety
/// The first two words are a routine's function and its environment.
unsafe fn call(context: &mut Context, words: *mut usize) -> u32 {
    // SAFETY: as the caller promises.
    unsafe {
        mem::transmute::<*const (), Entry>(ptr::with_exposed_provenance(*words))(
            context,
            *words.add(1),
            0,
            0,
        )
    }
}

/// # Safety
/// `words` is as [`Host::Deepen`](crate::backend::cpu::machine::abi::Host::Deepen) says.
pub(super) unsafe fn deepen(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: there are three words.
    let margin = HOST_STACK + unsafe { *words.add(2) };
    let is_short = stacker::remaining_stack().is_none_or(|left| left < 2 * margin);
    let account = context.limits().1.filter(|_| is_short);
    let segment = account.map_or(SEGMENT, |account| (account.left() / 4).min(SEGMENT));
    // One of the two margins is only touched by the host.
    account.map_or(Ok(()), |account| account.charge(segment + margin))?;
    let status = stacker::maybe_grow(2 * margin, segment + 2 * margin, || {
        let spare = stacker::remaining_stack().unwrap_or(0).saturating_sub(margin);
        let outer = mem::replace(&mut context.header.stack_floor, stack_address() - spare);
        // SAFETY: as the caller promises.
        let status = unsafe { call(context, words) };
        context.header.stack_floor = outer;
        status
    });
    account.into_iter().for_each(|account| account.refund(segment + margin));
    Ok(status)
}

#[inline(never)]
fn stack_address() -> usize {
    let marker = 0u8;
    ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// # Safety
/// `words` is as [`Host::Nested`](crate::backend::cpu::machine::abi::Host::Nested) says.
pub(super) unsafe fn nested(context: &mut Context, words: *mut usize) -> Result<u32> {
    let mut inner = context.inherited().context(context.parallel);
    inner.header.stack_floor = context.header.stack_floor;
    // SAFETY: as the caller promises.
    let status = unsafe { call(&mut inner, words) };
    if status != 0 {
        inner.spoil();
        (context.header.fault, context.error) = (inner.header.fault, inner.error.take());
    }
    Ok(status)
}
