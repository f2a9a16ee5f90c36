//! Takes two reductions of one matrix, along its rows and along its columns, band by band. The second then
//! finds each band in the cache. Every element keeps the order of its terms.

use super::{Freedom, each_block, may_be_sparse};
use crate::error::Result;
use crate::ir::{Base, Block, Extents, IndexId, Loop, Op, Program, Statement, Step, TensorId};
use crate::target::tuning::{BAND_BYTES, ROW_GRAIN};
use crate::tensor::DType;
use crate::world::Prim;

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    if freedom.is_for_device || may_be_sparse(program) {
        return Ok(());
    }
    each_block(program, |program, block, extents| {
        let mut extents = extents.clone();
        for step in std::mem::take(&mut block.steps) {
            if let Step::Require(requirement) = &step {
                extents.learn(requirement);
            }
            if let Step::Define(second) = &step
                && let Some(later) = walk(program, second, &extents)
                && let Some(at) =
                    block.steps.iter().rposition(|step| !matches!(step, Step::Require(_)))
                && let Step::Define(first) = &block.steps[at]
                && let Some(earlier) = walk(program, first, &extents)
                && earlier.matrix == later.matrix
                && earlier.keeps_rows != later.keeps_rows
                && program
                    .free(&block.steps[at + 1..], &[])
                    .iter()
                    .all(|operand| operand.tensor() != first.tensor)
                && !program.step_operands(&step).contains(&first.tensor)
            {
                let pair = [(first.clone(), earlier.row), (second.clone(), later.row)];
                block.steps.remove(at);
                in_bands(program, pair, later.matrix, &mut block.steps);
            } else {
                block.steps.push(step);
            }
        }
        Ok(())
    })
}

/// How a reduction goes through a matrix. A row is what lies together in memory.
struct Walk {
    matrix: TensorId,
    row: IndexId,
    keeps_rows: bool,
}

fn walk(program: &Program, statement: &Statement, extents: &Extents) -> Option<Walk> {
    (statement.operator().is_some()
        && statement.ranges.len() == 2
        && program.tensors[statement.tensor].tag.is_none())
    .then_some(())?;
    let ([kept], true) = (
        &program.plain_target(statement, extents)?[..],
        statement.ranges.iter().all(|&range| program.known_length(range).is_none()),
    ) else {
        return None;
    };
    program.accesses([statement.body]).into_iter().find_map(|(read, matrix)| {
        let (data, &[a, b]) = (&program.tensors[matrix], &program.graph[read].args[..]) else {
            return None;
        };
        let indices = [program.as_index(a)?, program.as_index(b)?];
        let is_whole = a != b
            && (0..2).all(|axis| {
                extents.covers(program, statement.range(indices[axis]), data.shape[axis])
            });
        let row = indices[1 - data.ty.unit_axis.filter(|_| is_whole)?];
        Some(Walk { matrix, row, keeps_rows: row == *kept })
    })
}

fn in_bands(
    program: &mut Program,
    pair: [(Statement, IndexId); 2],
    matrix: TensorId,
    steps: &mut Vec<Step>,
) {
    let name =
        |program: &mut Program, steps: &mut Vec<Step>, name: &str, prim, operands: [_; 2]| {
            let value = program.prim(prim, &operands);
            let (step, read) = program.named(name.into(), value);
            steps.push(step);
            read
        };
    let (data, place) = (program.tensors[matrix].clone(), pair[1].0.place.clone());
    let inner = usize::from(data.ty.unit_axis == Some(1));
    let (rows, columns) = (data.shape[1 - inner], data.shape[inner]);
    let [zero, one, grain, grains, elements] =
        [0, 1, ROW_GRAIN, -ROW_GRAIN, BAND_BYTES / data.ty.dtype.size() as i64]
            .map(|value| program.int(value));
    let width = program.prim(Prim::Max, &[columns, one]);
    let fitting = program.prim(Prim::Div, &[elements, width]);
    let fitting = program.prim(Prim::And, &[fitting, grains]);
    let height = name(program, steps, "height", Prim::Add, [fitting, grain]);
    let past = program.prim(Prim::Add, &[rows, height]);
    let last = program.prim(Prim::Sub, &[past, one]);
    let bands = name(program, steps, "bands", Prim::Div, [last, height]);

    let (counter, mut body) = (program.scalar("band".into(), DType::I64), Block::default());
    let band = program.value_of(counter);
    let start = name(program, &mut body.steps, "start", Prim::Mul, [band, height]);
    let full = program.prim(Prim::Add, &[start, height]);
    let end = name(program, &mut body.steps, "end", Prim::Min, [full, rows]);
    let (mut carried, mut initial, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for (mut statement, row) in pair {
        let data = program.tensors[statement.tensor].clone();
        let [current, next] = [(); 2]
            .map(|()| program.temporary(data.name.clone(), data.ty.dtype, data.shape.clone()));
        let copy = program.copy(current, data.ty.dtype);
        initial.push(match statement.base {
            Base::Tensor(base) => program.value_of(base),
            Base::Fill(body) => {
                let filled = program.tensors.push(program.tensors[current].clone());
                steps.push(Step::Define(Statement { tensor: filled, body, ..copy.clone() }));
                program.value_of(filled)
            }
        });
        after.push(Step::Define(Statement { tensor: statement.tensor, ..copy }));
        statement
            .ranges
            .iter_mut()
            .filter(|range| range.index == row)
            .for_each(|range| (range.start, range.end) = (start, end));
        body.steps.push(Step::Define(Statement {
            tensor: next,
            base: Base::Tensor(current),
            ..statement
        }));
        body.results.push(program.add(Op::Whole(next), &[], &place));
        carried.push(current);
    }
    steps.push(Step::Loop(Loop {
        counter,
        range: [zero, bands],
        is_conditional: false,
        visits_gaps: false,
        carried,
        initial,
        body,
        place,
    }));
    steps.append(&mut after);
}
