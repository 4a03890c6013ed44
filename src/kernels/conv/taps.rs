//! The inner loops of a depthwise convolution. Each output is one chain over those of its taps that fall on the input.

use super::Sweep;
use super::window::Window;
use crate::dtype::{DType, with_dtype};
use crate::process::checks::{fail, require};

use crate::kernels::product::finish::{Finish, add};
use crate::simd::{Isa, Simd, each, enter, opaque, unrolled, with_token};
use crate::tensor::{Axis, Format, Matrix, MatrixMut, Row, Span, View};
use std::marker::PhantomData;
use std::ops::Range;

/// Adjacent outputs that are summed together.
const PIXELS: usize = 6;

/// Some outputs of one line.
struct Run<'a> {
    line: usize,
    cols: Range<usize>,
    taps_down: Range<usize>,
    weights: &'a Matrix<'a>,
    finish: &'a Finish<'a>,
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

    /// Sends the tile's sums to a simple `finish`, which is at least a vector wide. `weights` is in f32, with a row
    /// for each tap, and then one with the bias if there is one.
    pub fn convolve(&self, isa: Isa, weights: &Matrix, finish: &Finish) {
        fn kernels<S: Simd>(_: S, dtype: DType) -> [Kernel; 2] {
            with_dtype!(dtype, |DTYPE| match const { S::SPECIALISES || matches!(DTYPE, DType::F32) } {
                true => [by_channels::<S, { DTYPE as u8 }, 1>, by_channels::<S, { DTYPE as u8 }, PIXELS>],
                false => fail(),
            })
        }
        let (channels, taps) = (finish.out.cols().size, self.sweeps[0].taps * self.sweeps[1].taps);
        require(
            channels <= self.channels
                && weights.rows().size == taps + usize::from(finish.bias.is_some())
                && weights.cols() == Axis::new(channels, 1),
        );
        require(weights.format() == Format::plain(DType::F32));
        let [single, grouped] = with_token!(isa, |s| kernels(s, self.dtype));
        let ([down, across], [lines, cols]) = (self.sweeps, self.tile.clone());
        let interior = across.interior();
        let interior = interior.start.max(cols.start)..interior.end.min(cols.end);
        let interior = if interior.len() >= PIXELS { interior } else { cols.end..cols.end };
        let borders = [cols.start..interior.start, interior.end..cols.end];
        for line in lines {
            let run = |cols: &Range<usize>| Run {
                line,
                cols: cols.clone(),
                taps_down: down.taps_inside(line),
                weights,
                finish,
            };
            single(isa, self, &run(&borders[0]));
            grouped(isa, self, &run(&interior));
            single(isa, self, &run(&borders[1]));
        }
    }

    /// Finishes `N` vectors of channels from `at`, and returns how many channels that is. Groups of several pixels
    /// are all in the interior.
    #[inline(always)]
    fn by_groups<S: Simd, const GROUP: usize, const N: usize>(
        &self,
        s: S,
        dtype: DType,
        run: &Run,
        at: usize,
    ) -> usize {
        let (Run { cols, finish, .. }, across) = (run, &self.sweeps[1]);
        let (line, weights) = (run.line - self.tile[0].start, run.weights.some_cols(at..at + N * S::LANES).adjacent());
        let bias = finish.bias.is_some().then(|| weights.row(weights.rows().size - 1).known_f32());
        let first = step(self.origin, line, self.output_steps[0]).wrapping_add(at * dtype.size());
        let (top, mut next) = (line * self.tile[1].len(), cols.start);
        while next < cols.end {
            // The last group may overlap the one before.
            let col = next.min(cols.end - GROUP);
            let taps = [run.taps_down.clone(), if GROUP == 1 { across.taps_inside(col) } else { 0..across.taps }];
            let place = col - self.tile[1].start;
            let first = step(first, place, self.output_steps[1]);
            // SAFETY: the channels are among the weights', and the taps fall on the input for each of the pixels.
            let sums = unsafe { self.add_taps::<S, GROUP, N>(s, dtype, (first, &taps), &weights) };
            store(s, sums, bias, &finish.out.part(top + place..top + place + GROUP, at..at + N * S::LANES), dtype);
            next += GROUP;
        }
        N * S::LANES
    }

    /// The sums of `N` vectors of channels, for adjacent outputs whose first has its first tap at `first`.
    ///
    /// # Safety
    /// Those channels and taps exist, in the source and in `weights`.
    #[inline(always)]
    unsafe fn add_taps<S: Simd, const GROUP: usize, const N: usize>(
        &self,
        s: S,
        dtype: DType,
        (first, [down, across]): (*const u8, &[Range<usize>; 2]),
        weights: &Matrix,
    ) -> [[S::F; N]; GROUP] {
        let (size, weight_step) = (dtype.size(), 4 * weights.rows().stride);
        let first = step(first, across.start, self.tap_steps[1]);
        let mut sums = [[s.zero(); N]; GROUP];
        for row in down.clone() {
            let mut values = step(first, row, self.tap_steps[0]);
            let mut weights = step(weights.data(), row * self.sweeps[1].taps + across.start, weight_step);
            let mut left = across.len();
            macro_rules! add {
                ($taps:literal) => {{
                    // Otherwise the compiler keeps a counter for each address that it derives from these, and spills.
                    (values, weights) = (opaque(values), opaque(weights));
                    // SAFETY: the caller's promise, and that many taps are left in this row.
                    unsafe { unrolled!(N, at most 4, |v| {
                        let weights: [_; $taps] =
                            each!(s, |tap| s.load(step(weights, tap, weight_step).add(4 * v * S::LANES)));
                        unrolled!(GROUP + $taps - 1, at most 8, |place| {
                            let from = step(values, place, self.output_steps[1]).add(size * v * S::LANES);
                            let is_tight = dtype == DType::Bf16 && GROUP * N + $taps + 2 > S::REGISTERS;
                            let value = if is_tight { s.load_bf16_sparingly(from) } else { s.load_as(dtype, from) };
                            unrolled!($taps, at most 3, |tap| if let Some(sum) = sums.get_mut(place.wrapping_sub(tap)) {
                                sum[v] = match dtype {
                                    // The multiply-add may then load the value itself.
                                    DType::F32 => s.settle(s.mul_add(value, weights[tap], sum[v])),
                                    _ => s.accumulate(value, weights[tap], sum[v]),
                                };
                            });
                        });
                    }) };
                    (values, weights) = (step(values, $taps, self.tap_steps[1]), step(weights, $taps, weight_step));
                    left -= $taps;
                }};
            }
            // Where a pixel's next tap is the next pixel's own, each value is loaded once for three.
            while const { S::SPECIALISES && GROUP > 1 } && left >= 3 && self.output_steps[1] == self.tap_steps[1] {
                add!(3);
            }
            while left > 0 {
                add!(1);
            }
        }
        sums
    }
}

