//! The limits of `Settings`: each admits what is within it, and names itself when it refuses.

use redpoll::{DType, ErrorKind, Jit, Options, Result, Settings, Tensor};

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let error = result.map(drop).unwrap_err();
    assert!(error.kind() == ErrorKind::Limit && error.message().contains(words), "{error}");
}

#[test]
fn source() {
    let jit = Jit::new_with(&Settings::new().source_bytes(12)).unwrap();
    jit.define("fn f(x) = -x").unwrap();
    assert_refused(jit.kernel("y = x + x + x"), "13 bytes, above the limit of 12");
    assert_refused(jit.define("fn g(x) = 2 * x"), "limit of 12");
    assert_refused(jit.function("|x: f64| x * x"), "limit of 12");
    let long = format!("x{}", " ".repeat(16 << 20));
    assert_refused(Jit::new().unwrap().kernel(&long), "limit of 16777216");
    assert!(Jit::new_with(&Settings::new().source_bytes(17 << 20)).unwrap().kernel(&long).is_ok());
}

#[test]
fn nesting() {
    let jit = Jit::new_with(&Settings::new().nesting(12)).unwrap();
    let bracketed = |depth| jit.kernel(format!("{}x{}", "(".repeat(depth), ")".repeat(depth)));
    assert!(bracketed(8).is_ok());
    assert_refused(bracketed(13), "limit of 12");
    jit.define("fn f0(x) = x + 1").unwrap();
    (1..20).for_each(|n| _ = jit.define(&format!("fn f{n}(x) = f{}(x)", n - 1)).unwrap());
    assert_eq!(jit.formula::<f64, f64>("f8(x)").unwrap().call(1.0).unwrap(), 2.0);
    assert_refused(jit.formula::<f64, f64>("f19(x)"), "limit of 12");
}

#[test]
fn rank() {
    let jit = Jit::new_with(&Settings::new().rank(2)).unwrap();
    let eval = |text, rank| {
        jit.kernel(text).unwrap().eval(&Tensor::zeros(DType::F64, &vec![2; rank]).unwrap())
    };
    assert!(eval("y[i,j] = x[i] * x[j]", 1).is_ok());
    assert_refused(eval("s += x[i] * x[j] * x[k]", 1), "at most 2 indices");
    assert_refused(eval("[x[0]; 2, 2, 2]", 1), "rank 3 is above the limit of 2");
    assert_refused(eval("[[[x[0]]]]", 1), "rank 3 is above the limit of 2");
    assert_refused(eval("y = x", 3), "`x`: rank 3 is above the limit of 2");
}

#[test]
fn size() {
    let jit = Jit::new_with(&Settings::new().size(5000)).unwrap();
    jit.define("fn g0(x: f64[_]) = sin(x)").unwrap();
    (1..40).for_each(|n| {
        _ = jit.define(&format!("fn g{n}(x: f64[_]) = g{0}(g{0}(x))", n - 1)).unwrap()
    });
    assert!(jit.kernel("g2(x)").unwrap().eval(&[1.0]).is_ok());
    assert_refused(jit.kernel("g39(x)").unwrap().eval(&[1.0]), "the limit of");
    assert_refused(
        jit.formula::<f64, f64>(format!("{}x", "x * 1.5 + ".repeat(6000))),
        "the limit of",
    );
}

#[test]
fn variants() {
    let jit = Jit::new_with(&Settings::new().variants(2)).unwrap();
    let kernel = jit.kernel_with("s += x[i]", &Options::new().specialize(true)).unwrap();
    let sum = |len| kernel.eval(&vec![1.0; len]);
    assert!(sum(1).is_ok() && sum(2).is_ok());
    assert_refused(sum(3), "limit of 2 variants");
    assert_eq!(sum(2).unwrap().as_slice::<f64>().unwrap(), [2.0]);
}

#[test]
fn a_limit_has_a_ceiling() {
    for settings in
        [Settings::new().rank(33), Settings::new().nesting(129), Settings::new().size(usize::MAX)]
    {
        assert_eq!(Jit::new_with(&settings).unwrap_err().kind(), ErrorKind::Argument);
    }
}
