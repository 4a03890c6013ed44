//! PReLU along lines, two vectors at a step.
//!
//! bf16 is widened into its even and its odd elements, and is rounded and chosen in 16-bit lanes, which takes no
//! shuffle. The slopes are put in that order beforehand.

use super::Prelu;
use crate::dtype::DType;
use crate::kernels::elementwise::Lanewise;
use crate::simd::{Isa, MAX_LANES, STREAM_ALIGN, Simd, each, enter, hidden, rarely, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Row, RowMut, Span};

/// Elements that repay a wait for their streams.
const LONG_STREAM: usize = 4 << 10;

/// In f32, and already cast.
pub enum Slopes<'a> {
    /// One for each `period` elements of a line, which is at least a step.
    Stretched { values: &'a [f32], period: usize },
    /// One for each element of a line, and room for as many.
    Repeated { values: &'a [f32], room: &'a mut [f32] },
}

/// Elements in a step.
#[inline(always)]
pub fn step(isa: Isa) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        2 * S::LANES
    }
    with_token!(isa, |s| of(s))
}

/// Whether there are loops that read `format` and write `out`.
#[inline(always)]
pub fn exists(isa: Isa, format: Format, out: DType) -> bool {
    isa.specialises() && (format.precision() == out || (format.is_plain() && out == DType::F32))
}

/// The lines are at least a step long, and their columns adjacent. The input may be the output itself.
/// With `streams`, the output is written past the caches where it can be.
pub fn run(isa: Isa, input: &Matrix, out: &MatrixMut, slopes: &mut Slopes, streams: bool) {
    #[inline(always)]
    fn on<S: Simd>(s: S, input: &Matrix, out: &MatrixMut, slopes: &mut Slopes, streams: bool) {
        macro_rules! loops {
            ($($stored:ident $rounding:ident $out:ident),*) => {$({
                const FORMAT: Format = Format { dtype: DType::$stored, rounding: DType::$rounding };
                if const { S::SPECIALISES } && input.format() == FORMAT && out.dtype() == DType::$out {
                    return enter!(s, by_lines(s, input.known_as(FORMAT), out.known_as(Format::plain(DType::$out)), slopes, streams));
                }
            })*};
        }
        loops!(F32 F32 F32, Bf16 F32 Bf16, F16 F32 F16, Bf16 F32 F32, F16 F32 F32);
        loops!(F32 Bf16 Bf16, F16 Bf16 Bf16, F32 F16 F16, Bf16 F16 F16);
        unreachable!("only a format that there are loops for comes here");
    }
    with_token!(isa, |s| on(s, input, out, slopes, streams));
}

#[inline(always)]
fn by_lines<S: Simd>(s: S, input: Matrix, out: MatrixMut, slopes: &mut Slopes, streams: bool) {
    let (input, out, step) = (input.adjacent(), out.adjacent(), 2 * S::LANES);
    let ([lines, len], splits) = (out.size(), out.dtype() == DType::Bf16);
    assert!(input.size() == [lines, len] && len >= step);
    let last_slopes = match slopes {
        Slopes::Stretched { values, .. } => [s.splat(values[values.len() - 1]); 2],
        Slopes::Repeated { values, room } => {
            for at in (0..if splits { len / step } else { 0 }).map(|index| index * step) {
                RowMut::over_mut(room).store(s, Span::full(at), in_order(s, values, at, true));
            }
            in_order(s, values, len - step, splits)
        }
    };
    // The streams are waited for at the end, and after each line that ends in a part of a step.
    let is_ragged = !len.is_multiple_of(step);
    let streams = streams && len * if is_ragged { 1 } else { lines } >= LONG_STREAM;
    for index in 0..lines {
        let (from, to) = (input.row(index).address(0), out.row(index).address(0));
        let streams = streams && to.addr().is_multiple_of(STREAM_ALIGN);
        let line = Line { from, format: input.format(), to, dtype: out.dtype(), streams };
        // SAFETY: both rows have `len` elements, and no step goes beyond them. Streams end before a byte is touched again.
        unsafe {
            // A ragged line's last step overlaps the one before, which may write over the input.
            let last = if is_ragged { line.compute(s, len - step, last_slopes) } else { last_slopes };
            match slopes {
                Slopes::Stretched { values, period } => stretched(s, line, len, values, *period),
                Slopes::Repeated { values, room } => {
                    repeated(s, line, if splits { &room[..len] } else { &values[..len] })
                }
            }
            if is_ragged {
                if streams {
                    s.end_streams();
                }
                line.store(s, len - step, last, false);
            }
        }
    }
    if streams {
        s.end_streams();
    }
}

/// A step's worth of `values`, as their even and their odd ones if the loop `splits`.
#[inline(always)]
fn in_order<S: Simd>(s: S, values: &[f32], at: usize, splits: bool) -> [S::F; 2] {
    let both = Row::over(values).load(s, Span::full(at));
    if splits { s.unzip(both) } else { both }
}

