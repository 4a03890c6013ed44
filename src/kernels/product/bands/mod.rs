//! The loop of [`super::streams`]: low tiles go across a band of the right operand's rows, and on with their sums.

mod micro;
mod sweep;

use super::engine::Engine;
use crate::dtype::DType;
use crate::kernels::{even_step, pieces, pieces_of};
use crate::process::checks::require;
use crate::tensor::{Format, Matrix, MatrixMut};
use micro::{Band, TALL_PAIRS, TALLEST, most_rows, select};
use std::ops::Range;
use sweep::{SPACED, can_space};
pub use sweep::{Sweep, fetches_whole_bands, spaces, takes_strips};

/// The columns come in multiples of so many vectors.
pub const UNIT: usize = 4;
/// [Spaced](spaces) bands in one call of a kernel.
const SPACED_BANDS: usize = 16;

/// Some columns of the right operand and their sums, which are pairs of vectors in the kernels' order.
pub type Part<'a> = (Matrix<'a>, MatrixMut<'a>);

pub struct Bands<'a> {
    /// In the engine's dtype. The depth is whole words.
    pub a: Matrix<'a>,
    pub parts: &'a [Part<'a>],
    pub sweep: Sweep,
}

/// How many times the tiles pass over each column.
#[inline(never)]
pub fn passes(engine: &Engine, b: &Matrix, rows: usize) -> usize {
    let is_tall = engine.hides_loads() && rows <= TALLEST[0] && b.row_step().unsigned_abs() >= TALLEST[1];
    let most = most_rows(engine.registers(), b.format(), engine.native.is_some(), is_tall);
    rows.div_ceil(if most == TALL_PAIRS && rows > most { most - 1 } else { most })
}

impl Bands<'_> {
    /// Adds the products to the sums of each part.
    pub fn accumulate(&self, engine: &Engine) {
        let (a, first) = (self.a.adjacent().known_as(Format::plain(engine.operand())), &self.parts[0].0);
        let ([rows, depth], format) = (a.size(), first.format());
        let Sweep { spaced, width, height, ahead } = self.sweep;
        require(!spaced || can_space(engine.lanes, rows));
        require(engine.can_read(format) && depth.is_multiple_of(engine.group));
        for (b, sums) in self.parts {
            let ([steps, cols], sums) = (b.adjacent().known_as(format).size(), sums.adjacent());
            require(steps == depth && cols.is_multiple_of(UNIT * engine.lanes));
            require(sums.size() == [rows, cols] && sums.dtype() == DType::F32);
        }
        // The passes share the rows evenly, so the first ones may take one more than the others.
        let passes = passes(engine, first, rows);
        let (low, tall) = (rows / passes, rows % passes * (rows / passes + 1));
        let kernel = |rows: usize| select(engine, format, rows);
        let runs = [(tall > 0).then(|| (0..tall, kernel(low + 1))), Some((tall..rows, kernel(low)))];
        // An odd distance keeps rows in different sets of the cache, if adjacent ones are.
        let spacing = if spaced && depth >= SPACED { (depth / SPACED - 1) | 1 } else { 0 };
        let run = |parts: &[Part], steps: Range<usize>, [spacing, count]: [usize; 2], ahead: usize| {
            for (b, sums) in parts {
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
        for_strips(self.parts, [width >> format.dtype.size().ilog2(), UNIT * engine.lanes], |parts| {
            // The second part reads some lines of the first, which should still be in the cache.
            for firsts in pieces(spacing, SPACED_BANDS) {
                run(parts, firsts.start..firsts.end + (SPACED - 1) * spacing, [spacing, firsts.len()], ahead);
            }
            for band in pieces_of(spacing * SPACED..depth, height) {
                // The last band of a strip prefetches the first of the next.
                let (b, ends_strip) = (&parts[0].0, band.end == depth && width < usize::MAX);
                let next_strip =
                    (b.cols().size * b.dtype().size()).wrapping_sub(band.start.wrapping_mul(b.row_step() as usize));
                run(parts, band, [1; 2], if ends_strip { next_strip } else { ahead });
            }
        });
    }
}

/// Cuts the first of one or two `parts` into even strips of at `most` so many columns, in whole `unit`s. Any second part goes with the
/// last strip, as it reads some lines of that.
#[inline(always)]
pub fn for_strips(parts: &[Part], [most, unit]: [usize; 2], mut each: impl FnMut(&[Part])) {
    require(parts.len() <= 2);
    let ((b, sums), cols) = (&parts[0], parts[0].0.cols().size);
    // A thread with less than a unit of the columns has only the second part.
    for across in pieces(cols.max(1), if cols <= most { cols.max(1) } else { even_step(cols, most, unit) }) {
        let across = across.start..across.end.min(cols);
        let both = [(b.some_cols(across.clone()), sums.some_cols(across.clone())), parts[parts.len() - 1]];
        each(&both[..if across.end == cols { parts.len() } else { 1 }]);
    }
}
