//! Stages what asks for the entries of a tensor: `stored`, a loop over `entries`, and a fixed pattern.

use super::item::{Item, SUBSCRIPT, Value};
use super::{Flow, Stager};
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::front::syntax::{Entries, For, Name, TermKind};
use crate::ir::transform::may_be_sparse;
use crate::ir::{Args, Base, Expr, Op, Outside, Refusal, Statement, Step, Steps, TensorId};
use crate::tensor::Scalar;
use crate::world::Prim;

impl Stager<'_> {
    /// Whether a value is not a fill.
    fn is_unlike(&mut self, value: Expr, fill: Scalar) -> Expr {
        let other = self.program.constant(fill);
        match fill.is_nan() {
            true => self.program.prim(Prim::Eq, &[value, value]),
            false => self.program.prim(Prim::Ne, &[value, other]),
        }
    }

    /// The read of an element, its tensor and its subscripts.
    fn as_element(&self, item: &Item) -> Result<(Expr, TensorId, Args)> {
        let read = if let Item::Scalar(Value::Typed(read)) = *item { Some(read) } else { None };
        let element = read
            .map(|read| (read, self.program.graph[read].clone()))
            .filter(|(_, node)| !node.args.is_empty());
        let Some((read, Op::Read(tensor), at)) =
            element.map(|(read, node)| (read, node.op, node.args))
        else {
            return Err(error!(
                Type,
                "`stored` takes an element of a tensor, as in `stored(A[i,j])`"
            ));
        };
        Ok((read, tensor, at))
    }

    /// Whether a factor has a place for the element that `item` reads. Unlike an entry, any element of a dense one does.
    pub(super) fn is_held(&mut self, item: &Item, place: &Place) -> Result<Expr> {
        let (_, tensor, at) = self.as_element(item)?;
        match may_be_sparse(&self.program) {
            true => self.node(Op::Stored(tensor, Outside::Absent), &at, place),
            false => Ok(self.program.truth(true)),
        }
    }

    /// Whether the element that `item` reads is an entry.
    pub(super) fn is_stored(&mut self, item: &Item, place: &Place) -> Result<Expr> {
        let (read, tensor, at) = self.as_element(item)?;
        let pattern = self.lineage.ask(&self.program, tensor);
        let (program, data) = (&self.program, &self.program.tensors[tensor]);
        let fill_of = |tensor: TensorId| program.as_const(program.tensors[tensor].fill?);

        let has_other_fills = || {
            program.inputs.iter().any(|input| fill_of(input.0).is_some_and(|fill| !fill.is_zero()))
        };
        let asked = self.pins.format(&data.name).unwrap_or(&data.format).fill_as(data.ty.dtype)?;
        let inherited = pattern.and_then(fill_of).map(|fill| fill.cast(data.ty.dtype));
        match fill_of(tensor).or(asked).or(inherited) {
            _ if pattern == Some(tensor) => {
                self.node(Op::Stored(tensor, Outside::Fails), &at, place)
            }
            Some(fill) if let Some(pattern) = pattern => {
                let (is_kept, is_new) = (
                    self.node(Op::Stored(pattern, Outside::Fails), &at, place)?,
                    self.is_unlike(read, fill),
                );
                let always = self.program.truth(true);
                self.node(Op::If, &[is_kept, always, is_new], place)
            }
            None if !self.is_input(tensor) && has_other_fills() => {
                let error = error!(
                    Type,
                    "`{}` is computed, and its fill may not be 0, so it has no entries to ask for",
                    data.name
                );
                Err(error.with_help(
                    "compare its elements with the fill, or give it a format that has one",
                ))
            }
            fill => Ok(self.is_unlike(read, fill.unwrap_or(Scalar::zero(data.ty.dtype)))),
        }
    }

    /// `for (j, v) in entries(A[i, _])` is a loop along the whole axis that does nothing at the gaps.
    pub(super) fn entries_loop(
        &mut self,
        header: &For,
        source: &Entries,
        place: &Place,
    ) -> Flow<Item> {
        let first = self.term(&source.tensor)?;
        let (Item::Tensor(tensor), rank) = (&first, source.fixed.len() + 1) else {
            return Err(self.no_axes(&source.tensor, &first));
        };
        let mut fixed = self.subscripts(&source.fixed)?;
        for subscript in &mut fixed {
            *subscript = self.bound(&Item::typed(*subscript), SUBSCRIPT)?;
        }
        let data = &self.program.tensors[*tensor];
        if data.ty.rank() != rank {
            let error = error!(
                Type,
                "`{}` has rank {}, but is read as if it had rank {rank}",
                data.name,
                data.ty.rank()
            );
            return Err(error.at(&source.place).into());
        }
        let (extent, [zero, one]) =
            (data.shape[source.axis], [0, 1].map(|value| self.program.int(value)));
        let last = self.program.prim(Prim::Sub, &[extent, one]);
        self.counted(header, [zero, extent], place, &|stager, counter| {
            // A variable is read as each step finds it, so that updating it costs no copy.
            let item = if let TermKind::Variable(_) = source.tensor.kind {
                stager.term(&source.tensor)?
            } else {
                first.clone()
            };
            let Item::Tensor(tensor) = item else {
                return Err(stager.no_axes(&source.tensor, &item));
            };
            let coordinate = if source.is_reversed {
                stager.program.prim(Prim::Sub, &[last, counter])
            } else {
                counter
            };
            let mut at = fixed.clone();
            at.insert(source.axis, coordinate);
            let value = stager.read(tensor, &at, None, &source.place)?;
            let is_stored =
                stager.is_stored(&value, &source.place).map_err(|error| error.at(&source.place))?;
            let entry = Item::tuple([Item::typed(coordinate), value])?;
            let visit = |stager: &mut Self| stager.iteration(header, &entry).map(|_| Item::unit());
            stager.choose(is_stored, place, visit, |_, _| Ok(Item::unit()))
        })
    }

    /// The input whose pattern a variable of the kernel keeps to.
    pub(super) fn pattern_of(&self, name: &Name) -> Option<TensorId> {
        let pin = self
            .pins
            .patterns
            .iter()
            .find(|pin| pin.0 == *name)
            .filter(|_| self.frame().function.is_none())?;
        self.program
            .inputs
            .iter()
            .map(|input| input.0)
            .find(|&input| self.program.tensors[input].name == pin.1)
    }

    /// The value of a tensor outside its pattern, unless that is dense.
    fn fill_outside(
        &mut self,
        name: &Name,
        tensor: TensorId,
        pattern: TensorId,
    ) -> Result<Option<Scalar>> {
        let dtype = self.program.tensors[tensor].ty.dtype;
        let asked =
            self.pins.format(name).map(|format| format.fill_as(dtype)).transpose()?.flatten();
        let own = self.program.tensors[pattern].fill.and_then(|fill| self.program.as_const(fill));
        Ok(own.map(|own| asked.unwrap_or(own.cast(dtype)).as_fill()))
    }

    /// Makes the last statement for a variable's new value fail where it writes outside the variable's pattern.
    /// If it `is_written` element by element there is one, and otherwise a copy is made.
    pub(super) fn confined(
        &mut self,
        name: &Name,
        item: &Item,
        is_written: bool,
        place: &Place,
    ) -> Result<Item> {
        let (Some(pattern), &Item::Tensor(tensor)) = (self.pattern_of(name), item) else {
            return Ok(item.clone());
        };
        let [shape, wanted] =
            [tensor, pattern].map(|tensor| self.program.tensors[tensor].shape.clone());
        if shape.len() != wanted.len() {
            return Err(error!(
                Type,
                "`{name}` has rank {}, but its pattern has rank {}",
                shape.len(),
                wanted.len()
            ));
        }
        if tensor == pattern || self.confined.contains(&tensor) {
            return Ok(item.clone());
        }
        self.format_within_functions(tensor, name);
        let steps = &mut self.open.last_mut().expect("a block is open").steps;
        let has_neutral = |statement: &Statement| {
            statement.reducer.is_none()
                || statement
                    .operator()
                    .is_some_and(|reducer| self.program.neutral(reducer).is_some())
        };
        let is_own = |step: &mut Step| {
            is_written
                && matches!(step, Step::Define(own) if own.tensor == tensor && has_neutral(own))
        };
        let mut statement = match steps.pop_if(is_own) {
            Some(Step::Define(statement)) => statement,
            _ => Statement {
                place: place.clone(),
                ..self.program.copy(tensor, self.program.tensors[tensor].ty.dtype)
            },
        };
        for (axis, (&actual, &extent)) in shape.iter().zip(&wanted).enumerate() {
            self.require(
                [actual, extent],
                || Fault::Shape(format!("axis {axis} of `{name}`")),
                place,
            );
        }
        if let Some(fill) = self.fill_outside(name, tensor, pattern)? {
            self.guard_writes(&mut statement, pattern, fill);
            let storage = self.program.tensors[pattern].ty.storage.as_ref().expect("it has a fill");
            let format =
                self.pins.format(name).cloned().unwrap_or_default().or(|| storage.outline());
            self.program.tensors[statement.tensor].format = format.fill(fill);
        }
        let tensor = statement.tensor;
        self.program.tensors[tensor].name = name.clone();
        self.confined.insert(tensor);
        self.lineage.inherit(&self.program, tensor, Some(pattern));
        self.emit(Step::Define(statement));
        Ok(Item::Tensor(tensor))
    }

    fn guard_writes(&mut self, statement: &mut Statement, pattern: TensorId, fill: Scalar) {
        let unwritten =
            statement.operator().and_then(|reducer| self.program.neutral(reducer)).unwrap_or(fill);
        let is_absorbed = statement.operator().is_some_and(|reducer| {
            let divides = self.program.function_prim(reducer) == Some(Prim::Div) && fill.is_zero();
            divides || self.program.functions[reducer].laws.annihilator_like(fill).is_some()
        });
        let changes = self.is_unlike(statement.body, unwritten);
        let [unwritten, fill] = [unwritten, fill].map(|value| self.program.constant(value));
        let mut out = Steps::new(&mut self.program, &statement.place);
        let failure = out
            .node(Op::Fail(Refusal::Outside(pattern), out.program.dtype(fill)), &statement.target);
        let outside = if is_absorbed { unwritten } else { out.choose(changes, failure, unwritten) };
        let is_stored = out.node(Op::Stored(pattern, Outside::Absent), &statement.target);
        statement.body = out.choose(is_stored, statement.body, outside);
        match statement.base {
            Base::Fill(start) if start != fill && statement.reducer.is_some() => {
                let mut map = out.program.copy(statement.tensor, out.program.dtype(fill));
                let is_stored = out.node(Op::Stored(pattern, Outside::Absent), &map.target);
                (map.body, statement.base) =
                    (out.choose(is_stored, start, fill), Base::Tensor(map.tensor));
                self.emit(Step::Define(map));
            }
            Base::Fill(_) => statement.base = Base::Fill(fill),
            Base::Tensor(_) => {}
        }
    }

    /// An output with an entry for each of its pattern's, even where that is the fill.
    pub(super) fn in_its_pattern(&mut self, name: &Name, item: &Item) -> Result<Item> {
        let (Some(pattern), &Item::Tensor(tensor)) = (self.pattern_of(name), item) else {
            return Ok(item.clone());
        };
        let Some(fill) = self.fill_outside(name, tensor, pattern)? else { return Ok(item.clone()) };
        let mut map = self.program.copy(tensor, fill.dtype());
        let is_stored =
            self.node(Op::Stored(pattern, Outside::Absent), &map.target, &Place::Unknown)?;
        let (output, outside) = (map.tensor, self.program.constant(fill));
        map.body = self.node(Op::If, &[is_stored, map.body, outside], &Place::Unknown)?;
        let format =
            self.program.tensors[pattern].ty.storage.as_ref().expect("it has a fill").outline();
        let data = &mut self.program.tensors[output];
        (data.format, data.keeps_zeros) = (format.fill(fill), true);
        self.emit(Step::Define(map));
        Ok(Item::Tensor(output))
    }
}
