//! The public way to build IR without text.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use super::ranges::IndexSpec;
use super::statement::Assignment;
use super::{Binding, Interface, Pins, Stager, Value};
use crate::error::{Error, ErrorKind, Place, Result, error};
use crate::ir::{Args, Argument, Expr, IndexId, TensorId};
use crate::limits::MAX_RANK;
use crate::syntax::{Ident, Name};
use crate::tensor::{DType, Key, Literal};
use crate::world::World;

pub(crate) type Recipe = dyn Fn(&mut Builder<'_, '_>) -> Result<()> + Send + Sync;

/// A tensor in the program of one [`Builder`].
#[derive(Clone, Copy, Debug)]
pub struct TensorRef(Owner, TensorId);

/// A scalar expression in the program of one [`Builder`].
#[derive(Clone, Copy, Debug)]
pub struct ValueRef(Owner, Value);

/// Tells the handles of different builders apart.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Owner(u64);

/// Builds a kernel's typed IR directly. See [`Jit::build`](crate::Jit::build).
///
/// Each method means what the same construct means in [the language](crate::manual::language):
/// types promote, ranges are inferred and operators are looked up in the kernel's world. An
/// error names the line of Rust that caused it.
pub struct Builder<'a, 'w> {
    owner: Owner,
    stager: &'a mut Stager<'w>,
    /// The arguments of the call being compiled, or `None` while the interface is discovered.
    arguments: Option<FxHashMap<Name, TensorId>>,
    interface: Interface,
    ranges: FxHashMap<IndexId, [Expr; 2]>,
    results: Vec<Binding>,
}

/// Runs a recipe once, to learn its inputs and outputs.
pub(crate) fn discover(recipe: &Recipe, pins: &Pins, world: &World) -> Result<Interface> {
    Ok(Builder::run(&mut Stager::new(world, pins.clone()), recipe, None)?.0)
}

pub(super) fn replay(
    stager: &mut Stager<'_>,
    recipe: &Recipe,
    arguments: FxHashMap<Name, TensorId>,
    expected: &Interface,
) -> Result<Vec<Binding>> {
    let (interface, results) = Builder::run(stager, recipe, Some(arguments))?;
    if interface != *expected {
        return Err(error!(
            Argument,
            "the kernel's closure declared other inputs or outputs than at first"
        ));
    }
    Ok(results)
}

