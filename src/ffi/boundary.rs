//! What stands between every export and the Rust below it.

use super::constants::status_of;
use super::descriptor::{output, write_back};
use super::{AC_OK, ac_status, ac_tensor};
use crate::error::{Error, Result, Text, ensure, in_place, with_message};
use crate::ops::{Call, Output};
use crate::process::float_env::DefaultFloatEnv;
use crate::process::{self, panics};
use std::cell::RefCell;
use std::ffi::c_char;

thread_local! {
    // Without a destructor, this is usable while the thread ends.
    static LAST_ERROR: RefCell<Text> = const { RefCell::new(Text::new()) };
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with_borrow(Text::as_c_string)
}

/// Runs the body of the export `function` in the default floating-point environment, and turns its error or its
/// panic into a status and a message.
#[inline(always)]
pub fn guarded(function: &str, body: impl Fn() -> Result) -> ac_status {
    #[inline(never)]
    fn shared(function: &str, body: &dyn Fn() -> Result) -> ac_status {
        guarded_in_line(function, body)
    }
    shared(function, &body)
}

/// As [`guarded`], for an export whose shortcut is worth half a kilobyte to save a call.
#[inline(always)]
pub fn guarded_in_line(function: &str, body: impl FnOnce() -> Result) -> ac_status {
    let _environment = DefaultFloatEnv::enter();
    let outcome = panics::catch(
        #[inline(always)]
        || {
            process::start();
            body()
        },
    );
    outcome.map_or_else(|error| report(function, error), |()| AC_OK)
}

#[cold]
fn report(function: &str, error: Error) -> ac_status {
    with_message(|message| {
        LAST_ERROR.with_borrow_mut(|text| text.set(format_args!("{function}: {message}")));
        process::env::log(format_args!("{function} failed: {message}"));
    });
    status_of(error)
}

/// As [`guarded`], for an operation with the one output `out`.
///
/// # Safety
/// `out` is as the header's preamble says.
#[inline(always)]
pub unsafe fn operation(
    function: &str,
    out: *mut ac_tensor,
    body: impl Fn(&mut Call, &mut Output) -> Result,
) -> ac_status {
    // SAFETY: the caller's promise.
    guarded(function, || unsafe { general(function, out, &body) })
}

/// As [`operation`], but first tries `shortcut`, which does the same if it does anything.
///
/// # Safety
/// As for [`operation`].
#[inline(always)]
pub unsafe fn operation_or_shortcut(
    function: &str,
    out: *mut ac_tensor,
    shortcut: impl FnOnce() -> Option<()>,
    body: impl Fn(&mut Call, &mut Output) -> Result,
) -> ac_status {
    guarded_in_line(
        function,
        #[inline(always)]
        || {
            // SAFETY: the caller's promise.
            if shortcut().is_some() { Ok(()) } else { unsafe { general(function, out, &body) } }
        },
    )
}

/// The path of an operation that takes any descriptors, once it is [`guarded`]. It is apart, so that a shortcut does not pay
/// for its stack frame, and one for all operations.
///
/// # Safety
/// As for [`operation`].
#[inline(never)]
pub unsafe fn general(function: &str, out: *mut ac_tensor, body: &dyn Fn(&mut Call, &mut Output) -> Result) -> Result {
    // SAFETY: the caller vouches for `out`.
    let mut target = unsafe { output(out, "out") };
    let target = in_place(&mut target)?;
    Call::run(function, |call| body(call, target))?;
    // SAFETY: as above.
    unsafe { write_back(target, out) };
    Ok(())
}

#[inline(always)]
pub fn not_null<T>(pointer: *const T, name: &str) -> Result {
    ensure!(!pointer.is_null(), Argument, "{name} is NULL");
    Ok(())
}

/// The value of the argument `name`.
///
/// # Safety
/// `from` is null or readable.
#[inline(always)]
pub unsafe fn read<T>(from: *const T, name: &str) -> Result<T> {
    not_null(from, name)?;
    // SAFETY: the caller vouches for a pointer that is not null.
    Ok(unsafe { from.read_unaligned() })
}

/// Stores what `make` gives in the argument `name`, and calls it only if that is not null.
///
/// # Safety
/// `to` is null or writable.
#[inline(always)]
pub unsafe fn give<T>(to: *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> Result {
    not_null(to, name)?;
    let value = make()?;
    // SAFETY: the caller vouches for a pointer that is not null.
    unsafe { to.write_unaligned(value) };
    Ok(())
}

/// The array `name`, which may be null if it is empty.
///
/// # Safety
/// `from` is null, or has `count` readable elements that stay as they are for `'a`.
pub unsafe fn array<'a, T>(from: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    not_null(from, name)?;
    ensure!(from.is_aligned(), Argument, "{name} is not aligned to {} bytes", align_of::<T>());
    ensure!(count <= isize::MAX as usize / size_of::<T>(), Argument, "{name} cannot have {count} elements");
    // SAFETY: the pointer is aligned and not null, and the caller vouches for the elements.
    Ok(unsafe { std::slice::from_raw_parts(from, count) })
}
