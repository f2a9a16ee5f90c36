//! The structure of a sparse tensor: its levels, over validated index arrays.

use std::sync::atomic::{AtomicU64, Ordering};

use super::slice::Slice;
use smallvec::SmallVec;

use super::level::{Position, Stored, bisect};
use super::part::Line;
use super::{Indices, Scalar, Scale, SparseType, Storage};
use crate::error::{Result, error};

#[derive(Clone)]
pub(super) struct Sparse<'a> {
    pub ty: SparseType,
    pub arrays: Vec<Indices<'a>>,
    /// What generated code reads: the number of positions in the last level, and then the address
    /// and the length of each array.
    pub words: Vec<usize>,
    /// Two that have the same stamp have the same arrays.
    pub stamp: u64,
}

impl<'a> Sparse<'a> {
    pub fn empty() -> Self {
        let ty = SparseType {
            storage: Storage::default(),
            fill: Scalar::F64(0.0),
            scales: SmallVec::new(),
            is_square: false,
        };
        Sparse { ty, arrays: Vec::new(), words: Vec::new(), stamp: 0 }
    }

    /// Validates a user's arrays. `values` is the length of the array of values.
    pub fn new(
        shape: &[usize],
        storage: Storage,
        fill: Scalar,
        arrays: Vec<Indices<'a>>,
        values: usize,
    ) -> Result<Self> {
        if arrays.len() != storage.array_count() {
            let names = crate::error::list(storage.tiers.iter().flat_map(|tier| tier.names()));
            return Err(error!(
                Argument,
                "the format `{storage}` takes the arrays ({names}), but {} are given",
                arrays.len()
            ));
        }
        let mut sparse = Sparse {
            ty: SparseType { storage, fill, scales: SmallVec::new(), is_square: false },
            arrays,
            words: Vec::new(),
            stamp: 0,
        };
        let mut counts = vec![1];
        for depth in 0..shape.len() {
            let count = sparse.validate(shape, depth, &counts);
            counts.push(count.map_err(|error| error.context(format_args!("level {depth}")))?);
        }
        let count = counts[shape.len()];
        let needed = if sparse.ty.storage.pattern { 0 } else { count };
        if values != needed {
            return Err(error!(Malformed, "data has {values} entries, but must have {needed}"));
        }
        sparse.seal(shape, count);
        Ok(sparse)
    }

    /// `counts` are the numbers of parents of the levels down to this one.
    fn validate(&self, shape: &[usize], depth: usize, counts: &[usize]) -> Result<usize> {
        let (level, tiers) = (self.level(shape, depth), &self.ty.storage.tiers);
        let count = level.tier.level.kind().validate(level, counts[depth])?;
        if level.tier.joins_above {
            let head = tiers[..depth].iter().rposition(|tier| !tier.joins_above).unwrap_or(0);
            (0..counts[head]).try_for_each(|parent| {
                self.validate_under(shape, head, parent..parent + 1, depth)
            })?;
        }
        Ok(count)
    }

    /// Validates the fibres at depth `last` that lie under one parent of the level at `depth`.
    fn validate_under(
        &self,
        shape: &[usize],
        depth: usize,
        parent: Position,
        last: usize,
    ) -> Result<()> {
        let level = self.level(shape, depth);
        let kind = level.tier.level.kind();
        if depth == last {
            return kind.validate_fibre(level, parent);
        }
        let mut entries = kind.entries(level, &parent);
        while !entries.is_empty() {
            let entry = kind.entry(level, &parent, entries.start);
            self.validate_under(shape, depth + 1, entry.position, last)?;
            entries.start = entry.next;
        }
        Ok(())
    }

    /// Brings the type and the words up to date with the arrays.
    pub fn seal(&mut self, shape: &[usize], count: usize) {
        static STAMPS: AtomicU64 = AtomicU64::new(1);
        self.stamp = STAMPS.fetch_add(1, Ordering::Relaxed);
        self.words.clear();
        self.words.push(count);
        for (at, array) in self.arrays.iter().enumerate() {
            self.ty.storage.set_width(at, array.width());
            self.words.extend([array.address(), array.len()]);
        }
        let values = if self.ty.storage.pattern { 0 } else { count };
        let size = values + self.arrays.iter().map(Indices::len).sum::<usize>();
        self.ty.is_square = matches!(shape, [rows, columns] if rows == columns);
        self.ty.scales.clear();
        self.ty.scales.extend(shape.iter().map(|&extent| Scale::of(extent, size)));
    }

