//! Building, borrowing, validating and converting, against arrays worked out by hand.

use std::collections::BTreeMap;

use fastrand::Rng;
use redpoll::{DType, ErrorKind, Format, IndexWidth, Indices, Jit, Options, Tensor, View, io};

use super::*;

fn arrays(tensor: &Tensor) -> Vec<Vec<usize>> {
    tensor.view().indices().iter().map(|array| array.iter().collect()).collect()
}

#[test]
fn each_level_has_the_arrays_that_the_manual_gives() {
    let dense = tensor(&[0, 7, 7, 0, 8, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0], &[3, 5]);
    type Case<'a> = (&'a str, &'a [&'a [usize]], &'a [i32]);
    let cases: [Case<'_>; 10] = [
        ("csr", &[&[0, 3, 3, 4], &[1, 2, 4, 0]], &[7, 7, 8, 9]),
        ("csc", &[&[0, 1, 2, 3, 3, 4], &[2, 0, 0, 0]], &[9, 7, 7, 8]),
        ("dcsr", &[&[0, 2], &[0, 2], &[0, 3, 4], &[1, 2, 4, 0]], &[7, 7, 8, 9]),
        ("coo", &[&[0, 0, 0, 2], &[1, 2, 4, 0]], &[7, 7, 8, 9]),
        ("dense,coordinate", &[&[0, 3, 3, 4], &[1, 2, 4, 0]], &[7, 7, 8, 9]),
        ("compressed,dense", &[&[0, 2], &[0, 2]], &[0, 7, 7, 0, 8, 9, 0, 0, 0, 0]),
        ("dense,bitmap", &[&[0b10110, 0, 1]], &[0, 7, 7, 0, 8, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0]),
        ("dense,run-length", &[&[0, 2, 2, 3], &[1, 4, 0], &[3, 5, 1]], &[7, 8, 9]),
        ("dense,banded", &[&[0, 4, 4, 5], &[1, 0, 0]], &[7, 7, 0, 8, 9]),
        ("dense,blocked3", &[&[0, 2, 2, 3], &[0, 1, 0]], &[0, 7, 7, 0, 8, 0, 9, 0, 0]),
    ];
    for (text, expected, values) in cases {
        let built = dense.to_format(&format(text)).unwrap();
        assert_eq!(built.view().format(), format(text));
        assert_eq!(arrays(&built), expected, "{text}");
        assert_eq!(built.view().data::<i32>().unwrap(), values, "{text}");
        let borrowed = View::sparse(
            &[3, 5],
            &format(text),
            expected.iter().map(|&array| array.into()),
            values,
        )
        .unwrap();
        assert_eq!(borrowed.to_vec::<i32>().unwrap(), dense.to_vec::<i32>().unwrap(), "{text}");
        assert_eq!(borrowed.data::<i32>().unwrap().as_ptr(), values.as_ptr());
        assert_eq!(
            borrowed.indices()[0].as_slice::<usize>().unwrap().as_ptr(),
            expected[0].as_ptr()
        );
    }
    // Equal rows are one run too.
    let block = tensor(&[5; 12], &[4, 3]).to_format(&format("run-length,run-length")).unwrap();
    assert_eq!(block.view().data::<i32>().unwrap(), [5]);
}

#[test]
fn any_entries_survive_any_two_formats() {
    for seed in seeds(3000) {
        let mut rng = Rng::with_seed(seed);
        let shape: Vec<_> =
            (0..rng.usize(1..=4)).map(|_| *rng.choice(&[0, 1, 2, 3, 3, 4, 5]).unwrap()).collect();
        let shape = if rng.u8(..8) == 0 { vec![3, 130] } else { shape };
        let (all, mut model) = (coordinates(&shape), BTreeMap::new());
        let given: Vec<_> = (0..rng.usize(..=all.len()))
            .map(|_| (rng.choice(&all).unwrap(), rng.i64(0..3)))
            .collect();
        given.iter().for_each(|&(at, value)| *model.entry(at).or_insert(0) += value);
        let fill = rng.i64(0..2);
        let expected: Vec<_> =
            all.iter().map(|at| model.get(at).copied().unwrap_or(fill)).collect();
        let first =
            Tensor::from_entries(&shape, &any_format(&mut rng, shape.len()).fill(fill), given)
                .unwrap();
        let other = any_format(&mut rng, shape.len());
        let second = first.to_format(&if rng.bool() { other.fill(2) } else { other }).unwrap();
        for view in [first.view(), second.view()] {
            let context = || format!("seed {seed}: {}", view.format());
            assert_valid(&view, &context);
            assert_eq!(view.to_vec::<i64>().unwrap(), expected, "{}", context());
            assert!(
                all.iter()
                    .map(|at| view.get(at).unwrap())
                    .eq(expected.iter().map(|&value| value.into())),
                "{}",
                context()
            );
        }
    }
}

