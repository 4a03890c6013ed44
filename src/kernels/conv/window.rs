//! The part of an image that a tile of output pixels reads: cast, padded and channels-last.
#![forbid(unsafe_code)]

use crate::dtype::DType;
use crate::kernels::transfer::transfer;
use crate::simd::Isa;
use crate::tensor::{Axis, MatrixMut, View};
use std::ops::Range;

/// How a filter moves along one dimension. Every position, padding included, is far from overflowing.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before the input; what comes after it follows from `output`.
    pub padding: usize,
}

impl Sweep {
    pub fn is_identity(&self) -> bool {
        self.taps == 1 && self.stride == 1 && self.padding == 0 && self.output == self.input
    }

    /// The taps of an output that fall on the input.
    #[inline(always)]
    pub fn taps_inside(&self, output: usize) -> Range<usize> {
        let before = |position: usize| {
            let distance = position.saturating_sub(output * self.stride);
            if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) }.min(self.taps)
        };
        before(self.padding)..before(self.padding + self.input)
    }

    /// The outputs whose taps all fall on the input.
    pub fn interior(&self) -> Range<usize> {
        let end = (self.padding + self.input).saturating_sub((self.taps - 1) * self.dilation);
        self.padding.div_ceil(self.stride)..end.div_ceil(self.stride)
    }

    /// The positions that so many adjacent outputs need in a window.
    pub fn positions(&self, outputs: usize) -> usize {
        self.span(outputs).min(self.taps.saturating_mul(outputs))
    }

    fn span(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }
}

/// One dimension of a window. It holds either all that the outputs span or, if that is mostly skipped, a run of
/// positions for each tap.
#[derive(Clone, Copy, PartialEq)]
pub struct Side {
    /// In the window, from one output to the next and from one tap to the next.
    pub output_step: usize,
    pub tap_step: usize,
    runs: usize,
    run: usize,
    /// In the padded input: the first position, from one to the next in a run, and from one run to the next.
    first: usize,
    step: usize,
    next_run: usize,
}

/// Positions of a window that come from the input, and the first of them there.
struct Run {
    at: Range<usize>,
    from: usize,
}

impl Side {
    fn new(sweep: &Sweep, outputs: &Range<usize>) -> Self {
        let (first, count, next_run) = (outputs.start * sweep.stride, outputs.len(), sweep.dilation);
        if sweep.positions(count) == sweep.span(count) {
            Self {
                output_step: sweep.stride,
                tap_step: sweep.dilation,
                runs: 1,
                run: sweep.span(count),
                first,
                step: 1,
                next_run,
            }
        } else {
            Self { output_step: 1, tap_step: count, runs: sweep.taps, run: count, first, step: sweep.stride, next_run }
        }
    }

    fn len(&self) -> usize {
        self.runs * self.run
    }

    fn runs(self, sweep: &Sweep) -> impl Iterator<Item = Run> {
        (0..self.runs).filter_map(move |run| {
            let first = self.first + run * self.next_run;
            let before = |position: usize| position.saturating_sub(first).div_ceil(self.step).min(self.run);
            let inside = before(sweep.padding)..before(sweep.padding + sweep.input);
            let at = run * self.run + inside.start..run * self.run + inside.end;
            (!at.is_empty()).then(|| Run { at, from: first + inside.start * self.step - sweep.padding })
        })
    }
}

/// Where things are in a window.
#[derive(Clone, Copy)]
pub struct Window {
    /// Down and across.
    pub sides: [Side; 2],
    /// Bytes in a pixel, and in a line of them.
    pub pixel: usize,
    pub line: usize,
}

impl Window {
    /// The window of a tile of outputs, with `pixel` bytes for each pixel's channels and their padding.
    #[inline(never)]
    pub fn new(sweeps: &[Sweep; 2], tile: &[Range<usize>; 2], pixel: usize) -> Self {
        let sides = [0, 1].map(|dim| Side::new(&sweeps[dim], &tile[dim]));
        Self { sides, pixel, line: sides[1].len() * pixel }
    }

    /// The offset of what an output reads with its first tap.
    #[inline(always)]
    pub fn output(&self, row: usize, col: usize) -> usize {
        row * self.sides[0].output_step * self.line + col * self.sides[1].output_step * self.pixel
    }

    /// The offset of a tap from the first.
    #[inline(always)]
    pub fn tap(&self, row: usize, col: usize) -> usize {
        row * self.sides[0].tap_step * self.line + col * self.sides[1].tap_step * self.pixel
    }

    /// Fills the window with `channels` of one image of `input`, as `dtype`.
    pub fn fill(
        &self,
        isa: Isa,
        sweeps: &[Sweep; 2],
        source: (&View, usize, Range<usize>),
        dtype: DType,
        to: &mut [u8],
    ) {
        let ((input, image, channels), [down, across]) = (source, self.sides);
        let (stride, padded) = (|dim: usize| input.axis(dim).stride, self.pixel > channels.len() * dtype.size());
        let origin = image as isize * stride(0) + channels.start as isize * stride(1);
        // Everything before this offset is written.
        let mut done = 0;
        for rows in down.runs(&sweeps[0]) {
            for (index, line) in rows.at.enumerate() {
                let origin = origin + (rows.from + index * down.step) as isize * stride(2);
                for Run { at, from } in across.runs(&sweeps[1]) {
                    let bytes = line * self.line + at.start * self.pixel..line * self.line + at.end * self.pixel;
                    to[done..if padded { bytes.end } else { bytes.start }].fill(0);
                    let pixels = Axis::new(at.len(), if at.len() > 1 { across.step as isize * stride(3) } else { 0 });
                    let from =
                        input.matrix(origin + from as isize * stride(3), pixels, Axis::new(channels.len(), stride(1)));
                    done = bytes.end;
                    transfer(
                        isa,
                        &from,
                        &MatrixMut::over_mut(&mut to[bytes], dtype, from.size(), self.pixel / dtype.size()),
                    );
                }
            }
        }
        to[done..down.len() * self.line].fill(0);
    }
}
