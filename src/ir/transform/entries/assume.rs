//! Works out what expressions and steps come to, given that some elements are not stored.
//!
//! It serves before calls are inlined and after. As in the interpreter, only an annihilator that stems from
//! an unstored element wins over the other operand.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Base, Block, Expr, FunctionId, Loop, Op, Program, Statement, Step, TensorId};
use crate::limits::with_stack;
use crate::tensor::Scalar;
use crate::world::Prim;

/// How many inner loops may be gone through twice.
const MOST_INDUCTIONS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    Constant(Scalar),
    /// A constant that stems from an unstored element.
    Gap(Scalar),
    /// The value of this scalar or tensor.
    Held(TensorId),
    /// The value of this expression.
    Like(Expr),
    Unknown,
    /// Evaluating it fails.
    Never,
}

impl Known {
    pub fn value(self) -> Option<Scalar> {
        if let Known::Constant(value) | Known::Gap(value) = self { Some(value) } else { None }
    }

    pub fn is(self, other: Known) -> bool {
        match self.value().zip(other.value()) {
            Some((a, b)) => a.is_like(b),
            None => self == other && self != Known::Unknown,
        }
    }

    /// A constant that is made from `operands`.
    fn made(value: Scalar, operands: &[Known]) -> Known {
        match operands.iter().any(|operand| matches!(operand, Known::Gap(_))) {
            true => Known::Gap(value),
            false => Known::Constant(value),
        }
    }
}

/// The value of a `Read`, a `Stored` or a `Position` on these subscripts, if the element is taken to be unstored.
pub(super) type Unstored<'a> = &'a dyn Fn(Op, &[Expr]) -> Option<Scalar>;

pub(super) struct Assumption<'a> {
    program: &'a Program,
    unstored: Unstored<'a>,
    /// Whether only the runs that raise no error count.
    pub succeeds: bool,
    /// If it is given, 0 divided by what this accepts is taken to be 0. Those `divisors` are noted.
    pub is_steady: Option<&'a dyn Fn(Known) -> bool>,
    pub divisors: RefCell<Vec<Known>>,
    /// Two integers that are taken to differ.
    pub apart: Option<[Expr; 2]>,
    /// The scalars and tensors that are known. A constant stands for all elements.
    tensors: FxHashMap<TensorId, Known>,
    nodes: FxHashMap<Expr, Known>,
    inductions: usize,
}

impl<'a> Assumption<'a> {
    pub fn new(program: &'a Program, unstored: Unstored<'a>) -> Self {
        let (tensors, nodes) = Default::default();
        Assumption {
            program,
            unstored,
            succeeds: false,
            is_steady: None,
            divisors: RefCell::default(),
            apart: None,
            tensors,
            nodes,
            inductions: 0,
        }
    }

    pub fn bind(&mut self, tensor: TensorId, known: Known) {
        if !matches!(known, Known::Unknown | Known::Never) {
            self.tensors.insert(tensor, known);
        }
    }

    fn tensor(&self, tensor: TensorId) -> Known {
        self.tensors.get(&tensor).copied().unwrap_or(Known::Held(tensor))
    }

    pub fn expr(&mut self, root: Expr) -> Known {
        let mut nodes = std::mem::take(&mut self.nodes);
        let known = self.walk(root, &[], &mut nodes);
        self.nodes = nodes;
        known
    }

    fn walk(&self, root: Expr, params: &[Known], nodes: &mut FxHashMap<Expr, Known>) -> Known {
        let program = self.program;
        let order =
            program.post_order_by(
                [root],
                |expr, node| {
                    if nodes.contains_key(&expr) { &[] } else { &node.args }
                },
            );
        for expr in order {
            let node = &program.graph[expr];
            // A loop's tensors have other values once it has ended.
            if node.args.is_empty() || !nodes.contains_key(&expr) {
                let args: SmallVec<[_; 4]> = node.args.iter().map(|arg| nodes[arg]).collect();
                let known = match (node.op, self.node(expr, &args)) {
                    (Op::Param(at, _), _) => params.get(at).copied().unwrap_or(Known::Unknown),
                    (_, Known::Unknown) if !node.has_params => Known::Like(expr),
                    (_, known) => known,
                };
                nodes.insert(expr, known);
            }
        }
        nodes[&root]
    }

