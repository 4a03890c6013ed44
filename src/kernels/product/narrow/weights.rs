//! A narrow weight as its kernels read it: in the dtype that is multiplied, for each group of terms, the group of each column. Padding is zero, but
//! where rows [share](super::tile::Tile::shares) a vector.
#![forbid(unsafe_code)]

use super::{CHAINS, CHUNK, MAX_PAIRED, Quads};
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::Near;
use crate::simd::MAX_LANES;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// The columns in half a vector of the set whose rows share one.
const SHARED: usize = MAX_LANES / CHAINS / 2;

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

    /// Packs `b`, whose rows run along the depth.
    pub(super) fn pack(&self, b: &Matrix, to: &mut [u8]) {
        const { assert!(4 * MAX_PAIRED * CHUNK <= Near::BYTES) };
        let (&Self { isa, size: [_, cols], tile, .. }, mut near) = (self, Near::new());
        let staged = near.bytes();
        for [terms, place] in self.chunks() {
            let (len, to) = (terms.len(), &mut to[place]);
            transfer(
                isa,
                &b.some_rows(terms).transposed(),
                &MatrixMut::over_mut(staged, tile.operand, [cols, len], len),
            );
            let bytes = len * tile.operand.size();
            if to.len() > cols * bytes {
                to.fill(0);
            }
            for (col, column) in staged.chunks_exact(bytes).take(cols).enumerate() {
                let again = col + SHARED;
                for place in std::iter::once(col).chain((tile.shares && again + SHARED >= tile.width).then_some(again))
                {
                    deal(column, &mut to[4 * place * CHAINS..], tile.width);
                }
            }
        }
    }
}

/// Writes the groups of a column so many groups `apart`.
fn deal(column: &[u8], to: &mut [u8], apart: usize) {
    const BYTES: usize = 4 * CHAINS;
    let ((short, whole), mut to) =
        (column.as_rchunks::<BYTES>(), to.as_chunks_mut::<BYTES>().0.iter_mut().step_by(apart));
    if !short.is_empty() {
        to.next().expect("each group has its place")[..short.len()].copy_from_slice(short);
    }
    to.zip(whole).for_each(|(to, group)| *to = *group);
}
