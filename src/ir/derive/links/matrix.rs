//! Turns links into sparse matrices, and multiplies and adds those.

use super::{Link, Source};
use crate::error::Result;
use crate::ir::derive::{Arithmetic, Deriver};
use crate::ir::{Args, Expr, Op, Outside, Range, Statement, Step, TensorId};
use crate::target::tuning::{FEW_LINKS, MAX_LINKS};
use crate::tensor::{DType, Format};
use crate::world::Prim;

/// The points of a statement, each with the element that it writes and with links in terms of its indices.
pub(super) struct Points {
    pub ranges: Vec<Range>,
    pub row: Expr,
    pub links: Vec<Link>,
}

impl Deriver<'_> {
    pub(super) fn mark_matrix(&mut self, matrix: TensorId) -> TensorId {
        let data = &mut self.edit().tensors[matrix];
        (data.format, data.keeps_zeros) = (Format::csr().fill(0), true);
        matrix
    }

    pub(super) fn declare_matrix(&mut self, tensor: TensorId) -> TensorId {
        let (name, dtype) = (self.derivative_name(tensor), self.dtype_of(tensor));
        let shape = [self.element_count(tensor), self.columns()];
        let matrix = self.edit().temporary(name, dtype, shape[..].into());
        self.mark_matrix(matrix)
    }

    pub(super) fn empty_matrix(&mut self, tensor: TensorId) -> TensorId {
        let (shape, zero) = ([self.element_count(tensor), self.columns()], self.zero_of(tensor));
        let matrix = self.filled(self.derivative_name(tensor), &shape, zero);
        self.mark_matrix(matrix)
    }

    /// Gives matrices to those among some tensors that have many links.
    pub(super) fn shorten_links(&mut self, tensors: &[TensorId]) -> Result<()> {
        for &tensor in tensors {
            if self.links_of(tensor).len() > FEW_LINKS {
                self.matrix_of(tensor)?;
            }
        }
        Ok(())
    }

    /// The Jacobian of a tensor, to which it is linked from now on.
    pub(super) fn matrix_of(&mut self, tensor: TensorId) -> Result<TensorId> {
        let (links, own) = (self.links_of(tensor), self.identity(tensor, None));
        if self.is_repeated && own.at.is_empty() {
            return self.gather_row(tensor, &links);
        }
        let (whole, others): (Vec<_>, Vec<_>) =
            links.iter().cloned().partition(|link| self.is_all_of(link, tensor));
        let mut parts = Vec::from_iter(whole.iter().filter_map(|link| link.source.matrix));
        let (rows, shape) = (self.element_count(tensor), self.shape_of(tensor));
        let ((ranges, row), mut at) = (self.axes(&[rows]), Args::new());
        let mut rest = row[0];
        for &extent in shape.iter().skip(1).rev() {
            let quotient = self.prim(Prim::Div, rest, extent);
            let passed = self.prim(Prim::Mul, quotient, extent);
            at.insert(0, self.prim(Prim::Sub, rest, passed));
            rest = quotient;
        }
        at.insert(0, rest);
        let links = others
            .iter()
            .map(|link| self.mapped(link, |this, root| this.edit().bind(root, &at)))
            .collect();
        parts.extend(self.matrices(tensor, Points { ranges, row: row[0], links })?);
        let matrix = self.sum_of(tensor, &parts)?;
        self.hold_matrix(tensor, matrix);
        Ok(matrix)
    }

    /// Whether a link takes each row of a matrix as it is.
    pub(super) fn is_all_of(&mut self, link: &Link, tensor: TensorId) -> bool {
        let (own, shapes) = (
            self.identity(tensor, None),
            [tensor, link.source.tensor].map(|tensor| self.shape_of(tensor)),
        );
        link.source.matrix.is_some_and(|matrix| self.dtype_of(matrix) == self.dtype_of(tensor))
            && *link == Link { source: link.source, ..own }
            && shapes[0].iter().zip(&shapes[1]).all(|(&a, &b)| self.extents.equal(self.ir(), a, b))
    }

    /// Matrices whose sum is what the points add to the Jacobian of a tensor.
    pub(super) fn matrices(&mut self, tensor: TensorId, points: Points) -> Result<Vec<TensorId>> {
        let (mut groups, mut parts) = (Vec::<Vec<Link>>::new(), Vec::new());
        // The loops go through the entries of a sparse operand only if there is one link to a statement.
        let has_entries = points.ranges.len() > 1 && self.patterns.has_any();
        for link in points.links {
            let fits = |group: &&mut Vec<Link>| {
                !has_entries && group[0].source == link.source && group.len() < MAX_LINKS
            };
            match groups.iter_mut().find(fits) {
                Some(group) => group.push(link),
                None => groups.push(vec![link]),
            }
        }
        for mut links in groups {
            let Source { matrix, .. } = links[0].source;
            links.sort_by_cached_key(|link| {
                Vec::from_iter(link.at.iter().map(|&at| self.shift(at)))
            });
            let local = self.local_matrix(
                tensor,
                Points { ranges: points.ranges.clone(), row: points.row, links },
            )?;
            parts.push(matrix.map_or(Ok(local), |matrix| self.product(local, matrix))?);
        }
        Ok(parts)
    }

    /// A guess at how far a subscript lies from its index. Links in that order give their entries in order.
    fn shift(&self, subscript: Expr) -> i64 {
        let (program, form) = (self.ir(), self.ir().linear(subscript));
        form.terms.iter().fold(form.constant, |shift, &(term, factor)| {
            let inner = match program.as_prim(term) {
                Some(Prim::Rem | Prim::Min | Prim::Max) => self.shift(program.graph[term].args[0]),
                // A row's length is more than any shift along it.
                _ if program.graph[term].indices.is_empty() && factor < 0 => 1 << 20,
                _ => 0,
            };
            shift.wrapping_add(inner.wrapping_mul(factor))
        })
    }

    /// The one of `values` that an index picks, when they are numbered from `first`.
    fn picked(&mut self, index: Expr, first: usize, values: &[Expr]) -> Expr {
        if values.iter().all(|&value| value == values[0]) {
            return values[0];
        }
        let (low, high) = values.split_at(values.len() / 2);
        let middle = self.edit().int((first + low.len()) as i64);
        let arms = [self.picked(index, first, low), self.picked(index, first + low.len(), high)];
        let is_low = self.prim(Prim::Lt, index, middle);
        self.node(Op::If, &[is_low, arms[0], arms[1]])
    }

    /// The derivatives of a tensor in the one source that the points are linked to.
    fn local_matrix(
        &mut self,
        tensor: TensorId,
        Points { mut ranges, row, links }: Points,
    ) -> Result<TensorId> {
        let (source, dtype, always) =
            (links[0].source.tensor, self.dtype_of(tensor), self.edit().truth(true));
        let (shape, zero) =
            ([self.element_count(tensor), self.element_count(source)], self.edit().int(0));
        let (outline, mut columns, mut may_miss) =
            (self.statement(&ranges, &[], always), Vec::new(), false);
        for link in &links {
            let is_inside = |(&at, extent): (&Expr, Expr)| {
                self.ir()
                    .affine(at)
                    .is_some_and(|at| self.extents.in_range(self.ir(), &outline, &at, extent))
            };
            let is_safe =
                link.guard == always || link.at.iter().zip(self.shape_of(source)).all(is_inside);
            let column = self.flat(source, &link.at);
            columns.push(if is_safe { column } else { self.only_if(link.guard, true, column) });
            may_miss |= !is_safe;
        }
        // A point that has no entry adds 0 to the first column, so there must be one.
        if may_miss {
            let has_columns = self.prim(Prim::Lt, zero, shape[1]);
            let end = self.node(Op::If, &[has_columns, ranges[0].end, ranges[0].start]);
            ranges[0].end = self.prim(Prim::Min, ranges[0].end, end);
        }
        let count = self.edit().int(links.len() as i64);
        let (choice, index) = self.axes(&[count]);
        ranges.extend(choice.into_iter().filter(|_| links.len() > 1));
        let guards = Vec::from_iter(links.iter().map(|link| link.guard));
        let values = Vec::from_iter(links.iter().map(|link| self.edit().cast(link.value, dtype)));
        let [guard, value, column] =
            [guards, values, columns].map(|all| self.picked(index[0], 0, &all));
        let body = self.only_if(guard, true, value);
        self.ir().check_size(body)?;
        let statement = self.statement(&ranges, &[row, column], body);
        let statement = Statement { reducer: self.sum_reducer(dtype)?, ..statement };
        let matrix = self.emit(self.derivative_name(tensor), &shape, statement);
        Ok(self.mark_matrix(matrix))
    }

    /// Whether a matrix stores an element, and that element as a `dtype`.
    fn entry(&mut self, matrix: TensorId, at: &[Expr], dtype: DType) -> [Expr; 2] {
        let element = self.read(matrix, at);
        [self.node(Op::Stored(matrix, Outside::Absent), at), self.edit().cast(element, dtype)]
    }

    pub(super) fn product(&mut self, left: TensorId, right: TensorId) -> Result<TensorId> {
        let ([outer, inner], dtype) =
            ([left, right].map(|matrix| self.shape_of(matrix)), self.dtype_of(left));
        let (ranges, at) = self.axes(&[outer[0], outer[1], inner[1]]);
        let [a, b] = [self.entry(left, &at[..2], dtype), self.entry(right, &at[1..], dtype)];
        let (meets, value) =
            (self.edit().both(a[0], b[0]), self.arithmetic(Arithmetic::Times, &[a[1], b[1]])?);
        let body = self.only_if(meets, true, value);
        let statement = self.statement(&ranges, &[at[0], at[2]], body);
        let statement = Statement { reducer: self.sum_reducer(dtype)?, ..statement };
        let matrix =
            self.emit(self.ir().tensors[left].name.clone(), &[outer[0], inner[1]], statement);
        Ok(self.mark_matrix(matrix))
    }

    /// The sum of matrices that each have a row for each element of a tensor.
    pub(super) fn sum_of(&mut self, tensor: TensorId, parts: &[TensorId]) -> Result<TensorId> {
        let (low, high) = match *parts {
            [] => return Ok(self.empty_matrix(tensor)),
            [only] => return Ok(only),
            _ => parts.split_at(parts.len() / 2),
        };
        let halves = [self.sum_of(tensor, low)?, self.sum_of(tensor, high)?];
        let ((ranges, at), dtype) = (self.axes(&self.shape_of(halves[0])), self.dtype_of(tensor));
        let [a, b] = halves.map(|half| self.entry(half, &at, dtype));
        let (is_stored, value) = (self.edit().either(a[0], b[0]), self.add(a[1], b[1])?);
        let body = self.only_if(is_stored, true, value);
        let matrix = self.map(self.derivative_name(tensor), &ranges, &at, body);
        Ok(self.mark_matrix(matrix))
    }

    /// The Jacobian of an output in an input, as it is asked for.
    pub(super) fn in_format(
        &mut self,
        mut matrix: TensorId,
        ends: [TensorId; 2],
        format: &Format,
    ) -> TensorId {
        let (ranks, dtype) = (ends.map(|end| self.rank_of(end)), self.dtype_of(matrix));
        let is_matrix = ranks == [1, 1] || format.storage(ranks[0] + ranks[1]).is_err();
        let keeps_zeros =
            format.fill_as(dtype).is_ok_and(|fill| fill.is_none_or(|fill| fill.is_zero()))
                && format.storage(2).is_ok_and(|storage| !storage.pattern);
        let is_last =
            matches!(self.steps.last(), Some(Step::Define(last)) if last.tensor == matrix);
        if !(is_matrix && keeps_zeros && is_last) {
            let shape = if is_matrix {
                self.shape_of(matrix)
            } else {
                ends.into_iter().flat_map(|end| self.shape_of(end)).collect()
            };
            let (ranges, at) = self.axes(&shape);
            let flat = match is_matrix {
                true => [at[0], at[1]],
                false => [self.flat(ends[0], &at[..ranks[0]]), self.flat(ends[1], &at[ranks[0]..])],
            };
            let [is_stored, value] = self.entry(matrix, &flat, dtype);
            let body =
                if is_matrix && keeps_zeros { self.only_if(is_stored, true, value) } else { value };
            matrix = self.map("jacobian".into(), &ranges, &at, body);
        }
        let data = &mut self.edit().tensors[matrix];
        (data.name, data.format, data.keeps_zeros) =
            ("jacobian".into(), format.clone(), is_matrix && keeps_zeros);
        matrix
    }
}
