//! Stages one index statement: its type, its starting value and its shape.

use smallvec::SmallVec;

use super::assign::Indexed;
use super::functions::{Target, sample};
use super::join::Ty;
use super::overflow::is_narrow;
use super::points::Access;
use super::ranges::{IndexSpec, Left};
use super::{Definition, Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::front::syntax::{self, Ident, Name};
use crate::ir::{
    Base, Expr, FunctionId, IndexId, Linear, Op, Program, Range, Statement, Step, TensorId,
};
use crate::tensor::{DType, Scalar};
use crate::world::{Prim, ScalarType};

pub(super) struct Reducer {
    pub text: Ident,
    pub function: Item,
}

impl Reducer {
    /// Whether it is named for picking the least or the greatest.
    pub fn selects(&self) -> bool {
        matches!(&*self.text.name, "min" | "max" | "argmin" | "argmax")
    }

    /// The function, if it is known and depends on nothing but its operands.
    pub fn target(&self) -> Option<&Target> {
        match &self.function {
            Item::Function(choice)
                if choice.cases.len() == 1 && choice.cases[0].1 == Item::unit() =>
            {
                Some(&choice.cases[0].0)
            }
            _ => None,
        }
    }
}

/// `name[target] reducer= body`
pub(super) struct IndexStatement<'a> {
    name: &'a Name,
    /// What the name stood for before.
    bound: Option<Item>,
    pub target: &'a [Expr],
    reducer: Option<&'a Reducer>,
    pub body: Value,
    /// In order of first appearance.
    indices: &'a [IndexSpec],
    accesses: &'a [Access],
    place: &'a Place,
    /// Whether it is in a loop, and its target has a written type.
    pub is_narrowed_in_loop: bool,
}

impl<'a> IndexStatement<'a> {
    /// The statement for one result of an assignment. A target that holds a tuple has them all.
    pub fn new(
        indexed: &'a Indexed<'_>,
        at: usize,
        bound: Option<Item>,
        reducer: Option<&'a Reducer>,
        body: Value,
    ) -> Self {
        let at = at.min(indexed.text.targets.len() - 1);
        let (name, target) =
            (&indexed.text.targets[at].variable.name, &indexed.sides.subscripts[at]);
        IndexStatement {
            name,
            bound,
            target,
            reducer,
            body,
            indices: &indexed.indices,
            accesses: &indexed.accesses,
            place: &indexed.text.place,
            is_narrowed_in_loop: false,
        }
    }
}

