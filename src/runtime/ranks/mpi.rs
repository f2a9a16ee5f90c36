//! A [`Link`] on an MPI communicator.
//!
//! It goes through the `mpi` crate's bindings, because that crate's requests cannot outlive a scope, and it ignores MPI's error codes.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::thread::{self, ThreadId};

use mpi::ffi;

use super::link::{Link, Message, Spare, Words};
use crate::error::{Result, error};
use crate::tensor::try_resize;

pub(super) struct Communicator {
    raw: ffi::MPI_Comm,
    /// The one thread that may call MPI, unless any may.
    owner: Option<ThreadId>,
    /// The sends that are not known to be done, each with its buffer.
    sends: Vec<(ffi::MPI_Request, Vec<u8>)>,
    /// The reduction that is under way, with its operand and its result.
    reduction: Option<(ffi::MPI_Request, Box<[Words; 2]>)>,
}

// SAFETY: MPI's handles are not tied to a thread, and `check` keeps to its level of threading.
unsafe impl Send for Communicator {}

fn checked(code: c_int) -> Result<()> {
    if code == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut len) = ([0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // SAFETY: the buffer has the room that the standard asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
    Err(error!(Io, "MPI failed: {}", text.to_string_lossy()))
}

/// What a function of MPI writes through its last argument.
///
/// # Safety
/// `call` writes a `T` there if it succeeds.
unsafe fn given<T>(call: impl FnOnce(*mut T) -> c_int) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: as the caller promises.
    checked(call(value.as_mut_ptr())).map(|()| unsafe { value.assume_init() })
}

fn counted(len: usize) -> Result<c_int> {
    let most = c_int::MAX;
    len.try_into()
        .map_err(|_| error!(Limit, "a message of {len} bytes is past MPI's limit of {most}"))
}

fn check_running() -> Result<()> {
    match mpi::environment::is_initialized() && !mpi::environment::is_finalized() {
        true => Ok(()),
        false => Err(error!(Argument, "MPI is not running")
            .with_help("keep the `Universe` that `mpi::initialize` gives until the last call")),
    }
}

fn wrong_thread() -> crate::Error {
    error!(Argument, "only the thread that initialised MPI may call a kernel on ranks")
        .with_help("any thread may under `Threading::Multiple`")
}

/// Whether a request is done.
///
/// # Safety
/// It is active, and its buffers are alive.
unsafe fn is_done(request: &mut ffi::MPI_Request) -> Result<bool> {
    // SAFETY: as the caller promises.
    unsafe {
        given(|flag| ffi::MPI_Test(request, flag, ffi::RSMPI_STATUS_IGNORE)).map(|flag| flag != 0)
    }
}

impl Communicator {
    /// A duplicate of a communicator, with this rank's number and the number of ranks.
    pub fn duplicate(original: ffi::MPI_Comm) -> Result<(Communicator, usize, usize)> {
        check_running()?;
        // SAFETY: MPI is running, the original is borrowed, and any thread may ask the first two questions.
        unsafe {
            let is_shared =
                given(|level| ffi::MPI_Query_thread(level))? == ffi::RSMPI_THREAD_MULTIPLE;
            if !is_shared && given(|flag| ffi::MPI_Is_thread_main(flag))? == 0 {
                return Err(wrong_thread());
            }
            if given(|flag| ffi::MPI_Comm_test_inter(original, flag))? != 0 {
                return Err(error!(Argument, "a kernel cannot run on an intercommunicator"));
            }
            let raw = given(|raw| ffi::MPI_Comm_dup(original, raw))?;
            let owner = (!is_shared).then(|| thread::current().id());
            let communicator = Communicator { raw, owner, sends: Vec::new(), reduction: None };
            checked(ffi::MPI_Comm_set_errhandler(raw, ffi::RSMPI_ERRORS_RETURN))?;
            let rank = given(|rank| ffi::MPI_Comm_rank(raw, rank))?;
            Ok((
                communicator,
                rank as usize,
                given(|count| ffi::MPI_Comm_size(raw, count))? as usize,
            ))
        }
    }

    fn count(&self) -> Result<usize> {
        // SAFETY: the communicator is alive.
        unsafe { given(|count| ffi::MPI_Comm_size(self.raw, count)).map(|count| count as usize) }
    }
}

impl Link for Communicator {
    fn check(&self) -> Result<()> {
        check_running()?;
        let is_owner = self.owner.is_none_or(|owner| owner == thread::current().id());
        if is_owner { Ok(()) } else { Err(wrong_thread()) }
    }

    fn send(&mut self, peer: usize, Message { tag, bytes }: Message) -> Result<()> {
        let (data, count, peer) = (bytes.as_ptr().cast(), counted(bytes.len())?, peer as c_int);
        // SAFETY: the buffer is kept until the request is done.
        let request = unsafe {
            given(|request| {
                ffi::MPI_Isend(data, count, ffi::RSMPI_UINT8_T, peer, tag.into(), self.raw, request)
            })?
        };
        self.sends.push((request, bytes));
        Ok(())
    }