#[test]
fn duplicates_combine_in_the_order_given() {
    let given = [([1], 1), ([0], 5), ([1], 2), ([1], 3)];
    let digits = Tensor::from_entries_with(&[2], &Format::coo(), given, |a, b| 10 * a + b).unwrap();
    assert_eq!(digits.to_vec::<i32>().unwrap(), [5, 123]);
}

#[test]
fn formats_print_as_they_parse() {
    for text in ["dense", "csr,pattern", "csc,u64,fill=inf", "coo", "1:hash,0:blocked8", "fill=-1"]
    {
        assert_eq!(format(text).to_string(), text);
    }
}

#[test]
fn bad_arrays_are_named_with_their_position() {
    let view = |shape: &[usize], text: &str, arrays: &[&[i64]], len: usize| {
        View::sparse(
            shape,
            &format(text),
            arrays.iter().map(|&array| array.into()),
            &vec![1.0; len],
        )
        .map(drop)
    };
    let far = listed([1, 1 << 33], "csr", &[([0, 1], 1.0), ([0, 1 << 32], 2.0)]);
    let narrow = Options::new().format("B", Format::csr().index_width(IndexWidth::Bits32));
    let (jit, infinite) = (Jit::new().unwrap(), listed([2, 2], "csr,fill=inf", &[]));
    let results = [
        view(&[2, 2], "coo", &[&[1, 0], &[0, 0]], 2),
        view(&[2, 2], "coo", &[&[0, 0], &[1, 1]], 2),
        view(&[2, 2], "coo", &[&[0, 1], &[0, 2]], 2),
        view(&[2, 2], "coo", &[&[0, 1], &[0]], 2),
        view(&[2, 2], "dcsr", &[&[0, 1], &[0]], 1),
        view(&[9], "run-length", &[&[0, 2], &[1, 4], &[5, 6]], 2),
        view(&[9], "run-length", &[&[0, 1], &[3], &[3]], 1),
        view(&[4], "banded", &[&[0, 3], &[2]], 3),
        view(&[4], "blocked2", &[&[0, 1], &[2]], 2),
        view(&[4], "bitmap", &[&[16]], 4),
        view(&[4], "hash", &[&[0, 1], &[2], &[0, 0]], 1),
        view(&[4], "hash", &[&[0, 1], &[2], &[1, 1]], 1),
        view(&[4], "hash", &[&[0, 1], &[2], &[0, 2]], 1),
        view(&[4], "csr", &[], 0),
        view(&[4], "banded,pattern", &[], 0),
        view(&[4], "blocked0", &[], 0),
        view(&[2, 2], "0:dense,0:hash", &[], 0),
        View::sparse(&[4], &format("bitmap"), [Indices::from(&[1u32])], &[0; 4]).map(drop),
        "dense,sparse".parse::<Format>().map(drop),
        Tensor::from_entries(&[2, 2], &Format::csr(), [([0, 0], 1), ([0, 2], 1)]).map(drop),
        Tensor::zeros(DType::U8, &[1]).unwrap().to_format(&Format::coo().fill(0.5)).map(drop),
        far.to_format(&Format::csr().pattern()).map(drop),
        jit.kernel_with("B[i,j] = 2 * A[i,j]", &narrow).unwrap().eval(&far).map(drop),
        jit.kernel_with("B[i] = A[i]", &narrow).unwrap().eval(&[1.0]).map(drop),
        jit.kernel_with("C[i] = A[i]", &narrow).map(drop),
        io::write_mtx(Vec::new(), &infinite.view()),
        io::write_tns(Vec::new(), &infinite.view()),
    ];
    insta::assert_snapshot!(
        results.map(|result| format!("{:?}", result.unwrap_err())).join("\n\n")
    );
}

