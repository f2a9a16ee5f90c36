//! The operations that call the world's operators on whole tensors: ordering, selecting, transforms and decompositions.

use std::sync::Arc;

use super::elementwise::check_operator;
use super::node::{Node, Shape, Written};
use super::shape::{axis, misfit};
use super::{Array, Axes, Extent, Operand};
use crate::error::{Result, error, list};
use crate::front::trace::Kind;
use crate::front::trace::traced::{ComplexOf, PartOf};
use crate::limits::MAX_RANK;

/// A call on some arrays, followed by the arguments that `write` gives. That also gives the shape of each of `N` results.
#[track_caller]
fn call<const N: usize>(
    name: &str,
    operands: &[&Arc<Node>],
    write: impl FnOnce(&[&[Extent]]) -> Result<(Vec<String>, [Shape; N])>,
) -> [Arc<Node>; N] {
    let mut shapes = [(); N].map(|()| Shape::new());
    let all = Node::shaped(name, operands, |given| {
        let more;
        (more, shapes) = write(given)?;
        let args = list((0..operands.len()).map(|at| format!("a{at}")).chain(more));
        Ok(Written {
            helpers: "".into(),
            body: format!("let y = {name}({args})"),
            shape: (N == 1).then(|| shapes[0].clone()),
        })
    });
    let mut results = [(); N].map(|()| all.clone());
    for (at, shape) in shapes.into_iter().enumerate().filter(|_| N > 1) {
        results[at] =
            Node::apply(name, &[&all], Ok(Written::new(format!("let y = a0.{at}"), shape)));
    }
    results
}

/// A shape with another extent along one axis.
fn resized(
    shape: &[Extent],
    along: isize,
    extent: impl FnOnce(&Extent) -> Extent,
) -> Result<Shape> {
    let (mut shape, along) = (shape.to_vec(), axis(along, shape.len())?);
    shape[along] = extent(&shape[along]);
    Ok(shape)
}

impl<T: Kind> Array<T> {
    /// An operator whose last argument is an axis.
    #[track_caller]
    fn along<U>(
        &self,
        name: &str,
        along: isize,
        extent: impl FnOnce(&Extent) -> Extent,
    ) -> Array<U> {
        let [node] = call(name, &[&self.0], |shapes| {
            Ok((vec![along.to_string()], [resized(shapes[0], along, extent)?]))
        });
        Array::of(node)
    }

    /// The elements in ascending order along an axis, with NaN last.
    #[track_caller]
    pub fn sort(&self, axis: isize) -> Array<T> {
        self.along("sort", axis, Extent::clone)
    }

    /// The positions that would sort an axis. Equal elements keep their order.
    #[track_caller]
    pub fn argsort(&self, axis: isize) -> Array<i64> {
        self.along("argsort", axis, Extent::clone)
    }

    /// The `k` greatest elements along an axis, in descending order, and their positions.
    #[track_caller]
    pub fn top_k(&self, k: usize, axis: isize) -> (Array<T>, Array<i64>) {
        let [values, positions] = call("top_k", &[&self.0], |shapes| {
            let shape = resized(shapes[0], axis, |_| k.into())?;
            Ok((vec![k.to_string(), axis.to_string()], [shape.clone(), shape]))
        });
        (Array::of(values), Array::of(positions))
    }

