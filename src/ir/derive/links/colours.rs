//! Finds a Jacobian from whole derivatives alone, where links cannot be followed: through a call, a complex number, or a
//! loop whose tensors change their shapes.
//!
//! Columns that share no row have one colour, and one pass gives the values of them all. The pattern is found in the same
//! way, from coarse to fine. At first all columns are one block. Each round colours the blocks and splits them, by passes
//! that only tell which rows a seed reaches. So there are a few passes for each colour and each digit of the number of columns.
//!
//! A full row would give every column a colour of its own. So a few rows that are far longer than the others drop out of
//! the rounds, and each is found by the reverse mode.

use num_complex::Complex;

use crate::error::Result;
use crate::ir::derive::{Arithmetic, Deriver, Mode, Region, Value};
use crate::ir::{Call, Expr, Loop, Range, Statement, Step, TensorId};
use crate::tensor::{DType, Literal, Scalar};
use crate::world::Prim;

/// A block splits into `1 << SPLIT_BITS` parts. Two would take as many passes, in twice the rounds.
const SPLIT_BITS: i64 = 2;

/// The row and the block of each entry, sorted in that order.
type Entries = [TensorId; 2];

struct Colouring {
    /// By block.
    colours: TensorId,
    /// The numbers of the entries by colour, and where those of each colour start.
    order: TensorId,
    starts: TensorId,
    count: Expr,
}

