//! Decides which small tensors become scalars, and which statements are written out for them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Frequency;
use super::constants::Constants;
use super::points::{Point, Shape, points, position, small_shape};
use crate::error::Result;
use crate::ir::{Base, Block, Branch, Expr, Loop, Op, Program, Statement, Step, TensorId};

use crate::target::tuning::SCALARISED_GROWTH;

pub(super) struct Plan {
    /// The tensors that become scalars. For one that a loop carries, that holds inside the loop.
    pub shapes: FxHashMap<TensorId, Shape>,
    /// The points of the statements that could be written out, by their first result.
    pub points: FxHashMap<TensorId, Vec<Point>>,
    /// The carried tensors that are needed in memory after their loops.
    pub stored: FxHashSet<TensorId>,
}

/// A small tensor, for as long as it must be wholly in memory or wholly in scalars.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lifetime {
    Main(TensorId),
    /// After the loop that carries it.
    After(TensorId),
}

struct Survey<'a> {
    program: &'a mut Program,
    constants: Constants,
    shapes: FxHashMap<TensorId, Shape>,
    points: FxHashMap<TensorId, Vec<Point>>,
    ended: FxHashSet<TensorId>,
    sparse: &'a mut FxHashSet<TensorId>,
    /// What must be in memory if the key is.
    followers: FxHashMap<Lifetime, Vec<Lifetime>>,
    in_memory: Vec<Lifetime>,
    /// The cost that writing out may still add to the body.
    room: usize,
}

/// Gives nothing if the body would stay as it is. `sparse` holds the tensors that may get a sparse
/// format, and grows by those that are made from them.
pub(super) fn plan(
    program: &mut Program,
    body: &Block,
    frequency: Frequency,
    sparse: &mut FxHashSet<TensorId>,
) -> Result<Option<Plan>> {
    let (constants, shapes, points, ended, followers, in_memory) = Default::default();

    let room = SCALARISED_GROWTH.min(program.caps.size.saturating_sub(program.graph.len()) / 8);
    let mut survey =
        Survey { program, constants, shapes, points, ended, sparse, followers, in_memory, room };
    survey.steps(&body.steps, frequency)?;
    survey.uses(body.results.clone());
    let Survey { mut shapes, points, ended, mut followers, in_memory: mut pending, .. } = survey;
    let mut in_memory = FxHashSet::default();
    while let Some(lifetime) = pending.pop() {
        in_memory.insert(lifetime);
        pending.extend(followers.remove(&lifetime).unwrap_or_default());
    }
    shapes.retain(|&tensor, _| !in_memory.contains(&Lifetime::Main(tensor)));
    let stored =
        ended.into_iter().filter(|&tensor| in_memory.contains(&Lifetime::After(tensor))).collect();
    let has_totals = points.values().any(|points| points[0].target.is_empty());
    Ok((has_totals || !shapes.is_empty()).then_some(Plan { shapes, points, stored }))
}

