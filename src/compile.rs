//! The whole pipeline, from a kernel's source to its native code.

use std::hash::Hasher;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::backend::cpu::{self, Backend, Isa, Object};
use crate::backend::gpu::{self, Dialect};
use crate::digest::Digest;
use crate::error::error;
use crate::error::{Error, ErrorKind, Result};
use crate::exchange::Manifest;
use crate::front::stage::{Derivation, Interface, Pins, Signature, Source, Stager};
use crate::front::trial::try_local_claims;
use crate::ir::resume::state_machine;
use crate::ir::transform::{Freedom, arrange, simplify};
use crate::ir::{Program, verify};
use crate::loops::{self, Module, Phase};
use crate::lower::lower;
use crate::runtime::{Device, Ranks};
use crate::schedule::schedule;
use crate::shard::shard;
use crate::target::Target;
use crate::target::device::DeviceTarget;
use crate::tensor::Specialising;
use crate::world::{Log, World};

/// A stage of compilation, for [`Kernel::show`](crate::Kernel::show). If a later release drops one, its variant shows the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The typed tensor IR as staged, which the interpreter runs.
    Typed,
    /// Its tensors, and what each is made from, in Graphviz's language.
    TypedGraph,
    /// The tensor IR after inlining and the other transforms.
    Transformed,
    /// The graph of that.
    TransformedGraph,
    /// The schedule: where each tensor lives, and each statement's loops with their marks.
    Loops,
    /// The schedule, and why each tensor in memory is there. See also [`Kernel::explain`](crate::Kernel::explain).
    Storage,
    /// The loop IR as lowered: scalar code, with addresses and sparse iteration spelt out.
    Lowered,
    /// The loop IR after its passes, which unroll and vectorise it.
    Vectorised,
    /// The machine IR, in which each operation is about one instruction.
    Machine,
    /// Cranelift's IR, for the functions that go through it.
    Cranelift,
    /// The instructions.
    Assembly,
    /// The source for the kernel's [device](crate::Options::device), in OpenCL C or CUDA C.
    Device,
    /// The source that a GPU under CUDA would get, whatever device the kernel has.
    Cuda,
}

/// Everything but the world and the signature that decides a kernel's code.
#[derive(Clone)]
pub(crate) struct Spec {
    pub source: std::sync::Arc<Source>,
    /// The derivatives that are taken of it, innermost first.
    pub derivations: Vec<Derivation>,
    pub interface: Interface,
    /// Whether its outputs were asked for or written, so that a task returns them.
    pub has_result: bool,
    pub pins: Pins,
    pub freedom: Freedom,
    pub backend: Backend,
    pub parallel: bool,
    pub device: Option<Device>,
    pub ranks: Option<Ranks>,
    pub specialising: Specialising,
}

/// How far [`Spec::pipeline`] got.
enum Product {
    Text(String),
    Module(Module, Log, Option<Manifest>),
}

/// Runs a part of the compiler, whatever the thread's stack and floating-point mode. A bug in it must
/// not take the host program down.
pub(crate) fn contained<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    /// The recursion that does not go through `with_stack` is bounded by the limit on nesting, and fits in this.
    const STACK: usize = 1 << 20;
    let result = crate::runtime::enter(STACK, || catch_unwind(AssertUnwindSafe(body)));
    // A pass may have taken an interruption for a refusal, and gone on another way.
    crate::watch::poll()?;
    result.unwrap_or_else(|payload| {
        Err(Error::from_panic(ErrorKind::Internal, "the compiler", payload))
    })
}

impl Spec {
    pub fn stage(&self, signature: &Signature, world: &World) -> Result<(Program, Log)> {
        let mut stager = Stager::new(world, self.pins.clone(), self.freedom);
        let mut interface = self.interface.clone();
        interface.outputs.retain(|_| self.has_result || signature.task.is_none());
        stager.kernel(&self.source, &self.derivations, &interface, &signature.common())?;
        try_local_claims(&mut stager)?;
        let (program, lookups) = stager.finish();
        if cfg!(debug_assertions) {
            verify(&program)?;
        }
        Ok((program, lookups))
    }

