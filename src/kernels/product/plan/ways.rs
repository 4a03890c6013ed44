//! How the right operand reaches tiles: from its packed copy, where it lies, or packed in one of several ways.

use super::{COMPACT, Problem, Way};
use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::grid::relay;
use crate::kernels::product::pack::Form;
use crate::kernels::product::{CHUNK, bands, micro, streams};
use crate::simd::cpu;

/// The most rows that do not repay packing a right operand that needs no cast.
const FEW_ROWS: usize = 128;
/// Where its rows are a multiple of the first number of bytes apart, that limit is the second number of tiles instead: on most
/// CPUs, and where tiles [hide their loads](Engine::hides_loads).
const COLLIDING_TILES: [(usize, usize); 2] = [(COLLIDING, 3), (cpu::PAGE, 8)];
const COLLIDING: usize = 512;
/// The least depth and the fewest columns that repay several passes of streams, whose sums are in memory.
const WORTH_PASSES: [usize; 2] = [48, 384];
/// The fewest columns that repay [narrow streams](Problem::suits_narrow_streams), of 16 bits and of f32, and their least depth.
const NARROWEST_STREAMS: [usize; 2] = [64, 80];
const NARROW_DEPTH: usize = 256;
/// On Zen 5, the depth that repays each further pass over pairs, and a second cast of rows that share the cache's sets.
const PASS_DEPTH: [usize; 2] = [64, 256];
/// The most rows for which AVX2 had better cast the right operand in two passes of streams than pack it.
const MOST_CAST_STREAMS: usize = 10;
/// The fewest columns that repay a relay, and the least depth without a cast and with one.
const WORTH_RELAY: [usize; 3] = [128, 48, 112];
/// The most rows that it is faster for, unless the right operand is plain f32.
const MOST_RELAYED: usize = 200;

