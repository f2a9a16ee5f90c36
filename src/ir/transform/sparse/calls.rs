//! Gives formats to what goes into a routine or comes from one, and to what the host hands to a task.
//!
//! A recursive function is copied for each combination of formats that it is called with from outside. Its results are
//! tried as sparse ones, like its operands. The parameters of any other routine are dense.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Planner, asks_for_levels};
use crate::error::Result;
use crate::exchange::Exchange;
use crate::ir::{
    Block, Call, Callee, Expr, Extents, Operand, Program, Renamer, Routine, RoutineId, TensorId,
};
use crate::tensor::{Format, Scalar};

/// For each argument and then each result of a call: its levels and fill, if it is sparse or is asked to be.
type Formats = Vec<Option<(Format, Expr)>>;

/// The copies of recursive routines.
#[derive(Clone, Default)]
pub(super) struct Variants {
    /// Each routine as it was before planning.
    originals: FxHashMap<RoutineId, Rc<Routine>>,
    planned: Vec<(RoutineId, Formats, RoutineId)>,
    /// The routines that are being planned, each with its copy.
    open: Vec<[RoutineId; 2]>,
}

impl Variants {
    pub fn of(program: &mut Program) -> Variants {
        let mut originals = FxHashMap::default();
        for routine in program.live_routines() {
            if program.routines[routine].is_recursive {
                let data = program.routines[routine].clone();
                originals.insert(routine, Rc::new(Renamer::routine(program, &data)));
            }
        }
        Variants { originals, ..Variants::default() }
    }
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
                let like = results.get(at).copied().flatten();
                are_sparse.push(planner.is_like(*result, like));
                planner.conform(result, like)?;
            }
            Ok(())
        })?;
        self.program.routines[routine].body = body;
        Ok(are_sparse)
    }

    fn formats(&mut self, call: &Call) -> Result<Formats> {
        let mut formats = Formats::from_iter(call.args.iter().map(|&arg| self.sparse_format(arg)));
        for &result in &call.results {
            let data = self.program.tensors[result].clone();
            let fill = data.format.fill_as(data.ty.dtype)?;
            let fill = fill.filter(|_| asks_for_levels(&data.format, data.ty.rank()));
            formats.push(fill.map(|fill| (data.format, self.program.constant(fill.as_fill()))));
        }
        Ok(formats)
    }

    /// Makes a call of a recursive routine go to a copy for its formats, which is planned if it is new.
    pub(super) fn recursive_routine(&mut self, call: &mut Call) -> Result<()> {
        let Callee::Routine(routine) = call.callee else { return Ok(()) };
        let Some(original) = self.shared.variants.originals.get(&routine).map(Rc::clone) else {
            return Ok(());
        };
        let (formats, variants) = (self.formats(call)?, &self.shared.variants);
        let is_same = |known: &&(_, Formats, _)| (known.0, &known.1) == (routine, &formats);
        let open = variants.open.iter().find(|open| open[0] == routine).map(|open| open[1]);
        let copy = match open.or(variants.planned.iter().find(is_same).map(|known| known.2)) {
            Some(copy) => copy,
            None if formats.iter().all(Option::is_none) => routine,
            None => {
                let copy = Renamer::routine(self.program, &original);
                let copy = self.program.routines.push(copy);
                self.shared.variants.open.push([routine, copy]);
                self.variant(copy, call, &formats)?;
                self.shared.variants.open.pop();
                self.shared.variants.planned.push((routine, formats, copy));
                copy
            }
        };
        call.callee = Callee::Routine(copy);
        Ok(())
    }

    fn variant(&mut self, routine: RoutineId, call: &Call, formats: &Formats) -> Result<()> {
        let (given, asked) = formats.split_at(call.args.len());
        for (param, format) in self.program.routines[routine].params.clone().into_iter().zip(given)
        {
            if let Some((format, fill)) =
                format.as_ref().filter(|_| !self.program.is_input(param.tensor()))
            {
                self.make_sparse(param.tensor(), format, *fill, false)?;
            }
        }
        let mut results = Vec::new();
        for (&result, asked) in call.results.iter().zip(asked) {
            let program = &*self.program;
            let kind = |tensor: TensorId| {
                (program.tensors[tensor].ty.dtype, program.tensors[tensor].ty.rank())
            };
            let alike = call.args.iter().zip(given).find_map(|(&arg, format)| {
                format.as_ref().filter(|_| program.as_whole(arg).map(kind) == Some(kind(result)))
            });
            results.push(match asked.as_ref().or(alike) {
                Some((format, fill)) => {
                    let template = self.program.tensors.push(self.program.tensors[result].clone());
                    self.make_sparse(template, format, *fill, false)?;
                    Some(template)
                }
                None => None,
            });
        }
        // A result that is not asked to be sparse is so only if it comes out that way by itself.
        let is_guess =
            |results: &[Option<TensorId>], at: usize| results[at].is_some() && asked[at].is_none();
        while (0..results.len()).any(|at| is_guess(&results, at)) {
            let outcome = self.guess(|this| {
                let holds = this.routine(routine, results.clone())?;
                let failed = Vec::from_iter(
                    (0..results.len()).filter(|&at| is_guess(&results, at) && !holds[at]),
                );
                failed.iter().for_each(|&at| results[at] = None);
                Ok(failed.is_empty())
            })?;
            match outcome {
                Some(true) => return Ok(()),
                Some(false) => {}
                None => break,
            }
        }
        let asked = results
            .into_iter()
            .zip(asked)
            .map(|(result, asked)| result.filter(|_| asked.is_some()));
        self.routine(routine, asked.collect()).map(drop)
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
            Callee::Exchange(Exchange::Plan) => {}
            Callee::Exchange(_) => {
                let like = call.results.first().copied();
                for arg in &mut call.args {
                    if !self.is_like(*arg, like) {
                        self.conform(arg, like)?;
                    }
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
