//! Scalar expressions: a graph in which equal expressions are one node.

use std::ops::Index;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{FunctionId, IndexId, NativeId, Program, RoutineId, TensorId};
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::limits::{MAX_NESTING, SIZE_HELP};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Expr(u32);
entity_impl!(Expr, "%");

pub(crate) type Args = SmallVec<[Expr; 4]>;
pub(crate) type IndexSet = SmallVec<[IndexId; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Const(Scalar),
    /// A parameter of a function, by position.
    Param(usize, DType),
    Index(IndexId),
    /// The extent along an axis of a tensor that no statement defines.
    Extent(TensorId, usize),
    /// The element at the operands, or an error if they are out of range.
    Read(TensorId),
    /// Like `Read`, but the last operand is the value outside the tensor.
    Padded(TensorId),
    /// Whether a sparse tensor stores the element at the operands.
    Stored(TensorId, Outside),
    /// The position of that element among the tensor's values, or their number if it is not stored.
    Position(TensorId, Outside),
    /// What a sparse tensor's levels hold. Nothing checks its entries, so it must not be evaluated ahead of its conditions.
    List(TensorId, ListPart),
    /// An error about the operands.
    Fail(Refusal, DType),
    /// A tensor with axes, as an argument or as the result of a block. Nothing computes with it.
    Whole(TensorId),
    /// One result of a routine whose results are all scalars.
    Invoke(RoutineId, usize),
    Cast(DType),
    /// A cast between integer types, or an error if it would change the value.
    Narrow(DType),
    Prim(Prim),
    Call(FunctionId),
    Native(NativeId),
    /// An inlined call of a function that has an annihilator: its value, and then its operands.
    Absorbing(FunctionId),
    /// The first operand, combined by an associative function with as many copies of the second as
    /// the third says, which must be at least one.
    Repeat(FunctionId),
    /// Its operand, a test that nearly always holds.
    Usually,
    /// Evaluates its first operand, and then only the second or the third.
    If,
}

/// One with a number is for that level, whose entries are [listed](crate::tensor::EntryKind::Listed).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ListPart {
    /// The number of positions.
    Count,
    /// The first entry under the coordinates of the levels above. The fibre is empty if those are out of range.
    Begin(usize),
    End(usize),
    Coordinate(usize),
    /// The first entry from the first operand on that reaches the third, or else the second.
    /// It also searches a sorted stretch of a contiguous vector of `i64`.
    Seek(usize),
    /// The value at a position.
    Value,
    /// Its operand, which is known to be in range: as a coordinate for `Begin` and `End`, and otherwise as a position.
    Inside,
}

/// What an [`Op::Fail`] complains of. The tensor gives only its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Refusal {
    /// A subscript along this axis, with the extent.
    OutOfRange(TensorId, usize),
    /// A write at coordinates that the tensor's pattern lacks.
    Outside(TensorId),
}

impl Refusal {
    pub fn fault(self, program: &Program) -> Fault {
        match self {
            Refusal::OutOfRange(tensor, axis) => {
                Fault::OutOfRange { tensor: program.tensors[tensor].name.clone(), axis }
            }
            Refusal::Outside(tensor) => {
                let data = &program.tensors[tensor];
                Fault::Outside { pattern: data.name.clone(), rank: data.ty.rank() }
            }
        }
    }
}

/// What an [`Op::Stored`] or an [`Op::Position`] gives outside its tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Outside {
    Fails,
    Absent,
    Present,
}

impl Op {
    /// Whether a subscript out of range is an error.
    pub fn is_checked(self) -> bool {
        matches!(
            self,
            Op::Read(_) | Op::Stored(_, Outside::Fails) | Op::Position(_, Outside::Fails)
        )
    }

    /// The tensor whose elements the operation accesses.
    pub fn accessed(self) -> Option<TensorId> {
        match self {
            Op::Read(tensor)
            | Op::Padded(tensor)
            | Op::Stored(tensor, _)
            | Op::Position(tensor, _) => Some(tensor),
            _ => None,
        }
    }

