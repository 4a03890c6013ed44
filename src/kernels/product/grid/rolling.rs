//! Many rows that are widened or cast, which would spend up to a quarter of their time on being staged.
//!
//! Each tile of rows meets all the panels in turn, and [stages the next](micro_rolling) meanwhile. The stage is two tiles,
//! so it stays in the first-level cache.

use super::Grid;
use super::buffers::{Room, SUMS};
use crate::dtype::DType;
use crate::kernels::elementwise::{self, Stages};
use crate::kernels::pieces;
use crate::kernels::product::block::block_cols;
use crate::kernels::product::engine::{Engine, TILE_ROWS};
use crate::kernels::product::finish::Finish;
use crate::kernels::product::left::{Whole, stage_stride};
use crate::kernels::product::micro_rolling::{self, Kernel, Rows};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::kernels::transfer::transfer;
use crate::process::checks::require;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

pub const STAGE_ROWS: usize = 2 * TILE_ROWS;
/// Beside more columns than so many, staging takes no time to speak of.
const MOST_COLS: usize = 1024;
/// AVX2's tiles would wait for so many panels. They take the first of these widths at any depth, and the second at most.
pub const COLS_OF_AVX2: [usize; 2] = [128, 256];
const _: () = assert!(COLS_OF_AVX2[1] * STAGE_ROWS <= SUMS);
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

/// Whether one [`Sink`] can take each tile across so many columns.
#[inline(always)]
fn can_sink(engine: &Engine, cols: usize) -> bool {
    engine.padded_cols(cols) == cols || (engine.masks() && cols <= engine.panel)
}

/// The kernel for `a` by so many columns of `panels` in this dtype, unless another way is faster. `is_direct` says that a
/// [`Sink`] can finish them.
#[inline(never)]
pub fn select(engine: &Engine, a: &Matrix, panels: DType, cols: usize, is_direct: bool) -> Option<Kernel> {
    let ([rows, depth], padded) = (a.size(), engine.padded_cols(cols));
    let (width, is_avx2) = (padded.min(engine.panel), engine.lanes == 8);
    let most = most_cols(engine, depth, panels.size());
    let can_finish = (is_direct && can_sink(engine, cols))
        || (is_avx2 && depth >= WORTH_BUFFERING[0] && padded - cols <= WORTH_BUFFERING[1]);
    let fits =
        cols <= most && padded.is_multiple_of(width) && (!is_avx2 || a.format().is_plain() || depth <= DEEPEST_CAST);
    let suits = rows >= WORTH_ROLLING[0] && depth >= WORTH_ROLLING[1] && fits && can_finish;
    // A fringe saves more than a widening costs, but less than a cast to pairs.
    let suits = suits && (engine.native.is_some() || engine.saved_by_fringe(panels, [rows, cols]) == 0.0);
    if suits { micro_rolling::select(engine, a, panels, width) } else { None }
}

/// Finishes the product of some rows and `panels` as some columns of `finish`, and returns `true`, unless another way is faster.
/// The stage has room for [`STAGE_ROWS`], or for all the rows.
#[inline(never)]
pub fn multiply(
    engine: &Engine,
    Whole { mut a, stage, is_cached }: Whole,
    panels: &Panels,
    (finish, across): (&Finish, Range<usize>),
    upcoming: &mut Upcoming,
) -> bool {
    let kernel = select(engine, &a, panels.dtype(), across.len(), finish.is_simple());
    let Some(kernel) = kernel.filter(|_| !panels.are_foreign()) else { return false };
    let ([mut rows, depth], left_over, mut finish) = (a.size(), a.rows().size % TILE_ROWS, *finish);
    let stage = MatrixMut::over_mut(stage, engine.operand(), [STAGE_ROWS, depth], stage_stride(engine, depth));
    let strip_of = |rows: Range<usize>| {
        Strip::of(engine, &stage.reading().some_rows(rows.clone()), rows.len())
            .expect("a staged strip suits its engine")
    };
    let stage_first = |a: &Matrix| transfer(engine.isa, &a.some_rows(0..TILE_ROWS), &stage.some_rows(0..TILE_ROWS));
    if panels.source().is_some() {
        stage_first(&a);
        super::multiply(
            engine,
            (&strip_of(0..TILE_ROWS), panels),
            (&finish, [0, across.start], across.len()),
            upcoming,
        );
        (a, finish) = (a.some_rows(TILE_ROWS..rows), finish.part(TILE_ROWS..rows, 0..across.end));
        rows -= TILE_ROWS;
    }
    let (panels, finish) = (&panels.filled(), &finish);
    stage_first(&a);
    let strip = &strip_of(0..STAGE_ROWS);
    let mut grid = Grid::<true>::new(engine, (strip, panels), upcoming);
    let (down, tiled) = (0..rows - left_over, finish.part(0..rows - left_over, across.clone()));
    // SAFETY: the kernel was chosen for these rows and panels, and the first tile is staged.
    unsafe { grid.roll(kernel, Rows { a, down, stage, is_cached }, &tiled, finish.out.size()) };
    if left_over > 0 {
        let end = (rows / TILE_ROWS % 2 + 1) * TILE_ROWS;
        let place = (finish, [rows - left_over, across.start], across.len());
        super::multiply(engine, (&strip_of(end - left_over..end), panels), place, upcoming);
    }
    true
}

impl Grid<'_, true> {
    /// Finishes the whole tiles of `rows`. It is apart, so that its buffers have left the stack when the last rows need theirs.
    ///
    /// # Safety
    /// `kernel` was chosen for the rows and the panels. The strip is the stage, whose first half has the first tile.
    #[inline(never)]
    unsafe fn roll(&mut self, kernel: Kernel, mut rows: Rows, finish: &Finish, task: [usize; 2]) {
        let (&mut Self { engine, panels, .. }, [height, cols]) = (&mut *self, finish.out.size());
        let (padded, width) = (engine.padded_cols(cols), engine.padded_cols(cols).min(engine.panel));
        require(panels.matches(engine, self.strip, cols) && padded.is_multiple_of(width) && rows.down == (0..height));
        self.check_dtype(finish.out.dtype());
        let (mut room, mut bias_room) = (Room::new(), elementwise::Room::<1>::new());
        let (mut stages, sums, is_direct) =
            (Stages::new(&mut bias_room), room.start(), finish.is_simple() && can_sink(engine, cols));
        let (sink, most) = match is_direct {
            true => {
                let bias = self.widened_bias(finish, &mut stages);
                (
                    Sink::of(&finish.out)
                        .with_carry(finish.carry.as_ref())
                        .with_bias(bias)
                        .in_task_of(task)
                        .short_by(padded - cols),
                    height,
                )
            }
            // Whole stages, so that each piece starts on the first half.
            false => (Sink::at(sums.cast(), DType::F32, padded as isize), SUMS / padded / STAGE_ROWS * STAGE_ROWS),
        };
        for down in pieces(height, most) {
            let mut operands = self.operands(0..STAGE_ROWS, (panels.place(engine, 0, width), width), sink);
            (operands.end, rows.down) = (padded / width, down.clone());
            // SAFETY: the caller's promise. The sink was made of these rows and columns, or has room for them.
            unsafe { kernel(engine.isa, &mut operands, &rows) };
            if !is_direct {
                // SAFETY: the kernel has written that many sums.
                let sums = unsafe { std::slice::from_raw_parts_mut(sums, down.len() * padded) };
                finish.part(down.clone(), 0..cols).all(engine.isa, &MatrixMut::over_f32(sums, [down.len(), padded]));
            }
        }
    }
}
