//! Finds the shapes that are small, and writes out the points of a statement.

use smallvec::SmallVec;

use super::constants::Constants;
use crate::ir::{Args, Expr, Program, Range, Statement, TensorId};
use crate::target::tuning::{SCALARISED_COST, SCALARISED_ELEMENTS};
use crate::tensor::element_count;

pub(super) type Shape = SmallVec<[usize; 4]>;

/// The position of the element at constant subscripts, in row-major order. The inner `None` is outside.
pub(super) fn position(
    program: &Program,
    shape: &[usize],
    subscripts: &[Expr],
) -> Option<Option<usize>> {
    subscripts.iter().zip(shape).try_fold(
        Some(0),
        |before: Option<usize>, (&subscript, &extent)| {
            let at = usize::try_from(program.as_int(subscript)?).ok().filter(|&at| at < extent);
            Some(before.zip(at).map(|(before, at)| before * extent + at))
        },
    )
}

/// One point of a statement.
pub(super) struct Point {
    pub target: Args,
    /// One for each result.
    pub bodies: Args,
}

/// The shape of a tensor that has few elements, and no tag that asks for memory.
pub(super) fn small_shape(
    program: &mut Program,
    constants: &Constants,
    tensor: TensorId,
) -> Option<Shape> {
    let data = &program.tensors[tensor];
    let extents = data.tag.is_none().then(|| data.shape.clone())?;
    let extent = |extent| usize::try_from(constants.integer(program, extent, &[])?).ok();
    let shape: Shape = extents.into_iter().map(extent).collect::<Option<_>>()?;
    element_count(&shape)
        .is_ok_and(|count| (1..=SCALARISED_ELEMENTS).contains(&count))
        .then_some(shape)
}

/// The points of a statement in order, if it has some, and they are few and cheap.
pub(super) fn points(
    program: &mut Program,
    constants: &Constants,
    statement: &Statement,
) -> Option<Vec<Point>> {
    let has_one_target = statement.outputs().all(|output| output.target == statement.target);
    (has_one_target && statement.scan().is_none()).then_some(())?;
    // Each point also has its reducer or its store.
    let most = (SCALARISED_COST / (program.staged_cost(statement.roots()) + 2)).max(1) as usize;
    let mut all = vec![Vec::new()];
    for &Range { index, start, end } in &statement.ranges {
        let (index, mut longer) = (program.index(index), Vec::new());
        for outer in all {
            let [start, end] = [start, end].map(|bound| constants.integer(program, bound, &outer));
            let range = start?..end?;
            (range.end - range.start <= (most - longer.len()) as i64).then_some(())?;
            longer.extend(range.map(|at| [&outer[..], &[(index, program.int(at))]].concat()));
        }
        all = longer;
    }
    let point = |indices: Vec<_>| {
        let mut at = |root| constants.evaluated(program, root, &indices);
        Point {
            target: statement.target.iter().copied().map(&mut at).collect(),
            bodies: statement.bodies().map(at).collect(),
        }
    };
    (!all.is_empty()).then(|| all.into_iter().map(point).collect())
}
