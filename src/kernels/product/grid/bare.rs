//! A bare grid stores its sums as they are, and fetches nothing ahead. Its calls of kernels may be [recorded](super::recorded).

use super::Grid;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::micro::{Micro, Operands};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::process::checks::require;
use crate::tensor::{MatrixMut, Row};

/// Stores the product of `strip` and `panels` in `out`, whose columns are adjacent. They are whole vectors, unless the engine
/// [masks](Engine::masks). `bias` is a row of f32.
#[inline(always)]
pub fn store(engine: &Engine, operands: (&Strip, &Panels), bias: Option<Row>, out: &MatrixMut) {
    // SAFETY: this is the call that the grid asks for.
    store_with(engine, operands, bias, out, &mut |kernel, operands| unsafe { kernel(engine.isa, operands) });
}

/// Is given each kernel of a bare grid, and operands that it may be called on.
pub(super) type Caller<'a> = &'a mut dyn FnMut(Micro, &mut Operands);

/// As [`store`], but leaves the calls to a `caller`.
#[inline(never)]
pub(super) fn store_with(
    engine: &Engine,
    (strip, panels): (&Strip, &Panels),
    bias: Option<Row>,
    out: &MatrixMut,
    caller: Caller,
) {
    let ([rows, cols], mut sink) = (out.size(), Sink::of(out));
    let is_whole = engine.padded_cols(cols) == cols;
    require(panels.matches(engine, strip, cols) && (engine.masks() || is_whole) && rows == strip.rows());
    require(engine.in_vectors && engine.isa.specialises() && panels.source().is_none());
    if let Some(bias) = bias {
        require(bias.len() == cols);
        sink = sink.with_bias(bias.known_f32().address(0).cast());
    }
    let mut grid = Grid::<true> { engine, strip, panels, upcoming: &mut Upcoming::idle(), caller: Some(caller) };
    grid.check_dtype(out.dtype());
    // SAFETY: the sink is made of these rows and columns.
    unsafe { grid.run(0..cols, sink) };
}
