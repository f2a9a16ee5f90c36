//! Builds the function that one work item runs, and its launch.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Job;
use super::transfer::Array;
use crate::error::Place;
use crate::ir::{Expr, IndexId, Operand, TensorId};
use crate::loops::host::DeviceService;
use crate::loops::passes::prune;
use crate::loops::{Build, Builder, Grid, Inst, Kind, Param, Role, Value};
use crate::lower::expr::Evaluator;
use crate::lower::nest::{Duty, NestLowering, Share, Start};
use crate::lower::{Actions, Context, Ranges, Site, TensorWords, Tensors};
use crate::schedule::Nest;
use crate::tensor::DType;

pub(super) struct Item<'a> {
    pub cx: Context<'a>,
    pub b: Builder,
    pub tensors: Tensors,
    /// The function that launches it.
    host: Actions<'a>,
    params: Vec<Given>,
    /// The parameter for each value of the host, and for each of its arrays.
    scalars: FxHashMap<Value, Value>,
    arrays: FxHashMap<(Value, usize), Value>,
}

/// Where a parameter comes from.
enum Given {
    Scalar(Value),
    Array(Array),
    Own(Param),
}

/// How the items of one element share its other loops. The values are the host's.
#[derive(Clone, Copy, Default)]
pub(super) struct Part {
    /// A loop along which so many take turns.
    pub lanes: Option<(IndexId, Value)>,
    /// A loop that is cut into so many stretches, and their length.
    pub stretches: Option<(IndexId, [Value; 2])>,
}

/// What one item has of a nest.
#[derive(Clone)]
pub(super) struct Own {
    pub ranges: Ranges,
    pub share: Share,
    /// Its number among the combinations of the items' indices.
    pub element: Value,
    /// Its number among the items of that element.
    pub part: Value,
}

