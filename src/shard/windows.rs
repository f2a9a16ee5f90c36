//! Moves slabs by a plan: into the windows that a statement reads, and out of the one that a scatter writes.

use super::Sharder;
use super::layout::Layout;
use super::operands::Naming;
use super::partials::is_fixed;
use super::pieces::{Frame, Moved, Piece, Pieces, Redirect, Redirects};
use super::plans::{Group, Plan};
use crate::error::{Place, Result, list};
use crate::exchange::Exchange;
use crate::ir::{Args, Base, Expr, Op, Range, Statement, Step, TensorId};
use crate::tensor::Measure;

/// An axis up to this long travels whole, so that its elements share a message.
const SHORT_AXIS: i64 = 16;

struct Window {
    source: TensorId,
    layout: Layout,
    /// The other axes of which it has one coordinate only, each with that.
    fixed: Vec<(usize, Expr)>,
    /// The accesses that it serves, each with the number of its subscript in the group.
    accesses: Vec<(Expr, usize)>,
    group: usize,
    /// Its site, that of the plan, its group and its axis, as its exchanges take them.
    args: Vec<Expr>,
    tensor: TensorId,
}

pub(super) struct Windows {
    pub plan: Plan,
    read: Vec<Window>,
    written: Option<Window>,
}

impl Sharder<'_> {
    pub(super) fn scatter_naming(
        &mut self,
        statement: &Statement,
        frame: &Frame,
        layout: Layout,
    ) -> Naming {
        let subscript = statement.target[layout.axis];
        if let Some(entry) =
            self.listing(statement, subscript, (frame.index, &frame.shift), frame.cut)
        {
            return Naming::Entries(entry);
        }
        // A line may name more slabs than are written, which only a reducer's identity can make up for.
        let line = statement.reducer.as_ref().and_then(|_| self.line(statement, frame, subscript));
        line.map_or(Naming::Points, Naming::Line)
    }

    fn window(&self, source: TensorId, layout: Layout, subscripts: &[Expr]) -> Window {
        let shape = self.whole_shape(source);
        let is_long = |axis: usize| {
            let known = self
                .program
                .as_int(shape[axis])
                .or(self.program.size(source, Measure::Extent(axis)));
            known.is_none_or(|extent| extent > SHORT_AXIS)
        };
        let fixed = subscripts.iter().copied().enumerate();
        let fixed = fixed.filter(|&(axis, at)| {
            axis != layout.axis && is_fixed(self.program, at) && is_long(axis)
        });
        let (accesses, args) = Default::default();
        Window { source, layout, fixed: fixed.collect(), accesses, group: 0, args, tensor: source }
    }

    fn planned(
        &mut self,
        statement: &Statement,
        frame: Option<(&Frame, &Redirects)>,
        remote: Vec<(Expr, Naming)>,
        scattered: Option<(Layout, Naming)>,
        has_interior: bool,
    ) -> Windows {
        let mut all: Vec<(Window, Vec<(Expr, Naming)>)> = Vec::new();
        for (access, naming) in remote {
            let node = &self.program.graph[access];
            let source = node.op.accessed().expect("it is an access");
            let window = self.window(source, self.splits[&source].layout, node.subscripts());
            let subscript = node.args[window.layout.axis];
            let at =
                all.iter().position(|it| (it.0.source, &it.0.fixed) == (source, &window.fixed));
            let at = at.unwrap_or(all.len());
            all.extend((at == all.len()).then_some((window, Vec::new())));
            let (window, subscripts) = &mut all[at];
            let number =
                subscripts.iter().position(|it| it.0 == subscript && it.1.is_like(&naming));
            window.accesses.push((access, number.unwrap_or(subscripts.len())));
            subscripts.extend(number.is_none().then_some((subscript, naming)));
        }
        let is_scatter = scattered.is_some();
        all.extend(scattered.map(|(layout, naming)| {
            let subscript = statement.target[layout.axis];
            (self.window(statement.tensor, layout, &statement.target), vec![(subscript, naming)])
        }));

        let (mut groups, mut windows) = (Vec::<Group>::new(), Vec::new());
        for (mut window, subscripts) in all {
            let (cut, extent) =
                (window.layout.cut, self.whole_shape(window.source)[window.layout.axis]);
            let whole = self.cut(cut).extent;
            let extent =
                if self.extents().equal(self.program, extent, whole) { whole } else { extent };
            let is_same = |group: &Group| {
                let mut pairs = group.subscripts.iter().zip(&subscripts);
                (group.cut, group.extent, group.subscripts.len()) == (cut, extent, subscripts.len())
                    && pairs.all(|(a, b)| a.0 == b.0 && a.1.is_like(&b.1))
            };
            window.group = groups.iter().position(is_same).unwrap_or(groups.len());
            groups.extend((window.group == groups.len()).then_some(Group {
                cut,
                extent,
                subscripts,
            }));
            windows.push(window);
        }
        let names = Vec::from_iter(
            windows.iter().map(|it| format!("`{}`", self.program.tensors[it.source].name)),
        );
        let plan = self.plan(statement, frame, &groups, has_interior, &list(&names));
        let count = windows.len();
        for (at, (window, name)) in windows.iter_mut().zip(names).enumerate() {
            let cargo = match &groups[window.group].subscripts[0].1 {
                _ if is_scatter && at + 1 == count => {
                    format!("what is written to other ranks' parts of {name}")
                }
                Naming::Line(_) => format!("the halo of {name}"),
                Naming::Points => format!("the elements of {name} that subscripts name"),
                &Naming::Entries(entry) => {
                    let matrix = self.program.graph[entry].op.accessed().expect("it is an access");
                    format!(
                        "the elements of {name} that the columns of `{}` name",
                        self.program.tensors[matrix].name
                    )
                }
            };
            let site = self.site(&statement.place, cargo);
            window.args =
                vec![site, plan.site, self.number(window.group), self.number(window.layout.axis)];
            let shape = self.window_shape(window, plan.groups[window.group].slots);
            window.tensor = self.dense_like(window.source, shape);
        }
        let written = windows.pop_if(|_| is_scatter);
        Windows { plan, read: windows, written }
    }

    fn window_shape(&mut self, window: &Window, slabs: Expr) -> Args {
        let mut shape = self.whole_shape(window.source);
        shape[window.layout.axis] = slabs;
        window.fixed.iter().for_each(|fixed| shape[fixed.0] = self.program.int(1));
        shape
    }

    pub(super) fn windows(
        &mut self,
        statement: &Statement,
        frame: (&Frame, &Redirects),
        remote: Vec<(Expr, Naming)>,
        scattered: Option<(Layout, Naming)>,
        has_interior: bool,
    ) -> Option<Windows> {
        let is_needed = !remote.is_empty() || scattered.is_some();
        is_needed.then(|| self.planned(statement, Some(frame), remote, scattered, has_interior))
    }

    /// Brings the slabs that accesses name on every rank, ahead of their statement.
    pub(super) fn fetch_common(&mut self, statement: &Statement, accesses: &[Expr]) -> Redirects {
        let mut redirects = Redirects::default();
        if !accesses.is_empty() {
            let named = accesses.iter().map(|&access| (access, Naming::Points)).collect();
            let windows = self.planned(statement, None, named, None, false);
            windows.read.iter().for_each(|window| self.send_window(window, &statement.place));
            windows.read.iter().for_each(|window| self.receive_window(window, &statement.place));
            let piece = Piece::Edge { is_front: self.program.truth(true) };
            self.redirect(statement, &windows, piece, &mut redirects);
        }
        redirects
    }

    fn send_window(&mut self, window: &Window, place: &Place) {
        let mut args = window.args.clone();
        args.push(self.program.value_of(self.splits[&window.source].block));
        window.fixed.iter().for_each(|&(axis, at)| args.extend([self.number(axis), at]));
        self.exchange(self.depth(), Exchange::Send, &args, &[], place);
    }

    fn receive_window(&mut self, window: &Window, place: &Place) {
        self.exchange(self.depth(), Exchange::Receive, &window.args, &[window.tensor], place);
    }

    pub(super) fn send(&mut self, pieces: &Pieces, place: &Place) {
        pieces
            .windows
            .iter()
            .flat_map(|it| &it.read)
            .for_each(|window| self.send_window(window, place));
    }

    pub(super) fn receive(&mut self, pieces: &Pieces, place: &Place) {
        pieces
            .windows
            .iter()
            .flat_map(|it| &it.read)
            .for_each(|window| self.receive_window(window, place));
    }

    /// What becomes of subscripts, whose sharded one has this `number` in the window's group.
    fn moved(
        &mut self,
        statement: &Statement,
        (plan, window, number): (&Plan, &Window, usize),
        subscripts: &[Expr],
        piece: Piece,
    ) -> Vec<Moved> {
        let (axis, shape) = (window.layout.axis, self.whole_shape(window.source));
        let position = self.position(&plan.groups[window.group], number, piece, &statement.place);
        let check = |this: &Self, axis: usize| {
            (!this.is_proven(statement, subscripts[axis], shape[axis])).then_some(shape[axis])
        };
        if let Piece::Interior = piece {
            // The plan has passed over the errors in a subscript. A line has none in its interior.
            let is_doubtful =
                self.program.graph[position].reads && self.may_fail(statement, subscripts[axis]);
            return vec![Moved { axis, position, extent: is_doubtful.then_some(shape[axis]) }];
        }
        let mut all = vec![Moved { axis, position, extent: check(self, axis) }];
        for &(axis, _) in &window.fixed {
            all.push(Moved { axis, position: self.program.int(0), extent: check(self, axis) });
        }
        all
    }

    fn may_fail(&self, statement: &Statement, subscript: Expr) -> bool {
        let is_unproven = |(access, tensor)| {
            let (node, shape) = (&self.program.graph[access], self.whole_shape(tensor));
            node.op.is_checked()
                && !node.args.iter().zip(shape).all(|(&at, it)| self.is_proven(statement, at, it))
        };
        self.program.graph[subscript].can_fail
            || self.program.accesses([subscript]).into_iter().any(is_unproven)
    }

    fn redirect(
        &mut self,
        statement: &Statement,
        windows: &Windows,
        piece: Piece,
        redirects: &mut Redirects,
    ) {
        for window in &windows.read {
            for &(access, number) in &window.accesses {
                let (node, shape) =
                    (self.program.graph[access].clone(), self.whole_shape(window.source));
                let moved = self.moved(
                    statement,
                    (&windows.plan, window, number),
                    node.subscripts(),
                    piece,
                );
                let is_inside = |axis: usize| {
                    axis == window.layout.axis
                        || self.is_proven(statement, node.args[axis], shape[axis])
                };
                let block = self.splits[&window.source].block;
                let op = match piece {
                    Piece::Edge { .. } => node.op.on(window.tensor),
                    Piece::Interior
                        if (0..shape.len()).all(is_inside) && moved[0].extent.is_none() =>
                    {
                        Op::Read(block)
                    }
                    Piece::Interior => node.op.on(block),
                };
                redirects.0.insert(access, Redirect { op, moved });
            }
        }
    }

    /// Adds the redirects of a piece's remote accesses, and gives what becomes of a scatter's target.
    pub(super) fn through_windows(
        &mut self,
        statement: &Statement,
        pieces: &Pieces,
        piece: Piece,
        redirects: &mut Redirects,
    ) -> Option<Vec<Moved>> {
        let windows = pieces.windows.as_ref()?;
        self.redirect(statement, windows, piece, redirects);
        let window = windows.written.as_ref()?;
        Some(self.moved(statement, (&windows.plan, window, 0), &statement.target, piece))
    }

    pub(super) fn scatter(
        &mut self,
        statement: Statement,
        layout: Layout,
        mut pieces: Pieces,
    ) -> Result<()> {
        let (whole, place) = (statement.tensor, statement.place.clone());
        let (mut base, mut shape) = (statement.base, self.block_shape(whole, layout));
        if let Base::Tensor(base) = &mut base {
            *base = self.block_in(*base, layout, &place)?;
            shape = self.program.tensors[*base].shape.clone();
        }
        let interior = pieces.interior();
        let mut run_interior = |this: &mut Self, pieces: &Pieces| {
            if let Some(rows) = interior {
                let tensor = this.dense_like(whole, shape.clone());
                this.piece(
                    Statement { tensor, base, ..statement.clone() },
                    pieces,
                    Piece::Interior,
                    rows,
                );
                base = Base::Tensor(tensor);
            }
        };
        // The interior runs while the operands come, or else while the results go.
        let windows = pieces.windows.as_ref().expect("it has a plan");
        let window = windows.written.as_ref().expect("it scatters");
        let (fetches, args, mut sent) =
            (!windows.read.is_empty(), window.args.clone(), window.tensor);
        let (group, fixed) = (&windows.plan.groups[window.group], window.fixed.clone());
        let (places, arrivals) = (group.places, self.window_shape(window, group.asked));
        self.send(&pieces, &place);
        if fetches {
            run_interior(self, &pieces);
        }
        self.receive(&pieces, &place);

        let neutral = statement.operator().and_then(|function| self.program.neutral(function));
        let dtype = self.program.dtype(statement.body);
        let start = self.program.constant(neutral.unwrap_or(crate::Scalar::zero(dtype)));
        let reducer = statement.reducer.as_ref().map(|reducer| self.partial_reducer(reducer));
        let edge =
            Statement { tensor: sent, base: Base::Fill(start), reducer, ..statement.clone() };
        if interior.is_some() {
            let filled = self.program.copy(sent, dtype);
            self.emit(Step::Define(Statement {
                tensor: sent,
                body: start,
                place: place.clone(),
                ..filled
            }));
            sent = self.edges(edge, &mut pieces, &[sent])[0];
        } else {
            self.all_rows(edge, &pieces);
        }
        let sent = self.program.value_of(sent);
        self.exchange(self.depth(), Exchange::Return, &[&args[..], &[sent]].concat(), &[], &place);
        if !fetches {
            run_interior(self, &pieces);
        }

        let arrived = self.dense_like(whole, arrivals.clone());
        self.exchange(self.depth(), Exchange::Collect, &args, &[arrived], &place);
        let mut ranges: Vec<Range> = self.program.axes(&arrivals);
        let at = Args::from_iter(ranges.iter().map(|range| self.program.index(range.index)));
        let mut target = at.clone();
        target[layout.axis] = self.program.add(Op::Read(places), &[at[layout.axis]], &place);
        let (has_points, zero) = (self.has_points(&statement), self.program.int(0));
        for (axis, coordinate) in fixed {
            (target[axis], ranges[axis].end) =
                (coordinate, self.choice(has_points, ranges[axis].end, zero));
        }
        let (tensor, body) =
            (self.dense_like(whole, shape), self.program.add(Op::Read(arrived), &at, &place));
        self.emit(Step::Define(Statement { tensor, base, ranges, target, body, ..statement }));
        self.set_split(whole, layout, tensor);
        Ok(())
    }
}
