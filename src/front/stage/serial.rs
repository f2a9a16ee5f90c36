//! Stages scans, and reductions over tuples, as loops over scalars.

use super::assign::Indexed;
use super::blocks::VariableId;
use super::join::Ty;
use super::loops::Repetition;
use super::overflow::is_narrow;
use super::statement::{IndexStatement, Reducer};
use super::{Flow, Item, Stager, Value};
use crate::error::{Result, error};
use crate::ir::{Args, Expr, IndexId, Range};
use crate::tensor::DType;
use crate::world::{ArgType, Prim, ScalarType};

type Body<'a, 'w> = &'a dyn Fn(&mut Stager<'w>, &[Expr]) -> Flow<()>;

/// What the loops of one statement share.
struct Nest<'a> {
    own: &'a Indexed<'a>,
    reducer: &'a Reducer,
    ranges: Vec<Range>,
    /// Holds a tuple of what the targets are so far.
    targets: VariableId,
}

impl<'w> Stager<'w> {
    /// Whether one statement of the IR cannot do the reduction.
    pub(super) fn is_serial(&self, own: &Indexed<'_>, reducer: &Reducer) -> bool {
        own.text.scan.is_some()
            || own.text.targets.len() > 1
            || matches!(own.sides.value, Item::Tuple(_))
            || reducer.target().is_none()
    }

    pub(super) fn serial(&mut self, own: &Indexed<'_>, reducer: &Reducer) -> Flow<Vec<Item>> {
        let text = own.text;
        let (yields, start) = (self.yields, self.serial_start(own, reducer)?);
        if self.yields > yields {
            return Err(
                super::yields::misplaced(crate::ir::Callee::Yield, &reducer.text.place).into()
            );
        }
        let (mut ranges, mut targets) = (Vec::new(), Vec::new());
        for (at, part) in self.split(text, &start)?.into_iter().enumerate() {
            let bound = self.bound_to(&text.targets[at]).filter(|_| text.scan.is_none());
            let statement =
                IndexStatement::new(own, at, bound.clone(), Some(reducer), Value::Weak(DType::I64));
            let own_ranges = self.statement_ranges(&statement)?;
            if at == 0 {
                ranges = own_ranges;
            }
            targets.push(match bound {
                Some(bound) => bound,
                None if own.sides.subscripts[at].is_empty() => part,
                None => {
                    let (value, shape) = (
                        self.typed(self.scalar(&part, "an element")?)?,
                        self.fresh_shape(&statement, &ranges)?,
                    );
                    let tensor = self.filled(value, &shape);
                    self.named(&text.targets[at].variable.name, &Item::Tensor(tensor))
                }
            });
        }
        let targets = self.with_variable(Item::tuple(targets)?, |stager, targets| {
            let nest = Nest { own, reducer, ranges, targets };
            if text.scan.is_some() { stager.scan(&nest) } else { stager.reduce(&nest) }
        })?;
        text.indices.iter().for_each(|index| self.set(self.variable(index.slot), Item::Unset));
        Ok(targets.parts().to_vec())
    }

