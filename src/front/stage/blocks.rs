//! Variables, and the blocks that are open. A block logs what it overwrites, so that closing it
//! restores the variables and yields its changes.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::instance::InstanceKey;
use super::resolve::{Context, Mask};
use super::{Flow, Item, Stager, Stop};
use crate::error::{Place, Result, error};
use crate::front::syntax::{FnDef, Local, Name, Slot};
use crate::ir::{Expr, Extents, Step, TensorId};
use crate::world::ParamType;

/// A position among the variables of all frames.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct VariableId(usize);

#[derive(Clone, Default)]
pub(super) struct Variable {
    item: Item,
    /// The name under which it was last assigned.
    name: Option<Name>,
    /// The type after `let`, which is `Any` if none was written. A name that was just assigned has none.
    pub declared: Option<Rc<ParamType>>,
}

/// How a path has left the statements being staged. The order matters.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    None,
    Continue,
    Break,
    Return,
}

/// One call being staged. Its first variables are its [`Exit`] and its result.
#[derive(Default)]
pub(super) struct Frame {
    base: usize,
    pub function: Option<Arc<FnDef>>,
    pub key: Option<InstanceKey>,
    pub context: Context,
    pub mask: Mask,
    /// How many `break`s and `return`s have been staged.
    pub breaks: usize,
    pub returns: usize,
    /// The accesses in the index statements that are open, if any is.
    pub accesses: Option<Vec<(Expr, Place)>>,
}

impl Frame {
    pub fn of_kernel(context: Context) -> Frame {
        Frame { context, ..Frame::default() }
    }

    pub fn of_call(function: Arc<FnDef>, key: InstanceKey) -> Frame {
        Frame {
            function: Some(function),
            context: key.context.clone(),
            mask: key.mask.clone(),
            key: Some(key),
            ..Frame::default()
        }
    }

    pub fn exit(&self) -> VariableId {
        VariableId(self.base)
    }

    pub fn result(&self) -> VariableId {
        VariableId(self.base + 1)
    }
}

/// A finished block, before it is known what it must hand on.
#[derive(Default)]
pub(super) struct Arm {
    pub steps: Vec<Step>,
    /// The last values of the outer variables that it sets, sorted.
    pub writes: Vec<(VariableId, Item)>,
    /// [`Item::Never`] if no path reaches its end.
    pub value: Item,
    pub extents: Extents,
}

/// A branch of which one arm has left. The statements after it go into the other.
pub(super) struct Pending {
    pub test: Expr,
    pub left: Arm,
    pub left_is_first: bool,
    /// No tensor from this one on is visible outside the branch.
    pub first: TensorId,
    pub place: Place,
}

#[derive(Default)]
pub(super) struct Open {
    pub steps: Vec<Step>,
    /// What the outer variables held before.
    overwritten: FxHashMap<VariableId, Item>,
    /// The variables from here on end before the block does.
    floor: usize,
    outer_extents: Extents,
    pub pending: Option<Pending>,
}

/// Leaving is one way for a term to end.
pub(super) fn caught(flow: Flow<Item>) -> Flow<Item> {
    if let Err(Stop::Left) = flow { Ok(Item::Never) } else { flow }
}

