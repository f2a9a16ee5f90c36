//! The syntax tree. Parsing and tracing both make one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::error::{Error, Place};
use crate::tensor::{DType, Format, Literal, Tag};

/// The name of an operator, tensor, index or parameter.
pub(crate) type Name = Arc<str>;

#[derive(Clone, Debug)]
pub(crate) struct Ident {
    pub name: Name,
    pub place: Place,
}

/// Where a variable lives in a call of its function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slot(pub usize);

/// One mention of a variable.
#[derive(Clone, Debug)]
pub(crate) struct Local {
    pub name: Name,
    pub slot: Slot,
    pub place: Place,
}

/// A kernel.
#[derive(Debug, Default)]
pub(crate) struct Script {
    pub functions: Vec<Arc<FnDef>>,
    pub body: Block,
    pub doubts: Vec<Doubt>,
}

/// An error, if the caller gives the kernel all these names.
#[derive(Debug)]
pub(crate) struct Doubt {
    pub names: Vec<Name>,
    pub error: Error,
}

#[derive(Debug, Default)]
pub(crate) struct Definitions {
    pub functions: Vec<Arc<FnDef>>,
    pub rules: Vec<Arc<RuleDef>>,
    pub derivatives: Vec<Arc<DerivativeDef>>,
}

/// A function with the helpers that only it can see.
pub(crate) struct Unit {
    pub entry: Arc<FnDef>,
    pub functions: Vec<Arc<FnDef>>,
    /// Units with the same identity mean the same.
    pub identity: Arc<str>,
}

/// `fn name<T>(a, b: T[n], ..rest) -> T { body }`, or a closure.
#[derive(Debug)]
pub(crate) struct FnDef {
    pub name: Ident,
    pub attributes: Vec<Attribute>,
    pub generics: Vec<Local>,
    pub params: Vec<(Pattern, Type)>,
    /// Whether the last parameter is a tuple of all remaining arguments.
    pub is_variadic: bool,
    pub result: Type,
    pub body: Term,
    /// For each variable that a closure copies, its slot outside and its slot inside.
    pub captures: Vec<[Slot; 2]>,
    pub slots: usize,
    pub has_loops: bool,
    /// Whether its attributes have passed their trial.
    pub is_tried: AtomicBool,
}

/// `name`, `name(literals)` or `name(operator)` in `#[..]`.
#[derive(Debug)]
pub(crate) struct Attribute {
    pub name: Ident,
    pub literals: Vec<Literal>,
    pub operator: Option<Name>,
}

/// `rule head(operands) = body`
#[derive(Debug)]
pub(crate) struct RuleDef {
    pub head: Ident,
    pub operands: Vec<Form>,
    /// The right side, as a function of the variables.
    pub body: Arc<FnDef>,
}

/// `derivative operator(args) -> result = partials`, or `.. -> result, adjoint = adjoints`
#[derive(Debug)]
pub(crate) struct DerivativeDef {
    pub operator: Ident,
    /// The right side, as a function of the arguments, the result and any adjoint.
    pub body: Arc<FnDef>,
    pub is_pullback: bool,
}

impl DerivativeDef {
    pub fn arity(&self) -> usize {
        self.body.params.len() - 1 - usize::from(self.is_pullback)
    }
}

/// What an operand must look like for a rule to apply.
#[derive(Debug)]
pub(crate) enum Form {
    /// By its position among the variables.
    Variable(usize),
    Literal(Literal),
    Call(Ident, Vec<Form>),
}

#[derive(Clone, Debug)]
pub(crate) enum Type {
    Any,
    /// A scalar, or with extents a tensor.
    Array(ElementType, Vec<Extent>),
    /// `f64[..]`
    AnyRank(ElementType),
    Tuple(Vec<Type>),
    Function(Vec<Type>, Box<Type>),
}

#[derive(Clone, Debug)]
pub(crate) enum ElementType {
    Any,
    Known(DType),
    Generic(Local),
}

#[derive(Clone, Debug)]
pub(crate) enum Extent {
    Any,
    Literal(i64),
    /// A name that has a value already.
    Named(Local),
    /// A name that takes this extent.
    Binds(Local),
}

#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Name(Local, Mutability),
    Tuple(Vec<Pattern>, Place),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mutability {
    Fixed,
    Mutable,
}

#[derive(Debug, Default)]
pub(crate) struct Block {
    pub statements: Vec<Statement>,
    pub value: Option<Box<Term>>,
    /// The variables that end with the block.
    pub declared: Vec<Slot>,
}

