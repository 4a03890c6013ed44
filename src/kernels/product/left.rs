//! The left operand of a task, which tiles read where it lies or from a stage.
#![forbid(unsafe_code)]

use super::engine::Engine;
use super::strip::Strip;
use crate::kernels::transfer::transfer;
use crate::parallel::room_for;
use crate::simd::cpu::LINE;
use crate::tensor::{Format, Matrix, MatrixMut};
use std::ops::Range;

/// All the rows of a task over a chunk of the depth, and a stage for [`super::grid::rolling`].
pub struct Whole<'a> {
    pub a: Matrix<'a>,
    pub stage: &'a mut [u8],
    /// See [`Staged::is_cached`].
    pub is_cached: bool,
}

/// The left operand of a task.
pub trait Left {
    /// Some rows over a chunk of the depth. `again` says that the last pass over the rows had the same chunk.
    fn strip(&mut self, rows: Range<usize>, depth: Range<usize>, again: bool) -> Strip<'_>;

    /// The rows over a chunk of the depth, if they are a matrix. `is_once` says that no other block has that chunk.
    fn whole(&mut self, _depth: Range<usize>, _is_once: bool) -> Option<Whole<'_>> {
        None
    }

    /// What to fetch from memory while `rows` are multiplied, if it is worth fetching.
    fn upcoming(&self, _rows: &Range<usize>, _depth: &Range<usize>, _again: bool) -> Option<Matrix<'_>> {
        None
    }
}

/// A matrix as the left operand. What the engine cannot read where it lies is cast into `stage`, a strip at a time.
pub struct Staged<'a> {
    pub engine: &'a Engine,
    pub matrix: Matrix<'a>,
    /// Of the output.
    pub cols: usize,
    pub stage: &'a mut [u8],
    /// Whether the stage has room for all the rows, so that they are cast once for all the blocks.
    pub keeps: bool,
    /// Whether the operation before is likely to have left the whole operand in this core's cache.
    pub is_near: bool,
    /// The same of any cache.
    pub is_cached: bool,
    /// How many rows ahead to fetch those that are read in place.
    pub lead: usize,
    /// Whether the right operand is a panel in the engine's dtype that slim kernels take.
    pub is_slim: bool,
}

/// Elements from one staged row to the next: whole cache lines, and never a multiple of 1 KiB.
#[inline(always)]
pub fn stage_stride(engine: &Engine, depth: usize) -> usize {
    let bytes = room_for(engine.padded_depth(depth) * engine.operand().size());
    (if bytes.is_multiple_of(1024) { bytes + LINE } else { bytes }) >> engine.operand().size().ilog2()
}

impl<'a> Staged<'a> {
    /// For a small product, whose rows are in the cache and pass once.
    #[inline(always)]
    pub fn near(engine: &'a Engine, matrix: Matrix<'a>, cols: usize, stage: &'a mut [u8]) -> Self {
        Self { engine, matrix, cols, stage, keeps: false, is_near: true, is_cached: true, lead: 0, is_slim: false }
    }

    /// Bytes of stage for so many rows.
    #[inline(always)]
    pub fn bytes(engine: &Engine, rows: usize, depth: usize) -> usize {
        engine.padded_rows(rows) * stage_stride(engine, depth) * engine.operand().size()
    }
}

impl Left for Staged<'_> {
    #[inline(always)]
    fn whole(&mut self, depth: Range<usize>, is_once: bool) -> Option<Whole<'_>> {
        // A later block counts on the rows that are kept.
        (is_once || !self.keeps).then(|| Whole {
            a: self.matrix.some_cols(depth),
            stage: self.stage,
            is_cached: self.is_cached,
        })
    }

    #[inline(always)]
    fn upcoming(&self, rows: &Range<usize>, depth: &Range<usize>, again: bool) -> Option<Matrix<'_>> {
        let end = self.matrix.rows().size;
        // Rows that are read in place are needed a tile from now; others, when the next strip is staged.
        let is_read = self.matrix.format() == Format::plain(self.engine.operand())
            || (self.is_slim && self.engine.slim_reads(self.matrix.format()));
        let lead = if is_read && self.matrix.cols().stride == 1 { self.lead } else { rows.len() };
        // Rows that are kept come from afar only once, and a few matter less than the next block does.
        let is_far = !self.keeps || (!again && end > 2 * rows.len());
        // A tile of one vector has no load to spare for what the CPU fetches by itself.
        let is_busy = is_read && self.is_cached && self.cols <= self.engine.lanes && self.engine.hides_loads();
        (!self.is_near && !is_busy && is_far && rows.start + lead < end)
            .then(|| self.matrix.part(rows.start + lead..end.min(rows.end + lead), depth.clone()))
    }

    #[inline(always)]
    fn strip(&mut self, rows: Range<usize>, depth: Range<usize>, again: bool) -> Strip<'_> {
        let (engine, part) = (self.engine, self.matrix.part(rows.clone(), depth.clone()));
        if let Some(direct) = Strip::in_place(engine, &part, self.cols) {
            return direct;
        }
        if self.is_slim
            && let Some(cast) = Strip::for_slim_tiles(engine, &part, self.cols)
        {
            return cast;
        }
        // The kernels for pairs can end a row on half of one. Short rows that need no padding and follow each other are cast as one.
        let pads = engine.depth_unit > 2;
        let joins = !pads && part.flattened().is_some();
        let (dtype, stride) = (engine.operand(), if joins { depth.len() } else { stage_stride(engine, depth.len()) });
        let stage = &mut self.stage
            [if self.keeps { rows.start * stage_stride(engine, depth.len()) * dtype.size() } else { 0 }..];
        let size = [engine.padded_rows(rows.len()), if pads { engine.padded_depth(depth.len()) } else { depth.len() }];
        let is_staged = again && self.keeps;
        if !is_staged && size[1] > depth.len() {
            // The padding is within the last cache line that a row reaches.
            let last = (size[1] * dtype.size() - 1) & !(LINE - 1);
            stage.chunks_mut(stride * dtype.size()).take(rows.len()).for_each(|row| row[last..][..LINE].fill(0));
        }
        let staged = MatrixMut::over_mut(stage, dtype, size, stride);
        if !is_staged {
            transfer(engine.isa, &part, &staged.part(0..rows.len(), 0..depth.len()));
        }
        Strip::of(engine, &staged.reading(), rows.len()).expect("a staged strip suits its engine")
    }
}
