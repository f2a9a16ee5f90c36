//! Hands large products of matrices to the device's library.

use super::Job;
use crate::loops::host::{AxisRole, DeviceService};
use crate::loops::{Build, Likelihood, Value};
use crate::lower::Actions;
use crate::tensor::DType;

impl Actions<'_> {
    /// Returns whether the library has taken the nest. It takes one axis for each role, and only some strides.
    pub(super) fn multiply_on_device(&mut self, job: Job<'_>, has_points: Value) -> Value {
        let (nest, never) = (job.nest, self.b.truth(false));
        let is_plain = |roles: &[(_, AxisRole)]| {
            AxisRole::SIDES
                .iter()
                .all(|&side| roles.iter().filter(|role| role.1 == side).count() == 1)
                && roles.len() <= 4
        };
        let is_real = [DType::F32, DType::F64].contains(&self.cx.program.dtype(nest.values[0]));
        let reads_offsets = nest
            .accesses(self.cx.program)
            .flat_map(|access| access.1)
            .any(|&at| self.cx.program.graph[at].reads);
        let Some(product) = nest
            .product
            .as_ref()
            .filter(|product| is_real && !reads_offsets && is_plain(&product.roles))
        else {
            return never;
        };
        let is_large = self.is_large_product(product, job.ranges, has_points);
        self.branch(is_large, Likelihood::Usual, |this, is_large| {
            if !is_large {
                return vec![never];
            }
            let tensors = this.product_accesses(nest, product).map(|access| access.0);
            let blocks = [0, 1, 2].map(|at| {
                let array = this.array(tensors[at], 0);
                this.bring(&array, DeviceService::ToDevice, at == 0, &nest.place)
            });
            // With no address of its own, each is described by its distance from its start.
            let (host, strides) = (
                tensors.map(|tensor| this.tensors[&tensor].clone()),
                tensors.map(|tensor| this.device_strides(tensor)),
            );
            for (tensor, strides) in tensors.into_iter().zip(strides) {
                let zero = this.b.word(0);
                this.tensors
                    .entry(tensor)
                    .and_modify(|words| (words.data, words.strides) = (zero, strides));
            }
            let words = [&blocks[..], &this.product_words(nest, product, job.ranges)].concat();
            this.tensors.extend(tensors.into_iter().zip(host));
            let (done, zero) =
                (this.ask_device(DeviceService::Multiply, &words, &nest.place), this.b.word(0));
            vec![this.b.ne(done, zero)]
        })[0]
    }
}
