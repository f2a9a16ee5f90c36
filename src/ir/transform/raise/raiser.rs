//! Finds the statements that a loop stands for, if there are such and they pay.

use rustc_hash::{FxHashMap, FxHashSet};

use super::count;
use crate::error::Place;
use crate::ir::dependence::{Pairs, Reference, Scalars};
use crate::ir::transform::Freedom;
use crate::ir::{
    Base, Block, Branch, Expr, Flattener, FunctionId, IndexId, Loop, Op, Program, Range, Statement,
    Step, TensorId, is_flat,
};
use crate::target::tuning::MAX_TESTED_PAIRS;
use crate::tensor::DType;

/// One statement that a loop stands for. It updates what the one before it in its chain gave.
#[derive(Clone)]
pub(super) struct Update {
    /// The carried value that the chain starts from.
    pub chain: TensorId,
    pub statement: Statement,
}

pub(super) struct Raiser<'a> {
    program: &'a mut Program,
    freedom: Freedom,
    flattener: Flattener,
    /// The chain of each tensor that is carried or has been updated.
    chains: FxHashMap<TensorId, TensorId>,
    /// The newest tensor of each chain.
    newest: FxHashMap<TensorId, TensorId>,
    /// Scalars that are a reduction from some other value, with that value.
    totals: FxHashMap<TensorId, (Expr, Vec<Update>)>,
    /// The carried scalars and the counters of inner loops, which no statement may read.
    hidden: FxHashSet<TensorId>,
    /// The indices that were a statement's already, so that their bounds are held to the limit on extents.
    limited: FxHashSet<IndexId>,
}

impl<'a> Raiser<'a> {
    pub fn new(program: &'a mut Program, freedom: Freedom) -> Self {
        let (flattener, chains, newest, totals, hidden, limited) = Default::default();
        Raiser { program, freedom, flattener, chains, newest, totals, hidden, limited }
    }

    fn expr(&mut self, expr: Expr) -> Expr {
        self.flattener.expr(self.program, expr)
    }

    /// The statements of a loop. `outer` has the chain that each carried tensor goes on, if the
    /// loop is inside another.
    pub fn raise(
        &mut self,
        header: &Loop,
        outer: Option<&[Option<TensorId>]>,
    ) -> Option<Vec<Update>> {
        (!header.is_conditional && !header.carried.is_empty()).then_some(())?;
        let index = self.program.indices.push(self.program.tensors[header.counter].name.clone());
        let range =
            Range { index, start: self.expr(header.range[0]), end: self.expr(header.range[1]) };
        let value = self.program.index(index);
        self.flattener.bind(self.program, header.counter, value);
        let mut chains = Vec::new();
        for (at, &carried) in header.carried.iter().enumerate() {
            let chain = outer.and_then(|outer| outer[at]).unwrap_or(carried);
            self.advance(chain, carried);
            self.hidden.extend((self.program.tensors[carried].ty.rank() == 0).then_some(carried));
            chains.push(chain);
        }

        let mut updates = self.steps(&header.body.steps)?;
        for ((&carried, &next), &chain) in
            header.carried.iter().zip(&header.body.results).zip(&chains)
        {
            match self.program.as_whole(next) {
                Some(next) => (self.newest[&chain] == next).then_some(())?,
                None => {
                    let next = self.expr(next);
                    updates.extend(self.reduction(carried, next, &header.place)?);
                }
            }
        }
        updates.iter_mut().for_each(|update| update.statement.ranges.insert(0, range));
        chains.iter().all(|&chain| self.is_independent(&updates, chain, index)).then_some(())?;
        (outer.is_some() || self.pays(&updates)).then_some(updates)
    }

    fn advance(&mut self, chain: TensorId, tensor: TensorId) {
        self.chains.insert(tensor, chain);
        self.newest.insert(chain, tensor);
    }

    /// The chain that a tensor is the newest of.
    fn continued(&self, tensor: TensorId) -> Option<TensorId> {
        self.chains.get(&tensor).copied().filter(|chain| self.newest[chain] == tensor)
    }

