//! The operands of the micro kernels: some rows of the left one, and a block of the right one.
//!
//! Both are checked when they are made, which is what lets [`super::grid`] call the kernels.

use super::engine::Engine;
use crate::dtype::DType;
use crate::process::checks::{require, sure};
use crate::simd::cpu;
use crate::tensor::{Format, Frozen, Matrix};
use std::marker::PhantomData;

/// Bytes of panels that stay in the first-level cache, beside a tile's rows.
const NEAR: usize = 24 << 10;

/// A run of adjacent elements in each row of a [`Strip`], in bytes from the row's start.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Segment {
    pub offset: usize,
    pub bytes: usize,
}

/// Rows of the left operand over one chunk of the depth.
pub struct Strip<'a> {
    data: *const u8,
    /// If it is not the engine's dtype. Only slim kernels read such a strip, whose segments still count that dtype's bytes.
    foreign: Option<Format>,
    rows: usize,
    /// Elements in a row, padding included.
    depth: usize,
    places: Places<'a>,
}

enum Places<'a> {
    /// Whole rows, this many bytes apart.
    Strided(isize, [Segment; 1]),
    /// The start of each row, and the pieces of all.
    Listed(&'a [usize], &'a [Segment]),
}

impl<'a> Strip<'a> {
    /// The first `rows` rows of a matrix, if the engine can read it as it is.
    #[inline(always)]
    pub fn of(engine: &Engine, matrix: &Matrix<'a>, rows: usize) -> Option<Self> {
        let (dtype, depth) = (engine.operand(), matrix.cols().size);
        // The kernels for pairs can end a row on half of one.
        let padded = (engine.depth_unit <= 2 || engine.padded_depth(depth) == depth)
            && engine.padded_rows(rows) <= matrix.rows().size;
        let is_readable = padded && matrix.format() == Format::plain(dtype) && matrix.cols().is_contiguous();
        if is_readable { Some(Self::strided(engine, matrix, rows, None)) } else { None }
    }

    /// A whole matrix, if it needs no staging to meet so many columns.
    #[inline(always)]
    pub fn in_place(engine: &Engine, matrix: &Matrix<'a>, cols: usize) -> Option<Self> {
        // AMX loses a quarter of its speed on rows that straddle cache lines, or that share too few of the cache's sets.
        let suits_amx = || {
            let stride = matrix.rows().stride.unsigned_abs().wrapping_mul(matrix.dtype().size());
            cols <= 2 * engine.panel || (matrix.has_aligned_rows() && !stride.is_multiple_of(2048))
        };
        Self::of(engine, matrix, matrix.rows().size).filter(|_| !engine.is_amx() || suits_amx())
    }

    /// A matrix that slim kernels can cast as they read it, if it is whole tiles for a right operand of `cols`.
    #[inline(always)]
    pub fn for_slim_tiles(engine: &Engine, matrix: &Matrix<'a>, cols: usize) -> Option<Self> {
        let ([rows, depth], height) = (matrix.size(), engine.slim_rows(cols)?);
        let is_whole = rows.is_multiple_of(height) && engine.is_slim_depth(depth);
        (is_whole && engine.slim_takes(matrix, cols, depth))
            .then(|| Self::strided(engine, matrix, rows, Some(matrix.format())))
            .filter(|strip| !strip.thrashes(engine, height))
    }

    /// The rows of a weight, if the slim kernel can read them as those of a [turned](super::turned) product.
    #[inline(always)]
    pub fn for_turned_tiles(engine: &Engine, matrix: &Matrix<'a>) -> Option<Self> {
        (engine.masks() && engine.slim_reads(matrix.format()) && matrix.cols().is_contiguous())
            .then(|| Self::strided(engine, matrix, matrix.rows().size, Some(matrix.format())))
    }

