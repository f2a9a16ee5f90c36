//! The wide emitter: machine IR to x86-64 with AVX2, FMA and BMI2, for the System V ABI.
//!
//! | registers | use |
//! |---|---|
//! | `rdi rsi rdx rcx` | parameters; `eax` returns the status |
//! | `rax rdx`, `ymm14 ymm15` | scratch within one operation |
//! | the rest | values: floats and vectors in `ymm`, others in general registers |
//!
//! The frame holds, from `rsp` up: the IR's stack memory, the spill slots, and, in a function
//! that calls, a slot to save each register. Then comes the old `rsp`, since the new one is aligned to 32 bytes.
//! The constants lie just before the code.

mod allocate;
mod assembler;
mod fusion;
mod liveness;
mod scalar;
mod vector;

use iced_x86::Code::*;
use iced_x86::Register::{
    self, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP, YMM14, YMM15,
};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use self::allocate::{Allocation, Location, SLOT};
use self::assembler::{Assembler, Operand, is_vector, memory};
use self::fusion::Fused;
use self::liveness::Class;
use crate::backend::cpu::machine::{Block, Function, Inst, Join, Op, Value};
use crate::error::Result;

const PARAMETERS: [Register; 4] = [RDI, RSI, RDX, RCX];
const CALLEE_SAVED: [Register; 6] = [RBX, R12, R13, R14, R15, RBP];
/// The smallest page of x86-64.
const PAGE: usize = 4096;
const LOOP_ALIGNMENT: usize = 16;

/// Appends the function's constants and code, and returns the length of the constants.
pub(super) fn emit(function: &Function, bytes: &mut Vec<u8>) -> Result<super::Emitted> {
    let allocation = allocate::allocate(function);
    crate::watch::poll()?;
    let emitted =
        super::Emitted { start: allocation.pool.len(), frame_bytes: allocation.frame_bytes };
    let mut emitter = Emitter {
        function,
        asm: Assembler::new(allocation.pool.clone()),
        allocation,
        rare: Vec::new(),
        exits: Vec::new(),
        spilled: None,
    };
    emitter.function();
    bytes.append(&mut emitter.asm.finish()?);
    Ok(emitted)
}

pub(super) fn listing(function: &Function) -> Result<String> {
    let (mut bytes, mut text, mut formatter) = (Vec::new(), String::new(), IntelFormatter::new());
    let start = emit(function, &mut bytes)?.start;
    formatter.options_mut().set_branch_leading_zeros(false);
    for instruction in Decoder::with_ip(64, &bytes[start..], start as u64, DecoderOptions::NONE) {
        text += &format!("{:6X}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
    }
    Ok(text)
}

/// A rare arm, which comes after the function's body.
struct Rare<'a> {
    jump: usize,
    /// Whether a NaN takes the jump too, and must be sent back.
    is_loose: bool,
    arm: &'a Block,
    joins: &'a [Join],
    after: usize,
}

struct Emitter<'a> {
    function: &'a Function,
    allocation: Allocation,
    asm: Assembler,
    rare: Vec<Rare<'a>>,
    /// The jumps to the epilogue that failures share.
    exits: Vec<usize>,
    /// The value that the last operation left in `ymm14`, as well as in the frame.
    spilled: Option<Value>,
}

impl<'a> Emitter<'a> {
    fn function(&mut self) {
        let frame = self.allocation.frame_bytes;
        self.saved().for_each(|register| self.asm.op(Push_r64, &[register.into()]));
        if frame > 0 {
            let frame = frame + SLOT;
            self.asm.op(Mov_r64_rm64, &[RAX.into(), RSP.into()]);
            self.asm.op(And_rm64_imm32, &[RSP.into(), Operand::Immediate(-(SLOT as i64))]);
            for done in (0..frame).step_by(PAGE) {
                self.asm.op(
                    Sub_rm64_imm32,
                    &[RSP.into(), Operand::Immediate((frame - done).min(PAGE) as i64)],
                );
                // Each page is touched in turn, so that the stack's guard page is not jumped over.
                if frame + 2 * SLOT > PAGE {
                    self.asm.op(Mov_rm64_r64, &[memory(RSP, 0), RAX.into()]);
                }
            }
            self.asm.op(Mov_rm64_r64, &[memory(RSP, (frame - SLOT) as i64), RAX.into()]);
        }
        let params = self.function.params.iter().zip(PARAMETERS);
        self.parallel_move(
            params
                .filter_map(|(&param, from)| {
                    Some((
                        self.allocation.location(param)?,
                        Location::Register(from),
                        Class::General,
                    ))
                })
                .collect(),
        );
        for (register, offset) in self.allocation.resident_constants.clone() {
            self.copy(Location::Register(register), Location::Pool(offset), Class::Vector);
        }
        self.block(&self.function.body);
        while let Some(Rare { jump, is_loose, arm, joins, after }) = self.rare.pop() {
            self.asm.land(jump);
            if is_loose {
                self.asm.jump_back(Jp_rel32_64, jump);
            }
            self.block(arm);
            self.join(joins, 0);
            self.asm.jump_back(Jmp_rel32_64, after);
        }
        if !self.exits.is_empty() {
            std::mem::take(&mut self.exits).into_iter().for_each(|jump| self.asm.land(jump));
            self.epilogue();
        }
    }

