//! Brings the active part of a region into the forms that both modes know.
//!
//! Afterwards no active expression invokes a routine, every reducer has a closed form, every call is
//! marked or is of a copied recursive routine, and what crosses the edge of a block is a plain
//! tensor or a constant.

use rustc_hash::FxHashSet;

use super::structural::Pickers;
use super::{Deriver, Mode, Region};
use crate::error::{Result, error};
use crate::ir::transform::entries::with_divisor_ahead;
use crate::ir::transform::{hoist_invariants, may_be_sparse, order_contractions, raise_loops};
use crate::ir::{
    Block, Call, Callee, Expr, FunctionId, Op, Operand, Renamer, Routine, RoutineId, Statement,
    Step, Steps,
};
use crate::target::tuning::STASHED_COST;
use crate::tensor::Tag;
use crate::world::Prim;

type Pass<'a> = fn(&mut Deriver<'a>, Step) -> Result<()>;

impl<'a> Deriver<'a> {
    pub(super) fn prepare(&mut self, region: &mut Region, mode: Mode) -> Result<()> {
        // A map or a reduction needs no tape, and its derivative is vectorised.
        let freedom = self.freedom;
        hoist_invariants(self.edit(), &mut region.steps, freedom);
        raise_loops(self.edit(), &mut region.steps, freedom, false);
        let is_sparse =
            self.ir().inputs.iter().any(|input| self.ir().tensors[input.0].ty.is_sparse());
        // The derivative of the cheaper order is cheaper too, unless it loses the mask of a sparse factor.
        if !is_sparse {
            let results = self.values_of(&region.outputs);
            let (mut block, extents) =
                (Block { steps: std::mem::take(&mut region.steps), results }, self.extents.clone());
            order_contractions(self.edit(), &mut block, extents, freedom)?;
            region.steps = block.steps;
        }
        self.find_patterns(region)?;
        if may_be_sparse(self.ir()) {
            self.copy_routines(region)?;
            self.give_levels(region, Pickers::Statements)?;
        }
        self.simplify_all(region)?;
        if may_be_sparse(self.ir()) {
            // Counts would hinder the loops that the inputs' patterns serve, so those come first.
            self.skip_gaps(region)?;
            self.find_patterns(region)?;
            if self.give_levels(region, Pickers::Loops)? {
                self.skip_gaps(region)?;
            }
        }
        self.patterns = Default::default();
        if freedom.checkpoints && mode == Mode::Reverse {
            for body in self.copies.values().map(|copy| copy.body.steps.clone()).collect::<Vec<_>>()
            {
                self.choose_loops(&body, 1);
            }
            self.choose_loops(&region.steps, super::checkpoint::LEVELS);
            self.run(region, Self::checkpoint)?;
            self.analyse(region)?;
        }
        self.find_patterns(region)?;
        let factorises = self.ir().meeting(
            &region.steps,
            |callee| matches!(callee, Callee::Library(kind) if kind.reads_pattern()),
        );
        if factorises.is_some() && may_be_sparse(self.ir()) {
            self.count_patterns(region, true)?;
            self.keep_structure(&mut region.steps);
            self.analyse(region)?;
        }
        self.run(region, Self::settle)?;
        if may_be_sparse(self.ir()) {
            self.count_patterns(region, mode == Mode::Reverse)?;
        }
        self.analyse(region)
    }

    fn skip_gaps(&mut self, region: &mut Region) -> Result<()> {
        self.patterns = Default::default();
        self.analyse(region)?;
        self.go_by_entries(region)?;
        self.simplify_all(region)
    }

    /// Copies the recursive routines that active calls reach.
    fn copy_routines(&mut self, region: &mut Region) -> Result<()> {
        let copy = |this: &mut Self, step: Step| {
            if let Step::Call(Call { callee: Callee::Routine(routine), place, .. }) = &step
                && this.ir().routines[*routine].is_recursive
            {
                this.copy(*routine).map_err(|error| error.at(place))?;
            }
            this.steps.push(step);
            Ok(())
        };
        loop {
            self.analyse(region)?;
            let known = self.copies.len();
            self.run(region, copy)?;
            if self.copies.len() == known {
                return Ok(());
            }
        }
    }

    fn simplify_all(&mut self, region: &mut Region) -> Result<()> {
        loop {
            self.analyse(region)?;
            let known = self.ir().tensors.len();
            self.run(region, Self::simplify)?;
            if self.ir().tensors.len() == known {
                return Ok(());
            }
        }
    }

    /// Replaces each active step of the region and of its routines by what `pass` emits.
    fn run(&mut self, region: &mut Region, pass: Pass<'a>) -> Result<()> {
        self.each_copy(|this, body| this.rebuild(body, pass))?;
        let mut block = Block { steps: std::mem::take(&mut region.steps), results: Vec::new() };
        self.rebuild(&mut block, pass)?;
        region.steps = block.steps;
        Ok(())
    }

