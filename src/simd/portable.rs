//! Plain arrays, in branch-free loops that the compiler turns into the baseline's vector instructions.

use super::{MAX_LANES, Simd, partial};
use bytemuck::cast;

#[derive(Clone, Copy, Debug)]
pub struct Portable;

const LANES: usize = 4;
type F = [f32; LANES];
type Half = [u16; LANES];

#[inline(always)]
fn lanewise<T>(lane: impl Fn(usize) -> T) -> [T; LANES] {
    [lane(0), lane(1), lane(2), lane(3)]
}

#[inline(always)]
fn round_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1)) & 0xffff_0000;
    if value.is_nan() { 0x7fc0_0000 } else { rounded }
}

/// The difference between the exponent biases of f32 and f16, in an f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;

#[inline(always)]
fn widen_f16(half: u16) -> f32 {
    let magnitude = i32::from(half & 0x7fff);
    let normal = ((magnitude as u32) << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    let subnormal = (magnitude as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits(u32::from(half & 0x8000) << 16 | if magnitude < 0x400 { subnormal } else { normal })
}

#[inline(always)]
fn narrow_f16(value: f32) -> u16 {
    let (magnitude, bits) = (value.abs(), value.abs().to_bits());
    let normal = bits.wrapping_sub(REBIAS).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13;
    // The f32 values just above a half are as far apart as f16's subnormals, so the addition rounds to those.
    let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let finite = if magnitude < 1.0 / (1 << 14) as f32 { subnormal } else { normal };
    let special = if value.is_nan() { 0x7e00 } else { 0x7c00 };
    (value.to_bits() >> 16 & 0x8000 | if magnitude < 65536.0 { finite } else { special }) as u16
}

/// Defines methods that apply an expression to each lane.
macro_rules! lanewise {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty = |$lane:pat_param| $value:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($parameter: $type),*) -> $result {
            lanewise(#[inline(always)] |$lane| $value)
        }
    )*};
}

impl Simd for Portable {
    type F = F;
    type Half = Half;
    type Mask = [u32; LANES];

    const LANES: usize = LANES;
    const REGISTERS: usize = 16;
    const SPECIALISES: bool = false;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    lanewise! {
        fn splat(value: f32) -> F = |_| value;
        fn add(a: F, b: F) -> F = |i| a[i] + b[i];
        fn sub(a: F, b: F) -> F = |i| a[i] - b[i];
        fn mul(a: F, b: F) -> F = |i| a[i] * b[i];
        fn div(a: F, b: F) -> F = |i| a[i] / b[i];
        fn sqrt(a: F) -> F = |i| a[i].sqrt();
        fn mul_add(a: F, b: F, c: F) -> F = |i| a[i] * b[i] + c[i];
        fn max(a: F, b: F) -> F = |i| if a[i] > b[i] { a[i] } else { b[i] };
        fn min(a: F, b: F) -> F = |i| if a[i] < b[i] { a[i] } else { b[i] };
        fn abs(a: F) -> F = |i| a[i].abs();
        fn and(a: F, b: F) -> F = |i| f32::from_bits(a[i].to_bits() & b[i].to_bits());
        fn greater(a: F, b: F) -> Self::Mask = |i| u32::from(a[i] > b[i]).wrapping_neg();
        fn is_nan(a: F) -> Self::Mask = |i| u32::from(a[i].is_nan()).wrapping_neg();
        fn select(mask: Self::Mask, yes: F, no: F) -> F =
            |i| f32::from_bits(yes[i].to_bits() & mask[i] | no[i].to_bits() & !mask[i]);
        fn shift_into_exponent(a: F) -> F = |i| f32::from_bits(a[i].to_bits() << 23);
        fn widen_bf16(a: Half) -> F = |i| f32::from_bits(u32::from(a[i]) << 16);

        fn narrow_bf16(a: F) -> Half = |i| (round_bf16(a[i]) >> 16) as u16;

        fn round_bf16(a: F) -> F = |i| f32::from_bits(round_bf16(a[i]));
        fn pair_bf16(first: F, second: F) -> F = |i| f32::from_bits(first[i].to_bits() >> 16 | second[i].to_bits());
    }

