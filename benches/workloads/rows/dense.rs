//! The dense rows, on standard normal numbers.

use std::hint::black_box;

use fastrand::Rng;
use redpoll::{Element, Input, Tensor};

use crate::contest::Series;
use crate::data::normal;
use crate::peers::dense as peers;

/// Takes the inputs' elements and shapes, and writes the result.
pub type Peer<T> = fn(&[&[T]], &[&[usize]], &mut [T]);

/// Holds a row whose inputs and result all have one type. With 0 `flops`, arithmetic does not bound it.
pub fn hold<T: Element>(
    series: &mut Series<'_>,
    (name, text): (&str, &str),
    shapes: &[&[usize]],
    flops: usize,
    peers: &[(&'static str, Peer<T>)],
) {
    if !series.wants(name) {
        return;
    }
    let mut rng = Rng::with_seed(1);
    let tensors: Vec<Tensor> = shapes.iter().map(|shape| normal::<T>(&mut rng, shape)).collect();
    let slices: Vec<&[T]> = tensors.iter().map(|own| own.as_slice().unwrap()).collect();
    let inputs: Vec<_> = tensors.iter().map(|own| own as &dyn Input).collect();
    let slices = &slices[..];
    series.hold(name, text, &inputs, |contest| {
        peers.iter().fold(contest.flops(flops), |contest, &(name, peer)| {
            contest.dense(name, move |out| peer(black_box(slices), black_box(shapes), out))
        })
    });
}

pub fn all(series: &mut Series<'_>) {
    let s = series.scale;
    for (name, n) in [("fused_small", s << 12), ("fused_large", s << 24)] {
        let row = (name, "y[i] = 2.5*x[i] + 0.5*z[i] - x[i]*z[i]");
        hold(
            series,
            row,
            &[&[n], &[n]],
            0,
            &[("loop", peers::fused), ("ndarray", peers::fused_ndarray)],
        );
    }
    let row = ("maths", "y[i] = exp(-x[i]*x[i]) * sin(z[i]) + log(1.0 + x[i]*x[i])");
    hold(series, row, &[&[s << 16], &[s << 16]], 0, &[("loop", peers::maths)]);

    let row = ("distance", "s += (x[i] - z[i]) * (x[i] - z[i])");
    hold(series, row, &[&[s << 14], &[s << 14]], 0, &[("loop", peers::distance)]);

    let row = (
        "softmax",
        "m[i] max= X[i,j]; E[i,j] = exp(X[i,j] - m[i]); s[i] += E[i,j]; Y[i,j] = E[i,j] / s[i]",
    );
    hold(series, row, &[&[s * 1024, 1024]], 0, &[("loop", peers::softmax)]);

    let row = ("stencil", "B[i,j] = 0.25 * (A[i,j+1] + A[i+2,j+1] + A[i+1,j] + A[i+1,j+2])");
    hold(
        series,
        row,
        &[&[s * 1024, 1024]],
        0,
        &[("loop", peers::stencil), ("ndarray", peers::stencil_ndarray)],
    );

    let (row, shapes) =
        (("matmul", "C[i,j] += A[i,k] * B[k,j]"), [&[s * 512, 512][..], &[512, 512]]);
    hold(
        series,
        row,
        &shapes,
        2 * s * 512usize.pow(3),
        &[("faer", peers::matmul_faer), ("ndarray", peers::matmul_ndarray)],
    );

    let row = ("min_plus", "C[i,j] min= A[i,k] + B[k,j]");
    hold(
        series,
        row,
        &[&[s * 256, 256], &[256, 256]],
        2 * s * 256usize.pow(3),
        &[("loop", peers::min_plus)],
    );

    let (row, e) = (("element_gradient", "G[x,e,i] += R[x,r,e] * D[r,i,j] * U[e,j]"), s * 20_000);
    let all: [(_, Peer<_>); _] =
        [("loop", peers::element_gradient), ("faer", peers::element_gradient_faer)];
    hold(series, row, &[&[3, 3, e], &[3, 20, 20], &[e, 20]], 2 * e * 60 * (20 + 3), &all);

    let row = ("nearest", "d[p,c] += (X[p,k] - C[c,k]) * (X[p,k] - C[c,k]); m[p] min= d[p,c]");
    let all: [(_, Peer<_>); _] =
        [("loop", peers::nearest), ("transposed", peers::nearest_transposed)];
    hold(series, row, &[&[s * 20_000, 16], &[32, 16]], 3 * s * 20_000 * 32 * 16, &all);
}
