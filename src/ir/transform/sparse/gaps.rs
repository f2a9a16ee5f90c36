//! Works out where a body matters, by putting fills in place of its sparse operands.
//!
//! Each node is visited once, and gives a formula of constant size over those of its operands, so
//! the work is linear in the body. Intersection comes from the branches that annihilators left,
//! and union from everything else.

use rustc_hash::{FxHashMap, FxHashSet};

use super::guard::on_fills;
use super::usual::Usual;
use crate::ir::{Args, Expr, Extents, IndexId, Op, Outside, Program, Statement};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// Unless `live` holds, the expression equals `fill`, which does not depend on the moving indices.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub fill: Expr,
    pub live: Expr,
}

pub(super) struct Gaps<'a> {
    statement: &'a Statement,
    extents: &'a Extents,
    moving: &'a [IndexId],
    /// If gaps are given their usual values: the indices that step through sparse levels.
    guesses: Option<&'a [IndexId]>,
    certain: FxHashSet<Expr>,
    gaps: FxHashMap<Expr, Gap>,
    /// For a `bool`: where it may be false, and where it may be true.
    outcomes: FxHashMap<Expr, [Expr; 2]>,
}

impl<'a> Gaps<'a> {
    pub fn of(
        program: &mut Program,
        statement: &'a Statement,
        extents: &'a Extents,
        moving: &'a [IndexId],
        guesses: Option<&'a [IndexId]>,
    ) -> Self {
        let (certain, (gaps, outcomes)) = (program.certain(statement.roots()), Default::default());
        let mut this = Gaps { statement, extents, moving, guesses, certain, gaps, outcomes };
        let order =
            program.post_order_by([statement.body], |expr, node| match node.op.accessed() {
                None if this.moves(program, expr) => &node.args,
                _ => &[],
            });
        for expr in order {
            let never = program.truth(false);
            let gap = if this.moves(program, expr) {
                this.derive(program, expr)
            } else {
                Some(Gap { fill: expr, live: never })
            };
            this.gaps
                .extend(gap.filter(|gap| gap.live != program.truth(true)).map(|gap| (expr, gap)));
            if program.dtype(expr) == DType::Bool {
                let outcomes = [false, true].map(|truth| this.outcome(program, expr, truth));
                this.outcomes.insert(expr, outcomes);
                this.adopt_outcome(program, expr, outcomes);
            }
        }
        this
    }

    pub fn body(&self) -> Option<Gap> {
        self.gaps.get(&self.statement.body).copied()
    }

    /// A formula that holds wherever the body is not `value`. The sign of a zero does not count.
    pub fn support(&self, program: &mut Program, value: Expr) -> Expr {
        self.unlike(program, self.statement.body, value, &mut FxHashMap::default())
    }

    /// It recurses only into the arms of branches.
    fn unlike(
        &self,
        program: &mut Program,
        expr: Expr,
        value: Expr,
        known: &mut FxHashMap<Expr, Expr>,
    ) -> Expr {
        if let Some(&formula) = known.get(&expr) {
            return formula;
        }
        let (node, gap) = (&program.graph[expr], self.gaps.get(&expr));
        let constants = gap.and_then(|gap| program.as_const(gap.fill).zip(program.as_const(value)));
        let formula = match (node.op, gap) {
            (Op::If, _) if self.moves(program, expr) => {
                let args = node.args.clone();
                let arms = [args[2], args[1]].map(|arm| self.unlike(program, arm, value, known));
                self.branch(program, args[0], arms)
            }
            (_, Some(gap)) if constants.is_some_and(|(actual, wanted)| actual.is_like(wanted)) => {
                gap.live
            }
            _ => self.differs(program, expr, value),
        };
        known.insert(expr, formula);
        formula
    }

    fn moves(&self, program: &Program, expr: Expr) -> bool {
        program.graph[expr].indices.iter().any(|index| self.moving.contains(index))
    }

    /// A formula that holds wherever `expr` is not exactly `value`.
    fn differs(&self, program: &mut Program, expr: Expr, value: Expr) -> Expr {
        match (self.outcomes.get(&expr).zip(program.as_const(value)), self.gaps.get(&expr)) {
            (Some((outcomes, value)), _) => outcomes[usize::from(value.is_zero())],
            (_, Some(gap)) if gap.fill == value => gap.live,
            _ => program.truth(true),
        }
    }

