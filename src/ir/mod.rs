//! The tensor IR: typed, pure and in SSA form.
//!
//! A [`Program`] is a list of steps. Each defines tensors by one index statement, copies one into
//! another sparse format, requires something of extents, or is a branch, a loop or a call. A scalar
//! is a tensor without axes.
//!
//! Scalar expressions form one shared graph, in which operands
//! always precede their users. Every read is bounds-checked as far as meaning goes; it is for
//! lowering to prove checks away.

mod build;
mod control;
pub(crate) mod dependence;
pub(crate) mod derive;
mod dot;
mod equation;
mod expr;
mod extents;
mod flatten;
mod formats;
pub(crate) mod interp;
mod invariant;
mod linear;
#[cfg(test)]
mod parse;
mod part;
mod print;
mod product;
mod quotients;
mod rename;
pub(crate) mod resume;
mod sizes;
mod statement;
mod support;
pub(crate) mod transform;
mod verify;
mod walk;

use std::sync::Arc;

pub(crate) use build::Steps;
pub(crate) use control::{Block, Branch, Call, Callee, Loop, Operand, Routine, each_step};
use cranelift_entity::{PrimaryMap, entity_impl};
pub(crate) use equation::Equation;
pub(crate) use expr::{Args, Expr, Graph, IndexSet, ListPart, Op, Outside, Refusal};
pub(crate) use extents::Extents;

pub(crate) use flatten::{Flattener, is_flat};
pub(crate) use invariant::Invariants;
pub(crate) use linear::{Affine, Linear};
pub(crate) use part::compute_ahead;
pub(crate) use product::MatrixProduct;
pub(crate) use rename::Renamer;
use smallvec::SmallVec;
pub(crate) use statement::{Base, Fold, FoldLaws, Identity, Output, Range, Reducer, Statement};
pub(crate) use support::{Inequality, Sparsity};
pub(crate) use verify::verify;

use crate::error::Place;
use crate::fault::Fault;
use crate::front::syntax::Name;
use crate::tensor::{DType, Format, Scalar, Scale, Tag, TensorType};
use crate::world::{DefinitionId, Laws, Native, Prim};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(crate) struct $name(u32);
        entity_impl!($name, $prefix);
    )*};
}

handles! {
    TensorId "t";
    IndexId "i";
    FunctionId "f";
    NativeId "n";
    RoutineId "r";
    TensorFnId "x";
}

#[derive(Clone, Default)]
pub(crate) struct Program {
    pub graph: Graph,
    pub tensors: PrimaryMap<TensorId, TensorData>,
    pub indices: PrimaryMap<IndexId, Name>,
    pub functions: PrimaryMap<FunctionId, Function>,
    pub natives: PrimaryMap<NativeId, Arc<Native>>,
    pub tensor_fns: PrimaryMap<TensorFnId, Arc<crate::world::TensorBody>>,
    pub routines: PrimaryMap<RoutineId, Routine>,
    pub inputs: Vec<(TensorId, Argument)>,
    /// The inputs as they were before sharding, if a rank gathers anything. It can then afford what they could.
    pub wholes: Vec<TensorId>,
    /// The measures of inputs that every call has. They change no meaning, so only the loops use them.
    pub sizes: rustc_hash::FxHashMap<(TensorId, crate::tensor::Measure), i64>,
    pub steps: Vec<Step>,
    /// Distinct tensors that statements define, one for each output of a call.
    pub outputs: Vec<TensorId>,
    pub caps: crate::limits::Caps,
    /// Whether some steps have been replaced by others, and may cost far too much to be left in.
    pub has_replaced_steps: bool,
}

/// The argument of a call that an input comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Argument {
    Input(usize),
    /// An in-out argument, by its position among the outputs.
    Output(usize),
}

