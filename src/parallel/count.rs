//! How many threads the process lets the library use.
#![forbid(unsafe_code)]

use crate::error::{Result, ensure};
use crate::process::block::has_headroom;
use crate::process::env;
use std::sync::atomic::{AtomicUsize, Ordering};

const MAX_THREADS: usize = 256;

/// Zero until the default is first needed.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Zero while there is no memory to find out with.
fn default_count() -> usize {
    // The standard library takes the affinity mask and the cgroup's quota into account, and allocates as it reads that.
    let available = || std::thread::available_parallelism().map_or(1, usize::from);
    let count = env::settings().threads.or_else(|| has_headroom(64 << 10).then(available)).unwrap_or(0);
    if count > MAX_THREADS {
        env::log(format_args!("using {MAX_THREADS} threads, which is the most, and not {count}"));
    }
    count.min(MAX_THREADS)
}

/// The most threads that work on a call, the caller included.
#[inline]
pub fn thread_count() -> usize {
    #[cold]
    fn first() -> usize {
        // A count that was set meanwhile stays.
        let _ = COUNT.compare_exchange(0, default_count(), Ordering::Relaxed, Ordering::Relaxed);
        COUNT.load(Ordering::Relaxed).max(1)
    }
    match COUNT.load(Ordering::Relaxed) {
        0 => first(),
        count => count,
    }
}

/// Zero restores the default.
pub fn set_thread_count(count: i32) -> Result {
    ensure!(count >= 0, Argument, "count is {count}; it must be positive, or 0 for the default");
    COUNT.store(if count == 0 { default_count() } else { MAX_THREADS.min(count as usize) }, Ordering::Relaxed);
    Ok(())
}
