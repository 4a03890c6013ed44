//! The ways to load a vector of the right operand and multiply by it.

use super::engine::NARROW_TILE_ROWS;
use crate::dtype::DType;
use crate::simd::{Isa, Simd, dispatch, each};
use crate::tensor::{Format, MatrixMut, Span};

/// The left operand comes in 32-bit words, and each lane of the right one meets one word.
pub trait Method {
    type Simd: Simd;
    /// Bytes of the right operand for each lane.
    const BYTES: usize;
    const FORMAT: Format;
    /// Rows in a tile that is one vector wide, which needs more of them to hide the latency of a multiply-add.
    const NARROW_ROWS: usize = NARROW_TILE_ROWS;
    /// Whether a word holds two elements, so that a row may end in half of one.
    const PAIRS: bool = false;
    /// Whether [`Method::load_of_two`] gives the elements at the even places and those at the odd.
    const SPLITS: bool = false;
    /// Whether a load needs registers beside the one that it fills.
    const NEEDS_ROOM: bool = false;
    /// Whether its tiles can [convert](Method::convert) a right operand where it lies.
    const CONVERTS: bool = false;

    fn token(isa: Isa) -> Self::Simd;

    /// # Safety
    /// `from` is readable for all the lanes, and the CPU has this method's instructions.
    unsafe fn load(s: Self::Simd, from: *const u8) -> Vector<Self>;

    /// As [`Method::load`], between the steps of a tile that has two registers to spare. It keeps an infinity.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn load_aside(s: Self::Simd, from: *const u8) -> Vector<Self> {
        // SAFETY: the caller's promise.
        s.settle(unsafe {
            match (Self::FORMAT.dtype, Self::FORMAT.rounding) {
                (DType::Bf16, _) => s.load_bf16_sparingly(from),
                (_, DType::Bf16) => s.round_bf16_aside(s.load(from)),
                (dtype, rounding) => s.round(rounding, [s.load_as(dtype, from)])[0],
            }
        })
    }

    /// As [`Method::load`], with just the values that a cast apart would give the multiply-adds.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn load_exactly(s: Self::Simd, from: *const u8) -> Vector<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            if Self::FORMAT.rounding == DType::Bf16 { s.round_bf16_aside(s.load(from)) } else { Self::load(s, from) }
        }
    }

    /// The first or the second of the two vectors at `from`.
    ///
    /// # Safety
    /// As for [`Method::load`], of both.
    #[inline(always)]
    unsafe fn load_of_two(s: Self::Simd, from: *const u8, which: usize) -> Vector<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            match Self::SPLITS {
                true => s.split_bf16(s.load(from))[which],
                false => Self::load(s, from.add(which * Self::Simd::LANES * Self::BYTES)),
            }
        }
    }

    /// The first `lanes` of a vector, from adjacent columns that are `stored` in f32 and are to be cast to f16. [`Method::PAIRS`] take
    /// both `rows`, which are bf16 or are cast to it.
    ///
    /// # Safety
    /// Those columns are readable, and the CPU has this method's instructions.
    #[inline(always)]
    unsafe fn convert(s: Self::Simd, rows: [*const u8; 2], _stored: DType, lanes: usize) -> Vector<Self> {
        // SAFETY: the caller's promise.
        s.round(DType::F16, [unsafe { s.load_some(rows[0], lanes) }])[0]
    }

    /// Casts the f32 values of a left operand for a vector of words to this method's 16-bit dtype, and stores them. Only
    /// [`Method::PAIRS`] take the second vector.
    ///
    /// # Safety
    /// `to` is writable for all the lanes, and the CPU has this method's instructions.
    #[inline(always)]
    unsafe fn store_cast(s: Self::Simd, to: *mut u8, [values, _]: [Vector<Self>; 2]) {
        // SAFETY: the caller's promise.
        unsafe { s.store_as(Self::FORMAT.dtype, to, values) }
    }

    /// Two vectors of a right operand whose columns are adjacent, and whose rows are `stride` bytes apart. Of bf16, they
    /// are the even and the odd columns.
    ///
    /// # Safety
    /// Those columns of a word's rows are readable at `from`, and the CPU has this method's instructions.
    unsafe fn load_across(s: Self::Simd, from: *const u8, stride: isize) -> [Vector<Self>; 2];

    /// # Safety
    /// The CPU has this method's instructions.
    #[inline(always)]
    unsafe fn multiply(s: Self::Simd, a: Vector<Self>, b: Vector<Self>, sum: Vector<Self>) -> Vector<Self> {
        s.settle(s.mul_add(a, b, sum))
    }

    /// As [`Method::multiply`], for a word of the left operand that meets this vector alone.
    ///
    /// # Safety
    /// The CPU has this method's instructions, and the word at `row + at` is readable.
    #[inline(always)]
    unsafe fn multiply_word(
        s: Self::Simd,
        row: *const u8,
        at: isize,
        b: Vector<Self>,
        sum: Vector<Self>,
    ) -> Vector<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::multiply(s, s.load_splat(row.offset(at)), b, sum) }
    }
}

