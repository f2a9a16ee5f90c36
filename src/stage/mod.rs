//! Staging: builds typed IR for one signature in one world.
//!
//! Text and the public [`Builder`] drive the same [`Stager`], which resolves operators, promotes
//! types and infers ranges. What it returns is well typed, and comes with every look-up that
//! shaped it.

mod builder;
mod call;
mod interface;
mod ranges;
mod statement;
mod text;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use builder::{Builder, TensorRef, ValueRef};
pub(crate) use builder::{Recipe, discover};
pub(crate) use interface::{Interface, Signature};

use crate::error::{Place, Result, error};
use crate::ir::{Args, Expr, Extents, Op, Program, TensorId};
use crate::syntax::{Name, Names, Script};
use crate::tensor::{DType, Format, Literal};
use crate::world::{ArgType, Log, Lookups, Overload, World};

/// What a kernel is made from.
pub(crate) enum Source {
    Text { script: Script, names: Names },
    Built(Box<Recipe>),
}

/// Values fixed when a kernel is made, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pins {
    pub constants: Vec<(Name, Literal)>,
    pub extents: Vec<(Name, usize)>,
    pub formats: Vec<(Name, Format)>,
}

impl Pins {
    pub fn format(&self, name: &Name) -> Option<&Format> {
        self.formats.iter().find(|pin| pin.0 == *name).map(|pin| &pin.1)
    }
}

/// Builds the IR of `source`. The look-ups are those that decide whether it is still valid.
pub(crate) fn stage(
    source: &Source,
    interface: &Interface,
    pins: &Pins,
    signature: &Signature,
    world: &World,
) -> Result<(Program, Log)> {
    let mut stager = Stager::new(world, pins.clone());
    let inputs = stager.declare_inputs(interface, signature)?;
    let results = match source {
        Source::Text { script, names } => {
            stager.script(script, names, inputs, &interface.outputs)?
        }
        Source::Built(recipe) => builder::replay(&mut stager, recipe, inputs, interface)?,
    };
    stager.declare_outputs(interface, signature, results)?;
    Ok(stager.finish())
}

/// A scalar under construction. A literal stays untyped until it meets a type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    Literal(Literal),
    Typed(Expr),
}

/// What a name stands for.
#[derive(Clone, Copy)]
enum Binding {
    Scalar(Value),
    Tensor(TensorId),
}

pub(crate) struct Stager<'w> {
    pub program: Program,
    lookups: Lookups<'w>,
    pins: Pins,
    /// The operators defined in the kernel's own text, which hide the world's.
    locals: FxHashMap<Name, Vec<Arc<Overload>>>,
    instances: call::Instances,
    /// The operators whose bodies are being staged, outermost first.
    callers: Vec<Arc<Overload>>,
    depth: usize,
    extents: Extents,
}

impl<'w> Stager<'w> {
    pub fn new(world: &'w World, pins: Pins) -> Self {
        Stager {
            program: Program::default(),
            lookups: Lookups::new(world),
            pins,
            locals: FxHashMap::default(),
            instances: call::Instances::default(),
            callers: Vec::new(),
            depth: 0,
            extents: Extents::default(),
        }
    }

    pub fn finish(self) -> (Program, Log) {
        (self.program, self.lookups.into_log())
    }

    fn arg_type(&self, value: Value) -> ArgType {
        match value {
            Value::Literal(literal) => literal.into(),
            Value::Typed(expr) => ArgType::Typed(self.program.dtype(expr)),
        }
    }

    /// The type that a value has on its own.
    fn dtype(&self, value: Value) -> DType {
        ArgType::common(&[self.arg_type(value)])
    }

    /// Promotes a value to `dtype`.
    fn convert(&mut self, value: Value, dtype: DType) -> Result<Expr> {
        Ok(match value {
            Value::Literal(literal) => self.program.constant(literal.to_scalar(dtype)?),
            Value::Typed(expr) => self.program.cast(expr, dtype),
        })
    }

    fn typed(&mut self, value: Value) -> Result<Expr> {
        self.convert(value, self.dtype(value))
    }

    fn cast(&mut self, value: Value, dtype: DType) -> Result<Value> {
        let expr = self.typed(value)?;
        Ok(Value::Typed(self.program.cast(expr, dtype)))
    }

    /// An integer value as an `i64`. `role` says what it is for.
    fn integer(&mut self, value: Value, role: &str) -> Result<Expr> {
        match self.dtype(value) {
            dtype if dtype.is_integer() => self.convert(value, DType::I64),
            dtype => Err(error!(Type, "{role} must be an integer, but this is {dtype}")),
        }
    }

    fn condition(&mut self, value: Value) -> Result<Expr> {
        match self.dtype(value) {
            DType::Bool => self.typed(value),
            dtype => Err(error!(Type, "a condition must be bool, but this is {dtype}")
                .help("compare it, as in `x != 0`")),
        }
    }

    fn branch(
        &mut self,
        test: Expr,
        then: Value,
        otherwise: Value,
        place: &Place,
    ) -> Result<Value> {
        let dtype = ArgType::common(&[self.arg_type(then), self.arg_type(otherwise)]);
        let args = [test, self.convert(then, dtype)?, self.convert(otherwise, dtype)?];
        self.node(Op::If, &args, place)
    }

    fn node(&mut self, op: Op, args: &[Expr], place: &Place) -> Result<Value> {
        let expr = self.program.add(op, args, place);
        self.program.check_size(expr)?;
        Ok(Value::Typed(expr))
    }

    /// An element of a tensor, or `pad` outside it.
    fn read(
        &mut self,
        tensor: TensorId,
        subscripts: &[Expr],
        pad: Option<Value>,
        place: &Place,
    ) -> Result<Value> {
        let data = &self.program.tensors[tensor];
        let (name, rank, dtype) = (&data.name, data.ty.rank(), data.ty.dtype);
        if rank != subscripts.len() {
            let count = subscripts.len();
            return Err(error!(
                Type,
                "`{name}` has rank {rank}, but is read as if it had rank {count}"
            ));
        }
        let Some(pad) = pad.filter(|_| rank > 0) else {
            return self.node(Op::Read(tensor), subscripts, place);
        };
        if ArgType::common(&[ArgType::Typed(dtype), self.arg_type(pad)]) != dtype {
            let own = self.dtype(pad);
            return Err(error!(Type, "`{name}` holds {dtype}, and cannot be padded with {own}"));
        }
        let mut args = Args::from(subscripts);
        args.push(self.convert(pad, dtype)?);
        self.node(Op::Padded(tensor), &args, place)
    }

    fn extent(&self, tensor: TensorId, axis: usize) -> Result<Value> {
        let data = &self.program.tensors[tensor];
        let missing = || {
            error!(Type, "`{}` has rank {}, so it has no axis {axis}", data.name, data.ty.rank())
        };
        data.shape.get(axis).map(|&extent| Value::Typed(extent)).ok_or_else(missing)
    }
}