impl Stager<'_> {
    pub(super) fn frame(&self) -> &Frame {
        self.frames.last().expect("a frame is open")
    }

    pub(super) fn frame_mut(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a frame is open")
    }

    pub(super) fn push_frame(&mut self, frame: Frame, slots: usize) {
        let base = self.variables.len();
        self.frames.push(Frame { base, ..frame });
        self.variables.resize(base + 2 + slots, Variable::default());
        self.variables[base].item = Item::typed(self.program.int(Exit::None as i64));
        self.variables[base + 1].item = Item::Never;
    }

    pub(super) fn pop_frame(&mut self) {
        let base = self.frames.pop().expect("a frame is open").base;
        self.variables.truncate(base);
    }

    pub(super) fn variable(&self, slot: Slot) -> VariableId {
        VariableId(self.frame().base + 2 + slot.0)
    }

    pub(super) fn get(&self, variable: VariableId) -> &Item {
        &self.variables[variable.0].item
    }

    pub(super) fn declared(&mut self, variable: VariableId) -> &mut Option<Rc<ParamType>> {
        &mut self.variables[variable.0].declared
    }

    pub(super) fn set(&mut self, variable: VariableId, item: Item) {
        let old = std::mem::replace(&mut self.variables[variable.0].item, item);
        if let Some(open) = self.open.last_mut().filter(|open| variable.0 < open.floor) {
            open.overwritten.entry(variable).or_insert(old);
        }
    }

    /// Sets a variable of the text.
    pub(super) fn set_local(&mut self, local: &Local, item: &Item) {
        let (variable, item) = (self.variable(local.slot), self.named(&local.name, item));
        self.variables[variable.0].name = Some(local.name.clone());
        self.set(variable, item);
    }

    /// Whether the variable is one of the text.
    pub(super) fn is_named(&self, variable: VariableId) -> bool {
        self.variables[variable.0].name.is_some()
    }

    pub(super) fn name_of(&self, variable: Option<VariableId>) -> Name {
        let name = variable.and_then(|variable| self.variables[variable.0].name.clone());
        name.unwrap_or_else(|| {
            if variable == Some(self.frame().result()) { "result" } else { "value" }.into()
        })
    }

    pub(super) fn emit(&mut self, step: Step) {
        if let Step::Define(statement) = &step {
            self.emit_deferred(statement);
        }
        self.push_step(step);
    }

    pub(super) fn push_step(&mut self, step: Step) {
        self.provenance.note_step(&self.program, &step);
        self.lineage.note_step(&self.program, &step);
        if let Step::Require(requirement) = &step {
            self.extents.learn(requirement);
        }
        self.open.last_mut().expect("a block is open").steps.push(step);
    }

    pub(super) fn open(&mut self, pending: Option<Pending>) -> Result<()> {
        // A call may open a block of its own, besides those that are written.
        let nesting = self.program.caps.nesting;
        if self.open.len() > 2 * nesting {
            return Err(error!(Limit, "blocks and calls nest deeper than the limit of {nesting}"));
        }
        self.open.push(Open {
            floor: self.variables.len(),
            outer_extents: self.extents.clone(),
            pending,
            ..Open::default()
        });
        Ok(())
    }

    /// Goes on with a block that was closed.
    pub(super) fn reopen(&mut self, arm: Arm, pending: Pending) -> Result<()> {
        self.open(Some(pending))?;
        self.extents = arm.extents;
        self.open.last_mut().expect("a block is open").steps = arm.steps;
        arm.writes.into_iter().for_each(|(variable, item)| self.set(variable, item));
        Ok(())
    }

    pub(super) fn close(&mut self, value: Item) -> (Arm, Option<Pending>) {
        let Open { steps, overwritten, outer_extents, pending, .. } =
            self.open.pop().expect("a block is open");
        let mut writes = Vec::with_capacity(overwritten.len());
        for (variable, old) in overwritten {
            let Some(Variable { item, .. }) = self.variables.get_mut(variable.0) else { continue };
            let new = std::mem::replace(item, old);
            writes.extend((new != *item).then_some((variable, new)));
        }
        writes.sort_unstable_by_key(|write| write.0);
        (
            Arm {
                steps,
                writes,
                value,
                extents: std::mem::replace(&mut self.extents, outer_extents),
            },
            pending,
        )
    }

    /// Drops the blocks above `depth`, after a failure.
    pub(super) fn unwind(&mut self, depth: usize) {
        while self.open.len() > depth {
            self.close(Item::Never);
        }
    }

    /// Stages a block of its own, which leaves the variables as they were.
    pub(super) fn arm(&mut self, stage: impl FnOnce(&mut Self) -> Flow<Item>) -> Flow<Arm> {
        let depth = self.open.len();
        self.open(None)?;
        match caught(stage(self)).and_then(|value| Ok(self.settle(depth + 1, value, None)?)) {
            Ok(value) => Ok(self.close(value).0),
            Err(stop) => {
                self.unwind(depth);
                Err(stop)
            }
        }
    }

    /// Stages a block that sees nothing of its surroundings, and is kept even in a trial.
    pub(super) fn isolated(&mut self, stage: impl FnOnce(&mut Self) -> Flow<Item>) -> Flow<Arm> {
        let (extents, is_trial) =
            (std::mem::take(&mut self.extents), std::mem::take(&mut self.is_trial));
        let arm = self.arm(stage);
        (self.extents, self.is_trial) = (extents, is_trial);
        arm
    }

    /// Adds steps to the end of a finished block.
    pub(super) fn extend<T>(
        &mut self,
        steps: &mut Vec<Step>,
        stage: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.open.push(Open { steps: std::mem::take(steps), ..Open::default() });
        let staged = stage(self);
        *steps = self.open.pop().unwrap_or_default().steps;
        staged
    }
}
