//! A product of dense matrices. A [`small`] one takes as few instructions as it can.
//!
//! It is compiled for each of the usual engines, whose sizes are then constants. They stay so only while no reference to
//! the engine leaves this function, so whatever would need that is left to the general way, which gives the same bits.
#![forbid(unsafe_code)]

use super::abreast;
use super::direct::Direct;
use super::engine::Engine;
use super::finish::Finish;
use super::grid;
use super::matmul::multiply_matrices;
use super::narrow::{self, Narrow};
use super::pack::{Form, interleave};
use super::small;
use super::strip::{Panels, Strip};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::transfer::move_elements;
use crate::kernels::transpose::transpose;
use crate::parallel::{Near, carve, may_share, room_for};
use crate::simd::{Isa, Native, Simd, enter, with_token};
use crate::tensor::{Format, Frozen, Matrix, MatrixMut, Row, RowMut, for_spans};

/// The most elements in an operand that is cast or packed here. For more, choosing the best loop is worth its time.
pub const SHORT: usize = 1024;
// The general way must not give to streams what is cast here, as their order differs.
const _: () = assert!(SHORT < small::WORTH_STREAMS);
// There are at most four: `a`, the bias with any padded output, and `b` both cast and packed.
const _: () = assert!(4 * room_for(4 * SHORT) <= Near::BYTES);

/// The most rows whose columns are padded here. With more, slim tiles and the copy that they spare outweigh the general way's
/// overhead.
const PADDED_ROWS: usize = 24;

/// Each matrix is given as all its elements, which are cast to `dtype`.
pub struct Tiny<'a> {
    pub dtype: DType,
    /// Rows, columns and depth.
    pub size: [usize; 3],
    pub a: Row<'a>,
    pub b: Row<'a>,
    /// Whether `b` has a row for each column of the output.
    pub is_transposed: bool,
    pub frozen: Option<Frozen>,
    pub bias: Option<Row<'a>>,
    pub out: RowMut<'a>,
}

