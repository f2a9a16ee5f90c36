//! Holds a sparse tensor into which a loop may insert entries as sorted rows, each with room to grow.
//!
//! A row that is full moves to the end of the memory, with twice the room. So an insertion costs what
//! the rest of its row does. The parts are a table of the rows, their keys, and their values. The key
//! of an entry is its coordinate along the other axes, as one number.

use rustc_hash::{FxHashMap, FxHashSet};

use super::family::{Family, Survey};
use super::holder::{Holder, Layout, Parts, padding};
use super::lists::checked;
use super::{Site, Timing, serial};
use crate::ir::dependence::Scalars;
use crate::ir::transform::sparse::asks_for_levels;
use crate::ir::{
    Args, Base, Expr, Extents, FunctionId, ListPart, Op, Outside, Program, Range, Statement, Step,
    Steps, TensorId, each_step,
};
use crate::limits::with_stack;
use crate::tensor::{DType, Format, Level, Scalar, TensorType};
use crate::world::Prim;

/// The columns of the table. The `BEGIN` of one further row is where the free memory starts.
const BEGIN: i64 = 0;
const END: i64 = 1;
const LIMIT: i64 = 2;

#[derive(Clone, Copy, PartialEq)]
struct Rows {
    /// A tensor of the family, for its name and its shape.
    like: TensorId,
    /// The axis that picks the row. A vector is one row.
    axis: Option<usize>,
    fill: Expr,
    /// Whether the tensor stores what has been written, even if that is the fill.
    keeps_zeros: bool,
    /// Whether the rows do. A value that happens to be the fill may still have a derivative.
    inserts_zeros: bool,
}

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
        Some((
            family,
            Rows {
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

impl Rows {
    /// Gives a version the type of a sparse tensor with these rows, for loops to find its fibres. A key of several axes makes none.
    fn pose(self, program: &mut Program, version: TensorId) {
        let axes = Vec::from_iter(self.axis.into_iter().chain(self.key_axes(program)));
        if axes.len() > 2 {
            return;
        }
        let level = |at: usize| if at + 1 < axes.len() { Level::Dense } else { Level::Compressed };
        let format = Format::levels((0..axes.len()).map(level)).order(axes.iter().copied());
        let data = &mut program.tensors[version];
        let storage = format.storage(axes.len()).expect("it has a level for each axis");
        (data.ty, data.fill) = (TensorType::sparse(data.ty.dtype, storage), Some(self.fill));
    }

    /// Whether an update writes the fill all along one row of a matrix.
    fn clears(self, program: &Program, update: &Statement, extents: &Extents) -> bool {
        let (Some(axis), &[range], 2) = (self.axis, &update.ranges[..], update.target.len()) else {
            return false;
        };
        matches!((update.base, &update.reducer), (Base::Tensor(_), None))
            && update.body == self.fill
            && program.graph[update.target[axis]].indices.is_empty()
            && program.as_index(update.target[1 - axis]).is_some()
            && extents.covers(program, range, program.tensors[self.like].shape[1 - axis])
    }

    fn clear(self, out: &mut Steps<'_>, update: &Statement, table: TensorId) -> TensorId {
        let (mut at, whole, range) = ([None; 2], out.program.value_of(table), update.ranges[0]);
        let (axis, has_points) =
            (self.axis.expect("it is a matrix"), out.prim(Prim::Lt, range.start, range.end));
        at[axis] = Some(update.target[axis]);
        let table = out.when_needed(has_points, whole, |out| {
            let row = checked(out, self.like, &at, update.target[axis]);
            let (row, end) = (out.named("row", row), out.program.int(END));
            let begin = cell(out, table, row, BEGIN);
            out.store(whole, &[row, end], None, begin)
        });
        out.program.as_whole(table).expect("it is a tensor")
    }

    fn key_axes(self, program: &Program) -> Vec<usize> {
        (0..program.tensors[self.like].ty.rank()).filter(|&axis| Some(axis) != self.axis).collect()
    }

    fn row_count(self, program: &mut Program) -> Expr {
        self.axis.map_or(program.int(1), |axis| program.tensors[self.like].shape[axis])
    }

    /// The row and the key of an element.
    fn split(self, out: &mut Steps<'_>, at: &[Expr]) -> [Expr; 2] {
        let (axes, zero) = (self.key_axes(out.program), out.program.int(0));
        let key = axes[1..].iter().fold(at[axes[0]], |key, &axis| {
            let shifted = out.prim(Prim::Mul, key, out.program.tensors[self.like].shape[axis]);
            out.prim(Prim::Add, shifted, at[axis])
        });
        [self.axis.map_or(zero, |axis| at[axis]), key]
    }

    /// Whether subscripts are in range.
    fn contains(self, out: &mut Steps<'_>, at: &[Expr]) -> Expr {
        at.iter().zip(out.program.tensors[self.like].shape.clone()).fold(
            out.program.truth(true),
            |all, (&at, extent)| {
                let is_within = out.is_within(at, extent);
                out.program.both(all, is_within)
            },
        )
    }

    fn checked(self, out: &mut Steps<'_>, at: &[Expr], value: Expr) -> Expr {
        checked(out, self.like, &Vec::from_iter(at.iter().copied().map(Some)), value)
    }

    /// Where an element within the shape is or would be, and whether it is.
    fn find(self, out: &mut Steps<'_>, at: &[Expr], parts: &[TensorId]) -> [Expr; 2] {
        let [row, key] = self.split(out, at);
        let [begin, end] = [BEGIN, END].map(|column| cell(out, parts[0], row, column));
        let entry = out.node(Op::List(parts[1], ListPart::Seek(0)), &[begin, end, key]);
        [entry, has_key(out, parts[1], entry, end, key)]
    }

    /// Inserts an entry that holds the fill, `offset` entries into its row.
    fn insert(
        self,
        out: &mut Steps<'_>,
        [row, key]: [Expr; 2],
        offset: Expr,
        parts: &[Expr],
    ) -> Vec<Expr> {
        let table = out.program.as_whole(parts[0]).expect("it is a tensor");
        let [end, limit] = [END, LIMIT].map(|column| cell(out, table, row, column));
        let is_full = out.prim(Prim::Eq, end, limit);
        let mut parts = out.when(is_full, parts, |out| self.relocate(out, row, parts));
        let table = out.program.as_whole(parts[0]).expect("it is a tensor");
        let [begin, end] = [BEGIN, END].map(|column| cell(out, table, row, column));
        let entry = out.prim(Prim::Add, begin, offset);
        let (entry, end, zero) =
            (out.named("entry", entry), out.named("end", end), out.program.int(0));
        let later = out.prim(Prim::Sub, end, entry);
        let lists = out.repeat("moved".into(), [zero, later], &parts[1..], |out, moved, lists| {
            let to = out.prim(Prim::Sub, end, moved);
            let from = out.offset(to, -1);
            move_entry(out, lists, from, to)
        });
        let (column, longer) = (out.program.int(END), out.offset(end, 1));
        parts[0] = out.store(parts[0], &[row, column], None, longer);
        parts[1] = out.store(lists[0], &[entry], None, key);
        parts[2] = out.store(lists[1], &[entry], None, self.fill);
        parts
    }

    /// Moves a row to the free memory, which doubles if need be.
    fn relocate(self, out: &mut Steps<'_>, row: Expr, parts: &[Expr]) -> Vec<Expr> {
        let ([table, keys], spare) = (
            [0, 1].map(|at| out.program.as_whole(parts[at]).expect("it is a tensor")),
            self.row_count(out.program),
        );
        let [begin, end, free] = [(row, BEGIN), (row, END), (spare, BEGIN)]
            .map(|(row, column)| cell(out, table, row, column));
        let (begin, free, length) =
            (out.named("begin", begin), out.named("free", free), out.prim(Prim::Sub, end, begin));
        let (length, zero) = (out.named("length", length), out.program.int(0));
        let new_end = out.prim(Prim::Add, free, length);
        let limit = out.prim(Prim::Add, new_end, length);
        let limit = out.offset(limit, 4);
        let (is_short, room) = (
            out.prim(Prim::Lt, out.program.tensors[keys].shape[0], limit),
            out.prim(Prim::Add, limit, limit),
        );
        let lists = out.when(is_short, &parts[1..], |out| {
            let lengthen = |&list: &Expr| {
                let (old, ranges) = (
                    out.program.as_whole(list).expect("it is a tensor"),
                    out.program.axes(&[room]),
                );
                let (at, zero) =
                    (out.program.index(ranges[0].index), out.program.zero(out.program.dtype(list)));
                let body = out.node(Op::Padded(old), &[at, zero]);
                let copy = out.program.define(
                    out.program.tensors[old].name.clone(),
                    &[ranges[0].index],
                    ranges,
                    None,
                    body,
                );
                let longer = out.program.value_of(copy.tensor);
                out.steps.push(Step::Define(copy));
                longer
            };
            parts[1..].iter().map(lengthen).collect()
        });
        let lists = out.repeat("moved".into(), [zero, length], &lists, |out, moved, lists| {
            let [from, to] = [begin, free].map(|first| out.prim(Prim::Add, first, moved));
            move_entry(out, lists, from, to)
        });
        let cells =
            [(row, BEGIN, free), (row, END, new_end), (row, LIMIT, limit), (spare, BEGIN, limit)];
        let table = cells.into_iter().fold(parts[0], |table, (row, column, value)| {
            let column = out.program.int(column);
            out.store(table, &[row, column], None, value)
        });
        vec![table, lists[0], lists[1]]
    }

    /// The parts with `value` at `at`, or reduced into it.
    fn write(self, out: &mut Steps<'_>, point: &Statement, parts: &[Expr]) -> Vec<Expr> {
        let tensors = Vec::from_iter(parts.iter().filter_map(|&part| out.program.as_whole(part)));
        let (value, mut at) = (out.named("value", point.body), Args::new());
        at.extend(point.target.iter().map(|&subscript| out.named("subscript", subscript)));
        let [row, key] = self.split(out, &at);
        let row = self.checked(out, &at, row);
        let row = out.named("row", row);
        let [begin, end] = [BEGIN, END].map(|column| cell(out, tensors[0], row, column));
        let entry = out.node(Op::List(tensors[1], ListPart::Seek(0)), &[begin, end, key]);
        let entry = out.named("entry", entry);
        let (is_stored, offset) =
            (has_key(out, tensors[1], entry, end, key), out.prim(Prim::Sub, entry, begin));
        let (is_stored, offset) = (out.named("is_stored", is_stored), out.named("offset", offset));
        let first = point.operator().map_or(value, |reducer| {
            out.program.bind(out.program.functions[reducer].body, &[self.fill, value])
        });
        let changes = match out.program.entry_test(point.body, self.fill) {
            test if self.inserts_zeros => test.unwrap_or_else(|| out.program.truth(true)),
            _ => out.prim(Prim::Ne, first, self.fill),
        };
        let is_needed = out.choose(is_stored, is_stored, changes);
        out.when(is_needed, parts, |out| {
            let is_new = out.program.prim(Prim::Not, &[is_stored]);
            let mut parts =
                out.when(is_new, parts, |out| self.insert(out, [row, key], offset, parts));
            let begin =
                cell(out, out.program.as_whole(parts[0]).expect("it is a tensor"), row, BEGIN);
            let entry = out.prim(Prim::Add, begin, offset);
            parts[2] = out.store(parts[2], &[entry], point.reducer.clone(), value);
            parts
        })
    }
}

fn cell(out: &mut Steps<'_>, table: TensorId, row: Expr, column: i64) -> Expr {
    let column = out.program.int(column);
    out.node(Op::Read(table), &[row, column])
}

fn has_key(out: &mut Steps<'_>, keys: TensorId, entry: Expr, end: Expr, key: Expr) -> Expr {
    let (exists, found, never) = (
        out.prim(Prim::Lt, entry, end),
        out.node(Op::Read(keys), &[entry]),
        out.program.truth(false),
    );
    let is_equal = out.prim(Prim::Eq, found, key);
    out.choose(exists, is_equal, never)
}

fn move_entry(out: &mut Steps<'_>, lists: &[Expr], from: Expr, to: Expr) -> Vec<Expr> {
    let moved = |&list: &Expr| {
        let value = out.element(list, &[from]);
        out.store(list, &[to], None, value)
    };
    lists.iter().map(moved).collect()
}

impl Layout for Rows {
    fn fill(self) -> Expr {
        self.fill
    }

    fn declare(self, out: &mut Steps<'_>, like: TensorId) -> Parts {
        let (rows, data) = (self.row_count(out.program), out.program.tensors[like].clone());
        let shape = [out.offset(rows, 1), out.program.int(LIMIT + 1)];
        let table = out.program.temporary("rows".into(), DType::I64, shape[..].into());
        let keys = out.program.opaque("keys".into(), TensorType::row_major(DType::I64, 1), &[None]);
        [
            table,
            keys,
            out.program.opaque(data.name, TensorType::row_major(data.ty.dtype, 1), &[None]),
        ]
        .into()
    }

    fn empty(self, out: &mut Steps<'_>, like: TensorId) -> Parts {
        let (parts, zero) = (self.declare(out, like), out.program.int(0));
        parts[1..].iter().for_each(|&list| out.program.tensors[list].shape[0] = zero);
        parts.iter().zip([zero, zero, self.fill]).for_each(|(&part, value)| out.fill(part, value));
        parts
    }

    fn load(self, out: &mut Steps<'_>, source: TensorId) -> Parts {
        let (mut copy, parts) =
            (out.program.copy(source, out.program.dtype(self.fill)), self.empty(out, source));
        copy.ranges = self
            .axis
            .into_iter()
            .chain(self.key_axes(out.program))
            .map(|axis| copy.ranges[axis])
            .collect();
        let (empty, parts) = (out.values(&parts), self.declare(out, source));
        parts.iter().zip(empty).for_each(|(&part, value)| out.alias(part, value));
        let parts = out.values(&parts);
        let parts = out.each_point(&copy, &parts, &|out, point, parts| {
            let is_entry = match out.program.tensors[source].fill == Some(self.fill) {
                true => out.node(Op::Stored(source, Outside::Fails), &point.target),
                false => out.prim(Prim::Ne, point.body, self.fill),
            };
            out.when(is_entry, parts, |out| self.write(out, point, parts))
        });
        parts.into_iter().filter_map(|part| out.program.as_whole(part)).collect()
    }

    fn put_together(self, out: &mut Steps<'_>, tensor: TensorId, parts: &[TensorId]) {
        let rows = self.row_count(out.program);
        let (outer, index) =
            (out.program.axes(&[rows])[0], out.program.indices.push("entry".into()));
        let [row, entry] = [outer.index, index].map(|index| out.program.index(index));
        let [start, end] = [BEGIN, END].map(|column| cell(out, parts[0], row, column));
        let ([mut key, body], shape) = (
            [1, 2].map(|at| out.node(Op::Read(parts[at]), &[entry])),
            out.program.tensors[tensor].shape.clone(),
        );
        let (mut target, axes) = (Args::from_elem(row, shape.len()), self.key_axes(out.program));
        for &axis in axes[1..].iter().rev() {
            (target[axis], key) =
                (out.prim(Prim::Rem, key, shape[axis]), out.prim(Prim::Div, key, shape[axis]));
        }
        target[axes[0]] = key;
        let (ranges, base, place) =
            (vec![outer, Range { index, start, end }], Base::Fill(self.fill), out.place.clone());
        let plain = out.program.plain_format(
            &Extents::default(),
            tensor,
            &Vec::from_iter(self.axis.into_iter().chain(axes)),
            true,
        );
        let data = &mut out.program.tensors[tensor];
        (data.format, data.keeps_zeros) = (data.format.or(|| plain), self.keeps_zeros);
        out.steps.push(Step::Define(Statement {
            tensor,
            base,
            ranges,
            target,
            reducer: None,
            body,
            sparsity: None,
            place,
        }));
    }

    fn access(
        self,
        out: &mut Steps<'_>,
        op: Op,
        args: &[Expr],
        parts: &[TensorId],
    ) -> Option<Expr> {
        // A statement with indices has the tensor itself.
        args.iter().all(|&arg| out.program.graph[arg].indices.is_empty()).then_some(())?;
        let (zero, never) = (out.program.int(0), out.program.truth(false));
        let at = &args[..args.len() - usize::from(matches!(op, Op::Padded(_)))];
        let (missing, beyond) = match op {
            Op::List(_, part @ (ListPart::Begin(_) | ListPart::End(_))) => {
                let (row, rows) =
                    (args.first().copied().unwrap_or(zero), self.row_count(out.program));
                let (is_within, end) = (
                    out.is_within(row, rows),
                    cell(out, parts[0], row, if let ListPart::End(_) = part { END } else { BEGIN }),
                );
                return Some(out.choose(is_within, end, zero));
            }
            Op::List(_, ListPart::Seek(_)) => {
                return Some(out.node(Op::List(parts[1], ListPart::Seek(0)), args));
            }
            Op::List(_, ListPart::Coordinate(_)) => {
                return Some(out.node(Op::Read(parts[1]), args));
            }
            Op::List(_, ListPart::Value) => return Some(out.node(Op::Read(parts[2]), args)),
            Op::List(_, ListPart::Inside) => return Some(args[0]),
            Op::Read(_) => (self.fill, self.checked(out, at, self.fill)),
            Op::Padded(tensor) => (self.fill, padding(out, tensor, args, self.fill)),
            Op::Stored(_, Outside::Fails) => (never, self.checked(out, at, never)),
            Op::Stored(_, outside) => (never, out.program.truth(outside == Outside::Present)),
            _ => return None,
        };
        let ([entry, is_stored], is_inside) = (self.find(out, at, parts), self.contains(out, at));
        let value = out.node(Op::Read(parts[2]), &[entry]);
        let element =
            if let Op::Stored(..) = op { is_stored } else { out.choose(is_stored, value, missing) };
        Some(out.choose(is_inside, element, beyond))
    }

    fn update(self, out: &mut Steps<'_>, point: Statement, parts: &[TensorId], _: bool) -> Parts {
        if !point.ranges.is_empty() {
            return [self.clear(out, &point, parts[0]), parts[1], parts[2]].into();
        }
        let parts = out.values(parts);
        self.write(out, &point, &parts)
            .into_iter()
            .filter_map(|part| out.program.as_whole(part))
            .collect()
    }
}
