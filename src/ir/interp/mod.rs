//! The reference interpreter, which defines what a program means.
//!
//! It runs the IR as staged, one point at a time and in order, and shares no analysis with the
//! compiler. Every update makes a new tensor. Every pass and back end is tested against it.

mod expr;
mod library;
mod statement;

use std::cell::Cell;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result, error};
use crate::fault::Fault;
use crate::ir::{
    Block, Call, Callee, Expr, IndexId, Loop, Operand, Program, RoutineId, Step, TensorId,
};
use crate::limits::{DEFAULT_DEPTH, with_stack};
use crate::stress::count_steps;
use crate::tensor::{Assembly, Scalar, Tensor, View};

/// Takes what a task yields, and gives what it is handed.
type Host<'a> = dyn Fn(Vec<Tensor>) -> Vec<Tensor> + 'a;

/// Runs a program on one view for each of its inputs, and returns its outputs.
pub(crate) fn run<'a>(
    program: &'a Program,
    inputs: &'a [View<'a>],
    host: Option<&'a Host<'a>>,
) -> Result<Vec<Tensor>> {
    let fuel = Cell::new(u64::MAX);
    let mut machine = Machine { host, ..Machine::new(program, &fuel, 0) };
    machine.tensors.extend(
        program.inputs.iter().zip(inputs).map(|(input, view)| (input.0, Held::Given(view))),
    );
    program.steps.iter().try_for_each(|step| machine.step(step))?;
    program.outputs.iter().map(|output| machine.tensors[output].view().to_dense()).collect()
}

/// Evaluates an expression that uses only parameters. It fails after `fuel` iterations and calls.
pub(crate) fn evaluate(
    program: &Program,
    expr: Expr,
    params: &[Scalar],
    fuel: &Cell<u64>,
) -> Result<Scalar> {
    Machine::new(program, fuel, 0).scalar(expr, params)
}

fn transformed() -> Error {
    error!(Internal, "the interpreter runs only untransformed IR")
}

#[derive(Clone)]
enum Held<'a> {
    Scalar(Scalar),
    Given(&'a View<'a>),
    Computed(Tensor),
}

impl Held<'_> {
    fn view(&self) -> View<'_> {
        match self {
            Held::Scalar(scalar) => scalar.view(),
            Held::Given(view) => (*view).clone(),
            Held::Computed(tensor) => tensor.view(),
        }
    }

    fn scalar(&self) -> Scalar {
        match self {
            Held::Scalar(scalar) => *scalar,
            _ => self.view().get(&[]).expect("the tensor has no axes"),
        }
    }
}

/// One run of the program's own steps, or of a routine's.
struct Machine<'a> {
    program: &'a Program,
    tensors: FxHashMap<TensorId, Held<'a>>,
    /// The extents that a routine was given without their tensors.
    extents: FxHashMap<(TensorId, usize), Scalar>,
    indices: SecondaryMap<IndexId, i64>,
    /// How many recursive routines are running.
    depth: usize,
    fuel: &'a Cell<u64>,
    host: Option<&'a Host<'a>>,
}

impl<'a> Machine<'a> {
    fn new(program: &'a Program, fuel: &'a Cell<u64>, depth: usize) -> Self {
        let (tensors, extents, indices) = Default::default();
        Machine { program, tensors, extents, indices, depth, fuel, host: None }
    }

    fn burn(&self) -> Result<()> {
        count_steps(1);
        self.fuel
            .set(self.fuel.get().checked_sub(1).ok_or_else(|| error!(Limit, "it runs too long"))?);
        Ok(())
    }

