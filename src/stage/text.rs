//! Stages a syntax tree.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::statement::Assignment;
use super::{Binding, Stager, Value};
use crate::error::{Result, error};
use crate::ir::{Args, Expr, TensorId};
use crate::limits::MAX_NESTING;
use crate::syntax::{self, FnDef, Ident, Link, Name, Names, Script, Step, Term, TermKind};
use crate::tensor::Literal;
use crate::world::{ArgType, Overload};

/// The names that a term can see. Indices and parameters hide the others.
#[derive(Default)]
struct Scope {
    inner: Vec<(Name, Value)>,
    outer: FxHashMap<Name, Binding>,
}

impl Scope {
    fn tensor(&self, Ident { name, place }: &Ident) -> Result<TensorId> {
        match self.outer.get(name) {
            Some(&Binding::Tensor(tensor)) => Ok(tensor),
            _ => Err(error!(Type, "`{name}` is a scalar, and has no axes").at(place)),
        }
    }
}

impl Stager<'_> {
    /// Stages all statements, and returns what `outputs` name at the end.
    pub(super) fn script(
        &mut self,
        script: &Script,
        names: &Names,
        inputs: FxHashMap<Name, TensorId>,
        outputs: &[Name],
    ) -> Result<Vec<Binding>> {
        for definition in &script.functions {
            let overload = Overload::from_text(definition.clone());
            let siblings = self.locals.entry(overload.name.clone()).or_default();
            if siblings.iter().any(|sibling| sibling.params == overload.params) {
                return Err(
                    error!(Definition, "`{overload}` is defined twice").at(&definition.name.place)
                );
            }
            siblings.push(Arc::new(overload));
        }
        let mut scope = Scope::default();
        let constants = self.pins.constants.iter().cloned();
        scope
            .outer
            .extend(constants.map(|(name, value)| (name, Binding::Scalar(Value::Literal(value)))));
        scope
            .outer
            .extend(inputs.into_iter().map(|(name, tensor)| (name, Binding::Tensor(tensor))));
        for (statement, indices) in script.statements.iter().zip(&names.indices) {
            let result = self
                .assignment(statement, indices, &mut scope)
                .map_err(|error| error.at(&statement.place))?;
            scope.outer.insert(statement.target.name.clone(), result);
        }
        Ok(outputs.iter().map(|name| scope.outer[name]).collect())
    }

    fn assignment(
        &mut self,
        statement: &syntax::Assignment,
        names: &[Ident],
        scope: &mut Scope,
    ) -> Result<Binding> {
        scope.inner.clear();
        let mut indices = Vec::new();
        for Ident { name, place } in names {
            let index = self.program.indices.push(name.clone());
            scope.inner.push((name.clone(), Value::Typed(self.program.index(index))));
            indices.push(super::ranges::IndexSpec { index, range: None, place: place.clone() });
        }
        for range in &statement.ranges {
            let bounds =
                [self.bound_term(&range.start, scope)?, self.bound_term(&range.end, scope)?];
            let spec = indices
                .iter_mut()
                .find(|spec| self.program.indices[spec.index] == range.index.name);
            if spec.is_some_and(|spec| spec.range.replace(bounds).is_some()) {
                return Err(
                    error!(Syntax, "`{}` has two ranges", range.index.name).at(&range.index.place)
                );
            }
        }
        let assignment = Assignment {
            name: statement.target.name.clone(),
            bound: scope.outer.get(&statement.target.name).copied(),
            target: self.subscripts(&statement.subscripts, scope)?,
            reducer: statement.reducer.clone(),
            body: self.term(&statement.value, scope)?,
            indices,
            place: statement.place.clone(),
        };
        self.assign(assignment)
    }

    fn bound_term(&mut self, term: &Term, scope: &Scope) -> Result<Expr> {
        let value = self.term(term, scope)?;
        self.range_bound(value).map_err(|error| error.at(&term.place))
    }

    pub(super) fn operator_body(&mut self, definition: &FnDef, args: &[Value]) -> Result<Value> {
        let params = definition.params.iter().map(|(param, _)| param.name.clone());
        let scope = Scope { inner: params.zip(args.iter().copied()).collect(), ..Scope::default() };
        let body = self.term(&definition.body, &scope)?;
        let Some(result) = definition.result else { return Ok(body) };
        if ArgType::common(&[ArgType::Typed(result), self.arg_type(body)]) != result {
            let (name, own) = (&definition.name.name, self.dtype(body));
            return Err(error!(Type, "`{name}` returns {result}, but its body is {own}")
                .at(&definition.body.place));
        }
        self.convert(body, result)
            .map(Value::Typed)
            .map_err(|error| error.at(&definition.body.place))
    }

    fn subscripts(&mut self, terms: &[Term], scope: &Scope) -> Result<Args> {
        let subscript = |term| {
            let value = self.term(term, scope)?;
            self.integer(value, "a subscript").map_err(|error| error.at(&term.place))
        };
        terms.iter().map(subscript).collect()
    }

    fn test(&mut self, term: &Term, scope: &Scope) -> Result<Expr> {
        let value = self.term(term, scope)?;
        self.condition(value).map_err(|error| error.at(&term.place))
    }

    /// All recursion passes through here, also that into the bodies of operators.
    fn term(&mut self, term: &Term, scope: &Scope) -> Result<Value> {
        // One level of brackets makes at most two of terms.
        if self.depth > 2 * MAX_NESTING {
            let error =
                error!(Limit, "operators and brackets nest deeper than the limit of {MAX_NESTING}");
            return Err(error.at(&term.place));
        }
        self.depth += 1;
        let value = self.evaluate(term, scope);
        self.depth -= 1;
        value.map_err(|error| error.at(&term.place))
    }

    fn evaluate(&mut self, term: &Term, scope: &Scope) -> Result<Value> {
        let place = &term.place;
        match &term.kind {
            TermKind::Literal(literal, None) => Ok(Value::Literal(*literal)),
            TermKind::Literal(literal, Some(dtype)) => {
                self.convert(Value::Literal(*literal), *dtype).map(Value::Typed)
            }
            TermKind::Name(name) => {
                match (scope.inner.iter().find(|entry| entry.0 == *name), scope.outer.get(name)) {
                    (Some(&(_, value)), _) | (_, Some(&Binding::Scalar(value))) => Ok(value),
                    (_, Some(&Binding::Tensor(tensor))) => self.read(tensor, &[], None, place),
                    (None, None) => Err(error!(Internal, "`{name}` is neither bound nor an input")),
                }
            }
            TermKind::Read(tensor, subscripts) => {
                self.access(tensor, subscripts, None, term, scope)
            }
            TermKind::Padded(tensor, subscripts, pad) => {
                self.access(tensor, subscripts, Some(pad), term, scope)
            }
            TermKind::Extent(tensor, axis) => self.extent(scope.tensor(tensor)?, *axis),
            TermKind::Call(callee, args) => {
                let mut values = Vec::new();
                for arg in args {
                    values.push(self.term(arg, scope)?);
                }
                self.call(&callee.name, &values, place)
            }
            TermKind::Prefix(operator, operand) => {
                let operand = self.term(operand, scope)?;
                self.call_symbol(&operator.name, &[operand], place)
            }
            TermKind::Chain(first, links) => {
                let mut value = self.term(first, scope)?;
                for link in links {
                    value = self.link(value, link, scope).map_err(|error| error.at(&link.place))?;
                }
                Ok(value)
            }
            TermKind::If(arms, otherwise) => self.arms(arms, otherwise, term, scope),
        }
    }

    fn access(
        &mut self,
        tensor: &Ident,
        at: &[Term],
        pad: Option<&Term>,
        whole: &Term,
        scope: &Scope,
    ) -> Result<Value> {
        let subscripts = self.subscripts(at, scope)?;
        let pad = pad.map(|pad| self.term(pad, scope)).transpose()?;
        self.read(scope.tensor(tensor)?, &subscripts, pad, &whole.place)
    }

    fn arms(
        &mut self,
        arms: &[(Term, Term)],
        otherwise: &Term,
        whole: &Term,
        scope: &Scope,
    ) -> Result<Value> {
        let mut staged = Vec::new();
        for (test, value) in arms {
            staged.push((self.test(test, scope)?, self.term(value, scope)?));
        }
        let mut result = self.term(otherwise, scope)?;
        // All arms promote together, so that two literal arms do not widen a typed one.
        let values = staged.iter().map(|arm| arm.1).chain([result]);
        let dtype = ArgType::common(&values.map(|value| self.arg_type(value)).collect::<Vec<_>>());
        result = Value::Typed(self.convert(result, dtype)?);
        for (test, value) in staged.into_iter().rev() {
            result = self.branch(test, value, result, &whole.place)?;
        }
        Ok(result)
    }

    fn link(&mut self, left: Value, link: &Link, scope: &Scope) -> Result<Value> {
        let truth = |value| Value::Literal(Literal::Bool(value));
        match &link.step {
            Step::Cast(dtype) => self.cast(left, *dtype),
            Step::Apply(name, right) => {
                let right = self.term(right, scope)?;
                self.call_symbol(name, &[left, right], &link.place)
            }
            Step::And(right) | Step::Or(right) => {
                let (left, right) = (self.condition(left)?, Value::Typed(self.test(right, scope)?));
                match link.step {
                    Step::And(_) => self.branch(left, right, truth(false), &link.place),
                    _ => self.branch(left, truth(true), right, &link.place),
                }
            }
        }
    }
}
