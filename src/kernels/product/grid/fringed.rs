//! A fringe is up to eight columns after the last whole vector. On Zen 5 they take a quarter or a half of a vector's time, in tiles
//! that share each of their vectors between four rows.

use super::Grid;
use crate::dtype::DType;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::micro;
use crate::kernels::product::sink::Sink;
use crate::process::checks::require;
use std::ops::Range;

/// The least depth that repays sorting the sums of a fringe.
const SHALLOWEST: usize = 12;

impl<const BARE: bool> Grid<'_, BARE> {
    /// Finishes some rows from this panel to the last column, and returns `true`, if they are fastest in fringed tiles. Those columns
    /// are at most a panel and a vector.
    ///
    /// # Safety
    /// As for [`Grid::tiles`], of those columns.
    #[inline(never)]
    pub(super) unsafe fn fringed_tiles(&mut self, rows: Range<usize>, panel: usize, sink: Sink) -> bool {
        let (engine, panels, cols) = (self.engine, self.panels, self.panels.cols_from(self.engine, panel));
        // These tiles do not prefetch their panels, which a few rows may wait for.
        let can_read = !(panels.are_foreign() || self.upcoming.is_in_panels());
        let is_deep = self.strip.depth() >= SHALLOWEST;
        // The first of the usual tiles may have to fill a whole panel.
        let led = if cols > engine.panel && panels.source().is_some() { TILE_ROWS } else { 0 };
        let own = rows.len().saturating_sub(led);
        let Some(fringe) =
            engine.fringe(panels.dtype(), cols).filter(|fringe| can_read && is_deep && fringe.saved_cols(own) > 0.0)
        else {
            return false;
        };
        require(cols / engine.lanes == fringe.whole && self.strip.foreign().is_none());
        // A tile that overlapped the one before would add to its carry twice.
        let top = rows.start + led + if sink.has_carry() { own % fringe.rows } else { 0 };
        if const { BARE } {
            require(top == rows.start);
        } else if top > rows.start {
            // SAFETY: the caller's promise.
            unsafe { self.last_usual_tiles(rows.start..top, panel, sink) };
        }
        let (place, mut caller) = (panels.place(engine, panel, engine.padded_cols(cols)), self.caller.take());
        let mut operands = self.operands(top..rows.end, (place, cols), sink.moved(top - rows.start, 0));
        operands.b_next_step = panels.place(engine, panel, engine.lanes).step;
        operands.foreign = Some(panels.dtype()).filter(|&dtype| dtype == DType::F16);
        let kernel = micro::fringed::select(engine, fringe);
        match &mut caller {
            Some(caller) if BARE => caller(kernel, &mut operands),
            // SAFETY: as in `usual_tiles`, and the caller's promise. The rows are at least a tile, and whole ones if there is a carry.
            _ => unsafe { kernel(engine.isa, &mut operands) },
        }
        self.caller = caller;
        true
    }
}
