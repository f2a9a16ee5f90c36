//! Runs a group of nests tile by tile, so that what one writes is still in the cache when the next reads it.

use super::nest::Start;
use super::{Actions, Ranges, TensorWords};
use crate::loops::{Build, Value};
use crate::schedule::{Buffer, Nest};
use crate::target::tuning::{ROW_GRAIN, STREAMED_ROW};

impl Actions<'_> {
    /// The length of the tiles whose results together fill the first-level cache.
    fn tile_length(&mut self, nests: &[Nest], [start, end]: [Value; 2]) -> Value {
        let (program, b) = (self.cx.program, &mut *self.b);
        let mut row_bytes = b.word(0);
        for nest in nests {
            let size = b.word(program.dtype(nest.values[0]).size() as i64);
            let others = nest.target().iter().zip(&self.tensors[&nest.tensor()].shape);
            let others =
                others.filter(|(subscript, _)| program.as_index(**subscript) != nest.split);
            let bytes = others.fold(size, |bytes, (_, &extent)| b.mul(bytes, extent));
            row_bytes = b.add(row_bytes, bytes);
        }
        let cuts_vectors =
            nests.iter().any(|nest| nest.target().len() > 1 && nest.vector_index() == nest.split);
        let least_rows = b.word(if cuts_vectors { STREAMED_ROW } else { ROW_GRAIN });
        let (one, cache_bytes, whole_grains) =
            (b.word(1), b.word(self.cx.target.caches.first), b.word(-ROW_GRAIN));
        let row_bytes = b.max(row_bytes, one);
        let rows = b.div(cache_bytes, row_bytes);
        let rows = b.and(rows, whole_grains);
        let (rows, length) = (b.max(rows, least_rows), b.sub(end, start));
        b.min(rows, length)
    }

    /// The body of a group's launch.
    pub fn tiles(&mut self, nests: &[Nest], ranges: &Ranges, part: [Value; 2]) {
        let (buffers, rows) = (&self.cx.schedule.buffers, self.tile_length(nests, part));
        let mut tile_of = |nest: &Nest| {
            let Buffer::Tile(axis) = buffers[&nest.tensor()] else { return None };
            let mut shape = self.tensors[&nest.tensor()].shape.clone();
            shape[axis] = rows;
            Some((self.scratch(nest.tensor(), shape, &nest.place), axis))
        };
        let tiles: Vec<_> = nests.iter().map(&mut tile_of).collect();
        self.count(part, rows, &[], |this, start, _| {
            this.b.poll(&nests[0].place);
            let full = this.b.add(start, rows);
            let tile = [start, this.b.min(full, part[1])];
            for (nest, memory) in nests.iter().zip(&tiles) {
                let tensor = nest.tensor();
                if let Some((words, axis)) = memory {
                    // The address is moved back, so that subscripts keep their meaning.
                    let skipped = this.b.mul(start, words.strides[*axis]);
                    let skipped =
                        this.b.scale(skipped, this.cx.program.dtype(nest.values[0]).size() as i64);
                    let (data, shape) =
                        (this.b.sub(words.data, skipped), this.tensors[&tensor].shape.clone());
                    this.tensors.insert(tensor, TensorWords { data, shape, ..words.clone() });
                } else if let Buffer::InPlace(old) = buffers[&tensor] {
                    this.tensors.insert(tensor, this.tensors[&old].clone());
                }
                let mut ranges = ranges.clone();
                ranges.extend(nest.split.map(|index| (index, tile)));
                this.launch_nest(nest, &ranges, None, |this, ranges| {
                    _ = this.inline(nest, ranges, Start::Scheduled)
                });
            }
            Vec::new()
        });
        tiles
            .iter()
            .flatten()
            .filter_map(|(words, _)| words.holder)
            .for_each(|holder| self.release(holder));
    }
}
