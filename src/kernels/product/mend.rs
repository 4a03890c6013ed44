//! Puts right the sums that an infinite weight has spoilt, in kernels that make NaN of it.
#![forbid(unsafe_code)]

use crate::dtype::DType;
use crate::simd::Simd;
use crate::simd::portable::Portable;
use crate::tensor::{Format, Matrix, Span};
use std::cell::OnceCell;
use std::ops::Range;

/// Whether the kernels' own cast of `format` makes NaN of an infinity.
pub fn loses_infinities(format: Format) -> bool {
    format == Format { dtype: DType::F32, rounding: DType::Bf16 }
}

/// Sums again each NaN among the `sums` of `a` by `b`, whose rows are `stride` apart, if its own column has an infinity at
/// one of these `steps` along the depth. Which other columns a task has depends on the threads, so they must have no
/// bearing on it.
pub fn mend(a: &Matrix, (b, steps): (&Matrix, Range<usize>), sums: &mut [f32], stride: usize) {
    let ([depth, cols], suspects, any_infinity) = (b.size(), b.some_rows(steps), OnceCell::new());
    let value = |matrix: &Matrix, row: usize, col: usize| matrix.element(row, col).splat(Portable, 0)[0];
    for row in 0..a.rows().size {
        let sums = &mut sums[row * stride..][..cols];
        let may_be_spoilt = sums.iter().fold(false, |any, sum| any | sum.is_nan())
            && !(0..depth).any(|step| value(a, row, step).is_nan())
            && *any_infinity.get_or_init(|| has_infinity(&suspects));
        if !may_be_spoilt {
            continue;
        }
        for (col, sum) in sums.iter_mut().enumerate() {
            if sum.is_nan() && has_infinity(&suspects.some_cols(col..col + 1)) {
                let add =
                    |sum: f32, step| Some(sum + value(a, row, step) * value(b, step, col)).filter(|sum| !sum.is_nan());
                *sum = (0..depth).try_fold(0.0, add).unwrap_or(*sum);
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
        // Nor does it beside a huge input.
        let mut sums = [5.0, f32::INFINITY];
        mend(&Matrix::of_f32(&[1e36], [1, 1]), (&b, 0..1), &mut sums, 2);
        assert_eq!(sums, [5.0, f32::INFINITY]);
    }
}