impl Deriver<'_> {
    /// The derivatives of a region's one output in its one input. `output` is a tensor like that, which exists already.
    pub(super) fn by_colours(&mut self, region: &Region, output: TensorId) -> Result<TensorId> {
        let input = region.inputs[0];
        let shape = [output, input].map(|end| self.element_count(end));
        let (entries, long_rows) = self.find_entries(region, output)?;
        let (colouring, zero) = (self.colour(entries, shape[1])?, self.zero_of(output));
        let empty = self.filled("values".into(), &self.shape_of(entries[0]), zero);
        let passes = self.spans(&[colouring.count]);
        let values = self.loops(&passes, &[empty], &mut |this, pass, values| {
            let seed = this.seed(input, 1.0, |this, column| {
                let colour = this.read(colouring.colours, &[column]);
                this.prim(Prim::Eq, colour, pass[0])
            });
            let tangent = this.flat_derivative(
                region,
                Mode::Forward,
                seed,
                this.is_probing,
                this.dtype_of(output),
            )?;
            let (range, [entry, value]) = this.of_colour(&colouring, pass[0], entries, tangent);
            Ok(vec![this.update(values[0], &[range], &[entry], value)])
        })?[0];
        let ([rows, columns, values], count) =
            self.with_rows(region, output, [entries[0], entries[1], values], long_rows)?;
        let ((ranges, entry), entries) = (self.axes(&[count]), [rows, columns]);
        let (at, value) = (entries.map(|list| self.read(list, &entry)), self.read(values, &entry));
        let sum = self.statement(&ranges, &at, value);
        let sum = Statement { reducer: self.sum_reducer(self.dtype_of(output))?, ..sum };
        let matrix = self.emit(self.derivative_name(output), &shape, sum);
        Ok(self.mark_matrix(matrix))
    }

    /// Appends the entries of some rows to lists of rows, columns and values. Also gives their number, since the lists have room to spare.
    fn with_rows(
        &mut self,
        region: &Region,
        output: TensorId,
        lists: [TensorId; 3],
        rows: TensorId,
    ) -> Result<([TensorId; 3], Expr)> {
        let (count, dtype) = (self.shape_of(lists[0])[0], self.dtype_of(output));
        let first = [&lists[..], &[self.map("count".into(), &[], &[], count)]].concat();
        let last = self.reshaping_loop(self.shape_of(rows)[0], &first, |this, at, lists| {
            let row = this.read(rows, &[at]);
            let mut args = this.values_of(lists);
            let row = this.named("row".into(), row);
            args.push(row);
            for (value, is_probing) in [(f64::NAN, true), (1.0, this.is_probing)] {
                let seed = this.seed(output, value, |this, own| this.prim(Prim::Eq, own, row));
                let adjoint =
                    this.flat_derivative(region, Mode::Reverse, seed, is_probing, dtype)?;
                args.push(this.edit().value_of(adjoint));
            }
            this.helper("derivative::append_row", &args)
        })?;
        Ok(([last[0], last[1], last[2]], self.edit().value_of(last[3])))
    }

    /// Emits a loop over `0..end` whose tensors may change their shapes, and returns their last values.
    fn reshaping_loop(
        &mut self,
        end: Expr,
        first: &[TensorId],
        body: impl FnOnce(&mut Self, Expr, &[TensorId]) -> Result<Vec<Expr>>,
    ) -> Result<Vec<TensorId>> {
        let carried =
            Vec::from_iter(first.iter().map(|&list| self.shapeless("entries".into(), list)));
        let counter = self.edit().scalar("round".into(), DType::I64);
        let at = self.edit().value_of(counter);
        let body = self.block(|this| body(this, at, &carried))?;
        let (initial, place, range) =
            (self.values_of(first), self.place.clone(), self.spans(&[end])[0]);
        self.steps.push(Step::Loop(Loop {
            counter,
            range,
            is_conditional: false,
            visits_gaps: false,
            carried: carried.clone(),
            initial,
            body,
            place,
        }));
        Ok(carried)
    }

    /// The entries of the Jacobian, whose blocks are single columns, and the long rows that those leave out.
    fn find_entries(&mut self, region: &Region, output: TensorId) -> Result<(Entries, TensorId)> {
        let [height, width] = [output, region.inputs[0]].map(|end| self.element_count(end));
        let [zero, one, bits] = [0, 1, SPLIT_BITS].map(|value| self.edit().int(value));
        let rounds = self.helper("derivative::digits", &[width, bits])?[0];
        let (ranges, row) = self.axes(&[height]);
        let first = [row[0], zero].map(|value| self.map("entries".into(), &ranges, &row, value));
        let first = [first[0], first[1], self.filled("long".into(), &[zero], zero)];
        let last = self.reshaping_loop(rounds, &first, |this, round, lists| {
            let entries = [lists[0], lists[1]];
            let left = this.prim(Prim::Sub, rounds, round);
            let shift = this.prim(Prim::Mul, left, bits);
            let last = this.prim(Prim::Shr, width, shift);
            let blocks = this.prim(Prim::Add, last, one);
            let colouring = this.colour(entries, blocks)?;
            let reached = this.probe(region, entries, &colouring, shift)?;
            let lists = this.values_of(&[lists, &[reached]].concat());
            this.helper("derivative::split", &lists)
        })?;
        Ok(([last[0], last[1]], last[2]))
    }

    /// For each entry and each part of its block, whether that reaches its row. A column is in the block `column >> shift`.
    fn probe(
        &mut self,
        region: &Region,
        entries: Entries,
        colouring: &Colouring,
        shift: Expr,
    ) -> Result<TensorId> {
        let [bits, parts, mask] = [SPLIT_BITS, 1 << SPLIT_BITS, (1 << SPLIT_BITS) - 1]
            .map(|value| self.edit().int(value));
        let (finer, never) = (self.prim(Prim::Sub, shift, bits), self.edit().truth(false));
        let none = self.filled("reached".into(), &[self.shape_of(entries[0])[0], parts], never);
        let passes = self.spans(&[colouring.count, parts]);
        let reached = self.loops(&passes, &[none], &mut |this, pass, reached| {
            // No sum can cancel a NaN.
            let seed = this.seed(region.inputs[0], f64::NAN, |this, column| {
                let [block, part] = [shift, finer].map(|by| this.prim(Prim::Shr, column, by));
                let (colour, part) =
                    (this.read(colouring.colours, &[block]), this.prim(Prim::And, part, mask));
                let tests =
                    [this.prim(Prim::Eq, colour, pass[0]), this.prim(Prim::Eq, part, pass[1])];
                this.prim(Prim::And, tests[0], tests[1])
            });
            let dtype = this.dtype_of(region.outputs[0]);
            let tangent = this.flat_derivative(region, Mode::Forward, seed, true, dtype)?;
            let (range, [entry, value]) = this.of_colour(colouring, pass[0], entries, tangent);
            let is_reached = this.prim(Prim::Ne, value, value);
            Ok(vec![this.update(reached[0], &[range], &[entry, pass[1]], is_reached)])
        })?;
        Ok(reached[0])
    }

    /// A seed that has met a slope. Only a gap stops it, so that a slope which happens to be 0 keeps its entry.
    pub(in crate::ir::derive) fn passed_on(&mut self, seed: Expr, slope: Expr) -> Result<Expr> {
        let is_matrix = |tensor: TensorId| self.rank_of(tensor) > 1;
        let may_have_gaps =
            self.ir().inputs.iter().any(|input| self.ir().tensors[input.0].ty.is_sparse())
                && self.ir().tensors_in([slope]).into_iter().any(is_matrix);
        match self.support_of(slope)? {
            Some((formula, fill)) if fill.is_zero() => Ok(self.only_if(formula, true, seed)),
            None if may_have_gaps => self.arithmetic(Arithmetic::Times, &[seed, slope]),
            _ => Ok(seed),
        }
    }

    /// A seed of NaN as one of ordinary numbers. A rule that iterates until it converges would lose the first.
    pub(in crate::ir::derive) fn finite_seed(&mut self, seed: TensorId) -> TensorId {
        let ((ranges, at), dtype) = (self.axes(&self.shape_of(seed)), self.dtype_of(seed));
        let mut value = self.generic_element(dtype, &at);
        if dtype.is_complex() {
            let turn =
                self.edit().constant(Scalar::nearest(dtype, Literal::Complex(Complex::cis(1.0))));
            value = self.prim(Prim::Mul, value, turn);
        }
        let old = self.read(seed, &at);
        self.unless_zero(old, value, &ranges, &at)
    }

    /// The reverse of [`Self::finite_seed`], for what a rule gives as the adjoint of `like`.
    pub(in crate::ir::derive) fn reached_seed(&mut self, adjoint: Value, like: TensorId) -> Value {
        let ((ranges, at), nan) =
            (self.axes(&self.shape_of(like)), self.number(self.dtype_of(like), f64::NAN));
        let old = self.element(adjoint, &at);
        let seed = self.unless_zero(old, nan, &ranges, &at);
        self.value(seed)
    }

    fn unless_zero(&mut self, old: Expr, new: Expr, ranges: &[Range], at: &[Expr]) -> TensorId {
        let zero = self.number(self.ir().dtype(old), 0.0);
        let is_reached = self.prim(Prim::Ne, old, zero);
        let body = self.only_if(is_reached, true, new);
        self.map("seed".into(), ranges, at, body)
    }

    fn colour(&mut self, entries: Entries, blocks: Expr) -> Result<Colouring> {
        let args = [self.values_of(&entries), vec![blocks]].concat();
        let parts = self.helper("derivative::colour", &args)?;
        let [colours, order, starts] =
            [0, 1, 2].map(|at| self.as_tensor(parts[at]).expect("it is a vector"));
        Ok(Colouring { colours, order, starts, count: parts[3] })
    }

    /// A range over the entries of one colour, with the number of each and the tangent of its row.
    fn of_colour(
        &mut self,
        colouring: &Colouring,
        colour: Expr,
        entries: Entries,
        tangent: TensorId,
    ) -> (Range, [Expr; 2]) {
        let one = self.edit().int(1);
        let [start, end] = [colour, self.prim(Prim::Add, colour, one)].map(|at| {
            let bound = self.read(colouring.starts, &[at]);
            self.named("bound".into(), bound)
        });
        let (ranges, at) = self.axes(&[end]);
        let entry = self.read(colouring.order, &at);
        let row = self.read(entries[0], &[entry]);
        (Range { start, ..ranges[0] }, [entry, self.read(tangent, &[row])])
    }

    /// A tensor like the input or the output, which is `value` at the flat positions that are chosen, and 0 elsewhere.
    fn seed(
        &mut self,
        like: TensorId,
        value: f64,
        is_chosen: impl FnOnce(&mut Self, Expr) -> Expr,
    ) -> TensorId {
        let (ranges, at) = self.axes(&self.shape_of(like));
        let (position, value) = (self.flat(like, &at), self.number(self.dtype_of(like), value));
        let is_chosen = is_chosen(self, position);
        let body = self.only_if(is_chosen, true, value);
        self.map("seed".into(), &ranges, &at, body)
    }

    /// The tangent of the output or the adjoint of the input, as a vector.
    fn flat_derivative(
        &mut self,
        region: &Region,
        mode: Mode,
        seed: TensorId,
        is_probing: bool,
        dtype: DType,
    ) -> Result<TensorId> {
        let was_probing = std::mem::replace(&mut self.is_probing, is_probing);
        let mut derived = self.along(region, mode, 0, seed)?;
        self.is_probing = was_probing;
        self.steps.append(&mut derived.steps);
        let derivative = derived.results[0];
        let ((ranges, at), count) =
            (self.axes(&self.shape_of(derivative)), self.element_count(derivative));
        let (position, element) = (self.flat(derivative, &at), self.read(derivative, &at));
        let element = self.edit().cast(element, dtype);
        let copy = self.statement(&ranges, &[position], element);
        Ok(self.emit("derivative".into(), &[count], copy))
    }

    fn helper(&mut self, name: &str, args: &[Expr]) -> Result<Vec<Expr>> {
        let mut block = self.rules.helper(name, args)?;
        self.steps.append(&mut block.steps);
        Ok(block.results.into_iter().map(|value| self.named("value".into(), value)).collect())
    }

    pub(super) fn link_call(&mut self, call: &Call) -> Result<()> {
        let mut operands =
            Vec::from_iter(self.operands_of(call).iter().filter_map(|&arg| self.as_tensor(arg)));
        operands.retain(|&operand| !self.links_of(operand).is_empty());
        operands.sort_unstable();
        operands.dedup();
        self.steps.push(Step::Call(call.clone()));
        for result in self.active_among(&call.results).into_iter().map(|at| call.results[at]) {
            let region = |operand: TensorId| {
                let (steps, inputs) = (vec![Step::Call(call.clone())], vec![operand]);
                Region { steps, originals: inputs.clone(), inputs, outputs: vec![result] }
            };
            if operands.iter().all(|&operand| self.rank_of(operand) == 0) {
                self.link_by_slopes(result, &Vec::from_iter(operands.iter().copied().map(region)))?;
                continue;
            }
            let mut parts = Vec::new();
            for &operand in &operands {
                let (local, inner) =
                    (self.by_colours(&region(operand), result)?, self.matrix_of(operand)?);
                parts.push(self.product(local, inner)?);
            }
            let matrix = self.sum_of(result, &parts)?;
            self.hold_matrix(result, matrix);
        }
        Ok(())
    }

    /// Gives the result of a call on scalars the links of a sum of those, each times its slope.
    fn link_by_slopes(&mut self, result: TensorId, regions: &[Region]) -> Result<()> {
        let ((ranges, at), mut sum) = (self.axes(&self.shape_of(result)), self.zero_of(result));
        for region in regions {
            let (operand, dtype) = (self.edit().value_of(region.inputs[0]), self.dtype_of(result));
            let seed = self.unit(region.inputs[0], &[]);
            let mut derived = self.along(region, Mode::Forward, 0, seed)?;
            self.steps.append(&mut derived.steps);
            let factors = [self.read(derived.results[0], &at), self.edit().cast(operand, dtype)];
            let term = self.arithmetic(Arithmetic::Times, &factors)?;
            sum = self.add(sum, term)?;
        }
        let (tensor, map) = (self.adjoint_slot(result), self.statement(&ranges, &at, sum));
        self.active.insert(tensor);
        self.link_statement(&Statement { tensor, ..map })?;
        self.links.of.insert(result, self.links_of(tensor));
        Ok(())
    }
}
