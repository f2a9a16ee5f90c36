//! Has the host build sparse tensors: around a nest that writes one, or from another.

use std::sync::Arc;

use super::{Generator, Held};
use crate::backend::cpu::machine::Value;
use crate::backend::cpu::machine::abi::{Host, Import};
use crate::error::Place;
use crate::ir::{Conversion, TensorId};
use crate::loops::{Home, Nest, Writes};
use crate::schedule::blueprint;
use crate::tensor::DType;

impl Generator<'_> {
    /// The word by which the host finds a sparse tensor, or 0.
    pub(super) fn holder(&mut self, tensor: Option<TensorId>) -> Value {
        tensor.and_then(|tensor| self.tensors[&tensor].holder).unwrap_or_else(|| self.b.word(0))
    }

    /// Calls a host function that gives the tensor's descriptor.
    fn receive(&mut self, tensor: TensorId, host: Host, words: &[Value], place: &Place) {
        let descriptor = self.host(host, words, DType::I64, place);
        if self.plan.homes[&tensor] == Home::Scratch {
            let Held { holder, shape, .. } = self.tensors[&tensor].clone();
            let held = self.described(tensor, (descriptor, 0), Some(shape));
            self.tensors.insert(tensor, Held { holder, ..held });
        }
    }

    pub(super) fn convert(&mut self, Conversion { tensor, source, place }: &Conversion) {
        let blueprint = blueprint(self.program, *tensor).expect("the result is sparse");
        let words = [
            self.import(Import::Blueprint(Arc::new(blueprint))),
            self.holder(Some(*tensor)),
            self.holder(Some(*source)),
        ];
        self.receive(*tensor, Host::Convert, &words, place);
    }

    /// Runs `launch`, which gives its number of shares. Meanwhile the tensor's data is its parts.
    pub(super) fn assemble(
        &mut self,
        nest: &Nest,
        writes: &Writes,
        launch: impl FnOnce(&mut Self) -> Value,
    ) {
        let mut held = self.tensors[&nest.tensor].clone();
        let (delivery, holder) = (
            self.import(Import::Delivery(Arc::new(writes.delivery.clone()))),
            self.holder(Some(nest.tensor)),
        );
        let words =
            [delivery, holder, self.holder(writes.base), held.fill.expect("the result is sparse")];
        held.data =
            self.host(Host::Open, &[&words[..], &held.shape].concat(), DType::I64, &nest.place);
        self.tensors.insert(nest.tensor, held);
        let shares = launch(self);
        self.receive(nest.tensor, Host::Finish, &[delivery, holder, shares], &nest.place);
    }
}
