//! Puts constants in place of the extents that every call has, and simplifies the arithmetic on them.
//!
//! An extent is known if the kernel is specialised on it, or requires it. Such a requirement moves to the
//! start, because all that follows takes it for granted.

use rustc_hash::FxHashMap;

use super::{Freedom, each_block, map_roots, may_be_sparse};
use crate::error::Result;
use crate::fault::Fault;
use crate::ir::{Args, Callee, Expr, Op, Program, Requirement, Step, each_step};
use crate::limits::MAX_EXTENT;
use crate::tensor::{DType, Measure};

/// What each expression that has been met becomes.
#[derive(Default)]
struct Values(FxHashMap<Expr, Expr>);

impl Values {
    fn of(&mut self, program: &mut Program, root: Expr) -> Expr {
        let known = &self.0;
        for expr in
            program.post_order_by(
                [root],
                |expr, node| if known.contains_key(&expr) { &[] } else { &node.args },
            )
        {
            if self.0.contains_key(&expr) {
                continue;
            }
            let args: Args = program.graph[expr].args.iter().map(|arg| self.0[arg]).collect();
            let mut new = if args == program.graph[expr].args {
                expr
            } else {
                program.with_args(expr, &args)
            };
            if let Some(prim) = program
                .as_prim(new)
                .filter(|_| args.iter().all(|&arg| program.as_int(arg).is_some()))
            {
                new = program.fold(Op::Prim(prim), &args, &program.graph.place(new).clone());
            }
            self.0.insert(expr, program.simpler_quotient(new, &[]).unwrap_or(new));
        }
        self.0[&root]
    }
}

fn is_of_input(program: &Program, extent: Expr) -> bool {
    matches!(program.graph[extent].op, Op::Extent(tensor, _) if program.inputs.iter().any(|input| input.0 == tensor))
}

/// The extents of inputs that are constants, and the requirements that make some so.
fn input_extents(program: &mut Program) -> (Values, Vec<Step>) {
    let (mut values, mut checks) = (Values::default(), Vec::new());
    for (input, _) in program.inputs.clone() {
        for (axis, extent) in program.tensors[input].shape.clone().into_iter().enumerate() {
            values.0.extend(
                program.size(input, Measure::Extent(axis)).map(|size| (extent, program.int(size))),
            );
        }
    }
    for step in &program.steps {
        let Step::Require(requirement) = step else { continue };
        let extents =
            requirement.extents.map(|extent| values.0.get(&extent).copied().unwrap_or(extent));
        for [extent, size] in [extents, [extents[1], extents[0]]] {
            let is_size = program.as_int(size).is_some_and(|size| (0..=MAX_EXTENT).contains(&size));
            if is_size
                && is_of_input(program, extent)
                && !matches!(requirement.fault, Fault::Unexplained { .. })
            {
                values.0.insert(extent, size);
                checks.push(Step::Require(Requirement { extents, ..requirement.clone() }));
            }
        }
    }
    (values, checks)
}

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    // Formats are chosen by the extents of the inputs. A task may yield before it requires anything.
    if may_be_sparse(program) || program.meeting(&program.steps, Callee::meets_host).is_some() {
        return Ok(());
    }
    let ((mut values, checks), mut scalars) = (input_extents(program), Vec::new());
    each_step(&program.steps, &mut |step| {
        let plain = step
            .as_scalar()
            .filter(|scalar| scalar.reducer.is_none() && program.dtype(scalar.body) == DType::I64);
        scalars.extend(plain.map(|scalar| (scalar.tensor, scalar.body)));
    });
    // A routine sees only the extents that it is handed.
    let (sees_extents, mut has_news) = (program.live_routines().is_empty(), !values.0.is_empty());
    for (scalar, body) in scalars {
        let value = values.of(program, body);
        let form = program.linear(value);
        if form.terms.iter().all(|term| sees_extents && is_of_input(program, term.0)) {
            values.0.insert(program.value_of(scalar), program.sum(&form));
            has_news = true;
        }
    }
    if !has_news {
        return Ok(());
    }
    for tensor in program.tensors.keys() {
        let shape = program.tensors[tensor].shape.clone();
        program.tensors[tensor].shape =
            shape.into_iter().map(|extent| values.of(program, extent)).collect();
    }
    map_roots(program, |program, root| Ok(values.of(program, root)))?;
    each_block(program, |program, block, _| {
        block.steps.retain(|step| !matches!(step, Step::Require(Requirement { extents: [a, b], .. }) if program.linear(*a) == program.linear(*b)));
        Ok(())
    })?;
    program.steps.splice(..0, checks);
    Ok(())
}
