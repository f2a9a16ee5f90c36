//! What a row asks Redpoll to compute: a text, or a graph of lazy arrays.

use redpoll::array::Array;
use redpoll::{ArrayFunction, Input, Jit, Kernel, Options, Output, Tensor};

/// Gives the placeholders and the results.
pub type Graph = fn() -> [Vec<Array<f32>>; 2];

#[derive(Clone)]
pub enum Source {
    /// The options name its inputs and outputs.
    Text(String, Box<Options>),
    Graph(Graph),
}

pub enum Callable {
    Text(Kernel),
    Graph(ArrayFunction),
}

/// Calls a method that kernels and functions of arrays both have.
macro_rules! call {
    ($callable:expr, $method:ident, $inputs:expr, $results:expr) => {
        match ($callable, $results) {
            (Callable::Text(kernel), [result]) => kernel.$method($inputs, result),
            (Callable::Text(kernel), all) => kernel.$method($inputs, &mut list(all)[..]),
            (Callable::Graph(function), all) => function.$method($inputs, &mut list(all)[..]),
        }
        .unwrap()
    };
}

fn list(results: &mut [Tensor]) -> Vec<&mut dyn Output> {
    results.iter_mut().map(|result| result as _).collect()
}

impl Source {
    /// With an empty cache, and a tensor for each result.
    pub fn prepare(&self, tune: impl Fn(Options) -> Options) -> (Callable, Vec<Tensor>) {
        self.prepare_in(&Jit::new().unwrap(), tune)
    }

    pub fn prepare_in(
        &self,
        jit: &Jit,
        tune: impl Fn(Options) -> Options,
    ) -> (Callable, Vec<Tensor>) {
        let (callable, count) = match self {
            Source::Text(text, options) => {
                let kernel = jit.kernel_with(text, &tune(Options::clone(options))).unwrap();
                let count = kernel.outputs().count();
                (Callable::Text(kernel), count)
            }
            Source::Graph(graph) => {
                let [placeholders, results] = graph();
                let function =
                    jit.compile_with(&placeholders[..], &results[..], &tune(Options::new()));
                (Callable::Graph(function.unwrap()), results.len())
            }
        };
        (callable, vec![Tensor::default(); count])
    }
}

impl Callable {
    pub fn compile(&self, inputs: &[&dyn Input], results: &mut [Tensor]) {
        call!(self, compile, inputs, results)
    }

    #[inline]
    pub fn run(&self, inputs: &[&dyn Input], results: &mut [Tensor]) {
        call!(self, run, inputs, results)
    }
}
