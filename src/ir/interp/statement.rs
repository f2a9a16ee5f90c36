//! Runs an index statement, one point after another.

use smallvec::SmallVec;

use super::Machine;
use crate::error::Result;
use crate::fault::Fault;
use crate::ir::{Base, Output, Range, Reducer, Statement};
use crate::limits::MAX_EXTENT;
use crate::stress::count_steps;
use crate::tensor::{Coordinates, Scalar, Tensor, ViewMut, for_dtype};

/// A statement in progress.
struct Run<'s, 'v> {
    statement: &'s Statement,
    outputs: Vec<Output>,
    results: Vec<ViewMut<'v>>,
    /// The totals of a scan, once it has begun its axis.
    scanned: Option<Vec<Scalar>>,
}

impl Machine<'_> {
    /// Gives its results.
    pub(super) fn statement(&mut self, statement: &Statement) -> Result<Vec<Tensor>> {
        let mut is_empty = false;
        for &range in statement.ranges.iter().filter(|&&range| !self.program.is_dependent(range)) {
            is_empty |= self.span(range)?.is_empty();
        }
        let outputs: Vec<_> = statement.outputs().collect();
        let mut tensors: Vec<_> =
            outputs.iter().map(|output| self.starting(output)).collect::<Result<_>>()?;
        if !is_empty {
            let results = tensors.iter_mut().map(Tensor::view_mut).collect();
            self.points(
                &mut Run { statement, outputs, results, scanned: None },
                &statement.ranges,
            )?;
        }
        Ok(tensors)
    }

    /// The result of a map whose type has levels. If it keeps zeros, its entries are where its body's test holds.
    pub(super) fn with_levels(&mut self, map: &Statement, dense: &Tensor) -> Result<Tensor> {
        let (data, view) = (&self.program.tensors[map.tensor], dense.view());
        let test = data.fill.and_then(|fill| self.program.entry_test(map.body, fill));
        let Some(test) = test.filter(|_| data.keeps_zeros) else {
            return dense.to_format(&data.format);
        };
        let (mut all, mut entries) = (Coordinates::new(view.shape()), Vec::new());
        while let Some(at) = all.advance() {
            for (&subscript, &coordinate) in map.target.iter().zip(at) {
                let index = self.program.as_index(subscript).expect("it is a map");
                self.indices[index] = coordinate as i64;
            }
            let is_entry = !self.scalar(test, &[])?.is_zero();
            entries.extend(view.get(at).filter(|_| is_entry).map(|value| (at.to_vec(), value)));
        }
        for_dtype!(data.ty.dtype, T => {
            let entries = entries.into_iter().map(|(at, value)| (at, value.to_element::<T>()));
            Tensor::from_entries(view.shape(), &data.format, entries)
        })
    }

    fn span(&self, range: Range) -> Result<std::ops::Range<i64>> {
        let (start, end) = (self.integer(range.start)?, self.integer(range.end)?);
        match [start, end].into_iter().find(|bound| bound.unsigned_abs() > MAX_EXTENT as u64) {
            Some(bound) => {
                Err(Fault::HugeRange { index: self.program.indices[range.index].clone() }
                    .error(&[bound, 0]))
            }
            None => Ok(start..end),
        }
    }

    fn starting(&self, output: &Output) -> Result<Tensor> {
        let data = &self.program.tensors[output.tensor];
        let shape = self.shape(&data.shape)?;
        let mut result = Tensor::zeros(data.ty.dtype, &shape)?;
        match output.base {
            Base::Fill(fill) => {
                let fill = self.scalar(fill, &[])?;
                count_steps(shape.iter().product());
                result.view_mut().fill_with(|_| fill);
            }
            Base::Tensor(base) => {
                let base = self.tensors[&base].view();
                result
                    .view_mut()
                    .fill_with(|at| base.get(at).unwrap_or(Scalar::zero(data.ty.dtype)));
            }
        }
        Ok(result)
    }

    fn points(&mut self, run: &mut Run<'_, '_>, ranges: &[Range]) -> Result<()> {
        let Some((&range, inner)) = ranges.split_first() else { return self.point(run) };
        run.scanned = None;
        self.span(range)?.try_for_each(|at| {
            self.indices[range.index] = at;
            self.points(run, inner)
        })
    }

    fn point(&self, run: &mut Run<'_, '_>) -> Result<()> {
        count_steps(1);
        let mut values: Vec<_> = run
            .outputs
            .iter()
            .map(|output| self.scalar(output.body, &[]))
            .collect::<Result<_>>()?;
        let place = |(output, result): (&Output, &ViewMut<'_>)| {
            let subscripts: SmallVec<[_; 4]> =
                output.target.iter().map(|&at| self.integer(at)).collect::<Result<_>>()?;
            self.locate(output.tensor, result.view().shape(), &subscripts)
        };
        let places: Vec<_> =
            run.outputs.iter().zip(&run.results).map(place).collect::<Result<_>>()?;
        let stored = || {
            Vec::from_iter(
                run.results.iter().zip(&places).filter_map(|(result, at)| result.view().get(at)),
            )
        };
        match &run.statement.reducer {
            None => {}
            Some(Reducer::Operator(function)) => {
                values[0] = self.combined(*function, [stored()[0], values[0]])?
            }
            Some(Reducer::Fold(fold)) => {
                values = match if fold.is_scan { run.scanned.take() } else { Some(stored()) } {
                    Some(totals) => {
                        let params = [totals, values].concat();
                        fold.combine
                            .iter()
                            .map(|&next| self.scalar(next, &params))
                            .collect::<Result<_>>()?
                    }
                    None => values
                        .iter()
                        .zip(&fold.combine)
                        .map(|(value, &next)| value.cast(self.program.dtype(next)))
                        .collect(),
                };
                run.scanned = Some(values.clone());
            }
        }
        for ((result, at), value) in run.results.iter_mut().zip(&places).zip(values) {
            result.set(at, value.cast(result.view().dtype()));
        }
        Ok(())
    }
}