    #[inline(always)]
    fn strided(engine: &Engine, matrix: &Matrix<'a>, rows: usize, foreign: Option<Format>) -> Self {
        let whole = Segment { offset: 0, bytes: matrix.cols().size * engine.operand().size() };
        let places = Places::Strided(matrix.row_step(), [whole]);
        Self { data: matrix.data(), foreign, rows, depth: engine.padded_depth(matrix.cols().size), places }
    }

    /// Rows of so many `bytes`, which start a `step` of bytes apart. The `depth` includes any padding.
    ///
    /// # Safety
    /// They lie as those of a strip that the engine has [accepted](Self::of), and are readable whenever a kernel is given them.
    #[inline(always)]
    pub unsafe fn at(data: *const u8, [rows, depth]: [usize; 2], bytes: usize, step: isize) -> Self {
        Self { data, foreign: None, rows, depth, places: Places::Strided(step, [Segment { offset: 0, bytes }]) }
    }

    /// The bytes in each row and from each to the next, if they are evenly spaced.
    #[inline(always)]
    pub fn spacing(&self) -> Option<(usize, isize)> {
        if let Places::Strided(step, [whole]) = self.places { Some((whole.bytes, step)) } else { None }
    }

    /// Rows that start at `starts` in `bytes`, and are each made of `segments`.
    pub fn gathered(engine: &Engine, bytes: &'a [u8], starts: &'a [usize], segments: &'a [Segment]) -> Self {
        let segments = if segments.is_empty() { &[Segment { offset: 0, bytes: 0 }] } else { segments };
        let size = engine.operand().size();
        let reach = segments.iter().map(|segment| segment.offset + segment.bytes).max().unwrap_or(0);
        require(engine.row_unit == 1 && starts.iter().all(|start| start + reach <= bytes.len()));
        require(segments.iter().all(|segment| segment.bytes & (size * engine.depth_unit - 1) == 0));
        let depth = segments.iter().map(|segment| segment.bytes).sum::<usize>() / size;
        Self {
            data: bytes.as_ptr(),
            foreign: None,
            rows: starts.len(),
            depth,
            places: Places::Listed(starts, segments),
        }
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline(always)]
    pub fn foreign(&self) -> Option<Format> {
        self.foreign
    }

    /// See [`Engine::thrashes`].
    #[inline(always)]
    pub fn thrashes(&self, engine: &Engine, rows: usize) -> bool {
        matches!(self.places, Places::Strided(apart, _) if engine.thrashes(rows, apart))
    }

    /// Whether the usual tiles beat slim ones of so many `cols` on Zen 5, whose first-level cache has twelve ways for their sixteen rows.
    #[inline(always)]
    pub fn slows_slim_tiles(&self, engine: &Engine, cols: usize) -> bool {
        let collides =
            matches!(self.places, Places::Strided(apart, _) if apart.unsigned_abs().is_multiple_of(cpu::PAGE));
        collides && cols >= 14 && self.foreign().is_none() && engine.hides_loads()
    }

    /// The pieces of each row, which the right operand runs through without a gap. There is at least one.
    #[inline(always)]
    pub fn segments(&self) -> &[Segment] {
        match &self.places {
            Places::Strided(_, whole) => whole,
            Places::Listed(_, segments) => segments,
        }
    }

    /// Where some rows start, from `first` on.
    #[inline(always)]
    pub fn starts<const ROWS: usize>(&self, first: usize) -> [*const u8; ROWS] {
        let mut starts = [self.data; ROWS];
        match self.places {
            Places::Strided(stride, _) => {
                starts[0] = self.data.wrapping_offset(stride.wrapping_mul(first as isize));
                for row in 1..ROWS {
                    starts[row] = starts[row - 1].wrapping_offset(stride);
                }
            }
            Places::Listed(offsets, _) => {
                let offsets = sure(sure(offsets.get(first..)).get(..ROWS));
                for row in 0..ROWS {
                    starts[row] = self.data.wrapping_add(offsets[row]);
                }
            }
        }
        starts
    }
}

