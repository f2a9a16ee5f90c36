//! Staged branches, loops, reductions and calls.
//!
//! Their closures are `Fn`, so that Rust refuses one that assigns a variable from outside. Such an
//! assignment would happen once, while tracing.

use super::ranges::RangeList;
use super::tape::{Handle, Tape, block, record};
use super::traced::Syntax;
use super::{IntoVal, Ranges, Span, Traced, Val};
use crate::error::Place;
use crate::front::syntax::{
    self, Assignment, For, Ident, IndexRange, Iteration, Local, LoopBody, Mutability, Pattern,
    Reducer, Statement, Target, Term, TermKind, Type,
};

/// `if test { then() } else { otherwise() }`, decided at run time.
///
/// ```
/// use redpoll::trace::{Val, branch};
///
/// let step = redpoll::Function::trace(|n: Val<i64>| branch((n % 2).eq(0), || n / 2, || 3 * n + 1))?;
/// assert_eq!(redpoll::Jit::new()?.formula::<i64, i64>(&step)?.call(7)?, 22);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[track_caller]
pub fn branch<S: Traced>(
    test: impl IntoVal<bool>,
    then: impl Fn() -> S,
    otherwise: impl Fn() -> S,
) -> S {
    let place = Place::caller();
    let test = record(&place, |tape| test.operand(tape).0);
    let mut model = None;
    let mut arm = |run: &dyn Fn() -> S| {
        block(&place, |_| (), |()| run(), |tape, value| Some(model.insert(value).term(tape).0))
    };
    let kind = TermKind::If(vec![(test, arm(&then))], Some(Box::new(arm(&otherwise))));
    record(&place, |tape| tape.take_like(tape.term(kind), &model.expect("an arm has run")))
}

/// The variable that holds the state of a loop, and its first value.
struct State<'a, S>(Local, &'a Place, S);

impl<'a, S: Traced> State<'a, S> {
    fn new(start: S, place: &'a Place) -> Self {
        record(place, |tape| {
            let (value, variable) = (start.term(tape).0, tape.variable("state").1);
            tape.push(Statement::Let(
                Pattern::Name(variable.clone(), Mutability::Mutable),
                Type::Any,
                value,
            ));
            State(variable, place, start)
        })
    }

    fn get(&self, tape: &mut Tape) -> S {
        tape.take_like(self.0.term(), &self.2)
    }

    fn body<A>(&self, start: impl FnOnce(&mut Tape) -> A, run: impl FnOnce(A, S) -> S) -> LoopBody {
        let keep = |tape: &mut Tape, next: S| {
            let (target, next) = (
                Target { variable: self.0.clone(), subscripts: Vec::new(), declares: None },
                next.term(tape).0,
            );
            tape.push(Statement::Assign(Assignment::plain(target, next)));
            None
        };
        LoopBody {
            term: block(
                self.1,
                |tape| (start(tape), self.get(tape)),
                |(now, state)| run(now, state),
                keep,
            ),
            assigned: vec![self.0.slot],
        }
    }

    fn after(self, kind: TermKind) -> S {
        record(self.1, |tape| {
            tape.push(Statement::Term(tape.term(kind)));
            self.get(tape)
        })
    }
}

/// A loop over a range. `body` takes the counter and the state, and gives the next state.
///
/// ```
/// use redpoll::trace::{Val, for_range};
///
/// let factorial = redpoll::Function::trace(|n: Val<i64>| for_range(..n, Val::<i64>::new(1), |i, all| all * (i + 1)))?;
/// assert_eq!(redpoll::Jit::new()?.formula::<i64, i64>(&factorial)?.call(5)?, 120);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[track_caller]
pub fn for_range<S: Traced>(range: impl Span, start: S, body: impl Fn(Val<i64>, S) -> S) -> S {
    let place = Place::caller();
    let (state, bounds) =
        (State::new(start, &place), record(&place, |tape| Box::new(range.bounds(tape).0)));
    let mut counter = Syntax(Vec::new());
    let body = state.body(|tape| std::ops::RangeFull::point(tape, &mut counter), body);
    let pattern = Pattern::Name(counter.0.remove(0), Mutability::Fixed);
    state.after(TermKind::For(Box::new(For {
        pattern,
        source: Iteration::Range { bounds, is_reversed: false, step: None },
        body,
    })))
}

/// A loop that replaces the state by what `body` gives, as long as `condition` holds of it.
///
/// ```
/// use redpoll::trace::{Val, while_loop};
///
/// let mantissa = redpoll::Function::trace(|x: Val<f64>| while_loop(x, |x| x.gt(1.0), |x| x / 2.0))?;
/// assert_eq!(redpoll::Jit::new()?.formula::<f64, f64>(&mantissa)?.call(6.0)?, 0.75);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[track_caller]
pub fn while_loop<S: Traced>(
    start: S,
    condition: impl Fn(&S) -> Val<bool>,
    body: impl Fn(S) -> S,
) -> S {
    let place = Place::caller();
    let state = State::new(start, &place);
    let test = block(
        &place,
        |tape| state.get(tape),
        |now| condition(&now),
        |tape, test| Some(tape.read(test.0)),
    );
    let body = state.body(|_| (), |(), now| body(now));
    state.after(TermKind::While(Box::new(test), Box::new(body)))
}

