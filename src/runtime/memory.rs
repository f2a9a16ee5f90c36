//! Executable memory, which is never writable at the same time, and is freed on drop.

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use parking_lot::Mutex;

use crate::backend::cpu::{ALIGNMENT, Isa};
use crate::error::{Result, error};

pub(super) struct CodeMemory {
    /// The lock is never contended. It is there because the module is not `Sync`.
    module: Mutex<Option<JITModule>>,
    address: usize,
}

impl CodeMemory {
    /// Under `perf record`, Cranelift itself adds the block to the map, by this name.
    pub fn new(bytes: &[u8], name: &str, isa: &Isa) -> Result<CodeMemory> {
        let module =
            JITModule::new(JITBuilder::with_isa(isa.cranelift.clone(), default_libcall_names()));
        let mut memory = CodeMemory { module: Mutex::new(None), address: 0 };
        let module = memory.module.get_mut().insert(module);
        let failed =
            |cause| error!(OutOfMemory, "cannot map {} bytes of code: {cause}", bytes.len());
        let block = module
            .declare_function(name, Linkage::Local, &module.make_signature())
            .map_err(failed)?;
        module.define_function_bytes(block, ALIGNMENT as u64, bytes, &[]).map_err(failed)?;
        module.finalize_definitions().map_err(failed)?;
        memory.address = module.get_finalized_function(block).expose_provenance();
        Ok(memory)
    }

    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for CodeMemory {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().take() {
            // SAFETY: every call borrows the `Executable` that owns this memory, so none is running.
            unsafe { module.free_memory() }
        }
    }
}
