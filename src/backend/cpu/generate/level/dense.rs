//! A level that holds every coordinate. Loops count through it, so it is only ever located.

use super::{Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Value};

pub(super) enum Dense {
    /// An axis of a dense tensor, with its stride.
    Strided(Value),
    /// A level of a sparse tensor, with its extent.
    Packed(Value),
}

impl Level for Dense {
    fn traits(&self) -> Traits {
        Traits { is_direct: true, is_full: true, ..Traits::LIST }
    }

    fn entries(&self, _: &mut Generator<'_>, _: &Position) -> [Value; 2] {
        unreachable!("no loop steps through a dense level")
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        entry.value(b)
    }

    fn locate(&self, g: &mut Generator<'_>, parent: &Position, coordinate: Sum) -> Position {
        let (b, parent) = (&mut g.b, parent.at.clone());
        let (mut sum, scaled, factor) = match *self {
            Dense::Strided(stride) => (parent, coordinate, stride),
            Dense::Packed(extent) => (coordinate, parent, extent),
        };
        if let Some(factor) = b.function.integer(factor) {
            sum.terms.extend(scaled.terms.into_iter().map(|term| b.scale(term, factor)));
            sum.constant = sum.constant.wrapping_add(scaled.constant.wrapping_mul(factor));
        } else {
            let scaled = scaled.value(b);
            sum.terms.push(b.mul(scaled, factor));
        }
        Position::stored(b, sum)
    }
}
