//! DLPack, in and out.

/// cbindgen:ignore
mod abi;
#[cfg(test)]
mod tests;

pub use abi::DLManagedTensorVersioned;

use super::boundary::{give, guarded, read};
use super::tensors::wrapped;
use super::{ac_status, ac_tensor};
use crate::error::{Result, ensure, error};
use crate::process::block::Block;
use crate::process::shared::{Keeper, Shared};
use crate::tensor::MAX_DIMS;
use crate::tensor::registry::{self, Role};
use abi::{CPU, DLDataType, DLTensor, READ_ONLY, VERSION};
use std::alloc::{self, Layout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Another library's tensor, which is given back when this is dropped. It is null until the import has succeeded.
struct Imported {
    source: AtomicPtr<DLManagedTensorVersioned>,
}

impl Drop for Imported {
    fn drop(&mut self) {
        let source = *self.source.get_mut();
        // SAFETY: the tensor was handed over, so it is valid until this one call of its deleter.
        unsafe {
            if !source.is_null()
                && let Some(deleter) = source.read_unaligned().deleter
            {
                deleter(source);
            }
        }
    }
}

/// # Safety
/// `source` is null, or as DLPack specifies.
unsafe fn import(source: *mut DLManagedTensorVersioned) -> Result<ac_tensor> {
    // SAFETY: every version starts with its number.
    let [major, minor] = unsafe { read(source.cast::<[u32; 2]>(), "source") }?;
    ensure!(
        major == VERSION[0],
        Argument,
        "source has DLPack version {major}.{minor}, but only 1.x can be read; is it an unversioned DLManagedTensor?"
    );
    // SAFETY: this version has that layout.
    let DLManagedTensorVersioned { flags, dl_tensor, .. } = unsafe { source.read_unaligned() };
    let DLTensor { data, device_type, ndim, dtype, shape, strides, byte_offset, .. } = dl_tensor;
    ensure!(
        device_type == CPU,
        Argument,
        "source belongs to {} (DLPack device type {device_type}), not the CPU; copy it there",
        abi::device_name(device_type)
    );
    let dtype = dtype.known().ok_or_else(|| {
        let (family, DLDataType { code, bits, lanes }) = (dtype.family(), dtype);
        error!(DType, "source has dtype {family}{bits} (code {code}, {lanes} lane(s)), not f32, bf16, f16 or f64")
    })?;
    let offset = usize::try_from(byte_offset).ok().filter(|&offset| data.addr().checked_add(offset).is_some());
    let offset = offset.ok_or_else(|| error!(Argument, "source has byte_offset {byte_offset}, which overflows"))?;
    let data = if data.is_null() { data } else { data.wrapping_byte_add(offset) };
    // SAFETY: the caller vouches for the arrays.
    let (tensor, bytes) = unsafe { wrapped(data, dtype, ndim, shape, strides) }?;
    let owner = Shared::new(Imported { source: AtomicPtr::default() }, "an imported tensor")?;
    let role = if flags & READ_ONLY == 0 { Role::Buffer } else { Role::ReadOnly };
    let handle = registry::register(role, bytes, |held| held.keeper = Some(owner.keeper()))?;
    owner.source.store(source, Ordering::Relaxed);
    Ok(ac_tensor { handle, ..tensor })
}

/// One allocation, which the consumer holds by its first field.
#[repr(C)]
struct Exported {
    managed: DLManagedTensorVersioned,
    shape: [i64; MAX_DIMS],
    strides: [i64; MAX_DIMS],
    block: Option<Block>,
    keeper: Option<Keeper>,
}

unsafe extern "C" fn delete_exported(managed: *mut DLManagedTensorVersioned) {
    if !managed.is_null() {
        guarded("the DLPack deleter", || {
            // SAFETY: `export` allocated this as a `Box` would, and a consumer calls the deleter once.
            let exported = unsafe { Box::from_raw(managed.cast::<Exported>()) };
            exported.block.into_iter().for_each(Block::recycle);
            Ok(())
        });
    }
}

/// # Safety
/// `tensor` is as the header's preamble says of an input.
unsafe fn export(tensor: &ac_tensor) -> Result<*mut DLManagedTensorVersioned> {
    // SAFETY: the caller vouches for the descriptor. The view is made only for its checks.
    let (view, entry) = unsafe { tensor.inspected("tensor") }?;
    // SAFETY: the size is not zero.
    let exported = unsafe { alloc::alloc(Layout::new::<Exported>()) }.cast::<Exported>();
    ensure!(!exported.is_null(), Memory, "there is no memory for a DLPack tensor");
    let (block, keeper) =
        entry.map(|entry| entry.holdings()).map_or((None, None), |held| (held.block.clone(), held.keeper.clone()));
    let read_only = entry.is_some_and(|entry| matches!(entry.role(), Role::Frozen | Role::ReadOnly));
    // SAFETY: the allocation has room for an `Exported`.
    unsafe {
        let dl_tensor = DLTensor {
            data: if view.is_empty() { null_mut() } else { tensor.data },
            device_type: CPU,
            device_id: 0,
            ndim: tensor.ndim,
            dtype: DLDataType::of(view.dtype()),
            shape: (&raw mut (*exported).shape).cast(),
            strides: (&raw mut (*exported).strides).cast(),
            byte_offset: 0,
        };
        let managed = DLManagedTensorVersioned {
            version: VERSION,
            manager_ctx: exported.cast(),
            deleter: Some(delete_exported),
            flags: if read_only { READ_ONLY } else { 0 },
            dl_tensor,
        };
        exported.write(Exported { managed, shape: tensor.shape, strides: tensor.strides, block, keeper });
    }
    Ok(exported.cast())
}

/// Describes a DLPack 1.x tensor, without a copy. It must be on the CPU (else `AC_ERR_ARGUMENT`) and be f32, bf16, f16
/// or f64 (else `AC_ERR_DTYPE`). NULL strides mean row-major. `out` is overwritten, so free a tensor that it held first.
///
/// On success the library owns `source`, and calls its deleter once `ac_tensor_free` and every export of the tensor
/// have let go of it, on the thread of the last. On any failure, another major version included, the caller still owns
/// it and must call the deleter.
///
/// As an output the tensor is written in place, as the caller's memory is, or refused if it has the read-only flag.
/// It is not frozen until `ac_tensor_freeze`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_from_dlpack(
    source: *mut DLManagedTensorVersioned,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    guarded("ac_tensor_from_dlpack", || unsafe { give(out, "out", || import(source)) })
}

/// Shares a tensor or a view as a DLPack 1.x tensor, without a copy. The consumer calls its deleter once, on any thread.
///
/// Memory that the library holds (a result, or a tensor from `ac_tensor_alloc`, a weights file or DLPack) lives until
/// both that call and `ac_tensor_free`. A result that is replaced meanwhile keeps its values for the consumer. The
/// caller's own memory, whether it has no handle or was frozen, is only lent: keep it valid until the deleter runs.
/// A frozen or read-only tensor has the read-only flag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_tensor_to_dlpack(
    tensor: *const ac_tensor,
    out: *mut *mut DLManagedTensorVersioned,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    guarded("ac_tensor_to_dlpack", || unsafe { give(out, "out", || export(&read(tensor, "tensor")?)) })
}
