//! Stages an assignment: of a variable, of one element, or over indices.

use std::rc::Rc;

use super::item::SUBSCRIPT;
use super::points::Access;
use super::ranges::IndexSpec;
use super::statement::{IndexStatement, Reducer};
use super::{Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::front::syntax::{Assignment, IndexRange, Target, TermKind};
use crate::ir::{Args, Base, Expr, Statement, Step, TensorId};
use crate::world::{ParamElement, ParamType, Property, ScalarType};

/// Both sides of an assignment, at one point or in terms of the indices.
pub(super) struct Sides {
    /// The subscripts of each target.
    pub subscripts: Vec<Args>,
    pub value: Item,
}

/// An assignment, with its sides in terms of its indices.
pub(super) struct Indexed<'a> {
    pub text: &'a Assignment,
    pub indices: Vec<IndexSpec>,
    pub sides: Sides,
    pub accesses: Vec<Access>,
}

/// Whether the bounds of a range name an index of its statement.
fn uses_index(text: &Assignment, range: &IndexRange) -> bool {
    let mut is_named = false;
    for bound in [&range.bounds.start, &range.bounds.end] {
        bound.walk(&mut |term| {
            is_named |= matches!(&term.kind, TermKind::Variable(local) if text.indices.iter().any(|index| index.slot == local.slot));
        });
    }
    is_named
}

