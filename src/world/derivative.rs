//! The operators that take derivatives, and how a world keeps the rules for them.

use std::sync::Arc;

use super::{Body, DefinitionId, Overload, ParamType, Params};
use crate::front::syntax::{DerivativeDef, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Derivative {
    Grad,
    ValueAndGrad,
    Vjp,
    Jvp,
    Jacobian,
    ForwardJacobian,
    ReverseJacobian,
    Hessian,
    Hvp,
}

use Derivative::*;

impl Derivative {
    const ALL: [Derivative; 9] =
        [Grad, ValueAndGrad, Vjp, Jvp, Jacobian, ForwardJacobian, ReverseJacobian, Hessian, Hvp];

    pub fn name(self) -> &'static str {
        ["grad", "value_and_grad", "vjp", "jvp", "jacobian", "jacfwd", "jacrev", "hessian", "hvp"]
            [self as usize]
    }

    /// Whether it is made from a gradient.
    pub fn needs_scalar(self) -> bool {
        matches!(self, Grad | ValueAndGrad | Hessian | Hvp)
    }

    /// A product takes a function, a point and a vector. The others take a function, and perhaps the
    /// positions of some of its arguments.
    pub(super) fn overloads() -> impl Iterator<Item = Overload> {
        Self::ALL.into_iter().flat_map(|kind| {
            let others = if matches!(kind, Vjp | Jvp | Hvp) { 2..=2 } else { 0..=1 };
            others.map(move |count| {
                let params = [ParamType::Function].into_iter().chain(vec![ParamType::Any; count]);
                Overload::new(kind.name().into(), Params::fixed(params), Body::Derivative(kind))
            })
        })
    }
}

/// The name under which a world keeps the rules of an operator. No text can spell it. They are apart
/// from the operator, so that changing one leaves the code that only calls it alone.
pub(crate) fn derivative_of(operator: &str) -> Name {
    format!("{operator}'").into()
}

impl Overload {
    /// What holds a rule for these definitions. It says nothing of later ones.
    pub fn from_rule(text: Arc<DerivativeDef>, of: Vec<DefinitionId>) -> Overload {
        let mut params = Params::of(&text.body);
        params.fixed.truncate(text.arity());
        Overload::new(text.body.name.name.clone(), params, Body::Rule(text, of))
    }
}
