//! Finds a coordinate among the sorted entries of any level.

use super::{Fibre, LevelCode, Position};
use crate::loops::{Build, Builder, Sum, Test, Value};

/// The first entry in `range` that reaches `coordinate`, or its end.
fn bisect(
    level: &(impl LevelCode + ?Sized),
    b: &mut Builder,
    range: [Value; 2],
    coordinate: Value,
) -> Value {
    let halve = |b: &mut Builder, range: &[Value]| {
        let (low, high) = (range[0], range[1]);
        let sum = b.add(low, high);
        let middle = b.floor_div(sum, 2);
        let last = level.last(b, middle.into());
        let (after, is_below) = (b.offset(middle, 1), b.lt(last, coordinate));
        vec![b.select(is_below, after, low), b.select(is_below, high, middle)]
    };
    b.repeat_while(&range, |range| [Test::Below(range[0], range[1])], halve)[0]
}

/// Like [`bisect`], but first probes ahead in steps that double, so that the time grows with the
/// logarithm of the distance and not of the range.
pub(super) fn gallop(
    level: &(impl LevelCode + ?Sized),
    b: &mut Builder,
    [from, end]: [Value; 2],
    coordinate: Value,
) -> Value {
    let leap = |b: &mut Builder, carried: &[Value]| {
        let (low, high, probe) = (carried[0], carried[1], carried[2]);
        let last = level.last(b, probe.into());
        let (after, covered) = (b.offset(probe, 1), b.sub(probe, from));
        let (farther, is_below) = (b.add(after, covered), b.lt(last, coordinate));
        vec![b.select(is_below, after, low), b.select(is_below, high, probe), farther]
    };
    let found =
        b.repeat_while(&[from, end, from], |carried| [Test::Below(carried[2], carried[1])], leap);
    bisect(level, b, [found[0], found[1]], coordinate)
}

pub(super) fn locate(
    level: &(impl LevelCode + ?Sized),
    b: &mut Builder,
    parent: &Position,
    coordinate: Sum,
) -> Position {
    let ([begin, end], coordinate) = (level.entries(b, parent), b.total(coordinate));
    let entry = bisect(level, b, [begin, end], coordinate);
    let (exists, fibre) = (b.lt(entry, end), Fibre { parent: parent.at.clone(), begin, end });
    Position::only_if(b, exists, |b| {
        let start = level.start(b, entry.into());
        Position {
            present: b.le(start, coordinate),
            ..level.position(b, &fibre, entry.into(), coordinate)
        }
    })
}
