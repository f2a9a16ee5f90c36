//! Turns a program on whole tensors into the one that each rank runs on its blocks.
//!
//! The owner of an element computes it. Scalars, extents and control flow are the same on all ranks, so all take the same [exchanges](Exchange) in
//! the same order. That holds because nothing here looks at how a rank's own blocks are laid out.

mod arguments;
mod choose;
mod control;
mod cuts;
mod interior;
mod layout;
mod operands;
mod partials;
mod pieces;
mod plans;
mod scope;
mod usual;
mod windows;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::arguments::{Blocks, Placement, ShardedArgument, axis_of};
use self::cuts::Cut;
use self::layout::Split;
use self::scope::Scope;
use crate::error::{Place, Result};
use crate::exchange::{Exchange, Manifest};
use crate::front::stage::Signature;
use crate::front::syntax::Name;
use crate::ir::transform::{Freedom, sparse_formats};
use crate::ir::{Argument, Call, Callee, Expr, IndexId, Op, Program, Step, TensorId, each_step};
use crate::limits::with_stack;
use crate::tensor::{DType, Format, Scalar};

struct Sharder<'a> {
    program: &'a mut Program,
    freedom: Freedom,
    pins: &'a [(Name, Placement)],
    /// The tensors that are sharded. Any other is whole on every rank.
    splits: FxHashMap<TensorId, Split>,
    cuts: Vec<Cut>,
    /// The number of classes among the arguments, which is also the class of even blocks.
    classes: usize,
    /// The blocks of steps that are open, outermost first.
    scopes: Vec<Scope>,
    /// The scope that defines each tensor, unless that is the first.
    depths: FxHashMap<TensorId, usize>,
    /// The values of the scalars that are computed without a loop.
    definitions: FxHashMap<TensorId, Expr>,
    /// The scalars that depend on nothing but the shapes of the arguments, and the tensors whose extents do.
    steady: FxHashSet<TensorId>,
    /// The levels that each tensor would have on one rank, if it is sparse, and its fill if that is a constant.
    sparse: FxHashMap<TensorId, (Format, Option<Scalar>)>,
    /// The result of the last statement that reads each tensor, if nothing needs it afterwards.
    last_readers: FxHashMap<TensorId, Option<TensorId>>,
    /// The indices of tensors of subscripts. Equal ones are then the same expression.
    axes: Vec<IndexId>,
    /// The results of the statements that stand behind a search for unusual data.
    unusual: FxHashSet<TensorId>,
    sites: Vec<String>,
    has_gathered: bool,
    /// The number of ranks.
    count: Expr,
}

/// The program has been staged for the [common](Signature::common) form of `signature`, which is this rank's own.
pub(crate) fn shard(
    program: &mut Program,
    signature: &Signature,
    pins: &[(Name, Placement)],
    freedom: Freedom,
) -> Result<Manifest> {
    let (sparse, steps) = (sparse_formats(program, freedom)?, std::mem::take(&mut program.steps));
    let mut sharder = Sharder {
        last_readers: last_readers(program, &steps),
        count: program.int(0),
        steady: program.inputs.iter().map(|input| input.0).collect(),
        program,
        freedom,
        pins,
        splits: FxHashMap::default(),
        cuts: Vec::new(),
        classes: 0,
        scopes: vec![Scope::default()],
        depths: FxHashMap::default(),
        definitions: FxHashMap::default(),
        sparse,
        axes: Vec::new(),
        unusual: FxHashSet::default(),
        sites: Vec::new(),
        has_gathered: false,
    };
    sharder.count = sharder.ask(0, Exchange::Count, &[], &["ranks"])[0];
    let wholes = Vec::from_iter(sharder.program.inputs.iter().map(|input| input.0));
    let arguments = sharder.take_inputs(signature);
    sharder.steps(steps)?;
    let outputs = sharder.deliver_outputs(arguments)?;
    sharder.program.steps = sharder.scopes.remove(0).steps;
    if sharder.has_gathered {
        sharder.program.wholes = wholes;
    }
    Ok(Manifest { digest: 0, sites: sharder.sites, outputs })
}

