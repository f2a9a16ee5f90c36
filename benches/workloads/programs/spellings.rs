//! First spellings, each with the careful one whose time it should take.

use redpoll::Tensor;
use redpoll::array::{Array, Extent};

use super::{Draw, Program, count, text};
use crate::source::Source;

/// Two texts of one computation.
fn pair<const N: usize>(
    name: &str,
    [first, careful]: [&str; 2],
    names: &str,
    inputs: impl Fn(&mut Draw) -> [Tensor; N] + Clone + 'static,
) -> Program {
    let careful = Program::new(name, text(careful, names), inputs.clone());
    against(Program::new(name, text(first, names), inputs), careful)
}

pub fn against(first: Program, careful: Program) -> Program {
    Program { careful: Some(Box::new(careful)), ..first }
}

pub fn all(scale: usize) -> Vec<Program> {
    [statements(scale), loops(scale), filters(scale), reshapes(scale)]
        .into_iter()
        .flatten()
        .collect()
}

fn statements(s: usize) -> Vec<Program> {
    let norm = "fn norm(x) { let s += x[i] * x[i]; sqrt(s) }";
    let terms: Vec<_> = (0..200).map(|k| format!("p[{k}] * cos({k} * t[i])")).collect();
    let [fused, stored] = [
        format!("let s += square(y[i] - ({}))", terms.join(" + ")),
        format!("let r[i] = y[i] - ({}); let s += square(r[i])", terms.join(" + ")),
    ]
    .map(|body| format!("fn loss(p, t, y) {{ {body}; s }}\nslope = grad(loss)(p, t, y)"));
    let divided = ["y[i] = k[i] / 16", "y[i] = k[i] >> 4"];
    let masked = |mask: &str| format!("y += if {mask} {{ x[i] }} else {{ 0 }}");
    vec![
        pair(
            "guarded_norm",
            [
                &format!("{norm}; y[i] = if x[i] > 0.5 {{ x[i] / norm(x) }} else {{ 0 }}"),
                &format!("{norm}; n = norm(x); y[i] = if x[i] > 0.5 {{ x[i] / n }} else {{ 0 }}"),
            ],
            "x -> y",
            move |d| [d.f64(&[s * 128_000])],
        ),
        pair("series_gradient", [&fused, &stored], "p t y -> slope", move |d| {
            [200, s * 2000, s * 2000].map(|n| d.f64(&[n]))
        }),
        pair("divide_i32", divided, "k -> y", move |d| {
            [d.each(&[s * 50_000], |rng, _| rng.i32(0..))]
        }),
        pair("divide_i64", divided, "k -> y", move |d| {
            [d.each(&[s * 50_000], |rng, _| rng.i64(0..))]
        }),
        pair(
            "argmax_rows",
            [
                "(_[i], at[i]) argmax= (A[i,j], j)",
                "m[i] max= A[i,j]; at[i] min= if A[i,j] == m[i] { j } else { len(A, 1) }",
            ],
            "A -> at",
            move |d| [d.f64(&[s * 1000, 1000])],
        ),
        against(
            Program::new(
                "bit_mask",
                text(&masked("(bits[i/8] >> (i%8)) & 1 == 1"), "bits x -> y"),
                move |d| [d.bytes(&[s * 12_500]), d.f64(&[s * 100_000])],
            ),
            Program::new("bit_mask", text(&masked("mask[i]"), "mask x -> y"), move |d| {
                [d.each(&[s * 100_000], |rng, _| rng.bool()), d.f64(&[s * 100_000])]
            }),
        ),
        pair(
            "periodic",
            [
                "n = len(x); y[i] = x[(i + 1) % n] - x[i]",
                "n = len(x); y[i] = pad(x[i+1], 0) - x[i]; y[n-1] = x[0] - x[n-1]",
            ],
            "x -> y",
            move |d| [d.f64(&[s * 50_000])],
        ),
    ]
}

