//! Encodes instructions through `iced-x86`, and patches jumps.

use iced_x86::{Code, Encoder, Instruction, OpCodeOperandKind as Kind, OpKind, Register};

use super::allocate::Location;
use crate::error::{Error, Result, error};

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
}

impl Assembler {
    /// Starts after `prefix`, which offsets from `rip` count from.
    pub fn new(prefix: Vec<u8>) -> Assembler {
        let (mut encoder, len) = (Encoder::new(64), prefix.len());
        encoder.set_buffer(prefix);
        Assembler { encoder, len, patches: Vec::new(), error: None }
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
        for (at, (&operand, &kind)) in (0..).zip(operands.iter().zip(code.op_code().op_kinds())) {
            match operand {
                Operand::Register(register) => {
                    instruction.set_op_kind(at, OpKind::Register);
                    instruction.set_op_register(at, sized(register, kind));
                }
                Operand::Immediate(value) => {
                    let width = match kind {
                        Kind::imm8 => OpKind::Immediate8,
                        Kind::imm32 => OpKind::Immediate32,
                        _ => OpKind::Immediate32to64,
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
        self.encode(&instruction);
    }

    pub fn jump_back(&mut self, code: Code, target: usize) {
        let mut instruction = blank(code);
        instruction.set_op0_kind(OpKind::NearBranch64);
        instruction.set_near_branch64(target as u64);
        self.encode(&instruction);
    }

    /// A forward jump, to be passed to [`Self::land`].
    pub fn jump(&mut self, code: Code) -> usize {
        self.jump_back(code, 0);
        self.len
    }

    pub fn land(&mut self, jump: usize) {
        self.patches.push((jump, self.len));
    }
}

fn blank(code: Code) -> Instruction {
    let mut instruction = Instruction::default();
    instruction.set_code(code);
    instruction
}

fn sized(register: Register, kind: Kind) -> Register {
    let number =
        register as u32 - if is_vector(register) { Register::YMM0 } else { Register::RAX } as u32;
    match kind {
        Kind::xmm_reg | Kind::xmm_rm | Kind::xmm_vvvv | Kind::xmm_or_mem => Register::XMM0 + number,
        Kind::r32_reg | Kind::r32_rm | Kind::r32_vvvv | Kind::r32_opcode | Kind::r32_or_mem => {
            Register::EAX + number
        }
        // The four legacy high bytes come between `bl` and `spl`.
        Kind::r8_reg | Kind::r8_or_mem => Register::AL + (number + if number < 4 { 0 } else { 4 }),
        _ => register,
    }
}
