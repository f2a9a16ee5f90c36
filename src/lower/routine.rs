//! Lowers routines, and the calls of them. A small one that a nest invokes is inlined, so that its loops
//! can run in that nest's lanes.

use super::{Actions, Site, TensorWords};
use crate::error::Place;
use crate::fault::Fault;
use crate::ir::{self, Callee, Expr, Operand, RoutineId, TensorId};
use crate::loops::{Call, CallMode, Kind, Type, Value};
use crate::schedule::{Action, Body};
use crate::target::tuning::{INLINE_BODY_COST, INLINING_FUNCTION_SIZE};
use crate::tensor::DType;

impl Actions<'_> {
    /// Holds one extent of a tensor whose elements may be absent.
    pub fn hold_extent(&mut self, tensor: TensorId, axis: usize, extent: Value) {
        let zero = self.b.word(0);
        let shape = self.cx.program.tensors[tensor].shape.iter().map(|_| zero).collect();
        self.tensors
            .entry(tensor)
            .or_insert(TensorWords { shape, ..TensorWords::scalar(zero) })
            .shape[axis] = extent;
    }

    /// The function of a routine.
    pub fn routine(&mut self, routine: RoutineId, body: &Body) -> Vec<Value> {
        let types = |param: &Operand| {
            param.value().map_or(vec![DType::I64], |tensor| self.word_types(tensor))
        };
        let types: Vec<_> =
            self.cx.program.routines[routine].params.iter().flat_map(types).collect();
        let words: Vec<_> = types.into_iter().map(|dtype| self.b.parameter(dtype)).collect();
        self.routine_body(routine, body, &words)
    }

    /// Takes the words of the arguments, and gives those of the results.
    fn routine_body(&mut self, routine: RoutineId, body: &Body, mut words: &[Value]) -> Vec<Value> {
        for &param in &self.cx.program.routines[routine].params {
            match param {
                Operand::Value(tensor) => self.take(tensor, &mut words),
                Operand::Extent(tensor, axis) => {
                    self.hold_extent(
                        tensor,
                        axis,
                        *words.split_off_first().expect("each word was sent"),
                    );
                }
            }
        }
        self.actions(&body.actions);
        body.results.iter().flat_map(|&result| self.words(result)).collect()
    }

    /// All the results of a routine that an expression invokes. `values` are those of its scalar arguments.
    pub fn invoke(
        &mut self,
        routine: RoutineId,
        args: &[Expr],
        values: &[Value],
        place: &Place,
    ) -> Vec<Value> {
        let (program, body) = (self.cx.program, self.cx.schedule.routine(routine));
        let words = |(&arg, &value): (&Expr, &Value)| {
            if program.as_whole(arg).is_some() { self.words(arg) } else { vec![value] }
        };
        let words: Vec<_> = args.iter().zip(values).flat_map(words).collect();
        let inlines = self.cx.is_item
            || self.cx.site == Site::Nest
                && self.b.function.values.len() < INLINING_FUNCTION_SIZE
                && self.inline_cost(body).is_some_and(|cost| cost <= INLINE_BODY_COST);
        if inlines {
            // Its parameters may be the caller's own tensors, with other values.
            let mut inner = Actions { cx: self.cx, b: self.b, tensors: &mut Default::default() };
            return inner.routine_body(routine, body, &words);
        }
        // The nest that this is in may be using the context's chunk and workspaces.
        let launches = |action: &Action| {
            matches!(action, Action::Run(_) | Action::Convert(_) | Action::Call(_))
        };
        let mode = if body.actions.iter().any(|action| action.any(&launches)) {
            CallMode::Apart
        } else {
            CallMode::Plain
        };
        let types: Vec<_> = body.results.iter().map(|&result| program.dtype(result)).collect();
        self.call_routine(routine, mode, &words, &types, place)
    }

    /// The cost of a body, if it is made of scalars alone and needs nothing of the host.
    fn inline_cost(&self, body: &Body) -> Option<u32> {
        let program = self.cx.program;
        let are_scalars = |tensors: &[TensorId]| {
            tensors.iter().all(|&tensor| program.tensors[tensor].ty.rank() == 0)
        };
        let cost = |action: &Action| match action {
            Action::Require(_) | Action::Limit(..) => Some(1),
            Action::Scalar(_, value) => Some(program.cost(*value)),
            Action::Branch { results, .. } if are_scalars(results) => Some(1),
            Action::Repeat(header, ..) if are_scalars(&header.carried) => Some(1),
            Action::Run(nests) if nests[0].target().is_empty() && !nests[0].has_workspace() => {
                Some(nests[0].cost)
            }
            _ => None,
        };
        let mut total =
            body.results.iter().map(|&result| program.cost(result)).fold(0, u32::saturating_add);
        for action in &body.actions {
            total = action
                .bodies()
                .iter()
                .try_fold(total.checked_add(cost(action)?)?, |total, inner| {
                    total.checked_add(self.inline_cost(inner)?)
                })?;
        }
        Some(total)
    }

    fn call_routine(
        &mut self,
        routine: RoutineId,
        mode: CallMode,
        args: &[Value],
        results: &[DType],
        place: &Place,
    ) -> Vec<Value> {
        let call = Call { routine: routine.as_u32() as usize, mode, place: place.clone() };
        let types: Vec<_> = results.iter().copied().map(Type::scalar).collect();
        self.b.step(Kind::Call(call), args, Vec::new(), &types).to_vec()
    }

    pub fn call(&mut self, call: &ir::Call) {
        let routine = match call.callee {
            Callee::Routine(routine) => routine,
            Callee::TensorFn(function) => return self.call_tensor_fn(function, call),
            Callee::Library(kind) => return self.factorise(kind, call),
            Callee::Exchange(exchange) => return self.exchange(exchange, call),
            Callee::Yield | Callee::Local => unreachable!("segments end at these"),
        };
        let args: Vec<_> = call.args.iter().flat_map(|&arg| self.words(arg)).collect();
        let types: Vec<_> =
            call.results.iter().flat_map(|&result| self.word_types(result)).collect();
        let callee = &self.cx.program.routines[routine];
        let mode = if callee.is_recursive {
            CallMode::Recursive(Fault::Depth(callee.name.clone()))
        } else {
            CallMode::Plain
        };
        let words = self.call_routine(routine, mode, &args, &types, &call.place);
        let mut words = &words[..];
        call.results.iter().for_each(|&result| self.take(result, &mut words));
    }
}
