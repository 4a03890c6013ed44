//! What a descriptor says, worked out in integers that cannot overflow.

use super::numbers::size_of_dtype;
use autocast::ffi::*;
use std::ops::Range;

pub type Index = [i64; AC_MAX_DIMS];

/// The product of the sizes, or `i64::MAX` if that is less.
pub fn elements(shape: &[i64]) -> i64 {
    shape.iter().fold(1, |count: i64, &size| count.saturating_mul(size))
}

/// Whether a dense tensor's bytes could be counted, were no size zero.
pub fn countable(shape: &[i64], element: usize) -> bool {
    let grow = |bytes: i64, &size: &i64| bytes.checked_mul(size.max(1)).filter(|_| size >= 0);
    shape.len() <= AC_MAX_DIMS && shape.iter().try_fold(element as i64, grow).is_some()
}

/// The index of the element at `position` in row-major order.
pub fn index_at(shape: &[i64], mut position: i64) -> Index {
    let mut index = Index::default();
    for (dim, &size) in shape.iter().enumerate().rev() {
        (index[dim], position) = (position % size, position / size);
    }
    index
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

pub fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    inner.is_empty() || (outer.start <= inner.start && inner.end <= outer.end)
}

/// A descriptor as `ac_tensor_wrap` should fill it in, for at most `AC_MAX_DIMS` sizes. No strides mean row-major.
pub fn describe(data: usize, dtype: ac_dtype, shape: &[i64], strides: Option<&[i64]>) -> ac_tensor {
    let (data, ndim) = (std::ptr::with_exposed_provenance_mut(data), shape.len() as i32);
    let mut tensor = ac_tensor { data, dtype, ndim, ..Default::default() };
    let mut dense = 1i64;
    for (dim, &size) in shape.iter().enumerate().rev() {
        (tensor.shape[dim], tensor.strides[dim]) = (size, strides.map_or(dense, |strides| strides[dim]));
        dense = dense.wrapping_mul(size.max(1));
    }
    tensor.flags = if tensor.lacks_strides() { AC_TENSOR_EXPANDED } else { 0 };
    tensor
}

pub trait Descriptor {
    fn sizes(&self) -> &[i64];
    fn lacks_strides(&self) -> bool;
    /// The addresses that it spans, if it is well formed.
    fn bytes(&self) -> Option<Range<usize>>;
    /// The header's rule for an output, for one that is well formed.
    fn elements_are_apart(&self) -> bool;
    fn element_size(&self) -> usize;
    fn address(&self, index: &[i64]) -> usize;
    /// The address of each element in row-major order, but for repeats along a stride of zero.
    fn addresses(&self) -> Vec<usize>;
}

impl Descriptor for ac_tensor {
    fn sizes(&self) -> &[i64] {
        &self.shape[..self.ndim.clamp(0, AC_MAX_DIMS as i32) as usize]
    }

    fn lacks_strides(&self) -> bool {
        elements(self.sizes()) > 1 && self.strides[..self.sizes().len()].iter().all(|&stride| stride == 0)
    }

    fn bytes(&self) -> Option<Range<usize>> {
        let (size, data) = (size_of_dtype(self.dtype)? as i128, self.data.addr() as i128);
        let flags_fit = self.flags == AC_TENSOR_EXPANDED || (self.flags == 0 && !self.lacks_strides());
        if self.sizes().len() as i32 != self.ndim || !countable(self.sizes(), 1) || !flags_fit {
            return None;
        }
        if elements(self.sizes()) == 0 {
            return Some(0..0);
        }
        let spans = self.sizes().iter().zip(self.strides).map(|(&len, stride)| i128::from(len - 1) * stride as i128);
        let (low, high) = spans.fold((0, 0), |(low, high), span| (low + span.min(0), high + span.max(0)));
        let len = isize::try_from((high - low + 1).checked_mul(size)?).ok().filter(|_| data != 0)?;
        let start = usize::try_from(data + low * size).ok()?;
        Some(start..start.checked_add_signed(len)?)
    }

    fn elements_are_apart(&self) -> bool {
        let axes = self.strides.iter().map(|stride| stride.unsigned_abs()).zip(self.sizes());
        let mut axes: Vec<_> = axes.filter(|&(_, &size)| size > 1).collect();
        axes.sort_unstable();
        let step = |span, &(stride, &size): &(u64, &i64)| (stride > span).then(|| span + stride * (size as u64 - 1));
        elements(self.sizes()) == 0 || axes.iter().try_fold(0, step).is_some()
    }

    fn element_size(&self) -> usize {
        size_of_dtype(self.dtype).unwrap()
    }

    fn address(&self, index: &[i64]) -> usize {
        let offset: i64 = index.iter().zip(&self.strides[..self.sizes().len()]).map(|(at, stride)| at * stride).sum();
        self.data.addr().wrapping_add_signed(offset as isize * self.element_size() as isize)
    }

    fn addresses(&self) -> Vec<usize> {
        let first = if elements(self.sizes()) == 0 { vec![] } else { vec![self.data.addr()] };
        let moving = self.sizes().iter().zip(self.strides).filter(|&(&size, stride)| size > 1 && stride != 0);
        moving.fold(first, |starts, (&size, stride)| {
            let step = (stride as isize).wrapping_mul(self.element_size() as isize);
            let line = |start: usize| (0..size as isize).map(move |at| start.wrapping_add_signed(at * step));
            starts.into_iter().flat_map(line).collect()
        })
    }
}
