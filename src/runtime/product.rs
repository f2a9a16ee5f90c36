//! Large matrix products, through `faer`.

use std::ptr;

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use smallvec::SmallVec;

use super::context::Context;
use super::entering::{HOST_STACK, enter};
use super::helpers::share_out;
use super::parallel::thread_count;
use crate::error::Result;
use crate::loops::host::{AxisRole, MAX_CHUNKS};
use crate::tensor::{Conversions, DType, Literal, for_field};

/// Each chunk packs the whole of one operand again, so it must be long enough to repay that.
const CHUNK_LENGTH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(super) struct Matrix {
    address: usize,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl Matrix {
    pub fn from<T>(self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        ptr::with_exposed_provenance_mut::<T>(self.address).wrapping_offset(offset)
    }

    fn transposed(self) -> Matrix {
        Matrix { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    /// # Safety
    /// The part lies in the matrix, whose elements are `T`, and nothing writes it meanwhile.
    unsafe fn part<'a, T>(
        self,
        [row, column]: [usize; 2],
        [rows, columns]: [usize; 2],
    ) -> MatRef<'a, T> {
        // SAFETY: as the caller promises.
        unsafe {
            MatRef::from_raw_parts(
                self.from(row, column),
                rows,
                columns,
                self.row_stride,
                self.column_stride,
            )
        }
    }

    /// # Safety
    /// As for [`Self::part`], and nothing else reads it either.
    unsafe fn part_mut<'a, T>(
        self,
        [row, column]: [usize; 2],
        [rows, columns]: [usize; 2],
    ) -> MatMut<'a, T> {
        // SAFETY: as the caller promises.
        unsafe {
            MatMut::from_raw_parts_mut(
                self.from(row, column),
                rows,
                columns,
                self.row_stride,
                self.column_stride,
            )
        }
    }
}

/// The first words of [`Service::MatrixProduct`](crate::loops::host::Service::MatrixProduct). Its axes follow.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Header {
    pub dtype: usize,
    pub adds: usize,
    pub negates: usize,
    pub addresses: [usize; 3],
    pub axes: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Axis {
    pub role: usize,
    pub length: usize,
    pub strides: [isize; 3],
}

type Axes = SmallVec<[Axis; 8]>;

/// Joins the axes of one role whose strides follow each other, as a batch of rows does.
fn joined(given: &[Axis]) -> Axes {
    let mut axes = Axes::from_slice(given);
    axes.sort_unstable_by_key(|axis| (axis.role, axis.strides.map(isize::unsigned_abs)));
    axes.dedup_by(|outer, inner| {
        let follows = outer.role == inner.role
            && outer.strides
                == inner.strides.map(|stride| stride.wrapping_mul(inner.length as isize));
        inner.length *= if follows { outer.length } else { 1 };
        follows
    });
    axes
}

/// # Safety
/// `words` is a [`Header`] and its axes, none of them empty, with at least one for each side. They
/// reach only elements of their tensors, and those of the result once each and apart from the operands.
pub(super) unsafe fn run(context: &mut Context, words: *mut usize) -> Result<u32> {
    context.limits().0.check()?;
    // SAFETY: as the caller promises.
    unsafe {
        let header = *words.cast::<Header>();
        let axes =
            joined(std::slice::from_raw_parts(words.cast::<Header>().add(1).cast(), header.axes));
        let one = if header.negates == 0 { 1.0 } else { -1.0 };
        let threads = thread_count(context);
        for_field!(DType::ALL[header.dtype], T => multiply_all(header, axes, T::nearest(Literal::Float(one)), threads))
    }
    Ok(0)
}

/// The addresses at a point of some axes, which go by one number.
fn moved(
    mut addresses: [usize; 3],
    axes: &[Axis],
    mut point: usize,
    element_size: usize,
) -> [usize; 3] {
    for axis in axes {
        for (address, stride) in addresses.iter_mut().zip(axis.strides) {
            *address =
                address.wrapping_add_signed((point % axis.length * element_size) as isize * stride);
        }
        point /= axis.length;
    }
    addresses
}

