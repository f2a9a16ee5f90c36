//! Times contenders when the scoreboard asks, so that they take turns with its own.
//!
//! Each row is announced by a line of JSON. A request is a line with a contender's number and the seconds to
//! spend, and its answer is the best time of a call in nanoseconds. An empty line ends the row.

use std::path::Path;
use std::time::{Duration, Instant};

use redpoll::{Device, Input, View, io};

use crate::contest::Contest;
use crate::device::{self, Queued, Resident};
use crate::machine;
use crate::source::Source;

/// Calls are timed in batches that take at least this long.
const BATCH: Duration = Duration::from_micros(200);

/// On a device they take longer, beside which the wait at their end counts little.
const DEVICE_BATCH: Duration = Duration::from_millis(10);

/// The bytes that a plain copy on a device reads and writes in a second.
fn copy_bandwidth(device: Device) -> f64 {
    let large = vec![1f32; 1 << 26];
    let mut copy =
        Resident::new(device, &Source::Text("y[i] = x[i]".into(), Box::default()), &[&large]);
    let time = |_| {
        let start = Instant::now();
        copy.run(8);
        start.elapsed() / 8
    };
    2.0 * size_of_val(&large[..]) as f64 / (0..4).map(time).min().unwrap().as_secs_f64()
}

pub fn greet() {
    if let Some(device) = device::chosen() {
        return println!(
            r#"{{"device": {:?}, "bandwidth": {}}}"#,
            device.to_string(),
            copy_bandwidth(device)
        );
    }
    let ([one, two], bandwidth) = ([1, 2].map(machine::flops), machine::bandwidth());
    println!(r#"{{"flops": {one}, "flops_of_two": {two}, "bandwidth": {bandwidth}}}"#);
}

/// Writes a tensor's arrays, and describes it in JSON.
fn export(folder: &Path, name: &str, view: &View<'_>) -> String {
    let save = |part: &str, view: View<'_>| {
        io::save(&[(folder.join(format!("{name}.{part}.npy")), view)]).unwrap()
    };
    for (at, indices) in view.indices().iter().enumerate() {
        let indices = indices.as_slice::<u32>().unwrap();
        save(&at.to_string(), View::new(indices, &[indices.len()]).unwrap());
    }
    match (view.data::<f64>(), view.data::<f32>()) {
        (Ok(data), _) if view.is_sparse() => {
            save("values", View::new(data, &[data.len()]).unwrap())
        }
        (_, Ok(data)) if view.is_sparse() => {
            save("values", View::new(data, &[data.len()]).unwrap())
        }
        // These are the bytes of a bitmap.
        _ if view.strides() == Some(&[1, 0]) => {
            save("values", View::new(view.data::<u8>().unwrap(), &view.shape()[..1]).unwrap())
        }
        _ => save("values", view.clone()),
    }
    format!(
        r#"{{"name": "{name}", "shape": {:?}, "arrays": {}}}"#,
        view.shape(),
        view.indices().len()
    )
}

/// The most memory that a first call holds, with its result. A new thread has no scratch memory yet.
fn memory(contest: &Contest<'_>) -> usize {
    let (kernel, mut results) = contest.source.prepare(|options| options.parallel(false));
    let copy = |input: &&dyn Input| {
        if input.as_view().is_sparse() {
            input.as_view().to_format(&input.as_view().format())
        } else {
            input.to_tensor()
        }
    };
    let inputs: Vec<_> = contest.inputs.iter().map(|input| copy(input).unwrap()).collect();
    kernel.compile(&inputs[..], &mut results[..]).unwrap();
    let call = || machine::peak_bytes(|| kernel.run(&inputs[..], &mut results[..]).unwrap());
    std::thread::scope(|scope| scope.spawn(call).join().unwrap())
}

pub fn serve(folder: &Path, contest: &mut Contest<'_>) {
    let inputs = contest.inputs.iter().enumerate();
    let inputs: Vec<_> =
        inputs.map(|(at, own)| export(folder, &at.to_string(), &own.as_view())).collect();
    let results = contest.expected.iter().enumerate();
    let results: Vec<_> = results
        .map(|(at, result)| export(folder, &format!("result{at}"), &result.view()))
        .collect();
    let (mut compiles, start) = (Vec::new(), Instant::now());
    while compiles.len() < 41 && start.elapsed() < Duration::from_secs(1) {
        compiles.push(contest.compile_time());
    }
    compiles.sort();
    println!(
        r#"{{"name": "{}", "group": "{}", "inputs": [{}], "results": [{}], "contenders": {:?}, "flops": {}, "compile": {}, "memory": {}, "is_on_device": {}}}"#,
        contest.name,
        contest.group,
        inputs.join(", "),
        results.join(", "),
        contest.contenders(),
        contest.flops.unwrap_or(0),
        compiles[compiles.len() / 2].as_nanos(),
        memory(contest),
        contest.is_on_device
    );
    let batch = device::chosen().map_or(BATCH, |_| DEVICE_BATCH);
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let Some((contender, seconds)) = line.split_once(' ') else { return };
        let (contender, start) = (contender.parse().unwrap(), Instant::now());
        let (mut count, mut best) = (1, f64::INFINITY);
        while best.is_infinite() || start.elapsed().as_secs_f64() < seconds.parse().unwrap() {
            match contest.time(contender, count) {
                time if time < batch => count *= 2,
                time => best = best.min(time.as_nanos() as f64 / count as f64),
            }
        }
        println!("{best}");
    }
    std::process::exit(1);
}
