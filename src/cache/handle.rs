//! The state that all clones of a kernel share: its world, and the code that it has used there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{Cache, Entry, Program};
use crate::error::{Result, error};
use crate::front::stage::Signature;
use crate::runtime::Callable;
use crate::weak::enlist;
use crate::world::World;

type Held = (Callable, Arc<Entry>);

pub(crate) struct Handle {
    /// One entry for each signature, all valid in `world`. Changed only while that is locked.
    pub entries: ArcSwap<Vec<Held>>,
    /// Advances whenever an entry leaves, for callers that hold code of their own.
    pub generation: AtomicU64,
    pub program: Program,
    world: Mutex<Arc<World>>,
    cache: Arc<Cache>,
}

impl Handle {
    /// A handle in the latest world.
    pub fn new(cache: &Arc<Cache>, program: Program) -> Arc<Handle> {
        Handle::make(cache, program, || cache.latest.load_full())
    }

    /// A handle for another program, in the world that this one is in.
    pub fn sibling(&self, program: Program) -> Arc<Handle> {
        Handle::make(&self.cache, program, || self.world())
    }

    fn make(
        cache: &Arc<Cache>,
        program: Program,
        world: impl FnOnce() -> Arc<World>,
    ) -> Arc<Handle> {
        let mut handles = cache.handles.lock();
        let handle = Arc::new(Handle {
            entries: ArcSwap::default(),
            generation: AtomicU64::new(0),
            program,
            world: Mutex::new(world()),
            cache: cache.clone(),
        });
        enlist(&mut handles, &handle);
        handle
    }

    pub fn world(&self) -> Arc<World> {
        self.world.lock().clone()
    }

    /// The code that it has for a signature.
    pub fn held(&self, signature: &Signature) -> Option<Arc<Entry>> {
        self.entries
            .load()
            .iter()
            .map(|held| &held.1)
            .find(|entry| entry.serves(signature))
            .cloned()
    }

    /// Code for a signature, valid in the world that the handle was in when this began. The
    /// handle keeps it, unless a refresh or an eviction came between, which `false` then says.
    #[cold]
    pub fn fetch(self: &Arc<Self>, signature: &Signature) -> Result<(Arc<Entry>, bool)> {
        let find = || self.held(signature);
        if let Some(entry) = find() {
            return Ok((entry, true));
        }
        let started_in = self.world();
        let most = started_in.caps.variants;
        if self.entries.load().len() >= most {
            return Err(error!(
                Limit,
                "the kernel already has the limit of {most} variants, and ({signature}) would need another").with_help("code for a shape is a variant too, unless `Options::specialize` is `false`"));
        }
        let entry = self.cache.fetch(&self.program, signature, &started_in)?;
        let kept = {
            let world = self.world.lock();
            match find() {
                Some(other) => Arc::ptr_eq(&other, &entry),
                None => {
                    (Arc::ptr_eq(&world, &started_in) || entry.is_valid_in(&world))
                        && self.keep(&entry)
                }
            }
        };
        self.cache.evict();
        Ok((entry, kept))
    }

    fn keep(self: &Arc<Self>, entry: &Arc<Entry>) -> bool {
        let mut holders = entry.holders.lock();
        if entry.retired.load(Ordering::Relaxed) {
            return false;
        }
        enlist(&mut holders, self);
        let held = (Callable::new(entry.executable.clone()), entry.clone());
        self.entries.store(Arc::new(self.entries.load().iter().cloned().chain([held]).collect()));
        true
    }

    /// Drops entries. The world must be locked.
    fn retain(&self, keeps: impl Fn(&Arc<Entry>) -> bool) -> Vec<Held> {
        let (entries, keeps) = (self.entries.load(), |held: &Held| keeps(&held.1));
        if entries.iter().all(keeps) {
            return Vec::new();
        }
        let (kept, dropped) = entries.iter().cloned().partition(keeps);
        self.entries.store(Arc::new(kept));
        self.generation.fetch_add(1, Ordering::Release);
        dropped
    }

    pub(super) fn release(&self, entry: &Arc<Entry>) {
        let _world = self.world.lock();
        self.retain(|other| !Arc::ptr_eq(other, entry));
    }

    /// Moves to `world`, and drops the entries that are not valid there. Returns them and the
    /// old world.
    pub(super) fn advance(&self, world: &Arc<World>) -> (Arc<World>, Vec<Held>) {
        let mut current = self.world.lock();
        (
            std::mem::replace(&mut current, world.clone()),
            self.retain(|entry| entry.is_valid_in(world)),
        )
    }
}
