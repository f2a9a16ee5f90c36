//! Evaluates an expression at one point, or at one vector of points.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Generator;
use super::level::Position;
use crate::backend::cpu::machine::{self, Address, Motion, Type, Value, Values};
use crate::ir::{Args, Expr, FunctionId, IndexId, Op, Program, RoutineId};
use crate::loops::{Bound, DescentId, Nest};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// The values of the indices.
#[derive(Clone, Default)]
pub(super) struct Point {
    /// Each index is a value plus a constant. For the vector index, that is lane 0.
    pub indices: SmallVec<[(IndexId, Value, i64); 4]>,
    /// Where the descents that have been taken lead.
    pub positions: Rc<SecondaryMap<DescentId, Option<Position>>>,
    /// The target, if it is in a workspace.
    pub slot: Option<Address>,
    pub lanes: Option<Lanes>,
    /// Whether every [`Bound::Edge`] is known to hold.
    pub interior: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub index: IndexId,
    pub count: usize,
    /// How many lanes are in range, and their mask unless all are.
    pub active: Value,
    pub mask: Option<Value>,
    /// Which of two adjacent vectors this is, if their narrow parts are computed together.
    pub half: Option<usize>,
}

impl Point {
    pub fn with(&self, index: IndexId, value: Value, offset: i64) -> Point {
        let mut point = self.clone();
        point.indices.retain(|entry| entry.0 != index);
        point.indices.push((index, value, offset));
        point
    }

    pub fn get(&self, index: IndexId) -> Option<(Value, i64)> {
        self.indices.iter().find(|entry| entry.0 == index).map(|entry| (entry.1, entry.2))
    }
}

/// What holds for a set of expressions wherever they are evaluated.
pub(super) struct Facts<'a> {
    /// `None` outside a nest, where every subscript is tested and memory may change.
    pub nest: Option<&'a Nest>,
    /// The multiplication that is part of the addition to an accumulator. No other is fused: a product that
    /// is rounded in one place and not in another no longer cancels.
    fused: Option<Expr>,
    /// What can be computed for two vectors at once.
    pub narrow: FxHashSet<Expr>,
    /// The sums that are computed as `a * 1 + b`.
    pub multiplied_sums: FxHashSet<Expr>,
}

impl<'a> Facts<'a> {
    pub fn new(program: &Program, nest: &'a Nest) -> Self {
        let sum = &program.graph[nest.body];
        let fused = match (sum.op, &sum.args[..]) {
            (Op::Prim(Prim::Add | Prim::Sub), &[total, term])
                if nest.contracts && sum.dtype.is_float() =>
            {
                let is_accumulated = matches!(program.graph[total].op, Op::Param(..));
                (is_accumulated && program.graph[term].op == Op::Prim(Prim::Mul)).then_some(term)
            }
            _ => None,
        };
        Facts { nest: Some(nest), fused, ..Facts::plain() }
    }

    pub fn plain() -> Self {
        let [narrow, multiplied_sums] = Default::default();
        Facts { nest: None, fused: None, narrow, multiplied_sums }
    }

    pub fn bound(&self, access: Expr, axis: usize, point: &Point) -> Bound {
        match self.nest.map_or(Bound::Each, |nest| nest.bounds[&access][axis]) {
            Bound::Edge if point.interior => Bound::Hoisted,
            Bound::Edge => Bound::Each,
            bound => bound,
        }
    }
}

/// One evaluation in progress.
#[derive(Clone)]
pub(super) struct Evaluation<'a> {
    pub facts: &'a Facts<'a>,
    pub point: Point,
    params: Values,
    known: FxHashMap<Expr, Value>,
    /// The results of the routines that have been invoked.
    invoked: Vec<(RoutineId, Args, Vec<Value>)>,
}

impl<'a> Evaluation<'a> {
    pub fn new(facts: &'a Facts<'a>, point: &Point, params: &[Value]) -> Self {
        Evaluation {
            facts,
            point: point.clone(),
            params: params.into(),
            known: FxHashMap::default(),
            invoked: Vec::new(),
        }
    }
}

