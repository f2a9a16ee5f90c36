//! What each piece needs from those that ran before it.

use std::collections::BTreeSet;

use super::cut::{Edge, Exit, Graph, Moves, Piece};
use crate::ir::{Operand, Program, Step};

pub(super) type Live = BTreeSet<Operand>;

/// What a piece's steps read, and what the shapes and fills of those are made of.
pub(super) fn read_by(program: &Program, steps: &[Step]) -> Vec<Operand> {
    let mut read = program.with_shapes(program.free(steps, &[]));
    let fills = read.iter().filter_map(|operand| program.tensors[operand.value()?].fill);
    read.extend(program.operands(fills.collect::<Vec<_>>()));
    read
}

/// What must have a value before `moves`, if all that is `wanted` must have one after them.
fn before(program: &Program, moves: &Moves, wanted: impl Iterator<Item = Operand>, all: &mut Live) {
    for operand in wanted {
        match moves.iter().find(|transfer| transfer.0 == operand) {
            Some(transfer) => all.extend(program.operands([transfer.1])),
            None => _ = all.insert(operand),
        }
    }
}

/// An extent is read from its tensor, for as long as that is there.
fn without_extents(live: &Live) -> impl Iterator<Item = Operand> + '_ {
    live.iter().copied().filter(|operand| {
        operand.value().is_some() || !live.contains(&Operand::Value(operand.tensor()))
    })
}

/// What must have a value at the end of a piece.
pub(super) fn live_after(program: &Program, graph: &Graph, live: &[Live], piece: &Piece) -> Live {
    let mut all = Live::from_iter(graph.locals.iter().copied().map(Operand::Value));
    let wanted = |to: usize| {
        without_extents(&live[to])
            .filter(move |operand| !graph.pieces[to].received.contains(&operand.tensor()))
    };
    for Edge { to, moves } in piece.exit.edges() {
        before(program, moves, wanted(*to), &mut all);
    }
    match &piece.exit {
        Exit::Branch(test, _) => all.extend(program.operands([*test])),
        Exit::Yield(Edge { moves, .. }) | Exit::Return(moves) => {
            all.extend(program.operands(moves.iter().map(|transfer| transfer.1)))
        }
        Exit::Call(_, landing, _) => all.extend(wanted(*landing)),
        Exit::Jump(_) | Exit::Ended => {}
    }
    all
}

/// What has a place at the start of each piece.
pub(super) fn live(program: &Program, graph: &Graph) -> Vec<Live> {
    let defined: Vec<BTreeSet<_>> = graph
        .pieces
        .iter()
        .map(|piece| piece.steps.iter().flat_map(Step::defined).collect())
        .collect();
    let live_at = |(at, piece): (usize, &Piece)| {
        let mut live = Live::from_iter(read_by(program, &piece.steps));
        live.retain(|operand| !defined[at].contains(&operand.tensor()));
        if let Exit::Ended = piece.exit {
            live.extend(graph.results.iter().copied().map(Operand::Value));
        }
        live
    };
    let mut live: Vec<Live> = graph.pieces.iter().enumerate().map(live_at).collect();
    // A routine gives all its results, to whichever caller.
    for piece in &graph.pieces {
        if let Exit::Call(_, landing, _) = piece.exit {
            live[landing]
                .extend(graph.pieces[landing].received.iter().copied().map(Operand::Value));
        }
    }
    let mut is_growing = true;
    while std::mem::take(&mut is_growing) {
        for (at, piece) in graph.pieces.iter().enumerate().rev() {
            for operand in live_after(program, graph, &live, piece) {
                is_growing |= !defined[at].contains(&operand.tensor()) && live[at].insert(operand);
            }
        }
    }
    for (live, piece) in live.iter_mut().zip(&graph.pieces) {
        let received: Vec<_> = live
            .iter()
            .map(|operand| operand.tensor())
            .filter(|tensor| piece.received.contains(tensor))
            .collect();
        live.extend(received.into_iter().map(Operand::Value));
        *live = without_extents(live).collect();
    }
    live
}
