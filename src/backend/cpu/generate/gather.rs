//! Fills a vector from elements that are not adjacent, without a loop over its lanes.

use super::Generator;
use super::expr::Evaluation;
use crate::backend::cpu::machine::{self, Address, Motion, Type, Unit, Value};
use crate::ir::{Expr, IndexId, Op, Program};
use crate::loops::{Bound, Nest};
use crate::tensor::DType;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gather {
    /// Each lane is loaded apart, and blended in.
    Blended,
    /// Bytes at this stride are picked out of two loads.
    Picked(u8),
}

/// How a read that is not contiguous along `index` fills a whole vector of eight lanes or fewer.
pub(super) fn gather_of(
    program: &Program,
    nest: &Nest,
    access: Expr,
    index: IndexId,
    unit: Unit,
) -> Option<Gather> {
    let node = &program.graph[access];
    let Op::Read(tensor) = node.op else { return None };
    // Each lane gets a copy of the subscripts, so they must be short.
    (unit.moves_lanes() && !program.tensors[tensor].ty.is_sparse() && program.cost(access) <= 6)
        .then_some(())?;
    if node.dtype.size() > 1 {
        return Some(Gather::Blended);
    }
    let is_inside =
        nest.bounds[&access].iter().all(|bound| matches!(bound, Bound::Proven | Bound::Hoisted));
    let stride = program
        .known_stride(tensor, &node.args, index)
        .filter(|_| is_inside && node.dtype == DType::U8)?;
    machine::PICKED_STRIDES.contains(&stride).then_some(Gather::Picked(stride as u8))
}

impl Generator<'_> {
    pub(super) fn gather(&mut self, state: &mut Evaluation<'_>, access: Expr) -> Value {
        let (program, lanes) = (self.program, state.point.lanes.expect("the vector loop is open"));
        let nest = state.facts.nest.filter(|_| lanes.mask.is_none());
        let ty = Type { dtype: program.dtype(access), lanes: lanes.count };
        match nest.and_then(|nest| gather_of(program, nest, access, lanes.index, self.b.unit())) {
            Some(Gather::Blended) => {
                let mut vector = None;
                for lane in 0..lanes.count {
                    let mut narrowed = self.at_lane(state, None, lane);
                    let element = self.eval(&mut narrowed, access);
                    let element = self.b.splat(element, lanes.count);
                    let blend = |old| {
                        self.b.emit(machine::Op::Blend(lane), ty, &[old, element], Motion::Free)
                    };
                    vector = Some(vector.map_or(element, blend));
                }
                vector.expect("a vector has lanes")
            }
            Some(Gather::Picked(stride)) if lanes.count == 8 => {
                let node = &program.graph[access];
                let tensor = node.op.accessed().expect("it is a read");
                let Address { base, index, offset } = self
                    .element_address(tensor, |this, axis| this.subscript(state, node.args[axis]));
                self.b.emit(
                    machine::Op::Pick { offset, stride },
                    ty.with(DType::U32),
                    &[base, index],
                    Motion::Pinned,
                )
            }
            _ => self.by_lanes(state, access),
        }
    }
}