    // These three are long, and inlined into every loop they would make up a tenth of the library.
    #[inline(never)]
    fn lookup(self, table: F, indices: F) -> F {
        lanewise(|i| table[indices[i].to_bits() as usize % LANES])
    }

    #[inline(never)]
    fn widen_f16(self, a: Half) -> F {
        lanewise(|i| widen_f16(a[i]))
    }

    #[inline(never)]
    fn narrow_f16(self, a: F) -> Half {
        lanewise(|i| narrow_f16(a[i]))
    }

    #[inline(always)]
    fn split_bf16(self, pairs: F) -> [F; 2] {
        let bits: [u32; LANES] = cast(pairs);
        [cast(lanewise(|i| bits[i] << 16)), cast(lanewise(|i| bits[i] & !0xffff))]
    }

    #[inline(always)]
    fn narrow_two_bf16(self, a: F, b: F) -> F {
        cast([self.narrow_bf16(a), self.narrow_bf16(b)])
    }

    #[inline(always)]
    fn keep_positive_halves(self, halves: F, others: F) -> F {
        let [halves, others]: [[i16; 2 * LANES]; 2] = cast([halves, others]);
        cast::<[i16; 2 * LANES], _>(std::array::from_fn(|i| if halves[i] > 0 { halves[i] } else { others[i] }))
    }

    #[inline(always)]
    fn unzip(self, [a, b]: [F; 2]) -> [F; 2] {
        [[a[0], a[2], b[0], b[2]], [a[1], a[3], b[1], b[3]]]
    }

    #[inline(always)]
    fn fold_apart(self, apart: usize, [a, b]: [F; 2]) -> F {
        lanewise(|i| if i & apart == 0 { a[i] + a[i ^ apart] } else { b[i] + b[i ^ apart] })
    }

    #[inline(always)]
    fn zip(self, [a, b]: [F; 2]) -> [F; 2] {
        [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]]
    }

    #[inline(always)]
    fn sum(self, a: F) -> f32 {
        (a[0] + a[2]) + (a[1] + a[3])
    }

    #[inline(always)]
    fn largest(self, a: F) -> f32 {
        a[0].max(a[2]).max(a[1].max(a[3]))
    }

    #[inline(always)]
    fn transpose(self, square: &mut [F; MAX_LANES]) {
        let columns = lanewise(|column| lanewise(|row| square[row][column]));
        square[..LANES].copy_from_slice(&columns);
    }

    super::intrinsics! {
        unsafe fn load(self, from: *const u8) -> F { from.cast::<F>().read_unaligned() }
        unsafe fn store(self, to: *mut u8, a: F) { to.cast::<F>().write_unaligned(a) }
        unsafe fn load_half(self, from: *const u8) -> Half { from.cast::<Half>().read_unaligned() }
        unsafe fn store_half(self, to: *mut u8, a: Half) { to.cast::<Half>().write_unaligned(a) }
        unsafe fn load_some(self, from: *const u8, count: usize) -> F {
            if count == LANES { self.load(from) } else { cast(read_some(from, 4 * count)) }
        }
        unsafe fn store_some(self, to: *mut u8, count: usize, a: F) {
            if count == LANES { self.store(to, a) } else { write_some(to, 4 * count, cast(a)) }
        }
        unsafe fn load_some_half(self, from: *const u8, count: usize) -> Half {
            if count == LANES { self.load_half(from) } else { cast(read_some(from, 2 * count) as u64) }
        }
        unsafe fn store_some_half(self, to: *mut u8, count: usize, a: Half) {
            if count == LANES { self.store_half(to, a) } else { write_some(to, 2 * count, cast::<_, u64>(a).into()) }
        }
    }
}

/// [`partial::read`] out of line, as every loop has ends.
///
/// # Safety
/// As for that.
#[inline(never)]
unsafe fn read_some(from: *const u8, bytes: usize) -> u128 {
    // SAFETY: the caller's promise.
    unsafe { partial::read(from, bytes) }
}

/// The same of [`partial::write`].
///
/// # Safety
/// As for that.
#[inline(never)]
unsafe fn write_some(to: *mut u8, bytes: usize, value: u128) {
    // SAFETY: the caller's promise.
    unsafe { partial::write(to, bytes, value) }
}
