//! Text to tokens.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Place, Result, error};
use crate::tensor::{DType, Literal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A name, possibly with `::` in it, or a keyword.
    Word,
    Number(Literal, Option<DType>),
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
    pub starts_line: bool,
}

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 47] = [
    "**=", "..=", "<<=", ">>=", "**", "..", "->", "==", "!=", "<=", ">=", "&&", "||", "<<", ">>",
    "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^", "!",
    "<", ">", "=", "(", ")", "[", "]", "{", "}", ",", ";", ":", ".", "@", "#[",
];

/// The comments that follow a token on its line, each with the number of tokens before it.
pub(super) type Comments = Vec<(usize, Range<usize>)>;

pub(super) fn tokenize(text: &Arc<str>, most: usize) -> Result<(Vec<Token>, Comments)> {
    let (mut tokens, mut comments) = (Vec::with_capacity(most.min(text.len() / 2)), Vec::new());
    let (mut start, mut starts_line) = (0, true);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        if first.is_whitespace() || first == '\u{feff}' {
            starts_line |= matches!(first, '\n' | '\r');
            start += first.len_utf8();
            continue;
        }
        if rest.starts_with("//") {
            let end = start + rest.find(['\n', '\r']).unwrap_or(rest.len());
            comments.extend((!starts_line).then_some((tokens.len(), start..end)));
            start = end;
            continue;
        }
        if tokens.len() == most {
            return Err(error!(
                Limit,
                "the text has more than the limit of {most} words and symbols"
            )
            .with_help(crate::limits::SIZE_HELP));
        }
        let place = |len| Place::Text(text.clone(), start..start + len);
        let (kind, len) = if first.is_ascii_digit() {
            // In `t.0.1` the digits are two fields.
            let is_field = tokens.last().is_some_and(|last: &Token| {
                last.span.end == start && &text[last.span.clone()] == "."
            });
            let len = if is_field { alphanumeric_len(rest) } else { number_len(rest) };
            (number(&rest[..len]).map_err(|cause| cause.at(&place(len)))?, len)
        } else if starts_word(rest) {
            (Kind::Word, word_len(rest))
        } else if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            (Kind::Symbol, symbol.len())
        } else {
            let error =
                error!(Syntax, "unexpected character {first:?}").at(&place(first.len_utf8()));
            return Err(match first {
                '#' => error.with_help("comments start with `//`"),
                '²' | '³' => error.with_help("a power is written `x ** 2`"),
                _ => error,
            });
        };
        tokens.push(Token { kind, span: start..start + len, starts_line });
        (start, starts_line) = (start + len, false);
    }
    let end = tokens.last().map_or(0, |token| token.span.end);
    tokens.push(Token { kind: Kind::End, span: end..end, starts_line: true });
    Ok((tokens, comments))
}

fn starts_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

/// `x₁` is a name, but `x²` must not pass for one.
fn alphanumeric_len(text: &str) -> usize {
    text.find(|c: char| !(c.is_alphabetic() || matches!(c, '_' | '0'..='9' | '₀'..='₉')))
        .unwrap_or(text.len())
}

fn word_len(text: &str) -> usize {
    let mut len = alphanumeric_len(text);
    while let Some(rest) = text[len..].strip_prefix("::").filter(|rest| starts_word(rest)) {
        len += 2 + alphanumeric_len(rest);
    }
    len
}

fn number_len(text: &str) -> usize {
    let mut len = alphanumeric_len(text);
    if text.starts_with("0x") {
        return len;
    }
    if text[len..].starts_with('.') && !text[len..].starts_with("..") {
        len += 1 + alphanumeric_len(&text[len + 1..]);
    }
    if text[..len].ends_with(['e', 'E']) && text[len..].starts_with(['+', '-']) {
        len += 1 + alphanumeric_len(&text[len + 1..]);
    }
    len
}

fn number(text: &str) -> Result<Kind> {
    if let Some(size) = text
        .strip_suffix('j')
        .and_then(|digits| digits.replace('_', "").parse().ok())
        .filter(|size: &f64| size.is_finite())
    {
        return Ok(Kind::Number(Literal::Complex(crate::Complex::new(0.0, size)), None));
    }
    let radix = match text.get(..2) {
        Some("0x") => 16,
        Some("0o") => 8,
        Some("0b") => 2,
        _ => 10,
    };
    // In `0x1f32` the `f32` is digits, not a suffix.
    let is_suffix =
        |dtype: &DType| text.ends_with(dtype.name()) && (radix == 10 || dtype.is_integer());
    let suffix =
        DType::ALL[1..].iter().copied().filter(is_suffix).max_by_key(|dtype| dtype.name().len());
    let digits = text[..text.len() - suffix.map_or(0, |dtype| dtype.name().len())].replace('_', "");
    let invalid = || error!(Syntax, "`{text}` is not a valid number");
    let too_large = || error!(Type, "the literal {text} does not fit any type");
    let literal = if radix != 10 {
        Literal::Int(i128::from_str_radix(&digits[2..], radix).map_err(|_| invalid())?)
    } else if digits.bytes().all(|digit| digit.is_ascii_digit()) {
        Literal::Int(digits.parse().map_err(|_| too_large())?)
    } else {
        let value: f64 = digits.parse().map_err(|_| invalid())?;
        Literal::Float(Some(value).filter(|value| value.is_finite()).ok_or_else(too_large)?)
    };
    Ok(Kind::Number(literal, suffix))
}
