//! The dependence test: whether two references to one tensor may reach the same element.
//!
//! It decides whether an update runs in place, whether a loop is raised, which loops may be interchanged or
//! shared among threads, and whether threads race. Affine subscripts and ranges give linear inequalities, and
//! Fourier-Motzkin elimination looks for a contradiction among them. What is not affine is left out, so in
//! doubt the answer is yes.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Args, Expr, IndexId, IndexSet, Op, Program, Range, Statement, TensorId};
use crate::target::tuning::MAX_TESTED_PAIRS;
use crate::tensor::DType;
use crate::world::Prim;

/// The inequalities from which elimination gives up.
const MAX_INEQUALITIES: usize = 256;

/// The expressions that one test looks into.
const BUDGET: usize = 256;

/// Subscripts, with the ranges of their indices. An index without one may have any value.
#[derive(Clone, Copy)]
pub(crate) struct Reference<'a> {
    pub subscripts: &'a [Expr],
    pub ranges: &'a [Range],
}

/// Which pairs of points count.
#[derive(Clone, Copy)]
pub(crate) enum Pairs {
    All,
    /// Those at which an index of the first reference and one of the second have different values.
    Differing([IndexId; 2]),
}

/// What is known of the scalars at one step.
#[derive(Clone, Default)]
pub(crate) struct Scalars {
    /// The `i64` scalars that are plain expressions in others.
    definitions: Rc<FxHashMap<TensorId, Expr>>,
    /// The counters of the loops around the step, with their ranges.
    counters: Vec<(TensorId, [Expr; 2])>,
}

impl Scalars {
    pub fn define(&mut self, program: &Program, scalar: TensorId, value: Expr) {
        if program.dtype(value) == DType::I64 && !program.graph[value].reads {
            Rc::make_mut(&mut self.definitions).insert(scalar, value);
        }
    }

    pub fn enter_loop(&mut self, counter: TensorId, range: [Expr; 2]) {
        self.counters.push((counter, range));
    }

    pub fn leave_loop(&mut self) {
        self.counters.pop();
    }
}

