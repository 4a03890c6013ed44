//! A few tiles of rows against packed panels that come from beyond the second-level cache.
//!
//! Were each tile to pass over a whole panel, the first would wait for memory, and the others leave it idle. Prefetching the next
//! panel meanwhile makes each line cross to the first-level cache once more, which on Zen 5 costs as much as it saves. So the
//! tiles take turns on a piece of the panel that stays in that cache, and each prefetches its share of the next. Their sums go
//! on from piece to piece, so the chains are those of the usual tiles.

use super::buffers::{Room, SUMS};
use super::{Grid, select};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::micro::{Fetching, Operands};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Place, Segment};
use crate::process::checks::require;
use std::ops::Range;

/// Bytes in a piece, and so from each to what is prefetched. Two such take two thirds of the first-level cache.
const PIECE: usize = 16 << 10;
/// From so many rows on, memory has time to spare, and pieces of twice the length gain more by storing their sums less
/// often than they lose by outgrowing that cache.
const MANY_ROWS: usize = 15;
/// For a single tile, which needs no pieces.
pub(super) const ONE_PASS: Fetching = Fetching { lead: PIECE / 2, ..Fetching::NEAR };

impl<const BARE: bool> Grid<'_, BARE> {
    /// Whether these rows are to be [paced](Self::paced_tiles) over tiles of `width` columns.
    #[inline(always)]
    pub(super) fn is_paced(&self, rows: &Range<usize>, width: usize) -> bool {
        let Self { engine, strip, panels, upcoming, .. } = self;
        upcoming.is_in_panels()
            && engine.masks()
            && width == engine.panel
            && (TILE_ROWS + 1..=SUMS / width).contains(&rows.len())
            && panels.is_packed()
            && strip.foreign().is_none()
            && matches!(strip.segments(), [Segment { offset: 0, bytes: 1.. }])
    }

    /// # Safety
    /// As for [`Grid::tiles`], of `count` panels from this place on, for which the rows [are paced](Self::is_paced).
    #[inline(never)]
    pub(super) unsafe fn paced_tiles(&mut self, rows: Range<usize>, (place, count): (Place, usize), sink: Sink) {
        let (engine, dtype, row_bytes, mut room) =
            (self.engine, self.panels.dtype(), self.strip.segments()[0].bytes, Room::new());
        let (Place { start: first, step, next_panel, .. }, width, sums) = (place, engine.panel, room.start());
        let (tiles, step) = (rows.len().div_ceil(TILE_ROWS), step as usize);
        let (low, tall) = (rows.len() / tiles, rows.len() % tiles);
        // Lower tiles cannot fetch, and would drop the sums that were begun.
        require(2 * low >= TILE_ROWS);
        let kernels =
            [low, low + usize::from(tall > 0)].map(|height| select(engine, dtype, height, width / engine.lanes));
        // The bytes that a tile prefetches in a step, for each of its rows.
        let (share, piece) = (step.div_ceil(rows.len()), if rows.len() < MANY_ROWS { PIECE } else { 2 * PIECE });
        let usual = self.operands(rows.clone(), (place, width), sink);
        for panel in 0..count {
            for along in pieces(row_bytes, 4 * (piece >> step.ilog2())) {
                let b = first.wrapping_offset(panel as isize * next_panel).wrapping_add(along.start / 4 * step);
                let (segments, mut top) = (&[Segment { offset: along.start, bytes: along.len() }], 0);
                let sink = match along.end == row_bytes {
                    true => sink.moved(0, panel * width),
                    false => Sink::at(sums.cast(), DType::F32, width as isize),
                };
                for is_tall in (0..tiles).map(|tile| usize::from(tile < tall)) {
                    let height = low + is_tall;
                    let fetching = Some(&Fetching {
                        lead: piece + top * share * (along.len() / 4),
                        lag: step - height * share,
                        begun: if along.start == 0 { std::ptr::null() } else { sums.wrapping_add(top * width) },
                    });
                    let (rows, sink) = (rows.start + top..rows.start + top + height, sink.moved(top, 0));
                    let operands =
                        &mut Operands { segments, rows, b, fetching, sink, upcoming: usual.upcoming, ..usual };
                    // SAFETY: this is a part of a tile that the caller vouches for, and its kernel can fetch. The room has all
                    // the rows, and the pieces before have left their sums there.
                    unsafe { kernels[is_tall](engine.isa, operands) };
                    top += height;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::product::engine::Engine;
    use crate::kernels::product::finish::Finish;
    use crate::kernels::product::grid::multiply;
    use crate::kernels::product::pack::{pack, packed_bytes};
    use crate::kernels::product::strip::{Panels, Strip};
    use crate::kernels::product::upcoming::Upcoming;
    use crate::kernels::testing::{FLOATS, for_cases, pick};
    use crate::kernels::transfer::transfer;
    use crate::tensor::{Matrix, MatrixMut};

    /// A plan asks for pieces only on some CPUs, and for weights that are too large for a test.
    #[test]
    fn pieces_leave_the_bits_of_the_usual_tiles() {
        for_cases(40, |isa, rng| {
            let (dtype, [rows, cols, depth]) =
                (pick(rng, &FLOATS), [rng.usize(3..27), rng.usize(49..150), rng.usize(1..300)]);
            let engine = &Engine::new(isa, dtype, [depth, cols]);
            if !engine.masks() {
                return;
            }
            let sizes = [[rows, depth], [depth, cols], [rows, cols], [1, cols]];
            let values = sizes.map(|[rows, cols]| (0..rows * cols).map(|_| rng.f32() - 0.5).collect::<Vec<_>>());
            let [a, b, carry, bias] = std::array::from_fn(|at| Matrix::of_f32(&values[at], sizes[at]));
            let (mut left, mut right) = (vec![0; 4 * rows * depth], vec![0; packed_bytes(engine, dtype, b.size())]);
            let left = MatrixMut::over_mut(&mut left, engine.operand(), a.size(), depth);
            transfer(isa, &a.cast(dtype), &left);
            pack(engine, &b.cast(dtype), dtype, &mut right);
            let (strip, panels) =
                (Strip::of(engine, &left.reading(), rows).unwrap(), Panels::packed(engine, &right, dtype, b.size()));
            let (carry, bias) = (rng.bool().then_some(carry), rng.bool().then(|| bias.broadcast([rows, cols])));
            let stored = pick(rng, &[dtype, DType::F32]);
            let [usual, paced] = [Upcoming::idle(), Upcoming::in_panels()].map(|mut upcoming| {
                let mut bytes = vec![0xee; 4 * rows * cols + 64];
                let finish = Finish {
                    carry,
                    bias,
                    ..Finish::plain(MatrixMut::over_mut(&mut bytes, stored, [rows, cols], cols))
                };
                multiply(engine, (&strip, &panels), (&finish, [0, 0], cols), &mut upcoming);
                bytes
            });
            let (sums, rest) = paced.split_at(rows * cols * stored.size());
            assert!(
                usual == paced && sums.chunks(4).all(|word| word != [0xee; 4]),
                "{rows} by {cols} by {depth} in {dtype}"
            );
            assert!(rest.iter().all(|&byte| byte == 0xee));
        });
    }
}
