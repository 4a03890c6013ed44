//! Memory that later tiles will need. A micro kernel asks for it bit by bit, so that it arrives during the arithmetic.
#![forbid(unsafe_code)]

use crate::simd::cpu::LINE;
use crate::simd::{hidden_address, prefetch, prefetch_lines};
use crate::tensor::Matrix;

/// Lines that a kernel asks for at a time.
pub const BURST: usize = 4;
/// The same in [`Upcoming::spread`].
const STREAMS: usize = 16;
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
    /// Unless it is 0, a burst is one line of the run, and one of each of the others that follow at this distance.
    gap: usize,
    in_panels: bool,
}

impl Upcoming {
    /// Asks for nothing.
    #[inline(always)]
    pub fn idle() -> Self {
        Self { next: 0, end: 0, run: 0, stride: 0, runs: 0, pace: NEVER, gap: 0, in_panels: false }
    }

    /// Leaves it to the tiles to prefetch further along their own panels, which are packed.
    #[inline(always)]
    pub fn in_panels() -> Self {
        Self { in_panels: true, ..Self::idle() }
    }

    #[inline(always)]
    pub fn is_in_panels(&self) -> bool {
        self.in_panels
    }

    /// Spreads `bytes` over tiles that take `steps` steps between them.
    #[inline(always)]
    pub fn bytes(bytes: &[u8], steps: usize) -> Self {
        Self::runs(bytes.as_ptr(), 1, bytes.len(), 0, steps)
    }

    /// As [`Upcoming::bytes`], in many streams side by side. Each keeps the CPU's own prefetchers busy on another page.
    #[inline(always)]
    pub fn spread(bytes: &[u8], steps: usize) -> Self {
        let (next, bursts) = (bytes.as_ptr().addr(), bytes.len().div_ceil(STREAMS * LINE).max(1));
        // Memory would stand idle if the walk ended early, so the pace is rounded only to the turns of a kernel's loop.
        let (gap, pace) = (bursts * LINE, 4 * ((steps / bursts) & !3).clamp(1, NEVER as usize / 4) as isize);
        Self { next, end: next.wrapping_add(gap), run: gap, runs: 1, pace, gap, ..Self::idle() }
    }

    /// As [`Upcoming::bytes`], for a matrix whose rows or whose columns are adjacent in memory.
    #[inline(never)]
    pub fn matrix(matrix: &Matrix, steps: usize) -> Self {
        let matrix = if matrix.cols().stride == 1 { *matrix } else { matrix.transposed() };
        let (matrix, size) = (matrix.flattened().unwrap_or(matrix), matrix.dtype().size());
        let (rows, cols) = (matrix.rows(), matrix.cols());
        if cols.stride != 1 {
            return Self::idle();
        }
        Self::runs(matrix.data(), rows.size, cols.size * size, rows.stride * size as isize, steps)
    }

    /// For runs that each go on from one that is being read. Unless they are aligned, they start in its last line, and would
    /// otherwise end short of their own.
    #[inline(always)]
    pub fn adjoining(self) -> Self {
        Self { next: self.next.wrapping_add(LINE - 1), end: self.end.wrapping_add(LINE - 1), ..self }
    }

    #[inline(always)]
    fn runs(first: *const u8, runs: usize, run: usize, stride: isize, steps: usize) -> Self {
        if runs == 0 || run == 0 {
            return Self::idle();
        }
        let steps = steps / (runs * run.div_ceil(BURST * LINE));
        // A power of two is whole turns of any kernel's loop, or less than one.
        let pace = 4 << steps.clamp(1, NEVER as usize / 4).ilog2();
        Self { next: first.addr(), end: first.addr().wrapping_add(run), run, stride, runs, pace, ..Self::idle() }
    }

    /// Asks for the next few lines, and returns how many bytes further along its rows a kernel should call again.
    #[inline(always)]
    pub fn advance(&mut self) -> isize {
        self.advance_if::<true>()
    }

    /// The same in less code, unless it `MAY_SPREAD`. It then follows only the first of several streams.
    #[inline(always)]
    pub fn advance_if<const MAY_SPREAD: bool>(&mut self) -> isize {
        if self.runs == 0 {
            return NEVER;
        }
        let (first, line) = (self.next, std::ptr::without_provenance);
        if !MAY_SPREAD || self.gap == 0 {
            prefetch_lines::<2>(line(first), BURST);
            self.next = first.wrapping_add(BURST * LINE);
        } else {
            // With the second level's hint, it gains little. Every kernel has this loop, so it must not be unrolled.
            let (mut at, end) = (first, first.wrapping_add(STREAMS * self.gap));
            loop {
                prefetch::<1>(line(at));
                at = hidden_address(at.wrapping_add(self.gap));
                if at == end {
                    break;
                }
            }
            self.next = first.wrapping_add(LINE);
        }
        if self.next >= self.end {
            (self.end, self.runs) = (self.end.wrapping_add_signed(self.stride), self.runs - 1);
            self.next = self.end.wrapping_sub(self.run);
        }
        self.pace
    }

    /// For a kernel whose turns do not follow the pace: asks for what falls due in `bytes` more of each row. `due` starts
    /// at 0, and counts the bytes to the next burst.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn keep_pace(&mut self, due: &mut isize, bytes: usize) {
        *due -= bytes as isize;
        while *due < 0 {
            *due += self.advance();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_cover_their_bytes_within_the_steps() {
        for (len, steps) in [(1, 9), (4096, 16), (100_000, 1000), (128 << 10, 512), (128 << 10, 1536)] {
            let bytes = vec![0; len];
            let (mut upcoming, mut lines, mut taken) = (Upcoming::spread(&bytes, steps), Vec::new(), 0);
            while upcoming.runs > 0 {
                lines.extend((0..STREAMS).map(|stream| upcoming.next + stream * upcoming.gap - bytes.as_ptr().addr()));
                taken += upcoming.advance() as usize / 4;
            }
            lines.sort_unstable();
            assert!(lines.into_iter().eq((0..len.next_multiple_of(STREAMS * LINE)).step_by(LINE)));
            assert!((steps / 2..=steps).contains(&taken), "{taken} of {steps} steps");
        }
    }
}
