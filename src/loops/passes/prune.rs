//! Drops the operations, steps and carried values that no effect and no result needs.

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;

use super::Setting;
use crate::limits::with_stack;
use crate::loops::{Block, Carry, For, Function, Inst, Kind, Mark, Step, Value, Values};

pub(super) fn run(function: &mut Function, _: Setting<'_>) {
    prune(function);
}

pub(crate) fn prune(function: &mut Function) {
    let mut graph =
        Graph { sources: SecondaryMap::with_capacity(function.values.len()), steps: Vec::new() };
    graph.block(&function.body, None);
    let mut needed = graph.needed(function);
    sweep(&mut function.body, &mut needed);
}

/// What a parameter or a result needs. Steps go by their number in the order of [`Block::walk`].
#[derive(Clone, Copy, Default)]
struct Source {
    step: Option<u32>,
    values: [PackedOption<Value>; 2],
}

struct StepNode {
    parent: Option<u32>,
    has_effect: bool,
    /// What it needs whichever of its results are used.
    needs: Values,
}

struct Graph {
    sources: SecondaryMap<Value, Source>,
    steps: Vec<StepNode>,
}

struct Needed {
    values: SecondaryMap<Value, bool>,
    /// In order.
    steps: std::vec::IntoIter<bool>,
}

/// Whether each of a step's results can go without the others.
fn has_separate_results(step: &Step) -> bool {
    match &step.kind {
        Kind::For(For { mark: Mark::Vector(vector), .. }) => matches!(vector.carry, Carry::Nothing),
        kind => matches!(
            kind,
            Kind::If(_) | Kind::While(_) | Kind::For(_) | Kind::Nest(_) | Kind::Local(_)
        ),
    }
}

impl Graph {
    fn block(&mut self, block: &Block, parent: Option<u32>) {
        for step in block.steps() {
            let number = Some(self.steps.len() as u32);
            let node =
                StepNode { parent, has_effect: has_effect(step), needs: self.link(step, number) };
            self.steps.push(node);
            step.blocks.iter().for_each(|inner| with_stack(|| self.block(inner, number)));
        }
    }

    /// Notes where the results of a step come from. Returns what the step needs in any case.
    fn link(&mut self, step: &Step, number: Option<u32>) -> Values {
        let mut needs = step.controls();
        let mut link = |value: Value, sources: [Option<Value>; 2]| {
            self.sources[value] = Source { step: number, values: sources.map(Into::into) };
        };
        if !has_separate_results(step) {
            step.results.iter().for_each(|&result| link(result, [None; 2]));
            needs.extend(
                step.blocks.iter().flat_map(|block| &block.results).chain(&step.args).copied(),
            );
            return needs;
        }
        let given = |block: usize, at: usize| Some(step.blocks.get(block)?.results[at]);
        let (initial, params) = step.carried().unwrap_or_default();
        for (at, &result) in step.results.iter().enumerate() {
            match params.get(at) {
                Some(&param) => {
                    link(result, [Some(param), None]);
                    link(param, [Some(initial[at]), given(0, at)]);
                }
                None => link(result, [given(0, at), given(1, at)]),
            }
        }
        needs.extend_from_slice(&step.args[..step.args.len() - initial.len()]);
        needs
    }

    fn needed(&self, function: &Function) -> Needed {
        let mut values = SecondaryMap::with_capacity(function.values.len());
        let mut steps = vec![false; self.steps.len()];
        let mut pending = function.body.results.to_vec();
        let mut need_step = |mut next: Option<u32>, pending: &mut Vec<Value>| {
            while let Some(number) =
                next.map(|number| number as usize).filter(|&number| !steps[number])
            {
                steps[number] = true;
                pending.extend(&self.steps[number].needs);
                next = self.steps[number].parent;
            }
        };
        for (number, _) in (0..).zip(&self.steps).filter(|(_, node)| node.has_effect) {
            need_step(Some(number), &mut pending);
        }
        while let Some(value) = pending.pop() {
            if std::mem::replace(&mut values[value], true) {
                continue;
            }
            match function.computed(value) {
                Some((_, args)) => pending.extend(args),
                None => {
                    let source = self.sources[value];
                    pending.extend(source.values.iter().filter_map(|value| value.expand()));
                    need_step(source.step, &mut pending);
                }
            }
        }
        Needed { values, steps: steps.into_iter() }
    }
}

/// A loop that may never end has a [`Kind::Poll`] in it, so it stays.
fn has_effect(step: &Step) -> bool {
    match &step.kind {
        Kind::Native(native, _) => !native.total,
        _ => step.blocks.is_empty(),
    }
}

fn sweep(block: &mut Block, needed: &mut Needed) {
    block.insts.retain_mut(|inst| match inst {
        Inst::Let(value) => needed.values[*value],
        Inst::Step(step) => {
            let is_needed = needed.steps.next() == Some(true);
            step.blocks.iter_mut().for_each(|inner| with_stack(|| sweep(inner, needed)));
            if has_separate_results(step) {
                drop_results(step, &needed.values);
            }
            is_needed
        }
    });
}

fn drop_results(step: &mut Step, is_needed: &SecondaryMap<Value, bool>) {
    let deciding = step.carried().map_or(&step.results[..], |(_, params)| params);
    let kept: Vec<_> = deciding.iter().map(|&value| is_needed[value]).collect();
    // The values that go with the results are the last of each list.
    let retain = |values: &mut Values| {
        let mut kept = std::iter::repeat_n(&true, values.len() - kept.len()).chain(&kept);
        values.retain(|_| kept.next() == Some(&true));
    };
    if step.carried().is_some() {
        retain(&mut step.args);
        retain(&mut step.blocks[0].params);
    }
    step.blocks.iter_mut().for_each(|block| retain(&mut block.results));
    retain(&mut step.results);
}