#[test]
fn a_damaged_array_is_refused_or_harmless() {
    let sum = Jit::new().unwrap().kernel("s += A[i,j] * A[j,i]").unwrap();
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for level in LEVELS.iter().flat_map(|&outer| LEVELS.map(|inner| [outer, inner])).skip(1) {
        let format = Format::levels(level);
        let good = scattered(&mut rng, DType::F64, &[5, 5], &format, &[1.0, 2.0]);
        for _ in 0..60 {
            let mut damaged: Vec<Vec<i64>> = arrays(&good)
                .iter()
                .map(|array| array.iter().map(|&at| at as i64).collect())
                .collect();
            let which = rng.usize(..damaged.len());
            match rng.usize(..=damaged[which].len()) {
                at if at == damaged[which].len() => damaged[which].push(1),
                at => {
                    damaged[which][at] =
                        *rng.choice(&[-1, 0, 1, 2, 3, 4, 5, 6, i64::MAX, i64::MIN]).unwrap()
                }
            }
            match View::sparse(
                &[5, 5],
                &format,
                damaged.iter().map(Indices::from),
                good.view().data::<f64>().unwrap(),
            ) {
                Ok(view) => {
                    let dense = view.to_format(&Format::dense()).unwrap();
                    assert_eq!(
                        entries(&sum.eval(&view).unwrap()),
                        entries(&sum.eval(&dense).unwrap())
                    );
                    accepted += 1;
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Malformed),
            }
        }
    }
    assert!((300..2400).contains(&accepted), "{accepted}");
}

#[test]
fn tns_files_keep_their_shape_and_count_from_either_base() {
    let read = |text: &str| io::read_tns(text.as_bytes(), &Format::default());
    let from_one = read("\u{feff}# a comment\r\n2\t1 3 1.5D0\r\n\r\n 1 1 1 2\r\n2 1 3 1").unwrap();
    assert_eq!(from_one.view().format(), Format::csf());
    assert_eq!(entries(&from_one), [(vec![0, 0, 0], 2.0), (vec![1, 0, 2], 2.5)]);
    assert_eq!(entries(&read("1 0 2 2.5\n0 0 0 2").unwrap()), entries(&from_one));

    let (loose, mut file) = (listed([4, 3], "csc", &[([1, 2], -0.1)]), Vec::new());
    io::write_tns(&mut file, &loose.view()).unwrap();
    assert_eq!(std::str::from_utf8(&file).unwrap(), "2 3 -0.1\n4 3 0\n");
    for (text, cause) in [
        ("", "no entries"),
        ("1 1 1\n1 1", "line 2: expected"),
        ("1 -1 1", "`-1`"),
        ("1 x", "`x`"),
        ("7", "coordinates and a value"),
    ] {
        assert!(read(text).unwrap_err().message().contains(cause), "{text}");
    }
}

#[cfg(feature = "sprs")]
#[test]
fn sprs_matrices_are_borrowed() {
    let rows = sprs::CsMat::new((3, 3), vec![0, 1, 2, 3], vec![2, 0, 1], vec![1.0, 2.0, 3.0]);
    let view = View::try_from(rows.view()).unwrap();
    assert_eq!(view.data::<f64>().unwrap().as_ptr(), rows.data().as_ptr());
    let dense = |matrix| View::try_from(matrix).unwrap().to_vec::<f64>().unwrap();
    assert_eq!(dense(rows.transpose_view()), [0.0, 2.0, 0.0, 0.0, 0.0, 3.0, 1.0, 0.0, 0.0]);
    assert_eq!(dense(rows.slice_outer(1..3)), [2.0, 0.0, 0.0, 0.0, 3.0, 0.0]);
}

#[cfg(feature = "faer")]
#[test]
fn faer_matrices_are_borrowed() {
    use faer::sparse::{SparseColMat, Triplet};
    let triplets = [Triplet::new(0u32, 2, 1.0), Triplet::new(1, 0, 2.0)];
    let columns = SparseColMat::try_new_from_triplets(2, 3, &triplets).unwrap();
    let view = View::try_from(columns.as_ref()).unwrap();
    assert_eq!(view.data::<f64>().unwrap().as_ptr(), columns.val().as_ptr());
    assert_eq!(view.to_vec::<f64>().unwrap(), [0.0, 0.0, 1.0, 2.0, 0.0, 0.0]);
    let rows = View::try_from(columns.as_ref().transpose()).unwrap();
    assert_eq!(rows.to_vec::<f64>().unwrap(), [0.0, 2.0, 0.0, 0.0, 1.0, 0.0]);
}