    /// An expression in terms of the chains themselves. It may read only their newest tensors.
    fn current(&mut self, expr: Expr) -> Option<Expr> {
        let expr = self.expr(expr);
        let is_current = |tensor| {
            !self.hidden.contains(&tensor)
                && !self.totals.contains_key(&tensor)
                && (!self.chains.contains_key(&tensor) || self.continued(tensor).is_some())
        };
        let is_plain = |node: Expr| {
            self.program.graph[node].op.operand().is_none_or(|operand| {
                match self.program.graph[node].op {
                    Op::Read(_) | Op::Padded(_) => is_current(operand.tensor()),
                    _ => !self.chains.contains_key(&operand.tensor()),
                }
            })
        };
        self.program.post_order([expr]).into_iter().all(is_plain).then_some(())?;
        let chains = &self.chains;
        Some(self.program.rewrite(expr, |program, node, args| {
            let op = match program.graph[node].op {
                Op::Read(tensor) => Op::Read(*chains.get(&tensor)?),
                Op::Padded(tensor) => Op::Padded(*chains.get(&tensor)?),
                _ => return None,
            };
            Some(program.add(op, args, &program.graph.place(node).clone()))
        }))
    }

    fn steps(&mut self, steps: &[Step]) -> Option<Vec<Update>> {
        let mut updates = Vec::new();
        for step in steps {
            match step {
                _ if is_flat(self.program, step) => self.flattener.step(self.program, step).ok()?,
                Step::Define(statement) => updates.extend(self.statement(statement)?),
                Step::Require(requirement) if self.program.are_known_equal(requirement.extents) => {
                }
                Step::Branch(branch) => updates.push(self.branch(branch)?),
                Step::Loop(inner) => {
                    let mut inner = inner.clone();
                    count(self.program, &mut inner);
                    updates.extend(self.inner_loop(&inner)?);
                }
                _ => return None,
            }
        }
        Some(updates)
    }

    fn statement(&mut self, statement: &Statement) -> Option<Vec<Update>> {
        let mut new = statement.fold().is_none().then(|| statement.clone())?;
        for root in new
            .ranges
            .iter_mut()
            .flat_map(|range| [&mut range.start, &mut range.end])
            .chain(&mut new.target)
        {
            *root = self.current(*root)?;
        }
        // A bound that reads a tensor which the loop changes would not see the changes.
        self.program
            .tensors_in(new.bounds())
            .iter()
            .all(|tensor| !self.chains.contains_key(tensor))
            .then_some(())?;
        self.limited.extend(new.indices());
        if statement.target.is_empty() {
            let start = self.program.scalar_start(statement.base);
            new.body = self.current(statement.body)?;
            let start = self.expr(start);
            self.totals.insert(
                statement.tensor,
                (start, vec![Update { chain: statement.tensor, statement: new }]),
            );
            return Some(Vec::new());
        }
        let Base::Tensor(base) = statement.base else { return None };
        let (chain, body) = (self.continued(base)?, self.expr(statement.body));
        let mut rest = Vec::new();
        match self.as_total(body).filter(|_| new.reducer.is_none() && new.ranges.is_empty()) {
            // Storing a total is storing its start, and reducing into that element.
            Some((start, updates)) => {
                (new.body, rest) = (self.current(start)?, updates);
                self.is_fresh(&rest).then_some(())?;
            }
            None => new.body = self.current(body)?,
        }
        for update in &mut rest {
            (update.chain, update.statement.target) = (chain, new.target.clone());
        }
        self.advance(chain, statement.tensor);
        Some([Update { chain, statement: new }].into_iter().chain(rest).collect())
    }

    /// Whether updates that are put off until now read no tensor that the loop changes.
    fn is_fresh(&self, updates: &[Update]) -> bool {
        let read = self.program.tensors_in(updates.iter().map(|update| update.statement.body));
        read.iter().all(|tensor| !self.chains.contains_key(tensor))
    }

