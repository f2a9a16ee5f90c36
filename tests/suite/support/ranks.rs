//! Runs kernels on ranks, with blocks of any sizes, against the interpreter on the whole tensors.
//!
//! With the feature `mpi` and under `mpirun`, `REDPOLL_RANKS` gives the number of ranks to expect. Otherwise there is one.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use redpoll::{Jit, Kernel, Options, Ranks, Result, Tensor, View};

use super::{Laid, Match, assert_matches, assert_valid};

thread_local! {
    static RANKS: Cell<Option<Ranks>> = const { Cell::new(None) };
}

#[cfg(feature = "mpi")]
#[allow(unsafe_code)]
fn world() -> Ranks {
    use redpoll::mpi::{self, topology::SimpleCommunicator};

    static STARTED: std::sync::Once = std::sync::Once::new();
    extern "C" fn finish() {
        // SAFETY: it was initialised, and the tests are over.
        unsafe { mpi::ffi::MPI_Finalize() };
    }
    STARTED.call_once(|| {
        std::mem::forget(mpi::initialize_with_threading(mpi::Threading::Funneled).unwrap());
        // SAFETY: the function does not unwind.
        unsafe { libc::atexit(finish) };
    });
    Ranks::new(&SimpleCommunicator::world()).unwrap()
}

#[cfg(not(feature = "mpi"))]
fn world() -> Ranks {
    panic!("`REDPOLL_RANKS` needs the feature `mpi`")
}

fn expected_ranks() -> Ranks {
    let expected = std::env::var("REDPOLL_RANKS").ok().map(|count| count.parse().unwrap());
    let ranks = expected.map_or_else(Ranks::alone, |_| world());
    assert_eq!(ranks.count(), expected.unwrap_or(1));
    ranks
}

/// Runs a test, in which every [`Suite`](super::Suite) is checked on the ranks.
pub fn on_ranks(test: impl FnOnce(&Ranks)) {
    let ranks = expected_ranks();
    RANKS.set(Some(ranks.clone()));
    let result = catch_unwind(AssertUnwindSafe(|| test(&ranks)));
    RANKS.set(None);
    match result {
        // The other ranks would wait for this one.
        Err(_) if ranks.count() > 1 => std::process::abort(),
        result => result.unwrap_or_else(|payload| std::panic::resume_unwind(payload)),
    }
}

pub(super) fn current_ranks() -> Option<Ranks> {
    let ranks =
        RANKS.take().or_else(|| std::env::var_os("REDPOLL_ALL_ON_RANKS").map(|_| expected_ranks()));
    RANKS.set(ranks.clone());
    ranks
}

/// This rank's part of an extent that is cut anywhere. All ranks draw the same numbers.
pub fn any_block(rng: &mut Rng, ranks: &Ranks, extent: usize) -> Range<usize> {
    let mut cuts = Vec::from_iter((1..ranks.count()).map(|_| rng.usize(..=extent)));
    cuts.extend([0, extent]);
    cuts.sort_unstable();
    if rng.u8(..4) == 0 { ranks.share(extent) } else { cuts[ranks.rank()]..cuts[ranks.rank() + 1] }
}

/// Compares the results of a kernel's last call with the whole ones.
#[track_caller]
pub fn assert_blocks_match(
    (ranks, kernel): (&Ranks, &Kernel),
    actual: &[Tensor],
    expected: &[Tensor],
    how: Match,
    context: &dyn Fn() -> String,
) {
    assert_eq!(kernel.sharded_axes().len(), expected.len());
    for ((own, wanted), axis) in actual.iter().zip(expected).zip(kernel.sharded_axes()) {
        assert_valid(&own.view(), context);
        let whole = axis.map_or(Some(own.clone()), |axis| ranks.gather(own, axis).unwrap());
        whole.iter().for_each(|whole| assert_matches(&whole.view(), &wanted.view(), how, context));
    }
}

