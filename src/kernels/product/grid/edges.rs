//! The last few columns of a grid, where special tiles multiply less padding than the usual ones would.

use super::Grid;
use crate::kernels::product::engine::Engine;
#[cfg(not(target_arch = "x86_64"))]
use crate::kernels::product::micro::Micro;
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::Place;
#[cfg(target_arch = "x86_64")]
use crate::kernels::product::{micro_slim::select as select_slim, micro_tail};
use crate::tensor::Format;
use std::ops::Range;

/// The fewest rows for which [a tail](Grid::has_tail_at) has tiles of its own.
const TAILED_ROWS: usize = 16;

/// Whether [`super::store`] is as fast as [`super::multiply`] for an output of this size, which has no use for slim tiles or a tail.
#[inline(always)]
pub fn is_bare(engine: &Engine, [rows, cols]: [usize; 2]) -> bool {
    let is_usual = match engine.masks() {
        true => {
            let slim = engine.slim_rows(cols - engine.cols_before_slim(cols));
            cols == engine.lanes || slim.is_none_or(|height| rows < height)
        }
        false => {
            let has_tail = rows >= TAILED_ROWS && cols > engine.lanes && cols & (engine.panel - 1) != 0;
            cols & (engine.lanes - 1) == 0 && !has_tail
        }
    };
    is_usual && engine.in_vectors && engine.isa.specialises()
}

impl<const BARE: bool> Grid<'_, BARE> {
    /// Whether the last panel and a vector, from the column `col` on, are best taken together. Up to half a vector is
    /// left to slim tiles.
    #[inline(always)]
    pub(super) fn has_tail_at(&self, col: usize) -> bool {
        let Self { engine, strip, panels, .. } = self;
        let is_avx2 = cfg!(target_arch = "x86_64") && engine.lanes == 8 && engine.isa.specialises();
        let is_last = || (5..=8).contains(&panels.cols_from(engine, col / engine.panel + 1));
        is_avx2 && col & (engine.panel - 1) == 0 && strip.rows() >= TAILED_ROWS && is_last()
    }

    /// # Safety
    /// As for [`Grid::run`], of the columns of [a tail](Self::has_tail_at) that starts with this panel.
    #[cfg(target_arch = "x86_64")]
    #[inline(never)]
    pub(super) unsafe fn tail_tiles(&mut self, panel: usize, sink: Sink) {
        crate::process::checks::require(self.strip.foreign().is_none());
        let (engine, rows, kernel) = (self.engine, self.strip.rows(), micro_tail::select(self.panels.dtype()));
        let (first, last) =
            (self.panels.place(engine, panel, engine.panel), self.panels.place(engine, panel + 1, engine.lanes));
        // Fewer rows than a tile's would be too low for the usual kernels, so those get a tile's more.
        let done =
            if rows.is_multiple_of(micro_tail::ROWS) { rows } else { (rows / micro_tail::ROWS - 1) * micro_tail::ROWS };
        let mut operands = self.operands(0..done, (first, engine.panel + engine.lanes), sink);
        operands.b_next_step = last.step;
        // SAFETY: as in `usual_tiles`, and the caller's promise.
        unsafe {
            kernel(engine.isa, &mut operands);
            for (place, width, left) in [(first, engine.panel, 0), (last, engine.lanes, engine.panel)] {
                self.leftover_tiles(done..rows, (place, width, 1), sink.moved(done, left));
            }
        }
    }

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
        unsafe { self.leftover_tiles(rows.start + done..rows.end, vector, sink.moved(done, 0)) };
        [0, whole]
    }

    /// [`Grid::usual_tiles`], compiled once for the rows that special kernels leave.
    ///
    /// # Safety
    /// As for that.
    #[inline(never)]
    pub(super) unsafe fn leftover_tiles(&mut self, rows: Range<usize>, cols: (Place, usize, usize), sink: Sink) {
        // SAFETY: the caller's promise.
        unsafe { self.usual_tiles(rows, cols, sink) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn select_slim(_: &Engine, _: usize, _: Format) -> Micro {
    unreachable!("vectors of four lanes have no slim kernels")
}
