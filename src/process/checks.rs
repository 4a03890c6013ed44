//! Checks of the library's own indices, for code that is inlined into hundreds of loops.
//!
//! Each `assert!` or index has its own message and its own call, which together are much of such a loop's size. These
//! share one. With debug assertions, the panic still names its place.
#![forbid(unsafe_code)]

#[cold]
#[inline(never)]
#[cfg_attr(debug_assertions, track_caller)]
pub fn fail() -> ! {
    panic!("a kernel's operands do not fit it")
}

/// As `assert!`.
#[inline(always)]
#[cfg_attr(debug_assertions, track_caller)]
pub fn require(holds: bool) {
    if !holds {
        fail()
    }
}

/// As `unwrap`.
#[inline(always)]
#[cfg_attr(debug_assertions, track_caller)]
pub fn sure<T>(value: Option<T>) -> T {
    let Some(value) = value else { fail() };
    value
}
