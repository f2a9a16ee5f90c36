//! The complete, portable emitter: machine IR to Cranelift IR, with 128-bit vectors.

mod operation;

use std::cell::RefCell;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, AbiParam, BlockArg, InstBuilder, StackSlotData, StackSlotKind};
use cranelift_codegen::{CompiledCode, Context};
use cranelift_entity::SecondaryMap;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::Isa;
use crate::backend::cpu::machine::{Block, Function, Inst, Join, Type, Value};
use crate::error::{Result, error};

/// Appends the function's code.
pub(super) fn emit(function: &Function, isa: &Isa, bytes: &mut Vec<u8>) -> Result<super::Emitted> {
    compile(function, isa, false, |code| {
        bytes.extend_from_slice(code.code_buffer());
        let frame = code.buffer.frame_layout().expect("every function has a frame");
        super::Emitted { start: 0, frame_bytes: frame.frame_to_fp_offset as usize }
    })
}

pub(super) fn listing(function: &Function, isa: &Isa) -> Result<String> {
    compile(function, isa, true, |code| code.vcode.clone().unwrap_or_default())
}

fn compile<T>(
    function: &Function,
    isa: &Isa,
    lists: bool,
    take: impl FnOnce(&CompiledCode) -> T,
) -> Result<T> {
    /// After a longer function, the allocations are too large for an idle thread to keep.
    const MOST_VALUES: usize = 10_000;
    thread_local! {
        /// Keeps Cranelift's allocations from one function to the next.
        static SPARE: RefCell<Option<Context>> = const { RefCell::new(None) };
    }
    let mut context = SPARE.try_with(RefCell::take).ok().flatten().unwrap_or_else(Context::new);
    context.func = translate(function, isa);
    context.set_disasm(lists);
    let code = (context.compile(&*isa.cranelift, &mut ControlPlane::default()))
        .map_err(|cause| error!(Internal, "Cranelift failed: {:?}", cause.inner))?;
    if let Some(relocation) = code.buffer.relocs().first() {
        return Err(error!(Unsupported, "this CPU needs a library call: {:?}", relocation.target));
    }
    let result = take(code);
    if function.values.len() <= MOST_VALUES {
        context.clear();
        let _ = SPARE.try_with(|spare| spare.replace(Some(context)));
    }
    Ok(result)
}

fn signature(isa: &Isa, params: impl Iterator<Item = Type>, result: Type) -> ir::Signature {
    let mut signature = ir::Signature::new(isa.convention());
    signature.params.extend(params.map(|param| AbiParam::new(operation::type_of(param))));
    signature.returns.push(AbiParam::new(operation::type_of(result)));
    signature
}

pub(super) fn translate(source: &Function, isa: &Isa) -> ir::Function {
    let mut function = ir::Function::with_name_signature(
        Default::default(),
        signature(
            isa,
            source.params.iter().map(|&param| source.ty(param)),
            Type::scalar(source.result),
        ),
    );
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut function, &mut context);
    let frame = b.create_sized_stack_slot(StackSlotData::new(
        StackSlotKind::ExplicitSlot,
        source.stack_bytes as u32,
        4,
    ));
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let mut translator =
        Translator { source, isa, b, frame, values: SecondaryMap::new(), loops: 0 };
    for (&param, &value) in source.params.iter().zip(translator.b.block_params(entry)) {
        translator.values[param] = Some(value);
    }
    translator.block(&source.body);
    translator.b.seal_all_blocks();
    translator.b.finalize(isa.cranelift.frontend_config());
    function
}

struct Translator<'a> {
    source: &'a Function,
    isa: &'a Isa,
    b: FunctionBuilder<'a>,
    frame: ir::StackSlot,
    /// Holds a constant only inside a loop that it was made ahead of.
    values: SecondaryMap<Value, Option<ir::Value>>,
    loops: usize,
}

