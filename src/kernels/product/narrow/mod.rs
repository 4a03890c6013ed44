//! Products whose weight has too few columns to fill vectors.
//!
//! They have orders of summation of their own, which let a vector hold several terms of each output. The fewest columns are
//! [`Inner`] products. With more, the terms in each [`CHUNK`] of the depth are dealt in turn to four chains, which are then added in
//! pairs. Whether a frozen weight takes either order follows from its size and its instruction alone. With `vdpbf16ps`, a pair of
//! terms stands for each one here.

mod micro;
mod one_row;
mod stage;
mod strips;
mod tile;
mod weights;

use super::CACHED;
use super::batch::Items;
use super::engine::Engine;
use super::finish::Finish;
use super::inner::{Inner, Side, UNIT, can_pair, chains_for};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::{piece, pieces_of};
use crate::parallel::{self, Disjoint, Tasks, room_for};
use crate::simd::Isa;
use crate::tensor::Matrix;
use tile::Tile;

/// Changing any of these changes the low bits of results.
const CHAINS: usize = 4;
const CHUNK: usize = 256;
/// The most columns of an inner product, and of any.
const MAX_INNER: usize = 4;
pub const MAX_COLS: usize = 12;
/// The least depth of an inner product, and of any other.
const SHALLOWEST: [usize; 2] = [chains_for(1), 64];
/// A packed weight is padded, and is f32 unless it has pairs. A deeper one would not repay that in memory.
const DEEPEST: usize = 32 << 10;
/// The most columns for `vdpbf16ps`. From this depth for each, and for at least half as many, it is no slower than slim tiles.
const MAX_PAIRED: usize = 16;
const PAIRED_DEPTH: usize = 16;

/// The fewest rows that repay packing a plain weight.
const WORTH_PACKING: usize = 128;
/// The most rows whose tiles wait for their chains.
const FEW_ROWS: usize = 4;
/// Bytes of copied rows that stay in the second-level cache.
const STAGED: usize = 128 << 10;
/// Nanoseconds of work in a task that is not worth cutting again for balance.
const SHORTEST_TASK: f32 = 20_000.0;

