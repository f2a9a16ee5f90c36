//! Shards branches and loops, and gives one layout to what crosses their edges.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sharder;
use super::layout::Layout;
use crate::error::{Place, Result};
use crate::exchange::Exchange;
use crate::ir::transform::is_fallback;
use crate::ir::{
    Args, Block, Branch, Call, Callee, Expr, Loop, Op, Operand, Renamer, Statement, Step, TensorId,
    each_step,
};
use crate::tensor::TensorType;
use crate::world::Prim;

/// A loop that may never end looks for a failure on another rank once in so many iterations.
const PROBED_ITERATIONS: i64 = 1 << 12;

/// What stands for a sharded tensor that a branch or a loop gives.
struct Joined {
    block: TensorId,
    /// The shape of the whole, if only the tensor itself knew that.
    outline: Option<Args>,
    /// The scalar that must be given beside the block, if that holds for the sharded axis.
    extent: Option<TensorId>,
}

impl Sharder<'_> {
    /// Shards the steps of a block in the scope that is open.
    fn inside(&mut self, block: &mut Block) -> Result<()> {
        self.steps(std::mem::take(&mut block.steps))?;
        block.results.iter_mut().try_for_each(|result| self.settle(result))
    }

    /// Brings a value into a layout, or without one makes it whole.
    fn conform(&mut self, value: &mut Expr, layout: Option<Layout>, place: &Place) -> Result<()> {
        if let Some(tensor) = self.program.as_whole(*value) {
            let held = match layout {
                Some(layout) => self.block_in(tensor, layout, place)?,
                None => self.whole(tensor, "a loop carries it whole", place)?,
            };
            *value = self.program.value_of(held);
        }
        Ok(())
    }

    /// Whether only the tensor itself knows its extent along an axis.
    fn is_opaque(&self, tensor: TensorId, axis: usize) -> bool {
        self.program.graph[self.whole_shape(tensor)[axis]].op == Op::Extent(tensor, axis)
    }

    /// A result is sharded if that of either arm is.
    pub(super) fn branch(&mut self, mut branch: Branch) -> Result<()> {
        let (mut scopes, mut layouts) = (Vec::new(), vec![None; branch.results.len()]);
        let outer = self.depth();
        for arm in &mut branch.arms {
            self.open(false);
            self.inside(arm)?;
            for (layout, &result) in layouts.iter_mut().zip(&arm.results) {
                let own = self.program.as_whole(result).and_then(|tensor| self.layout(tensor));
                let visible = |own: Layout| Layout { cut: self.outer_cut(own.cut, outer), ..own };
                *layout = layout.or(own.map(visible));
            }
            scopes.push(self.close());
            self.retire_cuts();
        }
        let is_opaque = |at: &usize| {
            layouts[*at].is_some_and(|it: Layout| self.is_opaque(branch.results[*at], it.axis))
        };
        let opaque = Vec::from_iter((0..layouts.len()).filter(is_opaque));
        for (arm, scope) in branch.arms.iter_mut().zip(scopes) {
            self.scopes.push(scope);
            for &at in &opaque {
                let extent = layouts[at].map(|layout| self.sharded_extent(arm.results[at], layout));
                arm.results.extend(extent);
            }
            for (result, &layout) in arm.results.iter_mut().zip(&layouts) {
                self.conform(result, layout, &Place::Unknown)?;
            }
            arm.steps = self.close().steps;
            self.retire_cuts();
        }

        let mut outlines = Vec::new();
        for (at, layout) in layouts.into_iter().enumerate() {
            let (tensor, Some(layout)) = (branch.results[at], layout) else { continue };
            let Joined { block, outline, extent } = self.joined_block(tensor, layout);
            branch.results.extend(extent);
            outlines.extend(outline.map(|shape| (tensor, shape)));
            self.set_split(tensor, layout, block);
            branch.results[at] = block;
        }
        self.emit(Step::Branch(branch));
        for (tensor, shape) in outlines {
            self.exchange(outer, Exchange::Shape, &shape, &[tensor], &Place::Unknown);
        }
        Ok(())
    }

    /// A tensor is carried as it comes, or sharded if it is as long as something that is.
    fn carried_layout(&self, carried: TensorId, initial: Expr) -> Option<Layout> {
        let near = || {
            let mut shape = self.whole_shape(carried).into_iter().enumerate();
            shape.find_map(|(axis, extent)| Some(Layout { axis, cut: self.near_cut(extent)? }))
        };
        self.layout(self.program.as_whole(initial)?).or_else(near)
    }

    fn joined_block(&mut self, tensor: TensorId, layout: Layout) -> Joined {
        let (mut whole, shape) = (self.whole_shape(tensor), self.block_shape(tensor, layout));
        let block = self.block_like(tensor, shape);
        let axes = Vec::from_iter((0..whole.len()).filter(|&axis| self.is_opaque(tensor, axis)));
        for &axis in &axes {
            whole[axis] = self.program.operand_value(Operand::Extent(block, axis));
            self.program.tensors[block].shape[axis] = whole[axis];
        }
        let extent = axes.contains(&layout.axis).then(|| self.integer("extent"));
        if let Some(extent) = extent {
            whole[layout.axis] = self.program.value_of(extent);
        }
        Joined { block, outline: (!axes.is_empty()).then_some(whole), extent }
    }

    /// The extent of a whole tensor along the axis of a layout.
    fn sharded_extent(&self, value: Expr, layout: Layout) -> Expr {
        self.whole_shape(self.program.as_whole(value).expect("it has a layout"))[layout.axis]
    }

    pub(super) fn repeat(&mut self, mut each: Loop) -> Result<()> {
        let (is_spare, place) = (is_fallback(self.program, &each), each.place.clone());
        if each.is_conditional {
            let probe = self.probe(&each);
            each.body.steps.push(probe);
        }
        if !is_spare && self.is_serial(&each, &mut FxHashMap::default()) {
            let mut step = Step::Loop(each);
            self.use_wholes(&mut step, "a loop goes through it element by element", &place)?;
            self.emit(step);
            return Ok(());
        }
        let (mut layouts, mut resized, mut renamer) = (Vec::new(), Vec::new(), Renamer::default());
        for at in 0..each.carried.len() {
            let (carried, initial) = (each.carried[at], each.initial[at]);
            let layout = self.carried_layout(carried, initial);
            self.conform(&mut each.initial[at], layout, &place)?;
            layouts.push(layout);
            let Some(layout) = layout else { continue };
            let Some(Joined { block, outline: Some(shape), extent: Some(extent) }) =
                self.is_opaque(carried, layout.axis).then(|| self.joined_block(carried, layout))
            else {
                let shape = self.block_shape(carried, layout);
                self.set_split(carried, layout, carried);
                let data = &mut self.program.tensors[carried];
                (data.ty, data.shape) = (TensorType::row_major(data.ty.dtype, shape.len()), shape);
                continue;
            };
            // The loop carries the extent too. The tensor itself is defined after the loop, and another like it in the body.
            each.carried[at] = block;
            each.carried.push(extent);
            each.initial.push(self.sharded_extent(initial, layout));
            let inner = self.block_like(carried, self.whole_shape(carried));
            for axis in
                Vec::from_iter((0..shape.len()).filter(|&axis| self.is_opaque(carried, axis)))
            {
                self.program.tensors[inner].shape[axis] =
                    self.program.operand_value(Operand::Extent(inner, axis));
            }
            renamer.alias(self.program, carried, inner);
            [carried, inner].into_iter().for_each(|tensor| self.set_split(tensor, layout, block));
            resized.push((at, layout, [carried, inner], shape));
        }
        if !resized.is_empty() {
            self.rename_in_block(&mut each.body, &mut renamer);
        }
        self.open(!is_spare);
        let depth = self.depth();
        self.depths.extend(each.carried.iter().chain([&each.counter]).map(|&own| (own, depth)));
        for (.., [_, inner], shape) in &resized {
            self.exchange(depth, Exchange::Shape, shape, &[*inner], &Place::Unknown);
        }
        self.inside(&mut each.body)?;
        for &(at, layout, ..) in &resized {
            each.body.results.push(self.sharded_extent(each.body.results[at], layout));
        }
        for (result, layout) in each.body.results.iter_mut().zip(layouts) {
            self.conform(result, layout, &place)?;
        }
        each.body.steps = self.close().steps;
        self.retire_cuts();
        self.emit(Step::Loop(each));
        for (.., [carried, _], shape) in resized {
            self.exchange(depth - 1, Exchange::Shape, &shape, &[carried], &Place::Unknown);
        }
        Ok(())
    }

    fn probe(&mut self, each: &Loop) -> Step {
        let (at, last) =
            (self.program.value_of(each.counter), self.program.int(PROBED_ITERATIONS - 1));
        let phase = self.prim(Prim::And, at, last);
        let (callee, place) = (Callee::Exchange(Exchange::Probe), each.place.clone());
        let call = Step::Call(Call { callee, args: Vec::new(), results: Vec::new(), place });
        Step::Branch(Branch {
            test: self.prim(Prim::Eq, phase, last),
            arms: [Block { steps: vec![call], results: Vec::new() }, Block::default()],
            results: Vec::new(),
        })
    }

    /// Whether each rank should run all of a loop, because no iteration has work to share, or one would gather a sparse tensor for a single row.
    /// `axes` has the sharded axes of what the loops around it carry.
    fn is_serial(&self, each: &Loop, axes: &mut FxHashMap<TensorId, usize>) -> bool {
        for (&carried, &initial) in each.carried.iter().zip(&each.initial) {
            let axis =
                self.program.as_whole(initial).and_then(|initial| self.sharded_axis(initial, axes));
            axes.extend(axis.map(|axis| (carried, axis)));
        }
        let mut varying = FxHashSet::from_iter(each.carried.iter().copied().chain([each.counter]));
        let (mut blocks, mut is_wide) = (vec![&each.body], false);
        each_step(&each.body.steps, &mut |step| {
            let operands = step.as_scalar().map(|scalar| self.program.tensors_in([scalar.body]));
            if operands.is_none_or(|all| all.iter().any(|tensor| varying.contains(tensor))) {
                varying.extend(step.defined());
            }
        });
        let varies =
            |expr| self.program.tensors_in([expr]).iter().any(|tensor| varying.contains(tensor));
        while let Some(block) = blocks.pop() {
            for step in &block.steps {
                match step {
                    Step::Define(statement) if self.walks_sparse(statement, varies) => return true,
                    Step::Define(statement) => is_wide |= self.is_wide(statement, varies, axes),
                    Step::Branch(branch) => blocks.extend(&branch.arms),
                    Step::Loop(inner) if !is_wide && !is_fallback(self.program, inner) => {
                        is_wide = !crate::limits::with_stack(|| self.is_serial(inner, axes))
                    }
                    _ => {}
                }
            }
        }
        !is_wide
    }

    fn walks_sparse(&self, statement: &Statement, varies: impl Fn(Expr) -> bool) -> bool {
        let picks = |tensor: TensorId, subscripts: &[Expr]| {
            let is_one = |&at: &Expr| self.program.graph[at].indices.is_empty() && varies(at);
            self.sparse.contains_key(&tensor)
                && match self.layout(tensor) {
                    Some(layout) => is_one(&subscripts[layout.axis]),
                    None => !self.program.is_input(tensor) && subscripts.iter().any(is_one),
                }
        };
        let nodes = self.program.post_order(statement.roots().chain(statement.bounds()));
        picks(statement.tensor, &statement.target)
            || nodes.into_iter().map(|expr| &self.program.graph[expr]).any(|node| match node.op {
                Op::List(tensor, _) => self.splits.contains_key(&tensor),
                op => op.accessed().is_some_and(|tensor| picks(tensor, node.subscripts())),
            })
    }

    fn sharded_axis(
        &self,
        tensor: TensorId,
        carried: &FxHashMap<TensorId, usize>,
    ) -> Option<usize> {
        self.layout(tensor).map(|layout| layout.axis).or(carried.get(&tensor).copied())
    }

    /// Whether a statement goes along much of a sharded axis.
    fn is_wide(
        &self,
        statement: &Statement,
        varies: impl Fn(Expr) -> bool,
        axes: &FxHashMap<TensorId, usize>,
    ) -> bool {
        let accesses = self.program.accesses(statement.roots());
        statement.ranges.iter().any(|&range| {
            let subscripts = |&(access, tensor): &(Expr, TensorId)| {
                self.sharded_axis(tensor, axes).is_some_and(|axis| {
                    let subscript = self.program.graph[access].args[axis];
                    self.program.graph[subscript].indices.contains(&range.index)
                })
            };
            let is_fixed = || !varies(range.start) && !varies(range.end);
            self.near_cut(range.end).is_some()
                || self.related_class(range.end).is_some()
                || is_fixed() && !self.is_short(&[range]) && accesses.iter().any(subscripts)
        })
    }
}
