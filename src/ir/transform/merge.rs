//! Finds the statements of a block that do the same to the same operands, whatever their names
//! and indices, and makes each later one a copy of the first. Fusion then removes the copy.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Freedom;
use crate::error::Result;
use crate::ir::{Args, Base, Expr, FunctionId, Op, Program, Statement, Step, TensorId};
use crate::target::tuning::REPEATABLE_COST;
use crate::tensor::{DType, Format};

/// All that decides a statement's value.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Each operation after its operands, which it has by position. An index is a parameter.
    nodes: Vec<(Op, SmallVec<[u32; 4]>)>,
    roots: SmallVec<[u32; 4]>,
    /// The fill, the shape and the ranges.
    frame: Args,
    reducer: Option<FunctionId>,
}

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    super::each_block(program, |program, block, _| {
        if block.steps.len() < 2 {
            return Ok(());
        }
        let (mut firsts, mut originals) = (FxHashMap::default(), FxHashMap::default());
        for step in &mut block.steps {
            let Step::Define(statement) = step else { continue };
            let Some(key) = key(program, statement, &originals) else { continue };
            let first = match firsts.entry(key) {
                Entry::Occupied(first) => *first.get(),
                Entry::Vacant(room) => {
                    room.insert(statement.tensor);
                    continue;
                }
            };
            originals.insert(statement.tensor, first);
            // A second reader may force the first into memory, which a cheap map is not worth.
            if statement.reducer.is_some()
                || statement.target.is_empty()
                || program.cost(statement.body) > REPEATABLE_COST
            {
                let copy = program.copy(first, program.dtype(statement.body));
                *statement =
                    Statement { tensor: statement.tensor, place: statement.place.clone(), ..copy };
            }
        }
        Ok(())
    })
}

/// Updates have none, because they are cheap only in place.
fn key(
    program: &Program,
    statement: &Statement,
    originals: &FxHashMap<TensorId, TensorId>,
) -> Option<Key> {
    let (data, Base::Fill(fill)) = (&program.tensors[statement.tensor], statement.base) else {
        return None;
    };
    if data.tag.is_some()
        || statement.fold().is_some()
        || data.format != Format::default()
        || program.as_const(statement.body).is_some()
    {
        return None;
    }
    let original = |tensor| originals.get(&tensor).copied().unwrap_or(tensor);
    let (mut nodes, mut positions) = (Vec::new(), FxHashMap::<Expr, u32>::default());
    for expr in program.post_order(statement.roots()) {
        let node = &program.graph[expr];
        let op = match node.op {
            Op::Index(index) => Op::Param(
                statement.ranges.iter().position(|range| range.index == index)?,
                DType::I64,
            ),
            Op::Read(tensor) => Op::Read(original(tensor)),
            Op::Padded(tensor) => Op::Padded(original(tensor)),
            op => op,
        };
        positions.insert(expr, nodes.len() as u32);
        nodes.push((op, node.args.iter().map(|arg| positions[arg]).collect()));
    }
    let bounds = statement.ranges.iter().flat_map(|range| [range.start, range.end]);
    let frame = [fill].into_iter().chain(data.shape.iter().copied()).chain(bounds).collect();
    Some(Key {
        nodes,
        roots: statement.roots().map(|root| positions[&root]).collect(),
        frame,
        reducer: statement.operator(),
    })
}
