//! One task of a product: for each chunk of the depth, and each block of the right operand that fits the second-level
//! cache, every strip of the left operand.
#![forbid(unsafe_code)]

use super::engine::Engine;
use super::finish::Finish;
use super::grid::{self, relay, rolling};
use super::left::Left;
use super::pack::{Form, packed_bytes, packed_for, widened_for};
use super::plan::Way;
use super::strip::Panels;
use super::upcoming::Upcoming;
use crate::dtype::DType;
use crate::kernels::{pieces, pieces_of};
use crate::parallel::{carve, room_for};
use crate::simd::cpu::second_level_cache;
use crate::tensor::{Matrix, MatrixMut};
use std::ops::Range;

/// A multiple of every tile's height and of every vector's length.
pub const TALL_STRIP: usize = 96;
/// The fewest rows that [may repay](repays_aligning) an aligned copy, and the least depth.
pub const WORTH_ALIGNING: [usize; 2] = [16, 64];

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
    /// As `Direct`, in one block and without prefetches.
    Unaided,
    /// As `Direct`, for few rows that wait for memory. See [`Upcoming::spread`].
    Spread,
    /// As `Direct`, for one pass or for tiles that take turns. See [`Upcoming::in_panels`].
    Fetched,
    /// Each is widened first. They may be fetched as for `Spread`.
    Widened {
        spreads: bool,
    },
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

    /// Whether it holds this block already. From now on it is taken to, so the caller or its first strip must fill it.
    #[inline(always)]
    fn is_of(&mut self, start: *const u8, size: [usize; 2]) -> bool {
        let key = Some((start.addr(), size));
        std::mem::replace(&mut self.holds, key) == key
    }
}

impl<'a> Right<'a> {
    /// A block, for a first strip of so many `rows`.
    #[inline(always)]
    fn panels<'b>(
        &'b self,
        engine: &Engine,
        rows: usize,
        depth: &Range<usize>,
        cols: Range<usize>,
        packed: &'b mut Room,
    ) -> Panels<'b> {
        let (part, in_place) = match self {
            Self::Packed(form, bytes, Feed::Direct | Feed::Unaided | Feed::Spread | Feed::Fetched) => {
                return form.panels(engine, bytes, depth, &cols);
            }
            Self::Packed(form, bytes, Feed::Widened { .. }) => {
                let (size, from) = ([depth.len(), cols.len()], &bytes[form.offset(engine, depth, cols.start)..]);
                if !packed.is_of(from.as_ptr(), size) {
                    return widened_for(engine, rows, (from, form.dtype, size), packed.bytes);
                }
                return Panels::packed(engine, packed.bytes, DType::F32, size);
            }
            Self::Plain(matrix, way) => (matrix.part(depth.clone(), cols), *way == Way::InPlace),
        };
        let in_place = in_place && !repays_aligning(engine, rows, &part);
        if let Some(panels) = Panels::in_place(engine, &part).filter(|_| in_place) {
            return panels;
        }
        if !packed.is_of(part.data(), part.size()) {
            return packed_for(engine, rows, &part, packed.bytes);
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
            Self::Packed(.., Feed::Direct | Feed::Widened { .. }) if rows <= engine.tile_rows => Upcoming::idle(),
            Self::Packed(.., Feed::Unaided) => Upcoming::idle(),
            Self::Plain(..) if rows < 3 => Upcoming::idle(),
            // Low tiles have no load to spare.
            Self::Plain(matrix, Way::InPlace)
                if rows <= engine.narrow_rows && engine.follows_strides(matrix.dtype()) =>
            {
                Upcoming::idle()
            }
            Self::Packed(form, bytes, feed) => {
                let len = packed_bytes(engine, form.dtype, [depth.len(), cols.len()]);
                let block = &bytes[form.offset(engine, depth, cols.start)..][..len];
                match feed {
                    Feed::Spread | Feed::Widened { spreads: true } => Upcoming::spread(block, steps),
                    _ => Upcoming::bytes(block, steps),
                }
            }
            Self::Plain(matrix, _) => {
                let upcoming = Upcoming::matrix(&matrix.part(depth.clone(), cols.clone()), steps);
                if cols.start > 0 && matrix.cols().stride == 1 { upcoming.adjoining() } else { upcoming }
            }
        }
    }
}

/// Whether so many rows had better copy a block of f32 than read it in place. Intel's cores lose up to a third on vectors that
/// straddle cache lines. The copy gives the same bits, a NaN's aside, so the address may have a say.
#[inline(always)]
fn repays_aligning(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    let [depth, cols] = b.size();
    // Less than a panel is copied in a pass of its own.
    let fewest = WORTH_ALIGNING[0] << u32::from(cols < engine.panel);
    let is_worth = rows >= fewest && depth >= WORTH_ALIGNING[1] && engine.leads([rows, engine.panel]);
    is_worth && b.dtype() == DType::F32 && !b.has_aligned_rows()
}