/// Records `let y[kept] operator= element`, and returns `y` with its rank.
#[track_caller]
pub(super) fn statement<K: Ranges, R: Ranges, S: Traced>(
    operator: Option<&str>,
    kept: K,
    reduced: R,
    element: impl FnOnce(K::Point, R::Point) -> S,
) -> (Handle, usize) {
    let (place, mut bounds, mut indices) =
        (Place::caller(), Syntax(Vec::new()), Syntax(Vec::new()));
    let rank = record(&place, |tape| {
        kept.bounds(tape, &mut bounds);
        let rank = bounds.0.len();
        reduced.bounds(tape, &mut bounds);
        rank
    });
    let point = |tape: &mut Tape| (K::point(tape, &mut indices), R::point(tape, &mut indices));
    let mut value = block(
        &place,
        point,
        |(kept, reduced)| element(kept, reduced),
        |tape, value| Some(value.term(tape).0),
    );
    // The statement, not its value, owns the indices.
    if let TermKind::Block(syntax::Block { declared, .. }) = &mut value.kind {
        declared.drain(..indices.0.len());
    }
    record(&place, |tape| {
        let ((handle, variable), Syntax(indices)) = (tape.variable("array"), indices);
        let range = |(index, bounds): (&Local, Option<_>)| {
            Some(IndexRange { index: index.clone(), bounds: bounds? })
        };
        let ranges = indices.iter().zip(bounds.0).filter_map(range).collect();
        let target = Target {
            variable,
            subscripts: indices[..rank].iter().map(Local::term).collect(),
            declares: Some(Mutability::Fixed),
        };
        let reducer = operator.map(|name| Reducer {
            name: Ident { name: name.into(), place: place.clone() },
            variable: None,
        });
        tape.push(Statement::Assign(Assignment {
            reducer,
            ranges,
            indices,
            ..Assignment::plain(target, value)
        }));
        (handle, rank)
    })
}

/// `s operator= element(i, ..)`, where `operator` is a name such as `add`, `max` or `argmin`.
///
/// ```
/// use redpoll::trace::{Array, reduce};
///
/// let peak = redpoll::Function::trace(|x: Array<i32>| reduce("max", .., |i| x.at(i).abs()))?;
/// assert_eq!(redpoll::Jit::new()?.kernel(&peak)?.eval(&[2, -7])?.as_slice::<i32>()?, [7]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[track_caller]
pub fn reduce<R: Ranges, S: Traced>(
    operator: &str,
    ranges: R,
    element: impl Fn(R::Point) -> S,
) -> S {
    let (total, _) = statement(Some(operator), (), ranges, |(), point| element(point));
    record(&Place::caller(), |tape| {
        let total = tape.read(total);
        // A sum of narrow integers is taken in 64 bits, and must fit the type that Rust sees.
        tape.take(total, S::ty().0)
    })
}

/// The elements of a tuple are the arguments. Anything else is the only one.
pub(super) fn arguments(tape: &mut Tape, args: &impl Traced) -> Vec<Term> {
    match args.term(tape).0 {
        Term { kind: TermKind::Tuple(parts), .. } => parts,
        only => vec![only],
    }
}

/// Yields a value or a tuple of them, in a kernel that runs as a [task](crate::manual::tasks). It gives what the
/// host hands back, which is nothing if `R` is `()`.
///
/// ```
/// use redpoll::trace::{Val, suspend};
///
/// let ask = redpoll::Function::trace(|x: Val<f64>| x + suspend::<Val<f64>>(2.0 * x))?;
/// let mut task = redpoll::Jit::new()?.kernel(&ask)?.task::<f64>(1.0)?;
/// assert_eq!((task.resume()?, task.resume_with(5.0)?, task.result::<f64>()?), (Some(2.0), None, 6.0));
/// # Ok::<(), redpoll::Error>(())
/// ```
#[track_caller]
pub fn suspend<R: Traced>(value: impl Traced) -> R {
    record(&Place::caller(), |tape| {
        let value = Box::new(value.term(tape).0);
        tape.take(tape.term(TermKind::Yield(value)), R::ty().0)
    })
}

/// Calls an operator of the kernel's world, with one argument or a tuple of them. That it gives an
/// `R` is checked when the kernel is compiled.
#[track_caller]
pub fn call<R: Traced>(operator: &str, args: impl Traced) -> R {
    record(&Place::caller(), |tape| {
        let args = arguments(tape, &args);
        tape.take(tape.term(TermKind::Call(operator.into(), None, args)), R::ty().0)
    })
}
