//! Keeps the patterns of matrices through the library's factorisations, and through rules.
//!
//! The derivative of a sparse factorisation is known only at the entries of its matrix. So that matrix must store
//! every element that can vary, even one that happens to be 0. Where those are not known, it is made dense.

use super::{Deriver, Value};
use crate::ir::{Base, Callee, Op, Statement, Step, TensorId};
use crate::limits::with_stack;
use crate::tensor::Format;

impl Deriver<'_> {
    /// Gives each such call, and its marker, a matrix of that kind.
    pub(super) fn keep_structure(&mut self, steps: &mut Vec<Step>) {
        let mut copies = Vec::new();
        for mut step in std::mem::take(steps) {
            step.blocks_mut()
                .iter_mut()
                .for_each(|block| with_stack(|| self.keep_structure(&mut block.steps)));
            if let Step::Call(call) = &mut step {
                match call.callee {
                    Callee::Library(kind) if kind.reads_pattern() => {
                        let matrix = self.as_tensor(call.args[0]).expect("it takes a matrix");
                        if self.active.contains(&matrix)
                            && !self.ir().tensors[matrix].keeps_zeros
                            && !self.ir().is_input(matrix)
                        {
                            let copy = self.within(steps, |this| this.structural(matrix));
                            let copy = self.edit().value_of(copy);
                            copies.push([std::mem::replace(&mut call.args[0], copy), copy]);
                        }
                    }
                    Callee::Routine(routine) if self.rules.is_marker(routine) => {
                        if let Some([_, copy]) =
                            copies.pop_if(|pair| call.args.first() == Some(&pair[0]))
                        {
                            call.args[0] = copy;
                        }
                    }
                    _ => {}
                }
            }
            steps.push(step);
        }
    }

    fn structural(&mut self, matrix: TensorId) -> TensorId {
        let ((ranges, at), is_sparse) =
            (self.axes(&self.shape_of(matrix)), self.patterns.has_zero_gaps(matrix));
        let element = self.read(matrix, &at);
        let element = if is_sparse { self.masked(matrix, &at, element) } else { element };
        let copy = self.map(self.ir().tensors[matrix].name.clone(), &ranges, &at, element);
        let data = &mut self.edit().tensors[copy];
        (data.format, data.keeps_zeros) =
            (if is_sparse { Format::csc().fill(0) } else { Format::dense() }, is_sparse);
        copy
    }

    /// Makes the steps of a pullback compute the adjoint of `arg` only where that can vary.
    pub(super) fn mask_pullback(
        &mut self,
        steps: &mut [Step],
        arg: TensorId,
        adjoint: Value,
        others: &[Value],
    ) {
        let (Value::Tensor(adjoint), true) = (adjoint, self.has_pattern(arg)) else { return };
        // Each of these is needed only at the pattern, unless a step that has been passed needs it elsewhere.
        let (mut masked, mut whole) = (vec![adjoint], Vec::new());
        whole.extend(others.iter().filter_map(|other| {
            if let Value::Tensor(other) = *other { Some(other) } else { None }
        }));
        for step in steps.iter_mut().rev() {
            let operands = self.ir().step_operands(step);
            match step {
                Step::Define(statement)
                    if masked.contains(&statement.tensor)
                        && !whole.contains(&statement.tensor)
                        && self.is_fresh_map_or_sum(statement) =>
                {
                    for expr in self.ir().post_order([statement.body]) {
                        let node = &self.ir().graph[expr];
                        let list =
                            if matches!(node.op, Op::Read(_)) && node.args == statement.target {
                                &mut masked
                            } else {
                                &mut whole
                            };
                        list.extend(node.op.operand().map(|operand| operand.tensor()));
                    }
                    statement.body = self.masked(arg, &statement.target, statement.body);
                }
                _ => whole.extend(operands),
            }
        }
    }

    fn is_fresh_map_or_sum(&self, statement: &Statement) -> bool {
        let is_sum = |reducer| {
            self.ir().functions[reducer].laws.identity.is_some_and(|identity| identity.is_zero())
        };
        matches!(statement.base, Base::Fill(_))
            && statement.fold().is_none()
            && statement.operator().is_none_or(is_sum)
            && self.covers(statement, &self.shape_of(statement.tensor))
    }
}
