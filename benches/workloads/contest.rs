//! One row: a kernel, its inputs, and all who compute it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use redpoll::{Backend, Device, Element, Input, Jit, Kernel, Stage, Tensor, View};

use crate::data::Csr;
use crate::device::{self, Queued, Resident};
use crate::source::Source;

enum Contender<'a> {
    Redpoll(Kernel),
    /// Another spelling, with inputs and results of its own.
    Careful(Kernel, &'a [&'a dyn Input], Vec<Tensor>),
    Dense(Box<dyn FnMut(&mut Tensor) + 'a>),
    Sparse(Box<dyn FnMut(&mut Csr) + 'a>),
    Queued(Box<dyn Queued>),
}

pub struct Contest<'a> {
    pub name: String,
    pub group: &'static str,
    pub source: Source,
    pub inputs: &'a [&'a dyn Input],
    /// The floating-point operations that the best method needs, if they bound the row's speed.
    pub flops: Option<usize>,
    /// From the portable back end. A dense one is also compiled without any transform.
    pub expected: Vec<Tensor>,
    /// With a device: whether all its steps run there.
    pub is_on_device: bool,
    /// All who write a dense result share this memory, so that none gains from its alignment.
    results: Vec<Tensor>,
    rows: Csr,
    contenders: Vec<(&'static str, Contender<'a>)>,
}

impl<'a> Contest<'a> {
    pub fn new(name: &str, source: Source, inputs: &'a [&'a dyn Input]) -> Self {
        let is_sparse = inputs.iter().any(|input| input.as_view().is_sparse());
        let (plain, mut expected) =
            source.prepare(|options| options.backend(Backend::Portable).optimize(is_sparse));
        let results = expected.clone();
        plain.run(inputs, &mut expected[..]).unwrap();
        let contenders =
            [("redpoll", false), ("redpoll_two_threads", true)].map(|(name, parallel)| {
                (name, Contender::Redpoll(source.prepare(|options| options.parallel(parallel)).0))
            });
        let columns = expected[0].shape().last().copied().unwrap_or(0);
        Contest {
            name: name.into(),
            group: "",
            source,
            inputs,
            flops: None,
            is_on_device: false,
            expected,
            results,
            rows: Csr { columns, ..Csr::default() },
            contenders: contenders.into(),
        }
    }

    /// The careful spelling, on one thread. It is checked against its own plain code.
    pub fn careful(mut self, source: &Source, inputs: &'a [&'a dyn Input]) -> Self {
        Contest::new(&self.name, source.clone(), inputs).check();
        let (kernel, results) = source.prepare(|options| options.parallel(false));
        self.contenders.push(("careful", Contender::Careful(kernel, inputs, results)));
        self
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

    /// Puts those that run on a device in the place of all contenders.
    fn move_to(&mut self, device: Device) {
        let mut own = Resident::new(device, &self.source, self.inputs);
        self.is_on_device = own.is_whole();
        self.contenders = vec![("redpoll", Contender::Queued(Box::new(own)))];
        #[cfg(feature = "opencl")]
        if let Some(peer) =
            crate::peers::opencl::ByHand::new(device, &self.name, self.inputs, &self.expected[0])
        {
            self.contenders.push(("by hand", Contender::Queued(Box::new(peer))));
        }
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
                    kernel.run(black_box(self.inputs), &mut self.results[..]).unwrap()
                }
                Contender::Careful(kernel, inputs, results) => {
                    kernel.run(black_box(*inputs), &mut results[..]).unwrap()
                }
                Contender::Dense(peer) => peer(black_box(&mut self.results[0])),
                Contender::Sparse(peer) => peer(black_box(&mut self.rows)),
                Contender::Queued(own) => {
                    own.run(count);
                    break;
                }
            }
        }
        start.elapsed()
    }

    /// From text to callable code, with an empty cache. With a device, it ends at the source for that.
    pub fn compile_time(&self) -> Duration {
        let (jit, device, start) = (Jit::new().unwrap(), device::chosen(), Instant::now());
        let (kernel, mut results) =
            black_box(&self.source).prepare_in(&jit, |options| options.device(device));
        match device {
            Some(_) => _ = kernel.show(Stage::Device, self.inputs, &mut results[..]).unwrap(),
            None => kernel.compile(self.inputs, &mut results[..]).unwrap(),
        }
        start.elapsed()
    }

    fn check(&mut self) {
        for (at, name) in self.contenders().into_iter().enumerate() {
            for (result, expected) in self.results.iter_mut().zip(&self.expected) {
                if !expected.view().is_sparse() {
                    *result = Tensor::zeros(expected.dtype(), expected.shape()).unwrap();
                }
            }
            self.time(at, 1);
            if let Contender::Queued(own) = &self.contenders[at].1 {
                self.results = own.results();
            }
            let actual = match self.contenders[at].1 {
                Contender::Careful(..) => continue,
                Contender::Sparse(_) => vec![self.rows.view(0.0)],
                _ => self.results.iter().map(Tensor::view).collect(),
            };
            for (actual, expected) in actual.iter().zip(&self.expected) {
                assert_agree(actual, &expected.view(), &format!("{}/{name}", self.name));
            }
        }
    }
}

