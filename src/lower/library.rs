//! Lowers what the host computes: matrix products, factorisations, and the building of sparse tensors.

use std::sync::Arc;

use super::arguments::DescriptorAt;
use super::expr::Point;
use super::{Actions, Ranges, TensorWords};
use crate::ir::{Call, Conversion, Expr, IndexId, MatrixProduct, TensorFnId, TensorId};
use crate::loops::host::{AxisRole, Description, Service};
use crate::loops::{Address, Build, Likelihood, Stability, Value};
use crate::schedule::{Buffer, Nest, Writes};
use crate::target::tuning::{LEAST_PRODUCT_WORK, SHORTEST_PRODUCT_SIDE};
use crate::tensor::{Bits, DType};
use crate::world::Factorisation;

impl<'a> Actions<'a> {
    /// The word by which the host finds a sparse tensor, or 0.
    pub fn holder(&mut self, tensor: Option<TensorId>) -> Value {
        tensor.and_then(|tensor| self.tensors[&tensor].holder).unwrap_or_else(|| self.b.word(0))
    }

    /// Holds a sparse tensor that the host has just built.
    pub fn receive(&mut self, tensor: TensorId, descriptor: Value) {
        if self.cx.schedule.buffers[&tensor] == Buffer::Scratch {
            let TensorWords { holder, shape, .. } = self.tensors[&tensor].clone();
            let words =
                self.described(tensor, DescriptorAt { base: descriptor, offset: 0 }, Some(shape));
            self.tensors.insert(tensor, TensorWords { holder, ..words });
        }
    }

    pub fn convert(&mut self, &Conversion { tensor, source, values, ref place }: &Conversion) {
        let blueprint = self.cx.program.blueprint(tensor).expect("the result is sparse");
        let mut words = [tensor, source].map(|tensor| self.holder(Some(tensor))).to_vec();
        if let Some(values) = values {
            let keeps_zeros = self.b.word(self.cx.program.tensors[tensor].keeps_zeros.into());
            words.extend([self.tensors[&values].data, keeps_zeros]);
            words.extend(self.b.fill_words(self.tensors[&tensor].fill.expect("it is sparse")));
        }
        let service = if values.is_some() { Service::Refill } else { Service::Convert };
        let descriptor = self.b.described_host(
            service,
            Some(Description::Blueprint(Arc::new(blueprint))),
            &words,
            place,
        );
        self.receive(tensor, descriptor);
    }

    /// Runs `launch`, which gives its number of chunks. Meanwhile the tensor's data is its parts.
    pub fn assemble(
        &mut self,
        nest: &Nest,
        writes: &Writes,
        launch: impl FnOnce(&mut Self) -> Value,
    ) {
        let (tensor, delivery) =
            (nest.tensor(), Some(Description::Delivery(Arc::new(writes.delivery.clone()))));
        let (mut words, holder) = (self.tensors[&tensor].clone(), self.holder(Some(tensor)));
        let (head, fill) = (
            [holder, self.holder(writes.base)],
            self.b.fill_words(words.fill.expect("the result is sparse")),
        );
        words.data = self.b.described_host(
            Service::Open,
            delivery.clone(),
            &[&head[..], &fill, &words.shape].concat(),
            &nest.place,
        );
        self.tensors.insert(tensor, words);
        let chunks = launch(self);
        let descriptor =
            self.b.described_host(Service::Finish, delivery, &[holder, chunks], &nest.place);
        self.receive(tensor, descriptor);
    }

    /// A large product goes to the library, and any other to the nest's own `loops`.
    pub fn multiply(
        &mut self,
        nest: &Nest,
        product: &MatrixProduct,
        ranges: &Ranges,
        has_points: Value,
        loops: impl Fn(&mut Self) -> Value,
    ) {
        let is_large = self.is_large_product(product, ranges, has_points);
        self.branch(is_large, Likelihood::Usual, |this, is_large| {
            if is_large {
                let words = this.product_words(nest, product, ranges);
                this.b.host(Service::MatrixProduct, &words, &nest.place);
            } else {
                loops(this);
            }
            Vec::new()
        });
    }

