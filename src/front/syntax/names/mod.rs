//! Decides what each name is: a variable, an index, an input or a function, and gives it a slot.
//!
//! `let`, parameters and counters are scoped as in Rust. A name that is just assigned belongs to
//! its whole function, and can be read where every path has assigned it.

mod indices;
mod scopes;
mod slips;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::scopes::{Role, Scopes};
use self::slips::Slip;
use super::ast::*;
use crate::error::{Place, Result, error};
use crate::limits::with_stack;

/// The names through which a script meets its caller.
#[derive(Debug, Default)]
pub(crate) struct Names {
    /// Those that may be read before they are assigned, in order of first appearance.
    pub inputs: Vec<Name>,
    /// Where the inputs that were not given are first read.
    pub places: FxHashMap<Name, Place>,
    /// Those that can be outputs, in order of first assignment.
    pub assigned: Vec<Name>,
    /// Those that can be given a format, which also takes in those of inner blocks.
    pub variables: Vec<Name>,
    /// The outputs, unless the caller picks others.
    pub last: Vec<Name>,
    /// Whether those are a final expression, and not just what is assigned last.
    pub has_value: bool,
    pub has_loops: bool,
    /// Whether `pi` is the number, because nothing makes it a variable.
    pub has_pi: bool,
    /// The indices of all its statements.
    pub indices: Vec<Name>,
    /// Where an argument or a constant of each name goes.
    pub arguments: FxHashMap<Name, Slot>,
    /// Where each name is at the end.
    pub results: FxHashMap<Name, Slot>,
    pub slots: usize,
    pub slips: Vec<Slip>,
}

pub(crate) const PI: crate::tensor::Literal = crate::tensor::Literal::Float(std::f64::consts::PI);

impl Names {
    /// Resolves the statements of a script. The `given` names have values from the start, so that
    /// one which appears only inside subscripts is not taken for an index.
    pub fn resolve(script: &mut Script, given: &[Name]) -> Result<Names> {
        let is_real = |doubt: &&Doubt| doubt.names.iter().all(|name| given.contains(name));
        if let Some(doubt) = script.doubts.iter().find(is_real) {
            return Err(doubt.error.clone());
        }
        let siblings = sibling_names(script.functions.iter().map(|function| &**function));
        let mut resolver = Resolver::new(&siblings);
        resolver.scopes.enter(None);
        given.iter().for_each(|name| resolver.scopes.give(name));
        let last = name_the_result(&mut script.body);
        resolver.statements(&mut script.body)?;
        let Resolver { scopes, mut names, .. } = resolver;
        scopes.describe(&mut names);
        names.has_value = last.is_some();
        names.last = last.unwrap_or_else(|| last_assigned(&script.body, &names));
        Ok(names)
    }
}

/// Turns a final expression into a `let`, and returns the names of the outputs.
fn name_the_result(body: &mut Block) -> Option<Vec<Name>> {
    let value = *body.value.take()?;
    if gives_nothing(&value) {
        body.statements.push(Statement::Term(value));
        return None;
    }
    let mut names: Vec<Name> = Vec::new();
    let mut bind = |term: &Term, default: String| {
        let name = match &term.kind {
            TermKind::Variable(local) if !names.contains(&local.name) => local.name.clone(),
            _ => default.into(),
        };
        names.push(name.clone());
        Pattern::Name(Ident { name, place: term.place.clone() }.into(), Mutability::Fixed)
    };
    let pattern = match &value.kind {
        TermKind::Tuple(parts)
            if !parts.iter().any(|part| matches!(part.kind, TermKind::Spread(_))) =>
        {
            let parts =
                parts.iter().enumerate().map(|(at, part)| bind(part, format!("result.{at}")));
            Pattern::Tuple(parts.collect(), value.place.clone())
        }
        _ => bind(&value, "result".into()),
    };
    body.statements.push(Statement::Let(pattern, Type::Any, value));
    Some(names)
}

