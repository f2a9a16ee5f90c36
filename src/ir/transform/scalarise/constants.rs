//! Follows the extents and scalars that are constants.

use rustc_hash::FxHashMap;

use crate::fault::Fault;
use crate::ir::{Args, Block, Expr, Loop, Op, Program, Step, TensorId};
use crate::limits::{MAX_EXTENT, with_stack};
use crate::tensor::{DType, Measure};

#[derive(Clone, Default)]
pub(super) struct Constants(FxHashMap<Expr, Expr>);

/// The axes of a tensor whose extents are not given by other values, each with its extent.
pub(super) fn open_axes(program: &Program, tensor: TensorId) -> Vec<(usize, Expr)> {
    let axes = program.tensors[tensor].shape.iter().copied().enumerate();
    axes.filter(|&(axis, extent)| program.graph[extent].op == Op::Extent(tensor, axis)).collect()
}

impl Constants {
    /// An expression with the constants put in. `indices` have the values that they come with.
    pub fn evaluated(&self, program: &mut Program, root: Expr, indices: &[(Expr, Expr)]) -> Expr {
        program.rewrite(root, |program, expr, args| match program.graph[expr].op {
            Op::Index(_) => indices.iter().find(|bound| bound.0 == expr).map(|bound| bound.1),
            Op::Extent(tensor, axis)
                if let Some(size) = program.size(tensor, Measure::Extent(axis)) =>
            {
                Some(program.int(size))
            }
            _ if let Some(&known) = self.0.get(&expr) => Some(known),
            Op::Call(_) => {
                let constants: Vec<_> =
                    args.iter().map(|&arg| program.as_const(arg)).collect::<Option<_>>()?;
                let value = program.as_prim(expr)?.eval(&constants).ok()?;
                (!value.dtype().is_inexact()).then(|| program.constant(value))
            }
            _ => None,
        })
    }

    /// A constant that is within the limit on extents.
    pub fn integer(
        &self,
        program: &mut Program,
        expr: Expr,
        indices: &[(Expr, Expr)],
    ) -> Option<i64> {
        let value = self.evaluated(program, expr, indices);
        program.as_int(value).filter(|value| value.unsigned_abs() <= MAX_EXTENT as u64)
    }

    /// Notes that `expr` equals `value`, if that is a constant.
    fn equate(&mut self, program: &mut Program, expr: Expr, value: Expr) {
        if program.as_const(expr).is_none()
            && !program.graph[value].reads
            && let Some(value) = self.integer(program, value, &[])
        {
            self.0.insert(expr, program.int(value));
        }
    }

    /// Takes in what a step establishes for the steps after it, and for a loop's body.
    pub fn learn(&mut self, program: &mut Program, step: &Step) {
        match step {
            // The sides of this one are equal only as a way to state a test.
            Step::Require(requirement)
                if matches!(requirement.fault, Fault::Unexplained { .. }) => {}
            Step::Require(requirement) => {
                let [a, b] = requirement.extents;
                self.equate(program, a, b);
                self.equate(program, b, a);
            }
            Step::Loop(each) => self.learn_carried(program, each),
            _ => {
                let is_plain = |scalar: &&_| matches!(scalar, crate::ir::Statement { reducer: None, body, .. } if program.dtype(*body) == DType::I64);
                if let Some(scalar) = step.as_scalar().filter(is_plain) {
                    let name = program.value_of(scalar.tensor);
                    self.equate(program, name, scalar.body);
                }
            }
        }
    }

    /// The constants that a loop's tensors start with as extents, if the body keeps them all.
    fn learn_carried(&mut self, program: &mut Program, each: &Loop) {
        let shape = |program: &Program, value| {
            program
                .as_whole(value)
                .map_or(Args::new(), |tensor| program.tensors[tensor].shape.clone())
        };
        let mut guesses = Vec::new();
        for ((&carried, &first), &next) in
            each.carried.iter().zip(&each.initial).zip(&each.body.results)
        {
            let (first, next) = (shape(program, first), shape(program, next));
            for (axis, extent) in open_axes(program, carried) {
                guesses.extend(
                    self.integer(program, first[axis], &[])
                        .map(|value| (extent, value, next[axis])),
                );
            }
        }
        if guesses.is_empty() {
            return;
        }
        let known =
            Vec::from_iter(guesses.iter().map(|&(extent, value, _)| (extent, program.int(value))));
        let mut inside = self.clone();
        inside.0.extend(known.iter().copied());
        inside.learn_block(program, &each.body);
        if guesses
            .into_iter()
            .all(|(_, value, next)| inside.integer(program, next, &[]) == Some(value))
        {
            self.0.extend(known);
        }
    }

    fn learn_block(&mut self, program: &mut Program, block: &Block) {
        with_stack(|| block.steps.iter().for_each(|step| self.learn(program, step)));
    }
}
