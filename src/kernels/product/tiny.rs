//! A product of dense matrices. A [`small`] one takes as few instructions as it can.
//!
//! It is compiled for each of the usual engines, whose sizes are then constants. They stay so only while no reference to
//! the engine leaves this function, so whatever would need that is left to the general way, which gives the same bits.
#![forbid(unsafe_code)]

use super::abreast;
use super::engine::Engine;
use super::finish::Finish;
use super::grid;
use super::matmul::multiply_matrices;
use super::narrow::Narrow;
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
const SHORT: usize = 1024;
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
    #[inline(never)]
    pub fn multiply(&self, isa: Isa) -> Result {
        let [rows, _, depth] = self.size;
        let (a, b) = (self.a.shaped([rows, depth]), self.right());
        if let Some(narrow) = Narrow::of(isa, self.dtype, [&a, &b], self.frozen.is_some()) {
            if self.as_narrow(&narrow).is_some() {
                return Ok(());
            }
        } else if let Some(engine) = abreast::engine_for(isa, self.dtype, [&a, &b], self.frozen.is_some()) {
            if self.abreast(&engine).is_some() {
                return Ok(());
            }
        } else if small::suits(isa, self.dtype, &a, &b, self.frozen.is_some()) {
            let native = small::native_for(isa, self.dtype, self.size, self.frozen.is_some());
            if with_token!(isa, |s| self.choose(s, isa, native)).is_some() {
                return Ok(());
            }
        }
        self.as_matrices(isa)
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
    fn choose<S: Simd>(&self, s: S, isa: Isa, native: Option<Native>) -> Option<()> {
        match native {
            None if const { S::SPECIALISES } => enter!(s, self.run(s, &Engine::on::<S>(isa, None))),
            #[cfg(target_arch = "x86_64")]
            Some(Native::Pairs) if const { S::LANES == 16 } => {
                enter!(s, self.run(s, &Engine::on::<S>(isa, Some(Native::Pairs))))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn run<S: Simd>(&self, s: S, engine: &Engine) -> Option<()> {
        let ([rows, cols, depth], operand) = (self.size, engine.operand());
        let width = engine.padded_cols(cols);
        let is_shared = rows >= small::WORTH_DIVIDING && may_share(engine.nanoseconds(self.size));
        if is_shared || (width > cols && !self.can_pad(width)) {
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
        let whole = match width > cols {
            true => MatrixMut::over_mut(carve(space, rows * width * dtype.size()), dtype, [rows, width], width),
            false => out,
        };
        grid::store(engine, (&Strip::of(engine, &a, rows)?, &panels), bias, &whole);
        if width > cols {
            move_elements(&whole.reading().some_cols(0..cols), &out);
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
            let form = Form::lasting(engine, self.dtype, size);
            let copy = frozen.pinned(&self.right().as_in_view(), form.recipe(engine, 0))?;
            return Some(Panels::packed(engine, copy, form.dtype, size));
        }
        if engine.native.is_none() && !self.is_transposed {
            if width > cols {
                // Each row is padded by the start of the next.
                let b = padded(s, self.b, (depth - 1) * cols + width, space);
                return Panels::in_place(engine, &Matrix::over(b, DType::F32, [depth, width], cols));
            }
            let b = if self.b.format().is_plain() { self.b } else { cast(s, self.b, operand, space)? };
            return Panels::in_place(engine, &b.shaped(size));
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
