//! PReLU along lines, with their slopes in any of three forms.

use super::slopes::{LONGEST_TURN, Lookups, Ready, Slopes, Source, in_order};
use super::steps::Line;
use crate::dtype::DType;
use crate::kernels::stores::Stores;
use crate::parallel::Near;
use crate::process::checks::require;
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, hidden, rarely, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};

/// A row of [`Lookups`] is counted with this many bits of fraction, which is exact for their lengths and periods.
const FRACTION: u32 = 40;

/// Elements in a step.
#[inline(always)]
pub fn step(isa: Isa) -> usize {
    2 * isa.lanes()
}

/// Elements in a turn of the loops that read `format` and write `out`.
#[inline(always)]
pub fn turn(isa: Isa, format: Format, out: DType) -> usize {
    step(isa) * if has_long_turns(isa.lanes(), format.dtype, out) { LONGEST_TURN } else { 2 }
}

/// Whether plain stores have loops of their own, with the [longest turn](LONGEST_TURN). The others wait for their conversions or for
/// the caches, and would gain nothing by fewer branches.
#[inline(always)]
const fn has_long_turns(lanes: usize, stored: DType, out: DType) -> bool {
    lanes == MAX_LANES && matches!((stored, out), (DType::Bf16, DType::Bf16))
}

/// Whether there are loops that read `format` and write `out`.
#[inline(always)]
pub fn exists(isa: Isa, format: Format, out: DType) -> bool {
    isa.specialises() && (format.precision() == out || (format.is_plain() && out == DType::F32))
}

/// The lines are at least a step long, and their columns adjacent. The input may be the output itself.
pub fn run(isa: Isa, input: &Matrix, out: &MatrixMut, slopes: &mut Slopes, stores: Stores) {
    /// The `lines` are for the step of `S`.
    #[inline(always)]
    fn on<S: Simd>(s: S, lines: &Lines) {
        macro_rules! loops {
            ($($stored:ident $rounding:ident $out:ident),*) => {$({
                const FORMAT: Format = Format { dtype: DType::$stored, rounding: DType::$rounding };
                if const { S::SPECIALISES } && (lines.first.format, lines.first.dtype) == (FORMAT, DType::$out) {
                    if const { has_long_turns(S::LANES, DType::$stored, DType::$out) } && lines.first.stores == Stores::Plain {
                        // SAFETY: these were just found to be its own.
                        return enter!(s, unsafe { lines.run::<S, LONGEST_TURN>(s, FORMAT, DType::$out, Stores::Plain) });
                    }
                    // SAFETY: as above.
                    return enter!(s, unsafe { lines.run::<S, 2>(s, FORMAT, DType::$out, lines.first.stores) });
                }
            })*};
        }
        loops!(F32 F32 F32, Bf16 F32 Bf16, F16 F32 F16, Bf16 F32 F32, F16 F32 F32);
        loops!(F32 Bf16 Bf16, F16 Bf16 Bf16, F32 F16 F16, Bf16 F16 F16);
        unreachable!("only a format that there are loops for comes here");
    }
    let mut near = Near::new();
    let slopes = &Ready::new(isa, slopes, (out.cols().size, out.dtype() == DType::Bf16), &mut near);
    let lines = &Lines::new(step(isa), input, out, slopes, stores);
    with_token!(isa, |s| on(s, lines));
}

/// Lines that have been checked against their slopes, once for the loops of all formats.
struct Lines<'a> {
    first: Line,
    count: usize,
    /// Bytes from each to the next, in the input and in the output.
    apart: [isize; 2],
    slopes: &'a Ready<'a>,
    /// The rows of [`Lookups`] in a step, with their [`FRACTION`].
    rows_on: u64,
}

