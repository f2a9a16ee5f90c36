//! The whole programs, with their inputs. The scale multiplies the work of each.

use redpoll::Tensor;

use super::{Draw, Program, count, scalar, text, transformer};

/// A row whose text is the file of its name, or of another.
macro_rules! row {
    ($name:literal, $names:literal, $inputs:expr) => {
        row!($name in $name, $names, $inputs)
    };
    ($name:literal in $file:literal, $names:literal, $inputs:expr) => {
        Program::new($name, text(include_str!(concat!($file, ".rpl")), $names), $inputs)
    };
}

/// An extent that is to multiply the work by `scale`, which grows with this power of it.
fn grown(extent: usize, scale: usize, power: i32) -> usize {
    (extent as f64 * (scale as f64).powf(1.0 / f64::from(power))).round() as usize
}

pub fn all(scale: usize) -> Vec<Program> {
    [npbench(scale), gradbench(scale), transformer::rows(scale), applications(scale)]
        .into_iter()
        .flatten()
        .collect()
}

/// The computations of NPBench, which draws on PolyBench.
fn npbench(s: usize) -> Vec<Program> {
    vec![
        row!("azimint_naive", "value radius bins -> y", move |d| [
            d.f64(&[s * 400_000]),
            d.f64(&[s * 400_000]),
            count(128)
        ]),
        row!("bicg", "A p r -> s q", move |d| [
            d.f64(&[s * 3000, 4000]),
            d.f64(&[4000]),
            d.f64(&[s * 3000])
        ]),
        row!("channel_flow", "start h dt -> u p", move |d| {
            let n = grown(61, s, 2);
            [d.between(&[n, n], 0.0, 1e-3), scalar(0.0333333), scalar(0.001)]
        }),
        row!("covariance", "X -> C", move |d| [d.f64(&[s * 600, 500])]),
        row!("crc16", "data -> y", move |d| [d.bytes(&[s * 64_000])]),
        row!("deriche", "image -> y", move |d| [d.f64(&[s * 1500, 1000])]),
        row!("hdiff", "u c -> y", move |d| [
            d.f64(&[s * 128 + 4, 132, 160]),
            d.f64(&[s * 128, 128, 160])
        ]),
        row!("k2mm", "A B C D -> E", move |d| [
            [s * 800, 900],
            [900, 850],
            [850, 950],
            [s * 800, 950]
        ]
        .map(|shape| d.f64(&shape))),
        row!("lu", "A -> F", move |d| [d.dominant(grown(300, s, 3))]),
        row!("ludcmp", "A b -> x", move |d| [
            d.dominant(grown(220, s, 3)),
            d.f64(&[grown(220, s, 3)])
        ]),
        row!("mlp", "x w1 b1 w2 b2 w3 b3 -> y", move |d| {
            let wide = s * 10_000;
            [&[8, 3][..], &[3, wide], &[wide], &[wide, 2000], &[2000], &[2000, 2000], &[2000]]
                .map(|shape| d.weights(shape))
        }),
        row!("nbody", "X V mass steps -> x energy", move |d| {
            let n = grown(50, s, 2);
            [d.f64(&[n, 3]), d.f64(&[n, 3]), d.between(&[n], 0.0, 1.0 / n as f64), count(250)]
        }),
        row!("seidel_2d", "start steps -> a", move |d| [d.f64(&[grown(150, s, 2); 2]), count(15)]),
        row!("spmv_arrays" in "spmv", "starts columns values x -> y", move |d| compressed_rows(d, s * 131_072, s * 262_150)),
        row!("syr2k", "A B C -> D", move |d| [[400, s * 300], [400, s * 300], [400, 400]]
            .map(|shape| d.f64(&shape))),
    ]
}

fn compressed_rows(d: &mut Draw, n: usize, entries: usize) -> [Tensor; 4] {
    let mut starts: Vec<_> = (1..n).map(|_| d.0.u32(..entries as u32)).collect();
    starts.extend([0, entries as u32]);
    starts.sort();
    let columns = d.each(&[entries], |rng, _| rng.u32(..n as u32));
    [Tensor::new(starts, &[n + 1]).unwrap(), columns, d.f64(&[entries]), d.f64(&[n])]
}

