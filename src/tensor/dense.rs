//! Row-major tensors, which take far less checking than a [`super::View`], and nothing to be copied.

use super::{Format, Frozen, Matrix, Read, Row, Start};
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
    pub(super) frozen: Option<Frozen>,
}

impl<'a, A: Copy> Dense<'a, A> {
    /// Fails unless the strides are row-major, and there are some elements but not a vast number.
    ///
    /// # Safety
    /// As for [`super::View::new`].
    #[inline(always)]
    pub unsafe fn new(data: *mut u8, dtype: DType, shape: &'a [usize], strides: &[usize]) -> Option<Self> {
        let mut elements = 1;
        // Most small calls are on matrices, for which a loop takes twice as long.
        if let (&[rows, cols], &[row_stride, 1, ..]) = (shape, strides)
            && row_stride == cols
            && (rows.wrapping_sub(1) | cols.wrapping_sub(1)) < MAX_SIDE
        {
            elements = rows * cols;
        } else {
            for (&size, &stride) in shape.iter().zip(&strides[..shape.len()]).rev() {
                if size.wrapping_sub(1) >= MAX_ELEMENTS || (stride != elements && size != 1) {
                    return None;
                }
                elements *= size;
                if elements > MAX_ELEMENTS {
                    return None;
                }
            }
        }
        data.addr().checked_add(elements * dtype.size()).filter(|_| !data.is_null())?;
        Some(Self { start: Start::new(data, Format::plain(dtype)), shape, elements, frozen: None })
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
    pub fn frozen(&self) -> Option<Frozen> {
        self.frozen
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
