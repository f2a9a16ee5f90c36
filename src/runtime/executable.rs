//! A compiled kernel, and calls of it on descriptors.

use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::context::{Context, Entry, Sinks};
use super::memory::CodeMemory;
use crate::codegen::{Isa, Object};
use crate::error::{Error, Result, error};
use crate::generate::Module;
use crate::machine::abi::{Import, Site};
use crate::stage::Signature;
use crate::tensor::{Descriptor, InputList, Key, OutputList, Sink};

const PAGE: usize = 4096;

pub(crate) struct Executable {
    pub signature: Signature,
    pub(super) entry: Entry,
    pub(super) table: Box<[usize]>,
    pub(super) parallel: bool,
    /// Keeps the functions in the table alive.
    imports: Vec<Import>,
    sites: Vec<Site>,
    code_bytes: usize,
    _memory: CodeMemory,
}

impl<T: OutputList> Sinks for T {
    fn get(&mut self, position: usize) -> Option<&mut dyn Sink> {
        self.sink(position)
    }
}

#[inline(always)]
fn matches(keys: &[Key], given: &[Descriptor]) -> bool {
    keys.len() == given.len()
        && given.iter().zip(keys).fold(true, |all, (given, key)| all & (given.key == *key))
}

impl Executable {
    /// `object` is the code of `module`, which was generated for `signature`.
    pub fn new(
        module: Module,
        object: &Object,
        signature: Signature,
        isa: &Isa,
        parallel: bool,
    ) -> Result<Executable> {
        let memory = CodeMemory::new(&object.bytes, isa)?;
        let function = |number: usize| memory.address() + object.functions[number].start;
        let address = |import: &Import| match import {
            Import::Host(host) => super::host::address(*host),
            Import::Native(native) => Arc::as_ptr(native).expose_provenance(),
            Import::Function(number) => function(*number),
        };
        let table = module.imports.iter().map(address).collect();
        let entry = ptr::with_exposed_provenance(function(object.functions.len() - 1));
        // SAFETY: both emitters give every function this signature, in the host's convention.
        let entry = unsafe { mem::transmute::<*const (), Entry>(entry) };
        let Module { imports, sites, .. } = module;
        Ok(Executable {
            signature,
            entry,
            table,
            parallel,
            imports,
            sites,
            code_bytes: object.bytes.len(),
            _memory: memory,
        })
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.code_bytes.next_multiple_of(PAGE)
            + size_of_val(&self.sites[..])
            + size_of_val(&self.imports[..])
            + size_of::<Self>()
    }

    /// Runs the first of `candidates` whose `code` was compiled for these arguments, if there is
    /// one, after showing it to `chosen`.
    #[inline]
    pub fn run<T, O: OutputList>(
        candidates: &[T],
        code: impl Fn(&T) -> &Executable,
        inputs: &impl InputList,
        outputs: &mut O,
        chosen: impl FnOnce(&T),
    ) -> Option<Result<()>> {
        let sources = inputs.descriptors();
        let mut targets = match outputs.descriptors() {
            Ok(targets) => targets,
            Err(error) => return Some(Err(error)),
        };
        let (sources, targets) = (sources.as_ref(), targets.as_mut());
        let mut rest = candidates;
        let executable = loop {
            let candidate = rest.split_off_first()?;
            let Signature { inputs, outputs } = &code(candidate).signature;
            if matches(inputs, sources) && matches(outputs, targets) {
                chosen(candidate);
                break code(candidate);
            }
        };

        let mut context =
            ManuallyDrop::new(Context::new(executable.table.as_ptr(), executable.parallel));
        context.descriptors = targets.as_mut_ptr();
        let sinks: NonNull<dyn Sinks + '_> = NonNull::from(outputs);
        // SAFETY: the lifetime is erased only for the context, which ends with this call. The
        // descriptors are of arguments that stay borrowed, and have the keys that the code is for.
        let status = unsafe {
            context.sinks =
                Some(mem::transmute::<NonNull<dyn Sinks + '_>, NonNull<dyn Sinks>>(sinks));
            let outputs = context.descriptors.expose_provenance();
            (executable.entry)(&mut *context, sources.as_ptr().expose_provenance(), outputs, 0)
        };
        // Without an error or scratch memory, the context owns nothing.
        if status == 0 && context.scratch.is_none() {
            return Some(Ok(()));
        }
        Some(executable.finish(status, ManuallyDrop::into_inner(context)))
    }

    #[inline(never)]
    fn finish(&self, status: u32, mut context: Context) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.failure(status, &mut context)) }
    }

    #[cold]
    pub(super) fn failure(&self, status: u32, context: &mut Context) -> Error {
        let site = self.sites.get(status as usize - 1);
        let fault = site
            .and_then(|site| site.fault.as_ref())
            .map(|fault| fault.error(context.header.fault));
        let error = fault
            .or(context.error.take())
            .unwrap_or_else(|| error!(Internal, "the kernel failed with status {status}"));
        match site {
            Some(site) => error.at(&site.place),
            None => error,
        }
    }
}