/// A kernel, and the derivative of it that is tested.
pub struct Subject<'a> {
    pub jit: &'a Jit,
    pub text: &'a str,
    pub options: Options,
    pub derive: &'a dyn Fn(Kernel) -> Result<Kernel>,
}

impl Subject<'_> {
    /// Shards the inputs along the `axes`, or without those at random. Runs twice, and gives the kernel and the interpreter's results.
    #[track_caller]
    pub fn check(
        &self,
        ranks: &Ranks,
        inputs: &[View<'_>],
        axes: Option<&[Option<usize>]>,
        how: Match,
    ) -> Result<(Kernel, Vec<Tensor>)> {
        let shapes = Vec::from_iter(inputs.iter().map(View::shape));
        let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one((
            self.text,
            &shapes,
            ranks.count(),
        ));
        let (mut rng, plain) =
            (Rng::with_seed(seed), self.jit.kernel_with(self.text, &self.options)?);
        let mut drawn = |shape: &&[usize]| {
            (!shape.is_empty() && rng.u8(..5) > 0)
                .then(|| if rng.bool() { 0 } else { rng.usize(..shape.len()) })
        };
        let chosen = axes.map_or_else(|| shapes.iter().map(&mut drawn).collect(), <[_]>::to_vec);
        let mut options = self.options.clone().ranks(ranks);
        for (name, axis) in plain.inputs().zip(&chosen) {
            options = axis.iter().fold(options, |options, &axis| options.shard(name, axis));
        }
        if axes.is_none() {
            options = options.strict(rng.u8(..12) == 0).optimize(rng.u8(..12) > 0);
        }
        let (plain, kernel) =
            ((self.derive)(plain)?, (self.derive)(self.jit.kernel_with(self.text, &options)?)?);

        let (mut usual, mut blocks, mut layouts) =
            (HashMap::new(), Vec::new(), Rng::with_seed(seed + ranks.rank() as u64));
        let mut ranges = Vec::new();
        for (input, &axis) in inputs.iter().zip(&chosen) {
            let block = axis.map(|axis| {
                let (extent, is_odd) = (input.shape()[axis], axes.is_none() && rng.u8(..6) == 0);
                let own = any_block(&mut rng, ranks, extent);
                ranges.push(if is_odd { own } else { usual.entry(extent).or_insert(own).clone() });
                input.block(axis, ranges[ranges.len() - 1].clone()).unwrap()
            });
            // The ranks need not lay out their blocks alike.
            let laid = block.as_ref().filter(|_| !input.is_sparse() && layouts.u8(..4) == 0);
            blocks.push((laid.map(|block| Laid::scrambled(&mut layouts, block)), block));
        }
        let views = Vec::from_iter(blocks.iter().zip(inputs).map(|((laid, block), whole)| {
            laid.as_ref()
                .map(Laid::view)
                .or(block.as_ref().map(Tensor::view))
                .unwrap_or(whole.clone())
        }));
        let [wholes, own] = [inputs, &views]
            .map(|all| Vec::from_iter(all.iter().map(|view| view as &dyn redpoll::Input)));

        let mut expected = vec![Tensor::default(); plain.outputs().len()];
        let verdict = plain.interpret(&wholes[..], &mut expected[..]);
        let context = || {
            let inputs: String =
                inputs.iter().map(|view| format!("\n{} {view:?}", view.format())).collect();
            format!("rank {} has {ranges:?}\n{}\n{options:?}{inputs}", ranks.rank(), self.text)
        };
        let mut actual = vec![Tensor::default(); expected.len()];
        for _ in 0..2 {
            match (kernel.run(&own[..], &mut actual[..]), &verdict) {
                (Ok(()), Ok(())) => {
                    assert_blocks_match((ranks, &kernel), &actual, &expected, how, &context)
                }
                (Err(error), Err(wanted)) => {
                    assert_eq!(error.kind(), wanted.kind(), "{error}\n{}", context())
                }
                (result, _) => {
                    panic!("{result:?}, but the interpreter gave {verdict:?}\n{}", context())
                }
            }
        }
        verdict.map(|()| (kernel, expected))
    }
}
