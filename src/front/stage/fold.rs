//! Stages scans, and reductions over tuples or by closures, as statements with a [`Fold`].

use super::assign::Indexed;
use super::join::Ty;
use super::overflow::is_narrow;
use super::statement::{IndexStatement, Reducer};
use super::{Definition, Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::ir::{
    self, Args, Base, Expr, Flattener, Fold, FoldLaws, Output, Range, Statement, Step, TensorId,
};
use crate::tensor::{DType, Scalar};
use crate::world::{ArgType, Prim, ScalarType};

/// The times that a reducer may widen its totals.
const MAX_WIDENINGS: usize = 4;

/// An item of the same structure as `like`, which is a scalar or a tuple of them.
fn shaped(like: &Item, mut parts: Vec<Item>) -> Item {
    if let Item::Tuple(_) = like { Item::Tuple(parts.into()) } else { parts.remove(0) }
}

impl Stager<'_> {
    /// Whether the reducer needs a fold.
    pub(super) fn is_fold(&self, indexed: &Indexed<'_>, reducer: &Reducer) -> bool {
        indexed.text.scan.is_some()
            || matches!(indexed.sides.value, Item::Tuple(_))
            || reducer.target().is_none()
    }

    /// What the targets become.
    pub(super) fn fold(&mut self, indexed: &Indexed<'_>, reducer: &Reducer) -> Flow<Vec<Item>> {
        let (text, value) = (indexed.text, &indexed.sides.value);
        self.split(text, value)?;
        let count = value.parts().len();
        let mut starts: Vec<_> = text
            .targets
            .iter()
            .map(|target| self.bound_to(target).filter(|_| text.scan.is_none()))
            .collect();
        if count > starts.len() {
            // One name holds the whole tuple.
            let is_whole = indexed.sides.subscripts[0].is_empty()
                && starts[0].iter().all(|start| start.parts().len() == count);
            if !is_whole {
                let name = &text.targets[0].variable.name;
                return Err(error!(Type, "`{name}` cannot hold {}", self.arg_type(value)).into());
            }
            starts = (0..count)
                .map(|at| starts[0].as_ref().map(|start| start.parts()[at].clone()))
                .collect();
        }
        let definition = reducer
            .target()
            .map(|target| self.definition(target, &[value.clone(), value.clone()]))
            .transpose()?;
        let mut results = Vec::new();
        match (value, definition) {
            // An operator on scalars reduces each element of a tuple by itself.
            (Item::Tuple(parts), Some(None)) => {
                for (at, (part, start)) in parts.iter().zip(starts).enumerate() {
                    match text.scan {
                        Some(_) => results.extend(self.fold_statement(
                            indexed,
                            reducer,
                            at,
                            part,
                            &[start],
                        )?),
                        None => results.push(self.index_statement(
                            indexed,
                            at,
                            start,
                            part,
                            Some(reducer),
                        )?),
                    }
                }
            }
            _ => results = self.fold_statement(indexed, reducer, 0, value, &starts)?,
        }
        Ok(if results.len() == text.targets.len() && count == results.len() {
            results
        } else {
            vec![Item::tuple(results)?]
        })
    }

    /// One statement, whose results are the targets from `first` on. Each may have a start.
    fn fold_statement(
        &mut self,
        indexed: &Indexed<'_>,
        reducer: &Reducer,
        first: usize,
        value: &Item,
        starts: &[Option<Item>],
    ) -> Flow<Vec<Item>> {
        let (text, place) = (indexed.text, &reducer.text.place);
        let mut elements = self.counted_up(reducer, value)?;
        let stored = self.total_types(reducer, &elements, starts).map_err(|stop| stop.at(place))?;
        // A running sum of `f32` would drift.
        let is_sum = matches!(self.arithmetic_of(reducer, DType::F32), Some(Prim::Add | Prim::Sub));
        let wide = stored[0]
            .undrifting()
            .filter(|_| text.scan.is_some() && stored.len() == 1 && is_sum && !self.freedom.strict);
        let (drifts, totals) = (wide.is_some(), wide.map_or(stored.clone(), |wide| vec![wide]));
        let laws = self.fold_laws(reducer, &elements, &totals)?;
        let mut bodies = Vec::new();
        for (part, &total) in elements.parts().iter().zip(&totals) {
            let part = self.scalar(part, "an element")?;
            let dtype = ScalarType::common(&[self.scalar_type(part), ScalarType::Typed(total)]);
            let is_literal = matches!(self.scalar_type(part), ScalarType::Literal(_));
            let adapts = dtype == total && (is_literal || laws.associative || drifts);
            bodies.push(if adapts { self.convert(part, total)? } else { self.typed(part)? });
        }
        let is_closed =
            bodies.iter().map(|&body| self.program.dtype(body)).eq(totals.iter().copied());
        let laws = FoldLaws { associative: laws.associative && is_closed, ..laws };
        elements = shaped(&elements, bodies.iter().copied().map(Item::typed).collect());
        let combine =
            self.combination(reducer, &totals, &elements).map_err(|stop| stop.at(place))?;
        let (mut ranges, mut outputs) = (Vec::new(), Vec::new());
        for (at, start) in starts.iter().enumerate() {
            let statement = IndexStatement::new(
                indexed,
                first + at,
                start.clone(),
                Some(reducer),
                Value::Typed(bodies[at]),
            );
            let target_ranges = self.statement_ranges(&statement)?;
            if at == 0 {
                ranges = target_ranges;
            }
            let identity = laws.identity.as_ref().map(|identity| identity[at].cast(stored[at]));
            let fill = identity.or(text.scan.as_ref().map(|_| Scalar::zero(stored[at])));
            if start.is_none() && fill.is_none() {
                let error = error!(
                    Property,
                    "`{}` has no identity in {} to start from",
                    reducer.text.name,
                    self.arg_type(&elements)
                );
                return Err(error.at(place).with_help("give the left side a value first, or declare one, as in `#[identity(0, 0)]`").into());
            }
            outputs.push(self.fold_output(&statement, &ranges, stored[at], fill)?);
        }
        if text.scan.is_some() {
            self.scan_last(indexed, &mut ranges)?;
        }
        let fold = Fold {
            name: reducer.text.name.clone(),
            others: Vec::new(),
            combine,
            laws,
            is_scan: text.scan.is_some(),
        };
        Ok(self.emit_fold(fold, ranges, outputs, &text.place)?)
    }

    /// Declares one result. Without a start, it is filled with `fill`.
    fn fold_output(
        &mut self,
        statement: &IndexStatement<'_>,
        ranges: &[Range],
        dtype: DType,
        fill: Option<Scalar>,
    ) -> Result<Output> {
        let base = match self.started(statement, dtype)? {
            Some(base) => Base::Tensor(base),
            None => Base::Fill(self.program.constant(fill.expect("it has a start or a fill"))),
        };
        let (tensor, body) =
            (self.declare_result(statement, base, ranges, dtype)?, self.typed(statement.body)?);
        Ok(Output { tensor, base, target: statement.target.into(), body })
    }

    fn emit_fold(
        &mut self,
        mut fold: Fold,
        ranges: Vec<Range>,
        mut outputs: Vec<Output>,
        place: &Place,
    ) -> Result<Vec<Item>> {
        if ranges.is_empty() {
            return self.fold_once(&fold, &outputs, place);
        }
        // Beside results with axes, a scalar is updated at every point too, so it needs memory.
        let has_axes = outputs.iter().any(|output| !output.target.is_empty());
        let mut results = Vec::new();
        for output in &mut outputs {
            if has_axes && output.target.is_empty() {
                let (zero, one, start) = (
                    self.program.int(0),
                    self.program.int(1),
                    self.program.scalar_start(output.base),
                );
                let (cell, name) =
                    (self.filled(start, &[one]), self.program.tensors[output.tensor].name.clone());
                let tensor =
                    self.program.temporary(name, self.program.dtype(start), [one][..].into());
                *output = Output {
                    tensor,
                    base: Base::Tensor(cell),
                    target: [zero][..].into(),
                    body: output.body,
                };
                results.push(self.read(tensor, &[zero], None, place)?);
            } else {
                results.push(self.item(output.tensor));
            }
        }
        fold.others = outputs.split_off(1);
        let (Output { tensor, base, target, body }, reducer) =
            (outputs.remove(0), Some(ir::Reducer::Fold(Box::new(fold))));
        self.emit(Step::Define(Statement {
            tensor,
            base,
            ranges,
            target,
            reducer,
            body,
            sparsity: None,
            place: place.clone(),
        }));
        Ok(results)
    }

    /// A fold without indices, which combines its starts with one element.
    fn fold_once(&mut self, fold: &Fold, outputs: &[Output], place: &Place) -> Result<Vec<Item>> {
        let start = |output: &Output| match output.base {
            Base::Tensor(base) => self.program.add(ir::Op::Read(base), &output.target, place),
            Base::Fill(fill) => fill,
        };
        let params: Args = Vec::from_iter(outputs.iter().map(start))
            .into_iter()
            .chain(outputs.iter().map(|output| output.body))
            .collect();
        let mut results = Vec::new();
        for (output, &next) in outputs.iter().zip(&fold.combine) {
            let next = Item::typed(self.program.bind(next, &params));
            results.push(match output.base {
                Base::Tensor(base) if !output.target.is_empty() => {
                    Item::Tensor(self.store(base, output.target.clone(), &next, place)?)
                }
                _ => next,
            });
        }
        Ok(results)
    }

    /// Moves the range of a scan's axis to the end.
    fn scan_last(&self, indexed: &Indexed<'_>, ranges: &mut [Range]) -> Result<()> {
        let (text, program) = (indexed.text, &self.program);
        let is_plain = |at: &Args| {
            at.iter()
                .map(|&at| program.as_index(at))
                .eq(indexed.indices.iter().map(|spec| Some(spec.index)))
        };
        if !indexed.sides.subscripts.iter().all(is_plain) {
            let error =
                error!(Unsupported, "the left side of a scan must have each index once, as it is");
            return Err(error.with_help("reduce or shift in a statement of its own"));
        }
        let axis = text
            .indices
            .iter()
            .position(|index| text.scan.as_ref().is_some_and(|scan| scan.slot == index.slot));
        let index = indexed.indices[axis.unwrap_or(0)].index;
        if ranges.iter().any(|range| {
            [range.start, range.end]
                .iter()
                .any(|&bound| program.graph[bound].indices.contains(&index))
        }) {
            return Err(error!(
                Unsupported,
                "a range cannot depend on `{}`, which is scanned along", program.indices[index]
            ));
        }
        ranges.sort_by_key(|range| range.index == index);
        Ok(())
    }

    /// A term as the first total. A sum of `bool` counts, and one of narrow integers has 64 bits.
    fn counted_up(&mut self, reducer: &Reducer, item: &Item) -> Flow<Item> {
        if reducer.selects() {
            return self.saturated_term(item);
        }
        let &Item::Scalar(value) = item else { return Ok(item.clone()) };
        let dtype = self.dtype(value);
        if dtype == DType::Bool && &*reducer.text.name == "add" {
            return Ok(self.promote(item, DType::I64)?);
        }
        let Some(prim) = (is_narrow(dtype) || dtype.is_half())
            .then(|| self.arithmetic_of(reducer, dtype))
            .flatten()
        else {
            return Ok(item.clone());
        };
        let wide = self.fresh_type(prim, value, dtype);
        let term = self.widened_term(value, wide)?;
        Ok(self.promote(&Item::Scalar(term), wide)?)
    }

    /// The types that hold the starts, and whatever the reducer makes of them and the elements.
    fn total_types(
        &mut self,
        reducer: &Reducer,
        elements: &Item,
        starts: &[Option<Item>],
    ) -> Flow<Vec<DType>> {
        let mut types = Vec::new();
        for (element, start) in elements.parts().iter().zip(starts) {
            types.push(match start.clone().map(Item::valid).transpose()? {
                Some(Item::Tensor(tensor)) => {
                    ScalarType::Typed(self.program.tensors[tensor].ty.dtype)
                }
                start => {
                    self.scalar_type(self.scalar(start.as_ref().unwrap_or(element), "a total")?)
                }
            });
        }
        let element_type = Ty::of(elements, &|leaf| self.varying(leaf));
        for _ in 0..MAX_WIDENINGS {
            let total = |&ty: &ScalarType| match ty {
                ScalarType::Typed(dtype) => Ty::Scalar(dtype),
                ScalarType::Literal(dtype) => Ty::Weak(dtype),
            };
            let totals = types
                .iter()
                .map(total)
                .map(|ty| self.receive(&"total".into(), &ty, &mut Vec::new()))
                .collect();
            let args = [
                shaped(elements, totals),
                self.receive(&"element".into(), &element_type, &mut Vec::new()),
            ];
            let result = self.arm(|stager| stager.reduce_once(reducer, &args))?.value;
            let widened = |(&old, part): (&ScalarType, &Item)| match self.arg_type(part) {
                ArgType::Scalar(new) => Some(ScalarType::Typed(ScalarType::common(&[old, new]))),
                _ => None,
            };
            let next: Option<Vec<_>> = types.iter().zip(result.parts()).map(widened).collect();
            let Some(next) = next.filter(|_| result.parts().len() == types.len()) else {
                let (name, given, taken) =
                    (&reducer.text.name, self.arg_type(&result), self.arg_type(elements));
                return Err(error!(Type, "a reducer gives a scalar or a tuple of scalars, but `{name}` gives {given} for {taken}").into());
            };
            if std::mem::replace(&mut types, next) == types {
                break;
            }
        }
        Ok(types.into_iter().map(|ty| ScalarType::common(&[ty])).collect())
    }

    fn reduce_once(&mut self, reducer: &Reducer, args: &[Item]) -> Flow<Item> {
        let place = &reducer.text.place;
        self.accumulate(reducer, args, place, &|stager, args| {
            stager.call_value(&reducer.function, args, place)
        })
    }

    /// The next totals, as expressions in the totals and the elements.
    fn combination(&mut self, reducer: &Reducer, totals: &[DType], elements: &Item) -> Flow<Args> {
        let mut params: Vec<TensorId> = Vec::new();
        let mut types: Vec<_> = totals.iter().copied().map(Ty::Scalar).collect();
        let ty = if let Item::Tuple(_) = elements { Ty::Tuple(types) } else { types.remove(0) };
        let element_type = Ty::of(elements, &|leaf| self.varying(leaf));
        let args = [("total", &ty), ("element", &element_type)]
            .map(|(name, ty)| self.receive(&name.into(), ty, &mut params));
        let arm = self.arm(|stager| stager.reduce_once(reducer, &args))?;
        let block = self.finished(arm, &ty)?;
        if let Some(call) = self.program.meeting(&block.steps, |callee| callee == ir::Callee::Yield)
        {
            return Err(super::yields::misplaced(call.callee, &call.place).into());
        }
        let mut flattener = Flattener::default();
        for (at, &param) in params.iter().enumerate() {
            let value: Expr = self.program.param(at, self.program.tensors[param].ty.dtype);
            flattener.bind(&mut self.program, param, value);
        }
        Ok(flattener
            .block(&mut self.program, &reducer.text.name, block, &reducer.text.place)?
            .into())
    }

    fn fold_laws(&mut self, reducer: &Reducer, like: &Item, totals: &[DType]) -> Result<FoldLaws> {
        let total = shaped(
            like,
            totals.iter().map(|&dtype| Item::typed(self.program.param(0, dtype))).collect(),
        );
        let definition = reducer
            .target()
            .map(|target| self.definition(target, &[total.clone(), total]))
            .transpose()?
            .flatten();
        let Some(Definition { overload, replaced, .. }) = definition else {
            return Ok(FoldLaws::default());
        };
        let (laws, identity) = (overload.laws(totals[0]), overload.identity(totals));
        Ok(FoldLaws {
            // A replacement starts from the identity of what it replaces, but that is no law of its own.
            associative: laws.associative && identity.is_some(),
            commutative: laws.commutative,
            is_joined: false,
            picks_position: overload.is_builtin() && matches!(&*overload.name, "argmin" | "argmax"),
            identity: identity.or_else(|| replaced?.identity(totals)).map(Into::into),
        })
    }
}
