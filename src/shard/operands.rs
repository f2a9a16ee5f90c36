//! Decides how a statement reaches each element of a sharded operand: in its own block, through a window, or in the whole.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sharder;
use super::cuts::CutId;
use super::interior::Line;
use super::pieces::Frame;
use crate::error::Result;
use crate::ir::{Expr, IndexId, Linear, Op, Outside, Renamer, Statement, TensorId};
use crate::tensor::Format;
use crate::world::Prim;

/// An index, and the shift and the cut by which it is shared.
type Alignment<'a> = (IndexId, &'a Linear, CutId);

/// How a plan learns the coordinates that a subscript names.
#[derive(Clone)]
pub(super) enum Naming {
    /// Only near the edges of the block.
    Line(Line),
    /// At every point.
    Points,
    /// They are the columns of the entries that this access reaches.
    Entries(Expr),
}

impl Naming {
    /// Whether it gives one subscript the same slots as another naming.
    pub fn is_like(&self, other: &Naming) -> bool {
        match (self, other) {
            (Naming::Entries(a), Naming::Entries(b)) => a == b,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// The accesses of a statement to sharded tensors.
#[derive(Default)]
pub(super) struct Operands {
    /// Those that stay in the block.
    pub aligned: Vec<Expr>,
    /// Those that name the same elements on every rank.
    pub common: Vec<Expr>,
    pub remote: Vec<(Expr, Naming)>,
}

enum Reach {
    Aligned,
    Common,
    Remote(Naming),
    /// With the reason.
    Whole(&'static str),
}

const EVERY_ELEMENT: &str = "each rank reads all along its sharded axis";
const IRREGULAR: &str = "its subscripts cannot be computed ahead";

impl Sharder<'_> {
    fn is_aligned(&self, access: Expr, alignment: Option<Alignment<'_>>) -> bool {
        let node = &self.program.graph[access];
        let layout = node.op.accessed().and_then(|tensor| self.layout(tensor));
        layout.zip(alignment).is_some_and(|(layout, (index, shift, cut))| {
            let own = self.as_shift(node.args[layout.axis]);
            layout.cut == cut
                && !matches!(node.op, Op::Position(..))
                && own.is_some_and(|own| own.0 == index && own.1 == *shift)
        })
    }

    /// An access to a rank's own rows of a matrix in CSR, whose column is `subscript`.
    pub(super) fn listing(
        &self,
        statement: &Statement,
        subscript: Expr,
        (index, shift): (IndexId, &Linear),
        cut: CutId,
    ) -> Option<Expr> {
        let lists = |&(access, tensor): &(Expr, TensorId)| {
            let node = &self.program.graph[access];
            node.op == Op::Read(tensor)
                && node.args.get(1) == Some(&subscript)
                && self.is_aligned(access, Some((index, shift, cut)))
                && self.is_by_rows(tensor)
        };
        let is_column = self.as_shift(subscript).is_some_and(|column| column.0 != index);
        is_column
            .then(|| self.program.accesses(statement.roots()).into_iter().find(lists))?
            .map(|it| it.0)
    }

    /// Whether the block of a tensor is certain to be in CSR, with a constant fill.
    pub(super) fn is_by_rows(&self, tensor: TensorId) -> bool {
        let block = &self.program.tensors[self.splits[&tensor].block];
        let is_csr = |format: &Format| {
            format.has_levels() && format.storage(2).is_ok_and(|it| it.outline() == Format::csr())
        };
        let held =
            block.ty.storage.as_ref().map_or(block.format.clone(), |storage| storage.outline());
        self.splits[&tensor].layout.axis == 0
            && is_csr(&held)
            && self.sparse.get(&tensor).is_some_and(|sparse| sparse.1.is_some())
    }

    /// What is left of an expression where `entry` reaches a gap.
    pub(super) fn at_gap(&mut self, root: Expr, entry: Expr) -> Expr {
        let (matrix, at) =
            (self.program.graph[entry].op.accessed(), self.program.graph[entry].args.clone());
        let fill = matrix.and_then(|matrix| self.sparse[&matrix].1).expect("it is listed");
        self.program.rewrite(root, |program, old, args| match program.graph[old].op {
            Op::Read(tensor) if Some(tensor) == matrix && args == &at[..] => {
                Some(program.constant(fill))
            }
            Op::Stored(tensor, _) if Some(tensor) == matrix && args == &at[..] => {
                Some(program.truth(false))
            }
            Op::Absorbing(function) => {
                let mut operands = args.iter().zip(&program.graph[old].args).skip(1);
                let absorbed = operands.find_map(|(&new, &old)| {
                    let value = program.as_const(new).filter(|_| new != old)?;
                    program.functions[function].laws.annihilator_like(value)
                });
                absorbed.map(|value| program.constant(value))
            }
            _ => None,
        })
    }

    /// Whether a rank can compute a subscript at all its points ahead, from what it has, without an error.
    pub(super) fn is_foreseen(
        &self,
        statement: &Statement,
        subscript: Expr,
        alignment: Option<Alignment<'_>>,
    ) -> bool {
        let is_harmless = |expr: Expr| match self.program.graph[expr].op {
            Op::Native(native) => self.program.natives[native].total,
            Op::Prim(Prim::Pow) => self.program.dtype(expr).is_inexact(),
            Op::Invoke(..)
            | Op::List(..)
            | Op::Position(..)
            | Op::Call(_)
            | Op::Repeat(_)
            | Op::Param(..) => false,
            Op::Index(index) => !self.program.is_dependent(statement.range(index)),
            op => op.accessed().is_none_or(|tensor| {
                !self.splits.contains_key(&tensor) || self.is_aligned(expr, alignment)
            }),
        };
        self.program.post_order([subscript]).into_iter().all(is_harmless)
    }

    /// Whether a tensor of a subscript's values is no larger than one that the statement has already.
    pub(super) fn is_listable(
        &self,
        statement: &Statement,
        subscript: Expr,
        shared: Option<IndexId>,
    ) -> bool {
        let indices = &self.program.graph[subscript].indices;
        let others = indices.iter().filter(|&&index| Some(index) != shared);
        let others = Vec::from_iter(others.map(|&index| statement.range(index)));
        let spans = |subscripts: &[Expr]| {
            let has = |&index| {
                subscripts.iter().any(|&at| self.as_shift(at).is_some_and(|it| it.0 == index))
            };
            indices.iter().all(has)
        };
        let is_as_large = |(access, tensor): (Expr, TensorId)| {
            !self.sparse.contains_key(&tensor) && spans(self.program.graph[access].subscripts())
        };
        self.is_short(&others)
            || spans(&statement.target) && !self.sparse.contains_key(&statement.tensor)
            || self.program.accesses(statement.roots()).into_iter().any(is_as_large)
    }

    fn reach(
        &mut self,
        statement: &Statement,
        frame: Option<&Frame>,
        access: Expr,
        has_lines: bool,
    ) -> Reach {
        let alignment = frame.map(|frame| (frame.index, &frame.shift, frame.cut));
        let node = self.program.graph[access].clone();
        let tensor = match node.op {
            _ if self.is_aligned(access, alignment) => return Reach::Aligned,
            Op::Read(tensor) | Op::Padded(tensor) if !self.sparse.contains_key(&tensor) => tensor,
            Op::Whole(_) => return Reach::Whole("a loop inside the statement reads it"),
            _ => return Reach::Whole("it is sparse, and other ranks' entries are needed"),
        };
        let subscript = node.args[self.splits[&tensor].layout.axis];
        let entry =
            frame.and_then(|it| self.listing(statement, subscript, (it.index, &it.shift), it.cut));
        if let Some(entry) = entry {
            let at_gap = Vec::from_iter(statement.roots().map(|root| self.at_gap(root, entry)));
            if !self.program.post_order(at_gap).contains(&access) {
                return Reach::Remote(Naming::Entries(entry));
            }
        }
        if !self.is_foreseen(statement, subscript, alignment) {
            return Reach::Whole(IRREGULAR);
        }
        let (indices, reads) = {
            let node = &self.program.graph[subscript];
            (node.indices.clone(), node.reads)
        };
        let is_listable = self.is_listable(statement, subscript, frame.map(|frame| frame.index));
        match frame.filter(|frame| indices.contains(&frame.index)) {
            Some(frame) => {
                match has_lines.then(|| self.line(statement, frame, subscript)).flatten() {
                    Some(line) => Reach::Remote(Naming::Line(line)),
                    None if is_listable => Reach::Remote(Naming::Points),
                    None => Reach::Whole(EVERY_ELEMENT),
                }
            }
            None => {
                let ranges = Vec::from_iter(indices.iter().map(|&index| statement.range(index)));
                match self.is_short(&ranges) || reads && is_listable {
                    true => Reach::Common,
                    false if frame.is_some() => Reach::Whole(EVERY_ELEMENT),
                    false if statement.scan().is_some() => Reach::Whole("a scan goes along it"),
                    false => Reach::Whole("the statement's points cannot be shared out"),
                }
            }
        }
    }

    /// Has a statement read whole what it cannot reach otherwise, and sorts its other accesses. One plan cannot have lines beside other
    /// namings, so unless it `has_lines` there are none.
    pub(super) fn operands(
        &mut self,
        statement: &mut Statement,
        frame: Option<&Frame>,
        mut has_lines: bool,
    ) -> Result<Operands> {
        loop {
            let combined = statement.fold().into_iter().flat_map(|fold| fold.combine.clone());
            let apart =
                FxHashSet::from_iter(self.program.post_order(statement.bounds().chain(combined)));
            let (mut operands, mut wholes) = (Operands::default(), Vec::new());
            for expr in self.program.post_order(statement.roots().chain(statement.bounds())) {
                let tensor = self.program.graph[expr].op.operand().and_then(|it| it.value());
                let Some(tensor) = tensor.filter(|it| self.splits.contains_key(it)) else {
                    continue;
                };
                match self.reach(statement, frame, expr, has_lines) {
                    Reach::Aligned => operands.aligned.push(expr),
                    Reach::Whole(because) => wholes.push((tensor, because)),
                    _ if apart.contains(&expr) => wholes.push((tensor, IRREGULAR)),
                    Reach::Common => operands.common.push(expr),
                    Reach::Remote(naming) => operands.remote.push((expr, naming)),
                }
            }
            let is_line = |remote: &(Expr, Naming)| matches!(remote.1, Naming::Line(_));
            let is_mixed =
                operands.remote.iter().any(is_line) && !operands.remote.iter().all(is_line);
            if wholes.is_empty() && !is_mixed {
                return Ok(operands);
            }
            has_lines &= !wholes.is_empty();
            let mut renamer = Renamer::default();
            for (tensor, because) in wholes {
                let whole = self.whole(tensor, because, &statement.place)?;
                renamer.alias(self.program, tensor, whole);
            }
            statement.expressions_mut().for_each(|root| *root = renamer.expr(self.program, *root));
        }
    }

    /// An expression that has some value wherever this one would fail.
    pub(super) fn harmless(&mut self, root: Expr) -> Expr {
        let mut safe = FxHashMap::default();
        let root = self.program.rewrite(root, |program, old, args| {
            let (dtype, place) = (program.dtype(old), program.graph.place(old).clone());
            match program.graph[old].op {
                Op::Narrow(_) => Some(program.cast(args[0], dtype)),
                Op::Fail(..) => Some(program.zero(dtype)),
                Op::Stored(tensor, _) => {
                    Some(program.add(Op::Stored(tensor, Outside::Absent), args, &place))
                }
                Op::Prim(Prim::Div | Prim::Rem) if dtype.is_integer() => {
                    let divisor = *safe.entry(args[1]).or_insert_with(|| {
                        let [zero, one] = [0, 1]
                            .map(|value| program.constant(crate::Scalar::from_int(dtype, value)));
                        let is_zero = program.prim(Prim::Eq, &[args[1], zero]);
                        program.fold(Op::If, &[is_zero, one, args[1]], &place)
                    });
                    Some(program.with_args(old, &[args[0], divisor]))
                }
                _ => None,
            }
        });
        self.program.padded(root)
    }
}
