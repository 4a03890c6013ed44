//! AVX2 with FMA and F16C.

use super::streams::{stream_128, stream_256};
use super::{
    BF16_SCALE, EXACT_IN_F16, MAX_LANES, Simd, accumulate_in, each, hidden, intrinsics, load_and_transpose, loads_quad,
    partial, rarely, settle_in,
};
use crate::dtype::DType;
use bytemuck::cast;
use std::arch::x86_64::*;

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

type F = __m256;
type Half = __m128i;

#[inline]
#[target_feature(enable = "avx")]
pub(super) fn largest_of_eight(a: F) -> f32 {
    let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
    let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
}

#[inline]
#[target_feature(enable = "avx")]
fn opaque(a: __m256i) -> __m256i {
    hidden!(ymm_reg, a)
}

/// As [`Simd::round_bf16`], in instructions that Zen 3 runs beside two multiply-adds. A shift or an addition of floats would take
/// the turn of one. The compiler makes a shift of these, and spills sums for their constants.
#[inline]
#[target_feature(enable = "avx2")]
fn round_on_idle_pipes(a: F) -> F {
    #[repr(C, align(32))]
    struct Constants([[u32; 8]; 2]);
    // Addressing a static from the assembly would keep the static library out of shared objects.
    const CONSTANTS: &Constants = &Constants([[0x1_0000; 8], [0x7fff; 8]]);
    let rounded;
    // SAFETY: it reads the constants, and otherwise touches registers only.
    unsafe {
        std::arch::asm!(
            "vpand {rounded}, {a}, [{constants}]",
            "vpcmpeqd {rounded}, {rounded}, [{constants}]",
            "vpsubd {rounded}, {a}, {rounded}",
            "vcmpunordps {a}, {a}, {a}",
            "vpaddd {rounded}, {rounded}, [{constants} + 32]",
            "vpor {rounded}, {rounded}, {a}",
            "vpxor {a:x}, {a:x}, {a:x}",
            "vpblendw {rounded}, {rounded}, {a}, 0x55",
            a = inout(ymm_reg) a => _,
            rounded = out(ymm_reg) rounded,
            constants = in(reg) CONSTANTS,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    rounded
}

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let has = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        (has && is_x86_feature_detected!("f16c")).then_some(Self(()))
    }

    intrinsics! {
        /// Leaves the nearest bf16 in the upper half of each lane, and anything in the lower.
        fn round_upper_half(self, a: F) -> __m256i {
            let bits = _mm256_castps_si256(a);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
            _mm256_or_si256(rounded, _mm256_castps_si256(self.is_nan(a)))
        }

        /// Rounds sixteen values at once, from their upper and their lower halves. A NaN may come out as anything.
        fn round_halves(self, upper: __m256i, lower: __m256i) -> __m256i {
            // An even upper half makes a tie count as less than half.
            let lower = _mm256_subs_epu16(lower, _mm256_andnot_si256(upper, _mm256_set1_epi16(1)));
            _mm256_sub_epi16(upper, _mm256_cmpgt_epi16(self.opaque(_mm256_setzero_si256()), lower))
        }

        /// The upper halves of the lanes of both in turn, and their lower halves.
        fn halves(self, first: F, second: F) -> [__m256i; 2] {
            let (down, up) = (_mm256_srli_epi32::<16>(cast(first)), _mm256_slli_epi32::<16>(cast(second)));
            [_mm256_blend_epi16::<0xaa>(self.opaque(down), cast(second)), _mm256_blend_epi16::<0xaa>(cast(first), self.opaque(up))]
        }

        fn add_halves(self, a: __m256i, each: i16) -> __m256i { _mm256_add_epi16(a, _mm256_set1_epi16(each)) }

        /// Keeps the compiler from making shuffles and shifts, which only two pipes run, of what any pipe can do.
        fn opaque(self, a: __m256i) -> __m256i { opaque(a) }

        /// Transposes the square of four in each 128 bits.
        pub fn transpose_quads(self, rows: [F; 4]) -> [F; 4] {
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            [
                _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
            ]
        }

        /// The columns of eight rows of four 32-bit words. The loads cross the 128 bits, which spares a third of the shuffles.
        unsafe fn load_columns(self, from: *const u8, stride: isize) -> [F; 4] {
            self.transpose_quads(each!(self, |row| self.load_two(from.offset(row as isize * stride), from.offset((row as isize + 4) * stride))))
        }

        /// 128 bits from each address, joined by a blend, which any pipe can do.
        ///
        /// # Safety
        /// They are readable.
        pub unsafe fn load_two(self, lower: *const u8, upper: *const u8) -> F {
            let upper = cast(self.opaque(_mm256_broadcastsi128_si256(self.load_half(upper))));
            cast(self.opaque(cast(_mm256_blend_ps::<0xf0>(_mm256_castps128_ps256(cast(self.load_half(lower))), upper))))
        }

        /// 64 bits from each address.
        ///
        /// # Safety
        /// They are readable.
        pub unsafe fn load_two_halves(self, lower: *const u8, upper: *const u8) -> Half {
            _mm_set_epi64x(upper.cast::<i64>().read_unaligned(), lower.cast::<i64>().read_unaligned())
        }

        pub fn twice(self, a: Half) -> F { cast(_mm256_broadcastsi128_si256(a)) }

        /// Fills each 128 bits with their own word of this number.
        pub fn spread(self, a: F, word: usize) -> F {
            cast(_mm256_shuffle_epi8(cast(a), _mm256_set1_epi32(0x0302_0100 + 0x0404_0404 * word as i32)))
        }

        /// The lower 128 bits of both, and their upper 128 bits.
        pub fn unzip_sections(self, a: F, b: F) -> [F; 2] { [_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b)] }

        /// In each 128 bits, the sums of neighbours in both. The instruction for this is slower.
        fn add_pairs(self, a: F, b: F) -> F {
            self.add(cast(self.opaque(cast(_mm256_shuffle_ps::<0x88>(a, b)))), _mm256_shuffle_ps::<0xdd>(a, b))
        }

        /// In each 128 bits, puts the lower halves of the four lanes before their upper halves.
        fn sort_halves(self, a: __m256i) -> __m256i {
            let order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
            _mm256_shuffle_epi8(a, _mm256_broadcastsi128_si256(order))
        }
    }
}

