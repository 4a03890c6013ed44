//! Arm's NEON, and its bf16 extension.

use super::{MAX_LANES, Simd, intrinsics, partial, settle_in};
use bytemuck::cast;
use std::arch::aarch64::*;
use std::arch::asm;

/// Every Arm64 has these instructions.
#[derive(Clone, Copy, Debug)]
pub struct Neon;

type F = float32x4_t;
type Half = uint16x4_t;

/// Adds `a * transpose(b)` to the 2 x 2 matrix `sum`. Each of `a` and `b` is two rows of four bf16.
///
/// # Safety
/// The CPU has the bf16 extension.
#[inline]
#[target_feature(enable = "bf16")]
pub unsafe fn multiply_quads(a: F, b: F, mut sum: F) -> F {
    // SAFETY: the caller vouches for the instruction, which touches registers only.
    unsafe {
        asm!("bfmmla {:v}.4s, {:v}.8h, {:v}.8h", inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

impl Neon {
    intrinsics! {
        /// Leaves the nearest bf16 in the upper half of each lane, and anything in the lower.
        fn round_upper_half(self, a: F) -> uint32x4_t {
            let bits = vreinterpretq_u32_f32(a);
            let odd = vtstq_u32(bits, vdupq_n_u32(0x1_0000));
            vornq_u32(vsubq_u32(vaddq_u32(bits, vdupq_n_u32(0x7fff)), odd), vceqq_f32(a, a))
        }

        /// The lower halves of `a` and `b`, and their upper halves.
        pub fn zip_halves(self, a: F, b: F) -> [F; 2] {
            [cast(vzip1q_u64(cast(a), cast(b))), cast(vzip2q_u64(cast(a), cast(b)))]
        }
    }
}

impl Simd for Neon {
    type F = F;
    type Half = Half;
    type Mask = uint32x4_t;

    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn max(self, a: F, b: F) -> F {
        self.select(self.greater(a, b), a, b)
    }

    #[inline(always)]
    fn min(self, a: F, b: F) -> F {
        self.select(self.greater(b, a), a, b)
    }

    settle_in!(vreg, "neon");

    intrinsics! {
        fn splat(self, value: f32) -> F { vdupq_n_f32(value) }
        fn add(self, a: F, b: F) -> F { vaddq_f32(a, b) }
        fn sub(self, a: F, b: F) -> F { vsubq_f32(a, b) }
        fn mul(self, a: F, b: F) -> F { vmulq_f32(a, b) }
        fn div(self, a: F, b: F) -> F { vdivq_f32(a, b) }
        fn sqrt(self, a: F) -> F { vsqrtq_f32(a) }
        fn mul_add(self, a: F, b: F, c: F) -> F { vfmaq_f32(c, a, b) }
        fn abs(self, a: F) -> F { vabsq_f32(a) }
        fn and(self, a: F, b: F) -> F { vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b))) }
        fn greater(self, a: F, b: F) -> uint32x4_t { vcgtq_f32(a, b) }
        fn is_nan(self, a: F) -> uint32x4_t { vmvnq_u32(vceqq_f32(a, a)) }
        fn select(self, mask: uint32x4_t, yes: F, no: F) -> F { vbslq_f32(mask, yes, no) }
        fn shift_into_exponent(self, a: F) -> F { cast(vshlq_n_u32::<23>(cast(a))) }
        fn sum(self, a: F) -> f32 { vaddvq_f32(a) }
        fn largest(self, a: F) -> f32 { vmaxvq_f32(a) }

        fn transpose(self, square: &mut [F; MAX_LANES]) {
            let [a, b, c, d] = [square[0], square[1], square[2], square[3]];
            [square[0], square[2]] = self.zip_halves(vtrn1q_f32(a, b), vtrn1q_f32(c, d));
            [square[1], square[3]] = self.zip_halves(vtrn2q_f32(a, b), vtrn2q_f32(c, d));
        }

        fn unzip(self, both: [F; 2]) -> [F; 2] { [vuzp1q_f32(both[0], both[1]), vuzp2q_f32(both[0], both[1])] }
        fn zip(self, both: [F; 2]) -> [F; 2] { [vzip1q_f32(both[0], both[1]), vzip2q_f32(both[0], both[1])] }

        fn fold_apart(self, apart: usize, both: [F; 2]) -> F {
            let [a, b] = both;
            match apart {
                2 => self.add(cast(vzip1q_f64(cast(a), cast(b))), cast(vzip2q_f64(cast(a), cast(b)))),
                _ => self.add(vtrn1q_f32(a, b), vtrn2q_f32(a, b)),
            }
        }

        fn lookup(self, table: F, indices: F) -> F {
            cast(vqtbl1q_u8(cast(table), cast(vmlaq_n_u32(vdupq_n_u32(0x0302_0100), cast(indices), 0x0404_0404))))
        }

        fn widen_bf16(self, a: Half) -> F { cast(vshll_n_u16::<16>(a)) }
        // The `vreinterpret` intrinsics for f16 ask for the fp16 extension, and so would stay calls.
        fn widen_f16(self, a: Half) -> F { vcvt_f32_f16(std::mem::transmute::<Half, float16x4_t>(a)) }
        fn narrow_bf16(self, a: F) -> Half { vshrn_n_u32::<16>(self.round_upper_half(a)) }
        fn narrow_f16(self, a: F) -> Half { std::mem::transmute::<float16x4_t, Half>(vcvt_f16_f32(a)) }
        fn round_bf16(self, a: F) -> F { cast(vandq_u32(self.round_upper_half(a), vdupq_n_u32(!0xffff))) }
        fn pair_bf16(self, first: F, second: F) -> F { cast(vsriq_n_u32::<16>(cast(second), cast(first))) }
        fn split_bf16(self, pairs: F) -> [F; 2] {
            [cast(vshlq_n_u32::<16>(cast(pairs))), cast(vandq_u32(cast(pairs), vdupq_n_u32(!0xffff)))]
        }
        fn join_bf16(self, first: F, second: F) -> F {
            cast(vtrn2q_u16(cast(self.round_upper_half(first)), cast(self.round_upper_half(second))))
        }
        fn join_products_bf16(self, first: F, second: F) -> F {
            let (upper, lower) = (vtrn2q_u16(cast(first), cast(second)), vtrn1q_u16(cast(first), cast(second)));
            // An even upper half makes a tie count as less than half.
            cast(vsraq_n_u16::<15>(upper, vqsubq_u16(lower, vbicq_u16(vdupq_n_u16(1), upper))))
        }
        fn narrow_two_bf16(self, a: F, b: F) -> F {
            cast(vuzp2q_u16(cast(self.round_upper_half(a)), cast(self.round_upper_half(b))))
        }
        fn keep_positive_halves(self, halves: F, others: F) -> F {
            cast(vbslq_u16(vcgtzq_s16(cast(halves)), cast(halves), cast(others)))
        }

        unsafe fn load(self, from: *const u8) -> F { from.cast::<F>().read_unaligned() }
        unsafe fn store(self, to: *mut u8, a: F) { to.cast::<F>().write_unaligned(a) }
        unsafe fn load_splat(self, from: *const u8) -> F {
            // Hiding the load rules out `ld1r`, which takes a vector pipe. A multiply-add can read one lane for free.
            let mut value = from.cast::<f32>().read_unaligned();
            asm!("/* {:s} */", inout(vreg) value, options(pure, nomem, nostack, preserves_flags));
            self.splat(value)
        }
        unsafe fn load_half(self, from: *const u8) -> Half { from.cast::<Half>().read_unaligned() }
        unsafe fn store_half(self, to: *mut u8, a: Half) { to.cast::<Half>().write_unaligned(a) }
        unsafe fn load_some(self, from: *const u8, count: usize) -> F {
            if count == 4 { self.load(from) } else { cast(partial::read(from, 4 * count)) }
        }
        unsafe fn store_some(self, to: *mut u8, count: usize, a: F) {
            if count == 4 { self.store(to, a) } else { partial::write(to, 4 * count, cast(a)) }
        }
        unsafe fn load_some_half(self, from: *const u8, count: usize) -> Half {
            if count == 4 { self.load_half(from) } else { cast(partial::read(from, 2 * count) as u64) }
        }
        unsafe fn store_some_half(self, to: *mut u8, count: usize, a: Half) {
            if count == 4 { self.store_half(to, a) } else { partial::write(to, 2 * count, cast::<_, u64>(a).into()) }
        }
    }
}
