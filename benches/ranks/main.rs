//! The steps of the `wave` and `conjugate_gradients` examples on all ranks, against one process and against MPI by hand.
//!
//! Each rank has one thread. `docs/performance.md` has the command.

mod by_hand;
#[allow(dead_code)]
#[path = "../../examples/conjugate_gradients.rs"]
mod gradients;
#[path = "../../examples/wave/mesh.rs"]
mod mesh;
#[path = "../../examples/wave/scheme.rs"]
mod scheme;

use std::time::{Duration, Instant};

use gradients::ranks::World;
use redpoll::mpi::topology::SimpleCommunicator;
use redpoll::mpi::traits::CommunicatorCollectives;
use redpoll::{Format, InOut, Jit, Options, Ranks, Tensor};

const ROUNDS: usize = 15;
/// The iterations of conjugate gradients in one timing, which stop short of convergence.
const ITERATIONS: usize = 20;

/// It takes some steps, and gives a number to check.
type Contestant<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// The contestants take turns, and the first runs on rank 0 alone. Prints the median times of a step.
fn contest(world: &World, name: &str, steps: usize, mut all: [Contestant<'_>; 3]) {
    let (everyone, mut times) = (SimpleCommunicator::world(), [(); 3].map(|()| Vec::new()));
    for _ in 0..=ROUNDS {
        let mut checks = [0.0; 3];
        for (at, contestant) in all.iter_mut().enumerate() {
            let start = Instant::now();
            if at > 0 || world.is_first() {
                checks[at] = contestant();
            }
            times[at].push(start.elapsed().as_secs_f64() / steps as f64);
            // A rank that spins would slow the one that runs alone.
            let mut barrier = everyone.immediate_barrier();
            while let Err(pending) = barrier.test() {
                barrier = pending;
                std::thread::sleep(Duration::from_micros(200));
            }
            everyone.barrier();
        }
        let agree = |check: &f64| (check - checks[2]).abs() <= 1e-6 * checks[2].abs();
        assert!(checks[usize::from(!world.is_first())..].iter().all(agree), "{name}: {checks:?}");
    }
    let [one, ours, by_hand] = times.map(|mut times| {
        times[1..].sort_by(f64::total_cmp);
        1e6 * times[1 + ROUNDS / 2]
    });
    if world.is_first() {
        println!(
            "| {name} | {one:.0} µs | {ours:.0} µs | {by_hand:.0} µs | {:.2} | {:.2} |",
            one / ours,
            ours / by_hand
        );
    }
}

fn wave(jit: &Jit, world: &World) {
    const STEPS: usize = 5;
    let start = |ranks: &Ranks, options: Options| {
        let mesh = mesh::Mesh::new(jit, [200, 125], ranks).unwrap();
        let fields = jit.freeze_with(&scheme::exact(&mesh, 0.0)[..], &options).unwrap();
        (mesh, <[Tensor; 3]>::try_from(fields).unwrap())
    };
    let ours = |ranks: &Ranks, together: Options, options: Options| -> Contestant<'_> {
        let (mesh, [mut p, mut u, mut v]) = start(ranks, together);
        let step = scheme::step(jit, &mesh, options.parallel(false)).unwrap();
        Box::new(move || {
            for _ in 0..STEPS {
                step.run(mesh.step(), (InOut(&mut p), InOut(&mut u), InOut(&mut v))).unwrap();
            }
            p.as_slice::<f64>().unwrap()[0]
        })
    };
    let (mesh, fields) = start(&world.ranks, world.options(&[], 1));
    let mut peer = by_hand::Wave::new(&mesh, &fields, world.ranks.share(2 * 200 * 125));
    let alone = ours(&Ranks::alone(), Options::new(), Options::new());
    let shared = ours(&world.ranks, world.options(&[], 1), world.options(&["p", "u", "v"], 1));
    let by_hand = Box::new(|| (0..STEPS).fold(0.0, |_, _| peer.step(mesh.step())));
    contest(world, "wave", STEPS, [alone, shared, by_hand]);
}

fn conjugate_gradients(jit: &Jit, world: &World, name: &str, whole: &Tensor) {
    let rows = world.ranks.share_of_rows(whole);
    let block = whole.block(0, rows.clone()).unwrap();
    let start = |a: &Tensor, options: Options| {
        let kernel =
            jit.kernel_with(gradients::START, &options.outputs(["d", "r", "p", "rho"])).unwrap();
        Vec::from_iter(kernel.eval_all(a).unwrap().iter().map(|it| it.to_vec::<f64>().unwrap()))
    };
    let ours = |a: &Tensor, first: Vec<Vec<f64>>, options: Options| -> Contestant<'_> {
        let options = options.inputs(["A", "d", "x", "r", "p", "rho"]).outputs([
            "x",
            "r",
            "p",
            "rho",
            "curvature",
        ]);
        let (a, step) =
            (a.clone(), jit.kernel_with(gradients::STEP, &options.parallel(false)).unwrap());
        let [mut x, mut r, mut p] = [(); 3].map(|()| first[0].clone());
        Box::new(move || {
            let (mut rho, mut curvature) = (first[3][0], 0.0);
            x.fill(0.0);
            r.copy_from_slice(&first[1]);
            p.copy_from_slice(&first[2]);
            for _ in 0..ITERATIONS {
                let outputs =
                    (InOut(&mut x), InOut(&mut r), InOut(&mut p), InOut(&mut rho), &mut curvature);
                step.run((&a, &first[0]), outputs).unwrap();
            }
            rho
        })
    };
    let first = start(&block, world.options(&["A"], 0));
    let mut peer = by_hand::Gradients::new(&block, rows);
    let alone = ours(whole, start(whole, Options::new()), Options::new());
    let shared = ours(&block, first.clone(), world.options(&["A", "d", "x", "r", "p"], 0));
    let by_hand =
        Box::new(|| peer.solve([&first[0], &first[1], &first[2]], first[3][0], ITERATIONS));
    contest(world, name, ITERATIONS, [alone, shared, by_hand]);
}

/// The five-point Laplacian of a square.
fn grid(side: usize) -> Tensor {
    let row = |at: usize| {
        let sides =
            [(!at.is_multiple_of(side), 1), (at >= side, side)].into_iter().filter(|it| it.0);
        sides
            .flat_map(move |(_, step)| [([at, at - step], -1.0), ([at - step, at], -1.0)])
            .chain([([at, at], 4.0)])
    };
    Tensor::from_entries(&[side * side; 2], &Format::csr(), (0..side * side).flat_map(row)).unwrap()
}

fn main() {
    let (jit, world) = (Jit::new().unwrap(), World::join().unwrap());
    if world.is_first() {
        let count = world.ranks.count();
        println!(
            "| step | one process | {count} ranks | by hand | speed-up | over by hand |\n|---|---|---|---|---|---|"
        );
    }
    wave(&jit, &world);
    let graph = gradients::graph::generated(&Format::csr()).unwrap();
    let laplacian = jit.kernel(gradients::LAPLACIAN).unwrap().eval(&graph).unwrap();
    conjugate_gradients(&jit, &world, "conjugate gradients, random graph", &laplacian);
    conjugate_gradients(&jit, &world, "conjugate gradients, grid", &grid(700));
}
