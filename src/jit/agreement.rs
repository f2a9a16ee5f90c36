//! Calls a kernel on ranks, once they have agreed that all make the same call.
//!
//! A call like the last is recognised by one reduction. Any other compares the arguments, compiles, and compares the code.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;
use serde::{Deserialize, Serialize};

use super::Kernel;
use super::kernel::signature;
use crate::cache::Entry;
use crate::error::{Error, ErrorKind, Result, error};
use crate::exchange::Manifest;
use crate::front::stage::Signature;
use crate::front::syntax::Name;
use crate::ir::Argument;
use crate::runtime::{Limits, Plans, Ranks, Sent, Turn};
use crate::shard::{Blocks, Placement, ShardedArgument, axis_of};
use crate::tensor::{
    AnyInputs, AnyOutputs, DType, Format, Indices, InputList, Key, Measure, OutputList, Scalar,
    Scale, Source, View,
};

/// So many elements of each argument that is not sharded are compared between the ranks.
const SAMPLES: usize = 16;

/// What the ranks found in the last call of a kernel.
pub(super) struct Agreement {
    number: u64,
    own: Passed,
    signature: Signature,
    manifest: Arc<Manifest>,
    plans: Plans,
    /// By site.
    sent: Vec<Sent>,
}

/// The arguments that one rank passes.
#[derive(PartialEq)]
struct Passed {
    /// Every sharded argument is in class 0.
    signature: Signature,
    /// Of each argument that is read.
    shapes: Vec<Vec<usize>>,
}

/// One argument, as the other ranks see it.
#[derive(Serialize, Deserialize)]
struct Fact {
    /// Its name, its type, and all its extents but a sharded one.
    description: String,
    sample: u64,
    length: usize,
    /// Its values and indices.
    stored: usize,
}

/// An argument that is read.
struct Read<'a> {
    name: &'a Name,
    argument: Argument,
    axis: Option<usize>,
    shape: Vec<usize>,
    dtype: DType,
    /// With the fill.
    sparse: Option<(Format, Scalar)>,
    sample: u64,
    stored: usize,
}

/// A hash of a few elements, which tells most tensors that should be the same and are not.
fn sample(view: &View<'_>) -> u64 {
    let (mut hasher, mut at) =
        (FxHasher::default(), smallvec::SmallVec::<[usize; 4]>::from(view.shape()));
    let elements = view.shape().iter().fold(1usize, |all, &extent| all.saturating_mul(extent));
    view.positions().hash(&mut hasher);
    for number in 0..elements.min(SAMPLES) {
        let mut rest =
            if elements <= SAMPLES { number } else { (elements - 1) / (SAMPLES - 1) * number };
        for (coordinate, extent) in at.iter_mut().zip(view.shape()).rev() {
            (*coordinate, rest) = (rest % extent, rest / extent);
        }
        view.get(&at).map(|value| value.to_bits()).hash(&mut hasher);
    }
    hasher.finish()
}

impl<'a> Read<'a> {
    fn new(
        name: &'a Name,
        argument: Argument,
        view: &View<'_>,
        pins: &[(Name, Placement)],
    ) -> Read<'a> {
        let (axis, sparse) = (axis_of(pins, name), view.fill().map(|fill| (view.format(), fill)));
        let stored = view.positions() + view.indices().iter().map(Indices::len).sum::<usize>();
        let sample = if axis.is_none() { sample(view) } else { 0 };
        Read {
            name,
            argument,
            axis,
            shape: view.shape().into(),
            dtype: view.dtype(),
            sparse,
            sample,
            stored,
        }
    }

    fn fact(&self) -> Fact {
        let extent = |(axis, extent): (usize, &usize)| {
            if Some(axis) == self.axis { "_".into() } else { extent.to_string() }
        };
        let shape = crate::error::list(self.shape.iter().enumerate().map(extent));
        let stored = self
            .sparse
            .as_ref()
            .map_or(String::new(), |(format, fill)| format!(" in {format} with the fill {fill}"));
        Fact {
            description: format!("`{}` as {}[{shape}]{stored}", self.name, self.dtype),
            sample: self.sample,
            stored: self.stored,
            length: self.axis.map_or(0, |axis| self.shape[axis]),
        }
    }
}

