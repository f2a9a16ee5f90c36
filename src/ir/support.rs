//! The points that a statement visits, as a formula.
//!
//! A support is a `bool` expression of `And` and `Or` over three kinds of atom: [`Op::Stored`], an
//! [`Inequality`] between indices, and any other test that is harmless to evaluate.

use smallvec::SmallVec;

use super::{Args, Expr, FunctionId, IndexId, IndexSet, Linear, Op, Program, Range};
use crate::error::Place;
use crate::limits::MAX_COEFFICIENT;
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

#[derive(Clone)]
pub(crate) struct Sparsity {
    /// The points where it is false may be skipped. They must be, if an [`Op::Stored`] that is one
    /// of its conjuncts is false.
    pub support: Expr,
    /// The first loop that may skip.
    pub first: usize,
    /// The bodies at the points that a reduction skips, unless those are the identity. They do not depend on
    /// the reduced loops from `first` on, which are the innermost, except in a scan or as a position.
    pub gaps: Args,
    /// For a sparse result: its axes in the order in which the entries come sorted.
    pub delivery: SmallVec<[usize; 4]>,
    /// How many of those axes are each that of one of the outermost loops. The others need a
    /// workspace.
    pub ordered: usize,
    /// Whether each point is known to write an element of its own.
    pub is_distinct: bool,
}

impl Sparsity {
    pub fn roots(&self) -> impl Iterator<Item = Expr> + '_ {
        self.gaps.iter().copied().chain([self.support])
    }
}

/// `Σ coefficient × index + offsets[0] - offsets[1]` is below, at most, or equal to 0.
pub(crate) struct Inequality {
    pub prim: Prim,
    pub terms: SmallVec<[(IndexId, i64); 4]>,
    pub offsets: [Linear; 2],
}

impl Program {
    fn join(&mut self, prim: Prim, a: Expr, b: Expr) -> Expr {
        let neutral = Scalar::Bool(prim == Prim::And);
        // `a` alone says as much as the two do.
        let suffices = |a, b| {
            if prim == Prim::And {
                self.implies(a, b, &mut 48)
            } else {
                self.implies(b, a, &mut 48)
            }
        };
        match [a, b].map(|expr| self.as_const(expr).map(|value| value == neutral)) {
            [Some(true), _] | [_, Some(false)] => b,
            [Some(false), _] | [_, Some(true)] => a,
            _ if suffices(a, b) => a,
            _ if suffices(b, a) => b,
            _ => self.prim(prim, &[a, b]),
        }
    }

    /// Whether the form of two formulas shows that `b` holds wherever `a` does. It gives up after
    /// `budget` steps.
    fn implies(&self, a: Expr, b: Expr, budget: &mut u32) -> bool {
        if a == b || *budget == 0 {
            return a == b;
        }
        *budget -= 1;
        let (left, right) = (&self.graph[a], &self.graph[b]);
        let (mut lefts, mut rights) = (left.args.iter().rev(), right.args.iter().rev());
        match (left.op, right.op) {
            (Op::Prim(Prim::And), _) if left.args.contains(&b) => true,
            (_, Op::Prim(Prim::Or)) if right.args.contains(&a) => true,
            (Op::Prim(Prim::Or), _) => lefts.all(|&part| self.implies(part, b, budget)),
            (_, Op::Prim(Prim::And)) => rights.all(|&part| self.implies(a, part, budget)),
            _ => {
                right.op == Op::Prim(Prim::Or) && rights.any(|&part| self.implies(a, part, budget))
                    || left.op == Op::Prim(Prim::And)
                        && lefts.any(|&part| self.implies(part, b, budget))
            }
        }
    }

    pub fn both(&mut self, a: Expr, b: Expr) -> Expr {
        self.join(Prim::And, a, b)
    }

    pub fn either(&mut self, a: Expr, b: Expr) -> Expr {
        self.join(Prim::Or, a, b)
    }

    /// The test of a body that is `gap` unless that holds.
    pub fn entry_test(&self, body: Expr, gap: Expr) -> Option<Expr> {
        let node = &self.graph[body];
        (node.op == Op::If && node.args[2] == gap).then(|| node.args[0])
    }

