//! Softmax and layer norm: operations that normalise each line of a tensor by statistics of that line.
//!
//! Both take three passes. The first finds a line's centre, the second sums terms of the distances from it, and the
//! third scales those terms. [`plan`] cuts the tensor into tiles of several lines, and [`passes`] runs each pass over
//! a whole tile before the next, so that no line waits for its own reduction.

mod passes;
mod plan;
#[cfg(test)]
mod tests;

use super::exp::exp;
use crate::error::Result;
use crate::simd::{Isa, Simd};
use crate::tensor::{View, ViewMut};
use std::ops::Range;

/// What tells the operations apart. Every method must be `#[inline(always)]`.
trait Normaliser: Sync {
    /// See [`Isa::nanoseconds`].
    const COST: f32;
    /// Whether the centre is the mean, the squares of the terms are summed too, and a weight and a bias may follow.
    /// Otherwise the centre is the largest value.
    const MOMENTS: bool;

    /// The term for a value's distance from the centre.
    fn term<S: Simd>(s: S, distance: S::F) -> S::F;

    /// What is taken off each term of a line of `len`, and what it is then multiplied by.
    fn factors(&self, sum: f64, squares: f64, len: f64) -> [f32; 2];
}

struct Softmax;

impl Normaliser for Softmax {
    const COST: f32 = 0.35;
    const MOMENTS: bool = false;

    #[inline(always)]
    fn term<S: Simd>(s: S, distance: S::F) -> S::F {
        exp(s, distance)
    }

    #[inline(always)]
    fn factors(&self, sum: f64, _: f64, _: f64) -> [f32; 2] {
        [0.0, 1.0 / sum as f32]
    }
}

struct LayerNorm {
    eps: f64,
}

impl Normaliser for LayerNorm {
    const COST: f32 = 0.18;
    const MOMENTS: bool = true;

    #[inline(always)]
    fn term<S: Simd>(_: S, distance: S::F) -> S::F {
        distance
    }

    /// The mean of the distances is the error of the centre, so values far from zero lose nothing.
    #[inline(always)]
    fn factors(&self, sum: f64, squares: f64, len: f64) -> [f32; 2] {
        let error = sum / len;
        let variance = (squares / len - error * error).max(0.0);
        [error as f32, (1.0 / (variance + self.eps).sqrt()) as f32]
    }
}

/// `input` has the shape of `out`, which is not empty. It may be `out` itself, but may not overlap it otherwise.
pub fn softmax(isa: Isa, input: &View, dims: Range<usize>, out: &ViewMut) -> Result {
    plan::normalise(isa, &Softmax, input, dims, &[], out)
}

/// As [`softmax`]. The weight and the bias have the rank of `input`, its sizes in `dims` and 1 elsewhere.
pub fn layer_norm(
    isa: Isa,
    input: &View,
    dims: Range<usize>,
    affine: [Option<&View>; 2],
    eps: f64,
    out: &ViewMut,
) -> Result {
    plan::normalise(isa, &LayerNorm { eps }, input, dims, &affine, out)
}
