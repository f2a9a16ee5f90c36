//! The same algorithms with their MPI calls written by hand. Each renumbers what it reads, so that other ranks' elements follow its own.

use std::ops::Range;

use redpoll::Tensor;
use redpoll::mpi::collective::SystemOperation;
use redpoll::mpi::topology::SimpleCommunicator;
use redpoll::mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use redpoll::mpi::{self, request};

use crate::mesh::{FACE_NODES, Mesh, NODES, face_node};

/// The elements that this rank has of the others', and those that it sends.
struct Ghosts {
    world: SimpleCommunicator,
    /// Sorted.
    names: Vec<u64>,
    /// For each rank: how many of the names are its, the positions that it is sent, and the buffer for those.
    peers: Vec<(usize, Vec<u32>, Vec<f64>)>,
}

impl Ghosts {
    /// This rank has the names in `own`, each at a `position`.
    fn new(
        own: Range<u64>,
        read: impl Iterator<Item = u64>,
        position: impl Fn(u64) -> u32,
    ) -> Ghosts {
        let (world, mut names) =
            (SimpleCommunicator::world(), Vec::from_iter(read.filter(|name| !own.contains(name))));
        names.sort_unstable();
        names.dedup();
        let mut ends = vec![0u64; world.size() as usize];
        world.all_gather_into(&own.end, &mut ends[..]);
        let (mut rest, mut wanted) = (&names[..], Vec::new());
        for end in ends {
            wanted.push(rest.split_off(..rest.partition_point(|&name| name < end)).unwrap());
        }
        let peers = request::multiple_scope(wanted.len(), |scope, sends| {
            let ranks = || (0..world.size()).map(|rank| world.process_at_rank(rank)).zip(&wanted);
            ranks().for_each(|(rank, names)| _ = sends.add(rank.immediate_send(scope, *names)));
            let asked = ranks().map(|(rank, names)| (names.len(), rank.receive_vec::<u64>().0));
            let peers = asked.map(|(count, names)| {
                (count, Vec::from_iter(names.into_iter().map(&position)), Vec::new())
            });
            let peers = peers.collect();
            sends.wait_all(&mut Vec::new());
            peers
        });
        Ghosts { world, names, peers }
    }

    /// Fills the ends of the fields, which follow the `own` elements. Each rank gets one message.
    fn exchange<const FIELDS: usize>(
        &mut self,
        fields: [&mut Vec<f64>; FIELDS],
        own: usize,
        arrived: &mut Vec<f64>,
    ) {
        for (_, positions, buffer) in &mut self.peers {
            buffer.clear();
            fields
                .iter()
                .for_each(|field| buffer.extend(positions.iter().map(|&at| field[at as usize])));
        }
        let mut fields = fields.map(|field| &mut field[own..]);
        mpi::request::multiple_scope(self.peers.len(), |scope, sends| {
            let ranks = || {
                (0..self.world.size()).map(|rank| self.world.process_at_rank(rank)).zip(&self.peers)
            };
            for (rank, (.., buffer)) in ranks().filter(|it| !it.1.2.is_empty()) {
                sends.add(rank.immediate_send(scope, &buffer[..]));
            }
            for (rank, &(count, ..)) in ranks().filter(|it| it.1.0 > 0) {
                if let [field] = &mut fields[..] {
                    rank.receive_into(field.split_off_mut(..count).unwrap());
                    continue;
                }
                arrived.resize(FIELDS * count, 0.0);
                rank.receive_into(&mut arrived[..]);
                for (field, part) in fields.iter_mut().zip(arrived.chunks(count)) {
                    field.split_off_mut(..count).unwrap().copy_from_slice(part);
                }
            }
            sends.wait_all(&mut Vec::new());
        });
    }

    fn sum(&self, own: f64) -> f64 {
        let mut all = 0.0;
        self.world.all_reduce_into(&own, &mut all, SystemOperation::sum());
        all
    }
}

pub struct Gradients {
    ghosts: Ghosts,
    starts: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f64>,
    /// `x`, `r`, `p` and `q`.
    vectors: [Vec<f64>; 4],
}

/// A sum in four accumulators, which lets the loop be vectorised.
#[inline(always)]
fn summed(count: usize, mut term: impl FnMut(usize) -> f64) -> f64 {
    let mut sums = [0.0; 4];
    for first in (0..count / 4).map(|group| 4 * group) {
        (0..4).for_each(|lane| sums[lane] += term(first + lane));
    }
    (count / 4 * 4..count).fold(sums.iter().sum(), |sum: f64, at| sum + term(at))
}