impl Generator<'_> {
    /// Evaluates an expression that uses no index.
    pub(super) fn invariant(&mut self, expr: Expr) -> Value {
        self.eval(&mut Evaluation::new(&Facts::plain(), &Point::default(), &[]), expr)
    }

    /// Uses an explicit stack, and recurses only into subscripts and the arms of branches.
    pub(super) fn eval(&mut self, state: &mut Evaluation<'_>, root: Expr) -> Value {
        let program = self.program;
        let mut pending: SmallVec<[Expr; 16]> = SmallVec::from_slice(&[root]);
        let mut selects = FxHashSet::default();
        while let Some(&expr) = pending.last() {
            if self.is_refused() {
                return self.b.constant(Scalar::zero(program.dtype(root)));
            }
            let node = &program.graph[expr];
            let is_known = |arg: &Expr| state.known.contains_key(arg);
            if is_known(&expr) {
                pending.pop();
                continue;
            }
            if let Some(lanes @ Lanes { half: Some(half), .. }) = state.point.lanes
                && state.facts.narrow.contains(&expr)
            {
                let value = self.half_of(state, lanes, half, expr);
                state.known.insert(expr, value);
                continue;
            }
            if node.op == Op::If
                && is_known(&node.args[0])
                && !selects.contains(&expr)
                && self.is_harmless(state, &node.args[1..])
            {
                selects.insert(expr);
            }
            let mut operands: SmallVec<[Expr; 4]> = match node.op {
                Op::If if !selects.contains(&expr) => node.args[..1].into(),
                Op::Padded(_) => node.args[node.args.len() - 1..].into(),
                Op::Read(_) | Op::Stored(..) => SmallVec::new(),
                _ => node.args.clone(),
            };
            let product = state
                .facts
                .fused
                .filter(|_| state.facts.nest.is_some_and(|nest| nest.body == expr));
            if let Some(product) = product {
                operands.pop();
                operands.extend_from_slice(&program.graph[product].args);
            }
            if let Some(&missing) = operands.iter().find(|arg| !is_known(arg)) {
                pending.push(missing);
                continue;
            }
            let args: Values = operands.iter().map(|arg| state.known[arg]).collect();
            let value = match product {
                Some(_) => {
                    let factor =
                        if node.op == Op::Prim(Prim::Sub) { self.negate(args[1]) } else { args[1] };
                    self.b.mul_add(factor, args[2], args[0])
                }
                None if state.facts.multiplied_sums.contains(&expr) => self.scale_add(
                    args[1],
                    if node.op == Op::Prim(Prim::Sub) { -1.0 } else { 1.0 },
                    args[0],
                ),
                None => self.apply(state, expr, &args),
            };
            state.known.insert(expr, value);
        }
        state.known[&root]
    }

    /// Evaluates an expression for both vectors of a pair, which the builder shares, and takes one half.
    fn half_of(&mut self, state: &Evaluation<'_>, lanes: Lanes, half: usize, expr: Expr) -> Value {
        let (first, offset) = state.point.get(lanes.index).expect("the vector loop is open");
        let mut point = state.point.with(lanes.index, first, offset - (half * lanes.count) as i64);
        let count = 2 * lanes.count;
        point.lanes = Some(Lanes { count, active: self.b.word(count as i64), half: None, ..lanes });
        let both = self.eval(&mut Evaluation::new(state.facts, &point, &[]), expr);
        let both = self.b.splat(both, count);
        self.b.emit(
            machine::Op::Half(half),
            Type { lanes: lanes.count, ..self.b.ty(both) },
            &[both],
            Motion::Free,
        )
    }

    /// Whether what is left to evaluate of `arms` can be evaluated even if it is not wanted.
    fn is_harmless(&self, state: &Evaluation<'_>, arms: &[Expr]) -> bool {
        let program = self.program;
        let remaining = program.post_order_by(arms.iter().copied(), |expr, node| {
            if state.known.contains_key(&expr) { &[] } else { &node.args }
        });
        remaining.into_iter().filter(|expr| !state.known.contains_key(expr)).all(|expr| {
            let node = &program.graph[expr];
            match node.op {
                Op::Native(_) | Op::Repeat(_) | Op::Invoke(..) | Op::Narrow(_) => false,
                Op::Padded(tensor) => {
                    !program.tensors[tensor].ty.is_sparse()
                        && node.subscripts().iter().all(|&at| !program.graph[at].can_fail)
                }
                Op::Prim(prim) => !prim.can_fail(
                    node.dtype,
                    node.args.last().and_then(|&last| program.as_const(last)),
                ),
                Op::Read(tensor) | Op::Stored(tensor, _) => {
                    !program.tensors[tensor].ty.is_sparse()
                        && (0..node.args.len())
                            .all(|axis| state.facts.bound(expr, axis, &state.point) != Bound::Each)
                }
                _ => true,
            }
        })
    }

    fn apply(&mut self, state: &mut Evaluation<'_>, expr: Expr, args: &[Value]) -> Value {
        let program = self.program;
        let (node, place) = (&program.graph[expr], program.graph.place(expr));
        let scalar = |this: &mut Self, args: &[Value]| match node.op {
            Op::Cast(dtype) => this.cast(args[0], program.dtype(node.args[0]), dtype),
            Op::Prim(prim) => this.arithmetic(prim, program.dtype(node.args[0]), args, place),
            Op::Native(native) => this.native(&program.natives[native], args, place),
            _ => unreachable!("calls are inlined"),
        };
        match node.op {
            Op::Const(value) => self.b.constant(value),
            Op::Param(at, _) => state.params[at],
            Op::Extent(tensor, axis) => self.tensors[&tensor].shape[axis],
            Op::Index(index) => self.index_value(&state.point, index),
            Op::Read(tensor) if node.args.is_empty() => self.tensors[&tensor].data,
            Op::Read(_) | Op::Padded(_) | Op::Stored(..) => {
                self.read(state, expr, args.first().copied())
            }
            // The routine that takes it looks it up.
            Op::Whole(_) => self.b.word(0),
            Op::Invoke(routine, result) => {
                if let Some(done) =
                    state.invoked.iter().find(|done| (done.0, &done.1) == (routine, &node.args))
                {
                    return done.2[result];
                }
                let words = |(&arg, &value): (&Expr, &Value)| {
                    if program.as_whole(arg).is_some() { self.words(arg) } else { vec![value] }
                };
                let words: Vec<_> = node.args.iter().zip(args).flat_map(words).collect();
                let results = self.invoke(routine, &words);
                state.invoked.push((routine, node.args.clone(), results.clone()));
                results[result]
            }
            Op::Repeat(function) => self.by_doubling(function, [args[0], args[1], args[2]]),
            Op::Narrow(dtype) => {
                self.narrow(args[0], [program.dtype(node.args[0]), dtype], state.point.lanes, place)
            }
            Op::Prim(_)
                if self.b.lanes(args) > 1
                    && let Some(dtype) = super::lanes::halves_type(program, expr) =>
            {
                let factors = [args[0], args[1]].map(|factor| self.b.bitcast(factor, dtype));
                let product = self.b.lanewise(machine::Op::MulHalves, dtype, &factors);
                self.b.bitcast(product, node.dtype)
            }
            Op::If if args.len() == 3 => self.b.select(args[0], args[1], args[2]),
            Op::If if self.b.ty(args[0]).is_vector() => self.by_lanes(state, expr),
            Op::If => self.lazy_branch(state, args[0], [node.args[1], node.args[2]]),
            _ if self.b.lanes(args) == 1
                || super::lanes::has_vector_form(program, expr, self.b.unit()) =>
            {
                scalar(self, args)
            }
            _ => {
                let lanes = self.b.lanes(args);
                let active = state
                    .point
                    .lanes
                    .map_or_else(|| self.b.word(lanes as i64), |lanes| lanes.active);
                self.each_lane(lanes, active, args, |this, _, parts| Some(scalar(this, parts)))
                    .expect("the lanes give values")
            }
        }
    }

    /// An [`Op::Repeat`], in as many steps as the count has bits.
    fn by_doubling(&mut self, function: FunctionId, [start, value, count]: [Value; 3]) -> Value {
        let (combine, [zero, one]) =
            (self.program.functions[function].body, [0, 1].map(|value| self.b.word(value)));
        let initial = [start, value, count];
        let carried = self.b.begin_loop(&initial);
        let (total, power, left) = (carried[0], carried[1], carried[2]);
        let (bit, rest) = (self.b.and(left, one), self.b.shift(Prim::Shr, left, 1));
        // Nothing is combined that is not needed, since it could fail.
        let next = [(bit, total), (rest, power)].map(|(needed, own)| {
            let is_needed = self.b.ne(needed, zero);
            self.branch(is_needed, false, |this, is_needed| {
                vec![if is_needed { this.combine(combine, own, power) } else { own }]
            })[0]
        });
        self.b.end_loop(&carried, &initial, &[next[0], next[1], rest], &[[zero, left]]);
        total
    }

    fn index_value(&mut self, point: &Point, index: IndexId) -> Value {
        let (value, offset) = point.get(index).expect("the index's loop is open");
        let first = self.b.offset(value, offset);
        let Some(lanes) = point.lanes.filter(|lanes| lanes.index == index) else { return first };
        let steps = self.b.emit(
            machine::Op::Iota,
            Type { dtype: DType::I64, lanes: lanes.count },
            &[],
            Motion::Free,
        );
        self.b.add(first, steps)
    }

    fn lazy_branch(&mut self, state: &mut Evaluation<'_>, test: Value, arms: [Expr; 2]) -> Value {
        // What both arms need comes first. Otherwise nested branches would repeat it exponentially.
        let [first, second] = arms.map(|arm| {
            self.program.post_order_by([arm], |expr, node| match node.op.accessed() {
                None if !state.known.contains_key(&expr) => node.strict_args(),
                _ => &[],
            })
        });
        let first: FxHashSet<_> = first.into_iter().collect();
        for shared in second.into_iter().filter(|expr| first.contains(expr)) {
            self.eval(state, shared);
        }
        self.branch(test, false, |this, taken| {
            vec![this.eval(&mut state.clone(), arms[usize::from(!taken)])]
        })[0]
    }

    /// The evaluation, narrowed to the lane whose number is `lane` plus `more`.
    pub(super) fn at_lane<'a>(
        &mut self,
        state: &Evaluation<'a>,
        lane: Option<Value>,
        more: usize,
    ) -> Evaluation<'a> {
        let mut narrowed = state.clone();
        narrowed.known.retain(|_, &mut value| !self.b.ty(value).is_vector());
        if let Some(Lanes { index, .. }) = narrowed.point.lanes.take() {
            let (first, offset) = state.point.get(index).expect("the vector loop is open");
            let first = lane.map_or(first, |lane| self.b.add(first, lane));
            narrowed.point = narrowed.point.with(index, first, offset + more as i64);
        }
        narrowed
    }

    /// Runs `body` for each active lane, with the evaluation narrowed to that lane. It also gets
    /// that lane of `extra`.
    pub(super) fn each_point(
        &mut self,
        state: &Evaluation<'_>,
        extra: &[Value],
        body: impl FnOnce(&mut Self, &mut Evaluation<'_>, &[Value]) -> Option<Value>,
    ) -> Option<Value> {
        let args = [&state.params[..], extra].concat();
        let (count, active) = match state.point.lanes {
            Some(lanes) => (lanes.count, lanes.active),
            None => (self.b.lanes(&args), self.b.word(self.b.lanes(&args) as i64)),
        };
        self.each_lane(count, active, &args, |this, lane, parts| {
            let (params, extra) = parts.split_at(state.params.len());
            let mut narrowed =
                Evaluation { params: params.into(), ..this.at_lane(state, Some(lane), 0) };
            body(this, &mut narrowed, extra)
        })
    }

    /// Evaluates `expr` one lane at a time.
    pub(super) fn by_lanes(&mut self, state: &Evaluation<'_>, expr: Expr) -> Value {
        self.each_point(state, &[], |this, narrowed, _| Some(this.eval(narrowed, expr)))
            .expect("the lanes give values")
    }
}