    fn saved(&self) -> impl DoubleEndedIterator<Item = Register> + use<> {
        CALLEE_SAVED
            .map(|register| self.allocation.used.contains(&register).then_some(register))
            .into_iter()
            .flatten()
    }

    fn epilogue(&mut self) {
        if self.allocation.frame_bytes > 0 {
            self.asm
                .op(Mov_r64_rm64, &[RSP.into(), memory(RSP, self.allocation.frame_bytes as i64)]);
        }
        self.saved().rev().for_each(|register| self.asm.op(Pop_r64, &[register.into()]));
        if self.function.values.values().any(|data| Class::of(data.ty) == Class::Vector) {
            self.asm.op(VEX_Vzeroupper, &[]);
        }
        self.asm.op(Retnq, &[]);
    }

    fn block(&mut self, block: &'a [Inst]) {
        for inst in block {
            if !matches!(inst, Inst::Let { op, .. } if *op != Op::Call) {
                self.spilled = None;
            }
            match inst {
                Inst::Let { value, op: Op::Call, args } => self.call(*value, args),
                Inst::Let { value, op, args } => self.operation(*value, *op, args),
                Inst::Store { access, args } => self.store(*access, args),
                Inst::Loop { joins, tests, body } => self.repeat(joins, tests, body),
                Inst::If { test, rare: true, arms, joins } => {
                    let is_loose = self.compare_loosely(*test);
                    let code = if is_loose { Je_rel32_64 } else { self.condition(*test).jump() };
                    let jump = self.asm.jump(code);
                    self.block(&arms[1]);
                    self.join(joins, 1);
                    self.rare.push(Rare {
                        jump,
                        is_loose,
                        arm: &arms[0],
                        joins,
                        after: self.asm.here(),
                    });
                }
                Inst::If { test, arms, joins, .. } => {
                    let condition = self.condition(*test);
                    let mut skip = self.asm.jump(condition.negated().jump());
                    self.block(&arms[0]);
                    self.join(joins, 0);
                    if !arms[1].is_empty()
                        || joins
                            .iter()
                            .any(|join| self.location(join.value) != self.location(join.from[1]))
                    {
                        let over = self.asm.jump(Jmp_rel32_64);
                        self.asm.land(std::mem::replace(&mut skip, over));
                        self.block(&arms[1]);
                        self.join(joins, 1);
                    }
                    self.asm.land(skip);
                }
                Inst::Return(status) => {
                    self.copy(Location::Register(RAX), self.location(*status), Class::General);
                    match self.function.integer(*status) {
                        Some(0) => self.epilogue(),
                        _ => self.exits.push(self.asm.jump(Jmp_rel32_64)),
                    }
                }
            }
        }
        self.spilled = None;
    }

    /// The tests are made before the loop and at its end, so that an iteration takes one jump.
    fn repeat(&mut self, joins: &'a [Join], tests: &[[Value; 2]], body: &'a Block) {
        self.join(joins, 0);
        let mut exits: Vec<_> = tests.iter().map(|&test| self.leave_unless(test)).collect();
        if !body.iter().any(|inst| matches!(inst, Inst::Loop { .. })) {
            self.asm.align(LOOP_ALIGNMENT);
        }
        let top = self.asm.here();
        self.iteration(body, &mut vec![(joins, 1)], tests, top, &mut exits);
        exits.into_iter().for_each(|jump| self.asm.land(jump));
    }

    fn leave_unless(&mut self, [a, b]: [Value; 2]) -> usize {
        self.compare(a, b);
        self.asm.jump(Jge_rel32_64)
    }

