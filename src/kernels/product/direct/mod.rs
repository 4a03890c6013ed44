//! Products with few outputs and a plain weight, such as a classifier's head on a few inputs.
//!
//! Packing such a weight, or getting ready for any size, would take longer than the sums. These read it in its own layout, in an order
//! of their own, and keep their buffers on the stack.

mod across;
mod along;
mod one_row;

use super::finish::Finish;
use super::inner::Side;
use crate::simd::Isa;
use crate::tensor::Matrix;

#[derive(Clone, Copy)]
pub enum Direct {
    /// For a weight that lies across the depth.
    Across,
    /// With the operand that passes.
    Along(Side),
    OneRow,
    /// The same with the operands in each other's places.
    OneColumn,
}

impl Direct {
    /// For products that are laid out like `a` and `b`, if this is the fastest way. `b` is not frozen, and its batch may
    /// [be `far`](super::batch::Among::Far).
    #[inline(always)]
    pub fn of(isa: Isa, [a, b]: [&Matrix; 2], far: bool) -> Option<Self> {
        let lanes = isa.lanes();
        if lanes < 8 || a.cols().stride != 1 {
            return None;
        }
        if !far && let Some(side) = along::passing(isa, [a, b]) {
            return Some(Self::Along(side));
        }
        match () {
            () if b.rows().stride != 1 => across::suits(lanes, [a, b]).then_some(Self::Across),
            () if a.rows().size == 1 => one_row::suits(lanes, [a, b], far).then_some(Self::OneRow),
            () => one_row::suits_swapped(lanes, [a, b]).then_some(Self::OneColumn),
        }
    }

    /// Finishes one of them.
    #[inline(always)]
    pub fn multiply(self, isa: Isa, a: &Matrix, b: &Matrix, finish: &Finish) {
        match self {
            Self::Across => across::multiply(isa, a, b, finish),
            Self::Along(side) => along::multiply(isa, [a, b], side, finish),
            Self::OneRow => one_row::multiply(isa, a, b, finish),
            Self::OneColumn => one_row::multiply_swapped(isa, a, b, finish),
        }
    }
}
