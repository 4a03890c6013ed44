//! Tall tiles, which make fewer loads or conversions for each multiply-add than the usual ones.
//!
//! They serve two vectors, or three of f32, where [loads are slow](crate::kernels::product::engine::Engine::waits_for_loads). There
//! they also take each half of a panel of f16, which two low tiles would both have to widen.

use super::Grid;
use crate::kernels::product::micro;
use crate::kernels::product::micro::shaped::Shaped;
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::Place;
use std::ops::Range;

impl<const BARE: bool> Grid<'_, BARE> {
    /// Gives tall tiles as many of the first rows as they take, and returns how many that is.
    ///
    /// # Safety
    /// As for [`Grid::usual_tiles`], of tiles that [may be tall](super::edges::may_be_tall).
    #[inline(never)]
    pub(super) unsafe fn tall_tiles(
        &mut self,
        rows: Range<usize>,
        (place, width, count): (Place, usize, usize),
        sink: Sink,
    ) -> usize {
        let (engine, dtype) = (self.engine, self.panels.dtype());
        let own = if width == engine.panel { width / 2 } else { width };
        let kernels = micro::shaped::tall(dtype, own / engine.lanes);
        if place.readable < count * width || self.strip.foreign().is_some() {
            return 0;
        }
        let runs = share(rows.len(), kernels);
        for col in (0..count * width).step_by(own) {
            let offset = (col / width) as isize * place.next_panel + (col % width * dtype.size()) as isize;
            let (place, mut top) = (Place { start: place.start.wrapping_offset(offset), ..place }, 0);
            let sink = if col + own < count * width { sink.short_by(0) } else { sink };
            for (tall, run) in kernels.iter().zip(runs).filter(|(_, run)| *run > 0) {
                let down = rows.start + top..rows.start + top + run;
                // SAFETY: these are whole tiles of the caller's, in whole vectors that are readable.
                unsafe { (tall.kernel)(engine.isa, &mut self.operands(down, (place, own), sink.moved(top, col))) };
                top += run;
            }
        }
        runs[0] + runs[1]
    }
}

/// How many of so many `rows` each of one or two kernels takes. One gives a tile back if the rest would be too low for the usual
/// kernels, or if that makes just two tiles of the next.
#[inline(always)]
fn share(mut rows: usize, kernels: &[Shaped]) -> [usize; 2] {
    let mut runs = [0; 2];
    for (index, (run, tall)) in runs.iter_mut().zip(kernels).enumerate() {
        let (tiles, rest) = (rows / tall.rows, rows % tall.rows);
        let gives_back = match kernels.get(index + 1) {
            Some(next) => (1..3).contains(&rest) || rest + tall.rows == 2 * next.rows,
            None => rest == 1,
        };
        *run = tiles.saturating_sub(gives_back.into()) * tall.rows;
        rows -= *run;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::simd::avx512::IS_BUILT;

    #[test]
    fn tall_tiles_leave_few_rows_but_never_one() {
        for (vectors, rows) in
            [2, 3].into_iter().filter(|_| IS_BUILT).flat_map(|vectors| (8..200).map(move |rows| (vectors, rows)))
        {
            let kernels = micro::shaped::tall(DType::F32, vectors);
            let runs = share(rows, kernels);
            assert!(kernels.iter().zip(runs).all(|(tall, run)| run.is_multiple_of(tall.rows)));
            assert!(matches!(rows - runs[0] - runs[1], 0 | 2..=9), "{runs:?} of {rows}");
        }
    }
}
