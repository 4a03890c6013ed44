//! Cuts a convolution's output pixels into tiles, each of which is a matrix with a row for each pixel.
#![forbid(unsafe_code)]

use super::{Convolution, Sweep};
use crate::kernels::product::finish::Finish;
use crate::kernels::{even_step, piece};
use crate::tensor::{Axis, View, ViewMut};
use std::ops::Range;

/// A window may grow to this many bytes to give a tile [`Limits::fewest`] pixels.
const LARGEST_WINDOW: usize = 2 << 20;

pub struct Limits {
    /// Bytes in a pixel of the window, and in a window that suits the cache.
    pub pixel: usize,
    pub window: usize,
    /// Pixels in a tile: the most, and how many it takes to repay reading the weights.
    pub most: usize,
    pub fewest: usize,
    /// How many tiles an image should have at least, for the threads' sake.
    pub wanted: usize,
}

/// A tile is a part of one line, or some whole lines that follow each other in the output.
pub struct Tiles {
    sweeps: [Sweep; 2],
    size: [usize; 2],
    counts: [usize; 2],
}

impl Tiles {
    pub fn new(sweeps: [Sweep; 2], out: &ViewMut, limits: &Limits) -> Self {
        let [height, width] = sweeps.map(|sweep| sweep.output);
        let most = limits.most.min((height * width).div_ceil(limits.wanted).max(limits.fewest));
        let fits = |size: [usize; 2]| {
            let (pixels, bytes) = (size[0] * size[1], window_bytes(&sweeps, size, limits.pixel));
            pixels <= most && bytes <= if pixels <= limits.fewest { LARGEST_WINDOW } else { limits.window }
        };
        let lines = if out.axis(2).merge(out.axis(3)).is_some() { height.min(most / width) } else { 1 };
        let size = match (1..=lines).rev().find(|&lines| fits([lines, width])) {
            Some(lines) => [even_step(height, lines, 1), width],
            None => {
                let mut halves =
                    std::iter::successors(Some(width.min(most)), |&cols| (cols > 1).then_some(cols.div_ceil(2)));
                [1, even_step(width, halves.find(|&cols| fits([1, cols])).unwrap_or(1), 1)]
            }
        };
        Self { sweeps, size, counts: [height.div_ceil(size[0]), width.div_ceil(size[1])] }
    }

    /// In one image.
    pub fn count(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// In the largest tile.
    pub fn pixels(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// Of the largest tile. An absurd size stays absurd when a few are added.
    pub fn window_bytes(&self, pixel: usize) -> usize {
        window_bytes(&self.sweeps, self.size, pixel).min(usize::MAX / 8)
    }

    /// The lines and columns of a tile.
    pub fn tile(&self, index: usize) -> [Range<usize>; 2] {
        let indices = [index / self.counts[1], index % self.counts[1]];
        [0, 1].map(|dim| piece(self.sweeps[dim].output, self.size[dim], indices[dim]))
    }
}

fn window_bytes(sweeps: &[Sweep; 2], size: [usize; 2], pixel: usize) -> usize {
    sweeps[0].positions(size[0]).saturating_mul(sweeps[1].positions(size[1])).saturating_mul(pixel)
}

/// Some output channels, `step` apart.
#[derive(Clone, Copy, PartialEq)]
pub struct Channels {
    pub first: usize,
    pub count: usize,
    pub step: usize,
}

impl Channels {
    /// Their offset and their axis in a dimension with this stride.
    pub fn along(self, stride: isize) -> (isize, Axis) {
        (self.first as isize * stride, Axis::new(self.count, self.step as isize * stride))
    }
}

/// What becomes of the sums of one tile of one image.
pub fn finish<'a>(
    conv: &Convolution<'a>,
    out: &ViewMut<'a>,
    image: usize,
    tile: &[Range<usize>; 2],
    channels: Channels,
) -> Finish<'a> {
    let stride = |dim: usize| out.axis(dim).stride;
    let pixels =
        Axis::new(tile[0].len(), stride(2)).merge(Axis::new(tile[1].len(), stride(3))).expect("a tile is a matrix");
    let per_channel = |values: &View<'a>| {
        let (offset, cols) = channels.along(values.along(0, 1).axis(0).stride);
        values.matrix(offset, Axis::new(pixels.size, 0), cols)
    };
    let (offset, cols) = channels.along(stride(1));
    let corner = image as isize * stride(0) + tile[0].start as isize * stride(2) + tile[1].start as isize * stride(3);
    Finish {
        carry: None,
        bias: conv.bias.map(per_channel),
        activation: conv.activation.map(|it| it.map(|slope| per_channel(slope))),
        out: out.matrix(corner + offset, pixels, cols),
    }
}
