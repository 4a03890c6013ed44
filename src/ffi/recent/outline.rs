//! What a descriptor must share with an earlier one to be spared the checks of its shape.
#![forbid(unsafe_code)]

use crate::ffi::constants::known_dtype;
use crate::ffi::{AC_TENSOR_EXPANDED, ac_dtype, ac_tensor};
use crate::process::checks::sure;
use crate::tensor::registry::Entry;
use crate::tensor::{Axis, are_row_major};
use std::ops::Range;

/// Tensors of more dimensions have no outline.
///
/// cbindgen:ignore
pub const MOST_DIMS: usize = 5;

/// A tensor's descriptor, but for its address, its flags and its handle.
#[derive(Clone, Copy, PartialEq)]
pub struct Outline {
    pub dtype: ac_dtype,
    ndim: i32,
    shape: [i64; MOST_DIMS],
    strides: [i64; MOST_DIMS],
    /// From the first element to the end of the last.
    pub bytes: usize,
}

impl Outline {
    /// It means nothing unless a call accepts the descriptor. There is none for negative strides, for an empty tensor,
    /// whose strides may be anything, or for one value that repeats, which needs a flag.
    #[inline(never)]
    pub fn of(tensor: &ac_tensor) -> Option<Self> {
        let (&ac_tensor { dtype, ndim, .. }, [mut shape, mut strides]) = (tensor, [[0; MOST_DIMS]; 2]);
        let (mut last, mut is_several) = (0_usize, false);
        for (dim, size) in shape.get_mut(..ndim as usize)?.iter_mut().enumerate() {
            (*size, strides[dim]) = (tensor.shape[dim], tensor.strides[dim]);
            let reach = usize::try_from(size.wrapping_sub(1).wrapping_mul(strides[dim])).ok().filter(|_| *size > 0)?;
            (last, is_several) = (last.wrapping_add(reach), is_several || *size > 1);
        }
        let bytes = last.wrapping_add(1).wrapping_mul(known_dtype(dtype)?.size());
        (last > 0 || !is_several).then_some(Self { dtype, ndim, shape, strides, bytes })
    }

    #[inline(always)]
    pub fn is_row_major(&self) -> bool {
        are_row_major(self.shape().iter().zip(self.strides).map(|(&size, stride)| Axis::new(size, stride as isize)))
    }

    /// Whether `tensor` is like it, has no unknown flags, and lies in the lower half of the addresses, where no end overflows.
    #[inline(always)]
    pub fn is_like(&self, tensor: &ac_tensor) -> bool {
        if (tensor.dtype, tensor.ndim) != (self.dtype, self.ndim) {
            return false;
        }
        let differs = |dim: usize| (tensor.shape[dim] ^ self.shape[dim]) | (tensor.strides[dim] ^ self.strides[dim]);
        let differences = match self.ndim {
            2 => differs(0) | differs(1),
            ndim => (0..MOST_DIMS.min(ndim as usize)).fold(0, |all, dim| all | differs(dim)),
        };
        differences == 0 && tensor.flags & !AC_TENSOR_EXPANDED == 0 && tensor.data.addr() as isize > 0
    }

    #[inline(always)]
    pub fn shape(&self) -> &[usize] {
        bytemuck::cast_slice(sure(self.shape.get(..self.ndim as usize)))
    }

    /// Of a `tensor` that is like it.
    #[inline(always)]
    pub fn bytes(&self, tensor: &ac_tensor) -> Range<usize> {
        tensor.data.addr()..tensor.data.addr() + self.bytes
    }

    /// The entry of such a `tensor`, if it has a handle. Fails if that is stale or does not cover it.
    #[inline(always)]
    pub fn entry(&self, tensor: &ac_tensor) -> Option<Option<Entry>> {
        if tensor.handle == 0 { Some(None) } else { Entry::holding(tensor.handle, self.bytes(tensor)).map(Some) }
    }

    #[inline(always)]
    pub fn is_clear_of(&self, tensor: &ac_tensor, bytes: &Range<usize>) -> bool {
        bytes.end <= self.bytes(tensor).start || self.bytes(tensor).end <= bytes.start
    }
}
