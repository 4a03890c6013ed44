//! PReLU and its gradients, a lane at a time.
#![forbid(unsafe_code)]

use super::elementwise::Lanewise;
use crate::simd::Simd;

/// Of the input and the weight.
pub struct Prelu;

impl Lanewise<2> for Prelu {
    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, [x, weight]: [S::F; 2]) -> S::F {
        InputGradient.apply(s, [x, x, weight])
    }
}

/// Of the output's gradient, the input and the weight.
pub struct InputGradient;

impl Lanewise<3> for InputGradient {
    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, [gradient, x, weight]: [S::F; 3]) -> S::F {
        s.select(s.greater(x, s.zero()), gradient, s.mul(weight, gradient))
    }
}

/// One element's share of the weight's gradient, of the input and the output's gradient.
pub struct WeightGradient;

impl Lanewise<2> for WeightGradient {
    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, [x, gradient]: [S::F; 2]) -> S::F {
        s.select(s.greater(x, s.zero()), s.zero(), s.mul(x, gradient))
    }
}