    /// Where the arm that `test` picks meets its formula. The arm for `false` is first.
    fn branch(&self, program: &mut Program, test: Expr, arms: [Expr; 2]) -> Expr {
        if arms[0] == arms[1] {
            return arms[0];
        }
        let [otherwise, then] =
            [0, 1].map(|side| program.both(self.outcomes[&test][side], arms[side]));
        program.either(then, otherwise)
    }

    fn derive(&self, program: &mut Program, expr: Expr) -> Option<Gap> {
        let (op, args) = (program.graph[expr].op, program.graph[expr].args.clone());
        match op {
            Op::Read(_) | Op::Padded(_) | Op::Stored(..) => self.access(program, expr),
            Op::Index(_) | Op::Position(..) | Op::Fail(..) => None,
            Op::If => {
                let [test, then, otherwise] = [0, 1, 2].map(|at| self.gaps.get(&args[at]).copied());
                let is_thin = |side: usize| program.is_thin(self.outcomes[&args[0]][side]);
                let is_sparse = |gap: &Gap| program.as_const(gap.live).is_none();
                let fill = match test {
                    Some(test)
                        if program.as_const(test.fill).is_none()
                            && then.and(otherwise).is_some() =>
                    {
                        return self.combine(program, expr, &args);
                    }
                    _ if is_thin(1) => otherwise,
                    _ if is_thin(0) => then,
                    _ => otherwise
                        .filter(is_sparse)
                        .or(then.filter(is_sparse))
                        .or(otherwise)
                        .or(then),
                }?
                .fill;
                let arms = [args[2], args[1]].map(|arm| self.differs(program, arm, fill));
                Some(Gap { fill, live: self.branch(program, args[0], arms) })
            }
            _ => self.combine(program, expr, &args),
        }
    }

    /// Any operation is its value on the fills, unless an operand is live.
    fn combine(&self, program: &mut Program, expr: Expr, args: &[Expr]) -> Option<Gap> {
        let gaps = || args.iter().map(|arg| self.gaps.get(arg));
        let live = gaps().flatten().map(|gap| gap.live).reduce(|a, b| program.either(a, b))?;
        let (is_exact, guesses) = (
            gaps().all(|gap| gap.is_some()),
            self.guesses.filter(|_| !program.stored_atoms(live).is_empty()),
        );
        let compares = matches!(program.graph[expr].op, Op::Prim(Prim::Lt | Prim::Gt));
        (is_exact || guesses.is_some() || compares).then_some(())?;
        let fills: Args =
            gaps().zip(args).map(|(gap, &arg)| gap.map_or(arg, |gap| gap.fill)).collect();
        let fill = on_fills(program, expr, &fills);
        if let Some(fill) =
            beyond_all(program, expr, &fills).filter(|_| !program.stored_atoms(live).is_empty())
        {
            return Some(Gap { fill, live });
        }
        let is_doubtful = program.as_const(fill).is_none()
            && self.extents.is_harmless(program, self.statement, fill);
        let (statement, extents, limit) =
            (self.statement, self.extents, program.graph[expr].indices.len());
        match guesses
            .filter(|_| is_doubtful)
            .and_then(|inner| Usual { statement, extents, inner }.of(program, fill, limit))
        {
            Some([fill, unusual]) => Some(Gap { fill, live: program.either(live, unusual) }),
            None => is_exact.then_some(Gap { fill, live }),
        }
    }

    fn access(&self, program: &mut Program, access: Expr) -> Option<Gap> {
        let (node, place) = (program.graph[access].clone(), program.graph.place(access).clone());
        let tensor = node.op.accessed()?;
        let stored_fill = program.tensors[tensor].fill?;
        let (fill, matters_outside) = match node.op {
            Op::Stored(_, Outside::Present) => (program.truth(false), true),
            Op::Stored(..) => (program.truth(false), false),
            _ => (
                stored_fill,
                node.args.len() > node.subscripts().len() && node.args.last() != Some(&stored_fill),
            ),
        };
        let mut live = program.add(Op::Stored(tensor, Outside::Absent), node.subscripts(), &place);
        // A subscript that only some points use is checked at those, so they must be visited.
        if matters_outside || node.op.is_checked() && !self.certain.contains(&access) {
            for (axis, &subscript) in node.subscripts().iter().enumerate() {
                if !self.extents.is_proven(program, self.statement, access, axis) {
                    self.extents.is_harmless(program, self.statement, subscript).then_some(())?;
                    let (zero, extent) = (program.int(0), program.tensors[tensor].shape[axis]);
                    for beyond in [
                        program.prim(Prim::Lt, &[subscript, zero]),
                        program.prim(Prim::Le, &[extent, subscript]),
                    ] {
                        live = program.either(live, beyond);
                    }
                }
            }
        }
        Some(Gap { fill, live })
    }