    fn as_total(&self, expr: Expr) -> Option<(Expr, Vec<Update>)> {
        self.totals.get(&self.program.graph[expr].op.accessed()?).cloned()
    }

    /// A branch in which both arms store to one element.
    fn branch(&mut self, branch: &Branch) -> Option<Update> {
        let ([result], test) = (&branch.results[..], self.current(branch.test)?) else {
            return None;
        };
        let before = self.newest.clone();
        let mut arm = |arm: &Block| {
            self.newest.clone_from(&before);
            let [update] = <[Update; 1]>::try_from(self.steps(&arm.steps)?).ok()?;
            (self.continued(self.program.as_whole(arm.results[0])?) == Some(update.chain))
                .then_some(update)
        };
        let (mut then, otherwise) = (arm(&branch.arms[0])?, arm(&branch.arms[1])?);
        let (a, b) = (&mut then.statement, &otherwise.statement);
        let alike =
            (then.chain, &a.target, a.operator()) == (otherwise.chain, &b.target, b.operator());
        (alike && a.ranges.is_empty() && b.ranges.is_empty()).then_some(())?;
        a.body = self.program.add(Op::If, &[test, a.body, b.body], &a.place);
        self.program.check_size(a.body).ok()?;
        self.advance(then.chain, *result);
        Some(then)
    }

    fn inner_loop(&mut self, inner: &Loop) -> Option<Vec<Update>> {
        let chain = |&initial: &Expr| {
            self.program
                .as_whole(initial)
                .map_or(Some(None), |tensor| self.continued(tensor).map(Some))
        };
        let chains: Vec<_> = inner.initial.iter().map(chain).collect::<Option<_>>()?;
        let distinct: FxHashSet<_> = chains.iter().flatten().collect();
        (distinct.len() == chains.iter().flatten().count()).then_some(())?;
        inner.range.iter().try_for_each(|&bound| self.current(bound).map(drop))?;
        let mut updates = self.raise(inner, Some(&chains))?;
        for ((&carried, &initial), chain) in inner.carried.iter().zip(&inner.initial).zip(chains) {
            match chain {
                Some(chain) => self.advance(chain, carried),
                None => {
                    let in_chain =
                        updates.extract_if(.., |update| update.chain == carried).collect();
                    let start = self.expr(initial);
                    self.totals.insert(carried, (start, in_chain));
                }
            }
        }
        // From here on the counter has its last value, which is no index.
        let last = self.program.scalar("last".into(), DType::I64);
        let read = self.program.value_of(last);
        self.hidden.insert(last);
        self.flattener =
            std::mem::take(&mut self.flattener).forgetting(self.program, inner.counter, read);
        Some(updates)
    }

    /// The reductions that take a carried scalar to `next`.
    fn reduction(&mut self, carried: TensorId, next: Expr, place: &Place) -> Option<Vec<Update>> {
        if self.program.graph[next].op == Op::Read(carried) {
            return Some(Vec::new());
        }
        let (before, mut updates) = match self.as_total(next) {
            Some(total) => total,
            None => {
                let (reducer, before, body) = self.step_of(carried, next)?;
                let mut statement =
                    self.program.define("total".into(), &[], Vec::new(), Some(reducer), body);
                (statement.body, statement.place) = (self.current(body)?, place.clone());
                (before, vec![Update { chain: carried, statement }])
            }
        };
        self.is_fresh(&updates).then_some(())?;
        updates.iter_mut().for_each(|update| update.chain = carried);
        let earlier = crate::limits::with_stack(|| self.reduction(carried, before, place))?;
        // Running one to its end before the other reorders their elements.
        let all = [earlier, updates].concat();
        let reorders = |update: &Update| {
            update.statement.operator() == all[0].statement.operator()
                && self.freedom.reorders(self.program, &update.statement)
        };
        all.iter().all(reorders).then_some(all)
    }

