//! One task of a product: for each chunk of the depth, and each block of the right operand that fits the second-level
//! cache, every strip of the left operand.
#![forbid(unsafe_code)]

use super::engine::Engine;
use super::finish::Finish;
use super::pack::{Form, pack, packed_bytes};
use super::strip::{self, Panels, Strip, Upcoming};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::{fill, transfer};
use crate::process::block::{carve, room_for};
use crate::simd::cpu::second_level_cache;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// A multiple of every tile's height and of every vector's length.
pub const TALL_STRIP: usize = 96;

/// The left operand of a task.
pub trait Left {
    /// Some rows over a chunk of the depth. `again` says that the last pass over the rows had the same chunk.
    fn strip(&mut self, rows: Range<usize>, depth: Range<usize>, again: bool) -> Strip<'_>;
}

/// The right operand of a product, with a row for each step along the depth.
#[derive(Clone, Copy)]
pub enum Right<'a> {
    Packed(Form, &'a [u8]),
    /// Packed block by block; or, with `true`, read where it lies if it can be.
    Plain(Matrix<'a>, bool),
}

/// The most that a task, and each of its loops, takes on.
#[derive(Clone, Copy, Debug)]
pub struct Blocking {
    /// Of the task.
    pub rows: usize,
    pub cols: usize,
    /// Terms in a chain.
    pub chunk: usize,
    /// Columns in a block, a multiple of the panel.
    pub block: usize,
    /// Rows in a strip.
    pub strip: usize,
}

/// Columns in a block over `depth` whose elements take `size` bytes, that fills `1 / share` of the cache.
#[inline(always)]
pub fn block_cols(engine: &Engine, depth: usize, size: usize, share: usize) -> usize {
    (second_level_cache() / (share * size * depth.max(1) * engine.panel)).max(1) * engine.panel
}

/// One thread's scratch space, but for the left operand's.
pub struct Workspace<'a> {
    blocking: Blocking,
    sums: &'a mut [u8],
    packed: &'a mut [u8],
    /// The address and size of the block that is packed.
    holds: Option<(usize, [usize; 2])>,
}

impl<'a> Workspace<'a> {
    /// Bytes for sums and for a packed block. `detours` says that the output's columns are not adjacent.
    #[inline(always)]
    pub fn sizes(engine: &Engine, blocking: &Blocking, depth: usize, packs: bool, detours: bool) -> [usize; 2] {
        let Blocking { rows, cols, chunk, block, strip } = *blocking;
        let sums = match (depth > chunk, detours) {
            (true, _) => rows * Self::sums_stride(cols),
            (false, true) => strip.min(rows) * Self::sums_stride(block.min(cols)),
            (false, false) => 0,
        };
        let packed =
            if packs { packed_bytes(engine, engine.operand(), [chunk.min(depth), block.min(cols)]) } else { 0 };
        [room_for(sums * size_of::<f32>()), room_for(packed)]
    }

    #[inline(always)]
    pub fn new(blocking: Blocking, [sums, packed]: [usize; 2], scratch: &mut &'a mut [u8]) -> Self {
        Self { blocking, sums: carve(scratch, sums), packed: carve(scratch, packed), holds: None }
    }

    /// An odd number of cache lines, so that the rows fall in different sets.
    #[inline(always)]
    fn sums_stride(cols: usize) -> usize {
        cols.next_multiple_of(16) | 16
    }

