//! No loop can step through the points at which `j == p[i]`. Such an equation becomes a pattern of its pairs, which any can.

use super::Planner;
use crate::error::Result;
use crate::ir::{Base, Equation, Expr, Op, Outside, Range, Reducer, Statement, Steps};
use crate::tensor::DType;
use crate::world::Prim;

impl Planner<'_> {
    /// Replaces the equations in a support, but for those whose indices an operand's entries already give.
    pub(super) fn pair_equations(
        &mut self,
        statement: &Statement,
        support: &mut Expr,
    ) -> Result<()> {
        let entries = self.program.operands_of(Prim::And, *support);
        for atom in self.program.atoms(*support) {
            let graph = &self.program.graph;
            let covers = |&entry: &Expr| {
                matches!(graph[entry].op, Op::Stored(..))
                    && graph[atom].indices.iter().all(|index| graph[entry].indices.contains(index))
            };
            if graph[atom].op == Op::Prim(Prim::Eq)
                && !entries.iter().any(covers)
                && let Some(equation) = self.program.equation(statement, &self.extents, atom)
            {
                let pair = self.pairs(statement, &equation)?;
                *support =
                    self.program.rewrite(*support, |_, old, _| (old == atom).then_some(pair));
            }
        }
        Ok(())
    }

    /// Plans the pattern, and returns the test that it has a point's pair.
    fn pairs(&mut self, statement: &Statement, equation: &Equation) -> Result<Expr> {
        let Equation { given, solved, width, value } = *equation;
        let mut out = Steps::new(self.program, &statement.place);
        let shape = [given, solved].map(|range| out.program.at_least_zero(range.end));
        let ([zero, width], index) = (
            [0, width].map(|number| out.program.int(number)),
            out.program.indices.push("part".into()),
        );
        // Without any points, the value might divide by 0.
        let parts = Range { index, start: zero, end: out.prim(Prim::Min, width, shape[1]) };
        let [row, column, part] =
            [given, solved, parts].map(|range| out.program.index(range.index));
        let first = out.prim(Prim::Mul, value, width);
        let solution = out.prim(Prim::Add, first, part);
        let tests = [value, solution].map(|number| out.is_within(number, shape[1]));
        let body = out.prim(Prim::And, tests[0], tests[1]);
        let target = [row, out.choose(body, solution, zero)][..].into();

        let tensor = self.program.temporary("pairs".into(), DType::Bool, shape[..].into());
        self.program.tensors[tensor].format = self.plain_format(tensor, &[0, 1], true);
        let pattern = Statement {
            tensor,
            base: Base::Fill(self.program.truth(false)),
            ranges: vec![given, parts],
            target,
            reducer: Some(Reducer::Operator(self.program.builtin_reducer(Prim::Or, DType::Bool))),
            body,
            sparsity: None,
            place: statement.place.clone(),
        };
        self.plan(pattern)?;
        Ok(self.program.add(Op::Stored(tensor, Outside::Absent), &[row, column], &statement.place))
    }
}
