//! Slim tiles for AVX-512. Sixteen rows of the left operand are transposed in registers, so that a vector holds one word
//! of each, and every column takes one multiply-add a step.
//!
//! Where there are many columns of f32, two share one load. That vector holds both in turn, and meets the rows once as they
//! are and once with neighbours swapped. [`uncross`] sorts the sums.

use crate::dtype::DType;
use crate::kernels::product::engine::SLIM_COLS;
use crate::kernels::product::method::Method;
use crate::kernels::product::micro::Operands;
use crate::kernels::product::sink::Sink;
use crate::process::checks::require;
use crate::simd::avx512::{Avx512, dot_nth_pair};
use crate::simd::{Isa, Simd, each, enter, hidden, unrolled};
use crate::tensor::Format;
use std::mem::MaybeUninit;

type Vector = <Avx512 as Simd>::F;

const ROWS: usize = Avx512::LANES;
/// Words of each row in a turn of the loop, and their bytes.
const STEPS: usize = 8;
const TURN: usize = 4 * STEPS;
/// The fewest columns that share loads. See [`crate::simd::cpu::loads_delay_multiplies`].
const SHARING: usize = 8;

/// # Safety
/// As for [`crate::kernels::product::micro::Micro`] and [`super::select`]. With a [turned](Sink::turned) sink, any number of rows
/// from one tile on will do.
pub unsafe fn kernel<M: Method<Simd = Avx512>>(isa: Isa, operands: &mut Operands) {
    let s = M::token(isa);
    require(operands.cols <= SLIM_COLS);
    enter!(s, {
        let mut top = operands.rows.start;
        while top < operands.rows.end {
            // The last tile of a turned product may overlap the one before.
            top = top.min(operands.rows.end - ROWS);
            // SAFETY: this is one of the tiles that the caller vouches for, and that the sink takes.
            unsafe {
                let sums = tile::<M>(s, operands, top);
                finish::<M>(s, sums, operands.cols, operands.sink, top - operands.rows.start);
            }
            top += ROWS;
        }
    });
}

/// The sums of each column.
///
/// # Safety
/// As for [`kernel`], of whose tiles one starts at this row.
#[inline(always)]
unsafe fn tile<M: Method<Simd = Avx512>>(s: Avx512, operands: &mut Operands, top: usize) -> [Vector; ROWS] {
    let Operands { strip, mut b, b_step, cols, .. } = *operands;
    let (starts, format) = (strip.starts::<ROWS>(top), strip.foreign().unwrap_or(M::FORMAT));
    let (mut sums, mut due) = ([s.zero(); ROWS], 0);
    for segment in operands.segments {
        let (mut at, end) = (segment.offset, segment.offset + segment.bytes);
        while at < end {
            operands.upcoming.keep_pace(&mut due, TURN);
            // SAFETY: every load is inside this segment, and the panel has a row of columns for each of its words.
            unsafe {
                let (rows, steps) = match end - at {
                    TURN.. => (load::<M>(s, format, &starts, at, None), STEPS),
                    bytes => {
                        (load::<M>(s, format, &starts, at, Some(bytes / M::FORMAT.dtype.size())), bytes.div_ceil(4))
                    }
                };
                let words = s.transpose_halves(rows);
                // Only this part is compiled for each number of columns.
                macro_rules! turn {
                    ($($cols:literal)*) => {
                        match cols {
                            $($cols => turn::<M, $cols>(s, &words, steps, (&mut b, b_step), &mut sums),)*
                            _ => unreachable!(),
                        }
                    };
                }
                turn!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
            }
            at += TURN;
        }
    }
    if const { !M::PAIRS } && cols >= SHARING {
        unrolled!(SLIM_COLS / 2, at most 8, |pair| if 2 * pair + 1 < cols {
            [sums[2 * pair], sums[2 * pair + 1]] = uncross(s, [sums[2 * pair], sums[2 * pair + 1]]);
        });
    }
    sums
}

/// The sums of two columns, from those with the rows as they are and with the rows swapped.
#[inline(always)]
fn uncross(s: Avx512, both: [Vector; 2]) -> [Vector; 2] {
    [
        s.gather_two(both, [0, 16, 2, 18, 4, 20, 6, 22, 8, 24, 10, 26, 12, 28, 14, 30]),
        s.gather_two(both, [17, 1, 19, 3, 21, 5, 23, 7, 25, 9, 27, 11, 29, 13, 31, 15]),
    ]
}

