//! Plans each statement that meets a sparse tensor: what it skips, the order of its loops, the
//! copies that this order needs, and the format and fill of its result.
//!
//! Statements are planned in order, because a result's format shapes those that read it. No
//! combination of formats is refused: at worst an operand is searched, or a result is hashed.

mod buckets;
mod calls;
mod control;
mod digits;
mod drift;
mod fold;
mod gaps;
pub(super) mod guard;
mod hoist;
mod indices;
mod kept;
mod library;
mod mask;
mod operands;
mod order;
mod overwrite;
mod pairs;
mod push;
mod result;
mod skip;
mod spans;
mod spread;
mod starts;
mod usual;

use rustc_hash::{FxHashMap, FxHashSet};

use self::order::{Problem, ordered_axes};
pub(crate) use self::result::asks_for_levels;
use self::skip::{Skipper, Skips};
pub(crate) use self::usual::usual_value;
use super::Freedom;
use super::entries::{Definitions, Reordered, Site, Spread, Timing};
use crate::error::Result;
use crate::ir::{
    Argument, Base, Block, Conversion, Expr, Extents, IndexSet, Op, Program, RoutineId, Sparsity,
    Statement, Step, TensorData, TensorId,
};
use crate::limits::MAX_RETRACTIONS;
use crate::tensor::{Format, Scalar};

struct Planner<'a> {
    /// Its steps are those of the block being planned, so far.
    program: &'a mut Program,
    freedom: Freedom,
    /// Whether any tensor may be sparse.
    is_sparse: bool,
    extents: Extents,
    /// The steps of the block that use each tensor, by their numbers before planning.
    readers: FxHashMap<TensorId, Vec<usize>>,
    /// The tensors of the block that have one value everywhere.
    constants: FxHashMap<TensorId, Expr>,
    /// The copies that the block has made.
    transposes: Reordered,
    /// The conversions that deliver outputs, which come after all else.
    deliveries: Vec<Step>,
    /// Whether the block may run many times.
    is_repeated: bool,
    is_in_routine: bool,
    shared: &'a mut Shared,
}

/// What the planners of all blocks have in common.
#[derive(Clone, Default)]
struct Shared {
    /// The routines that have been planned, each with the sparse tensors that its results are like.
    results: FxHashMap<RoutineId, Vec<Option<TensorId>>>,
    variants: calls::Variants,
    /// The sparse results of branches that have a dense arm.
    mixed: FxHashSet<Expr>,
    /// What a loop carries sparse, though its body gives that dense or with another fill.
    strained: FxHashSet<TensorId>,
    /// The guesses at formats that are open, one inside another.
    guesses: usize,
    /// How many guesses have been taken back since the outermost of those began.
    retractions: usize,
    /// The statements so far, as they were before planning.
    definitions: Definitions,
}

pub(crate) fn may_be_sparse(program: &Program) -> bool {
    let asks = |data: &TensorData| result::asks_for_levels(&data.format, data.ty.rank());
    program.tensors.values().any(|data| data.ty.is_sparse() || asks(data))
}

/// The levels of each tensor that planning would make sparse, and its fill if that is a constant.
pub(crate) fn sparse_formats(
    program: &Program,
    freedom: Freedom,
) -> Result<FxHashMap<TensorId, (Format, Option<Scalar>)>> {
    if !may_be_sparse(program) {
        return Ok(FxHashMap::default());
    }
    let mut planned = program.clone();
    run(&mut planned, freedom)?;
    let format = |tensor| {
        let data: &TensorData = &planned.tensors[tensor];
        let storage = data.ty.storage.as_ref().filter(|storage| !storage.is_dense())?;
        Some((tensor, (storage.outline(), data.fill.and_then(|fill| planned.as_const(fill)))))
    };
    Ok(program.tensors.keys().filter_map(format).collect())
}

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    let is_sparse = may_be_sparse(program);
    let variants = if is_sparse { calls::Variants::of(program) } else { Default::default() };
    let (shared, in_outs) = (&mut Shared { variants, ..Shared::default() }, kept::divert(program));
    let steps = std::mem::take(&mut program.steps);
    let mut planner = Planner::new(program, freedom, is_sparse, Extents::default(), shared);
    planner.steps(&mut Block { steps, results: Vec::new() })?;
    in_outs.into_iter().try_for_each(|in_out| planner.keep(in_out))?;
    planner.program.steps.append(&mut planner.deliveries);
    if is_sparse { hoist::out_of_routines(program) } else { Ok(()) }
}

