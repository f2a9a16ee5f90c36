//! Scatters a fibre to a dense workspace, so that an inner loop can look its elements up instead of
//! merging with it again and again.

use std::mem::offset_of;

use crate::ir::TensorId;
use crate::loops::host::Service;
use crate::loops::{Address, Build, Builder, Stability, Sum, Value};
use crate::lower::level::Position;
use crate::lower::nest::{Front, NestLowering};
use crate::schedule::IteratorId;
use crate::tensor::DenseWorkspace;

/// Which of a thread's two dense workspaces.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Operand,
    Result,
}

/// A fibre that is in the workspace now.
#[derive(Clone, Copy)]
pub(in crate::lower) struct Scattered {
    /// Whether it stores its fill. A look-up would take that for a gap, so it must then be merged.
    pub holds_fill: Value,
    look_up: Option<LookUp>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LookUp {
    /// An element that equals the fill is skipped.
    Tested,
    /// Every element counts as stored.
    Blind,
}

impl Front {
    pub(super) fn is_looking_up(&self) -> bool {
        self.scattered.is_some_and(|scattered| scattered.look_up.is_some())
    }

    pub(super) fn looking_up(&self, how: LookUp) -> Front {
        Front {
            scattered: self
                .scattered
                .map(|scattered| Scattered { look_up: Some(how), ..scattered }),
            ..self.clone()
        }
    }
}

impl NestLowering<'_> {
    /// A workspace that holds a tensor's fill all along one of its axes.
    pub(super) fn workspace(&mut self, purpose: Purpose, tensor: TensorId, axis: usize) -> Value {
        let (words, dtype) = (&self.tensors[&tensor], self.cx.program.tensors[tensor].ty.dtype);
        let fill = words.fill.expect("the tensor is sparse");
        let words = [self.b.word(purpose as i64), self.b.word(dtype as i64), words.shape[axis]];
        let fill = self.b.fill_words(fill);
        self.b.host(Service::Workspace, &[&words[..], &fill].concat(), &self.nest.place)
    }

    /// The address of the values of the workspace for the fibre that the nest scatters.
    pub(super) fn operand_workspace(&mut self) -> Option<Value> {
        let id = self.nest.traversal.as_ref()?.scattered.filter(|_| !self.cx.is_item)?;
        let workspace = self.workspace(
            Purpose::Operand,
            self.traversal().iterators[id].tensor,
            self.level_of(id).axis,
        );
        Some(self.b.field(workspace, offset_of!(DenseWorkspace, values)))
    }

    /// Runs `body`. If `front` has just reached the fibre to be scattered, that is in the workspace meanwhile.
    pub(super) fn with_scattered(
        &mut self,
        front: &Front,
        body: impl FnOnce(&mut Self, &Front) -> Vec<Value>,
    ) -> Vec<Value> {
        let iterators = &self.traversal().iterators;
        let is_reached = |&id: &IteratorId| {
            iterators[id].parent.map_or(0, |parent| iterators[parent].depth) == front.depth
        };
        let Some((id, values)) =
            self.traversal().scattered.filter(is_reached).zip(self.sparse.workspace)
        else {
            return body(self, front);
        };
        let (tensor, parent, level) =
            (iterators[id].tensor, self.parent_of(front, id), self.level_of(id));
        let (fibre, fill) = (
            level.fibre(self.b, &parent),
            self.tensors[&tensor].fill.expect("the tensor is sparse"),
        );
        let write = |b: &mut Builder, entry: Value, value| {
            let coordinate = level.code.start(b, entry.into());
            b.store(value, Address::of(values, coordinate));
        };
        let scatter = |this: &mut Self, entry: Value, holds_fill: &[Value]| {
            let value = this.at(front).stored_value(tensor, entry.into(), Stability::Guarded);
            write(this.b, entry, value);
            let is_fill = this.b.eq(value, fill);
            vec![this.b.or(holds_fill[0], is_fill)]
        };
        let (entries, one, never) = ([fibre.begin, fibre.end], self.b.word(1), self.b.truth(false));
        let holds_fill = self.count(entries, one, &[never], scatter).1[0];
        let results = body(
            self,
            &Front { scattered: Some(Scattered { holds_fill, look_up: None }), ..front.clone() },
        );
        self.b.for_each(entries, |b, entry| write(b, entry, fill));
        results
    }

    /// The element at a coordinate within the extent, if the iterator's fibre is being looked up.
    pub(super) fn look_up(
        &mut self,
        front: &Front,
        id: IteratorId,
        coordinate: &Sum,
    ) -> Option<Position> {
        let (values, how) = self
            .sparse
            .workspace
            .zip(front.scattered?.look_up)
            .filter(|_| self.traversal().scattered == Some(id))?;
        let tensor = self.traversal().iterators[id].tensor;
        let (dtype, fill) = (self.cx.program.tensors[tensor].ty.dtype, self.tensors[&tensor].fill?);
        let value =
            self.b.load(dtype, Address::of(values, coordinate.clone()), Stability::Changing);
        let present = match how {
            LookUp::Tested => self.b.ne(value, fill),
            LookUp::Blind => self.b.truth(true),
        };
        Some(Position { present, value: Some(value), ..Position::root(self.b) })
    }
}
