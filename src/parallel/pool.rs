//! The worker threads: a rayon pool, in which a woken worker stays on watch for a moment after its last job.
//!
//! Waking a thread takes longer than many operations do, so the watch is what lets a network's small layers share
//! their work. It is bounded and yields its core, so a busy machine does not suffer, and idle workers sleep.
#![forbid(unsafe_code)]

use super::count::thread_count;
use crate::process::block::has_headroom;
use crate::process::float_env::DefaultFloatEnv;
use crate::process::lock::{self, Lock};
use crate::process::{clock, threads};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

const WATCH: Duration = Duration::from_micros(200);
/// Work, in nanoseconds, that repays waking a thread. In a virtual machine that costs the caller 25 µs, and the thread comes late.
const WORTH_WAKING: f32 = 200_000.0;
/// How long to work alone after threads could not be created.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Enough for the kernels, and for the host's thread-local variables, which some systems put on the stack.
const STACK: usize = 2 << 20;

/// What a worker on watch does.
#[derive(Clone, Copy)]
pub struct Duty {
    pub help: fn() -> bool,
    pub has_vacancy: fn() -> bool,
}

#[derive(Default)]
struct Pool {
    /// With the fork generation that has its threads.
    threads: Option<(rayon::ThreadPool, u32)>,
    failed: Option<Instant>,
}

static POOL: Lock<Pool> = Lock::new(Pool { threads: None, failed: None });

/// The workers that are at a job, on watch or on their way to it, under the fork generation that they belong to. It changes
/// only as they wake and sleep, so every core keeps a copy.
static AWAKE: AtomicU64 = AtomicU64::new(0);

/// The work, in nanoseconds, of the calls that have followed each other closely since a worker was last woken. That worker
/// may be asleep again by the next call, so each waking needs a burst of its own.
static BURST: AtomicU64 = AtomicU64::new(0);

fn awake_in(state: u64) -> usize {
    if state >> 32 == u64::from(lock::generation()) { state as u32 as usize } else { 0 }
}

fn awake() -> usize {
    awake_in(AWAKE.load(Ordering::SeqCst))
}

fn count_awake(change: isize) {
    let counted =
        |state| Some(u64::from(lock::generation()) << 32 | awake_in(state).saturating_add_signed(change) as u64);
    let _ = AWAKE.fetch_update(Ordering::SeqCst, Ordering::SeqCst, counted);
}

/// Whether work of this length should be shared: if it is long, if more workers are awake than other calls `demand`, or
/// if such calls have followed each other closely enough to keep one awake, and for long enough to repay waking it.
pub fn is_worth_asking(nanoseconds: f32, demand: usize) -> bool {
    static LAST_ASKED: AtomicU64 = AtomicU64::new(0);
    if nanoseconds >= WORTH_WAKING || awake() > demand {
        return true;
    }
    let now = clock::nanoseconds();
    // The time since the last call includes that call, which may have taken a few times its estimate.
    let since = now.saturating_sub(LAST_ASKED.swap(now, Ordering::Relaxed));
    let follows = (since as f32) < WATCH.as_nanos() as f32 + 4.0 * nanoseconds;
    let before = if follows { BURST.load(Ordering::Relaxed) } else { 0 };
    BURST.store(before.saturating_add(nanoseconds as u64), Ordering::Relaxed);
    before as f32 >= WORTH_WAKING
}

/// Sees to it that workers come for `seats` vacant seats, which are a part of the `demand` of all jobs. It wakes at most one,
/// and each that joins wakes two more.
pub fn call_for(seats: usize, demand: usize, duty: Duty) {
    let workers = seats.max(thread_count() - 1);
    let is_short = || awake() < demand.min(workers);
    if !is_short() {
        return;
    }
    let mut pool = POOL.lock();
    let Some(threads) = pool.with_at_least(workers) else { return };
    // Wake-ups queue when every worker is busy, and counting them as awake stops the queue from growing.
    if is_short() && has_headroom(16 << 10) {
        count_awake(1);
        BURST.store(0, Ordering::Relaxed);
        threads.spawn(move || keep_watch(duty));
    }
}

fn keep_watch(duty: Duty) {
    let _environment = DefaultFloatEnv::enter();
    let mut since = Instant::now();
    loop {
        // The next job often follows at once, and a worker that has yielded comes late to it.
        let mut spins = 0;
        while spins < 64 {
            if (duty.help)() {
                (since, spins) = (Instant::now(), 0);
            }
            spins += 1;
            std::hint::spin_loop();
        }
        if since.elapsed() > WATCH {
            count_awake(-1);
            // A caller may have counted on this worker just before it left.
            if !(duty.has_vacancy)() {
                return;
            }
            count_awake(1);
        }
        std::thread::yield_now();
    }
}

impl Pool {
    #[cold]
    #[inline(never)]
    fn with_at_least(&mut self, workers: usize) -> Option<&rayon::ThreadPool> {
        // A forked child has none of the threads, and must not touch what they may have held.
        std::mem::forget(self.threads.take_if(|(_, generation)| *generation != lock::generation()));
        let enough = self.threads.as_ref().is_some_and(|(threads, _)| threads.current_num_threads() >= workers);
        if !enough && self.failed.is_none_or(|when| when.elapsed() > RETRY_AFTER) {
            let builder = || rayon::ThreadPoolBuilder::new().stack_size(STACK).thread_name(|_| "autocast".into());
            let room = has_headroom((workers + 1) * 2 * STACK);
            match room.then(|| threads::create(|| builder().num_threads(workers).build())) {
                Some(Ok(threads)) => self.threads = Some((threads, lock::generation())),
                _ => self.failed = Some(Instant::now()),
            }
        }
        self.threads.as_ref().map(|(threads, _)| threads)
    }
}