impl Build for Item<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl Item<'_> {
    fn parameter(&mut self, dtype: DType, given: Given) -> Value {
        self.params.push(given);
        self.b.parameter(dtype)
    }

    /// A coordinate, or local memory.
    pub fn own(&mut self, param: Param) -> Value {
        self.parameter(DType::I64, Given::Own(param))
    }

    /// A value of the host's.
    pub fn pass(&mut self, value: Value) -> Value {
        match (self.host.b.function.constant(value), self.scalars.get(&value)) {
            (Some(constant), _) => self.b.constant(constant),
            (_, Some(&known)) => known,
            _ => {
                let param = self.parameter(self.host.b.ty(value).dtype, Given::Scalar(value));
                *self.scalars.entry(value).or_insert(param)
            }
        }
    }

    /// The address of an array on the device.
    pub fn address(&mut self, array: &Array) -> Value {
        let key = (array.holder, array.part);
        self.arrays.get(&key).copied().unwrap_or_else(|| {
            let param = self.parameter(DType::I64, Given::Array(array.clone()));
            *self.arrays.entry(key).or_insert(param)
        })
    }

    /// Takes from the host what some expressions need, but for what the item defines itself.
    pub fn capture(&mut self, roots: impl IntoIterator<Item = Expr>) {
        let (values, extents): (Vec<_>, Vec<_>) = self
            .cx
            .program
            .operands(roots)
            .into_iter()
            .filter(|operand| self.host.tensors.contains_key(&operand.tensor()))
            .partition(|operand| operand.value().is_some());
        values.into_iter().for_each(|operand| self.capture_tensor(operand.tensor()));
        for tensor in extents.into_iter().map(Operand::tensor) {
            let shape = self.host.tensors[&tensor]
                .shape
                .clone()
                .into_iter()
                .map(|extent| self.pass(extent))
                .collect();
            let words = TensorWords { shape, ..TensorWords::scalar(self.b.word(0)) };
            self.tensors.entry(tensor).or_insert(words);
        }
    }

    pub fn capture_tensor(&mut self, tensor: TensorId) {
        let (mut words, ty) =
            (self.host.tensors[&tensor].clone(), &self.cx.program.tensors[tensor].ty);
        if ty.rank() == 0 {
            let value = self.pass(words.data);
            self.tensors.insert(tensor, TensorWords::scalar(value));
            return;
        }
        let values = self.host.array(tensor, 0);
        (words.data, words.holder, words.strides) =
            (self.address(&values), None, self.host.device_strides(tensor));
        for value in words.shape.iter_mut().chain(&mut words.strides).chain(&mut words.fill) {
            *value = self.pass(*value);
        }
        for (at, word) in words.arrays.iter_mut().enumerate() {
            let indices = (at % 2 == 1).then(|| self.host.array(tensor, at / 2 + 1));
            *word = match indices {
                Some(indices) => self.address(&indices),
                None => self.pass(*word),
            };
        }
        self.tensors.insert(tensor, words);
    }

    /// Takes what a nest needs. Returns its ranges.
    pub fn capture_job(&mut self, job: Job<'_>) -> Ranges {
        self.capture(job.nest.roots());
        job.nest.writes.iter().for_each(|write| self.capture_tensor(write.tensor));
        let known = job
            .nest
            .ranges
            .iter()
            .filter_map(|range| Some((range.index, job.ranges.get(&range.index)?)));
        known.map(|(index, range)| (index, range.map(|bound| self.pass(bound)))).collect()
    }

    pub fn evaluator(&mut self) -> Evaluator<'_> {
        Evaluator::new(self.cx, &mut self.b, &mut self.tensors)
    }

    /// Takes a number apart into digits below these extents of the host's, of which the first varies fastest.
    pub fn digits(&mut self, mut number: Value, extents: &[Value]) -> Vec<Value> {
        let mut digits = Vec::new();
        for &extent in extents.iter().take(extents.len().saturating_sub(1)) {
            let extent = self.pass(extent);
            let [whole, extent] = [number, extent].map(|word| self.b.cast(word, DType::U64));
            let rest = self.b.div(whole, extent);
            let covered = self.b.mul(rest, extent);
            let digit = self.b.sub(whole, covered);
            digits.push(self.b.cast(digit, DType::I64));
            number = self.b.cast(rest, DType::I64);
        }
        digits.extend(extents.last().map(|_| number));
        digits
    }

    /// Leaves an index one value, so many steps into its range.
    pub fn fix(&mut self, own: &mut Own, index: IndexId, steps: Value) {
        let at = self.b.add(own.ranges[&index][0], steps);
        own.ranges.insert(index, [at, self.b.offset(at, 1)]);
        own.share.fixed.push(index);
    }

    /// The nest's loops. A `duty` takes the place of all from the fold's depth on.
    pub fn run(
        &mut self,
        nest: &Nest,
        Own { ranges, share, .. }: Own,
        start: Start,
        duty: Option<&Duty<'_>>,
    ) {
        NestLowering::run(
            self.cx,
            &mut self.b,
            &mut self.tensors,
            nest,
            ranges,
            start,
            (share, duty),
        );
    }
}

