//! Lowers the actions of a function: memory, scalars, branches and loops.

use super::expr::Evaluator;
use super::{Actions, Site, TensorWords};
use crate::error::Place;
use crate::fault::Fault;
use crate::ir::{Argument, Expr, Loop, Op, Range, TensorId};
use crate::limits::MAX_EXTENT;
use crate::loops::host::{Holder, HostCall, Service};
use crate::loops::{Build, Carry, For, Kind, Likelihood, Mark, Test, Type, Value, Values, Vector};
use crate::schedule::{Action, Body, Buffer, Pace};
use crate::target::tuning::UNPOLLED_POINTS;
use crate::tensor::DType;

impl Evaluator<'_> {
    /// Evaluates the bounds of a range, and checks them against the limit on extents.
    pub fn limited(&mut self, range: Range, place: &Place) -> [Value; 2] {
        [range.start, range.end].map(|bound| {
            let bound = self.eval(bound);
            let (shifted, span) =
                (self.b.offset(bound, MAX_EXTENT), self.b.word(2 * MAX_EXTENT + 1));
            let (is_huge, index) =
                (self.b.outside(shifted, span), self.cx.program.indices[range.index].clone());
            self.b.check(is_huge, Fault::HugeRange { index }, &[bound], place);
            bound
        })
    }
}

