//! Finds the values that need no register, because their users can compute them on the way: a
//! comparison goes straight into the flags or a mask, and a load becomes an operand in memory.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::liveness::Class;
use crate::backend::cpu::machine::{Access, Block, Function, Inst, Op, Value};
use crate::world::Prim;

#[derive(Clone, Copy)]
pub(super) enum Fused {
    Comparison(Prim, [Value; 2]),
    /// What two integers have in common, compared with 0 by `Eq` or `Ne`.
    CommonBits(Prim, [Value; 2]),
    /// Whether a mask has a lane set.
    Any(Value),
    Load(Access, [Value; 2]),
}

impl Fused {
    pub fn operands(self) -> [Value; 2] {
        match self {
            Fused::Comparison(_, operands)
            | Fused::CommonBits(_, operands)
            | Fused::Load(_, operands) => operands,
            Fused::Any(mask) => [mask; 2],
        }
    }
}

pub(super) fn fuse(function: &Function) -> SecondaryMap<Value, Option<Fused>> {
    let (fused, stretches, loops, masked) = Default::default();
    let mut finder = Finder {
        function,
        masked,
        fused,
        stretches,
        stretch: 0,
        loops,
        innermost: 0,
        is_rare: false,
    };
    finder.block(&function.body);
    finder.fused
}

struct Finder<'a> {
    function: &'a Function,
    fused: SecondaryMap<Value, Option<Fused>>,
    /// The stretch in which each candidate may still be used. No control flow lies within one, and
    /// nothing that writes memory.
    stretches: SecondaryMap<Value, usize>,
    stretch: usize,
    /// For a comparison of integers, the loop in which it may still be used. To repeat one costs less than to keep it.
    loops: SecondaryMap<Value, Option<usize>>,
    /// The open loop, by the stretch before it. Those in a rare arm do not count.
    innermost: usize,
    is_rare: bool,
    /// The operands of each `&` of scalar integers.
    masked: FxHashMap<Value, [Value; 2]>,
}

impl Finder<'_> {
    fn needs(&mut self, values: impl IntoIterator<Item = Value>) {
        for value in values {
            if self.fused[value].is_some() {
                self.fused[value] = None;
            }
        }
    }

    fn candidate(&self, value: Value) -> Option<Fused> {
        self.fused[value].filter(|_| {
            self.stretches[value] == self.stretch || self.loops[value] == Some(self.innermost)
        })
    }

    /// A use as a condition. A float is selected by a mask, which must be of its own width.
    fn tests(&mut self, test: Value, selected: Option<Value>) {
        let dtype = |value| self.function.ty(value).dtype;
        let mask = selected.map(dtype).filter(|dtype| dtype.is_float());
        let fits = |fused| match fused {
            Fused::Comparison(_, [operand, _]) | Fused::CommonBits(_, [operand, _]) => {
                mask.is_none_or(|mask| mask == dtype(operand))
            }
            Fused::Any(_) => mask.is_none(),
            Fused::Load(..) => false,
        };
        if !self.candidate(test).is_some_and(fits) {
            self.needs([test]);
        }
    }

    /// Being equal to a mask of one bit is being unequal to 0.
    fn common_bits(&self, prim: Prim, masked: Value, other: Value) -> Option<Fused> {
        let (operands, other) = (*self.masked.get(&masked)?, self.function.integer(other)?);
        let is_bit = other.count_ones() == 1 && self.function.integer(operands[1]) == Some(other);
        (other == 0 || is_bit).then_some(Fused::CommonBits(
            if (prim == Prim::Eq) == is_bit { Prim::Ne } else { Prim::Eq },
            operands,
        ))
    }

    fn operation(&mut self, value: Value, op: Op, args: &[Value]) {
        let (ty, unit) = (self.function.ty(value), self.function.unit);
        let memory: &[usize] = match op {
            Op::Select if !ty.is_vector() => {
                self.tests(args[0], Some(value));
                return self.needs(args[1..].iter().copied());
            }
            _ if !ty.dtype.is_float() => &[],
            Op::Fma | Op::Prim(Prim::Add | Prim::Mul) => &[1, 0],
            Op::Lesser | Op::Greater | Op::Prim(Prim::Sub | Prim::Div) => &[1],
            Op::Splat => &[0],
            _ => &[],
        };
        let loaded = memory
            .iter()
            .copied()
            .find(|&at| matches!(self.candidate(args[at]), Some(Fused::Load(..))));
        if let Some(at) = loaded {
            // A second use would load it again.
            self.stretches[args[at]] = 0;
        }
        self.needs((0..args.len()).filter(|&at| Some(at) != loaded).map(|at| args[at]));
        let fused = match (op, args) {
            (Op::Prim(Prim::And), &[a, b]) if ty.dtype.is_integer() && !ty.is_vector() => {
                self.masked.insert(value, [a, b]);
                return;
            }
            (Op::Prim(prim @ (Prim::Eq | Prim::Ne)), &[a, b])
                if let Some(fused) = self.common_bits(prim, a, b) =>
            {
                fused
            }
            (Op::Prim(prim), &[a, b]) if prim.is_comparison() && !ty.is_vector() => {
                self.loops[value] =
                    self.function.ty(a).dtype.is_integer().then_some(self.innermost);
                Fused::Comparison(prim, [a, b])
            }
            (Op::Any, &[mask]) => Fused::Any(mask),
            (Op::Load(access), &[base, index])
                if Class::of(ty) == Class::Vector
                    && access.narrow.is_none()
                    && !ty.is_half(unit) =>
            {
                Fused::Load(access, [base, index])
            }
            _ => return,
        };
        (self.fused[value], self.stretches[value]) = (Some(fused), self.stretch);
    }

    fn block(&mut self, block: &Block) {
        self.stretch += 1;
        for inst in block {
            match inst {
                Inst::Let { value, op, args } => self.operation(*value, *op, args),
                Inst::Store { args, .. } => self.needs(args.iter().copied()),
                Inst::Return(status) => self.needs([*status]),
                Inst::Loop { joins, body, .. } => {
                    let outer = self.innermost;
                    self.innermost = if self.is_rare { outer } else { self.stretch };
                    self.block(body);
                    self.innermost = outer;
                    self.needs(joins.iter().flat_map(|join| join.from));
                }
                Inst::If { test, rare, arms, joins } => {
                    self.tests(*test, None);
                    let was_rare = self.is_rare;
                    self.is_rare |= rare;
                    self.block(&arms[0]);
                    self.is_rare = was_rare;
                    self.block(&arms[1]);
                    self.needs(joins.iter().flat_map(|join| join.from));
                }
            }
            self.stretch += usize::from(!matches!(inst, Inst::Let { op, .. } if *op != Op::Call));
        }
    }
}
