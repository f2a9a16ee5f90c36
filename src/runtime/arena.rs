//! One block of memory, from which a call takes its temporaries.
//!
//! Sizes are known only as the call runs, so the block is planned as it goes: each temporary takes
//! the first gap that it fits. What lies beyond the block's end is only counted, and the block
//! grows to hold that once nothing is in it. A call that repeats an earlier one thus allocates nothing.

use std::mem::MaybeUninit;
use std::ops::Range;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Line(pub [u8; 64]);

#[derive(Default)]
pub(super) struct Arena {
    /// Only its capacity is used.
    block: Vec<Line>,
    /// The free stretches below `top`, in order. No two touch, and none touches `top`.
    gaps: Vec<Range<usize>>,
    top: usize,
    highest: usize,
}

impl Arena {
    pub fn take(&mut self, lines: usize) -> Range<usize> {
        if let Some(at) = self.gaps.iter().position(|gap| gap.len() >= lines) {
            let start = self.gaps[at].start;
            self.gaps[at].start += lines;
            if self.gaps[at].is_empty() {
                self.gaps.remove(at);
            }
            return start..start + lines;
        }
        let start = self.top;
        self.top = start.saturating_add(lines);
        self.highest = self.highest.max(self.top);
        start..self.top
    }

    pub fn give_back(&mut self, mut stretch: Range<usize>) {
        let mut at = self.gaps.partition_point(|gap| gap.start < stretch.start);
        if self.gaps.get(at).is_some_and(|next| next.start == stretch.end) {
            stretch.end = self.gaps.remove(at).end;
        }
        if at > 0 && self.gaps[at - 1].end == stretch.start {
            at -= 1;
            stretch.start = self.gaps.remove(at).start;
        }
        if stretch.end == self.top {
            self.top = stretch.start
        } else {
            self.gaps.insert(at, stretch)
        }
    }

    /// The start of a stretch, if it lies inside the block. No reference to the block is made,
    /// because generated code holds pointers into it.
    pub fn start_of(&mut self, stretch: &Range<usize>) -> Option<*mut MaybeUninit<Line>> {
        (stretch.end <= self.block.capacity())
            .then(|| self.block.as_mut_ptr().wrapping_add(stretch.start).cast())
    }

    pub fn bytes(&self) -> usize {
        self.block.capacity() * size_of::<Line>()
    }

    pub fn clear(&mut self) {
        self.gaps.clear();
        self.top = 0;
    }

    /// Whether nothing is taken, and more has been than the block holds.
    pub fn can_grow(&self) -> bool {
        self.top == 0 && self.highest > self.block.capacity()
    }

    /// Forgets how much has been taken, so that a failed call leaves no large block behind.
    pub fn forget(&mut self) {
        self.highest = 0;
    }

    /// If there is no memory for it, the block stays empty until the next attempt.
    pub fn grow(&mut self) {
        self.block = Vec::new();
        let _ = self.block.try_reserve_exact(std::mem::take(&mut self.highest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_never_overlap_and_all_come_back() {
        let (mut arena, mut rng, mut live) =
            (Arena::default(), fastrand::Rng::with_seed(1), Vec::<Range<usize>>::new());
        for _ in 0..5000 {
            if live.len() > rng.usize(..20) {
                arena.give_back(live.swap_remove(rng.usize(..live.len())));
            } else {
                let new = arena.take(rng.usize(1..50));
                assert!(live.iter().all(|old| old.end <= new.start || new.end <= old.start));
                live.push(new);
            }
        }
        live.into_iter().for_each(|stretch| arena.give_back(stretch));
        assert_eq!((arena.top, arena.gaps.len()), (0, 0));
        assert!(arena.highest < 20 * 50, "{}", arena.highest);
    }
}
