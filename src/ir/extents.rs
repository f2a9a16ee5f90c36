//! What is known about extents at one step of a program, and the proofs that follow from it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    Affine, Expr, Linear, ListPart, Op, Program, Range, Requirement, Statement, Step, TensorId,
};
use crate::limits::{MAX_EXTENT, MAX_RANK};
use crate::tensor::{IndexWidth, Scalar, Scale};
use crate::world::Prim;

/// How far an extent may exceed an input's and still have its [`Scale`].
const SLACK: i64 = 1 << 16;

/// Whether `test` holds of something that `root` does not exceed, wherever `root` is positive.
fn any_bound(program: &Program, root: Expr, test: impl Fn(Expr) -> bool) -> bool {
    let mut bounds = vec![root];
    for _ in 0..64 {
        let Some(bound) = bounds.pop() else { break };
        if test(bound) {
            return true;
        }
        let node = &program.graph[bound];
        match (node.op, node.args.last().and_then(|&last| program.as_int(last))) {
            (Op::Prim(Prim::Min), _) => bounds.extend(&node.args),
            (Op::Prim(Prim::Max), Some(0)) | (Op::Prim(Prim::Div), Some(1..)) => {
                bounds.push(node.args[0])
            }
            _ => {}
        }
    }
    false
}

/// The equalities that the requirements passed so far have established.
#[derive(Clone, Default)]
pub(crate) struct Extents {
    /// A union-find forest, in which the smaller expression is the parent. Each block starts
    /// from a clone, which is why it is shared.
    parent: Rc<FxHashMap<Expr, Expr>>,
}

impl Extents {
    fn find(&self, mut expr: Expr) -> Expr {
        while let Some(&parent) = self.parent.get(&expr) {
            expr = parent;
        }
        expr
    }

    pub fn learn(&mut self, requirement: &Requirement) {
        if let crate::fault::Fault::Unexplained { .. } = requirement.fault {
            // Its sides are equal only as a way to state a test.
            return;
        }
        let [a, b] = requirement.extents.map(|extent| self.find(extent));
        if a != b {
            Rc::make_mut(&mut self.parent).insert(a.max(b), a.min(b));
        }
    }

    /// These, and what all the requirements among `steps` establish. If a later requirement fails, so
    /// does the call, so a rewrite that keeps its checks may assume them from the start.
    pub fn assuming(&self, steps: &[Step]) -> Extents {
        let mut extents = self.clone();
        for step in steps {
            if let Step::Require(requirement) = step {
                extents.learn(requirement);
            }
        }
        extents
    }

    fn canonical(&self, form: &Linear) -> Linear {
        let mut canonical = Linear::constant(form.constant);
        for &(term, coefficient) in &form.terms {
            canonical.add_term(self.find(term), coefficient);
        }
        canonical
    }

    /// `a - b`, if it is a constant too small for either side to have wrapped.
    pub fn difference(&self, program: &Program, a: Expr, b: Expr) -> Option<i64> {
        if self.find(a) == self.find(b) {
            return Some(0);
        }
        let difference = self.canonical(&program.linear(a).plus(-1, &program.linear(b)));
        difference.as_constant().filter(|value| value.unsigned_abs() <= MAX_EXTENT as u64)
    }

    pub fn equal(&self, program: &Program, a: Expr, b: Expr) -> bool {
        self.difference(program, a, b) == Some(0)
    }

    /// Whether the range is exactly `0..extent`.
    pub fn covers(&self, program: &Program, range: Range, extent: Expr) -> bool {
        program.as_int(range.start) == Some(0) && self.equal(program, range.end, extent)
    }

    /// Whether a subscript is below `extent` and not negative, wherever its index is in range.
    /// Only a constant, an index that is shifted or reversed, or a sum of multiples of indices can be proven. Anything else is left to a check.
    pub fn in_range(
        &self,
        program: &Program,
        statement: &Statement,
        subscript: &Affine,
        extent: Expr,
    ) -> bool {
        // How far the offset lies beyond the extent.
        let beyond = || {
            let difference =
                self.canonical(&subscript.offset.clone().plus(-1, &program.linear(extent)));
            difference.as_constant().filter(|value| (-MAX_EXTENT..0).contains(value))
        };
        let (index, least, room) = match (&subscript.terms[..], subscript.offset.as_constant()) {
            ([], Some(at)) => {
                return program.as_int(extent).is_some_and(|extent| (0..extent).contains(&at));
            }
            (&[(index, 1)], Some(shift)) if shift > i64::MIN => (index, (-shift).max(0), -shift),
            (&[(index, -1)], _) if let Some(beyond) = beyond() => (index, 0, beyond + 1),
            (terms, Some(shift)) => {
                let (mut least, mut greatest) = (shift, Linear::constant(shift));
                for &(index, coefficient) in terms {
                    let range = statement.range(index);
                    let Some(start) = program
                        .as_int(range.start)
                        .filter(|start| coefficient > 0 && (0..=MAX_EXTENT).contains(start))
                    else {
                        return false;
                    };
                    least += coefficient * start;
                    let end = match program.as_division(range.end) {
                        Some((Prim::Div, whole, divisor))
                            if divisor == coefficient && program.within_limit(whole) =>
                        {
                            program.linear(whole)
                        }
                        _ => Linear::default().plus(coefficient, &program.linear(range.end)),
                    };
                    greatest = greatest.plus(1, &end).shifted(-coefficient);
                }
                let excess =
                    self.canonical(&greatest.plus(-1, &program.linear(extent))).as_constant();
                return least >= 0
                    && excess.is_some_and(|excess| (-MAX_EXTENT..0).contains(&excess));
            }
            _ => return false,
        };
        let range = statement.range(index);
        // The range is not empty and starts at 0 or above, so its end is positive.
        program.as_int(range.start).is_some_and(|start| start >= least)
            && any_bound(program, range.end, |bound| {
                self.difference(program, bound, extent).is_some_and(|excess| excess <= room)
            })
    }

