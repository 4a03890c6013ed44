//! PReLU along lines, with their slopes in any of three forms.

use super::slopes::{Lookups, Ready, Slopes, Source, in_order};
use super::steps::Line;
use crate::dtype::DType;
use crate::kernels::stores::Stores;
use crate::parallel::Near;
use crate::process::checks::{require, sure};
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, hidden, rarely, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};

/// Elements in a step.
#[inline(always)]
pub fn step(isa: Isa) -> usize {
    2 * isa.lanes()
}

/// Whether there are loops that read `format` and write `out`.
#[inline(always)]
pub fn exists(isa: Isa, format: Format, out: DType) -> bool {
    isa.specialises() && (format.precision() == out || (format.is_plain() && out == DType::F32))
}

/// The lines are at least a step long, and their columns adjacent. The input may be the output itself.
pub fn run(isa: Isa, input: &Matrix, out: &MatrixMut, slopes: &mut Slopes, stores: Stores) {
    #[inline(always)]
    fn on<S: Simd>(s: S, input: &Matrix, out: &MatrixMut, slopes: &Ready, stores: Stores) {
        macro_rules! loops {
            ($($stored:ident $rounding:ident $out:ident),*) => {$({
                const FORMAT: Format = Format { dtype: DType::$stored, rounding: DType::$rounding };
                if const { S::SPECIALISES } && input.format() == FORMAT && out.dtype() == DType::$out {
                    return enter!(s, by_lines(s, input.known_as(FORMAT), out.known_as(Format::plain(DType::$out)), slopes, stores));
                }
            })*};
        }
        loops!(F32 F32 F32, Bf16 F32 Bf16, F16 F32 F16, Bf16 F32 F32, F16 F32 F32);
        loops!(F32 Bf16 Bf16, F16 Bf16 Bf16, F32 F16 F16, Bf16 F16 F16);
        unreachable!("only a format that there are loops for comes here");
    }
    let mut near = Near::new();
    let slopes = &Ready::new(isa, slopes, (out.cols().size, out.dtype() == DType::Bf16), &mut near);
    with_token!(isa, |s| on(s, input, out, slopes, stores));
}

#[inline(always)]
fn by_lines<S: Simd>(s: S, input: Matrix, out: MatrixMut, slopes: &Ready, stores: Stores) {
    let (input, out, step) = (input.adjacent(), out.adjacent(), 2 * S::LANES);
    let [lines, len] = out.size();
    require(input.size() == [lines, len] && len >= step);
    let (is_ragged, converts) = (!len.is_multiple_of(step), slopes.converts);
    // The streams are waited for at the end, and after each line that ends in a part of a step.
    let stores = stores.over(if is_ragged { len } else { len * lines });
    let spreads = stores.spreads();
    for index in 0..lines {
        let (from, to) = (input.row(index).address(0), out.row(index).address(0));
        let line = Line {
            from,
            format: input.format(),
            to,
            dtype: out.dtype(),
            len,
            stores: stores.at(to),
            spreads,
            converts,
        };
        // SAFETY: both rows have `len` elements, and no step goes beyond them. Streams end before a byte is touched again.
        unsafe {
            // A ragged line's last step overlaps the one before, which may write over the input.
            let last = [in_order(s, &slopes.last, 0, false)];
            let last = if is_ragged { line.compute(s, len - step, last) } else { last };
            match slopes.source {
                Source::Stretched { values, period } => stretched(s, line, values, period),
                Source::LookedUp(lookups) => looked_up(s, line, lookups),
                Source::Repeated(values) => repeated(s, line, sure(values.get(..len))),
            }
            if is_ragged {
                if line.stores == Stores::Streamed {
                    s.end_streams();
                }
                Line { stores: Stores::Plain, ..line }.store(s, len - step, last);
            }
        }
    }
    if stores == Stores::Streamed {
        s.end_streams();
    }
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
        let queue = &mut line.queue(s);
        for (index, slopes) in turns.enumerate() {
            line.apply(s, 2 * index * step, [in_order(s, slopes, 0, false), in_order(s, slopes, step, false)], queue);
        }
        if rest.len() >= step {
            line.apply(s, slopes.len() - rest.len(), [in_order(s, rest, 0, false)], queue);
        }
    }
}

/// Does the whole steps of a line. They keep their pace from row to row, and so their alignment.
///
/// # Safety
/// As for [`Line`].
#[inline(always)]
unsafe fn stretched<S: Simd>(s: S, line: Line, slopes: &[f32], period: usize) {
    const PLACES: [f32; 2 * MAX_LANES] = {
        let (mut places, mut at) = ([0.0; _], 0);
        while at < places.len() {
            (places[at], at) = (at as f32, at + 1);
        }
        places
    };
    let (step, places) = (2 * S::LANES, in_order(s, &PLACES, 0, line.dtype == DType::Bf16));
    require(period >= step && slopes.len().checked_mul(period) == Some(line.len));
    // `last` is where the last step that is all in this row may start.
    let (&first, later) = sure(slopes.split_first());
    let (mut at, mut last, mut slope, mut later) = (0, period - step, s.splat(first), later.iter());
    // SAFETY: a step ends in its own row, or in the next, which is at least a step long.
    unsafe {
        let queue = &mut line.queue(s);
        loop {
            while (at as isize) <= last as isize - step as isize {
                line.apply(s, at, [[slope; 2]; 2], queue);
                // Otherwise the compiler keeps a counter for each address, and sets them all up for each row.
                at = hidden!(reg, at + 2 * step);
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
/// As for [`Line`].
#[inline(always)]
unsafe fn looked_up<S: Simd>(s: S, line: Line, Lookups { values, period, places, is_wide }: Lookups) {
    // The row is counted with this many bits of fraction, which is exact for such lengths and periods.
    const BITS: u32 = 40;
    let (step, len) = (2 * S::LANES, line.len);
    require(period > 0);
    let (rows_on, cycle) =
        ((1u64 << BITS).div_ceil(period as u64) * step as u64, (places.len() / step).saturating_sub(1) * step);
    let (mut at, mut place, mut row) = (0, 0, 0);
    require(len < 1 << 23 && period < 1 << 16 && values.len() >= len / period + S::LANES && cycle >= 2 * step);
    macro_rules! slopes {
        ($step:literal) => {{
            let first = values.as_ptr().add(((row + $step * rows_on) >> BITS) as usize).cast();
            let places: [_; 2] = each!(s, |i| s.load(places.as_ptr().add(place + $step * step + i * S::LANES).cast()));
            if const { S::LANES > 8 } && hidden!(reg, usize::from(is_wide)) != 0 {
                rarely();
                each!(s, |i| s.lookup(s.load(first), places[i]))
            } else {
                each!(s, |i| s.lookup_in_quad(s.load_quad(DType::F32, first), places[i]))
            }
        }};
    }
    // SAFETY: each step is in the line, and the values go a vector beyond its rows. The places go a step beyond their cycle.
    unsafe {
        let queue = &mut line.queue(s);
        while at + 2 * step <= len {
            line.apply(s, at, [slopes!(0), slopes!(1)], queue);
            (at, place, row) = (hidden!(reg, at + 2 * step), place + 2 * step, row + 2 * rows_on);
            place = place.min(place.wrapping_sub(cycle));
        }
        if at + step <= len {
            line.store(s, at, line.compute(s, at, [slopes!(0)]));
        }
    }
}