impl Tiny<'_> {
    /// Writes the product, which may be of any size.
    #[inline(always)]
    pub fn multiply(&self, isa: Isa) -> Result {
        if is_surely_small(self.size, self.frozen.is_some() || !self.is_transposed) {
            self.as_small(isa).map_or_else(|| self.as_matrices(isa), Ok)
        } else {
            self.in_any_way(isa)
        }
    }

    #[inline(never)]
    fn in_any_way(&self, isa: Isa) -> Result {
        let [rows, _, depth] = self.size;
        let (a, b) = (self.a.shaped([rows, depth]), self.right());
        // More than one way may suit, so they are asked in the general way's order.
        if let Some(narrow) = Narrow::of(isa, self.dtype, [&a, &b], self.frozen.is_some()) {
            if self.as_narrow(&narrow).is_some() {
                return Ok(());
            }
        } else if self.frozen.is_none()
            && let Some(direct) = Direct::of(isa, [&a, &b], false)
        {
            direct.multiply(isa, &a, &b, &self.finish());
            return Ok(());
        } else if let Some(engine) = abreast::engine_for(isa, self.dtype, [&a, &b], self.frozen.is_some()) {
            if self.abreast(&engine).is_some() {
                return Ok(());
            }
        } else if small::suits(isa, self.dtype, &a, &b, self.frozen.is_some()) && self.as_small(isa).is_some() {
            return Ok(());
        }
        self.as_matrices(isa)
    }

    /// Writes a product that [suits](small::suits) a single grid, or declines and writes nothing.
    #[inline(always)]
    fn as_small(&self, isa: Isa) -> Option<()> {
        with_token!(isa, |s| self.choose(s, isa))
    }

    #[inline(never)]
    fn as_matrices(&self, isa: Isa) -> Result {
        let [rows, _, depth] = self.size;
        multiply_matrices(isa, self.dtype, [self.a.shaped([rows, depth]), self.right()], self.frozen, self.finish())
    }

    /// Writes the product, or declines and writes nothing.
    #[inline(never)]
    fn as_narrow(&self, narrow: &Narrow) -> Option<()> {
        let [rows, _, depth] = self.size;
        let packed = narrow.ready(rows, &self.right().as_in_view(), self.frozen?)?;
        narrow.multiply(&self.a.shaped([rows, depth]), packed, &self.finish());
        Some(())
    }

    /// Writes the product, or declines and writes nothing.
    #[inline(never)]
    fn abreast(&self, engine: &Engine) -> Option<()> {
        let (matrix, form) = (&self.right(), Form::lasting(engine, self.dtype, self.right().size()));
        let copy = match self.frozen {
            Some(frozen) => Some((form, frozen.pinned(&matrix.as_in_view(), form.recipe(engine, 0))?)),
            None => None,
        };
        abreast::multiply(engine, &self.a.shaped([1, self.size[2]]), abreast::Right { matrix, copy }, &self.finish());
        Some(())
    }

    #[inline(always)]
    fn finish(&self) -> Finish<'_> {
        let [rows, cols, _] = self.size;
        let bias = self.bias.map(|bias| bias.shaped([1, cols]).broadcast([rows, cols]));
        Finish { bias, ..Finish::plain(self.out.shaped([rows, cols])) }
    }

    /// `b`, with a row for each step along the depth.
    #[inline(always)]
    fn right(&self) -> Matrix<'_> {
        let [_, cols, depth] = self.size;
        if self.is_transposed { self.b.shaped([cols, depth]).transposed() } else { self.b.shaped([depth, cols]) }
    }

    /// Writes the product, or declines and writes nothing.
    #[inline(always)]
    fn choose<S: Simd>(&self, _: S, isa: Isa) -> Option<()> {
        match small::native_for(isa, self.dtype, self.size, self.frozen.is_some()) {
            None if const { S::SPECIALISES } => self.as_it_lies::<S, false>(isa),
            #[cfg(target_arch = "x86_64")]
            Some(Native::Pairs) if const { S::LANES == 16 } => self.as_it_lies::<S, true>(isa),
            _ => None,
        }
    }

    /// The usual case, where the right operand is ready and is whole vectors. Apart from the others, it keeps its values in
    /// registers.
    #[inline(never)]
    fn as_it_lies<S: Simd, const PAIRS: bool>(&self, isa: Isa) -> Option<()> {
        let (s, engine, [rows, cols, depth]) = (isa.token::<S>(), &engine::<S, PAIRS>(isa), self.size);
        let is_ready = self.frozen.is_some() || (!PAIRS && !self.is_transposed && self.b.format().is_plain());
        if rows >= small::WORTH_DIVIDING && may_share(engine.nanoseconds(self.size)) {
            return None;
        }
        if !is_ready || cols & (S::LANES - 1) != 0 {
            return self.prepared::<S, PAIRS>(isa);
        }
        let mut near = Near::new();
        let space = &mut near.bytes();
        let a = cast(s, self.a, engine.operand(), space)?;
        let bias = if let Some(bias) = self.bias { Some(cast(s, bias, DType::F32, space)?) } else { None };
        let panels = match self.frozen {
            Some(frozen) => self.pinned(engine, frozen)?,
            None => Panels::in_place(engine, &self.b.shaped([depth, cols]))?,
        };
        let strip = &Strip::of(engine, &a.shaped([rows, depth]), rows)?;
        grid::store(engine, (strip, &panels), bias, &self.out.shaped([rows, cols]));
        Some(())
    }

    /// Casts, packs or pads the right operand first.
    #[inline(never)]
    fn prepared<S: Simd, const PAIRS: bool>(&self, isa: Isa) -> Option<()> {
        let s = isa.token::<S>();
        enter!(s, self.run(s, &engine::<S, PAIRS>(isa)))
    }

    #[inline(always)]
    fn pinned(&self, engine: &Engine, frozen: Frozen) -> Option<Panels<'_>> {
        let form = Form::lasting(engine, self.dtype, [self.size[2], self.size[1]]);
        let copy = frozen.pinned(&self.right().as_in_view(), form.recipe(engine, 0))?;
        Some(Panels::packed(engine, copy, form.dtype, form.size))
    }

    #[inline(always)]
    fn run<S: Simd>(&self, s: S, engine: &Engine) -> Option<()> {
        let ([rows, cols, depth], operand) = (self.size, engine.operand());
        let width = engine.padded_cols(cols);
        if width > cols && !self.can_pad(width) {
            return None;
        }
        let mut near = Near::new();
        let space = &mut near.bytes();
        let panels = self.panels(s, engine, space)?;
        let a = cast(s, self.a, operand, space)?.shaped([rows, depth]);
        let bias = match self.bias {
            Some(bias) if width > cols => {
                Some(Matrix::over(padded(s, bias, width, space), DType::F32, [1, width], 0).row(0))
            }
            Some(bias) => Some(cast(s, bias, DType::F32, space)?),
            None => None,
        };
        let (out, dtype) = (self.out.shaped([rows, cols]), self.out.format().dtype);
        // A single tile across stores its rows in order, so each may go over the padding of the one before.
        let stride = if width <= engine.panel { cols } else { width };
        let whole = match width > cols {
            true => MatrixMut::over_mut(carve(space, rows * width * dtype.size()), dtype, [rows, width], stride),
            false => out,
        };
        grid::store(engine, (&Strip::of(engine, &a, rows)?, &panels), bias, &whole);
        if width > cols {
            let own = whole.reading().some_cols(0..cols);
            match own.flattened().filter(|flat| flat.cols().stride == 1) {
                Some(flat) => self.out.copy_from(&flat.row(0)),
                None => move_elements(&own, &out),
            }
        }
        Some(())
    }

    /// Whether columns that are not whole vectors may be padded to `width` here. The general way may take a plain column
    /// for a dot product, whose order differs.
    #[inline(always)]
    fn can_pad(&self, width: usize) -> bool {
        let [rows, cols, depth] = self.size;
        let is_right_short = self.frozen.is_some() || (cols > 1 && depth * width <= SHORT);
        is_right_short && rows <= PADDED_ROWS && (rows + 2) * width <= SHORT && self.a.len() <= SHORT
    }

    #[inline(always)]
    fn panels<'a, S: Simd>(&'a self, s: S, engine: &Engine, space: &mut &'a mut [u8]) -> Option<Panels<'a>> {
        let ([_, cols, depth], operand) = (self.size, engine.operand());
        let (size, width) = ([depth, cols], engine.padded_cols(cols));
        if let Some(frozen) = self.frozen {
            return self.pinned(engine, frozen);
        }
        if engine.native.is_none() && !self.is_transposed {
            if width > cols {
                // Each row is padded by the start of the next.
                let b = padded(s, self.b, (depth - 1) * cols + width, space);
                return Panels::in_place(engine, &Matrix::over(b, DType::F32, [depth, width], cols));
            }
            return Panels::in_place(engine, &cast(s, self.b, operand, space)?.shaped(size));
        }
        if cols > engine.panel || self.b.len() > SHORT {
            return None;
        }
        let words = [depth.div_ceil(engine.group), width];
        let packed = carve(space, 4 * words[0] * width);
        let filled = if cols < engine.lanes { width } else { cols };
        if self.is_transposed && width > filled {
            packed.fill(0);
        }
        let to = MatrixMut::over_mut(packed, DType::F32, words, width);
        if self.is_transposed {
            let b = cast(s, self.b, operand, space)?.shaped([cols, depth]);
            transpose(engine.isa, &if engine.group == 1 { b } else { b.as_words()? }, &to.some_cols(0..filled));
        } else {
            interleave(s, &self.b.shaped(size), &to);
        }
        Some(Panels::packed(engine, packed, operand, size))
    }
}

