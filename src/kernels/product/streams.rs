//! Products of very few rows with a right operand that lies across the depth, such as a plain `[K, N]` matrix.
//!
//! Tiles would read it in short pieces of many rows. This reads a few whole rows side by side, which the CPU's
//! prefetchers follow, and keeps the sums in the first-level cache.
#![forbid(unsafe_code)]

use super::engine::Engine;
use super::finish::Finish;
use super::method::{Method, with_widening};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::{carve, room_for};
use crate::simd::cpu::LINE;
use crate::simd::{Simd, each, enter, prefetch, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Span};

/// The most rows that this path takes, and the most sums in a task.
pub const MAX_ROWS: usize = 8;
pub const MAX_SUMS: usize = 6144;
/// A right operand of more bytes than this is taken to come from memory, and its next rows are prefetched.
pub const FAR: usize = 12 << 20;
/// Terms in a chain.
const MAX_DEPTH: usize = 2048;

fn sizes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> [usize; 3] {
    let sums = 4 * rows * engine.padded_cols(cols);
    [4 * rows * depth.min(MAX_DEPTH), sums, sums]
}

pub fn scratch_bytes(engine: &Engine, size: [usize; 3]) -> usize {
    sizes(engine, size).into_iter().map(room_for).sum()
}

/// Finishes the product of `a` and `b`, whose columns are adjacent. The depth is not 0.
pub fn multiply(engine: &Engine, a: &Matrix, b: &Matrix, finish: &Finish, mut scratch: &mut [u8]) {
    fn on<S: Simd>(_: S, engine: &Engine, operands: [&Matrix; 2], sums: &MatrixMut) {
        assert!(S::SPECIALISES);
        if const { S::SPECIALISES } {
            with_widening!(S, operands[1].format(), add_products::<_>(engine, operands, sums));
        }
    }
    let ([rows, depth], cols) = (a.size(), b.cols().size);
    let [stage, sums, total] =
        sizes(engine, [rows, cols, depth]).map(|bytes| bytemuck::cast_slice_mut(carve(&mut scratch, bytes)));
    let total = MatrixMut::over_f32(total, [rows, engine.padded_cols(cols)]).some_cols(0..cols);
    for span in pieces(depth, MAX_DEPTH) {
        sums.fill(0.0);
        let (staged, sums) = (
            MatrixMut::over_f32(stage, [rows, span.len()]),
            MatrixMut::over_f32(sums, [rows, engine.padded_cols(cols)]),
        );
        transfer(engine.isa, &a.some_cols(span.clone()), &staged);
        with_token!(engine.isa, |s| on(
            s,
            engine,
            [&staged.reading(), &b.some_rows(span.clone())],
            &sums.some_cols(0..cols)
        ));
        let carry = (span.start > 0).then(|| total.reading());
        Finish { carry, ..if span.end == depth { *finish } else { Finish::plain(total) } }.all(engine.isa, &sums);
    }
}

/// Vectors across a turn of the loop.
const VECTORS: usize = 2;

/// `a` is in f32.
fn add_products<M: Method>(engine: &Engine, [a, b]: [&Matrix; 2], sums: &MatrixMut) {
    let (s, [rows, depth], cols) = (M::token(engine.isa), a.size(), b.cols().size);
    // The values of `a` for some rows and steps stay in registers, and take up to half of them.
    let (steps, most) = if rows * 16 <= M::Simd::REGISTERS { (8, rows) } else { (4, M::Simd::REGISTERS / 8) };
    let far = b.rows().stride.unsigned_abs().saturating_mul(depth * M::BYTES) > FAR;
    let [deep, wide] = [depth / steps * steps, cols & !(VECTORS * M::Simd::LANES - 1)];
    for span in pieces(deep, steps) {
        for down in pieces(rows, most) {
            let (a, b) = (a.part(down.clone(), span.clone()), b.part(span.clone(), 0..wide));
            let sums = sums.part(down, 0..wide);
            match a.size() {
                [1, 8] => enter!(s, add_steps::<M, 1, 8>(s, &a, &b, &sums, far)),
                [1, _] => enter!(s, add_steps::<M, 1, 4>(s, &a, &b, &sums, far)),
                [2, 8] if const { M::Simd::REGISTERS >= 32 } => enter!(s, add_steps::<M, 2, 8>(s, &a, &b, &sums, far)),
                [3, _] if const { M::Simd::REGISTERS >= 32 } => enter!(s, add_steps::<M, 3, 4>(s, &a, &b, &sums, far)),
                [4, _] if const { M::Simd::REGISTERS >= 32 } => enter!(s, add_steps::<M, 4, 4>(s, &a, &b, &sums, far)),
                _ => enter!(s, add_steps::<M, 2, 4>(s, &a, &b, &sums, far)),
            }
        }
    }
    for (span, across) in [(deep..depth, 0..wide), (0..depth, wide..cols)] {
        let (a, b, sums) = (a.some_cols(span.clone()), b.part(span, across.clone()), sums.some_cols(across));
        enter!(s, add_edge(s, &a, &b.known_as(M::FORMAT), &sums));
    }
}

/// The columns are whole turns.
#[inline(always)]
fn add_steps<M: Method, const ROWS: usize, const STEPS: usize>(
    s: M::Simd,
    a: &Matrix,
    b: &Matrix,
    sums: &MatrixMut,
    prefetches: bool,
) {
    let (wide, turn) = (Format::plain(DType::F32), VECTORS * M::Simd::LANES);
    let (a, b, sums) = (a.known_as(wide), b.adjacent().known_as(M::FORMAT), sums.adjacent().known_as(wide));
    assert!(a.size() == [ROWS, STEPS] && b.rows().size == STEPS && sums.size() == [ROWS, b.cols().size]);
    let mut values = [[s.zero(); STEPS]; ROWS];
    unrolled!(ROWS, at most 4, |row| values[row] = each!(s, |step| a.element(row, step).splat(s, 0)));

    let next = b.rows().stride.wrapping_mul((STEPS * M::BYTES) as isize);
    for index in 0..b.cols().size / turn {
        let (span, mut totals) = (Span::<VECTORS>::full(index * turn), [[s.zero(); VECTORS]; ROWS]);
        unrolled!(ROWS, at most 4, |row| totals[row] = sums.row(row).load(s, span));
        unrolled!(STEPS, at most 8, |step| {
            if prefetches { for line in (0..turn * M::BYTES).step_by(LINE) { prefetch::<2>(b.row(step).address(span.at()).wrapping_offset(next).wrapping_add(line)); } }
            let b = b.row(step).load(s, span);
            for row in 0..ROWS {
                totals[row] = each!(s, |i| s.settle(s.mul_add(values[row][step], b[i], totals[row][i])));
            }
        });
        unrolled!(ROWS, at most 4, |row| sums.row(row).store(s, span, totals[row]));
    }
}

/// Any rows, steps and columns, a vector at a time.
#[inline(always)]
fn add_edge<S: Simd>(s: S, a: &Matrix, b: &Matrix, sums: &MatrixMut) {
    let (wide, [rows, cols]) = (Format::plain(DType::F32), sums.size());
    let (a, sums) = (a.known_as(wide), sums.known_as(wide));
    for across in pieces(cols, S::LANES) {
        let span = Span::up_to(across.start, cols);
        for row in 0..rows {
            let [mut total] = sums.row(row).load(s, span);
            for step in 0..b.rows().size {
                total = s.mul_add(a.element(row, step).splat(s, 0), b.row(step).load(s, span)[0], total);
            }
            sums.row(row).store(s, span, [total]);
        }
    }
}
