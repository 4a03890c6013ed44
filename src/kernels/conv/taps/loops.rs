//! The inner loops of a depthwise convolution, with a channel in each lane.

use super::{PIXELS, Run, Source, step};
use crate::dtype::{DType, with_dtype};
use crate::kernels::product::finish::add;
use crate::process::checks::fail;
use crate::simd::{Isa, Simd, each, enter, hidden, opaque, unrolled};
use crate::tensor::{RowMut, Span};
use std::ops::Range;

/// Finishes so many channels of a run of outputs, in groups of one pixel or of several.
///
/// # Safety
/// The source and the run have those channels, which are at least a vector. Groups of several are all in the interior, and the run has
/// at least one.
pub type Kernel = unsafe fn(Isa, &Source, &Run, usize);

/// Those for single pixels and for groups, on a source in `dtype`.
pub fn select<S: Simd>(_: S, dtype: DType) -> [Kernel; 2] {
    with_dtype!(dtype, |DTYPE| match const { S::SPECIALISES || matches!(DTYPE, DType::F32) } {
        true => [by_channels::<S, { DTYPE as u8 }, 1>, by_channels::<S, { DTYPE as u8 }, PIXELS>],
        false => fail(),
    })
}

/// See [`Source::split_channels`].
pub fn split_channels<S: Simd>(_: S, dtype: DType, channels: usize) -> usize {
    if splits::<S>(dtype) { in_pairs::<S>(dtype, channels) } else { 0 }
}

/// # Safety
/// As for [`Kernel`].
unsafe fn by_channels<S: Simd, const DTYPE: u8, const GROUP: usize>(
    isa: Isa,
    source: &Source,
    run: &Run,
    channels: usize,
) {
    let (s, paired, mut at) = (isa.token::<S>(), in_pairs::<S>(DType::numbered(DTYPE), channels), 0);
    macro_rules! tiles {
        ($vectors:literal, $channels:expr) => {{
            let own: Range<usize> = $channels;
            at = own.end;
            // SAFETY: the caller's promise, and these are whole tiles among its channels.
            enter!(s, unsafe { source.by_groups::<S, GROUP, $vectors>(s, DType::numbered(DTYPE), run, own) });
        }};
    }
    if const { S::SPECIALISES && (S::REGISTERS >= 32 || GROUP == 1) } && paired >= 4 * S::LANES {
        tiles!(4, 0..paired - paired % (4 * S::LANES));
    }
    if const { S::SPECIALISES } && at < paired {
        tiles!(2, at..paired);
    }
    while at < channels {
        // The last vector may overlap the one before.
        let first = at.min(channels - S::LANES);
        tiles!(1, first..channels - (channels - first) % S::LANES);
    }
}

impl Source<'_> {
    /// Finishes some `channels`, in tiles of `N` vectors. It takes all those of a group of pixels before the next, and so reads memory
    /// in order.
    ///
    /// # Safety
    /// As for [`Kernel`], and the channels are whole tiles.
    #[inline(always)]
    unsafe fn by_groups<S: Simd, const GROUP: usize, const N: usize>(
        &self,
        s: S,
        dtype: DType,
        run: &Run,
        channels: Range<usize>,
    ) {
        let (across, [mut next, end]) = (&self.sweeps[1], run.cols);
        // The compiler would otherwise read these again in each loop, as a store might have changed them.
        let tap_steps = [self.tap_steps[0], self.tap_steps[1], run.weight_step.wrapping_mul(across.taps as isize)];
        while next < end {
            // The last group may overlap the one before.
            let (col, mut at) = (next.min(end - GROUP), channels.start);
            let taps = if GROUP == 1 { across.taps_inside(col) } else { 0..across.taps };
            let values = step(step(run.values, col, self.output_steps[1]), taps.start, self.tap_steps[1]);
            let values = step(values, run.down[0], self.tap_steps[0]);
            let weights = step(run.weights, run.down[0] * across.taps + taps.start, run.weight_step);
            let out = step(run.out, col, run.out_step).cast_mut();
            while at < channels.end {
                let first = [values.wrapping_add(at * dtype.size()), weights.wrapping_add(at * size_of::<f32>())];
                // SAFETY: the caller's promise. These taps fall on the input for each of the pixels.
                unsafe {
                    run.store(
                        s,
                        self.add_taps::<S, GROUP, N>(s, dtype, run, (first, tap_steps), taps.len()),
                        (out, at),
                        dtype,
                    )
                };
                at = hidden!(reg, at + N * S::LANES);
            }
            next += GROUP;
        }
    }

    /// The sums of `N` vectors of channels for adjacent outputs, over the run's taps down and so many `across`. The first of those has
    /// its value for the first output, and its weight, at `first`. The steps are those of a value down and across, and of a weight down.
    ///
    /// # Safety
    /// Those channels and taps exist, in the source and in the weights.
    #[inline(always)]
    unsafe fn add_taps<S: Simd, const GROUP: usize, const N: usize>(
        &self,
        s: S,
        dtype: DType,
        run: &Run,
        (mut first, [down, along, weights_down]): ([*const u8; 2], [isize; 3]),
        across: usize,
    ) -> [[S::F; N]; GROUP] {
        let (weight_step, mut sums) = (run.weight_step, [[s.zero(); N]; GROUP]);
        for _ in run.down[0]..run.down[1] {
            let ([mut values, mut weights], mut left) = (first, across);
            macro_rules! add {
                ($taps:literal) => {{
                    // Otherwise the compiler keeps a counter for each address that it derives from these, and spills.
                    (values, weights) = (opaque(values), opaque(weights));
                    // SAFETY: the caller's promise, and that many taps are left in this row.
                    unsafe { unrolled!(N, at most 4, |v| {
                        let weights: [_; $taps] =
                            each!(s, |tap| s.load(step(weights, tap, weight_step).add(4 * v * S::LANES)));
                        if GROUP > 1 && v > 0 && splits::<S>(dtype) {
                            // It would also keep the values of the even channels for the odd ones.
                            values = opaque(values);
                        }
                        unrolled!(GROUP + $taps - 1, at most 8, |place| {
                            let value = load::<S, N>(s, dtype, step(values, place, self.output_steps[1]), v);
                            unrolled!($taps, at most 3, |tap| if let Some(sum) = sums.get_mut(place.wrapping_sub(tap)) {
                                sum[v] = match dtype {
                                    // The multiply-add may then load the value itself.
                                    DType::F32 => s.settle(s.mul_add(value, weights[tap], sum[v])),
                                    _ => s.accumulate(value, weights[tap], sum[v]),
                                };
                            });
                        });
                    }) };
                    (values, weights) = (step(values, $taps, along), step(weights, $taps, weight_step));
                    left -= $taps;
                }};
            }
            // Where a pixel's next tap is the next pixel's own, each value is loaded once for three.
            while const { S::SPECIALISES && GROUP > 1 } && left >= 3 && self.output_steps[1] == along {
                add!(3);
            }
            // Only the widest tiles repay the code for two.
            if const { S::SPECIALISES && 2 * GROUP * N > S::REGISTERS } && left == 2 && self.output_steps[1] == along {
                add!(2);
            }
            while left > 0 {
                add!(1);
            }
            first = [step(first[0], 1, down), step(first[1], 1, weights_down)];
        }
        sums
    }
}

