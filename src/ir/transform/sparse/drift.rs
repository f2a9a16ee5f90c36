//! Takes a sum of `f32` in `f64` where it runs in the result's memory, as in a scatter or down the
//! columns of a sparse matrix. Any other long sum is taken in blocks, but these cannot be, and would drift.

use super::Planner;
use crate::error::Result;
use crate::ir::{Base, Block, Branch, Expr, IndexId, IndexSet, Op, Outside, Statement, Step};
use crate::target::tuning::{DRIFTING_TERMS, ELEMENTS_PER_POINT};
use crate::tensor::Format;
use crate::world::Prim;

impl Planner<'_> {
    /// Whether it is a sum of `f32` that may be long, and that the compiler may regroup.
    pub(super) fn may_drift(&self, statement: &Statement) -> bool {
        let program = &*self.program;
        let points = program.known_points(statement.ranges.iter().copied());
        self.freedom
            .regrouping(program, statement)
            .is_some_and(|zero| zero.dtype().undrifting().is_some())
            && statement.operator().and_then(|reducer| program.function_prim(reducer))
                == Some(Prim::Add)
            && !statement.target.is_empty()
            && points.is_none_or(|points| points > DRIFTING_TERMS as usize)
    }

    /// Whether its subscripts depend on data, so that all its terms may meet in one element.
    pub(super) fn is_irregular(&self, statement: &Statement) -> bool {
        statement.target.iter().any(|&at| self.program.affine(at).is_none())
    }

    /// Whether loops in this order come back to an element of the result. A dense index that lies
    /// inside a reduced one is moved out later, unless that is the outermost.
    pub(super) fn revisits(&self, outputs: &IndexSet, order: &[IndexId], support: Expr) -> bool {
        let program = &*self.program;
        let levels = Vec::from_iter(
            program
                .stored_atoms(support)
                .into_iter()
                .flat_map(|atom| program.level_subscripts(atom)),
        );
        let is_stepped =
            |index: &IndexId| levels.iter().any(|&at| program.graph[at].indices.contains(index));
        let mut inside = order.iter().skip_while(|index| outputs.contains(index));
        !outputs.contains(&order[0])
            || inside.any(|index| outputs.contains(index) && is_stepped(index))
    }

    /// Plans a dense scatter that may drift.
    pub(super) fn plan_scatter(&mut self, statement: Statement) -> Result<()> {
        let (is_irregular, program) = (self.is_irregular(&statement), &mut *self.program);
        let known: Vec<_> =
            statement.ranges.iter().filter_map(|&range| program.known_length(range)).collect();
        let has_short_window = statement.ranges.len() - known.len() <= statement.target.len()
            && known.iter().fold(1usize, |all, &length| all.saturating_mul(length))
                <= DRIFTING_TERMS as usize;
        let is_fresh = matches!(statement.base, Base::Fill(_));
        if !program.is_box(&statement) && is_fresh {
            return self.plan_wide(statement);
        }
        if !is_irregular && has_short_window || !program.is_box(&statement) {
            program.steps.push(Step::Define(statement));
            return Ok(());
        }
        if is_irregular && is_fresh {
            return self.plan_wide(statement);
        }
        let lengths: Vec<_> = statement
            .ranges
            .iter()
            .map(|range| program.prim(Prim::Sub, &[range.end, range.start]))
            .collect();
        let shape = program.tensors[statement.tensor].shape.clone();
        let [one, few, elements] =
            [1, DRIFTING_TERMS, ELEMENTS_PER_POINT].map(|value| program.int(value));
        let [points, size] = [&lengths[..], &shape].map(|factors| {
            factors.iter().fold(one, |all, &factor| program.prim(Prim::Mul, &[all, factor]))
        });
        let least = match is_irregular {
            true => {
                let share = program.prim(Prim::Div, &[size, elements]);
                program.prim(Prim::Max, &[share, few])
            }
            false => program.prim(Prim::Mul, &[size, few]),
        };
        let test = program.prim(Prim::Lt, &[least, points]);
        self.plan_either_way(statement, test)
    }

    /// Takes the sum in `f64` only if `test` holds.
    fn plan_either_way(&mut self, statement: Statement, test: Expr) -> Result<()> {
        let [wide, plain, result] = [(); 3].map(|()| self.sibling(statement.tensor));
        let outer = std::mem::take(&mut self.program.steps);
        self.plan_wide(Statement { tensor: wide, ..statement.clone() })?;
        let wide_steps = std::mem::replace(&mut self.program.steps, outer);
        let plain_steps = vec![Step::Define(Statement { tensor: plain, ..statement.clone() })];
        let arms = [(wide_steps, wide), (plain_steps, plain)]
            .map(|(steps, tensor)| Block { steps, results: vec![self.program.value_of(tensor)] });
        // Only a statement can define an output.
        let is_output = self.program.outputs.contains(&statement.tensor);
        let results = vec![if is_output { result } else { statement.tensor }];
        self.program.steps.push(Step::Branch(Branch { test, arms, results }));
        let copy = is_output.then(|| self.copy(result, &statement));
        self.program.steps.extend(copy.map(Step::Define));
        Ok(())
    }

    pub(super) fn plan_wide(&mut self, statement: Statement) -> Result<()> {
        let (data, rank) = (self.program.tensors[statement.tensor].clone(), statement.target.len());
        let (dtype, wide_type) = (data.ty.dtype, data.ty.dtype.undrifting().expect("it may drift"));
        let wide = self.program.temporary(data.name, wide_type, data.shape);
        self.program.tensors[wide].keeps_zeros = data.keeps_zeros;
        let is_update = matches!(statement.base, Base::Tensor(_));
        self.program.tensors[wide].format = match data.format.storage(rank) {
            _ if is_update => Format::dense(),
            Ok(storage) if data.format.has_levels() && storage.is_dense() => Format::dense(),
            Ok(storage) if data.format.has_levels() => {
                self.plain_format(wide, &Vec::from_iter(storage.axes()), true)
            }
            _ => Format::default(),
        };
        let program = &mut *self.program;
        // An element that no term reaches keeps the sign of its zero.
        let (zero, wide_zero) = (program.zero(dtype), program.zero(wide_type));
        let start = if is_update { program.prim(Prim::Neg, &[wide_zero]) } else { wide_zero };
        let test = program.entry_test(statement.body, zero).filter(|_| data.keeps_zeros);
        let body = program.cast(statement.body, wide_type);
        let (body, reducer) = (
            test.map_or(body, |test| {
                program.add(Op::If, &[test, body, wide_zero], &statement.place)
            }),
            Some(crate::ir::Reducer::Operator(program.builtin_reducer(Prim::Add, wide_type))),
        );
        self.plan(Statement {
            tensor: wide,
            base: Base::Fill(start),
            body,
            reducer,
            ..statement.clone()
        })?;
        let mut copy = self.copy(wide, &statement);
        copy.body = self.program.add(Op::Cast(dtype), &[copy.body], &statement.place);
        copy.base = statement.base;
        if data.keeps_zeros {
            let is_stored =
                self.program.add(Op::Stored(wide, Outside::Absent), &copy.target, &statement.place);
            copy.body = self.program.add(Op::If, &[is_stored, copy.body, zero], &statement.place);
        }
        copy.reducer = statement.reducer.clone().filter(|_| statement.base != Base::Fill(zero));
        self.plan(copy)
    }
}
