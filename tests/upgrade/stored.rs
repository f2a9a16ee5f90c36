//! What the crate `released` has stored opens in this one.

use redpoll::{Format, Jit, Settings, Tensor, io};

#[test]
fn files_load_whole() {
    let folder = tempfile::tempdir().unwrap();
    macro_rules! check {
        ($($values:expr),*) => {$(
            let old = released::Tensor::new($values.to_vec(), &[2, 3]).unwrap();
            let sparse = old.to_format(&released::Format::csr()).unwrap();
            let files = [("a.npy", &old), ("b.mtx", &sparse), ("c.tns", &sparse)];
            let files = files.map(|(name, tensor)| (folder.path().join(name), tensor.view()));
            released::io::save(&files).unwrap();
            assert!(io::load(&files[0].0).unwrap() == Tensor::new($values.to_vec(), &[2, 3]).unwrap());
            for (path, _) in &files[1..] {
                let new = io::load_as(path, &Format::dense()).unwrap();
                let old = released::io::load_as(path, &released::Format::dense()).unwrap();
                assert_eq!((new.shape(), new.dtype().to_string()), (old.shape(), old.dtype().to_string()));
                assert_eq!(new.to_vec::<f64>().ok(), old.to_vec::<f64>().ok(), "{path:?}");
                assert_eq!(new.to_vec::<i64>().ok(), old.to_vec::<i64>().ok(), "{path:?}");
                assert_eq!(new.to_string(), old.to_string(), "{path:?}");
            }
        )*};
    }
    check!(
        [0.1, 0.0, -1e300, f64::MIN_POSITIVE, 0.0, 7.0],
        [0.1f32, 0.0, -1e30, 2.5, 0.0, 7.0],
        [i64::MIN, 0, 3, i64::MAX, 0, 7],
        [i32::MIN, 0, 3, i32::MAX, 0, 7],
        [1u64 << 60, 0, 3, 4, 0, 7],
        [u32::MAX, 0, 3, 4, 0, 7],
        [u8::MAX, 0, 3, 4, 0, 7],
        [true, false, true, true, false, true]
    );
}

#[test]
fn a_cache_folder_is_compiled_afresh_and_still_serves_its_release() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("code");
    macro_rules! loads {
        ($jit:expr) => {{
            let jit = $jit.unwrap();
            let sum = jit.kernel("s += x[i] * x[i]").unwrap().eval(&[1.0, 2.0]).unwrap();
            assert_eq!(sum.to_vec::<f64>().unwrap(), [5.0]);
            jit.cache_stats().loads
        }};
    }
    let old = || loads!(released::Jit::new_with(&released::Settings::new().disk_cache(&path)));
    let new = || loads!(Jit::new_with(&Settings::new().disk_cache(&path)));
    assert_eq!([old(), new(), old(), new()], [0, 0, 1, 1]);
}
