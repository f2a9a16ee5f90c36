//! Stages `if`, with any number of `else if`.

use std::convert::Infallible;
use std::ops::Range;

use super::derivative::leaves;
use super::{Flow, Item, Stager, Value};
use crate::error::{Place, error};
use crate::front::syntax::Term;
use crate::limits::with_stack;
use crate::tensor::DType;
use crate::world::{Prim, ScalarType};

/// A longer chain is staged as a balanced tree, so that it does not nest.
const MOST_NESTED: usize = 32;

/// Each test with its value, and the value after `else`.
#[derive(Clone, Copy)]
pub(super) struct Chain<'a> {
    pub arms: &'a [(Term, Term)],
    pub otherwise: Option<&'a Term>,
    pub place: &'a Place,
}

/// For each scalar in the value of a chain, the type that the arms have which are no literals.
type Types = Vec<Option<DType>>;

impl Stager<'_> {
    pub(super) fn chain(&mut self, chain: Chain<'_>) -> Flow<Item> {
        if chain.arms.len() <= MOST_NESTED {
            return self.nested_chain(chain, &Types::new());
        }
        let value = |at: usize| chain.arms.get(at).map(|arm| &arm.1).or(chain.otherwise);
        let (mut types, accesses) = (Types::new(), self.access_count());
        for term in (0..=chain.arms.len()).filter_map(value).filter(|_| chain.otherwise.is_some()) {
            let item = self.arm(|stager| stager.evaluate(term))?.value;
            self.meet(&mut types, &item);
        }
        self.forget_accesses(accesses);
        let first = self.first_that_holds(chain, 0..chain.arms.len())?;
        let first = self.bound(&first, "a position")?;
        let first = self.define_scalar(&"arm".into(), first);
        self.switch(first, 0..chain.arms.len() + 1, chain.place, &|stager, at| {
            stager.arm_value(chain, value(at), &types)
        })
    }

    /// The position of the first of these tests that holds, or else the number of arms.
    fn first_that_holds(&mut self, chain: Chain<'_>, tests: Range<usize>) -> Flow<Item> {
        let [first, none] = [tests.start, chain.arms.len()].map(|at| self.program.int(at as i64));
        if tests.len() == 1 {
            let test = self.test(&chain.arms[tests.start].0)?;
            return self.choose(
                test,
                chain.place,
                |_| Ok(Item::typed(first)),
                |_, _| Ok(Item::typed(none)),
            );
        }
        let middle = tests.start.midpoint(tests.end);
        let early = self.first_that_holds(chain, tests.start..middle)?;
        let early = self.named(&"arm".into(), &early);
        let position = self.integer(&early, "a position")?;
        let is_found = self.program.prim(Prim::Lt, &[position, none]);
        self.choose(
            is_found,
            chain.place,
            |_| Ok(early),
            |stager, _| stager.first_that_holds(chain, middle..tests.end),
        )
    }

    /// A literal in a later arm takes the type that the `earlier` ones have.
    fn nested_chain(&mut self, chain: Chain<'_>, earlier: &Types) -> Flow<Item> {
        let Some(((test, value), arms)) = chain.arms.split_first() else {
            return self.arm_value(chain, chain.otherwise, earlier);
        };
        let test = self.test(test)?;
        let later = |stager: &mut Self, then: &Item| {
            let mut types = earlier.clone();
            stager.meet(&mut types, then);
            with_stack(|| stager.nested_chain(Chain { arms, ..chain }, &types))
        };
        self.choose(
            test,
            chain.place,
            |stager| stager.arm_value(chain, Some(value), earlier),
            later,
        )
    }

    fn meet(&self, types: &mut Types, value: &Item) {
        let leaves = leaves(value);
        types.resize(types.len().max(leaves.len()), None);
        for (known, leaf) in types.iter_mut().zip(leaves) {
            if let Item::Scalar(Value::Typed(expr)) = leaf {
                let dtype = self.program.dtype(expr);
                *known = Some(known.map_or(dtype, |known| known.promote(dtype)));
            }
        }
    }

    fn arm_value(&mut self, chain: Chain<'_>, term: Option<&Term>, types: &Types) -> Flow<Item> {
        let Some(term) = term else { return Ok(Item::unit()) };
        let item = self.evaluate(term)?;
        if chain.otherwise.is_none() && item != Item::unit() {
            return Err(error!(Type, "an `if` that gives a value needs an `else`")
                .at(&term.place)
                .into());
        }
        if leaves(&item).iter().any(|leaf| matches!(leaf, Item::Function(_))) {
            return Ok(item);
        }
        let mut types = types.iter();
        let Ok(item) = item.map::<Infallible>(&mut |leaf| {
            Ok(match (leaf, types.next()) {
                (
                    &Item::Scalar(value @ (Value::Literal(..) | Value::Weak(_))),
                    Some(&Some(met)),
                ) => {
                    let dtype =
                        ScalarType::common(&[ScalarType::Typed(met), self.scalar_type(value)]);
                    self.promote(leaf, dtype).unwrap_or(leaf.clone())
                }
                _ => leaf.clone(),
            })
        });
        Ok(item)
    }
}
