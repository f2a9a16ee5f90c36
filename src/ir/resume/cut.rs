//! Splits steps into pieces, at each yield and at the edges of whatever holds one. The branches, loops
//! and calls that do not yield stay whole.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Place;
use crate::ir::{
    Block, Branch, Call, Callee, Expr, Extents, Loop, Op, Operand, Program, RoutineId, Statement,
    Step, TensorId, each_step,
};
use crate::limits::with_stack;
use crate::world::Prim;

/// The pieces of a program. The first is its start.
#[derive(Default)]
pub(super) struct Graph {
    pub pieces: Vec<Piece>,
    /// They are in the frame at all times.
    pub locals: Vec<TensorId>,
    /// What a yield gives the host, and what the end does.
    pub yielded: Option<Vec<TensorId>>,
    pub results: Vec<TensorId>,
}

#[derive(Default)]
pub(super) struct Piece {
    pub steps: Vec<Step>,
    pub extents: Extents,
    /// What the host or a callee has put in place when it starts.
    pub received: Vec<TensorId>,
    /// Whether the host may have the task just before it, or in the call that it follows.
    pub is_stop: bool,
    pub exit: Exit,
    pub place: Place,
}

#[derive(Default)]
pub(super) enum Exit {
    /// The piece is empty, and stands for the state after the end.
    #[default]
    Ended,
    Jump(Edge),
    Branch(Expr, [Edge; 2]),
    Yield(Edge),
    /// The way into the routine, and the piece that it comes back to.
    Call(Edge, usize, RoutineId),
    /// It gives these, which the caller's piece receives.
    Return(Moves),
}

/// Each receiver with its value, which is a whole tensor or a scalar that reads none.
pub(super) type Moves = Vec<(Operand, Expr)>;

#[derive(Clone)]
pub(super) struct Edge {
    pub to: usize,
    pub moves: Moves,
}

impl Exit {
    pub fn edges(&self) -> &[Edge] {
        match self {
            Exit::Jump(edge) | Exit::Yield(edge) | Exit::Call(edge, ..) => {
                std::slice::from_ref(edge)
            }
            Exit::Branch(_, edges) => edges,
            Exit::Ended | Exit::Return(_) => &[],
        }
    }
}

impl Graph {
    /// Puts each piece before those that it leads to without a yield, where it can. A resume then runs
    /// straight through. The start stays first, and the state after the end is last.
    pub fn sort(&mut self) {
        let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
        let end = self.pieces.iter().position(|piece| matches!(piece.exit, Exit::Ended));
        for root in end.into_iter().chain((1..self.pieces.len()).rev()).chain([0]) {
            let mut pending = vec![(root, false)];
            while let Some((at, is_done)) = pending.pop() {
                if is_done {
                    order.push(at);
                } else if seen.insert(at) {
                    let exit = &self.pieces[at].exit;
                    let next = exit.edges().iter().filter(|_| !matches!(exit, Exit::Yield(_)));
                    pending
                        .extend([(at, true)].into_iter().chain(next.map(|edge| (edge.to, false))));
                }
            }
        }
        let number: FxHashMap<_, _> = order.iter().rev().copied().zip(0..).collect();
        self.pieces = order.iter().rev().map(|&at| std::mem::take(&mut self.pieces[at])).collect();
        for piece in &mut self.pieces {
            match &mut piece.exit {
                Exit::Jump(edge) | Exit::Yield(edge) => edge.to = number[&edge.to],
                Exit::Branch(_, edges) => {
                    edges.iter_mut().for_each(|edge| edge.to = number[&edge.to])
                }
                Exit::Call(edge, landing, _) => {
                    (edge.to, *landing) = (number[&edge.to], number[landing])
                }
                Exit::Ended | Exit::Return(_) => {}
            }
        }
    }
}

struct Cutter<'a> {
    program: &'a mut Program,
    graph: Graph,
    /// The piece that steps go to, and what is known at its end.
    current: usize,
    extents: Extents,
    /// The routines that yield or read a task-local value.
    cut: FxHashSet<RoutineId>,
    /// The first piece of each that has been met, and the tensors in which it gives its results.
    entries: FxHashMap<RoutineId, (usize, Vec<TensorId>)>,
}

