//! Stages branches and early exits.
//!
//! Nothing jumps. After `if c { return }`, the rest of the function goes into the other arm, which
//! stays open. Where paths that have left meet paths that have not, the frame's exit variable tells
//! them apart, and the rest goes under a test of it.

use super::blocks::{Arm, Exit, Pending, VariableId, caught};
use super::join::{Edge, Ty};
use super::{Flow, Item, Stager, Stop, Value};
use crate::error::{Place, Result};
use crate::front::syntax::Name;
use crate::ir::{Block, Branch, Expr, Op, Step, TensorId};
use crate::world::Prim;

/// With more arms open than this, a block closes them and opens one.
const MOST_PENDING: usize = 8;

impl Stager<'_> {
    /// `if test { then } else { otherwise }`. The second is shown the value of the first.
    pub(super) fn choose(
        &mut self,
        test: Expr,
        place: &Place,
        then: impl FnOnce(&mut Self) -> Flow<Item>,
        otherwise: impl FnOnce(&mut Self, &Item) -> Flow<Item>,
    ) -> Flow<Item> {
        let first = self.program.tensors.next_key();
        let pending = |left, left_is_first| Pending {
            test,
            left,
            left_is_first,
            first,
            place: place.clone(),
        };
        let then = self.arm(then)?;
        if then.value == Item::Never {
            self.open(Some(pending(then, true)))?;
            return otherwise(self, &Item::Never);
        }
        let otherwise = self.arm(|stager| otherwise(stager, &then.value))?;
        let value = if otherwise.value == Item::Never {
            let value = then.value.clone();
            self.reopen(then, pending(otherwise, false))?;
            value
        } else {
            self.merge(test, [then, otherwise], first, place)?
        };
        self.stay_below(Exit::Continue, place)?;
        Ok(value)
    }

    /// Stages `case` for each position in `cases`, and runs the one that `tag` says.
    pub(super) fn switch(
        &mut self,
        tag: Expr,
        cases: std::ops::Range<usize>,
        place: &Place,
        case: &impl Fn(&mut Self, usize) -> Flow<Item>,
    ) -> Flow<Item> {
        if cases.len() == 1 {
            return case(self, cases.start);
        }
        let middle = cases.start.midpoint(cases.end);
        let bound = self.program.int(middle as i64);
        let test = self.program.prim(Prim::Lt, &[tag, bound]);
        self.choose(
            test,
            place,
            |stager| stager.switch(tag, cases.start..middle, place, case),
            |stager, _| stager.switch(tag, middle..cases.end, place, case),
        )
    }

    pub(super) fn set_exit(&mut self, exit: Exit) {
        let value = Item::typed(self.program.int(exit as i64));
        self.set(self.frame().exit(), value);
    }

    /// Ends this path.
    pub(super) fn leave(&mut self, exit: Exit) -> Stop {
        self.set_exit(exit);
        self.frame_mut().breaks += usize::from(exit == Exit::Break);
        self.frame_mut().returns += usize::from(exit == Exit::Return);
        Stop::Left
    }

    /// Whether this path has left by nothing as strong as `exit`.
    pub(super) fn is_below(&mut self, exit: Exit) -> Expr {
        let &Item::Scalar(Value::Typed(exit_code)) = self.get(self.frame().exit()) else {
            unreachable!("an exit is an integer")
        };
        let bound = self.program.int(exit as i64);
        self.program.prim(Prim::Lt, &[exit_code, bound])
    }

    /// Goes on with the paths that have left by nothing as strong as `exit`.
    pub(super) fn stay_below(&mut self, exit: Exit, place: &Place) -> Flow<()> {
        let test = self.is_below(exit);
        match self.program.as_const(test) {
            Some(stays) if stays.is_zero() => return Err(Stop::Left),
            Some(_) => {}
            None => {
                let (left, first) =
                    (Arm { value: Item::Never, ..Arm::default() }, self.program.tensors.next_key());
                self.open(Some(Pending {
                    test,
                    left,
                    left_is_first: false,
                    first,
                    place: place.clone(),
                }))?;
            }
        }
        self.set_exit(Exit::None);
        Ok(())
    }

    /// Finishes the branches that are open above `depth`. If `only` one variable matters
    /// afterwards, the others keep their old values.
    pub(super) fn settle(
        &mut self,
        depth: usize,
        mut value: Item,
        only: Option<VariableId>,
    ) -> Result<Item> {
        while self.open.len() > depth {
            let (arm, pending) = self.close(value);
            let Pending { test, left, left_is_first, first, place } =
                pending.expect("only a branch is left open");
            let mut arms = if left_is_first { [left, arm] } else { [arm, left] };
            if let Some(only) = only {
                arms.iter_mut().for_each(|arm| arm.writes.retain(|write| write.0 == only));
            }
            value = self.merge(test, arms, first, &place)?;
        }
        Ok(value)
    }

    /// Stages something after which all paths meet again, whether they have left or not.
    pub(super) fn settled(&mut self, stage: impl FnOnce(&mut Self) -> Flow<Item>) -> Flow<()> {
        let depth = self.open.len();
        let value = match caught(stage(self))? {
            Item::Never => Item::Never,
            _ => Item::unit(),
        };
        self.settle(depth, value, None)?;
        Ok(())
    }

    /// Keeps a long list of early exits from nesting. The list began at `depth`.
    pub(super) fn relieve(&mut self, depth: usize, place: &Place) -> Flow<()> {
        if self.open.len() <= depth + MOST_PENDING {
            return Ok(());
        }
        self.settle(depth, Item::unit(), None)?;
        self.stay_below(Exit::Continue, place)
    }

    /// Emits a branch, sets the variables that its arms set, and returns its value.
    fn merge(
        &mut self,
        test: Expr,
        mut arms: [Arm; 2],
        first: TensorId,
        place: &Place,
    ) -> Result<Item> {
        let mut variables: Vec<_> =
            arms.iter().flat_map(|arm| &arm.writes).map(|write| write.0).collect();
        variables.sort_unstable();
        variables.dedup();
        let held = |arm: &Arm, variable: VariableId| {
            let written = arm
                .writes
                .binary_search_by_key(&variable, |write| write.0)
                .map(|at| &arm.writes[at].1);
            match written.unwrap_or(self.get(variable)) {
                Item::Unset if arm.value == Item::Never => Item::Never,
                item => item.clone(),
            }
        };
        let pairs = variables
            .iter()
            .map(|&variable| (Some(variable), arms.each_ref().map(|arm| held(arm, variable))));
        let edge = Edge { first, extents: [&arms[0].extents, &arms[1].extents] };
        let typed = |(variable, [a, b]): (Option<VariableId>, [Item; 2])| {
            let mut ty = self
                .join(&Ty::exact(&a), &Ty::exact(&b), &edge)
                .unwrap_or_else(|| Ty::Fixed(self.conflict(variable, [&a, &b], place)));
            ty.harden();
            (variable, [a, b], ty)
        };
        let joined: Vec<_> = pairs
            .chain([(None, arms.each_ref().map(|arm| arm.value.clone()))])
            .map(typed)
            .collect();

        let mut blocks = [Block::default(), Block::default()];
        for (side, block) in blocks.iter_mut().enumerate() {
            block.steps = std::mem::take(&mut arms[side].steps);
            self.extend(&mut block.steps, |stager| {
                joined.iter().try_for_each(|(_, items, ty)| {
                    stager.pack(&items[side], ty, &mut block.results)
                })
            })?;
        }
        let is_expression = blocks.iter().all(|block| block.steps.is_empty())
            && blocks[0].results.len() <= 1
            && blocks[0].results.iter().all(|&result| self.program.as_whole(result).is_none());
        let (mut results, mut value) = (Vec::new(), Item::Never);
        let chosen = match (&blocks[0].results[..], &blocks[1].results[..]) {
            (&[a], &[b]) if is_expression => vec![self.node(Op::If, &[test, a, b], place)?],
            _ => Vec::new(),
        };
        for (variable, items, ty) in joined {
            let name = self.tensor_name(&items, variable);
            let item = if is_expression {
                self.assemble(&ty, chosen.clone())
            } else {
                self.receive(&name, &ty, &mut results)
            };
            match variable {
                Some(variable) if is_expression => {
                    let item = self.named(&name, &item);
                    self.set(variable, item);
                }
                Some(variable) => self.set(variable, item),
                None => value = item,
            }
        }
        if !is_expression {
            self.emit(Step::Branch(Branch { test, arms: blocks, results }));
        }
        Ok(value)
    }

    /// The name for what a variable, or else one of the items, becomes.
    pub(super) fn tensor_name(&self, items: &[Item], variable: Option<VariableId>) -> Name {
        let tensor = items
            .iter()
            .find_map(|item| if let Item::Tensor(tensor) = item { Some(*tensor) } else { None });
        tensor.filter(|_| variable.is_none()).map_or_else(
            || self.name_of(variable),
            |tensor| self.program.tensors[tensor].name.clone(),
        )
    }
}
