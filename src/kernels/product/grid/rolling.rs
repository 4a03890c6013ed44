//! Many rows that are widened or cast, which would spend up to a sixth of their time on being staged.
//!
//! Each tile of rows meets all the panels in turn, and [stages the next](micro_rolling) meanwhile. The stage is two tiles,
//! so it stays in the first-level cache.

use super::Grid;
use crate::dtype::DType;
use crate::kernels::elementwise::{Room, Stages};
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
/// Beside more columns than so many vectors, staging takes no time to speak of. AVX2's tiles would wait for so many panels.
const MOST_VECTORS: usize = 64;
const MOST_OF_AVX2: usize = 16;
/// The fewest rows that repay a low tile for the last of them, and the least depth that repays the start of a tile.
const WORTH_ROLLING: [usize; 2] = [48, 24];

/// The kernel for `a` by so many columns of `panels` in this dtype, unless another way is faster.
#[inline(always)]
fn select(engine: &Engine, a: &Matrix, panels: DType, cols: usize) -> Option<Kernel> {
    let ([rows, depth], width) = (a.size(), cols.min(engine.panel));
    let most = engine.lanes * if engine.lanes == 16 { MOST_VECTORS } else { MOST_OF_AVX2 };
    let is_whole = cols & (if cols > width { engine.panel } else { engine.lanes } - 1) == 0;
    let suits = rows >= WORTH_ROLLING[0] && depth >= WORTH_ROLLING[1] && cols <= most && is_whole;
    if suits { micro_rolling::select(engine, a, panels, width) } else { None }
}

/// Finishes the product of `a` and `panels` as some columns of `finish`, and returns `true`, unless another way is faster.
/// `stage` has room for [`STAGE_ROWS`], or for all those of `a`.
#[inline(always)]
pub fn multiply(
    engine: &Engine,
    (a, stage): (Matrix, &mut [u8]),
    panels: &Panels,
    (finish, cols): (&Finish, Range<usize>),
    upcoming: &mut Upcoming,
) -> bool {
    let kernel = select(engine, &a, panels.dtype(), cols.len()).filter(|_| finish.is_simple());
    kernel
        .map(|kernel| run(engine, kernel, (&a, stage), panels, &finish.part(0..a.rows().size, cols), upcoming))
        .is_some()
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
    let stage = MatrixMut::over_mut(stage, engine.operand(), [STAGE_ROWS, depth], stage_stride(engine, depth));
    let strip_of = |rows: Range<usize>| {
        Strip::of(engine, &stage.reading().some_rows(rows.clone()), rows.len())
            .expect("a staged strip suits its engine")
    };
    let (strip, width) = (strip_of(0..STAGE_ROWS), cols.min(engine.panel));
    assert!(panels.matches(engine, &strip, cols) && cols.is_multiple_of(width) && a.rows().size == rows);

    transfer(engine.isa, &a.some_rows(0..TILE_ROWS), &stage.some_rows(0..TILE_ROWS));
    let mut grid = Grid::<true> { engine, strip: &strip, panels, upcoming };
    grid.check_dtype(finish.out.dtype());
    let mut room = Room::<1>::new();
    let mut stages = Stages::new(&mut room);
    let bias = grid.widened_bias(finish, &mut stages);
    let sink = Sink::of(&finish.out).with_carry(finish.carry.as_ref()).with_bias(bias);
    let mut operands = grid.operands(0..STAGE_ROWS, (panels.place(engine, 0, width), width), sink);
    operands.end = cols / width;
    // SAFETY: the strip is the stage, the sink was made of these rows and columns, which the panels have too.
    unsafe { kernel(engine.isa, &mut operands, a, &stage) };

    let (end, left_over) = ((rows / TILE_ROWS % 2 + 1) * TILE_ROWS, rows % TILE_ROWS);
    if left_over > 0 {
        let strip = strip_of(end - left_over..end);
        super::multiply(engine, (&strip, panels), (finish, [rows - left_over, 0], cols), upcoming);
    }
}