#[derive(Clone)]
pub(crate) struct TensorData {
    pub name: Name,
    pub ty: TensorType,
    /// Expressions that cannot fail, are not negative, and read only scalars and extents.
    pub shape: SmallVec<[Expr; 4]>,
    /// The value of a sparse tensor's unstored elements, an expression of the same kind.
    pub fill: Option<Expr>,
    /// For a sparse input, by axis.
    pub scales: SmallVec<[Scale; 8]>,
    /// What the caller asked for. The pass that picks formats turns it into the type.
    pub format: Format,
    pub tag: Option<Tag>,
    /// Whether it is sparse, and stores an entry wherever its body's test holds, even a zero.
    pub keeps_zeros: bool,
    /// Whether it counts the writes to a sparse matrix, for a derivative. It is then sparse too, with the fill 0.
    pub is_pattern: bool,
    /// Whether it is a matrix that a loop adds entries to, whose transpose can be held beside it.
    pub lists_columns: bool,
    /// Whether no element is read before a statement has written it, so that its fill need not be stored.
    pub is_written_first: bool,
    /// Whether it is the counter of a loop that only repeats steps which also run outside it, and so ends if those do.
    pub repeats_others: bool,
    /// Whether it is the counter of a loop over the entries of one fibre.
    pub counts_entries: bool,
    /// An extent that all its elements are below, if it is a table of positions. It is only compared.
    pub bound: Option<Expr>,
    /// Why it has every element, for the error if that takes too much memory.
    pub why_dense: Option<Name>,
    /// Why it was not inlined, once that is decided.
    pub stays: Option<Stay>,
}

/// Why a tensor is not computed where it is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stay {
    Tagged,
    Reduction,
    Partial,
    Needed,
    Updated,
    Branching,
    Repeated,
    Long,
    Gathered,
}

impl std::fmt::Display for Stay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Stay::Tagged => "it is tagged so",
            Stay::Reduction => "it is a reduction",
            Stay::Partial => "it is an update or a scatter",
            Stay::Needed => "it is needed whole: as an output, by an update, a gather or a padded read, or by a loop, a branch or a call",
            Stay::Updated => "an operand of it is updated before it is read",
            Stay::Branching => "it has deeply nested branches",
            Stay::Repeated => "its elements are read several times, and cost more to compute than to load",
            Stay::Long => "its readers would grow too long",
 Stay::Gathered => "its subscripts need checks, and a sparse statement may read it many times",
        })
    }
}

impl TensorData {
    pub fn new(name: Name, ty: TensorType, shape: SmallVec<[Expr; 4]>) -> TensorData {
        TensorData {
            name,
            ty,
            shape,
            fill: None,
            scales: SmallVec::new(),
            format: Format::default(),
            tag: None,
            keeps_zeros: false,
            lists_columns: false,
            is_pattern: false,
            is_written_first: false,
            repeats_others: false,
            counts_entries: false,
            bound: None,
            why_dense: None,
            stays: None,
        }
    }
}

/// An operator at fixed types.
#[derive(Clone)]
pub(crate) struct Function {
    pub name: Name,
    pub definition: DefinitionId,
    pub params: SmallVec<[DType; 3]>,
    /// An expression in [`Op::Param`].
    pub body: Expr,
    pub laws: Laws,
}

#[derive(Clone)]
pub(crate) enum Step {
    Define(Statement),
    Convert(Conversion),
    Require(Requirement),
    Branch(Branch),
    Loop(Loop),
    Call(Call),
}

/// Defines a sparse tensor with the entries of another.
#[derive(Clone)]
pub(crate) struct Conversion {
    pub tensor: TensorId,
    pub source: TensorId,
    /// A vector with the value for each of the source's positions. Without it, the values and the fill are the source's.
    pub values: Option<TensorId>,
    pub place: Place,
}

impl Conversion {
    pub fn new(tensor: TensorId, source: TensorId, place: &Place) -> Conversion {
        Conversion { tensor, source, values: None, place: place.clone() }
    }

    pub fn operands(&self) -> impl Iterator<Item = TensorId> + use<> {
        [self.source].into_iter().chain(self.values)
    }
}

/// Two extents that must be equal, or the call fails.
#[derive(Clone)]
pub(crate) struct Requirement {
    pub extents: [Expr; 2],
    pub fault: Fault,
    pub place: Place,
}

impl Program {
    pub fn dtype(&self, expr: Expr) -> DType {
        self.graph[expr].dtype
    }

    pub fn is_input(&self, tensor: TensorId) -> bool {
        self.inputs.iter().any(|input| input.0 == tensor)
    }

    /// The statements among the steps, leaving aside those in blocks.
    pub fn statements(&self) -> impl DoubleEndedIterator<Item = &Statement> {
        self.steps.iter().filter_map(|step| match step {
            Step::Define(statement) => Some(statement),
            _ => None,
        })
    }

    /// The index of each axis, if the statement writes every element of its tensor exactly at
    /// its own coordinates.
    pub fn plain_target(&self, statement: &Statement, extents: &Extents) -> Option<IndexSet> {
        let mut indices = IndexSet::new();
        for (&subscript, &extent) in
            statement.target.iter().zip(&self.tensors[statement.tensor].shape)
        {
            let index = self.as_index(subscript).filter(|index| !indices.contains(index))?;
            extents.covers(self, statement.range(index), extent).then(|| indices.push(index))?;
        }
        Some(indices)
    }

