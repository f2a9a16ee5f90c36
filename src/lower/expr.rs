//! Lowers the expressions at one point.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::level::Position;
use super::{Actions, Context, Tensors};
use crate::error::Place;
use crate::fault::{FAULT_VALUES, Fault};
use crate::ir::{Args, Expr, IndexId, ListPart, Op, RoutineId};
use crate::loops::{self, Build, Builder, Kind, Likelihood, Type, Value, Values};
use crate::schedule::{Bound, IteratorId, LoopKind, Nest};
use crate::target::tuning::{MAX_CONJUNCTS, SELECTED_COST, UNGUARDED_COST};
use crate::tensor::{DType, Scalar};
use crate::world::{Native, Prim};

/// What the open loops of a nest have found.
#[derive(Clone, Default)]
pub(super) struct Point {
    indices: SmallVec<[(IndexId, Value); 4]>,
    /// Where the level iterators stand.
    pub positions: Rc<SecondaryMap<IteratorId, Option<Position>>>,
}

impl Point {
    pub fn with(&self, index: IndexId, value: Value) -> Point {
        let mut point = self.clone();
        point.indices.retain(|entry| entry.0 != index);
        point.indices.push((index, value));
        point
    }

    pub fn get(&self, index: IndexId) -> Option<Value> {
        self.indices.iter().find(|entry| entry.0 == index).map(|entry| entry.1)
    }
}

pub(super) struct Evaluator<'a> {
    pub cx: Context<'a>,
    pub b: &'a mut Builder,
    pub tensors: &'a mut Tensors,
    /// Outside a nest, every subscript is tested.
    pub nest: Option<&'a Nest>,
    pub point: Point,
    params: Values,
    known: FxHashMap<Expr, Value>,
    /// The keys of `known` in order, so that an arm can forget its own.
    trail: Vec<Expr>,
    /// The results of the routines that have been invoked.
    invoked: Vec<(RoutineId, Args, Vec<Value>)>,
}

