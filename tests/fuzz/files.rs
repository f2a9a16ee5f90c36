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

/// The first tensor of an archive, after all the others have been tried.
fn first(archive: io::Archive, format: &Format) -> Result<Tensor> {
    let names = archive.names();
    for name in
        names.iter().skip(1).take(8).flat_map(|name| [name.clone(), format!("{name}.values")])
    {
        assert!(archive.load(&name).err().is_none_or(|error| !matches!(
            error.kind(),
            ErrorKind::Internal | ErrorKind::OutOfMemory
        )));
    }
    archive.load_as(names.first().map_or("", |name| name), format)
}

/// An archive's tensor is not written back.
const UNWRITTEN: Writer = |_, _| Err(std::io::Error::other("not written").into());

const KINDS: [(Reader, Writer); 6] = [
    (|bytes, format| first(io::Archive::from_npz(bytes.into())?, format), UNWRITTEN),
    (|bytes, format| first(io::Archive::from_safetensors(bytes.into())?, format), UNWRITTEN),
    (|bytes, format| first(io::Archive::from_arrow(bytes.into())?, format), UNWRITTEN),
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
            a == b
                || a.to_complex() == b.to_complex()
                || a.to_complex().is_nan() && b.to_complex().is_nan()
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