    /// The quantiles over some axes, by linear interpolation. `q` is one fraction, or a vector of them, whose axis comes first.
    #[track_caller]
    pub fn quantile<A: Axes>(&self, q: impl Operand<f64>, axes: A) -> Array<T::Float> {
        let operands = [&self.astype::<T::Float>().0, &q.node()];
        Array::of(Node::shaped("quantile", &operands, |shapes| {
            let (axes, all) = (axes.resolve(shapes[0].len())?, 0..shapes[0].len());
            let count = |axes: &[usize]| {
                axes.iter().fold("1".to_owned(), |text, axis| format!("{text} * len(a0, {axis})"))
            };
            let subscript = |axis| match axes.iter().position(|&other| other == axis) {
                Some(_) if axes.len() == 1 => "k".into(),
                Some(at) => format!("k / ({}) % len(a0, {axis})", count(&axes[at + 1..])),
                None => format!("i{axis}"),
            };
            let kept = |with_ones: bool| {
                all.clone().filter(|axis| with_ones || !axes.contains(axis)).collect::<Vec<_>>()
            };
            let indices = |with_ones| kept(with_ones).into_iter().map(|axis| format!("i{axis}"));
            let side = |name: &str, with_ones| {
                let fractions = shapes[1].first().map(|_| "q".to_owned());
                format!("{name}[{}]", list(fractions.into_iter().chain(indices(with_ones))))
                    .replace("[]", "")
            };
            let ones = axes.iter().filter(|_| A::KEEPS).map(|axis| format!("i{axis} in 0..1"));
            let ranges = Some(list(ones)).filter(|ranges| !ranges.is_empty());
            let body = format!(
                "let rows[{}] = {} for k in 0..{}; let found = quantile(rows, a1, -1); let {} = {}{}",
                list(indices(false).chain(["k".into()])),
                format!("a0[{}]", list(all.clone().map(subscript))).replace("[]", ""),
                count(&axes),
                side("y", A::KEEPS),
                side("found", false),
                ranges.map_or(String::new(), |ranges| format!(" for {ranges}")),
            );
            let extents = kept(A::KEEPS)
                .into_iter()
                .map(|axis| if axes.contains(&axis) { 1.into() } else { shapes[0][axis].clone() });
            Ok(Written::new(body, shapes[1].iter().cloned().chain(extents).collect()))
        }))
    }

    /// The quantile at one half.
    #[track_caller]
    pub fn median(&self, axes: impl Axes) -> Array<T::Float> {
        self.quantile(0.5, axes)
    }

    /// Calls an operator of the kernel's world on whole arrays, such as a [`TensorFn`](crate::TensorFn). It must give a tensor of `T` with `rank` axes.
    #[track_caller]
    pub fn call(operator: &str, operands: &[&Array], rank: usize) -> Array<T> {
        let operands = Vec::from_iter(operands.iter().map(|operand| &operand.0));
        let fits = (rank <= MAX_RANK)
            .then_some(())
            .ok_or_else(|| error!(Limit, "an array has at most {MAX_RANK} axes, not {rank}"));
        let written = check_operator(operator).and(fits).map(|()| {
            let ty = format!("_[{}]", list(vec!["_"; rank])).replace("[]", "");
            let args = list((0..operands.len()).map(|at| format!("a{at}")));
            Written::new(
                format!("let result: {ty} = {operator}({args}); let y = result"),
                vec![Extent::Unknown; rank],
            )
        });
        Array::of(Node::apply("call", &operands, written)).checked()
    }

    #[track_caller]
    fn searched(&self, name: &str, values: Arc<Node>) -> Array<i64> {
        let [node] =
            call(name, &[&self.0, &values], |shapes| Ok((Vec::new(), [shapes[1].to_vec()])));
        Array::of(node)
    }

    /// For each of `values`, how many elements of this sorted vector are less.
    #[track_caller]
    pub fn searchsorted(&self, values: impl Operand<T>) -> Array<i64> {
        self.searched("searchsorted", values.node())
    }

    /// Like [`searchsorted`](Self::searchsorted), and also counts those that are equal.
    #[track_caller]
    pub fn searchsorted_right(&self, values: impl Operand<T>) -> Array<i64> {
        self.searched("searchsorted_right", values.node())
    }

    /// The distinct elements, as a sorted vector.
    #[track_caller]
    pub fn unique(&self) -> Array<T> {
        let [node] = call("unique", &[&self.0], |_| Ok((Vec::new(), [vec![Extent::Unknown]])));
        Array::of(node)
    }