    /// The parts of a support, each after those that it is made of.
    pub fn formula(&self, support: Expr) -> Vec<Expr> {
        self.post_order_by([support], |_, node| match node.op {
            Op::Prim(Prim::And | Prim::Or) => &node.args,
            _ => &[],
        })
    }

    pub fn atoms(&self, support: Expr) -> Vec<Expr> {
        let mut parts = self.formula(support);
        parts.retain(|&part| {
            !matches!(self.graph[part].op, Op::Prim(Prim::And | Prim::Or) | Op::Const(_))
        });
        parts
    }

    /// The atoms that are [`Op::Stored`].
    pub fn stored_atoms(&self, support: Expr) -> Vec<Expr> {
        let mut atoms = self.atoms(support);
        atoms.retain(|&atom| matches!(self.graph[atom].op, Op::Stored(..)));
        atoms
    }

    /// The distinct operands of a tree of one operation.
    pub fn operands_of(&self, prim: Prim, root: Expr) -> Vec<Expr> {
        let is_inner = |expr: Expr| self.graph[expr].op == Op::Prim(prim);
        let mut parts =
            self.post_order_by([root], |expr, node| if is_inner(expr) { &node.args } else { &[] });
        parts.retain(|&part| !is_inner(part));
        parts
    }

    /// Whether a support is false at most points, going by its form: it needs an entry, an
    /// equality or an exception to hold.
    pub fn is_thin(&self, support: Expr) -> bool {
        let mut thin = rustc_hash::FxHashSet::default();
        for part in self.formula(support) {
            let (node, mut parts) = (&self.graph[part], self.graph[part].args.iter());
            let is_thin = match node.op {
                Op::Prim(Prim::And) => parts.any(|part| thin.contains(part)),
                Op::Prim(Prim::Or) => parts.all(|part| thin.contains(part)),
                Op::Const(value) => value.is_zero(),
                Op::Prim(Prim::Ne) => self.dtype(node.args[0]).is_inexact(),
                op => matches!(op, Op::Stored(..) | Op::Prim(Prim::Eq)),
            };
            thin.extend(is_thin.then_some(part));
        }
        thin.contains(&support)
    }

    pub fn inequality(&self, atom: Expr) -> Option<Inequality> {
        let node = &self.graph[atom];
        let Op::Prim(prim @ (Prim::Lt | Prim::Le | Prim::Eq)) = node.op else { return None };
        if self.dtype(node.args[0]) != DType::I64 || node.indices.is_empty() {
            return None;
        }
        let (left, right) = (self.affine(node.args[0])?, self.affine(node.args[1])?);
        let term = |&index: &IndexId| {
            Some((index, left.coefficient(index) - right.coefficient(index)))
                .filter(|term| term.1 != 0)
        };
        let terms = node.indices.iter().map(term).collect::<Option<_>>()?;
        Some(Inequality { prim, terms, offsets: [left.offset, right.offset] })
    }

    /// Whether an inequality's sides cannot wrap, so that it says the same as loop bounds do.
    pub fn never_wraps(&self, inequality: &Inequality) -> bool {
        let is_small = |&(term, coefficient): &(Expr, i64)| {
            matches!(self.graph[term].op, Op::Extent(..))
                && coefficient.unsigned_abs() < MAX_COEFFICIENT as u64 >> 8
        };
        inequality.offsets.iter().all(|offset| offset.terms.iter().all(is_small))
    }