#[derive(Debug)]
pub(crate) enum Statement {
    Let(Pattern, Type, Term),
    /// A traced value that is used once. It becomes part of the expression that uses it.
    Alias(Slot, Term),
    Assign(Assignment),
    Term(Term),
}

/// `targets reducer= value for ranges scan index`
#[derive(Debug)]
pub(crate) struct Assignment {
    /// Several take the elements of a tuple.
    pub targets: Vec<Target>,
    pub reducer: Option<Reducer>,
    pub value: Term,
    pub ranges: Vec<IndexRange>,
    pub scan: Option<Local>,
    /// In order of first appearance, which is the order of the loops.
    pub indices: Vec<Local>,
    pub is_in_loop: bool,
    /// The left side.
    pub place: Place,
}

#[derive(Debug)]
pub(crate) struct Reducer {
    pub name: Ident,
    /// The variable of that name, if there is one. It is meant if it holds a function.
    pub variable: Option<Slot>,
}

#[derive(Debug)]
pub(crate) struct Target {
    pub variable: Local,
    pub subscripts: Vec<Term>,
    /// Set after `let`, which makes a new variable.
    pub declares: Option<Mutability>,
}

/// `index in start..end`
#[derive(Debug)]
pub(crate) struct IndexRange {
    pub index: Local,
    pub bounds: Bounds,
}

#[derive(Debug)]
pub(crate) struct Bounds {
    pub start: Term,
    pub end: Term,
    pub is_inclusive: bool,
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
    Variable(Local),
    /// `@name`
    Operator(Name),
    Closure(Arc<FnDef>),
    /// A function that was made apart.
    Unit(Arc<Unit>),
    Read(Box<Term>, Vec<Term>),
    /// `pad(x[i], value)`
    Padded(Box<Term>, Vec<Term>, Box<Term>),
    /// `len(x, axis)`
    Extent(Box<Term>, usize),
    /// With the variable of that name, if there is one. It is called if it holds a function.
    Call(Name, Option<Slot>, Vec<Term>),
    /// A call of any other term.
    Apply(Box<Term>, Vec<Term>),
    /// `..tuple`, among arguments or in a tuple.
    Spread(Box<Term>),
    /// `-x` or `!x`, as a call of `neg` or `not`.
    Prefix(Name, Box<Term>),
    /// Infix operators applied from the left. Held flat, so that a long sum is not a deep tree.
    Chain(Box<Term>, Vec<Link>),
    Tuple(Vec<Term>),
    /// A tensor, with a wish for how it is kept. Only arrays make these.
    Marked(Box<Term>, Mark),
    /// `tuple.0`
    Field(Box<Term>, usize),
    /// `[[a, b], [c, d]]`: the shape, and the elements in row-major order.
    Array(Vec<usize>, Vec<Term>),
    /// `[value; extents]`
    Filled(Box<Term>, Vec<Term>),
    Block(Block),
    /// `if a { x } else if b { y } else { z }`
    If(Vec<(Term, Term)>, Option<Box<Term>>),
    For(Box<For>),
    While(Box<Term>, Box<LoopBody>),
    Break,
    Continue,
    Return(Box<Term>),
    Yield(Box<Term>),
}

#[derive(Clone, Debug)]
pub(crate) enum Mark {
    Name(Name),
    Format(Format),
    Tag(Tag),
}

#[derive(Debug)]
pub(crate) struct For {
    pub pattern: Pattern,
    pub source: Iteration,
    pub body: LoopBody,
}

#[derive(Debug)]
pub(crate) struct LoopBody {
    pub term: Term,
    /// The variables from outside that it assigns.
    pub assigned: Vec<Slot>,
}

#[derive(Debug)]
pub(crate) enum Iteration {
    /// The step applies after any reversal.
    Range {
        bounds: Box<Bounds>,
        is_reversed: bool,
        step: Option<Term>,
    },
    /// The elements of a tuple or of a vector.
    Elements(Term),
    Entries(Box<Entries>),
}

/// `entries(tensor[i, _]).rev()`
#[derive(Debug)]
pub(crate) struct Entries {
    pub tensor: Term,
    /// Where the `_` stands.
    pub axis: usize,
    /// The other subscripts.
    pub fixed: Vec<Term>,
    pub is_reversed: bool,
    pub place: Place,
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
    Cast(ElementType),
}

impl Drop for Link {
    /// Only brackets count towards the limit on nesting, and each can hold a chain of every precedence.
    fn drop(&mut self) {
        let step = std::mem::replace(&mut self.step, Step::Cast(ElementType::Any));
        stacker::maybe_grow(16 << 10, 1 << 20, || drop(step));
    }
}

impl std::fmt::Debug for Unit {
    /// Its identity says all, and a trace that calls it is named after what this prints.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.identity.fmt(f)
    }
}

