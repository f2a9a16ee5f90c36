//! Finds the shifted reads that a condition on their index keeps in range, as in
//! `if i + 1 < len(x) { x[i+1] } else { 0 }`. Like padded reads, they must not shorten the range.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Affine, Expr, IndexId, Op, Program};
use crate::tensor::DType;
use crate::world::Prim;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Below,
    Above,
}

/// The indices of a subscript, each with the sign of its coefficient, and the side on which it needs a bound.
type Need = (Vec<(IndexId, i64)>, Side);

pub(super) struct Guards {
    roots: Vec<Expr>,
    /// The nodes that are reached without passing such a bound.
    exposed: FxHashMap<Need, FxHashSet<Expr>>,
}

impl Guards {
    pub fn new(roots: &[Expr]) -> Guards {
        Guards { roots: roots.to_vec(), exposed: FxHashMap::default() }
    }

    /// Whether every way to the `read` passes a test that bounds this subscript of it.
    pub fn protect(&mut self, program: &Program, read: Expr, subscript: &Affine) -> bool {
        let signs: Vec<_> =
            subscript.terms.iter().map(|&(index, step)| (index, step.signum())).collect();
        let falls = subscript.offset.as_constant().is_some_and(|offset| offset < 0)
            || signs.iter().any(|sign| sign.1 < 0);
        let rises = signs.iter().any(|sign| sign.1 > 0);
        let sides = [(Side::Below, falls), (Side::Above, rises)];
        sides.into_iter().filter(|side| side.1).any(|(side, _)| {
            let [all, need] = [Vec::new(), signs.clone()].map(|signs| (signs, side));
            self.reaches(program, all, read) && !self.reaches(program, need, read)
        })
    }

    fn reaches(&mut self, program: &Program, need: Need, read: Expr) -> bool {
        let exposed = self.exposed.entry(need).or_insert_with_key(|need| {
            let (mut seen, mut pending, mut known) = (FxHashSet::default(), self.roots.clone(), FxHashMap::default());
            while let Some(expr) = pending.pop() {
                let node = &program.graph[expr];
                let is_where = matches!(node.op, Op::Call(function) if &*program.functions[function].name == "where");
                match node.args[..] {
                    _ if !seen.insert(expr) => {}
                    [test, then, otherwise] if node.op == Op::If || is_where => {
                        let [if_true, if_false] = bounds(program, test, need, &mut known);
                        pending.push(test);
                        pending.extend((!if_true).then_some(then).into_iter().chain((!if_false).then_some(otherwise)));
                    }
                    // The other arm is a literal, which is built into the function.
[test, arm] if is_where => {
pending.push(test);
pending.extend((bounds(program, test, need, &mut known) == [false; 2]).then_some(arm));
}
// A product with a mask is meant as a guard. It is none, so the read fails where it would have been left out.
[a, b] if program.as_prim(expr) == Some(Prim::Mul) => {
let mut masks = |factor: Expr| {
let node = &program.graph[factor];
matches!(node.op, Op::Cast(_)) && program.dtype(node.args[0]) == DType::Bool && bounds(program, node.args[0], need, &mut known)[0]
};
pending.extend([(a, b), (b, a)].into_iter().filter(|&(_, other)| !masks(other)).map(|pair| pair.0));
}
_ => pending.extend(&node.args),
                }
            }
            seen
        });
        exposed.contains(&read)
    }
}

/// Whether some part of a test gives the bound where the test is true, and where it is false.
fn bounds(
    program: &Program,
    test: Expr,
    need: &Need,
    known: &mut FxHashMap<Expr, [bool; 2]>,
) -> [bool; 2] {
    let is_logic = |expr| {
        program.dtype(expr) == DType::Bool
            && (program.graph[expr].op == Op::If
                || matches!(program.as_prim(expr), Some(Prim::And | Prim::Or | Prim::Not)))
    };
    let parts = program.post_order_by([test], |expr, node| {
        if is_logic(expr) && !known.contains_key(&expr) { &node.args } else { &[] }
    });
    for part in parts {
        let outcomes = match known.get(&part) {
            Some(&outcomes) => outcomes,
            None if is_logic(part) => {
                let any = |side: usize| program.graph[part].args.iter().any(|arg| known[arg][side]);
                if program.as_prim(part) == Some(Prim::Not) {
                    [any(1), any(0)]
                } else {
                    [any(0), any(1)]
                }
            }
            None => comparison_bounds(program, part, need).unwrap_or_default(),
        };
        known.insert(part, outcomes);
    }
    known[&test]
}

fn comparison_bounds(program: &Program, test: Expr, (signs, side): &Need) -> Option<[bool; 2]> {
    let (node, sign_of) = (&program.graph[test], |index| signs.iter().find(|sign| sign.0 == index));
    let Some(prim) = program.as_prim(test) else {
        // A function of the indices, such as `inside(i + 1, j)`, is taken to do what it is there for.
        let is_relevant = node.indices.iter().any(|&index| sign_of(index).is_some());
        return Some([matches!(node.op, Op::Call(_)) && !node.reads && is_relevant; 2]);
    };
    (prim.is_comparison() && program.dtype(node.args[0]) == DType::I64).then_some(())?;
    let (left, right) = (program.affine(node.args[0])?, program.affine(node.args[1])?);
    node.indices.iter().all(|&index| sign_of(index).is_some()).then_some(())?;
    let slope = |index| (left.coefficient(index) - right.coefficient(index)).signum();
    let &(index, sign) = signs.iter().find(|sign| slope(sign.0) != 0)?;
    let less_bounds = (slope(index) == sign) == (*side == Side::Above);
    // `i != 0` rules out the first point, and says nothing of the last.
    let is_zero = left.offset == right.offset;
    let unequal_bounds = !is_zero || (sign > 0) == (*side == Side::Below);
    Some(match prim {
        Prim::Lt | Prim::Le => [less_bounds, !less_bounds],
        Prim::Gt | Prim::Ge => [!less_bounds, less_bounds],
        Prim::Eq => [true, unequal_bounds],
        _ => [unequal_bounds, true],
    })
}
