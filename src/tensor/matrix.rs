//! Two dimensions of a view: the unit that kernels work on.

use super::{Axis, Format, Read, Row, Start, Write};
use crate::dtype::DType;
use crate::process::checks::require;
use crate::simd::cpu::LINE;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, A = Read> {
    start: Start<'a, A>,
    rows: Axis,
    cols: Axis,
}

pub type MatrixMut<'a> = Matrix<'a, Write>;

/// A matrix without its address.
#[derive(Clone, Copy, PartialEq)]
pub struct MatrixLayout {
    pub(super) format: Format,
    pub(super) axes: [Axis; 2],
}

impl<'a, A: Copy> Matrix<'a, A> {
    /// The caller has checked that every element lies in the memory that `start` stands for.
    #[inline(always)]
    pub(super) fn within(start: Start<'a, A>, rows: Axis, cols: Axis) -> Self {
        Self { start, rows, cols }
    }

    /// The same matrix, so many `elements` further on. The caller has checked the same of it.
    #[inline(always)]
    pub(super) fn moved(&self, elements: isize) -> Self {
        Self { start: self.start.offset(elements), ..*self }
    }

    /// The same from the same start, with other `rows`. The caller has checked the same of it.
    #[inline(always)]
    pub(super) fn with_rows(&self, rows: Axis) -> Self {
        Self { rows, ..*self }
    }

    /// The caller has checked the same of the `len` bytes at `data`.
    #[inline(always)]
    pub(super) fn in_bytes(data: *mut u8, len: usize, dtype: DType, [rows, cols]: [usize; 2], stride: usize) -> Self {
        let end = || (rows - 1) as u128 * stride as u128 + cols as u128;
        require(rows == 0 || end() <= (len >> dtype.size().trailing_zeros()) as u128);
        Self::within(Start::new(data, Format::plain(dtype)), Axis::new(rows, stride as isize), Axis::new(cols, 1))
    }

    /// How many rows there are, and how far apart.
    #[inline(always)]
    pub fn rows(&self) -> Axis {
        self.rows
    }

    /// Bytes from each row to the next.
    #[inline(always)]
    pub fn row_step(&self) -> isize {
        self.rows.stride * self.dtype().size() as isize
    }

    /// How many columns there are, and how far apart.
    #[inline(always)]
    pub fn cols(&self) -> Axis {
        self.cols
    }

    #[inline(always)]
    pub fn size(&self) -> [usize; 2] {
        [self.rows.size, self.cols.size]
    }

    #[inline(always)]
    pub fn format(&self) -> Format {
        self.start.format
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.start.format.dtype
    }

    #[inline(always)]
    pub fn layout(&self) -> MatrixLayout {
        MatrixLayout { format: self.format(), axes: [self.rows, self.cols] }
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.start.address
    }

