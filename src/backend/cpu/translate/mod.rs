//! Translates loop IR to machine IR, step for step.
//!
//! It spells out what the loop IR leaves abstract: the exact meaning of each primitive, how a failure is
//! reported, and how functions call each other and the host. Each launch becomes a function of its own.

mod angles;
mod arithmetic;
mod calls;
mod cast;
mod control;
mod elementary;
mod functions;
mod maths;
mod pow;
mod special;

use std::fmt;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::Units;
use super::machine::abi::{Import, Site};
use super::machine::{self, Address, Builder, Motion, Type, Value};
use crate::error::Result;
use crate::limits::{too_many_instructions, with_stack};
use crate::loops::{self, Access, Block, Caching, Inst, Kind, Op, Step};
use crate::tensor::DType;
use crate::world::Prim;

#[derive(Default)]
pub(crate) struct Module {
    /// Each with a description. The entry is the last.
    pub functions: Vec<(String, machine::Function)>,
    pub imports: Vec<Import>,
    pub sites: Vec<Site>,
    /// The position of each routine's function, by the routine's number.
    pub routines: Vec<Option<usize>>,
    /// The positions of the imports that are shared by all who need them.
    common_imports: Vec<usize>,
    /// The instructions of the functions that are finished, to enforce the limit on size.
    instructions: usize,
    size_limit: usize,
}

pub(crate) fn translate(source: &loops::Module, units: Units) -> Result<Module> {
    let mut module = Module { size_limit: source.size_limit, ..Module::default() };
    for function in &source.functions {
        functions::translate(function, &mut module, units)?;
    }
    Ok(module)
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.functions.iter().try_for_each(|(name, function)| writeln!(f, "{name} {function}"))
    }
}

/// Translates one function, or the block of one launch.
struct Translator<'a> {
    source: &'a loops::Function,
    module: &'a mut Module,
    units: Units,
    b: Builder,
    /// What each value has become. The launches in a function share its table.
    values: &'a mut SecondaryMap<loops::Value, Option<Value>>,
    /// What stands here for the values that a launch takes from its caller.
    captured: FxHashMap<loops::Value, Value>,
}

