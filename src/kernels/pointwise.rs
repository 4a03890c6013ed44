//! Arithmetic and activations, a lane at a time.
#![forbid(unsafe_code)]

use super::elementwise::{Lanewise, Loops};
use super::exp::{exp2, polynomial};
use crate::simd::Simd;

/// Defines functions that have no parameters, each with those constants of [`Lanewise`] that are not the usual ones.
macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident<$count:literal> $(costs $cost:literal)? $(in $loops:ident)? $(whole $whole:literal)? $(commutes $commutes:literal)? = |$s:pat_param, $inputs:pat_param| $value:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name;

        impl Lanewise<$count> for $name {
            $(const COST: f32 = $cost;)?
            $(const WHOLE: usize = $whole;)?
            $(const COMMUTES: bool = $commutes;)?
            $(const LOOPS: Loops = Loops::$loops;)?

            #[inline(always)]
            fn apply<S: Simd>(&self, $s: S, $inputs: [S::F; $count]) -> S::F {
                $value
            }
        }
    )*};
}
pub(super) use functions;

pub struct Identity;

impl Lanewise<1> for Identity {
    const LOOPS: Loops = Loops::NONE;
    const IS_IDENTITY: bool = true;

    #[inline(always)]
    fn apply<S: Simd>(&self, _: S, [x]: [S::F; 1]) -> S::F {
        x
    }
}

functions! {
    Add<2> in PROMOTING whole 1 commutes true = |s, [a, b]| s.add(a, b);
    Mul<2> in PROMOTING whole 1 commutes true = |s, [a, b]| s.mul(a, b);
    SquaredDifference<2> in WIDENING whole 2 = |s, [a, b]| s.mul(s.sub(a, b), s.sub(a, b));
    /// Keeps NaN and -0.
    Relu<1> = |s, [x]| s.max(s.zero(), x);
    /// Within `6 * 2^-24 * |x|` of exact.
    GeluErf<1> costs 0.3 = |s, [x]| {
        let distance = s.min(s.splat(NORMAL_LIMIT), s.abs(x));
        gelu(s, x, distance, exp2(s, polynomial(s, LOG2_NORMAL_TAIL, distance)))
    };
    /// Within `3 * 2^-24 * |x|` of exact.
    GeluTanh<1> costs 0.3 = |s, [x]| {
        let distance = s.min(s.splat(LOGISTIC_LIMIT), s.abs(x));
        let odds = exp2(s, s.mul(distance, polynomial(s, LOG2_ODDS, s.mul(distance, distance))));
        gelu(s, x, distance, s.div(odds, s.add(odds, s.splat(1.0))))
    };
}

/// The polynomial for `log2(erfc(x / sqrt(2)) / 2)` with the least error in gelu.
const LOG2_NORMAL_TAIL: [f32; 7] =
    [-1.0, -1.151_121_9, -0.459_041_54, -0.053_027_656, 0.007_823_498, -6.893_395_3e-4, 2.386_140_3e-5];
/// `-2 * sqrt(2 / pi) * log2(e) * (1 + 0.044715 * x^2)`, as a polynomial in `x^2`.
const LOG2_ODDS: [f32; 2] = [-2.302_208_2, -0.102_943_24];
/// Where the exponent of each form reaches -127, so that its tail is zero.
const NORMAL_LIMIT: f32 = 12.978;
const LOGISTIC_LIMIT: f32 = 10.03;

/// `x` times its cumulative probability, given the probability `tail` beyond its `distance` from zero. Unlike
/// `1 + erf`, this cancels nothing for negative `x`.
#[inline(always)]
fn gelu<S: Simd>(s: S, x: S::F, distance: S::F, tail: S::F) -> S::F {
    let minus_zero = s.splat(-0.0);
    s.mul_add(s.sub(minus_zero, distance), tail, s.max(minus_zero, x))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::kernels::elementwise::map;
    use crate::kernels::exp::exp;
    use crate::kernels::testing::{assert_rounded, isas};
    use crate::tensor::{Layout, Shape, View, ViewMut};
    use std::f64::consts::PI;

    const ULP: f64 = 1.0 / (1 << 24) as f64;

    functions! {
        Exp<1> in NONE = |s, [x]| exp(s, x);
    }

    /// Shows `check` each of `inputs` and its result, on each set of kernels.
    fn for_results(function: &impl Lanewise<1>, inputs: &[f32], check: impl Fn(usize, f32)) {
        let (layout, mut results) = (Layout::row_major(&Shape::of(&[inputs.len()])), vec![0f32; inputs.len()]);
        for isa in isas() {
            let out = ViewMut::over_mut(bytemuck::cast_slice_mut(&mut results), DType::F32, layout);
            map(isa, function, [&View::over(bytemuck::cast_slice(inputs), DType::F32, layout)], &out);
            results.iter().enumerate().for_each(|(index, &result)| check(index, result));
        }
    }

    /// Evenly spread bit patterns from `2^-20` to `limit`.
    fn magnitudes(limit: f32) -> impl Iterator<Item = f32> {
        (2f32.powi(-20).to_bits()..limit.to_bits()).step_by(2003).map(f32::from_bits)
    }

    fn normal_probability(x: f64) -> f64 {
        let terms = (0..).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 3))));
        0.5 + terms.take_while(|term| term.abs() > 1e-17).sum::<f64>() * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
    }

    fn check_gelu(function: &impl Lanewise<1>, bound: f64, probability: impl Fn(f64) -> f64) {
        let inputs: Vec<_> = magnitudes(20.0).flat_map(|x| [x, -x]).collect();
        let exact: Vec<_> = inputs.iter().map(|&x| f64::from(x) * probability(x.into())).collect();
        for_results(function, &inputs, |at, got| {
            assert_rounded(got.into(), exact[at], bound * ULP * f64::from(inputs[at].abs()), DType::F32);
        });
        check_edges(function, [0.0, -0.0, f32::MAX, -0.0, f32::INFINITY, -0.0]);
    }

    fn check_edges(function: &impl Lanewise<1>, wanted: [f32; 6]) {
        let edges = [0.0, -0.0, f32::MAX, f32::MIN, f32::INFINITY, f32::NEG_INFINITY];
        for_results(function, &edges, |at, got| assert_eq!(got.to_bits(), wanted[at].to_bits(), "{}", edges[at]));
        for_results(function, &[f32::NAN, -f32::NAN], |_, got| assert!(got.is_nan()));
    }

    #[test]
    fn both_forms_of_gelu_are_within_their_bounds() {
        check_gelu(&GeluErf, 6.0, normal_probability);
        check_gelu(&GeluTanh, 3.0, |x| 0.5 + 0.5 * ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    }

    #[test]
    fn relu_keeps_nan_and_the_sign_of_zero() {
        check_edges(&Relu, [0.0, -0.0, f32::MAX, 0.0, f32::INFINITY, 0.0]);
    }

    #[test]
    fn exp_is_within_its_bound_and_reaches_zero() {
        let inputs: Vec<_> = magnitudes(87.0).map(|x| -x).collect();
        for_results(&Exp, &inputs, |at, got| {
            let exact = f64::from(inputs[at]).exp();
            assert_rounded(got.into(), exact, 4.0 * ULP * exact, DType::F32);
        });
        for_results(&Exp, &[-87.7, -1e4, f32::MIN, f32::NEG_INFINITY], |_, got| assert_eq!(got, 0.0));
    }
}
