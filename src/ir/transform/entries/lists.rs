//! Searches the lists of a sparse tensor, starting from what the loops around have found.

use smallvec::SmallVec;

use super::bounds::Bounds;
use crate::ir::{Expr, Extents, Linear, ListPart, Op, Outside, Refusal, Steps, TensorId};
use crate::world::Prim;

/// The entries of one fibre.
#[derive(Clone, PartialEq)]
pub(super) struct List {
    pub tensor: TensorId,
    pub level: usize,
    /// The subscripts of the levels above.
    pub above: SmallVec<[Expr; 4]>,
}

/// The first entry of a list that reaches a coordinate.
#[derive(Clone)]
struct Mark {
    list: List,
    coordinate: Linear,
    entry: Expr,
    /// Whether the entry is known to have that very coordinate.
    is_exact: bool,
}

/// What the steps so far have found, in this block and those around it.
#[derive(Clone)]
pub(super) struct Marks {
    pub bounds: Bounds,
    /// Whether what is in range is marked as such. That hides it from all but the back end.
    is_final: bool,
    ends: Vec<(List, [Expr; 2])>,
    marks: Vec<Mark>,
    /// Coordinates, each with one that it is not below.
    floors: Vec<(Linear, Linear)>,
}

impl List {
    pub fn part(&self, steps: &mut Steps<'_>, part: fn(usize) -> ListPart, args: &[Expr]) -> Expr {
        steps.node(Op::List(self.tensor, part(self.level)), args)
    }

    /// The list that an access ends in, and its coordinate there, if its last level is one.
    pub fn of(steps: &Steps<'_>, tensor: TensorId, at: &[Expr]) -> Option<(List, Expr)> {
        let storage = steps.program.tensors[tensor].ty.storage.as_ref()?;
        let (last, above) = storage.tiers.split_last()?;
        let above = above.iter().map(|tier| at[tier.axis]).collect();
        storage.ends_in_list().then(|| (List { tensor, level: at.len() - 1, above }, at[last.axis]))
    }
}

/// `value`, or an error for the first subscript that is out of range.
pub(crate) fn checked(
    steps: &mut Steps<'_>,
    tensor: TensorId,
    at: &[Option<Expr>],
    mut value: Expr,
) -> Expr {
    for (axis, &subscript) in at.iter().enumerate().rev() {
        let Some(subscript) = subscript else { continue };
        let extent = steps.program.tensors[tensor].shape[axis];
        let failure = Op::Fail(Refusal::OutOfRange(tensor, axis), steps.program.dtype(value));
        let (is_within, failure) =
            (steps.is_within(subscript, extent), steps.node(failure, &[subscript, extent]));
        value = steps.choose(is_within, value, failure);
    }
    value
}

/// A branch on a `Stored` that has been looked up, as one whose first arm knows the outcome.
pub(super) fn by_presence(steps: &mut Steps<'_>, branch: &[Expr]) -> Option<Expr> {
    let (always, test) = (steps.program.truth(true), steps.program.graph[branch[0]].clone());
    let is_stored = branch[0];
    if steps.program.has_found(is_stored) {
        let present =
            steps.program.substitute(branch[1], |expr, _| (expr == is_stored).then_some(always));
        return Some(steps.choose(is_stored, present, branch[2]));
    }
    let (Op::If, &[is_stored, outcome, check]) = (test.op, &test.args[..]) else { return None };
    let is_refusal = |expr: &Expr| matches!(steps.program.graph[*expr].op, Op::Fail(..));
    let leaves = steps
        .program
        .post_order_by([check], |_, node| if node.op == Op::If { &node.args[1..] } else { &[] });
    let only_checks = leaves.iter().all(|leaf| {
        is_refusal(leaf)
            || steps.program.graph[*leaf].op == Op::If
            || steps.program.as_const(*leaf).is_some_and(|value| value.is_zero())
    });
    (outcome == always && only_checks && leaves.iter().any(is_refusal)).then_some(())?;
    let present =
        steps.program.substitute(branch[1], |expr, _| (expr == is_stored).then_some(always));
    let absent = steps.program.add(Op::If, &[check, branch[2], branch[2]], &steps.place);
    Some(steps.choose(is_stored, present, absent))
}