    /// The rest of a loop's body, then the joins that are `open`, and the tests. If it ends with a branch,
    /// each arm gets its own copy of those, which spares it a jump.
    fn iteration(
        &mut self,
        block: &'a [Inst],
        open: &mut Vec<(&'a [Join], usize)>,
        tests: &[[Value; 2]],
        top: usize,
        exits: &mut Vec<usize>,
    ) {
        if let [before @ .., Inst::If { test, rare: false, arms, joins }] = block
            && open.len() < 3
            && arms.iter().all(|arm| !arm.is_empty())
        {
            self.block(before);
            let condition = self.condition(*test);
            let skip = self.asm.jump(condition.negated().jump());
            for (side, arm) in arms.iter().enumerate() {
                open.push((joins, side));
                self.iteration(arm, open, tests, top, exits);
                open.pop();
                if side == 0 {
                    exits.push(self.asm.jump(Jmp_rel32_64));
                    self.asm.land(skip);
                }
            }
            return;
        }
        self.block(block);
        open.iter().rev().for_each(|&(joins, side)| self.join(joins, side));
        exits.extend(tests[1..].iter().map(|&test| self.leave_unless(test)));
        self.compare(tests[0][0], tests[0][1]);
        self.asm.jump_back(Jl_rel32_64, top);
    }

    fn location(&self, value: Value) -> Location {
        self.allocation.location(value).expect("a value that is used has a location")
    }

    fn operation(&mut self, value: Value, op: Op, args: &[Value]) {
        if self.allocation.is_implicit(value) {
            return;
        }
        let (location, class) = (self.location(value), Class::of(self.function.ty(value)));
        let register = match (location, class) {
            (Location::Register(register), _) => register,
            (_, Class::General) => RAX,
            (_, Class::Vector) => YMM14,
        };
        let result = match class {
            Class::General => self.general_operation(register, value, op, args),
            Class::Vector => self.vector_operation(register, value, op, args),
        };
        self.copy(location, Location::Register(result), class);
        self.spilled = (result == YMM14).then_some(value);
    }

    /// Copies a value. Between two places in memory it goes through `rdx` or `ymm15`.
    fn copy(&mut self, to: Location, from: Location, class: Class) {
        let [load, store] = match class {
            Class::General => [Mov_r64_rm64, Mov_rm64_r64],
            Class::Vector => [VEX_Vmovups_ymm_ymmm256, VEX_Vmovups_ymmm256_ymm],
        };
        match (to, from) {
            _ if to == from => {}
            (Location::Register(_), Location::Immediate { .. }) => {
                self.asm.op(Mov_rm64_imm32, &[to.into(), from.into()])
            }
            (Location::Register(_), _) => self.asm.op(load, &[to.into(), from.into()]),
            (_, Location::Register(_)) => self.asm.op(store, &[to.into(), from.into()]),
            _ => {
                let scratch = Location::Register(if class == Class::General { RDX } else { YMM15 });
                self.copy(scratch, from, class);
                self.copy(to, scratch, class);
            }
        }
    }

    /// The value in a register: its own, or `scratch`.
    fn in_register(&mut self, value: Value, scratch: Register) -> Register {
        if let Some(Fused::Load(access, address)) = self.allocation.fused(value) {
            self.load(scratch, value, access, &address);
            return scratch;
        }
        if let Location::Register(register) = self.location(value) {
            return register;
        }
        self.copy(
            Location::Register(scratch),
            self.location(value),
            Class::of(self.function.ty(value)),
        );
        scratch
    }

    fn join(&mut self, joins: &[Join], side: usize) {
        let copy = |join: &Join| {
            (
                self.location(join.value),
                self.location(join.from[side]),
                Class::of(self.function.ty(join.value)),
            )
        };
        self.parallel_move(joins.iter().map(copy).collect());
    }

    /// Makes `(to, from, class)` copies as if all at once.
    fn parallel_move(&mut self, mut moves: Vec<(Location, Location, Class)>) {
        moves.retain(|(to, from, _)| to != from);
        while let Some(&(first, _, class)) = moves.first() {
            match moves.iter().position(|(to, ..)| moves.iter().all(|(_, from, _)| from != to)) {
                Some(free) => {
                    let (to, from, class) = moves.remove(free);
                    self.copy(to, from, class);
                }
                None => {
                    let scratch =
                        Location::Register(if class == Class::General { RAX } else { YMM14 });
                    self.copy(scratch, first, class);
                    moves
                        .iter_mut()
                        .filter(|(_, from, _)| *from == first)
                        .for_each(|(_, from, _)| *from = scratch);
                }
            }
        }
    }

    /// Saves the live registers around a call. Calls are rare in these functions, so the
    /// allocator takes no notice of them.
    fn call(&mut self, status: Value, args: &[Value]) {
        let live = self.allocation.live_across_calls[status].clone();
        let saves =
            live.into_iter().filter(|register| !CALLEE_SAVED.contains(register)).enumerate().map(
                |(at, register)| {
                    let class = if is_vector(register) { Class::Vector } else { Class::General };
                    (
                        Location::Frame(self.allocation.save_area + at * SLOT),
                        Location::Register(register),
                        class,
                    )
                },
            );
        let saves: Vec<_> = saves.collect();
        saves.iter().for_each(|&(slot, register, class)| self.copy(slot, register, class));
        let operands = args.iter().zip([R11].into_iter().chain(PARAMETERS));
        self.parallel_move(
            operands
                .map(|(&arg, to)| (Location::Register(to), self.location(arg), Class::General))
                .collect(),
        );
        self.asm.op(VEX_Vzeroupper, &[]);
        self.asm.op(Call_rm64, &[R11.into()]);
        saves.iter().for_each(|&(slot, register, class)| self.copy(register, slot, class));
        self.asm.op(Mov_r32_rm32, &[RAX.into(), RAX.into()]);
        self.copy(self.location(status), Location::Register(RAX), Class::General);
    }
}
