//! How the work items of a device share a nest, and what stays on the host.

use std::fmt;

use rustc_hash::FxHashSet;

use super::IteratorId;
use crate::error::Place;
use crate::front::syntax::Name;
use crate::ir::{Args, Expr, IndexId, IndexSet, TensorId};

pub(crate) struct Grid {
    /// Each combination of these has its own items, and writes its own elements. The last varies fastest.
    pub items: IndexSet,
    pub method: Method,
    /// What takes the method's place if the result is large enough.
    pub tiles: Option<Tiles>,
}

pub(crate) enum Method {
    /// Each item goes through the other loops. It may take turns with its neighbours along one more that writes distinct elements.
    Whole { lanes: Option<IndexId> },
    /// Each element of a reduction is taken in parts, which are then combined in order.
    Parts(Cut),
    /// The parts of a scan are first reduced, which tells each what to start from.
    Scan,
    /// The entries of long rows are taken in windows, along this level of a matrix.
    Rows(IteratorId),
    /// The outermost loop may write any element.
    Scatter {
        /// If each part may reduce into a copy of the target.
        copies: Option<Cut>,
        /// If the points may be sorted by their elements: what each brings.
        sorted: Option<Args>,
    },
}

/// How a reduction is cut. Its partial results go by the part, and then by the lane.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    /// The loop of which each item takes a stretch.
    pub parts: Option<IndexId>,
    /// The loop along which neighbours take turns.
    pub lanes: Option<IndexId>,
}

/// Each group takes a square of the result, and first copies to local memory what its items would read again, or against its order.
pub(crate) struct Tiles {
    /// The rows and the columns.
    pub sides: [IndexId; 2],
    /// The elements along each side that one item takes.
    pub each: usize,
    /// What is copied, with the two indices of its tile. It runs through memory along the second.
    pub staged: Vec<(Expr, [IndexId; 2])>,
}

/// What a kernel that has a device leaves on the host.
#[derive(Default)]
pub(crate) struct HostSteps {
    /// The loops that run there whole, by their counters.
    pub loops: FxHashSet<TensorId>,
    /// Those among them that one work item runs, if they turn out to be short.
    pub brief_loops: FxHashSet<TensorId>,
    /// What each step is, and why it is there.
    pub reasons: Vec<(Place, String, Obstacle)>,
}

/// Why a step does not run on the device.
#[derive(Clone)]
pub(crate) enum Obstacle {
    Native(Name),
    SparseResult,
    Conversion,
    Brief,
    Recursion,
    /// A function that cannot be written out in a kernel.
    Routine,
    Arrays,
    Serial,
    /// A tensor that would otherwise cross in each iteration.
    Crossing(Name),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Obstacle::Native(name) => write!(f, "`{name}` is written in Rust"),
            Obstacle::SparseResult => f.write_str("the host assembles sparse results"),
            Obstacle::Conversion => f.write_str("it is converted to another format; an input that has that format already needs no such step"),
Obstacle::Brief => f.write_str("it goes by single elements, unless it is short beside its tensors"),
Obstacle::Recursion => f.write_str("it is recursive"),
            Obstacle::Routine => f.write_str(
                "it has a loop or a function that is too long, or needs tensors of its own",
            ),
            Obstacle::Arrays => f.write_str("it reads too many tensors for one launch"),
            Obstacle::Serial => f.write_str("it goes by single elements or rows"),
            Obstacle::Crossing(name) => {
                write!(f, "the host needs `{name}` in each iteration, of which only a part changes")
            }
        }
    }
}
