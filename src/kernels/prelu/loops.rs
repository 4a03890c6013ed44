//! PReLU along lines, with their slopes in any of three forms.

use super::steps::Line;
use crate::dtype::DType;
use crate::kernels::stores::Stores;
use crate::process::checks::require;
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, hidden, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Row, RowMut, Span, for_spans};

/// With less, two steps could span more slopes than a vector holds.
pub const SHORTEST_PERIOD: usize = 8;

/// In f32, and already cast.
pub enum Slopes<'a> {
    /// One for each `period` elements of a line, which is at least a step.
    Stretched { values: &'a [f32], period: usize },
    /// The same for a period from [`SHORTEST_PERIOD`] to below two steps, with a vector of anything after the last.
    Short { values: &'a [f32], period: usize },
    /// One for each element of a line, and room for as many.
    Repeated { values: &'a [f32], room: &'a mut [f32] },
}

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
    fn on<S: Simd>(s: S, input: &Matrix, out: &MatrixMut, slopes: &mut Slopes, stores: Stores) {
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
    with_token!(isa, |s| on(s, input, out, slopes, stores));
}

#[inline(always)]
fn by_lines<S: Simd>(s: S, input: Matrix, out: MatrixMut, slopes: &mut Slopes, stores: Stores) {
    let (input, out, step) = (input.adjacent(), out.adjacent(), 2 * S::LANES);
    let ([lines, len], splits) = (out.size(), out.dtype() == DType::Bf16);
    require(input.size() == [lines, len] && len >= step);
    let is_ragged = !len.is_multiple_of(step);
    let last_slopes = match slopes {
        Slopes::Stretched { values, .. } => [s.splat(values[values.len() - 1]); 2],
        Slopes::Short { values, period } => {
            let (mut last, mut row, mut phase) = ([0.0; 2 * MAX_LANES], (len - step) / *period, (len - step) % *period);
            for slope in &mut last[..if is_ragged { step } else { 0 }] {
                *slope = values[row];
                (row, phase) = if phase + 1 == *period { (row + 1, 0) } else { (row, phase + 1) };
            }
            in_order(s, &last, 0, splits)
        }
        Slopes::Repeated { values, room } => {
            for at in (0..if splits { len / step } else { 0 }).map(|index| index * step) {
                RowMut::over_mut(room).store(s, Span::full(at), in_order(s, values, at, true));
            }
            in_order(s, values, len - step, splits)
        }
    };
    let (Slopes::Stretched { values, .. } | Slopes::Short { values, .. } | Slopes::Repeated { values, .. }) = slopes;
    let mut converts = splits && S::MAY_CONVERT_BF16;
    if converts {
        let row = Row::over(values);
        for_spans!(S, row.len(), |span| converts &= s.are_normal(&row.known_f32().load(s, span)));
    }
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
            let last = if is_ragged { line.compute(s, len - step, [last_slopes]) } else { [last_slopes] };
            match slopes {
                Slopes::Stretched { values, period } => stretched(s, line, values, *period),
                Slopes::Short { values, period } => looked_up(s, line, values, *period),
                Slopes::Repeated { values, room } => {
                    repeated(s, line, if splits { &room[..len] } else { &values[..len] })
                }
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
    let (mut at, mut last, mut slope, mut later) = (0, period - step, s.splat(slopes[0]), slopes[1..].iter());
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

/// Does the whole steps of a line, with no branch for the ends of its rows: each lane looks its slope up among the next few.
///
/// # Safety
/// As for [`Line`].
#[inline(always)]
unsafe fn looked_up<S: Simd>(s: S, line: Line, slopes: &[f32], period: usize) {
    let (step, cycle, splits, len) = (2 * S::LANES, 2 * period, line.dtype == DType::Bf16, line.len);
    require((SHORTEST_PERIOD..2 * step).contains(&period) && slopes.len() >= len / period + S::LANES);
    let rows = RowsOf::new(period, cycle + 2 * step, splits);
    let (mut at, mut row, mut phase, rows_on, phase_on) = (0, 0, 0, 2 * step / cycle * 2, 2 * step % cycle);
    macro_rules! slopes {
        ($step:literal) => {
            each!(s, |i| {
                let first = if splits {
                    phase / 2 + $step * S::LANES + i * RowsOf::ODD
                } else {
                    phase + $step * step + i * S::LANES
                };
                s.lookup(s.load(slopes.as_ptr().add(row).cast()), s.load(rows.0.as_ptr().add(first).cast()))
            })
        };
    }
    // SAFETY: `at` is `row * period + phase` and in the line, and the table goes two steps beyond any phase.
    unsafe {
        let queue = &mut line.queue(s);
        while at + 2 * step <= len {
            line.apply(s, at, [slopes!(0), slopes!(1)], queue);
            (at, row, phase) = (at + 2 * step, row + rows_on, phase + phase_on);
            (row, phase) =
                std::hint::select_unpredictable(phase >= cycle, (row + 2, phase.wrapping_sub(cycle)), (row, phase));
        }
        if at + step <= len {
            line.store(s, at, line.compute(s, at, [slopes!(0)]));
        }
    }
}

/// The row of each element from the start of a pair of rows. A step starts at an even one, so if the loop splits, those
/// can be kept apart from the odd.
struct RowsOf([u32; 2 * Self::ODD]);

impl RowsOf {
    /// Where the odd elements start.
    const ODD: usize = 6 * MAX_LANES;

    #[inline(always)]
    fn new(period: usize, len: usize, splits: bool) -> Self {
        let mut rows = [0; _];
        let (even, odd) = rows.split_at_mut(Self::ODD);
        // Exact for such small numbers, and unlike a division it is done in vectors.
        let reciprocal = (1u32 << 16).div_ceil(period as u32);
        let fill = |rows: &mut [u32], first: u32, step: u32| {
            rows.iter_mut().zip(0..).for_each(|(row, index)| *row = ((first + index * step) * reciprocal) >> 16);
        };
        if splits {
            fill(&mut even[..len / 2], 0, 2);
            fill(&mut odd[..len / 2], 1, 2);
        } else {
            fill(&mut rows[..len], 0, 1);
        }
        Self(rows)
    }
}
