//! Checks the invariants that every pass may assume and must keep.
//!
//! 1. A tensor is an input or is defined once, before any use, and is not used outside its block.
//!    A routine sees only its parameters.
//! 2. Operands have the types and the number that their operation takes.
//! 3. A statement uses only the indices that it gives a range, and a bound only earlier ones. Only a
//!    fold's combination uses parameters.
//! 4. A function's body uses only its parameters, and calls only earlier functions.
//! 5. Shapes, requirements and bounds without indices are `i64`, read only scalars, and cannot fail.
//! 6. A target has its tensor's rank, and a base its type. So have the body and the reducer, except in a
//!    fold, whose totals have it unless it scans.
//! 7. The outputs are distinct, and steps define them.
//! 8. A conversion is between sparse tensors of one shape. Unless it has values of its own, they have one type and fill.
//! 9. Levels that are all dense make a strided tensor, so only an output that nothing reads has them.
//! 10. What crosses the edge of a block or a call has the type and rank of what receives it, and
//!     uses no index. A whole tensor stands nowhere else.

use rustc_hash::FxHashSet;

use super::{
    Base, Block, Call, Callee, Conversion, Expr, Function, ListPart, Op, Operand, Output, Program,
    Statement, Step, TensorId,
};
use crate::error::{Result, error};
use crate::exchange::Exchange;
use crate::tensor::{DType, Storage};

macro_rules! ensure {
    ($test:expr, $($message:tt)+) => {
        if !$test {
            return Err(error!(Internal, "invalid IR: {}", format!($($message)+)));
        }
    };
}

pub(crate) fn verify(program: &Program) -> Result<()> {
    let mut verifier = Verifier {
        program,
        visible: FxHashSet::default(),
        order: Vec::new(),
        ever: FxHashSet::default(),
    };
    for (id, function) in program.functions.iter() {
        for expr in program.post_order([function.body]) {
            verifier.node(expr, Scope::Function(&function.params))?;
            ensure!(
                !matches!(program.graph[expr].op, Op::Call(callee) if callee >= id),
                "{id} recurses"
            );
        }
    }
    for id in program.live_routines() {
        verifier.visible = program.routines[id].params.iter().copied().collect();
        verifier.block(&program.routines[id].body)?;
    }
    verifier.visible.clear();
    program.inputs.iter().try_for_each(|input| verifier.define(input.0))?;
    program.steps.iter().try_for_each(|step| verifier.step(step))?;
    let defines = |step: &Step| {
        if matches!(step, Step::Define(_) | Step::Convert(_)) {
            step.defined()
        } else {
            Default::default()
        }
    };
    let mut defined: FxHashSet<_> = program.steps.iter().flat_map(defines).collect();
    for output in &program.outputs {
        ensure!(defined.remove(output), "output {output} needs a statement of its own");
    }
    Ok(())
}

/// Where an expression stands, with the types of the parameters there.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Function(&'a [DType]),
    Step(&'a [DType]),
}

struct Verifier<'a> {
    program: &'a Program,
    visible: FxHashSet<Operand>,
    /// The tensors that are visible, in the order of their definitions.
    order: Vec<TensorId>,
    ever: FxHashSet<TensorId>,
}

