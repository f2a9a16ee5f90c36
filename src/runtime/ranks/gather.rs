//! Joins the blocks of a tensor, on every rank or on the first.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Turn;
use super::post::{Cargo, Post, parted};
use super::report::Blame;
use super::slabs::Slabs;
use crate::error::{Result, error};
use crate::runtime::limits::UNLIMITED;
use crate::tensor::{Bits, Blueprint, Entries, Input, Scalar, Sink, Source, Tensor, View};
use crate::watch::Watch;

/// One gather, as a rank sees it.
pub(super) struct Gather<'a> {
    pub post: &'a mut Post,
    pub site: usize,
    pub axis: usize,
    /// The coordinates of each rank.
    pub blocks: Vec<Range<usize>>,
    /// The ranks that get the whole.
    pub readers: Range<usize>,
    pub watch: &'a Watch,
}

impl Gather<'_> {
    /// Sends this rank's message, and shows `receive` those of all.
    fn run(
        &mut self,
        own: &[u8],
        mut receive: impl FnMut(Range<usize>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let rank = self.post.rank;
        self.post.begin(self.site);
        for reader in
            self.readers.clone().filter(|&reader| reader != rank && !self.blocks[rank].is_empty())
        {
            let mut bytes = self.post.buffer(own.len())?;
            bytes.copy_from_slice(own);
            self.post.send(reader, Cargo::Elements, bytes)?;
        }
        let blocks =
            self.blocks.iter().cloned().enumerate().filter(|_| self.readers.contains(&rank));
        for (owner, block) in blocks.filter(|it| !it.1.is_empty()) {
            if owner == rank {
                receive(block, own)?;
            } else {
                let bytes = self.post.take(owner, self.site, self.watch)?;
                receive(block, &bytes)?;
                self.post.recycle(bytes);
            }
        }
        Ok(())
    }

    pub fn dense(&mut self, block: &Slabs, whole: Option<&Slabs>) -> Result<()> {
        let mut own = self.post.buffer(block.bytes(block.count())?)?;
        block.pack_range(0..block.count(), &mut own);
        self.run(&own, |slabs, bytes| whole.map_or(Ok(()), |whole| whole.unpack(slabs, bytes)))?;
        self.post.recycle(own);
        Ok(())
    }

    /// Each entry travels as its coordinates and its value. Without a blueprint, this rank gets nothing.
    pub fn sparse(
        &mut self,
        block: &View<'_>,
        shape: &[usize],
        blueprint: Option<&Blueprint>,
    ) -> Result<Option<Tensor>> {
        let (rank, size) = (shape.len(), block.dtype().size());
        let (mut own, mut walk) = (Vec::new(), block.walk());
        while let Some((at, value)) = walk.advance() {
            let len = own.len() + size_of_val(at) + size;
            crate::tensor::reserve(&mut own, len)?;
            own.extend_from_slice(bytemuck::cast_slice(at));
            own.extend_from_slice(&value.to_bits().to_le_bytes()[..size]);
        }
        let (mut entries, mut at, axis) = (Entries::default(), vec![0usize; rank], self.axis);
        entries.clear(rank, block.dtype());
        self.run(&own, |slabs, bytes| {
            bytes.chunks_exact(size_of_val(&at[..]) + size).try_for_each(|entry| {
                let ((coordinates, value), mut bits) =
                    (entry.split_at(entry.len() - size), [0; size_of::<Bits>()]);
                bytemuck::cast_slice_mut(&mut at).copy_from_slice(coordinates);
                at[axis] = at[axis].saturating_add(slabs.start);
                at.iter()
                    .zip(shape)
                    .all(|(at, extent)| at < extent)
                    .then_some(())
                    .ok_or_else(parted)?;
                bits[..size].copy_from_slice(value);
                entries.push(&at, Bits::from_le_bytes(bits))
            })
        })?;
        let fill = block.fill().unwrap_or(Scalar::zero(block.dtype()));
        blueprint.map(|blueprint| entries.summed(blueprint, shape, fill)).transpose()
    }
}

/// What the blocks of a tensor must agree on, and the length of one.
#[derive(Serialize, Deserialize)]
struct Outline {
    description: String,
    length: usize,
}

impl Turn<'_> {
    pub(super) fn gather(&mut self, block: &impl Input, axis: usize) -> Result<Option<Tensor>> {
        self.begin(None, None)?;
        let copy = match block.describe().key {
            key if key != key.anywhere() || key.packing().is_some() => block.to_tensor().map(Some),
            _ => Ok(None),
        };
        let view =
            copy.as_ref().map(|copy| copy.as_ref().map_or_else(|| block.as_view(), Tensor::view));
        let outline = view.as_ref().map_err(|&error| error.clone()).and_then(|view| {
            let mut shape = Vec::from_iter(view.shape().iter().map(usize::to_string));
            let rank = shape.len();
            let extent = shape
                .get_mut(axis)
                .ok_or_else(|| error!(Argument, "a tensor of rank {rank} has no axis {axis}"))?;
            *extent = "_".into();
            let fill = view.fill().map_or(String::new(), |fill| format!(" with the fill {fill}"));
            let description = format!("{}[{}]{fill}", view.dtype(), shape.join(", "));
            Ok(Outline { description, length: view.shape()[axis] })
        });
        let (all, view) =
            (self.compare(outline.as_ref().map_err(Clone::clone))?, view.map_err(Clone::clone)?);
        if let Some(other) =
            all.iter().position(|outline| outline.description != all[0].description)
        {
            let [first, second] = [0, other].map(|rank| &all[rank].description);
            return Err(error!(
                Extent,
                "the block is {first} on rank 0, but {second} on rank {other}"
            ));
        }
        let mut shape = view.shape().to_vec();
        shape[axis] = 0;
        let next = |outline: &Outline| {
            shape[axis] += outline.length;
            shape[axis] - outline.length..shape[axis]
        };
        let (blocks, post) = (all.iter().map(next).collect(), self.post());
        let mut gather = Gather { post, site: 0, axis, blocks, readers: 0..1, watch: &UNLIMITED };
        let (whole, result) = match gather.on_first(&view, &shape) {
            Ok(whole) => (whole, Ok(())),
            Err(error) => (None, Err((Blame::Own, error))),
        };
        self.finish(result).map(|_| whole)
    }
}

impl Gather<'_> {
    fn on_first(&mut self, block: &View<'_>, shape: &[usize]) -> Result<Option<Tensor>> {
        let is_first = self.post.rank == 0;
        if block.is_sparse() {
            let blueprint = Blueprint::new(block.dtype(), &block.format(), shape.len())?;
            return self.sparse(block, shape, is_first.then_some(&blueprint));
        }
        let mut whole = is_first.then(|| Tensor::zeros(block.dtype(), shape)).transpose()?;
        let descriptor = whole.as_mut().map(Sink::describe_in_out).transpose()?;
        // SAFETY: both are dense, and outlive the gather. The whole is new, and nothing else uses it.
        let (own, slabs) = unsafe {
            let slabs = whole
                .as_ref()
                .zip(descriptor)
                .map(|(it, own)| Slabs::of(&it.view(), own, self.axis));
            (Slabs::of(block, block.describe(), self.axis), slabs)
        };
        self.dense(&own, slabs.as_ref()).map(|()| whole)
    }
}