/// The longest axis of each side makes the matrices, and the others are gone through.
///
/// The chunks are the same for any number of threads, because the library's blocking, and with
/// it the rounding, depends on the extents that it is given.
///
/// # Safety
/// As for [`run`], and the elements are `T`.
unsafe fn multiply_all<T: ComplexField + Copy>(
    header: Header,
    mut axes: Axes,
    factor: T,
    threads: usize,
) {
    let [row, column, depth] = AxisRole::SIDES.map(|side| {
        let longest = (0..axes.len())
            .filter(|&at| axes[at].role == side as usize)
            .max_by_key(|&at| axes[at].length);
        axes.remove(longest.expect("each side has an axis"))
    });
    let (deeper, batch): (Axes, Axes) =
        axes.into_iter().partition(|axis| axis.role == AxisRole::Depth as usize);
    let [terms, matrices] =
        [&deeper, &batch].map(|axes| axes.iter().map(|axis| axis.length).product::<usize>());
    let product = |addresses: [usize; 3], adds: bool| {
        let matrix = |at: usize, rows: Axis, columns: Axis| Matrix {
            address: addresses[at],
            row_stride: rows.strides[at],
            column_stride: columns.strides[at],
        };
        let (result, left, right) =
            (matrix(0, row, column), matrix(1, row, depth), matrix(2, depth, column));
        Product { sides: [row, column, depth].map(|axis| axis.length), adds, result, left, right }
    };
    let first = product(header.addresses, header.adds != 0 || terms > 1);
    let (is_symmetric, is_by_rows) = (
        first.is_symmetric() && batch.iter().all(|axis| axis.strides[1] == axis.strides[2]),
        first.is_by_rows(),
    );
    let length = first.sides[usize::from(!is_by_rows && !is_symmetric)];
    let size = length.div_ceil((length / CHUNK_LENGTH).clamp(1, MAX_CHUNKS)).next_multiple_of(8);
    let chunks = length.div_ceil(size);
    let each = (matrices * chunks).div_ceil(MAX_CHUNKS);
    share_out((matrices * chunks).div_ceil(each), threads, |group| {
        for task in group * each..(matrices * chunks).min((group + 1) * each) {
            let (addresses, start) = (
                moved(header.addresses, &batch, task / chunks, size_of::<T>()),
                task % chunks * size,
            );
            for term in 0..terms {
                let product = product(
                    moved(addresses, &deeper, term, size_of::<T>()),
                    header.adds != 0 || term > 0,
                );
                let part = size.min(length - start);
                // SAFETY: the tasks write distinct parts of the matrices that the caller vouches for.
                enter(HOST_STACK, || unsafe {
                    match (is_symmetric, is_by_rows) {
                        (true, _) => product.mirrored(start, part, factor),
                        (_, true) => product.block([start, 0], [part, product.sides[1]], factor),
                        _ => product.block([0, start], [product.sides[0], part], factor),
                    }
                });
            }
        }
    });
}

#[derive(Clone, Copy)]
struct Product {
    /// Rows, columns and depth.
    sides: [usize; 3],
    adds: bool,
    result: Matrix,
    left: Matrix,
    right: Matrix,
}

impl Product {
    fn is_symmetric(self) -> bool {
        !self.adds && self.sides[0] == self.sides[1] && self.left == self.right.transposed()
    }

    /// The library packs the operand that runs along the result's memory, so cutting that packs nothing twice.
    fn is_by_rows(self) -> bool {
        let [rows, columns, _] = self.sides;
        match self.result.column_stride {
            1 => rows > columns && columns < 2 * CHUNK_LENGTH,
            _ => rows >= columns || rows >= 2 * CHUNK_LENGTH,
        }
    }

    /// # Safety
    /// The matrices have these sides and elements, and nothing else touches this part of the result.
    unsafe fn block<T: ComplexField + Copy>(
        self,
        corner: [usize; 2],
        shape: [usize; 2],
        factor: T,
    ) {
        let (depth, accumulation) =
            (self.sides[2], if self.adds { Accum::Add } else { Accum::Replace });
        // SAFETY: as the caller promises.
        let (result, left, right) = unsafe {
            (
                self.result.part_mut::<T>(corner, shape),
                self.left.part::<T>([corner[0], 0], [shape[0], depth]),
                self.right.part::<T>([0, corner[1]], [depth, shape[1]]),
            )
        };
        matmul(result, accumulation, left, right, factor, Par::Seq);
    }

    /// Computes some rows of a symmetric product up to the diagonal, and copies them across it.
    ///
    /// # Safety
    /// As for [`Self::block`], for those rows and their mirror image.
    unsafe fn mirrored<T: ComplexField + Copy>(self, start: usize, rows: usize, factor: T) {
        use BlockStructure::{Rectangular, TriangularLower};
        // SAFETY: as the caller promises.
        unsafe {
            self.block([start, 0], [rows, start], factor);
            let (square, left) = (
                self.result.part_mut::<T>([start; 2], [rows; 2]),
                self.left.part::<T>([start, 0], [rows, self.sides[2]]),
            );
            triangular::matmul(
                square,
                TriangularLower,
                Accum::Replace,
                left,
                Rectangular,
                left.transpose(),
                Rectangular,
                factor,
                Par::Seq,
            );
            // Eight rows at a time fill whole lines of the columns.
            for first in (start..start + rows).step_by(8) {
                let past = (start + rows).min(first + 8);
                for column in 0..past {
                    for row in first.max(column + 1)..past {
                        *self.result.from::<T>(column, row) = *self.result.from::<T>(row, column);
                    }
                }
            }
        }
    }
}
