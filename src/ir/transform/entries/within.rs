//! Proves that a tensor has one value everywhere outside a pattern.

use std::cell::{Cell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};

use super::assume::{Assumption, Known};
use crate::ir::{Base, Expr, Extents, Op, Program, Statement, Step, TensorId};
use crate::target::tuning::PATTERN_PROOF_STEPS;
use crate::tensor::Scalar;

/// The statement of each tensor that has one.
#[derive(Clone, Default)]
pub(crate) struct Definitions(FxHashMap<TensorId, Statement>);

impl Definitions {
    pub fn learn(&mut self, step: &Step) {
        if let Step::Define(statement) = step
            && statement.fold().is_none()
        {
            self.0.insert(statement.tensor, statement.clone());
        }
    }

    pub fn get(&self, tensor: TensorId) -> Option<&Statement> {
        self.0.get(&tensor)
    }
}

/// The tests of the branches around a step, each with its outcome.
pub(super) type Path = Vec<(Expr, bool)>;

pub(super) struct Proof<'a> {
    program: &'a Program,
    extents: &'a Extents,
    definitions: [&'a Definitions; 2],
    pattern: TensorId,
    /// Whether the diagonal counts as a part of the pattern.
    pub has_diagonal: bool,
    /// The value of each tensor outside the pattern, as far as that has been asked or is assumed.
    fills: RefCell<FxHashMap<TensorId, Option<Scalar>>>,
    budget: Cell<usize>,
}

impl<'a> Proof<'a> {
    pub fn new(
        program: &'a Program,
        extents: &'a Extents,
        definitions: [&'a Definitions; 2],
        pattern: TensorId,
    ) -> Self {
        let fill = program.tensors[pattern].fill.and_then(|fill| program.as_const(fill));
        let fills = RefCell::new(FxHashMap::from_iter([(pattern, fill)]));
        Proof {
            program,
            extents,
            definitions,
            pattern,
            has_diagonal: false,
            fills,
            budget: Cell::new(PATTERN_PROOF_STEPS),
        }
    }

    fn definition(&self, tensor: TensorId) -> Option<&'a Statement> {
        self.budget.set(self.budget.get().checked_sub(1)?);
        self.definitions.iter().find_map(|all| all.get(tensor))
    }

    /// Takes it for granted of tensors that a loop carries. Their updates must then be shown to keep it.
    pub fn assume(&mut self, tensors: impl IntoIterator<Item = TensorId>, fill: Scalar) {
        self.fills.get_mut().extend(tensors.into_iter().map(|tensor| (tensor, Some(fill))));
    }

    pub fn has_shape(&self, tensor: TensorId) -> bool {
        let [own, wanted] =
            [tensor, self.pattern].map(|tensor| &self.program.tensors[tensor].shape);
        own.len() == wanted.len()
            && own.iter().zip(wanted).all(|(&a, &b)| self.extents.equal(self.program, a, b))
    }

    /// The value of a tensor outside the pattern.
    pub fn fill(&self, tensor: TensorId) -> Option<Scalar> {
        if let Some(&known) = self.fills.borrow().get(&tensor) {
            return known;
        }
        let statement = self.has_shape(tensor).then(|| self.definition(tensor)).flatten();
        let fill = crate::limits::with_stack(|| self.after(statement?, &Path::new()));
        self.fills.borrow_mut().insert(tensor, fill);
        fill
    }

    /// The value of a statement's result outside the pattern.
    pub fn after(&self, statement: &Statement, path: &Path) -> Option<Scalar> {
        let program = self.program;
        let unstored = |op: Op, at: &[Expr]| match op {
            _ if *at != *statement.target => None,
            Op::Read(tensor) => self.fill(tensor),
            _ => (op.accessed() == Some(self.pattern)).then_some(Scalar::Bool(false)),
        };
        let mut assumption = Assumption::new(program, &unstored);
        assumption.succeeds = true;
        assumption.apart = statement.target[..].try_into().ok().filter(|_| self.has_diagonal);
        let is_on_diagonal = assumption.apart.is_some_and(|[row, column]| row == column);
        let mut seen = FxHashSet::default();
        for root in path.iter().map(|test| test.0).chain([statement.body]) {
            self.bind_scalars(&mut assumption, root, &mut seen);
        }
        let is_ruled_out = path.iter().any(|&(test, holds)| {
            assumption.expr(test).value().is_some_and(|value| value.is_zero() == holds)
        });
        let body = assumption.expr(statement.body);
        let start = match statement.base {
            _ if statement.reducer.is_none()
                && program.plain_target(statement, self.extents).is_some() =>
            {
                return body.value().map(Scalar::as_fill);
            }
            Base::Fill(fill) => program.as_const(fill)?,
            Base::Tensor(base) => self.fill(base)?,
        };
        let next = statement
            .operator()
            .map_or(body, |reducer| assumption.call(reducer, &[Known::Gap(start), body]));
        (is_ruled_out || is_on_diagonal || next == Known::Never || next.is(Known::Gap(start)))
            .then_some(start.as_fill())
    }

    fn bind_scalars(
        &self,
        assumption: &mut Assumption<'_>,
        root: Expr,
        seen: &mut FxHashSet<TensorId>,
    ) {
        for scalar in self.program.tensors_in([root]) {
            if self.program.tensors[scalar].ty.rank() == 0
                && seen.insert(scalar)
                && let Some(statement) =
                    self.definition(scalar).filter(|statement| statement.reducer.is_none())
            {
                crate::limits::with_stack(|| self.bind_scalars(assumption, statement.body, seen));
                let known = assumption.expr(statement.body);
                assumption.bind(scalar, known);
            }
        }
    }
}
