//! Operations that move elements without changing them.

use super::create::ranges;
use super::extents::{spelt, with_extents};
use super::node::{Node, Shape, Written};
use super::shape::{self, ONE, aligned, axis, indices, misfit, shown};
use super::{Array, Axes, Extent, Operand};
use crate::error::{Result, error, list};
use crate::front::trace::Kind;
use crate::limits::MAX_PARAMETERS;

/// The number of elements, if it is known. It saturates, far above any limit.
fn size(shape: &[Extent]) -> Option<usize> {
    shape.iter().try_fold(1usize, |size, extent| Some(size.saturating_mul(extent.known()?)))
}

fn product(factors: impl IntoIterator<Item = String>) -> String {
    factors.into_iter().reduce(|a, b| format!("{a} * {b}")).unwrap_or("1".into())
}

/// The shape that `wanted` stands for, in which one extent may be left open.
fn new_shape(old: &[Extent], wanted: &[Extent]) -> Option<Shape> {
    // The names that both have cancel out.
    let (mut old, mut given) = (old.to_vec(), Vec::new());
    for extent in wanted.iter().filter(|&extent| *extent != Extent::Unknown) {
        match old.iter().position(|other| other == extent && other.known().is_none()) {
            Some(at) => _ = old.remove(at),
            None => given.push(extent.clone()),
        }
    }
    let (size, given) = (size(&old), size(&given));
    let rest =
        match (wanted.iter().filter(|&extent| *extent == Extent::Unknown).count(), size.zip(given))
        {
            (2.., _) => return None,
            (1, _) if given == Some(0) => return None,
            (_, None) => Extent::Unknown,
            (0, Some((size, given))) => (size == given).then_some(ONE)?,
            (_, Some((size, given))) => {
                size.is_multiple_of(given).then_some(Extent::Known(size / given))?
            }
        };
    Some(
        wanted
            .iter()
            .map(|extent| if *extent == Extent::Unknown { &rest } else { extent }.clone())
            .collect(),
    )
}

/// Axes that stay as they are keep their index. The others meet through a position among their elements.
/// `ends` are the texts of the extents that are `wanted`.
fn reshaped(old: &[Extent], wanted: &[Extent], ends: &[Option<String>]) -> Option<Written> {
    let (new, all) = (new_shape(old, wanted)?, indices(wanted.len()));
    let is_same =
        |(a, b): &(&Extent, &Extent)| a == b && !matches!(a, Extent::Unknown | Extent::Known(0));
    let front = old.iter().zip(&new).take_while(is_same).count();
    let back = old[front..].iter().rev().zip(new[front..].iter().rev()).take_while(is_same).count();
    let (from, to) = (front..old.len() - back, front..new.len() - back);
    // A small extent is built in, so that subscripts are linear and divisions are by constants.
    let length = |axis: usize| {
        old[axis]
            .known()
            .filter(|&extent| extent <= 64 && axis > front)
            .map_or(format!("len(a0, {axis})"), |extent| extent.to_string())
    };
    let given = product(to.clone().filter_map(|axis| ends[axis].clone()));
    let end = |axis: usize| ends[axis].clone().unwrap_or("rest".into());
    let position = to.clone().fold("0".into(), |outer, axis| {
        if axis == front {
            all[axis].clone()
        } else {
            format!("({outer}) * {} + i{axis}", end(axis))
        }
    });
    let moved = from.clone().map(|axis| {
        let quotient = if axis + 1 == from.end {
            position.clone()
        } else {
            format!("({position}) / ({})", product((axis + 1..from.end).map(length)))
        };
        if axis == from.start { quotient } else { format!("({quotient}) % {}", length(axis)) }
    });
    let subscripts = all[..front].iter().cloned().chain(moved).chain(all[to.end..].iter().cloned());
    let body = format!(
        "let size = {}; let rest = size / max({given}, 1); let elements_to_reshape: _[size] = [false; {}]
         let y[{}] = a0[{}]{}",
        product(from.clone().map(length)),
        product(to.clone().map(end)),
        list(&all),
        list(subscripts),
        ranges(to.clone().map(|axis| (all[axis].clone(), end(axis)))),
    );
    Some(Written::new(body, new))
}

impl<T: Kind> Array<T> {
    /// An operation on this array alone, which is given its shape and an index for each axis.
    #[track_caller]
    pub(super) fn rearranged(
        &self,
        name: &str,
        write: impl FnOnce(&[Extent], Vec<String>) -> Result<Written>,
    ) -> Array<T> {
        Array::of(Node::shaped(name, &[&self.0], |shapes| {
            write(shapes[0], indices(shapes[0].len()))
        }))
    }

