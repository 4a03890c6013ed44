//! The micro kernel for AVX2's last panel and the one vector after it. That vector alone would make a load for each
//! multiply-add, and have few sums in flight. A sum is the same chain as in [`super::micro`].

use super::method::{Method, Widening};
use super::micro::{Micro, Operands};
use crate::dtype::{DType, with_dtype};
use crate::simd::avx2::Avx2;
use crate::simd::{Isa, Simd, enter, hidden, unrolled};

/// Rows in a tile, which is three vectors wide.
pub const ROWS: usize = 4;
/// Steps in a turn of the loop.
const TURN: usize = 4;

/// The kernel for a right operand in `dtype`. Its operands are one tile across.
pub fn select(dtype: DType) -> Micro {
    with_dtype!(dtype, |DTYPE| kernel::<Widening<Avx2, { DTYPE as u8 }, { DType::F32 as u8 }>> as Micro)
}

/// # Safety
/// As for [`Micro`].
unsafe fn kernel<M: Method>(isa: Isa, operands: &mut Operands) {
    let s = M::token(isa);
    enter!(s, {
        let mut top = operands.rows.start;
        while top < operands.rows.end {
            // SAFETY: this is one of the tiles that the caller vouches for.
            unsafe { tile::<M>(s, operands, top) };
            top += ROWS;
        }
    });
}

/// # Safety
/// As for [`Micro`], of whose tiles one starts at this row.
#[inline(always)]
unsafe fn tile<M: Method>(s: M::Simd, operands: &mut Operands, top: usize) {
    let Operands { strip, mut b, b_step, b_next_panel, b_next_step, .. } = *operands;
    let (a, mut last, mut sums) = (strip.starts::<ROWS>(top), b.wrapping_offset(b_next_panel), [[s.zero(); 3]; ROWS]);
    macro_rules! step {
        ($at:expr) => {{
            let values = [M::load_of_two(s, b, 0), M::load_of_two(s, b, 1), M::load(s, last)];
            unrolled!(ROWS, at most 4, |row| {
                let word = s.load_splat(a[row].add($at));
                unrolled!(3, at most 3, |v| sums[row][v] = M::multiply(s, word, values[v], sums[row][v]));
            });
            (b, last) = (b.wrapping_offset(b_step), last.wrapping_offset(b_next_step));
        }};
    }
    let mut due = 0;
    // SAFETY: every word is inside a segment, both panels have a row for each, and the sink takes this tile.
    unsafe {
        for segment in operands.segments {
            let (mut at, end) = (segment.offset, segment.offset + segment.bytes);
            while at + 4 * TURN <= end {
                operands.upcoming.keep_pace(&mut due, 4 * TURN);
                unrolled!(TURN, at most 4, |word| step!(at + 4 * word));
                at = hidden!(reg, at + 4 * TURN);
            }
            while at < end {
                step!(at);
                at += 4;
            }
        }
        operands.sink.take::<M, ROWS, 3>(s, sums, [top - operands.rows.start, 0], 2 * M::Simd::LANES);
    }
}
