//! The index statement, which is the one step that computes tensors.

use smallvec::SmallVec;

use super::{Args, Expr, FunctionId, IndexId, IndexSet, Program, Sparsity, TensorId};
use crate::error::Place;
use crate::front::syntax::Name;
use crate::tensor::Scalar;
use crate::world::Prim;

/// Defines `tensor` as `base`, updated once for each point of `ranges` in lexicographic order:
/// the element at `target` becomes `body`, or is combined with it by `reducer`.
///
/// A [`Fold`] gives it further results, or makes it a scan. The body may hold loops and reductions of
/// its own, by [invoking](super::Op::Invoke) a routine.
#[derive(Clone)]
pub(crate) struct Statement {
    pub tensor: TensorId,
    pub base: Base,
    pub ranges: Vec<Range>,
    pub target: Args,
    pub reducer: Option<Reducer>,
    pub body: Expr,
    /// Set once it is decided which points are skipped. The ranges are then in the order of the loops.
    pub sparsity: Option<Sparsity>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Base {
    /// An expression of the kind that shapes are.
    Fill(Expr),
    /// A tensor of the same type and shape.
    Tensor(TensorId),
}

/// `index in start..end`. A bound is an expression of the kind that shapes are, unless it uses the indices
/// of earlier ranges. It may then be any `i64`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Range {
    pub index: IndexId,
    pub start: Expr,
    pub end: Expr,
}

#[derive(Clone)]
pub(crate) enum Reducer {
    /// An operator on the one result. Only such a statement is rewritten by its operator's laws.
    Operator(FunctionId),
    Fold(Box<Fold>),
}

/// A reducer over a tuple of totals, one for each result.
#[derive(Clone)]
pub(crate) struct Fold {
    pub name: Name,
    /// The results after the first.
    pub others: Vec<Output>,
    /// The next totals. Its parameters are the totals and then the bodies. It may read tensors.
    pub combine: Args,
    pub laws: FoldLaws,
    /// Whether it is a scan along the last range. The totals then start as the first bodies along that,
    /// and each result's element is its total so far, cast to the result's type.
    pub is_scan: bool,
}

/// A value for each total.
pub(crate) type Identity = SmallVec<[Scalar; 2]>;

#[derive(Clone, Default)]
pub(crate) struct FoldLaws {
    pub identity: Option<Identity>,
    /// If this holds, each body has the type of its total.
    pub associative: bool,
    pub commutative: bool,
    /// Whether it is the built-in `argmin` or `argmax`, which picks one pair, and among equal values the least position.
    pub picks_position: bool,
    /// Whether each total has an operator of its own, because separate reductions were joined.
    pub is_joined: bool,
}

/// One result of a statement.
#[derive(Clone)]
pub(crate) struct Output {
    pub tensor: TensorId,
    pub base: Base,
    pub target: Args,
    pub body: Expr,
}

impl Statement {
    pub fn range(&self, index: IndexId) -> Range {
        *self.ranges.iter().find(|range| range.index == index).expect("the index has a range")
    }

    pub fn indices(&self) -> IndexSet {
        self.ranges.iter().map(|range| range.index).collect()
    }

    pub fn operator(&self) -> Option<FunctionId> {
        if let Some(Reducer::Operator(function)) = self.reducer { Some(function) } else { None }
    }

    pub fn fold(&self) -> Option<&Fold> {
        if let Some(Reducer::Fold(fold)) = &self.reducer { Some(fold) } else { None }
    }

    pub fn fold_mut(&mut self) -> Option<&mut Fold> {
        if let Some(Reducer::Fold(fold)) = &mut self.reducer { Some(fold) } else { None }
    }

    /// Whether each result is reduced by an operator, apart from any others.
    pub fn has_operators(&self) -> bool {
        self.operator().is_some() || self.fold().is_some_and(|fold| fold.laws.is_joined)
    }

    /// The index that it scans along.
    pub fn scan(&self) -> Option<IndexId> {
        self.fold().filter(|fold| fold.is_scan).and(self.ranges.last()).map(|range| range.index)
    }

    fn others(&self) -> &[Output] {
        self.fold().map_or(&[], |fold| &fold.others)
    }

