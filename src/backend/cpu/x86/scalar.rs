//! Operations whose result is in a general register, and addressing.
//!
//! Each takes the register `to`, which may also hold an operand, and returns the register in
//! which it left the result. The bits of a 32-bit value above its own are always zero.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, RAX, RDX, RSP, YMM14};

use super::Emitter;
use super::allocate::Location;
use super::assembler::{Operand, memory};
use super::fusion::Fused;
use super::liveness::Class;
use crate::backend::cpu::machine::{Access, Op, Value};
use crate::tensor::DType;
use crate::world::Prim;

/// An operation in 32 and in 64 bits: with a register or memory operand, then with an immediate.
type Forms = [[Code; 2]; 2];

const COMPARE: Forms = [[Cmp_r32_rm32, Cmp_r64_rm64], [Cmp_rm32_imm32, Cmp_rm64_imm32]];

/// A state of the flags. Each is listed beside its opposite.
#[derive(Clone, Copy)]
pub(super) struct Condition(usize);

impl Condition {
    /// For each: the instructions that jump, set and move.
    const CODES: [[Code; 3]; 10] = [
        [Je_rel32_64, Sete_rm8, Cmove_r64_rm64],
        [Jne_rel32_64, Setne_rm8, Cmovne_r64_rm64],
        [Jl_rel32_64, Setl_rm8, Cmovl_r64_rm64],
        [Jge_rel32_64, Setge_rm8, Cmovge_r64_rm64],
        [Jle_rel32_64, Setle_rm8, Cmovle_r64_rm64],
        [Jg_rel32_64, Setg_rm8, Cmovg_r64_rm64],
        [Jb_rel32_64, Setb_rm8, Cmovb_r64_rm64],
        [Jae_rel32_64, Setae_rm8, Cmovae_r64_rm64],
        [Jbe_rel32_64, Setbe_rm8, Cmovbe_r64_rm64],
        [Ja_rel32_64, Seta_rm8, Cmova_r64_rm64],
    ];

    fn of(prim: Prim, signed: bool) -> Condition {
        Condition(match (prim, signed) {
            (Prim::Eq, _) => 0,
            (Prim::Ne, _) => 1,
            (Prim::Lt, true) => 2,
            (_, true) => 4,
            (Prim::Lt, false) => 6,
            (_, false) => 8,
        })
    }

    pub fn negated(self) -> Condition {
        Condition(self.0 ^ 1)
    }

    pub fn jump(self) -> Code {
        Self::CODES[self.0][0]
    }

    fn set(self) -> Code {
        Self::CODES[self.0][1]
    }

    fn select(self) -> Code {
        Self::CODES[self.0][2]
    }
}