impl Survey<'_> {
    fn lifetime(&self, tensor: TensorId) -> Lifetime {
        if self.ended.contains(&tensor) { Lifetime::After(tensor) } else { Lifetime::Main(tensor) }
    }

    fn keep_in_memory(&mut self, tensor: TensorId) {
        self.in_memory.push(self.lifetime(tensor));
    }

    /// If `leader` is in memory, so is `follower`.
    fn follow(&mut self, leader: Lifetime, follower: TensorId) {
        let follower = self.lifetime(follower);
        self.followers.entry(leader).or_default().push(follower);
    }

    /// Notes a tensor that could become scalars. Returns whether it could.
    fn offer(&mut self, tensor: TensorId) -> bool {
        let is_dense = self.program.tensors[tensor].ty.rank() > 0 && !self.sparse.contains(&tensor);
        let shape = is_dense.then(|| small_shape(self.program, &self.constants, tensor)).flatten();
        if shape.is_none() {
            self.keep_in_memory(tensor);
        }
        shape.map(|shape| self.shapes.insert(tensor, shape)).is_some()
    }

    fn uses(&mut self, roots: impl IntoIterator<Item = Expr>) {
        for expr in self.program.post_order(roots) {
            let node = &self.program.graph[expr];
            let Some(tensor) = node.op.operand().and_then(|operand| operand.value()) else {
                continue;
            };
            let Some(shape) = self.shapes.get(&tensor) else { continue };
            let is_fixed = match node.op {
                Op::Read(_) => position(self.program, shape, node.subscripts()).flatten().is_some(),
                Op::Padded(_) => position(self.program, shape, node.subscripts()).is_some(),
                _ => false,
            };
            if !is_fixed {
                self.keep_in_memory(tensor);
            }
        }
    }

    /// A value crosses the edge of a block. One that is in memory can always be loaded.
    fn crosses(&mut self, value: Expr, receiver: TensorId) {
        match self.program.as_whole(value) {
            Some(tensor) => self.follow(Lifetime::Main(receiver), tensor),
            None => self.uses([value]),
        }
    }

    fn steps(&mut self, steps: &[Step], frequency: Frequency) -> Result<()> {
        for step in steps {
            let meets_sparse = self.follow_sparse(step);
            self.constants.learn(self.program, step);
            match step {
                Step::Define(statement) if meets_sparse => {
                    self.statement(statement, Frequency::Once)?
                }
                Step::Define(statement) => self.statement(statement, frequency)?,
                Step::Require(_) => {}
                Step::Convert(conversion) => self.keep_in_memory(conversion.source),
                Step::Call(call) => self.uses(call.args.iter().copied()),
                Step::Branch(branch) => self.branch(branch, frequency)?,
                Step::Loop(each) => self.repeat(each)?,
            }
        }
        Ok(())
    }

    /// Whether a step has a sparse operand or result. Its results with axes then count as sparse.
    fn follow_sparse(&mut self, step: &Step) -> bool {
        if self.sparse.is_empty() {
            return false;
        }
        let (program, is_sparse) = (&*self.program, |tensor| self.sparse.contains(&tensor));
        let mut results = step.defined();
        let meets = match step {
            Step::Loop(each) => {
                let mut initial = each.initial.iter().map(|&first| program.as_whole(first));
                results.retain(|_| initial.next().flatten().is_some_and(is_sparse));
                true
            }
            _ => program.step_operands(step).into_iter().chain(results.clone()).any(is_sparse),
        };
        results.retain(|tensor| meets && program.tensors[*tensor].ty.rank() > 0);
        self.sparse.extend(results);
        meets
    }

    /// What a block requires of extents holds only inside it.
    fn inside(&mut self, block: &Block, frequency: Frequency) -> Result<()> {
        let learns = block.steps.iter().any(|step| matches!(step, Step::Require(_)));
        let outside = learns.then(|| self.constants.clone());
        self.steps(&block.steps, frequency)?;
        outside.into_iter().for_each(|outside| self.constants = outside);
        Ok(())
    }

    fn statement(&mut self, statement: &Statement, frequency: Frequency) -> Result<()> {
        if statement.ranges.is_empty() && statement.target.is_empty() {
            self.uses([statement.body].into_iter().chain(starts(statement)));
            return Ok(());
        }
        crate::watch::poll()?;
        let may_grow = frequency == Frequency::Often && self.room > 0;
        let points = may_grow.then(|| points(self.program, &self.constants, statement)).flatten();
        let copies = points.as_ref().map_or(0, |points| points.len() - 1);
        self.room = self
            .room
            .saturating_sub(copies * (1 + self.program.staged_cost(statement.roots()) as usize));
        let is_fixed = |program: &Program, shape: &Shape, points: &[Point]| {
            points.iter().all(|point| position(program, shape, &point.target).flatten().is_some())
        };
        let mut all_fixed = points.is_some();
        for tensor in statement.tensors().filter(|_| !statement.target.is_empty()) {
            all_fixed = all_fixed
                && self.offer(tensor)
                && points
                    .as_ref()
                    .is_some_and(|points| is_fixed(self.program, &self.shapes[&tensor], points));
        }
        for output in statement.outputs() {
            if !all_fixed {
                self.keep_in_memory(output.tensor);
            }
            // The results of a fold go together, and an update stays where its base is.
            self.follow(Lifetime::Main(output.tensor), statement.tensor);
            self.follow(Lifetime::Main(statement.tensor), output.tensor);
            if let Base::Tensor(base) = output.base {
                self.follow(Lifetime::Main(output.tensor), base);
            }
        }
        self.uses(
            starts(statement)
                .chain(statement.fold().into_iter().flat_map(|fold| fold.combine.iter().copied())),
        );
        match points {
            Some(points) => {
                self.uses(
                    points
                        .iter()
                        .flat_map(|point| point.target.iter().chain(&point.bodies))
                        .copied(),
                );
                // A fold into memory cannot be written out as updates of single elements.
                if statement.fold().is_some() && !statement.target.is_empty() {
                    for tensor in
                        self.program.tensors_in(statement.roots().chain(statement.bounds()))
                    {
                        self.follow(Lifetime::Main(statement.tensor), tensor);
                    }
                }
                self.points.insert(statement.tensor, points);
            }
            None => self.uses(statement.roots().chain(statement.bounds())),
        }
        Ok(())
    }

    fn branch(&mut self, branch: &Branch, frequency: Frequency) -> Result<()> {
        self.uses([branch.test]);
        for arm in &branch.arms {
            self.inside(arm, frequency)?;
            arm.results
                .iter()
                .zip(&branch.results)
                .for_each(|(&value, &result)| self.crosses(value, result));
        }
        for &result in &branch.results {
            match frequency {
                Frequency::Often => _ = self.offer(result),
                Frequency::Once => self.keep_in_memory(result),
            }
        }
        Ok(())
    }

    fn repeat(&mut self, each: &Loop) -> Result<()> {
        for (&first, &carried) in each.initial.iter().zip(&each.carried) {
            self.crosses(first, carried);
            self.offer(carried);
        }
        self.inside(&each.body, Frequency::Often)?;
        for (&next, &carried) in each.body.results.iter().zip(&each.carried) {
            self.crosses(next, carried);
        }
        self.ended.extend(&each.carried);
        Ok(())
    }
}

/// The values that a statement's results are filled with.
fn starts(statement: &Statement) -> impl Iterator<Item = Expr> + '_ {
    statement
        .outputs()
        .filter_map(|output| if let Base::Fill(value) = output.base { Some(value) } else { None })
}