impl Actions<'_> {
    pub fn evaluator(&mut self) -> Evaluator<'_> {
        Evaluator::new(self.cx, self.b, self.tensors)
    }

    /// Evaluates an expression that uses no index.
    pub fn eval(&mut self, expr: Expr) -> Value {
        self.evaluator().eval(expr)
    }

    pub fn actions(&mut self, actions: &[Action]) {
        for action in actions {
            if self.cx.site == Site::Queue {
                self.queued_action(action)
            } else {
                self.action(action)
            }
        }
    }

    pub fn action(&mut self, action: &Action) {
        match action {
            Action::Require(requirement) => {
                let extents = requirement.extents.map(|extent| self.eval(extent));
                let differ = self.b.ne(extents[0], extents[1]);
                self.b.check(differ, requirement.fault.clone(), &extents, &requirement.place);
            }
            Action::Limit(range, place) => _ = self.evaluator().limited(*range, place),
            Action::Acquire(tensor, place) => self.acquire(*tensor, place),
            Action::Release(tensor) => {
                self.release(self.tensors[tensor].holder.expect("a temporary has a holder"))
            }
            Action::Scalar(tensor, value) => {
                let value = self.eval(*value);
                self.tensors.insert(*tensor, TensorWords::scalar(value));
            }
            Action::Store { write, value, place } => {
                let mut evaluator = self.evaluator();
                let (value, address) =
                    (evaluator.eval(*value), evaluator.target_address(write, place));
                self.b.store(value, address);
            }
            Action::Convert(conversion) => self.convert(conversion),
            Action::Run(nests) => self.run(nests),
            Action::Branch { test, arms, results } => {
                let words = self.either_arm(*test, arms, results);
                self.receive_all(results, &words);
            }
            // The lanes of a nest may have different ranges.
            Action::Repeat(header, body, _)
                if header.is_conditional || matches!(self.cx.site, Site::Nest | Site::Queue) =>
            {
                self.carry(header, body)
            }
            Action::Repeat(header, body, pace) => self.count_through(header, body, *pace),
            Action::Call(call) => self.call(call),
            Action::Segment(..) => unreachable!("only the entry of a task has segments"),
        }
    }

    fn acquire(&mut self, tensor: TensorId, place: &Place) {
        let (data, buffer) = (&self.cx.program.tensors[tensor], self.cx.schedule.buffers[&tensor]);
        if let Buffer::InPlace(old) = buffer {
            return self.hold(tensor, self.tensors[&old].clone());
        }
        let shape: Values = self.evaluator().all(&data.shape).into();
        let words = match buffer {
            // The host finds the memory as the entries come.
            _ if data.ty.is_sparse() => {
                let holder = match buffer {
                    Buffer::Output(position) => {
                        self.b.word(Holder::Output(position).to_word() as i64)
                    }
                    _ => self.pooled(0, &[], place),
                };
                let fill = data.fill.map(|fill| self.eval(fill));
                TensorWords {
                    holder: Some(holder),
                    shape,
                    fill,
                    ..TensorWords::scalar(self.b.word(0))
                }
            }
            Buffer::Output(position) => {
                self.fit(position, tensor, &shape, place);
                self.argument(tensor, Argument::Output(position), Some(shape))
            }
            // The group's launch finds the memory. Until then, only the shape counts.
            Buffer::Tile(_) => TensorWords { shape, ..TensorWords::scalar(self.b.word(0)) },
            _ => self.scratch(tensor, shape, place),
        };
        self.hold(tensor, words);
    }

    /// Notes where a tensor is. Only the loops that are open can change it.
    pub fn hold(&mut self, tensor: TensorId, words: TensorWords) {
        self.tensors.insert(tensor, TensorWords { loop_depth: self.cx.loop_depth, ..words });
    }

    /// The holder of memory from the pool, for elements of this size.
    pub fn pooled(&mut self, size: usize, shape: &[Value], place: &Place) -> Value {
        let words = [0, size, shape.len()].map(|word| self.b.word(word as i64));
        self.b.host(Service::Acquire, &[&words[..], shape].concat(), place)
    }

    /// Asks the host for the memory of a dense tensor.
    pub fn find_memory(
        &mut self,
        service: Service,
        words: &[Value],
        tensor: TensorId,
        place: &Place,
    ) -> Value {
        let data = &self.cx.program.tensors[tensor];
        let note = data
            .why_dense
            .as_ref()
            .map(|why| format!("`{}` has every element, because {why}", data.name).into());
        let call = HostCall { service, description: None, place: Some(place.clone()), note };
        self.b.step(Kind::Host(call), words, Vec::new(), &[Type::WORD])[0]
    }

    pub fn scratch(&mut self, tensor: TensorId, shape: Values, place: &Place) -> TensorWords {
        let words = [0, self.cx.program.tensors[tensor].ty.dtype.size(), shape.len()]
            .map(|word| self.b.word(word as i64));
        let holder =
            self.find_memory(Service::Acquire, &[&words[..], &shape].concat(), tensor, place);
        let strides = self.row_major_strides(&shape);
        TensorWords {
            holder: Some(holder),
            shape,
            strides,
            ..TensorWords::scalar(self.b.field(holder, 0))
        }
    }

    pub fn row_major_strides(&mut self, shape: &[Value]) -> Values {
        let mut strides: Values = shape.iter().map(|_| self.b.word(1)).collect();
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = self.b.mul(strides[axis], shape[axis]);
        }
        strides
    }

    pub fn release(&mut self, holder: Value) {
        let call =
            HostCall { service: Service::Release, description: None, place: None, note: None };
        self.b.step(Kind::Host(call), &[holder], Vec::new(), &[Type::WORD]);
    }

    /// The values in which a scalar or a tensor crosses the edge of a block.
    pub fn words(&mut self, value: Expr) -> Vec<Value> {
        let Some(tensor) = self.cx.program.as_whole(value) else { return vec![self.eval(value)] };
        let (words, ty) = (&self.tensors[&tensor], &self.cx.program.tensors[tensor].ty);
        let holder = words.holder.unwrap_or_else(|| self.b.word(0));
        let strides =
            (0..ty.rank()).filter(|&axis| ty.has_stride(axis)).map(|axis| words.strides[axis]);
        let rest = strides.chain(words.arrays.iter().copied()).chain(words.fill);
        [words.data, holder].into_iter().chain(words.shape.iter().copied()).chain(rest).collect()
    }

    /// The types of a tensor's [words](Self::words).
    pub fn word_types(&self, tensor: TensorId) -> Vec<DType> {
        let ty = &self.cx.program.tensors[tensor].ty;
        if ty.rank() == 0 {
            return vec![ty.dtype];
        }
        let count = 2
            + ty.rank()
            + (0..ty.rank()).filter(|&axis| ty.has_stride(axis)).count()
            + ty.array_words();
        std::iter::repeat_n(DType::I64, count).chain(ty.is_sparse().then_some(ty.dtype)).collect()
    }

    /// Holds a tensor that comes as [words](Self::words), which it takes from the front of a list.
    pub fn take(&mut self, tensor: TensorId, words: &mut &[Value]) {
        let mut next = || *words.split_off_first().expect("each word was sent");
        let (data, mut held) = (&self.cx.program.tensors[tensor], TensorWords::scalar(next()));
        let (ty, one) = (&data.ty, self.b.word(1));
        if ty.rank() > 0 {
            held.holder = Some(next());
            held.shape = (0..ty.rank()).map(|_| next()).collect();
            held.strides =
                (0..ty.rank()).map(|axis| if ty.has_stride(axis) { next() } else { one }).collect();
            held.arrays = (0..ty.array_words()).map(|_| next()).collect();
            let (sent, constant) = (
                ty.is_sparse().then(next),
                data.fill.and_then(|fill| self.cx.program.as_const(fill)),
            );
            held.fill = constant.map(|fill| self.b.constant(fill)).or(sent);
        }
        self.hold(tensor, held);
    }

    /// The tensor whose memory one stays in, and which is held already.
    fn staying(&self, tensor: TensorId) -> Option<TensorId> {
        if let Some(&Buffer::InPlace(old)) = self.cx.schedule.buffers.get(&tensor) {
            Some(old)
        } else {
            None
        }
    }

    /// The words of the values that are not where their receivers are already.
    fn send_all(&mut self, values: &[Expr], receivers: &[TensorId]) -> Vec<Value> {
        let mut words = Vec::new();
        for (&value, &receiver) in values.iter().zip(receivers) {
            if self.staying(receiver).is_none() {
                words.extend(self.words(value));
            }
        }
        words
    }

    pub fn receive_all(&mut self, receivers: &[TensorId], mut words: &[Value]) {
        for &tensor in receivers {
            match self.staying(tensor) {
                Some(old) => self.hold(tensor, self.tensors[&old].clone()),
                None => self.take(tensor, &mut words),
            }
        }
    }

    fn body(&mut self, body: &Body, receivers: &[TensorId]) -> Vec<Value> {
        self.actions(&body.actions);
        self.send_all(&body.results, receivers)
    }

    /// The words that a branch gives.
    fn either_arm(&mut self, test: Expr, arms: &[Body; 2], results: &[TensorId]) -> Vec<Value> {
        let node = &self.cx.program.graph[test];
        let arm = |this: &mut Self, holds: bool| this.body(&arms[usize::from(!holds)], results);
        if node.op == Op::Usually {
            let holds = self.eval(test);
            let fails = self.b.not(holds);
            return self.branch(fails, Likelihood::Rare, |this, fails| arm(this, !fails));
        }
        // Two branches spare the outcome of a search its flag.
        let is_split = arms[1].actions.is_empty() && self.cx.program.has_found(test);
        let first = self.eval(if is_split { node.args[0] } else { test });
        self.branch(first, Likelihood::Usual, |this, holds| match holds && is_split {
            true => this.either_arm(node.args[1], arms, results),
            false => arm(this, holds),
        })
    }

    /// A user's loop over a range.
    fn count_through(&mut self, header: &Loop, body: &Body, pace: Pace) {
        let range = header.range.map(|bound| self.eval(bound));
        let initial = self.send_all(&header.initial, &header.carried);
        let mark = match pace.together {
            Some(copies) if self.cx.site == Site::Host => Mark::Vector(Vector {
                is_repeatable: false,
                copies,
                carry: Carry::Nothing,
                streams: None,
                prefetches: None,
            }),
            _ => Mark::Serial,
        };
        let each = For {
            mark,
            body_cost: pace.cost,
            written_out_cost: pace.is_plain.then_some(pace.cost as usize),
        };
        let is_brief = pace.is_one_fibre
            || pace.is_plain
                && self.b.known_length(range).is_some_and(|length| length <= UNPOLLED_POINTS);
        let name = self.cx.program.tensor_label(header.counter);
        self.cx.loop_depth += 1;
        let last = self.region(Kind::Nest(name.into()), &[], &[], |this, _| {
            this.marked(each, range, &initial, None, |this, at, words| {
                this.tensors.insert(header.counter, TensorWords::scalar(at));
                this.receive_all(&header.carried, words);
                if !is_brief {
                    this.b.poll(&header.place);
                }
                this.body(body, &header.carried)
            })
        });
        self.cx.loop_depth -= 1;
        self.receive_all(&header.carried, &last);
        self.tensors.insert(header.counter, TensorWords::scalar(self.b.max(range[0], range[1])));
    }

    /// Any loop of a user's. It carries its counter, and then its values, of which the first is its condition if it has one.
    fn carry(&mut self, header: &Loop, body: &Body) {
        let ([start, end], one) = (header.range.map(|bound| self.eval(bound)), self.b.word(1));
        let is_endless = header.is_conditional && self.b.integer(end) == Some(i64::MAX);
        let tests = |words: &[Value]| {
            let condition = header.is_conditional.then(|| Test::Holds(words[1]));
            condition.into_iter().chain((!is_endless).then_some(Test::Below(words[0], end)))
        };
        let receive = |this: &mut Self, words: &[Value]| {
            this.tensors.insert(header.counter, TensorWords::scalar(words[0]));
            this.receive_all(&header.carried, &words[1..]);
        };
        let initial = [vec![start], self.send_all(&header.initial, &header.carried)].concat();
        let last = self.repeat_while(&initial, tests, |this, words| {
            receive(this, words);
            this.b.poll(&header.place);
            let next = this.body(body, &header.carried);
            [vec![this.b.advance(words[0], one)], next].concat()
        });
        receive(self, &last);
    }
}
