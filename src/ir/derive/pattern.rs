//! Where a tensor can vary at all, going by what the sparse inputs store. A derivative is computed only
//! there, so it costs in proportion to the entries.

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Deriver, Region};
use crate::error::Result;
use crate::ir::interp::evaluate;
use crate::ir::transform::may_be_sparse;
use crate::ir::{
    Base, Call, Callee, Expr, IndexId, Op, Outside, RoutineId, Statement, Step, TensorId, each_step,
};
use crate::tensor::{DType, Format, Scalar};
use crate::world::{Factorisation, Prim};

/// Unless `formula` holds, a value is `fill` whatever the inputs are.
#[derive(Clone, Copy)]
pub(super) struct Support {
    pub formula: Expr,
    pub fill: Scalar,
}

#[derive(Clone, Default)]
pub(super) struct Patterns {
    /// Each formula has a parameter for each subscript.
    supports: FxHashMap<TensorId, Support>,
    /// The matrices that may turn out to be sparse.
    sparse: FxHashSet<TensorId>,
    /// The tensors that have one value everywhere.
    uniform: FxHashMap<TensorId, Scalar>,
    /// The tensors whose writes have been counted.
    counted: FxHashSet<TensorId>,
    /// The matrices that loops carry with a pattern, and replace as a whole.
    pub replaced: FxHashSet<TensorId>,
    /// The routines whose parameters and results have been given patterns.
    pub extended: FxHashSet<RoutineId>,
}

impl Patterns {
    pub fn has_any(&self) -> bool {
        !self.sparse.is_empty()
    }

    pub fn support(&self, tensor: TensorId) -> Option<Support> {
        self.supports.get(&tensor).copied()
    }

    pub fn has_zero_gaps(&self, tensor: TensorId) -> bool {
        self.supports.get(&tensor).is_some_and(|support| support.fill.is_zero())
    }

    pub fn may_be_sparse(&self, tensor: TensorId) -> bool {
        self.sparse.contains(&tensor)
    }
}

