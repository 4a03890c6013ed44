//! One task of a product: for each chunk of the depth, and each block of the right operand that fits the second-level
//! cache, every strip of the left operand.
#![forbid(unsafe_code)]

use super::engine::Engine;
use super::finish::Finish;
use super::grid::{self, relay, rolling};
use super::pack::{Form, pack, packed_bytes, widen};
use super::plan::Way;
use super::strip::{Panels, Strip};
use super::upcoming::Upcoming;
use crate::dtype::DType;
use crate::kernels::transfer::transfer;
use crate::kernels::{pieces, pieces_of};
use crate::parallel::{carve, room_for};
use crate::simd::cpu::{LINE, second_level_cache};
use crate::tensor::{Format, Matrix, MatrixMut};
use std::ops::Range;

/// A multiple of every tile's height and of every vector's length.
pub const TALL_STRIP: usize = 96;

/// All the rows of a task over a chunk of the depth, and a stage for [`rolling`].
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

/// The right operand of a product, with a row for each step along the depth.
#[derive(Clone, Copy)]
pub enum Right<'a> {
    Packed(Form, &'a [u8], Feed),
    /// Taken in this way where it can be, and otherwise packed block by block.
    Plain(Matrix<'a>, Way),
}

/// How the blocks of a packed operand reach the kernels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feed {
    Direct,
    /// The same, for few rows that wait for memory. See [`Upcoming::spread`].
    Spread,
    /// The same, for one pass. See [`Upcoming::in_panels`].
    Fetched,
    Widened,
}

/// Room for one block, and the address and size of the block that it holds.
struct Room<'a> {
    bytes: &'a mut [u8],
    holds: Option<(usize, [usize; 2])>,
}

impl Room<'_> {
    /// For another use than holding a block.
    #[inline(always)]
    fn cleared(&mut self) -> &mut [u8] {
        self.holds = None;
        self.bytes
    }

    /// Whether it holds this block already. From now on it is taken to.
    #[inline(always)]
    fn is_of(&mut self, start: *const u8, size: [usize; 2]) -> bool {
        let key = Some((start.addr(), size));
        std::mem::replace(&mut self.holds, key) == key
    }
}

impl<'a> Right<'a> {
    #[inline(always)]
    fn panels<'b>(
        &'b self,
        engine: &Engine,
        depth: &Range<usize>,
        cols: Range<usize>,
        packed: &'b mut Room,
    ) -> Panels<'b> {
        let (part, in_place) = match self {
            Self::Packed(form, bytes, Feed::Direct | Feed::Spread | Feed::Fetched) => {
                return form.panels(engine, bytes, depth, &cols);
            }
            Self::Packed(form, bytes, Feed::Widened) => {
                let (size, from) = ([depth.len(), cols.len()], &bytes[form.offset(engine, depth, cols.start)..]);
                if !packed.is_of(from.as_ptr(), size) {
                    widen(engine, (from, form.dtype), size, packed.bytes);
                }
                return Panels::packed(engine, packed.bytes, DType::F32, size);
            }
            Self::Plain(matrix, way) => (matrix.part(depth.clone(), cols), *way == Way::InPlace),
        };
        if let Some(panels) = Panels::in_place(engine, &part).filter(|_| in_place) {
            return panels;
        }
        if !packed.is_of(part.data(), part.size()) {
            pack(engine, &part, engine.operand(), packed.bytes);
        }
        Panels::packed(engine, packed.bytes, engine.operand(), part.size())
    }

    /// What to fetch of a block while so many `rows` take so many `steps` on the one before.
    #[inline(always)]
    fn upcoming(
        &self,
        engine: &Engine,
        depth: &Range<usize>,
        cols: Range<usize>,
        [rows, steps]: [usize; 2],
    ) -> Upcoming {
        match self {
            // One pass reads a packed operand in order, and needs no help with the next block.
            Self::Packed(.., Feed::Direct | Feed::Widened) if rows <= engine.tile_rows => Upcoming::idle(),
            Self::Plain(..) if rows < 3 => Upcoming::idle(),
            Self::Packed(form, bytes, feed) => {
                let len = packed_bytes(engine, form.dtype, [depth.len(), cols.len()]);
                let block = &bytes[form.offset(engine, depth, cols.start)..][..len];
                if *feed == Feed::Spread { Upcoming::spread(block, steps) } else { Upcoming::bytes(block, steps) }
            }
            Self::Plain(matrix, _) => Upcoming::matrix(&matrix.part(depth.clone(), cols), steps),
        }
    }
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

/// Elements from one row of f32 to the next: an odd number of cache lines, so that the rows fall in different sets.
#[inline(always)]
pub fn wide_stride(cols: usize) -> usize {
    cols.next_multiple_of(16) | 16
}

/// One thread's scratch space, but for the left operand's.
pub struct Workspace<'a> {
    blocking: Blocking,
    sums: &'a mut [u8],
    packed: Room<'a>,
}

