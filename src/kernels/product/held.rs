//! [`super::streams`] for the fewest rows. Their values are held in registers, so the loop reads only the sums and the right operand, a
//! cache line of each of several rows in turn. Those rows are far apart, so that each stream goes on into the next row. Zen 5 reads
//! such streams from its second-level cache half as fast again as rows that one instruction steps through.

use super::bands::{Part, for_strips};
use super::engine::Engine;
use super::method::{Method, Vector, with_method};
use crate::dtype::DType;
use crate::process::checks::require;
use crate::simd::cpu::{self, LINE};
use crate::simd::{Isa, Simd, each, entry, hidden, prefetch, unrolled};
use crate::tensor::{Format, Matrix};

/// The most words of each row that are held, and the same on Zen 5, which gains a tenth by fewer.
pub const MOST_STEPS: usize = 8;
const FEW_STEPS: usize = 4;
/// Fewer columns do not repay starting a band.
const FEWEST_COLS: usize = 160;
/// How many bytes further on to prefetch, in all the streams together.
const AHEAD: usize = 8 << 10;
/// The most rows, on Zen 5. Other cores hold only one.
const MOST_ROWS: usize = 4;
/// The most bytes of sums and of the right operand in a band of several rows. With more, the sums leave the first-level cache.
const NEAR: usize = 56 << 10;
/// The most columns for two rows, and for more. Longer rows are streams enough for [`super::bands`], which store their sums less often.
const WIDEST: [usize; 2] = [1792, 1280];

/// Whether it is faster than [`super::bands`] for so many `rows`. It has an order of its own, so `b` has all the product's columns.
#[inline(always)]
pub fn suits(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let (format, cols) = (b.format(), b.cols().size);
    // To take the columns in parts cuts the streams, which only rows that share the cache's sets repay.
    let collides = || b.row_step().unsigned_abs().is_multiple_of(cpu::PAGE);
    let is_narrow = || cols <= WIDEST[usize::from(rows > 2)] || collides();
    let is_few = match engine.hides_loads() {
        true => exists(format, engine.native.is_some(), rows) && (rows == 1 || is_narrow()),
        false => rows == 1 && engine.native.is_none(),
    };
    is_few && cols >= FEWEST_COLS
}

/// Whether Zen 5 has a kernel. Its `pairs` serve bf16, but for one row that needs no cast.
const fn exists(format: Format, pairs: bool, rows: usize) -> bool {
    let is_bf16 = matches!(format.precision(), DType::Bf16);
    rows <= MOST_ROWS && if rows == 1 { !(pairs && format.is_plain()) } else { pairs == is_bf16 }
}

/// Whole bands of the depth.
struct Bands<'a> {
    a: Matrix<'a>,
    parts: &'a [Part<'a>],
    fetches: bool,
}

/// # Safety
/// The matrices have adjacent columns, are in the method's dtypes, and make a product of its rows, of whole bands and of pairs of
/// vectors. `Isa` is the one that it was chosen for.
type Kernel = unsafe fn(Isa, &Bands);

/// Whether so many `rows` prefetch a `b` that they suit, which may be `far`, in memory.
#[inline(always)]
pub fn fetches(engine: &Engine, rows: usize, b: &Matrix, far: bool) -> bool {
    let (format, [depth, cols]) = (b.format(), b.size());
    if !engine.hides_loads() {
        // From memory, the CPU's own prefetchers do better for a loop that converts nothing.
        return format != Format::plain(DType::F32) || !(far || engine.spares_prefetches(1, b));
    }
    // Zen 5's do better by a tenth, and for one row that is not f16 even from memory. But a model's weights may be in memory without
    // seeming far, and there a loop with much arithmetic would lose a third.
    let is_busy = rows > 2 || (rows == 2 && format.dtype == DType::F16);
    let is_large = || cols.saturating_mul(depth) > cpu::second_level_cache() >> format.dtype.size().ilog2();
    if far { rows > 1 || format.dtype == DType::F16 } else { is_busy && is_large() }
}

/// Adds the products of `a`, which it [suits] and which is in the engine's dtype, to the sums of each part. Returns over how much of
/// the depth it did so.
pub fn accumulate(engine: &Engine, a: &Matrix, parts: &[Part], fetches: bool) -> usize {
    let (first, [rows, depth]) = (&parts[0].0, a.adjacent().known_as(Format::plain(engine.operand())).size());
    let (format, is_few) = (first.format(), engine.hides_loads());
    let (kernel, terms) = with_method!(engine, format, select::<_>(rows: usize, is_few: bool) -> (Kernel, usize));
    let (done, unit, cols) = (depth & !(terms - 1), 2 * engine.lanes, first.cols().size);
    require(engine.can_read(format));
    for (b, sums) in parts {
        let ([steps, cols], sums) = (b.adjacent().known_as(format).size(), sums.adjacent());
        require(
            steps == depth && cols.is_multiple_of(unit) && sums.size() == [rows, cols] && sums.dtype() == DType::F32,
        );
    }
    let most = if rows > 1 { NEAR / (size_of::<f32>() * rows + terms * format.dtype.size()) } else { cols };
    // SAFETY: the sizes and dtypes were checked, and the kernel was chosen for them and for this engine.
    for_strips(parts, [most, unit], |parts| unsafe {
        kernel(engine.isa, &Bands { a: a.some_cols(0..done), parts, fetches })
    });
    done
}

