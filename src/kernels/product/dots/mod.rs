//! Products of a few rows with a right operand that lies along the depth, such as a linear layer's plain weight.
//!
//! Vectors run along the depth, so nothing is packed. The order of summation is this path's own, which is why frozen
//! weights never take it.

pub mod micro;

use super::distance::Distance;
use super::engine::Engine;
use super::finish::Finish;
use super::mend::{loses_infinities, mend};
use super::method::reorder;
use super::streams::add_span;
use crate::dtype::DType;
use crate::kernels::transfer::transfer;
use crate::kernels::transpose::transpose;
use crate::kernels::{even_step, pieces};
use crate::parallel::{carve, room_for};
use crate::process::checks::require;
use crate::simd::MAX_LANES;
use crate::simd::cpu::{self, LINE};
use crate::tensor::{Format, Matrix, MatrixMut};
use micro::{LONGEST_TURN, Run, Tiles, WIDEST};
use std::ops::Range;

/// The most rows that this path takes.
pub const MAX_ROWS: usize = 32;
/// The most columns in a task.
pub const MAX_COLS: usize = 1536;
/// The most elements of a row that several passes sum before the lanes are.
const MAX_DEPTH: usize = 4096;
/// The same of one pass, and the most in all its rows. Each cut breaks the streams, which costs up to two fifths from memory.
const ONE_PASS: [usize; 2] = [32 << 10, 64 << 10];

/// How many bytes further along its rows a single pass prefetches. Widening values from memory needs the longer lead, as
/// it leaves fewer loads in flight, and so does all that comes from there on Intel's cores. AVX2's few rows gain from the shorter.
/// The last is for Zen 5, where widening, or the multiply-adds of several rows, gain up to a quarter more by it.
const AHEAD: [isize; 3] = [256, 1024, 2048];
/// Bytes of either operand that stay in the first-level cache beside the other.
const NEAR: usize = 8 << 10;
/// Bytes of each row of a tile that stay there for several passes. Rows of up to twice as many are not worth cutting.
const REVISITED: usize = 2 << 10;
/// The most rows in two passes of AVX-512's usual tiles.
const TWO_PASSES: usize = 8;
/// The most elements of the right operand for which one pass takes adjacent rows. From memory, it is the most bytes.
pub const ADJACENT: usize = 64 << 10;

/// Whether this path can multiply so many rows by `b`. Its depth must fill a turn of the kernels' loop. No kernel reads one that
/// [is recast](Format::is_recast), so a few of its rows at a time are cast apart.
#[inline(always)]
pub fn can_take(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let turn = if engine.native.is_none() { LINE >> b.dtype().size().ilog2() } else { LONGEST_TURN };
    let is_readable =
        engine.can_read(b.format()) || (b.format().is_recast() && engine.native.is_none() && engine.isa.specialises());
    rows <= MAX_ROWS && b.rows().size >= turn && b.rows().stride == 1 && is_readable
}

/// The most elements in a span of so many `rows`, against a right operand in `format`.
#[inline(never)]
fn longest_span(engine: &Engine, format: Format, [rows, depth]: [usize; 2]) -> usize {
    let is_one_pass = || !format.is_recast() && rows <= micro::select(engine, format, [rows, depth], false).size[0];
    match depth > MAX_DEPTH && is_one_pass() {
        true => even_step(depth, ONE_PASS[0].min(ONE_PASS[1] / rows), LONGEST_TURN),
        false => depth.min(MAX_DEPTH),
    }
}

/// Elements from one staged row of a span to the next: an odd number of cache lines.
fn stage_stride(engine: &Engine, len: usize) -> usize {
    let line = LINE >> engine.operand().size().ilog2();
    (len.next_multiple_of(LONGEST_TURN) + line - 1) & !(line - 1) | line
}

/// The same of the sums, which have room for the last tile and the vector that it is stored in.
fn sums_stride(cols: usize) -> usize {
    (cols + WIDEST + MAX_LANES).next_multiple_of(MAX_LANES)
}

/// Bytes for the rows of a run that are [cast apart](cast_apart), each of which may start a turn early.
fn recast_bytes(format: Format, depth: usize) -> usize {
    if format.is_recast() { room_for(NEAR + 2 * WIDEST * (depth.min(MAX_DEPTH) + LONGEST_TURN)) } else { 0 }
}