    fn node(&self, expr: Expr, args: &[Known]) -> Known {
        let node = &self.program.graph[expr];
        let values: Option<SmallVec<[_; 4]>> = args.iter().map(|arg| arg.value()).collect();
        let made =
            |value: Option<Scalar>| value.map_or(Known::Unknown, |value| Known::made(value, args));
        match node.op {
            Op::If => self.choice(args[0], [args[1], args[2]]),
            Op::Fail(..) => Known::Never,
            _ if args.contains(&Known::Never) => Known::Never,
            Op::Const(value) => Known::Constant(value),
            _ if let (Some(prim @ (Prim::Eq | Prim::Ne)), Some([a, b])) =
                (self.program.as_prim(expr), self.apart)
                && (node.args[..] == [a, b] || node.args[..] == [b, a]) =>
            {
                Known::Constant(Scalar::Bool(prim == Prim::Ne))
            }
            _ if self.is_below_zero(expr, args) => Known::made(Scalar::Bool(false), args),
            Op::Read(tensor) | Op::Whole(tensor) if args.is_empty() => self.tensor(tensor),
            Op::Read(tensor) | Op::Padded(tensor) => match self.tensor(tensor) {
                Known::Held(tensor) => (self.unstored)(Op::Read(tensor), node.subscripts())
                    .filter(|&fill| {
                        args[node.subscripts().len()..].iter().all(|pad| pad.is(Known::Gap(fill)))
                    })
                    .map_or(Known::Unknown, Known::Gap),
                uniform if node.op.is_checked() && uniform.value().is_some() => uniform,
                _ => Known::Unknown,
            },
            Op::Stored(..) => {
                (self.unstored)(node.op, &node.args).map_or(Known::Unknown, Known::Gap)
            }
            Op::Call(function) => self.call(function, args),
            Op::Absorbing(function) => self.absorbed(function, &args[1..]).unwrap_or(args[0]),
            Op::Prim(Prim::Div)
                if node.dtype.is_inexact()
                    && matches!(args[0], Known::Gap(gap) if gap.is_zero())
                    && self.is_steady.is_some_and(|is_steady| is_steady(args[1])) =>
            {
                self.divisors.borrow_mut().push(args[1]);
                args[0]
            }
            Op::Prim(prim) => primitive(prim, args),
            Op::Cast(dtype) => made(values.map(|values| values[0].cast(dtype))),
            Op::Narrow(dtype) => {
                made(values.and_then(|values| Scalar::exactly(dtype, values[0].to_i128()).ok()))
            }
            Op::Native(native) => {
                made(values.and_then(|values| self.program.natives[native].call(&values).ok()))
            }
            _ => Known::Unknown,
        }
    }

    /// Whether an expression asks if the magnitude of a float is below a gap of 0, as a search for a pivot does.
    fn is_below_zero(&self, expr: Expr, args: &[Known]) -> bool {
        let small = match self.program.as_prim(expr) {
            Some(Prim::Lt) => 0,
            Some(Prim::Gt) => 1,
            _ => return false,
        };
        let magnitude = self.program.graph[expr].args[small];
        matches!(args[1 - small], Known::Gap(gap) if gap.is_zero())
            && self.program.as_prim(magnitude) == Some(Prim::Abs)
            && self.program.dtype(magnitude).is_float()
    }

    fn choice(&self, test: Known, arms: [Known; 2]) -> Known {
        match (test.value(), arms) {
            (Some(holds), _) => {
                let taken = arms[usize::from(holds.is_zero())];
                taken.value().map_or(taken, |value| Known::made(value, &[test, taken]))
            }
            (None, [Known::Never, other] | [other, Known::Never]) if self.succeeds => other,
            (None, [gap @ Known::Gap(_), other] | [other, gap]) if gap.is(other) => other,
            _ => Known::Unknown,
        }
    }

    fn absorbed(&self, function: FunctionId, args: &[Known]) -> Option<Known> {
        let laws = &self.program.functions[function].laws;
        args.iter().find_map(|arg| match *arg {
            Known::Gap(fill) => laws.annihilator_like(fill).map(Known::Gap),
            _ => None,
        })
    }

