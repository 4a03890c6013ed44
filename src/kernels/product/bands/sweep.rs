//! In what order [bands](super) cover the right operand, and what they prefetch. None of it has a bearing on the sums, unless the
//! rows are [spaced](spaces).
#![forbid(unsafe_code)]

use super::passes;
use crate::dtype::DType;
use crate::kernels::product::distance::Distance;
use crate::kernels::product::engine::Engine;
use crate::simd::cpu;
use crate::tensor::Matrix;

/// Bytes from one row to the next up to which several share a page.
const CLOSE: usize = 2048;
/// Rows in a band whose rows are [spaced](spaces). With more, they would drive each other out of the first-level cache.
pub const SPACED: usize = 8;
/// The fewest bytes of a right operand that make so many streams of two pages.
const SPACED_BYTES: usize = 2 * SPACED * cpu::PAGE;
/// Bytes in a row that is a long enough stream by itself, for a left operand of more than two rows.
const LONG_ROW: usize = 8 << 10;

/// The most bytes from one row to the next that are too few to prefetch along, and the bytes in a band of such rows.
const SHORT_ROW: usize = 1024;
const SHORT_BAND: usize = 8 << 10;
/// The most bytes from one row to the next for which AVX2 prefetches the next band from memory.
const SOON_ENDED: usize = 3072;

/// The most elements of a right operand whose rows are a multiple of a page apart that may yet be partly in the third-level cache. From
/// there, it would lose a fifth in strips.
const MAYBE_CACHED: usize = 8 << 20;
/// The fewest rows that do better by where a right operand [has been found](Distance::is_cold) than by its size, and the same where they
/// cast it to pairs. Fewer leave the CPU time to fetch a small one by itself.
const HEEDING_ROWS: [usize; 2] = [6, 9];

pub struct Sweep {
    /// See [`spaces`].
    pub spaced: bool,
    /// The most bytes of each row in a strip. The bands go down the whole of one strip before the next.
    pub width: usize,
    /// Rows in a band.
    pub height: usize,
    /// How many bytes further on to prefetch, unless it is 0.
    pub ahead: usize,
}

impl Sweep {
    /// For so many `rows` against a `b` at this `distance`. The CPU's own prefetchers follow only so many of its rows, and on some CPUs
    /// fewer from memory. Close ones count as fewer.
    #[inline(always)]
    pub fn of(engine: &Engine, rows: usize, b: &Matrix, Distance { is_far, is_cold }: Distance) -> Self {
        if engine.fetches_narrow_bands() {
            return Self::of_narrow_tiles(engine, rows, b, is_cold);
        }
        let is_cast_to_pairs = engine.native.is_some() && !b.format().is_plain();
        let far = if rows >= HEEDING_ROWS[usize::from(is_cast_to_pairs)] { is_cold } else { is_far };
        let apart = b.rows().stride.unsigned_abs().saturating_mul(b.dtype().size());
        let collides = engine.hides_loads() && apart.is_multiple_of(cpu::PAGE);
        let [height, ahead] = match (cpu::follows_many_rows(engine.lanes), far) {
            (_, false) if engine.spares_prefetches(rows, b) => [24, 0],
            (true, _) if engine.lanes == 16 => [24, 192],
            (true, true) => [16, 256],
            (false, true) if fetches_whole_bands(engine, b) => {
                let height = (SHORT_BAND / apart).clamp(16, 64) & !(engine.group - 1);
                [height, height * apart]
            }
            (false, true) if takes_strips(engine, b) => return Self::in_strips(rows, b),
            // Close rows are no streams either. Zen 5 gains up to three times by prefetching the next band.
            (false, true) if engine.hides_loads() && (1..=CLOSE).contains(&apart) => {
                let height = (SHORT_BAND / apart).max(rows.min(16)).next_multiple_of(4);
                [height, height * apart]
            }
            (false, true) if engine.hides_loads() => [8, 1024],
            (false, true) => [8 * engine.group, 1024],
            _ if engine.hides_loads() && b.dtype() == DType::F32 && rows <= 4 => [16, 256],
            // Such rows share a few sets of the first-level cache, in which a low band is partly still there for the next pass.
            _ if collides && engine.native.is_some() && passes(engine, b, rows) > 1 => [16, 256],
            _ if apart <= CLOSE || engine.isa.reads_ahead() => [32, 256],
            _ if engine.thrashes(12, apart.cast_signed()) => [8, 256],
            // The multiply-adds of several passes leave time for narrow values to come.
            _ if engine.lanes == 8 && b.dtype().size() == 2 && passes(engine, b, rows) > 1 => [32, 256],
            _ => [12, 256],
        };
        // Only Zen 3 has been timed with AVX2's prefetches.
        let ahead = if engine.lanes == 8 { 0 } else { ahead };
        Self { spaced: spaces(engine, rows, b), width: usize::MAX, height, ahead }
    }

