//! Schedules a statement without indices.

use super::nest::{Setting, starting_values};
use super::{Action, Bound, Write};
use crate::ir::{Args, Base, Expr, Op, Program, Statement};
use crate::target::tuning::FEW_ELEMENTS;
use crate::tensor::{Coordinates, element_count};

/// The value of a statement that has no axes either.
pub(super) fn scalar_value(program: &mut Program, statement: &Statement) -> Expr {
    let Some(reducer) = statement.operator() else { return statement.body };
    let start = program.scalar_start(statement.base);
    program.bind(program.functions[reducer].body, &[start, statement.body])
}

/// The actions of a statement that writes one element of a dense tensor.
pub(super) fn actions(
    program: &mut Program,
    statement: &Statement,
    setting: Setting<'_>,
) -> Vec<Action> {
    let (tensor, place, mut actions) = (statement.tensor, &statement.place, Vec::new());
    let is_found = statement.target.first().is_some_and(|&at| program.is_found(tensor, 0, at));
    let store = |target: Args, value| {
        let bound = |axis| if is_found && axis == 0 { Bound::Proven } else { Bound::Each };
        let bounds = (0..target.len()).map(bound).collect();
        Action::Store { write: Write { tensor, target, bounds }, value, place: place.clone() }
    };
    let shape: Option<Vec<_>> = program.tensors[tensor]
        .shape
        .iter()
        .map(|&extent| Some(program.as_int(extent)? as usize))
        .collect();
    match (
        statement.base,
        shape.filter(|shape| element_count(shape).is_ok_and(|count| count <= FEW_ELEMENTS)),
    ) {
        (Base::Tensor(_), _) if setting.is_in_place(tensor) => {}
        (Base::Fill(value), Some(shape)) => {
            let mut all = Coordinates::new(&shape);
            while let Some(at) = all.advance() {
                actions.push(store(at.iter().map(|&at| program.int(at as i64)).collect(), value));
            }
        }
        _ => actions.push(Action::Run(vec![starting_values(
            program,
            tensor,
            statement.base,
            place,
            setting,
        )])),
    }
    let mut value = statement.body;
    if let Some(reducer) = statement.operator() {
        let old = program.add(Op::Read(tensor), &statement.target, place);
        value = program.bind(program.functions[reducer].body, &[old, value]);
    }
    actions.push(store(statement.target.clone(), value));
    actions
}
