//! A place for 16-bit values that the compiler must keep in memory. See [`Simd::WIDENS_F16_FROM_MEMORY`].

use super::{MAX_LANES, Simd};
use std::mem::MaybeUninit;

#[derive(Clone, Copy)]
pub struct Slot<S: Simd>(S::Half);

impl<S: Simd> Slot<S> {
    #[inline(always)]
    pub fn new(s: S) -> Self {
        // SAFETY: the array is as long as any vector.
        Self(unsafe { s.load_half([0u16; MAX_LANES].as_ptr().cast()) })
    }

    #[inline(always)]
    pub fn set(&mut self, values: S::Half) {
        // SAFETY: the reference is writable.
        unsafe { (&raw mut self.0).write_volatile(values) }
    }

    #[inline(always)]
    pub fn get(&self) -> S::Half {
        // SAFETY: the reference is readable.
        unsafe { (&raw const self.0).read_volatile() }
    }

    /// Stores `values`, and loads them again.
    #[inline(always)]
    pub fn pass(values: S::Half) -> S::Half {
        let mut slot = MaybeUninit::<S::Half>::uninit();
        // SAFETY: the slot is written before it is read.
        unsafe {
            slot.as_mut_ptr().write_volatile(values);
            slot.as_ptr().read_volatile()
        }
    }
}
