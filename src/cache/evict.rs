//! Keeps the cache within its budget, by the clock algorithm: an entry that was called since the
//! hand last passed gets another round. A warm call then has only a flag to set.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Cache, Entry};

#[derive(Default)]
pub(super) struct Clock {
    pub entries: VecDeque<Arc<Entry>>,
    pub bytes: usize,
}

impl Clock {
    pub fn admit(&mut self, entry: &Arc<Entry>) {
        self.bytes += entry.bytes;
        self.entries.push_back(entry.clone());
    }

    /// Removes and returns the entries that `is_stale` picks.
    pub fn extract(&mut self, is_stale: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        let mut stale = Vec::new();
        self.entries.retain(|entry| {
            !is_stale(entry) || {
                stale.push(entry.clone());
                false
            }
        });
        self.bytes -= stale.iter().map(|entry| entry.bytes).sum::<usize>();
        stale
    }

    fn victims(&mut self, budget: usize) -> Vec<Arc<Entry>> {
        let (mut victims, mut reprieves) = (Vec::new(), self.entries.len());
        while self.bytes > budget {
            let Some(entry) = self.entries.pop_front() else { break };
            if reprieves > 0 && entry.used.swap(false, Relaxed) {
                reprieves -= 1;
                self.entries.push_back(entry);
            } else {
                self.bytes -= entry.bytes;
                victims.push(entry);
            }
        }
        victims
    }
}

impl Cache {
    pub fn set_budget(&self, bytes: usize) {
        self.budget.store(bytes, Relaxed);
        self.evict();
    }

    pub(super) fn evict(&self) {
        let victims = self.clock.lock().victims(self.budget.load(Relaxed));
        self.evictions.fetch_add(victims.len() as u64, Relaxed);
        victims.iter().for_each(|entry| self.retire(entry));
    }
}
