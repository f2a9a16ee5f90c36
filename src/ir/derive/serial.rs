//! Writes a statement out as loops, for when its derivative has no form of its own: its ranges depend on
//! each other, its body invokes a routine, or its reducer must be followed step by step.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Deriver;
use super::reducers::Reduction;
use super::stretches::Stretches;
use crate::error::Result;
use crate::ir::{
    Args, Base, Branch, Expr, Op, Output, Range, Reducer, Renamer, RoutineId, Statement, Step,
    TensorId, compute_ahead,
};
use crate::world::Prim;

/// What has been emitted for the nodes of some expressions.
#[derive(Clone, Default)]
struct Spelt {
    nodes: FxHashMap<Expr, Expr>,
    results: FxHashMap<(RoutineId, Args), Vec<Expr>>,
}

/// Takes the counters and the tensors that the loops carry, and gives the next of those.
type Visit<'v, D> = dyn FnMut(&mut D, &[Expr], &[TensorId]) -> Result<Vec<TensorId>> + 'v;

impl Deriver<'_> {
    /// How many of a statement's ranges must become loops, if any must.
    pub(super) fn serial_depth(&mut self, statement: &Statement) -> Result<Option<usize>> {
        let root = self.expand(statement.body, false)?;
        let invokes = self
            .varied(root)?
            .iter()
            .any(|&expr| matches!(self.ir().graph[expr].op, Op::Invoke(..)));
        let box_depth = self.ir().box_depth(statement);
        let is_stepwise = match self.reduction(statement)? {
            Reduction::None | Reduction::Sum => false,
            Reduction::RunningSum => box_depth > 0,
            Reduction::Serial => true,
            // A weight for each element of the base would make the update of one element cost as much as all.
            Reduction::Weighted(_) | Reduction::Selection | Reduction::Softmax => {
                statement.ranges.is_empty() || box_depth > 0
            }
        };
        Ok(if invokes || is_stepwise {
            Some(statement.ranges.len())
        } else {
            Some(box_depth).filter(|&depth| depth > 0)
        })
    }

    /// Emits loops over the first `depth` ranges.
    pub(super) fn serialise(&mut self, mut statement: Statement, depth: usize) -> Result<()> {
        // Loops that read the old tensor while they update the new one would need a copy of it all.
        let reads_base = matches!(statement.base, Base::Tensor(base) if self.ir().tensors_in(statement.roots()).contains(&base));
        if reads_base && !statement.ranges.is_empty() && !statement.target.is_empty() {
            let extents = self.extents.clone();
            if let Some(parts) = compute_ahead(self.edit(), &mut statement, &extents) {
                self.steps.extend(parts.into_iter().chain([statement]).map(Step::Define));
                return Ok(());
            }
        }
        let outer = std::mem::replace(&mut self.place, statement.place.clone());
        let start = |output: Output| match output.base {
            Base::Tensor(base) => base,
            Base::Fill(value) => {
                let data = self.ir().tensors[output.tensor].clone();
                let start = self.filled(data.name, &data.shape, value);
                if self.is_sparse_matrix(output.tensor) {
                    self.edit().tensors[start].format = data.format;
                }
                start
            }
        };
        let starts: Vec<_> = statement.outputs().map(start).collect();
        // The totals of the innermost loops stay in scalars.
        let is_left = |range: &Range| {
            let mut subscripts = statement.outputs().flat_map(|output| output.target);
            Some(range.index) != statement.scan()
                && subscripts.any(|at| self.ir().graph[at].indices.contains(&range.index))
        };
        let is_plain = statement
            .outputs()
            .flat_map(|output| output.target)
            .all(|at| self.ir().as_index(at).is_some());
        let left = statement.ranges.iter().rposition(is_left).map_or(0, |last| last + 1);
        let has_totals = statement.fold().is_some()
            && (is_plain && self.is_whole(&statement) || statement.scan().is_some());
        let stretches =
            if depth == statement.ranges.len() { self.stretches_of(&statement)? } else { None };
        let loops = if stretches.is_some() {
            depth - 1
        } else if has_totals {
            left
        } else {
            depth
        };
        let results =
            self.nest(
                &statement,
                loops,
                &[],
                &starts,
                &mut |this, point, current| match statement.scan() {
                    _ if depth < statement.ranges.len() => {
                        Ok(vec![this.rest(&statement, point, current[0])])
                    }
                    Some(_) => this.scan(&statement, point, current),
                    None => this.visit(&statement, stretches.as_ref(), point, current),
                },
            )?;
        self.rename_results(&results, &Vec::from_iter(statement.tensors()));
        self.place = outer;
        Ok(())
    }

    /// Emits loops that update one element at a time, by the statement's own reducer. It must not read its base.
    pub(super) fn point_by_point(&mut self, statement: &Statement) -> Result<()> {
        let start = match statement.base {
            Base::Tensor(base) => base,
            Base::Fill(value) => self.filled(
                self.ir().tensors[statement.tensor].name.clone(),
                &self.shape_of(statement.tensor),
                value,
            ),
        };
        let results = self.nest(
            statement,
            statement.ranges.len(),
            &[],
            &[start],
            &mut |this, point, current| Ok(vec![this.rest(statement, point, current[0])]),
        )?;
        self.rename_results(&results, &[statement.tensor]);
        Ok(())
    }

    /// Whether every element of the first result has its points.
    fn is_whole(&self, statement: &Statement) -> bool {
        self.covers(statement, &self.shape_of(statement.tensor))
    }

    /// Makes the steps just emitted define `wanted` in place of `given`.
    fn rename_results(&mut self, given: &[TensorId], wanted: &[TensorId]) {
        let mut renamer = Renamer::default();
        given.iter().zip(wanted).for_each(|(&old, &new)| renamer.alias(self.ir(), old, new));
        if let Some(Step::Loop(mut last)) =
            self.steps.pop_if(|last| matches!(last, Step::Loop(last) if last.carried == given))
        {
            (last.carried, last.body) = (wanted.into(), renamer.block(self.edit(), &last.body));
            return self.steps.push(Step::Loop(last));
        }
        for (&old, &tensor) in given.iter().zip(wanted) {
            match self.steps.last_mut() {
                Some(Step::Define(last)) if last.tensor == old && given.len() == 1 => {
                    last.tensor = tensor
                }
                _ => {
                    let dtype = self.dtype_of(old);
                    let copy = self.edit().copy(old, dtype);
                    self.steps.push(Step::Define(Statement { tensor, ..copy }));
                }
            }
        }
    }

    /// An expression of a statement, with its first indices at `point`.
    pub(super) fn at_point(&mut self, statement: &Statement, point: &[Expr], root: Expr) -> Expr {
        self.edit().substitute(root, |_, op| {
            point
                .get(statement.ranges.iter().position(|range| op == Op::Index(range.index))?)
                .copied()
        })
    }

    pub(super) fn range_at(
        &mut self,
        statement: &Statement,
        point: &[Expr],
        range: Range,
    ) -> [Expr; 2] {
        [range.start, range.end].map(|bound| match self.at_point(statement, point, bound) {
            fixed if fixed == bound => bound,
            bound => self.named("bound".into(), bound),
        })
    }

    /// Emits loops over the ranges after those that are at `point`, until `depth` are open.
    fn nest(
        &mut self,
        statement: &Statement,
        depth: usize,
        point: &[Expr],
        carried: &[TensorId],
        visit: &mut Visit<'_, Self>,
    ) -> Result<Vec<TensorId>> {
        if point.len() == depth {
            return visit(self, point, carried);
        }
        let range = self.range_at(statement, point, statement.ranges[point.len()]);
        self.loops(&[range], carried, &mut |this, counter, carried| {
            this.nest(statement, depth, &[point, counter].concat(), carried, visit)
        })
    }

    /// The statement over the ranges that are not at `point`, as an update of `base`.
    fn rest(&mut self, statement: &Statement, point: &[Expr], base: TensorId) -> TensorId {
        let mut rest =
            Statement { base: Base::Tensor(base), ranges: Vec::new(), ..statement.clone() };
        for &range in &statement.ranges[point.len()..] {
            let [start, end] = self.range_at(statement, point, range);
            rest.ranges.push(Range { start, end, ..range });
        }
        rest.roots_mut().for_each(|root| *root = self.at_point(statement, point, *root));
        self.emit(self.ir().tensors[base].name.clone(), &[], rest)
    }

    fn targets_at(&mut self, statement: &Statement, point: &[Expr]) -> Result<Vec<Vec<Expr>>> {
        let target = |output: Output| {
            let subscripts: Vec<_> =
                output.target.iter().map(|&at| self.at_point(statement, point, at)).collect();
            // Arithmetic on counters stays visible, so that a loop along a sparse fibre can skip.
            let is_plain = |&at: &Expr| !self.ir().graph[at].reads && !self.ir().graph[at].can_fail;
            if subscripts.iter().all(is_plain) { Ok(subscripts) } else { self.spelt(&subscripts) }
        };
        statement.outputs().map(target).collect()
    }

    pub(super) fn bodies_at(&mut self, statement: &Statement, point: &[Expr]) -> Result<Vec<Expr>> {
        let bodies: Vec<_> =
            statement.bodies().map(|body| self.at_point(statement, point, body)).collect();
        self.spelt(&bodies)
    }

    /// The next totals, before they are spelt out.
    pub(super) fn combined(
        &mut self,
        reducer: &Reducer,
        totals: &[Expr],
        bodies: &[Expr],
    ) -> Vec<Expr> {
        let params = [totals, bodies].concat();
        match reducer {
            Reducer::Operator(function) => vec![self.node(Op::Call(*function), &params)],
            Reducer::Fold(fold) => {
                fold.combine.iter().map(|&next| self.edit().bind(next, &params)).collect()
            }
        }
    }

    pub(super) fn scalars(&mut self, values: &[Expr]) -> Vec<TensorId> {
        values.iter().map(|&value| self.map("total".into(), &[], &[], value)).collect()
    }

    /// The results, with `values` at their targets.
    fn written(
        &mut self,
        current: &[TensorId],
        targets: &[Vec<Expr>],
        values: &[Expr],
    ) -> Vec<TensorId> {
        let write = |((&tensor, target), &value): ((&TensorId, &Vec<Expr>), &Expr)| {
            let dtype = self.dtype_of(tensor);
            let value = self.edit().cast(value, dtype);
            if target.is_empty() {
                self.map(self.ir().tensors[tensor].name.clone(), &[], &[], value)
            } else {
                self.update(tensor, &[], target, value)
            }
        };
        current.iter().zip(targets).zip(values).map(write).collect()
    }

    /// What a statement does to one element of each result. The ranges that are not at `point` only reduce.
    fn visit(
        &mut self,
        statement: &Statement,
        stretches: Option<&Stretches>,
        point: &[Expr],
        current: &[TensorId],
    ) -> Result<Vec<TensorId>> {
        let targets = self.targets_at(statement, point)?;
        let Some(reducer) = &statement.reducer else {
            let values = self.bodies_at(statement, point)?;
            return Ok(self.written(current, &targets, &values));
        };
        let stored: Vec<_> = current
            .iter()
            .zip(&targets)
            .map(|(&tensor, target)| self.read(tensor, target))
            .collect();
        let totals = self.scalars(&stored);
        let totals = match stretches {
            Some(stretches) => self.by_stretches(statement, stretches, point, &totals)?,
            None => self.nest(
                statement,
                statement.ranges.len(),
                point,
                &totals,
                &mut |this, point, totals| {
                    let (totals, bodies) =
                        (this.values_of(totals), this.bodies_at(statement, point)?);
                    let next = this.combined(reducer, &totals, &bodies);
                    let next = this.spelt(&next)?;
                    Ok(this.scalars(&next))
                },
            )?,
        };
        let totals = self.values_of(&totals);
        Ok(self.written(current, &targets, &totals))
    }

    /// The axis of a scan. Its loop carries the results, and then the totals.
    fn scan(
        &mut self,
        statement: &Statement,
        point: &[Expr],
        current: &[TensorId],
    ) -> Result<Vec<TensorId>> {
        let reducer = statement.reducer.as_ref().expect("a scan has a reducer");
        let dtypes: Vec<_> =
            self.ir().combination(reducer).iter().map(|&total| self.ir().dtype(total)).collect();
        let zeros: Vec<_> = dtypes.iter().map(|&dtype| self.edit().zero(dtype)).collect();
        let ([start, _], initial) = (
            self.range_at(statement, point, statement.ranges[point.len()]),
            [current, &self.scalars(&zeros)].concat(),
        );
        let mut last =
            self.nest(statement, point.len() + 1, point, &initial, &mut |this, point, carried| {
                let ((current, totals), bodies) =
                    (carried.split_at(dtypes.len()), this.bodies_at(statement, point)?);
                let (totals, is_first) =
                    (this.values_of(totals), this.prim(Prim::Eq, point[point.len() - 1], start));
                let mut next = this.combined(reducer, &totals, &bodies);
                for ((next, &body), &dtype) in next.iter_mut().zip(&bodies).zip(&dtypes) {
                    let first = this.edit().cast(body, dtype);
                    *next = this.node(Op::If, &[is_first, first, *next]);
                }
                let (next, targets) = (this.spelt(&next)?, this.targets_at(statement, point)?);
                Ok([this.written(current, &targets, &next), this.scalars(&next)].concat())
            })?;
        last.truncate(dtypes.len());
        Ok(last)
    }

    /// Emits the routines that expressions invoke, under their conditions, and then the rest of them.
    pub(super) fn spelt(&mut self, roots: &[Expr]) -> Result<Vec<Expr>> {
        let roots: Vec<_> =
            roots.iter().map(|&root| self.expand(root, false)).collect::<Result<_>>()?;
        let (mut invoking, mut spelt) = (FxHashSet::default(), Spelt::default());
        for expr in self.ir().post_order(roots.iter().copied()) {
            let node = &self.ir().graph[expr];
            if matches!(node.op, Op::Invoke(..))
                || node.args.iter().any(|arg| invoking.contains(arg))
            {
                invoking.insert(expr);
            }
        }
        let spell = |root| {
            self.spell(root, &invoking, &mut spelt).map(|value| self.named("element".into(), value))
        };
        roots.into_iter().map(spell).collect()
    }

    fn spell(&mut self, root: Expr, invoking: &FxHashSet<Expr>, spelt: &mut Spelt) -> Result<Expr> {
        let order = self.ir().post_order_by([root], |expr, node| {
            if invoking.contains(&expr) && !spelt.nodes.contains_key(&expr) {
                node.strict_args()
            } else {
                &[]
            }
        });
        for expr in order.into_iter().filter(|expr| invoking.contains(expr)) {
            if spelt.nodes.contains_key(&expr) {
                continue;
            }
            let node = self.ir().graph[expr].clone();
            let args: Args =
                node.args.iter().map(|arg| *spelt.nodes.get(arg).unwrap_or(arg)).collect();
            let value = match node.op {
                Op::Invoke(routine, result) => {
                    let key = (routine, args.clone());
                    spelt.results.entry(key).or_insert_with(|| self.inline(routine, &args))[result]
                }
                Op::If if args[1..].iter().any(|arm| invoking.contains(arm)) => {
                    let mut arm = |side: usize| {
                        self.block(|this| {
                            Ok(vec![this.spell(args[side], invoking, &mut spelt.clone())?])
                        })
                    };
                    let arms = [arm(1)?, arm(2)?];
                    let result = self.edit().scalar("element".into(), node.dtype);
                    self.steps.push(Step::Branch(Branch {
                        test: args[0],
                        arms,
                        results: vec![result],
                    }));
                    self.edit().value_of(result)
                }
                _ => self.edit().with_args(expr, &args),
            };
            spelt.nodes.insert(expr, value);
        }
        Ok(*spelt.nodes.get(&root).unwrap_or(&root))
    }
}
