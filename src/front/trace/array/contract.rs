//! Sums of products: `einsum`, and those that are cases of it.

use super::node::{Node, Written};
use super::shape::{self, ONE, broadcast, misfit};
use super::{Array, Extent, Operand};
use crate::error::{Result, error, list};

use crate::front::trace::Kind;

/// An index of a contraction. A letter is its code, and others count up from [`UNNAMED`].
type Label = usize;

const UNNAMED: Label = 1000;

/// The labels of `count` axes that are lined up at their ends.
fn batch(count: usize) -> impl Iterator<Item = Label> {
    (0..count).rev().map(|from_end| UNNAMED + from_end)
}

/// The product of the operands, summed over the labels that the output lacks. An extent of 1 is
/// stretched to those of other operands.
fn contraction(
    name: &str,
    shapes: &[&[Extent]],
    inputs: &[Vec<Label>],
    output: &[Label],
) -> Result<Written> {
    let mut extents = std::collections::BTreeMap::<Label, Extent>::new();
    for (labels, shape) in inputs.iter().zip(shapes) {
        for (at, (label, length)) in labels.iter().zip(*shape).enumerate() {
            let diagonal = labels[..at]
                .iter()
                .position(|other| other == label)
                .map_or(Some(length.clone()), |first| shape[first].agree(length));
            let all = extents.entry(*label).or_insert(ONE);
            *all = diagonal
                .and_then(|merged| all.stretch(&merged))
                .ok_or_else(|| misfit(name, shapes))?;
        }
    }
    let factor = |(at, (labels, shape)): (usize, (&Vec<Label>, &&[Extent]))| {
        let subscript = |(label, length): (&Label, &Extent)| {
            if *length == ONE && extents[label] != ONE { "0".into() } else { format!("i{label}") }
        };
        format!("a{at}[{}]", list(labels.iter().zip(*shape).map(subscript)))
    };
    let product = inputs.iter().zip(shapes).enumerate().map(factor).collect::<Vec<_>>().join(" * ");
    let (left, sum) = (
        list(output.iter().map(|label| format!("i{label}"))),
        if output.len() < extents.len() { "+" } else { "" },
    );
    let shape = output.iter().map(|label| extents[label].clone()).collect();
    // The language's sum of `bool` counts, and that of integers has 64 bits. NumPy keeps the operands' type.
    let [typed, names] =
        [": T[..]", ""].map(|ty| list((0..inputs.len()).map(|at| format!("a{at}{ty}"))));
    let helpers = format!(
        "fn contract<T>({typed}) {{ let y[{left}] {sum}= {product}; like(0 as T, y) }}
fn like<T>(zero: T, y) -> T[..] = y; fn like(zero: bool, y) = y as bool"
    );
    Ok(Written {
        helpers: helpers.into(),
        ..Written::new(format!("let y = contract({names})"), shape)
    })
}

/// The labels that one term of `einsum` spells, with `dots` axes for its `...`.
fn labels(term: &str, dots: usize) -> Result<Vec<Label>> {
    let letters = |text: &str| -> Result<Vec<Label>> {
        let label = |c: char| {
            if c.is_ascii_alphabetic() {
                Ok(c as Label)
            } else {
                Err(error!(Syntax, "`{c}` cannot be a subscript of `einsum`, in `{term}`"))
            }
        };
        text.chars().map(label).collect()
    };
    match term.split_once("...") {
        Some((before, after)) => {
            Ok([letters(before)?, batch(dots).collect(), letters(after)?].concat())
        }
        None => letters(term),
    }
}