impl<'a> Planner<'a> {
    fn new(
        program: &'a mut Program,
        freedom: Freedom,
        is_sparse: bool,
        extents: Extents,
        shared: &'a mut Shared,
    ) -> Self {
        let (readers, constants, transposes, deliveries) = Default::default();
        Planner {
            program,
            freedom,
            is_sparse,
            extents,
            readers,
            constants,
            transposes,
            deliveries,
            is_repeated: false,
            is_in_routine: false,
            shared,
        }
    }

    /// Plans by `attempt`, and takes all of that back unless it says that its guess at formats held. Guesses nest, so their
    /// cost could double at each level. It gives `None`, and tries nothing, once a nest has had too many failures.
    fn guess(&mut self, attempt: impl FnOnce(&mut Self) -> Result<bool>) -> Result<Option<bool>> {
        if self.shared.guesses == 0 {
            self.shared.retractions = 0;
        } else if self.shared.retractions >= MAX_RETRACTIONS {
            return Ok(None);
        }
        let (program, shared, transposes) =
            (self.program.clone(), self.shared.clone(), self.transposes.clone());
        self.shared.guesses += 1;
        let holds = attempt(self)?;
        self.shared.guesses -= 1;
        if !holds {
            let retractions = self.shared.retractions + 1;
            (*self.program, *self.shared, self.transposes) =
                (program, Shared { retractions, ..shared }, transposes);
        }
        Ok(Some(holds))
    }

    /// Moves the steps of a block to the program's, and resolves its results.
    fn steps(&mut self, block: &mut Block) -> Result<()> {
        let mut steps = std::mem::take(&mut block.steps);
        if self.is_sparse {
            // Extents that agree later are better known from the start.
            let program = &*self.program;
            let is_early = |step: &Step| {
                let of_input = |operand: &crate::ir::Operand| {
                    operand.value().is_none()
                        && program.inputs.iter().any(|input| input.0 == operand.tensor())
                };
                matches!(step, Step::Require(_))
                    && program.operands(program.step_roots(step)).iter().all(of_input)
            };
            steps.sort_by_cached_key(|step| !is_early(step));
            let uses = steps.iter().map(|step| program.step_operands(step));
            for (at, tensors) in
                uses.chain([program.tensors_in(block.results.iter().copied())]).enumerate()
            {
                for tensor in tensors {
                    let readers = self.readers.entry(tensor).or_default();
                    readers.extend((readers.last() != Some(&at)).then_some(at));
                }
            }
        }
        for at in 0..steps.len() {
            let blocks: Vec<_> = steps[at].blocks_mut().iter_mut().map(std::mem::take).collect();
            let mut step = steps[at].clone();
            step.blocks_mut().iter_mut().zip(blocks).for_each(|(old, block)| *old = block);
            let readers = step.defined().first().and_then(|tensor| self.readers.get(tensor));
            let readers =
                readers.and_then(|readers| readers.iter().map(|&at| steps.get(at)).collect());
            self.by_entries(step, readers)?;
        }
        self.routines(self.program.invoked(block.results.clone()))?;
        block.results.iter_mut().for_each(|result| self.resolve(result));
        Ok(())
    }

