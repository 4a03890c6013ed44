//! Copies chosen rows of a matrix.

use super::piece;
use super::transfer::transfer;
use crate::parallel::{self, Disjoint, Tasks};
use crate::simd::Isa;
use crate::tensor::{View, ViewMut};

/// Elements in a task: enough to hide what it costs to claim one.
const TASK: usize = 8 << 10;

/// Writes row `indices[i]` of `table` to row `i` of `out`, which is not empty and overlaps neither.
pub fn gather_rows(isa: Isa, table: &View, indices: &[i64], out: &ViewMut) {
    let table = table.matrix(0, table.axis(0), table.axis(1));
    let out = out.matrix(0, out.axis(0), out.axis(1));
    let [count, width] = out.size();
    let as_it_is = table.format() == out.format() && table.cols().is_contiguous() && out.cols().is_contiguous();
    let step = TASK.div_ceil(width);
    // SAFETY: a task writes its own rows.
    let out = unsafe { Disjoint::new(out) };
    let threads = parallel::threads_for(count as f32 * (5.0 + 0.06 * width as f32));
    parallel::run(threads, count.div_ceil(step), &|tasks: &mut Tasks| {
        for row in tasks.flat_map(|task| piece(count, step, task)) {
            let index = indices[row] as usize;
            if as_it_is {
                out.get().row(row).copy_from(&table.row(index));
            } else {
                transfer(isa, &table.some_rows(index..index + 1), &out.get().some_rows(row..row + 1));
            }
        }
    });
}