/// For a right operand in `format`.
pub fn scratch_bytes(engine: &Engine, format: Format, [rows, cols, depth]: [usize; 3]) -> usize {
    let stage = rows * stage_stride(engine, longest_span(engine, format, [rows, depth])) * engine.operand().size();
    stage + 3 * room_for(4 * rows * sums_stride(cols)) + recast_bytes(format, depth)
}

/// Finishes the product of `a` and some columns of `b`, which is at this `distance`, if it [can](can_take).
pub fn multiply(
    engine: &Engine,
    a: &Matrix,
    (b, cols, Distance { is_far, is_cold }): (&Matrix, Range<usize>, Distance),
    finish: &Finish,
    mut scratch: &mut [u8],
) {
    let ([rows, depth], count) = (a.size(), cols.len());
    let recasts = b.format().is_recast();
    let read = if recasts { Format::plain(b.format().rounding) } else { b.format() };
    let (tiles, elements) = (micro::select(engine, read, a.size(), is_far), b.cols().size.saturating_mul(depth));
    let is_streamed = !recasts && elements.saturating_mul(b.dtype().size()) >= ADJACENT;
    let far = is_far && is_streamed;
    // Zen 5's tall tiles have loads to spare, and without prefetches would halve their speed on a small weight from memory.
    let is_tall = engine.hides_loads() && rows > 4 && !read.is_plain() && depth <= micro::DEEP;
    let fetches = engine.isa.reads_ahead() && !recasts && (elements > ADJACENT || depth > MAX_DEPTH || far || is_tall);
    // With rows that are far apart in a tile, each of its streams goes on into the next tile. Several passes that prefetch
    // that tile have no need of it, and such rows may share the cache's sets.
    // From memory, Zen 5 gains by it where long rows of `a` would come from the second-level cache, which delays the rest. On
    // short ones it does beyond two low passes, unless widening f16 leaves time for them to come.
    let is_long = depth >= REVISITED >> b.dtype().size().ilog2();
    let waits = || engine.hides_loads() && (is_long || (rows > TWO_PASSES && read.precision() != DType::F16));
    let is_revisited = fetches && rows > tiles.size[0] && (!far || waits());
    let spreads = (far || depth > MAX_DEPTH || elements > ADJACENT) && !is_revisited && !recasts;
    // On Zen 5, rows of f32 that are just a page long would crowd those of `a` out of their sets.
    let crowds = engine.hides_loads() && engine.native.is_none() && b.dtype() == DType::F32 && rows <= 2 * TWO_PASSES;
    let longest = match is_revisited && depth + usize::from(crowds) > (2 * REVISITED) >> b.dtype().size().ilog2() {
        true => even_step(depth, REVISITED / b.dtype().size(), LONGEST_TURN),
        false => longest_span(engine, b.format(), a.size()),
    };
    let (b, stride) = (&b.some_cols(cols), sums_stride(count));
    let stage = carve(&mut scratch, rows * stage_stride(engine, longest) * engine.operand().size());
    let [sums, later, spread] = [(); 3].map(|()| carve(&mut scratch, 4 * rows * stride));
    let recast = carve(&mut scratch, recast_bytes(b.format(), depth));
    let dots = Dots { engine, tiles, b: b.transposed(), is_cold: is_cold && is_streamed, fetches, spreads };
    for span in pieces(depth, longest) {
        let (a, is_first) = (dots.ready(&a.some_cols(span.clone()), stage), span.start == 0);
        let (own, spread) =
            (bytemuck::cast_slice_mut(if is_first { sums } else { later }), bytemuck::cast_slice_mut(spread));
        // The last vector of each row is finished whole.
        (0..rows).for_each(|row| own[row * stride + count..][..MAX_LANES].fill(0.0));
        dots.write(&a, span, (if spreads { spread } else { own }, stride), recast);
        if spreads {
            (0..rows).for_each(|row| dots.gather(&spread[row * stride..], &mut own[row * stride..]));
        }
        if !is_first {
            add_span(sums, later);
        }
    }
    let sums = bytemuck::cast_slice_mut(sums);
    if loses_infinities(b.format()) {
        mend(a, (b, 0..depth), sums, stride);
    } else if depth & (dots.tiles.turn - 1) != 0 {
        // An infinity where two turns overlap meets a zero.
        mend(a, (b, depth - dots.tiles.turn..depth), sums, stride);
    }
    finish.all(engine.isa, &MatrixMut::over_f32(sums, [rows, stride]));
}

