//! The CPU back end. It [translates](translate) the loop IR to [`machine`] IR, and emits that through Cranelift,
//! or where there are 256-bit vectors through its own `x86` emitter.
//!
//! A kernel's functions end up in one block of position-independent code with no relocations.

mod cranelift;
mod isa;
pub(crate) mod machine;
mod translate;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

pub use isa::Backend;
pub(crate) use isa::Isa;
use isa::Units;
use translate::Module;

use crate::backend::cpu::machine::Emitter;
use crate::backend::cpu::machine::abi::{Import, Site};
use crate::error::Result;
use crate::loops;
use crate::task_frame::Layout;

/// A cache line, which also suits the constants of either emitter.
pub(crate) const ALIGNMENT: usize = 64;

/// The code of a module, not yet executable, and all that running it takes.
pub(crate) struct Object {
    pub bytes: Vec<u8>,
    /// The instructions of each function. The entry is the last.
    pub functions: Vec<Range<usize>>,
    /// The function of each routine that has one.
    pub routines: Vec<Option<usize>>,
    /// See [`Import::FrameBytes`].
    pub frame_bytes: usize,
    pub imports: Vec<Import>,
    pub sites: Vec<Site>,
    /// Its code for a device, if it has one.
    pub image: Option<super::gpu::Image>,
    /// That of a sharded program.
    pub manifest: Option<Arc<crate::exchange::Manifest>>,
    /// That of a task.
    pub frame: Option<Arc<Layout>>,
}

/// The most stack that a call takes beside its frame, for saved registers and alignment.
const CALL_BYTES: usize = 256;

/// One function, as an emitter has appended it.
struct Emitted {
    /// Where its instructions begin, after its constants.
    start: usize,
    frame_bytes: usize,
}

fn translated(source: &loops::Module, isa: &Isa) -> Result<Module> {
    translate::translate(source, isa.units)
}

pub(crate) fn emit(source: &loops::Module, isa: &Isa) -> Result<Object> {
    let Module { functions, imports, sites, routines, .. } = translated(source, isa)?;
    let frame = source.frame.clone();
    let mut object = Object {
        bytes: Vec::new(),
        functions: Vec::new(),
        routines,
        frame_bytes: 0,
        imports,
        sites,
        frame,
        image: None,
        manifest: None,
    };
    for (_, function) in &functions {
        object.bytes.resize(object.bytes.len().next_multiple_of(ALIGNMENT), 0);
        let base = object.bytes.len();
        crate::watch::poll()?;
        let Emitted { start, frame_bytes } = match function.unit.emitter {
            Emitter::Cranelift => cranelift::emit(function, isa, &mut object.bytes)?,
            #[cfg(target_arch = "x86_64")]
            Emitter::Wide => x86::emit(function, &mut object.bytes)?,
            #[cfg(not(target_arch = "x86_64"))]
            Emitter::Wide => unreachable!("only x86-64 has it"),
        };
        // A chain of calls between two checks of the stack passes through no function twice.
        object.frame_bytes += frame_bytes + CALL_BYTES;
        object.functions.push(base + start..object.bytes.len());
    }
    Ok(object)
}

pub(crate) fn machine_text(source: &loops::Module, isa: &Isa) -> Result<String> {
    Ok(translated(source, isa)?.to_string())
}

/// Cranelift's IR for the functions that go through it.
pub(crate) fn clif_text(source: &loops::Module, isa: &Isa) -> Result<String> {
    let mut functions = translated(source, isa)?.functions;
    functions.retain(|(_, function)| function.unit.emitter == Emitter::Cranelift);
    let text = |(name, function): &(String, _)| {
        format!("; {name}\n{}\n", cranelift::translate(function, isa).display())
    };
    Ok(functions.iter().map(text).collect())
}

pub(crate) fn assembly_text(source: &loops::Module, isa: &Isa) -> Result<String> {
    let mut text = String::new();
    for (name, function) in &translated(source, isa)?.functions {
        let listing = match function.unit.emitter {
            Emitter::Cranelift => cranelift::listing(function, isa)?,
            #[cfg(target_arch = "x86_64")]
            Emitter::Wide => x86::listing(function)?,
            #[cfg(not(target_arch = "x86_64"))]
            Emitter::Wide => unreachable!("only x86-64 has it"),
        };
        let _ = writeln!(text, "; {name}, by {:?}\n{listing}", function.unit.emitter);
    }
    Ok(text)
}
