//! The sizes at which a plain weight repays being packed for a narrow product.
#![forbid(unsafe_code)]

use super::tile::Tile;
use super::{CHAINS, CHUNK, MAX_COLS, MAX_INNER, WIDEST};
use crate::dtype::DType;
use crate::kernels::product::{self, engine::Engine};
use crate::simd::Isa;
use crate::tensor::{Format, Matrix};

/// The fewest rows that repay packing a plain weight.
const WORTH_PACKING: usize = 128;
/// The most rows whose tiles wait for their chains.
const FEW_ROWS: usize = 4;

/// The greatest depth of a shallow weight, and of one that other ways take as a single chunk. The third class is deep.
const DEPTHS: [usize; 2] = [128, product::CHUNK];
const NEVER: u8 = 0;
/// The fewest rows that [repay dealing](repays_dealing) a weight of each [kind](dealt_kind) and class of depth.
/// The first are for one that lies along the depth, which dot products read in place, and the second for one that lies across it.
const WORTH_DEALING: [[[u8; 3]; 5]; 2] = [
    [[NEVER, 96, 32], [48, 48, 12], [NEVER, 48, 48], [24, 24, 16], [24, 24, 16]],
    [[NEVER, 24, 6], [24, 6, 4], [NEVER, 16, 2], [24, 16, 6], [24, 16, 2]],
];
/// So many times as many rows are needed where the other way is at its best: dots on 8 columns, and tiles on 16.
const RIVALLED: usize = 3;
/// The most rows against columns that leave the second of two vectors partly empty. More are faster as a transposed product.
const MOST_RAGGED: usize = 24;
/// The fewest rows for which dots are faster against f16 whose last vector is at most half full, in each layout.
const WORTH_DOTS: [usize; 2] = [48, 128];

/// Whether this way is the faster for a plain weight of a size that it takes when frozen.
#[inline(never)]
pub fn repays_packing(isa: Isa, dtype: DType, pairs: bool, [a, b]: [&Matrix; 2]) -> bool {
    let (rows, [depth, cols], is_cast) = (a.rows().size, b.size(), !a.format().is_plain());
    match rows {
        // Dots read one column just as well. They cast in fewer instructions, and can pair an odd number of terms.
        WORTH_PACKING.. if cols <= MAX_INNER => {
            let is_unpaired = !pairs && isa.has_pairs() && dtype == DType::Bf16;
            let is_slowed = is_unpaired || (is_cast && isa.lanes() == 8);
            cols > 1 && a.cols().is_contiguous() && !a.format().is_recast() && !(is_slowed && depth > CHUNK)
        }
        WORTH_PACKING.. if a.cols().is_contiguous() => {
            // On longer rows dots are faster, the more so where these kernels need them staged. Each of their passes over
            // many columns would cast the rows again.
            let deepest = match is_cast {
                false if Tile::of(isa, cols, pairs).reads(a.format()) => CHUNK,
                true if cols >= 8 => 4 * CHUNK,
                _ => CHUNK.min(32 * cols),
            };
            depth <= deepest
        }
        // AVX2 has slow partial loads, which tiles need unless they read all of a short weight where it lies. A dense one
        // is read directly.
        ..=FEW_ROWS
            if isa.lanes() == 8 && b.rows().stride != 1 && b.flattened().is_none_or(|all| all.cols().stride != 1) =>
        {
            depth > CHUNK
                && cols != 8
                && (rows > 1 || cols < 8)
                && (cols < 8 || depth > product::CHUNK || !b.format().is_plain())
        }
        _ => false,
    }
}

/// The place of a weight's `format` among those that have a [quick packer](super::deal): f32, f16 and bf16, and casts to the last two.
#[inline(always)]
pub fn dealt_kind(format: Format, pairs: bool) -> Option<usize> {
    match (format.dtype, format.rounding, pairs) {
        (DType::F32, DType::F32, false) => Some(0),
        (DType::F16, DType::F32, false) => Some(1),
        (DType::Bf16, DType::F32, true) => Some(2),
        (DType::F32, DType::F16, false) => Some(3),
        (DType::F32, DType::Bf16, true) => Some(4),
        _ => None,
    }
}

/// Whether Zen 5 had better take a single product this way, because the weight is so quick to [pack](super::deal). It has up to
/// [`WIDEST`] columns.
#[inline(never)]
pub fn repays_dealing(isa: Isa, pairs: bool, [a, b]: [&Matrix; 2]) -> bool {
    let (rows, [depth, cols], is_along) = (a.rows().size, b.size(), b.rows().stride == 1);
    if cols <= MAX_INNER || !Engine::widening(isa).hides_loads() {
        return false;
    }
    let Some(kind) = dealt_kind(b.format(), pairs) else { return false };
    let class = DEPTHS.into_iter().filter(|&most| depth > most).count();
    let fewest = usize::from(WORTH_DEALING[usize::from(!is_along)][kind][class]);
    // A short group is packed apart.
    let fewest = if depth.is_multiple_of(CHAINS << u32::from(pairs)) { fewest } else { fewest * 3 / 2 };
    let (is_deep, is_cast) = (class == DEPTHS.len(), !b.format().is_plain());
    let is_worth = match (is_along, cols) {
        _ if fewest == usize::from(NEVER) => false,
        (true, ..=7) => false,
        (false, ..=7) => (fewest..=MOST_RAGGED).contains(&rows),
        // Dots multiply no padding, and in f16 no two rows share a vector of it.
        (_, 9 | 10 | 13 | 14) if b.dtype() == DType::F16 && class > 0 && rows >= WORTH_DOTS[usize::from(!is_along)] => {
            !is_along && !is_deep
        }
        (true, ..=MAX_COLS) if is_cast && rows >= WORTH_PACKING => false,
        (true, 8) => (is_deep || is_cast) && rows >= RIVALLED * fewest,
        (false, WIDEST) => rows >= RIVALLED * fewest,
        _ => rows >= fewest,
    };
    let is_read = (is_along || b.cols().stride == 1) && a.cols().is_contiguous() && !a.format().is_recast();
    is_worth && is_read
}
