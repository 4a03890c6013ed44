//! Panels that are widened or packed by their first tile. On Intel's cores, a pass of its own would wait four cycles for each
//! store, and widening in every tile would take the turns of multiply-adds. Zen 5 packs beside those.

use super::Grid;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::micro;
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::Source;
use crate::process::checks::require;

impl<const BARE: bool> Grid<'_, BARE> {
    /// Takes the first `rows` over `count` panels from the `first` on, and fills those that `source` has.
    ///
    /// # Safety
    /// As for [`Grid::tiles`], of tiles that are a panel wide. The source is that of the panels.
    #[inline(never)]
    pub(super) unsafe fn led_tiles(&mut self, rows: usize, source: &Source, [first, count]: [usize; 2], sink: Sink) {
        let (engine, width) = (self.engine, self.engine.panel);
        require(rows >= TILE_ROWS && self.strip.foreign().is_none());
        for panel in first..first + count {
            let (place, sink) = (self.panels.place(engine, panel, width), sink.moved(0, (panel - first) * width));
            let mut done = 0;
            if let Some(source) = source.at_panel(panel) {
                // SAFETY: this is one of the tiles that the caller vouches for, and panels with a source are writable.
                unsafe {
                    micro::lead::kernel(engine.isa, &mut self.operands(0..TILE_ROWS, (place, width), sink), &source)
                };
                done = TILE_ROWS;
            }
            // SAFETY: the caller's promise.
            unsafe { self.usual_tiles_apart(done..rows, (place, width, 1), sink.moved(done, 0)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::dtype::DType::{Bf16, F16, F32};
    use crate::kernels::product::engine::Engine;
    use crate::kernels::product::finish::Finish;
    use crate::kernels::product::grid::multiply;
    use crate::kernels::product::pack::{pack, packed_bytes};
    use crate::kernels::product::strip::{Panels, Strip};
    use crate::kernels::product::upcoming::Upcoming;
    use crate::kernels::testing::{for_cases, pick};
    use crate::kernels::transfer::transfer;
    use crate::tensor::{Matrix, MatrixMut};

    /// Only some cores ask for a leading tile, so the other tests may not reach one.
    #[test]
    fn a_leading_tile_packs_as_a_pass_does_and_leaves_the_same_sums() {
        for_cases(200, |isa, rng| {
            let [rows, cols, depth] = [rng.usize(6..60), rng.usize(64..200), rng.usize(1..100)];
            let (engine, (stored, rounding)) =
                (&Engine::widening(isa), pick(rng, &[(F32, F32), (F32, F16), (F16, F32), (Bf16, F32)]));
            let sizes = [[rows, depth], [depth, cols], [rows, cols], [1, cols]];
            let values = sizes.map(|[rows, cols]| (0..rows * cols).map(|_| rng.f32() - 0.5).collect::<Vec<_>>());
            let [a, wide, carry, bias] = std::array::from_fn(|at| Matrix::of_f32(&values[at], sizes[at]));
            let mut weight = vec![0xff; 4 * depth * (cols + 3)];
            let b = MatrixMut::over_mut(&mut weight, stored, wide.size(), cols + 3);
            transfer(isa, &wide, &b);
            let b = b.reading();
            if !engine.can_lead(b.cast(rounding).format()) {
                return;
            }
            let mut packed = vec![0; packed_bytes(engine, F32, b.size())];
            pack(engine, &b.cast(rounding), F32, &mut packed);
            let mut filled = packed.clone();
            filled[..4 * depth * (cols / engine.panel * engine.panel)].fill(0xff);
            let led = Panels::to_fill(engine, &mut filled, &Panels::in_place(engine, &b).unwrap(), rounding);
            let (carry, bias) = (rng.bool().then_some(carry), rng.bool().then(|| bias.broadcast([rows, cols])));
            let (strip, is_transposed) = (Strip::of(engine, &a, rows).unwrap(), rng.bool());
            let [usual, led] = [Panels::packed(engine, &packed, F32, b.size()), led].map(|panels| {
                let mut sums = vec![f32::NAN; rows * cols];
                let out = match is_transposed {
                    true => MatrixMut::over_f32(&mut sums, [cols, rows]).transposed(),
                    false => MatrixMut::over_f32(&mut sums, [rows, cols]),
                };
                let finish = Finish { carry, bias, ..Finish::plain(out) };
                multiply(engine, (&strip, &panels), (&finish, [0, 0], cols), &mut Upcoming::idle());
                sums
            });
            assert!(usual == led && packed == filled, "{rows} by {cols} by {depth} from {stored} in {rounding}");
        });
    }
}
