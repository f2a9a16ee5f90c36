//! Makes a sparse tensor from the parts that generated code has filled, or from another tensor.
//!
//! The first part works in the memory of the tensor that is being replaced. So when the loops agree
//! with the format and its last level is a list, one thread's entries are never copied.

use std::mem::{swap, take};

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::draft::Draft;
use super::entries::accumulate;
use super::part::{Line, Lines, Order};
use super::values::{held_bytes, try_resize};
use super::{
    Bits, Blueprint, DType, Entries, IndexWidth, Level, Part, Scalar, Scale, Tensor, Tier, View,
};
use super::{reserve, try_push};
use crate::error::{Result, error};

/// What is known of a sparse result when compiling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub blueprint: Blueprint,
    /// The axes, in the order in which entries come sorted.
    #[serde(with = "crate::tensor::stored")]
    pub order: SmallVec<[usize; 4]>,
    /// The width of the coordinates that come along the last of them.
    #[serde(with = "crate::tensor::stored")]
    pub width: IndexWidth,
    /// Whether the entries come in pairs, each the first and the last element of a run.
    pub in_runs: bool,
    /// Whether a workspace also gives the elements that have come to equal the fill.
    pub keeps_zeros: bool,
    /// Whether generated code writes the length of each row of a matrix into its `indptr`, and lists no fibres.
    pub counts_rows: bool,
    /// Whether no element comes twice, so that a hashed workspace need not look for it.
    pub is_distinct: bool,
}

/// Runs a job for each number below a count, perhaps on several threads.
pub(crate) type Share<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

/// One result in the making.
#[derive(Default)]
pub(crate) struct Assembly {
    pub parts: Vec<Part>,
    /// Set from when a result is opened until it is finished.
    open: Option<(Draft, Order)>,
    /// Takes a matrix whose entries came by the wrong axis.
    transposed: Part,
    pub(super) entries: Entries,

    runs: Runs,
}

#[derive(Default)]
struct Runs {
    starts: Vec<usize>,
    ends: Vec<usize>,
    values: Vec<Bits>,
}

impl Blueprint {
    /// The last level, if the others can be built from whole fibres that come sorted by `order`.
    fn under_fibres(&self, order: &[usize]) -> Option<Tier> {
        let (last, above) = self.storage.tiers.split_last()?;
        let is_plain = self.storage.axes().eq(order.iter().copied()) && !self.storage.pattern;
        (is_plain && above.iter().all(|tier| tier.level != Level::RunLength)).then_some(*last)
    }

    /// The last level, if entries that come sorted by `order` can stay where they are.
    fn leaf(&self, order: &[usize]) -> Option<Tier> {
        let is_list = self.storage.tiers.iter().all(|tier| tier.level == Level::Coordinate);
        self.under_fibres(order).filter(|last| is_list || last.level == Level::Compressed)
    }

    /// Whether it is a matrix like CSR, whose rows come in their order. A row's coordinate is then its position.
    pub(crate) fn is_by_rows(&self, order: &[usize]) -> bool {
        order.len() == 2
            && self.storage.tiers[0].level == Level::Dense
            && self.leaf(order).is_some_and(|leaf| leaf.level == Level::Compressed)
    }

    /// Whether a delivery in this order may come [`in_runs`](Delivery::in_runs).
    pub(crate) fn takes_runs(&self, order: &[usize]) -> bool {
        self.under_fibres(order).is_some_and(|last| last.level == Level::RunLength)
    }

    /// Whether to transpose a matrix of `count` entries, which come sorted by `order`, by counting.
    fn transposes(&self, order: &[usize], shape: &[usize], count: usize) -> bool {
        order.len() == 2
            && self.storage.tiers[0].axis == order[1]
            && shape[order[1]] <= 16 * count + 1024
    }
}

/// Lends a draft's memory to the part that will become its last level, and begins that.
fn begin(part: &mut Part, draft: &mut Draft, leaf: Option<Tier>, order: &Order) -> Result<()> {
    if let Some(leaf) = leaf {
        let coordinates = &mut draft.arrays()[leaf.arrays().end - 1];
        if coordinates.width() == order.width {
            swap(&mut part.coordinates, coordinates);
        }
        swap(&mut part.values, draft.values());
    }
    part.begin(order)
}

