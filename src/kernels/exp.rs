//! Exponentials of values that are not positive.
//!
//! The relative error is below `4 * 2^-24`. A result below `2^-126.5` is exactly zero, with no subnormal on the way to
//! it, so masked inputs take no slow path.
#![forbid(unsafe_code)]

use crate::simd::Simd;
use std::f32::consts::{LN_2, LOG2_E};

/// Adding this rounds to an integer, and leaves that plus the exponent's bias in the lowest bits.
const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
/// The minimax polynomial for `2^x` from -0.5 to 0.5, from the constant term up.
const POWER_OF_TWO: [f32; 6] = [1.0, LN_2 - 1.8e-7, 0.240_222_42, 0.055_507_336, 0.009_671_516, 0.001_326_473_5];
/// `ln(2)` in two parts, of which the first is short enough for its multiples to be exact.
const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// The same polynomial for `e^x`.
const POWER_OF_E: [f32; 6] = [1.0, 0.999_999_7, 0.499_991_5, 0.166_676_36, 0.041_897_94, 0.008_290_32];

/// The coefficients start with the constant term.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(s: S, coefficients: [f32; N], x: S::F) -> S::F {
    let mut value = s.splat(coefficients[N - 1]);
    for power in 1..N {
        value = s.mul_add(value, x, s.splat(coefficients[N - 1 - power]));
    }
    value
}

/// `2^x`, for NaN or `x` from -127.4 to 0.
#[inline(always)]
pub fn exp2<S: Simd>(s: S, x: S::F) -> S::F {
    let rounded = s.add(x, s.splat(ROUNDER));
    let rest = s.sub(x, s.sub(rounded, s.splat(ROUNDER)));
    s.mul(polynomial(s, POWER_OF_TWO, rest), s.shift_into_exponent(rounded))
}

/// `e^x`, for NaN or `x` from minus infinity to 0.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::F) -> S::F {
    let x = s.max(s.splat(-88.0), x);
    let rounded = s.mul_add(x, s.splat(LOG2_E), s.splat(ROUNDER));
    let power = s.sub(rounded, s.splat(ROUNDER));
    let rest = s.mul_add(power, s.splat(-LN_2_PARTS[1]), s.mul_add(power, s.splat(-LN_2_PARTS[0]), x));
    s.mul(polynomial(s, POWER_OF_E, rest), s.shift_into_exponent(rounded))
}