    /// Plans a step, once its loops go by entries. `readers` are the steps that use its result, if those are all.
    fn by_entries(&mut self, step: Step, readers: Option<Vec<&Step>>) -> Result<()> {
        let has_points = matches!(&step, Step::Define(statement) if !statement.ranges.is_empty() || !statement.target.is_empty());
        if !self.is_sparse || !has_points && !matches!(step, Step::Loop(_)) {
            return self.step(step, readers.as_deref());
        }
        if matches!(&step, Step::Loop(each) if self.with_sparse_starts(each)?) {
            return Ok(());
        }
        let (program, mut site) = self.site();
        let (steps, mut readers) = (site.in_place(program, step), readers);
        readers.take_if(|_| steps.len() > 1);
        for step in steps {
            if let Step::Loop(each) = &step {
                self.adopt_carried(each)?;
            }
            let (program, mut site) = self.site();
            let steps = site.skip_gaps(program, step);
            readers.take_if(|_| steps.len() > 1);
            steps.into_iter().try_for_each(|step| self.step(step, readers.as_deref()))?;
        }
        Ok(())
    }

    fn site(&mut self) -> (&mut Program, Site<'_>) {
        let site = Site {
            freedom: self.freedom,
            timing: Timing::Planning,
            extents: &self.extents,
            definitions: &self.shared.definitions,
            reordered: &mut self.transposes,
            is_repeated: self.is_repeated,
            is_in_routine: self.is_in_routine,
        };
        (self.program, site)
    }

    fn step(&mut self, mut step: Step, readers: Option<&[&Step]>) -> Result<()> {
        if let Step::Call(call) = &mut step {
            self.recursive_routine(call)?;
        }
        self.routines(self.program.called_by(&step))?;
        if self.is_sparse {
            if let Step::Define(statement) = &mut step {
                self.read_through_spread(statement);
            }
            self.shared.definitions.learn(&step);
        }
        let Step::Define(mut statement) = step else { return self.control(step) };
        if self.is_sparse {
            for root in statement.expressions_mut() {
                *root = guard::resolve(self.program, *root);
            }
            self.name_constant_reads(&mut statement);
            if let Some(readers) = readers
                && !self.program.outputs.contains(&statement.tensor)
                && !statement.target.is_empty()
                && statement.fold().is_none()
                && Spread::of(self.program, &statement).is_none()
                && self.freedom.optimize
            {
                self.mask(&mut statement, readers);
            }
            self.program.check_size(statement.body)?;
            self.copy_values(&mut statement);
        }
        let place = statement.place.clone();
        self.plan(statement).map_err(|error| error.at(&place))
    }

