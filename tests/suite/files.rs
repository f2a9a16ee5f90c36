//! The `.npy` and Matrix Market readers and writers.

use fastrand::Rng;
use redpoll::{DType, ErrorKind, Format, Tensor, io};

use crate::support::*;

fn read_npy(file: &[u8]) -> redpoll::Result<Tensor> {
    io::read_npy(file, &Format::default())
}

fn read_mtx(file: &[u8]) -> redpoll::Result<Tensor> {
    io::read_mtx(file, &Format::default())
}

fn npy(description: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header =
        format!("{{'descr': {description}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

#[track_caller]
fn assert_same(actual: redpoll::Result<Tensor>, expected: &Tensor) {
    assert_matches(&actual.unwrap().view(), &expected.view(), Match::Exact, &String::new);
}

#[test]
fn npy_in_either_order_and_endianness() {
    let values = [1i32, 2, 3, 4, 5, -6];
    let [little, big] =
        [i32::to_le_bytes, i32::to_be_bytes].map(|bytes| values.map(bytes).concat());
    assert_same(read_npy(&npy("'<i4'", false, "(2, 3)", &little)[..]), &tensor(&values, &[2, 3]));
    assert_same(
        read_npy(&npy("'>i4'", true, "(2, 3)", &big)[..]),
        &tensor(&[1, 3, 5, 2, 4, -6], &[2, 3]),
    );
    assert_same(
        read_npy(&npy("'>f8'", false, "()", &1.5f64.to_be_bytes())[..]),
        &tensor(&[1.5], &[]),
    );
    assert_same(
        read_npy(&npy("'|b1'", false, "(3,)", &[0, 1, 7])[..]),
        &vector(&[false, true, true]),
    );
}

#[test]
fn what_is_written_reads_back() {
    let (mut rng, folder) = (Rng::with_seed(1), tempfile::tempdir().unwrap());
    for (dtype, shape) in all_dtypes()
        .flat_map(|dtype| [&[][..], &[0, 2], &[5], &[3, 4], &[2, 1, 3]].map(|shape| (dtype, shape)))
    {
        let original = small(&mut rng, dtype, shape);
        for (name, lacks) in
            [("t.NPY", DType::BF16), ("t.npz.gz", DType::BF16), ("t.safetensors", DType::C64)]
        {
            let path = folder.path().join(name);
            match io::save(&[(&path, Laid::scrambled(&mut rng, &original).view())]) {
                Ok(()) => assert_same(io::load(&path), &original),
                Err(error) => {
                    assert_eq!((dtype, error.kind()), (lacks, redpoll::ErrorKind::Unsupported))
                }
            }
        }
    }
    for original in [
        tensor(&[0.1, 0.0, f64::NAN, -1e-310, 0.0, f64::INFINITY], &[2, 3]),
        tensor(&[i64::MIN, 0], &[1, 2]),
        tensor(&[u64::MAX], &[1, 1]),
    ] {
        for view in [original.view(), original.to_format(&Format::csr()).unwrap().view()] {
            let mut file = Vec::new();
            io::write_mtx(&mut file, &view).unwrap();
            assert_same(read_mtx(&file[..]), &original);
        }
    }
}

#[test]
fn matrix_market_variants() {
    let read =
        |banner: &str, body: &str| read_mtx(format!("%%MatrixMarket {banner}\n{body}").as_bytes());
    assert_same(
        read("matrix coordinate real general", "2 2 3\n2 1 .5\n1 2 1D1\n2 1 +2e0"),
        &tensor(&[0.0, 10.0, 2.5, 0.0], &[2, 2]),
    );
    assert_same(
        read("MATRIX Coordinate Pattern Symmetric\r", "% a\r\n\r\n 2\t2 2\r\n1 1\r\n% b\n2 1\r\n"),
        &tensor(&[1.0, 1.0, 1.0, 0.0], &[2, 2]),
    );
    assert_same(
        read("matrix coordinate integer skew-symmetric", "2 2 1\n2 1 4"),
        &tensor(&[0i64, -4, 4, 0], &[2, 2]),
    );
    assert_same(
        read("matrix array integer general", "2 2\n1\n2\n3\n4"),
        &tensor(&[1i64, 3, 2, 4], &[2, 2]),
    );
    assert_same(
        read("matrix array real symmetric", "2 2\n1\n2\n3"),
        &tensor(&[1.0, 2.0, 2.0, 3.0], &[2, 2]),
    );
    assert_same(
        read("matrix array real skew-symmetric", "2 2\n5"),
        &tensor(&[0.0, -5.0, 5.0, 0.0], &[2, 2]),
    );
    assert_same(read("vector coordinate real general", "3 1\n2 7"), &vector(&[0.0, 7.0, 0.0]));
    assert_same(
        read("matrix array real general", "0 5"),
        &Tensor::zeros(DType::F64, &[0, 5]).unwrap(),
    );
    assert!(read("matrix coordinate real general", "1 1 0").unwrap().view().is_sparse());
    for (rows, arrays) in [(1u64 << 22, 2), (900_000_000_000, 4)] {
        let matrix = read("matrix coordinate real general", &format!("{rows} 1 1\n7 1 2")).unwrap();
        assert_eq!(
            (matrix.view().indices().len(), matrix.view().get(&[6, 0])),
            (arrays, Some(2.0.into()))
        );
    }
}

#[test]
fn bad_files_name_the_cause() {
    let mtx = |rest: &str| read_mtx(format!("%%MatrixMarket matrix {rest}").as_bytes());
    let cases = [
        (mtx("coordinate complex general\n1 1 1\n1 1 2"), "line 3: expected an entry (4 fields)"),
        (
            mtx("coordinate real general\n2 2 900000000000\n1 1 1"),
            "cut off after 1 of its 900000000000 entries",
        ),
        (
            mtx("array real general\n900000 900000\n1"),
            "cut off after 1 of its 810000000000 entries",
        ),
        (mtx("coordinate real general\n2 2 1\n3 1 1"), "line 3: index 3 is outside 1 to 2"),
        (mtx("coordinate real general\n2 2 1\n1 1 1,5"), "line 3: `1,5` is not a valid f64"),
        (mtx("coordinate real general\n2 2 1\n1 1"), "line 3: expected an entry (3 fields)"),
        (
            mtx("coordinate real general\n2 2 1\n1 1 1\n2 2 1"),
            "line 4: there are more than the 1 entries",
        ),
        (mtx("coordinate real symmetric\n2 3 0"), "must be square"),
        (mtx("coordinate real general\r1 1 0\r"), "not a carriage return alone"),
        (read_mtx(&b"1 1 1"[..]), "expected a banner"),
        (read_npy(&npy("'<c32'", false, "(1,)", &[0; 32])[..]), "`<c32` is not supported"),
        (
            read_npy(&npy("'<f8'", false, "(900000000000,)", &[0; 20])[..]),
            "cut off after 2 of its 900000000000 elements",
        ),
        (
            read_npy(&npy("'<f8'", false, "(900000000000, 900000000000)", &[])[..]),
            "too many elements",
        ),
        (read_npy(&npy(&"[".repeat(5000), false, "()", &[])[..]), "structured arrays"),
        (read_npy(&b"PK\x03\x04 not an array"[..]), "not a .npy file"),
        (io::load("data.csv"), "data.csv: the name must end in .npy, .mtx, .tns"),
    ];
    for (result, expected) in cases {
        let error = result.unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
    let whole = npy("'<u4'", false, "(2,)", &[0; 8]);
    for len in 0..whole.len() {
        assert!(read_npy(&whole[..len]).unwrap_err().message().contains("cut off"));
    }
}

#[test]
fn a_damaged_archive_is_an_error_and_a_flipped_bit_never_a_panic() {
    let (folder, [a, b]) = (tempfile::tempdir().unwrap(), [vector(&[1.5, 2.0]), vector(&[true])]);
    for (name, read) in [
        ("t.npz", io::Archive::from_npz as fn(_) -> _),
        ("t.safetensors", io::Archive::from_safetensors),
    ] {
        let path = folder.path().join(name);
        io::save_named(&[(&path, "a", a.view()), (&path, "b/ß", b.view())]).unwrap();
        assert!(io::load(&path).unwrap_err().message().contains("these 2: a, b/ß"));
        assert!(
            io::save_named(&[(&path, "a", a.view()), (&path, "a", b.view())])
                .unwrap_err()
                .message()
                .contains("two tensors")
        );
        let (whole, load) = (std::fs::read(&path).unwrap(), |bytes| {
            read(bytes).and_then(|archive: io::Archive| archive.load("a"))
        });
        assert_eq!(load(whole.clone()).unwrap(), a);
        for at in 0..whole.len() {
            assert_eq!(
                load(whole[..at].into()).unwrap_err().kind(),
                redpoll::ErrorKind::Malformed,
                "{name} of {at} bytes"
            );
            let mut flipped = whole.clone();
            flipped[at] ^= 0x48;
            // Only a ZIP archive has a checksum.
            assert!(
                load(flipped).ok().is_none_or(|tensor| tensor == a || name != "t.npz"),
                "{name} at {at}"
            );
        }
    }
}

#[test]
fn a_failed_save_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let cube = Tensor::zeros(DType::F64, &[1, 1, 1]).unwrap();
    let files = ["a.npy", "b.mtx"].map(|name| (folder.path().join(name), cube.view()));
    assert_eq!(io::save(&files).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

/// A text as editors and other programs save it.
fn as_saved(text: &str) -> [String; 5] {
    [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace(' ', "\t"),
        text.replace('\n', " \n\n  "),
        text.trim_end().into(),
    ]
}

#[test]
fn tensors_as_people_save_them() {
    type Reader = fn(&[u8]) -> redpoll::Result<Tensor>;
    let files: [(&str, Reader); 2] = [
        (
            "%%MatrixMarket matrix coordinate real general\n% Größe\n2 2 2\n1 2 1.5e+02\n2 1 -2e-1\n",
            read_mtx,
        ),
        ("# Größe\n1 2 1.5e+02\n2 1 -2e-1\n", |file| io::read_tns(file, &Format::default())),
    ];
    let (expected, folder) =
        (tensor(&[0.0, 150.0, -0.2, 0.0], &[2, 2]), tempfile::tempdir().unwrap());
    for ((text, read), extension) in files.into_iter().zip(["MTX", "tns"]) {
        let others = [text.to_uppercase(), text.replace("e+", "D+").replace("e-", "d-")];
        as_saved(text)
            .iter()
            .chain(&others)
            .for_each(|text| assert_same(read(text.as_bytes()), &expected));
        let path = folder.path().join("größe 表").with_extension(extension);
        std::fs::write(&path, text).unwrap();
        assert_same(io::load(path), &expected);
        let wide: Vec<_> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(read(&wide).unwrap_err().message().contains("UTF-16"));
        assert!(
            read(text.replace('\n', "\r").as_bytes())
                .unwrap_err()
                .message()
                .contains("carriage return")
        );
    }
}

#[test]
fn kernels_as_people_save_them() {
    let jit = redpoll::Jit::new().unwrap();
    for text in as_saved("// Größe\nfn größer(x) = x + 1.5E+02\nΔ[i] = größer(x[i])\ns += Δ[i]\n")
    {
        assert_same(jit.kernel(text).unwrap().eval(&[1.0, 2.0]), &tensor(&[303.0], &[]));
    }
}
