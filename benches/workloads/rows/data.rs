//! Users' own data: complex and 16-bit numbers, masks, nulls, transforms and sorting.

use fastrand::Rng;
use redpoll::{Complex, Tensor, f16};

use crate::contest::Series;
use crate::peers::data as peers;

fn complex(rng: &mut Rng, len: usize) -> Vec<Complex<f64>> {
    (0..len).map(|_| Complex::new(rng.f64() - 0.5, rng.f64() - 0.5)).collect()
}

fn complex_numbers(series: &mut Series<'_>) {
    let (mut rng, s) = (Rng::with_seed(8), series.scale);
    let [a, b] = &[(); 2].map(|()| complex(&mut rng, s * 10_007));
    series.hold("complex_map", "y[i] = a[i] * conj(b[i]) + 0.5 * a[i] * a[i]", &[a, b], |row| {
        row.dense("loop", |y| peers::complex_map(a, b, y))
    });

    let [a, b] = &[[s * 256, 256], [256, 256]]
        .map(|shape| Tensor::new(complex(&mut rng, shape[0] * 256), &shape).unwrap());
    series.hold("complex_matmul", "C[i,j] += A[i,k] * B[k,j]", &[a, b], |row| {
        row.flops(8 * s * 256usize.pow(3)).dense("faer", |c| {
            peers::complex_matmul(a.as_slice().unwrap(), b.as_slice().unwrap(), 256, c)
        })
    });

    let x = &complex(&mut rng, s << 16);
    series.hold("fft", "fft(x)", &[x], |row| row.dense("rustfft", peers::fft(x)));
}

fn narrow_numbers(series: &mut Series<'_>) {
    let (mut rng, n) = (Rng::with_seed(9), series.scale * 1_000_003);
    let x = &Vec::from_iter((0..n).map(|_| f16::from_f32(rng.f32())));
    series.hold("half_sum", "s += x[i]", &[x], |row| {
        row.dense("loop", |s| s[0] = peers::half_sum(x))
    });
    let x = &Vec::from_iter((0..n).map(|_| rng.i16(..)));
    series.hold("short_sum", "s += x[i]", &[x], |row| {
        row.dense("loop", |s| s[0] = peers::short_sum(x))
    });
}

fn tables(series: &mut Series<'_>) {
    let (mut rng, n) = (Rng::with_seed(10), series.scale * 1_000_003);
    let x = &Vec::from_iter((0..n).map(|_| rng.f64()));
    series.hold("selection", "compress(x > 0.5, x)", &[x], |row| {
        row.dense("loop", |y| peers::selection(x, y))
    });
    series.hold("sort", "sort(x)", &[x], |row| {
        row.dense("standard", |y: &mut [f64]| {
            y.copy_from_slice(x);
            y.sort_unstable_by(f64::total_cmp);
        })
    });

    #[cfg(feature = "arrow")]
    {
        use arrow_array::{Array, Float64Array};
        use redpoll::arrow::{valid, values};

        let price =
            &Float64Array::from_iter(x.iter().map(|&price| (rng.u8(..10) > 0).then_some(price)));
        let [store, quantity] =
            &[100, 50].map(|limit| Vec::from_iter((0..n).map(|_| rng.i32(0..limit))));
        let text = "total = [0.0; 100]; total[store[i]] += if known[i] && quantity[i] < 24 { price[i] * quantity[i] } else { 0 }";
        let bits = price.nulls().unwrap().validity();
        series.hold(
            "null_groups",
            text,
            &[store, &valid(price), quantity, &values(price).unwrap()],
            |row| {
                row.dense("loop", |total| {
                    peers::null_groups(store, bits, quantity, price.values(), total)
                })
            },
        );
    }
}

pub fn all(series: &mut Series<'_>) {
    complex_numbers(series);
    narrow_numbers(series);
    tables(series);
}
