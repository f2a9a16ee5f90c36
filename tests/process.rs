//! Redpoll as a guest in a process whose threads, stacks and modes are not what it would choose.
//!
//! Each test runs in a process of its own. None is timed: one that would hang is killed after minutes.
#![cfg(target_os = "linux")]

use std::cell::RefCell;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use redpoll::array::Array;
use redpoll::{Batch, Cancel, ErrorKind, Function, Jit, Kernel, Limits, Options, Settings, Tensor};

/// Runs the calling test again in a new process, where `body` runs.
fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    if std::env::var_os("REDPOLL_ALONE").is_some() {
        // SAFETY: it only sets a timer, whose signal ends the process.
        unsafe { libc::alarm(300) };
        return body();
    }
    let location = std::thread::current();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", location.name().unwrap(), "--test-threads=1", "--nocapture"]);
    command.env("REDPOLL_ALONE", "1").env("RAYON_NUM_THREADS", "3").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
}

const TERMS: i64 = 2_000_000;

/// A kernel with enough work to be shared out.
fn large() -> Kernel {
    Jit::new().unwrap().kernel("s += i % 2 for i in 0..n").unwrap()
}

fn check(large: &Kernel) {
    assert_eq!(large.eval(TERMS).unwrap().as_slice::<i64>().unwrap(), [TERMS / 2]);
}

fn soon() -> Limits {
    Limits::new().deadline(Instant::now() + Duration::from_millis(50))
}

#[test]
fn a_call_needs_no_helper() {
    alone(&[], || {
        let (kernel, (sender, receiver)) = (large(), mpsc::channel::<()>());
        let (all_blocked, receiver) = (Barrier::new(4), std::sync::Mutex::new(receiver));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                rayon::broadcast(|_| {
                    all_blocked.wait();
                    receiver.lock().unwrap().recv()
                })
            });
            all_blocked.wait();
            (0..20).for_each(|_| check(&kernel));
            let jit = Jit::new().unwrap();
            let sum = jit.kernel("s += x[i]").unwrap();
            let variants = [sum.variant(&[0f32], &mut 0f32), sum.variant(&[0.0], &mut 0.0)];
            jit.precompile(&variants.map(Result::unwrap), |_| {}).unwrap();
            drop(sender);
        });
    });
}

#[test]
fn a_call_runs_nobody_elses_job() {
    thread_local!(static CALLS: RefCell<usize> = const { RefCell::new(0) });
    alone(&[], || {
        let kernel = large();
        (0..300)
            .into_par_iter()
            .with_max_len(1)
            .for_each(|_| CALLS.with_borrow_mut(|_| check(&kernel)));
    });
}

#[test]
fn a_call_goes_on_alone_if_threads_cannot_start() {
    alone(&[("RUST_MIN_STACK", "1000000000000000")], || {
        assert!(std::thread::Builder::new().spawn(|| ()).is_err());
        check(&large());
    });
}

#[test]
fn calls_and_deadlines_work_after_a_fork() {
    alone(&[], || {
        let (kernel, runaway) =
            (large(), Jit::new().unwrap().kernel("while n != 1 { n /= 2 }").unwrap());
        let inherited = Limits::new().deadline(Instant::now() + Duration::from_secs(2));
        let _ = runaway.eval_within(&inherited, 1);
        check(&kernel);
        let times_out = |limits: &Limits| {
            runaway.eval_within(limits, 0).is_err_and(|error| error.kind() == ErrorKind::TimedOut)
        };
        // SAFETY: the child ends without returning to the harness.
        let status = unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::alarm(300);
                let works =
                    kernel.eval(TERMS).is_ok() && times_out(&soon()) && times_out(&inherited);
                libc::_exit(i32::from(!works));
            }
            libc::waitpid(child, &raw mut status, 0);
            status
        };
        assert_eq!(status, 0);
    });
}

