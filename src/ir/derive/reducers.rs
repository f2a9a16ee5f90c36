//! How the result of a reduction depends on each of its elements.

use super::{Arithmetic, Deriver};
use crate::error::Result;
use crate::ir::{Base, Expr, Fold, FoldLaws, FunctionId, Op, Reducer, Statement, TensorId};
use crate::world::Prim;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reduction {
    None,
    Sum,
    /// A scan by a sum.
    RunningSum,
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
        let reducer = match &statement.reducer {
            None => return Ok(Reduction::None),
            Some(Reducer::Operator(function)) => *function,
            Some(Reducer::Fold(fold)) => return self.fold_reduction(statement, fold),
        };
        let laws = self.ir().functions[reducer].laws.clone();
        let (function, dtype) = (self.behind(reducer)?, self.dtype_of(statement.tensor));
        let partials = self.rules.partials(function)?;
        let is_one =
            |partial: &Option<Expr>| partial.is_some_and(|slope| self.is_number(slope, 1.0));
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
                if laws.identity.is_some()
                    && !dtype.is_complex()
                    && !program.post_order([first]).contains(&other) =>
            {
                Reduction::Weighted(first)
            }
            _ => Reduction::Serial,
        })
    }

    /// Makes `-=` a sum of negated terms, whose derivative has a closed form.
    pub(super) fn subtract_as_sum(&mut self, statement: &mut Statement) -> Result<()> {
        let is_plain = |&reducer: &FunctionId| {
            self.ir().function_prim(reducer) == Some(Prim::Sub)
                && !self.rules.has_custom_rule(reducer)
        };
        let dtype = self.dtype_of(statement.tensor);
        if dtype.is_inexact() && statement.operator().is_some_and(|reducer| is_plain(&reducer)) {
            statement.body = self.arithmetic(Arithmetic::Neg, &[statement.body])?;
            statement.reducer = self.sum_reducer(dtype)?;
        }
        Ok(())
    }

    fn fold_reduction(&mut self, statement: &Statement, fold: &Fold) -> Result<Reduction> {
        let (&[total], true) = (&fold.combine[..], fold.is_scan) else {
            return Ok(Reduction::Serial);
        };
        let (total, dtype) = (self.expand(total, false)?, self.ir().dtype(statement.body));
        let (node, params) =
            (self.ir().graph[total].clone(), [0, 1].map(|at| self.edit().param(at, dtype)));
        let Op::Call(function) = node.op else { return Ok(Reduction::Serial) };
        let is_one = |this: &Self, partial: &Option<Expr>| {
            partial.is_some_and(|partial| this.is_number(partial, 1.0))
        };
        let is_sum = self
            .rules
            .partials(function)?
            .is_some_and(|partials| partials.iter().all(|partial| is_one(self, partial)));
        Ok(if is_sum && node.args[..] == params && node.dtype == dtype {
            Reduction::RunningSum
        } else {
            Reduction::Serial
        })
    }

    /// A scan by the built-in sum, in place of a scan by any other.
    pub(super) fn running_sum(&mut self, statement: &Statement) -> Result<Statement> {
        let (dtype, mut sum) = (self.ir().dtype(statement.body), statement.clone());
        let params = [0, 1].map(|at| self.edit().param(at, dtype));
        let (total, identity) =
            (self.arithmetic(Arithmetic::Add, &params)?, [crate::tensor::Scalar::zero(dtype)]);
        let laws = FoldLaws {
            identity: Some(identity[..].into()),
            associative: true,
            commutative: true,
            ..FoldLaws::default()
        };
        sum.fold_mut()
            .into_iter()
            .for_each(|fold| (fold.combine, fold.laws) = ([total][..].into(), laws.clone()));
        Ok(sum)
    }

    /// The adjoint of the body of a running sum, which is the sum of the result's from there to the end of the axis.
    pub(super) fn sum_to_end(&mut self, statement: &Statement, adjoint: Expr) -> Result<Expr> {
        let (axis, dtype) =
            (statement.ranges[statement.ranges.len() - 1], self.ir().dtype(statement.body));
        let (index, one, ends) = (
            self.edit().index(axis.index),
            self.edit().int(1),
            self.prim(Prim::Add, axis.start, axis.end),
        );
        let last = self.prim(Prim::Sub, ends, one);
        let mirrored = self.prim(Prim::Sub, last, index);
        let mirror = |this: &mut Self, root| {
            this.edit().substitute(root, |expr, _| (expr == index).then_some(mirrored))
        };
        let (adjoint, zero) = (mirror(self, adjoint), self.edit().zero(dtype));
        let scan = Statement {
            base: Base::Fill(zero),
            body: self.edit().cast(adjoint, dtype),
            ..self.running_sum(statement)?
        };
        let sums = self.emit(
            self.derivative_name(statement.tensor),
            &self.shape_of(statement.tensor),
            scan,
        );
        let sum = self.read(sums, &statement.target);
        Ok(mirror(self, sum))
    }

    /// The function that a reducer without a rule only passes its operands to, or else the reducer.
    fn behind(&mut self, reducer: FunctionId) -> Result<FunctionId> {
        if self.rules.partials(reducer)?.is_some() {
            return Ok(reducer);
        }
        let body = self.expand(self.ir().functions[reducer].body, false)?;
        let program = self.ir();
        let is_param = |at: usize| matches!(program.graph[program.graph[body].args[at]].op, Op::Param(position, _) if position == at);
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
            Reduction::None | Reduction::Sum | Reduction::RunningSum => None,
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
        let identity =
            statement.operator().and_then(|reducer| self.ir().functions[reducer].laws.identity);
        let Some(identity) = identity.filter(|start| start.to_f64().is_infinite()) else {
            return wins;
        };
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
