//! Slim tiles for AVX2. Each section of a vector holds four columns of a row of their own.

use super::Wide;
use super::sections::{BYTES, WORDS, gather};
use crate::dtype::DType;
use crate::kernels::product::micro::Operands;
use crate::kernels::product::sink::Sink;
use crate::simd::avx2::Avx2;
use crate::simd::{Isa, Simd, each, enter, unrolled};

type Vector = <Avx2 as Simd>::F;

/// A tile has `TWOS` twos of rows, and `QUADS` fours of columns, which are stored as `VECTORS` vectors.
///
/// # Safety
/// As for [`crate::kernels::product::micro::Micro`] and [`super::select`].
pub unsafe fn kernel<const DTYPE: u8, const QUADS: usize, const TWOS: usize, const VECTORS: usize>(
    isa: Isa,
    operands: &mut Operands,
) {
    let s: Avx2 = isa.token();
    enter!(s, {
        let mut top = operands.rows.start;
        while top < operands.rows.end {
            // SAFETY: this is one of the tiles that the caller vouches for, and that the sink takes.
            unsafe {
                let sums = tile::<QUADS, TWOS>(s, DType::numbered(DTYPE), operands, top);
                finish::<QUADS, TWOS, VECTORS>(s, &sums, &operands.sink, top - operands.rows.start);
            }
            top += 2 * TWOS;
        }
    });
}

/// # Safety
/// As for [`kernel`], of whose tiles one starts at this row.
#[inline(always)]
unsafe fn tile<const QUADS: usize, const TWOS: usize>(
    s: Avx2,
    dtype: DType,
    operands: &mut Operands,
    top: usize,
) -> [[Vector; QUADS]; TWOS] {
    let Operands { strip, mut b, b_step, .. } = *operands;
    let (mut starts, mut sums) = ([[b; 2]; TWOS], [[s.zero(); QUADS]; TWOS]);
    unrolled!(TWOS, at most 6, |two| starts[two] = strip.starts(top + 2 * two));
    macro_rules! step {
        ($words:expr, $word:expr) => {{
            let columns: [_; QUADS] = each!(s, |quad| s.twice(s.load_half(b.add(quad * BYTES))));
            unrolled!(TWOS, at most 6, |two| {
                let word = s.spread($words[two], $word);
                for quad in 0..QUADS {
                    sums[two][quad] = s.settle(s.mul_add(word, columns[quad], sums[two][quad]));
                }
            });
            b = b.wrapping_offset(b_step);
        }};
    }
    let mut due = 0;
    for segment in operands.segments {
        let (mut at, end) = (segment.offset, segment.offset + segment.bytes);
        // SAFETY: every section is inside this segment, and the panel has a row of columns for each of its words.
        unsafe {
            while at + BYTES <= end {
                operands.upcoming.keep_pace(&mut due, BYTES);
                let words = gather(s, dtype, &starts, at);
                unrolled!(WORDS, at most 4, |word| step!(words, word));
                at += BYTES;
            }
            if at < end {
                // The last section overlaps the one before.
                let words = gather(s, dtype, &starts, end - BYTES);
                while at < end {
                    step!(words, (at + BYTES - end) / 4);
                    at += 4;
                }
            }
        }
    }
    // With this copy in memory, the sums themselves stay in registers.
    let mut tile = [[s.zero(); QUADS]; TWOS];
    unrolled!(TWOS, at most 6, |two| tile[two] = each!(s, |quad| s.settle(sums[two][quad])));
    tile
}

/// One function serves every dtype of the left operand.
///
/// # Safety
/// The sink takes the tile's rows from `top` on, to the end of their vectors.
#[inline(never)]
unsafe fn finish<const QUADS: usize, const TWOS: usize, const VECTORS: usize>(
    s: Avx2,
    sums: &[[Vector; QUADS]; TWOS],
    sink: &Sink,
    top: usize,
) {
    enter!(s, {
        let sink = *sink;
        for (two, quads) in sums.iter().enumerate() {
            let mut rows = [[s.zero(); VECTORS]; 2];
            for v in 0..VECTORS {
                let second = if 2 * v + 1 < QUADS { quads[2 * v + 1] } else { s.zero() };
                [rows[0][v], rows[1][v]] = s.unzip_sections(quads[2 * v], second);
            }
            // SAFETY: the caller's promise.
            unsafe { sink.take::<Wide<Avx2>, 2, VECTORS>(s, rows, [top + 2 * two, 0], 0) };
        }
    });
}
