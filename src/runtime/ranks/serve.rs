//! The host function of the exchanges. [`Exchange`] lists the operands of each.

use std::ptr;

use super::call::{SESSIONS, Session};
use super::gather::Gather;
use super::plan::{Group, Plan, Request, Subscripts};
use super::post::{Cargo, parted};
use super::slabs::Slabs;
use crate::error::{Result, error};
use crate::exchange::{Exchange, UNBOUNDED};
use crate::runtime::context::Context;
use crate::runtime::tensor_fn::{Operand, operands, with_args};
use crate::tensor::{Blueprint, View};
use crate::watch::Watch;

/// The operands of an exchange. Making one promises that they are as [`Exchange`] says, and that the results may be written.
struct Step<'a> {
    args: &'a [Operand<'a>],
    results: &'a [Operand<'a>],
    watch: &'a Watch,
}

/// # Safety
/// `words` is as [`Service::Exchange`](crate::loops::host::Service::Exchange) says.
pub(in crate::runtime) unsafe fn serve(context: &mut Context, words: *mut usize) -> Result<u32> {
    // SAFETY: as the caller promises. The executable owns the blueprint.
    let (blueprint, exchange, (all, arg_count)) = unsafe {
        let blueprint = ptr::with_exposed_provenance::<Blueprint>(*words).as_ref();
        (blueprint, Exchange::ALL[*words.add(1)], operands(words.add(2)))
    };
    let (args, results) = all.split_at(arg_count);
    let step = Step { args, results, watch: context.limits().0 };
    step.watch.check()?;
    SESSIONS.with_borrow_mut(|sessions| {
        let session =
            sessions.last_mut().ok_or_else(|| error!(Internal, "no call on ranks is running"))?;
        match (exchange, blueprint) {
            (Exchange::Plan, _) => {
                with_args(context, args, &[], &mut |views| step.plan(session, views))
            }
            (Exchange::Gather, Some(blueprint)) => {
                let whole = context.with_view(args[4].holder, |_, block| {
                    let mut shape = block.shape().to_vec();
                    shape[step.number(3)] = step.number(5);
                    step.gather(session, block.shape())?.sparse(block, &shape, Some(blueprint))
                })?;
                // SAFETY: there are at least four words.
                unsafe { *words = context.deliver(results[0].holder, whole.unwrap_or_default())? };
                Ok(())
            }
            _ => step.run(session, exchange),
        }
    })?;
    Ok(0)
}

