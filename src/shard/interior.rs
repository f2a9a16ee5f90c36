//! Finds, without visiting them, the rows in which a shifted, wrapped or clamped subscript stays in a rank's block.
//!
//! Such a subscript is a function of one sum of indices. Around the middle of the block, that function is a shift.

use rustc_hash::FxHashMap;

use super::Sharder;
use super::pieces::Frame;
use crate::exchange::UNBOUNDED;
use crate::ir::{Args, Expr, Linear, Op, Statement};
use crate::limits::MAX_EXTENT;
use crate::tensor::DType;
use crate::world::Prim;

#[derive(Clone)]
pub(super) struct Line {
    /// The sum of indices, in which the shared one has the factor `slope`.
    pub sum: Expr,
    pub slope: i64,
    /// The least and the greatest value of its other terms.
    pub reach: [Expr; 2],
    /// The subscript, with the first of the sharder's axes in place of the sum.
    pub function: Expr,
    /// The subscript is the sum plus this, while that is within `bounds`.
    pub shift: Expr,
    pub bounds: [Expr; 2],
}

/// `slope` times the sum, plus `offset`. Without a slope, it may have any type.
#[derive(Clone, Copy)]
struct Form {
    slope: i64,
    offset: Expr,
}

/// The stretch of sums around `middle` in which all forms so far hold.
struct Stretch {
    middle: Expr,
    bounds: [Expr; 2],
}

