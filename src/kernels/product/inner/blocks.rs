//! One task of an inner product: for each block of the output, a pass for each few held rows. Its buffers are on the stack.

use super::gather::Pass;
use super::micro::Run;
use super::tiles::{self, MOST_PASSING};
use super::{Inner, can_pair, chains_for};
use crate::dtype::DType;
use crate::kernels::product::finish::{Finish, widen_bias};
use crate::kernels::product::passes;
use crate::kernels::transfer::transfer_short;
use crate::kernels::{even_piece, pieces};
use crate::parallel::Near;
use crate::process::checks::{require, sure};
use crate::simd::MAX_LANES;
use crate::simd::cpu::PAGE;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::RangeInclusive;

/// A multiple of the passing rows in every tile.
pub const UNIT: usize = 12;
/// The most held rows in a block, the most passing ones, and the most outputs.
const HELD: usize = 64;
const PASSING: usize = 20 * UNIT;
const OUTPUTS: usize = 2 * HELD * UNIT;
/// Elements in the totals of a pass, of which a tile has at most eight for each row; in a block's sums; and in its bias.
const TOTALS: usize = 8 * PASSING;
const SUMS: usize = OUTPUTS + MOST_PASSING * HELD;
const BIAS: usize = PASSING + MAX_LANES;
const _: () = assert!(4 * (TOTALS + SUMS + BIAS) <= Near::BYTES);
/// Bytes of passing rows that stay in the second-level cache from pass to pass.
const REREAD: usize = 128 << 10;
/// The depths at which one passing row repays a copy, and that fits a [`Near`].
const WORTH_COPYING: RangeInclusive<usize> = 256..=Near::BYTES / 4;
/// How many bytes further on to prefetch: in later tiles, or along rows that are too long for those to fit the first-level cache.
const AHEAD: [usize; 2] = [8 << 10, 1 << 10];

/// One of the operands of a product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Inner {
    /// Finishes a product whose operand on this `side` is `passing`, which it [can](Self::can_pass). The rows of both run along the
    /// depth. Unless the others [can be held](Self::can_hold) as they lie, their copy fits a [`Near`].
    #[inline(always)]
    pub fn multiply(&self, operands @ [held, passing]: [&Matrix; 2], side: Side, finish: &Finish) {
        // One long row is faster in the tiles for it alone, which read nothing but a copy. That would not flush as the other
        // tasks' kernels do.
        let is_alone = || passing.rows().size == 1 && WORTH_COPYING.contains(&self.depth) && !self.flushes;
        let copies_passing = || is_alone() && !self.can_hold(passing);
        match self.can_hold(held) && !copies_passing() {
            true => self.in_place(operands, side, finish),
            false => self.with_copy(operands, side, finish),
        }
    }

    /// Of the held rows, unless they need none; and otherwise of the passing ones.
    #[inline(never)]
    fn with_copy(&self, operands: [&Matrix; 2], side: Side, finish: &Finish) {
        let (which, mut near) = (usize::from(self.can_hold(operands[0])), Near::new());
        let copy = self.copy(operands[which], near.bytes());
        let mut operands = operands;
        operands[which] = &copy;
        self.in_place(operands, side, finish);
    }

    #[inline(always)]
    fn in_place(&self, operands @ [held, passing]: [&Matrix; 2], side: Side, finish: &Finish) {
        let [count, rows] = [held.rows().size, passing.rows().size];
        match count <= HELD && rows <= PASSING && count * rows <= OUTPUTS && rows * self.depth <= REREAD / 4 {
            true if !self.is_far => self.block(operands, side, finish, 0),
            _ => self.by_blocks(operands, side, finish),
        }
    }

    #[inline(never)]
    fn by_blocks(&self, [held, passing]: [&Matrix; 2], side: Side, finish: &Finish) {
        let [count, rows] = [held.rows().size, passing.rows().size];
        let (groups, row_bytes) = (count.div_ceil(HELD), self.depth * passing.dtype().size());
        let reread = if count <= 2 { PASSING } else { REREAD / row_bytes };
        let height = reread.min(OUTPUTS / count.min(HELD)).clamp(UNIT, PASSING) / UNIT * UNIT;
        // The CPU's own prefetchers do not keep up with a little of each of several rows.
        let ahead = match row_bytes {
            _ if !self.is_far => 0,
            ..=PAGE => {
                passing.row_step().wrapping_mul(AHEAD[0].div_ceil(row_bytes).next_multiple_of(MOST_PASSING) as isize)
            }
            _ => AHEAD[1] as isize,
        };
        for group in (0..groups).map(|index| even_piece(count, [groups, 1], index)) {
            for strip in pieces(rows, height) {
                let [down, across] = if side == Side::Left { [&strip, &group] } else { [&group, &strip] };
                let part = finish.part(down.clone(), across.clone());
                self.block([&held.some_rows(group.clone()), &passing.some_rows(strip)], side, &part, ahead);
            }
        }
    }

    /// Unless `ahead` is 0, the first pass prefetches so many bytes further on.
    #[inline(never)]
    fn block(&self, [held, passing]: [&Matrix; 2], side: Side, finish: &Finish, ahead: isize) {
        let ([count, depth], rows, mut near) = (held.size(), passing.rows().size, Near::new());
        require(self.can_hold(held) && self.can_pass(passing) && passing.cols().size == depth);
        require(if self.pairs { can_pair(depth, count) } else { depth >= chains_for(count) });
        let (totals, rest) = bytemuck::cast_slice_mut::<_, f32>(near.bytes()).split_at_mut(TOTALS);
        let ((sums, bias), cols) = (rest[..SUMS + BIAS].split_at_mut(SUMS), finish.out.cols().size);
        let is_simple = finish.is_simple();
        let bias = match &finish.bias {
            Some(from) if is_simple => Some(widen_bias(self.isa, from, bias)),
            _ => None,
        };
        let (starts, strides) = ([held.data().cast_const(), passing.data()], [held.row_step(), passing.row_step()]);
        let mut run = Run { starts, strides, rows, depth, ahead };
        let (tiles, mut done) = (tiles::select(self, passing.format(), [count, rows]), 0);
        for height in passes(count, tiles.len()) {
            let (first, first_col) = if side == Side::Left { (done, done) } else { (done * cols, 0) };
            let (tile, bias) = (sure(tiles.get(height - 1)), bias.map(|bias| sure(bias.get(first_col..))));
            // SAFETY: the tile is for this set, for so many of the held rows, and for the formats that were checked with their depth.
            unsafe {
                (tile.kernel)(self.isa, &run, totals);
                (tile.gather)(
                    self.isa,
                    &mut Pass { totals, side, rows, bias, sums: sure(sums.get_mut(first..)), cols },
                );
            }
            (run.starts[0], run.ahead) = (run.starts[0].wrapping_offset(height as isize * strides[0]), 0);
            done += height;
        }
        if !is_simple {
            return self.finish_apart(sums, finish);
        }
        transfer_short(self.isa, &Matrix::of_f32(sums, finish.out.size()), &finish.out);
    }

    /// From dense `sums` that lack the bias.
    #[inline(never)]
    fn finish_apart(&self, sums: &mut [f32], finish: &Finish) {
        let [rows, cols] = finish.out.size();
        let size = [rows, cols.next_multiple_of(MAX_LANES)];
        finish.all(self.isa, &MatrixMut::over_mut(bytemuck::cast_slice_mut(sums), DType::F32, size, cols));
    }
}
