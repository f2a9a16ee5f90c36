//! Turns a graph of arrays into a syntax tree: that of a trace, or that of a kernel of its own.
//!
//! Nodes that do the same to the same operands become one, and so do those that wrap the same data.

use std::fmt::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::gradients::joint_gradients;
use super::node::{Node, Origin};
use super::{Array, Extent};
use crate::error::{Place, Result, error};
use crate::front::syntax::{
    self, Block, ElementType, FnDef, Ident, Local, Mark, Mutability, Name, Names, Pattern, Script,
    Slot, Statement, Term, TermKind, Type, Unit, parse_generated,
};
use crate::front::trace::tape::{Handle, Tape};
use crate::front::trace::traced::each_tuple;
use crate::tensor::Tensor;

/// One borrowed [`Array`], a tuple of them, or a slice of arrays.
pub trait Arrays: ArrayList {}

impl<T: ArrayList> Arrays for T {}

pub trait ArrayList {
    /// A [`Tensor`], an array of them for a tuple, or a `Vec` for a slice.
    type Frozen;

    fn nodes(&self) -> Vec<&Arc<Node>>;

    fn frozen(tensors: Vec<Tensor>) -> Self::Frozen;
}

impl<T> ArrayList for &Array<T> {
    type Frozen = Tensor;

    fn nodes(&self) -> Vec<&Arc<Node>> {
        vec![&self.0]
    }

    fn frozen(mut tensors: Vec<Tensor>) -> Tensor {
        tensors.pop().unwrap_or_default()
    }
}

impl<T> ArrayList for &[Array<T>] {
    type Frozen = Vec<Tensor>;

    fn nodes(&self) -> Vec<&Arc<Node>> {
        self.iter().map(|array| &array.0).collect()
    }

    fn frozen(tensors: Vec<Tensor>) -> Vec<Tensor> {
        tensors
    }
}

macro_rules! tuple {
    ($($type:ident $field:tt),*) => {
        impl<$($type),*> ArrayList for ($(&Array<$type>,)*) {
            type Frozen = [Tensor; <[usize]>::len(&[$($field),*])];

            fn nodes(&self) -> Vec<&Arc<Node>> {
                vec![$(&self.$field.0),*]
            }

            fn frozen(mut tensors: Vec<Tensor>) -> Self::Frozen {
                std::array::from_fn(|at| std::mem::take(&mut tensors[at]))
            }
        }
    };
}

each_tuple!(tuple);

/// What makes two nodes the same value.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Data([usize; 3], Option<usize>),
    Other(Arc<str>, Vec<usize>),
}

#[derive(Default)]
struct Lowering {
    /// The number of each node's value.
    numbers: FxHashMap<*const Node, usize>,
    distinct: FxHashMap<Key, usize>,
    /// Those of the extents that have names.
    extents: FxHashMap<Name, usize>,
    /// By number.
    handles: Vec<Handle>,
    /// The number of each text, and its function for each line that has used it.
    functions: FxHashMap<Arc<str>, (usize, Vec<Arc<Unit>>)>,
    /// Says what each value is, and is the same for graphs of the same structure.
    structure: String,
    /// The names that arrays have been given.
    names: Vec<Name>,
    /// Says where each was made.
    places: String,
    /// The data that have become inputs, with their variables. A trace can have none.
    data: Option<Vec<(Tensor, Local)>>,
    /// Those of them that are blocks, each with its axis.
    blocks: Vec<(Name, usize)>,
}

impl Lowering {
    /// Visits each node after its operands, without recursion.
    fn number(&mut self, root: &Node, tape: &mut Tape) -> Result<usize> {
        let mut pending = vec![(root, 0)];
        while let Some((node, next)) = pending.pop() {
            match node.operands.get(next) {
                _ if self.numbers.contains_key(&std::ptr::from_ref(node)) => {}
                Some(operand) => pending.extend([(node, next + 1), (&**operand, 0)]),
                None => {
                    let number = self.add(node, tape).map_err(|error| error.at(&node.place))?;
                    self.numbers.insert(node, number);
                }
            }
        }
        Ok(self.numbers[&std::ptr::from_ref(root)])
    }

