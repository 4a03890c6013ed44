//! Products with few outputs and a plain weight, such as a classifier's head on a few inputs.
//!
//! Packing such a weight, or getting ready for any size, would take longer than the sums. These read it in its own layout, in an order
//! of their own, and keep their buffers on the stack.

mod across;
mod along;
mod one_row;

use super::finish::Finish;
use super::inner::Side;
use crate::dtype::DType;
use crate::simd::Isa;
use crate::tensor::Matrix;
use along::Along;

/// The most columns against which two 16-bit rows are faster one at a time.
const FEW_COLS: usize = 6;

#[derive(Clone, Copy)]
pub enum Direct {
    /// For a weight that lies across the depth.
    Across,
    Along(Along),
    OneRow,
    /// The same with the operands in each other's places.
    OneColumn,
}

impl Direct {
    /// For products in `dtype` that are laid out like `a` and `b`, if this is the fastest way. `b` is not frozen, and its batch may
    /// [be `far`](super::batch::Among::Far).
    #[inline(always)]
    pub fn of(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], far: bool) -> Option<Self> {
        let lanes = isa.lanes();
        if lanes < 8 || a.cols().stride != 1 {
            return None;
        }
        let is_along = b.rows().stride == 1;
        let by_rows = || (is_along && one_row::suits(lanes, [a, b], far)).then_some(Self::OneRow);
        // An inner product would first widen the rows.
        let is_widened = b.dtype() == DType::F16 || (b.dtype() == DType::Bf16 && !isa.has_pairs());
        if a.rows().size == 2
            && (2..=FEW_COLS).contains(&b.cols().size)
            && is_widened
            && let Some(direct) = by_rows()
        {
            return Some(direct);
        }
        match if far { None } else { Along::of(isa, dtype, [a, b]) } {
            Some(along) => Some(Self::Along(along)),
            None if !is_along => across::suits(lanes, [a, b]).then_some(Self::Across),
            None if a.rows().size > 1 && one_row::suits_swapped(lanes, [a, b]) => Some(Self::OneColumn),
            None => by_rows(),
        }
    }

    /// Whether it runs on `vdpbf16ps`.
    #[inline(always)]
    pub fn pairs(self) -> bool {
        matches!(self, Self::Along(along) if along.pairs)
    }

    /// The operand whose rows along the depth may be taken a few at a time, with the same bits.
    #[inline(always)]
    pub fn passing(self) -> Option<Side> {
        if let Self::Along(along) = self { Some(along.side) } else { None }
    }

    /// Finishes one of them.
    #[inline(always)]
    pub fn multiply(self, isa: Isa, a: &Matrix, b: &Matrix, finish: &Finish) {
        match self {
            Self::Across => across::multiply(isa, a, b, finish),
            Self::Along(along) => along.multiply(isa, [a, b], finish),
            Self::OneRow => one_row::multiply(isa, a, b, finish),
            Self::OneColumn => one_row::multiply_swapped(isa, a, b, finish),
        }
    }
}
