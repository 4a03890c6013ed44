//! A depthwise convolution with its channels first, whose vectors run along the lines of a plane, so nothing is transposed.
//!
//! A task widens a band of one plane, or a few small planes, to f32. It [slides](slide) their filters over them, and rounds the sums.

use super::Convolution;
use super::slide::{self, Kernel, Planes};
use crate::error::Result;
use crate::kernels::prelu;
use crate::kernels::transfer::{transfer, transfer_short};
use crate::kernels::{even_step, piece};
use crate::parallel::{self, Disjoint, Tasks, carve, room_for};
use crate::simd::{Isa, MAX_LANES};
use crate::tensor::{Axis, Matrix, MatrixMut, View, ViewMut};
use std::ops::Range;

/// Elements of a task's input and sums together, which stay in the first-level cache.
const NEAR: usize = 7 << 10;
/// The fewest lines of output that repay widening those that two bands share.
const LOWEST_BAND: usize = 8;
/// The longest line, with its padding. A band of such lines takes about a megabyte.
const LONGEST_LINE: usize = 8 << 10;
/// The most channels whose filters are widened at a time.
const BLOCK: usize = 64;

pub struct Sliding<'a> {
    conv: &'a Convolution<'a>,
    kernel: Kernel,
    /// A row for each channel.
    weights: Matrix<'a>,
    /// See [`slide::reach`].
    reach: usize,
    /// The most channels in a task, which divides [`BLOCK`], and the most lines of their output.
    channels: usize,
    band: usize,
}

impl<'a> Sliding<'a> {
    /// For a convolution in which each filter sees one input channel, if this is its faster way.
    pub fn of(isa: Isa, conv: &'a Convolution<'a>, out: &ViewMut) -> Option<Self> {
        let ([down, across], weight) = (conv.sweeps, conv.weight);
        let is_dense = |[rows, cols]: [Axis; 2]| rows.merge(cols).is_some_and(|plane| plane.stride == 1);
        let suits = weight.shape()[0] == conv.groups
            && [down.taps, down.stride, down.dilation, across.dilation] == [across.taps, across.stride, 1, 1]
            && conv.activation.is_none_or(|activation| activation.roundings == [out.dtype(); 2])
            && is_dense([conv.input.axis(2), conv.input.axis(3)])
            && is_dense([out.axis(2), out.axis(3)])
            // In a smaller plane, most taps would fall on the padding.
            && down.output.min(across.output) >= across.taps
            && across.output.max(across.padding + across.input) <= LONGEST_LINE;
        let kernel = slide::select(isa, across.taps, across.stride).filter(|_| suits)?;
        let weights = weight.matrix(0, weight.axis(0), weight.axis(2).merge(weight.axis(3))?);
        let lines = (NEAR / (across.input * down.stride + across.output)).max(LOWEST_BAND);
        let channels = 1 << (lines / down.output).clamp(1, BLOCK).ilog2();
        let reach = slide::reach(across.output, across.taps, across.stride).max(across.padding + across.input);
        Some(Self { conv, kernel, weights, reach, channels, band: even_step(down.output, lines, 1) })
    }