impl Verifier<'_> {
    fn define(&mut self, tensor: TensorId) -> Result<()> {
        ensure!(self.ever.insert(tensor), "{tensor} is defined twice");
        self.visible.insert(Operand::Value(tensor));
        self.order.push(tensor);
        Ok(())
    }

    fn sees(&self, tensor: TensorId) -> bool {
        self.visible.contains(&Operand::Value(tensor))
    }

    fn roots(&self, roots: impl IntoIterator<Item = Expr>) -> Result<()> {
        self.program
            .post_order(roots)
            .into_iter()
            .try_for_each(|expr| self.node(expr, Scope::Step(&[])))
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        let outer = self.order.len();
        block.steps.iter().try_for_each(|step| self.step(step))?;
        self.roots(block.results.iter().copied())?;
        for tensor in self.order.drain(outer..) {
            self.visible.remove(&Operand::Value(tensor));
        }
        Ok(())
    }

    fn passes(
        &self,
        values: &[Expr],
        receivers: impl ExactSizeIterator<Item = Operand>,
    ) -> Result<()> {
        let program = self.program;
        ensure!(
            values.len() == receivers.len(),
            "{} values go to {}",
            values.len(),
            receivers.len()
        );
        for (&value, receiver) in values.iter().zip(receivers) {
            let received = receiver.value().map(|tensor| &program.tensors[tensor].ty);
            let given = (
                program.dtype(value),
                program.as_whole(value).map_or(0, |tensor| program.tensors[tensor].ty.rank()),
            );
            let fits = given == received.map_or((DType::I64, 0), |ty| (ty.dtype, ty.rank()));
            ensure!(
                fits && program.graph[value].indices.is_empty(),
                "{value} does not fit {}",
                receiver.tensor()
            );
        }
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let program = self.program;
        let values = |tensors: &[TensorId]| {
            tensors.iter().map(|&tensor| Operand::Value(tensor)).collect::<Vec<_>>().into_iter()
        };
        match step {
            Step::Require(requirement) => {
                self.roots(requirement.extents)?;
                self.extents(requirement.extents)?;
            }
            Step::Define(statement) => {
                let combine = statement.fold().map_or(&[][..], |fold| &fold.combine);
                self.roots(
                    program.step_roots(step).into_iter().filter(|root| !combine.contains(root)),
                )?;
                let params = Vec::from_iter(
                    combine
                        .iter()
                        .copied()
                        .chain(statement.bodies())
                        .map(|root| program.dtype(root)),
                );
                program
                    .post_order(combine.iter().copied())
                    .into_iter()
                    .try_for_each(|expr| self.node(expr, Scope::Step(&params)))?;
                self.statement(statement)?;
            }
            Step::Convert(conversion) => self.conversion(conversion)?,
            Step::Branch(branch) => {
                self.roots([branch.test])?;
                ensure!(
                    program.dtype(branch.test) == DType::Bool,
                    "{} cannot be a test",
                    branch.test
                );
                for arm in &branch.arms {
                    self.block(arm)?;
                    self.passes(&arm.results, values(&branch.results))?;
                }
            }
            Step::Loop(header) => {
                self.roots(header.initial.iter().copied().chain(header.range))?;
                self.extents(header.range)?;
                self.passes(&header.initial, values(&header.carried))?;
                self.passes(&header.body.results, values(&header.carried))?;
                let has_flag =
                    header.initial.first().is_some_and(|&flag| program.dtype(flag) == DType::Bool);
                ensure!(
                    has_flag || !header.is_conditional,
                    "the loop over {} lacks its condition",
                    header.counter
                );
            }
            Step::Call(call) => {
                self.roots(call.args.iter().copied())?;
                if let Callee::Routine(routine) = call.callee {
                    let routine = &program.routines[routine];
                    self.passes(&call.args, routine.params.iter().copied())?;
                    self.passes(&routine.body.results, values(&call.results))?;
                }
            }
        }
        step.defined().into_iter().try_for_each(|tensor| self.define(tensor))?;
        if let Step::Call(Call { callee: Callee::Exchange(Exchange::Shape), results, .. }) = step {
            let axes = 0..program.tensors[results[0]].ty.rank();
            self.visible.extend(axes.map(|axis| Operand::Extent(results[0], axis)));
            self.visible.remove(&Operand::Value(results[0]));
        }
        self.roots(
            step.defined().into_iter().flat_map(|tensor| program.tensors[tensor].shape.clone()),
        )?;
        if let Step::Loop(header) = step { self.block(&header.body) } else { Ok(()) }
    }

    fn extents(&self, extents: impl IntoIterator<Item = Expr>) -> Result<()> {
        for expr in extents {
            let node = &self.program.graph[expr];
            let is_extent = node.dtype == DType::I64
                && node.indices.is_empty()
                && !node.reads
                && !node.can_fail;
            ensure!(is_extent, "{expr} cannot be an extent");
        }
        Ok(())
    }

    fn conversion(
        &mut self,
        &Conversion { tensor, source, values, .. }: &Conversion,
    ) -> Result<()> {
        let [new, old] = [tensor, source].map(|id| &self.program.tensors[id]);
        let fits = new.fill.is_some()
            && match values {
                Some(values) => {
                    self.sees(values) && self.program.tensors[values].ty.dtype == new.ty.dtype
                }
                None => {
                    (new.fill, new.ty.dtype, &new.shape) == (old.fill, old.ty.dtype, &old.shape)
                }
            };
        ensure!(fits && self.sees(source), "{tensor} cannot be converted from {source}");

        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        let (program, id, mut indices) = (self.program, statement.tensor, FxHashSet::default());
        let is_ranged = |indices: &FxHashSet<_>, root| {
            program.graph[root].indices.iter().all(|index| indices.contains(index))
        };
        for range in &statement.ranges {
            for bound in [range.start, range.end] {
                let is_dependent = !program.graph[bound].indices.is_empty();
                if !(is_dependent
                    && program.dtype(bound) == DType::I64
                    && is_ranged(&indices, bound))
                {
                    self.extents([bound])?;
                }
            }
            ensure!(indices.insert(range.index), "{id} gives an index two ranges");
        }
        ensure!(
            statement.roots().all(|root| is_ranged(&indices, root)),
            "{id} uses an index that has no range"
        );
        statement.outputs().try_for_each(|output| self.output(&output))?;
        let dtypes =
            Vec::from_iter(statement.tensors().map(|tensor| program.tensors[tensor].ty.dtype));
        let Some(fold) = statement.fold() else {
            ensure!(program.dtype(statement.body) == dtypes[0], "{id} and its body differ in type");
            let fits = |reducer: &Function| {
                reducer.params[..] == [dtypes[0]; 2] && program.dtype(reducer.body) == dtypes[0]
            };
            ensure!(
                statement.operator().is_none_or(|reducer| fits(&program.functions[reducer])),
                "{id} has a reducer of another type"
            );
            return Ok(());
        };
        let totals = Vec::from_iter(fold.combine.iter().map(|&next| program.dtype(next)));
        ensure!(
            totals == dtypes || fold.is_scan && totals.len() == dtypes.len(),
            "{id} has totals of other types"
        );
        let is_closed = statement.bodies().map(|body| program.dtype(body)).eq(totals);
        ensure!(is_closed || !fold.laws.associative, "{id} cannot be associative");
        ensure!(!statement.ranges.is_empty(), "{id} folds nothing");
        Ok(())
    }

    fn output(&self, &Output { tensor: id, base, ref target, .. }: &Output) -> Result<()> {
        let (program, tensor) = (self.program, &self.program.tensors[id]);
        self.extents(tensor.shape.iter().copied())?;
        let target = target.iter().map(|&subscript| program.dtype(subscript));
        ensure!(target.eq(tensor.shape.iter().map(|_| DType::I64)), "{id} has a wrong target");
        let base_fits = match base {
            Base::Fill(value) => {
                program.dtype(value) == tensor.ty.dtype && program.graph[value].indices.is_empty()
            }
            Base::Tensor(base) => {
                let data = &program.tensors[base];
                self.sees(base) && data.ty.dtype == tensor.ty.dtype && data.shape == tensor.shape
            }
        };
        ensure!(base_fits, "{id} has a wrong base");
        Ok(())
    }

    fn node(&self, expr: Expr, scope: Scope<'_>) -> Result<()> {
        let (program, is_in_step) = (self.program, matches!(scope, Scope::Step(_)));
        let (Scope::Function(params) | Scope::Step(params)) = scope;
        let node = &program.graph[expr];
        let operands: Vec<_> = node.args.iter().map(|&arg| program.dtype(arg)).collect();
        let expected = match node.op {
            Op::Const(_) => vec![],
            Op::Param(at, dtype) => {
                ensure!(params.get(at) == Some(&dtype), "{expr} is unbound");
                vec![]
            }
            Op::Index(_) => {
                ensure!(is_in_step, "{expr} is an index in a function");
                vec![]
            }
            Op::Extent(tensor, axis) => {
                let is_visible =
                    self.sees(tensor) || self.visible.contains(&Operand::Extent(tensor, axis));
                ensure!(
                    is_visible
                        && program.tensors[tensor].shape.get(axis).is_some_and(|&extent| extent
                            == expr
                            || program.as_int(extent).is_some()),
                    "{expr} is no extent here"
                );
                vec![]
            }
            Op::List(tensor, part) => {
                ensure!(
                    self.sees(tensor)
                        && (program.tensors[tensor].ty.is_sparse() || part == ListPart::Seek(0)),
                    "{expr} has no list in {tensor}"
                );
                let count = match part {
                    ListPart::Count => 0,
                    ListPart::Begin(level) | ListPart::End(level) => level,
                    ListPart::Coordinate(_) | ListPart::Value | ListPart::Inside => 1,
                    ListPart::Seek(_) => 3,
                };
                vec![DType::I64; count]
            }
            Op::Fail(..) => vec![DType::I64; operands.len()],
            Op::Usually => vec![DType::Bool],
            Op::Read(tensor)
            | Op::Padded(tensor)
            | Op::Stored(tensor, _)
            | Op::Position(tensor, _) => {
                ensure!(is_in_step && self.sees(tensor), "{expr} reads {tensor} too early");
                ensure!(
                    !program.tensors[tensor].ty.storage.as_ref().is_some_and(Storage::is_dense),
                    "{expr} reads levels that are all dense"
                );
                let pad = matches!(node.op, Op::Padded(_)).then_some(node.dtype);
                program.tensors[tensor].shape.iter().map(|_| DType::I64).chain(pad).collect()
            }
            Op::Whole(tensor) => {
                ensure!(self.sees(tensor), "{expr} passes {tensor} too early");
                vec![]
            }
            Op::Invoke(routine, _) => {
                let dtype = |param: &Operand| {
                    param.value().map_or(DType::I64, |tensor| program.tensors[tensor].ty.dtype)
                };
                program.routines[routine].params.iter().map(dtype).collect()
            }
            Op::Cast(_) | Op::Narrow(_) => vec![operands.first().copied().unwrap_or(node.dtype)],
            Op::Prim(prim) => vec![operands[0]; prim.arity()],
            Op::Call(callee) => program.functions[callee].params.to_vec(),
            Op::Absorbing(callee) => {
                [&[node.dtype], &program.functions[callee].params[..]].concat()
            }
            Op::Repeat(_) => vec![node.dtype, node.dtype, DType::I64],
            Op::Native(native) => program.natives[native].params.clone(),
            Op::If => vec![DType::Bool, node.dtype, node.dtype],
        };
        let takes_whole = node.args.iter().any(|&arg| program.as_whole(arg).is_some());
        ensure!(
            !takes_whole || matches!(node.op, Op::Invoke(..)),
            "{expr} computes with a whole tensor"
        );
        ensure!(operands == expected, "{expr} takes {expected:?}, not {operands:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Place;
    use crate::ir::Range;
    use crate::tensor::Scalar;
    use crate::world::Prim;

    /// `t[i] = i for i in 0..3`, after `damage`.
    fn verdict(damage: impl FnOnce(&mut Program, &mut Statement)) -> Result<()> {
        let mut program = Program::default();
        let index = program.indices.push("i".into());
        let range = Range { index, start: program.int(0), end: program.int(3) };
        let body = program.index(index);
        let mut statement = program.define("t".into(), &[index], vec![range], None, body);
        program.outputs.push(statement.tensor);
        damage(&mut program, &mut statement);
        program.steps.push(Step::Define(statement));
        verify(&program)
    }

    #[test]
    fn each_broken_invariant_is_named() {
        type Damage = fn(&mut Program, &mut Statement);
        let cases: [(Damage, &str); 8] = [
            (|p, s| s.body = p.add(Op::Read(s.tensor), &[s.body], &Place::Unknown), "too early"),
            (|p, s| p.steps.push(Step::Define(s.clone())), "defined twice"),
            (
                |p, s| {
                    let half = p.constant(Scalar::F64(0.5));
                    s.body = p.add(Op::Prim(Prim::Add), &[s.body, half], &Place::Unknown);
                },
                "takes [I64, I64]",
            ),
            (|_, s| s.ranges.clear(), "has no range"),
            (|p, s| s.body = p.param(0, DType::I64), "unbound"),
            (|_, s| s.ranges[0].end = s.body, "cannot be an extent"),
            (|p, s| s.base = Base::Fill(p.zero(DType::F32)), "wrong base"),
            (|p, s| p.outputs.push(s.tensor), "statement of its own"),
        ];
        verdict(|_, _| ()).unwrap();
        for (damage, expected) in cases {
            let error = verdict(damage).unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
    }
}
