//! The loop of [`super::streams`]: low tiles go across a band of the right operand's rows, and on with their sums.

use super::engine::Engine;
use super::method::{Method, with_method};
use crate::dtype::DType;
use crate::kernels::{pieces, pieces_of};
use crate::process::checks::require;
use crate::simd::cpu::{self, LINE};
use crate::simd::{Isa, Simd, each, entry, hidden, prefetch, unrolled};
use crate::tensor::{Format, Matrix, MatrixMut};
use std::ops::Range;

/// The columns come in multiples of so many vectors.
pub const UNIT: usize = 4;
/// Bytes from one row to the next up to which several share a page.
const CLOSE: usize = 2048;
/// Rows in a band whose rows are [spaced](spaces). With more, they would drive each other out of the first-level cache.
const SPACED: usize = 8;
/// The fewest bytes of a right operand that make so many streams of two pages.
const SPACED_BYTES: usize = 2 * SPACED * cpu::PAGE;
/// Such bands in one call of a kernel.
const SPACED_BANDS: usize = 16;
/// Bytes in a row that is a long enough stream by itself, for a left operand of more than two rows.
const LONG_ROW: usize = 8 << 10;

/// The most bytes from one row to the next that are too few to prefetch along, and the bytes in a band of such rows.
const SHORT_ROW: usize = 1024;
const SHORT_BAND: usize = 8 << 10;

/// Rows in a tile of pairs that is one too tall to be [wide](is_wide). On Zen 5 it beats two low ones, but takes a fifth
/// longer than a wide one, so it serves only where it is the only pass.
const TALL_PAIRS: usize = 7;

/// Rows in a tile that casts each value once where lower ones would twice, and the fewest bytes between rows of the right operand for
/// that. Zen 5 gains a quarter from its caches. From memory it gains nothing, and on closer rows loses as much.
const TALLEST: [usize; 2] = [12, 2048];

/// Some columns of the right operand and their sums, which are pairs of vectors in the kernels' order.
pub type Part<'a> = (Matrix<'a>, MatrixMut<'a>);

pub struct Bands<'a> {
    /// In the engine's dtype. The depth is whole words.
    pub a: Matrix<'a>,
    pub parts: &'a [Part<'a>],
    /// Whether the right operand is taken to come from memory.
    pub far: bool,
    /// See [`spaces`].
    pub spaced: bool,
}

/// The most rows in a tile, with so many registers, on a right operand in `format`, whose rows may be taken in `pairs`. `allows_tall`
/// counts the [`TALLEST`] ones in.
const fn most_rows(registers: usize, format: Format, pairs: bool, allows_tall: bool) -> usize {
    match () {
        () if allows_tall && !format.is_plain() && (pairs || matches!(format.rounding, DType::F16)) => TALLEST[0],
        () if pairs && format.is_plain() => TALL_PAIRS,
        () if registers >= 32 => 8,
        () => 6,
    }
}

/// How many times the tiles pass over each column.
#[inline(never)]
pub fn passes(engine: &Engine, b: &Matrix, rows: usize) -> usize {
    let is_tall = engine.hides_loads() && rows <= TALLEST[0] && b.row_step().unsigned_abs() >= TALLEST[1];
    let most = most_rows(engine.registers(), b.format(), engine.native.is_some(), is_tall);
    rows.div_ceil(if most == TALL_PAIRS && rows > most { most - 1 } else { most })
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
const fn can_space(lanes: usize, rows: usize) -> bool {
    lanes == 8 && rows <= 4
}

/// One or more bands of a part, and how many bytes further along its rows to prefetch, unless it is 0.
struct Band<'a> {
    a: Matrix<'a>,
    b: Matrix<'a>,
    sums: &'a MatrixMut<'a>,
    ahead: usize,
    /// Each of the first `count` rows starts a band of rows that are `spacing` apart. Both are 1 unless it [`can_space`].
    spacing: usize,
    count: usize,
}

/// # Safety
/// As for [`across`], on the instruction set that the kernel was chosen for.
type Kernel = unsafe fn(Isa, &Band);

