//! The micro kernels of `grid::fringed`, for AVX-512. Each vector of a fringe holds four columns of four rows, whose words are
//! blended from the broadcasts that the whole vectors need anyway. A sum is the same chain as in [the usual kernels](super).

use super::{Micro, Operands};
use crate::dtype::DType;
use crate::kernels::product::engine::{Engine, Fringe, TALLEST_TILE};
use crate::kernels::product::method::{Method, Pairs, Wide};
use crate::simd::avx512::{Avx512, IS_BUILT};
use crate::simd::{Isa, Simd, each, entry, hidden, reread, unrolled};

type Vector = <Avx512 as Simd>::F;

const QUAD: usize = Fringe::QUAD;

/// The kernel for a `fringe` of this engine's. Its operands are one tile across, with [columns](Operands::cols) that lack their
/// padding. A fringe after a whole panel is the start of the next, and panels of f16 are [foreign](Operands::foreign).
///
/// The rows are at least a tile. Unless they are whole ones, the last overlaps the one before, so their sink must have no carry.
#[inline(always)]
pub fn select(engine: &Engine, fringe: Fringe) -> Micro {
    macro_rules! by_width {
        ($method:ty, $($whole:literal)*) => {
            const { [$(kernel::<$method, { Fringe::height(<$method>::PAIRS, $whole) }, { $whole + 1 }>()),*] }
        };
    }
    let kernels: &[Micro] = match engine.native {
        _ if const { !IS_BUILT } => &[],
        Some(_) => &by_width!(Pairs<false>, 1 2 3 4),
        None => &by_width!(Wide<Avx512>, 1 2 3 4),
    };
    kernels[fringe.whole - 1]
}

trait OnAvx512: Method<Simd = Avx512> {}
impl<M: Method<Simd = Avx512>> OnAvx512 for M {}

entry!(const fn kernel = tiles<M: OnAvx512, const ROWS, const VECTORS>(operands: &mut Operands));

/// How the tiles of one call read their fringe.
#[derive(Clone, Copy)]
struct Reading {
    is_f16: bool,
    /// Bytes from the panel to the fringe's first vector, and whether it has a second.
    offset: isize,
    is_double: bool,
    /// Of the first row's sums in those two.
    places: Vector,
    /// The lanes of each later row.
    masks: [u16; QUAD - 1],
}

/// `VECTORS` counts the fringe as one.
///
/// # Safety
/// As for [`Micro`] and [`select`].
#[inline(always)]
unsafe fn tiles<M: OnAvx512, const ROWS: usize, const VECTORS: usize>(s: Avx512, operands: &mut Operands) {
    let Operands { cols, readable, foreign, b_next_panel, .. } = *operands;
    let (whole, is_f16) = ((VECTORS - 1) * Avx512::LANES, !M::PAIRS && foreign.is_some());
    let bytes = |cols: usize| ((cols * M::BYTES) >> u32::from(is_f16)) as isize;
    // A fringe without padding starts early, so as to end with its row.
    let early = if M::PAIRS { 0 } else { cols.next_multiple_of(QUAD).saturating_sub(readable) };
    let reading = Reading {
        is_f16,
        offset: if VECTORS > Fringe::MOST_WHOLE { b_next_panel } else { bytes(whole) } - bytes(early),
        is_double: cols > whole + QUAD,
        places: s.places_of_quads(early),
        masks: s.masks_of_quads(),
    };
    let mut top = operands.rows.start;
    loop {
        let operands = reread(operands);
        // SAFETY: this is one of the tiles that the caller vouches for.
        unsafe { tile::<M, ROWS, VECTORS>(s, operands, top, reading) };
        if top + ROWS == operands.rows.end {
            return;
        }
        top = (top + ROWS).min(operands.rows.end - ROWS);
    }
}

/// # Safety
/// As for [`tiles`], one of which starts at this row.
#[inline(always)]
unsafe fn tile<M: OnAvx512, const ROWS: usize, const VECTORS: usize>(
    s: Avx512,
    operands: &mut Operands,
    top: usize,
    Reading { is_f16, offset, is_double, places, masks }: Reading,
) {
    let Operands { strip, mut b, b_step, b_next_step, .. } = *operands;
    let (whole, corner) = (VECTORS - 1, [top - operands.rows.start, 0]);
    let (a, mut next_panel) = (strip.starts::<ROWS>(top), b.wrapping_offset(offset));
    let (mut sums, mut shared) = ([[s.zero(); VECTORS]; ROWS], [[s.zero(); 2]; TALLEST_TILE / QUAD]);
    operands.sink.fetch_carry::<M, ROWS, VECTORS>(corner);
    macro_rules! step {
        ($dtype:ident, $quads:literal, |$row:ident| $word:expr) => {{
            let (dtype, size) = (DType::$dtype, DType::$dtype.size());
            let fringe = if whole == Fringe::MOST_WHOLE { next_panel } else { b.wrapping_offset(offset) };
            let values: [_; VECTORS] =
                each!(s, |v| if v < whole { s.load_as(dtype, b.add(v * Avx512::LANES * size)) } else { s.zero() });
            let quads: [_; $quads] = each!(s, |quad| s.settle(s.load_quad(dtype, fringe.add(quad * QUAD * size))));
            let mut words = s.zero();
            unrolled!(ROWS, at most 12, |$row| {
                let word = s.settle($word);
                unrolled!(VECTORS - 1, at most 4, |v| sums[$row][v] = M::multiply(s, word, values[v], sums[$row][v]));
                words = if $row % QUAD == 0 { word } else { s.select(masks[$row % QUAD - 1], word, words) };
                for quad in 0..if $row % QUAD == QUAD - 1 { $quads } else { 0 } {
                    shared[$row / QUAD][quad] = M::multiply(s, words, quads[quad], shared[$row / QUAD][quad]);
                }
            });
            (b, next_panel) = (b.wrapping_offset(b_step), next_panel.wrapping_offset(b_next_step));
        }};
    }
    // SAFETY: there is a segment, every word is inside one, the panels have a row for each, and the sink takes this tile. Those of
    // pairs are padded to whole vectors.
    unsafe {
        std::hint::assert_unchecked(!operands.segments.is_empty());
        for segment in operands.segments {
            let (mut at, end) = (segment.offset, segment.offset + segment.bytes);
            while at + 4 <= end {
                let stop = hidden!(reg, (at + reread(operands).upcoming.advance_if::<false>() as usize).min(end - 3));
                macro_rules! steps {
                    ($dtype:ident, $quads:literal) => {
                        loop {
                            step!($dtype, $quads, |row| s.load_splat(a[row].add(at)));
                            at = hidden!(reg, at + 4);
                            if at >= stop {
                                break;
                            }
                        }
                    };
                }
                match (const { !M::PAIRS } && is_f16, is_double) {
                    (false, false) => steps!(F32, 1),
                    (false, true) => steps!(F32, 2),
                    (true, false) => steps!(F16, 1),
                    (true, true) => steps!(F16, 2),
                }
            }
            if const { M::PAIRS } && at < end {
                step!(F32, 2, |row| s.splat(f32::from_bits(a[row].add(at).cast::<u16>().read_unaligned().into())));
            }
        }
        unrolled!(ROWS, at most 12, |row| sums[row][whole] = s.row_of_quads(shared[row / QUAD], places, row % QUAD));
        reread(operands).sink.take::<M, ROWS, VECTORS>(s, sums, corner, Fringe::MOST_WHOLE * Avx512::LANES);
    }
}
