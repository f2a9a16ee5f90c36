//! Sorts and selects along the last axis, by unsigned keys that have the order of the values.

use bytemuck::Pod;
use num_traits::PrimInt;

use super::{Outcome, last_extent, rows};
use crate::error::{Result, error};
use crate::tensor::{Class, DType, Element, View, ViewMut, for_dtype, reserve};
use crate::world::TensorFn;

pub(super) fn functions() -> Vec<TensorFn> {
    vec![
        TensorFn::new("fn library::sort(x: _[..]) = x", |args, results| {
            for_dtype!(args[0].dtype(), T => results[0].as_mut_slice::<T>()?.copy_from_slice(args[0].as_slice()?));
            Ok(sort(&mut results[0])?)
        }),
        TensorFn::new("fn library::argsort(x: _[BEFORE, n]) = [0; BEFORE, n]", |args, results| {
            let mut keys = Keys::of(&args[0]);
            for (row, positions) in
                results[0].as_mut_slice()?.chunks_mut(keys.width.max(1)).enumerate()
            {
                let pairs = keys.pairs(row)?;
                pairs.sort_unstable();
                positions.iter_mut().zip(pairs).for_each(|(at, pair)| *at = position(*pair));
            }
            Ok(())
        }),
        TensorFn::new("fn library::top_k(x: _[BEFORE, n], k: i64) = [0; BEFORE, min(k, n)]", top_k),
        TensorFn::new(
            "fn library::brackets(x: _[BEFORE, _], q: f64[m]) = ([0; BEFORE, m], [0; BEFORE, m])",
            brackets,
        ),
    ]
}

/// The bits of a float's infinity.
const fn infinity(dtype: DType) -> u64 {
    (2 * dtype.greatest_exponent() as u64 + 1) << (dtype.digits() - 1)
}

fn sort(values: &mut ViewMut<'_>) -> Result<()> {
    let (dtype, width) = (values.dtype(), last_extent(values.shape()).max(1));
    match values.bytes_mut() {
        None => values.as_mut_slice::<bool>()?.chunks_mut(width).for_each(<[bool]>::sort_unstable),
        Some([]) => {}
        Some(bytes) => match dtype.size() {
            1 => sort_rows::<u8>(bytes, width, dtype),
            2 => sort_rows::<u16>(bytes, width, dtype),
            4 => sort_rows::<u32>(bytes, width, dtype),
            _ => sort_rows::<u64>(bytes, width, dtype),
        },
    }
    Ok(())
}

/// Turns the values into keys, sorts those, and turns them back. No bit is lost.
fn sort_rows<K: PrimInt + Pod + num_traits::WrappingAdd + num_traits::WrappingSub>(
    bytes: &mut [u8],
    width: usize,
    dtype: DType,
) {
    let last = dtype.bits() as usize - 1;
    let sign = if dtype.class() == Class::Unsigned { K::zero() } else { K::one() << last };
    let magnitude = if dtype.is_float() { !sign } else { K::zero() };
    // Negative floats are in reverse order. The NaNs among them then come first, and wrap round to the end.
    let mirrored = |bits: K| bits ^ (bits.signed_shr(last as u32) & magnitude);
    let nans = if dtype.is_float() {
        magnitude >> (dtype.bits() - dtype.digits()) as usize
    } else {
        K::zero()
    };
    for row in bytemuck::cast_slice_mut::<u8, K>(bytes).chunks_mut(width) {
        row.iter_mut().for_each(|bits| *bits = (mirrored(*bits) ^ sign).wrapping_sub(&nans));
        sort_keys(row);
        row.iter_mut().for_each(|key| *key = mirrored(key.wrapping_add(&nans) ^ sign));
    }
}

/// Short keys are counted, if there are at least as many of them as there can be different ones.
fn sort_keys<K: PrimInt>(keys: &mut [K]) {
    if size_of::<K>() > 2 || keys.len() >> (8 * size_of::<K>().min(2)) == 0 {
        return keys.sort_unstable();
    }
    let (mut counts, mut rest) = (vec![0; 1 << (8 * size_of::<K>().min(2))], keys);
    rest.iter().filter_map(K::to_usize).for_each(|key| counts[key] += 1);
    for (key, count) in (0..).map_while(K::from::<u32>).zip(counts) {
        let equal;
        (equal, rest) = rest.split_at_mut(count);
        equal.fill(key);
    }
}

/// Equal values have equal keys, and so have all NaNs, whose key is the largest.
#[inline]
fn key<T: Element>(value: T) -> u64 {
    let (bits, sign) = (value.pack() as u64, 1 << (T::DTYPE.real().bits() - 1));
    match T::DTYPE.class() {
        Class::Float if bits & !sign > infinity(T::DTYPE) => u64::MAX,
        Class::Float if bits > sign => sign - (bits - sign),
        Class::Float => bits | sign,
        Class::Signed => bits ^ sign,
        _ => bits,
    }
}

