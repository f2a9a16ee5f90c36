//! The cache on disk: what is loaded does what was compiled, and nothing else is loaded.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;
use redpoll::array::Array;
use redpoll::trace::Val;
use redpoll::{
    Backend, Batch, DType, ErrorKind, Format, Function, Jit, Options, Property, Settings, Tensor,
};

use crate::programs::generator;
use crate::support::{Match, Suite, seeds, small, tensor};

fn start(folder: &Path) -> Jit {
    Jit::new_with(&Settings::new().disk_cache(folder)).unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Runs `work` from an empty folder and again from what that left, and returns the one result.
#[track_caller]
fn restarted<T: PartialEq + Debug>(work: impl Fn(&Jit) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let [(first, cold), (second, warm)] = [(); 2].map(|()| {
        let jit = start(folder.path());
        (work(&jit), jit.cache_stats())
    });
    assert!(cold.compiles > 0 && cold.stores == cold.compiles, "{cold:?}");
    assert_eq!((warm.compiles, warm.loads), (0, cold.compiles));
    assert_eq!(first, second);
    first
}

#[test]
fn generated_programs_and_tasks_load() {
    for seed in seeds(6) {
        let mut rng = Rng::with_seed(seed);
        let inputs =
            [(DType::I64, &[][..]), (DType::F64, &[5]), (DType::I32, &[5]), (DType::F64, &[5, 5])];
        let mut inputs = inputs.map(|(dtype, shape)| small(&mut rng, dtype, shape));
        let names = |options: Options| options.inputs(["k", "x", "p", "A"]);
        restarted(|jit| {
            let kernel =
                jit.kernel_with(generator::task(seed, false), &names(Options::new())).unwrap();
            format!("{:?}", Vec::from_iter(kernel.task::<Vec<Tensor>>(&inputs[..]).unwrap()))
        });
        inputs[3] = inputs[3].to_format(&Format::csr()).unwrap();
        restarted(|jit| {
            let suite = Suite::with(jit, &generator::program(seed), Match::Equal, names);
            suite.run(&inputs.each_ref()).map(drop).unwrap()
        });
    }
}

#[test]
fn every_kind_of_kernel_loads() {
    let a = tensor(&[4.0, 0.0, 1.0, 3.0], &[2, 2]).to_format(&Format::csr()).unwrap();
    let values = restarted(|jit| {
        let options = Options::new().format("C", "hash,run-length".parse().unwrap());
        let traced = Function::trace(|x: Val<f64>| x * x).unwrap();
        let x = Array::from(vec![1.0, 2.0]);
        let results = [
            jit.kernel_with("C[i,j] += A[i,k] * A[j,k]", &options).unwrap().eval(&a),
            jit.kernel("s += A[i,j] * A[i,j]").unwrap().grad(["A"]).unwrap().eval(&a),
            jit.kernel("fn f(n) = if n < 2 { n } else { f(n - 1) + f(n - 2) }; f(n) as f64")
                .unwrap()
                .eval(10),
            jit.kernel("x % 4.0 + atan(0 * x) + floor(sin(x * 1e20) * 0)").unwrap().eval(7.0),
            jit.kernel(&traced).unwrap().eval(3.0),
            jit.kernel_with("f(x) + 1", &Options::new().inputs(["f", "x"]))
                .unwrap()
                .eval((&traced, 4.0)),
            jit.freeze(&(&x * &x).sum(..).grad(&x)),
        ];
        let mut values: Vec<_> =
            results.into_iter().flat_map(|own| own.unwrap().to_vec::<f64>().unwrap()).collect();
        values.push(jit.formula::<f64, f64>("x / 2").unwrap().call(1.0).unwrap());
        values
    });
    assert_eq!(
        values,
        [16.0, 4.0, 4.0, 10.0, 8.0, 0.0, 2.0, 6.0, 55.0, 3.0, 9.0, 17.0, 2.0, 4.0, 0.5]
    );
}

#[test]
fn loaded_code_gives_the_same_errors() {
    let messages = restarted(|jit| {
        jit.define("fn ratio(a, b) = a / b").unwrap();
        let traced = Function::trace(|n: Val<i64>| 1 / n).unwrap();
        let mut task = jit.kernel("let n: i64 = yield 1; n").unwrap().task::<i64>(()).unwrap();
        task.resume().unwrap();
        [
            jit.kernel("y[i] = x[p[i]]").unwrap().eval((&[1.0], &[3])).unwrap_err(),
            jit.kernel("1 + ratio(1, n)").unwrap().eval(0).unwrap_err(),
            jit.kernel(&traced).unwrap().eval(0i64).unwrap_err(),
            task.resume().unwrap_err(),
        ]
        .map(|error| error.to_string())
    });
    for (message, place) in messages.iter().zip(["x[p[i]]", "a / b", "disk.rs:", "yield 1"]) {
        assert!(message.contains(place), "{message}");
    }
}

/// The gradient of a text at 3 after some changes, and whether it was compiled.
fn slope(folder: &Path, changes: Batch, text: &str, options: Options) -> (f64, bool) {
    let (jit, mut slope) = (start(folder), 0.0);
    jit.apply(changes).unwrap();
    jit.kernel_with(text, &options).unwrap().grad(["x"]).unwrap().run(3.0, &mut slope).unwrap();
    (slope, jit.cache_stats().compiles > 0)
}

#[test]
fn the_content_of_every_definition_counts() {
    let folder = tempfile::tempdir().unwrap();
    let outer = || Batch::new().define("fn f(x) = g(x) * x");
    let base = || outer().define("fn g(x) = 2 * x");
    let cases = [
        (base(), 12.0, true),
        (base().define("fn unused(x) = x"), 12.0, false),
        (
            Batch::new()
                .define("fn g(x) = x")
                .redefine("fn g(x) = 2 * x")
                .define("fn f(x) = g(x) * x"),
            12.0,
            false,
        ),
        (outer().define("fn g(x) = 3 * x"), 18.0, true),
        (base(), 12.0, true),
        (base().define("fn g(x: f64) = 5 * x"), 30.0, true),
        (base().define("derivative g(x) -> y = 0.0"), 6.0, true),
        (base().define("derivative g(x) -> y = 1.0"), 9.0, true),
        (base().define("derivative g(x) -> y = 1.0"), 9.0, false),
        (outer().define("fn g(x) = -x"), -6.0, true),
        (outer().define("fn g(x) = -x").declare("g", [Property::Involution]), -6.0, true),
    ];
    for (number, (changes, expected, compiles)) in cases.into_iter().enumerate() {
        assert_eq!(
            slope(folder.path(), changes, "f(x)", Options::new()),
            (expected, compiles),
            "case {number}"
        );
    }
    for options in [Options::new().strict(true), Options::new().backend(Backend::Baseline)] {
        assert_eq!(slope(folder.path(), base(), "f(x)", options), (12.0, true));
    }
}

#[test]
fn loaded_code_goes_stale_as_compiled_code_does() {
    let seen = restarted(|jit| {
        jit.define("fn rate(x) = 2 * x").unwrap();
        let before = jit.formula::<f64, f64>("rate(x)").unwrap().call(1.0).unwrap();
        jit.redefine("fn rate(x) = 3 * x").unwrap();
        (before, jit.refresh().stale.len())
    });
    assert_eq!(seen, (2.0, 1));
}

#[test]
fn a_closure_is_stored_only_under_a_version() {
    let folder = tempfile::tempdir().unwrap();
    let run = |factor: f64, is_staged: bool, version: Option<&str>| {
        let (jit, batch) = (start(folder.path()), Batch::new());
        let batch = match is_staged {
            true => {
                batch.define_staged("f", move |_| Function::parse(&format!("|x| {factor} * x")))
            }
            false => batch.define_fn("f", move |x: f64| factor * x),
        };
        jit.apply(version.into_iter().fold(batch, |batch, version| batch.version("f", version)))
            .unwrap();
        let (value, stats) =
            (jit.formula::<f64, f64>("f(x)").unwrap().call(1.0).unwrap(), jit.cache_stats());
        (value, stats.loads, stats.stores)
    };
    for is_staged in [false, true] {
        assert_eq!(run(2.0, is_staged, None), (2.0, 0, 0));
        assert_eq!(run(3.0, is_staged, Some("one")), (3.0, 0, 1));
        assert_eq!(run(3.0, is_staged, Some("one")), (3.0, 1, 0));
        assert_eq!(run(4.0, is_staged, None), (4.0, 0, 0));
        assert_eq!(run(5.0, is_staged, Some("two")), (5.0, 0, 1));
    }
    let jit = start(folder.path());
    jit.define_fn("f", |x: f64| x).unwrap();
    assert_eq!(
        jit.apply(Batch::new().version("f", "one")).unwrap_err().kind(),
        ErrorKind::Definition
    );
    jit.apply(Batch::new().define_fn("f", |x: i32| x).version("f", "one")).unwrap();
    assert_eq!(jit.formula::<f64, f64>("f(x)").unwrap().call(1.0).unwrap(), 1.0);
    assert_eq!((jit.cache_stats().loads, jit.cache_stats().stores), (0, 0));
}

#[test]
fn a_damaged_or_misplaced_file_is_compiled_again() {
    let folder = tempfile::tempdir().unwrap();
    let run = |text: &str| {
        let jit = start(folder.path());
        (jit.formula::<f64, f64>(text).unwrap().call(1.0).unwrap(), jit.cache_stats().compiles)
    };
    run("x + 2");
    let path = files(folder.path()).remove(0);
    let (whole, mut rng) = (fs::read(&path).unwrap(), Rng::with_seed(1));
    run("x + 3");
    let other = files(folder.path()).into_iter().find(|own| *own != path).unwrap();
    let mut damaged = vec![fs::read(other).unwrap(), Vec::new(), [&whole[..], &[0]].concat()];
    for _ in 0..30 {
        let (mut flipped, at) = (whole.clone(), rng.usize(..whole.len()));
        flipped[at] ^= 1 << rng.u8(..8);
        damaged.extend([flipped, whole[..at].to_vec()]);
    }
    for bytes in damaged {
        fs::write(&path, bytes).unwrap();
        assert_eq!([run("x + 2"), run("x + 2")], [(3.0, 1), (3.0, 0)]);
    }
}

#[test]
fn a_folder_that_fails_costs_only_compiles() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("a/b");
    let jit = start(&folder);
    fs::remove_dir(&folder).unwrap();
    fs::write(&folder, "").unwrap();
    assert_eq!(jit.formula::<f64, f64>("x + 1").unwrap().call(1.0).unwrap(), 2.0);
    assert_eq!(jit.cache_stats().stores, 0);
    let error = Jit::new_with(&Settings::new().disk_cache(&folder)).unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.message().contains("a/b"), "{error}");
}

