//! What the tests share.

mod compare;
mod data;
mod devices;
mod fence;
mod ranks;
mod suite;

pub use compare::*;
pub(crate) use data::*;
pub use devices::*;
pub use fence::*;
pub use ranks::*;
pub use suite::*;

/// The seeds that `REDPOLL_SEEDS` names, or the first `count`.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("REDPOLL_SEEDS") else { return 0..count };
    let (start, end) = seeds.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}
