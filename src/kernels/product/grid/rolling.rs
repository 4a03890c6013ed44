//! Many rows that are widened or cast, which would spend up to a quarter of their time on being staged.
//!
//! Each tile of rows meets all the panels in turn, and [stages the next](micro_rolling) meanwhile. The stage is two tiles,
//! so it stays in the first-level cache.

use super::Grid;
use super::buffers::{Room, SUMS};
use crate::dtype::DType;
use crate::kernels::elementwise::{self, Stages};
use crate::kernels::pieces;
use crate::kernels::product::block::{Whole, block_cols, stage_stride};
use crate::kernels::product::engine::{Engine, TILE_ROWS};
use crate::kernels::product::finish::Finish;
use crate::kernels::product::micro_rolling::{self, Kernel, Rows};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::kernels::transfer::transfer;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

pub const STAGE_ROWS: usize = 2 * TILE_ROWS;
/// Beside more columns than so many, staging takes no time to speak of.
const MOST_COLS: usize = 1024;
/// AVX2's tiles would wait for so many panels. They take the first of these widths at any depth, and the second at most.
pub const COLS_OF_AVX2: [usize; 2] = [128, 256];
/// The fewest rows that repay a low tile for the last of them, and the least depth that repays the start of a tile.
const WORTH_ROLLING: [usize; 2] = [48, 24];
/// With AVX2, the greatest depth at which rows that are cast leave room for the stage in the first-level cache.
pub const DEEPEST_CAST: usize = 640;
/// With AVX2, the least depth that repays finishing the sums from a buffer, and the most columns of padding that do.
const WORTH_BUFFERING: [usize; 2] = [96, 3];

/// The most columns in panels of this depth, whose elements take `size` bytes. With AVX2 they fill half the second-level cache.
#[inline(always)]
pub fn most_cols(engine: &Engine, depth: usize, size: usize) -> usize {
    if engine.lanes == 8 {
        block_cols(engine, depth, size, 2).clamp(COLS_OF_AVX2[0], COLS_OF_AVX2[1])
    } else {
        MOST_COLS
    }
}

/// The kernel for `a` by so many columns of `panels` in this dtype, unless another way is faster. `is_direct` says that a
/// [`Sink`] can finish them.
#[inline(never)]
pub fn select(engine: &Engine, a: &Matrix, panels: DType, cols: usize, is_direct: bool) -> Option<Kernel> {
    let ([rows, depth], padded) = (a.size(), engine.padded_cols(cols));
    let (width, is_avx2) = (padded.min(engine.panel), engine.lanes == 8);
    let most = most_cols(engine, depth, panels.size());
    let can_finish = (is_direct && padded == cols)
        || (is_avx2 && depth >= WORTH_BUFFERING[0] && padded - cols <= WORTH_BUFFERING[1]);
    let fits =
        cols <= most && padded.is_multiple_of(width) && (!is_avx2 || a.format().is_plain() || depth <= DEEPEST_CAST);
    let suits = rows >= WORTH_ROLLING[0] && depth >= WORTH_ROLLING[1] && fits && can_finish;
    if suits { micro_rolling::select(engine, a, panels, width) } else { None }
}

/// Finishes the product of `left` and `panels` as some columns of `finish`, and returns `true`, unless another way is faster.
/// The stage has room for [`STAGE_ROWS`], or for all the rows.
#[inline(always)]
pub fn multiply(
    engine: &Engine,
    left: Whole,
    panels: &Panels,
    (finish, cols): (&Finish, Range<usize>),
    upcoming: &mut Upcoming,
) -> bool {
    let kernel = select(engine, &left.a, panels.dtype(), cols.len(), finish.is_simple());
    kernel.map(|kernel| run(engine, kernel, left, panels, (finish, cols), upcoming)).is_some()
}

/// `kernel` was chosen for `left` and these panels.
#[inline(never)]
fn run(
    engine: &Engine,
    kernel: Kernel,
    left: Whole,
    panels: &Panels,
    (whole, across): (&Finish, Range<usize>),
    upcoming: &mut Upcoming,
) {
    let (Whole { a, stage, is_cached }, cols) = (left, across.len());
    let ([rows, depth], padded) = (a.size(), engine.padded_cols(cols));
    let finish = &whole.part(0..rows, across.clone());
    let stage = MatrixMut::over_mut(stage, engine.operand(), [STAGE_ROWS, depth], stage_stride(engine, depth));
    let strip_of = |rows: Range<usize>| {
        Strip::of(engine, &stage.reading().some_rows(rows.clone()), rows.len())
            .expect("a staged strip suits its engine")
    };
    let (strip, width) = (strip_of(0..STAGE_ROWS), padded.min(engine.panel));
    assert!(panels.matches(engine, &strip, cols) && padded.is_multiple_of(width));

    transfer(engine.isa, &a.some_rows(0..TILE_ROWS), &stage.some_rows(0..TILE_ROWS));
    let mut grid = Grid::<true> { engine, strip: &strip, panels, upcoming };
    grid.check_dtype(finish.out.dtype());
    let (mut room, mut bias_room) = (Room::new(), elementwise::Room::<1>::new());
    let (mut stages, sums) = (Stages::new(&mut bias_room), room.start());
    let (is_direct, left_over) = (finish.is_simple() && padded == cols, rows % TILE_ROWS);
    let (sink, height) = match is_direct {
        true => {
            let bias = grid.widened_bias(finish, &mut stages);
            (Sink::of(&finish.out).with_carry(finish.carry.as_ref()).with_bias(bias), rows)
        }
        false => (Sink::at(sums.cast(), DType::F32, padded as isize), SUMS / padded / STAGE_ROWS * STAGE_ROWS),
    };
    for down in pieces(rows - left_over, height) {
        let mut operands = grid.operands(0..STAGE_ROWS, (panels.place(engine, 0, width), width), sink);
        operands.end = padded / width;
        // SAFETY: the strip is the stage, whose first half has the first of these rows, as each piece before was whole stages.
        // The sink was made of these rows and columns, or has room for them, and the panels have those columns too.
        unsafe { kernel(engine.isa, &mut operands, &Rows { a, down: down.clone(), stage, is_cached }) };
        if !is_direct {
            // SAFETY: the kernel has written that many sums.
            let sums = unsafe { std::slice::from_raw_parts_mut(sums, down.len() * padded) };
            finish.part(down.clone(), 0..cols).all(engine.isa, &MatrixMut::over_f32(sums, [down.len(), padded]));
        }
    }

    if left_over > 0 {
        let end = (rows / TILE_ROWS % 2 + 1) * TILE_ROWS;
        let strip = strip_of(end - left_over..end);
        super::multiply(engine, (&strip, panels), (whole, [rows - left_over, across.start], cols), upcoming);
    }
}
