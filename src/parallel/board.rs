//! Where callers post their loops, and workers find them.
//!
//! A cache line takes 50 to 250 ns to pass between cores, so sharing costs what must pass one after another.

use super::pool;
use super::tasks::{Counters, Shared, Tasks};
use crate::process::lock::{self, Guard, Lock};
use crate::process::panics;
use crate::simd::cpu::LINE;
use crate::simd::{prefetch_lines, prefetch_to_write};
use std::any::Any;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

/// Bytes of the caller's stack that a worker fetches as it joins, where the work has its variables.
const FRAMES: usize = 4096;

/// What a worker reads first comes last, next to the frames of the functions that made the job.
#[repr(C)]
struct Job<'a> {
    counters: Counters,
    work: &'a (dyn Fn(&mut Tasks) + Sync),
    panic: Lock<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// The start of the [`FRAMES`]. The job may be gone, as nothing is read.
    fn frames(job: *const Self) -> *const u8 {
        job.cast::<u8>().wrapping_add(Counters::COMMON)
    }

    fn work_on(&self, notice: &Notice, seat: usize) {
        // Seats are taken from the highest down, so the last worker has none to close.
        let close_seat = &|| if seat == 1 { None } else { notice.close_seat() };
        let outcome = panics::contain(|| {
            #[cfg(feature = "faults")]
            crate::process::faults::on_joining(seat > 0);
            (self.work)(&mut Tasks::shared(seat, Shared { counters: &self.counters, close_seat }))
        });
        if let Err(payload) = outcome {
            *self.panic.lock() = Some(payload);
        }
    }
}

/// The lowest 16 bits of a notice's state count vacant seats, the next 16 the workers inside the job. The upper 32 are
/// the fork generation in which it was posted: in any other, the notice is empty.
const VACANT: u64 = 0xffff;
const ONE_INSIDE: u64 = 1 << 16;
const INSIDE: u64 = 0xffff << 16;

#[repr(align(128))]
struct Notice {
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
}

impl Notice {
    /// See [`Shared::close_seat`].
    fn close_seat(&self) -> Option<usize> {
        let close = |state| (state & VACANT != 0).then(|| state - 1);
        self.state.fetch_update(Ordering::Relaxed, Ordering::Relaxed, close).ok().map(vacant_seats)
    }
}

/// Callers beyond this many at once work alone: the cores are busy anyway.
const NOTICES: usize = 8;

static BOARD: [Notice; NOTICES] =
    [const { Notice { state: AtomicU64::new(0), job: AtomicPtr::new(std::ptr::null_mut()) } }; NOTICES];

/// The right to post on a notice. Workers never read it, so taking it and giving it up wait for no other core.
#[repr(align(128))]
struct Key(Lock<()>);

static KEYS: [Key; NOTICES] = [const { Key(Lock::new(())) }; NOTICES];

fn is_taken(state: u64) -> bool {
    state >> 32 == u64::from(lock::generation())
}

fn vacant_seats(state: u64) -> usize {
    if is_taken(state) { (state & VACANT) as usize } else { 0 }
}

/// Seats that are vacant or have a worker.
fn seats(state: u64) -> usize {
    if is_taken(state) { ((state & VACANT) + (state & INSIDE) / ONE_INSIDE) as usize } else { 0 }
}

/// Keeps a job on the board, and when dropped waits until no worker can touch it.
struct Posted {
    notice: &'static Notice,
    _key: Guard<'static, ()>,
}

impl Posted {
    fn new(job: &Job, helpers: usize) -> Option<Self> {
        let (notice, _key) = BOARD.iter().zip(&KEYS).find_map(|(notice, key)| Some((notice, key.0.try_lock()?)))?;
        notice.job.store(std::ptr::from_ref(job).cast_mut().cast(), Ordering::Relaxed);
        notice.state.store(u64::from(lock::generation()) << 32 | helpers as u64, Ordering::SeqCst);
        Some(Self { notice, _key })
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        // Seats are left only after a panic.
        while self.notice.close_seat().is_some() {}
        lock::wait_until(|| self.notice.state.load(Ordering::Acquire) & INSIDE == 0);
    }
}

pub fn share(threads: usize, tasks: usize, work: &(dyn Fn(&mut Tasks) + Sync)) {
    let job = Job { work, counters: Counters::new(threads, tasks), panic: Lock::new(None) };
    let Some(posted) = Posted::new(&job, threads - 1) else { return work(&mut Tasks::alone(tasks)) };
    // A worker may be taking this notice, so it is not read again.
    let others = BOARD.iter().filter(|&notice| !std::ptr::eq(notice, posted.notice));
    pool::call_for(threads - 1, threads - 1 + seats_of(others), DUTY);
    job.work_on(posted.notice, 0);
    drop(posted);
    // The way back writes those frames again, and would ask for them line by line.
    (0..FRAMES / LINE).for_each(|line| prefetch_to_write(Job::frames(&job).wrapping_add(line * LINE)));
    if let Some(payload) = job.panic.into_inner() {
        std::panic::resume_unwind(payload);
    }
}

const DUTY: pool::Duty = pool::Duty { help, has_vacancy };

fn seats_of<'a>(notices: impl Iterator<Item = &'a Notice>) -> usize {
    notices.map(|notice| seats(notice.state.load(Ordering::SeqCst))).sum()
}

/// How many workers the posted jobs have, or have seats for.
pub fn demand() -> usize {
    seats_of(BOARD.iter())
}

fn has_vacancy() -> bool {
    BOARD.iter().any(|notice| vacant_seats(notice.state.load(Ordering::SeqCst)) > 0)
}

/// Joins a job if one has a vacant seat, and says whether it did.
fn help() -> bool {
    BOARD.iter().any(|notice| {
        let sit = |state| {
            (vacant_seats(state) > 0).then(|| {
                // This asks at once for what the work would otherwise find link by link.
                prefetch_lines::<1>(Job::frames(notice.job.load(Ordering::Relaxed)), FRAMES / LINE);
                state - 1 + ONE_INSIDE
            })
        };
        let Ok(state) = notice.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, sit) else { return false };
        let (seat, job) = (vacant_seats(state), notice.job.load(Ordering::Relaxed));
        for _ in 0..(seat - 1).min(2) {
            // A panic here must not leave the worker counted as inside a job.
            let _ = panics::contain(|| pool::call_for(seat - 1, demand(), DUTY));
        }
        // SAFETY: the job's `Posted` is dropped before the job, and waits while this thread is counted as inside.
        unsafe { &*job }.work_on(notice, seat);
        notice.state.fetch_sub(ONE_INSIDE, Ordering::Release);
        true
    })
}
