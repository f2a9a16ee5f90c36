//! The FROSTT format: one line for each entry, with its coordinates and then its value.

use std::io::{BufRead, Write};

use smallvec::SmallVec;

use super::lines::Lines;
use super::{from_entries, listed, nonzeros};
use crate::error::{Result, error};
use crate::limits::{MAX_EXTENT, MAX_RANK};
use crate::tensor::{DType, Entries, Format, Tensor, View};

/// Reads a tensor of `f64`, in CSF where `format` leaves the levels open.
///
/// Coordinates count from 1, or from 0 if any of them is 0. The file has no header, so each extent
/// ends at the last coordinate listed. Duplicates are summed, and the other elements are the
/// format's fill, or 0.
pub fn read_tns(reader: impl BufRead, format: &Format) -> Result<Tensor> {
    let mut lines = Lines::new(reader, &['#', '%']);
    if !lines.advance_to_data()? {
        return Err(error!(Malformed, "the file has no entries, so it has no shape"));
    }
    let rank = lines.all_fields()?.len().saturating_sub(1);
    if !(1..=MAX_RANK).contains(&rank) {
        return Err(lines.error(format!("an entry has 1 to {MAX_RANK} coordinates and a value")));
    }
    let (mut entries, mut lasts, mut first) = (Entries::default(), vec![0; rank], 1);
    entries.clear(rank, DType::F64);
    loop {
        let fields = lines.fields(rank + 1, "an entry like the first")?;
        let at = fields[..rank].iter().map(|field| lines.count(field));
        let at = at.collect::<Result<SmallVec<[usize; 8]>>>()?;
        for (last, &coordinate) in lasts.iter_mut().zip(&at) {
            if coordinate > MAX_EXTENT as usize {
                return Err(lines.error(format!("{coordinate} is above the limit of {MAX_EXTENT}")));
            }
            (*last, first) = (coordinate.max(*last), coordinate.min(first));
        }
        entries.push(&at, lines.value(fields[rank], DType::F64)?.to_bits())?;
        drop(fields);
        if !lines.advance_to_data()? {
            break;
        }
    }
    entries.lower_coordinates(first);
    let shape: Vec<_> = lasts.iter().map(|last| last + 1 - first).collect();
    from_entries(entries, DType::F64, &shape, &format.or(Format::csf))
}

/// Writes the elements that are not zero, counting from 1. A sparse tensor's fill must be 0.
///
/// If they do not reach the end of every axis, the last element is listed too, so that the file
/// keeps the shape.
pub fn write_tns(mut writer: impl Write, tensor: &View<'_>) -> Result<()> {
    let shape = tensor.shape();
    if shape.is_empty() || shape.contains(&0) {
        return Err(error!(Unsupported, "a .tns file cannot hold the shape {shape:?}"));
    }
    if tensor.dtype().is_complex() {
        return Err(error!(Unsupported, "a .tns file cannot hold complex numbers"));
    }
    let mut reached = vec![0; shape.len()];
    for entry in nonzeros(tensor, "a .tns file")? {
        for (reached, at) in reached.iter_mut().zip(entry.coordinates()) {
            *reached = (at + 1).max(*reached);
            write!(writer, "{} ", at + 1)?;
        }
        writeln!(writer, "{}", listed(entry.value()))?;
    }
    if reached != shape {
        shape.iter().try_for_each(|extent| write!(writer, "{extent} "))?;
        writeln!(writer, "0")?;
    }
    Ok(())
}