    fn add(&mut self, node: &Node, tape: &mut Tape) -> Result<usize> {
        let operands: Vec<_> =
            node.operands.iter().map(|operand| self.numbers[&Arc::as_ptr(operand)]).collect();
        let key = match &node.origin {
            Origin::Failed(error) => return Err(error.clone()),
            Origin::Placeholder(name, _) => {
                return Err(error!(Argument, "the placeholder `{name}` is not among the inputs")
                    .with_help("list it among the placeholders of `Jit::compile`"));
            }
            Origin::Traced(handle) => return Ok(self.push(*handle)),
            Origin::Extent(name) => {
                let unbound =
                    || error!(Argument, "no placeholder among the inputs has an extent `{name}`");
                return self.extents.get(name).copied().ok_or_else(unbound);
            }
            Origin::Data(tensor, axis) => Key::Data(tensor.addresses(), *axis),
            Origin::Number(literal, dtype) => {
                Key::Other(format!("{literal:?} {dtype:?}").into(), Vec::new())
            }
            Origin::Marked(mark) => Key::Other(format!("{mark:?}").into(), operands.clone()),
            Origin::Apply(_, text) => Key::Other(text.clone(), operands.clone()),
            Origin::Derived(_, unit, _) => Key::Other(unit.identity.clone(), operands.clone()),
        };
        if let Some(&number) = self.distinct.get(&key) {
            return Ok(number);
        }
        tape.place = node.place.clone();
        let handle = match (&node.origin, &mut self.data) {
            (Origin::Data(tensor, axis), Some(data)) => {
                let (handle, local) = tape.variable(&format!("data.{}", data.len()));
                data.push((tensor.clone(), local.clone()));
                self.structure.push_str("data;");
                if let Some(axis) = *axis {
                    self.add_block(&local, node.shape()?, axis, tape);
                }
                handle
            }
            (&Origin::Number(literal, dtype), _) => {
                let _ = write!(self.structure, "{literal:?} {dtype:?};");
                tape.bind("number", TermKind::Literal(literal, dtype))
            }
            (Origin::Marked(mark), _) => {
                let _ = write!(self.structure, "{mark:?}{operands:?};");
                self.names.extend(if let Mark::Name(name) = mark {
                    Some(name.clone())
                } else {
                    None
                });
                let operand = Box::new(tape.read(self.handles[operands[0]]));
                tape.bind("array", TermKind::Marked(operand, mark.clone()))
            }
            (Origin::Apply(_, text), _) => {
                let (number, function) = self.function(text, &node.place)?;
                let _ = write!(self.structure, "{number}");
                self.call(function, &operands, tape)
            }
            (Origin::Derived(_, unit, _), _) => {
                let _ = write!(self.structure, "{}", unit.identity);
                let _ = write!(self.places, "{:?}", node.place);
                self.call(unit.clone(), &operands, tape)
            }
            _ => {
                return Err(error!(Unsupported, "a trace cannot hold data")
                    .with_help("pass the tensor to the traced closure as an argument"));
            }
        };
        let number = self.push(handle);
        self.distinct.insert(key, number);
        Ok(number)
    }

    /// Notes that some data are a block. They give their extent its value, unless something else has.
    fn add_block(&mut self, data: &Local, shape: &[Extent], axis: usize, tape: &mut Tape) {
        self.blocks.push((data.name.clone(), axis));
        let _ = write!(self.structure, "{axis} {:?};", shape[axis]);
        let Extent::Named(name) = &shape[axis] else { return };
        if !self.extents.contains_key(name) {
            let ((handle, local), mut extents) =
                (tape.variable(name), vec![syntax::Extent::Any; shape.len()]);
            extents[axis] = syntax::Extent::Binds(local);
            let checked = Pattern::Name(tape.variable(&data.name).1, Mutability::Fixed);
            tape.push(Statement::Let(checked, Type::Array(ElementType::Any, extents), data.term()));
            let number = self.push(handle);
            self.extents.insert(name.clone(), number);
        }
    }

    fn call(&mut self, function: Arc<Unit>, operands: &[usize], tape: &mut Tape) -> Handle {
        let _ = write!(self.structure, "{operands:?};");
        let args = operands.iter().map(|&operand| tape.read(self.handles[operand])).collect();
        tape.bind("array", TermKind::Apply(Box::new(tape.term(TermKind::Unit(function))), args))
    }

    fn push(&mut self, handle: Handle) -> usize {
        self.handles.push(handle);
        self.handles.len() - 1
    }

    fn function(&mut self, text: &Arc<str>, place: &Place) -> Result<(usize, Arc<Unit>)> {
        let count = self.functions.len();
        let (number, units) = self.functions.entry(text.clone()).or_insert_with(|| {
            self.structure.push_str(text);
            (count, Vec::new())
        });
        let at = units
            .iter()
            .position(|unit| unit.entry.name.place.is_same_line(place))
            .unwrap_or(units.len());
        if at == units.len() {
            let _ = write!(self.places, "{place:?}");
            units.push(Arc::new(parse_generated(text, place)?));
        }
        let _ = write!(self.places, "{at};");
        Ok((*number, units[at].clone()))
    }
}

/// Records an array on the tape of a trace.
pub(super) fn lower(node: &Node, tape: &mut Tape) -> Handle {
    if let Origin::Traced(handle) = node.origin {
        return handle;
    }
    let (mut lowering, place) = (Lowering::default(), tape.place.clone());
    let number = lowering.number(node, tape);
    tape.place = place;
    number
        .map(|number| lowering.handles[number])
        .map_err(|error| tape.fail(error))
        .unwrap_or_default()
}

