//! Derivatives, as transforms from steps to steps.
//!
//! They run while a program is staged, so what they give is ordinary IR: the interpreter runs it,
//! the other passes optimise it, and it can be differentiated again. Both modes draw on one table of
//! scalar partial derivatives, which [`Rules`] gives.
//!
//! - [`prepare`] brings a region into the few forms that the modes know, with [`serial`] and
//!   [`checkpoint`]. [`activity`] and [`pattern`] say which tensors and which elements matter.
//!   [`reached`] and [`carried`] compute the patterns that have no formula, and [`structural`] lets loops go by those.
//! - [`chain`] is the chain rule within one expression, and [`reducers`] that across a reduction.
//! - [`forward`] is the forward mode.
//! - [`reverse`] is the reverse mode of statements and [`control`] that of blocks and calls. They
//!   add to adjoints by [`accumulate`], and get at old values by [`residuals`] and the [`tape`].
//! - [`shared`] computes once what the reverses of several reads have in common.
//! - [`jacobian`] runs a mode once for each row or column. [`links`] builds a sparse one in one pass.

mod accumulate;
mod activity;
mod build;
mod carried;
mod chain;
mod checkpoint;
mod control;
mod entries;
mod factors;
mod forward;
mod jacobian;
mod links;
mod listed;
mod local;
mod pattern;
mod prepare;
mod reached;
mod reducers;
mod residuals;
mod reverse;
mod serial;
mod shared;
mod split;
mod stretches;
mod structural;
mod tape;

use std::rc::Rc;

pub(crate) use jacobian::Mode;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Place, Result, error};
use crate::ir::transform::Freedom;
use crate::ir::{
    Block, Call, Expr, Extents, FunctionId, Program, Routine, RoutineId, Step, TensorId,
};
use crate::tensor::{DType, Format, Scalar};

/// The steps to differentiate.
#[derive(Clone)]
pub(crate) struct Region {
    pub steps: Vec<Step>,
    /// Distinct tensors of floats, which are defined before the steps.
    pub inputs: Vec<TensorId>,
    /// For each input, the tensor that it is a copy of, or itself. A derivative has its pattern.
    pub originals: Vec<TensorId>,
    /// Tensors of floats.
    pub outputs: Vec<TensorId>,
}

/// The elements of a tensor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Value {
    /// All are this constant or this read of a scalar. A scalar's value is always of this kind.
    Uniform(Expr),
    Tensor(TensorId),
}

/// The steps of a region with those of its derivative, and the tensors that are the derivative.
pub(crate) struct Derived {
    pub steps: Vec<Step>,
    pub results: Vec<TensorId>,
}

/// The operators that derivatives are made of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Mul,
    Neg,
    /// A product that is zero if either factor is, even if the other is NaN or infinite.
    Times,

    Conj,
    /// `exp(a - y) / total`, which is an element's weight in a `logaddexp`.
    Share,
}

/// A function's derivative in each parameter, or nothing where that is zero. Each is an expression
/// in the parameters, and in one more that is the function's result.
pub(crate) type Partials = Rc<[Option<Expr>]>;

/// What derivatives need to know of operators.
pub(crate) trait Rules {
    fn program(&self) -> &Program;

    fn program_mut(&mut self) -> &mut Program;

    fn arithmetic(&mut self, operator: Arithmetic, dtype: DType) -> Result<FunctionId>;

    /// The steps and the results of a call of a built-in function on integers.
    fn helper(&mut self, name: &str, args: &[Expr]) -> Result<Block>;

    /// The levels and the fill of a sparse tensor that comes from the host: an input, or what a task is handed.
    fn given_format(&self, tensor: TensorId) -> Option<(Format, Scalar)>;

    /// The rule of a function, if it has one.
    fn partials(&mut self, function: FunctionId) -> Result<Option<Partials>>;

    /// Whether a function has a rule that the user wrote.
    fn has_custom_rule(&self, function: FunctionId) -> bool;
    /// Whether a routine only marks the call of an operator that has a pullback. It takes that
    /// call's arguments and then its results, and gives those results.
    fn is_marker(&self, routine: RoutineId) -> bool;

    /// The steps of a marked call's pullback, and the adjoint of each argument that has one. There
    /// is an adjoint for each result.
    fn pullback(
        &mut self,
        call: &Call,
        adjoints: &[TensorId],
    ) -> Result<(Vec<Step>, Vec<Option<Value>>)>;
}

/// Builds one derivative.
pub(crate) struct Deriver<'a> {
    rules: &'a mut dyn Rules,
    freedom: Freedom,
    /// Where the derivative is asked for.
    place: Place,
    /// The block that is being built, and what is known of extents in it.
    steps: Vec<Step>,
    extents: Extents,
    /// Each expression without the calls that have no rule.
    expanded: FxHashMap<Expr, Expr>,
    /// The copies of a few elements that reductions go into, in place of their whole tensors.
    parts: FxHashSet<TensorId>,
    /// A prepared copy of each recursive routine that derivatives pass through.
    copies: FxHashMap<RoutineId, Routine>,
    /// The routines that stand for those.
    derived: FxHashMap<RoutineId, [RoutineId; 2]>,
    /// The tensors that depend on an input, and that an output depends on.
    active: FxHashSet<TensorId>,
    patterns: pattern::Patterns,
    /// The tensors that the reverse pass should not read whole, since keeping one means a copy.
    volatile: FxHashSet<TensorId>,
    /// The counters of the loops whose bodies are run again in the reverse pass.
    replayed: FxHashSet<TensorId>,
    tangents: FxHashMap<TensorId, TensorId>,
    adjoints: FxHashMap<TensorId, accumulate::Adjoint>,
    links: links::Links,
    /// Whether the block that is being reversed or linked may run many times.
    is_repeated: bool,
    /// Whether the derivative only has to tell what a seed reaches, and so leaves out the slopes.
    is_probing: bool,
    tape: Option<tape::Tape>,
}

impl<'a> Deriver<'a> {
    /// `extents` is what is known where the region starts.
    pub fn new(rules: &'a mut dyn Rules, freedom: Freedom, extents: Extents, place: Place) -> Self {
        Deriver {
            rules,
            freedom,
            place,
            steps: Vec::new(),
            extents,
            expanded: Default::default(),
            parts: Default::default(),
            copies: Default::default(),
            derived: Default::default(),
            active: Default::default(),
            patterns: Default::default(),
            volatile: Default::default(),
            replayed: Default::default(),
            tangents: Default::default(),
            adjoints: Default::default(),
            links: Default::default(),
            is_repeated: false,
            is_probing: false,
            tape: None,
        }
    }

    /// A builder for another derivative, whose steps will go where this one's do now.
    fn nested(&mut self) -> Deriver<'_> {
        let is_probing = self.is_probing;
        Deriver {
            is_probing,
            ..Deriver::new(self.rules, self.freedom, self.extents.clone(), self.place.clone())
        }
    }

    /// The error for an operator on an active path that has no rule.
    fn no_rule(&self, name: &str, place: &Place) -> Error {
        error!(Derivative, "`{name}` has no derivative")
            .at(place)
            .called_from(&self.place, "in this derivative".into())
            .with_help(format!(
                "define one, as in `derivative {name}(x) = ..`, or pass its operands through `stop_gradient`"
            ))
    }
}
