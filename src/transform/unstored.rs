//! Tracks which expressions are constant where sparse operands store nothing, so that an
//! unstored annihilator becomes an explicit branch on [`Op::Stored`].
//!
//! The branch is what makes an unstored zero win over NaN. It is also what lowering looks at to
//! skip the gaps.

use rustc_hash::FxHashMap;

use crate::error::Place;
use crate::ir::{Args, Expr, Op, Program};
use crate::tensor::Scalar;
use crate::world::Prim;

/// Unless `stored` holds, the expression equals `fill`.
#[derive(Clone, Copy)]
struct Gap {
    stored: Expr,
    fill: Scalar,
}

#[derive(Default)]
pub(super) struct Unstored {
    gaps: FxHashMap<Expr, Gap>,
}

impl Unstored {
    /// Notes what is known of `result`, which is `op` on `args`.
    pub fn propagate(&mut self, program: &mut Program, op: Op, args: &[Expr], result: Expr) {
        let gap = match op {
            Op::Read(tensor) if program.tensors[tensor].ty.is_sparse() => {
                let place = program.graph.place(result).clone();
                Some(Gap {
                    stored: program.add(Op::Stored(tensor), args, &place),
                    fill: Scalar::zero(program.dtype(result)),
                })
            }
            _ if self.gaps.is_empty() || self.gaps.contains_key(&result) => None,
            Op::If => self.gaps.get(&args[0]).copied().and_then(|test| {
                let taken = args[if test.fill.is_zero() { 2 } else { 1 }];
                Some(Gap {
                    stored: self.any_stored(program, &[args[0], taken])?,
                    fill: self.fill(program, taken)?,
                })
            }),
            Op::Cast(_) | Op::Prim(_) | Op::Native(_) => self.fold_fills(program, op, args),
            _ => None,
        };
        self.gaps.extend(gap.map(|gap| (result, gap)));
    }

    fn fill(&self, program: &Program, expr: Expr) -> Option<Scalar> {
        program.as_const(expr).or_else(|| Some(self.gaps.get(&expr)?.fill))
    }

    fn any_stored(&self, program: &mut Program, exprs: &[Expr]) -> Option<Expr> {
        let tests = exprs.iter().filter_map(|expr| Some(self.gaps.get(expr)?.stored));
        tests.reduce(|a, b| if a == b { a } else { program.prim(Prim::Or, &[a, b]) })
    }

    fn fold_fills(&self, program: &mut Program, op: Op, args: &[Expr]) -> Option<Gap> {
        let fills: Vec<_> =
            args.iter().map(|&arg| self.fill(program, arg)).collect::<Option<_>>()?;
        let stored = self.any_stored(program, args)?;
        let fills: Args = fills.into_iter().map(|fill| program.constant(fill)).collect();
        let folded = program.fold(op, &fills, &Place::Unknown);
        Some(Gap { stored, fill: program.as_const(folded)? })
    }

    /// `result`, or the annihilator wherever one of `args` is that because it is unstored.
    pub fn annihilate(
        &mut self,
        program: &mut Program,
        annihilator: Scalar,
        args: &[Expr],
        result: Expr,
    ) -> Expr {
        let gaps = args
            .iter()
            .filter_map(|arg| self.gaps.get(arg))
            .filter(|gap| gap.fill.same_number(annihilator));
        let fill = program.constant(annihilator);
        let mut guarded = result;
        let mut all_stored = None;
        for &Gap { stored, .. } in gaps.rev() {
            guarded = program.fold(Op::If, &[stored, guarded, fill], &Place::Unknown);
            all_stored = Some(
                all_stored.map_or(stored, |others| program.prim(Prim::And, &[stored, others])),
            );
        }
        self.gaps.extend(all_stored.map(|stored| (guarded, Gap { stored, fill: annihilator })));
        guarded
    }
}
