//! The record through which generated code sees an argument.
//!
//! It holds addresses inside the argument. They are valid for as long as the argument stays
//! borrowed and is not fitted to another shape.

use super::Key;
use super::layout::Layout;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Descriptor {
    /// What the kernel is specialised on.
    pub(crate) key: Key,
    /// For an owned output: the type that it has now, or [`Key::NONE`] if it cannot be written.
    pub(crate) current: Key,
    /// The address of the element whose coordinates are all 0.
    pub(crate) data: usize,
    /// The extent of axis 0, held here so that a slice needs no array of extents.
    pub(crate) first_extent: usize,
    /// The addresses of the extents, and of the strides.
    pub(crate) shape: usize,
    pub(crate) strides: usize,
    /// For a sparse tensor, the address of its words: the number of values, and then the address
    /// and the length of each index array.
    pub(crate) arrays: usize,
}

impl Descriptor {
    #[inline]
    pub(super) fn flat(key: Key, data: *const u8, first_extent: usize) -> Self {
        Self {
            key,
            current: Key::NONE,
            data: data.expose_provenance(),
            first_extent,
            shape: 0,
            strides: 0,
            arrays: 0,
        }
    }

    #[inline]
    pub(super) fn new(key: Key, values: *const u8, layout: &Layout, arrays: &[usize]) -> Self {
        let data = values.wrapping_add(layout.offset * key.dtype().size());
        Self {
            shape: layout.shape.as_ptr().expose_provenance(),
            strides: layout.strides.as_ptr().expose_provenance(),
            arrays: arrays.as_ptr().expose_provenance(),
            ..Self::flat(key, data, layout.shape.first().copied().unwrap_or(0))
        }
    }
}
