//! Makes the plan by which a statement's subscripts reach other ranks' slabs.

use super::Sharder;
use super::cuts::CutId;
use super::operands::Naming;
use super::pieces::{Frame, Piece, Redirects};
use super::scope::Recipe;
use crate::error::Place;
use crate::exchange::Exchange;
use crate::ir::{Args, Expr, IndexId, ListPart, Op, Outside, Range, Statement, Step, TensorId};
use crate::tensor::{DType, Format};
use crate::world::Prim;

/// Subscripts along one sharded axis, which share a window.
pub(super) struct Group {
    pub cut: CutId,
    pub extent: Expr,
    pub subscripts: Vec<(Expr, Naming)>,
}

pub(super) struct Plan {
    pub site: Expr,
    /// The rows that name only this rank's slabs.
    pub interior: [Expr; 2],
    pub groups: Vec<PlannedGroup>,
}

pub(super) struct PlannedGroup {
    /// The extent of the window.
    pub slots: Expr,
    /// How many of this rank's slabs are named, once for each rank that names them, and where they are in its block.
    pub asked: Expr,
    pub places: TensorId,
    positions: Vec<Position>,
}

/// Where a subscript's slab is, in terms of the frame's rows.
struct Position {
    /// In the block, for the interior.
    inner: Expr,
    /// Its slot is in this tensor, at these subscripts.
    slots: TensorId,
    at: Args,
    /// What to take off the first of those, before the interior and after it.
    skips: Option<[Expr; 2]>,
}

