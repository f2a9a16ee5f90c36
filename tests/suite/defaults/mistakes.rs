//! Mistakes and changes that must not pass in silence.

use redpoll::array::Array;
use redpoll::{Format, InOut, Options};

use super::*;

#[test]
fn a_guarded_shift_keeps_the_full_length() {
    let x = vector(&[1, 4, 9]);
    for (text, expected) in [
        ("y[i] = if i+1 < len(x) { x[i+1] - x[i] } else { 0 }", [3, 5, 0]),
        ("y[i] = if i == len(x) - 1 { 0 } else { x[i+1] }", [4, 9, 0]),
        ("y[i] = (i < len(x) - 1 && x[i+1] > x[i]) as i32", [1, 1, 0]),
        ("y[i] = if i > 0 { x[i-1] } else { 0 }", [0, 1, 4]),
        ("y[i] = if i == 0 || i == len(x) - 1 { 0 } else { x[i-1] + x[i+1] }", [0, 10, 0]),
        ("fn has(k, n) = k < n; y[i] = if has(i+1, len(x)) { x[i+1] } else { x[i] }", [4, 9, 9]),
    ] {
        gives(text, &[&x], vector(&expected));
    }
    let chosen = Jit::new().unwrap().kernel("y[i] = where(i+1 < len(x), x[i+1], x[i])").unwrap();
    assert_same(&chosen.eval(&x).unwrap(), &vector(&[4, 9, 9]), "where");
    let chosen = Jit::new().unwrap().kernel("y[i] = where(i+1 < len(x), x[i+1], 0)").unwrap();
    assert_same(&chosen.eval(&x).unwrap(), &vector(&[4, 9, 0]), "where");
    says(run("y[i] = (i+1 < len(x)) * x[i+1]", &[&x]), "index 3 is out of range");
    // These conditions do not keep the read in range.
    gives("y[i] = if i > 0 { x[i+1] } else { 0 }", &[&x], vector(&[0, 9]));
    gives("y[i] = if x[i] > 1 { x[i+1] } else { 0 }", &[&x], vector(&[0, 9]));
}

#[test]
fn extents_differ_by_no_more_than_the_shifts_explain() {
    let ones = |len: usize| vector(&vec![1; len]);
    let shifted = "y[i] = x[i+1] + w[i]";
    says(run(shifted, &[&ones(3), &ones(10)]), "10 from axis 0 of `w`, but 3 from axis 0 of `x`");
    says(run(shifted, &[&ones(10), &ones(3)]), "differ by more than its shifts explain");
    says(run("y[i] = x[2*i] + w[i]", &[&ones(10), &ones(3)]), "shifts explain");
    says(run("y[i] += x[i+k] * w[k] * v[i]", &[&ones(10), &ones(3), &ones(4)]), "shifts explain");
    gives(shifted, &[&ones(4), &ones(3)], vector(&[2; 3]));
    gives(shifted, &[&ones(3), &ones(3)], vector(&[2; 2]));
    gives("y[i] = x[2*i+1] + w[i]", &[&ones(7), &ones(3)], vector(&[2; 3]));
    gives("y[i] = x[2*i] + x[i]", &[&ones(8)], vector(&[2; 4]));
    gives("y[i] = x[i+1] + w[i] for i in 0..2", &[&ones(3), &ones(10)], vector(&[2; 2]));
    gives("k = len(w); y[i] = x[i+k] + w[i]", &[&ones(2), &ones(10)], vector(&[2; 2]));
}

#[test]
fn a_misspelt_variable_is_an_error() {
    let x = vector(&[1.0, 2.0]);
    for text in [
        "total = 0.0; totl += x[i]; total",
        "let mut total = 0.0; for v in x { totl = total + v }; total",
        "fn f(x) { total = 0.0; totl += x[i]; total }; f(x)",
    ] {
        says(run(text, &[&x]), "did you mean `total`?");
    }
    says(run("s = 0.0; S += x[i]; s", &[&x]), "did you mean `s`?");
    gives("tax_a = x[0]; tax_b = x[1]; tax_a", &[&x], scalar(1.0));
    gives("sum1 += x[i]; sum2 += x[i] * x[i]; sum2", &[&x], scalar(5.0));
}

