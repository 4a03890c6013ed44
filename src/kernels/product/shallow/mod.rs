//! A few rows against a plain `[N, K]` weight whose rows are short, such as the keys of attention.
//!
//! Vectors run along the depth, so nothing is packed, and adding up the lanes of each output is up to half of the work. That is
//! done for a whole vector of outputs at once, which goes straight to its place. A batch gets ready only once.

mod limits;
mod micro;
mod store;
mod task;
mod tiles;

use super::batch::{Among, Items, Line};
use super::engine::Engine;
use super::turned::{self, Rival};
use crate::dtype::DType;
use crate::kernels::transfer::staged;
use crate::kernels::{piece, pieces_of};
use crate::parallel::{self, Disjoint, Near, Tasks};
use crate::simd::{Isa, MAX_LANES};
use crate::tensor::Matrix;
use std::ops::Range;
use task::Task;
use tiles::Tiles;

/// Bytes for copies of the rows.
const STAGE: usize = Near::BYTES - task::BYTES;
/// Nanoseconds of work in a task that is not worth cutting again for balance.
const SHORTEST_TASK: f32 = 10_000.0;

/// How to compute each product of a batch.
#[derive(Clone, Copy)]
pub struct Shallow {
    engine: Engine,
    tiles: &'static Tiles,
}

impl Shallow {
    /// For products in `dtype` that are laid out like `a` and `b`, if this is the fastest way. `b` is not frozen.
    #[inline(always)]
    pub fn of(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], among: Among) -> Option<Self> {
        if limits::may_suit([a, b], among) { Self::weigh(isa, dtype, [a, b], among) } else { None }
    }

    #[inline(never)]
    fn weigh(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], among: Among) -> Option<Self> {
        let engine = Engine::of_vectors(isa, dtype);
        let tiles = Tiles::of(&engine, b.format())?;
        let fits = tiles.fit(a) && (tiles.read(a) || tiles.copy_bytes(a) <= STAGE);
        let suits = fits
            && limits::is_fastest(&engine, tiles.height, [a, b], among)
            && turned::engine_for(isa, dtype, [a, b], among, Rival::Shallow).is_none();
        suits.then_some(Self { engine, tiles })
    }

    /// Finishes the products of a batch, cut for so many `threads` if they are given.
    #[inline(never)]
    pub fn run(&self, items: &Items, threads: Option<usize>) {
        let (count, rows, [depth, cols]) = (items.count(), items.first.a.rows().size, items.first.b.size());
        // The estimate is high for several rows against a single weight, which is in the caches, but lacks the adding up of lanes.
        let nanoseconds = match count == 1 && rows > 2 {
            true => 0.75 * self.engine.nanoseconds([rows, cols, depth + 24]),
            false => count as f32 * self.engine.nanoseconds([rows, cols, depth]),
        };
        let threads = threads.unwrap_or_else(|| parallel::threads_for(nanoseconds));
        let (width, across) = match parallel::tasks_for(threads, nanoseconds, SHORTEST_TASK) {
            tasks if tasks <= count => (cols, 1),
            tasks => {
                let width = cols.div_ceil(tasks.div_ceil(count)).next_multiple_of(MAX_LANES);
                (width, cols.div_ceil(width))
            }
        };
        let is_far = items.among == Among::Far;
        // SAFETY: each task writes its own columns of one product, and the output overlaps no operand.
        let items = unsafe { Disjoint::new(items) };
        parallel::run(threads, count * across, &|tasks: &mut Tasks| {
            let mut next = || match across {
                1 => Some((tasks.next_run()?, 0..cols)),
                _ => tasks.next().map(|task| (task / across..task / across + 1, piece(cols, width, task % across))),
            };
            while let Some((steps, cols)) = next() {
                items.get().for_lines(steps, &mut |line, products| self.multiply(line, products, cols.clone(), is_far));
            }
        });
    }

    /// Finishes some columns of some products of a line.
    #[inline(never)]
    fn multiply(&self, line: &Line, products: Range<usize>, cols: Range<usize>, is_far: bool) {
        let (&Self { engine: Engine { isa, .. }, tiles }, first, mut near) = (self, line.a.first(), Near::new());
        let space = &mut near.bytes();
        let mut task = Task::new(isa, tiles, line, cols, is_far, space);
        if tiles.read(&first) {
            return task.multiply(&line.a.some(products.clone()), products.start);
        }
        for own in pieces_of(products, STAGE / tiles.copy_bytes(&first)) {
            task.multiply(&staged(isa, &line.a.some(own.clone()), tiles.operand(first.rows().size), space), own.start);
        }
    }
}
