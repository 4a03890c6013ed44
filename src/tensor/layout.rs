//! Shapes and strides, apart from any memory.
#![forbid(unsafe_code)]

use crate::process::checks::sure;
use crate::simd::{rarely, unbounded};
use std::fmt;
use std::ops::{Deref, DerefMut};

pub const MAX_DIMS: usize = 8;
/// The dimension that parameters with a value for each channel run along.
pub const CHANNEL: usize = 1;

/// A value for each dimension.
#[derive(Clone, Copy, Default)]
pub struct Dims<T> {
    len: usize,
    items: [T; MAX_DIMS],
}

pub type Shape = Dims<usize>;

impl<T: Copy + Default> Dims<T> {
    /// The first `len` of `items`.
    #[inline(always)]
    pub fn from_array(items: [T; MAX_DIMS], len: usize) -> Self {
        assert!(len <= MAX_DIMS);
        Self { len, items }
    }

    #[inline(always)]
    pub fn filled(value: T, len: usize) -> Self {
        Self::from_array([value; MAX_DIMS], len)
    }

    #[inline(always)]
    pub fn of(items: &[T]) -> Self {
        items.iter().copied().collect()
    }

    /// The values, followed by anything.
    #[inline(always)]
    pub fn array(&self) -> &[T; MAX_DIMS] {
        &self.items
    }

    #[inline(always)]
    pub fn push(&mut self, value: T) {
        *sure(self.items.get_mut(self.len)) = value;
        self.len += 1;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        Some(*sure(self.items.get(self.len)))
    }

    pub fn insert(&mut self, index: usize, value: T) {
        self.push(value);
        for at in (index + 1..self.len).rev() {
            self.swap(at, at - 1);
        }
    }

    /// With `value` in front until there are `len`, which is no fewer than now.
    #[inline(never)]
    pub fn padded_to(&self, len: usize, value: T) -> Self {
        let added = len - self.len;
        Self::from_array(std::array::from_fn(|at| *self.items.get(at.wrapping_sub(added)).unwrap_or(&value)), len)
    }

    pub fn remove(&mut self, index: usize) -> T {
        let value = self[index];
        self.copy_within(index + 1.., index);
        self.len -= 1;
        value
    }
}

impl Dims<usize> {
    /// As [`slice::contains`], compiled once.
    #[inline(never)]
    pub fn has(&self, value: usize) -> bool {
        self.contains(&value)
    }
}

impl<T> Deref for Dims<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        sure(self.items.get(..self.len))
    }
}

impl<T> DerefMut for Dims<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        sure(self.items.get_mut(..self.len))
    }
}

impl<T: Copy + Default> FromIterator<T> for Dims<T> {
    #[inline(always)]
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut dims = Self::default();
        values.into_iter().for_each(|value| dims.push(value));
        dims
    }
}

impl<T: PartialEq> PartialEq for Dims<T> {
    #[inline(never)]
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().zip(other.iter()).all(|(a, b)| a == b)
    }
}

impl<T: fmt::Debug> fmt::Debug for Dims<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Shape {
    /// The number of elements, of a shape for which [`Shape::fits`] holds.
    #[inline(never)]
    pub fn elements(&self) -> usize {
        self.iter().product()
    }

    /// Whether dense strides over elements of so many bytes can be counted, even if a size is zero.
    #[inline(never)]
    pub fn fits(&self, element: usize) -> bool {
        let bytes = self.iter().try_fold(element, |bytes, &size| bytes.checked_mul(size.max(1)));
        bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok())
    }

    /// The shape that both broadcast to, aligned at their last dimensions.
    #[inline(never)]
    pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Self> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = Self::of(long);
        for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if *size == 1 {
                *size = other;
            } else if other != 1 && other != *size {
                return None;
            }
        }
        Some(shape)
    }
}

/// One dimension. The stride is in elements.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Axis {
    pub size: usize,
    pub stride: isize,
}

