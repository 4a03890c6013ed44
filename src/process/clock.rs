//! A time that fits an atomic.
#![forbid(unsafe_code)]

use std::sync::OnceLock;
use std::time::Instant;

/// Since the first call.
#[inline(never)]
pub fn nanoseconds() -> u64 {
    static EPOCH: OnceLock<Instant> = OnceLock::new();
    EPOCH.get_or_init(Instant::now).elapsed().as_nanos() as u64
}