fn assert_agree(actual: &View<'_>, expected: &View<'_>, context: &str) {
    assert_eq!(actual.indices().len(), expected.indices().len(), "{context}");
    for (actual, expected) in actual.indices().iter().zip(expected.indices()) {
        assert!(actual.iter().eq(expected.iter()), "{context}: the pattern differs");
    }
    match (actual.data::<f64>(), actual.data::<f32>()) {
        (Ok(values), _) => assert_close(values, expected.data().unwrap(), 1e-9, context),
        (_, Ok(values)) => assert_close(values, expected.data().unwrap(), 1e-3, context),
        _ if actual.dtype().is_complex() => {
            let [actual, expected] = [actual, expected].map(|view| {
                bytemuck::cast_slice::<_, f64>(view.data::<redpoll::Complex<f64>>().unwrap())
            });
            assert_close(actual, expected, 1e-9, context)
        }
        _ => assert!(
            are_equal::<i64>(actual, expected)
                || are_equal::<i32>(actual, expected)
                || are_equal::<u8>(actual, expected),
            "{context}: the results differ"
        ),
    }
}

/// Whether both hold this type, and the same elements.
fn are_equal<T: Element + PartialEq>(actual: &View<'_>, expected: &View<'_>) -> bool {
    matches!((actual.data::<T>(), expected.data::<T>()), (Ok(actual), Ok(expected)) if actual == expected)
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
    /// The title of the rows that are being held.
    pub group: &'static str,
    patterns: Vec<String>,
    judge: &'a mut dyn FnMut(&mut Contest<'_>),
}

impl<'a> Series<'a> {
    pub fn new(judge: &'a mut dyn FnMut(&mut Contest<'_>)) -> Self {
        let scale = std::env::var("REDPOLL_SCALE").map_or(1, |scale| scale.parse().unwrap());
        let patterns = std::env::var("REDPOLL_ROWS").unwrap_or_default();
        Series {
            scale,
            group: "",
            patterns: patterns.split_terminator(',').map(Into::into).collect(),
            judge,
        }
    }

    /// Criterion's own filter would spare only the timing, and some rows take seconds to check.
    pub fn wants(&self, name: &str) -> bool {
        let (unwanted, wanted): (Vec<_>, Vec<_>) =
            self.patterns.iter().partition(|pattern| pattern.starts_with('-'));
        let matches = |pattern: &str| name.contains(pattern) || self.group.starts_with(pattern);
        (wanted.is_empty() || wanted.iter().any(|pattern| matches(pattern)))
            && !unwanted.iter().any(|pattern| matches(&pattern[1..]))
    }

    /// Holds a row, if it is wanted. `enter` adds the peers.
    pub fn hold<'b>(
        &mut self,
        name: &str,
        text: &str,
        inputs: &'b [&'b dyn Input],
        enter: impl FnOnce(Contest<'b>) -> Contest<'b>,
    ) {
        if self.wants(name) {
            self.judge(enter(Contest::new(
                name,
                Source::Text(text.into(), Box::default()),
                inputs,
            )));
        }
    }

    pub fn judge(&mut self, mut contest: Contest<'_>) {
        contest.group = self.group;
        device::chosen().into_iter().for_each(|device| contest.move_to(device));
        contest.check();
        (self.judge)(&mut contest);
    }
}
