//! Finds where each value is live, and joins the values that can share a place.
//!
//! Positions count instructions in the order written. A value is not live in the arm of a branch
//! that does not need it, so a counter that each arm advances can stay in one register.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::fusion::{Fused, fuse};
use crate::backend::cpu::machine::{Block, Function, Inst, Join, Op, Type, Value};
use crate::tensor::DType;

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

#[derive(Clone, Default)]
pub(super) struct Life {
    /// Sorted and apart. A value may take the place of one that ends where it starts.
    pub ranges: SmallVec<[Range<usize>; 1]>,
    /// Its uses, each weighted by how often it runs.
    pub weight: f32,
    /// Whether it lives through a loop that it was defined before.
    pub spans_loop: bool,
    /// A value whose place it would save a copy to take.
    pub hint: Option<Value>,
    /// Where it was last given its value.
    defined: usize,
}

impl Life {
    pub fn hull(&self) -> Range<usize> {
        self.ranges[0].start..self.ranges[self.ranges.len() - 1].end
    }

    pub fn overlaps(&self, other: &Life) -> bool {
        let (few, many) =
            if self.ranges.len() < other.ranges.len() { (self, other) } else { (other, self) };
        few.ranges.iter().any(|span| {
            let next = many.ranges.partition_point(|range| range.end <= span.start);
            many.ranges.get(next).is_some_and(|range| range.start < span.end)
        })
    }

    fn cover(&mut self, mut new: Range<usize>) {
        let first = self.ranges.partition_point(|range| range.end < new.start);
        let past = self.ranges.partition_point(|range| range.start <= new.end);
        for old in self.ranges.drain(first..past) {
            new = new.start.min(old.start)..new.end.max(old.end);
        }
        self.ranges.insert(first, new);
    }
}

/// An arm or a loop that the walk is in.
struct Region {
    /// The position of its branch or loop, and that of its own start.
    entry: usize,
    start: usize,
    /// For a loop: the values from before it that it uses, which must live to its end.
    outliving: Option<Vec<Value>>,
}

#[derive(Default)]
pub(super) struct Liveness {
    pub lives: SecondaryMap<Value, Life>,
    /// The value whose place this one shares.
    leaders: SecondaryMap<Value, Option<Value>>,
    /// Values that are another under a different type, and so need no instruction.
    pub aliases: SecondaryMap<Value, bool>,
    pub fused: SecondaryMap<Value, Option<Fused>>,
    /// The values that are defined, in order.
    pub defined: Vec<Value>,
    /// The operations that need a table among the constants.
    pub tables: Vec<(Value, Op)>,
    /// The position and the status of each call.
    pub calls: Vec<(usize, Value)>,
    position: usize,
    regions: Vec<Region>,
    /// The copies that joins make, with how often each runs.
    copies: Vec<(f32, [Value; 2])>,
}

