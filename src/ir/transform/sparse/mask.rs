//! Computes a temporary only where the sparse input that masks it stores something, as `P` in
//! `P[i,j] += X[i,k] * Z[j,k]; C[i,j] = A[i,j] * P[i,j]`.

use super::Planner;
use super::guard::resolve;
use crate::ir::{Args, Base, Expr, Op, Outside, Program, Statement, Step, TensorId};
use crate::world::Prim;

impl Planner<'_> {
    /// `readers` are all the steps that use the statement's result.
    pub(super) fn mask(&mut self, statement: &mut Statement, readers: &[&Step]) -> Option<()> {
        let program = &mut *self.program;
        let Base::Fill(mut unneeded) = statement.base else { return None };
        program.plain_target(statement, &self.extents)?;
        if let Some(reducer) = statement.operator() {
            unneeded = program.constant(program.functions[reducer].laws.identity?);
        }
        let all: Vec<_> = readers
            .iter()
            .map(|reader| masks(program, statement, reader))
            .collect::<Option<_>>()?;
        for &needed in all[0].iter().filter(|mask| all.iter().all(|masks| masks.contains(mask))) {
            statement.body =
                program.fold(Op::If, &[needed, statement.body, unneeded], &statement.place);
        }
        Some(())
    }
}

/// Tests, in the indices of `statement`, without which `reader` does not read its result.
fn masks(program: &mut Program, statement: &Statement, reader: &Step) -> Option<Vec<Expr>> {
    let Step::Define(reader) = reader else { return None };
    let is_passed = |&expr: &Expr| matches!(program.graph[expr].op, Op::Whole(tensor) | Op::List(tensor, _) if tensor == statement.tensor);
    (reader.fold().is_none()
        && program.is_box(reader)
        && !program.post_order(reader.roots()).iter().any(is_passed))
    .then_some(())?;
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
    let accesses = program.accesses([body]);
    let mask = |(access, tensor): (Expr, TensorId)| {
        let (node, fill) = (program.graph[access].clone(), program.tensors[tensor].fill?);
        (matches!(node.op, Op::Read(_) | Op::Stored(_, Outside::Fails))
            && program.is_input(tensor))
        .then_some(())?;
        let axis = |subscript: &Expr| read.args.iter().position(|at| at == subscript);
        let subscripts: Args = node
            .args
            .iter()
            .map(|subscript| Some(statement.target[axis(subscript)?]))
            .collect::<Option<_>>()?;
        let stored = program.add(Op::Stored(tensor, Outside::Fails), &node.args, &statement.place);
        let without = program.rewrite(body, |program, expr, args| match program.graph[expr].op {
            Op::Prim(Prim::And) if args.contains(&never) => Some(never),
            _ if expr == stored => Some(never),
            _ => (expr == access).then_some(fill),
        });
        reads(program, without).is_empty().then(|| {
            program.add(Op::Stored(tensor, Outside::Absent), &subscripts, &statement.place)
        })
    };

    let mut all = Vec::from_iter(accesses.into_iter().filter_map(mask));
    all.sort_unstable();
    all.dedup();
    Some(all)
}
