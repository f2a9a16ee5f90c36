//! Decides which points a statement skips, and what stands for them.

use super::gaps::Gaps;
use super::guard::on_fills;
use crate::ir::{Base, Expr, Extents, Function, IndexSet, Op, Program, Statement, Step};
use crate::tensor::{DType, Level, Scalar};
use crate::transform::Freedom;
use crate::world::{DefinitionId, Laws, Prim};

pub(super) struct Skips {
    pub support: Expr,
    /// The value of the result wherever no point is visited, unless that is a base tensor's.
    pub background: Option<Expr>,
    /// A reduction's body at the skipped points, unless that is the identity, and the indices that
    /// it does not depend on.
    pub gap: Option<(Expr, IndexSet)>,
}

pub(super) struct Skipper<'a> {
    pub program: &'a mut Program,
    pub statement: &'a Statement,
    pub extents: &'a Extents,
    pub freedom: Freedom,
}

impl Skipper<'_> {
    /// `wanted` is the fill that the result must have. `is_final` says that nothing reads it.
    pub fn skips(mut self, wanted: Option<Expr>, is_final: bool) -> Skips {
        let (statement, all) = (self.statement, self.program.truth(true));
        let start = if let Base::Fill(fill) = statement.base { Some(fill) } else { None };
        let (support, background) =
            match statement.reducer.map(|reducer| self.program.functions[reducer].laws.identity) {
                Some(Some(identity)) => {
                    let identity = self.program.constant(identity);
                    let support = self.support(identity);
                    match self.folded(start).filter(|_| !self.program.is_thin(support)) {
                        Some(skips) => return skips,
                        None => (support, start),
                    }
                }
                None if self.program.plain_target(statement, self.extents).is_some() => {
                    let fill = wanted.unwrap_or_else(|| self.natural_fill(is_final));
                    (self.support(fill), Some(fill))
                }
                // A gap of any other map could overwrite something.
                None if self.program.output_indices(statement).is_some() => {
                    (start.map_or(all, |fill| self.support(fill)), start)
                }
                _ => (all, start),
            };
        Skips { support, background, gap: None }
    }

    /// The indices that step through sparse levels, those of outer levels first.
    fn sparse_indices(&self) -> IndexSet {
        let (program, mut indices) = (&*self.program, IndexSet::new());
        for (access, tensor) in program.accesses([self.statement.body]) {
            let tiers =
                program.tensors[tensor].ty.storage.iter().flat_map(|storage| &storage.tiers);
            for tier in tiers.filter(|tier| tier.level != Level::Dense) {
                let own = &program.graph[program.graph[access].args[tier.axis]].indices;
                indices.retain(|index| !own.contains(index));
                indices.extend_from_slice(own);
            }
        }
        indices
    }

    fn support(&mut self, value: Expr) -> Expr {
        let all = self.statement.indices();
        let support =
            Gaps::of(self.program, self.statement, self.extents, &all).support(self.program, value);
        if self.program.is_thin(support) {
            return support;
        }
        match self.usual_gap(Some(value)) {
            Some((_, usual)) => self.program.both(support, usual),
            None => support,
        }
    }

    /// The body where nothing is stored. A constant is better for readers, which can skip by it.
    fn natural_fill(&mut self, is_final: bool) -> Expr {
        let all = self.statement.indices();
        let gap = Gaps::of(self.program, self.statement, self.extents, &all).body();
        let exact = gap.map(|gap| gap.fill).filter(|&fill| self.is_fill(fill));
        let usual = match exact {
            Some(fill) if is_final || self.program.as_const(fill).is_some() => None,
            _ => self.usual_gap(None),
        };
        let fill = usual
            .map(|usual| usual.0)
            .or(exact)
            .unwrap_or_else(|| self.program.zero(self.program.dtype(self.statement.body)));
        self.program.as_const(fill).map_or(fill, |fill| self.program.constant(fill.as_fill()))
    }

    fn is_fill(&self, expr: Expr) -> bool {
        let node = &self.program.graph[expr];
        node.indices.is_empty() && !node.reads && !node.can_fail
    }

    /// For a gap such as `0 / d[i]`, which is one constant unless the data is unusual: that
    /// constant, and a support that also holds wherever the gap is something else.
    fn usual_gap(&mut self, value: Option<Expr>) -> Option<(Expr, Expr)> {
        let (sparse, mut candidates) = (self.sparse_indices(), self.statement.indices());
        candidates.sort_by_key(|index| sparse.iter().position(|other| other == index));
        candidates.into_iter().rev().filter(|_| !sparse.is_empty()).find_map(|index| {
            let gap = Gaps::of(self.program, self.statement, self.extents, &[index]).body()?;
            (self.program.is_thin(gap.live)
                && self.extents.is_harmless(self.program, self.statement, gap.fill))
            .then_some(())?;
            let (first, second) = (self.sample(gap.fill, 3.0)?, self.sample(gap.fill, 7.0)?);
            let usual = value.unwrap_or_else(|| self.program.constant(first.as_fill()));
            (first.same_number(second) && first.same_number(self.program.as_const(usual)?))
                .then_some(())?;
            let mut unusual = self.program.prim(Prim::Ne, &[gap.fill, usual]);
            if self.program.graph[unusual].indices.iter().any(|own| sparse.contains(own)) {
                unusual = self.anywhere(unusual);
            }
            Some((usual, self.program.either(gap.live, unusual)))
        })
    }

    /// Whether a test holds at any point. It is computed by a statement of its own.
    fn anywhere(&mut self, test: Expr) -> Expr {
        let (program, dtype) = (&mut *self.program, DType::F32);
        let params = [0, 1].map(|at| program.param(at, dtype));
        let laws = Laws {
            associative: true,
            commutative: true,
            identity: Some(Scalar::zero(dtype)),
            ..Laws::default()
        };
        let (definition, body) = (DefinitionId::fresh(), program.prim(Prim::Add, &params));
        let sum = program.functions.push(Function {
            name: "add".into(),
            definition,
            params: [dtype; 2][..].into(),
            body,
            laws,
        });
        let ranges =
            program.graph[test].indices.iter().map(|&index| self.statement.range(index)).collect();
        let (body, none) = (program.cast(test, dtype), program.zero(dtype));
        let count = program.define("unusual".into(), &[], ranges, Some(sum), body);
        let read = program.add(Op::Read(count.tensor), &[], &count.place);
        program.steps.push(Step::Define(count));
        program.prim(Prim::Ne, &[read, none])
    }

    /// The value of an expression if all its data were `value`.
    fn sample(&mut self, expr: Expr, value: f64) -> Option<Scalar> {
        let folded =
            self.program.rewrite(expr, |program, expr, args| match program.graph[expr].op {
                Op::Read(_) | Op::Padded(_) | Op::Index(_) | Op::Extent(..) => {
                    Some(program.constant(Scalar::from_float(program.dtype(expr), value)))
                }
                _ => Some(on_fills(program, expr, args)),
            });
        self.program.as_const(folded)
    }

    /// Gaps that are not the identity can be folded in bulk, if they all have one value along the
    /// innermost loops.
    fn folded(&mut self, start: Option<Expr>) -> Option<Skips> {
        let (statement, reducer) = (self.statement, self.statement.reducer?);
        let laws = &self.program.functions[reducer].laws;
        let is_exact = laws.associative && laws.idempotent;
        (is_exact || self.freedom.regrouping(self.program, statement).is_some()).then_some(())?;
        let outputs = self.program.output_indices(statement)?;
        let reduced: IndexSet =
            statement.indices().into_iter().filter(|index| !outputs.contains(index)).collect();
        let mut inner = reduced.clone();
        if self.freedom.reorders(self.program, statement) {
            let sparse = self.sparse_indices();
            inner.sort_by_key(|index| sparse.iter().position(|other| other == index));
        }
        let whole = (!reduced.is_empty()).then(|| statement.indices());
        whole.into_iter().chain((0..inner.len()).map(|from| inner[from..].into())).find_map(
            |moving: IndexSet| {
                let gap = Gaps::of(self.program, statement, self.extents, &moving).body()?;
                let is_useful = self.program.is_thin(gap.live)
                    && !self.program.stored_atoms(gap.live).is_empty();
                let ranges: Vec<_> = reduced.iter().map(|&index| statement.range(index)).collect();
                let is_whole = moving.len() == statement.ranges.len()
                    && self.program.plain_target(statement, self.extents).is_some();
                let background = start
                    .filter(|_| is_whole)
                    .map(|start| self.program.repeat_over(reducer, start, gap.fill, &ranges));
                let moving = moving.into_iter().filter(|index| reduced.contains(index)).collect();
                is_useful.then(|| Skips {
                    support: gap.live,
                    background: background.filter(|&fill| self.is_fill(fill)),
                    gap: Some((gap.fill, moving)),
                })
            },
        )
    }
}
