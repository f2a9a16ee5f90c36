//! The derivatives of the language: `grad(f)` and its like, which are function values, and the products.

use std::rc::Rc;

use crate::error::{Place, Result, error};
use crate::front::stage::functions::{Callee, Target};
use crate::front::stage::{Flow, Item, Stager};
use crate::tensor::Literal;
use crate::world::Derivative;

/// A derivative of the function that a value has captured.
#[derive(PartialEq, Eq, Hash)]
pub(in crate::front::stage) struct Derived {
    kind: Derivative,
    /// The arguments that it is taken in, and whether they were given as a tuple.
    positions: Vec<usize>,
    is_tuple: bool,
}

impl Stager<'_> {
    /// Stages a call of one of the operators that take derivatives.
    pub(in crate::front::stage) fn derivative_call(
        &mut self,
        kind: Derivative,
        args: &[Item],
        place: &Place,
    ) -> Flow<Item> {
        if let [function, at, seed] = args {
            let call = |stager: &mut Self, at: &Item| {
                stager.call_value(function, std::slice::from_ref(at), place)
            };
            return self.derivative(kind, &call, [at, function, seed], place);
        }
        let which = args.get(1).cloned().unwrap_or(Item::literal(Literal::Int(0)));
        let position = |item: &Item| {
            let position = item.as_integer_literal().and_then(|at| usize::try_from(at).ok());
            position.ok_or_else(|| {
                error!(Derivative, "the arguments of a derivative are chosen by a literal position, or a tuple of them")
            })
        };
        let positions: Vec<_> = which.parts().iter().map(position).collect::<Result<_>>()?;
        if let Some(at) = (0..positions.len()).find(|&at| positions[..at].contains(&positions[at]))
        {
            return Err(error!(Derivative, "argument {} is chosen twice", positions[at]).into());
        }
        let derived = Derived { kind, positions, is_tuple: matches!(which, Item::Tuple(_)) };
        let target = Target {
            callee: Callee::Derived(Rc::new(derived)),
            context: Default::default(),
            signature: None,
        };
        Ok(self.function_value(target, args[0].clone()))
    }

    pub(in crate::front::stage) fn call_derived(
        &mut self,
        Derived { kind, positions, is_tuple }: &Derived,
        function: &Item,
        args: &[Item],
        place: &Place,
    ) -> Flow<Item> {
        if let Some(at) = positions.iter().find(|&&at| at >= args.len()) {
            let count = args.len();
            return Err(error!(
                Derivative,
                "the derivative is in argument {at}, counted from 0, but the call has {count}"
            )
            .into());
        }
        let chosen = positions.iter().map(|&at| args[at].clone());
        let at = if *is_tuple { Item::tuple(chosen)? } else { args[positions[0]].clone() };
        let others =
            (0..args.len()).filter(|at| !positions.contains(at)).map(|at| args[at].clone());
        let others = Item::Tuple(others.chain([function.clone()]).collect());
        let call = |stager: &mut Self, at: &Item| {
            let (mut args, chosen) =
                (args.to_vec(), if *is_tuple { at.parts() } else { std::slice::from_ref(at) });
            positions
                .iter()
                .zip(chosen)
                .for_each(|(&at, replacement)| args[at] = replacement.clone());
            stager.call_value(function, &args, place)
        };
        self.derivative(*kind, &call, [&at, &others, &Item::unit()], place)
    }
}
