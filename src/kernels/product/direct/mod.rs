//! Products with few outputs and a plain weight, such as a classifier's head on a few inputs.
//!
//! Packing such a weight, or getting ready for any size, would take longer than the sums. These read it in its own layout, in an order
//! of their own, and keep their buffers on the stack.

mod across;
mod along;

use super::finish::Finish;
use crate::simd::Isa;
use crate::tensor::Matrix;

/// How the weight lies, beside the depth.
#[derive(Clone, Copy)]
pub enum Direct {
    Across,
    Along,
    /// Along it too, with so few columns that it changes places with the input.
    Swapped,
}

impl Direct {
    /// For products that are laid out like `a` and `b`, if this is the fastest way. `b` is not frozen, and its batch may
    /// [be `far`](super::batch::Among::Far).
    #[inline(always)]
    pub fn of(isa: Isa, [a, b]: [&Matrix; 2], far: bool) -> Option<Self> {
        match () {
            () if isa.lanes() < 8 || a.cols().stride != 1 => None,
            () if b.rows().stride != 1 => across::suits(isa.lanes(), [a, b]).then_some(Self::Across),
            () if along::is_tall([a, b]) && along::suits_swapped(isa.lanes(), [a, b]) => Some(Self::Swapped),
            () => along::suits(isa.lanes(), [a, b], far).then_some(Self::Along),
        }
    }

    /// Finishes one of them.
    #[inline(always)]
    pub fn multiply(self, isa: Isa, a: &Matrix, b: &Matrix, finish: &Finish) {
        match self {
            Self::Across => across::multiply(isa, a, b, finish),
            Self::Along => along::multiply(isa, a, b, finish),
            Self::Swapped => along::multiply_swapped(isa, a, b, finish),
        }
    }
}
