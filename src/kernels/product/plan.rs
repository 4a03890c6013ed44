//! Picks the cheapest way to compute a product, and cuts it into tasks.
//!
//! The way, and the length of a chain, follow from shapes, strides and dtypes alone. The number of threads and the
//! size of the cache only cut the outputs, which has no bearing on any of them.
#![forbid(unsafe_code)]

use super::block::{Blocking, TALL_STRIP, block_cols};
use super::engine::{CASTING_ROWS, Engine};
use super::{CHUNK, dots, streams};
use crate::dtype::DType;
use crate::kernels::even_step;
use crate::simd::Isa;
use crate::simd::cpu::second_level_cache;
use crate::tensor::{Axis, Format, Matrix};

/// The most bytes of f32 sums that a task carries from chunk to chunk.
const MAX_SUMS: usize = 1 << 20;
/// Bytes of staged rows that stay in the first-level cache while a block streams past them.
const STRIP_BYTES: usize = 16 << 10;
/// Bytes in a block of the right operand that many rows pass over, at least; and the most columns in any block.
const LARGE_BLOCK: usize = 512 << 10;
const WIDEST_BLOCK: usize = 2048;
/// A right operand that spans no more than this stays in the cache where it lies, whatever its stride.
const COMPACT: usize = 64 << 10;
/// A right operand of more bytes than this is taken to come from memory.
const FAR: usize = 12 << 20;
/// Bytes of output that outgrow the second-level cache.
const LARGE_OUTPUT: usize = 1 << 20;
/// Rows of a plain right operand that a product of few rows reads side by side; more would defeat the prefetchers.
const BAND: usize = 16;
/// The most tiles down a product that reads a plain right operand in bands.
const BANDED_TILES: usize = 4;
/// The most rows that do not repay packing a right operand that needs no cast.
const FEW_ROWS: usize = 128;
/// The same in tiles, where the operand's rows are a multiple of so many bytes apart.
const COLLIDING_TILES: usize = 3;
const COLLIDING: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// Tiles over the frozen weight's packed copy.
    Frozen,
    /// Tiles over blocks that are packed as they are needed.
    Packing,
    /// Tiles over the right operand where it lies.
    InPlace,
    /// See [`dots`].
    Dots,
    /// See [`streams`].
    Streams,
}

impl Way {
    pub fn is_tiled(self) -> bool {
        !matches!(self, Self::Dots | Self::Streams)
    }
}

/// One of a batch of products.
pub struct Problem<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    /// The output's rows and columns.
    pub out: [Axis; 2],
    pub dtype: DType,
    /// Whether `b` is frozen, which fixes the order of summation.
    pub frozen: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub engine: Engine,
    pub way: Way,
    /// Whether the transposed product is computed: the transpose of `b` times that of `a`.
    pub swapped: bool,
    /// About how many cycles it takes to make the left operand ready once, the right one, and to do all the rest.
    cycles: [f32; 3],
}

/// About how many cycles it takes to copy a vector's worth of a matrix into rows that run along `along`.
#[inline(always)]
fn copying(engine: &Engine, format: Format, along: Axis, across: Axis) -> f32 {
    let per_vector = match (along.is_contiguous(), across.stride == 1) {
        (true, _) => 2.0,
        (false, true) => {
            let square = match (engine.lanes, format.dtype) {
                (8, DType::F32) => 4.5,
                (8, _) => 2.5,
                (_, DType::Bf16) if engine.group > 1 => 4.0,
                _ => 6.0,
            };
            square * engine.padded_cols(across.size) as f32 / across.size.max(1) as f32
        }
        (false, false) => 2.0 * engine.lanes as f32,
    };
    per_vector + if format.is_plain() { 0.0 } else { 1.5 }
}

impl<'a> Problem<'a> {
    #[inline(always)]
    pub fn swapped(&self) -> Self {
        Self { a: self.b.transposed(), b: self.a.transposed(), out: [self.out[1], self.out[0]], ..*self }
    }

    /// Rows, columns and depth.
    #[inline(always)]
    pub fn size(&self) -> [usize; 3] {
        [self.out[0].size, self.out[1].size, self.a.cols().size]
    }

