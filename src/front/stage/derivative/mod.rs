//! Stages derivatives: a function is staged as a region of its own, which is then differentiated.
//!
//! A point, a value or a seed may be a tuple of any depth. Its leaves are differentiated together, and
//! the derivative has the same structure.

mod halves;
mod kernel;
mod rules;
mod sparse;
mod values;

use std::convert::Infallible;

pub(crate) use kernel::Derivation;
pub(super) use rules::Registry;
pub(super) use sparse::JacobianBlock;
pub(super) use values::Derived;

use super::resolve::{Masked, masking};
use super::{Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::ir::derive::{self, Deriver, Mode, Region};
use crate::ir::{Step, TensorId};
use crate::limits::MAX_BLOCKS;
use crate::tensor::DType;
use crate::world::{Derivative, ScalarType};

/// Where a derivative is taken.
struct Point {
    item: Item,
    /// Its leaves, which nothing else in the function reads, and what each is a copy of.
    inputs: Vec<TensorId>,
    originals: Vec<TensorId>,
}

type Function<'a, 'w> = &'a dyn Fn(&mut Stager<'w>, &Item) -> Flow<Item>;

pub(in crate::front::stage) fn leaves(item: &Item) -> Vec<Item> {
    match item {
        Item::Tuple(parts) => parts.iter().flat_map(leaves).collect(),
        _ => vec![item.clone()],
    }
}

fn check_blocks(arguments: usize, results: usize) -> Result<()> {
    if arguments.saturating_mul(results) <= MAX_BLOCKS {
        return Ok(());
    }
    Err(error!(Limit, "the derivatives of {results} results in {arguments} arguments are more than the limit of {MAX_BLOCKS}")
.with_help("pass the scalars as one vector"))
}

/// An item with the tuples of `like`, and these leaves.
fn arranged(like: &Item, leaves: &mut impl Iterator<Item = Item>) -> Item {
    match like {
        Item::Tuple(parts) => {
            Item::Tuple(parts.iter().map(|part| arranged(part, leaves)).collect())
        }
        _ => leaves.next().unwrap_or_default(),
    }
}

impl<'w> Stager<'w> {
    /// A derivative of `function` at `at`. `others` are all else that the function can see, and `seed`
    /// is the vector of a product with the Jacobian or the Hessian.
    fn derivative(
        &mut self,
        kind: Derivative,
        function: Function<'_, 'w>,
        [at, others, seed]: [&Item; 3],
        place: &Place,
    ) -> Flow<Item> {
        let point = self.point(at, others)?;
        self.differentiate(kind, function, &point, seed, place)
    }

    fn point(&mut self, at: &Item, others: &Item) -> Result<Point> {
        let (mut seen, mut inputs, mut originals) = (Vec::new(), Vec::new(), Vec::new());
        let Ok(_) = others.map::<Infallible>(&mut |leaf| {
            seen.push(leaf.clone());
            Ok(leaf.clone())
        });
        for leaf in leaves(at) {
            let original = self.float(&leaf, "a derivative is taken in floats")?;
            let is_shared = seen.contains(&leaf) || !matches!(leaf, Item::Tensor(_));
            let copy = is_shared
                .then(|| self.program.copy(original, self.program.tensors[original].ty.dtype));
            inputs.push(copy.as_ref().map_or(original, |copy| copy.tensor));
            copy.into_iter().for_each(|copy| self.emit(Step::Define(copy)));
            originals.push(original);
            seen.push(leaf);
        }
        Ok(Point { item: self.arranged(at, &inputs), inputs, originals })
    }

    /// The tensor that holds a leaf, which must be of floats. A number as written counts as an `f64`.
    fn float(&mut self, leaf: &Item, rule: &str) -> Result<TensorId> {
        let dtype = match self.arg_type(&leaf.clone().valid()?).as_array() {
            Some((ScalarType::Literal(default), _)) => default.promote(DType::F64),
            Some((ScalarType::Typed(dtype), _)) if dtype.is_inexact() => dtype,
            _ => return Err(error!(Derivative, "{rule}, but this is {}", self.arg_type(leaf))),
        };
        self.held(leaf, dtype)
    }

