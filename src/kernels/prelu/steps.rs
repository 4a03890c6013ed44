//! PReLU of two vectors at a step.
//!
//! bf16 is widened into its even and its odd elements, which takes no shuffle, and is chosen in 16-bit lanes. The slopes
//! come in that order. The CPU's own conversion rounds it, unless there is none or it might flush a value.

use super::Prelu;
use crate::dtype::DType;
use crate::kernels::elementwise::Lanewise;
use crate::kernels::stores::{Stores, fetch_ahead, fetch_far};
use crate::simd::{Patience, Simd, Slot, each, rarely, unrolled};
use crate::tensor::Format;

/// Two vectors for each step. A result in bf16 is the bits of all in the first, and any other is its values in f32.
pub type Steps<S, const STEPS: usize> = [[<S as Simd>::F; 2]; STEPS];

/// The starts of an input and of its output.
///
/// # Safety
/// Each method needs both to have their `len` elements, and its steps from `at` to be among them.
#[derive(Clone, Copy)]
pub struct Line {
    pub from: *const u8,
    pub format: Format,
    pub to: *mut u8,
    pub dtype: DType,
    /// Elements in both, which are at least a step.
    pub len: usize,
    /// If they are streamed, `to` is aligned for it.
    pub stores: Stores,
    /// See [`Stores::spreads`].
    pub spreads: bool,
    /// Whether the output is bf16, and the slopes [are normal](Simd::are_normal).
    pub converts: bool,
}

/// The next two steps: in bf16 where they are [cast ahead](Line::casts_ahead), and in f16 where they are
/// [stored ahead](Line::stores_ahead).
pub struct Queue<S: Simd> {
    halves: [S::F; 2],
    stored: [[Slot<S>; 2]; 2],
    patience: Patience,
}

impl Line {
    /// Two roundings without the CPU's help are a longer chain than it can overlap with the next.
    #[inline(always)]
    fn casts_ahead<S: Simd>(self) -> bool {
        !S::MAY_CONVERT_BF16 && self.dtype == DType::Bf16 && self.format.dtype != DType::Bf16
    }

    /// Whether f32 is cast to f16 by way of memory. A load straight after its store would wait for it.
    #[inline(always)]
    fn stores_ahead<S: Simd>(self) -> bool {
        S::WIDENS_F16_FROM_MEMORY && (self.format.dtype, self.dtype) == (DType::F32, DType::F16)
    }

    /// Puts the step from `at` in `slots`, or any other if the line lacks that.
    #[inline(always)]
    unsafe fn store_ahead<S: Simd>(self, s: S, at: usize, slots: &mut [Slot<S>; 2]) {
        // SAFETY: this step ends with the line at the latest.
        let ([values], _) = unsafe { self.load::<S, 1>(s, at.min(self.len - 2 * S::LANES)) };
        unrolled!(2, at most 3, |i| slots[i].set(s.narrow_f16(values[i])));
    }

    /// For a loop that starts at the first step.
    #[inline(always)]
    pub unsafe fn queue<S: Simd>(self, s: S) -> Queue<S> {
        let mut patience = Patience::over(self.len);
        // SAFETY: the caller's promise.
        let halves = if self.casts_ahead::<S>() { unsafe { self.cast(s, 0, &mut patience) } } else { [s.zero(); 2] };
        let mut queue = Queue { halves, stored: [[Slot::new(s); 2]; 2], patience };
        if self.stores_ahead::<S>() {
            // SAFETY: the caller's promise.
            unrolled!(2, at most 3, |step| unsafe { self.store_ahead(s, 2 * step * S::LANES, &mut queue.stored[step]) });
        }
        queue
    }

    /// The steps from `at` in bf16, with anything for those that the line lacks.
    #[inline(always)]
    unsafe fn cast<S: Simd, const STEPS: usize>(self, s: S, at: usize, patience: &mut Patience) -> [S::F; STEPS] {
        let step = 2 * S::LANES;
        if self.format.dtype == DType::F16 && at + STEPS * step <= self.len {
            // SAFETY: the line has these steps.
            if let Some(halves) = patience.f16_to_bf16(s, unsafe { self.load::<S, STEPS>(s, at) }.1) {
                return each!(s, |i| s.settle(halves[i]));
            }
        }
        each!(s, |i| {
            // SAFETY: this step ends with the line at the latest.
            let ([[first, second]], _) = unsafe { self.load::<S, 1>(s, (at + i * step).min(self.len - step)) };
            s.settle(s.narrow_two_bf16(first, second))
        })
    }

