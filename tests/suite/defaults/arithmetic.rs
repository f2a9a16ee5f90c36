//! Arithmetic as people type it.

use redpoll::array::Array;
use redpoll::trace::{Val, for_range, reduce};
use redpoll::{Format, Function, InOut, Options};

use super::*;

#[test]
fn arithmetic_on_literals_is_exact() {
    let r = scalar(3.0);
    for (text, expected) in [
        ("1/2 * r", 1.5),
        ("pow(27.0, 1/3) + 0 * r", 3.0),
        ("(1 + 2) / 4 * r", 2.25),
        ("-7 / 2 + r", -0.5),
        ("9999999999 * 9999999999 * r", 2.9999999994e20),
        ("pow(10, 20) * r", 3e20),
        ("square(9999999999) * r", 2.9999999994e20),
        ("(10 ** 20) as f64 + r", 1e20),
        ("2 ** -1 * r", 1.5),
    ] {
        gives(text, &[&r], scalar(expected));
    }
    gives("x[6 / 3]", &[&vector(&[1, 2, 3])], scalar(3));
    says(run("x[3 / 2]", &[&vector(&[1, 2, 3])]), "floor_divide");
    says(run("9999999999 * 9999999999 * k", &[&scalar(3i64)]), "does not fit i64");
    says(run("10 ** 40", &[]), "too large");
    gives(
        "fn digits(n) = if n < 10 { 1 } else { 1 + digits(n / 10) }; digits(12345)",
        &[],
        scalar(5i64),
    );
}

#[test]
fn a_truncated_quotient_never_becomes_a_float_unasked() {
    let x = vector(&[2.0, 2.0, 2.0, 2.0]);
    for text in [
        "y[i] = x[i] * (i / len(x))",
        "y[i] = x[i] * (i / len(x) + 1)",
        "q[i] = i / len(x) for i in 0..len(x); y[i] = x[i] * q[i]",
        "q[i] = i / len(x) for i in 0..len(x); x * q",
        "fn part(i, n) = i / n; y[i] = x[i] * part(i, len(x))",
        "fn scale(v, by) = v * by; y[i] = scale(x[i], i / len(x))",
        "y[i] = if i / len(x) < 0.5 { x[i] } else { 0 }",
        "let mut s = 0.0; let mut q = 0; for i in 0..len(x) { s += x[i] * q; q = i / 2 }; s",
        "sqrt(len(x) / 3)",
        "ceil(len(x) / 3)",
        "let h = 1; h / 2 * x",
        "fn down(n: i64) -> i64 = if n < 3 { n / 2 } else { down(n - 1) }; down(len(x)) * x",
    ] {
        says(run(text, &[&x]), "write `a as f64 / b`; for the truncated one, `(a / b) as f64`");
    }
    gives("y[i] = x[i] * (i as f64 / len(x))", &[&x], vector(&[0.0, 0.5, 1.0, 1.5]));
    for quotient in ["(i / 2) as f64", "floor_divide(i, 2)", "(i / 2 % 2)"] {
        gives(&format!("y[i] = x[i] * {quotient}"), &[&x], vector(&[0.0, 0.0, 2.0, 2.0]));
    }
    gives("y[i] = x[i / 2] * i for i in 0..len(x) / 2; y / len(y)", &[&x], vector(&[0.0, 1.0]));
    gives("let mut t = 1; for i in 0..2 { t = (t + i) / 2 * x[i] }; t", &[&x], scalar(2.0));

    let jit = Jit::new().unwrap();
    let traced = Function::trace(|n: Val, x: Val| x * (n / 2)).unwrap();
    says(jit.kernel(&traced).unwrap().eval((3, 1.0)), "truncates");
    let counts = Array::from(vector(&[1, 2, 3]));
    says(jit.freeze(&(&counts / 2 * 1.0)), "truncates");
    says(jit.freeze(&(&counts / 2).mean(..)), "truncates");
}

