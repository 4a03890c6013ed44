//! Reshaping, permuting and slicing a layout, with PyTorch's results. The layouts are those of valid descriptors, in
//! which a stride that is never stepped along may be anything.
#![forbid(unsafe_code)]

use super::{Axis, Dims, Layout, Shape};
use crate::error::{Result, ensure};
use crate::simd::unbounded;

/// The index that `dim` names among `rank` dimensions. A scalar counts as having one, as in PyTorch.
pub fn dim_index(dim: i32, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i32;
    ensure!(
        (-count..count).contains(&dim),
        Shape,
        "dim {dim} is out of range for {rank} dimension(s); it must be from {} to {}",
        -count,
        count - 1
    );
    Ok(dim.rem_euclid(count) as usize)
}

/// The indices that the argument `dims` names, none of them twice.
pub fn distinct_dims(dims: &[i32], rank: usize) -> Result<Dims<usize>> {
    let mut indices = Dims::default();
    for &dim in dims {
        let index = dim_index(dim, rank)?;
        ensure!(!indices.has(index), Argument, "dims names dimension {index} twice");
        indices.push(index);
    }
    Ok(indices)
}

/// The shape that `sizes`, of which one may be -1, gives to the elements of `from`.
fn inferred(sizes: &[i64], from: &Shape) -> Result<Shape> {
    let unknown = sizes.iter().position(|&size| size == -1);
    let valid = sizes.iter().enumerate().all(|(dim, &size)| size >= 0 || Some(dim) == unknown);
    ensure!(valid, Argument, "shape is {sizes:?}; one size may be -1, and no other may be negative");
    let mut shape: Shape = sizes.iter().map(|&size| size.unsigned_abs() as usize).collect();
    ensure!(shape.fits(1), Argument, "the extent of shape {sizes:?} overflows");
    let elements = from.elements();
    if let Some(dim) = unknown {
        ensure!(shape.elements() != 0, Shape, "shape is {sizes:?}, whose -1 could be any size beside a 0");
        shape[dim] = elements / shape.elements();
    }
    ensure!(shape.elements() == elements, Shape, "shape {sizes:?} cannot hold the {elements} elements of {from:?}");
    Ok(shape)
}

impl Layout {
    /// The same elements in the same row-major order, in the shape that `sizes` asks for.
    pub fn reshaped(&self, sizes: &[i64]) -> Result<Self> {
        let shape = inferred(sizes, &self.shape)?;
        let mut layout = if shape == self.shape { *self } else { Self::row_major(&shape) };
        if shape == self.shape || shape.elements() <= 1 {
            return Ok(layout);
        }
        // Each run of evenly spaced elements, from the innermost, must be cut into whole dimensions.
        let mut axes = self.axes().rev().filter(|axis| axis.size > 1).peekable();
        let mut run = Axis::UNIT;
        for dim in (0..shape.len()).rev() {
            if run.size == 1 {
                run = axes.next().unwrap_or(run);
                while let Some(longer) = axes.peek().and_then(|outer| outer.merge(run)) {
                    (run, _) = (longer, axes.next());
                }
            }
            ensure!(
                run.size.is_multiple_of(shape[dim]),
                Shape,
                "shape {:?} with strides {:?} cannot be viewed as {shape:?}; copy it with ac_contiguous first",
                self.shape,
                self.strides
            );
            layout.strides[dim] = run.stride;
            run = Axis::new(run.size / shape[dim], run.stride.saturating_mul(shape[dim] as isize));
        }
        Ok(layout)
    }

    /// Dimension `i` of the result is dimension `dims[i]` of this one.
    pub fn permuted(&self, dims: &[i32]) -> Result<Self> {
        let (count, shape) = (dims.len(), &self.shape);
        ensure!(
            count == self.rank(),
            Shape,
            "dims has {count} value(s) but the tensor has shape {shape:?}; name every dimension, in the new order"
        );
        Ok(unbounded(&distinct_dims(dims, count)?).iter().map(|&dim| self.axis(dim)).collect())
    }