impl Axis {
    pub const UNIT: Self = Self { size: 1, stride: 0 };

    #[inline(always)]
    pub fn new(size: usize, stride: isize) -> Self {
        Self { size, stride }
    }

    /// Whether the elements are adjacent and in ascending order.
    #[inline(always)]
    pub fn is_contiguous(self) -> bool {
        self.stride == 1 || self.size <= 1
    }

    /// The one axis that walks through `inner` for each step of this one, if there is such.
    #[inline(always)]
    pub fn merge(self, inner: Self) -> Option<Self> {
        let size = self.size * inner.size;
        if inner.size == 1 {
            return Some(self);
        }
        (self.size == 1 || self.stride == inner.stride.wrapping_mul(inner.size as isize))
            .then_some(Self { size, ..inner })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    pub shape: Shape,
    /// In elements.
    pub strides: Dims<isize>,
}

impl FromIterator<Axis> for Layout {
    #[inline(always)]
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        let mut layout = Self::default();
        for axis in axes {
            layout.shape.push(axis.size);
            layout.strides.push(axis.stride);
        }
        layout
    }
}

impl Layout {
    #[inline(never)]
    pub fn row_major(shape: &Shape) -> Self {
        Self::dense(shape, 0..shape.len())
    }

    /// A layout without gaps, whose dimensions lie in `order` from the outermost to the innermost. Its strides mean
    /// nothing unless [`Shape::fits`] holds.
    pub fn dense(shape: &Shape, order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let (mut strides, mut stride) = (Dims::filled(0, shape.len()), 1isize);
        for dim in order.rev() {
            strides[dim] = stride;
            stride = stride.wrapping_mul(shape[dim].max(1) as isize);
        }
        Self { shape: *shape, strides }
    }

    /// The dense layout of `shape` that follows the first of `inputs` that is not broadcast, or else row-major.
    pub fn following(shape: &Shape, inputs: &[&Self]) -> Self {
        Self::ordered_like(shape, inputs.iter().copied().filter(|input| input.shape == *shape))
    }

    /// As [`Layout::following`], for inputs that need only have the rank of `shape`.
    pub fn ordered_like<'a>(shape: &Shape, inputs: impl IntoIterator<Item = &'a Self>) -> Self {
        let whole =
            |input: &&Self| input.rank() == shape.len() && input.axes().all(|axis| axis.size <= 1 || axis.stride != 0);
        match inputs.into_iter().find(whole) {
            Some(input) if !input.is_row_major() => input.in_same_order(shape),
            _ => Self::row_major(shape),
        }
    }

    #[inline(never)]
    fn in_same_order(&self, shape: &Shape) -> Self {
        Self::dense(shape, self.order().iter().copied())
    }

    /// A compact layout for an injective one, with a gap wherever that has one. Kernels choose their order of
    /// summation by which dimensions are adjacent or merge, so they choose the same for both.
    pub fn compacted(&self) -> Self {
        let (mut layout, mut own_span, mut span) = (*self, 1, 1isize);
        for &dim in self.order().iter().rev().filter(|&&dim| self.shape[dim] > 1) {
            let Axis { size, stride } = self.axis(dim);
            layout.strides[dim] = span.saturating_add(isize::from(stride != own_span));
            (own_span, span) = (stride.wrapping_mul(size as isize), layout.strides[dim].saturating_mul(size as isize));
        }
        layout
    }

    /// The dimensions by falling stride. Those of size 1, and ties, keep their places.
    fn order(&self) -> Dims<usize> {
        let (mut long, apart) = (Dims::<usize>::default(), |dim: usize| self.strides[dim].unsigned_abs());
        for dim in (0..self.rank()).filter(|&dim| self.shape[dim] > 1) {
            long.insert(unbounded(&long).iter().filter(|&&other| apart(other) < apart(dim)).count(), dim);
        }
        (0..self.rank()).map(|dim| if self.shape[dim] > 1 { long.pop().unwrap_or(dim) } else { dim }).collect()
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    #[inline(always)]
    pub fn axis(&self, dim: usize) -> Axis {
        Axis::new(*sure(self.shape.get(dim)), *sure(self.strides.get(dim)))
    }

    #[inline(always)]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = Axis> + ExactSizeIterator + Clone {
        self.shape.iter().zip(self.strides.iter()).map(|(&size, &stride)| Axis::new(size, stride))
    }

    #[inline(never)]
    pub fn is_row_major(&self) -> bool {
        are_row_major(self.axes())
    }

    /// Whether, taken by rising stride, each dimension steps over all of those before it. Then no elements coincide.
    #[inline]
    pub fn is_injective(&self) -> bool {
        if self.is_row_major() || self.shape.has(0) {
            return true;
        }
        let order = self.order();
        let step = |span: usize, axis: Axis| {
            let stride = axis.stride.unsigned_abs();
            (axis.size == 1 || stride > span).then(|| span + stride * (axis.size - 1))
        };
        order.iter().rev().map(|&dim| self.axis(dim)).try_fold(0, step).is_some()
    }

    /// Whether both name the same offsets in the same order.
    #[inline(never)]
    pub fn coincides(&self, other: &Self) -> bool {
        self.shape == other.shape && self.axes().zip(other.axes()).all(|(a, b)| a.size == 1 || a.stride == b.stride)
    }
}

