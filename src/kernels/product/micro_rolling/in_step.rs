//! Rolling tiles for AVX2, whose turn is a vector of each row. On the last panel, each of its first steps stages one of those.

use super::Rows;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::method::Method;
use crate::kernels::product::micro::{self, Operands};
use crate::kernels::product::upcoming::Upcoming;
use crate::simd::{Isa, Simd, enter, hidden};
use crate::tensor::Matrix;

/// Vectors across a tile.
const VECTORS: usize = 2;
/// The fewest bytes of rows that repay starting to prefetch them.
const FETCHED: usize = 4 << 10;

/// The rows are in the format of `R`.
///
/// # Safety
/// As for [`super::Kernel`].
pub unsafe fn kernel<M: Method, R: Method<Simd = M::Simd>>(isa: Isa, operands: &mut Operands, rows: &Rows) {
    assert!(const { micro::unroll::<M>(TILE_ROWS, VECTORS) == M::Simd::LANES && TILE_ROWS <= M::Simd::LANES });
    let (s, Rows { a, down, stage, is_cached }) = (M::token(isa), rows);
    enter!(s, {
        let ([rows, depth], lanes, size) = (a.size(), M::Simd::LANES, R::BYTES);
        let (stride, stage_stride) = (size as isize * a.rows().stride, 4 * stage.rows().stride);
        let (mut top, mut to_other_half) = (0, TILE_ROWS as isize * stage_stride);
        let mut fetched = if *is_cached { rows } else { down.start + 2 * TILE_ROWS };
        // The other panels are left to the usual kernel.
        operands.end -= 1;
        let usual = micro::select::<M>(TILE_ROWS, VECTORS);
        for done in (1..=down.len() / TILE_ROWS).map(|tiles| down.start + tiles * TILE_ROWS) {
            if fetched <= done + TILE_ROWS && fetched < rows {
                fetched = fetch(a, fetched, operands);
            }
            // SAFETY: these are tiles that the caller vouches for. `next` starts a tile's rows of the matrix, and the other
            // half has room for them. The whole turns of a tile are the whole vectors of a row.
            unsafe {
                let (next, mut from) = (a.data().offset(done.min(rows - TILE_ROWS) as isize * stride), a.data());
                if !depth.is_multiple_of(lanes) {
                    let (last, other_half) =
                        (depth - lanes, stage.data().offset((TILE_ROWS - top) as isize * stage_stride));
                    for row in 0..TILE_ROWS as isize {
                        let values = R::load_aside(s, next.offset(row * stride).add(size * last));
                        s.store(other_half.offset(row * stage_stride).add(4 * last), values);
                    }
                }
                operands.rows = top..top + TILE_ROWS;
                micro::tile::<M, TILE_ROWS, VECTORS, false>(
                    s,
                    operands,
                    [top, operands.end],
                    #[inline(always)]
                    |row, start, at| {
                        if row >= TILE_ROWS {
                            return;
                        }
                        // Otherwise the compiler keeps a counter for each row on each side, and spills them.
                        from = if row == 0 { next.offset(at >> (4 / size).ilog2()) } else { from.offset(stride) };
                        from = from.with_addr(hidden!(reg, from.addr()));
                        let values = R::load_aside(s, from);
                        s.store(start.offset(hidden!(reg, at + to_other_half)).cast_mut(), values);
                    },
                );
                if operands.end > 0 {
                    usual(isa, operands);
                }
            }
            (top, to_other_half, operands.sink) = (TILE_ROWS - top, -to_other_half, operands.sink.moved(TILE_ROWS, 0));
        }
    });
}

/// Has the next tiles prefetch as many rows from `first` on as they multiply, and returns the end of those. It goes along one
/// row at a time, as rows that are whole pages apart would drive each other out of the first-level cache.
#[inline(never)]
fn fetch(a: &Matrix, first: usize, operands: &mut Operands) -> usize {
    let [rows, depth] = a.size();
    let tiles = FETCHED.div_ceil(TILE_ROWS * depth * a.dtype().size());
    let end = rows.min(first + tiles * TILE_ROWS);
    *operands.upcoming = Upcoming::matrix(&a.some_rows(first..end), tiles * operands.end * depth);
    end
}
