//! Makes a loop read a sparse matrix where it reads its own copy of a row, as after `let row[j] = A[i,j]`.
//!
//! Nothing need then be built in each iteration, and a derivative sees the entries.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Site, Timing};
use crate::ir::{Block, Expr, Loop, Op, Program, Statement, Step, TensorId, each_step};
use crate::limits::with_stack;

pub(super) fn read_through(site: &Site<'_>, program: &mut Program, each: &mut Loop) {
    let mut inner = FxHashSet::from_iter(each.carried.iter().copied());
    each_step(&each.body.steps, &mut |step| inner.extend(step.defined()));
    Fibres { inner, site, copies: FxHashMap::default() }.read_through(program, &mut each.body);
}

struct Fibres<'a> {
    /// The tensors that the loop defines.
    inner: FxHashSet<TensorId>,
    site: &'a Site<'a>,
    /// The element of each copy, and its index.
    copies: FxHashMap<TensorId, [Expr; 2]>,
}

impl Fibres<'_> {
    /// Makes the statements that read a copy read its source.
    fn read_through(&mut self, program: &mut Program, block: &mut Block) {
        for step in &mut block.steps {
            step.blocks_mut()
                .iter_mut()
                .for_each(|inner| with_stack(|| self.read_through(program, inner)));
            let Step::Define(statement) = step else { continue };
            for root in statement.roots_mut().filter(|_| !self.copies.is_empty()) {
                *root = program.rewrite(*root, |program, expr, args| {
                    let Op::Read(copy) = program.graph[expr].op else { return None };
                    let [element, index] = *self.copies.get(&copy)?;
                    Some(program.substitute(element, |own, _| (own == index).then(|| args[0])))
                });
            }
            if self.is_copy(program, statement) {
                self.copies.insert(statement.tensor, [statement.body, statement.target[0]]);
            }
        }
    }

    fn is_copy(&self, program: &Program, map: &Statement) -> bool {
        let read = &program.graph[map.body];
        let (Op::Read(source), &[index], [range]) = (read.op, &map.target[..], &map.ranges[..])
        else {
            return false;
        };
        let data = &program.tensors[source];
        let may_be_sparse =
            matches!(self.site.timing, Timing::Deriving(_)) && !program.is_input(source);
        let fits = |(axis, &at): (usize, &Expr)| match &program.graph[at] {
            _ if at == index => self.site.extents.covers(program, *range, data.shape[axis]),
            node => node.indices.is_empty() && !node.reads && !node.can_fail,
        };
        map.reducer.is_none()
            && !program.tensors[map.tensor].format.has_levels()
            && !self.inner.contains(&source)
            && data.ty.rank() > 1
            && (data.ty.is_sparse() || may_be_sparse)
            && read.args.contains(&index)
            && program.plain_target(map, self.site.extents).is_some()
            && read.args.iter().enumerate().all(fits)
    }
}