    fn has_complex(&self, item: &Item) -> bool {
        leaves(item)
            .into_iter()
            .any(|leaf| self.common_type(&[leaf]).is_some_and(DType::is_complex))
    }

    /// The tensors of what is differentiated.
    fn outputs(&mut self, kind: Derivative, value: &Item) -> Result<Vec<TensorId>> {
        if kind.needs_scalar() && self.has_complex(value) {
            let error = error!(
                Derivative,
                "a gradient is of a real number, but this is {}",
                self.arg_type(value)
            );
            return Err(error.with_help(format!(
                "{}, or take a `jvp` or a `vjp`",
                super::scalars::TAKE_A_PART
            )));
        }
        if kind.needs_scalar() && !matches!(value, Item::Scalar(_)) {
            let error = error!(
                Derivative,
                "a gradient is of a float scalar, but this is {}",
                self.arg_type(value)
            );
            return Err(error.with_help("sum it, or take a `jacobian` or a `vjp`"));
        }
        leaves(value).iter().map(|leaf| self.float(leaf, "a derivative is of floats")).collect()
    }

    /// The tensor that holds a scalar or a tensor, as a `dtype`.
    fn held(&mut self, leaf: &Item, dtype: DType) -> Result<TensorId> {
        if let Item::Tensor(tensor) = *leaf {
            return Ok(self.cast_tensor(tensor, dtype));
        }
        let value = self.convert(self.scalar(leaf, "a derivative")?, dtype)?;
        let (tensor, step) = self.materialise(&"value".into(), Value::Typed(value), None)?;
        step.into_iter().for_each(|step| self.emit(step));
        Ok(tensor)
    }

    fn arranged(&mut self, like: &Item, tensors: &[TensorId]) -> Item {
        arranged(like, &mut tensors.iter().map(|&tensor| self.item(tensor)))
    }

    /// What is given as the tangent or the adjoint of `like`, in the type of that. A scalar stands for
    /// every element. `subject` says what it is.
    fn matching(
        &mut self,
        given: &Item,
        like: TensorId,
        subject: &str,
        place: &Place,
    ) -> Result<derive::Value> {
        let data = self.program.tensors[like].clone();
        if self.has_complex(given) && !data.ty.dtype.is_complex()
            || !self
                .arg_type(given)
                .as_array()
                .is_some_and(|(_, rank)| rank == 0 || rank == data.ty.rank())
        {
            let wanted = self.item(like);
            let [wanted, given] = [&wanted, given].map(|item| self.arg_type(item));
            return Err(error!(Derivative, "{subject} must be like {wanted}, but is {given}"));
        }
        let tensor = self.held(given, data.ty.dtype)?;
        let shape = self.program.tensors[tensor].shape.clone();
        for (axis, (&actual, &extent)) in shape.iter().zip(&data.shape).enumerate() {
            self.require(
                [actual, extent],
                || Fault::Shape(format!("axis {axis} of {subject}")),
                place,
            );
        }
        Ok(match shape[..] {
            [] => derive::Value::Uniform(self.program.value_of(tensor)),
            _ => derive::Value::Tensor(tensor),
        })
    }

    /// Like [`Self::matching`], for all leaves.
    fn seeds(
        &mut self,
        given: &Item,
        like: &Item,
        subject: &str,
        place: &Place,
    ) -> Result<Vec<derive::Value>> {
        match (given, like) {
            (Item::Tuple(items), Item::Tuple(parts)) if items.len() == parts.len() => {
                let each = items
                    .iter()
                    .zip(&**parts)
                    .map(|(like_part, part)| self.seeds(like_part, part, subject, place));
                Ok(each.collect::<Result<Vec<_>>>()?.concat())
            }
            (_, Item::Tuple(_)) => {
                let [wanted, given] = [like, given].map(|item| self.arg_type(item));
                Err(error!(Derivative, "{subject} must be like {wanted}, but is {given}"))
            }
            _ => {
                let like = self.float(like, "")?;
                Ok(vec![self.matching(given, like, subject, place)?])
            }
        }
    }

