//! The rows of whole programs, whose peers are in Python, and those of spellings.

use redpoll::{Input, Tensor};

use crate::contest::{Contest, Series};
use crate::programs::{self, Program};

fn list(tensors: &[Tensor]) -> Vec<&dyn Input> {
    tensors.iter().map(|tensor| tensor as _).collect()
}

fn hold(series: &mut Series<'_>, program: Program) {
    if !series.wants(&program.name) {
        return;
    }
    let tensors = program.inputs();
    let careful = program.careful.map(|careful| (careful.inputs(), careful.source));
    let (inputs, careful) =
        (list(&tensors), careful.as_ref().map(|(tensors, source)| (list(tensors), source)));
    let contest = Contest::new(&program.name, program.source, &inputs);
    series.judge(match &careful {
        Some((inputs, source)) => contest.careful(source, inputs),
        None => contest,
    });
}

pub fn whole(series: &mut Series<'_>) {
    programs::whole(series.scale).into_iter().for_each(|program| hold(series, program));
}

pub fn sparse(series: &mut Series<'_>) {
    programs::sparse(series.scale).into_iter().for_each(|program| hold(series, program));
}

pub fn spellings(series: &mut Series<'_>) {
    programs::spellings(series.scale).into_iter().for_each(|program| hold(series, program));
}