/// Whether what is found is computed now, and remembered, or is left as an expression.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum When {
    Now,
    Later,
}

impl Marks {
    pub fn new(extents: &Extents, is_final: bool) -> Marks {
        let (ends, marks, floors) = Default::default();
        Marks { bounds: Bounds::new(extents), is_final, ends, marks, floors }
    }

    fn is_within(&self, steps: &Steps<'_>, tensor: TensorId, axis: usize, at: Expr) -> bool {
        let program = &*steps.program;
        self.bounds.is_within(program, &program.linear(at), program.tensors[tensor].shape[axis])
    }

    /// Those of some subscripts that may be out of range.
    pub fn doubtful(
        &self,
        steps: &Steps<'_>,
        tensor: TensorId,
        at: impl IntoIterator<Item = Option<Expr>>,
    ) -> Vec<Option<Expr>> {
        let doubtful = |(axis, at): (usize, Option<Expr>)| {
            at.filter(|&at| !self.is_within(steps, tensor, axis, at))
        };
        at.into_iter().enumerate().map(doubtful).collect()
    }

    fn inside(&self, steps: &mut Steps<'_>, tensor: TensorId, value: Expr) -> Expr {
        if self.is_final { steps.node(Op::List(tensor, ListPart::Inside), &[value]) } else { value }
    }

    /// The first entry of a list, and the end of them.
    pub fn ends(&mut self, steps: &mut Steps<'_>, list: &List, when: When) -> [Expr; 2] {
        if let Some(known) = self.ends.iter().find(|known| known.0 == *list) {
            return known.1;
        }
        let storage = steps.program.tensors[list.tensor].ty.storage.clone();
        let mut above = list.above.clone();
        for (at, axis) in above.iter_mut().zip(storage.iter().flat_map(|storage| storage.axes())) {
            if self.is_within(steps, list.tensor, axis, *at) {
                *at = self.inside(steps, list.tensor, *at);
            }
        }
        let mut ends = [ListPart::Begin, ListPart::End].map(|part| list.part(steps, part, &above));
        if when == When::Now {
            ends = [steps.named("begin", ends[0]), steps.named("end", ends[1])];
            self.ends.push((list.clone(), ends));
        }
        ends
    }

    /// Notes the entry that a loop has come to, whose coordinate is `least` or more.
    pub fn arrive(&mut self, list: &List, coordinate: Linear, entry: Expr, least: Linear) {
        self.floors.push((coordinate.clone(), least));
        self.marks.push(Mark { list: list.clone(), coordinate, entry, is_exact: true });
    }

    /// The nearest mark at or before a coordinate, and how far before.
    fn before(&self, list: &List, coordinate: &Linear) -> Option<(&Mark, i64)> {
        let distances = self.marks.iter().filter(|mark| mark.list == *list).filter_map(|mark| {
            let distance = coordinate.clone().plus(-1, &mark.coordinate).as_constant()?;
            (0..1 << 20).contains(&distance).then_some((mark, distance))
        });
        distances.min_by_key(|&(mark, distance)| (distance, !mark.is_exact))
    }

    /// The entry that is known to have a coordinate.
    pub fn exact(&self, list: &List, coordinate: &Linear) -> Option<Expr> {
        self.before(list, coordinate)
            .filter(|&(mark, distance)| mark.is_exact && distance == 0)
            .map(|found| found.0.entry)
    }

    /// An entry that is not past the first to reach a coordinate, and whether it is that one.
    pub fn nearest(
        &mut self,
        steps: &mut Steps<'_>,
        list: &List,
        coordinate: &Linear,
        when: When,
    ) -> (Expr, bool) {
        let [begin, _] = self.ends(steps, list, when);
        let floor =
            self.floors.iter().find(|floor| floor.0 == *coordinate && floor.1 != *coordinate);
        let below_floor = floor.and_then(|floor| self.before(list, &floor.1));
        let mut past = |mark: &Mark, distance: i64| {
            steps.offset(mark.entry, i64::from(mark.is_exact && distance > 0))
        };
        match (self.before(list, coordinate), below_floor) {
            (Some((mark, distance)), _) => (past(mark, distance), distance <= mark.is_exact.into()),
            (_, Some((mark, distance))) => (past(mark, distance), false),
            _ => (begin, coordinate.as_constant().is_some_and(|coordinate| coordinate <= 0)),
        }
    }

