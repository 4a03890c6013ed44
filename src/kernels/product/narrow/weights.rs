//! A narrow weight as its kernels read it: in the dtype that is multiplied, for each group of terms, the group of each column. The columns of its
//! padding hold anything.
#![forbid(unsafe_code)]

use super::{CHAINS, CHUNK, Quads, WIDEST};
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::Near;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// A weight, as a task comes by its chunks.
pub enum Weight<'a> {
    Packed(&'a [u8]),
    /// Each chunk is packed as it is needed, in room for [one](Quads::chunk_bytes) that stays in the first-level cache.
    Plain(&'a Matrix<'a>, &'a mut [u8]),
}

impl Quads {
    /// The terms in each chunk of the depth, and the bytes of their weights. The first group is the one that may be short.
    #[inline(always)]
    pub(super) fn chunks(&self) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
        self.spans(CHUNK)
    }

    /// The same for pieces of so many `words`.
    #[inline(always)]
    pub(super) fn spans(&self, words: usize) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
        let (padding, width) = (self.padded_depth() - self.size[0], self.tile.width * self.tile.operand.size());
        pieces(self.padded_depth(), self.tile.terms(words))
            .map(move |Range { start, end }| [start.saturating_sub(padding)..end - padding, start * width..end * width])
    }

    #[inline(always)]
    pub(super) fn padded_depth(&self) -> usize {
        (self.size[0] + self.tile.group() - 1) & !(self.tile.group() - 1)
    }

    /// Of a packed weight.
    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        self.padded_depth() * self.tile.width * self.tile.operand.size()
    }

    /// Of a chunk of it.
    #[inline(always)]
    pub(super) fn chunk_bytes(&self) -> usize {
        self.bytes().min(4 * CHUNK * self.tile.width)
    }

    /// One of the [chunks](Self::chunks) of a `weight`.
    #[inline(always)]
    pub(super) fn chunk<'a>(&self, weight: &'a mut Weight, [terms, place]: [Range<usize>; 2]) -> &'a [u8] {
        match weight {
            Weight::Packed(packed) => &packed[place],
            Weight::Plain(b, room) => {
                let room = &mut room[..place.len()];
                self.pack_chunk(&b.some_rows(terms), room);
                room
            }
        }
    }

    /// Packs `b`, whose rows run along the depth.
    #[inline(always)]
    pub(super) fn pack(&self, b: &Matrix, to: &mut [u8]) {
        self.chunks().for_each(|[terms, place]| self.pack_chunk(&b.some_rows(terms), &mut to[place]));
    }

    /// Packs the `terms` of one chunk.
    #[inline(never)]
    fn pack_chunk(&self, terms: &Matrix, to: &mut [u8]) {
        #[cfg(target_arch = "x86_64")]
        if crate::simd::avx512::IS_BUILT {
            let (len, short) = (terms.rows().size, terms.rows().size & (self.tile.group() - 1));
            let (first, rest) = to.split_at_mut(if short > 0 { 4 * CHAINS * self.tile.width } else { 0 });
            if super::deal::deal(self, &terms.some_rows(short..len), rest) {
                if short > 0 {
                    self.pack_staged(&terms.some_rows(0..short), first);
                }
                return;
            }
        }
        self.pack_staged(terms, to);
    }

    /// The same from any strides and format.
    #[inline(never)]
    fn pack_staged(&self, terms: &Matrix, to: &mut [u8]) {
        const { assert!(4 * WIDEST * CHUNK <= Near::BYTES) };
        let (Self { isa, tile, .. }, [len, cols], mut near) = (self, terms.size(), Near::new());
        let (stage, size, gap) = (near.bytes(), tile.operand.size(), len.wrapping_neg() & (tile.group() - 1));
        let staged = MatrixMut::over_mut(stage, tile.operand, [cols, gap + len], gap + len);
        transfer(*isa, &terms.transposed(), &staged.some_cols(gap..gap + len));
        let (stage, count) = (stage.as_chunks_mut::<{ 4 * CHAINS }>().0, (gap + len) / tile.group());
        for group in stage.iter_mut().step_by(count).take(if gap > 0 { cols } else { 0 }) {
            close_gap(group, gap * size);
        }
        for place in 0..tile.width {
            let column = &stage[tile.column_at(place).min(cols - 1) * count..][..count];
            let steps = to.as_chunks_mut().0.chunks_exact_mut(tile.width);
            steps.zip(column).for_each(|(step, group)| step[place] = *group);
        }
    }
}

/// Moves the terms of a short `group`, which start after a `gap` of bytes, to its start. Zeros follow them.
#[inline(always)]
pub fn close_gap(group: &mut [u8; 4 * CHAINS], gap: usize) {
    *group = (u128::from_le_bytes(*group) >> (8 * gap)).to_le_bytes();
}

#[cfg(test)]
mod tests {
    use super::super::tile::Tile;
    use super::*;
    use crate::dtype::DType;
    use crate::kernels::testing::{FLOATS, Sample, for_cases, pick};

    /// Any layout and format, of which the quick loops take only some, and the staged one all.
    #[test]
    fn each_term_is_packed_at_its_place() {
        for_cases(300, |isa, rng| {
            let (dtype, widest) =
                (pick(rng, &FLOATS), if isa.lanes() == WIDEST { WIDEST } else { super::super::MAX_COLS });
            let size @ [depth, cols] =
                [pick(rng, &[64, 256, 512]) + pick(rng, &[0, 0, 1, 6, 8, 24, 40]), rng.usize(5..=widest)];
            let (tile, stored) = (Tile::of(isa, cols, dtype == DType::Bf16 && isa.has_pairs()), pick(rng, &FLOATS));
            let (quads, sample) =
                (Quads { isa, size, tile, flushes: rng.bool(), is_far: false }, Sample::random(rng, stored, &size));
            let (view, values) = (sample.view().cast(dtype), sample.values_as(dtype));
            let mut bytes = vec![0xff; quads.bytes() + 64];
            quads.pack(&view.matrix(0, view.axis(0), view.axis(1)), &mut bytes[..quads.bytes()]);
            assert_eq!(bytes[quads.bytes()..], [0xff; 64]);
            let (group, gap) = (tile.group(), quads.padded_depth() - depth);
            let packed = Matrix::over(
                &bytes,
                tile.operand,
                [quads.padded_depth() / group, tile.width * group],
                tile.width * group,
            );
            for place in (0..tile.width).filter(|&place| tile.column_at(place) < cols) {
                for at in 0..quads.padded_depth() {
                    let term = if at < group { Some(at).filter(|at| at + gap < group) } else { Some(at - gap) };
                    let value = term.map_or(0.0, |term| values[term * cols + tile.column_at(place)]);
                    assert_eq!(packed.row(at / group).exact(place * group + at % group), value, "{depth} by {cols}");
                }
            }
        });
    }
}
