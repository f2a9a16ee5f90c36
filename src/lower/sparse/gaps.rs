//! Accounts for the iterations that a loop skips, where those are not the identity.
//!
//! While such a loop is open, the builder's last variable says how far it has accounted for.

use crate::loops::{Build, Likelihood, Value};
use crate::lower::nest::{Front, NestLowering};
use crate::schedule::Gap;

impl NestLowering<'_> {
    /// A loop that skips.
    pub fn skipping(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        let each = self.next_loop(front);
        let whole = self.ranges[&each.index];
        let narrowed = self.narrowed(front, whole);
        self.ranges.insert(each.index, narrowed);
        self.b.variables.extend(each.gap.as_ref().map(|_| whole[0]));
        let totals = self.each(front, totals);
        self.ranges.insert(each.index, whole);
        let Some(gap) = &each.gap else { return totals };
        let done = self.b.variables.pop().expect("the variable is still there");
        self.fold_gaps(front, gap, [done, whole[1]], &totals)
    }

    /// Begins an iteration that is not skipped. If order matters, the gaps before it are taken now.
    /// Otherwise it is only counted, and all the gaps are taken at the end.
    pub(super) fn pass_gaps(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        let each = self.nest.loops[..front.depth].last();
        let Some((index, gap)) = each.and_then(|each| Some((each.index, each.gap.as_ref()?)))
        else {
            return totals.into();
        };
        let (mut done, mut totals) =
            (self.b.variables.pop().expect("the loop has its variable"), totals.to_vec());
        if !self.reduction().reorders || matches!(gap, Gap::Ends(_) | Gap::Scanned(_)) {
            let at = front.point.get(index).expect("the loop is open");
            totals = self.fold_gaps(
                &Front { depth: front.depth - 1, ..front.clone() },
                gap,
                [done, at],
                &totals,
            );
            done = at;
        }
        let taken = front.run.unwrap_or_else(|| self.b.word(1));
        let done = self.b.add(done, taken);
        self.b.variables.push(done);
        totals
    }

    /// The totals after a stretch of gaps in the loop at `front`.
    fn fold_gaps(
        &mut self,
        front: &Front,
        gap: &Gap,
        [start, end]: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let count = self.b.sub(end, start);
        match gap {
            Gap::Counted(next) => vec![self.at(front).with_params(&[totals[0], count]).eval(*next)],
            Gap::Scanned(values) => self.scan_gaps(front, values, [start, end], totals),
            Gap::Repeated(elements) => {
                let (combine, mut evaluator) = (&self.reduction().combine, self.at(front));
                let elements = evaluator.all(elements);
                evaluator.repeated(combine, totals, &elements, count)
            }
            Gap::Ends(values) => {
                let (is_filled, last) = (self.b.lt(start, end), self.b.offset(end, -1));
                self.branch(is_filled, Likelihood::Usual, |this, is_filled| {
                    let ends = if is_filled { &[start, last][..] } else { &[] };
                    ends.iter().fold(totals.to_vec(), |totals, &at| {
                        let front = this.enter(front, at);
                        this.at(&front).with_params(&totals).all(values)
                    })
                })
            }
        }
    }
}
