//! A tiny product as a single grid.
//!
//! It is compiled for each of the usual engines, whose sizes are then constants. They stay so only while no reference to
//! the engine leaves its function, so whatever needs one is given an engine of its own.

use super::Tiny;
use super::casts::{SHORT, cast, padded};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::pack::{Form, interleave, pack, packed_bytes};
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::{grid, small};
use crate::kernels::transfer::move_elements;
use crate::kernels::transpose::transpose;
use crate::parallel::{Near, carve, may_share, room_for, would_share};
use crate::process::checks::sure;
use crate::simd::{Isa, Native, Simd, enter};
use crate::tensor::{Frozen, Matrix, MatrixMut, Row};
use std::num::NonZero;

/// The most rows for which the general way never has better tiles.
const FEW_ROWS: usize = 11;
/// The most rows whose output is padded here. With more, slim tiles and the copy that they spare outweigh the general way's
/// overhead.
const PADDED_ROWS: usize = 24;

impl Tiny<'_> {
    /// Writes a product whose [way](small::Way) is a grid, or declines and writes nothing. So do the others here.
    #[inline(always)]
    pub(super) fn by_tiles<S: Simd>(&self, _: S, isa: Isa, native: Option<Native>) -> Option<()> {
        match native {
            None if const { S::SPECIALISES } => self.as_it_lies::<S, false>(isa),
            #[cfg(target_arch = "x86_64")]
            Some(Native::Pairs) if const { S::LANES == 16 } => self.as_it_lies::<S, true>(isa),
            _ => None,
        }
    }

    /// The same for a product that is long enough to repay looking for other ways.
    #[inline(always)]
    pub(super) fn by_many_tiles<S: Simd>(&self, s: S, isa: Isa, native: Option<Native>) -> Option<()> {
        if const { S::MASKS } {
            let (engine, is_across) = (&engine::<S, false>(isa), self.frozen.is_none() && !self.is_transposed);
            let widens = native.is_none() && is_across && small::widens_on_stack(engine, self.b.format(), self.size);
            if widens && !self.may_share(engine) {
                return self.prepared::<S, false>(isa);
            }
            let engine = &Engine::on::<S>(isa, native);
            let is_shared = || would_share(engine.nanoseconds(self.size) / 2.0);
            if is_across && small::division_in_place(engine, [self.size[0], self.size[1]]).is_some() && is_shared() {
                return None;
            }
            if grid::repays_shapes(engine, self.dtype, self.size, true) {
                return None;
            }
        }
        self.by_tiles(s, isa, native)
    }

    #[inline(always)]
    fn may_share(&self, engine: &Engine) -> bool {
        self.size[0] >= small::WORTH_DIVIDING && may_share(engine.nanoseconds(self.size))
    }

    /// The usual case, where the right operand is ready. Apart from the others, it keeps its values in registers.
    #[inline(never)]
    fn as_it_lies<S: Simd, const PAIRS: bool>(&self, isa: Isa) -> Option<()> {
        let (engine, [rows, cols, depth]) = (&engine::<S, PAIRS>(isa), self.size);
        let is_ready = S::MASKS || cols & (S::LANES - 1) == 0;
        if rows > FEW_ROWS && !self.suits_many_rows::<S, PAIRS>(isa) {
            return None;
        }
        let panels = match self.frozen {
            Some(frozen) if is_ready => self.pinned_panels(engine, frozen)?,
            None if is_ready && !PAIRS && !self.is_transposed && self.b.format().is_plain() => {
                Panels::in_place(engine, &self.b.shaped([depth, cols]))?
            }
            // The bits of a cast may hang on this, so it is as in the general way.
            None if S::MASKS
                && !self.is_transposed
                && small::converts(engine, rows, &self.b.shaped([depth, cols]), false) =>
            {
                Panels::foreign(engine, &self.b.shaped([depth, cols]))?
            }
            _ => return self.prepared::<S, PAIRS>(isa),
        };
        let rest = Rest { a: &self.a, depth, bias: self.bias.as_ref(), out: self.out.shaped([rows, cols]) };
        rest.store::<S, PAIRS>(isa, &panels).or_else(|| { rest }.by_strips::<S, PAIRS>(isa, &{ panels }))
    }

    /// Whether the general way has nothing that repays its overhead: no threads and, unless the left operand is short, no other
    /// tiles and no widening of the right one.
    #[inline(always)]
    fn suits_many_rows<S: Simd, const PAIRS: bool>(&self, isa: Isa) -> bool {
        let (engine, [rows, cols, _]) = (&engine::<S, PAIRS>(isa), self.size);
        let is_short =
            self.a.len() <= SHORT && (engine.masks() || rows <= PADDED_ROWS || cols & (engine.lanes - 1) == 0);
        !self.may_share(engine) && (is_short || self.needs_only_usual_tiles::<S, PAIRS>(isa))
    }

    /// In line, it would cost the tiniest products a twentieth of their time.
    #[inline(never)]
    fn needs_only_usual_tiles<S: Simd, const PAIRS: bool>(&self, isa: Isa) -> bool {
        let (engine, [rows, cols, depth]) = (&engine::<S, PAIRS>(isa), self.size);
        let pinned = self.frozen.and_then(|frozen| Form::pinned(self.dtype, [depth, cols], frozen));
        let dtype = pinned.map_or(self.b.format().dtype, |form| form.dtype);
        let widens = !small::is_brief(dtype, self.size) && small::widens(engine, dtype, self.size, pinned.is_some());
        grid::is_bare(engine, [rows, cols]) && !widens
    }

    #[inline(always)]
    fn pinned_panels(&self, engine: &Engine, frozen: Frozen) -> Option<Panels<'_>> {
        self.pinned(engine, frozen).map(|(form, copy)| Panels::packed(engine, copy, form.dtype, form.size))
    }

    /// Casts, packs or pads the right operand first.
    #[inline(never)]
    fn prepared<S: Simd, const PAIRS: bool>(&self, isa: Isa) -> Option<()> {
        let (engine, [rows, cols, depth], mut near) = (&engine::<S, PAIRS>(isa), self.size, Near::new());
        let (width, out, space) = (engine.padded_cols(cols), self.out.shaped([rows, cols]), &mut near.bytes());
        if S::MASKS || width == cols {
            let (rest, panels) =
                (Rest { a: &self.a, depth, bias: self.bias.as_ref(), out }, &self.panels::<S, PAIRS>(isa, space)?);
            return rest.store_apart::<S, PAIRS>(isa, panels).or_else(|| rest.by_strips::<S, PAIRS>(isa, panels));
        }
        if (rows + 2) * width > SHORT {
            return None;
        }
        let bias = self
            .bias
            .as_ref()
            .map(|bias| Matrix::over(padded::<S>(isa, bias, width, space), DType::F32, [1, width], 0).row(0));
        // A single tile across stores its rows in order, so each may go over the padding of the one before.
        let (dtype, stride) = (out.dtype(), if width <= engine.panel { cols } else { width });
        let whole = MatrixMut::over_mut(carve(space, rows * width * dtype.size()), dtype, [rows, width], stride);
        Rest { a: &self.a, depth, bias: bias.as_ref(), out: whole }
            .store_apart::<S, PAIRS>(isa, &self.panels::<S, PAIRS>(isa, space)?)?;
        let own = whole.reading().some_cols(0..cols);
        match own.flattened().filter(|flat| flat.cols().stride == 1) {
            Some(flat) => self.out.copy_from(&flat.row(0)),
            None => move_elements(&own, &out),
        }
        Some(())
    }

    /// The right operand, if what must be made of it fits `space`.
    #[inline(always)]
    fn panels<'a, S: Simd, const PAIRS: bool>(&'a self, isa: Isa, space: &mut &'a mut [u8]) -> Option<Panels<'a>> {
        let (engine, [rows, cols, depth]) = (&engine::<S, PAIRS>(isa), self.size);
        let (size, width, operand) = ([depth, cols], engine.padded_cols(cols), engine.operand());
        if let Some(frozen) = self.frozen {
            return self.pinned_panels(engine, frozen);
        }
        let (bytes, is_across) = (packed_bytes(engine, operand, size), !PAIRS && !self.is_transposed);
        // The general way reads such an operand where it lies, in two parts.
        let is_readable = is_across
            && self.b.format().is_plain()
            && cols > engine.lanes
            && !small::packs_ragged(engine, [rows, cols]);
        if bytes > space.len() || (is_readable && !S::MASKS && depth * width > 2 * SHORT) {
            return None;
        }
        if is_across && (S::MASKS || width == cols) {
            return Panels::in_place(engine, &cast::<S>(isa, &self.b, operand, space)?.shaped(size));
        }
        if is_across {
            // Each row is padded by the start of the next.
            let b = padded::<S>(isa, &self.b, (depth - 1) * cols + width, space);
            return Panels::in_place(engine, &Matrix::over(b, DType::F32, [depth, width], cols));
        }
        let packed = carve(space, bytes);
        let is_one_call = cols <= engine.panel && cols > 1 && depth * width <= SHORT;
        // Packing would cast pairs a few columns at a time.
        let b =
            if self.is_transposed && (PAIRS || is_one_call) { cast::<S>(isa, &self.b, operand, space) } else { None };
        let (words, filled) = ([depth.div_ceil(engine.group), width], if cols < engine.lanes { width } else { cols });
        match b.map(|b| b.shaped([cols, depth])) {
            Some(b) if is_one_call && depth.is_multiple_of(engine.group) => {
                if width > filled {
                    packed.fill(0);
                }
                let to = MatrixMut::over_mut(packed, DType::F32, words, width).some_cols(0..filled);
                transpose(isa, &if PAIRS { b.as_words()? } else { b }, &to);
            }
            None if PAIRS && is_one_call && !self.is_transposed => {
                let s = isa.token::<S>();
                enter!(s, interleave(s, &self.b.shaped(size), &MatrixMut::over_mut(packed, DType::F32, words, width)));
            }
            b => pack(
                &self::engine::<S, PAIRS>(isa),
                &b.map_or_else(|| self.right(), |b| b.transposed()),
                operand,
                packed,
            ),
        }
        Some(Panels::packed(engine, packed, operand, size))
    }
}

