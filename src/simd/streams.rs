//! x86-64's stores past the caches, in pieces of [`STREAM_ALIGN`](super::STREAM_ALIGN) bytes.
//!
//! The intrinsic always has SSE's encoding, which some of Intel's CPUs are very slow to mix with AVX's. Each vector's pieces are one
//! block of assembly, as the compiler would work out every address in an instruction of its own.
//!
//! # Safety
//! For each function: `to` is aligned for a piece, and writable for the vector.

use std::arch::asm;
use std::arch::x86_64::*;

#[inline]
#[target_feature(enable = "avx")]
pub unsafe fn stream_128(to: *mut u8, a: __m128i) {
    // SAFETY: the caller vouches for the bytes and their alignment.
    unsafe { asm!("vmovntdq [{}], {}", in(reg) to, in(xmm_reg) a, options(nostack, preserves_flags)) }
}

#[inline]
#[target_feature(enable = "avx")]
pub unsafe fn stream_256(to: *mut u8, a: __m256i) {
    // SAFETY: as above.
    unsafe {
        asm!(
            "vmovntdq [{to}], {first}",
            "vextractf128 {piece}, {a}, 1", "vmovntdq [{to} + 16], {piece}",
            to = in(reg) to, a = in(ymm_reg) a, first = in(xmm_reg) _mm256_castsi256_si128(a), piece = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
    }
}

#[inline]
#[target_feature(enable = "avx512f,avx512vl")]
pub unsafe fn stream_512(to: *mut u8, a: __m512) {
    // SAFETY: as above.
    unsafe {
        asm!(
            "vmovntdq [{to}], {first}",
            "vextractf32x4 {piece}, {a}, 1", "vmovntdq [{to} + 16], {piece}",
            "vextractf32x4 {piece}, {a}, 2", "vmovntdq [{to} + 32], {piece}",
            "vextractf32x4 {piece}, {a}, 3", "vmovntdq [{to} + 48], {piece}",
            to = in(reg) to, a = in(zmm_reg) a, first = in(xmm_reg) _mm512_castps512_ps128(a), piece = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
    }
}
