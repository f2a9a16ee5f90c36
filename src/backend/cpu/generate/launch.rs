//! Runs nests from the entry function: checks them, gives each a function of its own, and calls
//! that directly, tile by tile, or on several threads.

use super::expr::Point;
use super::{Generator, Held};
use crate::backend::cpu::machine::abi::{Convention, Host, Import, MAX_SHARES};
use crate::backend::cpu::machine::{self, Address, Builder, Inst, Motion, Type, Value};
use crate::ir::{IndexId, MatrixProduct, Operand, TensorId};
use crate::loops::{Bound, Home, Nest};
use crate::stress::threshold;
use crate::tensor::{DType, Scalar};

/// The bytes that one tile of all of a group's results should fill: a first-level cache.
const TILE_BYTES: i64 = threshold(32 << 10, 512);
/// A matrix product goes to the library from this many multiplications, if no side is shorter
/// than [`MatrixProduct::SHORTEST`]. Below that, packing the operands costs more than it saves.
const PRODUCT_WORK: i64 = 1 << 18;

/// The elements of a row of vectors that is long enough to stream from memory.
pub(super) const STREAMED_ROW: i64 = 256;
/// A function, and the stack memory that holds the values it takes from its caller.
#[derive(Clone, Copy)]
pub(super) struct Closure {
    pub function: Value,
    pub environment: Value,
}

