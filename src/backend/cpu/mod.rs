//! Machine IR to native code: through Cranelift, or for 256-bit loops through the wide emitter.
//!
//! A kernel's functions end up in one block of position-independent code with no relocations.

mod cranelift;
pub(crate) mod generate;
mod isa;
pub(crate) mod machine;
mod x86;

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

pub use isa::Backend;
pub(crate) use isa::Isa;

use crate::backend::cpu::generate::Module;
use crate::backend::cpu::machine::Emitter;
use crate::backend::cpu::machine::abi::{Import, Site};
use crate::error::Result;
use crate::ir::resume::Layout;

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

pub(crate) fn emit(module: Module, isa: &Isa) -> Result<Object> {
    let Module { functions, imports, sites, frame, routines, .. } = module;

    let routines = routines.values().copied().collect();
    let mut object = Object {
        bytes: Vec::new(),
        functions: Vec::new(),
        routines,
        frame_bytes: 0,
        imports,
        sites,
        frame,
    };
    for (_, function) in &functions {
        object.bytes.resize(object.bytes.len().next_multiple_of(ALIGNMENT), 0);
        let base = object.bytes.len();
        crate::watch::poll()?;
        let Emitted { start, frame_bytes } = match function.unit.emitter {
            Emitter::Cranelift => cranelift::emit(function, isa, &mut object.bytes)?,
            Emitter::Wide => x86::emit(function, &mut object.bytes)?,
        };
        // A chain of calls between two checks of the stack passes through no function twice.
        object.frame_bytes += frame_bytes + CALL_BYTES;
        object.functions.push(base + start..object.bytes.len());
    }
    Ok(object)
}

/// Cranelift's IR for the functions that go through it.
pub(crate) fn clif_text(module: &Module, isa: &Isa) -> String {
    let own =
        module.functions.iter().filter(|(_, function)| function.unit.emitter == Emitter::Cranelift);
    own.map(|(name, function)| {
        format!("; {name}\n{}\n", cranelift::translate(function, isa).display())
    })
    .collect()
}

pub(crate) fn assembly_text(module: &Module, isa: &Isa) -> Result<String> {
    let mut text = String::new();
    for (name, function) in &module.functions {
        let listing = match function.unit.emitter {
            Emitter::Cranelift => cranelift::listing(function, isa)?,
            Emitter::Wide => x86::listing(function)?,
        };
        let _ = writeln!(text, "; {name}, by {:?}\n{listing}", function.unit.emitter);
    }
    Ok(text)
}
