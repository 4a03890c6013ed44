//! A product of dense matrices. A [`small`](super::small) one takes as few instructions as it can, and gives the general way's bits.
//!
//! Choosing its kernels and cutting its tiles takes longer than its sums, so all that is a [`Route`], which a caller may keep for
//! products like it. Most are a single grid of [`tiles`], over a [`right`] operand that is ready or is made so on the stack.

mod casts;
mod right;
mod route;
#[cfg(test)]
mod tests;
mod tiles;

pub use casts::SHORT;
pub use route::{Places, Route, Setting};

use super::batch::Items;
use super::finish::Finish;
use super::matmul::multiply_single;
use super::small::Small;
use super::tasks::without_plan;
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::Isa;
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
    /// Takes the general way, which may be known to be `small`.
    #[inline(never)]
    fn as_matrices(&self, isa: Isa, small: Option<&Small>) -> Result {
        let items = &self.items();
        small.map_or_else(|| multiply_single(isa, self.dtype, items), |small| without_plan(small, None, items, None))
    }

    #[inline(never)]
    fn items(&self) -> Items<'_> {
        Items::single([self.left(), self.right()], self.frozen, self.finish())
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
