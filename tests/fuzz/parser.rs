//! Any text, as definitions and as a kernel. What parses is compiled, run between guard pages and differentiated.
//!
//! Nothing may panic, hang or give an `Internal` error, and the optimisations must not change the result.
#![no_main]

mod splice;
#[allow(dead_code, unused_imports)]
#[path = "../suite/support/mod.rs"]
mod support;

extern crate seeded as fastrand;

use std::time::{Duration, Instant};

use libfuzzer_sys::Corpus;
use redpoll::{
    Backend, DType, ErrorKind, Format, Jit, Kernel, Limits, Options, Result, Settings, Tensor,
};
use support::{Match, Side, assert_matches, assert_valid, fenced, filled};

/// Shows the error too, since that cuts up the text.
fn allowed<T>(result: Result<T>) -> Option<T> {
    let judge = |error: &redpoll::Error| {
        let shown = format!("{error} {:?}", error.position());
        assert_ne!(error.kind(), ErrorKind::Internal, "{shown}");
    };
    result.inspect_err(judge).ok()
}

/// An argument whose rank suits the first subscripts of its name. The first letter decides the rest.
fn argument(text: &str, name: &str) -> Tensor {
    let subscripts = text.split_once(&format!("{name}[")).map(|parts| parts.1.chars());
    let rank = subscripts.map_or(0, |rest| {
        let depths = rest.scan(0, |depth, letter| {
            *depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
            (*depth >= 0).then_some((*depth, letter))
        });
        1 + depths.filter(|&at| at == (0, ',')).count()
    });
    let dtype = match name.as_bytes()[0] {
        b'k' | b'n' | b'p' => DType::I64,
        b'q' => DType::I32,
        b'm' => DType::Bool,
        b'u' => DType::U8,
        b'z' => DType::F32,
        _ => DType::F64,
    };
    let mut values = [3.0, 0.0, 1.0, 4.0, 0.0, 2.0, 0.0].into_iter().cycle();
    let dense =
        filled(dtype, &vec![if rank < 3 { 9 } else { 5 }; rank.min(4)], || values.next().unwrap());
    match name.as_bytes()[0] {
        b'A' if rank == 2 => dense.to_format(&Format::csr()).unwrap(),
        b'B' | b'S' | b'T' if rank > 0 => dense.to_format(&Format::csf()).unwrap(),
        _ => dense,
    }
}

fn limits() -> Limits {
    Limits::new().deadline(Instant::now() + Duration::from_millis(40)).memory(1 << 20).depth(100)
}

fn run(kernel: &Kernel, inputs: &[Tensor], side: Side) -> Option<Vec<Tensor>> {
    let blank = || vec![Tensor::default(); kernel.outputs().len()];
    allowed(kernel.compile(inputs, &mut blank()[..]))?;
    fenced(side, || {
        let mut outputs = blank();
        allowed(kernel.run_within(&limits(), inputs, &mut outputs[..]))?;
        outputs.iter().for_each(|output| assert_valid(&output.view(), &String::new));
        Some(outputs)
    })
}

fn resume(kernel: &Kernel, inputs: &[Tensor]) -> Option<()> {
    let mut task = allowed(kernel.task::<Vec<Tensor>>(inputs))?;
    for _ in 0..10 {
        let mut copy = task.clone();
        if allowed(task.resume_within(&limits(), ())).is_none() {
            allowed(copy.resume_within(&limits(), 1.0));
            task = copy;
        }
    }
    Some(())
}

fn parsed(text: &str) -> Option<(Jit, &str, Kernel)> {
    let jit = Jit::new_with(&Settings::new().size(20_000)).unwrap();
    let (definitions, text) = text.split_once("\n---\n").unwrap_or((text, text));
    allowed(jit.define(definitions));
    allowed(jit.function(text));
    allowed(jit.kernel(text)).map(|kernel| (jit, text, kernel))
}

/// Compiles under a `size` so low that it often stops some pass halfway.
fn cut(text: &str, inputs: &[Tensor]) -> Option<()> {
    let jit =
        Jit::new_with(&Settings::new().size((8 << (text.len() % 7)) + text.len() / 2)).unwrap();
    let kernel = allowed(jit.kernel(text))?;
    if text.contains("yield") {
        return allowed(kernel.task::<Vec<Tensor>>(inputs)).map(drop);
    }
    allowed(kernel.compile(inputs, &mut vec![Tensor::default(); kernel.outputs().len()][..]))
}

fn check(jit: &Jit, text: &str, kernel: &Kernel, compares: bool) -> Option<()> {
    let inputs =
        fenced(Side::Back, || Vec::from_iter(kernel.inputs().map(|name| argument(text, name))));
    cut(text, &inputs);
    if text.contains("yield") {
        return resume(kernel, &inputs);
    }
    run(kernel, &inputs, Side::Back)?;
    let floats = kernel.inputs().zip(&inputs).filter(|input| input.1.dtype().is_float());
    allowed(kernel.grad(floats.map(|input| input.0)))
        .and_then(|gradient| run(&gradient, &inputs, Side::Back));

    // A declared property is only tried on samples, so it can make results differ.
    if compares {
        compare(jit, text, &inputs);
    }
    Some(())
}

fn compare(jit: &Jit, text: &str, inputs: &[Tensor]) -> Option<()> {
    let strict = Options::new().strict(true);
    let [fast, plain] = [strict.clone(), strict.optimize(false).backend(Backend::Portable)]
        .map(|options| run(&jit.kernel_with(text, &options).unwrap(), inputs, Side::Front));
    // An unstored zero may or may not beat a NaN.
    let is_sparse = inputs.iter().any(|input| input.view().is_sparse());
    for (fast, plain) in fast?.iter().zip(&plain?) {
        let is_finite = |tensor: &Tensor| {
            support::elements(&tensor.view()).iter().all(|value| value.to_f64().is_finite())
        };
        let is_small = fast.shape().iter().map(|&extent| extent as f64).product::<f64>() < 1e6;
        if is_small && (!is_sparse || is_finite(fast) && is_finite(plain)) {
            assert_matches(&fast.view(), &plain.view(), Match::Within(1e-4), &|| text.into());
        }
    }
    Some(())
}

// Mutations of a long text that is refused seldom get any further.
libfuzzer_sys::fuzz_target!(|data: &[u8]| -> Corpus {
    let kernel = str::from_utf8(data).ok().and_then(parsed);
    let ran =
        kernel.and_then(|(jit, text, kernel)| check(&jit, text, &kernel, !data.contains(&b'#')));
    if ran.is_some() || data.len() < 60 { Corpus::Keep } else { Corpus::Reject }
});

fn spliced(text: &[u8], donor: &[u8], seed: u32, most: usize) -> Option<String> {
    splice::splice(str::from_utf8(text).ok()?, str::from_utf8(donor).ok()?, seed)
        .filter(|new| new.len() <= most)
}

fn put(text: &str, room: &mut [u8]) -> usize {
    room[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    match spliced(&data[..size], &data[..size], seed, most).filter(|_| !seed.is_multiple_of(8)) {
        Some(text) => put(&text, data),
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});

libfuzzer_sys::fuzz_crossover!(|text: &[u8], donor: &[u8], room: &mut [u8], seed: u32| {
    spliced(text, donor, seed, room.len()).map_or(0, |text| put(&text, room))
});