    /// For an engine that [fetches narrow bands](Engine::fetches_narrow_bands).
    #[inline(always)]
    fn of_narrow_tiles(engine: &Engine, rows: usize, b: &Matrix, is_cold: bool) -> Self {
        let (apart, is_f32, spaced) = (b.row_step().unsigned_abs(), b.dtype() == DType::F32, spaces(engine, rows, b));
        let low = if is_f32 { 12 } else { 16 };
        let [height, ahead] = match () {
            // In the caches, the CPU keeps up with these by itself.
            () if spaced => [low, if is_cold { 256 } else { 0 }],
            // The first-level cache has eight ways for such rows, and so no room for more of their lines.
            () if engine.thrashes(low, b.row_step()) => [8, 0],
            // Along such rows, the prefetches would come too late for the start of each.
            () if is_cold && apart <= SOON_ENDED => [low, b.row_step().cast_unsigned().wrapping_mul(low)],
            () if apart.is_multiple_of(cpu::PAGE / 2) => [low, 256],
            () if is_f32 => [if is_cold { 16 } else { 24 }, 256],
            () => [if is_cold { 24 } else { 32 }, 256],
        };
        Self { spaced, width: usize::MAX, height, ahead }
    }

    /// On Zen 5, each line that comes from the second-level cache delays those from memory by a third of their own time. So the sums
    /// of a strip stay in the first-level cache, beside one band and the next. The fewer of its sets the rows fall in, the lower those are.
    #[inline(always)]
    fn in_strips(rows: usize, b: &Matrix) -> Self {
        let (apart, dtype) = (b.row_step().cast_unsigned(), b.dtype());
        let [width, height] = match () {
            () if apart.is_multiple_of(cpu::PAGE) && dtype == DType::F32 && rows <= 10 => [2048, 4],
            () if apart.is_multiple_of(cpu::PAGE) => [1024, 8],
            () if rows <= 4 => [2048, 8],
            () if apart.is_multiple_of(cpu::PAGE / 2) => [1024, 12],
            () => [1024, 16],
        };
        Self { spaced: false, width, height, ahead: apart.wrapping_mul(height) }
    }
}

/// Whether bands go down a `b` that is in memory in [strips](Sweep::in_strips).
#[inline(never)]
pub fn takes_strips(engine: &Engine, b: &Matrix) -> bool {
    let ([depth, cols], apart) = (b.size(), b.row_step().unsigned_abs());
    let is_spared = apart > cpu::PAGE && apart.is_multiple_of(cpu::PAGE) && cols.saturating_mul(depth) <= MAYBE_CACHED;
    engine.hides_loads() && apart > CLOSE && !is_spared
}

/// Whether each band takes rows from all over the right operand, so that each of its streams goes on into the next
/// band. Adjacent rows that are short make a single stream, which a Zen 3 reads from memory at under half the speed.
#[inline(always)]
pub fn spaces(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let [depth, cols] = b.size();
    let is_long = cols.saturating_mul(depth) >= SPACED_BYTES >> b.dtype().size().ilog2() && depth >= 8 * SPACED;
    let has_streams = rows > 2 && cols >= LONG_ROW >> b.dtype().size().ilog2();
    // Such are the rows of one head among several. They are no streams, and the CPU follows one stride up to four times as fast.
    let has_gaps = cols <= SHORT_ROW >> b.dtype().size().ilog2() && b.rows().stride.unsigned_abs() >= 2 * cols;
    can_space(engine.lanes, rows) && !has_streams && is_long && !has_gaps && !cpu::follows_many_rows(engine.lanes)
}

/// Whether each band of a `b` that is in memory prefetches the next. Zen 5 then reads it up to twice as fast as in tiles.
#[inline(always)]
pub fn fetches_whole_bands(engine: &Engine, b: &Matrix) -> bool {
    let apart = b.rows().stride.saturating_mul(b.dtype().size() as isize);
    engine.hides_loads() && (1..=SHORT_ROW as isize).contains(&apart)
}

/// With more rows, storing the sums so often would cost more than it gains.
pub const fn can_space(lanes: usize, rows: usize) -> bool {
    lanes == 8 && rows <= 4
}
