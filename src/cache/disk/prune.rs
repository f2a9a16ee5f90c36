//! Keeps the folder within its budget, by removing the files that have gone longest without use.
//!
//! Listing a folder is slow, so that is done at the first store, and then whenever an eighth of the budget has been
//! written. Each pruning leaves that much room.

use std::fs::{self, DirEntry};
use std::path::Path;

use parking_lot::Mutex;

/// Files take whole blocks.
const BLOCK: u64 = 4096;

pub(super) struct Pruner {
    budget: u64,
    /// What may be written before the next pruning.
    room: Mutex<u64>,
}

fn is_ours(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let digest =
        name.to_str().and_then(|name| name.strip_suffix(super::SUFFIX)?.get(..2 * blake3::OUT_LEN));
    digest.is_some_and(|digest| blake3::Hash::from_hex(digest).is_ok())
}

impl Pruner {
    pub fn new(budget: u64) -> Pruner {
        Pruner { budget, room: Mutex::new(0) }
    }

    /// Notes a file that has been written.
    pub fn count(&self, bytes: u64, folder: &Path) {
        let mut room = self.room.lock();
        let left = room.checked_sub(bytes.next_multiple_of(BLOCK));
        *room = left.unwrap_or(self.budget / 8);
        drop(room);
        if left.is_none() {
            self.prune(folder);
        }
    }

    fn prune(&self, folder: &Path) {
        let describe = |entry: DirEntry| {
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len().next_multiple_of(BLOCK), entry.path()))
        };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.filter(is_ours).filter_map(describe).collect();
        files.sort_unstable();
        let mut kept = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept += bytes;
            if kept > self.budget - self.budget / 8 {
                // Another process may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
    }
}
