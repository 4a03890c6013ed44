//! Room on the stack for staged operands. Only what is used is cleared, as clearing it all outlasts a small operation.

use super::MOST_INPUTS;
use crate::process::checks::sure;
use std::mem::MaybeUninit;

/// Elements staged of one operand at a time: few enough for all to stay in the first-level cache.
pub const STAGE: usize = 2048;

/// It is apart from [`Stages`] because whatever held both would be copied whole when it was made.
#[repr(align(64))]
pub struct Room<const N: usize>([[MaybeUninit<f32>; STAGE]; N]);

impl<const N: usize> Room<N> {
    #[inline(always)]
    pub fn new() -> Self {
        Self([[MaybeUninit::uninit(); STAGE]; N])
    }
}

pub struct Stages<'a> {
    values: &'a mut [[MaybeUninit<f32>; STAGE]],
    /// How many values at the start of each are initialised.
    cleared: [usize; MOST_INPUTS],
}

impl<'a> Stages<'a> {
    #[inline(always)]
    pub fn new<const N: usize>(room: &'a mut Room<N>) -> Self {
        const { assert!(N <= MOST_INPUTS) };
        Self { values: &mut room.0, cleared: [0; _] }
    }

    /// The first `len` values of a stage, as they were left.
    pub fn get_mut(&mut self, index: usize, len: usize) -> &mut [f32] {
        let (values, cleared) = (&mut self.values[index], &mut self.cleared[index]);
        if *cleared < len {
            values[*cleared..len].fill(MaybeUninit::new(0.0));
            *cleared = len;
        }
        // SAFETY: that many are initialised.
        unsafe { values[..len].assume_init_mut() }
    }

    /// As many values as have been asked for.
    pub fn get(&self, index: usize) -> &[f32] {
        // SAFETY: that many are initialised.
        unsafe { self.values[index][..self.cleared[index]].assume_init_ref() }
    }

    /// As [`Stages::get_mut`], of the first two.
    pub fn both_mut(&mut self, len: usize) -> [&mut [f32]; 2] {
        self.get_mut(0, len);
        self.get_mut(1, len);
        // SAFETY: that many of each are initialised.
        sure(self.values.first_chunk_mut()).each_mut().map(|values| unsafe { values[..len].assume_init_mut() })
    }
}
