//! Matches a call's arguments with a kernel's inputs and outputs.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::scalars::TAKE_A_PART;
use super::{Item, Stager, Value};
use crate::error::{Error, Place, Result, error, list};
use crate::front::syntax::{Doubt, Name};
use crate::front::trace::function::Function;
use crate::ir::{Argument, Op, Step, TensorData, TensorId};
use crate::tensor::{DType, Format, Key, Passing, Size, SparseType, TensorType};

/// The names of a kernel's inputs and outputs, in the order of a call's arguments.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Interface {
    pub inputs: Vec<Name>,
    pub outputs: Vec<Name>,
}

/// Everything about a call's arguments that code is specialised on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Signature {
    pub inputs: SmallVec<[Key; 6]>,
    pub outputs: SmallVec<[Key; 2]>,
    /// The rest of the type of each sparse argument.
    pub sparse: Vec<(Argument, SparseType)>,
    /// The inputs that are functions, by position.
    pub functions: Vec<(usize, Function)>,
    /// In the order of the inputs.
    pub sizes: Vec<Size>,
    /// For a task, which has no outputs: how many of the inputs, at the end, are its task-local value.
    pub task: Option<usize>,
    /// Whether there are as many outputs as the kernel gives, each of which takes any type.
    pub takes_any_outputs: bool,
    /// For a call on ranks.
    pub blocks: Option<crate::shard::Blocks>,
}

impl Signature {
    fn sparse_type(&self, argument: Argument) -> Option<&SparseType> {
        self.sparse.iter().find(|entry| entry.0 == argument).map(|entry| &entry.1)
    }

    pub fn without_sizes(&self) -> Signature {
        Signature { sizes: Vec::new(), ..self.clone() }
    }

    /// Whether the arguments and the one result are scalars passed as words.
    pub fn is_formula(&self) -> bool {
        self.outputs.len() == 1
            && self.inputs.iter().chain(&self.outputs).all(|key| key.passing() == Passing::Word)
    }
}

impl std::fmt::Display for Signature {
    /// The types of the arguments that are read.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let inputs = self.inputs.iter().enumerate().map(|(at, key)| (Argument::Input(at), key));
        let outputs = self.outputs.iter().enumerate().map(|(at, key)| (Argument::Output(at), key));
        let read = inputs.chain(outputs.filter(|output| output.1.is_in_out()));
        f.write_str(&list(read.map(|(argument, key)| {
            match self.sparse.iter().find(|sparse| sparse.0 == argument) {
                Some((_, ty)) => TensorType::sparse(key.dtype(), ty.storage.clone()),
                None => key.tensor_type(),
            }
        })))
    }
}

impl Interface {
    /// The inputs that are passed as inputs, which leaves out those passed as in-out.
    pub fn passed_inputs<'a>(&'a self, outputs: &'a [Key]) -> impl Iterator<Item = &'a Name> {
        let is_in_out = move |name| {
            self.outputs.iter().zip(outputs).any(|(output, key)| output == name && key.is_in_out())
        };
        self.inputs.iter().filter(move |&name| !is_in_out(name))
    }
}

fn check_count(what: &str, names: &[&Name], given: usize) -> Result<()> {
    if names.len() == given {
        return Ok(());
    }
    let (count, plural) = (names.len(), if names.len() == 1 { "" } else { "s" });
    Err(error!(
        Argument,
        "the kernel has {count} {what}{plural} ({}), but the call passes {given}",
        list(names)
    ))
}

pub(super) fn unassigned(output: &str) -> Error {
    error!(Argument, "the output `{output}` is not assigned on every path")
        .with_help("give it a value before the loop or the `if`")
}

/// Appends an output, or the elements of one that is a tuple.
fn spread(name: Name, item: Item, outputs: &mut Vec<(Name, Item)>) -> Result<()> {
    match item.valid()? {
        Item::Tuple(parts) => {
            parts.iter().enumerate().try_for_each(|(at, part)| {
                spread(format!("{name}.{at}").into(), part.clone(), outputs)
            })?;
        }
        Item::Unset | Item::Never => {
            return Err(unassigned(&name));
        }
        Item::Function(_) => {
            return Err(error!(
                Type,
                "the output `{name}` is a function, not a scalar or a tensor"
            ));
        }
        item => outputs.push((name, item)),
    }
    Ok(())
}

