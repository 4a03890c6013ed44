//! [`super::streams`] for one row. Its values stay in registers, so the loop only reads the right operand, a cache line
//! of each of several rows in turn. Those rows are far apart, so that each stream goes on into the next row.

use super::bands::Part;
use super::engine::Engine;
use super::method::{Method, Vector, with_widening};
use crate::dtype::DType;
use crate::process::checks::require;
use crate::simd::cpu::{self, LINE};
use crate::simd::{Isa, Simd, each, enter, hidden, prefetch, unrolled, with_token};
use crate::tensor::{Matrix, MatrixMut, Span};

/// Rows of the right operand that are read side by side, and the same on Zen 5, which gains a tenth by fewer.
pub const MOST_STEPS: usize = 8;
const FEW_STEPS: usize = 4;
/// Fewer columns do not repay starting a band.
pub const FEWEST_COLS: usize = 160;
/// How many bytes further on to prefetch, in all those rows together.
const AHEAD: usize = 8 << 10;

/// Adds the products of `a`, in f32, to the sums of each part, which may be `far`, in memory. Returns over how
/// much of the depth it did so.
pub fn accumulate(engine: &Engine, a: &Matrix, parts: &[Part], far: bool) -> usize {
    fn on<S: Simd>(_: S, engine: &Engine, a: &Matrix, parts: &[Part], far: bool) -> usize {
        with_widening!(S, parts[0].0.format(), choose::<_>(engine, a, parts, far))
    }
    with_token!(engine.isa, |s| on(s, engine, a, parts, far))
}

fn choose<M: Method>(engine: &Engine, a: &Matrix, parts: &[Part], far: bool) -> usize {
    if const { !M::Simd::SPECIALISES } {
        unreachable!("the portable kernels take no streams")
    } else if const { M::Simd::LANES == 16 } && cpu::is_amd_since_zen5() {
        // From the caches, its own prefetchers do better.
        by_bands::<M, FEW_STEPS>(engine.isa, a, parts, far)
    } else {
        // From memory, they do better for a loop that converts nothing.
        let converts = M::BYTES == 2 || !M::FORMAT.is_plain();
        by_bands::<M, MOST_STEPS>(engine.isa, a, parts, converts || !(far || engine.spares_prefetches(1, &parts[0].0)))
    }
}

fn by_bands<M: Method, const STEPS: usize>(isa: Isa, a: &Matrix, parts: &[Part], fetches: bool) -> usize {
    let (s, bands) = (M::token(isa), a.cols().size / STEPS);
    enter!(s, {
        for band in 0..bands {
            let values: [_; STEPS] = each!(s, |step| a.row(0).known_f32().splat(s, band + step * bands));
            for (b, sums) in parts {
                add_band::<M, STEPS>(s, values, (&b.spaced_rows(band, bands, STEPS), b.rows().stride), sums, fetches);
            }
        }
    });
    bands * STEPS
}

/// Each row of `b` is followed, `next` elements on, by that of the next band.
#[inline(always)]
fn add_band<M: Method, const STEPS: usize>(
    s: M::Simd,
    values: [Vector<M>; STEPS],
    (b, next): (&Matrix, isize),
    sums: &MatrixMut,
    fetches: bool,
) {
    let (b, sums, turn) = (b.adjacent().known_as(M::FORMAT), sums.row(0).known_f32(), 2 * M::Simd::LANES);
    require(b.size() == [STEPS, sums.len()]);
    let mut starts = [std::ptr::null::<u8>(); STEPS];
    unrolled!(STEPS, at most 8, |step| starts[step] = b.row(step).address(0));
    for col in (0..sums.len() / turn).map(|index| index * turn) {
        if s.reads_ahead() && fetches {
            // What lies after these columns may be another thread's.
            let (ahead, cols) = (col + AHEAD / (STEPS * M::BYTES), sums.len());
            let ahead =
                if ahead < cols { ahead } else { (ahead - cols).wrapping_add_signed(next) }.wrapping_mul(M::BYTES);
            for at in (0..(turn * M::BYTES).div_ceil(LINE)).map(|line| ahead.wrapping_add(line * LINE)) {
                unrolled!(STEPS, at most 8, |step| prefetch::<1>(starts[step].wrapping_add(at)));
            }
        }
        let (at, mut totals) = (hidden!(reg, col * M::BYTES), sums.load(s, Span::<2>::full(col)));
        // SAFETY: each row of `b` has these two vectors, and the method was chosen for this CPU.
        unrolled!(STEPS, at most 8, |step| totals = each!(s, |i| unsafe {
            M::multiply(s, values[step], M::load_of_two(s, starts[step].add(at), i), totals[i])
        }));
        sums.store(s, Span::full(col), totals);
    }
}
