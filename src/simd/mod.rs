//! Vectors of f32, behind a token for each instruction set.
//!
//! A token exists only if the CPU has its instructions. A kernel is written once, generic over [`Simd`], marked
//! `#[inline(always)]` all the way down, and entered through [`dispatch!`], which compiles it once for each set.

#[cfg(target_arch = "x86_64")]
pub mod amx;
#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod cpu;
mod hints;
mod isa;
mod macros;
#[cfg(target_arch = "aarch64")]
pub mod neon;
mod partial;
mod patience;
pub mod portable;
mod slot;
#[cfg(target_arch = "x86_64")]
mod streams;

pub use hints::{hidden_address, opaque, prefetch, prefetch_lines, prefetch_to_write, rarely, reread, unbounded};
pub use isa::{Isa, Native, Vectors};
#[cfg(target_arch = "x86_64")]
use macros::accumulate_in;
pub(crate) use macros::{dispatch, each, enter, entry, hidden, intrinsics, settle_in, unrolled, with_token};
pub use patience::Patience;
pub use slot::Slot;

use crate::dtype::{DType, with_dtype};

/// The most lanes that any vector has.
pub const MAX_LANES: usize = 16;
/// What [`Simd::stream`] asks of an address, and `malloc` gives.
pub const STREAM_ALIGN: usize = 16;
/// The bits of 2^-17 and of 2^16 in bf16. From the one to below the other, every bf16 is exact in f16.
#[cfg(target_arch = "x86_64")]
const EXACT_IN_F16: [u16; 2] = [0x3700, 0x4780];
/// How much coarser bf16 is than f32.
const BF16_SCALE: f32 = 65536.0;

/// The bytes of a mask from [`leading_ones`].
pub const LONGEST_MASK: usize = 8 * MAX_LANES;

/// A mask that starts with so many `bytes` of set bits, and is clear after them. Those are at most [`LONGEST_MASK`].
#[inline(always)]
pub fn leading_ones(bytes: usize) -> *const u8 {
    static SET_THEN_CLEAR: [[u8; LONGEST_MASK]; 2] = [[!0; _], [0; _]];
    SET_THEN_CLEAR.as_flattened().as_ptr().wrapping_add(LONGEST_MASK - bytes)
}

