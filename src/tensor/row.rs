//! Adjacent elements, loaded to f32 vectors and stored from them.
//!
//! The dtype is a value, not a type, so one compiled loop serves all. The hottest loops make it a constant with
//! [`Row::known_as`], and are compiled for each.

use super::{Axis, Format, Matrix, Read, Start, Write};
use crate::dtype::{DType, round_to_odd};
use crate::process::checks::require;
use crate::simd::{Patience, Simd, each};
use half::{bf16, f16};

#[derive(Clone, Copy, Debug)]
pub struct Row<'a, A = Read> {
    start: Start<'a, A>,
    len: usize,
}

pub type RowMut<'a> = Row<'a, Write>;

/// The elements of a row that fill `N` vectors, or with `N` = 1 the first lanes of one.
#[derive(Clone, Copy, Debug)]
pub struct Span<const N: usize> {
    at: usize,
    /// How many lanes, if not all.
    partial: Option<usize>,
}

impl<const N: usize> Span<N> {
    #[inline(always)]
    pub fn full(at: usize) -> Self {
        Self { at, partial: None }
    }

    /// The first `count` lanes of one vector, so `N` is 1.
    #[inline(always)]
    pub fn first(at: usize, count: usize) -> Self {
        require(N == 1);
        Self { at, partial: Some(count) }
    }

    /// The index of the first element.
    #[inline(always)]
    pub fn at(self) -> usize {
        self.at
    }

    /// The same number of elements from another index.
    #[inline(always)]
    pub fn moved_to(self, at: usize) -> Self {
        Self { at, ..self }
    }

    #[inline(always)]
    pub fn len<S: Simd>(self, _: S) -> usize {
        self.partial.map_or(N * S::LANES, |count| count.min(S::LANES))
    }

    /// Fixes the length of an array of vectors, where nothing else does.
    #[inline(always)]
    pub fn vectors<T>(self, vectors: [T; N]) -> [T; N] {
        vectors
    }
}

impl Span<1> {
    /// One vector's worth from `at`, or as much as there is before `end`.
    #[inline(always)]
    pub fn up_to(at: usize, end: usize) -> Self {
        Self::first(at, end - at)
    }
}

/// Runs the body over `0..len` in spans of four vectors or of so many, and then of one.
macro_rules! for_spans {
    ($simd:ty, $len:expr, |$span:ident| $body:expr) => {
        $crate::tensor::for_spans!($simd, $len, by 4, |$span| $body)
    };
    ($simd:ty, $len:expr, by $vectors:tt, |$span:ident| $body:expr) => {{
        let (len, lanes, mut at): (usize, usize, usize) = ($len, <$simd as $crate::simd::Simd>::LANES, 0);
        // In this form, the compiler sees that a row of `len` has the span, and drops that row's own check.
        while at <= len && $vectors * lanes <= len - at {
            let $span = $crate::tensor::Span::<$vectors>::full(at);
            $body;
            at += $vectors * lanes;
        }
        while at < len {
            let $span = $crate::tensor::Span::up_to(at, len);
            $body;
            // The compiler would otherwise unroll these few turns.
            at = $crate::simd::hidden_address(at + lanes);
        }
    }};
}
pub(crate) use for_spans;

impl<'a, A: Copy> Row<'a, A> {
    /// The caller has checked that every element lies in the memory that `start` stands for.
    #[inline(always)]
    pub(super) fn within(start: Start<'a, A>, len: usize) -> Self {
        Self { start, len }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn format(&self) -> Format {
        self.start.format
    }

    /// The first elements, as a row-major matrix.
    #[inline(always)]
    pub fn shaped(&self, [rows, cols]: [usize; 2]) -> Matrix<'a, A> {
        require(rows.saturating_mul(cols) <= self.len);
        // Field by field, as a wider load would wait for the stores that have just made this row.
        let start =
            Start::new(self.start.address, Format { dtype: self.format().dtype, rounding: self.format().rounding });
        Matrix::within(start, Axis::new(rows, cols as isize), Axis::new(cols, 1))
    }

