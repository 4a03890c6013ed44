//! Where a pooling window falls along one dimension.
#![forbid(unsafe_code)]

use std::ops::Range;

/// Each value is below `2^31`, so that no position overflows. Only the padding may be zero.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

impl Window {
    /// From the first tap to the last, inclusive.
    pub fn extent(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// How many windows an input of `len` has. With `ceil_mode` the last may run past the padding, if it starts
    /// before the end of the input.
    pub fn outputs(&self, len: usize, ceil_mode: bool) -> usize {
        let reach = len + 2 * self.padding + if ceil_mode { self.stride - 1 } else { 0 };
        let count = reach.checked_sub(self.extent()).map_or(0, |travel| travel / self.stride + 1);
        if ceil_mode { count.min((len + self.padding).div_ceil(self.stride)) } else { count }
    }

    /// The positions that so many adjacent windows span.
    pub fn span(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + self.extent()
    }

    /// The most adjacent windows that span no more than `len` positions, but at least one.
    pub fn fitting(&self, len: usize) -> usize {
        len.saturating_sub(self.extent()) / self.stride + 1
    }

    /// The taps of the window `output` that fall in `positions`: how far into those the first is, and how many.
    #[inline(always)]
    pub fn taps(&self, output: usize, positions: &Range<usize>) -> (usize, usize) {
        let start = output * self.stride;
        let before = |position: usize| {
            let distance = (position + self.padding).saturating_sub(start);
            if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) }.min(self.kernel)
        };
        let (first, end) = (before(positions.start), before(positions.end));
        ((start + first * self.dilation).wrapping_sub(positions.start + self.padding), end - first)
    }

    /// Rising ranges of at most `most` positions below `len`, that hold every tap of the windows `outputs` and skip
    /// the long gaps between them. There is at least one, which may be empty.
    pub fn blocks(&self, outputs: &Range<usize>, len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
        let (first, last) = (outputs.start * self.stride, (outputs.end - 1) * self.stride);
        let end = (last + self.extent()).min(len + self.padding).max(self.padding);
        let block = move |from: usize| {
            let tap = from.saturating_sub(last).div_ceil(self.dilation);
            let start = from.max(first + tap * self.dilation).min(end);
            start - self.padding..end.min(start.saturating_add(most)) - self.padding
        };
        let next = move |done: &Range<usize>| Some(block(done.end + self.padding)).filter(|next| !next.is_empty());
        std::iter::successors(Some(block(self.padding)), next)
    }
}
