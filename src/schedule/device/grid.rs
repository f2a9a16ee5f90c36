//! Decides how the work items of a device share a nest.

use crate::ir::{Args, Expr, IndexId, IndexSet, Op, Program, Statement};
use crate::schedule::{Bound, Cut, Grid, IteratorId, Loop, LoopKind, Method, Nest, Stretch, Tiles};
use crate::target::device::{
    CONTRACTED_SIDE, DeviceTarget, GROUP_SIDE, LIGHT_TILE_COST, SHARED_BYTES, TILE_DEPTH,
};
use crate::tensor::Level;

/// `bodies` are those at the points that the nest visits.
pub(crate) fn grid(
    program: &Program,
    statement: &Statement,
    nest: &Nest,
    bodies: Args,
    target: DeviceTarget,
) -> Grid {
    let planner = Planner { program, statement, nest, target };
    // An item finds its place in the outermost sparse level by one search. In any other, it would search every fibre.
    let is_item = |&(depth, each): &(usize, &Loop)| {
        (depth == 0 || each.kind == LoopKind::Serial)
            && planner.is_fixed(each)
            && planner.separates(each)
    };
    let outer = &nest.loops[..nest.fold_depth];
    let items: IndexSet =
        outer.iter().enumerate().filter(is_item).map(|(_, each)| each.index).collect();
    let owns_elements = items.len() == outer.len();
    let method = match outer {
        _ if owns_elements => planner.in_parts(),
        [first, ..] if !items.contains(&first.index) => planner.scatter(&items, bodies),
        _ => None,
    };
    let lanes = outer.last().filter(|last| {
        target.is_gpu
            && !items.contains(&last.index)
            && last.kind == LoopKind::Serial
            && planner.separates(last)
    });
    Grid {
        tiles: (owns_elements && target.has_tiles).then(|| planner.tiles(&items)).flatten(),
        method: method.unwrap_or(Method::Whole { lanes: lanes.map(|last| last.index) }),
        items,
    }
}

struct Planner<'a> {
    program: &'a Program,
    statement: &'a Statement,
    nest: &'a Nest,
    target: DeviceTarget,
}

