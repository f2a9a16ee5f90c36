//! The back end for devices. It prints [grids](Grids) as C, in the [`Dialect`] of OpenCL or of CUDA.
//!
//! The text has no name that a user wrote. Every kernel takes the address of the [`status`], its arrays,
//! the [`HEAD_WORDS`] and then its own words. Those past [`DIRECT_WORDS`] come in one more array.

mod dialect;
mod elements;
mod kernel;
mod operations;

pub(crate) use dialect::Dialect;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::elements::Helpers;
use super::cpu::machine::abi::Site;
use crate::error::Result;
use crate::front::syntax::Name;
use crate::loops::Grids;

/// The launch's turn, which is 0 or 1, the number of its first site, its extents, and the coordinates of its first item.
pub(crate) const HEAD_WORDS: usize = 8;
pub(crate) const DIRECT_WORDS: usize = 48;

/// The words through which the launches of a call fail, and are stopped.
///
/// Items fail in any order. So each lowers every piece of the report to its own number and its part of that piece, and
/// all pieces end up as those of the first item that failed.
pub(crate) mod status {
    /// Two words, which are lowered to 0 once a launch has failed. Later ones then do nothing. Launches take turns to read
    /// the one and to write the other, so that none reads what it writes.
    pub(crate) const FAILED: usize = 0;
    /// Not 0 once the call must stop.
    pub(crate) const STOP: usize = 2;
    /// The site and then the values of the fault, each in pieces from its low end.
    pub(crate) const REPORT: usize = 3;
    pub(crate) const PIECE_BITS: usize = 16;
    pub(crate) const PIECES: usize = 64 / PIECE_BITS;
    pub(crate) const WORDS: usize = REPORT + PIECES * (1 + crate::fault::FAULT_VALUES);
}

/// How a grid is launched.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Launch {
    /// The number in its kernel's name. Grids that print alike share one.
    pub kernel: usize,
    pub arrays: usize,
    pub words: usize,
    pub group: Option<usize>,
    pub first_site: usize,
    /// Whether it can fail without being told to stop.
    pub has_checks: bool,
}

/// All that running the grids takes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Image {
    /// What the driver has made of the source.
    pub bytes: Vec<u8>,
    pub launches: Vec<Launch>,
    pub labels: Vec<Name>,
}

pub(crate) struct Source {
    pub text: String,
    pub launches: Vec<Launch>,
    pub has_f64: bool,
}

pub(crate) fn kernel_name(number: usize) -> String {
    format!("kernel_{number}")
}

/// Adds the places at which the grids can fail to `sites`.
pub(crate) fn print(grids: &Grids, dialect: Dialect, sites: &mut Vec<Site>) -> Result<Source> {
    let (mut helpers, mut kernels) = (Helpers::new(dialect), String::new());
    let (mut numbers, mut launches) = (FxHashMap::default(), Vec::new());
    let may_be_skipped = grids.all.iter().any(kernel::can_fail);
    for grid in &grids.all {
        crate::watch::poll()?;
        let (text, launch) = kernel::print(grid, may_be_skipped, &mut helpers, sites);
        let next = numbers.len();
        let kernel = *numbers.entry(text).or_insert_with_key(|text| {
            kernels += &format!("\n{} {}{text}", dialect.kernel(grid.group), kernel_name(next));
            next
        });
        launches.push(Launch { kernel, ..launch });
    }
    Ok(Source { has_f64: helpers.has("f64"), text: helpers.into_text() + &kernels, launches })
}