/// A key above its position, so that ties keep their order.
type Pair = u128;

fn pair(key: u64, position: usize) -> Pair {
    Pair::from(key) << 64 | position as Pair
}

fn position(pair: Pair) -> i64 {
    pair as i64
}

/// The keys of one row of a tensor at a time.
struct Keys<'a> {
    tensor: &'a View<'a>,
    width: usize,
    pairs: Vec<Pair>,
}

impl<'a> Keys<'a> {
    fn of(tensor: &'a View<'a>) -> Keys<'a> {
        Keys { tensor, width: last_extent(tensor.shape()), pairs: Vec::new() }
    }

    fn pairs(&mut self, row: usize) -> Result<&mut [Pair]> {
        self.pairs.clear();
        reserve(&mut self.pairs, self.width)?;
        for_dtype!(self.tensor.dtype(), T => {
            let values = &self.tensor.as_slice::<T>()?[row * self.width..][..self.width];
            self.pairs.extend(values.iter().enumerate().map(|(at, &value)| pair(key(value), at)));
        });
        Ok(&mut self.pairs)
    }
}

fn top_k(args: &[View<'_>], results: &mut [ViewMut<'_>]) -> Outcome {
    let (k, width) = (args[1].as_slice::<i64>()?[0], last_extent(args[0].shape()));
    let Some(k) = usize::try_from(k).ok().filter(|&k| k <= width) else {
        return Err(error!(OutOfRange, "`top_k` is asked for {k} elements of {width}").into());
    };
    let (mut best, room) = (Vec::new(), width.min(2 * k + 64) + 1);
    reserve(&mut best, room)?;
    for_dtype!(args[0].dtype(), T => {
        for (row, positions) in rows::<T, i64>(&args[0], &mut results[0])? {
            // With inverted keys, the largest comes first. Only what beats the kth best so far is kept.
            let mut bar = Pair::MAX;
            for (at, &value) in row.iter().enumerate() {
                let candidate = pair(!key(value), at);
                if candidate < bar {
                    best.push(candidate);
                    if best.len() == room {
                        bar = keep_least(&mut best, k);
                    }
                }
            }
            keep_least(&mut best, k);
            best.sort_unstable();
            positions.iter_mut().zip(best.drain(..)).for_each(|(at, pair)| *at = position(pair));
        }
    });
    Ok(())
}

/// Returns the largest that it keeps.
fn keep_least(pairs: &mut Vec<Pair>, count: usize) -> Pair {
    let last = *pairs.select_nth_unstable(count - 1).1;
    pairs.truncate(count);
    last
}

/// The positions of the two elements that each quantile lies between. In a row with a NaN, both are that one's.
fn brackets(args: &[View<'_>], results: &mut [ViewMut<'_>]) -> Outcome {
    /// For more quantiles than these, one sort is cheaper than a selection each.
    const MOST_SELECTIONS: usize = 6;
    let (mut keys, fractions) = (Keys::of(&args[0]), args[1].as_slice::<f64>()?);
    if let Some(wrong) = fractions.iter().find(|fraction| !(0.0..=1.0).contains(*fraction)) {
        return Err(
            error!(OutOfRange, "a quantile must lie between 0 and 1, but is {wrong}").into()
        );
    }
    let (count, is_float) = (fractions.len().max(1), args[0].dtype().is_float());
    let [lows, highs] = results else { unreachable!("the rule gives two") };
    for (row, (lows, highs)) in lows
        .as_mut_slice()?
        .chunks_mut(count)
        .zip(highs.as_mut_slice()?.chunks_mut(count))
        .enumerate()
    {
        let pairs = keys.pairs(row)?;
        let largest = *pairs
            .iter()
            .max()
            .ok_or_else(|| error!(Extent, "there is no quantile of no elements"))?;
        if count > MOST_SELECTIONS {
            pairs.sort_unstable();
        }
        for ((low, high), fraction) in lows.iter_mut().zip(highs).zip(fractions) {
            let rank = ((pairs.len() - 1) as f64 * fraction) as usize;
            let (at, next) = match count > MOST_SELECTIONS {
                _ if is_float && largest >= pair(u64::MAX, 0) => (largest, None),
                true => (pairs[rank], pairs.get(rank + 1).copied()),
                false => {
                    let (_, at, above) = pairs.select_nth_unstable(rank);
                    (*at, above.iter().copied().min())
                }
            };
            (*low, *high) = (position(at), position(next.unwrap_or(at)));
        }
    }
    Ok(())
}
