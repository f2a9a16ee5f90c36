//! Copies steps, with new tensors for those that they define and others for those that they read.

use rustc_hash::FxHashMap;

use super::{
    Args, Base, Block, Expr, Op, Operand, Program, Routine, RoutineId, Statement, Step, TensorData,
    TensorId,
};
use crate::limits::with_stack;

#[derive(Default)]
pub(crate) struct Renamer {
    tensors: FxHashMap<TensorId, TensorId>,
    /// What each node that has been met, or has been bound, becomes.
    known: FxHashMap<Expr, Expr>,
    routines: FxHashMap<RoutineId, RoutineId>,
}

impl Renamer {
    /// Puts one tensor, and its extents, in place of another. Like [`Self::extent`], this must
    /// come before anything that uses the old one is met.
    pub fn alias(&mut self, program: &Program, old: TensorId, new: TensorId) {
        self.tensors.insert(old, new);
        let shapes = program.tensors[old].shape.iter().zip(&program.tensors[new].shape);
        for (axis, (&extent, &value)) in shapes.enumerate() {
            if program.graph[extent].op == Op::Extent(old, axis) {
                self.known.insert(extent, value);
            }
        }
    }

    /// Puts a value in place of the extent of a tensor that no statement defines.
    pub fn extent(&mut self, program: &mut Program, old: TensorId, axis: usize, value: Expr) {
        self.known.insert(program.operand_value(Operand::Extent(old, axis)), value);
    }

    pub fn tensor(&self, old: TensorId) -> TensorId {
        self.tensors.get(&old).copied().unwrap_or(old)
    }

    fn operand(&self, old: Operand) -> Operand {
        match old {
            Operand::Value(tensor) => Operand::Value(self.tensor(tensor)),
            Operand::Extent(tensor, axis) => Operand::Extent(self.tensor(tensor), axis),
        }
    }

    /// Declares a tensor like `old`, which stands for it from now on.
    pub fn fresh(&mut self, program: &mut Program, old: TensorId) -> TensorId {
        let data = program.tensors[old].clone();
        let mut shape = Vec::new();
        for (axis, &extent) in data.shape.iter().enumerate() {
            let is_its_extent = program.graph[extent].op == Op::Extent(old, axis)
                && !self.known.contains_key(&extent);
            shape.push((!is_its_extent).then(|| self.expr(program, extent)));
        }
        let new = program.opaque(data.name.clone(), data.ty.clone(), &shape);
        let fill = data.fill.map(|fill| self.expr(program, fill));
        program.tensors[new] =
            TensorData { shape: program.tensors[new].shape.clone(), fill, ..data };
        self.alias(program, old, new);
        new
    }

    pub fn expr(&mut self, program: &mut Program, root: Expr) -> Expr {
        let known = &self.known;
        let order =
            program.post_order_by(
                [root],
                |expr, node| {
                    if known.contains_key(&expr) { &[] } else { &node.args }
                },
            );
        for expr in order {
            if self.known.contains_key(&expr) {
                continue;
            }
            let (node, place) = (&program.graph[expr], program.graph.place(expr).clone());
            let mut args: Args = node.args.iter().map(|arg| self.known[arg]).collect();
            let op = match node.op {
                Op::Invoke(routine, result) => {
                    Op::Invoke(self.invoked(program, routine, &mut args), result)
                }
                op => op.operand().map_or(op, |operand| op.on(self.tensor(operand.tensor()))),
            };
            let new = program.add(op, &args, &place);
            self.known.insert(expr, new);
        }
        self.known[&root]
    }

    /// A routine that an expression invokes shares its tensors with its caller, so other tensors
    /// need another routine.
    fn invoked(&mut self, program: &mut Program, old: RoutineId, args: &mut Args) -> RoutineId {
        let params = program.routines[old].params.clone();
        let is_moved =
            |tensor| program.tensors[tensor].ty.rank() > 0 && self.tensor(tensor) != tensor;
        if !params.iter().filter_map(|param| param.value()).any(is_moved) {
            return old;
        }
        let new = self.routines.get(&old).copied().unwrap_or_else(|| {
            let original = program.routines[old].clone();
            let body = self.block(program, &original.body);
            let params = program.with_shapes(program.free(&body.steps, &body.results));
            program.routines.push(Routine { params, body, ..original })
        });
        self.routines.insert(old, new);
        let wanted = program.routines[new].params.clone();
        let argument = |param: Operand| match params
            .iter()
            .position(|&candidate| self.operand(candidate) == param)
        {
            Some(at) => args[at],
            None => program.operand_value(param),
        };
        *args = wanted.into_iter().map(argument).collect();
        new
    }

    /// A copy of a recursive routine, which has only the kernel's inputs in common with it.
    pub fn routine(program: &mut Program, original: &Routine) -> Routine {
        let (mut copy, mut renamer) = (original.clone(), Renamer::default());
        for param in &mut copy.params {
            if let Operand::Value(tensor) = *param
                && !program.is_input(tensor)
            {
                *param = Operand::Value(renamer.fresh(program, tensor));
            }
        }
        copy.body = renamer.block(program, &copy.body);
        copy
    }

    pub fn block(&mut self, program: &mut Program, block: &Block) -> Block {
        let steps = self.steps(program, &block.steps);
        Block {
            steps,
            results: block.results.iter().map(|&result| self.expr(program, result)).collect(),
        }
    }

    pub fn steps(&mut self, program: &mut Program, steps: &[Step]) -> Vec<Step> {
        with_stack(|| steps.iter().map(|step| self.step(program, step)).collect())
    }

    pub fn step(&mut self, program: &mut Program, step: &Step) -> Step {
        let mut new = step.clone();
        new.entering_mut().into_iter().for_each(|root| *root = self.expr(program, *root));
        let defined: Vec<_> = match &mut new {
            Step::Define(statement) => {
                self.statement(program, statement);
                Vec::new()
            }
            Step::Convert(conversion) => {
                conversion.source = self.tensor(conversion.source);
                conversion.values = conversion.values.map(|values| self.tensor(values));
                vec![&mut conversion.tensor]
            }
            Step::Require(requirement) => {
                requirement.extents = requirement.extents.map(|extent| self.expr(program, extent));
                Vec::new()
            }
            Step::Branch(branch) => branch.results.iter_mut().collect(),
            Step::Loop(header) => header.carried.iter_mut().chain([&mut header.counter]).collect(),
            Step::Call(call) => call.results.iter_mut().collect(),
        };
        defined.into_iter().for_each(|tensor| *tensor = self.fresh(program, *tensor));
        new.blocks_mut().iter_mut().for_each(|block| *block = self.block(program, block));
        new
    }

    fn statement(&mut self, program: &mut Program, statement: &mut Statement) {
        statement.expressions_mut().for_each(|root| *root = self.expr(program, *root));
        if let Some(sparsity) = &mut statement.sparsity {
            sparsity
                .gaps
                .iter_mut()
                .chain([&mut sparsity.support])
                .for_each(|root| *root = self.expr(program, *root));
        }
        let mut outputs: Vec<_> = statement.outputs().collect();
        for output in &mut outputs {
            output.tensor = self.fresh(program, output.tensor);
            output.base = match output.base {
                Base::Fill(value) => Base::Fill(self.expr(program, value)),
                Base::Tensor(base) => {
                    let base = self.tensor(base);
                    program.tensors[output.tensor].shape = program.tensors[base].shape.clone();
                    Base::Tensor(base)
                }
            };
        }
        statement.set_outputs(outputs);
    }
}
