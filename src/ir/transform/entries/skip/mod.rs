//! Makes a loop that does nothing at the gaps of some fibres go from entry to entry.
//!
//! One fibre that every iteration reads, in a tensor that the loop leaves alone, gives a loop over its
//! positions. Any other loop searches for its next iteration each time.

mod positions;
mod searching;

use rustc_hash::FxHashSet;

use super::fibres::{self, Fibre, Found, Needed};
use super::lists::{self, List, Marks, When};
use super::{Site, Timing, defined_in, serial};
use crate::ir::transform::sparse::guard;
use crate::ir::{
    Args, Base, Block, Branch, Expr, Loop, Op, Outside, Program, Renamer, Statement, Step, Steps,
    TensorId, each_step,
};
use crate::limits::with_stack;
use crate::tensor::DType;
use crate::world::Prim;

pub(super) struct Skipper<'a, 's> {
    site: &'a mut Site<'s>,
    out: Steps<'a>,
    /// The conversions, which come ahead of all else.
    conversions: Vec<Step>,
    /// Tensors, each with a copy that a loop goes through.
    copies: Vec<(TensorId, TensorId)>,
    /// The tensors that the step defines, which cannot be copied ahead of it.
    inner: FxHashSet<TensorId>,
    marks: Marks,
    is_repeated: bool,
    /// Whether searches are spelt out. That hides them from the rule for annihilators, and from a later try
    /// on the tensors that have no formats yet.
    searches: bool,
}

impl<'a, 's> Skipper<'a, 's> {
    pub fn new(site: &'a mut Site<'s>, out: Steps<'a>, step: &Step) -> Self {
        let (program, mut searches) = (&*out.program, matches!(site.timing, Timing::Planning));
        each_step(step.blocks().first().map_or(&[], |body| &body.steps), &mut |step| {
            let is_new = matches!(step, Step::Call(_))
                || matches!(step, Step::Define(map) if matches!(map.base, Base::Fill(_)));
            searches &= !is_new
                || step.defined().iter().all(|&tensor| program.tensors[tensor].ty.rank() == 0);
        });
        let (conversions, copies) = Default::default();
        let marks = Marks::new(site.extents, searches);
        Skipper {
            is_repeated: site.is_repeated,
            site,
            out,
            conversions,
            copies,
            inner: defined_in(step),
            marks,
            searches,
        }
    }

    pub fn finish(mut self) -> Vec<Step> {
        self.conversions.append(&mut self.out.steps);
        self.conversions
    }

    pub fn step(&mut self, mut step: Step) {
        if let Step::Define(statement) = &step
            && self.is_repeated
            && let Some(steps) = self.worth_writing_out(statement)
        {
            return steps.into_iter().for_each(|step| self.step(step));
        }
        if let Step::Define(statement) = &step
            && self.store_if_stored(statement).is_some()
        {
            return;
        }
        match &mut step {
            Step::Define(statement) if statement.ranges.is_empty() => {
                statement.roots_mut().for_each(|root| self.look_up(root));
                self.learn_scalar(statement);
            }
            step => step.entering_mut().into_iter().for_each(|root| self.look_up(root)),
        }
        match step {
            Step::Loop(each) => self.repeat(each),
            mut step => {
                step.blocks_mut()
                    .iter_mut()
                    .for_each(|arm| *arm = self.block(std::mem::take(arm), |_| ()));
                self.out.steps.push(step);
            }
        }
    }

    fn learn_scalar(&mut self, statement: &Statement) {
        let program = &mut *self.out.program;
        if statement.target.is_empty()
            && statement.reducer.is_none()
            && program.dtype(statement.body) == DType::I64
        {
            let spans = self.marks.bounds.of(program, &program.linear(statement.body));
            self.marks.bounds.learn(program.value_of(statement.tensor), spans);
        }
    }

