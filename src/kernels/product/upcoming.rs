//! Memory that later tiles will need. A micro kernel asks for it bit by bit, so that it arrives during the arithmetic.
#![forbid(unsafe_code)]

use crate::simd::cpu::LINE;
use crate::simd::prefetch;
use crate::tensor::Matrix;

/// Lines that a kernel asks for at a time.
const BURST: usize = 4;
/// A pace that no chunk reaches.
const NEVER: isize = 1 << 30;

/// A walk along runs of addresses, which need not be mapped.
#[derive(Clone, Copy)]
pub struct Upcoming {
    next: usize,
    /// The end of this run, the length of each, the distance from each to the next, and how many are left.
    end: usize,
    run: usize,
    stride: isize,
    runs: usize,
    /// Bytes along a row of the left operand from one burst to the next.
    pace: isize,
}

impl Upcoming {
    /// Asks for nothing.
    #[inline(always)]
    pub fn idle() -> Self {
        Self { next: 0, end: 0, run: 0, stride: 0, runs: 0, pace: NEVER }
    }

    /// Spreads `bytes` over tiles that take `steps` steps between them.
    #[inline(always)]
    pub fn bytes(bytes: &[u8], steps: usize) -> Self {
        Self::runs(bytes.as_ptr(), 1, bytes.len(), 0, steps)
    }

    /// As [`Upcoming::bytes`], for a matrix whose rows or whose columns are adjacent in memory.
    #[inline(always)]
    pub fn matrix(matrix: &Matrix, steps: usize) -> Self {
        let matrix = if matrix.cols().stride == 1 { *matrix } else { matrix.transposed() };
        let (matrix, size) = (matrix.flattened().unwrap_or(matrix), matrix.dtype().size());
        let (rows, cols) = (matrix.rows(), matrix.cols());
        if cols.stride != 1 {
            return Self::idle();
        }
        Self::runs(matrix.data(), rows.size, cols.size * size, rows.stride * size as isize, steps)
    }

    #[inline(always)]
    fn runs(first: *const u8, runs: usize, run: usize, stride: isize, steps: usize) -> Self {
        if runs == 0 || run == 0 {
            return Self::idle();
        }
        let steps = steps / (runs * run.div_ceil(BURST * LINE));
        // A power of two is whole turns of any kernel's loop, or less than one.
        let pace = 4 << steps.clamp(1, NEVER as usize / 4).ilog2();
        Self { next: first.addr(), end: first.addr().wrapping_add(run), run, stride, runs, pace }
    }

    /// Asks for the next few lines, and returns how many bytes further along its rows a kernel should call again.
    #[inline(always)]
    pub fn advance(&mut self) -> isize {
        if self.runs == 0 {
            return NEVER;
        }
        for line in 0..BURST {
            prefetch::<2>(std::ptr::without_provenance(self.next.wrapping_add(line * LINE)));
        }
        self.next = self.next.wrapping_add(BURST * LINE);
        if self.next >= self.end {
            (self.end, self.runs) = (self.end.wrapping_add_signed(self.stride), self.runs - 1);
            self.next = self.end.wrapping_sub(self.run);
        }
        self.pace
    }
}
