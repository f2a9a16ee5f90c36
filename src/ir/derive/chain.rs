//! The chain rule within one expression, in both directions.
//!
//! A derivative is never evaluated on a side that is not taken: it stays under the conditions of
//! that side. Where those are lost, because the derivative has been stored or summed, it is
//! multiplied by [`Arithmetic::Times`], so that its zeros win over a NaN.
//!
//! A complex number counts as two real ones. A tangent is multiplied by a partial derivative, and an adjoint by
//! the conjugate of that. Where either belongs to a real number, it is the real part of the product.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Arithmetic, Deriver};
use crate::error::Result;
use crate::ir::{Args, Expr, FunctionId, Op, Statement};
use crate::limits::with_stack;
use crate::world::Prim;

/// Tests with their outcomes. Each is evaluated only if those before it hold.
pub(super) type Guard = SmallVec<[(Expr, bool); 2]>;

/// A derivative that is `value` where `guard` holds, and zero elsewhere.
#[derive(Clone)]
pub(super) struct Term {
    pub value: Expr,
    pub guard: Guard,
    /// Whether `value` may be zero because nothing depends on what it belongs to.
    pub has_gaps: bool,
}

impl Term {
    pub fn new(value: Expr, has_gaps: bool) -> Term {
        Term { value, guard: Guard::new(), has_gaps }
    }

    pub fn under(mut self, test: Expr, truth: bool) -> Term {
        self.guard.push((test, truth));
        self
    }
}

/// How a partial derivative can be infinite at a finite point. A zero wins over that, as in the forward mode.
#[derive(Clone, Copy, PartialEq)]
enum Slope {
    Ordinary,
    /// What comes after may have flattened it, as in `1 / (1 + exp(-x))`.
    Overflows,
    /// What comes before may be flat there, as in `sqrt(x * x)`.
    Vertical,
}

/// The body of a statement, ready to be differentiated.
pub(super) struct Body {
    root: Expr,
    /// The nodes that depend on an active tensor, each after its operands.
    varied: Vec<Expr>,
    /// The nodes that are evaluated at every point.
    pub certain: FxHashSet<Expr>,
    /// A read that has the value of the root.
    result: Option<Expr>,
    /// Whether it is a sum of products, which stays one so that it keeps its speed.
    is_contraction: bool,
}

