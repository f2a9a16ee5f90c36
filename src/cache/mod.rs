//! The cache of compiled code, and the handles that draw on it.
//!
//! Code is filed under its program and signature. The worlds in which it is valid are those in
//! which its look-ups hold. A warm call never comes here: each handle has its own short list of
//! code, which the cache changes on a miss, a refresh or an eviction.
//!
//! Locks are taken in this order: a slot's `compiling`, `handles`, a handle's world, a shard of
//! `slots`, `clock`. Only `compiling` is held while compiling.

mod disk;
mod evict;
mod handle;
mod observe;
mod refresh;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use dashmap::DashMap;
pub(crate) use disk::Folder;
pub(crate) use handle::Handle;
pub(crate) use observe::PerfMap;
use parking_lot::{Mutex, ReentrantMutex};
pub use refresh::{Report, Stale};
use rustc_hash::FxBuildHasher;

use self::observe::span;
use crate::backend::cpu::{Isa, Object};
use crate::compile::{Spec, contained};
use crate::error::Result;
use crate::front::stage::Signature;
use crate::runtime::Executable;
use crate::tensor::Specialising;
use crate::world::{Log, World, take_turn};

const DEFAULT_BUDGET: usize = 64 << 20;

/// Counters of a [`Jit`](crate::Jit)'s cache. A warm call changes none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// How many times code was compiled.
    pub compiles: u64,
    /// How many times a handle lacked code that the cache had, from another handle or an earlier
    /// one. Warm calls do not reach the cache, and are not counted.
    pub hits: u64,
    /// How many times code was read from the cache on disk.
    pub loads: u64,
    /// How many times code was written there. With such a cache, it falls short of `compiles` if writing fails or a closure has no version.
    pub stores: u64,
    /// How many entries a refresh found stale.
    pub invalidations: u64,
    /// How many entries were dropped to stay within the budget.
    pub evictions: u64,
    /// The entries held now, one for each program, signature and set of definitions.
    pub entries: usize,
    /// The memory that they take.
    pub bytes: usize,
    /// The most memory that they may take.
    pub budget: usize,
}

/// A program with its options. Two that have the same `identity` share their code.
pub(crate) struct Program {
    pub spec: Spec,
    /// What reports call it.
    pub label: Arc<str>,
    /// The text and options that it was made from, or something unique.
    pub identity: Arc<str>,
}

/// The signature here has no sizes, so that the variants for those share a slot.
type SlotKey = (Arc<str>, Signature);

/// The code for one program and signature, in each world that needs its own.
#[derive(Default)]
struct Slot {
    /// Held while compiling, so that threads which miss together compile once.
    compiling: Arc<ReentrantMutex<()>>,
    entries: Vec<Arc<Entry>>,
}

pub(crate) struct Entry {
    pub executable: Arc<Executable>,
    key: SlotKey,
    label: Arc<str>,
    lookups: Log,
    bytes: usize,
    /// Set by each call, and cleared by the eviction clock.
    used: AtomicBool,
    /// Set once it has left the cache, after which no handle may take it.
    retired: AtomicBool,
    holders: Mutex<Vec<Weak<Handle>>>,
}

impl Entry {
    fn is_valid_in(&self, world: &World) -> bool {
        self.lookups.holds_in(world)
    }

    /// Whether its code takes a call of this signature.
    fn serves(&self, signature: &Signature) -> bool {
        let compiled = &self.executable.signature;
        compiled == signature || compiled.sizes.is_empty() && *compiled == signature.without_sizes()
    }

    /// Writes only after the clock has passed, so that threads do not fight over the cache line.
    #[inline]
    pub fn touch(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }
}

pub(crate) struct Cache {
    /// The world that new handles belong to.
    pub latest: ArcSwap<World>,
    slots: DashMap<SlotKey, Slot, FxBuildHasher>,
    /// Held throughout a refresh, so that no handle is made in an older world and then missed.
    handles: Mutex<Vec<Weak<Handle>>>,
    clock: Mutex<evict::Clock>,
    budget: AtomicUsize,
    folder: Option<Folder>,
    perf_map: Option<PerfMap>,
    compiles: AtomicU64,
    loads: AtomicU64,
    stores: AtomicU64,
    hits: AtomicU64,
    invalidations: AtomicU64,
    evictions: AtomicU64,
}

impl Cache {
    pub fn new(world: World, folder: Option<Folder>, perf_map: Option<PerfMap>) -> Cache {
        Cache {
            latest: ArcSwap::from_pointee(world),
            slots: DashMap::default(),
            handles: Mutex::default(),
            clock: Mutex::default(),
            budget: AtomicUsize::new(DEFAULT_BUDGET),
            folder,
            perf_map,
            compiles: AtomicU64::new(0),
            loads: AtomicU64::new(0),
            stores: AtomicU64::new(0),
            hits: AtomicU64::new(0),
            invalidations: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
        }
    }