/// Finishes a run of outputs, in groups of one pixel or of several.
type Kernel = fn(Isa, &Source, &Run);

fn by_channels<S: Simd, const DTYPE: u8, const GROUP: usize>(isa: Isa, source: &Source, run: &Run) {
    let s = isa.token::<S>();
    let (channels, mut at) = (if run.cols.is_empty() { 0 } else { run.weights.cols().size }, 0);
    while at < channels {
        at += match channels - at {
            left if const { S::SPECIALISES && (S::REGISTERS >= 32 || GROUP == 1) } && left >= 4 * S::LANES => {
                enter!(s, source.by_groups::<S, GROUP, 4>(s, DType::numbered(DTYPE), run, at))
            }
            left if const { S::SPECIALISES } && left >= 2 * S::LANES => {
                enter!(s, source.by_groups::<S, GROUP, 2>(s, DType::numbered(DTYPE), run, at))
            }
            // The last vector may overlap the one before.
            _ => {
                enter!(s, source.by_groups::<S, GROUP, 1>(s, DType::numbered(DTYPE), run, at.min(channels - S::LANES)))
            }
        };
    }
}

/// Adds the bias and rounds. `half` is a constant: the one 16-bit dtype that the output may have, or f32 for either.
#[inline(always)]
fn store<S: Simd, const GROUP: usize, const N: usize>(
    s: S,
    mut sums: [[S::F; N]; GROUP],
    bias: Option<Row>,
    out: &MatrixMut,
    half: DType,
) {
    if let Some(bias) = bias {
        let bias = bias.load(s, Span::<N>::full(0));
        unrolled!(GROUP, at most 6, |row| sums[row] = add(s, sums[row], bias));
    }
    with_dtype!(out.dtype(), |DTYPE| {
        require(half == DType::F32 || DTYPE == half || DTYPE == DType::F32);
        let out = out.adjacent().known_as(Format::plain(DTYPE));
        unrolled!(GROUP, at most 6, |row| out.row(row).store(s, Span::full(0), sums[row]));
    });
}

#[inline(always)]
fn step(from: *const u8, count: usize, bytes: isize) -> *const u8 {
    from.wrapping_offset(bytes.wrapping_mul(count as isize))
}