impl Liveness {
    pub fn of(function: &Function) -> Liveness {
        let mut liveness = Liveness { fused: fuse(function), ..Liveness::default() };
        function.params.iter().for_each(|&param| liveness.define(param, None, 0.0));
        liveness.block(function, &function.body, 1.0);
        liveness.copies.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, pair) in std::mem::take(&mut liveness.copies) {
            let [a, b] = pair.map(|value| liveness.leader(value));
            if function.constant(b).is_none() && a != b {
                liveness.coalesce(a, b);
            }
        }
        liveness
    }

    pub fn leader(&self, mut value: Value) -> Value {
        while let Some(leader) = self.leaders[value] {
            value = leader;
        }
        value
    }

    /// The one that starts first leads, so that leaders are defined in the order of their lives.
    fn coalesce(&mut self, a: Value, b: Value) {
        if self.lives[a].overlaps(&self.lives[b]) {
            return;
        }
        let (first, second) =
            if self.lives[a].hull().start < self.lives[b].hull().start { (a, b) } else { (b, a) };
        let (joined, life) = (std::mem::take(&mut self.lives[second]), &mut self.lives[first]);
        joined.ranges.into_iter().for_each(|range| life.cover(range));
        life.weight += joined.weight;
        life.spans_loop |= joined.spans_loop;
        self.leaders[second] = Some(first);
    }

    fn define(&mut self, value: Value, hint: Option<Value>, weight: f32) {
        self.lives[value] = Life { weight, hint, ..Life::default() };
        self.assign(value);
        self.defined.push(value);
    }

    /// It must outlive its position, or two values assigned together could share a place.
    fn assign(&mut self, value: Value) {
        self.lives[value].defined = self.position;
        self.lives[value].cover(self.position..self.position + 1);
    }

    fn uses(&mut self, values: impl IntoIterator<Item = Value>, weight: f32) {
        for value in values {
            if let Some(fused) = self.fused[value] {
                self.uses(fused.operands(), weight);
                continue;
            }
            let value = self.leader(value);
            let (life, mut until) = (&mut self.lives[value], self.position);
            life.weight += weight;
            // A constant has no life.
            if life.ranges.is_empty() {
                continue;
            }
            let defined = life.defined;
            let entered = self.regions.partition_point(|region| region.entry <= defined);
            let regions = &mut self.regions[entered..];
            let outermost = regions.iter().position(|region| region.outliving.is_some());
            if let Some(at) = outermost {
                regions[at].outliving.iter_mut().for_each(|outliving| outliving.push(value));
                until = regions[at].entry;
            }
            for arm in regions[..outermost.unwrap_or(regions.len())].iter().rev() {
                life.cover(arm.start..until);
                until = arm.entry;
            }
            life.cover(defined..until);
        }
    }

    /// The copies at one way into some joins.
    fn arrive(&mut self, joins: &[Join], side: usize, weight: f32) {
        self.position += 1;
        self.uses(joins.iter().map(|join| join.from[side]), weight);
        self.copies.extend(joins.iter().map(|join| (weight, [join.value, join.from[side]])));
    }

    fn block(&mut self, function: &Function, block: &Block, weight: f32) {
        for inst in block {
            self.position += 1;
            match inst {
                Inst::Let { value, op, args } if is_alias(function, *value, *op, args) => {
                    (self.leaders[*value], self.aliases[*value]) = (Some(args[0]), true);
                }
                Inst::Let { value, .. } if self.fused[*value].is_some() => {}
                Inst::Let { value, op, args } => {
                    self.uses(args.iter().copied(), weight);
                    let hint =
                        if matches!(op, Op::Fma | Op::Select) { args.last() } else { args.first() };
                    self.define(*value, hint.copied(), weight);
                    self.tables.extend(
                        matches!(op, Op::Iota(_) | Op::Pick { .. }).then_some((*value, *op)),
                    );
                    self.calls.extend((*op == Op::Call).then_some((self.position, *value)));
                }
                Inst::Store { args, .. } => self.uses(args.iter().copied(), weight),
                Inst::Return(status) => self.uses([*status], weight),
                Inst::Loop { joins, tests, body } => {
                    self.repeat(function, joins, tests.as_flattened(), body, weight)
                }
                Inst::If { test, rare, arms, joins } => {
                    self.uses([*test], weight);
                    let (entry, shares) =
                        (self.position, if *rare { [1.0 / 64.0, 1.0] } else { [0.5; 2] });
                    for (side, arm) in arms.iter().enumerate() {
                        self.regions.push(Region { entry, start: self.position, outliving: None });
                        self.block(function, arm, weight * shares[side]);
                        self.arrive(joins, side, weight * shares[side]);
                        self.regions.pop();
                    }
                    joins.iter().for_each(|join| self.define(join.value, None, weight));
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
        let inner = (weight * 16.0).min(1e30);
        self.arrive(joins, 0, weight);
        joins.iter().for_each(|join| self.define(join.value, None, weight));
        let start = self.position;
        self.regions.push(Region { entry: start, start, outliving: Some(Vec::new()) });
        self.block(function, body, inner);
        self.arrive(joins, 1, inner);
        joins.iter().for_each(|join| self.assign(join.value));
        self.position += 1;
        self.uses(tested.iter().copied(), inner);
        for value in self.regions.pop().and_then(|region| region.outliving).unwrap_or_default() {
            self.lives[value].cover(start..self.position);
            self.lives[value].spans_loop = true;
        }
    }
}

/// A 32-bit value in a general register has zeros above, so it is its own unsigned extension.
fn is_alias(function: &Function, value: Value, op: Op, args: &[Value]) -> bool {
    let (to, from) = (function.ty(value), || function.ty(args[0]));
    match op {
        Op::Bitcast => Class::of(to) == Class::of(from()),
        Op::Convert => {
            Class::of(to) == Class::General && to.dtype.size() == 8 && from().dtype == DType::U32
        }
        _ => false,
    }
}
