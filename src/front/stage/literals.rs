//! Arithmetic and comparisons on literals, which are exact and take no type.

use super::{Definition, Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::front::syntax::Name;
use crate::tensor::{DType, Literal};
use crate::world::{Body, Prim, ScalarType};

impl Item {
    pub fn as_literal(&self) -> Option<Literal> {
        if let Item::Scalar(Value::Literal(literal, _)) = self { Some(*literal) } else { None }
    }

    pub fn as_integer_literal(&self) -> Option<i128> {
        if let Some(Literal::Int(value)) = self.as_literal() { Some(value) } else { None }
    }
}

impl Stager<'_> {
    /// Like [`Self::call`] for an operator's symbol. As in Python, arithmetic on literals alone
    /// gives a literal.
    pub(super) fn call_symbol(&mut self, name: &Name, args: &[Item], place: &Place) -> Flow<Item> {
        if let (&Item::Scalar(a), &Item::Scalar(b)) = (&args[0], &args[args.len() - 1])
            && [a, b].iter().all(|&value| matches!(self.scalar_type(value), ScalarType::Literal(_)))
            && let Some(definition) = self.definition(&self.target(name), args)?
            && let Body::Prim(prim) = definition.overload.body
        {
            let folded = match (a, b) {
                (Value::Literal(a, _), Value::Literal(b, _)) => {
                    fold(prim, a, b)?.map(Item::literal)
                }
                _ if prim.is_comparison() => None,
                _ => self.common_type(args).map(|dtype| Item::Scalar(Value::Weak(dtype))),
            };
            if let Some(folded) = folded {
                return self.with_rules(&definition, args, args.to_vec(), place, &|_, _| {
                    Ok(folded.clone())
                });
            }
        }
        self.call(name, args, place)
    }

    /// The result of a built-in operator where giving its literals a type would spoil it.
    pub(super) fn beyond_types(
        &mut self,
        definition: &Definition,
        args: &mut [Item],
    ) -> Result<Option<Item>> {
        let overload = definition.replaced.as_ref().unwrap_or(&definition.overload);
        let prim = match overload.body {
            Body::Prim(prim) if &*overload.name != "wrapping_add" => prim,
            _ if overload.is_builtin() && &*overload.name == "square" => Prim::Mul,
            _ => return Ok(None),
        };
        let ends = [&args[0], &args[args.len() - 1]];
        if let [Some(a), Some(b)] = ends.map(Item::as_integer_literal) {
            let fits = |value| i64::try_from(value).is_ok();
            let is_exact = matches!(prim, Prim::Add | Prim::Sub | Prim::Mul | Prim::Pow);
            return Ok(match prim {
                _ if prim.is_comparison() && !(fits(a) && fits(b)) => {
                    Some(Literal::Bool(prim.holds_for(Some(a.cmp(&b)))))
                }
                _ if is_exact => fold_integers(prim, a, b)?
                    .filter(|result| !matches!(*result, Literal::Int(value) if fits(value))),
                _ => None,
            }
            .map(Item::literal));
        }
        let Some(dtype) = self.common_type(args).filter(|_| prim.is_comparison()) else {
            return Ok(None);
        };
        let is_beyond =
            |arg: &Item| arg.as_literal().is_some_and(|value| value.to_scalar(dtype).is_err());
        let Some(at) = args.iter().position(is_beyond) else { return Ok(None) };
        if dtype.is_inexact() {
            args[at] = self.promote(&args[at], dtype.promote(DType::F64))?;
            return Ok(None);
        }
        // Every value of the type lies on the same side of the literal as 0 does.
        let order = args[at].as_integer_literal().cmp(&Some(0));
        let holds = prim.holds_for(Some(if at == 0 { order } else { order.reverse() }));
        Ok(Some(Item::typed(self.program.truth(holds))))
    }
}

/// Exact integer arithmetic, or `f64` arithmetic. `None` leaves the operation to typed values.
fn fold(prim: Prim, a: Literal, b: Literal) -> Result<Option<Literal>> {
    Ok(match (a, b) {
        (Literal::Bool(_), _) | (_, Literal::Bool(_)) => None,
        (Literal::Int(a), Literal::Int(b)) => fold_integers(prim, a, b)?,
        _ => {
            let dtype = a.default_type().max(b.default_type());
            prim.eval(&[a.to_scalar(dtype)?, b.to_scalar(dtype)?]).ok().map(Literal::from)
        }
    })
}

fn fold_integers(prim: Prim, a: i128, b: i128) -> Result<Option<Literal>> {
    let power = |base: i128, exponent: i128| match base {
        -1..=1 => base.checked_pow(exponent.min(2 + exponent % 2) as u32),
        _ => base.checked_pow(exponent.try_into().ok()?),
    };
    let exact = match prim {
        Prim::Add => a.checked_add(b),
        Prim::Sub => a.checked_sub(b),
        Prim::Mul => a.checked_mul(b),
        Prim::Div if a.checked_rem(b) == Some(0) => a.checked_div(b),
        Prim::Rem if b != 0 => a.checked_rem(b),
        Prim::Pow if b < 0 => return Ok(Some(Literal::Float((a as f64).powf(b as f64)))),
        Prim::Pow => power(a, b),
        Prim::Neg => a.checked_neg(),
        Prim::And => Some(a & b),
        Prim::Or => Some(a | b),
        Prim::Xor => Some(a ^ b),
        Prim::Not => Some(!a),
        Prim::Shl if b >= 0 => power(2, b).and_then(|factor| a.checked_mul(factor)),
        Prim::Shr if b >= 0 => Some(a >> b.min(127)),
        _ => return Ok(None),
    };
    let overflow = || {
        error!(Type, "this integer is too large for a literal")
            .with_help("write one of its parts as a float, as in `10.0 ** 40`")
    };
    exact.map(|value| Some(Literal::Int(value))).ok_or_else(overflow)
}
