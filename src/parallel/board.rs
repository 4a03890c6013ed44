//! Where callers post their loops, and workers find them.

use super::pool;
use super::tasks::{Counters, Tasks};
use crate::process::lock::{self, Lock};
use crate::process::panics;
use std::any::Any;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

struct Job<'a> {
    work: &'a (dyn Fn(&mut Tasks) + Sync),
    counters: Counters,
    panic: Lock<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn work_on(&self, seat: usize) {
        let outcome = panics::contain(|| {
            #[cfg(feature = "faults")]
            crate::process::faults::on_joining(seat > 0);
            (self.work)(&mut Tasks::shared(seat, &self.counters))
        });
        if let Err(payload) = outcome {
            *self.panic.lock() = Some(payload);
        }
    }
}

/// The lowest 16 bits of a notice's state count vacant seats, the next 16 the workers inside the job. The upper 32 are
/// the fork generation in which it was posted: in any other, the notice is free.
const VACANT: u64 = 0xffff;
const ONE_INSIDE: u64 = 1 << 16;
const INSIDE: u64 = 0xffff << 16;

#[repr(align(128))]
struct Notice {
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
}

/// Callers beyond this many at once work alone: the cores are busy anyway.
static BOARD: [Notice; 8] =
    [const { Notice { state: AtomicU64::new(0), job: AtomicPtr::new(std::ptr::null_mut()) } }; 8];

fn is_taken(state: u64) -> bool {
    state >> 32 == u64::from(lock::generation())
}

fn vacant_seats(state: u64) -> usize {
    if is_taken(state) { (state & VACANT) as usize } else { 0 }
}

/// Keeps a job on the board, and when dropped waits until no worker can touch it.
struct Posted(&'static Notice);

impl Posted {
    fn new(job: &Job, helpers: usize) -> Option<Self> {
        let taken = u64::from(lock::generation()) << 32;
        let take = |state| (!is_taken(state)).then_some(taken);
        let notice = BOARD.iter().find(|n| n.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, take).is_ok())?;
        notice.job.store(std::ptr::from_ref(job).cast_mut().cast(), Ordering::Relaxed);
        notice.state.store(taken | helpers as u64, Ordering::SeqCst);
        Some(Self(notice))
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        self.0.state.fetch_and(!VACANT, Ordering::Relaxed);
        lock::wait_until(|| self.0.state.load(Ordering::Acquire) & INSIDE == 0);
        self.0.state.store(0, Ordering::Release);
    }
}

pub fn share(threads: usize, tasks: usize, work: &(dyn Fn(&mut Tasks) + Sync)) {
    let job = Job { work, counters: Counters::new(threads, tasks), panic: Lock::new(None) };
    let posted = Posted::new(&job, threads - 1);
    if posted.is_some() {
        pool::call_for(threads - 1, pool::Duty { help, wanted });
    }
    job.work_on(0);
    drop(posted);
    if let Some(payload) = job.panic.lock().take() {
        std::panic::resume_unwind(payload);
    }
}

/// How many more workers the posted jobs have seats for.
fn wanted() -> usize {
    BOARD.iter().map(|notice| vacant_seats(notice.state.load(Ordering::SeqCst))).sum()
}

/// Joins a job if one has a vacant seat, and says whether it did. `on_joining` is called before the work.
fn help(on_joining: &dyn Fn()) -> bool {
    BOARD.iter().any(|notice| {
        let sit = |state| (vacant_seats(state) > 0).then(|| state - 1 + ONE_INSIDE);
        let Ok(state) = notice.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, sit) else { return false };
        on_joining();
        // SAFETY: the job's `Posted` is dropped before the job, and waits while this thread is counted as inside.
        unsafe { &*notice.job.load(Ordering::Relaxed) }.work_on(vacant_seats(state));
        // The tasks have run out, so a seat that is still vacant is of no use.
        notice.state.fetch_and(!VACANT, Ordering::Relaxed);
        notice.state.fetch_sub(ONE_INSIDE, Ordering::Release);
        true
    })
}
