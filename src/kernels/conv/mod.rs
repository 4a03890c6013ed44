//! Convolution.
//!
//! A pointwise one is a matrix product, and in a depthwise one, vectors run across the channels or along the lines. Any other
//! casts a window of the input to channels-last order, with its padding, for each tile of output pixels, and the product
//! kernels read each pixel's patch where it lies in that window. The kind follows from the weight's shape and the
//! parameters, and the terms of a sum are always in the order row, column, channel, whatever the strides.

mod depthwise;
mod general;
mod planes;
mod slide;
mod taps;
#[cfg(test)]
mod tests;
mod tiles;
mod weights;
mod window;

pub use window::Sweep;

use super::product::{Activation, Product, multiply_in_order};
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::Isa;
use crate::tensor::{View, ViewMut};

/// The views are cast to `dtype`, and none is empty.
pub struct Convolution<'a> {
    /// Batch, channels, height, width.
    pub input: &'a View<'a>,
    /// Output channels, input channels of a group, height, width.
    pub weight: &'a View<'a>,
    /// This and the slopes have one value, or one for each output channel.
    pub bias: Option<&'a View<'a>>,
    pub activation: Option<Activation<&'a View<'a>>>,
    /// Down and across.
    pub sweeps: [Sweep; 2],
    pub groups: usize,
    pub dtype: DType,
}

/// With this many filters for each input channel, they fill the product kernels' vectors well enough.
const MANY_FILTERS: usize = 8;

/// Writes the convolution to `out`, which overlaps no operand. Returns the name of the path that it took.
pub fn convolve(isa: Isa, conv: &Convolution, out: &ViewMut) -> Result<&'static str> {
    let (filters, channels) = (conv.weight.shape()[0] / conv.groups, conv.weight.shape()[1]);
    if conv.groups == 1 && conv.sweeps.iter().all(Sweep::is_identity) {
        pointwise(isa, conv, out).map(|_| "pointwise")
    } else if conv.groups > 1
        && channels == 1
        && filters < MANY_FILTERS
        && conv.sweeps[0].taps * conv.sweeps[1].taps <= depthwise::MAX_TAPS
    {
        match planes::Sliding::of(isa, conv, out) {
            Some(sliding) => sliding.convolve(isa, out).map(|()| "planes"),
            None => depthwise::convolve(isa, conv, out).map(|()| "depthwise"),
        }
    } else {
        general::convolve(isa, conv, out).map(|()| "patches")
    }
}

fn pointwise(isa: Isa, conv: &Convolution, out: &ViewMut) -> Result<&'static str> {
    #[inline(never)]
    fn channels_last<'a, A: Copy>(view: &View<'a, A>) -> View<'a, A> {
        view.transposed(1, 2).transposed(2, 3)
    }
    let (a, b) = (channels_last(conv.input), conv.weight.transposed(0, 3).transposed(1, 2));
    let bias = conv.bias.map(|bias| bias.along(3, 4));
    let activation = conv.activation.map(|it| it.map(|slope| slope.along(3, 4)));
    let activation = activation.as_ref().map(Activation::borrowed);
    let product = Product { a: &a, b: &b, bias: bias.as_ref(), activation, dtype: conv.dtype };
    multiply_in_order(isa, &product, &channels_last(out))
}
