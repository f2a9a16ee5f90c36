//! The syntax tree.

use std::sync::Arc;

use crate::error::Place;
use crate::tensor::{DType, Literal};

/// The name of an operator, tensor, index or parameter.
pub(crate) type Name = Arc<str>;

#[derive(Clone, Debug)]
pub(crate) struct Ident {
    pub name: Name,
    pub place: Place,
}

#[derive(Debug, Default)]
pub(crate) struct Script {
    pub functions: Vec<Arc<FnDef>>,
    pub statements: Vec<Assignment>,
}

/// `fn name(a, b: f64) -> f64 = body`
#[derive(Debug)]
pub(crate) struct FnDef {
    pub name: Ident,
    pub params: Vec<(Ident, Option<DType>)>,
    pub result: Option<DType>,
    pub body: Term,
}

/// `target[subscripts] reducer= value for ranges`
#[derive(Debug)]
pub(crate) struct Assignment {
    pub target: Ident,
    pub subscripts: Vec<Term>,
    pub reducer: Option<Ident>,
    pub value: Term,
    pub ranges: Vec<IndexRange>,
    /// The left side.
    pub place: Place,
}

/// `index in start..end`
#[derive(Debug)]
pub(crate) struct IndexRange {
    pub index: Ident,
    pub start: Term,
    pub end: Term,
}

#[derive(Debug)]
pub(crate) struct Term {
    pub kind: TermKind,
    pub place: Place,
}

#[derive(Debug)]
pub(crate) enum TermKind {
    /// A literal, with the type that its suffix names.
    Literal(Literal, Option<DType>),
    Name(Name),
    Read(Ident, Vec<Term>),
    /// `pad(x[i], value)`
    Padded(Ident, Vec<Term>, Box<Term>),
    /// `len(x, axis)`
    Extent(Ident, usize),
    Call(Ident, Vec<Term>),
    /// `-x` or `!x`, as a call of `neg` or `not`.
    Prefix(Ident, Box<Term>),
    /// Infix operators applied from the left. Held flat, so that a long sum is not a deep tree.
    Chain(Box<Term>, Vec<Link>),
    /// `if a { x } else if b { y } else { z }`
    If(Vec<(Term, Term)>, Box<Term>),
}

/// One step of a [`TermKind::Chain`], with the place of everything up to it.
#[derive(Debug)]
pub(crate) struct Link {
    pub step: Step,
    pub place: Place,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// An operator, by the name that its symbol stands for.
    Apply(Name, Term),
    And(Term),
    Or(Term),
    Cast(DType),
}

impl Term {
    /// Visits the direct subterms in the order in which they are written.
    pub fn for_each_child<'a>(&'a self, mut visit: impl FnMut(&'a Term)) {
        match &self.kind {
            TermKind::Literal(..) | TermKind::Name(_) | TermKind::Extent(..) => {}
            TermKind::Read(_, terms) | TermKind::Call(_, terms) => terms.iter().for_each(visit),
            TermKind::Padded(_, terms, value) => terms.iter().chain([&**value]).for_each(visit),
            TermKind::Prefix(_, term) => visit(term),
            TermKind::Chain(first, links) => {
                visit(first);
                for link in links {
                    if let Step::Apply(_, term) | Step::And(term) | Step::Or(term) = &link.step {
                        visit(term);
                    }
                }
            }
            TermKind::If(arms, otherwise) => arms
                .iter()
                .flat_map(|(test, value)| [test, value])
                .chain([&**otherwise])
                .for_each(visit),
        }
    }

    /// Visits this term and all below it, each before its subterms.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Term)) {
        visit(self);
        self.for_each_child(|child| child.walk(visit));
    }
}
