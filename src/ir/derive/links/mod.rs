//! Sparse Jacobians, in one pass.
//!
//! The Jacobian of each active tensor is a list of [`Link`]s, which are expressions. A statement whose writes
//! can be traced back to its points, such as a stencil, puts the links of its operands into its own, and
//! computes nothing. Any other gets a sparse [`matrix`], to which its one link then points. Loops carry such
//! matrices, and update single [`rows`] of them. What has no such form goes by [`colours`].
//!
//! A matrix has a row for each element of its tensor and a column for each of the input, in row-major order. It
//! stores every element that the program reaches, even one that is 0.

mod colours;
mod matrix;
mod rows;
mod statements;

use super::{Derived, Deriver, Mode, Region};
use crate::error::Result;
use crate::ir::{Args, Block, Expr, Renamer, Step, TensorId, each_step};
use crate::tensor::Format;
use crate::world::Prim;

/// An element's derivative in one element of a source. Its expressions have a parameter for each subscript of the first.
#[derive(Clone, PartialEq)]
pub(super) struct Link {
    source: Source,
    /// The others are evaluated only where this holds.
    guard: Expr,
    at: Args,
    value: Expr,
}

#[derive(Clone, Copy, PartialEq)]
struct Source {
    tensor: TensorId,
    /// Its Jacobian, unless it is the input.
    matrix: Option<TensorId>,
}

/// The state of one Jacobian.
#[derive(Default)]
pub(super) struct Links {
    of: rustc_hash::FxHashMap<TensorId, std::rc::Rc<[Link]>>,
    input: Option<TensorId>,
    /// The matrices that a loop defines. To read one after it has been updated would take a copy.
    changing: rustc_hash::FxHashSet<TensorId>,
}

