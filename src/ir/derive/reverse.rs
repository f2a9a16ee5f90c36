//! The reverse mode: after the region, its steps are gone through backwards, and each passes the
//! adjoint of what it defines on to its operands.

use rustc_hash::FxHashMap;

use super::accumulate::Adjoint;
use super::chain::Term;
use super::{Derived, Deriver, Mode, Region, Value};
use crate::error::{Result, error};
use crate::ir::{Base, Call, Callee, Expr, Op, Statement, Step, TensorId};
use crate::tensor::Format;
use crate::world::Prim;

/// The steps of a marked call's pullback, and each active argument with its adjoint.
type Pullback = (Vec<Step>, Vec<(TensorId, Value)>);

impl Deriver<'_> {
    /// The adjoints of the inputs, given those of some outputs. A seed that is a constant is taken to
    /// have no gaps.
    pub fn reverse(mut self, mut region: Region, seeds: &[Option<Value>]) -> Result<Derived> {
        self.prepare(&mut region, Mode::Reverse)?;
        self.find_volatile(&region);
        self.extents = self.extents.assuming(&region.steps);
        for (&output, &seed) in region.outputs.iter().zip(seeds) {
            if let Some(value) = seed {
                let has_gaps = !matches!(value, Value::Uniform(uniform) if self.ir().as_const(uniform).is_some());
                self.add_whole(output, Adjoint { value, has_gaps })?;
            }
        }
        self.pull_steps(&mut region.steps)?;
        let mut results = Vec::new();
        for (&input, &original) in region.inputs.iter().zip(&region.originals) {
            let adjoint = self.take_adjoint(input);
            let adjoint = self.scalar(self.derivative_name(input), adjoint);
            results.push(self.in_pattern(original, adjoint));
        }
        region.steps.append(&mut self.steps);
        Ok(Derived { steps: self.with_tape(region.steps)?, results })
    }

    /// Emits the reverse of `steps`, and adds to those what it needs of them.
    pub(super) fn pull_steps(&mut self, steps: &mut Vec<Step>) -> Result<()> {
        self.extents = self.extents.assuming(steps);
        let mut backwards = Vec::new();
        while let Some(mut step) = steps.pop() {
            let mut parts = Vec::new();
            if step.defined().iter().any(|tensor| self.adjoints.contains_key(tensor)) {
                match &mut step {
                    Step::Define(statement) => self
                        .pull_statement(statement, &mut parts)
                        .map_err(|error| error.at(&statement.place))?,
                    Step::Branch(branch) => self.pull_branch(branch)?,
                    Step::Loop(header) => self.pull_loop(header)?,
                    Step::Call(call) => match call.callee {
                        Callee::Routine(routine) if !self.rules.is_marker(routine) => {
                            self.pull_call(call, routine)?
                        }
                        _ => self.pull_marked(call)?,
                    },
                    Step::Require(_) | Step::Convert(_) => {
                        unreachable!("it defines nothing active")
                    }
                }
            }
            // A part of the step's own result comes after it, and the others before.
            let mut later: Vec<_> = step.defined().to_vec();
            let (after, before): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part: &Step| {
                let follows =
                    self.ir().step_operands(part).iter().any(|operand| later.contains(operand));
                later.extend(part.defined().into_iter().filter(|_| follows));
                follows
            });
            backwards.extend(after.into_iter().rev().chain([step]).chain(before.into_iter().rev()));
        }
        steps.extend(backwards.into_iter().rev());
        Ok(())
    }

    /// `parts` gets the steps that keep what the reverse reads of volatile tensors.
    fn pull_statement(&mut self, statement: &Statement, parts: &mut Vec<Step>) -> Result<()> {
        let adjoint = self.adjoints.remove(&statement.tensor).expect("it has an adjoint");
        let (body, mut kept) = (self.body_of(statement)?, FxHashMap::default());
        let adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr =
            &mut |this, expr| this.stable(statement, expr, &mut kept, parts);
        let weights = self.weights(statement, adapt)?;
        let mut element = self.element(adjoint.value, &statement.target);
        if statement.scan().is_some() {
            element = self.sum_to_end(statement, element)?;
        }
        let mut seed = Term::new(element, adjoint.has_gaps);
        // Only the spare value of a vector of positions is written twice, and nothing reads that.
        let is_gathering =
            statement.target.iter().any(|&at| matches!(self.ir().graph[at].op, Op::Position(..)));
        let may_overwrite =
            statement.reducer.is_none() && !statement.ranges.is_empty() && !is_gathering;
        if may_overwrite && self.ir().output_indices(statement).is_none() {
            seed = seed.under(self.is_last_write(statement, adapt), true);
        }
        if let Some(weights) = weights {
            let weight = self.weight(statement, weights, statement.body, &statement.target)?;
            seed = self.scaled(seed, weight)?;
        }
        if let Base::Tensor(base) = statement.base
            && self.active.contains(&base)
        {
            // The adjoint is about to be updated in place, so what the body needs is taken out first.
            let is_disturbed = statement.reducer.is_none()
                || self.ir().tensors_in([statement.body]).contains(&base);
            if is_disturbed
                && !statement.target.is_empty()
                && matches!(adjoint.value, Value::Tensor(_))
            {
                let part = self.taken(statement, element, adapt);
                seed.value =
                    self.edit().substitute(seed.value, |expr, _| (expr == element).then_some(part));
            }
            self.pull_base(statement, base, adjoint, weights, adapt)?;
        }
        let mut reads = self.pull_back(&body, seed)?;
        self.stash_shared(statement, &mut reads, adapt);
        for read in reads {
            let is_certain =
                body.certain.contains(&read.0) && self.ir().graph[read.0].op.is_checked();
            self.add_access(statement, read, is_certain, adapt)?;
        }
        Ok(())
    }

    /// Computes the elements of an adjoint that a statement's target picks.
    fn taken(
        &mut self,
        statement: &Statement,
        element: Expr,
        adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr,
    ) -> Expr {
        let element = adapt(self, element);
        match self.safely(statement, element) {
            Some(safe) => self.stash("part".into(), statement, safe),
            None => element,
        }
    }

    fn pull_base(
        &mut self,
        statement: &Statement,
        base: TensorId,
        adjoint: Adjoint,
        weights: Option<super::reducers::Weights>,
        adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr,
    ) -> Result<()> {
        match (&statement.reducer, weights) {
            (None, _) if self.covers(statement, &self.shape_of(base)) => Ok(()),
            (None, _) => {
                let whole = self.tensor_of(adjoint.value, statement.tensor);
                let target: Vec<_> = statement.target.iter().map(|&at| adapt(self, at)).collect();
                let zero = self.zero_of(base);
                let rest = self.update(whole, &statement.ranges, &target, zero);
                self.add_whole(base, Adjoint { value: Value::Tensor(rest), has_gaps: true })
            }
            (Some(_), None) => self.add_whole(base, adjoint),
            (Some(_), Some(weights)) => {
                let (ranges, at) = self.axes(&self.shape_of(base));
                let (seed, start) = (self.element(adjoint.value, &at), self.read(base, &at));
                let weight = self.weight(statement, weights, start, &at)?;
                let term = self.scaled(Term::new(seed, true), weight)?;
                let value = self.guarded(&term.guard, term.value);
                let points = self.statement(&ranges, &at, value);
                self.add_points(base, points, true)
            }
        }
    }

    /// Whether no later point of a statement writes the same element.
    pub(super) fn is_last_write(
        &mut self,
        statement: &Statement,
        adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr,
    ) -> Expr {
        let mut number = self.edit().int(0);
        for range in &statement.ranges {
            let (length, index) =
                (self.prim(Prim::Sub, range.end, range.start), self.edit().index(range.index));
            let before = self.prim(Prim::Mul, number, length);
            number = self.prim(Prim::Add, before, index);
        }
        let target: Vec<_> = statement.target.iter().map(|&at| adapt(self, at)).collect();
        let points = self.statement(&statement.ranges, &target, number);
        let writers = self.emit("writer".into(), &self.shape_of(statement.tensor), points);
        let is_sparse = statement
            .tensors()
            .chain(statement.base_tensors())
            .any(|own| self.is_sparse_matrix(own));
        match &mut self.edit().tensors[writers] {
            data if is_sparse => data.format = Format::csf(),
            data => data.is_written_first = true,
        }
        let writer = self.node(Op::Read(writers), &statement.target);
        self.prim(Prim::Eq, writer, number)
    }

    pub(super) fn pulled_back(&mut self, call: &Call, adjoints: &[TensorId]) -> Result<Pullback> {
        let ((steps, values), mut pulled) = (self.rules.pullback(call, adjoints)?, Vec::new());
        for (&arg, value) in self.operands_of(call).iter().zip(values) {
            if let Some(arg) = self.as_tensor(arg).filter(|arg| self.active.contains(arg)) {
                let missing = || {
                    error!(Derivative, "a rule gives no derivative for what a function captures")
                        .at(&call.place)
                };
                pulled.push((arg, value.ok_or_else(missing)?));
            }
        }
        let mut reached = adjoints.to_vec();
        for step in &steps {
            if self.ir().step_operands(step).iter().any(|operand| reached.contains(operand)) {
                reached.extend(step.defined());
            }
        }
        let is_linear = |value: Value| match value {
            Value::Tensor(tensor) => reached.contains(&tensor),
            Value::Uniform(uniform) => {
                self.as_tensor(uniform).is_some_and(|scalar| reached.contains(&scalar))
            }
        };
        let is_zero = |value: Value| {
            let tensor = match value {
                Value::Tensor(tensor) => Some(tensor),
                Value::Uniform(uniform) => self.as_tensor(uniform),
            };
            steps.iter().any(|step| {
                matches!(step, Step::Define(statement) if Some(statement.tensor) == tensor && self.is_number(statement.body, 0.0))
            }) || matches!(value, Value::Uniform(uniform) if self.is_number(uniform, 0.0))
        };
        if !pulled.iter().all(|pair| is_linear(pair.1) || is_zero(pair.1)) {
            return Err(error!(
                Derivative,
                "the rule for this gives an adjoint that does not depend on the one it takes"
            )
            .at(&call.place)
            .with_help("multiply by that, or write `0` where the derivative is zero"));
        }
        Ok((steps, pulled))
    }

    fn pull_marked(&mut self, call: &Call) -> Result<()> {
        let mut adjoints = Vec::new();
        for &result in &call.results {
            let adjoint = self.take_adjoint(result);
            let adjoint = self.scalar(self.derivative_name(result), adjoint);
            adjoints.push(if self.is_probing { self.finite_seed(adjoint) } else { adjoint });
        }
        let (mut steps, pulled) = self.pulled_back(call, &adjoints)?;
        self.extents = self.extents.assuming(&steps);
        for (at, &(arg, adjoint)) in pulled.iter().enumerate() {
            let others = Vec::from_iter(
                pulled.iter().enumerate().filter(|other| other.0 != at).map(|other| other.1.1),
            );
            self.mask_pullback(&mut steps, arg, adjoint, &others);
        }
        self.steps.append(&mut steps);
        pulled.into_iter().try_for_each(|(arg, value)| {
            let value = if self.is_probing { self.reached_seed(value, arg) } else { value };
            self.add_whole(arg, Adjoint { value, has_gaps: true })
        })
    }
}