    pub fn stats(&self) -> CacheStats {
        let clock = self.clock.lock();
        CacheStats {
            compiles: self.compiles.load(Relaxed),
            hits: self.hits.load(Relaxed),
            loads: self.loads.load(Relaxed),
            stores: self.stores.load(Relaxed),
            invalidations: self.invalidations.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
            entries: clock.entries.len(),
            bytes: clock.bytes,
            budget: self.budget.load(Relaxed),
        }
    }

    /// Code that is valid in `world`, compiled if need be.
    fn fetch(&self, program: &Program, signature: &Signature, world: &World) -> Result<Arc<Entry>> {
        let key = (program.identity.clone(), signature.without_sizes());
        let compiling = self.slots.entry(key.clone()).or_default().compiling.clone();
        let result = take_turn(&compiling).and_then(|_turn| {
            let mut has_others = false;
            let cached = self.slots.get(&key).and_then(|slot| {
                let valid = slot.entries.iter().filter(|entry| entry.is_valid_in(world));
                valid.inspect(|_| has_others = true).find(|entry| entry.serves(signature)).cloned()
            });
            // Sizes that have changed once are likely to change again.
            let is_general = has_others && program.spec.specialising == Specialising::Once;
            match cached {
                Some(entry) => {
                    span!("hit", program.label, signature = signature);
                    self.hits.fetch_add(1, Relaxed);
                    Ok(entry)
                }
                None => {
                    let signature = if is_general { &key.1 } else { signature };
                    contained(|| self.admit(program, &key, signature, world))
                }
            }
        });
        drop(compiling);
        self.drop_slot_if_idle(&key);
        result
    }

    /// Loads code from the folder, or else compiles it.
    fn object(
        &self,
        program: &Program,
        signature: &Signature,
        world: &World,
        isa: &Isa,
    ) -> Result<(Object, Log)> {
        let file = self.folder.as_ref().map(|folder| folder.file(program, signature, world, isa));
        let loaded = file.as_ref().and_then(|file| {
            span!("load", program.label, signature = signature);
            file.load(world)
        });
        if let Some(loaded) = loaded {
            self.loads.fetch_add(1, Relaxed);
            return Ok(loaded);
        }
        span!("compile", program.label, signature = signature);
        let (object, lookups) = program.spec.compile(signature, world)?;
        self.compiles.fetch_add(1, Relaxed);
        if file.and_then(|file| file.store(&object, &lookups, world)).is_some() {
            self.stores.fetch_add(1, Relaxed);
        }
        Ok((object, lookups))
    }

    fn admit(
        &self,
        program: &Program,
        key: &SlotKey,
        signature: &Signature,
        world: &World,
    ) -> Result<Arc<Entry>> {
        let isa = Isa::get(program.spec.backend)?;
        let (object, lookups) = self.object(program, signature, world, isa)?;
        let (symbol, parallel) = (observe::symbol(&program.label), program.spec.parallel);
        let executable = Executable::new(
            object,
            &symbol,
            signature.clone(),
            isa,
            parallel,
            program.spec.device,
        )?;
        self.perf_map.iter().for_each(|map| map.add(&executable, &symbol));
        let entry = Arc::new(Entry {
            bytes: executable.bytes() + lookups.bytes() + 2 * key.0.len() + size_of::<Entry>(),
            executable: Arc::new(executable),
            key: key.clone(),
            label: program.label.clone(),
            lookups,
            used: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            holders: Mutex::default(),
        });
        let mut slot = self.slots.entry(key.clone()).or_default();
        slot.entries.push(entry.clone());
        self.clock.lock().admit(&entry);
        Ok(entry)
    }

    fn drop_slot_if_idle(&self, key: &SlotKey) {
        self.slots.remove_if(key, |_, slot| {
            slot.entries.is_empty() && Arc::strong_count(&slot.compiling) == 1
        });
    }

    /// Takes an entry that has left the clock out of its slot and out of every handle. Its code
    /// is freed when the calls that are running in it end.
    fn retire(&self, entry: &Arc<Entry>) {
        if let Some(mut slot) = self.slots.get_mut(&entry.key) {
            slot.entries.retain(|other| !Arc::ptr_eq(other, entry));
        }
        self.drop_slot_if_idle(&entry.key);
        let holders = {
            let mut holders = entry.holders.lock();
            entry.retired.store(true, Relaxed);
            std::mem::take(&mut *holders)
        };
        for handle in holders.iter().filter_map(Weak::upgrade) {
            handle.release(entry);
        }
    }
}
