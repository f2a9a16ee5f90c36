//! The state of one call on one thread.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use super::limits::{Account, Limits, UNLIMITED};
use super::scratch::{Scratch, Slots};
use super::shelf::User;
use crate::backend::cpu::machine::abi::Header;
use crate::error::{Error, Result};
use crate::tensor::{Descriptor, Sink, Source};
use crate::watch::Watch;

super::convention::in_convention! {
    [
        /// A function of the ordinary convention.
        pub(super) type Entry =
    ]
    fn(*mut Context, usize, usize, usize) -> u32;
}

/// The status of a host function that failed outside any site, and left its error in the context.
pub(super) const HOST_FAILURE: u32 = u32::MAX;

/// A call's inputs, with their types erased.
pub(super) trait Sources {
    fn get(&self, position: usize) -> Option<&dyn Source>;
}

/// A call's outputs, with their types erased.
pub(super) trait Sinks {
    fn get(&mut self, position: usize) -> Option<&mut dyn Sink>;

    /// Performs an operation, if they are the slots of a task.
    ///
    /// # Safety
    /// The task's code waits for this, and has loaded nothing from the slots that it changes.
    unsafe fn operate(
        &mut self,
        _operation: usize,
        _context: &Context,
    ) -> crate::error::Result<()> {
        Err(crate::error::error!(Internal, "the outputs are no frame"))
    }
}

#[repr(C)]
pub(super) struct Context {
    pub header: Header,
    /// Only the calling thread's own context has the outputs' descriptors.
    pub descriptors: *mut Descriptor,
    /// Taken from the thread's pool at the first need, so that a small kernel never pays for it.
    pub scratch: Option<Scratch>,
    pub error: Option<Error>,
    /// Set if the call has a limit on memory.
    pub account: Option<NonNull<Account>>,
    pub parallel: bool,
    pub sources: Option<NonNull<dyn Sources>>,
    pub sinks: Option<NonNull<dyn Sinks>>,
}

/// What a context passes to those that serve parts of its call, on any thread.
#[derive(Clone, Copy)]
pub(super) struct InheritedContext {
    imports: *const usize,
    watch: *const Watch,
    depth: usize,
    sources: Option<NonNull<dyn Sources>>,
    sinks: Option<NonNull<dyn Sinks>>,
    account: Option<NonNull<Account>>,
}

// SAFETY: the table and the inputs are only read, and every kind of input is `Sync`. The watch and
// the account are atomic. The outputs are used under a lock, while their own context waits.
unsafe impl Sync for InheritedContext {}

impl InheritedContext {
    pub fn context(&self, parallel: bool) -> Context {
        let mut context = Context::new(self.imports, parallel);
        (context.header.watch, context.header.depth) = (self.watch, self.depth);
        Context { sources: self.sources, sinks: self.sinks, account: self.account, ..context }
    }
}

/// Initialises some fields of a struct. All the others must be named after the `;`, so that none is forgotten.
macro_rules! write_fields {
    ($place:expr, $type:ident { $($field:ident: $value:expr),*; $($other:ident)* }) => {
        let _ = |$type { $($field: _,)* $($other: _,)* }: &$type| ();
        $((&raw mut $place.$field).write($value);)*
    };
}

impl Context {
    pub fn new(imports: *const usize, parallel: bool) -> Context {
        let mut place = MaybeUninit::uninit();
        Context::start(&mut place, imports, parallel);
        // SAFETY: it has just been written.
        unsafe { place.assume_init() }
    }

    /// Writes a context field by field. One that is built and then moved stalls a small call for 8 ns, because
    /// the move loads across several stores.
    #[inline(always)]
    pub fn start(
        place: &mut MaybeUninit<Context>,
        imports: *const usize,
        parallel: bool,
    ) -> &mut Context {
        Context::begin(place, imports, 0);
        // SAFETY: it has been begun.
        unsafe { Context::open(place.as_mut_ptr(), parallel) }
    }

    /// Writes only what generated code needs until it calls the host.
    #[inline(always)]
    pub fn begin(place: &mut MaybeUninit<Context>, imports: *const usize, unopened: usize) {
        let context = place.as_mut_ptr();
        // SAFETY: the place has room for them.
        unsafe {
            write_fields!((*context).header, Header {
                imports: imports, watch: &UNLIMITED, stack_floor: usize::MAX, unopened: unopened, depth: 0,
                fault: [0; _], chunk: 0; status
            });
        }
    }

    /// Writes the rest.
    ///
    /// # Safety
    /// It has been begun, and lives for `'a`.
    #[inline(always)]
    pub unsafe fn open<'a>(context: *mut Context, parallel: bool) -> &'a mut Context {
        // SAFETY: as the caller promises.
        unsafe {
            write_fields!((*context).header, Header { unopened: 0, status: 0; imports watch stack_floor depth fault chunk });
            write_fields!((*context), Context {
                descriptors: ptr::null_mut(), scratch: None, error: None, account: None, parallel: parallel,
                sources: None, sinks: None; header
            });
            &mut *context
        }
    }

    /// Runs `body` under the limits, unless they stop the call already.
    pub fn limited<T>(
        &mut self,
        limits: &Limits,
        body: impl FnOnce(&mut Context) -> T,
    ) -> Result<T> {
        limits.check()?;
        let account = limits.memory.map(Account::new);
        (self.header.watch, self.account) = (&*limits.watch, account.as_ref().map(NonNull::from));
        let result = body(self);
        account
            .iter()
            .for_each(|account| _ = limits.peak.fetch_max(account.peak.load(Relaxed), Relaxed));
        (self.header.watch, self.account) = (&UNLIMITED, None);
        Ok(result)
    }

    pub fn inherited(&self) -> InheritedContext {
        let Header { imports, watch, depth, .. } = self.header;
        InheritedContext {
            imports,
            watch,
            depth,
            sources: self.sources,
            sinks: self.sinks,
            account: self.account,
        }
    }

    /// The watch and the account last as long as the call, which is longer than any host function.
    pub fn limits<'a>(&self) -> (&'a Watch, Option<&'a Account>) {
        // SAFETY: `limited` keeps them alive while they are set.
        unsafe { (&*self.header.watch, self.account.map(|account| account.as_ref())) }
    }

    pub fn slots(&mut self) -> &mut Slots {
        let user = User(self.header.imports.addr());
        self.scratch.get_or_insert_with(|| Scratch::take(user)).slots()
    }

    /// Called after a failure.
    pub fn spoil(&mut self) {
        self.header.depth = 0;
        if let Some(scratch) = &mut self.scratch {
            scratch.slots().spoil();
        }
    }
}
