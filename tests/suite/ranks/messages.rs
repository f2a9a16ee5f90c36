//! What the ranks send, and what they hold.

use std::collections::BTreeSet;

use redpoll::{InOut, Jit, Limits, Options, Ranks, Tensor};

use super::{by_rows, rows_of, share};
use crate::support::{most_allocated, on_ranks};

/// The messages and the bytes of elements that `body` sends, and the bytes of planning.
fn sent_by(ranks: &Ranks, body: impl FnOnce()) -> [usize; 3] {
    let before = ranks.sent();
    body();
    let after = ranks.sent();
    [
        after.messages - before.messages,
        after.bytes - before.bytes,
        after.planning_bytes - before.planning_bytes,
    ]
    .map(|count| count as usize)
}

fn neighbours(ranks: &Ranks) -> usize {
    usize::from(ranks.rank() > 0) + usize::from(ranks.rank() + 1 < ranks.count())
}

#[test]
fn a_stencil_step_sends_only_its_halos() {
    const STEP: &str = "u[i,j] = u[i-1,j] + u[i+1,j] + u[i,j-1] + u[i,j+1] for i in 1..len(u)-1, j in 1..len(u,1)-1";
    on_ranks(|ranks| {
        let (jit, rows) = (Jit::new().unwrap(), ranks.share(60).len());
        let mut u = Tensor::new(vec![1.0; rows * 50], &[rows, 50]).unwrap();
        for (text, steps) in [(STEP.into(), 1), (format!("for t in 0..7 {{ {STEP} }}"), 7)] {
            let kernel = by_rows(&jit, ranks, &text, &["u"]);
            kernel.run((), InOut(&mut u)).unwrap();
            let messages = steps * neighbours(ranks);
            assert_eq!(
                sent_by(ranks, || kernel.run((), InOut(&mut u)).unwrap()),
                [messages, messages * 50 * 8, 0]
            );
            let (text, bytes) = (kernel.explain((), InOut(&mut u)).unwrap(), messages * 50 * 8);
            let sent = if messages == 0 {
                "nothing".into()
            } else {
                format!("{bytes} bytes in {messages} message")
            };
            assert!(text.contains(&format!("line 1: the halo of `u`: {sent}")), "{text}");
        }
    });
}

#[test]
fn a_history_sends_one_step_of_its_halo() {
    on_ranks(|ranks| {
        let text =
            "for t in 1..len(U) { U[t,i] = U[t-1,i] + pad(U[t-1,i-1], 0) + pad(U[t-1,i+1], 0) }";
        let options = Options::new().ranks(ranks).shard("U", 1);
        let (kernel, columns) =
            (Jit::new().unwrap().kernel_with(text, &options).unwrap(), ranks.share(90).len());
        let mut u = Tensor::new(vec![1.0; 30 * columns], &[30, columns]).unwrap();
        let [messages, bytes, _] = sent_by(ranks, || kernel.run((), InOut(&mut u)).unwrap());
        assert_eq!([messages, bytes], [29 * neighbours(ranks), 29 * 8 * neighbours(ranks)]);
    });
}

#[test]
fn a_sparse_product_sends_what_its_columns_name_and_keeps_its_plan() {
    const N: usize = 240;
    on_ranks(|ranks| {
        let kernel = by_rows(&Jit::new().unwrap(), ranks, "y[i] += A[i,j] * x[j]", &["A", "x"]);
        let (x, own, others) = (share(ranks, N, |at| at as f64), ranks.share(N), ranks.count() - 1);
        for stride in [7, 50] {
            let columns = |row: usize| {
                if row.is_multiple_of(9) { vec![row, (row * stride + 1) % N] } else { vec![row] }
            };
            let named = |reader: usize| {
                let rows = N * reader / ranks.count()..N * (reader + 1) / ranks.count();
                BTreeSet::from_iter(rows.flat_map(columns).filter(|column| own.contains(column)))
                    .len()
            };
            let counts =
                Vec::from_iter((0..ranks.count()).filter(|&it| it != ranks.rank()).map(named));
            let due = [
                counts.iter().filter(|&&count| count > 0).count(),
                8 * counts.iter().sum::<usize>(),
            ];
            for call in 0..3 {
                // A new tensor with the same pattern keeps the plan too.
                let (a, mut y) = (rows_of(own.clone(), N, columns), Vec::<f64>::new());
                let [messages, bytes, planning] =
                    sent_by(ranks, || kernel.run((&a, &x), &mut y).unwrap());
                assert_eq!([messages, bytes], due);
                assert!(
                    if call == 0 { planning >= 8 * others } else { planning == others },
                    "{planning}"
                );
                assert_eq!(y, share(ranks, N, |row| columns(row).iter().sum::<usize>() as f64));
            }
        }
    });
}

