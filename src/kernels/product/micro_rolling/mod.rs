//! The micro kernels of [`super::grid::rolling`]. Their tiles are those of [`super::micro`], and so are their sums. Each stages
//! the rows of the next between its steps, on the pipes that its multiply-adds leave idle.

#[cfg(target_arch = "x86_64")]
mod by_runs;
mod in_step;

use super::engine::{Engine, TILE_ROWS};
use super::method::Widening;
use super::micro::Operands;
use crate::dtype::DType;
use crate::simd::{Isa, Simd, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};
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

/// Multiplies some tiles of a matrix, taking turns with the two halves of a stage. It starts on the first half, which has the
/// first tile. The half that would come next is left with the next tile, or with the last rows of the matrix.
///
/// # Safety
/// As for [`super::micro::Micro`], of each of those tiles by the panels. The strip is the stage, whose rows are as long as those
/// of the matrix, for which the kernel was chosen.
pub type Kernel = unsafe fn(Isa, &mut Operands, &Rows);

/// The kernel for `a` and `panels` of this dtype, which are each `width` columns in whole vectors, if there is one.
#[inline(always)]
pub fn select(engine: &Engine, a: &Matrix, panels: DType, width: usize) -> Option<Kernel> {
    #[inline(always)]
    fn on<S: Simd>(_: S, rows: Format, panels: DType) -> Option<Kernel> {
        macro_rules! kernels {
            ($($rows:ident $rounding:ident by $($panels:ident)*),*) => {
                match (rows.dtype, rows.rounding, panels) {
                    $($((DType::$rows, DType::$rounding, DType::$panels) if const { S::LANES == 8 && S::SPECIALISES } => Some(
                        in_step::kernel::<
                            Widening<S, { DType::$panels as u8 }, { DType::F32 as u8 }>,
                            Widening<S, { DType::$rows as u8 }, { DType::$rounding as u8 }>,
                        >,
                    ),)*)*
                    _ => None,
                }
            };
        }
        kernels!(Bf16 F32 by Bf16 F32, F16 F32 by F16 F32, F32 Bf16 by Bf16 F32, F32 F16 by F16 F32)
    }
    if a.cols().stride != 1 || a.rows().size < TILE_ROWS || a.cols().size < engine.lanes {
        return None;
    }
    #[cfg(target_arch = "x86_64")]
    if const { crate::simd::avx512::IS_BUILT } && engine.lanes == 16 {
        return by_runs::select(engine, a, panels, width);
    }
    with_token!(engine.isa, |s| on(s, a.format(), panels)).filter(|_| width == engine.panel)
}