    pub fn outputs(&self) -> impl Iterator<Item = Output> + '_ {
        let first = Output {
            tensor: self.tensor,
            base: self.base,
            target: self.target.clone(),
            body: self.body,
        };
        [first].into_iter().chain(self.others().iter().cloned())
    }

    /// Replaces all its results. There must be as many as before.
    pub fn set_outputs(&mut self, mut outputs: Vec<Output>) {
        Output { tensor: self.tensor, base: self.base, target: self.target, body: self.body } =
            outputs.remove(0);
        self.fold_mut().into_iter().for_each(|fold| fold.others = std::mem::take(&mut outputs));
    }

    pub fn tensors(&self) -> impl Iterator<Item = TensorId> + '_ {
        [self.tensor].into_iter().chain(self.others().iter().map(|other| other.tensor))
    }

    pub fn bodies(&self) -> impl Iterator<Item = Expr> + '_ {
        [self.body].into_iter().chain(self.others().iter().map(|other| other.body))
    }

    /// The tensors that it updates.
    pub fn base_tensors(&self) -> impl Iterator<Item = TensorId> + '_ {
        let bases = [self.base].into_iter().chain(self.others().iter().map(|other| other.base));
        bases.filter_map(|base| if let Base::Tensor(base) = base { Some(base) } else { None })
    }

    pub fn bounds(&self) -> impl Iterator<Item = Expr> + '_ {
        self.ranges.iter().flat_map(|range| [range.start, range.end])
    }

    /// The expressions evaluated at each point: the subscripts and the body of each result, and what a fold makes of them.
    pub fn roots(&self) -> impl Iterator<Item = Expr> + '_ {
        let others =
            self.others().iter().flat_map(|other| other.target.iter().chain([&other.body]));
        let combine = self.fold().into_iter().flat_map(|fold| &fold.combine);
        self.target.iter().chain([&self.body]).chain(others).chain(combine).copied()
    }

    /// Its [roots](Self::roots).
    pub fn roots_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        Self::each_root(&mut self.target, &mut self.body, &mut self.reducer)
    }

    /// The bounds of its ranges, and its roots.
    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let bounds = self.ranges.iter_mut().flat_map(|range| [&mut range.start, &mut range.end]);
        bounds.chain(Self::each_root(&mut self.target, &mut self.body, &mut self.reducer))
    }

    fn each_root<'a>(
        target: &'a mut Args,
        body: &'a mut Expr,
        reducer: &'a mut Option<Reducer>,
    ) -> impl Iterator<Item = &'a mut Expr> {
        let fold = if let Some(Reducer::Fold(fold)) = reducer { Some(&mut **fold) } else { None };
        let rest = fold.into_iter().flat_map(|Fold { others, combine, .. }| {
            others
                .iter_mut()
                .flat_map(|other| other.target.iter_mut().chain([&mut other.body]))
                .chain(combine)
        });
        target.iter_mut().chain([body]).chain(rest)
    }
}

impl Program {
    /// Whether a range's bounds use other indices.
    pub fn is_dependent(&self, range: Range) -> bool {
        [range.start, range.end].iter().any(|&bound| !self.graph[bound].indices.is_empty())
    }

    /// How many of a statement's ranges must be entered, in order, for the rest to make a box.
    pub fn box_depth(&self, statement: &Statement) -> usize {
        let is_needed = |range: &Range| {
            statement.bounds().any(|bound| self.graph[bound].indices.contains(&range.index))
        };
        statement.ranges.iter().rposition(is_needed).map_or(0, |last| last + 1)
    }

    /// Whether no range of a statement depends on another.
    pub fn is_box(&self, statement: &Statement) -> bool {
        statement.ranges.iter().all(|&range| !self.is_dependent(range))
    }

    /// The element with which a reducer changes nothing.
    pub fn neutral(&self, reducer: FunctionId) -> Option<Scalar> {
        let function = &self.functions[reducer];
        match self.function_prim(reducer) {
            Some(Prim::Sub) => Some(Scalar::zero(function.params[1])),
            Some(Prim::Div) => Some(Scalar::from_int(function.params[1], 1)),
            _ => function.laws.identity,
        }
    }

    /// The next totals of a reduction, from the totals and the bodies as parameters.
    pub fn combination(&self, reducer: &Reducer) -> Args {
        match reducer {
            Reducer::Operator(function) => [self.functions[*function].body][..].into(),
            Reducer::Fold(fold) => fold.combine.clone(),
        }
    }
}