#[test]
fn powers_and_floored_division_have_their_own_spelling() {
    let (r, k) = (scalar(3.0), scalar(3i64));
    for (text, expected) in
        [("r * 10**3", 3000.0), ("-r**2", -9.0), ("2**r**2", 512.0), ("r **= 2; r", 9.0)]
    {
        gives(&format!("let mut r = given; {text}"), &[&r], scalar(expected));
    }
    for text in ["r * (10^3)", "r^2", "r^2 + 1", "r^-1", "2^r"] {
        says(run(text, &[&k]), "`x ** 2`");
        says(run(text, &[&k]), "0x2");
    }
    gives("k ^ 0x2", &[&k], scalar(1i64));
    for text in
        ["r // 2", "r//people", "r // (people + 1)", "(r + 1) // 2 * r", "y[i] = r[i] // r[0]"]
    {
        says(run(text, &[&r]), "floor_divide");
    }
    says(run("r // people", &[&r, &k]), "floor_divide");
    for comment in ["the radius", "radius", "(n, k)", "2024-01-01", "0-100"] {
        gives(&format!("r // {comment}\n"), &[&r], scalar(3.0));
    }

    let (a, b) = (vector(&[7, -7, 7, -7, 6, i32::MIN]), vector(&[2, 2, -2, -2, -3, 3]));
    gives("floor_divide(a, b)", &[&a, &b], vector(&[3, -4, -4, 3, -2, -715_827_883]));
    gives("remainder(a, b)", &[&a, &b], vector(&[1, 1, -1, -1, 0, 1]));
    let (a, b) =
        (vector(&[7.5, -7.5, 1.0, -1.0, 1.0]), vector(&[2.0, 2.0, 0.1, f64::INFINITY, 0.0]));
    gives("floor_divide(a, b)", &[&a, &b], vector(&[3.0, -4.0, 9.0, -1.0, f64::INFINITY]));
    gives(
        "remainder(a, b)",
        &[&a, &b],
        vector(&[1.5, 0.5, 0.09999999999999995, f64::INFINITY, f64::NAN]),
    );
}

#[test]
fn sums_of_narrow_integers_are_taken_in_64_bits() {
    let (bytes, large) = (vector(&[200u8; 1000]), vector(&[900_000_000; 10]));
    gives("s += x[i]", &[&bytes], scalar(200_000u64));
    gives("s += x[i] * x[i]", &[&bytes], scalar(40_000_000u64));
    gives(
        "s += if i < 3 { square(x[i]) } else { 0 }",
        &[&large],
        scalar(2_430_000_000_000_000_000i64),
    );
    gives("s += x[i] * -2", &[&large], scalar(-18_000_000_000i64));
    gives("p *= x[i] for i in 0..3", &[&bytes], scalar(8_000_000u64));
    gives("c[i] += x[i] scan i; c[9]", &[&large], scalar(9_000_000_000i64));
    gives("c[i] += x[i] * x[i] scan i; (c[0] + c[1])", &[&bytes], scalar(120_000u64));
    gives("(a, b) += (x[i], 2 * x[i]); a + b", &[&bytes], scalar(600_000u64));
    for text in [
        "let mut s = 0; for v in x { s += v }; s",
        "let mut s = 0; for v in x { s = s + v }; s",
        "let mut s = 0; for v in x { s -= v; if s > 0 { break } }; -s",
        "s = 0; s += x[i]",
    ] {
        gives(text, &[&bytes], scalar(200_000i64));
    }
    for square in ["x[i] ** 2", "where(i >= 0, x[i] * x[i], 0)", "x[i] * 100 + x[i] * 100"] {
        gives(&format!("s += {square}"), &[&bytes], scalar(40_000_000u64));
    }
    let (a, b) = (vector(&[10u8, 250]), vector(&[20u8, 50]));
    gives("s += (a[i] - b[i]) * (a[i] - b[i])", &[&a, &b], scalar(40_100i64));
    gives("s += abs(b[i] - a[i])", &[&b, &a], scalar(210i64));
    gives("c[i] += a[i] - b[i] scan i", &[&a, &b], vector(&[-10i64, 190]));
    gives("c[i] += a[i] + b[i] scan i", &[&a, &b], vector(&[30u64, 330]));
    gives("s wrapping_add= x[i]", &[&bytes], scalar(64u8));

    let jit = Jit::new().unwrap();
    let looped =
        Function::trace(|x: Array| for_range(..x.extent(0), Val::new(0), |i, s| s + x.at(i)));
    assert_same(
        &jit.kernel(&looped.unwrap()).unwrap().eval(&bytes).unwrap(),
        &scalar(200_000i64),
        "a trace",
    );
    let typed = Function::trace(|x: Array<u8>| reduce("add", .., |i| x.at(i))).unwrap();
    says(jit.kernel(&typed).unwrap().eval(&bytes), "200000 does not fit u8");
    let row = Array::<u8>::thaw(&bytes);
    says(jit.freeze(&row.matmul(&row)), "40000000 does not fit u8");
}

