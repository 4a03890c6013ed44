//! The way that a brief batch takes, such as a short sentence's attention. A caller may keep it for batches like it.

use super::batch::{Among, Items, Line, Spacing};
use super::narrow::Narrow;
use super::shallow::Shallow;
use super::small::Small;
use super::tasks::{Groups, by_plan, without_plan};
use crate::dtype::DType;
use crate::error::Result;
use crate::process::checks::require;
use crate::simd::Isa;
use crate::tensor::{Frozen, StackLayout};
use std::cell::Cell;

/// The most multiply-adds of a batch whose route is worth keeping. Larger ones would only drive the others out.
const WORTH_KEEPING: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct BatchRoute {
    outline: Outline,
    course: Course,
}

/// A batch without its addresses.
#[derive(Clone, Copy)]
struct Outline {
    dtype: DType,
    is_frozen: bool,
    among: Among,
    /// Of a line's operands and its output, and the address that the first output had.
    layouts: [StackLayout; 3],
    out: usize,
    spacing: Spacing,
}

/// How its products are computed.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a call may not allocate")]
pub(super) enum Course {
    Narrow(Narrow),
    Shallow(Shallow),
    Small(Small),
    Groups(Groups),
    Planned(Isa),
}

/// A batch that is worth a route, and the place for that.
pub(super) struct Keeper<'a> {
    outline: Outline,
    kept: &'a Cell<Option<BatchRoute>>,
}

impl<'a> Keeper<'a> {
    /// If `items` are a brief batch of evenly spaced lines, and their sums are stored as they are. A frozen one is a single line.
    #[inline(always)]
    pub fn of(dtype: DType, items: &Items, kept: &'a Cell<Option<BatchRoute>>) -> Option<Self> {
        let (batch, is_frozen) = (items.batch?, items.frozen.is_some());
        let (line, spacing) = (batch.first, batch.spacing()?);
        let ([rows, cols], depth) = (line.out.first().size(), line.a.first().cols().size);
        let is_brief = (spacing.lines * line.len() * rows * cols).saturating_mul(depth) <= WORTH_KEEPING;
        (is_brief && line.is_bare() && (!is_frozen || spacing.lines == 1)).then(|| {
            let (layouts, out) =
                ([line.a.layout(), line.b.layout(), line.out.layout()], line.out.first().data().addr());
            Self { outline: Outline { dtype, is_frozen, among: items.among, layouts, out, spacing }, kept }
        })
    }

    #[inline(always)]
    pub fn keep(&self, course: Course) {
        self.kept.set(Some(BatchRoute { outline: self.outline, course }));
    }
}

impl Outline {
    /// One of the lines of a batch whose operands and output have these `starts`.
    ///
    /// # Safety
    /// As for [`BatchRoute::follow`], for all of `'a`.
    #[inline(never)]
    unsafe fn line<'a>(&self, starts: &[*const u8; 3], index: usize) -> Line<'a> {
        let Self { layouts, spacing, .. } = self;
        require(index < spacing.lines);
        let [a, b, out] = [0, 1, 2].map(|which| starts[which].wrapping_offset(index as isize * spacing.bytes[which]));
        let matrices = [index * spacing.matrices[0], spacing.matrices[1]];
        // SAFETY: the caller vouches for each line.
        unsafe { Line::bare([layouts[0].at(a), layouts[1].at(b)], layouts[2].at(out), matrices) }
    }
}

impl BatchRoute {
    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.outline.dtype
    }

    #[inline(always)]
    pub fn is_frozen(&self) -> bool {
        self.outline.is_frozen
    }

    /// Whether the batch that it was made of went straight to this address.
    #[inline(always)]
    pub fn wrote_to(&self, out: *mut u8) -> bool {
        self.outline.out == out.addr()
    }

    /// Writes a batch. It fails, and writes nothing, if there is no memory.
    ///
    /// # Safety
    /// Its elements lie at these addresses as those did that the route was made of, and `b` is `frozen` if theirs was. The output
    /// overlaps no input.
    #[inline(never)]
    pub unsafe fn follow(&self, a: *const u8, b: *const u8, frozen: Option<Frozen>, out: *mut u8) -> Result {
        let (outline, starts) = (&self.outline, [a, b, out]);
        // SAFETY: the caller's promise.
        let line = &|index| unsafe { outline.line(&starts, index) };
        let first = &line(0);
        let items = &Items::of_lines((line, outline.spacing.lines), first, frozen, outline.among);
        match &self.course {
            Course::Narrow(narrow) => narrow.run(items, None),
            Course::Shallow(shallow) => {
                shallow.run(items, None);
                Ok(())
            }
            Course::Small(small) => without_plan(small, None, items, None),
            Course::Groups(groups) => without_plan(groups.small(), Some(groups), items, None),
            Course::Planned(isa) => by_plan(*isa, outline.dtype, items, None).map(drop),
        }
    }
}