    /// The address of an element, which need not exist.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *mut u8 {
        self.start.address.wrapping_add(index * self.start.format.dtype.size())
    }

    /// The same row. With a constant `format`, which must be its own, loops over it compile without branches.
    #[inline(always)]
    pub fn known_as(&self, format: Format) -> Self {
        require(format == self.start.format);
        Self::within(Start::new(self.start.address, format), self.len)
    }

    #[inline(always)]
    pub fn known_f32(&self) -> Self {
        self.known_as(Format::plain(DType::F32))
    }

    /// Lanes beyond a partial span are zero.
    #[inline(always)]
    pub fn load<S: Simd, const N: usize>(&self, s: S, span: Span<N>) -> [S::F; N] {
        s.round(self.start.format.rounding, self.load_uncast(s, span))
    }

    /// As [`Row::load`], in more code and less time.
    #[inline(always)]
    pub fn load_quickly<S: Simd, const N: usize>(&self, s: S, span: Span<N>) -> [S::F; N] {
        s.round_quickly(self.start.format.rounding, self.load_uncast(s, span))
    }

    #[inline(always)]
    fn load_uncast<S: Simd, const N: usize>(&self, s: S, span: Span<N>) -> [S::F; N] {
        let count = span.len(s);
        require(span.at <= self.len && count <= self.len - span.at);
        let at = |size: usize, vector: usize| self.start.address.wrapping_add(size * (span.at + vector * S::LANES));
        // SAFETY: the span is inside the row, and each load is of the row's dtype.
        unsafe {
            match (self.start.format.dtype, span.partial) {
                (DType::Bf16, None) => each!(s, |i| s.widen_bf16(s.load_half(at(2, i)))),
                (DType::Bf16, _) => [s.widen_bf16(s.load_some_half(at(2, 0), count)); N],
                (DType::F16, None) => each!(s, |i| s.widen_f16(s.load_half(at(2, i)))),
                (DType::F16, _) => [s.widen_f16(s.load_some_half(at(2, 0), count)); N],
                // Nothing loads vectors of f64; it would stay inside the row.
                (_, None) => each!(s, |i| s.load(at(4, i))),
                (_, _) => [s.load_some(at(4, 0), count); N],
            }
        }
    }

    #[inline(always)]
    fn read<T: bytemuck::Pod>(&self, index: usize) -> T {
        require(index < self.len && size_of::<T>() == self.start.format.dtype.size());
        // SAFETY: this is an element of the row, and any bits are a `T`.
        unsafe { self.address(index).cast::<T>().read_unaligned() }
    }

    /// An element as it is stored, without the cast.
    #[inline]
    pub fn exact(&self, index: usize) -> f64 {
        match self.start.format.dtype {
            DType::F32 => self.read::<f32>(index).into(),
            DType::Bf16 => bf16::from_bits(self.read(index)).to_f32().into(),
            DType::F16 => f16::from_bits(self.read(index)).to_f32().into(),
            DType::F64 => self.read(index),
        }
    }

    /// An element in every lane.
    #[inline(always)]
    pub fn splat<S: Simd>(&self, s: S, index: usize) -> S::F {
        let value = match self.start.format.dtype {
            DType::Bf16 => s.splat(f32::from_bits(u32::from(self.read::<u16>(index)) << 16)),
            DType::F16 => {
                let halves = [self.read::<u16>(index); crate::simd::MAX_LANES];
                // SAFETY: the array is as long as any vector.
                s.widen_f16(unsafe { s.load_half(halves.as_ptr().cast()) })
            }
            DType::F32 | DType::F64 => s.splat(self.read(index)),
        };
        s.round(self.start.format.rounding, [value])[0]
    }
}

impl<'a> Row<'a> {
    /// The same elements, rounded to `dtype` as they are loaded.
    #[inline(always)]
    pub fn cast(&self, dtype: DType) -> Self {
        Self::within(Start::new(self.start.address, Format::cast(self.start.format.dtype, dtype)), self.len)
    }
    /// # Safety
    /// `len` elements from `address` are readable for `'a`.
    #[inline(always)]
    pub unsafe fn at(address: *const u8, format: Format, len: usize) -> Self {
        Self::within(Start::new(address.cast_mut(), format), len)
    }

    #[inline(always)]
    pub fn over(values: &'a [f32]) -> Self {
        Self::within(Start::new(values.as_ptr().cast_mut().cast(), Format::plain(DType::F32)), values.len())
    }
}

impl<'a> RowMut<'a> {
    /// # Safety
    /// `len` elements from `address` are writable for `'a`.
    #[inline(always)]
    pub unsafe fn at_mut(address: *mut u8, dtype: DType, len: usize) -> Self {
        Self::within(Start::new(address, Format::plain(dtype)), len)
    }

    #[inline(always)]
    pub fn over_mut(values: &'a mut [f32]) -> Self {
        Self::within(Start::new(values.as_mut_ptr().cast(), Format::plain(DType::F32)), values.len())
    }

    /// Rounds to the row's dtype.
    #[inline(always)]
    pub fn store<S: Simd, const N: usize>(&self, s: S, span: Span<N>, values: [S::F; N]) {
        let count = span.len(s);
        require(span.at <= self.len && count <= self.len - span.at);
        let at = |size: usize, vector: usize| self.start.address.wrapping_add(size * (span.at + vector * S::LANES));
        // SAFETY: the span is inside the row, and each store is of the row's dtype.
        unsafe {
            match (self.start.format.dtype, span.partial) {
                (DType::Bf16, None) => {
                    let twos = if N > 1 { s.narrow_twos_bf16(values) } else { values };
                    for i in 0..N / 2 {
                        s.store(at(2, 2 * i), twos[2 * i]);
                    }
                    if N % 2 == 1 {
                        s.store_half(at(2, N - 1), s.narrow_bf16(values[N - 1]));
                    }
                }
                (DType::Bf16, _) => s.store_some_half(at(2, 0), count, s.narrow_bf16(values[0])),
                (DType::F16, None) => {
                    for i in 0..N {
                        s.store_half(at(2, i), s.narrow_f16(values[i]));
                    }
                }
                (DType::F16, _) => s.store_some_half(at(2, 0), count, s.narrow_f16(values[0])),
                // Nothing stores vectors of f64; it would stay inside the row.
                (_, None) => {
                    for i in 0..N {
                        s.store(at(4, i), values[i]);
                    }
                }
                (_, _) => s.store_some(at(4, 0), count, values[0]),
            }
        }
    }

