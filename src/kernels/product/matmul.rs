//! A batch of products, and the choice of its way.
#![forbid(unsafe_code)]

use super::batch::{Among, Item, Items, with_items};
use super::batch_route::BatchRoute;
use super::finish::{Activation, Finish};
use super::narrow::Narrow;
use super::shallow::Shallow;
use super::small::Small;
use super::tasks::{Smalls, by_plan};
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::Isa;
use crate::tensor::{Frozen, Matrix, View, ViewMut};
use std::cell::Cell;

/// `a * b + bias`, then an activation. All the views have the output's rank, which is at least 2, and are cast to
/// `dtype`. A dimension of size 1 broadcasts, but for those that `a` and `b` multiply along.
pub struct Product<'a> {
    pub a: &'a View<'a>,
    pub b: &'a View<'a>,
    pub bias: Option<&'a View<'a>>,
    /// Its slopes are the same for the whole batch.
    pub activation: Option<Activation<&'a View<'a>>>,
    pub dtype: DType,
}

/// Writes `product` to `out`, which is not empty and overlaps no operand. Returns the name of the way that it took.
#[inline]
pub fn multiply(isa: Isa, product: &Product, out: &ViewMut) -> Result<&'static str> {
    multiply_on(isa, product, out, None)
}

/// As [`multiply`], but cuts the work for so many threads if they are given.
pub fn multiply_on(isa: Isa, product: &Product, out: &ViewMut, threads: Option<usize>) -> Result<&'static str> {
    with_items(product, out, &|items| Course::of(isa, product.dtype, items).run(items, threads))
}

/// As [`multiply`]. If it is a batch whose route is worth keeping, it leaves that in `kept`.
pub fn multiply_and_keep(
    isa: Isa,
    product: &Product,
    out: &ViewMut,
    kept: &Cell<Option<BatchRoute>>,
) -> Result<&'static str> {
    with_items(product, out, &|items| {
        let course = Course::of(isa, product.dtype, items);
        BatchRoute::keep(product.dtype, &course, items, kept);
        course.run(items, None)
    })
}

/// As [`multiply`], but never takes the order of a [`Narrow`] product, which is slow unless the rows of `a` are adjacent terms.
pub fn multiply_in_order(isa: Isa, product: &Product, out: &ViewMut) -> Result<&'static str> {
    with_items(product, out, &|items| Course::in_order(isa, product.dtype, items).run(items, None))
}

/// Finishes one product in `dtype`, with the bits that [`multiply`] gives for views of the same elements.
pub fn multiply_matrices(
    isa: Isa,
    dtype: DType,
    [a, b]: [Matrix; 2],
    frozen: Option<Frozen>,
    finish: Finish,
) -> Result {
    // The plan depends on the strides, so they must be a view's.
    let finish = Finish { out: finish.out.as_in_view(), ..finish };
    let first = Item { a: a.as_in_view(), b: b.as_in_view(), finish, matrix: 0 };
    let items = &Items { first, frozen, batch: None, among: Among::None };
    Course::of(isa, dtype, items).run(items, None).map(drop)
}

/// How to compute the products of a batch, or any that are laid out like them.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a call may not allocate")]
pub enum Course {
    Narrow(Narrow),
    Shallow(Shallow),
    Small(Smalls),
    /// With the dtype that they are in.
    Planned(Isa, DType),
}

impl Course {
    #[inline(never)]
    fn of(isa: Isa, dtype: DType, items: &Items) -> Self {
        match Narrow::of(isa, dtype, [&items.first.a, &items.first.b], items.frozen.is_some()) {
            Some(narrow) => Self::Narrow(narrow),
            None => Self::in_order(isa, dtype, items),
        }
    }

    #[inline(never)]
    fn in_order(isa: Isa, dtype: DType, items: &Items) -> Self {
        let &Items { ref first, frozen, among, .. } = items;
        if frozen.is_none()
            && let Some(shallow) = Shallow::of(isa, dtype, [&first.a, &first.b], among)
        {
            return Self::Shallow(shallow);
        }
        match Small::of(isa, dtype, first, frozen, among) {
            Some(small) => Self::Small(Smalls::of(small, items)),
            None => Self::Planned(isa, dtype),
        }
    }

    /// Returns the name of the way. It fails before anything is written.
    #[inline(always)]
    pub fn run(&self, items: &Items, threads: Option<usize>) -> Result<&'static str> {
        match self {
            Self::Narrow(narrow) => narrow.run(items, threads).map(|()| "narrow"),
            Self::Shallow(shallow) => {
                shallow.run(items, threads);
                Ok("shallow")
            }
            Self::Small(smalls) => smalls.run(items, threads).map(|()| "small"),
            Self::Planned(isa, dtype) => by_plan(*isa, *dtype, items, threads),
        }
    }
}
