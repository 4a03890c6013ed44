//! Editing a descriptor in place.

use super::boundary::{array, guarded, read};
use super::descriptor::rank_from;
use super::{ac_status, ac_tensor};
use crate::error::Result;
use crate::tensor::Layout;

/// Gives the descriptor the layout that `change` makes of its own, starting so many elements on.
///
/// # Safety
/// `tensor` is null, or readable and writable.
unsafe fn edit(
    function: &str,
    tensor: *mut ac_tensor,
    change: &dyn Fn(&Layout) -> Result<(Layout, isize)>,
) -> ac_status {
    // SAFETY: the caller vouches for the descriptor. The view is made only for its checks.
    guarded(function, || unsafe {
        let descriptor = read(tensor, "tensor")?;
        let (view, _) = descriptor.inspected("tensor")?;
        let (layout, offset) = change(&descriptor.layout("tensor")?)?;
        let data = view.data().wrapping_offset(offset * view.dtype().size() as isize);
        tensor.write_unaligned(ac_tensor::describing(data, view.dtype(), &layout, descriptor.handle));
        Ok(())
    })
}

/// Gives the elements, in row-major order, another shape of `ndim` sizes, of which one may be -1 for whatever is left.
/// Like PyTorch's `view`, it never copies: where the strides do not allow the shape, it gives `AC_ERR_SHAPE`; call
/// `ac_contiguous` first.
///
/// This and the next three functions edit the descriptor in place and keep its handle. To keep the original, edit a
/// copy of the struct; both are then views of one tensor, which is freed once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_reshape(tensor: *mut ac_tensor, ndim: i32, shape: *const i64) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        edit("ac_tensor_reshape", tensor, &|layout| {
            Ok((layout.reshaped(array(shape, rank_from(ndim, "the new shape")?, "shape")?)?, 0))
        })
    }
}

/// Reorders the dimensions, so that the new dimension `i` is the old `dims[i]`. `count` is the tensor's `ndim`, and
/// each dimension is named once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_permute(tensor: *mut ac_tensor, dims: *const i32, count: usize) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { edit("ac_tensor_permute", tensor, &|layout| Ok((layout.permuted(array(dims, count, "dims")?)?, 0))) }
}

/// Keeps the indices `start:stop:step` of dimension `dim`, by Python's rules: a negative bound counts from the end, and
/// bounds are clamped, so `INT64_MAX` means the end. `step` is at least 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_slice(
    tensor: *mut ac_tensor,
    dim: i32,
    start: i64,
    stop: i64,
    step: i64,
) -> ac_status {
    // SAFETY: the caller vouches for the descriptor.
    unsafe { edit("ac_tensor_slice", tensor, &|layout| layout.sliced(dim, start, stop, step)) }
}

/// Keeps one index of dimension `dim`, and removes that dimension. A negative index counts from the end; one out of
/// range gives `AC_ERR_SHAPE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_select(tensor: *mut ac_tensor, dim: i32, index: i64) -> ac_status {
    // SAFETY: the caller vouches for the descriptor.
    unsafe { edit("ac_tensor_select", tensor, &|layout| layout.selected(dim, index)) }
}
