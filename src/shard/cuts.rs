//! The ways in which an axis is cut into blocks, and which of them suits an extent.
//!
//! A cut gives each coordinate its owner, whatever the extent. So tensors with one cut are aligned even if one is shorter, and the last rank takes what is beyond.

use super::Sharder;
use crate::exchange::Exchange;
use crate::ir::{Expr, Linear, Op};
use crate::world::Prim;

/// How far an extent may be from that of a cut, and still be balanced by it.
const NEAR: u64 = 1 << 10;
/// How many scalars, minima and maxima an extent is followed through.
const FOLLOWED: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CutId(pub usize);

#[derive(Clone, Copy)]
pub(super) struct Cut {
    /// It has the blocks of this class of arguments, scaled to `extent`.
    pub class: usize,
    pub extent: Expr,
    /// This rank's first coordinate.
    pub first: Expr,
    /// The bounds of the coordinates that it owns, counted from the first.
    pub owned: [Expr; 2],
    /// The length of an argument's block.
    pub length: Option<Expr>,
    /// The scope that has those, while it is open.
    pub depth: Option<usize>,
}

impl Sharder<'_> {
    pub(super) fn cut(&self, id: CutId) -> Cut {
        self.cuts[id.0]
    }

    pub(super) fn add_cut(&mut self, class: usize, extent: Expr, length: Option<Expr>) -> CutId {
        let (depth, args) = (self.first_to_see(&[extent]), [self.number(class), extent]);
        let given = self.ask(depth, Exchange::Block, &args, &["first", "least", "room"]);
        let (first, owned) = (given[0], [given[1], given[2]]);
        self.cuts.push(Cut { class, extent, first, owned, length, depth: Some(depth) });
        CutId(self.cuts.len() - 1)
    }

    /// Forgets the cuts of the scopes that have been closed.
    pub(super) fn retire_cuts(&mut self) {
        let open = self.depth();
        self.cuts.iter_mut().for_each(|cut| _ = cut.depth.take_if(|depth| *depth > open));
    }

    /// A cut that is valid in the scope at `depth`, and like this one.
    pub(super) fn outer_cut(&mut self, id: CutId, depth: usize) -> CutId {
        match self.cut(id) {
            Cut { depth: Some(own), .. } if own <= depth => id,
            Cut { class, .. } if class < self.classes => CutId(class),
            _ => self.add_cut(self.classes, self.count, None),
        }
    }

    /// The two scalars by which an exchange knows a cut.
    pub(super) fn cut_args(&mut self, id: CutId) -> [Expr; 2] {
        [self.number(self.cut(id).class), self.cut(id).extent]
    }

    /// How many of the coordinates below `extent` this rank owns.
    pub(super) fn owned_length(&mut self, id: CutId, extent: Expr) -> Expr {
        let cut = self.cut(id);
        let is_all = self.extents().equal(self.program, extent, cut.extent);
        cut.length.filter(|_| is_all).unwrap_or_else(|| {
            let rest = self.sub(if is_all { cut.extent } else { extent }, cut.first);
            let rest = self.prim(Prim::Min, rest, cut.owned[1]);
            self.program.at_least_zero(rest)
        })
    }

    fn open_cuts(&self) -> impl Iterator<Item = CutId> {
        (0..self.cuts.len()).map(CutId).filter(|&id| self.cut(id).depth.is_some())
    }

    /// An extent as a sum, without the minima and maxima that keep it in bounds.
    fn plain_form(&self, extent: Expr) -> Linear {
        let mut form = self.program.linear(extent);
        for _ in 0..FOLLOWED {
            let inner = |&(term, factor): &(Expr, i64)| {
                let node = &self.program.graph[term];
                let varies = |arg: &&Expr| self.program.as_const(**arg).is_none();
                let inner = match node.op {
                    Op::Read(scalar) => self.definitions.get(&scalar),
                    Op::Prim(Prim::Min | Prim::Max) => node.args.iter().find(varies),
                    _ => None,
                };
                Some((term, factor, *inner?))
            };
            let Some((term, factor, inner)) = form.terms.iter().find_map(inner) else { break };
            form.add_term(term, factor.wrapping_neg());
            form = form.plus(factor, &self.program.linear(inner));
        }
        form
    }

    /// Whether an extent is that of a cut, give or take a border or a window.
    pub(super) fn is_near(&self, id: CutId, extent: Expr) -> bool {
        let (whole, extents) = (self.cut(id).extent, self.extents());
        let [mut rest, whole_form] = [extent, whole].map(|extent| self.plain_form(extent));
        if let (Some(extent), Some(whole)) = (rest.as_constant(), whole_form.as_constant()) {
            return extent.abs_diff(whole) <= NEAR.min(whole.unsigned_abs() / 8);
        }
        let has_term = |&(wanted, factor): &(Expr, i64)| {
            let is_it = |term: &(Expr, i64)| {
                term.1 == factor && extents.equal(self.program, term.0, wanted)
            };
            rest.terms.iter().position(is_it).map(|at| rest.terms.remove(at)).is_some()
        };
        extents.equal(self.program, extent, whole)
            || !whole_form.terms.is_empty()
                && whole_form.terms.iter().all(has_term)
                && rest.terms.iter().all(|term| term.1 < 0)
                && rest.constant.abs_diff(whole_form.constant) <= NEAR
    }

    pub(super) fn near_cut(&self, extent: Expr) -> Option<CutId> {
        self.open_cuts().find(|&id| self.is_near(id, extent))
    }

    /// The class of a cut whose extent this one is computed from, as by a stride or a reshape.
    pub(super) fn related_class(&self, extent: Expr) -> Option<usize> {
        let terms = self.plain_form(extent).terms;
        let nodes = self.program.post_order(terms.iter().map(|term| term.0));
        let is_part = |&id: &CutId| {
            nodes.iter().any(|&node| {
                let is_leaf = self.program.graph[node].op.operand().is_some();
                is_leaf && self.extents().equal(self.program, node, self.cut(id).extent)
            })
        };
        self.open_cuts().find(is_part).map(|id| self.cut(id).class)
    }

    /// A cut that balances this extent. A new one has the proportions of `like`, unless the extent stems from another.
    pub(super) fn cut_for(&mut self, extent: Expr, like: Option<CutId>) -> CutId {
        let near = like.filter(|&like| self.is_near(like, extent)).or(self.near_cut(extent));
        near.unwrap_or_else(|| {
            let class = self.related_class(extent).or(like.map(|like| self.cut(like).class));
            let extent = self.program.at_least_zero(extent);
            self.add_cut(class.unwrap_or(self.classes), extent, None)
        })
    }
}
