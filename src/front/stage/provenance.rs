//! Follows values back to where they come from, to refuse a truncated quotient that becomes a float unasked.
//!
//! `/` truncates integers, as in Rust, and an integer that meets a float is promoted, as in NumPy.
//! Each is safe alone. Together they would make `x * (i / n)` zero. A loop or a function may promote
//! a value before its division is staged, so the check comes last.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Stager;
use crate::error::{Result, error};
use crate::ir::{Base, Callee, Expr, FunctionId, Op, Output, Program, RoutineId, Step, TensorId};
use crate::limits::with_stack;
use crate::world::Prim;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Value(Expr),
    Tensor(TensorId),
    /// A result of a routine, which may not be finished yet.
    Result(RoutineId, usize),
}

/// The kernel, or an instance of a function.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct BodyId(usize);

enum Event {
    Promotion(Source),
    Call(BodyId, Vec<Expr>),
}

#[derive(Default)]
struct Body {
    params: Vec<TensorId>,
    events: Vec<Event>,
}

pub(super) struct Provenance {
    /// What each scalar, and each tensor of integers, is made of.
    sources: FxHashMap<TensorId, SmallVec<[Source; 2]>>,
    bodies: Vec<Body>,
    pub current: BodyId,
    /// The built-in operators that are written in the language. Their own divisions are meant.
    pub builtins: FxHashSet<FunctionId>,
}

impl Default for Provenance {
    fn default() -> Self {
        let (sources, current, builtins) = Default::default();
        Provenance { sources, bodies: vec![Body::default()], current, builtins }
    }
}

impl Provenance {
    pub fn note_step(&mut self, program: &Program, step: &Step) {
        let mut flows = |tensor: TensorId, source| {
            let ty = &program.tensors[tensor].ty;
            if ty.rank() == 0 || ty.dtype.is_integer() {
                self.sources.entry(tensor).or_default().push(source);
            }
        };
        let mut pairs = |tensors: &[TensorId], values: &[Expr]| {
            tensors
                .iter()
                .zip(values)
                .for_each(|(&tensor, &value)| flows(tensor, Source::Value(value)));
        };
        match step {
            Step::Define(statement) => {
                for Output { tensor, base, body, .. } in statement.outputs() {
                    flows(tensor, Source::Value(body));
                    match base {
                        Base::Tensor(base) => flows(tensor, Source::Tensor(base)),
                        // A reduction depends on its extents too.
                        Base::Fill(_) if statement.reducer.is_some() => {
                            flows(tensor, Source::Tensor(tensor))
                        }
                        Base::Fill(_) => {}
                    }
                }
            }
            Step::Branch(branch) => {
                branch.arms.iter().for_each(|arm| pairs(&branch.results, &arm.results))
            }
            Step::Loop(repeat) => {
                pairs(&repeat.carried, &repeat.initial);
                pairs(&repeat.carried, &repeat.body.results);
            }
            Step::Call(call) => {
                if let Callee::Routine(routine) = call.callee {
                    let results = call.results.iter().enumerate();
                    results.for_each(|(at, &tensor)| flows(tensor, Source::Result(routine, at)));
                }
            }
            Step::Require(_) | Step::Convert(_) => {}
        }
    }

    fn events(&mut self) -> &mut Vec<Event> {
        &mut self.bodies[self.current.0].events
    }

    /// Notes that an integer, or a tensor of them, is taken for a real number.
    pub fn note_promotion(&mut self, value: Expr) {
        self.events().push(Event::Promotion(Source::Value(value)));
    }

    pub fn note_call(&mut self, body: BodyId, args: &[Expr]) {
        self.events().push(Event::Call(body, args.to_vec()));
    }

    pub fn mark(&mut self) -> usize {
        self.events().len()
    }

    /// Forgets the promotions and the calls since a mark.
    pub fn rewind(&mut self, mark: usize) {
        self.events().truncate(mark);
    }

    pub fn new_body(&mut self, params: &[TensorId]) -> BodyId {
        self.bodies.push(Body { params: params.to_vec(), events: Vec::new() });
        BodyId(self.bodies.len() - 1)
    }
}

/// What some values are made of, by arithmetic that keeps their meaning as quantities.
#[derive(Clone, Default)]
struct Ingredients {
    quotient: Option<Expr>,
    params: Vec<usize>,
}

struct Search<'a> {
    program: &'a Program,
    provenance: &'a Provenance,
    functions: FxHashMap<FunctionId, Ingredients>,
}

