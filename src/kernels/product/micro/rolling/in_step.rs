//! Rolling tiles for AVX2, whose turn is a vector of each row. On the first panel, each of its first steps stages one of those.

use super::Rows;
use crate::dtype::DType;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::method::{Method, Widening};
use crate::kernels::product::micro::{self, Operands};
use crate::kernels::product::upcoming::Upcoming;
use crate::simd::{Isa, Simd, enter, hidden, opaque};
use crate::tensor::{Format, Matrix};

/// Vectors across a tile.
const VECTORS: usize = 2;
/// The fewest bytes of rows that repay starting to prefetch them.
const FETCHED: usize = 4 << 10;

/// Whether the kernel for `panels` of this dtype stages rows in `format`.
pub const fn stages(format: Format, panels: DType) -> bool {
    let [precision, panels] = [format.precision() as u8, panels as u8];
    const F32: u8 = DType::F32 as u8;
    precision != F32 && !format.is_recast() && (panels == F32 || panels == precision)
}

/// # Safety
/// As for [`super::Kernel`].
pub unsafe fn kernel<M: Method>(isa: Isa, operands: &mut Operands, Rows { a, down, stage, is_cached }: &Rows) {
    assert!(const { micro::unroll::<M>(TILE_ROWS, VECTORS) == M::Simd::LANES && TILE_ROWS <= M::Simd::LANES });
    let s = M::token(isa);
    enter!(s, {
        let ([rows, depth], format) = (a.size(), a.format());
        let strides = [a.rows().stride * format.dtype.size() as isize, 4 * stage.rows().stride];
        let (mut top, mut fetched) = (0, if *is_cached { rows } else { down.start + 2 * TILE_ROWS });
        for done in (1..=down.len() / TILE_ROWS).map(|tiles| down.start + tiles * TILE_ROWS) {
            if fetched <= done + TILE_ROWS && fetched < rows {
                fetched = fetch(a, fetched, operands);
            }
            operands.rows = top..top + TILE_ROWS;
            let next = Next {
                from: a.data().wrapping_offset(done.min(rows - TILE_ROWS) as isize * strides[0]),
                to: stage.data().wrapping_offset((TILE_ROWS - top) as isize * strides[1]),
                strides,
                depth,
            };
            macro_rules! first_tile {
                ($($dtype:ident $rounding:ident),*) => {$({
                    type Row<S> = Widening<S, { DType::$dtype as u8 }, { DType::$rounding as u8 }>;
                    if const { stages(Row::<M::Simd>::FORMAT, M::FORMAT.dtype) } && format == Row::<M::Simd>::FORMAT {
                        next.stage_beside::<M, Row<M::Simd>>(s, operands, top);
                    }
                })*};
            }
            // SAFETY: these are tiles that the caller vouches for. `next` has a tile's rows of the matrix, for which the kernel
            // was chosen, and the other half has room for them.
            unsafe {
                first_tile!(Bf16 F32, F16 F32, F32 Bf16, F32 F16);
                for panel in 1..operands.end {
                    micro::tile::<M, TILE_ROWS, VECTORS, false>(s, operands, [top, panel], |_, _, _| {});
                }
            }
            (top, operands.sink) = (TILE_ROWS - top, operands.sink.moved(TILE_ROWS, 0));
        }
    });
}

/// The rows of the next tile, and the half of the stage that they go to.
struct Next {
    from: *const u8,
    to: *mut u8,
    /// Of both, in bytes.
    strides: [isize; 2],
    depth: usize,
}

impl Next {
    /// Stages the rows, which are in the format of `R`, beside the tile of the other half by the first panel. The whole turns of
    /// that tile are the whole vectors of a row.
    ///
    /// # Safety
    /// As for [`micro::tile`] from the row `top`, and both sides have a tile's rows of at least a vector.
    #[inline(always)]
    unsafe fn stage_beside<M: Method, R: Method<Simd = M::Simd>>(
        &self,
        s: M::Simd,
        operands: &mut Operands,
        top: usize,
    ) {
        let (&Self { from: first, to, strides: [stride, stage_stride], depth }, lanes) = (self, M::Simd::LANES);
        let (mut from, to_other_half) = (first, (TILE_ROWS as isize - 2 * top as isize) * stage_stride);
        // SAFETY: the caller's promise.
        unsafe {
            for row in 0..if depth.is_multiple_of(lanes) { 0 } else { TILE_ROWS as isize } {
                let last = R::load_aside(s, first.offset(row * stride).add(R::BYTES * (depth - lanes)));
                s.store(to.offset(row * stage_stride).add(4 * (depth - lanes)), last);
            }
            micro::tile::<M, TILE_ROWS, VECTORS, false>(
                s,
                operands,
                [top, 0],
                #[inline(always)]
                |row, start, at| {
                    if row < TILE_ROWS {
                        // Otherwise the compiler keeps a counter for each row on each side, and spills them.
                        from = if row == 0 { first.offset(at >> (4 / R::BYTES).ilog2()) } else { from.offset(stride) };
                        from = opaque(from);
                        let values = R::load_aside(s, from);
                        s.store(start.offset(hidden!(reg, at + to_other_half)).cast_mut(), values);
                    }
                },
            );
        }
    }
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
