//! Finds the links of a statement's result.

use rustc_hash::FxHashMap;

use super::Link;
use super::matrix::Points;
use crate::error::Result;
use crate::ir::derive::Deriver;
use crate::ir::derive::chain::Term;
use crate::ir::derive::reducers::Weights;
use crate::ir::{Base, Expr, IndexId, Linear, Op, Range, Statement, Step, TensorId};
use crate::target::tuning::{MAX_LINK_NODES, MAX_LINKS};
use crate::tensor::{Coordinates, DType};
use crate::world::Prim;

/// The points that write one element, in terms of that element's subscripts.
struct Inverse {
    /// Each of these has one value there, given those of the window.
    solved: FxHashMap<IndexId, Expr>,
    /// What must hold of the indices.
    conditions: Vec<Expr>,
    /// The other ranges, which are short.
    window: Vec<Range>,
}

impl Deriver<'_> {
    pub(super) fn link_statement(&mut self, statement: &Statement) -> Result<()> {
        let is_local = self.is_repeated && self.is_local(statement);
        let operands = self.ir().tensors_in([statement.body]);
        let is_partial = matches!(statement.base, Base::Tensor(_));
        let reads_changing =
            operands.iter().any(|&tensor| self.has_changing_links(&self.links_of(tensor)));
        let inverse = self.inverse(statement);
        if statement.fold().is_some()
            || is_local
                && !statement.ranges.is_empty()
                && (is_partial || reads_changing || inverse.is_none())
        {
            return self.link_in_loops(statement);
        }
        if is_local && statement.ranges.is_empty() {
            return self.link_element(statement);
        }
        let window = inverse
            .as_ref()
            .and_then(|inverse| self.ir().known_points(inverse.window.iter().copied()));
        let accesses = self
            .ir()
            .accesses([statement.body])
            .into_iter()
            .map(|access| access.1)
            .chain(statement.base_tensors());
        let read = Vec::from_iter(accesses);
        let count: usize = read.iter().map(|&tensor| self.links_of(tensor).len()).sum();
        if !is_local && count * window.unwrap_or(MAX_LINKS / 4) > 2 * MAX_LINKS {
            self.shorten_links(&read)?;
        }

        self.steps.push(Step::Define(statement.clone()));
        let weights = self.weights(statement, &mut |_, expr| expr)?;
        let points = self.point_links(statement, weights)?;
        let (tensor, mut links) =
            (statement.tensor, self.base_links(statement, weights, inverse.as_ref())?);
        match inverse {
            Some(inverse) => self.each_writer(&inverse, |this, reaches, place| {
                for link in &points {
                    let link = this.mapped(link, place);
                    links.push(Link { guard: this.and_then(reaches, link.guard), ..link });
                }
            }),
            None => {
                let row = self.flat(tensor, &statement.target);
                let parts = self.matrices(
                    tensor,
                    Points { ranges: statement.ranges.clone(), row, links: points },
                )?;
                let matrix = self.sum_of(tensor, &parts)?;
                links.push(self.identity(tensor, Some(matrix)));
            }
        }
        let links = self.merged(links)?;
        let roots = || {
            links.iter().flat_map(|link| link.at.iter().copied().chain([link.guard, link.value]))
        };
        let is_large = self.ir().post_order(roots()).len() > MAX_LINK_NODES
            || roots().any(|root| {
                self.ir().graph[root].branching as usize > crate::limits::MAX_NESTING / 8
            });
        self.links.of.insert(tensor, links.into());
        if is_large { self.matrix_of(tensor).map(drop) } else { Ok(()) }
    }

    pub(super) fn has_changing_links(&self, links: &[Link]) -> bool {
        links
            .iter()
            .filter_map(|link| link.source.matrix)
            .any(|matrix| self.links.changing.contains(&matrix))
    }

    /// Whether a statement may read or update much less than all of an active tensor.
    fn is_local(&self, statement: &Statement) -> bool {
        let program = self.ir();
        let is_narrow = |tensor: TensorId, at: &[Expr]| {
            self.active.contains(&tensor) && !self.spans_all(statement, tensor, at)
        };
        statement.ranges.is_empty()
            || statement.base_tensors().any(|base| is_narrow(base, &statement.target))
            || program
                .accesses([statement.body])
                .into_iter()
                .any(|(access, tensor)| is_narrow(tensor, program.graph[access].subscripts()))
    }

    /// The links of the body, in terms of the statement's indices.
    pub(super) fn point_links(
        &mut self,
        statement: &Statement,
        weights: Option<Weights>,
    ) -> Result<Vec<Link>> {
        let (body, dtype) = (self.body_of(statement)?, self.dtype_of(statement.tensor));
        let mut seed = Term::new(self.number(self.ir().dtype(statement.body), 1.0), false);
        if statement.reducer.is_none()
            && !statement.ranges.is_empty()
            && self.ir().output_indices(statement).is_none()
        {
            seed = seed.under(self.is_last_write(statement, &mut |_, expr| expr), true);
        }
        if let Some(weights) = weights {
            let weight = self.weight(statement, weights, statement.body, &statement.target)?;
            seed = Term { has_gaps: true, ..self.scaled(seed, weight)? };
        }
        let mut links = Vec::new();
        for (access, mut term) in self.pull_back(&body, seed)? {
            let node = self.ir().graph[access].clone();
            let tensor = node.op.accessed().expect("the node is an access");
            for (axis, extent) in self.shape_of(tensor).into_iter().enumerate() {
                if !node.op.is_checked()
                    && !self.extents.is_proven(self.ir(), statement, access, axis)
                {
                    term = term.under(self.inside(&[node.args[axis]], &[extent]), true);
                }
            }
            for link in &*self.links_of(tensor) {
                let link =
                    self.mapped(link, |this, root| this.edit().bind(root, node.subscripts()));
                links.push(self.chained(term.clone(), link, dtype)?);
            }
        }
        self.merged(links)
    }

    /// A link times a partial derivative.
    fn chained(&mut self, term: Term, link: Link, dtype: DType) -> Result<Link> {
        let value = self.edit().cast(term.value, dtype);
        let term = self
            .scaled(Term { value, has_gaps: true, ..term }.under(link.guard, true), link.value)?;
        let guard = term.guard.iter().fold(self.edit().truth(true), |all, &(test, truth)| {
            let test = if truth { test } else { self.edit().prim(Prim::Not, &[test]) };
            self.and_then(all, test)
        });
        Ok(Link { guard, value: term.value, ..link })
    }

    /// What is left of the links of the tensor that a statement updates.
    fn base_links(
        &mut self,
        statement: &Statement,
        weights: Option<Weights>,
        inverse: Option<&Inverse>,
    ) -> Result<Vec<Link>> {
        let Base::Tensor(base) = statement.base else { return Ok(Vec::new()) };
        let (links, at, dtype) = (self.links_of(base), self.params(base), self.dtype_of(base));
        let mut term = Term::new(self.number(dtype, 1.0), false);
        match (&statement.reducer, inverse, weights) {
            _ if links.is_empty() => {}
            (None, Some(inverse), _) => {
                self.each_writer(inverse, |_, reaches, _| term.guard.push((reaches, false)))
            }
            (None, None, _) => {
                let always = self.edit().truth(true);
                let marks = self.statement(&statement.ranges, &statement.target, always);
                let written = self.emit("written".into(), &self.shape_of(base), marks);
                term = term.under(self.read(written, &at), false);
            }
            (Some(_), _, Some(weights)) => {
                let start = self.read(base, &at);
                let weight = self.weight(statement, weights, start, &at)?;
                term = self.scaled(term, weight)?;
            }
            (Some(_), _, None) => {}
        }
        links.iter().map(|link| self.chained(term.clone(), link.clone(), dtype)).collect()
    }

    fn inverse(&mut self, statement: &Statement) -> Option<Inverse> {
        (statement.fold().is_none() && self.ir().is_box(statement)).then_some(())?;
        let (mut solved, mut conditions, mut pinned) =
            (FxHashMap::default(), Vec::new(), Vec::new());
        let (params, shape) = (self.params(statement.tensor), self.shape_of(statement.tensor));
        for ((&subscript, param), extent) in statement.target.iter().zip(params).zip(shape) {
            let terms = self.ir().affine(subscript).into_iter().flat_map(|affine| affine.terms);
            let pivot = terms
                .filter(|(index, factor)| {
                    factor.abs() == 1 && !solved.contains_key(index) && !pinned.contains(index)
                })
                .max_by_key(|term| {
                    self.ir().known_length(statement.range(term.0)).unwrap_or(usize::MAX)
                });
            pinned.extend(self.ir().graph[subscript].indices.iter().copied());
            let Some((index, sign)) = pivot else {
                conditions.push(self.prim(Prim::Eq, param, subscript));
                continue;
            };
            let (range, own) = (statement.range(index), self.edit().index(index));
            let difference = self.ir().linear(param).plus(-1, &self.ir().linear(subscript));
            let form = Linear::default().plus(sign, &difference).plus(1, &self.ir().linear(own));
            let value = self.edit().sum(&form);
            let value = self.with_indices(value, &solved);
            solved.insert(index, value);
            if value != param || !self.extents.covers(self.ir(), range, extent) {
                let (low, high) =
                    (self.prim(Prim::Le, range.start, own), self.prim(Prim::Lt, own, range.end));
                conditions.insert(0, self.edit().both(low, high));
            }
        }
        let window = Vec::from_iter(
            statement.ranges.iter().copied().filter(|range| !solved.contains_key(&range.index)),
        );
        let program = self.ir();
        let is_fixed =
            |range: &Range| program.as_int(range.start).and(program.as_int(range.end)).is_some();
        (window.iter().all(is_fixed) && program.known_points(window.iter().copied())? <= MAX_LINKS)
            .then_some(Inverse { solved, conditions, window })
    }

    fn with_indices(&mut self, root: Expr, values: &FxHashMap<IndexId, Expr>) -> Expr {
        self.edit().substitute(root, |_, op| {
            if let Op::Index(index) = op { values.get(&index).copied() } else { None }
        })
    }

    /// Visits each point of the window, with whether that writes the element, and with what puts an expression at that point.
    fn each_writer(
        &mut self,
        inverse: &Inverse,
        mut visit: impl FnMut(&mut Self, Expr, &dyn Fn(&mut Self, Expr) -> Expr),
    ) {
        let lengths = Vec::from_iter(
            inverse.window.iter().filter_map(|&range| self.ir().known_length(range)),
        );
        let mut points = Coordinates::new(&lengths);
        while let Some(point) = points.advance() {
            let mut values = FxHashMap::default();
            for (range, &step) in inverse.window.iter().zip(point) {
                let step = self.edit().int(step as i64);
                values.insert(range.index, self.prim(Prim::Add, range.start, step));
            }
            let solved = Vec::from_iter(
                inverse
                    .solved
                    .iter()
                    .map(|(&index, &value)| (index, self.with_indices(value, &values))),
            );
            values.extend(solved);
            let reaches =
                inverse.conditions.iter().fold(self.edit().truth(true), |all, &condition| {
                    let condition = self.with_indices(condition, &values);
                    self.and_then(all, condition)
                });
            visit(self, reaches, &|this, root| this.with_indices(root, &values));
        }
    }
}
