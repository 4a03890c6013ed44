//! Turns a panic in the library into an error, silently.
#![forbid(unsafe_code)]

use crate::error::{Result, error};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::OnceLock;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Keeps the library's panics off standard error. Those of other Rust code in the process go where they went.
pub(super) fn install_hook() {
    type Hook = Box<dyn Fn(&PanicHookInfo) + Send + Sync>;
    // Were the new hook to capture the earlier one, its box would need memory.
    static EARLIER: OnceLock<Hook> = OnceLock::new();
    if std::thread::panicking() {
        return;
    }
    EARLIER.get_or_init(panic::take_hook);
    panic::set_hook(Box::new(|info| {
        if let Some(earlier) = EARLIER.get().filter(|_| !CATCHING.get()) {
            earlier(info);
        }
    }));
}

/// Runs `work`, and returns what it panicked with, if it did.
#[inline(always)]
pub fn contain<R>(work: impl FnOnce() -> R) -> std::thread::Result<R> {
    let outer = CATCHING.replace(true);
    // What a panic may leave half done is an output, whose values are then unspecified.
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome
}

/// Runs `work`, and makes a panic an internal error.
#[inline(always)]
pub fn catch(work: impl FnOnce() -> Result) -> Result {
    contain(work).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Err(error!(Internal, "internal error, please report it: {}", text.unwrap_or("a panic")))
    })
}
