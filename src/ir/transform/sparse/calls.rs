//! Gives formats to what goes into a routine or comes from one, and to what the host hands to a task.
//!
//! A recursive function that is called from one place takes tensors as they first come. Its results are tried as sparse
//! ones, like its operands. The parameters of any other function are dense.

use rustc_hash::FxHashMap;

use super::Planner;

use crate::error::Result;
use crate::ir::{Block, Call, Callee, Extents, Operand, Program, RoutineId, TensorId, each_step};
use crate::tensor::Scalar;

/// How many calls each routine has outside itself.
pub(super) fn count_callers(program: &Program) -> FxHashMap<RoutineId, usize> {
    let mut counts = FxHashMap::default();
    let routines = program
        .live_routines()
        .into_iter()
        .map(|routine| (Some(routine), &program.routines[routine].body.steps));
    for (caller, steps) in routines.chain([(None, &program.steps)]) {
        each_step(steps, &mut |step| {
            for callee in
                program.called_by(step).into_iter().filter(|&callee| Some(callee) != caller)
            {
                *counts.entry(callee).or_default() += 1;
            }
        });
    }
    counts
}

impl Planner<'_> {
    /// Plans routines at their first call, when the tensors that they share with it have formats.
    pub(super) fn routines(&mut self, routines: Vec<RoutineId>) -> Result<()> {
        for routine in routines {
            if !self.shared.results.contains_key(&routine) {
                self.routine(routine, Vec::new())?;
            }
        }
        Ok(())
    }

    /// Each result is to be like a sparse tensor of `results`, or else dense. Returns which come out sparse by themselves.
    fn routine(&mut self, routine: RoutineId, results: Vec<Option<TensorId>>) -> Result<Vec<bool>> {
        self.shared.results.insert(routine, results.clone());
        let (original, mut are_sparse) = (&mut self.program.routines[routine].body, Vec::new());
        let mut body =
            Block { steps: std::mem::take(&mut original.steps), results: original.results.clone() };
        self.inside(&mut body, Extents::default(), |planner, body| {
            (planner.is_repeated, planner.is_in_routine) = (true, true);
            crate::limits::with_stack(|| planner.steps(body))?;
            for (at, result) in body.results.iter_mut().enumerate() {
                let (like, program) = (results.get(at).copied().flatten(), &*planner.program);
                let fill_of = |tensor: Option<TensorId>| program.tensors[tensor?].fill;
                are_sparse.push(
                    fill_of(program.as_whole(*result)) == fill_of(like)
                        && !planner.shared.mixed.contains(result),
                );
                planner.conform(result, like)?;
            }
            Ok(())
        })?;
        self.program.routines[routine].body = body;
        Ok(are_sparse)
    }

    /// Plans a recursive routine for the formats of its one call.
    pub(super) fn recursive_routine(&mut self, call: &Call) -> Result<()> {
        let Callee::Routine(routine) = call.callee else { return Ok(()) };
        let data = &self.program.routines[routine];
        if !data.is_recursive
            || self.shared.results.contains_key(&routine)
            || self.shared.callers.get(&routine) != Some(&1)
        {
            return Ok(());
        }
        let mut operands = Vec::new();
        for (param, &arg) in data.params.clone().into_iter().zip(&call.args) {
            let Some(param) = param.value() else { continue };
            if self.program.as_whole(arg) != Some(param) {
                self.adopt(param, [arg])?;
            }
            operands.extend(
                self.program.tensors[param]
                    .fill
                    .and_then(|fill| self.program.as_const(fill))
                    .map(|_| param),
            );
        }
        let mut results = Vec::new();
        for &result in &call.results {
            let kind = |tensor: TensorId| {
                (self.program.tensors[tensor].ty.dtype, self.program.tensors[tensor].ty.rank())
            };
            let like = operands.iter().copied().find(|&operand| kind(operand) == kind(result));
            let template = like.map(|like| {
                (
                    self.program.value_of(like),
                    self.program.tensors.push(self.program.tensors[result].clone()),
                )
            });
            template.map_or(Ok(()), |(like, template)| self.adopt(template, [like]))?;
            results.push(template.map(|pair| pair.1));
        }
        if results.iter().any(Option::is_some) {
            let before = (self.program.clone(), self.shared.results.clone());
            if !self.routine(routine, results)?.contains(&false) {
                return Ok(());
            }
            (*self.program, self.shared.results) = before;
            self.shared.definitions = Default::default();
            self.shared.mixed.clear();
        }
        self.routine(routine, Vec::new()).map(drop)
    }

    pub(super) fn call(&mut self, call: &mut Call) -> Result<()> {
        match call.callee {
            Callee::Library(kind) => self.library(kind, call)?,
            Callee::TensorFn(function) if self.program.tensor_fns[function].takes_sparse => {}
            Callee::TensorFn(_) => {
                call.args.iter_mut().try_for_each(|arg| self.conform(arg, None))?
            }
            Callee::Routine(routine) => {
                for (arg, param) in
                    call.args.iter_mut().zip(self.program.routines[routine].params.clone())
                {
                    if self.program.as_whole(*arg).map(Operand::Value) != Some(param) {
                        self.conform(arg, param.value())?;
                    }
                }
                for (&result, like) in
                    call.results.iter().zip(self.shared.results[&routine].clone())
                {
                    like.into_iter().for_each(|like| self.take_type(result, like));
                }
            }
            Callee::Local => {
                let locals =
                    self.program.inputs[self.program.inputs.len() - call.results.len()..].to_vec();
                for (&result, (local, _)) in call.results.iter().zip(locals) {
                    self.take_type(result, local);
                }
            }
            Callee::Yield => {
                for &result in &call.results {
                    let data = self.program.tensors[result].clone();
                    if data.format.storage(data.ty.rank()).is_ok_and(|storage| !storage.is_dense())
                    {
                        let fill = data
                            .format
                            .fill_as(data.ty.dtype)?
                            .unwrap_or(Scalar::zero(data.ty.dtype));
                        let fill = self.program.constant(fill.as_fill());
                        self.make_sparse(result, &data.format, fill, false)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn take_type(&mut self, tensor: TensorId, like: TensorId) {
        let like = self.program.tensors[like].clone();
        if let Some(storage) = &like.ty.storage {
            let data = &mut self.program.tensors[tensor];
            (data.format, data.ty, data.fill) = (storage.outline(), like.ty, like.fill);
        }
    }
}
