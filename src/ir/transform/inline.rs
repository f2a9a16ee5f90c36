//! Replaces calls by their bodies, and folds constants.

use rustc_hash::FxHashMap;

use super::{Freedom, map_roots};
use crate::error::{Place, Result};
use crate::ir::{Args, Expr, FunctionId, Op, Program, Step};
use crate::tensor::{DType, Scalar};
use crate::world::{Prim, Simpler};

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    let mut inliner = Inliner {
        freedom,
        calls: FxHashMap::default(),
        roots: FxHashMap::default(),
        marks: super::sparse::may_be_sparse(program),
    };
    let mut reducers = Vec::new();
    super::each_block(program, |_, block, _| {
        reducers.extend(block.steps.iter().filter_map(|step| {
            if let Step::Define(statement) = step { statement.operator() } else { None }
        }));
        Ok(())
    })?;
    reducers.sort_unstable();
    reducers.dedup();
    map_roots(program, |program, root| {
        if let Some(&done) = inliner.roots.get(&root) {
            return Ok(done);
        }
        let result = inliner.expand(program, root, None, &Place::Unknown)?;
        inliner.roots.insert(root, result);
        Ok(result)
    })?;
    for reducer in reducers {
        program.functions[reducer].body =
            inliner.expand(program, program.functions[reducer].body, None, &Place::Unknown)?;
    }
    Ok(())
}

struct Inliner {
    freedom: Freedom,
    calls: FxHashMap<(FunctionId, Args), Expr>,
    roots: FxHashMap<Expr, Expr>,
    /// Whether calls that have an annihilator are marked, for when the formats are known.
    marks: bool,
}

impl Inliner {
    /// Expands `root` with its parameters bound. Nodes with no place of their own, as in the body
    /// of a built-in operator, take that of the call.
    fn expand(
        &mut self,
        program: &mut Program,
        root: Expr,
        params: Option<&[Expr]>,
        call: &Place,
    ) -> Result<Expr> {
        let mut new: FxHashMap<Expr, Expr> = FxHashMap::default();
        for expr in program.post_order([root]) {
            let args: Args = program.graph[expr].args.iter().map(|arg| new[arg]).collect();
            let place = match program.graph.place(expr) {
                Place::Unknown => call.clone(),
                other => other.clone(),
            };
            let result = match (program.graph[expr].op, params) {
                (Op::Param(at, _), Some(params)) => params[at],
                (Op::Call(function), _) => self.call(program, function, args, &place)?,
                (op, _) => self
                    .small_power(program, op, &args)
                    .or_else(|| exact_reciprocal(program, op, &args))
                    .or_else(|| decided(program, op, &args))
                    .or_else(|| self.narrow_choice(program, op, &args, &place))
                    .unwrap_or_else(|| program.fold(op, &args, &place)),
            };
            program.check_size(result).map_err(|error| error.at(&place))?;
            new.insert(expr, result);
        }
        Ok(new[&root])
    }

    fn call(
        &mut self,
        program: &mut Program,
        function: FunctionId,
        args: Args,
        place: &Place,
    ) -> Result<Expr> {
        let key = (function, args);
        if let Some(&result) = self.calls.get(&key) {
            return Ok(result);
        }
        let mut result =
            self.expand(program, program.functions[function].body, Some(&key.1), place)?;
        if self.marks
            && !program.functions[function].laws.annihilators.is_empty()
            && key.1.iter().any(|&arg| program.graph[arg].reads)
        {
            result =
                program.fold(Op::Absorbing(function), &[&[result], &key.1[..]].concat(), place);
        }
        self.calls.insert(key, result);
        Ok(result)
    }

    /// Chooses between an integer and 0 before it is widened, when that takes half as many vectors.
    fn narrow_choice(
        &self,
        program: &mut Program,
        op: Op,
        args: &[Expr],
        place: &Place,
    ) -> Option<Expr> {
        let (Op::If, &[test, then, otherwise], true) =
            (op, args, self.freedom.optimize && !self.marks)
        else {
            return None;
        };
        let (Op::Cast(wide), &[value]) = (program.graph[then].op, &program.graph[then].args[..])
        else {
            return None;
        };
        let narrow = program.dtype(value);
        (narrow.size() == 4 && wide.size() == 8 && program.as_const(otherwise)?.to_bits() == 0)
            .then_some(())?;
        let zero = program.zero(narrow);
        let chosen = program.fold(Op::If, &[test, value, zero], place);
        Some(program.cast(chosen, wide))
    }

    /// A small whole power as multiplications, which is no less accurate than `pow` is promised to be.
    fn small_power(&self, program: &mut Program, op: Op, args: &[Expr]) -> Option<Expr> {
        let (Op::Prim(Prim::Pow), &[base, exponent]) = (op, args) else { return None };
        let exponent = program
            .as_const(exponent)
            .filter(|exponent| self.freedom.optimize && !exponent.dtype().is_half())?
            .to_f64();
        let most = if self.freedom.regroups(program.dtype(base)) { 4 } else { 2 };
        let power = (1..=most).find(|&power| f64::from(power) == exponent)?;
        let square = program.prim(Prim::Mul, &[base, base]);
        Some(match power {
            1 => base,
            2 => square,
            3 => program.prim(Prim::Mul, &[square, base]),
            _ => program.prim(Prim::Mul, &[square, square]),
        })
    }
}

/// A division by a power of two as a multiplication, which gives the same to the last bit.
fn exact_reciprocal(program: &mut Program, op: Op, args: &[Expr]) -> Option<Expr> {
    let (Op::Prim(Prim::Div), &[dividend, divisor]) = (op, args) else { return None };
    let divisor = program
        .as_const(divisor)
        .filter(|divisor| divisor.dtype().is_float() && !divisor.dtype().is_half())?;
    let is_power =
        divisor.to_f64().to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.to_f64().abs());
    let factor = is_power
        .then(|| program.constant(Scalar::from_float(divisor.dtype(), 1.0 / divisor.to_f64())))?;
    Some(program.prim(Prim::Mul, &[dividend, factor]))
}

/// An operation on truths of which a constant says all.
fn decided(program: &mut Program, op: Op, args: &[Expr]) -> Option<Expr> {
    let (Op::Prim(prim @ (Prim::And | Prim::Or)), &[a, b]) = (op, args) else { return None };
    let Simpler::Operand(at) = prim.simplify([a, b].map(|arg| program.as_const(arg)), a == b)?
    else {
        return None;
    };
    let other = &program.graph[args[1 - at]];
    (other.dtype == DType::Bool && !other.can_fail && !other.reads).then_some(args[at])
}