/// Whether tiles of several vectors take the even and the odd channels of each two.
#[inline(always)]
fn splits<S: Simd>(dtype: DType) -> bool {
    S::JOINS_BF16_FASTER && dtype == DType::Bf16
}

/// How many of the first of so many `channels` such tiles take.
#[inline(always)]
fn in_pairs<S: Simd>(dtype: DType, channels: usize) -> usize {
    let rest = channels % (2 * S::LANES);
    let is_overlapped = splits::<S>(dtype) && (1..S::LANES).contains(&rest);
    (channels - rest).saturating_sub(if is_overlapped { 2 * S::LANES } else { 0 })
}

/// The vector `v` of `N`.
///
/// # Safety
/// All of those are readable in `dtype`.
#[inline(always)]
unsafe fn load<S: Simd, const N: usize>(s: S, dtype: DType, from: *const u8, v: usize) -> S::F {
    // SAFETY: the caller's promise.
    unsafe {
        match N > 1 && splits::<S>(dtype) {
            true if v % 2 == 1 => s.load_odd_bf16(from.add((v - 1) * S::LANES * dtype.size())),
            true => s.split_bf16(s.load(from.add(v * S::LANES * dtype.size())))[0],
            false => s.load_as(dtype, from.add(v * S::LANES * dtype.size())),
        }
    }
}

impl Run {
    /// Adds the bias and rounds the channels from `at`, of the pixels from `out` on. `read` is the source's dtype, and a constant.
    ///
    /// # Safety
    /// The run has those channels and pixels.
    #[inline(always)]
    unsafe fn store<S: Simd, const GROUP: usize, const N: usize>(
        &self,
        s: S,
        mut sums: [[S::F; N]; GROUP],
        (out, at): (*mut u8, usize),
        read: DType,
    ) {
        if !self.bias.is_null() {
            // SAFETY: the caller's promise.
            let bias = each!(s, |v| unsafe { s.load(self.bias.add((at + v * S::LANES) * size_of::<f32>())) });
            unrolled!(GROUP, at most 6, |row| sums[row] = add(s, sums[row], bias));
        }
        let dtype = if read == DType::F32 || self.out_dtype == DType::F32 { self.out_dtype } else { read };
        let (is_split, first) = (N > 1 && splits::<S>(read), opaque(out.wrapping_add(at * dtype.size())));
        with_dtype!(dtype, |DTYPE| unrolled!(GROUP, at most 6, |row| {
            let (mut values, to) = (sums[row], step(first, row, self.out_step).cast_mut());
            for two in (0..if is_split { N / 2 } else { 0 }).map(|two| 2 * two) {
                match DTYPE {
                    // SAFETY: the caller's promise.
                    DType::Bf16 => unsafe { s.store(to.add(2 * two * S::LANES), s.join_bf16(values[two], values[two + 1])) },
                    _ => [values[two], values[two + 1]] = s.zip([values[two], values[two + 1]]),
                }
            }
            if !(is_split && DTYPE == DType::Bf16) {
                // SAFETY: as above.
                unsafe { RowMut::at_mut(to, DTYPE, N * S::LANES) }.store(s, Span::full(0), values);
            }
        }));
    }
}