    /// The identity, in the types of the result. Where none is needed, zeros do as well.
    fn serial_start(&mut self, own: &Indexed<'_>, reducer: &Reducer) -> Flow<Item> {
        let (text, place) = (own.text, &reducer.text.place);
        let first = self.counted_up(reducer, &own.sides.value)?;
        let args = [&first, &own.sides.value].map(|item| {
            let mut ty = Ty::of(item, &|leaf| self.varying(leaf));
            ty.harden();
            self.receive(&"operand".into(), &ty, &mut Vec::new())
        });
        let result = self
            .arm(|stager| {
                stager.accumulate(reducer, &args, place, &|stager, args| {
                    stager.call_value(&reducer.function, args, place)
                })
            })
            .map_err(|stop| stop.at(place))?
            .value;
        let dtype = |part: &Item| {
            if let ArgType::Scalar(own) = self.arg_type(part) {
                Some(ScalarType::common(&[own]))
            } else {
                None
            }
        };
        let dtypes: Vec<_> =
            result.parts().iter().map(dtype).collect::<Option<_>>().ok_or_else(|| {
                error!(
                    Type,
                    "a reducer gives a scalar or a tuple of scalars, but `{}` gives {}",
                    reducer.text.name,
                    self.arg_type(&result)
                )
                .at(place)
            })?;
        let definition =
            reducer.target().map(|target| self.definition(target, &args)).transpose()?.flatten();
        let identity = match definition {
            Some(own) => own.overload.identity(&dtypes).or_else(|| own.replaced?.identity(&dtypes)),
            // An operator on scalars reduces each element of a tuple by itself.
            None => dtypes.iter().map(|&dtype| self.identity_at(reducer, dtype)).collect(),
        };
        let needs_identity = text.scan.is_none()
            && text.targets.iter().any(|target| self.bound_to(target).is_none());
        if needs_identity && identity.is_none() {
            let error = error!(
                Property,
                "`{}` has no identity in {} to start from",
                reducer.text.name,
                self.arg_type(&result)
            );
            return Err(error
                .at(place)
                .help("give the left side a value first, or declare one, as in `#[identity(0, 0)]`")
                .into());
        }
        let values = identity
            .unwrap_or_else(|| dtypes.into_iter().map(crate::tensor::Scalar::zero).collect());
        let mut parts: Vec<_> =
            values.into_iter().map(|value| Item::typed(self.program.constant(value))).collect();
        Ok(if let Item::Tuple(_) = result { Item::tuple(parts)? } else { parts.remove(0) })
    }

    fn identity_at(&mut self, reducer: &Reducer, dtype: DType) -> Option<crate::tensor::Scalar> {
        let operand = Item::typed(self.program.zero(dtype));
        let definition = self.definition(reducer.target()?, &[operand.clone(), operand]).ok()??;
        definition.overload.identity(&[dtype])?.pop()
    }

    /// A term as the first total. A sum of `bool` counts, and one of narrow integers has 64 bits.
    fn counted_up(&mut self, reducer: &Reducer, item: &Item) -> Flow<Item> {
        if reducer.selects() {
            return self.saturated_term(item);
        }
        item.map(&mut |part| {
            let &Item::Scalar(value) = part else { return Ok(part.clone()) };
            let dtype = self.dtype(value);
            if dtype == DType::Bool && &*reducer.text.name == "add" {
                return Ok(self.promote(part, DType::I64)?);
            }
            let Some(prim) = is_narrow(dtype).then(|| self.arithmetic_of(reducer, dtype)).flatten()
            else {
                return Ok(part.clone());
            };
            let wide = self.fresh_type(prim, value, dtype);
            let term = self.widened_term(value, wide)?;
            Ok(self.promote(&Item::Scalar(term), wide)?)
        })
    }

    /// Casts the scalars of one float type in an item to another.
    fn recast(&mut self, item: &Item, from: DType, to: DType) -> Result<Item> {
        item.map(&mut |part| {
            if self.arg_type(part) == ArgType::typed(from) {
                self.promote(part, to)
            } else {
                Ok(part.clone())
            }
        })
    }

    /// Loops over `ranges`, inside those whose counters are at `point`.
    fn nest(
        &mut self,
        nest: &Nest<'_>,
        ranges: &[Range],
        point: &[Expr],
        assigned: &[VariableId],
        body: Body<'_, 'w>,
    ) -> Flow<()> {
        let Some((range, inner)) = ranges.split_first() else { return body(self, point) };
        self.repeat(&Repetition {
            counter: self.program.indices[range.index].clone(),
            range: [range.start, range.end],
            condition: None,
            assigned: assigned.to_vec(),
            place: &nest.own.text.place,
            body: &|stager, at| {
                stager
                    .nest(nest, inner, &[point, &[at]].concat(), assigned, body)
                    .map(|()| Item::unit())
            },
        })
        .map(drop)
    }

    fn load(&mut self, nest: &Nest<'_>, subscripts: &[Args]) -> Result<Item> {
        let targets = self.get(nest.targets).clone();
        let value = self.loaded(targets.parts(), subscripts, &nest.own.text.place)?;
        Ok(self.named(&"so_far".into(), &value))
    }

