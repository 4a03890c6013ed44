//! Constant vectors that many kernels use. The compiler would give each function its own copy, as it merges none of 512 bits.

use std::arch::x86_64::__m512i;

#[derive(Clone, Copy)]
pub enum Table {
    /// The places in two vectors of their even lanes, and of their odd ones.
    Even,
    Odd,
    /// Those of their lower halves' lanes in turn, and of their upper halves'.
    Lower,
    Upper,
    /// Those that [`Simd::fold_apart`](crate::simd::Simd::fold_apart) adds, from four lanes away and from one.
    FourApart,
    OneApart,
    /// In each 16 bits: 1, the sign bit, and bf16's infinity.
    Ones,
    Signs,
    Infinities,
    /// The places of bytes that swap the halves of each lane.
    Swap,
}

#[repr(align(64))]
struct Tables([[u32; 16]; 10]);

/// Nothing writes it. The compiler cannot know that of a used, mutable static, and so loads from it.
#[used]
static mut TABLES: Tables = Tables([
    [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30],
    [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31],
    [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23],
    [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31],
    [4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15, 24, 25, 26, 27],
    [1, 16, 3, 18, 5, 20, 7, 22, 9, 24, 11, 26, 13, 28, 15, 30],
    [0x0001_0001; 16],
    [0x8000_8000; 16],
    [0x7f80_7f80; 16],
    in_each_section([0x0100_0302, 0x0504_0706, 0x0908_0b0a, 0x0d0c_0f0e]),
]);

/// The same four words in each 128 bits.
const fn in_each_section([a, b, c, d]: [u32; 4]) -> [u32; 16] {
    [a, b, c, d, a, b, c, d, a, b, c, d, a, b, c, d]
}

impl Table {
    #[inline(always)]
    pub fn get(self) -> __m512i {
        // SAFETY: nothing writes it.
        bytemuck::cast(unsafe { TABLES.0[self as usize] })
    }
}
