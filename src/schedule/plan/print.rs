//! Prints a schedule.

use std::fmt::{self, Display, Formatter};

use super::{
    Action, Body, Bound, Buffer, Collection, Grid, LevelIterator, LoopKind, Method, Nest, Schedule,
    Stretch, Write,
};
use crate::error::list;
use crate::ir::{Callee, Expr, Requirement, TensorId};

impl Schedule {
    fn print_buffer(&self, f: &mut Formatter<'_>, tensor: TensorId) -> fmt::Result {
        write!(
            f,
            "buffer {}: {} ",
            self.program.tensor_label(tensor),
            self.program.shape_text(tensor)
        )?;
        match self.buffers[&tensor] {
            Buffer::Output(position) => writeln!(f, "in output {position}"),
            Buffer::Scratch => writeln!(f, "in scratch"),
            Buffer::Tile(axis) => writeln!(f, "as one tile along axis {axis}"),
            Buffer::InPlace(old) => writeln!(f, "in place of {}", self.program.tensor_label(old)),
            Buffer::Passed => writeln!(f, "passed"),
        }
    }

    fn merge_text(&self, nest: &Nest, depth: usize, takes_runs: bool) -> String {
        let iterators = nest.traversal.iter().flat_map(|traversal| traversal.iterators.values());
        let is_sparse = |iterator: &LevelIterator| {
            let storage = self.program.tensors[iterator.tensor].ty.storage.as_ref();
            storage.is_some_and(|storage| !storage.tiers[iterator.level].is_full())
        };
        let levels = iterators
            .filter(|iterator| iterator.depth == depth + 1 && is_sparse(iterator))
            .map(|iterator| {
                let verb = match iterator.steps {
                    true if takes_runs => "runs of",
                    true => "steps",
                    false => "searches",
                };
                format!(
                    "{verb} {} level {}",
                    self.program.tensor_label(iterator.tensor),
                    iterator.level
                )
            });
        list(["merge".into()].into_iter().chain(levels))
    }

    fn grid_text(&self, grid: &Grid) -> String {
        let method = match &grid.method {
            Method::Whole { lanes: None } => "",
            Method::Whole { lanes: Some(_) } => ", in lanes",
            Method::Parts(_) | Method::Scan => ", in parts if long",
            Method::Rows(_) => ", long rows in windows",
            Method::Scatter { sorted: None, .. } => ", into copies",
            Method::Scatter { copies: None, .. } => ", sorted",
            Method::Scatter { .. } => ", into copies or sorted",
        };
        let tiles = grid
            .tiles
            .as_ref()
            .map(|tiles| list(tiles.sides.map(|side| &self.program.indices[side])));
        tiles.map_or(method.into(), |sides| format!("{method}, in tiles of ({sides}) if large"))
    }

    fn print_nest(
        &self,
        f: &mut Formatter<'_>,
        nest: &Nest,
        mut indent: String,
        tiled: bool,
    ) -> fmt::Result {
        let program = &self.program;
        let mut lines = String::new();
        let text = |write: &Write| {
            format!(
                "{}[{}]",
                program.tensor_label(write.tensor),
                list(program.render(&write.target, &indent, &mut lines))
            )
        };
        let (target, totals) = (
            list(nest.writes.iter().map(text)),
            list((0..nest.writes.len()).map(|at| format!("${at}"))),
        );
        f.write_str(&lines)?;
        if let Some(grid) = &nest.grid {
            writeln!(f, "{indent}on the device{}", self.grid_text(grid))?;
        }
        if nest.product.is_some() {
            writeln!(f, "{indent}matrix product if large, else")?;
        }
        if let Some(traversal) = nest
            .traversal
            .as_ref()
            .filter(|traversal| program.as_const(traversal.support).is_none())
        {
            writeln!(f, "{indent}where {}", program.extent_text(traversal.support))?;
        }
        for depth in 0..=nest.loops.len() {
            if let Some(writes) = nest.sparse_writes().filter(|writes| {
                writes.collection != Collection::InOrder && writes.ordered == depth
            }) {
                let how = match writes.collection {
                    Collection::Dense => "in a dense workspace",
                    Collection::Hashed => "in a hashed workspace",
                    _ => "by insertion",
                };
                writeln!(f, "{indent}{how}")?;
            }
            if let Some(reduction) = nest.reduction.as_ref().filter(|_| depth == nest.fold_depth) {
                let (verb, stored) =
                    if nest.scan.is_some() { ("scan", "the first") } else { ("fold", &target[..]) };
                let start =
                    reduction.start.as_ref().map_or(stored.into(), |start| program.texts(start));
                match reduction.factor.map(|factor| program.extent_text(factor)) {
                    Some(factor) => {
                        writeln!(f, "{indent}{target} = {start} + {factor} * fold $0 from 0")?
                    }
                    None => writeln!(f, "{indent}{target} = {verb} {totals} from {start}")?,
                }
                indent += "  ";
            }
            let Some(each) = nest.loops.get(depth) else { break };
            let kind = match each.kind {
                LoopKind::Serial => "serial".into(),
                LoopKind::Block(size) => format!("blocks of {size}"),
                LoopKind::Jam(count) => format!("jam {count}"),
                LoopKind::Vector(count) => format!("vector x{count}"),
                LoopKind::Merge(stretch) => self.merge_text(nest, depth, stretch != Stretch::Apart),
            };
            let range = match nest.ranges.iter().find(|range| range.index == each.index) {
                Some(&range) if !tiled || nest.split != Some(each.index) => {
                    program.range_text(range)
                }
                _ => format!("{} in tile", program.indices[each.index]),
            };
            let parallel = match !tiled && nest.split == Some(each.index) {
                _ if nest.grid.as_ref().is_some_and(|grid| grid.items.contains(&each.index)) => {
                    "items, "
                }
                true if nest.has_copies => "parallel into copies, ",
                true => "parallel, ",
                false => "",
            };
            let skips = match (each.skips, &each.gap) {
                (_, Some(_)) => ", folds gaps",
                (true, _) => ", skips",
                _ => "",
            };
            writeln!(f, "{indent}for {range} ({parallel}{kind}{skips})")?;
            indent += "  ";
        }
        lines.clear();
        let body = list(program.render(&nest.values, &indent, &mut lines));
        let checks =
            nest.bounds.values().chain(nest.writes.iter().map(|write| &write.bounds)).flatten();
        let checked = checks.filter(|bound| **bound == Bound::Each).count();
        let note = if checked > 0 {
            format!("  // subscripts tested here: {checked}")
        } else {
            String::new()
        };
        let left = if nest.reduction.is_some() { &totals } else { &target };
        writeln!(f, "{lines}{indent}{left} = {body}{note}")
    }
}

