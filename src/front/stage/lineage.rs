//! Follows a tensor through updates, branches and loops: to the pattern whose entries it keeps, and to its earlier versions.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Expr, Program, Step, TensorId};
use crate::tensor::Format;

#[derive(Default)]
pub(super) struct Lineage {
    patterns: FxHashMap<TensorId, TensorId>,
    /// The tensors whose entries have been asked for.
    asked: FxHashSet<TensorId>,
    earlier: FxHashMap<TensorId, Vec<TensorId>>,
    /// The tensors that only a function has named.
    local: FxHashSet<TensorId>,
}

impl Lineage {
    /// The sparse input of which a tensor is an updated copy, or to whose pattern it keeps.
    pub fn pattern(&self, program: &Program, tensor: TensorId) -> Option<TensorId> {
        let is_exact = program.tensors[tensor].ty.storage.as_ref().is_some_and(|own| !own.pads());
        if is_exact { Some(tensor) } else { self.patterns.get(&tensor).copied() }
    }

    fn pattern_of(&self, program: &Program, value: Expr) -> Option<TensorId> {
        self.pattern(program, program.as_whole(value)?)
    }

    /// Like [`Self::pattern`], for a caller that relies on the answer.
    pub fn ask(&mut self, program: &Program, tensor: TensorId) -> Option<TensorId> {
        let pattern = self.pattern(program, tensor)?;
        self.asked.insert(pattern);
        Some(pattern)
    }

    pub fn is_asked(&self, pattern: TensorId) -> bool {
        self.asked.contains(&pattern)
    }

    /// Gives `tensor` the pattern of `source`, or takes its own away.
    pub fn inherit(&mut self, program: &Program, tensor: TensorId, source: Option<TensorId>) {
        match source.and_then(|source| self.pattern(program, source)) {
            Some(pattern) => _ = self.patterns.insert(tensor, pattern),
            None => _ = self.patterns.remove(&tensor),
        }
    }

    pub fn note_name(&mut self, tensor: TensorId, is_local: bool) {
        if is_local {
            self.local.insert(tensor)
        } else {
            self.local.remove(&tensor)
        };
    }

    pub fn note_step(&mut self, program: &Program, step: &Step) {
        let (results, sides) = match step {
            Step::Define(statement)
                if statement.fold().is_none() && !statement.target.is_empty() =>
            {
                if let Some(base) = statement.base_tensors().next() {
                    self.earlier.insert(statement.tensor, vec![base]);
                    if !self.patterns.contains_key(&statement.tensor) {
                        self.inherit(program, statement.tensor, Some(base));
                    }
                }
                return;
            }
            Step::Branch(branch) => {
                (&branch.results, branch.arms.each_ref().map(|arm| &arm.results))
            }
            Step::Loop(each) => (&each.carried, [&each.initial, &each.body.results]),
            _ => return,
        };
        for (at, &result) in
            results.iter().enumerate().filter(|pair| program.tensors[*pair.1].ty.rank() > 0)
        {
            let [first, second] = sides.map(|side| self.pattern_of(program, side[at]));
            self.inherit(program, result, first.filter(|_| first == second));
            self.earlier.insert(
                result,
                sides.iter().filter_map(|side| program.as_whole(side[at])).collect(),
            );
            self.local.insert(result);
        }
    }

    /// Gives a format to a tensor that a function has made, and to its earlier versions there.
    pub fn give_format(&mut self, program: &mut Program, tensor: TensorId, format: &Format) {
        let mut pending = vec![tensor];
        while let Some(version) = pending.pop() {
            if self.local.remove(&version) {
                let earlier = self.earlier.get(&version).map_or(&[][..], Vec::as_slice);
                // What a loop or a branch gives takes its format from what comes in.
                if earlier.len() < 2 && !program.tensors[version].format.has_levels() {
                    program.tensors[version].format = format.clone();
                }
                pending.extend(earlier);
            }
        }
    }
}