    /// The first entry that reaches a coordinate, or the end.
    pub fn seek(
        &mut self,
        steps: &mut Steps<'_>,
        list: &List,
        coordinate: &Linear,
        when: When,
    ) -> Expr {
        if let Some((mark @ Mark { is_exact: false, .. }, 1)) = self.before(list, coordinate) {
            let (entry, before) = (mark.entry, steps.program.sum(&mark.coordinate));
            let (is_stored, next) =
                (self.has(steps, list, entry, before, when), steps.offset(entry, 1));
            return steps.choose(is_stored, next, entry);
        }
        match self.nearest(steps, list, coordinate, when) {
            (entry, true) => entry,
            (from, false) => self.seek_from(steps, list, from, coordinate, when),
        }
    }

    /// Whether what a search for a coordinate has given is an entry with that coordinate.
    fn has(
        &mut self,
        steps: &mut Steps<'_>,
        list: &List,
        entry: Expr,
        coordinate: Expr,
        when: When,
    ) -> Expr {
        let ([_, end], never) = (self.ends(steps, list, when), steps.program.truth(false));
        let (exists, reached) =
            (steps.prim(Prim::Lt, entry, end), list.part(steps, ListPart::Coordinate, &[entry]));
        let is_equal = steps.prim(Prim::Eq, reached, coordinate);
        steps.choose(exists, is_equal, never)
    }

    pub fn seek_from(
        &mut self,
        steps: &mut Steps<'_>,
        list: &List,
        from: Expr,
        coordinate: &Linear,
        when: When,
    ) -> Expr {
        let ([_, end], wanted) = (self.ends(steps, list, when), steps.program.sum(coordinate));
        let mut entry = list.part(steps, ListPart::Seek, &[from, end, wanted]);
        if when == When::Now {
            entry = steps.named("entry", entry);
            let (list, coordinate) = (list.clone(), coordinate.clone());
            self.marks.push(Mark { list, coordinate, entry, is_exact: false });
        }
        entry
    }

    /// A `Read`, a `Stored` or a `Position`, in terms of the list that it ends in. Unless it `searches`,
    /// only if its entry is known.
    pub fn look_up(
        &mut self,
        steps: &mut Steps<'_>,
        op: Op,
        at: &[Expr],
        searches: Option<When>,
    ) -> Option<Expr> {
        let tensor = op
            .accessed()
            .filter(|_| !matches!(op, Op::Padded(_) | Op::Stored(_, Outside::Present)))?;
        let (list, coordinate) = List::of(steps, tensor, at)?;
        let found = |this: &Self, steps: &mut Steps<'_>, entry: Expr| match op {
            Op::Read(_) => steps.node(Op::List(tensor, ListPart::Value), &[entry]),
            Op::Position(..) => this.inside(steps, tensor, entry),
            _ => steps.program.truth(true),
        };
        let form = steps.program.linear(coordinate);
        if let Some(entry) = self.exact(&list, &form) {
            return Some(found(self, steps, entry));
        }
        let when = searches?;
        let (entry, never) = (self.seek(steps, &list, &form, when), steps.program.truth(false));
        let mut missing = match op {
            Op::Read(_) => steps.program.tensors[tensor].fill?,
            Op::Position(..) => steps.node(Op::List(tensor, ListPart::Count), &[]),
            _ => never,
        };
        if op.is_checked() {
            let doubtful = self.doubtful(steps, tensor, at.iter().copied().map(Some));
            missing = checked(steps, tensor, &doubtful, missing);
        }
        let (is_stored, value) =
            (self.has(steps, &list, entry, coordinate, when), found(self, steps, entry));
        Some(match op {
            _ if missing == never => is_stored,
            Op::Position(..) => {
                let position = steps.choose(is_stored, entry, missing);
                self.inside(steps, tensor, position)
            }
            _ => steps.choose(is_stored, value, missing),
        })
    }
}