fn misfit(name: &str, result: &TensorType, buffer: &TensorType, passing: Passing) -> Error {
    let [computed, given] = [result, buffer].map(|ty| match ty.rank() {
        0 => ty.dtype.to_string(),
        rank => format!("{} of rank {rank}", ty.dtype),
    });
    let drops_part = result.dtype.is_complex() && !buffer.dtype.is_complex();
    if passing == Passing::Word {
        return error!(Type, "the formula gives {computed}, but must return {given}")
            .with_help(if drops_part { TAKE_A_PART } else { "cast it with `as`" });
    }
    let error = error!(Type, "`{name}` is {computed}, but its buffer is {given}");
    error.with_help(match (result.dtype, buffer.dtype) {
        _ if drops_part => TAKE_A_PART,
        (DType::F64, DType::F32) => {
            "an f64 argument, an index or `len` widens f32; cast with `as f32`"
        }
        _ => "cast with `as`, or pass a `Tensor`, which takes any result",
    })
}

impl Stager<'_> {
    fn declare_input(&mut self, name: &Name, key: Key, argument: Argument) -> TensorId {
        let (ty, id) = (key.tensor_type(), self.program.tensors.next_key());
        let extent = |axis| self.program.add(Op::Extent(id, axis), &[], &Place::Unknown);
        let shape = (0..ty.rank()).map(extent).collect();
        self.program.inputs.push((id, argument));
        self.program.tensors.push(TensorData::new(name.clone(), ty, shape))
    }

    pub(super) fn declare_inputs(
        &mut self,
        interface: &Interface,
        signature: &Signature,
        doubts: &[Doubt],
    ) -> Result<Vec<(Name, Item)>> {
        // An output that is a tuple takes one argument for each element.
        if interface.outputs.is_empty() && signature.task.is_none() {
            return Err(error!(Argument, "the kernel has no output")
                .with_help("an `if` gives a value only with an `else`; a kernel that only yields is started with `Kernel::task`"));
        }
        let (passed, locals) =
            signature.inputs.split_at(signature.inputs.len() - signature.task.unwrap_or(0));
        if signature.outputs.len() < interface.outputs.len()
            && signature.task.is_none()
            && !signature.takes_any_outputs
        {
            check_count(
                "output",
                &interface.outputs.iter().collect::<Vec<_>>(),
                signature.outputs.len(),
            )?;
        }
        let names: Vec<_> = interface.passed_inputs(&signature.outputs).collect();
        // The inputs that are left over may be the names in a comment that was meant as a divisor.
        if let Some(doubt) =
            doubts.iter().find(|doubt| names.len() + doubt.names.len() == passed.len())
        {
            return Err(doubt.error.clone());
        }
        check_count("input", &names, passed.len()).map_err(|error| {
            match names.iter().find(|name| interface.outputs.contains(name)) {
                Some(name) if names.len() > passed.len() => {
                    error.with_help(format!("to update `{name}` in place, pass it as `InOut`"))
                }
                _ if names.len() < passed.len() => error.with_help(
                    "a name that is unused, only called, or only in subscripts is no input \
                     unless `Options::inputs` lists it",
                ),
                _ => match names.iter().find(|name| matches!(&name[..], "i" | "j")) {
                    Some(name) => error.with_help(format!("`{name}` is an input because it is used outside any statement or loop that has it as an index")),
                    None => error,
                },
            }
        })?;
        let inputs = names.into_iter().zip(&signature.inputs).zip((0..).map(Argument::Input));
        let outputs =
            interface.outputs.iter().zip(&signature.outputs).zip((0..).map(Argument::Output));
        let bound = inputs.chain(outputs.filter(|((_, key), _)| key.is_in_out()));
        let declare = |((name, &key), from): ((&Name, &Key), Argument)| {
            self.check_rank(key.rank()).map_err(|error| error.context(format_args!("`{name}`")))?;
            let tensor = self.declare_input(name, key, from);
            let first = signature
                .sizes
                .partition_point(|size| matches!(from, Argument::Input(at) if size.input < at));
            let sizes = signature.sizes[first..]
                .iter()
                .take_while(|size| Argument::Input(size.input) == from);
            self.program
                .sizes
                .extend(sizes.map(|size| ((tensor, size.measure), size.value as i64)));
            if let Some(sparse) = signature.sparse_type(from) {
                let fill = Some(self.program.constant(sparse.fill));
                self.has_integer_fills |= key.dtype().is_integer() && !sparse.fill.is_zero();
                let data = &mut self.program.tensors[tensor];
                (data.ty, data.fill, data.scales) = (
                    TensorType::sparse(key.dtype(), sparse.storage.clone()),
                    fill,
                    sparse.scales.clone(),
                );
                if sparse.is_square {
                    data.shape[1] = data.shape[0];
                }
            }
            match signature.functions.iter().find(|function| Argument::Input(function.0) == from) {
                Some((_, function)) => Ok((name.clone(), self.unit_value(function.unit())?)),
                None => Ok((name.clone(), self.item(tensor))),
            }
        };
        let packings: Vec<_> = bound.clone().map(|((_, key), _)| key.packing()).collect();
        let mut arguments = bound.map(declare).collect::<Result<Vec<_>>>()?;
        for (position, &key) in (passed.len()..).zip(locals) {
            let local = self.declare_input(&"local".into(), key, Argument::Input(position));
            if let Some(sparse) = signature.sparse_type(Argument::Input(position)) {
                let fill = Some(self.program.constant(sparse.fill));
                let data = &mut self.program.tensors[local];
                (data.ty, data.fill) =
                    (TensorType::sparse(key.dtype(), sparse.storage.clone()), fill);
            }
            self.task_locals.push(local);
        }
        for ((name, item), packing) in arguments.iter_mut().zip(packings) {
            if let Some(packing) = packing {
                let vector = self.unpacked(item.clone(), packing)?;
                *item = self.named(name, &vector);
            }
        }
        Ok(arguments)
    }

    /// The format of an output: the one asked for, or else the one that its argument has or needs.
    fn output_format(
        &self,
        name: &Name,
        signature: &Signature,
        data: &TensorData,
    ) -> Result<Format> {
        let ty = &data.ty;
        let (position, asked) =
            (self.program.outputs.len(), self.pins.format(name).unwrap_or(&data.format).clone());
        let is_dense = asked.storage(ty.rank())?.is_dense();
        asked.fill_as(ty.dtype)?;
        let sparse = signature
            .sparse_type(Argument::Output(position))
            .filter(|sparse| sparse.storage.tiers.len() == ty.rank());
        match sparse {
            Some(sparse) => Ok(asked.or(|| sparse.storage.outline())),
            None if signature
                .outputs
                .get(position)
                .is_none_or(|key| key.passing() == Passing::Owned) =>
            {
                Ok(asked)
            }
            None if is_dense => Ok(Format::dense()),
            None => {
                Err(error!(Argument, "the format `{asked}` needs a `Tensor` to be passed for it"))
            }
        }
    }

    /// A result in the type of the caller's buffer, where that changes no value.
    fn for_buffer(&mut self, item: &Item, dtype: DType) -> Result<Item> {
        let (value, given) = match (item, self.common_type(std::slice::from_ref(item))) {
            (_, None) => return Ok(item.clone()),
            (_, Some(given)) if given == dtype => return Ok(item.clone()),
            (&Item::Scalar(Value::Typed(value)), Some(given)) => (value, given),
            (&Item::Tensor(tensor), Some(given)) => (self.program.copy(tensor, given).body, given),
            _ => return Ok(item.clone()),
        };
        if given.is_integer() && dtype.is_integer() {
            let source = self.program.graph[value].op.accessed();
            let mut statements = self.open[0].steps.iter().rev().filter_map(|step| {
                if let Step::Define(statement) = step { Some(statement) } else { None }
            });
            let place = statements
                .find(|statement| Some(statement.tensor) == source)
                .map(|statement| statement.place.clone());
            return self.narrowed(item, dtype, &place.unwrap_or_default());
        }
        if dtype.is_inexact() {
            // Otherwise the advice to cast would hide a truncated quotient.
            self.provenance.note_promotion(value);
        }
        let adapts = dtype.is_half() && given == dtype.computed()
            || dtype.is_inexact()
                && given != DType::Bool
                && given.class() <= dtype.class()
                && self.is_made_of_constants(value);
        if adapts { self.cast(item, dtype) } else { Ok(item.clone()) }
    }

    pub(super) fn declare_outputs(
        &mut self,
        interface: &Interface,
        signature: &Signature,
        results: Vec<Item>,
    ) -> Result<()> {
        let mut outputs = Vec::new();
        interface
            .outputs
            .iter()
            .zip(results)
            .try_for_each(|(name, item)| spread(name.clone(), item, &mut outputs))?;
        let keys = if signature.task.is_some() || signature.takes_any_outputs {
            vec![Key::ANY_OWNED; outputs.len()]
        } else {
            signature.outputs.to_vec()
        };
        check_count(
            "output",
            &outputs.iter().map(|output| &output.0).collect::<Vec<_>>(),
            keys.len(),
        )
        .map_err(|error| {
            if outputs.len() > interface.outputs.len() { error.with_help("`eval_all` returns them all; to name the elements of a tuple, write `(a, b) = ..`")
            } else {
                error
            }
        })?;
        for ((_, item), key) in outputs.iter_mut().zip(&keys).filter(|(_, key)| {
            key.passing() != Passing::Owned || key.is_in_out() && key.dtype().is_half()
        }) {
            *item = self.for_buffer(item, key.dtype())?;
        }
        self.check_quotients()?;
        self.program.steps = std::mem::take(&mut self.open[0].steps);
        let mut computed: FxHashSet<_> =
            self.program.statements().map(|statement| statement.tensor).collect();
        for (position, ((name, item), &key)) in outputs.iter().zip(&keys).enumerate() {
            if key.is_in_out() && interface.outputs.get(position) != Some(name) {
                return Err(error!(
                    Argument,
                    "`{name}` cannot be in-out, because it is in or after a tuple"
                )
                .with_help("give each element a name"));
            }
            let fixed = (key.passing() != Passing::Owned).then(|| key.tensor_type());
            let (mut tensor, step) = match *item {
                Item::Tensor(tensor) => (tensor, None),
                _ => self.materialise(
                    name,
                    self.scalar(item, "an output")?,
                    fixed.as_ref().map(|ty| ty.dtype),
                )?,
            };
            let ty = self.program.tensors[tensor].ty.clone();
            let step = step.or_else(|| {
                (!computed.remove(&tensor))
                    .then(|| Step::Define(self.program.copy(tensor, ty.dtype)))
            });
            tensor = step.as_ref().map_or(tensor, |step| step.defined()[0]);
            self.program.steps.extend(step);
            self.program.tensors[tensor].name = name.clone();
            if let Some(buffer) =
                fixed.filter(|buffer| (buffer.dtype, buffer.rank()) != (ty.dtype, ty.rank()))
            {
                let statement =
                    self.program.statements().find(|statement| statement.tensor == tensor);
                let place = statement.map_or(&Place::Unknown, |statement| &statement.place);
                return Err(misfit(name, &ty, &buffer, key.passing()).at(place));
            }
            let format = self.output_format(name, signature, &self.program.tensors[tensor]);
            self.program.tensors[tensor].format =
                format.map_err(|error| error.context(format_args!("`{name}`")))?;
            self.program.outputs.push(tensor);
        }
        Ok(())
    }
}
