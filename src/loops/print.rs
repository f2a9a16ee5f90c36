//! Prints the loop IR.

use std::fmt::{self, Display, Formatter};

use super::{Action, Bound, Descent, Home, LoopKind, Nest, Plan, Stretch};
use crate::error::list;
use crate::ir::{Conversion, TensorId};
use crate::tensor::Level;

impl Plan {
    fn print_home(&self, f: &mut Formatter<'_>, tensor: TensorId) -> fmt::Result {
        write!(
            f,
            "buffer {}: {} ",
            self.program.tensor_label(tensor),
            self.program.shape_text(tensor)
        )?;
        match self.homes[&tensor] {
            Home::Output(position) => writeln!(f, "in output {position}"),
            Home::Scratch(slot) => writeln!(f, "in scratch {slot}"),
            Home::Tile { slot, axis } => {
                writeln!(f, "as one tile along axis {axis}, in slot {slot}")
            }
            Home::InPlace(old) => writeln!(f, "in place of {}", self.program.tensor_label(old)),
        }
    }

    fn merge_text(&self, nest: &Nest, depth: usize, takes_runs: bool) -> String {
        let descents = nest.traversal.iter().flat_map(|traversal| traversal.descents.values());
        let is_sparse = |descent: &Descent| {
            let storage = self.program.tensors[descent.tensor].ty.storage.as_ref();
            storage.is_some_and(|storage| storage.tiers[descent.level].level != Level::Dense)
        };
        let levels = descents
            .filter(|descent| descent.depth == depth + 1 && is_sparse(descent))
            .map(|descent| {
                let verb = match descent.steps {
                    true if takes_runs => "runs of",
                    true => "steps",
                    false => "searches",
                };
                format!(
                    "{verb} {} level {}",
                    self.program.tensor_label(descent.tensor),
                    descent.level
                )
            });
        list(["merge".into()].into_iter().chain(levels))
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
        let target = program.render(&nest.target, &indent, &mut lines);
        let target = format!("{}[{}]", program.tensor_label(nest.tensor), list(target));
        f.write_str(&lines)?;
        if nest.product.is_some() {
            writeln!(f, "{indent}matrix product if large, else")?;
        }
        if let Some(traversal) =
            nest.traversal.as_ref().filter(|own| program.as_const(own.support).is_none())
        {
            writeln!(f, "{indent}where {}", program.extent_text(traversal.support))?;
        }
        for depth in 0..=nest.loops.len() {
            if let Some(writes) =
                nest.writes().filter(|writes| writes.has_workspace() && writes.ordered == depth)
            {
                writeln!(
                    f,
                    "{indent}in a {} workspace",
                    if writes.is_spread { "dense" } else { "hashed" }
                )?;
            }
            if let Some(reduction) = nest.reduction.as_ref().filter(|_| depth == nest.fold_depth) {
                let start =
                    reduction.start.map_or(target.clone(), |start| program.extent_text(start));
                writeln!(f, "{indent}{target} = fold $0 from {start}")?;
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
            let parallel = if !tiled && nest.split == Some(each.index) { "parallel, " } else { "" };
            let skips = match (each.skips, each.gap) {
                (_, Some(_)) => ", folds gaps",
                (true, _) => ", skips",
                _ => "",
            };
            writeln!(f, "{indent}for {range} ({parallel}{kind}{skips})")?;
            indent += "  ";
        }
        lines.clear();
        let body = program.render(&[nest.body], &indent, &mut lines).remove(0);
        let checks = nest.bounds.values().chain([&nest.target_bounds]).flatten();
        let checked = checks.filter(|bound| matches!(bound, Bound::Edge | Bound::Each)).count();
        let note = if checked > 0 {
            format!("  // subscripts tested here: {checked}")
        } else {
            String::new()
        };
        let left = if nest.reduction.is_some() { "$0" } else { &target };
        writeln!(f, "{lines}{indent}{left} = {body}{note}")
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let program = &self.program;
        for action in &self.actions {
            match action {
                Action::Require(requirement) => {
                    let [a, b] = requirement.extents.map(|extent| program.extent_text(extent));
                    writeln!(f, "require {a} == {b}")?;
                }
                Action::Limit(range, _) => writeln!(f, "limit {}", program.range_text(*range))?,
                Action::Acquire(tensor, _) => self.print_home(f, *tensor)?,
                Action::Convert(Conversion { tensor, source, .. }) => writeln!(
                    f,
                    "convert {} to {}",
                    program.tensor_label(*source),
                    program.tensor_label(*tensor)
                )?,
                Action::Scalar(tensor, value) => {
                    writeln!(
                        f,
                        "{} = {}",
                        program.tensor_label(*tensor),
                        program.extent_text(*value)
                    )?;
                }
                Action::Run(nests) if nests.len() == 1 => {
                    self.print_nest(f, &nests[0], String::new(), false)?
                }
                Action::Run(nests) => {
                    writeln!(f, "for each tile (parallel)")?;
                    nests
                        .iter()
                        .try_for_each(|nest| self.print_nest(f, nest, "  ".into(), true))?;
                }
            }
        }
        Ok(())
    }
}
