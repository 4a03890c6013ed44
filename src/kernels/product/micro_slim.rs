//! The micro kernel for a panel whose columns would leave much of a vector empty.
//!
//! Each section of a vector holds four columns of a row of its own. A sum is the same chain as in [`super::micro`].

use super::engine::{Engine, slim_tile};
use super::method::{Method, Pairs, Vector, Widening};
use super::micro::{Micro, Operands};
use super::sink::Sink;
use crate::dtype::{DType, with_dtype};
use crate::simd::avx2::Avx2;
use crate::simd::avx512::{Avx512, IS_BUILT};
use crate::simd::sections::{BYTES, Sections, WORDS};
use crate::simd::{Isa, Simd, each, enter, unrolled};

/// The places of the first word's bytes in a section, and what moves them all on by one.
const FIRST_WORD: u32 = 0x0302_0100;
const NEXT_BYTE: u32 = 0x0101_0101;
/// The places of a word's upper half that make it zero.
const NO_UPPER_HALF: u32 = 0x8080_0000;

type Wide<S> = Widening<S, { DType::F32 as u8 }, { DType::F32 as u8 }>;

/// The kernel for `cols` columns, for which the engine has [`Engine::slim_rows`], and a left operand in `dtype`, which is
/// the engine's own or one that it widens. The panel is in the former, there is one tile across, and no segment is
/// shorter than a section.
pub fn select(engine: &Engine, cols: usize, dtype: DType) -> Micro {
    macro_rules! kernel {
        ($method:ty, $quads:literal, $dtype:expr) => {{
            const LANES: usize = <$method as Method>::Simd::LANES;
            const SECTIONS: usize = LANES / WORDS;
            const GROUPS: usize = slim_tile(LANES, $quads) / SECTIONS;
            kernel::<$method, { $dtype as u8 }, $quads, GROUPS, SECTIONS, { usize::div_ceil($quads, SECTIONS) }>
                as Micro
        }};
    }
    macro_rules! widening {
        ($simd:ty, $quads:literal) => {
            with_dtype!(dtype, |DTYPE| kernel!(Wide<$simd>, $quads, DTYPE))
        };
    }
    match (engine.lanes, engine.native.is_some(), cols.div_ceil(WORDS)) {
        (8, false, 1) => widening!(Avx2, 1),
        (8, false, 3) => widening!(Avx2, 3),
        (16, false, 1) if const { IS_BUILT } => widening!(Avx512, 1),
        (16, false, 2) if const { IS_BUILT } => widening!(Avx512, 2),
        (16, false, 3) if const { IS_BUILT } => widening!(Avx512, 3),
        (16, true, 1) if const { IS_BUILT } => kernel!(Pairs<false>, 1, DType::Bf16),
        (16, true, 2) if const { IS_BUILT } => kernel!(Pairs<false>, 2, DType::Bf16),
        (16, true, 3) if const { IS_BUILT } => kernel!(Pairs<false>, 3, DType::Bf16),
        _ => unreachable!("only a panel that there is a slim kernel for comes here"),
    }
}

/// A section of the method's words from each row of each group. `at` counts the bytes of such words.
///
/// # Safety
/// The elements of those words are readable in `dtype`.
#[inline(always)]
unsafe fn gather<M: Method<Simd: Sections>, const GROUPS: usize, const SECTIONS: usize>(
    s: M::Simd,
    dtype: DType,
    starts: &[[*const u8; SECTIONS]; GROUPS],
    at: usize,
) -> [Vector<M>; GROUPS] {
    let (mut words, widens) = ([s.zero(); GROUPS], !M::PAIRS && dtype != DType::F32);
    // SAFETY: the caller's promise.
    unrolled!(GROUPS, at most 6, |group| unsafe {
        let mut from = [std::ptr::null(); 4];
        unrolled!(SECTIONS, at most 4, |row| from[row] = starts[group][row].add(if widens { at / 2 } else { at }));
        words[group] = match dtype {
            _ if !widens => s.load_sections(from),
            DType::Bf16 => s.widen_bf16(s.load_half_sections(from)),
            _ => s.widen_f16(s.load_half_sections(from)),
        };
    });
    words
}

/// A tile has `GROUPS` groups of `SECTIONS` rows, and `QUADS` fours of columns, which are stored as `VECTORS` vectors.
///
/// # Safety
/// As for [`Micro`] and [`select`].
unsafe fn kernel<
    M,
    const DTYPE: u8,
    const QUADS: usize,
    const GROUPS: usize,
    const SECTIONS: usize,
    const VECTORS: usize,
