//! How a tensor is to be stored, as users say it.

use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;

use super::{DType, IndexWidth, Literal, Scalar, Storage};
use crate::error::{Error, Result, error};

/// How one axis is stored. [The manual](crate::manual::formats) lists each level's arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Every coordinate.
    Dense,
    /// A sorted list of coordinates.
    Compressed,
    /// Like `Compressed`, but adjacent levels of this kind share one list of tuples, as in COO.
    Coordinate,
    /// A sorted list, with a table that finds a coordinate in constant time.
    Hash,
    /// One bit for each coordinate.
    Bitmap,
    /// Runs of coordinates that hold the same thing.
    RunLength,
    /// One stretch of adjacent coordinates.
    Banded,
    /// A sorted list of aligned blocks of this many coordinates, from 1 to 4,096.
    Blocked(usize),
}

/// A stack of levels, the axis that each one stores, and the value of unstored elements.
///
/// What a format leaves open is kept by a conversion, and inferred for a kernel's result.
/// [`Format::default`] leaves everything open.
///
/// ```
/// use redpoll::{Format, Level};
///
/// let by_columns = Format::levels([Level::Dense, Level::Compressed]).order([1, 0]);
/// assert_eq!(by_columns, Format::csc());
/// assert_eq!(by_columns, "1:dense,0:compressed".parse()?);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Format {
    stack: Stack,
    order: Option<Vec<usize>>,
    pattern: bool,
    width: Option<IndexWidth>,
    fill: Option<Literal>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum Stack {
    #[default]
    Open,
    /// The same level for any number of axes.
    All(Level),
    Listed(Vec<Level>),
}

const MAX_BLOCK: usize = 4096;

const NAMES: [(&str, Level); 8] = [
    ("dense", Level::Dense),
    ("compressed", Level::Compressed),
    ("coordinate", Level::Coordinate),
    ("hash", Level::Hash),
    ("bitmap", Level::Bitmap),
    ("run-length", Level::RunLength),
    ("banded", Level::Banded),
    ("blocked", Level::Blocked(4)),
];

type Preset = (&'static str, fn() -> Format);

const PRESETS: [Preset; 6] = [
    ("dense", Format::dense),
    ("csr", Format::csr),
    ("csc", Format::csc),
    ("dcsr", Format::dcsr),
    ("coo", Format::coo),
    ("csf", Format::csf),
];

impl Format {
    fn all(level: Level) -> Format {
        Format { stack: Stack::All(level), ..Format::default() }
    }

    /// One level for each axis, outermost first.
    pub fn levels(levels: impl IntoIterator<Item = Level>) -> Format {
        Format { stack: Stack::Listed(levels.into_iter().collect()), ..Format::default() }
    }

    /// Every element, at any rank.
    pub fn dense() -> Format {
        Format::all(Level::Dense)
    }

    /// Compressed sparse rows.
    pub fn csr() -> Format {
        Format::levels([Level::Dense, Level::Compressed])
    }

    /// Compressed sparse columns.
    pub fn csc() -> Format {
        Format::csr().order([1, 0])
    }

    /// Compressed rows, of which the empty ones take no memory.
    pub fn dcsr() -> Format {
        Format::levels([Level::Compressed; 2])
    }

    /// A sorted list of coordinate tuples, at any rank.
    pub fn coo() -> Format {
        Format::all(Level::Coordinate)
    }

    /// Compressed sparse fibres: every level compressed, at any rank.
    pub fn csf() -> Format {
        Format::all(Level::Compressed)
    }

    /// The axis that each level stores, outermost first. By default, level `n` stores axis `n`.
    pub fn order(self, axes: impl IntoIterator<Item = usize>) -> Format {
        let axes: Vec<_> = axes.into_iter().collect();
        let is_default = matches!(&self.stack, Stack::Listed(levels) if axes.iter().copied().eq(0..levels.len()));
        Format { order: (!is_default).then_some(axes), ..self }
    }

    /// Stores no values: every stored element is 1, or `true`. The last level must be
    /// compressed, coordinate, hash, bitmap or run-length.
    pub fn pattern(self) -> Format {
        Format { pattern: true, ..self }
    }

    /// The width of the index arrays that Redpoll makes. By default each is as narrow as it can be.
    pub fn index_width(self, width: IndexWidth) -> Format {
        Format { width: Some(width), ..self }
    }

    /// The value of the elements that are not stored. For an integer type, an infinity stands
    /// for its extreme value.
    pub fn fill(self, fill: impl Into<Literal>) -> Format {
        Format { fill: Some(fill.into()), ..self }
    }

    pub(crate) fn has_levels(&self) -> bool {
        self.stack != Stack::Open
    }

    pub(crate) fn fixes_width(&self) -> bool {
        self.width.is_some()
    }

    /// This format, with the levels of `other` if it has none of its own.
    pub(crate) fn or(&self, other: impl FnOnce() -> Format) -> Format {
        if self.has_levels() {
            return self.clone();
        }
        let Format { stack, order, pattern, .. } = other();
        Format {
            stack,
            order: self.order.clone().or(order),
            pattern: self.pattern || pattern,
            ..self.clone()
        }
    }

    pub(crate) fn fill_as(&self, dtype: DType) -> Result<Option<Scalar>> {
        let convert = |fill: Literal| {
            fill.as_element(dtype)
                .ok_or_else(|| error!(Type, "the fill {fill} does not fit {dtype}"))
        };
        self.fill.map(convert).transpose()
    }

    /// The storage at one rank. Open levels are dense, and an open width is narrow.
    pub(crate) fn storage(&self, rank: usize) -> Result<Storage> {
        let levels: SmallVec<[Level; 4]> = match &self.stack {
            Stack::Open => vec![Level::Dense; rank].into(),
            Stack::All(level) => vec![*level; rank].into(),
            Stack::Listed(levels) => levels[..].into(),
        };
        if levels.len() != rank {
            let count = levels.len();
            return Err(error!(Type, "the format `{self}` is for rank {count}, not {rank}"));
        }
        let axes = self.order.clone().unwrap_or_else(|| (0..rank).collect());
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            return Err(error!(Argument, "the order {axes:?} must list each of {rank} axes once"));
        }
        for level in &levels {
            if let Level::Blocked(size) = level
                && !(1..=MAX_BLOCK).contains(size)
            {
                return Err(error!(Limit, "a block has 1 to {MAX_BLOCK} coordinates, not {size}"));
            }
        }
        let pads =
            |level: &Level| matches!(level, Level::Dense | Level::Banded | Level::Blocked(_));
        if self.pattern && levels.last().is_none_or(pads) {
            return Err(error!(Argument, "the format `{self}` cannot be a pattern").with_help(
                "its last level must be compressed, coordinate, hash, bitmap or run-length",
            ));
        }
        Ok(Storage::new(&levels, &axes, self.pattern, self.width.unwrap_or(IndexWidth::Bits32)))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Level::Blocked(size) => write!(f, "blocked{size}"),
            _ => f.write_str(NAMES.iter().find(|name| name.1 == *self).map_or("", |name| name.0)),
        }
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Level> {
        let blocked = || Some(Level::Blocked(text.strip_prefix("blocked")?.parse().ok()?));
        NAMES.iter().find(|name| name.0 == text).map(|name| name.1).or_else(blocked).ok_or_else(
            || {
                let presets = crate::error::list(PRESETS.map(|preset| preset.0));
                let levels = crate::error::list(NAMES.map(|name| name.0));
                error!(Syntax, "unknown format or level `{text}`")
                    .with_help(format!("the formats are {presets}; the levels are {levels}"))
            },
        )
    }
}

