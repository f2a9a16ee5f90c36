//! Plans a scan or a reduction over tuples that meets sparse tensors. Its results are dense.

use super::gaps::Gaps;
use super::order::Problem;
use super::{Planner, result};
use crate::error::Result;
use crate::ir::{Args, Base, Expr, IndexId, IndexSet, Op, Sparsity, Statement, Step};
use crate::tensor::Format;

impl Planner<'_> {
    pub(super) fn plan_fold(&mut self, mut statement: Statement) -> Result<()> {
        let (mut outputs, mut copies) = (Vec::from_iter(statement.outputs()), Vec::new());
        for output in &mut outputs {
            if let Base::Tensor(base) = output.base {
                output.base = Base::Tensor(self.densified(base, &statement)?);
            }
            if result::asks_for_levels(
                &self.program.tensors[output.tensor].format,
                output.target.len(),
            ) {
                let dense = self.sibling(output.tensor);
                copies.push(Statement { tensor: output.tensor, ..self.copy(dense, &statement) });
                self.readers.entry(dense).or_default();
                output.tensor = dense;
            }
        }
        statement.set_outputs(outputs);
        self.explain_density(&statement, false);
        let program = &*self.program;
        if program
            .accesses(statement.bodies())
            .iter()
            .any(|&(_, tensor)| program.tensors[tensor].ty.is_sparse())
        {
            self.order_fold(&mut statement);
        }
        self.program.steps.push(Step::Define(statement));
        copies.into_iter().try_for_each(|copy| self.plan(copy))
    }

    /// The tensor, or a dense copy of it if it is sparse.
    pub(super) fn densified(
        &mut self,
        tensor: crate::ir::TensorId,
        like: &Statement,
    ) -> Result<crate::ir::TensorId> {
        if !self.program.tensors[tensor].ty.is_sparse() {
            return Ok(tensor);
        }
        let dense = self.sibling(tensor);
        self.program.tensors[dense].format = Format::dense();
        let copy = Statement { tensor: dense, ..self.copy(tensor, like) };
        self.plan(copy).map(|()| dense)
    }

    /// Decides what it skips, and the order of its loops.
    fn order_fold(&mut self, statement: &mut Statement) {
        let (written, scan) = (statement.indices(), statement.scan());
        let outputs =
            self.program.output_indices(statement).filter(|_| self.program.is_box(statement));
        let reorders =
            outputs.is_some() && scan.is_none() && self.freedom.reorders(self.program, statement);
        let is_reduced = |index: &IndexId| {
            Some(*index) == scan || outputs.as_ref().is_none_or(|outputs| !outputs.contains(index))
        };
        let reduced: IndexSet = written.iter().copied().filter(is_reduced).collect();
        let sparse = self.skipper(statement).sparse_indices();
        let stepped = sparse.iter().rev().find(|index| reorders && reduced.contains(index));
        let inner = stepped.or(reduced.last()).copied().filter(|_| outputs.is_some());
        let (mut support, mut gaps) = match self.identity_support(statement) {
            Some(support) => (support, Args::new()),
            None => inner
                .and_then(|inner| self.gaps_along(statement, inner))
                .unwrap_or_else(|| (self.program.truth(true), Args::new())),
        };
        let last: IndexSet = inner.filter(|_| !gaps.is_empty()).or(scan).into_iter().collect();
        let problem = Problem {
            program: self.program,
            statement,
            support,
            chain: if reorders { IndexSet::new() } else { reduced },
            last,
            vast: IndexSet::new(),
            is_sparse: false,
            is_for_device: self.freedom.is_for_device,
            is_repeated: self.is_repeated,
            storage: None,
        };
        let order = problem.solve();
        self.transpose(
            statement,
            &mut Vec::from_iter(gaps.iter_mut().chain([&mut support])),
            &order,
        );
        statement.ranges = order.iter().map(|&index| statement.range(index)).collect();
        let first = if gaps.is_empty() { 0 } else { order.len() - 1 };
        statement.sparsity = Some(Sparsity {
            support,
            first,
            gaps,
            delivery: Default::default(),
            ordered: 0,
            is_distinct: false,
        });
    }

    /// Where a reduction's bodies may differ from its identity, if that is at few points.
    fn identity_support(&mut self, statement: &Statement) -> Option<Expr> {
        let identity = statement.fold().filter(|fold| !fold.is_scan)?.laws.identity.as_ref()?;
        let (indices, mut support) = (statement.indices(), self.program.truth(false));
        for (body, &value) in statement.bodies().zip(identity) {
            let (part, value) =
                (Statement { body, ..statement.clone() }, self.program.constant(value));
            let differs = Gaps::of(self.program, &part, &self.extents, &indices, None)
                .support(self.program, value);
            support = self.program.either(support, differs);
        }
        self.program.is_thin(support).then_some(support)
    }

    /// The points along `inner` that must be visited, and the bodies at the others, if a stretch of those
    /// can be taken at less cost than its points.
    fn gaps_along(&mut self, statement: &Statement, inner: IndexId) -> Option<(Expr, Args)> {
        let fold = statement.fold()?;
        self.freedom.identity(self.program, statement)?;
        let (mut support, mut gaps) = (self.program.truth(false), Args::new());
        for (at, body) in statement.bodies().enumerate() {
            let part = Statement { body, ..statement.clone() };
            let gap = Gaps::of(self.program, &part, &self.extents, &[inner], None).body();
            let program = &mut *self.program;
            let is_dense = program
                .accesses([body])
                .iter()
                .all(|&(_, tensor)| !program.tensors[tensor].ty.is_sparse());
            let is_steady = |&(term, _): &(Expr, i64)| {
                program.graph[term].op == Op::Index(inner)
                    || !program.graph[term].indices.contains(&inner)
            };
            // Among equal values the least position wins, which is at one end if positions lie on a line.
            let is_line = fold.laws.picks_position
                && at == 1
                && program.linear(body).terms.iter().all(is_steady);
            match gap {
                Some(gap) => {
                    (support, _) = (program.either(support, gap.live), gaps.push(gap.fill))
                }
                None if is_dense && (fold.is_scan || is_line) => gaps.push(body),
                None => return None,
            }
        }
        (self.program.is_thin(support) && !self.program.stored_atoms(support).is_empty())
            .then_some((support, gaps))
    }
}
