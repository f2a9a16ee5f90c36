//! Encodes instructions through `iced-x86`, and patches jumps.

use std::fmt::Write;
use std::sync::LazyLock;

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};

use super::allocate::Location;
use crate::error::{Error, Result, error};

/// Intel's Skylake and its descendants cache no decoded code around a jump that crosses or ends at a
/// boundary of 32 bytes, so a loop with one is decoded anew in each iteration.
static HAS_JUMP_ERRATUM: LazyLock<bool> = LazyLock::new(|| {
    let signature = std::arch::x86_64::__cpuid(1).eax;
    let (family, model) = (signature >> 8 & 0xf, signature >> 12 & 0xf0 | signature >> 4 & 0xf);
    family == 6 && matches!(model, 0x4e | 0x55 | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6)
});

/// A register is given by its widest name. Each instruction narrows it as it needs.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Register),
    Immediate(i64),
    Memory { base: Register, index: Register, scale: usize, offset: i64 },
}

pub(super) fn memory(base: Register, offset: i64) -> Operand {
    Operand::Memory { base, index: Register::None, scale: 1, offset }
}

pub(super) fn is_vector(register: Register) -> bool {
    register >= Register::YMM0
}

impl From<Register> for Operand {
    fn from(register: Register) -> Operand {
        Operand::Register(register)
    }
}

impl From<Location> for Operand {
    fn from(location: Location) -> Operand {
        match location {
            Location::Register(register) => Operand::Register(register),
            Location::Frame(offset) => memory(Register::RSP, offset as i64),
            Location::Pool(offset) => memory(Register::RIP, offset as i64),
            Location::Immediate { value, .. } => Operand::Immediate(value.into()),
        }
    }
}

pub(super) struct Assembler {
    encoder: Encoder,
    len: usize,
    /// For each forward jump: where it ends, and where it lands.
    patches: Vec<(usize, usize)>,
    error: Option<Error>,
    /// The name of the latest instruction, kept for its capacity.
    name: String,
    /// The latest instruction and its start, if it is a comparison that a jump would fuse with.
    comparison: Option<(Instruction, usize)>,
}

impl Assembler {
    /// Starts after `prefix`, which offsets from `rip` count from.
    pub fn new(prefix: Vec<u8>) -> Assembler {
        let (mut encoder, len) = (Encoder::new(64), prefix.len());
        encoder.set_buffer(prefix);
        Assembler {
            encoder,
            len,
            patches: Vec::new(),
            error: None,
            name: String::new(),
            comparison: None,
        }
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        let mut bytes = self.encoder.take_buffer();
        self.error.map_or(Ok(()), Err)?;
        for (end, target) in self.patches {
            bytes[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        Ok(bytes)
    }

    pub fn here(&self) -> usize {
        self.len
    }

    fn encode(&mut self, instruction: &Instruction) {
        match self.encoder.encode(instruction, self.len as u64) {
            Ok(len) => self.len += len,
            Err(cause) => {
                self.error =
                    Some(error!(Internal, "cannot encode {:?}: {cause}", instruction.code()))
            }
        }
    }

    pub fn op(&mut self, code: Code, operands: &[Operand]) {
        let mut instruction = blank(code);
        // A code's name ends with the kinds of its operands, as in `Mov_r32_rm32`. The table that
        // `iced-x86` has of them would take milliseconds to build.
        self.name.clear();
        let _ = write!(self.name, "{code:?}");
        for ((at, &operand), kind) in operands.iter().enumerate().rev().zip(self.name.rsplit('_')) {
            let at = at as u32;
            match operand {
                Operand::Register(register) => {
                    instruction.set_op_kind(at, OpKind::Register);
                    instruction.set_op_register(at, sized(register, kind));
                }
                Operand::Immediate(value) => {
                    let width = match kind {
                        "imm8" => OpKind::Immediate8,
                        _ if self.name.contains("rm64") => OpKind::Immediate32to64,
                        _ => OpKind::Immediate32,
                    };
                    instruction.set_op_kind(at, width);
                    instruction.set_immediate_i64(at, value);
                }
                Operand::Memory { base, index, scale, offset } => {
                    instruction.set_op_kind(at, OpKind::Memory);
                    instruction.set_memory_base(base);
                    instruction.set_memory_index(index);
                    instruction.set_memory_index_scale(scale as u32);
                    instruction.set_memory_displacement64(offset as u64);
                    instruction
                        .set_memory_displ_size(u32::from(offset != 0 || base == Register::RIP));
                }
            }
        }
        let start = self.len;
        self.encode(&instruction);
        self.comparison = (self.name.starts_with("Cmp_") || self.name.starts_with("Test_"))
            .then_some((instruction, start));
    }

    /// Moves a jump that is about to be encoded, with its comparison, off a boundary of 32 bytes.
    fn keep_off_boundary(&mut self) {
        const LONGEST_JUMP: usize = 6;
        let comparison = self.comparison.take();
        let start = comparison.map_or(self.len, |comparison| comparison.1);
        if *HAS_JUMP_ERRATUM && start / 32 != (self.len + LONGEST_JUMP) / 32 {
            let mut bytes = self.encoder.take_buffer();
            bytes.truncate(start);
            self.encoder.set_buffer(bytes);
            self.len = start;
            self.align(32);
            comparison.iter().for_each(|comparison| self.encode(&comparison.0));
        }
    }

    pub fn jump_back(&mut self, code: Code, target: usize) {
        self.keep_off_boundary();
        let mut instruction = blank(code);
        instruction.set_op0_kind(OpKind::NearBranch64);
        instruction.set_near_branch64(target as u64);
        self.encode(&instruction);
    }

    /// Pads with instructions that do nothing, up to a multiple of `bytes`.
    pub fn align(&mut self, bytes: usize) {
        const NOPS: [&[u8]; 8] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        self.comparison = None;
        while !self.len.is_multiple_of(bytes) {
            let nop = NOPS[(bytes - self.len % bytes).min(NOPS.len()) - 1];
            nop.iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.len += nop.len();
        }
    }

    /// A forward jump, to be passed to [`Self::land`].
    pub fn jump(&mut self, code: Code) -> usize {
        self.jump_back(code, 0);
        self.len
    }

    pub fn land(&mut self, jump: usize) {
        self.comparison = None;
        self.patches.push((jump, self.len));
    }
}

fn blank(code: Code) -> Instruction {
    let mut instruction = Instruction::default();
    instruction.set_code(code);
    instruction
}

fn sized(register: Register, kind: &str) -> Register {
    let number =
        register as u32 - if is_vector(register) { Register::YMM0 } else { Register::RAX } as u32;
    match kind {
        "r32" | "rm32" => Register::EAX + number,
        "r16" | "rm16" => Register::AX + number,
        // The four legacy high bytes come between `bl` and `spl`.
        "r8" | "rm8" => Register::AL + (number + if number < 4 { 0 } else { 4 }),
        _ if kind.starts_with("xmm") => Register::XMM0 + number,
        _ => register,
    }
}