impl Deriver<'_> {
    /// Finds the patterns that formulas give.
    pub(super) fn find_patterns(&mut self, region: &Region) -> Result<()> {
        let inputs = self.ir().inputs.iter().map(|input| (input.0, input.0));
        let copies = region.inputs.iter().copied().zip(region.originals.iter().copied());
        for (tensor, original) in inputs.chain(copies).collect::<Vec<_>>() {
            if let Some((_, fill)) = self.rules.given_format(original) {
                let at = self.params(original);
                let formula = self.node(Op::Stored(original, Outside::Absent), &at);
                self.patterns.supports.insert(tensor, Support { formula, fill });
                self.patterns.sparse.insert(tensor);
            }
        }
        if !self.patterns.has_any() && !may_be_sparse(self.ir()) {
            return Ok(());
        }
        let extents = self.extents.assuming(&region.steps);
        let outer = std::mem::replace(&mut self.extents, extents);
        let (mut copies, mut all) = (Vec::from_iter(self.copies.clone()), Vec::new());
        copies.sort_unstable_by_key(|copy| copy.0);
        self.note_patterns(
            copies.iter().flat_map(|copy| &copy.1.params).map(|param| param.tensor()),
        );
        for steps in copies.iter().map(|copy| &copy.1.body.steps).chain([&region.steps]) {
            each_step(steps, &mut |step| all.push(step));
        }
        all.into_iter().try_for_each(|step| self.find_pattern(step, false))?;
        self.extents = outer;
        Ok(())
    }

    /// The support of a tensor, also if nothing of it varies.
    pub(super) fn support_or_uniform(&mut self, tensor: TensorId) -> Option<Support> {
        let (formula, patterns) = (self.edit().truth(false), &self.patterns);
        let uniform = patterns.uniform.get(&tensor).map(|&fill| Support { formula, fill });
        patterns.supports.get(&tensor).copied().or(uniform)
    }

    pub(super) fn note_support(&mut self, tensor: TensorId, support: Support) {
        match self.ir().as_const(support.formula) {
            Some(_) => _ = self.patterns.uniform.insert(tensor, support.fill),
            None => _ = self.patterns.supports.insert(tensor, support),
        }
        self.patterns.sparse.insert(tensor);
    }

    /// Notes that a matrix of counts varies where it is not 0, and returns that formula.
    pub(super) fn note_counts(&mut self, counts: TensorId) -> Expr {
        let (at, zero) = (self.params(counts), self.zero_of(counts));
        let count = self.read(counts, &at);
        let formula = self.prim(Prim::Ne, count, zero);
        self.note_support(counts, Support { formula, fill: Scalar::zero(self.dtype_of(counts)) });
        self.edit().tensors[counts].is_pattern = true;
        formula
    }

    /// Notes the counts among some tensors, which an earlier derivative may have made.
    fn note_patterns(&mut self, tensors: impl IntoIterator<Item = TensorId>) {
        for tensor in tensors {
            if self.ir().tensors[tensor].is_pattern {
                self.note_counts(tensor);
            }
        }
    }

    /// Emits a matrix that is 1 where another can vary.
    pub(super) fn emit_pattern(&mut self, matrix: TensorId, support: Support) -> TensorId {
        let ((ranges, at), one) = (self.axes(&self.shape_of(matrix)), self.edit().int(1));
        let varies = self.edit().bind(support.formula, &at);
        let body = self.only_if(varies, true, one);
        let pattern = self.map("pattern".into(), &ranges, &at, body);
        self.edit().tensors[pattern].format = self.pattern_format(matrix).fill(0);
        self.note_counts(pattern);
        pattern
    }

    /// Plain levels for the pattern of a matrix.
    pub(super) fn pattern_format(&self, matrix: TensorId) -> Format {
        let (program, rank) = (self.ir(), self.rank_of(matrix));
        match program.tensors[matrix].format.storage(rank) {
            Ok(own) if rank == 2 && own.tiers[0].is_full() && !own.is_dense() => {
                Format::csr().order(own.axes())
            }
            _ => program.plain_format(&self.extents, matrix, &Vec::from_iter(0..rank), true),
        }
    }

    /// Makes a loop or a branch count its writes to the sparse matrices that it updates, but for those `in_place`.
    pub(super) fn find_updated_patterns(
        &mut self,
        step: &mut Step,
        in_place: &[TensorId],
    ) -> Result<()> {
        let results = step.defined();
        let is_open = |&result: &TensorId| {
            self.rank_of(result) > 1
                && self.dtype_of(result).is_inexact()
                && !self.patterns.counted.contains(&result)
        };
        if !results.iter().any(is_open) {
            return Ok(());
        }
        self.patterns.counted.extend(results.iter());
        for operand in self.ir().free(std::slice::from_ref(step), &[]) {
            let Some(matrix) = operand
                .value()
                .filter(|&matrix| self.is_sparse_matrix(matrix) && !in_place.contains(&matrix))
            else {
                continue;
            };
            let Some(base) = self.support_or_uniform(matrix) else { continue };
            for (result, support) in self.updated_within(step, matrix, base)? {
                self.note_support(result, support);
            }
        }
        Ok(())
    }

    /// If it `counts`, it may emit steps that must follow.
    pub(super) fn find_pattern(&mut self, step: &Step, counts: bool) -> Result<()> {
        self.note_patterns(step.defined());
        let statement = match step {
            Step::Define(statement)
                if self.patterns.counted.contains(&statement.tensor)
                    || self.ir().tensors[statement.tensor].is_pattern =>
            {
                return Ok(());
            }
            Step::Define(statement) if let Some(fill) = self.structural_fill(statement.tensor) => {
                let at = self.params(statement.tensor);
                let formula = self.node(Op::Stored(statement.tensor, Outside::Absent), &at);
                self.note_support(statement.tensor, Support { formula, fill });
                return Ok(());
            }
            Step::Define(statement)
                if !statement.target.is_empty() && statement.fold().is_none() =>
            {
                statement
            }
            Step::Call(call) => {
                self.follow_factor(call);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (tensor, is_plain) =
            (statement.tensor, self.ir().plain_target(statement, &self.extents).is_some());
        if !is_plain
            && [tensor]
                .into_iter()
                .chain(statement.base_tensors())
                .any(|own| self.is_sparse_matrix(own))
        {
            self.patterns.sparse.insert(tensor);
            let (never, is_new) =
                (self.edit().truth(false), counts && self.patterns.counted.insert(tensor));
            let base = match statement.base {
                Base::Fill(fill) => {
                    self.ir().as_const(fill).map(|fill| Support { formula: never, fill })
                }
                Base::Tensor(base) => self.support_or_uniform(base),
            };
            if let Some(base) = base.filter(|_| is_new) {
                let support = self.updated(statement, base)?;
                self.note_support(tensor, support);
            }
            return Ok(());
        }
        if is_plain
            && statement.reducer.is_none()
            && let Some(fill) = self.ir().as_const(statement.body)
        {
            self.patterns.uniform.insert(tensor, fill);
        }
        let mut support = None;
        if is_plain && let Some([points, start]) = self.points_of(statement)? {
            support = self.projected(statement, points);
            if support.is_none() && counts {
                support = self.counted(statement, points)?;
                self.patterns.counted.extend(support.map(|_| tensor));
            }
            support = support.map(|own| Support {
                formula: self.edit().either(start.formula, own.formula),
                ..start
            });
        }
        let mut matrices = self.ir().tensors_in([statement.body]);
        matrices.retain(|tensor| self.rank_of(*tensor) > 1);
        let inherits = statement.target.len() > 1
            && !matrices.is_empty()
            && matrices.iter().all(|&tensor| self.patterns.may_be_sparse(tensor));
        self.patterns.supports.extend(support.map(|support| (tensor, support)));
        self.patterns.sparse.extend((inherits || support.is_some()).then_some(tensor));
        Ok(())
    }

    /// The fill of a tensor that has levels already, which store all that can vary.
    fn structural_fill(&self, tensor: TensorId) -> Option<Scalar> {
        let data = &self.ir().tensors[tensor];
        self.ir().as_const(data.fill.filter(|_| data.keeps_zeros)?)
    }

    /// A sparse Cholesky factor stores all that can vary, and a marker passes it on.
    fn follow_factor(&mut self, call: &Call) -> Option<()> {
        let (&result, source) = (call.results.first()?, self.as_tensor(*call.args.last()?)?);
        let support = match call.callee {
            Callee::Library(Factorisation::Cholesky)
                if self.patterns.has_zero_gaps(source)
                    && (self.ir().tensors[source].keeps_zeros
                        || self.ir().is_input(source)
                        || !self.active.contains(&source)) =>
            {
                let at = [0, 1].map(|axis| self.edit().param(axis, DType::I64));
                Support {
                    formula: self.node(Op::Stored(result, Outside::Absent), &at),
                    fill: Scalar::zero(self.dtype_of(result)),
                }
            }
            Callee::Routine(routine)
                if self.rules.is_marker(routine) && call.results.len() == 1 =>
            {
                let support = *self.patterns.supports.get(&source)?;
                (self.ir().graph[support.formula].op == Op::Stored(source, Outside::Absent))
                    .then_some(support)?
            }
            _ => return None,
        };
        self.patterns.supports.insert(result, support);
        self.patterns.sparse.insert(result);
        Some(())
    }

    pub(super) fn reads_sparse(&self, statement: &Statement) -> bool {
        self.patterns.has_any()
            && self
                .ir()
                .tensors_in([statement.body])
                .iter()
                .any(|&tensor| self.patterns.may_be_sparse(tensor))
    }

    /// Where an expression can vary, and its value elsewhere.
    pub(super) fn support_of(&mut self, root: Expr) -> Result<Option<(Expr, Scalar)>> {
        self.support_within(root, None)
    }

    /// Like [`Self::support_of`]. The ranges of a statement may show that an equation is harmless to evaluate.
    fn support_within(
        &mut self,
        root: Expr,
        statement: Option<&Statement>,
    ) -> Result<Option<(Expr, Scalar)>> {
        let (root, mut known) = (self.expand(root, false)?, FxHashMap::default());
        for expr in self.ir().post_order([root]) {
            let is_equation =
                statement.is_some_and(|statement| self.is_thin_equality(statement, expr));
            let support =
                if is_equation { Some(self.equality(expr)) } else { self.support(expr, &known) };
            known.extend(support.map(|support| (expr, support)));
        }
        Ok(known.get(&root).map(|support| (support.formula, support.fill)))
    }

    /// Where an expression may change along an index, and its value elsewhere, which may depend on other indices.
    pub(super) fn gap_along(&mut self, index: IndexId, root: Expr) -> Result<Option<[Expr; 2]>> {
        let (root, never) = (self.expand(root, false)?, self.edit().truth(false));
        let (mut known, mut gaps) = (FxHashMap::default(), FxHashMap::<Expr, [Expr; 2]>::default());
        for expr in self.ir().post_order([root]) {
            let (node, support) = (self.ir().graph[expr].clone(), self.support(expr, &known));
            known.extend(support.map(|support| (expr, support)));
            let parts: Option<Vec<_>> =
                node.args.iter().map(|arg| gaps.get(arg).copied()).collect();
            let gap = match (support, parts) {
                _ if !node.indices.contains(&index) => [never, expr],
                (Some(Support { formula, fill }), _) => [formula, self.edit().constant(fill)],
                (_, Some(parts)) if !parts.is_empty() && node.op.accessed().is_none() => {
                    let program = self.edit();
                    let formula =
                        parts.iter().fold(never, |all, part| program.either(all, part[0]));
                    [
                        formula,
                        program.with_args(expr, &Vec::from_iter(parts.iter().map(|part| part[1]))),
                    ]
                }
                _ => continue,
            };
            gaps.insert(expr, gap);
        }
        Ok(gaps.get(&root).copied())
    }

    /// Like [`Self::support_of`], if it varies only at entries.
    pub(super) fn entries_of(&mut self, root: Expr) -> Result<Option<(Expr, Scalar)>> {
        Ok(self.support_of(root)?.filter(|found| !self.ir().stored_atoms(found.0).is_empty()))
    }

    /// The supports of a statement's body and of what its result starts from, unless the other points change that.
    fn points_of(&mut self, statement: &Statement) -> Result<Option<[Support; 2]>> {
        let Some((formula, fill)) = self.support_within(statement.body, Some(statement))? else {
            return Ok(None);
        };
        let never = self.edit().truth(false);
        let start = match (statement.operator(), statement.base) {
            (None, _) => Some(Support { formula: never, fill }),
            (Some(reducer), _)
                if !self.ir().neutral(reducer).is_some_and(|neutral| neutral.same_number(fill)) =>
            {
                None
            }
            (_, Base::Fill(start)) => {
                self.ir().as_const(start).map(|fill| Support { formula: never, fill })
            }
            (_, Base::Tensor(base)) => self.patterns.support(base),
        };
        Ok(start.map(|start| [Support { formula, fill }, start]))
    }

    /// What `points` says of the elements of a statement that writes each at its own coordinates.
    fn projected(&mut self, statement: &Statement, points: Support) -> Option<Support> {
        let program = self.edit();
        let always = program.truth(true);
        let params: Vec<_> =
            (0..statement.target.len()).map(|axis| program.param(axis, DType::I64)).collect();
        let formula = program.rewrite(points.formula, |program, expr, args| {
            let axis = |at: &Expr| statement.target.iter().position(|subscript| subscript == at);
            let node = program.graph[expr].clone();
            let access = match node.op {
                Op::Prim(Prim::And) if node.dtype == DType::Bool => {
                    return Some(program.both(args[0], args[1]));
                }
                Op::Prim(Prim::Or) if node.dtype == DType::Bool => {
                    return Some(program.either(args[0], args[1]));
                }
                Op::Stored(..) => expr,
                Op::Index(_) => return Some(axis(&expr).map_or(expr, |axis| params[axis])),
                Op::Prim(Prim::Eq)
                    if args.iter().any(|&arg| !program.graph[arg].indices.is_empty()) =>
                {
                    return Some(always);
                }
                Op::Prim(Prim::Ne) if matches!(program.graph[node.args[0]].op, Op::Read(_)) => {
                    node.args[0]
                }
                _ => return None,
            };
            let is_fixed = |at: &Expr| {
                let node = &program.graph[*at];
                node.indices.is_empty() && !node.reads && !node.can_fail
            };
            let moved =
                |at: &Expr| axis(at).map(|axis| params[axis]).or(Some(*at).filter(is_fixed));
            let at: Option<Vec<_>> = program.graph[access].args.iter().map(moved).collect();
            let Some(moved) = at.map(|at| program.with_args(access, &at)) else {
                return Some(always);
            };
            Some(if access == expr {
                moved
            } else {
                program.with_args(expr, &[moved, node.args[1]])
            })
        });
        program.as_const(formula).is_none().then_some(Support { formula, ..points })
    }

    /// Emits a count of the `points` that reach each element of a matrix, if all of its axes are sparse.
    /// The matrix itself cannot tell, because it drops the sums that cancel.
    fn counted(&mut self, statement: &Statement, points: Support) -> Result<Option<Support>> {
        let program = self.ir();
        let is_sparse = |at: &Expr| {
            program
                .as_index(*at)
                .is_some_and(|index| program.graph[points.formula].indices.contains(&index))
        };
        if statement.reducer.is_none()
            || statement.target.len() < 2
            || !statement.target.iter().all(is_sparse)
        {
            return Ok(None);
        }
        let one = self.edit().int(1);
        let body = self.only_if(points.formula, true, one);
        let mut count = self.statement(&statement.ranges, &statement.target, body);
        count.reducer = self.sum_reducer(DType::I64)?;
        let count = self.emit("pattern".into(), &self.shape_of(statement.tensor), count);
        Ok(Some(Support { formula: self.note_counts(count), ..points }))
    }

    /// Whether a test picks few elements of a matrix: by an equation, or as one row or column beside sparse operands.
    fn is_thin_equality(&mut self, statement: &Statement, test: Expr) -> bool {
        let (program, node) = (self.ir(), &self.ir().graph[test]);
        if program.as_prim(test) != Some(Prim::Eq) || program.dtype(node.args[0]) != DType::I64 {
            return false;
        }
        let is_line = node.indices.len() == 1
            && statement.target.len() > 1
            && node.args.iter().all(|&side| program.affine(side).is_some());
        is_line && self.reads_sparse(statement)
            || self.rules.program_mut().equation(statement, &self.extents, test).is_some()
    }

    fn equality(&mut self, comparison: Expr) -> Support {
        let sides = self.ir().graph[comparison].args.clone();
        Support { formula: self.prim(Prim::Eq, sides[0], sides[1]), fill: Scalar::Bool(false) }
    }

    fn support(&mut self, expr: Expr, known: &FxHashMap<Expr, Support>) -> Option<Support> {
        let node = self.ir().graph[expr].clone();
        let of = |at: usize| known.get(&node.args[at]).copied();
        let all: Option<Vec<_>> = (0..node.args.len()).map(of).collect();
        let never = self.edit().truth(false);
        let union = |this: &mut Self, parts: &[Support], fill| Support {
            formula: parts.iter().fold(never, |all, known| this.edit().either(all, known.formula)),
            fill,
        };
        match node.op {
            Op::Const(fill) => Some(Support { formula: never, fill }),
            Op::Stored(_, Outside::Absent) => {
                Some(Support { formula: expr, fill: Scalar::Bool(false) })
            }
            Op::Read(tensor) => {
                let known = self.support_or_uniform(tensor)?;
                Some(Support { formula: self.edit().bind(known.formula, &node.args), ..known })
            }
            Op::Prim(prim) if prim.is_comparison() => {
                let all = all?;
                let fill = prim.eval(&Vec::from_iter(all.iter().map(|known| known.fill))).ok()?;
                Some(union(self, &all, fill))
            }
            Op::Cast(dtype) => of(0).map(|known| Support { fill: known.fill.cast(dtype), ..known }),
            Op::If => match (of(0), of(1), of(2)) {
                (Some(test), _, Some(arm)) if test.fill.is_zero() => {
                    Some(union(self, &[test, arm], arm.fill))
                }
                (Some(test), Some(arm), _) if !test.fill.is_zero() => {
                    Some(union(self, &[test, arm], arm.fill))
                }
                (_, Some(a), Some(b)) if a.fill.same_number(b.fill) => {
                    Some(union(self, &[a, b], a.fill))
                }
                _ => None,
            },
            // A band or a diagonal.
            Op::Call(_)
                if self.ir().as_prim(expr) == Some(Prim::Eq)
                    && node.indices.len() > 1
                    && node.args.iter().all(|&side| {
                        self.ir().dtype(side) == DType::I64 && self.ir().affine(side).is_some()
                    }) =>
            {
                Some(self.equality(expr))
            }
            Op::Call(function) => {
                let (laws, divides) = (
                    &self.ir().functions[function].laws,
                    self.ir().as_prim(expr) == Some(Prim::Div),
                );
                let absorbs = |at: usize| {
                    of(at).filter(|known| {
                        laws.annihilator_like(known.fill).is_some()
                            || divides && at == 0 && known.fill.is_zero()
                    })
                };
                // A constant annihilator is no gap: it gives way to a NaN.
                let mut absorbing: Vec<_> = (0..node.args.len()).filter_map(absorbs).collect();
                absorbing.retain(|known| known.formula != never);
                if let Some(&first) = absorbing.first() {
                    let alike = absorbing.iter().filter(|known| known.fill.same_number(first.fill));
                    let formula = alike
                        .fold(first.formula, |all, known| self.edit().both(all, known.formula));
                    return Some(Support { formula, ..first });
                }
                let (all, body) = (all?, self.ir().functions[function].body);
                let fills: Vec<_> = all.iter().map(|known| known.fill).collect();
                let fill = evaluate(self.ir(), body, &fills, &Cell::new(1 << 10)).ok()?;
                Some(union(self, &all, fill))
            }
            _ => None,
        }
    }

    /// `value`, where the element of `tensor` at `at` can vary.
    pub(super) fn masked(&mut self, tensor: TensorId, at: &[Expr], value: Expr) -> Expr {
        let Some(support) = self.patterns.supports.get(&tensor).copied() else { return value };
        let test = self.edit().bind(support.formula, at);
        self.only_if(test, true, value)
    }

    pub(super) fn has_pattern(&self, tensor: TensorId) -> bool {
        self.patterns.supports.contains_key(&tensor)
    }

    /// The derivative of a tensor that has no other, which is sparse if it has a pattern.
    pub(super) fn zeros(&mut self, like: TensorId) -> TensorId {
        let dtype = self.dtype_of(like);
        let zero = self.edit().zero(dtype);
        let zeros = self.filled(self.derivative_name(like), &self.shape_of(like), zero);
        self.store_like(zeros, like);
        zeros
    }

    /// Makes a derivative sparse, if what it belongs to has a pattern.
    pub(super) fn store_like(&mut self, derivative: TensorId, like: TensorId) {
        let data = &self.ir().tensors[like];
        let asked = data
            .format
            .storage(data.ty.rank())
            .ok()
            .filter(|own| data.ty.rank() > 1 && !own.is_dense());
        if self.has_pattern(like) || asked.is_some() && self.patterns.uniform.contains_key(&like) {
            let sparse =
                data.ty.storage.as_ref().or(asked.as_ref()).map(|storage| storage.outline());
            self.edit().tensors[derivative].format = sparse.unwrap_or_else(Format::csf).fill(0);
        }
    }

    /// A derivative with one entry for each that a sparse `original` stores, even where that is zero.
    pub(super) fn in_pattern(&mut self, original: TensorId, derivative: TensorId) -> TensorId {
        let Some((format, _)) = self.rules.given_format(original) else {
            return derivative;
        };
        let is_masked = |statement: &Statement| {
            let (graph, stored) = (&self.ir().graph, Op::Stored(original, Outside::Absent));
            let (body, is_map) = (
                &graph[statement.body],
                statement.reducer.is_none() && self.covers(statement, &self.shape_of(derivative)),
            );
            is_map
                && body.op == Op::If
                && (graph[body.args[0]].op, &graph[body.args[0]].args)
                    == (stored, &statement.target)
                && self.is_number(body.args[2], 0.0)
        };
        let tensor = match self.steps.iter().find(|step| step.defined()[..] == [derivative]) {
            Some(Step::Define(statement)) if is_masked(statement) => derivative,
            _ => {
                let (ranges, at) = self.axes(&self.shape_of(original));
                let value = self.read(derivative, &at);
                let value = self.masked(original, &at, value);
                self.map(self.derivative_name(original), &ranges, &at, value)
            }
        };
        let data = &mut self.edit().tensors[tensor];
        (data.format, data.keeps_zeros) = (format.fill(0), true);
        tensor
    }
}
