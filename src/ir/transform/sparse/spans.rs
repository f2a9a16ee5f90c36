//! Proves by interval arithmetic that a gap such as `0 / sqrt(d[i] * d[j])` is one constant, as long as each of
//! its parts is moderate. Those parts have fewer indices, so testing them is cheap.

use rustc_hash::FxHashMap;

use crate::ir::{Expr, Op, Program};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// The least and the greatest value, neither of which is NaN.
type Span = [Scalar; 2];

/// The powers of two that are tried as the greatest moderate magnitude.
const MAGNITUDES: [i32; 4] = [100, 30, 15, 5];
/// Each part has a pass over the gap for either of its signs.
const MOST_PARTS: usize = 6;

/// The values that count as moderate.
#[derive(Clone, Copy)]
struct Domain {
    greatest: f64,
    has_zero: bool,
    has_negatives: bool,
}

impl Domain {
    /// The positive span of a type.
    fn span(self, dtype: DType) -> Option<Span> {
        let least = match (self.has_zero, dtype.is_float()) {
            (true, _) => 0.0,
            (false, true) => 1.0 / self.greatest,
            (false, false) => 1.0,
        };
        if dtype.is_complex() {
            return None;
        }
        if dtype == DType::Bool {
            return Some([false, true].map(Scalar::Bool));
        }
        Some([exactly(dtype, least)?, exactly(dtype, self.greatest)?])
    }

    fn is_signed(self, dtype: DType) -> bool {
        self.has_negatives && (dtype.is_float() || dtype.is_signed())
    }
}

fn exactly(dtype: DType, value: f64) -> Option<Scalar> {
    Some(Scalar::from_float(dtype, value)).filter(|scalar| scalar.to_f64() == value)
}

/// Tests of the parts of `gap`, unless one of which holds it equals `value`.
pub(super) fn exceptions(program: &mut Program, gap: Expr, value: Scalar) -> Option<Vec<Expr>> {
    let count = program.graph[gap].indices.len();
    let order = program
        .post_order_by([gap], |_, node| if node.indices.len() < count { &[] } else { &node.args });
    let is_part = |&expr: &Expr| {
        program.graph[expr].indices.len() < count && program.as_const(expr).is_none()
    };
    let parts = Vec::from_iter(order.iter().copied().filter(is_part));
    (parts.len() <= MOST_PARTS).then_some(())?;
    let kinds = [(true, true), (false, true), (true, false), (false, false)];
    let mut domains = MAGNITUDES.into_iter().flat_map(|power| {
        kinds.map(|(has_zero, has_negatives)| Domain {
            greatest: 2f64.powi(power),
            has_zero,
            has_negatives,
        })
    });
    let domain = domains.find(|&domain| {
        (0..1usize << parts.len()).all(|signs| {
            let span = span_of(program, &order, |expr| {
                let (at, dtype) =
                    (parts.iter().position(|&part| part == expr)?, program.dtype(expr));
                let span = domain.span(dtype)?;
                if signs >> at & 1 == 0 || !domain.is_signed(dtype) {
                    return Some(span);
                }
                Some([exactly(dtype, -span[1].to_f64())?, exactly(dtype, -span[0].to_f64())?])
            });
            span.is_some_and(|span| span.iter().all(|end| end.is_like(value)))
        })
    })?;
    let test = |part: Expr| {
        let dtype = program.dtype(part);
        let [least, greatest] =
            domain.span(dtype).filter(|_| dtype != DType::Bool)?.map(|end| program.constant(end));
        let size = if domain.is_signed(dtype) { program.prim(Prim::Abs, &[part]) } else { part };
        let bounds = [[least, size], [size, greatest]].map(|sides| program.prim(Prim::Le, &sides));
        let is_moderate = program.prim(Prim::And, &bounds);
        Some(program.prim(Prim::Not, &[is_moderate]))
    };
    Some(parts.into_iter().filter_map(test).collect())
}

/// The span of the last of some nodes, each of which comes after its operands or is `given`.
fn span_of(
    program: &Program,
    order: &[Expr],
    given: impl Fn(Expr) -> Option<Span>,
) -> Option<Span> {
    let mut spans = FxHashMap::<Expr, Span>::default();
    for &expr in order {
        let node = &program.graph[expr];
        let operands =
            || node.args.iter().map(|arg| spans.get(arg).copied()).collect::<Option<Vec<_>>>();
        let span = match node.op {
            _ if let Some(span) = given(expr) => span,
            Op::Const(value) => [value; 2],
            Op::Cast(dtype)
                if dtype.is_float() || program.dtype(node.args[0]).promotes_to(dtype) =>
            {
                operands()?[0].map(|end| end.cast(dtype))
            }
            Op::Prim(prim) => apply(prim, &operands()?, node.args.first() == node.args.get(1))?,
            _ => return None,
        };
        span.iter()
            .all(|end| end.to_f64().is_finite() && !end.dtype().is_complex())
            .then(|| spans.insert(expr, span))?;
    }
    spans.get(order.last()?).copied()
}

/// Rounding keeps an operation monotonic, so its extremes are at the corners.
fn apply(prim: Prim, operands: &[Span], are_same: bool) -> Option<Span> {
    let (first, last, dtype) = (operands[0], operands[operands.len() - 1], operands[0][0].dtype());
    let has_zero = |span: Span| span[0].to_f64() <= 0.0 && 0.0 <= span[1].to_f64();
    let is_monotonic = match prim {
        Prim::Add | Prim::Sub | Prim::Mul | Prim::Neg | Prim::Abs | Prim::Min | Prim::Max => {
            dtype != DType::Bool
        }
        Prim::Lt
        | Prim::Le
        | Prim::Gt
        | Prim::Ge
        | Prim::Sqrt
        | Prim::Exp
        | Prim::Log
        | Prim::Log1p => true,
        Prim::Div => dtype.is_float() && !has_zero(last),
        Prim::Pow => dtype.is_float() && first[0].to_f64() > 0.0,
        _ => false,
    };
    is_monotonic.then_some(())?;
    let is_folded = prim == Prim::Abs || prim == Prim::Mul && are_same;
    let mut values = Vec::from_iter((is_folded && has_zero(first)).then(|| Scalar::zero(dtype)));
    for [a, b] in [[0, 0], [1, 1], [0, 1], [1, 0]].into_iter().take(if are_same { 2 } else { 4 }) {
        let corner = &[first[a], last[b]][..operands.len()];
        let value = prim.eval(corner).ok().filter(|value| !value.to_f64().is_nan())?;
        // An integer must not wrap.
        let real =
            prim.eval(&Vec::from_iter(corner.iter().map(|end| end.cast(DType::F64)))).ok()?;
        (dtype.is_float() || real.to_f64() == value.to_f64()).then(|| values.push(value))?;
    }
    values.sort_by(|a, b| a.to_f64().total_cmp(&b.to_f64()));
    Some([values[0], values[values.len() - 1]])
}