fn gives_nothing(term: &Term) -> bool {
    match &term.kind {
        TermKind::For(_) | TermKind::While(..) | TermKind::If(_, None) | TermKind::Yield(_) => true,
        TermKind::If(arms, Some(otherwise)) => {
            arms.iter().map(|arm| &arm.1).chain([&**otherwise]).any(gives_nothing)
        }
        TermKind::Block(block) => block.value.as_deref().is_none_or(gives_nothing),
        _ => false,
    }
}

/// The names that the last assignment in the text assigns, of those that can be outputs.
fn last_assigned(body: &Block, names: &Names) -> Vec<Name> {
    fn search(block: &Block, names: &Names, last: &mut Vec<Name>) {
        for statement in &block.statements {
            let mut locals = Vec::new();
            match statement {
                Statement::Let(pattern, ..) => pattern.each(&mut |local| locals.push(local)),
                Statement::Assign(assignment) => {
                    locals.extend(assignment.targets.iter().map(|target| &target.variable))
                }
                Statement::Alias(..) => {}
                Statement::Term(term) => inside(term, names, last),
            }
            locals.retain(|local| {
                &*local.name != "_" && names.results.get(&local.name) == Some(&local.slot)
            });
            if !locals.is_empty() {
                *last = locals.into_iter().map(|local| local.name.clone()).collect();
            }
        }
        block.value.iter().for_each(|value| inside(value, names, last));
    }
    fn inside(term: &Term, names: &Names, last: &mut Vec<Name>) {
        match &term.kind {
            TermKind::Block(block) => search(block, names, last),
            _ => term.for_each_child(|child| inside(child, names, last)),
        }
    }
    let mut last = Vec::new();
    search(body, names, &mut last);
    last
}

/// The names of the functions of one text, sorted.
pub(super) fn sibling_names<'a>(functions: impl IntoIterator<Item = &'a FnDef>) -> Vec<Name> {
    let mut names: Vec<_> =
        functions.into_iter().map(|function| function.name.name.clone()).collect();
    names.sort_unstable();
    names
}

/// Resolves a function, which sees no variable but its own.
pub(super) fn close(function: &mut FnDef, siblings: &[Name]) -> Result<()> {
    Resolver::new(siblings).function(function)
}

struct Resolver<'a> {
    scopes: Scopes,
    /// The functions of the same text, sorted. They need no `@`.
    siblings: &'a [Name],
    names: Names,
}

impl<'a> Resolver<'a> {
    fn new(siblings: &'a [Name]) -> Self {
        Resolver { scopes: Scopes::default(), siblings, names: Names::default() }
    }

    fn function(&mut self, function: &mut FnDef) -> Result<()> {
        let outside = std::mem::take(&mut self.names.has_loops);
        self.scopes.enter(Some(function.name.name.clone()));
        let mut seen = Vec::new();
        function
            .params
            .iter()
            .for_each(|param| param.0.each(&mut |local| seen.push(local.clone())));
        check_distinct(&seen, "is a parameter twice")?;
        function.generics.iter_mut().for_each(|generic| self.scopes.declare(generic, Role::Type));
        function.params.iter_mut().for_each(|param| self.pattern(&mut param.0));
        function.params.iter_mut().try_for_each(|param| self.ty(&mut param.1, true))?;
        // The names that a result's type binds are of no use to the body.
        let mark = self.scopes.mark();
        self.ty(&mut function.result, true)?;
        self.scopes.release(mark);
        self.term(&mut function.body)?;
        (function.slots, function.captures) = self.scopes.leave()?;
        function.has_loops = self.names.has_loops;
        self.names.has_loops |= outside;
        Ok(())
    }

    fn pattern(&mut self, pattern: &mut Pattern) {
        match pattern {
            Pattern::Name(local, mutability) => {
                self.scopes.declare(local, Role::Declared(*mutability))
            }
            Pattern::Tuple(parts, _) => parts.iter_mut().for_each(|part| self.pattern(part)),
        }
    }

