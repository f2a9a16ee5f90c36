//! Slices, gathers and scatters.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::create::{LIKE, ranges};
use super::elementwise::check_operator;
use super::node::{Node, Written};
use super::shape::{aligned, axis, broadcast, indices, misfit, shown};
use super::{Array, Extent, Operand};
use crate::error::{error, list};
use crate::front::trace::Kind;
use crate::front::trace::traced::each_tuple;
use crate::limits::MAX_EXTENT;

/// A negative subscript counts from the end. One that is still negative is left as it was, for the message.
/// So is a `bool`, which is then refused.
const FROM_END: &str = "fn from_end(k, n) = if (k < 0) & (k >= -n) { k + n } else { k }
    fn from_end(k: u8, n) = k; fn from_end(k: u32, n) = k; fn from_end(k: u64, n) = k; fn from_end(k: bool, n) = k";

/// What [`Array::slice`] takes of one axis, as in Python: a range of `isize`, or one `isize`, which
/// drops the axis. Negative positions count from the end, and the ends of a range are clipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice(Part);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    One(isize),
    Range { start: Option<isize>, stop: Option<isize>, step: isize },
}

impl Slice {
    /// Python's `start:stop:step`. With a negative step, it goes down from `start`.
    pub fn new(
        start: impl Into<Option<isize>>,
        stop: impl Into<Option<isize>>,
        step: isize,
    ) -> Slice {
        // Anything beyond the limit on extents has the same effect as the limit.
        let within = |value: isize| value.clamp(-MAX_EXTENT as isize - 1, MAX_EXTENT as isize);
        Slice(Part::Range {
            start: start.into().map(within),
            stop: stop.into().map(within),
            step: within(step),
        })
    }
}

macro_rules! conversions {
    ($($type:ty, $slice:expr;)*) => {$(
        impl From<$type> for Slice {
            fn from(range: $type) -> Slice {
                let convert: fn($type) -> Slice = $slice;
                convert(range)
            }
        }

        impl SliceList for $type {
            fn slices(self) -> Vec<Slice> {
                vec![self.into()]
            }
        }
    )*};
}

conversions! {
    isize, |position| Slice(Part::One(position));
    Range<isize>, |range| Slice::new(range.start, range.end, 1);
    RangeFrom<isize>, |range| Slice::new(range.start, None, 1);
    RangeTo<isize>, |range| Slice::new(None, range.end, 1);
    RangeFull, |_| Slice::new(None, None, 1);
}

/// One [`Slice`] or what converts to one, a tuple of these, or a slice of `Slice`s.
pub trait Slices: SliceList {}

impl<T: SliceList> Slices for T {}

pub trait SliceList {
    fn slices(self) -> Vec<Slice>;
}

impl SliceList for Slice {
    fn slices(self) -> Vec<Slice> {
        vec![self]
    }
}

impl SliceList for &[Slice] {
    fn slices(self) -> Vec<Slice> {
        self.to_vec()
    }
}

macro_rules! tuple {
    ($($type:ident $field:tt),*) => {
        impl<$($type: Into<Slice>),*> SliceList for ($($type,)*) {
            fn slices(self) -> Vec<Slice> {
                vec![$(self.$field.into()),*]
            }
        }
    };
}

each_tuple!(tuple);

/// One end of a range on an axis of extent `n`, as text and, if `known` is the extent, as a number.
/// Going up it lies in `0..=n`, and going down in `-1..n`.
fn end(
    given: Option<isize>,
    is_high: bool,
    is_down: bool,
    n: &str,
    known: isize,
) -> (String, isize) {
    let (low, high) = (-isize::from(is_down), known - isize::from(is_down));
    match given {
        None if is_high => (format!("{n} + {low}"), high),
        None => (low.to_string(), low),
        Some(at @ ..0) => (format!("max({n} + {at}, {low})"), (known + at).max(low)),
        // A start past the end leaves nothing to take, so it can stay a constant.
        Some(at) if !is_high => (at.to_string(), at),
        Some(at) => (format!("min({at}, {n} + {low})"), at.min(high)),
    }
}

