//! A transformer block on lazy arrays, whose batch has a named extent.

use redpoll::array::{Array, Extent, KeepDims};

use super::{Draw, Program};
use crate::source::Source;

const LENGTH: usize = 64;
const WIDTH: usize = 128;
const HEADS: usize = 4;

/// The projections of attention, the two layers after it, and the gains of the two norms.
const PARAMETERS: [(&str, &[usize]); 8] = [
    ("query", &[WIDTH, WIDTH]),
    ("key", &[WIDTH, WIDTH]),
    ("value", &[WIDTH, WIDTH]),
    ("mix", &[WIDTH, WIDTH]),
    ("up", &[WIDTH, 4 * WIDTH]),
    ("down", &[4 * WIDTH, WIDTH]),
    ("first_gain", &[WIDTH]),
    ("second_gain", &[WIDTH]),
];

fn normalised(x: &Array<f32>, gain: &Array<f32>) -> Array<f32> {
    let centred = x - x.mean(KeepDims(-1));
    &centred / (centred.square().mean(KeepDims(-1)) + 1e-5).sqrt() * gain
}

fn block() -> [Vec<Array<f32>>; 2] {
    let x = Array::placeholder("x", [Extent::from("batch"), LENGTH.into(), WIDTH.into()]);
    let parameters =
        PARAMETERS.map(|(name, shape)| Array::placeholder(name, shape.iter().copied()));
    let [query, key, value, mix, up, down, first_gain, second_gain] = &parameters;
    let [length, width, heads] = [LENGTH, WIDTH, HEADS].map(|extent| extent as isize);

    let h = normalised(&x, first_gain);
    let [q, k, v] = [query, key, value].map(|weights| {
        h.matmul(weights).reshape([-1, length, heads, width / heads]).permute_dims([0, 2, 1, 3])
    });
    let scores = q.matmul(k.matrix_transpose()) / ((WIDTH / HEADS) as f32).sqrt();
    let shares = (&scores - scores.max(KeepDims(-1))).exp();
    let attended = (&shares / shares.sum(KeepDims(-1))).matmul(v);
    let middle = &x + attended.permute_dims([0, 2, 1, 3]).reshape([-1, length, width]).matmul(mix);

    let hidden = normalised(&middle, second_gain).matmul(up);
    let gelu = 0.5 * &hidden * (1.0 + (&hidden / std::f32::consts::SQRT_2).map("erf"));
    let y = &middle + gelu.matmul(down);
    [[x].into_iter().chain(parameters).collect(), vec![y]]
}

fn gradients() -> [Vec<Array<f32>>; 2] {
    let [inputs, results] = block();
    let loss = results[0].square().mean(..);
    let gradients = inputs[1..].iter().map(|parameter| loss.grad(parameter)).collect();
    [inputs, gradients]
}

pub fn rows(scale: usize) -> Vec<Program> {
    let inputs = move |d: &mut Draw| {
        std::array::from_fn::<_, 9, _>(|at| match at.checked_sub(1).map(|at| PARAMETERS[at].1) {
            None => d.f32(&[scale * 16, LENGTH, WIDTH]),
            Some(gain @ [_]) => d.f32(gain),
            Some(matrix) => d.weights(matrix),
        })
    };
    vec![
        Program::new("transformer", Source::Graph(block), inputs),
        Program::new("transformer_gradient", Source::Graph(gradients), inputs),
    ]
}
