//! One or two rows against a packed narrow weight. A tile would repeat them, and wait for its chains. This takes a row at a time,
//! and runs several of its chunks abreast.

use super::micro::{NOTHING, ROW, store};
use super::tile::{TALLEST, Tile};
use super::weights::close_gap;
use super::{CHAINS, CHUNK, MAX_COLS, Quads};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::method::{Method, Wide};
use crate::kernels::transfer::transfer_rows;
use crate::parallel::Near;
use crate::process::checks::{require, sure};
use crate::simd::{Isa, Simd, each, entry, hidden, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};

const MAX_ROWS: usize = 2;
const MOST_ABREAST: usize = 4;
/// The words that are staged at a time.
const SPAN: usize = Near::BYTES / 4;
const _: () = assert!(SPAN.is_multiple_of(MOST_ABREAST * CHUNK));

impl Quads {
    /// Whether the rows of `a` are faster one at a time than in tiles.
    #[inline(always)]
    pub(super) fn takes_rows_alone(&self, a: &Matrix) -> bool {
        let rows = a.rows().size;
        self.isa.lanes() >= 8
            && (self.tile.pairs() || self.size[1] <= MAX_COLS)
            && a.cols().stride == 1
            && (rows == 1
                || (rows == MAX_ROWS && self.tile.rows == TALLEST && self.size[0] > self.tile.terms(2 * CHUNK)))
    }

    /// As [`Quads::multiply`], for such rows.
    #[inline(never)]
    pub(super) fn multiply_alone(&self, a: &Matrix, packed: &[u8], finish: &Finish) {
        let (&Self { isa, size: [depth, _], tile, .. }, mut near) = (self, Near::new());
        let kernel = match () {
            #[cfg(target_arch = "x86_64")]
            () if crate::simd::avx512::IS_BUILT && tile.pairs() => {
                select::<crate::kernels::product::method::Pairs<false>>(&tile)
            }
            () => with_token!(isa, |s| widening(s, &tile)),
        };
        let (mut sums, rows, size, stage) = ([NOTHING; MAX_ROWS], a.rows().size, tile.operand.size(), near.bytes());
        for (row, totals) in sums[..rows].iter_mut().enumerate() {
            for [span, place] in self.spans(SPAN) {
                let (len, gap) = (span.len(), if span.start == 0 { self.padded_depth() - depth } else { 0 });
                let mut terms = a.part(row..row + 1, span).adjacent();
                if gap > 0 || a.format() != Format::plain(tile.operand) {
                    transfer_rows(
                        isa,
                        &terms,
                        &MatrixMut::over_mut(&mut stage[gap * size..], tile.operand, [1, len], 0),
                    );
                    if gap > 0 {
                        close_gap(sure(stage.first_chunk_mut()), gap * size);
                    }
                    terms = Matrix::over(stage, tile.operand, [1, gap + len], 0);
                }
                let weights = sure(packed.get(place));
                require(weights.len() == terms.cols().size * size * tile.width);
                // SAFETY: the terms are adjacent, and were checked to be those of the weights. The kernel is for this tile, which
                // only has pairs on a set with their instruction.
                unsafe { kernel(isa, terms.data(), weights, totals) };
            }
        }
        finish.all(isa, &MatrixMut::over_f32(sums.as_flattened_mut(), [rows, ROW]));
    }
}

/// Adds the sums of each chunk to the totals, in order.
///
/// # Safety
/// The weights are whole steps of the kernel's tile, and each has a group at the pointer. `Isa` is the one that the kernel
/// was chosen for.
type Kernel = unsafe fn(Isa, *const u8, &[u8], &mut [f32; ROW]);

#[inline(always)]
fn widening<S: Simd>(_: S, tile: &Tile) -> Kernel {
    select::<Wide<S>>(tile)
}

#[inline(always)]
fn select<M: Method>(tile: &Tile) -> Kernel {
    macro_rules! among {
        ($([$lanes:literal, $vectors:literal])*) => {
            match tile.vectors {
                $($vectors if const { M::Simd::LANES == $lanes } => const { kernel::<M, $vectors>() },)*
                4 if const { M::PAIRS } => const { kernel::<M, 4>() },
                _ => unreachable!(),
            }
        };
    }
    among!([8, 3] [8, 4] [8, 5] [8, 6] [16, 2] [16, 3])
}

entry!(const fn kernel = chunks<M: Method, const VECTORS>(terms: *const u8, weights: &[u8], totals: &mut [f32; ROW]));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn chunks<M: Method, const VECTORS: usize>(
    s: M::Simd,
    terms: *const u8,
    weights: &[u8],
    totals: &mut [f32; ROW],
) {
    let (abreast, length, step) =
        (if VECTORS <= 2 { MOST_ABREAST } else { 2 }, CHUNK / CHAINS, 4 * VECTORS * M::Simd::LANES);
    require(weights.len().is_multiple_of(step));
    for steps in pieces(weights.len() / step, abreast * length) {
        let (mut sums, mut at) = ([[s.zero(); VECTORS]; MOST_ABREAST], steps.start);
        while at < steps.end.min(steps.start + length) {
            unrolled!(MOST_ABREAST, at most 4, |chunk| if chunk < abreast && at + chunk * length < steps.end {
                let at = at + chunk * length;
                // SAFETY: this is one of the steps, for whose terms the caller vouches.
                unsafe {
                    let (values, from) = (s.load_quad(DType::F32, terms.add(4 * CHAINS * at)), weights.as_ptr().add(at * step));
                    sums[chunk] = each!(s, |v| M::multiply(s, values, s.load(from.add(4 * v * M::Simd::LANES)), sums[chunk][v]));
                }
            });
            at = hidden!(reg, at + 1);
        }
        let mut each = [[s.zero(); VECTORS]; MOST_ABREAST];
        unrolled!(MOST_ABREAST, at most 4, |chunk| each[chunk] = sums[chunk]);
        for chains in &each[..hidden!(reg, steps.len().div_ceil(length)).min(MOST_ABREAST)] {
            let totals = totals.as_mut_ptr();
            // SAFETY: each is a row.
            unsafe { store::<_, VECTORS>(s, *chains, [totals, NOTHING.as_ptr()], totals) };
        }
    }
}