    /// The inequalities that hold exactly where a comparison of indices has the value `truth`.
    pub fn as_inequalities(&mut self, comparison: Expr, truth: bool) -> Option<Expr> {
        let (Op::Prim(prim), &[a, b]) =
            (self.graph[comparison].op, &self.graph[comparison].args[..])
        else {
            return None;
        };
        let (prim, sides) = match (prim, truth) {
            _ if self.dtype(a) != DType::I64 => return None,
            (Prim::Lt, true) | (Prim::Ge, false) => (Prim::Lt, [a, b]),
            (Prim::Le, true) | (Prim::Gt, false) => (Prim::Le, [a, b]),
            (Prim::Gt, true) | (Prim::Le, false) => (Prim::Lt, [b, a]),
            (Prim::Ge, true) | (Prim::Lt, false) => (Prim::Le, [b, a]),
            (Prim::Eq, true) | (Prim::Ne, false) => (Prim::Eq, [a, b]),
            _ => return None,
        };
        let atom = |program: &mut Program, sides: [Expr; 2]| {
            Some(program.prim(prim, &sides)).filter(|&atom| program.inequality(atom).is_some())
        };
        let is_abs = |side: usize| self.graph[sides[side]].op == Op::Prim(Prim::Abs);
        let Some(side) = (0..2).find(|&side| prim != Prim::Eq && is_abs(side)) else {
            return atom(self, sides);
        };
        let (mut plain, mut negated) = (sides, sides);
        plain[side] = self.graph[sides[side]].args[0];
        negated[side] = self.prim(Prim::Neg, &[plain[side]]);
        let (plain, negated) = (atom(self, plain)?, atom(self, negated)?);
        Some(if side == 0 { self.both(plain, negated) } else { self.either(plain, negated) })
    }

    /// The subscripts of an access to a sparse tensor by level, down to the last sparse one.
    pub fn level_subscripts(&self, access: Expr) -> Args {
        let node = &self.graph[access];
        let storage =
            node.op.accessed().and_then(|tensor| self.tensors[tensor].ty.storage.as_ref());
        let axes =
            storage.into_iter().flat_map(|storage| storage.axes().take(storage.sparse_depth()));
        axes.map(|axis| node.args[axis]).collect()
    }

    /// Whether a level can be stepped through in the loop over `index`.
    pub fn ascends(&self, subscript: Expr, index: IndexId) -> bool {
        self.affine(subscript).is_some_and(|affine| affine.coefficient(index) > 0)
    }

    /// How many of the loops `order` must be open for an expression to have a value.
    pub fn depth_in(&self, expr: Expr, order: &IndexSet) -> usize {
        order
            .iter()
            .rposition(|index| self.graph[expr].indices.contains(index))
            .map_or(0, |at| at + 1)
    }

    /// `start`, combined with `value` as many times as `count` says, or not at all.
    pub fn repeat(&mut self, reducer: FunctionId, start: Expr, value: Expr, count: Expr) -> Expr {
        let (function, place) = (self.functions[reducer].clone(), Place::Unknown);
        let repeated = if function.laws.idempotent {
            self.bind(function.body, &[start, value])
        } else if self.function_prim(reducer) == Some(Prim::Add) {
            let count = self.cast(count, self.dtype(value));
            let all = self.prim(Prim::Mul, &[value, count]);
            self.prim(Prim::Add, &[start, all])
        } else {
            self.add(Op::Repeat(reducer), &[start, value, count], &place)
        };
        let zero = self.int(0);
        let any = self.prim(Prim::Lt, &[zero, count]);
        self.fold(Op::If, &[any, repeated, start], &place)
    }

    /// `start`, combined with `value` once for each point of `ranges`. Their number may be too
    /// large for an integer, so it is never computed.
    pub fn repeat_over(
        &mut self,
        reducer: FunctionId,
        start: Expr,
        value: Expr,
        ranges: &[Range],
    ) -> Expr {
        let Some((outer, inner)) = ranges.split_first() else {
            return self.bind(self.functions[reducer].body, &[start, value]);
        };
        let (value, count) =
            (self.block_of(reducer, value, inner), self.prim(Prim::Sub, &[outer.end, outer.start]));
        self.repeat(reducer, start, value, count)
    }

    /// What `value` at every point of `ranges` reduces to. The reducer must have an identity.
    pub fn block_of(&mut self, reducer: FunctionId, value: Expr, ranges: &[Range]) -> Expr {
        match self.functions[reducer].laws.identity.filter(|_| !ranges.is_empty()) {
            Some(identity) => {
                let identity = self.constant(identity);
                self.repeat_over(reducer, identity, value, ranges)
            }
            None => value,
        }
    }
}
