//! Integer expressions as sums of multiples, which is how subscripts and extents are compared.
//!
//! All arithmetic wraps, as it does in kernels, so a form has exactly its expression's value.

use smallvec::{SmallVec, smallvec};

use super::{Expr, IndexId, Program, TensorId};
use crate::limits::{MAX_COEFFICIENT, MAX_EXTENT};
use crate::world::Prim;

/// `constant + Σ coefficient × term`, with distinct terms in sorted order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Linear {
    pub terms: SmallVec<[(Expr, i64); 2]>,
    pub constant: i64,
}

impl Linear {
    pub fn constant(constant: i64) -> Linear {
        Linear { terms: SmallVec::new(), constant }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn add_term(&mut self, term: Expr, coefficient: i64) {
        match self.terms.binary_search_by_key(&term, |entry| entry.0) {
            Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(coefficient),
            Err(at) => self.terms.insert(at, (term, coefficient)),
        }
        self.terms.retain(|entry| entry.1 != 0);
    }

    /// `self + factor × other`
    pub fn plus(mut self, factor: i64, other: &Linear) -> Linear {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(term, coefficient) in &other.terms {
            self.add_term(term, coefficient.wrapping_mul(factor));
        }
        self
    }

    pub fn shifted(self, by: i64) -> Linear {
        self.plus(1, &Linear::constant(by))
    }
}

/// A subscript `offset + Σ coefficient × index`, whose offset is an expression of the kind that
/// shapes are. The coefficients and the constant are small enough never to overflow.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Affine {
    pub terms: SmallVec<[(IndexId, i64); 2]>,
    pub offset: Linear,
}

impl Affine {
    pub fn coefficient(&self, index: IndexId) -> i64 {
        self.terms.iter().find(|term| term.0 == index).map_or(0, |term| term.1)
    }

    /// The index, if the subscript is nothing more.
    pub fn as_plain(&self) -> Option<IndexId> {
        match self.terms[..] {
            [(index, 1)] if self.offset.as_constant() == Some(0) => Some(index),
            _ => None,
        }
    }
}

impl Program {
    /// The linear form of an `i64` expression.
    pub fn linear(&self, root: Expr) -> Linear {
        /// Shared operands are expanded once for each use, so the work needs a bound.
        const BUDGET: usize = 128;
        let mut form = Linear::default();
        let mut pending: SmallVec<[(Expr, i64); 8]> = smallvec![(root, 1)];
        let mut expanded = 0;
        while let Some((expr, factor)) = pending.pop() {
            expanded += 1;
            let args = &self.graph[expr].args;
            if let Some(value) = self.as_int(expr) {
                form.constant = form.constant.wrapping_add(value.wrapping_mul(factor));
                continue;
            }
            match self.as_prim(expr).filter(|_| expanded < BUDGET) {
                Some(Prim::Add) => pending.extend([(args[0], factor), (args[1], factor)]),
                Some(Prim::Sub) => {
                    pending.extend([(args[0], factor), (args[1], factor.wrapping_neg())])
                }
                Some(Prim::Neg) => pending.push((args[0], factor.wrapping_neg())),
                Some(Prim::Mul) => match (self.as_int(args[0]), self.as_int(args[1])) {
                    (Some(value), _) => pending.push((args[1], factor.wrapping_mul(value))),
                    (_, Some(value)) => pending.push((args[0], factor.wrapping_mul(value))),
                    _ => form.add_term(expr, factor),
                },
                _ => form.add_term(expr, factor),
            }
        }
        form
    }

    /// The affine form of a subscript, unless it is a gather.
    pub fn affine(&self, subscript: Expr) -> Option<Affine> {
        let node = &self.graph[subscript];
        if node.can_fail || node.reads || node.has_params {
            return None;
        }
        let Linear { terms, constant } = self.linear(subscript);
        let mut affine = Affine { terms: SmallVec::new(), offset: Linear::constant(constant) };
        for (term, coefficient) in terms {
            match self.as_index(term) {
                Some(index) => affine.terms.push((index, coefficient)),
                None if self.graph[term].indices.is_empty() => {
                    affine.offset.add_term(term, coefficient)
                }
                None => return None,
            }
        }
        let weight =
            affine.terms.iter().fold(0, |sum: u64, term| sum.saturating_add(term.1.unsigned_abs()));
        (weight <= MAX_COEFFICIENT as u64 && constant.unsigned_abs() <= MAX_EXTENT as u64)
            .then_some(affine)
    }

    /// Whether consecutive values of `index`, on which the access depends, reach adjacent elements.
    pub fn is_contiguous(&self, tensor: TensorId, subscripts: &[Expr], index: IndexId) -> bool {
        subscripts.iter().enumerate().all(|(axis, &subscript)| {
            let steps =
                || self.affine(subscript).is_some_and(|affine| affine.coefficient(index) == 1);
            !self.graph[subscript].indices.contains(&index)
                || self.tensors[tensor].ty.unit_axis == Some(axis) && steps()
        })
    }

    /// The expression of a linear form. Equal forms give the same node.
    pub fn sum(&mut self, form: &Linear) -> Expr {
        let mut parts: SmallVec<[Expr; 4]> = SmallVec::new();
        for &(term, coefficient) in &form.terms {
            let factor = self.int(coefficient);
            parts.push(if coefficient == 1 { term } else { self.prim(Prim::Mul, &[term, factor]) });
        }
        if form.constant != 0 || parts.is_empty() {
            parts.push(self.int(form.constant));
        }
        parts[1..].iter().fold(parts[0], |sum, &part| self.prim(Prim::Add, &[sum, part]))
    }
}
