//! Concatenation and the lookup of rows.

use super::boundary::{array, operation};
use super::descriptor::{self, view};
use super::{ac_status, ac_tensor};
use crate::error::{Result, Text, error};
use crate::ops;
use crate::tensor::View;

/// The views of the argument `inputs`.
///
/// # Safety
/// Each descriptor is as the header's preamble says of an input.
unsafe fn views<'a>(inputs: &[ac_tensor]) -> Result<Vec<View<'a>>> {
    let mut views = Vec::new();
    views
        .try_reserve_exact(inputs.len())
        .map_err(|_| error!(Memory, "there is no memory for {} inputs", inputs.len()))?;
    for (index, input) in inputs.iter().enumerate() {
        // SAFETY: the caller vouches for the descriptor.
        let check = |name: &str| unsafe { descriptor::input(input, name) };
        // Only an input that is refused is worth the formatting of its name.
        views.push(check("").or_else(|_| {
            let mut name = Text::new();
            name.set(format_args!("inputs[{index}]"));
            check(name.as_str())
        })?);
    }
    Ok(views)
}

/// Joins an array of `count` descriptors, at least one, along dimension `dim`.
///
/// Their shapes may differ only in that dimension; as in PyTorch, one of shape `[0]` goes with any. Unless the policy
/// casts them, the result has the widest of their dtypes, and bf16 with f16 gives f32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_cat(inputs: *const ac_tensor, count: usize, dim: i32, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { operation("ac_cat", out, |call, out| ops::cat(call, &views(array(inputs, count, "inputs")?)?, dim, out)) }
}

/// Looks up `count` rows of `weight`, which is `[rows, width]`. The result is row-major `[count, width]`, in the
/// weight's dtype; it ignores scopes. An index that is negative or too large gives `AC_ERR_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_embedding(
    weight: *const ac_tensor,
    indices: *const i64,
    count: usize,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        operation("ac_embedding", out, |call, out| {
            ops::embedding(call, view!(weight), array(indices, count, "indices")?, out)
        })
    }
}