    fn sharded(
        &self,
        program: &mut Program,
        signature: &Signature,
        lookups: &Log,
    ) -> Result<Manifest> {
        if signature.blocks.is_none() {
            return Err(error!(Unsupported, "a formula or a task does not run on ranks"));
        }
        let mut digest = Digest::default();
        digest.add((
            env!("REDPOLL_BUILD"),
            program.to_string(),
            &signature.blocks,
            &self.pins,
            self.freedom,
        ));
        lookups.add_closures(&mut digest);
        let manifest = shard(program, signature, &self.pins.placements, self.freedom)?;
        if cfg!(debug_assertions) {
            verify(program)?;
        }
        Ok(Manifest { digest: digest.finish(), ..manifest })
    }

    fn pipeline(
        &self,
        signature: &Signature,
        world: &World,
        isa: &Isa,
        until: Option<Stage>,
    ) -> Result<Product> {
        macro_rules! shown {
            ($stage:ident, $text:expr) => {
                if until == Some(Stage::$stage) {
                    return Ok(Product::Text($text.to_string()));
                }
            };
        }
        // A formula has nothing to share out, and a task keeps its tensors on the host.
        let device = if until == Some(Stage::Cuda) {
            Some(DeviceTarget::GPU)
        } else {
            self.device.map(|device| device.target())
        };
        let target = &Target {
            device: device.filter(|_| signature.task.is_none() && !signature.is_formula()),
            ..isa.target
        };
        let freedom = Freedom { is_for_device: target.device.is_some(), ..self.freedom };
        let (mut program, lookups) = self.stage(signature, world)?;
        shown!(Typed, program);
        shown!(TypedGraph, program.graphviz());
        simplify(&mut program, freedom)?;
        let manifest = self
            .ranks
            .as_ref()
            .map(|_| self.sharded(&mut program, signature, &lookups))
            .transpose()?;
        arrange(&mut program, freedom)?;
        shown!(Transformed, program);
        shown!(TransformedGraph, program.graphviz());
        let machine = signature.task.map(|locals| state_machine(&mut program, locals));
        let schedule = schedule(program, machine, &signature.outputs, freedom, target);
        schedule.check_races()?;
        shown!(Loops, schedule);
        shown!(Storage, schedule.explain());
        let mut module = lower(&schedule, signature, target)?;
        drop(schedule);
        if cfg!(debug_assertions) {
            loops::verify(&module, Phase::Marked)?;
        }
        shown!(Lowered, module);
        let source = |dialect: Option<Dialect>| match module.grids.as_ref().zip(dialect) {
            Some((grids, dialect)) => Ok(gpu::print(grids, dialect, &mut Vec::new())?.text),
            None => Err(error!(Argument, "the code runs on no device")
                .with_help("give a kernel one with `Options::device`")),
        };
        shown!(Device, source(self.device.map(|device| device.dialect()))?);
        shown!(Cuda, source(Some(Dialect::Cuda))?);
        loops::passes::run(&mut module, target)?;
        shown!(Vectorised, module);
        shown!(Machine, cpu::machine_text(&module, isa)?);
        shown!(Cranelift, cpu::clif_text(&module, isa)?);
        shown!(Assembly, cpu::assembly_text(&module, isa)?);
        Ok(Product::Module(module, lookups, manifest))
    }

    fn compile_for(
        &self,
        signature: &Signature,
        world: &World,
        isa: &Isa,
    ) -> Result<(Object, Log)> {
        let Product::Module(module, lookups, manifest) =
            self.pipeline(signature, world, isa, None)?
        else {
            unreachable!("no stage was asked for")
        };
        let mut object = Object { manifest: manifest.map(Into::into), ..cpu::emit(&module, isa)? };
        if let Some((grids, device)) = module.grids.zip(self.device) {
            let source = gpu::print(&grids, device.dialect(), &mut object.sites)?;
            object.image = Some(gpu::Image {
                bytes: device.compile(&source)?,
                launches: source.launches,
                labels: grids.labels,
            });
        }
        Ok((object, lookups))
    }

    pub fn compile(&self, signature: &Signature, world: &World) -> Result<(Object, Log)> {
        // Whatever the unit tests compile on the portable path must also compile for another architecture.
        #[cfg(test)]
        if self.backend == Backend::Portable {
            self.compile_for(signature, world, &Isa::aarch64()?)?;
        }
        contained(|| self.compile_for(signature, world, Isa::get(self.backend)?))
    }

    pub fn show(&self, stage: Stage, signature: &Signature, world: &World) -> Result<String> {
        contained(|| {
            match self.pipeline(signature, world, Isa::get(self.backend)?, Some(stage))? {
                Product::Text(text) => Ok(text),
                Product::Module(..) => unreachable!("every stage is shown"),
            }
        })
    }
}
