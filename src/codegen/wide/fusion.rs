//! Finds the comparisons that need no register, because each use can repeat them into the flags
//! or into a mask.

use cranelift_entity::SecondaryMap;

use super::liveness::Class;
use crate::machine::{Block, Function, Inst, Op, Value};
use crate::world::Prim;

pub(super) type Comparison = (Prim, [Value; 2]);
pub(super) type Fused = SecondaryMap<Value, Option<Comparison>>;

pub(super) fn fuse(function: &Function) -> Fused {
    let mut finder =
        Finder { function, fused: Fused::new(), blocks: SecondaryMap::new(), count: 0 };
    finder.block(&function.body);
    finder.fused
}

struct Finder<'a> {
    function: &'a Function,
    fused: Fused,
    /// The block of each comparison. One that was hoisted out of a loop stays in its register.
    blocks: SecondaryMap<Value, usize>,
    count: usize,
}

impl Finder<'_> {
    fn needs(&mut self, values: impl IntoIterator<Item = Value>) {
        for value in values {
            if self.fused[value].is_some() {
                self.fused[value] = None;
            }
        }
    }

    /// A use as the condition of something in a register of `class`.
    fn tests(&mut self, value: Value, class: Class, block: usize) {
        let fits = |(_, [operand, _]): Comparison| Class::of(self.function.ty(operand)) == class;
        if !self.fused[value].is_some_and(fits) || self.blocks[value] != block {
            self.needs([value]);
        }
    }

    fn block(&mut self, block: &Block) {
        self.count += 1;
        let (own, function) = (self.count, self.function);
        for inst in block {
            match inst {
                Inst::Let { value, op: Op::Select, args } if !function.ty(*value).is_vector() => {
                    let ty = function.ty(*value);
                    // A mask of 32 bits cannot select 64.
                    let is_narrow = |(_, [operand, _]): Comparison| {
                        ty.dtype.is_float() && function.ty(operand).dtype != ty.dtype
                    };
                    let narrow = self.fused[args[0]]
                        .filter(|&comparison| is_narrow(comparison))
                        .map(|_| args[0]);
                    self.tests(args[0], Class::of(ty), own);
                    self.needs(args[1..].iter().copied().chain(narrow));
                }
                Inst::Let { value, op, args } => {
                    self.needs(args.iter().copied());
                    if let Op::Prim(prim) = *op
                        && prim.is_comparison()
                        && !function.ty(*value).is_vector()
                    {
                        (self.fused[*value], self.blocks[*value]) =
                            (Some((prim, [args[0], args[1]])), own);
                    }
                }
                Inst::Store { args, .. } => self.needs(args.iter().copied()),
                Inst::Return(status) => self.needs([*status]),
                Inst::Loop { joins, body, .. } => {
                    self.block(body);
                    self.needs(joins.iter().flat_map(|join| join.from));
                }
                Inst::If { test, arms, joins, .. } => {
                    self.tests(*test, Class::General, own);
                    arms.iter().for_each(|arm| self.block(arm));
                    self.needs(joins.iter().flat_map(|join| join.from));
                }
            }
        }
    }
}
