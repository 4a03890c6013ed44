//! Loops over strided views, written once over [`crate::simd::Simd`].

pub mod batch_norm;
pub mod conv;
pub mod copy;
pub mod elementwise;
pub mod embedding;
mod exp;
pub mod lines;
mod long_cast;
pub mod pointwise;
pub mod pool;
pub mod prelu;
pub mod product;
pub mod reduce;
mod stores;
#[cfg(test)]
pub mod testing;
pub mod transfer;
mod transpose;

use std::ops::Range;

/// `0..len` in pieces of `step`, the last perhaps shorter.
#[inline(always)]
pub fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    pieces_of(0..len, step)
}

/// The same of any range.
#[inline(always)]
pub fn pieces_of(Range { mut start, end }: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let range = start..end.min(start + step);
        start = range.end;
        (!range.is_empty()).then_some(range)
    })
}

/// The piece number `index` of [`pieces`].
#[inline(always)]
pub fn piece(len: usize, step: usize, index: usize) -> Range<usize> {
    index * step..len.min((index + 1) * step)
}

/// The step, a multiple of `unit`, that cuts `len` into as few pieces as `most` would, and as evenly as it can.
#[inline(always)]
pub fn even_step(len: usize, most: usize, unit: usize) -> usize {
    let count = len.div_ceil((most / unit).max(1) * unit).max(1);
    len.div_ceil(count).next_multiple_of(unit).max(unit)
}
