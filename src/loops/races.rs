//! Proves that no two threads touch one element while one of them writes it.
//!
//! It takes nothing from the passes that chose the loops: only the nests, and where each tensor lives.
//! Threads share out the `split` index of each nest of a run, and the run ends with a barrier. So it is
//! enough that whatever touches written memory does so in one slice for each value of that index.
//! A nest whose shares each have a copy of the target must not read that memory in any other way.

use super::{Action, Home, Nest, Plan};
use crate::error::{Error, Result, error};
use crate::ir::{Expr, Linear, TensorId};
use crate::tensor::Tag;

/// One read or write in a nest.
struct Touch<'a> {
    nest: &'a Nest,
    tensor: TensorId,
    subscripts: &'a [Expr],
}

impl Plan {
    pub fn check_races(&self) -> Result<()> {
        let mut pending: Vec<_> = self
            .routines
            .iter()
            .flat_map(|routine| &routine.1.actions)
            .chain(&self.actions)
            .collect();
        while let Some(action) = pending.pop() {
            pending.extend(action.bodies().iter().flat_map(|body| &body.actions));
            if let Action::Run(nests) = action {
                nests.iter().try_for_each(|nest| self.check_nest(nest, nests))?;
            }
        }
        Ok(())
    }

    /// The first tensor in the same memory.
    fn memory(&self, mut tensor: TensorId) -> TensorId {
        while let Some(&Home::InPlace(old)) = self.homes.get(&tensor) {
            tensor = old;
        }
        tensor
    }

    /// The subscript on an axis as `coefficient × split + offset`, if it uses no other index.
    fn slice(&self, touch: &Touch<'_>, axis: usize) -> Option<(i64, Linear)> {
        let affine = self.program.affine(*touch.subscripts.get(axis)?)?;
        let &[(index, coefficient)] = &affine.terms[..] else { return None };
        (Some(index) == touch.nest.split).then_some((coefficient, affine.offset))
    }

    fn check_nest(&self, nest: &Nest, run: &[Nest]) -> Result<()> {
        let (program, write) =
            (&self.program, Touch { nest, tensor: nest.tensor, subscripts: &nest.target });
        // Each share of a scalar has a result of its own.
        let Some(split) = nest.split.filter(|_| !nest.target.is_empty()) else { return Ok(()) };
        let memory = self.memory(nest.tensor);
        if nest.has_copies {
            let reads = program.accesses(run.iter().flat_map(Nest::roots));
            return match reads.into_iter().find(|read| self.memory(read.1) == memory) {
                Some((read, tensor)) => Err(self.race(
                    &write,
                    &Touch { nest, tensor, subscripts: program.graph[read].subscripts() },
                    "read",
                )),
                None => Ok(()),
            };
        }
        let data = &program.tensors[nest.tensor];
        if let Some(Tag::Parallel(axis)) = data.tag
            && nest.traversal.is_some()
            && nest.target.get(axis).is_some_and(|&at| !program.graph[at].indices.contains(&split))
        {
            return Err(error!(
                Unsupported,
                "axis {axis} of `{}` cannot be shared out, because its loop is inside a sparse one",
                data.name
            )
            .at(&nest.place));
        }
        let mut axes: Vec<_> =
            (0..nest.target.len()).filter(|&axis| self.slice(&write, axis).is_some()).collect();
        if axes.is_empty() {
            return Err(self.race(&write, &write, "write"));
        }
        for other in run {
            let reads = program
                .accesses(other.roots())
                .into_iter()
                .map(|(read, tensor)| (tensor, program.graph[read].subscripts(), "read"));
            for (tensor, subscripts, verb) in
                reads.chain([(other.tensor, &other.target[..], "write")])
            {
                let touch = Touch { nest: other, tensor, subscripts };
                if self.memory(tensor) == memory {
                    axes.retain(|&axis| self.slice(&touch, axis) == self.slice(&write, axis));
                }
                if axes.is_empty() {
                    return Err(self.race(&write, &touch, verb));
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn race(&self, write: &Touch<'_>, other: &Touch<'_>, verb: &str) -> Error {
        let program = &self.program;
        let [first, second] = [write, other].map(|touch| {
            format!("{}[{}]", program.tensor_label(touch.tensor), program.texts(touch.subscripts))
        });
        let index = write.nest.split.map_or("", |index| &program.indices[index]);
        let message = format!(
            "threads cannot share out `{index}`: the write of `{first}` at one value of it may meet the {verb} of `{second}` at another"
        );
        match program.tensors[write.tensor].tag {
            Some(Tag::Parallel(_)) => error!(Unsupported, "{message}")
                .help("remove the parallel tag, or give it an axis whose subscript is one index"),
            _ => error!(Internal, "{message}"),
        }
        .at(&write.nest.place)
    }
}
