//! A query over Arrow's columns, which are borrowed as they are:
//!
//! ```sql
//! SELECT store, sum(price * quantity), avg(price), count(*) FROM sales
//! WHERE day >= first_day AND NOT returned GROUP BY store ORDER BY 2 DESC LIMIT 3
//! ```

use std::collections::BTreeMap;

use arrow_array::{BooleanArray, Date32Array, Float64Array, Int16Array, UInt32Array};
use redpoll::Jit;
use redpoll::arrow::{valid, values};

/// As in SQL, a test that meets a null fails, and a sum passes over nulls.
const QUERY: &str = "
    let keep[r] = (day[r] >= first_day) & has_returned[r] & !returned[r]
    let (stores, group) = unique_inverse(compress(keep, store))
    let (known, prices, quantities) = (compress(keep, has_price), compress(keep, price), compress(keep, quantity))

    let n = len(stores)
    let (mut revenue, mut total, mut priced, mut rows) = ([0.0; n], [0.0; n], [0; n], [0; n])
    revenue[group[r]] += if known[r] { prices[r] * quantities[r] } else { 0 }
    total[group[r]] += if known[r] { prices[r] } else { 0 }
    priced[group[r]] += known[r]
    rows[group[r]] += 1

    let (best, at) = top_k(revenue, min(3, n))
    (take(stores, at), best, take(total / priced as f64, at), take(rows, at))";

fn main() -> redpoll::Result<()> {
    let (mut rng, rows, first_day) = (fastrand::Rng::with_seed(1), 0..100_000, 20_100);
    let day = Date32Array::from_iter_values(rows.clone().map(|_| rng.i32(20_000..20_365)));
    let store = UInt32Array::from_iter_values(rows.clone().map(|_| 1000 + 7 * rng.u32(..40)));
    let quantity = Int16Array::from_iter_values(rows.clone().map(|_| rng.i16(1..10)));
    let price = Float64Array::from_iter(
        rows.clone().map(|_| (rng.u8(..10) > 0).then(|| f64::from(rng.u8(4..)) / 4.0)),
    );
    let returned = BooleanArray::from_iter(
        rows.clone().map(|_| (rng.u8(..50) > 0).then(|| rng.u8(..20) == 0)),
    );

    // The inputs are in the order in which the text first reads them.
    let results = Jit::new()?.kernel(QUERY)?.eval_all((
        values(&day)?,
        first_day,
        valid(&returned),
        values(&returned)?,
        values(&store)?,
        valid(&price),
        values(&price)?,
        values(&quantity)?,
    ))?;
    let (stores, revenue) = (results[0].as_slice::<u32>()?, results[1].as_slice::<f64>()?);
    let (mean, counts) = (results[2].as_slice::<f64>()?, results[3].as_slice::<i64>()?);

    let mut by_rows = BTreeMap::<u32, f64>::new();
    for (row, (price, returned)) in price.iter().zip(&returned).enumerate() {
        if day.value(row) >= first_day && returned == Some(false) {
            *by_rows.entry(store.value(row)).or_default() +=
                price.unwrap_or(0.0) * f64::from(quantity.value(row));
        }
    }
    assert_eq!(revenue[0], by_rows.values().copied().fold(0.0, f64::max));

    println!("store    revenue  mean price  rows");
    for at in 0..stores.len() {
        assert_eq!(revenue[at], by_rows[&stores[at]]);
        println!("{:5} {:10.2} {:11.2} {:5}", stores[at], revenue[at], mean[at], counts[at]);
    }
    Ok(())
}