    /// Stages something with the rules for derivatives in force.
    fn differentiably<T>(&mut self, stage: impl FnOnce(&mut Self) -> T) -> T {
        let inner = masking(&self.frame().mask, Masked::Derivative);
        let outer = std::mem::replace(&mut self.frame_mut().mask, inner);
        let staged = stage(self);
        self.frame_mut().mask = outer;
        staged
    }

    fn differentiate(
        &mut self,
        kind: Derivative,
        function: Function<'_, 'w>,
        point: &Point,
        seed: &Item,
        place: &Place,
    ) -> Flow<Item> {
        use Derivative::*;
        let gradient =
            |stager: &mut Self, _: &Item| stager.differentiate(Grad, function, point, seed, place);
        match kind {
            Hessian => return self.differentiate(ForwardJacobian, &gradient, point, seed, place),
            Hvp => {
                return Ok(
                    self.differentiate(Jvp, &gradient, point, seed, place)?.parts()[1].clone()
                );
            }
            _ => {}
        }
        let (mut outputs, mut seeds) = (Vec::new(), Vec::new());
        let arm = self.arm(|stager| {
            let value = stager.differentiably(|stager| function(stager, &point.item))?.valid()?;
            outputs = stager.outputs(kind, &value)?;
            let value = stager.arranged(&value, &outputs);
            if kind == Vjp {
                seeds = stager.seeds(seed, &value, "the adjoint of the value", place)?;
            }
            Ok(value)
        })?;
        if arm.value == Item::Never {
            return Err(self.leave(super::blocks::Exit::Return));
        }
        let mut tangents = Vec::new();
        match kind {
            Grad | ValueAndGrad => {
                let one = crate::tensor::Scalar::from_float(
                    self.program.tensors[outputs[0]].ty.dtype,
                    1.0,
                );
                seeds.push(derive::Value::Uniform(self.program.constant(one)));
            }
            Jvp => {
                for (tangent, &input) in self
                    .seeds(seed, &point.item, "the tangent", place)?
                    .into_iter()
                    .zip(&point.inputs)
                {
                    tangents.push(match tangent {
                        derive::Value::Tensor(tensor) => tensor,
                        derive::Value::Uniform(value) => {
                            self.filled(value, &self.program.tensors[input].shape.clone())
                        }
                    });
                }
            }
            _ => {}
        }
        let region = Region {
            steps: arm.steps,
            inputs: point.inputs.clone(),
            originals: point.originals.clone(),
            outputs,
        };
        let jacobian =
            matches!(kind, Jacobian | ForwardJacobian | ReverseJacobian).then(|| region.clone());
        if jacobian.is_some() {
            if self.has_complex(&point.item) || self.has_complex(&arm.value) {
                let error = error!(
                    Derivative,
                    "a Jacobian or a Hessian is of real numbers in real numbers"
                );
                return Err(error.with_help("pass and return the real and the imaginary parts apart, or take a `jvp` or a `vjp`").into());
            }
            check_blocks(region.inputs.len(), region.outputs.len())?;
        }
        let (freedom, extents) = (self.freedom, self.extents.clone());
        let deriver = Deriver::new(self, freedom, extents, place.clone());
        let derived = match kind {
            Jvp => deriver.forward(region, &tangents),
            Jacobian => deriver.jacobian(region, None),
            ForwardJacobian => deriver.jacobian(region, Some(Mode::Forward)),
            ReverseJacobian => deriver.jacobian(region, Some(Mode::Reverse)),
            _ => deriver.reverse(region, &seeds.into_iter().map(Some).collect::<Vec<_>>()),
        }?;
        self.with_wide_sums(derived.steps, false)?.into_iter().for_each(|step| self.emit(step));
        let (value, results) = (arm.value, derived.results);
        jacobian.into_iter().for_each(|region| self.note_jacobian(region, &results, place));
        Ok(match kind {
            Grad => self.arranged(&point.item, &results),
            ValueAndGrad | Vjp => Item::Tuple([value, self.arranged(&point.item, &results)].into()),
            Jvp => Item::Tuple([value.clone(), self.arranged(&value, &results)].into()),
            _ => {
                let count = point.inputs.len();
                let mut rows =
                    (0..).map(|at| self.arranged(&point.item, &results[at * count..][..count]));
                arranged(&value, &mut rows)
            }
        })
    }
}