impl<T: Kind> Array<T> {
    /// Python's `x[a:b, k]`, with a [`Slice`] for each of the first axes.
    #[track_caller]
    pub fn slice(&self, slices: impl Slices) -> Array<T> {
        self.rearranged("slice", |old, mut right| {
            let (slices, mut shape, mut left, mut ends, mut starts) =
                (slices.slices(), Vec::new(), Vec::new(), Vec::new(), String::new());
            if slices.len() > old.len() {
                return Err(error!(
                    Extent,
                    "the shape {} cannot be sliced along {} axes",
                    shown(old),
                    slices.len()
                ));
            }
            for (k, extent) in old.iter().enumerate() {
                let n = format!("len(a0, {k})");
                match slices.get(k).unwrap_or(&(..).into()).0 {
                    Part::One(at)
                        if extent.known().is_some_and(|extent| axis(at, extent).is_err()) =>
                    {
                        return Err(error!(
                            OutOfRange,
                            "index {at} is out of range for axis {k} of the shape {}",
                            shown(old)
                        ));
                    }
                    Part::One(at) => {
                        right[k] = if at < 0 { format!("{n} + {at}") } else { at.to_string() };
                        continue;
                    }
                    Part::Range { step: 0, .. } => {
                        return Err(error!(Argument, "the step of a slice cannot be 0"));
                    }
                    Part::Range { start: None, stop: None, step: 1 } => shape.push(extent.clone()),
                    Part::Range { start, stop, step } => {
                        let (is_down, size, known) =
                            (step < 0, step.abs(), extent.known().unwrap_or(0) as isize);
                        let [start, stop] = [(start, is_down), (stop, !is_down)]
                            .map(|(given, is_high)| end(given, is_high, is_down, &n, known));
                        let (low, high) = if is_down { (&stop, &start) } else { (&start, &stop) };
                        shape.push(
                            extent.map(|_| ((high.1 - low.1 + size - 1) / size).max(0) as usize),
                        );
                        let span = format!("{} - ({})", high.0, low.0);
                        ends.push((
                            right[k].clone(),
                            if size == 1 {
                                span
                            } else {
                                format!("({span} + {}) / {size}", size - 1)
                            },
                        ));
                        starts += &format!("let s{k} = {}; ", start.0);
                        right[k] = format!("s{k} + {step} * i{k}");
                    }
                }
                left.push(format!("i{k}"));
            }
            Ok(Written::new(
                format!("{starts}let y[{}] = a0[{}]{}", list(left), list(right), ranges(ends)),
                shape,
            ))
        })
    }

    /// A gather: the parts at `positions` along an axis, whose place the axes of `positions` take.
    /// A negative position counts from the end.
    #[track_caller]
    pub fn take<I: Kind>(&self, positions: &Array<I>, along: isize) -> Array<T> {
        Array::of(Node::shaped("take", &[&self.0, &positions.0], |shapes| {
            let (shape, all, subscripts) =
                gathered(shapes[0], shapes[1], axis(along, shapes[0].len())?);
            Ok(Written {
                helpers: FROM_END.into(),
                ..Written::new(format!("let y[{}] = a0[{subscripts}]", list(all)), shape)
            })
        }))
    }

    /// NumPy's `x[p, q]`: a gather with one array of positions for each axis. These broadcast, to the result's shape.
    #[track_caller]
    pub fn gather<I: Kind>(&self, positions: &[&Array<I>]) -> Array<T> {
        let operands: Vec<_> =
            [&self.0].into_iter().chain(positions.iter().map(|position| &position.0)).collect();
        Array::of(Node::shaped("gather", &operands, |shapes| {
            let shape = broadcast(&shapes[1..])
                .filter(|_| positions.len() == shapes[0].len())
                .ok_or_else(|| {
                    misfit("gather", shapes)
                        .with_help("it needs positions for each axis; `take` goes along one")
                })?;
            let all = indices(shape.len());
            let right = (1..shapes.len()).map(|at| {
                format!(
                    "from_end(a{at}[{}], len(a0, {}))",
                    aligned(shapes[at], &shape, &all),
                    at - 1
                )
            });
            Ok(Written {
                helpers: FROM_END.into(),
                ..Written::new(format!("let y[{}] = a0[{}]", list(&all), list(right)), shape)
            })
        }))
    }