    /// A formula that holds wherever `expr` is `truth`.
    fn outcome(&self, program: &mut Program, expr: Expr, truth: bool) -> Expr {
        let (op, args) = (program.graph[expr].op, program.graph[expr].args.clone());
        let of = |at: usize, truth: bool| self.outcomes[&args[at]][usize::from(truth)];
        let gap =
            self.gaps.get(&expr).and_then(|gap| Some((program.as_const(gap.fill)?, gap.live)));
        match (op, gap) {
            (Op::Const(value), _) => program.truth(value.is_zero() != truth),
            _ if !self.moves(program, expr) => self.test(program, expr, truth),
            (Op::Prim(Prim::Not), _) => of(0, !truth),
            (Op::Prim(prim @ (Prim::And | Prim::Or)), _) if (prim == Prim::And) == truth => {
                program.both(of(0, truth), of(1, truth))
            }
            (Op::Prim(Prim::And | Prim::Or), _) => program.either(of(0, truth), of(1, truth)),
            (Op::If, _) => self.branch(program, args[0], [of(2, truth), of(1, truth)]),
            // The sign of a zero does not count here, as it does for a gap.
            (Op::Prim(prim @ (Prim::Eq | Prim::Ne)), _)
                if (prim == Prim::Ne) == truth
                    && program.graph[args[0]].op == Op::If
                    && program.as_const(args[1]).is_some_and(Scalar::is_zero) =>
            {
                let unlike = self.unlike(program, args[0], args[1], &mut FxHashMap::default());
                let is_thin = program.is_thin(unlike);
                gap.filter(|gap| gap.0.is_zero() == truth && !is_thin).map_or(unlike, |gap| gap.1)
            }
            (_, Some((fill, live))) if fill.is_zero() == truth => live,
            (Op::Prim(prim @ (Prim::Eq | Prim::Ne)), _)
                if (prim == Prim::Eq) == truth
                    && program.equation(self.statement, self.extents, expr).is_some() =>
            {
                program.prim(Prim::Eq, &args)
            }
            _ => program
                .as_inequalities(expr, truth)
                .unwrap_or_else(|| self.test(program, expr, truth)),
        }
    }

    /// A condition on dense data, as an atom.
    fn test(&self, program: &mut Program, expr: Expr, truth: bool) -> Expr {
        let is_innermost = program.graph[expr].indices.len() == self.statement.ranges.len();
        match truth {
            _ if is_innermost || !self.extents.is_harmless(program, self.statement, expr) => {
                program.truth(true)
            }
            true => expr,
            false => program.prim(Prim::Not, &[expr]),
        }
    }

    /// A condition that seldom holds is false as a rule, and the other way round.
    fn adopt_outcome(&mut self, program: &mut Program, expr: Expr, outcomes: [Expr; 2]) {
        let rare =
            [true, false].into_iter().find(|&truth| program.is_thin(outcomes[usize::from(truth)]));
        if let Some(truth) = rare.filter(|_| self.moves(program, expr)) {
            self.gaps.insert(
                expr,
                Gap { fill: program.truth(!truth), live: outcomes[usize::from(truth)] },
            );
        }
    }
}

/// `false`, if a comparison of these operands asks for something beyond an infinity, or beyond itself.
fn beyond_all(program: &mut Program, comparison: Expr, operands: &[Expr]) -> Option<Expr> {
    let [low, high] = match (program.graph[comparison].op, operands) {
        (Op::Prim(Prim::Lt), &[low, high]) | (Op::Prim(Prim::Gt), &[high, low]) => [low, high],
        _ => return None,
    };
    let is = |side: Expr, end: f64| {
        program.as_const(side) == Some(Scalar::from_float(program.dtype(side), end))
    };
    let is_pure = |side: Expr| !program.graph[side].can_fail;
    let is_false = low == high
        || program.dtype(low) != DType::Bool
            && (is(low, f64::INFINITY) || is(high, f64::NEG_INFINITY));
    (is_false && is_pure(low) && is_pure(high)).then(|| program.truth(false))
}