pub type Vector<M> = <<M as Method>::Simd as Simd>::F;

/// [`Method::SPLITS`] of the [`Widening`] for `dtype`, on a set that [specialises](Simd::SPECIALISES) or not.
#[inline(always)]
pub const fn splits(specialises: bool, dtype: DType) -> bool {
    specialises && matches!(dtype, DType::Bf16)
}

/// Puts the columns of an f32 matrix in the order of a method that [splits](Method::SPLITS), or `back` from it.
pub fn reorder(isa: Isa, matrix: &MatrixMut, back: bool) {
    #[inline(always)]
    fn on<S: Simd>(s: S, matrix: MatrixMut, back: bool) {
        for row in 0..matrix.rows().size {
            let row = matrix.row(row).known_f32();
            for index in 0..row.len() / (2 * S::LANES) {
                let span = Span::full(index * 2 * S::LANES);
                let both = row.load(s, span);
                row.store(s, span, if back { s.zip(both) } else { s.unzip(both) });
            }
        }
    }
    dispatch!(isa, |s| on(s, *matrix, back));
}

/// Fused multiply-adds on a right operand in the format with these numbers of dtypes. A cast to bf16 makes NaN of an
/// infinity, so its sums go through [`super::mend`].
pub struct Widening<S, const DTYPE: u8, const ROUNDING: u8>(S);

/// Of plain f32.
pub type Wide<S> = Widening<S, { DType::F32 as u8 }, { DType::F32 as u8 }>;

impl<S: Simd, const DTYPE: u8, const ROUNDING: u8> Method for Widening<S, DTYPE, ROUNDING> {
    type Simd = S;
    const BYTES: usize = DType::numbered(DTYPE).size();

    const FORMAT: Format = Format { dtype: DType::numbered(DTYPE), rounding: DType::numbered(ROUNDING) };
    const SPLITS: bool = splits(S::SPECIALISES, DType::numbered(DTYPE));
    const NEEDS_ROOM: bool = DTYPE == DType::Bf16 as u8 || ROUNDING == DType::Bf16 as u8;
    const CONVERTS: bool = S::MASKS && DTYPE == DType::F32 as u8;

    #[inline(always)]
    fn token(isa: Isa) -> S {
        isa.token()
    }

    #[inline(always)]
    unsafe fn load(s: S, from: *const u8) -> S::F {
        // SAFETY: the caller vouches for a vector of this dtype.
        let values = unsafe { s.load_as(Self::FORMAT.dtype, from) };
        match Self::FORMAT.rounding {
            DType::Bf16 => s.round_finite_bf16(values),
            DType::F16 => s.round_f16_storing(values),
            DType::F32 | DType::F64 => values,
        }
    }

    #[inline(always)]
    unsafe fn load_across(s: S, from: *const u8, _: isize) -> [S::F; 2] {
        // SAFETY: the caller vouches for both vectors.
        each!(s, |which| unsafe {
            match Self::FORMAT.rounding {
                // These tiles store their sums after each band.
                DType::F16 => s.round(DType::F16, [s.load(from.add(which * S::LANES * Self::BYTES))])[0],
                _ => Self::load_of_two(s, from, which),
            }
        })
    }
}

/// Calls a function on the [`Widening`] for a format, which the engine [can read](super::engine::Engine::can_read).
macro_rules! with_widening {
    ($simd:ty, $format:expr, $function:ident::<_>$arguments:tt) => {
        $crate::kernels::product::method::with_widening!($simd, $format, $function$arguments, Bf16 F32, F16 F32, F32 Bf16, F32 F16, F32 F32)
    };
    ($simd:ty, $format:expr, $function:ident$arguments:tt, $($dtype:ident $rounding:ident),*) => {
        match ($format.dtype, $format.rounding) {
            $((DType::$dtype, DType::$rounding) if const { <$simd as Simd>::SPECIALISES || matches!(DType::$rounding, DType::F32) } => {
                $function::<$crate::kernels::product::method::Widening<$simd, { DType::$dtype as u8 }, { DType::$rounding as u8 }>>$arguments
            })*
            _ => unreachable!("this format is packed first"),
        }
    };
}