impl Assembly {
    pub fn held_bytes(&self) -> usize {
        let parts = self.parts.iter().chain([&self.transposed]).map(Part::held_bytes);
        let Runs { starts, ends, values } = &self.runs;
        self.entries.held_bytes()
            + parts.sum::<usize>()
            + held_bytes(starts)
            + held_bytes(ends)
            + held_bytes(values)
    }

    /// Starts a result in the memory of `old`, with room for `parts` parts. The first is begun.
    pub fn open(
        &mut self,
        delivery: &Delivery,
        old: Tensor,
        shape: &[usize],
        fill: Scalar,
        parts: usize,
    ) -> Result<()> {
        super::layout::check_shape(shape)?;
        let Delivery { blueprint, order, width, keeps_zeros, counts_rows, is_distinct, .. } =
            delivery;
        let extents: SmallVec<_> = order.iter().map(|&axis| shape[axis]).collect();
        if *width == IndexWidth::Bits32 && extents.last() > Some(&(u32::MAX as usize)) {
            return Err(error!(Limit, "the shape {shape:?} is too large for 32-bit coordinates")
                .with_help("ask for a format with 64-bit indices"));
        }
        self.parts.resize_with(parts, Part::default);
        let mut draft = Draft::new(old, blueprint, shape, fill);
        let lengths = if *counts_rows { draft.arrays()[0].zeroed(extents[0] + 1)? } else { 0 };
        let (draft, current) = self.open.insert((
            draft,
            Order {
                width: *width,
                extents,
                fill,
                keeps_zeros: *keeps_zeros,
                is_distinct: *is_distinct,
                lengths,
            },
        ));
        begin(&mut self.parts[0], draft, blueprint.leaf(order), current)
    }

    /// If a result is open, readies a part for each of `chunks` chunks.
    pub fn chunk(&mut self, chunks: usize) -> Result<()> {
        let Some((_, order)) = &self.open else { return Ok(()) };
        self.parts[1..chunks].iter_mut().try_for_each(|part| part.begin(order))
    }

    /// Gives up the open result, if there is one.
    pub fn abandon(&mut self) {
        self.open = None;
    }

    /// Puts what `base` stores in the first part's hashed workspace.
    pub fn preload(&mut self, delivery: &Delivery, base: &View<'_>) -> Result<()> {
        let mut walk = base.walk();
        while let Some((at, value)) = walk.advance() {
            let at: SmallVec<[usize; 8]> = delivery.order.iter().map(|&axis| at[axis]).collect();
            let (words, bits) = (self.parts[0].accumulator(&at)?, value.to_bits());
            words.copy_from_slice(&[bits as usize, (bits >> 64) as usize][..words.len()]);
        }
        Ok(())
    }

    /// Joins the first `chunks` parts into the result.
    pub fn finish(
        &mut self,
        Delivery { blueprint, order, in_runs, .. }: &Delivery,
        chunks: usize,
        share: Share<'_>,
    ) -> Result<Tensor> {
        let (draft, _) = self.open.take().expect("the result is open");
        self.parts[0].drain(&[])?;
        let (parts, entries) = (&mut self.parts[..chunks], &mut self.entries);
        if *in_runs {
            return join_runs(draft, blueprint, order, parts, entries, &mut self.runs);
        }
        if !blueprint.transposes(order, draft.shape(), parts.iter().map(Part::count).sum()) {
            return join(draft, blueprint, order, parts, entries, share);
        }
        let lines = |visit: &mut dyn FnMut(Line<'_>)| {
            for part in parts.iter() {
                let (coordinates, values) = (&part.coordinates, part.values.as_slice());
                part.fibres().for_each(|(outer, entries)| {
                    visit(Line { outer: outer[0], coordinates, values, entries })
                });
            }
        };
        transpose(draft, blueprint, &lines, &mut self.transposed, entries)
    }

