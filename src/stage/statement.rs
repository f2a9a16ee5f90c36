//! Stages one index statement: its type, its starting value and its shape.

use smallvec::SmallVec;

use super::ranges::{IndexSpec, Target};
use super::{Binding, Stager, Value};
use crate::error::{Place, Result, error};
use crate::ir::{Args, Base, Expr, FunctionId, Linear, Op, Range, Statement, Step, TensorId};
use crate::limits::MAX_RANK;
use crate::syntax::{Ident, Name};
use crate::tensor::{DType, Format, Scalar};
use crate::world::{ArgType, Prim};

/// `name[target] reducer= body`
pub(super) struct Assignment {
    pub name: Name,
    /// What the name stood for before.
    pub bound: Option<Binding>,
    pub target: Args,
    pub reducer: Option<Ident>,
    pub body: Value,
    /// In order of first appearance, which is the order of the loops.
    pub indices: Vec<IndexSpec>,
    pub place: Place,
}

impl Stager<'_> {
    pub(super) fn assign(&mut self, assignment: Assignment) -> Result<Binding> {
        let Assignment { name, target, reducer, indices, place, .. } = &assignment;
        if target.len().max(indices.len()) > MAX_RANK {
            return Err(error!(Limit, "a statement has at most {MAX_RANK} indices and axes"));
        }
        if reducer.is_none() {
            self.check_is_map(&assignment)?;
            if target.is_empty() && self.is_transparent(assignment.body) {
                return Ok(Binding::Scalar(assignment.body));
            }
        }
        let updates = self.updates(&assignment)?;
        let earlier = match assignment.bound {
            Some(Binding::Tensor(tensor))
                if self.program.tensors[tensor].ty.rank() == target.len() =>
            {
                Some(tensor)
            }
            _ => None,
        };
        let (dtype, function) = self.result_type(&assignment, updates, earlier)?;
        let body = self.convert(assignment.body, dtype)?;
        let ranges =
            self.ranges(indices, body, &Target { subscripts: target, earlier, updates, place })?;
        let base = match (assignment.bound.filter(|_| updates), function) {
            (Some(bound), _) => Base::Tensor(self.start_from(name, bound, dtype)?),
            (None, None) => Base::Fill(self.program.zero(dtype)),
            (None, Some(function)) => {
                Base::Fill(self.program.constant(self.identity(function, &assignment)?))
            }
        };
        let shape = match base {
            Base::Tensor(base) => self.program.tensors[base].shape.clone(),
            Base::Fill(_) => self.fresh_shape(&assignment, &ranges)?,
        };
        let tensor = self.program.temporary(name.clone(), dtype, shape);
        // An earlier version of the name may have another rank than the format is for. The order of a
        // dense temporary's axes is the compiler's to choose.
        if let Some(format) = self.pins.format(name)
            && let Ok(storage) = format.storage(target.len())
        {
            self.program.tensors[tensor].format = if format.has_levels() && storage.is_dense() {
                Format::dense()
            } else {
                format.clone()
            };
        }
        let (target, place) = (assignment.target, assignment.place);
        let statement = Statement {
            tensor,
            base,
            ranges,
            target,
            reducer: function,
            body,
            sparsity: None,
            place,
        };
        self.program.steps.push(Step::Define(statement));
        Ok(Binding::Tensor(tensor))
    }

    fn check_is_map(&self, assignment: &Assignment) -> Result<()> {
        let graph = &self.program.graph;
        let on_left = |spec: &&IndexSpec| {
            assignment.target.iter().any(|&at| graph[at].indices.contains(&spec.index))
        };
        let Some(missing) = assignment.indices.iter().find(|spec| !on_left(spec)) else {
            return Ok(());
        };
        let index = &self.program.indices[missing.index];
        let error = error!(Extent, "index `{index}` is on the right, but not on the left");
        Err(error
            .at(&missing.place)
            .help(format!("to sum over `{index}`, write `+=` in place of `=`")))
    }

    /// Whether a name for this value can simply stand for it: a literal stays a literal, and
    /// arithmetic on extents stays visible to range inference.
    fn is_transparent(&self, value: Value) -> bool {
        let Value::Typed(expr) = value else { return true };
        let is_extent =
            |term: &(Expr, i64)| matches!(self.program.graph[term.0].op, Op::Extent(..));
        self.program.dtype(expr) == DType::I64
            && self.program.linear(expr).terms.iter().all(is_extent)
    }

    /// Whether the statement changes the bound tensor, as opposed to replacing it.
    fn updates(&self, assignment: &Assignment) -> Result<bool> {
        let Some(bound) = assignment.bound else { return Ok(false) };
        let mut plain = Vec::new();
        let covers_all = assignment.target.iter().all(|&subscript| {
            let spec = assignment
                .indices
                .iter()
                .find(|spec| Some(spec.index) == self.program.as_index(subscript));
            let fresh = !plain.contains(&subscript);
            plain.push(subscript);
            fresh && spec.is_some_and(|spec| spec.range.is_none())
        });

        let rank = if let Binding::Tensor(tensor) = bound {
            self.program.tensors[tensor].ty.rank()
        } else {
            0
        };
        if assignment.reducer.is_some() && rank != assignment.target.len() {
            let (name, count) = (&assignment.name, assignment.target.len());
            return Err(error!(
                Type,
                "`{name}` has rank {rank}, but is updated with {count} subscripts"
            ));
        }
        Ok(assignment.reducer.is_some() || !covers_all && rank == assignment.target.len())
    }

    fn result_type(
        &mut self,
        assignment: &Assignment,
        updates: bool,
        earlier: Option<TensorId>,
    ) -> Result<(DType, Option<FunctionId>)> {
        let mut types = vec![self.arg_type(assignment.body)];
        match (assignment.bound, earlier) {
            (_, Some(tensor)) if updates || matches!(types[0], ArgType::Literal(_)) => {
                types.push(ArgType::Typed(self.program.tensors[tensor].ty.dtype));
            }
            (Some(Binding::Scalar(value)), _) if updates => types.push(self.arg_type(value)),
            _ => {}
        }
        let mut dtype = ArgType::common(&types);
        let Some(Ident { name, place }) = &assignment.reducer else { return Ok((dtype, None)) };
        if dtype == DType::Bool && &**name == "add" {
            dtype = DType::I64;
        }
        // The reducer may promote its operands. It must then return what it takes.
        let mut result = dtype;
        for _ in 0..2 {
            let id = self.function(name, dtype, 2, place).map_err(|error| error.at(place))?;
            let function = &self.program.functions[id];
            result = self.program.dtype(function.body);
            if function.params[..] == [result; 2] {
                return Ok((result, Some(id)));
            }
            dtype = function
                .params
                .iter()
                .fold(dtype.promote(result), |all, &param| all.promote(param));
        }
        Err(error!(Type, "`{name}` cannot reduce {dtype}, because it returns {result}").at(place))
    }

    fn identity(&self, function: FunctionId, assignment: &Assignment) -> Result<Scalar> {
        let function = &self.program.functions[function];
        function.laws.identity.ok_or_else(|| {
            let place =
                assignment.reducer.as_ref().map_or(&assignment.place, |reducer| &reducer.place);
            error!(
                Property,
                "`{}` has no identity in {} to start from", function.name, function.params[0]
            )
            .at(place)
            .help(format!(
                "give `{}` a value first, or declare one on the `Jit`'s operator",
                assignment.name
            ))
        })
    }

    /// The tensor for a binding. A literal takes the type `wanted` if it is of that kind.
    pub(super) fn materialise(
        &mut self,
        name: &Name,
        binding: Binding,
        wanted: Option<DType>,
    ) -> Result<TensorId> {
        let value = match binding {
            Binding::Tensor(tensor) => return Ok(tensor),
            Binding::Scalar(value) => value,
        };
        let dtype = match (self.arg_type(value), wanted) {
            (own @ ArgType::Literal(_), Some(wanted)) => {
                ArgType::common(&[own, ArgType::Typed(wanted)])
            }
            _ => self.dtype(value),
        };
        let body = self.convert(value, dtype)?;
        let statement = self.program.define(name.clone(), &[], Vec::new(), None, body);
        let tensor = statement.tensor;
        self.program.steps.push(Step::Define(statement));
        Ok(tensor)
    }

    fn start_from(&mut self, name: &Name, bound: Binding, dtype: DType) -> Result<TensorId> {
        let tensor = self.materialise(name, bound, Some(dtype))?;
        if self.program.tensors[tensor].ty.dtype == dtype {
            return Ok(tensor);
        }
        let copy = self.program.copy(tensor, dtype);
        let promoted = copy.tensor;
        self.program.steps.push(Step::Define(copy));
        Ok(promoted)
    }

    /// A value as the bound of a range. One that could fail is computed once, ahead of its use.
    pub(super) fn range_bound(&mut self, value: Value) -> Result<Expr> {
        let bound = self.integer(value, "the bound of a range")?;
        let node = &self.program.graph[bound];
        if let Some(&index) = node.indices.first() {
            let error = error!(
                Unsupported,
                "a range cannot depend on the index `{}`", self.program.indices[index]
            );
            return Err(error.help("use a condition, as in `if j <= i { A[i,j] } else { 0 }`"));
        }
        if !node.reads && !node.can_fail {
            return Ok(bound);
        }
        let tensor =
            self.materialise(&"bound".into(), Binding::Scalar(Value::Typed(bound)), None)?;
        Ok(self.program.add(Op::Read(tensor), &[], &Place::Unknown))
    }

    /// The least shape that holds every element that the statement writes.
    fn fresh_shape(
        &mut self,
        assignment: &Assignment,
        ranges: &[Range],
    ) -> Result<SmallVec<[Expr; 4]>> {
        let mut shape = SmallVec::new();
        for (axis, &subscript) in assignment.target.iter().enumerate() {
            let grows = |affine: &crate::ir::Affine| {
                !affine.terms.is_empty() && affine.terms.iter().all(|term| term.1 > 0)
            };
            let Some(affine) = self.program.affine(subscript).filter(grows) else {
                let name = &assignment.name;
                return Err(error!(Extent, "nothing determines the extent of axis {axis} of `{name}`")
                    .help(format!("assign `{name}` first, as in `{name}[b] = 0 for b in 0..n`, or pass it as in-out")));
            };
            let range = |index| {
                *ranges.iter().find(|range| range.index == index).expect("every index has a range")
            };
            let mut extent = match affine.as_plain() {
                Some(index) => range(index).end,
                None => {
                    let last = |sum: Linear, &(index, coefficient)| {
                        sum.plus(coefficient, &self.program.linear(range(index).end).shifted(-1))
                    };
                    let extent = affine.terms.iter().fold(affine.offset.clone(), last).shifted(1);
                    let (mut extent, zero) = (self.program.sum(&extent), self.program.int(0));
                    for &(index, _) in &affine.terms {
                        let filled =
                            self.program.prim(Prim::Lt, &[range(index).start, range(index).end]);
                        extent =
                            self.program.fold(Op::If, &[filled, extent, zero], &Place::Unknown);
                    }
                    extent
                }
            };
            extent = self.program.at_least_zero(extent);
            shape.push(extent);
        }
        Ok(shape)
    }
}
