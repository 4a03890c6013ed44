//! The micro kernel of `grid::relay`. Its tiles are [the usual ones](super) for AVX2, and so are their sums. Between its steps
//! each packs half of the next panel, on the pipes that its multiply-adds leave idle.

use super::Operands;
use crate::dtype::DType;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::method::{Method, Wide, with_widening};
use crate::simd::cpu::LINE;
use crate::simd::{Isa, Simd, enter, hidden, prefetch, with_token};
use crate::tensor::{Format, Matrix};

/// Rows of the left operand, which are two tiles.
pub const ROWS: usize = 2 * TILE_ROWS;
/// Vectors across a panel.
const VECTORS: usize = 2;
/// Steps in a turn, each of which packs a vector.
const TURN: usize = 8;
/// How many rows further down a panel to prefetch.
const AHEAD: isize = 8;

/// Multiplies [`ROWS`] by a packed panel of f32, and packs a matrix as another at the address.
///
/// # Safety
/// As for [`super::Micro`], of a strip whose rows are one segment each. The matrix has the panel's size, adjacent
/// columns, and the format that the kernel was chosen for. There is room for it.
pub type Kernel = unsafe fn(Isa, &mut Operands, &Matrix, *mut u8);

/// The kernel for a right operand in `format`, which the engine [can read](crate::kernels::product::engine::Engine::can_read).
#[inline(always)]
pub fn select(isa: Isa, format: Format) -> Kernel {
    fn on<S: Simd>(_: S, format: Format) -> Kernel {
        with_widening!(S, format, of::<_>())
    }
    fn of<R: Method>() -> Kernel {
        if const { R::Simd::LANES == 8 } { kernel::<R> } else { unreachable!("only AVX2 has relays") }
    }
    with_token!(isa, |s| on(s, format))
}

/// # Safety
/// As for [`Kernel`].
unsafe fn kernel<R: Method>(isa: Isa, operands: &mut Operands, next: &Matrix, to: *mut u8) {
    assert!(super::unroll::<Wide<R::Simd>>(TILE_ROWS, VECTORS) == TURN);
    let s = R::token(isa);
    enter!(s, {
        let (depth, stride, lanes) = (next.rows().size, next.rows().stride * R::BYTES as isize, R::Simd::LANES);
        let (mut from, mut to) = (next.data().cast_const(), to);
        // SAFETY: these are tiles that the caller vouches for, and each row of the matrix is packed once.
        unsafe {
            let mut top = operands.rows.start;
            while top < operands.rows.end {
                super::tile::<Wide<R::Simd>, TILE_ROWS, VECTORS, false>(
                    s,
                    operands,
                    [top, 0],
                    #[inline(always)]
                    |index, _, _| {
                        let values = R::load_aside(s, from.add(index % VECTORS * lanes * R::BYTES));
                        s.store(to.add(4 * index * lanes), values);
                        if (index + 1).is_multiple_of(VECTORS) {
                            // A later panel comes from afar meanwhile. In f32, this one has left the first-level cache since.
                            // A row of f32 may straddle two lines, the first of which it shares with the panel before.
                            let last = from.wrapping_add(if R::BYTES == 4 { LINE - 1 } else { 0 });
                            prefetch::<2>(last.wrapping_add(LINE));
                            if R::BYTES == 4 {
                                prefetch::<1>(last.wrapping_offset(stride.wrapping_mul(AHEAD)));
                            }
                            from = from.with_addr(hidden!(reg, from.wrapping_offset(stride).addr()));
                        }
                        if index + 1 == TURN {
                            to = to.with_addr(hidden!(reg, to.add(4 * TURN * lanes).addr()));
                        }
                    },
                );
                top = hidden!(reg, top + TILE_ROWS);
            }
            // Each tile packs half as many rows as its whole turns have steps, and that leaves the last few.
            for _ in 0..depth % TURN {
                for v in 0..VECTORS {
                    s.store(to.add(4 * v * lanes), R::load_aside(s, from.add(v * lanes * R::BYTES)));
                }
                (from, to) = (from.wrapping_offset(stride), to.add(4 * VECTORS * lanes));
            }
        }
    });
}
