//! Stages a loop, and finds the types of what it carries.
//!
//! The body is staged for the types that its variables start with, and again for wider ones if it
//! gives them those. While a variable holds only literals, the body is staged as a trial, in which
//! that variable takes the type that it meets.

use std::collections::BTreeMap;

use super::blocks::{Arm, Exit, VariableId};
use super::join::{Edge, Ty};
use super::{Flow, Item, Stager, Stop};
use crate::error::{Place, Result, error};
use crate::front::syntax::Name;
use crate::ir::{Block, Expr, Loop, Step, TensorId};
use crate::tensor::DType;

/// A type only ever widens, so one that has not settled by now grows without end.
pub(super) const MAX_PASSES: usize = 64;

type Condition<'a, 'w> = &'a dyn Fn(&mut Stager<'w>) -> Flow<Item>;

pub(super) struct Repetition<'a, 'w> {
    pub counter: Name,
    pub range: [Expr; 2],
    /// What must hold for each iteration to start.
    pub condition: Option<Condition<'a, 'w>>,
    pub assigned: Vec<VariableId>,
    pub place: &'a Place,
    /// It is given the counter.
    pub body: &'a dyn Fn(&mut Stager<'w>, Expr) -> Flow<Item>,
}

/// The body, staged once.
struct Pass {
    counter: TensorId,
    carried: Vec<TensorId>,
    /// What the variables are made of, in the body and after the loop.
    items: Vec<Item>,
    /// Its value says whether to go on.
    arm: Arm,
}

impl<'w> Stager<'w> {
    /// Stages a loop, and says whether a `break` can end it.
    pub(super) fn repeat(&mut self, repetition: &Repetition<'_, 'w>) -> Flow<bool> {
        let starts = repetition.condition.map(|condition| condition(self)).transpose()?;
        let (breaks, returns, accesses) =
            (self.frame().breaks, self.frame().returns, self.access_count());
        let start = |&variable: &VariableId| {
            (variable, Ty::of(self.get(variable), &|leaf| self.varying(leaf)))
        };
        let mut types: BTreeMap<_, _> = repetition
            .assigned
            .iter()
            .filter(|&&variable| *self.get(variable) != Item::Unset)
            .map(start)
            .collect();
        let (is_trial, promotions) = (self.is_trial, self.provenance.mark());
        let mut replaced = Vec::new();
        for _ in 0..MAX_PASSES {
            self.provenance.rewind(promotions);
            self.forget_accesses(accesses);
            let is_weak = types.values().any(Ty::is_weak);
            self.is_trial |= is_weak;
            let pass = self.pass(repetition, &types, &replaced, returns);
            self.is_trial = is_trial;
            let (pass, old) = (pass?, types.clone());
            self.widen(&mut types, &pass, repetition.place)?;
            if is_trial {
                for (variable, ty) in types {
                    let item = self.receive(&repetition.counter, &ty, &mut Vec::new());
                    self.set(variable, item);
                }
            } else if self.loses_patterns(&types, &pass, &mut replaced) || types != old {
                continue;
            } else if is_weak {
                types.values_mut().for_each(Ty::harden);
                continue;
            } else {
                self.emit_loop(repetition, starts, &types, pass)?;
            }
            let can_break = std::mem::replace(&mut self.frame_mut().breaks, breaks) > breaks;
            return self.stay_below(Exit::Return, repetition.place).map(|()| can_break);
        }
        Err(Stop::from(
            error!(Limit, "the type of a variable grows with each iteration of this loop, past the limit of {MAX_PASSES} changes")
                .at(repetition.place),
        ))
    }

