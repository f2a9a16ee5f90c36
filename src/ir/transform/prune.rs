//! Drops the steps, and the results of branches and loops, that no output or requirement needs.
//!
//! What may never end is kept: a program must not finish only because it was optimised.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Freedom, each_body};
use crate::error::Result;
use crate::ir::{Block, Callee, Expr, Operand, Program, Step, TensorId};

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    each_body(program, |program, body| {
        prune_block(program, body, &program.outputs);
        Ok(())
    })
}

/// Keeps what the block's results and the tensors that are `kept` need.
pub(crate) fn prune_block(program: &Program, body: &mut Block, kept: &[TensorId]) {
    let mut graph =
        Needs { program, edges: FxHashMap::default(), pending: Vec::new(), repeating: None };
    graph.block(body, None);
    graph.pending.extend(kept.iter().copied().map(Node::Tensor));
    graph.pending.extend(graph.nodes(&body.results));
    let mut needed = FxHashSet::default();
    while let Some(node) = graph.pending.pop() {
        if needed.insert(node) {
            graph.pending.extend(graph.edges.remove(&node).unwrap_or_default());
        }
    }
    sweep(body, &needed, &mut 0);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Tensor(TensorId),
    /// By the number of nodes that come before it.
    Step(usize),
}

struct Needs<'a> {
    program: &'a Program,
    /// What each node needs.
    edges: FxHashMap<Node, Vec<Node>>,
    /// The nodes that are needed whatever else is.
    pending: Vec<Node>,
    /// The loop around that only repeats other steps. Nothing in it is needed unless it is.
    repeating: Option<Node>,
}

impl Needs<'_> {
    fn nodes(&self, roots: &[Expr]) -> Vec<Node> {
        self.program
            .operands(roots.iter().copied())
            .into_iter()
            .map(Operand::tensor)
            .map(Node::Tensor)
            .collect()
    }

    fn block(&mut self, block: &Block, parent: Option<Node>) {
        block.steps.iter().for_each(|step| self.step(step, parent));
    }

    fn step(&mut self, step: &Step, parent: Option<Node>) {
        let (program, node) = (self.program, Node::Step(self.edges.len()));
        let (mut needs, stays) = match step {
            Step::Branch(branch) => (self.nodes(&[branch.test]), false),
            Step::Loop(header) => {
                let flag = header
                    .carried
                    .first()
                    .filter(|_| header.is_conditional)
                    .copied()
                    .map(Node::Tensor);
                (self.nodes(&header.range).into_iter().chain(flag).collect(), header.is_conditional)
            }
            _ => {
                let operands = program.free(std::slice::from_ref(step), &[]);
                let stays = matches!(step, Step::Call(call) if matches!(call.callee, Callee::Routine(_) | Callee::Yield | Callee::Exchange(_)));
                (operands.into_iter().map(Operand::tensor).map(Node::Tensor).collect(), stays)
            }
        };
        needs.extend(parent);
        self.edges.insert(node, needs);
        match (step, parent) {
            (Step::Require(_), Some(parent)) => self.edges.entry(parent).or_default().push(node),
            (Step::Require(_), None) => self.pending.push(node),
            _ => match self.repeating {
                Some(outer) => self.edges.entry(outer).or_default(),
                None => &mut self.pending,
            }
            .extend(stays.then_some(node)),
        }
        for (at, tensor) in step.defined().into_iter().enumerate() {
            let mut roots = program.tensors[tensor].shape.to_vec();
            roots.extend(step.blocks().iter().filter_map(|block| block.results.get(at)));
            if let Step::Loop(header) = step {
                roots.extend(header.initial.get(at));
            }
            let needs = self.nodes(&roots).into_iter().chain([node]).collect();
            self.edges.insert(Node::Tensor(tensor), needs);
        }
        let (outer, repeats) = (
            self.repeating,
            matches!(step, Step::Loop(each) if program.tensors[each.counter].repeats_others),
        );
        self.repeating = outer.or(repeats.then_some(node));
        step.blocks().iter().for_each(|block| self.block(block, Some(node)));
        self.repeating = outer;
    }
}

/// `count` follows the numbers that [`Needs::step`] gave.
fn sweep(block: &mut Block, needed: &FxHashSet<Node>, count: &mut usize) {
    block.steps.retain_mut(|step| {
        let (node, defined) = (Node::Step(*count), step.defined());
        *count += 1 + defined.len();
        let is_needed = |tensor: &TensorId| needed.contains(&Node::Tensor(*tensor));
        let keep = |values: &mut Vec<Expr>| {
            let mut kept = defined.iter().map(is_needed);
            values.retain(|_| kept.next() == Some(true));
        };
        for inner in step.blocks_mut() {
            keep(&mut inner.results);
            sweep(inner, needed, count);
        }
        match step {
            Step::Branch(branch) => branch.results.retain(is_needed),
            Step::Loop(header) => {
                keep(&mut header.initial);
                header.carried.retain(is_needed);
            }
            _ => {}
        }
        needed.contains(&node)
    });
}
