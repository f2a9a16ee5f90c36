//! The Matrix Market exchange format.

use std::io::{BufRead, Write};

use num_complex::Complex;

use super::lines::Lines;
use super::{from_entries, listed, nonzeros};
use crate::error::{Result, error};
use crate::tensor::{DType, Entries, Format, Scalar, Tensor, View, element_count, try_push};

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

struct Banner {
    is_vector: bool,
    is_coordinate: bool,
    /// `None` for a pattern, whose entries are 1.
    field: Option<DType>,
    symmetry: Symmetry,
}

fn fields_of(dtype: DType) -> usize {
    1 + usize::from(dtype.is_complex())
}

impl<R: BufRead> Lines<R> {
    fn element(&self, fields: &[&str], dtype: DType) -> Result<Scalar> {
        let part = |at: usize| self.value(fields[at], dtype.real());
        if dtype.is_complex() {
            Ok(Complex::new(part(0)?.to_f64(), part(1)?.to_f64()).into())
        } else {
            part(0)
        }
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
    let line = line.trim().to_ascii_lowercase();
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
            "complex" => Some(DType::C64),
            _ => return Err(unknown("field", field)),
        },
        symmetry: match symmetry {
            ["general"] => Symmetry::General,
            ["symmetric"] => Symmetry::Symmetric,
            ["hermitian"] => Symmetry::Hermitian,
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
/// Where `format` leaves the levels open, a coordinate file gives a CSR matrix or a compressed
/// vector, and an array file a dense tensor. A matrix of more than 2²² rows, with fewer than one entry
/// for 16 of them, is DCSR, so that memory follows the file. The elements that a coordinate file does not list are
/// the format's fill, or 0, and duplicates are summed. `real` and `pattern` give `f64`,
/// `integer` gives `i64`, and `complex` gives `c64`. The half that a symmetric or Hermitian file leaves out is filled in.
pub fn read_mtx(reader: impl BufRead, format: &Format) -> Result<Tensor> {
    let mut lines = Lines::new(reader, &['%']);
    while lines.advance()? && lines.bytes.trim_ascii().is_empty() {}
    let banner = banner(&String::from_utf8_lossy(&lines.bytes[..lines.bytes.len().min(1000)]))?;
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
        Some(&count) => coordinates(lines, &banner, shape, count, format),
        None => super::from_dense(array(lines, &banner, shape)?, format),
    }
}

/// The element across the diagonal from one that the file holds.
fn mirrored(symmetry: Symmetry, value: Scalar) -> Result<Scalar> {
    match value {
        Scalar::C64(value) if symmetry == Symmetry::Hermitian => Ok(Scalar::C64(value.conj())),
        _ if symmetry != Symmetry::Skew => Ok(value),
        Scalar::C64(value) => Ok(Scalar::C64(-value)),
        Scalar::F64(value) => Ok(Scalar::F64(-value)),
        _ => Scalar::exactly(value.dtype(), -value.to_i128())
            .map_err(|error| error.context("across the diagonal")),
    }
}

fn coordinates(
    mut lines: Lines<impl BufRead>,
    banner: &Banner,
    shape: &[usize],
    count: usize,
    format: &Format,
) -> Result<Tensor> {
    let mut entries = Entries::default();
    let dtype = banner.field.unwrap_or(DType::F64);
    entries.clear(shape.len(), dtype);
    lines.each_entry(count, |lines| {
        // Some writers put a value on a pattern's line. As in SciPy, the banner decides.
        let has_value = banner.field.is_some() || lines.all_fields()?.len() == shape.len() + 1;
        let fields =
            lines.fields(shape.len() + usize::from(has_value) * fields_of(dtype), "an entry")?;
        let mut at = [0; 2];
        for ((field, &extent), at) in fields.iter().zip(shape).zip(&mut at) {
            let index = lines.count(field)?;
            *at = index
                .checked_sub(1)
                .filter(|&at| at < extent)
                .ok_or_else(|| lines.error(format!("index {index} is outside 1 to {extent}")))?;
        }
        let value = banner
            .field
            .map_or(Ok(Scalar::F64(1.0)), |dtype| lines.element(&fields[shape.len()..], dtype))?;
        entries.push(&at[..shape.len()], value.to_bits())?;
        if banner.symmetry != Symmetry::General && at[0] != at[1] {
            entries.push(&[at[1], at[0]], mirrored(banner.symmetry, value)?.to_bits())?;
        }
        Ok(())
    })?;
    from_entries(entries, dtype, shape, &format.or(|| super::natural_format(shape, count)))
}

fn array(mut lines: Lines<impl BufRead>, banner: &Banner, shape: &[usize]) -> Result<Tensor> {
    let (dtype, total, rows) =
        (banner.field.unwrap_or(DType::F64), element_count(shape)?, shape[0]);
    let count = match banner.symmetry {
        Symmetry::General => total,
        Symmetry::Symmetric | Symmetry::Hermitian => (total + rows) / 2,
        Symmetry::Skew => (total - rows) / 2,
    };
    let mut values = Vec::new();
    lines.each_entry(count, |lines| {
        try_push(&mut values, lines.element(&lines.fields(fields_of(dtype), "a value")?, dtype)?)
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
/// column, and a scalar one element. A sparse tensor's fill must be 0.
pub fn write_mtx(mut writer: impl Write, tensor: &View<'_>) -> Result<()> {
    if tensor.shape().len() > 2 {
        return Err(error!(
            Unsupported,
            "Matrix Market holds at most two axes, but the shape is {:?}",
            tensor.shape()
        ));
    }
    let (mut count, mut fits_signed) = (0, true);
    for entry in nonzeros(tensor, "Matrix Market")? {
        count += 1;
        fits_signed &= entry.value().to_i128() <= i64::MAX.into();
    }
    let field = match tensor.dtype().is_float() {
        _ if tensor.dtype().is_complex() => "complex",
        true => "real",
        false if fits_signed => "integer",
        false => "unsigned-integer",
    };
    let [rows, columns] = [0, 1].map(|axis| tensor.shape().get(axis).copied().unwrap_or(1));
    writeln!(writer, "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {count}")?;
    for entry in nonzeros(tensor, "Matrix Market")? {
        let [row, column] = [0, 1].map(|axis| entry.coordinates().get(axis).map_or(1, |at| at + 1));
        writeln!(writer, "{row} {column} {}", listed(entry.value()))?;
    }
    Ok(())
}
