//! Fourier transforms along the last axis, through `rustfft` and `realfft`.

use std::any::Any;
use std::sync::Arc;

use num_complex::Complex;
use parking_lot::Mutex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};

use super::{Outcome, last_extent, rows};
use crate::error::{Result, error};
use crate::tensor::{DType, Element, View, ViewMut, reserve, try_filled};
use crate::world::TensorFn;

/// Calls a function for the precision of the first argument.
macro_rules! by_precision {
    ($function:ident $(, $more:expr)?) => {
        |args, results| match args[0].dtype().real() {
            DType::F32 => $function::<f32>(&args[0], &mut results[0] $(, $more)?),
            _ => $function::<f64>(&args[0], &mut results[0] $(, $more)?),
        }
    };
}

pub(super) fn functions() -> Vec<TensorFn> {
    vec![
        TensorFn::new(
            "fn library::fft(x: _[..]) = x",
            by_precision!(complex, FftDirection::Forward),
        ),
        TensorFn::new(
            "fn library::ifft(x: _[..]) = x",
            by_precision!(complex, FftDirection::Inverse),
        ),
        TensorFn::new(
            "fn library::rfft<T>(x: T[BEFORE, n]) = [complex(0 as T, 0); BEFORE, (n >> 1) + 1]",
            by_precision!(from_real),
        ),
        TensorFn::new(
            "fn library::irfft<T>(x: T[BEFORE, _], n: i64) = [real(0 as T); BEFORE, n]",
            by_precision!(to_real),
        ),
    ]
}

/// The plan for a length, from among the latest ones if it is there. Plans of two kinds differ in type or in direction.
fn plan<P: Any + Clone + Send + Sync>(
    len: usize,
    direction: FftDirection,
    make: impl FnOnce() -> P,
) -> Result<P> {
    /// Besides the latest plan, there stay at most so many, for so many points in all.
    const MOST_PLANS: usize = 32;
    const MOST_POINTS: usize = 1 << 22;
    /// A plan for a large prime holds up to about so many bytes for each point.
    const BYTES_PER_POINT: usize = 128;
    type Kept = (usize, FftDirection, Box<dyn Any + Send + Sync>);
    static LATEST: Mutex<Vec<Kept>> = Mutex::new(Vec::new());
    if len == 0 {
        return Err(error!(Extent, "a Fourier transform needs at least one point"));
    }
    let mut latest = LATEST.lock();
    let found = latest
        .iter()
        .enumerate()
        .filter(|(_, kept)| (kept.0, kept.1) == (len, direction))
        .find_map(|(at, kept)| Some((at, kept.2.downcast_ref::<P>()?.clone())));
    if let Some((at, plan)) = found {
        latest[..=at].rotate_right(1);
        return Ok(plan);
    }
    drop(latest);
    // The library would abort the process if it ran out of memory.
    reserve(&mut Vec::<u8>::new(), len.saturating_mul(BYTES_PER_POINT))?;
    let (plan, mut points) = (make(), 0);
    let mut latest = LATEST.lock();
    latest.truncate(MOST_PLANS);
    latest.retain(|kept| {
        points += kept.0;
        points <= MOST_POINTS
    });
    latest.insert(0, (len, direction, Box::new(plan.clone())));
    Ok(plan)
}

fn reciprocal<T: FftNum>(len: usize) -> T {
    T::from_f64(1.0 / len as f64).expect("it is a float")
}

fn complex<T: FftNum>(arg: &View<'_>, result: &mut ViewMut<'_>, direction: FftDirection) -> Outcome
where
    Complex<T>: Element,
{
    let (len, spectrum) = (last_extent(arg.shape()), result.as_mut_slice()?);
    if spectrum.is_empty() && len > 0 {
        return Ok(());
    }
    let plan: Arc<dyn rustfft::Fft<T>> =
        plan(len, direction, || FftPlanner::new().plan_fft(len, direction))?;
    plan.process_immutable_with_scratch(
        arg.as_slice()?,
        spectrum,
        &mut try_filled(plan.get_immutable_scratch_len())?,
    );
    if direction == FftDirection::Inverse {
        let factor = reciprocal(len);
        spectrum.iter_mut().for_each(|value| *value = value.scale(factor));
    }
    Ok(())
}

fn from_real<T: FftNum + Element>(arg: &View<'_>, result: &mut ViewMut<'_>) -> Outcome
where
    Complex<T>: Element,
{
    let len = last_extent(arg.shape());
    let plan =
        plan(len, FftDirection::Forward, || RealFftPlanner::<T>::new().plan_fft_forward(len))?;
    let (mut signal, mut scratch) = (try_filled(len)?, try_filled(plan.get_scratch_len())?);
    for (row, spectrum) in rows(arg, result)? {
        signal.copy_from_slice(row);
        plan.process_with_scratch(&mut signal, spectrum, &mut scratch)?;
    }
    Ok(())
}

fn to_real<T: FftNum + Element>(arg: &View<'_>, result: &mut ViewMut<'_>) -> Outcome
where
    Complex<T>: Element,
{
    let len = last_extent(result.shape());
    let plan =
        plan(len, FftDirection::Inverse, || RealFftPlanner::<T>::new().plan_fft_inverse(len))?;
    let (mut spectrum, mut scratch) =
        (try_filled::<Complex<T>>(len / 2 + 1)?, try_filled(plan.get_scratch_len())?);
    let factor = reciprocal(len);
    for (row, signal) in rows::<Complex<T>, T>(arg, result)? {
        spectrum.fill(Complex::default());
        spectrum.iter_mut().zip(row).for_each(|(scaled, value)| *scaled = value.scale(factor));
        // A real signal has no imaginary part at these frequencies. NumPy ignores what is given there.
        spectrum[0].im = T::zero();
        if len.is_multiple_of(2) {
            spectrum[len / 2].im = T::zero();
        }
        plan.process_with_scratch(&mut spectrum, signal, &mut scratch)?;
    }
    Ok(())
}
