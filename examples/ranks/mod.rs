//! What the examples that run under `mpirun` share. They need the feature `mpi` for that.

use redpoll::{Options, Ranks};

/// The ranks that were started together. MPI ends when this is dropped.
pub struct World {
    pub ranks: Ranks,
    #[cfg(feature = "mpi")]
    _universe: redpoll::mpi::environment::Universe,
}

impl World {
    #[cfg(feature = "mpi")]
    pub fn join() -> redpoll::Result<World> {
        use redpoll::mpi::{Threading, initialize_with_threading};

        let (universe, _) =
            initialize_with_threading(Threading::Funneled).expect("nothing else starts MPI");
        Ok(World { ranks: Ranks::new(&universe.world())?, _universe: universe })
    }

    #[cfg(not(feature = "mpi"))]
    pub fn join() -> redpoll::Result<World> {
        Ok(World { ranks: Ranks::alone() })
    }

    /// Whether this rank prints and writes.
    pub fn is_first(&self) -> bool {
        self.ranks.rank() == 0
    }

    /// Options for a kernel whose arguments of these names are sharded along an axis. A single process needs none.
    #[allow(dead_code, reason = "`run` has an axis for each name")]
    pub fn options(&self, names: &[&str], axis: usize) -> Options {
        match self.ranks.count() {
            1 => Options::new(),
            _ => names
                .iter()
                .fold(Options::new().ranks(&self.ranks), |all, name| all.shard(name, axis)),
        }
    }
}
