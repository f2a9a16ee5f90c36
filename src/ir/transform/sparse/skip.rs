//! Decides which points a statement skips, and what stands for them.

use super::gaps::Gaps;
use crate::ir::transform::Freedom;
use crate::ir::{Base, Expr, Extents, IndexSet, Op, Outside, Program, Statement};
use crate::world::Prim;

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
        // The spare value that the other points would write is never read.
        if let [position] = statement.target[..]
            && let Op::Position(pattern, _) = self.program.graph[position].op
            && statement.reducer.is_none()
        {
            let at = self.program.graph[position].args.clone();
            let support =
                self.program.add(Op::Stored(pattern, Outside::Absent), &at, &statement.place);
            return Skips { support, background: start, gap: None };
        }
        let (support, background) = match statement
            .operator()
            .map(|reducer| self.program.functions[reducer].laws.identity)
        {
            Some(Some(identity)) => {
                let identity = self.program.constant(identity);
                let exact =
                    Gaps::of(self.program, statement, self.extents, &statement.indices(), None)
                        .support(self.program, identity);
                let support = self.with_usual_gaps(exact, identity);
                if self.program.tensors[statement.tensor].keeps_zeros {
                    let test = self.program.entry_test(statement.body, identity).unwrap_or(all);
                    let has_entries = self.program.is_thin(support)
                        && !self.program.stored_atoms(support).is_empty();
                    let support = if has_entries { self.program.both(support, test) } else { test };
                    return Skips { support, background: start, gap: None };
                }
                // A gap that comes from a comparison, such as a tie, is too often not the usual one.
                let compares = |program: &Program, skips: &Skips| {
                    let nodes = program.post_order(skips.gap.iter().map(|gap| gap.0));
                    nodes.iter().any(|&node| program.as_prim(node).is_some_and(Prim::is_comparison))
                };
                let folded = (!self.program.is_thin(exact)).then(|| self.folded(start)).flatten();
                match folded
                    .filter(|skips| !self.program.is_thin(support) || compares(self.program, skips))
                {
                    Some(skips) => return skips,
                    None => (support, start),
                }
            }
            None if let Some([test, gap]) = self.kept_entries() => {
                (self.by_entries(test), wanted.or(Some(gap)))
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

    /// The test of a map that stores an entry wherever that holds, and its value elsewhere.
    fn kept_entries(&self) -> Option<[Expr; 2]> {
        let (program, statement) = (&*self.program, self.statement);
        let gap = *program.graph[statement.body].args.last()?;
        let fits = program.tensors[statement.tensor].keeps_zeros
            && self.is_fill(gap)
            && program.plain_target(statement, self.extents).is_some();
        program.entry_test(statement.body, gap).filter(|_| fits).map(|test| [test, gap])
    }

    /// A test, with the entries that it needs in terms that loops can step through.
    fn by_entries(&mut self, test: Expr) -> Expr {
        if self.program.is_thin(test) {
            return test;
        }
        let (statement, never) =
            (Statement { body: test, ..self.statement.clone() }, self.program.truth(false));
        let support = Gaps::of(self.program, &statement, self.extents, &statement.indices(), None)
            .support(self.program, never);
        if self.program.is_thin(support) { self.program.both(support, test) } else { test }
    }

    /// The indices that step through sparse levels, those of outer levels first.
    pub fn sparse_indices(&self) -> IndexSet {
        let (program, mut indices) = (&*self.program, IndexSet::new());
        for (access, tensor) in program.accesses(self.statement.bodies()) {
            let tiers =
                program.tensors[tensor].ty.storage.iter().flat_map(|storage| &storage.tiers);
            for tier in tiers.filter(|tier| !tier.is_full()) {
                let used = &program.graph[program.graph[access].args[tier.axis]].indices;
                indices.retain(|index| !used.contains(index));
                indices.extend_from_slice(used);
            }
        }
        indices
    }

    pub fn support(&mut self, value: Expr) -> Expr {
        let exact =
            Gaps::of(self.program, self.statement, self.extents, &self.statement.indices(), None)
                .support(self.program, value);
        self.with_usual_gaps(exact, value)
    }

    /// A thinner support, if this one is not thin and the gaps are usually `value`.
    fn with_usual_gaps(&mut self, support: Expr, value: Expr) -> Expr {
        let (all, sparse) = (self.statement.indices(), self.sparse_indices());
        if self.program.is_thin(support)
            || sparse.is_empty()
            || !self.program.is_box(self.statement)
        {
            return support;
        }
        let usual = Gaps::of(self.program, self.statement, self.extents, &all, Some(&sparse))
            .support(self.program, value);
        if self.program.is_thin(usual) { usual } else { support }
    }

    /// The body where nothing is stored. A constant is better for readers, which can skip by it.
    fn natural_fill(&mut self, is_final: bool) -> Expr {
        let (all, sparse) = (self.statement.indices(), self.sparse_indices());
        let mut fill = |guesses| {
            let gap = Gaps::of(self.program, self.statement, self.extents, &all, guesses).body()?;
            let is_settled = is_final || self.program.as_const(gap.fill).is_some();
            self.is_fill(gap.fill).then(|| (gap.fill, is_settled && self.program.is_thin(gap.live)))
        };
        let exact = fill(None);
        let best = exact
            .filter(|found| found.1)
            .or_else(|| fill(Some(&sparse[..])).filter(|found| found.1))
            .or(exact);
        let fill = best.map_or_else(
            || self.program.zero(self.program.dtype(self.statement.body)),
            |best| best.0,
        );
        self.program.as_const(fill).map_or(fill, |fill| self.program.constant(fill.as_fill()))
    }

    fn is_fill(&self, expr: Expr) -> bool {
        let node = &self.program.graph[expr];
        node.indices.is_empty() && !node.reads && !node.can_fail
    }

    /// Gaps that are not the identity can be folded in bulk, if they all have one value along the
    /// innermost loops.
    fn folded(&mut self, start: Option<Expr>) -> Option<Skips> {
        let (statement, reducer) = (self.statement, self.statement.operator()?);
        let laws = &self.program.functions[reducer].laws;
        let is_exact = laws.associative && laws.idempotent;
        (is_exact || self.freedom.regrouping(self.program, statement).is_some()).then_some(())?;
        let outputs =
            self.program.output_indices(statement).filter(|_| self.program.is_box(statement))?;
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
                let gap = Gaps::of(self.program, statement, self.extents, &moving, None).body()?;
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
