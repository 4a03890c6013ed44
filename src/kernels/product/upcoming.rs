//! Memory that later tiles will need. A micro kernel asks for it bit by bit, so that it arrives during the arithmetic.
#![forbid(unsafe_code)]

use crate::simd::cpu::LINE;
use crate::simd::prefetch;
use crate::tensor::Matrix;

/// A kernel makes one prefetch for each so many bytes of the right operand that it reads: enough for two passes over
/// one block to bring in the next.
pub const BYTES_PER_PREFETCH: usize = 128;

/// A walk along runs of addresses, which need not be mapped.
#[derive(Clone, Copy)]
pub struct Upcoming {
    next: usize,
    /// From one prefetch to the next.
    step: usize,
    /// The end of this run, the length of each, and the distance from each to the next.
    end: usize,
    run: usize,
    stride: isize,
}

impl Upcoming {
    /// Asks for nothing new.
    #[inline(always)]
    pub fn idle() -> Self {
        static CACHED: u8 = 0;
        Self { next: (&raw const CACHED).addr(), step: 0, end: usize::MAX, run: 0, stride: 0 }
    }

    /// Spreads `bytes` over kernels that read `reads` bytes of their right operand.
    #[inline(always)]
    pub fn bytes(bytes: &[u8], reads: usize) -> Self {
        Self::runs(bytes.as_ptr(), 1, bytes.len(), 0, reads)
    }

    /// As [`Upcoming::bytes`], for a matrix whose rows or whose columns are adjacent in memory.
    #[inline(always)]
    pub fn matrix(matrix: &Matrix, reads: usize) -> Self {
        let matrix = if matrix.cols().stride == 1 { *matrix } else { matrix.transposed() };
        let (matrix, size) = (matrix.flattened().unwrap_or(matrix), matrix.dtype().size());
        let (rows, cols) = (matrix.rows(), matrix.cols());
        if cols.stride != 1 {
            return Self::idle();
        }
        Self::runs(matrix.data(), rows.size, cols.size * size, rows.stride * size as isize, reads)
    }

    #[inline(always)]
    fn runs(first: *const u8, count: usize, run: usize, stride: isize, reads: usize) -> Self {
        if count == 0 || run == 0 {
            return Self::idle();
        }
        let step = (count * run).div_ceil((reads / BYTES_PER_PREFETCH).max(1)).min(LINE);
        Self { next: first.addr(), step, end: first.addr() + run, run, stride }
    }

    /// Makes `count` prefetches from `next`, which stands in for the field so that it can stay in a register.
    #[inline(always)]
    pub fn advance(&mut self, next: &mut usize, count: usize) {
        for _ in 0..count {
            prefetch::<2>(std::ptr::without_provenance(*next));
            *next = next.wrapping_add(self.step);
        }
        if count > 0 && *next >= self.end {
            self.next_run();
            *next = self.next;
        }
    }

    #[inline(always)]
    fn next_run(&mut self) {
        if self.stride == 0 {
            (self.next, self.step, self.end) = (self.end.wrapping_sub(1), 0, usize::MAX);
        } else {
            self.end = self.end.wrapping_add_signed(self.stride);
            self.next = self.end.wrapping_sub(self.run);
        }
    }

    /// Where [`Upcoming::advance`] goes on from.
    #[inline(always)]
    pub fn position(&mut self) -> &mut usize {
        &mut self.next
    }
}
