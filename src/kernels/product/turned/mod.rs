//! A few rows against a shallow plain `[N, K]` weight, as [slim tiles](super::micro::select_slim) of the transposed product.
//!
//! Those turn sixteen rows of the weight in registers, so that each of their sums is a vector of one row of the output. The weight is
//! never packed, and no lanes are added up. Only the few rows are transposed.

mod limits;

pub use limits::{Rival, engine_for};

use super::ahead::AHEAD;
use super::batch::{Among, Item};
use super::distance::note_reading;
use super::engine::{Engine, SLIM_COLS};
use super::finish::widen_bias;
use super::micro::{Operands, select_slim};
use super::pack::{pack, packed_bytes};
use super::sink::Sink;
use super::strip::{Panels, Strip};
use super::upcoming::Upcoming;
use crate::dtype::DType;
use crate::kernels::pieces_of;
use crate::parallel::{carve, room_for};
use crate::process::checks::{require, sure};
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// Columns in a tile.
const WIDTH: usize = 16;
/// The columns of a piece whose sums pass through the buffer.
const BUFFERED: usize = 128;
/// Elements in the buffer. A piece that goes straight to the output keeps its biases there.
const BUFFER: usize = SLIM_COLS * BUFFERED;
/// Bytes of the weight in a piece. Prefetches keep only a rough pace, and start anew with each.
const PIECE: usize = 64 << 10;

/// For a left operand of this size.
#[inline(always)]
pub fn scratch_bytes(engine: &Engine, [rows, depth]: [usize; 2]) -> usize {
    room_for(4 * BUFFER) + packed_bytes(engine, engine.operand(), [depth, rows])
}

/// Finishes some `cols` of a product on [its engine](engine_for), which are all that its finish has.
#[inline(never)]
pub fn multiply(
    engine: &Engine,
    (Item { a, b, finish, .. }, cols): (&Item, Range<usize>),
    among: Among,
    mut scratch: &mut [u8],
) {
    let (buffer, rows) = (bytemuck::cast_slice_mut(carve(&mut scratch, 4 * BUFFER)), a.transposed());
    pack(engine, &rows, engine.operand(), scratch);
    let (weight, panels) = (b.transposed(), Panels::packed(engine, scratch, engine.operand(), rows.size()));
    let (column, steps) = (b.rows().size * b.dtype().size(), panels.steps(engine, 1));
    // The CPU's own prefetchers do not follow sixteen short rows. A decoder's keys come from memory, however few they are.
    let is_cold = among != Among::None || note_reading(weight.row(cols.start).address(0), cols.len() * column);
    let is_direct = finish.is_simple() && cols.len() >= WIDTH;
    let step = if is_direct { (PIECE / column).next_multiple_of(WIDTH).min(BUFFER) } else { BUFFERED };
    let mut fetched = cols.end.min(cols.start + WIDTH);
    for own in pieces_of(cols.clone(), step) {
        let mut upcoming = Upcoming::idle();
        if is_cold {
            let later = fetched..cols.end.min(own.end + (AHEAD / column).max(2 * WIDTH));
            fetched = later.end;
            upcoming = Upcoming::matrix(&weight.some_rows(later), steps * own.len().div_ceil(WIDTH));
        }
        // The tile of a short piece starts among the columns before it.
        let read = own.start.min(own.end.saturating_sub(WIDTH))..own.end.max(WIDTH);
        let (operands, first) =
            ((&weight.some_rows(read.clone()), &panels), if is_direct { &read } else { &own }.start);
        let finish = finish.part(0..a.rows().size, first - cols.start..own.end - cols.start);
        if is_direct {
            let bias = finish.bias.map(|bias| widen_bias(engine.isa, &bias, buffer));
            tiles(engine, operands, (&finish.out, bias), &mut upcoming);
        } else {
            let sums = MatrixMut::over_f32(buffer, [a.rows().size, BUFFERED]);
            tiles(engine, operands, (&sums.some_cols(0..read.len()), None), &mut upcoming);
            finish.all(engine.isa, &sums.some_cols(own.start - read.start..BUFFERED));
        }
    }
}

/// Writes the product of `panels`, which are the transposed rows, and at least a tile of the `weight`. Any bias is added.
#[inline(never)]
fn tiles(
    engine: &Engine,
    (weight, panels): (&Matrix, &Panels),
    (out, bias): (&MatrixMut, Option<&[f32]>),
    upcoming: &mut Upcoming,
) {
    let (strip, [rows, cols]) = (&sure(Strip::for_turned_tiles(engine, weight)), out.size());
    require(panels.matches(engine, strip, rows) && (1..=SLIM_COLS).contains(&rows) && out.dtype() != DType::F64);
    require(cols == strip.rows() && cols >= WIDTH && bias.is_none_or(|bias| bias.len() >= cols));
    let sink = Sink::turned(out).with_bias(bias.map_or(std::ptr::null(), <[f32]>::as_ptr));
    let mut operands = Operands::of(strip, 0..cols, (panels.place(engine, 0, WIDTH), rows), upcoming, sink);
    // SAFETY: the strip and the panels were checked to suit the kernel, and the sink was made of their outputs.
    unsafe { select_slim(engine, rows, weight.format())(engine.isa, &mut operands) };
}