    /// The same elements in row-major order, in another shape. One extent may be -1, which takes the rest.
    #[track_caller]
    pub fn reshape(&self, shape: impl super::Shape<isize>) -> Array<T> {
        let (wanted, mut operands) = (shape.extents(), vec![self.0.clone()]);
        let ends = spelt(wanted.as_deref().unwrap_or_default(), &mut operands);
        let written = self.0.shape().and_then(|old| {
            let wanted = wanted?;
            reshaped(old, &wanted, &ends).ok_or_else(|| {
                error!(
                    Extent,
                    "the shape {} cannot be reshaped to {}",
                    shown(old),
                    shown(&wanted).replace('_', "-1")
                )
            })
        });
        Array::of(Node::apply("reshape", &Vec::from_iter(&operands), written))
    }

    /// The array whose axis `k` is this one's `axes[k]`.
    #[track_caller]
    pub fn permute_dims(&self, axes: impl AsRef<[isize]>) -> Array<T> {
        let axes = axes.as_ref();
        self.rearranged("permute_dims", |shape, all| {
            let axes =
                Some(shape::axes(axes, shape.len())?).filter(|axes| axes.len() == shape.len());
            let axes = axes.ok_or_else(|| {
                misfit("permute_dims", &[shape]).with_help("it needs each axis once")
            })?;
            let body = format!(
                "let y[{}] = a0[{}]",
                list(axes.iter().map(|&axis| &all[axis])),
                list(&all)
            );
            Ok(Written::new(body, axes.iter().map(|&axis| shape[axis].clone()).collect()))
        })
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn matrix_transpose(&self) -> Array<T> {
        let rank = self.0.shape.as_ref().map_or(0, Vec::len) as isize;
        self.permute_dims((0..rank - 2).chain([-1, -2]).collect::<Vec<_>>())
    }

    /// Adds axes of extent 1, at the positions in the result that `positions` gives for this array's rank.
    #[track_caller]
    pub(super) fn with_unit_axes(
        &self,
        positions: impl FnOnce(usize) -> Result<Vec<usize>>,
    ) -> Array<T> {
        self.rearranged("expand_dims", |old, all| {
            let (positions, mut shape, mut left) =
                (positions(old.len())?, old.to_vec(), all.clone());
            for &position in &positions {
                shape.insert(position, ONE);
                left.insert(position, format!("j{position}"));
            }
            let ends =
                ranges(positions.iter().map(|position| (format!("j{position}"), "1".into())));
            Ok(Written::new(format!("let y[{}] = a0[{}]{ends}", list(left), list(all)), shape))
        })
    }

    /// Adds an axis of extent 1.
    #[track_caller]
    pub fn expand_dims(&self, position: isize) -> Array<T> {
        self.with_unit_axes(|rank| Ok(vec![axis(position, rank + 1)?]))
    }

    /// Removes axes that are known to have the extent 1.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Axes) -> Array<T> {
        self.rearranged("squeeze", |shape, mut all| {
            let axes = axes.resolve(shape.len())?;
            if axes.iter().any(|&axis| shape[axis] != ONE) {
                return Err(misfit("squeeze", &[shape])
                    .with_help("each axis that it removes must have the extent 1"));
            }
            let kept: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
            axes.iter().for_each(|&axis| all[axis] = "0".into());
            let body = format!(
                "let y[{}] = a0[{}]",
                list(kept.iter().map(|&axis| &all[axis])),
                list(&all)
            );
            Ok(Written::new(body, kept.iter().map(|&axis| shape[axis].clone()).collect()))
        })
    }