impl Schedule {
    fn print_body(&self, f: &mut Formatter<'_>, body: &Body, indent: &str) -> fmt::Result {
        let indent = format!("{indent}  ");
        body.actions.iter().try_for_each(|action| self.print_action(f, action, &indent))?;
        writeln!(f, "{indent}give {}", self.program.texts(&body.results))
    }

    fn print_action(&self, f: &mut Formatter<'_>, action: &Action, indent: &str) -> fmt::Result {
        let program = &self.program;
        let (label, text) = (
            |tensor: &TensorId| program.tensor_label(*tensor),
            |expr: &Expr| program.extent_text(*expr),
        );
        if !matches!(action, Action::Run(nests) if nests.len() == 1) {
            f.write_str(indent)?;
        }
        match action {
            Action::Require(Requirement { extents: [a, b], .. }) => {
                writeln!(f, "require {} == {}", text(a), text(b))
            }
            Action::Limit(range, _) => writeln!(f, "limit {}", program.range_text(*range)),
            Action::Acquire(tensor, _) => self.print_buffer(f, *tensor),
            Action::Release(tensor) => writeln!(f, "release {}", label(tensor)),
            Action::Convert(conversion) => {
                writeln!(
                    f,
                    "convert {} to {}",
                    program.source_text(conversion),
                    label(&conversion.tensor)
                )
            }
            Action::Scalar(tensor, value) => writeln!(f, "{} = {}", label(tensor), text(value)),
            Action::Store { write: Write { tensor, target, .. }, value, .. } => {
                writeln!(f, "{}[{}] = {}", label(tensor), program.texts(target), text(value))
            }
            Action::Run(nests) if nests.len() == 1 => {
                self.print_nest(f, &nests[0], indent.into(), false)
            }
            Action::Run(nests) => {
                writeln!(f, "for each tile (parallel)")?;
                nests
                    .iter()
                    .try_for_each(|nest| self.print_nest(f, nest, format!("{indent}  "), true))
            }
            Action::Segment(ports, body) => {
                writeln!(
                    f,
                    "segment, to {:?}",
                    Vec::from_iter(ports.leaps.iter().map(|leap| leap.next))
                )?;
                self.print_body(f, body, indent)
            }
            Action::Branch { test, arms, results } => {
                writeln!(f, "({}) = if {}", list(results.iter().map(label)), text(test))?;
                self.print_body(f, &arms[0], indent)?;
                writeln!(f, "{indent}else")?;
                self.print_body(f, &arms[1], indent)
            }
            Action::Repeat(header, body, pace) => {
                let mark = pace
                    .together
                    .map_or(String::new(), |copies| format!(" (independent x{copies})"));
                let (carried, [start, end]) =
                    (list(header.carried.iter().map(label)), header.range.each_ref().map(text));
                let kind = if header.is_conditional { "while" } else { "loop" };
                writeln!(
                    f,
                    "({carried}) = {kind} {} in {start}..{end}{mark} from ({})",
                    label(&header.counter),
                    program.texts(&header.initial)
                )?;
                self.print_body(f, body, indent)
            }
            Action::Call(call) => {
                let (results, callee) =
                    (list(call.results.iter().map(label)), program.callee_label(call.callee));
                writeln!(f, "({results}) = call {callee}({})", program.texts(&call.args))
            }
        }
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (routine, body) in &self.routines {
            writeln!(f, "routine {}", self.program.callee_label(Callee::Routine(*routine)))?;
            self.print_body(f, body, "")?;
        }
        self.actions.iter().try_for_each(|action| self.print_action(f, action, ""))
    }
}
