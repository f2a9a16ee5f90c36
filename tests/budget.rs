//! Many kernels through one `Jit`. It reads the mappings of the process, which is why it has its own binary.
#![cfg(target_os = "linux")]

use redpoll::Jit;

/// The number of mappings, and the bytes of those that hold generated code.
fn mappings() -> (usize, usize) {
    let (maps, mut code) = (std::fs::read_to_string("/proc/self/maps").unwrap(), 0);
    for fields in maps.lines().map(|line| Vec::from_iter(line.split_whitespace())) {
        assert!(!fields[1].contains("wx"), "{fields:?} is writable and executable");
        if fields[1].contains('x') && fields.len() == 5 {
            let (start, end) = fields[0].split_once('-').unwrap();
            code +=
                usize::from_str_radix(end, 16).unwrap() - usize::from_str_radix(start, 16).unwrap();
        }
    }
    (maps.lines().count(), code)
}

/// `REDPOLL_KERNELS` sets their number.
#[test]
fn distinct_kernels_stay_within_the_budget_and_leave_nothing() {
    const BUDGET: usize = 1 << 20;
    let count = std::env::var("REDPOLL_KERNELS").map_or(3000, |count| count.parse().unwrap());
    let (jit, before, mut kept) = (Jit::new().unwrap(), mappings(), Vec::new());
    jit.set_cache_budget(BUDGET);
    for n in 0..count {
        let (kernel, mut y) = (jit.kernel(format!("y[i] = x[i] + {n}")).unwrap(), [0]);
        kernel.run(&[1], &mut y).unwrap();
        assert_eq!(y, [n + 1]);
        // Handles that outlive their code must not keep it.
        kept.extend((n % 3 == 0).then_some(kernel));
        if n % 500 == 499 {
            let (count, code) = mappings();
            assert!(
                jit.cache_stats().bytes <= BUDGET && (BUDGET / 2..=BUDGET).contains(&code),
                "{code}"
            );
            assert!(count < before.0 + 2 * BUDGET / 4096, "{count} mappings");
        }
    }
    drop((jit, kept));
    assert_eq!(mappings().1, before.1);
}
