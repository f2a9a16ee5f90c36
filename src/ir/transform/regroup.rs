//! Pushes a reduction into the one that feeds it, where the two then split into shallower nests:
//! `(A·B)·x` becomes `A·(B·x)`, and `sum(A·B)` becomes the column sums of `A` times the row sums of `B`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Freedom;
use super::factor::{Product, cost_of, split};
use crate::error::Result;
use crate::ir::{
    Base, Block, Expr, Extents, FunctionId, IndexSet, Op, Program, Range, Statement, Step, TensorId,
};
use crate::limits::MAX_RANK;

/// A reduction that one statement reads, with the index of each of its axes.
type Sources = FxHashMap<TensorId, (Statement, IndexSet)>;

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    super::each_block(program, |program, block, extents| {
        regroup(program, block, extents, freedom);
        Ok(())
    })
}

pub(super) fn regroup(
    program: &mut Program,
    block: &mut Block,
    extents: &Extents,
    freedom: Freedom,
) {
    let is_deep = |step: &Step| matches!(step, Step::Define(statement) if statement.reducer.is_some() && statement.ranges.len() > 2);
    if block.steps.len() < 2 || !block.steps.iter().any(is_deep) {
        return;
    }
    let extents = &extents.assuming(&block.steps);
    let mut readers = FxHashMap::<TensorId, usize>::default();
    let kept = program
        .tensors_in(block.results.iter().copied())
        .into_iter()
        .chain(program.outputs.iter().copied());
    for tensor in block.steps.iter().flat_map(|step| program.step_operands(step)).chain(kept) {
        *readers.entry(tensor).or_default() += 1;
    }

    let mut sources = Sources::default();
    for step in &block.steps {
        match step {
            Step::Define(statement)
                if readers.get(&statement.tensor) == Some(&1)
                    && program.tensors[statement.tensor].tag.is_none()
                    && program.is_box(statement)
                    && starts_afresh(program, statement) =>
            {
                sources.extend(
                    program
                        .plain_target(statement, extents)
                        .map(|axes| (statement.tensor, (statement.clone(), axes))),
                );
            }
            _ => {}
        }
    }
    let (mut pending, mut absorbed) = (std::mem::take(&mut block.steps), FxHashSet::default());
    while let Some(step) = pending.pop() {
        match &step {
            Step::Define(statement) if absorbed.contains(&statement.tensor) => {}
            Step::Define(statement)
                if let Some((source, parts)) =
                    absorb(program, statement, &sources, extents, freedom) =>
            {
                sources.remove(&source);
                absorbed.insert(source);
                pending.extend(parts.into_iter().map(Step::Define));
            }
            _ => block.steps.push(step),
        }
    }
    block.steps.reverse();
}

fn starts_afresh(program: &Program, statement: &Statement) -> bool {
    let identity =
        statement.operator().and_then(|reducer| program.functions[reducer].laws.identity);
    matches!(statement.base, Base::Fill(start) if identity.is_some() && program.as_const(start) == identity)
}

/// An expression without the calls around it that only return their operand.
fn unwrapped(program: &Program, mut expr: Expr) -> Expr {
    while let (Op::Call(function), &[operand]) =
        (program.graph[expr].op, &program.graph[expr].args[..])
        && matches!(program.graph[program.functions[function].body].op, Op::Param(..))
    {
        expr = operand;
    }
    expr
}

/// Whether `read` is one factor of `body`, and is in no other.
fn is_one_factor(program: &Program, root: Expr, read: Expr, product: FunctionId) -> bool {
    let mut body = root;
    while body != read {
        let node = &program.graph[body];
        let holders: Vec<_> =
            node.args.iter().filter(|&&arg| program.post_order([arg]).contains(&read)).collect();
        match (node.op, &holders[..]) {
            (Op::Call(function), &[&holder]) if function == product => body = holder,
            // The masks of a product.
            (Op::If, &[&holder]) if body == root && holder == node.args[1] => body = holder,
            _ => return false,
        }
    }
    true
}

/// The statements that stand for `statement` and for one of its sources, if they are cheaper.
fn absorb(
    program: &mut Program,
    statement: &Statement,
    sources: &Sources,
    extents: &Extents,
    freedom: Freedom,
) -> Option<(TensorId, Vec<Statement>)> {
    let (body, accesses) =
        (unwrapped(program, statement.body), program.accesses(statement.roots()));
    accesses.iter().find_map(|&(read, tensor)| {
        let (source, axes) =
            sources.get(&tensor).filter(|source| source.0.operator() == statement.operator())?;
        let (node, is_alone) = (
            program.graph[read].clone(),
            accesses.iter().filter(|access| access.1 == tensor).count() == 1,
        );
        let is_plain = |axis: usize| {
            program.as_index(node.args[axis]).is_some()
                && extents.is_proven(program, statement, read, axis)
        };
        let is_target = program.post_order(statement.target.iter().copied()).contains(&read);
        (node.op == Op::Read(tensor) && is_alone && !is_target && (0..axes.len()).all(is_plain))
            .then_some(())?;

        let (mut merged, mut values) =
            (statement.clone(), FxHashMap::from_iter(axes.iter().copied().zip(node.args)));
        for range in source.ranges.iter().filter(|range| !axes.contains(&range.index)) {
            let index = program.indices.push(program.indices[range.index].clone());
            merged.ranges.push(Range { index, ..*range });
            values.insert(range.index, program.index(index));
        }
        let inner = unwrapped(program, source.body);
        let inner = program.substitute(inner, |_, op| {
            if let Op::Index(index) = op { values.get(&index).copied() } else { None }
        });
        // The source's own masks join those of the product.
        let zero = program.functions[statement.operator()?].laws.identity?;
        let (zero, always) = (program.constant(zero), program.truth(true));
        let unmasked = |program: &Program, body: Expr| match (
            program.graph[body].op,
            &program.graph[body].args[..],
        ) {
            (Op::If, &[test, then, otherwise]) if otherwise == zero => (test, then),
            _ => (always, body),
        };
        let [(outer_test, outer), (inner_test, inner)] =
            [body, inner].map(|body| unmasked(program, body));
        let (test, term) = (
            program.both(outer_test, inner_test),
            program.substitute(outer, |expr, _| (expr == read).then_some(inner)),
        );
        merged.body = program.fold(Op::If, &[test, term, zero], &statement.place);
        let product = Product::of(program, &merged, extents, freedom)
            .filter(|_| merged.ranges.len() <= MAX_RANK)?;
        is_one_factor(program, body, read, product.operator).then_some(())?;
        let mut parts = split(program, &mut merged, extents, freedom);
        parts.push(merged);
        // What a sparse source gives may be sparse too, and then reading it costs no more than making it.
        let cost = |statement: &Statement| cost_of(program, statement, extents, freedom);
        let before = match cost(source) {
            (parts_cost, true) => parts_cost,
            (parts_cost, false) => parts_cost.max(cost(statement).0),
        };
        let is_cheaper =
            |part: &Statement| part.operator() != statement.operator() || cost(part).0 < before;
        parts.iter().all(is_cheaper).then_some((tensor, parts))
    })
}