    /// Whether `bound` is at most a little more than `extent`, as for a window or a padded axis.
    fn is_near(&self, program: &Program, bound: Expr, extent: Expr) -> bool {
        any_bound(program, bound, |bound| {
            let excess = self.canonical(&program.linear(bound).plus(-1, &program.linear(extent)));
            let lessens = |&(term, coefficient): &(Expr, i64)| {
                matches!(program.graph[term].op, Op::Extent(..))
                    && (-SLACK..0).contains(&coefficient)
            };
            (-MAX_EXTENT..=SLACK).contains(&excess.constant) && excess.terms.iter().all(lessens)
        })
    }

    /// Whether a subscript comes from a table of positions below `extent`.
    pub fn is_tabled(&self, program: &Program, subscript: Expr, extent: Expr) -> bool {
        let node = &program.graph[subscript];
        let read = node
            .args
            .first()
            .filter(|_| matches!(node.op, Op::Cast(_)))
            .map(|&read| program.graph[read].op);
        matches!(read, Some(Op::Read(table)) if program.tensors[table].bound.is_some_and(|bound| self.equal(program, bound, extent)))
    }

    /// Whether one subscript of an access is proven to be in range.
    pub fn is_proven(
        &self,
        program: &Program,
        statement: &Statement,
        access: Expr,
        axis: usize,
    ) -> bool {
        let node = &program.graph[access];
        if let (Some(vector), Op::Position(pattern, _)) =
            (node.op.accessed(), program.graph[node.args[axis]].op)
        {
            let is_plain = |&at: &Expr| !program.graph[at].reads && !program.graph[at].can_fail;
            return program.graph[node.args[axis]].args.iter().all(is_plain)
                && program.has_positions(vector, axis, pattern);
        }
        if node.op.accessed().is_some_and(|tensor| {
            self.is_tabled(program, node.args[axis], program.tensors[tensor].shape[axis])
        }) {
            return true;
        }
        let both = node.op.accessed().zip(program.affine(node.args[axis]));
        both.is_some_and(|(tensor, affine)| {
            self.in_range(program, statement, &affine, program.tensors[tensor].shape[axis])
        })
    }

    /// Whether an expression is cheap and cannot fail, at any point of the statement.
    pub fn is_harmless(&self, program: &Program, statement: &Statement, expr: Expr) -> bool {
        let is_plain = |(access, tensor): (Expr, TensorId)| {
            !program.tensors[tensor].ty.is_sparse() && self.is_inside(program, statement, access)
        };
        !program.graph[expr].can_fail && program.accesses([expr]).into_iter().all(is_plain)
    }

    /// Whether every subscript of an access is proven to be in range.
    pub fn is_inside(&self, program: &Program, statement: &Statement, access: Expr) -> bool {
        (0..program.graph[access].subscripts().len())
            .all(|axis| self.is_proven(program, statement, access, axis))
    }

    /// Whether an extent is that of a dense level, or the product of those of distinct axes of a dense input.
    fn is_in_memory(&self, program: &Program, extent: Expr) -> bool {
        let is_full = |tensor: TensorId, axis: usize| {
            program.tensors[tensor]
                .ty
                .storage
                .iter()
                .flat_map(|storage| &storage.tiers)
                .any(|tier| tier.axis == axis && tier.is_full())
        };
        let mut factors = vec![extent];
        while let Some(at) = factors
            .iter()
            .position(|&factor| program.graph[factor].op == Op::Prim(Prim::Mul))
            .filter(|_| factors.len() < MAX_RANK)
        {
            let product = factors.swap_remove(at);
            factors.extend(&program.graph[product].args);
        }
        let has_all = |input: TensorId| {
            let mut axes = program.tensors[input].shape.clone();
            let mut take = |factor: Expr| {
                Some(
                    axes.remove(axes.iter().position(|&axis| self.is_near(program, factor, axis))?),
                )
            };
            !program.tensors[input].ty.is_sparse()
                && factors.iter().all(|&factor| take(factor).is_some())
        };
        match factors[..] {
            [only] => {
                matches!(program.graph[only].op, Op::Extent(tensor, axis) if !program.is_input(tensor) && is_full(tensor, axis))
            }
            _ => program.inputs.iter().any(|input| has_all(input.0)),
        }
    }

