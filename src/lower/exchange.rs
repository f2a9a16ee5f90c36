//! Lowers the steps that the ranks take together.

use std::sync::Arc;

use super::{Actions, TensorWords};
use crate::exchange::Exchange;
use crate::ir::Call;
use crate::loops::Values;
use crate::loops::host::{Description, Service};

impl Actions<'_> {
    pub fn exchange(&mut self, exchange: Exchange, call: &Call) {
        let program = self.cx.program;
        if exchange == Exchange::Shape {
            let shape = self.evaluator().all(&call.args).into();
            let words = TensorWords { shape, ..TensorWords::scalar(self.b.word(0)) };
            return self.hold(call.results[0], words);
        }
        let blueprint = call.results.first().and_then(|&result| program.blueprint(result));
        let is_sparse = blueprint.is_some();
        let mut head = vec![self.b.word(exchange as i64)];
        head.splice(..0, (!is_sparse).then(|| self.b.word(0)));
        let description = blueprint.map(|blueprint| Description::Blueprint(Arc::new(blueprint)));
        let descriptor = self.call_with_operands(Service::Exchange, description, &head, call);
        if is_sparse {
            self.receive(call.results[0], descriptor);
        }
        for &result in call.results.iter().filter(|_| exchange.lends()) {
            let shape: Values = self.evaluator().all(&program.tensors[result].shape).into();
            let (data, strides) = (self.tensors[&result].data, self.row_major_strides(&shape));
            self.hold(result, TensorWords { shape, strides, ..TensorWords::scalar(data) });
        }
    }
}
