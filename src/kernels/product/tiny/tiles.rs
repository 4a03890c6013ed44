//! A tiny product as a single grid.

use super::Tiny;
use super::casts::{Cast, SHORT};
use super::right::Right;
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::grid::{recorded::Recorded, rolling};
use crate::kernels::product::left::Whole;
use crate::kernels::product::pack::Form;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::kernels::product::{grid, small};
use crate::kernels::transfer::move_elements;
use crate::parallel::{Near, carve, room_for};
use crate::process::checks::sure;
use crate::tensor::{Matrix, MatrixMut, Row};

/// The most rows for which the general way never has better tiles.
const FEW_ROWS: usize = 11;
/// The most rows whose output is padded here. With more, slim tiles and the copy that they spare outweigh the general way's
/// overhead.
const PADDED_ROWS: usize = 24;

#[derive(Clone, Copy)]
pub struct Tiles {
    engine: Engine,
    right: Right,
    /// Of the left operand and of the bias, with their elements.
    casts: [Option<(Cast, u32)>; 2],
    /// Whether the output and the bias go by way of copies whose rows are whole vectors.
    pads: bool,
    /// Whether nothing has to be done before [`Tiles::store`].
    is_ready: bool,
    rows: Rows,
}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a call may not allocate")]
enum Rows {
    All(Recorded),
    /// Their casts would not fit the stack. Unless they [roll](rolling), they go so many at a time.
    Strips(usize),
}

impl Tiles {
    /// For a product whose [way](small::Way) is a grid on `engine`, unless the general way is the faster. A frozen `b` has this `copy`.
    #[inline(never)]
    pub fn of(engine: &Engine, tiny: &Tiny, copy: Option<(Form, &[u8])>) -> Option<Self> {
        let (&Tiny { size: size @ [rows, cols, depth], bias, .. }, form) = (tiny, copy.map(|(form, _)| form));
        if !(engine.in_vectors && engine.isa.specialises()) {
            return None;
        }
        let is_across = copy.is_none() && !tiny.is_transposed;
        let widens = engine.masks()
            && engine.native.is_none()
            && is_across
            && small::widens_on_stack(engine, tiny.b.format(), size);
        if !widens && has_better_ways(engine, tiny, form) {
            return None;
        }
        let (width, operand) = (engine.padded_cols(cols), engine.operand());
        let pads = !engine.masks() && width > cols;
        if pads && (rows + 2) * width > SHORT {
            return None;
        }
        // The copies of a padded product, or else what is in their place while its tiles are recorded.
        let (mut near, bias_bytes) = (Near::new(), bias.map_or(0, |_| room_for(4 * width)));
        let space = &mut near.bytes();
        let out = if pads { padded_output(engine, tiny, space) } else { tiny.out.shaped([rows, cols]) };
        let right = Right::of(engine, tiny, form, widens, space.len() - if pads { bias_bytes } else { 0 })?;
        let left = Cast::needed(engine.isa, tiny.a.format(), operand).map(|cast| (cast, tiny.a.len() as u32));
        let bias = bias.and_then(|bias| Cast::needed(engine.isa, bias.format(), DType::F32)).filter(|_| !pads);
        let (room, row_bytes) = (Near::BYTES.checked_sub(bias.map_or(0, |_| bias_bytes))?, depth * operand.size());
        let rows = if left.is_none() || rows * row_bytes <= room {
            let mut stage = Near::new();
            let a =
                if left.is_some() { Matrix::over(stage.bytes(), operand, [rows, depth], depth) } else { tiny.left() };
            let panels = right.panels(engine, tiny, copy.map_or(space, |(_, copy)| copy));
            Rows::All(Recorded::of(engine, (&Strip::of(engine, &a, rows)?, &panels), &out)?)
        } else {
            let is_fringed = !matches!(right, Right::Foreign) && engine.saved_by_fringe(tiny.dtype, [rows, cols]) > 0.0;
            let tile = if is_fringed { engine.usual_rows(cols) } else { engine.tile_rows_for(cols) };
            Rows::Strips(Some(room / (tile * row_bytes) * tile).filter(|&rows| rows > 0 && !pads)?)
        };
        let is_ready = right.is_ready() && !pads && matches!(rows, Rows::All(_));
        let casts = [left, bias.map(|cast| (cast, cols as u32))];
        Some(Self { engine: *engine, right, casts, pads, is_ready, rows })
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Writes a product whose right operand is ready for the tiles, and whose rows go all at once. The bias may be null.
    ///
    /// # Safety
    /// The addresses are those of a product like the one that this was made of, or of the copies that it has in their places.
    #[inline(always)]
    pub unsafe fn store(&self, inputs @ [a, b, bias]: [*const u8; 3], out: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.casts {
                [None, None] => self.recorded().store(inputs, out),
                _ => self.cast_and_store(a, b, bias, out),
            }
        }
    }

    #[inline(always)]
    fn recorded(&self) -> &Recorded {
        sure(if let Rows::All(recorded) = &self.rows { Some(recorded) } else { None })
    }

