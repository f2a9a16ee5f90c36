//! Parses expressions, with Rust's precedences, and Python's for `**`.

use super::Parser;
use crate::error::{Result, error};
use crate::front::syntax::ast::*;
use crate::front::syntax::lexer::Kind;
use crate::limits::MAX_RANK;
use crate::tensor::{DType, Literal};

pub(super) const COMPARISON: u8 = 3;
const CAST: u8 = 10;
const POWER: u8 = 11;

/// The precedence of an infix symbol, and the operator that it stands for.
pub(super) fn infix(symbol: &str) -> Option<(u8, &'static str)> {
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
        "**" => (POWER, "pow"),
        _ => return None,
    })
}

impl Parser {
    pub(super) fn term(&mut self) -> Result<Term> {
        self.chain(0)
    }

    /// Parses operators that bind tighter than `floor`.
    fn chain(&mut self, floor: u8) -> Result<Term> {
        self.nested(|parser| parser.tighter(floor))
    }

    /// Like [`Self::chain`], without counting as a level of nesting.
    fn tighter(&mut self, floor: u8) -> Result<Term> {
        let first = self.next;
        let head = self.operand()?;
        self.links(first, head, floor)
    }

    /// Parses the operators after `head`, which began at token `first`.
    pub(super) fn links(&mut self, first: usize, head: Term, floor: u8) -> Result<Term> {
        let (mut links, mut previous) = (Vec::new(), 0);
        while let Some((precedence, name)) = infix(self.peek()).filter(|found| found.0 > floor) {
            if precedence == COMPARISON && previous == COMPARISON {
                let error = error!(Syntax, "comparisons cannot be chained");
                return Err(error
                    .with_help("write `a < b && b < c`, or `(a < b) & (b < c)` for tensors")
                    .at(&self.here()));
            }
            self.check_continues()?;
            let symbol = self.next;
            self.next += 1;
            let step = match precedence {
                1 => Step::Or(self.tighter(precedence)?),
                2 => Step::And(self.tighter(precedence)?),
                CAST => Step::Cast(self.element_type()?),
                // It groups from the right.
                POWER => Step::Apply(name.into(), self.chain(CAST)?),
                _ => Step::Apply(name.into(), self.tighter(precedence)?),
            };
            if let (Step::Apply(_, right), "bitxor") = (&step, name) {
                self.check_is_no_power(symbol, right)?;
            }
            links.push(Link { step, place: self.since(first) });
            previous = precedence;
        }
        if links.is_empty() {
            return Ok(head);
        }
        Ok(Term { kind: TermKind::Chain(Box::new(head), links), place: self.since(first) })
    }

    /// Refuses a line that could as well start a value as continue the line before.
    fn check_continues(&self) -> Result<()> {
        let (token, symbol) = (self.token(), self.peek());
        let is_attached = self.tokens[self.next + 1].span.start == token.span.end;
        if token.starts_line && !self.in_brackets && is_attached && matches!(symbol, "-" | "|") {
            let help = format!(
                "end the line before with `;`, or, to continue it, put a space after `{symbol}`"
            );
            return Err(error!(Syntax, "this line may or may not continue the one before")
                .with_help(help)
                .at(&self.here()));
        }
        Ok(())
    }

    fn operand(&mut self) -> Result<Term> {
        let first = self.next;
        let mut term = self.primary()?;
        for depth in self.depth.. {
            let kind = if self.eat_on_line("[") {
                TermKind::Read(Box::new(term), self.list("]", Self::term)?)
            } else if !matches!(term.kind, TermKind::Literal(..)) && self.eat_on_line("(") {
                TermKind::Apply(Box::new(term), self.list(")", Self::argument)?)
            } else if self.peek() == "."
                && !matches!(term.kind, TermKind::Literal(..))
                && let Kind::Number(Literal::Int(field), None) = self.tokens[self.next + 1].kind
            {
                self.next += 2;
                TermKind::Field(Box::new(term), field.try_into().unwrap_or(usize::MAX))
            } else {
                break;
            };
            if depth > self.nesting {
                return Err(self.too_deep());
            }
            term = Term { kind, place: self.since(first) };
        }
        Ok(term)
    }

    pub(super) fn primary(&mut self) -> Result<Term> {
        let first = self.next;
        let literal = match (self.token().kind, self.peek()) {
            (Kind::Number(literal, suffix), _) => Some((literal, suffix)),
            (_, word @ ("true" | "false" | "inf" | "nan")) => Some((word.parse()?, None)),
            _ => None,
        };
        let kind = if let Some((literal, suffix)) = literal {
            self.next += 1;
            TermKind::Literal(literal, suffix)
        } else if self.at_name() {
            self.named()?
        } else if self.peek() == "{" {
            return self.block();
        } else if matches!(self.peek(), "|" | "||") {
            self.closure()?
        } else {
            self.introduced()?
        };
        Ok(Term { kind, place: self.since(first) })
    }

    /// A term that starts with a symbol or a keyword.
    fn introduced(&mut self) -> Result<TermKind> {
        let parse: fn(&mut Self) -> Result<TermKind> = match self.peek() {
            "(" => Self::tuple,
            "[" => Self::array,
            "-" => |parser| parser.prefix("neg"),
            "!" => |parser| parser.prefix("not"),
            "@" => |parser| Ok(TermKind::Operator(parser.operator_name()?.name)),
            "if" => Self::branches,
            "for" => Self::for_loop,
            "while" => |parser| parser.while_loop(true),
            "loop" => |parser| parser.while_loop(false),
            "break" => |_| Ok(TermKind::Break),
            "continue" => |_| Ok(TermKind::Continue),
            "return" => |parser| parser.given().map(TermKind::Return),
            "yield" => |parser| parser.given().map(TermKind::Yield),
            _ => return Err(self.unexpected("a value")),
        };
        self.next += 1;
        parse(self)
    }