    /// The distinct slices along an axis, sorted.
    #[track_caller]
    pub fn unique_along(&self, axis: isize) -> Array<T> {
        self.along("unique", axis, |_| Extent::Unknown)
    }

    /// [`unique`](Self::unique), and how often each occurs.
    #[track_caller]
    pub fn unique_counts(&self) -> (Array<T>, Array<i64>) {
        let [values, counts] = call("unique_counts", &[&self.0], |_| {
            Ok((Vec::new(), [vec![Extent::Unknown], vec![Extent::Unknown]]))
        });
        (Array::of(values), Array::of(counts))
    }

    /// [`unique`](Self::unique), and the position in that of each element.
    #[track_caller]
    pub fn unique_inverse(&self) -> (Array<T>, Array<i64>) {
        let [values, inverse] = call("unique_inverse", &[&self.0], |shapes| {
            Ok((Vec::new(), [vec![Extent::Unknown], shapes[0].to_vec()]))
        });
        (Array::of(values), Array::of(inverse))
    }

    /// The slices along an axis at which a vector is true.
    #[track_caller]
    pub fn compress(&self, mask: &Array<bool>, along: isize) -> Array<T> {
        let [node] = call("compress", &[&mask.0, &self.0], |shapes| {
            let extent = &shapes[1][axis(along, shapes[1].len())?];
            matches!(shapes[0], [length] if length.agree(extent).is_some())
                .then_some(())
                .ok_or_else(|| misfit("compress", &[shapes[1], shapes[0]]))?;
            Ok((vec![along.to_string()], [resized(shapes[1], along, |_| Extent::Unknown)?]))
        });
        Array::of(node)
    }

    /// For each axis, the coordinates of the elements that are not zero, in row-major order. After a mistake, there is one array, which holds it.
    #[track_caller]
    pub fn nonzero(&self) -> Vec<Array<i64>> {
        let all = Node::shaped("nonzero", &[&self.0], |_| {
            Ok(Written { helpers: "".into(), body: "let y = nonzero(a0)".into(), shape: None })
        });
        let mut axes = Vec::new();
        for at in 0..self.0.shape.as_ref().map_or(1, |shape| shape.len().max(1)) {
            axes.push(Array::of(Node::apply(
                "nonzero",
                &[&all],
                Ok(Written::new(format!("let y = a0.{at}"), vec![Extent::Unknown])),
            )));
        }
        axes
    }

    /// A transform of `n` points, or else of as many as `default` says of the axis's extent. `result` gives the new extent from those.
    #[track_caller]
    fn transformed<U>(
        &self,
        name: &str,
        n: Option<usize>,
        along: isize,
        default: (&str, fn(usize) -> usize),
        result: fn(usize) -> usize,
    ) -> Array<U> {
        let [node] = call(name, &[&self.0], |shapes| {
            let position = axis(along, shapes[0].len())?;
            let points = n
                .map_or(default.0.replace('_', &format!("len(a0, {position})")), |n| n.to_string());
            let extent = |old: &Extent| match n {
                None if name == "fft" || name == "ifft" => old.clone(),
                _ => n.map_or_else(|| old.map(default.1), Extent::Known).map(result),
            };
            let is_default = n.is_none() && position + 1 == shapes[0].len();
            Ok((
                if is_default { Vec::new() } else { vec![points, along.to_string()] },
                [resized(shapes[0], along, extent)?],
            ))
        });
        Array::of(node)
    }

    /// The discrete Fourier transform along an axis. With `n`, the axis is first cut to that, or padded with zeros.
    #[track_caller]
    pub fn fft(&self, n: impl Into<Option<usize>>, axis: isize) -> Array<ComplexOf<T>> {
        self.transformed("fft", n.into(), axis, ("_", |n| n), |n| n)
    }

