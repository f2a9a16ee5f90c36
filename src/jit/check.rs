//! Checks a kernel's derivatives against finite differences.

use super::{Kernel, OutputType};
use crate::error::{Result, error};
use crate::tensor::{Conversions, DType, Input, Inputs, Literal, Scalar, Tensor, View, for_dtype};

/// The steps that are tried, relative to the largest element, for `f64` and for `f32`.
const STEPS: [[f64; 3]; 2] = [[1e-5, 1e-7, 1e-3], [1e-2, 1e-3, 1e-1]];

/// How far derivatives may differ, relative to the largest, for `f64` and for `f32`.
const TOLERANCES: [f64; 2] = [1e-5, 1e-2];

type Number = num_complex::Complex<f64>;

/// The stored elements of a tensor, or all of a dense one.
fn numbers(view: &View<'_>) -> Vec<f64> {
    view.entries().map(|entry| entry.value().to_complex().norm()).collect()
}

/// A tensor like `view`, in which stored element number `at` is `change(at, old)`. A real one takes the real part.
fn changed(
    view: &View<'_>,
    fill: Option<f64>,
    mut change: impl FnMut(usize, Number) -> Number,
) -> Result<Tensor> {
    let format =
        fill.filter(|_| view.is_sparse()).map_or(view.format(), |fill| view.format().fill(fill));
    let entries = view.entries().enumerate().map(|(at, entry)| {
        (entry.coordinates().to_vec(), Literal::Complex(change(at, entry.value().to_complex())))
    });
    let dtype = if view.dtype().is_inexact() { view.dtype() } else { DType::F64 };
    for_dtype!(dtype, T => Tensor::from_entries(view.shape(), &format, entries.map(|(at, value)| (at, T::nearest(value)))))
}

/// A number whose parts are between 0.5 and 1 in magnitude, which is always the same for a position.
fn scattered(at: usize) -> Number {
    let [re, im] = [0.618_033_988_749_895, 0.754_877_666_246_693].map(|step| {
        let unit = ((at + 1) as f64 * step).fract() - 0.5;
        unit + 0.5f64.copysign(unit)
    });
    Number::new(re, im)
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).filter(|value| value.is_finite()).fold(0.0, f64::max)
}

/// The terms of the inner product of two tensors of one shape.
fn products(a: &Tensor, b: &Tensor) -> Vec<f64> {
    let b = b.view();
    a.view()
        .entries()
        .map(|entry| {
            let (a, b) = (
                entry.value().to_complex(),
                b.get(entry.coordinates()).map_or(Number::ZERO, Scalar::to_complex),
            );
            a.re * b.re + a.im * b.im
        })
        .collect()
}

impl Kernel {
    /// Checks both modes of derivative in each of the inputs that are `chosen`, at the point `inputs`,
    /// which must be away from any kink. This is how a rule is tested.
    ///
    /// The forward mode must agree with central differences along one direction, to five digits in
    /// `f64` and two in `f32`, and the reverse mode with the forward. The error says where they do not. A slope that is lost in the rounding of the value passes, so prefer `f64`.
    ///
    /// ```
    /// let jit = redpoll::Jit::new()?;
    /// jit.define_fn("cube", |x: f64| x * x * x)?;
    /// jit.define("derivative cube(x) = 2 * x * x")?;
    /// let error = jit.kernel("cube(x)")?.check_derivatives(["x"], 1.5).unwrap_err();
    /// assert_eq!(error.kind(), redpoll::ErrorKind::Derivative);
    ///
    /// jit.redefine("derivative cube(x) = 3 * x * x")?;
    /// jit.kernel("cube(x)")?.check_derivatives(["x"], 1.5)?;
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn check_derivatives(
        &self,
        chosen: impl IntoIterator<Item = impl AsRef<str>>,
        inputs: impl Inputs,
    ) -> Result<()> {
        let sources: Vec<_> = inputs.sources().collect();
        let inputs: Vec<&dyn Input> = sources.iter().map(|source| source as _).collect();
        let values = self.eval_all(&inputs[..])?;
        chosen.into_iter().try_for_each(|name| self.check_in(name.as_ref(), &inputs, &values))
    }

