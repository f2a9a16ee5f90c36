//! The one error type, and the places that errors point at.

use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text is not in the language.
    Syntax,
    /// Types or ranks do not fit together, or a literal does not fit its type.
    Type,
    /// No operator has this name.
    UnknownOperator,
    /// A change to the operators conflicts with the definitions that exist.
    Definition,
    /// A declared property is false, or a reducer lacks one that it needs.
    Property,
    /// Extents disagree, or nothing determines one.
    Extent,
    /// A subscript lies outside its tensor.
    OutOfRange,
    /// An integer was divided by zero, or raised to a negative power.
    Arithmetic,
    /// A matrix is singular, or not positive definite.
    Matrix,
    /// The call's token was cancelled.
    Cancelled,
    /// The call's deadline passed.
    TimedOut,
    /// A derivative does not exist: an operator has no rule, or a value is not of the kind that it needs.
    Derivative,
    /// A task was resumed after it had returned or failed.
    Finished,
    /// A [`TensorFn`](crate::TensorFn) returned an error of its own, which is the source of this one.
    Operator,
    /// An operator or a generator written in Rust panicked.
    Panic,
    /// A call's arguments do not match the kernel's inputs and outputs.
    Argument,
    /// A tensor's arrays, or a file's contents, are inconsistent.
    Malformed,
    /// The input is valid, but Redpoll does not handle it.
    Unsupported,
    /// Reading or writing failed.
    Io,
    /// A stated limit was exceeded.
    Limit,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A [`Device`](crate::Device) or its driver is missing, or has failed.
    Device,
    /// A bug in Redpoll, never the caller's mistake.
    Internal,
}

impl ErrorKind {
    pub(crate) const ALL: [ErrorKind; ErrorKind::Internal as usize + 1] = {
        use ErrorKind::*;
        [
            Syntax,
            Type,
            UnknownOperator,
            Definition,
            Property,
            Extent,
            OutOfRange,
            Arithmetic,
            Matrix,
            Cancelled,
            TimedOut,
            Derivative,
            Finished,
            Operator,
            Panic,
            Argument,
            Malformed,
            Unsupported,
            Io,
            Limit,
            OutOfMemory,
            Device,
            Internal,
        ]
    };
}

/// A failure, with its cause and its place.
///
/// `Display` quotes the offending line and underlines the place. So does `Debug`, because
/// that is what `unwrap` and a `main` that returns an error print.
///
/// ```
/// let error = redpoll::Jit::new()?.formula::<f64, f64>("1 + sine(x)").unwrap_err();
/// assert_eq!((error.kind(), error.position()), (redpoll::ErrorKind::UnknownOperator, Some((1, 5))));
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.render())]
struct Report {
    kind: ErrorKind,
    message: String,
    place: Place,
    /// The calls through which the place was reached, innermost first.
    callers: Vec<(Place, String)>,
    help: Option<String>,
    source: Option<Cause>,
    rank: Option<usize>,
}

/// Unlike an `Arc`, it is no error itself, so callers can downcast what it holds.
#[derive(Clone, Debug)]
struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl std::ops::Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;

