//! Rewrites a statement's sparse operands so that its loops can step through them.

use super::Planner;
use super::order::fights;
use crate::error::{Place, Result};
use crate::ir::{
    Args, Base, Conversion, Expr, IndexId, IndexSet, Op, Outside, Range, Statement, Step, TensorId,
};
use crate::tensor::{DType, Format};
use crate::world::Prim;

impl Planner<'_> {
    /// Applies `rewrite` to the accesses in a statement's expressions and in `others`.
    fn rewrite_accesses(
        &mut self,
        statement: &mut Statement,
        others: &mut [&mut Expr],
        mut rewrite: impl FnMut(&mut Self, Expr) -> Expr,
    ) {
        let others = others.iter_mut().map(|root| &mut **root);
        for root in statement.roots_mut().chain(others) {
            let mut new = rustc_hash::FxHashMap::default();
            for expr in self.program.post_order([*root]) {
                let args: Args = self.program.graph[expr].args.iter().map(|arg| new[arg]).collect();
                let rebuilt = self.program.with_args(expr, &args);
                let is_access = self.program.graph[rebuilt].op.accessed().is_some();
                new.insert(expr, if is_access { rewrite(self, rebuilt) } else { rebuilt });
            }
            *root = new[root];
        }
    }

    /// Reads transposed copies of the operands whose storage the loops would fight.
    pub(super) fn transpose(
        &mut self,
        statement: &mut Statement,
        others: &mut [&mut Expr],
        order: &IndexSet,
    ) {
        self.rewrite_accesses(statement, others, |this, access| {
            let (node, place) =
                (this.program.graph[access].clone(), this.program.graph.place(access).clone());
            let source = node.op.accessed().expect("the node is an access");
            let Some(storage) = &this.program.tensors[source].ty.storage else { return access };
            let levels: Vec<_> = storage.tiers.iter().map(|tier| tier.level).collect();
            // A copy has other positions.
            if matches!(node.op, Op::Position(..))
                || !fights(
                    this.program,
                    &this.program.level_subscripts(access),
                    &levels,
                    order,
                    this.is_repeated,
                )
            {
                return access;
            }
            let mut axes: Vec<_> = storage.axes().collect();
            axes.sort_by_key(|&axis| this.program.depth_in(node.args[axis], order));
            let tensor = this.transposed(source, axes, &place);
            this.program.add(node.op.on(tensor), &node.args, &place)
        });
    }

    fn transposed(&mut self, source: TensorId, axes: Vec<usize>, place: &Place) -> TensorId {
        if let Some(&tensor) = self.transposes.get(&(source, axes.clone())) {
            return tensor;
        }
        let tensor = self.program.reordered(&self.extents, source, &axes, false);
        self.program.steps.push(Step::Convert(Conversion::new(tensor, source, place)));
        self.transposes.insert((source, axes), tensor);
        tensor
    }

    /// A subscript such as `q[j]` or `n - j` cannot step through an inner level. It becomes a new
    /// index `k`, which does, and a pattern of the pairs `(k, j)` then gives `j`. `is_free` says
    /// whether the values of an index may come in any order.
    pub(super) fn join_gathers(
        &mut self,
        statement: &mut Statement,
        support: &mut Expr,
        is_free: impl Fn(IndexId) -> bool,
    ) -> Result<()> {
        while let Some((atom, axis)) = self.gather(statement, *support, &is_free) {
            let (node, place) =
                (self.program.graph[atom].clone(), self.program.graph.place(atom).clone());
            let (subscript, source) =
                (node.args[axis], node.op.accessed().expect("the atom is an access"));
            let old = statement.range(self.program.graph[subscript].indices[0]);
            let data = self.program.tensors[source].clone();
            let index =
                self.program.indices.push(format!("at_{}", self.program.indices[old.index]).into());
            let new = Range { index, start: self.program.int(0), end: data.shape[axis] };

            // The pattern has the gathered axis where the operand has, so that errors read the same.
            let (zero, one, joined) =
                (self.program.int(0), self.program.int(1), self.program.index(index));
            let other = usize::from(axis == 0);
            let by_axis = |rest: Expr, gathered: Expr, position: Expr| -> Args {
                (0..=axis.max(1))
                    .map(|at| {
                        if at == axis {
                            gathered
                        } else if at == other {
                            position
                        } else {
                            rest
                        }
                    })
                    .collect()
            };
            let pairs =
                self.program.temporary(data.name, DType::Bool, by_axis(one, new.end, old.end));
            let mut axes: Vec<_> = (0..=axis.max(1)).collect();
            axes.sort_by_key(|&at| (at == other, at == axis));
            self.program.tensors[pairs].format = self.plain_format(pairs, &axes, true);
            let (new_index, base) =
                (self.program.index(old.index), Base::Fill(self.program.truth(false)));
            let body = self.program.truth(true);
            let target = by_axis(zero, subscript, new_index);
            self.plan(Statement {
                tensor: pairs,
                base,
                ranges: vec![old],
                target,
                reducer: None,
                body,
                sparsity: None,
                place: place.clone(),
            })?;

            self.rewrite_accesses(statement, &mut [support], |this, access| {
                let mut node = this.program.graph[access].clone();
                if node.op.accessed() == Some(source) && node.args[axis] == subscript {
                    node.args[axis] = joined;
                }
                this.program.with_args(access, &node.args)
            });
            let pair = self.program.add(
                Op::Stored(pairs, Outside::Absent),
                &by_axis(zero, joined, new_index),
                &place,
            );
            *support = self.program.both(*support, pair);
            statement.ranges.push(new);
        }
        Ok(())
    }

    /// An atom and an axis for [`Self::join_gathers`].
    fn gather(
        &self,
        statement: &Statement,
        support: Expr,
        is_free: impl Fn(IndexId) -> bool,
    ) -> Option<(Expr, usize)> {
        let program = &*self.program;
        let (atoms, certain) = (program.stored_atoms(support), program.certain(statement.roots()));
        let is_driven = |index| {
            let drives = |&atom: &Expr| {
                program
                    .level_subscripts(atom)
                    .iter()
                    .any(|&subscript| program.ascends(subscript, index))
            };
            program
                .operands_of(Prim::And, support)
                .iter()
                .filter(|part| atoms.contains(part))
                .any(drives)
        };
        atoms.iter().find_map(|&atom| {
            let (node, subscripts) = (&program.graph[atom], program.level_subscripts(atom));
            let tensor = node.op.accessed()?;
            let is_checked = |&other: &Expr| {
                program.graph[other].op == Op::Read(tensor)
                    && program.graph[other].args == node.args
            };
            let tiers = &program.tensors[tensor].ty.storage.as_ref()?.tiers;
            let level = (0..subscripts.len()).find(|&at| {
                let [index] = program.graph[subscripts[at]].indices[..] else { return false };
                let is_other = |&above: &Expr| {
                    program.graph[above].indices.iter().any(|&other| other != index)
                };
                !tiers[at].is_full()
                    && subscripts[..at].iter().any(is_other)
                    && !program.ascends(subscripts[at], index)
                    && is_free(index)
                    && !is_driven(index)
                    && program.as_int(statement.range(index).start).is_some_and(|start| start >= 0)
                    && certain.iter().any(is_checked)
            })?;
            Some((atom, tiers[level].axis))
        })
    }

    pub(super) fn plain_format(&self, tensor: TensorId, axes: &[usize], is_tall: bool) -> Format {
        self.program.plain_format(&self.extents, tensor, axes, is_tall)
    }
}