    fn plan(&mut self, mut statement: Statement) -> Result<()> {
        if statement.fold().is_some() {
            return self.plan_fold(statement);
        }
        let program = &mut *self.program;
        let is_plain = program.plain_target(&statement, &self.extents).is_some();
        if let Base::Tensor(base) = statement.base
            && let Some(&value) = self.constants.get(&base)
        {
            statement.base = Base::Fill(value);
            // An update of a sparse tensor is sparse, even if that has no entries yet.
            if let Some(storage) = program.tensors[base].ty.storage.clone().filter(|_| !is_plain) {
                let format = &mut program.tensors[statement.tensor].format;
                *format = format.or(|| storage.outline());
            }
        }
        if is_plain && statement.reducer.is_none() && program.as_const(statement.body).is_some() {
            self.constants.insert(statement.tensor, statement.body);
        }
        // A copy of a factor or of a derivative has all its entries.
        let body = &program.graph[statement.body];
        if let Op::Read(source) = body.op
            && is_plain
            && statement.reducer.is_none()
            && body.args == statement.target
            && !program.tensors[statement.tensor].format.has_levels()
        {
            let keeps_zeros = program.tensors[source].keeps_zeros;
            program.tensors[statement.tensor].keeps_zeros |= keeps_zeros;
        }
        let nodes = program.post_order(statement.roots());
        let is_sparse = |tensor: TensorId| program.tensors[tensor].ty.is_sparse();
        let reads_sparse =
            nodes.iter().any(|&expr| program.graph[expr].op.accessed().is_some_and(is_sparse));
        let sparse_base = if let Base::Tensor(base) = statement.base {
            Some(base).filter(|&base| is_sparse(base))
        } else {
            None
        };
        let writes_sparse = result::asks_for_levels(
            &program.tensors[statement.tensor].format,
            statement.target.len(),
        );
        if let Some(base) = sparse_base
            && let Some(merge) = self.split_update(&statement, base, is_plain)?
        {
            return self.plan(merge);
        }

        if let Some(map) = sparse_base
            .filter(|_| !is_plain)
            .and_then(|base| self.overwrite_as_map(&statement, base))
        {
            return self.plan(map);
        }

        // One element of a dense tensor needs no plan, whatever it reads.
        if writes_sparse || sparse_base.is_some() || reads_sparse && !statement.ranges.is_empty() {
            if is_plain && statement.reducer.is_none() {
                // Nothing of the base is left.
                statement.base = Base::Fill(self.program.zero(self.program.dtype(statement.body)));
            }
            return self.plan_sparse(statement);
        }
        // A dense reduction gains only from conditions on its indices.
        let program = &*self.program;
        let compares_indices = |&expr: &Expr| {
            let node = &program.graph[expr];
            matches!(node.op, Op::Prim(prim) if prim.is_comparison())
                && !node.reads
                && !node.indices.is_empty()
        };
        if self.freedom.regrouping(program, &statement).is_some()
            && nodes.iter().any(compares_indices)
        {
            let Skips { support, gap, .. } = self.skipper(&statement).skips(None, false);
            if gap.is_none()
                && self
                    .program
                    .atoms(support)
                    .iter()
                    .any(|&atom| self.program.inequality(atom).is_some())
            {
                return self.plan_sparse(statement);
            }
        }
        if self.may_drift(&statement) && self.program.output_indices(&statement).is_none() {
            return self.plan_scatter(statement);
        }
        if self.is_sparse && statement.target.len() > 1 && !self.program.graph[statement.body].reads
        {
            let why = "it starts from no sparse tensor, and has not been given a sparse format";
            self.program.tensors[statement.tensor].why_dense.get_or_insert_with(|| why.into());
        }
        self.program.steps.push(Step::Define(statement));
        Ok(())
    }

    fn skipper<'b>(&'b mut self, statement: &'b Statement) -> Skipper<'b> {
        Skipper { program: self.program, statement, extents: &self.extents, freedom: self.freedom }
    }

    /// Turns a reduction into a sparse tensor into a map that merges the two, after planning the
    /// reduction on its own if it has any index to reduce.
    fn split_update(
        &mut self,
        statement: &Statement,
        base: TensorId,
        is_plain: bool,
    ) -> Result<Option<Statement>> {
        let Some(reducer) = statement.operator() else { return Ok(None) };
        let mut merge = Statement { reducer: None, ..statement.clone() };
        if !is_plain || statement.ranges.len() > statement.target.len() {
            let Some(identity) = self.freedom.regrouping(self.program, statement) else {
                // An element that is reached once is simply overwritten.
                let outputs = self.program.output_indices(statement);
                if outputs.is_none_or(|outputs| outputs.len() < statement.ranges.len()) {
                    return Ok(None);
                }
                let old = self.program.add(Op::Read(base), &merge.target, &statement.place);
                merge.body =
                    self.program.bind(self.program.functions[reducer].body, &[old, merge.body]);
                return Ok(Some(merge));
            };
            let (tensor, base) =
                (self.sibling(statement.tensor), Base::Fill(self.program.constant(identity)));
            if !is_plain {
                let axes: Vec<_> = (0..statement.target.len()).collect();
                self.program.tensors[tensor].format = self.plain_format(tensor, &axes, true);
            }
            self.plan(Statement { tensor, base, ..statement.clone() })?;
            merge = self.copy(tensor, statement);
        }
        let old = self.program.add(Op::Read(base), &merge.target, &statement.place);
        merge.body = self.program.bind(self.program.functions[reducer].body, &[old, merge.body]);
        merge.base = Base::Fill(self.program.zero(self.program.dtype(old)));
        Ok(Some(merge))
    }