    /// Lets `edit` change the body of each copied routine.
    pub(super) fn each_copy(
        &mut self,
        mut edit: impl FnMut(&mut Self, &mut Block) -> Result<()>,
    ) -> Result<()> {
        let mut routines: Vec<_> = self.copies.keys().copied().collect();
        routines.sort_unstable();
        for routine in routines {
            let (mut body, extents) =
                (self.copies[&routine].body.clone(), std::mem::take(&mut self.extents));
            edit(self, &mut body)?;
            self.extents = extents;
            self.copies.entry(routine).and_modify(|copy| copy.body = body);
        }
        Ok(())
    }

    fn rebuild(&mut self, block: &mut Block, pass: Pass<'a>) -> Result<()> {
        let Block { steps, mut results } = std::mem::take(block);
        *block = self.block(|this| {
            this.extents = this.extents.assuming(&steps);
            for mut step in steps {
                if !this.is_active(&step) {
                    this.steps.push(step);
                    continue;
                }
                step.blocks_mut().iter_mut().try_for_each(|inner| this.rebuild(inner, pass))?;
                let entering = match &mut step {
                    Step::Loop(header) => header.initial.iter_mut().collect(),
                    step => step.entering_mut(),
                };
                entering.into_iter().for_each(|value| *value = this.named("value".into(), *value));
                pass(this, step)?;
            }
            results.iter_mut().for_each(|value| *value = this.named("value".into(), *value));
            Ok(results)
        })?;
        Ok(())
    }

