//! Some columns of a line of shallow products: runs of tiles, and a store for as many of them as there is room for.

use super::micro::{Ahead, MOST_COLS, Run, TALLEST, WIDTH};
use super::store::{self, NO_BIAS, SPARE, Store, Target};
use super::tiles::Tiles;
use crate::dtype::DType;
use crate::kernels::pieces_of;
use crate::kernels::product::ahead::Lead;
use crate::kernels::product::batch::Line;
use crate::kernels::product::finish::widen_bias;
use crate::kernels::product::passes;
use crate::parallel::carve;
use crate::process::checks::{require, sure};
use crate::simd::cpu::LINE;
use crate::simd::{Isa, MAX_LANES, prefetch_to_write};
use crate::tensor::{Matrix, MatrixMut, Stack};
use std::ops::Range;

/// The most outputs of a store, and the elements that they take before their lanes are added up.
const OUTPUTS: usize = TALLEST * MOST_COLS;
const PARTIAL: usize = (OUTPUTS / WIDTH + SPARE) * MAX_LANES;
/// Of its buffers.
pub const BYTES: usize = (PARTIAL + OUTPUTS) * size_of::<f32>();

pub struct Task<'a> {
    isa: Isa,
    tiles: &'static Tiles,
    line: &'a Line<'a>,
    cols: Range<usize>,
    lead: Option<Lead>,
    is_far: bool,
    /// If the line [is simple](Line::is_simple), it writes the output, and `sums` has any bias. Otherwise it writes those.
    store: Store,
    is_simple: bool,
    /// The rows of all the outputs, if a store may go on from one to the next.
    joined: Option<MatrixMut<'a>>,
    partial: &'a mut [f32],
    sums: &'a mut [f32],
}

impl<'a> Task<'a> {
    /// The line's batch may [be far](crate::kernels::product::batch::Among::Far). Its buffers come from the front of `space`.
    #[inline(always)]
    pub fn new(
        isa: Isa,
        tiles: &'static Tiles,
        line: &'a Line,
        cols: Range<usize>,
        is_far: bool,
        space: &mut &'a mut [u8],
    ) -> Self {
        let (b, out, is_simple) = (line.b.first().transposed().adjacent(), line.out.first(), line.is_simple());
        require(b.format() == tiles.format && out.cols().size == b.rows().size && cols.end <= b.rows().size);
        // Where a plain pass along memory loses by prefetches, one row of f32 is such a pass.
        let fetches = isa.reads_ahead() || out.rows().size > 1 || b.dtype().size() == 2 || b.flattened().is_none();
        let lead = fetches.then(|| Lead::of(&line.b.transposed(), WIDTH));
        let (partial, sums) = bytemuck::cast_slice_mut(carve(space, BYTES)).split_at_mut(PARTIAL);
        let store = store::select(isa, if is_simple { out.dtype() } else { DType::F32 });
        let joined = line.out.joined().filter(|_| line.is_bare() && cols.len() <= MOST_COLS);
        Self { isa, tiles, line, cols, lead, is_far, store, is_simple, joined, partial, sums }
    }

