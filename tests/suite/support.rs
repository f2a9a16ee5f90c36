//! Test data in any layout, and the comparison of every back end with the interpreter.

use fastrand::Rng;
use redpoll::{
    Backend, DType, Element, InOut, Input, Jit, Kernel, Options, Result, Scalar, Tensor, View,
    ViewMut,
};

pub const DTYPES: [DType; 8] = [
    DType::Bool,
    DType::U8,
    DType::I32,
    DType::U32,
    DType::I64,
    DType::U64,
    DType::F32,
    DType::F64,
];

/// Evaluates an expression with `$t` standing for the Rust type of a `DType`.
macro_rules! typed {
    ($dtype:expr, $t:ident => $body:expr) => {
        $crate::support::typed!(@ $dtype, $t, $body, Bool bool, U8 u8, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $t:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(redpoll::DType::$variant => {
                type $t = $type;
                $body
            })*
            _ => unreachable!(),
        }
    };
}
pub(crate) use typed;

/// Converts with `as`.
pub trait Sample: Element {
    fn from_f64(value: f64) -> Self;
    /// The values at which operations on this type go wrong.
    fn edges() -> Vec<Self>;
}

impl Sample for bool {
    fn from_f64(value: f64) -> bool {
        value > 0.0
    }

    fn edges() -> Vec<bool> {
        vec![false, true]
    }
}

macro_rules! samples {
    ($($integer:ty),*; $($float:ty),*) => {
        $(impl Sample for $integer {
            fn from_f64(value: f64) -> Self {
                value as i64 as Self
            }

            fn edges() -> Vec<Self> {
                let small = [0i64, 1, 2, 3, 7, 8, 31, 32, 63, 64, 200, -1, -2, -7, (1 << 24) + 1, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1];
                let large = [Self::MIN, Self::MIN + 1, Self::MAX, Self::MAX - 1, Self::MAX / 2, Self::MAX / 2 + 1, Self::MAX / 2 + 2];
                small.iter().map(|&value| value as Self).chain(large).collect()
            }
        })*
        $(impl Sample for $float {
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            fn edges() -> Vec<Self> {
                let sizes = [0.0, 0.5, 1.0, 1.5, 2.5, 3.0, 255.5, (1u64 << 31) as Self, (1u64 << 32) as Self, (1u64 << 63) as Self, 1.5e19, 1e30];
                let extremes = [Self::MIN_POSITIVE, Self::MIN_POSITIVE / 8.0, Self::MAX, Self::INFINITY];
                sizes.iter().chain(&extremes).flat_map(|&size| [size, -size]).chain([Self::NAN]).collect()
            }
        })*
    };
}
samples!(u8, i32, u32, i64, u64; f32, f64);

pub fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Tensor {
    Tensor::new(values.to_vec(), shape).unwrap()
}

pub fn vector<T: Element>(values: &[T]) -> Tensor {
    tensor(values, &[values.len()])
}

pub fn filled(dtype: DType, shape: &[usize], mut value: impl FnMut() -> f64) -> Tensor {
    typed!(dtype, T => Tensor::new((0..shape.iter().product()).map(|_| T::from_f64(value())).collect(), shape).unwrap())
}

/// Small whole numbers, on which float arithmetic is exact in any order.
pub fn small(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    filled(dtype, shape, || rng.i32(-3..=4).into())
}

pub fn elements(view: &View<'_>) -> Vec<Scalar> {
    typed!(view.dtype(), T => view.to_vec::<T>().unwrap().into_iter().map(Scalar::from).collect())
}

/// A tensor's elements, laid out with other strides in a larger buffer.
#[derive(Clone)]
pub struct Laid {
    buffer: Tensor,
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
}

impl Laid {
    /// Permutes, reverses and spreads the axes at random. The gaps hold a value that no test uses.
    pub fn scrambled(rng: &mut Rng, tensor: &Tensor) -> Laid {
        let shape = tensor.shape().to_vec();
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let (mut strides, mut span, mut offset) = (vec![0; shape.len()], 1, 8);
        for axis in order {
            let stride = span * if rng.u8(..4) == 0 { 2 } else { 1 };
            let reversed = rng.u8(..5) == 0;
            strides[axis] = if reversed { -(stride as isize) } else { stride as isize };
            offset += if reversed { stride * shape[axis].saturating_sub(1) } else { 0 };
            span = stride * shape[axis].max(1) + rng.usize(..3);
        }
        let mut laid =
            Laid { buffer: filled(tensor.dtype(), &[span + 16], || 77.0), shape, strides, offset };
        let positions = laid.positions();
        typed!(tensor.dtype(), T => {
            let buffer = laid.buffer.as_mut_slice::<T>().unwrap();
            positions.into_iter().zip(tensor.to_vec::<T>().unwrap()).for_each(|(at, value)| buffer[at] = value);
        });
        laid
    }

    fn positions(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(
            vec![self.offset],
            |starts, (&extent, &stride)| {
                starts
                    .iter()
                    .flat_map(|start| {
                        (0..extent).map(move |at| start.wrapping_add_signed(at as isize * stride))
                    })
                    .collect()
            },
        )
    }

