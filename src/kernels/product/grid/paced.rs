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
use std::ops::Range;

/// Bytes in a piece, and so from each to what is prefetched. Two take two thirds of the first-level cache.
const PIECE: usize = 16 << 10;
/// From so many rows on, memory has time to spare, and pieces of twice the length save storing their sums.
const MANY_ROWS: usize = 15;
/// For a single tile, which needs no pieces.
pub(super) const ONE_PASS: Fetching = Fetching { lead: PIECE / 2, ..Fetching::NEAR };

impl<const BARE: bool> Grid<'_, BARE> {
    /// Whether these rows are to be [paced](Self::paced_tiles) over tiles of `width` columns.
    #[inline(always)]
    pub(super) fn is_paced(&self, rows: &Range<usize>, width: usize) -> bool {
        let Self { engine, strip, panels, upcoming } = self;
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
        let ((first, step, next_panel), width, sums) = (place, engine.panel, room.start());
        let (tiles, step) = (rows.len().div_ceil(TILE_ROWS), step as usize);
        let (low, tall) = (rows.len() / tiles, rows.len() % tiles);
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
