//! Refuses the two symbols that would parse, but mean something else in other languages: `^` as a
//! power, and `//` as a floored division.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{KEYWORDS, Parser};
use crate::error::{Error, Result, error};
use crate::front::syntax::ast::{Doubt, Term, TermKind};
use crate::front::syntax::lexer::Kind;
use crate::limits::Caps;
use crate::tensor::Literal;

impl Parser {
    fn spelling(&self, token: usize) -> &str {
        self.tokens.get(token).map_or("", |token| &self.text[token.span.clone()])
    }

    fn is_decimal(&self, token: usize) -> bool {
        matches!(self.tokens[token].kind, Kind::Number(..))
            && !matches!(self.spelling(token).get(..2), Some("0x" | "0o" | "0b"))
    }

    /// Checks the `^` or `^=` at the token `caret`, whose right side has just been parsed.
    pub(super) fn check_is_no_power(&self, caret: usize, right: &Term) -> Result<()> {
        let is_bitwise = |token| matches!(self.spelling(token), "<<" | ">>" | "&");
        let first = (caret + 1..self.next).find(|&at| !matches!(self.spelling(at), "-" | "("));
        let is_exponent = first.is_some_and(|first| {
            // `^` binds loosely, so the right side of `x^2 + y` is all of `2 + y`.
            let is_bracketed = self.spelling(first - 1) == "(";
            self.is_decimal(first)
                && !is_bitwise(first + 1)
                && (!is_bracketed || right.is_number() || self.spelling(first + 1) == ")")
        });
        let is_base = matches!(self.spelling(caret - 1), "2" | "10")
            && !caret.checked_sub(2).is_some_and(is_bitwise);
        if !is_exponent && !is_base {
            return Ok(());
        }
        Err(error!(Syntax, "`^` is exclusive or, but this looks like a power")
            .with_help(
                "write `x ** 2` for a power, or a hexadecimal literal for exclusive or: `x ^ 0x2`",
            )
            .at(&self.place(self.tokens[caret].span.clone())))
    }

    /// Refuses a comment that reads as the rest of the expression before it. Where that depends on
    /// the names that the caller gives, it returns the doubt.
    pub(super) fn check_comments(&self, comments: &[(usize, Range<usize>)]) -> Result<Vec<Doubt>> {
        let (mut doubts, mut words, mut open, mut passed) = (Vec::new(), None, 0, 0);
        for (next, span) in comments {
            for token in std::mem::replace(&mut passed, *next)..*next {
                open += i64::from(matches!(self.spelling(token), "(" | "["));
                open -= i64::from(matches!(self.spelling(token), ")" | "]"));
            }
            let ends_value = match self.tokens[next - 1].kind {
                Kind::Word => !KEYWORDS.contains(&self.spelling(next - 1)),
                Kind::Symbol => matches!(self.spelling(next - 1), ")" | "]"),
                _ => true,
            };
            let comment = &self.text[span.start + 2..span.end];
            let Some(mut names) = ends_value.then(|| divisor_names(comment, open > 0)).flatten()
            else {
                continue;
            };
            let words: &FxHashSet<_> = words.get_or_insert_with(|| {
                (0..self.tokens.len()).map(|at| self.spelling(at)).collect()
            });
            names.retain(|name| !words.contains(&**name));
            // A letter is a new input, unless it follows a float, as the unit in `9.81 // m/s` does.
            let follows_float =
                matches!(self.tokens[next - 1].kind, Kind::Number(Literal::Float(_), _));
            let error = floored_division().at(&self.place(span.clone()));
            // No comment is written like `a//b`, or as arithmetic in brackets.
            let is_attached =
                self.tokens[next - 1].span.end == span.start && !comment.starts_with(' ');
            let is_formula = comment.trim_start().starts_with('(') && comment.contains(['+', '*']);
            if is_attached
                || is_formula
                || names.iter().all(|name| name.len() == 1 && !follows_float)
            {
                return Err(error);
            }
            doubts.push(Doubt { names, error });
        }
        Ok(doubts)
    }
}

fn floored_division() -> Error {
    error!(Syntax, "`//` starts a comment, but this one reads as the rest of the expression").with_help(
        "to divide and round down, write `floor_divide(a, b)`; to keep the comment, put `;` before it or give it its own line",
    )
}

/// If a comment could be a divisor, the names in it that are neither subscripted nor called.
fn divisor_names(comment: &str, in_brackets: bool) -> Option<Vec<crate::front::syntax::Name>> {
    let code = comment.trim_start_matches('=').split('#').next()?.split("//").next()?;
    let mut parser = Parser::new(code, Caps::default()).ok()?;
    let term = (!KEYWORDS.contains(&parser.peek())).then(|| parser.term().ok())??;
    // Shapes, dates and ranges from 0 are no divisors.
    let is_padded = |at| matches!(parser.spelling(at).as_bytes(), [b'0', b'0'..=b'9', ..]);
    if matches!(term.kind, TermKind::Tuple(_) | TermKind::Array(..))
        || parser.spelling(0) == "0"
        || (0..parser.next).any(is_padded)
    {
        return None;
    }
    let ends = match parser.peek() {
        "" | ";" | "{" | "}" | "scan" => true,
        ")" | "]" | "," => in_brackets,
        "for" => parser.ahead(2) == "in",
        _ => false,
    };
    let mut names = Vec::new();
    for (at, pair) in parser.tokens[..=parser.next].windows(2).enumerate() {
        let word = parser.spelling(at);
        let is_attached = pair[0].span.end == pair[1].span.start;
        let is_applied = match parser.spelling(at + 1) {
            "[" => is_attached,
            // `O(n)` is prose.
            "(" => is_attached && word.starts_with(char::is_lowercase),
            _ => false,
        };
        let is_type = word == "as" || at > 0 && parser.spelling(at - 1) == "as";
        match (pair[0].kind, parser.spelling(at + 1)) {
            (Kind::Word, "(") if !is_applied => return None,
            (Kind::Word, _) if !is_applied && !is_type => names.push(word.into()),
            _ => {}
        }
    }
    ends.then_some(names)
}
