//! Products of very few rows with a right operand that lies across the depth, such as a plain `[K, N]` matrix.
//!
//! Tiles over a whole chunk would read it in short pieces of many rows. These take a band of a few rows, which the
//! CPU's prefetchers follow, and keep the sums in the cache.
#![forbid(unsafe_code)]

use super::engine::Engine;
use super::finish::Finish;
use super::grid;
use super::mend::mend;
use super::method::reorder;
use super::strip::{Panels, Strip};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::{carve, room_for};
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// The most rows that this path takes, and the most sums in a task.
pub const MAX_ROWS: usize = 10;
pub const MAX_SUMS: usize = 32 << 10;
/// Terms that are summed apart from the rest.
const MAX_DEPTH: usize = 2048;
const PAGE: usize = 4096;

/// Elements from one row of sums or of staged values to the next: an odd number of cache lines.
fn stride(len: usize) -> usize {
    len.next_multiple_of(16) | 16
}

fn sizes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> [usize; 3] {
    [depth.min(MAX_DEPTH), cols + engine.panel, cols].map(|len| 4 * rows * stride(len))
}

pub fn scratch_bytes(engine: &Engine, size: [usize; 3]) -> usize {
    sizes(engine, size).into_iter().map(room_for).sum()
}

/// Finishes the product of `a` and some columns of `b`, which may be `far`, in memory. They start at a panel. The depth
/// is not 0, and the columns of `b` are adjacent and at least [`Engine::in_place_unit`].
pub fn multiply(
    engine: &Engine,
    a: &Matrix,
    (b, cols, far): (&Matrix, Range<usize>, bool),
    finish: &Finish,
    mut scratch: &mut [u8],
) {
    let [rows, depth] = a.size();
    let [stage, sums, total] = sizes(engine, [rows, cols.len(), depth]).map(|bytes| carve(&mut scratch, bytes));
    let total = MatrixMut::over_mut(total, DType::F32, [rows, cols.len()], stride(cols.len()));
    // The prefetchers follow only so many rows, and fewer from memory. Short ones share pages, and count as fewer.
    let band = match b.rows().stride.unsigned_abs().saturating_mul(b.dtype().size()) {
        _ if far => 8,
        ..=PAGE => 32,
        _ => 16,
    };
    for span in pieces(depth, MAX_DEPTH) {
        let staged = MatrixMut::over_mut(stage, DType::F32, [rows, span.len()], stride(span.len()));
        transfer(engine.isa, &a.some_cols(span.clone()), &staged);
        let (a, b, stride) = (staged.reading(), b.some_rows(span.clone()), stride(cols.len() + engine.panel));
        sum_products(engine, &a, (&b, &cols), band, sums);
        mend(&a, &b.some_cols(cols.clone()), bytemuck::cast_slice_mut(sums), stride);
        let sums = MatrixMut::over_mut(sums, DType::F32, [rows, engine.padded_cols(cols.len())], stride);
        let carry = (span.start > 0).then(|| total.reading());
        Finish { carry, ..if span.end == depth { *finish } else { Finish::plain(total) } }.all(engine.isa, &sums);
    }
}

/// Writes `a`, which is in f32, times its `own` columns of `b` to `sums`, whose rows have a [`stride`] with room for a panel more.
fn sum_products(engine: &Engine, a: &Matrix, (b, own): (&Matrix, &Range<usize>), band: usize, sums: &mut [u8]) {
    let ([rows, depth], cols, unit) = (a.size(), own.len(), engine.in_place_unit(b.format()));
    // The kernels take whole units, so the last columns are summed in one that overlaps the unit before.
    let (whole, stride) = (cols & !(unit - 1), stride(cols + engine.panel));
    sums.fill(0);
    let all = MatrixMut::over_mut(sums, DType::F32, [rows, whole + unit], stride);
    let parts = [(own.start..own.start + whole, 0..whole), (own.end - unit..own.end, whole..whole + unit)];
    let parts = parts.map(|(from, to)| (b.some_cols(from), all.some_cols(to)));
    for span in pieces(depth, band) {
        let strip = Strip::of(engine, &a.some_cols(span.clone()), rows).expect("a staged strip suits its engine");
        for (b, sums) in &parts[..1 + usize::from(whole < cols)] {
            let panels = Panels::in_place(engine, &b.some_rows(span.clone())).expect("this way was planned for it");
            grid::accumulate(engine, &strip, &panels, sums);
        }
    }
    if b.dtype() == DType::Bf16 {
        reorder(engine.isa, &parts[0].1, true);
    }
    for row in sums.chunks_exact_mut(4 * stride) {
        row.copy_within(4 * (2 * whole + unit - cols)..4 * (whole + unit), 4 * whole);
    }
}
