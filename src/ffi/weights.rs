//! Weights files.

use super::boundary::{give, guarded, not_null};
use super::{ac_status, ac_tensor};
use crate::error::Result;
use crate::tensor::weights::{Weights, table};
use std::ffi::{CStr, c_char};
use std::path::Path;

/// An open weights file: a number that is never used twice. 0 is none. Any number of threads may use it at once.
pub type ac_weights = u64;

/// The argument `name`.
///
/// # Safety
/// `from` is null, or a string that stays as it is for `'a`.
unsafe fn string<'a>(from: *const c_char, name: &str) -> Result<&'a CStr> {
    not_null(from, name)?;
    // SAFETY: the caller vouches for a pointer that is not null.
    Ok(unsafe { CStr::from_ptr(from) })
}

#[cfg(unix)]
fn path_from(path: &CStr) -> Result<&Path> {
    use std::os::unix::ffi::OsStrExt;
    Ok(Path::new(std::ffi::OsStr::from_bytes(path.to_bytes())))
}

#[cfg(not(unix))]
fn path_from(path: &CStr) -> Result<&Path> {
    path.to_str().map(Path::new).map_err(|_| crate::error::error!(Argument, "path is {path:?}, which is not UTF-8"))
}

/// Maps a `.safetensors` file into memory, for `ac_weights_close` to release. Only its header is read at once.
///
/// `path` is any bytes on Unix, and UTF-8 on Windows. A file that cannot be read, is truncated or is something else,
/// such as a pickle checkpoint or a Git LFS pointer, gives `AC_ERR_IO` and a message that says which. The file must not
/// be written or shortened until it is closed and its tensors are freed; on Unix it may be deleted or renamed over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_weights_open(path: *const c_char, out: *mut ac_weights) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    guarded("ac_weights_open", || unsafe {
        give(out, "out", || table::insert(Weights::open(path_from(string(path, "path")?)?)?))
    })
}

/// The number of tensors in the file, whatever their dtypes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_weights_count(weights: ac_weights, out: *mut usize) -> ac_status {
    // SAFETY: the caller vouches for the pointer.
    guarded("ac_weights_count", || unsafe { give(out, "out", || Ok(table::find(weights)?.count())) })
}

/// The name of tensor number `index`, in `strcmp`'s order. It is valid until `ac_weights_close`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_weights_name(weights: ac_weights, index: usize, out: *mut *const c_char) -> ac_status {
    // SAFETY: the caller vouches for the pointer.
    guarded("ac_weights_name", || unsafe { give(out, "out", || Ok(table::find(weights)?.name(index)?.as_ptr())) })
}

/// Describes the tensor `name` where it lies in the file, without a copy. It is frozen, must not be written, and may be
/// unaligned. It has a handle of its own, and keeps the file mapped until `ac_tensor_free`, even after
/// `ac_weights_close`. `out` is overwritten, so free a tensor that it held first.
///
/// A missing name gives `AC_ERR_ARGUMENT`, a dtype other than F32, BF16, F16 and F64 gives `AC_ERR_DTYPE`, and more than
/// `AC_MAX_DIMS` dimensions give `AC_ERR_SHAPE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_weights_get(weights: ac_weights, name: *const c_char, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    guarded("ac_weights_get", || unsafe {
        give(out, "out", || {
            let found = Weights::get(&table::find(weights)?, string(name, "name")?)?;
            Ok(ac_tensor::describing(found.data, found.dtype, &found.layout, found.handle))
        })
    })
}

/// Closes the file. Tensors that came from it stay valid. Closing again, or closing 0, is harmless.
#[unsafe(no_mangle)]
pub extern "C" fn ac_weights_close(weights: ac_weights) {
    guarded("ac_weights_close", || {
        table::remove(weights);
        Ok(())
    });
}
