//! Inner products: vectors run along the depth of both operands, and the lanes of a whole tile's sums are added up together.
//!
//! One operand is *held*, a few rows at a time, while the rows of the other *pass* by. The terms of an output are dealt in turn to
//! [as many chains](chains_for) on any instruction set, so a frozen weight may be held too. With `vdpbf16ps`, a pair of terms stands
//! for each one.

mod blocks;
mod gather;
mod micro;
#[cfg(test)]
mod tests;
mod tiles;

pub use blocks::{Side, UNIT};

use crate::dtype::DType;
use crate::kernels::transfer::transfer_short;
use crate::simd::Isa;
use crate::simd::cpu::LINE;
use crate::tensor::{Format, Matrix, MatrixMut};

/// The chains of each output, where so many rows are held. A tile of one would wait for fewer. Changing them changes the low bits of
/// results.
pub const fn chains_for(held: usize) -> usize {
    if held == 1 { 32 } else { 16 }
}

/// Whether the terms of a product pair up for `vdpbf16ps`, where so many rows are held.
#[inline(always)]
pub fn can_pair(depth: usize, held: usize) -> bool {
    depth >= 2 * chains_for(held) && depth.is_multiple_of(2)
}

/// The instruction and the depth of a product, which has a term for each chain.
#[derive(Clone, Copy)]
pub struct Inner {
    pub isa: Isa,
    /// Whether it runs on `vdpbf16ps`. Then the set has that, the product is in bf16, and its terms [can pair](can_pair).
    pub pairs: bool,
    /// Whether its cast of passing rows may then flush a subnormal that would round up to a normal value.
    pub flushes: bool,
    /// Whether the passing rows are likely to come from memory.
    pub is_far: bool,
    pub depth: usize,
}

impl Inner {
    /// The dtype that is multiplied, in which the kernels read the held rows.
    #[inline(always)]
    pub fn operand(&self) -> DType {
        if self.pairs { DType::Bf16 } else { DType::F32 }
    }

    /// Whether the kernels can read the rows of `matrix` where they lie, as they pass.
    #[inline(always)]
    pub fn can_pass(&self, matrix: &Matrix) -> bool {
        let format = matrix.format();
        let is_readable = match self.isa.specialises() {
            true => !format.is_recast() && (!self.pairs || format.precision() == DType::Bf16),
            false => format == Format::plain(DType::F32),
        };
        matrix.cols().stride == 1 && is_readable
    }

    /// The same for rows that are held.
    #[inline(always)]
    pub fn can_hold(&self, matrix: &Matrix) -> bool {
        matrix.cols().stride == 1 && matrix.format() == Format::plain(self.operand())
    }

    /// Of a [copy](Self::copy) of so many `rows`.
    #[inline(always)]
    pub fn bytes(&self, rows: usize) -> usize {
        rows * (self.depth * self.operand().size()).next_multiple_of(LINE)
    }

    /// Copies rows to `room`, where they can be held or pass.
    #[inline(never)]
    pub fn copy<'a>(&self, from: &Matrix, room: &'a mut [u8]) -> Matrix<'a> {
        let (start, stride) = self.place();
        let to = MatrixMut::over_mut(&mut room[start..], self.operand(), from.size(), stride);
        transfer_short(self.isa, from, &to);
        to.reading()
    }

    /// The [copy](Self::copy) of so many `rows` that is in `room`.
    #[inline(always)]
    pub fn copied<'a>(&self, rows: usize, room: &'a [u8]) -> Matrix<'a> {
        let (start, stride) = self.place();
        Matrix::over(&room[start..], self.operand(), [rows, self.depth], stride)
    }

    /// The bytes before a copy, and the elements from each of its rows to the next. They end with a cache line, as the first step is
    /// the one that may be short.
    #[inline(always)]
    fn place(&self) -> (usize, usize) {
        let size = self.operand().size();
        (self.bytes(1) - self.depth * size, self.bytes(1) >> size.ilog2())
    }
}
