//! The strided elementwise engine.
//!
//! [`tiling`] cuts the operands into matrices, and a [`Mapper`] turns each into long rows for one vector loop.

mod mapper;
#[cfg(test)]
mod tests;
mod tiling;

pub use mapper::{Mapper, STAGE};
pub use tiling::for_each_tile;

use crate::simd::{Isa, Simd};
use crate::tensor::{View, ViewMut};

/// A function of `N` values, applied to each lane.
pub trait Lanewise<const N: usize>: Sync {
    /// About how many nanoseconds an element takes.
    const COST: f32 = 0.08;

    /// Must be `#[inline(always)]`.
    fn apply<S: Simd>(&self, s: S, inputs: [S::F; N]) -> S::F;
}

/// Writes `op` of the inputs to `out`. Each input has the rank of `out`, and in each dimension its size or 1.
/// An input may be `out` itself, but may not overlap it otherwise.
#[inline]
pub fn map<const N: usize, Op: Lanewise<N>>(isa: Isa, op: &Op, inputs: [&View; N], out: &ViewMut) {
    for_each_tile(inputs, out, Op::COST, true, &|tiles| {
        let mut mapper = Mapper::new(isa);
        tiles.for_each(|inputs, out| mapper.apply(op, inputs, out));
    });
}
