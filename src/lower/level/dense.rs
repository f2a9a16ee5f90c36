//! A level that holds every coordinate. Loops count through it, so it is only ever located.

use super::{LevelCode, Position};
use crate::loops::{Builder, Sum, Value};

pub(super) enum Dense {
    /// An axis of a dense tensor, with its stride.
    Strided(Value),
    /// A level of a sparse tensor, with its extent.
    Packed(Value),
}

impl LevelCode for Dense {
    fn entries(&self, _: &mut Builder, _: &Position) -> [Value; 2] {
        unreachable!("no loop steps through a dense level")
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        b.total(entry)
    }

    fn locate(&self, b: &mut Builder, parent: &Position, coordinate: Sum) -> Position {
        let parent = parent.at.clone();
        let (mut sum, scaled, factor) = match *self {
            Dense::Strided(stride) => (parent, coordinate, stride),
            Dense::Packed(extent) => (coordinate, parent, extent),
        };
        if let Some(factor) = b.integer(factor) {
            sum.terms.extend(scaled.terms.into_iter().map(|term| b.scale(term, factor)));
            sum.constant = sum.constant.wrapping_add(scaled.constant.wrapping_mul(factor));
        } else {
            let scaled = b.total(scaled);
            sum.terms.push(b.mul(scaled, factor));
        }
        Position::stored(b, sum)
    }
}
