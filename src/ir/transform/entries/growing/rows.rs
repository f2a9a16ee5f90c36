//! Holds a sparse tensor into which a loop may insert entries as sorted rows, each with room to grow.
//!
//! A row that is full moves to the end of the memory, with twice the room. So an insertion costs what
//! the rest of its row does. The parts are a table of the rows, their keys, and their values. The key
//! of an entry is its coordinate along the other axes, as one number.
//!
//! If a loop goes along a column, the transpose is held too, in three more parts. Nothing reads its values, and it keeps
//! the entries of a row that is cleared.

use crate::ir::transform::entries::fibres::COLUMNS;
use crate::ir::transform::entries::holder::{Layout, Parts, padding};
use crate::ir::transform::entries::lists::checked;
use crate::ir::{
    Args, Base, Expr, Extents, ListPart, Op, Outside, Program, Range, Statement, Step, Steps,
    TensorId,
};
use crate::tensor::{DType, Format, Level, TensorType};
use crate::world::Prim;

/// The columns of the table. The `BEGIN` of one further row is where the free memory starts.
const BEGIN: i64 = 0;
const END: i64 = 1;
const LIMIT: i64 = 2;
/// The parts without the transpose.
const PARTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rows {
    /// A tensor of the family, for its name and its shape.
    pub like: TensorId,
    /// The axis that picks the row. A vector is one row.
    pub axis: Option<usize>,
    pub fill: Expr,
    /// Whether the tensor stores what has been written, even if that is the fill.
    pub keeps_zeros: bool,
    /// Whether the rows do. A value that happens to be the fill may still have a derivative.
    pub inserts_zeros: bool,
    /// Whether the transpose is held too.
    pub has_columns: bool,
}

impl Rows {
    /// Gives a version the type of a sparse tensor with these rows, for loops to find its fibres. A key of several axes makes none.
    pub(super) fn pose(self, program: &mut Program, version: TensorId) {
        let axes = Vec::from_iter(self.axis.into_iter().chain(self.key_axes(program)));
        if axes.len() > 2 {
            return;
        }
        let level = |at: usize| if at + 1 < axes.len() { Level::Dense } else { Level::Compressed };
        let format = Format::levels((0..axes.len()).map(level)).order(axes.iter().copied());
        let data = &mut program.tensors[version];
        let storage = format.storage(axes.len()).expect("it has a level for each axis");
        (data.ty, data.fill) = (TensorType::sparse(data.ty.dtype, storage), Some(self.fill));
        data.lists_columns = axes.len() == 2;
    }

    fn transpose(self) -> Option<Rows> {
        let axis = self.axis.filter(|_| self.has_columns)?;
        Some(Rows { axis: Some(1 - axis), has_columns: false, ..self })
    }

    /// The parts with an entry at `at`, if they have none.
    fn ensure(self, out: &mut Steps<'_>, at: &[Expr], parts: &[Expr]) -> Vec<Expr> {
        let tensors = Vec::from_iter(parts.iter().filter_map(|&part| out.program.as_whole(part)));
        let ([row, key], [entry, is_stored]) = (self.split(out, at), self.find(out, at, &tensors));
        let (begin, is_new) =
            (cell(out, tensors[0], row, BEGIN), out.program.prim(Prim::Not, &[is_stored]));
        let offset = out.prim(Prim::Sub, entry, begin);
        let offset = out.named("offset", offset);
        out.when(is_new, parts, |out| self.insert(out, [row, key], offset, parts))
    }

    /// Whether an update writes the fill all along one row of a matrix.
    pub(super) fn clears(self, program: &Program, update: &Statement, extents: &Extents) -> bool {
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
            let mut parts = out.when(is_new, parts, |out| {
                let (own, others) = parts.split_at(PARTS);
                let mut parts = self.insert(out, [row, key], offset, own);
                parts.extend(
                    self.transpose()
                        .into_iter()
                        .flat_map(|columns| columns.ensure(out, &at, others)),
                );
                parts
            });
            let begin =
                cell(out, out.program.as_whole(parts[0]).expect("it is a tensor"), row, BEGIN);
            let entry = out.prim(Prim::Add, begin, offset);
            parts[2] = out.store(parts[2], &[entry], point.reducer.clone(), value);
            parts
        })
    }
}

pub(super) fn is_along_column(op: Op) -> bool {
    use ListPart::{Begin, Coordinate, End, Seek};
    matches!(op, Op::List(_, Begin(COLUMNS) | End(COLUMNS) | Coordinate(COLUMNS) | Seek(COLUMNS)))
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
        let values =
            out.program.opaque(data.name, TensorType::row_major(data.ty.dtype, 1), &[None]);
        let others = self.transpose().map(|columns| columns.declare(out, like));
        [table, keys, values].into_iter().chain(others.into_iter().flatten()).collect()
    }

    fn empty(self, out: &mut Steps<'_>, like: TensorId) -> Parts {
        let (all, zero) = (self.declare(out, like), out.program.int(0));
        for parts in all.chunks(PARTS) {
            parts[1..].iter().for_each(|&list| out.program.tensors[list].shape[0] = zero);
            parts
                .iter()
                .zip([zero, zero, self.fill])
                .for_each(|(&part, value)| out.fill(part, value));
        }
        all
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
        if let Some(columns) = self.transpose().filter(|_| is_along_column(op)) {
            return columns.access(out, op, args, &parts[PARTS..]);
        }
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
            return [self.clear(out, &point, parts[0])]
                .into_iter()
                .chain(parts[1..].iter().copied())
                .collect();
        }
        let parts = out.values(parts);
        self.write(out, &point, &parts)
            .into_iter()
            .filter_map(|part| out.program.as_whole(part))
            .collect()
    }
}
