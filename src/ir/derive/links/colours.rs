//! Finds a Jacobian from forward derivatives alone, where links cannot be followed: through a call, a complex number, or a
//! loop whose tensors change their shapes.
//!
//! Columns that share no row have one colour, and one pass gives the values of them all. The pattern is found in the same
//! way, from coarse to fine. At first all columns are one block. Each round colours the blocks and splits them, by passes
//! that only tell which rows a seed reaches. So there are a few passes for each colour and each digit of the number of columns.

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
        let entries = self.find_entries(region, output)?;
        let (colouring, zero) = (self.colour(entries, shape[1])?, self.zero_of(output));
        let empty = self.filled("values".into(), &self.shape_of(entries[0]), zero);
        let passes = self.spans(&[colouring.count]);
        let values = self.loops(&passes, &[empty], &mut |this, pass, values| {
            let seed = this.seed(input, 1.0, |this, column| {
                let colour = this.read(colouring.colours, &[column]);
                this.prim(Prim::Eq, colour, pass[0])
            });
            let tangent = this.flat_tangent(region, seed)?;
            let (range, [entry, value]) = this.of_colour(&colouring, pass[0], entries, tangent);
            Ok(vec![this.update(values[0], &[range], &[entry], value)])
        })?[0];
        let (ranges, entry) = self.axes(&self.shape_of(values));
        let (at, value) = (entries.map(|list| self.read(list, &entry)), self.read(values, &entry));
        let sum = self.statement(&ranges, &at, value);
        let sum = Statement { reducer: self.sum_reducer(self.dtype_of(output))?, ..sum };
        let matrix = self.emit(self.derivative_name(output), &shape, sum);
        Ok(self.mark_matrix(matrix))
    }

    /// The entries of the Jacobian, whose blocks are single columns.
    fn find_entries(&mut self, region: &Region, output: TensorId) -> Result<Entries> {
        let [height, width] = [output, region.inputs[0]].map(|end| self.element_count(end));
        let [zero, one, bits] = [0, 1, SPLIT_BITS].map(|value| self.edit().int(value));
        let rounds = self.helper("derivative::digits", &[width, bits])?[0];
        let (ranges, row) = self.axes(&[height]);
        let first = [row[0], zero].map(|value| self.map("entries".into(), &ranges, &row, value));
        let entries = first.map(|list| self.shapeless("entries".into(), list));
        let counter = self.edit().scalar("round".into(), DType::I64);
        let body = self.block(|this| {
            let round = this.edit().value_of(counter);
            let left = this.prim(Prim::Sub, rounds, round);
            let shift = this.prim(Prim::Mul, left, bits);
            let last = this.prim(Prim::Shr, width, shift);
            let blocks = this.prim(Prim::Add, last, one);
            let colouring = this.colour(entries, blocks)?;
            let reached = this.probe(region, entries, &colouring, shift)?;
            let lists = this.values_of(&[entries[0], entries[1], reached]);
            this.helper("derivative::split", &lists)
        })?;
        let (initial, place) = (self.values_of(&first), self.place.clone());
        self.steps.push(Step::Loop(Loop {
            counter,
            range: [zero, rounds],
            is_conditional: false,
            visits_gaps: false,
            carried: entries.into(),
            initial,
            body,
            place,
        }));
        Ok(entries)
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
            let was_probing = std::mem::replace(&mut this.is_probing, true);
            let tangent = this.flat_tangent(region, seed)?;
            this.is_probing = was_probing;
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

    /// A tangent of the input that is `value` in the columns that are chosen, and 0 elsewhere.
    fn seed(
        &mut self,
        input: TensorId,
        value: f64,
        is_chosen: impl FnOnce(&mut Self, Expr) -> Expr,
    ) -> TensorId {
        let (ranges, at) = self.axes(&self.shape_of(input));
        let (column, value) = (self.flat(input, &at), self.number(self.dtype_of(input), value));
        let is_chosen = is_chosen(self, column);
        let body = self.only_if(is_chosen, true, value);
        self.map("seed".into(), &ranges, &at, body)
    }

    /// The tangent of the output, as a vector.
    fn flat_tangent(&mut self, region: &Region, seed: TensorId) -> Result<TensorId> {
        let mut derived = self.along(region, Mode::Forward, 0, seed)?;
        self.steps.append(&mut derived.steps);
        let tangent = derived.results[0];
        let ((ranges, at), count) =
            (self.axes(&self.shape_of(tangent)), self.element_count(tangent));
        let (row, element) = (self.flat(tangent, &at), self.read(tangent, &at));
        let copy = self.statement(&ranges, &[row], element);
        Ok(self.emit("tangent".into(), &[count], copy))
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
