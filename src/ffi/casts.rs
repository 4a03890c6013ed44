//! Casts and copies.

use super::boundary::operation;
use super::constants::dtype_from;
use super::descriptor::view;
use super::{ac_dtype, ac_status, ac_tensor};
use crate::ops;

/// Converts to `dtype`, rounding once to nearest even, and keeping subnormals, signed zeros, infinities and NaN.
/// It ignores scopes. An `out` in the caller's memory must have that dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_cast(input: *const ac_tensor, dtype: ac_dtype, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_cast", out, |call, out| ops::cast(call, view!(input), dtype_from(dtype)?, out)) }
}

/// Copies to row-major order. It ignores scopes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_contiguous(input: *const ac_tensor, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_contiguous", out, |call, out| ops::contiguous(call, view!(input), out)) }
}