impl Emitter<'_> {
    /// Picks the 32-bit or the 64-bit one, by the size of a value.
    pub(super) fn sized(&self, codes: [Code; 2], value: Value) -> Code {
        codes[usize::from(self.function.ty(value).dtype.size() == 8)]
    }

    /// The value as a register or memory operand.
    pub(super) fn operand(&self, value: Value) -> Operand {
        match self.location(value) {
            Location::Immediate { pool, .. } => Location::Pool(pool).into(),
            location => location.into(),
        }
    }

    fn two_address(&mut self, forms: Forms, first: Register, second: Value) {
        let location = self.location(second);
        let code =
            self.sized(forms[usize::from(matches!(location, Location::Immediate { .. }))], second);
        self.asm.op(code, &[first.into(), location.into()]);
    }

    pub(super) fn compare(&mut self, a: Value, b: Value) {
        let a = self.in_register(a, RAX);
        self.two_address(COMPARE, a, b);
    }

    /// If a `bool` says that two floats are equal, sets the zero flag if they are, or are unordered.
    pub(super) fn compare_loosely(&mut self, value: Value) -> bool {
        match self.allocation.fused(value) {
            Some(Fused::Comparison(Prim::Eq, [a, b])) if self.function.ty(a).dtype.is_float() => {
                let (code, a) = (
                    self.sized([VEX_Vucomiss_xmm_xmmm32, VEX_Vucomisd_xmm_xmmm64], a),
                    self.in_register(a, YMM14),
                );
                self.asm.op(code, &[a.into(), self.operand(b)]);
                true
            }
            _ => false,
        }
    }

    fn any_lane(&mut self, mask: Value) -> Condition {
        let mask = self.in_register(mask, YMM14);
        self.asm.op(VEX_Vtestps_ymm_ymmm256, &[mask.into(), mask.into()]);
        Condition::of(Prim::Ne, false)
    }

    /// Sets the flags, and returns the state that they are in if a `bool` is true.
    pub(super) fn condition(&mut self, value: Value) -> Condition {
        let register = match self.allocation.fused(value) {
            Some(Fused::Comparison(prim, [a, b])) if !self.function.ty(a).dtype.is_float() => {
                let is_signed = self.function.ty(a).dtype.is_signed();
                // Only the second operand can be an immediate.
                if self.function.constant(a).is_some() && matches!(prim, Prim::Lt | Prim::Le) {
                    self.compare(b, a);
                    return Condition::of(
                        if prim == Prim::Lt { Prim::Le } else { Prim::Lt },
                        is_signed,
                    )
                    .negated();
                }
                self.compare(a, b);
                return Condition::of(prim, is_signed);
            }
            Some(Fused::Any(mask)) => return self.any_lane(mask),
            Some(Fused::CommonBits(prim, [a, b])) => {
                let first = self.in_register(a, RAX);
                let (codes, second) = match self.location(b) {
                    mask @ Location::Immediate { .. } => {
                        ([Test_rm32_imm32, Test_rm64_imm32], mask.into())
                    }
                    _ => ([Test_rm32_r32, Test_rm64_r64], self.in_register(b, RDX).into()),
                };
                self.asm.op(self.sized(codes, a), &[first.into(), second]);
                return Condition::of(prim, false);
            }
            // A NaN sets the carry flag, so the test is whether `b` is above `a`.
            Some(Fused::Comparison(prim @ (Prim::Lt | Prim::Le), [a, b])) => {
                let (code, b) = (
                    self.sized([VEX_Vucomiss_xmm_xmmm32, VEX_Vucomisd_xmm_xmmm64], a),
                    self.in_register(b, YMM14),
                );
                self.asm.op(code, &[b.into(), self.operand(a)]);
                return Condition::of(if prim == Prim::Lt { Prim::Le } else { Prim::Lt }, false)
                    .negated();
            }
            Some(Fused::Comparison(prim, operands)) => {
                self.float_compare(YMM14, prim, &operands);
                self.asm.op(VEX_Vmovd_rm32_xmm, &[RAX.into(), YMM14.into()]);
                RAX
            }
            _ => self.in_register(value, RAX),
        };
        self.asm.op(Test_rm32_r32, &[register.into(), register.into()]);
        Condition::of(Prim::Ne, false)
    }

    fn set(&mut self, to: Register, condition: Condition) {
        self.asm.op(condition.set(), &[RAX.into()]);
        self.asm.op(Movzx_r32_rm8, &[to.into(), RAX.into()]);
    }

    fn select(&mut self, to: Register, [test, mut then, mut otherwise]: [Value; 3]) -> Register {
        let is_count =
            [then, otherwise].map(|value| self.function.integer(value)) == [Some(1), Some(0)];
        if is_count && self.allocation.fused(test).is_none() {
            return self.in_register(test, to);
        }
        let mut condition = self.condition(test);
        if is_count {
            self.set(to, condition);
            return to;
        }
        if self.location(then) == Location::Register(to) {
            (then, otherwise, condition) = (otherwise, then, condition.negated());
        }
        self.copy(Location::Register(to), self.location(otherwise), Class::General);
        self.asm.op(condition.select(), &[to.into(), self.operand(then)]);
        to
    }

    /// An element's address. It may use `rax`, but leaves `rdx` free.
    pub(super) fn address(
        &mut self,
        access: Access,
        scale: usize,
        base: Value,
        index: Value,
    ) -> Operand {
        let offset = access.offset.into();
        if self.function.integer(index) == Some(0) {
            return memory(self.in_register(base, RAX), offset);
        }
        if let Location::Register(index) = self.location(index) {
            return Operand::Memory { base: self.in_register(base, RAX), index, scale, offset };
        }
        let (base, index) = (self.in_register(base, RAX), self.in_register(index, RDX));
        self.asm.op(Lea_r64_m, &[RAX.into(), Operand::Memory { base, index, scale, offset }]);
        memory(RAX, 0)
    }

    pub(super) fn store(&mut self, access: Access, args: &[Value]) {
        let ty = self.function.ty(args[0]);
        let address = self.address(access, access.element_size(ty), args[1], args[2]);
        if Class::of(ty) == Class::Vector {
            return self.vector_store(access, address, args[0], args.get(3).copied());
        }
        let code = [Mov_rm8_r8, Mov_rm16_r16, Mov_rm32_r32, Mov_rm64_r64]
            [access.element_size(ty).ilog2() as usize];
        let value = self.in_register(args[0], RDX);
        self.asm.op(code, &[address, value.into()]);
    }

    pub(super) fn general_operation(
        &mut self,
        to: Register,
        value: Value,
        op: Op,
        args: &[Value],
    ) -> Register {
        let ty = self.function.ty(value);
        let from = args.first().map_or(ty, |&first| self.function.ty(first));
        match op {
            Op::Prim(prim) if from.dtype.is_float() => {
                self.float_compare(YMM14, prim, args);
                self.first_lane(to, value, YMM14);
            }
            Op::Prim(prim) if prim.is_comparison() => {
                self.compare(args[0], args[1]);
                self.set(to, Condition::of(prim, from.dtype.is_signed()));
            }
            Op::Prim(prim) => return self.integer_prim(to, prim, args[0], args[1]),
            Op::Select => return self.select(to, [args[0], args[1], args[2]]),
            Op::LowestBit => self.asm.op(Tzcnt_r64_rm64, &[to.into(), self.operand(args[0])]),
            Op::Convert => {
                let code =
                    match from.dtype {
                        DType::F32 => self
                            .sized([VEX_Vcvttss2si_r32_xmmm32, VEX_Vcvttss2si_r64_xmmm32], value),
                        DType::F64 => self
                            .sized([VEX_Vcvttsd2si_r32_xmmm64, VEX_Vcvttsd2si_r64_xmmm64], value),
                        DType::I32 if ty.dtype.size() == 8 => Movsxd_r64_rm32,
                        _ => Mov_r32_rm32,
                    };
                self.asm.op(code, &[to.into(), self.operand(args[0])]);
            }
            Op::Bitcast | Op::First => {
                let source = self.in_register(args[0], YMM14);
                self.first_lane(to, value, source);
            }
            Op::Any => {
                let condition = self.any_lane(args[0]);
                self.set(to, condition);
            }
            Op::LaneBits => {
                let mask = self.in_register(args[0], YMM14);
                self.asm.op(VEX_Vmovmskpd_r32_ymm, &[to.into(), mask.into()]);
            }
            Op::Fence => self.asm.op(Sfence, &[]),
            Op::Prefetch { offset, scale } => {
                let access = Access { offset, narrow: None, streams: false };
                let address = self.address(access, scale.into(), args[0], args[1]);
                self.asm.op(Prefetcht0_m8, &[address]);
            }
            Op::Stack(offset) => self.asm.op(Lea_r64_m, &[to.into(), memory(RSP, offset as i64)]),
            Op::Load(access) => {
                let address = self.address(access, access.element_size(ty), args[0], args[1]);
                let code = match access.narrow {
                    Some(narrow) => {
                        [[Movzx_r32_rm8, Movzx_r32_rm16], [Movsx_r32_rm8, Movsx_r32_rm16]]
                            [usize::from(narrow.is_signed())][narrow.size() - 1]
                    }
                    None => self.sized([Mov_r32_rm32, Mov_r64_rm64], value),
                };
                self.asm.op(code, &[to.into(), address]);
            }
            _ => unreachable!("{op:?} gives no scalar integer"),
        }
        to
    }

    fn first_lane(&mut self, to: Register, value: Value, vector: Register) {
        self.asm.op(
            self.sized([VEX_Vmovd_rm32_xmm, VEX_Vmovq_rm64_xmm], value),
            &[to.into(), vector.into()],
        );
        if self.function.ty(value).dtype == DType::Bool {
            self.asm.op(And_rm32_imm32, &[to.into(), Operand::Immediate(1)]);
        }
    }

    fn integer_prim(&mut self, to: Register, prim: Prim, mut a: Value, mut b: Value) -> Register {
        let signed = self.function.ty(a).dtype.is_signed();
        // The second operand is the one that can be an immediate, and the first is overwritten.
        let commutes = matches!(prim, Prim::Add | Prim::Mul | Prim::And | Prim::Or | Prim::Xor);
        if commutes
            && (self.function.constant(a).is_some() || self.location(b) == Location::Register(to))
        {
            (a, b) = (b, a);
        }
        if let (Prim::Add, Location::Register(base), 8) =
            (prim, self.location(a), self.function.ty(a).dtype.size())
            && base != to
        {
            let sum = match self.location(b) {
                Location::Immediate { value, .. } => Some(memory(base, value.into())),
                Location::Register(index) => {
                    Some(Operand::Memory { base, index, scale: 1, offset: 0 })
                }
                _ => None,
            };
            if let Some(sum) = sum {
                self.asm.op(Lea_r64_m, &[to.into(), sum]);
                return to;
            }
        }
        let forms: Forms = match prim {
            Prim::Add => [[Add_r32_rm32, Add_r64_rm64], [Add_rm32_imm32, Add_rm64_imm32]],
            Prim::Sub => [[Sub_r32_rm32, Sub_r64_rm64], [Sub_rm32_imm32, Sub_rm64_imm32]],
            Prim::And => [[And_r32_rm32, And_r64_rm64], [And_rm32_imm32, And_rm64_imm32]],
            Prim::Or => [[Or_r32_rm32, Or_r64_rm64], [Or_rm32_imm32, Or_rm64_imm32]],
            Prim::Xor => [[Xor_r32_rm32, Xor_r64_rm64], [Xor_rm32_imm32, Xor_rm64_imm32]],
            Prim::Mul => {
                if let Location::Immediate { value, .. } = self.location(b) {
                    let code = self.sized([Imul_r32_rm32_imm32, Imul_r64_rm64_imm32], a);
                    self.asm
                        .op(code, &[to.into(), self.operand(a), Operand::Immediate(value.into())]);
                    return to;
                }
                [[Imul_r32_rm32, Imul_r64_rm64]; 2]
            }
            Prim::Shl | Prim::Shr if let Some(count) = self.function.integer(b) => {
                let codes = match (prim, signed) {
                    (Prim::Shl, _) => [Shl_rm32_imm8, Shl_rm64_imm8],
                    (_, true) => [Sar_rm32_imm8, Sar_rm64_imm8],
                    (_, false) => [Shr_rm32_imm8, Shr_rm64_imm8],
                };
                self.copy(Location::Register(to), self.location(a), Class::General);
                self.asm.op(self.sized(codes, a), &[to.into(), Operand::Immediate(count)]);
                return to;
            }
            Prim::Shl | Prim::Shr => {
                let codes = match (prim, signed) {
                    (Prim::Shl, _) => [VEX_Shlx_r32_rm32_r32, VEX_Shlx_r64_rm64_r64],
                    (_, true) => [VEX_Sarx_r32_rm32_r32, VEX_Sarx_r64_rm64_r64],
                    (_, false) => [VEX_Shrx_r32_rm32_r32, VEX_Shrx_r64_rm64_r64],
                };
                let count = self.in_register(b, RDX);
                self.asm.op(self.sized(codes, a), &[to.into(), self.operand(a), count.into()]);
                return to;
            }
            _ => {
                self.copy(Location::Register(RAX), self.location(a), Class::General);
                match signed {
                    true => self.asm.op(self.sized([Cdq, Cqo], a), &[]),
                    false => self.asm.op(Xor_r32_rm32, &[RDX.into(), RDX.into()]),
                }
                self.asm.op(
                    self.sized(
                        if signed { [Idiv_rm32, Idiv_rm64] } else { [Div_rm32, Div_rm64] },
                        a,
                    ),
                    &[self.operand(b)],
                );
                return if prim == Prim::Div { RAX } else { RDX };
            }
        };
        let holds = |this: &Self, value| this.location(value) == Location::Register(to);
        let to = if holds(self, b) && !holds(self, a) { RAX } else { to };
        self.copy(Location::Register(to), self.location(a), Class::General);
        self.two_address(forms, to, b);
        to
    }
}
