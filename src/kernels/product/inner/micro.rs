//! The micro kernel of inner products.

use super::chains_for;
use crate::dtype::DType;
use crate::kernels::product::method::{Method, Vector};
use crate::process::checks::sure;
use crate::simd::cpu::LINE;
use crate::simd::{Isa, LONGEST_MASK, MAX_LANES, Simd, each, entry, hidden, leading_ones, prefetch, unrolled};
use crate::tensor::{Format, RowMut, Span};

/// The most chains of an output, and the most vectors that they take.
const MOST_CHAINS: usize = chains_for(1);
const MOST_PARTS: usize = MOST_CHAINS / 4;

/// One pass.
pub struct Run {
    /// The first of the held rows and of the passing ones, and the bytes from each to the next.
    pub starts: [*const u8; 2],
    pub strides: [isize; 2],
    /// How many rows pass, and their terms.
    pub rows: usize,
    pub depth: usize,
    /// How many bytes further on to prefetch from each of them, unless it is 0.
    pub ahead: isize,
}

/// Writes a vector for each tile of the passing rows. See [`lane`] for its order.
///
/// # Safety
/// The rows are readable in the dtypes of the kernel's method, and are whole words, at least one for each chain. As many are
/// held as its tile has. `Isa` is the one that it was chosen for.
pub type Kernel = unsafe fn(Isa, &Run, &mut [f32]);

/// Where a vector of `lanes` has the sum for these held and passing rows of a tile of `size`.
pub const fn lane(lanes: usize, size: [usize; 2], [held, passing]: [usize; 2]) -> usize {
    (held * size[1] + passing) * lanes / (size[0] * size[1]).next_power_of_two()
}

entry!(pub(super) const fn kernel = tiles<M: Method, const EXACT, const HELD, const PASSING>(run: &Run, totals: &mut [f32]));

/// Unless `EXACT` is 0, the passing rows are [loaded exactly](Method::load_exactly).
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn tiles<M: Method, const EXACT: usize, const HELD: usize, const PASSING: usize>(
    s: M::Simd,
    run: &Run,
    mut totals: &mut [f32],
) {
    const { assert!(4 * MOST_CHAINS <= LONGEST_MASK) };
    let (group, size) = (chains_for(HELD) << u32::from(M::PAIRS), M::FORMAT.dtype.size());
    let (first, mut held) = ((run.depth - 1) % group + 1, [run.starts[0]; HELD]);
    unrolled!(HELD, at most 4, |row| held[row] = held[row].wrapping_offset(row as isize * run.strides[0]));
    let kept = leading_ones(4 * (first >> u32::from(M::PAIRS)));
    let (mut left, mut next) = (run.rows, run.starts[1]);
    while left > 0 {
        // A last tile that is short of rows repeats one.
        let mut passing = [next; PASSING];
        unrolled!(PASSING, at most 4, |row| {
            passing[row] = next;
            next = if row + 1 < left { next.wrapping_offset(run.strides[1]) } else { next };
        });
        let mut sums = [[[s.zero(); MOST_PARTS]; PASSING]; HELD];
        let (mut at, mut end) = (0, if first < group { first } else { run.depth });
        loop {
            loop {
                if M::Simd::SPECIALISES && run.ahead != 0 {
                    let ahead = hidden!(reg, run.ahead.wrapping_add_unsigned(at * size));
                    unrolled!(PASSING, at most 4, |row| for line in 0..(group * size).div_ceil(LINE) {
                        prefetch::<1>(passing[row].wrapping_offset(ahead).wrapping_add(line * LINE));
                    });
                }
                // SAFETY: each group of terms is inside the rows, for which the caller vouches.
                unsafe { step::<M, EXACT, HELD, PASSING>(s, (&held, &passing), at, &mut sums) };
                at = hidden!(reg, at + group);
                if at >= end {
                    break;
                }
            }
            if end == run.depth {
                break;
            }
            // The rest of a short first group comes again in the second.
            unrolled!(chains_for(HELD) / M::Simd::LANES, at most 8, |part| {
                // SAFETY: the mask is as long as a group.
                let kept = unsafe { s.load(kept.add(4 * part * M::Simd::LANES)) };
                unrolled!(HELD * PASSING, at most 16, |at| {
                    let sum = &mut sums[at / PASSING][at % PASSING][part];
                    *sum = s.and(*sum, kept);
                });
            });
            (at, end) = (first, hidden!(reg, run.depth));
        }
        RowMut::over_mut(sure(totals.split_off_mut(..M::Simd::LANES))).store(s, Span::full(0), [add_chains(s, sums)]);
        left = left.saturating_sub(PASSING);
    }
}