fn einsum(subscripts: &str, shapes: &[&[Extent]]) -> Result<Written> {
    let text: String = subscripts.split_whitespace().collect();
    let (terms, output) =
        text.split_once("->").map_or((&*text, None), |(terms, output)| (terms, Some(output)));
    let refusal = || misfit(&format!("einsum({subscripts:?})"), shapes);
    if terms.split(',').count() != shapes.len() {
        return Err(error!(
            Argument,
            "`{subscripts}` has {} operands, but {} are given",
            terms.split(',').count(),
            shapes.len()
        ));
    }
    let of = |(term, shape): (&str, &&[Extent])| {
        let named = labels(term, shape.len().saturating_sub(labels(term, 0)?.len()))?;
        if named.len() == shape.len() { Ok(named) } else { Err(refusal()) }
    };
    let inputs = terms.split(',').zip(shapes).map(of).collect::<Result<Vec<_>>>()?;
    let all = inputs.concat();
    let (dots, count) = (
        all.iter().max().map_or(0, |most| (most + 1).saturating_sub(UNNAMED)),
        |label: &Label, among: &[Label]| among.iter().filter(|other| *other == label).count(),
    );
    let output = match output {
        Some(output) => labels(output, dots)?,
        None => batch(dots).chain((0..UNNAMED).filter(|label| count(label, &all) == 1)).collect(),
    };
    if output.iter().any(|label| count(label, &output) > 1 || !all.contains(label))
        || batch(dots).any(|label| !output.contains(&label))
    {
        return Err(error!(
            Syntax,
            "the output of `{subscripts}` must have `...` if its operands do, and only their letters, each once"
        ));
    }
    contraction(&format!("einsum({subscripts:?})"), shapes, &inputs, &output)
}

impl<T: Kind> Array<T> {
    /// NumPy's `einsum`, as in `"ij,jk->ik"`, with implicit outputs, repeated letters and `...`. The compiler
    /// chooses the order of the contractions.
    #[track_caller]
    pub fn einsum(subscripts: &str, operands: &[&Array<T>]) -> Array<T> {
        Array::of(Node::shaped(
            "einsum",
            &operands.iter().map(|operand| &operand.0).collect::<Vec<_>>(),
            |shapes| einsum(subscripts, shapes),
        ))
    }

    /// The matrix product. A vector counts as one row on the left and as one column on the right, and
    /// axes before the last two are broadcast.
    #[track_caller]
    pub fn matmul(&self, other: impl Operand<T>) -> Array<T> {
        Array::of(Node::shaped("matmul", &[&self.0, &other.node()], |shapes| {
            let ([a, b], [row, inner, column]) = ([shapes[0], shapes[1]], [0, 1, 2]);
            let stacks = [a, b].map(|shape| &shape[..shape.len().saturating_sub(2)]);
            let depth = a.last().zip(b.get(stacks[1].len())).and_then(|(a, b)| a.agree(b));
            let stack = depth.and(broadcast(&stacks)).ok_or_else(|| misfit("matmul", shapes))?;
            let (row, column) = ((a.len() > 1).then_some(row), (b.len() > 1).then_some(column));
            let inputs = [
                batch(stacks[0].len()).chain(row).chain([inner]).collect(),
                batch(stacks[1].len()).chain([inner]).chain(column).collect(),
            ];
            contraction(
                "matmul",
                shapes,
                &inputs,
                &batch(stack.len()).chain(row).chain(column).collect::<Vec<_>>(),
            )
        }))
    }

    /// Sums products over pairs of axes: each of `axes` with the one of `others` in its place. The result has
    /// this array's remaining axes, and then the other's.
    #[track_caller]
    pub fn tensordot(&self, other: impl Operand<T>, axes: &[isize], others: &[isize]) -> Array<T> {
        Array::of(Node::shaped("tensordot", &[&self.0, &other.node()], |shapes| {
            let ([a, b], refusal) = ([shapes[0], shapes[1]], || misfit("tensordot", shapes));
            let (axes, others) = (shape::axes(axes, a.len())?, shape::axes(others, b.len())?);
            let mut inputs: [Vec<Label>; 2] =
                [(0..a.len()).collect(), (a.len()..a.len() + b.len()).collect()];
            (axes.len() == others.len()).then_some(()).ok_or_else(refusal)?;
            for (&axis, &other) in axes.iter().zip(&others) {
                a[axis].agree(&b[other]).ok_or_else(refusal)?;
                inputs[1][other] = axis;
            }
            contraction(
                "tensordot",
                shapes,
                &inputs,
                &inputs
                    .concat()
                    .into_iter()
                    .filter(|label| !axes.contains(label))
                    .collect::<Vec<_>>(),
            )
        }))
    }
}