impl Bands<'_> {
    /// Adds the products to the sums of each part.
    pub fn accumulate(&self, engine: &Engine) {
        let (a, first) = (self.a.adjacent().known_as(Format::plain(engine.operand())), &self.parts[0].0);
        let ([rows, depth], format) = (a.size(), first.format());
        require(!self.spaced || can_space(engine.lanes, rows));
        require(engine.can_read(format) && depth.is_multiple_of(engine.group));
        for (b, sums) in self.parts {
            let ([steps, cols], sums) = (b.adjacent().known_as(format).size(), sums.adjacent());
            require(steps == depth && cols.is_multiple_of(UNIT * engine.lanes));
            require(sums.size() == [rows, cols] && sums.dtype() == DType::F32);
        }
        // The passes share the rows evenly, so the first ones may take one more than the others.
        let passes = passes(engine, first, rows);
        let (low, tall) = (rows / passes, rows % passes * (rows / passes + 1));
        let kernel = |tile_rows: usize| with_method!(engine, format, select::<_>(tile_rows: usize) -> Kernel);
        let runs = [(tall > 0).then(|| (0..tall, kernel(low + 1))), Some((tall..rows, kernel(low)))];
        let apart = first.rows().stride.unsigned_abs().saturating_mul(format.dtype.size());
        let [height, ahead] = self.band(engine, apart, passes == 1);
        // An odd distance keeps rows in different sets of the cache, if adjacent ones are.
        let spacing = if self.spaced && depth >= SPACED { (depth / SPACED - 1) | 1 } else { 0 };
        let run = |steps: Range<usize>, spacing: usize, count: usize| {
            for (b, sums) in self.parts {
                for (down, kernel) in runs.iter().flatten() {
                    let (a, b, sums) = (
                        a.part(down.clone(), steps.clone()),
                        b.some_rows(steps.clone()),
                        &sums.some_rows(down.clone()),
                    );
                    // SAFETY: the sizes and dtypes were checked, and the kernel was chosen for them and for this engine.
                    unsafe { kernel(engine.isa, &Band { a, b, sums, ahead, spacing, count }) };
                }
            }
        };
        // The second part reads some lines of the first, which should still be in the cache.
        for firsts in pieces(spacing, SPACED_BANDS) {
            run(firsts.start..firsts.end + (SPACED - 1) * spacing, spacing, firsts.len());
        }
        pieces_of(spacing * SPACED..depth, height).for_each(|band| run(band, 1, 1));
    }

    /// The rows in a band, and how many bytes further along to prefetch them, where they are so many bytes `apart`. The
    /// CPU's own prefetchers follow only so many rows, and on some CPUs fewer from memory. Close ones count as fewer.
    ///
    /// On Zen 5, taller bands with no prefetches gain a fifth from the third-level cache. But a model's weights may be in memory
    /// without seeming far, and there such bands lose half.
    fn band(&self, engine: &Engine, apart: usize, is_one_pass: bool) -> [usize; 2] {
        match (cpu::follows_many_rows(engine.lanes), self.far) {
            (_, false) if engine.spares_prefetches(self.a.rows().size, &self.parts[0].0) => [24, 0],
            (true, _) if engine.lanes == 16 => [24, 192],
            (true, true) => [16, 256],
            (false, true) if fetches_whole_bands(engine, &self.parts[0].0) => {
                let height = (SHORT_BAND / apart).clamp(16, 64) & !(engine.group - 1);
                [height, height * apart]
            }
            // Rows of up to a page are no streams either. Zen 5 gains up to three times by prefetching the next band.
            (false, true) if engine.hides_loads() && (1..=cpu::PAGE).contains(&apart) => {
                let height = (SHORT_BAND / apart).max(self.a.rows().size.min(16)).next_multiple_of(4);
                [height, height * apart]
            }
            (false, true) if engine.hides_loads() && apart.is_multiple_of(cpu::PAGE) => [8, 1024],
            (false, true) => [8 * engine.group, 1024],
            _ if engine.hides_loads() && self.parts[0].0.dtype() == DType::F32 && self.a.rows().size <= 4 => [16, 256],
            _ if apart <= CLOSE || engine.isa.reads_ahead() => [32, 256],
            _ if engine.thrashes(12, apart.cast_signed()) => [8, 256],
            // The multiply-adds of several passes leave time for narrow values to come.
            _ if engine.lanes == 8 && !is_one_pass && self.parts[0].0.dtype().size() == 2 => [32, 256],
            _ => [12, 256],
        }
    }
}

