//! The handle of a task.

use std::fmt;

use super::Kernel;
use super::parts::{Parts, Reader, Types};
use crate::compile::{Stage, contained};
use crate::error::{Error, Result, error, list};
use crate::front::stage::Signature;
use crate::front::trace::function::Function;
use crate::ir::Argument;
use crate::ir::interp;
use crate::runtime::{Frame, Halt, Limits, Resumable, State, kept_key, local_key};
use crate::task_frame::Part;
use crate::tensor::{Bits, InputList, Inputs, Key, Source, Tensor, TensorType};

/// A run of a kernel that stops at each `yield`, and gives a `Y` there. See [the manual](crate::manual::tasks).
///
/// A clone goes on from the same point, independently. It shares its tensors until one of the two changes them.
///
/// ```
/// let squares = redpoll::Jit::new()?.kernel("for k in 0..n { yield k * k }")?;
/// let mut task = squares.task::<i64>(4)?;
/// assert_eq!(task.resume()?, Some(0));
/// let copy = task.clone();
/// assert_eq!(task.resume()?, Some(1));
/// assert_eq!(copy.collect::<Result<Vec<_>, _>>()?, [1, 4, 9]);
/// # Ok::<(), redpoll::Error>(())
/// ```
pub struct Task<Y: Parts> {
    state: Resumable<Y::Words>,
}

/// The keys that code for a task is compiled for.
#[inline]
fn keys(inputs: &impl Inputs, local: &impl Inputs) -> impl Iterator<Item = Key> {
    inputs.sources().map(kept_key).chain(local.sources().map(local_key))
}

fn written(types: impl ExactSizeIterator<Item = (crate::tensor::DType, usize)>) -> String {
    let is_single = types.len() == 1;
    let parts = list(types.map(|(dtype, rank)| TensorType::row_major(dtype, rank).written()));
    if is_single { parts } else { format!("({parts})") }
}

fn shown(parts: &[Part]) -> String {
    written(parts.iter().map(|part| (part.dtype, part.rank)))
}

fn given(values: &impl Inputs) -> String {
    let keys: Vec<_> = values.sources().map(|source| source.describe().key).collect();
    if keys.contains(&Key::FUNCTION) {
        return "a function".into();
    }
    written(keys.into_iter().map(|key| (key.dtype(), key.rank())))
}

/// The error for values that cannot be taken as a `T`. `verb` says what the task does with them.
#[cold]
fn misfit<T>(verb: &str, parts: &[Part]) -> Error {
    let pieces = std::any::type_name::<T>().split_inclusive(['<', '(', ' ']);
    let name: String = pieces.filter_map(|piece| piece.rsplit("::").next()).collect();
    error!(Type, "the task {verb} {}, which is no `{name}`", shown(parts))
}

impl Kernel {
    /// Starts the kernel as a task, compiling it first if need be. Nothing runs before the first resume.
    ///
    /// The task shares an input that is a [`Tensor`], and copies any other.
    #[inline]
    pub fn task<Y: Parts>(&self, inputs: impl Inputs) -> Result<Task<Y>> {
        self.task_with(inputs, ())
    }

    /// Like [`task`](Self::task), with a task-local value: a scalar, a tensor, or a tuple of them. The kernel
    /// reads it with `task_local()`, and [`Task::set_local`] replaces it.
    pub fn task_with<Y: Parts>(&self, inputs: impl Inputs, local: impl Inputs) -> Result<Task<Y>> {
        if self.wrapped.is_some() {
            return self.start(&self.with_data(&inputs)?, &local);
        }
        self.start(&inputs, &local)
    }

    #[inline]
    fn start<Y: Parts>(&self, inputs: &impl Inputs, local: &impl Inputs) -> Result<Task<Y>> {
        let (entries, locals) = (self.handle.entries.load(), Some(local.sources().count()));
        let warm = entries.iter().map(|(_, entry)| entry).find(|entry| {
            let signature = &entry.executable.signature;
            signature.task == locals
                && signature.sparse.is_empty()
                && signature.functions.is_empty()
                && keys(inputs, local).eq(signature.inputs.iter().copied())
        });
        let cold;
        let entry = match warm {
            Some(entry) => entry,
            None => {
                cold = self.handle.fetch(&signature(inputs, local)?)?.0;
                &cold
            }
        };
        entry.touch();
        let frame = Frame::new(&entry.executable, inputs.sources().chain(local.sources()))?;
        match &frame.layout().yielded {
            Some(parts) if !Y::fits(Types(parts)) => Err(misfit::<Y>("yields", parts)),
            _ => Resumable::new(frame)
                .map(|state| Task { state })
                .ok_or_else(|| error!(Internal, "a yield has no room")),
        }
    }

