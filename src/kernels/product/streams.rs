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
use crate::process::block::{carve, room_for};
use crate::simd::{Simd, each, enter, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, for_spans};

/// The most rows that this path takes, and the most sums in a task.
pub const MAX_ROWS: usize = 4;
pub const MAX_SUMS: usize = 4096;
/// Terms in a chain.
const CHUNK: usize = 2048;

fn sizes(engine: &Engine, [rows, cols, depth]: [usize; 3]) -> [usize; 3] {
    let sums = 4 * rows * engine.padded_cols(cols);
    [4 * rows * depth.min(CHUNK), sums, sums]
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
    for span in pieces(depth, CHUNK) {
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

/// `a` is in f32.
fn add_products<M: Method>(engine: &Engine, [a, b]: [&Matrix; 2], sums: &MatrixMut) {
    let (s, depth, mut done) = (M::token(engine.isa), a.cols().size, 0);
    macro_rules! add {
        ($rows:literal, $steps:literal) => {
            while depth - done >= $steps {
                let (a, b) = (a.some_cols(done..done + $steps), b.some_rows(done..done + $steps));
                for top in (0..a.rows().size).step_by($rows) {
                    let (a, sums) = (a.some_rows(top..top + $rows), sums.some_rows(top..top + $rows));
                    enter!(s, add_steps::<M, $rows, $steps>(s, &a, &b, &sums));
                }
                done += $steps;
            }
        };
    }
    // The values of `a` for all the steps stay in registers.
    match a.rows().size {
        1 => add!(1, 8),
        2 if const { M::Simd::REGISTERS >= 32 } => add!(2, 8),
        3 if const { M::Simd::REGISTERS >= 32 } => add!(3, 6),
        _ if const { M::Simd::REGISTERS >= 32 } => add!(4, 4),
        3 => add!(3, 3),
        _ => add!(2, 4),
    }
    add!(1, 1);
}

#[inline(always)]
fn add_steps<M: Method, const ROWS: usize, const STEPS: usize>(s: M::Simd, a: &Matrix, b: &Matrix, sums: &MatrixMut) {
    let wide = Format::plain(DType::F32);
    let (a, b, sums) = (a.known_as(wide), b.adjacent().known_as(M::FORMAT), sums.adjacent().known_as(wide));
    assert!(a.size() == [ROWS, STEPS] && b.rows().size == STEPS && sums.size() == [ROWS, b.cols().size]);
    let mut values = [[s.zero(); STEPS]; ROWS];
    unrolled!(ROWS, at most 4, |row| values[row] = each!(s, |step| a.element(row, step).splat(s, 0)));
    for_spans!(M::Simd, b.cols().size, 2, |span| {
        let mut totals = [span.vectors([s.zero(); _]); ROWS];
        unrolled!(ROWS, at most 4, |row| totals[row] = sums.row(row).load(s, span));
        unrolled!(STEPS, at most 8, |step| {
            let b = b.row(step).load(s, span);
            for row in 0..ROWS {
                totals[row] = each!(s, |i| s.settle(s.mul_add(values[row][step], b[i], totals[row][i])));
            }
        });
        unrolled!(ROWS, at most 4, |row| sums.row(row).store(s, span, totals[row]));
    });
}
