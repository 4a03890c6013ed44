//! The sizes up to which each way of a small product is the fastest.

mod along;

pub use along::{DOTS_DEPTH, beats_transposing, tall_dots_engine, transposes_for_few_rows};

use crate::dtype::DType;
use crate::kernels::product::batch::Among;
use crate::kernels::product::block::TALL_STRIP;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::strip::Panels;
use crate::kernels::product::{CHUNK, abreast, bands, held, narrow, streams};
use crate::kernels::real;
use crate::parallel::{Near, may_share};
use crate::simd::cpu;
use crate::simd::{Isa, Native};
use crate::tensor::{Format, Frozen, Matrix};
use along::is_shallow;

/// The most elements in each operand, and multiply-adds in all.
const MAX_OPERAND: usize = 16 << 10;
const MAX_WORK: usize = 1 << 19;
/// Multiply-adds that a plan would hardly gain from sharing between threads.
const UNSHARED_WORK: usize = MAX_WORK / 2;
/// The most in a right operand that is not packed in the call.
pub(super) const MAX_UNPACKED: usize = 4 * MAX_OPERAND;
/// The most rows of a product that is neither a single grid nor dot products, and the same where a plan has faster ways. It is
/// little beside the work of more.
pub const FEW_ROWS: usize = 16;
const FEWER_ROWS: usize = 12;
/// Fewer rows than this do not repay transposing the right operand.
pub(super) const WORTH_TRANSPOSING: usize = 8;
/// From so many rows on, a larger bf16 operand is worth a plan, which may pair its rows for a native instruction.
const WORTH_PAIRING: usize = 3;
/// The depth that repays widening a plain operand of a panel or more whose last vector is not whole. That part is slow to pack, and
/// without masks also to finish.
const WORTH_RAGGED: usize = 64;
/// The rows' worth of time that fringed tiles must save, and the least depth, to [repay a copy](packs_for_fringe).
const WORTH_FRINGE: [usize; 2] = [6, 32];
/// Multiply-adds for which widening bf16 in [a leading tile](Engine::leads) repays leaving the way of a tiny product.
const LED_WORK: usize = 640 << 10;
/// The fewest rows, and the least depth, that repay it in any small product.
const LED_SIDE: usize = 32;
/// The fewest columns for which a plan streams one row against a plain operand.
const WIDE_ROW: usize = 256;
/// The fewest elements of a left operand that [may repay a plan](repays_plan).
const WORTH_PLAN: usize = 1 << 10;
/// The greatest depth at which dot products never repay summing their lanes.
const SHALLOW: usize = 128;
/// The least depth that repays pairing a right operand for a few rows.
const SHORTEST_PAIRED: usize = 16;
/// Multiply-adds that take as long as starting AMX does.
const WORTH_AMX: usize = 32 << 10;
/// The most elements of a right operand that fit the stack once they are cast. More repay casting them as they are loaded.
pub const STACKED: usize = Near::BYTES / size_of::<f32>();

/// The greatest depth of a [deep grid](is_deep_grid). Each of its sums is one chain.
const DEEPEST_GRID: usize = 4 << 10;
/// The most bytes in its right operand and the most multiply-adds, unless it is attention's. It has no blocks.
const BRIEF_GRID: [usize; 2] = [640 << 10, 3 << 20];
/// The fewest bytes in a right operand that repay the start of streams, and the least depth that repays their sums in memory.
const WORTH_HOLDING: [usize; 2] = [128 << 10, 32];

/// The fewest rows that repay a pass over the right operand, or rolling tiles.
const MANY_ROWS: usize = 24;

/// Whether `a` by `b` is small enough for one strip by one block. It depends on no address, so the bits of a result do not.
#[inline(always)]
pub(super) fn suits(isa: Isa, dtype: DType, a: &Matrix, b: &Matrix, frozen: bool, among: Among) -> bool {
    let ([rows, depth], cols) = (a.size(), b.cols().size);
    let right = cols.saturating_mul(depth);
    // Looking for the instruction asks Linux for AMX, which only a bf16 product may do.
    let may_pair = || rows >= WORTH_PAIRING && dtype == DType::Bf16 && isa.native().is_some();
    let is_unpacked = || frozen || (rows < WORTH_TRANSPOSING && b.format().is_plain() && !may_pair());
    let is_least = || {
        rows.saturating_mul(depth) <= MAX_OPERAND
            && (right <= MAX_OPERAND
                || (right <= MAX_UNPACKED && (is_unpacked() || outruns_plan(isa, rows, b, may_pair()))))
            && rows * right <= MAX_WORK
    };
    (1..=CHUNK).contains(&depth)
        && (is_least() || (among == Among::None && has_no_use_for_a_plan(isa, dtype, a, cols, frozen)))
        && a.cols().is_contiguous()
        && (frozen || rows >= WORTH_TRANSPOSING || b.cols().is_contiguous() || is_shallow(isa, rows, b))
        && (rows * depth < WORTH_PLAN || !repays_plan(isa, [a, b], frozen))
}

