//! A narrow weight as its kernels read it: in f32, for each group of terms, the group of each column. Padding is zero.
#![forbid(unsafe_code)]

use super::{CHUNK, MAX_COLS, Narrow};
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::parallel::Near;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

impl Narrow {
    /// The terms in each chunk of the depth, and where their weights are. The first group is the one that may be short.
    #[inline(always)]
    pub(super) fn chunks(&self) -> impl Iterator<Item = [Range<usize>; 2]> + use<> {
        let (padding, width) = (self.padded_depth() - self.size[0], self.tile.width);
        pieces(self.padded_depth(), CHUNK)
            .map(move |Range { start, end }| [start.saturating_sub(padding)..end - padding, start * width..end * width])
    }

    #[inline(always)]
    pub(super) fn padded_depth(&self) -> usize {
        (self.size[0] + self.tile.chains - 1) & !(self.tile.chains - 1)
    }

    /// Of a packed weight.
    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        self.padded_depth() * self.tile.width * size_of::<f32>()
    }

    /// Packs `b`, whose rows run along the depth.
    pub(super) fn pack(&self, b: &Matrix, to: &mut [u8]) {
        const { assert!(4 * MAX_COLS * CHUNK <= Near::BYTES) };
        let (cols, mut near) = (self.size[1], Near::new());
        let [staged, to]: [&mut [f32]; 2] = [near.bytes(), to].map(bytemuck::cast_slice_mut);
        for [terms, place] in self.chunks() {
            let (len, to) = (terms.len(), &mut to[place]);
            transfer(self.isa, &b.some_rows(terms).transposed(), &MatrixMut::over_f32(staged, [cols, len]));
            if to.len() > cols * len {
                to.fill(0.0);
            }
            let deal = if self.tile.chains == 4 { deal::<4> } else { deal::<8> };
            for (col, column) in staged.chunks_exact(len).take(cols).enumerate() {
                deal(column, &mut to[col * self.tile.chains..], self.tile.width);
            }
        }
    }
}

/// Writes the groups of a column so many groups `apart`.
fn deal<const CHAINS: usize>(column: &[f32], to: &mut [f32], apart: usize) {
    let ((short, whole), mut to) =
        (column.as_rchunks::<CHAINS>(), to.as_chunks_mut::<CHAINS>().0.iter_mut().step_by(apart));
    if !short.is_empty() {
        to.next().expect("each group has its place")[..short.len()].copy_from_slice(short);
    }
    to.zip(whole).for_each(|(to, group)| *to = *group);
}
