//! Products of a few rows with a right operand that lies along the depth, such as a linear layer's plain weight.
//!
//! Vectors run along the depth, so nothing is packed. The order of summation is this path's own, which is why frozen
//! weights never take it.

use super::engine::Engine;
use super::finish::Finish;
use super::mend::mend;
use super::method::reorder;
use super::micro_dots::{self, LONGEST_RUN, LONGEST_TURN, Results, Run, Tiles, WIDEST};
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::{carve, room_for};
use crate::simd::cpu::LINE;
use crate::tensor::{Format, Matrix, MatrixMut, Row};
use std::ops::Range;

/// The most rows that this path takes.
pub const MAX_ROWS: usize = 32;
/// The most columns in a task.
pub const MAX_COLS: usize = 1536;
/// Elements of a row that are summed before the lanes are.
const MAX_DEPTH: usize = 4096;

/// How many bytes further along its rows a single pass prefetches. Widening values from memory needs the longer lead, as
/// it leaves fewer loads in flight.
const AHEAD: [isize; 2] = [256, 1024];

/// Elements in a staged row, with the zeros that fill its last two cache lines.
fn padded(engine: &Engine, depth: usize) -> usize {
    depth.next_multiple_of(2 * LINE / engine.operand().size())
}

/// Elements from one staged row to the next: an odd number of cache lines.
fn stage_stride(engine: &Engine, depth: usize) -> usize {
    padded(engine, depth.min(MAX_DEPTH)) + LINE / engine.operand().size()
}

pub fn scratch_bytes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> usize {
    rows * stage_stride(engine, depth) * engine.operand().size()
        + room_for(4 * rows * engine.padded_cols(cols + WIDEST))
}

/// Finishes the product of `a` and some columns of `b`, which may be `far`, in memory. The depth is not 0, and the rows
/// of `b` are adjacent.
pub fn multiply(
    engine: &Engine,
    a: &Matrix,
    (b, cols, far): (&Matrix, Range<usize>, bool),
    finish: &Finish,
    mut scratch: &mut [u8],
) {
    let b = &b.some_cols(cols);
    let ([rows, depth], dtype, width) = (a.size(), engine.operand(), engine.padded_cols(b.cols().size + WIDEST));
    let stride = stage_stride(engine, depth);
    let stage = carve(&mut scratch, rows * stride * dtype.size());
    let sums: &mut [f32] = bytemuck::cast_slice_mut(carve(&mut scratch, 4 * rows * width));
    sums.fill(0.0);
    for span in pieces(depth, MAX_DEPTH) {
        let (len, end) = (span.len(), padded(engine, span.len()));
        stage
            .chunks_exact_mut(stride * dtype.size())
            .for_each(|row| row[len * dtype.size()..end * dtype.size()].fill(0));
        let staged = MatrixMut::over_mut(stage, dtype, [rows, end], stride);
        transfer(engine.isa, &a.some_cols(span.clone()), &staged.some_cols(0..len));
        add_products(engine, &staged, (&b.some_rows(span).transposed(), far), sums);
    }
    mend(a, b, sums, width);
    finish.all(engine.isa, &MatrixMut::over_f32(sums, [rows, width]));
}

