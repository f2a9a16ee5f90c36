//! Stages `for` and `while`.

use super::blocks::Exit;
use super::loops::Repetition;
use super::{Flow, Item, Stager, Stop};
use crate::error::{Place, error};
use crate::fault::Fault;
use crate::front::syntax::{Bounds, For, Iteration, LoopBody, Term, TermKind};
use crate::ir::{Expr, Op};
use crate::tensor::Literal;
use crate::world::Prim;

impl<'w> Stager<'w> {
    pub(super) fn while_loop(&mut self, test: &Term, body: &LoopBody, place: &Place) -> Flow<Item> {
        let (returns, range) =
            (self.frame().returns, [0, i64::MAX].map(|bound| self.program.int(bound)));
        let can_break = self.repeat(&Repetition {
            counter: "iteration".into(),
            range,
            condition: Some(&|stager| stager.test(test).map(Item::typed)),
            assigned: body.assigned.iter().map(|&slot| self.variable(slot)).collect(),
            place,
            body: &|stager, _| stager.evaluate(&body.term),
        })?;
        let is_endless =
            !can_break && matches!(test.kind, TermKind::Literal(Literal::Bool(true), _));
        if is_endless && self.frame().returns > returns {
            Err(self.leave(Exit::Return))
        } else {
            Ok(Item::unit())
        }
    }

    pub(super) fn bounds(
        &mut self,
        Bounds { start, end, is_inclusive }: &Bounds,
    ) -> Flow<[Expr; 2]> {
        let mut bound = |term: &Term| -> Flow<Expr> {
            let item = self.term(term)?;
            Ok(self.bound(&item, "the bound of a range").map_err(|error| error.at(&term.place))?)
        };
        let [start, end] = [bound(start)?, bound(end)?];
        let extra = self
            .program
            .int(i64::from(*is_inclusive && self.program.as_int(end) != Some(i64::MAX)));
        Ok([start, if *is_inclusive { self.program.prim(Prim::Add, &[end, extra]) } else { end }])
    }

    pub(super) fn for_loop(&mut self, header: &For, place: &Place) -> Flow<Item> {
        let source = match &header.source {
            Iteration::Range { bounds, is_reversed, step } => {
                return self.range_loop(header, bounds, *is_reversed, step.as_ref(), place);
            }
            Iteration::Elements(source) => source,
            Iteration::Entries(entries) => return self.entries_loop(header, entries, place),
        };
        match self.term(source)? {
            Item::Tuple(parts) => self.unrolled(header, &parts, place),
            Item::Tensor(vector) if self.program.tensors[vector].ty.rank() == 1 => {
                let range = [self.program.int(0), self.program.tensors[vector].shape[0]];
                self.counted(header, range, place, &|stager, at| {
                    let element = stager.read(vector, &[at], None, &source.place)?;
                    stager.iteration(header, &element)
                })
            }
            other => {
                let error = error!(
                    Type,
                    "`for` goes over a range, a vector or a tuple, but this is {}",
                    self.arg_type(&other)
                );
                Err(error.at(&source.place).into())
            }
        }
    }

    fn range_loop(
        &mut self,
        header: &For,
        bounds: &Bounds,
        is_reversed: bool,
        step: Option<&Term>,
        place: &Place,
    ) -> Flow<Item> {
        let [start, end] = self.bounds(bounds)?;
        if !is_reversed && step.is_none() {
            return self.counted(header, [start, end], place, &|stager, at| {
                stager.iteration(header, &Item::typed(at))
            });
        }
        let [zero, one] = [0, 1].map(|value| self.program.int(value));
        let (mut count, mut stride) = (self.program.prim(Prim::Sub, &[end, start]), one);
        if let Some(step) = step {
            let item = self.term(step)?;
            stride = self.bound(&item, "a step").map_err(|error| error.at(&step.place))?;
            let least = self.program.prim(Prim::Min, &[stride, one]);
            self.require([least, one], || Fault::Step, &step.place);
            let (span, divisor) = (
                self.program.prim(Prim::Sub, &[count, one]),
                self.program.prim(Prim::Max, &[stride, one]),
            );
            let steps = self.program.prim(Prim::Div, &[span, divisor]);
            count = self.program.prim(Prim::Add, &[steps, one]);
        }
        let is_filled = self.program.prim(Prim::Lt, &[start, end]);
        count = self.program.fold(Op::If, &[is_filled, count, zero], place);
        count = self.bound(&Item::typed(count), "a count")?;
        self.counted(header, [zero, count], place, &|stager, at| {
            let program = &mut stager.program;
            let offset = if stride == one { at } else { program.prim(Prim::Mul, &[at, stride]) };
            let (prim, from) = if is_reversed {
                (Prim::Sub, program.prim(Prim::Sub, &[end, one]))
            } else {
                (Prim::Add, start)
            };
            let element = Item::typed(program.prim(prim, &[from, offset]));
            stager.iteration(header, &element)
        })
    }

    /// A loop that runs `body` for each value of its counter.
    pub(super) fn counted(
        &mut self,
        header: &For,
        range: [Expr; 2],
        place: &Place,
        body: &dyn Fn(&mut Self, Expr) -> Flow<Item>,
    ) -> Flow<Item> {
        self.repeat(&Repetition {
            counter: header.pattern.name(),
            range,
            condition: None,
            assigned: header.body.assigned.iter().map(|&slot| self.variable(slot)).collect(),
            place,
            body,
        })?;
        Ok(Item::unit())
    }

    pub(super) fn iteration(&mut self, header: &For, element: &Item) -> Flow<Item> {
        self.declare(&header.pattern, element, None)?;
        let value = self.evaluate(&header.body.term);
        header.pattern.each(&mut |local| self.set(self.variable(local.slot), Item::Unset));
        value
    }

    /// The elements of a tuple may differ in type, so the body is staged for each.
    fn unrolled(&mut self, header: &For, elements: &[Item], place: &Place) -> Flow<Item> {
        let (breaks, returns) = (self.frame().breaks, self.frame().returns);
        for element in elements {
            let mut has_left = false;
            self.settled(|stager| {
                let stays = stager.stay_below(Exit::Break, place);
                has_left = matches!(stays, Err(Stop::Left));
                stays.and_then(|()| stager.iteration(header, element))
            })?;
            if has_left {
                break;
            }
            if (self.frame().breaks, self.frame().returns) == (breaks, returns) {
                self.set_exit(Exit::None);
            }
        }
        self.frame_mut().breaks = breaks;
        if self.frame().returns == returns {
            self.set_exit(Exit::None);
        }
        self.stay_below(Exit::Return, place).map(|()| Item::unit())
    }
}
