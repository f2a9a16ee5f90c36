//! The workloads, from single kernels to whole programs: Redpoll against its Rust peers. Every result is checked before it is timed.
//!
//! It runs under criterion, or for `benches/scoreboard/run.py`, which adds the Python peers.
//!
//! | variable | meaning |
//! |---|---|
//! | `REDPOLL_DATA` | The folder of the public matrices and tensors. Without it, only generated ones are used. |
//! | `REDPOLL_DEVICE` | A device, as `run --device` takes it. The rows then run there. |
//! | `REDPOLL_ROWS` | Patterns such as `spmv,add`. A row runs if its name holds one or its group's title starts with one, and none that starts with `-`. |
//! | `REDPOLL_SCALE` | How many times its usual size each row has. |
//! | `REDPOLL_SERVE` | The folder through which the scoreboard gets each row's arrays. |

mod contest;
mod data;
mod device;
mod machine;
mod peers;
mod programs;
mod rows;
mod serve;
mod source;

use std::time::Duration;

use contest::{Contest, Series};
use criterion::{Criterion, SamplingMode};

fn in_criterion(c: &mut Criterion, contest: &mut Contest<'_>) {
    let mut group = c.benchmark_group(&contest.name);
    group.sampling_mode(SamplingMode::Flat);
    for (at, name) in contest.contenders().into_iter().enumerate() {
        group.bench_function(name, |b| b.iter_custom(|count| contest.time(at, count)));
    }
    group.bench_function("compile", |b| {
        b.iter_custom(|count| (0..count).map(|_| contest.compile_time()).sum())
    });
}

fn main() {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && !cfg!(target_feature = "avx2") {
        eprintln!("warning: the peers are handicapped; set RUSTFLAGS='-C target-cpu=native'");
    }
    rayon::ThreadPoolBuilder::new().num_threads(2).use_current_thread().build_global().unwrap();
    if let Some(folder) = std::env::var_os("REDPOLL_SERVE") {
        serve::greet();
        return rows::all(&mut Series::new(&mut |contest| serve::serve(folder.as_ref(), contest)));
    }
    let mut c = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_secs(1))
        .nresamples(1001)
        .configure_from_args();
    rows::all(&mut Series::new(&mut |contest| in_criterion(&mut c, contest)));
    c.final_summary();
}