    /// Splits `next` into a reducer, the running value before it, and an element.
    fn step_of(&mut self, carried: TensorId, next: Expr) -> Option<(FunctionId, Expr, Expr)> {
        let node = self.program.graph[next].clone();
        let runs = |expr: Expr| {
            self.program
                .tensors_in([expr])
                .iter()
                .any(|tensor| *tensor == carried || self.totals.contains_key(tensor))
        };
        match (node.op, &node.args[..]) {
            (Op::Call(reducer), &[a, b]) if self.program.functions[reducer].laws.commutative => {
                Some(if runs(a) { (reducer, a, b) } else { (reducer, b, a) })
            }
            (Op::If, &[test, then, otherwise]) => {
                let side = [then, otherwise]
                    .iter()
                    .position(|&arm| self.program.graph[arm].op != Op::Read(carried))?;
                let (reducer, before, element) = self.step_of(carried, node.args[1 + side])?;
                let mut arms =
                    [self.program.constant(self.program.functions[reducer].laws.identity?); 2];
                arms[side] = element;
                if node.args[2 - side] != before {
                    let (other, same, element) = self.step_of(carried, node.args[2 - side])?;
                    ((other, same) == (reducer, before)).then(|| arms[1 - side] = element)?;
                }
                Some((
                    reducer,
                    before,
                    self.program.add(Op::If, &[test, arms[0], arms[1]], &Place::Unknown),
                ))
            }
            _ => None,
        }
    }

    /// Whether the iterations along `index` touch distinct parts of a chain, or only reduce into it.
    fn is_independent(&self, updates: &[Update], chain: TensorId, index: IndexId) -> bool {
        let program = &*self.program;
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for Update { chain: written, statement } in updates {
            let reference = |subscripts| Reference { subscripts, ranges: &statement.ranges };
            let accesses = program.accesses(statement.roots().chain(statement.bounds()));
            let of_chain = accesses.into_iter().filter(|access| access.1 == chain);
            reads.extend(of_chain.map(|access| reference(program.graph[access.0].subscripts())));
            writes.extend(
                (*written == chain)
                    .then(|| (reference(&statement.target[..]), statement.reducer.is_some())),
            );
        }
        let meet =
            |a, b| program.may_meet(&Scalars::default(), [a, b], Pairs::Differing([index; 2]));
        // Equal subscripts need one test between them, so a long body does not take quadratic time.
        let mut seen = FxHashSet::default();
        let written = writes.iter().map(|write| write.0);
        let mut all: Vec<_> = written.clone().chain(reads.iter().copied()).collect();
        all.retain(|reference| reference.ranges.len() > 1 || seen.insert(reference.subscripts));
        program.tensors[chain].ty.rank() == 0
            || reads.is_empty() && matches!(writes[..], [(_, true)])
            || writes.len() * all.len() <= MAX_TESTED_PAIRS
                && written.into_iter().all(|write| all.iter().all(|&other| !meet(write, other)))
    }

    /// Whether each statement can be vectorised, and they repeat little of each other's work.
    fn pays(&self, updates: &[Update]) -> bool {
        let program = &*self.program;
        let is_regular = |Update { statement, .. }: &Update| {
            // A range that depends on the counter is evaluated at each of its values, as it was in the loop.
            let fixed = statement.ranges.iter().filter(|&&range| !program.is_dependent(range));
            let bounds = fixed.flat_map(|range| [range.start, range.end]);
            let is_fixed = |bound: Expr| {
                let node = &program.graph[bound];
                node.indices.is_empty() && !node.reads && !node.can_fail
            };
            bounds.into_iter().all(is_fixed)
                && statement.ranges.len() <= crate::limits::MAX_RANK
                && statement.ranges.iter().all(|&range| {
                    !program.is_dependent(range) || self.limited.contains(&range.index)
                })
                && program.output_indices(statement).is_some()
        };
        let bodies = || updates.iter().map(|update| update.statement.body);
        let apart: u32 = bodies().map(|body| program.staged_cost([body])).sum();
        !updates.is_empty()
            && updates.iter().all(is_regular)
            && 2 * apart <= 3 * program.staged_cost(bodies()) + 8
    }
}
