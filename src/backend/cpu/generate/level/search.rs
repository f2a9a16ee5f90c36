//! Finds a coordinate among the sorted entries of any level.

use super::{Fibre, Generator, Level, Position, Sum};
use crate::backend::cpu::machine::{Builder, Value};
use crate::world::Prim;

/// The first entry in `range` that reaches `coordinate`, or its end.
fn bisect(
    level: &(impl Level + ?Sized),
    b: &mut Builder,
    range: [Value; 2],
    coordinate: Value,
) -> Value {
    let carried = b.begin_loop(&range);
    let (low, high) = (carried[0], carried[1]);
    let sum = b.add(low, high);
    let middle = b.shift(Prim::Shr, sum, 1);
    let last = level.last(b, middle.into());
    let (after, below) = (b.offset(middle, 1), b.lt(last, coordinate));
    let next = [b.select(below, after, low), b.select(below, high, middle)];
    b.end_loop(&carried, &range, &next, &[[low, high]]);
    low
}

/// Like [`bisect`], but first probes ahead in steps that double, so that the time grows with the
/// logarithm of the distance and not of the range.
pub(super) fn gallop(
    level: &(impl Level + ?Sized),
    b: &mut Builder,
    [from, end]: [Value; 2],
    coordinate: Value,
) -> Value {
    let initial = [from, end, from];
    let carried = b.begin_loop(&initial);
    let (low, high, probe) = (carried[0], carried[1], carried[2]);
    let last = level.last(b, probe.into());
    let (after, covered) = (b.offset(probe, 1), b.sub(probe, from));
    let (farther, below) = (b.add(after, covered), b.lt(last, coordinate));
    let next = [b.select(below, after, low), b.select(below, high, probe), farther];
    b.end_loop(&carried, &initial, &next, &[[probe, high]]);
    bisect(level, b, [low, high], coordinate)
}

pub(super) fn locate(
    level: &(impl Level + ?Sized),
    g: &mut Generator<'_>,
    parent: &Position,
    coordinate: Sum,
) -> Position {
    let ([begin, end], coordinate) = (level.entries(g, parent), coordinate.value(&mut g.b));
    let entry = bisect(level, &mut g.b, [begin, end], coordinate);
    let (exists, fibre) = (g.b.lt(entry, end), Fibre { parent: parent.at.clone(), begin, end });
    g.position_if(exists, |g| {
        let start = level.start(&mut g.b, entry.into());
        Position {
            present: g.b.le(start, coordinate),
            ..level.position(g, &fibre, entry.into(), coordinate)
        }
    })
}
