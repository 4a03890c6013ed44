//! Cuts a planned product into tasks, and a task into chunks, blocks and strips.
//!
//! The length of a chain follows from shapes, strides and dtypes alone. The number of threads and the size of the
//! cache only cut the outputs, which has no bearing on any of them.
#![forbid(unsafe_code)]

use super::block::{Blocking, Feed, TALL_STRIP, WORTH_ALIGNING, block_cols};
use super::grid::relay;
use super::grid::rolling::{self, DEEPEST_CAST};
use super::pack::Form;
use super::plan::{COMPACT, Plan, Problem, Way};
use super::upcoming::BURST;
use super::{CHUNK, dots, streams};
use crate::dtype::DType;
use crate::kernels::even_step;
use crate::parallel::room_for;
use crate::simd::Native;
use crate::simd::cpu::{LINE, second_level_cache};

/// The most bytes of f32 sums that a task carries from chunk to chunk.
const MAX_SUMS: usize = 1 << 20;
/// Bytes of staged rows that stay in the first-level cache while a block streams past them.
const STRIP_BYTES: usize = 16 << 10;
/// The most rows that are staged as one strip. Short ones would not repay starting a strip more often.
const TALLEST_STAGE: usize = 4 * TALL_STRIP;
/// The depth up to which a product waits for its output, from so many columns on.
const SHALLOW: usize = 128;
const WIDE: usize = 512;
/// A block of the right operand that many rows pass over fills half the cache, within these bounds in bytes, or a third of a
/// larger cache.
const LARGE_BLOCK: [usize; 2] = [512 << 10, 640 << 10];
/// The most columns in any block.
const WIDEST_BLOCK: usize = 2048;
/// Rows of a plain right operand that a product of few rows reads side by side; more would defeat the prefetchers.
const BAND: usize = 16;
/// The side of a block of a large plain f32 operand, for at most one strip of rows with [a leading tile](super::engine::Engine::leads).
/// Its panels stay in the first-level cache, which leaves the line buffers to memory: Ice Lake gains up to a fifth.
const SQUARE: usize = 128;
/// The most tiles down a product that reads a plain right operand in bands.
const BANDED_TILES: usize = 4;
/// In a second-level cache of at most this size, the weight drives out rows that fill half. Tasks of fewer rows read it more
/// often, which the memory of a few threads can afford.
const SMALL_CACHE: usize = 512 << 10;
const FEW_THREADS: usize = 4;
/// The most rows of bf16 that a task stages and holds if it carries sums. More would leave it too few columns to repay that.
const CAST_ROWS: usize = 256;

