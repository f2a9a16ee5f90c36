//! Turns steps into expressions, for where only an expression can stand.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Args, Block, Expr, Op, Operand, Program, Routine, Statement, Step, TensorId};
use crate::error::{Place, Result};
use crate::front::syntax::Name;

/// Replaces scalars by the expressions that they stand for.
#[derive(Default)]
pub(crate) struct Flattener {
    /// What each node that has been met, or has been bound, becomes.
    known: FxHashMap<Expr, Expr>,
}

/// Whether a step is made of scalars and branches alone.
pub(crate) fn is_flat(program: &Program, step: &Step) -> bool {
    let is_scalar = |&result: &TensorId| program.tensors[result].ty.rank() == 0;
    match step {
        Step::Branch(branch) => {
            branch.results.iter().all(is_scalar)
                && branch.arms.iter().flat_map(|arm| &arm.steps).all(|step| is_flat(program, step))
        }
        _ => step.as_scalar().is_some(),
    }
}

impl Flattener {
    /// This must come before any expression that reads the scalar is met.
    pub fn bind(&mut self, program: &mut Program, scalar: TensorId, value: Expr) {
        self.known.insert(program.value_of(scalar), value);
    }

    /// Binds a scalar anew, and forgets the nodes that were rebuilt with its old value.
    pub fn forgetting(mut self, program: &mut Program, scalar: TensorId, value: Expr) -> Flattener {
        self.known.retain(|&expr, _| program.graph[expr].args.is_empty());
        self.bind(program, scalar, value);
        self
    }

    pub fn expr(&mut self, program: &mut Program, root: Expr) -> Expr {
        let known = &self.known;
        let order =
            program.post_order_by(
                [root],
                |expr, node| if known.contains_key(&expr) { &[] } else { &node.args },
            );
        for expr in order {
            if !self.known.contains_key(&expr) {
                let node = &program.graph[expr];
                let (op, args): (Op, Args) =
                    (node.op, node.args.iter().map(|arg| self.known[arg]).collect());
                let new = match args == node.args {
                    true => expr,
                    false => program.add(op, &args, &program.graph.place(expr).clone()),
                };
                self.known.insert(expr, new);
            }
        }
        self.known[&root]
    }

    /// The value of a statement that has neither axes nor indices.
    pub fn scalar(&mut self, program: &mut Program, statement: &Statement) -> Expr {
        let mut value = statement.body;
        if let Some(reducer) = statement.operator() {
            let start = program.scalar_start(statement.base);
            value = program.add(Op::Call(reducer), &[start, value], &statement.place);
        }
        self.expr(program, value)
    }

    /// Binds what a step for which [`is_flat`] holds defines.
    pub fn step(&mut self, program: &mut Program, step: &Step) -> Result<()> {
        let mut values = Vec::new();
        match step {
            Step::Define(statement) => values.push(self.scalar(program, statement)),
            Step::Branch(branch) => {
                let test = self.expr(program, branch.test);
                for step in branch.arms.iter().flat_map(|arm| &arm.steps) {
                    self.step(program, step)?;
                }
                for (&then, &otherwise) in
                    branch.arms[0].results.iter().zip(&branch.arms[1].results)
                {
                    let args = [test, self.expr(program, then), self.expr(program, otherwise)];
                    values.push(program.add(Op::If, &args, &Place::Unknown));
                }
            }
            _ => unreachable!("the step is flat"),
        }
        for (tensor, value) in step.defined().into_iter().zip(values) {
            program.check_size(value)?;
            self.bind(program, tensor, value);
        }
        Ok(())
    }

    /// The results of a block of scalars as expressions. The steps from the first to the last that
    /// is not flat become a routine. All before and after them stays open to the other passes.
    pub fn block(
        &mut self,
        program: &mut Program,
        name: &Name,
        block: Block,
        place: &Place,
    ) -> Result<Vec<Expr>> {
        let Block { mut steps, mut results } = block;
        let first = steps.iter().position(|step| !is_flat(program, step)).unwrap_or(steps.len());
        let mut middle = steps.split_off(first);
        let last = middle.iter().rposition(|step| !is_flat(program, step)).map_or(0, |at| at + 1);
        let mut after = middle.split_off(last);
        steps.iter().try_for_each(|step| self.step(program, step))?;

        if !middle.is_empty() {
            let defined: FxHashSet<_> = middle.iter().flat_map(Step::defined).collect();
            let mut needed = program.free(&after, &results);
            needed.retain(|operand| defined.contains(&operand.tensor()));
            let has_axes = |operand: &Operand| {
                operand.value().is_some_and(|tensor| program.tensors[tensor].ty.rank() > 0)
            };
            let given: Vec<_> = if needed.iter().any(has_axes) {
                middle.append(&mut after);
                // A result that needs none of these steps, as a subscript may, stays visible.
                let defined: FxHashSet<_> = middle.iter().flat_map(Step::defined).collect();
                let is_inner = |&result: &Expr| {
                    program
                        .free(&[], &[result])
                        .iter()
                        .any(|operand| defined.contains(&operand.tensor()))
                };
                results.iter().copied().filter(is_inner).collect()
            } else {
                needed.into_iter().map(|operand| program.operand_value(operand)).collect()
            };
            let invoked =
                self.outline(program, name, Block { steps: middle, results: given.clone() }, place);
            self.known.extend(given.into_iter().zip(invoked));
        }

        after.iter().try_for_each(|step| self.step(program, step))?;
        for result in &mut results {
            *result = self.expr(program, *result);
            program.check_size(*result)?;
        }
        Ok(results)
    }

    fn outline(
        &mut self,
        program: &mut Program,
        name: &Name,
        body: Block,
        place: &Place,
    ) -> Vec<Expr> {
        let (params, count) =
            (program.with_shapes(program.free(&body.steps, &body.results)), body.results.len());
        let argument = |&param: &Operand| {
            let value = program.operand_value(param);
            self.expr(program, value)
        };
        let args: Args = params.iter().map(argument).collect();
        let routine = program.routines.push(Routine {
            name: name.clone(),
            params,
            body,
            is_recursive: false,
        });
        (0..count).map(|result| program.add(Op::Invoke(routine, result), &args, place)).collect()
    }
}
