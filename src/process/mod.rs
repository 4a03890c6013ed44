//! What the library takes from the process that hosts it: memory, settings, locks, and control over panics.

pub mod block;
pub mod checks;
pub mod clock;
pub mod env;
#[cfg(feature = "faults")]
pub mod faults;
pub mod float_env;
pub mod lock;
pub mod panics;
pub mod per_thread;
pub mod shared;
pub mod threads;

use std::sync::Once;

/// Prepares the process for the library's first call. It allocates nothing, and later calls cost one load.
#[inline]
pub fn start() {
    static START: Once = Once::new();
    START.call_once(|| {
        lock::watch_for_fork();
        panics::install_hook();
        env::settings();
    });
}
