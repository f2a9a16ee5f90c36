//! How the result of a reduction depends on each of its elements.

use super::{Arithmetic, Deriver};
use crate::error::Result;
use crate::ir::{Base, Expr, FunctionId, Op, Statement, TensorId};
use crate::world::Prim;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reduction {
    None,
    Sum,
    /// The result is `f(element, rest)`, and the partial derivative of that in the element needs only
    /// the element and the result, which are parameters 0 and 2.
    Weighted(Expr),
    /// The result is one of the elements. Those that tie for it share its derivative equally.
    Selection,
    /// The built-in `logaddexp`. Its result may have rounded to its largest element, so the weights are
    /// divided by their sum.
    Softmax,
    Serial,
}

/// The derivative of a reduction's result in an element, ready to be evaluated.
#[derive(Clone, Copy)]
pub(super) enum Weights {
    Partial(Expr),
    /// It holds how many elements tie for each result.
    Shares(TensorId),
    /// It holds the sum of the weights for each result.
    Normalised(TensorId),
}

impl Deriver<'_> {
    pub(super) fn reduction(&mut self, statement: &Statement) -> Result<Reduction> {
        let Some(reducer) = statement.reducer else { return Ok(Reduction::None) };
        let laws = self.ir().functions[reducer].laws.clone();
        let (function, dtype) = (self.behind(reducer)?, self.dtype_of(statement.tensor));
        let partials = self.rules.partials(function)?;
        let is_one = |partial: &Option<Expr>| partial.is_some_and(|own| self.is_number(own, 1.0));
        if partials.as_ref().is_some_and(|partials| partials.iter().all(is_one)) {
            return Ok(Reduction::Sum);
        }
        if !(laws.associative && laws.commutative) {
            return Ok(Reduction::Serial);
        }
        let (other, is_builtin) =
            (self.edit().param(1, dtype), !self.rules.has_custom_rule(function));
        let program = self.ir();
        let mut leaves = program.post_order_by([program.functions[function].body], |_, node| {
            if node.op == Op::If { &node.args[1..] } else { &[] }
        });
        leaves.retain(|&leaf| !matches!(program.graph[leaf].op, Op::If | Op::Param(..)));
        Ok(match partials.as_ref().map(|partials| partials[0]) {
            _ if is_builtin
                && matches!(program.function_prim(function), Some(Prim::Min | Prim::Max)) =>
            {
                Reduction::Selection
            }
            Some(_) if is_builtin && &*program.functions[function].name == "logaddexp" => {
                Reduction::Softmax
            }
            None if leaves.is_empty() => Reduction::Selection,
            Some(Some(first))
                if laws.identity.is_some() && !program.post_order([first]).contains(&other) =>
            {
                Reduction::Weighted(first)
            }
            _ => Reduction::Serial,
        })
    }

    /// The function that a reducer without a rule only passes its operands to, or else the reducer.
    fn behind(&mut self, reducer: FunctionId) -> Result<FunctionId> {
        if self.rules.partials(reducer)?.is_some() {
            return Ok(reducer);
        }
        let body = self.expand(self.ir().functions[reducer].body, false)?;
        let program = self.ir();
        let is_param = |at: usize| matches!(program.graph[program.graph[body].args[at]].op, Op::Param(own, _) if own == at);
        Ok(match program.graph[body].op {
            Op::Call(inner) if program.graph[body].args.len() == 2 && (0..2).all(is_param) => inner,
            _ => reducer,
        })
    }

    pub(super) fn selects(&mut self, statement: &Statement) -> Result<bool> {
        Ok(self.reduction(statement)? == Reduction::Selection)
    }

    /// The weights of a statement's elements, unless they are all 1. `adapt` is applied to whatever
    /// is evaluated at the statement's points.
    pub(super) fn weights(
        &mut self,
        statement: &Statement,
        adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr,
    ) -> Result<Option<Weights>> {
        Ok(match self.reduction(statement)? {
            Reduction::None | Reduction::Sum => None,
            Reduction::Weighted(partial) => Some(Weights::Partial(partial)),
            Reduction::Serial => unreachable!("it has been written out"),
            Reduction::Selection => {
                let tie =
                    |this: &mut Self, element, at: &[Expr]| Ok(this.ties(statement, element, at));
                Some(Weights::Shares(self.tally("ties", statement, adapt, &tie)?))
            }
            Reduction::Softmax => {
                let one = self.number(self.dtype_of(statement.tensor), 1.0);
                let share =
                    |this: &mut Self, element, at: &[Expr]| this.share(statement, element, at, one);
                Some(Weights::Normalised(self.tally("weights", statement, adapt, &share)?))
            }
        })
    }

    /// For each result of a reduction, the sum of a `term` of each element and of the starting value.
    fn tally(
        &mut self,
        name: &str,
        statement: &Statement,
        adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr,
        term: &impl Fn(&mut Self, Expr, &[Expr]) -> Result<Expr>,
    ) -> Result<TensorId> {
        let shape = self.shape_of(statement.tensor);
        let body = term(self, statement.body, &statement.target)?;
        let body = adapt(self, body);
        let target: Vec<_> = statement.target.iter().map(|&at| adapt(self, at)).collect();
        let mut sum = self.statement(&statement.ranges, &target, body);
        sum.reducer = self.sum_reducer(self.dtype_of(statement.tensor))?;
        if let Base::Tensor(base) = statement.base {
            let (ranges, at) = self.axes(&shape);
            let start = self.read(base, &at);
            let start = term(self, start, &at)?;
            sum.base = Base::Tensor(self.map(name.into(), &ranges, &at, start));
        }
        Ok(self.emit(name.into(), &shape, sum))
    }

    fn share(
        &mut self,
        statement: &Statement,
        element: Expr,
        at: &[Expr],
        total: Expr,
    ) -> Result<Expr> {
        let result = self.read(statement.tensor, at);
        let share = self.arithmetic(Arithmetic::Share, &[element, result, total])?;
        self.expand(share, false)
    }

    /// Whether an element is the result at `at`. The identity never is, so that gaps stay skipped.
    fn is_winner(&mut self, statement: &Statement, element: Expr, at: &[Expr]) -> Expr {
        let result = self.read(statement.tensor, at);
        let (is_equal, is_nan) =
            (self.prim(Prim::Eq, element, result), self.prim(Prim::Ne, element, element));
        let wins = self.prim(Prim::Or, is_equal, is_nan);
        let identity = statement.reducer.and_then(|own| self.ir().functions[own].laws.identity);
        let Some(identity) = identity.filter(|own| own.to_f64().is_infinite()) else { return wins };
        let identity = self.edit().constant(identity);
        let counts = self.prim(Prim::Ne, element, identity);
        self.only_if(counts, true, wins)
    }

    fn ties(&mut self, statement: &Statement, element: Expr, at: &[Expr]) -> Expr {
        let (wins, one) =
            (self.is_winner(statement, element, at), self.number(self.ir().dtype(element), 1.0));
        self.only_if(wins, true, one)
    }

    /// The derivative of the result at `at` in an element.
    pub(super) fn weight(
        &mut self,
        statement: &Statement,
        weights: Weights,
        element: Expr,
        at: &[Expr],
    ) -> Result<Expr> {
        Ok(match weights {
            Weights::Normalised(totals) => {
                let total = self.read(totals, at);
                self.share(statement, element, at, total)?
            }
            Weights::Partial(partial) => {
                let result = self.read(statement.tensor, at);
                self.edit().bind(partial, &[element, element, result])
            }
            Weights::Shares(ties) => {
                let (one, ties) = (self.number(self.ir().dtype(element), 1.0), self.read(ties, at));
                let (wins, share) =
                    (self.is_winner(statement, element, at), self.prim(Prim::Div, one, ties));
                self.only_if(wins, true, share)
            }
        })
    }
}
