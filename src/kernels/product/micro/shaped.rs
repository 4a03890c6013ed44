//! The micro kernels of `grid::tails` and `grid::tall`, whose tiles have other shapes than [the usual ones](super). A sum is
//! the same chain.

use super::{Micro, Operands, shuffled_rows};
use crate::dtype::{DType, with_dtype};
use crate::kernels::product::engine::{Engine, TALL_ROWS, panel_vectors};
use crate::kernels::product::method::{Method, Pairs, Wide, Widening};
use crate::simd::avx2::Avx2;
use crate::simd::avx512::{Avx512, IS_BUILT};
use crate::simd::{Isa, Simd, each, entry, hidden, reread, unrolled};

/// A kernel, and the rows in its tile. Its operands are one tile across, and are readable in whole vectors.
#[derive(Clone, Copy)]
pub struct Shaped {
    pub kernel: Micro,
    pub rows: usize,
}

const fn shaped<S: Simd, const DTYPE: u8, const ROWS: usize, const VECTORS: usize>() -> Shaped {
    Shaped { kernel: kernel::<Widening<S, DTYPE, { DType::F32 as u8 }>, ROWS, VECTORS>(), rows: ROWS }
}

/// For a panel in `dtype` and the one vector after it, the tallest first.
#[inline(always)]
pub fn tails(engine: &Engine, dtype: DType) -> &'static [Shaped] {
    const fn both<M: Method>() -> [Shaped; 2] {
        [Shaped { kernel: kernel::<M, 5, 5>(), rows: 5 }, Shaped { kernel: kernel::<M, 4, 5>(), rows: 4 }]
    }
    match (engine.lanes, dtype) {
        (8, _) => with_dtype!(dtype, |DTYPE| const { &[shaped::<Avx2, { DTYPE as u8 }, 4, 3>()] }),
        _ if const { !IS_BUILT } => &[],
        (16, _) if engine.native.is_some() => const { &both::<Pairs<false>>() },
        (16, DType::F32) => const { &both::<Wide<Avx512>>() },
        _ => &[],
    }
}

const fn both<const DTYPE: u8>() -> [Shaped; 2] {
    [shaped::<Avx512, DTYPE, { TALL_ROWS[0] }, 2>(), shaped::<Avx512, DTYPE, { TALL_ROWS[1] }, 2>()]
}

/// For so many `vectors` of AVX-512 in `dtype`, the tallest first.
#[inline(always)]
pub fn tall(dtype: DType, vectors: usize) -> &'static [Shaped] {
    match vectors {
        _ if const { !IS_BUILT } => &[],
        2 if dtype == DType::F32 => const { &[shaped::<Avx512, { DType::F32 as u8 }, { TALL_ROWS[1] }, 2>()] },
        2 if dtype == DType::F16 => const { &both::<{ DType::F16 as u8 }>() },
        2 => const { &both::<{ DType::Bf16 as u8 }>() },
        3 if dtype == DType::F32 => const { &[shaped::<Avx512, { DType::F32 as u8 }, { TALL_ROWS[1] }, 3>()] },
        _ => &[],
    }
}

entry!(const fn kernel = tiles<M: Method, const ROWS, const VECTORS>(operands: &mut Operands));

/// # Safety
/// As for [`Micro`].
#[inline(always)]
unsafe fn tiles<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, operands: &mut Operands) {
    let mut top = operands.rows.start;
    while top < operands.rows.end {
        // SAFETY: this is one of the tiles that the caller vouches for.
        unsafe { tile::<M, ROWS, VECTORS>(s, reread(operands), top) };
        top += ROWS;
    }
}

/// Steps in a turn of the loop.
const fn turn<M: Method>(rows: usize, vectors: usize) -> usize {
    if shuffled_rows::<M>(rows, vectors) > 0 { 4 } else { 64 / M::Simd::REGISTERS }
}

/// # Safety
/// As for [`Micro`], of whose tiles one starts at this row.
#[inline(always)]
unsafe fn tile<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, operands: &mut Operands, top: usize) {
    let Operands { strip, mut b, b_step, b_next_panel, b_next_step, .. } = *operands;
    let (panel, vector, corner) =
        (panel_vectors::<M::Simd>(), M::Simd::LANES * M::BYTES, [top - operands.rows.start, 0]);
    let (a, mut last, mut sums) =
        (strip.starts::<ROWS>(top), b.wrapping_offset(b_next_panel), [[s.zero(); VECTORS]; ROWS]);
    operands.sink.fetch_carry::<M, ROWS, VECTORS>(corner);
    macro_rules! step {
        (|$row:ident| $word:expr) => {{
            let values: [_; VECTORS] = each!(s, |v| match v {
                _ if v == panel => M::load(s, last),
                _ if v | 1 < VECTORS => M::load_of_two(s, b.add((v & !1) * vector), v & 1),
                _ => M::load(s, b.add(v * vector)),
            });
            unrolled!(ROWS, at most 12, |$row| {
                let word = $word;
                unrolled!(VECTORS, at most 6, |v| sums[$row][v] = M::multiply(s, word, values[v], sums[$row][v]));
            });
            (b, last) = (b.wrapping_offset(b_step), last.wrapping_offset(b_next_step));
        }};
    }
    // An inner loop spares a counter. The compiler would also load its constants once, for which AVX2 has no registers.
    let (bytes, has_room, mut due) = (4 * turn::<M>(ROWS, VECTORS), M::Simd::REGISTERS >= 32, 0);
    // SAFETY: every word is inside a segment, the panels have a row for each, and the sink takes this tile.
    unsafe {
        for segment in operands.segments {
            let (mut at, end) = (segment.offset, segment.offset + segment.bytes);
            while at + bytes <= end {
                let stop = if has_room {
                    hidden!(reg, (at + reread(operands).upcoming.advance() as usize).min(end - bytes + 1))
                } else {
                    operands.upcoming.keep_pace(&mut due, bytes);
                    0
                };
                loop {
                    let shuffles = const { shuffled_rows::<M>(ROWS, VECTORS) > 0 };
                    let quad = if shuffles { Some(s.settle(s.load_quad(DType::F32, a[0].add(at)))) } else { None };
                    unrolled!(turn::<M>(ROWS, VECTORS), at most 4, |word| step!(|row| match quad {
                        Some(quad) if row == 0 => s.splat_of_quad(quad, word),
                        _ => s.load_splat(a[row].add(at + 4 * word)),
                    }));
                    at = hidden!(reg, at + bytes);
                    if at >= stop {
                        break;
                    }
                }
            }
            while at + 2 * usize::from(M::PAIRS) < end {
                step!(|row| s.load_splat(a[row].add(at)));
                at += 4;
            }
            if const { M::PAIRS } && at < end {
                step!(|row| s.splat(f32::from_bits(a[row].add(at).cast::<u16>().read_unaligned().into())));
            }
        }
        reread(operands).sink.take::<M, ROWS, VECTORS>(s, sums, corner, panel * M::Simd::LANES);
    }
}
