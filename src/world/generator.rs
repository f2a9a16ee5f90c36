//! Staged operators: Rust code that writes a function for each case.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::{Mutex, ReentrantMutex};
use rustc_hash::FxHashMap;

use super::turn::{Generating, take_turn};
use super::{ArgType, Lookups, Property};
use crate::error::{Error, ErrorKind, Result};
use crate::front::syntax::{Name, Unit};
use crate::tensor::{DType, Format, Literal};

/// What is known of one argument of a staged operator while it is compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arg {
    /// A literal, or a constant of the kernel.
    Constant(Literal),
    /// A scalar whose value is not known yet.
    Scalar(DType),
    /// A tensor with at least one axis.
    #[non_exhaustive]
    Tensor {
        /// The type of its elements.
        dtype: DType,
        /// The number of its axes.
        rank: usize,
        /// That of an input of the kernel. The formats of other tensors are chosen later.
        format: Option<Format>,
    },
    /// A tuple.
    Tuple(Vec<Arg>),
    /// A function value.
    Function,
}

/// The properties of the operator that a look-up finds.
type Answer = Option<Vec<Property>>;

type Question = (Name, Vec<ArgType>, Answer);

/// The case that a generator is asked to write. See [`Batch::define_staged`](crate::Batch::define_staged).
///
/// ```
/// use redpoll::{Arg, Batch, Function, Jit};
///
/// let jit = Jit::new()?;
/// jit.apply(Batch::new().define_staged("rank", |case| match case.args() {
///     [Arg::Tensor { rank, .. }] => Function::parse(&format!("|_| {rank}")),
///     _ => Err(case.refuse("`rank` takes one tensor")),
/// }))?;
/// assert_eq!(jit.formula::<(), i64>("rank([0; 2, 2])")?.call(())?, 2);
/// assert_eq!(jit.formula::<(), i64>("rank(0)").unwrap_err().message(), "`rank` takes one tensor");
/// # Ok::<(), redpoll::Error>(())
/// ```
pub struct Case<'a> {
    args: &'a [Arg],
    ask: &'a mut dyn FnMut(&Name, &[ArgType]) -> Answer,
}

impl<'a> Case<'a> {
    /// The arguments of the call.
    pub fn args(&self) -> &'a [Arg] {
        self.args
    }

    /// The properties of the operator that a call on scalars of these types would use, or `None`
    /// if there is no such operator. A kernel goes stale when the answer changes.
    pub fn lookup(&mut self, name: &str, types: &[DType]) -> Option<Vec<Property>> {
        (self.ask)(&name.into(), &types.iter().copied().map(ArgType::typed).collect::<Vec<_>>())
    }

    /// The error for a case that the generator does not take. The kernel's caller gets it, with the place of the call.
    pub fn refuse(&self, reason: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Type, reason.to_string())
    }
}

impl fmt::Debug for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Case").field(&self.args).finish()
    }
}

type Write = dyn Fn(&mut Case<'_>) -> Result<Arc<Unit>> + Send + Sync;

/// A function that was written, which stands in each world that gives the same answers.
struct Written {
    questions: Vec<Question>,
    unit: Arc<Unit>,
}

pub(crate) struct Generator {
    write: Box<Write>,
    /// Locked while the generator runs, so that two threads do not write one case.
    turn: ReentrantMutex<()>,
    written: Mutex<FxHashMap<Vec<Arg>, Vec<Written>>>,
}

fn answer(lookups: &mut Lookups<'_>, name: &Name, types: &[ArgType]) -> Answer {
    let [overload] = lookups.resolve(name, types) else { return None };
    Some(overload.properties.iter().map(|declared| declared.property.clone()).collect())
}

impl Generator {
    pub fn new(write: Box<Write>) -> Generator {
        Generator { write, turn: Default::default(), written: Default::default() }
    }

    pub fn unit(&self, name: &str, args: Vec<Arg>, lookups: &mut Lookups<'_>) -> Result<Arc<Unit>> {
        let _turn = take_turn(&self.turn)?;
        let mut stands = |case: &&Written| {
            case.questions.iter().all(|(name, types, old)| answer(lookups, name, types) == *old)
        };
        if let Some(case) =
            self.written.lock().get(&args).and_then(|cases| cases.iter().find(&mut stands))
        {
            return Ok(case.unit.clone());
        }
        let mut questions = Vec::new();
        let mut ask = |name: &Name, types: &[ArgType]| {
            let found = answer(lookups, name, types);
            questions.push((name.clone(), types.to_vec(), found.clone()));
            found
        };
        let unit = catch_unwind(AssertUnwindSafe(|| {
            let _generating = Generating::start();
            (self.write)(&mut Case { args: &args, ask: &mut ask })
        }))
        .unwrap_or_else(|payload| {
            Err(Error::from_panic(ErrorKind::Panic, &format!("the generator of `{name}`"), payload))
        })?;
        self.written
            .lock()
            .entry(args)
            .or_default()
            .push(Written { questions, unit: unit.clone() });
        Ok(unit)
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Generator")
    }
}
