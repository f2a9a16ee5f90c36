//! Brings the error of one rank to all.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::post::Post;
use crate::error::{Error, ErrorKind, Place, Result, error};

/// Whose an error is. Of several, the least is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Blame {
    Own,
    /// The deadline of this rank has passed.
    Deadline(usize),
    /// The ranks have parted, which another error may explain.
    Paths,
}

impl Blame {
    pub fn rank(self, own: usize) -> usize {
        if let Blame::Deadline(rank) = self { rank } else { own }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    blame: Blame,
    #[serde(with = "crate::tensor::stored")]
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    text: Option<(String, Range<usize>)>,
    line: Option<String>,
}

pub(super) fn encoded(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("it is made of strings and numbers")
}

pub(super) fn decoded<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|_| error!(Argument, "the ranks are not making the same call"))
}

impl Report {
    pub fn new(blame: Blame, error: &Error) -> Report {
        Report {
            blame,
            kind: error.kind(),
            message: error.message().into(),
            help: error.help().map(Into::into),
            text: error.span().map(|span| (span.text().into(), span.range())),
            line: error.place().line(),
        }
    }

    fn into_error(self) -> Error {
        let place = match (self.text, self.line) {
            (Some((text, range)), _) => Place::Text(text.into(), range),
            (None, line) => line.map_or(Place::Unknown, |line| Place::Stored(line.into())),
        };
        let error = Error::new(self.kind, self.message).at(&place);
        self.help.into_iter().fold(error, Error::with_help)
    }

    /// The first of the ranks' failures, if there is any. The rank that had it keeps it as it was.
    pub fn agree(post: &mut Post, failure: Option<(Blame, Error)>) -> Result<()> {
        let own = failure.as_ref().map(|(blame, error)| Report::new(*blame, error));
        let all = post.all_gather(encoded(&own))?;
        let reports =
            all.iter().map(|bytes| decoded(bytes)).collect::<Result<Vec<Option<Report>>>>()?;
        Report::first(post, reports, failure.map(|failure| failure.1))
    }

    pub fn first(post: &Post, reports: Vec<Option<Report>>, own: Option<Error>) -> Result<()> {
        let reports = reports.into_iter().enumerate().filter_map(|(rank, it)| Some((rank, it?)));
        let Some((rank, report)) = reports.min_by_key(|it| it.1.blame) else { return Ok(()) };
        let blamed = report.blame.rank(rank);
        let error = own.filter(|_| rank == post.rank).unwrap_or_else(|| report.into_error());
        Err(error.on_rank(blamed, post.count))
    }
}
