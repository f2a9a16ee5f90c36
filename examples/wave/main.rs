//! Solves the wave equation on a periodic square by the nodal discontinuous Galerkin method, with
//! cubics on triangles, and draws the pressure.
//!
//! ```text
//! cargo run --release --example wave -- [CELLS [PICTURE.ppm]] [--device DEVICE]
//! ```
//!
//! With the feature `mpi` it runs under `mpirun`, and each rank has some of the triangles.
//!
//! It solves on a grid of `CELLS` by `CELLS`, and on one half as fine. It fails unless the error falls
//! at about the fourth order.

#[path = "../device/mod.rs"]
mod device;
mod mesh;
#[path = "../ranks/mod.rs"]
mod ranks;
mod scheme;

use std::io::{IsTerminal, stderr};
use std::process::ExitCode;
use std::time::Instant;

use device::Held;
use mesh::Mesh;
use ranks::World;
use redpoll::array::Array;
use redpoll::{Device, InOut, Jit, Tensor};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const END: f64 = 0.2;

/// This rank's part of the pressure at the end, and the error as a root mean square.
fn solve(jit: &Jit, world: &World, device: Option<Device>, cells: usize) -> Result<(Tensor, f64)> {
    let (mesh, start) = (Mesh::new(jit, [cells; 2], &world.ranks)?, Instant::now());
    let (fields, together) = (world.options(&["p", "u", "v"], 1), world.options(&[], 1));
    let (step, count) =
        (scheme::step(jit, &mesh, fields.device(device))?, (END / mesh.step()).ceil() as usize);
    let [p, u, v] = scheme::exact(&mesh, 0.0);
    let [p, u, v] = jit.freeze_with((&p, &u, &v), &together)?.map(|field| Held::new(device, field));
    let (mut p, mut u, mut v) = (p?, u?, v?);
    for done in 0..count {
        step.run(END / count as f64, (InOut(p.output()), InOut(u.output()), InOut(v.output())))?;
        if world.is_first() && stderr().is_terminal() {
            eprint!("step {done} of {count}\r");
        }
    }
    let pressure = p.into_host()?;
    let miss = scheme::table::<f64>(&mesh, &pressure) - &scheme::exact(&mesh, END)[0];
    let error = jit.freeze_with(&miss.square().mean(..).sqrt(), &together)?.to_vec::<f64>()?[0];
    if world.is_first() {
        let (triangles, time) = (2 * cells * cells, start.elapsed());
        println!("{triangles} triangles, {count} steps in {time:.2?}: error {error:.2e}");
    }
    Ok((pressure, error))
}

/// Colours each cell by its mean pressure, from blue to red.
fn picture(jit: &Jit, pressure: &Array<f64>, cells: usize) -> Result<Vec<u8>> {
    let side = 512usize.next_multiple_of(cells);
    let level = pressure.mean(0).reshape([cells as isize, cells as isize, 2]).mean(2).flip(0) / 2.0;
    let cell = Array::<i64>::arange(side) / (side / cells) as i64;
    let colours = Array::stack(&[1.0 + &level, 1.0 - level.abs(), 1.0 - &level], -1)
        .take(&cell, 0)
        .take(&cell, 1);
    let pixels: Tensor = jit.freeze(&(255.0 * colours).astype::<u8>())?;
    Ok([format!("P6 {side} {side} 255\n").into_bytes(), pixels.to_vec()?].concat())
}

fn run(cells: usize, path: &str) -> Result<()> {
    let (jit, world, device) = (Jit::new()?, World::join()?, device::chosen()?);
    let ((_, coarse), (pressure, fine)) =
        (solve(&jit, &world, device, cells / 2)?, solve(&jit, &world, device, cells)?);
    let Some(pressure) = world.ranks.gather(&pressure, 1)? else { return Ok(()) };
    std::fs::write(path, picture(&jit, &Array::thaw(&pressure), cells)?)
        .map_err(|error| format!("{path}: {error}"))?;
    let order = (coarse / fine).ln() / (cells as f64 / (cells / 2) as f64).ln();
    println!("order of convergence: {order:.2}\npicture: {path}");
    if order > 3.7 { Ok(()) } else { Err("the order should be about 4".into()) }
}

fn main() -> ExitCode {
    let mut args: Vec<_> = std::env::args().skip(1).collect();
    if let [before @ .., flag, _] = &args[..]
        && flag == "--device"
    {
        args.truncate(before.len());
    }
    let Some(cells) = args
        .first()
        .map_or(Some(32), |cells| cells.parse().ok())
        .filter(|cells| (8..=1024).contains(cells) && args.len() <= 2)
    else {
        eprintln!("usage: wave [CELLS [PICTURE.ppm]] [--device DEVICE], with 8 to 1024 cells");
        return ExitCode::from(2);
    };
    run(cells, args.get(1).map_or("wave.ppm", String::as_str)).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
