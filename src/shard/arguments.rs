//! Which arguments are blocks, and how a sharded program takes and gives them.

use super::Sharder;
use super::cuts::CutId;
use super::layout::Layout;
use crate::error::{Place, Result, error};
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::front::stage::Signature;
use crate::front::syntax::Name;
use crate::ir::{Argument, Operand, Requirement, Step, TensorData, TensorId};
use crate::tensor::{IndexWidth, Key, Scale, Size, TensorType};

/// Where the tensors of a name are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Placement {
    Along(usize),
    Whole,
    /// As the argument of another name is, for a derivative.
    Like(Name),
}

/// The axis along which the argument of a name is sharded.
pub(crate) fn axis_of(pins: &[(Name, Placement)], name: &Name) -> Option<usize> {
    let at = pins.iter().rposition(|pin| pin.0 == *name)?;
    match &pins[at].1 {
        Placement::Along(axis) => Some(*axis),
        Placement::Whole => None,
        Placement::Like(other) => axis_of(&pins[..at], other),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ShardedArgument {
    pub argument: Argument,
    pub axis: usize,
    /// Arguments of one class have blocks of the same lengths on every rank. Classes are numbered as they first appear.
    pub class: usize,
    /// What the type of a sparse one would say of the whole.
    pub scales: Vec<Scale>,
    pub is_square: bool,
}

/// The part of a signature that all ranks share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Blocks {
    pub arguments: Vec<ShardedArgument>,
    /// Those that the code is specialised on, none of which is sharded.
    pub extents: Vec<Size>,
}

impl Signature {
    /// The signature of the whole tensors, in which nothing differs between ranks.
    pub fn common(&self) -> Signature {
        let mut common = self.clone();
        let Some(Blocks { arguments, extents }) = common.blocks.take() else { return common };
        common.sizes = extents;
        for ShardedArgument { argument, scales, is_square, .. } in arguments {
            let key = match argument {
                Argument::Input(at) => &mut common.inputs[at],
                Argument::Output(at) => &mut common.outputs[at],
            };
            match common.sparse.iter_mut().find(|sparse| sparse.0 == argument) {
                Some((_, ty)) => {
                    (0..ty.storage.array_count())
                        .for_each(|array| ty.storage.set_width(array, IndexWidth::Bits64));
                    (ty.scales, ty.is_square) = (scales.into(), is_square);
                }
                None => {
                    let plain = Key::row_major(key.dtype(), key.rank()).passed(key.passing());
                    *key = if key.is_in_out() { plain.in_out() } else { plain };
                }
            }
        }
        common
    }
}

/// The name of each argument that is read or has been delivered, and its layout.
type Layouts = Vec<(Name, Option<Layout>)>;

impl Sharder<'_> {
    /// Puts blocks in place of the sharded inputs, of which only the extents are left.
    pub(super) fn take_inputs(&mut self, signature: &Signature) -> Layouts {
        let sharded = signature.blocks.as_ref().map_or(&[][..], |blocks| &blocks.arguments);
        self.classes = sharded.iter().map(|sharded| sharded.class + 1).max().unwrap_or(0);
        let mut layouts = Layouts::new();
        for at in 0..self.program.inputs.len() {
            let (tensor, argument) = self.program.inputs[at];
            let number = sharded.iter().position(|sharded| sharded.argument == argument);
            let held = number.map_or(tensor, |number| {
                self.take_block(tensor, number, &sharded[number], signature)
            });
            let sizes =
                signature.sizes.iter().filter(|size| Argument::Input(size.input) == argument);
            self.program.sizes.extend(sizes.map(|size| ((held, size.measure), size.value as i64)));
            self.program.inputs[at].0 = held;
            layouts.push((self.program.tensors[tensor].name.clone(), self.layout(tensor)));
        }
        layouts
    }

    fn take_block(
        &mut self,
        tensor: TensorId,
        number: usize,
        &ShardedArgument { argument, axis, class, .. }: &ShardedArgument,
        signature: &Signature,
    ) -> TensorId {
        let (mut data, number) = (self.program.tensors[tensor].clone(), self.number(number));
        let extents = self.ask(0, Exchange::Outline, &[number], &vec!["extent"; data.ty.rank()]);
        self.exchange(0, Exchange::Shape, &extents, &[tensor], &Place::Unknown);

        let (Argument::Input(at) | Argument::Output(at)) = argument;
        let keys: &[Key] =
            if argument == Argument::Input(at) { &signature.inputs } else { &signature.outputs };
        data.ty = keys[at].tensor_type();
        if let Some((_, ty)) = signature.sparse.iter().find(|sparse| sparse.0 == argument) {
            data.ty = TensorType::sparse(data.ty.dtype, ty.storage.clone());
            data.scales = ty.scales.clone();
        }
        let (extent, block) = (data.shape[axis], self.program.tensors.push(data));
        if class == self.cuts.len() {
            let length = self.program.operand_value(Operand::Extent(block, axis));
            self.add_cut(class, extent, Some(length));
        }
        let cut = self.cut(CutId(class));
        self.program.tensors[block].shape[axis] = cut.length.expect("it is an argument's");
        let (extents, fault) = ([extent, cut.extent], Fault::Step);
        self.scope().extents.learn(&Requirement { extents, fault, place: Place::Unknown });
        self.steady.insert(block);
        self.sparse.extend(self.sparse.get(&tensor).cloned().map(|sparse| (block, sparse)));
        self.set_split(tensor, Layout { axis, cut: CutId(class) }, block);
        block
    }

    /// The layout that an output is given. An in-out argument keeps its own.
    fn output_layout(&mut self, position: usize, layouts: &Layouts) -> Result<Option<Layout>> {
        let tensor = self.program.outputs[position];
        let (name, own) = (self.program.tensors[tensor].name.clone(), self.layout(tensor));
        let inputs = &self.program.inputs;
        if let Some(at) = inputs.iter().position(|input| input.1 == Argument::Output(position)) {
            let rank = self.program.tensors[tensor].ty.rank();
            return Ok(layouts[at].1.filter(|layout| layout.axis < rank));
        }
        let of = |name: &Name| layouts.iter().rfind(|entry| entry.0 == *name).map(|entry| entry.1);
        let shape = self.whole_shape(tensor);
        Ok(match self.pins.iter().rfind(|pin| pin.0 == name).map(|pin| &pin.1) {
            None => own,
            Some(Placement::Whole) => None,
            Some(Placement::Like(other)) => of(other).unwrap_or(own),
            Some(&Placement::Along(axis)) if axis >= shape.len() => {
                let rank = shape.len();
                return Err(error!(
                    Argument,
                    "`{name}` is to be sharded along axis {axis}, but its rank is {rank}"
                ));
            }
            Some(&Placement::Along(axis)) => {
                let given =
                    [of(&name).flatten(), own].into_iter().flatten().find(|it| it.axis == axis);
                Some(given.unwrap_or_else(|| Layout { axis, cut: self.cut_for(shape[axis], None) }))
            }
        })
    }

    /// Gives the axis along which each output is sharded.
    pub(super) fn deliver_outputs(&mut self, mut layouts: Layouts) -> Result<Vec<Option<usize>>> {
        let mut axes = Vec::new();
        for position in 0..self.program.outputs.len() {
            let (tensor, layout) =
                (self.program.outputs[position], self.output_layout(position, &layouts)?);
            let TensorData { name, format, .. } = self.program.tensors[tensor].clone();
            let mut result = match layout {
                Some(layout) => self.block_in(tensor, layout, &Place::Unknown)?,
                None => self.whole(tensor, "that output is whole", &Place::Unknown)?,
            };
            let defines = |step: &Step| {
                matches!(step, Step::Define(_) | Step::Convert(_))
                    && step.defined().contains(&result)
            };
            if !self.scopes[0].steps.iter().any(defines) {
                let shape = self.program.tensors[result].shape.clone();
                let copy = self.copy(result, shape, &Place::Unknown);
                result = copy.tensor;
                self.emit(Step::Define(copy));
            }
            self.program.tensors[result].format = format;
            self.settle_format(tensor, result);
            self.program.outputs[position] = result;
            layouts.push((name, layout));
            axes.push(layout.map(|layout| layout.axis));
        }
        Ok(axes)
    }
}
