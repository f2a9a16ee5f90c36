//! Machine IR to native code: through Cranelift, or for 256-bit loops through the wide emitter.
//!
//! A kernel's functions end up in one block of position-independent code with no relocations.

mod cranelift;
mod isa;
mod wide;

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

pub use isa::Backend;
pub(crate) use isa::Isa;

use crate::error::Result;
use crate::generate::Module;
use crate::machine::Emitter;
use crate::machine::abi::{Import, Site};
use crate::resume::Layout;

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

pub(crate) fn emit(module: Module, isa: &Isa) -> Result<Object> {
    let Module { functions, imports, sites, frame, routines, .. } = module;
    // No frame holds more than its memory and a vector for each value, and a chain of calls
    // between two checks of the stack passes through no function twice.
    let frame_bytes =
        functions.iter().map(|(_, own)| own.stack_bytes + 32 * own.values.len() + 1024).sum();
    let routines = routines.values().copied().collect();
    let mut object = Object {
        bytes: Vec::new(),
        functions: Vec::new(),
        routines,
        frame_bytes,
        imports,
        sites,
        frame,
    };
    for (_, function) in &functions {
        object.bytes.resize(object.bytes.len().next_multiple_of(ALIGNMENT), 0);
        let base = object.bytes.len();
        let start = match function.unit.emitter {
            Emitter::Cranelift => cranelift::emit(function, isa, &mut object.bytes).map(|()| 0)?,
            Emitter::Wide => wide::emit(function, &mut object.bytes)?,
        };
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
            Emitter::Wide => wide::listing(function)?,
        };
        let _ = writeln!(text, "; {name}, by {:?}\n{listing}", function.unit.emitter);
    }
    Ok(text)
}
