//! Makes an unstored annihilator an explicit branch on [`Op::Stored`].
//!
//! The branch is what makes an unstored zero win over NaN. It is also all that the later analysis
//! needs to know of annihilators.

use rustc_hash::FxHashMap;

use crate::error::Place;
use crate::ir::{Args, Expr, FunctionId, Op, Outside, Program};
use crate::tensor::Scalar;
use crate::world::Prim;

/// Unless `stored` holds, the expression equals `fill`, and stems from no data.
#[derive(Clone, Copy)]
struct Gap {
    stored: Expr,
    fill: Scalar,
}

#[derive(Default)]
struct Guards {
    gaps: FxHashMap<Expr, Gap>,
}

/// Replaces each [`Op::Absorbing`] below `root`.
pub(super) fn resolve(program: &mut Program, root: Expr) -> Expr {
    rewrite(program, root, false)
}

/// Like [`resolve`], but leaves the marks for the tensors that have no formats yet.
pub(crate) fn resolve_so_far(program: &mut Program, root: Expr) -> Expr {
    rewrite(program, root, true)
}

fn rewrite(program: &mut Program, root: Expr, keeps_marks: bool) -> Expr {
    let mut guards = Guards::default();
    program.rewrite(root, |program, expr, args| match program.graph[expr].op {
        Op::Absorbing(function) => {
            let value = if keeps_marks { program.with_args(expr, args) } else { args[0] };
            Some(guards.annihilate(program, function, value, &args[1..]))
        }
        // A derivative may ask about a tensor that has turned out to be dense.
        Op::Stored(tensor, Outside::Absent)
            if !keeps_marks && !program.tensors[tensor].ty.is_sparse() =>
        {
            let (zero, shape) = (program.int(0), program.tensors[tensor].shape.clone());
            let always = program.truth(true);
            Some(args.iter().zip(shape).fold(always, |all, (&at, extent)| {
                let tests =
                    [program.prim(Prim::Le, &[zero, at]), program.prim(Prim::Lt, &[at, extent])];
                tests.into_iter().fold(all, |all, test| program.both(all, test))
            }))
        }
        _ => {
            let result = program.with_args(expr, args);
            guards.propagate(program, result);
            Some(result)
        }
    })
}

/// An operation on fills. It is a constant if they are and it does not fail. Operators written in
/// Rust are called for that, since they are taken to be pure.
pub(super) fn on_fills(program: &mut Program, expr: Expr, fills: &[Expr]) -> Expr {
    let constants: Option<Vec<_>> = fills.iter().map(|&fill| program.as_const(fill)).collect();
    if let (Op::Native(native), Some(constants)) = (program.graph[expr].op, constants)
        && let Ok(value) = program.natives[native].call(&constants)
    {
        return program.constant(value);
    }
    program.with_args(expr, fills)
}

impl Guards {
    /// Notes what is known of a new expression.
    fn propagate(&mut self, program: &mut Program, expr: Expr) {
        let (op, args) = (program.graph[expr].op, program.graph[expr].args.clone());
        let gap = match op {
            _ if self.gaps.contains_key(&expr) => None,
            Op::Read(tensor) | Op::Padded(tensor) => {
                let fill = program.tensors[tensor].fill;
                let outside = match op {
                    Op::Read(_) => Outside::Fails,
                    _ if args.last() == fill.as_ref() => Outside::Absent,
                    _ => Outside::Present,
                };
                let (place, rank) =
                    (program.graph.place(expr).clone(), program.tensors[tensor].ty.rank());
                let fill = fill.and_then(|fill| program.as_const(fill));
                fill.map(|fill| Gap {
                    stored: program.add(Op::Stored(tensor, outside), &args[..rank], &place),
                    fill,
                })
            }
            Op::Stored(..) => Some(Gap { stored: expr, fill: Scalar::Bool(false) }),
            Op::If => self.gaps.get(&args[0]).copied().and_then(|test| {
                let taken = args[if test.fill.is_zero() { 2 } else { 1 }];
                Some(Gap {
                    stored: self.any_stored(program, &[args[0], taken])?,
                    fill: self.fill(program, taken)?,
                })
            }),
            Op::Cast(_) | Op::Narrow(_) | Op::Prim(_) | Op::Native(_) => {
                self.fold_fills(program, expr, &args)
            }
            _ => None,
        };
        self.gaps.extend(gap.map(|gap| (expr, gap)));
    }

    fn fill(&self, program: &Program, expr: Expr) -> Option<Scalar> {
        program.as_const(expr).or_else(|| Some(self.gaps.get(&expr)?.fill))
    }

    fn any_stored(&self, program: &mut Program, exprs: &[Expr]) -> Option<Expr> {
        let tests = exprs.iter().filter_map(|expr| Some(self.gaps.get(expr)?.stored));
        tests.reduce(|a, b| program.either(a, b))
    }

    fn fold_fills(&self, program: &mut Program, expr: Expr, args: &[Expr]) -> Option<Gap> {
        let fills: Vec<_> =
            args.iter().map(|&arg| self.fill(program, arg)).collect::<Option<_>>()?;
        let stored = self.any_stored(program, args)?;
        let fills: Args = fills.into_iter().map(|fill| program.constant(fill)).collect();
        let folded = on_fills(program, expr, &fills);
        Some(Gap { stored, fill: program.as_const(folded)? })
    }

    /// `result`, or the annihilator wherever one of `args` is that because it is unstored.
    fn annihilate(
        &mut self,
        program: &mut Program,
        function: FunctionId,
        result: Expr,
        args: &[Expr],
    ) -> Expr {
        let laws = &program.functions[function].laws;
        let absorbs = |gap: &Gap| Some(Gap { fill: laws.annihilator_like(gap.fill)?, ..*gap });
        let gaps: Vec<_> = args.iter().filter_map(|arg| absorbs(self.gaps.get(arg)?)).collect();
        let (stored, fill) = match gaps[..] {
            [] => return result,
            [a, b] if a.fill == b.fill => (program.both(a.stored, b.stored), a.fill),
            [first, ..] => (first.stored, first.fill),
        };
        let guard = |program: &mut Program, stored, value, fill| {
            let fill = program.constant(fill);
            program.fold(Op::If, &[stored, value, fill], &Place::Unknown)
        };
        let rival = gaps.iter().find(|gap| gap.fill != fill);
        let inner = rival.map_or(result, |gap| guard(program, gap.stored, result, gap.fill));
        let guarded = guard(program, stored, inner, fill);
        self.gaps.insert(guarded, Gap { stored, fill });
        guarded
    }
}