    /// Whether subscripts reach each element of a tensor exactly once. A subscript may be made of several indices, as a number is of digits.
    pub fn is_filled(
        &self,
        tensor: TensorId,
        subscripts: &[Expr],
        ranges: &[Range],
        extents: &Extents,
    ) -> bool {
        let mut used = IndexSet::new();
        let mut spans = |subscript: Expr, extent: Expr| {
            let mut digits = self
                .affine(subscript)
                .filter(|affine| affine.offset.as_constant() == Some(0))?
                .terms;
            digits.sort_by_key(|digit| digit.1);
            let mut span = Linear::constant(1);
            for &(index, weight) in &digits {
                let range =
                    ranges.iter().find(|range| range.index == index && !used.contains(&index))?;
                (self.as_int(range.start) == Some(0)
                    && span.as_constant() == Some(weight)
                    && weight > 0)
                    .then(|| used.push(index))?;
                if digits.len() == 1 {
                    return Some(extents.equal(self, range.end, extent));
                }
                span = Linear::default().plus(weight, &self.linear(range.end));
            }
            Some(span == self.linear(extent))
        };
        subscripts
            .iter()
            .zip(&self.tensors[tensor].shape)
            .all(|(&subscript, &extent)| spans(subscript, extent) == Some(true))
    }

    /// Declares a dense row-major tensor.
    pub fn temporary(&mut self, name: Name, dtype: DType, shape: SmallVec<[Expr; 4]>) -> TensorId {
        self.tensors.push(TensorData::new(name, TensorType::row_major(dtype, shape.len()), shape))
    }

    /// A statement that defines a new tensor with one axis for each of `axes`, whose ranges
    /// start at 0. `ranges` holds those, and the indices to reduce.
    pub fn define(
        &mut self,
        name: Name,
        axes: &[IndexId],
        ranges: Vec<Range>,
        reducer: Option<FunctionId>,
        body: Expr,
    ) -> Statement {
        let end = |&index| ranges.iter().find(|range| range.index == index).map(|range| range.end);
        let dtype = self.dtype(body);
        let identity = reducer.and_then(|reducer| self.functions[reducer].laws.identity);
        Statement {
            tensor: self.temporary(name, dtype, axes.iter().filter_map(end).collect()),
            base: Base::Fill(self.constant(identity.unwrap_or(Scalar::zero(dtype)))),
            sparsity: None,
            target: axes.iter().map(|&index| self.index(index)).collect(),
            place: self.graph.place(body).clone(),
            ranges,
            reducer: reducer.map(Reducer::Operator),
            body,
        }
    }

    /// A reducer for statements that the compiler makes itself: a primitive that is associative and
    /// commutative, and whose identity is zero.
    pub fn builtin_reducer(&mut self, prim: Prim, dtype: DType) -> FunctionId {
        let params = [0, 1].map(|at| self.param(at, dtype));
        let is_or = prim == Prim::Or && dtype == DType::Bool;
        let laws = Laws {
            associative: true,
            commutative: true,
            idempotent: is_or,
            identity: Some(Scalar::zero(dtype)),
            annihilators: is_or.then_some(Scalar::Bool(true)).into_iter().collect(),
            ..Laws::default()
        };
        let (name, body) = (prim.to_string().into(), self.prim(prim, &params));
        self.functions.push(Function {
            name,
            definition: DefinitionId::fresh(),
            params: [dtype; 2][..].into(),
            body,
            laws,
        })
    }

    /// A new index for each axis of a shape.
    pub fn axes(&mut self, shape: &[Expr]) -> Vec<Range> {
        let start = self.int(0);
        let range = |(axis, &end)| Range {
            index: self.indices.push(format!("a{axis}").into()),
            start,
            end,
        };
        shape.iter().enumerate().map(range).collect()
    }

    /// A statement that copies a tensor, cast to `dtype`.
    pub fn copy(&mut self, source: TensorId, dtype: DType) -> Statement {
        let TensorData { name, shape, .. } = self.tensors[source].clone();
        let ranges = self.axes(&shape);
        let axes: IndexSet = ranges.iter().map(|range| range.index).collect();
        let subscripts: Args = axes.iter().map(|&index| self.index(index)).collect();
        let read = self.add(Op::Read(source), &subscripts, &Place::Unknown);
        let body = self.cast(read, dtype);
        self.define(name, &axes, ranges, None, body)
    }
}
