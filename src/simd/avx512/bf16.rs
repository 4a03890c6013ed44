//! bf16 in 512 bits: the extension's instructions, and the conversions with and without them.

use super::{Avx512, F, Half, Table};
use crate::simd::{Simd, hidden, intrinsics};
use bytemuck::cast;
use std::arch::asm;
use std::arch::x86_64::*;

/// The class of subnormals in `vfpclassps`. The extension's conversions flush those to zero.
pub const SUBNORMAL: i32 = 0x20;
/// The answers of `vfixupimmps` that replace a result by its source if that is NaN, made quiet as the extension makes it.
const QUIET_NAN: u32 = 0x22;

/// # Safety
/// The CPU has the bf16 extension, which is in assembly here so that plain AVX-512 code can inline it.
#[inline]
#[target_feature(enable = "avx512f")]
pub unsafe fn convert_two(a: F, b: F) -> __m512i {
    let both;
    // SAFETY: the caller vouches for the instruction, which touches registers only.
    unsafe {
        asm!("vcvtne2ps2bf16 {}, {}, {}", lateout(zmm_reg) both, in(zmm_reg) b, in(zmm_reg) a,
            options(pure, nomem, nostack, preserves_flags));
    }
    both
}

/// Adds to each lane of `sum` the two products of the pairs of bf16 in the same lanes of `a` and `b`.
///
/// # Safety
/// The CPU has the bf16 extension.
#[inline]
#[target_feature(enable = "avx512f")]
pub unsafe fn dot_pairs(a: F, b: F, mut sum: F) -> F {
    // SAFETY: the caller vouches for the instruction, which touches registers only.
    unsafe {
        asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

/// As [`dot_pairs`], with the pair at `base + offset` in every lane of `a`.
///
/// # Safety
/// The CPU has the bf16 extension, and the pair is readable.
#[inline]
#[target_feature(enable = "avx512f")]
pub unsafe fn dot_pair_at(base: *const u8, offset: isize, b: F, mut sum: F) -> F {
    // SAFETY: the caller vouches for the instruction and for the four bytes that it reads.
    unsafe {
        asm!("vdpbf16ps {}, {}, dword ptr [{} + {}]{{1to16}}", inout(zmm_reg) sum, in(zmm_reg) b, in(reg) base,
            in(reg) offset, options(readonly, nostack, preserves_flags));
    }
    sum
}

/// The same at `base + 4 * WORD`, which takes no second register.
///
/// # Safety
/// As for [`dot_pair_at`].
#[inline]
#[target_feature(enable = "avx512f")]
pub unsafe fn dot_nth_pair<const WORD: usize>(base: *const u8, b: F, mut sum: F) -> F {
    // SAFETY: as above.
    unsafe {
        asm!("vdpbf16ps {}, {}, dword ptr [{} + {}]{{1to16}}", inout(zmm_reg) sum, in(zmm_reg) b, in(reg) base,
            const 4 * WORD, options(readonly, nostack, preserves_flags));
    }
    sum
}

/// If it knew this mask, the compiler would shuffle with a register of zeros instead, which it must clear each time.
#[inline]
#[target_feature(enable = "avx512bw")]
fn upper_halves() -> u32 {
    hidden!(kreg, 0xaaaa_aaaa_u32)
}

/// The bytes of the upper half of each lane, and of the lower. If it knew them, the compiler would mask in another instruction.
#[inline]
#[target_feature(enable = "avx512bw")]
fn bytes_of_halves() -> [u64; 2] {
    [hidden!(kreg, 0xcccc_cccc_cccc_cccc_u64), hidden!(kreg, 0x3333_3333_3333_3333_u64)]
}

/// The upper halves of `rounded`, or of `a` made quiet where that is NaN. The compiler would load these constants before a loop.
#[inline]
#[target_feature(enable = "avx512f")]
fn mend_and_clear(mut rounded: __m512i, a: F) -> F {
    static CONSTANTS: [u32; 2] = [QUIET_NAN, !0xffff];
    // SAFETY: it reads nothing but the constants.
    unsafe {
        asm!("vfixupimmps {0}, {1}, dword ptr [{2}]{{1to16}}, 0", "vpandd {0}, {0}, dword ptr [{2} + 4]{{1to16}}",
            inout(zmm_reg) rounded, in(zmm_reg) a, in(reg) &CONSTANTS, options(pure, readonly, nostack, preserves_flags));
    }
    cast(rounded)
}

impl Avx512 {
    intrinsics! {
        /// Widens sixteen of the bf16 in `a`, from the one at `first`.
        pub fn widen_some(self, a: __m512i, first: i32) -> F {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            let order = _mm512_slli_epi32::<16>(_mm512_add_epi32(lanes, _mm512_set1_epi32(first)));
            _mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(upper_halves(), order, a))
        }

        /// The nearest bf16 of both, side by side.
        pub fn narrow_two(self, a: F, b: F) -> __m512i {
            if self.converts([a, b]) { convert_two(a, b) } else { self.narrow_any_two(a, b) }
        }

        /// Whether the CPU has the extension, and it would flush none of these.
        pub fn converts(self, both: [F; 2]) -> bool {
            self.bf16 && _mm512_fpclass_ps_mask::<SUBNORMAL>(both[0]) | _mm512_fpclass_ps_mask::<SUBNORMAL>(both[1]) == 0
        }

        /// The same without the extension.
        pub fn narrow_any_two(self, a: F, b: F) -> __m512i {
            const UPPER_HALVES: [u16; 32] = [
                1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63,
            ];
            _mm512_permutex2var_epi16(self.round_upper_half(a), cast(UPPER_HALVES), self.round_upper_half(b))
        }

        /// The same where any NaN is quiet, in fewer instructions.
        pub fn narrow_quiet_two(self, a: F, b: F) -> __m512i { self.apart(self.join_bf16(a, b)) }

        /// The even 16-bit values, and then the odd.
        pub fn apart(self, pairs: F) -> __m512i {
            const EVEN_THEN_ODD: [u16; 32] = [
                0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
            ];
            _mm512_permutexvar_epi16(cast(EVEN_THEN_ODD), cast(pairs))
        }

        pub fn narrow_any(self, a: F) -> Half { _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(self.round_upper_half(a))) }

        /// The upper halves of the lanes of both in turn, and which of them round up unless they are NaN.
        pub fn halves(self, first: F, second: F) -> (__m512i, u32) {
            let [lower, upper]: [__m512i; 2] = cast(self.pair_rows(first, second));
            // An odd upper half makes a tie count as more than half.
            let lower = _mm512_or_si512(lower, _mm512_and_si512(upper, Table::Ones.get()));
            (upper, _mm512_cmpgt_epu16_mask(lower, Table::Signs.get()))
        }

        /// The first and the second half of the 16-bit values in turn.
        pub fn in_turn(self, halves: __m512i) -> F {
            const ORDER: [u16; 32] = [
                0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23,
                8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31,
            ];
            cast(_mm512_permutexvar_epi16(cast(ORDER), halves))
        }

        /// As [`Simd::pair_halves`] in one shuffle, which takes Intel's cores as long as three.
        pub fn zip_halves(self, first: Half, second: Half) -> F {
            const ORDER: [u16; 32] = [
                0, 32, 1, 33, 2, 34, 3, 35, 4, 36, 5, 37, 6, 38, 7, 39,
                8, 40, 9, 41, 10, 42, 11, 43, 12, 44, 13, 45, 14, 46, 15, 47,
            ];
            cast(_mm512_permutex2var_epi16(_mm512_castsi256_si512(first), super::opaque(cast(ORDER)), _mm512_castsi256_si512(second)))
        }

        /// As [`Simd::join_bf16`], but subnormals become zero.
        ///
        /// # Safety
        /// The CPU has the bf16 extension.
        pub unsafe fn join_flushing(self, first: F, second: F) -> F { self.in_turn(convert_two(first, second)) }

        /// As [`Simd::narrow_two_bf16`] with no branch, but what would be subnormal becomes zero.
        ///
        /// # Safety
        /// The CPU has the bf16 extension.
        pub unsafe fn narrow_two_flushing(self, a: F, b: F) -> F { cast(convert_two(self.round_subnormals(a), self.round_subnormals(b))) }

        /// Makes normal those that round to the least normal bf16, which the extension would flush with the others.
        fn round_subnormals(self, a: F) -> F {
            // `vfpclassps` would take the turn of a multiply-add on Zen 5.
            let is_small = _mm512_testn_epi32_mask(cast(a), _mm512_set1_epi32(0x7f80_0000));
            cast(_mm512_mask_add_epi32(cast(a), is_small, cast(a), _mm512_set1_epi32(0x8000)))
        }

        /// Of two rows of 16-bit values, the pairs in the even columns and those in the odd.
        pub fn pair_rows(self, first: F, second: F) -> [F; 2] {
            let [upper, lower] = bytes_of_halves();
            [
                cast(_mm512_mask_shuffle_epi8(cast(first), upper, cast(second), Table::Swap.get())),
                cast(_mm512_mask_shuffle_epi8(cast(second), lower, cast(first), Table::Swap.get())),
            ]
        }

        /// Leaves the nearest bf16 in the upper half of each lane, and anything in the lower.
        pub fn round_upper_half(self, a: F) -> __m512i {
            cast(_mm512_fixupimm_ps::<0>(cast(self.round_unless_nan(a)), a, _mm512_set1_epi32(QUIET_NAN as i32)))
        }

        /// As [`Simd::round_bf16`], with two constants fewer in registers.
        pub fn round_bf16_sparingly(self, a: F) -> F { mend_and_clear(self.round_unless_nan(a), a) }

        /// As [`Avx512::round_upper_half`], but a NaN becomes anything.
        fn round_unless_nan(self, a: F) -> __m512i {
            let bits = _mm512_castps_si512(a);
            let odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x1_0000));
            let bias = _mm512_mask_blend_epi32(odd, _mm512_set1_epi32(0x7fff), _mm512_set1_epi32(0x8000));
            _mm512_add_epi32(bits, bias)
        }
    }
}
