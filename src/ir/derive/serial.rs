//! Writes a statement out as loops over scalars, for when its derivative has no form of its own: its
//! body invokes a routine, or its reducer must be followed step by step.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Deriver;
use super::reducers::Reduction;
use crate::error::Result;
use crate::ir::{Args, Base, Branch, Expr, Op, RoutineId, Statement, Step, TensorId};

/// What has been emitted for the nodes of one expression.
#[derive(Clone, Default)]
struct Spelt {
    nodes: FxHashMap<Expr, Expr>,
    results: FxHashMap<(RoutineId, Args), Vec<Expr>>,
}

impl Deriver<'_> {
    pub(super) fn is_serial(&mut self, statement: &Statement) -> Result<bool> {
        let root = self.expand(statement.body, false)?;
        let varied = self.varied(root)?;
        let invokes = varied.iter().any(|&expr| matches!(self.ir().graph[expr].op, Op::Invoke(..)));
        // A weight for each element of the base would make the update of one element cost as much as all.
        Ok(invokes
            || match self.reduction(statement)? {
                Reduction::None | Reduction::Sum => false,
                Reduction::Serial => true,
                Reduction::Weighted(_) | Reduction::Selection | Reduction::Softmax => {
                    statement.ranges.is_empty()
                }
            })
    }

    pub(super) fn serialise(&mut self, statement: Statement) -> Result<()> {
        let outer = std::mem::replace(&mut self.place, statement.place.clone());
        let name = self.ir().tensors[statement.tensor].name.clone();
        let start = match statement.base {
            Base::Tensor(base) => base,
            Base::Fill(value) => self.filled(name, &self.shape_of(statement.tensor), value),
        };
        let ranges: Vec<_> =
            statement.ranges.iter().map(|range| [range.start, range.end]).collect();
        self.loops(&ranges, &[start], &mut |this, point, current| {
            Ok(vec![this.visit(&statement, point, current[0])?])
        })?;
        match self.steps.last_mut() {
            Some(Step::Define(last)) => last.tensor = statement.tensor,
            Some(Step::Loop(last)) => {
                let (old, mut body) = (last.carried[0], last.body.clone());
                let mut renamer = crate::ir::Renamer::default();
                renamer.alias(self.ir(), old, statement.tensor);
                body = renamer.block(self.edit(), &body);
                if let Some(Step::Loop(last)) = self.steps.last_mut() {
                    (last.carried[0], last.body) = (statement.tensor, body);
                }
            }
            _ => unreachable!("the last step gives the result"),
        }
        self.place = outer;
        Ok(())
    }

    /// What a statement does at one point.
    fn visit(
        &mut self,
        statement: &Statement,
        point: &[Expr],
        current: TensorId,
    ) -> Result<TensorId> {
        let mut roots = Args::new();
        for root in [statement.body].into_iter().chain(statement.target.iter().copied()) {
            let root = self.edit().substitute(root, |_, op| {
                Some(
                    point
                        [statement.ranges.iter().position(|range| op == Op::Index(range.index))?],
                )
            });
            roots.push(self.spelt(root)?);
        }
        let (mut value, target) = (roots[0], &roots[1..]);
        if let Some(reducer) = statement.reducer {
            let old = self.read(current, target);
            let combined = self.node(Op::Call(reducer), &[old, value]);
            value = self.spelt(combined)?;
        }
        Ok(match target {
            [] => self.map(self.ir().tensors[current].name.clone(), &[], &[], value),
            _ => self.update(current, &[], target, value),
        })
    }

    /// Emits the routines that an expression invokes, under their conditions, and then the rest of it.
    fn spelt(&mut self, root: Expr) -> Result<Expr> {
        let (root, mut invoking) = (self.expand(root, false)?, FxHashSet::default());
        for expr in self.ir().post_order([root]) {
            let node = &self.ir().graph[expr];
            if matches!(node.op, Op::Invoke(..))
                || node.args.iter().any(|arg| invoking.contains(arg))
            {
                invoking.insert(expr);
            }
        }
        let value = self.spell(root, &invoking, &mut Spelt::default())?;
        Ok(self.named("element".into(), value))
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
