//! The way that a brief batch takes, such as a short sentence's attention. A caller may keep it for batches like it.

use super::batch::{Among, Items, Line};
use super::matmul::Course;
use crate::dtype::DType;
use crate::error::Result;
use crate::tensor::{Frozen, StackLayout};
use std::cell::Cell;

/// The most multiply-adds of a batch whose route is worth keeping. Larger ones would only drive the others out.
const WORTH_KEEPING: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct BatchRoute {
    dtype: DType,
    is_frozen: bool,
    among: Among,
    /// Of the operands and the output, and the address that the latter had.
    layouts: [StackLayout; 3],
    out: usize,
    course: Course,
}

impl BatchRoute {
    /// Leaves the route of `items` in `kept`, if they are a brief batch of one line and their sums are stored as they are.
    #[inline(always)]
    pub(super) fn keep(dtype: DType, course: &Course, items: &Items, kept: &Cell<Option<Self>>) {
        let Some(line) = items.batch.and_then(|batch| batch.only_line()) else { return };
        let ([rows, cols], depth) = (line.out.first().size(), line.a.first().cols().size);
        if line.is_bare() && (line.len() * rows * cols).saturating_mul(depth) <= WORTH_KEEPING {
            let (is_frozen, layouts) = (items.frozen.is_some(), [line.a.layout(), line.b.layout(), line.out.layout()]);
            let out = line.out.first().data().addr();
            kept.set(Some(Self { dtype, is_frozen, among: items.among, layouts, out, course: *course }));
        }
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    /// Whether the batch that it was made of went straight to this address.
    #[inline(always)]
    pub fn wrote_to(&self, out: *mut u8) -> bool {
        self.out == out.addr()
    }

    /// Writes a batch. It fails, and writes nothing, if there is no memory.
    ///
    /// # Safety
    /// Its elements lie at these addresses as those did that the route was made of, and `b` is `frozen` if theirs was. The output
    /// overlaps no input.
    #[inline(never)]
    pub unsafe fn follow(&self, a: *const u8, b: *const u8, frozen: Option<Frozen>, out: *mut u8) -> Result {
        // SAFETY: the caller's promise.
        let line = unsafe { Line::bare([self.layouts[0].at(a), self.layouts[1].at(b)], self.layouts[2].at(out)) };
        self.course.run(&Items::of_line(&line, frozen, self.among), None).map(drop)
    }
}
