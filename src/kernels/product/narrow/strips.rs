//! One task of a narrow product: for each strip of rows, every chunk of the depth. Its buffers are on the stack.
#![forbid(unsafe_code)]

use super::micro::{self, Ahead, NOTHING, ROW, Sums};
use super::tile::TALLEST;
use super::weights::Weight;
use super::{CHUNK, Quads};
use crate::kernels::pieces;
use crate::kernels::product::finish::Finish;
use crate::kernels::transfer::{transfer, transfer_short};
use crate::parallel::{Near, carve};
use crate::simd::cpu;
use crate::tensor::{Matrix, MatrixMut};

/// A multiple of every tile's height, and the most rows that are finished together.
const TILES: usize = 12;
const STRIP: usize = 4 * TILES;
/// Bytes in a strip that stays in the second-level cache beside the next, which is on its way.
const STRIP_BYTES: usize = 128 << 10;
/// Staged words, which stay in the first-level cache beside a chunk of the weight.
const STAGE: usize = 8 * CHUNK;
/// The most rows that are quicker to stage than to cast in the kernels, which hide only the casts after the first tile.
const WORTH_CASTING: usize = 2 * TALLEST;

impl Quads {
    /// Finishes the product of `a` and a `packed` weight.
    #[inline(always)]
    pub fn multiply(&self, a: &Matrix, packed: &[u8], finish: &Finish) {
        match self.takes_rows_alone(a) {
            true => self.multiply_alone(a, packed, finish),
            false => self.by_tiles(a, &mut Weight::Packed(packed), finish),
        }
    }

    #[inline(never)]
    pub(super) fn by_tiles(&self, a: &Matrix, weight: &mut Weight, finish: &Finish) {
        let (&Self { isa, size: [depth, cols], ref tile, .. }, mut near) = (self, Near::new());
        let space = &mut near.bytes();
        let stage = carve(space, 4 * STAGE);
        let mut sums: &mut [f32] = bytemuck::cast_slice_mut(carve(space, 4 * STRIP * ROW));
        let mut carry: &mut [f32] = bytemuck::cast_slice_mut(carve(space, 4 * STRIP * ROW));
        // Simple sums are finished but for their rounding, and follow each other so that they are rounded as one row.
        let (is_simple, mut bias) = (finish.is_simple(), NOTHING);
        if let Some(from) = finish.bias.as_ref().filter(|_| is_simple) {
            transfer_short(isa, &from.some_rows(0..1), &MatrixMut::over_f32(&mut bias, [1, cols]));
        }
        let (staged_rows, all_rows) = (self.staged_rows(a), a.rows().size);
        let is_packed = matches!(weight, Weight::Packed(_));
        for strip in pieces(all_rows, if is_packed { strip_rows(depth * a.dtype().size()) } else { STRIP }) {
            let mut ahead = self.ahead(a, strip.end);
            let (a, rows) = (a.some_rows(strip.clone()), strip.len());
            for [terms, place] in self.chunks() {
                std::mem::swap(&mut sums, &mut carry);
                let (is_last, weights) = (terms.end == depth, self.chunk(weight, [terms.clone(), place]));
                let (bias, stride) = if is_last && is_simple { (&bias, cols) } else { (&NOTHING, ROW) };
                for down in pieces(rows, staged_rows.unwrap_or(STRIP)) {
                    let mut part = a.part(down.clone(), terms.clone());
                    if staged_rows.is_some() {
                        let staged = MatrixMut::over_mut(stage, tile.operand, part.size(), terms.len());
                        transfer(isa, &part, &staged);
                        part = staged.reading();
                    }
                    let carry = (terms.start > 0).then(|| &carry[down.start * ROW..]);
                    let sums = Sums { carry, bias, out: &mut sums[down.start * stride..], stride };
                    micro::multiply(isa, &part, (weights, tile), sums, &mut ahead);
                }
            }
            if is_simple {
                transfer_short(isa, &Matrix::of_f32(sums, [rows, cols]), &finish.out.some_rows(strip));
            } else {
                finish.part(strip, 0..cols).all(isa, &MatrixMut::over_f32(sums, [rows, ROW]));
            }
        }
    }

    /// Whether a thread with so many `rows` had better pack a [plain weight](Weight::Plain) for each strip than once.
    #[inline(always)]
    pub(super) fn packs_as_it_goes(&self, rows: usize) -> bool {
        rows <= STRIP << u32::from(self.bytes() > STRIP_BYTES)
    }

    /// How many rows of `a` to stage at a time, unless the kernels read it where it lies.
    #[inline(always)]
    fn staged_rows(&self, a: &Matrix) -> Option<usize> {
        let room = || STAGE / self.size[0].div_ceil(self.tile.terms(1)).min(CHUNK);
        match () {
            () if self.tile.reads(a.format())
                && a.cols().is_contiguous()
                && (a.format().is_plain() || a.rows().size > WORTH_CASTING) =>
            {
                None
            }
            () if a.rows().size <= TALLEST => Some(TALLEST),
            // A transposition takes whole vectors of rows.
            () if !a.cols().is_contiguous() => Some(room() / 8 * 8),
            () => Some(room() / self.tile.rows * self.tile.rows),
        }
    }

    /// Fetches the rows of `a` from `next` on as fast as those before are read, if they follow each other. The CPU's own
    /// prefetchers do not keep up with a chunk of each row, unless it comes from a cache and is cast to pairs.
    #[inline(always)]
    fn ahead(&self, a: &Matrix, next: usize) -> Ahead {
        let is_spared = !self.is_far && self.tile.pairs() && !a.format().is_plain() && cpu::is_amd_since_zen5();
        match !is_spared && next < a.rows().size && a.rows().stride == self.size[0] as isize {
            true => Ahead {
                next: a.some_rows(next..next + 1).data(),
                bytes: self.tile.terms(self.tile.rows) * a.dtype().size(),
            },
            false => Ahead { next: a.data(), bytes: 0 },
        }
    }
}

#[inline(always)]
fn strip_rows(row_bytes: usize) -> usize {
    if STRIP * row_bytes <= STRIP_BYTES { STRIP } else { (STRIP_BYTES / (TILES * row_bytes)).max(1) * TILES }
}