/// The part of a graph between `root` and `bounds`, as a closure and the identity of that. It takes the
/// first `count` of the bounds, as a tuple if there are several, and captures each other one from the slot of its position.
pub(super) fn closure(root: &Node, bounds: &[&Arc<Node>], count: usize) -> Result<(FnDef, String)> {
    let (mut tape, mut lowering, mut locals) = (Tape::new(), Lowering::default(), Vec::new());
    tape.place = root.place.clone();
    for &node in bounds {
        let (handle, local) = tape.variable("array");
        let number = lowering.push(handle);
        lowering.numbers.insert(Arc::as_ptr(node), number);
        locals.push(local);
    }
    let number = lowering.number(root, &mut tape)?;
    let value = Some(Box::new(tape.read(lowering.handles[number])));
    let (block, slots) = tape.finish()?;
    let (name, place) = ("array".into(), root.place.clone());
    let body = Term { kind: TermKind::Block(Block { value, ..block }), place: place.clone() };
    let captures =
        locals.iter().enumerate().skip(count).map(|(at, local)| [Slot(at), local.slot]).collect();
    let mut points =
        Vec::from_iter(locals.drain(..count).map(|local| Pattern::Name(local, Mutability::Fixed)));
    let params = vec![(
        if count == 1 { points.remove(0) } else { Pattern::Tuple(points, place.clone()) },
        Type::Any,
    )];
    let function = FnDef { captures, slots, ..FnDef::plain(Ident { name, place }, params, body) };
    Ok((function, format!("{count} {} {}={number}", bounds.len(), lowering.structure)))
}

/// A graph as a kernel. Its inputs are the placeholders, and then the data.
pub(crate) struct Graph {
    pub script: Script,
    pub names: Names,
    pub data: Vec<Tensor>,
    /// The names of the data that are sharded, each with its axis.
    pub blocks: Vec<(Name, usize)>,
    /// The same for graphs that have the same code.
    pub structure: String,
    /// The same for those of them whose errors also name the same lines.
    pub places: String,
}

impl Graph {
    /// The outputs take the `given` names, and after those `result.0` and so on, by position.
    pub fn new(inputs: &impl Arrays, outputs: &impl Arrays, given: &[Name]) -> Result<Graph> {
        let (mut tape, mut lowering) =
            (Tape::new(), Lowering { data: Some(Vec::new()), ..Lowering::default() });
        let (mut locals, mut extents, mut names) =
            (Vec::new(), FxHashMap::default(), Names::default());
        for node in inputs.nodes() {
            node.check()?;
            let Origin::Placeholder(name, dtype) = &node.origin else {
                return Err(error!(Argument, "an input must be a placeholder").at(&node.place));
            };
            tape.place = node.place.clone();
            let extent = |extent: &Extent| match extent {
                Extent::Known(extent) => syntax::Extent::Literal(*extent as i64),
                Extent::Named(name) => extents.get(name).cloned().map_or_else(
                    || {
                        let (handle, local) = tape.variable(name);
                        let number = lowering.push(handle);
                        lowering.extents.insert(name.clone(), number);
                        syntax::Extent::Binds(extents.entry(name.clone()).or_insert(local).clone())
                    },
                    syntax::Extent::Named,
                ),
                Extent::Unknown => syntax::Extent::Any,
            };
            let ty = Type::Array(
                dtype.map_or(ElementType::Any, ElementType::Known),
                node.shape()?.iter().map(extent).collect(),
            );
            let ((_, argument), (handle, checked)) = (tape.variable(name), tape.variable(name));
            tape.push(Statement::Let(
                Pattern::Name(checked, Mutability::Fixed),
                ty,
                argument.term(),
            ));
            let (number, _) = (
                lowering.push(handle),
                write!(lowering.structure, "{name:?} {dtype:?} {:?};", node.shape),
            );
            let _ = write!(lowering.places, "{:?}", node.place);
            lowering.numbers.insert(Arc::as_ptr(node), number);
            locals.push(argument);
        }
        let nodes = outputs.nodes();
        if given.len() > nodes.len() {
            return Err(error!(
                Argument,
                "{} outputs are named, but there are {}",
                given.len(),
                nodes.len()
            ));
        }
        let joint = joint_gradients(&nodes)?;
        for (gradient, part) in &joint {
            let number = lowering.number(part, &mut tape)?;
            lowering.numbers.insert(Arc::as_ptr(gradient), number);
        }
        for (position, node) in nodes.into_iter().enumerate() {
            let (number, name) = (
                lowering.number(node, &mut tape)?,
                given.get(position).cloned().unwrap_or_else(|| format!("result.{position}").into()),
            );
            let _ = write!(lowering.structure, "={number};");
            tape.place = node.place.clone();
            let (value, (_, local)) = (tape.read(lowering.handles[number]), tape.variable(&name));
            names.results.insert(name.clone(), local.slot);
            names.assigned.push(name);
            tape.push(Statement::Let(Pattern::Name(local, Mutability::Fixed), Type::Any, value));
        }
        let (data, variables): (_, Vec<_>) = lowering.data.into_iter().flatten().unzip();
        for Local { name, slot, .. } in locals.into_iter().chain(variables) {
            names.arguments.insert(name.clone(), slot);
            names.inputs.push(name);
        }
        let body;
        (body, names.slots) = tape.finish()?;
        names.last = names.assigned.clone();
        names.assigned.extend(lowering.names);
        names.variables = names.assigned.clone();
        Ok(Graph {
            script: Script { body, ..Script::default() },
            names,
            data,
            blocks: lowering.blocks,
            structure: lowering.structure,
            places: lowering.places,
        })
    }
}
