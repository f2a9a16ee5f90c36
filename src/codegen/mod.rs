//! Machine IR to native code: through Cranelift, or for 256-bit loops through the wide emitter.
//!
//! A kernel's functions end up in one block of position-independent code with no relocations.

mod cranelift;
mod isa;
mod wide;

use std::fmt::Write;
use std::ops::Range;

pub use isa::Backend;
pub(crate) use isa::Isa;

use crate::error::Result;
use crate::generate::Module;
use crate::machine::Emitter;

/// A cache line, which also suits the constants of either emitter.
pub(crate) const ALIGNMENT: usize = 64;

/// The code of a module, not yet executable.
pub(crate) struct Object {
    pub bytes: Vec<u8>,
    /// The instructions of each function.
    pub functions: Vec<Range<usize>>,
}

pub(crate) fn emit(module: &Module, isa: &Isa) -> Result<Object> {
    let mut object = Object { bytes: Vec::new(), functions: Vec::new() };
    for (_, function) in &module.functions {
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
