//! Gives each value one place for its whole life, by linear scan.
//!
//! x86 takes an operand from memory at little cost, so a value that loses its register is not
//! split or reloaded: it simply lives in the frame.

use cranelift_entity::SecondaryMap;
use iced_x86::Register::{self, *};

use super::fusion::Fused;
use super::liveness::{Class, Liveness};
use crate::backend::cpu::machine::{Function, Op, Value};
use crate::tensor::Scalar;

/// The bytes of a slot in the frame.
pub(super) const SLOT: usize = 32;

/// A value that lives through more instructions yields its register as one that spans a loop does.
const LONG_LIFE: usize = 256;

/// Those that need no saving come first.
const GENERAL: [Register; 13] = [RDI, RSI, RCX, R8, R9, R10, R11, RBX, R12, R13, R14, R15, RBP];
const VECTOR: [Register; 14] =
    [YMM0, YMM1, YMM2, YMM3, YMM4, YMM5, YMM6, YMM7, YMM8, YMM9, YMM10, YMM11, YMM12, YMM13];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Location {
    Register(Register),
    /// An offset from `rsp`.
    Frame(usize),
    /// An offset among the constants.
    Pool(usize),
    /// A small integer, which is also in the pool for instructions that take no immediate.
    Immediate {
        value: i32,
        pool: usize,
    },
}

pub(super) struct Allocation {
    liveness: Liveness,
    locations: SecondaryMap<Value, Option<Location>>,
    pub pool: Vec<u8>,
    /// The offset in the pool of the table of each `Iota` and `Pick`.
    pub tables: SecondaryMap<Value, usize>,
    /// Constants that are loaded once into registers that nothing else wants.
    pub resident_constants: Vec<(Register, usize)>,
    pub used: Vec<Register>,
    /// For each call's status, the registers whose values outlive the call.
    pub live_across_calls: SecondaryMap<Value, Vec<Register>>,
    pub save_area: usize,
    pub frame_bytes: usize,
}

impl Allocation {
    /// `None` for a parameter that nothing uses.
    pub fn location(&self, value: Value) -> Option<Location> {
        self.locations[self.liveness.leader(value)]
    }

    /// Whether the value needs no instruction where it is defined.
    pub fn is_implicit(&self, value: Value) -> bool {
        self.liveness.aliases[value] || self.fused(value).is_some()
    }

    pub fn fused(&self, value: Value) -> Option<Fused> {
        self.liveness.fused[value]
    }

    fn scan(&mut self, function: &Function, values: &[Value]) {
        let lives = &self.liveness.lives;
        // A short-lived value cannot be left in memory as cheaply as one that is only read.
        let priority = |value: Value| {
            let is_long = lives[value].spans_loop || lives[value].hull().len() > LONG_LIFE;
            lives[value].weight * if is_long { 1.0 } else { 4.0 }
        };
        // The values that have each register, and may still be live.
        let mut holders =
            [[const { Vec::<Value>::new() }; VECTOR.len()], [const { Vec::new() }; VECTOR.len()]];
        for &value in values {
            let (life, class) = (&lives[value], Class::of(function.ty(value)));
            let (registers, holders): (&[Register], _) = (
                if class == Class::General { &GENERAL } else { &VECTOR },
                &mut holders[class as usize],
            );
            let hinted = life.hint.and_then(|hint| self.locations[self.liveness.leader(hint)]);
            let hinted =
                registers.iter().position(|&register| hinted == Some(Location::Register(register)));
            let (mut best, mut least) = (Option::None, priority(value));
            for at in hinted.into_iter().chain(0..registers.len()) {
                holders[at].retain(|&other| lives[other].hull().end > life.hull().start);
                let rivals = holders[at].iter().filter(|&&other| lives[other].overlaps(life));
                let cost = rivals.fold(Option::None, |sum: Option<f32>, &other| {
                    Some(sum.unwrap_or(0.0) + priority(other))
                });
                if cost.is_none_or(|cost| cost < least || best.is_none() && cost == least) {
                    (best, least) = (Some(at), cost.unwrap_or(0.0));
                }
                if cost.is_none() {
                    break;
                }
            }
            let Some(at) = best else { continue };
            for evicted in holders[at].extract_if(.., |&mut other| lives[other].overlaps(life)) {
                self.locations[evicted] = Option::None;
            }
            holders[at].push(value);
            self.locations[value] = Some(Location::Register(registers[at]));
            if !self.used.contains(&registers[at]) {
                self.used.push(registers[at]);
            }
        }
    }

