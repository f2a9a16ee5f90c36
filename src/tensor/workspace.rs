//! A dense vector that stands in for one sparse fibre. Between uses it holds only the fill, so
//! that a use costs in proportion to the entries and not to the extent.

use super::Part;
use super::slice::SliceMut;
use super::values::{Values, held_bytes, try_resize};
use super::{Scalar, for_dtype};
use crate::error::{Result, error};

/// The addresses that generated code uses.
#[derive(Default)]
#[repr(C)]
pub(crate) struct DenseWorkspace {
    pub values: usize,
    /// A byte for each coordinate, which is 1 if it is listed.
    pub marks: usize,
    /// The 32-bit coordinates that have been written, with room for one more than all.
    pub list: usize,
}

#[repr(C)]
pub(crate) struct Workspace {
    arrays: DenseWorkspace,
    fill: Scalar,
    values: Values,
    marks: Vec<u8>,
    list: Vec<u32>,
    /// For sorting: a bit for each coordinate, and a bit for each word of those.
    bits: Vec<u64>,
    summary: Vec<u64>,
}

impl Workspace {
    pub fn new(fill: Scalar) -> Workspace {
        let (arrays, marks, list, bits, summary) = Default::default();
        Workspace { arrays, fill, values: Values::new(fill.dtype()), marks, list, bits, summary }
    }

    pub fn held_bytes(&self) -> usize {
        self.values.held_bytes()
            + held_bytes(&self.marks)
            + held_bytes(&self.list)
            + held_bytes(&self.bits)
    }

    /// Makes it hold `fill` at `extent` coordinates or more.
    pub fn prepare(&mut self, fill: Scalar, extent: usize) -> Result<()> {
        if u32::try_from(extent).is_err() {
            return Err(error!(OutOfMemory, "cannot allocate a workspace of {extent} elements"));
        }
        if fill.dtype() != self.fill.dtype() {
            *self = Workspace::new(fill);
        }
        if fill != self.fill || self.values.as_slice().len() < extent.max(1) {
            let extent = extent.max(1);
            try_resize(&mut self.marks, extent)?;
            try_resize(&mut self.list, extent + 1)?;
            try_resize(&mut self.bits, extent.div_ceil(64))?;
            try_resize(&mut self.summary, extent.div_ceil(64 * 64))?;
            self.values.assign(extent, fill, std::iter::empty())?;
            self.fill = fill;
        }
        self.arrays = DenseWorkspace {
            values: self.values.as_mut_ptr().expose_provenance(),
            marks: self.marks.as_mut_ptr().expose_provenance(),
            list: self.list.as_mut_ptr().expose_provenance(),
        };
        Ok(())
    }

    /// Moves the `count` listed elements to a fibre of `part`, and leaves the fill in their place.
    pub fn drain(&mut self, count: usize, part: &mut Part, prefix: &[usize]) -> Result<()> {
        self.sort(count);
        let (Workspace { fill, values, marks, list, .. }, keeps_zeros) = (self, part.keeps_zeros());
        part.append(prefix, count, |coordinates, result, start| {
            let kept = for_dtype!(fill.dtype(), T => {
                let [from, to] = [values, result].map(|values| SliceMut::typed::<T>(values.as_slice_mut()));
                let (from, to) = (from.unwrap_or_default(), &mut to.unwrap_or_default()[start..]);
                let (fill, mut kept) = (fill.to_element::<T>(), 0);
                for number in 0..count {
                    let at = list[number];
                    let value = std::mem::replace(&mut from[at as usize], fill);
                    (marks[at as usize], list[kept], to[kept]) = (0, at, value);
                    kept += usize::from(keeps_zeros | !is_like(value, fill));
                }
                kept
            });
            coordinates.write(start, list[..kept].iter().map(|&at| at as usize));
            start + kept
        })
    }

    fn sort(&mut self, count: usize) {
        let Workspace { list, bits, summary, .. } = self;
        if 16 * count <= summary.len() || count <= 12 {
            return list[..count].sort_unstable();
        }
        for &at in &list[..count] {
            bits[at as usize / 64] |= 1 << (at % 64);
            summary[at as usize / (64 * 64)] |= 1 << (at / 64 % 64);
        }
        let mut next = list.iter_mut();
        for (high, group) in summary.iter_mut().enumerate() {
            for word in take_bits(group).map(|low| 64 * high + low) {
                for (bit, slot) in take_bits(&mut bits[word]).zip(&mut next) {
                    *slot = (64 * word + bit) as u32;
                }
            }
        }
    }
}

/// Equality under which NaN is like itself.
#[allow(clippy::eq_op)]
pub(super) fn is_like<T: PartialEq>(a: T, b: T) -> bool {
    a == b || b != b && a != a
}

/// Clears a word, and gives the numbers of the bits that were set.
fn take_bits(word: &mut u64) -> impl Iterator<Item = usize> + use<> {
    let mut rest = std::mem::take(word);
    std::iter::from_fn(move || {
        let bit = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
        rest &= rest - 1;
        Some(bit)
    })
}