/// Of axes whose sizes [fit](Shape::fits).
#[inline(always)]
pub fn are_row_major(axes: impl DoubleEndedIterator<Item = Axis>) -> bool {
    let step = |span: isize, axis: Axis| (axis.size == 1 || axis.stride == span).then(|| span * axis.size as isize);
    axes.rev().try_fold(1, step).is_some()
}

/// The lowest and the highest offset of some elements.
pub type Reach = (isize, isize);

/// That of the same elements at each step of `axis`, unless that is empty or they overflow.
#[inline(always)]
pub fn reach_along((low, high): Reach, axis: Axis) -> Option<Reach> {
    let span = axis.stride.checked_mul(isize::try_from(axis.size.wrapping_sub(1)).ok()?)?;
    if span < 0 {
        rarely();
        return Some((low.checked_add(span)?, high));
    }
    Some((low, high.checked_add(span)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(shape: &[usize], strides: &[isize]) -> Layout {
        Layout { shape: Dims::of(shape), strides: Dims::of(strides) }
    }

    #[test]
    fn a_result_follows_the_first_input_that_is_not_broadcast() {
        let shape = Shape::of(&[2, 3, 4]);
        let (expanded, flipped) = (layout(&shape, &[0, 1, 3]), layout(&shape, &[2, -40, 8]));
        assert_eq!(*Layout::following(&shape, &[&expanded, &flipped]).strides, [1, 8, 2]);
        assert_eq!(*Layout::following(&shape, &[&expanded]).strides, [12, 4, 1]);
        assert_eq!(*Layout::following(&shape, &[&layout(&shape, &[1, 1, 1])]).strides, [12, 4, 1]);
    }

    #[test]
    fn a_compacted_layout_keeps_its_gaps() {
        assert_eq!(*layout(&[8, 2, 64], &[192, 64, 1]).compacted().strides, [129, 64, 1]);
        assert_eq!(*layout(&[3, 4, 5], &[-1, 1000, -3]).compacted().strides, [2, 31, 6]);
    }

    #[test]
    fn strides_that_may_coincide_are_found() {
        assert!(layout(&[3, 1, 2], &[-2, 0, 1]).is_injective());
        assert!(layout(&[2, 3], &[5, 2]).is_injective());
        assert!(!layout(&[2, 3], &[4, 2]).is_injective());
        assert!(!layout(&[2, 3], &[0, 1]).is_injective());
    }
}
