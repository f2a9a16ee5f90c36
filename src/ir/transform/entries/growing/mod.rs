//! Finds the sparse tensors to which a loop adds entries, and has it hold them as [`rows`] with room to grow.

mod rows;

use rustc_hash::{FxHashMap, FxHashSet};

use self::rows::{Rows, is_along_column};
use super::family::{Family, Survey};
use super::holder::Holder;
use super::{Site, Timing, serial};
use crate::ir::dependence::Scalars;
use crate::ir::transform::sparse::asks_for_levels;
use crate::ir::{Base, Extents, FunctionId, Op, Program, Step, Steps, TensorId, each_step};
use crate::limits::with_stack;
use crate::tensor::{Format, Scalar, TensorType};
use crate::world::Prim;

/// The layout for a sparse family that a loop updates.
fn layout(
    program: &Program,
    extents: &Extents,
    family: &Family,
) -> Option<(TensorId, Option<usize>, Scalar)> {
    let described = |&tensor: &TensorId| {
        let (data, rank) = (&program.tensors[tensor], program.tensors[tensor].ty.rank());
        match &data.ty.storage {
            Some(storage) => Some((storage.tiers[0], program.as_const(data.fill?)?)),
            None if asks_for_levels(&data.format, rank) => {
                let fill =
                    data.format.fill_as(data.ty.dtype).ok()?.unwrap_or(Scalar::zero(data.ty.dtype));
                Some((data.format.storage(rank).ok()?.tiers[0], fill.as_fill()))
            }
            None => None,
        }
    };
    let ((first, fill), &like) = (
        family.sources.iter().chain(&family.versions).find_map(described)?,
        family.versions.first()?,
    );
    let shape = &program.tensors[like].shape;
    let is_settled = |&version: &TensorId| {
        let own = &program.tensors[version].shape;
        program
            .operands(own.iter().copied())
            .iter()
            .all(|operand| !family.versions.contains(&operand.tensor()))
            && own.iter().zip(shape).all(|(&a, &b)| extents.equal(program, a, b))
    };
    // Three coordinates that are in proportion to the inputs could still make a key too large.
    let has_keys = shape.len() <= 2
        || shape.len() <= 4 && shape.iter().all(|&extent| extents.is_affordable(program, extent));
    let axis = (shape.len() > 1).then_some(first.axis);
    (family.updates.iter().any(|update| matches!(update.0.base, Base::Tensor(_)))
        && has_keys
        && family.versions.iter().all(is_settled)
        && axis.is_none_or(|axis| first.is_full() || extents.is_affordable(program, shape[axis])))
    .then_some((like, axis, fill))
}

/// The families of a step that grow, with their layouts.
fn families(program: &mut Program, step: &Step, site: &Site<'_>) -> Vec<(Family, Rows)> {
    let (all, is_deriving) = (
        Survey::of(program, step, site.extents).families(),
        matches!(site.timing, Timing::Deriving(_)),
    );
    let nodes = program.post_order(program.all_roots(std::slice::from_ref(step)));
    let columns =
        nodes.into_iter().map(|expr| program.graph[expr].op).filter(|&op| is_along_column(op));
    let by_columns = Vec::from_iter(columns.filter_map(|op| op.operand()?.value()));
    let with_layout = |family: Family| {
        let (like, axis, fill) = layout(program, site.extents, &family)?;
        // Only a sparse input says which of its zeros can vary.
        let is_known = |&source: &TensorId| {
            program.tensors[source].ty.is_sparse()
                || site.definitions.get(source).is_some_and(|map| {
                    program.as_const(map.body).is_some() && map.base_tensors().next().is_none()
                })
        };
        (!is_deriving || family.sources.iter().all(is_known)).then_some(())?;
        let keeps_zeros =
            family.versions.iter().any(|&version| program.tensors[version].keeps_zeros);
        let has_columns = family.versions.iter().any(|version| by_columns.contains(version));
        Some((
            family,
            Rows {
                has_columns,
                like,
                axis,
                fill: program.constant(fill),
                keeps_zeros,
                inserts_zeros: keeps_zeros || is_deriving,
            },
        ))
    };
    all.into_iter().filter_map(with_layout).collect()
}

