//! Row-major tensors, which take far less checking than a [`super::View`], and nothing to be copied.

use super::{Format, Matrix, Read, Row, Start};
use crate::dtype::DType;
use std::ops::Range;

/// With no size or count above this, nothing overflows.
const MAX_ELEMENTS: usize = 1 << 31;
const MAX_SIDE: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct Dense<'a, A = Read> {
    start: Start<'a, A>,
    shape: &'a [usize],
    elements: usize,
}

impl<'a, A: Copy> Dense<'a, A> {
    /// Fails unless the strides are row-major, and there are some elements but not a vast number.
    ///
    /// # Safety
    /// As for [`super::View::new`].
    #[inline(always)]
    pub unsafe fn new(data: *mut u8, dtype: DType, shape: &'a [usize], strides: &[usize]) -> Option<Self> {
        // Most small calls are on matrices, for which a loop takes twice as long.
        if let (Ok(shape), &[rows, cols, ..]) = (shape.try_into(), strides)
            // SAFETY: the caller's promise.
            && let Some(matrix) = unsafe { Self::of_matrix(data, dtype, shape, [rows, cols]) }
        {
            return Some(matrix);
        }
        let mut elements = 1;
        for (&size, &stride) in shape.iter().zip(&strides[..shape.len()]).rev() {
            if size.wrapping_sub(1) >= MAX_ELEMENTS || (stride != elements && size != 1) {
                return None;
            }
            elements *= size;
            if elements > MAX_ELEMENTS {
                return None;
            }
        }
        Self::at(data, dtype, shape, elements)
    }

    /// As [`Dense::new`], but it may also fail where a side is very long, or has one element and another stride.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn of_matrix(data: *mut u8, dtype: DType, shape: &'a [usize; 2], strides: [usize; 2]) -> Option<Self> {
        let [rows, cols] = *shape;
        if strides[1] != 1 || strides[0] != cols || (rows.wrapping_sub(1) | cols.wrapping_sub(1)) >= MAX_SIDE {
            return None;
        }
        Self::at(data, dtype, shape, rows * cols)
    }

    /// Fails at null, and so near the end of the addresses that the elements might pass it.
    #[inline(always)]
    fn at(data: *mut u8, dtype: DType, shape: &'a [usize], elements: usize) -> Option<Self> {
        let start = Start::new(data, Format::plain(dtype));
        (data.addr().wrapping_sub(1) < usize::MAX - size_of::<f64>() * MAX_ELEMENTS).then_some(Self {
            start,
            shape,
            elements,
        })
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.start.format.dtype
    }

    #[inline(always)]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    #[inline(always)]
    pub fn elements(&self) -> usize {
        self.elements
    }

    #[inline(always)]
    pub fn bytes(&self) -> Range<usize> {
        self.start.address.addr()..self.start.offset(self.elements as isize).address.addr()
    }

    /// The first elements, as a row-major matrix.
    #[inline(always)]
    pub fn matrix(&self, size: [usize; 2]) -> Matrix<'a, A> {
        self.all().shaped(size)
    }

    #[inline(always)]
    pub fn all(&self) -> Row<'a, A> {
        Row::within(self.start, self.elements)
    }
}
