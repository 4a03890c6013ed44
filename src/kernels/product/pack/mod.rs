//! Packs the right operand, casting it on the way.
//!
//! A packed block is a run of panels. A panel is [`Engine::panel`] columns wide, or less for the last, and lies group
//! after group along the depth, each group as its columns side by side. Padding is zero.
#![forbid(unsafe_code)]

mod form;
mod pairs;

pub use form::{Form, allocate};
pub use pairs::pack_pairs;

use super::engine::{Engine, panel_vectors};
use super::strip::Panels;
use crate::dtype::{DType, with_dtype};
use crate::kernels::transfer::transfer;
use crate::kernels::transpose::transpose;
use crate::kernels::{even_step, pieces, pieces_of};
use crate::process::checks::sure;
use crate::simd::cpu::LINE;
use crate::simd::{Simd, dispatch, hidden_address};
use crate::tensor::{Format, Matrix, MatrixMut, Span};
use pairs::{pair_panels, zip_pairs};

/// Rows that go to every panel in turn when rows are packed, so that memory is read in order.
const BAND: usize = 16;
/// The least depth that repays starting the tiles of each panel apart from the others'.
const LED_DEPTH: usize = 24;

/// Bytes in a packed block of this size.
#[inline(always)]
pub fn packed_bytes(engine: &Engine, dtype: DType, [depth, cols]: [usize; 2]) -> usize {
    engine.padded_depth(depth) * engine.padded_cols(cols) * dtype.size()
}

/// Packs `b`, whose rows run along the depth, as `dtype` at the start of `to`.
pub fn pack(engine: &Engine, b: &Matrix, dtype: DType, to: &mut [u8]) {
    let [depth, cols] = b.size();
    let to = &mut to[..packed_bytes(engine, dtype, [depth, cols])];
    let column = engine.padded_depth(depth) * dtype.size();
    let widens = engine.group == 1 && dtype == DType::F32 && b.cols().stride == 1;
    if widens {
        return dispatch!(engine.isa, |s| widen_panels(s, b, to));
    }
    // One column is quicker to scatter.
    let is_thin = |cols: usize| engine.group == 1 && (2..engine.lanes).contains(&cols) && b.rows().stride == 1;
    for cols in pieces(cols, engine.panel) {
        let width = engine.padded_cols(cols.len());
        let stores_vectors = is_thin(cols.len()) || (engine.group > 1 && b.cols().is_contiguous());
        let padded =
            if width > cols.len() && !stores_vectors { 0 } else { (depth & !(engine.depth_unit - 1)) * dtype.size() };
        let (panel, row) = (&mut to[cols.start * column..][..column * width], width * engine.group * dtype.size());
        if padded == 0 && row >= 2 * LINE && depth.is_multiple_of(engine.depth_unit) {
            // The padding is within the last line of each row.
            panel.chunks_exact_mut(row).for_each(|row| *sure(row.last_chunk_mut()) = [0; LINE]);
        } else if padded < column {
            panel[padded * width..].fill(0);
        }
    }

    let paired = pair_panels(engine, b, to);
    let band = match () {
        () if b.cols().stride != 1 => depth,
        () if cols - paired > engine.panel => BAND,
        // Pairs are made a vector across at a time, so the rows must stay in the first-level cache.
        () if engine.group > 1 && b.flattened().is_none() => 2 * BAND,
        () if engine.group > 1 => even_step(depth, 8 * BAND, BAND),
        () => depth,
    };
    for rows in pieces(depth, band) {
        for cols in pieces_of(paired..cols, engine.panel) {
            let (from, width) = (b.part(rows.clone(), cols.clone()), engine.padded_cols(cols.len()));
            let panel = &mut to[cols.start * column + rows.start * width * dtype.size()..];
            if is_thin(cols.len()) {
                transpose(
                    engine.isa,
                    &from.transposed(),
                    &MatrixMut::over_mut(panel, dtype, [rows.len(), width], width),
                );
            } else if engine.group == 1 {
                transfer(engine.isa, &from, &MatrixMut::over_mut(panel, dtype, from.size(), width));
            } else {
                let pairs = [rows.len().div_ceil(2), width];
                pack_pairs(engine, &from, &MatrixMut::over_mut(panel, DType::F32, pairs, width));
            }
        }
    }
    if engine.group == 4 {
        for cols in pieces(cols, engine.panel) {
            let width = engine.padded_cols(cols.len());
            zip_pairs(&mut to[cols.start * column..][..width * column], width);
        }
    }
}