/// The kernel for so many rows, and the terms in each of its bands.
fn select<M: Method>(rows: usize, is_few: bool) -> (Kernel, usize) {
    macro_rules! with {
        ($rows:literal, $steps:expr) => {
            (const { kernel::<M, $rows, { $steps }>() }, $steps << u32::from(M::PAIRS))
        };
    }
    const fn has<M: Method>(rows: usize) -> bool {
        M::Simd::LANES == 16 && exists(M::FORMAT, M::PAIRS, rows)
    }
    match rows {
        1 if const { M::Simd::SPECIALISES && !M::PAIRS } && !is_few => with!(1, MOST_STEPS),
        1 if const { has::<M>(1) && M::PAIRS } => with!(1, FEW_STEPS / 2),
        1 if const { has::<M>(1) && !M::PAIRS } => with!(1, FEW_STEPS),
        2 if const { has::<M>(2) } => with!(2, FEW_STEPS),
        3 if const { has::<M>(3) } => with!(3, FEW_STEPS),
        4 if const { has::<M>(4) } => with!(4, FEW_STEPS),
        _ => unreachable!("it suits no such rows"),
    }
}

entry!(const fn kernel = by_bands<M: Method, const ROWS, const STEPS>(bands: &Bands));

/// A pair is of one term from each half of the depth.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn by_bands<M: Method, const ROWS: usize, const STEPS: usize>(s: M::Simd, &Bands { a, parts, fetches }: &Bands) {
    let (group, depth) = (1 + usize::from(M::PAIRS), a.cols().size);
    let (count, stride) = (depth / (STEPS * group), a.rows().stride * (4 / group) as isize);
    for band in 0..count {
        let mut words = [[s.zero(); STEPS]; ROWS];
        // SAFETY: these are terms of a row. The word of a pair's second term starts with the one before it.
        unrolled!(ROWS, at most 4, |row| words[row] = each!(s, |step| unsafe {
            let at = a.data().offset(row as isize * stride).add((band + step * count) * (4 / group));
            match M::PAIRS {
                true => s.mix(s.splat(f32::from_bits(0xffff)), [s.load_splat(at), s.load_splat(at.add(depth - 2))]),
                false => s.load_splat(at),
            }
        }));
        for part in parts {
            // SAFETY: the caller's promise.
            unsafe { add_band::<M, ROWS, STEPS>(s, &words, part, [band, count], fetches) };
        }
    }
}

/// # Safety
/// As for [`Kernel`], and this is one of `count` bands.
#[inline(always)]
unsafe fn add_band<M: Method, const ROWS: usize, const STEPS: usize>(
    s: M::Simd,
    words: &[[Vector<M>; STEPS]; ROWS],
    (b, sums): &Part,
    [band, count]: [usize; 2],
    fetches: bool,
) {
    let (lanes, group, size) = (M::Simd::LANES, 1 + usize::from(M::PAIRS), M::FORMAT.dtype.size());
    let (next, end, turn) = (b.rows().stride.wrapping_mul(size as isize), b.cols().size * size, 2 * lanes * size);
    let (apart, mut starts) =
        (next.wrapping_mul(count as isize), [b.data().wrapping_offset(next.wrapping_mul(band as isize)); STEPS]);
    unrolled!(STEPS, at most 8, |step| starts[step] = starts[step].wrapping_offset(apart.wrapping_mul(step as isize)));
    let (half, stride, mut first, mut at) =
        (apart.wrapping_mul(STEPS as isize), sums.rows().stride * 4, sums.data(), 0);
    // What lies after these columns may be another thread's.
    let lead = (AHEAD / (STEPS * group)).min(if next == end as isize { AHEAD } else { end });
    while at < end {
        if s.reads_ahead() && fetches {
            let ahead = at + lead;
            let ahead = if ahead < end { ahead } else { (ahead - end).wrapping_add_signed(next) };
            for ahead in (0..turn.div_ceil(LINE)).map(|line| ahead.wrapping_add(line * LINE)) {
                unrolled!(STEPS, at most 8, |step| for term in 0..group as isize {
                    prefetch::<1>(starts[step].wrapping_add(ahead).wrapping_offset(half.wrapping_mul(term)));
                });
            }
        }
        // SAFETY: each row of `b` and of the sums has these two vectors, and the method was chosen for this CPU.
        unsafe {
            let place = |row: usize, v: usize| first.offset(row as isize * stride).add(4 * v * lanes);
            let mut totals = [[s.zero(); 2]; ROWS];
            unrolled!(ROWS, at most 4, |row| totals[row] = each!(s, |v| s.load(place(row, v))));
            unrolled!(STEPS, at most 8, |step| {
                let from = starts[step].add(at);
                let values = if M::PAIRS { M::load_across(s, from, half) } else { each!(s, |v| M::load_of_two(s, from, v)) };
                unrolled!(ROWS, at most 4, |row| {
                    totals[row] = each!(s, |v| M::multiply(s, words[row][step], values[v], totals[row][v]));
                });
            });
            unrolled!(ROWS, at most 4, |row| for v in 0..2 {
                s.store(place(row, v), totals[row][v]);
            });
        }
        (at, first) = (hidden!(reg, at + turn), first.wrapping_add(8 * lanes));
    }
}
