//! Expands loads, stores and prefetches.

use super::operations::{Forms, Lane};
use super::shapes::Reach;
use super::{Expander, Form, Point};
use crate::loops::{
    Access, Address, Build, Caching, Likelihood, Op, Stability, Step, Sum, Type, Value,
};
use crate::target::tuning::PREFETCH_BYTES;

impl Expander<'_> {
    /// The address of an element of this size, with one term.
    pub(super) fn address(&mut self, access: Access, forms: &[Form], size: usize) -> Address {
        let (array, terms) = (self.settled(forms[0]), &forms[1..]);
        let element = Sum {
            terms: terms.iter().map(|term| term.value).collect(),
            constant: terms.iter().fold(0, |sum, term| sum.wrapping_add(term.offset)),
        };
        self.b.flattened(Address { array, element, bytes: access.offset }, size)
    }

    /// The address of lane 0, if the lanes are evenly spaced or there are none.
    fn first_address(
        &mut self,
        access: Access,
        args: &[Value],
        point: Point,
        size: usize,
    ) -> Address {
        let forms: Forms = args.iter().map(|&arg| self.form(arg, point)).collect();
        self.address(access, &forms, size)
    }

    /// `half` says that it is also wanted as part of a pair.
    pub(super) fn vector_load(
        &mut self,
        value: Value,
        mut point: Point,
        half: Option<usize>,
    ) -> Form {
        let lanes = self.lanes.clone().expect("only a vector loop has lanes");
        let (Op::Load(access, stability), args) = self.old.operation(value) else {
            unreachable!("{value} is a load")
        };
        let ty = Type { lanes: lanes.count, ..self.old.ty(value) };
        if stability == Stability::Proven {
            point.mask = point.tail;
        }
        let reach = lanes.shapes.load_reach(value, point.activity());
        if reach != Reach::Blended && stability != Stability::Proven {
            // A pair of vectors is loaded for two points at once.
            self.make_waiting_checks(half.is_none().then_some(point));
        }
        match reach {
            Reach::Adjacent => {
                let address = self.first_address(access, args, point, ty.dtype.size());
                let pair = half.map(|half| {
                    let bytes = address.bytes - (half * ty.lanes * ty.dtype.size()) as i32;
                    let both = Type { lanes: 2 * ty.lanes, ..ty };
                    self.b.load_lanes(both, Address { bytes, ..address.clone() }, None, stability)
                });
                Form { pair, ..self.b.load_lanes(ty, address, point.mask, stability).into() }
            }
            Reach::Blended => {
                let (mut vector, checks) = (None, self.take_waiting_checks(Some(point)));
                for lane in 0..ty.lanes {
                    self.check_in_lane(&checks, lane);
                    let forms = self.all_in_lane(args, point, Lane::Fixed(lane));
                    let address = self.address(access, &forms, ty.dtype.size());
                    let element = self.b.load(ty.dtype, address, stability);
                    let element = self.b.splat(element, ty.lanes);
                    vector =
                        Some(vector.map_or(element, |old| {
                            self.b.emit(Op::Blend(lane), ty, &[old, element])
                        }));
                }
                vector.expect("a vector has lanes").into()
            }
            Reach::Picked(stride) if ty.lanes == 8 && stability != Stability::Changing => {
                let address = self.first_address(access, args, point, 1);
                let (access, args) = self.b.operands(address, 1, None);
                self.b.emit(Op::Pick(access, stride), ty, &args).into()
            }
            Reach::Picked(_) | Reach::LaneByLane => self.operation_by_lanes(value, point).into(),
        }
    }

    pub(super) fn store(&mut self, step: &Step, access: Access) {
        let (size, mut whole) = (self.old.ty(step.args[0]).dtype.size(), Vec::new());
        let lanes = self.lanes.clone().filter(|lanes| lanes.shapes.varies(&step.args));
        for point in self.distinct_points(self.variation.of_all(&step.args)) {
            let reach = lanes
                .as_ref()
                .map(|lanes| lanes.shapes.store_reach(access, &step.args, point.activity()));
            if reach == Some(Reach::LaneByLane) {
                self.lane_by_lane(&step.args, point, &[], |this, forms| {
                    let (value, address) =
                        (this.settled(forms[0]), this.address(access, &forms[1..], size));
                    this.b.store(value, address);
                    Vec::new()
                });
                continue;
            }
            let value = self.operand(step.args[0], point);
            let address = self.first_address(access, &step.args[1..], point, size);
            match &lanes {
                Some(lanes) => whole.push((self.b.splat(value, lanes.count), address, point.mask)),
                None => self.b.store(value, address),
            }
        }
        self.stores.extend(whole.iter().map(|(_, address, _)| (address.clone(), size)));
        let streams = self.streams.unwrap_or_else(|| self.b.truth(false));
        self.branch(streams, Likelihood::Rare, |this, streams| {
            for (value, address, mask) in whole.clone() {
                this.b.store_lanes(
                    value,
                    address,
                    mask,
                    if streams { Caching::Streamed } else { Caching::Cached },
                );
            }
            Vec::new()
        });
    }

    /// A vector is taken to lie in the line of its first lane.
    pub(super) fn prefetch_step(&mut self, step: &Step, access: Access, size: usize) {
        if step.args.iter().all(|&arg| self.shape(arg).is_none_or(|shape| shape.step.is_some())) {
            let points = self.distinct_points(self.variation.of_all(&step.args)).into_iter();
            let addresses = points
                .map(|point| (self.first_address(access, &step.args, point, size), size))
                .collect();
            self.b.prefetch(addresses, self.target.caches.line);
        }
    }

    /// Ends an iteration of a vector loop: asks for the lines that its loads and stores will soon reach.
    pub(super) fn prefetch_ahead(&mut self, is_large: Value) {
        let ahead = |mut accesses: Vec<(Address, usize)>| {
            accesses.iter_mut().for_each(|(address, _)| address.bytes += PREFETCH_BYTES);
            accesses
        };
        let (loads, stores) =
            (ahead(self.b.vector_loads()), ahead(std::mem::take(&mut self.stores)));
        let (line, streams) =
            (self.target.caches.line, self.streams.unwrap_or_else(|| self.b.truth(false)));
        self.b.when(is_large, Likelihood::Rare, |b| {
            b.prefetch(loads, line);
            let is_cached = b.not(streams);
            b.when(is_cached, Likelihood::Usual, |b| b.prefetch(stores, line));
        });
    }
}
