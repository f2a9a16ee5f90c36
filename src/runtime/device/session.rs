//! One call's use of its device: its launches, its waits, and how it fails.

use std::ptr;
use std::slice::from_raw_parts;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use super::driver::Memory;
use super::hardware::{Block, Hardware, Status};
use super::regions::{Array, Regions};
use super::{DeviceTensor, Program, Traffic};
use crate::error::{Result, error};
use crate::fault::FAULT_VALUES;
use crate::loops::host::{DeviceService, Holder};
use crate::runtime::context::Context;
use crate::runtime::host::guarded;
use crate::runtime::limits::UNLIMITED;
use crate::runtime::product::Header;
use crate::watch::Watch;

/// The launches that may wait in a queue. That bounds its memory, and how long a loop goes on after a failure...
const QUEUE_DEPTH: usize = 1024;
/// ...or after it is told to stop.
const WATCHED_QUEUE_DEPTH: usize = 32;
/// The longest sleep between two looks at a queue.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

pub(super) struct Session<'a> {
    pub program: &'a Program,
    pub hardware: &'static Hardware,
    /// Set if the call has limits.
    watch: Option<&'a Watch>,
    pub regions: Regions,
    /// A call that can fail or be stopped has its own, from its first launch on. It ends only when its launches have.
    status: Option<Status>,
    turn: u64,
    /// The launches since it last waited.
    queued: usize,
    /// Whether anything may have been launched, by an earlier call too, since the host last needed a result.
    has_news: bool,
    failure: Option<(usize, [i64; FAULT_VALUES])>,
    pub traffic: Option<Traffic>,
}

crate::runtime::convention::in_convention! {
    [
        /// The entry of a kernel that has a device.
        pub(in crate::runtime)
    ]
    fn enter(context: *mut Context, inputs: usize, outputs: usize, program: usize) -> u32 {
        // SAFETY: an entry gets what that asks for.
        unsafe { run(context, inputs, outputs, program) }
    }
}

/// # Safety
/// As for the entry of any kernel, and `program` is the address of its [`Program`].
unsafe fn run(context: *mut Context, inputs: usize, outputs: usize, program: usize) -> u32 {
    // SAFETY: as the caller promises.
    let (program, watch) =
        unsafe { (&*ptr::with_exposed_provenance::<Program>(program), (*context).limits().0) };
    let mut session = Session {
        program,
        hardware: program.device.hardware,
        watch: (!ptr::eq(watch, &UNLIMITED)).then_some(watch),
        regions: Regions::default(),
        status: None,
        turn: 0,
        queued: 0,
        has_news: true,
        failure: None,
        traffic: Traffic::take(),
    };
    // SAFETY: the code has the context and the session to itself while it runs.
    let (mut status, context) = unsafe {
        let status = match guarded(&mut *context, |context| {
            session.check_arguments(context).map(|()| 0)
        }) {
            0 => (program.entry)(context, inputs, outputs, (&raw mut session).expose_provenance()),
            refused => refused,
        };
        (status, &mut *context)
    };
    if status == 0 {
        status = guarded(context, |context| session.finish(context).map(|()| 0));
    } else if session.status.is_some() && session.queued > 0 {
        // What was launched came first, and so would its failure. It is in the session if there is one.
        let _ = session.wait();
    }
    if let Some((site, values)) = session.failure {
        (status, context.header.fault) = (site as u32 + 1, values);
    }
    session.status.take().into_iter().for_each(|status| session.hardware.give_status(status));
    session.traffic.take().into_iter().for_each(Traffic::put_back);
    status
}

