//! Whole programs as they were first written, and first spellings beside their careful ones.

mod sparse;
mod spellings;
mod transformer;
mod whole;

use fastrand::Rng;
use redpoll::{Element, Options, Tensor};
pub use sparse::all as sparse;
pub use spellings::all as spellings;
pub use whole::all as whole;

use crate::source::Source;

type Inputs = dyn Fn(&mut Draw) -> Vec<Tensor>;

/// A row. Its inputs are made only if it is wanted.
pub struct Program {
    pub name: String,
    pub source: Source,
    pub inputs: Box<Inputs>,
    /// What it is held against, if it is a spelling. That may take other inputs.
    pub careful: Option<Box<Program>>,
}

impl Program {
    fn new<const N: usize>(
        name: &str,
        source: Source,
        inputs: impl Fn(&mut Draw) -> [Tensor; N] + 'static,
    ) -> Program {
        let inputs = Box::new(move |draw: &mut Draw| inputs(draw).into());
        Program { name: name.into(), source, inputs, careful: None }
    }

    pub fn inputs(&self) -> Vec<Tensor> {
        (self.inputs)(&mut Draw(Rng::with_seed(1)))
    }
}

/// `names` are the inputs, an arrow, and the outputs.
fn text(text: &str, names: &str) -> Source {
    let (inputs, outputs) = names.split_once("->").unwrap();
    let options = Options::new().inputs(inputs.split_whitespace());
    Source::Text(text.into(), Box::new(options.outputs(outputs.split_whitespace())))
}

fn scalar<T: Element>(value: T) -> Tensor {
    Tensor::new(vec![value], &[]).unwrap()
}

fn count(value: usize) -> Tensor {
    scalar(value as i64)
}

/// Makes random inputs.
pub struct Draw(Rng);

impl Draw {
    /// `element` also gets the position in row-major order.
    fn each<T: Element>(
        &mut self,
        shape: &[usize],
        mut element: impl FnMut(&mut Rng, usize) -> T,
    ) -> Tensor {
        let elements = (0..shape.iter().product()).map(|at| element(&mut self.0, at));
        Tensor::new(elements.collect(), shape).unwrap()
    }

    /// Uniform in [0, 1).
    fn f64(&mut self, shape: &[usize]) -> Tensor {
        self.between(shape, 0.0, 1.0)
    }

    fn f32(&mut self, shape: &[usize]) -> Tensor {
        self.each(shape, |rng, _| rng.f32())
    }

    fn between(&mut self, shape: &[usize], low: f64, high: f64) -> Tensor {
        self.each(shape, |rng, _| low + (high - low) * rng.f64())
    }

    /// The weights of a layer, scaled so that its results stay near 1.
    fn weights(&mut self, shape: &[usize]) -> Tensor {
        self.each(shape, |rng, _| (2.0 * rng.f32() - 1.0) / (shape[0] as f32).sqrt())
    }

    fn bytes(&mut self, shape: &[usize]) -> Tensor {
        self.each(shape, |rng, _| rng.u8(..))
    }

    fn dominant(&mut self, n: usize) -> Tensor {
        self.each(&[n, n], |rng, at| rng.f64() + if at / n == at % n { n as f64 } else { 0.0 })
    }
}