impl<'a, 'w> Builder<'a, 'w> {
    fn run(
        stager: &'a mut Stager<'w>,
        recipe: &Recipe,
        arguments: Option<FxHashMap<Name, TensorId>>,
    ) -> Result<(Interface, Vec<Binding>)> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let owner = Owner(NEXT.fetch_add(1, Ordering::Relaxed));
        let (interface, ranges, results) = Default::default();
        let mut builder = Builder { owner, stager, arguments, interface, ranges, results };
        catch_unwind(AssertUnwindSafe(|| recipe(&mut builder))).unwrap_or_else(|payload| {
            Err(Error::from_panic(ErrorKind::Panic, "the kernel's closure", payload))
        })?;
        if builder.results.is_empty() {
            return Err(error!(Argument, "the kernel has no output"));
        }
        Ok((builder.interface, builder.results))
    }

    fn own<T>(&self, owner: Owner, handle: T) -> Result<T> {
        if owner != self.owner {
            return Err(error!(Argument, "the value belongs to another builder"));
        }
        Ok(handle)
    }

    fn value(&self, value: ValueRef) -> Result<Value> {
        self.own(value.0, value.1)
    }

    fn tensor(&self, tensor: TensorRef) -> Result<TensorId> {
        self.own(tensor.0, tensor.1)
    }

    fn subscripts(&mut self, values: &[ValueRef]) -> Result<Args> {
        values.iter().map(|&value| self.stager.integer(self.value(value)?, "a subscript")).collect()
    }

    /// Runs one step, and blames the caller's line for its error.
    #[track_caller]
    fn step<T>(&mut self, step: impl FnOnce(&mut Self, &Place) -> Result<T>) -> Result<T> {
        let place = Place::caller();
        step(self, &place).map_err(|error| error.at(&place))
    }

    #[track_caller]
    fn scalar(
        &mut self,
        step: impl FnOnce(&mut Self, &Place) -> Result<Value>,
    ) -> Result<ValueRef> {
        Ok(ValueRef(self.owner, self.step(step)?))
    }

    /// Declares the next input. It takes any strides or format of this type and rank.
    #[track_caller]
    pub fn input(&mut self, name: &str, dtype: DType, rank: usize) -> Result<TensorRef> {
        self.step(|builder, _| {
            let name = Name::from(name);
            if builder.interface.inputs.contains(&name) {
                return Err(error!(Argument, "the input `{name}` is declared twice"));
            }
            if rank > MAX_RANK {
                return Err(error!(Limit, "rank {rank} is above the limit of {MAX_RANK}"));
            }
            let position = Argument::Input(builder.interface.inputs.len());
            let tensor = match &builder.arguments {
                None => builder.stager.declare_input(&name, Key::row_major(dtype, rank), position),
                Some(given) => *given
                    .get(&name)
                    .ok_or_else(|| error!(Argument, "`{name}` was not an input at first"))?,
            };
            let given = &builder.stager.program.tensors[tensor].ty;
            if (given.dtype, given.rank()) != (dtype, rank) {
                let (other, axes) = (given.dtype, given.rank());
                return Err(error!(
                    Type,
                    "`{name}` is {dtype} of rank {rank}, but the call passes {other} of rank {axes}"
                ));
            }
            builder.interface.inputs.push(name);
            Ok(TensorRef(builder.owner, tensor))
        })
    }

    /// Declares the next output, under the tensor's name.
    #[track_caller]
    pub fn output(&mut self, tensor: TensorRef) -> Result<()> {
        self.step(|builder, _| {
            let tensor = builder.tensor(tensor)?;
            let name = builder.stager.program.tensors[tensor].name.clone();
            if builder.interface.outputs.contains(&name) {
                return Err(error!(Argument, "two outputs are named `{name}`"));
            }
            builder.interface.outputs.push(name);
            builder.results.push(Binding::Tensor(tensor));
            Ok(())
        })
    }

    /// A new index, whose range each statement infers. Loops nest in the order in which their
    /// indices were made.
    pub fn index(&mut self, name: &str) -> ValueRef {
        let index = self.stager.program.indices.push(name.into());
        ValueRef(self.owner, Value::Typed(self.stager.program.index(index)))
    }

    /// A new index with an explicit range.
    #[track_caller]
    pub fn index_in(&mut self, name: &str, range: std::ops::Range<ValueRef>) -> Result<ValueRef> {
        self.step(|builder, _| {
            let (start, end) = (builder.value(range.start)?, builder.value(range.end)?);
            let bounds = [builder.stager.range_bound(start)?, builder.stager.range_bound(end)?];
            builder.ranges.insert(builder.stager.program.indices.next_key(), bounds);
            Ok(builder.index(name))
        })
    }

    /// A literal, which takes the type of what it meets.
    pub fn literal(&mut self, value: impl Into<Literal>) -> ValueRef {
        ValueRef(self.owner, Value::Literal(value.into()))
    }

    /// `len(tensor, axis)`
    #[track_caller]
    pub fn extent(&mut self, tensor: TensorRef, axis: usize) -> Result<ValueRef> {
        self.scalar(|builder, _| builder.stager.extent(builder.tensor(tensor)?, axis))
    }

    /// `tensor[subscripts]`
    #[track_caller]
    pub fn read(&mut self, tensor: TensorRef, subscripts: &[ValueRef]) -> Result<ValueRef> {
        self.scalar(|builder, place| {
            let subscripts = builder.subscripts(subscripts)?;
            builder.stager.read(builder.tensor(tensor)?, &subscripts, None, place)
        })
    }

    /// `pad(tensor[subscripts], value)`
    #[track_caller]
    pub fn pad(
        &mut self,
        tensor: TensorRef,
        subscripts: &[ValueRef],
        value: ValueRef,
    ) -> Result<ValueRef> {
        self.scalar(|builder, place| {
            let subscripts = builder.subscripts(subscripts)?;
            builder.stager.read(
                builder.tensor(tensor)?,
                &subscripts,
                Some(builder.value(value)?),
                place,
            )
        })
    }

    /// Calls an operator. Symbols go by their names, such as `add` for `+`.
    #[track_caller]
    pub fn call(&mut self, operator: &str, args: &[ValueRef]) -> Result<ValueRef> {
        self.scalar(|builder, place| {
            let args = args.iter().map(|&arg| builder.value(arg)).collect::<Result<Vec<_>>>()?;
            builder.stager.call(&operator.into(), &args, place)
        })
    }

    /// `value as dtype`
    #[track_caller]
    pub fn cast(&mut self, value: ValueRef, dtype: DType) -> Result<ValueRef> {
        self.scalar(|builder, _| builder.stager.cast(builder.value(value)?, dtype))
    }

    /// `if test { then } else { otherwise }`
    #[track_caller]
    pub fn branch(
        &mut self,
        test: ValueRef,
        then: ValueRef,
        otherwise: ValueRef,
    ) -> Result<ValueRef> {
        self.scalar(|builder, place| {
            let test = builder.stager.condition(builder.value(test)?)?;
            builder.stager.branch(test, builder.value(then)?, builder.value(otherwise)?, place)
        })
    }

    /// `name[target] = body`, or with a reducer `name[target] reducer= body`, as a new tensor.
    #[track_caller]
    pub fn define(
        &mut self,
        name: &str,
        target: &[ValueRef],
        reducer: Option<&str>,
        body: ValueRef,
    ) -> Result<TensorRef> {
        self.step(|builder, place| {
            builder.assign((name.into(), None), target, reducer, body, place)
        })
    }

    /// Like [`define`](Self::define), for a name that is bound to `tensor`. That tensor keeps
    /// its value: the result is its next version.
    #[track_caller]
    pub fn update(
        &mut self,
        tensor: TensorRef,
        target: &[ValueRef],
        reducer: Option<&str>,
        body: ValueRef,
    ) -> Result<TensorRef> {
        self.step(|builder, place| {
            let tensor = builder.tensor(tensor)?;
            let name = builder.stager.program.tensors[tensor].name.clone();
            builder.assign((name, Some(Binding::Tensor(tensor))), target, reducer, body, place)
        })
    }

    fn assign(
        &mut self,
        (name, bound): (Name, Option<Binding>),
        target: &[ValueRef],
        reducer: Option<&str>,
        body: ValueRef,
        place: &Place,
    ) -> Result<TensorRef> {
        let (target, body) = (self.subscripts(target)?, self.value(body)?);
        let roots = target.iter().copied().chain(if let Value::Typed(body) = body {
            Some(body)
        } else {
            None
        });
        let mut used: Vec<_> =
            roots.flat_map(|root| self.stager.program.graph[root].indices.clone()).collect();
        used.sort_unstable();
        used.dedup();
        let spec = |index| IndexSpec {
            index,
            range: self.ranges.get(&index).copied(),
            place: place.clone(),
        };
        let indices = used.into_iter().map(spec).collect();
        let reducer = reducer.map(|name| Ident { name: name.into(), place: place.clone() });
        let assignment = Assignment {
            name: name.clone(),
            bound,
            target,
            reducer,
            body,
            indices,
            place: place.clone(),
        };
        let result = self.stager.assign(assignment)?;
        Ok(TensorRef(self.owner, self.stager.materialise(&name, result, None)?))
    }
}
