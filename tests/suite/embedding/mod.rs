//! What a long-running service needs: the cache on disk, precompiling, limits, and a view of the cache.

mod disk;
mod limits;
mod observe;
mod precompile;
