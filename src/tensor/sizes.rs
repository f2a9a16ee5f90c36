//! The extents and strides that a kernel is specialised on.

use smallvec::SmallVec;

use crate::target::tuning::FEW_ELEMENTS;

/// An axis up to this long gains from loops that are unrolled to fit it.
const SMALL: usize = 64;
/// Unless an input has this many elements, a call is too short to repay a second compile.
const LARGE: usize = 4096;
/// A statement over the pairs of this many elements is long too.
const PAIRED: usize = 256;

/// When a kernel is compiled for the extents of its dense inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Specialising {
    Never,
    /// For the small ones of a call that may be long. Once those change, one kernel serves all.
    #[default]
    Once,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Measure {
    Extent(usize),
    Stride(usize),
}

/// One measure of the input at a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Size {
    pub input: usize,
    pub measure: Measure,
    pub value: usize,
}

/// The sizes of an argument.
pub struct Outline {
    pub(crate) shape: SmallVec<[usize; 4]>,
    /// Those of a dense one.
    pub(crate) strides: Option<SmallVec<[isize; 4]>>,
    /// The elements that it holds.
    pub(crate) stored: usize,
}

impl Specialising {
    /// A program that `has_loops` may run for long on few elements, which it can keep in registers.
    pub fn sizes(self, inputs: &[Outline], has_loops: bool) -> Vec<Size> {
        let most = inputs.iter().map(|input| input.stored).max().unwrap_or(0);
        let extents = match self {
            Specialising::Once if most >= LARGE => 1..=SMALL,
            Specialising::Once if has_loops || most >= PAIRED => 1..=FEW_ELEMENTS,
            Specialising::Always => 0..=usize::MAX,
            _ => return Vec::new(),
        };
        measures(inputs, |_, _, extent| extents.contains(&extent))
    }

    /// The sizes for a call on ranks, which must all choose the same extents, whatever their blocks and their caches hold.
    pub fn common_sizes(
        self,
        inputs: &[Outline],
        sharded: impl Fn(usize) -> Option<usize>,
    ) -> Vec<Size> {
        let extents = match self {
            Specialising::Never => return Vec::new(),
            Specialising::Once => 1..=FEW_ELEMENTS,
            Specialising::Always => 0..=usize::MAX,
        };
        measures(inputs, |input, axis, extent| {
            sharded(input) != Some(axis) && extents.contains(&extent)
        })
    }
}

/// The extents that are `fixed`, by input, axis and value, and the strides that follow from them.
fn measures(inputs: &[Outline], fixed: impl Fn(usize, usize, usize) -> bool) -> Vec<Size> {
    let mut sizes = Vec::new();
    for (input, Outline { shape, strides, .. }) in inputs.iter().enumerate() {
        let Some(strides) = strides else { continue };
        // A stride is fixed only where the extents after it would fix that of a row-major tensor.
        let mut packed = Some(1usize);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            let stride =
                packed.filter(|&stride| axis + 1 < shape.len() && strides[axis] == stride as isize);
            let extent = Some(extent).filter(|&extent| fixed(input, axis, extent));
            for (measure, value) in
                [(Measure::Stride(axis), stride), (Measure::Extent(axis), extent)]
            {
                sizes.extend(value.map(|value| Size { input, measure, value }));
            }
            packed = packed.zip(extent).and_then(|(packed, extent)| packed.checked_mul(extent));
        }
    }
    sizes
}
