//! Gives a statement's result its format.

use super::Planner;
use crate::error::Result;
use crate::ir::{Base, Conversion, Expr, Op, Statement, Step, TensorId};
use crate::tensor::{EntryKind, Format, Level};
use crate::world::Prim;

/// Whether a format is anything but dense and row-major.
pub(crate) fn asks_for_levels(format: &Format, rank: usize) -> bool {
    format.has_levels()
        && format
            .storage(rank)
            .is_ok_and(|storage| !storage.is_dense() || !storage.axes().is_sorted())
}

impl Planner<'_> {
    /// A support without the points at which a read of a sparse tensor is out of range. They are visited, but give no entry.
    pub(super) fn without_failures(&mut self, statement: &Statement, support: Expr) -> Expr {
        let reads = self.program.accesses([statement.body]);
        self.program.rewrite(support, |program, old, args| {
            (program.as_prim(old) == Some(Prim::Or)).then_some(())?;
            let [stored, test] = [0, 1].map(|side| &program.graph[args[side]]);
            let Op::Stored(tensor, _) = stored.op else { return None };
            let is_read = |&(access, _): &(Expr, TensorId)| {
                program.graph[access].op == Op::Read(tensor)
                    && program.graph[access].args == stored.args
            };
            let is_outside = |(&at, &extent): (&Expr, &Expr)| match test.op {
                Op::Prim(Prim::Lt) => test.args[0] == at && program.as_int(test.args[1]) == Some(0),
                Op::Prim(Prim::Le) => test.args[..] == [extent, at],
                _ => false,
            };
            let mut axes = stored.args.iter().zip(&program.tensors[tensor].shape);
            (reads.iter().any(is_read) && axes.any(is_outside)).then_some(args[0])
        })
    }

    /// A result is sparse if it is its fill wherever its operands store nothing. The exception is
    /// what a matrix leaves along one axis, such as a product with a dense vector, which is dense
    /// where that is affordable.
    pub(super) fn infers_sparse(&self, statement: &Statement, support: Expr) -> bool {
        let program = &*self.program;
        if let Base::Tensor(base) = statement.base {
            return program.tensors[base].ty.is_sparse();
        }
        if statement.target.iter().any(|&at| matches!(program.graph[at].op, Op::Position(..))) {
            return false;
        }
        let atoms = program.stored_atoms(support);
        let is_reached = |&axis: &usize| {
            let used = &program.graph[statement.target[axis]].indices;
            let mut subscripts = atoms.iter().flat_map(|&atom| program.level_subscripts(atom));
            subscripts.any(|subscript| {
                program.graph[subscript].indices.iter().any(|index| used.contains(index))
            })
        };
        let reached: Vec<_> = (0..statement.target.len()).filter(is_reached).collect();
        // A loop may take one fibre after another.
        let is_vector = |atom: &Expr| {
            let node = &program.graph[*atom];
            atoms.contains(atom)
                && (node.args.len() == 1
                    || self.is_repeated
                        && node.indices.len() == 1
                        && node.args.iter().any(|&at| program.graph[at].indices.is_empty()))
        };
        let is_sparse = match reached[..] {
            [] => false,
            [axis] => {
                atoms.iter().all(is_vector)
                    || program.operands_of(Prim::And, support).iter().any(is_vector)
                    || !self
                        .extents
                        .is_affordable(program, program.tensors[statement.tensor].shape[axis])
            }
            _ => true,
        };
        is_sparse && program.is_thin(support)
    }

    /// Notes why a statement that reads a sparse matrix has a dense result. If it `could_be_sparse`, that was asked for.
    pub(super) fn explain_density(&mut self, statement: &Statement, could_be_sparse: bool) {
        let program = &*self.program;
        let is_matrix = |tensor: &TensorId| {
            program.tensors[*tensor].ty.is_sparse() && program.tensors[*tensor].ty.rank() > 1
        };
        let operands =
            program.tensors_in(statement.bodies()).into_iter().chain(statement.base_tensors());
        let mut names = Vec::from_iter(
            operands.filter(is_matrix).map(|tensor| format!("`{}`", program.tensors[tensor].name)),
        );
        names.dedup();
        let (operands, verb) =
            (names.join(" and "), if names.len() == 1 { "stores" } else { "store" });
        let why = match statement.scan() {
            _ if names.is_empty() || statement.target.len() < 2 => return,
            Some(_) => format!("a scan writes every element, also where {operands} {verb} nothing"),
            None if could_be_sparse => {
                format!("it is asked for dense, though {operands} {verb} few elements")
            }
            None => format!("it is not one constant where {operands} {verb} nothing"),
        };
        for tensor in statement.tensors() {
            self.program.tensors[tensor].why_dense.get_or_insert_with(|| why.as_str().into());
        }
    }

    /// Makes a statement's result sparse. Unless it was given levels, they follow `axes`.
    pub(super) fn settle(
        &mut self,
        statement: &Statement,
        support: Expr,
        axes: &[usize],
        fill: Expr,
    ) -> Result<()> {
        let (program, tensor) = (&*self.program, statement.tensor);
        let base = if let Base::Tensor(base) = statement.base { Some(base) } else { None };
        let operands = program
            .accesses(program.stored_atoms(support))
            .into_iter()
            .map(|atom| atom.1)
            .chain(base);
        let mut storages =
            operands.filter_map(|operand| program.tensors[operand].ty.storage.as_ref());
        let mut plain =
            self.plain_format(tensor, axes, storages.any(|storage| storage.tiers[0].is_full()));
        let is_runs = |(access, tensor): (Expr, TensorId)| {
            let last = program.tensors[tensor]
                .ty
                .storage
                .as_ref()
                .and_then(|storage| storage.tiers.last());
            program.graph[access].args.is_empty()
                || last.is_some_and(|tier| tier.capabilities().entries == EntryKind::Run)
        };
        let reads = program.accesses([statement.body]);
        if statement.reducer.is_none()
            && base.is_none()
            && !reads.is_empty()
            && reads.into_iter().all(is_runs)
        {
            let above = plain
                .storage(axes.len())?
                .tiers
                .into_iter()
                .map(|tier| tier.level)
                .take(axes.len() - 1);
            plain = Format::levels(above.chain([Level::RunLength])).order(axes.iter().copied());
        }
        let (format, is_final) =
            (program.tensors[tensor].format.or(|| plain.clone()), self.is_final(tensor));
        let Some(position) =
            program.outputs.iter().position(|&output| output == tensor).filter(|_| !is_final)
        else {
            return self.make_sparse(tensor, &format, fill, is_final);
        };
        let output = self.sibling(tensor);
        self.make_sparse(tensor, &plain, fill, false)?;
        self.make_sparse(output, &format, fill, true)?;
        self.program.outputs[position] = output;
        self.deliveries.push(Step::Convert(Conversion::new(output, tensor, &statement.place)));
        Ok(())
    }

    pub(super) fn make_sparse(
        &mut self,
        tensor: TensorId,
        format: &Format,
        fill: Expr,
        is_final: bool,
    ) -> Result<()> {
        self.program.make_sparse(&self.extents, tensor, format, fill, is_final)
    }
}