#[test]
fn a_definition_takes_effect_or_is_refused() {
    let jit = Jit::new().unwrap();
    for text in ["fn relu(x) = 0.1 * x", "fn relu<T>(x: T) = 0.1 * x"] {
        says(jit.define(text), "redefine");
        let other = Jit::new().unwrap();
        other.redefine(text).unwrap();
        assert_eq!(other.formula::<f64, f64>("relu(x)").unwrap().call(-10.0).unwrap(), -1.0);
    }
    jit.redefine("derivative max(a, b) = if a >= b { (1, 0) } else { (0, 1) }").unwrap();
    let first_wins =
        Suite::new(&jit, "s max= x[i]", Match::Exact).derived(|kernel| kernel.grad(["x"]));
    assert_same(
        &first_wins.run(&[&vector(&[1.0, 3.0, 3.0])]).unwrap(),
        &vector(&[0.0, 1.0, 0.0]),
        "max",
    );

    jit.define("fn f(v) = v + 1; rule f(f(v)) = 10 * v; rule log(1 + x) = log1p(x)").unwrap();
    let value = |text: &str| jit.formula::<(), f64>(text).unwrap().call(()).unwrap();
    assert_eq!(["f(f(1))", "let g = f(1); f(g)", "f(1) + f(2)"].map(value), [10.0, 10.0, 5.0]);
    assert_eq!(value("log(1 + 1e-20)"), 1e-20);
}

#[test]
fn a_sparse_in_out_keeps_its_entries() {
    let jit = Jit::new().unwrap();
    let steps = [
        "W[i,j] = relu(W[i,j] - G[i,j])",
        "W[i,j] -= min(G[i,j], W[i,j])",
        "for t in 0..2 { W = relu(W - G / 2) }; W[i,j] = W[i,j]",
    ];
    for (text, levels) in steps
        .into_iter()
        .flat_map(|text| ["csr", "csc", "coo", "dense,hash"].map(|levels| (text, levels)))
    {
        let format: Format = levels.parse().unwrap();
        let sparse = Tensor::from_entries(
            &[2, 2],
            &Format::csr(),
            [([0, 1], 4.0), ([1, 0], 1.0), ([1, 1], 1.0)],
        )
        .unwrap();
        for g in [sparse.to_format(&Format::dense()).unwrap(), sparse] {
            let mut w =
                Tensor::from_entries(&[2, 2], &format, [([0, 1], 2.0), ([1, 0], 3.0)]).unwrap();
            let step = jit.kernel_with(text, &Options::new().inputs(["W", "G"])).unwrap();
            step.run(&g, InOut(&mut w)).unwrap();
            assert_eq!(
                (w.to_vec::<f64>().unwrap(), w.view().entries().count()),
                (vec![0.0, 0.0, 2.0, 0.0], 2),
                "{text} in {levels}"
            );
            let slopes =
                jit.kernel("s += 3 * W[i,j]").unwrap().grad(["W"]).unwrap().eval(&w).unwrap();
            assert_eq!(slopes.to_vec::<f64>().unwrap(), [0.0, 3.0, 3.0, 0.0]);
        }
    }
}

#[test]
fn arrays_keep_their_type() {
    let jit = Jit::new().unwrap();
    let is = |array: Array, expected: Tensor| {
        assert_same(&jit.freeze(&array).unwrap(), &expected, "an array")
    };
    let (at, truths) = (Array::<i64>::from(vec![1, 1]), Array::from(vector(&[false, false])));
    let (integers, singles) = (Array::from(vector(&[1, 2])), Array::from(vector(&[1f32, 2.0])));
    is(Array::from(vector(&[7.0, 8.0])).full_like(1) / 2, vector(&[0.5, 0.5]));
    is(integers.full_like(3), vector(&[3, 3]));
    is(singles.put(&at, Array::from(vector(&[0.5, 0.25])), 0), vector(&[1f32, 0.25]));
    is(integers.scatter("add", &at, Array::from(vector(&[3i64, 4])), 0), vector(&[1, 9]));
    is(truths.scatter("add", &at, Array::from(vector(&[true, true])), 0), vector(&[false, true]));
    is((!&truths).matmul(!&truths), scalar(true));
    is(integers.matmul(&integers), scalar(5));
    says(jit.freeze(&integers.put(&at, 0.5, 0)), "i32");
    says(jit.freeze(&integers.full_like(0.5)), "i32");
    is(Array::<i64>::linspace(-2.0, 1.0, 5).astype(), vector(&[-2i64, -2, -1, 0, 1]));

    let x = Array::<f64>::placeholder("x", ["n"]);
    says(jit.compile(&x, &x.argmax(..)).unwrap().eval(&[0.0; 0]), "has the extent 0");
}