    /// A gather in which each line along an axis has its own `positions`, which have this array's rank.
    #[track_caller]
    pub fn take_along_axis<I: Kind>(&self, positions: &Array<I>, along: isize) -> Array<T> {
        Array::of(Node::shaped("take_along_axis", &[&self.0, &positions.0], |shapes| {
            let (k, mut replaced_shape, all) =
                (axis(along, shapes[0].len())?, shapes[0].to_vec(), indices(shapes[0].len()));
            let refusal = || misfit("take_along_axis", shapes);
            replaced_shape[k] = shapes[1]
                .get(k)
                .filter(|_| shapes[1].len() == replaced_shape.len())
                .ok_or_else(refusal)?
                .clone();
            let (shape, mut right) =
                (broadcast(&[&replaced_shape, shapes[1]]).ok_or_else(refusal)?, all.clone());
            right[k] = format!("from_end(a1[{}], len(a0, {k}))", aligned(shapes[1], &shape, &all));
            Ok(Written {
                helpers: FROM_END.into(),
                ..Written::new(
                    format!(
                        "let y[{}] = a0[{}]",
                        list(all),
                        aligned(&replaced_shape, &shape, &right)
                    ),
                    shape,
                )
            })
        }))
    }

    /// A scatter: this array, with `values` in place of what [`take`](Self::take) would give. Where a
    /// position repeats, the last value wins.
    #[track_caller]
    pub fn put<I: Kind>(
        &self,
        positions: &Array<I>,
        values: impl Operand<T>,
        axis: isize,
    ) -> Array<T> {
        self.scattered(None, positions, values, axis)
    }

    /// Like [`put`](Self::put), but combines each value with what is there, by an operator such as `add`.
    #[track_caller]
    pub fn scatter<I: Kind>(
        &self,
        operator: &str,
        positions: &Array<I>,
        values: impl Operand<T>,
        axis: isize,
    ) -> Array<T> {
        self.scattered(Some(operator), positions, values, axis)
    }

    #[track_caller]
    fn scattered<I: Kind>(
        &self,
        operator: Option<&str>,
        positions: &Array<I>,
        values: impl Operand<T>,
        along: isize,
    ) -> Array<T> {
        Array::of(Node::shaped(
            if operator.is_some() { "scatter" } else { "put" },
            &[&self.0, &positions.0, &values.node()],
            |shapes| {
                operator.map_or(Ok(()), check_operator)?;
                let (shape, all, subscripts) =
                    gathered(shapes[0], shapes[1], axis(along, shapes[0].len())?);
                let stretches = |both: &Vec<Extent>| {
                    both.len() == shape.len()
                        && both
                            .iter()
                            .zip(&shape)
                            .all(|(both, length)| both == length || length.known().is_none())
                };
                broadcast(&[&shape, shapes[2]]).filter(stretches).ok_or_else(|| {
                    error!(
                        Extent,
                        "values of the shape {} do not fit the {} that the positions select",
                        shown(shapes[2]),
                        shown(&shape)
                    )
                })?;
                // The sum of `bool` is their or, where the language would count.
                let update = |operator: &str, dtype: &str| {
                    let value = format!("like(zero, a2[{}])", aligned(shapes[2], &shape, &all));
                    format!(
                        "{{ let zero = 0 as {dtype}; let mut y: {dtype}[..] = a0; y[{subscripts}] {operator}= {value}; y }}"
                    )
                };
                let (operator, for_truths) = (
                    operator.unwrap_or(""),
                    operator.map_or("", |name| if name == "add" { "|" } else { name }),
                );
                let body = "let y = update(a0, a1, a2)".into();
                let functions = format!(
                    "fn update<T>(a0: T[..], a1, a2) {}; fn update(a0: bool[..], a1, a2) {}",
                    update(operator, "T"),
                    update(for_truths, "bool")
                );
                Ok(Written {
                    helpers: format!("{FROM_END}; {LIKE}; {functions}").into(),
                    ..Written::new(body, shapes[0].to_vec())
                })
            },
        ))
    }
}

/// The shape of a gather from `a0` at `a1` along axis `k`, its indices, and the subscripts of `a0`.
fn gathered(
    source: &[Extent],
    positions: &[Extent],
    k: usize,
) -> (Vec<Extent>, Vec<String>, String) {
    let shape = [&source[..k], positions, &source[k + 1..]].concat();
    let (all, after) = (indices(shape.len()), k + positions.len());
    let position = format!("from_end(a1[{}], len(a0, {k}))", list(&all[k..after]));
    let subscripts = list(all[..k].iter().chain([&position]).chain(&all[after..]));
    (shape, all, subscripts)
}
