//! Says where the host plan needs each array. The session moves one only if that side lacks its elements.

use smallvec::SmallVec;

use crate::error::Place;
use crate::front::syntax::Name;
use crate::ir::TensorId;
use crate::loops::host::DeviceService;
use crate::loops::{Value, Values};
use crate::lower::level::index_type;
use crate::lower::{Actions, Context, Site};
use crate::schedule::Action;
use crate::tensor::DType;

/// The elements of a dense tensor, or one array of a sparse one.
#[derive(Clone)]
pub(super) struct Array {
    pub holder: Value,
    /// 0 for the values, or one more than the position of an index array.
    pub part: usize,
    pub dtype: DType,
    data: Value,
    /// The extent of each axis and its stride on the host, in the order in which they nest on the device.
    axes: SmallVec<[[Value; 2]; 4]>,
    label: Name,
}

impl Actions<'_> {
    /// The axes of a dense tensor, as they nest on the device.
    fn nesting(&self, tensor: TensorId) -> SmallVec<[usize; 4]> {
        let ty = &self.cx.program.tensors[tensor].ty;
        match ty.unit_axis {
            Some(0) => (0..ty.rank()).rev().collect(),
            unit => (0..ty.rank()).filter(|&axis| Some(axis) != unit).chain(unit).collect(),
        }
    }

    /// On the device a tensor has no gaps. An axis that repeats one element on the host does so there too.
    pub(super) fn device_strides(&mut self, tensor: TensorId) -> Values {
        let (words, ty) = (self.tensors[&tensor].clone(), &self.cx.program.tensors[tensor].ty);
        let (mut strides, [zero, one]) =
            (words.strides.clone(), [0, 1].map(|value| self.b.word(value)));
        if ty.is_sparse() || self.cx.schedule.is_pooled(tensor) {
            return strides;
        }
        self.nesting(tensor).into_iter().rev().fold(one, |packed, axis| {
            let repeats = self.b.eq(words.strides[axis], zero);
            strides[axis] = self.b.select(repeats, zero, packed);
            let extent = self.b.select(repeats, one, words.shape[axis]);
            self.b.mul(packed, extent)
        });
        strides
    }

    pub(super) fn array(&mut self, tensor: TensorId, part: usize) -> Array {
        let (words, data, one) =
            (&self.tensors[&tensor], &self.cx.program.tensors[tensor], self.b.word(1));
        let (dtype, address, axes) = match (&data.ty.storage, part.checked_sub(1)) {
            (Some(storage), Some(at)) => (
                index_type(storage.width(at)),
                words.arrays[2 * at + 1],
                [[words.arrays[2 * at + 2], one]][..].into(),
            ),
            (Some(_), None) => (data.ty.dtype, words.data, [[words.arrays[0], one]][..].into()),
            (None, _) => {
                let axes = self
                    .nesting(tensor)
                    .into_iter()
                    .map(|axis| [words.shape[axis], words.strides[axis]]);
                (data.ty.dtype, words.data, axes.collect())
            }
        };
        let holder = words.holder.expect("a tensor with axes has a holder");
        Array { holder, part, dtype, data: address, axes, label: data.name.clone() }
    }

    /// Memory that a nest needs for itself, until it is [dropped](Self::drop_array).
    pub(super) fn new_array(
        &mut self,
        dtype: DType,
        [rows, columns]: [Value; 2],
        place: &Place,
    ) -> Array {
        let (holder, one) = (self.pooled(dtype.size(), &[rows, columns], place), self.b.word(1));
        self.ask_device(DeviceService::Renew, &[holder], place);
        let axes = [[self.b.mul(rows, columns), one]][..].into();
        Array { holder, part: 0, dtype, data: self.b.field(holder, 0), axes, label: "count".into() }
    }

    pub(super) fn drop_array(&mut self, array: &Array) {
        self.ask_device(DeviceService::Forget, &[array.holder], &Place::Unknown);
        self.release(array.holder);
    }

    /// Has one side hold the elements of an array. If that `changes` them, the other side's are stale.
    pub(super) fn bring(
        &mut self,
        array: &Array,
        to: DeviceService,
        changes: bool,
        place: &Place,
    ) -> Value {
        let mut labels = self.queue().labels.borrow_mut();
        let next = labels.len();
        let label = *labels.entry(array.label.clone()).or_insert(next);
        let head = [array.part, changes.into(), label, array.dtype as usize, array.axes.len()]
            .map(|word| self.b.word(word as i64));
        let axes = [0, 1].into_iter().flat_map(|at| array.axes.iter().map(move |axis| axis[at]));
        self.ask_device(
            to,
            &Vec::from_iter([array.holder, array.data].into_iter().chain(head).chain(axes)),
            place,
        )
    }

    /// Runs `body` with the elements of some tensors on the host. Each comes with whether `body` may change it, or give up its memory.
    pub(super) fn on_host<T>(
        &mut self,
        operands: Vec<(TensorId, bool)>,
        place: &Place,
        body: impl FnOnce(&mut Actions<'_>) -> T,
    ) -> T {
        let mut before = Vec::new();
        for (tensor, changes) in operands {
            let ty = &self.cx.program.tensors[tensor].ty;
            let Some(words) = self.tensors.get(&tensor).filter(|_| ty.rank() > 0) else { continue };
            if !ty.is_sparse() {
                before.push((tensor, words.data));
                let array = self.array(tensor, 0);
                let data = self.bring(&array, DeviceService::ToHost, changes, place);
                self.tensors.entry(tensor).and_modify(|words| words.data = data);
            } else if changes {
                self.ask_device(
                    DeviceService::Forget,
                    &[words.holder.expect("it is sparse")],
                    place,
                );
            }
        }
        let result = body(&mut Actions {
            cx: Context { site: Site::Host, ..self.cx },
            b: self.b,
            tensors: self.tensors,
        });
        for (tensor, data) in before.into_iter().rev() {
            self.tensors.entry(tensor).and_modify(|words| words.data = data);
        }
        result
    }

    /// Lowers an action among those that launch grids.
    pub fn queued_action(&mut self, action: &Action) {
        let schedule = self.cx.schedule;
        match action {
            Action::Run(nests) if let Some(grid) = &nests[0].grid => {
                self.run_on_device(&nests[0], grid)
            }
            Action::Acquire(tensor, place) => {
                self.action(action);
                if schedule.memory(*tensor) == *tensor {
                    let is_sparse = self.cx.program.tensors[*tensor].ty.is_sparse();
                    let holder = self.holder(Some(*tensor));
                    self.ask_device(
                        if is_sparse { DeviceService::Forget } else { DeviceService::Renew },
                        &[holder],
                        place,
                    );
                }
            }
            Action::Release(tensor) => {
                let holder = self.holder(Some(*tensor));
                self.ask_device(DeviceService::Forget, &[holder], &Place::Unknown);
                self.action(action);
            }
            Action::Repeat(header, ..) if schedule.host.brief_loops.contains(&header.counter) => {
                self.brief_loop(action, header)
            }
            Action::Repeat(header, ..) if !schedule.host.loops.contains(&header.counter) => {
                self.action(action)
            }
            Action::Require(_) | Action::Limit(..) | Action::Branch { .. } => self.action(action),
            _ => {
                self.on_host(schedule.operands(action), &Place::Unknown, |this| this.action(action))
            }
        }
    }
}