/// Whether so many `rows` lose less by a single block of a plain `b` than they would by a plan, which takes a quarter of their time
/// on Zen 5. `may_pair` says that the product has an instruction for bf16.
#[inline(never)]
fn outruns_plan(isa: Isa, rows: usize, b: &Matrix, may_pair: bool) -> bool {
    let suits = match b.cols().is_contiguous() {
        // Streams pair or cast it as they go, in one pass over up to eight rows.
        true => rows > WORTH_TRANSPOSING || (b.format().is_plain() && !may_pair),
        // A deeper one has dot products.
        false => b.rows().size <= 8 * rows,
    };
    suits && rows >= WORTH_TRANSPOSING && Engine::widening(isa).hides_loads()
}

/// The engine for so many `rows` by a plain `b` in the second-level cache, if they are fastest [`held`] against it. Tiles of more rows,
/// or of several that convert f16, take longer to multiply than to read it.
#[inline(never)]
pub(super) fn holding_engine(isa: Isa, dtype: DType, rows: usize, b: &Matrix) -> Option<Engine> {
    let ([depth, cols], widening) = (b.size(), Engine::widening(isa));
    let bytes = cols.saturating_mul(depth).saturating_mul(b.dtype().size());
    let most = if b.dtype() == DType::F32 && dtype != DType::F16 { 3 } else { 1 };
    // Streams would read a last part of their unit twice.
    let is_wide = cols >= 2 * WIDE_ROW || (cols >= WIDE_ROW && cols.is_multiple_of(streams::unit(&widening)));
    if !(widening.hides_loads()
        && rows <= most
        && is_wide
        && depth >= WORTH_HOLDING[1]
        && (WORTH_HOLDING[0]..=BRIEF_GRID[0]).contains(&bytes))
    {
        return None;
    }
    let native = isa.has_pairs().then(|| Engine::new(isa, dtype, b.size()));
    native.into_iter().chain([widening]).find(|engine| streams::can_take(engine, b) && held::suits(engine, rows, b))
}

/// Whether the fastest way on an `engine` that [hides loads](Engine::hides_loads) is one grid over a plain `b` in place, even beyond
/// a chunk. Its columns are adjacent.
#[inline(never)]
pub(super) fn is_deep_grid(engine: &Engine, [a, b]: [&Matrix; 2], among: Among) -> bool {
    let ([rows, depth], cols, format) = (a.size(), b.cols().size, b.format());
    let (is_far, is_dense, widens) = (among == Among::Far, b.rows().stride == cols as isize, engine.widens(format));
    // Streams prefetch 16 bits as well, where they know them to be far.
    let most = if is_far && is_dense && format.dtype.size() == 2 { 2 } else { FEW_ROWS };
    let is_read = if widens { rows <= most } else { converts(engine, rows, b, is_far) };
    // Such are the values of attention, which tiles prefetch in groups. A second tile across would read rows with gaps between
    // them once more.
    let is_whole = cols == engine.panel || (is_dense && cols == 2 * engine.panel);
    let is_brief = || {
        let right = cols.saturating_mul(depth);
        // One row has too few chains unless they run abreast, and streams read a wide one of f32 faster.
        let fewest = if rows > 1 || depth <= CHUNK / 2 { engine.lanes } else { engine.panel >> u32::from(!widens) };
        let is_narrow = rows > 1 || cols < WIDE_ROW || format.dtype.size() == 2;
        cols > fewest && is_narrow && right <= BRIEF_GRID[0] / format.dtype.size() && rows * right <= BRIEF_GRID[1]
    };
    let fits = is_read && (1..=DEEPEST_GRID).contains(&depth) && a.cols().is_contiguous();
    fits && ((among != Among::None && is_whole && rows <= FEW_ROWS) || (!is_far && is_brief()))
}

