//! The reverse of branches, loops and recursive calls.
//!
//! The adjoint of a tensor from outside a block goes through the block's reverse and is added to in
//! place, so that reading one element costs as little backwards as forwards.

use rustc_hash::FxHashSet;

use super::Deriver;
use super::accumulate::Adjoint;
use crate::error::Result;
use crate::ir::{
    Base, Block, Branch, Call, Callee, Expr, Loop, Operand, Renamer, Routine, RoutineId, Statement,
    Step, TensorId, each_step,
};
use crate::tensor::DType;
use crate::world::Prim;

impl Deriver<'_> {
    /// The active tensors that a block needs from outside, but for those that are `excluded`.
    fn outer(&self, block: &Block, excluded: &[TensorId]) -> Vec<TensorId> {
        let free =
            self.ir().free(&block.steps, &block.results).into_iter().filter_map(Operand::value);
        free.filter(|tensor| self.active.contains(tensor) && !excluded.contains(tensor)).collect()
    }

    fn hold(&mut self, tensor: TensorId, holder: TensorId) {
        let value = self.value(holder);
        self.adjoints.insert(tensor, Adjoint { value, has_gaps: true });
    }

    pub(super) fn pull_branch(&mut self, branch: &mut Branch) -> Result<()> {
        let seeds: Vec<_> =
            branch.results.iter().map(|result| self.adjoints.remove(result)).collect();
        let mut outer = self.outer(&branch.arms[0], &[]);
        outer.extend(self.outer(&branch.arms[1], &outer));
        let start: rustc_hash::FxHashMap<_, _> = outer
            .iter()
            .filter_map(|&tensor| Some((tensor, self.adjoints.remove(&tensor)?)))
            .collect();
        let (others, mut arms, mut ends) =
            (std::mem::take(&mut self.adjoints), <[Block; 2]>::default(), Vec::new());
        for (arm, reverse) in branch.arms.iter_mut().zip(&mut arms) {
            self.adjoints = start.clone();
            self.within(&mut reverse.steps, |this| {
                for (&result, seed) in arm.results.iter().zip(&seeds) {
                    if let Some((tensor, seed)) = this.as_tensor(result).zip(*seed) {
                        this.add_whole(tensor, seed)?;
                    }
                }
                this.pull_steps(&mut arm.steps)
            })?;
            ends.push(std::mem::take(&mut self.adjoints));
        }
        outer.retain(|tensor| ends.iter().any(|end| end.get(tensor) != start.get(tensor)));
        for ((arm, reverse), end) in branch.arms.iter_mut().zip(&mut arms).zip(ends) {
            self.adjoints = end;
            reverse.results = self.within(&mut reverse.steps, |this| {
                outer.iter().map(|&tensor| this.take_adjoint(tensor)).collect()
            });
            *reverse =
                self.bridge(&mut arm.steps, &[], Renamer::default(), std::mem::take(reverse))?;
        }
        self.adjoints = others;
        self.adjoints.extend(start);
        if !self.is_repeated {
            (0..2).for_each(|side| self.hand_over(branch, side, &mut arms[side]));
        }
        let results: Vec<_> = outer.iter().map(|&tensor| self.adjoint_slot(tensor)).collect();
        outer.iter().zip(&results).for_each(|(&tensor, &result)| self.hold(tensor, result));
        self.steps.push(Step::Branch(Branch { test: branch.test, arms, results }));
        Ok(())
    }

    pub(super) fn pull_loop(&mut self, header: &mut Loop) -> Result<()> {
        let positions = self.active_among(&header.carried);
        let outer = self.outer(&header.body, &header.carried);
        let all: Vec<_> =
            positions.iter().map(|&at| header.carried[at]).chain(outer.iter().copied()).collect();
        let initial: Vec<_> = all.iter().map(|&tensor| self.take_adjoint(tensor)).collect();
        let mut carried = Vec::new();
        for &at in &positions {
            carried.push(self.slot(self.derivative_name(header.carried[at]), header.carried[at]));
        }
        carried.extend(outer.iter().map(|&tensor| self.adjoint_slot(tensor)));

        let last = match header.is_conditional {
            true => {
                let counter = self.edit().value_of(header.counter);
                let last = self.map("last".into(), &[], &[], counter);
                self.edit().value_of(last)
            }
            false => header.range[1],
        };
        let (counter, mut renamer) =
            (self.edit().scalar("back".into(), DType::I64), Renamer::default());
        let others = std::mem::take(&mut self.adjoints);
        let was_repeated = std::mem::replace(&mut self.is_repeated, true);
        let replay = self
            .replayed
            .contains(&header.counter)
            .then(|| Renamer::default().block(self.edit(), &header.body));
        let mut reverse = self.block(|this| {
            outer
                .iter()
                .zip(&carried[positions.len()..])
                .for_each(|(&tensor, &slot)| this.hold(tensor, slot));
            for (&at, &slot) in positions.iter().zip(&carried) {
                this.add_crossing(header.body.results[at], slot)?;
            }
            this.pull_steps(&mut header.body.steps)?;
            Ok(all.iter().map(|&tensor| this.take_adjoint(tensor)).collect())
        })?;
        if let Some(plain) = replay {
            reverse.steps.splice(0..0, std::mem::replace(&mut header.body, plain).steps);
        }
        let mut body = Block::default();
        self.within(&mut body.steps, |this| {
            let (position, one) = (this.edit().value_of(counter), this.edit().int(1));
            let mut mirrored = this.prim(Prim::Add, header.range[0], last);
            for less in [one, position] {
                mirrored = this.prim(Prim::Sub, mirrored, less);
            }
            let mirrored = this.scalar(this.ir().tensors[header.counter].name.clone(), mirrored);
            renamer.alias(this.ir(), header.counter, mirrored);
        });
        let mut reverse = self.bridge(&mut header.body.steps, &header.carried, renamer, reverse)?;
        body.steps.append(&mut reverse.steps);
        body.results = reverse.results;
        (self.adjoints, self.is_repeated) = (others, was_repeated);

        self.steps.push(Step::Loop(Loop {
            counter,
            range: [header.range[0], last],
            is_conditional: false,
            visits_gaps: false,
            carried: carried.clone(),
            initial,
            body,
            place: header.place.clone(),
        }));
        outer
            .iter()
            .zip(&carried[positions.len()..])
            .for_each(|(&tensor, &slot)| self.hold(tensor, slot));
        positions
            .iter()
            .zip(carried)
            .try_for_each(|(&at, slot)| self.add_crossing(header.initial[at], slot))
    }

    /// The positions of the active tensors that a routine only reads. Their adjoints go through its
    /// reverse, where those of the others come out of it.
    fn lent(&self, routine: RoutineId) -> Vec<usize> {
        let mut consumed = FxHashSet::default();
        for copy in self.copies.values() {
            let mut passed = copy.body.results.clone();
            each_step(&copy.body.steps, &mut |step| {
                passed.extend(step.blocks().iter().flat_map(|block| &block.results));
                match step {
                    Step::Define(Statement { base: Base::Tensor(base), .. }) => {
                        _ = consumed.insert(*base)
                    }
                    Step::Loop(header) => passed.extend(&header.initial),
                    _ => {}
                }
            });
            consumed.extend(passed.into_iter().filter_map(|value| self.as_tensor(value)));
        }
        let ([mut params, _], all) = (self.active_ends(routine), &self.copies[&routine].params);
        params.retain(|&at| {
            self.rank_of(all[at].tensor()) > 0 && !consumed.contains(&all[at].tensor())
        });
        params
    }

    /// The reverse of a routine takes the adjoints of its results, those of the tensors that it is
    /// lent, and what it shares with the kernel. It gives the adjoints of its parameters.
    fn pull_routine(&mut self, routine: RoutineId) -> Result<()> {
        let ([params, results], lent) = (self.active_ends(routine), self.lent(routine));
        let mut copy = self.copies[&routine].clone();
        let ids = [(); 2].map(|()| self.edit().routines.push(copy.clone()));
        self.derived.insert(routine, ids);
        let outer = (
            std::mem::take(&mut self.adjoints),
            std::mem::take(&mut self.extents),
            std::mem::replace(&mut self.is_repeated, true),
        );
        let results: Vec<Expr> = results.iter().map(|&at| copy.body.results[at]).collect();
        let lent: Vec<_> = lent.iter().map(|&at| copy.params[at].tensor()).collect();
        let held =
            results.iter().filter_map(|&result| self.as_tensor(result)).chain(lent.iter().copied());
        let slots: Vec<_> = held
            .collect::<Vec<_>>()
            .into_iter()
            .map(|tensor| self.shapeless(self.derivative_name(tensor), tensor))
            .collect();
        let reverse = self.block(|this| {
            lent.iter()
                .zip(&slots[results.len()..])
                .for_each(|(&tensor, &slot)| this.hold(tensor, slot));
            results
                .iter()
                .zip(&slots)
                .try_for_each(|(&tensor, &slot)| this.add_crossing(tensor, slot))?;
            this.pull_steps(&mut copy.body.steps)?;
            Ok(params.iter().map(|&at| this.take_adjoint(copy.params[at].tensor())).collect())
        })?;
        let (shared, private): (Vec<_>, Vec<_>) =
            copy.params.iter().partition(|&&param| self.is_shared(param));
        let private: Vec<_> = private.into_iter().map(Operand::tensor).collect();
        let body = self.bridge(&mut copy.body.steps, &private, Renamer::default(), reverse)?;
        (self.adjoints, self.extents, self.is_repeated) = outer;
        let params = slots.into_iter().map(Operand::Value).chain(shared).collect();
        let name = format!("d{}", copy.name).into();
        self.edit().routines[ids[1]] = Routine { name, params, body, is_recursive: true };
        self.edit().routines[ids[0]] = copy;
        Ok(())
    }

    pub(super) fn pull_call(&mut self, call: &mut Call, routine: RoutineId) -> Result<()> {
        if !self.derived.contains_key(&routine) {
            self.pull_routine(routine)?;
        }
        let ([forward, reverse], [params, results]) =
            (self.derived[&routine], self.active_ends(routine));
        let lent = self.lent(routine).into_iter().filter_map(|at| self.as_tensor(call.args[at]));
        let held: Vec<_> = results.iter().map(|&at| call.results[at]).chain(lent).collect();
        let mut args = Vec::new();
        for tensor in held {
            let adjoint = self.take_adjoint(tensor);
            args.push(self.passable(adjoint));
        }
        let all = self.copies[&routine].params.clone();
        args.extend(
            all.iter().zip(&call.args).filter(|pair| self.is_shared(*pair.0)).map(|pair| *pair.1),
        );
        let slot = |&at: &usize| match self.as_tensor(call.args[at]) {
            Some(arg) => {
                let slot = self.adjoint_slot(arg);
                self.store_like(slot, all[at].tensor());
                slot
            }
            None => self.shapeless("unused".into(), all[at].tensor()),
        };
        let results: Vec<_> = params.iter().map(slot).collect();
        let (callee, place) = (Callee::Routine(reverse), call.place.clone());
        self.steps.push(Step::Call(Call { callee, args, results: results.clone(), place }));
        call.callee = Callee::Routine(forward);
        params
            .iter()
            .zip(results)
            .try_for_each(|(&at, slot)| self.add_crossing(call.args[at], slot))
    }
}
