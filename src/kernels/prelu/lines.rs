//! Brings a tile into the long lines that [`loops`] takes, and stages its slopes.
#![forbid(unsafe_code)]

use super::loops;
use super::slopes::{LONG_PERIOD, SHORTEST_PERIOD, Slopes};
use crate::kernels::elementwise::{STAGE, Stages};
use crate::kernels::stores::Stores;
use crate::kernels::transfer::transfer;
use crate::kernels::{even_step, pieces};
use crate::simd::{Isa, MAX_LANES};
use crate::tensor::{Matrix, MatrixMut};

/// The most elements in a step of the loops.
pub const LONGEST_STEP: usize = 2 * MAX_LANES;
/// Rows of this many steps are long enough to be lines of their own.
const LONG_ROW: usize = 8;
/// Elements that repay making ready for [`Slopes::Short`].
const WORTH_A_TABLE: usize = 2048;

/// Whether [`apply`] takes these matrices and every part of them, and is the faster way.
pub fn suits(isa: Isa, [input, slopes]: &[Matrix; 2], out: &MatrixMut) -> bool {
    let ([rows, cols], step) = (out.size(), loops::step(isa));
    let is_adjacent = input.cols().stride == 1 && out.cols().stride == 1;
    let is_long = match () {
        () if joined(input, out).is_none() => cols >= LONG_ROW * step,
        () if slopes.cols().stride == 0 => cols >= step || (cols >= SHORTEST_PERIOD && rows * cols >= WORTH_A_TABLE),
        () => rows * cols >= step,
    };
    let is_spread = slopes.cols().stride == 0 || slopes.rows().stride == 0 || rows == 1;
    is_adjacent && is_long && is_spread && loops::exists(isa, input.format(), out.dtype())
}

/// Both as one row, if their rows follow each other.
fn joined<'a>(input: &Matrix<'a>, out: &MatrixMut<'a>) -> Option<(Matrix<'a>, MatrixMut<'a>)> {
    Some((input.flattened()?, out.flattened()?))
        .filter(|(input, out)| input.cols().is_contiguous() && out.cols().is_contiguous())
}

pub fn apply(isa: Isa, [input, slopes]: &[Matrix; 2], out: &MatrixMut, stores: Stores, stages: &mut Stages) {
    let ([rows, cols], joins) = (out.size(), joined(input, out).is_some());
    if slopes.cols().stride == 0 || cols == 1 {
        // Whole steps in each piece keep the next aligned.
        for down in pieces(rows, if joins && cols >= SHORTEST_PERIOD { STAGE - LONGEST_STEP } else { 1 }) {
            let values = stages.get_mut(0, down.len() + LONGEST_STEP);
            transfer(isa, &slopes.part(down.clone(), 0..1), &MatrixMut::over_f32(values, [down.len(), 1]));
            along_rows(isa, &input.some_rows(down.clone()), values, &out.some_rows(down), stores);
        }
        return;
    }
    for across in pieces(cols, even_step(cols, STAGE, LONGEST_STEP)) {
        let units = [loops::step(isa), loops::turn(isa, input.format(), out.dtype())];
        let repeats = if joins && across.len() == cols { repeats([rows, cols], units) } else { 1 };
        // The last line also takes the rows that are left over.
        let (lines, last) = (rows / repeats - 1, repeats + rows % repeats);
        let [values, room] = stages.both_mut((last * across.len()).max(LONGEST_STEP));
        transfer(isa, &slopes.part(0..1, across.clone()), &MatrixMut::over_f32(values, [1, across.len()]));
        repeat(&mut values[..last * across.len()], across.len());
        for (down, height) in [(0..lines * repeats, repeats), (lines * repeats..rows, last)] {
            let (input, out) = (input.part(down.clone(), across.clone()), out.part(down, across.clone()));
            run(isa, &input.joining(height), &out.joining(height), Slopes::Repeated { values, room }, stores);
        }
    }
}

/// Runs the loops on one row, or on rows that follow each other and have at least [`SHORTEST_PERIOD`] elements. `values` is
/// a slope for each, and then a longest step of anything.
pub fn along_rows(isa: Isa, input: &Matrix, values: &[f32], out: &MatrixMut, stores: Stores) {
    let ([rows, period], step) = (out.size(), loops::step(isa));
    let steps = if rows * period >= WORTH_A_TABLE { LONG_PERIOD } else { 1 };
    let slopes = match (SHORTEST_PERIOD..steps * step).contains(&period) {
        true => Slopes::Short { values, period },
        false => Slopes::Stretched { values: &values[..rows], period: period.max(step) },
    };
    let (input, out) = joined(input, out).expect("these rows join");
    run(isa, &input, &out, slopes, stores);
}

/// How many rows to join into a line, such that twice as many fit a stage: whole turns or whole steps, if that many do.
fn repeats([rows, cols]: [usize; 2], [step, turn]: [usize; 2]) -> usize {
    let most = (STAGE / 2 / cols).clamp(1, rows);
    let unit = rows_in_whole_steps(cols, if rows_in_whole_steps(cols, turn) <= most { turn } else { step });
    // This balances the cost of staging a longer line against that of starting more of them.
    let wanted = (((16 * rows) as f32 / cols as f32).sqrt() as usize).clamp(1, most);
    if unit <= most { (wanted / unit).max(1) * unit } else { wanted }
}

/// The fewest rows of `cols` elements that make whole steps. `step` is a power of two.
pub fn rows_in_whole_steps(cols: usize, step: usize) -> usize {
    step >> cols.trailing_zeros().min(step.ilog2())
}

/// Fills `values` with its first `len`.
pub fn repeat(values: &mut [f32], mut len: usize) {
    while len < values.len() {
        values.copy_within(..len.min(values.len() - len), len);
        len *= 2;
    }
}

/// Runs the loops, on a longer copy of each line that is short of a step.
fn run(isa: Isa, input: &Matrix, out: &MatrixMut, mut slopes: Slopes, stores: Stores) {
    let ([lines, len], step) = (out.size(), loops::step(isa));
    if len >= step {
        return loops::run(isa, input, out, &mut slopes, stores);
    }
    for line in 0..lines {
        let [mut from, mut to] = [[0; 4 * LONGEST_STEP]; 2];
        let from = MatrixMut::over_mut(&mut from, input.dtype(), [1, step], step);
        let to = MatrixMut::over_mut(&mut to, out.dtype(), [1, step], step);
        from.some_cols(0..len).row(0).copy_from(&input.row(line));
        loops::run(isa, &from.reading().cast(input.format().rounding), &to, &mut slopes, Stores::Plain);
        out.row(line).copy_from(&to.reading().some_cols(0..len).row(0));
    }
}
