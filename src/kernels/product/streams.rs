//! Products of very few rows with a right operand that lies across the depth, such as a plain `[K, N]` matrix.
//!
//! Tiles over a whole chunk would read it in short pieces of many rows. These take a band of a few rows, which the
//! CPU's prefetchers follow, and keep the sums in the cache.
#![forbid(unsafe_code)]

use super::bands::{Bands, Sweep, UNIT, spaces};
use super::block::wide_stride;
use super::distance::Distance;
use super::engine::Engine;
use super::finish::Finish;
use super::held;
use super::mend::{loses_infinities, mend};
use super::method::{reorder, splits};
use super::plan::COMPACT;
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::{carve, room_for};
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// The most sums in a task.
pub const MAX_SUMS: usize = 32 << 10;
/// The most terms in a span, which are summed apart from the rest.
const MAX_DEPTH: usize = 2048;
/// The same of a product that threads may [share by spans](is_cut), unless its rows are so short that a span would be compact.
/// With AVX-512, that of over two rows is twice as deep, so that fewer sums pass between the threads.
const SHARED_DEPTH: usize = 512;
/// Such a product's most rows unless it is spaced or narrow, its most columns, and its least depth.
const CUT: [usize; 3] = [2, 16 << 10, 256];
/// With AVX2, the most rows of a narrow one, and the most bytes in a row of its right operand.
const NARROW: [usize; 2] = [8, 2048];
/// With AVX-512, the most columns of a narrow one, and its most sums for each term. Those pass between the threads.
const NARROW_SUMS: [usize; 2] = [768, 3];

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

/// Whether the depth of `b` is cut into spans for threads to take. Where they take columns, the CPU fetches those of the others too.
/// [Spaced](spaces) rows are then no streams either, and come from memory at as little as two fifths of the speed.
pub fn is_cut(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let [depth, cols] = b.size();
    let is_narrow = match engine.lanes {
        8 => rows <= NARROW[0] && cols <= NARROW[1] / b.dtype().size(),
        16 => cols <= NARROW_SUMS[0] && rows * cols / NARROW_SUMS[1] <= depth,
        _ => false,
    };
    let is_low = rows <= CUT[0] || is_narrow || spaces(engine, rows, b);
    is_low && cols <= CUT[1] && depth >= CUT[2] && cols.saturating_mul(depth) > COMPACT
}

/// The terms in each span but the last.
#[inline(never)]
pub fn span_len(engine: &Engine, rows: usize, b: &Matrix) -> usize {
    let [depth, cols] = b.size();
    match is_cut(engine, rows, b) {
        true => {
            let least = SHARED_DEPTH << u32::from(engine.lanes == 16 && rows > CUT[0]);
            let most = (COMPACT / cols).clamp(least, MAX_DEPTH);
            depth.div_ceil(2 * depth.div_ceil(2 * most)).next_multiple_of(held::MOST_STEPS)
        }
        false => MAX_DEPTH,
    }
}

/// Bytes of the stage, and of a span's sums.
pub fn sizes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> [usize; 2] {
    [depth.min(MAX_DEPTH), cols + unit(engine)].map(|len| 4 * rows * wide_stride(len))
}

pub fn scratch_bytes(engine: &Engine, size: [usize; 3]) -> usize {
    let [stage, sums] = sizes(engine, size).map(room_for);
    stage + 2 * sums
}

/// Finishes the product of `a` and some columns of `b`, which is at this `distance`, if it [can](can_take). The columns
/// up to the last of `cols` are at least a [`unit`].
pub fn multiply(
    engine: &Engine,
    a: &Matrix,
    (b, cols, distance): (&Matrix, Range<usize>, Distance),
    finish: &Finish,
    mut scratch: &mut [u8],
) {
    let [rows, depth] = a.size();
    let [stage, sums] = sizes(engine, [rows, cols.len(), depth]);
    let [stage, total, sums] = [stage, sums, sums].map(|bytes| carve(&mut scratch, bytes));
    for span in pieces(depth, span_len(engine, rows, b)) {
        sum_span(engine, a, (b, &cols, distance), span.clone(), [stage, if span.start == 0 { total } else { sums }]);
        if span.start > 0 {
            add_span(total, sums);
        }
    }
    finish_spans(engine, total, finish);
}

