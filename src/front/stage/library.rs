//! Stages the calls that Rust computes on whole tensors: factorisations, and operators such as `sort`.

use std::sync::Arc;

use super::functions::Target;
use super::resolve::Context;
use super::{Flow, Item, Stager, Stop};
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::ir::{self, Step};
use crate::tensor::{Literal, Packing};
use crate::world::{Factorisation, TensorBody};

impl Stager<'_> {
    /// The vector that an input's bytes stand for.
    pub(super) fn unpacked(&mut self, bytes: Item, packing: Packing) -> Result<Item> {
        let (name, detail) = match packing {
            Packing::From(first) => ("library::bits", Literal::Int(first.into())),
            Packing::All(truth) => ("library::same_bits", Literal::Bool(truth)),
        };
        let target = Target { context: Context::builtin(name.into()), ..self.target(&name.into()) };
        self.call_target(&target, &Item::unit(), &[bytes, Item::literal(detail)], &Place::Unknown)
            .map_err(Stop::into_error)
    }

    /// `like` is what the operator's rule for shapes gave.
    pub(super) fn call_tensor_fn(
        &mut self,
        body: &Arc<TensorBody>,
        args: Vec<Item>,
        like: &Item,
        place: &Place,
    ) -> Flow<Item> {
        let (name, mut values, mut results) = (&body.name, Vec::new(), Vec::new());
        let short: crate::front::syntax::Name = name.rsplit("::").next().unwrap_or(name).into();
        let args = Item::Tuple(args.into());
        if super::derivative::leaves(&Item::Tuple([args.clone(), like.clone()].into()))
            .iter()
            .any(|leaf| matches!(leaf, Item::Function(_)))
        {
            return Err(error!(
                Type,
                "`{name}` is written in Rust, so it can neither take nor give a function"
            )
            .into());
        }
        args.map(&mut |arg| -> Result<Item> {
            values.push(match *arg {
                Item::Tensor(tensor) => self.program.value_of(tensor),
                _ => self.typed(self.scalar(arg, "an argument")?)?,
            });
            Ok(Item::unit())
        })?;
        let item = like.map(&mut |part| -> Result<Item> {
            let result = match *part {
                Item::Tensor(tensor) => {
                    let data = &self.program.tensors[tensor];
                    let (dtype, shape) = (data.ty.dtype, data.shape.clone());
                    self.program.temporary(short.clone(), dtype, shape)
                }
                _ => {
                    let dtype = self.dtype(self.scalar(part, "a result")?);
                    self.program.scalar(short.clone(), dtype)
                }
            };
            results.push(result);
            Ok(self.item(result))
        })?;
        self.unnamed.extend(&results);
        let known = self
            .program
            .tensor_fns
            .iter()
            .find(|known| Arc::ptr_eq(known.1, body))
            .map(|known| known.0);
        let callee = ir::Callee::TensorFn(
            known.unwrap_or_else(|| self.program.tensor_fns.push(body.clone())),
        );
        self.emit(Step::Call(ir::Call { callee, args: values, results, place: place.clone() }));
        Ok(item)
    }

    pub(super) fn factorise(
        &mut self,
        factorisation: Factorisation,
        args: &[Item],
        place: &Place,
    ) -> Result<Item> {
        let tensors: Vec<_> = args
            .iter()
            .filter_map(|arg| if let Item::Tensor(tensor) = arg { Some(*tensor) } else { None })
            .collect();
        let (name, matrix, last) = (factorisation.name(), tensors[0], tensors[tensors.len() - 1]);
        let (shape, last) =
            (self.program.tensors[matrix].shape.clone(), self.program.tensors[last].clone());
        self.require(
            [shape[1], shape[0]],
            || Fault::Shape(format!("axis 1 of the square matrix of `{name}`")),
            place,
        );
        self.require(
            [last.shape[0], shape[0]],
            || Fault::Shape(format!("axis 0 of the right side of `{name}`")),
            place,
        );
        if factorisation.takes_derivative() {
            self.require(
                [last.shape[1], shape[0]],
                || Fault::Shape(format!("axis 1 of the second argument of `{name}`")),
                place,
            );
        }
        let results = match factorisation {
            Factorisation::LogDeterminant => {
                [("sign", last.ty.dtype), ("magnitude", last.ty.dtype.real())]
                    .map(|(name, dtype)| self.program.scalar(name.into(), dtype))
                    .to_vec()
            }
            _ => vec![self.program.temporary(name.into(), last.ty.dtype, last.shape)],
        };
        let items: Vec<_> = results.iter().map(|&result| self.item(result)).collect();
        self.unnamed.extend(&results);
        let args = tensors.into_iter().map(|tensor| self.program.value_of(tensor)).collect();
        self.emit(Step::Call(ir::Call {
            callee: ir::Callee::Library(factorisation),
            args,
            results,
            place: place.clone(),
        }));
        if let [only] = &items[..] { Ok(only.clone()) } else { Item::tuple(items) }
    }
}
