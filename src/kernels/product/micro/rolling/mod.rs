//! The micro kernels of `grid::rolling`. Their tiles are [the usual ones](super), and so are their sums. Each stages the rows
//! of the next between its steps, which hides the wait for them. On AMD's cores it hides their conversion too.

#[cfg(target_arch = "x86_64")]
mod by_runs;
mod in_step;

use super::Operands;
use crate::dtype::{DType, with_dtype};
use crate::kernels::product::engine::{Engine, TILE_ROWS};
use crate::kernels::product::method::Widening;
use crate::simd::{Isa, Simd, with_token};
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// A left operand, and the stage that it passes through.
pub struct Rows<'a> {
    pub a: Matrix<'a>,
    /// The rows to multiply, which are whole tiles.
    pub down: Range<usize>,
    pub stage: MatrixMut<'a>,
    /// Whether it is taken to be in some cache.
    pub is_cached: bool,
}

/// Multiplies some tiles of a matrix, which take turns round a stage. The first is staged at the operands' rows. The place after the
/// last is left with the next tile, or with the last rows of the matrix. AVX2's stage is two tiles, and it starts on the first.
///
/// # Safety
/// As for [`super::Micro`], of each of those tiles by the panels. The strip is the stage, whose rows are as long as those
/// of the matrix, for which the kernel was chosen.
pub type Kernel = unsafe fn(Isa, &mut Operands, &Rows);

/// The kernel for `a` and `panels` of this dtype, which are each `width` columns in whole vectors, if there is one.
#[inline(always)]
pub fn select(engine: &Engine, a: &Matrix, panels: DType, width: usize) -> Option<Kernel> {
    #[inline(always)]
    fn on<S: Simd>(_: S, panels: DType) -> Option<Kernel> {
        if const { S::LANES == 8 } {
            Some(with_dtype!(panels, |PANELS| in_step::kernel::<Widening<S, { PANELS as u8 }, { DType::F32 as u8 }>>
                as Kernel))
        } else {
            None
        }
    }
    if a.cols().stride != 1 || a.rows().size < TILE_ROWS || a.cols().size < engine.lanes {
        return None;
    }
    #[cfg(target_arch = "x86_64")]
    if const { crate::simd::avx512::IS_BUILT } && engine.lanes == 16 {
        return by_runs::select(engine, a, panels, width);
    }
    with_token!(engine.isa, |s| on(s, panels)).filter(|_| in_step::stages(a.format(), panels) && width == engine.panel)
}
