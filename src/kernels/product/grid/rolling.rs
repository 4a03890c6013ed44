//! Many rows that are widened or cast, which would spend up to a quarter of their time on being staged.
//!
//! Each tile of rows meets all the panels in turn, and [stages the next](micro::rolling) meanwhile. The stage is two tiles,
//! so it stays in the first-level cache, unless some columns are [left to other tiles](staging_cols).

use super::Grid;
use super::buffers::{Room, SUMS};
use crate::dtype::DType;
use crate::kernels::elementwise::{self, Stages};
use crate::kernels::pieces;
use crate::kernels::product::block::block_cols;
use crate::kernels::product::engine::{Engine, TILE_ROWS};
use crate::kernels::product::finish::Finish;
use crate::kernels::product::left::{Staged, Whole, stage_stride};
use crate::kernels::product::micro;
use crate::kernels::product::micro::rolling::{Kernel, Rows};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::kernels::transfer::transfer;
use crate::process::checks::{require, sure};
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

const STAGE_ROWS: usize = 2 * TILE_ROWS;
/// The rows that a [longer](staging_cols) stage is a multiple of. Each half is then whole tiles of most heights.
const LONG_STAGE_ROWS: usize = 8 * TILE_ROWS;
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

/// How many of so many `cols` have tiles that stage the rows. On Zen 5, a last panel that is not whole is left out. It follows in the tiles
/// that suit it, whenever half of a longer stage has been multiplied.
#[inline(always)]
fn staging_cols(engine: &Engine, cols: usize) -> usize {
    // A last vector shares the tiles of the panel before it.
    let whole = cols.saturating_sub(engine.lanes + 1) & !(engine.panel - 1);
    let is_ragged = whole > 0 && cols & (engine.panel - 1) > 0;
    if is_ragged && engine.hides_loads() && engine.masks() { whole } else { cols }
}

/// The fewest rows of a stage for so many `cols`.
#[inline(always)]
pub fn stage_rows(engine: &Engine, cols: usize) -> usize {
    if staging_cols(engine, cols) < cols { LONG_STAGE_ROWS } else { STAGE_ROWS }
}

/// The kernel for `a` by so many columns of `panels` in this dtype, unless another way is faster. `is_direct` says that a
/// [`Sink`] can finish them.
#[inline(never)]
pub fn select(engine: &Engine, a: &Matrix, panels: DType, all_cols: usize, is_direct: bool) -> Option<Kernel> {
    let cols = staging_cols(engine, all_cols);
    let ([rows, depth], padded) = (a.size(), engine.padded_cols(cols));
    let (width, is_avx2) = (padded.min(engine.panel), engine.lanes == 8);
    let most = most_cols(engine, depth, panels.size());
    let can_finish = (is_direct && can_sink(engine, cols))
        || (is_avx2 && depth >= WORTH_BUFFERING[0] && padded - cols <= WORTH_BUFFERING[1]);
    let fits =
        cols <= most && padded.is_multiple_of(width) && (!is_avx2 || a.format().is_plain() || depth <= DEEPEST_CAST);
    let suits = rows >= WORTH_ROLLING[0] && depth >= WORTH_ROLLING[1] && fits && can_finish;
    // A fringe saves more than a widening costs, but less than a cast to pairs.
    let keeps_fringe = cols < all_cols;
    let suits =
        suits && (engine.native.is_some() || keeps_fringe || engine.saved_by_fringe(panels, [rows, all_cols]) == 0.0);
    if suits { micro::rolling::select(engine, a, panels, width) } else { None }
}

/// Finishes the product of some rows and `panels` as some columns of `finish`, and returns `true`, unless another way is faster.
/// It also needs a stage that has room for its [`stage_rows`].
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
    let (fewest, room) = (stage_rows(engine, across.len()), stage.len() / Staged::bytes(engine, 1, depth));
    if room < fewest {
        return false;
    }
    // Each half of a long one starts the other columns' tiles, which is repaid the better the longer it is.
    let stage_rows = if fewest > STAGE_ROWS { room - room % fewest } else { fewest };
    let stage = MatrixMut::over_mut(stage, engine.operand(), [stage_rows, depth], stage_stride(engine, depth));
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
    let strip = &strip_of(0..stage_rows);
    let mut grid = Grid::<true>::new(engine, (strip, panels), upcoming);
    let (down, tiled) = (0..rows - left_over, finish.part(0..rows - left_over, across.clone()));
    // SAFETY: the kernel was chosen for these rows and panels, and the first tile is staged.
    unsafe { grid.roll(kernel, Rows { a, down, stage, is_cached }, &tiled, finish.out.size()) };
    if left_over > 0 {
        let end = (rows - left_over) % stage_rows + TILE_ROWS;
        let place = (finish, [rows - left_over, across.start], across.len());
        super::multiply(engine, (&strip_of(end - left_over..end), panels), place, upcoming);
    }
    true
}

impl Grid<'_, true> {
    /// Finishes the whole tiles of `rows`. It is apart, so that its buffers have left the stack when the last rows need theirs.
    ///
    /// # Safety
    /// `kernel` was chosen for the rows and the panels. The strip is the stage, which starts with the first tile.
    #[inline(never)]
    unsafe fn roll(&mut self, kernel: Kernel, mut rows: Rows, finish: &Finish, task: [usize; 2]) {
        let (&mut Self { engine, panels, .. }, [height, all_cols]) = (&mut *self, finish.out.size());
        let (cols, stage_rows) = (staging_cols(engine, all_cols), self.strip.rows());
        let (padded, width) = (engine.padded_cols(cols), engine.padded_cols(cols).min(engine.panel));
        require(
            panels.matches(engine, self.strip, all_cols) && padded.is_multiple_of(width) && rows.down == (0..height),
        );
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
                    if cols < all_cols { stage_rows / 2 } else { height },
                )
            }
            // Whole stages, so that each piece starts on the first half.
            false => (Sink::at(sums.cast(), DType::F32, padded as isize), SUMS / padded / STAGE_ROWS * STAGE_ROWS),
        };
        for down in pieces(height, most) {
            let sink = if is_direct { sink.moved(down.start, 0) } else { sink };
            let top = down.start % stage_rows;
            let mut operands = self.operands(top..top + TILE_ROWS, (panels.place(engine, 0, width), width), sink);
            (operands.end, rows.down) = (padded / width, down.clone());
            // SAFETY: the caller's promise. The sink was made of these rows and columns, or has room for them.
            unsafe { kernel(engine.isa, &mut operands, &rows) };
            if cols < all_cols {
                require(is_direct);
                let half = &sure(Strip::of(engine, &rows.stage.reading().some_rows(top..top + down.len()), down.len()));
                let mut grid = Grid::<false>::new(engine, (half, panels), self.upcoming);
                // SAFETY: these rows are still staged, the engine masks, and the sink was made of all the columns.
                unsafe { grid.run_apart(cols..all_cols, sink.moved(0, cols)) };
            } else if !is_direct {
                // SAFETY: the kernel has written that many sums.
                let sums = unsafe { std::slice::from_raw_parts_mut(sums, down.len() * padded) };
                finish.part(down.clone(), 0..cols).all(engine.isa, &MatrixMut::over_f32(sums, [down.len(), padded]));
            }
        }
    }
}
