//! Any bytes, through each reader. What is read must be valid, take memory in proportion to the file, and survive being written.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../suite/support/mod.rs"]
mod support;

extern crate seeded as fastrand;

use redpoll::{ErrorKind, Format, Result, Tensor, View, io};
use support::{Match, assert_matches, assert_valid};

type Reader = fn(&[u8], &Format) -> Result<Tensor>;
type Writer = fn(&mut Vec<u8>, &View<'_>) -> Result<()>;

const KINDS: [(Reader, Writer); 3] = [
    (|bytes, format| io::read_npy(bytes, format), |file, view| io::write_npy(file, view)),
    (|bytes, format| io::read_mtx(bytes, format), |file, view| io::write_mtx(file, view)),
    (|bytes, format| io::read_tns(bytes, format), |file, view| io::write_tns(file, view)),
];

const FORMATS: [&str; 12] = [
    "csr",
    "csc",
    "dcsr",
    "coo",
    "csf",
    "dense",
    "hash,hash",
    "bitmap,banded",
    "run-length",
    "dense,blocked2",
    "coordinate,run-length,hash",
    "hash",
];

/// The words that any file may take: the rows of a CSR matrix.
const FREE_WORDS: usize = (1 << 22) + 1;

fn check(bytes: &[u8], (read, write): (Reader, Writer), format: &Format) {
    let context = || format!("{format}");
    let tensor = match read(bytes, &Format::default()) {
        Ok(tensor) => tensor,
        Err(error) => {
            return assert!(
                !matches!(error.kind(), ErrorKind::Internal | ErrorKind::OutOfMemory),
                "{error}"
            );
        }
    };
    let view = tensor.view();
    let words: usize = view.indices().iter().map(|array| array.iter().len()).sum();
    assert!(words <= FREE_WORDS + 16 * bytes.len(), "{words} words");
    let volume =
        view.shape().iter().try_fold(1usize, |volume, &extent| volume.checked_mul(extent.max(1)));
    if volume.is_none_or(|volume| volume > 4096) {
        return;
    }
    assert_valid(&view, &context);
    match read(bytes, format) {
        Ok(other) => {
            assert_valid(&other.view(), &context);
            assert_matches(&other.view(), &view, Match::Equal, &context);
        }
        Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}"),
    }
    let mut file = Vec::new();
    if write(&mut file, &view).is_ok() {
        let [before, after] = [tensor.clone(), read(&file, &Format::default()).unwrap()]
            .map(|tensor| support::elements(&tensor.view()));
        let is_same = |(a, b): (&redpoll::Scalar, &redpoll::Scalar)| {
            a == b || a.to_f64() == b.to_f64() || a.to_f64().is_nan() && b.to_f64().is_nan()
        };
        assert!(
            before.len() == after.len() && before.iter().zip(&after).all(is_same),
            "{before:?} became {after:?}"
        );
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [choice, bytes @ ..] = data {
        let format = FORMATS[usize::from(*choice) % FORMATS.len()].parse().unwrap();
        KINDS.into_iter().for_each(|kind| check(bytes, kind, &format));
    }
});
