//! Products whose weight has too few columns to fill vectors.
//!
//! They have orders of summation of their own, which let a vector hold several terms of each output. The fewest columns are
//! [`Inner`] products. With more, the terms in each [`CHUNK`] of the depth are dealt in turn to four chains, which are then added in
//! pairs. Whether a frozen weight takes either order follows from its size and its instruction alone. With `vdpbf16ps`, a pair of
//! terms stands for each one here.

#[cfg(target_arch = "x86_64")]
mod deal;
mod limits;
mod micro;
mod one_row;
mod stage;
mod strips;
mod tile;
mod weights;

use super::CACHED;
use super::batch::{Among, Items};
use super::engine::Engine;
use super::finish::Finish;
use super::inner::{Inner, Side, UNIT, can_pair, chains_for};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::{piece, pieces_of};
use crate::parallel::{self, Disjoint, Tasks, room_for};
use crate::simd::{Isa, Native};
use crate::tensor::Matrix;
use limits::{repays_dealing, repays_packing};
use tile::Tile;
use weights::Weight;

/// Changing any of these changes the low bits of results.
const CHAINS: usize = 4;
const CHUNK: usize = 256;
/// The most columns of an inner product, and of any that every set takes.
const MAX_INNER: usize = 4;
pub const MAX_COLS: usize = 12;
/// The least depth of an inner product, and of any other.
const SHALLOWEST: [usize; 2] = [chains_for(1), 64];
/// A packed weight is padded, and is f32 unless it has pairs. A deeper one would not repay that in memory.
const DEEPEST: usize = 32 << 10;
/// The most columns for `vdpbf16ps`, and of a plain weight with AVX-512. AVX2 lacks the registers, and a frozen weight has one order
/// for both.
const WIDEST: usize = 16;
/// From this depth for each column, and for at least half of the most, `vdpbf16ps` is no slower than slim tiles.
const PAIRED_DEPTH: usize = 16;

/// Bytes of copied rows that stay in the second-level cache.
const STAGED: usize = 128 << 10;
/// Nanoseconds of work in a task that is not worth cutting again for balance.
const SHORTEST_TASK: f32 = 20_000.0;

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
    /// Whether a cast of the weight to pairs may flush what would round up to the least normal number.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    flushes: bool,
    /// Whether the left operand is taken to come from memory.
    is_far: bool,
}

impl Narrow {
    /// For products in `dtype` that are laid out like `a` and `b`, if they are narrow.
    #[inline(always)]
    pub fn of(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], frozen: bool, among: Among) -> Option<Self> {
        let size @ [depth, cols] = b.size();
        let is_inner = cols <= MAX_INNER;
        if cols > WIDEST || !(SHALLOWEST[usize::from(!is_inner)]..=DEEPEST).contains(&depth) {
            return None;
        }
        let native = Engine::native_for(isa, dtype, size);
        let (pairs, fits) = match native {
            None => (false, cols <= MAX_COLS),
            Some(native) if is_inner => (can_pair(depth, cols), native.is_pairs()),
            Some(native) => (true, native.is_pairs() && depth >= PAIRED_DEPTH * cols.max(WIDEST / 2)),
        };
        let is_dealt =
            || among == Among::None && native.is_none_or(Native::is_pairs) && repays_dealing(isa, pairs, [a, b]);
        let suits = if frozen { fits } else { (fits && repays_packing(isa, dtype, pairs, [a, b])) || is_dealt() };
        if !suits {
            return None;
        }
        let is_far = a.rows().size.saturating_mul(depth * a.dtype().size()) > CACHED;
        let order = if is_inner {
            Order::Inner(Inner { isa, pairs, flushes: !frozen, is_far, depth })
        } else {
            Order::Quads(Quads { isa, size, tile: Tile::of(isa, cols, pairs), flushes: !frozen, is_far })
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
        let in_chunks = match &self.order {
            Order::Quads(quads) if copy.is_none() && quads.packs_as_it_goes(rows.div_ceil(threads.div_ceil(count))) => {
                Some(quads)
            }
            _ => None,
        };
        let bytes = if copy.is_some() { 0 } else { in_chunks.map_or_else(|| self.bytes(), Quads::chunk_bytes) };
        let (down, bytes) = (rows.div_ceil(height), room_for(bytes));
        let staged = self.staged_rows(&items.first.a);
        let all_bytes = bytes + staged.map_or(0, |(inner, most)| inner.bytes(most));
        // SAFETY: each task writes its own rows of one product, and the output overlaps no operand.
        let items = unsafe { Disjoint::new(items) };
        parallel::run_with_scratch(threads, count * down, all_bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
            let (items, mut packed, (scratch, stage)) = (items.get(), None, scratch.split_at_mut(bytes));
            for task in tasks {
                let item = items.batch.map_or(items.first, |batch| batch.at(task / down));
                if let Some(quads) = in_chunks {
                    let own = piece(rows, height, task % down);
                    let (a, finish) = (item.a.some_rows(own.clone()), item.finish.part(own, 0..self.size[1]));
                    quads.by_tiles(&a, &mut Weight::Plain(&item.b, scratch), &finish);
                    continue;
                }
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
