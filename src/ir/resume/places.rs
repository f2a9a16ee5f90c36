//! Gives each value that passes between pieces a word or a slot, and makes segments of the pieces.
//!
//! A value keeps one place for its whole life, and shares it with those that are never live with it. A
//! slot is emptied as soon as its tensor is dead, so a frame holds nothing else.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::cut::{Edge, Exit, Graph, Moves, Piece};
use super::liveness::{Live, live_after, read_by};
use super::{Leap, Machine, Move, Next, Ports, Segment, Word};
use crate::ir::{
    Argument, Base, Conversion, Expr, Operand, Program, Renamer, Step, TensorId, each_step,
};
use crate::task_frame::{EXPECTS, Expected, Form, Layout, Operation, Part, RETURNED};
use crate::tensor::Blueprint;
use crate::tensor::TensorType;

/// Numbers from `first` on for the operands that are `chosen`, which differ within each set. Each takes as many in a row as its `width`.
fn colours(
    sets: &[Live],
    first: usize,
    chosen: impl Fn(Operand) -> bool,
    width: impl Fn(Operand) -> usize,
) -> (FxHashMap<Operand, usize>, usize) {
    let mut members = BTreeMap::<Operand, Vec<usize>>::new();
    for (at, set) in sets.iter().enumerate() {
        set.iter()
            .filter(|&&operand| chosen(operand))
            .for_each(|&operand| members.entry(operand).or_default().push(at));
    }
    let (mut taken, mut colours, mut count) =
        (vec![BTreeSet::new(); sets.len()], FxHashMap::default(), first);
    for (operand, sets) in members {
        let span = |colour: usize| colour..colour + width(operand);
        let is_free =
            |&colour: &usize| sets.iter().all(|&at| taken[at].range(span(colour)).next().is_none());
        let colour = (first..=count).find(is_free).unwrap_or(count);
        sets.iter().for_each(|&at| taken[at].extend(span(colour)));
        colours.insert(operand, colour);
        count = count.max(span(colour).end);
    }
    (colours, count)
}

fn words_of(program: &Program, scalar: Operand) -> usize {
    scalar.value().map_or(1, |tensor| program.tensors[tensor].ty.dtype.words())
}

struct Places<'a> {
    program: &'a mut Program,
    graph: &'a Graph,
    live: &'a [Live],
    words: FxHashMap<Operand, Word>,
    slots: FxHashMap<Operand, usize>,
    operations: Vec<Operation>,
    forms: Vec<Form>,
}

pub(super) fn locate(program: &mut Program, graph: Graph, live: &[Live]) -> Machine {
    let has_axes = |operand: Operand| {
        operand.value().is_some_and(|tensor| program.tensors[tensor].ty.rank() > 0)
    };
    let after: Vec<_> =
        graph.pieces.iter().map(|piece| live_after(program, &graph, live, piece)).collect();
    // A segment writes its tensors while it still reads others, and its scalars only at its end.
    let mut held: Vec<Live> = live.iter().zip(&after).map(|(start, end)| start | end).collect();
    for piece in &graph.pieces {
        if let Exit::Yield(Edge { to, moves }) = &piece.exit {
            held[*to].extend(moves.iter().map(|transfer| transfer.0));
        }
    }
    let stops = graph.pieces.iter().zip(live).filter(|stop| stop.0.is_stop);
    let kept: Live = stops.flat_map(|stop| stop.1).copied().collect();
    let (slots, slot_count) = colours(&held, 0, has_axes, |_| 1);
    let width = |operand| words_of(program, operand);
    let (framed, words) =
        colours(live, 1, |operand| !has_axes(operand) && kept.contains(&operand), width);
    let (stacked, stack_words) =
        colours(live, 0, |operand| !has_axes(operand) && !kept.contains(&operand), width);
    let all = framed.into_iter().map(|placed| (placed.0, Word::Frame(placed.1)));
    let all =
        all.chain(stacked.into_iter().map(|placed| (placed.0, Word::Stack(placed.1)))).collect();

    let mut places = Places {
        program,
        graph: &graph,
        live,
        words: all,
        slots,
        operations: Vec::new(),
        forms: Vec::new(),
    };
    let segments = (0..graph.pieces.len() - 1).map(|at| places.segment(at, &after[at])).collect();
    let (end, inputs) = (graph.pieces.len() - 1, &graph.pieces[0].received);
    let mut expected = vec![Default::default(); end];
    for piece in &graph.pieces {
        if let Exit::Yield(Edge { to, .. }) = piece.exit {
            expected[to] = Expected {
                parts: places.parts(&graph.pieces[to].received, Some(to)),
                place: piece.place.clone(),
            };
        }
    }
    let frame = Layout {
        words,
        slots: slot_count,
        inputs: places.parts(&inputs[..inputs.len() - graph.locals.len()], Some(0)),
        locals: places.parts(&graph.locals, None),
        yielded: graph.yielded.as_ref().map(|holders| places.parts(holders, None)),
        results: places.parts(&graph.results, None),
        expected,
        operations: places.operations,
        forms: places.forms,
    };
    Machine { segments, frame: frame.into(), stack_words }
}