fn last_readers(program: &Program, steps: &[Step]) -> FxHashMap<TensorId, Option<TensorId>> {
    let (mut last, mut kept) = (FxHashMap::default(), program.outputs.clone());
    each_step(steps, &mut |step| {
        let reader = if let Step::Define(statement) = step { Some(statement.tensor) } else { None };
        last.extend(
            program.tensors_in(program.step_roots(step)).into_iter().map(|read| (read, reader)),
        );
        kept.extend(
            program.tensors_in(step.blocks().iter().flat_map(|block| block.results.clone())),
        );
    });
    let given = program.inputs.iter().filter(|input| matches!(input.1, Argument::Input(_)));
    last.extend(kept.into_iter().chain(given.map(|input| input.0)).map(|tensor| (tensor, None)));
    last
}

impl Sharder<'_> {
    fn steps(&mut self, steps: Vec<Step>) -> Result<()> {
        with_stack(|| steps.into_iter().try_for_each(|step| self.step(step)))?;
        self.combine_partials()
    }

    fn step(&mut self, mut step: Step) -> Result<()> {
        crate::watch::poll()?;
        if self.awaits_partials(&step) {
            self.combine_partials()?;
        }
        step.entering_mut().into_iter().try_for_each(|value| self.settle(value))?;
        let nodes = self.program.post_order(self.program.step_roots(&step));
        let lists = |&expr: &Expr| matches!(self.program.graph[expr].op, Op::List(tensor, _) if self.splits.contains_key(&tensor));
        match step {
            _ if nodes.iter().any(lists) => {
                self.use_wholes(&mut step, "a derivative goes by its positions", &Place::Unknown)?
            }
            Step::Define(statement) => return self.statement(statement),
            Step::Branch(branch) => return self.branch(branch),
            Step::Loop(each) => return self.repeat(each),
            Step::Require(ref requirement) => self.scope().extents.learn(requirement),
            Step::Convert(ref conversion) => {
                let place = conversion.place.clone();
                self.use_wholes(&mut step, "a derivative goes by its positions", &place)?
            }
            Step::Call(ref call) => {
                let place = call.place.clone();
                self.use_wholes(&mut step, "a function takes it", &place)?
            }
        }
        self.emit(step);
        Ok(())
    }

    /// Computes a scalar that reads blocks ahead, so that only statements do.
    fn settle(&mut self, value: &mut Expr) -> Result<()> {
        let is_split = |tensor| self.splits.contains_key(tensor);
        if self.program.as_whole(*value).is_none()
            && self.program.tensors_in([*value]).iter().any(is_split)
        {
            let step;
            (step, *value) = self.program.named("value".into(), *value);
            self.step(step)?;
        }
        Ok(())
    }

    /// The number of a new site.
    fn site(&mut self, place: &Place, cargo: String) -> Expr {
        self.sites.push(place.line().map_or(cargo.clone(), |line| format!("{line}: {cargo}")));
        self.program.int(self.sites.len() as i64 - 1)
    }

    fn exchange(
        &mut self,
        depth: usize,
        exchange: Exchange,
        args: &[Expr],
        results: &[TensorId],
        place: &Place,
    ) {
        let (callee, place) = (Callee::Exchange(exchange), place.clone());
        let call = Call { callee, args: args.into(), results: results.into(), place };
        self.emit_at(depth, Step::Call(call));
    }

    /// The scalars that an exchange gives without any message.
    fn ask(
        &mut self,
        depth: usize,
        exchange: Exchange,
        args: &[Expr],
        names: &[&str],
    ) -> Vec<Expr> {
        let scalar = |&name: &&str| self.program.scalar(name.into(), DType::I64);
        let results = Vec::from_iter(names.iter().map(scalar));
        self.exchange(depth, exchange, args, &results, &Place::Unknown);
        if self.is_steady(args) {
            self.steady.extend(&results);
        }
        results.iter().map(|&result| self.program.value_of(result)).collect()
    }

    fn number(&mut self, number: usize) -> Expr {
        self.program.int(number as i64)
    }
}