    fn pass(
        &mut self,
        repetition: &Repetition<'_, 'w>,
        types: &BTreeMap<VariableId, Ty>,
        replaced: &[VariableId],
        returns: usize,
    ) -> Flow<Pass> {
        let (counter, mut carried) =
            (self.program.scalar(repetition.counter.clone(), DType::I64), Vec::new());
        self.counters.insert(counter);
        let receive =
            |(&variable, ty)| self.receive(&self.name_of(Some(variable)), ty, &mut carried);
        let items: Vec<_> = types.iter().map(receive).collect();
        for (variable, item) in types.keys().zip(&items).filter(|pair| !replaced.contains(pair.0)) {
            if let (&Item::Tensor(first), &Item::Tensor(carried)) = (self.get(*variable), item) {
                self.lineage.inherit(&self.program, carried, Some(first));
            }
        }
        let breaks = self.frame().breaks;
        let arm = self.arm(|stager| {
            types
                .keys()
                .zip(&items)
                .for_each(|(&variable, item)| stager.set(variable, item.clone()));
            stager.set_exit(Exit::None);
            let position = stager.program.value_of(counter);
            stager.settled(|stager| (repetition.body)(stager, position))?;
            let may_leave = stager.frame().breaks > breaks || stager.frame().returns > returns;
            let stays =
                if may_leave { stager.is_below(Exit::Break) } else { stager.program.truth(true) };
            let exit = stager.frame().exit();
            let left = stager.get(exit).clone();
            stager.set_exit(Exit::None);
            let goes_on = match repetition.condition {
                Some(condition) if stays == stager.program.truth(true) => condition(stager)?,
                Some(condition) => {
                    stager.choose(stays, repetition.place, condition, |stager, _| {
                        Ok(Item::typed(stager.program.truth(false)))
                    })?
                }
                None => Item::typed(stays),
            };
            if stager.frame().returns > returns {
                stager.set(exit, left);
            }
            Ok(goes_on)
        })?;
        Ok(Pass { counter, carried, items, arm })
    }

    /// Whether the body has counted on the pattern of a variable that it replaces. Such variables are added to `replaced`.
    fn loses_patterns(
        &self,
        types: &BTreeMap<VariableId, Ty>,
        pass: &Pass,
        replaced: &mut Vec<VariableId>,
    ) -> bool {
        let pattern = |item: &Item| match *item {
            Item::Tensor(tensor) => self.lineage.pattern(&self.program, tensor),
            _ => None,
        };
        let (known, writes) = (replaced.len(), &pass.arm.writes);
        for (variable, item) in types.keys().zip(&pass.items) {
            let next = writes
                .binary_search_by_key(variable, |write| write.0)
                .map_or(item, |at| &writes[at].1);
            let is_lost =
                |first: TensorId| self.lineage.is_asked(first) && pattern(next) != Some(first);
            replaced.extend(pattern(item).is_some_and(is_lost).then_some(*variable));
        }
        replaced.len() > known
    }

    /// Makes the types hold what the body gives.
    fn widen(
        &self,
        types: &mut BTreeMap<VariableId, Ty>,
        pass: &Pass,
        place: &Place,
    ) -> Result<()> {
        let edge = Edge { first: pass.counter, extents: [&self.extents, &pass.arm.extents] };
        for (variable, next) in
            pass.arm.writes.iter().filter(|write| *self.get(write.0) != Item::Unset)
        {
            let start = self.get(*variable);
            if self.is_named(*variable) {
                self.check_stays_integer(&self.name_of(Some(*variable)), start, next)
                    .map_err(|error| error.at(place))?;
            }
            let ty = types.entry(*variable).or_insert_with(|| Ty::exact(start));
            *ty = self
                .join(ty, &Ty::exact(next), &edge)
                .unwrap_or_else(|| Ty::Fixed(self.conflict(Some(*variable), [start, next], place)));
        }
        Ok(())
    }

    fn emit_loop(
        &mut self,
        repetition: &Repetition<'_, 'w>,
        starts: Option<Item>,
        types: &BTreeMap<VariableId, Ty>,
        pass: Pass,
    ) -> Flow<()> {
        let Pass { counter, mut carried, items, arm: Arm { mut steps, writes, value, .. } } = pass;
        let (mut initial, mut results, always) =
            (Vec::new(), Vec::new(), Item::typed(self.program.truth(true)));
        let starts = starts.unwrap_or(always.clone());
        let is_conditional = starts != always || value != always;
        if is_conditional {
            carried.insert(0, self.program.scalar("goes_on".into(), DType::Bool));
            self.pack(&starts, &Ty::Scalar(DType::Bool), &mut initial)?;
            self.pack(&value, &Ty::Scalar(DType::Bool), &mut results)?;
        }
        for ((&variable, ty), item) in types.iter().zip(items) {
            let start = self.get(variable).clone();
            let next = writes
                .binary_search_by_key(&variable, |write| write.0)
                .map_or(&start, |at| &writes[at].1);
            self.pack(&start, ty, &mut initial)?;
            self.extend(&mut steps, |stager| stager.pack(next, ty, &mut results))?;
            self.set(variable, item);
        }
        let (body, place) = (Block { steps, results }, repetition.place.clone());
        self.emit(Step::Loop(Loop {
            counter,
            range: repetition.range,
            is_conditional,
            visits_gaps: false,
            carried,
            initial,
            body,
            place,
        }));
        Ok(())
    }
}
