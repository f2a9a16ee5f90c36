//! The operators that convert types and rearrange axes in ways that no template says.

use super::template::{Write, axis, dtype, numbered, rank};
use crate::error::{Result, error, list};
use crate::tensor::DType;
use crate::world::Arg;

pub(super) const WRITERS: [(&str, Write); 9] = [
    ("fn library::fractional(x: _[..])", |args| converted(args, fractional)),
    ("fn library::inexact(x: _[..])", |args| {
        converted(args, |dtype| fractional(dtype).promote(DType::F32))
    }),
    ("fn library::double(x: _[..])", |args| converted(args, |dtype| dtype.promote(DType::F64))),
    ("fn library::complex(x: _[..])", |args| {
        converted(args, |dtype| fractional(dtype).promote(DType::C32))
    }),
    ("fn transpose(x: _[..])", |args| {
        Ok(permuted("transpose(x)", Vec::from_iter((0..rank(&args[0])).rev())))
    }),
    ("fn transpose(x: _[..], axes)", transpose),
    ("fn moveaxis(x: _[..], source, destination)", moveaxis),
    ("fn ravel(x: _[..])", ravel),
    ("fn matmul<T>(a: T[..], b: T[..])", matmul),
];

fn fractional(dtype: DType) -> DType {
    if dtype.is_inexact() { dtype } else { DType::F64 }
}

fn converted(args: &[Arg], result: fn(DType) -> DType) -> Result<String> {
    Ok(format!("fn converted(x) = x as {}", dtype(&args[0]).map_or(DType::F64, result)))
}

fn permuted(head: &str, axes: Vec<usize>) -> String {
    match axes.is_sorted() {
        true => format!("fn {head} = x"),
        false => format!(
            "fn {head} {{ let y[{}] = x[{}]; y }}",
            numbered("i", axes.clone()),
            numbered("i", 0..axes.len())
        ),
    }
}

fn transpose(args: &[Arg]) -> Result<String> {
    let rank = rank(&args[0]);
    let refusal =
        || error!(Type, "`transpose` takes a tuple that names each of the {rank} axes once");
    let Arg::Tuple(axes) = &args[1] else { return Err(refusal()) };
    let axes = axes.iter().map(|arg| axis("transpose", arg, rank)).collect::<Result<Vec<_>>>()?;
    let is_permutation = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
    is_permutation.then(|| permuted("transpose(x, _)", axes)).ok_or_else(refusal)
}

fn moveaxis(args: &[Arg]) -> Result<String> {
    let mut axes = Vec::from_iter(0..rank(&args[0]));
    let [source, destination] = [1, 2].map(|at| axis("moveaxis", &args[at], axes.len()));
    let moved = axes.remove(source?);
    axes.insert(destination?, moved);
    Ok(permuted("moveaxis(x, source, destination)", axes))
}

fn ravel(args: &[Arg]) -> Result<String> {
    let rank = rank(&args[0]);
    let product = |first| Vec::from_iter((first..rank).map(|axis| format!("n{axis}"))).join(" * ");
    let subscript = |axis| match axis {
        0 => format!("k / ({})", product(1)),
        _ if axis + 1 == rank => format!("k % n{axis}"),
        _ => format!("k / ({}) % n{axis}", product(axis + 1)),
    };
    Ok(match rank {
        0 => "fn ravel(x) = [x]".into(),
        1 => "fn ravel(x) = x".into(),
        _ => format!(
            "fn ravel(x: _[{}]) {{ let y[k] = x[{}] for k in 0..{}; y }}",
            numbered("n", 0..rank),
            list((0..rank).map(subscript)),
            product(0)
        ),
    })
}

fn matmul(args: &[Arg]) -> Result<String> {
    let [a, b] = [0, 1].map(|at| rank(&args[at]));
    if a == 0 || b == 0 {
        return Err(
            error!(Type, "`matmul` takes no scalar").with_help("a scalar multiplies with `*`")
        );
    }
    let stack = |rank: usize| (0..rank.saturating_sub(2)).rev().map(|axis| format!("s{axis}"));
    let [row, column] =
        [(a, "i"), (b, "j")].map(|(rank, index)| (rank > 1).then(|| index.to_owned()));
    let left = list(stack(a).chain(row.clone()).chain(["k".into()]));
    let right = list(stack(b).chain(["k".into()]).chain(column.clone()));
    let target = format!("y[{}]", list(stack(a.max(b)).chain(row).chain(column))).replace("[]", "");
    let reducer = if dtype(&args[0]) == Some(DType::Bool) { "|" } else { "+" };
    Ok(format!(
        "fn matmul<T>(a: T[..], b: T[..]) -> T[..] {{ let {target} {reducer}= a[{left}] * b[{right}]; y }}"
    ))
}
