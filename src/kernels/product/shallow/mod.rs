//! A few rows against a plain `[N, K]` weight whose rows are short, such as the keys of attention.
//!
//! Vectors run along the depth, so nothing is packed, and adding up the lanes of each output is up to half of the work. That is
//! done for a whole vector of outputs at once, which goes straight to its place. A batch gets ready only once.

mod limits;
mod micro;
mod tiles;

use super::ahead::Lead;
use super::batch::{Among, Items, Line};
use super::engine::Engine;
use crate::dtype::DType;
use crate::kernels::transfer::transfer_stack;
use crate::kernels::{piece, pieces_of};
use crate::parallel::{self, Disjoint, Near, Tasks, carve};
use crate::process::checks::{require, sure};
use crate::simd::{Isa, MAX_LANES, Simd, dispatch};
use crate::tensor::{Matrix, MatrixMut, Stack, StackMut};
use micro::{Ahead, Run, TALLEST, WIDTH};
use std::ops::Range;
use tiles::Tiles;

/// The most columns of a run, and the bytes that its outputs take before and after their lanes are added up.
const RUN: usize = 64;
const PARTIAL: usize = SUMS * MAX_LANES / WIDTH;
const SUMS: usize = 4 * TALLEST * RUN;
/// Bytes for copies of the rows.
const STAGE: usize = Near::BYTES - PARTIAL - SUMS;
/// Nanoseconds of work in a task that is not worth cutting again for balance.
const SHORTEST_TASK: f32 = 10_000.0;

/// How to compute each product of a batch.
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
        let engine = Engine::with(isa, if dtype == DType::Bf16 && isa.has_pairs() { isa.native() } else { None });
        let tiles = Tiles::of(&engine, b.format())?;
        let suits = tiles.fit(a, STAGE) && limits::is_fastest(&engine, tiles.height, [a, b], among);
        suits.then_some(Self { engine, tiles })
    }

    /// Finishes the products of a batch, cut for so many `threads` if they are given.
    #[inline(never)]
    pub fn run(&self, items: &Items, threads: Option<usize>) {
        let (count, rows, [depth, cols]) = (items.count(), items.first.a.rows().size, items.first.b.size());
        let nanoseconds = count as f32 * self.engine.nanoseconds([rows, cols, depth]);
        let threads = threads.unwrap_or_else(|| parallel::threads_for(nanoseconds));
        let (width, across) = match parallel::tasks_for(threads, nanoseconds, SHORTEST_TASK) {
            tasks if tasks <= count => (cols, 1),
            tasks => {
                let width = cols.div_ceil(tasks.div_ceil(count)).next_multiple_of(MAX_LANES);
                (width, cols.div_ceil(width))
            }
        };
        // SAFETY: each task writes its own columns of one product, and the output overlaps no operand.
        let items = unsafe { Disjoint::new(items) };
        parallel::run(threads, count * across, &|tasks: &mut Tasks| {
            let mut next = || match across {
                1 => Some((tasks.next_run()?, 0..cols)),
                _ => tasks.next().map(|task| (task / across..task / across + 1, piece(cols, width, task % across))),
            };
            while let Some((steps, cols)) = next() {
                items.get().for_lines(steps, &mut |line, products| self.multiply(line, products, cols.clone()));
            }
        });
    }

    /// Finishes some columns of some products of a line.
    #[inline(never)]
    fn multiply(&self, line: &Line, products: Range<usize>, cols: Range<usize>) {
        let (Self { engine: Engine { isa, .. }, tiles, .. }, first, mut near) = (self, line.a.first(), Near::new());
        let (size @ [rows, depth], b, space) =
            (first.size(), line.b.first().transposed().adjacent(), &mut near.bytes());
        require(tiles.fit(&first, STAGE) && b.format() == tiles.format && b.cols().size == depth);
        let ([partial, sums], operand) = ([PARTIAL, SUMS].map(|bytes| carve(space, bytes)), tiles.operand(rows));
        let (partial, is_ready) = (bytemuck::cast_slice_mut(partial), tiles.read(&first));
        let group = if is_ready { products.len() } else { STAGE / (rows * depth * operand.size()) };
        let (apart, lead) = (b.row_step(), Lead::of(&line.b.transposed(), WIDTH));
        // Where a plain pass along memory loses by prefetches, one row of f32 is such a pass.
        let fetches = isa.reads_ahead() || rows > 1 || b.dtype().size() == 2 || b.flattened().is_none();
        for own in pieces_of(products, group) {
            let mut left: Stack = line.a.some(own.clone());
            if !is_ready {
                let staged = StackMut::over_mut(space, operand, own.len(), size);
                transfer_stack(*isa, &left, &staged);
                left = staged.reading();
            }
            let (starts, strides) = ([std::ptr::null(); 2], [left.first().row_step(), apart]);
            let mut run = Run { starts, strides, cols: 0, depth, ahead: None };
            for index in own.clone() {
                let (a, b, out) = (left.get(index - own.start), line.b.get(index), line.out.get(index));
                for across in pieces_of(cols.clone(), RUN) {
                    (run.starts[1], run.cols) = (b.some_cols(across.clone()).data(), across.len());
                    run.ahead = fetches.then(|| ahead(&lead, apart, index, [across.end, b.cols().size]));
                    for down in tiles.passes(rows) {
                        run.starts[0] = a.some_rows(down.clone()).data();
                        // SAFETY: the kernel is for this set and so many rows, and the operands were checked to suit it.
                        unsafe { sure(tiles.kernels[down.len() - 1])(*isa, &run, partial) };
                        if line.is_bare() {
                            store(*isa, partial, &out.part(down, across.clone()));
                        } else {
                            finish(*isa, (partial, sums), line, index, [down, across.clone()]);
                        }
                        run.ahead = None;
                    }
                }
            }
        }
    }
}

/// What the run that ends at the column `end` prefetches, in the product at `index`, which has so many `cols`.
#[inline(always)]
fn ahead(lead: &Lead, apart: isize, index: usize, [end, cols]: [usize; 2]) -> Ahead {
    // From this column on, it is the start of a later product.
    let turn = cols.saturating_sub(lead.rows) as isize;
    let across = if index < lead.followed { lead.across.wrapping_sub(apart.wrapping_mul(turn)) } else { 0 };
    Ahead { bytes: [lead.along, across], turn: end as isize - turn }
}

#[inline(always)]
fn store(isa: Isa, partial: &[f32], out: &MatrixMut) {
    #[inline(always)]
    fn on<S: Simd>(s: S, partial: &[f32], out: &MatrixMut) {
        if const { S::LANES >= 8 } { micro::store(s, partial, out) } else { unreachable!() }
    }
    dispatch!(isa, |s| on(s, partial, out));
}

/// Finishes some rows and columns of the product at `index`, by way of `sums`.
#[inline(never)]
fn finish(
    isa: Isa,
    (partial, sums): (&[f32], &mut [u8]),
    line: &Line,
    index: usize,
    [down, across]: [Range<usize>; 2],
) {
    let (sums, width) = (bytemuck::cast_slice_mut(sums), across.len().next_multiple_of(MAX_LANES));
    // The last vector of each row is finished whole.
    sums.chunks_mut(width).take(down.len()).for_each(|row| row[width - MAX_LANES..].fill(0.0));
    let sums = MatrixMut::over_f32(sums, [down.len(), width]);
    store(isa, partial, &sums.some_cols(0..across.len()));
    line.at(index).finish.part(down, across).all(isa, &sums);
}
