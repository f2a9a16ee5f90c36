//! Tokens to the syntax tree, by recursive descent with Rust's precedences.

use std::sync::Arc;

use super::ast::*;
use super::lexer::{Kind, Token, tokenize};
use crate::error::{Error, Place, Result, error};
use crate::limits::{MAX_NESTING, MAX_PARAMETERS};
use crate::tensor::{DType, Literal};

/// Includes the words that the language keeps for statements with blocks.
const KEYWORDS: [&str; 18] = [
    "fn", "if", "else", "for", "in", "as", "true", "false", "inf", "nan", "let", "mut", "while",
    "loop", "break", "continue", "return", "yield",
];

const COMPARISON: u8 = 3;
const CAST: u8 = 10;

/// The precedence of an infix symbol, and the operator that it stands for.
fn infix(symbol: &str) -> Option<(u8, &'static str)> {
    Some(match symbol {
        "||" => (1, ""),
        "&&" => (2, ""),
        "==" => (COMPARISON, "eq"),
        "!=" => (COMPARISON, "ne"),
        "<" => (COMPARISON, "lt"),
        "<=" => (COMPARISON, "le"),
        ">" => (COMPARISON, "gt"),
        ">=" => (COMPARISON, "ge"),
        "|" => (4, "bitor"),
        "^" => (5, "bitxor"),
        "&" => (6, "bitand"),
        "<<" => (7, "shl"),
        ">>" => (7, "shr"),
        "+" => (8, "add"),
        "-" => (8, "sub"),
        "*" => (9, "mul"),
        "/" => (9, "div"),
        "%" => (9, "rem"),
        "as" => (CAST, ""),
        _ => return None,
    })
}

/// Parses statements and local operators.
pub(crate) fn parse_kernel(text: &str) -> Result<Script> {
    Parser::new(text)?.script(false)
}

/// Like [`parse_kernel`], but a bare expression is a statement that assigns the result.
pub(crate) fn parse_formula(text: &str) -> Result<Script> {
    Parser::new(text)?.script(true)
}

/// Parses text that holds one or more `fn` items and nothing else.
pub(crate) fn parse_definitions(text: &str) -> Result<Vec<Arc<FnDef>>> {
    let script = parse_kernel(text)?;
    if let Some(statement) = script.statements.first() {
        return Err(
            error!(Syntax, "expected an operator, which starts with `fn`").at(&statement.place)
        );
    }
    if script.functions.is_empty() {
        return Err(error!(Syntax, "the text defines no operator"));
    }
    Ok(script.functions)
}

/// Whether a kernel could call an operator of this name.
pub(crate) fn is_operator_name(name: &str) -> bool {
    let parsed = Parser::new(name).and_then(|mut parser| parser.operator_name());
    parsed.is_ok_and(|ident| *ident.name == *name)
}

struct Parser {
    text: Arc<str>,
    tokens: Vec<Token>,
    next: usize,
    depth: usize,
}

impl Parser {
    fn new(text: &str) -> Result<Self> {
        let text = Arc::from(text);
        Ok(Parser { tokens: tokenize(&text)?, text, next: 0, depth: 0 })
    }

    fn token(&self) -> &Token {
        &self.tokens[self.next]
    }

    fn peek(&self) -> &str {
        &self.text[self.token().span.clone()]
    }

    fn here(&self) -> Place {
        Place::Text(self.text.clone(), self.token().span.clone())
    }

    /// The place from token `first` to the last one consumed.
    fn since(&self, first: usize) -> Place {
        let span = self.tokens[first].span.start..self.tokens[self.next - 1].span.end;
        Place::Text(self.text.clone(), span)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.next += usize::from(found);
        found
    }

    fn eat_on_line(&mut self, text: &str) -> bool {
        !self.token().starts_line && self.eat(text)
    }

