//! Transforms from IR to IR. [`simplify`] and [`arrange`] are the whole list, and a program is sharded between the two.

mod bands;
mod cancel;
pub(crate) mod entries;
mod factor;
mod fuse;
mod hoist;
mod inline;
mod interchange;
mod join;
mod known;
mod merge;
mod pack;
mod products;
mod prune;
mod raise;
mod recompute;
mod regroup;
mod reindex;
mod scalarise;
mod select;
mod sparse;
mod subtract;
mod unroll;

pub(crate) use hoist::hoist_invariants;
pub(crate) use prune::prune_block;
pub(crate) use raise::{is_fallback, raise_loops};
pub(crate) use sparse::{asks_for_levels, may_be_sparse, sparse_formats, usual_value};

use crate::error::Result;
use crate::ir::{Block, Expr, Extents, Fold, Identity, Program, Reducer, Statement, Step, verify};
use crate::tensor::{DType, Scalar};

/// An optimisation that [`Options::without`](crate::Options::without) can turn off. If a later release drops one, its variant stays and has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transform {
    /// Drops what no output needs.
    Prune,
    /// Turns loops that are maps or reductions into index statements.
    Raise,
    /// Removes calls that the operators' properties make redundant.
    Cancel,
    /// Pushes a reduction into the one that feeds it.
    Regroup,
    /// Splits a contraction into cheaper ones.
    Factor,
    /// Computes equal statements once.
    Merge,
    /// Computes a map where it is read, in place of storing it.
    Fuse,
    /// Transposes an operand that a reduction reads many times against its storage order.
    Pack,
    /// Runs statements together, tile by tile.
    Tile,
    /// Takes the small tensors of loops apart into scalars.
    Scalarise,
    /// Moves the costly steps that a loop does not change ahead of it.
    Hoist,
    /// Puts in the extents that are known, and makes subscripts with `/` and `%` linear.
    Reindex,
    /// Writes short reductions out.
    Unroll,
    /// Turns a loop's cheap branches into choices between values.
    Select,
    /// Makes one pass of reductions that read the same operands.
    Join,
    /// Swaps a loop with the index of its statements, so that it runs along memory.
    Interchange,
}

/// What the compiler may do to a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Freedom {
    pub optimize: bool,
    /// Floats are computed exactly as written.
    pub strict: bool,
    /// One bit for each [`Transform`] that is turned off.
    pub withheld: u16,
    /// Derivatives run loops again, in place of saving what every iteration computed.
    pub checkpoints: bool,
    /// The program is for a device, whose caches and threads are not those that some transforms serve.
    pub is_for_device: bool,
    /// The program will be sharded.
    pub is_for_ranks: bool,
}

impl Default for Freedom {
    fn default() -> Self {
        Freedom {
            optimize: true,
            strict: false,
            withheld: 0,
            checkpoints: false,
            is_for_device: false,
            is_for_ranks: false,
        }
    }
}

impl Freedom {
    pub fn allows(self, transform: Transform) -> bool {
        let is_for_caches = matches!(transform, Transform::Pack | Transform::Tile);
        self.optimize
            && self.withheld >> transform as u16 & 1 == 0
            && !(is_for_caches && self.is_for_device)
    }

    /// Whether operations on this type may be regrouped as far as their properties allow.
    pub fn regroups(self, dtype: DType) -> bool {
        self.optimize && !(self.strict && dtype.is_inexact())
    }

    /// The identity of a statement's operator, if its elements may be regrouped.
    pub fn regrouping(self, program: &Program, statement: &Statement) -> Option<Scalar> {
        let laws = &program.functions[statement.operator()?].laws;
        laws.identity.filter(|identity| laws.associative && self.regroups(identity.dtype()))
    }

    /// The identity of any reducer, if its elements may be regrouped.
    pub fn identity(self, program: &Program, statement: &Statement) -> Option<Identity> {
        let Some(Fold { laws, combine, .. }) = statement.fold() else {
            return self.regrouping(program, statement).map(|identity| [identity][..].into());
        };
        // Picking a position rounds nothing.
        let is_exact = laws.picks_position && self.optimize;
        let regroups = is_exact || combine.iter().all(|&total| self.regroups(program.dtype(total)));
        laws.identity.clone().filter(|_| laws.associative && regroups)
    }

    /// Whether a statement's elements may be combined in any order, and in several accumulators.
    pub fn reorders(self, program: &Program, statement: &Statement) -> bool {
        let Some(reducer) = &statement.reducer else { return false };
        let commutes = match reducer {
            Reducer::Operator(function) => program.functions[*function].laws.commutative,
            Reducer::Fold(fold) => fold.laws.commutative,
        };
        // Spare lanes combine identities, which must not raise an error that no element would.
        commutes
            && self.identity(program, statement).is_some()
            && program.combination(reducer).iter().all(|&total| !program.graph[total].can_fail)
    }
}

type Pass = (fn(&mut Program, Freedom) -> Result<()>, Option<Transform>);

