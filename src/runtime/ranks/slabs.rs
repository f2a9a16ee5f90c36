//! Copies slabs between dense tensors and messages. A message is a row-major tensor with an axis for its slabs, where the tensor has its sharded one.

use std::ops::Range;
use std::ptr;

use smallvec::SmallVec;

use super::post::parted;
use crate::error::Result;
use crate::tensor::{Coordinates, Descriptor, View, element_count};

/// A dense tensor whose elements may not be written yet.
#[derive(Clone)]
pub(super) struct Slabs {
    first: *mut u8,
    size: usize,
    shape: SmallVec<[usize; 4]>,
    /// In bytes.
    strides: SmallVec<[isize; 4]>,
    axis: usize,
    /// Whether a coordinate that was picked is out of range, so that it reads as zeros.
    is_outside: bool,
}

impl Slabs {
    /// # Safety
    /// From `first`, the strides lead to elements of `size` bytes. Those last as long as the result, and may be written if it is unpacked into.
    pub unsafe fn new(
        first: *mut u8,
        size: usize,
        shape: &[usize],
        strides: &[isize],
        axis: usize,
    ) -> Slabs {
        let strides = strides.iter().map(|stride| stride.wrapping_mul(size as isize)).collect();
        Slabs { first, size, shape: shape.into(), strides, axis, is_outside: false }
    }

    /// # Safety
    /// The view is dense, and the descriptor is its own. The rest is as for [`Self::new`].
    pub unsafe fn of(view: &View<'_>, descriptor: Descriptor, axis: usize) -> Slabs {
        let (first, strides) =
            (ptr::with_exposed_provenance_mut(descriptor.data), view.strides().unwrap_or_default());
        // SAFETY: as the caller promises.
        unsafe { Slabs::new(first, view.dtype().size(), view.shape(), strides, axis) }
    }

    pub fn count(&self) -> usize {
        self.shape[self.axis]
    }

    /// Leaves one coordinate of another axis.
    pub fn pick(&mut self, axis: usize, coordinate: i64) {
        match usize::try_from(coordinate).ok().filter(|&at| at < self.shape[axis]) {
            Some(at) => self.first = self.first.wrapping_offset(self.strides[axis] * at as isize),
            None => self.is_outside = true,
        }
        self.shape[axis] = 1;
    }

    /// The bytes of so many slabs.
    pub fn bytes(&self, slabs: usize) -> Result<usize> {
        let mut shape = self.shape.clone();
        shape[self.axis] = slabs;
        Ok(element_count(&shape)? * self.size)
    }

    /// The offsets of all coordinates along some axes.
    fn each_offset(&self, axes: Range<usize>, mut visit: impl FnMut(isize)) {
        let mut all = Coordinates::new(&self.shape[axes.clone()]);
        while let Some(at) = all.advance() {
            visit(
                at.iter()
                    .zip(&self.strides[axes.clone()])
                    .map(|(&at, stride)| at as isize * stride)
                    .sum(),
            );
        }
    }

    /// The first of the last axes whose elements are adjacent, down to `least`, and the bytes that they span.
    fn run(&self, least: usize) -> (usize, usize) {
        let (mut axis, mut bytes) = (self.shape.len(), self.size);
        while axis > least
            && (self.shape[axis - 1] == 1 || self.strides[axis - 1] == bytes as isize)
        {
            axis -= 1;
            bytes *= self.shape[axis];
        }
        (axis, bytes)
    }

    /// Shows `copy` each run of adjacent bytes in some slabs, in the order of a message.
    fn each_run(&self, slabs: Range<usize>, mut copy: impl FnMut(*mut u8, usize)) {
        let mut part = self.clone();
        part.shape[self.axis] = slabs.len();
        let (first, (outer, bytes)) = (
            self.first.wrapping_offset(self.strides[self.axis] * slabs.start as isize),
            part.run(0),
        );
        if bytes > 0 {
            part.each_offset(0..outer, |offset| copy(first.wrapping_offset(offset), bytes));
        }
    }

    /// Writes consecutive slabs into a message of their length.
    pub fn pack_range(&self, slabs: Range<usize>, mut message: &mut [u8]) {
        assert!(slabs.end <= self.count() && !self.is_outside);
        self.each_run(slabs, |run, bytes| {
            let part = message.split_off_mut(..bytes).expect("it has their length");
            // SAFETY: the run is within the tensor.
            unsafe { ptr::copy_nonoverlapping(run, part.as_mut_ptr(), bytes) }
        });
    }

    /// Likewise for the slabs at any positions, which ascend.
    pub fn pack(&self, positions: &[i64], mut message: &mut [u8]) {
        let (Some(&first), Some(&last), false) =
            (positions.first(), positions.last(), self.is_outside)
        else {
            return message.fill(0);
        };
        assert!(first >= 0 && (last as usize) < self.count() && positions.is_sorted());
        if message.is_empty() || (last - first) as usize + 1 == positions.len() {
            return self.pack_range(first as usize..last as usize + 1, message);
        }
        let ((inner, bytes), stride) = (self.run(self.axis + 1), self.strides[self.axis]);
        let mut offsets = Vec::new();
        self.each_offset(self.axis + 1..inner, |offset| offsets.push(offset));
        self.each_offset(0..self.axis, |outer| {
            let (row, len) =
                (self.first.wrapping_offset(outer), positions.len() * offsets.len() * bytes);
            let part = message.split_off_mut(..len).expect("it has their length");
            let slabs = positions.iter().map(|&at| row.wrapping_offset(at as isize * stride));
            // SAFETY: all positions are within the tensor.
            unsafe {
                match (bytes, &offsets[..]) {
                    (8, [0]) => copy_runs(slabs, 8, part),
                    (4, [0]) => copy_runs(slabs, 4, part),
                    _ => copy_runs(
                        slabs.flat_map(|slab| {
                            offsets.iter().map(move |&at| slab.wrapping_offset(at))
                        }),
                        bytes,
                        part,
                    ),
                }
            }
        });
    }

    /// Writes a message into consecutive slabs.
    pub fn unpack(&self, slabs: Range<usize>, mut message: &[u8]) -> Result<()> {
        if slabs.end > self.count() || message.len() != self.bytes(slabs.len())? {
            return Err(parted());
        }
        self.each_run(slabs, |run, bytes| {
            let part = message.split_off(..bytes).expect("it has their length");
            // SAFETY: the run is within the tensor, and the message came from one of its type.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), run, bytes) }
        });
        Ok(())
    }

    pub fn clear(&self, slabs: Range<usize>) {
        assert!(slabs.end <= self.count());
        // SAFETY: the run is within the tensor, and zeros are a value of every type.
        self.each_run(slabs, |run, bytes| unsafe { ptr::write_bytes(run, 0, bytes) });
    }
}

/// # Safety
/// Each of `runs` has so many bytes.
#[inline(always)]
unsafe fn copy_runs(runs: impl Iterator<Item = *mut u8>, bytes: usize, message: &mut [u8]) {
    for (run, part) in runs.zip(message.chunks_exact_mut(bytes)) {
        // SAFETY: as the caller promises.
        unsafe { ptr::copy_nonoverlapping(run, part.as_mut_ptr(), bytes) }
    }
}
