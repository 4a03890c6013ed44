//! A product of dense matrices. A [`small`] one takes as few instructions as it can, and gives the general way's bits.
#![forbid(unsafe_code)]

mod casts;
mod tiles;

pub use casts::SHORT;

use super::abreast;
use super::batch::Among;
use super::engine::Engine;
use super::finish::Finish;
use super::matmul::multiply_matrices;
use super::narrow::Narrow;
use super::pack::Form;
use super::shallow::Shallow;
use super::small::{self, Way};
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::{Isa, Native, with_token};
use crate::tensor::{Frozen, Matrix, Row, RowMut};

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
        let (frozen, is_cast) = (self.frozen.is_some(), !self.b.format().is_plain());
        let written = match small::is_surely_grid(self.size, frozen || !self.is_transposed, !frozen && is_cast) {
            true => {
                self.as_grid(isa, small::native_for(isa, self.dtype, self.size, frozen, [is_cast, self.is_transposed]))
            }
            false => self.in_its_way(isa),
        };
        written.map_or_else(|| self.as_matrices(isa), Ok)
    }

    #[inline(never)]
    fn as_matrices(&self, isa: Isa) -> Result {
        multiply_matrices(isa, self.dtype, [self.left(), self.right()], self.frozen, self.finish())
    }

    /// Writes the product, or declines and writes nothing. So do the ways below.
    #[inline(never)]
    fn in_its_way(&self, isa: Isa) -> Option<()> {
        let (a, b, frozen) = (self.left().as_in_view(), self.right().as_in_view(), self.frozen.is_some());
        if let Some(narrow) = Narrow::of(isa, self.dtype, [&a, &b], frozen) {
            return self.as_narrow(&narrow);
        }
        if !frozen && Shallow::of(isa, self.dtype, [&a, &b], Among::None).is_some() {
            return None;
        }
        match Way::of(isa, self.dtype, [&a, &b], frozen, Among::None)? {
            (Way::Grid, native) => with_token!(isa, |s| self.by_many_tiles(s, isa, native)),
            (Way::Abreast, native) => self.abreast(isa, native),
            (Way::Direct(direct), _) => {
                direct.multiply(isa, &a, &b, &self.finish());
                Some(())
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn as_grid(&self, isa: Isa, native: Option<Native>) -> Option<()> {
        with_token!(isa, |s| self.by_tiles(s, isa, native))
    }

    #[inline(never)]
    fn as_narrow(&self, narrow: &Narrow) -> Option<()> {
        let packed = narrow.ready([&self.left(), &self.right().as_in_view()], self.frozen?)?;
        narrow.multiply(&self.left(), packed, &self.finish());
        Some(())
    }

    #[inline(never)]
    fn abreast(&self, isa: Isa, native: Option<Native>) -> Option<()> {
        let (engine, matrix) = (&Engine::with(isa, native), &self.right());
        let copy = if let Some(frozen) = self.frozen { Some(self.pinned(engine, frozen)?) } else { None };
        abreast::multiply(engine, &self.left(), abreast::Right { matrix, copy }, &self.finish());
        Some(())
    }

    /// The copy of a frozen `b`, if it takes no lock.
    #[inline(always)]
    fn pinned(&self, engine: &Engine, frozen: Frozen) -> Option<(Form, &'static [u8])> {
        let form = Form::pinned(self.dtype, [self.size[2], self.size[1]], frozen)?;
        Some((form, frozen.pinned(&self.right().as_in_view(), form.recipe(engine, 0))?))
    }

    #[inline(always)]
    fn finish(&self) -> Finish<'_> {
        let [rows, cols, _] = self.size;
        let bias = self.bias.map(|bias| bias.shaped([1, cols]).broadcast([rows, cols]));
        Finish { bias, ..Finish::plain(self.out.shaped([rows, cols])) }
    }

    #[inline(always)]
    fn left(&self) -> Matrix<'_> {
        self.a.shaped([self.size[0], self.size[2]])
    }

    /// `b`, with a row for each step along the depth.
    #[inline(always)]
    fn right(&self) -> Matrix<'_> {
        let [_, cols, depth] = self.size;
        if self.is_transposed { self.b.shaped([cols, depth]).transposed() } else { self.b.shaped([depth, cols]) }
    }
}
