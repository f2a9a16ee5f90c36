//! The forward mode: each active tensor gets a tangent, which is computed beside it.

use super::chain::Term;
use super::{Derived, Deriver, Mode, Region, Value};
use crate::error::Result;
use crate::ir::{
    Base, Block, Call, Callee, Expr, Operand, Reducer, Routine, RoutineId, Statement, Step,
    TensorId,
};
use crate::tensor::DType;
use crate::world::Prim;

impl Deriver<'_> {
    /// The tangents of the outputs, given one of the same type and shape for each input.
    pub fn forward(mut self, mut region: Region, tangents: &[TensorId]) -> Result<Derived> {
        self.prepare(&mut region, Mode::Forward)?;
        for (&input, &given) in region.inputs.iter().zip(tangents) {
            let mut tangent = given;
            if self.has_pattern(input) {
                let (ranges, at) = self.axes(&self.shape_of(input));
                let value = self.read(given, &at);
                let value = self.masked(input, &at, value);
                tangent = self.map(self.derivative_name(input), &ranges, &at, value);
            }
            self.tangents.insert(input, tangent);
        }
        self.push_steps(region.steps)?;
        let results = region.outputs.iter().map(|&output| self.tangent(output)).collect();
        Ok(Derived { steps: self.steps, results })
    }

    fn tangent(&mut self, tensor: TensorId) -> TensorId {
        self.tangents.get(&tensor).copied().unwrap_or_else(|| self.zeros(tensor))
    }

    /// The tangent of a plain tensor or of a constant.
    fn tangent_of(&mut self, value: Expr) -> Expr {
        let (tangent, dtype) =
            (self.as_tensor(value).map(|tensor| self.tangent(tensor)), self.ir().dtype(value));
        let program = self.edit();
        match tangent {
            Some(tangent) => program.value_of(tangent),
            None => program.zero(dtype),
        }
    }

    /// Appends the tangents of the values at `positions`.
    fn add_tangents(&mut self, values: &mut Vec<Expr>, positions: &[usize]) {
        for &at in positions {
            let tangent = self.tangent_of(values[at]);
            values.push(tangent);
        }
    }

    /// Appends new tensors for the tangents of those at `positions`.
    fn add_slots(&mut self, tensors: &mut Vec<TensorId>, positions: &[usize]) {
        for &at in positions {
            let slot = self.slot(self.derivative_name(tensors[at]), tensors[at]);
            self.tangents.insert(tensors[at], slot);
            tensors.push(slot);
        }
    }

    fn push_block(&mut self, block: &mut Block, positions: &[usize]) -> Result<()> {
        let Block { steps, mut results } = std::mem::take(block);
        *block = self.block(|this| {
            this.push_steps(steps)?;
            this.add_tangents(&mut results, positions);
            Ok(results)
        })?;
        Ok(())
    }

    fn push_steps(&mut self, steps: Vec<Step>) -> Result<()> {
        for mut step in steps {
            let positions = self.active_among(&step.defined());
            match &mut step {
                Step::Require(requirement) => self.extents.learn(requirement),
                _ if positions.is_empty() => {}
                Step::Define(statement) => {
                    self.push_statement(statement).map_err(|error| error.at(&statement.place))?;
                    continue;
                }
                Step::Branch(branch) => {
                    branch.arms.iter_mut().try_for_each(|arm| self.push_block(arm, &positions))?;
                    self.add_slots(&mut branch.results, &positions);
                }
                Step::Loop(header) => {
                    self.add_tangents(&mut header.initial, &positions);
                    self.add_slots(&mut header.carried, &positions);
                    self.push_block(&mut header.body, &positions)?;
                }
                Step::Call(call) => match call.callee {
                    Callee::Routine(routine) if !self.rules.is_marker(routine) => {
                        self.push_call(call, routine)?
                    }
                    _ => {
                        self.steps.push(Step::Call(call.clone()));
                        self.push_marked(call)?;
                        continue;
                    }
                },
                Step::Convert(_) => unreachable!("formats are chosen later"),
            }
            self.steps.push(step);
        }
        Ok(())
    }

    /// Emits a statement and its tangent.
    fn push_statement(&mut self, statement: &Statement) -> Result<()> {
        let (name, shape) =
            (self.derivative_name(statement.tensor), self.shape_of(statement.tensor));
        let position = self.steps.len();
        let body = self.body_of(statement)?;
        let zero = self.zero_of(statement.tensor);
        let dtype = self.ir().dtype(statement.body);
        let mut value = self.push_forward(&body)?.unwrap_or_else(|| self.number(dtype, 0.0));
        let mut base = if let Base::Tensor(base) = statement.base {
            self.tangents.get(&base).copied()
        } else {
            None
        };
        let weights = self.weights(statement, &mut |_, expr| expr)?;
        if let Some(weights) = weights {
            let weighted = |this: &mut Self, tangent, element, at: &[Expr]| -> Result<Expr> {
                let weight = this.weight(statement, weights, element, at)?;
                let term = this.scaled(Term::new(tangent, true), weight)?;
                Ok(this.guarded(&term.guard, term.value))
            };
            value = weighted(self, value, statement.body, &statement.target)?;
            if let (Base::Tensor(old), Some(tangent)) = (statement.base, base) {
                let (ranges, at) = self.axes(&shape);
                let (tangent, element) = (self.read(tangent, &at), self.read(old, &at));
                let start = weighted(self, tangent, element, &at)?;
                base = Some(self.map(name.clone(), &ranges, &at, start));
            }
        }
        let tangent = Statement {
            base: base.map_or(Base::Fill(zero), Base::Tensor),
            reducer: match statement.reducer {
                None => None,
                Some(Reducer::Operator(_)) => self.sum_reducer(self.ir().dtype(zero))?,
                Some(Reducer::Fold(_)) => self.running_sum(statement)?.reducer,
            },
            body: value,
            ..statement.clone()
        };
        let tangent = self.emit(name, &shape, tangent);
        // A scan may round its totals.
        self.edit().tensors[tangent].ty.dtype = self.dtype_of(statement.tensor);
        self.tangents.insert(statement.tensor, tangent);
        if self.ir().tensors[statement.tensor].keeps_zeros {
            let format = self.ir().tensors[statement.tensor].format.clone();
            let data = &mut self.edit().tensors[tangent];
            (data.format, data.keeps_zeros) = (format, true);
        }
        // An update stays in place only if the tangent has read what it overwrites.
        let is_update = matches!(statement.base, Base::Tensor(_)) && weights.is_none();
        self.steps.insert(
            if is_update { self.steps.len() } else { position },
            Step::Define(statement.clone()),
        );
        Ok(())
    }

    /// The positions of the active parameters and results of a copied routine.
    pub(super) fn active_ends(&self, routine: RoutineId) -> [Vec<usize>; 2] {
        let copy = &self.copies[&routine];
        let is_active =
            |tensor: Option<TensorId>| tensor.is_some_and(|tensor| self.active.contains(&tensor));
        [
            (0..copy.params.len()).filter(|&at| is_active(copy.params[at].value())).collect(),
            (0..copy.body.results.len())
                .filter(|&at| is_active(self.as_tensor(copy.body.results[at])))
                .collect(),
        ]
    }

    fn push_call(&mut self, call: &mut Call, routine: RoutineId) -> Result<()> {
        let [params, results] = self.active_ends(routine);
        if !self.derived.contains_key(&routine) {
            let mut copy = self.copies[&routine].clone();
            let id = self.edit().routines.push(copy.clone());
            self.derived.insert(routine, [id; 2]);
            let outer = (std::mem::take(&mut self.tangents), std::mem::take(&mut self.extents));
            for &at in &params {
                let param = copy.params[at].tensor();
                let slot = self.shapeless(self.derivative_name(param), param);
                self.tangents.insert(param, slot);
                copy.params.push(Operand::Value(slot));
            }
            self.push_block(&mut copy.body, &results)?;
            (self.tangents, self.extents) = outer;
            self.edit().routines[id] = Routine { name: format!("d{}", copy.name).into(), ..copy };
        }
        let count = call.args.len();
        self.add_tangents(&mut call.args, &params);
        call.args[count..].iter_mut().for_each(|arg| *arg = self.passable(*arg));
        self.add_slots(&mut call.results, &results);
        call.callee = Callee::Routine(self.derived[&routine][0]);
        Ok(())
    }

    /// A pullback is linear in the adjoints that it takes, so its own pullback gives the tangents.
    fn push_marked(&mut self, call: &Call) -> Result<()> {
        let adjoints: Vec<_> = call.results.iter().map(|&result| self.generic(result)).collect();
        let (mut steps, pulled) = self.pulled_back(call, &adjoints)?;
        let (mut outputs, mut seeds) = (Vec::new(), Vec::new());
        for (arg, adjoint) in pulled {
            outputs.push(self.within(&mut steps, |this| this.tensor_of(adjoint, arg)));
            let tangent = self.tangent(arg);
            seeds.push(Some(self.value(tangent)));
        }
        let floats: Vec<_> = self.active_among(&call.results);
        let inputs: Vec<_> = floats.iter().map(|&at| adjoints[at]).collect();
        let region = Region { steps, originals: inputs.clone(), inputs, outputs };
        let mut derived = self.nested().reverse(region, &seeds)?;
        self.steps.append(&mut derived.steps);
        self.tangents.extend(floats.iter().map(|&at| call.results[at]).zip(derived.results));
        Ok(())
    }

    /// An adjoint in general position. A pullback that is linear never needs its elements, but one that
    /// skips zeros, or iterates until it converges, must take its usual path.
    fn generic(&mut self, like: TensorId) -> TensorId {
        let (ranges, at) = self.axes(&self.shape_of(like));
        let value = self.generic_element(self.dtype_of(like), &at);
        self.map(self.derivative_name(like), &ranges, &at, value)
    }

    pub(super) fn generic_element(&mut self, dtype: DType, at: &[Expr]) -> Expr {
        let [mut hash, factor, mask] = [1, 40_503, 1023].map(|value| self.edit().int(value));
        for &index in at {
            hash = self.prim(Prim::Add, hash, index);
            hash = self.prim(Prim::Mul, hash, factor);
        }
        let hash = self.prim(Prim::And, hash, mask);
        let mut value = self.edit().cast(hash, dtype);
        if dtype.is_inexact() {
            let [scale, least] = [1.0 / 2048.0, 0.25].map(|value| self.number(dtype, value));
            value = self.prim(Prim::Mul, value, scale);
            value = self.prim(Prim::Add, value, least);
        }
        value
    }

    /// A value as a tensor of the type and shape of `like`.
    pub(super) fn tensor_of(&mut self, value: Value, like: TensorId) -> TensorId {
        match value {
            Value::Tensor(tensor) => tensor,
            Value::Uniform(value) if self.rank_of(like) == 0 => {
                self.scalar(self.derivative_name(like), value)
            }
            Value::Uniform(value) if self.is_number(value, 0.0) => self.zeros(like),
            Value::Uniform(value) => {
                self.filled(self.derivative_name(like), &self.shape_of(like), value)
            }
        }
    }
}
