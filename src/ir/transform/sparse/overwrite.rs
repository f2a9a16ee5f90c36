//! Writes a sparse block over a part of a sparse tensor, as a join of arrays does, at the cost of their entries.

use super::Planner;

use crate::fault::Fault;
use crate::ir::transform::entries::checked;
use crate::ir::{Base, Expr, Op, Outside, Requirement, Statement, Step, Steps, TensorId};
use crate::world::Prim;

impl Planner<'_> {
    /// A map that picks between the block and the base. An update would visit every element of the block.
    pub(super) fn overwrite_as_map(
        &mut self,
        update: &Statement,
        base: TensorId,
    ) -> Option<Statement> {
        let program = &mut *self.program;
        let (fill, mut pivots) = (program.tensors[base].fill?, Vec::new());
        for &subscript in &update.target {
            let affine = program.affine(subscript)?;
            pivots.push(match affine.terms[..] {
                [] => None,
                [(index, 1)] if !pivots.contains(&Some(index)) => Some(index),
                _ => return None,
            });
        }
        let is_doubtful = |&(access, tensor): &(Expr, TensorId)| {
            let ty = &program.tensors[tensor].ty;
            ty.is_sparse()
                && program.graph[access].op.is_checked()
                && !self.extents.is_inside(program, update, access)
        };
        let (certain, mut doubtful) =
            (program.unconditional([update.body]), program.accesses([update.body]));
        doubtful.retain(is_doubtful);
        // Such a read is in range at every point if it is at the first and the last.
        let is_monotonic = |&(access, _): &(Expr, TensorId)| {
            let is_shift = |&at: &Expr| {
                program.affine(at).is_some_and(|affine| matches!(affine.terms[..], [] | [(_, 1)]))
            };
            certain.contains(&access) && program.graph[access].args.iter().all(is_shift)
        };
        let fits = update.reducer.is_none()
            && !update.ranges.is_empty()
            && pivots.iter().flatten().count() == update.ranges.len()
            && program.is_box(update)
            && doubtful.iter().all(is_monotonic);
        fits.then_some(())?;
        let support = self.skipper(update).support(fill);
        self.program.is_thin(support).then_some(())?;

        let program = &mut *self.program;
        let mut out = Steps::new(program, &update.place);
        let (map, zero) = (out.program.copy(base, out.program.dtype(fill)), out.program.int(0));
        let (mut is_inside, mut has_points, mut values, mut corners) = (
            out.program.truth(true),
            out.program.truth(true),
            Vec::new(),
            [Vec::new(), Vec::new()],
        );
        for (axis, (&subscript, pivot)) in update.target.iter().zip(pivots).enumerate() {
            let (own, mut ends) = (map.target[axis], [subscript; 2]);
            if let Some(range) = pivot.map(|index| update.range(index)) {
                let (index, is_filled) =
                    (out.program.index(range.index), out.prim(Prim::Lt, range.start, range.end));
                let shift = out.program.linear(subscript).plus(-1, &out.program.linear(index));
                let [back, first, last] = [(own, -1, 0), (range.start, 1, 0), (range.end, 1, -1)]
                    .map(|(from, sign, by)| {
                        out.program.linear(from).plus(sign, &shift).shifted(by)
                    });
                values.push((index, out.program.sum(&back)));
                (ends, has_points) = (
                    [first, last].map(|end| out.program.sum(&end)),
                    out.program.both(has_points, is_filled),
                );
                if subscript == index
                    && self.extents.covers(out.program, range, map.ranges[axis].end)
                {
                    corners.iter_mut().for_each(|corner| corner.push(None));
                    continue;
                }
            }
            for (side, sides) in [[ends[0], own], [own, ends[1]]].into_iter().enumerate() {
                let test = out.prim(Prim::Le, sides[0], sides[1]);
                is_inside = out.program.both(is_inside, test);
                corners[side].push(Some(ends[side]));
            }
        }
        let mut verdict = zero;
        for (&(access, tensor), is_last) in
            doubtful.iter().flat_map(|read| [(read, false), (read, true)])
        {
            let ends = Vec::from_iter(update.ranges.iter().map(|range| {
                (
                    Op::Index(range.index),
                    if is_last { out.offset(range.end, -1) } else { range.start },
                )
            }));
            let corner =
                Vec::from_iter(out.program.graph[access].args.clone().into_iter().map(|at| {
                    Some(
                        out.program
                            .substitute(at, |_, op| Some(ends.iter().find(|end| end.0 == op)?.1)),
                    )
                }));
            verdict = checked(&mut out, tensor, &corner, verdict);
        }
        let verdict = corners
            .iter()
            .rev()
            .fold(verdict, |verdict, corner| checked(&mut out, update.tensor, corner, verdict));
        let verdict = out.choose(has_points, verdict, zero);
        let (extents, fault) =
            ([out.named("verdict", verdict), zero], Fault::Shape("the block".into()));
        out.steps.push(Step::Require(Requirement { extents, fault, place: update.place.clone() }));
        // Its reads are in range wherever they count, so the loops need not look for the others.
        let block =
            out.program.rewrite(update.body, |program, expr, args| match program.graph[expr].op {
                Op::Index(_) => values.iter().find(|pair| pair.0 == expr).map(|pair| pair.1),
                Op::Read(tensor) => Some(program.add(
                    Op::Padded(tensor),
                    &[args, &[program.tensors[tensor].fill?]].concat(),
                    &update.place,
                )),
                Op::Stored(tensor, Outside::Fails) => {
                    Some(program.add(Op::Stored(tensor, Outside::Absent), args, &update.place))
                }
                _ => None,
            });
        let body = out.choose(is_inside, block, map.body);
        out.program.steps.append(&mut out.steps);
        Some(Statement {
            tensor: update.tensor,
            base: Base::Fill(fill),
            body,
            place: update.place.clone(),
            ..map
        })
    }
}
