//! Runs nests: checks them, and then inlines or launches them, in chunks on several threads if they have enough work.

use super::expr::Point;
use super::nest::{NestLowering, Start};
use super::{Actions, Context, Ranges, Site, TensorWords};
use crate::ir::Range;
use crate::loops::host::{Launch, Sharing};
use crate::loops::{Build, Kind, Likelihood, Type, Value};
use crate::schedule::Nest;
use crate::target::tuning::{
    INLINE_NEST_COST, PARALLEL_WORK, ROW_GRAIN, STREAMED_ROW, USUAL_FIBRE,
};

/// How the range of a launch is cut, if it is.
#[derive(Clone, Copy)]
pub(super) struct Chunking {
    pub sharing: Sharing,
    pub is_shared: Value,
    /// A divisor of the chunks' length.
    pub grain: Value,
}

impl Actions<'_> {
    pub fn run(&mut self, nests: &[Nest]) {
        let first = &nests[0];
        if self.b.is_full() {
            // Later actions expect every word of a result, a sparse one's arrays included.
            for write in nests.iter().flat_map(|nest| &nest.writes) {
                let zeros: Vec<_> = self
                    .word_types(write.tensor)
                    .into_iter()
                    .map(|dtype| self.b.zero(dtype))
                    .collect();
                self.take(write.tensor, &mut &zeros[..]);
            }
            return;
        }
        let (mut ranges, mut has_points) = (Ranges::default(), self.b.truth(true));
        for nest in nests {
            has_points = self.prepare(nest, &mut ranges);
        }
        let runs = if first.needs_points { has_points } else { self.b.truth(true) };
        let launch = |this: &mut Self| {
            this.branch(runs, Likelihood::Usual, |this, runs| {
                vec![match first.scan.as_ref().and_then(|scan| scan.chunk_totals.as_deref()) {
                    _ if !runs => this.b.word(1),
                    Some(totals) => this.scan_in_chunks(first, totals, &ranges),
                    None if first.has_copies => this.scatter(first, &ranges),
                    None => this.launch(nests, &ranges),
                }]
            })[0]
        };
        match (&first.product, first.sparse_writes()) {
            _ if first.target().is_empty() => {
                let values =
                    self.reduce_to_scalars(first, &ranges).into_iter().map(TensorWords::scalar);
                self.tensors.extend(first.writes.iter().map(|write| write.tensor).zip(values));
            }
            (Some(product), _) => self.multiply(first, product, &ranges, has_points, launch),
            (_, Some(writes)) => self.assemble(first, writes, launch),
            _ => _ = launch(self),
        }
    }

    /// Evaluates the ranges of a nest that depend on no index. If those are all, it also makes the
    /// hoisted checks. Returns whether they have any point.
    pub fn prepare(&mut self, nest: &Nest, ranges: &mut Ranges) -> Value {
        let (program, mut evaluator) = (self.cx.program, self.evaluator());
        for range in nest.ranges.iter().filter(|&&range| !program.is_dependent(range)) {
            ranges.insert(range.index, [range.start, range.end].map(|bound| evaluator.eval(bound)));
        }
        if nest.box_depth == 0 {
            evaluator.check_ahead(nest, ranges)
        } else {
            evaluator.has_points(nest, ranges)
        }
    }

    /// The loops of a nest, right here. Returns its results if they are scalars.
    pub fn inline(&mut self, nest: &Nest, ranges: Ranges, start: Start) -> Vec<Value> {
        let name = self.cx.program.tensor_label(nest.tensor());
        self.region(Kind::Nest(name.into()), &[], &[], |this, _| {
            NestLowering::run(
                this.cx,
                this.b,
                this.tensors,
                nest,
                ranges,
                start,
                Default::default(),
            )
        })
    }

    /// Whether a nest runs where it stands, and not as a function of its own.
    pub fn is_inlined(&self, nest: &Nest, ranges: &Ranges) -> bool {
        let cost = nest.ranges.iter().try_fold(nest.cost as usize, |cost, range| {
            cost.checked_mul(self.b.known_length(*ranges.get(&range.index)?)?)
        });
        self.cx.site == Site::Nest
            || nest.split.is_none()
                && nest.traversal.is_none()
                && cost.is_some_and(|cost| cost <= INLINE_NEST_COST)
    }

    /// Launches `body`, which takes its part of a range. Returns the number of chunks.
    pub fn launch_with(
        &mut self,
        nests: &[Nest],
        range: [Value; 2],
        chunking: Option<Chunking>,
        body: impl FnOnce(&mut Actions<'_>, [Value; 2]),
    ) -> Value {
        let name = if let [nest] = nests {
            self.cx.program.tensor_label(nest.tensor())
        } else {
            "tiles".into()
        };
        let mut args = range.to_vec();
        if let Some(Chunking { is_shared, grain, .. }) = chunking {
            let lead = |nest: &Nest| {
                nest.traversal.as_ref()?.lead.filter(|_| nest.split == Some(nest.loops[0].index))
            };
            args.extend([is_shared, grain, self.holder(nests.iter().find_map(lead))]);
        }
        let block = self.block(&[Type::WORD; 2], |this, part| {
            // What the launch learns of its results' memory stays inside it.
            let written = nests.iter().flat_map(|nest| &nest.writes).map(|write| write.tensor);
            let outside: Vec<_> = written
                .filter_map(|tensor| Some((tensor, this.tensors.get(&tensor)?.clone())))
                .collect();
            let cx = Context { site: Site::Host, ..this.cx };
            body(&mut Actions { cx, b: this.b, tensors: this.tensors }, [part[0], part[1]]);
            this.tensors.extend(outside);
            Vec::new()
        });
        let sharing = chunking.map_or(Sharing::Never, |chunking| chunking.sharing);
        self.b.step(
            Kind::Launch(Launch {
                name,
                sharing,
                shares_fibres: nests.iter().any(Nest::shares_fibres),
            }),
            &args,
            vec![block],
            &[Type::WORD],
        )[0]
    }

    /// Launches one nest. `body` gets its ranges, cut down to the chunk. Returns the number of chunks.
    pub fn launch_nest(
        &mut self,
        nest: &Nest,
        ranges: &Ranges,
        chunking: Option<Chunking>,
        body: impl FnOnce(&mut Actions<'_>, Ranges),
    ) -> Value {
        let range = nest.split.map_or_else(|| [self.b.word(1); 2], |index| ranges[&index]);
        self.launch_with(std::slice::from_ref(nest), range, chunking, |this, part| {
            let mut ranges = ranges.clone();
            ranges.extend(nest.split.map(|index| (index, part)));
            body(this, ranges);
        })
    }

    /// Runs nests whose chunks write distinct elements. Returns the number of chunks.
    pub fn launch(&mut self, nests: &[Nest], ranges: &Ranges) -> Value {
        let chunking = self.chunking(nests, ranges, Sharing::Parallel);
        match nests {
            [nest] if self.is_inlined(nest, ranges) => {
                self.inline(nest, ranges.clone(), Start::Scheduled);
                self.b.word(1)
            }
            [nest] => self.launch_nest(nest, ranges, chunking, |this, ranges| {
                _ = this.inline(nest, ranges, Start::Scheduled)
            }),
            _ => {
                let range = ranges[&nests[0].split.expect("a group has tiles")];
                self.launch_with(nests, range, chunking, |this, part| {
                    this.tiles(nests, ranges, part)
                })
            }
        }
    }

    /// Nests that can be shared are, if they have enough work.
    pub fn chunking(
        &mut self,
        nests: &[Nest],
        ranges: &Ranges,
        sharing: Sharing,
    ) -> Option<Chunking> {
        let index = nests[0].split?;
        let work = nests.iter().fold(self.b.word(0), |sum, nest| {
            let work = self.work(nest, ranges);
            self.b.add(sum, work)
        });
        let grain = if nests[0].vector_index() == Some(index) { STREAMED_ROW } else { ROW_GRAIN };
        let [least, grain] = [PARALLEL_WORK, grain].map(|value| self.b.word(value));
        Some(Chunking { sharing, is_shared: self.b.le(least, work), grain })
    }

    /// An estimate of a nest's instructions. It may wrap, which only costs speed.
    pub fn work(&mut self, nest: &Nest, ranges: &Ranges) -> Value {
        let (program, mut work) = (self.cx.program, self.b.word(nest.cost.into()));
        // A scan writes its gaps too.
        let support = nest
            .traversal
            .as_ref()
            .filter(|_| nest.scan.is_none())
            .map(|traversal| traversal.support);
        let atoms = support
            .filter(|&support| program.is_thin(support))
            .map_or(Vec::new(), |support| program.stored_atoms(support));
        let subscripts: Vec<_> = atoms.iter().map(|&atom| program.level_subscripts(atom)).collect();
        let is_sparse = |range: &Range| {
            subscripts.iter().flatten().any(|&at| program.graph[at].indices.contains(&range.index))
        };
        if let Some(rank) = subscripts.iter().map(|levels| levels.len()).max() {
            let operands = atoms.iter().filter_map(|&atom| program.graph[atom].op.accessed());
            let entries = operands.fold(self.b.word(0), |sum, tensor| {
                self.b.add(sum, self.tensors[&tensor].arrays[0])
            });
            // A scalar step with indirect loads takes about as long as half a vector. Each loop beyond
            // one operand's rank goes through another fibre.
            let further =
                nest.ranges.iter().filter(|range| is_sparse(range)).count().saturating_sub(rank);
            let entries = self.b.scale(entries, 2 * USUAL_FIBRE.pow(further.min(4) as u32));
            work = self.b.mul(work, entries);
        }
        // A range that depends on other indices is measured in the middle of theirs.
        let mut middle = Point::default();
        for range in &nest.ranges {
            let is_plain = [range.start, range.end]
                .iter()
                .all(|&bound| !program.graph[bound].reads && !program.graph[bound].can_fail);
            let [start, end] =
                ranges.get(&range.index).copied().unwrap_or_else(|| match is_plain {
                    true => [range.start, range.end]
                        .map(|bound| self.evaluator().at(nest, &middle).eval(bound)),
                    false => [0, USUAL_FIBRE].map(|bound| self.b.word(bound)),
                });
            let (length, sum) = (self.b.sub(end, start), self.b.add(start, end));
            middle = middle.with(range.index, self.b.floor_div(sum, 2));
            work = if is_sparse(range) { work } else { self.b.mul(work, length) };
        }
        work
    }
}
