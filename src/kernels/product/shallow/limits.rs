//! The sizes at which a shallow product is the fastest way.
#![forbid(unsafe_code)]

use super::micro::WIDTH;
use crate::dtype::DType;
use crate::kernels::product::batch::{Among, FAR};
use crate::kernels::product::dots::ADJACENT;
use crate::kernels::product::engine::Engine;
use crate::simd::cpu;
use crate::tensor::Matrix;

const MAX_ROWS: usize = 16;
const MAX_DEPTH: usize = 256;
/// The fewest columns of a single product. Fewer have direct ways, which are quicker to start.
const FEWEST_ALONE: usize = 256;
/// The most rows that never repay transposing the right operand, and the most columns that are slow to transpose.
const FEW_ROWS: usize = 8;
const FEW_COLS: usize = 48;
/// Bytes in a column that is too short for dot products to gain by their streams.
const SHORT_COLUMN: usize = 256;

/// A first test, which few products pass.
#[inline(always)]
pub fn may_suit([a, b]: [&Matrix; 2], among: Among) -> bool {
    let ([depth, cols], fewest) = (b.size(), if among == Among::None { FEWEST_ALONE } else { WIDTH });
    b.rows().stride == 1 && a.rows().size <= MAX_ROWS && depth <= MAX_DEPTH && cols >= fewest
}

/// Of a product that [may suit](may_suit), on tiles of this `height`.
#[inline(always)]
pub fn is_fastest(engine: &Engine, height: usize, [a, b]: [&Matrix; 2], among: Among) -> bool {
    let (rows, [depth, cols], format) = (a.rows().size, b.size(), b.format());
    // Further passes would cast again, and widening bf16 in order takes two instructions.
    let deepest = match () {
        () if !format.is_plain() && rows > height => 0,
        () if format.dtype == DType::Bf16 && engine.native.is_none() && rows > 2 => MAX_DEPTH / 4,
        () if (rows > height && engine.native.is_none()) || engine.lanes < 16 => MAX_DEPTH / 2,
        () => MAX_DEPTH,
    };
    // Adding up the lanes of each output takes as long as about 32 terms.
    let beats_transposing = match rows {
        ..=4 => true,
        _ if cols <= FEW_COLS => rows <= FEW_ROWS || (cols >= 8 && (cols <= 20 || depth >= 4 * rows)),
        _ if engine.native.is_some() => depth >= 8 * rows.max(FEW_ROWS),
        _ => depth >= 64 && (rows <= FEW_ROWS || format.dtype == DType::F32),
    };
    // From memory, dot products read a large operand in several streams. Only Zen 5 is as fast with one, on short columns or
    // with more rows. Columns with gaps between them make no streams.
    let bytes = cols.saturating_mul(depth * format.dtype.size());
    // A single weight may come from there too, and two rows leave no time for it.
    let is_far = among == Among::Far || bytes > FAR || (among == Among::None && rows <= 2 && !cpu::is_amd_since_zen5());
    let keeps_up = match b.cols().stride == depth as isize {
        _ if bytes < ADJACENT || !is_far => true,
        true => (depth * format.dtype.size() <= SHORT_COLUMN || rows > 4) && cpu::is_amd_since_zen5(),
        false => rows > 1,
    };
    depth <= deepest && beats_transposing && keeps_up
}
