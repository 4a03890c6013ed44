//! AVX-512 (F, BW, DQ and VL), and its bf16 extension.

mod bf16;
mod shuffles;
mod tables;

pub use bf16::{convert_two, dot_nth_pair, dot_pair_at, dot_pairs};

use super::avx2::largest_of_eight;
use super::streams::{stream_256, stream_512};
use super::{
    EXACT_IN_F16, MAX_LANES, Simd, accumulate_in, cpu, each, hidden, intrinsics, loads_quad, settle_in, unrolled,
};
use crate::dtype::DType;
use bf16::SUBNORMAL;
use bytemuck::cast;
use std::arch::x86_64::*;
use tables::Table;

#[derive(Clone, Copy, Debug)]
pub struct Avx512 {
    /// Whether to convert with the bf16 extension. It gives the same bits, so one compiled kernel serves both.
    bf16: bool,
    reads_ahead: bool,
}

/// These kernels are much of the compiler's work, so tests that would not run them can build without them.
pub const IS_BUILT: bool = !cfg!(autocast_without_avx512);

type F = __m512;
type Half = __m256i;

/// The bits of 2^-63 in bf16.
const LEAST_FACTOR: i16 = 0x2000;

/// Keeps a conversion apart from its store. On AMD's CPUs the instruction that does both takes longer than the two.
#[inline]
#[target_feature(enable = "avx512f")]
fn in_register(a: Half) -> Half {
    hidden!(ymm_reg, a)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(a: __m512i) -> __m512i {
    hidden!(zmm_reg, a)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque_mask(mask: u16) -> u16 {
    hidden!(kreg, mask)
}

/// Which of the 16-bit values are at most zero as integers. The compiler would ask the opposite.
#[inline]
#[target_feature(enable = "avx512bw")]
fn not_positive(halves: F) -> u32 {
    let mask;
    // SAFETY: the instruction touches registers only.
    unsafe {
        std::arch::asm!("vpcmplew {}, {}, {}", lateout(kreg) mask, in(zmm_reg) halves, in(zmm_reg) _mm512_setzero_si512(),
            options(pure, nomem, nostack, preserves_flags));
    }
    mask
}

#[inline(always)]
fn first_lanes(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let has = IS_BUILT
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        has.then_some(Self { bf16: false, reads_ahead: !cpu::is_amd_before_zen5() })
    }

    pub fn detect_with_bf16() -> Option<Self> {
        Self::detect().filter(|_| is_x86_feature_detected!("avx512bf16")).map(|s| Self { bf16: true, ..s })
    }
}

impl Simd for Avx512 {
    type F = F;
    type Half = Half;
    type Mask = __mmask16;

    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const MASKS: bool = true;
    const MAY_CONVERT_BF16: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { avx512(kernel) }
    }

    settle_in!(zmm_reg, "avx512f");
    accumulate_in!(zmm_reg, "avx512f");

    #[inline(always)]
    fn reads_ahead(self) -> bool {
        self.reads_ahead
    }

    #[inline(always)]
    fn are_exact_in_f16<const N: usize>(self, halves: [F; N]) -> bool {
        let [low, high] = EXACT_IN_F16.map(|bits| (2 * bits) as i16);
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let (mut least, mut most) = (_mm512_set1_epi16(-1), _mm512_setzero_si512());
            for a in halves {
                // Doubling drops the sign, and one less makes a zero the largest.
                let doubled = _mm512_add_epi16(cast(a), cast(a));
                least = _mm512_min_epu16(least, _mm512_sub_epi16(doubled, _mm512_set1_epi16(1)));
                most = _mm512_max_epu16(most, doubled);
            }
            let under = _mm512_subs_epu16(_mm512_set1_epi16(low - 1), least);
            let outside = _mm512_or_si512(under, _mm512_subs_epu16(most, _mm512_set1_epi16(high - 1)));
            _mm512_test_epi32_mask(outside, outside) == 0
        }
    }

    #[inline(always)]
    fn are_normal(self, values: &[F]) -> bool {
        // SAFETY: `self` proves that the CPU has the instructions.
        self.bf16
            && unsafe {
                let mut least = _mm512_set1_epi32(-1);
                for &a in values {
                    // As above.
                    least = _mm512_min_epu32(
                        least,
                        _mm512_sub_epi32(_mm512_add_epi32(cast(a), cast(a)), _mm512_set1_epi32(1)),
                    );
                }
                _mm512_cmplt_epu32_mask(least, _mm512_set1_epi32((i32::from(LEAST_FACTOR) << 17) - 1)) == 0
            }
    }

    #[inline(always)]
    fn are_normal_or_positive_bf16<const N: usize>(self, halves: [F; N]) -> bool {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            // As integers, the negative values that are nearest to zero are the least.
            let mut least = _mm512_set1_epi16(i16::MAX);
            for a in halves {
                least = _mm512_min_epi16(least, cast(a));
            }
            _mm512_cmplt_epi16_mask(least, _mm512_set1_epi16(i16::MIN + LEAST_FACTOR)) == 0
        }
    }

    #[inline(always)]
    fn narrow_twos_bf16<const N: usize>(self, mut a: [F; N]) -> [F; N] {
        if self.are_normal(&a) {
            for i in 0..N / 2 {
                a[2 * i] = self.narrow_normal_bf16(a[2 * i], a[2 * i + 1]);
            }
        } else {
            for i in 0..N / 2 {
                a[2 * i] = cast(self.narrow_any_two(a[2 * i], a[2 * i + 1]));
            }
        }
        a
    }

    #[inline(always)]
    fn narrow_each_bf16<const N: usize>(self, a: [F; N]) -> [Half; N] {
        let mut halves = [bytemuck::Zeroable::zeroed(); N];
        if self.are_normal(&a) {
            for i in 0..N {
                halves[i] = self.narrow_one_normal_bf16(a[i]);
            }
        } else {
            for i in 0..N / 2 {
                [halves[2 * i], halves[2 * i + 1]] = cast(self.narrow_quiet_two(a[2 * i], a[2 * i + 1]));
            }
            if N % 2 == 1 {
                halves[N - 1] = self.narrow_any(a[N - 1]);
            }
        }
        halves
    }

    #[inline(always)]
    unsafe fn load_quad(self, dtype: DType, from: *const u8) -> F {
        assert!(loads_quad::<Self>(dtype));
        // SAFETY: `self` proves that the CPU has the instructions, and the caller vouches for the values.
        unsafe {
            match dtype {
                DType::F16 => self.widen_f16(in_register(_mm256_set1_epi64x(from.cast::<i64>().read_unaligned()))),
                _ => _mm512_broadcast_f32x4(_mm_loadu_ps(from.cast())),
            }
        }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F { _mm512_set1_ps(value) }
        fn mix(self, mask: F, both: [F; 2]) -> F { cast(_mm512_ternarylogic_epi32::<0xe4>(cast(both[0]), cast(both[1]), cast(mask))) }
        fn swap_halves(self, a: F) -> F { _mm512_shuffle_f32x4::<0x4e>(a, a) }
        fn splat_of_quad(self, quad: F, index: usize) -> F {
            match index {
                0 => _mm512_permute_ps::<0x00>(quad),
                1 => _mm512_permute_ps::<0x55>(quad),
                2 => _mm512_permute_ps::<0xaa>(quad),
                _ => _mm512_permute_ps::<0xff>(quad),
            }
        }
        fn add(self, a: F, b: F) -> F { _mm512_add_ps(a, b) }
        fn sub(self, a: F, b: F) -> F { _mm512_sub_ps(a, b) }
        fn mul(self, a: F, b: F) -> F { _mm512_mul_ps(a, b) }
        fn div(self, a: F, b: F) -> F { _mm512_div_ps(a, b) }
        fn sqrt(self, a: F) -> F { _mm512_sqrt_ps(a) }
        fn mul_add(self, a: F, b: F, c: F) -> F { _mm512_fmadd_ps(a, b, c) }
        fn max(self, a: F, b: F) -> F { _mm512_max_ps(a, b) }
        fn min(self, a: F, b: F) -> F { _mm512_min_ps(a, b) }
        fn abs(self, a: F) -> F { _mm512_abs_ps(a) }
        fn and(self, a: F, b: F) -> F { _mm512_and_ps(a, b) }
        fn greater(self, a: F, b: F) -> u16 { _mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b) }
        fn is_nan(self, a: F) -> u16 { _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, a) }
        fn select(self, mask: u16, yes: F, no: F) -> F { _mm512_mask_blend_ps(mask, no, yes) }
        fn mul_unless_positive(self, test: F, a: F, b: F) -> F {
            _mm512_mask_mul_ps(a, _mm512_cmp_ps_mask::<_CMP_NGT_UQ>(test, self.zero()), a, b)
        }
        fn shift_into_exponent(self, a: F) -> F { _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a))) }
        fn sum(self, a: F) -> f32 { _mm512_reduce_add_ps(a) }
        fn lookup_in_quad(self, quad: F, indices: F) -> F { _mm512_permutevar_ps(quad, cast(indices)) }
        fn lookup(self, table: F, indices: F) -> F { _mm512_permutexvar_ps(_mm512_castps_si512(indices), table) }

        fn unzip(self, both: [F; 2]) -> [F; 2] { [self.by_table(both, Table::Even), self.by_table(both, Table::Odd)] }
        fn zip(self, both: [F; 2]) -> [F; 2] { [self.by_table(both, Table::Lower), self.by_table(both, Table::Upper)] }

        fn fold_apart(self, apart: usize, both: [F; 2]) -> F {
            let [a, b] = both;
            let (upper, others) = match apart {
                8 => (0xff00, _mm512_shuffle_f32x4::<0x4e>(a, b)),
                4 => (0xf0f0, self.by_table(both, Table::FourApart)),
                2 => (0xcccc, _mm512_shuffle_ps::<0x4e>(a, b)),
                _ => (0xaaaa, self.by_table(both, Table::OneApart)),
            };
            // If it knew the mask, the compiler would make a second shuffle of the blend.
            self.add(others, _mm512_mask_blend_ps(opaque_mask(upper), a, b))
        }

        // Only the last two rounds cross the 128 bits, and none needs a table.
        fn fold_two(self, round: usize, both: [F; 2]) -> F {
            let [a, b] = both;
            match round {
                0 | 1 => self.add(self.settle(_mm512_shuffle_ps::<0x88>(a, b)), _mm512_shuffle_ps::<0xdd>(a, b)),
                _ => self.add(self.settle(_mm512_shuffle_f32x4::<0x88>(a, b)), _mm512_shuffle_f32x4::<0xdd>(a, b)),
            }
        }

        fn sum_quads(self, vectors: [F; 4]) -> F {
            let [a, b, c, d] = vectors;
            let sums = self.fold_two(1, [self.fold_two(0, [a, b]), self.fold_two(0, [c, d])]);
            _mm512_permutexvar_ps(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), self.settle(sums))
        }

        fn largest(self, a: F) -> f32 {
            largest_of_eight(_mm256_max_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps::<1>(a)))
        }

        fn transpose(self, square: &mut [F; MAX_LANES]) {
            let mut quads = [[self.zero(); 4]; 4];
            for i in 0..4 {
                quads[i] = self.transpose_quads(each!(self, |row| square[4 * i + row]));
            }
            for i in 0..4 {
                [square[i], square[i + 4], square[i + 8], square[i + 12]] =
                    self.transpose_sections([quads[0][i], quads[1][i], quads[2][i], quads[3][i]]);
            }
        }

        // Values of 16 bits are transposed in pairs, which takes under half the shuffles.
        unsafe fn load_transposed(self, dtype: DType, from: *const u8, stride: isize) -> [F; MAX_LANES] {
            if dtype.size() > 2 {
                return super::load_and_transpose(self, DType::F32, from, stride);
            }
            let (mut square, pairs) = ([self.zero(); MAX_LANES], self.load_columns(from, stride));
            match dtype {
                DType::Bf16 => unrolled!(8, at most 8, |i| [square[2 * i], square[2 * i + 1]] = self.split_bf16(pairs[i])),
                _ => unrolled!(8, at most 8, |i| {
                    let [even, odd]: [Half; 2] = cast(self.apart(pairs[i]));
                    [square[2 * i], square[2 * i + 1]] = [self.widen_f16(even), self.widen_f16(odd)];
                }),
            }
            square
        }

        fn widen_bf16(self, a: Half) -> F { self.widen_some(_mm512_castsi256_si512(a), 0) }
        // The usual intrinsic suppresses exceptions, and so cannot take its operand from memory.
        fn widen_f16(self, a: Half) -> F { _mm512_cvt_roundph_ps::<_MM_FROUND_CUR_DIRECTION>(a) }
        fn narrow_f16(self, a: F) -> Half { in_register(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a)) }
        fn narrow_bf16(self, a: F) -> Half {
            if self.bf16 && _mm512_fpclass_ps_mask::<SUBNORMAL>(a) == 0 {
                return _mm512_castsi512_si256(convert_two(a, a));
            }
            self.narrow_any(a)
        }
        fn round_bf16(self, a: F) -> F {
            _mm512_castsi512_ps(_mm512_and_si512(self.round_upper_half(a), _mm512_set1_epi32(!0xffff)))
        }
        fn round_two_bf16(self, a: F, b: F) -> [F; 2] {
            if !self.converts([a, b]) {
                return [self.round_bf16(a), self.round_bf16(b)];
            }
            let both = convert_two(a, b);
            [self.widen_some(both, 0), self.widen_some(both, 16)]
        }
        fn pair_bf16(self, first: F, second: F) -> F {
            _mm512_or_ps(_mm512_castsi512_ps(_mm512_srli_epi32::<16>(_mm512_castps_si512(first))), second)
        }
        fn pair_halves(self, first: Half, second: Half) -> F {
            self.in_turn(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(first), second))
        }
        fn narrow_pair_bf16(self, first: F, second: F) -> F { self.in_turn(self.narrow_two(first, second)) }

        fn split_bf16(self, pairs: F) -> [F; 2] {
            [cast(_mm512_slli_epi32::<16>(cast(pairs))), cast(_mm512_and_si512(cast(pairs), _mm512_set1_epi32(!0xffff)))]
        }
        fn join_products_bf16(self, first: F, second: F) -> F {
            let (upper, carries) = self.halves(first, second);
            cast(_mm512_mask_add_epi16(upper, carries, upper, _mm512_set1_epi16(1)))
        }
        fn join_bf16(self, first: F, second: F) -> F {
            let (upper, carries) = self.halves(first, second);
            let magnitudes = _mm512_and_si512(upper, _mm512_set1_epi16(0x7fff));
            let carries = _mm512_mask_cmplt_epi16_mask(carries, magnitudes, Table::Infinities.get());
            cast(_mm512_mask_add_epi16(upper, carries, upper, Table::Ones.get()))
        }
        fn narrow_two_bf16(self, a: F, b: F) -> F { cast(self.narrow_two(a, b)) }
        fn narrow_two_quiet_bf16(self, a: F, b: F) -> F { cast(self.narrow_quiet_two(a, b)) }
        fn keep_positive_halves(self, halves: F, others: F) -> F {
            // Asked this way round, the choice is made by the mask of the instruction that gives the others.
            cast(_mm512_mask_blend_epi16(not_positive(halves), cast(halves), cast(others)))
        }
        fn mul_unless_positive_halves(self, halves: F, a: [F; 2], b: [F; 2]) -> [F; 2] {
            let both = not_positive(halves);
            [_mm512_mask_mul_ps(a[0], both as u16, a[0], b[0]), _mm512_mask_mul_ps(a[1], (both >> 16) as u16, a[1], b[1])]
        }

        fn narrow_normal_bf16(self, a: F, b: F) -> F { cast(if self.bf16 { convert_two(a, b) } else { self.narrow_quiet_two(a, b) }) }
        fn narrow_one_normal_bf16(self, a: F) -> Half { _mm512_castsi512_si256(cast(self.narrow_normal_bf16(a, a))) }
        fn join_normal_bf16(self, first: F, second: F) -> F { self.in_turn(cast(self.narrow_normal_bf16(first, second))) }
        fn end_streams(self) { _mm_sfence() }

        unsafe fn stream(self, to: *mut u8, a: F) { stream_512(to, a) }
        unsafe fn stream_half(self, to: *mut u8, a: Half) { stream_256(to, a) }
        unsafe fn load(self, from: *const u8) -> F { _mm512_loadu_ps(from.cast()) }
        unsafe fn store(self, to: *mut u8, a: F) { _mm512_storeu_ps(to.cast(), a) }
        unsafe fn load_half(self, from: *const u8) -> Half { _mm256_loadu_si256(from.cast()) }
        unsafe fn store_half(self, to: *mut u8, a: Half) { _mm256_storeu_si256(to.cast(), a) }
        unsafe fn load_some(self, from: *const u8, count: usize) -> F {
            _mm512_maskz_loadu_ps(first_lanes(count), from.cast())
        }
        unsafe fn store_some(self, to: *mut u8, count: usize, a: F) {
            _mm512_mask_storeu_ps(to.cast(), first_lanes(count), a)
        }
        unsafe fn load_some_half(self, from: *const u8, count: usize) -> Half {
            _mm256_maskz_loadu_epi16(first_lanes(count), from.cast())
        }
        unsafe fn store_some_half(self, to: *mut u8, count: usize, a: Half) {
            _mm256_mask_storeu_epi16(to.cast(), first_lanes(count), a)
        }
        unsafe fn load_some_more_halves(self, from: *const u8, count: usize) -> F {
            cast(_mm512_maskz_loadu_epi16(u32::from(first_lanes(count)) << 16 | 0xffff, from.cast()))
        }
        unsafe fn store_some_more_halves(self, to: *mut u8, count: usize, a: F) {
            _mm512_mask_storeu_epi16(to.cast(), u32::from(first_lanes(count)) << 16 | 0xffff, cast(a))
        }
    }
}
