//! Shapes and strides, validated against the memory that they describe.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, error};
use crate::limits::{MAX_EXTENT, MAX_RANK};

/// Where the elements of dense axes lie. Strides and the offset count elements.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub shape: SmallVec<[usize; 4]>,
    pub strides: SmallVec<[isize; 4]>,
    pub offset: usize,
}

/// The number of elements of a dense tensor of this shape.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize> {
    check_shape(shape)?;
    if shape.contains(&0) {
        return Ok(0);
    }
    (shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent)))
        .filter(|&count| count <= isize::MAX as usize / 8)
        .ok_or_else(|| {
            error!(
                Limit,
                "a tensor of shape {shape:?} has too many elements, above the limit of 2⁶⁰"
            )
        })
}

pub(crate) fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(error!(Limit, "rank {} is above the limit of {MAX_RANK}", shape.len()));
    }
    match shape.iter().find(|&&extent| extent as u64 > MAX_EXTENT as u64) {
        Some(extent) => Err(error!(Limit, "extent {extent} is above the limit of {MAX_EXTENT}")),
        None => Ok(()),
    }
}

impl Layout {
    pub fn row_major(shape: &[usize]) -> Layout {
        let mut layout = Layout { shape: SmallVec::new(), strides: SmallVec::new(), offset: 0 };
        layout.arrange(shape, 0..shape.len());
        layout
    }

    /// Becomes the contiguous layout in which the axes nest in this order.
    pub fn arrange(&mut self, shape: &[usize], axes: impl DoubleEndedIterator<Item = usize>) {
        self.shape.clear();
        self.shape.extend_from_slice(shape);
        self.strides.resize(shape.len(), 1);
        let mut stride = 1isize;
        for axis in axes.rev() {
            self.strides[axis] = stride;
            // Only an empty or a sparse tensor can wrap, and its strides are never followed.
            stride = stride.wrapping_mul(shape[axis].max(1) as isize);
        }
    }

    /// The row-major layout of exactly `len` elements.
    pub fn contiguous(shape: &[usize], len: usize) -> Result<Layout> {
        let count = element_count(shape)?;
        if count != len {
            return Err(error!(Malformed, "shape {shape:?} needs {count} elements, not {len}"));
        }
        Ok(Layout::row_major(shape))
    }

    /// A layout that stays within `len` elements.
    pub fn strided(
        shape: &[usize],
        strides: &[isize],
        offset: usize,
        len: usize,
    ) -> Result<Layout> {
        check_shape(shape)?;
        if shape.len() != strides.len() {
            return Err(error!(
                Malformed,
                "shape {shape:?} and strides {strides:?} differ in rank"
            ));
        }
        if shape.contains(&0) {
            return Ok(Layout { shape: shape.into(), strides: strides.into(), offset: 0 });
        }
        let (mut first, mut last) = (offset as i128, offset as i128);
        for (&extent, &stride) in shape.iter().zip(strides) {
            let span = (extent as i128 - 1) * stride as i128;
            *(if span < 0 { &mut first } else { &mut last }) += span;
        }
        if first < 0 || last >= len as i128 {
            return Err(error!(
                Malformed,
                "shape {shape:?} with strides {strides:?} from offset {offset} reaches element {}, \
                 but the slice has {len}",
                if first < 0 { first } else { last }
            ));
        }
        Ok(Layout { shape: shape.into(), strides: strides.into(), offset })
    }

    /// Refuses a layout in which two coordinates could share an element. Like `ndarray`, it
    /// asks that each axis step over all axes of smaller stride.
    pub fn check_distinct(&self) -> Result<()> {
        if self.shape.contains(&0) {
            return Ok(());
        }
        let mut axes: SmallVec<[(usize, usize); 4]> = (self.strides.iter().zip(&self.shape))
            .filter(|&(_, &extent)| extent > 1)
            .map(|(stride, &extent)| (stride.unsigned_abs(), extent))
            .collect();
        axes.sort_unstable();
        let mut covered = 0;
        for (stride, extent) in axes {
            if stride <= covered {
                return Err(error!(
                    Malformed,
                    "a mutable view cannot overlap itself, as shape {:?} with strides {:?} may",
                    self.shape,
                    self.strides
                ));
            }
            covered += stride * (extent - 1);
        }
        Ok(())
    }

    pub fn reverse_axes(&mut self) {
        self.shape.reverse();
        self.strides.reverse();
    }

    /// The last axis whose neighbours are adjacent in memory.
    pub fn unit_axis(&self) -> Option<usize> {
        self.strides.iter().rposition(|&stride| stride == 1)
    }

    pub fn is_row_major(&self) -> bool {
        let mut expected = 1;
        let is_next = |(&extent, &stride): (&usize, &isize)| {
            let wanted = expected;
            expected = isize::wrapping_mul(expected, extent as isize);
            extent == 1 || stride == wanted
        };
        self.shape.contains(&0) || self.shape.iter().zip(&self.strides).rev().all(is_next)
    }

    pub fn contains(&self, coordinates: &[usize]) -> bool {
        coordinates.len() == self.shape.len()
            && coordinates.iter().zip(&self.shape).all(|(at, extent)| at < extent)
    }

    /// The position of coordinates that lie within the shape.
    pub fn position(&self, coordinates: &[usize]) -> usize {
        let steps = coordinates.iter().zip(&self.strides);
        steps.fold(self.offset, |sum, (&at, &stride)| sum.wrapping_add_signed(at as isize * stride))
    }
}

/// Steps through all coordinates of a shape, the last axis fastest.
pub(crate) struct Coordinates<'a> {
    shape: &'a [usize],
    current: SmallVec<[usize; 4]>,
    started: bool,
}

impl<'a> Coordinates<'a> {
    pub fn new(shape: &'a [usize]) -> Self {
        Coordinates { shape, current: smallvec![0; shape.len()], started: false }
    }

    pub fn advance(&mut self) -> Option<&[usize]> {
        if !std::mem::replace(&mut self.started, true) {
            return (!self.shape.contains(&0)).then_some(&self.current);
        }
        let axis =
            (0..self.shape.len()).rfind(|&axis| self.current[axis] + 1 < self.shape[axis])?;
        self.current[axis] += 1;
        self.current[axis + 1..].fill(0);
        Some(&self.current)
    }
}