    pub fn call(&self, function: FunctionId, args: &[Known]) -> Known {
        let called = &self.program.functions[function];
        let is_identity =
            |arg: Known| called.laws.identity.is_some_and(|one| arg.is(Known::Gap(one)));
        match *args {
            _ if let Some(absorbed) = self.absorbed(function, args) => absorbed,
            [other, one] | [one, other] if is_identity(one) && other.value().is_none() => other,
            _ => with_stack(|| self.walk(called.body, args, &mut FxHashMap::default())),
        }
    }

    /// Whether an iteration of a loop leaves all that it carries as it was.
    pub fn is_idle(&mut self, each: &Loop) -> bool {
        self.block(&each.body).is_some_and(|next| {
            let goes_on = |at: usize| at == 0 && each.is_conditional;
            next.iter().zip(&each.carried).enumerate().all(|(at, (next, &carried))| {
                next.is(Known::Held(carried))
                    || goes_on(at) && next.is(Known::Constant(Scalar::Bool(true)))
            })
        })
    }

    /// The results of a block, unless it may yield or may not end.
    fn block(&mut self, block: &Block) -> Option<Vec<Known>> {
        with_stack(|| block.steps.iter().try_for_each(|step| self.step(step)))?;
        Some(block.results.iter().map(|&result| self.expr(result)).collect())
    }

    fn step(&mut self, step: &Step) -> Option<()> {
        match step {
            Step::Define(statement) if statement.fold().is_none() => {
                let known = self.statement(statement);
                self.bind(statement.tensor, known);
            }
            Step::Branch(branch) => {
                let test = self.expr(branch.test);
                let arms = match test.value() {
                    Some(holds) => {
                        let taken = self.block(&branch.arms[usize::from(holds.is_zero())])?;
                        [taken.clone(), taken]
                    }
                    None => [self.block(&branch.arms[0])?, self.block(&branch.arms[1])?],
                };
                for (at, &result) in branch.results.iter().enumerate() {
                    self.bind(result, self.choice(test, [arms[0][at], arms[1][at]]));
                }
            }
            Step::Loop(each) => {
                let initial: Vec<_> = each.initial.iter().map(|&first| self.expr(first)).collect();
                let never_runs =
                    each.is_conditional && initial[0].value().is_some_and(Scalar::is_zero);
                (never_runs || self.program.as_int(each.range[1]) != Some(i64::MAX))
                    .then_some(())?;
                let next = if never_runs { Vec::new() } else { self.iteration(each, &initial)? };
                for (at, (&carried, first)) in each.carried.iter().zip(initial).enumerate() {
                    if next
                        .get(at)
                        .is_none_or(|next| next.is(Known::Held(carried)) || next.is(first))
                    {
                        self.bind(carried, first);
                    }
                }
            }
            Step::Call(call) => call.callee.is_foreign().then_some(())?,
            Step::Define(_) | Step::Convert(_) | Step::Require(_) => {}
        }
        Some(())
    }

    /// The results of an inner loop's body. The tensors that it carries are first taken to stay as they came, which holds if
    /// the body then gives them so.
    fn iteration(&mut self, each: &Loop, initial: &[Known]) -> Option<Vec<Known>> {
        let has_axes = |&at: &usize| {
            self.program.tensors[each.carried[at]].ty.rank() > 0
                && matches!(initial[at], Known::Held(_))
        };
        let tensors = Vec::from_iter((0..initial.len()).filter(has_axes));
        if !tensors.is_empty() && self.inductions < MOST_INDUCTIONS {
            let before = (self.tensors.clone(), self.nodes.clone(), self.divisors.borrow().len());
            tensors.iter().for_each(|&at| self.bind(each.carried[at], initial[at]));
            self.inductions += 1;
            let next = self.block(&each.body)?;
            if tensors.iter().all(|&at| next[at].is(initial[at])) {
                return Some(next);
            }
            (self.tensors, self.nodes) = (before.0, before.1);
            self.divisors.borrow_mut().truncate(before.2);
        }
        self.block(&each.body)
    }