#[test]
fn a_divisor_is_gathered_only_if_it_has_a_zero() {
    const N: usize = 120;
    on_ranks(|ranks| {
        let a = rows_of(ranks.share(N), N, |row| vec![row, (row + 1) % N]);
        for text in [
            "y[i] += A[i,j] * x[j] / d[j]",
            "y[j] += A[i,j] * x[i] / d[i]",
            "y[i] += A[i,j] / sqrt(d[i] * d[j]) * x[j]",
        ] {
            let options = ["A", "x", "d"]
                .iter()
                .fold(Options::new().ranks(ranks).inputs(["A", "x", "d"]), |all, name| {
                    all.shard(name, 0)
                });
            let kernel = Jit::new().unwrap().kernel_with(text, &options).unwrap();
            let (x, mut y) = (share(ranks, N, |_| 6.0), Vec::<f64>::new());
            let d = share(ranks, N, |_| 4.0);
            let [_, bytes, _] = sent_by(ranks, || kernel.run((&a, &x, &d), &mut y).unwrap());
            assert_eq!(y, share(ranks, N, |_| 3.0), "{text}");
            assert!(bytes <= 16 + 16 * ranks.count(), "{text}: {bytes}");
            // Every row has a gap or an entry that is divided by this.
            let d = share(ranks, N, |at| if at == N / 2 { 0.0 } else { 4.0 });
            kernel.run((&a, &x, &d), &mut y).unwrap();
            assert!(
                y.len() == x.len() && y.iter().all(|value| !value.is_finite()),
                "{text}: {y:?}"
            );
        }
    });
}

#[test]
fn a_short_loop_sends_what_its_statement_would() {
    on_ranks(|ranks| {
        let text = "let mut v = u; for i in 1..len(u)-1 { v[i] = u[i-1] + u[i+1] }; v";
        let (kernel, u) =
            (by_rows(&Jit::new().unwrap(), ranks, text, &["u"]), share(ranks, 20, |_| 1.0));
        let [messages, bytes, _] = sent_by(ranks, || drop(kernel.eval(&u).unwrap()));
        assert_eq!([messages, bytes], [neighbours(ranks), 8 * neighbours(ranks)]);
    });
}

#[test]
fn a_variable_is_not_sharded_for_having_an_arguments_name() {
    on_ranks(|ranks| {
        let text = "fn squares(a) { let y[j] = a[j] * a[j]; y }; s += y[i]; q = squares(w * s)";
        let kernel = by_rows(&Jit::new().unwrap(), ranks, text, &["y"]);
        let squares = kernel.eval((&share(ranks, 10, |_| 1.0), &[1.0, 2.0])).unwrap();
        assert_eq!(squares.as_slice::<f64>().unwrap(), [100.0, 400.0]);
    });
}

#[test]
fn a_plan_follows_subscripts_that_change_on_one_rank() {
    on_ranks(|ranks| {
        let kernel = by_rows(&Jit::new().unwrap(), ranks, "y[i] = x[p[i]]", &["p", "x"]);
        let (x, mut p) =
            (share(ranks, 40, |at| at as f64), Vec::from_iter(ranks.share(40).map(|at| at as i64)));
        for moved in [0, 39, 20, 20, 0] {
            if ranks.rank() + 1 == ranks.count() {
                p[3] = moved;
            }
            let y = kernel.eval((&x, &p)).unwrap().into_vec::<f64>().unwrap();
            assert_eq!(y, Vec::from_iter(p.iter().map(|&at| at as f64)));
        }
    });
}

#[test]
fn sums_share_one_exchange() {
    on_ranks(|ranks| {
        let kernel = by_rows(&Jit::new().unwrap(), ranks, "a += x[i]; b max= x[i]; a + b", &["x"]);
        let [messages, bytes, _] =
            sent_by(ranks, || drop(kernel.eval(&share(ranks, 9, |_| 1.0)).unwrap()));
        let rounds = ranks.count().next_power_of_two().ilog2() as usize;
        assert_eq!([messages, bytes], [rounds, 16 * (ranks.count() - 1)]);
    });
}

#[test]
fn no_rank_holds_memory_in_proportion_to_the_whole() {
    const TEXT: &str = "
        u[i] = x[i]
        for t in 0..3 {
            let q[i] += A[i,j] * u[j]
            let back[j] += A[i,j] * q[i]
            let norm += q[i] * q[i]
            u[i] = sin(back[i] / norm) + u[(i + 1) % len(u)] * pad(u[i-1], 0)
        }
        loss += u[i] * u[i]";
    on_ranks(|ranks| {
        let kernel =
            by_rows(&Jit::new().unwrap(), ranks, TEXT, &["A", "x"]).value_and_grad(["x"]).unwrap();
        // The first rank has nearly everything, and the others a hundred rows each.
        let (first, count) = (200_000, ranks.count());
        let n = first + 100 * (count - 1);
        let rows = if ranks.rank() == 0 {
            0..first
        } else {
            first + 100 * (ranks.rank() - 1)..first + 100 * ranks.rank()
        };
        let (x, a) =
            (vec![0.5; rows.len()], rows_of(rows.clone(), n, |row| vec![row, (row + 1) % n]));
        let (mut loss, mut slope) = (0.0, Vec::<f64>::new());
        kernel.run((&x, &a), (&mut loss, &mut slope)).unwrap();
        let limits = Limits::new().memory(400 * 8 * rows.len());
        // Another pattern needs new plans.
        let a = rows_of(rows.clone(), n, |row| vec![row, (row + 2) % n]);
        let most = most_allocated(|| {
            kernel.run_within(&limits, (&x, &a), (&mut loss, &mut slope)).unwrap()
        });
        assert!(most <= 400 * 8 * rows.len(), "{most} bytes for {} rows", rows.len());
        assert!(loss > 0.0 && slope.len() == rows.len());
    });
}
