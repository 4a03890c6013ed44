//! One row against a packed narrow weight. A tile would repeat it, and wait for its chains. This runs several chunks abreast.

use super::micro::{NOTHING, ROW, TALLEST, store};
use super::{CHUNK, Narrow};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::method::{Method, Widening};
use crate::kernels::transfer::transfer_rows;
use crate::parallel::Near;
use crate::process::checks::{require, sure};
use crate::simd::{Isa, Simd, each, entry, hidden, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};

const MAX_ROWS: usize = 2;
const MOST_ABREAST: usize = 4;
/// The terms that are staged at a time.
const SPAN: usize = Near::BYTES / 4;
const _: () = assert!(SPAN.is_multiple_of(MOST_ABREAST * CHUNK));

impl Narrow {
    /// Whether the rows of `a` are faster one at a time than in tiles.
    #[inline(always)]
    pub(super) fn takes_rows_alone(&self, a: &Matrix) -> bool {
        let rows = a.rows().size;
        self.isa.lanes() >= 8
            && a.cols().stride == 1
            && (rows == 1 || (rows == MAX_ROWS && self.tile.rows == TALLEST && self.size[0] > 2 * CHUNK))
    }

    /// As [`Narrow::multiply`], for such rows.
    #[inline(never)]
    pub(super) fn multiply_alone(&self, a: &Matrix, packed: &[f32], finish: &Finish) {
        let (&Self { isa, size: [depth, _], tile }, mut near) = (self, Near::new());
        let (kernel, stage) = (with_token!(isa, |s| select(s, tile.chains, tile.width)), near.bytes());
        let (mut sums, rows, padded) = ([NOTHING; MAX_ROWS], a.rows().size, self.padded_depth());
        // The first group is the one that may be short.
        let (padding, short) = (padded - depth, depth & (tile.chains - 1));
        for (row, totals) in sums[..rows].iter_mut().enumerate() {
            for span in pieces(padded, SPAN) {
                let mut terms = a.part(row..row + 1, span.start.saturating_sub(padding)..span.end - padding).adjacent();
                let (len, gap) = (terms.cols().size, span.len() - terms.cols().size);
                if gap > 0 || a.format() != Format::plain(DType::F32) {
                    transfer_rows(isa, &terms, &MatrixMut::over_mut(&mut stage[4 * gap..], DType::F32, [1, len], 0));
                    let values: &mut [f32] = bytemuck::cast_slice_mut(stage);
                    for at in 0..if gap > 0 { tile.chains } else { 0 } {
                        values[at] = if at < short { values[at + gap] } else { 0.0 };
                    }
                    terms = Matrix::of_f32(values, [1, span.len()]);
                }
                let weights = sure(packed.get(span.start * tile.width..span.end * tile.width));
                // SAFETY: the terms are adjacent f32, one for each of the span, and the kernel is for this tile.
                unsafe { kernel(isa, terms.data(), weights, totals) };
            }
        }
        finish.all(isa, &MatrixMut::over_f32(sums.as_flattened_mut(), [rows, ROW]));
    }
}

/// Adds the sums of each chunk to the totals, in order.
///
/// # Safety
/// The weights are whole steps of the kernel's tile, and each has a group of f32 at the pointer. `Isa` is the one that the kernel
/// was chosen for.
type Kernel = unsafe fn(Isa, *const u8, &[f32], &mut [f32; ROW]);

#[inline(always)]
fn select<S: Simd>(_: S, chains: usize, width: usize) -> Kernel {
    type Wide<S> = Widening<S, { DType::F32 as u8 }, { DType::F32 as u8 }>;
    macro_rules! among {
        ($([$lanes:literal, $chains:literal, $vectors:literal])*) => {
            match (chains, chains * width / S::LANES) {
                $(($chains, $vectors) if const { S::LANES == $lanes } => const { kernel::<Wide<S>, $chains, $vectors>() },)*
                _ => unreachable!(),
            }
        };
    }
    among!([8, 8, 1] [8, 8, 2] [8, 4, 2] [8, 4, 3] [8, 4, 4] [8, 4, 5] [8, 4, 6] [16, 8, 1] [16, 4, 1] [16, 4, 2] [16, 4, 3])
}

entry!(const fn kernel = chunks<M: Method, const CHAINS, const VECTORS>(terms: *const u8, weights: &[f32], totals: &mut [f32; ROW]));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn chunks<M: Method, const CHAINS: usize, const VECTORS: usize>(
    s: M::Simd,
    terms: *const u8,
    weights: &[f32],
    totals: &mut [f32; ROW],
) {
    let (abreast, length, step) =
        (if VECTORS <= 2 { MOST_ABREAST } else { 2 }, CHUNK / CHAINS, VECTORS * M::Simd::LANES);
    require(weights.len().is_multiple_of(step));
    for steps in pieces(weights.len() / step, abreast * length) {
        let (mut sums, mut at) = ([[s.zero(); VECTORS]; MOST_ABREAST], steps.start);
        while at < steps.end.min(steps.start + length) {
            unrolled!(MOST_ABREAST, at most 4, |chunk| if chunk < abreast && at + chunk * length < steps.end {
                let at = at + chunk * length;
                // SAFETY: this is one of the steps, for whose terms the caller vouches.
                unsafe {
                    let (values, from) = (s.load_group::<CHAINS>(DType::F32, terms.add(4 * CHAINS * at)), weights.as_ptr().add(at * step));
                    sums[chunk] = each!(s, |v| s.mul_add(values, s.load(from.add(v * M::Simd::LANES).cast()), sums[chunk][v]));
                }
            });
            at = hidden!(reg, at + 1);
        }
        let mut each = [[s.zero(); VECTORS]; MOST_ABREAST];
        unrolled!(MOST_ABREAST, at most 4, |chunk| each[chunk] = sums[chunk]);
        for chains in &each[..hidden!(reg, steps.len().div_ceil(length)).min(MOST_ABREAST)] {
            let totals = totals.as_mut_ptr();
            // SAFETY: each is a row.
            unsafe { store::<_, CHAINS, VECTORS>(s, *chains, [totals, NOTHING.as_ptr()], totals) };
        }
    }
}
