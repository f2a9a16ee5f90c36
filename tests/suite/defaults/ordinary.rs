//! Input that is long or a little odd, but ordinary.

use std::io::Write;

use redpoll::{Format, View, io};

use super::*;

#[test]
fn a_long_chain_of_else_if() {
    let arms = String::from_iter((0..300).map(|n| format!("if x[i] < {n} {{ {n} }} else ")));
    let x = vector(&[-1f32, 0.5, 130.5, 298.5, 400.0]);
    gives(&format!("y[i] = {arms} {{ x[i] }}"), &[&x], vector(&[0f32, 1.0, 131.0, 299.0, 400.0]));
    let counts = String::from_iter((0..130).map(|n| format!("if v < {n} {{ s += {n} }} else ")));
    gives(
        &format!("let mut s = 0; for v in x {{ {counts} if v > 300 {{ s += 1000 }} }}; s"),
        &[&x],
        scalar(1001i64),
    );
    // A test is not evaluated once an earlier one holds.
    let guarded = String::from_iter(
        (0..130).map(|n| format!("if len(x) <= {n} || x[{n}] > 500 {{ {n} }} else ")),
    );
    gives(&format!("{guarded} {{ -1 }}"), &[&x], scalar(5i64));
}

#[test]
fn a_polynomial_with_many_brackets() {
    let horner = format!("{}1{}", "1 + x * (".repeat(120), ")".repeat(120));
    gives(&horner, &[&scalar(0.5)], scalar(2.0));
}

#[test]
fn derivatives_in_many_scalars() {
    let jit = Jit::new().unwrap();
    let squares = |count: usize| {
        let names = Vec::from_iter((0..count).map(|n| format!("x{n}")));
        let terms =
            Vec::from_iter(names.iter().zip(1..).map(|(name, n)| format!("{n} * {name} * {name}")));
        (jit.kernel(terms.join(" + ")).unwrap(), names, vec![scalar(1.0); count])
    };
    let values = |kernel: redpoll::Kernel, inputs: &[Tensor]| {
        let mut outputs = vec![Tensor::default(); kernel.outputs().len()];
        kernel.run(inputs, &mut outputs[..]).unwrap();
        Vec::from_iter(outputs.iter().map(|output| output.to_vec::<f64>().unwrap()[0]))
    };
    let (kernel, names, ones) = squares(257);
    assert_eq!(
        values(kernel.grad(&names).unwrap(), &ones),
        Vec::from_iter((1..=257).map(|n| f64::from(2 * n)))
    );
    says(kernel.hessian(&names), "limit of 65536");
    let (kernel, names, ones) = squares(16);
    let diagonal = (0..256).map(|at| if at % 17 == 0 { f64::from(2 + at / 17 * 2) } else { 0.0 });
    assert_eq!(values(kernel.hessian(&names).unwrap(), &ones), Vec::from_iter(diagonal));
}

#[test]
fn compressed_files() {
    let folder = tempfile::tempdir().unwrap();
    let matrix = View::new(&[0.0, 2.5, 3.0, 0.0], &[2, 2]).unwrap();
    for name in ["a.mtx.gz", "a.tns.gz", "a.npy.GZ"] {
        let path = folder.path().join(name);
        io::save(&[(&path, matrix.clone())]).unwrap();
        assert_eq!(io::load(&path).unwrap().to_vec::<f64>().unwrap(), [0.0, 2.5, 3.0, 0.0]);
        let mut bytes = std::fs::read(&path).unwrap();
        says(io::read_mtx(&bytes[..], &Format::default()), "compressed by gzip");
        std::fs::write(&path, &bytes[..bytes.len() - 9]).unwrap();
        says(io::load(&path), "gzip");
        let checksum = bytes.len() - 6;
        bytes[checksum] ^= 1;
        std::fs::write(&path, &bytes).unwrap();
        says(io::load(&path), "gzip");
    }
    let load = |members: &[&[u8]]| {
        let (path, mut bytes) = (folder.path().join("b.tns.gz"), Vec::new());
        for member in members {
            flate2::write::GzEncoder::new(&mut bytes, flate2::Compression::fast())
                .write_all(member)
                .unwrap();
        }
        std::fs::write(&path, bytes).unwrap();
        io::load(path)
    };
    let long = vec![b'7'; 3 << 20];
    assert_eq!(load(&[b"1 5\n#", &long, b"\n2 6\n"]).unwrap().to_vec::<f64>().unwrap(), [5.0, 6.0]);
    says(load(&[b"1 5\n", &long]), "line 2: it is longer than the limit");
}

#[test]
fn values_that_the_banner_does_not_expect() {
    let read = |field: &str, value: &str| {
        let text =
            format!("%%MatrixMarket matrix coordinate {field} general\n1 1 1\n1 1 {value}\n");
        io::read_mtx(text.as_bytes(), &Format::dense())
    };
    for (written, value) in [
        ("1.0", 1i64),
        ("-20.", -20),
        ("1e3", 1000),
        ("100", 100),
        ("9007199254740993.00", (1 << 53) + 1),
    ] {
        assert_same(&read("integer", written).unwrap(), &tensor(&[value], &[1, 1]), written);
    }
    for written in ["1.5", "1e30", "9.007199254740993e15"] {
        says(read("integer", written), "is not a valid i64");
    }
    assert_same(&read("pattern", "3.5").unwrap(), &tensor(&[1.0], &[1, 1]), "a pattern");
}

#[cfg(feature = "faer")]
#[test]
fn a_slice_of_a_faer_matrix() {
    use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
    let pattern = SymbolicSparseColMatRef::new_checked(2, 2, &[1u32, 2, 3], None, &[0, 1, 0, 1]);
    let view = View::try_from(SparseColMatRef::new(pattern, &[9.0, 1.0, 2.0, 9.0])).unwrap();
    assert_eq!(
        view.to_format(&Format::dense()).unwrap().to_vec::<f64>().unwrap(),
        [0.0, 2.0, 1.0, 0.0]
    );
}