struct Dots<'a> {
    engine: &'a Engine,
    tiles: &'static Tiles,
    /// With a row for each column of the output.
    b: Matrix<'a>,
    /// See [`Distance::is_cold`].
    is_cold: bool,
    /// Whether even an operand that is not cold is prefetched.
    fetches: bool,
    /// Whether the rows of `b` are cut into as many streams as a tile is wide, of which the last may overlap.
    spreads: bool,
}

impl Dots<'_> {
    /// `a` as the kernels read it, in whole turns. A last turn that is short starts with zeros, as that of `b` overlaps.
    #[inline(always)]
    fn ready<'a>(&self, a: &Matrix<'a>, stage: &'a mut [u8]) -> Matrix<'a> {
        let ([rows, len], dtype, &Tiles { turn, splits, .. }) = (a.size(), self.engine.operand(), self.tiles);
        let (whole, size, stride) = (len & !(turn - 1), dtype.size(), stage_stride(self.engine, len));
        let is_ready = a.format() == Format::plain(dtype) && a.cols().is_contiguous() && whole == len && !splits;
        // A copy has aligned rows that keep clear of each other's cache sets, which only repays many passes over much.
        if is_ready && ((!self.spreads && !self.fetches && rows * len * size <= NEAR) || self.count() <= 4) {
            return *a;
        }
        transfer(self.engine.isa, a, &MatrixMut::over_mut(stage, dtype, [rows, len], stride));
        for row in 0..if whole < len { rows } else { 0 } {
            let last = &mut stage[(row * stride + whole) * size..][..turn * size];
            let zeros = (whole + turn - len) * size;
            last.copy_within(..turn * size - zeros, zeros);
            last[..zeros].fill(0);
        }
        let staged = MatrixMut::over_mut(stage, dtype, [rows, if whole < len { whole + turn } else { len }], stride);
        if splits {
            reorder(self.engine.isa, &staged, false);
        }
        staged.reading()
    }

    /// How many tiles there are across.
    #[inline(always)]
    fn count(&self) -> usize {
        (self.b.rows().size as u32).div_ceil(self.tiles.size[1] as u32) as usize
    }

    /// Writes the product of each row of `a`, which is [ready](Self::ready), with a span of each row of `b`, in the order
    /// of the tiles. The rows of the results are `stride` apart. `recast` is empty unless `b` [is](Format::is_recast).
    #[inline(always)]
    fn write(&self, a: &Matrix, span: Range<usize>, (results, stride): (&mut [f32], usize), recast: &mut [u8]) {
        let (engine, Tiles { kernels, size: [most, width], turn, .. }) = (self.engine, self.tiles);
        let (a, b) = (a.adjacent().known_as(Format::plain(engine.operand())), self.b.adjacent());
        let ([rows, padded], [cols, depth], size, count) = (a.size(), b.size(), b.dtype().size(), self.count());
        let (whole, overlap) = (span.len() & !(turn - 1), padded - span.len());
        require(padded & (turn - 1) == 0 && overlap < *turn && (*turn..=depth).contains(&span.end));
        let passes = if rows <= *most { 1 } else { rows.div_ceil(*most) };
        let (bytes, apart) = (whole * size, b.rows().stride.wrapping_mul(size as isize));
        let step = if self.spreads { apart } else { apart.wrapping_mul(*width as isize) };
        // Several passes go over the tiles of a run while they are in the cache, and each prefetches its share of the next.
        let (height, longest, pace, share) = match passes {
            1 if recast.is_empty() => (rows, count, LINE, 0),
            _ => {
                (rows.div_ceil(passes), (NEAR / (width * padded * size)).max(1), LINE.div_ceil(passes), bytes / passes)
            }
        };
        let ahead = match passes {
            // What follows a short adjacent row is the tile's next, so these ask for a later tile.
            1 if self.fetches && !self.spreads && bytes < REVISITED => {
                step.wrapping_mul((NEAR / 2).div_ceil(width * bytes.max(1)) as isize)
            }
            1 => self.lead(rows),
            _ => step.wrapping_mul(longest as isize),
        };
        let prefetches = self.prefetches(rows, bytes);
        let (null, overlap, pace) = (std::ptr::null(), overlap * size, pace as isize);
        let mut run =
            Run { tiles: 0, step, a: [null; _], b: [null; _], bytes, overlap, prefetches, ahead, pace, stride };
        let mut index = 0;
        while index < count {
            // An adjacent tile that is short of rows repeats the last, and so is a run of its own.
            let end = if self.spreads || count * width == cols || index + 1 == count { count } else { count - 1 };
            (run.tiles, run.ahead) = (longest.min(end - index), ahead);
            let (mut b, mut first, mut start) = (b, index, span.start);
            if !recast.is_empty() {
                let (down, from) =
                    (index * width..cols.min((index + run.tiles) * width), span.start.min(span.end - turn));
                b = cast_apart(engine, &b.part(down, from..span.end), recast);
                (first, start, run.step) = (0, span.start - from, b.rows().stride * (size * width) as isize);
            }
            for col in 0..*width {
                let row = match self.spreads {
                    true => (col * count).min(cols - count) + index,
                    false => (first * width + col).min(b.rows().size - 1),
                };
                run.b[col] = b.row(row).address(start);
            }
            for mut down in pieces(rows, height) {
                // A pass that is lower than any tile repeats some rows of the one before.
                while kernels[down.len() - 1].is_none() {
                    down.start -= 1;
                }
                down.clone().zip(&mut run.a).for_each(|(row, start)| *start = a.row(row).address(0));
                let kernel = kernels[down.len() - 1].expect("there is a kernel for the pass");
                // SAFETY: the run ends with the rows of `b`, and its last turn with the span, which is no nearer to their
                // start than that. The rows of `a` were checked to cover the turns, and the kernel was chosen for so many.
                unsafe { kernel(engine.isa, &run, &mut results[down.start * stride + index * width..]) };
                run.ahead = run.ahead.wrapping_add_unsigned(share);
            }
            index += run.tiles;
        }
    }

    /// See [`AHEAD`].
    #[inline(always)]
    fn lead(&self, rows: usize) -> isize {
        let (engine, size) = (self.engine, self.b.dtype().size());
        let widens = size == 2 && engine.native.is_none() && (rows > 3 || engine.isa.reads_ahead());
        let is_starved = widens || (engine.hides_loads() && rows * size > 6) || cpu::gains_from_many_streams();
        let is_busy = engine.hides_loads() && rows > if self.b.format().precision() == DType::F16 { 1 } else { 3 };
        AHEAD[usize::from(self.is_cold && is_starved) << u32::from(is_busy)]
    }

    /// Whether so many `rows` prefetch `b`, of whose rows they read so many `bytes`.
    #[inline(always)]
    fn prefetches(&self, rows: usize, bytes: usize) -> bool {
        let Self { engine, b, is_cold, .. } = self;
        let is_spared = || match is_cold {
            // From memory, Zen 5 keeps up with long rows of pairs by itself.
            true => engine.hides_loads() && engine.native.is_some() && b.dtype() == DType::Bf16 && bytes >= cpu::PAGE,
            false => engine.spares_prefetches(rows, b),
        };
        (self.fetches && !(rows == 1 && is_spared())) || ((rows > 3 || engine.isa.reads_far_ahead()) && *is_cold)
    }

    /// Writes a row of results that are [spread](Self::spreads) to `sums`, in the order of the columns.
    #[inline(never)]
    fn gather(&self, results: &[f32], sums: &mut [f32]) {
        let (width, count, cols) = (self.tiles.size[1], self.count(), self.b.rows().size);
        transpose(
            self.engine.isa,
            &Matrix::of_f32(results, [count, width]),
            &MatrixMut::over_f32(sums, [width, count]),
        );
        // The last stream ends with the columns, and so may start among those of the one before.
        sums.copy_within((width - 1) * count..width * count, cols - count);
    }
}

/// The values of `from` after their cast, in `room`.
#[inline(never)]
fn cast_apart<'a>(engine: &Engine, from: &Matrix, room: &'a mut [u8]) -> Matrix<'a> {
    let to = MatrixMut::over_mut(room, from.format().rounding, from.size(), from.cols().size);
    transfer(engine.isa, from, &to);
    to.reading()
}
