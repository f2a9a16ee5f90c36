//! Counts what one call asks of its device, for `explain`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;

use crate::front::syntax::Name;

#[derive(Default)]
pub(crate) struct Traffic {
    pub(super) launches: usize,
    /// The times that the host needed the elements of an array, or the end of the call.
    pub(super) waits: usize,
    /// The blocks that the pool did not have.
    pub(super) allocations: usize,
    /// For each name and each side that it went to: how often, and its bytes in all.
    transfers: BTreeMap<(&'static str, Name), [usize; 2]>,
}

thread_local! {
    static RECORDED: Cell<Option<Traffic>> = const { Cell::new(None) };
}

impl Traffic {
    /// Runs `body`, and gives the traffic of the call that it makes.
    pub fn of<T>(body: impl FnOnce() -> T) -> (T, Traffic) {
        Traffic::default().put_back();
        (body(), Traffic::take().unwrap_or_default())
    }

    /// The record that is being made on this thread.
    pub(super) fn take() -> Option<Traffic> {
        RECORDED.try_with(Cell::take).ok().flatten()
    }

    pub(super) fn put_back(self) {
        let _ = RECORDED.try_with(|recorded| recorded.set(Some(self)));
    }

    pub(super) fn transfer(&mut self, side: &'static str, name: &Name, bytes: usize) {
        let [times, all] = self.transfers.entry((side, name.clone())).or_default();
        (*times, *all) = (*times + 1, *all + bytes);
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Traffic { launches, waits, allocations, transfers } = self;
        writeln!(
            f,
            "launches: {launches}\nwaits: {waits}\nallocations on the device: {allocations}\ntransfers:"
        )?;
        for ((side, name), [times, bytes]) in transfers {
            writeln!(f, "  `{name}` to the {side}: {bytes} bytes in {times}")?;
        }
        if transfers.is_empty() { writeln!(f, "  none") } else { Ok(()) }
    }
}