pub(super) fn cut(program: &mut Program, locals: usize) -> Graph {
    let inputs: Vec<_> = program.inputs.iter().map(|input| input.0).collect();
    let locals = inputs[inputs.len() - locals..].to_vec();
    let mut steps = std::mem::take(&mut program.steps);
    read_locals(program, &mut steps, &locals);
    let mut cut = FxHashSet::from_iter(program.reachable(&steps, Vec::new()));
    cut.retain(|&routine| {
        program.meeting(&program.routines[routine].body.steps, Callee::meets_host).is_some()
    });
    let start = Piece { received: inputs, is_stop: true, ..Piece::default() };
    let graph = Graph { pieces: vec![start], locals, ..Graph::default() };
    let mut cutter = Cutter {
        program,
        graph,
        current: 0,
        extents: Extents::default(),
        cut,
        entries: Default::default(),
    };
    cutter.steps(steps);
    let values: Vec<_> = cutter
        .program
        .outputs
        .clone()
        .into_iter()
        .map(|tensor| cutter.program.value_of(tensor))
        .collect();
    let (results, to) = (cutter.holders(&values), cutter.piece(true));
    let moves = cutter.handed(&results, &values);
    cutter.end(Exit::Jump(Edge { to, moves }));
    Graph { results, ..cutter.graph }
}

/// Nothing changes a task-local scalar between two yields, so outside routines it is read where it is.
fn read_locals(program: &mut Program, steps: &mut Vec<Step>, locals: &[TensorId]) {
    if locals.iter().any(|&tensor| program.tensors[tensor].ty.rank() > 0) {
        return;
    }
    for mut step in std::mem::take(steps) {
        step.blocks_mut()
            .iter_mut()
            .for_each(|block| with_stack(|| read_locals(program, &mut block.steps, locals)));
        let Step::Call(Call { callee: Callee::Local, results, .. }) = step else {
            steps.push(step);
            continue;
        };
        for (tensor, &local) in results.into_iter().zip(locals) {
            let copy = program.copy(local, program.tensors[local].ty.dtype);
            steps.push(Step::Define(Statement { tensor, ..copy }));
        }
    }
}

