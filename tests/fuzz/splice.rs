//! Mutations of kernel text that mostly keep it well formed, so that they get past the parser.

use std::ops::Range;

use seeded::Rng;

/// Words that can stand for each other.
const CLASSES: [&str; 7] = [
    "i j k i j k r",
    "x y z s t A B S T X p q m u n",
    "0 1 2 3 7 8 9 64 0.0 0.5 1e308 inf nan true 255 2147483647 1099511627776 9223372036854775807 2f32 3u8",
    "+ - * / % & | ^ < > << >> == != <= && ||",
    "= += -= *= /= |= ^=",
    "f32 f64 i32 i64 u8 u32 u64 bool",
    "min max add mul pow argmin xlogy logaddexp abs exp log sqrt sin floor sign tanh len cholesky logdet stop_gradient",
];

/// In these, `$` is what was there, and `?` another operand.
const OPERANDS: [&str; 30] = [
    "($ + ?)",
    "($ * ?)",
    "($ - 1)",
    "($ / ?)",
    "($ % 3)",
    "(-$)",
    "(2 * $)",
    "max($, ?)",
    "abs($)",
    "sqrt($)",
    "($ as i64)",
    "($ as f32)",
    "($ > ?)",
    "pad($, 0)",
    "len($)",
    "$[i]",
    "$[0]",
    "[$, ?]",
    "[$; 3]",
    "($, ?).1",
    "($, ?)[n % 2]",
    "(if ? > 0 { $ } else { ? })",
    "(if i < j { $ } else { 0 })",
    "(|v| v * $)(?)",
    "grad(|v| v * $)(1.5)",
    "{ let w += $ * x[e]; w }",
    "{ let mut w = $; for e in 0..n { w += ? }; w }",
    "{ let mut w = $; while w > 1 { w = w / 2 }; w }",
    "where(? > 1, $, 0)",
    "?",
];
const LINES: [&str; 12] = [
    "for e in 0..n { $ }",
    "for i in 0..len(x) { $ }",
    "for e in (1..k).rev() { $; if e == 2 { break } }",
    "if ? > 1 { $ }",
    "if n == 3 { $ } else { $ }",
    "$\n$",
    "let $",
    "$ scan i",
    "$ for i in 1..n",
    "$\nyield ?",
    "$\ns += ?",
    "$\ny[i] = ? + y[i]",
];

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn tokens(text: &str) -> Vec<Range<usize>> {
    let class = |letter: char| (is_word(letter), "+-*/%&|^<>=!".contains(letter));
    let mut tokens: Vec<Range<usize>> = Vec::new();
    for (at, letter) in text.char_indices() {
        match tokens.last_mut() {
            Some(last)
                if class(letter) != (false, false)
                    && text[last.clone()].starts_with(|own| class(own) == class(letter)) =>
            {
                last.end += letter.len_utf8()
            }
            _ => tokens.push(at..at + letter.len_utf8()),
        }
    }
    tokens
}

/// A word or a bracket, with the brackets that follow it.
fn operand(text: &str, rng: &mut Rng) -> Option<Range<usize>> {
    let is_start = |token: &Range<usize>| {
        text[token.clone()].starts_with(|letter| is_word(letter) || letter == '(')
    };
    let first = rng.choice(Vec::from_iter(tokens(text).into_iter().filter(is_start)))?;
    let (from, mut depth) = (if &text[first.clone()] == "(" { first.start } else { first.end }, 0);
    let length = text[from..].find(|letter| {
        let is_past = depth == 0 && !"([".contains(letter);
        depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
        is_past
    });
    Some(first.start..length.map_or(text.len(), |length| from + length))
}

fn line(text: &str, rng: &mut Rng) -> Option<Range<usize>> {
    let line = rng.choice(Vec::from_iter(text.split(['\n', ';'])))?;
    let start = line.as_ptr().addr() - text.as_ptr().addr();
    Some(start..start + line.len())
}

/// One change to `text`, whose new parts come from `donor`.
pub fn splice(text: &str, donor: &str, seed: u32) -> Option<String> {
    let rng = &mut Rng::with_seed(seed.into());
    let (range, template) = match rng.u8(..10) {
        0..3 => {
            let class = rng.choice(CLASSES)?;
            let is_member =
                |token: &Range<usize>| class.split(' ').any(|word| *word == text[token.clone()]);
            (
                rng.choice(Vec::from_iter(tokens(text).into_iter().filter(is_member)))?,
                rng.choice(Vec::from_iter(class.split(' ')))?.into(),
            )
        }
        3..7 => (operand(text, rng)?, rng.choice(OPERANDS)?.into()),
        7 => (line(text, rng)?, rng.choice(LINES)?.into()),
        8 => (line(text, rng)?, format!("$\n{}", &donor[line(donor, rng)?])),
        _ => (0..text.len(), rng.choice(LINES)?.into()),
    };
    let mut new = String::new();
    for letter in template.chars() {
        match letter {
            '$' => new += &text[range.clone()],
            '?' => new += &donor[operand(donor, rng)?],
            letter => new.push(letter),
        }
    }
    Some([&text[..range.start], &new, &text[range.end..]].concat())
}