    /// In the type of a function value, extents are not `checked`.
    fn ty(&mut self, ty: &mut Type, checked: bool) -> Result<()> {
        match ty {
            Type::Any => Ok(()),
            Type::AnyRank(element) => self.element_type(element),
            Type::Array(element, extents) => {
                for extent in extents {
                    match extent {
                        _ if !checked => *extent = Extent::Any,
                        Extent::Named(local) => match self.scopes.find(&local.name) {
                            Some(slot) => local.slot = slot,
                            None => {
                                self.scopes.declare(local, Role::Declared(Mutability::Fixed));
                                *extent = Extent::Binds(local.clone());
                            }
                        },
                        _ => {}
                    }
                }
                self.element_type(element)
            }
            Type::Tuple(parts) => parts.iter_mut().try_for_each(|part| self.ty(part, checked)),
            Type::Function(params, result) => {
                params.iter_mut().chain([&mut **result]).try_for_each(|part| self.ty(part, false))
            }
        }
    }

    fn element_type(&mut self, element: &mut ElementType) -> Result<()> {
        if let ElementType::Generic(local) = element {
            local.slot = self.scopes.find_type(&local.name).ok_or_else(|| {
                let help = format!(
                    "the types are {}, and those in a function's `<..>`",
                    crate::error::list(crate::tensor::DType::ALL)
                );
                error!(Syntax, "`{}` is not a type", local.name).at(&local.place).with_help(help)
            })?;
        }
        Ok(())
    }

    fn statements(&mut self, block: &mut Block) -> Result<()> {
        for statement in &mut block.statements {
            match statement {
                Statement::Let(pattern, ty, value) => {
                    self.term(value)?;
                    self.ty(ty, true)?;
                    let mut locals = Vec::new();
                    pattern.each(&mut |local| locals.push(local.clone()));
                    check_distinct(&locals, "is bound twice")?;
                    self.pattern(pattern);
                }
                Statement::Alias(..) => unreachable!("a trace has its slots already"),
                Statement::Assign(assignment) => self.assignment(assignment)?,
                Statement::Term(term) => {
                    check_is_used(term)?;
                    self.term(term)?;
                }
            }
        }
        block.value.as_deref_mut().map_or(Ok(()), |value| self.term(value))
    }

