//! Reduces across the ranks: each computes a partial result, all get all of those, and each combines them in the order of the ranks.

use super::Sharder;
use crate::error::{Result, list};
use crate::exchange::Exchange;
use crate::ir::{
    Args, Base, Expr, Fold, FoldLaws, Function, Op, Output, Program, Range, Reducer, Statement,
    Step, TensorId,
};
use crate::tensor::DType;
use crate::world::{Laws, Prim};

/// A reduction whose results are not known yet.
pub(super) struct Partial {
    pub statement: Statement,
    /// This rank's totals. If the reducer has no identity, a last one says which of them have a value.
    pub totals: Vec<TensorId>,
}

/// Whether a subscript is the same at all points, so that partial results need no axis for it.
pub(super) fn is_fixed(program: &Program, subscript: Expr) -> bool {
    let node = &program.graph[subscript];
    node.indices.is_empty() && !node.reads && !node.can_fail
}

impl Sharder<'_> {
    /// The reducer for a rank's own points. What a statement subtracts is summed first.
    pub(super) fn partial_reducer(&mut self, reducer: &Reducer) -> Reducer {
        match *reducer {
            Reducer::Operator(function)
                if self.program.function_prim(function) == Some(Prim::Sub) =>
            {
                let dtype = self.program.functions[function].params[0];
                Reducer::Operator(self.program.builtin_reducer(Prim::Add, dtype))
            }
            _ => reducer.clone(),
        }
    }

    /// The statement that computes a rank's totals, if it is given only that rank's points.
    pub(super) fn totals(&mut self, statement: &Statement) -> Statement {
        let reducer = self.partial_reducer(statement.reducer.as_ref().expect("it reduces"));
        let identity = match &reducer {
            Reducer::Operator(function) => self.program.functions[*function]
                .laws
                .identity
                .map(|identity| [identity][..].into()),
            Reducer::Fold(fold) => fold.laws.identity.clone(),
        };
        let mut outputs = Vec::from_iter(statement.outputs());
        for (at, output) in outputs.iter_mut().enumerate() {
            let axes = output.target.iter().copied().zip(self.whole_shape(output.tensor));
            let (target, shape) = axes.filter(|axis| !is_fixed(self.program, axis.0)).unzip();
            let start = match &identity {
                Some(identity) => self.program.constant(identity[at]),
                None => self.program.zero(self.program.dtype(output.body)),
            };
            let tensor = self.dense_like(output.tensor, shape);
            *output = Output { tensor, base: Base::Fill(start), target, ..*output };
        }
        let mut totals = Statement { reducer: Some(reducer), ..statement.clone() };
        if identity.is_none() {
            let always = self.program.truth(true);
            self.add_flag(&mut totals, &mut outputs, always, false);
        }
        totals.set_outputs(outputs);
        totals
    }

    /// Gives a reduction one more total, whose body is `flag`. If that `skips`, a point without it changes nothing. Otherwise the
    /// total says whether the others have started, as the first bodies.
    fn add_flag(
        &mut self,
        statement: &mut Statement,
        outputs: &mut Vec<Output>,
        flag: Expr,
        skips: bool,
    ) {
        let (count, reducer) = (outputs.len(), statement.reducer.take().expect("it reduces"));
        let dtypes = Vec::from_iter(outputs.iter().map(|output| self.program.dtype(output.body)));
        let [totals, bodies] = [0, count + 1].map(|first| {
            Args::from_iter(
                dtypes.iter().enumerate().map(|(at, &it)| self.program.param(first + at, it)),
            )
        });
        let (test, others) = if skips { (2 * count + 1, &totals) } else { (count, &bodies) };
        let (test, mut combine) = (self.program.param(test, DType::Bool), Args::new());
        for (next, &other) in self.program.combination(&reducer).into_iter().zip(others) {
            let next = self.program.bind(next, &[&totals[..], &bodies].concat());
            combine.push(self.choice(test, next, other));
        }
        combine.push(self.program.param(2 * count + 1, DType::Bool));
        let first = outputs[0].clone();
        let tensor =
            self.program.temporary("started".into(), DType::Bool, self.whole_shape(first.tensor));
        outputs.push(Output {
            tensor,
            base: Base::Fill(self.program.truth(false)),
            body: flag,
            ..first
        });
        let (name, laws) = ("started".into(), FoldLaws::default());
        let fold = Fold { name, others: Vec::new(), combine, laws, is_scan: false };
        statement.reducer = Some(Reducer::Fold(Box::new(fold)));
    }

    /// Whether a step needs the results of the reductions so far, or may have exchanges of its own in another scope.
    pub(super) fn awaits_partials(&mut self, step: &Step) -> bool {
        let partials = &self.scopes[self.depth()].partials;
        let is_partial =
            |tensor| partials.iter().any(|it| it.statement.tensors().any(|own| own == tensor));
        !partials.is_empty()
            && (!step.blocks().is_empty()
                || self.program.step_operands(step).into_iter().any(is_partial))
    }

    /// Shares all partial results so far in one exchange.
    pub(super) fn combine_partials(&mut self) -> Result<()> {
        let partials = std::mem::take(&mut self.scope().partials);
        let Some(place) = partials.first().map(|first| first.statement.place.clone()) else {
            return Ok(());
        };
        let names = partials
            .iter()
            .map(|it| format!("`{}`", self.program.tensors[it.statement.tensor].name));
        let cargo = format!("the partial results of {}", list(names));
        let (mut args, mut shared) = (vec![self.site(&place, cargo)], Vec::new());
        for &total in partials.iter().flat_map(|partial| &partial.totals) {
            let shape = [&[self.count], &self.program.tensors[total].shape[..]].concat();
            shared.push(self.dense_like(total, shape.into()));
            args.push(self.program.value_of(total));
        }
        self.exchange(self.depth(), Exchange::Share, &args, &shared, &place);
        let mut shared = &shared[..];
        for Partial { statement, totals } in partials {
            let combination =
                self.combination(statement, shared.split_off(..totals.len()).unwrap_or_default());
            self.statement(combination)?;
        }
        Ok(())
    }

    fn combination(&mut self, mut statement: Statement, shared: &[TensorId]) -> Statement {
        let (has_points, zero) = (self.has_points(&statement), self.program.int(0));
        let mut ranges: Vec<Range> =
            self.program.axes(&self.program.tensors[shared[0]].shape.clone());
        // Without a point, a subscript that is out of range is no error.
        ranges[0].end = self.choice(has_points, self.count, zero);
        let at = Args::from_iter(ranges.iter().map(|range| self.program.index(range.index)));
        let mut outputs = Vec::from_iter(statement.outputs());
        for (output, &all) in outputs.iter_mut().zip(shared) {
            let varying =
                output.target.iter_mut().filter(|subscript| !is_fixed(self.program, **subscript));
            varying.zip(&at[1..]).for_each(|(subscript, &index)| *subscript = index);
            output.body = self.program.add(Op::Read(all), &at, &statement.place);
        }
        if let Some(&flags) = shared.get(outputs.len()) {
            let flag = self.program.add(Op::Read(flags), &at, &statement.place);
            self.add_flag(&mut statement, &mut outputs, flag, true);
        }
        // A reducer without laws meets its elements in order.
        match &mut statement.reducer {
            Some(Reducer::Operator(function)) => {
                let lawless =
                    Function { laws: Laws::default(), ..self.program.functions[*function].clone() };
                *function = self.program.functions.push(lawless);
            }
            Some(Reducer::Fold(fold)) => fold.laws = FoldLaws::default(),
            None => {}
        }
        statement.set_outputs(outputs);
        Statement { ranges, ..statement }
    }
}