    /// Makes a write at the position of an element do nothing unless that is stored. Its body then knows the entry.
    fn store_if_stored(&mut self, statement: &Statement) -> Option<()> {
        let (program, Base::Tensor(base), &[position], []) =
            (&*self.out.program, statement.base, &statement.target[..], &statement.ranges[..])
        else {
            return None;
        };
        let (node, fails) = (program.graph[position].clone(), |expr: &Expr| {
            matches!(program.graph[*expr].op, Op::Fail(..))
        });
        let (Op::Position(pattern, outside), true) = (node.op, self.searches && self.is_repeated)
        else {
            return None;
        };
        (!program.post_order([statement.body]).iter().any(fails)
            && node.args.iter().all(|&at| !program.graph[at].reads))
        .then_some(())?;
        let (list, coordinate) = List::of(&self.out, pattern, &node.args)?;
        let coordinate = self.out.program.linear(coordinate);
        self.marks.exact(&list, &coordinate).is_none().then_some(())?;
        self.out.place = statement.place.clone();
        let test = self.marks.look_up(
            &mut self.out,
            Op::Stored(pattern, outside),
            &node.args,
            Some(When::Now),
        )?;
        let (entry, tensor) = (
            self.marks.seek(&mut self.out, &list, &coordinate, When::Now),
            Renamer::default().fresh(self.out.program, statement.tensor),
        );
        let [new, old] = [tensor, base].map(|tensor| self.out.program.value_of(tensor));
        let store = Block {
            steps: vec![Step::Define(Statement { tensor, ..statement.clone() })],
            results: vec![new],
        };
        let store = self
            .block(store, |this| this.marks.arrive(&list, coordinate.clone(), entry, coordinate));
        let arms = [store, Block { steps: Vec::new(), results: vec![old] }];
        self.out.steps.push(Step::Branch(Branch { test, arms, results: vec![statement.tensor] }));
        Some(())
    }

    /// A statement along one fibre as a loop, which costs much less to start.
    fn worth_writing_out(&mut self, statement: &Statement) -> Option<Vec<Step>> {
        let (steps, base) = serial::along_one_fibre(self.out.program, statement, self.site)?;
        // A tensor that a loop defines may yet turn out to be sparse.
        (matches!(self.site.timing, Timing::Deriving(_))
            || base.is_none_or(|base| !self.inner.contains(&base)))
        .then_some(())?;
        let each = steps
            .iter()
            .find_map(|step| if let Step::Loop(each) = step { Some(each) } else { None })?;
        self.needed(each)?;
        each_step(&steps, &mut |step| self.inner.extend(step.defined()));
        Some(steps)
    }

    /// The block, after what `start` adds.
    fn block(
        &mut self,
        Block { steps, mut results }: Block,
        start: impl FnOnce(&mut Self),
    ) -> Block {
        let (outer, marks) = (std::mem::take(&mut self.out.steps), self.marks.clone());
        start(self);
        with_stack(|| steps.into_iter().for_each(|step| self.step(step)));
        results.iter_mut().for_each(|result| self.look_up(result));
        self.marks = marks;
        Block { steps: std::mem::replace(&mut self.out.steps, outer), results }
    }

    /// Puts what is known of the lists in place of the accesses in an expression.
    fn look_up(&mut self, root: &mut Expr) {
        let program = &mut *self.out.program;
        let is_sparse = |&(_, tensor): &(Expr, TensorId)| program.tensors[tensor].ty.is_sparse();
        if !self.is_repeated || !program.accesses([*root]).iter().any(is_sparse) {
            return;
        }
        let searches = self.searches;
        if searches {
            *root = guard::resolve_so_far(program, *root);
        }
        let always = FxHashSet::from_iter(program.unconditional([*root]));
        let mut new = rustc_hash::FxHashMap::default();
        for expr in program.post_order([*root]) {
            let node = self.out.program.graph[expr].clone();
            let args: Args = node.args.iter().map(|arg| new[arg]).collect();
            let when = if always.contains(&expr) { When::Now } else { When::Later };
            self.out.place = self.out.program.graph.place(expr).clone();
            // A derivative goes through reads, and a copy has positions of its own.
            let is_open =
                matches!(self.site.timing, Timing::Planning) || !matches!(node.op, Op::Read(_));
            let copies = self.copies.iter().filter(|pair| {
                node.op.accessed() == Some(pair.0) && !matches!(node.op, Op::Position(..))
            });
            let axes = |tensor: TensorId| {
                Vec::from_iter(
                    self.out.program.tensors[tensor].ty.storage.iter().flat_map(|own| own.axes()),
                )
            };
            // A copy in the same order is the quicker to search.
            let copies = Vec::from_iter(copies.map(|&(source, copy)| {
                (node.op.on(copy), (searches && axes(source) == axes(copy)).then_some(when))
            }));
            let mut tries =
                copies.into_iter().chain([(node.op, searches.then_some(when))]).filter(|_| is_open);
            let found = tries
                .find_map(|(op, searches)| self.marks.look_up(&mut self.out, op, &args, searches));
            let found = found.or_else(|| {
                (node.op == Op::If).then(|| lists::by_presence(&mut self.out, &args))?
            });
            new.insert(expr, found.unwrap_or_else(|| self.out.program.with_args(expr, &args)));
        }
        *root = new[root];
    }