impl Stager<'_> {
    pub(super) fn assignment(&mut self, text: &Assignment) -> Flow<()> {
        let rank = self.program.caps.rank;
        if text
            .targets
            .iter()
            .map(|target| target.subscripts.len())
            .chain([text.indices.len()])
            .any(|count| count > rank)
        {
            return Err(error!(Limit, "a statement has at most {rank} indices and axes").into());
        }
        let mut indexed = self.indexed(text)?;
        indexed.sides.value = self.for_written_types(text, &indexed.sides.value)?;
        let reducer = text.reducer.as_ref().map(|reducer| self.reducer(reducer));
        let restarts = |target: &&Target| {
            target.declares.is_none()
                && self.bound_to(target).is_none()
                && &*target.variable.name != "_"
        };
        if let Some(target) = text
            .targets
            .iter()
            .find(restarts)
            .filter(|_| text.is_in_loop && reducer.is_some() && text.scan.is_none())
        {
            let error = error!(
                Type,
                "`{}` has no value for this reduction in a loop to go on from",
                target.variable.name
            );
            return Err(error
                .with_help(
                    "give it one before the loop, or write `let` to start afresh in each iteration",
                )
                .into());
        }
        let is_bound = text.targets.iter().all(|target| self.bound_to(target).is_some());
        let items = match reducer {
            None if text.indices.is_empty() => {
                self.stored(text, &indexed.sides.subscripts, &indexed.sides.value, None)?
            }
            Some(reducer)
                if text.indices.is_empty()
                    && is_bound
                    && !self.is_element_reduction(&indexed, &reducer) =>
            {
                self.combined(&indexed, &reducer)?
            }
            Some(reducer) if self.is_fold(&indexed, &reducer) => self.fold(&indexed, &reducer)?,
            reducer => {
                let values = self.split(text, &indexed.sides.value)?;
                let each = values.iter().enumerate().map(|(at, value)| {
                    self.index_statement(
                        &indexed,
                        at,
                        self.bound_to(&text.targets[at]),
                        value,
                        reducer.as_ref(),
                    )
                });
                each.collect::<Flow<_>>()?
            }
        };
        for (Target { variable, declares, subscripts }, item) in text.targets.iter().zip(items) {
            let item = self.sparse_if_asked(&variable.name, &item)?;
            let item = self.confined(&variable.name, &item, !subscripts.is_empty(), &text.place)?;
            if declares.is_some() {
                let id = self.variable(variable.slot);
                self.set(id, Item::Unset);
                *self.declared(id) = Some(Rc::new(ParamType::Any));
            }
            self.assign(variable, &item)?;
        }
        Ok(())
    }

    /// The value, narrowed for the tensors whose element type is written. Otherwise each update of an
    /// element would widen the whole tensor, and narrow it again.
    fn for_written_types(&mut self, text: &Assignment, value: &Item) -> Result<Item> {
        let Ok(mut parts) = self.split(text, value) else { return Ok(value.clone()) };
        for (target, part) in text.targets.iter().zip(&mut parts) {
            let declared = self.declared(self.variable(target.variable.slot)).clone();
            if let Some(&ParamType::Array(ParamElement::Known(dtype), _)) = declared.as_deref()
                && let Item::Scalar(Value::Typed(element)) = *part
                && target.declares.is_none()
                && !target.subscripts.is_empty()
                && text.indices.is_empty()
                && dtype.is_integer()
                && self.program.dtype(element).is_integer()
                && !self.program.dtype(element).promotes_to(dtype)
            {
                *part = self.narrowed(part, dtype, &text.place)?;
            }
        }
        Ok(if let [only] = &parts[..] { only.clone() } else { Item::Tuple(parts.into()) })
    }

    /// What a target holds before the statement.
    pub(super) fn bound_to(&self, target: &Target) -> Option<Item> {
        let item = self.get(self.variable(target.variable.slot));
        (target.declares.is_none() && !matches!(item, Item::Unset | Item::Never))
            .then(|| item.clone())
    }

    /// Stages both sides, with the indices at `point`.
    pub(super) fn sides(&mut self, text: &Assignment, point: &[Expr]) -> Flow<Sides> {
        text.indices
            .iter()
            .zip(point)
            .for_each(|(index, &at)| self.set(self.variable(index.slot), Item::typed(at)));
        let subscripts = text
            .targets
            .iter()
            .map(|target| self.subscripts(&target.subscripts))
            .collect::<Flow<_>>()?;
        Ok(Sides { subscripts, value: self.term(&text.value)? })
    }

    fn indexed<'a>(&mut self, text: &'a Assignment) -> Flow<Indexed<'a>> {
        if text.indices.is_empty() {
            return Ok(Indexed {
                text,
                indices: Vec::new(),
                sides: self.sides(text, &[])?,
                accesses: Vec::new(),
            });
        }
        let spec = |index: &crate::front::syntax::Local| IndexSpec {
            index: self.program.indices.push(index.name.clone()),
            range: None,
            place: index.place.clone(),
        };
        let mut indices: Vec<_> = text.indices.iter().map(spec).collect();
        let position = |range: &IndexRange| {
            text.indices
                .iter()
                .position(|index| index.slot == range.index.slot)
                .expect("a name with a range is an index")
        };
        let (dependent, independent): (Vec<_>, Vec<_>) =
            text.ranges.iter().partition(|range| uses_index(text, range));
        for index in &text.indices {
            let error = error!(
                Unsupported,
                "a range can use the index `{}` only outside closures and statements", index.name
            );
            self.set(self.variable(index.slot), Item::invalid(error));
        }
        for range in independent {
            indices[position(range)].range = Some(self.bounds(&range.bounds)?);
        }
        text.indices.iter().for_each(|index| self.set(self.variable(index.slot), Item::Unset));
        let ids: Vec<_> = indices.iter().map(|spec| spec.index).collect();
        let (all, accesses) = self
            .at_points(&ids, &text.place, &|stager, point| {
                let Sides { subscripts, value } = stager.sides(text, point)?;
                let bounds: Vec<_> = dependent
                    .iter()
                    .map(|range| stager.bounds(&range.bounds))
                    .collect::<Flow<_>>()?;
                let integers = subscripts.into_iter().flatten().chain(bounds.into_iter().flatten());
                Ok(Item::Tuple(integers.map(Item::typed).chain([value]).collect()))
            })
            .map_err(|stop| stop.at(&text.value.place))?;
        let (value, mut rest) = (all.parts()[all.parts().len() - 1].clone(), all.parts().iter());
        let subscripts = |target: &Target| {
            rest.by_ref()
                .take(target.subscripts.len())
                .map(|at| self.integer(at, SUBSCRIPT))
                .collect()
        };
        let subscripts = text.targets.iter().map(subscripts).collect::<Result<_>>()?;
        for (range, bounds) in dependent.into_iter().zip(rest.as_slice().chunks_exact(2)) {
            let mut bound = |item: &Item| match self.integer(item, "a bound")? {
                bound if self.program.graph[bound].indices.is_empty() => {
                    self.bound(item, "a bound")
                }
                bound => Ok(bound),
            };
            indices[position(range)].range = Some([bound(&bounds[0])?, bound(&bounds[1])?]);
        }
        Ok(Indexed { text, indices, sides: Sides { subscripts, value }, accesses })
    }

    /// The part of a value for each target.
    pub(super) fn split(&self, text: &Assignment, value: &Item) -> Result<Vec<Item>> {
        match (text.targets.len(), value) {
            (1, _) => Ok(vec![value.clone()]),
            (count, Item::Tuple(parts)) if parts.len() == count => Ok(parts.to_vec()),
            (count, _) => Err(error!(
                Type,
                "this takes a tuple of {count}, but the value is {}",
                self.arg_type(value)
            )),
        }
    }

    /// The parts of the targets that are at `subscripts`, as one value.
    pub(super) fn loaded(
        &mut self,
        targets: &[Item],
        subscripts: &[Args],
        place: &Place,
    ) -> Result<Item> {
        let load = |(target, at): (&Item, &Args)| match *target {
            Item::Tensor(tensor) if !at.is_empty() => self.read(tensor, at, None, place),
            _ if at.is_empty() => target.clone().valid(),
            _ => Err(error!(Type, "this is {}, and has no axes", self.arg_type(target))),
        };
        let mut parts = targets.iter().zip(subscripts).map(load).collect::<Result<Vec<_>>>()?;
        if parts.len() == 1 { Ok(parts.remove(0)) } else { Item::tuple(parts) }
    }

    /// The `targets`, or else those of the text, with `value` at `subscripts`.
    pub(super) fn stored(
        &mut self,
        text: &Assignment,
        subscripts: &[Args],
        value: &Item,
        targets: Option<&[Item]>,
    ) -> Result<Vec<Item>> {
        let (mut values, mut subscripts) = (self.split(text, value)?, subscripts.to_vec());
        // In a swap, all is read before anything is written.
        if values.len() > 1 {
            for ((target, value), at) in text.targets.iter().zip(&mut values).zip(&mut subscripts) {
                *value = self.named(&target.variable.name, value);
                for subscript in at {
                    *subscript = self.bound(&Item::typed(*subscript), SUBSCRIPT)?;
                }
            }
        }
        let mut items: Vec<Item> = Vec::new();
        for (position, (target, at)) in text.targets.iter().zip(subscripts).enumerate() {
            let earlier = text.targets[..position]
                .iter()
                .rposition(|other| other.variable.slot == target.variable.slot);
            let old = earlier.map(|at| items[at].clone()).or_else(|| {
                targets.map_or_else(|| self.bound_to(target), |all| Some(all[position].clone()))
            });
            let name = &target.variable.name;
            items.push(match old.filter(|_| !at.is_empty()).map(Item::valid).transpose()? {
                _ if at.is_empty() => values[position].clone(),
                Some(Item::Tensor(tensor))
                    if self.program.tensors[tensor].ty.rank() == at.len() =>
                {
                    let new = self.store(tensor, at, &values[position], &text.place)?;
                    self.name_tensor(new, name);
                    Item::Tensor(new)
                }
                Some(other) => {
                    return Err(error!(
                        Type,
                        "`{name}` is {}, but is updated as if it had rank {}",
                        self.arg_type(&other),
                        at.len()
                    ).with_help("each axis takes a subscript; a row is written as `A[r,j] = row[j]`"));
                }
                None => {
                    return Err(error!(
                        Extent,
                        "nothing determines the extent of axis 0 of `{name}`"
                    )
                    .with_help(format!(
                        "the subscripts are variables, not indices, so this updates one element; assign `{name}` first, as in `{name} = [0.0; n]`, or pass it as in-out"
                    )));
                }
            });
        }
        Ok(items)
    }

    /// A tensor with one element replaced.
    pub(super) fn store(
        &mut self,
        tensor: TensorId,
        target: Args,
        item: &Item,
        place: &Place,
    ) -> Result<TensorId> {
        let value = self.scalar(item, "an element")?;
        let dtype = ScalarType::common(&[
            ScalarType::Typed(self.program.tensors[tensor].ty.dtype),
            self.scalar_type(value),
        ]);
        let (base, body) = (self.cast_tensor(tensor, dtype), self.convert(value, dtype)?);
        let (name, shape) =
            (self.program.tensors[base].name.clone(), self.program.tensors[base].shape.clone());
        let tensor = self.program.temporary(name, dtype, shape);
        let (base, ranges, place) = (Base::Tensor(base), Vec::new(), place.clone());
        self.emit(Step::Define(Statement {
            tensor,
            base,
            ranges,
            target,
            reducer: None,
            body,
            sparsity: None,
            place,
        }));
        Ok(tensor)
    }

    /// Whether it is like `h[k] += 1`, which stays a reduction, so that a loop around it can become one.
    fn is_element_reduction(&mut self, indexed: &Indexed<'_>, reducer: &Reducer) -> bool {
        let (value, is_element) =
            (&indexed.sides.value, indexed.sides.subscripts.iter().all(|at| !at.is_empty()));
        let target = reducer.target().filter(|_| is_element && !self.is_fold(indexed, reducer));
        let definition = target
            .and_then(|target| self.definition(target, &[value.clone(), value.clone()]).ok()?);
        definition.is_some_and(|definition| {
            definition
                .overload
                .properties
                .iter()
                .any(|declared| declared.property == Property::Associative)
        })
    }

    /// `target op= value` without indices, which is `target = op(target, value)`.
    fn combined(
        &mut self,
        Indexed { text, sides, .. }: &Indexed<'_>,
        reducer: &Reducer,
    ) -> Flow<Vec<Item>> {
        let targets: Vec<_> =
            text.targets.iter().filter_map(|target| self.bound_to(target)).collect();
        let args = [self.loaded(&targets, &sides.subscripts, &text.place)?, sides.value.clone()];
        let value =
            self.accumulate(reducer, &args, &text.place, &|stager, args| match &text.reducer {
                Some(written) if written.variable.is_none() => {
                    stager.call_symbol(&written.name.name, args, &text.place)
                }
                _ => stager.call_value(&reducer.function, args, &text.place),
            });
        Ok(self.stored(
            text,
            &sides.subscripts,
            &value.map_err(|stop| stop.at(&reducer.text.place))?,
            None,
        )?)
    }

    /// The statement for one target, which holds `bound` before it.
    pub(super) fn index_statement(
        &mut self,
        indexed: &Indexed<'_>,
        at: usize,
        bound: Option<Item>,
        value: &Item,
        reducer: Option<&Reducer>,
    ) -> Flow<Item> {
        let body = self
            .scalar(value, "an element")
            .map_err(|error| error.at(&indexed.text.value.place))?;

        let mut statement = IndexStatement::new(indexed, at, bound, reducer, body);
        let target = &indexed.text.targets[at.min(indexed.text.targets.len() - 1)];
        let declared = self.declared(self.variable(target.variable.slot));
        statement.is_narrowed_in_loop = indexed.text.is_in_loop
            && target.declares.is_none()
            && matches!(declared.as_deref(), Some(ParamType::Array(ParamElement::Known(_), _)));
        let tensor = self.define(&statement)?;
        Ok(self.item(tensor))
    }
}
