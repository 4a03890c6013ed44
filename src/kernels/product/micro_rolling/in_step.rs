//! Rolling tiles for AVX2, whose turn is a vector of each row. On the first panel, each of its first steps widens one of those.

use crate::dtype::DType;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::method::Method;
use crate::kernels::product::micro::{self, Operands};
use crate::simd::{Isa, Simd, enter, hidden, prefetch};
use crate::tensor::{Matrix, MatrixMut};

/// Vectors across a tile.
const VECTORS: usize = 2;
/// How many rows after those that are staged to prefetch.
const AHEAD: isize = 2 * TILE_ROWS as isize;

/// # Safety
/// As for [`super::Kernel`].
pub unsafe fn kernel<M: Method, const DTYPE: u8>(isa: Isa, operands: &mut Operands, a: &Matrix, stage: &MatrixMut) {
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