    /// Stores the values of `source` at the same span. From f16 to bf16, that spares some of the work of [`RowMut::store`].
    #[inline(always)]
    pub fn store_from<S: Simd, const N: usize>(&self, s: S, span: Span<N>, source: &Row, patience: &mut Patience) {
        let is_recast = source.format() == Format::plain(DType::F16) && self.start.format.dtype == DType::Bf16;
        if !(S::SPECIALISES && N == 4 && is_recast) {
            return self.store(s, span, source.load_quickly(s, span));
        }
        let len = self.len.min(source.len);
        require(span.at <= len && N * S::LANES <= len - span.at);
        let at = |two: usize| span.at + 2 * two * S::LANES;
        // SAFETY: the span is inside both rows, whose elements are of 16 bits.
        unsafe {
            let twos: [S::F; 2] = match patience.f16_to_bf16(s, each!(s, |two| s.load(source.address(at(two))))) {
                Some(twos) => twos,
                None => {
                    let values = source.load_uncast(s, span);
                    each!(s, |two| s.narrow_normal_bf16(values[2 * two], values[2 * two + 1]))
                }
            };
            for two in 0..2 {
                s.store(self.address(at(two)), twos[two]);
            }
        }
    }

    /// Stores a whole vector of words at `span`, each of the values at its place in both rows, or zero beyond the span. The
    /// rows are of bf16, or of f32 that is cast to it.
    #[inline(always)]
    pub fn store_pairs<S: Simd>(&self, s: S, span: Span<1>, [first, second]: [&Row; 2]) {
        let (at, count, len) = (span.at, span.len(s), first.len.min(second.len));
        require(first.format().precision() == DType::Bf16 && second.format() == first.format());
        require(at <= len && count <= len - at);
        let from = [first.address(at), second.address(at)];
        // SAFETY: both rows have the span, in this dtype.
        let pairs = unsafe {
            match (first.format().dtype, span.partial) {
                (DType::Bf16, None) => s.pair_halves(s.load_half(from[0]), s.load_half(from[1])),
                (DType::Bf16, _) => s.pair_halves(s.load_some_half(from[0], count), s.load_some_half(from[1], count)),
                _ => s.narrow_pair_bf16(first.load_uncast(s, span)[0], second.load_uncast(s, span)[0]),
            }
        };
        self.known_f32().store(s, Span::full(at), [pairs]);
    }

    #[inline(always)]
    fn write<T: bytemuck::Pod>(&self, index: usize, value: T) {
        require(index < self.len && size_of::<T>() == self.start.format.dtype.size());
        // SAFETY: this is an element of the row.
        unsafe { self.address(index).cast::<T>().write_unaligned(value) }
    }

    /// Rounds once to the row's dtype.
    #[inline]
    pub fn set(&self, index: usize, value: f64) {
        match self.start.format.dtype {
            DType::F32 => self.write(index, value as f32),
            DType::Bf16 => self.write(index, bf16::from_f32(round_to_odd(value)).to_bits()),
            DType::F16 => self.write(index, f16::from_f32(round_to_odd(value)).to_bits()),
            DType::F64 => self.write(index, value),
        }
    }

    /// As [`RowMut::copy_from`], for a 16-bit dtype and a row that is too short to repay a call.
    #[inline(always)]
    pub fn copy_halves<S: Simd>(&self, s: S, source: &Row) {
        require(
            source.start.format == self.start.format && self.start.format.dtype.size() == 2 && source.len == self.len,
        );
        let (from, to, whole) = (source.start.address, self.start.address, self.len / S::LANES * S::LANES);
        // SAFETY: both rows have that many elements of 16 bits.
        unsafe {
            for at in (0..whole / S::LANES / 2).map(|vector| 4 * vector * S::LANES) {
                s.store(to.add(at), s.load(from.add(at)));
            }
            if whole & S::LANES != 0 {
                s.store_half(to.add(2 * (whole - S::LANES)), s.load_half(from.add(2 * (whole - S::LANES))));
            }
            if let left @ 1.. = self.len - whole {
                s.store_some_half(to.add(2 * whole), left, s.load_some_half(from.add(2 * whole), left));
            }
        }
    }

    /// Copies the bits of a row of the same dtype and length.
    #[inline(always)]
    pub fn copy_from(&self, source: &Row) {
        let dtype = self.start.format.dtype;
        require(source.start.format.dtype == dtype && source.len == self.len);
        match (self.len, dtype.size()) {
            (1, 2) => self.write(0, source.read::<u16>(0)),
            (1, 4) => self.write(0, source.read::<u32>(0)),
            // SAFETY: both rows have that many bytes, and `copy` lets them overlap.
            (len, size) => unsafe { std::ptr::copy(source.start.address, self.start.address, len * size) },
        }
    }
}