    fn values(&self, exprs: &[Expr]) -> Result<Vec<Held<'a>>> {
        let value = |&expr: &Expr| match self.program.as_whole(expr) {
            Some(tensor) => Ok(self.tensors[&tensor].clone()),
            None => self.scalar(expr, &[]).map(Held::Scalar),
        };
        exprs.iter().map(value).collect()
    }

    fn bind(&mut self, tensors: &[TensorId], values: Vec<Held<'a>>) {
        self.tensors.extend(tensors.iter().copied().zip(values));
    }

    fn block(&mut self, block: &Block) -> Result<Vec<Held<'a>>> {
        with_stack(|| block.steps.iter().try_for_each(|step| self.step(step)))?;
        self.values(&block.results)
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Require(requirement) => {
                let [a, b] = requirement.extents;
                let values = [self.integer(a)?, self.integer(b)?];
                if values[0] != values[1] {
                    return Err(requirement.fault.error(&values).at(&requirement.place));
                }
            }
            Step::Convert(conversion) => {
                let blueprint =
                    self.program.blueprint(conversion.tensor).ok_or_else(transformed)?;
                let mut copy = Tensor::default();
                Assembly::default().convert(
                    &self.tensors[&conversion.source].view(),
                    &blueprint,
                    &mut copy,
                )?;
                self.tensors.insert(conversion.tensor, Held::Computed(copy));
            }
            Step::Define(statement) => {
                let mut results =
                    self.statement(statement).map_err(|error| error.at(&statement.place))?;
                // A derivative's loop may go by the positions of a pattern that it has computed.
                if self.program.tensors[statement.tensor].ty.is_sparse() {
                    results[0] = self.with_levels(statement, &results[0])?;
                }
                self.tensors
                    .extend(statement.tensors().zip(results.into_iter().map(Held::Computed)));
            }
            Step::Branch(branch) => {
                let results = self
                    .block(&branch.arms[usize::from(self.scalar(branch.test, &[])?.is_zero())])?;
                self.bind(&branch.results, results);
            }
            Step::Loop(header) => self.repeat(header)?,
            Step::Call(call) => self.call_step(call).map_err(|error| error.at(&call.place))?,
        }
        Ok(())
    }

    fn repeat(&mut self, header: &Loop) -> Result<()> {
        let (start, end) = (self.integer(header.range[0])?, self.integer(header.range[1])?);
        let mut values = self.values(&header.initial)?;
        for counter in start..=start.max(end) {
            let ends = counter >= end || header.is_conditional && values[0].scalar().is_zero();
            self.bind(&header.carried, values);
            self.tensors.insert(header.counter, Held::Scalar(Scalar::I64(counter)));
            if ends {
                break;
            }
            self.burn()?;
            values = self.block(&header.body)?;
        }
        Ok(())
    }

    fn call_step(&mut self, call: &Call) -> Result<()> {
        let args = self.values(&call.args)?;
        let results = match call.callee {
            Callee::Routine(routine) => self.routine(routine, args)?,
            Callee::Yield => self.suspend(call, &args)?,
            Callee::Exchange(_) => return Err(error!(Internal, "the interpreter has no ranks")),
            Callee::Local => {
                return Err(error!(Unsupported, "the interpreter has no task-local value"));
            }
            Callee::TensorFn(function) => {
                let mut results = Vec::new();
                for data in call.results.iter().map(|&result| &self.program.tensors[result]) {
                    results.push(Tensor::zeros(data.ty.dtype, &self.shape(&data.shape)?)?);
                }
                let (args, mut views) = (
                    Vec::from_iter(args.iter().map(Held::view)),
                    Vec::from_iter(results.iter_mut().map(Tensor::view_mut)),
                );
                self.program.tensor_fns[function].call(&args, &mut views)?;
                drop(views);
                results.into_iter().map(Held::Computed).collect()
            }
            Callee::Library(kind) => {
                let views: Vec<_> = args.iter().map(Held::view).collect();
                library::run(kind, &views)?.into_iter().map(Held::Computed).collect()
            }
        };
        self.bind(&call.results, results);
        Ok(())
    }

    fn shape(&self, extents: &[Expr]) -> Result<Vec<usize>> {
        extents.iter().map(|&extent| Ok(self.integer(extent)? as usize)).collect()
    }

    fn suspend(&self, call: &Call, args: &[Held<'a>]) -> Result<Vec<Held<'a>>> {
        let host = self.host.ok_or_else(|| error!(Unsupported, "only a task can yield"))?;
        let handed = host(args.iter().map(|arg| arg.view().to_dense()).collect::<Result<_>>()?);
        let wanted = call
            .results
            .iter()
            .map(|&tensor| &self.program.tensors[tensor].ty)
            .map(|ty| (ty.dtype, ty.rank()));
        if !handed.iter().map(|tensor| (tensor.dtype(), tensor.shape().len())).eq(wanted) {
            return Err(error!(Argument, "this yield is not handed what it waits for"));
        }
        Ok(handed.into_iter().map(Held::Computed).collect())
    }

    fn routine(&self, routine: RoutineId, args: Vec<Held<'a>>) -> Result<Vec<Held<'a>>> {
        let routine = &self.program.routines[routine];
        let mut callee =
            Machine::new(self.program, self.fuel, self.depth + usize::from(routine.is_recursive));
        callee.host = self.host;
        if callee.depth > DEFAULT_DEPTH {
            return Err(Fault::Depth(routine.name.clone()).error(&[DEFAULT_DEPTH as i64, 0]));
        }
        self.burn()?;
        for (&param, arg) in routine.params.iter().zip(args) {
            match param {
                Operand::Value(tensor) => _ = callee.tensors.insert(tensor, arg),
                Operand::Extent(tensor, axis) => {
                    _ = callee.extents.insert((tensor, axis), arg.scalar())
                }
            }
        }
        callee.block(&routine.body)
    }
}