impl Translator<'_> {
    fn value(&mut self, value: loops::Value) -> Value {
        match self.source.constant(value) {
            Some(constant) => self.b.constant(constant),
            None => {
                self.captured.get(&value).copied().or(self.values[value]).expect("it is defined")
            }
        }
    }

    fn all(&mut self, values: &[loops::Value]) -> Vec<Value> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn bind(&mut self, old: &[loops::Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.values[old] = Some(new));
    }

    fn check_size(&self) -> Result<()> {
        crate::watch::poll()?;
        let is_too_large =
            self.module.instructions + self.b.function.values.len() > self.module.size_limit;
        if is_too_large { Err(too_many_instructions(self.module.size_limit)) } else { Ok(()) }
    }

    /// Returns the block's results.
    fn block(&mut self, block: &Block, params: &[Value]) -> Result<Vec<Value>> {
        self.bind(&block.params, params);
        for inst in &block.insts {
            match inst {
                Inst::Let(value) => self.values[*value] = Some(self.operation(*value)),
                Inst::Step(step) => {
                    let results = with_stack(|| self.step(step))?;
                    self.bind(&step.results, &results);
                }
            }
            self.check_size()?;
        }
        Ok(self.all(&block.results))
    }

    fn operation(&mut self, value: loops::Value) -> Value {
        let ((op, operands), ty) = (self.source.operation(value), self.source.ty(value));
        let (args, from) =
            (self.all(operands), operands.first().map(|&first| self.source.ty(first).dtype));
        // A byte is held in 32 bits.
        let held = if ty.dtype == DType::U8 { ty.with(DType::U32) } else { ty };
        let plain = |this: &mut Self, op| this.b.emit(op, held, &args, Motion::Free);
        let result = match op {
            Op::Prim(prim) => self.arithmetic(prim, from.unwrap_or(ty.dtype), &args),
            Op::Cast => self.cast(args[0], from.unwrap_or(ty.dtype), ty.dtype),
            Op::MulAdd => self.b.mul_add(args[0], args[1], args[2]),
            Op::Select => self.b.select(args[0], args[1], args[2]),
            Op::Advance => self.advance(args[0], args[1]),
            Op::ShiftDown => {
                let operands = [args[0], args[1]].map(|word| self.b.bitcast(word, DType::U64));
                let shifted = self.b.prim(Prim::Shr, &operands);
                self.b.bitcast(shifted, DType::I64)
            }
            Op::LowestBit => self.b.emit(machine::Op::LowestBit, Type::WORD, &args, Motion::Pinned),
            // The loop IR has moved and shared its loads as far as they may be.
            Op::Load(access, _) => {
                self.b.load(ty, address(access, &args), args.get(2).copied(), Motion::Volatile)
            }
            Op::Pick(access, stride) => self.b.emit(
                machine::Op::Pick { offset: access.offset, stride },
                held,
                &args,
                Motion::Volatile,
            ),
            Op::Chunk => self.chunk(),
            Op::Splat => args[0],
            Op::Iota(step) => plain(self, machine::Op::Iota(step)),
            Op::Any => self.any(args[0]),
            Op::First => plain(self, machine::Op::First),
            Op::Swap(bit) => plain(self, machine::Op::Swap(bit)),
            Op::Blend(lane) => plain(self, machine::Op::Blend(lane)),
            Op::Half(half) => plain(self, machine::Op::Half(half)),
            Op::MulHalves(half) => {
                let dtype = if half.is_signed() { DType::I64 } else { DType::U64 };
                let factors = [args[0], args[1]].map(|factor| self.b.bitcast(factor, dtype));
                let product = self.b.lanewise(machine::Op::MulHalves, dtype, &factors);
                self.b.bitcast(product, ty.dtype)
            }
        };
        self.b.splat(result, ty.lanes)
    }

    /// Returns the step's results.
    fn step(&mut self, step: &Step) -> Result<Vec<Value>> {
        let args = self.all(&step.args);
        match &step.kind {
            Kind::Store(access, Caching::Streamed) => {
                self.b.stream(args[0], address(*access, &args[1..]))
            }
            Kind::Store(access, Caching::Cached) => {
                let dtype = self.source.ty(step.args[0]).dtype;
                self.b.store(dtype, args[0], address(*access, &args[1..]), args.get(3).copied());
            }
            Kind::Check(fault, place) => {
                self.fail_if(args[0], Some(fault.clone()), &args[1..], place)
            }
            Kind::Poll(place) => self.poll(place),
            &Kind::Prefetch(Access { offset, .. }, scale) => {
                self.b.emit(
                    machine::Op::Prefetch { offset, scale },
                    Type::WORD,
                    &args,
                    Motion::Volatile,
                );
            }
            Kind::Fence => _ = self.b.emit(machine::Op::Fence, Type::WORD, &[], Motion::Volatile),
            Kind::Return(status) => self.leave(*status),
            Kind::Native(native, place) => return Ok(vec![self.native(native, &args, place)]),
            Kind::Call(call) => return Ok(self.call_routine(call, &args, &step.results)),
            Kind::Host(call) => return Ok(vec![self.serve(call, &args)]),
            Kind::Launch(launch) => return self.launch(launch, &step.blocks[0], &args),
            Kind::If(likelihood) => return self.choose(step, args[0], *likelihood),
            Kind::While(tests) => return self.repeat(step, tests, args),
            Kind::Nest(_) => return self.block(&step.blocks[0], &[]),
            Kind::Local(bytes) => {
                let (memory, mark) = self.b.reserve(*bytes);
                let results = self.block(&step.blocks[0], &[memory]);
                self.b.release(mark);
                return results;
            }
            Kind::EachLane(lanes) => {
                let mut failure = Ok(());
                let results = self.each_lane(*lanes, &args, |this, lane, parts| {
                    let results = this.block(&step.blocks[0], &[&[lane], parts].concat());
                    results.map_err(|error| failure = Err(error)).unwrap_or_default()
                });
                return failure.map(|()| results);
            }
            Kind::For(_) | Kind::Accumulate => unreachable!("the passes leave no marked loop"),
        }
        Ok(Vec::new())
    }
}

fn address(access: Access, args: &[Value]) -> Address {
    Address { base: args[0], index: args[1], offset: access.offset }
}