/// Steps that do what a loop does, with rows for the sparse tensors that it updates.
pub(super) fn hold(site: &mut Site<'_>, program: &mut Program, step: &Step) -> Option<Vec<Step>> {
    let Step::Loop(each) = step else { return None };
    let found = families(program, step, site);
    (!found.is_empty()).then_some(())?;
    let (mut out, mut each, mut versions) =
        (Steps::new(program, &each.place), each.clone(), FxHashMap::default());
    for (family, rows) in found {
        let (program, inner) = (&mut *out.program, super::defined_in(step));
        let is_pinned =
            family.versions.iter().any(|&version| program.tensors[version].format.has_levels());
        let is_short = rows.axis.is_none()
            && site.extents.is_affordable(program, program.tensors[rows.like].shape[0]);
        match each.carried.iter().position(|carried| family.versions.contains(carried)) {
            // One long row would be slow to insert into, and a vector costs little.
            Some(at)
                if is_short
                    && !is_pinned
                    && matches!(family.sources[..], [source] if !inner.contains(&source)) =>
            {
                let dense = out.like(each.initial[at]);
                out.program.tensors[dense].format = Format::dense();
                out.assign(dense, each.initial[at]);
                each.initial[at] = out.program.value_of(dense);
            }
            _ => versions.extend(family.versions.into_iter().map(|version| (version, rows))),
        }
    }
    let mut steps = vec![Step::Loop(each)];
    write_out(out.program, &mut steps, &versions, site);
    let step = steps.remove(0);
    for (family, rows) in families(out.program, &step, site) {
        family.versions.iter().for_each(|&version| rows.pose(out.program, version));
    }
    for step in site.skip_gaps(out.program, step) {
        let (found, mut survey) =
            (families(out.program, &step, site), Survey::of(out.program, &step, site.extents));
        let (definitions, whole) =
            (std::mem::take(&mut survey.definitions), needed_whole(out.program, &step, &found));
        let mut holder = Holder::new(out.program, &step, site, &definitions, whole);
        for (family, rows) in &found {
            holder.add(family, *rows);
            for &version in &family.versions {
                let data = &mut holder.out.program.tensors[version];
                (data.ty, data.fill) = (TensorType::row_major(data.ty.dtype, data.ty.rank()), None);
                data.lists_columns = false;
            }
        }
        let mut steps = holder.finish(step);
        out.steps.append(&mut steps);
    }
    Some(out.steps)
}

/// Makes the updates of `versions` loops over single elements, but for those that clear a row.
fn write_out(
    program: &mut Program,
    steps: &mut Vec<Step>,
    versions: &FxHashMap<TensorId, Rows>,
    site: &Site<'_>,
) {
    for mut step in std::mem::take(steps) {
        step.blocks_mut()
            .iter_mut()
            .for_each(|block| with_stack(|| write_out(program, &mut block.steps, versions, site)));
        let statement = match &step {
            Step::Define(statement)
                if !statement.ranges.is_empty()
                    && versions
                        .get(&statement.tensor)
                        .is_some_and(|rows| !rows.clears(program, statement, site.extents)) =>
            {
                statement
            }
            _ => {
                steps.push(step);
                continue;
            }
        };
        let (like, mut out) =
            (program.value_of(statement.tensor), Steps::new(program, &statement.place));
        let start = out.like(like);
        let statement = &serial::with_divisor_ahead(&mut out, statement);
        let start = match statement.base {
            Base::Tensor(base)
                if serial::is_undisturbed(out.program, statement, base, &Scalars::default()) =>
            {
                base
            }
            // The points go on reading the old version.
            Base::Tensor(base) => {
                let old = out.program.value_of(base);
                out.alias(start, old);
                start
            }
            Base::Fill(fill) => {
                out.program.tensors[start].format =
                    out.program.tensors[statement.tensor].format.clone();
                out.fill(start, fill);
                start
            }
        };
        // As a read and a write, scaling a row shows that it leaves the gaps alone.
        let mut statement = statement.clone();
        let scales = |&reducer: &FunctionId| {
            matches!(out.program.function_prim(reducer), Some(Prim::Mul | Prim::Div))
        };
        if let Some(reducer) = statement.operator().filter(scales)
            && statement.base == Base::Tensor(start)
            && out.program.graph[statement.body].indices.is_empty()
        {
            let old = out.node(Op::Read(start), &statement.target);
            (statement.body, statement.reducer) = match site.timing {
                Timing::Planning => (
                    out.program.bind(out.program.functions[reducer].body, &[old, statement.body]),
                    None,
                ),
                Timing::Deriving(_) => (out.node(Op::Call(reducer), &[old, statement.body]), None),
            };
        }
        let new = serial::update(&mut out, &statement, start);
        let new = out.program.value_of(new);
        out.alias(statement.tensor, new);
        steps.append(&mut out.steps);
    }
}

/// The tensors that statements with indices and calls use.
fn needed_whole(
    program: &Program,
    step: &Step,
    families: &[(Family, Rows)],
) -> FxHashSet<TensorId> {
    let (mut whole, updates) =
        (FxHashSet::default(), families.iter().flat_map(|found| &found.0.updates));
    let updated = FxHashSet::from_iter(updates.map(|update| update.0.tensor));
    each_step(std::slice::from_ref(step), &mut |step| match step {
        Step::Define(statement)
            if statement.ranges.is_empty() && statement.target.is_empty()
                || updated.contains(&statement.tensor) =>
        {
            whole.extend(
                program
                    .post_order(statement.roots())
                    .into_iter()
                    .filter_map(|expr| program.as_whole(expr)),
            )
        }
        Step::Define(_) | Step::Call(_) | Step::Convert(_) => {
            whole.extend(program.step_operands(step))
        }
        _ => {
            let results = step.blocks().iter().flat_map(|block| &block.results).copied();
            let scalars = program
                .step_roots(step)
                .into_iter()
                .chain(results)
                .filter(|&root| program.as_whole(root).is_none());
            whole.extend(
                program.post_order(scalars).into_iter().filter_map(|expr| program.as_whole(expr)),
            )
        }
    });
    whole
}