/// All of a product but its right operand. A copy of a row would wait for the several stores that have just made it.
#[derive(Clone, Copy)]
struct Rest<'a> {
    a: &'a Row<'a>,
    depth: usize,
    bias: Option<&'a Row<'a>>,
    out: MatrixMut<'a>,
}

impl Rest<'_> {
    /// Writes the product, unless what must be cast does not fit the stack.
    #[inline(always)]
    fn store<S: Simd, const PAIRS: bool>(&self, isa: Isa, panels: &Panels) -> Option<()> {
        let (engine, rows, mut near) = (&engine::<S, PAIRS>(isa), self.out.rows().size, Near::new());
        let space = &mut near.bytes();
        let a = cast::<S>(isa, self.a, engine.operand(), space)?.shaped([rows, self.depth]);
        let bias = if let Some(bias) = self.bias { Some(cast::<S>(isa, bias, DType::F32, space)?) } else { None };
        grid::store(engine, (&Strip::of(engine, &a, rows)?, panels), bias, &self.out);
        Some(())
    }

    #[inline(never)]
    fn store_apart<S: Simd, const PAIRS: bool>(&self, isa: Isa, panels: &Panels) -> Option<()> {
        self.store::<S, PAIRS>(isa, panels)
    }

    /// The same for as many whole tiles at a time as fit, if any does.
    #[inline(never)]
    fn by_strips<S: Simd, const PAIRS: bool>(&self, isa: Isa, panels: &Panels) -> Option<()> {
        let (engine, [rows, cols]) = (engine::<S, PAIRS>(isa), self.out.size());
        let room = Near::BYTES.checked_sub(self.bias.map_or(0, |bias| room_for(4 * bias.len())))?;
        let tile = engine.tile_rows_for(cols);
        let tiles = NonZero::new(room / (tile * self.depth * engine.operand().size()))?;
        let all = self.a.shaped([1, self.a.len()]);
        for down in pieces(rows, tiles.get() * tile) {
            let a = &all.some_cols(down.start * self.depth..down.end * self.depth).row(0);
            sure(Rest { a, out: self.out.some_rows(down), ..*self }.store_apart::<S, PAIRS>(isa, panels));
        }
        Some(())
    }
}

/// With `PAIRS`, that of `vdpbf16ps`.
#[inline(always)]
fn engine<S: Simd, const PAIRS: bool>(isa: Isa) -> Engine {
    #[cfg(target_arch = "x86_64")]
    let native = PAIRS.then_some(Native::Pairs);
    #[cfg(not(target_arch = "x86_64"))]
    let native = None::<Native>;
    // The check tells the compiler which set it is.
    isa.token::<S>();
    Engine::on::<S>(isa, native)
}