impl Search<'_> {
    fn ingredients(&mut self, mut pending: Vec<Source>) -> Ingredients {
        let (program, mut seen, mut found) =
            (self.program, FxHashSet::default(), Ingredients::default());
        while let Some(source) = pending.pop() {
            let expr = match source {
                _ if !seen.insert(source) => continue,
                Source::Value(expr) => expr,
                Source::Tensor(tensor) => {
                    pending.extend(self.provenance.sources.get(&tensor).into_iter().flatten());
                    continue;
                }
                Source::Result(routine, at) => {
                    pending.extend(
                        program.routines[routine].body.results.get(at).copied().map(Source::Value),
                    );
                    continue;
                }
            };
            let node = &program.graph[expr];
            let mut follow =
                |args: &[Expr]| pending.extend(args.iter().copied().map(Source::Value));
            // The compiler's own arithmetic is in primitives, and the user's in calls.
            match (node.op, program.as_prim(expr)) {
                _ if !node.dtype.is_integer() => {}
                (Op::Call(_), Some(Prim::Div)) => found.quotient = Some(expr),
                (Op::Call(_), Some(prim)) => {
                    use Prim::*;
                    follow(if matches!(prim, Add | Sub | Mul | Neg | Min | Max | Abs | Pow) {
                        &node.args
                    } else {
                        &[]
                    })
                }
                (Op::Call(function), None) => {
                    let inside = self.function(function);
                    inside.params.iter().for_each(|&at| follow(&node.args[at..=at]));
                    found.quotient = inside.quotient.or(found.quotient);
                }
                (Op::Cast(_) | Op::Narrow(_), _) => follow(&node.args),
                (Op::If, _) => follow(&node.args[1..]),
                (Op::Param(at, _), _) => found.params.push(at),
                (Op::Read(tensor) | Op::Padded(tensor) | Op::Whole(tensor), _) => {
                    pending.push(Source::Tensor(tensor))
                }
                (Op::Invoke(routine, at), _) => pending.push(Source::Result(routine, at)),
                _ => {}
            }
        }
        found
    }

    fn function(&mut self, function: FunctionId) -> Ingredients {
        if let Some(known) = self.functions.get(&function) {
            return known.clone();
        }
        self.functions.insert(function, Ingredients::default());
        let body = Source::Value(self.program.functions[function].body);
        let mut found = with_stack(|| self.ingredients(vec![body]));
        found.quotient.take_if(|_| self.provenance.builtins.contains(&function));
        self.functions.insert(function, found.clone());
        found
    }
}

/// Whether a function only picks among constants.
fn is_choice(program: &Program, function: FunctionId) -> bool {
    let body = program.functions[function].body;
    let parts = program
        .post_order_by([body], |_, node| if node.op == Op::If { &node.args[1..] } else { &[] });
    parts.into_iter().all(|part| matches!(program.graph[part].op, Op::If | Op::Const(_)))
}

impl Stager<'_> {
    pub(super) fn check_quotients(&mut self) -> Result<()> {
        let Provenance { sources, bodies, .. } = &mut self.provenance;
        let (mut promoted, mut pending) = (Vec::new(), vec![BodyId::default()]);
        while let Some(body) = pending.pop() {
            for event in std::mem::take(&mut bodies[body.0].events) {
                match event {
                    Event::Promotion(source) => promoted.push(source),
                    Event::Call(callee, args) => {
                        for (&param, arg) in bodies[callee.0].params.iter().zip(args) {
                            sources.entry(param).or_default().push(Source::Value(arg));
                        }
                        pending.push(callee);
                    }
                }
            }
        }
        let (program, provenance) = (&self.program, &self.provenance);
        let mut search = Search { program, provenance, functions: FxHashMap::default() };
        let Some(quotient) = search.ingredients(promoted).quotient else { return Ok(()) };
        Err(error!(
            Type,
            "`/` truncates these integers, but the quotient is then taken for a real number"
        )
        .at(program.graph.place(quotient))
        .with_help(
            "for the exact quotient, write `a as f64 / b`; for the truncated one, `(a / b) as f64`",
        ))
    }

    /// Whether a scalar is computed from constants alone, whichever branches are taken.
    pub(super) fn is_made_of_constants(&self, value: Expr) -> bool {
        let (program, mut seen, mut pending) = (&self.program, FxHashSet::default(), vec![value]);
        while let Some(expr) = pending.pop() {
            let node = &program.graph[expr];
            match node.op {
                _ if !seen.insert(expr) => {}
                Op::Const(_) => {}
                Op::If => pending.extend(&node.args[1..]),
                Op::Call(function) if is_choice(program, function) => {}
                Op::Cast(_) | Op::Call(_) => pending.extend(&node.args),
                Op::Read(tensor) if let Some(sources) = self.provenance.sources.get(&tensor) => {
                    for source in sources {
                        let Source::Value(value) = source else { return false };
                        pending.push(*value);
                    }
                }
                _ => return false,
            }
        }
        true
    }
}
