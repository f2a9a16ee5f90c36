//! Describes the host CPU, once for each back end.

use std::sync::OnceLock;

use cranelift_codegen::isa::{Builder, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};

use crate::backend::cpu::machine::{Emitter, Unit};
use crate::error::{Error, Result, error, list};
use crate::target::{Caches, Target};

/// Which code generators a kernel may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The fastest that this CPU allows: 256-bit loops where it has AVX2 and FMA.
    #[default]
    Tuned,
    /// Cranelift alone, with 128-bit vectors.
    Portable,
    /// Cranelift alone, using nothing that the oldest CPU of this architecture lacks.
    Baseline,
}

/// The units for an entry that does little, and for all other code.
#[derive(Clone, Copy, Debug)]
pub(super) struct Units {
    pub scalar: Unit,
    pub vector: Unit,
}

pub(crate) struct Isa {
    pub cranelift: OwnedTargetIsa,
    pub(super) units: Units,
    pub target: Target,
    /// All that the code depends on.
    pub description: String,
}

impl Isa {
    pub fn get(backend: Backend) -> Result<&'static Isa> {
        static ALL: [OnceLock<Result<Isa>>; 3] = [const { OnceLock::new() }; 3];
        ALL[backend as usize].get_or_init(|| Isa::detect(backend)).as_ref().map_err(Clone::clone)
    }

    fn detect(backend: Backend) -> Result<Isa> {
        if cfg!(any(target_endian = "big", not(target_pointer_width = "64"))) {
            return Err(unsupported(&"it is not 64-bit and little-endian"));
        }
        let builder = cranelift_native::builder_with_options(backend != Backend::Baseline);
        Isa::new(builder.map_err(|cause| unsupported(&cause))?, backend)
    }

    /// For code that is compiled and never run.
    #[cfg(test)]
    pub fn aarch64() -> Result<Isa> {
        let builder = cranelift_codegen::isa::lookup_by_name("aarch64-unknown-linux-gnu");
        Isa::new(builder.map_err(|cause| unsupported(&cause))?, Backend::Portable)
    }

    /// That of all generated code, as `runtime::convention` has it.
    pub fn convention(&self) -> CallConv {
        if self.cranelift.name() == "x64" {
            CallConv::SystemV
        } else {
            self.cranelift.default_call_conv()
        }
    }

    fn new(builder: Builder, backend: Backend) -> Result<Isa> {
        let mut flags = settings::builder();
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        // The machine IR arrives folded, shared and hoisted, so Cranelift's optimiser stays off.
        let choices = [
            ("opt_level", "none"),
            ("enable_verifier", verifies),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ];
        for (name, value) in choices {
            flags.set(name, value).map_err(|cause| unsupported(&cause))?;
        }

        let cranelift =
            builder.finish(settings::Flags::new(flags)).map_err(|cause| unsupported(&cause))?;

        let scalar = Unit {
            emitter: Emitter::Cranelift,
            fma: cranelift.has_native_fma(),
            rounding: cranelift.has_round(),
        };
        let has = |name| {
            cranelift
                .isa_flags()
                .iter()
                .any(|flag| flag.name == name && flag.as_bool() == Some(true))
        };
        let is_wide = backend == Backend::Tuned
            && scalar.fma
            && has("has_avx2")
            && has("has_bmi2")
            && has_f16c();
        let vector = if is_wide { Unit { emitter: Emitter::Wide, ..scalar } } else { scalar };
        let is_x86 = cranelift.name() == "x64";
        let target = Target {
            vector_bytes: vector.vector_bytes(),
            vector_registers: if is_x86 { 16 } else { 32 },
            has_masked_memory: is_wide,
            has_cache_hints: is_wide,
            moves_lanes: is_wide,
            shifts_lanes: is_wide,
            has_rounding: scalar.rounding,
            adds_apart: is_x86 && scalar.fma && is_amd(),
            caches: Caches::TYPICAL,
            device: None,
        };
        let description =
            format!("{} {} {target:?}", cranelift.triple(), list(cranelift.isa_flags()));
        Ok(Isa { cranelift, units: Units { scalar, vector }, target, description })
    }
}

fn unsupported(cause: &dyn std::fmt::Display) -> Error {
    error!(Unsupported, "cannot compile for this CPU: {cause}")
}

fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn has_f16c() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