impl Deriver<'_> {
    pub(super) fn is_primitive(&self, function: FunctionId) -> bool {
        let program = self.ir();
        matches!(program.graph[program.functions[function].body].op, Op::Prim(_) | Op::Native(_))
    }

    /// Replaces the calls that give floats and have no rule by their bodies. Those that may
    /// annihilate stay if it `spares` them, because sparse loops go by that.
    pub(super) fn expand(&mut self, root: Expr, spares: bool) -> Result<Expr> {
        if let Some(&known) = self.expanded.get(&root).filter(|_| !spares) {
            return Ok(known);
        }
        let mut new = FxHashMap::default();
        for expr in self.ir().post_order([root]) {
            let node = &self.ir().graph[expr];
            let args: Args = node.args.iter().map(|arg| new[arg]).collect();
            let (op, is_same) = (node.op, args == node.args);
            let result = match op {
                Op::Call(function) if self.opens(function, spares)? => {
                    let body = self.ir().functions[function].body;
                    let body = with_stack(|| self.expand(body, false))?;
                    self.edit().bind(body, &args)
                }
                _ if is_same => expr,
                _ => self.edit().with_args(expr, &args),
            };
            self.ir().check_size(result)?;
            new.insert(expr, result);
        }
        self.expanded.extend((!spares).then_some((root, new[&root])));
        Ok(new[&root])
    }

    fn opens(&mut self, function: FunctionId, spares: bool) -> Result<bool> {
        let called = &self.ir().functions[function];
        Ok(self.ir().dtype(called.body).is_inexact()
            && (!spares || called.laws.annihilators.is_empty())
            && !self.is_primitive(function)
            && self.rules.partials(function)?.is_none())
    }

    /// The positions of the operands that a node's derivative depends on.
    fn differentiable(&mut self, expr: Expr) -> Result<SmallVec<[usize; 4]>> {
        let node = &self.ir().graph[expr];
        let (op, count) = (node.op, node.args.len());
        let mut positions: SmallVec<[usize; 4]> = match op {
            _ if !node.dtype.is_inexact() => SmallVec::new(),
            Op::Padded(_) => (count - 1..count).collect(),
            Op::If | Op::Cast(_) | Op::Call(_) | Op::Invoke(..) => (0..count).collect(),
            _ => SmallVec::new(),
        };
        positions.retain(|at| self.ir().dtype(node.args[*at]).is_inexact());
        if let (Op::Call(function), false) = (op, positions.is_empty())
            && let Some(partials) = self.rules.partials(function)?
        {
            positions.retain(|at| partials[*at].is_some());
        }
        Ok(positions)
    }

    /// The nodes that the derivative of an expanded expression depends on, each after its operands.
    pub(super) fn flow(&mut self, root: Expr) -> Result<Vec<Expr>> {
        let (mut all, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![root]);
        while let Some(expr) = pending.pop() {
            if self.ir().dtype(expr).is_inexact() && seen.insert(expr) {
                all.push(expr);
                let positions = self.differentiable(expr)?;
                pending.extend(positions.into_iter().map(|at| self.ir().graph[expr].args[at]));
            }
        }
        all.sort_unstable();
        Ok(all)
    }

    /// The part of [`Self::flow`] that depends on an active tensor.
    pub(super) fn varied(&mut self, root: Expr) -> Result<Vec<Expr>> {
        let mut varied: Vec<Expr> = Vec::new();
        for expr in self.flow(root)? {
            let positions = self.differentiable(expr)?;
            let node = &self.ir().graph[expr];
            let source = node.op.operand().and_then(|operand| operand.value());
            if source.is_some_and(|tensor| self.active.contains(&tensor))
                || positions.iter().any(|&at| varied.binary_search(&node.args[at]).is_ok())
            {
                varied.push(expr);
            }
        }
        Ok(varied)
    }

    pub(super) fn body_of(&mut self, statement: &Statement) -> Result<Body> {
        let root = self.expand(statement.body, false)?;
        let varied = self.varied(root)?;
        let program = self.ir();
        let is_factor = |&expr: &Expr| {
            // A sum of squares often goes under a root, whose slope at 0 is infinite.
            let args = &program.graph[expr].args;
            program.as_prim(expr) == Some(Prim::Mul) && args[0] != args[1]
                || matches!(program.graph[expr].op, Op::Read(_))
                || program.as_prim(expr) == Some(Prim::Conj)
        };
        let is_contraction = statement.reducer.is_some()
            && statement.ranges.len() > 1
            && varied.iter().all(is_factor);
        let certain = program.unconditional([root]).into_iter().collect();
        let is_kept = statement.reducer.is_none()
            && matches!(statement.base, crate::ir::Base::Fill(_))
            && program.output_indices(statement).is_some();
        let result = is_kept.then(|| self.read(statement.tensor, &statement.target));
        Ok(Body { root, varied, certain, result, is_contraction })
    }

    fn is_times(&mut self, expr: Expr) -> Result<bool> {
        let (Op::Call(function), None) = (self.ir().graph[expr].op, self.ir().as_prim(expr)) else {
            return Ok(false);
        };
        let times = self.rules.arithmetic(Arithmetic::Times, self.ir().dtype(expr))?;
        Ok(self.ir().functions[function].definition == self.ir().functions[times].definition)
    }

    fn is_conjugation(&self, expr: Expr) -> bool {
        self.ir().as_prim(expr) == Some(Prim::Conj)
    }

    /// The arms of a branch are taken apart, so that their zeros stay visible.
    fn conjugate(&mut self, value: Expr) -> Result<Expr> {
        let node = self.ir().graph[value].clone();
        Ok(match node.op {
            _ if !node.dtype.is_complex() => value,
            Op::Const(_) => self.edit().prim(Prim::Conj, &[value]),
            Op::Cast(_) if !self.ir().dtype(node.args[0]).is_complex() => value,
            Op::If if node.args[1..].iter().any(|&arm| self.is_number(arm, 0.0)) => {
                let [then, otherwise] =
                    [self.conjugate(node.args[1])?, self.conjugate(node.args[2])?];
                self.node(Op::If, &[node.args[0], then, otherwise])
            }
            _ if self.is_conjugation(value) => node.args[0],
            _ => self.arithmetic(Arithmetic::Conj, &[value])?,
        })
    }

    fn slope(&self, expr: Expr) -> Slope {
        let (program, node) = (self.ir(), &self.ir().graph[expr]);
        let Op::Call(function) = node.op else { return Slope::Ordinary };
        match &*program.functions[function].name {
            "exp" | "exp2" | "expm1" | "sinh" | "cosh" => Slope::Overflows,
            "sqrt" | "cbrt" => Slope::Vertical,
            "pow" | "power"
                if node
                    .args
                    .last()
                    .and_then(|&power| program.as_const(power))
                    .is_none_or(|power| power.to_f64() < 1.0) =>
            {
                Slope::Vertical
            }
            _ => Slope::Ordinary,
        }
    }

    /// The varied operands of a call, each with the call's partial derivative in it.
    fn partials_at(&mut self, body: &Body, expr: Expr) -> Result<Vec<(Expr, Expr)>> {
        let (node, program) = (self.ir().graph[expr].clone(), self.ir());
        let Op::Call(function) = node.op else { unreachable!("{expr} has been prepared away") };
        let (name, place) =
            (program.functions[function].name.clone(), program.graph.place(expr).clone());
        let partials = self.rules.partials(function)?.ok_or_else(|| self.no_rule(&name, &place))?;
        let result = body.result.filter(|_| expr == body.root).unwrap_or(expr);
        let (args, mut all) = ([&node.args[..], &[result]].concat(), Vec::new());
        for (&arg, partial) in node.args.iter().zip(&*partials) {
            if let Some(partial) = partial.filter(|_| body.varied.binary_search(&arg).is_ok()) {
                all.push((arg, self.edit().bind(partial, &args)));
            }
        }
        Ok(all)
    }

    /// A term times a factor. Where the factor is zero by a condition, the term comes under that.
    pub(super) fn scaled(&mut self, mut term: Term, mut factor: Expr) -> Result<Term> {
        while let (Op::If, &[test, then, otherwise]) =
            (self.ir().graph[factor].op, &self.ir().graph[factor].args[..])
        {
            let Some(zero) = [then, otherwise].iter().position(|&arm| self.is_number(arm, 0.0))
            else {
                break;
            };
            (term, factor) = (term.under(test, zero == 1), [otherwise, then][zero]);
        }
        let dtype = match [term.value, factor].map(|expr| self.ir().dtype(expr)) {
            [real, complex] if complex.is_complex() => real.promote(complex),
            [dtype, _] => dtype,
        };
        [term.value, factor] = [term.value, factor].map(|expr| self.edit().cast(expr, dtype));
        let is_plain = |factor: Expr| {
            self.ir()
                .as_const(factor)
                .is_some_and(|constant| constant.to_complex().is_finite() && !constant.is_zero())
        };
        term.value = match [term.value, factor] {
            [seed, slope] if self.is_probing => self.passed_on(seed, slope)?,
            [other, one] | [one, other] if self.is_number(one, 1.0) => other,
            [other, minus] if self.is_number(minus, -1.0) => {
                self.arithmetic(Arithmetic::Neg, &[other])?
            }
            both if term.has_gaps && !both.into_iter().any(is_plain) => {
                self.arithmetic(Arithmetic::Times, &both)?
            }
            both => self.arithmetic(Arithmetic::Mul, &both)?,
        };
        Ok(term)
    }

    pub(super) fn guarded(&mut self, guard: &[(Expr, bool)], value: Expr) -> Expr {
        guard.iter().rev().fold(value, |value, &(test, truth)| self.only_if(test, truth, value))
    }

    /// The sum of the terms that a node gets. Unless it `is_certain`, it keeps a guard.
    fn total(&mut self, terms: Vec<Term>, is_certain: bool) -> Result<Term> {
        let shared = |term: &Term| {
            terms[0].guard.iter().zip(&term.guard).take_while(|(a, b)| a == b).count()
        };
        let shared = terms.iter().map(shared).min().unwrap_or(0);
        let mut sum = Term { guard: terms[0].guard[..shared].into(), ..terms[0].clone() };
        if let [a, b] = &terms[..]
            && let (&[(test, truth)], &[other]) = (&a.guard[shared..], &b.guard[shared..])
            && other == (test, !truth)
        {
            let arms = if truth { [a.value, b.value] } else { [b.value, a.value] };
            sum.value = self.node(Op::If, &[test, arms[0], arms[1]]);
            return Ok(Term { has_gaps: a.has_gaps || b.has_gaps, ..sum });
        }
        let (always, mut reached) = (self.edit().truth(true), self.edit().truth(false));
        sum.has_gaps = terms.iter().all(|term| term.has_gaps || term.guard.len() > shared);
        for (at, term) in terms.iter().enumerate() {
            let [value, holds] =
                [term.value, always].map(|arm| self.guarded(&term.guard[shared..], arm));
            sum.value = if at == 0 { value } else { self.add(sum.value, value)? };
            reached =
                if holds == always { always } else { self.node(Op::If, &[reached, always, holds]) };
        }
        Ok(if is_certain || reached == always { sum } else { sum.under(reached, true) })
    }

    /// What each read of an active tensor gets, if the body gets `seed`.
    pub(super) fn pull_back(&mut self, body: &Body, seed: Term) -> Result<Vec<(Expr, Term)>> {
        let seed = Term { has_gaps: seed.has_gaps && !body.is_contraction, ..seed };
        let (mut terms, mut reads) = (FxHashMap::from_iter([(body.root, vec![seed])]), Vec::new());
        for &expr in body.varied.iter().rev() {
            let Some(incoming) = terms.remove(&expr) else { continue };
            let (term, node) = (
                self.total(incoming, body.certain.contains(&expr))?,
                self.ir().graph[expr].clone(),
            );
            let mut given = Vec::new();
            match node.op {
                Op::Read(_) => reads.push((expr, term)),
                Op::Padded(tensor) => {
                    let inside = self.inside(node.subscripts(), &self.shape_of(tensor));
                    given.push((node.args[node.args.len() - 1], term.clone().under(inside, false)));
                    reads.extend(self.active.contains(&tensor).then_some((expr, term)));
                }
                Op::If => {
                    given.push((node.args[1], term.clone().under(node.args[0], true)));
                    given.push((node.args[2], term.under(node.args[0], false)));
                }
                Op::Cast(_) => given.push((node.args[0], term)),
                _ if self.is_conjugation(expr) => {
                    given.push((node.args[0], Term { value: self.conjugate(term.value)?, ..term }))
                }
                _ => {
                    // A zero that won over the other factor must win over that one's derivative too.
                    let slope = self.slope(expr);
                    let absorbs = self.is_times(expr)? || slope == Slope::Vertical;
                    for (arg, partial) in self.partials_at(body, expr)? {
                        let has_gaps = term.has_gaps || slope == Slope::Overflows;
                        let partial = self.conjugate(partial)?;
                        let scaled = self.scaled(Term { has_gaps, ..term.clone() }, partial)?;
                        given.push((arg, Term { has_gaps: term.has_gaps || absorbs, ..scaled }));
                    }
                }
            }
            for (arg, term) in
                given.into_iter().filter(|pair| body.varied.binary_search(&pair.0).is_ok())
            {
                let dtype = self.ir().dtype(arg);
                let value = self.edit().cast(term.value, dtype);
                terms.entry(arg).or_default().push(Term { value, ..term });
            }
        }
        Ok(reads)
    }

    /// The tangent of a body.
    pub(super) fn push_forward(&mut self, body: &Body) -> Result<Option<Expr>> {
        let mut tangents: FxHashMap<Expr, Expr> = FxHashMap::default();
        for &expr in &body.varied {
            let node = self.ir().graph[expr].clone();
            let zero = self.edit().zero(node.dtype);
            let of = |at: usize| tangents.get(&node.args[at]).copied().unwrap_or(zero);
            let source = node.op.accessed().and_then(|tensor| self.tangents.get(&tensor).copied());
            let place = self.ir().graph.place(expr).clone();
            let tangent = match (node.op, source) {
                (Op::Read(_), Some(source)) => {
                    self.edit().add(Op::Read(source), &node.args, &place)
                }
                (Op::Read(_), None) => zero,
                (Op::Padded(_), Some(source)) => {
                    let args = [node.subscripts(), &[of(node.args.len() - 1)]].concat();
                    self.edit().add(Op::Padded(source), &args, &place)
                }
                (Op::Padded(tensor), None) => {
                    let inside = self.inside(node.subscripts(), &self.shape_of(tensor));
                    self.only_if(inside, false, of(node.args.len() - 1))
                }
                (Op::If, _) => self.node(Op::If, &[node.args[0], of(1), of(2)]),
                (Op::Cast(dtype), _) => self.edit().cast(of(0), dtype),
                _ if self.is_conjugation(expr) => self.conjugate(of(0))?,
                _ => {
                    let mut sum = zero;
                    for (arg, partial) in self.partials_at(body, expr)? {
                        let dtype = self.ir().dtype(partial);
                        let tangent = self.edit().cast(tangents[&arg], dtype);
                        let term =
                            self.scaled(Term::new(tangent, !body.is_contraction), partial)?;
                        let value = self.edit().cast(term.value, node.dtype);
                        let term = self.guarded(&term.guard, value);
                        sum = self.add(sum, term)?;
                    }
                    sum
                }
            };
            tangents.insert(expr, tangent);
        }
        Ok(tangents.get(&body.root).copied())
    }
}