    /// A loop applies it to each step in order.
    #[inline(always)]
    pub unsafe fn apply<S: Simd, const STEPS: usize>(
        self,
        s: S,
        at: usize,
        slopes: Steps<S, STEPS>,
        queue: &mut Queue<S>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let size = self.format.dtype.size();
            if s.reads_ahead() {
                fetch_ahead(self.from.wrapping_add(at * size), 2 * STEPS * S::LANES * size);
            }
            if self.casts_ahead::<S>() {
                let (halves, mut results) = (queue.halves, slopes);
                let later = self.cast::<S, STEPS>(s, at + 4 * S::LANES, &mut queue.patience);
                queue.halves = each!(s, |i| if i + STEPS < 2 { halves[1] } else { later[i + STEPS - 2] });
                unrolled!(STEPS, at most 4, |step| results[step][0] = in_bf16(s, halves[step], slopes[step]));
                return self.store(s, at, results);
            }
            if self.stores_ahead::<S>() {
                let mut results = slopes;
                unrolled!(STEPS, at most 4, |step| {
                    results[step] = each!(s, |i| Prelu.apply(s, [s.widen_f16(queue.stored[step][i].get()), slopes[step][i]]));
                });
                unrolled!(2, at most 3, |step| match step + STEPS < 2 {
                    true => unrolled!(2, at most 3, |i| queue.stored[step][i].set(queue.stored[1][i].get())),
                    false => self.store_ahead(s, at + 2 * (step + STEPS) * S::LANES, &mut queue.stored[step]),
                });
                return self.store(s, at, results);
            }
            if const { S::MAY_CONVERT_BF16 } && self.dtype == DType::Bf16 {
                if let Some(results) = self.convert(s, at, slopes) {
                    return self.store(s, at, results);
                }
                rarely();
            }
            self.store(s, at, self.compute(s, at, slopes));
        }
    }

    /// The values of each step before their cast, and the bits of its first vector.
    #[inline(always)]
    unsafe fn load<S: Simd, const STEPS: usize>(self, s: S, at: usize) -> (Steps<S, STEPS>, [S::F; STEPS]) {
        let (stored, mut wide, mut bits) = (self.format.dtype, [[s.zero(); 2]; STEPS], [s.zero(); STEPS]);
        // SAFETY: the caller vouches for the steps, each of which is at least a vector's bytes.
        unrolled!(STEPS, at most 4, |step| unsafe {
            let from = self.from.add((at + 2 * step * S::LANES) * stored.size());
            wide[step] = each!(s, |i| s.load_as(stored, from.add(i * S::LANES * stored.size())));
            bits[step] = s.load(from);
        });
        (wide, bits)
    }

    /// As [`Line::compute`] in bf16, if the CPU's conversion is sure to give the same.
    #[inline(always)]
    unsafe fn convert<S: Simd, const STEPS: usize>(
        self,
        s: S,
        at: usize,
        slopes: Steps<S, STEPS>,
    ) -> Option<Steps<S, STEPS>> {
        // SAFETY: the caller's promise.
        let (stored, (wide, bits)) = (self.format.dtype, unsafe { self.load::<S, STEPS>(s, at) });
        // The slopes have shown that there is such a conversion; asking again tells the compiler.
        let is_safe = self.converts
            && s.are_normal(&[])
            && match stored {
                DType::F16 => true,
                DType::Bf16 => s.are_normal_or_positive_bf16(bits),
                _ => s.are_normal(wide.as_flattened()),
            };
        if !is_safe {
            return None;
        }
        let mut results = slopes;
        unrolled!(STEPS, at most 4, |step| {
            let halves = if stored == DType::Bf16 { bits[step] } else { s.narrow_normal_bf16(wide[step][0], wide[step][1]) };
            let [even, odd] = products(s, halves, slopes[step]);
            results[step][0] = s.keep_positive_halves(halves, s.join_normal_bf16(even, odd));
        });
        if stored == DType::Bf16 {
            // Otherwise the compiler shares the last choice with the other way, which takes one more instruction and a jump.
            results[STEPS - 1][0] = s.settle(results[STEPS - 1][0]);
        }
        Some(results)
    }

    #[inline(always)]
    pub unsafe fn compute<S: Simd, const STEPS: usize>(
        self,
        s: S,
        at: usize,
        slopes: Steps<S, STEPS>,
    ) -> Steps<S, STEPS> {
        // SAFETY: the caller's promise.
        let (stored, (mut wide, bits), mut results) =
            (self.format.dtype, unsafe { self.load::<S, STEPS>(s, at) }, slopes);
        if self.dtype == DType::Bf16 {
            unrolled!(STEPS, at most 4, |step| {
                let halves = match stored {
                    DType::Bf16 => bits[step],
                    DType::F16 => s.narrow_two_quiet_bf16(wide[step][0], wide[step][1]),
                    _ => s.narrow_two_bf16(wide[step][0], wide[step][1]),
                };
                results[step][0] = in_bf16(s, halves, slopes[step]);
            });
            return results;
        }
        if (stored, self.dtype) == (DType::F16, DType::F16) {
            unrolled!(STEPS, at most 4, |step| results[step] = s.mul_unless_positive_halves(bits[step], wide[step], slopes[step]));
            return results;
        }
        if (stored, self.dtype) != (DType::Bf16, DType::F16) {
            unrolled!(STEPS, at most 4, |step| wide[step] = s.round(self.format.rounding, wide[step]));
        } else if !s.are_exact_in_f16(bits) {
            rarely();
            unrolled!(STEPS, at most 4, |step| wide[step] = s.round(DType::F16, wide[step]));
        }
        unrolled!(STEPS, at most 4, |step| results[step] = each!(s, |i| Prelu.apply(s, [wide[step][i], slopes[step][i]])));
        results
    }

    #[inline(always)]
    pub unsafe fn store<S: Simd, const STEPS: usize>(self, s: S, at: usize, results: Steps<S, STEPS>) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.stores != Stores::Plain {
                // Memory sets the pace, and a second branch would slow the loop in the cache.
                rarely();
                let size = self.format.dtype.size();
                fetch_far::<S>(self.spreads, self.from.wrapping_add(at * size), 2 * STEPS * S::LANES * size);
                if self.stores == Stores::Streamed {
                    unrolled!(STEPS, at most 4, |step| self.store_step(s, at + 2 * step * S::LANES, results[step], true));
                    return;
                }
                if self.stores == Stores::Fetched {
                    fetch_ahead(self.to.wrapping_add(at * self.dtype.size()), 2 * STEPS * S::LANES * self.dtype.size());
                }
            }
            unrolled!(STEPS, at most 4, |step| self.store_step(s, at + 2 * step * S::LANES, results[step], false));
        }
    }

    #[inline(always)]
    unsafe fn store_step<S: Simd>(self, s: S, at: usize, results: [S::F; 2], streams: bool) {
        // SAFETY: the caller vouches for the step.
        unsafe {
            let to = self.to.add(at * self.dtype.size());
            for i in 0..if self.dtype == DType::Bf16 { 1 } else { 2 } {
                let (to, result) = (to.add(i * S::LANES * self.dtype.size()), results[i]);
                match (self.dtype, streams) {
                    (DType::F16, true) => s.stream_half(to, s.narrow_f16(result)),
                    (DType::F16, false) => s.store_half(to, s.narrow_f16(result)),
                    (_, true) => s.stream(to, result),
                    (_, false) => s.store(to, result),
                }
            }
        }
    }
}

/// PReLU of a step of bf16.
#[inline(always)]
fn in_bf16<S: Simd>(s: S, halves: S::F, slopes: [S::F; 2]) -> S::F {
    let [even, odd] = products(s, halves, slopes);
    s.keep_positive_halves(halves, s.join_products_bf16(even, odd))
}

/// Of the even and of the odd bf16 with their slopes.
#[inline(always)]
fn products<S: Simd>(s: S, halves: S::F, slopes: [S::F; 2]) -> [S::F; 2] {
    let values = s.split_bf16(halves);
    each!(s, |i| s.mul(values[i], slopes[i]))
}
