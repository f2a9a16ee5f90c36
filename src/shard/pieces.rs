//! Writes out the part of a statement that one rank runs.
//!
//! If it needs other ranks' slabs, it runs in pieces. The *interior* reads and writes the blocks while the messages travel. The *edges*, before and after it, go through windows.

use rustc_hash::FxHashMap;

use super::Sharder;
use super::choose::{Method, Sharing};
use super::cuts::CutId;
use super::layout::Layout;
use super::operands::{Naming, Operands};
use super::partials::Partial;
use super::windows::Windows;
use crate::error::{Place, Result};
use crate::fault::Fault;
use crate::ir::{
    Args, Base, Block, Expr, IndexId, Linear, Loop, Op, Program, Refusal, Requirement, Statement,
    Step, TensorId,
};
use crate::tensor::{DType, Format};
use crate::world::Prim;

/// The points of one rank. In its pieces, the shared index counts from the start of the rank's block.
pub(super) struct Frame {
    pub index: IndexId,
    pub shift: Linear,
    pub cut: CutId,
    /// What makes that the index as it was written.
    pub offset: Expr,
    pub rows: [Expr; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Piece {
    Interior,
    Edge { is_front: Expr },
}

/// What takes the place of one subscript.
#[derive(Clone, Copy)]
pub(super) struct Moved {
    pub axis: usize,
    pub position: Expr,
    /// The whole extent, if the subscript must be checked against it.
    pub extent: Option<Expr>,
}

#[derive(Clone)]
pub(super) struct Redirect {
    pub op: Op,
    pub moved: Vec<Moved>,
}

/// What takes the place of each access.
#[derive(Clone, Default)]
pub(super) struct Redirects(pub FxHashMap<Expr, Redirect>);

impl Redirects {
    pub fn unchecked(&self) -> Redirects {
        let mut all = self.clone();
        all.0.values_mut().flat_map(|it| &mut it.moved).for_each(|moved| moved.extent = None);
        all
    }
}

/// Changes the subscripts of an operation on `tensor`. An error gives the coordinates in the whole.
pub(super) fn move_subscripts(
    program: &mut Program,
    (tensor, op): (TensorId, Op),
    subscripts: &mut [Expr],
    moved: &[Moved],
    place: &Place,
) {
    for &Moved { axis, position, extent } in moved {
        let subscript = std::mem::replace(&mut subscripts[axis], position);
        if let Some(extent) = extent {
            let sides = [subscript, extent].map(|side| program.cast(side, DType::U64));
            let (is_inside, refusal) =
                (program.prim(Prim::Lt, &sides), Refusal::OutOfRange(tensor, axis));
            let outside = match op.is_checked() {
                true => program.add(Op::Fail(refusal, DType::I64), &[subscript, extent], place),
                false => program.int(-1),
            };
            subscripts[axis] = program.fold(Op::If, &[is_inside, position, outside], place);
        }
    }
}

impl Sharder<'_> {
    pub(super) fn localised(
        &mut self,
        root: Expr,
        frame: Option<&Frame>,
        redirects: &Redirects,
    ) -> Expr {
        let index = frame.map(|frame| {
            let row = self.program.index(frame.index);
            (row, self.add(row, frame.offset))
        });
        self.program.rewrite(root, |program, old, args| {
            let Some(Redirect { op, moved }) = redirects.0.get(&old) else {
                return index.filter(|index| index.0 == old).map(|index| index.1);
            };
            let (own, place, mut args) =
                (program.graph[old].op, program.graph.place(old).clone(), args.to_vec());
            let tensor = own.accessed().expect("only accesses are redirected");
            move_subscripts(program, (tensor, own), &mut args, moved, &place);
            args.truncate(if matches!(op, Op::Padded(_)) {
                args.len()
            } else {
                program.tensors[tensor].ty.rank()
            });
            Some(program.add(*op, &args, &place))
        })
    }

    /// Has every rank run all of a statement.
    pub(super) fn replicate(&mut self, mut statement: Statement) -> Result<()> {
        let operands = self.operands(&mut statement, None, false)?;
        let redirects = self.fetch_common(&statement, &operands.common);
        if !redirects.0.is_empty() {
            statement.roots_mut().for_each(|root| *root = self.localised(*root, None, &redirects));
        }
        let (place, mut step) = (statement.place.clone(), Step::Define(statement));
        self.use_wholes(&mut step, "the statement's points cannot be shared out", &place)?;
        self.emit(step);
        Ok(())
    }

    fn frame(&mut self, statement: &Statement, sharing: &Sharing) -> Frame {
        let (cut, range) = (self.cut(sharing.cut), statement.range(sharing.index));
        let (shift, zero) = (self.program.sum(&sharing.shift), self.program.int(0));
        let [start, end] = [range.start, range.end].map(|bound| self.add(bound, shift));
        let [first, last] = [start, end].map(|bound| self.sub(bound, cut.first));
        let mut rows = match self.program.as_int(start) {
            Some(0) => [zero, self.owned_length(sharing.cut, end)],
            Some(1..) => [self.prim(Prim::Max, first, zero), self.owned_length(sharing.cut, end)],
            _ => [
                self.prim(Prim::Max, first, cut.owned[0]),
                self.prim(Prim::Min, last, cut.owned[1]),
            ],
        };
        // A plan takes each subscript in its rows to be written.
        if matches!(sharing.method, Method::Scatter(_))
            && statement.reducer.is_none()
            && statement.ranges.len() > 1
        {
            let has_points = self.has_points(statement);
            rows[1] = self.choice(has_points, rows[1], rows[0]);
        }
        let offset = self.sub(cut.first, shift);
        Frame { index: sharing.index, shift: sharing.shift.clone(), cut: sharing.cut, offset, rows }
    }

    pub(super) fn is_proven(&self, statement: &Statement, subscript: Expr, extent: Expr) -> bool {
        let affine = self.program.affine(subscript);
        affine.is_some_and(|it| self.extents().in_range(self.program, statement, &it, extent))
    }

    /// The frame's row in place of a subscript that is aligned with it. If every point is `certain` to use that, its check comes ahead of the statement.
    fn own_row(
        &mut self,
        statement: &Statement,
        frame: &Frame,
        (tensor, axis, subscript): (TensorId, usize, Expr),
        certain: Option<&Place>,
    ) -> Moved {
        let (extent, position) = (self.whole_shape(tensor)[axis], self.program.index(frame.index));
        let is_proven = self.is_proven(statement, subscript, extent);
        let Some(place) = certain.filter(|_| !is_proven && self.program.is_box(statement)) else {
            return Moved { axis, position, extent: (!is_proven).then_some(extent) };
        };
        let (range, shift) = (statement.range(frame.index), self.program.sum(&frame.shift));
        let [start, end] = [range.start, range.end].map(|bound| self.add(bound, shift));
        let (zero, has_points) = (self.program.int(0), self.has_points(statement));
        let (is_before, after_first) = (self.prim(Prim::Lt, start, zero), self.offset(start, 1));
        let after_last = self.prim(Prim::Max, end, extent);
        let reach = self.choice(is_before, after_first, after_last);
        let extents = [self.choice(has_points, reach, extent), extent];
        let fault = Fault::Reach { tensor: self.program.tensors[tensor].name.clone(), axis };
        self.emit(Step::Require(Requirement { extents, fault, place: place.clone() }));
        Moved { axis, position, extent: None }
    }

    fn aligned(&mut self, statement: &Statement, frame: &Frame, accesses: &[Expr]) -> Redirects {
        let targets = statement.outputs().flat_map(|output| output.target);
        let (certain, mut all) =
            (self.program.certain(targets.chain(statement.bodies())), Redirects::default());
        for &access in accesses {
            let (node, place) =
                (self.program.graph[access].clone(), self.program.graph.place(access).clone());
            let tensor = node.op.accessed().expect("it is an access");
            let (axis, block) = (self.splits[&tensor].layout.axis, self.splits[&tensor].block);
            let place = (node.op.is_checked() && certain.contains(&access)).then_some(&place);
            let mut moved = self.own_row(statement, frame, (tensor, axis, node.args[axis]), place);
            // A block ends where the whole does, so it is padded in the same places.
            moved.extent.take_if(|_| !node.op.is_checked());
            all.0.insert(access, Redirect { op: node.op.on(block), moved: vec![moved] });
        }
        all
    }

    pub(super) fn distribute(&mut self, mut statement: Statement, sharing: Sharing) -> Result<()> {
        let frame = self.frame(&statement, &sharing);
        let mut scattered = match sharing.method {
            Method::Scatter(layout) => {
                Some((layout, self.scatter_naming(&statement, &frame, layout)))
            }
            _ => None,
        };
        let has_lines = scattered.as_ref().is_none_or(|it| matches!(it.1, Naming::Line(_)));
        let Operands { aligned, common, remote } =
            self.operands(&mut statement, Some(&frame), has_lines)?;
        if let Some((layout, naming)) = &mut scattered {
            // Gathering an operand may have changed the subscript, or taken its matrix away.
            *naming = self.scatter_naming(&statement, &frame, *layout);
            let is_line = |naming: &Naming| matches!(naming, Naming::Line(_));
            if remote.iter().any(|it| is_line(&it.1) != is_line(naming)) {
                *naming = Naming::Points;
            }
            let subscript = statement.target[layout.axis];
            let has_rows = self.program.graph[subscript].indices.contains(&frame.index);
            if !has_rows && !matches!(naming, Naming::Entries(_)) {
                return self.replicate(statement);
            }
        }
        let mut redirects = self.aligned(&statement, &frame, &aligned);
        redirects.0.extend(self.fetch_common(&statement, &common).0);
        let is_dense = statement.tensors().all(|tensor| !self.sparse.contains_key(&tensor));
        let has_interior = match sharing.method {
            Method::Own(_) => is_dense,
            _ => self.regroups(&statement) == Some(true),
        };
        let windows =
            self.windows(&statement, (&frame, &redirects), remote, scattered, has_interior);
        let mut pieces = Pieces {
            frame,
            redirects,
            windows,
            has_interior,
            moved: Vec::new(),
            written: Vec::new(),
        };
        match sharing.method {
            Method::Own(axes) => self.own(statement, &axes, pieces)?,
            Method::Scatter(layout) => self.scatter(statement, layout, pieces)?,
            Method::Reduce => {
                let totals = self.totals(&statement);
                let totals = self.in_pieces(totals, &mut pieces);
                self.scope().partials.push(Partial { statement, totals });
            }
        }
        Ok(())
    }

    /// The operand that a map of the same name could overwrite.
    fn earlier_version(&self, statement: &Statement, pieces: &Pieces) -> Option<TensorId> {
        let data = &self.program.tensors[statement.tensor];
        let accesses = self.program.accesses(statement.roots());
        let is_it = |&old: &TensorId| {
            let (own, shape) = (&self.program.tensors[old], self.whole_shape(old));
            let is_same = |&(access, tensor): &(Expr, TensorId)| {
                tensor != old
                    || self.program.graph[access].args == statement.target
                        && pieces.redirects.0.contains_key(&access)
            };
            (&own.name, own.ty.dtype) == (&data.name, data.ty.dtype)
                && !self.sparse.contains_key(&old)
                && self.last_readers.get(&old) == Some(&Some(statement.tensor))
                && accesses.iter().all(is_same)
                && shape
                    .iter()
                    .zip(&data.shape)
                    .all(|(&a, &b)| self.extents().equal(self.program, a, b))
        };
        accesses.iter().map(|access| access.1).find(is_it)
    }

    fn own(&mut self, mut statement: Statement, axes: &[usize], mut pieces: Pieces) -> Result<()> {
        let is_map = statement.reducer.is_none()
            && self.program.plain_target(&statement, self.extents()).is_some();
        let is_split = pieces.windows.is_some() && pieces.has_interior;
        if is_map && is_split {
            let zero = self.program.zero(self.program.dtype(statement.body));
            statement.base =
                self.earlier_version(&statement, &pieces).map_or(Base::Fill(zero), Base::Tensor);
        }
        let (wholes, mut outputs) =
            (Vec::from_iter(statement.tensors()), Vec::from_iter(statement.outputs()));
        let layouts =
            Vec::from_iter(axes.iter().map(|&axis| Layout { axis, cut: pieces.frame.cut }));
        for (output, &layout) in outputs.iter_mut().zip(&layouts) {
            let subscript = (output.tensor, layout.axis, output.target[layout.axis]);
            pieces.moved.push(vec![self.own_row(
                &statement,
                &pieces.frame,
                subscript,
                Some(&statement.place),
            )]);
            let mut shape = self.block_shape(output.tensor, layout);
            if let Base::Tensor(base) = &mut output.base {
                *base = self.block_in(*base, layout, &statement.place)?;
                shape = self.program.tensors[*base].shape.clone();
                pieces.written.push(*base);
            }
            let whole = output.tensor;
            output.tensor = self.block_like(whole, shape);
            self.program.tensors[output.tensor].is_written_first |= is_map && is_split;
            if is_split {
                self.program.tensors[output.tensor].format = Format::default();
            }
            self.settle_format(whole, output.tensor);
        }
        statement.set_outputs(outputs);
        for ((whole, layout), block) in
            wholes.into_iter().zip(layouts).zip(self.in_pieces(statement, &mut pieces))
        {
            self.sparse.extend(self.sparse.get(&whole).cloned().map(|sparse| (block, sparse)));
            self.set_split(whole, layout, block);
        }
        Ok(())
    }

    /// Runs a statement whose results and bases are this rank's own, and gives the results.
    fn in_pieces(&mut self, statement: Statement, pieces: &mut Pieces) -> Vec<TensorId> {
        let mut results = Vec::from_iter(statement.tensors());
        self.send(pieces, &statement.place);
        let Some(interior) = pieces.interior() else {
            self.receive(pieces, &statement.place);
            self.all_rows(statement, pieces);
            return results;
        };
        self.piece(statement.clone(), pieces, Piece::Interior, interior);
        self.receive(pieces, &statement.place);
        results = self.edges(statement, pieces, &results);
        results
    }

    pub(super) fn all_rows(&mut self, statement: Statement, pieces: &Pieces) {
        let is_front = self.program.truth(false);
        self.piece(statement, pieces, Piece::Edge { is_front }, pieces.frame.rows);
    }

    pub(super) fn piece(
        &mut self,
        mut statement: Statement,
        pieces: &Pieces,
        piece: Piece,
        rows: [Expr; 2],
    ) {
        let mut redirects = pieces.redirects.clone();
        let scattered = self.through_windows(&statement, pieces, piece, &mut redirects);
        for root in statement.expressions_mut() {
            *root = self.localised(*root, Some(&pieces.frame), &redirects);
        }
        let mut outputs = Vec::from_iter(statement.outputs());
        for (output, moved) in outputs.iter_mut().zip(pieces.moved.iter().chain(&scattered)) {
            let written = (output.tensor, Op::Read(output.tensor));
            move_subscripts(self.program, written, &mut output.target, moved, &statement.place);
        }
        statement.set_outputs(outputs);
        for range in statement.ranges.iter_mut().filter(|range| range.index == pieces.frame.index) {
            [range.start, range.end] = rows;
            // This changes nothing, and shows the later passes that the rows are within the block.
            if rows != pieces.frame.rows {
                range.end = self.prim(Prim::Min, rows[1], pieces.frame.rows[1]);
            }
        }
        self.emit(Step::Define(statement));
    }

    /// Runs the rows before the interior and then those after it, as updates of `bases`. A loop spares a second copy of the code.
    pub(super) fn edges(
        &mut self,
        mut statement: Statement,
        pieces: &mut Pieces,
        bases: &[TensorId],
    ) -> Vec<TensorId> {
        let (rows, interior) = (pieces.frame.rows, pieces.interior().expect("it has edges"));
        let version = |this: &mut Self, &base: &TensorId| {
            let shape: Args = this.program.tensors[base].shape.clone();
            this.dense_like(base, shape)
        };
        let [carried, updated] =
            [(); 2].map(|()| Vec::from_iter(bases.iter().map(|base| version(self, base))));
        let mut outputs = Vec::from_iter(statement.outputs());
        for ((output, &carried), &updated) in outputs.iter_mut().zip(&carried).zip(&updated) {
            // The rows of this piece still have their old values there, and the base need not be kept for them.
            if let Base::Tensor(base) = output.base
                && pieces.written.contains(&base)
            {
                let reads =
                    pieces.redirects.0.values_mut().filter(|it| it.op.accessed() == Some(base));
                reads.for_each(|redirect| redirect.op = redirect.op.on(carried));
            }
            (output.tensor, output.base) = (updated, Base::Tensor(carried));
        }
        statement.set_outputs(outputs);

        let (counter, place) = (self.integer("edge"), statement.place.clone());
        self.open(true);
        self.depths.insert(counter, self.depth());
        let (side, range) =
            (self.program.value_of(counter), [0, 2].map(|bound| self.program.int(bound)));
        let is_front = self.prim(Prim::Eq, side, range[0]);
        let bounds = [
            self.choice(is_front, rows[0], interior[1]),
            self.choice(is_front, interior[0], rows[1]),
        ];
        let bounds = bounds.map(|bound| self.named("edge", bound));
        self.piece(statement, pieces, Piece::Edge { is_front }, bounds);
        let [initial, results] = [bases, &updated]
            .map(|all| Vec::from_iter(all.iter().map(|&it| self.program.value_of(it))));
        let body = Block { steps: self.close().steps, results };
        let (is_conditional, visits_gaps) = (false, false);
        let each = Loop {
            counter,
            range,
            is_conditional,
            visits_gaps,
            carried: carried.clone(),
            initial,
            body,
            place,
        };
        self.emit(Step::Loop(each));
        carried
    }
}

/// What the pieces of a statement have in common.
pub(super) struct Pieces {
    pub frame: Frame,
    /// For the accesses that need no window of their own.
    pub redirects: Redirects,
    pub windows: Option<Windows>,
    pub has_interior: bool,
    /// What changes in the target of each result that a rank owns.
    pub moved: Vec<Vec<Moved>>,
    /// The blocks that are updated in the frame's rows alone.
    pub written: Vec<TensorId>,
}

impl Pieces {
    pub fn interior(&self) -> Option<[Expr; 2]> {
        self.windows.as_ref().filter(|_| self.has_interior).map(|windows| windows.plan.interior)
    }
}
