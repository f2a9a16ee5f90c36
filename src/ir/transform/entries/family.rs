//! Groups the versions of a tensor that a step updates or carries, and finds a pattern that they all keep to.

use rustc_hash::{FxHashMap, FxHashSet};

use super::within::{Definitions, Path, Proof};
use super::{Site, Timing, defined_in};
use crate::ir::transform::sparse::asks_for_levels;
use crate::ir::{Base, Block, Expr, Extents, Op, Program, Statement, Step, TensorId};
use crate::target::tuning::TRIED_PATTERNS;
use crate::tensor::Scalar;
use crate::world::Prim;

/// Tensors that flow into each other through updates, loops and branches.
#[derive(Default)]
pub(super) struct Family {
    /// The results of those.
    pub versions: Vec<TensorId>,
    /// The tensors that come in whole.
    pub sources: Vec<TensorId>,
    pub updates: Vec<(Statement, Path)>,
}

/// What a step does with tensors.
pub(super) struct Survey<'a> {
    program: &'a Program,
    /// What is known of extents in the block that is being surveyed, and afterwards where the step stands.
    pub extents: Extents,
    /// The statements inside it.
    pub definitions: Definitions,
    pub inner: FxHashSet<TensorId>,
    /// Each version, with what it may come from.
    links: Vec<(TensorId, Option<TensorId>)>,
    updates: Vec<(Statement, Path)>,
    /// The tensors that are needed with their levels.
    pub whole: FxHashSet<TensorId>,
    /// The tensors of which single elements or fibres are read.
    picked: Vec<TensorId>,
    accessed: Vec<(Expr, TensorId)>,
}

/// Whether a statement writes a part of its result, in a way that loops in the written order do as well as any.
pub(super) fn is_local_update(program: &Program, statement: &Statement, extents: &Extents) -> bool {
    let is_local = |(access, tensor): (Expr, TensorId)| {
        let node = &program.graph[access];
        // Only a planned statement goes by the entries through a reshape.
        let is_quotient = |&at: &Expr| {
            program.as_prim(at) == Some(Prim::Div)
                && !program.graph[at].indices.is_empty()
                && !program.graph[at].reads
        };
        !program.tensors[tensor].ty.is_sparse()
            || (node.indices.len() < 2 || node.subscripts() == &statement.target[..])
                && !node.subscripts().iter().any(is_quotient)
    };
    let is_scatter = || program.output_indices(statement).is_none();
    statement.fold().is_none()
        && !statement.target.is_empty()
        && program.plain_target(statement, extents).is_none()
        && (matches!(statement.base, Base::Tensor(_)) || is_scatter())
        && program.accesses([statement.body]).into_iter().all(is_local)
}

impl<'a> Survey<'a> {
    pub fn of(program: &'a Program, step: &Step, extents: &Extents) -> Self {
        let (definitions, links, updates, whole, picked) = Default::default();
        let accessed = program.accesses(program.all_roots(std::slice::from_ref(step)));
        let (extents, inner) = (extents.clone(), defined_in(step));
        let mut survey = Survey {
            program,
            extents,
            definitions,
            inner,
            links,
            updates,
            whole,
            picked,
            accessed,
        };
        survey.step(step, &mut Path::new());
        survey
    }

    fn link(&mut self, values: &[Expr], receivers: &[TensorId]) {
        for (&value, &receiver) in values.iter().zip(receivers) {
            self.links.extend(self.program.as_whole(value).map(|source| (receiver, Some(source))));
        }
    }

    fn uses(&mut self, roots: Vec<Expr>, is_local: bool) {
        for expr in self.program.post_order(roots) {
            let node = &self.program.graph[expr];
            match node.op {
                Op::Read(tensor) | Op::Padded(tensor) if !node.args.is_empty() => {
                    self.picked.extend(
                        (is_local || node.indices.len() < node.subscripts().len())
                            .then_some(tensor),
                    )
                }
                op => self.whole.extend(op.operand().and_then(|operand| operand.value())),
            }
        }
    }

    fn edge(&mut self, values: &[Expr], receivers: &[TensorId]) {
        self.link(values, receivers);
        self.uses(
            values
                .iter()
                .copied()
                .filter(|&value| self.program.as_whole(value).is_none())
                .collect(),
            true,
        );
    }

    fn block(&mut self, block: &Block, receivers: &[TensorId], path: &mut Path) {
        let inside = self.extents.assuming(&block.steps);
        let outside = std::mem::replace(&mut self.extents, inside);
        crate::limits::with_stack(|| block.steps.iter().for_each(|step| self.step(step, path)));
        self.extents = outside;
        self.edge(&block.results, receivers);
    }

    fn step(&mut self, step: &Step, path: &mut Path) {
        self.definitions.learn(step);
        match step {
            Step::Define(statement) if is_local_update(self.program, statement, &self.extents) => {
                self.links.push((statement.tensor, statement.base_tensors().next()));
                self.updates.push((statement.clone(), path.clone()));
                self.uses(self.program.step_roots(step), true);
            }
            Step::Define(statement) => {
                self.whole.extend(statement.base_tensors());
                self.uses(self.program.step_roots(step), false);
            }
            Step::Branch(branch) => {
                self.uses(vec![branch.test], true);
                for (arm, holds) in branch.arms.iter().zip([true, false]) {
                    path.push((branch.test, holds));
                    self.block(arm, &branch.results, path);
                    path.pop();
                }
            }
            Step::Loop(each) => {
                self.edge(&each.initial, &each.carried);
                self.block(&each.body, &each.carried, path);
            }
            Step::Call(call) => self.uses(call.args.clone(), true),
            Step::Convert(conversion) => self.whole.extend(conversion.operands()),
            Step::Require(_) => {}
        }
    }

