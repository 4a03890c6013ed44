//! PReLU and its backward pass.

use super::boundary::{guarded, operation_or_shortcut};
use super::descriptor::{self, output, view, write_back};
use super::{ac_status, ac_tensor, dense};
use crate::error::ensure;
use crate::ops::{self, Call};

/// `x > 0 ? x : weight * x`, equal to PyTorch's bit for bit.
///
/// `weight` has one value, or one for each channel: dimension 1 of `input`. Unless the policy casts them, both must
/// have one dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_prelu(input: *const ac_tensor, weight: *const ac_tensor, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe {
        let shortcut = || {
            dense::attempt(
                out,
                #[inline(always)]
                |out| ops::dense::prelu(&dense::input(input)?, &dense::input(weight)?, out),
            )
        };
        operation_or_shortcut("ac_prelu", out, shortcut, |call, out| ops::prelu(call, view!(input), view!(weight), out))
    }
}

/// The gradients of `ac_prelu`, under its policy: `x > 0 ? g : weight * g` for the input, and the sum of
/// `x > 0 ? 0 : x * g` for the weight.
///
/// Either may be NULL. Each has the dtype and shape of the tensor that it belongs to, and is rounded once, to that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_prelu_backward(
    grad_output: *const ac_tensor,
    input: *const ac_tensor,
    weight: *const ac_tensor,
    grad_input: *mut ac_tensor,
    grad_weight: *mut ac_tensor,
) -> ac_status {
    const FUNCTION: &str = "ac_prelu_backward";
    // SAFETY: the caller vouches for the descriptors.
    guarded(FUNCTION, || unsafe {
        let gradient = descriptor::input(grad_output, "grad_output")?;
        let (input, weight) = (descriptor::input(input, "input")?, descriptor::input(weight, "weight")?);
        let optional = |tensor: *mut ac_tensor, name| (!tensor.is_null()).then(|| output(tensor, name)).transpose();
        let (mut of_input, mut of_weight) =
            (optional(grad_input, "grad_input")?, optional(grad_weight, "grad_weight")?);
        if let (Some(first), Some(second)) = (&of_input, &of_weight) {
            let apart = grad_input != grad_weight && !first.collides_with(second);
            ensure!(apart, Argument, "grad_input and grad_weight are the same tensor; give each its own");
        }
        Call::run(FUNCTION, |call| {
            ops::prelu_backward(call, [&gradient, &input, &weight], of_input.as_mut(), of_weight.as_mut())
        })?;
        of_input.inspect(|written| write_back(written, grad_input));
        of_weight.inspect(|written| write_back(written, grad_weight));
        Ok(())
    })
}