/// # Safety
/// `words` is as the service says.
pub(in crate::runtime) unsafe fn serve(
    service: DeviceService,
    context: &mut Context,
    words: *mut usize,
) -> Result<u32> {
    // SAFETY: as the caller promises. The session waits in `run`.
    unsafe {
        let (session, rest) =
            (&mut *ptr::with_exposed_provenance_mut::<Session<'_>>(*words), words.add(1));
        *words = match service {
            DeviceService::Renew => session.regions.renew(*rest),
            DeviceService::Forget => session.regions.forget(*rest),
            DeviceService::ToDevice => {
                ptr::from_ref(session.bring_to_device(context, Array::read(rest))?)
                    .expose_provenance()
            }
            DeviceService::ToHost => session.bring_to_host(context, Array::read(rest))?,
            DeviceService::Launch => session.launch(rest).map(|()| 0)?,
            DeviceService::Multiply => session.multiply(rest)?.into(),
        };
    }
    Ok(0)
}

/// # Safety
/// The word is the address of a block that a region holds.
unsafe fn memory_of(block: usize) -> Memory {
    // SAFETY: as the caller promises.
    unsafe { &*ptr::with_exposed_provenance::<Block>(block) }.memory
}

impl Session<'_> {
    pub fn count(&mut self, event: impl FnOnce(&mut Traffic)) {
        self.traffic.as_mut().map(event);
    }

    fn check_arguments(&self, context: &mut Context) -> Result<()> {
        for (side, holder) in [("input", Holder::Input as fn(_) -> _), ("output", Holder::Output)] {
            for position in 0.. {
                let Some(argument) = context.resident(holder(position)) else { break };
                if let Some(other) =
                    argument.map(DeviceTensor::device).filter(|other| *other != self.program.device)
                {
                    let error = error!(
                        Argument,
                        "{side} {position} is on the device {other}, but the kernel runs on {}",
                        self.hardware
                    );
                    return Err(error.with_help("copy it with `Device::upload`"));
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// `words` is as [`DeviceService::Launch`] says.
    unsafe fn launch(&mut self, words: *const usize) -> Result<()> {
        // SAFETY: as the caller promises.
        let [grid, extents @ ..] = unsafe { *words.cast::<[usize; 4]>() };
        if extents.contains(&0) {
            return Ok(());
        }
        if self.status.is_none() && (self.program.has_checks || self.watch.is_some()) {
            self.status = Some(self.hardware.take_status()?);
        }
        let status = self
            .status
            .as_ref()
            .map_or_else(|| self.hardware.idle_status(), |status| Ok(status.memory))?;
        let launch = &self.program.launches[grid];
        // SAFETY: as the caller promises.
        unsafe {
            let blocks =
                from_raw_parts(words.add(4), launch.arrays).iter().map(|&block| memory_of(block));
            let (arrays, scalars) = (
                SmallVec::from_iter([status].into_iter().chain(blocks)),
                words.add(4 + launch.arrays),
            );
            self.program.launch(
                launch,
                self.turn,
                extents,
                arrays,
                from_raw_parts(scalars.cast(), launch.words),
            )?;
        }
        // A kernel with groups neither fails nor is skipped.
        self.turn ^= u64::from(launch.group.is_none());
        self.launched()
    }

    /// # Safety
    /// `words` is as [`DeviceService::Multiply`] says.
    unsafe fn multiply(&mut self, words: *const usize) -> Result<bool> {
        // SAFETY: as the caller promises.
        let is_done = unsafe {
            let (blocks, header) = (
                words.cast::<[usize; 3]>().read().map(|block| memory_of(block)),
                words.add(3).cast::<Header>(),
            );
            self.hardware.driver()?.multiply(
                blocks,
                *header,
                from_raw_parts(header.add(1).cast(), (*header).axes),
            )?
        };
        if is_done { self.launched().map(|()| true) } else { Ok(false) }
    }

    fn launched(&mut self) -> Result<()> {
        self.count(|traffic| traffic.launches += 1);
        (self.queued, self.has_news) = (self.queued + 1, true);
        let is_full = self.hardware.queued.fetch_add(1, Relaxed) >= QUEUE_DEPTH;
        if is_full || self.watch.is_some() && self.queued >= WATCHED_QUEUE_DEPTH {
            self.wait()
        } else {
            Ok(())
        }
    }

    /// Counts a wait, and finds any failure, before a copy that waits for the queue.
    pub fn before_download(&mut self) -> Result<()> {
        let has_news = std::mem::take(&mut self.has_news);
        self.count(|traffic| traffic.waits += usize::from(has_news));
        if self.queued > 0 && self.status.is_some() {
            self.wait()
        } else {
            self.queued = 0;
            Ok(())
        }
    }

    /// A copy waits for the queue, and would not notice the call's limits meanwhile.
    pub fn before_upload(&mut self) -> Result<()> {
        if self.watch.is_some() && self.queued > 0 { self.wait() } else { Ok(()) }
    }

    /// Waits for all that has been launched, and fails if that has.
    pub fn wait(&mut self) -> Result<()> {
        let (driver, queued) = (self.hardware.driver()?, std::mem::take(&mut self.queued));
        self.hardware.queued.store(0, Relaxed);
        let Some(status) = self.status.as_mut().filter(|_| queued > 0) else {
            return driver.wait();
        };
        if let Some(watch) = self.watch {
            let mut sleep = Duration::from_micros(10);
            let mut goes_on = || {
                std::thread::sleep(sleep);
                sleep = LONGEST_SLEEP.min(sleep * 5 / 4);
                watch.check().is_ok()
            };
            if !driver.wait_while(&mut goes_on)? {
                status.stop(driver)?;
            }
        }
        self.failure = status.failure(driver)?;
        // Whatever has failed once the call is told to stop counts as stopped.
        if let Some(Err(stopped)) = self.watch.map(Watch::check) {
            self.failure = None;
            return Err(stopped);
        }
        self.failure.map_or(Ok(()), |_| Err(error!(Internal, "a launch has failed")))
    }

    fn finish(&mut self, context: &mut Context) -> Result<()> {
        self.deliver(context)?;

        // Without checks, it waits only because of its limits.
        let has_checks = self.program.has_checks && self.status.is_some() && self.has_news;
        self.count(|traffic| traffic.waits += usize::from(has_checks));
        if self.status.is_some() && self.queued > 0 { self.wait() } else { Ok(()) }
    }
}
