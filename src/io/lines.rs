//! The lines and fields of a text file, with errors that give the line.

use std::io::{BufRead, Read};

use smallvec::SmallVec;

use crate::error::{Error, Result, error};
use crate::tensor::{DType, Scalar, reserve};

const PIECE: usize = 4096;

/// The rest of a longer line is passed over, and must be a comment. A compressed file can hold a line of any length.
const LONGEST_LINE: usize = 1 << 20;
/// No valid line has this many fields.
const MOST_FIELDS: usize = 64;

/// The lines of a file, with their numbers.
pub(super) struct Lines<R> {
    reader: R,
    pub bytes: Vec<u8>,
    number: usize,
    /// The characters that start a comment.
    comments: &'static [char],
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R, comments: &'static [char]) -> Self {
        Lines { reader, bytes: Vec::new(), number: 0, comments }
    }

    pub fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        self.number += 1;
        // It is read in pieces, so that there is room for each.
        while self.bytes.last() != Some(&b'\n') && self.bytes.len() < LONGEST_LINE {
            let len = self.bytes.len();
            reserve(&mut self.bytes, len + PIECE)?;
            if (&mut self.reader).take(PIECE as u64).read_until(b'\n', &mut self.bytes)? == 0 {
                break;
            }
        }
        if self.number == 1 && self.bytes.starts_with(&[0x1f, 0x8b]) {
            return Err(self.error("the file is compressed by gzip, so its name must end in .gz"));
        }
        let is_line = !self.bytes.is_empty();
        let is_cut = self.bytes.len() >= LONGEST_LINE && !self.bytes.ends_with(b"\n");
        if self.number == 1 && matches!(self.bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(self.error("the text is UTF-16, but must be UTF-8"));
        }
        if self.number == 1 && self.bytes.starts_with("\u{feff}".as_bytes()) {
            self.bytes.drain(..3);
        }
        if self.bytes.trim_ascii().contains(&b'\r') {
            return Err(self.error("lines must end with a line feed, not a carriage return alone"));
        }
        if is_cut {
            if !self.bytes.iter().any(|&byte| self.comments.contains(&byte.into())) {
                return Err(error!(
                    Limit,
                    "line {}: it is longer than the limit of {LONGEST_LINE} bytes", self.number
                ));
            }
            self.reader.skip_until(b'\n')?;
        }
        Ok(is_line)
    }

    /// Moves to the next line that is neither blank nor a comment.
    pub fn advance_to_data(&mut self) -> Result<bool> {
        while self.advance()? {
            if self
                .bytes
                .trim_ascii_start()
                .first()
                .is_some_and(|&first| !self.comments.contains(&first.into()))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        error!(Malformed, "line {}: {cause}", self.number)
    }

    pub fn all_fields(&self) -> Result<SmallVec<[&str; 8]>> {
        let text = self
            .bytes
            .split(|&byte| self.comments.contains(&byte.into()))
            .next()
            .unwrap_or_default();
        let text = std::str::from_utf8(text).map_err(|_| self.error("it is not text"))?;
        Ok(text.split_whitespace().take(MOST_FIELDS).collect())
    }

    /// The line's fields, of which there must be `count`.
    pub fn fields(&self, count: usize, what: &str) -> Result<SmallVec<[&str; 8]>> {
        let fields = self.all_fields()?;
        if fields.len() != count {
            let shown: String = String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(PIECE)])
                .trim()
                .chars()
                .take(60)
                .collect();
            return Err(self.error(format!("expected {what} ({count} fields), found `{shown}`")));
        }
        Ok(fields)
    }

    pub fn count(&self, field: &str) -> Result<usize> {
        field.parse().map_err(|_| self.error(format!("`{field:.60}` is not a count or an index")))
    }

    pub fn value(&self, field: &str, dtype: DType) -> Result<Scalar> {
        // Fortran writes exponents with a D.
        let float = || field.parse().or_else(|_| field.replace(['d', 'D'], "e").parse()).ok();
        let value = if dtype.is_float() {
            float().map(Scalar::F64)
        } else {
            // Other writers give integers as `1.0` or `1e3`. From 2⁵³ on, a float may have been rounded.
            let digits = field.trim_end_matches('0').strip_suffix('.').unwrap_or(field);
            let whole = || {
                float().filter(|value: &f64| value.fract() == 0.0 && value.abs() < 2f64.powi(53))
            };
            let integer = digits.parse().ok().or_else(|| Some(whole()? as i128));
            integer.and_then(|integer| Scalar::exactly(dtype, integer).ok())
        };
        value.ok_or_else(|| self.error(format!("`{field:.60}` is not a valid {dtype}")))
    }
}
