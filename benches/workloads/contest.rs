//! One row: a kernel, its inputs, and all who compute it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use redpoll::{Backend, Element, Input, Jit, Kernel, Options, Tensor};

use crate::data::Csr;

enum Contender<'a> {
    Redpoll(Kernel),
    Dense(Box<dyn FnMut(&mut Tensor) + 'a>),
    Sparse(Box<dyn FnMut(&mut Csr) + 'a>),
}

pub struct Contest<'a> {
    pub name: String,
    pub text: &'a str,
    pub inputs: &'a [&'a dyn Input],
    /// The floating-point operations that the best method needs, if they bound the row's speed.
    pub flops: Option<usize>,
    /// From the portable back end. A dense one is also compiled without any transform.
    pub expected: Tensor,
    /// All who write a dense result share this memory, so that none gains from its alignment.
    result: Tensor,
    rows: Csr,
    contenders: Vec<(&'static str, Contender<'a>)>,
}

impl<'a> Contest<'a> {
    pub fn new(name: &str, text: &'a str, inputs: &'a [&'a dyn Input]) -> Self {
        let jit = Jit::new().unwrap();
        let kernel = |options: Options| jit.kernel_with(text, &options).unwrap();
        let is_sparse = inputs.iter().any(|input| input.as_view().is_sparse());
        let expected = kernel(Options::new().backend(Backend::Portable).optimize(is_sparse))
            .eval(inputs)
            .unwrap();
        let contenders =
            [("redpoll", false), ("redpoll_two_threads", true)].map(|(name, parallel)| {
                (name, Contender::Redpoll(kernel(Options::new().parallel(parallel))))
            });
        let (result, rows) = (
            Tensor::default(),
            Csr { columns: expected.shape().last().map_or(0, |&own| own), ..Csr::default() },
        );
        Contest {
            name: name.into(),
            text,
            inputs,
            flops: None,
            expected,
            result,
            rows,
            contenders: contenders.into(),
        }
    }

    pub fn flops(self, flops: usize) -> Self {
        Contest { flops: Some(flops), ..self }
    }

    /// A peer that writes a dense result.
    pub fn dense<T: Element>(
        mut self,
        name: &'static str,
        mut peer: impl FnMut(&mut [T]) + 'a,
    ) -> Self {
        let peer = move |result: &mut Tensor| peer(result.as_mut_slice().unwrap());
        self.contenders.push((name, Contender::Dense(Box::new(peer))));
        self
    }

    /// A peer that writes compressed rows.
    pub fn sparse(mut self, name: &'static str, peer: impl FnMut(&mut Csr) + 'a) -> Self {
        self.contenders.push((name, Contender::Sparse(Box::new(peer))));
        self
    }

    pub fn contenders(&self) -> Vec<&'static str> {
        self.contenders.iter().map(|own| own.0).collect()
    }

    /// The time that one of the contenders takes for `count` calls.
    pub fn time(&mut self, contender: usize, count: u64) -> Duration {
        let start = Instant::now();
        for _ in 0..count {
            match &mut self.contenders[contender].1 {
                Contender::Redpoll(kernel) => {
                    kernel.run(black_box(self.inputs), &mut self.result).unwrap()
                }
                Contender::Dense(peer) => peer(black_box(&mut self.result)),
                Contender::Sparse(peer) => peer(black_box(&mut self.rows)),
            }
        }
        start.elapsed()
    }

    /// From text to callable code, with an empty cache.
    pub fn compile_time(&self) -> Duration {
        let (jit, mut result, start) = (Jit::new().unwrap(), Tensor::default(), Instant::now());
        let kernel = jit.kernel(black_box(self.text)).unwrap();
        kernel.compile(self.inputs, &mut result).unwrap();
        start.elapsed()
    }

    fn check(&mut self) {
        for (at, name) in self.contenders().into_iter().enumerate() {
            if !self.expected.view().is_sparse() {
                self.result = Tensor::zeros(self.expected.dtype(), self.expected.shape()).unwrap();
            }
            self.time(at, 1);
            let actual = match self.contenders[at].1 {
                Contender::Sparse(_) => self.rows.view(0.0),
                _ => self.result.view(),
            };
            let expected = self.expected.view();
            let context = format!("{}/{name}", self.name);
            assert_eq!(actual.indices().len(), expected.indices().len(), "{context}");
            for (own, other) in actual.indices().iter().zip(expected.indices()) {
                assert!(own.iter().eq(other.iter()), "{context}: the pattern differs");
            }
            match (actual.data::<f64>(), actual.data::<f32>()) {
                (Ok(values), _) => assert_close(values, expected.data().unwrap(), 1e-9, &context),
                (_, Ok(values)) => assert_close(values, expected.data().unwrap(), 1e-3, &context),
                _ => assert!(
                    actual.to_vec::<i64>().unwrap() == expected.to_vec::<i64>().unwrap(),
                    "{context}"
                ),
            }
        }
    }
}

/// The tolerance is relative to an element, plus a hundredth of the typical one.
fn assert_close<T: Copy + Into<f64>>(actual: &[T], expected: &[T], tolerance: f64, context: &str) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    let sizes = expected.iter().map(|&own| own.into().abs()).filter(|own| own.is_finite());
    let floor = sizes.sum::<f64>() / expected.len() as f64 / 100.0;
    for (&x, &y) in actual.iter().zip(expected) {
        let (x, y) = (x.into(), y.into());
        assert!(
            x == y || (x - y).abs() <= tolerance * (y.abs() + floor),
            "{context}: {x} is not {y}"
        );
    }
}

/// Takes the rows one after another, so that only one is in memory.
pub struct Series<'a> {
    pub scale: usize,
    patterns: Vec<String>,
    judge: &'a mut dyn FnMut(&mut Contest<'_>),
}

impl<'a> Series<'a> {
    pub fn new(judge: &'a mut dyn FnMut(&mut Contest<'_>)) -> Self {
        let scale = std::env::var("REDPOLL_SCALE").map_or(1, |scale| scale.parse().unwrap());
        let patterns = std::env::var("REDPOLL_ROWS").unwrap_or_default();
        Series { scale, patterns: patterns.split_terminator(',').map(Into::into).collect(), judge }
    }

    /// Criterion's own filter would spare only the timing, and some rows take seconds to check.
    pub fn wants(&self, name: &str) -> bool {
        let (unwanted, wanted): (Vec<_>, Vec<_>) =
            self.patterns.iter().partition(|own| own.starts_with('-'));
        (wanted.is_empty() || wanted.iter().any(|own| name.contains(*own)))
            && !unwanted.iter().any(|own| name.contains(&own[1..]))
    }

    /// Holds a row, if it is wanted. `enter` adds the peers.
    pub fn hold<'b>(
        &mut self,
        name: &str,
        text: &'b str,
        inputs: &'b [&'b dyn Input],
        enter: impl FnOnce(Contest<'b>) -> Contest<'b>,
    ) {
        if self.wants(name) {
            let mut contest = enter(Contest::new(name, text, inputs));
            contest.check();
            (self.judge)(&mut contest);
        }
    }
}
