//! Prints tensors, with the middle of long axes left out.

use std::fmt::{self, Debug, Display, Formatter};

use super::{Tensor, View, ViewMut};
use crate::error::list;

/// Tensors up to this size are printed whole.
const WHOLE: usize = 200;
/// The elements shown at each end of an abridged axis.
const EDGE: usize = 3;
/// The elements shown in all, which only a high rank reaches.
const MOST: usize = 2000;
/// The entries shown of a larger sparse tensor.
const ENTRIES: usize = 12;

struct Printer<'a, 'b> {
    view: &'a View<'b>,
    abridged: bool,
    at: Vec<usize>,
    printed: usize,
}

impl Printer<'_, '_> {
    fn axis(&mut self, f: &mut Formatter<'_>) -> fmt::Result {
        let (axis, shape) = (self.at.len(), self.view.shape());
        let Some(&extent) = shape.get(axis) else {
            self.printed += 1;
            return self.view.get(&self.at).map_or(Ok(()), |value| Display::fmt(&value, f));
        };
        let separator = if axis + 1 == shape.len() {
            ", ".into()
        } else {
            format!(",\n{}", " ".repeat(axis + 1))
        };
        f.write_str("[")?;
        let mut coordinate = 0;
        while coordinate < extent {
            if coordinate > 0 {
                f.write_str(&separator)?;
            }
            if self.printed >= MOST {
                return f.write_str("...]");
            }
            if self.abridged && coordinate == EDGE && extent > 2 * EDGE {
                write!(f, "...{separator}")?;
                coordinate = extent - EDGE;
            }
            self.at.push(coordinate);
            self.axis(f)?;
            self.at.pop();
            coordinate += 1;
        }
        f.write_str("]")
    }
}

impl View<'_> {
    fn list_entries(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let count = self.entries().count();
        write!(f, "{count} entries in {}, with the fill {}", self.format(), list(self.fill()))?;
        for entry in self.entries().take(ENTRIES) {
            write!(f, "\n{:?} {}", entry.coordinates(), entry.value())?;
        }
        f.write_str(if count > ENTRIES { "\n..." } else { "" })
    }
}

impl Display for View<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.shape().iter().fold(1usize, |count, &extent| count.saturating_mul(extent)) {
            0 => f.write_str("[]"),
            count if count > WHOLE && self.is_sparse() => self.list_entries(f),
            count => {
                Printer { view: self, abridged: count > WHOLE, at: Vec::new(), printed: 0 }.axis(f)
            }
        }
    }
}

impl Debug for View<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] {self}", self.dtype(), list(self.shape()))
    }
}

impl Debug for ViewMut<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Debug::fmt(&self.view(), f)
    }
}

impl Display for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.view(), f)
    }
}

impl Debug for Tensor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Debug::fmt(&self.view(), f)
    }
}