impl From<Ident> for Local {
    /// The slot is filled in when names are resolved.
    fn from(Ident { name, place }: Ident) -> Local {
        Local { name, slot: Slot::default(), place }
    }
}

impl Local {
    pub fn term(&self) -> Term {
        Term { kind: TermKind::Variable(self.clone()), place: self.place.clone() }
    }
}

impl FnDef {
    /// A function with nothing but parameters and a body. Its names are not resolved yet.
    pub fn plain(name: Ident, params: Vec<(Pattern, Type)>, body: Term) -> FnDef {
        FnDef {
            name,
            attributes: Vec::new(),
            generics: Vec::new(),
            params,
            is_variadic: false,
            result: Type::Any,
            body,
            captures: Vec::new(),
            has_loops: false,
            slots: 0,
            is_tried: AtomicBool::new(false),
        }
    }
}

impl Assignment {
    /// `target = value`
    pub fn plain(target: Target, value: Term) -> Assignment {
        let place = target.variable.place.clone();
        Assignment {
            targets: vec![target],
            reducer: None,
            value,
            ranges: Vec::new(),
            scan: None,
            indices: Vec::new(),
            is_in_loop: false,
            place,
        }
    }
}

impl Pattern {
    pub fn place(&self) -> &Place {
        match self {
            Pattern::Name(local, _) => &local.place,
            Pattern::Tuple(_, place) => place,
        }
    }

    /// What a message calls the value.
    pub fn name(&self) -> Name {
        match self {
            Pattern::Name(local, _) => local.name.clone(),
            Pattern::Tuple(parts, _) => {
                format!("({})", crate::error::list(parts.iter().map(Pattern::name))).into()
            }
        }
    }

    pub fn each<'a>(&'a self, visit: &mut impl FnMut(&'a Local)) {
        match self {
            Pattern::Name(local, _) => visit(local),
            Pattern::Tuple(parts, _) => parts.iter().for_each(|part| part.each(visit)),
        }
    }
}

impl Term {
    /// Visits the direct subterms in the order in which they are written. It does not enter
    /// closures, nor assignments, whose indices are their own.
    pub fn for_each_child<'a>(&'a self, mut visit: impl FnMut(&'a Term)) {
        use TermKind::*;
        match &self.kind {
            Literal(..) | Variable(_) | Operator(_) | Closure(_) | Unit(_) | Break | Continue => {}
            Call(_, _, terms) | Tuple(terms) | Array(_, terms) => terms.iter().for_each(visit),
            Read(first, terms) | Apply(first, terms) | Filled(first, terms) => {
                [&**first].into_iter().chain(terms).for_each(visit)
            }
            Padded(first, terms, value) => {
                [&**first].into_iter().chain(terms).chain([&**value]).for_each(visit)
            }
            Extent(term, _)
            | Spread(term)
            | Prefix(_, term)
            | Marked(term, _)
            | Field(term, _)
            | Return(term)
            | Yield(term) => visit(term),
            Chain(first, links) => {
                visit(first);
                for link in links {
                    if let Step::Apply(_, term) | Step::And(term) | Step::Or(term) = &link.step {
                        visit(term);
                    }
                }
            }
            Block(block) => {
                for statement in &block.statements {
                    if let Statement::Let(_, _, term) | Statement::Term(term) = statement {
                        visit(term);
                    }
                }
                block.value.iter().for_each(|value| visit(value));
            }
            If(arms, otherwise) => arms
                .iter()
                .flat_map(|(test, value)| [test, value])
                .chain(otherwise.as_deref())
                .for_each(visit),
            For(header) => {
                match &header.source {
                    Iteration::Range { bounds, step, .. } => {
                        [&bounds.start, &bounds.end].into_iter().chain(step).for_each(&mut visit)
                    }
                    Iteration::Elements(term) => visit(term),
                    Iteration::Entries(entries) => {
                        [&entries.tensor].into_iter().chain(&entries.fixed).for_each(&mut visit)
                    }
                }
                visit(&header.body.term);
            }
            While(test, body) => [&**test, &body.term].into_iter().for_each(visit),
        }
    }

    /// Whether it is written with literals and symbols alone.
    pub fn is_number(&self) -> bool {
        let mut is_number = true;
        self.walk(&mut |term| {
            use TermKind::*;
            is_number &= matches!(term.kind, Literal(..) | Prefix(..) | Chain(..));
        });
        is_number
    }

    /// Visits this term and those below it, each before its subterms.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Term)) {
        visit(self);
        crate::limits::with_stack(|| self.for_each_child(|child| child.walk(visit)));
    }
}