/// With `PAIRS`, that of `vdpbf16ps`.
#[inline(always)]
fn engine<S: Simd, const PAIRS: bool>(isa: Isa) -> Engine {
    #[cfg(target_arch = "x86_64")]
    let native = PAIRS.then_some(Native::Pairs);
    #[cfg(not(target_arch = "x86_64"))]
    let native = None::<Native>;
    Engine::on::<S>(isa, native)
}

/// Whether dense matrices of this size [suit](small::suits) a single grid, and no other way. Asking each of those takes ten
/// times as long. `is_across` says that the right operand is frozen or row-major.
#[inline(always)]
pub fn is_surely_small([rows, cols, depth]: [usize; 3], is_across: bool) -> bool {
    (rows | depth) < 128
        && (narrow::MAX_COLS + 1..=128).contains(&cols)
        && rows * depth < small::WORTH_PLAN
        && (rows > 1 || depth < abreast::SHORTEST)
        && (is_across || rows >= small::WORTH_TRANSPOSING)
}

/// The values in `dtype`: where they lie, or else at the front of `space` if they are few.
#[inline(always)]
fn cast<'a, S: Simd>(s: S, from: Row<'a>, dtype: DType, space: &mut &'a mut [u8]) -> Option<Row<'a>> {
    let size = [1, from.len()];
    if from.format() == Format::plain(dtype) {
        return Some(from);
    }
    if from.len() > SHORT {
        return None;
    }
    let bytes = carve(space, from.len() * dtype.size());
    convert(s, &from, &MatrixMut::over_mut(bytes, dtype, size, 0).row(0));
    Some(Matrix::over(bytes, dtype, size, 0).row(0))
}

