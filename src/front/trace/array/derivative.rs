//! Derivatives of one array in another. The part of the graph between the two becomes a function,
//! which the language then differentiates.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Array;
use super::graph::closure;
use super::node::{Node, Origin, Shape, Written};
use super::shape::shown;
use crate::error::{Place, Result, error};
use crate::front::syntax::{
    FnDef, Ident, Local, Mutability, Pattern, Slot, Term, TermKind, Type, Unit, parse_generated,
};
use crate::front::trace::Kind;

/// The `points`, and the arrays that the part of `root`'s graph which depends on them takes from the rest. Numbers are
/// left in it, so that they stay literals.
fn bounds<'a>(root: &'a Arc<Node>, points: &[&'a Arc<Node>]) -> Result<Vec<&'a Arc<Node>>> {
    let mut depends = FxHashMap::from_iter(points.iter().map(|x| (Arc::as_ptr(x), true)));
    let (mut pending, mut bounds, mut seen) =
        (vec![(root, 0)], points.to_vec(), FxHashSet::default());
    while let Some((node, next)) = pending.pop() {
        if let Origin::Traced(_) = node.origin {
            return Err(error!(
                Derivative,
                "in a trace, an array does not know what it was made from"
            )
            .with_help("call `grad` on a `Callback`, or differentiate the kernel"));
        }
        match node.operands.get(next) {
            _ if depends.contains_key(&Arc::as_ptr(node)) => {}
            Some(operand) => pending.extend([(node, next + 1), (operand, 0)]),
            None => {
                let is_constant = |operand: &&Arc<Node>| !depends[&Arc::as_ptr(operand)];
                let varies = !node.operands.iter().all(|operand| is_constant(&operand));
                let constants = node.operands.iter().filter(is_constant).filter(|_| varies);
                bounds.extend(constants.filter(|operand| {
                    !matches!(operand.origin, Origin::Number(..))
                        && seen.insert(Arc::as_ptr(operand))
                }));
                depends.insert(Arc::as_ptr(node), varies);
            }
        }
    }
    bounds.extend((!depends[&Arc::as_ptr(root)]).then_some(root));
    Ok(bounds)
}

/// The node for `body`, which is in terms of the function `f`, the point `x` and any seed `v`. Several points make a tuple.
pub(super) fn derived(
    name: &str,
    body: &str,
    root: &Arc<Node>,
    points: &[&Arc<Node>],
    seed: Option<&Arc<Node>>,
    shape: Shape,
    place: Place,
) -> Result<Arc<Node>> {
    let mut operands = bounds(root, points)?;
    let (function, identity) = closure(root, &operands, points.len())?;
    operands.extend(seed);
    let local = |at| Local { name: "array".into(), slot: Slot(at), place: place.clone() };
    let term = |kind| Term { kind, place: place.clone() };
    let text = format!("|f, x{}| {body}", if seed.is_some() { ", v" } else { "" });
    let mut parts = Vec::from_iter((0..points.len()).map(|at| local(at).term()));
    let point = if points.len() == 1 { parts.remove(0) } else { term(TermKind::Tuple(parts)) };
    let args = [term(TermKind::Closure(Arc::new(function))), point];
    let args = args.into_iter().chain(seed.map(|_| local(operands.len() - 1).term())).collect();
    let callee = term(TermKind::Unit(Arc::new(parse_generated(&text, &place)?)));
    let params =
        (0..operands.len()).map(|at| (Pattern::Name(local(at), Mutability::Fixed), Type::Any));
    let ident = Ident { name: name.into(), place: place.clone() };
    let entry =
        FnDef::plain(ident, params.collect(), term(TermKind::Apply(Box::new(callee), args)));
    let entry = Arc::new(FnDef { slots: operands.len(), ..entry });
    let unit =
        Unit { entry, functions: Vec::new(), identity: format!("{text}({identity})").into() };
    let (origin, operands) = (
        Origin::Derived(name.into(), Arc::new(unit), (name == "grad").then(|| root.clone())),
        operands.into_iter().cloned().collect(),
    );
    Ok(Node { origin, operands, shape: Some(shape), place }.made())
}

/// What [`Array::grad`] takes: an array, or a tuple, an array, a slice or a `Vec` of these, borrowed or not.
pub trait Points: PointList {}

impl<P: PointList + ?Sized> Points for P {}

pub trait PointList {
    /// An array, a tuple, an array of those, or a `Vec`.
    type Gradients;

    #[track_caller]
    fn gradients(&self, value: &Array) -> Self::Gradients;
}

impl<U> PointList for Array<U> {
    type Gradients = Array<U>;

    fn gradients(&self, value: &Array) -> Array<U> {
        value.derivative(["grad", "grad(f)(x)"], self, None, |value_shape, x| {
            scalar(&value_shape).map(|()| x)
        })
    }
}

impl<P: PointList + ?Sized> PointList for &P {
    type Gradients = P::Gradients;

    fn gradients(&self, value: &Array) -> P::Gradients {
        (**self).gradients(value)
    }
}

impl<P: PointList> PointList for [P] {
    type Gradients = Vec<P::Gradients>;

    fn gradients(&self, value: &Array) -> Self::Gradients {
        // A closure would hide the caller's line.
        let mut all = Vec::new();
        for point in self {
            all.push(point.gradients(value));
        }
        all
    }
}

impl<P: PointList> PointList for Vec<P> {
    type Gradients = Vec<P::Gradients>;

    fn gradients(&self, value: &Array) -> Self::Gradients {
        self[..].gradients(value)
    }
}

impl<P: PointList, const N: usize> PointList for [P; N] {
    type Gradients = [P::Gradients; N];

    fn gradients(&self, value: &Array) -> Self::Gradients {
        let mut all = self[..].gradients(value).into_iter();
        std::array::from_fn(|_| all.next().expect("there is one for each"))
    }
}

macro_rules! tuple {
    ($($type:ident $field:tt),*) => {
        impl<$($type: PointList),*> PointList for ($($type,)*) {
            type Gradients = ($($type::Gradients,)*);

            #[allow(clippy::unused_unit)]
            fn gradients(&self, _value: &Array) -> Self::Gradients {
                ($(self.$field.gradients(_value),)*)
            }
        }
    };
}

crate::front::trace::traced::each_tuple!(tuple);

/// Each derivative is in `x`, which may be any array of floats that this one was made from, or a clone of
/// that. All else is held constant. See [the manual](crate::manual::derivatives).
impl<T: Kind> Array<T> {
    /// `shape` makes the result's shape from this array's and `x`'s.
    #[track_caller]
    fn derivative<U, R>(
        &self,
        [name, body]: [&str; 2],
        x: &Array<U>,
        seed: Option<&Arc<Node>>,
        shape: impl FnOnce(Shape, Shape) -> Result<Shape>,
    ) -> Array<R> {
        let place = Place::caller();
        let node = || {
            seed.map_or(Ok(()), |seed| seed.check())?;
            let shape = shape(self.0.shape()?.to_vec(), x.0.shape()?.to_vec())?;
            derived(name, body, &self.0, &[&x.0], seed, shape, place)
        };
        match node() {
            Ok(node) => Array::of(node),
            Err(error) => Array::of(Node::failed(error)),
        }
    }

    /// The gradient of this scalar, with the shape of `x`. For a tuple or a list of arrays, there is one for each.
    /// Gradients of one scalar that are computed together share one pass each way.
    #[track_caller]
    pub fn grad<P: Points>(&self, x: P) -> P::Gradients {
        x.gradients(&self.astype())
    }

    /// The gradient of the sum of this array's elements, each times that of `weights`.
    #[track_caller]
    pub fn vjp<U, W>(&self, x: &Array<U>, weights: &Array<W>) -> Array<U> {
        self.derivative(["vjp", "vjp(f, x, v).1"], x, Some(&weights.0), |_, x| Ok(x))
    }

    /// How fast this array changes as `x` moves along `direction`.
    #[track_caller]
    pub fn jvp<U, V>(&self, x: &Array<U>, direction: &Array<V>) -> Array<T> {
        self.derivative(["jvp", "jvp(f, x, v).1"], x, Some(&direction.0), |value_shape, _| {
            Ok(value_shape)
        })
    }

    /// The derivative of each element in each of `x`, with this array's axes first.
    #[track_caller]
    pub fn jacobian<U>(&self, x: &Array<U>) -> Array<T> {
        self.derivative(["jacobian", "jacobian(f)(x)"], x, None, |value_shape, x| {
            Ok([value_shape, x].concat())
        })
    }

    /// The second derivatives of this scalar, with the axes of `x` twice.
    #[track_caller]
    pub fn hessian<U>(&self, x: &Array<U>) -> Array<U> {
        self.derivative(["hessian", "hessian(f)(x)"], x, None, |value_shape, x| {
            scalar(&value_shape).map(|()| [x.clone(), x].concat())
        })
    }

    /// The Hessian of this scalar times `direction`, without forming it.
    #[track_caller]
    pub fn hvp<U, V>(&self, x: &Array<U>, direction: &Array<V>) -> Array<U> {
        self.derivative(["hvp", "hvp(f, x, v)"], x, Some(&direction.0), |value_shape, x| {
            scalar(&value_shape).map(|()| x)
        })
    }

    /// The same elements, which derivatives take as constants.
    #[track_caller]
    pub fn stop_gradient(&self) -> Array<T> {
        let written = Written {
            helpers: "".into(),
            body: "let y = stop_gradient(a0)".into(),
            shape: self.0.shape.clone(),
        };
        Array::of(Node::apply("stop_gradient", &[&self.0], Ok(written)))
    }
}

fn scalar(shape: &Shape) -> Result<()> {
    if shape.is_empty() {
        return Ok(());
    }
    Err(error!(
        Derivative,
        "a gradient is of a float scalar, but this has the shape {}",
        shown(shape)
    )
    .with_help("sum it, or take a `jacobian` or a `vjp`"))
}