impl Cutter<'_> {
    fn piece(&mut self, is_stop: bool) -> usize {
        self.graph.pieces.push(Piece {
            extents: self.extents.clone(),
            is_stop,
            ..Piece::default()
        });
        self.graph.pieces.len() - 1
    }

    fn enter(&mut self, piece: usize) {
        (self.current, self.extents) = (piece, self.graph.pieces[piece].extents.clone());
    }

    fn end(&mut self, exit: Exit) {
        self.graph.pieces[self.current].exit = exit;
    }

    fn emit(&mut self, step: Step) {
        self.graph.pieces[self.current].steps.push(step);
    }

    /// A scalar as a constant, an extent or a read of a named one.
    fn settled(&mut self, value: Expr) -> Expr {
        if self.program.graph[value].args.is_empty() {
            return value;
        }
        let (step, read) = self.program.named("value".into(), value);
        self.emit(step);
        read
    }

    /// New tensors of the types of values, in any layout and shape.
    fn holders(&mut self, values: &[Expr]) -> Vec<TensorId> {
        let holder = |&value: &Expr| {
            let rank = self
                .program
                .as_whole(value)
                .map_or(0, |tensor| self.program.tensors[tensor].ty.rank());
            let ty = crate::tensor::TensorType::row_major(self.program.dtype(value), rank);
            self.program.opaque("value".into(), ty, &vec![None; rank])
        };
        values.iter().map(holder).collect()
    }

    /// The moves that give the host values as they are.
    fn handed(&mut self, holders: &[TensorId], values: &[Expr]) -> Moves {
        holders
            .iter()
            .zip(values)
            .map(|(&receiver, &value)| (Operand::Value(receiver), self.settled(value)))
            .collect()
    }

    /// The moves that give receivers their values, in the layouts that those are compiled for.
    fn passed(&mut self, receivers: impl IntoIterator<Item = Operand>, values: &[Expr]) -> Moves {
        let mut moves = Moves::new();
        for (receiver, &value) in receivers.into_iter().zip(values) {
            let Some(mut source) = self.program.as_whole(value) else {
                moves.push((receiver, self.settled(value)));
                continue;
            };
            let data = self.program.tensors[receiver.tensor()].clone();
            if !data.ty.is_sparse() && data.ty != self.program.tensors[source].ty {
                let copy = self.program.copy(source, data.ty.dtype);
                source = copy.tensor;
                self.emit(Step::Define(copy));
            }
            moves.push((receiver, self.program.value_of(source)));
            for (axis, &extent) in data.shape.iter().enumerate() {
                if self.program.graph[extent].op == Op::Extent(receiver.tensor(), axis) {
                    moves.push((
                        Operand::Extent(receiver.tensor(), axis),
                        self.program.tensors[source].shape[axis],
                    ));
                }
            }
        }
        moves
    }

    fn jump(&mut self, to: usize, receivers: &[TensorId], values: &[Expr]) {
        let moves = self.passed(receivers.iter().copied().map(Operand::Value), values);
        self.end(Exit::Jump(Edge { to, moves }));
    }

    fn is_cut(&self, step: &Step) -> bool {
        let mut is_cut = false;
        each_step(std::slice::from_ref(step), &mut |step| {
            is_cut |= matches!(step, Step::Call(Call { callee, .. })
                if callee.meets_host() || matches!(callee, Callee::Routine(routine) if self.cut.contains(routine)));
        });
        is_cut
    }

    fn steps(&mut self, steps: Vec<Step>) {
        for step in steps {
            match (self.is_cut(&step), step) {
                (true, Step::Branch(branch)) => with_stack(|| self.branch(branch)),
                (true, Step::Loop(header)) => with_stack(|| self.repeat(header)),
                (true, Step::Call(call)) => with_stack(|| self.call(call)),
                (_, step) => {
                    if let Step::Require(requirement) = &step {
                        self.extents.learn(requirement);
                    }
                    self.emit(step);
                }
            }
        }
    }

    fn branch(&mut self, Branch { test, arms, results }: Branch) {
        let (test, starts, after) =
            (self.settled(test), [self.piece(false), self.piece(false)], self.piece(false));
        self.end(Exit::Branch(test, starts.map(|to| Edge { to, moves: Moves::new() })));
        for (Block { steps, results: values }, start) in arms.into_iter().zip(starts) {
            self.enter(start);
            self.steps(steps);
            self.jump(after, &results, &values);
        }
        self.enter(after);
    }

    /// The test is made before the loop and at its end, so that an iteration is one piece less.
    fn repeat(&mut self, header: Loop) {
        let (body, after) = (self.piece(false), self.piece(false));
        let test = |this: &mut Self, counter: Expr, values: &[Expr]| {
            let receivers = [header.counter]
                .into_iter()
                .chain(header.carried.iter().copied())
                .map(Operand::Value);
            let moves = this.passed(receivers, &[&[counter], values].concat());
            let mut test = this.program.prim(Prim::Lt, &[moves[0].1, header.range[1]]);
            let is_endless = this.program.as_int(header.range[1]) == Some(i64::MAX)
                && this.program.as_int(header.range[0]) == Some(0);
            if is_endless && !header.is_conditional {
                test = this.program.constant(crate::tensor::Scalar::Bool(true));
            }
            if header.is_conditional {
                test = if is_endless {
                    moves[1].1
                } else {
                    this.program.prim(Prim::And, &[moves[1].1, test])
                };
            }
            this.graph.pieces[this.current].place = header.place.clone();
            this.end(Exit::Branch(test, [body, after].map(|to| Edge { to, moves: moves.clone() })));
        };
        test(self, header.range[0], &header.initial);
        self.enter(body);
        self.steps(header.body.steps.clone());
        let (counter, one) = (self.program.value_of(header.counter), self.program.int(1));
        let next = self.program.prim(Prim::Add, &[counter, one]);
        test(self, next, &header.body.results);
        self.enter(after);
    }

    fn call(&mut self, Call { callee, args, results, place }: Call) {
        self.graph.pieces[self.current].place = place;
        let next = self.piece(callee != Callee::Local);
        match callee {
            Callee::Local => {
                let values: Vec<_> =
                    self.graph.locals.iter().map(|&tensor| self.program.value_of(tensor)).collect();
                self.jump(next, &results, &values);
            }
            Callee::Routine(routine) => {
                let (to, given) = self.entry(routine);
                let moves = self.passed(self.program.routines[routine].params.clone(), &args);
                self.end(Exit::Call(Edge { to, moves }, next, routine));
                self.enter(next);
                let values: Vec<_> =
                    given.iter().map(|&tensor| self.program.value_of(tensor)).collect();
                self.graph.pieces[next].received = given;
                let after = self.piece(false);
                self.jump(after, &results, &values);
                return self.enter(after);
            }
            _ => {
                let holders = self.graph.yielded.take().unwrap_or_else(|| self.holders(&args));
                let moves = self.handed(&holders, &args);
                (self.graph.yielded, self.graph.pieces[next].received) = (Some(holders), results);
                self.end(Exit::Yield(Edge { to: next, moves }));
            }
        }
        self.enter(next);
    }

    fn entry(&mut self, routine: RoutineId) -> (usize, Vec<TensorId>) {
        if let Some(known) = self.entries.get(&routine) {
            return known.clone();
        }
        let outer = (self.current, std::mem::take(&mut self.extents));
        let Block { steps, results } = self.program.routines[routine].body.clone();
        let entry = (self.piece(false), self.holders(&results));
        self.entries.insert(routine, entry.clone());
        self.enter(entry.0);
        self.steps(steps);
        let mut moves = self.passed(entry.1.iter().copied().map(Operand::Value), &results);
        moves.retain(|transfer| transfer.0.value().is_some());
        self.end(Exit::Return(moves));
        (self.current, self.extents) = outer;
        entry
    }
}
