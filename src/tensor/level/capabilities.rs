//! What each kind of level can do. Planners and loops ask this, and never a level's name.

use crate::tensor::{Level, Tier};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Capabilities {
    /// Every coordinate is stored, and finding one reads no memory.
    pub is_full: bool,
    /// A coordinate is found in constant time.
    pub is_direct: bool,
    pub entries: EntryKind,
}

/// What one entry of a fibre covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EntryKind {
    /// One coordinate. The entries are numbered without gaps.
    Listed,
    /// One coordinate. The next entry must be looked for.
    Scattered,
    /// A stretch of coordinates with adjacent positions.
    Block,
    /// Likewise, and it is the fibre's only entry.
    Band,
    /// A stretch of coordinates that share one position.
    Run,
}

impl Capabilities {
    /// Whether each entry is one coordinate.
    pub fn is_unit(self) -> bool {
        matches!(self.entries, EntryKind::Listed | EntryKind::Scattered)
    }
}

impl Level {
    pub(crate) fn capabilities(self) -> Capabilities {
        let searched = |entries| Capabilities { is_full: false, is_direct: false, entries };
        match self {
            Level::Dense => {
                Capabilities { is_full: true, is_direct: true, entries: EntryKind::Listed }
            }
            Level::Compressed | Level::Coordinate => searched(EntryKind::Listed),
            Level::Hash => Capabilities { is_direct: true, ..searched(EntryKind::Listed) },
            Level::Bitmap => Capabilities { is_direct: true, ..searched(EntryKind::Scattered) },
            Level::RunLength => searched(EntryKind::Run),
            Level::Banded => searched(EntryKind::Band),
            Level::Blocked(_) => searched(EntryKind::Block),
        }
    }
}

impl Tier {
    pub fn capabilities(&self) -> Capabilities {
        let alone = self.level.capabilities();
        // A coordinate then repeats for each entry of the level below.
        if self.joins_below {
            Capabilities { entries: EntryKind::Scattered, ..alone }
        } else {
            alone
        }
    }

    pub fn is_full(&self) -> bool {
        self.capabilities().is_full
    }
}
