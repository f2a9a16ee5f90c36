//! Functions as values: in Rust, and inside a trace.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use super::Traced;
use super::control::arguments;
use super::tape::{Handle, Tape, block, record, trace};
use super::traced::{Structure, Syntax, each_tuple, handle};
use crate::digest::Digest;
use crate::error::{Place, Result};
use crate::front::syntax::{FnDef, Ident, Pattern, TermKind, Type, Unit, parse_function};
use crate::limits::{Caps, with_stack};
use crate::tensor::{Descriptor, Key, Source, View};
use crate::world::{ParamElement, ParamType, Params};

/// A function, from text or from a trace. It belongs to no world: the operators that it calls are
/// those of whoever calls it.
///
/// It can be a [kernel](crate::Jit::kernel), an [operator](crate::Batch::define_as), the result of
/// a [generator](crate::Batch::define_staged), or an input of a kernel, which is then compiled for it.
///
/// ```
/// use redpoll::trace::Val;
/// use redpoll::{Function, Jit, Options};
///
/// let twice = Jit::new()?.kernel_with("f(f(x))", &Options::new().inputs(["f", "x"]))?;
/// let mut y = 0.0;
/// twice.run((&Function::parse("|x| x * x")?, 3.0), &mut y)?;
/// assert_eq!(y, 81.0);
/// twice.run((&Function::trace(|x: Val<f64>| x + 1.0)?, 3.0), &mut y)?;
/// assert_eq!(y, 5.0);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Function(Arc<Unit>);

/// A closure that can be traced: it takes up to eight [`Traced`] values, whose types must be
/// written, and returns one. `Args` is the tuple of those types.
pub trait TraceFn<Args>: Tracer<Args> {}

impl<Args, F: Tracer<Args>> TraceFn<Args> for F {}

pub trait Tracer<Args> {
    type Result: Traced;

    fn run(self, args: Args) -> Self::Result;
}

macro_rules! tracer {
    ($($type:ident $field:tt),*) => {
        impl<Func: FnOnce($($type),*) -> R, R: Traced, $($type: Traced),*> Tracer<($($type,)*)> for Func {
            type Result = R;

            fn run(self, _args: ($($type,)*)) -> R {
                self($(_args.$field),*)
            }
        }
    };
}

each_tuple!(tracer);

impl Function {
    /// Parses a closure, or `fn` items of which the last is meant. Items before it are its helpers.
    pub fn parse(text: &str) -> Result<Function> {
        Function::parse_within(text, Caps::default())
    }

    pub(crate) fn parse_within(text: &str, caps: Caps) -> Result<Function> {
        Ok(Function(Arc::new(with_stack(|| parse_function(text, caps))?)))
    }

    /// Runs a closure once, and keeps what it computes. See [the manual](crate::front::trace).
    #[track_caller]
    pub fn trace<Args: Traced, F: TraceFn<Args>>(closure: F) -> Result<Function> {
        let (place, mut patterns) = (Place::caller(), Vec::new());
        let start = |tape: &mut Tape| {
            let mut numbers = 0..;
            let (args, Syntax(pattern)) =
                Args::fresh(tape, &mut || format!("arg{}", numbers.next().unwrap_or(0)));
            if let Pattern::Tuple(parts, _) = pattern {
                patterns = parts;
            }

            args
        };
        let (body, slots) = trace(|| {
            block(&place, start, |args| closure.run(args), |tape, result| Some(result.term(tape).0))
        })?;
        let params = patterns.into_iter().zip(parameter_types::<Args>()).collect();
        let entry = FnDef {
            slots,
            result: F::Result::ty().0,
            ..FnDef::plain(Ident { name: "traced".into(), place }, params, body)
        };
        let identity =
            format!("trace {}", with_stack(|| Digest::default().add_debug(&entry).end())).into();
        Ok(Function(Arc::new(Unit { entry: Arc::new(entry), functions: Vec::new(), identity })))
    }

    /// Calls it inside a trace, with one argument or a tuple of them.
    #[track_caller]
    pub fn call<R: Traced>(&self, args: impl Traced) -> R {
        apply(|_| TermKind::Unit(self.0.clone()), &args)
    }

    pub(crate) fn unit(&self) -> &Arc<Unit> {
        &self.0
    }

    /// The function that an input of a call is.
    pub(crate) fn passed_as(input: &dyn Source) -> Option<&Function> {
        input.as_function()?.downcast_ref()
    }
}

fn parameter_types<Args: Traced>() -> Vec<Type> {
    match Args::ty().0 {
        Type::Tuple(types) => types,
        only => vec![only],
    }
}

#[track_caller]
fn apply<R: Traced>(function: impl FnOnce(&mut Tape) -> TermKind, args: &impl Traced) -> R {
    record(&Place::caller(), |tape| {
        let (function, args) = (function(tape), arguments(tape, args));
        tape.take(tape.term(TermKind::Apply(Box::new(tape.term(function)), args)), R::ty().0)
    })
}

impl PartialEq for Function {
    /// Two are equal if they come from the same text, or from traces that recorded the same on the same lines.
    fn eq(&self, other: &Function) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.identity == other.0.identity
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity.hash(state);
    }
}

impl fmt::Display for Function {
    /// Its signature.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = &self.0.entry;
        write!(
            f,
            "fn {}({}) -> {}",
            entry.name.name,
            Params::of(entry),
            ParamType::of(&entry.result, &|_| ParamElement::Any)
        )
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Source for Function {
    fn describe(&self) -> Descriptor {
        Descriptor { key: Key::FUNCTION, ..Source::describe(&false) }
    }

    fn as_view(&self) -> View<'_> {
        Source::as_view(&false)
    }

    fn as_function(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// A function value in a trace, from `Args` to `R`. It can be a parameter, or be chosen by a
/// [`branch`](super::branch). Its signature is checked where it is made, when the kernel is compiled.
///
/// ```
/// use redpoll::trace::{Callback, Val, branch};
///
/// let either = redpoll::Function::trace(|x: Val<f64>| {
///     let f = branch(x.lt(0.0), || Callback::<Val<f64>, Val<f64>>::named("abs"), || Callback::named("sqrt"));
///     f.call(x)
/// })?;
/// assert_eq!(redpoll::Jit::new()?.formula::<f64, f64>(&either)?.call(9.0)?, 3.0);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[must_use]
pub struct Callback<Args, R>(Handle, PhantomData<fn(Args) -> R>);

handle!([Args: Traced, R: Traced] Callback<Args, R>, Type::Function(parameter_types::<Args>(), Box::new(R::ty().0)));

impl<Args: Traced, R: Traced> Callback<Args, R> {
    #[track_caller]
    fn of(kind: TermKind) -> Self {
        record(&Place::caller(), |tape| tape.take(tape.term(kind), Self::ty().0))
    }

    /// A function as a value.
    #[track_caller]
    pub fn new(function: &Function) -> Self {
        Self::of(TermKind::Unit(function.0.clone()))
    }

    /// An operator of the kernel's world as a value.
    #[track_caller]
    pub fn named(operator: &str) -> Self {
        Self::of(TermKind::Operator(operator.into()))
    }

    /// Calls it, with one argument or a tuple of them.
    #[track_caller]
    pub fn call(&self, args: Args) -> R {
        apply(|tape| tape.read(self.0).kind, &args)
    }
}

impl<Args, R> Clone for Callback<Args, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Args, R> Copy for Callback<Args, R> {}

impl<Args, R> fmt::Debug for Callback<Args, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Callback").field(&self.0).finish()
    }
}
