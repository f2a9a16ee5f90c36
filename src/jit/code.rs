//! What a kernel can be made from.

use std::sync::Arc;

use crate::error::{Place, Result};
use crate::front::syntax::{
    Block, Ident, Mutability, Name, Pattern, Script, Statement, Term, TermKind, Type, Unit,
    parse_kernel,
};
use crate::front::trace::function::Function;
use crate::limits::Caps;

/// The text of a kernel, or a reference to a [`Function`].
///
/// The inputs of a function are its parameters, under their names; those of a trace are `arg0`,
/// `arg1` and so on. Its outputs are the elements of its result, which
/// [`Options::outputs`](crate::Options::outputs) can name.
pub trait Code: Sealed {}

impl<T: Sealed> Code for T {}

pub trait Sealed {
    fn origin(&self) -> Origin<'_>;
}

impl<T: AsRef<str>> Sealed for T {
    fn origin(&self) -> Origin<'_> {
        Origin::Text(self.as_ref())
    }
}

impl Sealed for &Function {
    fn origin(&self) -> Origin<'_> {
        Origin::Function(self)
    }
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Text(&'a str),
    Function(&'a Function),
}

impl Origin<'_> {
    pub(super) fn label(self) -> Arc<str> {
        match self {
            Origin::Text(text) => text.trim().into(),
            Origin::Function(function) => function.to_string().into(),
        }
    }

    /// Two that have the same identity mean the same.
    pub(super) fn identity(self) -> String {
        match self {
            Origin::Text(text) => format!("text {text}"),
            Origin::Function(function) => format!("function {}", function.unit().identity),
        }
    }

    /// The script, whose names are not resolved yet.
    pub(super) fn script(self, inputs: &[Name], outputs: &[Name], caps: Caps) -> Result<Script> {
        match self {
            Origin::Text(text) => parse_kernel(text, caps),
            Origin::Function(function) => {
                Ok(Script { body: call_of(function.unit(), inputs, outputs), ..Script::default() })
            }
        }
    }
}

/// `let (outputs) = function(parameters)`. A variadic function also takes the other `inputs`.
fn call_of(unit: &Arc<Unit>, inputs: &[Name], outputs: &[Name]) -> Block {
    fn term(kind: TermKind) -> Term {
        Term { kind, place: Place::Unknown }
    }
    fn argument(pattern: &Pattern, names: &mut Vec<Name>) -> Term {
        match pattern {
            Pattern::Name(local, _) => {
                names.push(local.name.clone());
                local.term()
            }
            Pattern::Tuple(parts, _) => {
                term(TermKind::Tuple(parts.iter().map(|part| argument(part, names)).collect()))
            }
        }
    }
    let local = |name: &Name| Ident { name: name.clone(), place: Place::Unknown }.into();
    let (entry, mut names) = (&unit.entry, Vec::new());
    let fixed = &entry.params[..entry.params.len() - usize::from(entry.is_variadic)];
    let mut args: Vec<_> = fixed.iter().map(|param| argument(&param.0, &mut names)).collect();
    args.extend(
        inputs
            .iter()
            .filter(|input| entry.is_variadic && !names.contains(input))
            .map(|input| term(TermKind::Variable(local(input)))),
    );
    let call = term(TermKind::Apply(Box::new(term(TermKind::Unit(unit.clone()))), args));
    let mut patterns: Vec<_> =
        outputs.iter().map(|name| Pattern::Name(local(name), Mutability::Fixed)).collect();
    let pattern = match patterns.len() {
        0 => return Block { value: Some(Box::new(call)), ..Block::default() },
        1 => patterns.remove(0),
        _ => Pattern::Tuple(patterns, entry.name.place.clone()),
    };
    Block { statements: vec![Statement::Let(pattern, Type::Any, call)], ..Block::default() }
}