#[test]
fn a_generator_may_need_the_pool_that_waits_for_it() {
    alone(&[], || {
        let (jit, kernel, (started, has_started)) = (Jit::new().unwrap(), large(), mpsc::channel());
        let generator = move |_: &mut redpoll::Case<'_>| {
            let _ = started.send(());
            std::thread::sleep(Duration::from_millis(100));
            check(&kernel);
            Function::parse(&format!("|x| x + {}", (0..100).into_par_iter().sum::<i32>()))
        };
        jit.apply(Batch::new().define_staged("f", generator)).unwrap();
        let staged = jit.kernel("f(x)").unwrap();
        let call = || assert_eq!(staged.eval(50).unwrap().as_slice::<i32>().unwrap(), [5000]);
        std::thread::scope(|scope| {
            scope.spawn(call);
            has_started.recv().unwrap();
            rayon::broadcast(|_| call());
        });
    });
}

#[test]
fn small_stacks_are_enough() {
    alone(&[], || {
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(2).stack_size(64 << 10).build().unwrap();
        pool.install(|| {
            let jit = Jit::new().unwrap();
            assert_eq!(jit.formula::<f64, f64>("x + 1").unwrap().call(1.0).unwrap(), 2.0);
            let nested = format!("{}x{}", "1 + 1 * -(".repeat(60), ")".repeat(60));
            jit.define(&format!("fn deep(x) = {nested}")).unwrap();
            let deep = Function::parse(&format!("|x| deep({nested})")).unwrap();
            assert_eq!(
                jit.kernel(&deep)
                    .unwrap()
                    .grad(["x"])
                    .unwrap()
                    .eval(1.0)
                    .unwrap()
                    .to_vec::<f64>()
                    .unwrap(),
                [1.0]
            );
            let eye = Array::<f64>::eye(300);
            let eye = jit.freeze(&eye.matmul(&eye)).unwrap();
            assert_eq!(
                jit.kernel("logdet(A)").unwrap().eval(&eye).unwrap().to_vec::<f64>().unwrap(),
                [0.0]
            );

            // All of these are live at once, so the frame is larger than the stack.
            let lets =
                String::from_iter((1..=3000).map(|n| format!("let v{n} = v{} + 1; ", n - 1)));
            let sum = Vec::from_iter((1..=3000).rev().map(|n| format!("v{n}"))).join(" + ");
            let wide = jit.kernel(format!("y[i] = {{ let v0 = x[i]; {lets} {sum} }}")).unwrap();
            assert_eq!(
                wide.eval(&vec![0.0; 5000]).unwrap().to_vec::<f64>().unwrap(),
                [4_501_500.0; 5000]
            );
        });
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_callers_floating_point_mode_changes_nothing() {
    fn swap_mode(new: u32) -> u32 {
        let mut old = 0u32;
        // SAFETY: the test does no arithmetic of its own while the mode is changed.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new)
        };
        old
    }
    alone(&[], || {
        let (tiny, standard) = (f32::from_bits(64), 0x1f80);
        let x = vec![tiny; 1 << 20];
        // Flush to zero, denormals as zero, and the three other ways to round.
        for mode in [0x8000, 0x40, 0x2000, 0x4000, 0x6000].map(|bits| standard | bits) {
            swap_mode(mode);
            let jit = Jit::new().unwrap();
            let halves = jit
                .kernel_with("y[i] = x[i] * 0.5 + c * 0.25", &Options::new().constant("c", tiny));
            let halves = halves.unwrap().eval(&x).unwrap();
            let mut third = jit.formula::<f64, f64>("x / 3").unwrap();
            let thirds = [third.call(1.0).unwrap(), third.call(5.0).unwrap()];
            let yielded =
                jit.kernel("yield x + x").unwrap().task::<f32>(tiny).unwrap().resume().unwrap();
            assert_eq!(swap_mode(standard) & !0x3f, mode);
            assert!(
                halves.as_slice::<f32>().unwrap().iter().all(|half| half.to_bits() == 48),
                "{mode:x}"
            );
            assert_eq!((thirds, yielded), ([1.0 / 3.0, 5.0 / 3.0], Some(tiny + tiny)), "{mode:x}");
        }
    });
}

#[test]
fn large_scratch_memory_is_given_back() {
    let resident_megabytes = || {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() / 256
    };
    alone(&[], || {
        let make =
            || Jit::new().unwrap().kernel("c[i] += 1.0 scan i for i in 0..n; c[n / 2]").unwrap();
        let kernel = make();
        kernel.eval(10).unwrap();
        let most = resident_megabytes() + 40;
        (0..2).for_each(|_| _ = kernel.eval(12_000_000).unwrap());
        while resident_megabytes() > most {
            std::thread::sleep(Duration::from_millis(50));
        }
        (0..2).for_each(|_| _ = kernel.eval(12_000_000).unwrap());
        drop(kernel);
        assert!(resident_megabytes() <= most);
    });
}

#[test]
fn a_token_stops_a_compile() {
    let (jit, token) = (Jit::new().unwrap(), Cancel::new());
    let limits = Limits::new().token(&token);
    let cancel = move |_: &mut redpoll::Case<'_>| {
        token.cancel();
        Function::parse("|x| x")
    };
    jit.apply(Batch::new().define_staged("cancel", cancel)).unwrap();
    let kernel = jit.kernel("cancel(x) + 1").unwrap();
    assert_eq!(kernel.eval_within(&limits, 1).unwrap_err().kind(), ErrorKind::Cancelled);
    let frozen = jit.freeze_within(&limits, &Array::<f64>::ones([3]), &Options::new());
    assert_eq!(frozen.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(jit.cache_stats().compiles, 0);
    assert_eq!(kernel.eval(1).unwrap().as_slice::<i32>().unwrap(), [2]);
    let small = Limits::new().memory(1000);
    let frozen = jit.freeze_within(&small, &Array::<f64>::ones([1000]), &Options::new());
    assert_eq!(frozen.unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn code_runs_only_from_files_that_others_cannot_write() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("code");
    let chmod = |path: &std::path::Path, mode| {
        std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap()
    };
    let loads = || {
        let jit = Jit::new_with(&Settings::new().disk_cache(&folder))?;
        jit.kernel("x + 1")?.run(1, &mut Tensor::default())?;
        Ok::<_, redpoll::Error>(jit.cache_stats().loads)
    };
    assert_eq!([loads().unwrap(), loads().unwrap()], [0, 1]);
    std::fs::read_dir(&folder).unwrap().for_each(|file| chmod(&file.unwrap().path(), 0o666));
    assert_eq!([loads().unwrap(), loads().unwrap()], [0, 1]);
    for mode in [0o770, 0o1777] {
        chmod(&folder, mode);
        assert!(loads().unwrap_err().message().ends_with("other users can write to it"));
    }
    chmod(&folder, 0o755);
    // Only root can give a folder away, and for anyone else `/` is another's.
    let foreign = std::os::unix::fs::chown(&folder, Some(1), None).map_or("/".into(), |()| folder);
    let error = Jit::new_with(&Settings::new().disk_cache(foreign)).unwrap_err();
    assert!(error.message().ends_with("another user owns it"));
}

#[test]
fn a_profiler_sees_the_kernels_name() {
    // `perf record` sets this.
    alone(&[("PERF_BUILDID_DIR", "/nonexistent")], || {
        Jit::new().unwrap().kernel("y = x\ny + 1").unwrap().eval(1).unwrap();
        let path = format!("/tmp/perf-{}.map", std::process::id());
        let map = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        assert!(
            map.lines().all(|line| line.ends_with(" redpoll: y = x y + 1")) && !map.is_empty(),
            "{map}"
        );
    });
}
