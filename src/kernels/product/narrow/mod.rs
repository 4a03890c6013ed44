//! Products whose weight has too few columns to fill vectors.
//!
//! They have an order of summation of their own, which lets a vector hold several terms of each output. In each [`CHUNK`]
//! of the depth, the terms are dealt in turn to [a few chains](chains_for), which are then added in pairs. Whether a frozen
//! weight takes that order follows from its size and its instruction alone. With `vdpbf16ps`, a pair of terms stands for each
//! one here.

mod micro;
mod one_row;
mod stage;
mod strips;
mod tile;
mod weights;

use super::batch::Items;
use super::engine::Engine;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::piece;
use crate::parallel::{self, Disjoint, Tasks};
use crate::simd::Isa;
use crate::tensor::{Frozen, Matrix};
use std::ops::RangeInclusive;
use tile::Tile;

/// Changing any of these five changes the low bits of results.
const CHUNK: usize = 256;
pub const MAX_COLS: usize = 12;
/// A packed weight is padded, and is f32 unless it has pairs. A deeper one would not repay that in memory.
const DEPTHS: RangeInclusive<usize> = 64..=32 << 10;
/// The most columns for `vdpbf16ps`. From this depth for each, and for at least half as many, it is no slower than slim tiles.
const MAX_PAIRED: usize = 16;
const PAIRED_DEPTH: usize = 16;

/// The fewest rows that repay packing a plain weight.
const WORTH_PACKING: usize = 128;
/// The most rows whose tiles wait for their chains.
const FEW_ROWS: usize = 4;
/// Nanoseconds of work in a task that is not worth cutting again for balance.
const SHORTEST_TASK: f32 = 20_000.0;

/// The chains of each output. With two columns or one, the loads of the rows set the pace.
const fn chains_for(cols: usize) -> usize {
    if cols <= 2 { 8 } else { 4 }
}

/// Whether this way is the faster for a plain weight.
#[inline(always)]
fn repays_packing(isa: Isa, pairs: bool, [a, b]: [&Matrix; 2]) -> bool {
    let (rows, [depth, cols], is_cast) = (a.rows().size, b.size(), !a.format().is_plain());
    match rows {
        WORTH_PACKING.. if cols > if pairs { 4 } else { 2 } && a.cols().is_contiguous() => {
            // On longer rows dots are faster, the more so where these kernels need them staged. Each of their passes over
            // many columns would cast the rows again.
            let deepest = match is_cast {
                false if Tile::of(isa, cols, pairs).reads(a.format()) => CHUNK,
                true if cols >= 8 => 4 * CHUNK,
                _ => CHUNK.min(32 * cols),
            };
            depth <= deepest
        }
        // AVX2 has slow partial loads, which tiles need unless they read all of a short weight where it lies. A dense one
        // is read directly.
        ..=FEW_ROWS
            if isa.lanes() == 8 && b.rows().stride != 1 && b.flattened().is_none_or(|all| all.cols().stride != 1) =>
        {
            depth > CHUNK
                && cols != 8
                && (rows > 1 || cols < 8)
                && (cols < 8 || depth > super::CHUNK || !b.format().is_plain())
        }
        _ => false,
    }
}

/// How to compute each product of a batch.
pub struct Narrow {
    isa: Isa,
    /// Of the weight.
    size: [usize; 2],
    tile: Tile,
}

impl Narrow {
    /// For products in `dtype` that are laid out like `a` and `b`, if they are narrow.
    #[inline(always)]
    pub fn of(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], frozen: bool) -> Option<Self> {
        let size @ [depth, cols] = b.size();
        if cols > MAX_PAIRED || !DEPTHS.contains(&depth) {
            return None;
        }
        let (pairs, fits) = match Engine::native_for(isa, dtype, size) {
            None => (false, cols <= MAX_COLS),
            Some(native) => (true, native.is_pairs() && depth >= PAIRED_DEPTH * cols.max(MAX_PAIRED / 2)),
        };
        let suits = fits && (frozen || repays_packing(isa, pairs, [a, b]));
        suits.then(|| Self { isa, size, tile: Tile::of(isa, cols, pairs) })
    }

    /// The copy of a frozen `b`, if it takes no lock and so many `rows` are not worth sharing.
    #[inline(always)]
    pub fn ready(&self, rows: usize, b: &Matrix, frozen: Frozen) -> Option<&'static [u8]> {
        frozen.pinned(b, self.recipe()).filter(|_| !parallel::may_share(self.nanoseconds(rows)))
    }

    /// Finishes the products of a batch, cut for so many `threads` if they are given.
    #[inline(never)]
    pub fn run(&self, items: &Items, threads: Option<usize>) -> Result {
        let pack = |b: &Matrix, to: &mut [u8]| self.pack(b, to);
        let copy = items.frozen.map(|_| items.copy(self.recipe(), Some(self.bytes()), &pack)).transpose()?;
        let (copy, count, rows) = (copy.as_ref().map(|copy| copy.bytes()), items.count(), items.first.a.rows().size);
        let nanoseconds = count as f32 * self.nanoseconds(rows);
        let threads = threads.unwrap_or_else(|| parallel::threads_for(nanoseconds));
        let tasks = parallel::tasks_for(threads, nanoseconds, SHORTEST_TASK);
        let height = rows.div_ceil(tasks.div_ceil(count)).next_multiple_of(self.tile.rows);
        let (down, bytes) = (rows.div_ceil(height), if copy.is_some() { 0 } else { self.bytes() });
        // SAFETY: each task writes its own rows of one product, and the output overlaps no operand.
        let items = unsafe { Disjoint::new(items) };
        parallel::run_with_scratch(threads, count * down, bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
            let (items, mut packed) = (items.get(), None);
            for task in tasks {
                let item = items.batch.map_or(items.first, |batch| batch.at(task / down));
                if copy.is_none() && packed.replace(item.matrix) != Some(item.matrix) {
                    self.pack(&item.b, &mut scratch[..bytes]);
                }
                let b = copy.map_or(&*scratch, |copy| &copy[item.matrix * self.bytes()..]);
                let own = piece(rows, height, task % down);
                self.multiply(&item.a.some_rows(own.clone()), b, &item.finish.part(own, 0..self.size[1]));
            }
        })
    }

    /// That of a [`super::pack::Form`] starts with a dtype.
    #[inline(always)]
    fn recipe(&self) -> [usize; 4] {
        [usize::MAX, self.tile.width, self.tile.group(), 0]
    }

    /// About how long so many rows take.
    #[inline(always)]
    fn nanoseconds(&self, rows: usize) -> f32 {
        // Loading a row takes about as long as two more columns would.
        let engine = Engine::widening(self.isa);
        engine.nanoseconds([rows, 1, self.size[0]]) * (self.tile.width + 2) as f32
            / self.tile.terms(engine.lanes) as f32
    }
}
