//! A batch of products, and the choice of its way.
#![forbid(unsafe_code)]

use super::batch::{Items, with_items};
use super::batch_route::{BatchRoute, Course, Keeper};
use super::finish::Activation;
use super::narrow::Narrow;
use super::shallow::Shallow;
use super::small::Small;
use super::tasks::{Groups, by_plan, without_plan};
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::Isa;
use crate::tensor::{View, ViewMut};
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
    with_items(product, out, &|items| in_any_order(isa, product.dtype, items, threads, None))
}

/// As [`multiply`]. If it is a batch whose route is worth keeping, it leaves that in `kept`.
pub fn multiply_and_keep(
    isa: Isa,
    product: &Product,
    out: &ViewMut,
    kept: &Cell<Option<BatchRoute>>,
) -> Result<&'static str> {
    with_items(product, out, &|items| {
        in_any_order(isa, product.dtype, items, None, Keeper::of(product.dtype, items, kept).as_ref())
    })
}

/// As [`multiply`], but never takes the order of a [`Narrow`] product, which is slow unless the rows of `a` are adjacent terms.
pub fn multiply_in_order(isa: Isa, product: &Product, out: &ViewMut) -> Result<&'static str> {
    with_items(product, out, &|items| in_order(isa, product.dtype, items, None, None))
}

/// Finishes a [single](Items::single) product in `dtype`, with the bits that [`multiply`] gives for views of the same elements.
#[inline(always)]
pub(super) fn multiply_single(isa: Isa, dtype: DType, items: &Items) -> Result {
    in_any_order(isa, dtype, items, None, None).map(drop)
}

/// Each of these two tells a `keeper` of the way that it takes.
#[inline(never)]
fn in_any_order(
    isa: Isa,
    dtype: DType,
    items: &Items,
    threads: Option<usize>,
    keeper: Option<&Keeper>,
) -> Result<&'static str> {
    let Some(narrow) = Narrow::of(isa, dtype, [&items.first.a, &items.first.b], items.frozen.is_some(), items.among)
    else {
        return in_order(isa, dtype, items, threads, keeper);
    };
    keeper.inspect(|keeper| keeper.keep(Course::Narrow(narrow)));
    narrow.run(items, threads).map(|()| "narrow")
}

#[inline(never)]
fn in_order(
    isa: Isa,
    dtype: DType,
    items: &Items,
    threads: Option<usize>,
    keeper: Option<&Keeper>,
) -> Result<&'static str> {
    let Items { first, frozen, among, batch } = items;
    if frozen.is_none()
        && let Some(shallow) = Shallow::of(isa, dtype, [&first.a, &first.b], *among)
    {
        keeper.inspect(|keeper| keeper.keep(Course::Shallow(shallow)));
        shallow.run(items, threads);
        return Ok("shallow");
    }
    let Some(small) = &Small::of(isa, dtype, first, *frozen, *among) else {
        keeper.inspect(|keeper| keeper.keep(Course::Planned(isa)));
        return by_plan(isa, dtype, items, threads);
    };
    let groups = &batch.and_then(|batch| Groups::of(small, batch.first, frozen.is_some()));
    keeper.inspect(|keeper| keeper.keep(groups.map_or(Course::Small(*small), Course::Groups)));
    without_plan(small, groups.as_ref(), items, threads).map(|()| "small")
}