#[test]
fn a_narrower_target_gets_the_value_if_it_fits() {
    let (few, many) = (vector(&[5u8; 50]), vector(&[200u8; 50]));
    for text in [
        "let mut s: u8 = 0; s += x[i]; s",
        "let mut s: u8 = 0; for v in x { s += v }; s",
        "fn total<T>(x: T[_]) -> T { let s += x[i]; s }; total(x)",
        "h = [0u8; 3]; h[i % 1] += x[i]; h[0]",
        "let mut h: u8[_] = [0u8; 3]; for i in 0..len(x) { h[1] += x[i] as i64 }; h[1]",
        "y = x; for t in 1..50 { y[i] += x[i] }; y[49]",
        "y = x; for t in 1..50 { y += x }; y[49]",
        "(a, b) = (0u8, 0u8); (a, b) += (x[i], 1); a",
    ] {
        gives(text, &[&few], scalar(250u8));
        says(run(text, &[&many]), "does not fit u8");
    }
    says(run("let mut s: u32 = 1; s -= x[i]; s", &[&few]), "-249 does not fit u32");

    let jit = Jit::new().unwrap();
    let (sum, mut byte) = (jit.kernel("s += x[i]").unwrap(), 0u8);
    sum.run(&few, &mut byte).unwrap();
    assert_eq!(byte, 250);
    says(sum.run(&few, InOut(&mut byte)), "500 does not fit u8");
    says(sum.run(&many, &mut byte), "10000 does not fit u8");
    // The misfit is in each lane in turn, and in the tail.
    for at in 0..19 {
        let (mut x, mut y) = ([1i64; 19], [0i32; 19]);
        x[at] = i64::from(i32::MIN) - 1;
        says(jit.kernel("y[i] = x[i]").unwrap().run(&x, &mut y), "-2147483649 does not fit i32");
    }

    let entries = |values: &[i32]| {
        Tensor::from_entries(&[2], &Format::csf(), values.iter().map(|&value| ([1], value)))
    };
    says(entries(&[i32::MAX, 1]), "the entries at [1]: 2147483648 does not fit i32");
    assert_eq!(entries(&[i32::MAX, 1, -2]).unwrap().to_vec::<i32>().unwrap(), [0, i32::MAX - 1]);
}

