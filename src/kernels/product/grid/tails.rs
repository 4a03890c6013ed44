//! A tail is the last panel and the one vector after it, which alone would make a load for each multiply-add. They share tiles.

use super::Grid;
use super::edges::TAILED_ROWS;
use crate::kernels::product::engine::{TILE_ROWS, slim_tile};
use crate::kernels::product::micro;
use crate::kernels::product::micro::shaped::Shaped;
use crate::kernels::product::sink::Sink;
use crate::process::checks::require;
use std::ops::Range;

/// Fewer rows have tiles of several panels.
const FEWEST_ROWS: usize = 4;

impl<const BARE: bool> Grid<'_, BARE> {
    /// The kernels for a tail from the column `col` on, if that is best. Up to half a vector is left to slim tiles, if
    /// the rows make one.
    #[inline(always)]
    pub(super) fn tail_at(&self, col: usize) -> Option<&'static [Shaped]> {
        let (Self { engine, panels, .. }, rows) = (self, self.strip.rows());
        // Tails do not prefetch their panels, which a few rows may wait for.
        let fewest = if engine.hides_loads() && !self.upcoming.is_in_panels() { FEWEST_ROWS } else { TAILED_ROWS };
        if rows < fewest || panels.are_foreign() {
            return None;
        }
        let last = panels.cols_from(engine, (col >> engine.panel.ilog2()) + 1);
        let is_slim = last <= 8 && rows >= slim_tile(engine.lanes, last);
        let suits = match engine.lanes {
            8 => last > 4 && engine.isa.specialises(),
            _ => engine.has_tails() && !is_slim && (panels.is_packed() || last == engine.lanes),
        };
        Some(micro::shaped::tails(engine, panels.dtype()))
            .filter(|tails| suits && last <= engine.lanes && !tails.is_empty())
    }

    /// # Safety
    /// As for [`Grid::run`], of the columns of [a tail](Self::tail_at) that starts with this panel.
    #[inline(never)]
    pub(super) unsafe fn tail_tiles(&mut self, tails: &[Shaped], panel: usize, sink: Sink) {
        require(self.strip.foreign().is_none());
        let (engine, rows) = (self.engine, self.strip.rows());
        let (first, last) =
            (self.panels.place(engine, panel, engine.panel), self.panels.place(engine, panel + 1, engine.lanes));
        // The first of the usual tiles may have to fill the panel.
        let runs = share_tails(rows - if self.panels.source().is_some() { TILE_ROWS } else { 0 }, tails);
        let mut top = rows - runs[0] - runs[1];
        // SAFETY: as in `usual_tiles`, and the caller's promise.
        unsafe {
            if top > 0 {
                self.last_usual_tiles(0..top, panel, sink);
            }
            for (tail, run) in tails.iter().zip(runs).filter(|(_, run)| *run > 0) {
                let mut operands =
                    self.operands(top..top + run, (first, engine.panel + engine.lanes), sink.moved(top, 0));
                operands.b_next_step = last.step;
                (tail.kernel)(engine.isa, &mut operands);
                top += run;
            }
        }
    }

    /// Runs the usual kernels on some rows of a last panel that is not whole, or of a tail that starts with this one.
    ///
    /// # Safety
    /// As for [`Grid::tiles`], of those columns.
    #[inline(always)]
    pub(super) unsafe fn last_usual_tiles(&mut self, rows: Range<usize>, mut panel: usize, mut sink: Sink) {
        let engine = self.engine;
        // SAFETY: the caller's promise.
        unsafe {
            if self.panels.cols_from(engine, panel) > engine.panel {
                self.any_tiles(rows.clone(), (panel, engine.panel, 1), sink.short_by(0));
                (panel, sink) = (panel + 1, sink.moved(0, engine.panel));
            }
            let width = engine.padded_cols(self.panels.cols_from(engine, panel));
            self.usual_tiles_apart(rows, (self.panels.place(engine, panel, width), width, 1), sink);
        }
    }
}

/// How many of so many `rows` each of one or two `tails` takes. Of two, the second is one row lower. If they leave any, they leave a
/// tile's more, as fewer would be too low for the usual kernels.
#[inline(always)]
fn share_tails(rows: usize, tails: &[Shaped]) -> [usize; 2] {
    let height = tails[0].rows;
    let (tiles, missing) = (rows.div_ceil(height), rows.next_multiple_of(height) - rows);
    match tails {
        [_, low] if missing <= tiles => [(tiles - missing) * height, missing * low.rows],
        _ if missing == 0 => [rows, 0],
        _ => [tiles.saturating_sub(2) * height, 0],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::kernels::product::engine::Engine;
    use crate::kernels::testing::isas;

    #[test]
    fn tails_leave_no_rows_or_enough_for_the_usual_tiles() {
        for isa in isas().into_iter().filter(|isa| isa.lanes() >= 8) {
            let tails = micro::shaped::tails(&Engine::widening(isa), DType::F32);
            for rows in 0..200 {
                let runs = share_tails(rows, tails);
                assert!(tails.iter().zip(runs).all(|(tail, run)| run.is_multiple_of(tail.rows)));
                let left = rows - runs[0] - runs[1];
                assert!(left == 0 || left == rows || (5..=7).contains(&left), "{runs:?} of {rows}");
                assert!(left == 0 || tails.len() == 1 || rows < 12, "{runs:?} of {rows}");
            }
        }
    }
}
