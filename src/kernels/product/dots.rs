//! Products of a few rows with a right operand that lies along the depth, such as a linear layer's plain weight.
//!
//! Vectors run along the depth, so nothing is packed. The order of summation is this path's own, which is why frozen
//! weights never take it.
#![forbid(unsafe_code)]

use super::finish::Finish;
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::process::block::{carve, room_for};
use crate::simd::{Isa, Simd, each, enter, prefetch, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Row, Span};

/// The most rows that this path takes.
pub const MAX_ROWS: usize = 32;
/// The most columns in a task.
pub const MAX_COLS: usize = 1536;
/// Elements of a row that are summed before the lanes are.
const CHUNK: usize = 4096;

fn stage_stride(depth: usize) -> usize {
    depth.min(CHUNK).next_multiple_of(16) | 16
}

pub fn scratch_bytes([rows, cols, depth]: [usize; 3]) -> usize {
    room_for(4 * rows * stage_stride(depth)) + room_for(4 * rows * cols)
}

/// Finishes the product of `a` and `b`, whose rows are adjacent. The depth is not 0.
pub fn multiply(isa: Isa, a: &Matrix, b: &Matrix, finish: &Finish, mut scratch: &mut [u8]) {
    let ([rows, depth], cols) = (a.size(), b.cols().size);
    let stage = carve(&mut scratch, 4 * rows * stage_stride(depth));
    let sums: &mut [f32] = bytemuck::cast_slice_mut(carve(&mut scratch, 4 * rows * cols));
    sums.fill(0.0);
    for span in pieces(depth, CHUNK) {
        let staged = MatrixMut::over_mut(stage, DType::F32, [rows, span.len()], stage_stride(depth));
        transfer(isa, &a.some_cols(span.clone()), &staged);
        with_token!(isa, |s| add_products(s, &staged.reading(), &b.some_rows(span).transposed(), sums));
    }
    finish.all(isa, &MatrixMut::over_f32(sums, [rows, cols]));
}

/// Adds the product of each row of `a` with each row of `b` to `sums`.
fn add_products<S: Simd>(s: S, a: &Matrix, b: &Matrix, sums: &mut [f32]) {
    let (rows, cols) = (a.rows().size, b.rows().size);
    let [height, width] = if S::REGISTERS >= 32 { [4, 6] } else { [3, 4] };
    let height = rows.div_ceil(rows.div_ceil(height));
    for across in pieces(cols, width) {
        for down in pieces(rows, height) {
            let (a, b) = (a.some_rows(down.clone()), b.some_rows(across.clone()));
            let sums = &mut sums[down.start * cols + across.start..];
            macro_rules! tile {
                ($rows:literal) => {
                    if const { S::REGISTERS >= 32 } {
                        by_format::<S, $rows, 6>(s, &a, &b, sums, cols)
                    } else {
                        by_format::<S, $rows, 4>(s, &a, &b, sums, cols)
                    }
                };
            }
            match down.len() {
                1 => tile!(1),
                2 => tile!(2),
                3 => tile!(3),
                _ => {
                    if const { S::REGISTERS >= 32 } {
                        tile!(4)
                    }
                }
            }
        }
    }
}

/// A branch on the format for each vector would cost too much here, so each common one has a loop of its own.
fn by_format<S: Simd, const ROWS: usize, const COLS: usize>(
    s: S,
    a: &Matrix,
    b: &Matrix,
    sums: &mut [f32],
    stride: usize,
) {
    macro_rules! known {
        ($($dtype:ident $rounding:ident),*) => {
            match b.format() {
                $(Format { dtype: DType::$dtype, rounding: DType::$rounding } => {
                    const FORMAT: Format = Format { dtype: DType::$dtype, rounding: DType::$rounding };
                    enter!(s, tile::<S, ROWS, COLS>(s, a, (b, FORMAT), sums, stride))
                })*
                _ => unreachable!("the plan checks `takes`"),
            }
        };
    }
    known!(F32 F32, Bf16 F32, F16 F32, F32 Bf16, F32 F16);
}

/// Whether this path has a loop for a right operand in `format`.
pub fn takes(format: Format) -> bool {
    format.is_plain() || format.dtype == DType::F32
}

#[inline(always)]
fn tile<S: Simd, const ROWS: usize, const COLS: usize>(
    s: S,
    a: &Matrix,
    (b, format): (&Matrix, Format),
    out: &mut [f32],
    stride: usize,
) {
    let (depth, cols) = (a.cols().size, b.rows().size);
    assert!(b.cols().size == depth);
    let next_tile = b.rows().stride.wrapping_mul((COLS * format.dtype.size()) as isize);
    let (mut left, mut right) = ([a.row(0).known_f32(); ROWS], [b.row(0).known_as(format); COLS]);
    unrolled!(ROWS, |row| left[row] = a.row(row).known_f32());
    // A tile that is short of columns repeats its last.
    unrolled!(COLS, |col| right[col] = b.row(col.min(cols - 1)).known_as(format));
    let (mut sums, mut at) = ([[s.zero(); COLS]; ROWS], 0);
    let line = 64 / format.dtype.size();
    while at < depth && depth - at >= line {
        unrolled!(COLS, |col| prefetch(right[col].address(at).wrapping_offset(next_tile)));
        for vector in 0..line / S::LANES {
            step(s, &left, &right, Span::full(at + vector * S::LANES), &mut sums);
        }
        at += line;
    }
    while at < depth {
        step(s, &left, &right, Span::up_to(at, depth), &mut sums);
        at += S::LANES;
    }
    unrolled!(ROWS, |row| {
        unrolled!(COLS, |col| if col < cols {
            out[row * stride + col] += s.sum(sums[row][col]);
        });
    });
}

#[inline(always)]
fn step<S: Simd, const ROWS: usize, const COLS: usize>(
    s: S,
    left: &[Row; ROWS],
    right: &[Row; COLS],
    span: Span<1>,
    sums: &mut [[S::F; COLS]; ROWS],
) {
    let a: [_; ROWS] = each!(s, |row| left[row].load(s, span)[0]);
    unrolled!(COLS, |col| {
        let [b] = right[col].load(s, span);
        for row in 0..ROWS {
            sums[row][col] = s.settle(s.mul_add(a[row], b, sums[row][col]));
        }
    });
}