/// How many columns of a block of this size a first strip of so many `rows` is to fill, if it [can](Engine::can_lead).
#[inline(always)]
fn led_cols(engine: &Engine, rows: usize, [depth, cols]: [usize; 2]) -> usize {
    if depth >= LED_DEPTH && engine.leads_packing([rows, cols]) { cols & !(engine.panel - 1) } else { 0 }
}

/// Whether [`packed_for`] may leave some of `b` to a first strip of so many `rows`.
#[inline(always)]
pub fn is_led(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    led_cols(engine, rows, b.size()) > 0 && engine.can_lead(b.format()) && b.cols().stride == 1
}

/// `b` as panels in `room`, for a first strip of so many `rows`. That may have to [fill](Panels::to_fill) them.
#[inline(never)]
pub fn packed_for<'a>(engine: &Engine, rows: usize, b: &Matrix<'a>, room: &'a mut [u8]) -> Panels<'a> {
    let size @ [depth, cols] = b.size();
    let whole = led_cols(engine, rows, size);
    let Some(from) = Panels::in_place(engine, &b.cast(DType::F32)).filter(|_| is_led(engine, rows, b)) else {
        pack(engine, b, engine.operand(), room);
        return Panels::packed(engine, room, engine.operand(), size);
    };
    if whole < cols {
        pack(engine, &b.some_cols(whole..cols), DType::F32, &mut room[4 * depth * whole..]);
    }
    Panels::to_fill(engine, room, &from, b.format().rounding)
}

/// The same for a packed block of this size, which is widened from `dtype`.
#[inline(never)]
pub fn widened_for<'a>(
    engine: &Engine,
    rows: usize,
    (from, dtype, size @ [depth, cols]): (&'a [u8], DType, [usize; 2]),
    room: &'a mut [u8],
) -> Panels<'a> {
    let whole = led_cols(engine, rows, size);
    if whole < cols {
        let (len, first) = ([1, depth * engine.padded_cols(cols - whole)], depth * whole);
        let to = MatrixMut::over_mut(&mut room[4 * first..], DType::F32, len, 0);
        transfer(engine.isa, &Matrix::over(&from[first * dtype.size()..], dtype, len, 0), &to);
    }
    match whole {
        0 => Panels::packed(engine, room, DType::F32, size),
        _ => Panels::to_fill(engine, room, &Panels::packed(engine, from, dtype, size), DType::F32),
    }
}

/// Packs adjacent columns as f32. Their rows are too short to be worth a [`transfer`] each.
#[inline(always)]
fn widen_panels<S: Simd>(s: S, from: &Matrix, to: &mut [u8]) {
    #[inline(always)]
    fn whole<S: Simd, const N: usize>(s: S, from: Matrix, to: &mut [u8]) {
        let ([depth, cols], width) = (from.size(), N * S::LANES);
        let to = MatrixMut::over_mut(to, DType::F32, [cols / width * depth, width], width);
        for rows in pieces(depth, BAND) {
            for panel in 0..cols / width {
                let from = from.part(rows.clone(), panel * width..(panel + 1) * width);
                let to = to.some_rows(panel * depth + rows.start..panel * depth + rows.end);
                for row in 0..rows.len() {
                    to.row(row).store(s, Span::<N>::full(0), from.row(row).load_quickly(s, Span::full(0)));
                }
            }
        }
    }
    #[inline(always)]
    fn last<S: Simd>(s: S, from: Matrix, to: &mut [u8]) {
        let ([depth, cols], width) = (from.size(), from.cols().size.next_multiple_of(S::LANES));
        let to = MatrixMut::over_mut(to, DType::F32, [depth, width], width);
        for rows in pieces(depth, if width > 0 { 4 * BAND } else { depth }) {
            for at in (0..width / S::LANES).map(|vector| vector * S::LANES) {
                let span = Span::up_to(at, cols);
                with_dtype!(from.dtype(), |DTYPE| {
                    let (from, mut row) = (from.known_as(Format { dtype: DTYPE, ..from.format() }), rows.start);
                    while row < rows.end {
                        to.row(row).store(s, Span::full(at), from.row(row).load(s, span));
                        // Unrolled, this would be half of the function's code.
                        row = hidden_address(row + 1);
                    }
                });
            }
        }
    }
    let (from, [depth, cols]) = (from.adjacent(), from.size());
    let ragged = cols - cols % (panel_vectors::<S>() * S::LANES);
    let (to, rest) = to.split_at_mut(4 * ragged * depth);
    with_dtype!(from.dtype(), |DTYPE| {
        let from = from.known_as(Format { dtype: DTYPE, ..from.format() });
        if const { panel_vectors::<S>() == 4 } { whole::<S, 4>(s, from, to) } else { whole::<S, 2>(s, from, to) }
    });
    last(s, from.some_cols(ragged..cols), rest);
}
