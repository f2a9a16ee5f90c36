//! Large matrix products, through `faer`.

use std::ptr;

use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};

use super::context::Context;
use super::entering::{HOST_STACK, enter};
use super::helpers::share_out;
use super::parallel::thread_count;
use crate::error::Result;
use crate::loops::host::MAX_CHUNKS;

/// Each chunk packs the whole of one operand again, so it must be long enough to repay that.
const CHUNK_LENGTH: usize = 256;

#[derive(Clone, Copy)]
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
}

/// The words of [`Service::MatrixProduct`](crate::loops::host::Service::MatrixProduct).
#[derive(Clone, Copy)]
#[repr(C)]
struct Product {
    element_size: usize,
    rows: usize,
    columns: usize,
    depth: usize,
    adds: usize,
    result: Matrix,
    left: Matrix,
    right: Matrix,
}

/// # Safety
/// `words` is a [`Product`] whose matrices have the extents that it gives, and whose result
/// overlaps neither itself nor the operands.
pub(super) unsafe fn run(context: &mut Context, words: *mut usize) -> Result<u32> {
    context.limits().0.check()?;

    // SAFETY: as the caller promises.
    unsafe {
        let product = *words.cast::<Product>();
        match product.element_size {
            4 => multiply(product, 1f32, thread_count(context)),
            _ => multiply(product, 1f64, thread_count(context)),
        }
    }
    Ok(0)
}

/// The chunks are the same for any number of threads, because the library's blocking, and with
/// it the rounding, depends on the extents that it is given.
///
/// # Safety
/// As for [`run`], and the elements are `T`.
unsafe fn multiply<T: ComplexField + Copy>(product: Product, one: T, threads: usize) {
    let Product { rows, columns, depth, adds, result, left, right, .. } = product;
    // The library packs the operand that runs along the result's memory, so cutting that packs nothing twice.
    let is_by_rows = if result.column_stride == 1 {
        rows > columns && columns < 2 * CHUNK_LENGTH
    } else {
        rows >= columns || rows >= 2 * CHUNK_LENGTH
    };
    let length = if is_by_rows { rows } else { columns };
    let size = length.div_ceil((length / CHUNK_LENGTH).clamp(1, MAX_CHUNKS)).next_multiple_of(8);
    share_out(length.div_ceil(size), threads, |chunk| {
        let (start, part) = (chunk * size, size.min(length - chunk * size));
        let (row, column, rows, columns) =
            if is_by_rows { (start, 0, part, columns) } else { (0, start, rows, part) };
        // SAFETY: the chunks are distinct parts of the matrices that the caller vouches for.
        let (result, left, right) = unsafe {
            (
                MatMut::<T>::from_raw_parts_mut(
                    result.from(row, column),
                    rows,
                    columns,
                    result.row_stride,
                    result.column_stride,
                ),
                MatRef::<T>::from_raw_parts(
                    left.from(row, 0),
                    rows,
                    depth,
                    left.row_stride,
                    left.column_stride,
                ),
                MatRef::<T>::from_raw_parts(
                    right.from(0, column),
                    depth,
                    columns,
                    right.row_stride,
                    right.column_stride,
                ),
            )
        };
        let accumulation = if adds == 0 { Accum::Replace } else { Accum::Add };
        enter(HOST_STACK, || matmul(result, accumulation, left, right, one, Par::Seq));
    });
}
