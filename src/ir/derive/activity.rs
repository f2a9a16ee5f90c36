//! Finds the active tensors: those on a differentiable path from an input to an output.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Deriver, Region};
use crate::error::Result;
use crate::ir::{Call, Callee, Expr, Step, TensorId};
use crate::limits::with_stack;

/// Each tensor with one that depends on it.
type Edges = Vec<(TensorId, TensorId)>;

fn reached(
    from: &[TensorId],
    edges: impl Iterator<Item = (TensorId, TensorId)>,
) -> FxHashSet<TensorId> {
    let mut next = FxHashMap::<TensorId, Vec<TensorId>>::default();
    edges.for_each(|(from, to)| next.entry(from).or_default().push(to));
    let (mut all, mut pending) = (FxHashSet::default(), from.to_vec());
    while let Some(tensor) = pending.pop() {
        if all.insert(tensor) {
            pending.extend(next.remove(&tensor).unwrap_or_default());
        }
    }
    all
}

impl Deriver<'_> {
    /// All results of a routine that has not been copied yet are taken to depend on all its arguments.
    pub(super) fn analyse(&mut self, region: &Region) -> Result<()> {
        let mut edges = Edges::new();
        self.edges(&region.steps, &mut edges)?;
        for routine in self.copies.values().cloned().collect::<Vec<_>>() {
            self.edges(&routine.body.steps, &mut edges)?;
        }
        let useful = reached(&region.outputs, edges.iter().map(|&(from, to)| (to, from)));
        self.active =
            reached(&region.inputs, edges.into_iter().filter(|edge| useful.contains(&edge.1)));
        self.active.retain(|tensor| useful.contains(tensor));
        Ok(())
    }

    pub(super) fn is_active(&self, step: &Step) -> bool {
        step.defined().iter().any(|tensor| self.active.contains(tensor))
    }

    /// The positions of the active ones among tensors.
    pub(super) fn active_among(&self, tensors: &[TensorId]) -> Vec<usize> {
        (0..tensors.len()).filter(|&at| self.active.contains(&tensors[at])).collect()
    }

    /// The arguments of a call that its results depend on.
    pub(super) fn operands_of<'c>(&self, call: &'c Call) -> &'c [Expr] {
        match call.callee {
            Callee::Routine(routine) if self.rules.is_marker(routine) => {
                &call.args[..call.args.len() - call.results.len()]
            }
            _ => &call.args,
        }
    }

    fn link(&mut self, value: Expr, receiver: TensorId, edges: &mut Edges) -> Result<()> {
        if self.dtype_of(receiver).is_inexact() {
            let value = self.expand(value, false)?;
            for expr in self.flow(value)? {
                let source = self.ir().graph[expr].op.operand().and_then(|operand| operand.value());
                edges.extend(source.map(|source| (source, receiver)));
            }
        }
        Ok(())
    }

    fn link_all(
        &mut self,
        values: &[Expr],
        receivers: &[TensorId],
        edges: &mut Edges,
    ) -> Result<()> {
        values
            .iter()
            .zip(receivers)
            .try_for_each(|(&value, &receiver)| self.link(value, receiver, edges))
    }

    fn edges(&mut self, steps: &[Step], edges: &mut Edges) -> Result<()> {
        for step in steps {
            match step {
                Step::Define(statement) => {
                    // Each total of a fold is taken to depend on all that the fold does.
                    let combine =
                        statement.fold().into_iter().flat_map(|fold| fold.combine.iter().copied());
                    let sources: Vec<_> = statement.bodies().chain(combine).collect();
                    for tensor in statement.tensors() {
                        sources.iter().try_for_each(|&source| self.link(source, tensor, edges))?;
                        let is_float = |&base: &TensorId| {
                            self.dtype_of(base).is_inexact() && self.dtype_of(tensor).is_inexact()
                        };
                        edges.extend(
                            statement.base_tensors().filter(is_float).map(|base| (base, tensor)),
                        );
                    }
                }
                Step::Loop(header) => self.link_all(&header.initial, &header.carried, edges)?,
                Step::Call(call) => self.call_edges(call, edges)?,
                Step::Branch(_) | Step::Require(_) | Step::Convert(_) => {}
            }
            for block in step.blocks() {
                with_stack(|| self.edges(&block.steps, edges))?;
                self.link_all(&block.results, &step.defined(), edges)?;
            }
        }
        Ok(())
    }

    fn call_edges(&mut self, call: &Call, edges: &mut Edges) -> Result<()> {
        if let Callee::Routine(routine) = call.callee
            && let Some(copy) = self.copies.get(&routine)
        {
            let (params, results) = (copy.params.clone(), copy.body.results.clone());
            for (&arg, param) in call.args.iter().zip(params) {
                param.value().map_or(Ok(()), |param| self.link(arg, param, edges))?;
            }
            return self.link_all(&results, &call.results, edges);
        }
        for &result in &call.results {
            self.operands_of(call).iter().try_for_each(|&arg| self.link(arg, result, edges))?;
        }
        Ok(())
    }
}
