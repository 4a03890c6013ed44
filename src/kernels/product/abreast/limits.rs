//! The sizes at which chains are faster abreast than in tiles.
#![forbid(unsafe_code)]

use super::micro::{ABREAST, MAX_COLS, MAX_ROWS, Run};
use crate::dtype::DType;
use crate::kernels::product::CHUNK;
use crate::kernels::product::engine::Engine;
use crate::simd::{Isa, MAX_LANES};
use crate::tensor::{Format, Matrix};

/// Shorter chains never repay the start of a run.
pub const SHORTEST: usize = 96;
/// The least depth that repays it for several rows: against a plain operand, and a frozen one, which needs a second chunk.
const SHORTEST_FOR_ROWS: [usize; 2] = [384, CHUNK + SHORTEST];

/// The engine for `a` by `b` in `dtype`, if `a` is one row and this is the faster way.
#[inline(always)]
pub fn engine_for_one_row(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], frozen: bool) -> Option<Engine> {
    let [depth, cols] = b.size();
    if a.rows().size != 1 || depth < SHORTEST || cols > MAX_COLS {
        return None;
    }
    reading_engine(isa, dtype, b, frozen).filter(|engine| beats_tiles(engine, b, frozen))
}

/// The same if it is several. They gain only against a single piece across.
#[inline(always)]
pub fn engine_for_rows(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], frozen: bool) -> Option<Engine> {
    let (rows, [depth, cols]) = (a.rows().size, b.size());
    let fits = (2..=MAX_ROWS).contains(&rows) && cols <= 2 * MAX_LANES;
    if !fits || depth < SHORTEST_FOR_ROWS[usize::from(frozen)] {
        return None;
    }
    reading_engine(isa, dtype, b, frozen).filter(|engine| tiles_wait(engine, rows, b, frozen))
}

/// The engine whose kernels can read `b`, if any.
#[inline(never)]
fn reading_engine(isa: Isa, dtype: DType, b: &Matrix, frozen: bool) -> Option<Engine> {
    let size @ [_, cols] = b.size();
    let engine = if frozen { Engine::new(isa, dtype, size) } else { Engine::widening(isa) };
    let is_readable = frozen || (b.cols().stride == 1 && engine.can_read(b.format()) && cols >= engine.lanes);
    let fits = cols <= 2 * ABREAST * engine.lanes && engine.in_vectors && isa.specialises();
    (is_readable && fits).then_some(engine)
}

/// Whether a tile of several `rows` would have too few chains, and there is a kernel with more.
#[inline(never)]
fn tiles_wait(engine: &Engine, rows: usize, b: &Matrix, frozen: bool) -> bool {
    let ([depth, cols], width) = (b.size(), engine.padded_cols(b.cols().size));
    let format = if frozen { Format::plain(engine.operand()) } else { b.format() };
    let has_no_faster_way = match format.dtype {
        // A copy that is mostly padding is not worth keeping.
        _ if frozen => 2 * cols > width,
        // Tiles pair its rows.
        DType::Bf16 if (width > engine.lanes || depth <= CHUNK) && engine.isa.has_pairs() => false,
        // A direct way has several chains too, and need not widen it first.
        _ if cols <= MAX_LANES && format == Format::plain(DType::F32) => false,
        _ => cols == width,
    };
    let sums = rows * (width >> engine.lanes.ilog2());
    has_no_faster_way
        && width <= 2 * engine.lanes
        && sums < engine.chains()
        && Run::exists(engine, format, [rows, width])
}

/// By a rough count of cycles, where a step of a tile takes four.
#[inline(always)]
fn beats_tiles(engine: &Engine, b: &Matrix, frozen: bool) -> bool {
    const PLANNING: usize = 1000;
    const STARTING: usize = 1000;
    /// Beyond this depth the two above count for nothing. An expanded one could overflow the count.
    const DEEP: usize = 1 << 20;
    let (depth, cols) = (b.rows().size.min(DEEP), b.cols().size);
    let width = engine.padded_cols(cols);
    let vectors = width >> engine.lanes.ilog2();
    let passes = if width <= engine.panel { 1 } else { vectors.count_ones() as usize };
    let packs = !frozen && (width > cols || !b.format().is_plain());
    let steps = (vectors.div_ceil(2) * depth / ABREAST).max(if frozen { depth.min(CHUNK) } else { 0 });
    4 * (passes + 2 * usize::from(packs)) * depth + if depth > CHUNK { PLANNING } else { 0 } > 5 * steps + STARTING
}