    #[inline(always)]
    pub fn reading(&self) -> Matrix<'a> {
        Matrix::within(self.start.reading(), self.rows, self.cols)
    }

    #[inline(always)]
    pub fn transposed(&self) -> Self {
        Self::within(self.start, self.cols, self.rows)
    }

    #[inline(always)]
    pub fn part(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        self.some_rows(rows).some_cols(cols)
    }

    #[inline(always)]
    pub fn some_rows(&self, rows: Range<usize>) -> Self {
        require(rows.start <= rows.end && rows.end <= self.rows.size);
        let start = self.start.offset(rows.start as isize * self.rows.stride);
        Self::within(start, Axis::new(rows.end - rows.start, self.rows.stride), self.cols)
    }

    #[inline(always)]
    pub fn some_cols(&self, cols: Range<usize>) -> Self {
        self.transposed().some_rows(cols).transposed()
    }

    /// The same matrix with a stride of 0 along an axis of size 1, as a view has.
    #[inline(always)]
    pub fn as_in_view(&self) -> Self {
        let still = |axis: Axis| if axis.size == 1 { Axis::UNIT } else { axis };
        Self::within(self.start, still(self.rows), still(self.cols))
    }

    /// The elements as one row, if the strides allow it.
    #[inline(always)]
    pub fn flattened(&self) -> Option<Self> {
        Some(Self::within(self.start, Axis::UNIT, self.rows.merge(self.cols)?))
    }

    /// Whether each row starts a cache line.
    #[inline(always)]
    pub fn has_aligned_rows(&self) -> bool {
        let stride = self.rows.stride.unsigned_abs().wrapping_mul(self.dtype().size());
        (self.data().addr() | stride).is_multiple_of(LINE)
    }

    /// Each `count` rows as one. They divide the rows, and unless `count` is 1 they follow each other.
    #[inline(always)]
    pub fn joining(&self, count: usize) -> Self {
        let cols = Axis::new(count, self.rows.stride).merge(self.cols).expect("the rows follow each other");
        require(self.rows.size.is_multiple_of(count));
        Self::within(self.start, Axis::new(self.rows.size / count, self.rows.stride.wrapping_mul(count as isize)), cols)
    }

    /// The same matrix, whose columns must be adjacent. Loops over its rows then need not check that.
    #[inline(always)]
    pub fn adjacent(&self) -> Self {
        require(self.cols.is_contiguous());
        Self::within(self.start, self.rows, Axis::new(self.cols.size, 1))
    }

    /// The same matrix. With a constant `format`, which must be its own, loops over it compile without branches.
    #[inline(always)]
    pub fn known_as(&self, format: Format) -> Self {
        require(format == self.start.format);
        Self::within(Start::new(self.start.address, format), self.rows, self.cols)
    }

    /// A row of a matrix whose columns are adjacent.
    #[inline(always)]
    pub fn row(&self, index: usize) -> Row<'a, A> {
        require(index < self.rows.size && self.cols.is_contiguous());
        Row::within(self.start.offset(index as isize * self.rows.stride), self.cols.size)
    }

    /// One element, as a row of its own.
    #[inline(always)]
    pub fn element(&self, row: usize, col: usize) -> Row<'a, A> {
        require(row < self.rows.size && col < self.cols.size);
        Row::within(self.start.offset(row as isize * self.rows.stride + col as isize * self.cols.stride), 1)
    }

    /// The same bytes, with each pair of adjacent 16-bit elements taken for one f32, if they pair up.
    #[inline(always)]
    pub fn as_words(&self) -> Option<Self> {
        let pairs = self.cols.stride == 1 && self.cols.size.is_multiple_of(2) && self.rows.stride % 2 == 0;
        (pairs && self.dtype().size() == 2).then(|| {
            let start = Start::new(self.data(), Format::plain(DType::F32));
            Self::within(start, Axis::new(self.rows.size, self.rows.stride / 2), Axis::new(self.cols.size / 2, 1))
        })
    }
}

impl<'a> Matrix<'a> {
    /// A row-major matrix of `size` in `bytes`, with rows `stride` elements apart.
    #[inline(always)]
    pub fn over(bytes: &'a [u8], dtype: DType, size: [usize; 2], stride: usize) -> Self {
        Self::in_bytes(bytes.as_ptr().cast_mut(), bytes.len(), dtype, size, stride)
    }

    /// A dense row-major matrix at the start of `values`.
    #[inline(always)]
    pub fn of_f32(values: &'a [f32], size: [usize; 2]) -> Self {
        Self::over(bytemuck::cast_slice(values), DType::F32, size, size[1])
    }

    /// The same elements, rounded to `dtype` as they are loaded.
    #[inline(always)]
    pub fn cast(&self, dtype: DType) -> Self {
        Self::within(Start::new(self.data(), Format::cast(self.dtype(), dtype)), self.rows, self.cols)
    }

    /// The matrix with each dimension of size 1 repeated up to `size`.
    #[inline(always)]
    pub fn broadcast(&self, [rows, cols]: [usize; 2]) -> Self {
        let stretch = |axis: Axis, size| {
            require(axis.size == size || axis.size == 1);
            Axis::new(size, if axis.size == size { axis.stride } else { 0 })
        };
        Self::within(self.start, stretch(self.rows, rows), stretch(self.cols, cols))
    }
}

impl<'a> MatrixMut<'a> {
    /// A row-major matrix of `size` in `bytes`, with rows `stride` elements apart.
    #[inline(always)]
    pub fn over_mut(bytes: &'a mut [u8], dtype: DType, size: [usize; 2], stride: usize) -> Self {
        Self::in_bytes(bytes.as_mut_ptr(), bytes.len(), dtype, size, stride)
    }

    /// A dense row-major matrix of f32 at the start of `values`.
    #[inline(always)]
    pub fn over_f32(values: &'a mut [f32], size: [usize; 2]) -> Self {
        Self::over_mut(bytemuck::cast_slice_mut(values), DType::F32, size, size[1])
    }
}