impl Planner<'_> {
    /// Whether the host knows its range.
    fn is_fixed(&self, each: &Loop) -> bool {
        !self.program.is_dependent(self.statement.range(each.index))
    }

    fn separates(&self, each: &Loop) -> bool {
        self.program.separates(self.statement, each.index)
    }

    /// Whether partial results may be combined. Some that nothing has written may be among them, so that must not fail.
    fn regroups(&self) -> bool {
        self.nest.reduction.as_ref().is_some_and(|reduction| {
            reduction.identity.is_some()
                && reduction.combine.iter().all(|&next| !self.program.graph[next].can_fail)
        })
    }

    fn runs_along(&self, root: Expr, index: IndexId) -> bool {
        let program = self.program;
        program.accesses([root]).into_iter().any(|(read, tensor)| {
            program.is_contiguous(tensor, program.graph[read].subscripts(), index)
        })
    }

    /// The innermost loop, if neighbours gain by taking turns along it.
    fn lanes(&self) -> Option<IndexId> {
        let (nest, last) = (self.nest, self.nest.loops.last()?);
        let takes_each = |each: &Loop| {
            each.gap.is_none() && !matches!(each.kind, LoopKind::Merge(Stretch::Fold(_)))
        };
        let is_along = nest.roots().any(|root| self.runs_along(root, last.index));
        let fits = self.target.is_gpu
            && last.kind == LoopKind::Serial
            && nest.loops.iter().all(takes_each);
        (fits && is_along && nest.reduction.as_ref()?.reorders).then_some(last.index)
    }

    /// For a nest in which each item would have one element, or one line of a scan.
    fn in_parts(&self) -> Option<Method> {
        let (nest, program) = (self.nest, self.program);
        let folds = &nest.loops[nest.fold_depth..];
        let points =
            program.known_points(folds.iter().map(|each| self.statement.range(each.index)));
        let is_long = points.is_none_or(|points| points as i64 > 2 * self.target.least_points());
        let first = folds.first().filter(|_| is_long && self.regroups())?;
        if nest.scan.is_some() {
            return (nest.traversal.is_none() && self.is_fixed(first)).then_some(Method::Scan);
        }
        if nest.fold_depth > 0 && first.kind != LoopKind::Serial {
            return self.rows().map(Method::Rows);
        }
        let cut = Cut { parts: self.is_fixed(first).then_some(first.index), lanes: self.lanes() };
        cut.parts.or(cut.lanes).map(|_| Method::Parts(cut))
    }

    /// The compressed level that the first reduced loop steps through, under a dense one for the outermost loop.
    fn rows(&self) -> Option<IteratorId> {
        let (nest, iterators) = (self.nest, &self.nest.traversal.as_ref()?.iterators);
        (self.target.is_gpu && nest.box_depth == 0).then_some(())?;
        iterators.iter().find_map(|(id, own)| {
            let (above, tiers) = (
                &iterators[own.parent?],
                &self.program.tensors[own.tensor].ty.storage.as_ref()?.tiers,
            );
            let fits = (own.level, own.depth, above.depth) == (1, nest.fold_depth + 1, 1)
                && [tiers[0].level, tiers[1].level] == [Level::Dense, Level::Compressed];
            (fits && own.steps && own.is_whole && above.is_whole).then_some(id)
        })
    }

    fn scatter(&self, items: &IndexSet, bodies: Args) -> Option<Method> {
        let (nest, program) = (self.nest, self.program);
        (nest.scan.is_none() && nest.loops.iter().all(|each| each.gap.is_none())).then_some(())?;
        let is_like_first =
            |tensor| program.tensors[tensor].shape == program.tensors[nest.tensor()].shape;
        let has_copies =
            self.regroups() && nest.has_operators && self.statement.tensors().all(is_like_first);
        let lanes = self
            .lanes()
            .filter(|lanes| !items.contains(lanes) && nest.fold_depth == nest.loops.len());
        let copies = has_copies.then_some(Cut { parts: Some(nest.loops[0].index), lanes });
        // A sorted point is combined apart from its indices.
        let combines_apart =
            |next: &Expr| program.graph[*next].indices.is_empty() && !program.graph[*next].reads;
        let is_sortable = self.target.is_gpu
            && nest.writes.len() == 1
            && nest.fold_depth == nest.loops.len()
            && nest.reduction.iter().flat_map(|reduction| &reduction.combine).all(combines_apart);
        (has_copies || is_sortable)
            .then(|| Method::Scatter { copies, sorted: is_sortable.then_some(bodies) })
    }

    fn tiles(&self, items: &IndexSet) -> Option<Tiles> {
        let (nest, program) = (self.nest, self.program);
        // No item may fail, since the others would wait for it.
        let is_plain = nest.traversal.is_none()
            && nest.scan.is_none()
            && nest.box_depth == 0
            && nest.values.iter().all(|&value| !program.graph[value].can_fail)
            && nest
                .bounded_accesses(program)
                .flat_map(|access| access.2)
                .all(|&bound| bound != Bound::Each);
        let (&column, rows) = items.split_last().filter(|_| is_plain)?;
        let depth = nest.loops[nest.fold_depth..].last().map(|last| last.index);
        let each = if depth.is_some() && nest.cost <= LIGHT_TILE_COST {
            CONTRACTED_SIDE / nest.values.len().min(2)
        } else {
            2
        };
        rows.iter().rev().find_map(|&row| {
            let staged = match depth {
                Some(depth) => self.shared_operands([row, column], depth)?,
                None => self.transposed_operands([row, column])?,
            };
            let elements = (GROUP_SIDE * each + 1)
                * if depth.is_some() { TILE_DEPTH } else { GROUP_SIDE * each };
            let bytes: usize =
                staged.iter().map(|staged| elements * program.dtype(staged.0).size()).sum();
            (bytes <= SHARED_BYTES).then_some(Tiles { sides: [row, column], each, staged })
        })
    }

    /// The largest parts of a contraction's body that lack one side, if each side has some.
    fn shared_operands(
        &self,
        sides: [IndexId; 2],
        depth: IndexId,
    ) -> Option<Vec<(Expr, [IndexId; 2])>> {
        let program = self.program;
        let side_of = |expr: Expr| {
            let node = &program.graph[expr];
            let [has_row, has_column] = sides.map(|side| node.indices.contains(&side));
            (node.reads
                && !node.has_params
                && node.indices.contains(&depth)
                && has_row != has_column)
                .then_some(sides[usize::from(has_column)])
        };
        let nodes = program.post_order_by(self.nest.values.iter().copied(), |expr, node| {
            if side_of(expr).is_some() || node.op.accessed().is_some() { &[] } else { &node.args }
        });
        let stage = |expr: Expr| {
            let side = side_of(expr)?;
            Some((expr, if self.runs_along(expr, depth) { [side, depth] } else { [depth, side] }))
        };
        let staged = Vec::from_iter(nodes.into_iter().filter_map(stage));
        sides.iter().all(|side| staged.iter().any(|own| own.1.contains(side))).then_some(staged)
    }

    /// The reads of a map that run through memory along the rows' index, while it writes along the columns'.
    fn transposed_operands(
        &self,
        [row, column]: [IndexId; 2],
    ) -> Option<Vec<(Expr, [IndexId; 2])>> {
        let program = self.program;
        let is_transposed = |&read: &Expr| {
            let node = &program.graph[read];
            matches!(node.op, Op::Read(_))
                && node.indices.contains(&column)
                && self.runs_along(read, row)
        };
        let reads =
            program.accesses(self.nest.values.iter().copied()).into_iter().map(|access| access.0);
        let staged = Vec::from_iter(reads.filter(is_transposed).map(|read| (read, [column, row])));
        (!staged.is_empty()).then_some(staged)
    }
}