    fn spill(&mut self, values: &[Value]) {
        let mut slots = std::collections::BinaryHeap::new();
        for &value in values {
            if self.locations[value].is_some() {
                continue;
            }
            let interval = self.liveness.lives[value].hull();
            let offset = match slots.peek() {
                Some(&std::cmp::Reverse((end, offset))) if end <= interval.start => {
                    slots.pop().map_or(0, |_| offset)
                }
                _ => {
                    self.frame_bytes += SLOT;
                    self.frame_bytes - SLOT
                }
            };
            slots.push(std::cmp::Reverse((interval.end, offset)));
            self.locations[value] = Some(Location::Frame(offset));
        }
    }

    fn place_constants(&mut self, function: &Function) {
        for &(value, op) in &self.liveness.tables {
            let ty = function.ty(value);
            let entry = |lane: usize| match op {
                // The byte to take from the lane's half, and three that become zero.
                Op::Pick { stride, .. } => {
                    0x8080_8000
                        | (lane * usize::from(stride) - lane / 4 * second_load(stride)) as i128
                }
                Op::Iota(step) => lane as i128 * i128::from(step),
                _ => unreachable!("{op:?} has no table"),
            };
            self.tables[value] = self.pool.len();
            self.pool
                .extend(function.vector_image(ty, |lane| Scalar::from_int(ty.dtype, entry(lane))));
        }
        let weight = |value: Value| self.liveness.lives[value].weight;
        let mut constants: Vec<_> = (function.values.iter())
            .filter_map(|(value, data)| {
                Some((value, data.constant.filter(|_| weight(value) > 0.0)?))
            })
            .collect();
        // Vectors come first, and so stay aligned.
        constants.sort_by(|a, b| {
            let is_general = |value| Class::of(function.ty(value)) == Class::General;
            is_general(a.0).cmp(&is_general(b.0)).then(weight(b.0).total_cmp(&weight(a.0)))
        });
        let mut spare = VECTOR.into_iter().filter(|register| !self.used.contains(register));
        for (value, scalar) in constants {
            let (ty, pool) = (function.ty(value), self.pool.len());
            self.locations[value] = Some(if Class::of(ty) == Class::General {
                self.pool.extend((scalar.to_bits() as u64).to_le_bytes());
                i32::try_from(scalar.to_bits() as i64)
                    .map_or(Location::Pool(pool), |value| Location::Immediate { value, pool })
            } else {
                self.pool.extend(function.vector_image(ty, |_| scalar));
                let register = (weight(value) > 6.0).then(|| spare.next()).flatten();
                self.resident_constants.extend(register.map(|register| (register, pool)));
                register.map_or(Location::Pool(pool), Location::Register)
            });
        }
        self.pool.resize(self.pool.len().next_multiple_of(SLOT), 0);
    }
}

/// How far after the first 16 bytes of a `Pick` the second start, so that they end with its last element.
pub(super) fn second_load(stride: u8) -> usize {
    7 * usize::from(stride) + 1 - 16
}

pub(super) fn allocate(function: &Function) -> Allocation {
    let liveness = Liveness::of(function);
    let is_unused_param =
        |value| function.params.contains(&value) && liveness.lives[value].weight == 0.0;
    let values: Vec<_> = liveness
        .defined
        .iter()
        .copied()
        .filter(|&value| liveness.leader(value) == value && !is_unused_param(value))
        .collect();
    let mut allocation = Allocation {
        liveness,
        locations: SecondaryMap::new(),
        pool: Vec::new(),
        tables: SecondaryMap::new(),
        resident_constants: Vec::new(),
        used: Vec::new(),
        live_across_calls: SecondaryMap::new(),
        save_area: 0,
        frame_bytes: function.stack_bytes.next_multiple_of(SLOT),
    };
    allocation.scan(function, &values);
    allocation.spill(&values);
    allocation.place_constants(function);

    let calls = &allocation.liveness.calls;
    let resident: Vec<_> =
        allocation.resident_constants.iter().map(|constant| constant.0).collect();
    calls.iter().for_each(|call| allocation.live_across_calls[call.1] = resident.clone());
    for &value in &values {
        let Some(Location::Register(register)) = allocation.locations[value] else { continue };
        for range in &allocation.liveness.lives[value].ranges {
            let crossed = calls.partition_point(|call| call.0 <= range.start)
                ..calls.partition_point(|call| call.0 < range.end);
            calls[crossed]
                .iter()
                .for_each(|call| allocation.live_across_calls[call.1].push(register));
        }
    }
    allocation.save_area = allocation.frame_bytes;
    allocation.frame_bytes +=
        SLOT * allocation.live_across_calls.values().map(Vec::len).max().unwrap_or(0);
    allocation
}
