//! A compiled kernel.

use std::mem;
use std::ptr;
use std::sync::Arc;

use super::context::{Context, Entry};
use super::device::{self, Device, Program};
use super::memory::CodeMemory;
use crate::backend::cpu::machine::abi::{Import, Site};
use crate::backend::cpu::{Isa, Object};
use crate::error::{Error, ErrorKind, Result, error};
use crate::front::stage::Signature;

pub(crate) struct Executable {
    pub signature: Signature,
    pub manifest: Option<Arc<crate::exchange::Manifest>>,
    pub(super) frame: Option<Arc<crate::task_frame::Layout>>,
    pub(super) entry: Entry,
    pub(super) table: Box<[usize]>,
    pub(super) parallel: bool,
    /// Its address is the entry's last word.
    pub(super) program: Option<Box<Program>>,
    /// See [`Import::FrameBytes`].
    pub(super) frame_bytes: usize,
    /// Keeps the functions in the table alive.
    imports: Vec<Import>,
    sites: Vec<Site>,
    code_bytes: usize,
    memory: CodeMemory,
}

const ENTRIES_HELP: &str = "every element is stored that differs from the fill, as NaN from `0 / 0` does; \
    to compute only at the entries, write `if A[i,j] != 0 { ... } else { 0 }`";

impl Executable {
    /// `object` was generated for `signature`. A profiler may show it under `name`, which is one line.
    pub fn new(
        object: Object,
        name: &str,
        signature: Signature,
        isa: &Isa,
        parallel: bool,
        device: Option<Device>,
    ) -> Result<Executable> {
        let memory = CodeMemory::new(&object.bytes, name, isa)?;
        let function = |number: usize| memory.address() + object.functions[number].start;
        let address = |import: &Import| match import {
            Import::Host(host) => super::host::address(*host),
            Import::Native(native) => native.address(),
            Import::Blueprint(blueprint) => Arc::as_ptr(blueprint).expose_provenance(),
            Import::Delivery(delivery) => Arc::as_ptr(delivery).expose_provenance(),
            Import::Function(number) => function(*number),
            Import::Routine(routine) => function(
                object.routines[*routine].expect("a routine that is called has a function"),
            ),
            Import::FrameBytes => object.frame_bytes,
        };
        let table = object.imports.iter().map(address).collect();
        let entry = ptr::with_exposed_provenance(function(object.functions.len() - 1));
        // SAFETY: both emitters give every function this signature, in the one convention.
        let entry = unsafe { mem::transmute::<*const (), Entry>(entry) };
        let Object { bytes, imports, sites, frame, frame_bytes, image, manifest, .. } = object;
        let program = device
            .zip(image)
            .map(|(device, image)| Program::load(device, image, entry).map(Box::new))
            .transpose()?;
        let entry = if program.is_some() { device::enter } else { entry };
        Ok(Executable {
            manifest,
            frame_bytes,
            signature,
            frame,
            entry,
            table,
            parallel,
            program,
            imports,
            sites,
            code_bytes: bytes.len(),
            memory,
        })
    }

    pub fn addresses(&self) -> std::ops::Range<usize> {
        self.memory.address()..self.memory.address() + self.code_bytes
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.code_bytes.next_multiple_of(region::page::size())
            + size_of_val(&self.sites[..])
            + size_of_val(&self.imports[..])
            + size_of::<Self>()
            + self.program.as_ref().map_or(0, |program| program.bytes)
    }

    /// Drops the context of a call, and gives the call's result.
    ///
    /// # Safety
    /// The context is neither used nor dropped afterwards.
    #[inline(never)]
    pub(super) unsafe fn finish(&self, status: u32, context: &mut Context) -> Result<()> {
        let result = if status == 0 { Ok(()) } else { Err(self.failure(status, context)) };
        // SAFETY: as the caller promises.
        unsafe { ptr::drop_in_place(context) };
        result
    }

    #[cold]
    pub(super) fn failure(&self, status: u32, context: &mut Context) -> Error {
        context.spoil();
        let site = self.sites.get(status as usize - 1);
        let fault = site
            .and_then(|site| site.fault.as_ref())
            .map(|fault| fault.error(&context.header.fault));
        let error = fault
            .or(context.error.take())
            .unwrap_or_else(|| error!(Internal, "the kernel failed with status {status}"));
        let error = match (error.kind(), site.and_then(|site| site.note.as_ref())) {
            (ErrorKind::OutOfMemory | ErrorKind::Limit, Some(note)) => error.context(note),
            _ => error,
        };
        let is_sparse = error.kind() == ErrorKind::OutOfMemory && !self.signature.sparse.is_empty();
        let error = if is_sparse { error.with_help(ENTRIES_HELP) } else { error };
        match site {
            Some(site) => error.at(&site.place),
            None => error,
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        super::shelf::User(self.table.as_ptr().addr()).leave();
    }
}