impl Translator<'_> {
    fn get(&mut self, value: Value) -> ir::Value {
        self.values[value].unwrap_or_else(|| self.constant(value))
    }

    fn arguments(&mut self, joins: &[Join], side: usize) -> Vec<BlockArg> {
        joins.iter().map(|join| self.get(join.from[side]).into()).collect()
    }

    fn block_for(&mut self, joins: &[Join]) -> ir::Block {
        let block = self.b.create_block();
        for join in joins {
            self.b.append_block_param(block, operation::type_of(self.source.ty(join.value)));
        }
        block
    }

    fn enter(&mut self, block: ir::Block, joins: &[Join]) {
        self.b.switch_to_block(block);
        for (join, &param) in joins.iter().zip(self.b.block_params(block)) {
            self.values[join.value] = Some(param);
        }
    }

    /// Returns whether control reaches the end of the block.
    fn block(&mut self, block: &Block) -> bool {
        for inst in block {
            match inst {
                Inst::Let { value, op, args } => {
                    self.values[*value] = Some(self.operation(*op, self.source.ty(*value), args))
                }
                Inst::Store { access, args } => self.store(*access, args),
                Inst::Loop { joins, tests, body } => self.repeat(joins, tests, body),
                Inst::If { test, rare, arms, joins } => self.choose(*test, *rare, arms, joins),
                Inst::Return(status) => {
                    let status = self.get(*status);
                    self.b.ins().return_(&[status]);
                    return false;
                }
            }
        }
        true
    }

    /// The test is made before the loop and at its end, so that an iteration takes one branch.
    fn repeat(&mut self, joins: &[Join], tests: &[[Value; 2]], body: &Block) {
        let hoisted = if self.loops == 0 { self.hoist_constants(body) } else { Vec::new() };
        let (top, exit) = (self.block_for(joins), self.block_for(joins));
        let branch = |this: &mut Self, side: usize| {
            let arguments = this.arguments(joins, side);
            for (at, test) in tests.iter().enumerate() {
                let [a, b] = test.map(|value| {
                    this.get(
                        joins
                            .iter()
                            .find(|join| join.value == value)
                            .map_or(value, |join| join.from[side]),
                    )
                });
                let continues = this.b.ins().icmp(IntCC::SignedLessThan, a, b);
                if at + 1 == tests.len() {
                    this.b.ins().brif(continues, top, &arguments, exit, &arguments);
                } else {
                    let next = this.b.create_block();
                    this.b.ins().brif(continues, next, &[], exit, &arguments);
                    this.b.switch_to_block(next);
                }
            }
        };
        branch(self, 0);
        self.enter(top, joins);
        self.loops += 1;
        if self.block(body) {
            branch(self, 1);
        }
        self.loops -= 1;
        self.enter(exit, joins);
        hoisted.into_iter().for_each(|constant| self.values[constant] = None);
    }

    /// Makes a loop's float and vector constants ahead of it. Integers become immediates.
    fn hoist_constants(&mut self, body: &Block) -> Vec<Value> {
        let (mut hoisted, mut pending) = (Vec::new(), vec![body]);
        while let Some(block) = pending.pop() {
            for inst in block {
                match inst {
                    Inst::Let { args, .. } => {
                        for &arg in args {
                            let ty = self.source.ty(arg);
                            if self.source.constant(arg).is_some()
                                && self.values[arg].is_none()
                                && (ty.is_vector() || ty.dtype.is_float())
                            {
                                self.values[arg] = Some(self.constant(arg));
                                hoisted.push(arg);
                            }
                        }
                    }
                    Inst::Loop { body, .. } => pending.push(body),
                    Inst::If { rare: false, arms, .. } => pending.extend(arms),
                    _ => {}
                }
            }
        }
        hoisted
    }

    fn choose(&mut self, test: Value, rare: bool, arms: &[Block; 2], joins: &[Join]) {
        let (test, after) = (self.get(test), self.block_for(joins));
        let starts =
            [0, 1].map(|side| if arms[side].is_empty() { after } else { self.b.create_block() });
        let [first, second] = [0, 1].map(|side| {
            if arms[side].is_empty() { self.arguments(joins, side) } else { Vec::new() }
        });
        self.b.ins().brif(test, starts[0], &first, starts[1], &second);
        for side in (0..2).filter(|&side| !arms[side].is_empty()) {
            self.b.switch_to_block(starts[side]);
            if rare && side == 0 {
                self.b.set_cold_block(starts[side]);
            }
            if self.block(&arms[side]) {
                let arguments = self.arguments(joins, side);
                self.b.ins().jump(after, &arguments);
            }
        }
        self.enter(after, joins);
    }
}
