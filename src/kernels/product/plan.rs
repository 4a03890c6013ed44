//! Picks the cheapest way to compute a product. It follows from shapes, strides and dtypes alone.
#![forbid(unsafe_code)]

use super::block::Feed;
use super::engine::Engine;
use super::grid::{relay, rolling};
use super::pack::Form;
use super::{CHUNK, bands, dots, micro_dots, micro_relay, streams};
use crate::dtype::DType;
use crate::simd::{Isa, cpu};
use crate::tensor::{Axis, Format, Matrix};

/// A right operand that spans no more than this stays in the cache where it lies, whatever its stride.
pub const COMPACT: usize = 64 << 10;
/// A right operand of more bytes than this is taken to come from memory.
const FAR: usize = 12 << 20;
/// So is any frozen weight where all take more than this, as a model passes through the others before it comes back.
const LARGE_MODEL: usize = 64 << 20;
/// So many rows take as long to multiply by an element as one of its bytes takes to come from memory.
const ROWS_PER_BYTE: usize = 10;
/// Bytes of output that outgrow the second-level cache.
const LARGE_OUTPUT: usize = 1 << 20;
/// The most rows that do not repay packing a right operand that needs no cast.
const FEW_ROWS: usize = 128;
/// The same in tiles, where the operand's rows are a multiple of so many bytes apart: on most CPUs, and where tiles
/// [hide their loads](Engine::hides_loads).
const COLLIDING_TILES: [usize; 2] = [3, 8];
const COLLIDING: usize = 512;
/// The least depth and the fewest columns that repay several passes of streams, whose sums are in memory.
const WORTH_PASSES: [usize; 2] = [48, 384];
/// The most rows for which AVX2 had better cast the right operand in two passes of streams than pack it.
const MOST_CAST_STREAMS: usize = 10;
/// The fewest columns that repay a relay, and the least depth without a cast and with one.
const WORTH_RELAY: [usize; 3] = [128, 48, 96];
/// The most rows that it is faster for, unless the right operand is plain f32.
const MOST_RELAYED: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// Tiles over the frozen weight's packed copy.
    Frozen,
    /// Tiles over blocks of that copy, which are widened as they are needed.
    Widening,
    /// Tiles over blocks that are packed as they are needed.
    Packing,
    /// See [`relay`].
    Relay,
    /// Tiles over the right operand where it lies.
    InPlace,
    /// See [`dots`].
    Dots,
    /// See [`streams`].
    Streams,
}

impl Way {
    pub fn reads_copy(self) -> bool {
        matches!(self, Self::Frozen | Self::Widening)
    }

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
    /// See [`super::batch::Items::is_far`].
    pub in_far_batch: bool,
    /// Whether its finish is known to [be simple](super::finish::Finish::is_simple).
    pub is_simple: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub engine: Engine,
    pub way: Way,
    /// Whether the transposed product is computed: the transpose of `b` times that of `a`.
    pub swapped: bool,
    /// About how many cycles it takes to make the left operand ready once, the right one, and to do all the rest.
    pub cycles: [f32; 3],
}

/// About how many cycles it takes to copy a vector's worth of a matrix into rows that run along `along`. A transposition
/// moves `together` elements as one.
#[inline(never)]
fn copying(engine: &Engine, format: Format, [along, across]: [Axis; 2], together: usize) -> f32 {
    let per_vector = match (along.is_contiguous(), across.stride == 1) {
        (true, _) => 2.0,
        (false, true) => {
            let square = match (engine.lanes, format.dtype) {
                (8, DType::F32) => 4.5,
                (8, _) => 2.5,
                (_, DType::Bf16) if engine.group > 1 => 4.0,
                _ => 6.0,
            };
            let lines = across.size.div_ceil(together);
            // With a side shorter than a vector, squares are masked. Their loads, and each of their stores, take longer.
            let masked = 1.5 + 1.5 * lines.min(engine.lanes) as f32 / engine.lanes as f32;
            let square = if along.size.min(lines) < engine.lanes { masked * square } else { square };
            square * engine.padded_cols(lines) as f32 / lines.max(1) as f32
        }
        (false, false) => 2.0 * engine.lanes as f32,
    };
    per_vector + if format.is_plain() { 0.0 } else { 1.5 }
}