/// Whether a tile of so many rows is a whole [`UNIT`] wide. It leaves a third of the registers free, or a quarter if each
/// vector of the right operand takes a line.
const fn is_wide<M: Method>(rows: usize) -> bool {
    let registers = M::Simd::REGISTERS;
    3 * rows * UNIT <= 2 * registers || (M::Simd::LANES * M::BYTES >= LINE && 4 * rows * UNIT <= 3 * registers)
}

/// The kernel for tiles of so many rows.
fn select<M: Method>(rows: usize) -> Kernel {
    macro_rules! tiles {
        ($($rows:literal)*) => {
            match rows {
                $($rows if const { M::Simd::SPECIALISES && $rows <= most_rows(M::Simd::REGISTERS, M::FORMAT, M::PAIRS, M::Simd::LANES == 16) } => {
                    if const { is_wide::<M>($rows) } { const { kernel::<M, $rows, UNIT>() } } else { const { kernel::<M, $rows, 2>() } }
                })*
                _ => unreachable!("a pass has no more rows than a tile"),
            }
        };
    }
    tiles!(1 2 3 4 5 6 7 8 9 10 11 12)
}

entry!(const fn kernel = across<M: Method, const ROWS, const VECTORS>(band: &Band));

/// # Safety
/// The matrices have adjacent columns, are in the method's dtypes, and make a product of whole tiles and words. The last
/// band ends with them.
#[inline(always)]
unsafe fn across<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, band: &Band) {
    let (lanes, size, group) = (M::Simd::LANES, M::FORMAT.dtype.size(), 1 + usize::from(M::PAIRS));
    let (&Band { a, b, sums, ahead, .. }, [spacing, count]) =
        (band, if can_space(lanes, ROWS) { [band.spacing, band.count] } else { [1; 2] });
    let (a_stride, b_stride, sums_stride) =
        (a.rows().stride * (4 / group) as isize, b.rows().stride * size as isize, sums.rows().stride * 4);
    let ([rows, cols], mut starts) = (sums.size(), [a.data(), b.data(), sums.data()]);
    let (end, b_step) = ((b.rows().size + 1 - count) / group * 4, b_stride.wrapping_mul((group * spacing) as isize));
    for _ in 0..count {
        let (mut top, mut col) = (0, 0);
        while col < cols {
            // SAFETY: every load and store is of this tile's part of the matrices.
            unsafe {
                let (left, mut right) = (starts[0].offset(top as isize * a_stride), starts[1].add(col * size));
                let corner = starts[2].offset(top as isize * sums_stride).add(4 * col);
                let place = |row: usize, v: usize| corner.offset(row as isize * sums_stride).add(4 * v * lanes);
                let (mut tile, mut at) = ([[s.zero(); VECTORS]; ROWS], 0);
                unrolled!(ROWS, at most 12, |row| tile[row] = each!(s, |v| s.load(place(row, v))));
                while at < end {
                    for line in
                        0..if s.reads_ahead() && ahead > 0 { (VECTORS * lanes * size).div_ceil(LINE) } else { 0 }
                    {
                        for row in 0..group as isize {
                            prefetch::<1>(right.wrapping_offset(row * b_stride).wrapping_add(ahead + line * LINE));
                        }
                    }
                    let mut values = [s.zero(); VECTORS];
                    for v in (0..VECTORS / 2).map(|two| 2 * two) {
                        [values[v], values[v + 1]] = M::load_across(s, right.add(v * lanes * size), b_stride);
                    }
                    unrolled!(ROWS, at most 12, |row| {
                        let value = s.load_splat(left.offset(row as isize * a_stride).add(at));
                        tile[row] = each!(s, |v| M::multiply(s, value, values[v], tile[row][v]));
                    });
                    (at, right) = (hidden!(reg, at + 4 * spacing), right.wrapping_offset(b_step));
                }
                unrolled!(ROWS, at most 12, |row| for v in 0..VECTORS {
                    s.store(place(row, v), tile[row][v]);
                });
            }
            (top, col) = if top + ROWS < rows { (top + ROWS, col) } else { (0, col + VECTORS * lanes) };
        }
        (starts[0], starts[1]) = (starts[0].wrapping_add(4), starts[1].wrapping_offset(b_stride));
    }
}
