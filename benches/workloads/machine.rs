//! What this machine can do at best, and what memory a call takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::time::Instant;

fn best_seconds(tries: usize, mut body: impl FnMut()) -> f64 {
    let once = |_| {
        let start = Instant::now();
        body();
        start.elapsed().as_secs_f64()
    };
    (0..tries).map(once).fold(f64::INFINITY, f64::min)
}

/// Operations on `f64` in a second, from chains of fused multiplications and additions in registers.
pub fn flops(threads: usize) -> f64 {
    const STEPS: usize = 1 << 21;
    const CHAINS: usize = if cfg!(target_feature = "avx512f") { 96 } else { 48 };
    let chains = || {
        let ([factor, term], mut sums) = black_box(([0.5f64, 1.0], [1.0f64; CHAINS]));
        for _ in 0..STEPS {
            sums.iter_mut().for_each(|sum| *sum = sum.mul_add(factor, term));
        }
        black_box(sums);
    };
    let all = || std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(chains)));
    (2 * CHAINS * STEPS * threads) as f64 / best_seconds(20, all)
}

fn triad(a: &mut [f64], b: &[f64], c: &[f64]) {
    a.iter_mut().zip(b).zip(c).for_each(|((a, b), c)| *a = b + 3.0 * c);
}

/// The same around the caches, where the CPU can.
fn streaming_triad(a: &mut [f64], b: &[f64], c: &[f64]) {
    #[cfg(all(target_arch = "x86_64", target_feature = "avx"))]
    {
        use std::arch::x86_64::{__m256d, _mm_sfence, _mm256_loadu_pd, _mm256_stream_pd};
        // SAFETY: any bits are a vector, each place is aligned, and the stores are fenced before the borrow ends.
        unsafe {
            let (head, aligned, _) = a.align_to_mut::<__m256d>();
            let [b, c] = [b, c].map(|own| own[head.len()..].as_chunks::<4>().0);
            for (a, (b, c)) in aligned.iter_mut().zip(b.iter().zip(c)) {
                let sum: [f64; 4] = std::array::from_fn(|at| b[at] + 3.0 * c[at]);
                _mm256_stream_pd(std::ptr::from_mut(a).cast(), _mm256_loadu_pd(sum.as_ptr()));
            }
            _mm_sfence();
        }
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "avx")))]
    triad(a, b, c);
}

/// The bytes that one core reads and writes in a second, in STREAM's triad on 384 MiB.
pub fn bandwidth() -> f64 {
    let [mut a, b, c] = [1.0, 2.0, 3.0].map(|value| vec![value; 1 << 24]);
    let seconds =
        [triad, streaming_triad].map(|form| best_seconds(30, || form(black_box(&mut a), &b, &c)));
    (3 * size_of_val(&a[..])) as f64 / seconds[0].min(seconds[1])
}

static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// It is exact only while one thread allocates, and costs the others next to nothing.
fn count(bytes: isize) {
    let held = HELD.load(Relaxed) + bytes;
    HELD.store(held, Relaxed);
    PEAK.store(PEAK.load(Relaxed).max(held), Relaxed);
}

// SAFETY: each method passes its arguments on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: as the caller promises.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: as the caller promises.
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(old, layout) }
    }
}

pub fn peak_bytes(body: impl FnOnce()) -> usize {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    body();
    (PEAK.load(Relaxed) - before) as usize
}
