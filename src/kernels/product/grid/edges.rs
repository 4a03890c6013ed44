//! The last few columns of a grid, where special tiles multiply less padding than the usual ones would.

use super::Grid;
use crate::dtype::DType;
use crate::kernels::product::engine::{Engine, TALL_ROWS};
use crate::kernels::product::micro::select_slim;
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::Place;
use crate::tensor::Format;
use std::ops::Range;

/// The fewest rows for which the last panel and the vector after it have tiles of their own on any core.
pub const TAILED_ROWS: usize = 16;
/// The fewest multiply-adds in tiles of other shapes that [repay](repays_shapes) the way to them, and the same from
/// a tiny product on Zen 5, whose usual tiles lose less.
const WORTH_SHAPES: [usize; 2] = [256 << 10, 1 << 20];

/// Whether [`super::store`] is as fast as [`super::multiply`] for an output of this size, which has no use for slim tiles or a tail.
#[inline(always)]
pub fn is_bare(engine: &Engine, [rows, cols]: [usize; 2]) -> bool {
    let is_usual = match engine.masks() {
        true => {
            let slim = engine.slim_rows(cols - engine.cols_before_slim(cols));
            cols == engine.lanes || engine.is_barely_slim(cols) || slim.is_none_or(|height| rows < height)
        }
        false => {
            let has_tail = rows >= TAILED_ROWS && cols > engine.lanes && cols & (engine.panel - 1) != 0;
            cols & (engine.lanes - 1) == 0 && !has_tail
        }
    };
    is_usual && engine.in_vectors && engine.isa.specialises()
}

/// Whether tall tiles may serve some rows of a panel of `width` columns in `dtype`.
#[inline(always)]
pub(super) fn may_be_tall(engine: &Engine, dtype: DType, [rows, width]: [usize; 2]) -> bool {
    // Half a panel of bf16 gains as much in the second-level cache as it loses beyond.
    let is_halved = dtype == DType::F16 && TALL_ROWS.contains(&rows);
    rows >= TALL_ROWS[1] && width > engine.lanes && (width < engine.panel || is_halved) && engine.waits_for_loads()
}

/// Whether a product that [is bare](is_bare) had better go to [`super::multiply`] after all, for the tall tiles or the tail that
/// AVX-512 has there. It computes in `dtype`, and 16-bit panels that are widened go there anyway.
#[inline(always)]
pub fn repays_shapes(engine: &Engine, dtype: DType, [rows, cols, depth]: [usize; 3], is_tiny: bool) -> bool {
    if rows < TALL_ROWS[1] || !engine.has_tails() || engine.saved_by_fringe(dtype, [rows, cols]) > 0.0 {
        return false;
    }
    let last = ((engine.padded_cols(cols) - 1) & (engine.panel - 1)) + 1;
    let is_ready = dtype == engine.operand();
    // About as many columns of tall tiles would gain the same.
    let worth = match dtype {
        _ if is_ready && last == engine.lanes && cols > engine.panel && rows >= TAILED_ROWS => 2 * engine.panel,
        _ if !may_be_tall(engine, dtype, [rows, last]) || rows == TALL_ROWS[1] + 1 => 0,
        DType::Bf16 | DType::F16 if last == 3 * engine.lanes => 0,
        DType::Bf16 => last / 4,
        _ if last == engine.panel => cols,
        _ => last,
    };
    (rows * worth).saturating_mul(depth) >= WORTH_SHAPES[usize::from(is_tiny && engine.hides_loads())]
}

impl<const BARE: bool> Grid<'_, BARE> {
    /// Runs a slim kernel on the last panel or on its last vector, if that pays. Returns how many of the rows are done,
    /// and how much of the `width` is left of the others.
    ///
    /// # Safety
    /// As for [`Grid::tiles`].
    #[inline(never)]
    pub(super) unsafe fn slim_tiles(
        &mut self,
        rows: Range<usize>,
        panel: usize,
        width: usize,
        sink: Sink,
    ) -> [usize; 2] {
        let (engine, strip, cols) = (self.engine, self.strip, self.panels.cols_from(self.engine, panel));
        let (whole, segments) = (engine.cols_before_slim(cols), strip.segments());
        let (cols, size) = (cols - whole, engine.operand().size());
        let suits = |&height: &usize| {
            height <= rows.len()
                && !strip.thrashes(engine, height)
                && !strip.slows_slim_tiles(engine, cols)
                && self.panels.dtype() == engine.operand()
                && segments.iter().all(|segment| engine.is_slim_depth(segment.bytes >> size.ilog2()))
                && (strip.foreign().is_some() || engine.repays_slim_tiles([whole, cols], strip.depth(), segments.len()))
        };
        let Some(height) = engine.slim_rows(cols).filter(suits) else { return [0, width] };
        let (done, mut place) = (rows.len() / height * height, self.panels.place(engine, panel, width));
        (place.start, place.readable) = (place.start.wrapping_add(whole * engine.group * size), place.readable - whole);
        let sink = sink.moved(0, whole);
        let mut operands = self.operands(rows.start..rows.start + done, (place, cols), sink);
        let format = strip.foreign().unwrap_or(Format::plain(engine.operand()));
        // SAFETY: as in `usual_tiles`, and the operands were checked to suit this kernel.
        unsafe { select_slim(engine, cols, format)(engine.isa, &mut operands) };
        if whole == 0 {
            return [done, width];
        }
        let vector = (place, engine.lanes, 1);
        // SAFETY: the caller's promise.
        unsafe { self.usual_tiles_apart(rows.start + done..rows.end, vector, sink.moved(done, 0)) };
        [0, whole]
    }

    /// [`Grid::usual_tiles`], compiled once.
    ///
    /// # Safety
    /// As for that.
    #[inline(never)]
    pub(super) unsafe fn usual_tiles_apart(&mut self, rows: Range<usize>, cols: (Place, usize, usize), sink: Sink) {
        // SAFETY: the caller's promise.
        unsafe { self.usual_tiles(rows, cols, sink) }
    }
}
