//! Panics on demand, for the tests. Only a build with the feature `faults` has this module and its export.

use super::lock::wait_until;
use std::sync::atomic::{AtomicBool, Ordering};

static ENABLED: AtomicBool = AtomicBool::new(false);
static STRUCK: AtomicBool = AtomicBool::new(false);

/// Makes every worker that joins a call panic. It is for one caller at a time, in a process that can create threads.
#[unsafe(no_mangle)]
extern "C" fn autocast_set_worker_panics(enabled: bool) {
    STRUCK.store(false, Ordering::SeqCst);
    ENABLED.store(enabled, Ordering::SeqCst);
}

/// Called by each thread as it joins a shared loop. The caller waits, so that it cannot finish before a worker comes.
pub fn on_joining(is_worker: bool) {
    if ENABLED.load(Ordering::SeqCst) {
        if is_worker {
            STRUCK.store(true, Ordering::SeqCst);
            panic!("a worker panicked on purpose");
        }
        wait_until(|| STRUCK.load(Ordering::SeqCst));
    }
}
