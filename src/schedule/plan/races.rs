//! Proves that no two threads touch one element while one of them writes it.
//!
//! It takes nothing from the passes that chose the loops: only the nests, and where each tensor lives.
//! Threads share out the `split` index of each nest of a run, and the run ends with a barrier. So it is
//! enough that no write meets any access to its memory at another value of that index. A nest whose
//! chunks each have a copy of the target must not read what it writes at all.

use super::{Action, Grid, Method, Nest, Schedule};
use crate::error::{Error, Result, error};
use crate::ir::dependence::{Pairs, Reference, Scalars};
use crate::ir::{Expr, IndexId, TensorId};
use crate::limits::with_stack;
use crate::tensor::Tag;

/// One read or write in a nest.
struct Touch<'a> {
    nest: &'a Nest,
    tensor: TensorId,
    subscripts: &'a [Expr],
    verb: &'static str,
}

impl Touch<'_> {
    fn reference(&self) -> Reference<'_> {
        Reference { subscripts: self.subscripts, ranges: &self.nest.ranges }
    }
}

fn writes(nest: &Nest) -> impl Iterator<Item = Touch<'_>> {
    nest.writes.iter().map(move |write| Touch {
        nest,
        tensor: write.tensor,
        subscripts: &write.target,
        verb: "write",
    })
}

impl Schedule {
    pub fn check_races(&self) -> Result<()> {
        let (scalars, routines) =
            (&mut Scalars::default(), self.routines.iter().map(|routine| &routine.1.actions));
        routines.chain([&self.actions]).try_for_each(|actions| self.check_actions(actions, scalars))
    }

    fn check_actions(&self, actions: &[Action], scalars: &mut Scalars) -> Result<()> {
        for action in actions {
            match action {
                Action::Scalar(scalar, value) => scalars.define(&self.program, *scalar, *value),
                Action::Run(nests) => self.check_run(nests, scalars)?,
                Action::Repeat(header, ..) => scalars.enter_loop(header.counter, header.range),
                _ => {}
            }
            action
                .bodies()
                .iter()
                .try_for_each(|body| with_stack(|| self.check_actions(&body.actions, scalars)))?;
            if let Action::Repeat(..) = action {
                scalars.leave_loop();
            }
        }
        Ok(())
    }

    fn check_run(&self, run: &[Nest], scalars: &Scalars) -> Result<()> {
        // Each chunk of a scalar has a result of its own.
        if let Some(grid) = &run[0].grid {
            return self.check_grid(&run[0], grid, scalars);
        }
        if run[0].split.is_none() || run[0].target().is_empty() {
            return Ok(());
        }
        let (program, mut touches) = (&self.program, Vec::new());
        for nest in run {
            touches.extend(self.reads(nest));
            touches.extend(writes(nest).filter(|_| !nest.has_copies));
        }
        let memories: Vec<_> = touches.iter().map(|touch| self.memory(touch.tensor)).collect();
        for write in run.iter().flat_map(writes) {
            self.check_tag(&write)?;
            let memory = self.memory(write.tensor);
            for (other, _) in touches.iter().zip(&memories).filter(|&(_, &other)| other == memory) {
                let splits =
                    write.nest.split.zip(other.nest.split).filter(|_| !write.nest.has_copies);
                let pairs = splits.map_or(Pairs::All, |splits| Pairs::Differing(splits.into()));
                if program.may_meet(scalars, [write.reference(), other.reference()], pairs) {
                    return Err(self.race(&write, other, write.nest.split));
                }
            }
        }
        Ok(())
    }

    /// Work items differ in their indices. Those that share a scatter write elsewhere first, but must still read nothing that it writes.
    fn check_grid(&self, nest: &Nest, grid: &Grid, scalars: &Scalars) -> Result<()> {
        let lanes = if let Method::Whole { lanes } = grid.method { lanes } else { None };
        let is_scatter = matches!(grid.method, Method::Scatter { .. });
        for write in writes(nest) {
            for other in self
                .reads(nest)
                .chain(writes(nest))
                .filter(|other| self.memory(other.tensor) == self.memory(write.tensor))
            {
                let apart = grid.items.iter().copied().chain(lanes).map(Some);
                for index in apart.chain((is_scatter && other.verb == "read").then_some(None)) {
                    let pairs = index.map_or(Pairs::All, |index| Pairs::Differing([index; 2]));
                    if self.program.may_meet(scalars, [write.reference(), other.reference()], pairs)
                    {
                        return Err(self.race(&write, &other, index));
                    }
                }
            }
        }
        Ok(())
    }

    fn reads<'a>(&'a self, nest: &'a Nest) -> impl Iterator<Item = Touch<'a>> {
        let read = move |(read, tensor): (Expr, _)| Touch {
            nest,
            tensor,
            subscripts: self.program.graph[read].subscripts(),
            verb: "read",
        };
        self.program.accesses(nest.roots()).into_iter().map(read)
    }

    /// Refuses a parallel tag that the schedule could not follow.
    fn check_tag(&self, &Touch { nest, tensor, subscripts, .. }: &Touch<'_>) -> Result<()> {
        let (graph, data) = (&self.program.graph, &self.program.tensors[tensor]);
        let Some(Tag::Parallel(axis)) =
            data.tag.filter(|_| !nest.has_copies && tensor == nest.tensor())
        else {
            return Ok(());
        };
        if subscripts.get(axis).zip(nest.split).is_none_or(|(&at, split)| {
            graph[at].indices.contains(&split) || graph[at].indices.is_empty()
        }) {
            return Ok(());
        }
        let reason = match nest {
            Nest { traversal: Some(_), .. } => "its loop is inside a sparse one",
            Nest { scan: Some(_), .. } => "it is scanned along",
            _ => "its loop is inside one that a range depends on",
        };
        Err(error!(
            Unsupported,
            "axis {axis} of `{}` cannot be shared out, because {reason}", data.name
        )
        .at(&nest.place))
    }

    #[cold]
    fn race(&self, write: &Touch<'_>, other: &Touch<'_>, index: Option<IndexId>) -> Error {
        let program = &self.program;
        let [first, second] = [write, other].map(|touch| {
            format!("{}[{}]", program.tensor_label(touch.tensor), program.texts(touch.subscripts))
        });
        let (index, verb) = (index.map_or("", |index| &program.indices[index]), other.verb);
        let message = format!(
            "threads cannot share out `{index}`: the write of `{first}` at one value of it may meet the {verb} of `{second}` at another"
        );
        match program.tensors[write.tensor].tag {
            Some(Tag::Parallel(_)) => error!(Unsupported, "{message}").with_help(
                "remove the parallel tag, or give it an axis whose subscript is one index",
            ),
            _ => error!(Internal, "{message}"),
        }
        .at(&write.nest.place)
    }
}