/// Whether a larger product would only lose the half microsecond that a plan takes. A batch shares one plan.
#[inline(never)]
fn has_no_use_for_a_plan(isa: Isa, dtype: DType, a: &Matrix, cols: usize, frozen: bool) -> bool {
    let ([rows, depth], right) = (a.size(), cols.saturating_mul(a.cols().size));
    if rows.saturating_mul(depth) > 2 * MAX_OPERAND || right > 4 * MAX_UNPACKED || rows * right > 4 * MAX_WORK {
        return false;
    }
    let engine = Engine::new(isa, dtype, [depth, cols]);
    // Against fewer columns of a deep plain weight, a plan may take dot products, unless they have a fringe.
    let fewest = if frozen || depth <= SHALLOW || engine.saved_by_fringe(dtype, [rows, cols]) > 0.0 {
        engine.lanes
    } else {
        2 * engine.lanes
    };
    if !(engine.in_vectors && isa.specialises()) || cols < fewest {
        return false;
    }
    // A plan has rolling tiles, which gain AVX2 more than they cost.
    let may_roll = engine.lanes == 8 && rows >= MANY_ROWS && a.format() != Format::plain(DType::F32);
    let is_tall = rows >= MANY_ROWS.max(cols / 2) && right <= MAX_OPERAND;
    // A plan fetches weights. It gives the same bits, so other weights may have a say.
    !may_roll && (is_tall || (frozen && Frozen::are_copies_near()))
}

/// Whether dense matrices of this size are so small that a single grid beats the [direct](super::super::direct) ways.
/// `is_across` says that the right operand is row-major, and `is_cast` that it is cast.
#[inline(always)]
pub fn is_surely_grid([rows, cols, depth]: [usize; 3], is_across: bool, is_cast: bool) -> bool {
    (rows | depth) < 128
        && (narrow::MAX_COLS + 1..=128).contains(&cols)
        && rows * depth < WORTH_PLAN
        && (rows > 1 || depth < abreast::SHORTEST)
        && (is_across || depth < (4 * rows).max(32))
        && (rows >= WORTH_TRANSPOSING || (is_across && !(is_cast && cols * depth > STACKED)))
}

/// Whether a grid widens its right operand from `dtype` once, rather than in each tile.
#[inline(always)]
pub fn widens(engine: &Engine, dtype: DType, [rows, cols, depth]: [usize; 3], frozen: bool) -> bool {
    let repays = frozen || depth >= WORTH_RAGGED || cols < engine.panel || engine.padded_cols(cols) == cols;
    let is_worth = dtype != DType::Bf16 || rows >= TALL_STRIP || rows.min(depth) >= LED_SIDE;
    repays && is_worth && engine.widens_apart(dtype, [rows, cols])
}

/// Whether a tiny product would lose more on the way to a grid that [`widens`] than it would gain there.
#[inline(always)]
pub fn is_brief(dtype: DType, [rows, cols, depth]: [usize; 3]) -> bool {
    dtype == DType::Bf16 && rows < TALL_STRIP && rows * cols * depth < LED_WORK
}

/// Whether a tiny product on AVX-512 had better widen a plain row-major operand in `format` itself, in a pass of its own.
#[inline(always)]
pub fn widens_on_stack(engine: &Engine, format: Format, [rows, cols, depth]: [usize; 3]) -> bool {
    // Unless its rows are whole vectors, those of the copy straddle twice as many cache lines.
    let fewest = match (format.dtype, engine.padded_cols(cols) == cols) {
        (DType::F16, true) => 16,
        (DType::F16, false) => 32,
        (DType::Bf16, true) => 48,
        _ => return false,
    };
    let fits = format.is_plain() && cols > 2 * engine.lanes && cols * depth <= STACKED;
    fits && rows >= fewest && cpu::widening_delays_multiplies()
}

/// Whether a grid packs a plain right operand because it ends in a part of a vector. In place, it would be two narrow parts or
/// wait for masked loads, and on Zen 5 it might miss its slim tiles.
#[inline(always)]
pub fn packs_ragged(engine: &Engine, [rows, cols]: [usize; 2]) -> bool {
    let widest = if engine.hides_loads() { engine.lanes } else { engine.panel.min(3 * engine.lanes) };
    rows >= MANY_ROWS && cols < widest && engine.padded_cols(cols) > cols
}

/// Whether the tiles of a grid of so many `rows` [convert](Engine::converts) a plain `b`, if its columns are adjacent.
#[inline(always)]
pub fn converts(engine: &Engine, rows: usize, b: &Matrix, is_far: bool) -> bool {
    // From memory, a pass that packs it is the faster to read it, and above all to read rows with gaps between them.
    let most = if b.rows().stride == b.cols().size as isize { FEW_ROWS } else { WORTH_TRANSPOSING - 1 };
    let size = [rows, b.cols().size];
    engine.converts(b.format(), rows)
        && (!is_far || rows <= most)
        && !packs_ragged(engine, size)
        && !packs_for_fringe(engine, rows, b)
}

