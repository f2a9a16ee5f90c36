//! Makes the loops of a region go by the entries of sparse inputs, before their derivatives are taken.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Deriver, Region};
use crate::ir::transform::Freedom;
use crate::ir::transform::entries::{Definitions, Reordered, Site, Timing};
use crate::ir::{Block, Expr, Extents, Op, Program, Statement, Step, TensorId, each_step};
use crate::limits::with_stack;

struct Walk<'a> {
    program: &'a mut Program,
    freedom: Freedom,
    active: &'a FxHashSet<TensorId>,
    definitions: Definitions,
}

impl Deriver<'_> {
    pub(super) fn go_by_entries(&mut self, region: &mut Region) {
        let (program, mut definitions) = (self.rules.program_mut(), Definitions::default());
        for (&tensor, &original) in
            region.inputs.iter().zip(&region.originals).filter(|pair| pair.0 != pair.1)
        {
            let copy = program.copy(original, program.tensors[original].ty.dtype);
            definitions.learn(&Step::Define(crate::ir::Statement { tensor, ..copy }));
        }
        Walk { program, freedom: self.freedom, active: &self.active, definitions }
            .steps(&mut region.steps, &self.extents);
    }
}

impl Walk<'_> {
    fn steps(&mut self, steps: &mut Vec<Step>, extents: &Extents) {
        let (extents, reordered) = (&extents.assuming(steps), &mut Reordered::default());
        for mut step in std::mem::take(steps) {
            let first = steps.len();
            match &mut step {
                Step::Loop(each) => {
                    let mut inner = FxHashSet::from_iter(each.carried.iter().copied());
                    each_step(&each.body.steps, &mut |step| inner.extend(step.defined()));
                    let mut fibres = Fibres { inner, extents, copies: FxHashMap::default() };
                    fibres.read_through(self.program, &mut each.body);
                    let (timing, definitions) = (Timing::Deriving(self.active), &self.definitions);
                    let mut site = Site {
                        freedom: self.freedom,
                        timing,
                        extents,
                        definitions,
                        reordered,
                        is_repeated: false,
                        is_in_routine: false,
                    };
                    for step in site.in_place(self.program, step) {
                        steps.extend(site.skip_gaps(self.program, step));
                    }
                }
                _ => {
                    for arm in step.blocks_mut() {
                        with_stack(|| self.steps(&mut arm.steps, extents));
                    }
                    steps.push(step);
                }
            }
            steps[first..].iter().for_each(|step| self.definitions.learn(step));
        }
    }
}

/// The fibres that a loop copies from tensors that it leaves alone. The tape would hold a copy's reader with all its gaps.
struct Fibres<'a> {
    /// The tensors that the loop defines.
    inner: FxHashSet<TensorId>,
    extents: &'a Extents,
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
        let fits = |(axis, &at): (usize, &Expr)| match &program.graph[at] {
            _ if at == index => self.extents.covers(program, *range, data.shape[axis]),
            node => node.indices.is_empty() && !node.reads && !node.can_fail,
        };
        map.reducer.is_none()
            && !self.inner.contains(&source)
            && (data.ty.is_sparse() || data.ty.rank() > 1 && !program.is_input(source))
            && read.args.contains(&index)
            && program.plain_target(map, self.extents).is_some()
            && read.args.iter().enumerate().all(fits)
    }
}