impl Generator<'_> {
    pub(super) fn run(&mut self, nests: &[Nest]) {
        let first = &nests[0];
        if self.is_refused() {
            // Later actions expect every word of a result, a sparse one's arrays included.
            for nest in nests {
                self.take(nest.tensor, |this, dtype| this.b.constant(Scalar::zero(dtype)));
            }
            return;
        }
        let mut has_points = self.b.constant(Scalar::Bool(true));
        for nest in nests {
            has_points = self.prepare(nest);
        }
        let launch = |this: &mut Self| {
            let runs =
                if first.needs_points { has_points } else { this.b.constant(Scalar::Bool(true)) };
            this.branch(runs, false, |this, runs| {
                vec![match runs {
                    true if first.has_copies => this.scatter(first),
                    true => this.launch(nests),
                    false => this.b.word(1),
                }]
            })[0]
        };
        match (first.product, first.writes()) {
            _ if first.target.is_empty() => self.reduce_to_scalar(first),
            (Some(product), _) => self.multiply(first, product),
            (_, Some(writes)) => self.assemble(first, writes, launch),
            _ => _ = launch(self),
        }
    }

    /// Evaluates a nest's ranges and makes its hoisted checks. Returns whether it has any point.
    fn prepare(&mut self, nest: &Nest) -> Value {
        let program = self.program;
        let mut has_points = self.b.constant(Scalar::Bool(true));
        for range in &nest.ranges {
            let bounds = [range.start, range.end].map(|bound| self.invariant(bound));
            self.ranges.insert(range.index, bounds);
            let filled = self.b.lt(bounds[0], bounds[1]);
            has_points = self.b.and(has_points, filled);
        }
        let hoisted: Vec<_> = nest
            .bounded_accesses(program)
            .filter(|access| access.2.contains(&Bound::Hoisted))
            .collect();
        if !hoisted.is_empty() {
            self.when(has_points, false, |this| {
                for (tensor, subscripts, bounds, place) in hoisted {
                    for axis in (0..bounds.len()).filter(|&axis| bounds[axis] == Bound::Hoisted) {
                        let affine = program
                            .affine(subscripts[axis])
                            .expect("a hoisted subscript is affine");
                        for extreme in this.extremes(&affine, &Point::default(), None) {
                            this.check_subscript(tensor, axis, extreme, place);
                        }
                    }
                }
            });
        }
        has_points
    }

    /// Generates a function from `body`, which gets the bounds that it is called with and its
    /// copy of `extra`. It sees the tensors and ranges that `nests` use.
    fn outline(
        &mut self,
        name: String,
        nests: &[Nest],
        extra: &[Value],
        body: impl FnOnce(&mut Generator<'_>, [Value; 2], &[Value]),
    ) -> Closure {
        let program = self.program;
        let mut child = Generator::new(
            self.plan,
            self.module,
            self.target,
            Builder::new(self.target.vector, Convention::ORDINARY),
        );
        let [environment, start, end] = [1, 2, 3].map(|at| child.b.function.params[at]);
        let mut captured: Vec<Value> = Vec::new();
        let mut slots = rustc_hash::FxHashMap::default();
        let mut capture =
            |child: &mut Generator<'_>, value: Value| match self.b.function.constant(value) {
                Some(constant) => child.b.constant(constant),
                None => {
                    let slot = *slots.entry(value).or_insert_with(|| {
                        captured.push(value);
                        captured.len() - 1
                    });
                    let address = child.b.at(environment, 8 * slot);
                    child.b.load(self.b.ty(value), address, None, Motion::Free)
                }
            };
        let used =
            program.operands(nests.iter().flat_map(Nest::roots)).into_iter().map(Operand::tensor);
        for tensor in used.chain(nests.iter().map(|nest| nest.tensor)) {
            let Some(mut held) = self.tensors.get(&tensor).cloned() else { continue };
            for value in [&mut held.data]
                .into_iter()
                .chain(&mut held.holder)
                .chain(&mut held.shape)
                .chain(&mut held.strides)
                .chain(&mut held.arrays)
                .chain(&mut held.fill)
            {
                *value = capture(&mut child, *value);
            }
            child.tensors.insert(tensor, held);
        }
        for range in nests.iter().flat_map(|nest| &nest.ranges) {
            let bounds = self.ranges[&range.index].map(|bound| capture(&mut child, bound));
            child.ranges.insert(range.index, bounds);
        }
        let extra: Vec<_> = extra.iter().map(|&value| capture(&mut child, value)).collect();
        body(&mut child, [start, end], &extra);
        let function = child.finish(None);

        // Only the values that the function turned out to need are stored.
        let (memory, _) = self.b.reserve(8 * captured.len());
        for inst in &function.body {
            if let Inst::Let { op: machine::Op::Load(access), args, .. } = inst
                && args[0] == environment
            {
                self.b.store_at(
                    captured[access.offset as usize / 8],
                    memory,
                    access.offset as usize,
                );
            }
        }
        let number = self.module.add(name, function);
        Closure { function: self.import(Import::Function(number)), environment: memory }
    }

    /// The function of one nest. `enter` first gets the function's copy of `extra`. A scalar result
    /// goes into the word for its share, in the memory that is first in `extra`.
    pub(super) fn outline_nest(
        &mut self,
        nest: &Nest,
        extra: &[Value],
        enter: impl FnOnce(&mut Generator<'_>, &[Value]),
    ) -> Closure {
        let lanes = super::lanes::lane_count(self.program, nest, self.target.vector);
        let name = self.program.tensor_label(nest.tensor);
        self.outline(name, std::slice::from_ref(nest), extra, |child, share, extra| {
            child.ranges.extend(nest.split.map(|index| (index, share)));
            enter(child, extra);
            if let Some(result) = child.nest(nest, lanes) {
                let share = child.share();
                let word = child.b.scale(share, 8);
                let word = child.b.add(extra[0], word);
                child.b.store_at(result, word, 0);
            }
        })
    }

    pub(super) fn length(&mut self, index: IndexId) -> Value {
        let [start, end] = self.ranges[&index];
        self.b.sub(end, start)
    }

    /// Returns the number of shares.
    fn launch(&mut self, nests: &[Nest]) -> Value {
        let (_, mark) = self.b.reserve(0);
        let closure = match nests {
            [nest] => self.outline_nest(nest, &[], |_, _| ()),
            _ => self
                .outline("tiles".into(), nests, &[], |child, share, _| child.tiles(nests, share)),
        };
        let shares = self.dispatch(closure, nests);
        self.b.release(mark);
        shares
    }

    fn reduce_to_scalar(&mut self, nest: &Nest) {
        let (results, mark) = self.b.reserve(8 * MAX_SHARES);
        let closure = self.outline_nest(nest, &[results], |_, _| ());
        let shares = self.dispatch(closure, std::slice::from_ref(nest));
        let ty = Type::scalar(self.program.dtype(nest.body));
        let result = |this: &mut Self, share| {
            let index = this.b.scale(share, (8 / ty.dtype.size()) as i64);
            this.b.load(ty, Address { base: results, index, offset: 0 }, None, Motion::Volatile)
        };
        let [zero, one] = [0, 1].map(|value| self.b.word(value));
        let value = match nest.reduction.as_ref().filter(|_| nest.split.is_some()) {
            None => result(self, zero),
            Some(reduction) => {
                let start = self.invariant(reduction.start.expect("a scalar starts from a value"));
                let join = |this: &mut Self, share, total: &[Value]| {
                    let partial = result(this, share);
                    vec![this.combine(reduction.combine, total[0], partial)]
                };
                self.count([zero, shares], one, &[start], join).1[0]
            }
        };
        self.b.release(mark);
        self.tensors.insert(nest.tensor, Held::scalar(value));
    }

    /// The body of a group's function.
    fn tiles(&mut self, nests: &[Nest], share: [Value; 2]) {
        let program = self.program;
        let mut row_bytes = self.b.word(0);
        for nest in nests {
            let mut bytes = self.b.word(program.dtype(nest.body).size() as i64);
            for axis in (0..nest.target.len())
                .filter(|&axis| program.as_index(nest.target[axis]) != nest.split)
            {
                bytes = self.b.mul(bytes, self.tensors[&nest.tensor].shape[axis]);
            }
            row_bytes = self.b.add(row_bytes, bytes);
        }
        let cuts_rows =
            nests.iter().any(|nest| nest.target.len() > 1 && nest.vector_index() == nest.split);
        let [one, least, multiple, budget] =
            [1, if cuts_rows { STREAMED_ROW } else { 4 }, !3, TILE_BYTES]
                .map(|value| self.b.word(value));
        let row_bytes = self.b.max(row_bytes, one);
        let rows = self.b.div(budget, row_bytes);
        let rows = self.b.and(rows, multiple);
        let (rows, length) = (self.b.max(rows, least), self.b.sub(share[1], share[0]));
        let rows = self.b.min(rows, length);

        let mut tiles: Vec<(TensorId, Held, usize)> = Vec::new();
        for nest in nests {
            if let Home::Tile(axis) = self.plan.homes[&nest.tensor] {
                let mut shape = self.tensors[&nest.tensor].shape.clone();
                shape[axis] = rows;
                tiles.push((nest.tensor, self.scratch(nest.tensor, shape, &nest.place), axis));
            }
        }
        self.count(share, rows, &[], |this, start, _| {
            this.poll(&nests[0].place);
            let full = this.b.add(start, rows);
            let tile = [start, this.b.min(full, share[1])];
            for nest in nests {
                if let Some((_, held, axis)) = tiles.iter().find(|entry| entry.0 == nest.tensor) {
                    // The address is moved back, so that subscripts keep their meaning.
                    let skipped = this.b.mul(start, held.strides[*axis]);
                    let skipped = this.b.scale(skipped, program.dtype(nest.body).size() as i64);
                    let (data, shape) =
                        (this.b.sub(held.data, skipped), this.tensors[&nest.tensor].shape.clone());
                    this.tensors.insert(nest.tensor, Held { data, shape, ..held.clone() });
                } else if let Home::InPlace(old) = this.plan.homes[&nest.tensor]
                    && let Some(held) = this.tensors.get(&old).cloned()
                {
                    this.tensors.insert(nest.tensor, held);
                }
                let (_, mark) = this.b.reserve(0);
                let closure = this.outline_nest(nest, &[], |_, _| ());
                let status = this.call(closure, tile);
                this.propagate(status);
                this.b.release(mark);
            }
            Vec::new()
        });
        tiles.iter().for_each(|tile| self.release(tile.1.holder));
    }

    fn multiply(&mut self, nest: &Nest, product: MatrixProduct) {
        let sides = [product.row, product.column, product.depth].map(|index| self.length(index));
        let shortest = self.b.min(sides[0], sides[1]);
        let (shortest, area) = (self.b.min(shortest, sides[2]), self.b.mul(sides[0], sides[1]));
        let volume = self.b.mul(area, sides[2]);
        let [side, work] = [MatrixProduct::SHORTEST, PRODUCT_WORK].map(|value| self.b.word(value));
        let (is_thick, is_long) = (self.b.le(side, shortest), self.b.le(work, volume));
        let is_large = self.b.and(is_thick, is_long);
        self.branch(is_large, false, |this, is_large| {
            if !is_large {
                this.launch(std::slice::from_ref(nest));
                return Vec::new();
            }
            let adds = nest.reduction.as_ref().is_some_and(|reduction| reduction.start.is_none());
            let [size, adds] = [this.program.dtype(nest.body).size() as i64, adds.into()]
                .map(|value| this.b.word(value));
            let mut words = vec![size, sides[0], sides[1], sides[2], adds];
            let [(_, left, left_depth), (_, right, right_depth)] = product.operands;
            for (tensor, row_axis) in
                [(nest.tensor, 0), (left, 1 - left_depth), (right, right_depth)]
            {
                let held = &this.tensors[&tensor];
                words.extend([held.data, held.strides[row_axis], held.strides[1 - row_axis]]);
            }
            this.host(Host::MatrixProduct, &words, DType::I64, &nest.place);
            Vec::new()
        });
    }
}
