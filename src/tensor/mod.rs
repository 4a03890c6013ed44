//! Strided views of memory, and the tensors that the library holds.
//!
//! A [`View`] is checked once, when it is made. A [`Matrix`] cut from it and a [`Row`] cut from that are checked
//! against their parent, so kernels load and store through them without `unsafe`.

mod dense;
mod edits;
mod frozen;
mod layout;
mod matrix;
mod nest;
pub mod registry;
mod result;
mod row;
mod stack;
mod view;
pub mod weights;

pub use dense::Dense;
pub use edits::{dim_index, distinct_dims};
pub use frozen::{CopyKey, Frozen, Packed, Packing};
pub use layout::{Axis, CHANNEL, Dims, Layout, MAX_DIMS, Shape, are_row_major};
pub use matrix::{Matrix, MatrixLayout, MatrixMut};
pub use nest::{Loop, Nest};
pub use result::{Owned, PendingResult, Stored, dense_bytes, overlaps};
pub(crate) use row::for_spans;
pub use row::{Row, RowMut, Span};
pub use stack::{Stack, StackLayout, StackMut};
pub use view::{View, ViewMut};

use crate::dtype::DType;
use std::marker::PhantomData;

/// Marks a view that only reads, and may be shared between threads.
#[derive(Clone, Copy, Debug)]
pub struct Read;

/// Marks a view that writes as a `Cell` does: copies may alias, and none may leave its thread.
#[derive(Clone, Copy, Debug)]
pub struct Write(PhantomData<*mut u8>);

/// How elements are stored, and what they are cast to as they are loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub dtype: DType,
    /// `F32` when the cast changes no value.
    pub rounding: DType,
}

impl Format {
    #[inline(always)]
    pub const fn plain(dtype: DType) -> Self {
        Self { dtype, rounding: DType::F32 }
    }

    #[inline(always)]
    pub fn cast(dtype: DType, to: DType) -> Self {
        Self { dtype, rounding: if to == dtype || to == DType::F64 { DType::F32 } else { to } }
    }

    #[inline(always)]
    pub const fn is_plain(self) -> bool {
        matches!(self.rounding, DType::F32)
    }

    /// Whether one 16-bit dtype is cast to the other.
    #[inline(always)]
    pub const fn is_recast(self) -> bool {
        self.dtype.size() == 2 && !self.is_plain()
    }

    /// The dtype that the values have once they are cast.
    #[inline(always)]
    pub const fn precision(self) -> DType {
        if self.is_plain() { self.dtype } else { self.rounding }
    }
}

/// The first element of a view, with the right to read or to write for `'a`.
#[derive(Clone, Copy, Debug)]
struct Start<'a, A> {
    address: *mut u8,
    format: Format,
    access: PhantomData<(&'a [u8], A)>,
}

// SAFETY: nothing is written through a reading view. Whoever shares a writing view of the same memory vouches, in
// `Disjoint::new`, that no other task reads what it writes.
unsafe impl Send for Start<'_, Read> {}
// SAFETY: as above.
unsafe impl Sync for Start<'_, Read> {}

impl<'a, A> Start<'a, A> {
    #[inline(always)]
    fn new(address: *mut u8, format: Format) -> Self {
        Self { address, format, access: PhantomData }
    }

    #[inline(always)]
    fn offset(self, elements: isize) -> Self {
        Self::new(self.address.wrapping_offset(elements * self.format.dtype.size() as isize), self.format)
    }

    #[inline(always)]
    fn reading(self) -> Start<'a, Read> {
        Start::new(self.address, self.format)
    }
}