impl Sharder<'_> {
    pub(super) fn line(
        &mut self,
        statement: &Statement,
        frame: &Frame,
        subscript: Expr,
    ) -> Option<Line> {
        (!self.program.graph[subscript].reads).then_some(())?;
        let program = &*self.program;
        let affine = |expr| program.affine(expr).filter(|_| program.dtype(expr) == DType::I64);
        let nodes = program.post_order_by([subscript], |expr, node| {
            if affine(expr).is_some() { &[] } else { &node.args }
        });
        let sums = Vec::from_iter(nodes.into_iter().filter_map(|expr| {
            Some((expr, affine(expr).filter(|affine| !affine.terms.is_empty())?))
        }));
        let first = sums.first()?.1.clone();
        let slope = first.coefficient(frame.index);
        (slope > 0 && sums.iter().all(|sum| sum.1.terms == first.terms)).then_some(())?;

        let (mut sum, mut reach) = (Linear::default(), [self.program.int(0); 2]);
        for &(index, factor) in &first.terms {
            sum.add_term(self.program.index(index), factor);
            if index != frame.index {
                let range = statement.range(index);
                let ends =
                    [range.start, self.offset(range.end, -1)].map(|end| self.scaled(end, factor));
                let [least, most] = if factor > 0 { ends } else { [ends[1], ends[0]] };
                reach = [self.add(reach[0], least), self.add(reach[1], most)];
            }
        }
        let (variable, mut replaced) = (self.axis(0), FxHashMap::default());
        for (expr, affine) in sums {
            let offset = self.program.sum(&affine.offset);
            replaced.insert(expr, self.add(variable, offset));
        }
        let function = self.program.substitute(subscript, |expr, _| replaced.get(&expr).copied());

        let (rows, two) = (self.add(frame.rows[0], frame.rows[1]), self.program.int(2));
        let row = self.prim(Prim::Div, rows, two);
        let row = self.add(row, frame.offset);
        let middle = self.scaled(row, slope);
        let bounds = [-UNBOUNDED, UNBOUNDED].map(|bound| self.program.int(bound));
        let (mut stretch, mut forms) =
            (Stretch { middle: self.add(middle, reach[0]), bounds }, FxHashMap::default());
        for expr in self.program.post_order([function]) {
            let args = Vec::from_iter(self.program.graph[expr].args.iter().map(|arg| forms[arg]));
            forms.insert(expr, self.form(expr, &args, &mut stretch)?);
        }
        let Form { slope: 1, offset: shift } = forms[&function] else { return None };
        Some(Line {
            sum: self.program.sum(&sum),
            slope,
            reach,
            function,
            shift,
            bounds: stretch.bounds,
        })
    }

    fn form(&mut self, expr: Expr, args: &[Form], stretch: &mut Stretch) -> Option<Form> {
        let (op, zero) = (self.program.graph[expr].op, self.program.int(0));
        Some(match (op, args) {
            (Op::Index(_), _) => Form { slope: 1, offset: zero },
            _ if args.iter().all(|arg| arg.slope == 0) => {
                let offset = self
                    .program
                    .with_args(expr, &Args::from_iter(args.iter().map(|arg| arg.offset)));
                let fails = match op {
                    Op::Prim(Prim::Div | Prim::Rem) => self.program.as_division(offset).is_none(),
                    _ => !matches!(op, Op::Prim(_) | Op::If) && self.program.graph[offset].can_fail,
                };
                (!fails).then_some(Form { slope: 0, offset })?
            }
            (Op::Absorbing(_), &[value, ..]) => value,
            (Op::Prim(Prim::Add), &[a, b]) => {
                Form { slope: a.slope.checked_add(b.slope)?, offset: self.add(a.offset, b.offset) }
            }
            (Op::Prim(Prim::Sub), &[a, b]) => {
                Form { slope: a.slope.checked_sub(b.slope)?, offset: self.sub(a.offset, b.offset) }
            }
            (Op::Prim(prim), &[a, b]) if prim.is_comparison() => {
                Form { slope: 0, offset: self.compared(prim, a, b, stretch)? }
            }
            (Op::Prim(prim @ (Prim::Min | Prim::Max)), &[a, b]) => {
                let order = if prim == Prim::Min { Prim::Le } else { Prim::Ge };
                let test = self.compared(order, a, b, stretch)?;
                self.chosen(test, a, b, stretch)
            }
            (Op::If, &[Form { slope: 0, offset: test }, a, b]) => self.chosen(test, a, b, stretch),
            (
                Op::Prim(Prim::Rem),
                &[value @ Form { slope: 1, .. }, Form { slope: 0, offset: period }],
            ) => {
                let (middle, one) = (self.add(stretch.middle, value.offset), self.program.int(1));
                let sides = [self.prim(Prim::Max, middle, zero), self.prim(Prim::Max, period, one)];
                let turns = self.program.prim(Prim::Div, &sides);
                let whole = self.prim(Prim::Mul, turns, period);
                let start = self.sub(whole, value.offset);
                let end = self.add(start, period);
                self.narrow(&mut stretch.bounds, [start, end]);
                Form { slope: 1, offset: self.scaled(start, -1) }
            }
            _ => return None,
        })
    }

    pub(super) fn narrow(&mut self, bounds: &mut [Expr; 2], [start, end]: [Expr; 2]) {
        *bounds = [self.prim(Prim::Max, bounds[0], start), self.prim(Prim::Min, bounds[1], end)];
    }

    /// The outcome of a comparison at the middle. The stretch ends where the sides are equal.
    fn compared(&mut self, prim: Prim, a: Form, b: Form, stretch: &mut Stretch) -> Option<Expr> {
        let slope = a.slope.checked_sub(b.slope).filter(|slope| (-1..=1).contains(slope))?;
        let (gap, zero) = (self.sub(a.offset, b.offset), self.program.int(0));
        if slope != 0 {
            let root = self.scaled(gap, -slope);
            let (after, [start, end]) = (self.offset(root, 1), stretch.bounds);
            let (is_before, is_behind) = (
                self.prim(Prim::Le, root, stretch.middle),
                self.prim(Prim::Ge, root, stretch.middle),
            );
            let bounds = [self.choice(is_before, after, start), self.choice(is_behind, root, end)];
            self.narrow(&mut stretch.bounds, bounds);
        }
        let rise = self.scaled(stretch.middle, slope);
        let difference = self.add(rise, gap);
        Some(self.prim(prim, difference, zero))
    }

    /// Of arms with different slopes it takes the steeper, and leaves no stretch if the test does not.
    fn chosen(&mut self, test: Expr, a: Form, b: Form, stretch: &mut Stretch) -> Form {
        if a.slope == b.slope {
            return Form { offset: self.choice(test, a.offset, b.offset), ..a };
        }
        let (end, none) = (stretch.bounds[1], self.program.int(-UNBOUNDED));
        let (form, then, otherwise) =
            if a.slope > b.slope { (a, end, none) } else { (b, none, end) };
        stretch.bounds[1] = self.choice(test, then, otherwise);
        form
    }

    /// The rows, counted as the frame's, in which a subscript is a shift and lies within `coordinates`.
    pub(super) fn inner_rows(
        &mut self,
        line: &Line,
        frame: &Frame,
        coordinates: [Expr; 2],
    ) -> [Expr; 2] {
        let (mut sums, inside) = (line.bounds, coordinates.map(|end| self.sub(end, line.shift)));
        self.narrow(&mut sums, inside);
        [0, 1].map(|side| {
            let mut row = self.sub(sums[side], line.reach[side]);
            if line.slope > 1 {
                // Rounds up. The bias makes the dividend positive for any row that there can be.
                let bias = 2 * MAX_EXTENT;
                let (biased, slope) =
                    (self.offset(row, (bias + 1) * line.slope - 1), self.program.int(line.slope));
                let quotient = self.prim(Prim::Div, biased, slope);
                row = self.offset(quotient, -bias);
            }
            self.sub(row, frame.offset)
        })
    }
}
