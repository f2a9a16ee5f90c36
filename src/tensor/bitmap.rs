//! A vector of `bool` that is packed in bits, the lowest first.
//!
//! Generated code sees its bytes as a matrix whose rows each repeat one byte, and whose number of columns is the
//! vector's length. Staging defines the vector from that.

use super::layout::Layout;
use super::slice::Slice;
use super::{Descriptor, Packing, Source, Tensor, View, try_filled};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Bitmap<'a> {
    bytes: View<'a>,
    packing: Packing,
}

impl<'a> Bitmap<'a> {
    fn of(bytes: &'a [u8], len: usize, packing: Packing) -> Bitmap<'a> {
        let layout =
            Layout { shape: [bytes.len(), len][..].into(), strides: [1, 0][..].into(), offset: 0 };
        Bitmap { bytes: View::dense(Slice::new(bytes), layout), packing }
    }

    /// The `len` bits from number `first` on, which must be in the bytes.
    pub fn new(bytes: &'a [u8], first: usize, len: usize) -> Bitmap<'a> {
        Bitmap::of(
            &bytes[first / 8..(first + len).div_ceil(8)],
            len,
            Packing::From((first % 8) as u8),
        )
    }

    pub fn all(truth: bool, len: usize) -> Bitmap<'a> {
        Bitmap::of(&[], len, Packing::All(truth))
    }
}

impl Source for Bitmap<'_> {
    #[inline]
    fn describe(&self) -> Descriptor {
        Descriptor { key: self.bytes.key.packed(self.packing), ..self.bytes.describe() }
    }

    fn as_view(&self) -> View<'_> {
        self.bytes.clone()
    }

    fn to_tensor(&self) -> Result<Tensor> {
        let (bytes, mut truths) = (self.bytes.data::<u8>()?, try_filled(self.bytes.shape()[1])?);
        for (at, truth) in truths.iter_mut().enumerate() {
            *truth = match self.packing {
                Packing::From(first) => {
                    bytes[(at + usize::from(first)) / 8] >> ((at + usize::from(first)) % 8) & 1 == 1
                }
                Packing::All(all) => all,
            };
        }
        Ok(truths.into())
    }
}
