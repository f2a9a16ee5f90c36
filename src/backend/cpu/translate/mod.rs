//! Translates loop IR to machine IR, step for step.
//!
//! It spells out what the loop IR leaves abstract: the exact meaning of each primitive, how a failure is
//! reported, and how functions call each other and the host. Each launch becomes a function of its own.

mod angles;
mod arithmetic;
mod calls;
mod cast;
mod complex;
mod control;
mod elementary;
mod elements;
mod functions;
mod maths;
mod pow;
mod special;

use std::fmt;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Units;
use super::machine::abi::{Import, Site};
use super::machine::{self, Address, Builder, Motion, Type, Value, Values};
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

/// The machine values of a complex number. Any other value is there twice.
type Parts = [Value; 2];

/// Translates one function, or the block of one launch.
struct Translator<'a> {
    source: &'a loops::Function,
    module: &'a mut Module,
    units: Units,
    b: Builder,
    /// What each value has become. The launches in a function share its table.
    values: &'a mut SecondaryMap<loops::Value, Option<Parts>>,
    /// What stands here for the values that a launch takes from its caller.
    captured: FxHashMap<loops::Value, Parts>,
}

impl Translator<'_> {
    fn parts(&mut self, value: loops::Value) -> Parts {
        match self.source.constant(value) {
            Some(constant) if constant.dtype().is_complex() => {
                constant.parts().map(|part| self.b.constant(part))
            }
            Some(constant) => [self.b.constant(constant); 2],
            None => {
                self.captured.get(&value).copied().or(self.values[value]).expect("it is defined")
            }
        }
    }

    /// How many machine values it takes.
    fn width(&self, value: loops::Value) -> usize {
        1 + usize::from(self.source.ty(value).dtype.is_complex())
    }

    /// The machine values of some values, in one list.
    fn all(&mut self, values: &[loops::Value]) -> Vec<Value> {
        values
            .iter()
            .flat_map(|&value| self.parts(value).into_iter().take(self.width(value)))
            .collect()
    }

    fn bind(&mut self, old: &[loops::Value], mut new: &[Value]) {
        for &old in old {
            let parts = new.split_off(..self.width(old));
            self.values[old] = parts.map(|parts| [parts[0], parts[parts.len() - 1]]);
        }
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

    fn operation(&mut self, value: loops::Value) -> Parts {
        let ((op, operands), ty) = (self.source.operation(value), self.source.ty(value));
        let args =
            SmallVec::<[Parts; 3]>::from_iter(operands.iter().map(|&operand| self.parts(operand)));
        let from = operands.first().map_or(ty.dtype, |&first| self.source.ty(first).dtype);
        let part = |at: usize| Values::from_iter(args.iter().map(|arg| arg[at]));
        let parts = match op {
            // The loop IR has moved and shared its loads as far as they may be.
            Op::Load(access, _) => {
                self.load(ty, address(access, &part(0)), args.get(2).map(|mask| mask[0]))
            }
            _ if !from.is_complex() && !ty.dtype.is_complex() => {
                [self.real_operation(op, from, ty, &part(0)); 2]
            }
            Op::Prim(Prim::Complex) => [args[0][0], args[1][0]],
            Op::Prim(prim) => self.complex_arithmetic(prim, args[0], args[args.len() - 1]),
            Op::MulAdd => self.complex_mul_add([args[0], args[1], args[2]]),
            Op::Cast => self.complex_cast(args[0], from, ty.dtype),
            _ => [0, 1].map(|at| {
                self.real_operation(op, from.real(), ty.with(ty.dtype.real()), &part(at))
            }),
        };
        parts.map(|part| self.b.splat(part, ty.lanes))
    }

    /// `from` is the type of the first operand.
    fn real_operation(&mut self, op: Op, from: DType, ty: Type, args: &[Value]) -> Value {
        let held = ty.with(ty.dtype.computed());
        let plain = |this: &mut Self, op| this.b.emit(op, held, args, Motion::Free);
        match op {
            Op::Prim(prim) => self.arithmetic(prim, from, args),
            Op::Cast => self.cast(args[0], from, ty.dtype),
            Op::MulAdd => {
                let sum = self.b.mul_add(args[0], args[1], args[2]);
                self.fitted(sum, from)
            }
            Op::Select => self.b.select(args[0], args[1], args[2]),
            Op::Advance => self.advance(args[0], args[1]),
            Op::ShiftDown => {
                let operands = [args[0], args[1]].map(|word| self.b.bitcast(word, DType::U64));
                let shifted = self.b.prim(Prim::Shr, &operands);
                self.b.bitcast(shifted, DType::I64)
            }
            Op::LowestBit => self.b.emit(machine::Op::LowestBit, Type::WORD, args, Motion::Pinned),
            Op::Load(..) => unreachable!("it may give two values"),
            Op::Pick(access, stride) => self.b.emit(
                machine::Op::Pick { offset: access.offset, stride },
                held,
                args,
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
        }
    }

    /// Returns the step's results.
    fn step(&mut self, step: &Step) -> Result<Vec<Value>> {
        let args = self.all(&step.args);
        match &step.kind {
            Kind::Store(access, Caching::Streamed) => {
                self.b.stream(args[0], address(*access, &args[1..]))
            }
            Kind::Store(access, Caching::Cached) => {
                let (parts, rest) = (self.parts(step.args[0]), &args[self.width(step.args[0])..]);
                self.store(
                    self.source.ty(step.args[0]),
                    parts,
                    address(*access, rest),
                    rest.get(2).copied(),
                );
            }
            Kind::Check(fault, place) => {
                self.fail_if(args[0], Some(fault.clone()), &args[1..], place)
            }
            Kind::Poll(place) => self.poll(place),
            &Kind::Prefetch(Access { offset, .. }, scale) => {
                // No address scales by more than a word.
                let (index, scale) = if scale > 8 {
                    (self.b.add(args[1], args[1]), scale / 2)
                } else {
                    (args[1], scale)
                };
                self.b.emit(
                    machine::Op::Prefetch { offset, scale },
                    Type::WORD,
                    &[args[0], index],
                    Motion::Volatile,
                );
            }
            Kind::Fence => _ = self.b.emit(machine::Op::Fence, Type::WORD, &[], Motion::Volatile),
            Kind::Return(status) => self.leave(*status),
            Kind::Native(native, place) => {
                let words = self.words(&step.args);
                return Ok(self.native(native, &words, place));
            }
            Kind::Call(call) => return Ok(self.call_routine(call, &step.args, &step.results)),
            Kind::Host(call) => return Ok(vec![self.serve(call, &step.args)]),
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
            Kind::Barrier => unreachable!("only a grid has groups"),
            Kind::For(_) | Kind::Accumulate => unreachable!("the passes leave no marked loop"),
        }
        Ok(Vec::new())
    }
}

fn address(access: Access, args: &[Value]) -> Address {
    Address { base: args[0], index: args[1], offset: access.offset }
}
