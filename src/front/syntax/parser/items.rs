//! Parses functions, rules, patterns and types.

use std::sync::Arc;

use super::Parser;
use crate::error::{Result, error};
use crate::front::syntax::ast::*;
use crate::front::syntax::lexer::Kind;
use crate::front::syntax::names::close;
use crate::limits::{MAX_EXTENT, MAX_PARAMETERS, MAX_RANK};
use crate::tensor::{DType, Literal};

impl Parser {
    pub(super) fn at_function(&self) -> bool {
        matches!(self.peek(), "fn" | "#[")
    }

    pub(super) fn function(&mut self) -> Result<FnDef> {
        let mut attributes = Vec::new();
        while self.eat("#[") {
            attributes.extend(self.list("]", Self::attribute)?);
        }
        self.expect("fn")?;
        let name = self.operator_name()?;
        let generics = if self.eat("<") { self.list(">", Self::local)? } else { Vec::new() };
        self.expect("(")?;
        let function = self.callable(name, ")", |parser| match parser.peek() {
            "{" => parser.block(),
            "=" => parser.expect("=").and_then(|()| parser.term()),
            _ => Err(parser.unexpected("`=` or `{`")),
        })?;
        Ok(FnDef { attributes, generics, ..function })
    }

    pub(super) fn closure(&mut self) -> Result<TermKind> {
        let name = Ident { name: "closure".into(), place: self.here() };
        // Without parameters the bars are one token, which closes the list.
        let close = if self.eat("|") { "|" } else { "||" };
        Ok(TermKind::Closure(Arc::new(self.callable(name, close, Self::term)?)))
    }

    fn callable(
        &mut self,
        name: Ident,
        close: &str,
        body: fn(&mut Self) -> Result<Term>,
    ) -> Result<FnDef> {
        let mut is_variadic = false;
        let params = self.list(close, |parser| {
            if is_variadic {
                return Err(
                    error!(Syntax, "no parameter can follow one with `..`").at(&parser.here())
                );
            }
            is_variadic = parser.eat("..");
            Ok((parser.pattern()?, parser.annotation(":")?))
        })?;
        if params.len() > MAX_PARAMETERS {
            return Err(error!(Limit, "an operator has at most {MAX_PARAMETERS} parameters")
                .at(&name.place));
        }
        let result = self.annotation("->")?;
        Ok(FnDef { is_variadic, result, ..FnDef::plain(name, params, body(self)?) })
    }

    fn attribute(&mut self) -> Result<Attribute> {
        let mut attribute = Attribute { name: self.ident()?, literals: Vec::new(), operator: None };
        let mut args = if self.eat("(") { self.list(")", Self::term)? } else { Vec::new() };
        match &mut args[..] {
            [Term { kind: TermKind::Variable(local), .. }] => {
                attribute.operator = Some(local.name.clone())
            }
            [Term { kind: TermKind::Tuple(args), .. }] => {
                attribute.literals = args.iter().map(literal).collect::<Result<_>>()?
            }
            _ => attribute.literals = args.iter().map(literal).collect::<Result<_>>()?,
        }
        Ok(attribute)
    }

    pub(super) fn rule(&mut self) -> Result<RuleDef> {
        let (left, mut variables) = (self.term()?, Vec::new());
        let Form::Call(head, operands) = form(&left, &mut variables, &mut 0)? else {
            return Err(
                error!(Syntax, "the left side of a rule must apply an operator").at(&left.place)
            );
        };
        self.expect("=")?;
        let params =
            variables.into_iter().map(|local| (Pattern::Name(local, Mutability::Fixed), Type::Any));
        let mut body = FnDef::plain(
            Ident { name: "rule".into(), place: left.place },
            params.collect(),
            self.term()?,
        );
        close(&mut body, &[])?;
        Ok(RuleDef { head, operands, body: Arc::new(body) })
    }

    pub(super) fn derivative(&mut self) -> Result<DerivativeDef> {
        let operator = self.operator_name()?;
        self.expect("(")?;
        let mut params =
            self.list(")", |parser| Ok((parser.pattern()?, parser.annotation(":")?)))?;
        if params.len() > MAX_PARAMETERS {
            return Err(error!(Limit, "an operator has at most {MAX_PARAMETERS} parameters")
                .at(&operator.place));
        }
        let unnamed = Ident { name: "(result)".into(), ..operator.clone() };
        let has_result = self.eat("->");
        let result = if has_result {
            self.pattern()?
        } else {
            Pattern::Name(unnamed.into(), Mutability::Fixed)
        };
        let adjoint = (has_result && self.eat(",")).then(|| self.pattern()).transpose()?;
        let is_pullback = adjoint.is_some();
        params.extend([result].into_iter().chain(adjoint).map(|pattern| (pattern, Type::Any)));
        self.expect("=")?;
        let name =
            Ident { name: format!("derivative {}", operator.name).into(), ..operator.clone() };
        let mut body = FnDef::plain(name, params, self.term()?);
        close(&mut body, &[])?;
        Ok(DerivativeDef { operator, body: Arc::new(body), is_pullback })
    }