/// Adds the product of each row of `a` with each row of `b` to `sums`. Both have adjacent columns. The rows of `a` are in
/// the engine's dtype and [`padded`], and may be left in another order.
///
/// A tile takes rows of `b` that are far apart, so that each of its streams goes on into the next tile.
fn add_products(engine: &Engine, a: &MatrixMut, (b, far): (&Matrix, bool), sums: &mut [f32]) {
    let (a, b, rows) = (a.adjacent().known_as(Format::plain(engine.operand())), b.adjacent(), a.rows().size);
    let Tiles { kernels, size: [most, width], turn, splits } = micro_dots::select(engine, b.format(), a.size());
    if splits {
        reorder(engine.isa, &a, false);
    }
    let ([cols, depth], passes, stride) = (b.size(), rows.div_ceil(most), sums.len() / rows);
    let (height, tiles, bytes) = (rows.div_ceil(passes), cols.div_ceil(width), depth * b.dtype().size());
    // The ends of the rows of `b` are copied, to make a whole turn of the loop.
    let (whole, mut ends) = (bytes / turn * turn, [End([0; _]); WIDEST]);
    assert!(bytes.next_multiple_of(turn) / b.dtype().size() <= a.cols().size);
    let b_stride = b.rows().stride.wrapping_mul(b.dtype().size() as isize);
    // Each of several passes prefetches its share of the next tile's rows.
    let next_tile = match passes {
        1 => AHEAD[usize::from(far && b.dtype().size() == 2 && engine.native.is_none())],
        _ => b_stride,
    };
    let (pace, prefetches) = (LINE.div_ceil(passes) as isize, passes > 1 && far);
    let (share, no_rows) = ((bytes / passes) as isize, [std::ptr::null(); WIDEST]);
    let (starts, steps) = ([(no_rows, whole), (no_rows, if whole < bytes { turn } else { 0 })], [0; WIDEST]);
    let mut run = Run { tiles: 1, steps, a: [std::ptr::null(); _], pieces: starts, ahead: 0, pace, prefetches };
    let (mut results, mut index): (Results, _) = ([[0.0; _]; _], 0);
    while index < tiles {
        for col in 0..width {
            // A tile that is short of rows repeats the last.
            let row = b.row((index + col * tiles).min(cols - 1));
            run.pieces[0].0[col] = row.address(0);
            if whole < bytes {
                run.pieces[1].0[col] = ends[col].copy(&row, bytes - whole);
            }
        }
        // Several passes go over each tile while it is in the cache.
        if passes == 1 && whole == bytes {
            run.tiles = LONGEST_RUN.min(tiles - index);
            for (col, first) in (0..width).map(|col| (col, index + col * tiles)) {
                (run.steps[col], run.tiles) =
                    if first < cols { (b_stride, run.tiles.min(cols - first)) } else { (0, run.tiles) };
            }
        }
        run.ahead = next_tile;
        for down in pieces(rows, height) {
            down.clone().zip(&mut run.a).for_each(|(row, start)| *start = a.row(row).address(0));
            let kernel = kernels[down.len() - 1].expect("a pass is no higher than a tile");
            // SAFETY: the run ends with the rows of `b`. Its pieces are whole turns, which the rows of `a` were checked to
            // cover, and the kernel was chosen for so many of both.
            unsafe { kernel(engine.isa, &run, &mut results) };
            run.ahead = run.ahead.wrapping_add(share);
            for tile in 0..run.tiles.min(LONGEST_RUN) {
                for (row, results) in down.clone().zip(&results) {
                    // The repeats fall beyond the last column.
                    let (sums, results) =
                        (&mut sums[row * stride + index + tile..][..=(width - 1) * tiles], &results[tile * WIDEST..]);
                    (0..WIDEST).take_while(|&col| col < width).for_each(|col| sums[col * tiles] += results[col]);
                }
            }
        }
        index += run.tiles;
    }
}

/// The end of a row, from the middle on, and zeros after it.
#[derive(Clone, Copy)]
struct End([u8; 2 * LONGEST_TURN]);

impl End {
    /// Takes the last `bytes` bytes of `row`, which are as many each time and short of a turn, and returns their address.
    #[inline(always)]
    fn copy(&mut self, row: &Row, bytes: usize) -> *const u8 {
        let (end, len) = (row.address(row.len()), row.len() * row.format().dtype.size());
        assert!(bytes <= len.min(LONGEST_TURN));
        let to = self.0.as_mut_ptr().wrapping_add(LONGEST_TURN + bytes);
        // SAFETY: each copy is of the row's last bytes, to just before `to`. One of a constant size needs no call.
        unsafe {
            match bytes {
                ..=LINE if len >= LINE => to.sub(LINE).copy_from_nonoverlapping(end.sub(LINE), LINE),
                _ => to.sub(bytes).copy_from_nonoverlapping(end.sub(bytes), bytes),
            }
        }
        self.0[LONGEST_TURN..].as_ptr()
    }
}