    /// Replaces `result` with a tensor that stores what the sparse `source` does, with the same fill.
    pub fn convert(
        &mut self,
        source: &View<'_>,
        blueprint: &Blueprint,
        result: &mut Tensor,
    ) -> Result<()> {
        let (sparse, shape) =
            (source.sparse.as_ref().expect("the source is sparse"), source.shape());
        let (mut draft, storage) =
            (Draft::new(take(result), blueprint, shape, sparse.ty.fill), &sparse.ty.storage);
        let order: SmallVec<[usize; 8]> = storage.axes().collect();
        let is_list = matches!(
            storage.tiers[shape.len() - 1].level,
            Level::Compressed | Level::Coordinate | Level::Hash
        );
        *result = if !storage.pattern
            && !blueprint.storage.pattern
            && blueprint.has_levels_of(source)
        {
            super::for_dtype!(source.dtype(), T => draft.copy_levels(blueprint, source, source.data::<T>()?, |_| false))?;
            draft.finish(source.positions())
        } else if is_list
            && !storage.pattern
            && blueprint.transposes(&order, shape, source.values.len())
        {
            let lines = |visit: &mut dyn FnMut(Line<'_>)| sparse.lines(shape, source.values, visit);
            transpose(draft, blueprint, &lines, &mut self.transposed, &mut self.entries)?
        } else {
            self.entries.collect(source, |_| true)?;
            draft.sort(&mut self.entries)?;
            draft.build(blueprint, &mut self.entries)?
        };
        Ok(())
    }
}

fn transpose(
    mut draft: Draft,
    blueprint: &Blueprint,
    lines: Lines<'_>,
    part: &mut Part,
    entries: &mut Entries,
) -> Result<Tensor> {
    let axes = [0, 1].map(|at| blueprint.storage.tiers[at].axis);
    let extents: SmallVec<_> = axes.iter().map(|&axis| draft.shape()[axis]).collect();
    let width = if Scale::of(extents[1], 0) == Scale::Huge {
        IndexWidth::Bits64
    } else {
        IndexWidth::Bits32
    };
    let order = Order {
        width,
        extents,
        fill: draft.fill(),
        keeps_zeros: true,
        is_distinct: true,
        lengths: 0,
    };
    begin(part, &mut draft, blueprint.leaf(&axes), &order)?;
    let [starts, slots, _] = &mut entries.arrays;
    part.transpose(lines, starts, slots)?;
    join(draft, blueprint, &axes, std::slice::from_mut(part), entries, &|count, job| {
        (0..count).for_each(job)
    })
}

/// The tensor of parts whose entries are sorted by `order`.
fn join(
    mut draft: Draft,
    blueprint: &Blueprint,
    order: &[usize],
    parts: &mut [Part],
    entries: &mut Entries,
    share: Share<'_>,
) -> Result<Tensor> {
    let (rank, leaf) = (order.len(), blueprint.leaf(order));
    let mut at: SmallVec<[usize; 8]> = smallvec![0; rank];
    entries.clear(rank, blueprint.dtype);
    let is_direct = blueprint.is_by_rows(order);
    let is_one_fibre = rank == 1 && leaf.is_some_and(|leaf| leaf.level == Level::Compressed);
    for part in parts.iter().filter(|_| !is_direct && !is_one_fibre) {
        for (outer, positions) in part.fibres() {
            order.iter().zip(outer).for_each(|(&axis, &coordinate)| at[axis] = coordinate);
            // Where the entries stay, each fibre is one item for the levels above, with its length as its value.
            if leaf.is_some() {
                entries.push(&at, positions.len() as Bits)?;
                continue;
            }
            for position in positions {
                at[order[rank - 1]] = part.coordinates.get(position);
                entries.push(&at, part.values.as_slice().get(position).to_bits())?;
            }
        }
    }
    let Some(leaf) = leaf else {
        draft.sort(entries)?;
        return draft.build(blueprint, entries);
    };
    let total = parts.iter().map(Part::count).sum();
    if is_direct {
        let (rows, width) =
            (draft.shape()[order[0]], blueprint.width(leaf, 0, std::iter::once(total))?);
        let starts = &mut draft.arrays()[leaf.arrays().start];
        if parts[0].counts_rows() {
            starts.accumulate(width)?;
        } else {
            starts.prepare(width);
            starts.resize(rows + 1)?;
            starts.write_bounds(parts.iter().map(|part| (part.row_ends(), part.count())));
        }
    } else if is_one_fibre {
        draft.write(blueprint, leaf, 0, &[0, total])?;
    } else {
        pack_fibres(&mut draft, blueprint, leaf, entries)?;
    }

    let (first, rest) = parts.split_first_mut().expect("there is a chunk");
    first.gather(rest, total, share)?;
    let (first_width, last) = (first.coordinates.width(), leaf.names().len() - 1);
    let width = blueprint.width(
        leaf,
        last,
        first.coordinates.iter().take(if first_width == IndexWidth::Bits32 { 0 } else { total }),
    )?;
    let coordinates = &mut draft.arrays()[leaf.arrays().end - 1];
    if width == first_width {
        swap(coordinates, &mut first.coordinates);
    } else {
        coordinates.prepare(width);
        coordinates.resize(total)?;
        coordinates.copy_from(0, &first.coordinates, total);
    }
    swap(draft.values(), &mut first.values);
    Ok(draft.finish(total))
}

/// Like [`join`], for parts that hold runs. Neighbours with one value become one.
fn join_runs(
    mut draft: Draft,
    blueprint: &Blueprint,
    order: &[usize],
    parts: &[Part],
    fibres: &mut Entries,
    Runs { starts, ends, values }: &mut Runs,
) -> Result<Tensor> {
    let mut at: SmallVec<[usize; 8]> = smallvec![0; order.len()];
    fibres.clear(order.len(), DType::U64);
    starts.clear();
    ends.clear();
    values.clear();
    for (part, (outer, positions)) in
        parts.iter().flat_map(|part| part.fibres().map(move |fibre| (part, fibre)))
    {
        // The chunks of a vector are pieces of its one fibre.
        let (before, first) = (starts.len(), if outer.is_empty() { 0 } else { starts.len() });
        for position in positions.step_by(2) {
            let (start, value) =
                (part.coordinates.get(position), part.values.as_slice().get(position).to_bits());
            if starts.len() > first && (ends.last(), values.last()) == (Some(&start), Some(&value))
            {
                ends.pop();
            } else {
                try_push(starts, start)?;
                try_push(values, value)?;
            }
            try_push(ends, part.coordinates.get(position + 1) + 1)?;
        }
        order.iter().zip(outer).for_each(|(&axis, &coordinate)| at[axis] = coordinate);
        fibres.push(&at, (starts.len() - before) as Bits)?;
    }
    let leaf = blueprint.storage.tiers[order.len() - 1];
    pack_fibres(&mut draft, blueprint, leaf, fibres)?;
    draft.write(blueprint, leaf, 1, starts)?;
    draft.write(blueprint, leaf, 2, ends)?;
    let fill = draft.fill();
    draft.values().assign(values.len(), fill, values.iter().copied().enumerate())?;
    Ok(draft.finish(values.len()))
}

/// Writes every array but the last level's coordinates, from one entry for each fibre.
fn pack_fibres(
    draft: &mut Draft,
    blueprint: &Blueprint,
    leaf: Tier,
    fibres: &mut Entries,
) -> Result<()> {
    fibres.sort(&[], &[])?;
    let (Entries { table, items, arrays, .. }, tiers) = (fibres, &blueprint.storage.tiers);
    if leaf.level == Level::Coordinate {
        for &tier in &tiers[..tiers.len() - 1] {
            arrays[0].clear();
            reserve(&mut arrays[0], items.iter().map(|fibre| table.value(fibre) as usize).sum())?;
            for fibre in items.iter() {
                arrays[0].extend(std::iter::repeat_n(
                    table.coordinate(fibre, tier.axis),
                    table.value(fibre) as usize,
                ));
            }
            draft.write(blueprint, tier, 0, &arrays[0])?;
        }
        return Ok(());
    }
    let parents = draft.pack(blueprint, table, items, arrays, tiers.len() - 1)?;
    let starts = &mut arrays[0];
    starts.clear();
    try_resize(starts, parents + 1)?;
    items.iter().for_each(|fibre| starts[fibre.position + 1] += table.value(fibre) as usize);
    accumulate(starts);
    draft.write(blueprint, leaf, 0, starts)
}
