//! A product that is over in less time than planning it would take: one strip by one block, on the caller's thread.
#![forbid(unsafe_code)]

use super::CHUNK;
use super::block::{Left, Staged};
use super::engine::Engine;
use super::finish::Finish;
use super::grid;
use super::pack::{Form, pack};
use super::strip::{Panels, Strip};
use super::upcoming::Upcoming;
use crate::dtype::DType;
use crate::error::Result;
use crate::parallel::{self, carve, room_for};
use crate::simd::{Isa, Native};
use crate::tensor::{Frozen, Matrix};

/// The most elements in each operand, and multiply-adds in all.
const MAX_OPERAND: usize = 16 << 10;
const MAX_WORK: usize = 1 << 19;
/// Fewer rows than this do not repay transposing the right operand.
const WORTH_TRANSPOSING: usize = 8;

/// Whether `a` by `b` is such a product. It depends on no address, so the bits of a result do not.
#[inline(always)]
pub fn suits(a: &Matrix, b: &Matrix, frozen: bool) -> bool {
    let ([rows, depth], cols) = (a.size(), b.cols().size);
    // An operand that is packed already may be larger.
    let most_right = if frozen { 4 * MAX_OPERAND } else { MAX_OPERAND };
    (1..=CHUNK).contains(&depth)
        && rows.saturating_mul(depth) <= MAX_OPERAND
        && cols.saturating_mul(depth) <= most_right
        && rows * cols * depth <= MAX_WORK
        && a.cols().is_contiguous()
        && (frozen || rows >= WORTH_TRANSPOSING || b.cols().is_contiguous())
}

/// The instruction that such a product runs on.
#[inline(always)]
pub fn native_for(isa: Isa, dtype: DType, rows: usize, frozen: bool) -> Option<Native> {
    // So few rows do not repay packing either.
    if dtype == DType::Bf16 && (frozen || rows >= WORTH_TRANSPOSING) { isa.native() } else { None }
}

/// Finishes the product, in `dtype`, of matrices that it [`suits`].
pub fn multiply(isa: Isa, dtype: DType, a: &Matrix, (b, frozen): (&Matrix, Option<Frozen>), finish: &Finish) -> Result {
    let (rows, size @ [depth, cols]) = (a.rows().size, b.size());
    let engine = &Engine::with(isa, native_for(isa, dtype, rows, frozen.is_some()));
    let copy = match frozen {
        Some(frozen) => {
            let form = Form::lasting(engine, dtype, size);
            Some((form.frozen_copy(engine, b, frozen)?, form.dtype))
        }
        None => None,
    };
    let panels = match &copy {
        Some((copy, kept)) => Some(Panels::packed(engine, copy.bytes(), *kept, size)),
        None => Panels::in_place(engine, b),
    };
    let run = |strip: &Strip, panels: &Panels| {
        grid::multiply(engine, (strip, panels), (finish, [0, 0], cols), &mut Upcoming::idle());
    };
    if let Some(panels) = &panels
        && let Some(strip) = &Strip::of(engine, a, rows)
    {
        run(strip, panels);
        return Ok(());
    }
    let form = Form { dtype: engine.operand(), size };
    let sizes = [Staged::bytes(engine, rows, depth), if panels.is_some() { 0 } else { form.bytes(engine) }];
    parallel::with_scratch(room_for(sizes[0]) + room_for(sizes[1]), |mut scratch| {
        let (stage, packed) = (carve(&mut scratch, sizes[0]), carve(&mut scratch, sizes[1]));
        let panels = panels.unwrap_or_else(|| {
            pack(engine, b, form.dtype, packed);
            Panels::packed(engine, packed, form.dtype, size)
        });
        let mut staged = Staged { engine, matrix: *a, stage, keeps: false, lead: 0, slim_cols: None };
        run(&staged.strip(0..rows, 0..depth, false), &panels);
    })
}