    fn needed(&mut self, each: &Loop) -> Option<Needed> {
        let is_usable = |program: &Program, fibre: &Fibre| {
            let is_short = self
                .site
                .extents
                .is_affordable(program, program.tensors[fibre.tensor].shape[fibre.axis]);
            // One pass along an axis costs less than a copy.
            fibre.level(program).is_some()
                || !self.inner.contains(&fibre.tensor)
                    && self.site.may_copy(program, fibre.tensor)
                    && (self.is_repeated || !is_short)
        };
        fibres::needed(self.out.program, each, self.site.extents, is_usable)
    }

    fn repeat(&mut self, each: Loop) {
        let (needed, was_repeated) =
            (self.needed(&each), std::mem::replace(&mut self.is_repeated, true));
        let always = self.out.program.truth(true);
        match needed {
            Some(needed) if needed.condition == always => self.along(each, Some(&needed)),
            Some(needed) if !each.visits_gaps && self.has_fixed_shapes(&each) => {
                self.in_two_ways(each, needed.condition, |this, copy, skips| {
                    let needed = this
                        .needed(&copy)
                        .filter(|again| skips && again.condition == needed.condition);
                    let copy = Loop { visits_gaps: needed.is_none(), ..copy };
                    this.along(copy, needed.as_ref())
                })
            }
            _ => self.along(each, None),
        }
        self.is_repeated = was_repeated;
    }

    fn has_fixed_shapes(&self, each: &Loop) -> bool {
        let program = &*self.out.program;
        let shapes = each.carried.iter().flat_map(|&tensor| program.tensors[tensor].shape.clone());
        program.operands(shapes).iter().all(|operand| !each.carried.contains(&operand.tensor()))
    }

    /// A branch, each arm of which has what `emit` makes of a copy of a loop.
    fn in_two_ways(&mut self, each: Loop, test: Expr, mut emit: impl FnMut(&mut Self, Loop, bool)) {
        let step = Step::Loop(each);
        let arms = [true, false].map(|holds| {
            let Step::Loop(copy) = Renamer::default().step(self.out.program, &step) else {
                unreachable!("it is a loop")
            };
            self.inner.extend(defined_in(&Step::Loop(copy.clone())));
            let last = self.out.values(&[&copy.carried[..], &[copy.counter]].concat());
            self.block(Block { steps: Vec::new(), results: last }, |this| emit(this, copy, holds))
        });
        self.out.steps.push(Step::Branch(Branch { test, arms, results: step.defined().to_vec() }));
    }

    /// Emits a loop, which goes along the fibres that it needs if there are any.
    fn along(&mut self, each: Loop, needed: Option<&Needed>) {
        self.out.place = each.place.clone();
        if let Some(Needed { found, proviso, point, .. }) =
            needed.filter(|needed| needed.proviso != self.out.program.truth(true))
        {
            return self.by_searching_if(each, found, *point, *proviso);
        }
        let Some(Needed { found, point: Some(point), .. }) = needed else {
            return self.along_fibres(each, needed.map(|needed| &needed.found[..]));
        };
        let (program, mut is_innermost) = (&mut *self.out.program, true);
        each_step(&each.body.steps, &mut |step| is_innermost &= !matches!(step, Step::Loop(_)));
        let fibre = &found[0].fibre;
        let (coordinate, mut at) = (fibre.coordinate(program, *point), fibre.fixed.clone());
        at[fibre.axis] = Some(program.sum(&coordinate));
        let is_plain = |at: &Expr| !program.graph[*at].reads && !program.graph[*at].can_fail;
        let at: Option<Args> = at.into_iter().map(|at| at.filter(is_plain)).collect();
        let is_steady = !each.carried.contains(&fibre.tensor) && self.has_fixed_shapes(&each);
        let Some(at) =
            at.filter(|_| found.len() == 1 && is_innermost && is_steady && self.searches)
        else {
            return self.by_searching(each, found, Some(*point));
        };
        // A point that is an entry is visited in any case.
        let mut is_entry = self.out.node(Op::Stored(fibre.tensor, Outside::Absent), &at);
        self.look_up(&mut is_entry);
        self.in_two_ways(each, is_entry, |this, copy, is_entry| match is_entry {
            true => this.along_fibres(copy, Some(found)),
            false => this.by_searching(copy, found, Some(*point)),
        })
    }

