//! Growing arrays within the memory limit of the call that this thread is serving.

use std::cell::Cell;

use crate::error::{Error, Result, error};

thread_local! {
    static ALLOWANCE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `body`, in which arrays may grow by `bytes` in all. Also returns how many they took.
pub(crate) fn with_allowance<T>(bytes: usize, body: impl FnOnce() -> T) -> (T, usize) {
    let outer = ALLOWANCE.replace(Some(bytes));
    let result = body();
    (result, bytes - ALLOWANCE.replace(outer).unwrap_or(bytes))
}

pub(crate) fn over_allowance(bytes: usize, left: usize) -> Error {
    error!(Limit, "the call needs {bytes} more bytes, but its memory limit leaves {left}")
}

/// Makes room for `len` elements in all.
#[inline]
pub(crate) fn reserve<T>(values: &mut Vec<T>, len: usize) -> Result<()> {
    if len <= values.capacity() { Ok(()) } else { grow(values, len) }
}

/// Like `Vec::push`, but a failed allocation is an error.
#[inline]
pub(crate) fn try_push<T>(values: &mut Vec<T>, value: T) -> Result<()> {
    reserve(values, values.len() + 1)?;
    values.push(value);
    Ok(())
}

#[cold]
fn grow<T>(values: &mut Vec<T>, len: usize) -> Result<()> {
    if let Some(left) = ALLOWANCE.get() {
        let bytes =
            (len.max(2 * values.capacity()) - values.capacity()).saturating_mul(size_of::<T>());
        ALLOWANCE.set(Some(left.checked_sub(bytes).ok_or_else(|| over_allowance(bytes, left))?));
    }
    values.try_reserve(len - values.len()).map_err(|_| {
        error!(OutOfMemory, "cannot allocate {len} elements of {} bytes", size_of::<T>())
    })
}
