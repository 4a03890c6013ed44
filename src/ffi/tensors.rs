//! Describing, allocating, freezing and freeing tensors.

use super::boundary::{array, give, guarded, read};
use super::constants::dtype_from;
use super::descriptor::rank_from;
use super::{ac_dtype, ac_status};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::tensor::registry::{self, Role};
use crate::tensor::{Layout, Stored};
use std::ffi::c_void;
use std::ops::Range;

/// The most dimensions that a tensor can have.
pub const AC_MAX_DIMS: usize = 8;

/// Says that strides which are all zero are meant: one value stands for every element. Without it, such a tensor of
/// several elements is refused, since its strides were most likely forgotten.
pub const AC_TENSOR_EXPANDED: u64 = 1;

/// Describes strided memory. A copy of the struct, with any edits to `data`, `ndim`, `shape` and `strides`, is a view
/// of the same tensor; one with a handle must stay inside that tensor's bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ac_tensor {
    /// The element at index 0, ..., 0. It needs no alignment, and may be NULL if the tensor is empty.
    pub data: *mut c_void,
    /// The type of the elements.
    pub dtype: ac_dtype,
    /// From 0, a scalar, to `AC_MAX_DIMS`.
    pub ndim: i32,
    /// The size of each dimension.
    pub shape: [i64; AC_MAX_DIMS],
    /// In elements. Zero and negative strides are allowed.
    pub strides: [i64; AC_MAX_DIMS],
    /// 0 or `AC_TENSOR_EXPANDED`.
    pub flags: u64,
    /// The library's, and never used twice. It is 0 in a descriptor that the caller fills in.
    pub handle: u64,
}

/// The row-major layout of the arguments `ndim` and `shape`.
///
/// # Safety
/// `shape` is null or has `ndim` elements.
unsafe fn row_major(ndim: i32, shape: *const i64) -> Result<Layout> {
    let (mut tensor, rank) = (ac_tensor { ndim, ..Default::default() }, rank_from(ndim, "the tensor")?);
    // SAFETY: the caller vouches for the array.
    tensor.shape[..rank].copy_from_slice(unsafe { array(shape, rank, "shape") }?);
    let shape = tensor.layout("the tensor")?.shape;
    ensure!(shape.fits(1), Argument, "the extent of shape {shape:?} overflows");
    Ok(Layout::row_major(&shape))
}

/// The checked descriptor that `ac_tensor_wrap` makes of these, and its range of bytes.
///
/// # Safety
/// Each of `shape` and `strides` is null or has `ndim` elements.
pub(super) unsafe fn wrapped(
    data: *mut c_void,
    dtype: DType,
    ndim: i32,
    shape: *const i64,
    strides: *const i64,
) -> Result<(ac_tensor, Range<usize>)> {
    // SAFETY: the caller vouches for the arrays. The view is made only for its checks.
    unsafe {
        let mut layout = row_major(ndim, shape)?;
        if !strides.is_null() {
            layout.strides = array(strides, layout.rank(), "strides")?.iter().map(|&stride| stride as isize).collect();
        }
        let tensor = ac_tensor::describing(data.cast(), dtype, &layout, 0);
        Ok((tensor, tensor.inspected("the tensor")?.0.bytes()))
    }
}

/// Describes the caller's memory, which is neither copied nor ever freed. `shape` and `strides` have `ndim` values;
/// NULL strides mean row-major. `out` is overwritten, so free a tensor that it held first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_wrap(
    data: *mut c_void,
    dtype: ac_dtype,
    ndim: i32,
    shape: *const i64,
    strides: *const i64,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    guarded("ac_tensor_wrap", || unsafe {
        give(out, "out", || Ok(wrapped(data, dtype_from(dtype)?, ndim, shape, strides)?.0))
    })
}

/// Allocates a row-major tensor of zeros, for `ac_tensor_free` to release. As an output, it or any part of it is
/// written in place. `out` is overwritten, so free a tensor that it held first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_alloc(
    dtype: ac_dtype,
    ndim: i32,
    shape: *const i64,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    guarded("ac_tensor_alloc", || unsafe {
        give(out, "out", || {
            let (dtype, layout) = (dtype_from(dtype)?, row_major(ndim, shape)?);
            ensure!(
                layout.shape.fits(dtype.size()),
                Argument,
                "the extent of {dtype} shape {:?} overflows",
                layout.shape
            );
            let zeros = Stored::zeros(dtype, layout)?;
            Ok(ac_tensor::describing(zeros.data, dtype, &layout, zeros.handle))
        })
    })
}

/// Promises that the values stay as they are, and their memory valid, until `ac_tensor_free`.
///
/// The library may then keep a bounded number of cast and packed copies of the tensor and its views, for all scopes
/// and threads. That makes it a faster weight in products, whose results also become independent of the batch. A
/// descriptor without a handle gets one; of one that has a handle, the whole tensor is frozen. Nothing that is not
/// frozen is ever cached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_freeze(tensor: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptor. The view is made only for its checks.
    guarded("ac_tensor_freeze", || unsafe {
        let descriptor = read(tensor, "tensor")?;
        match descriptor.inspected("tensor")? {
            (_, Some(entry)) => entry.freeze(),
            (view, None) => {
                let handle = registry::register(Role::Frozen, view.bytes(), |_| ())?;
                tensor.write_unaligned(ac_tensor { handle, ..descriptor });
            }
        }
        Ok(())
    })
}

/// Releases what the library holds for the tensor, never the caller's memory, and zeroes this descriptor. Other
/// copies of it are refused from then on. Freeing again, or freeing NULL or a descriptor without a handle, is harmless.
/// Any thread may free a tensor once no call is using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_free(tensor: *mut ac_tensor) {
    if !tensor.is_null() {
        // SAFETY: the caller vouches for the descriptor.
        guarded("ac_tensor_free", || unsafe {
            let handle = tensor.read_unaligned().handle;
            tensor.write_unaligned(ac_tensor::default());
            registry::free(handle);
            Ok(())
        });
    }
}