/// Whether so many `rows` repay a copy of `b` by their fringed tiles, which cannot convert it.
#[inline(never)]
fn packs_for_fringe(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let [depth, cols] = b.size();
    let saved = real(rows) * engine.saved_by_fringe(engine.operand(), [rows, cols]);
    depth >= WORTH_FRINGE[1] && saved >= real(WORTH_FRINGE[0] * engine.padded_cols(cols))
}

/// As [`suits`], for a deeper product whose right operand is frozen or is read where it lies.
#[inline(never)]
pub(super) fn suits_chunks(engine: &Engine, [a, b]: [&Matrix; 2], frozen: bool, is_far: bool) -> bool {
    let ([rows, depth], cols) = (a.size(), b.cols().size);
    let right = cols.saturating_mul(depth);
    // On Zen 5 a plan repays itself only by pairs of bf16, and by the streams of one wide row.
    let may_pair = rows > WORTH_PAIRING && b.dtype() == DType::Bf16 && engine.isa.has_pairs();
    let outruns_plan = !frozen && engine.hides_loads() && !may_pair && (rows > 1 || cols < WIDE_ROW);
    let most = if outruns_plan { 4 * MAX_UNPACKED } else { 2 * MAX_UNPACKED };
    let fits = (rows <= FEW_ROWS && right <= most && rows * right <= MAX_WORK)
        || (frozen && !is_far && has_nothing_to_fetch(engine, [rows, cols, depth]));
    if !(fits && engine.in_vectors && engine.isa.specialises() && a.cols().is_contiguous()) {
        return false;
    }
    if frozen {
        // A plan keeps no copy that is mostly padding.
        return 2 * cols >= engine.lanes;
    }
    // A plan has streams for AVX2's few rows, and pairs of bf16 for more outputs.
    let prefers_streams = is_far || (engine.lanes == 8 && (rows == 1 || bands::spaces(engine, rows, b)));
    (outruns_plan || (rows <= FEWER_ROWS && rows * cols < 512 && rows * right <= UNSHARED_WORK))
        && !prefers_streams
        && Panels::in_place(engine, b).is_some()
}

/// Whether a plan would only cost a product of this `size` with a frozen operand its own time. It gives the same bits,
/// so other weights and the threads may have a say.
#[inline(always)]
fn has_nothing_to_fetch(engine: &Engine, size @ [rows, cols, depth]: [usize; 3]) -> bool {
    let elements = cols.saturating_mul(depth);
    let fits = rows <= 2 * MANY_ROWS && elements <= 4 * MAX_UNPACKED && rows * elements <= 4 * MAX_WORK;
    // One or two rows gain more by its way of sharing them.
    let is_shared = || rows <= 2 && cols > engine.panel && may_share(engine.nanoseconds(size));
    fits && engine.hides_loads() && Frozen::are_copies_near() && !is_shared()
}

/// Whether there are so few columns that a plan gains more than it costs. With a plain weight it may take dot products,
/// and on AVX2 its slim tiles widen 16-bit rows as they load them.
#[inline(always)]
fn repays_plan(isa: Isa, [a, b]: [&Matrix; 2], frozen: bool) -> bool {
    let ([rows, depth], cols, lanes) = (a.size(), b.cols().size, isa.lanes());
    let takes_dots = !frozen && b.rows().stride == 1 && depth >= 4 * lanes * cols && rows * depth >= 16 * lanes * lanes;
    let widens = lanes == 8 && cols <= 2 && a.dtype().size() == 2 && a.format().is_plain();
    takes_dots || (widens && rows.min(depth) >= 16 && rows * depth >= MAX_OPERAND / 4)
}

/// The instruction that a grid runs on, where a plain right operand may have to be cast, and to be transposed.
#[inline(always)]
pub(super) fn native_for(
    isa: Isa,
    dtype: DType,
    [rows, cols, depth]: [usize; 3],
    frozen: bool,
    [is_cast, is_transposed]: [bool; 2],
) -> Option<Native> {
    if !frozen && rows < WORTH_TRANSPOSING {
        if dtype != DType::Bf16 || !isa.has_pairs() {
            return None;
        }
        // Zen 5's tiles pair it where it lies.
        if !is_transposed && Engine::widening(isa).hides_loads() {
            return isa.native();
        }
        // So few rows repay only a copy that has to be made. One of under two vectors, in place, would be two narrow parts.
        let is_copied = is_cast || is_transposed || (cols < 32 && cols != 16);
        let pairs = is_copied && cols > 1 && depth >= SHORTEST_PAIRED && depth.is_multiple_of(2);
        return isa.native().filter(|_| pairs);
    }
    Engine::native_for(isa, dtype, [depth, cols])
        .filter(|native| frozen || !native.is_amx() || rows * cols.max(16) * depth >= WORTH_AMX)
}