    fn check_in(&self, name: &str, inputs: &[&dyn Input], values: &[Tensor]) -> Result<()> {
        let (forward, reverse) = (self.jvp([name])?, self.vjp([name])?);
        let position =
            self.inputs().position(|input| input == name).expect("the derivative has found it");
        let (point, outputs) = (inputs[position].as_view(), self.output_types(inputs)?);
        let direction = changed(&point, Some(0.0), |at, _| scattered(at))?;
        let tangents =
            forward.eval_all(&[inputs, &[&direction]].concat()[..])?.split_off(values.len());
        let dtypes = || values.iter().map(Tensor::dtype).chain([point.dtype()]);
        if let Some(half) = dtypes().find(|dtype| dtype.is_half()) {
            return Err(error!(
                Derivative,
                "differences in {half} are too coarse to check a derivative"
            )
            .with_help("check it in f32 or f64"));
        }
        let is_narrow = dtypes().any(|dtype| dtype.real() == DType::F32);
        let (tolerance, epsilon) = (
            TOLERANCES[usize::from(is_narrow)],
            if is_narrow { f32::EPSILON.into() } else { f64::EPSILON },
        );

        // How far apart the first attempt found the two. Another step clears that only if its rounding could not hide it.
        let (mut verdict, mut gap) = (Ok(()), 0.0);
        for (attempt, step) in STEPS[usize::from(is_narrow)].into_iter().enumerate() {
            let step =
                step * Some(largest(numbers(&point))).filter(|&size| size > 0.0).unwrap_or(1.0);
            let [above, below] = [step, -step].map(|step| {
                let (moved, mut inputs) =
                    (changed(&point, None, |at, old| old + step * scattered(at))?, inputs.to_vec());
                inputs[position] = &moved;
                self.eval_all(&inputs[..])
            });
            let (above, below) = (above?, below?);
            let mismatch = outputs.iter().enumerate().find_map(|(at, OutputType { name: output, .. })| {
                let views = [&tangents[at], &above[at], &below[at]].map(Tensor::view);
                let (scale, noise) = (largest(numbers(&views[0])), 8.0 * epsilon * largest(numbers(&views[1])) / step);
                let hides = attempt > 0 && noise > f64::max(gap / 2.0, scale / 20.0);
                let allowed = tolerance * scale + if hides { gap / 2.0 } else { noise };
                views.iter().flat_map(View::entries).find_map(|entry| {
                    let at = entry.coordinates();
                    let [tangent, above, below] = views.each_ref().map(|view| view.get(at).map_or(Number::ZERO, Scalar::to_complex));
                    let slope = if above == below { Number::ZERO } else { (above - below) / (2.0 * step) };
                    let element = if at.is_empty() { String::new() } else { format!("{at:?}") };
                    ((tangent - slope).norm() > allowed || tangent.is_nan() || slope.is_nan()).then(|| {
                        gap = if attempt == 0 { (tangent - slope).norm() } else { gap };
                        let [tangent, slope] = [tangent, slope].map(|value| if value.im == 0.0 { value.re.to_string() } else { Literal::Complex(value).to_string() });
                        error!(Derivative, "along `{name}`, the derivative of `{output}{element}` is {tangent}, but differences give {slope}")
                    })
                })
            });
            match mismatch {
                None => verdict = Ok(()),
                Some(error) if attempt == 0 => verdict = Err(error),
                Some(_) => {}
            }
            if verdict.is_ok() {
                break;
            }
        }
        verdict?;

        let weights = tangents
            .iter()
            .map(|tangent| changed(&tangent.view(), Some(0.0), |at, _| scattered(at + 7)));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let all: Vec<_> = inputs
            .iter()
            .copied()
            .chain(weights.iter().map(|weight| weight as &dyn Input))
            .collect();
        let adjoint = reverse.eval_all(&all[..])?.pop().unwrap_or_default();
        let sides = [
            weights.iter().zip(&tangents).flat_map(|(a, b)| products(a, b)).collect(),
            products(&direction, &adjoint),
        ];
        let [forward, reverse] = sides.each_ref().map(|terms| terms.iter().sum::<f64>());
        if (forward - reverse).abs() <= tolerance * largest(sides.concat()) + 64.0 * epsilon {
            return Ok(());
        }
        Err(error!(
            Derivative,
            "along `{name}`, the forward mode gives {forward}, but the reverse mode {reverse}"
        )
        .with_help("a pullback must be linear in the adjoint that it takes"))
    }
}