/// It starts itself again as each of the processes.
#[test]
fn processes_share_a_folder_and_see_their_own_operators() {
    if let (Some(folder), Ok(factor)) =
        (std::env::var_os("REDPOLL_FOLDER"), std::env::var("REDPOLL_FACTOR"))
    {
        let jit = start(folder.as_ref());
        jit.define(&format!("fn rate(x) = {factor} * x")).unwrap();
        let value =
            |n| jit.formula::<f64, f64>(format!("rate(x) + {n}")).unwrap().call(1.0).unwrap();
        return println!(
            "sum {} compiles {};",
            (0..40).map(value).sum::<f64>(),
            jit.cache_stats().compiles
        );
    }
    let folder = tempfile::tempdir().unwrap();
    let process = |factor: u32, compiles: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["processes_share_a_folder", "--nocapture"]);
        command.env("REDPOLL_FOLDER", folder.path()).env("REDPOLL_FACTOR", factor.to_string());
        let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(text.contains(&format!("sum {} compiles {compiles}", 780 + 40 * factor)), "{text}");
    };
    process(2, "40;");
    process(2, "0;");
    process(3, "40;");
    std::thread::scope(|scope| {
        [4, 5, 4, 5]
            .map(|factor| scope.spawn(move || process(factor, "")))
            .map(|own| own.join().unwrap())
    });
    assert_eq!(files(folder.path()).len(), 40);
}

#[test]
fn the_folder_keeps_to_its_budget_and_spares_what_is_used() {
    let folder = tempfile::tempdir().unwrap();
    let foreign = folder.path().join("mine.code");
    fs::write(&foreign, [0; 100_000]).unwrap();
    let settings = Settings::new().disk_cache(folder.path()).disk_budget(16 << 12);
    for n in 0..60 {
        // The clock of a file system may be too coarse to order the files.
        for path in files(folder.path()) {
            let file = fs::File::options().write(true).open(path).unwrap();
            file.set_modified(
                file.metadata().unwrap().modified().unwrap() - std::time::Duration::from_secs(9),
            )
            .unwrap();
        }
        let jit = Jit::new_with(&settings).unwrap();
        for text in ["-x".into(), format!("x + {n}")] {
            jit.formula::<f64, f64>(text).unwrap();
        }
        assert_eq!(jit.cache_stats().loads, u64::from(n > 0));
        assert!(((n + 3).min(15)..=17).contains(&files(folder.path()).len()));
    }
    assert!(foreign.exists());
}
