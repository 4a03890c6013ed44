//! The inner loops of a depthwise convolution. Each output is one chain over those of its taps that fall on the input.

use super::Sweep;
use super::window::Window;
use crate::dtype::{DType, with_dtype};
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::finish::Finish;
use crate::simd::{Isa, Simd, each, enter, unrolled, with_token};
use crate::tensor::{Axis, Format, Matrix, Span, View};
use std::marker::PhantomData;
use std::ops::Range;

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
        assert!(input.axis(1).stride == 1 && [shape[2], shape[3]] == [sweeps[0].input, sweeps[1].input]);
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
        assert!(last + window.pixel <= values.len());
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

    /// Sends the tile's sums to a simple `finish`, which is at least a vector wide. `weights` is in f32, with a row
    /// for each tap, and then one with the bias if there is one.
    pub fn convolve(&self, isa: Isa, weights: &Matrix, finish: &Finish) {
        fn on<S: Simd>(s: S, source: &Source, weights: &Matrix, finish: &Finish) {
            with_dtype!(source.dtype, |DTYPE| if const { S::SPECIALISES || matches!(DTYPE, DType::F32) } {
                enter!(s, source.by_pixels(s, DTYPE, weights, finish));
            });
        }
        let (channels, taps) = (finish.out.cols().size, self.sweeps[0].taps * self.sweeps[1].taps);
        assert!(
            channels <= self.channels
                && weights.rows().size == taps + usize::from(finish.bias.is_some())
                && weights.cols() == Axis::new(channels, 1)
        );
        assert!(weights.format() == Format::plain(DType::F32));
        with_token!(isa, |s| on(s, self, weights, finish));
    }

    #[inline(always)]
    fn by_pixels<S: Simd>(&self, s: S, dtype: DType, weights: &Matrix, finish: &Finish) {
        let ([down, across], [lines, cols]) = (self.sweeps, self.tile.clone());
        let interior = across.interior();
        let interior = interior.start.max(cols.start)..interior.end.min(cols.end);
        for line in lines {
            let (taps_down, mut col) = (down.taps_inside(line), cols.start);
            while col < cols.end {
                if interior.len() >= TILE_ROWS && interior.contains(&col) {
                    // The last group may overlap the one before.
                    col = col.min(interior.end - TILE_ROWS);
                    self.by_channels::<S, TILE_ROWS>(
                        s,
                        dtype,
                        ([line, col], [taps_down.clone(), 0..across.taps]),
                        weights,
                        finish,
                    );
                    col += TILE_ROWS;
                } else {
                    self.by_channels::<S, 1>(
                        s,
                        dtype,
                        ([line, col], [taps_down.clone(), across.taps_inside(col)]),
                        weights,
                        finish,
                    );
                    col += 1;
                }
            }
        }
    }

    #[inline(always)]
    fn by_channels<S: Simd, const PIXELS: usize>(
        &self,
        s: S,
        dtype: DType,
        (place, taps): ([usize; 2], [Range<usize>; 2]),
        weights: &Matrix,
        finish: &Finish,
    ) {
        let [line, col] = [place[0] - self.tile[0].start, place[1] - self.tile[1].start];
        let first = step(step(self.origin, line, self.output_steps[0]), col, self.output_steps[1]);
        let (channels, top, mut at) = (weights.cols().size, line * self.tile[1].len() + col, 0);
        macro_rules! add_taps {
            ($vectors:literal, $at:expr) => {{
                let span = Span::<$vectors>::full($at);
                let at = span.at();
                // SAFETY: the span is within the channels, and the taps fall on the input for each of the pixels.
                let sums = unsafe { self.add_taps::<S, PIXELS, $vectors>(s, dtype, (first, &taps), weights, at) };
                let bias = finish
                    .bias
                    .is_some()
                    .then(|| weights.some_cols(at..channels).adjacent().row(weights.rows().size - 1).known_f32());
                finish.store(s, sums, (top, span), bias, dtype);
                span.len(s)
            }};
        }
        assert!(channels >= S::LANES);
        while at < channels {
            at += match channels - at {
                left if const { S::SPECIALISES && (S::REGISTERS >= 32 || PIXELS == 1) } && left >= 4 * S::LANES => {
                    add_taps!(4, at)
                }
                left if const { S::SPECIALISES } && left >= 2 * S::LANES => add_taps!(2, at),
                // The last vector may overlap the one before.
                _ => add_taps!(1, at.min(channels - S::LANES)),
            };
        }
    }

    /// The sums of `N` vectors of channels from `at`, for adjacent outputs whose first has its first tap at `first`.
    ///
    /// # Safety
    /// Those channels and taps exist, in the source and in `weights`.
    #[inline(always)]
    unsafe fn add_taps<S: Simd, const PIXELS: usize, const N: usize>(
        &self,
        s: S,
        dtype: DType,
        (first, [down, across]): (*const u8, &[Range<usize>; 2]),
        weights: &Matrix,
        at: usize,
    ) -> [[S::F; N]; PIXELS] {
        let (size, weight_step) = (dtype.size(), 4 * weights.rows().stride);
        let first = step(first.wrapping_add(at * size), across.start, self.tap_steps[1]);
        let mut sums = [[s.zero(); N]; PIXELS];
        for row in down.clone() {
            let mut values = step(first, row, self.tap_steps[0]);
            let mut weights =
                step(weights.data().wrapping_add(4 * at), row * self.sweeps[1].taps + across.start, weight_step);
            let mut left = across.len();
            macro_rules! add {
                ($taps:literal) => {{
                    // SAFETY: the caller's promise, and that many taps are left in this row.
                    unsafe { unrolled!(N, at most 4, |v| {
                        let weights: [_; $taps] =
                            each!(s, |tap| s.load(step(weights, tap, weight_step).add(4 * v * S::LANES)));
                        unrolled!(PIXELS + $taps - 1, at most 8, |place| {
                            let value =
                                s.load_as(dtype, step(values, place, self.output_steps[1]).add(size * v * S::LANES));
                            unrolled!($taps, at most 3, |tap| if let Some(sum) = sums.get_mut(place.wrapping_sub(tap)) {
                                sum[v] = s.settle(s.mul_add(value, weights[tap], sum[v]));
                            });
                        });
                    }) };
                    (values, weights) = (step(values, $taps, self.tap_steps[1]), step(weights, $taps, weight_step));
                    left -= $taps;
                }};
            }
            // Where a pixel's next tap is the next pixel's own, each value is loaded once for three.
            while const { S::SPECIALISES } && left >= 3 && self.output_steps[1] == self.tap_steps[1] {
                add!(3);
            }
            while left > 0 {
                add!(1);
            }
        }
        sums
    }
}

#[inline(always)]
fn step(from: *const u8, count: usize, bytes: isize) -> *const u8 {
    from.wrapping_offset(bytes.wrapping_mul(count as isize))
}
