//! A few tiles of rows against a plain `[K, N]` operand, which would wait for it in place, or spend up to a third of their time on
//! packing it.
//!
//! All the rows meet each panel in turn, and the last of them [pack the next](micro::relay) meanwhile. Only two panels are packed
//! at a time, so they stay in the first-level cache.

use super::{Grid, buffers};
use crate::dtype::DType;
use crate::kernels::elementwise::{Room, STAGE, Stages};
use crate::kernels::product::engine::Engine;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::micro;
use crate::kernels::product::micro::relay::ROWS;
use crate::kernels::product::pack::{pack, packed_bytes};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::process::checks::require;
use crate::tensor::Matrix;

/// The greatest depth of two panels that fit that cache, and the most columns in a block of that depth.
pub const CHUNK: usize = 256;
pub const MAX_COLS: usize = STAGE;

/// Whether this path can multiply by `b`.
#[inline(always)]
pub fn can_take(engine: &Engine, b: &Matrix) -> bool {
    engine.lanes == 8 && b.cols().stride == 1 && engine.can_read(b.format())
}

/// Whether its tiles can do all of `finish`.
#[inline(never)]
pub fn can_finish(engine: &Engine, finish: &Finish) -> bool {
    finish.is_simple() || (finish.has_only_row_biases() && finish.out.rows().size * engine.panel <= buffers::SUMS)
}

/// Finishes the product of `strip` and `b`, if it [can take](can_take) that and [finish](can_finish) it. The columns are
/// whole panels, and `room` holds two of them, or all.
#[inline(never)]
pub fn multiply(engine: &Engine, (strip, b): (&Strip, &Matrix), room: &mut [u8], finish: &Finish) {
    let ([rows, cols], size @ [depth, width]) = (finish.out.size(), [b.rows().size, engine.panel]);
    require(can_take(engine, b) && can_finish(engine, finish) && b.cols().size == cols && cols.is_multiple_of(width));
    require(strip.rows() == rows && strip.depth() == depth && strip.segments().len() == 1);
    let (kernel, bytes) = (micro::relay::select(engine.isa, b.format()), packed_bytes(engine, DType::F32, size));
    let (mut packed, mut spare) = room.split_at_mut(bytes);
    let mut is_packed = false;
    let (mut bias_room, upcoming) = (Room::<1>::new(), &mut Upcoming::idle());
    let (mut stages, mut sink) = (Stages::new(&mut bias_room), Sink::of(&finish.out).with_carry(finish.carry.as_ref()));
    let mut spread_room = buffers::Room::new();
    // See `Grid::run_with_row_biases`.
    let spread = finish.bias.filter(|_| !finish.is_simple());
    let spread = spread.map(|bias| spread_room.spread(engine.isa, &bias.some_cols(0..1), width));
    for col in (0..cols / width).map(|panel| panel * width) {
        if !is_packed {
            pack(engine, &b.some_cols(col..col + width), DType::F32, packed);
        }
        let panels = &Panels::packed(engine, packed, DType::F32, size);
        let (mut grid, place) = (Grid::<true>::new(engine, (strip, panels), upcoming), panels.place(engine, 0, width));
        if col == 0 {
            grid.check_dtype(finish.out.dtype());
            if spread.is_none() {
                sink = sink.with_bias(grid.widened_bias(finish, &mut stages));
            }
        }
        let sink = sink.moved(0, col).with_carry(spread.as_ref());
        is_packed = rows >= ROWS && col + width < cols;
        let usual = if is_packed { rows - ROWS } else { rows };
        // SAFETY: the sink was made of these rows and columns, and the strip is as deep as the panel.
        unsafe { grid.usual_tiles(0..usual, (place, width, 1), sink) };
        if is_packed {
            let mut operands = grid.operands(usual..rows, (place, width), sink.moved(usual, 0));
            let next = b.some_cols(col + width..col + 2 * width);
            // SAFETY: as above, and there is room for the next.
            unsafe { kernel(engine.isa, &mut operands, &next, spare[..bytes].as_mut_ptr()) };
            (packed, spare) = (spare, packed);
        }
    }
}