/// The text that [`FromStr`] reads.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare =
            Format { stack: self.stack.clone(), order: self.order.clone(), ..Format::default() };
        let mut words =
            match (PRESETS.iter().find(|preset| preset.1() == bare), &self.stack, &self.order) {
                (Some(preset), ..) => vec![preset.0.to_string()],
                (_, Stack::Open, _) => Vec::new(),
                (_, Stack::Listed(levels), None) => levels.iter().map(Level::to_string).collect(),
                (_, Stack::Listed(levels), Some(axes)) => {
                    levels.iter().zip(axes).map(|(level, axis)| format!("{axis}:{level}")).collect()
                }
                (_, Stack::All(level), axes) => {
                    axes.iter().flatten().map(|axis| format!("{axis}:{level}")).collect()
                }
            };
        words.extend(self.pattern.then(|| "pattern".into()));
        words.extend(self.width.map(|width| width.to_string()));
        words.extend(self.fill.map(|fill| format!("fill={fill}")));
        f.write_str(&words.join(","))
    }
}

/// Reads a preset, or levels that may each follow `AXIS:`, and then any of `pattern`, `u32`,
/// `u64` and `fill=VALUE`, all separated by commas.
impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Format> {
        let (text, mut rest, mut stack) =
            (text.to_ascii_lowercase(), Format::default(), Vec::new());
        for word in text.split(',').map(str::trim) {
            match (word, word.strip_prefix("fill=")) {
                (_, Some(fill)) => rest.fill = Some(fill.parse()?),
                ("pattern", _) => rest.pattern = true,
                ("u32", _) => rest.width = Some(IndexWidth::Bits32),
                ("u64", _) => rest.width = Some(IndexWidth::Bits64),
                _ => stack.push(word),
            }
        }
        if let Some(preset) = PRESETS.iter().find(|preset| stack == [preset.0]) {
            return Ok(rest.or(preset.1));
        }
        let (mut levels, mut axes) = (Vec::new(), Vec::new());
        for (position, word) in stack.iter().enumerate() {
            let (axis, level) =
                word.split_once(':').map_or((None, *word), |parts| (Some(parts.0), parts.1));
            let axis = axis.map_or(Ok(position), |axis| {
                axis.parse().map_err(|_| error!(Syntax, "`{axis}` is not the number of an axis"))
            });
            axes.push(axis?);
            levels.push(level.parse()?);
        }
        Ok(if stack.is_empty() { rest } else { rest.or(|| Format::levels(levels).order(axes)) })
    }
}
