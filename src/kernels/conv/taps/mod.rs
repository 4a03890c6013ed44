//! What a tile of a depthwise convolution reads, and its runs of outputs. Each output is one chain over those of its taps that fall on the input.

mod loops;

use super::Sweep;
use super::window::Window;
use crate::dtype::DType;
use crate::kernels::product::finish::Finish;
use crate::process::checks::require;
use crate::simd::{Isa, with_token};
use crate::tensor::{Format, Matrix, View};
use std::marker::PhantomData;
use std::ops::Range;

/// Adjacent outputs that are summed together.
const PIXELS: usize = 6;

/// Some outputs of one line, and operands that have been checked to reach as far as those. Distances are in bytes.
#[derive(Clone, Copy)]
struct Run {
    cols: [usize; 2],
    /// The taps down that fall on the input.
    down: [usize; 2],
    /// The first tap of the line's output number 0, and that output. Neither need exist.
    values: *const u8,
    out: *mut u8,
    out_step: isize,
    out_dtype: DType,
    weights: *const u8,
    weight_step: isize,
    /// It may be null.
    bias: *const u8,
}

/// What a tile of outputs reads: adjacent channels, at each tap that falls on the input. Distances are in bytes.
pub struct Source<'a> {
    sweeps: [Sweep; 2],
    tile: [Range<usize>; 2],
    channels: usize,
    dtype: DType,
    /// Of the first output's first tap, which need not exist.
    origin: *const u8,
    /// Down and across, from one output to the next and from one tap to the next.
    output_steps: [isize; 2],
    tap_steps: [isize; 2],
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Source<'a> {
    /// Whether [`Source::in_place`] can read `input`.
    pub fn can_read(isa: Isa, input: &View) -> bool {
        input.axis(1).stride == 1 && input.format().is_plain() && (isa.specialises() || input.dtype() == DType::F32)
    }

    /// Some channels of one image of the input, where they lie.
    pub fn in_place(
        sweeps: [Sweep; 2],
        tile: [Range<usize>; 2],
        (input, image, channels): (&View<'a>, usize, Range<usize>),
    ) -> Self {
        let shape = input.shape();
        require(input.axis(1).stride == 1 && [shape[2], shape[3]] == [sweeps[0].input, sweeps[1].input]);
        let first = input.matrix(0, input.axis(0), input.axis(1)).part(image..image + 1, channels.clone());
        let bytes = |dim: usize, positions: usize| {
            (positions as isize).wrapping_mul(input.axis(2 + dim).stride * input.dtype().size() as isize)
        };
        let start = |dim: usize| bytes(dim, (tile[dim].start * sweeps[dim].stride).wrapping_sub(sweeps[dim].padding));
        Self {
            origin: first.data().wrapping_offset(start(0)).wrapping_offset(start(1)),
            output_steps: [0, 1].map(|dim| bytes(dim, sweeps[dim].stride)),
            tap_steps: [0, 1].map(|dim| bytes(dim, sweeps[dim].dilation)),
            sweeps,
            tile,
            channels: channels.len(),
            dtype: input.dtype(),
            memory: PhantomData,
        }
    }

    /// The tile's window of f32 `values`, with the padding of its channels.
    pub fn staged(sweeps: [Sweep; 2], tile: [Range<usize>; 2], window: &Window, values: &'a [u8]) -> Self {
        let last =
            window.output(tile[0].len() - 1, tile[1].len() - 1) + window.tap(sweeps[0].taps - 1, sweeps[1].taps - 1);
        require(last + window.pixel <= values.len());
        let [down, across] = window.sides;
        let bytes = |lines: usize, pixels: usize| {
            [lines.wrapping_mul(window.line) as isize, pixels.wrapping_mul(window.pixel) as isize]
        };
        Self {
            sweeps,
            tile,
            channels: window.pixel / size_of::<f32>(),
            dtype: DType::F32,
            origin: values.as_ptr(),
            output_steps: bytes(down.output_step, across.output_step),
            tap_steps: bytes(down.tap_step, across.tap_step),
            memory: PhantomData,
        }
    }

    /// How many of the first of so many `channels` are summed as the even and the odd ones of two vectors. Their weights must be
    /// [in that order](crate::kernels::product::method::reorder). The last vector may overlap the one before, which is then not among them.
    pub fn split_channels(&self, isa: Isa, channels: usize) -> usize {
        with_token!(isa, |s| loops::split_channels(s, self.dtype, channels))
    }

    /// Sends the tile's sums to a simple `finish`, which is at least a vector wide. `weights` is in f32, with a row
    /// for each tap, and then one with the bias if there is one.
    pub fn convolve(&self, isa: Isa, weights: &Matrix, finish: &Finish) {
        let ([down, across], [lines, cols]) = (self.sweeps, self.tile.clone());
        let (out, weights) = (finish.out.adjacent(), weights.adjacent().known_as(Format::plain(DType::F32)));
        let ([pixels, channels], taps) = (out.size(), down.taps * across.taps);
        require((isa.lanes()..=self.channels).contains(&channels) && pixels == lines.len() * cols.len());
        require(weights.size() == [taps + usize::from(finish.bias.is_some()), channels]);
        require(out.dtype() == self.dtype || [out.dtype(), self.dtype].contains(&DType::F32));
        let [single, grouped] = with_token!(isa, |s| loops::select(s, self.dtype));
        let interior = across.interior();
        let interior = [interior.start.max(cols.start), interior.end.min(cols.end)];
        let [first, end] = if interior[0] + PIXELS <= interior[1] { interior } else { [cols.end; 2] };
        let mut run = Run {
            cols: [0; 2],
            down: [0; 2],
            values: step(self.origin, cols.start.wrapping_neg(), self.output_steps[1]),
            out: step(out.data(), cols.start.wrapping_neg(), out.row_step()).cast_mut(),
            out_step: out.row_step(),
            out_dtype: out.dtype(),
            weights: weights.data(),
            weight_step: weights.row_step(),
            bias: if finish.bias.is_some() { weights.row(taps).address(0) } else { std::ptr::null() },
        };
        for inside in lines.map(|line| down.taps_inside(line)) {
            run.down = [inside.start, inside.end];
            for (kernel, cols) in [(single, [cols.start, first]), (grouped, [first, end]), (single, [end, cols.end])] {
                if cols[0] < cols[1] {
                    // SAFETY: these are outputs of the tile, with the channels that were checked. The groups are in the interior.
                    unsafe { kernel(isa, self, &Run { cols, ..run }, channels) };
                }
            }
            run.values = step(run.values, 1, self.output_steps[0]);
            run.out = step(run.out, cols.len(), run.out_step).cast_mut();
        }
    }
}

#[inline(always)]
fn step(from: *const u8, count: usize, bytes: isize) -> *const u8 {
    from.wrapping_offset(bytes.wrapping_mul(count as isize))
}