/// The values as f32 at the front of `space`, and then zeros up to `len`. That is at least a vector, and the zeros
/// are fewer than one.
#[inline(always)]
fn padded<'a, S: Simd>(s: S, from: Row, len: usize, space: &mut &'a mut [u8]) -> &'a [u8] {
    let bytes = carve(space, 4 * len);
    bytes[4 * (len - S::LANES)..].fill(0);
    convert(s, &from, &MatrixMut::over_mut(bytes, DType::F32, [1, from.len()], 0).row(0));
    bytes
}

/// `to` is f32 or bf16.
#[inline(never)]
fn convert<S: Simd>(s: S, from: &Row, to: &RowMut) {
    #[inline(always)]
    fn all<S: Simd>(s: S, from: Row, to: RowMut) {
        for_spans!(S, to.len(), |span| to.store(s, span, from.load(s, span)));
    }
    enter!(
        s,
        match to.format().dtype {
            // The store rounds.
            DType::Bf16 => all(s, from.cast(DType::F32), to.known_as(Format::plain(DType::Bf16))),
            _ => all(s, *from, to.known_f32()),
        }
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{FLOATS, for_cases, pick};

    #[test]
    fn what_is_surely_small_has_no_other_way() {
        let bytes = vec![0; 4 << 16];
        for_cases(20_000, |isa, rng| {
            let size @ [rows, cols, depth] = [pick(rng, &[2, 10, 140]), 140, 140].map(|most| rng.usize(1..=most));
            let ([dtype, stored], frozen, is_transposed) =
                ([(); 2].map(|()| pick(rng, &FLOATS)), rng.bool(), rng.bool());
            let dense = |size: [usize; 2]| Matrix::over(&bytes, stored, size, size[1]).cast(dtype);
            let (a, b) = (
                dense([rows, depth]),
                if is_transposed { dense([cols, depth]).transposed() } else { dense([depth, cols]) },
            );
            if is_surely_small(size, frozen || !is_transposed) {
                assert!(Narrow::of(isa, dtype, [&a, &b], frozen).is_none(), "{size:?}");
                assert!(frozen || Direct::of(isa, [&a, &b], false).is_none(), "{size:?}");
                assert!(abreast::engine_for(isa, dtype, [&a, &b], frozen).is_none(), "{size:?}");
                assert!(small::suits(isa, dtype, &a, &b, frozen), "{size:?}");
            }
        });
    }
}
