//! Finds a coordinate among the sorted entries of any level.

use super::{Fibre, LevelCode, Position};
use crate::loops::{Build, Builder, Likelihood, Sum, Test, Value};
use crate::target::tuning::SCANNED_ENTRIES;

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

/// Like [`bisect`], but walks through the last few entries. Where rows are alike, its branches are predicted,
/// and nothing waits for its loads.
pub(super) fn scan(
    level: &dyn LevelCode,
    b: &mut Builder,
    [from, end]: [Value; 2],
    coordinate: Value,
) -> Value {
    let is_empty = b.le(end, from);
    b.branch(is_empty, Likelihood::Rare, |b, is_empty| {
        if is_empty {
            return vec![end];
        }
        let last = level.start(b, Sum::from(end).shifted(-1));
        let is_reached = b.le(coordinate, last);
        b.branch(is_reached, Likelihood::Usual, |b, is_reached| {
            if !is_reached {
                return vec![end];
            }
            let (near, one) = (b.offset(from, SCANNED_ENTRIES), b.word(1));
            let is_long = b.lt(near, end);
            let from = b.branch(is_long, Likelihood::Rare, |b, is_long| {
                vec![if is_long { gallop(level, b, [from, end], coordinate) } else { from }]
            })[0];
            let first = level.start(b, from.into());
            let found = b.repeat(&[from, first], &[(1, coordinate)], |b, carried| {
                let next = b.advance(carried[0], one);
                vec![next, level.start(b, next.into())]
            });
            vec![found[0]]
        })
    })[0]
}
