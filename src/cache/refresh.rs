//! Moves every handle to the latest world, and drops exactly the code that is not valid there.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::observe::span;
use super::{Cache, Entry};
use crate::error::list;
use crate::world::{Cause, World, WorldId};

/// What [`Jit::refresh`](crate::Jit::refresh) did.
///
/// ```
/// let jit = redpoll::Jit::new()?;
/// jit.define("fn rate(x) = x / 4")?;
/// let tax = jit.formula::<f64, f64>("rate(price)")?;
/// jit.redefine("fn rate(x) = x / 5")?;
/// assert_eq!(jit.refresh().stale[0].causes[0].operator, "rate");
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The world that all handles are now in.
    pub world: WorldId,
    /// The code that was dropped, and will be compiled again when next called.
    pub stale: Vec<Stale>,
}

/// One kernel, for one signature, whose code was dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stale {
    /// The kernel's name if it was given one, or else its text.
    pub kernel: String,
    /// The types of the inputs that it was compiled for.
    pub signature: String,
    /// The operators that made it stale.
    pub causes: Vec<Cause>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} stale", self.world, self.stale.len())?;
        let line = |Stale { kernel, signature, causes }: &Stale| {
            write!(f, "\n  {kernel}  for ({signature}): {}", list(causes))
        };
        self.stale.iter().try_for_each(line)
    }
}

impl Stale {
    fn new(entry: &Entry, world: &World) -> Stale {
        let mut causes = Vec::new();
        for cause in entry.lookups.causes_in(world) {
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        Stale { kernel: entry.label.to_string(), signature: entry.key.1.to_string(), causes }
    }
}

impl Cache {
    pub fn refresh(&self) -> Report {
        let mut handles = self.handles.lock();
        let world = self.latest.load_full();
        // What the handles let go of may own a user's closures, so it outlives the lock.
        let mut left_behind = Vec::with_capacity(handles.len());
        handles.retain(|handle| {
            handle
                .upgrade()
                .map(|handle| left_behind.push((handle.advance(&world), handle)))
                .is_some()
        });
        let stale = self.clock.lock().extract(|entry| !entry.is_valid_in(&world));
        drop(handles);
        drop(left_behind);

        self.invalidations.fetch_add(stale.len() as u64, Relaxed);
        let retire = |entry: &Arc<Entry>| {
            let stale = Stale::new(entry, &world);
            span!("invalidate", stale.kernel, causes = list(&stale.causes));
            self.retire(entry);
            stale
        };
        Report { world: world.id(), stale: stale.iter().map(retire).collect() }
    }
}