    /// Like [`show`](Self::show), for a task. `local` is `()` if it has no task-local value.
    pub fn show_task(
        &self,
        stage: Stage,
        inputs: impl Inputs,
        local: impl Inputs,
    ) -> Result<String> {
        self.handle.program.spec.show(
            stage,
            &signature(&self.with_data(&inputs)?, &local)?,
            &self.handle.world(),
        )
    }

    /// Runs a task to its end by the reference interpreter, and returns its results. `host` is given what each
    /// yield gives, and returns what that is handed.
    pub fn interpret_task(
        &self,
        inputs: impl Inputs,
        host: impl FnMut(Vec<Tensor>) -> Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let inputs = self.with_data(&inputs)?;
        let (program, _) = contained(|| {
            self.handle.program.spec.stage(&signature(&inputs, &())?, &self.handle.world())
        })?;
        let unpacked = |source: &dyn Source| {
            source.describe().key.packing().map(|_| source.to_tensor()).transpose()
        };
        let copies = inputs.sources().map(unpacked).collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = inputs
            .sources()
            .zip(&copies)
            .map(|(source, copy)| copy.as_ref().map_or_else(|| source.as_view(), Tensor::view))
            .collect();
        let host = std::cell::RefCell::new(host);
        contained(|| interp::run(&program, &views, Some(&|yielded| host.borrow_mut()(yielded))))
    }
}

#[inline(never)]
fn signature(inputs: &impl Inputs, local: &impl Inputs) -> Result<Signature> {
    if local.sources().any(|source| source.as_function().is_some()) {
        return Err(error!(
            Argument,
            "a function can be an input of a task, but not its task-local value"
        ));
    }
    let mut signature = Signature {
        inputs: keys(inputs, local).collect(),
        task: Some(local.sources().count()),
        ..Signature::default()
    };
    for (position, source) in inputs.sources().chain(local.sources()).enumerate() {
        signature
            .sparse
            .extend(source.sparse_type().map(|ty| (Argument::Input(position), ty.clone())));
        signature
            .functions
            .extend(Function::passed_as(source).map(|function| (position, function.clone())));
    }
    Ok(signature)
}

/// What a task has just yielded.
struct Yielded<'a>(&'a mut Frame, &'a [Bits]);

impl Reader for Yielded<'_> {
    fn count(&self) -> usize {
        self.1.len()
    }

    #[inline]
    fn bits(&mut self, position: usize) -> Bits {
        self.1[position]
    }

    fn tensor(&mut self, position: usize) -> Tensor {
        self.0.take_yielded(position, self.1[position])
    }
}

/// Values that stay in a frame.
struct Held<'a>(&'a Frame, &'a [Part]);

impl Reader for Held<'_> {
    fn count(&self) -> usize {
        self.1.len()
    }

    fn bits(&mut self, position: usize) -> Bits {
        self.0.bits(self.1[position])
    }

    fn tensor(&mut self, position: usize) -> Tensor {
        self.0.tensor(self.1[position])
    }
}

impl<Y: Parts> Task<Y> {
    /// Runs to the next `yield` and returns its value, or to the end and returns `None`.
    ///
    /// An error in the kernel ends this task, and no other. Resuming a task that has ended is an error of the
    /// kind [`Finished`](crate::ErrorKind::Finished).
    #[inline(always)]
    pub fn resume(&mut self) -> Result<Option<Y>> {
        self.run(None)
    }

    /// Like [`resume`](Self::resume), for a task that waits at `let v: T = yield ..`. The values must have the
    /// types written there. If they do not, the task goes on waiting.
    #[inline]
    pub fn resume_with(&mut self, values: impl Inputs) -> Result<Option<Y>> {
        self.hand(&values)?;
        self.run(None)
    }

