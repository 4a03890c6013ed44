//! Many 16-bit rows against a few panels, which would spend up to a sixth of their time on being staged.
//!
//! Each tile of rows meets all the panels in turn, and [stages the next](micro_rolling) meanwhile. The stage is two tiles,
//! so it stays in the first-level cache.

use super::Grid;
use crate::dtype::DType;
use crate::kernels::product::block::stage_stride;
use crate::kernels::product::engine::{Engine, TILE_ROWS};
use crate::kernels::product::finish::Finish;
use crate::kernels::product::micro_rolling::{self, Kernel};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::kernels::transfer::transfer;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

pub const STAGE_ROWS: usize = 2 * TILE_ROWS;
/// Beside more columns, staging takes no time to speak of.
const MOST_COLS: usize = 128;
/// The fewest rows that repay a low tile for the last of them, and the least depth that repays the start of a tile.
const WORTH_ROLLING: [usize; 2] = [48, 24];

/// Finishes the product of `a` and whole `panels`, and returns `true`, unless another way is faster. `stage` has room for
/// [`STAGE_ROWS`], or for all those of `a`.
#[inline(always)]
pub fn multiply(
    engine: &Engine,
    (a, stage): (Matrix, &mut [u8]),
    panels: &Panels,
    finish: &Finish,
    upcoming: &mut Upcoming,
) -> bool {
    let [rows, depth] = a.size();
    let suits = rows >= WORTH_ROLLING[0] && depth >= WORTH_ROLLING[1] && finish.out.cols().size <= MOST_COLS;
    let kernel = micro_rolling::select(engine.isa, &a, panels.dtype()).filter(|_| suits && finish.is_simple());
    kernel.map(|kernel| run(engine, kernel, (&a, stage), panels, finish, upcoming)).is_some()
}

/// `kernel` was chosen for `a` and these panels.
#[inline(never)]
fn run(
    engine: &Engine,
    kernel: Kernel,
    (a, stage): (&Matrix, &mut [u8]),
    panels: &Panels,
    finish: &Finish,
    upcoming: &mut Upcoming,
) {
    let ([rows, cols], depth) = (finish.out.size(), a.cols().size);
    let stage = MatrixMut::over_mut(stage, DType::F32, [STAGE_ROWS, depth], stage_stride(engine, depth));
    let strip_of = |rows: Range<usize>| {
        Strip::of(engine, &stage.reading().some_rows(rows.clone()), rows.len())
            .expect("a staged strip suits its engine")
    };
    let strip = strip_of(0..STAGE_ROWS);
    assert!(panels.matches(engine, &strip, cols) && cols & (engine.panel - 1) == 0 && a.rows().size == rows);

    transfer(engine.isa, &a.some_rows(0..TILE_ROWS), &stage.some_rows(0..TILE_ROWS));
    let mut grid = Grid::<true> { engine, strip: &strip, panels, upcoming };
    grid.check_dtype(finish.out.dtype());
    let (carry, mut bias_room) = (finish.carry.as_ref().map(|carry| carry.part(0..rows, 0..cols)), None);
    let bias = grid.widened_bias::<MOST_COLS>(finish, &mut bias_room);
    let sink = Sink::of(&finish.out).with_carry(carry.as_ref()).with_bias(bias);
    let mut operands = grid.operands(0..STAGE_ROWS, (panels.place(engine, 0, engine.panel), engine.panel), sink);
    operands.end = cols >> engine.panel.ilog2();
    // SAFETY: the strip is the stage, the sink was made of these rows and columns, which the panels have too.
    unsafe { kernel(engine.isa, &mut operands, a, &stage) };

    let (end, left_over) = ((rows / TILE_ROWS % 2 + 1) * TILE_ROWS, rows % TILE_ROWS);
    if left_over > 0 {
        let strip = strip_of(end - left_over..end);
        super::multiply(engine, (&strip, panels), (finish, [rows - left_over, 0], cols), upcoming);
    }
}
