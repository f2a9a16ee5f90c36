//! Operations whose result is in a `ymm` register: vectors, and scalar floats.
//!
//! Each takes the register `to`, which may also hold an operand, and returns the register in
//! which it left the result. Lanes above a value's own hold anything.

use iced_x86::Code::{self, *};
use iced_x86::Register::{self, RAX, YMM14, YMM15};

use super::Emitter;
use super::allocate::Location;
use super::assembler::Operand::{self, Immediate};
use super::assembler::is_vector;
use super::fusion::Fused;
use super::liveness::Class;
use crate::backend::cpu::machine::{Access, Op, Type, Value};
use crate::tensor::Class::{Float, Signed};
use crate::tensor::DType::{self, *};
use crate::world::Prim;

/// A float instruction for `f32` and `f64` scalars, then for `f32` and `f64` vectors.
type Floats = [Code; 4];

#[rustfmt::skip]
mod table {
    use super::*;
    pub const ADD: Floats = [VEX_Vaddss_xmm_xmm_xmmm32, VEX_Vaddsd_xmm_xmm_xmmm64, VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256];
    pub const SUB: Floats = [VEX_Vsubss_xmm_xmm_xmmm32, VEX_Vsubsd_xmm_xmm_xmmm64, VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256];
    pub const MUL: Floats = [VEX_Vmulss_xmm_xmm_xmmm32, VEX_Vmulsd_xmm_xmm_xmmm64, VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256];
    pub const DIV: Floats = [VEX_Vdivss_xmm_xmm_xmmm32, VEX_Vdivsd_xmm_xmm_xmmm64, VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256];
    pub const MIN: Floats = [VEX_Vminss_xmm_xmm_xmmm32, VEX_Vminsd_xmm_xmm_xmmm64, VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256];
    pub const MAX: Floats = [VEX_Vmaxss_xmm_xmm_xmmm32, VEX_Vmaxsd_xmm_xmm_xmmm64, VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256];
    pub const SQRT: Floats = [VEX_Vsqrtss_xmm_xmm_xmmm32, VEX_Vsqrtsd_xmm_xmm_xmmm64, VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256];
    pub const ROUND: Floats = [VEX_Vroundss_xmm_xmm_xmmm32_imm8, VEX_Vroundsd_xmm_xmm_xmmm64_imm8, VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8];
    pub const COMPARE: Floats = [VEX_Vcmpss_xmm_xmm_xmmm32_imm8, VEX_Vcmpsd_xmm_xmm_xmmm64_imm8, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8];
    /// `first += second * third`
    pub const FMA_231: Floats = [VEX_Vfmadd231ss_xmm_xmm_xmmm32, VEX_Vfmadd231sd_xmm_xmm_xmmm64, VEX_Vfmadd231ps_ymm_ymm_ymmm256, VEX_Vfmadd231pd_ymm_ymm_ymmm256];
    /// `first = first * second + third`
    pub const FMA_213: Floats = [VEX_Vfmadd213ss_xmm_xmm_xmmm32, VEX_Vfmadd213sd_xmm_xmm_xmmm64, VEX_Vfmadd213ps_ymm_ymm_ymmm256, VEX_Vfmadd213pd_ymm_ymm_ymmm256];
}
use table::*;

fn float(codes: Floats, ty: Type) -> Code {
    codes[2 * usize::from(ty.is_vector()) + usize::from(ty.dtype == F64)]
}

/// The loads of four and of eight narrow elements.
fn widening_loads(narrow: DType) -> [Code; 2] {
    match (narrow.class(), narrow.size()) {
        (Float, _) => [VEX_Vcvtph2ps_xmm_xmmm64, VEX_Vcvtph2ps_ymm_xmmm128],
        (Signed, 1) => [VEX_Vpmovsxbd_xmm_xmmm32, VEX_Vpmovsxbd_ymm_xmmm64],
        (Signed, _) => [VEX_Vpmovsxwd_xmm_xmmm64, VEX_Vpmovsxwd_ymm_xmmm128],
        (_, 1) => [VEX_Vpmovzxbd_xmm_xmmm32, VEX_Vpmovzxbd_ymm_xmmm64],
        _ => [VEX_Vpmovzxwd_xmm_xmmm64, VEX_Vpmovzxwd_ymm_xmmm128],
    }
}