impl Plan {
    /// The sizes of the loops for `problem`, which is already swapped if this plan is, and whether a task stages all
    /// its rows at once. There are `batch` such problems for `threads` threads.
    pub fn blocking(&self, problem: &Problem, feed: Feed, batch: usize, threads: usize) -> (Blocking, bool) {
        let (engine, [rows, cols, depth]) = (&self.engine, problem.size());
        let (operand, tile_rows) = (engine.operand().size(), engine.usual_rows(cols));
        let packed = if self.way == Way::Frozen {
            Form::lasting(engine, problem.dtype, [depth, cols]).dtype.size()
        } else {
            operand
        };
        let mut blocking =
            Blocking { rows, cols, chunk: CHUNK, block: cols.next_multiple_of(engine.panel), strip: rows };
        let staged = engine.padded_rows(rows).saturating_mul(depth).saturating_mul(operand);
        let small = depth <= CHUNK && staged <= STRIP_BYTES && cols.saturating_mul(depth.max(rows)) <= COMPACT / 4;
        if small && threads == 1 && self.way.is_tiled() {
            return (blocking, true);
        }
        let in_bands = problem.b.cols().stride == 1
            && rows <= BANDED_TILES * tile_rows
            && cols >= 256
            && cols.saturating_mul(depth) > COMPACT / 4;
        // Zen 5 is faster on blocks that are one burst of prefetches wide. Tiles of one or two rows are wider than that.
        let in_bursts = in_bands && self.way == Way::InPlace && engine.hides_loads() && rows > 2;
        let in_squares = (self.way == Way::Packing || (self.way == Way::InPlace && rows >= WORTH_ALIGNING[0]))
            && engine.leads([rows, cols])
            && (problem.b.cols().stride, problem.b.dtype()) == (1, DType::F32)
            && rows <= TALL_STRIP
            && cols >= 2 * SQUARE
            && cols.saturating_mul(depth) > 4 * COMPACT;
        let is_paired = engine.native.is_some_and(Native::is_pairs);
        blocking.chunk = match self.way {
            _ if problem.frozen => CHUNK,
            Way::Dots | Way::Streams => depth,
            Way::Relay if problem.is_simple => even_step(depth, relay::CHUNK, 8),
            Way::Relay => CHUNK,
            _ if in_squares => even_step(depth, SQUARE, 16),
            _ if in_bands && !in_bursts => (if rows <= tile_rows { BAND } else { 8 * BAND }).max(engine.depth_unit),
            // Long chunks read the left operand's rows in order, and a narrow block leaves room for them.
            _ if cols <= 64 && problem.a.cols().is_contiguous() => {
                let most = match () {
                    () if problem.reads_a_in_place(engine) => 8 * CHUNK,
                    () if !problem.a.format().is_plain() && problem.rolls(engine) => DEEPEST_CAST,
                    () => 2 * CHUNK,
                };
                even_step(depth, most, 64)
            }
            // A step of pairs is two terms, so a tile of the usual length would come to its carry twice as soon.
            _ if is_paired && rows >= TALL_STRIP => even_step(depth, 2 * CHUNK, 64),
            _ => even_step(depth, CHUNK, 64),
        };
        let chunk = blocking.chunk.min(depth).max(1);
        let (cache, row_bytes) = (second_level_cache(), chunk * operand);
        // Rows that fit the cache are staged once, and small blocks stream past them. A packed weight costs nothing to
        // make ready again, so many rows are cut into such tasks, unless the weight itself fits.
        let streams_weight = self.way == Way::Frozen && cols.saturating_mul(chunk * packed) > cache / 4 * 3;
        let (mut held, carries) = (cache / 2 / room_for(row_bytes), depth > blocking.chunk);
        let mut holds_rows = !self.way.is_tiled() || self.way == Way::Relay || streams_weight;
        if engine.is_amx() && carries {
            // A narrow product waits for its rows, which had better come back for their next chunk soon.
            (held, holds_rows) = (held.min(CAST_ROWS), holds_rows || (self.way == Way::Frozen && cols <= 128));
        }
        if is_paired && carries && streams_weight && !problem.reads_a_in_place(engine) {
            held = held.min(CAST_ROWS);
        }
        // Rows that roll cost nothing to stage again, so each block of the right operand stays in the cache instead.
        let rolls = engine.lanes == 8
            && rows > held
            && chunk >= SHALLOW
            && matches!(self.way, Way::Frozen | Way::Widening | Way::Packing)
            && rolling::select(engine, &problem.a.some_cols(0..chunk), DType::F32, engine.panel, true).is_some()
            && problem.is_simple;
        holds_rows = (holds_rows && !rolls) || rows <= held;
        if rows > held && engine.lanes == 8 && cache <= SMALL_CACHE && threads <= FEW_THREADS {
            held = held.min(SMALL_CACHE / 4 / room_for(row_bytes));
        }
        blocking.block = match () {
            // It waits in the cache beside the next, which is on its way.
            () if feed == Feed::Spread => block_cols(engine, chunk, packed, 8).next_multiple_of(engine.widest(rows)),
            () if in_squares => SQUARE,
            () if in_bursts => BURST * LINE / problem.b.dtype().size(),
            () if self.way == Way::Relay => {
                even_step(cols, relay::MAX_COLS / chunk.div_ceil(relay::CHUNK), engine.panel)
            }
            // One pass keeps nothing in the cache.
            () if self.way == Way::Frozen && (rows <= tile_rows || matches!(feed, Feed::Fetched | Feed::Unaided)) => {
                cols
            }
            () if holds_rows => block_cols(engine, chunk, packed, 6).min(WIDEST_BLOCK),
            () if rolls => even_step(cols, rolling::most_cols(engine, chunk, packed), engine.panel),
            // Rows are staged again for each block, which costs more than reading a part of it from the next cache.
            () => {
                let bytes = (cache / 3).max((cache / 2).clamp(LARGE_BLOCK[0], LARGE_BLOCK[1]));
                even_step(cols, (bytes / (chunk * packed)).min(WIDEST_BLOCK), engine.panel)
            }
        }
        .next_multiple_of(engine.panel);
        let transposes = !problem.a.cols().is_contiguous() || !problem.out[1].is_contiguous();
        // Rows that need no stage and meet one panel have nothing to keep in the cache. Zen 5 gains up to a tenth by fewer starts.
        let is_read = || {
            problem.reads_a_in_place(engine)
                || (problem.is_slim(engine, self.way) && engine.slim_takes(&problem.a, cols, chunk))
        };
        let longer = if engine.hides_loads() && cols <= engine.panel && is_read() { 4 } else { 1 };
        let strip_of =
            |bytes: usize| (bytes / (row_bytes * tile_rows)).clamp(1, TALLEST_STAGE / tile_rows) * tile_rows * longer;
        blocking.strip = match () {
            () if self.way == Way::Relay => rows,
            () if transposes && engine.row_unit == 1 => TALL_STRIP / 2,
            () if transposes => tile_rows,
            () if rows <= 4 * tile_rows || (holds_rows && cols > blocking.block) => TALL_STRIP,
            // Shallow tiles soon come back to the lines of a wide output, of which AVX2's write a half or less.
            () if engine.lanes == 8 && chunk <= SHALLOW && cols >= WIDE => 4 * tile_rows,
            // A panel that stays in the first-level cache serves several tiles, and otherwise the strip stays.
            () if chunk * engine.panel.min(engine.padded_cols(cols)) * packed <= 2 * STRIP_BYTES => {
                strip_of(if cols > 128 || engine.slim_rows(cols).is_some() { 6 } else { 3 } * STRIP_BYTES)
            }
            () if problem.reads_a_in_place(engine) => TALL_STRIP,
            () => strip_of(if engine.lanes == 16 && engine.in_vectors { 3 * STRIP_BYTES } else { STRIP_BYTES }),
        };
        // Zen 5 prefetches sums in time from its third-level cache, and so stages the rows less often.
        let held_sums = if engine.hides_loads() { MAX_SUMS } else { MAX_SUMS / 2 };
        let [most_rows, most_cols] = match () {
            () if self.way == Way::Dots => [rows, dots::MAX_COLS],
            () if self.way == Way::Streams => [rows, streams::MAX_SUMS / rows],
            () if holds_rows => [held, if carries { held_sums / 4 / rows.min(held) } else { cols }],
            () => [if carries { MAX_SUMS / 4 / blocking.block.min(cols) } else { rows }, blocking.block],
        };
        let units = self.units(problem, threads);
        let mut steps = [(rows, most_rows, units[0]), (cols, most_cols, units[1])]
            .map(|(len, most, unit)| if len <= most { len } else { even_step(len, most, unit) });
        if threads > 1 {
            steps = self.share(problem, steps, units, batch, threads);
        }
        [blocking.rows, blocking.cols] = steps;
        // Rows that meet a single block are used once, and are better fetched a strip ahead than kept.
        let passes_once = blocking.cols <= blocking.block && blocking.rows > blocking.strip;
        (blocking, holds_rows && !passes_once)
    }
}