    /// What `start:stop:step` leaves of `dim` in Python, and the offset of its first element.
    pub fn sliced(&self, dim: i32, start: i64, stop: i64, step: i64) -> Result<(Self, isize)> {
        ensure!(step >= 1, Argument, "step is {step}; it must be at least 1");
        let (dim, Axis { size, stride }) = self.indexed(dim)?;
        let [start, stop] = [start, stop].map(|at| if at < 0 { at + size as i64 } else { at }.clamp(0, size as i64));
        let mut layout = *self;
        layout.shape[dim] = ((stop - start).max(0) as usize).div_ceil(step as usize);
        layout.strides[dim] = stride.checked_mul(step as isize).unwrap_or(stride);
        Ok((layout, if layout.shape.has(0) { 0 } else { start as isize * stride }))
    }

    /// The elements at `index` of `dim`, without that dimension, and the offset of the first.
    pub fn selected(&self, dim: i32, index: i64) -> Result<(Self, isize)> {
        let (dim, Axis { size, stride }) = self.indexed(dim)?;
        let size = size as i64;
        ensure!(
            (-size..size).contains(&index),
            Shape,
            "index {index} is out of range for dimension {dim} of size {size}"
        );
        let mut layout = *self;
        layout.shape.remove(dim);
        layout.strides.remove(dim);
        Ok((layout, if layout.shape.has(0) { 0 } else { index.rem_euclid(size) as isize * stride }))
    }

    fn indexed(&self, dim: i32) -> Result<(usize, Axis)> {
        ensure!(self.rank() > 0, Shape, "the tensor is a scalar, so it has no dimension {dim}");
        dim_index(dim, self.rank()).map(|dim| (dim, self.axis(dim)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn layout(shape: &[usize], strides: &[isize]) -> Layout {
        Layout { shape: Dims::of(shape), strides: Dims::of(strides) }
    }

    #[test]
    fn a_reshape_splits_and_joins_evenly_spaced_runs() {
        let gapped = layout(&[4, 1, 3, 2], &[100, 77, -4, -2]);
        assert_eq!(gapped.reshaped(&[2, 2, -1]), Ok(layout(&[2, 2, 6], &[200, 100, -2])));
        assert_eq!(gapped.reshaped(&[4, 2, 3]), Ok(layout(&[4, 2, 3], &[100, -6, -2])));
        assert_eq!(layout(&[2, 3], &[0, 0]).reshaped(&[6]), Ok(layout(&[6], &[0])));
        assert_eq!(layout(&[0, 3], &[9, 9]).reshaped(&[3, -1]), Ok(layout(&[3, 0], &[1, 1])));
        for sizes in [&[24][..], &[8, 3], &[5, -1], &[0, -1]] {
            assert_eq!(gapped.reshaped(sizes), Err(Error::Shape));
        }
        for sizes in [[-1, -1], [-2, 12], [i64::MAX, 2]] {
            assert_eq!(gapped.reshaped(&sizes), Err(Error::Argument));
        }
    }

    #[test]
    fn slices_and_selections_follow_python() {
        let matrix = layout(&[5, 7], &[7, 1]);
        assert_eq!(matrix.sliced(-1, -6, i64::MAX, 4), Ok((layout(&[5, 2], &[7, 4]), 1)));
        assert_eq!(matrix.sliced(0, i64::MIN, 1, i64::MAX), Ok((layout(&[1, 7], &[7, 1]), 0)));
        assert_eq!(matrix.sliced(0, 4, 2, 1), Ok((layout(&[0, 7], &[7, 1]), 0)));
        assert_eq!(matrix.selected(0, -2), Ok((layout(&[7], &[1]), 21)));
        assert_eq!(matrix.selected(0, 5), Err(Error::Shape));
        assert_eq!(matrix.permuted(&[-1, 0]), Ok(layout(&[7, 5], &[1, 7])));
        assert_eq!(matrix.permuted(&[-1, 1]), Err(Error::Argument));
    }
}