    /// See [`FAR`].
    #[inline(always)]
    pub fn is_far(&self) -> bool {
        let [_, cols, depth] = self.size();
        cols.saturating_mul(depth).saturating_mul(self.b.dtype().size()) > FAR
    }

    #[inline(always)]
    fn reads_a_in_place(&self, engine: &Engine) -> bool {
        self.a.format() == Format::plain(engine.operand()) && self.a.cols().is_contiguous() && engine.row_unit == 1
    }

    /// The plan with tiles on `engine`. `cached` says that the right operand may be packed ahead.
    fn by_tiles(&self, engine: Engine, swapped: bool, cached: bool) -> Plan {
        let ([rows, cols, depth], Self { a, b, .. }) = (self.size(), self);
        let (padded, per_lane) = (engine.padded_cols(cols), 1.0 / engine.lanes as f32);
        let (vectors, steps) = (padded as f32 * per_lane, engine.padded_depth(depth) as f32);
        let compact = b.rows().stride.unsigned_abs().saturating_mul(depth * b.dtype().size()) <= COMPACT;
        let readable =
            engine.native.is_none() && engine.can_widen(b.format()) && b.cols().stride == 1 && cols >= engine.lanes;
        // A copy that would be mostly padding is not worth keeping.
        let wasteful = padded > 2 * cols && padded.saturating_mul(depth) > COMPACT;
        // The portable kernels widen slowly, so for more than a tile of rows they had better do it once.
        let slow = !engine.isa.specialises() && self.dtype != DType::F32 && rows > engine.tile_rows;
        // Rows that far apart share a few sets of the cache, so each tile would fetch them again.
        let collides = b.rows().stride.unsigned_abs().wrapping_mul(b.dtype().size()).is_multiple_of(COLLIDING);
        let few_rows = if collides { COLLIDING_TILES * engine.tile_rows } else { FEW_ROWS };
        let (way, right) = match () {
            () if cached && !wasteful && !slow => (Way::Frozen, 0.0),
            () if readable && self.suits_streams(&engine) => {
                (Way::Streams, if b.format().is_plain() { 0.0 } else { 1.5 * rows.div_ceil(CASTING_ROWS) as f32 })
            }
            () if readable && !slow && b.format().is_plain() && (rows <= few_rows || (compact && padded == cols)) => {
                (Way::InPlace, 0.0)
            }
            () => (Way::Packing, copying(&engine, b.format(), b.cols(), b.rows())),
        };
        let left = if self.reads_a_in_place(&engine) { 0.0 } else { copying(&engine, a.format(), a.cols(), a.rows()) };
        let store = if self.out[1].is_contiguous() {
            2.0
        } else {
            // An output that outgrows the cache is slow to write a few lines of each column at a time.
            let far = (rows * cols).saturating_mul(self.dtype.size()) > LARGE_OUTPUT;
            2.0 + copying(&engine, Format::plain(DType::F32), self.out[1], self.out[0]) * if far { 2.5 } else { 1.0 }
        };
        // A tile that is one vector wide makes a load for each multiply-add, and has few sums in flight.
        let multiply = engine.cycles * if padded == engine.lanes { 1.25 } else { 1.0 };
        let rest = engine.padded_rows(rows) as f32 * vectors * (steps * multiply + store);
        Plan { engine, way, swapped, cycles: [left * rows as f32 * steps * per_lane, right * vectors * steps, rest] }
    }

    fn by_dots(&self, engine: Engine, swapped: bool) -> Option<Plan> {
        let ([rows, cols, depth], b) = (self.size(), &self.b);
        (rows <= dots::MAX_ROWS && depth > 1 && b.rows().stride == 1 && dots::takes(&engine, b.format())).then(|| {
            let vectors = engine.padded_cols(depth) as f32 / engine.lanes as f32;
            let left = copying(&engine, self.a.format(), self.a.cols(), self.a.rows()) * rows as f32 * vectors;
            let loads = rows.div_ceil(4) as f32
                * if engine.native.is_some() {
                    0.3
                } else if b.format().is_plain() {
                    0.5
                } else {
                    2.0
                };
            let rest = cols.max(6) as f32 * (vectors * (rows as f32 * engine.cycles + loads) + 5.0 * rows as f32);
            Plan { engine, way: Way::Dots, swapped, cycles: [left, 0.0, rest] }
        })
    }

