//! Works out which slabs each rank needs of the others, and keeps that while the subscripts stay the same.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::post::{Cargo, Post, parted};
use crate::error::{Result, error};
use crate::tensor::{Indices, try_filled, try_push};
use crate::watch::Watch;

/// What the calls of one kernel on the same shapes have in common.
#[derive(Default)]
pub(crate) struct Plans {
    /// For each class of arguments, where each rank's block starts, and where the last ends.
    pub cuts: Vec<Vec<usize>>,
    /// The whole shape of each sharded argument.
    pub shapes: Vec<Vec<usize>>,
    pub(super) sites: FxHashMap<usize, Plan>,
}

impl Plans {
    pub fn new(cuts: Vec<Vec<usize>>, shapes: Vec<Vec<usize>>) -> Plans {
        Plans { cuts, shapes, sites: FxHashMap::default() }
    }

    pub(super) fn forget(&mut self) {
        self.sites.clear();
    }

    /// The first coordinate of a rank, where the blocks of a class are scaled to an extent. Without such a class they are even.
    pub(super) fn start(&self, [class, scale]: [i64; 2], rank: usize, count: usize) -> usize {
        let cuts = self.cuts.get(class as usize).filter(|cuts| cuts[count] > 0);
        let (part, all) = cuts.map_or((rank, count), |cuts| (cuts[rank], cuts[count]));
        (part as u128 * scale.max(0) as u128 / all as u128) as usize
    }

    /// The coordinates below an extent that a rank owns.
    pub(super) fn block(
        &self,
        cut: [i64; 2],
        extent: usize,
        rank: usize,
        count: usize,
    ) -> Range<usize> {
        let start =
            |rank| if rank == count { extent } else { self.start(cut, rank, count).min(extent) };
        start(rank)..start(rank + 1)
    }
}

/// The coordinates that some rows name.
pub(super) enum Subscripts<'a> {
    /// A row-major tensor whose axes are layers, `rows`, and the `width` subscripts of a row in one layer.
    Dense { values: &'a [i64], rows: usize, width: usize },
    /// The stamp is that of the pattern.
    Columns { starts: &'a Indices<'a>, columns: &'a Indices<'a>, stamp: u64, rows: Range<i64> },
}

impl Subscripts<'_> {
    fn len(&self) -> usize {
        match self {
            Subscripts::Dense { values, .. } => values.len(),
            // A gap has the position after the last.
            Subscripts::Columns { columns, .. } => columns.len() + 1,
        }
    }

    fn rows(&self) -> usize {
        match self {
            Subscripts::Dense { rows, .. } => *rows,
            Subscripts::Columns { rows, .. } => rows.end.saturating_sub(rows.start).max(0) as usize,
        }
    }

    /// The first position of a row, in the first layer.
    fn start(&self, row: usize) -> usize {
        match self {
            Subscripts::Dense { width, .. } => row * width,
            Subscripts::Columns { starts, rows, .. } => starts.get(
                rows.start.saturating_add_unsigned(row as u64).clamp(0, starts.len() as i64 - 1)
                    as usize,
            ),
        }
    }

    /// Shows `visit` each position in some rows, with its coordinate. A negative one is past every extent.
    #[inline]
    fn each(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        let (start, end) = (self.start(rows.start), self.start(rows.end));
        match self {
            Subscripts::Dense { values, rows, width } => {
                for layer in (0..values.len()).step_by((rows * width).max(1)) {
                    (layer + start..)
                        .zip(&values[layer..][start..end])
                        .for_each(|(at, &value)| visit(at, value as usize))
                }
            }
            Subscripts::Columns { columns, .. } => {
                let mut at = start;
                columns.for_each(start..end, |column| {
                    visit(at, column);
                    at += 1;
                })
            }
        }
    }

    /// Likewise for the rows around an interior.
    #[inline]
    fn each_outside(&self, interior: &Range<usize>, mut visit: impl FnMut(usize, usize)) {
        self.each(0..interior.start, &mut visit);
        self.each(interior.end..self.rows(), visit);
    }

    /// The positions at which the rows start, an interior starts and ends, the rows end, and all end.
    fn marks(&self, interior: &Range<usize>) -> [usize; 5] {
        let [start, inner, outer, end] =
            [0, interior.start, interior.end, self.rows()].map(|row| self.start(row));
        [start, inner, outer, end, self.len()]
    }

    fn stamp(&self) -> Option<u64> {
        if let Subscripts::Columns { stamp, .. } = self { Some(*stamp) } else { None }
    }
}

