//! A tensor's elements, borrowed for the length of a call.

use super::layout::reach;
use super::{Axis, Dims, Format, Frozen, Layout, Matrix, Read, Shape, Stack, Start, Write};
use crate::dtype::DType;
use crate::process::checks::require;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct View<'a, A = Read> {
    start: Start<'a, A>,
    /// An axis that is never stepped along, being of size 1 or in an empty tensor, has stride 0.
    layout: Layout,
    /// The lowest and the highest offset of an element; an empty range if there is none.
    reach: (isize, isize),
    frozen: Option<Frozen>,
}

pub type ViewMut<'a> = View<'a, Write>;

impl<'a, A: Copy> View<'a, A> {
    /// Fails if the elements cannot be counted, or would leave the address space.
    ///
    /// # Safety
    /// If the view is read or written at all, then for `'a` its elements are valid for that, and no other thread
    /// writes them. Views cut from it are checked against its range of bytes, so kernels must see to it themselves
    /// that they skip any gaps in that range.
    #[inline(always)]
    pub unsafe fn new(data: *mut u8, dtype: DType, layout: &Layout) -> Option<Self> {
        if !layout.shape.fits(1) {
            return None;
        }
        let empty = layout.shape.contains(&0);
        let (low, high) = if empty { (0, -1) } else { reach(layout.axes())? };
        let size = dtype.size() as isize;
        let bytes = high.checked_sub(low)?.checked_add(1)?.checked_mul(size)?;
        data.addr().checked_add_signed(low * size)?.checked_add_signed(bytes)?;
        let stride = |dim: usize| if empty || layout.shape.array()[dim] == 1 { 0 } else { layout.strides.array()[dim] };
        let layout =
            Layout { shape: layout.shape, strides: Dims::from_array(std::array::from_fn(stride), layout.rank()) };
        Some(Self { start: Start::new(data, Format::plain(dtype)), layout, reach: (low, high), frozen: None })
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.start.format.dtype
    }

    #[inline(always)]
    pub fn format(&self) -> Format {
        self.start.format
    }

    #[inline(always)]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline(always)]
    pub fn shape(&self) -> &Shape {
        &self.layout.shape
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    #[inline(always)]
    pub fn axis(&self, dim: usize) -> Axis {
        self.layout.axis(dim)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.reach.1 < self.reach.0
    }

    /// The address of the element at index 0.
    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.start.address
    }

    /// The addresses from the lowest element to just past the highest.
    #[inline(always)]
    pub fn bytes(&self) -> Range<usize> {
        self.start.offset(self.reach.0).address.addr()..self.start.offset(self.reach.1 + 1).address.addr()
    }

