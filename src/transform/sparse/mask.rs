//! Computes a temporary only where the sparse input that masks it stores something, as `P` in
//! `P[i,j] += X[i,k] * Z[j,k]; C[i,j] = A[i,j] * P[i,j]`.

use super::Planner;
use super::guard::resolve;
use crate::ir::{Args, Base, Expr, Op, Outside, Program, Statement, Step};
use crate::world::Prim;

impl Planner<'_> {
    /// `reader` is the only step that uses the statement's result.
    pub(super) fn mask(&mut self, statement: &mut Statement, reader: &Step) -> Option<()> {
        let (program, Step::Define(reader)) = (&mut *self.program, reader) else { return None };
        let Base::Fill(mut unneeded) = statement.base else { return None };
        program.plain_target(statement, &self.extents)?;
        if let Some(reducer) = statement.reducer {
            unneeded = program.constant(program.functions[reducer].laws.identity?);
        }
        let body = resolve(program, reader.body);
        let reads = |program: &Program, root| -> Vec<Expr> {
            let all = program.accesses(reader.target.iter().copied().chain([root]));
            all.into_iter()
                .filter(|access| access.1 == statement.tensor)
                .map(|access| access.0)
                .collect()
        };
        let [read] = reads(program, body)[..] else { return None };
        let (read, never) = (program.graph[read].clone(), program.truth(false));
        (read.op == Op::Read(statement.tensor) && reader.base != Base::Tensor(statement.tensor))
            .then_some(())?;
        for (stored, tensor) in program.accesses([body]) {
            let node = program.graph[stored].clone();
            let is_input = program.inputs.iter().any(|input| input.0 == tensor);
            let axis = |subscript: &Expr| read.args.iter().position(|own| own == subscript);
            let subscripts: Option<Args> = node
                .args
                .iter()
                .map(|subscript| Some(statement.target[axis(subscript)?]))
                .collect();
            let Some(subscripts) =
                subscripts.filter(|_| is_input && node.op == Op::Stored(tensor, Outside::Fails))
            else {
                continue;
            };
            let without =
                program.rewrite(body, |program, expr, args| match program.graph[expr].op {
                    Op::Prim(Prim::And) if args.contains(&never) => Some(never),
                    _ => (expr == stored).then_some(never),
                });
            if reads(program, without).is_empty() {
                let needed =
                    program.add(Op::Stored(tensor, Outside::Absent), &subscripts, &statement.place);
                statement.body =
                    program.fold(Op::If, &[needed, statement.body, unneeded], &statement.place);
            }
        }
        Some(())
    }
}
