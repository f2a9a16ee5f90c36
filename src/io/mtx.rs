//! The Matrix Market exchange format.

use std::io::{BufRead, Write};

use crate::error::{Error, Result, error};
use crate::tensor::{DType, Scalar, Tensor, View, element_count};
use crate::world::Prim;

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

struct Banner {
    is_vector: bool,
    is_coordinate: bool,
    /// `None` for a pattern, whose entries are 1.
    field: Option<DType>,
    symmetry: Symmetry,
}

/// The lines of a file, with their numbers.
struct Lines<R> {
    reader: R,
    bytes: Vec<u8>,
    number: usize,
}

impl<R: BufRead> Lines<R> {
    fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        self.number += 1;
        Ok(self.reader.read_until(b'\n', &mut self.bytes)? > 0)
    }

    /// Moves to the next line that is neither blank nor a comment.
    fn advance_to_data(&mut self) -> Result<bool> {
        while self.advance()? {
            if self.bytes.trim_ascii_start().first().is_some_and(|&first| first != b'%') {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        error!(Malformed, "line {}: {cause}", self.number)
    }

    /// The line's fields, of which there must be `count`.
    fn fields(&self, count: usize, what: &str) -> Result<smallvec::SmallVec<[&str; 3]>> {
        let text = std::str::from_utf8(&self.bytes).map_err(|_| self.error("it is not text"))?;
        let fields: smallvec::SmallVec<[&str; 3]> =
            text.split('%').next().unwrap_or_default().split_whitespace().collect();
        if fields.len() != count {
            let shown: String = text.trim().chars().take(60).collect();
            return Err(self.error(format!("expected {what} ({count} fields), found `{shown}`")));
        }
        Ok(fields)
    }

    fn count(&self, field: &str) -> Result<usize> {
        field.parse().map_err(|_| self.error(format!("`{field}` is not a count or an index")))
    }

    fn value(&self, field: &str, dtype: DType) -> Result<Scalar> {
        let value = match dtype {
            DType::I64 => field.parse().ok().map(Scalar::I64),
            DType::U64 => field.parse().ok().map(Scalar::U64),
            // Fortran writes exponents with a D.
            _ => field
                .parse()
                .or_else(|_| field.replace(['d', 'D'], "e").parse())
                .ok()
                .map(Scalar::F64),
        };
        value.ok_or_else(|| self.error(format!("`{field}` is not a valid {dtype}")))
    }

    /// Reads the `count` lines of data that must end the file.
    fn each_entry(
        &mut self,
        count: usize,
        mut read: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        for done in 0..count {
            if !self.advance_to_data()? {
                return Err(error!(
                    Malformed,
                    "the file is cut off after {done} of its {count} entries"
                ));
            }
            read(self)?;
        }
        if self.advance_to_data()? {
            Err(self.error(format!("there are more than the {count} entries announced")))
        } else {
            Ok(())
        }
    }
}

fn banner(line: &str) -> Result<Banner> {
    let line = line.trim_start_matches('\u{feff}').trim().to_ascii_lowercase();
    if line.contains('\r') {
        return Err(error!(
            Malformed,
            "line 1: lines must end with a line feed, not a carriage return alone"
        ));
    }
    let words: Vec<_> = line
        .strip_prefix('%')
        .unwrap_or_default()
        .trim_start_matches('%')
        .split_whitespace()
        .collect();
    let ["matrixmarket", object, format, field, ref symmetry @ ..] = words[..] else {
        return Err(error!(
            Malformed,
            "line 1: expected a banner such as `%%MatrixMarket matrix coordinate real general`"
        ));
    };
    let unknown = |what, word: &str| error!(Malformed, "line 1: unknown {what} `{word:.40}`");
    let choice = |what, word, yes, no| {
        if word == yes || word == no { Ok(word == yes) } else { Err(unknown(what, word)) }
    };
    let banner = Banner {
        is_vector: choice("object", object, "vector", "matrix")?,
        is_coordinate: choice("format", format, "coordinate", "array")?,
        field: match field {
            "real" | "double" => Some(DType::F64),
            "integer" => Some(DType::I64),
            "unsigned-integer" => Some(DType::U64),
            "pattern" => None,
            "complex" => return Err(error!(Unsupported, "complex values are not supported")),
            _ => return Err(unknown("field", field)),
        },
        symmetry: match symmetry {
            ["general"] => Symmetry::General,
            ["symmetric" | "hermitian"] => Symmetry::Symmetric,
            ["skew-symmetric"] => Symmetry::Skew,
            _ => return Err(unknown("symmetry", &symmetry.join(" "))),
        },
    };
    if banner.field.is_none() && !banner.is_coordinate
        || banner.is_vector && banner.symmetry != Symmetry::General
    {
        return Err(error!(Malformed, "line 1: the banner's words do not go together"));
    }
    Ok(banner)
}

/// Reads a matrix or a vector.
///
/// A coordinate file gives a CSR matrix or a compressed vector, with duplicates summed, and an
/// array file a dense tensor. `real` and `pattern` give `f64`, and `integer` gives `i64`. The
/// half that a symmetric file leaves out is filled in.
pub fn read_mtx(reader: impl BufRead) -> Result<Tensor> {
    let mut lines = Lines { reader, bytes: Vec::new(), number: 0 };
    while lines.advance()? && lines.bytes.trim_ascii().is_empty() {}
    let banner = banner(&String::from_utf8_lossy(&lines.bytes))?;
    if !lines.advance_to_data()? {
        return Err(error!(Malformed, "the file is cut off before its size line"));
    }
    let rank = if banner.is_vector { 1 } else { 2 };
    let sizes = lines.fields(rank + usize::from(banner.is_coordinate), "the size")?;
    let sizes = sizes.into_iter().map(|field| lines.count(field)).collect::<Result<Vec<_>>>()?;
    let shape = &sizes[..rank];
    if banner.symmetry != Symmetry::General && shape[0] != shape[1] {
        return Err(
            lines.error(format!("a symmetric matrix must be square, but the shape is {shape:?}"))
        );
    }
    match sizes.get(rank) {
        Some(&count) => coordinates(lines, &banner, shape, count),
        None => array(lines, &banner, shape),
    }
}

/// The element across the diagonal from one that the file holds.
fn mirrored(symmetry: Symmetry, value: Scalar) -> Result<Scalar> {
    Ok(if symmetry == Symmetry::Skew { Prim::Neg.eval(&[value])? } else { value })
}

fn coordinates(
    mut lines: Lines<impl BufRead>,
    banner: &Banner,
    shape: &[usize],
    count: usize,
) -> Result<Tensor> {
    let mut entries = Vec::new();
    lines.each_entry(count, |lines| {
        let fields = lines.fields(shape.len() + usize::from(banner.field.is_some()), "an entry")?;
        let mut at = [0; 2];
        for ((field, &extent), at) in fields.iter().zip(shape).zip(&mut at[2 - shape.len()..]) {
            let index = lines.count(field)?;
            *at = index
                .checked_sub(1)
                .filter(|&at| at < extent)
                .ok_or_else(|| lines.error(format!("index {index} is outside 1 to {extent}")))?;
        }
        let value = banner
            .field
            .map_or(Ok(Scalar::F64(1.0)), |dtype| lines.value(fields[shape.len()], dtype))?;
        entries.push((at[0], at[1], value));
        if banner.symmetry != Symmetry::General && at[0] != at[1] {
            entries.push((at[1], at[0], mirrored(banner.symmetry, value)?));
        }
        Ok(())
    })?;
    entries.sort_by_key(|&(row, column, _)| (row, column));
    entries.dedup_by(|later, first| {
        let is_duplicate = (later.0, later.1) == (first.0, first.1);
        if is_duplicate {
            first.2 = Prim::Add.eval(&[first.2, later.2]).unwrap_or(first.2);
        }
        is_duplicate
    });
    let rows = (shape.len() == 2).then(|| shape[0]);
    Tensor::from_sorted_entries(
        banner.field.unwrap_or(DType::F64),
        rows,
        shape[shape.len() - 1],
        &entries,
    )
}

fn array(mut lines: Lines<impl BufRead>, banner: &Banner, shape: &[usize]) -> Result<Tensor> {
    let (dtype, total, rows) =
        (banner.field.unwrap_or(DType::F64), element_count(shape)?, shape[0]);
    let count = match banner.symmetry {
        Symmetry::General => total,
        Symmetry::Symmetric => (total + rows) / 2,
        Symmetry::Skew => (total - rows) / 2,
    };
    let mut values = Vec::new();
    lines.each_entry(count, |lines| {
        values.push(lines.value(lines.fields(1, "a value")?[0], dtype)?);
        Ok(())
    })?;
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let mut elements = tensor.view_mut();
    // The values run down the columns, in a symmetric file from the diagonal or just below it.
    let first_row = |column: usize| match banner.symmetry {
        Symmetry::General => 0,
        symmetry => column + usize::from(symmetry == Symmetry::Skew),
    };
    let positions =
        (0..).flat_map(|column| (first_row(column)..rows).map(move |row| [row, column]));
    for (value, [row, column]) in values.into_iter().zip(positions) {
        if banner.symmetry != Symmetry::General {
            elements.set(&[column, row], mirrored(banner.symmetry, value)?);
        }
        elements.set(&[row, column][..shape.len()], value);
    }
    drop(elements);
    Ok(tensor)
}

/// Writes the elements that are not zero, as a general coordinate matrix. A vector becomes one
/// column, and a scalar one element.
pub fn write_mtx(mut writer: impl Write, tensor: &View<'_>) -> Result<()> {
    if tensor.shape().len() > 2 {
        return Err(error!(
            Unsupported,
            "Matrix Market holds at most two axes, but the shape is {:?}",
            tensor.shape()
        ));
    }
    let (mut count, mut fits_signed) = (0, true);
    tensor.for_each_stored(|_, value| {
        count += usize::from(!value.is_zero());
        fits_signed &= value.to_i128() <= i64::MAX.into();
    });
    let field = match tensor.dtype().is_float() {
        true => "real",
        false if fits_signed => "integer",
        false => "unsigned-integer",
    };
    let [rows, columns] = [0, 1].map(|axis| tensor.shape().get(axis).copied().unwrap_or(1));
    let mut written = writeln!(
        writer,
        "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {count}"
    );
    tensor.for_each_stored(|at, value| {
        if written.is_ok() && !value.is_zero() {
            let [row, column] = [0, 1].map(|axis| at.get(axis).map_or(1, |at| at + 1));
            let value = value.cast(if value.dtype().is_float() {
                DType::F64
            } else {
                value.dtype().promote(DType::U8)
            });
            written = writeln!(writer, "{row} {column} {value}");
        }
    });
    Ok(written?)
}