/// Leaves a program without calls, in the fewest and cheapest statements.
pub(crate) fn simplify(program: &mut Program, freedom: Freedom) -> Result<()> {
    const PASSES: &[Pass] = &[
        (prune::run, Some(Transform::Prune)),
        (known::run, Some(Transform::Reindex)),
        (reindex::simplify, Some(Transform::Reindex)),
        (hoist::run, Some(Transform::Hoist)),
        (raise::run, Some(Transform::Raise)),
        (scalarise::run, Some(Transform::Scalarise)),
        (cancel::run, Some(Transform::Cancel)),
        (regroup::run, Some(Transform::Regroup)),
        (subtract::run, Some(Transform::Regroup)),
        (factor::run, Some(Transform::Factor)),
        (inline::run, None),
        (select::run, Some(Transform::Select)),
        (unroll::run, Some(Transform::Unroll)),
        (merge::run, Some(Transform::Merge)),
        (prune::run, Some(Transform::Prune)),
        (fuse::run, Some(Transform::Fuse)),
        (prune::run, Some(Transform::Prune)),
        (recompute::run, Some(Transform::Fuse)),
        (reindex::split, Some(Transform::Reindex)),
    ];
    if program.has_replaced_steps {
        prune::run(program, freedom)?;
    }
    run_all(program, freedom, PASSES)
}

/// Fits a simplified program to the memory of one machine. Every tensor then has its format, and an unstored annihilator is an explicit branch.
pub(crate) fn arrange(program: &mut Program, freedom: Freedom) -> Result<()> {
    const PASSES: &[Pass] = &[
        (join::run, Some(Transform::Join)),
        (bands::run, Some(Transform::Join)),
        (interchange::run, Some(Transform::Interchange)),
        (sparse::run, None),
        (prune::run, Some(Transform::Prune)),
        (pack::run, Some(Transform::Pack)),
    ];
    run_all(program, freedom, PASSES)
}

fn run_all(program: &mut Program, freedom: Freedom, passes: &[Pass]) -> Result<()> {
    for &(pass, optional) in passes {
        if optional.is_none_or(|transform| freedom.allows(transform)) {
            pass(program, freedom)?;
        }
        if cfg!(debug_assertions) {
            verify(program)?;
        }
    }
    Ok(())
}

/// Gives the contractions of one block their cheapest order, ahead of the other passes.
pub(crate) fn order_contractions(
    program: &mut Program,
    block: &mut Block,
    extents: Extents,
    freedom: Freedom,
) -> Result<()> {
    descend(program, block, extents, &mut |program, block, extents| {
        if freedom.allows(Transform::Regroup) {
            regroup::regroup(program, block, extents, freedom);
        }
        if freedom.allows(Transform::Factor) {
            factor::factor(program, block, extents, freedom);
        }
        Ok(())
    })
}

/// Calls `visit` on the program's own steps, and on the body of each routine that they reach.
fn each_body(
    program: &mut Program,
    mut visit: impl FnMut(&mut Program, &mut Block) -> Result<()>,
) -> Result<()> {
    for routine in program.live_routines() {
        // The results stay, because they give the types of calls.
        let original = &mut program.routines[routine].body;
        let mut body =
            Block { steps: std::mem::take(&mut original.steps), results: original.results.clone() };
        visit(program, &mut body)?;
        program.routines[routine].body = body;
    }
    let mut body = Block { steps: std::mem::take(&mut program.steps), results: Vec::new() };
    visit(program, &mut body)?;
    program.steps = body.steps;
    Ok(())
}

/// Calls `visit` on every block, with what is known at its start, and then on the blocks in it.
fn each_block(
    program: &mut Program,
    mut visit: impl FnMut(&mut Program, &mut Block, &Extents) -> Result<()>,
) -> Result<()> {
    each_body(program, |program, body| descend(program, body, Extents::default(), &mut visit))
}

type Visit<'a> = dyn FnMut(&mut Program, &mut Block, &Extents) -> Result<()> + 'a;

fn descend(
    program: &mut Program,
    block: &mut Block,
    mut extents: Extents,
    visit: &mut Visit<'_>,
) -> Result<()> {
    crate::watch::poll()?;
    visit(program, block, &extents)?;
    for step in &mut block.steps {
        if let Step::Require(requirement) = step {
            extents.learn(requirement);
        }
        step.blocks_mut()
            .iter_mut()
            .try_for_each(|inner| descend(program, inner, extents.clone(), visit))?;
    }
    Ok(())
}

/// Replaces every expression of the steps and of their tensors' shapes.
fn map_roots(
    program: &mut Program,
    mut map: impl FnMut(&mut Program, Expr) -> Result<Expr>,
) -> Result<()> {
    each_block(program, |program, block, _| {
        for step in &mut block.steps {
            for tensor in step.defined() {
                for axis in 0..program.tensors[tensor].shape.len() {
                    program.tensors[tensor].shape[axis] =
                        map(program, program.tensors[tensor].shape[axis])?;
                }
            }
            let roots: Vec<&mut Expr> = match step {
                Step::Require(requirement) => requirement.extents.iter_mut().collect(),
                Step::Define(statement) => statement.expressions_mut().collect(),
                _ => step.entering_mut(),
            };
            for root in roots {
                *root = map(program, *root)?;
            }
        }
        for root in &mut block.results {
            *root = map(program, *root)?;
        }
        Ok(())
    })
}