#[test]
fn the_extreme_integer_is_infinite_in_a_shortest_path() {
    const FAR: i32 = i32::MAX;
    let roads = [([0, 1], 5), ([1, 2], -2)];
    let sparse = Tensor::from_entries(&[3, 3], &Format::csr().fill(FAR), roads).unwrap();
    let dense = sparse.to_format(&Format::dense()).unwrap();
    let two_steps = tensor(&[FAR, FAR, 3, FAR, FAR, FAR, FAR, FAR, FAR], &[3, 3]);
    for a in [&sparse, &dense] {
        gives("C[i,j] min= A[i,k] + A[k,j]", &[a], two_steps.clone());
        gives("C[i,j] min= saturating_add(A[i,k], A[k,j])", &[a], two_steps.clone());
        gives("y[i] min= A[i,j] + 1", &[a], vector(&[6, -1, FAR]));
    }
    let floyd = "for k in 0..3 { for i in 0..3 { for j in 0..3 { A[i,j] = min(A[i,j], A[i,k] + A[k,j]) } } }; A";
    gives(floyd, &[&dense], tensor(&[FAR, 5, 3, FAR, FAR, -2, FAR, FAR, FAR], &[3, 3]));
    let textbook = floyd.replace(
        "A[i,j] = min(A[i,j], A[i,k] + A[k,j])",
        "if A[i,k] + A[k,j] < A[i,j] { A[i,j] = A[i,k] + A[k,j] }",
    );
    gives(&textbook, &[&dense], tensor(&[FAR, 5, 3, FAR, FAR, -2, FAR, FAR, FAR], &[3, 3]));
    let (far, steps) = (vector(&[FAR, 3]), vector(&[2, 4]));
    gives("(c, at) argmin= (d[i] + w[i], i); at", &[&far, &steps], scalar(1i64));
    gives("c min= d[i] + w[i] - 1", &[&far, &steps], scalar(6));
    gives("y[i] = a[i] + b[i] < a[i]", &[&far, &steps], vector(&[true, false]));
    gives(
        "d[j] min= d[i] + W[i,j]",
        &[&vector(&[0, i64::MAX, i64::MAX]), &sparse],
        vector(&[0, 5, i64::MAX]),
    );
    says(run("d[j] min= d[i] + W[i,j]", &[&vector(&[0.0; 3]), &sparse]), "for an ordinary number");
    let paths =
        Jit::new().unwrap().kernel("C[i,j] min= A[i,k] + A[k,j]").unwrap().eval(&sparse).unwrap();
    assert_eq!(paths.view().data::<i32>().unwrap(), [3]);
    says(run("T[i,k,j] = A[i,k] + A[k,j]; C[i,j] min= T[i,k,j]", &[&sparse]), "saturating_add");
    gives(
        "saturating_add(a, b)",
        &[&vector(&[200u8, 3]), &vector(&[100u8, 4])],
        vector(&[255u8, 7]),
    );
    let (a, b) = (vector(&[FAR - 1, i32::MIN + 1, i32::MIN, -4]), vector(&[2, -2, 9, 6]));
    gives("saturating_add(a, b)", &[&a, &b], vector(&[FAR, i32::MIN, i32::MIN, 2]));
}

#[test]
fn literals_need_not_fit_what_they_are_compared_with_or_returned_as() {
    let x = vector(&[0u8, 255]);
    for (text, holds) in [
        ("x < 300", true),
        ("300 <= x", false),
        ("x == -1", false),
        ("x > -1", true),
        ("x != 256", true),
    ] {
        gives(text, &[&x], vector(&[holds; 2]));
    }
    gives("x < 1e300", &[&vector(&[3e38f32, f32::INFINITY])], vector(&[true, false]));
    let jit = Jit::new().unwrap();
    let choice = "if r > 1 { 2 } else { 3 }";
    assert_eq!(jit.formula::<f64, f64>(choice).unwrap().call(3.0).unwrap(), 2.0);
    assert_eq!(jit.formula::<f64, u8>(choice).unwrap().call(0.0).unwrap(), 3);
    assert_eq!(jit.formula::<(), f64>("abs(-3)").unwrap().call(()).unwrap(), 3.0);
    says(jit.formula::<(), f64>("rate = 5; rate / 100"), "truncates");
    let fraction =
        jit.formula_with::<f32, f32>("let k = if r > 1 { 0.1 } else { 1 }; k", &Options::new());
    assert_eq!(fraction.unwrap().call(2.0).unwrap(), 0.1);
}
