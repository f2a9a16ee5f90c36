//! The entry point: a [`Jit`], and the handles that it makes.

mod agreement;
mod arrays;
mod batch;
mod check;
mod code;
mod derivatives;
mod edit;
mod formula;
mod graph;
mod kernel;
mod listing;
mod options;
mod parts;
mod precompile;
mod settings;
mod task;

use std::fmt;
use std::sync::Arc;

pub use arrays::ArrayFunction;
pub use batch::Batch;
pub use code::Code;
pub use formula::{Arguments, Formula};
pub use kernel::Kernel;
pub use listing::{Operator, OutputType};
pub use options::Options;
use parking_lot::Mutex;
pub use parts::Parts;
pub use precompile::{Progress, Variant};
pub use settings::Settings;
pub use task::Task;

use crate::backend::cpu::{Backend, Isa};
use crate::cache::{Cache, CacheStats, Handle, PerfMap, Report};
use crate::compile::contained;
use crate::error::Result;
use crate::front::stage::{Pins, Stager};
use crate::front::trace::function::Function;
use crate::front::trial::try_local_claims;
use crate::tensor::Element;
use crate::world::{NativeFn, Property, World, WorldId};

/// A compiler, with its own operators and its own cache.
///
/// Clones refer to the same `Jit`, and any thread may use one. Two that were made apart share
/// nothing. See [the manual](crate::manual::worlds) for how changes reach kernels.
///
/// ```
/// let jit = redpoll::Jit::new()?;
/// jit.define("fn cube(x) = x * x * x")?;
/// assert_eq!(jit.kernel("s += cube(x[i])")?.eval(&[1, 2])?.as_slice::<i64>()?, [9]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Jit {
    cache: Arc<Cache>,
    /// Held while a batch is applied, so that no change is lost to another.
    writer: Arc<Mutex<()>>,
}

impl Jit {
    /// A `Jit` with the built-in operators. It fails if Cranelift does not support the CPU.
    pub fn new() -> Result<Jit> {
        Jit::new_with(&Settings::new())
    }

    /// Like [`new`](Self::new), with other limits or a cache on disk.
    pub fn new_with(settings: &Settings) -> Result<Jit> {
        let world = contained(|| {
            Isa::get(Backend::default())?;
            Ok(World::builtin().with_caps(settings.caps()?))
        })?;
        let folder = settings.folder()?;
        let perf_map = settings.perf_map.then(PerfMap::open).transpose()?;
        Ok(Jit { cache: Arc::new(Cache::new(world, folder, perf_map)), writer: Arc::default() })
    }

    fn handle(&self, code: impl Code, options: &Options) -> Result<Arc<Handle>> {
        let caps = self.cache.latest.load().caps;
        Ok(Handle::new(&self.cache, contained(|| options.program(code.origin(), caps))?))
    }

    /// Makes a kernel from text or from a [`Function`]. It is compiled at its first call, for the
    /// types of the arguments.
    pub fn kernel(&self, code: impl Code) -> Result<Kernel> {
        self.kernel_with(code, &Options::new())
    }

    /// Like [`kernel`](Self::kernel), with options.
    pub fn kernel_with(&self, code: impl Code, options: &Options) -> Result<Kernel> {
        self.handle(code, options).map(Kernel::new)
    }

    /// Like [`Function::parse`], but checks the function now, in the latest world, against the types
    /// of its parameters and of its result. Each parameter needs one.
    ///
    /// ```
    /// let jit = redpoll::Jit::new()?;
    /// assert_eq!(jit.function("fn half(x: f32) -> f32 = x / 2")?.to_string(), "fn half(f32) -> f32");
    /// assert!(jit.function("|x: f64| -> i64 { x / 2 }").is_err());
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn function(&self, text: &str) -> Result<Function> {
        let world = self.cache.latest.load_full();
        let function = Function::parse_within(text, world.caps)?;
        contained(|| {
            let mut stager = Stager::new(&world, Pins::default(), Default::default());
            stager.check(function.unit())?;
            try_local_claims(&mut stager)
        })?;
        Ok(function)
    }