    fn save(&mut self, nest: &Nest<'_>, subscripts: &[Args], value: &Item) -> Flow<()> {
        let targets = self.get(nest.targets).clone();
        let targets =
            Item::tuple(self.stored(nest.own.text, subscripts, value, Some(targets.parts()))?)?;
        self.set(nest.targets, targets);
        Ok(())
    }

    fn combine(&mut self, nest: &Nest<'_>, so_far: Item, value: &Item) -> Flow<Item> {
        let (reducer, place) = (nest.reducer, &nest.reducer.text.place);
        let combined =
            self.accumulate(reducer, &[so_far, value.clone()], place, &|stager, args| {
                let term = stager.named(&"element".into(), &args[1]);
                stager.call_value(&reducer.function, &[args[0].clone(), term], place)
            })?;
        Ok(self.named(&"so_far".into(), &combined))
    }

    fn is_on_left(&self, nest: &Nest<'_>, index: IndexId) -> bool {
        nest.own
            .sides
            .subscripts
            .iter()
            .flatten()
            .any(|&at| self.program.graph[at].indices.contains(&index))
    }

    /// The indices on the left come first, so each target is read once, reduced into, and written.
    fn reduce(&mut self, nest: &Nest<'_>) -> Flow<()> {
        let text = nest.own.text;
        let outer = nest
            .ranges
            .iter()
            .rposition(|range| self.is_on_left(nest, range.index))
            .map_or(0, |last| last + 1);
        self.nest(nest, &nest.ranges[..outer], &[], &[nest.targets], &|stager, point| {
            text.indices
                .iter()
                .zip(point)
                .for_each(|(index, &at)| stager.set(stager.variable(index.slot), Item::typed(at)));
            let subscripts = text
                .targets
                .iter()
                .map(|target| stager.subscripts(&target.subscripts))
                .collect::<Flow<Vec<_>>>()?;
            let start = stager.load(nest, &subscripts)?;
            let total = stager.with_variable(start, |stager, total| {
                stager.nest(nest, &nest.ranges[outer..], point, &[total], &|stager, point| {
                    let value = stager.sides(text, point)?.value;
                    let combined = stager.combine(nest, stager.get(total).clone(), &value)?;
                    stager.set(total, combined);
                    Ok(())
                })
            })?;
            stager.save(nest, &subscripts, &total)
        })
    }

