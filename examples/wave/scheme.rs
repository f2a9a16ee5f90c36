//! The acoustic wave equation, `p' = -div(u, v)` and `(u, v)' = -grad p`, as code on lazy arrays.

use std::f64::consts::{SQRT_2, TAU};

use redpoll::array::Array;
use redpoll::{ArrayFunction, Jit, Options, Result, Tensor};

use super::mesh::{FACE_NODES, Mesh, face_node};

/// The pressure and the velocity, each with a row for each node and a column for each triangle.
pub type Fields = [Array<f64>; 3];

/// A table of the mesh, of which this rank has some triangles.
pub fn table<T: redpoll::trace::Kind>(mesh: &Mesh, block: &Tensor) -> Array<T> {
    match mesh.is_whole {
        true => Array::thaw(block),
        false => Array::thaw_block(block, block.shape().len() - 1, "triangles"),
    }
}

fn slopes(mesh: &Mesh, [p, u, v]: &Fields) -> Fields {
    let ([dr, ds], lift) =
        (mesh.derivatives.each_ref().map(Array::<f64>::thaw), Array::<f64>::thaw(&mesh.lift));
    let ([rx, ry, sx, sy], [nx, ny]) = (
        mesh.metric.each_ref().map(|block| table::<f64>(mesh, block)),
        mesh.normal.each_ref().map(|block| table::<f64>(mesh, block)),
    );
    let (own, [node, triangle]) = (
        Array::from((0..FACE_NODES).map(face_node).collect::<Vec<_>>()),
        mesh.opposite.each_ref().map(|block| table::<u32>(mesh, block)),
    );

    let along = |field: &Array<f64>, r: &Array<f64>, s: &Array<f64>| {
        r * dr.matmul(field) + s * ds.matmul(field)
    };
    let jump = |field: &Array<f64>| field.gather(&[&node, &triangle]) - field.take(&own, 0);
    // The upwind flux: the jump in the wave that comes in through the face.
    let flux = 0.5 * table::<f64>(mesh, &mesh.scale) * (jump(p) - &nx * jump(u) - &ny * jump(v));
    [
        lift.matmul(&flux) - along(u, &rx, &sx) - along(v, &ry, &sy),
        -lift.matmul(&nx * &flux) - along(p, &rx, &sx),
        -lift.matmul(&ny * &flux) - along(p, &ry, &sy),
    ]
}

/// One step of the classical Runge-Kutta method. It takes the step's length, and the fields as in-out.
pub fn step(jit: &Jit, mesh: &Mesh, options: Options) -> Result<ArrayFunction> {
    let h = Array::<f64>::placeholder("h", [0; 0]);
    let shape = table::<f64>(mesh, &mesh.points[0]).shape()?.to_vec();
    let y = ["p", "u", "v"].map(|name| Array::<f64>::placeholder(name, shape.clone()));
    let ahead = |from: &Fields, part: f64, slope: &Fields| {
        [0, 1, 2].map(|at| &from[at] + part * &h * &slope[at])
    };
    let (mut stage, mut next) = (y.clone(), y.clone());
    for (weight, reach) in [(1.0, 0.5), (2.0, 0.5), (2.0, 1.0), (1.0, 0.0)] {
        let slope = slopes(mesh, &stage);
        (next, stage) = (ahead(&next, weight / 6.0, &slope), ahead(&y, reach, &slope));
    }
    jit.compile_with((&h, &y[0], &y[1], &y[2]), &next[..], &options.outputs(["p", "u", "v"]))
}

/// Two plane waves that cross, which solve the equation exactly.
pub fn exact(mesh: &Mesh, time: f64) -> Fields {
    let [x, y] = mesh.points.each_ref().map(|block| table::<f64>(mesh, block));
    let (diagonal, level) = ((TAU * (&x + &y - SQRT_2 * time)).sin(), (TAU * (&x + time)).cos());
    [&diagonal + &level, &diagonal / SQRT_2 - &level, &diagonal / SQRT_2]
}
