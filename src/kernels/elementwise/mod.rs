//! The strided elementwise engine.
//!
//! [`tiling`] cuts the operands into matrices, a [`Mapper`] turns each into long lines, and [`sweep`] runs along those.

mod mapper;
mod stages;
mod sweep;
#[cfg(test)]
mod tests;
mod tiling;

pub use mapper::Mapper;
pub use stages::{Room, STAGE, Stages};
pub use sweep::few;
pub use tiling::{for_each_tile, tasks_for};

use crate::simd::{Isa, Simd};
use crate::tensor::{View, ViewMut};

/// Of any function.
const MOST_INPUTS: usize = 3;

/// The loops that a function has beside the one in f32. Other dtypes are staged, which takes longer.
#[derive(Clone, Copy)]
pub struct Loops {
    /// From a 16-bit dtype to the same.
    half: bool,
    /// From a 16-bit dtype to f32.
    widening: bool,
}

impl Loops {
    pub const NONE: Self = Self { half: false, widening: false };
    pub const SAME: Self = Self { half: true, ..Self::NONE };
    /// For the terms of a sum.
    pub const WIDENING: Self = Self { widening: true, ..Self::NONE };
    pub const PROMOTING: Self = Self { widening: true, ..Self::SAME };
}

/// A function of `N` values, applied to each lane.
pub trait Lanewise<const N: usize>: Sync {
    /// See [`Isa::nanoseconds`].
    const COST: f32 = 0.07;
    const LOOPS: Loops = Loops::SAME;
    /// How many of the first inputs are rarely broadcast along a line. If they are, they are staged with their repeats.
    const WHOLE: usize = 0;
    /// Whether its two inputs may change places, so that the first is [whole](Self::WHOLE).
    const COMMUTES: bool = false;
    const IS_IDENTITY: bool = false;

    /// Must be `#[inline(always)]`.
    fn apply<S: Simd>(&self, s: S, inputs: [S::F; N]) -> S::F;
}

/// Writes `op` of the inputs to `out`. Each input has the rank of `out`, and in each dimension its size or 1.
/// An input may be `out` itself, but may not overlap it otherwise.
pub fn map<const N: usize, Op: Lanewise<N>>(isa: Isa, op: &Op, inputs: [&View; N], out: &ViewMut) {
    for_each_tile(inputs, out, isa.nanoseconds(Op::COST), &|tiles| {
        Mapper::with::<N>(isa, |mapper| tiles.for_each(&mut |inputs, out| mapper.apply(op, inputs, out)));
    });
}