/// Takes the first `steps` steps, which are at least one, on the panel at `b`, and moves that on.
///
/// # Safety
/// The panel has those steps, and the CPU has the method's instructions.
#[inline(always)]
unsafe fn turn<M: Method<Simd = Avx512>, const COLS: usize>(
    s: Avx512,
    words: &[Vector; STEPS],
    steps: usize,
    (b, b_step): (&mut *const u8, isize),
    sums: &mut [Vector; ROWS],
) {
    macro_rules! step {
        ($words:expr, $b:expr, $($col:literal)*) => {{let swapped = s.swap_neighbours($words); $(
            if const { $col < COLS } {
                // SAFETY: the caller's promise.
                sums[$col] = unsafe {
                    match M::PAIRS {
                        // On Zen 4, a broadcast of its own would take half as long again.
                        true => dot_nth_pair::<$col>($b, $words, sums[$col]),
                        false if COLS < SHARING || $col | 1 == COLS => M::multiply_word(s, $b, 4 * $col, $words, sums[$col]),
                        false if $col % 2 == 0 => s.mul_add($words, s.load_splat_two($b.add(4 * $col)), sums[$col]),
                        false => s.mul_add(swapped, s.load_splat_two($b.add(4 * ($col & !1))), sums[$col]),
                    }
                };
            }
        )*}};
    }
    unrolled!(STEPS, at most 8, |i| {
        if i > 0 && i == steps {
            return;
        }
        step!(words[i], *b, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        *b = b.with_addr(hidden!(reg, b.addr().wrapping_add_signed(b_step)));
    });
}

/// A turn of each row as the method's words, or only `some` elements and then zeros, in the order that
/// [`Avx512::transpose_halves`] takes. `at` counts the bytes of such words.
///
/// # Safety
/// Those elements are readable in `format`, which is one that the method's engine reads.
#[inline(always)]
unsafe fn load<M: Method<Simd = Avx512>>(
    s: Avx512,
    format: Format,
    starts: &[*const u8; ROWS],
    at: usize,
    some: Option<usize>,
) -> [Vector; STEPS] {
    let mut both = [s.zero(); STEPS];
    macro_rules! join {
        ($at:expr, |$from:ident| $whole:expr, |$count:ident| $part:expr, |$a:ident, $b:ident| $joined:expr) => {
            // SAFETY: the caller's promise.
            unrolled!(STEPS, at most 8, |i| unsafe {
                let $from = starts[i + (i & 4)].add($at);
                let $a = if let Some($count) = some { $part } else { $whole };
                let $from = starts[i + (i & 4) + 4].add($at);
                let $b = if let Some($count) = some { $part } else { $whole };
                both[i] = $joined;
            })
        };
    }
    macro_rules! quarters {
        ($widen:ident) => {
            unrolled!(STEPS, at most 8, |i| {
                let from = [starts[i + (i & 4)].wrapping_add(at / 2), starts[i + (i & 4) + 4].wrapping_add(at / 2)];
                // SAFETY: the caller's promise.
                both[i] = s.$widen(unsafe { s.load_quarters(from, some) });
            })
        };
    }
    if M::PAIRS && format != M::FORMAT {
        // The CPU's own conversion alone would flush what rounds up to the least normal number.
        join!(2 * at, |from| s.load(from), |count| s.load_some(from, count), |a, b| s.narrow_two_bf16(a, b));
    } else if M::PAIRS || format.dtype == DType::F32 {
        let size = M::FORMAT.dtype.size();
        join!(at, |from| s.load_half(from), |count| s.load_some_half(from, count * size / 2), |a, b| s
            .join_halves(a, b));
        match format.rounding {
            DType::F16 if !M::PAIRS => both = each!(s, |i| s.widen_f16(s.narrow_f16(both[i]))),
            DType::Bf16 if !M::PAIRS => both = each!(s, |i| s.round_bf16_sparingly(both[i])),
            _ => {}
        }
    } else if format.dtype == DType::Bf16 {
        quarters!(widen_bf16);
    } else {
        quarters!(widen_f16);
    }
    both
}

/// # Safety
/// The sink takes the tile's rows from `top` on.
#[inline(always)]
unsafe fn finish<M: Method<Simd = Avx512>>(s: Avx512, mut sums: [Vector; ROWS], cols: usize, sink: Sink, top: usize) {
    if sink.is_turned() {
        let mut spilled = [MaybeUninit::uninit(); ROWS];
        unrolled!(ROWS, at most 16, |col| if col & !3 < cols {
            spilled[col].write(s.settle(sums[col]));
        });
        // SAFETY: so many were just written, and the caller vouches for the rest.
        return unsafe { sink.take_turned(s, spilled.get_unchecked(..cols).assume_init_ref(), top) };
    }
    if cols <= 2 && sink.is_dense(cols) {
        // SAFETY: the caller's promise.
        return unsafe { sink.take_columns(s, [sums[0], sums[1]], cols, top) };
    }
    // Two columns that are narrowed first are transposed as one.
    if let Some((dtype, bias, mut out, lanes)) = sink.without_carry(top).filter(|&(dtype, ..)| dtype != DType::F32) {
        let mut pairs = [s.zero(); STEPS];
        unrolled!(SLIM_COLS / 2, at most 8, |pair| if 2 * pair < cols {
            let mut both = [sums[2 * pair], sums[2 * pair + 1]];
            if !bias.is_null() {
                // SAFETY: the sink has a bias for each of its lanes.
                both = each!(s, |i| s.add(both[i], unsafe { s.load_splat(bias.add((2 * pair + i).min(lanes - 1)).cast()) }));
            }
            pairs[pair] = match M::PAIRS || dtype == DType::Bf16 {
                true => s.narrow_pair_bf16(both[0], both[1]),
                false => s.pair_halves(s.narrow_f16(both[0]), s.narrow_f16(both[1])),
            };
        });
        let rows = s.rows_of_eight(pairs);
        // SAFETY: the caller's promise.
        return unrolled!(ROWS, at most 16, |row| unsafe { s.store_some_half(out.next(), lanes, rows[row]) });
    }
    s.transpose(&mut sums);
    if let Some((_, bias, mut out, lanes)) = sink.without_carry(top) {
        // SAFETY: the caller's promise.
        unsafe {
            if !bias.is_null() {
                let bias = s.load_some(bias.cast(), lanes);
                unrolled!(ROWS, at most 16, |row| sums[row] = s.add(sums[row], bias));
            }
            return unrolled!(ROWS, at most 16, |row| s.store_some(out.next(), lanes, sums[row]));
        }
    }
    // A tile with a carry is mostly deep, and loses little by a loop.
    let (spilled, mut row): ([_; ROWS], _) = (each!(s, |row| s.settle(sums[row])), 0);
    while row < ROWS {
        // SAFETY: the caller's promise.
        unsafe { sink.take::<M, 2, 1>(s, [[spilled[row % ROWS]], [spilled[(row + 1) % ROWS]]], [top + row, 0], 0) };
        row = hidden!(reg, row + 2);
    }
}