    fn along_fibres(&mut self, mut each: Loop, found: Option<&[Found]>) {
        self.out.place = each.place.clone();
        let mut is_innermost = true;
        each_step(&each.body.steps, &mut |step| is_innermost &= !matches!(step, Step::Loop(_)));
        match found {
            Some([Found { fibre, certain: Some(access) }])
                if !each.carried.contains(&fibre.tensor) =>
            {
                self.over_positions(each, fibre, Some(*access))
            }
            Some([found])
                if !each.carried.contains(&found.fibre.tensor)
                    && is_innermost
                    && self.has_fixed_shapes(&each) =>
            {
                self.either_way(each, found)
            }
            Some(found) => self.by_searching(each, found, None),
            None => {
                let spans = self.marks.bounds.of_counter(self.out.program, each.range);
                let counter = self.out.program.value_of(each.counter);
                let body = std::mem::take(&mut each.body);
                each.body = self.block(body, |this| this.marks.bounds.learn(counter, spans));
                self.out.steps.push(Step::Loop(each));
            }
        }
    }

    /// The list of a fibre, in a copy if its own tensor has none.
    fn list(&mut self, fibre: &Fibre) -> List {
        let program = &mut *self.out.program;
        let is_swept = self.marks.bounds.has_any();
        let tensor = match fibre.level(program) {
            Some(_) if !(is_swept && self.site.gains_rows(program, fibre.tensor)) => fibre.tensor,
            _ => self.site.in_order(
                program,
                fibre.tensor,
                fibre.order(),
                &mut self.conversions,
                &self.out.place,
            ),
        };
        self.copies.extend((tensor != fibre.tensor).then_some((fibre.tensor, tensor)));
        if program.tensors[tensor].lists_columns && fibre.level(program) == Some(fibres::COLUMNS) {
            return List {
                tensor,
                level: fibres::COLUMNS,
                above: fibre.fixed.iter().flatten().copied().collect(),
            };
        }
        let axes = program.tensors[tensor].ty.storage.iter().flat_map(|storage| storage.axes());
        let above: Args = axes.map_while(|axis| fibre.fixed[axis]).collect();
        List { tensor, level: above.len(), above }
    }

    /// Gives a loop a new counter. Returns a scalar for its body to read in place of the old one.
    fn recount(&mut self, each: &mut Loop) -> TensorId {
        let (program, mut renamer) = (&mut *self.out.program, Renamer::default());
        let inside = renamer.fresh(program, each.counter);
        each.body = renamer.block(program, &each.body);
        each.counter = program.scalar("entry".into(), DType::I64);
        each_step(&each.body.steps, &mut |step| self.inner.extend(step.defined()));
        inside
    }

    /// Has a loop carry one more word, such as the value of its old counter after the iterations so far.
    fn carry_counter(&mut self, each: &mut Loop, first: Expr) -> Expr {
        let next = self.out.program.scalar("next".into(), DType::I64);
        each.carried.push(next);
        each.initial.push(first);
        self.out.program.value_of(next)
    }

    /// Whether a loop has an iteration.
    fn runs(&mut self, each: &Loop) -> Expr {
        let is_filled = self.out.prim(Prim::Lt, each.range[0], each.range[1]);
        if each.is_conditional {
            self.out.program.both(is_filled, each.initial[0])
        } else {
            is_filled
        }
    }
}