impl Build for Evaluator<'_> {
    fn builder(&mut self) -> &mut Builder {
        self.b
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(cx: Context<'a>, b: &'a mut Builder, tensors: &'a mut Tensors) -> Self {
        let (point, params, known, trail, invoked) = Default::default();
        Evaluator { cx, b, tensors, nest: None, point, params, known, trail, invoked }
    }

    pub fn at(self, nest: &'a Nest, point: &Point) -> Self {
        Evaluator { nest: Some(nest), point: point.clone(), ..self }
    }

    pub fn with_params(self, params: &[Value]) -> Self {
        Evaluator { params: params.into(), ..self }
    }

    pub fn all(&mut self, roots: &[Expr]) -> Vec<Value> {
        roots.iter().map(|&root| self.eval(root)).collect()
    }

    /// Uses an explicit stack, and recurses only into subscripts and the arms of branches.
    pub fn eval(&mut self, root: Expr) -> Value {
        let program = self.cx.program;
        let mut pending: SmallVec<[Expr; 16]> = SmallVec::from_slice(&[root]);
        let mut selects = FxHashSet::default();
        while let Some(&expr) = pending.last() {
            if self.b.is_full() {
                return self.b.zero(program.dtype(root));
            }
            let (node, is_known) =
                (&program.graph[expr], |arg: &Expr| self.known.contains_key(arg));
            if is_known(&expr) {
                pending.pop();
                continue;
            }
            if node.op == Op::If
                && is_known(&node.args[0])
                && !selects.contains(&expr)
                && self.is_select(expr)
            {
                selects.insert(expr);
            }
            if node.op == Op::If
                && is_known(&node.args[0])
                && !selects.contains(&expr)
                && let Some(at) = self.guarded_branch(&pending)
            {
                let value = self.under_conjunction(expr, pending[at]);
                self.remember(pending[at], value);
                pending.truncate(at);
                continue;
            }
            let product = self.fused_product(expr);
            let operands: Args = match (node.op, product) {
                (_, Some(product)) => {
                    [&node.args[..1], &program.graph[product].args].concat().into()
                }
                (Op::If, _) if !selects.contains(&expr) => node.args[..1].into(),
                (Op::Padded(_), _) => node.args[node.args.len() - 1..].into(),
                (Op::Read(_) | Op::Stored(..) | Op::Position(..), _) => Args::new(),
                _ => node.args.clone(),
            };
            if let Some(&missing) = operands.iter().find(|arg| !is_known(arg)) {
                pending.push(missing);
                continue;
            }
            let args: Values = operands.iter().map(|arg| self.known[arg]).collect();
            let value = match product {
                Some(_) => self.multiply_add(node.op, args[0], [args[1], args[2]]),
                None if self.is_multiplied_sum(expr) => {
                    let one = self.b.constant(Scalar::from_int(node.dtype, 1));
                    self.multiply_add(node.op, args[0], [one, args[1]])
                }
                None => self.apply(expr, &args),
            };
            self.remember(expr, value);
        }
        self.known[&root]
    }

    pub fn remember(&mut self, expr: Expr, value: Value) {
        self.known.insert(expr, value);
        self.trail.push(expr);
    }

    /// If the last that is pending is an `a && b` in the test of a branch, whose arm repeats a costly part of `b`: where that branch is.
    fn guarded_branch(&self, pending: &[Expr]) -> Option<usize> {
        let (program, last) = (self.cx.program, pending.len() - 1);
        let is_conjunction =
            |expr: Expr| program.as_const(program.graph[expr].args[2]) == Some(Scalar::Bool(false));
        let is_tested = |&at: &usize| {
            let outer = &program.graph[pending[at]];
            is_conjunction(pending[at + 1])
                && outer.op == Op::If
                && outer.args[0] == pending[at + 1]
                && (program.as_const(outer.args[2]).is_some()
                    || self.known.contains_key(&outer.args[2]))
        };
        let at = (0..last).rev().take(MAX_CONJUNCTS).take_while(is_tested).last()?;
        let arm = |&branch: &Expr| program.graph[branch].args[1];
        if program.has_found(pending[last]) {
            return Some(at);
        }
        let later: FxHashSet<_> = self
            .remaining(&Vec::from_iter(pending[at..last].iter().map(arm)))
            .into_iter()
            .collect();
        let shared =
            self.remaining(&[arm(&pending[last])]).into_iter().filter(|expr| later.contains(expr));
        let cost: u32 = shared.filter_map(|expr| program.as_prim(expr)).map(Prim::cost).sum();
        (cost > UNGUARDED_COST).then_some(at)
    }

    /// Evaluates a branch inside the arm of `conjunction` that evaluates its second test, so that they share their work.
    fn under_conjunction(&mut self, conjunction: Expr, branch: Expr) -> Value {
        let graph = &self.cx.program.graph;
        let [first, second] = [0, 1].map(|at| graph[conjunction].args[at]);
        self.branch(self.known[&first], Likelihood::Usual, |this, holds| {
            vec![this.in_arm(|this| {
                if !holds {
                    return this.eval(graph[branch].args[2]);
                }
                let value = this.eval(second);
                this.remember(conjunction, value);
                this.eval(branch)
            })]
        })[0]
    }

    /// The multiplication that is part of an addition to an accumulator. No other is fused: a product that
    /// is rounded in one place and not in another no longer cancels.
    fn fused_product(&self, sum: Expr) -> Option<Expr> {
        let (program, graph) = (self.cx.program, &self.cx.program.graph);
        let (Op::Prim(Prim::Add | Prim::Sub), &[total, term]) =
            (graph[sum].op, &graph[sum].args[..])
        else {
            return None;
        };
        let is_step = matches!(graph[total].op, Op::Param(..))
            && self.nest.is_some_and(|nest| nest.has_operators && nest.values.contains(&sum));
        // The first step of a sum that has been written out. It rounds once either way.
        let is_first = program.as_const(total).is_some_and(|start| start.to_bits() == 0);
        let fuses = self.cx.schedule.contracts
            && graph[sum].dtype.is_inexact()
            && !graph[sum].dtype.is_half();
        (fuses && graph[term].op == Op::Prim(Prim::Mul) && (is_first || is_step)).then_some(term)
    }

    /// Whether it is a sum under the minimum or maximum of a register tile, whose multipliers would idle.
    fn is_multiplied_sum(&self, sum: Expr) -> bool {
        let (graph, Some(nest)) = (&self.cx.program.graph, self.nest) else { return false };
        let body = &graph[nest.values[0]];
        self.cx.target.adds_apart
            && matches!(graph[sum].op, Op::Prim(Prim::Add | Prim::Sub))
            && matches!(body.op, Op::Prim(Prim::Min | Prim::Max))
            && body.dtype.is_float()
            && !body.dtype.is_half()
            && body.args.contains(&sum)
            && nest.loops.iter().any(|each| matches!(each.kind, LoopKind::Jam(_)))
    }

    /// `total ± a * b`, as `sum` says.
    fn multiply_add(&mut self, sum: Op, total: Value, [mut a, b]: [Value; 2]) -> Value {
        if sum == Op::Prim(Prim::Sub) {
            a = self.b.prim(Prim::Neg, &[a]);
        }
        self.b.apply(loops::Op::MulAdd, self.b.ty(total).dtype, &[a, b, total])
    }

    /// What some expressions need that has not been evaluated, operands first.
    fn remaining(&self, roots: &[Expr]) -> Vec<Expr> {
        let mut remaining = self.cx.program.post_order_by(roots.iter().copied(), |expr, node| {
            if self.known.contains_key(&expr) { &[] } else { &node.args }
        });
        remaining.retain(|expr| !self.known.contains_key(expr));
        remaining
    }

    /// Whether both arms of a branch are evaluated. What is left of them must be harmless where it is not
    /// wanted, and not too costly. It must be cheap if the test is on indices alone, and so holds for long stretches.
    fn is_select(&self, branch: Expr) -> bool {
        let program = self.cx.program;
        let (test, arms) =
            (&program.graph[program.graph[branch].args[0]], &program.graph[branch].args[1..]);
        let remaining = self.remaining(arms);
        let is_on_indices = !test.reads && !test.has_params && !test.indices.is_empty();
        // Two indices are seldom equal, so the other arm runs nearly everywhere.
        let usual = match test.op {
            Op::Prim(Prim::Ne) if is_on_indices => &arms[..1],
            Op::Prim(Prim::Eq) if is_on_indices => &arms[1..],
            _ => &[],
        };
        let usual: FxHashSet<_> = self.remaining(usual).into_iter().collect();
        let is_spared = |expr: &&Expr| {
            !usual.contains(expr) && self.nest.is_none_or(|nest| !nest.certain.contains(expr))
        };
        let cost: u32 = remaining
            .iter()
            .filter(is_spared)
            .filter_map(|&expr| program.as_prim(expr))
            .map(Prim::cost)
            .sum();
        cost <= if is_on_indices { UNGUARDED_COST } else { SELECTED_COST }
            && remaining.into_iter().all(|expr| {
                let node = &program.graph[expr];
                match node.op {
                    Op::Native(_) | Op::Repeat(_) | Op::Invoke(..) | Op::Narrow(_) => false,
                    Op::Position(..) | Op::Fail(..) => false,
                    Op::List(_, part) => part == ListPart::Count,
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
                            && (self.nest.is_some() || node.args.is_empty())
                            && (0..node.args.len())
                                .all(|axis| self.bound(expr, axis) != Bound::Each)
                    }
                    _ => true,
                }
            })
    }

    fn apply(&mut self, expr: Expr, args: &[Value]) -> Value {
        let program = self.cx.program;
        let (node, place) = (&program.graph[expr], program.graph.place(expr));
        match node.op {
            Op::Const(value) => self.b.constant(value),
            Op::Param(at, _) => self.params[at],
            Op::Extent(tensor, axis) => self.tensors[&tensor].shape[axis],
            Op::Index(index) => self.point.get(index).expect("the index's loop is open"),
            Op::Read(tensor) if node.args.is_empty() => self.tensors[&tensor].data,
            Op::Read(_) | Op::Padded(_) | Op::Stored(..) | Op::Position(..) => {
                self.read(expr, args.first().copied())
            }
            Op::List(tensor, part) => self.list(tensor, part, &node.args, args),
            Op::Usually => args[0],
            Op::Fail(refusal, dtype) => {
                let always = self.b.truth(true);
                self.b.check(
                    always,
                    refusal.fault(program),
                    &args[..args.len().min(FAULT_VALUES)],
                    place,
                );
                self.b.zero(dtype)
            }
            // The routine that takes it looks it up.
            Op::Whole(_) => self.b.word(0),
            Op::Invoke(routine, result) => self.invoke(routine, &node.args, args, place)[result],
            Op::Repeat(function) => {
                self.repeated(&[program.functions[function].body], &args[..1], &args[1..2], args[2])
                    [0]
            }
            Op::Narrow(dtype) => self.narrow(args[0], dtype, place),
            Op::Cast(dtype) => self.b.cast(args[0], dtype),
            Op::Prim(_) if let Some(bits) = self.natural_division(expr, args[0]) => bits,
            Op::Prim(prim) => self.primitive(prim, args, place),
            Op::Native(native) => self.native(program.natives[native].clone(), args, place),
            Op::If if args.len() == 3 => self.b.select(args[0], args[1], args[2]),
            Op::If => self.lazy_branch(args[0], [node.args[1], node.args[2]]),
            Op::Call(_) | Op::Absorbing(_) => unreachable!("calls are inlined"),
        }
    }

    /// A division by a power of two of what the ranges show not to be negative, as a shift or a mask.
    fn natural_division(&mut self, expr: Expr, dividend: Value) -> Option<Value> {
        let program = self.cx.program;
        let (prim, written, divisor) =
            program.as_division(expr).filter(|division| division.2.count_ones() == 1)?;
        (program.dtype(expr) == DType::I64
            && program.is_natural(&program.linear(written), &self.nest?.ranges))
        .then_some(())?;
        if prim == Prim::Rem {
            let mask = self.b.word(divisor - 1);
            return Some(self.b.and(dividend, mask));
        }
        let (bits, count) = (
            self.b.cast(dividend, DType::U64),
            self.b.constant(crate::Scalar::U64(divisor.ilog2().into())),
        );
        let quotient = self.b.prim(Prim::Shr, &[bits, count]);
        Some(self.b.cast(quotient, DType::I64))
    }

    fn native(&mut self, native: std::sync::Arc<Native>, args: &[Value], place: &Place) -> Value {
        let ty = Type::scalar(native.result);
        self.b.step(Kind::Native(native, place.clone()), args, Vec::new(), &[ty])[0]
    }

    fn primitive(&mut self, prim: Prim, args: &[Value], place: &Place) -> Value {
        let dtype = self.b.ty(args[0]).dtype;
        match prim {
            Prim::Pow if !dtype.is_inexact() => {
                return self.native(Native::from_prim(prim, dtype), args, place);
            }
            Prim::Div | Prim::Rem if !dtype.is_inexact() => {
                let zero = self.b.zero(dtype);
                let is_zero = self.b.eq(args[1], zero);
                self.b.check(is_zero, Fault::DivisionByZero(dtype), &args[..1], place);
            }
            _ => {}
        }
        self.b.prim(prim, args)
    }

    /// A cast between integer types that fails if it changes the value.
    fn narrow(&mut self, value: Value, to: DType, place: &Place) -> Value {
        let from = self.b.ty(value).dtype;
        let [least, greatest] = [f64::NEG_INFINITY, f64::INFINITY].map(|bound| {
            let bound = Scalar::exactly(from, Scalar::from_float(to, bound).to_i128()).ok()?;
            Some(self.b.constant(bound))
        });
        let sides = [least.map(|least| [value, least]), greatest.map(|greatest| [greatest, value])];
        let tests: Vec<_> =
            sides.into_iter().flatten().map(|[low, high]| self.b.lt(low, high)).collect();
        let misfits = self.b.any(&tests);
        self.b.check(misfits, Fault::Overflow(from, to), &[value], place);
        self.b.cast(value, to)
    }

    /// What `combine` makes of two sets of totals.
    pub fn combined(&mut self, combine: &[Expr], a: &[Value], b: &[Value]) -> Vec<Value> {
        Evaluator::new(self.cx, self.b, self.tensors).with_params(&[a, b].concat()).all(combine)
    }

    /// `totals`, combined with `count` copies of `elements`, in as many steps as the count has bits.
    pub fn repeated(
        &mut self,
        combine: &[Expr],
        totals: &[Value],
        elements: &[Value],
        count: Value,
    ) -> Vec<Value> {
        let [zero, one] = [0, 1].map(|value| self.b.word(value));
        let has_more = |carried: &[Value]| [loops::Test::Below(zero, carried[0])];
        let last =
            self.repeat_while(&[&[count], totals, elements].concat(), has_more, |this, carried| {
                let (left, (totals, powers)) = (carried[0], carried[1..].split_at(totals.len()));
                let (bit, rest) = (this.b.and(left, one), this.b.floor_div(left, 2));
                // Nothing is combined that is not needed, since it could fail.
                let [totals, powers] = [(bit, totals), (rest, powers)].map(|(needed, old)| {
                    let is_needed = this.b.ne(needed, zero);
                    this.branch(is_needed, Likelihood::Usual, |this, is_needed| {
                        if is_needed { this.combined(combine, old, powers) } else { old.into() }
                    })
                });
                [vec![rest], totals, powers].concat()
            });
        last[1..=totals.len()].into()
    }

    /// All the results of a routine. It runs once for equal arguments.
    fn invoke(
        &mut self,
        routine: RoutineId,
        args: &Args,
        values: &[Value],
        place: &Place,
    ) -> &[Value] {
        let done = self.invoked.iter().position(|done| (done.0, &done.1) == (routine, args));
        let at = done.unwrap_or_else(|| {
            let mut actions = Actions { cx: self.cx, b: self.b, tensors: self.tensors };
            self.invoked.push((
                routine,
                args.clone(),
                actions.invoke(routine, args, values, place),
            ));
            self.invoked.len() - 1
        });
        &self.invoked[at].2
    }

    /// Runs `body` in an arm of a branch, and forgets what it has evaluated.
    pub fn in_arm<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (known, invoked) = (self.trail.len(), self.invoked.len());
        let result = body(self);
        self.trail.drain(known..).for_each(|expr| _ = self.known.remove(&expr));
        self.invoked.truncate(invoked);
        result
    }

    fn lazy_branch(&mut self, test: Value, arms: [Expr; 2]) -> Value {
        let graph = &self.cx.program.graph;
        if let (Op::Fail(refusal, _), values) = (graph[arms[1]].op, &graph[arms[1]].args)
            && let Some(values) = values
                .iter()
                .map(|value| self.known.get(value).copied())
                .collect::<Option<Vec<_>>>()
            && values.len() <= FAULT_VALUES
        {
            let failed = self.b.prim(Prim::Not, &[test]);
            self.b.check(failed, refusal.fault(self.cx.program), &values, graph.place(arms[1]));
            return self.eval(arms[0]);
        }
        // What both arms need comes first. Otherwise nested branches would repeat it exponentially.
        let [first, second] = arms.map(|arm| {
            self.cx.program.post_order_by([arm], |expr, node| match node.op.accessed() {
                None if !self.known.contains_key(&expr) => node.strict_args(),
                _ => &[],
            })
        });
        let first: FxHashSet<_> = first.into_iter().collect();
        for shared in second.into_iter().filter(|expr| first.contains(expr)) {
            self.eval(shared);
        }
        // So does what the point needs later in any case. A sparse nest counts what its gaps spare as that.
        if let Some(nest) = self.nest.filter(|nest| nest.traversal.is_none()) {
            for later in
                self.remaining(&arms).into_iter().filter(|expr| nest.certain.contains(expr))
            {
                self.eval(later);
            }
        }
        self.branch(test, Likelihood::Usual, |this, taken| {
            vec![this.in_arm(|this| this.eval(arms[usize::from(!taken)]))]
        })[0]
    }
}