impl<'a> Problem<'a> {
    #[inline(always)]
    pub fn swapped(&self) -> Self {
        Self {
            a: self.b.transposed(),
            b: self.a.transposed(),
            out: [self.out[1], self.out[0]],
            in_far_batch: false,
            is_simple: false,
            ..*self
        }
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

    /// Whether the right operand's rows are a multiple of so many bytes `apart`. They then share a few sets of the cache, so
    /// that each tile over them would fetch them again.
    #[inline(always)]
    fn collides(&self, apart: usize) -> bool {
        self.b.rows().stride.unsigned_abs().wrapping_mul(self.b.dtype().size()).is_multiple_of(apart)
    }

    /// Whether it surely does. AMX may too, but that hangs on an address, which must not change the plan.
    #[inline(always)]
    pub fn reads_a_in_place(&self, engine: &Engine) -> bool {
        self.a.format() == Format::plain(engine.operand()) && self.a.cols().is_contiguous() && engine.row_unit == 1
    }

    /// Whether slim kernels can take most of the rows, and so cast them as they read.
    #[inline(always)]
    pub fn is_slim(&self, engine: &Engine, way: Way) -> bool {
        let [rows, cols, depth] = self.size();
        let is_ready = way == Way::Packing
            || (way == Way::Frozen && Form::lasting(engine, self.dtype, [depth, cols]).dtype == engine.operand());
        is_ready && engine.slim_rows(cols).is_some_and(|height| rows >= height) && engine.is_slim_depth(depth)
    }

    /// Whether AVX2's tiles hide most of the staging of the left operand. See [`rolling`].
    #[inline(never)]
    pub fn rolls(&self, engine: &Engine) -> bool {
        let ([_, cols, depth], is_direct) = (self.size(), self.out[1].is_contiguous());
        // One panel does not repay shorter chunks.
        let a = self.a.some_cols(0..depth.min(if cols > engine.panel { CHUNK } else { 2 * CHUNK }));
        engine.lanes == 8
            && cols <= rolling::COLS_OF_AVX2[0]
            && rolling::select(engine, &a, DType::F32, cols, is_direct).is_some()
    }

    /// The plan with tiles on `engine`. `cached` says that the right operand may be packed ahead.
    fn by_tiles(&self, engine: Engine, swapped: bool, cached: bool) -> Plan {
        let ([rows, cols, depth], Self { a, b, .. }) = (self.size(), self);
        let (padded, per_lane) = (engine.padded_cols(cols), 1.0 / engine.lanes as f32);
        let (vectors, steps) = (padded as f32 * per_lane, engine.padded_depth(depth) as f32);
        let compact = b.rows().stride.unsigned_abs().saturating_mul(depth * b.dtype().size()) <= COMPACT;
        let readable = engine.widens(b.format()) && b.cols().stride == 1 && cols >= engine.lanes;
        // A copy that would be mostly padding is not worth keeping.
        let wasteful = padded > 2 * cols && padded.saturating_mul(depth) > COMPACT;
        // The portable kernels widen slowly, so for more than a tile of rows they had better do it once.
        let slow = !engine.isa.specialises() && self.dtype != DType::F32 && rows > engine.tile_rows;
        let widens = || engine.widens_apart(Form::lasting(&engine, self.dtype, [depth, cols]).dtype, [rows, cols]);
        // In place, these columns would take two passes of tiles that are one vector wide.
        let splits = padded == 2 * engine.lanes && padded > cols && rows > 2 * engine.tile_rows;
        let packs = slow || splits || engine.widens_apart(b.dtype(), [rows, cols]);
        let few_rows = match self.collides(COLLIDING) {
            true => COLLIDING_TILES[usize::from(engine.hides_loads())] * engine.tile_rows,
            false => FEW_ROWS,
        };
        let (way, right) = match () {
            () if cached && !wasteful && widens() => (Way::Widening, 1.0),
            () if cached && !wasteful && !slow => (Way::Frozen, 0.0),
            () if self.suits_relay(&engine) => (Way::Relay, if b.format().is_plain() { 0.5 } else { 1.5 }),
            () if self.suits_streams(&engine) => {
                let load = match (engine.native, b.format().is_plain()) {
                    (None, true) => 0.0,
                    (None, false) => 1.5,
                    (Some(_), _) => 0.5,
                };
                (Way::Streams, load * bands::passes(&engine, b.format(), rows) as f32)
            }
            () if readable && !packs && (rows <= few_rows || (compact && padded == cols)) => (Way::InPlace, 0.0),
            () => (Way::Packing, copying(&engine, b.format(), [b.cols(), b.rows()], engine.group.min(2))),
        };
        let is_slim = self.is_slim(&engine, way);
        let left = match () {
            () if self.reads_a_in_place(&engine) => 0.0,
            // A slim tile widens beside its multiply-adds, but has no such room for rounding.
            () if is_slim && a.cols().is_contiguous() && engine.widens(a.format()) => {
                if engine.lanes == 16 {
                    0.75
                } else {
                    0.0
                }
            }
            // Rows are slower to come a chunk at a time.
            () if self.rolls(&engine) => {
                if a.format().is_plain() && depth <= 2 * CHUNK {
                    0.4
                } else {
                    1.6
                }
            }
            () => copying(&engine, a.format(), [a.cols(), a.rows()], 1),
        };
        let store = if self.out[1].is_contiguous() {
            2.0
        } else {
            // The sums pass through a buffer. An output that outgrows the cache is slow to write a few lines of each column
            // at a time.
            let far = (rows * cols).saturating_mul(self.dtype.size()) > LARGE_OUTPUT;
            7.0 + copying(&engine, Format::plain(DType::F32), [self.out[1], self.out[0]], 1)
                * if far { 2.5 } else { 1.0 }
        };
        let ends_narrow = padded % engine.panel == engine.lanes && padded > cols && self.reads_a_in_place(&engine);
        let apart = a.rows().stride.wrapping_mul(a.dtype().size() as isize);
        let multiply = engine.cycles
            * match () {
                () if is_slim => engine.slim_cost(cols) as f32 / padded as f32,
                () if padded == engine.lanes => engine.narrow_cost(),
                // The last vector then takes twice as long. Its tile reads a row of the right operand beside its own.
                () if ends_narrow && engine.thrashes(engine.narrow_rows + 1, apart) => (vectors + 1.0) / vectors,
                () => 1.0,
            };
        let rest = engine.padded_rows(rows) as f32 * vectors * (steps * multiply + store);
        Plan { engine, way, swapped, cycles: [left * rows as f32 * steps * per_lane, right * vectors * steps, rest] }
    }

    /// About how many cycles [`dots`] spends on a vector of the right operand beside its multiply-adds, and on the lanes of a sum.
    #[inline(always)]
    fn dots_costs(&self, engine: &Engine, swapped: bool) -> (f32, f32) {
        let ([rows, _, depth], format) = (self.size(), self.b.format());
        match (engine.lanes, format.is_plain(), format.dtype) {
            _ if dots::is_recast(format) => return (2.0 + 0.1 * rows as f32, 5.0),
            (8, true, DType::F16) => return (0.055 * rows as f32, 4.0),
            (8, true, dtype) if dtype == DType::Bf16 || !self.is_far() => return (0.1 * rows as f32, 4.0),
            (8, false, _) if micro_dots::is_tall(format, [rows, depth]) => {
                // On long rows, the tiles that it vies with are slower than their own model.
                let cast = if depth > 2 * CHUNK {
                    2.0
                } else if format.rounding == DType::F16 {
                    2.7
                } else {
                    2.3
                };
                return (cast * rows.div_ceil(6) as f32, 5.0);
            }
            _ => {}
        }
        let each = match (engine.native, format.is_plain()) {
            (Some(_), true) => 0.3,
            (None, true) => 0.5,
            (Some(_), false) => 1.4,
            (None, false) => 2.0,
        };
        (rows.div_ceil(4) as f32 * if engine.hides_loads() && !swapped { 0.3 } else { 1.0 } * each, 5.0)
    }

    fn by_dots(&self, engine: Engine, swapped: bool) -> Option<Plan> {
        let ([rows, cols, depth], b) = (self.size(), &self.b);
        dots::can_take(&engine, rows, b).then(|| {
            let vectors = engine.padded_cols(depth) as f32 / engine.lanes as f32;
            let left = copying(&engine, self.a.format(), [self.a.cols(), self.a.rows()], 1) * rows as f32 * vectors;
            let (loads, lanes) = self.dots_costs(&engine, swapped);
            let rest = cols.max(6) as f32 * (vectors * (rows as f32 * engine.cycles + loads) + lanes * rows as f32);
            Plan { engine, way: Way::Dots, swapped, cycles: [left, 0.0, rest] }
        })
    }

    /// Whether a [`relay`] beats streams, and tiles in place or over packed blocks.
    fn suits_relay(&self, engine: &Engine) -> bool {
        let [rows, cols, depth] = self.size();
        let format = self.b.format();
        // Beside its own two tiles, a very low one would wait for its chains.
        let is_even = rows >= micro_relay::ROWS + 4
            || (rows == micro_relay::ROWS && (!format.is_plain() || self.collides(cpu::PAGE)));
        let most = if format == Format::plain(DType::F32) { FEW_ROWS } else { MOST_RELAYED };
        let is_worth = is_even
            && rows <= most
            && cols >= WORTH_RELAY[0]
            && depth >= WORTH_RELAY[if format.is_plain() { 1 } else { 2 }];
        is_worth && self.is_simple && !self.frozen && relay::can_take(engine, &self.b) && !self.rolls(engine)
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
        let (format, passes) = (self.b.format(), |format| bands::passes(engine, format, rows));
        let can = streams::can_take(engine, &self.b) && !self.frozen;
        can && match engine.widens(format) {
            true => passes(format) <= self.most_passes(engine) && (is_large || tiles_wait),
            // One row has nothing to gain from pairing two of the operand's.
            false => {
                let most = match engine.native.is_some() && format.is_plain() {
                    true => 3 + usize::from(engine.hides_loads() && !self.collides(cpu::PAGE)),
                    false => 2,
                };
                passes(format) <= most
                    && (engine.lanes != 8 || rows <= MOST_CAST_STREAMS)
                    && (rows > 1 || engine.native.is_none())
            }
        }
    }

    /// How often streams may pass over a plain right operand, and still beat tiles in place. AVX2's tiles are at most a line
    /// wide, and wait for each one, unless it also serves the next tile across.
    fn most_passes(&self, engine: &Engine) -> usize {
        let ([_, cols, depth], size) = (self.size(), self.b.dtype().size());
        let is_large = depth >= 128 && cols.saturating_mul(depth).saturating_mul(size) > 4 * COMPACT;
        match () {
            () if engine.lanes != 8 || depth < WORTH_PASSES[0] || cols < WORTH_PASSES[1] => {
                1 + usize::from(self.is_far())
            }
            () if self.collides(COLLIDING) => 2 + usize::from(is_large),
            () => 1 + usize::from(self.is_far() || size == 4),
        }
    }

    pub fn plan(&self, isa: Isa) -> Plan {
        let (fastest, widening, swapped) =
            (Engine::new(isa, self.dtype, self.b.size()), Engine::widening(isa), self.swapped());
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
    pub fn total(&self) -> f32 {
        self.cycles[0] + self.cycles[1] + self.cycles[2]
    }

    /// How a packed copy of so many `bytes` is read, where those of all tensors take `all`. It has no bearing on results.
    #[inline(always)]
    pub fn feed(&self, problem: &Problem, [bytes, all]: [usize; 2]) -> Feed {
        let is_far = self.way == Way::Frozen && (bytes > FAR || all > LARGE_MODEL);
        let rows = problem.size()[0];
        let is_one_pass = rows <= self.engine.tile_rows;
        let waits = is_far && self.engine.in_vectors && rows <= ROWS_PER_BYTE * problem.dtype.size();
        // One pass has no other prefetches, and from three rows on Skylake keeps too few of its loads in flight.
        let is_starved = || {
            self.engine.lanes == 16 && (3..=self.engine.tile_rows).contains(&rows) && cpu::is_intel_before_ice_lake()
        };
        match () {
            () if self.way == Way::Widening => Feed::Widened,
            () if waits && (cpu::gains_from_many_streams() || is_starved()) => Feed::Spread,
            () if self.way == Way::Frozen && all > FAR && is_one_pass && self.engine.isa.reads_far_ahead() => {
                Feed::Fetched
            }
            () => Feed::Direct,
        }
    }

    pub fn name(&self) -> &'static str {
        ["frozen", "widening", "packing", "relay", "in-place", "dots", "streams"][self.way as usize]
    }
}
