//! Stages what a task does with its host: yields, and reads of its task-local value.

use super::functions::sample;
use super::join::Ty;
use super::{Flow, Item, Stager};
use crate::error::{Error, Place, Result, error, list};
use crate::front::syntax::{Term, Type};
use crate::ir::{Call, Callee, Expr, Step, each_step};
use crate::tensor::{Class, DType, Literal, TensorType};

/// The error for what meets the host from inside an index statement.
pub(super) fn misplaced(callee: Callee, place: &Place) -> Error {
    match callee {
        Callee::Yield => error!(Type, "an index statement cannot yield").with_help(
            "write a `for` loop, also in place of calling a function of scalars on a tensor",
        ),
        _ => error!(Type, "`task_local()` cannot be in a branch or a loop of an index statement")
            .with_help("read it before the statement"),
    }
    .at(place)
}

impl Stager<'_> {
    /// `ty` is that of the value which the host hands back, if it does.
    pub(super) fn suspend(&mut self, value: &Term, ty: Option<&Type>, place: &Place) -> Flow<Item> {
        if self.is_differentiating() {
            return Err(error!(Derivative, "a function that is differentiated cannot yield")
                .at(place)
                .into());
        }
        let item = self.term(value)?;
        let mut given = Ty::of(&item, &|leaf| self.shapeless(leaf));
        if super::derivative::leaves(&item).iter().any(|leaf| matches!(leaf, Item::Function(_))) {
            return Err(error!(Type, "only scalars, tensors and tuples of them can be yielded")
                .at(&value.place)
                .into());
        }
        given.harden();
        let (mut args, mut results) = (Vec::new(), Vec::new());
        self.pack(&item, &given, &mut args)?;
        let taken = ty
            .map_or(Some(Ty::Tuple(Vec::new())), |ty| sample(&self.resolved(ty), None))
            .ok_or_else(|| {
            error!(Type, "the value that a yield is handed needs its element type and rank written")
                .at(place)
                .with_help("write `let v: f64 = yield ..`, or `let v: f64[_] = yield ..`")
        })?;
        let taken = self.receive(&"handed".into(), &taken, &mut results);
        self.unnamed.extend(&results);
        self.handed.extend(results.iter().map(|&result| (result, result)));
        self.yields += 1;
        self.emit(Step::Call(Call { callee: Callee::Yield, args, results, place: place.clone() }));
        Ok(taken)
    }

    pub(super) fn task_local(&mut self, place: &Place) -> Result<Item> {
        if self.task_locals.is_empty() {
            return Err(error!(Argument, "there is no task-local value")
                .with_help("start the task with `Kernel::task_with`"));
        }
        let mut results = Vec::new();
        for &local in &self.task_locals {
            let (dtype, rank) =
                (self.program.tensors[local].ty.dtype, self.program.tensors[local].ty.rank());
            results.push(self.program.opaque(
                "local".into(),
                TensorType::row_major(dtype, rank),
                &vec![None; rank],
            ));
        }
        self.handed.extend(results.iter().copied().zip(self.task_locals.iter().copied()));
        let mut items: Vec<_> = results.iter().map(|&result| self.item(result)).collect();
        self.emit(Step::Call(Call {
            callee: Callee::Local,
            args: Vec::new(),
            results,
            place: place.clone(),
        }));
        if items.len() == 1 { Ok(items.remove(0)) } else { Item::tuple(items) }
    }

    /// A term whose value is dropped is a mistake, unless it may yield.
    pub(super) fn for_effect(&mut self, term: &Term) -> Flow<()> {
        let before = self.yields;
        let item = self.evaluate(term)?;
        let is_call = matches!(
            term.kind,
            crate::front::syntax::TermKind::Call(..) | crate::front::syntax::TermKind::Apply(..)
        );
        if is_call && self.yields == before && item != Item::unit() {
            let error = error!(Syntax, "this value is not used");
            return Err(error
                .with_help("a function changes none of its arguments: write `x = f(x)`")
                .into());
        }
        Ok(())
    }

    /// Checks the yields of a whole kernel, and gives them all one type. A constant takes that of the others.
    pub(super) fn check_yields(&mut self, is_task: bool) -> Result<()> {
        if self.yields == 0 && self.task_locals.is_empty() {
            return Ok(());
        }
        let (program, mut yields, mut invoked) = (&self.program, Vec::new(), Vec::new());
        let routines = program.live_routines();
        for steps in routines
            .iter()
            .map(|&routine| &program.routines[routine].body.steps)
            .chain([&program.steps])
        {
            each_step(steps, &mut |step| match step {
                Step::Call(call) if call.callee == Callee::Yield => yields.push(call.clone()),
                Step::Call(_) => invoked.extend(program.invoked(program.step_roots(step))),
                _ => invoked.extend(program.called_by(step)),
            });
        }
        for routine in invoked {
            program
                .meeting(&program.routines[routine].body.steps, Callee::meets_host)
                .map_or(Ok(()), |call| Err(misplaced(call.callee, &call.place)))?;
        }
        let Some(first) = yields.first() else { return Ok(()) };
        if !is_task {
            return Err(error!(
                Argument,
                "the kernel yields, so it must be started with `Kernel::task`"
            )
            .at(&first.place));
        }
        let ty = |value: Expr| {
            (
                program.dtype(value),
                program.as_whole(value).map_or(0, |tensor| program.tensors[tensor].ty.rank()),
            )
        };
        let common = |at: usize| {
            let all = || yields.iter().filter_map(|call| call.args.get(at).copied());
            let widest =
                || all().map(ty).max_by_key(|element| element.0.class().max(Class::Signed));
            all()
                .find(|&value| program.as_const(value).is_none())
                .map(ty)
                .or_else(widest)
                .unwrap_or((DType::F64, 0))
        };
        let types: Vec<_> = (0..first.args.len()).map(common).collect();
        let fits = |(&value, &wanted): (&Expr, &(DType, usize))| {
            let adapts = |constant: crate::tensor::Scalar| {
                let kind = |dtype: DType| (dtype == DType::Bool, dtype.class().max(Class::Signed));
                wanted.1 == 0
                    && kind(constant.dtype()).0 == kind(wanted.0).0
                    && kind(constant.dtype()) <= kind(wanted.0)
                    && Literal::from(constant).to_scalar(wanted.0).is_ok()
            };
            ty(value) == wanted || program.as_const(value).is_some_and(adapts)
        };
        let is_alike =
            |call: &&Call| call.args.len() == types.len() && call.args.iter().zip(&types).all(fits);
        if let Some(odd) = yields.iter().find(|call| !is_alike(call)) {
            let other = yields.iter().find(is_alike).unwrap_or(first);
            let shown = |call: &Call| {
                let parts = list(
                    call.args
                        .iter()
                        .map(|&value| TensorType::row_major(ty(value).0, ty(value).1).written()),
                );
                if call.args.len() == 1 { parts } else { format!("({parts})") }
            };
            let error = error!(
                Type,
                "this yields {}, but the task also yields {}",
                shown(odd),
                shown(other)
            );
            return Err(error.at(&odd.place).called_from(&other.place, "here".into()));
        }
        let dtypes: Vec<_> = types.into_iter().map(|element| element.0).collect();
        for routine in routines.into_iter().map(Some).chain([None]) {
            let mut steps = std::mem::take(self.program.steps_of(routine));
            self.cast_yields(&mut steps, &dtypes);
            *self.program.steps_of(routine) = steps;
        }
        Ok(())
    }

    fn cast_yields(&mut self, steps: &mut [Step], dtypes: &[DType]) {
        for step in steps {
            if let Step::Call(Call { callee: Callee::Yield, args, .. }) = step {
                args.iter_mut()
                    .zip(dtypes)
                    .for_each(|(arg, &dtype)| *arg = self.program.cast(*arg, dtype));
            }
            step.blocks_mut().iter_mut().for_each(|block| {
                crate::limits::with_stack(|| self.cast_yields(&mut block.steps, dtypes))
            });
        }
    }
}