impl Deriver<'_> {
    /// The Jacobian of a region's one output in its one input. A format of two levels gives a matrix, whatever their ranks.
    pub fn sparse_jacobian(mut self, region: &Region, format: &Format) -> Result<Derived> {
        let (input, mut copy) = (region.inputs[0], self.renamed(region));
        self.prepare(&mut copy, Mode::Forward)?;
        self.links.input = Some(input);
        let output = if self.has_links(&copy.steps) {
            let link = self.identity(input, None);
            let one = self.masked(input, &link.at, link.value);
            let guard = if one == link.value { link.guard } else { self.ir().graph[one].args[0] };
            self.links.of.insert(input, [Link { guard, ..link }].into());
            self.link_steps(copy.steps)?;
            copy.outputs[0]
        } else {
            let mut primal = self.renamed(region);
            self.extents = self.extents.assuming(&primal.steps);
            self.steps.append(&mut primal.steps);
            let matrix = self.by_colours(region, primal.outputs[0])?;
            self.hold_matrix(primal.outputs[0], matrix);
            primal.outputs[0]
        };
        let matrix = self.matrix_of(output)?;
        let results = vec![self.in_format(matrix, [output, input], format)];
        Ok(Derived { steps: self.steps, results })
    }

    fn renamed(&mut self, region: &Region) -> Region {
        let mut renamer = Renamer::default();
        let steps = renamer.steps(self.edit(), &region.steps);
        let outputs = region.outputs.iter().map(|&output| renamer.tensor(output)).collect();
        Region { steps, outputs, ..region.clone() }
    }

    /// Whether each slope is one number, as it is not through a complex value, and no active tensor changes its shape in a
    /// loop, as a tape does. A call is taken on its own only if it is made once on vectors, or takes scalars.
    fn has_links(&self, steps: &[Step]) -> bool {
        let (mut keeps, program) = (true, self.ir());
        let rank_taken = |step: &Step| match step {
            Step::Call(call) if self.is_active(step) => {
                let tensors = call.args.iter().filter_map(|&arg| program.as_whole(arg));
                tensors
                    .filter(|tensor| self.active.contains(tensor))
                    .map(|tensor| self.rank_of(tensor))
                    .max()
            }
            _ => None,
        };
        each_step(steps, &mut |step| {
            let values = program.post_order(program.step_roots(step));
            keeps &= !values.into_iter().any(|value| program.dtype(value).is_complex());
            keeps &= rank_taken(step).is_none_or(|rank| rank == 1);
            let Step::Loop(each) = step else { return };
            each_step(&each.body.steps, &mut |step| keeps &= rank_taken(step).is_none());
            for &tensor in each.carried.iter().filter(|tensor| self.active.contains(tensor)) {
                let operands = program.operands(self.shape_of(tensor));
                keeps &= operands.iter().all(|operand| !each.carried.contains(&operand.tensor()));
            }
        });
        keeps
    }

    fn links_of(&self, tensor: TensorId) -> std::rc::Rc<[Link]> {
        self.links.of.get(&tensor).cloned().unwrap_or_default()
    }

    /// The link of each element to itself.
    fn identity(&mut self, tensor: TensorId, matrix: Option<TensorId>) -> Link {
        let (guard, value) = (self.edit().truth(true), self.number(self.dtype_of(tensor), 1.0));
        Link { source: Source { tensor, matrix }, guard, at: self.params(tensor), value }
    }

    fn hold_matrix(&mut self, tensor: TensorId, matrix: TensorId) {
        let link = self.identity(tensor, Some(matrix));
        self.links.of.insert(tensor, [link].into());
        self.links.changing.extend(self.is_repeated.then_some(matrix));
    }

    /// `second` is evaluated only where `first` holds, unless that makes no difference.
    fn and_then(&mut self, first: Expr, second: Expr) -> Expr {
        let node = &self.ir().graph[second];
        if node.reads || node.can_fail {
            self.only_if(first, true, second)
        } else {
            self.edit().both(first, second)
        }
    }

    /// A link with `change` applied to its expressions.
    fn mapped(&mut self, link: &Link, mut change: impl FnMut(&mut Self, Expr) -> Expr) -> Link {
        let at = link.at.iter().map(|&at| change(self, at)).collect();
        Link {
            source: link.source,
            guard: change(self, link.guard),
            at,
            value: change(self, link.value),
        }
    }

    /// Adds up the links that lead to one element, and drops those that never hold.
    fn merged(&mut self, all: Vec<Link>) -> Result<Vec<Link>> {
        let (mut distinct, never) = (Vec::<Link>::new(), self.edit().truth(false));
        for mut link in all.into_iter().filter(|link| link.guard != never) {
            for at in &mut link.at {
                let form = self.ir().linear(*at);
                *at = self.edit().sum(&form);
            }
            match distinct
                .iter_mut()
                .find(|known| (known.source, &known.at) == (link.source, &link.at))
            {
                Some(known) if known.guard == link.guard => {
                    known.value = self.add(known.value, link.value)?
                }
                Some(known) => {
                    let [old, new] =
                        [&*known, &link].map(|part| self.only_if(part.guard, true, part.value));
                    (known.value, known.guard) =
                        (self.add(old, new)?, self.edit().either(known.guard, link.guard));
                }
                None => distinct.push(link),
            }
        }
        Ok(distinct)
    }

    fn link_steps(&mut self, steps: Vec<Step>) -> Result<()> {
        self.extents = self.extents.assuming(&steps);
        for mut step in steps {
            let (defined, was_repeated) = (step.defined(), self.is_repeated);
            let positions = self.active_among(&defined);
            let active = Vec::from_iter(positions.iter().map(|&at| defined[at]));
            let mut slots = Vec::new();
            match &mut step {
                _ if positions.is_empty() => {}
                Step::Define(statement) => {
                    self.link_statement(statement).map_err(|error| error.at(&statement.place))?;
                    continue;
                }
                Step::Call(call) => {
                    self.link_call(call)?;
                    continue;
                }
                Step::Branch(branch) => {
                    branch
                        .arms
                        .iter_mut()
                        .try_for_each(|arm| self.link_block(arm, &positions, &active))?;
                    slots.extend(active.iter().map(|&tensor| self.declare_matrix(tensor)));
                    branch.results.extend(&slots);
                }
                Step::Loop(each) => {
                    let operands = self.ir().free(&each.body.steps, &each.body.results);
                    let outer = operands.into_iter().filter_map(|operand| operand.value());
                    self.shorten_links(&Vec::from_iter(outer))?;
                    self.add_matrices(&mut each.initial, &positions, &active)?;
                    self.is_repeated = true;
                    for &tensor in &active {
                        slots.push(self.declare_matrix(tensor));
                        self.hold_matrix(tensor, slots[slots.len() - 1]);
                    }
                    self.link_block(&mut each.body, &positions, &active)?;
                    self.is_repeated = was_repeated;
                    slots.iter().for_each(|slot| _ = self.links.changing.remove(slot));
                    each.carried.extend(&slots);
                }
                Step::Require(_) | Step::Convert(_) => unreachable!("it defines nothing active"),
            }
            active.iter().zip(slots).for_each(|(&tensor, slot)| self.hold_matrix(tensor, slot));
            self.steps.push(step);
        }
        Ok(())
    }

    /// Makes a block also give the matrices of its results at `positions`, which go to `receivers`.
    fn link_block(
        &mut self,
        block: &mut Block,
        positions: &[usize],
        receivers: &[TensorId],
    ) -> Result<()> {
        let (Block { steps, mut results }, outside) =
            (std::mem::take(block), self.links.of.clone());
        *block = self.block(|this| {
            this.link_steps(steps)?;
            this.add_matrices(&mut results, positions, receivers).map(|()| results)
        })?;
        self.links.of = outside;
        Ok(())
    }

    /// Appends the matrices of the values at `positions`.
    fn add_matrices(
        &mut self,
        values: &mut Vec<Expr>,
        positions: &[usize],
        receivers: &[TensorId],
    ) -> Result<()> {
        for (&at, &receiver) in positions.iter().zip(receivers) {
            let matrix = match self.as_tensor(values[at]) {
                Some(tensor) => self.matrix_of(tensor)?,
                None => self.empty_matrix(receiver),
            };
            values.push(self.edit().value_of(matrix));
        }
        Ok(())
    }

    /// The position of an element in row-major order.
    fn flat(&mut self, tensor: TensorId, at: &[Expr]) -> Expr {
        let (shape, zero) = (self.shape_of(tensor), self.edit().int(0));
        let first = at.first().copied().unwrap_or(zero);
        at.iter().zip(shape).skip(1).fold(first, |outer, (&at, extent)| {
            let shifted = self.prim(Prim::Mul, outer, extent);
            self.prim(Prim::Add, shifted, at)
        })
    }

    fn element_count(&mut self, tensor: TensorId) -> Expr {
        let count = self.shape_of(tensor).into_iter().reduce(|a, b| self.prim(Prim::Mul, a, b));
        count.unwrap_or_else(|| self.edit().int(1))
    }

    fn columns(&mut self) -> Expr {
        self.element_count(self.links.input.expect("a Jacobian is being built"))
    }
}