/// The computations of GradBench.
fn gradbench(s: usize) -> Vec<Program> {
    let bundle = move |d: &mut Draw| {
        let (cameras, points, seen) = (49, 7776, s * 31_843);
        let pairs = d.each(&[seen, 2], |rng, at| rng.i64(0..[cameras, points][at % 2] as i64));
        // The points lie in front of the cameras.
        let points = d.each(&[points, 3], |rng, at| rng.f64() + [0.0, 0.0, 20.0][at % 3]);
        [d.between(&[cameras, 11], 0.0, 0.5), points, d.f64(&[seen]), d.f64(&[seen, 2]), pairs]
    };
    let chain = move |d: &mut Draw| [d.f64(&[s * 10_000]), count(100)];
    let mut rows = vec![
        row!("ba", "cams X w seen obs -> errors penalties", bundle),
        row!("ba_jacobian" in "ba", "cams X w seen obs -> blocks slopes", bundle),
        row!("ode", "x steps -> y", chain),
        row!("ode_gradient" in "ode", "x steps -> dx", chain),
    ];
    for outer in ["reverse", "forward"] {
        for inner in ["reverse", "forward"] {
            let program = include_str!("particle.rpl")
                .replace("search(reverse, forward", &format!("search({outer}, {inner}"));
            let name = format!("particle_{outer}_{inner}");
            rows.push(Program::new(&name, text(&program, "start -> y"), |d| {
                [d.each(&[1], |_, _| 0.0)]
            }));
        }
    }
    rows
}

/// Filters, dynamic programs, particles and fluids, estimation, queries and likelihoods.
fn applications(s: usize) -> Vec<Program> {
    vec![
        row!("sobel", "image -> edges", move |d| [d.f32(&[s * 720, 1280])]),
        row!("blur", "image sigma -> y", move |d| [d.f32(&[s * 540, 960, 3]), scalar(1.5)]),
        row!("biquad", "x sections -> y", move |d| [
            d.f64(&[16, s * 48_000]),
            d.between(&[4, 5], 0.0, 0.5)
        ]),
        row!("edit_distance", "a b -> distance", move |d| [s * 1500, 1400]
            .map(|n| d.each(&[n], |rng, _| rng.u8(..4)))),
        row!("viterbi", "transition emission seen -> path", move |d| {
            let seen = d.each(&[s * 2000], |rng, _| rng.i64(0..20));
            [d.between(&[48, 48], -6.0, 0.0), d.between(&[48, 20], -6.0, 0.0), seen]
        }),
        row!("knapsack", "weight value capacity -> best", move |d| [
            d.each(&[s * 400], |rng, _| rng.i64(1..200)),
            d.f64(&[s * 400]),
            count(10_000)
        ]),
        row!("lennard_jones", "X side steps -> x", move |d| {
            // A lattice with a little noise, so that no two are close.
            let n = grown(8, s, 6);
            let place = |at: usize| (at / 3 / n.pow(at as u32 % 3) % n) as f64;
            let atoms = d.each(&[n * n * n, 3], |rng, at| 1.125 * place(at) + 0.1 * rng.f64());
            [atoms, scalar(1.125 * n as f64), count(5)]
        }),
        row!("shallow_water", "start steps -> h", move |d| [
            d.f64(&[grown(200, s, 2); 2]),
            count(20)
        ]),
        row!("lattice_boltzmann", "start steps -> f", move |d| [
            d.f64(&[9, grown(128, s, 2), grown(128, s, 2)]),
            count(10)
        ]),
        row!("kalman", "F H seen -> track", move |d| [
            d.between(&[4, 4], 0.0, 0.5),
            d.f64(&[2, 4]),
            d.f64(&[s * 5000, 2])
        ]),
        row!("kmeans", "X k steps -> centres", move |d| [
            d.f64(&[s * 20_000, 8]),
            count(12),
            count(5)
        ]),
        row!("pricing", "group day quantity price discount tax -> report", move |d| {
            let rows = &[s * 600_000];
            let (group, day) =
                (d.each(rows, |rng, _| rng.u8(..6)), d.each(rows, |rng, _| rng.i32(0..1000)));
            [group, day, d.f64(rows), d.f64(rows), d.f64(rows), d.f64(rows)]
        }),
        row!("group_scores", "key x groups -> z", move |d| [
            d.each(&[s * 500_000], |rng, _| rng.i32(0..1000)),
            d.f64(&[s * 500_000]),
            count(1000)
        ]),
        row!("mixture_gradient" in "mixture", "X means scales weights -> by_means by_scales by_weights", move |d| [&[s * 5000, 6][..], &[10, 6], &[10, 6], &[10]].map(|shape| d.f64(shape))),
        row!("counts_gradient" in "counts", "X y beta r -> value by_beta by_r", move |d| {
            let counts = d.each(&[s * 20_000], |rng, _| rng.i64(0..30));
            [d.f64(&[s * 20_000, 10]), counts, d.between(&[10], 0.0, 0.5), scalar(2.5)]
        }),
    ]
}