impl Error {
    /// How many enclosing calls a message shows.
    const MAX_CALLERS: usize = 6;

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        let (place, callers, help) = (Place::Unknown, Vec::new(), None);
        Self(Box::new(Report { kind, message, place, callers, help, source: None, rank: None }))
    }

    /// An error that repeats another, which becomes its source.
    pub(crate) fn caused_by(
        kind: ErrorKind,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        let cause = cause.into();
        let mut error = Self::new(kind, cause.to_string());
        error.0.source = Some(Cause(cause.into()));
        error
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause in one line, without the quoted source.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Advice on how to mend it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// In a call on [ranks](crate::manual::ranks), the one that failed, or the first that differs from rank 0.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    pub(crate) fn with_rank(mut self, rank: usize) -> Self {
        self.0.rank = Some(rank);
        self
    }

    /// The error of one among `count` ranks.
    pub(crate) fn on_rank(self, rank: usize, count: usize) -> Self {
        if count > 1 { self.context(format_args!("rank {rank}")) } else { self }.with_rank(rank)
    }

    pub(crate) fn place(&self) -> &Place {
        &self.0.place
    }

    /// The place of the error, and then each call through which that was reached. An error inside an operator
    /// starts in the operator's text, and ends in the kernel's. One at run time has only its own place.
    ///
    /// ```
    /// let jit = redpoll::Jit::new()?;
    /// jit.define("fn rate(x) =\n    x * sine(x)")?;
    /// let error = jit.formula::<f64, f64>("1 + rate(x)").unwrap_err();
    /// let places: Vec<_> = error.spans().map(|span| (span.position().0, &span.text()[span.range()])).collect();
    /// assert_eq!(places, [(2, "sine(x)"), (1, "rate(x)")]);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn spans(&self) -> impl DoubleEndedIterator<Item = SourceSpan<'_>> {
        [&self.0.place]
            .into_iter()
            .chain(self.0.callers.iter().map(|caller| &caller.0))
            .filter_map(Place::span)
    }

    /// The place of the error, if that is in a text.
    pub fn span(&self) -> Option<SourceSpan<'_>> {
        self.0.place.span()
    }

    /// The line and column of [`span`](Self::span).
    pub fn position(&self) -> Option<(usize, usize)> {
        self.span().map(|span| span.position())
    }

    /// Sets the place, unless a more precise one is already known.
    pub(crate) fn at(mut self, place: &Place) -> Self {
        if matches!(self.0.place, Place::Unknown) {
            self.0.place = place.clone();
        }
        self
    }

    pub(crate) fn called_from(mut self, place: &Place, label: String) -> Self {
        // The outermost call is the one that the user wrote.
        self.0.callers.truncate(Self::MAX_CALLERS - 1);
        self.0.callers.push((place.clone(), label));
        self
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Puts the name of what was being read or written before the message.
    pub(crate) fn context(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// The error for a caught panic.
    pub(crate) fn from_panic(
        kind: ErrorKind,
        subject: &str,
        payload: Box<dyn std::any::Any + Send>,
    ) -> Self {
        let text = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("no message");
        Self::new(kind, format!("{subject} panicked: {text}"))
    }
}

impl Report {
    fn render(&self) -> String {
        let mut group = Group::with_title(Level::ERROR.no_name().primary_title(&self.message));
        group = self.place.quote(group, AnnotationKind::Primary, None);
        for (place, label) in &self.callers {
            group = place.quote(group, AnnotationKind::Context, Some(label));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(help));
        }
        // Without file names, the renderer's separators and margins would stand empty.
        let text = Renderer::plain().render(&[group]);
        let has_quote = matches!(self.place, Place::Text(..));
        let is_useful = |line: &&str| line.trim() != ":::" && (has_quote || line.trim() != "|");
        text.lines().filter(is_useful).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Error::caused_by(ErrorKind::Io, cause)
    }
}

/// A part of a text that an [`Error`] points at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceSpan<'a> {
    text: &'a str,
    range: Range<usize>,
}

impl<'a> SourceSpan<'a> {
    /// The whole text, as it was given for a kernel or to define operators.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The bytes of the text that are meant.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The line and column of the start, both counted from 1.
    pub fn position(&self) -> (usize, usize) {
        let before = &self.text[..self.range.start];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }
}

/// Where a piece of a program was written.
#[derive(Clone, Debug, Default)]
pub(crate) enum Place {
    #[default]
    Unknown,
    /// A range of bytes in a kernel's or an operator's text.
    Text(Arc<str>, Range<usize>),
    /// A line of Rust that was traced.
    Rust(&'static Location<'static>),
    /// Such a line in the process that stored the code.
    Stored(Arc<str>),
}

impl Place {
    fn span(&self) -> Option<SourceSpan<'_>> {
        if let Place::Text(text, range) = self {
            Some(SourceSpan { text, range: range.clone() })
        } else {
            None
        }
    }

    pub fn is_same_line(&self, other: &Place) -> bool {
        matches!((self, other), (Place::Rust(this), Place::Rust(other)) if this == other)
    }

    /// Where it starts, for a line of a report.
    pub fn line(&self) -> Option<String> {
        match self {
            Place::Unknown => None,
            Place::Text(text, span) => {
                Some(format!("line {}", text[..span.start].matches('\n').count() + 1))
            }
            Place::Rust(location) => Some(location.to_string()),
            Place::Stored(line) => Some(line.to_string()),
        }
    }

    #[track_caller]
    pub fn caller() -> Self {
        Place::Rust(Location::caller())
    }

    fn quote<'a>(
        &'a self,
        group: Group<'a>,
        kind: AnnotationKind,
        label: Option<&'a String>,
    ) -> Group<'a> {
        let line: &dyn fmt::Display = match self {
            Place::Unknown => return group,
            Place::Text(text, span) => {
                return group.element(
                    Snippet::source(&**text).annotation(kind.span(span.clone()).label(label)),
                );
            }
            Place::Rust(location) => location,
            Place::Stored(line) => line,
        };
        let label = label.map_or(String::new(), |label| format!("{label}, called "));
        group.element(Level::NOTE.message(format!("{label}at {line}")))
    }
}

/// Joins items with commas, for messages and listings.
pub(crate) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