/// The most that a task, and each of its loops, takes on.
#[derive(Clone, Copy, Debug)]
pub struct Blocking {
    /// Of the task.
    pub rows: usize,
    pub cols: usize,
    /// Terms in a chain.
    pub chunk: usize,
    /// Columns in a block, a multiple of the panel. The last may have [a tail](Engine::tail_cols) more.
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
        let packed = if packs {
            packed_bytes(engine, engine.operand(), [chunk.min(depth), cols.min(block + engine.tail_cols())])
        } else {
            0
        };
        [room_for(sums * size_of::<f32>()), room_for(packed)]
    }

    #[inline(always)]
    pub fn new(blocking: Blocking, [sums, packed]: [usize; 2], scratch: &mut &'a mut [u8]) -> Self {
        Self { blocking, sums: carve(scratch, sums), packed: Room { bytes: carve(scratch, packed), holds: None } }
    }

    /// Finishes the product of `left` and the columns of `right` from `first_col` on, over `depth`.
    #[inline(never)]
    pub fn multiply(
        &mut self,
        engine: &Engine,
        left: &mut dyn Left,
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
            Right::Plain(_, Way::InPlace) if !engine.masks() => cols & !(engine.lanes - 1),
            Right::Plain(_, Way::Relay) => cols & !(engine.panel - 1),
            _ => cols,
        };
        // A relay leaves an activation to packed blocks, which must fit the cache.
        let is_left = matches!(right, Right::Plain(_, Way::Relay)) && !relay::can_finish(engine, finish);
        let block = if is_left { block.min(block_cols(engine, chunk, size_of::<f32>(), 6)) } else { block };
        let block_from = |col: usize| {
            let end = if col < ragged { ragged } else { cols };
            // A last vector stays with the panel whose tiles it may share.
            col..if end - col <= block + engine.tail_cols() { end } else { col + block }
        };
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
                && relay::can_finish(engine, &whole)
            {
                let operands = (&left.strip(0..rows, span.clone(), across.start > 0), &b.part(span, own(&across)));
                relay::multiply(engine, operands, self.packed.cleared(), &whole.part(0..rows, across));
            } else {
                let panels = right.panels(engine, tiled.min(strip), &span, own(&across), &mut self.packed);
                let mut upcoming = match &next {
                    _ if matches!(right, Right::Packed(.., Feed::Fetched)) => Upcoming::in_panels(),
                    Some((span, across)) => {
                        right.upcoming(engine, span, own(across), [rows, panels.steps(engine, rows)])
                    }
                    None => Upcoming::idle(),
                };
                // The sums of earlier chunks have room for whole vectors.
                let width = if last { across.len() } else { engine.padded_cols(across.len()) };
                let block =
                    Block { span, across: across.start..across.start + width, is_alone: across.len() == cols, panels };
                block.multiply(engine, left, (&whole, [tiled, strip]), &mut upcoming);
            }
            let Some(next) = next else { return };
            (span, across) = next;
        }
    }
}

/// Some columns of the right operand over a span of the depth.
struct Block<'a> {
    span: Range<usize>,
    across: Range<usize>,
    /// Whether no other block has that span.
    is_alone: bool,
    panels: Panels<'a>,
}

impl Block<'_> {
    /// Finishes its columns of every row. Unless the rows roll, they come in strips, of which one ends at `tiled`.
    #[inline(always)]
    fn multiply(
        &self,
        engine: &Engine,
        left: &mut dyn Left,
        (finish, [tiled, strip]): (&Finish, [usize; 2]),
        upcoming: &mut Upcoming,
    ) {
        let (Self { span, across, is_alone, panels }, again) = (self, self.across.start > 0);
        if let Some(whole) = left.whole(span.clone(), *is_alone)
            && rolling::multiply(engine, whole, panels, (finish, across.clone()), upcoming)
        {
            return;
        }
        let filled = &panels.filled();
        for down in pieces(tiled, strip).chain(pieces_of(tiled..finish.out.rows().size, strip)) {
            let next_rows = left.upcoming(&down, span, again);
            let mut sooner = next_rows.map(|matrix| Upcoming::matrix(&matrix, panels.steps(engine, down.len())));
            let operands =
                (&left.strip(down.clone(), span.clone(), again), if down.start == 0 { panels } else { filled });
            let place = (finish, [down.start, across.start], across.len());
            grid::multiply(engine, operands, place, sooner.as_mut().unwrap_or(upcoming));
        }
    }
}