    /// The inverse of [`fft`](Self::fft).
    #[track_caller]
    pub fn ifft(&self, n: impl Into<Option<usize>>, axis: isize) -> Array<ComplexOf<T>> {
        self.transformed("ifft", n.into(), axis, ("_", |n| n), |n| n)
    }

    /// The first `n / 2 + 1` frequencies of [`fft`](Self::fft), which say all of a real signal.
    #[track_caller]
    pub fn rfft(&self, n: impl Into<Option<usize>>, axis: isize) -> Array<ComplexOf<T>> {
        self.transformed("rfft", n.into(), axis, ("_", |n| n), |n| n / 2 + 1)
    }

    /// The inverse of [`rfft`](Self::rfft), for a signal of `n` points. Without `n`, their number is even.
    #[track_caller]
    pub fn irfft(&self, n: impl Into<Option<usize>>, axis: isize) -> Array<PartOf<T::Float>> {
        self.transformed(
            "irfft",
            n.into(),
            axis,
            ("2 * (_ - 1)", |n| 2 * n.saturating_sub(1)),
            |n| n,
        )
    }

    /// A decomposition of the matrices in the last two axes. `shapes` is given their rows, their columns and the less of those.
    #[track_caller]
    fn decomposed<const N: usize>(
        &self,
        name: &str,
        more: Vec<String>,
        shapes: impl FnOnce([Extent; 3]) -> [Shape; N],
    ) -> [Arc<Node>; N] {
        call(name, &[&self.0], |given| {
            let (stack, [rows, columns]) =
                given[0].split_last_chunk().ok_or_else(|| misfit(name, given))?;
            let least = match (rows.known(), columns.known()) {
                _ if name == "inv" || name == "eigh" => {
                    rows.agree(columns).ok_or_else(|| misfit(name, given))?
                }
                (Some(rows), Some(columns)) => rows.min(columns).into(),
                _ if rows == columns => rows.clone(),
                _ => Extent::Unknown,
            };
            Ok((
                more,
                shapes([rows.clone(), columns.clone(), least])
                    .map(|shape| [stack, &shape].concat()),
            ))
        })
    }

    /// The inverse of each matrix in the last two axes.
    #[track_caller]
    pub fn inv(&self) -> Array<T::Float> {
        let [inverse] = self.decomposed("inv", Vec::new(), |[.., n]| [vec![n.clone(), n]]);
        Array::of(inverse)
    }

    /// The reduced factors `Q` and `R` of each matrix.
    #[track_caller]
    pub fn qr(&self) -> (Array<T::Float>, Array<T::Float>) {
        let [q, r] =
            self.decomposed("qr", Vec::new(), |[m, n, k]| [vec![m, k.clone()], vec![k, n]]);
        (Array::of(q), Array::of(r))
    }

    /// The ascending eigenvalues of each Hermitian matrix, from its lower triangle, and the eigenvectors as columns.
    #[track_caller]
    pub fn eigh(&self) -> (Array<PartOf<T::Float>>, Array<T::Float>) {
        let [values, vectors] =
            self.decomposed("eigh", Vec::new(), |[.., n]| [vec![n.clone()], vec![n.clone(), n]]);
        (Array::of(values), Array::of(vectors))
    }

    /// `U`, the descending singular values, and the conjugate transpose of `V`, for each matrix. If they are `full`, `U` and `V` are square.
    #[track_caller]
    #[allow(clippy::type_complexity)]
    pub fn svd(&self, full: bool) -> (Array<T::Float>, Array<PartOf<T::Float>>, Array<T::Float>) {
        let [u, s, vh] = self.decomposed("svd", vec![full.to_string()], |[m, n, k]| {
            let inner = |outer: &Extent| if full { outer } else { &k }.clone();
            [vec![m.clone(), inner(&m)], vec![k.clone()], vec![inner(&n), n]]
        });
        (Array::of(u), Array::of(s), Array::of(vh))
    }
}