    /// The families, in a fixed order. A tensor that is only read is one of its own.
    pub fn families(&mut self) -> Vec<Family> {
        let mut neighbours = FxHashMap::<TensorId, Vec<TensorId>>::default();
        let versions = FxHashSet::from_iter(self.links.iter().map(|link| link.0));
        for &(version, source) in &self.links {
            neighbours.entry(version).or_default().extend(source);
            if let Some(source) = source.filter(|source| versions.contains(source)) {
                neighbours.entry(source).or_default().push(version);
            }
        }
        let (mut all, mut numbers) = (Vec::<Family>::new(), FxHashMap::default());
        for &(first, _) in &self.links {
            let (mut family, mut pending) = (Family::default(), vec![first]);
            while let Some(tensor) = pending.pop() {
                if !versions.contains(&tensor) {
                    family.sources.extend((!family.sources.contains(&tensor)).then_some(tensor));
                } else if let std::collections::hash_map::Entry::Vacant(place) =
                    numbers.entry(tensor)
                {
                    place.insert(all.len());
                    family.versions.push(tensor);
                    pending.extend(&neighbours[&tensor]);
                }
            }
            all.extend((!family.versions.is_empty()).then_some(family));
        }
        for update in std::mem::take(&mut self.updates) {
            all[numbers[&update.0.tensor]].updates.push(update);
        }
        let mut seen = versions;
        let read = self
            .picked
            .iter()
            .filter(|&&tensor| !self.inner.contains(&tensor) && seen.insert(tensor));
        all.extend(read.map(|&tensor| Family { sources: vec![tensor], ..Family::default() }));
        all
    }

    /// Whether a family is sparse, and costs more than its entries as it is.
    pub fn gains(&self, family: &Family, site: &Site<'_>) -> bool {
        let (program, mut all) = (self.program, family.sources.iter().chain(&family.versions));
        let is_sparse = |&tensor: &TensorId| {
            let data = &program.tensors[tensor];
            data.ty.is_sparse() || asks_for_levels(&data.format, data.ty.rank())
        };
        let is_computed = |&source: &TensorId| {
            let statement = site.definitions.get(source).or(self.definitions.get(source));
            statement.is_some_and(|statement| program.graph[statement.body].reads)
        };
        match site.timing {
            Timing::Planning => !family.updates.is_empty() && all.any(is_sparse),
            Timing::Deriving(active) => {
                all.clone().any(|tensor| {
                    active.contains(tensor) || !program.tensors[*tensor].ty.is_sparse()
                }) && (all.any(is_sparse) || family.sources.iter().any(is_computed))
            }
        }
    }

    /// A sparse tensor outside whose entries all of a family has one value, and that value. The diagonal may count among the entries.
    pub fn pattern(
        &self,
        family: &Family,
        site: &Site<'_>,
        has_diagonal: bool,
    ) -> Option<(TensorId, Scalar)> {
        let program = self.program;
        let tested = self
            .accessed
            .iter()
            .filter(|access| matches!(program.graph[access.0].op, Op::Stored(..)));
        let accessed = tested.chain(&self.accessed).map(|access| access.1);
        let inputs = program.inputs.iter().map(|input| input.0).filter(|_| !site.is_in_routine);
        let (all, mut seen) =
            (family.sources.iter().copied().chain(accessed).chain(inputs), FxHashSet::default());
        let is_pattern = |&tensor: &TensorId| {
            let storage = program.tensors[tensor].ty.storage.as_ref();
            !self.inner.contains(&tensor)
                && storage
                    .is_some_and(|storage| storage.ends_in_list() || site.may_copy(program, tensor))
                && seen.insert(tensor)
        };
        all.filter(is_pattern).take(TRIED_PATTERNS).find_map(|pattern| {
            let mut proof =
                Proof::new(program, &self.extents, [site.definitions, &self.definitions], pattern);
            proof.has_diagonal = has_diagonal;
            let shape = &program.tensors[pattern].shape;
            (!has_diagonal
                || shape.len() == 2
                    && shape.iter().any(|&extent| self.extents.is_affordable(program, extent)))
            .then_some(())?;
            family.versions.iter().all(|&version| proof.has_shape(version)).then_some(())?;
            let fresh = family.updates.iter().find_map(|update| match update.0.base {
                Base::Fill(fill) => program.as_const(fill),
                Base::Tensor(_) => None,
            });
            let outer = family.sources.iter().find(|source| !self.inner.contains(source));
            let fill = outer
                .or(family.sources.first())
                .map_or(fresh, |&source| proof.fill(source))?
                .as_fill();
            proof.assume(family.versions.iter().copied(), fill);
            let is_kept = |found: Option<Scalar>| found.is_some_and(|found| found.is_like(fill));
            let holds = family.sources.iter().all(|&source| is_kept(proof.fill(source)))
                && family
                    .updates
                    .iter()
                    .all(|(statement, path)| is_kept(proof.after(statement, path)));
            holds.then_some((pattern, fill))
        })
    }
}
