//! Runs the loops of an elementwise nest as one long loop where its tensors have no gaps, so that short
//! rows fill whole vectors. Only the ranges change, so the same code serves both cases.

use super::Generator;
use crate::loops::Nest;
use crate::tensor::Scalar;

impl Generator<'_> {
    pub(super) fn collapse(&mut self, nest: &Nest) {
        let program = self.program;
        let Some((innermost, outer)) = nest.loops.split_last().filter(|_| nest.is_flat) else {
            return;
        };
        let accesses: Vec<_> = nest.accesses(program).filter(|own| !own.1.is_empty()).collect();
        let ([start, mut end], mut joins) =
            (self.ranges[&innermost.index], self.b.constant(Scalar::Bool(true)));
        for each in outer.iter().rev() {
            let (length, [first, past]) = (self.b.sub(end, start), self.ranges[&each.index]);
            let mut tests = vec![self.b.lt(start, end), self.b.lt(first, past)];
            for (tensor, subscripts) in &accesses {
                let axis =
                    subscripts.iter().position(|&at| program.as_index(at) == Some(each.index));
                tests.push(
                    self.b.eq(
                        self.tensors[tensor].strides[axis.expect("it has every index")],
                        length,
                    ),
                );
            }
            joins = tests.into_iter().fold(joins, |all, test| self.b.and(all, test));
            let (count, next) = (self.b.sub(past, first), self.b.offset(first, 1));
            let span = self.b.mul(count, length);
            let longer = self.b.add(start, span);
            end = self.b.select(joins, longer, end);
            self.ranges.insert(each.index, [first, self.b.select(joins, next, past)]);
        }
        self.ranges.insert(innermost.index, [start, end]);
    }
}