    /// # Safety
    /// As for [`Tiles::store`].
    #[inline(never)]
    unsafe fn cast_and_store(&self, mut a: *const u8, b: *const u8, mut bias: *const u8, out: *mut u8) {
        let mut near = Near::new();
        let space = &mut near.bytes();
        // SAFETY: the casts are of those elements, and give what the tiles were recorded for.
        unsafe {
            if let Some((cast, len)) = &self.casts[0] {
                a = cast.at(a, *len as usize, space);
            }
            if let Some((cast, len)) = &self.casts[1] {
                bias = cast.at(bias, *len as usize, space);
            }
            self.recorded().store([a, b, bias], out);
        }
    }

    /// Writes any product.
    ///
    /// # Safety
    /// It is like the one that this was made of, and a frozen `b` has a `copy` in the same form.
    #[inline(never)]
    pub unsafe fn prepare_and_store(&self, tiny: &Tiny, copy: Option<&[u8]>) {
        let (engine, [_, cols, _], mut near) = (&self.engine, tiny.size, Near::new());
        let (space, mut bias) =
            (&mut near.bytes(), tiny.bias.map_or(std::ptr::null(), |bias| bias.address(0).cast_const()));
        let whole = self.pads.then(|| padded_output(engine, tiny, space));
        if let Some(own) = tiny.bias.as_ref().filter(|_| self.pads) {
            let cast = Cast::new(engine.isa, own.format(), DType::F32);
            bias = cast.padded(own, [engine.padded_cols(cols), engine.lanes], space).as_ptr();
        }
        self.right.make(engine, tiny, space);
        if let Rows::Strips(height) = self.rows {
            return self.by_strips(engine, tiny, &self.right.panels(engine, tiny, copy.unwrap_or(space)), height);
        }
        let b =
            if copy.is_none() && self.right.is_ready() { tiny.b.address(0) } else { copy.unwrap_or(space).as_ptr() };
        // SAFETY: each is the product's own, or the copy that the tiles were recorded for.
        unsafe { self.store([tiny.a.address(0), b, bias], whole.map_or(tiny.out.address(0), |whole| whole.data())) };
        if let Some(whole) = whole {
            let own = whole.reading().some_cols(0..cols);
            match own.flattened().filter(|flat| flat.cols().stride == 1) {
                Some(flat) => tiny.out.copy_from(&flat.row(0)),
                None => move_elements(&own, &tiny.out.shaped(own.size())),
            }
        }
    }

    #[inline(never)]
    fn by_strips(&self, engine: &Engine, tiny: &Tiny, panels: &Panels, height: usize) {
        let ([rows, cols, depth], [left, bias], mut near) = (tiny.size, &self.casts, Near::new());
        let whole = Whole { a: tiny.left(), stage: near.bytes(), is_cached: true };
        if rolling::multiply(engine, whole, panels, (&tiny.finish(), 0..cols), &mut Upcoming::idle()) {
            return;
        }
        let (space, all) = (&mut near.bytes(), tiny.a.shaped([1, rows * depth]));
        let bias: Option<Row> = tiny.bias.map(|own| bias.map_or(own, |(cast, _)| cast.of(&own, space)));
        for down in pieces(rows, height) {
            let a = sure(left.as_ref())
                .0
                .of(&all.some_cols(down.start * depth..down.end * depth).row(0), &mut &mut **space);
            let strip = sure(Strip::of(engine, &a.shaped([down.len(), depth]), down.len()));
            grid::store(engine, (&strip, panels), bias, &tiny.out.shaped([rows, cols]).some_rows(down));
        }
    }
}

/// Whether the general way has something that repays its overhead: other tiles or, unless the left operand is short, a
/// widening of the right one. A frozen one has this `form`.
#[inline(always)]
fn has_better_ways(engine: &Engine, tiny: &Tiny, form: Option<Form>) -> bool {
    let size @ [rows, cols, _] = tiny.size;
    if engine.masks() && grid::repays_shapes(engine, tiny.dtype, size, true) {
        return true;
    }
    let is_short = tiny.a.len() <= SHORT && (engine.masks() || rows <= PADDED_ROWS || engine.padded_cols(cols) == cols);
    let dtype = form.map_or(tiny.b.format().dtype, |form| form.dtype);
    let widens = || !small::is_brief(dtype, size) && small::widens(engine, dtype, size, form.is_some());
    rows > FEW_ROWS && !is_short && (!grid::is_bare(engine, [rows, cols]) || widens())
}

/// Room at the front of `space` for an output whose rows are whole vectors.
#[inline(always)]
fn padded_output<'a>(engine: &Engine, tiny: &Tiny, space: &mut &'a mut [u8]) -> MatrixMut<'a> {
    let ([rows, cols, _], dtype) = (tiny.size, tiny.out.format().dtype);
    let width = engine.padded_cols(cols);
    // A single tile across stores its rows in order, so each may go over the padding of the one before.
    let stride = if width <= engine.panel { cols } else { width };
    MatrixMut::over_mut(carve(space, rows * width * dtype.size()), dtype, [rows, width], stride)
}
