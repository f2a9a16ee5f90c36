//! Finds the interval over which each value is live, and which values can share a place.

use cranelift_entity::SecondaryMap;

use super::fusion::{Fused, fuse};
use crate::machine::{Block, Function, Inst, Join, Op, Type, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    General,
    Vector,
}

impl Class {
    pub fn of(ty: Type) -> Class {
        if ty.is_vector() || ty.dtype.is_float() { Class::Vector } else { Class::General }
    }
}

/// Positions count instructions. A value may take the place of one that ends where it starts.
#[derive(Clone, Default)]
pub(super) struct Interval {
    pub start: usize,
    pub end: usize,
    /// Its uses, each weighted by how often it runs.
    pub weight: f32,
    /// Whether it lives through a loop that it was defined before.
    pub spans_loop: bool,
    /// A value whose place it would save a copy to take.
    pub hint: Option<Value>,
}

#[derive(Default)]
pub(super) struct Liveness {
    pub intervals: SecondaryMap<Value, Interval>,
    /// The value whose place this one shares.
    leaders: SecondaryMap<Value, Option<Value>>,
    /// Values that are another under a different type, and so need no instruction.
    pub aliases: SecondaryMap<Value, bool>,
    /// Comparisons that are made at each use, and so have no place.
    pub fused: Fused,
    /// The values that are defined, in order.
    pub defined: Vec<Value>,
    pub iotas: Vec<Value>,
    /// The position and the status of each call.
    pub calls: Vec<(usize, Value)>,
    position: usize,
    /// The open loops: where each starts, and the values that must live to its end.
    loops: Vec<(usize, Vec<Value>)>,
}

impl Liveness {
    pub fn of(function: &Function) -> Liveness {
        let mut liveness = Liveness { fused: fuse(function), ..Liveness::default() };
        function.params.iter().for_each(|&param| liveness.define(param, None, 0.0));
        liveness.block(function, &function.body, 1.0);
        liveness
    }

    pub fn leader(&self, mut value: Value) -> Value {
        while let Some(leader) = self.leaders[value] {
            value = leader;
        }
        value
    }

    fn define(&mut self, value: Value, hint: Option<Value>, weight: f32) {
        // It must outlive its position, or two values defined together could share a place.
        self.intervals[value] = Interval {
            start: self.position,
            end: self.position + 1,
            weight,
            spans_loop: false,
            hint,
        };
        self.defined.push(value);
    }

    fn uses(&mut self, values: impl IntoIterator<Item = Value>, weight: f32) {
        for value in values {
            if let Some((_, operands)) = self.fused[value] {
                self.uses(operands, weight);
                continue;
            }
            let value = self.leader(value);
            let interval = &mut self.intervals[value];
            interval.end = interval.end.max(self.position);
            interval.weight += weight;
            if let Some((_, outliving)) =
                self.loops.iter_mut().find(|(start, _)| *start > interval.start)
            {
                outliving.push(value);
            }
        }
    }

    fn block(&mut self, function: &Function, block: &Block, weight: f32) {
        for inst in block {
            self.position += 1;
            match inst {
                Inst::Let { value, op: Op::Bitcast, args }
                    if Class::of(function.ty(*value)) == Class::of(function.ty(args[0])) =>
                {
                    (self.leaders[*value], self.aliases[*value]) = (Some(args[0]), true);
                }
                Inst::Let { value, .. } if self.fused[*value].is_some() => {}
                Inst::Let { value, op, args } => {
                    self.uses(args.iter().copied(), weight);
                    self.define(
                        *value,
                        if matches!(op, Op::Fma | Op::Select) { args.last() } else { args.first() }
                            .copied(),
                        weight,
                    );
                    self.iotas.extend((*op == Op::Iota).then_some(*value));
                    self.calls.extend((*op == Op::Call).then_some((self.position, *value)));
                }
                Inst::Store { args, .. } => self.uses(args.iter().copied(), weight),
                Inst::Return(status) => self.uses([*status], weight),
                Inst::Loop { joins, tests, body } => {
                    self.repeat(function, joins, tests.as_flattened(), body, weight)
                }
                Inst::If { test, rare, arms, joins } => {
                    self.uses([*test], weight);
                    for (side, arm) in arms.iter().enumerate() {
                        let weight = match (*rare, side) {
                            (true, 0) => weight / 1024.0,
                            (true, _) => weight,
                            _ => weight / 2.0,
                        };
                        self.block(function, arm, weight);
                        self.position += 1;
                        self.uses(joins.iter().map(|join| join.from[side]), weight);
                        if side == 0 {
                            joins.iter().for_each(|join| {
                                self.define(join.value, Some(join.from[0]), weight)
                            });
                        }
                    }
                    self.position += 1;
                    self.uses(joins.iter().map(|join| join.value), 0.0);
                }
            }
        }
    }

    fn repeat(
        &mut self,
        function: &Function,
        joins: &[Join],
        tested: &[Value],
        body: &Block,
        weight: f32,
    ) {
        let (start, inner) = (self.position, (weight * 8.0).min(1e30));
        self.uses(joins.iter().map(|join| join.from[0]), weight);
        joins.iter().for_each(|join| self.define(join.value, Some(join.from[0]), weight));
        self.loops.push((start, Vec::new()));
        self.block(function, body, inner);
        self.position += 1;
        self.uses(joins.iter().map(|join| join.from[1]), inner);
        // A next value is computed in place if nothing needs the current one after that.
        for join in joins {
            let next = self.leader(join.from[1]);
            let (current, following) = (&self.intervals[join.value], self.intervals[next].clone());
            if following.start > start
                && current.end <= following.start
                && function.constant(next).is_none()
            {
                self.intervals[join.value].weight += following.weight;
                self.intervals[join.value].end = following.end;
                self.leaders[next] = Some(join.value);
            }
        }
        self.position += 1;
        self.uses(joins.iter().map(|join| join.value).chain(tested.iter().copied()), inner);
        for value in self.loops.pop().map(|(_, outliving)| outliving).unwrap_or_default() {
            let interval = &mut self.intervals[value];
            (interval.end, interval.spans_loop) = (self.position, true);
        }
    }
}
