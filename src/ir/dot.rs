//! Draws a program's tensors, and what each is made from, in Graphviz's language.

use std::fmt::Write;

use cranelift_entity::EntityRef;

use super::{Op, Program, Reducer, Statement, Step, TensorId};
use crate::error::list;

/// A node names at most this many operators.
const MOST_OPERATORS: usize = 5;

impl Program {
    /// The operators of a statement, each once, with its reducer first.
    fn operators(&self, statement: &Statement) -> String {
        let reducer = statement.reducer.iter().map(|reducer| match reducer {
            Reducer::Operator(function) => format!("reduce {}", self.functions[*function].name),
            Reducer::Fold(fold) => {
                format!("{} {}", if fold.is_scan { "scan" } else { "reduce" }, fold.name)
            }
        });
        let mut names: Vec<_> = reducer.collect();
        for expr in self.post_order(statement.bodies()) {
            let name = match self.graph[expr].op {
                Op::Call(function) => self.functions[function].name.to_string(),
                Op::Prim(prim) => prim.to_string(),
                Op::Native(native) => self.natives[native].name.to_string(),
                _ => continue,
            };
            names.extend((!names.contains(&name)).then_some(name));
        }
        if names.len() > MOST_OPERATORS {
            names.splice(MOST_OPERATORS.., ["..".into()]);
        }
        if names.is_empty() { "copy".into() } else { list(names) }
    }

    /// A loop, a branch or a call is one node for each of its results.
    pub fn graphviz(&self) -> String {
        let mut text = String::from("digraph {\n    node [shape=box, fontname=\"sans-serif\"]\n");
        let node = |text: &mut String, tensor: TensorId, how: &str| {
            let data = &self.tensors[tensor];
            let ty = data
                .ty
                .storage
                .as_ref()
                .map_or(format!("rank {}", data.ty.rank()), ToString::to_string);
            let style = if self.outputs.contains(&tensor) { ", style=bold" } else { "" };
            let _ = writeln!(
                text,
                "    t{} [label=\"{}: {}, {ty}\\n{how}\"{style}]",
                tensor.index(),
                self.tensor_label(tensor),
                data.ty.dtype
            );
        };
        self.inputs.iter().for_each(|input| node(&mut text, input.0, "input"));
        for step in &self.steps {
            let how = match step {
                Step::Define(statement) => self.operators(statement),
                Step::Convert(_) => "convert".into(),
                Step::Require(_) => continue,
                Step::Branch(_) => "branch".into(),
                Step::Loop(_) => "loop".into(),
                Step::Call(call) => self.callee_label(call.callee),
            };
            for tensor in step.defined() {
                node(&mut text, tensor, &how);
                self.step_operands(step).iter().for_each(|source| {
                    _ = writeln!(text, "    t{} -> t{}", source.index(), tensor.index())
                });
            }
        }
        text + "}\n"
    }
}
