//! Runs the loops of an elementwise nest as one long loop where its tensors have no gaps, so that short
//! rows fill whole vectors. Only the ranges change, so the same code serves both cases.

use super::NestLowering;

impl NestLowering<'_> {
    pub(super) fn flatten(&mut self) {
        let (program, nest, b) = (self.cx.program, self.nest, &mut *self.b);
        let Some((innermost, outer)) = nest.loops.split_last().filter(|_| nest.is_flat) else {
            return;
        };
        let accesses: Vec<_> =
            nest.accesses(program).filter(|(_, subscripts)| !subscripts.is_empty()).collect();
        let ([start, mut end], mut joins) = (self.ranges[&innermost.index], b.truth(true));
        for each in outer.iter().rev() {
            let (length, [first, past]) = (b.sub(end, start), self.ranges[&each.index]);
            let mut tests = vec![joins, b.lt(start, end), b.lt(first, past)];
            for (tensor, subscripts) in &accesses {
                let axis =
                    subscripts.iter().position(|&at| program.as_index(at) == Some(each.index));
                tests.push(
                    b.eq(self.tensors[tensor].strides[axis.expect("it has every index")], length),
                );
            }
            joins = b.all(&tests);
            let (count, next) = (b.sub(past, first), b.offset(first, 1));
            let span = b.mul(count, length);
            let longer = b.add(start, span);
            end = b.select(joins, longer, end);
            self.ranges.insert(each.index, [first, b.select(joins, next, past)]);
        }
        self.ranges.insert(innermost.index, [start, end]);
    }
}