impl Problem<'_> {
    /// `cached` says that the right operand may be packed ahead.
    #[inline(always)]
    pub(super) fn way_of_tiles(&self, engine: &Engine, cached: bool) -> Way {
        let ([rows, cols, depth], b) = (self.size(), &self.b);
        let padded = engine.padded_cols(cols);
        let compact = b.rows().stride.unsigned_abs().saturating_mul(depth * b.dtype().size()) <= COMPACT;
        let readable = engine.widens(b.format()) && b.cols().stride == 1 && cols >= engine.lanes;
        // A copy that would be mostly padding is not worth keeping.
        let wasteful = padded > 2 * cols && padded.saturating_mul(depth) > COMPACT;
        // The portable kernels widen bf16 slowly, so for more than a tile of rows they had better do it once.
        let slow = !engine.isa.specialises() && self.dtype != DType::F32 && rows > engine.tile_rows;
        let widens = || engine.widens_apart(Form::lasting(engine, self.dtype, [depth, cols]).dtype, [rows, cols]);
        // In place, these columns would take two passes of tiles that are one vector wide, or wait for masked loads.
        let splits =
            !engine.hides_loads() && padded == 2 * engine.lanes && padded > cols && rows > 2 * engine.tile_rows;
        let packs = slow || splits || engine.widens_apart(b.dtype(), [rows, cols]);
        let (apart, tiles) = COLLIDING_TILES[usize::from(engine.hides_loads())];
        let few_rows = if self.collides(apart) { tiles * engine.tile_rows } else { FEW_ROWS };
        match () {
            () if cached && !wasteful && widens() => Way::Widening,
            () if cached && !wasteful && !slow => Way::Frozen,
            () if self.suits_relay(engine) => Way::Relay,
            () if self.suits_streams(engine) => Way::Streams,
            () if readable && !packs && (rows <= few_rows || (compact && padded == cols)) => Way::InPlace,
            () => Way::Packing,
        }
    }

    /// Whether the right operand's rows are a multiple of so many bytes `apart`. They then share a few sets of the cache, so
    /// that each tile over them would fetch them again.
    #[inline(always)]
    fn collides(&self, apart: usize) -> bool {
        self.b.rows().stride.unsigned_abs().wrapping_mul(self.b.dtype().size()).is_multiple_of(apart)
    }

    /// Whether a [`relay`] beats streams, and tiles in place or over packed blocks.
    fn suits_relay(&self, engine: &Engine) -> bool {
        let ([rows, cols, depth], format) = (self.size(), self.b.format());
        // Beside its own two tiles, a very low one would wait for its chains.
        let is_even = rows >= micro::relay::ROWS + 4
            || (rows == micro::relay::ROWS && (!format.is_plain() || self.collides(cpu::PAGE)));
        let most = match format.precision() {
            DType::F32 => FEW_ROWS,
            // Its cast leaves no room for loads that straddle cache lines.
            DType::Bf16 if !format.is_plain() && !self.collides(cpu::LINE) => 2 * micro::relay::ROWS,
            _ => MOST_RELAYED,
        };
        let is_large = self.right_bytes() > 4 * COMPACT;
        let repays = match format.is_plain() {
            true => depth >= WORTH_RELAY[1] && (is_large || self.collides(COLLIDING)),
            false => depth >= WORTH_RELAY[2],
        };
        let is_worth = is_even && rows <= most && cols >= WORTH_RELAY[0] && repays;
        // Biases along the rows take the place of a carry, and a frozen weight has no shorter chains.
        let is_one_chain = self.out[1].is_contiguous() && depth <= CHUNK;
        let can = (self.is_simple && !self.frozen) || is_one_chain;
        is_worth && can && relay::can_take(engine, &self.b) && !self.rolls(engine)
    }

    /// Streams do the work of tiles over a right operand in place. They suit memory better where that is large, and
    /// can cast it on the way.
    fn suits_streams(&self, engine: &Engine) -> bool {
        let [rows, cols, depth] = self.size();
        // A batch may yet be in the last cache, from which tiles of f32 are a quarter faster.
        let is_far = self.is_far() || (self.in_far_batch && self.b.dtype().size() == 2);
        let is_large = (cols >= 256 && cols.saturating_mul(depth) > COMPACT)
            || bands::spaces(engine, rows, &self.b)
            || (is_far && bands::fetches_whole_bands(engine, &self.b));
        // On AVX2, a tile of one row waits for each line that it steps to. Ragged columns would be packed with slow partial
        // loads, and then wait for a chain of their own.
        let is_ragged = depth > CHUNK && engine.padded_cols(cols) > cols;
        let tiles_wait = engine.lanes == 8 && ((rows == 1 && cols >= engine.widest(1)) || (rows <= 2 && is_ragged));
        let (format, passes) = (self.b.format(), || bands::passes(engine, &self.b, rows));
        let can = streams::can_take(engine, &self.b) && !self.frozen;
        can && match engine.widens(format) {
            true if self.suits_narrow_streams(engine) && passes() <= 2 => true,
            true => passes() <= self.most_passes(engine) && (is_large || tiles_wait),
            // One row has nothing to gain from pairing two of the operand's.
            false => {
                let most = match () {
                    () if engine.hides_loads() => self.most_passes_of_zen5(engine),
                    () if engine.native.is_some() && format.is_plain() => 3,
                    () if format.rounding == DType::F16 && depth >= WORTH_PASSES[0] && engine.leads([rows, cols]) => 1,
                    () => 2,
                };
                passes() <= most
                    && (engine.lanes != 8 || rows <= MOST_CAST_STREAMS)
                    && (rows > 1 || engine.native.is_none())
            }
        }
    }

    /// Whether streams that [prefetch](Engine::fetches_narrow_bands) beat tiles on a plain operand that is too narrow for the other
    /// rules. In a cache they are about level, but from memory up to twice as fast, above all on rows that straddle cache lines.
    fn suits_narrow_streams(&self, engine: &Engine) -> bool {
        let ([_, cols, depth], size) = (self.size(), self.b.dtype().size());
        // They multiply the columns of a last unit twice.
        let is_wasteful = 6 * cols.next_multiple_of(streams::unit(engine)) > 7 * cols;
        let is_long = self.right_bytes() > COMPACT && depth >= NARROW_DEPTH;
        engine.fetches_narrow_bands() && cols >= NARROWEST_STREAMS[usize::from(size == 4)] && is_long && !is_wasteful
    }

    /// How often Zen 5's streams may pass over a right operand that they pair or cast, and still beat packing it. Each pass
    /// loads and stores all its sums for every band, and multiplies the columns of a last unit twice.
    fn most_passes_of_zen5(&self, engine: &Engine) -> usize {
        let ([_, cols, depth], format) = (self.size(), self.b.format());
        let is_wasteful = (streams::unit(engine) + 1..=streams::unit(engine) * 3 / 2).contains(&cols);
        let shallowest = if self.collides(cpu::PAGE / 2) { PASS_DEPTH[1] } else { WORTH_PASSES[0] };
        match format.is_plain() {
            true if is_wasteful => 2,
            true if self.is_far() && !self.has_short_rows() => 2 + usize::from(bands::takes_strips(engine, &self.b)),
            true => (1 + depth / PASS_DEPTH[0]).min(4 - usize::from(self.collides(cpu::PAGE))),
            false if is_wasteful || depth < shallowest => 1,
            false if self.is_far() || self.collides(cpu::PAGE) || cols.min(depth) < WORTH_PASSES[1] => 2,
            false => 3 + usize::from(format.rounding == DType::Bf16),
        }
    }

    /// Whether the right operand's rows are under a page. From memory, Zen 5's bands then read it faster than its tiles do.
    #[inline(always)]
    fn has_short_rows(&self) -> bool {
        self.b.cols().size < cpu::PAGE / self.b.dtype().size()
    }

    /// How often streams may pass over a plain right operand, and still beat tiles in place. AVX2's tiles are at most a line
    /// wide, and wait for each one, unless it also serves the next tile across.
    fn most_passes(&self, engine: &Engine) -> usize {
        let ([_, cols, depth], size) = (self.size(), self.b.dtype().size());
        let is_large = depth >= 128 && self.right_bytes() > 4 * COMPACT;
        match () {
            // From memory, Zen 5's tiles over 16 bits are up to three fifths faster than a second pass.
            () if engine.hides_loads() && size == 2 && !self.has_short_rows() => 1,
            () if engine.lanes != 8 || depth < WORTH_PASSES[0] || cols < WORTH_PASSES[1] => {
                1 + usize::from(self.is_far())
            }
            () if self.collides(COLLIDING) || engine.fetches_narrow_bands() => 2 + usize::from(is_large),
            () => 1 + usize::from(self.is_far() || size == 4),
        }
    }
}
