//! A reshape or a Kronecker product reads a sparse level at a quotient or a remainder of its indices, which no loop can
//! step through. The quotient and the remainder become the indices, and the old ones are computed from those.

use super::Planner;
use crate::ir::{Expr, IndexId, IndexSet, Linear, Op, Program, Range, Statement, Steps};
use crate::world::Prim;

/// A number that counts through some indices in row-major order, and what it is divided by.
struct Split {
    number: Expr,
    digits: Vec<Range>,
    divisor: Option<Expr>,
}

impl Planner<'_> {
    /// Returns the new indices. `is_free` says whether the values of an index may come in any order.
    pub(super) fn split_numbers(
        &mut self,
        statement: &mut Statement,
        support: &mut Expr,
        is_free: impl Fn(IndexId) -> bool,
    ) -> IndexSet {
        let mut new = IndexSet::new();
        while new.len() < crate::limits::MAX_RANK / 2
            && let Some(split) =
                self.next_split(statement, *support, |index| new.contains(&index) || is_free(index))
        {
            new.extend(self.split(statement, support, &split));
        }
        new
    }

    fn next_split(
        &self,
        statement: &Statement,
        support: Expr,
        is_free: impl Fn(IndexId) -> bool,
    ) -> Option<Split> {
        let program = &*self.program;
        let conjuncts = program.operands_of(Prim::And, support);
        let atoms = program.stored_atoms(support);
        let is_driven = |index| {
            let subscripts = atoms
                .iter()
                .filter(|atom| conjuncts.contains(atom))
                .flat_map(|&atom| program.level_subscripts(atom));
            subscripts.into_iter().any(|at| program.as_index(at) == Some(index))
        };
        atoms.iter().find_map(|&atom| {
            let node = &program.graph[atom];
            let data = &program.tensors[node.op.accessed()?];
            let tiers = &data.ty.storage.as_ref()?.tiers;
            let is_searched = |at: Expr| {
                !program.graph[at].indices.is_empty()
                    && program.affine(at).is_none_or(|affine| affine.terms.len() > 1)
            };
            let searched = Vec::from_iter(
                tiers
                    .iter()
                    .filter(|tier| !tier.is_full())
                    .map(|tier| node.args[tier.axis])
                    .filter(|&at| is_searched(at)),
            );
            let is_natural = |&factor: &Expr| {
                matches!(program.graph[factor].op, Op::Extent(..))
                    || program.as_int(factor).is_some_and(|factor| factor > 0)
                    || data.shape.contains(&factor)
            };
            let split = |number: Expr, divisor: Option<Expr>| {
                let digits = self.digits(statement, program.linear(number))?;
                let is_needed = |digit: &Range| {
                    searched.iter().any(|&at| program.graph[at].indices.contains(&digit.index))
                };
                let fits = digits.iter().any(is_needed)
                    && digits.iter().all(|digit| is_free(digit.index) && !is_driven(digit.index))
                    && divisor.map_or(digits.len() > 1, |divisor| {
                        program.operands_of(Prim::Mul, divisor).iter().all(is_natural)
                    });
                fits.then_some(Split { number, digits, divisor })
            };
            let divided = |prim: Prim| {
                let all = node
                    .args
                    .iter()
                    .map(|&at| &program.graph[at])
                    .filter(move |at| at.op == Op::Prim(prim));
                all.filter_map(|at| split(at.args[0], Some(at.args[1])))
            };
            divided(Prim::Rem)
                .chain(divided(Prim::Div))
                .chain(searched.iter().filter_map(|&at| split(at, None)))
                .next()
        })
    }

    /// The indices that a number counts through, the slowest first.
    fn digits(&self, statement: &Statement, form: Linear) -> Option<Vec<Range>> {
        let program = &*self.program;
        (form.constant == 0).then_some(())?;
        form.terms.iter().filter(|term| term.1 == 1).find_map(|&(term, _)| {
            let last = Some(statement.range(program.as_index(term)?))
                .filter(|range| program.as_int(range.start) == Some(0))?;
            let rest = form.clone().plus(-1, &program.linear(term));
            let higher = match (&rest.terms[..], program.as_int(last.end)) {
                ([], _) => return Some(vec![last]),
                (_, Some(base @ 1..)) => Some(rest.parted(base))
                    .filter(|parts| parts[1] == Linear::default())
                    .map(|[whole, _]| whole)?,
                (&[(product, 1)], None) if program.as_prim(product) == Some(Prim::Mul) => {
                    let factors = &program.graph[product].args;
                    let end = &program.graph[last.end];
                    let is_clamped =
                        end.op == Op::Prim(Prim::Max) && program.as_int(end.args[1]) == Some(0);
                    let is_end = |factor: Expr| {
                        self.extents.equal(program, factor, last.end)
                            || is_clamped && end.args[0] == factor
                    };
                    let base = (0..2).find(|&at| is_end(factors[at]))?;
                    program.linear(factors[1 - base])
                }
                _ => return None,
            };
            let higher = self.digits(statement, higher).filter(|higher| !higher.contains(&last))?;
            Some([higher, vec![last]].concat())
        })
    }

    fn split(
        &mut self,
        statement: &mut Statement,
        support: &mut Expr,
        Split { number, digits, divisor }: &Split,
    ) -> IndexSet {
        let mut out = Steps::new(self.program, &statement.place);
        let [zero, one] = [0, 1].map(|value| out.program.int(value));
        let ends = Vec::from_iter(digits.iter().map(|digit| out.program.at_least_zero(digit.end)));
        let total = ends[1..].iter().fold(ends[0], |total, &end| out.prim(Prim::Mul, total, end));
        let range = |program: &mut Program, name: &str, end| Range {
            index: program.indices.push(name.into()),
            start: zero,
            end,
        };
        let mut ranges = vec![range(out.program, "high", total)];
        let (high, mut low, mut whole, mut is_valid) =
            (out.program.index(ranges[0].index), zero, None, out.program.truth(true));
        if let Some(divisor) = *divisor {
            // A divisor of 0 is an error only if there are points.
            let (has_points, past) = (out.prim(Prim::Lt, zero, total), out.offset(total, -1));
            let (rounded, by) =
                (out.prim(Prim::Add, past, divisor), out.choose(has_points, divisor, one));
            let quotient = out.node(Op::Prim(Prim::Div), &[rounded, by]);
            let quotient = out.choose(has_points, quotient, zero);
            let ends = [out.named("quotient", quotient), out.prim(Prim::Min, divisor, total)];
            ranges = vec![Range { end: ends[0], ..ranges[0] }, range(out.program, "low", ends[1])];
            low = out.program.index(ranges[1].index);
            let shifted = out.prim(Prim::Mul, high, divisor);
            let sum = out.prim(Prim::Add, shifted, low);
            // The points past the end are skipped, but their subscripts may be checked ahead.
            (is_valid, whole) =
                (out.prim(Prim::Lt, sum, total), Some(out.prim(Prim::Min, sum, past)));
        }
        let (whole, mut values) = (whole.unwrap_or(high), Vec::new());
        let mut rest = whole;
        for &end in ends[1..].iter().rev() {
            values.push(out.prim(Prim::Rem, rest, end));
            rest = out.prim(Prim::Div, rest, end);
        }
        values.push(rest);
        out.program.steps.append(&mut out.steps);
        for root in statement.roots_mut().chain([&mut *support]) {
            *root = self.program.rewrite(*root, |program, expr, _| {
                let node = program.graph[expr].clone();
                match (node.op, &node.args[..], *divisor) {
                    _ if expr == *number => Some(whole),
                    (Op::Index(index), ..) => {
                        Some(values[digits.iter().rev().position(|digit| digit.index == index)?])
                    }
                    (Op::Prim(Prim::Rem), &[dividend, by], Some(divisor))
                        if (dividend, by) == (*number, divisor) =>
                    {
                        Some(low)
                    }
                    (Op::Prim(Prim::Div), &[dividend, by], Some(divisor))
                        if dividend == *number =>
                    {
                        let rest = without_factor(program, by, divisor)?;
                        Some(if rest == one {
                            high
                        } else {
                            program.with_args(expr, &[high, rest])
                        })
                    }
                    _ => None,
                }
            });
        }
        *support = self.program.both(*support, is_valid);
        let first = statement
            .ranges
            .iter()
            .position(|range| digits.contains(range))
            .expect("it has a digit");
        statement.ranges.retain(|range| !digits.contains(range));
        statement.ranges.splice(first..first, ranges.iter().copied());
        ranges.iter().map(|range| range.index).collect()
    }
}

/// A product, divided by one of its factors.
fn without_factor(program: &mut Program, product: Expr, factor: Expr) -> Option<Expr> {
    let node = program.graph[product].clone();
    match (program.as_int(product).zip(program.as_int(factor)), node.op) {
        _ if product == factor => Some(program.int(1)),
        (Some((whole, part)), _) => (whole % part == 0).then(|| program.int(whole / part)),
        (None, Op::Prim(Prim::Mul)) => {
            (0..2).find(|&at| node.args[at] == factor).map(|at| node.args[1 - at])
        }
        _ => None,
    }
}