    #[inline]
    pub fn level(&self, shape: &[usize], depth: usize) -> Stored<'_> {
        let tier = self.ty.storage.tiers[depth];
        Stored { tier, extent: shape[tier.axis], arrays: &self.arrays[tier.arrays()] }
    }

    /// The position of the element at coordinates within the shape, unless it is unstored.
    pub fn locate(&self, shape: &[usize], coordinates: &[usize]) -> Option<usize> {
        let position = (0..shape.len()).try_fold(0..1, |parent, depth| {
            let level = self.level(shape, depth);
            level.tier.level.kind().locate(level, &parent, coordinates[level.tier.axis])
        });
        Some(position?.start)
    }

    /// The entries under these coordinates of the outermost levels, if that fibre is stored.
    pub fn fibre(&self, shape: &[usize], above: &[usize]) -> Option<Position> {
        let parent = above.iter().enumerate().try_fold(0..1, |parent, (depth, &coordinate)| {
            let level = self.level(shape, depth);
            (coordinate < level.extent)
                .then(|| level.tier.level.kind().locate(level, &parent, coordinate))?
        })?;
        let level = self.level(shape, above.len());
        Some(level.tier.level.kind().entries(level, &parent))
    }

    /// Shows each fibre of a matrix whose last level is a list to `visit`.
    pub fn lines(&self, shape: &[usize], values: Slice<'_>, visit: &mut dyn FnMut(Line<'_>)) {
        let [outer, inner] = [0, 1].map(|depth| self.level(shape, depth));
        let (kind, coordinates) =
            (outer.tier.level.kind(), &inner.arrays[usize::from(!inner.tier.joins_above)]);
        let mut rest = kind.entries(outer, &(0..1));
        while !rest.is_empty() {
            let entry = kind.entry(outer, &(0..1), rest.start);
            for outer in entry.coordinates.clone() {
                let entries = inner.tier.level.kind().entries(inner, &entry.position_of(outer));
                visit(Line { outer, coordinates, values, entries });
            }
            rest.start = entry.next;
        }
    }

    /// The coordinate of the outermost level before which `part` in `parts` of the entries lie.
    pub fn quantile(&self, shape: &[usize], part: usize, parts: usize) -> usize {
        let count = |parents, depth| {
            let level = self.level(shape, depth);
            level.tier.level.kind().count(level, parents)
        };
        // An empty fibre costs something too.
        let weight = |position| (position + (1..shape.len()).fold(position, count)) as u128;
        let (root, positions) = (self.level(shape, 0), count(1, 0));
        let wanted = weight(positions) * part as u128 / parts as u128;
        match bisect(0..positions, |position| weight(position) < wanted) {
            position if position == positions => root.extent,
            position => root.tier.level.kind().root_coordinate(root, position),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tensor::Tensor;

    #[test]
    fn quantiles_divide_entries_and_not_rows() {
        // Row 0 has half of the entries, and the last row a quarter.
        let row = |i: usize, len: usize| (0..len).map(move |j| ([i, j], (i + j) as f64));
        let entries =
            || row(0, 2000).chain((1..=10).flat_map(|i| row(i, 100))).chain(row(19, 1000));
        for format in [
            "csr",
            "dcsr",
            "coo",
            "bitmap,hash",
            "banded,banded",
            "run-length,run-length",
            "blocked1,blocked2",
        ] {
            let matrix =
                Tensor::from_entries(&[20, 2000], &format.parse().unwrap(), entries()).unwrap();
            let cuts = [3, 5, 7].map(|part| matrix.view().quantile(part, 8).unwrap());
            let is_even = cuts[0] <= 1 && (5..=7).contains(&cuts[1]) && cuts[2] >= 19;
            assert!(is_even, "{format}: {cuts:?}");
        }
    }
}