impl Gradients {
    pub fn new(block: &Tensor, rows: Range<usize>) -> Gradients {
        let (view, own) = (block.view(), rows.start as u64..rows.end as u64);
        let named = || view.indices()[1].iter().map(|column| column as u64);
        let ghosts = Ghosts::new(own.clone(), named(), |name| (name - own.start) as u32);
        let position = |name| {
            ghosts
                .names
                .binary_search(&name)
                .map_or_else(|_| name - own.start, |at| (rows.len() + at) as u64)
        };
        Gradients {
            starts: view.indices()[0].iter().collect(),
            columns: named().map(|name| position(name) as u32).collect(),
            values: view.data().unwrap().to_vec(),
            vectors: [0, 0, ghosts.names.len(), 0].map(|more| vec![0.0; rows.len() + more]),
            ghosts,
        }
    }

    /// Takes some steps from `d`, `r` and `p`, and gives the last `rho`.
    pub fn solve(&mut self, [d, first_r, first_p]: [&[f64]; 3], mut rho: f64, steps: usize) -> f64 {
        let (n, [x, r, p, q]) = (d.len(), &mut self.vectors);
        x.fill(0.0);
        r.copy_from_slice(first_r);
        p[..n].copy_from_slice(first_p);
        for _ in 0..steps {
            self.ghosts.exchange([p], n, &mut Vec::new());
            let mut curvature = 0.0;
            for ((row, q), own) in self.starts.windows(2).zip(q.iter_mut()).zip(p.iter()) {
                let entries = self.values[row[0]..row[1]].iter().zip(&self.columns[row[0]..row[1]]);
                // SAFETY: the columns have been renumbered to positions in `p`.
                *q = entries
                    .map(|(value, &column)| value * unsafe { p.get_unchecked(column as usize) })
                    .sum();
                curvature += own * *q;
            }
            let (alpha, (x, r, p, q)) = (
                rho / self.ghosts.sum(curvature),
                (&mut x[..n], &mut r[..n], &mut p[..n], &q[..n]),
            );
            let next = self.ghosts.sum(summed(n, |i| {
                x[i] += alpha * p[i];
                r[i] -= alpha * q[i];
                r[i] * r[i] / d[i]
            }));
            (0..n).for_each(|i| p[i] = r[i] / d[i] + next / rho * p[i]);
            rho = next;
        }
        rho
    }
}

/// So many triangles go through a stage together, in the first-level cache.
const LANES: usize = 40;
type Lanes = [f64; LANES];
type Fields = [Vec<f64>; 3];

pub struct Wave {
    ghosts: Ghosts,
    count: usize,
    /// `Dr`, `Ds` and the lift.
    matrices: [Vec<f64>; 3],
    metric: [Vec<f64>; 4],
    /// The normal and the scale.
    faces: [Vec<f64>; 3],
    opposite: Vec<u32>,
    /// The fields, their next values, and two stages.
    fields: [Fields; 4],
    arrived: Vec<f64>,
}

#[inline(always)]
fn lanes(table: &[f64], at: usize) -> &Lanes {
    table[at..].first_chunk().unwrap()
}

/// One row of a matrix times some columns.
#[inline(always)]
fn times<const DEPTH: usize>(matrix: &[f64], row: usize, columns: [&Lanes; DEPTH]) -> Lanes {
    let mut sum = [0.0; LANES];
    for (factor, column) in matrix[row * DEPTH..][..DEPTH].iter().zip(columns) {
        for lane in 0..LANES {
            sum[lane] = factor.mul_add(column[lane], sum[lane]);
        }
    }
    sum
}

impl Wave {
    pub fn new(mesh: &Mesh, start: &[Tensor; 3], triangles: Range<usize>) -> Wave {
        let (count, nodes) = (triangles.len(), NODES as u64);
        assert!(count.is_multiple_of(LANES));
        let [node, triangle] =
            mesh.opposite.each_ref().map(|table| table.as_slice::<u32>().unwrap());
        let named = || {
            node.iter().zip(triangle).map(|(&node, &it)| u64::from(it) * nodes + u64::from(node))
        };
        let own = triangles.start as u64 * nodes..triangles.end as u64 * nodes;
        let position = |name: u64| {
            ((name % nodes) as usize * count + (name / nodes) as usize - triangles.start) as u32
        };
        let ghosts = Ghosts::new(own, named(), position);
        let renumbered = |name| {
            ghosts
                .names
                .binary_search(&name)
                .map_or_else(|_| position(name), |at| (NODES * count + at) as u32)
        };
        let plain = |table: &Tensor| table.to_vec::<f64>().unwrap();
        let fields =
            start.each_ref().map(|field| [plain(field), vec![0.0; ghosts.names.len()]].concat());
        Wave {
            count,
            matrices: [&mesh.derivatives[0], &mesh.derivatives[1], &mesh.lift].map(plain),
            metric: mesh.metric.each_ref().map(plain),
            faces: [&mesh.normal[0], &mesh.normal[1], &mesh.scale].map(plain),
            opposite: named().map(renumbered).collect(),
            fields: [(); 4].map(|()| fields.clone()),
            arrived: Vec::new(),
            ghosts,
        }
    }

