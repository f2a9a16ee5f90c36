//! The types of values that come from several places: two arms, a loop's start and its body, or
//! the calls of one function. A value crosses such an edge as a list of scalars and tensors.

use std::rc::Rc;

use smallvec::SmallVec;

use super::blocks::VariableId;
use super::functions::Target;
use super::item::Choice;
use super::{Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::front::syntax::Name;
use crate::ir::{Expr, Extents, Op, Range, Step, TensorId};
use crate::tensor::{DType, TensorType};
use crate::world::{Prim, ScalarType};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Ty {
    /// The same on every path, so that nothing needs to cross.
    Fixed(Item),
    /// Literals that differ. It takes the type that it meets, or else this one.
    Weak(DType),
    Scalar(DType),
    /// With the extents that are the same on every path.
    Tensor(DType, SmallVec<[Option<Expr>; 4]>),
    Tuple(Vec<Ty>),
    /// Each function that it may be, with its captures.
    Function(Vec<(Target, Ty)>),
}

/// What two values are joined across.
pub(super) struct Edge<'a> {
    /// No tensor from this one on is visible beyond the edge.
    pub first: TensorId,
    /// What is known on each side.
    pub extents: [&'a Extents; 2],
}

impl Ty {
    pub const NEVER: Ty = Ty::Fixed(Item::Never);

    /// The type of an item, given those of the items in it that hold no other.
    pub fn of(item: &Item, leaf: &impl Fn(&Item) -> Ty) -> Ty {
        match item {
            Item::Tuple(parts) => Ty::Tuple(parts.iter().map(|part| Ty::of(part, leaf)).collect()),
            Item::Function(choice) => Ty::Function(
                choice
                    .cases
                    .iter()
                    .map(|(target, captures)| (target.clone(), Ty::of(captures, leaf)))
                    .collect(),
            ),
            _ => leaf(item),
        }
    }

    pub fn exact(item: &Item) -> Ty {
        Ty::of(item, &|leaf| Ty::Fixed(leaf.clone()))
    }

    pub fn any(&self, test: &mut impl FnMut(&Ty) -> bool) -> bool {
        match self {
            Ty::Tuple(parts) => parts.iter().any(|part| part.any(test)),
            Ty::Function(cases) => cases.iter().any(|case| case.1.any(test)),
            _ => test(self),
        }
    }

    pub fn is_weak(&self) -> bool {
        self.any(&mut |leaf| matches!(leaf, Ty::Weak(_)))
    }

    pub fn has_tensor(&self) -> bool {
        self.any(&mut |leaf| matches!(leaf, Ty::Tensor(..) | Ty::Fixed(Item::Tensor(_))))
    }

    /// Gives up on meeting a type.
    pub fn harden(&mut self) {
        match self {
            Ty::Weak(dtype) => *self = Ty::Scalar(*dtype),
            Ty::Tuple(parts) => parts.iter_mut().for_each(Ty::harden),
            Ty::Function(cases) => cases.iter_mut().for_each(|case| case.1.harden()),
            _ => {}
        }
    }
}

impl Stager<'_> {
    /// The type of a scalar or a tensor that may become any other of its kind and shape.
    pub(super) fn varying(&self, item: &Item) -> Ty {
        match *item {
            Item::Scalar(value) => match self.scalar_type(value) {
                ScalarType::Typed(dtype) => Ty::Scalar(dtype),
                ScalarType::Literal(dtype) => Ty::Weak(dtype),
            },
            Item::Tensor(tensor) => {
                let data = &self.program.tensors[tensor];
                Ty::Tensor(data.ty.dtype, data.shape.iter().copied().map(Some).collect())
            }
            _ => Ty::Fixed(item.clone()),
        }
    }

    /// Like [`Self::varying`], but of any shape.
    pub(super) fn shapeless(&self, item: &Item) -> Ty {
        match self.varying(item) {
            Ty::Tensor(dtype, shape) => Ty::Tensor(dtype, shape.iter().map(|_| None).collect()),
            ty => ty,
        }
    }

    /// The type that holds values of both, if there is one.
    pub(super) fn join(&self, a: &Ty, b: &Ty, edge: &Edge<'_>) -> Option<Ty> {
        let join = |a, b| self.join(a, b, edge);
        Some(match (a, b) {
            (Ty::Fixed(this), Ty::Fixed(other)) if this == other => {
                // No one call has made a literal that comes by two ways.
                this.as_literal().map_or(a.clone(), |literal| Ty::Fixed(Item::literal(literal)))
            }
            (&Ty::NEVER, other) | (other, &Ty::NEVER) => self.alone(other, edge),
            (Ty::Fixed(Item::Unset | Item::Invalid(_)), _) => a.clone(),
            (_, Ty::Fixed(Item::Unset | Item::Invalid(_))) => b.clone(),
            (Ty::Fixed(item @ (Item::Scalar(_) | Item::Tensor(_))), _) => {
                return join(&self.varying(item), b);
            }
            (_, Ty::Fixed(item @ (Item::Scalar(_) | Item::Tensor(_)))) => {
                return join(a, &self.varying(item));
            }
            (&Ty::Weak(this), &Ty::Weak(other)) => {
                Ty::Weak(ScalarType::common(&[this, other].map(ScalarType::Literal)))
            }
            (&Ty::Scalar(this), &Ty::Scalar(other)) => Ty::Scalar(this.promote(other)),
            (&Ty::Scalar(typed), &Ty::Weak(weak)) | (&Ty::Weak(weak), &Ty::Scalar(typed)) => {
                Ty::Scalar(ScalarType::common(&[
                    ScalarType::Typed(typed),
                    ScalarType::Literal(weak),
                ]))
            }
            (Ty::Tensor(this, first), Ty::Tensor(other, second)) if first.len() == second.len() => {
                Ty::Tensor(
                    this.promote(*other),
                    first
                        .iter()
                        .zip(second)
                        .map(|(&a, &b)| self.shared_extent(a?, b?, edge))
                        .collect(),
                )
            }
            (Ty::Tuple(first), Ty::Tuple(second)) if first.len() == second.len() => {
                Ty::Tuple(first.iter().zip(second).map(|(a, b)| join(a, b)).collect::<Option<_>>()?)
            }
            (Ty::Function(first), Ty::Function(second)) => {
                let find = |cases: &[(Target, Ty)], target: &Target| {
                    cases.iter().find(|case| case.0 == *target).map(|case| case.1.clone())
                };
                let targets =
                    first.iter().chain(second.iter().filter(|case| find(first, &case.0).is_none()));
                let case = |(target, _): &(Target, Ty)| {
                    let [a, b] =
                        [first, second].map(|cases| find(cases, target).unwrap_or(Ty::NEVER));
                    Some((target.clone(), self.join(&a, &b, edge)?))
                };
                Ty::Function(targets.map(case).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    /// The type of what only one side has.
    fn alone(&self, ty: &Ty, edge: &Edge<'_>) -> Ty {
        match ty {
            Ty::Fixed(Item::Tensor(tensor)) if *tensor < edge.first => ty.clone(),
            Ty::Fixed(item @ (Item::Tensor(_) | Item::Scalar(Value::Typed(_)))) => {
                self.shapeless(item)
            }
            Ty::Tensor(dtype, shape) => Ty::Tensor(*dtype, shape.iter().map(|_| None).collect()),
            Ty::Tuple(parts) => {
                Ty::Tuple(parts.iter().map(|part| self.alone(part, edge)).collect())
            }
            Ty::Function(cases) => Ty::Function(
                cases
                    .iter()
                    .map(|(target, captures)| (target.clone(), self.alone(captures, edge)))
                    .collect(),
            ),
            _ => ty.clone(),
        }
    }

    fn shared_extent(&self, a: Expr, b: Expr, edge: &Edge<'_>) -> Option<Expr> {
        let is_visible = |extent| {
            self.program.operands([extent]).iter().all(|operand| operand.tensor() < edge.first)
        };
        let mut sides = [(a, edge.extents[1]), (b, edge.extents[0])].into_iter();
        sides
            .find(|&(extent, other)| other.equal(&self.program, a, b) && is_visible(extent))
            .map(|side| side.0)
    }

    /// The error for two values of a variable, or of a term, that cannot be joined.
    pub(super) fn conflict(
        &self,
        variable: Option<VariableId>,
        [a, b]: [&Item; 2],
        place: &Place,
    ) -> Item {
        let [a, b] = [a, b].map(|item| self.arg_type(item));
        let name = self.name_of(variable);
        let subject = if matches!(&*name, "value" | "result") {
            format!("the {name}")
        } else {
            format!("`{name}`")
        };
        Item::invalid(error!(Type, "{subject} is {a} on one path, but {b} on another").at(place))
    }

    /// Appends what crosses for an item of this type.
    pub(super) fn pack(&mut self, item: &Item, ty: &Ty, values: &mut Vec<Expr>) -> Result<()> {
        match (ty, item) {
            (Ty::Fixed(_), _) => {}
            (&(Ty::Scalar(dtype) | Ty::Weak(dtype)), &Item::Scalar(value)) => {
                values.push(self.convert(value, dtype)?)
            }
            (&(Ty::Scalar(dtype) | Ty::Weak(dtype)), _) => values.push(self.program.zero(dtype)),
            (Ty::Tensor(dtype, shape), _) => {
                let tensor = match *item {
                    Item::Tensor(tensor) => self.cast_tensor(tensor, *dtype),
                    // Nothing reads this, but it may be copied, and so must have the extents that the type promises.
                    _ => {
                        let (zero, value) = (self.program.int(0), self.program.zero(*dtype));
                        self.filled(
                            value,
                            &Vec::from_iter(shape.iter().map(|extent| extent.unwrap_or(zero))),
                        )
                    }
                };
                values.push(self.program.value_of(tensor));
            }
            (Ty::Tuple(types), _) => {
                let parts = item.parts().iter().chain([&Item::Never].into_iter().cycle());
                types.iter().zip(parts).try_for_each(|(ty, part)| self.pack(part, ty, values))?;
            }
            (Ty::Function(cases), _) => {
                let (tag, given_cases) = if let Item::Function(choice) = item {
                    (Some(choice.tag), &choice.cases[..])
                } else {
                    (None, &[][..])
                };
                if cases.len() > 1 {
                    let position = |(target, _): &(Target, Item)| {
                        cases.iter().position(|case| case.0 == *target).unwrap_or(0)
                    };
                    values.push(
                        self.renumber(tag, &given_cases.iter().map(position).collect::<Vec<_>>()),
                    );
                }
                for (target, ty) in cases {
                    self.pack(
                        given_cases
                            .iter()
                            .find(|case| case.0 == *target)
                            .map_or(&Item::Never, |case| &case.1),
                        ty,
                        values,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// `positions[tag]`
    fn renumber(&mut self, tag: Option<Expr>, positions: &[usize]) -> Expr {
        let mut new = self.program.int(positions.first().map_or(0, |&first| first as i64));
        let Some(tag) = tag.filter(|_| positions.len() > 1) else { return new };
        for (old, pair) in positions.windows(2).enumerate() {
            let [old, change, zero] = [old as i64, pair[1] as i64 - pair[0] as i64, 0]
                .map(|value| self.program.int(value));
            let is_later = self.program.prim(Prim::Gt, &[tag, old]);
            let change = self.program.fold(Op::If, &[is_later, change, zero], &Place::Unknown);
            new = self.program.prim(Prim::Add, &[new, change]);
        }
        new
    }

    /// The item of this type that is made of what `receive` gives for each value that crosses.
    pub(super) fn unpack(
        &mut self,
        ty: &Ty,
        receive: &mut impl FnMut(&mut Self, DType, &[Option<Expr>]) -> Item,
    ) -> Item {
        match ty {
            Ty::Fixed(item) => item.clone(),
            Ty::Weak(dtype) => Item::Scalar(Value::Weak(*dtype)),
            Ty::Scalar(dtype) => receive(self, *dtype, &[]),
            Ty::Tensor(dtype, shape) => receive(self, *dtype, shape),
            Ty::Tuple(parts) => {
                Item::Tuple(parts.iter().map(|part| self.unpack(part, receive)).collect())
            }
            Ty::Function(cases) => {
                let tag = match (cases.len() > 1).then(|| receive(self, DType::I64, &[])) {
                    Some(Item::Scalar(Value::Typed(tag))) => tag,
                    _ => self.program.int(0),
                };
                let cases = cases
                    .iter()
                    .map(|(target, captures)| (target.clone(), self.unpack(captures, receive)))
                    .collect();
                Item::Function(Rc::new(Choice { tag, cases }))
            }
        }
    }

    /// An item made of new tensors, which are appended to `tensors`.
    pub(super) fn receive(&mut self, name: &Name, ty: &Ty, tensors: &mut Vec<TensorId>) -> Item {
        self.unpack(ty, &mut |stager, dtype, shape| {
            let tensor = stager.program.opaque(
                name.clone(),
                TensorType::row_major(dtype, shape.len()),
                shape,
            );
            tensors.push(tensor);
            stager.item(tensor)
        })
    }

    /// An item made of these scalars.
    pub(super) fn assemble(&mut self, ty: &Ty, values: Vec<Expr>) -> Item {
        let mut values = values.into_iter();
        self.unpack(ty, &mut |_, _, _| values.next().map_or(Item::Never, Item::typed))
    }

    /// A new tensor whose elements are all `value`.
    pub(super) fn filled(&mut self, value: Expr, shape: &[Expr]) -> TensorId {
        let ranges = self.program.axes(shape);
        self.map_over(&"array".into(), ranges, value)
    }

    /// A new tensor with one axis for each range.
    pub(super) fn map_over(&mut self, name: &Name, ranges: Vec<Range>, body: Expr) -> TensorId {
        let axes: Vec<_> = ranges.iter().map(|range| range.index).collect();
        let statement = self.program.define(name.clone(), &axes, ranges, None, body);
        let tensor = statement.tensor;
        self.emit(Step::Define(statement));
        self.unnamed.insert(tensor);
        tensor
    }
}