/// Checks that the ranks' arguments differ only in their blocks.
fn check_facts(reads: &[Read<'_>], all: &[Vec<Fact>]) -> Result<()> {
    for (rank, facts) in all.iter().enumerate() {
        let pairs = || all[0].iter().zip(facts);
        let error = if facts.len() != all[0].len() {
            error!(
                Argument,
                "rank 0 passes {} arguments to be read, but rank {rank} passes {}",
                all[0].len(),
                facts.len()
            )
        } else if let Some((first, other)) = pairs().find(|(a, b)| a.description != b.description) {
            error!(
                Extent,
                "rank 0 passes {}, but rank {rank} passes {}", first.description, other.description
            )
        } else if let Some(at) = pairs().position(|(a, b)| a.sample != b.sample) {
            let name = reads[at].name;
            let error = error!(Argument, "`{name}` has other values on rank {rank} than on rank 0");
            let help = format!(
                "if each rank passes its own block, say so with `Options::shard({name:?}, axis)`, or `Array::thaw_block` for lazy arrays. The adjoint that `vjp` takes is sharded by the name of its output"
            );
            return Err(error.with_help(help).with_rank(rank));
        } else {
            continue;
        };
        let help = "only a block may differ between ranks, and only in length along the axis that `Options::shard` gives";
        return Err(error.with_help(help).with_rank(rank));
    }
    Ok(())
}

/// Gives each sharded argument its class, by what the ranks have said of their lengths. Gives the plans of calls on those shapes.
fn classify(signature: &mut Signature, reads: &[Read<'_>], all: &[Vec<Fact>]) -> Plans {
    let (mut classes, mut shapes) = (Vec::<Vec<usize>>::new(), Vec::new());
    let sharded = reads.iter().enumerate().filter(|read| read.1.axis.is_some());
    for (argument, (at, read)) in
        signature.blocks.iter_mut().flat_map(|it| &mut it.arguments).zip(sharded)
    {
        let mut cuts = vec![0usize];
        all.iter()
            .for_each(|facts| cuts.push(cuts[cuts.len() - 1].saturating_add(facts[at].length)));
        let mut shape = read.shape.clone();
        shape[argument.axis] = cuts[all.len()];
        if read.sparse.is_some() {
            let stored = all.iter().fold(0usize, |sum, facts| sum.saturating_add(facts[at].stored));
            argument.scales = shape.iter().map(|&extent| Scale::of(extent, stored)).collect();
            argument.is_square = matches!(shape[..], [rows, columns] if rows == columns);
        }
        shapes.push(shape);
        argument.class = classes.iter().position(|class| *class == cuts).unwrap_or(classes.len());
        classes.extend((argument.class == classes.len()).then_some(cuts));
    }
    Plans::new(classes, shapes)
}

impl Kernel {
    /// The axis along which each output of the last call was sharded, or `None` for one that is whole on every rank. It is empty unless
    /// the kernel has [ranks](crate::Options::ranks), and has been called.
    pub fn sharded_axes(&self) -> Vec<Option<usize>> {
        self.agreed(|agreement| agreement.manifest.outputs.clone()).unwrap_or_default()
    }

    fn agreed<T>(&self, read: impl FnOnce(&Agreement) -> T) -> Option<T> {
        self.agreement.as_ref()?.lock().as_ref().map(read)
    }

    pub(super) fn agreed_signature(&self) -> Option<Signature> {
        self.agreed(|agreement| agreement.signature.clone())
    }

    /// What each exchange has sent in the last call.
    pub(super) fn exchanges(&self) -> Option<String> {
        let ranks = self.handle.program.spec.ranks.as_ref()?;
        self.agreed(|Agreement { manifest, sent, .. }| {
            let mut text = format!("\nwhat rank {} of {} sends:\n", ranks.rank(), ranks.count());
            for (site, cargo) in manifest.sites.iter().enumerate() {
                let sent = sent.get(site).copied().unwrap_or_default();
                let (messages, bytes) =
                    (sent.messages + sent.planning_messages, sent.bytes + sent.planning_bytes);
                text += &match messages {
                    0 => format!("  {cargo}: nothing in the last call\n"),
                    1 => format!("  {cargo}: {bytes} bytes in 1 message\n"),
                    _ => format!("  {cargo}: {bytes} bytes in {messages} messages\n"),
                };
            }
            text + if manifest.sites.is_empty() { "  nothing\n" } else { "" }
        })
    }

    /// Shows `body` what this rank passes.
    fn with_passed<T>(
        &self,
        inputs: &AnyInputs<'_>,
        outputs: &mut AnyOutputs<'_>,
        body: impl FnOnce(Result<(Passed, &[Read<'_>])>) -> T,
    ) -> T {
        let mut signature =
            match self.check_residents(inputs, outputs).and_then(|()| signature(inputs, outputs)) {
                Ok(signature) => signature,
                Err(error) => return body(Err(error)),
            };
        let spec = &self.handle.program.spec;
        let (keys, mut reads) = (signature.outputs.clone(), Vec::new());
        for (at, (name, source)) in
            spec.interface.passed_inputs(&keys).zip(inputs.sources()).enumerate()
        {
            reads.push(Read::new(
                name,
                Argument::Input(at),
                &source.as_view(),
                &spec.pins.placements,
            ));
        }
        let is_read = |output: &(usize, (&Name, &Key))| output.1.1.is_in_out();
        for (at, (name, _)) in spec.interface.outputs.iter().zip(&keys).enumerate().filter(is_read)
        {
            let Some(sink) = outputs.sink(at) else { continue };
            let read = |view: View<'_>| {
                Read::new(name, Argument::Output(at), &view, &spec.pins.placements)
            };
            reads.push(match sink.as_tensor() {
                Some(tensor) => read(tensor.view()),
                None => read(sink.as_view_mut().view()),
            });
        }
        let blocks = self.blocks(&mut signature, inputs, &reads);
        let shapes = reads.iter().map(|read| read.shape.clone()).collect();
        body(blocks.map(|blocks| {
            (
                Passed { signature: Signature { blocks: Some(blocks), ..signature }, shapes },
                &reads[..],
            )
        }))
    }

    /// The sharded arguments of a call. Gives the signature its sizes, too.
    fn blocks(
        &self,
        signature: &mut Signature,
        inputs: &AnyInputs<'_>,
        reads: &[Read<'_>],
    ) -> Result<Blocks> {
        let mut arguments = Vec::new();
        for &Read { name, argument, axis, ref shape, .. } in reads {
            let Some(axis) = axis else { continue };
            let rank = shape.len();
            if axis >= rank {
                return Err(error!(
                    Argument,
                    "`{name}` is sharded along axis {axis}, but its rank is {rank}"
                ));
            }
            if matches!(argument, Argument::Input(at) if signature.inputs[at].packing().is_some()) {
                return Err(error!(
                    Unsupported,
                    "`{name}` is packed in bits, so it cannot be sharded"
                ));
            }
            arguments.push(ShardedArgument {
                argument,
                axis,
                class: 0,
                scales: Vec::new(),
                is_square: false,
            });
        }
        let axis_at = |input| {
            arguments.iter().find(|it| it.argument == Argument::Input(input)).map(|it| it.axis)
        };
        let outlines = Vec::from_iter(inputs.sources().map(Source::outline));
        signature.sizes = self.handle.program.spec.specialising.common_sizes(&outlines, axis_at);
        let extents =
            signature.sizes.iter().filter(|size| matches!(size.measure, Measure::Extent(_)));
        Ok(Blocks { extents: extents.copied().collect(), arguments })
    }

    /// The signature of a call on ranks, without a word from the others. Unless it is like the last, blocks that are equal here are taken to be so everywhere.
    pub(super) fn likely_signature(
        &self,
        inputs: &AnyInputs<'_>,
        outputs: &mut AnyOutputs<'_>,
    ) -> Result<Signature> {
        self.with_passed(inputs, outputs, |passed| {
            let (own, reads) = passed?;
            let agreed = self.agreed(|last| (last.own == own).then(|| last.signature.clone()));
            Ok(agreed.flatten().unwrap_or_else(|| {
                let mut signature = own.signature;
                classify(&mut signature, reads, &[reads.iter().map(Read::fact).collect()]);
                signature
            }))
        })
    }

    /// The code of a call that all ranks make, and what they know of it.
    fn agree(
        &self,
        turn: &mut Turn<'_>,
        last: Option<Agreement>,
        passed: Result<(Passed, &[Read<'_>])>,
        limits: Option<&Limits>,
    ) -> Result<(Arc<Entry>, Agreement)> {
        let known = last.zip(passed.as_ref().ok()).and_then(|(last, (own, reads))| {
            let entry = self.handle.held(&last.signature).filter(|_| last.own == *own)?;
            let mut hasher = FxHasher::default();
            (last.number, entry.executable.manifest.as_ref()?.digest).hash(&mut hasher);
            reads.iter().for_each(|read| read.sample.hash(&mut hasher));
            Some((hasher.finish(), entry, last))
        });
        if turn.begin(known.as_ref().map(|known| known.0), limits)?
            && let Some((_, entry, last)) = known
        {
            return Ok((entry, last));
        }

        let number = turn.next_agreement();
        let facts = passed.as_ref().map(|passed| Vec::from_iter(passed.1.iter().map(Read::fact)));
        let all = turn.compare(facts.as_ref().map_err(|&error| error.clone()))?;
        let (own, reads) = passed?;
        check_facts(reads, &all)?;
        let mut signature = own.signature.clone();
        let plans = classify(&mut signature, reads, &all);
        let fetch = || {
            plans.shapes.iter().try_for_each(|shape| crate::tensor::check_shape(shape))?;
            let (entry, _) = self.handle.fetch(&signature)?;
            let manifest = entry
                .executable
                .manifest
                .clone()
                .ok_or_else(|| error!(Internal, "it is not sharded"))?;
            Ok((entry, manifest))
        };
        let code = limits.map_or_else(fetch, |limits| limits.compiling(fetch));
        let digests =
            turn.compare(code.as_ref().map(|code| &code.1.digest).map_err(Clone::clone))?;
        if let Some(rank) = digests.iter().position(|&digest| digest != digests[0]) {
            let message = format!("the kernel on rank {rank} is not the one on rank 0");
            let help = "its text, its options, the operators that it uses and the layouts of its whole arguments must be the same; define and `refresh()` on all ranks or on none";
            return Err(Error::new(ErrorKind::Definition, message).with_help(help).with_rank(rank));
        }
        let (entry, manifest) = code?;
        Ok((entry, Agreement { number, own, signature, manifest, plans, sent: Vec::new() }))
    }

    /// `inputs` may be an error already, which the other ranks must hear of.
    pub(super) fn run_on(
        &self,
        ranks: &Ranks,
        limits: Option<&Limits>,
        inputs: Result<AnyInputs<'_>>,
        outputs: &mut AnyOutputs<'_>,
    ) -> Result<()> {
        let (mut turn, kept) = (ranks.turn()?, self.agreement.as_ref().expect("it has ranks"));
        let last = kept.lock().take();
        let (entry, mut agreement) = match &inputs {
            Ok(inputs) => self
                .with_passed(inputs, outputs, |passed| self.agree(&mut turn, last, passed, limits)),
            Err(error) => self.agree(&mut turn, last, Err(error.clone()), limits),
        }?;
        let inputs = inputs?;
        entry.touch();
        let sent = turn.run(&mut agreement.plans, limits, |limits| {
            super::kernel::run_entry(&entry, &inputs, outputs, limits)
        });
        let result = sent.map(|sent| agreement.sent = sent);
        *kept.lock() = Some(agreement);
        result
    }
}
