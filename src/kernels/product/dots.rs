//! Products of a few rows with a right operand that lies along the depth, such as a linear layer's plain weight.
//!
//! Vectors run along the depth, so nothing is packed. The order of summation is this path's own, which is why frozen
//! weights never take it.

use super::engine::Engine;
use super::finish::Finish;
use super::mend::mend;
use super::method::{Method, Vector, reorder, with_widening};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::{carve, room_for};
use crate::simd::cpu::LINE;
use crate::simd::{Simd, each, enter, hidden, prefetch, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};
use std::ops::Range;

/// The most rows that this path takes.
pub const MAX_ROWS: usize = 32;
/// The most columns in a task.
pub const MAX_COLS: usize = 1536;
/// Elements of a row that are summed before the lanes are.
const MAX_DEPTH: usize = 4096;

/// How many bytes further along its rows a single pass prefetches.
const AHEAD: isize = 1024;

/// Whether this path can run on `engine` with a right operand in `format`.
#[inline(always)]
pub fn takes(engine: &Engine, format: Format) -> bool {
    engine.can_widen(format) && (engine.native.is_none() || engine.depth_unit == 2)
}

/// Elements in a staged row, with the zeros that fill its last two cache lines.
fn padded(engine: &Engine, depth: usize) -> usize {
    depth.next_multiple_of(2 * LINE / engine.operand().size())
}

/// Elements from one staged row to the next: an odd number of cache lines.
fn stage_stride(engine: &Engine, depth: usize) -> usize {
    padded(engine, depth.min(MAX_DEPTH)) + LINE / engine.operand().size()
}

pub fn scratch_bytes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> usize {
    rows * stage_stride(engine, depth) * engine.operand().size() + room_for(4 * rows * engine.padded_cols(cols))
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
    let ([rows, depth], dtype, width) = (a.size(), engine.operand(), engine.padded_cols(b.cols().size));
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
        let b = b.some_rows(span).transposed();
        assert!(b.cols().is_contiguous() && takes(engine, b.format()));
        add_products(engine, &Operands { a: staged, b, far }, sums);
    }
    mend(a, b, sums, width);
    finish.all(engine.isa, &MatrixMut::over_f32(sums, [rows, width]));
}

/// Both have adjacent columns. The rows of `a` are in the engine's dtype and [`padded`], and may be left in another order.
struct Operands<'a> {
    a: MatrixMut<'a>,
    b: Matrix<'a>,
    far: bool,
}

/// Adds the product of each row of `a` with each row of `b` to `sums`.
fn add_products(engine: &Engine, operands: &Operands, sums: &mut [f32]) {
    fn widening<S: Simd>(_: S, engine: &Engine, operands: &Operands, sums: &mut [f32]) {
        with_widening!(S, operands.b.format(), by_tiles::<_>(engine, operands, sums));
    }
    match (engine.native, operands.b.dtype()) {
        #[cfg(target_arch = "x86_64")]
        (Some(_), DType::Bf16) if const { crate::simd::avx512::IS_BUILT } => {
            by_tiles::<super::method::Pairs<false>>(engine, operands, sums)
        }
        #[cfg(target_arch = "x86_64")]
        (Some(_), _) if const { crate::simd::avx512::IS_BUILT } => {
            by_tiles::<super::method::Pairs<true>>(engine, operands, sums)
        }
        _ => with_token!(engine.isa, |s| widening(s, engine, operands, sums)),
    }
}

/// The most rows of `a` in a tile, and the rows of `b` in it.
const fn tile_size<M: Method>() -> [usize; 2] {
    match () {
        () if M::Simd::REGISTERS >= 32 => [4, 6],
        () if !M::Simd::SPECIALISES => [1, 4],
        () => [3, if M::NEEDS_ROOM { 3 } else { 4 }],
    }
}

/// Rows of `b` in a tile, if `a` has only one. Fewer sums would each wait for the step before.
const LONE_WIDTH: usize = 6;

/// A tile takes rows of `b` that are `tiles` apart, so that each of its streams goes on into the next tile.
struct Tile<'a> {
    a: Matrix<'a>,
    b: &'a Matrix<'a>,
    index: usize,
    tiles: usize,
    /// This pass over the rows of `b`, and how many there are.
    pass: [usize; 2],
    prefetches: bool,
}

fn by_tiles<M: Method>(engine: &Engine, Operands { a, b, far }: &Operands, sums: &mut [f32]) {
    let (s, rows, [height, width]) = (M::token(engine.isa), a.rows().size, tile_size::<M>());
    if const { M::SPLITS } {
        reorder(engine.isa, a, false);
    }
    let (passes, stride) = (rows.div_ceil(height), sums.len() / rows);
    let (height, lone) = (rows.div_ceil(passes), rows == 1 && M::Simd::SPECIALISES);
    let tiles = b.rows().size.div_ceil(if lone { LONE_WIDTH } else { width });
    let prefetches = M::Simd::READS_AHEAD || (passes > 1 && *far);
    for index in 0..tiles {
        for (pass, down) in pieces(rows, height).enumerate() {
            let part =
                Tile { a: a.reading().some_rows(down.clone()), b, index, tiles, pass: [pass, passes], prefetches };
            let sums = &mut sums[down.start * stride..];
            macro_rules! tiles {
                ($([$rows:literal, $cols:literal])*) => {$(
                    if const { $rows <= tile_size::<M>()[0] && $cols == tile_size::<M>()[1] } && down.len() == $rows {
                        enter!(s, tile::<M, $rows, $cols>(s, &part, sums, stride));
                    }
                )*};
            }
            if const { M::Simd::SPECIALISES && tile_size::<M>()[1] != LONE_WIDTH } && lone {
                enter!(s, tile::<M, 1, LONE_WIDTH>(s, &part, sums, stride));
            } else {
                tiles!([1, 3] [2, 3] [3, 3] [1, 4] [2, 4] [3, 4] [1, 6] [2, 6] [3, 6] [4, 6]);
            }
        }
    }
}