/// The panels from some column on.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: *const u8,
    /// Bytes from one group along the depth to the next, and from one panel to the next.
    pub step: isize,
    pub next_panel: isize,
    /// How many columns may be read, if the last vector is not padded. Only an engine that [masks](Engine::masks) has such panels.
    pub readable: usize,
    /// The dtype that they are stored in, if tiles are to convert them. Only the usual ones can. The step is then that of one row.
    pub foreign: Option<DType>,
}

/// What some whole panels are yet to be packed from.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub struct Source {
    pub start: *const u8,
    pub format: Format,
    /// As in a [`Place`].
    pub step: isize,
    next_panel: isize,
    panels: usize,
}

#[cfg(target_arch = "x86_64")]
impl Source {
    /// The same from the panel `index` on, if it has that.
    #[inline(always)]
    pub fn at_panel(&self, index: usize) -> Option<Self> {
        let start = self.start.wrapping_offset(self.next_panel.wrapping_mul(index as isize));
        (index < self.panels).then(|| Self { start, panels: self.panels - index, ..*self })
    }
}

/// Columns of the right operand over one chunk of the depth, in panels that are each a tile wide.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    data: *const u8,
    dtype: DType,
    cols: usize,
    /// With its padding, which those in place lack.
    depth: usize,
    /// In bytes, as is the step along the depth, which without a value is the width of each panel.
    next_panel: isize,
    step: Option<isize>,
    foreign: Option<DType>,
    source: Option<Source>,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Panels<'a> {
    /// What [`super::pack::pack`] made of a matrix of this size.
    #[inline(always)]
    pub fn packed(engine: &Engine, bytes: &'a [u8], dtype: DType, size @ [depth, cols]: [usize; 2]) -> Self {
        require(engine.padded_depth(depth) * engine.padded_cols(cols) * dtype.size() <= bytes.len());
        // SAFETY: the bytes are as many as such panels have.
        unsafe { Self::at(engine, bytes.as_ptr(), dtype, size) }
    }

    /// As [`Panels::packed`].
    ///
    /// # Safety
    /// They are readable at `data` whenever a kernel is given them.
    #[inline(always)]
    pub unsafe fn at(engine: &Engine, data: *const u8, dtype: DType, [depth, cols]: [usize; 2]) -> Self {
        let depth = engine.padded_depth(depth);
        require(engine.native.is_none() || dtype == DType::Bf16);
        let next_panel = (depth * engine.panel * dtype.size()) as isize;
        Self { data, dtype, cols, depth, next_panel, step: None, foreign: None, source: None, memory: PhantomData }
    }

    /// A matrix where it lies, if the engine need only widen it.
    #[inline(always)]
    pub fn in_place(engine: &Engine, matrix: &Matrix<'a>) -> Option<Self> {
        let fits = matrix.cols().size & (engine.lanes - 1) == 0 || engine.masks();
        (fits && engine.widens(matrix.format()) && matrix.cols().stride == 1).then(|| Self::over(engine, matrix))
    }

    /// A matrix where it lies, if the engine [can convert](Engine::can_convert) it.
    #[inline(always)]
    pub fn foreign(engine: &Engine, matrix: &Matrix<'a>) -> Option<Self> {
        (engine.can_convert(matrix.format()) && matrix.cols().stride == 1).then(|| Self {
            dtype: engine.operand(),
            foreign: Some(matrix.dtype()),
            ..Self::over(engine, matrix)
        })
    }

    /// Either of the two.
    #[inline(never)]
    pub fn unpacked(engine: &Engine, matrix: &Matrix<'a>) -> Option<Self> {
        Self::in_place(engine, matrix).or_else(|| Self::foreign(engine, matrix))
    }

    #[inline(always)]
    fn over(engine: &Engine, matrix: &Matrix<'a>) -> Self {
        let ([depth, cols], dtype) = (matrix.size(), matrix.dtype());
        let (next_panel, step) = ((engine.panel * dtype.size()) as isize, Some(matrix.row_step()));
        Self {
            data: matrix.data(),
            dtype,
            cols,
            depth,
            next_panel,
            step,
            foreign: None,
            source: None,
            memory: PhantomData,
        }
    }

    /// Packed panels of f32 in `room`, whose whole ones the first tile of rows is to fill with the values of `from`, after a
    /// `rounding`. The engine [can lead](Engine::can_lead) in that format.
    #[inline(always)]
    pub fn to_fill(engine: &Engine, room: &'a mut [u8], from: &Self, rounding: DType) -> Self {
        let (Place { start, step, next_panel, .. }, data) = (from.place(engine, 0, engine.panel), room.as_mut_ptr());
        let (format, panels) = (Format { dtype: from.dtype, rounding }, from.cols >> engine.panel.ilog2());
        require(engine.can_lead(format) && from.foreign.is_none());
        let source = Some(Source { start, format, step, next_panel, panels });
        Self { data, source, ..Panels::packed(engine, room, DType::F32, [from.depth, from.cols]) }
    }

    /// What they are yet to be filled from, if anything.
    #[inline(always)]
    pub fn source(&self) -> Option<&Source> {
        self.source.as_ref()
    }

    /// The same for the rows after the first tile.
    #[inline(always)]
    pub fn filled(&self) -> Self {
        Self { source: None, ..*self }
    }

    /// Whether the kernels can multiply `strip` by these panels for so many columns of output.
    #[inline(always)]
    pub fn matches(&self, engine: &Engine, strip: &Strip, cols: usize) -> bool {
        let is_as_deep = match self.foreign {
            // A strip with padding would run on beyond their last row.
            Some(_) => matches!(strip.segments(), [only] if only.bytes == self.depth * engine.operand().size()),
            None => strip.depth == self.depth,
        };
        is_as_deep && engine.padded_cols(cols) == engine.padded_cols(self.cols)
    }

    /// See [`Place::foreign`].
    #[inline(always)]
    pub fn are_foreign(&self) -> bool {
        self.foreign.is_some()
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// How many columns there are from the panel `index` on, without their padding.
    #[inline(always)]
    pub fn cols_from(&self, engine: &Engine, index: usize) -> usize {
        self.cols - index * engine.panel
    }

    #[inline(always)]
    pub fn is_packed(&self) -> bool {
        self.step.is_none()
    }

    /// Whether they are packed, and a strip of so many rows reads them from beyond the first-level cache. The tiles of a
    /// taller strip come back to one panel, and a single tile passes over all.
    #[inline(always)]
    pub fn outgrow_cache(&self, engine: &Engine, rows: usize) -> bool {
        let cols = if rows > engine.tile_rows { engine.panel } else { self.cols };
        self.is_packed() && self.depth * cols * self.dtype.size() > NEAR
    }

    /// Whether low tiles are faster without prefetching them: packed ones if the copies of all frozen tensors fit the
    /// second-level cache, and others if the CPU [follows their stride](Engine::follows_strides).
    #[inline(always)]
    pub fn stay_near(&self, engine: &Engine) -> bool {
        if self.is_packed() { Frozen::are_copies_near() } else { engine.follows_strides(self.dtype) }
    }

    /// For tiles `width` columns wide, from the panel `index` on.
    #[inline(always)]
    pub fn place(&self, engine: &Engine, index: usize, width: usize) -> Place {
        let packed_step = width.min(engine.panel) * engine.group * self.dtype.size();
        Place {
            start: self.data.wrapping_offset(self.next_panel.wrapping_mul(index as isize)),
            step: self.step.unwrap_or(packed_step as isize),
            next_panel: self.next_panel,
            readable: if self.is_packed() { usize::MAX } else { self.cols_from(engine, index) },
            foreign: self.foreign,
        }
    }

    /// How many steps the tiles of so many rows take on these panels.
    #[inline(always)]
    pub fn steps(&self, engine: &Engine, rows: usize) -> usize {
        let tiles = rows.div_ceil(engine.usual_rows(self.cols)) * self.cols.div_ceil(engine.widest(rows));
        tiles * (self.depth >> engine.group.ilog2())
    }
}
