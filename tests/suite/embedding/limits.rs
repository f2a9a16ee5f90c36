//! The limits of `Settings`: each admits what is within it, and names itself when it refuses.

use redpoll::{DType, ErrorKind, Format, Jit, Options, Result, Settings, Tensor};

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
    jit.define("fn g0(x) = x + 1").unwrap();
    (1..20).for_each(|n| _ = jit.define(&format!("fn g{n}(x) = g{}(x)", n - 1)).unwrap());
    assert_eq!(jit.formula::<f64, f64>("g8(x)").unwrap().call(1.0).unwrap(), 2.0);
    assert_refused(jit.formula::<f64, f64>("g19(x)"), "limit of 12");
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
fn the_default_size_follows_the_length_of_the_program() {
    let levels = (1..60).map(|n| format!("fn g{n}(x) = g{0}(g{0}(x))\n", n - 1));
    let text = format!("fn g0(x) = x * x + 1.0\n{}", String::from_iter(levels));
    let limit = |settings: Settings, terms: usize| -> usize {
        let jit = Jit::new_with(&settings).unwrap();
        let error = jit
            .formula::<f64, f64>(format!("{text}{}g59(x)", "x + ".repeat(terms)))
            .map(drop)
            .unwrap_err();
        assert!(error.to_string().contains("`Settings::size`"), "{error}");
        error.message().split(' ').find_map(|word| word.parse().ok()).unwrap()
    };
    let short = limit(Settings::new(), 1);
    assert!((1 << 17..1 << 18).contains(&short), "{short}");
    assert_eq!(limit(Settings::new(), 101), short + 100 * 256);
    assert_eq!(limit(Settings::new().size(9000), 101), 9000);
}

#[test]
fn a_kernel_is_refused_or_right_wherever_the_limit_cuts_it() {
    let x = [0.5, -1.5, 2.5];
    for text in [
        "s += if x[i] > 0.0 { sin(x[i]) } else { exp(x[i]) }; y[i] = s * x[i]",
        "y[i] max= log(abs(x[i] * x[j])) + x[(i + j) % 3]",
        "let mut s = 0.0; for i in 0..len(x) { if x[i] > s { s += cos(x[i]) } }; [s, s]",
        "grad(|v| { s += tanh(v[i] * v[j]); s })(x)",
        "A[i,j] = max(x[i] * x[j], 0.0); B[i,j] += A[i,k] * A[k,j]; y[i] += B[i,j] * sin(x[j])",
        "A[i,j] = x[i] * x[j]; for n in 0..len(x) { A[i,j] = A[i,j] * sin(x[j]) }; y[i] += A[i,j]",
        "A[i,j] = x[i] * x[j]; if x[0] > 0.0 { A[i,j] = A[i,j] * x[j] }; y[i] += A[i,j]",
    ] {
        let sparse = ["A", "B"].into_iter().filter(|name| text.contains(name));
        let options =
            sparse.fold(Options::new(), |options, name| options.format(name, Format::csr()));
        let eval = |settings: Settings| {
            Jit::new_with(&settings)?.kernel_with(text, &options)?.eval(&x)?.to_vec::<f64>()
        };
        let (expected, mut cuts) = (eval(Settings::new()).unwrap(), 0);
        let mut sizes = std::iter::successors(Some(1), |size| Some(size + 1 + size / 50));
        let found = sizes.find_map(|size| match eval(Settings::new().size(size)) {
            Ok(found) => Some(found),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Limit, "at {size}: {error}");
                cuts += usize::from(error.message().contains("instructions"));
                None
            }
        });
        assert!(found == Some(expected) && cuts > 0, "{text}: {found:?} after {cuts}");
    }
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