impl<'a> Lines<'a> {
    #[inline(always)]
    fn new(step: usize, input: &Matrix<'a>, out: &MatrixMut<'a>, slopes: &'a Ready, stores: Stores) -> Self {
        let (input, out, [count, len], mut rows_on) = (input.adjacent(), out.adjacent(), out.size(), 0);
        require(input.size() == [count, len] && len >= step);
        match slopes.source {
            Source::Stretched { values, period } => {
                require(period >= step && values.len().checked_mul(period) == Some(len));
            }
            Source::LookedUp(Lookups { values, period, places, .. }) => {
                require(len < 1 << 23 && (1..1 << 16).contains(&period) && values.len() >= len / period + step / 2);
                require(places.len().is_multiple_of(step) && places.len() >= (2 * LONGEST_TURN - 1) * step);
                rows_on = (1u64 << FRACTION).div_ceil(period as u64) * step as u64;
            }
            Source::Repeated(values) => require(values.len() == len),
        }
        // The streams are waited for at the end, and after each line that ends in a part of a step.
        let stores = stores.over(if len.is_multiple_of(step) { len * count } else { len });
        let (from, format, to, dtype) = (input.data().cast_const(), input.format(), out.data(), out.dtype());
        let first = Line { from, format, to, dtype, len, stores, spreads: stores.spreads(), converts: slopes.converts };
        Self { first, count, apart: [input.row_step(), out.row_step()], slopes, rows_on }
    }

    /// # Safety
    /// The `format`, the `dtype` and the `stores` are its own, as constants where they are known. It was made for this set's step.
    #[inline(always)]
    unsafe fn run<S: Simd, const TURN: usize>(&self, s: S, format: Format, dtype: DType, stores: Stores) {
        let (mut next, step) = (Line { format, dtype, ..self.first }, 2 * S::LANES);
        let is_ragged = !next.len.is_multiple_of(step);
        for _ in 0..self.count {
            let line = Line { stores: stores.at(next.to), ..next };
            (next.from, next.to) = (next.from.wrapping_offset(self.apart[0]), next.to.wrapping_offset(self.apart[1]));
            // SAFETY: both rows have `len` elements, and no step goes beyond them or their slopes. Streams end before a byte is
            // touched again.
            unsafe {
                // A ragged line's last step overlaps the one before, which may write over the input.
                let last = [in_order(s, &self.slopes.last, 0, false)];
                let last = if is_ragged { line.compute(s, line.len - step, last) } else { last };
                match self.slopes.source {
                    Source::Stretched { values, period } => stretched::<S, TURN>(s, line, values, period),
                    Source::LookedUp(lookups) => looked_up::<S, TURN>(s, line, lookups, self.rows_on),
                    Source::Repeated(values) => repeated::<S, TURN>(s, line, values),
                }
                if is_ragged {
                    if line.stores == Stores::Streamed {
                        s.end_streams();
                    }
                    Line { stores: Stores::Plain, ..line }.store(s, line.len - step, last);
                }
            }
        }
        if stores == Stores::Streamed {
            s.end_streams();
        }
    }
}

/// Does the whole steps of a line.
///
/// # Safety
/// The line has as many elements as there are slopes.
#[inline(always)]
unsafe fn repeated<S: Simd, const TURN: usize>(s: S, line: Line, slopes: &[f32]) {
    let (step, turns) = (2 * S::LANES, slopes.chunks_exact(2 * TURN * S::LANES));
    let (mut at, mut turn) = (slopes.len() - turns.remainder().len(), [[s.zero(); 2]; TURN]);
    // SAFETY: the caller's promise.
    unsafe {
        let queue = &mut line.queue(s);
        for (index, slopes) in turns.enumerate() {
            unrolled!(TURN, at most 4, |i| turn[i] = in_order(s, slopes, i * step, false));
            line.apply(s, TURN * index * step, turn, queue);
        }
        while slopes.len() - at >= step {
            line.apply(s, at, [each!(s, |i| s.load(slopes.as_ptr().add(at + i * S::LANES).cast()))], queue);
            at = if TURN > 2 { hidden!(reg, at + step) } else { break };
        }
    }
}