    /// Stretches the array to a shape.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl super::Shape) -> Array<T> {
        Array::of(with_extents(
            "broadcast_to",
            vec![self.0.clone()],
            shape.extents(),
            |new, ends| {
                let (old, all) = (self.0.shape()?, indices(new.len()));
                let stretches =
                    |(old, new): (&Extent, &Extent)| *old == ONE || old.agree(new).is_some();
                if old.len() > new.len() || !old.iter().rev().zip(new.iter().rev()).all(stretches) {
                    return Err(misfit("broadcast_to", &[old, &new]));
                }
                let old_axes = old
                    .iter()
                    .zip(&ends[new.len() - old.len()..])
                    .map(|(extent, end)| if *extent == ONE { "_" } else { end });
                let (old_axes, ends) = (list(old_axes), ranges(all.iter().cloned().zip(ends)));
                Ok(Written::new(
                    format!(
                        "let operand: _[{old_axes}] = a0; let y[{}] = a0[{}]{ends}",
                        list(&all),
                        aligned(old, &new, &all)
                    ),
                    new,
                ))
            },
        ))
    }

    /// Reverses the order along some axes.
    #[track_caller]
    pub fn flip(&self, axes: impl Axes) -> Array<T> {
        self.rearranged("flip", |shape, all| {
            let (axes, mut right) = (axes.resolve(shape.len())?, all.clone());
            axes.iter().for_each(|&axis| right[axis] = format!("len(a0, {axis}) - 1 - i{axis}"));
            Ok(Written::new(format!("let y[{}] = a0[{}]", list(all), list(right)), shape.to_vec()))
        })
    }

    /// Moves the elements `shift` places up an axis. Those that leave at one end come in at the other.
    #[track_caller]
    pub fn roll(&self, shift: isize, along: isize) -> Array<T> {
        self.rearranged("roll", |shape, all| {
            let k = axis(along, shape.len())?;
            let read = |offset: &str| {
                format!(
                    "a0[{}]",
                    list(all.iter().enumerate().map(|(axis, index)| if axis == k {
                        format!("{index} {offset}")
                    } else {
                        index.clone()
                    }))
                )
            };
            let body = format!(
                "let n = len(a0, {k}); let s = (({shift}) % max(n, 1) + n) % max(n, 1)
                 let y[{}] = if i{k} < s {{ {} }} else {{ {} }} for i{k} in 0..n",
                list(&all),
                read("+ n - s"),
                read("- s"),
            );
            Ok(Written::new(body, shape.to_vec()))
        })
    }

    /// Surrounds the array with `value`. `widths` has the count before and the count after, for each axis.
    #[track_caller]
    pub fn pad(&self, widths: &[[usize; 2]], value: impl Operand<T>) -> Array<T> {
        Array::of(Node::shaped("pad", &[&self.0, &value.node()], |shapes| {
            let (shape, all) = (shapes[0], indices(widths.len()));
            if shape.len() != widths.len() || !shapes[1].is_empty() {
                return Err(misfit("pad", shapes).with_help(format!(
                    "it is given {} pairs of widths, and pads with a scalar",
                    widths.len()
                )));
            }
            let right =
                widths.iter().enumerate().map(|(axis, [before, _])| format!("i{axis} - {before}"));
            let ends = widths.iter().enumerate().map(|(axis, [before, after])| {
                (all[axis].clone(), format!("len(a0, {axis}) + {before} + {after}"))
            });
            let wider = shape.iter().zip(widths).map(|(extent, [before, after])| {
                extent.map(|extent| extent.saturating_add(*before).saturating_add(*after))
            });
            Ok(Written::new(
                format!("let y[{}] = pad(a0[{}], a1){}", list(&all), list(right), ranges(ends)),
                wider.collect(),
            ))
        }))
    }

    /// Joins arrays along an axis that they have.
    #[track_caller]
    pub fn concat(arrays: &[Array<T>], along: isize) -> Array<T> {
        if arrays.len() > MAX_PARAMETERS {
            let mut groups = Vec::new();
            for group in arrays.chunks(MAX_PARAMETERS) {
                groups.push(Array::concat(group, along));
            }
            return Array::concat(&groups, along);
        }
        Array::of(Node::shaped(
            "concat",
            &arrays.iter().map(|array| &array.0).collect::<Vec<_>>(),
            |shapes| {
                let first = *shapes
                    .first()
                    .ok_or_else(|| error!(Argument, "there are no arrays to join"))?;
                let (k, all, mut shape) =
                    (axis(along, first.len())?, indices(first.len()), first.to_vec());
                for &other in &shapes[1..] {
                    let join = |(axis, (this, other)): (usize, (&Extent, &Extent))| match axis == k
                    {
                        true => Some(other.known().map_or(Extent::Unknown, |more| {
                            this.map(|so_far| so_far.saturating_add(more))
                        })),
                        false => this.agree(other),
                    };
                    let joined =
                        shape.iter().zip(other).enumerate().map(join).collect::<Option<_>>();
                    shape = joined
                        .filter(|_| other.len() == first.len())
                        .ok_or_else(|| misfit("concat", &[first, other]))?;
                }
                let (total, mut left) = (
                    (0..shapes.len())
                        .map(|at| format!("len(a{at}, {k})"))
                        .collect::<Vec<_>>()
                        .join(" + "),
                    all.clone(),
                );
                left[k] += " + start";
                let (all, left) = (list(all), list(left));
                let mut body = format!(
                    "let mut y[{all}] = pad(a0[{all}], false) for i{k} in 0..{total}; let start = 0"
                );
                (1..shapes.len()).for_each(|at| body += &format!("; let start = start + len(a{}, {k}); y[{left}] = a{at}[{all}] for i{k} in 0..len(a{at}, {k})", at - 1));
                Ok(Written::new(body, shape))
            },
        ))
    }

    /// Joins arrays of one shape along a new axis.
    #[track_caller]
    pub fn stack(arrays: &[Array<T>], position: isize) -> Array<T> {
        let mut expanded = Vec::new();
        for array in arrays {
            expanded.push(array.expand_dims(position));
        }
        Array::concat(&expanded, position)
    }
}