>(
    isa: Isa,
    operands: &mut Operands,
) where
    M: Method<Simd: Sections>,
{
    let s = M::token(isa);
    enter!(s, {
        let mut top = operands.rows.start;
        while top < operands.rows.end {
            // SAFETY: this is one of the tiles that the caller vouches for.
            let sums = unsafe { tile::<M, QUADS, GROUPS, SECTIONS>(s, DType::numbered(DTYPE), operands, top) };
            // SAFETY: the caller vouches that the sink takes these rows.
            unsafe {
                finish::<M, QUADS, GROUPS, SECTIONS, VECTORS>(s, &sums, &operands.sink, top - operands.rows.start)
            };
            top += GROUPS * SECTIONS;
        }
    });
}

/// One function serves every dtype of the left operand.
///
/// # Safety
/// The sink takes the tile's rows from `top` on, to the end of their vectors.
#[inline(never)]
unsafe fn finish<M, const QUADS: usize, const GROUPS: usize, const SECTIONS: usize, const VECTORS: usize>(
    s: M::Simd,
    sums: &[[Vector<M>; QUADS]; GROUPS],
    sink: &Sink,
    top: usize,
) where
    M: Method<Simd: Sections>,
{
    enter!(s, {
        let sink = *sink;
        for (group, quads) in sums.iter().enumerate() {
            let parts = s.transpose_sections(each!(s, |quad| if quad < QUADS { quads[quad] } else { s.zero() }));
            let mut rows = [[s.zero(); VECTORS]; SECTIONS];
            for row in 0..SECTIONS {
                rows[row] = each!(s, |vector| parts[vector * SECTIONS + row]);
            }
            // SAFETY: the caller's promise.
            unsafe { sink.take::<M, SECTIONS, VECTORS>(s, rows, [top + group * SECTIONS, 0], 0) };
        }
    });
}

/// # Safety
/// As for [`kernel`], of whose tiles one starts at this row.
#[inline(always)]
unsafe fn tile<M, const QUADS: usize, const GROUPS: usize, const SECTIONS: usize>(
    s: M::Simd,
    dtype: DType,
    operands: &mut Operands,
    top: usize,
) -> [[Vector<M>; QUADS]; GROUPS]
where
    M: Method<Simd: Sections>,
{
    let Operands { strip, mut b, b_step, .. } = *operands;
    let (mut starts, mut sums) = ([[b; SECTIONS]; GROUPS], [[s.zero(); QUADS]; GROUPS]);
    unrolled!(GROUPS, at most 6, |group| starts[group] = strip.starts(top + group * SECTIONS));
    macro_rules! step {
        ($words:expr, $places:expr) => {{
            let columns: [_; QUADS] = each!(s, |quad| s.load_section_splat(b.add(quad * BYTES)));
            unrolled!(GROUPS, at most 6, |group| {
                let word = s.spread($words[group], $places);
                for quad in 0..QUADS {
                    sums[group][quad] = M::multiply(s, word, columns[quad], sums[group][quad]);
                }
            });
            b = b.wrapping_offset(b_step);
        }};
    }
    let mut due = 0;
    for segment in operands.segments {
        let (mut at, end) = (segment.offset, segment.offset + segment.bytes);
        // SAFETY: every section is inside this segment, and the panel has a group of columns for each of its words.
        unsafe {
            while at + BYTES <= end {
                due -= BYTES as isize;
                while due < 0 {
                    due += operands.upcoming.advance();
                }
                let words = gather::<M, GROUPS, SECTIONS>(s, dtype, &starts, at);
                unrolled!(WORDS, at most 4, |word| step!(words, FIRST_WORD + 4 * word as u32 * NEXT_BYTE));
                at += BYTES;
            }
            if at < end {
                // The last section overlaps the one before, and a row of pairs may end in half a word.
                let words = gather::<M, GROUPS, SECTIONS>(s, dtype, &starts, end - BYTES);
                while at < end {
                    let places = FIRST_WORD + (at + BYTES - end) as u32 * NEXT_BYTE;
                    step!(words, if end - at < 4 { places | NO_UPPER_HALF } else { places });
                    at += 4;
                }
            }
        }
    }
    // With this copy in memory, the sums themselves stay in registers.
    let mut tile = [[s.zero(); QUADS]; GROUPS];
    unrolled!(GROUPS, at most 6, |group| tile[group] = each!(s, |quad| s.settle(sums[group][quad])));
    tile
}
