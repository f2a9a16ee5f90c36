//! The blocks of steps that are being built, and how a step finds the outermost in which it can stand.

use rustc_hash::FxHashMap;

use super::Sharder;
use super::partials::Partial;
use crate::ir::{Expr, Extents, Operand, Step, TensorId};
use crate::tensor::DType;
use crate::world::Prim;

#[derive(Default)]
pub(super) struct Scope {
    pub steps: Vec<Step>,
    pub extents: Extents,
    /// Whether it is the body of a loop that is likely to run, so that what it does not change may come before it.
    pub is_repeated: bool,
    pub made: FxHashMap<Recipe, Vec<TensorId>>,
    /// The reductions whose partial results have not been shared yet.
    pub partials: Vec<Partial>,
}

/// All that some tensors were made from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Recipe {
    Scalar(Expr),
    Whole(TensorId),
    /// The body, and the shape.
    Subscripts(Vec<Expr>),
    /// The arguments.
    Plan(Vec<Expr>),
}

impl Sharder<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the program's own is always open")
    }

    pub(super) fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub(super) fn extents(&self) -> &Extents {
        &self.scopes[self.depth()].extents
    }

    pub(super) fn open(&mut self, is_repeated: bool) {
        let extents = self.extents().clone();
        self.scopes.push(Scope { extents, is_repeated, ..Scope::default() });
    }

    pub(super) fn close(&mut self) -> Scope {
        self.scopes.pop().expect("it was opened")
    }

    pub(super) fn emit(&mut self, step: Step) {
        self.emit_at(self.depth(), step);
    }

    pub(super) fn emit_at(&mut self, depth: usize, step: Step) {
        if let Some(scalar) = step.as_scalar().filter(|scalar| scalar.reducer.is_none()) {
            self.definitions.insert(scalar.tensor, scalar.body);
            if self.is_steady(&[scalar.body]) {
                self.steady.insert(scalar.tensor);
            }
        }
        self.depths.extend(step.defined().into_iter().map(|tensor| (tensor, depth)));
        self.scopes[depth].steps.push(step);
    }

    /// The outermost scope that sees all that some expressions need.
    pub(super) fn first_to_see(&self, roots: &[Expr]) -> usize {
        let operands = self.program.operands(roots.iter().copied());
        let depths = operands.iter().filter_map(|operand| self.depths.get(&operand.tensor()));
        depths.copied().max().unwrap_or(0)
    }

    /// Where a costly step on these expressions goes: ahead of the loops that do not change them, but inside any branch.
    pub(super) fn hoisted(&self, roots: &[Expr]) -> usize {
        let arm = self.scopes.iter().rposition(|scope| !scope.is_repeated);
        self.first_to_see(roots).max(arm.unwrap_or(0))
    }

    pub(super) fn is_steady(&self, roots: &[Expr]) -> bool {
        self.program.operands(roots.iter().copied()).into_iter().all(|operand| match operand {
            Operand::Extent(tensor, _) => self.steady.contains(&tensor),
            Operand::Value(tensor) => {
                let is_scalar = self.program.tensors[tensor].ty.rank() == 0;
                self.steady.contains(&tensor) && is_scalar && !self.program.is_input(tensor)
            }
        })
    }

    /// What `make` adds to the scope at `depth`, unless an open one has that already.
    pub(super) fn once(
        &mut self,
        recipe: Recipe,
        depth: usize,
        make: impl FnOnce(&mut Self) -> Vec<TensorId>,
    ) -> Vec<TensorId> {
        if let Some(made) = self.scopes.iter().find_map(|scope| scope.made.get(&recipe)) {
            return made.clone();
        }
        let made = make(self);
        self.scopes[depth].made.insert(recipe, made.clone());
        made
    }

    /// A scalar for a value that does not fail, so that bounds and shapes can be made of it.
    pub(super) fn named(&mut self, name: &str, value: Expr) -> Expr {
        if self.program.graph[value].args.is_empty() {
            return value;
        }
        let depth = self.first_to_see(&[value]);
        let made = self.once(Recipe::Scalar(value), depth, |this| {
            let (step, _) = this.program.named(name.into(), value);
            let made = step.defined().to_vec();
            this.emit_at(depth, step);
            made
        });
        self.program.value_of(made[0])
    }

    /// `a + factor * b`
    fn combined(&mut self, a: Expr, factor: i64, b: Expr) -> Expr {
        let form = self.program.linear(a).plus(factor, &self.program.linear(b));
        self.program.sum(&form)
    }

    pub(super) fn add(&mut self, a: Expr, b: Expr) -> Expr {
        self.combined(a, 1, b)
    }

    pub(super) fn sub(&mut self, a: Expr, b: Expr) -> Expr {
        self.combined(a, -1, b)
    }

    pub(super) fn scaled(&mut self, a: Expr, factor: i64) -> Expr {
        let zero = self.program.int(0);
        self.combined(zero, factor, a)
    }

    pub(super) fn offset(&mut self, a: Expr, by: i64) -> Expr {
        let by = self.program.int(by);
        self.add(a, by)
    }

    pub(super) fn prim(&mut self, prim: Prim, a: Expr, b: Expr) -> Expr {
        self.program.prim(prim, &[a, b])
    }

    pub(super) fn choice(&mut self, test: Expr, then: Expr, otherwise: Expr) -> Expr {
        self.program.fold(crate::ir::Op::If, &[test, then, otherwise], &Default::default())
    }

    /// The number of values in `start..end`.
    pub(super) fn length(&mut self, [start, end]: [Expr; 2]) -> Expr {
        let length = self.sub(end, start);
        self.program.at_least_zero(length)
    }

    pub(super) fn integer(&mut self, name: &str) -> TensorId {
        self.program.scalar(name.into(), DType::I64)
    }
}
