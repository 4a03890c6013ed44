//! The micro kernel of [`super::grid::rolling`]. Its tiles are those of [`super::micro`], and so are its sums. On the first
//! panel, each widens the rows of the next between its steps, on the pipes that its multiply-adds leave idle.

use super::engine::TILE_ROWS;
use super::method::{Method, Widening};
use super::micro::{self, Operands};
use crate::dtype::DType;
use crate::simd::{Isa, Simd, enter, hidden, prefetch, with_token};
use crate::tensor::{Matrix, MatrixMut};

/// Vectors across a tile.
const VECTORS: usize = 2;
/// How many rows after those that are staged to prefetch.
const AHEAD: isize = 2 * TILE_ROWS as isize;

/// Multiplies the whole tiles of a matrix, taking turns with the two halves of a stage. It starts on the first half, which has
/// the first tile. The half that would come next is left with the last rows.
///
/// # Safety
/// As for [`micro::Micro`], of each whole tile of the matrix by the panels. The strip is the stage, whose rows are as long as
/// those of the matrix, for which the kernel was chosen.
pub type Kernel = unsafe fn(Isa, &mut Operands, &Matrix, &MatrixMut);

/// The kernel for `a` and `panels` of this dtype, if there is one. Only with AVX2 is a tile's turn a vector of each row, and a
/// cast has too many instructions to hide in it.
#[inline(always)]
pub fn select(isa: Isa, a: &Matrix, panels: DType) -> Option<Kernel> {
    #[inline(always)]
    fn on<S: Simd>(_: S, rows: DType, panels: DType) -> Option<Kernel> {
        macro_rules! kernels {
            ($($rows:ident by $panels:ident),*) => {
                match (rows, panels) {
                    $((DType::$rows, DType::$panels) if const { S::LANES == 8 && S::SPECIALISES } => Some(
                        kernel::<Widening<S, { DType::$panels as u8 }, { DType::F32 as u8 }>, { DType::$rows as u8 }>,
                    ),)*
                    _ => None,
                }
            };
        }
        kernels!(Bf16 by Bf16, Bf16 by F32, F16 by F16, F16 by F32)
    }
    let is_readable = a.format().is_plain() && a.cols().stride == 1;
    let has_tile = a.rows().size >= TILE_ROWS && a.cols().size >= isa.lanes();
    with_token!(isa, |s| on(s, a.dtype(), panels)).filter(|_| is_readable && has_tile)
}

/// # Safety
/// As for [`Kernel`].
unsafe fn kernel<M: Method, const DTYPE: u8>(isa: Isa, operands: &mut Operands, a: &Matrix, stage: &MatrixMut) {
    assert!(const { micro::unroll::<M>(TILE_ROWS, VECTORS) == M::Simd::LANES && TILE_ROWS <= M::Simd::LANES });
    let s = M::token(isa);
    enter!(s, {
        let ([rows, depth], lanes, dtype) = (a.size(), M::Simd::LANES, DType::numbered(DTYPE));
        let (stride, stage_stride) = (2 * a.rows().stride, 4 * stage.rows().stride);
        let (mut top, mut to_other_half) = (0, TILE_ROWS as isize * stage_stride);
        for done in (1..=rows / TILE_ROWS).map(|tiles| tiles * TILE_ROWS) {
            // SAFETY: these are tiles that the caller vouches for. `next` starts a tile's rows of the matrix, and the other
            // half has room for them. The whole turns of a tile are the whole vectors of a row.
            unsafe {
                let (next, mut from) = (a.data().offset(done.min(rows - TILE_ROWS) as isize * stride), a.data());
                if !depth.is_multiple_of(lanes) {
                    let (last, other_half) =
                        (depth - lanes, stage.data().offset((TILE_ROWS - top) as isize * stage_stride));
                    for row in 0..TILE_ROWS as isize {
                        let to = other_half.offset(row * stage_stride).add(4 * last);
                        widen(s, dtype, next.offset(row * stride).add(2 * last), to);
                    }
                }
                operands.rows = top..top + TILE_ROWS;
                micro::tile::<M, TILE_ROWS, VECTORS, false>(
                    s,
                    operands,
                    [top, 0],
                    #[inline(always)]
                    |row, start, at| {
                        // Otherwise the compiler keeps a counter for each row on each side, and spills them.
                        from = if row == 0 { next.offset(at >> 1) } else { from.offset(stride) };
                        from = from.with_addr(hidden!(reg, from.addr()));
                        prefetch::<2>(from.wrapping_offset(stride.wrapping_mul(AHEAD)));
                        widen(s, dtype, from, start.offset(hidden!(reg, at + to_other_half)).cast_mut());
                    },
                );
                for panel in 1..operands.end {
                    micro::tile::<M, TILE_ROWS, VECTORS, false>(s, operands, [top, panel], |_, _, _| {});
                }
            }
            (top, to_other_half, operands.sink) = (TILE_ROWS - top, -to_other_half, operands.sink.moved(TILE_ROWS, 0));
        }
    });
}

/// # Safety
/// A vector of `dtype` is readable at `from`, and one of f32 writable at `to`.
#[inline(always)]
unsafe fn widen<S: Simd>(s: S, dtype: DType, from: *const u8, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        s.store(to, s.settle(if dtype == DType::Bf16 { s.load_bf16_sparingly(from) } else { s.load_as(dtype, from) }))
    }
}
