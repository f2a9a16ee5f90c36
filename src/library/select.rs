//! Selects by a mask. The rules for shapes count the mask, so the results have exactly the room that they need.

use super::template::{numbered, rank};
use super::{Outcome, last_extent};
use crate::error::{Result, list};
use crate::tensor::{Coordinates, View, ViewMut, for_dtype, try_push};
use crate::world::{Arg, TensorFn};

pub(super) fn functions() -> Vec<TensorFn> {
    let rule =
        "fn library::compress<T>(x: T[n], mask: bool[n]) { let count += mask[i]; [0 as T; count] }";
    vec![TensorFn::new(rule, |args, results| {
        let mask = args[1].as_slice()?;
        for_dtype!(args[0].dtype(), T => {
            let values = args[0].as_slice::<T>()?;
            let begin = |bytes| super::pack::begin(mask, size_of::<T>(), bytemuck::cast_slice(values), bytes);
            let [read, written] = results[0].bytes_mut().map_or([0; 2], begin);
            gather(&mask[read..], &mut results[0].as_mut_slice()?[written..], |at| values[read + at]);
        });
        Ok(())
    })]
}

/// Writes the value of each position at which the mask is true, and returns how many there are.
#[inline]
fn gather<T>(mask: &[bool], selected: &mut [T], value: impl Fn(usize) -> T) -> usize {
    let mut count = 0;
    // One word of bits at a time, so that only the end of each word is mispredicted.
    for (block, truths) in mask.chunks(64).enumerate() {
        let mut bits = bits(bytemuck::cast_slice(truths));
        let found = bits.count_ones() as usize;
        for slot in &mut selected[count..count + found] {
            *slot = value(64 * block + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
        count += found;
    }
    count
}

/// One bit for each of up to 64 bytes that are 0 or 1.
#[inline]
fn bits(bytes: &[u8]) -> u64 {
    /// It moves the lowest bit of each byte to its place in the top one.
    const GATHERER: u64 = 0x0102_0408_1020_4080;
    let (words, rest) = bytes.as_chunks();
    let high = rest.iter().rev().fold(0, |bits, &byte| bits << 1 | u64::from(byte));
    words
        .iter()
        .rev()
        .fold(high, |bits, &word| bits << 8 | u64::from_le_bytes(word).wrapping_mul(GATHERER) >> 56)
}

pub(super) fn write_nonzero_rule(args: &[Arg]) -> Result<String> {
    let rank = rank(&args[0]);
    Ok(format!(
        "fn nonzero(mask) {{ let count += mask[{}]; ({},) }}",
        numbered("i", 0..rank),
        list(vec!["[0; count]"; rank])
    ))
}

pub(super) fn nonzero() -> TensorFn {
    TensorFn::new("fn library::nonzero(mask: bool[..])", |args, results| match args[0].fill() {
        Some(fill) if fill.is_zero() => stored_positions(&args[0], results),
        Some(_) => positions(&args[0].to_dense()?.view(), results),
        None => positions(&args[0], results),
    })
    .sparse()
}

fn positions(mask: &View<'_>, results: &mut [ViewMut<'_>]) -> Outcome {
    let (last, others) = results.split_last_mut().expect("the mask has an axis");
    let (mut rows, mut done) = (Coordinates::new(&mask.shape()[..others.len()]), 0);
    for truths in mask.as_slice()?.chunks(last_extent(mask.shape()).max(1)) {
        let found = gather(truths, &mut last.as_mut_slice()?[done..], |at| at as i64);
        for (result, &at) in others.iter_mut().zip(rows.advance().unwrap_or_default()) {
            result.as_mut_slice()?[done..done + found].fill(at as i64);
        }
        done += found;
    }
    Ok(())
}

fn stored_positions(mask: &View<'_>, results: &mut [ViewMut<'_>]) -> Outcome {
    let (mut walk, mut flat) = (mask.walk(), Vec::new());
    while let Some((coordinates, value)) = walk.advance() {
        if !value.is_zero() {
            coordinates.iter().try_for_each(|&at| try_push(&mut flat, at))?;
        }
    }
    let mut points = Vec::new();
    flat.chunks(results.len()).try_for_each(|point| try_push(&mut points, point))?;
    points.sort_unstable();
    for (axis, result) in results.iter_mut().enumerate() {
        result
            .as_mut_slice()?
            .iter_mut()
            .zip(&points)
            .for_each(|(at, point)| *at = point[axis] as i64);
    }
    Ok(())
}
