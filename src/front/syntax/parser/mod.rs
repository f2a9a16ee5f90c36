//! Tokens to the syntax tree, by recursive descent.

mod foreign;
mod items;
mod statements;
mod terms;

use std::sync::Arc;

use super::ast::*;
use super::lexer::{Kind, Token, tokenize};
use super::names::{close, sibling_names};
use crate::error::{Error, Place, Result, error};
use crate::limits::{Caps, with_stack};
use crate::tensor::DType;

const KEYWORDS: [&str; 18] = [
    "fn", "if", "else", "for", "in", "as", "true", "false", "inf", "nan", "let", "mut", "while",
    "loop", "break", "continue", "return", "yield",
];

/// Parses statements and local functions. The names in the statements are not resolved yet.
pub(crate) fn parse_kernel(text: &str, caps: Caps) -> Result<Script> {
    script(Parser::new(text, caps)?)
}

fn script(mut parser: Parser) -> Result<Script> {
    let mut functions = Vec::new();
    let body = parser.statements(Some(&mut functions))?;
    Ok(Script { functions: close_all(functions)?, body, doubts: parser.doubts })
}

/// Parses text that holds functions and rules, and nothing else.
pub(crate) fn parse_definitions(text: &str, caps: Caps) -> Result<Definitions> {
    let (mut parser, mut functions, mut rules) = (Parser::new(text, caps)?, Vec::new(), Vec::new());
    let mut derivatives = Vec::new();
    while !parser.skip_separators() {
        if parser.eat("derivative") {
            derivatives.push(Arc::new(parser.derivative()?));
        } else if parser.eat("rule") {
            rules.push(Arc::new(parser.rule()?));
        } else if parser.at_function() {
            functions.push(parser.function()?);
        } else {
            return Err(
                error!(Syntax, "expected an operator, which starts with `fn`").at(&parser.here())
            );
        }
        parser.end_statement()?;
    }
    if functions.is_empty() && rules.is_empty() && derivatives.is_empty() {
        return Err(error!(Syntax, "the text defines no operator"));
    }
    Ok(Definitions { functions: close_all(functions)?, rules, derivatives })
}

/// Parses functions, which may be followed by a closure. The last of all is the entry.
pub(crate) fn parse_function(text: &str, caps: Caps) -> Result<Unit> {
    unit(parse_kernel(text, caps)?, text)
}

/// Like [`parse_function`], for text that no user has seen. All its parts have one place.
pub(crate) fn parse_generated(text: &str, place: &Place) -> Result<Unit> {
    unit(
        script(Parser { place: Some(place.clone()), ..Parser::new(text, Caps::default())? })?,
        text,
    )
}

fn unit(Script { functions, body, .. }: Script, text: &str) -> Result<Unit> {
    let entry = match (&body.statements[..], body.value.map(|value| value.kind), functions.last()) {
        ([], None, Some(last)) => last.clone(),
        ([], Some(TermKind::Closure(mut closure)), _) => {
            let siblings = sibling_names(functions.iter().map(|function| &**function));
            close(Arc::get_mut(&mut closure).expect("it was just parsed"), &siblings)?;
            closure
        }
        _ => {
            let error =
                error!(Syntax, "the text of a function holds `fn` items, and may end in a closure");
            return Err(error.with_help("write `|x| x * x` or `fn square(x) = x * x`"));
        }
    };
    Ok(Unit { entry, functions, identity: text.into() })
}

fn close_all(functions: Vec<FnDef>) -> Result<Vec<Arc<FnDef>>> {
    let siblings = sibling_names(&functions);
    functions
        .into_iter()
        .map(|mut function| close(&mut function, &siblings).map(|()| Arc::new(function)))
        .collect()
}

/// Whether a kernel could call an operator of this name.
pub(crate) fn is_operator_name(name: &str) -> bool {
    let parsed = Parser::new(name, Caps::default()).and_then(|mut parser| parser.operator_name());
    parsed.is_ok_and(|ident| *ident.name == *name)
}

struct Parser {
    text: Arc<str>,
    tokens: Vec<Token>,
    next: usize,
    depth: usize,
    /// The most that the depth may be.
    nesting: usize,
    /// Whether the innermost bracket is one in which a new line cannot start a statement.
    in_brackets: bool,
    /// What stands for every place in the text.
    place: Option<Place>,
    doubts: Vec<Doubt>,
}

impl Parser {
    fn new(text: &str, Caps { source_bytes, nesting, final_size, .. }: Caps) -> Result<Self> {
        if text.len() > source_bytes {
            return Err(error!(
                Limit,
                "the text has {} bytes, above the limit of {source_bytes}",
                text.len()
            ));
        }
        let text = Arc::from(text);
        let (tokens, comments) = tokenize(&text, final_size.max(Caps::default().final_size))?;
        let (place, doubts) = (None, Vec::new());
        let parser =
            Parser { tokens, text, next: 0, depth: 0, nesting, in_brackets: false, place, doubts };
        Ok(Parser { doubts: parser.check_comments(&comments)?, ..parser })
    }

