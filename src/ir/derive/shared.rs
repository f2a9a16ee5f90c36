//! Each read of a statement gets a statement of its own in the reverse. What several of those have in common,
//! such as a residual, is computed once for them all. Otherwise the work would be quadratic in the reads.

use rustc_hash::FxHashMap;

use super::Deriver;
use super::chain::Term;
use crate::ir::{Args, Expr, Op, Statement};
use crate::target::tuning::STASHED_COST;

/// Which terms need a node.
#[derive(Clone, Copy, PartialEq)]
enum Users {
    One(usize),
    Several,
}

impl Deriver<'_> {
    /// `adapt` is applied to whatever is evaluated.
    pub(super) fn stash_shared(
        &mut self,
        statement: &Statement,
        reads: &mut [(Expr, Term)],
        adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr,
    ) {
        if reads.len() < 2 || self.patterns.has_any() || !self.ir().is_box(statement) {
            return;
        }
        let program = self.ir();
        let roots = || {
            reads
                .iter()
                .enumerate()
                .filter(|(_, read)| read.1.guard.is_empty())
                .map(|(at, read)| (at, read.1.value))
        };
        let (certain, mut users) =
            (program.unconditional(roots().map(|root| root.1)), FxHashMap::default());
        let note = |users: &mut FxHashMap<Expr, Users>, expr, new| {
            users
                .entry(expr)
                .and_modify(|old| *old = if *old == new { new } else { Users::Several })
                .or_insert(new);
        };
        roots().for_each(|(at, root)| note(&mut users, root, Users::One(at)));
        // The shared nodes that some single term takes up.
        let mut frontier = Vec::from_iter(roots().map(|root| root.1));
        for &expr in certain.iter().rev() {
            let (user, args) = (users[&expr], program.graph[expr].strict_args());
            args.iter().for_each(|&arg| note(&mut users, arg, user));
            frontier.extend(args.iter().filter(|_| user != Users::Several));
        }
        frontier.retain(|expr| users[expr] == Users::Several);
        frontier.sort_unstable();
        // A part takes no more memory than an operand or the result does.
        let mut spans = Vec::from_iter(
            program
                .accesses([statement.body])
                .iter()
                .map(|access| program.graph[access.0].indices.len()),
        );
        spans.extend(program.output_indices(statement).map(|outputs| outputs.len()));
        if frontier.is_empty() || !spans.contains(&statement.ranges.len()) {
            return;
        }

        // Each node as it is now, and the cost of that as a tree.
        let mut new: FxHashMap<Expr, (Expr, u32)> = FxHashMap::default();
        for expr in program.post_order(reads.iter().map(|read| read.1.value)) {
            let node = self.ir().graph[expr].clone();
            let args: Args = node.args.iter().map(|arg| new[arg].0).collect();
            let own = if let Op::Call(function) = node.op { self.cost_of(function) } else { 0 };
            let mut cost = node.args.iter().fold(own, |cost, arg| cost.saturating_add(new[arg].1));
            let mut value =
                if args == node.args { expr } else { self.edit().with_args(expr, &args) };
            if cost >= STASHED_COST
                && node.indices.len() == statement.ranges.len()
                && frontier.binary_search(&expr).is_ok()
            {
                let adapted = adapt(self, value);
                (value, cost) = (self.stash("shared".into(), statement, adapted), 0);
            }
            new.insert(expr, (value, cost));
        }
        reads.iter_mut().for_each(|read| read.1.value = new[&read.1.value].0);
    }
}