fn loops(s: usize) -> Vec<Program> {
    let steps =
        ["a[t,j] += a[t-1,l] * T[l,j]", "let next[j] += a[t-1,l] * T[l,j]; a[t,j] += next[j]"];
    let table =
        steps.map(|step| format!("fn run(T, mut a) {{ for t in 1..len(a) {{ {step} }}; a }}"));
    let chain = move |d: &mut Draw| [d.between(&[8, 8], 0.0, 0.2), d.f64(&[s * 64_000, 8])];
    let value = table.each_ref().map(|run| format!("{run}\ny = run(T, start)"));
    let gradient = table
        .each_ref()
        .map(|run| format!("{run}\ny = grad(|T| run(T, start)[len(start) - 1, 0])(T)"));
    vec![
        pair("recurrence", [&value[0], &value[1]], "T start -> y", chain),
        pair("recurrence_gradient", [&gradient[0], &gradient[1]], "T start -> y", chain),
        pair(
            "small_vectors",
            [
                "x = start; v = 0 * start
                 for step in 0..steps { let r += x[i] * x[i]; v -= 0.01 * x / (r + 1); x += 0.01 * v }
                 y = x[0]",
                "let (mut a, mut b, mut c, mut u, mut v, mut w) = (start[0], start[1], start[2], 0.0, 0.0, 0.0)
                 for step in 0..steps {
                     let r = a * a + b * b + c * c
                     u -= 0.01 * a / (r + 1); v -= 0.01 * b / (r + 1); w -= 0.01 * c / (r + 1)
                     a += 0.01 * u; b += 0.01 * v; c += 0.01 * w
                 }
                 y = a",
            ],
            "start steps -> y",
            move |d| [d.f64(&[3]), count(s * 20_000)],
        ),
    ]
}

/// Filters of 3 × 3 on as many bytes, against the plain one.
fn filters(s: usize) -> Vec<Program> {
    let program = |name, body: &str, shape: Vec<usize>| {
        let inputs = move |d: &mut Draw| [d.bytes(&shape), d.each(&[3, 3], |rng, _| rng.i32(0..4))];
        Program::new(name, text(body, "image w -> y"), inputs)
    };
    let grey = || vec![s * 600, 900];
    let plain = "t[i,j] += image[i+a,j+b] * w[a,b]; y[i,j] = (t[i,j] >> 4) as u8";
    [
        program(
            "filter_clamped",
            "m = len(image); n = len(image, 1)
             t[i,j] += image[clip(i+a-1, 0, m-1), clip(j+b-1, 0, n-1)] * w[a,b] for i in 0..m, j in 0..n
             y[i,j] = (t[i,j] >> 4) as u8",
            grey(),
        ),
        program("filter_literal", &format!("k = [[1, 2, 1], [2, 4, 2], [1, 2, 1]]; {}", plain.replace("w[", "k[")), grey()),
        program("filter_rgb", "t[i,j,c] += image[i+a,j+b,c] * w[a,b]; y[i,j,c] = (t[i,j,c] >> 4) as u8", vec![s * 600, 300, 3]),
    ]
    .map(|first| against(first, program("filter", plain, grey())))
    .into()
}

fn batch(shape: &[usize]) -> Array<f32> {
    let extents = shape.iter().map(|&extent| Extent::from(extent));
    Array::placeholder("x", [Extent::from("batch")].into_iter().chain(extents))
}

fn reshapes(s: usize) -> Vec<Program> {
    fn product(arrange: fn(&Array<f32>) -> Array<f32>) -> [Vec<Array<f32>>; 2] {
        let (x, w) = (batch(&[64, 128]), Array::placeholder("w", [128, 128]));
        let y = arrange(&x).matmul(&w);
        [vec![x, w], vec![y]]
    }
    fn map(arrange: fn(&Array<f32>) -> Array<f32>) -> [Vec<Array<f32>>; 2] {
        let x = batch(&[64, 128]);
        let y = 2.0 * arrange(&x) + 1.0;
        [vec![x], vec![y]]
    }
    let heads = || {
        product(|x| x.reshape([-1, 4, 64, 32]).permute_dims([0, 2, 1, 3]).reshape([-1, 64, 128]))
    };
    let both = move |d: &mut Draw| [d.f32(&[s * 16, 64, 128]), d.f32(&[128, 128])];
    let one = move |d: &mut Draw| [d.f32(&[s * 16, 64, 128])];
    vec![
        against(
            Program::new("merged_heads", Source::Graph(heads), both),
            Program::new("product", Source::Graph(|| product(Array::clone)), both),
        ),
        against(
            Program::new("flattened", Source::Graph(|| map(|x| x.reshape([-1]))), one),
            Program::new("map", Source::Graph(|| map(Array::clone)), one),
        ),
    ]
}
