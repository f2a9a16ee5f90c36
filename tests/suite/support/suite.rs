//! The comparison of every back end with the interpreter.

use fastrand::Rng;
use redpoll::{Backend, InOut, Input, Jit, Kernel, Options, Result, Tensor, View};

use super::{Laid, Match, Side, Tight, assert_matches, assert_valid, fenced, filled};

/// Every way of compiling that must give the interpreter's answers.
pub fn configurations() -> [(&'static str, Options); 6] {
    [
        ("tuned", Options::new()),
        ("specialised", Options::new().specialize(true)),
        ("portable", Options::new().backend(Backend::Portable)),
        ("baseline", Options::new().backend(Backend::Baseline)),
        ("strict", Options::new().strict(true)),
        ("unoptimised", Options::new().optimize(false)),
    ]
}

fn described(inputs: &[View<'_>]) -> String {
    inputs.iter().map(|view| format!("\n{} {:?} {view:?}", view.format(), view.fill())).collect()
}

/// Runs `body` on copies of the inputs, once with guard pages before every buffer, and once after.
fn between_guards(inputs: &[View<'_>], body: impl Fn(&[&dyn Input]) + Sync) {
    for side in [Side::Front, Side::Back] {
        fenced(side, || {
            let copies: Vec<_> = inputs.iter().map(Tight::new).collect();
            let views: Vec<_> = copies.iter().map(Tight::view).collect();
            body(&Vec::from_iter(views.iter().map(|view| view as _)));
        });
    }
}

/// One kernel, compiled in every configuration.
pub struct Suite {
    text: String,
    kernels: Vec<(&'static str, Kernel)>,
    how: Match,
    /// What the kernel was made from, unless it is a derivative.
    origin: Option<(Jit, Options)>,
}

impl Suite {
    #[track_caller]
    pub fn new(jit: &Jit, text: &str, how: Match) -> Suite {
        Suite::with(jit, text, how, |options| options)
    }

    #[track_caller]
    pub fn with(jit: &Jit, text: &str, how: Match, adjust: impl Fn(Options) -> Options) -> Suite {
        let all = super::device_configurations().unwrap_or_else(|| configurations().into());
        let kernel = |(name, options)| (name, jit.kernel_with(text, &adjust(options)).unwrap());
        let origin = Some((jit.clone(), adjust(Options::new())));
        Suite { text: text.into(), kernels: all.into_iter().map(kernel).collect(), how, origin }
    }

    /// The same derivative of the kernel in every configuration.
    pub fn derived(&self, derive: impl Fn(&Kernel) -> Result<Kernel>) -> Suite {
        let kernels: Vec<_> =
            self.kernels.iter().map(|(name, kernel)| (*name, derive(kernel).unwrap())).collect();
        Suite {
            text: format!("{:?}\n{}", kernels[0].1.outputs().collect::<Vec<_>>(), self.text),
            kernels,
            how: self.how,
            origin: None,
        }
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernels[0].1
    }

    fn sampled(&self, tensors: &[View<'_>]) -> &[(&'static str, Kernel)] {
        if super::is_sampled(&self.text, tensors) && super::current_ranks().is_none() {
            &self.kernels
        } else {
            &[]
        }
    }

    /// Checks each configuration against the interpreter, and returns its first result. Each runs twice into the same
    /// outputs, and then between guard pages and on other numbers of threads, which must change no bit.
    #[track_caller]
    pub fn check(&self, inputs: &[View<'_>]) -> Result<Tensor> {
        if let Some((ranks, (jit, options))) = super::current_ranks().zip(self.origin.as_ref()) {
            let subject =
                super::Subject { jit, text: &self.text, options: options.clone(), derive: &Ok };
            return subject
                .check(&ranks, inputs, None, self.how)
                .map(|mut checked| checked.1.swap_remove(0));
        }
        let arguments: Vec<&dyn Input> = inputs.iter().map(|input| input as _).collect();
        let mut expected = vec![Tensor::default(); self.kernel().outputs().len()];
        let verdict = self.kernel().interpret(&arguments[..], &mut expected[..]);
        for (name, kernel) in self.sampled(inputs) {
            let context = || format!("{name}: {}\ninputs: {}", self.text, described(inputs));
            let mut actual = vec![Tensor::default(); expected.len()];
            super::check_cuda_text(kernel, &arguments, &mut actual[..]);
            for _ in 0..2 {
                match (kernel.run(&arguments[..], &mut actual[..]), &verdict) {
                    (Ok(()), Ok(())) => actual.iter().zip(&expected).for_each(|(a, b)| {
                        assert_valid(&a.view(), &context);
                        assert_matches(&a.view(), &b.view(), self.how, &context)
                    }),
                    (Err(error), Err(wanted)) => {
                        assert_eq!(error.kind(), wanted.kind(), "{error}\n{}", context())
                    }
                    (result, _) => {
                        panic!("{result:?}, but the interpreter gave {verdict:?}\n{}", context())
                    }
                }
            }
            between_guards(inputs, |inputs| {
                let mut again = vec![Tensor::default(); actual.len()];
                assert_eq!(
                    kernel.run(inputs, &mut again[..]).is_ok(),
                    verdict.is_ok(),
                    "{}",
                    context()
                );
                for (a, b) in again.iter().zip(&actual).filter(|_| verdict.is_ok()) {
                    assert_matches(&a.view(), &b.view(), Match::Exact, &context);
                }
            });
        }
        verdict.map(|()| expected.swap_remove(0))
    }

    #[track_caller]
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        self.check(&inputs.iter().map(|input| input.view()).collect::<Vec<_>>())
    }

    /// Checks updating the one output in place, from `start`.
    #[track_caller]
    pub fn check_update(&self, inputs: &[View<'_>], start: &Tensor) -> Result<Tensor> {
        let arguments: Vec<&dyn Input> = inputs.iter().map(|input| input as _).collect();
        let mut expected = start.clone();
        self.kernel().interpret(&arguments[..], InOut(&mut expected))?;
        for (name, kernel) in self.sampled(inputs) {
            super::check_cuda_text(kernel, &arguments, InOut(&mut start.clone()));
            let context = || {
                format!(
                    "{name}: {}\nfrom: {}\ninputs: {}",
                    self.text,
                    described(&[start.view()]),
                    described(inputs)
                )
            };
            let check = |arguments: &[&dyn Input]| {
                let mut actual = start.clone();
                kernel
                    .run(arguments, InOut(&mut actual))
                    .unwrap_or_else(|error| panic!("{error}\n{}", context()));
                assert_valid(&actual.view(), &context);
                assert_matches(&actual.view(), &expected.view(), self.how, &context);
            };
            (0..2).for_each(|_| check(&arguments));
            between_guards(inputs, check);
        }
        Ok(expected)
    }

    /// Checks writing the one output into a scrambled buffer, which with `start` is in-out.
    #[track_caller]
    pub fn check_buffer(
        &self,
        rng: &mut Rng,
        inputs: &[View<'_>],
        start: Option<&Tensor>,
    ) -> Tensor {
        let arguments: Vec<&dyn Input> = inputs.iter().map(|input| input as _).collect();
        let mut expected = start.cloned().unwrap_or_default();
        match start {
            Some(_) => self.kernel().interpret(&arguments[..], InOut(&mut expected)),
            None => self.kernel().interpret(&arguments[..], &mut expected),
        }
        .unwrap();
        let blank = Laid::scrambled(
            rng,
            start.unwrap_or(&filled(expected.dtype(), expected.shape(), || 55.0)),
        );
        for (name, kernel) in self.sampled(&[inputs, &[blank.view()]].concat()) {
            let context = || {
                format!(
                    "{name}, into strides {:?} from {start:?}: {}\ninputs: {inputs:#?}",
                    blank.strides, self.text
                )
            };
            let mut buffer = blank.clone();
            super::check_cuda_text(kernel, &arguments, &mut buffer.view_mut());
            match start {
                Some(_) => kernel.run(&arguments[..], InOut(&mut buffer.view_mut())),
                None => kernel.run(&arguments[..], &mut buffer.view_mut()),
            }
            .unwrap_or_else(|error| panic!("{error}\n{}", context()));
            assert_matches(&buffer.view(), &expected.view(), self.how, &context);
            assert!(buffer.gaps() == blank.gaps(), "it wrote outside the view\n{}", context());
        }
        expected
    }
}
