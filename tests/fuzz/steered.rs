//! A seeded generator in which each byte of the fuzzer's input changes one draw.

use std::cell::{Cell, RefCell};
use std::ops::RangeBounds;

/// Generators take the bytes in turn, so that one that draws much leaves some to the others.
const STREAMS: usize = 2;

thread_local! {
    static TAPE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static MADE: Cell<usize> = const { Cell::new(0) };
}

pub struct Rng {
    seeded: seeded::Rng,
    position: usize,
}

macro_rules! ranged {
    ($($type:ident)*) => {
        $(pub fn $type(&mut self, range: impl RangeBounds<$type>) -> $type {
            self.draw().$type(range)
        })*
    };
}

impl Rng {
    pub fn steer(tape: &[u8]) {
        TAPE.set(tape.into());
        MADE.set(0);
    }

    pub fn with_seed(seed: u64) -> Rng {
        Rng {
            seeded: seeded::Rng::with_seed(seed),
            position: MADE.replace(MADE.get() + 1) % STREAMS,
        }
    }

    fn draw(&mut self) -> seeded::Rng {
        let byte = TAPE.with_borrow(|tape| tape.get(self.position).copied().unwrap_or(0));
        self.position += STREAMS;
        seeded::Rng::with_seed(self.seeded.u64(..) ^ u64::from(byte))
    }

    ranged!(i8 u8 i32 u32 i64 u64 isize usize);

    pub fn bool(&mut self) -> bool {
        self.draw().bool()
    }

    pub fn f64(&mut self) -> f64 {
        self.draw().f64()
    }

    pub fn choice<I: IntoIterator<IntoIter: ExactSizeIterator>>(
        &mut self,
        items: I,
    ) -> Option<I::Item> {
        self.draw().choice(items)
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.draw().shuffle(items);
    }

    pub fn fork(&mut self) -> Rng {
        Rng::with_seed(self.u64(..))
    }
}