impl Step<'_> {
    fn integer(&self, at: usize) -> i64 {
        // SAFETY: a scalar has a place of its own.
        unsafe { self.args[at].data.cast::<i64>().read() }
    }

    fn number(&self, at: usize) -> usize {
        self.integer(at) as usize
    }

    fn give(&self, values: impl IntoIterator<Item = i64>) {
        for (result, value) in self.results.iter().zip(values) {
            // SAFETY: a scalar has a place of its own, and so has the address of a tensor that is lent.
            unsafe { result.data.cast::<i64>().write(value) }
        }
    }

    fn slabs(operand: &Operand<'_>, axis: usize) -> Slabs {
        let (shape, strides) = if operand.shape.is_empty() {
            (&[1][..], &[1][..])
        } else {
            (operand.shape, operand.strides)
        };
        // SAFETY: it is dense, and its memory is held throughout the exchange.
        unsafe { Slabs::new(operand.data, operand.dtype.size(), shape, strides, axis) }
    }

    fn run(&self, session: &mut Session, exchange: Exchange) -> Result<()> {
        let (rank, count) = (session.post.rank, session.post.count);
        match exchange {
            Exchange::Count => self.give([count as i64]),
            Exchange::Outline => {
                self.give(session.plans.shapes[self.number(0)].iter().map(|&it| it as i64))
            }
            Exchange::Block => {
                let cut = [self.integer(0), self.integer(1)];
                let [first, end] =
                    [rank, rank + 1].map(|rank| session.plans.start(cut, rank, count) as i64);
                let least = if rank == 0 { -UNBOUNDED } else { 0 };
                self.give([first, least, if rank + 1 == count { UNBOUNDED } else { end - first }])
            }
            Exchange::Send | Exchange::Receive | Exchange::Return | Exchange::Collect => {
                self.by_plan(session, exchange)?
            }
            Exchange::Share => self.share(session)?,
            Exchange::Gather => {
                let [block, whole] =
                    [&self.args[4], &self.results[0]].map(|it| Step::slabs(it, self.number(3)));
                self.gather(session, self.args[4].shape)?.dense(&block, Some(&whole))?
            }
            Exchange::Probe => session.post.probe()?,
            Exchange::Shape | Exchange::Plan => {
                return Err(error!(Internal, "{exchange:?} came here"));
            }
        }
        Ok(())
    }

    fn gather<'s>(
        &'s self,
        Session { post, plans }: &'s mut Session,
        shape: &[usize],
    ) -> Result<Gather<'s>> {
        let (cut, axis, count) = ([self.integer(1), self.integer(2)], self.number(3), post.count);
        let blocks =
            Vec::from_iter((0..count).map(|rank| plans.block(cut, self.number(5), rank, count)));
        (blocks[post.rank].len() == shape[axis]).then_some(()).ok_or_else(parted)?;
        Ok(Gather {
            post,
            site: self.number(0),
            axis,
            blocks,
            readers: 0..count,
            watch: self.watch,
        })
    }

    fn share(&self, Session { post, .. }: &mut Session) -> Result<()> {
        let values = smallvec::SmallVec::<[_; 4]>::from_iter(
            self.args[1..].iter().map(|it| Step::slabs(it, 0)),
        );
        let len = |value: &Slabs| value.bytes(value.count());
        let mut own = post.buffer(values.iter().map(len).sum::<Result<_>>()?)?;
        let mut rest = &mut own[..];
        for value in &values {
            value.pack_range(
                0..value.count(),
                rest.split_off_mut(..len(value)?).unwrap_or_default(),
            );
        }
        let all = post.share(self.number(0), Cargo::Elements, &own, self.watch)?;
        let mut rest = &all[..];
        for rank in 0..post.count {
            for (value, result) in values.iter().zip(self.results) {
                Step::slabs(result, 0)
                    .unpack(rank..rank + 1, rest.split_off(..len(value)?).unwrap_or_default())?;
            }
        }
        post.recycle(own);
        post.recycle(all);
        Ok(())
    }

    fn by_plan(&self, Session { post, plans }: &mut Session, exchange: Exchange) -> Result<()> {
        let (site, axis) = (self.number(0), self.number(3));
        let plan =
            plans.sites.get(&self.number(1)).ok_or_else(|| error!(Internal, "there is no plan"))?;
        let Group { block, names, owners, places, readers, .. } = &plan.groups[self.number(2)];
        if let [result] = self.results {
            let (slabs, is_window) = (Step::slabs(result, axis), exchange == Exchange::Receive);
            for (peer, range) in if is_window { owners } else { readers } {
                let bytes = post.take(*peer, site, self.watch)?;
                slabs.unpack(range.clone(), &bytes)?;
                post.recycle(bytes);
            }
            if is_window {
                slabs.clear(names.len()..slabs.count());
            }
            return Ok(());
        }
        let mut slabs = Step::slabs(&self.args[4], axis);
        (5..self.args.len())
            .step_by(2)
            .for_each(|at| slabs.pick(self.number(at), self.integer(at + 1)));
        let is_block = exchange == Exchange::Send;
        (!is_block || slabs.count() == block.len()).then_some(()).ok_or_else(parted)?;
        post.begin(site);
        // What stays on this rank is packed while the rest travels.
        let (all, rank) = (if is_block { readers } else { owners }, post.rank);
        for (peer, range) in
            all.iter().filter(|it| it.0 != rank).chain(all.iter().filter(|it| it.0 == rank))
        {
            let mut bytes = post.buffer(slabs.bytes(range.len())?)?;
            match is_block {
                true => slabs.pack(&places[range.clone()], &mut bytes),
                false => slabs.pack_range(range.clone(), &mut bytes),
            }
            post.send(*peer, Cargo::Elements, bytes)?;
        }
        Ok(())
    }

    fn request<'v>(&self, views: &'v [View<'_>]) -> Result<Request<'v>> {
        let (rows, mut next) = (self.integer(3)..self.integer(4), 6);
        let (mut key, mut groups) =
            (Vec::from_iter((2..next).map(|at| self.integer(at))), Vec::new());
        for _ in 0..self.number(5) {
            let [class, scale, extent, count] = [0, 1, 2, 3].map(|at| self.integer(next + at));
            let subscripts = |at: usize| {
                let (axis, view) = (self.number(at), &views[at + 1]);
                Ok(match (view.indices(), view.stamp(), &view.shape()[axis..]) {
                    ([starts, columns], Some(stamp), _) => {
                        Subscripts::Columns { starts, columns, stamp, rows: rows.clone() }
                    }
                    (.., shape) => Subscripts::Dense {
                        values: view.as_slice()?,
                        rows: shape[0],
                        width: shape[1..].iter().product(),
                    },
                })
            };
            let all = (next + 4..)
                .step_by(2)
                .take(count as usize)
                .map(subscripts)
                .collect::<Result<_>>()?;
            groups.push(([class, scale], extent as usize, all));
            key.extend([scale, extent]);
            next += 4 + 2 * count as usize;
        }
        Ok(Request { finds_interior: self.integer(2) == 1, key, groups })
    }

    fn plan(&self, Session { post, plans }: &mut Session, views: &[View<'_>]) -> Result<()> {
        let (site, is_steady, request) =
            (self.number(0), self.integer(1) == 1, self.request(views)?);
        let mut is_due = true;
        // Either all ranks have a plan or none has.
        if let Some(plan) = plans.sites.get_mut(&site) {
            is_due = !is_steady && {
                let changes = post.share(
                    site,
                    Cargo::Planning,
                    &[(!plan.serves(&request)).into()],
                    self.watch,
                )?;
                let has_changed = changes.contains(&1);
                post.recycle(changes);
                has_changed
            };
        }
        if is_due {
            plans.sites.remove(&site);
            let plan = Plan::new(request, plans, post, site, self.watch)?;
            plans.sites.insert(site, plan);
        }
        let Plan { interior, groups, .. } = &plans.sites[&site];
        let address = |first: *const u8| first.expose_provenance() as i64;
        let lent = groups.iter().flat_map(|group| {
            // A window is never empty, since a gap has the slot 0.
            let counts = [group.names.len().max(1), group.places.len()].map(|count| count as i64);
            let tables = group
                .tables
                .iter()
                .flat_map(|table| [&table.positions, &table.slots])
                .map(|table| table.as_ptr().cast());
            counts
                .into_iter()
                .chain([group.places.as_ptr().cast()].into_iter().chain(tables).map(address))
        });
        self.give(
            [interior.start, interior.end]
                .map(|row| self.integer(3) + row as i64)
                .into_iter()
                .chain(lent),
        );
        Ok(())
    }
}
