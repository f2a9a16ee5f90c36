//! Makes loops over sparse tensors cost their entries.
//!
//! - [`holder`] puts dense vectors in place of each [`family`] of tensors that a step updates, so that this is done in place.
//!   Their layout is [`fixed`] if the family is proven to stay [`within`] a pattern, and is otherwise [`growing`].
//! - [`skip`] makes loops go from entry to entry of the [`fibres`] without which they do nothing, and looks
//!   elements up in [`lists`], without the checks that [`bounds`] rule out.
//! - [`copies`] of rows are read from their matrices.
//! - [`frontier`] makes the frontier of a search sparse.
//! - They ask what steps come to where elements are not stored, of [`assume`], and take statements apart by [`serial`].
//!
//! They run when formats are planned. They also run before a derivative is taken, on the patterns of the inputs.
//! The derivative then sees only counted loops and dense vectors.

mod assume;
mod bounds;
mod copies;
mod family;
mod fibres;
mod fixed;
mod frontier;
mod growing;
mod holder;
mod lists;
mod serial;
mod skip;
mod within;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::fixed::Spread;
pub(super) use self::lists::checked;
pub(crate) use self::serial::with_divisor_ahead;
pub(crate) use self::within::Definitions;
use super::Freedom;
use crate::error::Place;
use crate::ir::{Conversion, Extents, Program, Step, Steps, TensorId, each_step};
use crate::tensor::Storage;

#[derive(Clone, Copy)]
pub(crate) enum Timing<'a> {
    /// Before a derivative, which depends on these tensors. Only the inputs have formats.
    Deriving(&'a FxHashSet<TensorId>),
    Planning,
}

/// Copies of sparse tensors in other orders, by their sources and axes.
pub(crate) type Reordered = FxHashMap<(TensorId, Vec<usize>), TensorId>;

/// What is known where a step stands.
pub(crate) struct Site<'a> {
    pub freedom: Freedom,
    pub timing: Timing<'a>,
    pub extents: &'a Extents,
    pub definitions: &'a Definitions,
    pub reordered: &'a mut Reordered,
    /// Whether the step may run many times.
    pub is_repeated: bool,
    /// Whether it is in a routine, out of which only a copy of an input can be moved.
    pub is_in_routine: bool,
}

impl Site<'_> {
    fn may_copy(&self, program: &Program, tensor: TensorId) -> bool {
        !self.is_in_routine || program.is_input(tensor)
    }

    /// Whether a loop over all rows of a matrix is better off with a copy in which it need not search for them.
    fn gains_rows(&self, program: &Program, tensor: TensorId) -> bool {
        let data = &program.tensors[tensor];
        let is_searched = |storage: &Storage| {
            let [top, _] = storage.tiers[..] else { return false };
            !top.is_full() && self.extents.is_affordable(program, data.shape[top.axis])
        };
        matches!(self.timing, Timing::Planning)
            && program.is_input(tensor)
            && data.ty.storage.as_ref().is_some_and(is_searched)
    }

    /// A copy of a sparse tensor in which these axes are lists. `steps` gets the conversion, unless there has been one.
    fn in_order(
        &mut self,
        program: &mut Program,
        source: TensorId,
        axes: Vec<usize>,
        steps: &mut Vec<Step>,
        place: &Place,
    ) -> TensorId {
        *self.reordered.entry((source, axes)).or_insert_with_key(|(_, axes)| {
            let tensor = program.reordered(
                self.extents,
                source,
                axes,
                matches!(self.timing, Timing::Planning),
            );
            steps.push(Step::Convert(Conversion::new(tensor, source, place)));
            tensor
        })
    }

    /// Steps that do what `step` does, and that update sparse tensors in place.
    pub fn in_place(&mut self, program: &mut Program, mut step: Step) -> Vec<Step> {
        if !self.freedom.optimize {
            return vec![step];
        }
        if let Step::Loop(each) = &mut step {
            copies::read_through(self, program, each);
        }
        let steps = match (step, self.timing) {
            (Step::Loop(each), Timing::Planning) => frontier::thin_out(program, each, self.extents),
            (step, _) => vec![step],
        };
        let steps = Vec::from_iter(
            steps
                .into_iter()
                .flat_map(|step| fixed::hold(self, program, &step).unwrap_or_else(|| vec![step])),
        );
        steps
            .into_iter()
            .flat_map(|step| growing::hold(self, program, &step).unwrap_or_else(|| vec![step]))
            .collect()
    }

    /// Steps that do what `step` does, and whose loops skip gaps.
    pub fn skip_gaps(&mut self, program: &mut Program, step: Step) -> Vec<Step> {
        if !self.freedom.optimize {
            return vec![step];
        }
        let mut skipper = skip::Skipper::new(self, Steps::new(program, &Place::Unknown), &step);
        skipper.step(step);
        skipper.finish()
    }
}

/// The tensors that a step and those in it define.
fn defined_in(step: &Step) -> FxHashSet<TensorId> {
    let mut all = FxHashSet::default();
    each_step(std::slice::from_ref(step), &mut |step| all.extend(step.defined()));
    all
}