    /// The first element along the axis is copied. Along the last axis, the running value stays in a variable.
    /// A running sum of `f32` would drift, so it is kept in `f64`.
    fn scan(&mut self, nest: &Nest<'_>) -> Flow<()> {
        let text = nest.own.text;
        let is_plain = |at: &Args| {
            at.iter()
                .map(|&at| self.program.as_index(at))
                .eq(nest.ranges.iter().map(|range| Some(range.index)))
        };
        if !nest.own.sides.subscripts.iter().all(is_plain) {
            return Err(error!(
                Unsupported,
                "the left side of a scan must have each index once, as it is"
            )
            .help("reduce or shift in a statement of its own")
            .into());
        }
        let axis = text
            .indices
            .iter()
            .position(|index| text.scan.as_ref().is_some_and(|scan| scan.slot == index.slot))
            .unwrap_or(0);
        let (along, inner, one) =
            (nest.ranges[axis], &nest.ranges[axis + 1..], self.program.int(1));
        let (second, is_filled) = (
            self.program.prim(Prim::Add, &[along.start, one]),
            self.program.prim(Prim::Lt, &[along.start, along.end]),
        );
        let outputs = self.get(nest.targets).clone();
        let is_single = |part: &Item| matches!(self.arg_type(part), ArgType::Tensor(DType::F32, _));
        let singles: Vec<_> = outputs.parts().iter().map(is_single).collect();
        let is_doubled = !self.freedom.strict
            && singles.contains(&true)
            && matches!(self.arithmetic_of(nest.reducer, DType::F32), Some(Prim::Add | Prim::Sub));
        let total_type = if is_doubled { DType::F64 } else { DType::F32 };
        let step = |stager: &mut Self, point: &[Expr], so_far: Option<Item>| -> Flow<Item> {
            let sides = stager.sides(text, point)?;
            let total = match so_far {
                Some(so_far) => stager.combine(nest, so_far, &sides.value)?,
                None => {
                    let first = stager.counted_up(nest.reducer, &sides.value)?;
                    let first = stager.recast(&first, DType::F32, total_type)?;
                    stager.named(&"so_far".into(), &first)
                }
            };
            let mut singles = singles.iter();
            let rounded = total.map(&mut |part| match singles.next() {
                Some(true) => stager.recast(part, total_type, DType::F32),
                _ => Ok(part.clone()),
            })?;
            stager.save(nest, &sides.subscripts, &rounded).map(|()| total)
        };
        let previous = |stager: &mut Self, point: &[Expr]| {
            let mut at = Args::from(point);
            at[axis] = stager.program.prim(Prim::Sub, &[at[axis], one]);
            stager.load(nest, &vec![at; text.targets.len()])
        };
        let later = [&[Range { start: second, ..along }], inner].concat();
        self.nest(nest, &nest.ranges[..axis], &[], &[nest.targets], &|stager, outer| {
            let scan_by_row = |stager: &mut Self| {
                let row = outputs.map(&mut |output| -> Result<Item> {
                    let &Item::Tensor(output) = output else { return Ok(output.clone()) };
                    let data = stager.program.tensors[output].clone();
                    let zero = stager.program.zero(if data.ty.dtype == DType::F32 {
                        total_type
                    } else {
                        data.ty.dtype
                    });
                    Ok(Item::Tensor(stager.filled(zero, &data.shape[axis + 1..])))
                })?;
                stager.with_variable(row, |stager, row| {
                    let advance = |stager: &mut Self, point: &[Expr], is_first: bool| {
                        let (totals, at) = (
                            stager.get(row).clone(),
                            vec![Args::from(&point[axis + 1..]); text.targets.len()],
                        );
                        let so_far = (!is_first)
                            .then(|| stager.loaded(totals.parts(), &at, &text.place))
                            .transpose()?;
                        let total = step(stager, point, so_far)?;
                        let totals =
                            Item::tuple(stager.stored(text, &at, &total, Some(totals.parts()))?)?;
                        stager.set(row, totals);
                        Ok(())
                    };
                    let (assigned, start) = ([nest.targets, row], [outer, &[along.start]].concat());
                    stager.nest(nest, inner, &start, &assigned, &|stager, point| {
                        advance(stager, point, true)
                    })?;
                    stager.nest(nest, &later, outer, &assigned, &|stager, point| {
                        advance(stager, point, false)
                    })
                })?;
                Ok(Item::unit())
            };
            let scan = |stager: &mut Self| {
                if is_doubled && !inner.is_empty() {
                    return scan_by_row(stager);
                }
                stager.nest(
                    nest,
                    inner,
                    &[outer, &[along.start]].concat(),
                    &[nest.targets],
                    &|stager, point| step(stager, point, None).map(drop),
                )?;
                if !inner.is_empty() {
                    stager.nest(nest, &later, outer, &[nest.targets], &|stager, point| {
                        let so_far = previous(stager, point)?;
                        step(stager, point, Some(so_far)).map(drop)
                    })?;
                    return Ok(Item::unit());
                }
                let first = previous(stager, &[outer, &[second]].concat())?;
                let first = stager.recast(&first, DType::F32, total_type)?;
                stager.with_variable(first, |stager, total| {
                    stager.nest(nest, &later, outer, &[nest.targets, total], &|stager, point| {
                        let value = step(stager, point, Some(stager.get(total).clone()))?;
                        stager.set(total, value);
                        Ok(())
                    })
                })?;
                Ok(Item::unit())
            };
            stager.choose(is_filled, &text.place, scan, |_, _| Ok(Item::unit())).map(drop)
        })
    }
}
