//! Products of a few rows with a right operand that lies along the depth, such as a linear layer's plain weight.
//!
//! Vectors run along the depth, so nothing is packed. The order of summation is this path's own, which is why frozen
//! weights never take it.

use super::engine::Engine;
use super::finish::Finish;
use super::method::{Method, Vector, with_widening};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::{carve, room_for};
use crate::simd::cpu::LINE;
use crate::simd::{Simd, each, enter, prefetch, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};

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

/// Elements from one staged row to the next: an odd number of cache lines, with room for zeros after the row.
fn stage_stride(engine: &Engine, depth: usize) -> usize {
    let size = engine.operand().size();
    (room_for(depth.min(MAX_DEPTH) * size) | LINE) / size
}

pub fn scratch_bytes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> usize {
    rows * stage_stride(engine, depth) * engine.operand().size() + room_for(4 * rows * engine.padded_cols(cols))
}

/// Finishes the product of `a` and `b`, whose rows are adjacent. The depth is not 0.
pub fn multiply(engine: &Engine, a: &Matrix, b: &Matrix, finish: &Finish, mut scratch: &mut [u8]) {
    let ([rows, depth], dtype, width) = (a.size(), engine.operand(), engine.padded_cols(b.cols().size));
    let stride = stage_stride(engine, depth);
    let stage = carve(&mut scratch, rows * stride * dtype.size());
    let sums: &mut [f32] = bytemuck::cast_slice_mut(carve(&mut scratch, 4 * rows * width));
    sums.fill(0.0);
    for span in pieces(depth, MAX_DEPTH) {
        let bytes = span.len() * dtype.size();
        stage.chunks_exact_mut(stride * dtype.size()).for_each(|row| row[bytes..room_for(bytes)].fill(0));
        let staged = MatrixMut::over_mut(stage, dtype, [rows, room_for(bytes) / dtype.size()], stride);
        transfer(engine.isa, &a.some_cols(span.clone()), &staged.some_cols(0..span.len()));
        let b = b.some_rows(span).transposed();
        assert!(b.cols().is_contiguous() && takes(engine, b.format()));
        add_products(engine, &Operands { a: staged.reading(), b }, sums);
    }
    finish.all(engine.isa, &MatrixMut::over_f32(sums, [rows, width]));
}

/// Both have adjacent columns. The rows of `a` are in the engine's dtype, and go on with zeros to a whole cache line.
struct Operands<'a> {
    a: Matrix<'a>,
    b: Matrix<'a>,
}

/// Adds the product of each row of `a` with each row of `b` to `sums`.
fn add_products(engine: &Engine, operands: &Operands, sums: &mut [f32]) {
    fn widening<S: Simd>(_: S, engine: &Engine, operands: &Operands, sums: &mut [f32]) {
        with_widening!(S, operands.b.format(), by_tiles::<_>(engine, operands, sums));
    }
    match (engine.native, operands.b.dtype()) {
        #[cfg(target_arch = "x86_64")]
        (Some(_), DType::Bf16) => by_tiles::<super::method::Pairs<false>>(engine, operands, sums),
        #[cfg(target_arch = "x86_64")]
        (Some(_), _) => by_tiles::<super::method::Pairs<true>>(engine, operands, sums),
        _ => with_token!(engine.isa, |s| widening(s, engine, operands, sums)),
    }
}

fn by_tiles<M: Method>(engine: &Engine, Operands { a, b }: &Operands, sums: &mut [f32]) {
    let (s, rows, cols) = (M::token(engine.isa), a.rows().size, b.rows().size);
    let [height, width] = if M::Simd::REGISTERS >= 32 { [4, 6] } else { [if M::Simd::SPECIALISES { 3 } else { 1 }, 4] };
    let (passes, stride) = (rows.div_ceil(height), sums.len() / rows);
    let height = rows.div_ceil(passes);
    for across in pieces(cols, width) {
        for (pass, down) in pieces(rows, height).enumerate() {
            let operands = Operands { a: a.some_rows(down.clone()), b: b.some_rows(across.clone()) };
            let sums = &mut sums[down.start * stride + across.start..];
            macro_rules! tile {
                ($rows:literal) => {
                    if const { M::Simd::REGISTERS >= 32 } {
                        enter!(s, tile::<M, $rows, 6>(s, &operands, [pass, passes], sums, stride))
                    } else if const { $rows == 1 || ($rows < 4 && M::Simd::SPECIALISES) } {
                        enter!(s, tile::<M, $rows, 4>(s, &operands, [pass, passes], sums, stride))
                    }
                };
            }
            match down.len() {
                1 => tile!(1),
                2 => tile!(2),
                3 => tile!(3),
                _ => tile!(4),
            }
        }
    }
}