    fn reclaim(&mut self, spare: &mut Spare) -> Result<bool> {
        while let Some((request, _)) = self.sends.last_mut() {
            // SAFETY: a request leaves the list when it is done.
            if !unsafe { is_done(request) }? {
                return Ok(false);
            }
            spare.extend(self.sends.pop().map(|send| send.1));
        }
        Ok(true)
    }

    fn receive(&mut self, spare: &mut Spare) -> Result<Option<(usize, Message)>> {
        // SAFETY: the status is read only if it has been written. No one else receives on this communicator,
        // so the message that is received is the one that was probed, and the buffer has its length.
        unsafe {
            let (mut has_come, mut status) = (0, MaybeUninit::uninit());
            let (anyone, any_tag, byte) =
                (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG, ffi::RSMPI_UINT8_T);
            checked(ffi::MPI_Iprobe(
                anyone,
                any_tag,
                self.raw,
                &mut has_come,
                status.as_mut_ptr(),
            ))?;
            if has_come == 0 {
                return Ok(None);
            }
            let (peer, tag) = ((*status.as_ptr()).MPI_SOURCE, (*status.as_ptr()).MPI_TAG);
            let count = given(|count| ffi::MPI_Get_count(status.as_ptr(), byte, count))?;
            let mut bytes = super::post::buffer(spare, count as usize);
            try_resize(&mut bytes, count as usize)?;
            let data = bytes.as_mut_ptr().cast();
            checked(ffi::MPI_Recv(
                data,
                count,
                byte,
                peer,
                tag,
                self.raw,
                ffi::RSMPI_STATUS_IGNORE,
            ))?;
            Ok(Some((peer as usize, Message { tag: tag as u16, bytes })))
        }
    }

    fn greatest(&mut self, words: Words) -> Result<Words> {
        let (data, count) = (words.as_ptr().cast(), words.len() as c_int);
        // SAFETY: both buffers have that many words.
        unsafe {
            given(|result: *mut Words| {
                ffi::MPI_Allreduce(
                    data,
                    result.cast(),
                    count,
                    ffi::RSMPI_INT64_T,
                    ffi::RSMPI_MAX,
                    self.raw,
                )
            })
        }
    }

    fn start_greatest(&mut self, words: Words) -> Result<()> {
        // SAFETY: it is a constant.
        let (request, buffers) =
            self.reduction.insert((unsafe { ffi::RSMPI_REQUEST_NULL }, Box::new([words; 2])));
        let ([data, result], count) = (&mut **buffers, words.len() as c_int);
        let (data, result) = (data.as_ptr().cast(), result.as_mut_ptr().cast());
        // SAFETY: the buffers are kept until the request is done.
        checked(unsafe {
            ffi::MPI_Iallreduce(
                data,
                result,
                count,
                ffi::RSMPI_INT64_T,
                ffi::RSMPI_MAX,
                self.raw,
                request,
            )
        })
    }

    fn greatest_so_far(&mut self) -> Result<Option<Words>> {
        let Some((request, _)) = &mut self.reduction else { return Ok(None) };
        // SAFETY: it is dropped once it is done.
        let is_done = unsafe { is_done(request) }?;
        Ok(self.reduction.take_if(|_| is_done).map(|reduction| reduction.1[1]))
    }

    fn all_gather(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lengths = self.all_to_all(&vec![bytes.len() as u64; self.count()?])?;
        let (mut counts, mut starts, mut total) = (Vec::new(), Vec::new(), 0);
        for &length in &lengths {
            starts.push(counted(total)?);
            counts.push(counted(length as usize)?);
            total += length as usize;
        }
        let (mut all, count) = (vec![0u8; total], counted(bytes.len())?);
        let (data, result) = (bytes.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: each rank has said how many bytes it gives, and there is room for those.
        checked(unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            ffi::MPI_Allgatherv(
                data,
                count,
                byte,
                result,
                counts.as_ptr(),
                starts.as_ptr(),
                byte,
                self.raw,
            )
        })?;
        Ok(starts
            .iter()
            .zip(counts)
            .map(|(&start, count)| all[start as usize..][..count as usize].into())
            .collect())
    }

    fn all_to_all(&mut self, words: &[u64]) -> Result<Vec<u64>> {
        let mut given = words.to_vec();
        assert_eq!(words.len(), self.count()?);
        // SAFETY: both buffers have a word for each rank.
        checked(unsafe {
            let word = ffi::RSMPI_UINT64_T;
            ffi::MPI_Alltoall(
                words.as_ptr().cast(),
                1,
                word,
                given.as_mut_ptr().cast(),
                1,
                word,
                self.raw,
            )
        })?;
        Ok(given)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // After MPI has failed, it may still be using these.
        if !self.sends.is_empty() || self.reduction.is_some() {
            std::mem::forget((std::mem::take(&mut self.sends), self.reduction.take()));
        } else if self.check().is_ok() {
            // SAFETY: MPI is running, and nothing uses the communicator.
            unsafe { ffi::MPI_Comm_free(&mut self.raw) };
        }
    }
}