impl Program {
    pub fn may_meet(
        &self,
        scalars: &Scalars,
        references: [Reference<'_>; 2],
        pairs: Pairs,
    ) -> bool {
        let [first, second] = references.map(|reference| reference.subscripts);
        let axes = first
            .iter()
            .zip(second)
            .filter_map(|(&a, &b)| Some([self.affine(a)?, self.affine(b)?]));
        let axes: SmallVec<[_; 4]> = axes.collect();
        // Nearly always, one axis tells the two indices apart.
        if let Pairs::Differing([i, j]) = pairs
            && axes.iter().any(|[a, b]| {
                matches!((&a.terms[..], &b.terms[..]), (&[left], &[right]) if (left.0, right.0, left.1) == (i, j, right.1))
                    && a.offset == b.offset
            })
        {
            return false;
        }
        let mut system = System {
            program: self,
            scalars,
            rows: Vec::new(),
            met: FxHashSet::default(),
            budget: BUDGET,
        };
        for (&a, &b) in first.iter().zip(second) {
            if let Some((a, b)) = system.subscript(a, 0).zip(system.subscript(b, 1)) {
                system.rows.extend([a.clone().plus(-1, &b), b.plus(-1, &a)]);
            }
        }
        for (side, reference) in references.iter().enumerate() {
            for range in reference.ranges {
                system.bound(
                    &Form::of(Symbol::Index(side, range.index)),
                    [range.start, range.end],
                    side,
                );
            }
        }
        let Pairs::Differing([i, j]) = pairs else { return is_feasible(system.rows) };
        let difference = Form::of(Symbol::Index(0, i)).plus(-1, &Form::of(Symbol::Index(1, j)));
        [1, -1].into_iter().any(|sign| {
            is_feasible(
                system
                    .rows
                    .iter()
                    .cloned()
                    .chain([Form::constant(-1).plus(sign, &difference)])
                    .collect(),
            )
        })
    }

    /// Whether no iteration of a loop reaches an element that another writes. Each access is a tensor with
    /// its subscripts. Those that use a scalar which is `defined` in the loop may have any value.
    pub fn are_iterations_apart(
        &mut self,
        counter: TensorId,
        defined: &FxHashSet<TensorId>,
        writes: &[(TensorId, Args)],
        reads: &[(TensorId, Args)],
    ) -> bool {
        let index = self.indices.push(self.tensors[counter].name.clone());
        let (value, unknown) = (self.index(index), self.param(0, DType::I64));
        let mut references = |accesses: &[(TensorId, Args)]| {
            let mut subscript = |subscript: Expr| {
                let is_known = self.graph[subscript].indices.is_empty()
                    && self
                        .operands([subscript])
                        .iter()
                        .all(|operand| !defined.contains(&operand.tensor()));
                if is_known {
                    self.substitute(subscript, |_, op| (op == Op::Read(counter)).then_some(value))
                } else {
                    unknown
                }
            };
            let written =
                accesses.iter().filter(|access| writes.iter().any(|write| write.0 == access.0));
            let mut all: Vec<(_, Args)> = written
                .map(|(tensor, at)| (*tensor, at.iter().copied().map(&mut subscript).collect()))
                .collect();
            all.sort();
            all.dedup();
            all
        };
        if writes.len() * (writes.len() + reads.len()) > MAX_TESTED_PAIRS {
            return false;
        }
        let (written, read) = (references(writes), references(reads));
        let meet = |a: &(TensorId, Args), b: &(TensorId, Args)| {
            let references = [a, b].map(|access| Reference { subscripts: &access.1, ranges: &[] });
            a.0 == b.0
                && self.may_meet(&Scalars::default(), references, Pairs::Differing([index; 2]))
        };
        written.iter().all(|write| written.iter().chain(&read).all(|other| !meet(write, other)))
    }

    /// Whether distinct values of an index write distinct elements of each result.
    pub fn separates(&self, statement: &Statement, index: IndexId) -> bool {
        statement.outputs().all(|output| {
            let write = Reference { subscripts: &output.target, ranges: &statement.ranges };
            output.target.iter().any(|&subscript| self.graph[subscript].indices.contains(&index))
                && !self.may_meet(&Scalars::default(), [write; 2], Pairs::Differing([index; 2]))
        })
    }

    /// The indices of the targets, if those are affine and no two of their values write one element.
    /// The loops over them may then run in any order.
    pub fn output_indices(&self, statement: &Statement) -> Option<IndexSet> {
        let mut outputs = IndexSet::new();
        for subscript in statement.outputs().flat_map(|output| output.target) {
            for (index, _) in self.affine(subscript)?.terms {
                if !outputs.contains(&index) {
                    self.separates(statement, index).then(|| outputs.push(index))?;
                }
            }
        }
        // In a map, an index that the target lacks writes the same element again and again.
        (statement.reducer.is_some() || outputs.len() == statement.ranges.len()).then_some(outputs)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Symbol {
    /// An index of the first or the second reference.
    Index(usize, IndexId),
    /// An expression that is the same at all points.
    Term(Expr),
}

/// `constant + Σ coefficient × symbol`, with distinct symbols in order. As a row, it is at least 0.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Form {
    terms: SmallVec<[(Symbol, i128); 4]>,
    constant: i128,
}

impl Form {
    fn constant(constant: i128) -> Form {
        Form { constant, ..Form::default() }
    }

    fn of(symbol: Symbol) -> Form {
        Form { terms: [(symbol, 1)][..].into(), constant: 0 }
    }

    fn coefficient(&self, symbol: Symbol) -> i128 {
        self.terms.iter().find(|term| term.0 == symbol).map_or(0, |term| term.1)
    }

    /// Whether it can be scaled and added to another such without overflow.
    fn is_moderate(&self) -> bool {
        self.terms.iter().all(|term| term.1.abs() < 1 << 32) && self.constant.abs() < 1 << 64
    }

    /// `self + factor × other`
    fn plus(mut self, factor: i128, other: &Form) -> Form {
        self.constant += factor * other.constant;
        for &(symbol, coefficient) in &other.terms {
            match self.terms.binary_search_by_key(&symbol, |term| term.0) {
                Ok(at) => self.terms[at].1 += factor * coefficient,
                Err(at) => self.terms.insert(at, (symbol, factor * coefficient)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }

    /// The row that says the same of integers, with the least coefficients.
    fn tightened(mut self) -> Form {
        let mut divisor = 0;
        for mut rest in self.terms.iter().map(|term| term.1.abs()) {
            while rest != 0 {
                (divisor, rest) = (rest, divisor % rest);
            }
        }
        self.terms.iter_mut().for_each(|term| term.1 /= divisor);
        self.constant = self.constant.div_euclid(divisor.max(1));
        self
    }
}

/// Whether integers may exist for which no row is negative.
fn is_feasible(mut rows: Vec<Form>) -> bool {
    loop {
        rows = rows.into_iter().filter(Form::is_moderate).map(Form::tightened).collect();
        if rows.iter().any(|row| row.terms.is_empty() && row.constant < 0) {
            return false;
        }
        // Of rows that differ only in their constants, the least says the most.
        rows.sort_unstable();
        rows.dedup_by(|later, kept| later.terms == kept.terms);
        let count = |symbol, sign| {
            rows.iter().filter(|row| row.coefficient(symbol).signum() == sign).count()
        };
        let mut symbols: Vec<_> =
            rows.iter().flat_map(|row| &row.terms).map(|term| term.0).collect();
        symbols.sort_unstable();
        symbols.dedup();
        // Eliminating a symbol with small coefficients loses least of what is true only of integers.
        let weight = |symbol| rows.iter().map(|row| row.coefficient(symbol).abs()).max();
        let cheapest = symbols
            .into_iter()
            .map(|symbol| (weight(symbol), count(symbol, 1) * count(symbol, -1), symbol))
            .min();
        let Some((.., symbol)) =
            cheapest.filter(|&(_, pairs, _)| rows.len() + pairs <= MAX_INEQUALITIES)
        else {
            return true;
        };
        let [lower, upper] = [1, -1].map(|sign| {
            Vec::from_iter(rows.extract_if(.., |row| row.coefficient(symbol).signum() == sign))
        });
        for (lower, upper) in
            lower.iter().flat_map(|lower| upper.iter().map(move |upper| (lower, upper)))
        {
            rows.push(
                Form::default()
                    .plus(-upper.coefficient(symbol), lower)
                    .plus(lower.coefficient(symbol), upper),
            );
        }
    }
}

/// Collects the rows of one test.
struct System<'a> {
    program: &'a Program,
    scalars: &'a Scalars,
    rows: Vec<Form>,
    /// The terms whose own bounds are among the rows.
    met: FxHashSet<Expr>,
    budget: usize,
}

impl System<'_> {
    fn subscript(&mut self, subscript: Expr, side: usize) -> Option<Form> {
        self.program.affine(subscript).and_then(|_| self.form(subscript, side))
    }

    /// What a scalar stands for, or else the expression itself.
    fn defined(&self, expr: Expr) -> Expr {
        let Op::Read(scalar) = self.program.graph[expr].op else { return expr };
        self.scalars.definitions.get(&scalar).copied().unwrap_or(expr)
    }

    fn form(&mut self, expr: Expr, side: usize) -> Option<Form> {
        self.budget = self.budget.checked_sub(1)?;
        let linear = self.program.linear(expr);
        let mut form = Form::constant(linear.constant.into());
        for (term, coefficient) in linear.terms {
            let node = &self.program.graph[term];
            let part = match node.op {
                Op::Index(index) => Form::of(Symbol::Index(side, index)),
                _ if !node.indices.is_empty() || node.reads => return None,
                _ if self.defined(term) != term => self.form(self.defined(term), side)?,
                _ => self.term(term),
            };
            // A large coefficient could wrap.
            form = Some(form.plus(i32::try_from(coefficient).ok()?.into(), &part))
                .filter(Form::is_moderate)?;
        }
        Some(form)
    }

    /// The symbol of a term. What is known of that joins the rows.
    fn term(&mut self, term: Expr) -> Form {
        let (form, node) = (Form::of(Symbol::Term(term)), &self.program.graph[term]);
        if !self.met.insert(term) {
            return form;
        }
        match (node.op, self.program.as_prim(term)) {
            (Op::Extent(..), _) => self.rows.push(form.clone()),
            (Op::Read(scalar), _) => {
                let range = self.scalars.counters.iter().find(|counter| counter.0 == scalar);
                range.into_iter().for_each(|&(_, range)| self.bound(&form, range, 0));
            }
            (_, Some(Prim::Max)) => {
                node.args.iter().for_each(|&least| self.at_least(&form, least, 0))
            }
            (_, Some(Prim::Min)) => {
                let before = form.clone().plus(1, &Form::constant(-1));
                node.args.iter().for_each(|&most| self.below(&before, most, 0, false));
            }
            _ => {}
        }
        form
    }

    /// Notes that a value lies in a range.
    fn bound(&mut self, value: &Form, [start, end]: [Expr; 2], side: usize) {
        self.at_least(value, start, side);
        self.below(value, end, side, self.program.as_int(start).is_some_and(|start| start >= 0));
    }

    fn at_least(&mut self, value: &Form, start: Expr, side: usize) {
        let start = self.defined(start);
        match self.program.as_prim(start) {
            Some(Prim::Max) if self.budget > 0 => {
                self.budget -= 1;
                self.program.graph[start]
                    .args
                    .iter()
                    .for_each(|&part| self.at_least(value, part, side));
            }
            _ => {
                let start = self.form(start, side);
                self.rows.extend(start.map(|start| value.clone().plus(-1, &start)));
            }
        }
    }

    /// A value that `is_natural` is not below 0, so an end that is clamped there has its other value.
    fn below(&mut self, value: &Form, end: Expr, side: usize, is_natural: bool) {
        let end = self.defined(end);
        let node = &self.program.graph[end];
        let is_clamped =
            is_natural && node.args.last().and_then(|&last| self.program.as_int(last)) == Some(0);
        let parts = match (node.op, self.program.as_prim(end)) {
            _ if self.budget == 0 => return,
            (_, Some(Prim::Min)) => &node.args[..],
            (_, Some(Prim::Max)) if is_clamped => &node.args[..1],
            (Op::If, _) if is_clamped => &node.args[1..2],
            _ => {
                let end = self.form(end, side);
                return self
                    .rows
                    .extend(end.map(|end| end.plus(-1, value).plus(1, &Form::constant(-1))));
            }
        };
        self.budget -= 1;
        parts.iter().for_each(|&part| self.below(value, part, side, is_natural));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    /// `constant + Σ coefficient × index`
    fn affine(program: &mut Program, indices: &[IndexId], numbers: &[i64]) -> Expr {
        let constant = program.int(numbers[0]);
        indices.iter().zip(&numbers[1..]).fold(constant, |sum, (&index, &coefficient)| {
            let factors = [program.index(index), program.int(coefficient)];
            let term = program.prim(Prim::Mul, &factors);
            program.prim(Prim::Add, &[sum, term])
        })
    }

    /// Enumerates the points of small triangular nests.
    #[test]
    fn it_never_misses_a_meeting_and_seldom_invents_one() {
        let (mut apart, mut proven) = (0, 0);
        for seed in 0..3000 {
            let (mut rng, mut program) = (Rng::with_seed(seed), Program::default());
            let mut numbers = |count: usize, most: usize| {
                Vec::from_iter((0..count).map(|_| rng.usize(..=2 * most) as i64 - most as i64))
            };
            let (length, inner, subscripts) = (
                numbers(1, 2)[0] + 3,
                [numbers(2, 1), numbers(2, 2)],
                [(); 4].map(|()| numbers(3, 2)),
            );
            let [i, j] = ["i", "j"].map(|name| program.indices.push(name.into()));
            let [start, end] = inner.each_ref().map(|bound| affine(&mut program, &[i], bound));
            let ranges = [
                Range { index: i, start: program.int(0), end: program.int(length) },
                Range { index: j, start, end },
            ];
            let exprs = subscripts.each_ref().map(|numbers| affine(&mut program, &[i, j], numbers));
            let points = Vec::from_iter((0..length).flat_map(|i| {
                (inner[0][0] + inner[0][1] * i..inner[1][0] + inner[1][1] * i).map(move |j| [i, j])
            }));
            let at = |axis: usize, [i, j]: [i64; 2]| {
                subscripts[axis][0] + subscripts[axis][1] * i + subscripts[axis][2] * j
            };
            for (pairs, differing) in [
                (Pairs::All, None),
                (Pairs::Differing([i; 2]), Some(0)),
                (Pairs::Differing([j; 2]), Some(1)),
            ] {
                let meet = |p: [i64; 2], q: [i64; 2]| {
                    differing.is_none_or(|axis: usize| p[axis] != q[axis])
                        && (0..2).all(|axis| at(axis, p) == at(2 + axis, q))
                };
                let meets = points.iter().any(|&p| points.iter().any(|&q| meet(p, q)));
                let references = [&exprs[..2], &exprs[2..]]
                    .map(|subscripts| Reference { subscripts, ranges: &ranges });
                let may_meet = program.may_meet(&Scalars::default(), references, pairs);
                assert!(may_meet || !meets, "seed {seed}");
                (apart, proven) = (apart + usize::from(!meets), proven + usize::from(!may_meet));
            }
        }
        assert!(apart > 3000 && proven * 100 >= apart * 95, "{proven} of {apart}");
    }
}