/// Each of several passes over the rows of `b` prefetches its share of the next tile's.
#[inline(always)]
fn tile<M: Method, const ROWS: usize, const COLS: usize>(
    s: M::Simd,
    Operands { a, b }: &Operands,
    [pass, passes]: [usize; 2],
    out: &mut [f32],
    stride: usize,
) {
    let (lanes, cols, bytes) = (M::Simd::LANES, b.rows().size, b.cols().size * b.dtype().size());
    let (words, vector) = (bytes.div_ceil(M::BYTES).next_multiple_of(lanes), lanes * M::BYTES);
    assert!(4 * words <= a.cols().size * a.dtype().size());
    let (mut left, mut right) = ([std::ptr::null::<u8>(); ROWS], [std::ptr::null::<u8>(); COLS]);
    unrolled!(ROWS, at most 4, |row| left[row] = a.row(row).address(0));
    // A tile that is short of columns repeats its last.
    unrolled!(COLS, at most 6, |col| right[col] = b.row(col.min(cols - 1)).address(0));
    let next_tile = if passes == 1 { AHEAD } else { b.rows().stride.wrapping_mul((COLS * b.dtype().size()) as isize) };
    let (mut ahead, pace) = (next_tile.wrapping_add((pass * bytes / passes) as isize), LINE.div_ceil(passes) as isize);
    let (mut sums, mut at, turn) = ([[s.zero(); COLS]; ROWS], 0, vector.max(LINE));
    // SAFETY: each step is within `bytes` of the rows of `b`, or within the copy of their ends, and so within the
    // `words` of each row of `a` that were checked. The engine that chose the method has its instructions.
    unsafe {
        while at + turn <= bytes {
            for _ in 0..turn / LINE {
                unrolled!(COLS, at most 6, |col| prefetch::<1>(right[col].wrapping_offset(ahead)));
                ahead = ahead.wrapping_add(pace);
            }
            for _ in 0..turn / vector {
                step::<M, ROWS, COLS>(s, (&left, at / M::BYTES * 4), (&right, at), &mut sums);
                at += vector;
            }
        }
        if at < bytes {
            let mut ends = [[0u8; 2 * LINE]; COLS];
            for (col, end) in ends.iter_mut().enumerate().take(cols) {
                copy_end(s, b.row(col).address(0).add(at), end, bytes - at);
            }
            unrolled!(COLS, at most 6, |col| right[col] = ends[col].as_ptr());
            for more in (0..(bytes - at).div_ceil(vector)).map(|step| step * vector) {
                step::<M, ROWS, COLS>(s, (&left, (at + more) / M::BYTES * 4), (&right, more), &mut sums);
            }
        }
    }
    // The loops over this copy leave the sums themselves in registers.
    let tile = sums;
    for (tile, out) in tile.iter().zip(out.chunks_mut(stride)) {
        for (sums, out) in tile.iter().zip(&mut out[..cols]) {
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
/// A vector can be loaded at the offset from each row, on a CPU with the method's instructions.
#[inline(always)]
unsafe fn step<M: Method, const ROWS: usize, const COLS: usize>(
    s: M::Simd,
    (left, left_at): (&[*const u8; ROWS], usize),
    (right, right_at): (&[*const u8; COLS], usize),
    sums: &mut [[Vector<M>; COLS]; ROWS],
) {
    // SAFETY: the caller's promise.
    unsafe {
        let a: [_; ROWS] = each!(s, |row| s.load(left[row].add(left_at)));
        unrolled!(COLS, at most 6, |col| {
            let b = M::load(s, right[col].add(right_at), ROWS * COLS + ROWS);
            for row in 0..ROWS {
                sums[row][col] = M::multiply(s, a[row], b, sums[row][col]);
            }
        });
    }
}