    /// A statement that copies `source` into the result of `like`.
    fn copy(&mut self, source: TensorId, like: &Statement) -> Statement {
        let copy = self.program.copy(source, self.program.tensors[source].ty.dtype);
        Statement { tensor: like.tensor, place: like.place.clone(), ..copy }
    }

    /// A new dense tensor with the same name, type and shape.
    fn sibling(&mut self, tensor: TensorId) -> TensorId {
        let data = self.program.tensors[tensor].clone();
        self.program.temporary(data.name, data.ty.dtype, data.shape)
    }

    /// Whether a tensor can be built in the caller's output: nothing reads it or what it replaces.
    fn is_final(&self, tensor: TensorId) -> bool {
        let position = self.program.outputs.iter().position(|&output| output == tensor);
        let is_fresh = |position| {
            self.program.inputs.iter().all(|input| input.1 != Argument::Output(position))
        };
        position.is_some_and(is_fresh) && !self.readers.contains_key(&tensor)
    }

    fn plan_sparse(&mut self, mut statement: Statement) -> Result<()> {
        let (tensor, is_final) = (statement.tensor, self.is_final(statement.tensor));
        let spread = Spread::of(self.program, &statement);
        let (format, rank) = (self.program.tensors[tensor].format.clone(), statement.target.len());
        let wanted = format
            .fill_as(self.program.dtype(statement.body))?
            .map(|fill| self.program.constant(fill.as_fill()));
        let Skips { mut support, background, mut gap } =
            self.skipper(&statement).skips(wanted, is_final);
        if gap.is_some()
            && let Some(map) = self.unrolled(&statement)
        {
            return self.plan(map);
        }
        if let Some(gap) = gap.as_ref().map(|gap| gap.0)
            && let Some(range) = self.frontier_range(&statement, support, gap)
        {
            return self.plan_push(statement, range, [support, gap]);
        }
        let fill = match statement.base {
            Base::Tensor(base) if gap.is_none() => self.program.tensors[base].fill,
            _ => background,
        };
        let is_sparse = match format.has_levels() {
            true => result::asks_for_levels(&format, rank),
            false => {
                fill.is_some() && {
                    let entries = self.without_failures(&statement, support);
                    self.infers_sparse(&statement, entries)
                }
            }
        };
        if is_sparse && (fill.is_none() || wanted.is_some_and(|wanted| fill != Some(wanted))) {
            // It is computed in the form that suits it, and then copied.
            let natural = self.sibling(tensor);
            let copy = self.copy(natural, &statement);
            self.plan(Statement { tensor: natural, ..statement })?;
            return self.plan(copy);
        }
        if !is_sparse {
            self.explain_density(&statement, fill.is_some() && self.program.is_thin(support));
        }
        match statement.base {
            Base::Tensor(base) if !is_sparse => {
                statement.base = Base::Tensor(self.densified(base, &statement)?)
            }
            Base::Fill(_) if statement.reducer.is_none() => {
                statement.base = background.map_or(statement.base, Base::Fill)
            }
            _ => {}
        }

        let (outputs, reorders) = (
            self.program.output_indices(&statement),
            self.freedom.reorders(self.program, &statement),
        );
        // Where ranges depend on each other, the loops stay as they are written.
        let is_box = self.program.is_box(&statement);
        let is_free = |index| {
            is_box && (reorders || outputs.as_ref().is_some_and(|outputs| outputs.contains(&index)))
        };
        let chain: IndexSet =
            statement.indices().into_iter().filter(|&index| !is_free(index)).collect();
        // With a second sparse operand, an update may cost far less than a pass over its result.
        let is_thorough = matches!(statement.base, Base::Fill(_))
            || !is_sparse && self.program.stored_atoms(support).len() <= 1;
        let drifting = (is_thorough && self.may_drift(&statement)).then(|| statement.clone());
        let is_distinct = statement.reducer.is_none()
            && matches!(statement.base, Base::Fill(_))
            && self
                .program
                .plain_target(&statement, &self.extents)
                .is_some_and(|axes| axes.len() == statement.ranges.len());
        let mut stepped = IndexSet::new();
        if gap.is_none() {
            self.pair_equations(&statement, &mut support)?;
            stepped = self.split_numbers(&mut statement, &mut support, is_free);
            let is_free = |index| !stepped.contains(&index) && is_free(index);
            self.reverse_descents(&mut statement, &mut support, is_free);
            self.join_gathers(&mut statement, &mut support, is_free)?;
        }
        let storage = format.storage(rank).ok().filter(|_| is_sparse && format.has_levels());
        let last = gap.as_ref().map_or(IndexSet::new(), |gap| gap.1.clone());
        let first =
            if gap.is_none() || is_sparse { 0 } else { statement.ranges.len() - last.len() };
        let vast = statement
            .ranges
            .iter()
            .filter(|range| {
                !stepped.contains(&range.index)
                    && !self.extents.is_affordable(self.program, range.end)
            })
            .map(|range| range.index)
            .collect();
        let problem = Problem {
            program: self.program,
            statement: &statement,
            support,
            chain,
            last,
            vast,
            is_sparse,
            is_for_device: self.freedom.is_for_device,
            is_repeated: self.is_repeated,
            storage: storage.as_ref(),
        };
        let order = problem.solve();
        if let Some(sum) = drifting
            && outputs.as_ref().map_or_else(
                || self.is_irregular(&sum),
                |outputs| self.revisits(outputs, &order, support),
            )
        {
            return self.plan_wide(sum);
        }
        if let Some(storage) =
            storage.as_ref().filter(|_| rank > 1 && self.program.stored_atoms(support).is_empty())
            && ordered_axes(self.program, &statement, &order).is_empty()
            && let Some(sorted) = self.by_buckets(&statement, storage.tiers[0])
        {
            return self.plan(sorted);
        }
        let mut others: Vec<_> =
            gap.iter_mut().map(|gap| &mut gap.0).chain([&mut support]).collect();
        self.transpose(&mut statement, &mut others, &order);
        statement.ranges = order.iter().map(|&index| statement.range(index)).collect();

        let mut delivery = ordered_axes(self.program, &statement, &order);
        // A base goes into the workspace whole.
        if is_sparse && matches!(statement.base, Base::Tensor(_)) {
            delivery.clear();
        }
        let (ordered, mut rest) =
            (delivery.len(), (0..rank).filter(|axis| !delivery.contains(axis)).collect::<Vec<_>>());
        rest.sort_by_key(|&axis| {
            storage.as_ref().and_then(|storage| storage.axes().position(|stored| stored == axis))
        });
        delivery.extend(rest);
        if let Some(fill) = fill.filter(|_| is_sparse) {
            self.settle(&statement, support, &delivery, fill)?;
            if let Some(Spread { pattern, values, .. }) =
                spread.filter(|spread| spread.fill == fill)
            {
                let conversion = Conversion::new(tensor, pattern, &statement.place);
                self.program
                    .steps
                    .push(Step::Convert(Conversion { values: Some(values), ..conversion }));
                return Ok(());
            }
        }
        statement.sparsity = Some(Sparsity {
            support,
            first,
            gaps: gap.map(|gap| gap.0).into_iter().collect(),
            delivery,
            ordered,
            is_distinct,
        });
        self.program.steps.push(Step::Define(statement));
        Ok(())
    }
}
