//! The record of a trace: a syntax tree under construction, in which each value has a slot.
//!
//! Operations cannot return errors, so the first is kept for the end of the trace.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, ErrorKind, Place, Result, error};
use crate::front::syntax::{
    Block, Local, Mutability, Name, Pattern, Slot, Statement, Term, TermKind, Type,
};
use crate::limits::MAX_NESTING;

/// A value of one trace. The default belongs to none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handle {
    tape: u64,
    slot: Slot,
}

/// What is known of one slot.
struct Usage {
    name: Name,
    /// The depth and the number of the block that made it.
    block: (usize, usize),
    /// The stretch of plain expressions that made it, while it may still become part of another.
    stretch: Option<usize>,
    uses: usize,
}

struct OpenBlock {
    number: usize,
    statements: Vec<Statement>,
    declared: Vec<Slot>,
}

pub struct Tape {
    id: u64,
    slots: Vec<Usage>,
    blocks: Vec<OpenBlock>,
    /// Grows at the edge of each block, and after each assignment.
    stretch: usize,
    /// The line of Rust that is being recorded.
    pub(super) place: Place,
    error: Option<Error>,
}

thread_local! {
    /// The traces that are running, innermost last.
    static TAPES: RefCell<Vec<Tape>> = const { RefCell::new(Vec::new()) };
}

/// Records on the innermost tape. Outside a trace it records on one that is thrown away.
pub(super) fn record<T>(place: &Place, record: impl FnOnce(&mut Tape) -> T) -> T {
    TAPES.with_borrow_mut(|tapes| {
        let mut spare = None;
        let tape = tapes.last_mut().unwrap_or_else(|| spare.insert(Tape::new()));
        tape.place = place.clone();
        record(tape)
    })
}

/// Runs a trace on a tape of its own. It also returns the number of slots.
pub(super) fn trace<T>(run: impl FnOnce() -> T) -> Result<(T, usize)> {
    TAPES.with_borrow_mut(|tapes| tapes.push(Tape::new()));
    let traced = catch_unwind(AssertUnwindSafe(run));
    let tape = TAPES.with_borrow_mut(Vec::pop).expect("the tape was pushed");
    let traced = traced
        .map_err(|payload| Error::from_panic(ErrorKind::Panic, "the traced closure", payload))?;
    tape.error.map_or(Ok((traced, tape.slots.len())), Err)
}

impl Tape {
    pub(super) fn new() -> Tape {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let mut tape = Tape {
            id,
            slots: Vec::new(),
            blocks: Vec::new(),
            stretch: 0,
            place: Place::Unknown,
            error: None,
        };
        tape.open();
        tape
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error.at(&self.place));
    }

    pub(super) fn term(&self, kind: TermKind) -> Term {
        Term { kind, place: self.place.clone() }
    }

    /// A new variable of the innermost block.
    pub(super) fn variable(&mut self, name: &str) -> (Handle, Local) {
        let (slot, depth, name) = (Slot(self.slots.len()), self.blocks.len() - 1, Name::from(name));
        self.blocks[depth].declared.push(slot);
        self.slots.push(Usage {
            name: name.clone(),
            block: (depth, self.blocks[depth].number),
            stretch: None,
            uses: 0,
        });
        (Handle { tape: self.id, slot }, Local { name, slot, place: self.place.clone() })
    }

    /// The term that reads a value.
    pub(super) fn read(&mut self, Handle { tape, slot }: Handle) -> Term {
        let Some(usage) = self.slots.get_mut(slot.0).filter(|_| tape == self.id) else {
            let help = "pass it to the traced closure as an argument";
            self.fail(
                error!(Argument, "this value was made outside the trace that uses it")
                    .with_help(help),
            );
            return self.term(TermKind::Tuple(Vec::new()));
        };
        usage.uses += 1;
        usage.stretch = usage.stretch.filter(|&used_in| used_in == self.stretch && usage.uses == 1);
        let (local, (depth, number)) =
            (Local { name: usage.name.clone(), slot, place: self.place.clone() }, usage.block);
        if self.blocks.get(depth).is_none_or(|block| block.number != number) {
            let help = "return it from that closure, as the value of the branch or in the state of the loop";
            self.fail(
                error!(
                    Argument,
                    "this value was made inside a staged branch, loop or statement that has ended"
                )
                .with_help(help),
            );
        }
        local.term()
    }

    pub(super) fn push(&mut self, statement: Statement) {
        if !matches!(statement, Statement::Let(..)) {
            self.stretch += 1;
        }
        // After an error nothing is kept, which bounds the depth of the tree.
        if let Some(block) = self.blocks.last_mut().filter(|_| self.error.is_none()) {
            block.statements.push(statement);
        }
    }

    /// The value of a term whose operands are all evaluated with it.
    pub(super) fn bind(&mut self, name: &str, kind: TermKind) -> Handle {
        let (handle, local) = self.variable(name);
        self.slots[handle.slot.0].stretch = Some(self.stretch);
        self.push(Statement::Let(
            Pattern::Name(local, Mutability::Fixed),
            Type::Any,
            self.term(kind),
        ));
        handle
    }

    pub(super) fn open(&mut self) {
        if self.blocks.len() > MAX_NESTING {
            self.fail(error!(
                Limit,
                "staged branches and loops nest deeper than the limit of {MAX_NESTING}"
            ));
        }
        self.stretch += 1;
        self.blocks.push(OpenBlock {
            number: self.stretch,
            statements: Vec::new(),
            declared: Vec::new(),
        });
    }

    /// The statements of the outermost block, and the number of slots.
    pub(super) fn finish(mut self) -> Result<(Block, usize)> {
        let TermKind::Block(block) = self.close(0, None).kind else {
            unreachable!("a block was closed")
        };
        self.error.map_or(Ok((block, self.slots.len())), Err)
    }

    pub(super) fn depth(&self) -> usize {
        self.blocks.len()
    }

    /// Ends the block that was opened at `depth`. A panic that was caught may have left others open.
    pub(super) fn close(&mut self, depth: usize, value: Option<Term>) -> Term {
        if self.blocks.len() > depth + 1 {
            self.fail(error!(Panic, "a closure of this trace panicked"));
        }
        self.stretch += 1;
        let OpenBlock { statements, declared, .. } =
            self.blocks.drain(depth..).next().expect("the block is open");
        let statement = |statement| match statement {
            Statement::Let(Pattern::Name(Local { slot, .. }, _), _, value)
                if self.slots[slot.0].stretch.is_some() =>
            {
                Statement::Alias(slot, value)
            }
            other => other,
        };
        let statements = statements.into_iter().map(statement).collect();
        self.term(TermKind::Block(Block { statements, value: value.map(Box::new), declared }))
    }
}

/// Records a block. `start` makes what `run` takes, and `end` gives the block's value.
pub(super) fn block<A, R>(
    place: &Place,
    start: impl FnOnce(&mut Tape) -> A,
    run: impl FnOnce(A) -> R,
    end: impl FnOnce(&mut Tape, R) -> Option<Term>,
) -> Term {
    let (depth, argument) = record(place, |tape| {
        let depth = tape.depth();
        tape.open();
        (depth, start(tape))
    });
    let result = run(argument);
    record(place, |tape| {
        let value = end(tape, result);
        tape.close(depth, value)
    })
}
