//! Norms, softmax and means.

use super::boundary::{array, operation};
use super::descriptor::view;
use super::{ac_status, ac_tensor};
use crate::ops;

/// Batch norm for inference: `(x - mean) / sqrt(variance + eps) * weight + bias`.
///
/// `input` is `[N, C]` or `[N, C, ...]`, and each parameter is `[C]`; `weight` and `bias` may be NULL. `eps` is not
/// negative. Unless the policy casts them, each parameter has the input's dtype or f32, and the result has the input's.
///
/// As in PyTorch, it computes `x * scale + shift`. Before the last rounding it is within
/// `6 * 2^-24 * ((|x| + |mean|) * |scale| + |bias|)` of exact, where `scale` is `weight / sqrt(variance + eps)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_batch_norm(
    input: *const ac_tensor,
    mean: *const ac_tensor,
    variance: *const ac_tensor,
    weight: *const ac_tensor,
    bias: *const ac_tensor,
    eps: f64,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe {
        operation("ac_batch_norm", out, |call, out| {
            ops::batch_norm(
                call,
                [view!(input), view!(mean), view!(variance)],
                [view!(weight?), view!(bias?)],
                eps,
                out,
            )
        })
    }
}

/// Layer norm over the last `trailing_dims` dimensions, at least one: `z * weight + bias`, where `z` is
/// `(x - mean) / sqrt(variance + eps)` with the biased variance.
///
/// `weight` and `bias` have the shape of those dimensions, and may be NULL. `eps` is not negative. The dtypes are as in
/// `ac_batch_norm`. Before the last rounding it is within `24 * 2^-24 * ((|z| + 1) * |weight| + |bias|)` of exact, even
/// for values far from zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_layer_norm(
    input: *const ac_tensor,
    trailing_dims: i32,
    weight: *const ac_tensor,
    bias: *const ac_tensor,
    eps: f64,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe {
        operation("ac_layer_norm", out, |call, out| {
            ops::layer_norm(call, view!(input), trailing_dims, [view!(weight?), view!(bias?)], eps, out)
        })
    }
}

/// Softmax over dimension `dim`.
///
/// Before the last rounding, a result is within `(24 + d) * 2^-24` of exact, relatively, plus `2^-126`, where `d` is
/// how far its input lies below the largest. An input 88 or more below that, such as minus infinity, gives exactly 0.
/// As in PyTorch, a line that has NaN or infinity, or only minus infinity, gives NaN throughout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_softmax(input: *const ac_tensor, dim: i32, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_softmax", out, |call, out| ops::softmax(call, view!(input), dim, out)) }
}

/// The mean over the `count` distinct dimensions in `dims`, or over all if `count` is 0. They are removed, or keep size
/// 1 if `keepdim` is not 0. The result is row-major, and the mean of nothing is NaN.
///
/// Before the last rounding it is within `70 * 2^-24` times the mean of the magnitudes, at any length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_mean(
    input: *const ac_tensor,
    dims: *const i32,
    count: usize,
    keepdim: i32,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        operation("ac_mean", out, |call, out| {
            ops::mean(call, view!(input), array(dims, count, "dims")?, keepdim != 0, out)
        })
    }
}

/// The mean of `(input - target)^2`, with broadcasting, as a 0-d tensor. Unless the policy casts the inputs, as both
/// tables do, it has the wider of their dtypes.
///
/// Before the last rounding it is within `73 * 2^-24` of exact, relatively, at any length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_mse_loss(
    input: *const ac_tensor,
    target: *const ac_tensor,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_mse_loss", out, |call, out| ops::mse_loss(call, view!(input), view!(target), out)) }
}