    /// The least scale that an extent is proven to have, from the inputs whose axes bound it.
    fn scale(&self, program: &Program, extent: Expr, counts_dense: bool) -> Scale {
        if let Some(extent) = program.as_int(extent) {
            return Scale::of(extent as usize, 0);
        }
        if let [(count, 1)] = program.linear(extent).terms[..]
            && counts_dense
            && matches!(program.graph[count].op, Op::List(_, ListPart::Count))
        {
            return Scale::Modest;
        }
        if counts_dense && self.is_in_memory(program, extent) {
            return Scale::Modest;
        }
        let inputs = program
            .inputs
            .iter()
            .map(|input| input.0)
            .chain(program.wholes.iter().copied())
            .map(|input| &program.tensors[input])
            .filter(|data| counts_dense || data.ty.is_sparse());
        let axes = inputs.flat_map(|data| {
            data.shape
                .iter()
                .zip(data.scales.iter().copied().chain(std::iter::repeat(Scale::Modest)))
        });
        axes.filter(|axis| self.is_near(program, extent, *axis.0))
            .map(|axis| axis.1)
            .min()
            .unwrap_or(Scale::Huge)
    }

    /// Whether a dense vector of this extent is in proportion to the inputs.
    pub fn is_affordable(&self, program: &Program, extent: Expr) -> bool {
        self.scale(program, extent, true) == Scale::Modest
    }

    /// A width that holds every coordinate below this extent.
    pub fn coordinate_width(&self, program: &Program, extent: Expr) -> IndexWidth {
        if self.scale(program, extent, false) == Scale::Huge {
            IndexWidth::Bits64
        } else {
            IndexWidth::Bits32
        }
    }
}

impl Program {
    /// Whether an axis has an element for each position of `pattern`, and a spare one.
    pub fn has_positions(&self, tensor: TensorId, axis: usize, pattern: TensorId) -> bool {
        let Linear { terms, constant } = self.linear(self.tensors[tensor].shape[axis]);
        matches!((&terms[..], constant), (&[(count, 1)], 1) if self.graph[count].op == Op::List(pattern, ListPart::Count))
    }

    /// Whether it is the test that a search of a list has found its coordinate.
    pub fn has_found(&self, test: Expr) -> bool {
        let node = &self.graph[test];
        let is_coordinate =
            |&expr: &Expr| matches!(self.graph[expr].op, Op::List(_, ListPart::Coordinate(_)));
        node.op == Op::If
            && self.as_const(node.args[2]) == Some(Scalar::Bool(false))
            && self.graph[node.args[1]].args.first().is_some_and(is_coordinate)
    }

    /// Whether a subscript along an axis is a position that has been found in a list.
    pub fn is_found(&self, tensor: TensorId, axis: usize, subscript: Expr) -> bool {
        matches!(self.graph[subscript].op, Op::List(pattern, ListPart::Inside) if self.has_positions(tensor, axis, pattern))
    }

    /// Whether an expression is certain to be within the limit on extents, in magnitude. The
    /// bound of a range for which this fails is checked when the statement runs.
    pub fn within_limit(&self, root: Expr) -> bool {
        let (mut pending, mut visited) = (vec![root], 0);
        while let Some(expr) = pending.pop() {
            visited += 1;
            let node = &self.graph[expr];
            let form = self.linear(expr);
            match (node.op, &form.terms[..]) {
                _ if visited > 64 => return false,
                (Op::Prim(Prim::Min | Prim::Max), _) => pending.extend(&node.args),
                (Op::Prim(Prim::Div), _) if self.as_division(expr).is_some() => {
                    pending.push(node.args[0])
                }
                (_, []) if form.constant.unsigned_abs() <= MAX_EXTENT as u64 => {}
                (_, &[(term, 1)])
                    if matches!(self.graph[term].op, Op::Extent(..))
                        && (-MAX_EXTENT..=0).contains(&form.constant) => {}
                _ => return false,
            }
        }
        true
    }

    /// `max(expr, 0)`, or `expr` itself where it cannot be negative.
    pub fn at_least_zero(&mut self, expr: Expr) -> Expr {
        let zero = self.int(0);
        let node = &self.graph[expr];
        match node.op {
            Op::Extent(..) => expr,
            Op::Prim(Prim::Max) if node.args[1] == zero => expr,
            _ => self.prim(Prim::Max, &[expr, zero]),
        }
    }
}