    /// Compiles a scalar formula, to be called like a Rust function from `A` to `R`.
    ///
    /// It is a kernel whose inputs and one output are scalars.
    ///
    /// ```
    /// let mut norm = redpoll::Jit::new()?.formula::<(f64, f64), f64>("sqrt(x*x + y*y)")?;
    /// assert_eq!(norm.call((3.0, 4.0))?, 5.0);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn formula<A: Arguments, R: Element>(&self, code: impl Code) -> Result<Formula<A, R>> {
        self.formula_with(code, &Options::new())
    }

    /// Like [`formula`](Self::formula), with options. [`Options::inputs`] fixes the order of the
    /// arguments, which matters when the text comes from a user.
    pub fn formula_with<A: Arguments, R: Element>(
        &self,
        code: impl Code,
        options: &Options,
    ) -> Result<Formula<A, R>> {
        Formula::new(self.handle(code, options)?)
    }

    /// Applies changes to the operators as one new world, or fails and changes nothing.
    pub fn apply(&self, batch: Batch) -> Result<WorldId> {
        let writer = self.writer.lock();
        let world = contained(|| batch.applied_to(&self.cache.latest.load_full()))?;
        let id = world.id();
        let old = self.cache.latest.swap(Arc::new(world));
        // The old world may own closures, whose destructors may call back.
        drop(writer);
        drop(old);
        Ok(id)
    }

    /// Applies [`Batch::define`] alone.
    pub fn define(&self, text: &str) -> Result<WorldId> {
        self.apply(Batch::new().define(text))
    }

    /// Applies [`Batch::redefine`] alone.
    pub fn redefine(&self, text: &str) -> Result<WorldId> {
        self.apply(Batch::new().redefine(text))
    }

    /// Applies [`Batch::define_fn`] alone.
    pub fn define_fn<Args>(&self, name: &str, function: impl NativeFn<Args>) -> Result<WorldId> {
        self.apply(Batch::new().define_fn(name, function))
    }

    /// Applies [`Batch::redefine_fn`] alone.
    pub fn redefine_fn<Args>(&self, name: &str, function: impl NativeFn<Args>) -> Result<WorldId> {
        self.apply(Batch::new().redefine_fn(name, function))
    }

    /// Applies [`Batch::define_tensor_fn`] alone.
    pub fn define_tensor_fn(&self, function: crate::TensorFn) -> Result<WorldId> {
        self.apply(Batch::new().define_tensor_fn(function))
    }

    /// Applies [`Batch::redefine_tensor_fn`] alone.
    pub fn redefine_tensor_fn(&self, function: crate::TensorFn) -> Result<WorldId> {
        self.apply(Batch::new().redefine_tensor_fn(function))
    }

    /// Applies [`Batch::declare`] alone.
    pub fn declare(
        &self,
        name: &str,
        properties: impl IntoIterator<Item = Property>,
    ) -> Result<WorldId> {
        self.apply(Batch::new().declare(name, properties))
    }

    /// Applies [`Batch::remove`] alone.
    pub fn remove(&self, name: &str) -> Result<WorldId> {
        self.apply(Batch::new().remove(name))
    }

    /// The latest world, which new handles belong to.
    pub fn world(&self) -> WorldId {
        self.cache.latest.load().id()
    }

    /// Moves every handle to the latest world, and drops the code that the changes affect.
    /// Calls that are running finish in the world that they began in.
    pub fn refresh(&self) -> Report {
        self.cache.refresh()
    }

    /// The cache's counters.
    pub fn cache_stats(&self) -> CacheStats {
        self.cache.stats()
    }

    /// Limits the memory of cached code, which starts at 64 MiB. Past it, the code that has gone
    /// longest without a call is dropped, and is compiled again if it is needed.
    pub fn set_cache_budget(&self, bytes: usize) {
        self.cache.set_budget(bytes);
    }
}

impl fmt::Debug for Jit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit")
            .field("world", &self.world())
            .field("cache", &self.cache_stats())
            .finish()
    }
}