impl Stager<'_> {
    pub(super) fn reducer(
        &mut self,
        syntax::Reducer { name, variable }: &syntax::Reducer,
    ) -> Reducer {
        let function = match variable.map(|slot| self.get(self.variable(slot))) {
            Some(function @ Item::Function(_)) => function.clone(),
            _ => self.operator_value(&name.name),
        };
        Reducer { text: name.clone(), function }
    }

    pub(super) fn define(&mut self, written: &IndexStatement<'_>) -> Flow<TensorId> {
        if written.reducer.is_none() {
            self.check_is_map(written)?;
        }
        let updates = self.updates(written)?;
        let given = self.given_type(written, updates);
        let arithmetic = written.reducer.and_then(|reducer| self.arithmetic_of(reducer, given));
        let has_typed_start = updates
            && !matches!(written.bound, Some(Item::Scalar(Value::Literal(..) | Value::Weak(_))));
        let is_sum = matches!(arithmetic, Some(Prim::Add | Prim::Sub));
        let is_checked = is_narrow(given) && is_sum && has_typed_start;
        let work = match arithmetic.filter(|_| is_narrow(given)) {
            Some(prim) if !updates => self.fresh_type(prim, written.body, given),
            Some(_) if is_checked || !has_typed_start => DType::I64,
            _ if given.is_half() && arithmetic.is_some() && self.sums_wide(written) => {
                given.computed()
            }
            _ => given,
        };
        let (mut dtype, mut reducer) = self.result_type(written, work)?;
        let term = if is_sum { self.widened_term(written.body, dtype)? } else { written.body };
        let mut body = self.convert(term, dtype)?;
        match &mut reducer {
            // A sum into all of a tensor can afford a wide copy of it, and is then vectorised.
            Some((_, function))
                if is_checked
                    && !(covers_all(&self.program, written)
                        && written.indices.len() > written.target.len()) =>
            {
                (*function, dtype) = (self.checked_reducer(*function, given, written.place), given);
                body = self.program.narrow(body, given, written.place);
            }
            Some((_, function))
                if matches!(self.program.function_prim(*function), Some(Prim::Min | Prim::Max)) =>
            {
                let saturated = match written.body {
                    Value::Typed(body) => Value::Typed(self.saturated(body, |[a, b]| a || b)?),
                    literal => literal,
                };
                body = self.convert(saturated, dtype)?;
            }
            _ => {}
        }
        self.check_adds_no_infinity(body)?;
        let ranges = self.statement_ranges(written)?;
        let base = match (self.started(written, dtype)?, &reducer) {
            (Some(base), _) => Base::Tensor(base),
            (None, None) => Base::Fill(self.program.zero(dtype)),
            (None, Some((definition, _))) => {
                Base::Fill(self.program.constant(identity(definition, dtype, written)?))
            }
        };
        let tensor = self.declare_result(written, base, &ranges, dtype)?;
        let (target, reducer, place) = (
            written.target.into(),
            reducer.map(|reducer| crate::ir::Reducer::Operator(reducer.1)),
            written.place.clone(),
        );
        self.emit(Step::Define(Statement {
            tensor,
            base,
            ranges,
            target,
            reducer,
            body,
            sparsity: None,
            place,
        }));
        Ok(match is_checked {
            true => self.narrowed_tensor(tensor, given, written.place),
            false if given.is_half() && has_typed_start && dtype == given.computed() => {
                self.cast_tensor(tensor, given)
            }
            false => tensor,
        })
    }

    /// Whether a reduction of half floats is taken in `f32`. One term for each element needs no more than their own type.
    fn sums_wide(&self, written: &IndexStatement<'_>) -> bool {
        let is_own = |spec: &IndexSpec| {
            written.target.iter().any(|&at| {
                self.program
                    .affine(at)
                    .is_some_and(|at| matches!(at.terms[..], [(index, _)] if index == spec.index))
            })
        };
        // Each iteration would widen the whole tensor, and narrow it again.
        let stays = written.is_narrowed_in_loop && !covers_all(&self.program, written);
        !stays && !written.indices.iter().all(is_own)
    }

    /// What the statement updates, if anything, as a tensor of `dtype`.
    pub(super) fn started(
        &mut self,
        written: &IndexStatement<'_>,
        dtype: DType,
    ) -> Result<Option<TensorId>> {
        match written.bound.clone() {
            Some(_) if !self.updates(written)? => Ok(None),
            Some(Item::Tensor(tensor)) => Ok(Some(self.cast_tensor(tensor, dtype))),
            Some(bound) => {
                let start =
                    self.convert(self.scalar(&bound.valid()?, "the start of a reduction")?, dtype)?;
                let (tensor, step) = self.materialise(written.name, Value::Typed(start), None)?;
                step.into_iter().for_each(|step| self.emit(step));
                Ok(Some(tensor))
            }
            None => Ok(None),
        }
    }

    pub(super) fn declare_result(
        &mut self,
        written: &IndexStatement<'_>,
        base: Base,
        ranges: &[Range],
        dtype: DType,
    ) -> Result<TensorId> {
        let shape = match base {
            Base::Tensor(base) => self.program.tensors[base].shape.clone(),
            Base::Fill(_) => match self
                .pattern_of(written.name)
                .map(|pattern| &self.program.tensors[pattern].shape)
            {
                Some(shape)
                    if shape.len() == written.target.len()
                        && !covers_all(&self.program, written) =>
                {
                    shape.clone()
                }
                _ => self.fresh_shape(written, ranges)?,
            },
        };
        let tensor = self.program.temporary(written.name.clone(), dtype, shape);
        self.name_tensor(tensor, written.name);
        Ok(tensor)
    }

    /// The tensor of the same rank that the name stood for before.
    fn earlier(&self, written: &IndexStatement<'_>) -> Option<TensorId> {
        match written.bound {
            Some(Item::Tensor(tensor))
                if self.program.tensors[tensor].ty.rank() == written.target.len() =>
            {
                Some(tensor)
            }
            _ => None,
        }
    }

    pub(super) fn statement_ranges(&mut self, written: &IndexStatement<'_>) -> Result<Vec<Range>> {
        let left = Left {
            subscripts: written.target,
            earlier: self.earlier(written),
            updates: self.updates(written)?,
            place: written.place,
        };
        self.ranges(written.indices, written.accesses, &left)
    }

    fn check_is_map(&self, written: &IndexStatement<'_>) -> Result<()> {
        let on_left = |spec: &&IndexSpec| {
            written.target.iter().any(|&at| self.program.graph[at].indices.contains(&spec.index))
        };
        let Some(missing) = written.indices.iter().find(|spec| !on_left(spec)) else {
            return Ok(());
        };
        let index = &self.program.indices[missing.index];
        let error = error!(Extent, "index `{index}` is on the right, but not on the left");
        Err(error
            .at(&missing.place)
            .with_help(format!("to sum over `{index}`, write `+=` in place of `=`")))
    }

    /// Whether the statement changes the bound tensor, as opposed to replacing it.
    fn updates(&self, written: &IndexStatement<'_>) -> Result<bool> {
        let Some(bound) = &written.bound else { return Ok(false) };
        let covers_all = covers_all(&self.program, written);
        if written.reducer.is_some() || !covers_all {
            bound.clone().valid()?;
        }
        let rank = if let Item::Tensor(tensor) = bound {
            self.program.tensors[*tensor].ty.rank()
        } else {
            0
        };
        if written.reducer.is_some() && rank != written.target.len() {
            let (name, count) = (written.name, written.target.len());
            return Err(error!(
                Type,
                "`{name}` has rank {rank}, but is updated as if it had rank {count}"
            ));
        }
        Ok(written.reducer.is_some() || !covers_all && rank == written.target.len())
    }

    /// The type that the body and the starting value promote to.
    fn given_type(&self, written: &IndexStatement<'_>, updates: bool) -> DType {
        let mut types = vec![self.scalar_type(written.body)];
        match (&written.bound, self.earlier(written)) {
            (_, Some(tensor)) if updates || matches!(types[0], ScalarType::Literal(_)) => {
                types.push(ScalarType::Typed(self.program.tensors[tensor].ty.dtype));
            }
            (&Some(Item::Scalar(value)), _) if updates => types.push(self.scalar_type(value)),
            _ => {}
        }
        ScalarType::common(&types)
    }

    /// The type of a statement whose operands have `dtype`, and its reducer.
    fn result_type(
        &mut self,
        written: &IndexStatement<'_>,
        mut dtype: DType,
    ) -> Flow<(DType, Option<(Definition, FunctionId)>)> {
        let Some((target, Ident { name, place })) =
            written.reducer.and_then(|reducer| Some((reducer.target()?, &reducer.text)))
        else {
            return Ok((dtype, None));
        };
        if dtype == DType::Bool && &**name == "add" {
            dtype = DType::I64;
        }
        // The reducer may promote its operands. It must then return what it takes.
        let mut result = dtype;
        for _ in 0..2 {
            let (definition, id) =
                self.function_at(target, dtype, place).map_err(|stop| stop.at(place))?;
            let function = &self.program.functions[id];
            result = self.program.dtype(function.body);
            if function.params[..] == [result; 2] {
                return Ok((result, Some((definition, id))));
            }
            dtype = function
                .params
                .iter()
                .fold(dtype.promote(result), |all, &param| all.promote(param));
        }
        Err(error!(Type, "`{name}` cannot reduce {dtype}, because it returns {result}")
            .at(place)
            .into())
    }

    /// The function that a call on two values of one type means.
    fn function_at(
        &mut self,
        target: &Target,
        dtype: DType,
        place: &Place,
    ) -> Flow<(Definition, FunctionId)> {
        let operand = Item::typed(self.program.param(0, dtype));
        let args = [operand.clone(), operand];
        let definition =
            self.definition(target, &args)?.ok_or_else(|| self.refusal(target, &args))?;
        let args = self.converted(&definition, &args)?;
        match self.flattened(
            &definition,
            &Ty::Tuple(args.iter().map(|arg| self.varying(arg)).collect()),
            place,
        )? {
            (Ty::Scalar(_), functions) => Ok((definition, functions[0])),
            _ => Err(error!(
                Type,
                "`{}` cannot reduce scalars, because it does not return one",
                definition.overload.name
            )
            .into()),
        }
    }

    /// An operator whose operands and result have one type, with `dtype` for what its parameters
    /// leave open: the types of that type's scalars, and a function for each.
    pub fn closed(
        &mut self,
        definition: &Definition,
        arity: usize,
        dtype: DType,
    ) -> Option<(Vec<DType>, Vec<FunctionId>)> {
        let params = &definition.overload.params;
        let types: Vec<_> = params
            .iter()
            .take(arity)
            .map(|param| sample(param, Some(dtype)))
            .collect::<Option<_>>()?;
        let operand = types
            .first()
            .filter(|first| {
                params.takes(arity) && types.iter().all(|ty| ty == *first) && !first.has_tensor()
            })?
            .clone();
        let (result, functions) =
            self.flattened(definition, &Ty::Tuple(types), &Place::Unknown).ok()?;
        let dtypes = functions
            .iter()
            .map(|&function| self.program.dtype(self.program.functions[function].body))
            .collect();
        (result == operand).then_some((dtypes, functions))
    }

    /// The definition that a call of `name` on `arity` scalars of one type means.
    pub fn lookup(&mut self, name: &str, arity: usize, dtype: DType) -> Option<Definition> {
        let args = vec![Item::typed(self.program.param(0, dtype)); arity];
        self.definition(&self.target(&name.into()), &args).ok()?
    }

    /// A range that holds every value of an index, and depends on no other. It is the axis that the index
    /// reads, if there is one, so that a triangle of a matrix has the matrix's shape.
    fn enclosing(
        &mut self,
        written: &IndexStatement<'_>,
        ranges: &[Range],
        index: IndexId,
    ) -> Option<Range> {
        let range = *ranges.iter().find(|range| range.index == index)?;
        if !self.program.is_dependent(range) {
            return Some(range);
        }
        let (program, zero) = (&self.program, self.program.existing_int(0));
        let axis = |access: &Access| {
            let axis = access
                .subscripts
                .iter()
                .position(|at| at.and_then(|at| program.as_index(at)) == Some(index))?;
            Some(Range { index, start: zero?, end: program.tensors[access.tensor].shape[axis] })
        };
        if let Some(range) = written.accesses.iter().find_map(axis) {
            return Some(range);
        }
        let clamped = &program.graph[range.end];
        let is_clamped = clamped.op == Op::Prim(Prim::Max) && Some(clamped.args[1]) == zero;
        let end = program.affine(if is_clamped { clamped.args[0] } else { range.end })?;
        let mut greatest = end.offset;
        for (other, coefficient) in end.terms {
            let other = self.enclosing(written, ranges, other)?;
            let far = if coefficient > 0 {
                self.program.linear(other.end).shifted(-1)
            } else {
                self.program.linear(other.start)
            };
            greatest = greatest.plus(coefficient, &far);
        }
        Some(Range { index, start: self.program.int(0), end: self.program.sum(&greatest) })
    }

    /// The least shape that holds every element that the statement writes.
    fn fresh_shape(
        &mut self,
        written: &IndexStatement<'_>,
        ranges: &[Range],
    ) -> Result<SmallVec<[Expr; 4]>> {
        let mut shape = SmallVec::new();
        for (axis, &subscript) in written.target.iter().enumerate() {
            let grows = |affine: &crate::ir::Affine| {
                !affine.terms.is_empty() && affine.terms.iter().all(|term| term.1 > 0)
            };
            let affine = self.program.affine(subscript).filter(grows);
            let indices = affine.iter().flat_map(|affine| &affine.terms).map(|term| term.0);
            let ranges: Option<Vec<_>> =
                indices.map(|index| self.enclosing(written, ranges, index)).collect();
            let Some((affine, ranges)) = affine.zip(ranges) else {
                let name = &written.name;
                return Err(error!(Extent, "nothing determines the extent of axis {axis} of `{name}`")
                    .with_help(format!("assign `{name}` first, as in `{name}[b] = 0 for b in 0..n`, or pass it as in-out")));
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

/// Whether the subscripts on the left are distinct indices whose ranges are inferred.
fn covers_all(program: &Program, statement: &IndexStatement<'_>) -> bool {
    statement.target.iter().enumerate().all(|(axis, subscript)| {
        let is_inferred = |spec: &IndexSpec| {
            Some(spec.index) == program.as_index(*subscript) && spec.range.is_none()
        };
        !statement.target[..axis].contains(subscript) && statement.indices.iter().any(is_inferred)
    })
}

/// A replacement starts from the identity of what it replaces, unless it has its own.
fn identity(definition: &Definition, dtype: DType, written: &IndexStatement<'_>) -> Result<Scalar> {
    let mut overloads = [&definition.overload].into_iter().chain(&definition.replaced);
    overloads.find_map(|overload| overload.identity(&[dtype])?.pop()).ok_or_else(|| {
        error!(Property, "`{}` has no identity in {dtype} to start from", definition.overload.name)
            .at(written.reducer.map_or(written.place, |reducer| &reducer.text.place))
            .with_help(format!(
                "give `{}` a value first, pass it as `InOut`, or declare an identity, as in `#[identity(0)]`",
                written.name
            ))
    })
}
