//! Translates single operations.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, types};

use super::Translator;
use crate::backend::cpu::machine::{Access, Op, Type, Value};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// Lowering has proven or checked every address. None is promised to be aligned.
const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

pub(super) fn type_of(ty: Type) -> ir::Type {
    let lane = match ty.dtype {
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        DType::I64 | DType::U64 => types::I64,
        DType::Bool if ty.lanes == 1 => types::I8,
        DType::Bool if ty.lanes == 2 => types::I64,
        _ => types::I32,
    };
    if ty.is_vector() { lane.by(16 / lane.bytes()).expect("the vector type exists") } else { lane }
}

fn integer(bytes: usize) -> ir::Type {
    ir::Type::int_with_byte_size(bytes as u16).expect("the integer type exists")
}

/// A whole vector of integers of this size.
fn integers(bytes: usize) -> ir::Type {
    integer(bytes).by(16 / bytes as u32).expect("the vector type exists")
}

impl Translator<'_> {
    pub(super) fn constant(&mut self, value: Value) -> ir::Value {
        let (ty, scalar) = (
            self.source.ty(value),
            self.source.constant(value).expect("a value is defined before its use"),
        );
        match scalar {
            _ if ty.is_vector() => self.vector(ty, |_| scalar),
            Scalar::F32(value) => self.b.ins().f32const(Ieee32::with_float(value)),
            Scalar::F64(value) => self.b.ins().f64const(Ieee64::with_float(value)),
            _ => self.b.ins().iconst(type_of(ty), scalar.to_bits() as i64),
        }
    }

    fn vector(&mut self, ty: Type, lane: impl Fn(usize) -> Scalar) -> ir::Value {
        let handle = self.b.func.dfg.constants.insert(self.source.vector_image(ty, lane).into());
        self.b.ins().vconst(type_of(ty), handle)
    }

    fn recast(&mut self, value: ir::Value, to: ir::Type) -> ir::Value {
        if self.b.func.dfg.value_type(value) == to {
            return value;
        }
        self.b.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    /// Rearranges bytes: byte `n` of the result is byte `source(n)`.
    fn permute(
        &mut self,
        value: ir::Value,
        to: ir::Type,
        source: impl Fn(usize) -> usize,
    ) -> ir::Value {
        self.shuffle([value; 2], to, |at| source(at) % 16)
    }

    /// Likewise for two vectors, whose bytes are counted on.
    fn shuffle(
        &mut self,
        values: [ir::Value; 2],
        to: ir::Type,
        source: impl Fn(usize) -> usize,
    ) -> ir::Value {
        let pattern: Vec<_> = (0..16).map(|at| source(at) as u8).collect();
        let (pattern, [a, b]) = (
            self.b.func.dfg.immediates.push(pattern.into()),
            values.map(|value| self.recast(value, types::I8X16)),
        );
        let shuffled = self.b.ins().shuffle(a, b, pattern);
        self.recast(shuffled, to)
    }

    /// The low halves of two 64-bit lanes, as the first two 32-bit lanes.
    fn narrow(&mut self, value: ir::Value) -> ir::Value {
        self.permute(value, types::I32X4, |at| at / 4 * 8 + at % 4)
    }

    fn address(&mut self, base: Value, index: Value, size: usize) -> ir::Value {
        let base = self.get(base);
        if self.source.integer(index) == Some(0) {
            return base;
        }
        let index = self.get(index);
        let bytes = self.b.ins().ishl_imm_u(index, i64::from(size.ilog2()));
        self.b.ins().iadd(base, bytes)
    }

    fn load(&mut self, access: Access, ty: Type, args: &[Value]) -> ir::Value {
        let size = access.element_size(ty);
        let (address, offset) = (self.address(args[0], args[1], size), access.offset);
        let bytes = size * ty.lanes;
        if bytes == 16 || access.narrow.is_none() && !ty.is_vector() {
            return self.b.ins().load(type_of(ty), MEMORY, address, offset);
        }
        let mut value = self.b.ins().load(integer(bytes), MEMORY, address, offset);
        let is_signed = access.narrow.is_some_and(DType::is_signed);
        match (ty.is_vector(), is_signed) {
            (false, true) => return self.b.ins().sextend(types::I32, value),
            (false, false) => return self.b.ins().uextend(types::I32, value),
            _ if bytes < 8 => value = self.b.ins().uextend(types::I64, value),
            _ => {}
        }
        value = self.b.ins().scalar_to_vector(types::I64X2, value);
        value = self.recast(value, integers(size));
        for _ in size.ilog2()..2 {
            value = if is_signed {
                self.b.ins().swiden_low(value)
            } else {
                self.b.ins().uwiden_low(value)
            };
        }
        self.recast(value, type_of(ty))
    }

    pub(super) fn store(&mut self, access: Access, args: &[Value]) {
        let ty = self.source.ty(args[0]);
        let size = access.element_size(ty);
        let (mut value, address) = (self.get(args[0]), self.address(args[1], args[2], size));
        if access.narrow.is_some() && !ty.is_vector() {
            value = self.b.ins().ireduce(integer(size), value);
        }
        if ty.is_vector() && size * ty.lanes < 16 {
            if let Some(narrow) = access.narrow {
                // Once the lanes are extended as signed ones, packing with saturation changes nothing.
                if !narrow.is_signed() {
                    let spare = i64::from(32 - narrow.bits());
                    value = self.b.ins().ishl_imm_u(value, spare);
                    value = self.b.ins().sshr_imm_u(value, spare);
                }
                for _ in size.ilog2()..2 {
                    value = self.b.ins().snarrow(value, value);
                }
            }
            value = self.recast(value, integers(size * ty.lanes));
            value = self.b.ins().extractlane(value, 0);
        }
        self.b.ins().store(MEMORY, value, address, access.offset);
    }

    pub(super) fn operation(&mut self, op: Op, ty: Type, operands: &[Value]) -> ir::Value {
        if let Op::Load(access) = op {
            return self.load(access, ty, operands);
        }
        let args: smallvec::SmallVec<[ir::Value; 5]> =
            operands.iter().map(|&operand| self.get(operand)).collect();
        let (native, from) =
            (type_of(ty), operands.first().map_or(ty, |&first| self.source.ty(first)));
        match op {
            Op::Prim(prim) if prim.is_comparison() => self.compare(prim, from, args[0], args[1]),
            Op::Prim(prim) => self.prim(prim, ty.dtype, args[0], args[args.len() - 1]),
            Op::Lesser | Op::Greater => self.extremum(op == Op::Lesser, ty, args[0], args[1]),
            Op::MulHalves => self.b.ins().imul(args[0], args[1]),
            Op::Fma => self.b.ins().fma(args[0], args[1], args[2]),
            Op::Select if ty.is_vector() => {
                let mask =
                    if ty.is_half(self.source.unit) { self.narrow(args[0]) } else { args[0] };
                let mask = self.recast(mask, native);
                self.b.ins().bitselect(mask, args[1], args[2])
            }
            Op::Select => self.b.ins().select(args[0], args[1], args[2]),
            Op::Convert => self.convert(from, ty, args[0]),
            Op::Bitcast => self.recast(args[0], native),
            Op::Splat => {
                let lane = if ty.dtype == DType::Bool {
                    self.b.ins().bmask(native.lane_type(), args[0])
                } else {
                    args[0]
                };
                self.b.ins().splat(native, lane)
            }
            Op::Iota(step) => {
                self.vector(ty, |lane| Scalar::from_int(ty.dtype, lane as i128 * i128::from(step)))
            }
            Op::Swap(bit) => {
                self.permute(args[0], native, |at| at ^ (bit * native.lane_type().bytes() as usize))
            }
            Op::Alternate(part) => {
                let size = ty.dtype.size();
                self.shuffle([args[0], args[1]], native, |at| {
                    (at / size * 2 + part) * size + at % size
                })
            }
            Op::Interleave(half) => {
                let size = ty.dtype.size();
                self.shuffle([args[0], args[1]], native, |at| {
                    at / size % 2 * 16 + half * 8 + at / size / 2 * size + at % size
                })
            }
            Op::SwapMiddle => args[0],
            Op::First => {
                let lane = self.b.ins().extractlane(args[0], 0);
                if ty.dtype == DType::Bool {
                    self.b.ins().icmp_imm_s(IntCC::NotEqual, lane, 0)
                } else {
                    lane
                }
            }
            Op::LowestBit => self.b.ins().ctz(args[0]),
            Op::Any => self.b.ins().vany_true(args[0]),
            Op::Stack(offset) => self.b.ins().stack_addr(types::I64, self.frame, offset as i32),
            Op::Call => {
                let signature = self.b.import_signature(super::signature(
                    self.isa,
                    args[1..].iter().map(|_| Type::WORD),
                    ty,
                ));
                let call = self.b.ins().call_indirect(signature, args[0], &args[1..]);
                self.b.inst_results(call)[0]
            }
            Op::Load(_) => unreachable!("handled above"),
            Op::RoundToF16
            | Op::LaneBits
            | Op::Blend(_)
            | Op::Half(_)
            | Op::Pick { .. }
            | Op::Fence
            | Op::Prefetch { .. } => {
                unreachable!("its unit does not offer {op:?}")
            }
        }
    }

    /// Without AVX, Cranelift folds a load into a comparison of vectors, which faults unless the address
    /// is aligned. A cast there and back costs no instruction, and keeps the load apart.
    fn compare_floats(
        &mut self,
        condition: FloatCC,
        ty: Type,
        a: ir::Value,
        b: ir::Value,
    ) -> ir::Value {
        let [a, b] = [a, b].map(|operand| {
            let operand_type = self.b.func.dfg.value_type(operand);
            let bits = self
                .recast(operand, if ty.is_vector() { operand_type.as_int() } else { operand_type });
            self.recast(bits, operand_type)
        });
        self.b.ins().fcmp(condition, a, b)
    }

    fn compare(&mut self, prim: Prim, ty: Type, a: ir::Value, b: ir::Value) -> ir::Value {
        let (float, signed) = match prim {
            Prim::Eq => (FloatCC::Equal, IntCC::Equal),
            Prim::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            Prim::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
            _ => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
        };
        let test = match ty.dtype {
            DType::F32 | DType::F64 => self.compare_floats(float, ty, a, b),
            dtype => {
                self.b.ins().icmp(if dtype.is_signed() { signed } else { signed.unsigned() }, a, b)
            }
        };
        if ty.is_half(self.source.unit) { self.b.ins().swiden_low(test) } else { test }
    }

    /// Cranelift turns these patterns into single instructions.
    fn extremum(&mut self, least: bool, ty: Type, a: ir::Value, b: ir::Value) -> ir::Value {
        match (ty.dtype, least) {
            (DType::I32, true) => self.b.ins().smin(a, b),
            (DType::I32, false) => self.b.ins().smax(a, b),
            (DType::U32, true) => self.b.ins().umin(a, b),
            (DType::U32, false) => self.b.ins().umax(a, b),
            _ => {
                let (low, high) = if least { (a, b) } else { (b, a) };
                let test = self.compare_floats(FloatCC::LessThan, ty, low, high);
                if !ty.is_vector() {
                    return self.b.ins().select(test, a, b);
                }
                let mask = self.recast(test, type_of(ty));
                self.b.ins().bitselect(mask, a, b)
            }
        }
    }

    fn prim(&mut self, prim: Prim, dtype: DType, a: ir::Value, b: ir::Value) -> ir::Value {
        let (ins, float, signed) = (self.b.ins(), dtype.is_float(), dtype.is_signed());
        match prim {
            Prim::Add if float => ins.fadd(a, b),
            Prim::Sub if float => ins.fsub(a, b),
            Prim::Mul if float => ins.fmul(a, b),
            Prim::Div if float => ins.fdiv(a, b),
            Prim::Add => ins.iadd(a, b),
            Prim::Sub => ins.isub(a, b),
            Prim::Mul => ins.imul(a, b),
            Prim::Div if signed => ins.sdiv(a, b),
            Prim::Div => ins.udiv(a, b),
            Prim::Rem if signed => ins.srem(a, b),
            Prim::Rem => ins.urem(a, b),
            Prim::And => ins.band(a, b),
            Prim::Or => ins.bor(a, b),
            Prim::Xor => ins.bxor(a, b),
            Prim::Shl => ins.ishl(a, b),
            Prim::Shr if signed => ins.sshr(a, b),
            Prim::Shr => ins.ushr(a, b),
            Prim::Sqrt => ins.sqrt(a),
            Prim::Floor => ins.floor(a),
            Prim::Ceil => ins.ceil(a),
            Prim::Trunc => ins.trunc(a),
            Prim::Round => ins.nearest(a),
            _ => unreachable!("{prim} is not a machine operation"),
        }
    }

    fn convert(&mut self, from: Type, to: Type, value: ir::Value) -> ir::Value {
        let (wanted, widens) = (type_of(to), to.dtype.size() > from.dtype.size());
        let same_size = from.dtype.size() == to.dtype.size();
        let ins = self.b.ins();
        match (from.dtype.is_float(), to.dtype.is_float(), to.is_vector()) {
            (true, true, false) if widens => ins.fpromote(wanted, value),
            (true, true, false) => ins.fdemote(wanted, value),
            (true, true, true) if widens => ins.fvpromote_low(value),
            (true, true, true) => ins.fvdemote(value),
            (true, false, true) if !same_size => {
                // Cranelift has this conversion only as one pattern of three instructions.
                let wide = ins.fcvt_to_sint_sat(types::I64X2, value);
                let zero = self.vector(from.with(DType::I64), |_| Scalar::I64(0));
                self.b.ins().snarrow(wide, zero)
            }
            (true, false, _) => ins.fcvt_to_sint_sat(wanted, value),
            (false, true, true) if !same_size => {
                let wide = ins.swiden_low(value);
                self.b.ins().fcvt_from_sint(wanted, wide)
            }
            (false, true, _) => ins.fcvt_from_sint(wanted, value),
            (false, false, _) if same_size => value,
            (false, false, false) if !widens => ins.ireduce(wanted, value),
            (false, false, true) if !widens => self.narrow(value),
            (false, false, false) if from.dtype.is_signed() => ins.sextend(wanted, value),
            (false, false, false) => ins.uextend(wanted, value),
            (false, false, true) if from.dtype.is_signed() => ins.swiden_low(value),
            (false, false, true) => ins.uwiden_low(value),
        }
    }
}