impl Emitter<'_> {
    fn is_in_register(&self, value: Value) -> bool {
        matches!(self.allocation.location(value), Some(Location::Register(_)))
    }

    /// Like [`Self::operand`], for a value that may be a load. It may use `rax` and `rdx`.
    fn source(&mut self, value: Value) -> Operand {
        match self.allocation.fused(value) {
            Some(Fused::Load(access, [base, index])) => {
                self.address(access, self.function.ty(value).dtype.size(), base, index)
            }
            _ => self.operand(value),
        }
    }

    fn binary(&mut self, code: Code, to: Register, [mut a, mut b]: [Value; 2], commutes: bool) {
        // A chain of values that all live in the frame must not wait for each to come back from there.
        let spilled = self.spilled.take();
        if commutes && spilled != Some(a) && (!self.is_in_register(a) || spilled == Some(b)) {
            (a, b) = (b, a);
        }
        let (a, b) =
            (if spilled == Some(a) { YMM14 } else { self.in_register(a, YMM14) }, self.source(b));
        self.asm.op(code, &[to.into(), a.into(), b]);
    }

    /// Packs the low halves of four 64-bit lanes into the low half of `ymm15`, and zeroes the rest.
    fn narrow(&mut self, value: Value) -> Register {
        let source = self.in_register(value, YMM15);
        self.asm
            .op(VEX_Vpshufd_ymm_ymmm256_imm8, &[YMM15.into(), source.into(), Immediate(0b10_00)]);
        self.asm.op(VEX_Vpermq_ymm_ymmm256_imm8, &[YMM15.into(), YMM15.into(), Immediate(0b10_00)]);
        self.asm.op(VEX_Vmovups_xmm_xmmm128, &[YMM15.into(), YMM15.into()]);
        YMM15
    }

    /// A mask with lanes as wide as those of `ty`, in its own register or in `ymm15`.
    fn mask_for(&mut self, ty: Type, mask: Value) -> Register {
        if ty.is_vector() {
            return if ty.is_half(self.function.unit) {
                self.narrow(mask)
            } else {
                self.in_register(mask, YMM15)
            };
        }
        match self.allocation.fused(mask) {
            Some(Fused::Comparison(prim, operands)) => self.float_compare(YMM15, prim, &operands),
            _ => self.spread_bool(YMM15, mask),
        }
        YMM15
    }

    /// Fills the low 64 bits with a scalar `bool`.
    fn spread_bool(&mut self, to: Register, value: Value) {
        self.copy(Location::Register(RAX), self.location(value), Class::General);
        self.asm.op(Neg_rm64, &[RAX.into()]);
        self.asm.op(VEX_Vmovq_xmm_rm64, &[to.into(), RAX.into()]);
    }

    /// Where one side is zero it only masks the other: a blend takes three steps on recent Intel cores.
    fn blend(&mut self, to: Register, ty: Type, [test, then, otherwise]: [Value; 3]) {
        let mask = self.mask_for(ty, test);
        let masked = match [then, otherwise].map(|value| self.function.is_zero(value)) {
            [_, true] => Some((VEX_Vandps_ymm_ymm_ymmm256, then)),
            [true, _] => Some((VEX_Vandnps_ymm_ymm_ymmm256, otherwise)),
            _ => None,
        };
        if let Some((code, kept)) = masked {
            return self.asm.op(code, &[to.into(), mask.into(), self.operand(kept)]);
        }
        let otherwise = self.in_register(otherwise, YMM14);
        self.asm.op(
            VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
            &[to.into(), otherwise.into(), self.operand(then), mask.into()],
        );
    }

    pub(super) fn float_compare(&mut self, to: Register, prim: Prim, args: &[Value]) {
        let predicate = match prim {
            Prim::Eq => 0,
            Prim::Lt => 1,
            Prim::Le => 2,
            _ => 4,
        };
        let (code, a) =
            (float(COMPARE, self.function.ty(args[0])), self.in_register(args[0], YMM14));
        self.asm.op(code, &[to.into(), a.into(), self.operand(args[1]), Immediate(predicate)]);
    }

    pub(super) fn vector_store(
        &mut self,
        access: Access,
        address: Operand,
        value: Value,
        mask: Option<Value>,
    ) {
        let (ty, mut source) = (self.function.ty(value), self.in_register(value, YMM14));
        if let Some(mask) = mask {
            let code =
                self.sized([VEX_Vmaskmovps_m256_ymm_ymm, VEX_Vmaskmovpd_m256_ymm_ymm], value);
            let mask = self.mask_for(ty, mask);
            return self.asm.op(code, &[address, mask.into(), source.into()]);
        }
        if access.narrow == Some(F16) {
            let code =
                [VEX_Vcvtps2ph_xmmm64_xmm_imm8, VEX_Vcvtps2ph_xmmm128_ymm_imm8][ty.lanes / 8];
            return self.asm.op(code, &[address, source.into(), Immediate(0)]);
        }
        if let Some(narrow) = access.narrow {
            // The lanes fit, so packing with saturation changes nothing.
            let [to_words, to_bytes] = match narrow.is_signed() {
                true => [VEX_Vpackssdw_xmm_xmm_xmmm128, VEX_Vpacksswb_xmm_xmm_xmmm128],
                false => [VEX_Vpackusdw_xmm_xmm_xmmm128, VEX_Vpackuswb_xmm_xmm_xmmm128],
            };
            self.asm.op(
                VEX_Vextracti128_xmmm128_ymm_imm8,
                &[YMM15.into(), source.into(), Immediate(1)],
            );
            self.asm.op(to_words, &[YMM15.into(), source.into(), YMM15.into()]);
            if narrow.size() == 1 {
                self.asm.op(to_bytes, &[YMM15.into(); 3]);
            }
            source = YMM15;
        }
        let code = match access.element_size(ty) * ty.lanes {
            4 => VEX_Vmovss_m32_xmm,
            8 => VEX_Vmovsd_m64_xmm,
            16 => VEX_Vmovups_xmmm128_xmm,
            _ if access.streams => VEX_Vmovntps_m256_ymm,
            _ => VEX_Vmovups_ymmm256_ymm,
        };
        self.asm.op(code, &[address, source.into()]);
    }

    pub(super) fn load(&mut self, to: Register, value: Value, access: Access, args: &[Value]) {
        let ty = self.function.ty(value);
        let address = self.address(access, access.element_size(ty), args[0], args[1]);
        if let Some(&mask) = args.get(2) {
            let code =
                self.sized([VEX_Vmaskmovps_ymm_ymm_m256, VEX_Vmaskmovpd_ymm_ymm_m256], value);
            let mask = self.mask_for(ty, mask);
            return self.asm.op(code, &[to.into(), mask.into(), address]);
        }
        let code = match (access.narrow, access.element_size(ty) * ty.lanes) {
            (Some(narrow), _) => widening_loads(narrow)[ty.lanes / 8],
            (_, 4) => VEX_Vmovss_xmm_m32,
            (_, 8) => VEX_Vmovsd_xmm_m64,
            (_, 16) => VEX_Vmovups_xmm_xmmm128,
            _ => VEX_Vmovups_ymm_ymmm256,
        };
        self.asm.op(code, &[to.into(), address]);
    }

    pub(super) fn vector_operation(
        &mut self,
        to: Register,
        value: Value,
        op: Op,
        args: &[Value],
    ) -> Register {
        let ty = self.function.ty(value);
        let from = args.first().map_or(ty, |&first| self.function.ty(first));
        match op {
            Op::Prim(prim) if prim.is_comparison() => {
                match prim {
                    _ if from.dtype.is_float() => self.float_compare(to, prim, args),
                    Prim::Eq => self.binary(
                        self.sized(
                            [VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256],
                            args[0],
                        ),
                        to,
                        [args[0], args[1]],
                        true,
                    ),
                    _ => self.binary(
                        self.sized(
                            [VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256],
                            args[0],
                        ),
                        to,
                        [args[1], args[0]],
                        false,
                    ),
                }
                if from.is_half(self.function.unit) {
                    self.asm.op(VEX_Vpmovsxdq_ymm_xmmm128, &[to.into(), to.into()]);
                }
            }
            Op::Prim(prim) => self.vector_prim(to, prim, args),
            Op::Lesser | Op::Greater => {
                let codes = match ty.dtype {
                    I32 => [VEX_Vpminsd_ymm_ymm_ymmm256, VEX_Vpmaxsd_ymm_ymm_ymmm256],
                    U32 => [VEX_Vpminud_ymm_ymm_ymmm256, VEX_Vpmaxud_ymm_ymm_ymmm256],
                    _ => [float(MIN, ty), float(MAX, ty)],
                };
                self.binary(codes[usize::from(op == Op::Greater)], to, [args[0], args[1]], false);
            }
            Op::MulHalves => {
                let code = if ty.dtype.is_signed() {
                    VEX_Vpmuldq_ymm_ymm_ymmm256
                } else {
                    VEX_Vpmuludq_ymm_ymm_ymmm256
                };
                self.binary(code, to, [args[0], args[1]], true);
            }
            Op::Fma => return self.fma(to, ty, [args[0], args[1], args[2]]),
            Op::Select => self.blend(to, ty, [args[0], args[1], args[2]]),
            Op::Convert => return self.convert(to, from, ty, args[0]),
            Op::Bitcast => self.asm.op(
                self.sized([VEX_Vmovd_xmm_rm32, VEX_Vmovq_xmm_rm64], value),
                &[to.into(), self.operand(args[0])],
            ),
            Op::First => return self.in_register(args[0], to),
            Op::Splat => {
                let mut source = to.into();
                match (ty.dtype, self.allocation.location(args[0])) {
                    (Bool, _) => self.spread_bool(to, args[0]),
                    (_, Some(Location::Register(register))) if !is_vector(register) => {
                        self.asm.op(VEX_Vmovq_xmm_rm64, &[to.into(), register.into()])
                    }
                    _ => source = self.source(args[0]),
                }
                self.asm.op(
                    self.sized([VEX_Vpbroadcastd_ymm_xmmm32, VEX_Vpbroadcastq_ymm_xmmm64], value),
                    &[to.into(), source],
                );
            }
            Op::Iota(_) => self.copy(
                Location::Register(to),
                Location::Pool(self.allocation.tables[value]),
                Class::Vector,
            ),
            Op::Swap(bit) => {
                let (code, pattern) = match bit * ty.lane_bytes(self.function.unit) {
                    16 => (VEX_Vpermq_ymm_ymmm256_imm8, 0b01_00_11_10),
                    8 => (VEX_Vpshufd_ymm_ymmm256_imm8, 0b01_00_11_10),
                    _ => (VEX_Vpshufd_ymm_ymmm256_imm8, 0b10_11_00_01),
                };
                self.asm.op(code, &[to.into(), self.operand(args[0]), Immediate(pattern)]);
            }
            Op::Blend(lane) => {
                let pattern = if ty.lane_bytes(self.function.unit) == 8 {
                    3 << (2 * lane)
                } else {
                    1 << lane
                };
                let first = self.in_register(args[0], YMM14);
                self.asm.op(
                    VEX_Vpblendd_ymm_ymm_ymmm256_imm8,
                    &[to.into(), first.into(), self.operand(args[1]), Immediate(pattern)],
                );
            }
            Op::Half(half) => {
                let mut source = self.in_register(args[0], to);
                if half == 1 {
                    self.asm.op(
                        VEX_Vextracti128_xmmm128_ymm_imm8,
                        &[to.into(), source.into(), Immediate(1)],
                    );
                    source = to;
                }
                if ty.dtype != Bool {
                    return source;
                }
                self.asm.op(VEX_Vpmovsxdq_ymm_xmmm128, &[to.into(), source.into()]);
            }
            Op::Alternate(part) if ty.dtype == F32 => {
                let (first, pattern) =
                    (self.in_register(args[0], YMM14), [0b10_00_10_00, 0b11_01_11_01][part]);
                self.asm.op(
                    VEX_Vshufps_ymm_ymm_ymmm256_imm8,
                    &[to.into(), first.into(), self.operand(args[1]), Immediate(pattern)],
                );
            }
            Op::Alternate(half) | Op::Interleave(half) => {
                let codes = [
                    [VEX_Vunpcklps_ymm_ymm_ymmm256, VEX_Vunpcklpd_ymm_ymm_ymmm256],
                    [VEX_Vunpckhps_ymm_ymm_ymmm256, VEX_Vunpckhpd_ymm_ymm_ymmm256],
                ];
                self.binary(self.sized(codes[half], value), to, [args[0], args[1]], false);
            }
            Op::SwapMiddle => self.asm.op(
                VEX_Vpermpd_ymm_ymmm256_imm8,
                &[to.into(), self.operand(args[0]), Immediate(0b11_01_10_00)],
            ),
            Op::RoundToF16 => {
                let source = self.in_register(args[0], YMM14);
                self.asm
                    .op(VEX_Vcvtps2ph_xmmm128_ymm_imm8, &[to.into(), source.into(), Immediate(0)]);
                self.asm.op(VEX_Vcvtph2ps_ymm_xmmm128, &[to.into(), to.into()]);
            }
            Op::Pick { offset, stride } => {
                let address = |this: &mut Self, offset| {
                    this.address(
                        Access { offset, narrow: Some(U8), streams: false },
                        1,
                        args[0],
                        args[1],
                    )
                };
                let low = address(self, offset);
                self.asm.op(VEX_Vmovups_xmm_xmmm128, &[to.into(), low]);
                let high = address(self, offset + super::allocate::second_load(stride) as i32);
                self.asm.op(
                    VEX_Vinserti128_ymm_ymm_xmmm128_imm8,
                    &[to.into(), to.into(), high, Immediate(1)],
                );
                let pattern = Location::Pool(self.allocation.tables[value]);
                self.asm.op(VEX_Vpshufb_ymm_ymm_ymmm256, &[to.into(), to.into(), pattern.into()]);
            }
            Op::Load(access) => self.load(to, value, access, args),
            Op::Any
            | Op::LaneBits
            | Op::LowestBit
            | Op::Stack(_)
            | Op::Call
            | Op::Fence
            | Op::Prefetch { .. } => {
                unreachable!("{op:?} gives a scalar integer")
            }
        }
        to
    }

    fn vector_prim(&mut self, to: Register, prim: Prim, args: &[Value]) {
        let (a, ty) = (args[0], self.function.ty(args[0]));
        let code = match (prim, ty.dtype.is_float()) {
            (Prim::And, _) => VEX_Vandps_ymm_ymm_ymmm256,
            (Prim::Or, _) => VEX_Vorps_ymm_ymm_ymmm256,
            (Prim::Xor, _) => VEX_Vxorps_ymm_ymm_ymmm256,
            (Prim::Add, true) => float(ADD, ty),
            (Prim::Sub, true) => float(SUB, ty),
            (Prim::Mul, true) => float(MUL, ty),
            (Prim::Div, true) => float(DIV, ty),
            (Prim::Add, false) => {
                self.sized([VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256], a)
            }
            (Prim::Sub, false) => {
                self.sized([VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256], a)
            }
            (Prim::Mul, false) => VEX_Vpmulld_ymm_ymm_ymmm256,
            (Prim::Shl | Prim::Shr, _) if self.function.integer(args[1]).is_none() => {
                let code = match prim {
                    Prim::Shl => {
                        self.sized([VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256], a)
                    }
                    _ if ty.dtype.is_signed() => VEX_Vpsravd_ymm_ymm_ymmm256,
                    _ => self.sized([VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256], a),
                };
                return self.binary(code, to, [a, args[1]], false);
            }
            (Prim::Shl, _) => self.sized([VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8], a),
            (Prim::Shr, _) if ty.dtype.is_signed() => VEX_Vpsrad_ymm_ymm_imm8,
            (Prim::Shr, _) => self.sized([VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8], a),
            (Prim::Sqrt, _) => float(SQRT, ty),
            _ => float(ROUND, ty),
        };
        let immediate = match prim {
            Prim::Shl | Prim::Shr => self.function.integer(args[1]),
            Prim::Sqrt => None,
            // The rounding mode, with the bit that silences the inexact flag.
            Prim::Round => Some(8),
            Prim::Floor => Some(9),
            Prim::Ceil => Some(10),
            Prim::Trunc => Some(11),
            _ => {
                return self.binary(code, to, [a, args[1]], !matches!(prim, Prim::Sub | Prim::Div));
            }
        };
        // The scalar forms have one more operand, for the upper lanes.
        let source = self.in_register(a, YMM14).into();
        let sources = std::iter::repeat_n(source, if ty.is_vector() { 1 } else { 2 });
        let operands: Vec<_> =
            [to.into()].into_iter().chain(sources).chain(immediate.map(Immediate)).collect();
        self.asm.op(code, &operands);
    }

    fn fma(&mut self, to: Register, ty: Type, [mut a, mut b, c]: [Value; 3]) -> Register {
        let holds =
            |this: &Self, value| this.allocation.location(value) == Some(Location::Register(to));
        if holds(self, b) || !holds(self, a) && !self.is_in_register(a) {
            (a, b) = (b, a);
        }
        if holds(self, a) && !holds(self, c) {
            let b = self.in_register(b, YMM15);
            self.asm.op(float(FMA_213, ty), &[to.into(), b.into(), self.operand(c)]);
        } else {
            self.copy(Location::Register(to), self.location(c), Class::Vector);
            let (a, b) = (self.in_register(a, YMM15), self.source(b));
            self.asm.op(float(FMA_231, ty), &[to.into(), a.into(), b]);
        }
        to
    }

    fn convert(&mut self, to: Register, from: Type, ty: Type, source: Value) -> Register {
        if !ty.is_vector() {
            let code = match (from.dtype, ty.dtype) {
                (F32, _) => VEX_Vcvtss2sd_xmm_xmm_xmmm32,
                (F64, _) => VEX_Vcvtsd2ss_xmm_xmm_xmmm64,
                (_, F32) => {
                    self.sized([VEX_Vcvtsi2ss_xmm_xmm_rm32, VEX_Vcvtsi2ss_xmm_xmm_rm64], source)
                }
                _ => self.sized([VEX_Vcvtsi2sd_xmm_xmm_rm32, VEX_Vcvtsi2sd_xmm_xmm_rm64], source),
            };
            self.asm.op(VEX_Vxorps_xmm_xmm_xmmm128, &[YMM15.into(); 3]);
            self.asm.op(code, &[to.into(), YMM15.into(), self.operand(source)]);
            return to;
        }
        let code = match (from.dtype, ty.dtype) {
            (F32, F64) => VEX_Vcvtps2pd_ymm_xmmm128,
            (F64, F32) => VEX_Vcvtpd2ps_xmm_ymmm256,
            (F32, _) => VEX_Vcvttps2dq_ymm_ymmm256,
            (F64, _) => VEX_Vcvttpd2dq_xmm_ymmm256,
            (_, F32) => VEX_Vcvtdq2ps_ymm_ymmm256,
            (_, F64) => VEX_Vcvtdq2pd_ymm_xmmm128,
            (I32, _) => VEX_Vpmovsxdq_ymm_xmmm128,
            (U32, _) => VEX_Vpmovzxdq_ymm_xmmm128,
            _ => return self.narrow(source),
        };
        self.asm.op(code, &[to.into(), self.operand(source)]);
        to
    }
}