/// Whether this way is the faster for a plain weight.
#[inline(never)]
fn repays_packing(isa: Isa, dtype: DType, pairs: bool, [a, b]: [&Matrix; 2]) -> bool {
    let (rows, [depth, cols], is_cast) = (a.rows().size, b.size(), !a.format().is_plain());
    match rows {
        // Dots read one column just as well. They cast in fewer instructions, and can pair an odd number of terms.
        WORTH_PACKING.. if cols <= MAX_INNER => {
            let is_unpaired = !pairs && isa.has_pairs() && dtype == DType::Bf16;
            let is_slowed = is_unpaired || (is_cast && isa.lanes() == 8);
            cols > 1 && a.cols().is_contiguous() && !a.format().is_recast() && !(is_slowed && depth > CHUNK)
        }
        WORTH_PACKING.. if a.cols().is_contiguous() => {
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
#[derive(Clone, Copy)]
pub struct Narrow {
    isa: Isa,
    /// Of the weight.
    size: [usize; 2],
    order: Order,
}

#[derive(Clone, Copy)]
enum Order {
    Inner(Inner),
    Quads(Quads),
}

/// A weight of more than [`MAX_INNER`] columns.
#[derive(Clone, Copy)]
struct Quads {
    isa: Isa,
    size: [usize; 2],
    tile: Tile,
    /// Whether the left operand is taken to come from memory.
    is_far: bool,
}

impl Narrow {
    /// For products in `dtype` that are laid out like `a` and `b`, if they are narrow.
    #[inline(always)]
    pub fn of(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], frozen: bool) -> Option<Self> {
        let size @ [depth, cols] = b.size();
        let is_inner = cols <= MAX_INNER;
        if cols > MAX_PAIRED || !(SHALLOWEST[usize::from(!is_inner)]..=DEEPEST).contains(&depth) {
            return None;
        }
        let (pairs, fits) = match Engine::native_for(isa, dtype, size) {
            None => (false, cols <= MAX_COLS),
            Some(native) if is_inner => (can_pair(depth, cols), native.is_pairs()),
            Some(native) => (true, native.is_pairs() && depth >= PAIRED_DEPTH * cols.max(MAX_PAIRED / 2)),
        };
        if !(fits && (frozen || repays_packing(isa, dtype, pairs, [a, b]))) {
            return None;
        }
        let is_far = a.rows().size.saturating_mul(depth * a.dtype().size()) > CACHED;
        let order = if is_inner {
            Order::Inner(Inner { isa, pairs, flushes: !frozen, is_far, depth })
        } else {
            Order::Quads(Quads { isa, size, tile: Tile::of(isa, cols, pairs), is_far })
        };
        Some(Self { isa, size, order })
    }

    /// Whether a product of `a` and a packed weight needs neither scratch space nor threads.
    #[inline(always)]
    pub fn is_brief(&self, a: &Matrix) -> bool {
        self.staged_rows(a).is_none() && !parallel::may_share(self.nanoseconds(a.rows().size))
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
        let height = rows.div_ceil(tasks.div_ceil(count)).next_multiple_of(self.unit());
        let (down, bytes) = (rows.div_ceil(height), if copy.is_some() { 0 } else { room_for(self.bytes()) });
        let staged = self.staged_rows(&items.first.a);
        let all_bytes = bytes + staged.map_or(0, |(inner, most)| inner.bytes(most));
        // SAFETY: each task writes its own rows of one product, and the output overlaps no operand.
        let items = unsafe { Disjoint::new(items) };
        parallel::run_with_scratch(threads, count * down, all_bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
            let (items, mut packed, (scratch, stage)) = (items.get(), None, scratch.split_at_mut(bytes));
            for task in tasks {
                let item = items.batch.map_or(items.first, |batch| batch.at(task / down));
                if copy.is_none() && packed.replace(item.matrix) != Some(item.matrix) {
                    self.pack(&item.b, &mut scratch[..self.bytes()]);
                }
                let b = copy.map_or(&*scratch, |copy| &copy[item.matrix * self.bytes()..]);
                for own in pieces_of(piece(rows, height, task % down), staged.map_or(height, |(_, most)| most)) {
                    let a = item.a.some_rows(own.clone());
                    let a = staged.map_or(a, |(inner, _)| inner.copy(&a, stage));
                    self.multiply(&a, b, &item.finish.part(own, 0..self.size[1]));
                }
            }
        })
    }

    /// How many rows of `a` to copy at a time, if an inner product cannot read them where they lie.
    #[inline(always)]
    fn staged_rows(&self, a: &Matrix) -> Option<(&Inner, usize)> {
        match &self.order {
            // No tile has more than four of them.
            Order::Inner(inner) if !inner.can_pass(a) => {
                Some((inner, (STAGED / inner.bytes(1)).clamp(1, 4 * UNIT).next_multiple_of(4).min(a.rows().size)))
            }
            _ => None,
        }
    }

    /// Finishes the product of a `packed` weight and `a`, which need not be [staged](Self::staged_rows).
    #[inline(always)]
    pub fn multiply(&self, a: &Matrix, packed: &[u8], finish: &Finish) {
        match &self.order {
            Order::Inner(inner) => inner.multiply([&inner.copied(self.size[1], packed), a], Side::Left, finish),
            Order::Quads(quads) => quads.multiply(a, packed, finish),
        }
    }

    /// Of a packed weight.
    #[inline(always)]
    fn bytes(&self) -> usize {
        match &self.order {
            Order::Inner(inner) => inner.bytes(self.size[1]),
            Order::Quads(quads) => quads.bytes(),
        }
    }

    /// Packs `b`, whose rows run along the depth.
    fn pack(&self, b: &Matrix, to: &mut [u8]) {
        match &self.order {
            Order::Inner(inner) => _ = inner.copy(&b.transposed(), to),
            Order::Quads(quads) => quads.pack(b, to),
        }
    }

    /// That of a [`super::pack::Form`] starts with a dtype.
    #[inline(always)]
    pub fn recipe(&self) -> [usize; 4] {
        match &self.order {
            Order::Inner(inner) => [usize::MAX, 0, inner.operand().size(), 0],
            Order::Quads(Quads { tile, .. }) => [usize::MAX, tile.width, tile.group(), tile.shares.into()],
        }
    }

    /// The rows that a task had better be a multiple of.
    #[inline(always)]
    fn unit(&self) -> usize {
        match &self.order {
            Order::Inner(_) => UNIT,
            Order::Quads(quads) => quads.tile.rows,
        }
    }

    /// About how long so many rows take.
    #[inline(always)]
    fn nanoseconds(&self, rows: usize) -> f32 {
        // Loading a row takes about as long as one more column would, or two where its groups are repeated.
        let (width, pairs) = match &self.order {
            Order::Inner(inner) => (self.size[1] + 1, inner.pairs),
            Order::Quads(Quads { tile, .. }) => (tile.width + 2, tile.pairs()),
        };
        let engine = Engine::widening(self.isa);
        engine.nanoseconds([rows, 1, self.size[0]]) * width as f32 / (engine.lanes << u32::from(pairs)) as f32
    }
}
