//! The sizes at which a shallow product is the fastest way.
#![forbid(unsafe_code)]

use super::micro::WIDTH;
use crate::dtype::DType;
use crate::kernels::product::batch::{Among, FAR};
use crate::kernels::product::dots::ADJACENT;
use crate::kernels::product::engine::Engine;
use crate::simd::cpu;
use crate::tensor::{Format, Matrix};

const MAX_ROWS: usize = 16;
const MAX_DEPTH: usize = 256;
/// The most rows, and the greatest depth, of a batch that goes by [its costs](costs_less).
const WEIGHED: [usize; 2] = [64, 128];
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
    let most = if among == Among::Near { WEIGHED[0] } else { MAX_ROWS };
    b.rows().stride == 1 && a.rows().size <= most && depth <= MAX_DEPTH && cols >= fewest
}

/// Of a product that [may suit](may_suit), on tiles of this `height`.
#[inline(always)]
pub fn is_fastest(engine: &Engine, height: usize, [a, b]: [&Matrix; 2], among: Among) -> bool {
    let (rows, [depth, cols], format) = (a.rows().size, b.size(), b.format());
    if among == Among::Near && engine.hides_loads() && rows > height && depth <= WEIGHED[1] {
        // Inner products are faster for many rows against a few columns.
        return (rows <= MAX_ROWS || cols >= 2 * WIDTH) && costs_less(engine, format, [rows, cols, depth]);
    }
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
    rows <= MAX_ROWS && depth <= deepest && beats_transposing && keeps_up
}

/// Whether several passes over a right operand in `format` take Zen 5 less time than tiles over its transpose. The unit is the time that
/// those take for a term of an output.
#[inline(always)]
fn costs_less(engine: &Engine, format: Format, [rows, cols, depth]: [usize; 3]) -> bool {
    /// Transposing is as much as so many more rows, and starting those tiles as so many terms.
    const TRANSPOSING: usize = 12;
    const START: usize = 16 << 10;
    let terms = depth.next_multiple_of(engine.lanes * engine.group);
    // With adding up its lanes.
    let output = match format.dtype {
        _ if !format.is_plain() => terms * 11 / 8 + 72,
        DType::Bf16 => terms + 88,
        DType::F16 => terms + 68,
        DType::F32 | DType::F64 => terms + 36,
    };
    rows * cols.next_multiple_of(WIDTH) * output <= engine.padded_cols(cols) * depth * (rows + TRANSPOSING) + START
}