/// The operations that kernels are written in.
///
/// # Safety
/// Of the `unsafe` methods: `from` must be readable, or `to` writable, for the elements that the method names. They
/// need no alignment, and no other byte is touched. A `count` is at most [`Simd::LANES`].
pub trait Simd: Copy + Send + Sync + 'static {
    /// `LANES` values of f32.
    type F: Copy;
    /// `LANES` values of 16 bits.
    type Half: Copy;
    type Mask: Copy;

    const LANES: usize;
    /// How many vector registers there are.
    const REGISTERS: usize;
    /// Whether it pays to unroll loops, and to compile them once for each dtype. If not, code is kept short.
    const SPECIALISES: bool = true;

    /// Whether some lanes take no longer to load or store than all.
    const MASKS: bool = false;

    /// Whether some CPUs with this set have an instruction that rounds to bf16. See [`Simd::are_normal`].
    const MAY_CONVERT_BF16: bool = false;

    /// Whether a loop over bf16 is faster if it [splits](Simd::split_bf16) and joins them than if it keeps their order.
    const JOINS_BF16_FASTER: bool = false;

    /// Whether [`Simd::f16_to_bf16`] ever succeeds.
    const CASTS_F16_TO_BF16: bool = false;

    /// Whether f16 is faster to widen from memory than from a register, by more than a store takes. It is on Zen 3.
    const WIDENS_F16_FROM_MEMORY: bool = false;

    /// Whether a set that never [reads ahead](Simd::reads_ahead) in the caches does so in memory. The CPU cannot look past
    /// the many instructions of a conversion: Zen 3 gains up to a quarter.
    const READS_FAR_AHEAD: bool = false;

    /// Runs `kernel`, which must be inlined, with this set's instructions enabled.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// Whether one pass along memory gains from prefetches. On Zen 3 and Zen 4 they cost it up to a third of its speed.
    #[inline(always)]
    fn reads_ahead(self) -> bool {
        true
    }

    fn splat(self, value: f32) -> Self::F;
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    fn sqrt(self, a: Self::F) -> Self::F;
    /// `a * b + c`, rounded once except on the portable path.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// `a > b ? a : b`, so `b` if either is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a < b ? a : b`, so `b` if either is NaN.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    fn abs(self, a: Self::F) -> Self::F;
    /// Of the bits.
    fn and(self, a: Self::F, b: Self::F) -> Self::F;
    fn greater(self, a: Self::F, b: Self::F) -> Self::Mask;
    fn is_nan(self, a: Self::F) -> Self::Mask;
    fn select(self, mask: Self::Mask, yes: Self::F, no: Self::F) -> Self::F;
    /// Moves the lowest nine bits of each lane to its sign and exponent, and clears the rest.
    fn shift_into_exponent(self, a: Self::F) -> Self::F;
    /// The sum of the lanes, in a fixed order.
    fn sum(self, a: Self::F) -> f32;
    /// The largest of the lanes, if none is NaN.
    fn largest(self, a: Self::F) -> f32;
    /// Transposes the square in the first `LANES` vectors, keeping every bit.
    fn transpose(self, square: &mut [Self::F; MAX_LANES]);
    /// The lanes of `table` that are named by the bits of `indices`, each of which is below `LANES`.
    fn lookup(self, table: Self::F, indices: Self::F) -> Self::F;
    /// The values at the even places of two vectors, and those at the odd places.
    fn unzip(self, both: [Self::F; 2]) -> [Self::F; 2];
    /// The inverse of [`Simd::unzip`].
    fn zip(self, both: [Self::F; 2]) -> [Self::F; 2];
    /// Adds each two lanes whose numbers differ by the bit `apart`. The lower of them gets that sum from the first vector, and the
    /// upper from the second.
    fn fold_apart(self, apart: usize, both: [Self::F; 2]) -> Self::F;

    fn widen_bf16(self, a: Self::Half) -> Self::F;
    fn widen_f16(self, a: Self::Half) -> Self::F;
    fn narrow_bf16(self, a: Self::F) -> Self::Half;
    fn narrow_f16(self, a: Self::F) -> Self::Half;
    /// The nearest bf16 values, as f32.
    fn round_bf16(self, a: Self::F) -> Self::F;
    /// Joins values that are exact in bf16 into 32-bit lanes, with `first` at the lower address.
    fn pair_bf16(self, first: Self::F, second: Self::F) -> Self::F;
    /// The inverse of [`Simd::pair_bf16`]: of `2 * LANES` adjacent bf16, those at the even places and those at the odd.
    /// It takes no shuffle, and so is the cheapest way to widen them.
    fn split_bf16(self, pairs: Self::F) -> [Self::F; 2];
    /// The nearest bf16 values of both, in their order, as the bits of one vector.
    fn narrow_two_bf16(self, a: Self::F, b: Self::F) -> Self::F;
    /// Each 16 bits of `halves` if they are above zero as an integer, and otherwise those of `others`.
    fn keep_positive_halves(self, halves: Self::F, others: Self::F) -> Self::F;

    unsafe fn load(self, from: *const u8) -> Self::F;
    unsafe fn store(self, to: *mut u8, a: Self::F);
    unsafe fn load_half(self, from: *const u8) -> Self::Half;
    unsafe fn store_half(self, to: *mut u8, a: Self::Half);
    /// The first `count` lanes; the rest are zero.
    unsafe fn load_some(self, from: *const u8, count: usize) -> Self::F;
    unsafe fn store_some(self, to: *mut u8, count: usize, a: Self::F);
    unsafe fn load_some_half(self, from: *const u8, count: usize) -> Self::Half;
    unsafe fn store_some_half(self, to: *mut u8, count: usize, a: Self::Half);

    /// `LANES + count` values of 16 bits and then zeros, on a set that [masks](Simd::MASKS).
    #[inline(always)]
    unsafe fn load_some_more_halves(self, _from: *const u8, _count: usize) -> Self::F {
        unreachable!()
    }

    /// The first `LANES + count` of the 16-bit values in `a`, on such a set.
    #[inline(always)]
    unsafe fn store_some_more_halves(self, _to: *mut u8, _count: usize, _a: Self::F) {
        unreachable!()
    }

    /// One f32 in every lane, for several multiply-adds.
    #[inline(always)]
    unsafe fn load_splat(self, from: *const u8) -> Self::F {
        // SAFETY: the caller vouches for the element.
        self.splat(unsafe { from.cast::<f32>().read_unaligned() })
    }

    /// Four values of `dtype`, repeated across the vector. See [`loads_quad`].
    #[inline(always)]
    unsafe fn load_quad(self, dtype: DType, from: *const u8) -> Self::F {
        assert!(Self::LANES == 4);
        // SAFETY: the caller vouches for the values, which are a vector.
        unsafe { self.load_as(dtype, from) }
    }

    /// The bits of the first vector where those of `mask` are set, and elsewhere of the second, on a set that [masks](Simd::MASKS).
    #[inline(always)]
    fn mix(self, _mask: Self::F, _both: [Self::F; 2]) -> Self::F {
        unreachable!()
    }

    /// The upper half of `a` and then its lower, on such a set.
    #[inline(always)]
    fn swap_halves(self, _a: Self::F) -> Self::F {
        unreachable!()
    }

    /// One of the four values of a [quad](Simd::load_quad), in every lane.
    #[inline(always)]
    fn splat_of_quad(self, quad: Self::F, index: usize) -> Self::F {
        self.lookup(quad, self.splat(f32::from_bits(index as u32)))
    }

    /// As [`Simd::lookup`] in a quad, by indices below 4. No value leaves its 128 bits, which is quicker.
    #[inline(always)]
    fn lookup_in_quad(self, quad: Self::F, indices: Self::F) -> Self::F {
        self.lookup(quad, indices)
    }

    /// `LANES` values of bf16, for a loop that has no register to spare.
    #[inline(always)]
    unsafe fn load_bf16_sparingly(self, from: *const u8) -> Self::F {
        // SAFETY: the caller vouches for the values.
        self.widen_bf16(unsafe { self.load_half(from) })
    }

    /// Those at the odd places of `2 * LANES` values of bf16, for such a loop. Its mask is loaded each time.
    #[inline(always)]
    unsafe fn load_odd_bf16(self, from: *const u8) -> Self::F {
        #[repr(align(64))]
        struct Mask([u32; MAX_LANES]);
        const UPPER: &Mask = &Mask([!0xffff; _]);
        // SAFETY: the mask is as long and as aligned as any vector, and the caller vouches for the values.
        unsafe { self.and(UPPER.0.as_ptr().cast::<Self::F>().read_volatile(), self.load(from)) }
    }

    /// As [`Simd::round_bf16`], for a loop that keeps the multipliers busy.
    #[inline(always)]
    fn round_bf16_aside(self, a: Self::F) -> Self::F {
        self.round_bf16(a)
    }

    /// A [settled](Simd::settle) [`Simd::mul_add`] that keeps `sum` in its register. Where a factor is last used here, the
    /// compiler may take that one's instead, and then move or spill the sums at each turn of a loop.
    #[inline(always)]
    fn accumulate(self, a: Self::F, b: Self::F, sum: Self::F) -> Self::F {
        self.settle(self.mul_add(a, b, sum))
    }

    /// `LANES` values of `dtype`, which is not f64.
    #[inline(always)]
    unsafe fn load_as(self, dtype: DType, from: *const u8) -> Self::F {
        // SAFETY: the caller vouches for a vector of this dtype.
        unsafe {
            match dtype {
                DType::Bf16 => self.widen_bf16(self.load_half(from)),
                DType::F16 => self.widen_f16(self.load_half(from)),
                DType::F32 | DType::F64 => self.load(from),
            }
        }
    }

    /// Rounds to `dtype`, which is not f64.
    #[inline(always)]
    unsafe fn store_as(self, dtype: DType, to: *mut u8, a: Self::F) {
        // SAFETY: the caller vouches for a vector of this dtype.
        unsafe {
            match dtype {
                DType::Bf16 => self.store_half(to, self.narrow_bf16(a)),
                DType::F16 => self.store_half(to, self.narrow_f16(a)),
                DType::F32 | DType::F64 => self.store(to, a),
            }
        }
    }

    /// As [`Simd::store`], but past the caches where the set can, which spares reading the line first. `to` is aligned
    /// to [`STREAM_ALIGN`], and nothing touches those bytes before [`Simd::end_streams`].
    #[inline(always)]
    unsafe fn stream(self, to: *mut u8, a: Self::F) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to, a) }
    }

    /// As [`Simd::stream`].
    #[inline(always)]
    unsafe fn stream_half(self, to: *mut u8, a: Self::Half) {
        // SAFETY: the caller's promise.
        unsafe { self.store_half(to, a) }
    }

    #[inline(always)]
    fn end_streams(self) {}

    /// Whether each of the bf16 in these vectors is known to be exact in f16.
    #[inline(always)]
    fn are_exact_in_f16<const N: usize>(self, _halves: [Self::F; N]) -> bool {
        false
    }

    /// The nearest bf16 of the f16 in these vectors, if the set has a short way that suits them all.
    #[inline(always)]
    fn f16_to_bf16<const N: usize>(self, _halves: [Self::F; N]) -> Option<[Self::F; N]> {
        None
    }

    /// Whether the CPU has a conversion to bf16, and these f32 hold no magnitude between 0 and 2^-63. It flushes
    /// subnormals, which neither such values nor the products of two are.
    #[inline(always)]
    fn are_normal(self, _values: &[Self::F]) -> bool {
        false
    }

    /// Whether each of the bf16 in these vectors is known to be positive, +0, NaN, or at most -2^-63.
    #[inline(always)]
    fn are_normal_or_positive_bf16<const N: usize>(self, _halves: [Self::F; N]) -> bool {
        false
    }

    /// As [`Simd::narrow_two_bf16`], of values that [are normal](Simd::are_normal) or were widened from f16.
    #[inline(always)]
    fn narrow_normal_bf16(self, a: Self::F, b: Self::F) -> Self::F {
        self.narrow_two_bf16(a, b)
    }

    /// The same of one vector.
    #[inline(always)]
    fn narrow_one_normal_bf16(self, a: Self::F) -> Self::Half {
        self.narrow_bf16(a)
    }

    /// As [`Simd::join_products_bf16`], of values that are not subnormal.
    #[inline(always)]
    fn join_normal_bf16(self, first: Self::F, second: Self::F) -> Self::F {
        self.join_products_bf16(first, second)
    }

    /// As [`Simd::narrow_two_bf16`] where any NaN is quiet. It never asks for the CPU's own conversion, and so takes half the code.
    #[inline(always)]
    fn narrow_two_quiet_bf16(self, a: Self::F, b: Self::F) -> Self::F {
        self.narrow_two_bf16(a, b)
    }

    /// [`Simd::narrow_two_bf16`] of each two, in the place of the first. Some sets check them all at once.
    #[inline(always)]
    fn narrow_twos_bf16<const N: usize>(self, mut a: [Self::F; N]) -> [Self::F; N] {
        for i in 0..N / 2 {
            a[2 * i] = self.narrow_two_bf16(a[2 * i], a[2 * i + 1]);
        }
        a
    }

    /// [`Simd::narrow_bf16`] of each, in the same way. Any NaN is quiet.
    #[inline(always)]
    fn narrow_each_bf16<const N: usize>(self, a: [Self::F; N]) -> [Self::Half; N] {
        let mut halves = [self.narrow_bf16(a[0]); N];
        for i in 1..N {
            halves[i] = self.narrow_bf16(a[i]);
        }
        halves
    }

    /// The columns of a square of `dtype`, whose rows are `stride` bytes apart.
    #[inline(always)]
    unsafe fn load_transposed(self, dtype: DType, from: *const u8, stride: isize) -> [Self::F; MAX_LANES] {
        // SAFETY: the caller's promise.
        unsafe { load_and_transpose(self, dtype, from, stride) }
    }

    /// As [`Simd::pair_bf16`], of values that are not widened.
    #[inline(always)]
    fn pair_halves(self, first: Self::Half, second: Self::Half) -> Self::F {
        self.pair_bf16(self.widen_bf16(first), self.widen_bf16(second))
    }

    /// As [`Simd::pair_bf16`], but rounds first.
    #[inline(always)]
    fn narrow_pair_bf16(self, first: Self::F, second: Self::F) -> Self::F {
        self.pair_bf16(self.round_bf16(first), self.round_bf16(second))
    }

    /// The same where any NaN is quiet, as a result of arithmetic is.
    #[inline(always)]
    fn join_bf16(self, first: Self::F, second: Self::F) -> Self::F {
        self.narrow_pair_bf16(first, second)
    }

    /// As [`Simd::join_bf16`], for products of two bf16. Their NaNs have no bits to round, and need no care.
    #[inline(always)]
    fn join_products_bf16(self, first: Self::F, second: Self::F) -> Self::F {
        self.join_bf16(first, second)
    }

    /// As [`Simd::round_bf16`] in half the instructions, but an infinity becomes NaN and a zero loses its sign.
    #[inline(always)]
    fn round_finite_bf16(self, a: Self::F) -> Self::F {
        // The product is rounded at the last bit of `a`, so what it lacks of `a` is `a` scaled down and rounded.
        let less = self.mul(a, self.splat(1.0 - 1.0 / BF16_SCALE));
        // Left to the other operand of a product, this scale would not make the greatest values infinite.
        self.mul(self.sub(a, less), self.splat(BF16_SCALE))
    }

    /// One of the `LANES.ilog2()` rounds that add up the lanes of each of a list of vectors, and leave the sums in order.
    /// Each round packs two neighbours in the list into one.
    #[inline(always)]
    fn fold_two(self, _round: usize, both: [Self::F; 2]) -> Self::F {
        let [even, odd] = self.unzip(both);
        self.add(even, odd)
    }

    /// As [`Simd::unzip`], but with the lanes of both in whatever order is the quickest. [`Simd::sort_unzipped`] restores it.
    #[inline(always)]
    fn unzip_unsorted(self, both: [Self::F; 2]) -> [Self::F; 2] {
        self.unzip(both)
    }

    #[inline(always)]
    fn sort_unzipped(self, a: Self::F) -> Self::F {
        a
    }

    /// `(a + b) + (c + d)` of each four lanes, in their order.
    #[inline(always)]
    fn sum_quads(self, [a, b, c, d]: [Self::F; 4]) -> Self::F {
        self.fold_two(1, [self.fold_two(0, [a, b]), self.fold_two(0, [c, d])])
    }

    /// `test > 0 ? a : a * b`.
    #[inline(always)]
    fn mul_unless_positive(self, test: Self::F, a: Self::F, b: Self::F) -> Self::F {
        self.select(self.greater(test, self.zero()), a, self.mul(a, b))
    }

    /// [`Simd::mul_unless_positive`] of two vectors `a` that were widened from these `halves`, which some sets test at once. They
    /// may leave a NaN as it is.
    #[inline(always)]
    fn mul_unless_positive_halves(self, _halves: Self::F, a: [Self::F; 2], b: [Self::F; 2]) -> [Self::F; 2] {
        each!(self, |i| self.mul_unless_positive(a[i], a[i], b[i]))
    }

    /// The nearest f16 values, as f32, for a loop that has no stores of its own.
    #[inline(always)]
    fn round_f16_storing(self, a: Self::F) -> Self::F {
        let halves = self.narrow_f16(a);
        self.widen_f16(if Self::WIDENS_F16_FROM_MEMORY { Slot::<Self>::pass(halves) } else { halves })
    }

    /// As [`Simd::round_bf16`], which some sets do for two vectors at little more than the price of one.
    #[inline(always)]
    fn round_two_bf16(self, a: Self::F, b: Self::F) -> [Self::F; 2] {
        [self.round_bf16(a), self.round_bf16(b)]
    }

    #[inline(always)]
    fn zero(self) -> Self::F {
        self.splat(0.0)
    }

    /// Returns `a`, but keeps the compiler from moving its computation down, or later loads up, past this point. In an
    /// unrolled tile it would do both, and run out of registers.
    #[inline(always)]
    fn settle(self, a: Self::F) -> Self::F {
        a
    }

    /// As [`Simd::round`], for the few loops where more code is worth less time.
    #[inline(always)]
    fn round_quickly<const N: usize>(self, dtype: DType, a: [Self::F; N]) -> [Self::F; N] {
        self.round(dtype, a)
    }

    /// The nearest values of `dtype`, as f32.
    #[inline(always)]
    fn round<const N: usize>(self, dtype: DType, a: [Self::F; N]) -> [Self::F; N] {
        match dtype {
            DType::Bf16 => {
                let mut rounded = a;
                for i in 0..N / 2 {
                    [rounded[2 * i], rounded[2 * i + 1]] = self.round_two_bf16(a[2 * i], a[2 * i + 1]);
                }
                if N % 2 == 1 {
                    rounded[N - 1] = self.round_bf16(a[N - 1]);
                }
                rounded
            }
            DType::F16 => each!(self, |i| self.widen_f16(self.narrow_f16(a[i]))),
            DType::F32 | DType::F64 => a,
        }
    }
}

/// Whether [`Simd::load_quad`] takes `dtype`. Values that are repeated across a vector would be widened as often, and AVX2 is slow
/// to widen f16 from a register.
#[inline(always)]
pub const fn loads_quad<S: Simd>(dtype: DType) -> bool {
    match dtype {
        DType::Bf16 => S::SPECIALISES && S::LANES <= 8,
        DType::F16 => S::SPECIALISES && S::LANES != 8,
        DType::F32 => true,
        DType::F64 => false,
    }
}

/// # Safety
/// As for [`Simd::load_transposed`].
#[inline(always)]
unsafe fn load_and_transpose<S: Simd>(s: S, dtype: DType, from: *const u8, stride: isize) -> [S::F; MAX_LANES] {
    let mut square = [s.zero(); MAX_LANES];
    with_dtype!(dtype, |DTYPE| {
        // SAFETY: the caller vouches for each row.
        unrolled!(S::LANES, at most 16, |row| square[row] = unsafe { s.load_as(DTYPE, from.offset(row as isize * stride)) });
    });
    s.transpose(&mut square);
    square
}