impl Sharder<'_> {
    /// An index of the tensors of subscripts.
    pub(super) fn axis(&mut self, number: usize) -> Expr {
        while self.axes.len() <= number {
            self.axes.push(self.program.indices.push(format!("s{}", self.axes.len()).into()));
        }
        self.program.index(self.axes[number])
    }

    /// A tensor of subscripts, from a body in the sharder's axes.
    fn subscripts(&mut self, body: Expr, shape: Args, place: &Place) -> TensorId {
        let body = self.harmless(body);
        let recipe = [&[body], &shape[..]].concat();
        let depth = self.hoisted(&recipe);
        let made = self.once(Recipe::Subscripts(recipe), depth, |this| {
            let (_, start) = (this.axis(shape.len()), this.program.int(0));
            let axes = this.axes[..shape.len()].to_vec();
            let ranges = axes.iter().zip(&shape).map(|(&index, &end)| Range { index, start, end });
            let statement =
                this.program.define("subscripts".into(), &axes, ranges.collect(), None, body);
            let tensor = statement.tensor;
            this.program.tensors[tensor].format = Format::dense();
            if this.is_steady(&[&[body], &shape[..]].concat()) {
                this.steady.insert(tensor);
            }
            this.emit_at(depth, Step::Define(Statement { place: place.clone(), ..statement }));
            vec![tensor]
        });
        made[0]
    }

    /// The values of a subscript at all points, the axis of their rows, and where a point finds its own.
    fn at_points(
        &mut self,
        statement: &Statement,
        frame: Option<(&Frame, &Redirects)>,
        subscript: Expr,
    ) -> (TensorId, usize, Args) {
        let order = self.program.natural_axes(statement, subscript);
        let mut ranges = Vec::from_iter(order.iter().map(|&index| statement.range(index)));
        let (mut body, mut shape, mut at, mut row_axis) = (subscript, Args::new(), Args::new(), 0);
        match frame {
            Some((frame, aligned)) => {
                body = self.localised(subscript, Some(frame), &aligned.unchecked());
                row_axis =
                    order.iter().position(|&index| index == frame.index).expect("it has rows");
                [ranges[row_axis].start, ranges[row_axis].end] = frame.rows;
            }
            None => {
                (shape, at) = ([self.program.int(1)][..].into(), [self.program.int(0)][..].into())
            }
        }
        let mut moved: Vec<(IndexId, Expr)> = Vec::new();
        for Range { index, start, end } in ranges {
            let (own, axis) = (self.program.index(index), self.axis(shape.len()));
            moved.push((index, self.add(axis, start)));
            at.push(self.sub(own, start));
            shape.push(self.length([start, end]));
        }
        let body = self.program.substitute(body, |_, op| {
            moved.iter().find(|moved| op == Op::Index(moved.0)).map(|moved| moved.1)
        });
        (self.subscripts(body, shape, &statement.place), row_axis, at)
    }

    /// The rows in which all lines stay in their blocks.
    fn lined_interior(&mut self, frame: &Frame, groups: &[Group]) -> [Expr; 2] {
        let end = self.prim(Prim::Max, frame.rows[0], frame.rows[1]);
        let mut rows = [frame.rows[0], end];
        for group in groups {
            let (first, length) =
                (self.cut(group.cut).first, self.owned_length(group.cut, group.extent));
            let block = [first, self.add(first, length)];
            for (_, naming) in &group.subscripts {
                if let Naming::Line(line) = naming {
                    let inner = self.inner_rows(line, frame, block);
                    self.narrow(&mut rows, inner);
                }
            }
        }
        let start = self.prim(Prim::Min, rows[0], end);
        let start = self.named("interior", start);
        let end = self.prim(Prim::Max, rows[1], start);
        [start, self.named("interior", end)]
    }

    /// Without a frame, all ranks name the same slabs. Unless the statement `has_interior`, all its rows go through the windows.
    pub(super) fn plan(
        &mut self,
        statement: &Statement,
        frame: Option<(&Frame, &Redirects)>,
        groups: &[Group],
        has_interior: bool,
        subject: &str,
    ) -> Plan {
        let (zero, place) = (self.program.int(0), &statement.place);
        let rows = frame.map_or([zero; 2], |frame| frame.0.rows);
        let has_lines = matches!(groups[0].subscripts[0].1, Naming::Line(_));
        let lined =
            frame.filter(|_| has_lines && has_interior).map(|it| self.lined_interior(it.0, groups));
        let interior = lined.unwrap_or([rows[0]; 2]);

        let mut args = vec![self.number((has_interior && !has_lines).into()), rows[0], rows[1]];
        args.push(self.number(groups.len()));
        let (mut sources, mut is_steady) = (Vec::new(), self.is_steady(&rows));
        for group in groups {
            let head = [
                &self.cut_args(group.cut)[..],
                &[group.extent, self.number(group.subscripts.len())],
            ]
            .concat();
            is_steady &= self.is_steady(&head);
            args.extend(head);
            for (subscript, naming) in &group.subscripts {
                let mut row_axis = 0;
                let (source, shape, position) = match (naming, frame) {
                    (Naming::Line(line), Some((frame, _))) => {
                        let edges = [[rows[0], interior[0]], [interior[1], rows[1]]];
                        let [front, back] = edges.map(|rows| self.sums(line, frame, rows));
                        let (at, length) = (self.axis(0), self.add(front[1], back[1]));
                        let skips = [front[0], self.sub(back[0], front[1])];
                        let is_front = self.prim(Prim::Lt, at, front[1]);
                        let skip = self.choice(is_front, skips[0], skips[1]);
                        let sum = self.add(at, skip);
                        let body = self
                            .program
                            .substitute(line.function, |expr, _| (expr == at).then_some(sum));
                        let source = self.subscripts(body, [length][..].into(), place);
                        let sum = self.localised(line.sum, Some(frame), &Redirects::default());
                        let shift = self.sub(line.shift, self.cut(group.cut).first);
                        let shift = self.named("shift", shift);
                        (source, None, (Some(self.add(sum, shift)), [sum][..].into(), Some(skips)))
                    }
                    (&Naming::Entries(entry), Some((frame, aligned))) => {
                        let entry = self.localised(entry, Some(frame), aligned);
                        let node = self.program.graph[entry].clone();
                        let matrix = node.op.accessed().expect("it is an access");
                        let count = self.program.add(Op::List(matrix, ListPart::Count), &[], place);
                        let at = self.program.add(
                            Op::Position(matrix, Outside::Fails),
                            &node.args,
                            place,
                        );
                        (matrix, Some(self.offset(count, 1)), (None, [at][..].into(), None))
                    }
                    _ => {
                        let (source, at);
                        (source, row_axis, at) = self.at_points(statement, frame, *subscript);
                        (source, None, (None, at, None))
                    }
                };
                is_steady &= shape.is_none() && self.steady.contains(&source);
                args.extend([self.number(row_axis), self.program.value_of(source)]);
                let own = &self.program.tensors[source].shape;
                sources.push((shape.map_or(own.clone(), |count| [count][..].into()), position));
            }
        }

        let depth = self.hoisted(&args);
        let made = self.once(Recipe::Plan(args.clone()), depth, |this| {
            let (mut results, mut shapes) =
                (vec![this.integer("interior"), this.integer("interior")], sources.iter());
            for group in groups {
                let (slots, asked) = (this.integer("slots"), this.integer("asked"));
                let shape = [this.program.value_of(asked)][..].into();
                results.extend([
                    slots,
                    asked,
                    this.program.temporary("places".into(), DType::I64, shape),
                ]);
                for (shape, _) in shapes.by_ref().take(group.subscripts.len()) {
                    let bounds =
                        [this.owned_length(group.cut, group.extent), this.program.value_of(slots)];
                    for (name, bound) in ["positions", "slots"].into_iter().zip(bounds) {
                        let table = this.program.temporary(name.into(), DType::U32, shape.clone());
                        this.program.tensors[table].bound = Some(bound);
                        results.push(table);
                    }
                }
            }
            let site = this.site(place, format!("the plan for {subject}"));
            let head = [site, this.number(is_steady.into())];
            this.exchange(depth, Exchange::Plan, &[&head, &args[..]].concat(), &results, place);
            let (step, _) = this.program.named("plan".into(), site);
            results.extend(step.defined());
            this.emit_at(depth, step);
            results
        });

        let (mut made, mut sources) = (made.into_iter(), sources.into_iter());
        let mut next = || made.next().expect("the plan gives it");
        let found = [next(), next()].map(|bound| self.program.value_of(bound));
        let mut planned = Vec::new();
        for group in groups {
            let [slots, asked] = [next(), next()].map(|count| self.program.value_of(count));
            let (places, mut positions) = (next(), Vec::new());
            for (_, (inner, at, skips)) in sources.by_ref().take(group.subscripts.len()) {
                let (positions_in_block, slots) = (next(), next());
                let inner = inner.unwrap_or_else(|| self.slot(positions_in_block, &at, place));
                positions.push(Position { inner, slots, at, skips });
            }
            planned.push(PlannedGroup { slots, asked, places, positions });
        }
        Plan {
            site: self.program.value_of(next()),
            interior: lined.unwrap_or(found),
            groups: planned,
        }
    }

    /// The first of the sums that a line has in some rows, and their number.
    fn sums(
        &mut self,
        line: &super::interior::Line,
        frame: &Frame,
        [start, end]: [Expr; 2],
    ) -> [Expr; 2] {
        let rows = [start, self.offset(end, -1)];
        let [first, last] = [0, 1].map(|side| {
            let row = self.add(rows[side], frame.offset);
            let sum = self.scaled(row, line.slope);
            self.add(sum, line.reach[side])
        });
        let (after, zero) = (self.offset(last, 1), self.program.int(0));
        let (has_rows, count) = (self.prim(Prim::Lt, start, end), self.length([first, after]));
        let count = self.choice(has_rows, count, zero);
        [self.named("sum", first), self.named("sums", count)]
    }

    fn slot(&mut self, slots: TensorId, at: &[Expr], place: &Place) -> Expr {
        let slot = self.program.add(Op::Read(slots), at, place);
        self.program.cast(slot, DType::I64)
    }

    /// Where a piece finds the slab that one subscript of a group names.
    pub(super) fn position(
        &mut self,
        group: &PlannedGroup,
        number: usize,
        piece: Piece,
        place: &Place,
    ) -> Expr {
        let Position { inner, slots, ref at, skips } = group.positions[number];
        let Piece::Edge { is_front } = piece else { return inner };
        let mut at = at.clone();
        if let Some([front, back]) = skips {
            let skip = self.choice(is_front, front, back);
            let skip = self.named("skip", skip);
            at[0] = self.sub(at[0], skip);
        }
        self.slot(slots, &at, place)
    }
}