    /// What follows `return` or `yield`, which may be nothing.
    fn given(&mut self) -> Result<Box<Term>> {
        let value = match self.token().starts_line || matches!(self.peek(), ";" | "}") {
            true => Term { kind: TermKind::Tuple(Vec::new()), place: self.since(self.next - 1) },
            false => self.term()?,
        };
        Ok(Box::new(value))
    }

    fn argument(&mut self) -> Result<Term> {
        let first = self.next;
        if !self.eat("..") {
            return self.term();
        }
        Ok(Term { kind: TermKind::Spread(Box::new(self.term()?)), place: self.since(first) })
    }

    fn tuple(&mut self) -> Result<TermKind> {
        Ok(match self.group(Self::argument)? {
            Ok(spread @ Term { kind: TermKind::Spread(_), .. }) => TermKind::Tuple(vec![spread]),
            Ok(term) => term.kind,
            Err(parts) => TermKind::Tuple(parts),
        })
    }

    fn array(&mut self) -> Result<TermKind> {
        let first = self.next - 1;
        let mut parts = vec![self.bracketed(true, Self::term)?];
        if self.eat(";") {
            let (Term { kind, place }, mut extents) =
                (parts.remove(0), self.list("]", Self::term)?);
            let TermKind::Filled(value, inner) = kind else {
                return Ok(TermKind::Filled(Box::new(Term { kind, place }), extents));
            };
            extents.extend(inner);
            return Ok(TermKind::Filled(value, extents));
        }
        if !self.eat(",") && self.peek() != "]" {
            return Err(self.unexpected("`,`, `;` or `]`"));
        }
        parts.extend(self.list("]", Self::term)?);
        let (count, mut row, mut elements) = (parts.len(), None, Vec::new());
        for Term { kind, place } in parts {
            let (shape, row_items) = match kind {
                TermKind::Array(shape, row_items) => (shape, row_items),
                kind => (Vec::new(), vec![Term { kind, place: place.clone() }]),
            };
            if *row.get_or_insert_with(|| shape.clone()) != shape {
                return Err(
                    error!(Extent, "the rows of an array must all have one shape").at(&place)
                );
            }
            elements.extend(row_items);
        }
        let shape: Vec<_> = [count].into_iter().chain(row.into_iter().flatten()).collect();
        if shape.len() > MAX_RANK {
            return Err(
                error!(Limit, "a tensor has at most {MAX_RANK} axes").at(&self.since(first))
            );
        }
        Ok(TermKind::Array(shape, elements))
    }

    fn prefix(&mut self, name: &str) -> Result<TermKind> {
        let operand = self.chain(CAST)?;
        Ok(match operand.kind {
            // The least value of a type has no positive counterpart to negate.
            TermKind::Literal(Literal::Int(value), Some(dtype))
                if name == "neg" && dtype.is_integer() =>
            {
                TermKind::Literal(Literal::Int(value.wrapping_neg()), Some(dtype))
            }
            _ => TermKind::Prefix(name.into(), Box::new(operand)),
        })
    }

    fn named(&mut self) -> Result<TermKind> {
        let ident = self.ident()?;
        if !self.eat_on_line("(") {
            return Ok(TermKind::Variable(ident.into()));
        }
        let arguments = self.list(")", Self::argument)?;
        special_form(ident, arguments)
    }
}

/// Recognises `len`, `pad` and casts among calls.
fn special_form(callee: Ident, arguments: Vec<Term>) -> Result<TermKind> {
    let dtype = DType::from_name(&callee.name);
    if !matches!(&*callee.name, "len" | "pad") && dtype.is_none() {
        return Ok(TermKind::Call(callee.name, None, arguments));
    }
    let misuse = |form: &str| Err(error!(Syntax, "expected {form}").at(&callee.place));
    let mut arguments = arguments.into_iter();
    let arguments = (arguments.next(), arguments.next(), arguments.next());
    match (dtype, &*callee.name, arguments) {
        (Some(dtype), _, (Some(value), None, None)) => {
            let link =
                Link { step: Step::Cast(ElementType::Known(dtype)), place: callee.place.clone() };
            Ok(TermKind::Chain(Box::new(value), vec![link]))
        }
        (Some(dtype), ..) => misuse(&format!("one value to cast, as in `{dtype}(x)`")),
        (_, "pad", (Some(Term { kind: TermKind::Read(tensor, at), .. }), Some(value), None)) => {
            Ok(TermKind::Padded(tensor, at, Box::new(value)))
        }
        (_, "pad", _) => misuse("a read and a value, as in `pad(x[i-1], 0.0)`"),
        (_, _, (Some(tensor), axis, None)) => match axis.map(|axis| axis.kind) {
            None => Ok(TermKind::Extent(Box::new(tensor), 0)),
            Some(TermKind::Literal(Literal::Int(axis), _)) => {
                Ok(TermKind::Extent(Box::new(tensor), axis.try_into().unwrap_or(usize::MAX)))
            }
            Some(_) => misuse("a literal axis, as in `len(A, 1)`"),
        },
        _ => misuse("a tensor, as in `len(x)` or `len(A, 1)`"),
    }
}