    pub fn statement(&mut self, statement: &Statement) -> Known {
        let (program, body) = (self.program, self.expr(statement.body));
        let start = match statement.base {
            Base::Fill(fill) => self.expr(fill),
            Base::Tensor(base) => self.tensor(base),
        };
        let next = statement.operator().map_or(body, |reducer| self.call(reducer, &[start, body]));
        let is_own_element = |read: Expr| {
            let (graph, target) = (&program.graph, &statement.target);
            let is_of_start = |read: Expr| matches!(graph[read].op, Op::Read(tensor) if self.tensor(tensor) == start);
            match (graph[read].op, &graph[read].args[..], graph[target[0]].op) {
                // The element of a pattern, whose gaps are written to the spare value.
                (Op::If, &[test, value, _], Op::Position(pattern, _)) => {
                    let is_there = |access: Expr| {
                        graph[access].op.accessed() == Some(pattern)
                            && graph[access].args == graph[target[0]].args
                    };
                    matches!(graph[test].op, Op::Stored(..))
                        && is_there(test)
                        && is_of_start(value)
                        && matches!(graph[value].args[..], [at] if matches!(graph[at].op, Op::Position(..)) && is_there(at))
                }
                (_, at, _) => is_of_start(read) && *at == **target,
            }
        };
        // The spare value that an unstored element's position leads to is never read.
        let is_spare = |&at: &Expr| {
            let (node, fails) =
                (&program.graph[at], |expr: &Expr| matches!(program.graph[*expr].op, Op::Fail(..)));
            matches!(node.op, Op::Position(..))
                && (self.unstored)(node.op, &node.args).is_some()
                && (body.value().is_some()
                    || !program.post_order([statement.body]).iter().any(fails))
        };
        // Only a division is sure to leave a gap alone. A reducer's annihilator does not win over a NaN.
        let divisor = statement
            .operator()
            .filter(|&reducer| program.function_prim(reducer) == Some(Prim::Div));
        let fill = match start {
            Known::Held(base) if statement.reducer.is_none() || divisor.is_some() => {
                (self.unstored)(Op::Read(base), &statement.target)
            }
            _ => None,
        };
        let is_there = fill.map(Known::Gap).is_some_and(|gap| {
            divisor.map_or(next, |divides| self.call(divides, &[gap, body])).is(gap)
        });
        match next {
            _ if statement.ranges.is_empty() && statement.target.is_empty() => next,
            _ if is_there => start,
            _ if next.is(start) || statement.target.iter().any(is_spare) => start,
            Known::Like(read)
                if statement.reducer.is_none()
                    && !statement.target.is_empty()
                    && is_own_element(read) =>
            {
                start
            }
            _ => Known::Unknown,
        }
    }
}

/// The sign of a zero may be lost, as at any gap.
fn primitive(prim: Prim, args: &[Known]) -> Known {
    let values: Option<SmallVec<[_; 3]>> = args.iter().map(|arg| arg.value()).collect();
    if let Some(values) = values {
        return prim.eval(&values).map_or(Known::Unknown, |value| Known::made(value, args));
    }
    let &[a, b] = args else { return Known::Unknown };
    let is = |arg: Known, number: f64| {
        arg.value().is_some_and(|value| {
            value == Scalar::from_float(value.dtype(), number).as_fill()
                || number == 0.0 && value.is_zero()
        })
    };
    let is_true = |arg: Known| arg.value() == Some(Scalar::Bool(true));
    for (other, known, is_right) in [(a, b, true), (b, a, false)] {
        match prim {
            Prim::Add | Prim::Or | Prim::Xor if is(known, 0.0) => return other,
            Prim::Sub if is_right && is(known, 0.0) => return other,
            Prim::Mul if is(known, 1.0) => return other,
            Prim::Div if is_right && is(known, 1.0) => return other,
            Prim::Min if is(known, f64::INFINITY) => return other,
            Prim::Max if is(known, f64::NEG_INFINITY) => return other,
            Prim::And if is_true(known) => return other,
            Prim::And if is(known, 0.0) => return known,
            Prim::Or if is_true(known) => return known,
            // Nothing lies beyond the ends of a type.
            Prim::Lt | Prim::Gt
                if is(
                    known,
                    if (prim == Prim::Lt) == is_right { f64::NEG_INFINITY } else { f64::INFINITY },
                ) =>
            {
                return Known::made(Scalar::Bool(false), args);
            }
            _ => {}
        }
    }
    Known::Unknown
}
