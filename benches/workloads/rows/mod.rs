//! The rows, with their sizes and their Rust peers. The scale multiplies one extent of each.

mod assorted;
mod dense;
mod sparse;

pub fn all(series: &mut crate::contest::Series<'_>) {
    dense::all(series);
    sparse::all(series);
    assorted::all(series);
}