    pub(super) fn mutability(&mut self) -> Mutability {
        if self.eat("mut") { Mutability::Mutable } else { Mutability::Fixed }
    }

    pub(super) fn pattern(&mut self) -> Result<Pattern> {
        let first = self.next;
        if self.eat("(") {
            let group = self.nested(|parser| parser.group(Self::pattern))?;
            return Ok(group.unwrap_or_else(|parts| Pattern::Tuple(parts, self.since(first))));
        }
        let mutability = self.mutability();
        Ok(Pattern::Name(self.local()?, mutability))
    }

    /// The type after `symbol`, if that comes next.
    pub(super) fn annotation(&mut self, symbol: &str) -> Result<Type> {
        if self.eat(symbol) { self.ty() } else { Ok(Type::Any) }
    }

    fn ty(&mut self) -> Result<Type> {
        self.nested(|parser| {
            if parser.eat("(") {
                return Ok(parser.group(Self::ty)?.unwrap_or_else(Type::Tuple));
            }
            if parser.eat("fn") {
                parser.expect("(")?;
                return Ok(Type::Function(
                    parser.list(")", Self::ty)?,
                    Box::new(parser.annotation("->")?),
                ));
            }
            let element = if parser.eat("_") { ElementType::Any } else { parser.element_type()? };
            if parser.peek() == "[" && parser.ahead(1) == ".." {
                parser.next += 2;
                return parser.expect("]").map(|()| Type::AnyRank(element));
            }
            let first = parser.next;
            let extents =
                if parser.eat_on_line("[") { parser.list("]", Self::extent)? } else { Vec::new() };
            match (element, extents.len()) {
                (ElementType::Any, 0) => Ok(Type::Any),
                (element, ..=MAX_RANK) => Ok(Type::Array(element, extents)),
                _ => {
                    Err(error!(Limit, "a tensor has at most {MAX_RANK} axes")
                        .at(&parser.since(first)))
                }
            }
        })
    }

    pub(super) fn element_type(&mut self) -> Result<ElementType> {
        if !self.at_name() {
            return Err(self.unexpected("a type, such as `f64`, `f64[n]` or `(f64, i64)`"));
        }
        let name = self.local()?;
        Ok(DType::from_name(&name.name).map_or(ElementType::Generic(name), ElementType::Known))
    }

    fn extent(&mut self) -> Result<Extent> {
        let kind = self.token().kind;
        match kind {
            Kind::Number(Literal::Int(extent), _) if extent <= MAX_EXTENT.into() => {
                self.next += 1;
                Ok(Extent::Literal(extent as i64))
            }
            _ if self.eat("_") => Ok(Extent::Any),
            _ if self.at_name() => self.local().map(Extent::Named),
            _ => Err(self.unexpected("an extent: a name, a whole number or `_`")),
        }
    }
}

fn literal(term: &Term) -> Result<Literal> {
    match &term.kind {
        TermKind::Literal(literal, _) => return Ok(*literal),
        TermKind::Prefix(name, operand) if &**name == "neg" => match literal(operand)? {
            Literal::Int(value) => return Ok(Literal::Int(value.wrapping_neg())),
            Literal::Float(value) => return Ok(Literal::Float(-value)),
            Literal::Complex(value) => return Ok(Literal::Complex(-value)),
            Literal::Bool(_) => {}
        },
        _ => {}
    }
    Err(error!(Syntax, "expected a literal").at(&term.place))
}

/// `size` counts the parts met so far.
fn form(term: &Term, variables: &mut Vec<Local>, size: &mut usize) -> Result<Form> {
    *size += 1;
    if *size > MAX_PARAMETERS {
        return Err(error!(Limit, "the left side of a rule has at most {MAX_PARAMETERS} parts")
            .at(&term.place));
    }
    if let Ok(literal) = literal(term) {
        return Ok(Form::Literal(literal));
    }
    let call = |name: &Name, operands| {
        Form::Call(Ident { name: name.clone(), place: term.place.clone() }, operands)
    };
    let refusal = || {
        error!(Syntax, "the left side of a rule holds only operators, names and literals")
            .at(&term.place)
    };
    Ok(match &term.kind {
        TermKind::Variable(local) => {
            let known = variables.iter().position(|other| other.name == local.name);
            Form::Variable(known.unwrap_or_else(|| {
                variables.push(local.clone());
                variables.len() - 1
            }))
        }
        TermKind::Call(name, _, args) => {
            call(name, args.iter().map(|arg| form(arg, variables, size)).collect::<Result<_>>()?)
        }
        TermKind::Prefix(name, operand) => call(name, vec![form(operand, variables, size)?]),
        TermKind::Chain(first, links) => {
            let mut left = form(first, variables, size)?;
            for link in links {
                let Step::Apply(name, right) = &link.step else { return Err(refusal()) };
                left = call(name, vec![left, form(right, variables, size)?]);
            }
            left
        }
        _ => return Err(refusal()),
    })
}
