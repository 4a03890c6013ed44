//! The order in which dimensions lie: what the library must choose for a result, and what kind of call was drawn.

use super::descriptor::{Descriptor, elements};
use super::world::{Argument, Role, World};
use autocast::ffi::*;

/// The dimensions longer than 1, from the outermost.
fn order(tensor: &ac_tensor) -> Vec<usize> {
    let mut dims: Vec<_> = (0..tensor.sizes().len()).filter(|&dim| tensor.shape[dim] > 1).collect();
    dims.sort_by_key(|&dim| std::cmp::Reverse(tensor.strides[dim].unsigned_abs()));
    dims
}

/// Whether the elements fill their bytes, with no stride negative.
pub fn is_dense(tensor: &ac_tensor) -> bool {
    let step = |span: i64, &dim: &usize| span.checked_mul(tensor.shape[dim]).filter(|_| tensor.strides[dim] == span);
    elements(tensor.sizes()) == 0 || order(tensor).iter().rev().try_fold(1, step).is_some()
}

fn has_channels_innermost(tensor: &ac_tensor) -> bool {
    let channel = tensor.sizes().len().wrapping_sub(3);
    order(tensor).is_sorted_by_key(|&dim| (dim == channel, dim))
}

fn is_channels_last(tensor: &ac_tensor) -> bool {
    has_channels_innermost(tensor) && !order(tensor).is_sorted()
}

/// Whether a result that the library allocated lies as the header says. Only plain cases are judged.
pub fn lies_as_promised(name: &str, inputs: &[ac_tensor], result: &ac_tensor) -> bool {
    let is_unclear = |input: &ac_tensor| !is_dense(input) || elements(input.sizes()) == 0;
    match name {
        _ if elements(result.sizes()) == 0 => true,
        "ac_matmul" | "ac_linear" | "ac_linear_prelu" | "ac_mean" | "ac_contiguous" | "ac_embedding" => {
            order(result).is_sorted()
        }
        _ if name == "ac_prelu_backward" || inputs.iter().any(is_unclear) => true,
        "ac_conv2d" | "ac_conv2d_prelu" if inputs[..2].iter().any(is_channels_last) => has_channels_innermost(result),
        "ac_conv2d" | "ac_conv2d_prelu" => order(result).is_sorted(),
        _ => inputs[0].sizes() != result.sizes() || order(&inputs[0]) == order(result),
    }
}

/// The kinds of call that kernels are likely to treat apart.
pub const KINDS: [&str; 7] =
    ["row-major", "channels-last", "strided", "frozen", "in place", "reused out", "caller's out"];

/// Which of [`KINDS`] a call is, given that its arguments are valid or NULL.
pub(super) fn kinds(world: &World, inputs: &[Argument], out: Argument) -> [bool; KINDS.len()] {
    let inputs: Vec<_> = inputs.iter().filter_map(|&input| world.valid(input)).collect();
    let (out, are_dense) = (world.valid(out), inputs.iter().all(is_dense));
    let is_result = |out: ac_tensor| world.role(out.handle) == Some(Role::Result);
    [
        are_dense && inputs.iter().all(|input| order(input).is_sorted()),
        are_dense && inputs.iter().any(is_channels_last),
        !are_dense,
        inputs.iter().any(|input| world.role(input.handle) == Some(Role::Frozen)),
        out.is_some_and(|out| inputs.contains(&out)),
        out.is_some_and(is_result),
        out.is_some_and(|out| !is_result(out)),
    ]
}
