//! Products of very few rows with a right operand that lies across the depth, such as a plain `[K, N]` matrix.
//!
//! Tiles over a whole chunk would read it in short pieces of many rows. These take a band of a few rows, which the
//! CPU's prefetchers follow, and keep the sums in the cache.
#![forbid(unsafe_code)]

use super::block::wide_stride;
use super::engine::Engine;
use super::finish::Finish;
use super::mend::mend;
use super::method::{reorder, splits};
use super::strip::{Panels, Strip};
use super::{grid, lone};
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
/// Bytes from one row to the next up to which several share a page.
const CLOSE: usize = 2048;

fn sizes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> [usize; 3] {
    [depth.min(MAX_DEPTH), cols + engine.panel, cols].map(|len| 4 * rows * wide_stride(len))
}

pub fn scratch_bytes(engine: &Engine, size: [usize; 3]) -> usize {
    sizes(engine, size).into_iter().map(room_for).sum()
}

/// Finishes the product of `a` and some columns of `b`, which may be `far`, in memory. The depth is not 0, and the
/// columns of `b` are adjacent and at least a panel.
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
        let staged = MatrixMut::over_mut(stage, DType::F32, [rows, span.len()], wide_stride(span.len()));
        transfer(engine.isa, &a.some_cols(span.clone()), &staged);
        let (a, b, stride) = (staged.reading(), b.some_rows(span.clone()), wide_stride(cols.len() + engine.panel));
        sum_products(engine, &a, (&b, &cols, far), sums);
        mend(&a, &b.some_cols(cols.clone()), bytemuck::cast_slice_mut(sums), stride);
        let sums = MatrixMut::over_mut(sums, DType::F32, [rows, engine.padded_cols(cols.len())], stride);
        let carry = (span.start > 0).then(|| total.reading());
        Finish { carry, ..if span.end == depth { *finish } else { Finish::plain(total) } }.all(engine.isa, &sums);
    }
}

/// Writes `a`, which is in f32, times its `own` columns of `b` to `sums`, whose rows have a [`wide_stride`] with room
/// for a panel more.
fn sum_products(engine: &Engine, a: &Matrix, (b, own, far): (&Matrix, &Range<usize>, bool), sums: &mut [u8]) {
    let ([rows, depth], cols, unit) = (a.size(), own.len(), engine.in_place_unit(b.format()).max(2 * engine.lanes));
    // The kernels take whole units, so the last columns are summed in one that overlaps the unit before.
    let (whole, stride) = (cols & !(unit - 1), wide_stride(cols + engine.panel));
    sums.fill(0);
    let all = MatrixMut::over_mut(sums, DType::F32, [rows, whole + unit], stride);
    let parts = [(own.start..own.start + whole, 0..whole), (own.end - unit..own.end, whole..whole + unit)];
    let parts = parts.map(|(from, to)| (b.some_cols(from), all.some_cols(to)));
    let parts = &parts[..1 + usize::from(whole < cols)];
    let done = if rows == 1 { lone::accumulate(engine.isa, a, parts) } else { 0 };
    // The prefetchers follow only so many rows, and fewer from memory. Close ones count as fewer.
    let band = match b.rows().stride.unsigned_abs().saturating_mul(b.dtype().size()) {
        _ if far => 8,
        ..=CLOSE => 32,
        _ => 12,
    };
    for span in pieces(depth - done, band).map(|span| done + span.start..done + span.end) {
        let strip = Strip::of(engine, &a.some_cols(span.clone()), rows).expect("a staged strip suits its engine");
        for (b, sums) in parts {
            let panels = Panels::in_place(engine, &b.some_rows(span.clone())).expect("this way was planned for it");
            grid::accumulate(engine, &strip, &panels, sums);
        }
    }
    if splits(engine.isa.specialises(), b.dtype()) {
        parts.iter().for_each(|(_, sums)| reorder(engine.isa, sums, true));
    }
    for row in sums.chunks_exact_mut(4 * stride) {
        row.copy_within(4 * (2 * whole + unit - cols)..4 * (whole + unit), 4 * whole);
    }
}
