//! Arithmetic and activations.

use super::boundary::operation;
use super::constants::numbered;
use super::descriptor::view;
use super::{ac_status, ac_tensor};
use crate::ops::{self, GeluForm};

/// GELU as defined, with the error function: PyTorch's default.
pub const AC_GELU_ERF: i32 = 0;
/// GELU's approximation with tanh.
pub const AC_GELU_TANH: i32 = 1;

/// `a + b`, with broadcasting, rounded once.
///
/// Unless the policy casts the inputs, the result has the wider of their dtypes, and bf16 with f16 gives f32. A 0-d
/// operand beside one of a larger rank does not widen the result, and is used unrounded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_add(a: *const ac_tensor, b: *const ac_tensor, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_add", out, |call, out| ops::add(call, view!(a), view!(b), out)) }
}

/// `a * b`, with the broadcasting and the dtypes of `ac_add`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_mul(a: *const ac_tensor, b: *const ac_tensor, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_mul", out, |call, out| ops::mul(call, view!(a), view!(b), out)) }
}

/// `x < 0 ? 0 : x`, so NaN and -0 stay, as in PyTorch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_relu(input: *const ac_tensor, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_relu", out, |call, out| ops::relu(call, view!(input), out)) }
}

/// GELU, in the `form` `AC_GELU_ERF` or `AC_GELU_TANH`.
///
/// Before the last rounding, and barring underflow, they are within `6 * 2^-24 * |x|` and `3 * 2^-24 * |x|` of exact.
/// Infinity gives infinity, and minus infinity gives -0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_gelu(input: *const ac_tensor, form: i32, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe {
        operation("ac_gelu", out, |call, out| {
            let form = numbered(&[GeluForm::Erf, GeluForm::Tanh], form, "form", "AC_GELU_*")?;
            ops::gelu(call, view!(input), form, out)
        })
    }
}
