//! Puts right the sums that an infinite weight has spoilt, where the kernels cast to bf16 as they load.
#![forbid(unsafe_code)]

use crate::dtype::DType;
use crate::simd::portable::Portable;
use crate::tensor::{Format, Matrix};

/// Sums again each NaN among the `sums` of `a` by `b`, whose rows are `stride` apart. Such a sum has a term that is
/// not finite, or overflows, so the order does not matter.
pub fn mend(a: &Matrix, b: &Matrix, sums: &mut [f32], stride: usize) {
    let casts = b.format() == Format { dtype: DType::F32, rounding: DType::Bf16 };
    if !casts || !sums.iter().fold(false, |any, sum| any | sum.is_nan()) {
        return;
    }
    let ([depth, cols], s) = (b.size(), Portable);
    let value = |matrix: &Matrix, row: usize, col: usize| matrix.element(row, col).splat(s, 0)[0];
    for (row, sums) in sums.chunks_mut(stride).take(a.rows().size).enumerate() {
        // A NaN among the inputs is the likeliest cause, and leaves nothing to put right.
        if (0..depth).any(|step| value(a, row, step).is_nan()) {
            continue;
        }
        for (col, sum) in sums[..cols].iter_mut().enumerate().filter(|(_, sum)| sum.is_nan()) {
            let add =
                |sum: f32, step| Some(sum + value(a, row, step) * value(b, step, col)).filter(|sum| !sum.is_nan());
            *sum = (0..depth).try_fold(0.0, add).unwrap_or(*sum);
        }
    }
}
