//! Makes functions of the IR, which are single expressions, from operators on scalars.

use super::blocks::{Arm, Exit};
use super::join::Ty;
use super::{Definition, Flow, Item, Stager};
use crate::error::{Place, Result, error};
use crate::ir::{Block, Expr, Flattener, Function, FunctionId, Op, TensorId};
use crate::tensor::DType;
use crate::world::{Body, Laws, Overload, ParamElement, ParamType};

impl Stager<'_> {
    /// The function for an overload that is a primitive, or is written in Rust.
    pub(super) fn primitive(&mut self, overload: &Overload) -> FunctionId {
        if let Some(&known) = self.instances.primitives.get(&overload.id) {
            return known;
        }
        let dtype = |param: &ParamType| {
            if let ParamType::Array(ParamElement::Known(dtype), _) = param {
                Some(*dtype)
            } else {
                None
            }
        };
        let params: Vec<_> = overload.params.fixed.iter().filter_map(dtype).collect();
        let operands: Vec<_> =
            params.iter().enumerate().map(|(at, &dtype)| self.program.param(at, dtype)).collect();
        let op = match &overload.body {
            Body::Native(native) => Op::Native(self.program.natives.push(native.clone())),
            Body::Prim(prim) => Op::Prim(*prim),
            _ => unreachable!("{overload} is no primitive"),
        };
        let body = self.program.add(op, &operands, &Place::Unknown);
        let function = self.push_function(overload, &params, body, params.len());
        self.instances.primitives.insert(overload.id, function);
        function
    }

    /// The overload's laws hold of the function if that has `arity` parameters of its result's type.
    fn push_function(
        &mut self,
        overload: &Overload,
        params: &[DType],
        body: Expr,
        arity: usize,
    ) -> FunctionId {
        let dtype = self.program.dtype(body);
        let is_closed = params.len() == arity && params.iter().all(|&param| param == dtype);
        let laws = if is_closed { overload.laws(dtype) } else { Laws::default() };
        self.provenance
            .builtins
            .extend(overload.is_builtin().then(|| self.program.functions.next_key()));
        self.program.functions.push(Function {
            name: overload.name.clone(),
            definition: overload.id,
            params: params.into(),
            body,
            laws,
        })
    }

    /// A definition as functions of the scalars in `args`, one for each scalar of its result.
    pub(super) fn flattened(
        &mut self,
        definition: &Definition,
        args: &Ty,
        place: &Place,
    ) -> Flow<(Ty, Vec<FunctionId>)> {
        if self.is_differentiating() {
            return self.flattened_by(definition, args, place, Self::apply_with_rule);
        }
        self.flattened_plainly(definition, args, place)
    }

    /// Like [`Self::flattened`], without a look at the definition's derivative.
    pub(super) fn flattened_plainly(
        &mut self,
        definition: &Definition,
        args: &Ty,
        place: &Place,
    ) -> Flow<(Ty, Vec<FunctionId>)> {
        if let Body::Prim(_) | Body::Native(_) = definition.overload.body {
            let function = self.primitive(&definition.overload);
            return Ok((
                Ty::Scalar(self.program.dtype(self.program.functions[function].body)),
                vec![function],
            ));
        }
        self.flattened_by(definition, args, place, Self::apply_plainly)
    }

    fn flattened_by(
        &mut self,
        definition: &Definition,
        args: &Ty,
        place: &Place,
        apply: fn(&mut Self, &Definition, &Item, Vec<Item>, &Place) -> Flow<Item>,
    ) -> Flow<(Ty, Vec<FunctionId>)> {
        let mut params = Vec::new();
        let args = self.receive(&"operand".into(), args, &mut params);
        let arm = self.isolated(|stager| {
            apply(stager, definition, &Item::unit(), args.parts().to_vec(), place)
        })?;
        let mut result = Ty::of(&arm.value, &|leaf| self.shapeless(leaf));
        result.harden();
        if result == Ty::NEVER {
            return Err(self.leave(Exit::Return));
        }
        if result.has_tensor() {
            return Err(error!(
                Type,
                "`{}` must give scalars here, but gives {}",
                definition.overload.name,
                self.arg_type(&arm.value)
            )
            .into());
        }
        let (arity, block) = (args.parts().len(), self.finished(arm, &result)?);
        Ok((
            result.clone(),
            self.functions(&definition.overload, &params, arity, block, &result, place)?,
        ))
    }

    pub(super) fn functions(
        &mut self,
        overload: &Overload,
        params: &[TensorId],
        arity: usize,
        block: Block,
        result: &Ty,
        place: &Place,
    ) -> Result<Vec<FunctionId>> {
        if let Some(call) =
            self.program.meeting(&block.steps, |callee| callee == crate::ir::Callee::Yield)
        {
            return Err(super::yields::misplaced(call.callee, &call.place));
        }
        let (mut flattener, mut dtypes, mut operands) =
            (Flattener::default(), Vec::new(), Vec::new());
        for (at, &param) in params.iter().enumerate() {
            dtypes.push(self.program.tensors[param].ty.dtype);
            operands.push(self.program.param(at, dtypes[at]));
            flattener.bind(&mut self.program, param, operands[at]);
        }
        let bodies = flattener.block(&mut self.program, &overload.name, block, place)?;
        let arity = if matches!(result, Ty::Scalar(_)) { arity } else { usize::MAX };
        let function = |body| match (self.program.graph[body].op, &self.program.graph[body].args) {
            (Op::Call(function), args)
                if self.program.functions[function].definition == overload.id
                    && args[..] == operands =>
            {
                function
            }
            _ => self.push_function(overload, &dtypes, body, arity),
        };
        Ok(bodies.into_iter().map(function).collect())
    }

    pub(super) fn finished(&mut self, Arm { mut steps, value, .. }: Arm, ty: &Ty) -> Result<Block> {
        let mut results = Vec::new();
        self.extend(&mut steps, |stager| stager.pack(&value, ty, &mut results))?;
        Ok(Block { steps, results })
    }
}