/// Does the whole steps of a line. They keep their pace from row to row, and so their alignment.
///
/// # Safety
/// The line has a row of `period` elements for each slope, and that is at least a step.
#[inline(always)]
unsafe fn stretched<S: Simd, const TURN: usize>(s: S, line: Line, slopes: &[f32], period: usize) {
    const PLACES: [f32; 2 * MAX_LANES] = {
        let (mut places, mut at) = ([0.0; _], 0);
        while at < places.len() {
            (places[at], at) = (at as f32, at + 1);
        }
        places
    };
    let (step, places) = (2 * S::LANES, in_order(s, &PLACES, 0, line.dtype == DType::Bf16));
    let Some((&first, later)) = slopes.split_first() else { return };
    // `last` is where the last step that is all in this row may start.
    let (mut at, mut last, mut slope, mut later) = (0, period - step, s.splat(first), later.iter());
    // SAFETY: a step ends in its own row, or in the next, which is at least a step long.
    unsafe {
        let queue = &mut line.queue(s);
        loop {
            while (at as isize) <= last as isize - ((TURN - 1) * step) as isize {
                line.apply(s, at, [[slope; 2]; TURN], queue);
                // Otherwise the compiler keeps a counter for each address, and sets them all up for each row.
                at = hidden!(reg, at + TURN * step);
            }
            if const { TURN > 2 } && at + step <= last {
                line.apply(s, at, [[slope; 2]; 2], queue);
                at += 2 * step;
            }
            if at <= last {
                line.apply(s, at, [[slope; 2]], queue);
                at += step;
            }
            let Some(&next) = later.next() else { return };
            let (next, left) = (s.splat(next), s.splat(PLACES[(last + step - at) % PLACES.len()]));
            line.apply(s, at, [each!(s, |i| s.select(s.greater(left, places[i]), slope, next))], queue);
            (at, last, slope) = (at + step, last + period, next);
        }
    }
}

/// Does the whole steps of a line, with no branch for the ends of its rows.
///
/// # Safety
/// The lookups are those of [`Lines`], and so is `rows_on`.
#[inline(always)]
unsafe fn looked_up<S: Simd, const TURN: usize>(s: S, line: Line, lookups: Lookups, rows_on: u64) {
    let (Lookups { values, places, is_wide, .. }, step, len) = (lookups, 2 * S::LANES, line.len);
    let (mut at, mut place, mut row, cycle) = (0, 0, 0, places.len() - (LONGEST_TURN - 1) * step);
    macro_rules! slopes {
        ($steps:expr) => {{
            let mut turn = [[s.zero(); 2]; $steps];
            let first = |index: usize| values.as_ptr().add(((row + index as u64 * rows_on) >> FRACTION) as usize).cast();
            let own = |index: usize, i: usize| places.as_ptr().add(place + index * step + i * S::LANES).cast();
            if const { S::LANES > 8 } && hidden!(reg, usize::from(is_wide)) != 0 {
                rarely();
                unrolled!($steps, at most 4, |index| turn[index] = each!(s, |i| s.lookup(s.load(first(index)), s.load(own(index, i)))));
            } else {
                unrolled!($steps, at most 4, |index| {
                    turn[index] = each!(s, |i| s.lookup_in_quad(s.load_quad(DType::F32, first(index)), s.load(own(index, i))));
                });
            }
            turn
        }};
    }
    // SAFETY: each step is in the line, and the values go a vector beyond its rows. A turn that starts in the cycle ends in the places.
    unsafe {
        let queue = &mut line.queue(s);
        while at + TURN * step <= len {
            line.apply(s, at, slopes!(TURN), queue);
            (at, place, row) = (hidden!(reg, at + TURN * step), place + TURN * step, row + TURN as u64 * rows_on);
            place = place.min(place.wrapping_sub(cycle));
        }
        while at + step <= len {
            line.store(s, at, line.compute(s, at, slopes!(1)));
            (at, place, row) = if TURN > 2 { (hidden!(reg, at + step), place + step, row + rows_on) } else { break };
        }
    }
}