    /// Finishes the product of `left` and the columns of `right` from `first_col` on, over `depth`.
    #[inline(always)]
    pub fn multiply(
        &mut self,
        engine: &Engine,
        left: &mut impl Left,
        right: (&Right, usize),
        depth: usize,
        finish: &Finish,
    ) {
        let (Blocking { chunk, block, strip, .. }, [rows, cols]) = (self.blocking, finish.out.size());
        let ((right, first_col), detours) = (right, !finish.out.cols().is_contiguous());
        let size = match (depth > chunk, detours) {
            (true, _) => [rows, cols],
            (false, true) => [strip.min(rows), block.min(cols)],
            (false, false) => [0, 0],
        };
        let sums = MatrixMut::over_mut(self.sums, DType::F32, size, Self::sums_stride(size[1]));
        let mut span = 0..chunk.min(depth);
        loop {
            let (carry, last) = ((span.start > 0).then(|| sums.reading()), span.end == depth);
            let whole = Finish { carry, ..if last { *finish } else { Finish::plain(sums) } };
            for across in pieces(cols, block) {
                let own = first_col + across.start..first_col + across.end;
                let (panels, next) = match right {
                    Right::Packed(form, bytes) => {
                        let next = match across.end < cols {
                            true => (span.clone(), own.end..first_col + cols.min(across.end + block)),
                            false => (span.end..depth.min(span.end + chunk), first_col..first_col + block.min(cols)),
                        };
                        let len = packed_bytes(engine, form.dtype, [next.0.len(), next.1.len()]);
                        let next =
                            if len == 0 { &[] } else { &bytes[form.offset(engine, &next.0, next.1.start)..][..len] };
                        (form.panels(engine, bytes, &span, &own), next)
                    }
                    Right::Plain(matrix, in_place) => {
                        let part = matrix.part(span.clone(), own);
                        let direct = Panels::in_place(engine, &part).filter(|_| *in_place);
                        let key = Some((part.data().addr(), part.size()));
                        if direct.is_none() && std::mem::replace(&mut self.holds, key) != key {
                            pack(engine, &part, engine.operand(), self.packed);
                        }
                        (
                            direct
                                .unwrap_or_else(|| Panels::packed(engine, self.packed, engine.operand(), part.size())),
                            &[][..],
                        )
                    }
                };
                let passes = if next.is_empty() { 0 } else { rows.div_ceil(engine.tile_rows) };
                let mut upcoming = Upcoming::new(next, &panels, passes);
                for down in pieces(rows, strip) {
                    let operands = (&left.strip(down.clone(), span.clone(), across.start > 0), &panels);
                    if !(last && detours) {
                        strip::multiply(
                            engine,
                            operands,
                            (&whole, [down.start, across.start], across.len()),
                            &mut upcoming,
                        );
                        continue;
                    }
                    let (part, [top, left]) = (whole.part(down.clone(), across.clone()), [down.start, across.start]);
                    let [top, left] = if depth > chunk { [top, left] } else { [0, 0] };
                    let out = sums.part(top..top + down.len(), left..left + across.len());
                    strip::multiply(engine, operands, (&Finish { out, ..part }, [0, 0], across.len()), &mut upcoming);
                    transfer(engine.isa, &out.reading(), &part.out);
                }
            }
            if last {
                return;
            }
            span = span.end..depth.min(span.end + chunk);
        }
    }
}

/// A matrix as the left operand. What the engine cannot read where it lies is cast into `stage`, a strip at a time.
pub struct Staged<'a> {
    pub engine: &'a Engine,
    pub matrix: Matrix<'a>,
    pub stage: &'a mut [u8],
    /// Whether the stage has room for all the rows, so that they are cast once for all the blocks.
    pub keeps: bool,
}

/// Elements from one staged row to the next: whole cache lines, and never a multiple of 1 KiB.
#[inline(always)]
pub fn stage_stride(engine: &Engine, depth: usize) -> usize {
    let (bytes, line) = (room_for(engine.padded_depth(depth) * engine.operand().size()), 64);
    (if bytes.is_multiple_of(1024) { bytes + line } else { bytes }) >> engine.operand().size().ilog2()
}

impl Staged<'_> {
    /// Bytes of stage for so many rows.
    #[inline(always)]
    pub fn bytes(engine: &Engine, rows: usize, depth: usize) -> usize {
        engine.padded_rows(rows) * stage_stride(engine, depth) * engine.operand().size()
    }
}

impl Left for Staged<'_> {
    #[inline(always)]
    fn strip(&mut self, rows: Range<usize>, depth: Range<usize>, again: bool) -> Strip<'_> {
        let (engine, part) = (self.engine, self.matrix.part(rows.clone(), depth.clone()));
        // AMX loads a tile quickly only from whole cache lines.
        if let Some(direct) = Strip::of(engine, &part, rows.len()).filter(|_| engine.row_unit == 1) {
            return direct;
        }
        let (dtype, stride) = (engine.operand(), stage_stride(engine, depth.len()));
        let stage = &mut self.stage[if self.keeps { rows.start * stride * dtype.size() } else { 0 }..];
        let size = [engine.padded_rows(rows.len()), engine.padded_depth(depth.len())];
        let staged = MatrixMut::over_mut(stage, dtype, size, stride);
        if !(again && self.keeps) {
            transfer(engine.isa, &part, &staged.part(0..rows.len(), 0..depth.len()));
            if size[1] > depth.len() {
                fill(engine.isa, 0.0, &staged.part(0..rows.len(), depth.len()..size[1]));
            }
        }
        Strip::of(engine, &staged.reading(), rows.len()).expect("a staged strip suits its engine")
    }
}
