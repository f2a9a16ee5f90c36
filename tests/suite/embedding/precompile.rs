//! Compiling a list ahead of use.

use redpoll::{ErrorKind, Jit, Tensor};

#[test]
fn all_variants_are_tried_and_none_is_compiled_again() {
    let (jit, mut result) = (Jit::new().unwrap(), Tensor::default());
    let text = |n| {
        if n % 10 == 3 { format!("y[i] = missing{n}(x[i])") } else { format!("y[i] = x[i] + {n}") }
    };
    let kernels: Vec<_> = (0..20).map(|n| jit.kernel(text(n)).unwrap()).collect();
    let variants: Vec<_> =
        kernels.iter().map(|kernel| kernel.variant(&[0.0; 0], &mut result).unwrap()).collect();
    let mut seen = Vec::new();
    let error = jit
        .precompile(&variants, |own| seen.push((own.position, own.done, own.error.is_some())))
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::UnknownOperator && error.message().contains("missing3"),
        "{error}"
    );
    assert!(seen.iter().map(|own| own.1).eq(1..=20));
    seen.sort();
    assert!(seen.iter().map(|own| (own.0, own.2)).eq((0..20).map(|n| (n, n % 10 == 3))));
    kernels[7].run(&vec![1.0; 5000], &mut result).unwrap();
    assert_eq!((result.as_slice::<f64>().unwrap()[4999], jit.cache_stats().compiles), (8.0, 18));
}
