//! Runs the innermost loops over a result as one long loop where its tensors have no gaps, so that short
//! rows fill whole vectors. Only the ranges change, so the same code serves both cases.

use super::NestLowering;
use crate::ir::Expr;

impl NestLowering<'_> {
    pub(super) fn flatten(&mut self) {
        let (program, nest, b) = (self.cx.program, self.nest, &mut *self.b);
        let Some(depth) = nest
            .loops
            .iter()
            .position(|each| nest.flat > 0 && Some(each.index) == nest.vector_index())
        else {
            return;
        };
        let (innermost, outer) = (&nest.loops[depth], &nest.loops[depth - nest.flat..depth]);
        let axis = |subscripts: &[Expr], index| {
            subscripts.iter().position(|&at| program.graph[at].indices.contains(&index))
        };
        let accesses: Vec<_> = nest
            .accesses(program)
            .filter(|(_, subscripts)| axis(subscripts, innermost.index).is_some())
            .collect();
        let ([start, mut end], mut joins) = (self.ranges[&innermost.index], b.truth(true));
        for each in outer.iter().rev() {
            let (length, [first, past]) = (b.sub(end, start), self.ranges[&each.index]);
            let mut tests = vec![joins, b.lt(start, end), b.lt(first, past)];
            for (tensor, subscripts) in &accesses {
                let axis = axis(subscripts, each.index);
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
