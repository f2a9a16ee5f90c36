//! The operators that index statements cannot say, or not for every rank. Their names and results are NumPy's.
//!
//! Each is a text in the kernel language, which is written for the ranks of a call. The Rust functions under
//! them are [`TensorFn`]s, as a user's would be, and work along the last axes.

mod fourier;
mod matrices;
mod order;
#[allow(unsafe_code)]
mod pack;
mod select;
mod shapes;
mod template;

pub(crate) use template::Writer;

use crate::world::{Failure, Overload, TensorFn};
use crate::{View, ViewMut};

/// The rules for derivatives.
pub(crate) const RULES: &str = include_str!("derivatives.rpl");

type Outcome = Result<(), Failure>;

pub(crate) fn overloads() -> Vec<Overload> {
    let texts = [
        include_str!("shapes.rpl"),
        include_str!("order.rpl"),
        include_str!("fourier.rpl"),
        include_str!("matrices.rpl"),
    ];
    let mut all: Vec<_> = texts
        .into_iter()
        .flat_map(template::items)
        .map(|item| Writer::Template(item.into()).overload(item))
        .collect();
    all.extend(shapes::WRITERS.map(|(head, write)| Writer::Function(write).overload(head)));
    for function in
        [order::functions(), select::functions(), fourier::functions(), matrices::functions()]
            .into_iter()
            .flatten()
    {
        all.push(computed(Writer::Template(function.rule().into()), function));
    }
    all.push(computed(Writer::Function(select::write_nonzero_rule), select::nonzero()));
    all
}

fn computed(rule: Writer, function: TensorFn) -> Overload {
    let overload = rule.overload(function.rule());
    Overload { computed_by: Some(function.into_body(overload.name.clone())), ..overload }
}

fn last_extent(shape: &[usize]) -> usize {
    shape.last().copied().unwrap_or(1)
}

/// The rows of an argument beside those of a result, unless either has no elements.
fn rows<'a, A: crate::Element, R: crate::Element>(
    arg: &View<'a>,
    result: &'a mut ViewMut<'_>,
) -> crate::Result<impl Iterator<Item = (&'a [A], &'a mut [R])>> {
    let [from, to] = [arg.shape(), result.shape()].map(|shape| last_extent(shape).max(1));
    Ok(arg.as_slice()?.chunks(from).zip(result.as_mut_slice()?.chunks_mut(to)))
}