/// Calls a function on the method by which an engine [reads](super::engine::Engine::can_read) a format where it lies.
macro_rules! with_method {
    ($engine:expr, $format:expr, $function:ident::<_>($($argument:ident: $type:ty),*) -> $result:ty) => {{
        fn widening<S: Simd>(_: S, format: Format, $($argument: $type),*) -> $result {
            $crate::kernels::product::method::with_widening!(S, format, $function::<_>($($argument),*))
        }
        match ($engine.native, $format.dtype) {
            #[cfg(target_arch = "x86_64")]
            (Some(_), DType::Bf16) if const { $crate::simd::avx512::IS_BUILT } => {
                $function::<$crate::kernels::product::method::Pairs<false>>($($argument),*)
            }
            #[cfg(target_arch = "x86_64")]
            (Some(_), _) if const { $crate::simd::avx512::IS_BUILT } => {
                $function::<$crate::kernels::product::method::Pairs<true>>($($argument),*)
            }
            _ => $crate::simd::with_token!($engine.isa, |s| widening(s, $format, $($argument),*)),
        }
    }};
}
pub(super) use {with_method, with_widening};

#[cfg(target_arch = "x86_64")]
pub use pairs::Pairs;

#[cfg(target_arch = "x86_64")]
mod pairs {
    use super::{DType, Format, Isa, Method, Simd, Vector, each};
    use crate::simd::avx512::{Avx512, convert_two, dot_pair_at, dot_pairs};

    /// `vdpbf16ps`, for which a word is two bf16. With `CASTS`, they are made from two adjacent f32.
    pub struct Pairs<const CASTS: bool>;

    impl<const CASTS: bool> Method for Pairs<CASTS> {
        type Simd = Avx512;
        const BYTES: usize = if CASTS { 8 } else { 4 };
        const FORMAT: Format =
            if CASTS { Format { dtype: DType::F32, rounding: DType::Bf16 } } else { Format::plain(DType::Bf16) };
        const PAIRS: bool = true;
        const CONVERTS: bool = true;
        const NARROW_ROWS: usize = crate::kernels::product::engine::TALLEST_TILE;

        #[inline(always)]
        fn token(isa: Isa) -> Avx512 {
            isa.token()
        }

        #[inline(always)]
        unsafe fn load(s: Avx512, from: *const u8) -> Vector<Self> {
            // SAFETY: the caller vouches for the bytes and the instruction.
            unsafe {
                // The conversion flushes subnormals, as the product would.
                if CASTS {
                    std::arch::x86_64::_mm512_castsi512_ps(convert_two(s.load(from), s.load(from.add(64))))
                } else {
                    s.load(from)
                }
            }
        }

        #[inline(always)]
        unsafe fn load_exactly(s: Avx512, from: *const u8) -> Vector<Self> {
            // SAFETY: the caller vouches for the bytes and the instruction.
            unsafe { if CASTS { s.narrow_two_flushing(s.load(from), s.load(from.add(64))) } else { s.load(from) } }
        }

        #[inline(always)]
        unsafe fn convert(s: Avx512, [first, second]: [*const u8; 2], stored: DType, lanes: usize) -> Vector<Self> {
            // SAFETY: the caller's promise.
            unsafe {
                match stored {
                    DType::Bf16 => s.zip_halves(s.load_some_half(first, lanes), s.load_some_half(second, lanes)),
                    _ => s.join_flushing(s.load_some(first, lanes), s.load_some(second, lanes)),
                }
            }
        }

        #[inline(always)]
        unsafe fn store_cast(s: Avx512, to: *mut u8, [first, second]: [Vector<Self>; 2]) {
            // SAFETY: the caller's promise.
            unsafe { s.store(to, s.narrow_two_flushing(first, second)) }
        }

        #[inline(always)]
        unsafe fn load_across(s: Avx512, from: *const u8, stride: isize) -> [Vector<Self>; 2] {
            // SAFETY: the caller vouches for both rows.
            unsafe {
                match CASTS {
                    true => {
                        each!(s, |i| s.join_flushing(s.load(from.add(64 * i)), s.load(from.offset(stride).add(64 * i))))
                    }
                    false => s.pair_rows(s.load(from), s.load(from.offset(stride))),
                }
            }
        }

        #[inline(always)]
        unsafe fn multiply(_: Avx512, a: Vector<Self>, b: Vector<Self>, sum: Vector<Self>) -> Vector<Self> {
            // SAFETY: the caller vouches for the instruction.
            unsafe { dot_pairs(a, b, sum) }
        }

        #[inline(always)]
        unsafe fn multiply_word(
            _: Avx512,
            row: *const u8,
            at: isize,
            b: Vector<Self>,
            sum: Vector<Self>,
        ) -> Vector<Self> {
            // SAFETY: the caller's promise.
            unsafe { dot_pair_at(row, at, b, sum) }
        }
    }
}