    /// Streams do the work of tiles over a right operand in place. They suit memory better where that is large, and
    /// can cast it on the way.
    fn suits_streams(&self, engine: &Engine) -> bool {
        let [rows, cols, depth] = self.size();
        let is_large = cols >= 256 && cols.saturating_mul(depth) > COMPACT;
        let suits = match self.b.format().is_plain() {
            true => rows <= if self.is_far() { streams::MAX_ROWS } else { engine.tile_rows } && is_large,
            false => rows <= streams::MAX_ROWS && cols >= engine.panel,
        };
        suits && depth > 0 && !self.frozen && engine.isa.specialises()
    }

    pub fn plan(&self, isa: Isa) -> Plan {
        let (fastest, widening, swapped) = (Engine::new(isa, self.dtype), Engine::widening(isa), self.swapped());
        let mut best = self.by_tiles(fastest, false, self.frozen);
        let mut consider = |plan: Option<Plan>| {
            best = plan.filter(|plan| plan.total() < best.total()).unwrap_or(best);
        };
        consider(Some(swapped.by_tiles(fastest, true, false)));
        if !self.frozen {
            consider(self.by_dots(widening, false));
            consider(swapped.by_dots(widening, true));
            if fastest.native.is_some() {
                consider(self.by_dots(fastest, false));
                consider(swapped.by_dots(fastest, true));
                consider(Some(self.by_tiles(widening, false, false)));
                consider(Some(swapped.by_tiles(widening, true, false)));
            }
        }
        best
    }
}

impl Plan {
    #[inline(always)]
    fn total(&self) -> f32 {
        self.cycles[0] + self.cycles[1] + self.cycles[2]
    }