pub(super) struct Request<'a> {
    /// If so, all subscripts have as many rows.
    pub finds_interior: bool,
    /// All its scalars.
    pub key: Vec<i64>,
    /// Each with its cut and its extent.
    pub groups: Vec<([i64; 2], usize, Vec<Subscripts<'a>>)>,
}

pub(super) struct Plan {
    key: Vec<i64>,
    pub interior: Range<usize>,
    pub groups: Vec<Group>,
}

#[derive(Default)]
pub(super) struct Group {
    pub block: Range<usize>,
    extent: usize,
    /// The coordinate of each slab of the window.
    pub names: Vec<usize>,
    /// The ranks that own some, each with its slots.
    pub owners: Vec<(usize, Range<usize>)>,
    /// The positions in this rank's block that are in a window, and the ranks whose windows those are.
    pub places: Vec<i64>,
    pub readers: Vec<(usize, Range<usize>)>,
    pub tables: Vec<Table>,
}

/// The slots of one tensor of subscripts.
pub(super) struct Table {
    pub positions: Vec<u32>,
    pub slots: Vec<u32>,
    marks: [usize; 5],
    stamp: Option<u64>,
}

impl Request<'_> {
    /// The longest run of rows that name only this rank's slabs.
    fn interior(&self, groups: &[Group]) -> Range<usize> {
        let (mut best, mut start) = (0..0, 0);
        if !self.finds_interior || groups.iter().any(|group| group.block.is_empty()) {
            return best;
        }
        for row in 0..self.groups[0].2[0].rows() {
            let mut is_own = true;
            for ((.., all), group) in self.groups.iter().zip(groups) {
                for subscripts in all {
                    subscripts.each(row..row + 1, |_, name| is_own &= group.block.contains(&name));
                }
            }
            if !is_own {
                start = row + 1;
            } else if row + 1 - start > best.len() {
                best = start..row + 1;
            }
        }
        best
    }
}

impl Plan {
    /// Whether each subscript is what the plan says that it is.
    pub fn serves(&mut self, request: &Request<'_>) -> bool {
        let mut holds = self.key == request.key;
        for (group, (.., all)) in self.groups.iter_mut().zip(&request.groups) {
            for (table, subscripts) in group.tables.iter_mut().zip(all) {
                if !holds || subscripts.stamp().is_some() && subscripts.stamp() == table.stamp {
                    continue;
                }
                if subscripts.marks(&self.interior) != table.marks {
                    return false;
                }
                let first = group.block.start;
                subscripts.each(self.interior.clone(), |at, name| {
                    holds &= name == first + table.positions[at] as usize
                });
                subscripts.each_outside(&self.interior, |at, name| {
                    holds &= name >= group.extent
                        || group.names.get(table.slots[at] as usize) == Some(&name)
                });
                table.stamp = subscripts.stamp().filter(|_| holds);
            }
        }
        holds
    }