    /// Shows `take` the slope of each field at each node, for the triangles from `first`.
    #[inline(always)]
    fn slopes(&self, stage: &Fields, first: usize, mut take: impl FnMut(usize, usize, &Lanes)) {
        let (count, [dr, ds, lift]) = (self.count, &self.matrices);
        let own: [[&Lanes; NODES]; 3] = stage
            .each_ref()
            .map(|field| std::array::from_fn(|node| lanes(field, node * count + first)));
        let mut fluxes = [[[0.0; LANES]; FACE_NODES]; 3];
        for place in 0..FACE_NODES {
            let (at, node) = (place * count + first, face_node(place) as usize);
            let [nx, ny, scale] = self.faces.each_ref().map(|table| lanes(table, at));
            for (lane, &opposite) in self.opposite[at..at + LANES].iter().enumerate() {
                // SAFETY: the opposite nodes have been renumbered to positions in the fields.
                let jump = |field: usize| unsafe { stage[field].get_unchecked(opposite as usize) } - own[field][node][lane];
                let flux = 0.5 * scale[lane] * (jump(0) - nx[lane] * jump(1) - ny[lane] * jump(2));
                for (fluxes, factor) in fluxes.iter_mut().zip([1.0, -nx[lane], -ny[lane]]) {
                    fluxes[place][lane] = factor * flux;
                }
            }
        }
        let [rx, ry, sx, sy] = self.metric.each_ref().map(|table| lanes(table, first));
        for node in 0..NODES {
            let mut slopes = [[0.0; LANES]; 3];
            for field in 0..3 {
                slopes[field] = times(lift, node, fluxes[field].each_ref());
            }
            for (field, uses) in [&[(1, rx, sx), (2, ry, sy)][..], &[(0, rx, sx)], &[(0, ry, sy)]]
                .into_iter()
                .enumerate()
            {
                let (by_r, by_s) = (times(dr, node, own[field]), times(ds, node, own[field]));
                for &(slope, r, s) in uses {
                    for lane in 0..LANES {
                        slopes[slope][lane] -= r[lane] * by_r[lane] + s[lane] * by_s[lane];
                    }
                }
            }
            slopes.iter().enumerate().for_each(|(field, slope)| take(field, node, slope));
        }
    }

    /// Gives the first element of the pressure.
    pub fn step(&mut self, h: f64) -> f64 {
        let [mut start, mut next, mut stage, mut coming] = std::mem::take(&mut self.fields);
        for (number, (weight, reach)) in
            [(1.0, 0.5), (2.0, 0.5), (2.0, 1.0), (1.0, 0.0)].into_iter().enumerate()
        {
            let read = if number == 0 { &mut start } else { &mut stage };
            self.ghosts.exchange(read.each_mut(), NODES * self.count, &mut self.arrived);
            for first in (0..self.count).step_by(LANES) {
                self.slopes(
                    if number == 0 { &start } else { &stage },
                    first,
                    |field, node, slope| {
                        let at = node * self.count + first;
                        let (from, sums) =
                            (lanes(&start[field], at), &mut next[field][at..at + LANES]);
                        if number == 0 {
                            sums.copy_from_slice(from);
                        }
                        sums.iter_mut()
                            .zip(slope)
                            .for_each(|(sum, slope)| *sum += weight / 6.0 * h * slope);
                        if reach > 0.0 {
                            for ((coming, from), slope) in
                                coming[field][at..at + LANES].iter_mut().zip(from).zip(slope)
                            {
                                *coming = from + reach * h * slope;
                            }
                        }
                    },
                );
            }
            std::mem::swap(&mut stage, &mut coming);
        }
        self.fields = [next, start, stage, coming];
        self.fields[0][0][0]
    }
}
