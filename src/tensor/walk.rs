//! Steps through the elements that a tensor stores.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::level::{Entry, Position};
use super::{Coordinates, Scalar, View};

/// The state of one level.
#[derive(Clone, Default)]
struct Frame {
    parent: Position,
    entries: Range<usize>,
    entry: Entry,
    /// The coordinates of `entry` that are still to come.
    rest: Range<usize>,
}

pub(crate) struct Walk<'a> {
    view: &'a View<'a>,
    dense: Coordinates<'a>,
    frames: SmallVec<[Frame; 8]>,
    at: SmallVec<[usize; 8]>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(view: &'a View<'a>) -> Self {
        let (dense, at) = (Coordinates::new(view.shape()), smallvec![0; view.shape().len()]);
        let mut walk = Walk { view, dense, frames: SmallVec::new(), at };
        walk.enter(0..1);
        walk
    }

    fn enter(&mut self, parent: Position) {
        if let Some(sparse) = &self.view.sparse {
            let level = sparse.level(self.view.shape(), self.frames.len());
            let entries = level.tier.level.kind().entries(level, &parent);
            self.frames.push(Frame { parent, entries, ..Frame::default() });
        }
    }

    /// The next element's coordinates and value.
    #[inline]
    pub fn advance(&mut self) -> Option<(&[usize], Scalar)> {
        let view = self.view;
        self.next_position().map(|(at, position)| (at, view.value(position)))
    }

    /// The next element's coordinates, and its position among the values.
    #[inline]
    pub fn next_position(&mut self) -> Option<(&[usize], usize)> {
        let view = self.view;
        let Some(sparse) = &view.sparse else {
            return self.dense.advance().map(|at| (at, view.layout.position(at)));
        };
        loop {
            let depth = self.frames.len().checked_sub(1)?;
            let (frame, level) = (&mut self.frames[depth], sparse.level(view.shape(), depth));
            if frame.rest.is_empty() && !frame.entries.is_empty() {
                frame.entry =
                    level.tier.level.kind().entry(level, &frame.parent, frame.entries.start);
                (frame.entries.start, frame.rest) =
                    (frame.entry.next, frame.entry.coordinates.clone());
            }
            let Some(coordinate) = frame.rest.next() else {
                if frame.entries.is_empty() {
                    self.frames.pop();
                }
                continue;
            };
            self.at[level.tier.axis] = coordinate;
            let position = frame.entry.position_of(coordinate);
            if depth + 1 == self.at.len() {
                return Some((&self.at, position.start));
            }
            self.enter(position);
        }
    }
}
