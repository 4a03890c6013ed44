//! Three dimensions of a view: the matrices of a batch.

use super::{Axis, Matrix, MatrixLayout, MatrixMut, Read, Start, Write};
use crate::dtype::DType;
use crate::process::checks::require;
use std::ops::Range;

/// At least one matrix. They have one size and layout, and are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct Stack<'a, A = Read> {
    pub(super) first: Matrix<'a, A>,
    pub(super) along: Axis,
}

pub type StackMut<'a> = Stack<'a, Write>;

/// A stack without its address.
#[derive(Clone, Copy)]
pub struct StackLayout {
    first: MatrixLayout,
    along: Axis,
}

impl StackLayout {
    /// # Safety
    /// The elements from `data` on allow the access `A` for `'a`.
    #[inline(always)]
    pub unsafe fn at<'a, A: Copy>(&self, data: *const u8) -> Stack<'a, A> {
        let Self { first: MatrixLayout { format, axes: [rows, cols] }, along } = *self;
        Stack { first: Matrix::within(Start::new(data.cast_mut(), format), rows, cols), along }
    }
}

impl<'a, A: Copy> Stack<'a, A> {
    /// Of one matrix.
    #[inline(always)]
    pub fn of(matrix: &Matrix<'a, A>) -> Self {
        Self { first: *matrix, along: Axis::UNIT }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.along.size
    }

    /// Bytes from each matrix to the next.
    #[inline(always)]
    pub fn step(&self) -> isize {
        self.along.stride * self.first.dtype().size() as isize
    }

    #[inline(always)]
    pub fn first(&self) -> Matrix<'a, A> {
        self.first
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Matrix<'a, A> {
        require(index < self.along.size);
        self.first.moved(index as isize * self.along.stride)
    }

    /// Some of the matrices, and at least one.
    #[inline(always)]
    pub fn some(&self, range: Range<usize>) -> Self {
        require(range.start < range.end && range.end <= self.along.size);
        Self { first: self.get(range.start), along: Axis::new(range.end - range.start, self.along.stride) }
    }

    #[inline(always)]
    pub fn layout(&self) -> StackLayout {
        StackLayout { first: self.first.layout(), along: self.along }
    }

    /// Each matrix transposed.
    #[inline(always)]
    pub fn transposed(&self) -> Self {
        Self { first: self.first.transposed(), along: self.along }
    }

    /// All the rows as one matrix, if the strides allow it.
    #[inline(always)]
    pub fn joined(&self) -> Option<Matrix<'a, A>> {
        Some(self.first.with_rows(self.along.merge(self.first.rows())?))
    }

    #[inline(always)]
    pub fn reading(&self) -> Stack<'a> {
        Stack { first: self.first.reading(), along: self.along }
    }
}

impl<'a> StackMut<'a> {
    /// So many dense row-major matrices of `size`, which follow each other from the start of `bytes`.
    #[inline(always)]
    pub fn over_mut(bytes: &'a mut [u8], dtype: DType, count: usize, [rows, cols]: [usize; 2]) -> Self {
        require(count > 0);
        let all = MatrixMut::over_mut(bytes, dtype, [count.saturating_mul(rows), cols], cols);
        Self { first: all.some_rows(0..rows), along: Axis::new(count, (rows * cols) as isize) }
    }
}