    pub fn convolve(&self, isa: Isa, out: &ViewMut) -> Result {
        let (&Self { conv, weights, reach, channels, band, .. }, [down, across]) = (self, self.conv.sweeps);
        let (taps, bands, pieces) = (weights.cols().size, down.output.div_ceil(band), conv.groups.div_ceil(channels));
        let (images, lines) = (out.shape()[0], (band - 1) * down.stride + down.taps);
        // In nanoseconds for a vector of outputs.
        let each = 0.15 * taps as f32 + 0.4 * (1 + down.stride * across.stride) as f32;
        let vectors = out.shape().elements() / across.output * across.output.div_ceil(isa.lanes());
        // The first line starts on a whole vector, so that widening them all stores aligned ones.
        let margin = across.padding.next_multiple_of(MAX_LANES);
        let sizes = [
            margin + channels * lines * across.input + reach,
            channels * band * across.output + MAX_LANES,
            reach,
            BLOCK * taps,
            BLOCK,
        ]
        .map(|len| len * size_of::<f32>());
        let (threads, bytes) = (parallel::threads_for(vectors as f32 * each), sizes.into_iter().map(room_for).sum());
        // SAFETY: each task writes its own lines of its own planes, and the output overlaps no operand.
        let out = unsafe { Disjoint::new(out) };
        parallel::run_with_scratch(threads, images * pieces * bands, bytes, &|tasks: &mut Tasks, mut scratch| {
            let [values, sums, inside, filters, biases] =
                sizes.map(|bytes| bytemuck::cast_slice_mut::<u8, f32>(carve(&mut scratch, bytes)));
            inside.fill(0.0);
            inside[across.padding..][..across.input].fill(f32::from_bits(u32::MAX));
            // Adding this leaves every value as it is.
            biases.fill(-0.0);
            let mut staged = None;
            for task in tasks {
                let (image, own) = (task / bands / pieces, piece(conv.groups, channels, task / bands % pieces));
                let (block, outputs) = (own.start / BLOCK, piece(down.output, band, task % bands));
                if staged.replace(block) != Some(block) {
                    self.stage_filters(isa, piece(conv.groups, BLOCK, block), filters, biases);
                }
                let (size, above) = self.stage_lines(isa, (image, &own, &outputs), &mut values[margin..]);
                let values = &values[margin - across.padding..];
                let (first, out_size) = (own.start % BLOCK, [outputs.len(), across.output]);
                let (weights, biases) = (&filters[first * taps..], &biases[first..][..own.len()]);
                (self.kernel)(isa, &Planes { values, size, above, inside, weights, biases, out_size }, sums);
                let pixels = outputs.start * across.output..outputs.end * across.output;
                self.finish(isa, sums, own.clone(), &planes_of(out.get(), image).part(own, pixels));
            }
        })
    }

    fn stage_filters(&self, isa: Isa, channels: Range<usize>, filters: &mut [f32], biases: &mut [f32]) {
        let weights = self.weights.some_rows(channels.clone());
        transfer(isa, &weights, &MatrixMut::over_f32(filters, weights.size()));
        if let Some(bias) = self.conv.bias {
            transfer(isa, &column_of(bias, channels.clone(), 1), &MatrixMut::over_f32(biases, [channels.len(), 1]));
        }
    }

    /// Widens the lines that some lines of output need. Returns [`Planes::size`] and [`Planes::above`].
    fn stage_lines(
        &self,
        isa: Isa,
        (image, channels, outputs): (usize, &Range<usize>, &Range<usize>),
        values: &mut [f32],
    ) -> ([usize; 2], usize) {
        let ([down, across], top) = (self.conv.sweeps, outputs.start * self.conv.sweeps[0].stride);
        let [first, end] = [top, (outputs.end - 1) * down.stride + down.taps]
            .map(|padded| padded.saturating_sub(down.padding).min(down.input));
        let from = planes_of(self.conv.input, image).part(channels.clone(), first * across.input..end * across.input);
        if first < end {
            transfer_short(isa, &from, &MatrixMut::over_f32(values, from.size()));
        }
        ([end - first, across.input], down.padding.saturating_sub(top))
    }

    /// Rounds the sums of some channels, which have their biases, and applies any PReLU.
    fn finish(&self, isa: Isa, sums: &[f32], channels: Range<usize>, out: &MatrixMut) {
        transfer_short(isa, &Matrix::of_f32(sums, out.size()), out);
        if let Some(activation) = &self.conv.activation {
            prelu::one_tile(isa, &[out.reading(), column_of(activation.slope, channels, out.cols().size)], out);
        }
    }
}

/// A row for each plane of an image, whose planes are dense.
fn planes_of<'a, A: Copy>(view: &View<'a, A>, image: usize) -> Matrix<'a, A> {
    let plane = Axis::new(view.shape()[2] * view.shape()[3], 1);
    view.matrix(image as isize * view.axis(0).stride, view.axis(1), plane)
}

/// The value of each of some channels, as a row of so many columns. There is one for all, or one for each.
fn column_of<'a>(values: &View<'a>, channels: Range<usize>, cols: usize) -> Matrix<'a> {
    let stride = values.along(0, 1).axis(0).stride;
    values.matrix(channels.start as isize * stride, Axis::new(channels.len(), stride), Axis::new(cols, 0))
}