    fn unexpected(&self, expected: &str) -> Error {
        let error = match self.token().kind {
            Kind::End => error!(Syntax, "expected {expected}, but the text ends"),
            _ => error!(Syntax, "expected {expected}, found `{}`", self.peek()),
        };
        match self.peek() {
            "**" => error.help("write `pow(x, y)`"),
            "[" => error.help("all subscripts go in one pair of brackets, as in `A[i,j]`"),
            ":" => error.help("a slice is a shift with a range, as in `x[i+2] for i in 0..3`"),
            "and" | "or" => error.help("write `&&` or `||`"),
            "if" => error.help("write `if c { a } else { b }`"),
            "let" => error.help("assign without `let`"),
            "." => error.help("numbers start with a digit, and functions are called as `f(x)`"),
            _ => error,
        }
        .at(&self.here())
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    fn at_name(&self) -> bool {
        self.token().kind == Kind::Word && !KEYWORDS.contains(&self.peek())
    }

    fn ident(&mut self) -> Result<Ident> {
        if !self.at_name() {
            return Err(self.unexpected("a name"));
        }
        let ident = Ident { name: self.peek().into(), place: self.here() };
        self.next += 1;
        Ok(ident)
    }

    fn operator_name(&mut self) -> Result<Ident> {
        let ident = self.ident()?;
        if matches!(&*ident.name, "len" | "pad") || DType::from_name(&ident.name).is_some() {
            let error = error!(Syntax, "`{}` is part of the language, not an operator", ident.name);
            return Err(error.at(&ident.place));
        }
        Ok(ident)
    }

    fn dtype(&mut self) -> Result<DType> {
        let dtype = DType::from_name(self.peek())
            .ok_or_else(|| self.unexpected("a type (f32, f64, i32, i64, u8, u32, u64 or bool)"))?;
        self.next += 1;
        Ok(dtype)
    }

    /// Parses items separated by commas, up to and including `close`.
    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && self.peek() != close {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn script(mut self, bare_expressions: bool) -> Result<Script> {
        let mut script = Script::default();
        loop {
            while self.eat(";") {}
            if self.token().kind == Kind::End {
                return Ok(script);
            }
            if self.eat("fn") {
                script.functions.push(Arc::new(self.function()?));
            } else {
                script.statements.push(self.statement(bare_expressions)?);
            }
            if !self.token().starts_line && self.peek() != ";" {
                return Err(self.unexpected("an operator, `;` or a new line"));
            }
        }
    }

    fn function(&mut self) -> Result<FnDef> {
        let name = self.operator_name()?;
        self.expect("(")?;
        let params = self.list(")", |parser| {
            Ok((parser.ident()?, if parser.eat(":") { Some(parser.dtype()?) } else { None }))
        })?;
        if params.len() > MAX_PARAMETERS {
            let error = error!(Limit, "an operator has at most {MAX_PARAMETERS} parameters");
            return Err(error.at(&name.place));
        }
        let result = if self.eat("->") { Some(self.dtype()?) } else { None };
        self.expect("=")?;
        let function = FnDef { name, params, result, body: self.term()? };
        super::names::check_closed(&function)?;
        Ok(function)
    }

    fn statement(&mut self, bare_expressions: bool) -> Result<Assignment> {
        let first = self.next;
        let (target, subscripts, place, reducer) = match self.left_side() {
            Ok(left) => left,
            Err(_) if bare_expressions => {
                self.next = first;
                let target = Ident { name: "(result)".into(), place: self.here() };
                (target, Vec::new(), self.here(), None)
            }
            Err(error) => return Err(error),
        };
        let value = self.term()?;
        let mut ranges = Vec::new();
        while self.eat_on_line(if ranges.is_empty() { "for" } else { "," }) {
            ranges.push(self.range()?);
        }
        Ok(Assignment { target, subscripts, reducer, value, ranges, place })
    }

    fn left_side(&mut self) -> Result<(Ident, Vec<Term>, Place, Option<Ident>)> {
        let first = self.next;
        let target = self.ident()?;
        let subscripts = if self.eat("[") { self.list("]", Self::term)? } else { Vec::new() };
        let place = self.since(first);
        let symbol = self.peek().strip_suffix('=').and_then(infix);
        let reducer = if self.eat("=") {
            None
        } else if let Some((_, name)) = symbol.filter(|&(precedence, _)| precedence != COMPARISON) {
            self.next += 1;
            Some(Ident { name: name.into(), place: self.since(self.next - 1) })
        } else if self.at_name() && !self.token().starts_line {
            let name = self.ident()?;
            self.expect("=")?;
            Some(name)
        } else {
            return Err(self.unexpected("`=`, or a reduction such as `+=` or `max=`"));
        };
        Ok((target, subscripts, place, reducer))
    }

    fn range(&mut self) -> Result<IndexRange> {
        let index = self.ident()?;
        self.expect("in")?;
        let start = self.term()?;
        let inclusive = self.eat("..=");
        if !inclusive {
            self.expect("..")?;
        }
        let mut end = self.term()?;
        if inclusive {
            let place = end.place.clone();
            let one = Term { kind: TermKind::Literal(Literal::Int(1), None), place: place.clone() };
            let link = Link { step: Step::Apply("add".into(), one), place: place.clone() };
            end = Term { kind: TermKind::Chain(Box::new(end), vec![link]), place };
        }
        Ok(IndexRange { index, start, end })
    }

    fn term(&mut self) -> Result<Term> {
        self.chain(0)
    }

    /// Parses operators that bind tighter than `floor`. All recursion passes through here.
    fn chain(&mut self, floor: u8) -> Result<Term> {
        if self.depth == MAX_NESTING {
            return Err(
                error!(Limit, "nesting is deeper than the limit of {MAX_NESTING}").at(&self.here())
            );
        }
        self.depth += 1;
        let term = self.links(floor);
        self.depth -= 1;
        term
    }

    fn links(&mut self, floor: u8) -> Result<Term> {
        let first = self.next;
        let head = self.operand()?;
        let (mut links, mut previous) = (Vec::new(), 0);
        while let Some((precedence, name)) = infix(self.peek()).filter(|found| found.0 > floor) {
            if precedence == COMPARISON && previous == COMPARISON {
                let error = error!(Syntax, "comparisons cannot be chained");
                return Err(error.help("write `a < b && b < c`").at(&self.here()));
            }
            self.next += 1;
            let step = match precedence {
                1 => Step::Or(self.chain(precedence)?),
                2 => Step::And(self.chain(precedence)?),
                CAST => Step::Cast(self.dtype()?),
                _ => Step::Apply(name.into(), self.chain(precedence)?),
            };
            links.push(Link { step, place: self.since(first) });
            previous = precedence;
        }
        if links.is_empty() {
            return Ok(head);
        }
        Ok(Term { kind: TermKind::Chain(Box::new(head), links), place: self.since(first) })
    }

    fn operand(&mut self) -> Result<Term> {
        let first = self.next;
        let literal = match (self.token().kind, self.peek()) {
            (Kind::Number(literal, suffix), _) => Some((literal, suffix)),
            (_, word @ ("true" | "false" | "inf" | "nan")) => Some((word.parse()?, None)),
            _ => None,
        };
        let kind = if let Some((literal, suffix)) = literal {
            self.next += 1;
            TermKind::Literal(literal, suffix)
        } else if self.eat("(") {
            let term = self.term()?;
            self.expect(")")?;
            term.kind
        } else if self.eat("-") {
            self.prefix("neg")?
        } else if self.eat("!") {
            self.prefix("not")?
        } else if self.eat("if") {
            self.branches()?
        } else if self.at_name() {
            self.named()?
        } else {
            return Err(self.unexpected("a value"));
        };
        Ok(Term { kind, place: self.since(first) })
    }

    fn prefix(&mut self, name: &str) -> Result<TermKind> {
        let operator = Ident { name: name.into(), place: self.since(self.next - 1) };
        let operand = self.chain(CAST)?;
        Ok(match operand.kind {
            // The least value of a type has no positive counterpart to negate.
            TermKind::Literal(Literal::Int(value), Some(dtype))
                if name == "neg" && dtype.is_integer() =>
            {
                TermKind::Literal(Literal::Int(value.wrapping_neg()), Some(dtype))
            }
            _ => TermKind::Prefix(operator, Box::new(operand)),
        })
    }

    fn block(&mut self) -> Result<Term> {
        self.expect("{")?;
        let term = self.term()?;
        self.expect("}")?;
        Ok(term)
    }

    fn branches(&mut self) -> Result<TermKind> {
        let mut arms = Vec::new();
        loop {
            arms.push((self.term()?, self.block()?));
            self.expect("else")?;
            if !self.eat("if") {
                return Ok(TermKind::If(arms, Box::new(self.block()?)));
            }
        }
    }

    fn named(&mut self) -> Result<TermKind> {
        let ident = self.ident()?;
        if self.eat_on_line("[") {
            return Ok(TermKind::Read(ident, self.list("]", Self::term)?));
        }
        if !self.eat_on_line("(") {
            return Ok(TermKind::Name(ident.name));
        }
        let arguments = self.list(")", Self::term)?;
        special_form(ident, arguments)
    }
}

/// Recognises `len`, `pad` and casts among calls.
fn special_form(callee: Ident, arguments: Vec<Term>) -> Result<TermKind> {
    let dtype = DType::from_name(&callee.name);
    if !matches!(&*callee.name, "len" | "pad") && dtype.is_none() {
        return Ok(TermKind::Call(callee, arguments));
    }
    let misuse = |form: &str| Err(error!(Syntax, "expected {form}").at(&callee.place));
    let mut arguments = arguments.into_iter();
    let arguments = (arguments.next(), arguments.next(), arguments.next());
    match (dtype, &*callee.name, arguments) {
        (Some(dtype), _, (Some(value), None, None)) => {
            let link = Link { step: Step::Cast(dtype), place: callee.place.clone() };
            Ok(TermKind::Chain(Box::new(value), vec![link]))
        }
        (Some(dtype), ..) => misuse(&format!("one value to cast, as in `{dtype}(x)`")),
        (_, "pad", (Some(Term { kind: TermKind::Read(tensor, at), .. }), Some(value), None)) => {
            Ok(TermKind::Padded(tensor, at, Box::new(value)))
        }
        (_, "pad", _) => misuse("a read and a value, as in `pad(x[i-1], 0.0)`"),
        (_, _, (Some(Term { kind: TermKind::Name(name), place }), axis, None)) => {
            match axis.map(|axis| axis.kind) {
                None => Ok(TermKind::Extent(Ident { name, place }, 0)),
                Some(TermKind::Literal(Literal::Int(axis), _)) => Ok(TermKind::Extent(
                    Ident { name, place },
                    axis.try_into().unwrap_or(usize::MAX),
                )),
                Some(_) => misuse("a literal axis, as in `len(A, 1)`"),
            }
        }
        _ => misuse("a tensor's name, as in `len(x)` or `len(A, 1)`"),
    }
}
