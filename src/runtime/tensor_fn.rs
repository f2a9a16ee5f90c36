//! Calls an operator on whole tensors, with views of the memory that generated code holds.

use std::{ptr, slice};

use smallvec::SmallVec;

use super::context::Context;
use super::entering::{HOST_STACK, enter};
use crate::error::Result;
use crate::tensor::{DType, Tensor, View, ViewMut};
use crate::world::TensorBody;

/// One tensor among the words of a call.
pub(super) struct Operand<'a> {
    pub dtype: DType,
    pub holder: usize,
    pub data: *mut u8,
    pub shape: &'a [usize],
    pub strides: &'a [isize],
}

/// The arguments and the results of a call, and the number of arguments.
///
/// # Safety
/// `words` is as the end of [`Service::TensorFn`](crate::loops::host::Service::TensorFn) says, and outlives `'a`.
pub(super) unsafe fn operands<'a>(words: *mut usize) -> (SmallVec<[Operand<'a>; 8]>, usize) {
    // SAFETY: as the caller promises.
    unsafe {
        let ([arg_count, count], mut next) = (*words.cast::<[usize; 2]>(), words.add(2));
        let operand = |_| {
            let [dtype, rank, holder, data] = *next.cast::<[usize; 4]>();
            let (shape, strides) = (next.add(4), next.add(4 + rank));
            next = strides.add(rank);
            Operand {
                dtype: DType::ALL[dtype],
                holder,
                data: ptr::with_exposed_provenance_mut(data),
                shape: slice::from_raw_parts(shape, rank),
                strides: slice::from_raw_parts(strides.cast(), rank),
            }
        };
        ((0..count).map(operand).collect(), arg_count)
    }
}

/// # Safety
/// `words` is as [`Service::TensorFn`](crate::loops::host::Service::TensorFn) says. No result overlaps another tensor.
pub(super) unsafe fn run(context: &mut Context, words: *mut usize) -> Result<u32> {
    context.limits().0.check()?;
    // SAFETY: as the caller promises. The executable owns the function.
    let (body, (operands, arg_count)) =
        unsafe { (&*ptr::with_exposed_provenance::<TensorBody>(*words), operands(words.add(1))) };
    let (args, results) = operands.split_at(arg_count);
    // SAFETY: as the caller promises.
    with_args(context, args, &[], &mut |args| unsafe { compute(body, args, results) })?;
    Ok(0)
}

/// Gives `body` the `views`, and then one of each of the `args`.
pub(super) fn with_args(
    context: &mut Context,
    args: &[Operand<'_>],
    views: &[View<'_>],
    body: &mut dyn FnMut(&[View<'_>]) -> Result<()>,
) -> Result<()> {
    let mut views: SmallVec<[View<'_>; 4]> = views.iter().cloned().collect();
    for (at, arg) in args.iter().enumerate() {
        if arg.holder != 0 {
            return context.with_view(arg.holder, |context, view| {
                with_args(
                    context,
                    &args[at + 1..],
                    &[&views[..], slice::from_ref(view)].concat(),
                    body,
                )
            });
        }
        // SAFETY: the elements have been written, and nothing writes them during the call.
        views.push(unsafe { View::from_raw(arg.dtype, arg.data, arg.shape, arg.strides) });
    }
    body(&views)
}

/// # Safety
/// As for [`run`].
unsafe fn compute(body: &TensorBody, args: &[View<'_>], results: &[Operand<'_>]) -> Result<()> {
    // SAFETY: nothing else uses the results' memory during the call.
    let mut targets: SmallVec<[_; 4]> = results
        .iter()
        .map(|result| unsafe {
            ViewMut::zeroed(result.dtype, result.data, result.shape, result.strides)
        })
        .collect();
    let stand_in = |target: &ViewMut<'_>| {
        (!target.view().is_contiguous())
            .then(|| Tensor::zeros(target.dtype(), target.shape()))
            .transpose()
    };
    let mut stand_ins = targets.iter().map(stand_in).collect::<Result<SmallVec<[_; 4]>>>()?;
    let mut views: SmallVec<[_; 4]> = (targets.iter_mut().zip(&mut stand_ins))
        .map(|(target, stand_in)| {
            stand_in.as_mut().map_or_else(|| target.reborrow(), Tensor::view_mut)
        })
        .collect();
    enter(HOST_STACK, || body.call(args, &mut views))?;
    drop(views);
    for (target, stand_in) in targets.iter_mut().zip(&stand_ins) {
        if let Some(computed) = stand_in.as_ref().map(Tensor::view) {
            target.fill_with(|at| computed.stored(at).expect("it is dense"));
        }
    }
    Ok(())
}
