//! Descriptors to the arguments of the shortcuts for dense tensors, and back. Each function gives `None` for
//! anything else, valid or not.

use super::constants::{dtype_code, known_dtype};
use super::{AC_TENSOR_EXPANDED, ac_tensor};
use crate::ops::dense::{Done, Output, Weight};
use crate::process::env;
use crate::tensor::registry::{Entry, Role};
use crate::tensor::{Dense, MAX_DIMS};

/// The elements of `tensor`, and its entry if it has a handle.
///
/// # Safety
/// `tensor` is as the header's preamble says, and the descriptor is not written while its sizes are borrowed.
#[inline(always)]
unsafe fn checked<A: Copy>(tensor: &ac_tensor) -> Option<(Dense<'_, A>, Option<Entry>)> {
    let (shape, strides) = (tensor.shape.get(..tensor.ndim as usize)?, &tensor.strides);
    // SAFETY: the caller's promise.
    unsafe { checked_as(tensor, bytemuck::cast_slice(shape), bytemuck::cast_slice(strides)) }
}

/// The same, with its dimensions in any order.
///
/// # Safety
/// As for [`checked`].
#[inline(always)]
unsafe fn checked_as<'a, A: Copy>(
    tensor: &ac_tensor,
    shape: &'a [usize],
    strides: &[usize],
) -> Option<(Dense<'a, A>, Option<Entry>)> {
    // SAFETY: the caller's promise.
    let dense = unsafe { Dense::new(tensor.data.cast(), known_dtype(tensor.dtype)?, shape, strides) }?;
    if tensor.flags & !AC_TENSOR_EXPANDED != 0 {
        return None;
    }
    Some((dense, if tensor.handle == 0 { None } else { Some(Entry::holding(tensor.handle, dense.bytes())?) }))
}

/// # Safety
/// As for [`checked`].
#[inline(always)]
unsafe fn read<'a>(tensor: *const ac_tensor) -> Option<&'a ac_tensor> {
    // SAFETY: the caller vouches for a pointer that is not null.
    if tensor.is_aligned() { unsafe { tensor.as_ref() } } else { None }
}

/// # Safety
/// As for [`checked`].
#[inline(always)]
pub unsafe fn input<'a>(tensor: *const ac_tensor) -> Option<Dense<'a>> {
    // SAFETY: the caller's promise.
    Some(unsafe { checked(read(tensor)?) }?.0)
}

/// A matrix that is row-major or column-major. `shape` is room for its sizes.
///
/// # Safety
/// As for [`checked`].
#[inline(always)]
pub unsafe fn weight(tensor: *const ac_tensor, shape: &mut [usize; 2]) -> Option<Weight<'_>> {
    // SAFETY: the caller's promise.
    let tensor = unsafe { read(tensor) }.filter(|tensor| tensor.ndim == 2)?;
    let is_turned = tensor.strides[1] != 1;
    let in_order = |all: &[i64; MAX_DIMS]| [is_turned, !is_turned].map(|dim| all[usize::from(dim)] as usize);
    *shape = in_order(&tensor.shape);
    // SAFETY: as above.
    let (stored, entry) = unsafe { checked_as(tensor, shape, &in_order(&tensor.strides)) }?;
    Some(Weight { stored, is_turned, frozen: entry.and_then(|entry| entry.frozen()) })
}

/// For an output that is the library's: the earlier result, unless it is zeroed.
///
/// # Safety
/// As for [`checked`].
#[inline(always)]
pub unsafe fn earlier(out: &ac_tensor) -> Option<Option<Entry>> {
    if out.handle == 0 {
        return out.is_zeroed().then_some(None);
    }
    // SAFETY: the caller's promise.
    let (_, entry): (Dense, _) = unsafe { checked(out) }?;
    entry.filter(|entry| entry.role() == Role::Result).map(Some)
}

/// Tries `shortcut` for an operation with the one output `out`.
///
/// # Safety
/// `out` is as the header's preamble says. What the shortcut borrows from descriptors, it gives up when it returns.
#[inline(always)]
pub unsafe fn attempt<'a>(out: *mut ac_tensor, shortcut: impl FnOnce(&Output) -> Option<Done<'a>>) -> Option<()> {
    if env::settings().verbose {
        return None;
    }
    // SAFETY: the descriptor is written only once the shortcut is over.
    let descriptor = unsafe { read(out) }?;
    // SAFETY: as above.
    let (tensor, entry) = match unsafe { checked(descriptor) } {
        Some((tensor, entry)) => (Some(tensor), entry),
        None => descriptor.is_zeroed().then_some((None, None))?,
    };
    let earlier = match entry.map(|entry| entry.role()) {
        None | Some(Role::Buffer) => None,
        Some(Role::Result) => entry,
        Some(Role::Frozen | Role::ReadOnly) => return None,
    };
    let done = shortcut(&Output { tensor, earlier })?;
    // SAFETY: the descriptor is aligned and writable, and nothing else is borrowed from it any more.
    unsafe { write_back(done, out) };
    Some(())
}

/// Changes in `out` what a shortcut has `done`.
///
/// # Safety
/// `out` is aligned and writable.
#[inline(always)]
pub unsafe fn write_back(done: Done, out: *mut ac_tensor) {
    match done {
        Done::Written => {}
        // SAFETY: the caller's promise.
        Done::Renewed(handle) => unsafe { ((*out).handle, (*out).flags) = (handle, 0) },
        Done::Stored { data, dtype, shape: (leading, last), handle } => {
            // The leading sizes may lie in this very descriptor, so they are copied first.
            let (mut shape, rank) = ([last; MAX_DIMS], leading.len() + 1);
            shape.iter_mut().zip(leading).for_each(|(size, &leading)| *size = leading);
            // SAFETY: as above.
            let out = unsafe { &mut *out };
            (out.data, out.dtype, out.ndim) = (data.cast(), dtype_code(dtype), rank as i32);
            (out.shape, out.strides, out.flags, out.handle) = ([0; _], [0; _], 0, handle);
            let mut stride = 1;
            for dim in (0..rank).rev() {
                (out.shape[dim], out.strides[dim]) = (shape[dim] as i64, stride);
                stride *= shape[dim] as i64;
            }
        }
    }
}
