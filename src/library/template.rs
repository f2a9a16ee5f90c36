//! Functions whose text stands for every rank.
//!
//! In a template, `BEFORE` and `AFTER` are the extents before and after the axis that the parameter `axis` names, and
//! `before` and `after` are indices along them. Without that parameter, `BEFORE` is all the axes that are not spelt out.
//! The first parameter that has `BEFORE` sets the rank. Elements of the type `REAL` may be anything but complex.

use std::sync::Arc;

use crate::error::{Place, Result, error, list};
use crate::front::syntax::{Name, Unit, parse_generated};
use crate::tensor::{DType, Literal};
use crate::world::{Arg, Body, Overload, ParamType, Params};

/// Writes the text of an operator for the arguments of a call.
#[derive(Clone, Debug)]
pub(crate) enum Writer {
    Template(Arc<str>),
    Function(Write),
}

pub(super) type Write = fn(&[Arg]) -> Result<String>;

/// The functions of a text, each of which starts a line.
pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    let starts: Vec<_> =
        text.match_indices("\nfn ").map(|found| found.0 + 1).chain([text.len()]).collect();
    (1..starts.len()).map(move |at| &text[starts[at - 1]..starts[at]])
}

/// A function's text up to the end of its parameters.
fn head(text: &str) -> &str {
    text.split_inclusive(')').next().unwrap_or(text)
}

/// The text of each parameter.
fn params(text: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let is_separator = move |character| {
        is_inside = character == '[' || is_inside && character != ']';
        character == ',' && !is_inside
    };
    head(text)
        .split_once('(')
        .map_or("", |parts| parts.1)
        .trim_end_matches(')')
        .split(is_separator)
        .map(str::trim)
}

impl Writer {
    /// An operator with the name and the parameters of the function that `text` starts with.
    pub(super) fn overload(self, text: &str) -> Overload {
        let stub = format!("{} = 0", head(text).replace("REAL", "_"));
        let entry = parse_generated(&stub, &Place::Unknown).expect("the library parses").entry;
        let mut types = Params::of(&entry);
        for (ty, text) in types.fixed.iter_mut().zip(params(text)) {
            if let (ParamType::Array(_, rank), true) = (ty, text.contains("BEFORE")) {
                *rank = None;
            }
        }
        Overload::new(entry.name.name.clone(), types, Body::Written(self))
    }

    /// Whatever goes wrong inside is blamed on the call, at `place`.
    pub fn unit(&self, name: &Name, args: &[Arg], place: &Place) -> Result<Arc<Unit>> {
        let text = match self {
            Writer::Template(text) => expanded(name, text, args)?,
            Writer::Function(write) => write(args)?,
        };
        // Messages name the operator without its namespace.
        Ok(Arc::new(parse_generated(&text.replacen("fn library::", "fn ", 1), place)?))
    }
}

pub(super) fn rank(arg: &Arg) -> usize {
    if let Arg::Tensor { rank, .. } = *arg { rank } else { 0 }
}

pub(super) fn dtype(arg: &Arg) -> Option<DType> {
    match *arg {
        Arg::Tensor { dtype, .. } | Arg::Scalar(dtype) => Some(dtype),
        Arg::Constant(literal) => Some(literal.default_type()),
        _ => None,
    }
}

/// One of `rank` axes. A negative number counts from the end.
pub(super) fn axis(name: &str, arg: &Arg, rank: usize) -> Result<usize> {
    let Arg::Constant(Literal::Int(axis)) = *arg else {
        return Err(error!(
            Type,
            "an axis of `{name}` must be an integer literal, or a constant of the kernel"
        ));
    };
    let position = usize::try_from(if axis < 0 { axis + rank as i128 } else { axis }).ok();
    position.filter(|&position| position < rank).ok_or_else(|| {
        error!(Type, "`{name}` is given the axis {axis}, but the tensor has rank {rank}")
    })
}

/// Names such as `i0, i1`.
pub(super) fn numbered(stem: &str, numbers: impl IntoIterator<Item = usize>) -> String {
    list(numbers.into_iter().map(|number| format!("{stem}{number}")))
}

fn expanded(name: &str, template: &str, args: &[Arg]) -> Result<String> {
    let find = |test: fn(&str) -> bool| params(template).zip(args).filter(move |pair| test(pair.0));
    if let Some(complex) = find(|param| param.contains("REAL"))
        .filter_map(|pair| dtype(pair.1))
        .find(|dtype| dtype.is_complex())
    {
        return Err(error!(Type, "`{name}` takes real numbers, but is given {complex}").with_help(
            match name {
                "rfft" => "`fft` transforms a complex signal",
                _ => "complex numbers have no order; take `real`, `imag` or `abs` first",
            },
        ));
    }
    let mut text = template.replace("REAL", "_");
    if let Some((param, arg)) = find(|param| param.contains("BEFORE")).next() {
        let (rank, least) =
            (rank(arg), param.matches(',').count() - param.matches("AFTER").count());
        let open = rank.checked_sub(least).ok_or_else(|| {
            error!(
                Type,
                "`{name}` takes a tensor of rank {least} or more, but is given rank {rank}"
            )
        })?;
        let before = find(|param| param == "axis")
            .next()
            .map_or(Ok(open), |pair| axis(name, pair.1, rank))?;
        for (word, stem, axes) in [
            ("BEFORE", "n", 0..before),
            ("AFTER", "n", before..open),
            ("before", "i", 0..before),
            ("after", "i", before..open),
        ] {
            text = text.replace(word, &numbered(stem, axes));
        }
    }
    // An empty list leaves its commas, and a scalar its brackets.
    let gaps = [(", ,", ","), ("[, ", "["), ("; , ", "; "), (", ]", "]"), ("[]", "")];
    Ok(gaps.into_iter().fold(text, |text, (gap, closed)| text.replace(gap, closed)))
}