    /// Finishes the products from the one at `first` on. Their left operands are `left`, which the tiles [read](Tiles::read).
    #[inline(never)]
    pub fn multiply(&mut self, left: &Stack, first: usize) {
        let (&mut Self { isa, tiles, line, .. }, a) = (&mut *self, left.first());
        let ([rows, depth], b, out) = (a.size(), line.b.first(), line.out.first());
        require(tiles.read(&a) && tiles.fit(&a) && b.rows().size == depth && out.rows().size == rows);
        let (strides, lanes) = ([a.row_step(), b.transposed().row_step()], isa.lanes());
        let mut run = Run { starts: [std::ptr::null(); 2], strides, cols: 0, depth, ahead: None };
        // The rows that are waiting in `partial`.
        let (mut waiting, end) =
            (if self.joined.is_some() { first * rows..first * rows } else { 0..0 }, first + left.len());
        for index in first..end {
            let (a, b) = (left.get(index - first).data().cast_const(), line.b.get(index));
            for across in pieces_of(self.cols.clone(), MOST_COLS) {
                run.starts = [a, b.data().wrapping_offset(across.start as isize * strides[1])];
                run.cols = across.len();
                run.ahead = self.lead.as_ref().map(|lead| ahead(lead, strides[1], index, [across.end, b.cols().size]));
                if self.is_far && rows > 1 {
                    fetch(&self.line.out.get(index).some_cols(across.clone()));
                }
                let (pitch, width) = (across.len().div_ceil(WIDTH) * lanes, across.len().next_multiple_of(MAX_LANES));
                for height in passes(rows, tiles.height) {
                    if (waiting.len() + height) * width > OUTPUTS {
                        self.store(index, [waiting.clone(), across.clone()]);
                        waiting.start = waiting.end;
                    }
                    let partial = sure(self.partial.get_mut(waiting.len() * pitch..));
                    // SAFETY: the kernel is for this set and so many rows, and the operands were checked to suit it.
                    unsafe { sure(*sure(tiles.kernels.get(height - 1)))(isa, &run, partial) };
                    run.starts[0] = run.starts[0].wrapping_offset(height as isize * strides[0]);
                    (run.ahead, waiting.end) = (None, waiting.end + height);
                }
                if self.joined.is_none() || index + 1 == end {
                    self.store(index, [std::mem::take(&mut waiting), across]);
                }
            }
        }
    }

    /// Finishes some rows and columns of the product at `index`, or of all that are joined. Their tiles are in `partial`.
    #[inline(always)]
    fn store(&mut self, index: usize, [down, across]: [Range<usize>; 2]) {
        if !self.is_simple {
            return self.finish(index, [down, across]);
        }
        let bias = match &self.line.bias {
            Some(bias) => self.widened(&bias.get(index).some_cols(across.clone())),
            None => NO_BIAS.as_ptr(),
        };
        let out = self.joined.unwrap_or_else(|| self.line.out.get(index)).part(down, across);
        // SAFETY: the store is for this output, whose columns are adjacent, and the bias has them.
        unsafe { (self.store)(self.isa, self.partial, &Target::of(&out, bias)) };
    }

    #[inline(never)]
    fn widened(&mut self, bias: &Matrix) -> *const f32 {
        self.sums[bias.cols().size - 1..][..MAX_LANES].fill(0.0);
        widen_bias(self.isa, bias, self.sums).as_ptr()
    }

    /// As [`Task::store`], by way of the sums.
    #[inline(never)]
    fn finish(&mut self, index: usize, [down, across]: [Range<usize>; 2]) {
        let width = across.len().next_multiple_of(MAX_LANES);
        // The last vector of each row is finished whole.
        self.sums.chunks_mut(width).take(down.len()).for_each(|row| row[width - MAX_LANES..].fill(0.0));
        let sums = MatrixMut::over_f32(self.sums, [down.len(), width]);
        // SAFETY: the store is for f32, as the line is not simple.
        unsafe {
            (self.store)(self.isa, self.partial, &Target::of(&sums.some_cols(0..across.len()), NO_BIAS.as_ptr()))
        };
        self.line.at(index).finish.part(down, across).all(self.isa, &sums);
    }
}

/// What the run that ends at the column `end` prefetches, in the product at `index`, which has so many `cols`.
#[inline(always)]
fn ahead(lead: &Lead, apart: isize, index: usize, [end, cols]: [usize; 2]) -> Ahead {
    // From this column on, it is the start of a later product.
    let turn = cols.saturating_sub(lead.rows) as isize;
    let across = if index < lead.followed { lead.across.wrapping_sub(apart.wrapping_mul(turn)) } else { 0 };
    Ahead { bytes: [lead.along, across], turn: end as isize - turn }
}

/// A store passes down the rows, and would wait for the memory of each in turn.
#[inline(never)]
fn fetch(out: &MatrixMut) {
    let bytes = out.cols().size * out.dtype().size();
    for row in (0..out.rows().size).map(|row| out.data().wrapping_offset(row as isize * out.row_step())) {
        (0..bytes + row.addr() % LINE).step_by(LINE).for_each(|at| prefetch_to_write(row.wrapping_add(at)));
    }
}
