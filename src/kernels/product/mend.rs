//! Makes up for the kernels' quick cast to bf16, which scales a weight down and makes NaN of an infinity.
#![forbid(unsafe_code)]

use crate::dtype::DType;
use crate::simd::portable::Portable;
use crate::simd::{BF16_SCALE, Isa, Simd, dispatch};
use crate::tensor::{Format, Matrix, MatrixMut, Span};
use std::cell::OnceCell;
use std::ops::Range;

/// Whether kernels that read `format` where it lies may take that cast.
pub fn is_cast_quickly(format: Format) -> bool {
    format == Format { dtype: DType::F32, rounding: DType::Bf16 }
}

/// Scales a `staged` left operand up by as much as the kernels scale down a right one in `format`. Its rows are whole vectors.
#[inline(always)]
pub fn scale_up(isa: Isa, staged: &MatrixMut, format: Format) {
    #[inline(always)]
    fn on<S: Simd>(s: S, staged: MatrixMut) {
        for row in (0..staged.rows().size).map(|row| staged.row(row).known_f32()) {
            for span in (0..row.len() / S::LANES).map(|index| Span::full(index * S::LANES)) {
                let [values] = row.load(s, span);
                row.store(s, span, [s.mul(values, s.splat(BF16_SCALE))]);
            }
        }
    }
    // A native instruction has its own cast, and a left operand in bf16.
    if is_cast_quickly(format) && staged.dtype() == DType::F32 {
        dispatch!(isa, |s| on(s, *staged));
    }
}

/// Sums again those `sums` of `a` by `b` that may be spoilt: all in a row that is too large to [scale up](scale_up), and each NaN
/// whose own column has an infinity at one of these `steps` along the depth. Their rows are `stride` apart. Which other columns
/// a task has depends on the threads, so they must have no bearing on it.
pub fn mend(a: &Matrix, (b, steps): (&Matrix, Range<usize>), sums: &mut [f32], stride: usize) {
    let ([depth, cols], suspects, any_infinity) = (b.size(), b.some_rows(steps), OnceCell::new());
    let value = |matrix: &Matrix, row: usize, col: usize| matrix.element(row, col).splat(Portable, 0)[0];
    for row in 0..a.rows().size {
        let (sums, terms) = (&mut sums[row * stride..][..cols], || (0..depth).map(|step| value(a, row, step)));
        if sums.iter().fold(true, |all, sum| all & sum.is_finite()) || terms().any(f32::is_nan) {
            continue;
        }
        let overflows = terms().any(|term| term.is_finite() && (term * BF16_SCALE).is_infinite());
        let meets_infinity = |col: usize| {
            *any_infinity.get_or_init(|| has_infinity(&suspects)) && has_infinity(&suspects.some_cols(col..col + 1))
        };
        for (col, sum) in sums.iter_mut().enumerate() {
            if overflows || (sum.is_nan() && meets_infinity(col)) {
                let add = |sum: f32, (step, term): (usize, f32)| {
                    Some(sum + term * value(b, step, col)).filter(|sum| !sum.is_nan())
                };
                *sum = terms().enumerate().try_fold(0.0, add).unwrap_or(f32::NAN);
            }
        }
    }
}

/// Of the values once they are cast. The rows or the columns of `matrix` are adjacent.
fn has_infinity(matrix: &Matrix) -> bool {
    let matrix = if matrix.rows().stride == 1 { matrix.transposed() } else { *matrix };
    (0..matrix.rows().size).map(|row| matrix.row(row)).any(|row| {
        let load = |at: usize| row.load(Portable, Span::up_to(at, row.len()))[0];
        (0..row.len()).step_by(Portable::LANES).any(|at| load(at).iter().any(|value| value.is_infinite()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_infinity_changes_no_other_column() {
        let (a, b) = (Matrix::of_f32(&[2.0], [1, 1]), Matrix::of_f32(&[1.0, f32::INFINITY], [1, 2]));
        let mut sums = [f32::NAN; 2];
        mend(&a, (&b.cast(DType::Bf16), 0..1), &mut sums, 2);
        assert!(sums[0].is_nan() && sums[1] == f32::INFINITY);
    }
}
