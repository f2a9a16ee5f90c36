//! Scatters without atomics, whose order would change from run to run.
//!
//! A small target has a copy for each part of the points. For a large one, the points are stored and sorted by their elements,
//! and each element then takes its own in the order in which they were written.

use super::Job;
use super::item::{Item, Own, Part};
use super::transfer::Array;
use crate::ir::{Expr, TensorId};
use crate::loops::host::DeviceService;
use crate::loops::{Address, Build, Builder, Likelihood, Stability, Test, Value};
use crate::lower::Actions;
use crate::lower::nest::{Front, NestLowering, Start};
use crate::schedule::Cut;
use crate::target::device::{LEAST_SORTED_POINTS, SORTED_POINTS_PER_ELEMENT};
use crate::tensor::DType;

impl Actions<'_> {
    /// The elements that a tensor stores.
    fn size_of(&mut self, tensor: TensorId) -> Value {
        let (words, one) = (&self.tensors[&tensor], self.b.word(1));
        words
            .arrays
            .first()
            .copied()
            .unwrap_or_else(|| words.shape.iter().fold(one, |all, &extent| self.b.mul(all, extent)))
    }

    pub(super) fn size_of_all(&mut self, tensors: impl Iterator<Item = TensorId>) -> Value {
        tensors.fold(self.b.word(0), |sum, tensor| {
            let size = self.size_of(tensor);
            self.b.add(sum, size)
        })
    }

    pub(super) fn scatter_on_device(
        &mut self,
        job: Job<'_>,
        copies: Option<Cut>,
        sorted: Option<&[Expr]>,
    ) {
        let (size, points, one) =
            (self.size_of(job.nest.tensor()), self.points(job), self.b.word(1));
        let (part, count) = copies.map_or((Part::default(), one), |cut| {
            let price = self.b.scale(size, self.queue().target.points_per_copied_element());
            let price = self.b.max(price, one);
            let (most, lanes) = (self.b.div(points, price), self.lanes(job, cut.lanes));
            let has_lanes = self.b.le(lanes, most);
            let lanes = self.b.select(has_lanes, lanes, one);
            self.cut(job, cut, lanes, Some(most))
        });
        let operands = job.nest.accesses(self.cx.program).map(|access| access.0);
        let bulk = self.size_of_all(
            operands.chain(self.cx.program.tensors_in(job.nest.target().iter().copied())),
        );
        let (elements, b) = (self.combinations(job, &job.grid.items), &mut *self.b);
        let (items, least, most) = (
            b.mul(count, elements),
            b.word(LEAST_SORTED_POINTS),
            b.scale(bulk, SORTED_POINTS_PER_ELEMENT),
        );
        let tests = [
            b.truth(sorted.is_some()),
            b.lt(items, least),
            b.le(least, points),
            b.le(points, most),
        ];
        let (is_sorted, has_copies) = (b.all(&tests), b.lt(one, count));
        self.branch(is_sorted, Likelihood::Usual, |this, is_sorted| {
            match sorted.filter(|_| is_sorted) {
                Some(bodies) => {
                    this.scatter_by_sorting(job, bodies, size);
                    Vec::new()
                }
                None => this.branch(has_copies, Likelihood::Usual, |this, has_copies| {
                    if has_copies {
                        this.scatter_into_copies(job, part, [count, size])
                    } else {
                        this.whole(job, None)
                    }
                    Vec::new()
                }),
            }
        });
    }

    fn scatter_into_copies(&mut self, job: Job<'_>, part: Part, [count, size]: [Value; 2]) {
        let (nest, mut copies) = (job.nest, self.partials(job.nest, [count, size]));
        self.launch_over(&[size, count], &nest.place, |item, at| {
            let held = item.hold(&copies);
            let identities = held.identities(&mut item.b);
            held.store(&mut item.b, at[1], at[0], &identities);
        });
        self.launch_items(job, &job.grid.items, part, |item, own| {
            let held = item.hold(&copies);
            let before = item.b.mul(own.part, held.elements);
            for (write, &array) in nest.writes.iter().zip(&held.arrays) {
                let bytes = item
                    .b
                    .scale(before, item.cx.program.tensors[write.tensor].ty.dtype.size() as i64);
                let copy = item.b.add(array, bytes);
                item.tensors.entry(write.tensor).and_modify(|words| words.data = copy);
            }
            item.run(nest, own, Start::Scheduled, None);
        });
        self.combine_partials(&mut copies, &nest.place);
        self.launch_over(&[size], &nest.place, |item, at| {
            let held = item.hold(&copies);
            nest.writes.iter().for_each(|write| item.capture_tensor(write.tensor));
            let targets = Vec::from_iter(
                nest.writes
                    .iter()
                    .map(|write| Address::of(item.tensors[&write.tensor].data, at[0])),
            );
            let (parts, identities) = (
                held.prefix(&mut item.evaluator(), held.count, at[0]),
                held.identities(&mut item.b),
            );
            let load = |(target, &part): (&Address, &Value)| {
                item.b.load(item.b.ty(part).dtype, target.clone(), Stability::Changing)
            };
            let old = Vec::from_iter(targets.iter().zip(&parts).map(load));
            let new = item.evaluator().combined(
                &nest.reduction.as_ref().expect("it has copies").combine,
                &old,
                &parts,
            );
            for (total, target) in targets.into_iter().enumerate() {
                // An element that nothing reached keeps the sign of its zero.
                let is_untouched = item.b.eq(parts[total], identities[total]);
                let new = item.b.select(is_untouched, old[total], new[total]);
                item.b.store(new, target);
            }
        });
        self.drop_partials(copies);
    }

    fn scatter_by_sorting(&mut self, job: Job<'_>, bodies: &[Expr], size: Value) {
        let (nest, program, place) = (job.nest, self.cx.program, &job.nest.place);
        // In a dense box each point has an item. Otherwise each step of the outermost loop has one, which first counts its points.
        let is_box = nest.traversal.is_none() && nest.box_depth == 0;
        let indices = Vec::from_iter(
            nest.loops.iter().take(if is_box { usize::MAX } else { 1 }).map(|each| each.index),
        );
        let (items, one) = (self.combinations(job, &indices), self.b.word(1));
        let counts = (!is_box).then(|| {
            let mut counts = self.counts(items, place);
            self.launch_items(job, &indices, Part::default(), |item, own| {
                let (held, zero, element) = (item.hold(&counts), item.b.word(0), own.element);
                let count = item.number_points(job, own, zero, &|_, _, _| ());
                held.store(&mut item.b, element, zero, &[count]);
            });
            self.combine_partials(&mut counts, place);
            counts
        });
        let points = counts.as_ref().map_or(items, |counts| {
            let total = self.new_array(DType::I64, [one, one], place);
            self.launch_over(&[], place, |item, _| {
                let (held, zero, total) = (item.hold(counts), item.b.word(0), item.address(&total));
                let sum = held.prefix(&mut item.evaluator(), held.count, zero);
                item.b.store(sum[0], Address::of(total, zero));
            });
            let address = self.bring(&total, DeviceService::ToHost, false, place);
            let points = self.b.field(address, 0);
            self.drop_array(&total);
            points
        });

        let [keys, order, values] = [DType::I64, DType::I64, program.dtype(bodies[0])]
            .map(|dtype| self.new_array(dtype, [points, one], place));
        self.launch_items(job, &indices, Part::default(), |item, own| {
            let ([keys, order, values], zero) =
                ([&keys, &order, &values].map(|array| item.address(array)), item.b.word(0));
            let first = counts.as_ref().map_or(own.element, |counts| {
                item.hold(counts).prefix(&mut item.evaluator(), own.element, zero)[0]
            });
            item.number_points(job, own, first, &|this, front, number| {
                let mut evaluator = this.at(front);
                let (value, target) =
                    (evaluator.eval(bodies[0]), evaluator.target_address(&nest.writes[0], place));
                for (array, stored) in
                    [(keys, this.b.total(target.element)), (order, number), (values, value)]
                {
                    this.b.store(stored, Address::of(array, number));
                }
            });
        });
        counts.into_iter().for_each(|counts| self.drop_partials(counts));
        self.sort([&keys, &order], points, size, place);
        self.fold_sorted(job, [&keys, &order, &values], points);
        [keys, order, values].iter().for_each(|array| self.drop_array(array));
    }

    /// The item of the first point of each element takes all of them.
    fn fold_sorted(&mut self, job: Job<'_>, arrays: [&Array; 3], points: Value) {
        let (nest, dtype) = (job.nest, self.cx.program.tensors[job.nest.tensor()].ty.dtype);
        self.launch_over(&[points], &nest.place, |item, at| {
            item.capture(nest.reduction.iter().flat_map(|reduction| reduction.combine.clone()));
            item.capture_tensor(nest.tensor());
            let ([keys, order, values], points) =
                (arrays.map(|array| item.address(array)), item.pass(points));
            let word = |b: &mut Builder, array, at: Value| {
                b.load(DType::I64, Address::of(array, at), Stability::Guarded)
            };
            let key = word(&mut item.b, keys, at[0]);
            let has_key = |b: &mut Builder, at: Value| {
                let exists = b.within(at, points);
                b.branch(exists, Likelihood::Usual, |b, exists| {
                    let other = if exists { word(b, keys, at) } else { b.word(-1) };
                    vec![b.eq(other, key)]
                })[0]
            };
            let (before, target) =
                (item.b.offset(at[0], -1), Address::of(item.tensors[&nest.tensor()].data, key));
            let is_later = has_key(&mut item.b, before);
            let is_first = item.b.not(is_later);
            item.evaluator().when(is_first, Likelihood::Usual, |this| {
                let initial = [
                    this.b.truth(true),
                    at[0],
                    this.b.load(dtype, target.clone(), Stability::Changing),
                ];
                let last = this.repeat_while(
                    &initial,
                    |carried| [Test::Holds(carried[0])],
                    |this, carried| {
                        let (number, next) =
                            (word(this.b, order, carried[1]), this.b.offset(carried[1], 1));
                        let value = this.b.load(
                            arrays[2].dtype,
                            Address::of(values, number),
                            Stability::Guarded,
                        );
                        let total = nest.reduction.as_ref().map_or(value, |reduction| {
                            this.combined(&reduction.combine, &carried[2..], &[value])[0]
                        });
                        vec![has_key(this.b, next), next, this.b.cast(total, dtype)]
                    },
                );
                this.b.store(last[2], target);
            });
        });
    }
}

impl Item<'_> {
    /// Visits its points, with numbers from `first` on. Returns the next number.
    fn number_points(
        &mut self,
        job: Job<'_>,
        own: Own,
        first: Value,
        visit: &dyn Fn(&mut NestLowering<'_>, &Front, Value),
    ) -> Value {
        let duty = |this: &mut NestLowering<'_>, front: &Front| {
            let number = this.b.variables[0];
            visit(this, front, number);
            this.b.variables[0] = this.b.offset(number, 1);
        };
        self.b.variables.push(first);
        self.run(job.nest, own, Start::Scheduled, Some(&duty));
        self.b.variables.remove(0)
    }
}