impl<'a> Workspace<'a> {
    /// Bytes for sums and for a packed block.
    #[inline(always)]
    pub fn sizes(engine: &Engine, blocking: &Blocking, depth: usize, packs: bool) -> [usize; 2] {
        let Blocking { rows, cols, chunk, block, .. } = *blocking;
        let sums = if depth > chunk { rows * wide_stride(cols) } else { 0 };
        let packed =
            if packs { packed_bytes(engine, engine.operand(), [chunk.min(depth), block.min(cols)]) } else { 0 };
        [room_for(sums * size_of::<f32>()), room_for(packed)]
    }

    #[inline(always)]
    pub fn new(blocking: Blocking, [sums, packed]: [usize; 2], scratch: &mut &'a mut [u8]) -> Self {
        Self { blocking, sums: carve(scratch, sums), packed: Room { bytes: carve(scratch, packed), holds: None } }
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
        let _held = engine.hold();
        let (Blocking { chunk, block, strip, .. }, [rows, cols]) = (self.blocking, finish.out.size());
        let ((right, first_col), size) = (right, if depth > chunk { [rows, engine.padded_cols(cols)] } else { [0, 0] });
        let sums = MatrixMut::over_mut(self.sums, DType::F32, size, wide_stride(size[1]));
        // The last few columns may not be readable in place, so they are a block of their own.
        let ragged = match right {
            Right::Plain(_, Way::InPlace) => cols & !(engine.lanes - 1),
            Right::Plain(_, Way::Relay) => cols & !(engine.panel - 1),
            _ => cols,
        };
        let block_from = |col: usize| col..(col + block).min(if col < ragged { ragged } else { cols });
        let own = |across: &Range<usize>| first_col + across.start..first_col + across.end;
        // Rows that are short of a slim tile, or of one of AMX, need staging, which the others may be spared.
        let tiled = engine.slim_rows(cols).map_or(rows, |height| rows / height * height);
        let tiled =
            if engine.is_amx() && engine.padded_rows(rows) > rows { rows & !(engine.tile_rows - 1) } else { tiled };
        let (mut span, mut across) = (0..chunk.min(depth), block_from(0));
        loop {
            let (carry, last) = ((span.start > 0).then(|| sums.reading()), span.end == depth);
            let whole = Finish { carry, ..if last { *finish } else { Finish::plain(sums) } };
            let next = match across.end < cols {
                true => Some((span.clone(), block_from(across.end))),
                false => (!last).then(|| (span.end..depth.min(span.end + chunk), block_from(0))),
            };
            if let Right::Plain(b, Way::Relay) = right
                && across.end <= ragged
            {
                let operands = (&left.strip(0..rows, span.clone(), across.start > 0), &b.part(span, own(&across)));
                relay::multiply(engine, operands, self.packed.cleared(), &whole.part(0..rows, across));
            } else {
                let panels = right.panels(engine, &span, own(&across), &mut self.packed);
                let mut upcoming = match &next {
                    _ if matches!(right, Right::Packed(.., Feed::Fetched)) => Upcoming::in_panels(),
                    Some((span, across)) => {
                        right.upcoming(engine, span, own(across), [rows, panels.steps(engine, rows)])
                    }
                    None => Upcoming::idle(),
                };
                // The sums of earlier chunks have room for whole vectors.
                let width = if last { across.len() } else { engine.padded_cols(across.len()) };
                let rolled = left.whole(span.clone(), across.len() == cols).is_some_and(|a| {
                    rolling::multiply(engine, a, &panels, (&whole, across.start..across.start + width), &mut upcoming)
                });
                if !rolled {
                    for down in pieces(tiled, strip).chain(pieces_of(tiled..rows, strip)) {
                        let again = across.start > 0;
                        let next_rows = left.upcoming(&down, &span, again);
                        let mut sooner =
                            next_rows.map(|matrix| Upcoming::matrix(&matrix, panels.steps(engine, down.len())));
                        let operands = (&left.strip(down.clone(), span.clone(), again), &panels);
                        let upcoming = sooner.as_mut().unwrap_or(&mut upcoming);
                        grid::multiply(engine, operands, (&whole, [down.start, across.start], width), upcoming);
                    }
                }
            }
            let Some(next) = next else { return };
            (span, across) = next;
        }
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

impl Staged<'_> {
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
        (!self.is_near && is_far && rows.start + lead < end)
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
        // Short rows that follow each other are cast as one, if they need no padding.
        let joins = engine.depth_unit <= 2 && part.flattened().is_some();
        let (dtype, stride) = (engine.operand(), if joins { depth.len() } else { stage_stride(engine, depth.len()) });
        let stage = &mut self.stage
            [if self.keeps { rows.start * stage_stride(engine, depth.len()) * dtype.size() } else { 0 }..];
        let size = [engine.padded_rows(rows.len()), if joins { depth.len() } else { engine.padded_depth(depth.len()) }];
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