impl Actions<'_> {
    /// Launches a grid with these extents, whose groups may have a fixed side.
    pub(super) fn launch_grid(
        &mut self,
        extents: [Value; 3],
        group: Option<usize>,
        place: &Place,
        body: impl FnOnce(&mut Item<'_>),
    ) {
        let (queue, (tensors, params, scalars, arrays)) = (self.queue(), Default::default());
        let mut item = Item {
            cx: Context { site: Site::Nest, target: &queue.item_target, is_item: true, ..self.cx },
            b: Builder::new("grid".into(), Role::Entry, self.b.room()),
            host: Actions { cx: self.cx, b: self.b, tensors: self.tensors },
            tensors,
            params,
            scalars,
            arrays,
        };
        body(&mut item);
        let Item { b, params: given, .. } = item;
        let mut function = b.finish(&[]);
        self.b.spend(function.values.len());
        prune(&mut function);

        let (declared, mut written) =
            (std::mem::take(&mut function.body.params), FxHashSet::default());
        let used = FxHashSet::from_iter(function.free_values(&function.body));
        function.body.walk(&mut |inst| {
            if let Inst::Step(step) = inst
                && let Kind::Store(..) = step.kind
            {
                written.extend(
                    std::iter::successors(Some(step.args[1]), |&array| {
                        Some(function.computed(array)?.1[0])
                    })
                    .last(),
                );
            }
        });
        let (mut params, mut arrays, mut scalars) = (Vec::new(), Vec::new(), Vec::new());
        for (value, given) in declared.into_iter().zip(given).filter(|pair| used.contains(&pair.0))
        {
            function.body.params.push(value);
            params.push(match given {
                Given::Own(param) => param,
                Given::Scalar(value) => {
                    scalars.push(value);
                    Param::Scalar
                }
                Given::Array(array) => {
                    let is_written = written.contains(&value);
                    arrays.push(self.bring(&array, DeviceService::ToDevice, is_written, place));
                    Param::Array { dtype: array.dtype, is_written }
                }
            });
        }
        let number = self.b.word(queue.grids.borrow().len() as i64);
        queue.grids.borrow_mut().push(Grid { function, params, group });
        self.ask_device(
            DeviceService::Launch,
            &[&[number], &extents[..], &arrays, &scalars].concat(),
            place,
        );
    }

    /// Launches an item for each point of some axes, of which the first varies fastest. `body` takes its coordinates.
    pub(super) fn launch_over(
        &mut self,
        axes: &[Value],
        place: &Place,
        body: impl FnOnce(&mut Item<'_>, &[Value]),
    ) {
        let (own, rest) = axes.split_at(axes.len().min(2));
        let mut extents = [self.b.word(1); 3];
        extents[..own.len()].copy_from_slice(own);
        extents[2] = rest.iter().fold(extents[2], |all, &extent| self.b.mul(all, extent));
        self.launch_grid(extents, None, place, |item| {
            let [x, y, z] = [0, 1, 2].map(|axis| item.own(Param::Item(axis)));
            let coordinates = [&[x, y][..own.len()], &item.digits(z, rest)].concat();
            body(item, &coordinates);
        });
    }

    /// Launches the items for each combination of some indices of a nest.
    pub(super) fn launch_items(
        &mut self,
        job: Job<'_>,
        indices: &[IndexId],
        Part { lanes, stretches }: Part,
        body: impl FnOnce(&mut Item<'_>, Own),
    ) {
        let lengths = Vec::from_iter(indices.iter().map(|&index| self.length(job, index)));
        let (first, last) = (lanes.map(|lanes| lanes.1), stretches.map(|stretches| stretches.1[0]));
        let axes =
            Vec::from_iter(first.into_iter().chain(lengths.iter().rev().copied()).chain(last));
        self.launch_over(&axes, &job.nest.place, |item, mut coordinates| {
            let (ranges, zero) = (item.capture_job(job), item.b.word(0));
            let mut own = Own { ranges, share: Share::default(), element: zero, part: zero };
            let mut next = || *coordinates.split_off_last().expect("each axis has one");
            if let Some((index, [_, length])) = stretches {
                let ([start, end], length) = (own.ranges[&index], item.pass(length));
                own.part = next();
                let skipped = item.b.mul(own.part, length);
                let first = item.b.add(start, skipped);
                let past = item.b.add(first, length);
                own.ranges.insert(index, [first, past].map(|bound| item.b.min(bound, end)));
                own.share.cut.push(index);
            }
            for (&index, &length) in indices.iter().zip(&lengths) {
                let (steps, length) = (next(), item.pass(length));
                item.fix(&mut own, index, steps);
                let before = item.b.mul(own.element, length);
                own.element = item.b.add(before, steps);
            }
            if let Some((index, count)) = lanes {
                let (lane, count) = (next(), item.pass(count));
                own.share.lanes = Some((index, [lane, count]));
                let before = item.b.mul(own.part, count);
                own.part = item.b.add(before, lane);
            }
            body(item, own);
        });
    }
}