/// Writes the product over a `span` of the depth to `sums`, which have their [size](sizes) at least.
#[inline(never)]
pub fn sum_span(
    engine: &Engine,
    a: &Matrix,
    (b, cols, distance): (&Matrix, &Range<usize>, Distance),
    span: Range<usize>,
    [stage, sums]: [&mut [u8]; 2],
) {
    let (size @ [rows, _], stride) = ([a.rows().size, span.len()], wide_stride(cols.len() + unit(engine)));
    let staged = MatrixMut::over_mut(stage, engine.operand(), size, wide_stride(span.len()) * engine.group);
    transfer(engine.isa, &a.some_cols(span.clone()), &staged);
    let (sweep, fetches) = (Sweep::of(engine, rows, b, distance), held::fetches(engine, rows, b, distance.is_far));
    let (a, b, sums) = (staged.reading(), b.some_rows(span.clone()), &mut sums[..4 * rows * stride]);
    sum_products(engine, &a, (&b, cols), (sweep, fetches), sums);
    if loses_infinities(b.format()) {
        mend(&a, (&b.some_cols(cols.clone()), 0..span.len()), bytemuck::cast_slice_mut(sums), stride);
    }
}

/// Adds the sums of a later span to the `total` of the earlier ones.
#[inline(never)]
pub fn add_span(total: &mut [u8], sums: &[u8]) {
    let (total, sums): (&mut [f32], &[f32]) = (bytemuck::cast_slice_mut(total), bytemuck::cast_slice(sums));
    total.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
}

#[inline(always)]
pub fn finish_spans(engine: &Engine, total: &mut [u8], finish: &Finish) {
    let [rows, cols] = finish.out.size();
    let (size, stride) = ([rows, engine.padded_cols(cols)], wide_stride(cols + unit(engine)));
    finish.all(engine.isa, &MatrixMut::over_mut(total, DType::F32, size, stride));
}

/// Writes `a`, which is staged, times its `own` columns of `b` to `sums`, whose rows have a [`wide_stride`] with room
/// for a unit more. Rows that are held may [prefetch](held::fetches).
fn sum_products(
    engine: &Engine,
    a: &Matrix,
    (b, own): (&Matrix, &Range<usize>),
    (sweep, fetches): (Sweep, bool),
    sums: &mut [u8],
) {
    let ([rows, depth], cols, unit) = (a.size(), own.len(), unit(engine));
    // The kernels take whole units, so the last columns are summed in one that overlaps the unit before.
    let (whole, stride) = (cols & !(unit - 1), wide_stride(cols + unit));
    sums.fill(0);
    let all = MatrixMut::over_mut(sums, DType::F32, [rows, whole + unit], stride);
    let places = [(own.start..own.start + whole, 0..whole), (own.end - unit..own.end, whole..whole + unit)];
    let parts_from = |step: usize| places.clone().map(|(from, to)| (b.part(step..depth, from), all.some_cols(to)));
    let count = 1 + usize::from(whole < cols);
    let done =
        if held::suits(engine, rows, b) { held::accumulate(engine, a, &parts_from(0)[..count], fetches) } else { 0 };
    let parts = &parts_from(done)[..count];
    if done < depth {
        Bands { a: a.some_cols(done..depth), parts, sweep }.accumulate(engine);
    }
    if splits(engine.isa.specialises(), b.dtype()) {
        parts.iter().for_each(|(_, sums)| reorder(engine.isa, sums, true));
    }
    for row in sums.chunks_exact_mut(4 * stride) {
        row.copy_within(4 * (2 * whole + unit - cols)..4 * (whole + unit), 4 * whole);
    }
}