    /// All ranks make theirs together.
    pub fn new(
        request: Request<'_>,
        plans: &Plans,
        post: &mut Post,
        site: usize,
        watch: &Watch,
    ) -> Result<Plan> {
        let (rank, count) = (post.rank, post.count);
        let mut groups = Vec::from_iter(request.groups.iter().map(|&(cut, extent, _)| Group {
            block: plans.block(cut, extent, rank, count),
            extent,
            ..Group::default()
        }));
        let (interior, mut asked) = (request.interior(&groups), vec![Vec::new(); count]);
        for (group, (cut, extent, all)) in groups.iter_mut().zip(&request.groups) {
            watch.check()?;
            group.number(all, &interior)?;
            for (owner, words) in asked.iter_mut().enumerate() {
                let block = plans.block(*cut, *extent, owner, count);
                let [start, end] = [block.start, block.end]
                    .map(|end| group.names.partition_point(|&name| name < end));
                group.owners.extend((start < end).then_some((owner, start..end)));
                let places = group.names[start..end].iter().map(|name| name - block.start);
                [end - start]
                    .into_iter()
                    .chain(places)
                    .try_for_each(|word| try_push(words, word as i64))?;
            }
        }

        post.begin(site);
        for (owner, words) in asked.into_iter().enumerate() {
            let mut bytes = post.buffer(size_of_val(&words[..]))?;
            bytes.copy_from_slice(bytemuck::cast_slice(&words));
            post.send(owner, Cargo::Planning, bytes)?;
        }
        for reader in 0..count {
            let bytes = post.take(reader, site, watch)?;
            let mut words = bytes.as_chunks().0.iter().map(|&word| i64::from_ne_bytes(word));
            for group in &mut groups {
                let (start, len) = (group.places.len(), words.next().ok_or_else(parted)?);
                for place in words.by_ref().take(len as usize) {
                    (0..group.block.len() as i64)
                        .contains(&place)
                        .then_some(())
                        .ok_or_else(parted)?;
                    try_push(&mut group.places, place)?;
                }
                group.readers.extend((len > 0).then_some((reader, start..group.places.len())));
            }
        }
        Ok(Plan { key: request.key, interior, groups })
    }
}

impl Group {
    /// Lists the coordinates that the edges name, and gives each subscript its slot.
    fn number(&mut self, all: &[Subscripts<'_>], interior: &Range<usize>) -> Result<()> {
        let each_name = |visit: &mut dyn FnMut(usize)| {
            for subscripts in all {
                subscripts.each_outside(interior, |_, name| {
                    if name < self.extent {
                        visit(name)
                    }
                });
            }
        };
        let mut named = 0;
        each_name(&mut |_| named += 1);
        // Where that takes no more memory than the subscripts, a table of all coordinates spares a sort.
        let (mut names, mut table) = (Vec::new(), Vec::new());
        if self.extent <= named {
            table = try_filled::<u32>(self.extent)?;
            each_name(&mut |name| table[name] = 1);
            for (name, slot) in table.iter_mut().enumerate().filter(|it| *it.1 == 1) {
                *slot = names.len() as u32;
                try_push(&mut names, name)?;
            }
        } else {
            crate::tensor::reserve(&mut names, named)?;
            each_name(&mut |name| names.push(name));
            names.sort_unstable();
            names.dedup();
        }
        names.shrink_to_fit();
        if names.len().max(self.block.len()) > u32::MAX as usize {
            return Err(error!(
                Limit,
                "a rank's block or window has more than the limit of {} slabs",
                u32::MAX
            ));
        }
        for subscripts in all {
            let [positions, slots] = [(); 2].map(|()| try_filled::<u32>(subscripts.len()));
            let (mut positions, mut slots) = (positions?, slots?);
            subscripts.each(interior.clone(), |at, name| {
                positions[at] = (name - self.block.start) as u32
            });
            subscripts.each_outside(interior, |at, name| {
                let searched = || names.binary_search(&name).map_or(0, |slot| slot as u32);
                slots[at] = table.get(name).copied().unwrap_or_else(searched);
            });
            self.tables.push(Table {
                positions,
                slots,
                marks: subscripts.marks(interior),
                stamp: subscripts.stamp(),
            });
        }
        self.names = names;
        Ok(())
    }
}