/// Each of several passes over the rows of `b` prefetches its share of the next tile's.
#[inline(always)]
fn tile<M: Method, const ROWS: usize, const COLS: usize>(s: M::Simd, part: &Tile, out: &mut [f32], stride: usize) {
    let Tile { a, b, index, tiles, pass: [pass, passes], prefetches } = *part;
    let (lanes, last, bytes) = (M::Simd::LANES, b.rows().size - 1, b.cols().size * b.dtype().size());
    // A step is of the two vectors that one load splits into, or of one.
    let vectors = 1 + usize::from(M::SPLITS);
    let (words, length) = (bytes.div_ceil(M::BYTES).next_multiple_of(vectors * lanes), vectors * lanes * M::BYTES);
    assert!(4 * words <= a.cols().size * a.dtype().size());
    let (mut left, mut right) = ([std::ptr::null::<u8>(); ROWS], [std::ptr::null::<u8>(); COLS]);
    unrolled!(ROWS, at most 4, |row| left[row] = a.row(row).address(0));
    // A tile that is short of rows repeats the last.
    unrolled!(COLS, at most 6, |col| right[col] = b.row(last.min(index + col * tiles)).address(0));
    let next_tile = if passes == 1 { AHEAD } else { b.rows().stride.wrapping_mul(b.dtype().size() as isize) };
    let (mut ahead, pace) = (next_tile.wrapping_add((pass * bytes / passes) as isize), LINE.div_ceil(passes) as isize);
    let (mut sums, mut at, turn) = ([[s.zero(); COLS]; ROWS], 0, length.max(LINE));
    // SAFETY: each step is within `bytes` of the rows of `b`, or within the copy of their ends, and so within the
    // `words` of each row of `a` that were checked. The engine that chose the method has its instructions.
    unsafe {
        while at + turn <= bytes {
            for _ in 0..if prefetches { turn / LINE } else { 0 } {
                unrolled!(COLS, at most 6, |col| prefetch::<1>(right[col].wrapping_offset(ahead)));
                ahead = ahead.wrapping_add(pace);
            }
            for _ in 0..turn / length {
                step::<M, ROWS, COLS>(s, (&left, at / M::BYTES * 4), (&right, at), &mut sums);
                at += length;
            }
        }
        if at < bytes {
            let mut ends = [[0u8; 2 * LINE]; COLS];
            let starts = right;
            for (start, end) in starts.iter().zip(&mut ends) {
                copy_end(s, start.add(at), end, bytes - at);
            }
            unrolled!(COLS, at most 6, |col| right[col] = ends[col].as_ptr());
            for more in (0..(bytes - at).div_ceil(length)).map(|step| step * length) {
                step::<M, ROWS, COLS>(s, (&left, (at + more) / M::BYTES * 4), (&right, more), &mut sums);
            }
        }
    }
    // The loops over this copy leave the sums themselves in registers.
    let tile = sums;
    for (tile, out) in tile.iter().zip(out.chunks_mut(stride)) {
        for (sums, out) in tile.iter().zip(out[index..=last].iter_mut().step_by(tiles)) {
            *out += s.sum(*sums);
        }
    }
}

/// # Safety
/// `bytes` bytes at `from` are readable. The count is even, and less than the length of `to`.
#[inline(always)]
unsafe fn copy_end<S: Simd>(s: S, from: *const u8, to: &mut [u8; 2 * LINE], bytes: usize) {
    let mut at = 0;
    while at < bytes {
        // SAFETY: the load stops at `bytes`, and the length of `to` is a multiple of the store's.
        unsafe {
            s.store_half(to.as_mut_ptr().add(at), s.load_some_half(from.add(at), S::LANES.min((bytes - at) / 2)))
        };
        at += 2 * S::LANES;
    }
}

/// # Safety
/// A step's vectors can be loaded at the offset from each row, on a CPU with the method's instructions.
#[inline(always)]
unsafe fn step<M: Method, const ROWS: usize, const COLS: usize>(
    s: M::Simd,
    (left, left_at): (&[*const u8; ROWS], usize),
    (right, right_at): (&[*const u8; COLS], usize),
    sums: &mut [[Vector<M>; COLS]; ROWS],
) {
    for which in 0..1 + usize::from(M::SPLITS) {
        // There are no registers to keep what the first half loaded, so the compiler must not see that it is the same.
        let right_at = if which == 0 { right_at } else { hidden!(reg, right_at) };
        // SAFETY: the caller's promise.
        unsafe {
            let a: [_; ROWS] = each!(s, |row| s.load(left[row].add(left_at + which * 4 * M::Simd::LANES)));
            unrolled!(COLS, at most 6, |col| {
                let from = right[col].add(right_at);
                let b = if M::SPLITS { M::load_of_two(s, from, which) } else { M::load(s, from) };
                for row in 0..ROWS {
                    sums[row][col] = M::multiply(s, a[row], b, sums[row][col]);
                }
            });
        }
    }
}