    fn token(&self) -> &Token {
        &self.tokens[self.next]
    }

    fn peek(&self) -> &str {
        self.ahead(0)
    }

    fn ahead(&self, count: usize) -> &str {
        self.tokens.get(self.next + count).map_or("", |token| &self.text[token.span.clone()])
    }

    fn previous(&self) -> &str {
        self.next.checked_sub(1).map_or("", |last| &self.text[self.tokens[last].span.clone()])
    }

    fn here(&self) -> Place {
        self.place(self.token().span.clone())
    }

    /// The place from token `first` to the last one consumed.
    fn since(&self, first: usize) -> Place {
        let span = self.tokens[first].span.start..self.tokens[self.next - 1].span.end;
        self.place(span)
    }

    fn place(&self, span: std::ops::Range<usize>) -> Place {
        self.place.clone().unwrap_or_else(|| Place::Text(self.text.clone(), span))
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
            ":" | ".." => {
                error.with_help("a slice is a shift with a range, as in `x[i+2] for i in 0..3`; a row is `let row[j] = A[r,j]`")
            }
            "*" if self.previous() == "/" => error.with_help("comments start with `//`"),
            _ if matches!(self.previous(), "rule" | "derivative") => {
                error.with_help("a rule belongs in `Jit::define`, not in a kernel")
            }
            _ if self.previous() == "break" => {
                error.with_help("`break` takes no value; assign a variable first")
            }
            _ if self.previous() == "match" => {
                error.with_help("write `if a { .. } else if b { .. } else { .. }`")
            }
            _ if self.previous() == "const" => {
                error.with_help("write `let`, or `fn name() = value` for what functions need too")
            }
            "/" if self.ahead(1) == "*" => error.with_help("comments start with `//`"),
            "and" | "or" => error.with_help("write `&&` or `||`"),
            "if" => error.with_help("write `if c { a } else { b }`"),
            "fn" => error
                .with_help("`fn` stands outside all blocks; inside one, write `let f = |x| ..`"),
            "." if self.ahead(1) == "T" => error.with_help("write `transpose(x)`"),
            "." if self.ahead(1) == "shape" => {
                error.with_help("an extent is `len(x)` or `len(x, 1)`")
            }
            "." => error.with_help("numbers start with a digit, and functions are called as `f(x)`"),
            "=" if expected.contains(')') => {
                error.with_help("arguments have no names, and go by their position")
            }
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

    fn local(&mut self) -> Result<Local> {
        self.ident().map(Local::from)
    }

    fn operator_name(&mut self) -> Result<Ident> {
        let ident = self.ident()?;
        if matches!(&*ident.name, "len" | "pad") || DType::from_name(&ident.name).is_some() {
            let error = error!(Syntax, "`{}` is part of the language, not an operator", ident.name);
            return Err(error.at(&ident.place));
        }
        Ok(ident)
    }

    fn too_deep(&self) -> Error {
        error!(Limit, "nesting is deeper than the limit of {}", self.nesting).at(&self.here())
    }

    /// All recursion passes through here, but for that from one precedence to a higher one.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        crate::watch::poll()?;
        if self.depth >= self.nesting {
            return Err(self.too_deep());
        }
        let depth = self.depth;
        self.depth += 1;
        let parsed = with_stack(|| parse(self));
        self.depth = depth;
        parsed
    }

    fn bracketed<T>(&mut self, in_brackets: bool, parse: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.in_brackets, in_brackets);
        let parsed = parse(self);
        self.in_brackets = outer;
        parsed
    }

    /// Parses items separated by commas, up to and including `close`.
    fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.bracketed(true, &mut item)?);
            if !self.eat(",") && self.peek() != close {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// Parses what follows `(`: one item in brackets, or a tuple.
    fn group<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Result<T, Vec<T>>> {
        let mut items = self.list(")", item)?;
        let has_comma = &self.text[self.tokens[self.next - 2].span.clone()] == ",";
        Ok(if items.len() == 1 && !has_comma { Ok(items.remove(0)) } else { Err(items) })
    }

    /// Skips `;`, and says whether the text ends.
    fn skip_separators(&mut self) -> bool {
        while self.eat(";") {}
        self.token().kind == Kind::End
    }

    fn end_statement(&self) -> Result<()> {
        let follows_block = self.previous() == "}";
        if self.token().starts_line || follows_block || matches!(self.peek(), ";" | "}") {
            return Ok(());
        }
        Err(self.unexpected("an operator, `;` or a new line"))
    }
}