    /// Like [`resume_with`](Self::resume_with), within limits. `values` is `()` for a yield that takes none.
    pub fn resume_within(&mut self, limits: &Limits, values: impl Inputs) -> Result<Option<Y>> {
        limits.check()?;
        self.hand(&values)?;
        self.run(Some(limits))
    }

    #[inline]
    fn hand(&mut self, values: &impl Inputs) -> Result<()> {
        let fits = match values.source(0) {
            None => self.state.frame.state() == State::Ready,
            Some(_) => self.state.frame.hand(values.sources())?,
        };
        if fits { Ok(()) } else { Err(self.refusal(&given(values))) }
    }

    #[inline(always)]
    fn run(&mut self, limits: Option<&Limits>) -> Result<Option<Y>> {
        match self.state.run(limits) {
            Ok(mut words) => Ok(Some(Y::read(&mut Yielded(&mut self.state.frame, words.as_mut())))),
            Err(Halt::Returned) => Ok(None),
            Err(Halt::Unready) => Err(self.refusal("()")),
            Err(Halt::Failed(error)) => Err(error),
        }
    }

    /// Why the task cannot be resumed with values of the types `given`.
    #[cold]
    fn refusal(&self, given: &str) -> Error {
        match self.state.frame.state() {
            State::Returned => error!(Finished, "the task has finished"),
            State::Failed => error!(Finished, "the task has finished, with an error"),
            State::Ready => error!(Argument, "the task waits for no value, but is handed {given}")
                .with_help("only `let v: T = yield ..` takes one, and the first resume only starts the task"),
            State::Expecting(segment) => {
                let crate::task_frame::Expected { parts, place } = &self.state.frame.layout().expected[segment];
                error!(Argument, "this yield waits for {}, but is handed {given}", shown(parts)).at(place)
            }
        }
    }

    /// Whether it has returned, or has failed.
    pub fn is_finished(&self) -> bool {
        matches!(self.state.frame.state(), State::Returned | State::Failed)
    }

    fn read<T: Parts>(&self, verb: &str, parts: &[Part]) -> Result<T> {
        if T::fits(Types(parts)) {
            Ok(T::read(&mut Held(&self.state.frame, parts)))
        } else {
            Err(misfit::<T>(verb, parts))
        }
    }

    /// What it has returned: the kernel's final expression, or the outputs that its options name.
    pub fn result<R: Parts>(&self) -> Result<R> {
        match self.state.frame.state() {
            State::Returned => self.read("returns", &self.state.frame.layout().results),
            State::Failed => Err(self.refusal("")),
            _ => Err(error!(Argument, "the task has not returned yet")
                .with_help("resume it until it gives `None`")),
        }
    }

    /// The task-local value.
    pub fn local<L: Parts>(&self) -> Result<L> {
        self.read("has the task-local value", &self.state.frame.layout().locals)
    }

    /// Replaces the task-local value by one of the same types and ranks. Copies keep theirs.
    pub fn set_local(&mut self, local: impl Inputs) -> Result<()> {
        if self.state.frame.set_locals(local.sources())? {
            return Ok(());
        }
        let locals = shown(&self.state.frame.layout().locals);
        Err(error!(Type, "the task-local value is {locals}, and cannot become {}", given(&local)))
    }

    /// The size of what the task holds now: 8 bytes for each scalar that its frame has room for, and the elements
    /// of its tensors, shared or not.
    pub fn frame_bytes(&self) -> usize {
        self.state.frame.bytes()
    }
}

impl<Y: Parts> Iterator for Task<Y> {
    type Item = Result<Y>;

    /// An error in the kernel is the last item. So is a yield that waits for a value, which ends the task.
    #[inline(always)]
    fn next(&mut self) -> Option<Result<Y>> {
        match self.resume() {
            Err(error) if error.kind() == crate::error::ErrorKind::Finished => None,
            Err(error) => {
                self.state.frame.fail();
                Some(Err(error))
            }
            result => result.transpose(),
        }
    }
}

impl<Y: Parts> Clone for Task<Y> {
    #[inline]
    fn clone(&self) -> Self {
        Task { state: self.state.clone() }
    }
}

impl<Y: Parts> fmt::Debug for Task<Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("is_finished", &self.is_finished())
            .field("frame_bytes", &self.frame_bytes())
            .finish()
    }
}