    fn terms<'t>(&mut self, terms: impl IntoIterator<Item = &'t mut Term>) -> Result<()> {
        terms.into_iter().try_for_each(|term| self.term(term))
    }

    fn term(&mut self, term: &mut Term) -> Result<()> {
        with_stack(|| self.visit(term))
    }

    fn visit(&mut self, Term { kind, place }: &mut Term) -> Result<()> {
        match kind {
            TermKind::Literal(..) | TermKind::Operator(_) => {}
            TermKind::Unit(unit) => self.names.has_loops |= unit.entry.has_loops,
            TermKind::Variable(local) => match self.scopes.find(&local.name) {
                Some(slot) => local.slot = slot,
                None if self.siblings.binary_search(&local.name).is_ok() => {
                    *kind = TermKind::Operator(local.name.clone())
                }
                None if &*local.name == "pi" && self.scopes.is_in_function() => {
                    *kind = TermKind::Literal(PI, None)
                }
                None => self.scopes.read_unbound(local)?,
            },
            TermKind::Closure(closure) => {
                self.function(Arc::get_mut(closure).expect("it was just parsed"))?
            }
            TermKind::Read(tensor, subscripts) => {
                self.subscripted(tensor).and_then(|()| self.terms(subscripts))?
            }
            TermKind::Padded(tensor, subscripts, value) => {
                self.subscripted(tensor)?;
                self.terms(subscripts.iter_mut().chain([&mut **value]))?;
            }
            TermKind::Extent(tensor, _) => self.subscripted(tensor)?,
            TermKind::Call(name, variable, args) => {
                *variable = self.scopes.find(name);
                self.terms(args)?;
            }
            TermKind::Apply(first, rest) | TermKind::Filled(first, rest) => {
                self.terms([&mut **first].into_iter().chain(rest))?
            }
            TermKind::Spread(term)
            | TermKind::Yield(term)
            | TermKind::Prefix(_, term)
            | TermKind::Marked(term, _)
            | TermKind::Field(term, _) => self.term(term)?,
            TermKind::Tuple(terms) | TermKind::Array(_, terms) => self.terms(terms)?,
            TermKind::Chain(first, links) => {
                self.term(first)?;
                for link in links {
                    match &mut link.step {
                        Step::Apply(_, right) => self.term(right)?,
                        Step::And(right) | Step::Or(right) => {
                            _ = self.perhaps(|resolver| resolver.term(right))?
                        }
                        Step::Cast(element) => self.element_type(element)?,
                    }
                }
            }
            TermKind::Block(block) => {
                let mark = self.scopes.mark();
                self.statements(block)?;
                block.declared = self.scopes.release(mark);
            }
            TermKind::If(arms, otherwise) => self.branches(arms, otherwise.as_deref_mut())?,
            TermKind::For(header) => {
                match &mut header.source {
                    Iteration::Range { bounds, step, .. } => {
                        self.terms([&mut bounds.start, &mut bounds.end].into_iter().chain(step))?
                    }
                    Iteration::Elements(source) => self.term(source)?,
                    Iteration::Entries(entries) => {
                        self.subscripted(&mut entries.tensor)?;
                        self.terms(&mut entries.fixed)?
                    }
                }
                let mark = self.scopes.mark();
                self.pattern(&mut header.pattern);
                self.repeated(&mut header.body)?;
                self.scopes.release(mark);
            }
            TermKind::While(test, body) => {
                self.sealed("the condition of a loop", |resolver| resolver.term(test))?;
                self.repeated(body)?;
            }
            TermKind::Break => self.scopes.exit("break", place)?,
            TermKind::Continue => self.scopes.exit("continue", place)?,
            TermKind::Return(value) => {
                self.term(value).and_then(|()| self.scopes.exit("return", place))?
            }
        }
        Ok(())
    }

    fn subscripted(&mut self, tensor: &mut Term) -> Result<()> {
        self.term(tensor)?;
        if let TermKind::Variable(local) = &tensor.kind {
            self.scopes.set_axes(local.slot, true);
        }
        Ok(())
    }

    /// Resolves what may not run. It returns what that assigns, unless it never ends.
    fn perhaps(
        &mut self,
        resolve: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<Vec<Slot>>> {
        let path = self.scopes.fork();
        resolve(self)?;
        Ok(self.scopes.backtrack(path))
    }

    /// Resolves what can neither assign the variables around it, nor be left early.
    fn sealed(
        &mut self,
        what: &'static str,
        resolve: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let outer = self.scopes.seal(what);
        self.perhaps(resolve)?;
        self.scopes.unseal(outer);
        Ok(())
    }

    fn repeated(&mut self, body: &mut LoopBody) -> Result<()> {
        self.names.has_loops = true;
        let outer = self.scopes.enter_loop();
        self.perhaps(|resolver| resolver.term(&mut body.term))?;
        body.assigned = self.scopes.leave_loop(outer);
        Ok(())
    }

    fn branches(&mut self, arms: &mut [(Term, Term)], otherwise: Option<&mut Term>) -> Result<()> {
        let mut paths = Vec::new();
        for (position, (test, value)) in arms.iter_mut().enumerate() {
            match position {
                0 => self.term(test)?,
                _ => _ = self.perhaps(|resolver| resolver.term(test))?,
            }
            paths.extend(self.perhaps(|resolver| resolver.term(value))?);
        }
        paths.extend(self.perhaps(|resolver| resolver.terms(otherwise))?);
        self.scopes.join(paths);
        Ok(())
    }
}

fn check_distinct(locals: &[Local], complaint: &str) -> Result<()> {
    let mut seen = rustc_hash::FxHashSet::default();
    match locals.iter().find(|local| &*local.name != "_" && !seen.insert(&local.name)) {
        Some(local) => Err(error!(Syntax, "`{}` {complaint}", local.name).at(&local.place)),
        None => Ok(()),
    }
}

/// Only a yield has an effect, so a value that is dropped is a mistake. Whether a call yields is for staging to say.
fn check_is_used(term: &Term) -> Result<()> {
    use TermKind::*;
    let unused = |place: &Place| error!(Syntax, "this value is not used").at(place);
    match term.kind {
        Block(_) | If(..) | For(_) | While(..) | Break | Continue | Return(_) => Ok(()),
        Yield(_) | Call(..) | Apply(..) => Ok(()),
        _ => Err(unused(&term.place)
            .with_help("assign it, or make it the end of its block, without `;`")),
    }
}
