//! Slim tiles of one or two columns for AVX2. The left operand is transposed in registers, so that a vector holds one
//! word of eight rows, and a column takes one multiply-add a step for them all.

use super::Wide;
use super::sections::{BYTES, WORDS, gather};
use crate::dtype::DType;
use crate::kernels::product::engine::slim_tile;
use crate::kernels::product::micro::Operands;
use crate::kernels::product::sink::Sink;
use crate::simd::avx2::Avx2;
use crate::simd::{Isa, Simd, each, enter, unrolled};

type Vector = <Avx2 as Simd>::F;

const ROWS: usize = slim_tile(Avx2::LANES, 2);
/// Vectors down a tile, each of which is a chain of its own.
const EIGHTS: usize = ROWS / Avx2::LANES;

/// # Safety
/// As for [`crate::kernels::product::micro::Micro`] and [`super::select`].
pub unsafe fn kernel<const DTYPE: u8, const COLS: usize>(isa: Isa, operands: &mut Operands) {
    let s: Avx2 = isa.token();
    enter!(s, {
        let mut top = operands.rows.start;
        while top < operands.rows.end {
            // SAFETY: this is one of the tiles that the caller vouches for, and that the sink takes.
            unsafe {
                let sums = tile::<COLS>(s, DType::numbered(DTYPE), operands, top);
                finish(s, &sums, COLS, &operands.sink, top - operands.rows.start);
            }
            top += ROWS;
        }
    });
}

/// The sums of both columns, for each eight rows.
///
/// # Safety
/// As for [`kernel`], of whose tiles one starts at this row.
#[inline(always)]
unsafe fn tile<const COLS: usize>(s: Avx2, dtype: DType, operands: &mut Operands, top: usize) -> [[Vector; 2]; EIGHTS] {
    let Operands { strip, mut b, b_step, .. } = *operands;
    let (starts, mut sums, mut due) = (strip.starts::<ROWS>(top), [[s.zero(); 2]; EIGHTS], 0);
    // Loads a section of each row as `dtype`, and takes the steps from `first` to `end`. An expression picks the values
    // of a step from the transposed words.
    macro_rules! turn {
        ($dtype:expr, $at:expr, $first:expr, $end:expr, |$words:ident, $step:ident| $values:expr) => {{
            let (first, mut words): (usize, _) = ($first, [[s.zero(); WORDS]; EIGHTS]);
            unrolled!(EIGHTS, at most 3, |eight| {
                let twos = std::array::from_fn(|row| [starts[8 * eight + row], starts[8 * eight + row + 4]]);
                words[eight] = s.transpose_quads(gather(s, $dtype, &twos, $at));
            });
            unrolled!($end, at most 8, |$step| if $step >= first {
                let mut values = [s.zero(); EIGHTS];
                for eight in 0..EIGHTS {
                    let $words = words[eight];
                    values[eight] = $values;
                }
                for col in 0..COLS {
                    let weight = s.load_splat(b.add(4 * col));
                    for eight in 0..EIGHTS {
                        sums[eight][col] = s.settle(s.mul_add(values[eight], weight, sums[eight][col]));
                    }
                }
                b = b.wrapping_offset(b_step);
            });
        }};
    }
    for segment in operands.segments {
        let (mut at, end) = (segment.offset, segment.offset + segment.bytes);
        // SAFETY: every section is inside this segment, and the panel has a row of columns for each of its words.
        unsafe {
            // bf16 is transposed in pairs, which takes half the loads and shuffles.
            while dtype == DType::Bf16 && at + 2 * BYTES <= end {
                operands.upcoming.keep_pace(&mut due, 2 * BYTES);
                turn!(DType::F32, at / 2, 0, 2 * WORDS, |pairs, step| s.split_bf16(pairs[step / 2])[step % 2]);
                at += 2 * BYTES;
            }
            while dtype != DType::Bf16 && at + BYTES <= end {
                operands.upcoming.keep_pace(&mut due, BYTES);
                turn!(dtype, at, 0, WORDS, |words, step| words[step]);
                at += BYTES;
            }
            while at < end {
                // The last section overlaps the one before.
                let start = at.min(end - BYTES);
                turn!(dtype, start, (at - start) / 4, WORDS, |words, step| words[step]);
                at = start + BYTES;
            }
        }
    }
    // With this copy in memory, the sums themselves stay in registers.
    let mut tile = [[s.zero(); 2]; EIGHTS];
    unrolled!(EIGHTS, at most 3, |eight| tile[eight] = each!(s, |col| s.settle(sums[eight][col])));
    tile
}

/// One function serves every dtype of the left operand.
///
/// # Safety
/// The sink takes the tile's rows from `top` on, to the end of their vectors.
#[inline(never)]
unsafe fn finish(s: Avx2, sums: &[[Vector; 2]; EIGHTS], cols: usize, sink: &Sink, top: usize) {
    enter!(s, {
        let sink = *sink;
        for (&[first, second], top) in sums.iter().zip((top..).step_by(Avx2::LANES)) {
            // SAFETY: the caller's promise.
            unsafe {
                if sink.is_dense(cols) {
                    sink.take_columns(s, [first, second], cols, top);
                    continue;
                }
                let (twos, mut rows) = (s.transpose_quads([first, second, s.zero(), s.zero()]), [[s.zero()]; 8]);
                for row in 0..4 {
                    [rows[row][0], rows[row + 4][0]] = s.unzip_sections(twos[row], s.zero());
                }
                sink.take::<Wide<Avx2>, 8, 1>(s, rows, [top, 0], 0);
            }
        }
    });
}
