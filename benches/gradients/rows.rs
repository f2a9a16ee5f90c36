//! The functions of Mooncake.jl's suite, with their arguments.

use redpoll::Tensor;

pub struct Row {
    pub name: &'static str,
    pub text: String,
    pub inputs: Vec<(&'static str, Tensor)>,
    /// How many of the inputs, from the first, the gradient is in.
    pub chosen: usize,
}

const MLP: &str = "
    H[i,k] += W1[i,j] * X[j,k]
    P[i,k] += W2[i,j] * relu(H[j,k])
    s += square(Y[i,k] - P[i,k])";

const GAUSSIAN_PROCESS: &str = "
    K[i,j] = exp(-0.5 * square(x[i] - x[j])) + if i == j { s } else { 0 }
    L = cholesky(K)
    z = solve_lower(L, y)
    fit += z[i] * z[i]
    volume += log(L[i,i]);
    -0.5 * fit - volume - 0.9189385332046728 * len(x)";

/// A parameter is 0.1 + 9.9 sigmoid(t). Its prior has the mass 0.6736413820467553 there.
const LOG_JOINT: &str = "
    fn bounded(t) = 0.1 + 9.9 * sigmoid(t)
    fn prior(t) = -square(bounded(t) - 1) / 8 - log(2 * 0.6736413820467553) - 0.9189385332046728
        + log(9.9) - softplus(t) - softplus(-t)
    mean = bounded(a)
    deviation = bounded(b)
    total += -log(x[i]) - log(deviation) - 0.9189385332046728 - 0.5 * square((log(x[i]) - mean) / deviation)
    total + prior(a) + prior(b)";

fn scalar_loop(element: &str) -> String {
    format!("let mut s = 0.0; let mut n = 0; while n < len(x) {{ s += {element}; n += 1 }}; s")
}

pub fn rows() -> Vec<Row> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut normal = |shape: &[usize]| {
        let draw =
            |_| (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
        Tensor::new((0..shape.iter().product()).map(draw).collect(), shape).unwrap()
    };
    let listed = |values: Vec<f64>| Tensor::new(values.clone(), &[values.len()]).unwrap();
    let scalar = |value: f64| Tensor::new(vec![value], &[]).unwrap();
    let row = |name, text: &str, inputs: Vec<_>| Row {
        name,
        text: text.into(),
        chosen: inputs.len(),
        inputs,
    };
    let (long, square) = (vec![("x", normal(&[1000]))], vec![("x", normal(&[10, 10]))]);
    let stores = "let mut y = [0.0; len(x), len(x, 1)]
        for i in 0..len(x) { for j in 0..len(x, 1) { y[i,j] = sin(cos(exp(x[i,j]))) } }
        s += y[a,b]";
    let triangle = "s += X[i,j] * if k <= l { Y[k,l] } else { 0 } for i in 0..20, j in 0..20";
    let layers = [("W2", [128, 256]), ("W1", [256, 128]), ("Y", [128, 70]), ("X", [128, 70])];
    let points = listed((0..128).map(|at| 0.2 * f64::from(at)).collect());
    let draws = listed(
        normal(&[100_000])
            .to_vec::<f64>()
            .unwrap()
            .iter()
            .map(|own| (1.5 + 0.5 * own).exp())
            .collect(),
    );
    let block = format!("y = x1; {} y", "y = y * x2;".repeat(400));
    vec![
        row("sum_1000", "s += x[i]", long.clone()),
        row("_sum_1000", &scalar_loop("x[n]"), long.clone()),
        row("sum_sin_1000", "s += sin(x[i])", long.clone()),
        row("_sum_sin_1000", &scalar_loop("sin(x[n])"), long),
        row(
            "kron_sum",
            "s += X[i,j] * Y[k,l]",
            vec![("X", normal(&[20, 20])), ("Y", normal(&[40, 40]))],
        ),
        row("kron_view_sum", triangle, vec![("X", normal(&[40, 30])), ("Y", normal(&[40, 40]))]),
        row("naive_map_sin_cos_exp", stores, square.clone()),
        row("map_sin_cos_exp", "y[i,j] = sin(cos(exp(x[i,j]))); s += y[i,j]", square.clone()),
        row("broadcast_sin_cos_exp", "", square),
        row("simple_mlp", MLP, layers.map(|(name, shape)| (name, normal(&shape))).into()),
        row(
            "gp_lml",
            GAUSSIAN_PROCESS,
            vec![("x", points), ("y", normal(&[128])), ("s", scalar(1.0))],
        ),
        Row {
            chosen: 2,
            ..row(
                "turing_broadcast",
                LOG_JOINT,
                vec![("a", normal(&[])), ("b", normal(&[])), ("x", draws)],
            )
        },
        row("large_single_block", &block, vec![("x1", scalar(0.9)), ("x2", scalar(0.99))]),
    ]
}