impl Places<'_> {
    /// Only those that are live in `piece`, if one is given, have their places.
    fn parts(&mut self, tensors: &[TensorId], piece: Option<usize>) -> Vec<Part> {
        let part = |&tensor: &TensorId| {
            let (ty, operand) = (&self.program.tensors[tensor].ty, Operand::Value(tensor));
            let word =
                if let Some(&Word::Frame(at)) = self.words.get(&operand) { Some(at) } else { None };
            let place = word
                .or(self.slots.get(&operand).copied())
                .filter(|_| piece.is_none_or(|at| self.live[at].contains(&operand)));
            let fill =
                self.program.tensors[tensor].fill.and_then(|fill| self.program.as_const(fill));
            let form = self.program.blueprint(tensor).zip(fill).map(|(blueprint, fill)| {
                self.forms.push(Form {
                    blueprint: Blueprint { widens: false, ..blueprint },
                    fill: fill.to_bits(),
                });
                self.forms.len() - 1
            });
            Part { dtype: ty.dtype, rank: ty.rank(), place, form }
        };
        tensors.iter().map(part).collect()
    }

    fn operate(&mut self, operation: Operation) -> usize {
        self.operations.push(operation);
        self.operations.len() - 1
    }

    /// The tensor from before the piece that an output takes the memory of: the one that it is an update or a
    /// later version of, if that is dead afterwards.
    fn ancestor(&self, piece: &Piece, output: TensorId, dying: &[TensorId]) -> Option<TensorId> {
        let (program, mut parents) = (&*self.program, FxHashMap::default());
        each_step(&piece.steps, &mut |step| {
            let values = match step {
                Step::Define(statement) => {
                    let parent = |output: crate::ir::Output| {
                        if let Base::Tensor(base) = output.base {
                            Some((output.tensor, base))
                        } else {
                            None
                        }
                    };
                    parents.extend(statement.outputs().filter_map(parent));
                    return;
                }
                Step::Loop(header) => &header.initial,
                Step::Branch(branch) => &branch.arms[0].results,
                _ => return,
            };
            parents.extend(
                step.defined()
                    .into_iter()
                    .zip(values)
                    .filter_map(|(receiver, &value)| Some((receiver, program.as_whole(value)?))),
            );
        });
        let (line, ty) = (
            std::iter::successors(Some(output), |child| parents.get(child).copied()),
            &program.tensors[output].ty,
        );
        let line: Vec<_> = line.collect();
        let fits = |candidate: &&TensorId| {
            *ty == TensorType::row_major(ty.dtype, ty.rank())
                && program.tensors[**candidate].ty == *ty
        };
        let is_namesake = |candidate: &&TensorId| {
            program.tensors[**candidate].name == program.tensors[output].name
        };
        let mut fitting = dying.iter().filter(fits);
        fitting
            .clone()
            .find(|candidate| line.contains(candidate))
            .or(fitting.find(is_namesake))
            .copied()
    }

    fn segment(&mut self, at: usize, after: &Live) -> Segment {
        let (piece, live) = (&self.graph.pieces[at], &self.live[at]);
        let in_slot =
            |operand: &Operand| operand.value().filter(|_| self.slots.contains_key(operand));
        let read: Live = read_by(self.program, &piece.steps).into_iter().collect();
        let outputs: Vec<_> = after.difference(live).filter_map(in_slot).collect();
        let mut dying: Vec<_> = live
            .difference(after)
            .filter(|operand| read.contains(operand))
            .filter_map(in_slot)
            .collect();
        let mut occupied: BTreeSet<_> =
            live.union(after).filter_map(|operand| self.slots.get(operand).copied()).collect();
        let (mut claims, mut updated) = (Vec::new(), FxHashMap::default());
        for &output in &outputs {
            if let Some(old) = self.ancestor(piece, output, &dying) {
                let [from, to] = [old, output].map(|tensor| self.slots[&Operand::Value(tensor)]);
                dying.retain(|&other| other != old);
                occupied.remove(&from);
                claims.push([from, to]);
                updated.insert(old, to);
            }
        }
        let claim = (!claims.is_empty()).then(|| self.operate(Operation::Claim(claims)));
        let (mut test, mut leaps) = self.leaps(at, &occupied);

        let mut roots: Vec<&mut Expr> = test.iter_mut().collect();
        for transfer in leaps.iter_mut().flat_map(|leap| &mut leap.moves) {
            roots.extend(if let Move::Store(_, value) = transfer { Some(value) } else { None });
        }
        let read: Live = read
            .into_iter()
            .chain(self.program.operands(roots.iter().map(|root| **root)))
            .collect();
        let (mut renamer, mut scalars, mut tensors) = (Renamer::default(), Vec::new(), Vec::new());
        for &operand in live {
            let (tensor, mut data) =
                (operand.tensor(), self.program.tensors[operand.tensor()].clone());
            match (self.words.get(&operand), updated.get(&tensor)) {
                (Some(&word), _) => {
                    scalars.extend(read.contains(&operand).then_some((operand, word)))
                }
                _ if !read.iter().any(|operand| operand.tensor() == tensor) => {}
                (None, updated) => {
                    // Scheduling gives a tensor one buffer, so each segment has its own.
                    data.tag = None;
                    let alias = self.program.tensors.push(data);
                    renamer.alias(self.program, tensor, alias);
                    tensors.push((
                        alias,
                        updated.map_or(Argument::Input(self.slots[&operand]), |&to| {
                            Argument::Output(to)
                        }),
                        tensor,
                    ));
                }
            }
        }
        let mut steps = renamer.steps(self.program, &piece.steps);
        roots.into_iter().for_each(|root| *root = renamer.expr(self.program, *root));
        let output = |old: TensorId| {
            let (source, slot) = (renamer.tensor(old), self.slots[&Operand::Value(old)]);
            let data = self.program.tensors[source].clone();
            if !data.ty.is_sparse() {
                return (slot, source);
            }
            // A sparse result cannot be read where it is delivered, so that comes last.
            let tensor = self.program.tensors.push(data);
            steps.push(Step::Convert(Conversion::new(tensor, source, &piece.place)));
            (slot, tensor)
        };
        let outputs = outputs.into_iter().map(output).collect();
        let ports = Ports { claim, scalars, tensors, test, leaps, place: piece.place.clone() };
        Segment { steps, extents: piece.extents.clone(), outputs, ports }
    }

    fn leaps(&mut self, at: usize, occupied: &BTreeSet<usize>) -> (Option<Expr>, Vec<Leap>) {
        let (graph, live) = (self.graph, self.live);
        let wanted = |to: usize| {
            let all = live[to].iter().copied();
            all.filter(|operand| !graph.pieces[to].received.contains(&operand.tensor()))
                .collect::<Vec<_>>()
        };
        let follow = |this: &mut Self, Edge { to, moves }: &Edge| Leap {
            moves: this.moves(at, moves, &wanted(*to), Some(occupied)),
            next: if let Exit::Ended = graph.pieces[*to].exit {
                Next::Suspend(RETURNED)
            } else {
                Next::Segment(*to)
            },
        };
        let leap = match &graph.pieces[at].exit {
            Exit::Ended => unreachable!("it has no segment"),
            Exit::Branch(test, edges) => {
                return (Some(*test), edges.iter().map(|edge| follow(self, edge)).collect());
            }
            Exit::Jump(edge) => follow(self, edge),
            Exit::Yield(Edge { to, moves }) => {
                let tensors = moves
                    .iter()
                    .map(|transfer| transfer.0)
                    .filter(|receiver| self.slots.contains_key(receiver));
                let wanted: Vec<_> = wanted(*to).into_iter().chain(tensors).collect();
                let scalars = moves
                    .iter()
                    .enumerate()
                    .filter(|transfer| self.program.as_whole(transfer.1.1).is_none());
                let mut all: Vec<_> = scalars
                    .map(|(at, transfer)| Move::Store(Word::Yielded(at), transfer.1))
                    .collect();
                all.extend(self.moves(at, moves, &wanted, Some(occupied)));
                let flag = if graph.pieces[*to].received.is_empty() { 0 } else { EXPECTS };
                Leap { moves: all, next: Next::Suspend(*to as u64 | flag) }
            }
            Exit::Call(edge, landing, routine) => {
                let mut saved = wanted(*landing);
                saved.retain(|operand| !graph.locals.contains(&operand.tensor()));
                let words = |operand: &Operand| match self.words.get(operand) {
                    Some(&Word::Frame(at)) => at..at + words_of(self.program, *operand),
                    _ => 0..0,
                };
                let call = Operation::Call {
                    words: saved.iter().flat_map(words).collect(),
                    slots: saved
                        .iter()
                        .filter_map(|operand| self.slots.get(operand).copied())
                        .collect(),
                    landing: *landing,
                    routine: self.program.routines[*routine].name.clone(),
                };
                let mut moves = self.moves(at, &Moves::new(), &saved, None);
                moves.push(Move::Operate(self.operate(call)));
                let mut leap = follow(self, edge);
                leap.moves.splice(0..0, moves);
                leap
            }
            Exit::Return(given) => {
                let locals = graph.locals.iter().copied().map(Operand::Value);
                let wanted: Vec<_> =
                    given.iter().map(|transfer| transfer.0).chain(locals).collect();
                let mut moves = self.moves(at, given, &wanted, Some(occupied));
                moves.push(Move::Operate(self.operate(Operation::Return)));
                Leap { moves, next: Next::Caller }
            }
        };
        (None, vec![leap])
    }

    /// What puts all that is `wanted` in its place at the end of a piece, and empties the other slots among
    /// those that are `occupied`.
    fn moves(
        &mut self,
        at: usize,
        given: &Moves,
        wanted: &[Operand],
        occupied: Option<&BTreeSet<usize>>,
    ) -> Vec<Move> {
        let (mut all, mut moves, mut cleared) =
            (Vec::new(), Vec::new(), occupied.cloned().unwrap_or_default());
        for &operand in wanted {
            let value = given
                .iter()
                .find(|transfer| transfer.0 == operand)
                .map_or_else(|| self.program.operand_value(operand), |transfer| transfer.1);
            if let Some(source) = self.program.as_whole(value) {
                let [from, to] = [Operand::Value(source), operand].map(|held| self.slots[&held]);
                moves.extend((from != to).then_some([from, to]));
                cleared.remove(&to);
            } else {
                let source = self.program.graph[value]
                    .op
                    .operand()
                    .filter(|held| self.live[at].contains(held));
                if source.and_then(|held| self.words.get(&held)) != Some(&self.words[&operand])
                    || occupied.is_some() && !given.is_empty() && self.is_calling(at)
                {
                    all.push(Move::Store(self.words[&operand], value));
                }
            }
        }
        if !moves.is_empty() || !cleared.is_empty() {
            all.push(Move::Operate(
                self.operate(Operation::Shuffle { moves, cleared: cleared.into_iter().collect() }),
            ));
        }
        all
    }

    /// What a call saves may have taken the word that an argument was in.
    fn is_calling(&self, at: usize) -> bool {
        matches!(self.graph.pieces[at].exit, Exit::Call(..))
    }
}