    #[inline(always)]
    pub fn reading(&self) -> View<'a> {
        View { start: self.start.reading(), layout: self.layout, reach: self.reach, frozen: self.frozen }
    }

    #[inline(always)]
    pub(super) fn set_frozen(&mut self, frozen: Option<Frozen>) {
        self.frozen = frozen;
    }

    /// Other elements of the same range of bytes, starting `offset` elements on.
    #[inline(never)]
    pub fn restrided(&self, offset: isize, layout: Layout) -> Self {
        let start = self.start.offset(offset);
        // SAFETY: the new view is checked to lie within this one.
        let view = unsafe { counted(start.address, self.dtype(), &layout) };
        require(view.is_empty() || self.covers(offset, view.reach));
        Self { start, layout: view.layout, reach: view.reach, frozen: self.frozen }
    }

    #[inline(always)]
    fn covers(&self, offset: isize, (low, high): (isize, isize)) -> bool {
        offset.saturating_add(low) >= self.reach.0 && offset.saturating_add(high) <= self.reach.1
    }

    /// The same elements with a dimension of size 1 before `dim`.
    #[inline(always)]
    pub fn unsqueezed(mut self, dim: usize) -> Self {
        self.layout.shape.insert(dim, 1);
        self.layout.strides.insert(dim, 0);
        self
    }

    /// The same elements with leading dimensions of size 1 up to `rank`.
    #[inline(always)]
    pub fn with_rank(mut self, rank: usize) -> Self {
        if self.rank() < rank {
            self.layout.shape.pad_to(rank, 1);
            self.layout.strides.pad_to(rank, 0);
        }
        self
    }

    /// The elements of a view of at most one dimension, along dimension `dim` of `rank`. The others have size 1.
    pub fn along(mut self, dim: usize, rank: usize) -> Self {
        require(self.rank() <= 1);
        let axis = self.layout.axes().next().unwrap_or(Axis::UNIT);
        self.layout = Layout { shape: Shape::filled(1, rank), strides: Dims::filled(0, rank) };
        if axis.size != 1 {
            (self.layout.shape[dim], self.layout.strides[dim]) = (axis.size, axis.stride);
        }
        self
    }

    #[inline(always)]
    pub fn transposed(mut self, a: usize, b: usize) -> Self {
        self.layout.shape.swap(a, b);
        self.layout.strides.swap(a, b);
        self
    }

    /// The indices `range` of dimension `dim`.
    pub fn narrowed(&self, dim: usize, range: Range<usize>) -> Self {
        require(range.start <= range.end && range.end <= self.shape()[dim]);
        let mut layout = self.layout;
        layout.shape[dim] = range.len();
        self.restrided(if range.is_empty() { 0 } else { range.start as isize * layout.strides[dim] }, layout)
    }

    /// The matrix that starts `offset` elements on.
    #[inline(never)]
    pub fn matrix(&self, offset: isize, rows: Axis, cols: Axis) -> Matrix<'a, A> {
        require(
            rows.size == 0 || cols.size == 0 || reach([rows, cols]).is_some_and(|reach| self.covers(offset, reach)),
        );
        Matrix::within(self.start.offset(offset), rows, cols)
    }

    /// Such matrices `along` an axis that is not empty.
    #[inline(never)]
    pub fn stack(&self, offset: isize, [along, rows, cols]: [Axis; 3]) -> Stack<'a, A> {
        let is_empty = rows.size == 0 || cols.size == 0;
        require(is_empty || reach([along, rows, cols]).is_some_and(|reach| self.covers(offset, reach)));
        Stack { first: Matrix::within(self.start.offset(offset), rows, cols), along }
    }
}

impl<'a> View<'a> {
    /// The same elements, rounded to `dtype` as they are loaded.
    #[inline(always)]
    pub fn cast(mut self, dtype: DType) -> Self {
        self.start.format = Format::cast(self.dtype(), dtype);
        self
    }

    #[inline(always)]
    pub fn frozen(&self) -> Option<Frozen> {
        self.frozen
    }

    /// A view of `bytes`, whose first element is at their start.
    pub fn over(bytes: &'a [u8], dtype: DType, layout: Layout) -> Self {
        // SAFETY: the view is checked to lie within the borrowed bytes.
        unsafe { inside(bytes.as_ptr().cast_mut(), bytes.len(), dtype, &layout) }
    }
}

#[cfg(test)]
impl<'a> ViewMut<'a> {
    /// A view of `bytes`, whose first element is at their start.
    pub fn over_mut(bytes: &'a mut [u8], dtype: DType, layout: Layout) -> Self {
        // SAFETY: the view is checked to lie within the borrowed bytes.
        unsafe { inside(bytes.as_mut_ptr(), bytes.len(), dtype, &layout) }
    }
}

/// # Safety
/// The `len` bytes at `data` are as [`View::new`] needs them.
pub(super) unsafe fn inside<'a, A: Copy>(data: *mut u8, len: usize, dtype: DType, layout: &Layout) -> View<'a, A> {
    // SAFETY: the view is returned only if it lies within those bytes.
    let view = unsafe { counted(data, dtype, layout) };
    assert!(view.reach.0 >= 0 && view.bytes().end <= data.addr() + len, "the layout fits its bytes");
    View { start: Start::new(data, view.format()), layout: view.layout, reach: view.reach, frozen: None }
}

/// [`View::new`], compiled once for the library's own layouts.
///
/// # Safety
/// As for that.
#[inline(never)]
unsafe fn counted<'a>(data: *mut u8, dtype: DType, layout: &Layout) -> View<'a> {
    // SAFETY: the caller's promise.
    unsafe { View::new(data, dtype, layout) }.expect("the library's own layouts can be counted")
}