/// Does the whole steps of a line.
///
/// # Safety
/// The line has as many elements as there are slopes.
#[inline(always)]
unsafe fn repeated<S: Simd>(s: S, line: Line, slopes: &[f32]) {
    let (step, turns) = (2 * S::LANES, slopes.chunks_exact(4 * S::LANES));
    let rest = turns.remainder();
    // SAFETY: the caller's promise.
    unsafe {
        for (index, slopes) in turns.enumerate() {
            line.apply(s, 2 * index * step, [in_order(s, slopes, 0, false), in_order(s, slopes, step, false)]);
        }
        if rest.len() >= step {
            line.apply(s, slopes.len() - rest.len(), [in_order(s, rest, 0, false)]);
        }
    }
}

/// Does the whole steps of a line. They keep their pace from row to row, and so their alignment.
///
/// # Safety
/// The line has `len` elements.
#[inline(always)]
unsafe fn stretched<S: Simd>(s: S, line: Line, len: usize, slopes: &[f32], period: usize) {
    const PLACES: [f32; 2 * MAX_LANES] = {
        let (mut places, mut at) = ([0.0; _], 0);
        while at < places.len() {
            (places[at], at) = (at as f32, at + 1);
        }
        places
    };
    let (step, places) = (2 * S::LANES, in_order(s, &PLACES, 0, line.dtype == DType::Bf16));
    assert!(period >= step && slopes.len().checked_mul(period) == Some(len));
    // `last` is where the last step that is all in this row may start.
    let (mut at, mut last, mut slope, mut later) = (0, period - step, s.splat(slopes[0]), slopes[1..].iter());
    // SAFETY: a step ends in its own row, or in the next, which is at least a step long.
    unsafe {
        loop {
            while (at as isize) <= last as isize - step as isize {
                line.apply(s, at, [[slope; 2]; 2]);
                // Otherwise the compiler keeps a counter for each address, and sets them all up for each row.
                at = hidden!(reg, at + 2 * step);
            }
            if at <= last {
                line.apply(s, at, [[slope; 2]]);
                at += step;
            }
            let Some(&next) = later.next() else { return };
            let (next, left) = (s.splat(next), s.splat(PLACES[(last + step - at) % PLACES.len()]));
            line.apply(s, at, [each!(s, |i| s.select(s.greater(left, places[i]), slope, next))]);
            (at, last, slope) = (at + step, last + period, next);
        }
    }
}

/// The starts of an input and of its output. Each method needs a step's elements from `at` in both.
#[derive(Clone, Copy)]
struct Line {
    from: *const u8,
    format: Format,
    to: *mut u8,
    dtype: DType,
    /// If so, `to` is aligned for it.
    streams: bool,
}

impl Line {
    /// One step for each of the slopes.
    #[inline(always)]
    unsafe fn apply<S: Simd, const STEPS: usize>(self, s: S, at: usize, slopes: [[S::F; 2]; STEPS]) {
        let mut results = slopes;
        // SAFETY: the caller's promise.
        unsafe {
            unrolled!(STEPS, at most 3, |i| results[i] = self.compute(s, at + 2 * i * S::LANES, slopes[i]));
            if self.streams {
                // Memory sets the pace.
                rarely();
                unrolled!(STEPS, at most 3, |i| self.store(s, at + 2 * i * S::LANES, results[i], true));
            } else {
                unrolled!(STEPS, at most 3, |i| self.store(s, at + 2 * i * S::LANES, results[i], false));
            }
        }
    }

    /// The results of a step: in bf16 the bits of all in the first vector, and otherwise their values in f32.
    #[inline(always)]
    unsafe fn compute<S: Simd>(self, s: S, at: usize, slopes: [S::F; 2]) -> [S::F; 2] {
        let stored = self.format.dtype;
        let from = self.from.wrapping_add(at * stored.size());
        // SAFETY: the caller vouches for the step.
        let wide: [_; 2] = each!(s, |i| unsafe { s.load_as(stored, from.add(i * S::LANES * stored.size())) });
        if self.dtype != DType::Bf16 {
            let may_be_exact = stored == DType::Bf16 && self.dtype == DType::F16;
            // SAFETY: as above.
            let is_exact = may_be_exact && s.are_exact_in_f16(unsafe { s.load(from) });
            if may_be_exact && !is_exact {
                rarely();
            }
            let values = if is_exact { wide } else { s.round(self.format.rounding, wide) };
            return each!(s, |i| Prelu.apply(s, [values[i], slopes[i]]));
        }
        // SAFETY: as above.
        let halves = if stored == DType::Bf16 { unsafe { s.load(from) } } else { s.narrow_two_bf16(wide[0], wide[1]) };
        let [even, odd] = s.split_bf16(halves);
        [s.keep_positive_halves(halves, s.join_products_bf16(s.mul(even, slopes[0]), s.mul(odd, slopes[1]))); 2]
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(self, s: S, at: usize, results: [S::F; 2], streams: bool) {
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