    pub fn is_large_product(
        &mut self,
        product: &MatrixProduct,
        ranges: &Ranges,
        has_points: Value,
    ) -> Value {
        let b = &mut *self.b;
        let [one, least_side, least_work] =
            [1, SHORTEST_PRODUCT_SIDE, LEAST_PRODUCT_WORK].map(|value| b.word(value));
        let (mut tests, mut work) = (vec![has_points], one);
        for side in AxisRole::SIDES {
            let length =
                product.roles.iter().filter(|role| role.1 == side).fold(one, |all, (index, _)| {
                    let length = b.sub(ranges[index][1], ranges[index][0]);
                    b.mul(all, length)
                });
            tests.push(b.le(least_side, length));
            work = b.mul(work, length);
        }
        tests.push(b.le(least_work, work));
        b.all(&tests)
    }

    /// The result and the operands of a product, each with its subscripts.
    pub fn product_accesses<'n>(
        &self,
        nest: &'n Nest,
        product: &MatrixProduct,
    ) -> [(TensorId, &'n [Expr]); 3]
    where
        'a: 'n,
    {
        let graph = &self.cx.program.graph;
        let [left, right] = product
            .operands
            .map(|read| (graph[read].op.accessed().expect("it is a read"), &graph[read].args[..]));
        [(nest.tensor(), nest.target()), left, right]
    }

    /// The words of [`Service::MatrixProduct`].
    pub fn product_words(
        &mut self,
        nest: &Nest,
        product: &MatrixProduct,
        ranges: &Ranges,
    ) -> Vec<Value> {
        let (dtype, accesses) =
            (self.cx.program.dtype(nest.values[0]), self.product_accesses(nest, product));
        let adds = nest.reduction.as_ref().is_some_and(|reduction| reduction.start.is_none());
        let corner = ranges
            .iter()
            .fold(Point::default(), |corner, (&index, range)| corner.with(index, range[0]));
        let mut words = [dtype as usize, adds.into(), product.negates.into()]
            .map(|word| self.b.word(word as i64))
            .to_vec();
        for (tensor, subscripts) in accesses {
            let mut evaluator = self.evaluator().at(nest, &corner);
            let coordinates = Vec::from_iter(subscripts.iter().map(|&at| evaluator.subscript(at)));
            let Address { array, element, .. } = evaluator.element_address(tensor, &coordinates);
            let element = self.b.total(element);
            let bytes = self.b.scale(element, dtype.size() as i64);
            words.push(self.b.add(array, bytes));
        }
        words.push(self.b.word(product.roles.len() as i64));
        for &(index, role) in &product.roles {
            words.extend([
                self.b.word(role as i64),
                self.b.sub(ranges[&index][1], ranges[&index][0]),
            ]);
            words.extend(
                accesses.map(|(tensor, subscripts)| self.stride_along(tensor, subscripts, index)),
            );
        }
        words
    }

    /// How many elements an access with linear subscripts moves at each step of an index.
    fn stride_along(&mut self, tensor: TensorId, subscripts: &[Expr], index: IndexId) -> Value {
        let mut stride = self.b.word(0);
        for (&subscript, &step) in subscripts.iter().zip(&self.tensors[&tensor].strides) {
            let steps = self.b.scale(
                step,
                self.cx.program.affine(subscript).map_or(0, |affine| affine.coefficient(index)),
            );
            stride = self.b.add(stride, steps);
        }
        stride
    }

    pub fn call_tensor_fn(&mut self, function: TensorFnId, call: &Call) {
        let body = Description::TensorFn(self.cx.program.tensor_fns[function].clone());
        self.call_with_operands(Service::TensorFn, Some(body), &[], call);
    }

    /// Scalars pass through the stack, each in a place that holds any type. So does the address of a result that has no memory yet.
    pub fn call_with_operands(
        &mut self,
        service: Service,
        description: Option<Description>,
        head: &[Value],
        call: &Call,
    ) -> Value {
        const PLACE: usize = size_of::<Bits>();
        let (program, count) = (self.cx.program, call.args.len() + call.results.len());
        let is_held =
            |result: TensorId| program.tensors[result].ty.rank() > 0 && call.callee.fills_results();
        let scalars = Vec::from_iter(
            (call.args.len()..).zip(&call.results).filter(|result| !is_held(*result.1)),
        );
        let mut values = self.with_local(PLACE * count.max(1), |this, places| {
            let mut words = head.to_vec();
            words.extend([call.args.len(), count].map(|word| this.b.word(word as i64)));
            let args =
                call.args.iter().map(|&arg| (program.dtype(arg), program.as_whole(arg), Some(arg)));
            let results = call.results.iter().map(|&result| {
                (program.tensors[result].ty.dtype, is_held(result).then_some(result), None)
            });
            for (at, (dtype, tensor, arg)) in args.chain(results).enumerate() {
                let TensorWords { data, shape, strides, .. } = match tensor {
                    Some(tensor) => this.tensors[&tensor].clone(),
                    None => {
                        if let Some(value) = arg.map(|arg| this.eval(arg)) {
                            this.b.store(value, Address::field(places, PLACE * at));
                        }
                        let offset = this.b.word((PLACE * at) as i64);
                        TensorWords::scalar(this.b.add(places, offset))
                    }
                };
                let sparse = tensor.filter(|&tensor| program.tensors[tensor].ty.is_sparse());
                let rank = if sparse.is_some() { 0 } else { shape.len() };
                words.extend([
                    this.b.word(dtype as i64),
                    this.b.word(rank as i64),
                    this.holder(sparse),
                    data,
                ]);
                words.extend(shape[..rank].iter().chain(&strides[..rank]));
            }
            let word = this.b.described_host(service, description.clone(), &words, &call.place);
            let load = |&(at, &result): &(usize, &TensorId)| {
                let ty = &program.tensors[result].ty;
                let dtype = if ty.rank() == 0 { ty.dtype } else { DType::I64 };
                this.b.load(dtype, Address::field(places, PLACE * at), Stability::Changing)
            };
            scalars.iter().map(load).chain([word]).collect()
        });
        let word = values.pop().expect("the host gives it");
        self.tensors.extend(
            scalars.iter().map(|result| *result.1).zip(values.into_iter().map(TensorWords::scalar)),
        );
        word
    }

    pub fn factorise(&mut self, kind: Factorisation, call: &Call) {
        let program = self.cx.program;
        let [first, last] = [0, call.args.len() - 1]
            .map(|at| program.as_whole(call.args[at]).expect("the library takes tensors"));
        let (dtype, [zero, one]) =
            (program.dtype(call.args[0]), [0, 1].map(|value| self.b.word(value)));
        if let Some(blueprint) = program.blueprint(call.results[0]) {
            let [result, first, last] =
                [call.results[0], first, last].map(|tensor| self.holder(Some(tensor)));
            let (words, blueprint) = (
                [self.b.word(kind as i64), result, first, last],
                Description::Blueprint(Arc::new(blueprint)),
            );
            let descriptor = self.b.described_host(
                Service::FactoriseSparse,
                Some(blueprint),
                &words,
                &call.place,
            );
            return self.receive(call.results[0], descriptor);
        }
        let matrix = |this: &Self, tensor: TensorId| {
            let TensorWords { data, strides, .. } = &this.tensors[&tensor];
            [*data, strides[0], strides.get(1).copied().unwrap_or(zero)]
        };
        let run = |this: &mut Self, result: [Value; 3]| {
            if program.tensors[first].ty.is_sparse() {
                let (columns, right) = if first == last {
                    (one, [zero; 3])
                } else {
                    (this.tensors[&last].shape.get(1).copied().unwrap_or(one), matrix(this, last))
                };
                let head = [this.b.word(kind as i64), this.holder(Some(first)), columns];
                this.b.host(Service::SolveSparse, &[head, result, right].concat(), &call.place);
                return;
            }
            let shape = &this.tensors[&last].shape;
            let head = [
                this.b.word(kind as i64),
                this.b.word(dtype as i64),
                shape[0],
                shape.get(1).copied().unwrap_or(one),
            ];
            let words = [&head[..], &result, &matrix(this, first), &matrix(this, last)].concat();
            this.b.host(Service::Factorise, &words, &call.place);
        };
        if kind != Factorisation::LogDeterminant {
            return run(self, matrix(self, call.results[0]));
        }
        let values = self.with_local(dtype.size() * call.results.len(), |this, scalars| {
            run(this, [scalars, one, zero]);
            let load = |at: usize| {
                this.b.load(
                    program.tensors[call.results[at]].ty.dtype,
                    Address::field(scalars, at * dtype.size()),
                    Stability::Changing,
                )
            };
            (0..call.results.len()).map(load).collect()
        });
        self.tensors
            .extend(call.results.iter().copied().zip(values.into_iter().map(TensorWords::scalar)));
    }
}
