//! Picks the overload that a call means. NumPy's promotion falls out of this choice.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{ArgType, Overload, ParamElement, ParamType, Params, ScalarType};
use crate::tensor::DType;

/// How far a call is from an overload. The fields are in order of importance.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    promotes: bool,
    untyped_params: usize,
    is_variadic: bool,
    generic_params: usize,
    /// 1 for each literal that is widened, and 2 for each that is narrowed.
    literals: usize,
    promotion_width: usize,
}

struct Call<'a> {
    args: &'a [ArgType],
    /// What the scalars and the tensors among the arguments promote to.
    common: DType,
    only_literals: bool,
}

impl<'a> Call<'a> {
    fn new(args: &'a [ArgType]) -> Self {
        let elements: SmallVec<[ScalarType; 4]> =
            args.iter().filter_map(|arg| Some(arg.as_array()?.0)).collect();
        let only_literals =
            args.iter().all(|arg| matches!(arg, ArgType::Scalar(ScalarType::Literal(_))));
        Call { args, common: ScalarType::common(&elements), only_literals }
    }

    fn distance(&self, params: &Params) -> Option<Distance> {
        let mut distance = Distance { is_variadic: params.rest.is_some(), ..Distance::default() };
        let fits = params.takes(self.args.len())
            && params
                .iter()
                .zip(self.args)
                .all(|(param, arg)| self.measure(param, arg, &mut distance));
        fits.then_some(distance)
    }

    fn measure(&self, param: &ParamType, arg: &ArgType, distance: &mut Distance) -> bool {
        distance.generic_params += usize::from(matches!(param, ParamType::Array(_, None)));
        match (param, arg, arg.as_array()) {
            (ParamType::Any, ..) => distance.untyped_params += 1,
            (ParamType::Function, ArgType::Function, _) => {}
            (ParamType::Tuple(params), ArgType::Tuple(args), _) if params.len() == args.len() => {
                // A tuple of anything says more than no type at all.
                let untyped = distance.untyped_params;
                let fits = params
                    .iter()
                    .zip(&**args)
                    .all(|(param, arg)| self.measure(param, arg, distance));
                distance.generic_params +=
                    3 * (std::mem::replace(&mut distance.untyped_params, untyped) - untyped);
                return fits;
            }
            (&ParamType::Array(element, rank), _, Some(array))
                if rank.is_none_or(|rank| rank == array.1) =>
            {
                match element {
                    ParamElement::Known(dtype) => {
                        return self.measure_element(dtype, array.0, distance);
                    }
                    _ => distance.generic_params += 1,
                }
            }
            _ => return false,
        }
        true
    }

    fn measure_element(&self, param: DType, arg: ScalarType, distance: &mut Distance) -> bool {
        // An integer becomes a half float only beside one, or if nothing else takes it.
        let width = param as usize
            + if param.is_half() && param != self.common { DType::ALL.len() } else { 0 };
        match arg {
            ScalarType::Typed(dtype) if dtype == param => {}
            ScalarType::Typed(dtype) if dtype.promotes_to(param) => {
                distance.promotes = true;
                distance.promotion_width += width;
            }
            ScalarType::Literal(_) if param == self.common && param != DType::Bool => {}
            ScalarType::Literal(default)
                if param.class() >= default.class()
                    || param.is_integer() && default.is_integer() =>
            {
                distance.promotes |= self.only_literals;
                distance.literals += if self.common.promotes_to(param) { 1 } else { 2 };
                distance.promotion_width += width;
            }
            _ => return false,
        }
        true
    }
}

/// The closest overloads: none if nothing accepts the call, and several if it is ambiguous.
pub(crate) fn resolve(overloads: &[Arc<Overload>], args: &[ArgType]) -> Vec<Arc<Overload>> {
    let call = Call::new(args);
    let measure = |overload: &Arc<Overload>| call.distance(&overload.params);
    let Some(least) = overloads.iter().filter_map(measure).min() else { return Vec::new() };
    overloads.iter().filter(|overload| measure(overload) == Some(least)).cloned().collect()
}

impl Params {
    /// Whether they take these arguments without promoting one.
    pub fn fit_exactly(&self, args: &[ArgType]) -> bool {
        Call::new(args).distance(self).is_some_and(|distance| !distance.promotes)
    }
}
