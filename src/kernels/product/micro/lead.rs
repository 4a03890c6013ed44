//! The micro kernel of `grid::lead`. Its tile is the tallest of [the usual ones](super) for AVX-512, and has the same sums. It
//! widens the right operand or casts it to f16, if need be, and leaves it behind as a packed panel of f32.

use super::Operands;
use crate::dtype::DType;
use crate::kernels::product::engine::{TILE_ROWS, panel_vectors};
use crate::kernels::product::method::{Method, Wide, with_widening};
use crate::kernels::product::strip::Source;
use crate::simd::avx512::Avx512;
use crate::simd::cpu::LINE;
use crate::simd::{Isa, Simd, enter, hidden, prefetch, unrolled};

const VECTORS: usize = panel_vectors::<Avx512>();
/// How many steps ahead the source is prefetched. The panel is prefetched half as far, or each store would wait for its line.
const AHEAD: usize = 8;

type Sums = [[<Avx512 as Simd>::F; VECTORS]; TILE_ROWS];

/// The next step of a tile: its offset along the rows, and its place in the source and in the panel.
struct Cursor {
    rows: [*const u8; TILE_ROWS],
    at: isize,
    from: *const u8,
    to: *mut u8,
}

/// Multiplies the first tile of the operands by the first panel of `source`, with which it fills theirs.
///
/// # Safety
/// As for [`super::Micro`]. The operands' panel is a writable one of f32, and the source has one of the same size, in a
/// format that the engine [can lead](crate::kernels::product::engine::Engine::can_lead) in.
pub unsafe fn kernel(isa: Isa, operands: &mut Operands, source: &Source) {
    let s = isa.token::<Avx512>();
    enter!(s, {
        operands.sink.fetch_carry::<Wide<Avx512>, TILE_ROWS, VECTORS>([0, 0]);
        let (rows, mut sums) = (operands.strip.starts(operands.rows.start), [[s.zero(); VECTORS]; TILE_ROWS]);
        let mut cursor = Cursor { rows, at: 0, from: source.start, to: operands.b.cast_mut() };
        for segment in operands.segments {
            let end = (segment.offset + segment.bytes) as isize;
            cursor.at = segment.offset as isize;
            while cursor.at < end {
                let stop = end.min(cursor.at + operands.upcoming.advance());
                // SAFETY: these steps are inside a segment, for which the caller vouches, as for both panels.
                unsafe {
                    with_widening!(Avx512, source.format, steps(s, &mut cursor, stop, source.step, &mut sums), Bf16 F32, F16 F32, F32 F16, F32 F32)
                };
            }
        }
        // SAFETY: the caller vouches that the sink takes this tile.
        unsafe { operands.sink.take::<Wide<Avx512>, TILE_ROWS, VECTORS>(s, sums, [0, 0], 0) };
    });
}

/// Takes at least one step, and goes on to the offset `stop`. The source's rows are `step` bytes apart.
///
/// # Safety
/// The rows and both panels have those steps, and the source is in the format of `R`.
#[inline(always)]
unsafe fn steps<R: Method<Simd = Avx512>>(s: Avx512, cursor: &mut Cursor, stop: isize, step: isize, sums: &mut Sums) {
    let Cursor { rows, at, from, to } = cursor;
    loop {
        let mut values = [s.zero(); VECTORS];
        // SAFETY: the caller's promise.
        unsafe {
            unrolled!(VECTORS, at most 4, |v| {
                let own = from.add(v * Avx512::LANES * R::BYTES);
                values[v] = R::load_aside(s, own);
                s.store(to.add(v * LINE), values[v]);
                if (v * Avx512::LANES * R::BYTES).is_multiple_of(LINE) {
                    prefetch::<1>(own.wrapping_offset(step.wrapping_mul(AHEAD as isize)));
                }
                prefetch::<1>(to.wrapping_add((v + AHEAD / 2 * VECTORS) * LINE));
            });
            unrolled!(TILE_ROWS, at most 6, |row| {
                let word = s.settle(s.load_splat(rows[row].offset(*at)));
                unrolled!(VECTORS, at most 4, |v| sums[row][v] = s.accumulate(word, values[v], sums[row][v]));
            });
        }
        (*from, *to, *at) = (from.wrapping_offset(step), to.wrapping_add(VECTORS * LINE), hidden!(reg, *at + 4));
        if *at >= stop {
            return;
        }
    }
}