impl Simd for Avx2 {
    type F = F;
    type Half = Half;
    type Mask = F;

    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const JOINS_BF16_FASTER: bool = true;
    const CASTS_F16_TO_BF16: bool = true;
    const WIDENS_F16_FROM_MEMORY: bool = true;
    const READS_FAR_AHEAD: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { avx2(kernel) }
    }

    settle_in!(ymm_reg, "avx");
    accumulate_in!(ymm_reg, "avx2,fma");

    #[inline(always)]
    fn reads_ahead(self) -> bool {
        false
    }

    #[inline(always)]
    fn are_exact_in_f16<const N: usize>(self, halves: [F; N]) -> bool {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let mut any = _mm256_setzero_si256();
            for a in halves {
                // How far each is into the range, or nothing for a zero. Twelve bits hold all but its last binade.
                let size = _mm256_and_si256(cast(a), _mm256_set1_epi16(0x7fff));
                any = _mm256_or_si256(any, _mm256_sign_epi16(self.add_halves(size, -(EXACT_IN_F16[0] as i16)), size));
            }
            _mm256_testz_si256(any, _mm256_set1_epi16(!0xfff)) != 0
        }
    }

    #[inline(always)]
    fn f16_to_bf16<const N: usize>(self, halves: [F; N]) -> Option<[F; N]> {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let (splat, zero) = (|bits| _mm256_set1_epi16(bits), _mm256_setzero_si256());
            let mut unusual = zero;
            for a in halves {
                // One more takes the highest exponent to 0 and the lowest to 1. Of those, only +0 comes out right.
                let exponent = _mm256_and_si256(self.add_halves(cast(a), 0x400), splat(0x7800));
                unusual = _mm256_or_si256(unusual, _mm256_and_si256(_mm256_cmpeq_epi16(exponent, zero), cast(a)));
            }
            if _mm256_testz_si256(unusual, unusual) == 0 {
                rarely();
                return None;
            }
            Some(each!(self, |i| {
                // The multiplication drops three bits and rounds a tie up, so an even value starts from one less.
                let a = cast(halves[i]);
                let even = self.opaque(_mm256_cmpeq_epi16(_mm256_and_si256(a, splat(8)), zero));
                let rounded = _mm256_mulhrs_epi16(_mm256_add_epi16(a, even), splat(1 << 12));
                // It spreads the sign over the exponent's new bits, which negates the change of bias.
                cast(_mm256_add_epi16(rounded, _mm256_sign_epi16(splat((127 - 15) << 7), a)))
            }))
        }
    }

    #[inline(always)]
    unsafe fn load_quad(self, dtype: DType, from: *const u8) -> F {
        assert!(loads_quad::<Self>(dtype));
        // SAFETY: `self` proves that the CPU has the instructions, and the caller vouches for the values.
        unsafe {
            if dtype == DType::F32 {
                return self.twice(self.load_half(from));
            }
            let halves = self.opaque(_mm256_set1_epi64x(from.cast::<i64>().read_unaligned()));
            cast(_mm256_unpacklo_epi16(_mm256_setzero_si256(), halves))
        }
    }

    /// As [`Simd::round_finite_bf16`], but with the sign of a zero put back, and the usual way if that gives any NaN.
    #[inline(always)]
    fn round_quickly<const N: usize>(self, dtype: DType, a: [F; N]) -> [F; N] {
        if dtype != DType::Bf16 || N < 2 {
            return self.round(dtype, a);
        }
        let parts: [F; N] = each!(self, |i| self.sub(self.mul(a[i], self.splat(1.0 - 1.0 / BF16_SCALE)), a[i]));
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let mut nans = _mm256_cmp_ps::<_CMP_UNORD_Q>(parts[0], parts[N - 1]);
            for i in 1..N.div_ceil(2) {
                nans = _mm256_or_ps(nans, _mm256_cmp_ps::<_CMP_UNORD_Q>(parts[i], parts[N - 1 - i]));
            }
            if _mm256_movemask_ps(nans) != 0 {
                rarely();
                return self.round(dtype, a);
            }
            each!(self, |i| self.mul_add(parts[i], self.splat(-BF16_SCALE), _mm256_and_ps(a[i], self.splat(-0.0))))
        }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F { _mm256_set1_ps(value) }
        fn add(self, a: F, b: F) -> F { _mm256_add_ps(a, b) }
        fn sub(self, a: F, b: F) -> F { _mm256_sub_ps(a, b) }
        fn mul(self, a: F, b: F) -> F { _mm256_mul_ps(a, b) }
        fn div(self, a: F, b: F) -> F { _mm256_div_ps(a, b) }
        fn sqrt(self, a: F) -> F { _mm256_sqrt_ps(a) }
        fn mul_add(self, a: F, b: F, c: F) -> F { _mm256_fmadd_ps(a, b, c) }
        fn max(self, a: F, b: F) -> F { _mm256_max_ps(a, b) }
        fn min(self, a: F, b: F) -> F { _mm256_min_ps(a, b) }
        fn abs(self, a: F) -> F { _mm256_andnot_ps(self.splat(-0.0), a) }
        fn and(self, a: F, b: F) -> F { _mm256_and_ps(a, b) }
        fn greater(self, a: F, b: F) -> F { _mm256_cmp_ps::<_CMP_GT_OQ>(a, b) }
        fn is_nan(self, a: F) -> F { _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a) }
        fn select(self, mask: F, yes: F, no: F) -> F { _mm256_blendv_ps(no, yes, mask) }
        fn shift_into_exponent(self, a: F) -> F { cast(_mm256_slli_epi32::<23>(cast(a))) }
        fn largest(self, a: F) -> f32 { largest_of_eight(a) }
        fn lookup_in_quad(self, quad: F, indices: F) -> F { _mm256_permutevar_ps(quad, cast(indices)) }
        fn lookup(self, table: F, indices: F) -> F { _mm256_permutevar8x32_ps(table, cast(indices)) }

        fn unzip(self, both: [F; 2]) -> [F; 2] { self.unzip_unsorted(self.unzip_sections(both[0], both[1])) }

        // No value leaves its 128 bits.
        fn unzip_unsorted(self, both: [F; 2]) -> [F; 2] {
            [_mm256_shuffle_ps::<0x88>(both[0], both[1]), _mm256_shuffle_ps::<0xdd>(both[0], both[1])]
        }
        fn sort_unzipped(self, a: F) -> F { cast(_mm256_permute4x64_pd::<0xd8>(cast(a))) }

        fn zip(self, both: [F; 2]) -> [F; 2] {
            self.unzip_sections(_mm256_unpacklo_ps(both[0], both[1]), _mm256_unpackhi_ps(both[0], both[1]))
        }

        fn fold_apart(self, apart: usize, both: [F; 2]) -> F {
            let [a, b] = both;
            match apart {
                4 => self.add(_mm256_blend_ps::<0xf0>(a, b), _mm256_permute2f128_ps::<0x21>(a, b)),
                2 => self.add(_mm256_blend_ps::<0xcc>(a, b), _mm256_shuffle_ps::<0x4e>(a, b)),
                _ => self.add(_mm256_blend_ps::<0xaa>(a, b), _mm256_permute_ps::<0xb1>(_mm256_blend_ps::<0x55>(a, b))),
            }
        }

        // Only the last round crosses the 128 bits, which halves the shuffles.
        fn fold_two(self, round: usize, both: [F; 2]) -> F {
            let [a, b] = both;
            if round < 2 {
                return self.add_pairs(a, b);
            }
            let [a, b] = self.unzip_sections(a, b);
            self.add(self.settle(a), b)
        }

        fn sum_quads(self, vectors: [F; 4]) -> F {
            let [a, b, c, d] = vectors;
            let sums = self.opaque(cast(self.add_pairs(self.add_pairs(a, b), self.add_pairs(c, d))));
            cast(_mm256_permutevar8x32_epi32(sums, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
        }

        fn sum(self, a: F) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }

        fn transpose(self, square: &mut [F; MAX_LANES]) {
            let [upper, lower] = [
                self.transpose_quads([square[0], square[1], square[2], square[3]]),
                self.transpose_quads([square[4], square[5], square[6], square[7]]),
            ];
            for i in 0..4 {
                [square[i], square[i + 4]] = self.unzip_sections(upper[i], lower[i]);
            }
        }

        // One shuffle, since the broadcast is a part of the load.
        fn widen_bf16(self, a: Half) -> F {
            let order = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
            cast(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(a), order))
        }
        fn widen_f16(self, a: Half) -> F { _mm256_cvtph_ps(a) }
        // On AMD's CPUs, the instruction that also stores takes longer than the two.
        fn narrow_f16(self, a: F) -> Half { hidden!(xmm_reg, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a)) }
        fn narrow_bf16(self, a: F) -> Half {
            _mm256_castsi256_si128(_mm256_permute4x64_epi64::<0b1101>(self.sort_halves(self.round_upper_half(a))))
        }
        fn round_bf16(self, a: F) -> F { cast(_mm256_and_si256(self.round_upper_half(a), _mm256_set1_epi32(!0xffff))) }
        fn round_bf16_aside(self, a: F) -> F { round_on_idle_pipes(a) }
        fn pair_bf16(self, first: F, second: F) -> F { _mm256_or_ps(cast(_mm256_srli_epi32::<16>(cast(first))), second) }

        fn split_bf16(self, pairs: F) -> [F; 2] {
            let upper = self.opaque(_mm256_set1_epi32(!0xffff));
            [cast(_mm256_slli_epi32::<16>(cast(pairs))), cast(_mm256_and_si256(cast(pairs), upper))]
        }
        fn join_products_bf16(self, first: F, second: F) -> F {
            let [upper, lower] = self.halves(first, second);
            cast(self.round_halves(upper, lower))
        }
        fn join_bf16(self, first: F, second: F) -> F {
            let [upper, lower] = self.halves(first, second);
            let nans = _mm256_cmpgt_epi16(_mm256_and_si256(upper, _mm256_set1_epi16(0x7fff)), _mm256_set1_epi16(0x7f80));
            cast(_mm256_or_si256(self.round_halves(upper, lower), nans))
        }
        fn narrow_two_bf16(self, a: F, b: F) -> F {
            // Left to itself, the compiler takes these shuffles apart and makes twice as many.
            let (first, second) = (self.opaque(self.sort_halves(cast(a))), self.opaque(self.sort_halves(cast(b))));
            let mut both = self.round_halves(_mm256_unpackhi_epi64(first, second), _mm256_unpacklo_epi64(first, second));
            if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(a, b)) != 0 {
                rarely();
                both = _mm256_or_si256(both, _mm256_packs_epi32(cast(self.is_nan(a)), cast(self.is_nan(b))));
            }
            cast(_mm256_permute4x64_epi64::<0xd8>(self.opaque(both)))
        }
        fn keep_positive_halves(self, halves: F, others: F) -> F {
            let positive = _mm256_cmpgt_epi16(cast(halves), self.opaque(_mm256_setzero_si256()));
            cast(_mm256_blendv_epi8(cast(others), cast(halves), positive))
        }

        fn end_streams(self) { _mm_sfence() }

        unsafe fn stream(self, to: *mut u8, a: F) { stream_256(to, cast(a)) }
        unsafe fn stream_half(self, to: *mut u8, a: Half) { stream_128(to, a) }
        unsafe fn load(self, from: *const u8) -> F { _mm256_loadu_ps(from.cast()) }
        unsafe fn store(self, to: *mut u8, a: F) { _mm256_storeu_ps(to.cast(), a) }
        unsafe fn load_half(self, from: *const u8) -> Half { _mm_loadu_si128(from.cast()) }
        unsafe fn store_half(self, to: *mut u8, a: Half) { _mm_storeu_si128(to.cast(), a) }

        // Masked moves are slow on AMD's CPUs, which also do not promise that a masked-off lane cannot fault.
        unsafe fn load_some(self, from: *const u8, count: usize) -> F {
            if count >= 8 {
                return self.load(from);
            }
            // Every loop has ends, so the part of a half is compiled once for both halves.
            let rest = cast(partial::read(from.add(4 * (count & 4)), 4 * (count & 3)));
            if hidden!(reg, count) & 4 == 0 { _mm256_zextps128_ps256(rest) } else { _mm256_set_m128(rest, _mm_loadu_ps(from.cast())) }
        }
        unsafe fn store_some(self, to: *mut u8, count: usize, a: F) {
            if count >= 8 {
                return self.store(to, a);
            }
            let mut rest = _mm256_castps256_ps128(a);
            if count & 4 != 0 {
                _mm_storeu_ps(to.cast(), rest);
                rest = _mm256_extractf128_ps::<1>(a);
            }
            partial::write(to.add(4 * (count & 4)), 4 * (count & 3), cast(rest))
        }
        unsafe fn load_some_half(self, from: *const u8, count: usize) -> Half {
            if count == 8 { self.load_half(from) } else { cast(partial::read(from, 2 * count)) }
        }
        unsafe fn store_some_half(self, to: *mut u8, count: usize, a: Half) {
            if count == 8 { self.store_half(to, a) } else { partial::write(to, 2 * count, cast(a)) }
        }

        unsafe fn load_transposed(self, dtype: DType, from: *const u8, stride: isize) -> [F; MAX_LANES] {
            let mut square = [self.zero(); MAX_LANES];
            match dtype {
                DType::F16 => return load_and_transpose(self, DType::F16, from, stride),
                DType::Bf16 => {
                    let pairs = self.load_columns(from, stride);
                    for i in 0..4 {
                        [square[2 * i], square[2 * i + 1]] = self.split_bf16(pairs[i]);
                    }
                }
                DType::F32 | DType::F64 => {
                    square[..4].copy_from_slice(&self.load_columns(from, stride));
                    square[4..8].copy_from_slice(&self.load_columns(from.add(16), stride));
                }
            }
            square
        }

        // It needs no register for the order of a shuffle.
        unsafe fn load_bf16_sparingly(self, from: *const u8) -> F {
            cast(_mm256_slli_epi32::<16>(cast(self.settle(cast(_mm256_cvtepu16_epi32(self.load_half(from)))))))
        }
    }
}
