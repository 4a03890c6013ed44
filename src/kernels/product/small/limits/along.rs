//! The choice for a few rows against a plain right operand that lies along the depth: [`dots`], or tiles over a transposed copy.

use super::{FEW_ROWS, FEWER_ROWS, MAX_OPERAND, MAX_UNPACKED, MAX_WORK, STACKED, UNSHARED_WORK, WORTH_TRANSPOSING};
use crate::dtype::DType;
use crate::kernels::product::batch::Among;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::{CHUNK, dots};
use crate::simd::Isa;
use crate::simd::cpu::LINE;
use crate::tensor::{Format, Matrix};

/// The depth for each row that repays [`dots`]. Summing the lanes of an output takes as long as several steps.
pub const DOTS_DEPTH: usize = 10;
/// The same where tiles would have little or no padding.
const WHOLE_DOTS_DEPTH: usize = 22;
/// The least depth and the fewest elements of a right operand that repay [tall tiles of them](tall_dots_engine): where one pass spares
/// a cast for a row or two, and otherwise.
const WORTH_TALL_DOTS: [[usize; 2]; 2] = [[dots::micro::SHORTEST_TALL, 8 << 10], [128, 12 << 10]];
/// Their fewest columns.
const TALL_DOTS_COLS: usize = 40;

/// Whether a few rows had better transpose `b` than take any dot products with it. Those end by summing sixteen lanes for each
/// output, so AVX-512 gains up to three times by it. The copy fits the stack, and so the first-level cache.
#[inline(always)]
pub fn transposes_for_few_rows(isa: Isa, dtype: DType, rows: usize, b: &Matrix, among: Among) -> bool {
    let ([depth, cols], is_plain) = (b.size(), b.format().is_plain());
    let fits = (2..=FEW_ROWS).contains(&rows) && depth <= CHUNK && (16..=STACKED).contains(&cols);
    if isa.lanes() < 16 || !fits || b.rows().stride != 1 {
        return false;
    }
    let (pairs, padded) =
        (dtype == DType::Bf16 && isa.has_pairs() && depth.is_multiple_of(2), cols.next_multiple_of(16));
    let deepest = match among {
        Among::None | Among::Near if pairs && is_plain => 44 * rows - 24,
        // Only a single product has the quick casts and the short way of a tiny one.
        Among::Near | Among::Far => 0,
        Among::None if pairs => 44 * rows,
        Among::None => 24 * (rows - usize::from(is_plain)),
    };
    // A part of a square is slow to transpose.
    let deepest = if padded == cols { deepest } else { deepest * 2 / 3 };
    depth * padded <= (deepest * cols).min(STACKED << u32::from(pairs && is_plain))
}

/// The engine for so many `rows` by a plain `b`, if Zen 5's tall tiles of [`dots`] are the fastest. Inner products would cast `b` for
/// every four rows, or take a fifth row alone. A deeper `b` is left to the other rules, as a plan knows when to prefetch it.
#[inline(never)]
pub fn tall_dots_engine(isa: Isa, dtype: DType, rows: usize, b: &Matrix) -> Option<Engine> {
    let ([depth, cols], format) = (b.size(), b.format());
    let is_cast = format.dtype == DType::F32 && !format.is_plain();
    let [shallowest, fewest] = match rows {
        5..=6 if is_cast => WORTH_TALL_DOTS[0],
        7..=FEWER_ROWS if is_cast => WORTH_TALL_DOTS[1],
        5 if format.is_plain() => WORTH_TALL_DOTS[1],
        _ => return None,
    };
    let fits = (shallowest..=dots::micro::DEEP).contains(&depth)
        && cols >= TALL_DOTS_COLS
        && (fewest..=MAX_UNPACKED).contains(&cols.saturating_mul(depth));
    let engine = (fits && Engine::widening(isa).hides_loads()).then(|| Engine::new(isa, dtype, b.size()));
    engine.filter(|engine| dots::can_take(engine, rows, b))
}

/// Whether [`dots`] on `engine` are faster than tiles over a transposed copy of `b`.
#[inline(always)]
pub fn beats_transposing(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let ([depth, cols], format) = (b.size(), b.format());
    if rows < WORTH_TRANSPOSING {
        return depth >= DOTS_DEPTH * rows;
    }
    if engine.hides_loads() && converts_in_dots(engine, rows, b) {
        return true;
    }
    // Tiles lose most on a part of a vector. They transpose bf16 in pairs, and cast only once.
    let each = match () {
        () if cols < 16 => 16,
        () if format == Format::plain(DType::Bf16) => 32,
        () => WHOLE_DOTS_DEPTH,
    };
    let most = if format.is_plain() && (cols > 4 || depth <= CHUNK / 2) { FEW_ROWS } else { FEWER_ROWS };
    engine.lanes >= 8
        && !engine.is_amx()
        && rows <= most
        && depth >= each * rows
        && rows * cols * depth <= UNSHARED_WORK
}

/// Whether Zen 5's dot products, which convert `b` as they load it, beat tiles that need a pass for that and multiply whole vectors.
#[inline(always)]
fn converts_in_dots(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let ([depth, cols], format) = (b.size(), b.format());
    let padded = cols.next_multiple_of(engine.lanes);
    let each = if 6 * cols <= 5 * padded { DOTS_DEPTH } else { WHOLE_DOTS_DEPTH };
    // Two threads would not make up for a third of padding.
    let most = if 3 * cols <= 2 * padded { MAX_WORK } else { UNSHARED_WORK };
    let converts = if format.is_plain() { format.dtype == DType::F16 } else { !format.is_recast() };
    converts && 2 * cols > engine.lanes && depth >= each * rows && rows * cols * depth <= most
}

/// Whether `b` is too shallow for dot products with so many rows, and quicker to transpose than to plan for.
#[inline(always)]
pub fn is_shallow(isa: Isa, rows: usize, b: &Matrix) -> bool {
    let ([depth, cols], most) = (b.size(), MAX_OPERAND / if rows > 1 && isa.lanes() == 8 { 4 } else { 8 });
    (depth.saturating_mul(b.dtype().size()) < LINE || depth < DOTS_DEPTH * rows) && cols.saturating_mul(depth) <= most
}
