//! Chooses the index by which a statement's points are shared among the ranks.

use super::cuts::CutId;
use super::layout::Layout;
use super::{Placement, Sharder};
use crate::error::Result;
use crate::ir::dependence::Scalars;
use crate::ir::{Base, Expr, IndexId, Linear, Op, Range, Reducer, Statement, Step, TensorId};
use crate::schedule::write_apart;
use crate::world::Prim;

/// So many points are not worth sharing out.
const FEW_POINTS: usize = 64;

/// A point runs on the rank that owns the coordinate `index + shift`.
pub(super) struct Sharing {
    pub index: IndexId,
    pub shift: Linear,
    pub cut: CutId,
    pub method: Method,
}

pub(super) enum Method {
    /// That is the coordinate of each result along its axis here.
    Own(Vec<usize>),
    /// Each rank has a partial result for every element.
    Reduce,
    /// What the points write goes to the owners.
    Scatter(Layout),
}

/// The operand that stays where it is.
#[derive(Clone)]
struct Lead {
    index: IndexId,
    shift: Linear,
    cut: CutId,
    is_sparse: bool,
}

impl Lead {
    fn with(self, method: Method) -> Sharing {
        Sharing { index: self.index, shift: self.shift, cut: self.cut, method }
    }
}

impl Sharder<'_> {
    pub(super) fn statement(&mut self, mut statement: Statement) -> Result<()> {
        if let Some(steps) = self.on_usual_gaps(&statement) {
            return steps.into_iter().try_for_each(|step| self.step(step));
        }
        let Some(sharing) = self.choose(&mut statement)? else { return self.replicate(statement) };
        // A block has no fixed border, so the scheduler could not do this.
        let extents = self.extents().clone();
        if matches!(sharing.method, Method::Own(_))
            && self.freedom.optimize
            && !self.sparse.contains_key(&statement.tensor)
            && let Some(steps) =
                write_apart(self.program, &statement, &extents, &Scalars::default())
        {
            return steps.into_iter().try_for_each(|step| self.step(step));
        }
        self.distribute(statement, sharing)
    }

    pub(super) fn is_short(&self, ranges: &[Range]) -> bool {
        let points = ranges.iter().try_fold(1usize, |points, &range| {
            let fixed = self.extents().difference(self.program, range.end, range.start);
            let length = fixed.map(|length| length.max(0) as usize);
            points.checked_mul(length.or(self.program.known_length(range))?)
        });
        points.is_some_and(|points| points <= FEW_POINTS)
    }

    /// The index and the shift of a subscript that is no more than that.
    pub(super) fn as_shift(&self, subscript: Expr) -> Option<(IndexId, Linear)> {
        let affine = self.program.affine(subscript)?;
        if let [(index, 1)] = affine.terms[..] { Some((index, affine.offset)) } else { None }
    }

    fn is_shareable(&self, statement: &Statement, index: IndexId) -> bool {
        statement.scan() != Some(index) && !self.program.is_dependent(statement.range(index))
    }

    pub(super) fn is_written_along(&self, statement: &Statement, index: IndexId) -> bool {
        let mut subscripts = statement.outputs().flat_map(|output| output.target);
        subscripts.any(|subscript| self.program.graph[subscript].indices.contains(&index))
    }

    /// The sharded subscript of each access to a sharded tensor, with that access.
    fn sharded_subscripts(&self, statement: &Statement) -> Vec<(Expr, Expr, Layout)> {
        let sharded = |(access, tensor)| {
            let layout = self.layout(tensor)?;
            Some((access, self.program.graph[access].args[layout.axis], layout))
        };
        self.program.accesses(statement.roots()).into_iter().filter_map(sharded).collect()
    }

    /// The largest operand that the points can follow.
    fn lead(&self, statement: &Statement) -> Option<Lead> {
        let weighed = |(access, subscript, layout): (Expr, Expr, Layout)| {
            let (index, shift) = self.as_shift(subscript)?;
            let node = &self.program.graph[access];
            let is_sparse = node.op.accessed().is_some_and(|it| self.sparse.contains_key(&it));
            let is_plain = shift == Linear::default();
            let weight =
                (is_sparse, node.indices.len(), self.is_written_along(statement, index), is_plain);
            let lead = Lead { index, shift, cut: layout.cut, is_sparse };
            self.is_shareable(statement, index).then_some((weight, lead))
        };
        let all = self.sharded_subscripts(statement).into_iter().rev().filter_map(weighed);
        all.max_by_key(|candidate| candidate.0).map(|best| best.1)
    }

    /// An index of a subscript that is strided, flipped, wrapped or windowed.
    fn loose_lead(&mut self, statement: &Statement) -> Option<Lead> {
        let mut candidates = Vec::new();
        for (_, subscript, layout) in self.sharded_subscripts(statement) {
            let node = &self.program.graph[subscript];
            for &index in node.indices.iter().filter(|&&it| self.is_shareable(statement, it)) {
                let range = statement.range(index);
                let is_long =
                    self.near_cut(range.end).is_some() || self.related_class(range.end).is_some();
                let is_outer =
                    std::cmp::Reverse(statement.indices().iter().position(|&it| it == index));
                if is_long || !node.reads && !self.is_short(&[range]) {
                    candidates.push(((is_long, is_outer), range, layout.cut));
                }
            }
        }
        let (_, range, like) = candidates.into_iter().max_by_key(|candidate| candidate.0)?;
        Some(self.along(range, Some(like)))
    }

    fn along(&mut self, range: Range, like: Option<CutId>) -> Lead {
        let cut = self.cut_for(range.end, like);
        Lead { index: range.index, shift: Linear::default(), cut, is_sparse: false }
    }

    /// The layout of the first result, if its base or its name decides that.
    fn firm_layout(&mut self, statement: &Statement, like: Option<CutId>) -> Option<Layout> {
        if let Base::Tensor(base) = statement.base
            && let Some(layout) = self.layout(base)
        {
            return Some(layout);
        }
        let data = &self.program.tensors[statement.tensor];
        let (_, Placement::Along(axis)) = self.pins.iter().rfind(|pin| pin.0 == data.name)? else {
            return None;
        };
        // An argument's name may also be that of a function's variable, or of a part of a lazy operation.
        let is_argument = |input: &(TensorId, _)| self.program.tensors[input.0].name == data.name;
        let extent =
            *data.shape.get(*axis).filter(|_| !self.program.inputs.iter().any(is_argument))?;
        Some(Layout { axis: *axis, cut: self.cut_for(extent, like) })
    }

    /// The first axis of the first result that is as long as a sharded one, and whose subscript `suits`.
    fn near_layout(&self, statement: &Statement, suits: impl Fn(Expr) -> bool) -> Option<Layout> {
        let shape = &self.program.tensors[statement.tensor].shape;
        let mut axes = (0..shape.len()).filter(|&axis| suits(statement.target[axis]));
        axes.find_map(|axis| Some(Layout { axis, cut: self.near_cut(shape[axis])? }))
    }

    fn choose(&mut self, statement: &mut Statement) -> Result<Option<Sharing>> {
        let lead = self.lead(statement).or_else(|| self.loose_lead(statement));
        let firm = self.firm_layout(statement, lead.as_ref().map(|lead| lead.cut));
        if let Some(sharing) = lead.and_then(|lead| self.following(statement, lead, firm)) {
            return Ok(Some(sharing));
        }
        // What is made from whole tensors alone stays whole.
        let has_blocks = !self.sharded_subscripts(statement).is_empty();
        let accesses = self.program.accesses(statement.roots());
        let is_free = |subscript: Expr| {
            let indices = &self.program.graph[subscript].indices;
            let follows = |access: &(Expr, _)| {
                indices.iter().any(|index| self.program.graph[access.0].indices.contains(index))
            };
            statement.base_tensors().next().is_none()
                && (has_blocks || !accesses.iter().any(follows))
        };
        let Some(layout) = firm.or_else(|| self.near_layout(statement, is_free)) else {
            return Ok(None);
        };
        let indices = self.program.graph[statement.target[layout.axis]].indices.clone();
        if indices.is_empty() && statement.fold().is_none() {
            self.add_unit_range(statement, layout.axis)?;
        }
        Ok(self.owning(statement, layout).or_else(|| {
            let range = *statement.ranges.iter().find(|range| indices.contains(&range.index))?;
            self.is_shareable(statement, range.index).then_some(())?;
            let lead = self.along(range, None);
            self.scatters(statement, &lead, layout).then(|| lead.with(Method::Scatter(layout)))
        }))
    }

    fn following(
        &mut self,
        statement: &Statement,
        lead: Lead,
        firm: Option<Layout>,
    ) -> Option<Sharing> {
        let has_lead = |at: Expr| self.program.graph[at].indices.contains(&lead.index);
        let is_shift = |&at: &Expr| self.as_shift(at).is_some_and(|shift| shift.0 == lead.index);
        let is_listed =
            |at: Expr| self.listing(statement, at, (lead.index, &lead.shift), lead.cut).is_some();
        let shape = self.program.tensors[statement.tensor].shape.clone();
        let own_axis = statement.target.iter().position(is_shift);
        let near = self.near_layout(statement, |at| has_lead(at) || is_listed(at));
        let spread = statement.target.iter().position(|&at| has_lead(at));
        let listed = statement.target.iter().position(|&at| is_listed(at));
        let layout = match (firm, own_axis, spread) {
            (Some(firm), ..) if !(lead.is_sparse && own_axis == Some(firm.axis)) => Some(firm),
            (_, Some(axis), _) => {
                let is_other = !lead.is_sparse
                    && (self.near_cut(shape[axis]).is_some()
                        || self.related_class(shape[axis]).is_some());
                let cut =
                    if is_other { self.cut_for(shape[axis], Some(lead.cut)) } else { lead.cut };
                Some(Layout { axis, cut })
            }
            (.., Some(axis)) if near.is_none() && self.related_class(shape[axis]).is_some() => {
                Some(Layout { axis, cut: self.cut_for(shape[axis], Some(lead.cut)) })
            }
            _ => near.or_else(|| {
                listed.map(|axis| Layout { axis, cut: self.cut_for(shape[axis], None) })
            }),
        };
        if let Some(layout) = layout {
            if spread.is_some()
                && let Some(sharing) = self.owning(statement, layout)
                && (sharing.index == lead.index || !lead.is_sparse)
            {
                return Some(sharing);
            }
            if self.scatters(statement, &lead, layout) {
                return Some(lead.with(Method::Scatter(layout)));
            }
        }
        // Partial results for all of a sharded tensor would cost more than gathering an operand.
        let is_cheap = firm.is_none() || spread.is_none();
        (is_cheap && self.combines(statement, lead.index)).then(|| lead.with(Method::Reduce))
    }

    /// The sharing in which each rank writes its own block.
    fn owning(&self, statement: &Statement, layout: Layout) -> Option<Sharing> {
        let subscript = statement.target[layout.axis];
        let (index, shift) = self.as_shift(subscript)?;
        let others = statement.outputs().skip(1);
        let others = others.map(|output| output.target.iter().position(|&at| at == subscript));
        let axes = [Some(layout.axis)].into_iter().chain(others).collect::<Option<_>>()?;
        let sharing = Sharing { index, shift, cut: layout.cut, method: Method::Own(axes) };
        self.is_shareable(statement, index).then_some(sharing)
    }

    /// Whether a statement's reducer may be regrouped, and whether it also commutes.
    pub(super) fn regroups(&self, statement: &Statement) -> Option<bool> {
        let (associates, commutes, is_exact) = match statement.reducer.as_ref()? {
            Reducer::Operator(function) => {
                let (laws, prim) = (
                    &self.program.functions[*function].laws,
                    self.program.function_prim(*function),
                );
                let picks = matches!(prim, Some(Prim::Min | Prim::Max));
                let subtracts = prim == Some(Prim::Sub);
                (laws.associative || subtracts, laws.commutative || subtracts, picks)
            }
            Reducer::Fold(fold) => {
                let is_local = |&total: &Expr| {
                    let node = &self.program.graph[total];
                    node.indices.is_empty() && !node.reads
                };
                let associates = fold.laws.associative && !fold.is_scan;
                let associates = associates && fold.combine.iter().all(is_local);
                (associates, fold.laws.commutative, fold.laws.picks_position)
            }
        };
        let rounds = statement.bodies().any(|body| self.program.dtype(body).is_inexact());
        (associates && (is_exact || !(self.freedom.strict && rounds))).then_some(commutes)
    }

    /// Whether the order of the ranks is that in which an element meets its points.
    fn is_in_rank_order(&self, statement: &Statement, index: IndexId) -> bool {
        let selects = |range: &Range| {
            statement
                .target
                .iter()
                .any(|&at| self.as_shift(at).is_some_and(|it| it.0 == range.index))
        };
        statement.ranges.iter().take_while(|range| range.index != index).all(selects)
    }

    fn combines(&self, statement: &Statement, index: IndexId) -> bool {
        let is_dense = statement.tensors().all(|tensor| !self.sparse.contains_key(&tensor));
        let is_ordered = |commutes| commutes || self.is_in_rank_order(statement, index);
        is_dense && self.regroups(statement).is_some_and(is_ordered)
    }

    fn scatters(&mut self, statement: &Statement, lead: &Lead, layout: Layout) -> bool {
        let (subscript, shape) =
            (statement.target[layout.axis], self.program.tensors[statement.tensor].shape.clone());
        let listing = self.listing(statement, subscript, (lead.index, &lead.shift), lead.cut);
        let is_planned = match listing {
            Some(entry) => {
                let at_gap = self.at_gap(statement.body, entry);
                let neutral = statement.operator().and_then(|it| self.program.neutral(it));
                neutral.zip(self.program.as_const(at_gap)).is_some_and(|(a, b)| a.same_number(b))
            }
            None => {
                let alignment = Some((lead.index, &lead.shift, lead.cut));
                let rises =
                    self.program.affine(subscript).is_some_and(|it| it.coefficient(lead.index) > 0);
                self.program.graph[subscript].indices.contains(&lead.index)
                    && self.is_foreseen(statement, subscript, alignment)
                    && (rises && statement.reducer.is_some()
                        || self.is_listable(statement, subscript, Some(lead.index)))
            }
        };
        let is_sound = match &statement.reducer {
            Some(Reducer::Operator(function)) => {
                self.combines(statement, lead.index) && self.program.neutral(*function).is_some()
            }
            Some(Reducer::Fold(_)) => false,
            // Each slab that is named must be written whole.
            None => {
                let fills = |axis: usize| {
                    self.program.as_index(statement.target[axis]).is_some_and(|index| {
                        let uses = |at: &&Expr| self.program.graph[**at].indices.contains(&index);
                        statement.target.iter().filter(uses).count() == 1
                            && self.extents().covers(
                                self.program,
                                statement.range(index),
                                shape[axis],
                            )
                    })
                };
                (0..shape.len()).all(|axis| axis == layout.axis || fills(axis))
                    && self.program.is_box(statement)
                    && self.is_in_rank_order(statement, lead.index)
                    && !self.sparse.contains_key(&statement.tensor)
            }
        };
        is_planned && is_sound
    }

    /// Gives a statement that writes one slab an index for that. What it reads at a fixed place becomes a shift of the index, which only the owner fetches.
    fn add_unit_range(&mut self, statement: &mut Statement, axis: usize) -> Result<()> {
        let (subscript, zero) = (statement.target[axis], self.program.int(0));
        let has_points = self.has_points(statement);
        let most = self.program.int(i64::MAX - 1);
        let mut start = self.prim(Prim::Min, subscript, most);
        if self.program.graph[start].reads || self.program.graph[start].can_fail {
            let value = self.choice(has_points, start, zero);
            let step: Step;
            (step, start) = self.program.named("row".into(), value);
            self.step(step)?;
        }
        let (index, end) = (self.program.indices.push("row".into()), self.offset(start, 1));
        let at = self.program.index(index);
        let mut moved = rustc_hash::FxHashMap::default();
        for (access, fixed, layout) in self.sharded_subscripts(statement) {
            let affine = self.program.affine(fixed).filter(|affine| affine.terms.is_empty());
            if fixed == subscript || affine.is_some() {
                let shift = if fixed == subscript { zero } else { self.sub(fixed, start) };
                moved.insert(access, (layout.axis, self.add(at, shift)));
            }
        }
        for root in statement.roots_mut() {
            *root = self.program.rewrite(*root, |program, old, args| {
                let (&(axis, subscript), mut args) = (moved.get(&old)?, args.to_vec());
                args[axis] = subscript;
                (!matches!(program.graph[old].op, Op::Position(..)))
                    .then(|| program.with_args(old, &args))
            });
        }
        statement.target[axis] = at;
        statement.ranges.insert(0, Range { index, start, end });
        Ok(())
    }

    /// The test that none of the ranges is empty, but for those that depend on others.
    pub(super) fn has_points(&mut self, statement: &Statement) -> Expr {
        let mut all = self.program.truth(true);
        for &range in &statement.ranges {
            if !self.program.is_dependent(range) {
                let has_some = self.prim(Prim::Lt, range.start, range.end);
                all = self.program.both(all, has_some);
            }
        }
        all
    }
}
