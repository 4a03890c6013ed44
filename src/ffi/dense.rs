//! Descriptors to the arguments of the shortcuts for dense tensors, and back. Each function gives `None` for
//! anything else, valid or not.

use super::constants::{dtype_code, known_dtype};
use super::{AC_TENSOR_EXPANDED, ac_tensor};
use crate::ops::dense::{Done, Output, Weight};
use crate::process::env;
use crate::simd::Isa;
use crate::tensor::registry::{Entry, Role};
use crate::tensor::{Dense, MAX_DIMS};

/// With `MATRIX`, it accepts only a matrix, in fewer instructions.
///
/// # Safety
/// `tensor` is as the header's preamble says, and the descriptor is not written for `'a`.
#[inline(always)]
unsafe fn checked<'a, A: Copy, const MATRIX: bool>(tensor: *const ac_tensor) -> Option<(Dense<'a, A>, Option<Entry>)> {
    // SAFETY: the caller's promise.
    unsafe {
        let (tensor, [shape, strides]) = read(tensor)?;
        let (data, dtype) = (tensor.data.cast(), known_dtype(tensor.dtype)?);
        let dense = match MATRIX {
            true if tensor.ndim == 2 => Dense::of_matrix(data, dtype, shape.first_chunk()?, [strides[0], strides[1]]),
            true => None,
            false => Dense::new(data, dtype, shape.get(..tensor.ndim as usize)?, strides),
        };
        vouched(tensor, dense?)
    }
}

/// The descriptor, its sizes and its strides.
///
/// # Safety
/// As for [`checked`].
#[inline(always)]
unsafe fn read<'a>(tensor: *const ac_tensor) -> Option<(&'a ac_tensor, [&'a [usize; MAX_DIMS]; 2])> {
    // SAFETY: the caller vouches for a pointer that is not null.
    let tensor = if tensor.is_aligned() { unsafe { tensor.as_ref() }? } else { return None };
    Some((tensor, [bytemuck::cast_ref(&tensor.shape), bytemuck::cast_ref(&tensor.strides)]))
}

/// The elements of `tensor`, unless its handle is stale.
#[inline(always)]
fn vouched<'a, A: Copy>(tensor: &ac_tensor, mut dense: Dense<'a, A>) -> Option<(Dense<'a, A>, Option<Entry>)> {
    if tensor.flags & !AC_TENSOR_EXPANDED != 0 {
        return None;
    }
    let entry = if tensor.handle == 0 { None } else { Some(Entry::vouch_for_dense(tensor.handle, &mut dense)?) };
    Some((dense, entry))
}

/// # Safety
/// As for [`checked`].
#[inline(always)]
pub unsafe fn input<'a, const MATRIX: bool>(tensor: *const ac_tensor) -> Option<Dense<'a>> {
    // SAFETY: the caller's promise.
    Some(unsafe { checked::<_, MATRIX>(tensor) }?.0)
}

/// Whether it may be a [`weight`]. A batch is spared the other checks by this.
///
/// # Safety
/// As for [`checked`].
#[inline(always)]
pub unsafe fn is_matrix(tensor: *const ac_tensor) -> bool {
    // SAFETY: the caller's promise.
    unsafe { read(tensor) }.is_some_and(|(tensor, _)| tensor.ndim == 2)
}

/// A matrix that is row-major or column-major. `shape` is room for its sizes.
///
/// # Safety
/// As for [`checked`].
#[inline(always)]
pub unsafe fn weight<const MATRIX: bool>(tensor: *const ac_tensor, shape: &mut [usize; 2]) -> Option<Weight<'_>> {
    // SAFETY: the caller's promise.
    let (tensor, [sizes, strides]) = unsafe { read(tensor) }.filter(|(tensor, _)| tensor.ndim == 2)?;
    let (data, dtype, is_turned) = (tensor.data.cast(), known_dtype(tensor.dtype)?, strides[1] != 1);
    let in_order = |all: &[usize; MAX_DIMS]| [all[usize::from(is_turned)], all[usize::from(!is_turned)]];
    *shape = in_order(sizes);
    // SAFETY: as above.
    let stored = unsafe {
        if MATRIX {
            Dense::of_matrix(data, dtype, shape, in_order(strides))
        } else {
            Dense::new(data, dtype, shape, &in_order(strides))
        }
    };
    Some(Weight { stored: vouched(tensor, stored?)?.0, is_turned })
}

/// Tries `shortcut` for an operation with the one output `out`. With `MATRIX`, that must be one, and fit the result.
///
/// # Safety
/// `out` is as the header's preamble says. What the shortcut borrows from descriptors, it gives up when it returns.
#[inline(always)]
pub unsafe fn attempt<'a, const MATRIX: bool>(
    out: *mut ac_tensor,
    shortcut: impl FnOnce(Isa, &Output) -> Option<Done<'a>>,
) -> Option<()> {
    if env::settings().verbose {
        return None;
    }
    let isa = Isa::current();
    // SAFETY: the descriptor is written only once the shortcut is over.
    let (tensor, entry) = match unsafe { checked::<_, MATRIX>(out) } {
        Some((tensor, entry)) => (Some(tensor), entry),
        None if MATRIX => return None,
        // SAFETY: as above.
        None => unsafe { read(out) }?.0.is_zeroed().then_some((None, None))?,
    };
    let earlier = match entry.map(|entry| entry.role()) {
        None | Some(Role::Buffer) => None,
        Some(Role::Result) => entry,
        Some(Role::Frozen | Role::ReadOnly) => return None,
    };
    match shortcut(isa, &Output { tensor, earlier, allocates: !MATRIX })? {
        Done::Written => {}
        // SAFETY: the descriptor is aligned and writable, and nothing is borrowed from it any more.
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
    Some(())
}
