//! The rows, with their sizes and their Rust peers. The scale multiplies one extent of each.

mod assorted;
mod data;
mod dense;
mod programs;
mod sparse;

use crate::contest::Series;

pub fn all(series: &mut Series<'_>) {
    type Rows = fn(&mut Series<'_>);
    let groups: [(&str, Rows); 7] = [
        ("Dense", dense::all),
        ("Sparse", sparse::all),
        ("Assorted", assorted::all),
        ("Data", data::all),
        ("Whole programs", programs::whole),
        ("Spellings", programs::spellings),
        ("Algorithms", programs::sparse),
    ];
    for (title, rows) in groups {
        series.group = title;
        rows(series);
    }
}
