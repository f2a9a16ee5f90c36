//! The step of the `wave` example, as it would be written with `ndarray`.

use ndarray::{Array1, Array2, Axis, Zip};
use redpoll::{Element, Tensor};

use super::mesh::{FACE_NODES, Mesh, face_node};

pub type Fields = [Array2<f64>; 3];

pub fn matrix<T: Element>(tensor: &Tensor) -> Array2<T> {
    Array2::from_shape_vec((tensor.shape()[0], tensor.shape()[1]), tensor.to_vec().unwrap())
        .unwrap()
}

pub struct Peer {
    derivatives: [Array2<f64>; 2],
    lift: Array2<f64>,
    metric: [Array1<f64>; 4],
    normal: [Array2<f64>; 2],
    scale: Array2<f64>,
    own: Vec<usize>,
    opposite: [Array2<u32>; 2],
}

impl Peer {
    pub fn new(mesh: &Mesh) -> Peer {
        Peer {
            derivatives: mesh.derivatives.each_ref().map(matrix),
            lift: matrix(&mesh.lift),
            metric: mesh.metric.each_ref().map(|own| own.to_vec().unwrap().into()),
            normal: mesh.normal.each_ref().map(matrix),
            scale: matrix(&mesh.scale),
            own: (0..FACE_NODES).map(|place| face_node(place) as usize).collect(),
            opposite: mesh.opposite.each_ref().map(matrix),
        }
    }

    fn slopes(&self, fields: &Fields) -> Fields {
        let ([rx, ry, sx, sy], [nx, ny]) = (&self.metric, &self.normal);
        let [[pr, ps], [ur, us], [vr, vs]] = fields
            .each_ref()
            .map(|field| self.derivatives.each_ref().map(|matrix| matrix.dot(field)));
        let [dp, du, dv] = fields.each_ref().map(|field| {
            let opposite = Zip::from(&self.opposite[0])
                .and(&self.opposite[1])
                .map_collect(|&node, &triangle| field[[node as usize, triangle as usize]]);
            opposite - field.select(Axis(0), &self.own)
        });
        let flux = (dp - du * nx - dv * ny) * &self.scale * 0.5;
        [
            self.lift.dot(&flux) - (ur * rx + us * sx) - (vr * ry + vs * sy),
            -self.lift.dot(&(nx * &flux)) - (&pr * rx + &ps * sx),
            -self.lift.dot(&(ny * &flux)) - (pr * ry + ps * sy),
        ]
    }

    pub fn step(&self, h: f64, y: &mut Fields) {
        let (start, mut stage) = (y.clone(), y.clone());
        for (weight, reach) in [(1.0, 0.5), (2.0, 0.5), (2.0, 1.0), (1.0, 0.0)] {
            for (at, slope) in self.slopes(&stage).iter().enumerate() {
                y[at].scaled_add(weight / 6.0 * h, slope);
                if reach > 0.0 {
                    Zip::from(&mut stage[at])
                        .and(&start[at])
                        .and(slope)
                        .for_each(|stage, start, slope| *stage = start + reach * h * slope);
                }
            }
        }
    }
}