    /// Whatever this changes so that it needs another look, it declares a tensor for.
    fn simplify(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Define(mut statement) => {
                self.subtract_as_sum(&mut statement)?;
                if statement.target.len() > 1
                    && (self.patterns.has_any() || self.is_sparse_matrix(statement.tensor))
                {
                    let mut out = Steps::new(self.rules.program_mut(), &statement.place);
                    statement = with_divisor_ahead(&mut out, &statement);
                    self.steps.append(&mut out.steps);
                }
                if self.pick_again(&statement).is_some() || self.reduce_gaps_apart(&statement)? {
                    return Ok(());
                }
                return match self.serial_depth(&statement)? {
                    Some(depth) => self.serialise(statement, depth),
                    None => self.reduce_locally(statement),
                };
            }
            Step::Call(Call { callee: Callee::Library(kind), place, .. }) => {
                return Err(self.no_rule(kind.name(), &place));
            }
            Step::Call(Call { callee: Callee::TensorFn(function), place, .. }) => {
                return Err(self.no_rule(&self.ir().tensor_fns[function].name, &place));
            }
            Step::Call(ref call @ Call { callee: Callee::Routine(routine), .. })
                if !self.rules.is_marker(routine) =>
            {
                if !self.ir().routines[routine].is_recursive {
                    let values = self.inline(routine, &call.args);
                    for (&tensor, value) in call.results.iter().zip(values) {
                        let copy = self.statement(&[], &[], value);
                        self.steps.push(Step::Define(Statement { tensor, ..copy }));
                    }
                    return Ok(());
                }
                self.copy(routine).map_err(|error| error.at(&call.place))?;
            }
            _ => {}
        }
        self.steps.push(step);
        Ok(())
    }

    /// Emits the body of a routine that is not recursive, and returns its results, which are scalars.
    pub(super) fn inline(&mut self, routine: RoutineId, args: &[Expr]) -> Vec<Expr> {
        let (Routine { params, body, .. }, mut renamer) =
            (self.ir().routines[routine].clone(), Renamer::default());
        for (param, &arg) in params.into_iter().zip(args) {
            let name = self.ir().tensors[param.tensor()].name.clone();
            match param {
                Operand::Value(tensor) => {
                    let given = self.scalar(name, arg);
                    renamer.alias(self.ir(), tensor, given);
                }
                Operand::Extent(tensor, axis) => {
                    let given = self.named(name, arg);
                    renamer.extent(self.edit(), tensor, axis, given);
                }
            }
        }
        let (mut body, freedom) = (renamer.block(self.edit(), &body), self.freedom);
        raise_loops(self.edit(), &mut body.steps, freedom, true);
        self.steps.append(&mut body.steps);
        body.results
    }

    /// Whether a routine has a parameter in common with the kernel.
    pub(super) fn is_shared(&self, param: Operand) -> bool {
        self.ir().inputs.iter().any(|input| input.0 == param.tensor())
    }

    fn copy(&mut self, routine: RoutineId) -> Result<()> {
        if self.copies.contains_key(&routine) {
            return Ok(());
        }
        let original = self.ir().routines[routine].clone();
        if original.body.results.is_empty() {
            return Err(error!(Derivative, "`{}` takes a derivative of itself", original.name));
        }
        let mut copy = Renamer::routine(self.edit(), &original);
        let freedom = self.freedom;
        raise_loops(self.edit(), &mut copy.body.steps, freedom, true);
        self.copies.insert(routine, copy);
        Ok(())
    }

    /// Gives the costly parts of a statement tensors of their own. Fusion puts back each one that no
    /// derivative reads.
    fn settle(&mut self, step: Step) -> Result<()> {
        let Step::Define(mut statement) = step else {
            self.steps.push(step);
            return Ok(());
        };
        statement.body = self.expand(statement.body, self.patterns.has_any())?;
        if self.selects(&statement)? {
            self.make_repeatable(&mut statement);
        } else if !self.reads_sparse(&statement) {
            self.stash_costly(&mut statement);
        }
        self.steps.push(Step::Define(statement));
        Ok(())
    }

    /// Roughly the instructions that a function takes.
    pub(super) fn cost_of(&self, function: FunctionId) -> u32 {
        let (program, body) = (self.ir(), self.ir().functions[function].body);
        if self.is_primitive(function) {
            return program.cost(body);
        }
        let cost = |expr| match program.graph[expr].op {
            Op::Call(inner) => program.cost(program.functions[inner].body),
            Op::Invoke(..) => program.cost(expr),
            _ => 0,
        };
        program.post_order([body]).into_iter().map(cost).fold(0, u32::saturating_add)
    }

    fn stash_costly(&mut self, statement: &mut Statement) {
        let program = self.ir();
        let certain = program.unconditional([statement.body]);
        // A part takes no more memory than an operand or the result does.
        let mut spans: Vec<_> = program
            .accesses([statement.body])
            .iter()
            .map(|access| program.graph[access.0].indices.clone())
            .collect();
        spans.extend(program.output_indices(statement));
        let is_costly = |&expr: &Expr| {
            let node = &program.graph[expr];
            let Op::Call(function) = node.op else { return false };
            let is_power = program.as_prim(expr) == Some(Prim::Pow)
                && program.as_const(node.args[1]).is_some();
            let is_whole = expr == statement.body
                && statement.reducer.is_none()
                && node.indices.len() == statement.ranges.len();
            self.cost_of(function) >= STASHED_COST
                && program.functions[function].laws.annihilators.is_empty()
                && !is_power
                && !is_whole
                && spans.iter().any(|span| node.indices.iter().all(|index| span.contains(index)))
                && (node.indices.len() == statement.ranges.len()
                    || self.extents.is_harmless(program, statement, expr))
        };
        let costly: FxHashSet<_> = certain.into_iter().filter(is_costly).collect();
        if !costly.is_empty() {
            let original = statement.clone();
            statement.body = self.rewrite(statement.body, |this, old, new| {
                let Op::Call(function) = this.ir().graph[old].op else { return new };
                let name = this.ir().functions[function].name.clone();
                if costly.contains(&old) { this.stash(name, &original, new) } else { new }
            });
        }
    }

    /// The derivative of a minimum finds the winners by comparing each element with the result, so an
    /// element must come out the same to the last bit in every statement.
    fn make_repeatable(&mut self, statement: &mut Statement) {
        let program = self.ir();
        let is_plain = |&expr: &Expr| {
            let node = &program.graph[expr];
            node.args.is_empty() || node.op.accessed().is_some()
        };
        let is_exact =
            program.as_prim(statement.body).is_some_and(|prim| prim.cost() < STASHED_COST)
                && program.graph[statement.body].args.iter().all(is_plain);
        if !is_exact && !is_plain(&statement.body) {
            let all = statement.clone();
            let is_full = program.graph[all.body].indices.len() == all.ranges.len();
            if is_full || self.extents.is_harmless(program, statement, all.body) {
                statement.body = self.stash("candidates".into(), &all, all.body);
            }
        }
        for tensor in self.ir().tensors_in([statement.body]) {
            if !self.is_shared(Operand::Value(tensor)) {
                self.edit().tensors[tensor].tag.get_or_insert(Tag::Stored);
            }
        }
    }

    /// Rebuilds `root` from the leaves up. `replace` sees each node as it was and as it is now.
    pub(super) fn rewrite(
        &mut self,
        root: Expr,
        mut replace: impl FnMut(&mut Self, Expr, Expr) -> Expr,
    ) -> Expr {
        let mut new = rustc_hash::FxHashMap::default();
        for expr in self.ir().post_order([root]) {
            let old = &self.ir().graph[expr].args;
            let args: crate::ir::Args = old.iter().map(|arg| new[arg]).collect();
            let rebuilt = if args == *old { expr } else { self.edit().with_args(expr, &args) };
            new.insert(expr, replace(self, expr, rebuilt));
        }
        new[&root]
    }
}
