//! Nested loops over the common shape of several tensors.
#![forbid(unsafe_code)]

use super::{Axis, Dims, Layout};
use crate::simd::unbounded;

/// One loop, with the strides of a leading tensor and of `N` others.
#[derive(Clone, Copy, Debug)]
pub struct Loop<const N: usize> {
    pub size: usize,
    pub lead: isize,
    pub others: [isize; N],
}

impl<const N: usize> Default for Loop<N> {
    #[inline(always)]
    fn default() -> Self {
        Self { size: 1, lead: 0, others: [0; N] }
    }
}

impl<const N: usize> Loop<N> {
    #[inline(always)]
    pub fn lead_axis(&self) -> Axis {
        Axis::new(self.size, self.lead)
    }

    #[inline(always)]
    pub fn axis(&self, other: usize) -> Axis {
        Axis::new(self.size, self.others[other])
    }

    /// Whether a step of `self` goes just past the end of `inner` in every tensor.
    #[inline(always)]
    fn continues(&self, inner: &Self) -> bool {
        let follows = |outer: isize, stride: isize| outer == stride.wrapping_mul(inner.size as isize);
        follows(self.lead, inner.lead) && (0..N).all(|i| follows(self.others[i], inner.others[i]))
    }

    /// The one loop that a [`Nest`] would make of both, if there is such. This one has several steps.
    #[inline(never)]
    pub fn merged(&self, other: &Self) -> Option<Self> {
        let inner = match () {
            () if other.size == 1 || other.continues(self) => self,
            () if self.continues(other) => other,
            () => return None,
        };
        Some(Self { size: self.size * other.size, ..*inner })
    }
}

/// Loops from the outermost to the innermost: ordered by the leading tensor's strides, without those of size 1, and
/// merged wherever all the tensors allow it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nest<const N: usize> {
    pub loops: Dims<Loop<N>>,
}

impl<const N: usize> Nest<N> {
    /// Loops over the dimensions `dims` of `lead`. Each of `others` has its rank, and the same size or 1 in those.
    #[inline(never)]
    pub fn new(dims: &mut dyn Iterator<Item = usize>, lead: &Layout, others: [&Layout; N]) -> Self {
        Self::of(dims.map(|dim| Loop {
            size: lead.shape[dim],
            lead: lead.strides[dim],
            others: others.map(|other| if other.shape[dim] == 1 { 0 } else { other.strides[dim] }),
        }))
    }

    #[inline(never)]
    pub fn of(loops: impl Iterator<Item = Loop<N>>) -> Self {
        let mut nest = Self::default();
        nest.extend(loops);
        nest
    }

    /// As [`Nest::of`], in place. Moving a nest would take a call of `memcpy`.
    #[inline(always)]
    pub fn extend(&mut self, loops: impl Iterator<Item = Loop<N>>) {
        for each in loops {
            if each.size != 1 {
                self.loops.push(each);
            }
        }
        if self.loops.len() > 1 {
            self.sort_and_merge();
        }
    }

    #[inline(never)]
    fn sort_and_merge(&mut self) {
        // A loop along which the lead stands still goes outside.
        let (key, sorted) = (|each: &Loop<N>| each.lead.unsigned_abs().wrapping_sub(1), &mut self.loops);
        for mut at in 1..unbounded(sorted).len() {
            while at > 0 && key(&sorted[at - 1]) < key(&sorted[at]) {
                sorted.swap(at, at - 1);
                at -= 1;
            }
        }
        for inner in (1..sorted.len()).rev() {
            if sorted[inner - 1].continues(&sorted[inner]) {
                let outer = sorted.remove(inner - 1);
                sorted[inner - 1].size *= outer.size;
            }
        }
    }

    /// Takes the innermost loop out; a loop of one step if there is none.
    #[inline(always)]
    pub fn pop(&mut self) -> Loop<N> {
        self.loops.pop().unwrap_or_default()
    }

    #[inline(never)]
    pub fn steps(&self) -> usize {
        self.loops.iter().map(|each| each.size).product()
    }

    /// The offsets of the leading tensor and of the others at a step.
    #[inline(always)]
    pub fn offsets(&self, step: usize) -> (isize, [isize; N]) {
        if step == 0 { (0, [0; N]) } else { self.later_offsets(step) }
    }

    #[inline(never)]
    fn later_offsets(&self, mut step: usize) -> (isize, [isize; N]) {
        let (mut lead, mut others) = (0, [0; N]);
        for each in unbounded(&self.loops).iter().rev() {
            let index = (step % each.size) as isize;
            step /= each.size;
            lead += index * each.lead;
            (0..N).for_each(|i| others[i] += index * each.others[i]);
        }
        (lead, others)
    }
}
