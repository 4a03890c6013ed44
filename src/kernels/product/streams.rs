//! Products of very few rows with a right operand that lies across the depth, such as a plain `[K, N]` matrix.
//!
//! Tiles over a whole chunk would read it in short pieces of many rows. These take a band of a few rows, which the
//! CPU's prefetchers follow, and keep the sums in the cache.
#![forbid(unsafe_code)]

use super::bands::{Bands, UNIT};
use super::block::wide_stride;
use super::engine::Engine;
use super::finish::Finish;
use super::lone;
use super::mend::{is_cast_quickly, mend, scale_up};
use super::method::{reorder, splits};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::{carve, room_for};
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// The most sums in a task.
pub const MAX_SUMS: usize = 32 << 10;
/// Terms that are summed apart from the rest.
const MAX_DEPTH: usize = 2048;

/// A right operand needs at least so many columns.
pub fn unit(engine: &Engine) -> usize {
    UNIT * engine.lanes
}

/// Whether this path can multiply by `b`.
#[inline(always)]
pub fn can_take(engine: &Engine, b: &Matrix) -> bool {
    let [depth, cols] = b.size();
    let fits = b.cols().stride == 1 && cols >= unit(engine) && depth > 0 && depth.is_multiple_of(engine.group);
    fits && engine.can_read(b.format()) && engine.isa.specialises()
}

fn sizes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> [usize; 3] {
    [depth.min(MAX_DEPTH), cols + unit(engine), cols].map(|len| 4 * rows * wide_stride(len))
}

pub fn scratch_bytes(engine: &Engine, size: [usize; 3]) -> usize {
    sizes(engine, size).into_iter().map(room_for).sum()
}

/// Finishes the product of `a` and some columns of `b`, which may be `far`, in memory, if it [can](can_take). The columns
/// up to the last of `cols` are at least a [`unit`].
pub fn multiply(
    engine: &Engine,
    a: &Matrix,
    (b, cols, far): (&Matrix, Range<usize>, bool),
    finish: &Finish,
    mut scratch: &mut [u8],
) {
    let [rows, depth] = a.size();
    let [stage, sums, total] = sizes(engine, [rows, cols.len(), depth]).map(|bytes| carve(&mut scratch, bytes));
    let total = MatrixMut::over_mut(total, DType::F32, [rows, cols.len()], wide_stride(cols.len()));
    for span in pieces(depth, MAX_DEPTH) {
        let (a, b, stride) =
            (a.some_cols(span.clone()), b.some_rows(span.clone()), wide_stride(cols.len() + unit(engine)));
        let (size, apart) = ([rows, engine.padded_cols(span.len())], wide_stride(span.len()) * engine.group);
        let padded = MatrixMut::over_mut(stage, engine.operand(), size, apart);
        let staged = padded.some_cols(0..span.len());
        transfer(engine.isa, &a, &staged);
        scale_up(engine.isa, &padded, b.format());
        sum_products(engine, &staged.reading(), (&b, &cols, far), sums);
        if is_cast_quickly(b.format()) {
            mend(&a, (&b.some_cols(cols.clone()), 0..span.len()), bytemuck::cast_slice_mut(sums), stride);
        }
        let sums = MatrixMut::over_mut(sums, DType::F32, [rows, engine.padded_cols(cols.len())], stride);
        let carry = (span.start > 0).then(|| total.reading());
        Finish { carry, ..if span.end == depth { *finish } else { Finish::plain(total) } }.all(engine.isa, &sums);
    }
}

/// Writes `a`, which is staged, times its `own` columns of `b` to `sums`, whose rows have a [`wide_stride`] with room
/// for a unit more.
fn sum_products(engine: &Engine, a: &Matrix, (b, own, far): (&Matrix, &Range<usize>, bool), sums: &mut [u8]) {
    let ([rows, depth], cols, unit) = (a.size(), own.len(), unit(engine));
    // The kernels take whole units, so the last columns are summed in one that overlaps the unit before.
    let (whole, stride) = (cols & !(unit - 1), wide_stride(cols + unit));
    sums.fill(0);
    let all = MatrixMut::over_mut(sums, DType::F32, [rows, whole + unit], stride);
    let places = [(own.start..own.start + whole, 0..whole), (own.end - unit..own.end, whole..whole + unit)];
    let parts_from = |step: usize| places.clone().map(|(from, to)| (b.part(step..depth, from), all.some_cols(to)));
    let count = 1 + usize::from(whole < cols);
    // That loop has an order of its own, so the choice must not depend on which columns a thread has.
    let done = if rows == 1 && engine.native.is_none() && b.cols().size >= lone::FEWEST_COLS {
        lone::accumulate(engine.isa, a, &parts_from(0)[..count], far)
    } else {
        0
    };
    let parts = &parts_from(done)[..count];
    Bands { a: a.some_cols(done..depth), parts, far }.accumulate(engine);
    if splits(engine.isa.specialises(), b.dtype()) {
        parts.iter().for_each(|(_, sums)| reorder(engine.isa, sums, true));
    }
    for row in sums.chunks_exact_mut(4 * stride) {
        row.copy_within(4 * (2 * whole + unit - cols)..4 * (whole + unit), 4 * whole);
    }
}