    pub fn view(&self) -> View<'_> {
        typed!(self.buffer.dtype(), T => View::strided(self.buffer.as_slice::<T>().unwrap(), &self.shape, &self.strides, self.offset).unwrap())
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let Laid { buffer, shape, strides, offset } = self;
        typed!(buffer.dtype(), T => ViewMut::strided(buffer.as_mut_slice::<T>().unwrap(), shape, strides, *offset).unwrap())
    }

    /// The elements of the buffer that are not the tensor's.
    pub fn gaps(&self) -> Vec<Scalar> {
        let mut all: Vec<_> = elements(&self.buffer.view()).into_iter().map(Some).collect();
        self.positions().into_iter().for_each(|at| all[at] = None);
        all.into_iter().flatten().collect()
    }
}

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

#[derive(Clone, Copy)]
pub enum Match {
    /// To the bit, except that all NaNs are alike.
    Exact,
    /// As numbers, so that the sign of a zero does not count.
    Equal,
    /// Floats within this error, relative to the value or to 1.
    Within(f64),
}

#[track_caller]
pub fn assert_matches(
    actual: &View<'_>,
    expected: &View<'_>,
    how: Match,
    context: &dyn Fn() -> String,
) {
    assert_eq!(
        (actual.dtype(), actual.shape()),
        (expected.dtype(), expected.shape()),
        "{}",
        context()
    );
    for (at, (got, wanted)) in elements(actual).into_iter().zip(elements(expected)).enumerate() {
        let (x, y) = (got.to_f64(), wanted.to_f64());
        let close = match how {
            Match::Exact => false,
            Match::Equal => x == y,
            Match::Within(error) => {
                x == y || (x - y).abs() <= error * y.abs().max(1.0) && y.is_finite()
            }
        };
        let same = got == wanted || got.dtype().is_float() && (close || x.is_nan() && y.is_nan());
        assert!(same, "element {at} is {got}, not {wanted}\n{}", context());
    }
}

/// A sparse tensor's arrays must pass the validation that a user's get.
#[track_caller]
pub fn assert_valid(view: &View<'_>, context: &dyn Fn() -> String) {
    if view.is_sparse() {
        let arrays = view.indices().iter().cloned();
        let again = typed!(view.dtype(), T => View::sparse(view.shape(), &view.format(), arrays, view.data::<T>().unwrap()).map(drop));
        again.unwrap_or_else(|error| panic!("{error}\n{}", context()));
    }
}

/// The seeds that `REDPOLL_SEEDS` names, or the first `count`.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("REDPOLL_SEEDS") else { return 0..count };
    let (start, end) = seeds.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

/// One kernel, compiled in every configuration.
pub struct Suite {
    text: String,
    kernels: Vec<(&'static str, Kernel)>,
    how: Match,
}

impl Suite {
    #[track_caller]
    pub fn new(jit: &Jit, text: &str, how: Match) -> Suite {
        Suite::with(jit, text, how, |options| options)
    }

    #[track_caller]
    pub fn with(jit: &Jit, text: &str, how: Match, adjust: impl Fn(Options) -> Options) -> Suite {
        let kernels = configurations()
            .map(|(name, options)| (name, jit.kernel_with(text, &adjust(options)).unwrap()));
        Suite { text: text.into(), kernels: kernels.into(), how }
    }

    /// The same derivative of the kernel in every configuration.
    pub fn derived(&self, derive: impl Fn(&Kernel) -> Result<Kernel>) -> Suite {
        let kernels: Vec<_> =
            self.kernels.iter().map(|(name, kernel)| (*name, derive(kernel).unwrap())).collect();
        Suite {
            text: format!("{:?}\n{}", kernels[0].1.outputs().collect::<Vec<_>>(), self.text),
            kernels,
            how: self.how,
        }
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernels[0].1
    }

    /// Checks each configuration against the interpreter, twice, and returns its first result.
    #[track_caller]
    pub fn check(&self, inputs: &[View<'_>]) -> Result<Tensor> {
        let arguments: Vec<&dyn Input> = inputs.iter().map(|input| input as _).collect();
        let mut expected = vec![Tensor::default(); self.kernel().outputs().len()];
        let verdict = self.kernel().interpret(&arguments[..], &mut expected[..]);
        for (name, kernel) in &self.kernels {
            let context = || format!("{name}: {}\ninputs: {}", self.text, described(inputs));
            let mut actual = vec![Tensor::default(); expected.len()];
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
        for (name, kernel) in &self.kernels {
            let context = || {
                format!(
                    "{name}: {}\nfrom: {}\ninputs: {}",
                    self.text,
                    described(&[start.view()]),
                    described(inputs)
                )
            };
            for _ in 0..2 {
                let mut actual = start.clone();
                kernel
                    .run(&arguments[..], InOut(&mut actual))
                    .unwrap_or_else(|error| panic!("{error}\n{}", context()));
                assert_valid(&actual.view(), &context);
                assert_matches(&actual.view(), &expected.view(), self.how, &context);
            }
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
        for (name, kernel) in &self.kernels {
            let context = || {
                format!(
                    "{name}, into strides {:?} from {start:?}: {}\ninputs: {inputs:#?}",
                    blank.strides, self.text
                )
            };
            let mut buffer = blank.clone();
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
