//! The functions that run on a device, once for each work item of a launch.

use super::Function;
use crate::front::syntax::Name;
use crate::tensor::DType;

/// All that a kernel has for its device.
#[derive(Default)]
pub(crate) struct Grids {
    /// A [launch](super::host::DeviceService::Launch) names one by its position.
    pub all: Vec<Grid>,
    /// What reports call the arrays.
    pub labels: Vec<Name>,
}

pub(crate) struct Grid {
    /// It calls nothing, and asks nothing of the host. Its counted loops run one step after another, whatever their marks.
    pub function: Function,
    /// What each parameter of the function is.
    pub params: Vec<Param>,
    /// The side of its square groups, if their items work together. It then has no check and no poll, so that all reach each barrier.
    pub group: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Param {
    /// The item's coordinate along one of the three axes, of which the first varies fastest.
    Item(usize),
    /// That within its group.
    Lane(usize),
    /// That of its group.
    Group(usize),
    /// A value from the host.
    Scalar,
    /// The address of an array, which no other parameter reaches if it is written.
    Array { dtype: DType, is_written: bool },
    /// The address of so many elements, which the items of a group share.
    Shared(DType, usize),
}