/// Multiplies the group of terms from `at` on.
///
/// # Safety
/// Each row has that group, and the CPU has the method's instructions.
#[inline(always)]
unsafe fn step<M: Method, const EXACT: usize, const HELD: usize, const PASSING: usize>(
    s: M::Simd,
    (held, passing): (&[*const u8; HELD], &[*const u8; PASSING]),
    at: usize,
    sums: &mut [[[Vector<M>; MOST_PARTS]; PASSING]; HELD],
) {
    // A multiply-add may load a factor that it alone uses, if that needs no conversion.
    let (lanes, loads_one) = (M::Simd::LANES, PASSING == 1 || (HELD == 1 && M::FORMAT == Format::plain(DType::F32)));
    // SAFETY: the caller's promise.
    unrolled!(chains_for(HELD) / M::Simd::LANES, at most 8, |part| unsafe {
        macro_rules! held {
            ($row:ident) => {
                s.load(held[$row].add(((4 * at) >> u32::from(M::PAIRS)) + 4 * part * lanes))
            };
        }
        macro_rules! passing {
            ($row:ident) => {{
                let from = passing[$row].add(at * M::FORMAT.dtype.size() + part * lanes * M::BYTES);
                if EXACT == 0 { M::load(s, from) } else { M::load_exactly(s, from) }
            }};
        }
        macro_rules! multiply {
            ($a:expr, $b:expr, $sum:expr) => {
                $sum = if M::PAIRS || loads_one { M::multiply(s, $a, $b, $sum) } else { s.accumulate($a, $b, $sum) }
            };
        }
        // The shorter side stays in registers while the longer goes through one.
        if const { HELD > PASSING } {
            let values: [_; PASSING] = each!(s, |row| s.settle(passing!(row)));
            for row in 0..HELD {
                let value = held!(row);
                let value = if PASSING > 1 { s.settle(value) } else { value };
                for other in 0..PASSING {
                    multiply!(value, values[other], sums[row][other][part]);
                }
            }
        } else {
            let values: [_; HELD] = each!(s, |row| s.settle(held!(row)));
            for row in 0..PASSING {
                let value = passing!(row);
                for other in 0..HELD {
                    multiply!(values[other], value, sums[other][row][part]);
                }
            }
        }
    });
}

/// Adds the second half of each output's chains to the first, until one is left. It ends up in its [`lane`].
#[inline(always)]
fn add_chains<S: Simd, const HELD: usize, const PASSING: usize>(
    s: S,
    sums: [[[S::F; MOST_PARTS]; PASSING]; HELD],
) -> S::F {
    let (mut list, count) = ([s.zero(); MAX_LANES], HELD * PASSING);
    unrolled!(HELD * PASSING, at most 16, |at| {
        let mut parts = sums[at / PASSING][at % PASSING];
        unrolled!((chains_for(HELD) / S::LANES).ilog2() as usize, at most 3, |round| {
            let half = (chains_for(HELD) / S::LANES) >> (round + 1);
            for part in 0..half {
                parts[part] = s.add(parts[part], parts[part + half]);
            }
        });
        list[at] = parts[0];
    });
    unrolled!(S::LANES.ilog2() as usize, at most 4, |round| {
        let half = count.next_power_of_two() >> (round + 1);
        unrolled!(MAX_LANES / 2, at most 8, |at| if at < half.max(1) {
            list[at] = s.fold_apart(S::LANES >> (round + 1), [list[at], list[if at + half < count { at + half } else { at }]]);
        });
    });
    list[0]
}