    pub fn name(&self) -> &'static str {
        ["frozen", "packing", "in-place", "dots", "streams"][self.way as usize]
    }

    /// The sizes of the loops for `problem`, which is already swapped if this plan is, and whether a task stages all
    /// its rows at once. There are `batch` such problems for `threads` threads.
    pub fn blocking(&self, problem: &Problem, batch: usize, threads: usize) -> (Blocking, bool) {
        let (engine, [rows, cols, depth]) = (&self.engine, problem.size());
        let (operand, tile_rows) = (engine.operand().size(), engine.tile_rows_for(cols));
        let packed = if self.way == Way::Frozen { problem.dtype.size() } else { operand };
        let mut blocking =
            Blocking { rows, cols, chunk: CHUNK, block: cols.next_multiple_of(engine.panel), strip: rows };
        let staged = engine.padded_rows(rows).saturating_mul(depth).saturating_mul(operand);
        let small = depth <= CHUNK && staged <= STRIP_BYTES && cols.saturating_mul(depth.max(rows)) <= COMPACT / 4;
        if small && threads == 1 && self.way.is_tiled() {
            return (blocking, true);
        }
        let in_bands = problem.b.cols().stride == 1
            && rows <= BANDED_TILES * tile_rows
            && cols.saturating_mul(depth) > COMPACT / 4;
        blocking.chunk = match self.way {
            _ if problem.frozen => CHUNK,
            Way::Dots | Way::Streams => depth,
            _ if in_bands && cols >= 256 => (if rows <= tile_rows { BAND } else { 8 * BAND }).max(engine.depth_unit),
            // Long chunks read the left operand's rows in order, and a narrow block leaves room for them.
            _ if cols <= 64 && problem.a.cols().is_contiguous() => {
                even_step(depth, if problem.reads_a_in_place(engine) { 8 * CHUNK } else { 2 * CHUNK }, 64)
            }
            _ => even_step(depth, CHUNK, 64),
        };
        let chunk = blocking.chunk.min(depth).max(1);
        let (cache, row_bytes) = (second_level_cache(), chunk * operand);
        // Rows that fit the cache are staged once, and small blocks stream past them. A packed weight costs nothing to
        // make ready again, so many rows are cut into such tasks, unless the weight itself fits.
        let streams_weight = self.way == Way::Frozen && cols.saturating_mul(chunk * packed) > cache / 4 * 3;
        let held = cache / 2 / row_bytes;
        let holds_rows = !self.way.is_tiled() || rows <= held || streams_weight;
        blocking.block = match () {
            // One pass keeps nothing in the cache.
            () if self.way == Way::Frozen && rows <= tile_rows => cols,
            () if holds_rows => block_cols(engine, chunk, packed, 6).min(WIDEST_BLOCK),
            // Rows are staged again for each block, which costs more than reading a part of it from the next cache.
            () => even_step(cols, ((cache / 3).max(LARGE_BLOCK) / (chunk * packed)).min(WIDEST_BLOCK), engine.panel),
        }
        .next_multiple_of(engine.panel);
        let transposes = !problem.a.cols().is_contiguous() || !problem.out[1].is_contiguous();
        let strip_of = |bytes: usize| (bytes / (row_bytes * tile_rows)).clamp(1, TALL_STRIP / tile_rows) * tile_rows;
        blocking.strip = match () {
            () if transposes && engine.row_unit == 1 => TALL_STRIP / 2,
            () if transposes => tile_rows,
            () if rows <= 4 * tile_rows || (holds_rows && cols > blocking.block) => TALL_STRIP,
            // A panel that stays in the first-level cache serves several tiles, and otherwise the strip stays.
            () if chunk * engine.panel * packed <= 2 * STRIP_BYTES => {
                strip_of(if cols > 128 { 6 } else { 3 } * STRIP_BYTES)
            }
            () if problem.reads_a_in_place(engine) => TALL_STRIP,
            () => strip_of(STRIP_BYTES),
        };
        let carries = depth > blocking.chunk;
        let [most_rows, most_cols] = match () {
            () if self.way == Way::Dots => [rows, dots::MAX_COLS],
            () if self.way == Way::Streams => [rows, streams::MAX_SUMS / rows],
            () if holds_rows => [held, if carries { MAX_SUMS / 4 / 2 / rows.min(held) } else { cols }],
            () => [if carries { MAX_SUMS / 4 / blocking.block.min(cols) } else { rows }, blocking.block],
        };
        let units = [if self.way.is_tiled() { tile_rows } else { rows }, engine.panel];
        let mut steps = [(rows, most_rows, units[0]), (cols, most_cols, units[1])]
            .map(|(len, most, unit)| if len <= most { len } else { even_step(len, most, unit) });
        if threads > 1 {
            steps = self.share([rows, cols], steps, units, batch, threads);
        }
        [blocking.rows, blocking.cols] = steps;
        (blocking, holds_rows)
    }

    /// Shrinks the tasks until the threads can share them evenly. Each cut makes one operand ready once more, so the
    /// cheaper is taken, and cuts that only serve balance are made while they are nearly free.
    fn share(
        &self,
        size: [usize; 2],
        mut steps: [usize; 2],
        units: [usize; 2],
        batch: usize,
        threads: usize,
    ) -> [usize; 2] {
        let vectors = self.cycles[2] / self.engine.cycles;
        // Even an operand that is ready has to be read again, from a cache that is further away.
        let again = [self.cycles[1] + 2.0 * vectors / size[0] as f32, self.cycles[0] + 2.0 * vectors / size[1] as f32];
        loop {
            let counts = [0, 1].map(|side| size[side].div_ceil(steps[side]));
            let tasks = batch.saturating_mul(counts[0]).saturating_mul(counts[1]);
            let smaller = |side: usize| {
                even_step(
                    size[side],
                    (steps[side] - 1).min(size[side].div_ceil(counts[side] + 1) + units[side] - 1),
                    units[side],
                )
            };
            let cost = |side: usize| again[side] * counts[side] as f32;
            let side = (0..2).filter(|&side| steps[side] > units[side]).min_by(|&a, &b| cost(a).total_cmp(&cost(b)));
            let even = tasks.is_multiple_of(threads) || tasks >= 8 * threads;
            match side {
                // Streams are slower the shorter they are.
                Some(side)
                    if !even
                        || (self.way != Way::Streams
                            && tasks < 8 * threads
                            && 2.0 * cost(side) < 0.02 * self.total()) =>
                {
                    steps[side] = smaller(side)
                }
                _ => return steps,
            }
        }
    }
}
