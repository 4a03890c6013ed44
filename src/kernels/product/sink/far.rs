//! The lines of a tile's output and carry, where those lie beyond the second-level cache. Asked for all at once, or by the stores
//! themselves, they would hold the line buffers that the tile's panel needs.
#![forbid(unsafe_code)]

use super::Sink;
use crate::kernels::product::method::Method;
use crate::simd::cpu::LINE;
use crate::simd::{Simd, prefetch};

/// In each row, as of a panel of f32. Those of a 16-bit output go on into the next panel.
const LINES: usize = 4;

/// A walk along the lines of the output, and then of the carry.
pub struct FarLines {
    next: *const u8,
    /// Bytes from the end of a row's lines to the next row.
    gap: isize,
    left: usize,
}

impl FarLines {
    pub const NONE: Self = Self { next: std::ptr::null(), gap: 0, left: 0 };

    /// Whether a tile of this size has the instructions for it. Large products spend their time in these.
    pub const fn suit<M: Method>(rows: usize, vectors: usize) -> bool {
        4 * vectors * M::Simd::LANES == LINES * LINE && rows > 4
    }

    #[inline(always)]
    pub(super) fn of<const ROWS: usize>(sink: &Sink, corner: [usize; 2]) -> Self {
        let left = LINES * if sink.carry.is_null() { ROWS } else { 2 * ROWS };
        Self { next: sink.out_rows(corner, sink.dtype).next(), gap: gap(sink.out_stride), left }
    }

    /// Asks for the next line, and says whether any was left. The sink and the corner are those that it was made of.
    #[inline(always)]
    pub fn advance<const ROWS: usize>(&mut self, sink: &Sink, corner: [usize; 2]) -> bool {
        if self.left == 0 {
            return false;
        }
        prefetch::<2>(self.next);
        (self.next, self.left) = (self.next.wrapping_add(LINE), self.left - 1);
        if self.left.is_multiple_of(LINES) {
            self.next = self.next.wrapping_offset(self.gap);
            if self.left == LINES * ROWS {
                (self.next, self.gap) = (sink.carry_rows(corner).next(), gap(sink.carry_stride));
            }
        }
        true
    }
}

#[inline(always)]
fn gap(stride: isize) -> isize {
    stride.wrapping_sub_unsigned(LINES * LINE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{Matrix, MatrixMut};

    #[test]
    fn the_walk_meets_each_line_of_a_tile_once() {
        let (mut out, carry) = (vec![0.0; 8 * 200], vec![0.0; 8 * 144]);
        let starts = [(out.as_ptr().addr(), 200), (carry.as_ptr().addr(), 144)];
        let (out, carry) = (MatrixMut::over_f32(&mut out, [8, 200]), Matrix::of_f32(&carry, [8, 144]));
        for (carry, matrices) in [(None, 1), (Some(&carry), 2)] {
            let sink = Sink::of(&out).with_carry(carry);
            let (mut walk, mut met, mut wanted) = (FarLines::of::<5>(&sink, [3, 64]), Vec::new(), Vec::new());
            while walk.left > 0 {
                met.push(walk.next.addr());
                walk.advance::<5>(&sink, [3, 64]);
            }
            for (start, stride) in &starts[..matrices] {
                wanted.extend((3..8).flat_map(|row| [64, 80, 96, 112].map(|col| start + 4 * (row * stride + col))));
            }
            assert_eq!(met, wanted);
        }
    }
}