    /// The same operation on the elements of another tensor.
    pub fn on(self, tensor: TensorId) -> Op {
        match self {
            Op::Read(_) => Op::Read(tensor),
            Op::Padded(_) => Op::Padded(tensor),
            Op::Stored(_, outside) => Op::Stored(tensor, outside),
            Op::Position(_, outside) => Op::Position(tensor, outside),
            Op::List(_, part) => Op::List(tensor, part),
            Op::Whole(_) => Op::Whole(tensor),
            other => other,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub args: Args,
    pub dtype: DType,
    /// The indices that the value depends on, sorted.
    pub indices: IndexSet,
    /// Whether evaluating it can fail, other than by a subscript out of range.
    pub can_fail: bool,
    /// Whether it accesses a tensor that has axes.
    pub reads: bool,
    /// Whether it uses a parameter.
    pub has_params: bool,
    /// How many branches and subscripts deep its evaluation goes.
    pub branching: u32,
    /// The most operations between it and a leaf.
    pub height: u32,
    place: Place,
}

impl Node {
    /// The subscripts of an access.
    pub fn subscripts(&self) -> &[Expr] {
        &self.args[..self.args.len() - usize::from(matches!(self.op, Op::Padded(_)))]
    }

    /// The operands that are evaluated whenever the node is.
    pub fn strict_args(&self) -> &[Expr] {
        if self.op == Op::If { &self.args[..1] } else { &self.args }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    nodes: PrimaryMap<Expr, Node>,
    interned: FxHashMap<(Op, Args), Expr>,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether the tensor may be passed whole somewhere.
    pub fn is_passed(&self, tensor: TensorId) -> bool {
        self.interned.contains_key(&(Op::Whole(tensor), Args::new()))
    }

    /// Where the expression was first written.
    pub fn place(&self, expr: Expr) -> &Place {
        &self.nodes[expr].place
    }
}

impl Index<Expr> for Graph {
    type Output = Node;

    fn index(&self, expr: Expr) -> &Node {
        &self.nodes[expr]
    }
}

impl Program {
    /// The node for `op` on `args`, exactly as given.
    pub fn add(&mut self, op: Op, args: &[Expr], place: &Place) -> Expr {
        let key = (op, Args::from(args));
        if let Some(&expr) = self.graph.interned.get(&key) {
            return expr;
        }
        let operands = || args.iter().map(|&arg| &self.graph[arg]);
        let mut indices: IndexSet =
            operands().flat_map(|node| node.indices.iter().copied()).collect();
        let mut can_fail = operands().any(|node| node.can_fail);
        let mut branching = operands().map(|node| node.branching).max().unwrap_or(0);
        branching += u32::from(op.accessed().is_some() && !args.is_empty());
        let height = operands().map(|node| node.height + 1).max().unwrap_or(0);
        let reads = operands().any(|node| node.reads)
            || matches!(op, Op::Whole(_))
            || matches!(op, Op::List(_, part) if part != ListPart::Count)
            || op.accessed().is_some_and(|tensor| self.tensors[tensor].ty.rank() > 0);
        let dtype = match op {
            Op::Const(value) => value.dtype(),
            Op::Param(_, dtype) | Op::Cast(dtype) => dtype,
            Op::Narrow(dtype) => {
                can_fail = true;
                dtype
            }
            Op::Index(index) => {
                indices.push(index);
                DType::I64
            }
            Op::Extent(..) | Op::Position(..) => DType::I64,
            Op::List(tensor, part) => {
                can_fail |= !matches!(
                    part,
                    ListPart::Count | ListPart::Begin(_) | ListPart::End(_) | ListPart::Inside
                );
                if part == ListPart::Value { self.tensors[tensor].ty.dtype } else { DType::I64 }
            }
            Op::Fail(_, dtype) => {
                can_fail = true;
                dtype
            }
            Op::Read(tensor) | Op::Padded(tensor) | Op::Whole(tensor) => {
                self.tensors[tensor].ty.dtype
            }
            Op::Invoke(routine, result) => {
                can_fail = true;
                self.dtype(self.routines[routine].body.results[result])
            }
            Op::Stored(..) | Op::Usually => DType::Bool,
            Op::Absorbing(_) => self.dtype(args[0]),
            Op::Repeat(function) => {
                can_fail |= self.graph[self.functions[function].body].can_fail;
                self.dtype(args[0])
            }
            Op::Prim(prim) => {
                can_fail |= prim.can_fail(self.dtype(args[0]), self.as_const(args[args.len() - 1]));
                prim.result(self.dtype(args[0]))
            }
            Op::Call(function) => {
                let body = &self.graph[self.functions[function].body];
                can_fail |= match body.op {
                    Op::Prim(prim) if self.function_prim(function).is_some() => {
                        prim.can_fail(body.dtype, self.as_const(args[args.len() - 1]))
                    }
                    _ => body.can_fail,
                };
                body.dtype
            }
            Op::Native(native) => {
                can_fail |= !self.natives[native].total;
                self.natives[native].result
            }
            Op::If => {
                branching =
                    operands().skip(1).fold(branching, |most, node| most.max(node.branching + 1));
                self.dtype(args[1])
            }
        };
        indices.sort_unstable();
        indices.dedup();
        let node = Node {
            op,
            args: args.into(),
            dtype,
            indices,
            can_fail,
            reads,
            has_params: matches!(op, Op::Param(..)) || operands().any(|node| node.has_params),
            branching,
            height,
            place: place.clone(),
        };
        let expr = self.graph.nodes.push(node);
        self.graph.interned.insert(key, expr);
        expr
    }

    /// Like [`Self::add`], but folds constants and branches that are decided.
    pub fn fold(&mut self, op: Op, args: &[Expr], place: &Place) -> Expr {
        let constants: Option<SmallVec<[Scalar; 3]>> =
            args.iter().map(|&arg| self.as_const(arg)).collect();
        let value = match (op, constants) {
            (Op::Cast(dtype), _) if dtype == self.dtype(args[0]) => return args[0],
            (Op::Absorbing(_), _) => self.as_const(args[0]),
            (Op::If, _) => match self.as_const(args[0]) {
                Some(test) => return args[if test.is_zero() { 2 } else { 1 }],
                None if args[1] == args[2]
                    && !self.graph[args[0]].can_fail
                    && !self.graph[args[0]].reads =>
                {
                    return args[1];
                }
                None => None,
            },
            (Op::Cast(dtype), Some(values)) => Some(values[0].cast(dtype)),
            (Op::Narrow(dtype), Some(values)) => Scalar::exactly(dtype, values[0].to_i128()).ok(),
            (Op::Prim(prim), Some(values)) => prim.eval(&values).ok(),
            (Op::Native(native), Some(values)) if self.natives[native].total => {
                self.natives[native].call(&values).ok()
            }
            _ => None,
        };
        match value {
            Some(value) => self.constant(value),
            None => self.add(op, args, place),
        }
    }

    /// Refuses a program that has outgrown the limits, of which `latest` is the newest part. Whatever
    /// makes a program grow comes by here, so this is also where a deadline stops it.
    pub fn check_size(&self, latest: Expr) -> Result<()> {
        crate::watch::poll()?;
        let size = self.caps.size;
        if self.graph.len() > size {
            let error = error!(Limit, "the program has more than the limit of {size} expressions");
            return Err(error.with_help(SIZE_HELP));
        }
        if self.graph[latest].branching as usize > MAX_NESTING {
            return Err(error!(
                Limit,
                "branches or subscripts nest deeper than the limit of {MAX_NESTING}"
            ));
        }
        Ok(())
    }

    pub fn constant(&mut self, value: Scalar) -> Expr {
        self.add(Op::Const(value), &[], &Place::Unknown)
    }

    pub fn truth(&mut self, value: bool) -> Expr {
        self.constant(Scalar::Bool(value))
    }

    pub fn zero(&mut self, dtype: DType) -> Expr {
        self.constant(Scalar::zero(dtype))
    }

    pub fn int(&mut self, value: i64) -> Expr {
        self.constant(Scalar::I64(value))
    }

    /// The node of an integer, if the program has one.
    pub fn existing_int(&self, value: i64) -> Option<Expr> {
        self.graph.interned.get(&(Op::Const(Scalar::I64(value)), Args::new())).copied()
    }

    pub fn index(&mut self, index: IndexId) -> Expr {
        self.add(Op::Index(index), &[], &Place::Unknown)
    }

    pub fn param(&mut self, position: usize, dtype: DType) -> Expr {
        self.add(Op::Param(position, dtype), &[], &Place::Unknown)
    }

    pub fn prim(&mut self, prim: Prim, args: &[Expr]) -> Expr {
        self.fold(Op::Prim(prim), args, &Place::Unknown)
    }

    pub fn cast(&mut self, expr: Expr, dtype: DType) -> Expr {
        self.fold(Op::Cast(dtype), &[expr], &Place::Unknown)
    }

    /// See [`Op::Narrow`].
    pub fn narrow(&mut self, mut expr: Expr, dtype: DType, place: &Place) -> Expr {
        let node = &self.graph[expr];
        if matches!(node.op, Op::Cast(wide) if self.dtype(node.args[0]).promotes_to(wide)) {
            expr = node.args[0];
        }
        match self.dtype(expr).promotes_to(dtype) {
            true => self.cast(expr, dtype),
            false => self.fold(Op::Narrow(dtype), &[expr], place),
        }
    }

    pub fn as_const(&self, expr: Expr) -> Option<Scalar> {
        if let Op::Const(value) = self.graph[expr].op { Some(value) } else { None }
    }

    pub fn as_int(&self, expr: Expr) -> Option<i64> {
        if let Op::Const(Scalar::I64(value)) = self.graph[expr].op { Some(value) } else { None }
    }

    pub fn as_index(&self, expr: Expr) -> Option<IndexId> {
        if let Op::Index(index) = self.graph[expr].op { Some(index) } else { None }
    }

    /// The primitive that a node applies to its operands, directly or through a call.
    pub fn as_prim(&self, expr: Expr) -> Option<Prim> {
        match self.graph[expr].op {
            Op::Prim(prim) => Some(prim),
            Op::Call(function) => self.function_prim(function),
            _ => None,
        }
    }

    /// The primitive that a function applies to all its parameters in order, if that is all it does.
    pub fn function_prim(&self, function: FunctionId) -> Option<Prim> {
        let function = &self.functions[function];
        let body = &self.graph[function.body];
        let Op::Prim(prim) = body.op else { return None };
        let params = function.params.iter().enumerate().map(|(at, &dtype)| Op::Param(at, dtype));
        body.args.iter().map(|&arg| self.graph[arg].op).eq(params).then_some(prim)
    }
}
