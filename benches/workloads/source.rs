//! What a row asks Redpoll to compute: a text, or a graph of lazy arrays.

use redpoll::array::Array;
use redpoll::{Jit, Kernel, Options, Tensor};

/// Gives the placeholders and the results.
pub type Graph = fn() -> [Vec<Array<f32>>; 2];

#[derive(Clone)]
pub enum Source {
    /// The options name its inputs and outputs.
    Text(String, Box<Options>),
    Graph(Graph),
}

impl Source {
    /// With an empty cache, and a tensor for each result.
    pub fn prepare(&self, tune: impl Fn(Options) -> Options) -> (Kernel, Vec<Tensor>) {
        self.prepare_in(&Jit::new().unwrap(), tune)
    }

    pub fn prepare_in(
        &self,
        jit: &Jit,
        tune: impl Fn(Options) -> Options,
    ) -> (Kernel, Vec<Tensor>) {
        let kernel = match self {
            Source::Text(text, options) => jit.kernel_with(text, &tune(Options::clone(options))),
            Source::Graph(graph) => {
                let [placeholders, results] = graph();
                jit.compile_with(&placeholders[..], &results[..], &tune(Options::new()))
            }
        };
        let kernel = kernel.unwrap();
        let results = vec![Tensor::default(); kernel.outputs().len()];
        (kernel, results)
    }
}
