//! The tiles of each instruction set and format.
#![forbid(unsafe_code)]

use super::micro::{Kernel, TALLEST, kernel, reads_words};
use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::method::{Method, with_method};
use crate::simd::Simd;
use crate::tensor::{Format, Matrix};

pub struct Tiles {
    /// For one row, for two, and so on up to the height.
    pub kernels: [Option<Kernel>; TALLEST],
    pub height: usize,
    /// Of the right operand.
    pub format: Format,
    /// The dtype in which they read one row, and several.
    operands: [DType; 2],
    lanes: usize,
}

impl Tiles {
    /// For a right operand in `format`, if there are any.
    #[inline(always)]
    pub fn of(engine: &Engine, format: Format) -> Option<&'static Self> {
        let all = || with_method!(engine, format, tiles::<_>() -> &'static Tiles);
        engine.can_read(format).then(all).filter(|tiles| tiles.height > 0)
    }

    /// The dtype in which they read the left operand of a product of so many `rows`.
    #[inline(always)]
    pub fn operand(&self, rows: usize) -> DType {
        self.operands[usize::from(rows > 1)]
    }

    /// Whether they can read that operand where it lies.
    #[inline(always)]
    pub fn read(&self, a: &Matrix) -> bool {
        a.format() == Format::plain(self.operand(a.rows().size)) && a.cols().stride == 1
    }

    /// Of a copy of it that they can read.
    #[inline(always)]
    pub fn copy_bytes(&self, a: &Matrix) -> usize {
        a.rows().size * a.cols().size * self.operand(a.rows().size).size()
    }

    /// Whether that dtype holds the values of `a`, whose rows are then whole words and at least a vector of them.
    /// A product in f32 may have a right operand in bf16.
    #[inline(always)]
    pub fn fit(&self, a: &Matrix) -> bool {
        let (depth, operand) = (a.cols().size, self.operand(a.rows().size));
        let (bytes, is_exact) = (depth * operand.size(), operand == DType::F32 || operand == a.format().precision());
        is_exact && bytes.is_multiple_of(4) && bytes >= 4 * self.lanes
    }
}

#[inline(always)]
fn tiles<M: Method>() -> &'static Tiles {
    const fn height<M: Method>() -> usize {
        match M::Simd::LANES {
            // Without an instruction for it, other ways have the quicker cast to bf16.
            _ if !M::PAIRS && matches!(M::FORMAT.rounding, DType::Bf16) => 0,
            16 => TALLEST,
            8 => 3,
            _ => 0,
        }
    }
    const fn operand<M: Method>(rows: usize) -> DType {
        if reads_words::<M>(rows) { DType::Bf16 } else { DType::F32 }
    }
    macro_rules! kernels {
        ($($rows:literal)*) => { [$(if $rows <= height::<M>() { Some(kernel::<M, $rows>()) } else { None }),*] };
    }
    const {
        &Tiles {
            kernels: kernels!(1 2 3 4),
            height: height::<M>(),
            format: M::FORMAT,
            operands: [operand::<M>(1), operand::<M>(2)],
            lanes: M::Simd::LANES,
        }
    }
}
