//! A tensor's elements, borrowed for the length of a call.

use super::layout::{Reach, reach_along};
use super::{Axis, Dims, Format, Frozen, Layout, MAX_DIMS, Matrix, Read, Shape, Stack, Start, Write};
use crate::dtype::DType;
use crate::process::checks::require;
use crate::simd::unbounded;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct View<'a, A = Read> {
    start: Start<'a, A>,
    /// An axis that is never stepped along, being of size 1 or in an empty tensor, has stride 0.
    layout: Layout,
    /// An empty range if there is no element.
    reach: Reach,
    frozen: Option<Frozen>,
}

pub type ViewMut<'a> = View<'a, Write>;

/// A rank, and arrays that start with so many sizes and strides.
pub type Parts<'a> = (usize, &'a [usize; MAX_DIMS], &'a [isize; MAX_DIMS]);

impl<'a, A: Copy> View<'a, A> {
    /// Fails if the elements cannot be counted, or would leave the address space.
    ///
    /// # Safety
    /// If the view is read or written at all, then for `'a` its elements are valid for that, and no other thread
    /// writes them. Views cut from it are checked against its range of bytes, so kernels must see to it themselves
    /// that they skip any gaps in that range.
    #[inline(always)]
    pub unsafe fn new(data: *mut u8, dtype: DType, (rank, shape, strides): Parts) -> Option<Self> {
        let sizes = unbounded(&shape[..rank]);
        let step = |(elements, reach): (isize, Reach), (&size, &stride): (&usize, &isize)| {
            Some((elements.checked_mul(size.try_into().ok()?)?, reach_along(reach, Axis::new(size, stride))?))
        };
        let (reach @ (low, high), strides) = match sizes.iter().zip(strides).try_fold((1, (0, 0)), step) {
            Some((_, reach)) => (reach, strides),
            None if is_countably_empty(sizes) => ((0, -1), &[0; MAX_DIMS]),
            None => return None,
        };
        let size = dtype.size() as isize;
        let bytes = high.checked_sub(low)?.checked_add(1)?.checked_mul(size)?;
        data.addr().checked_add_signed(low * size)?.checked_add_signed(bytes)?;
        let strides = std::array::from_fn(|dim| if shape[dim] == 1 { 0 } else { strides[dim] });
        let layout = Layout { shape: Dims::from_array(*shape, rank), strides: Dims::from_array(strides, rank) };
        Some(Self { start: Start::new(data, Format::plain(dtype)), layout, reach, frozen: None })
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
    fn covers(&self, offset: isize, (low, high): Reach) -> bool {
        offset.saturating_add(low) >= self.reach.0 && offset.saturating_add(high) <= self.reach.1
    }

    /// Whether it covers such a matrix from each of the `corners`, which are `offset` elements on.
    #[inline(always)]
    fn has(&self, offset: isize, corners: Reach, [rows, cols]: [Axis; 2]) -> bool {
        let reach = reach_along(corners, rows).and_then(|reach| reach_along(reach, cols));
        reach.map_or(rows.size == 0 || cols.size == 0, |reach| self.covers(offset, reach))
    }

    /// The same elements with a dimension of size 1 before `dim`.
    #[inline(never)]
    pub fn unsqueezed(mut self, dim: usize) -> Self {
        self.layout.shape.insert(dim, 1);
        self.layout.strides.insert(dim, 0);
        self
    }

    /// The same elements with leading dimensions of size 1 up to `rank`.
    #[inline(never)]
    pub fn with_rank(mut self, rank: usize) -> Self {
        if self.rank() < rank {
            self.layout.shape = self.layout.shape.padded_to(rank, 1);
            self.layout.strides = self.layout.strides.padded_to(rank, 0);
        }
        self
    }

    /// The elements of a view of at most one dimension, along dimension `dim` of `rank`. The others have size 1.
    #[inline(never)]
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
        require(self.has(offset, (0, 0), [rows, cols]));
        Matrix::within(self.start.offset(offset), rows, cols)
    }

    /// Such matrices `along` an axis that is not empty.
    #[inline(never)]
    pub fn stack(&self, offset: isize, [along, rows, cols]: [Axis; 3]) -> Stack<'a, A> {
        require(reach_along((0, 0), along).is_some_and(|corners| self.has(offset, corners, [rows, cols])));
        Stack { first: Matrix::within(self.start.offset(offset), rows, cols), along }
    }
}

impl<'a> View<'a> {
    /// The same elements, rounded to `dtype` as they are loaded.
    #[inline(always)]
    pub fn cast(&self, dtype: DType) -> Self {
        self.cast_with_rank(dtype, 0)
    }

    /// [`View::cast`] and [`View::with_rank`]. It copies the view once, where they would take three calls of `memcpy`.
    #[inline(never)]
    pub fn cast_with_rank(&self, dtype: DType, rank: usize) -> Self {
        let (start, Layout { shape, strides }) =
            (Start::new(self.data(), Format::cast(self.dtype(), dtype)), &self.layout);
        let (shape, strides) = match self.rank() < rank {
            true => (&shape.padded_to(rank, 1), &strides.padded_to(rank, 0)),
            false => (shape, strides),
        };
        Self { start, layout: Layout { shape: *shape, strides: *strides }, ..*self }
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
    unsafe { View::new(data, dtype, (layout.rank(), layout.shape.array(), layout.strides.array())) }
        .expect("the library's own layouts can be counted")
}

/// Whether one of the sizes is zero, and the others [fit](Shape::fits).
#[cold]
fn is_countably_empty(sizes: &[usize]) -> bool {
    let shape = Shape::of(sizes);
    shape.has(0) && shape.fits(1)
}
