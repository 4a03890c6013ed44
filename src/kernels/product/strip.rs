//! Multiplies some rows of the left operand by a block of the right one, tile by tile.
//!
//! [`Strip`] and [`Panels`] are checked when they are made, so this is where the micro kernels become safe to call.

use super::engine::Engine;
use super::finish::Finish;
use super::micro::{self, Micro, Operands};
use crate::dtype::DType;
use crate::simd::{Native, Simd, dispatch};
use crate::tensor::{Format, Matrix};
use std::marker::PhantomData;
use std::ops::Range;

/// A run of adjacent elements in each row of a [`Strip`], in bytes from the row's start.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Segment {
    pub offset: usize,
    pub bytes: usize,
}

/// Rows of the left operand, in the engine's dtype, over one chunk of the depth.
pub struct Strip<'a> {
    data: *const u8,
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
        let padded = engine.padded_depth(depth) == depth && engine.padded_rows(rows) <= matrix.rows().size;
        (padded && matrix.format() == Format::plain(dtype) && matrix.cols().is_contiguous()).then(|| {
            let whole = Segment { offset: 0, bytes: depth * dtype.size() };
            let places = Places::Strided(matrix.rows().stride * dtype.size() as isize, [whole]);
            Self { data: matrix.data(), rows, depth, places }
        })
    }

    /// Rows that start at `starts` in `bytes`, and are each made of `segments`.
    pub fn gathered(engine: &Engine, bytes: &'a [u8], starts: &'a [usize], segments: &'a [Segment]) -> Self {
        let size = engine.operand().size();
        let reach = segments.iter().map(|segment| segment.offset + segment.bytes).max().unwrap_or(0);
        assert!(engine.row_unit == 1 && starts.iter().all(|start| start + reach <= bytes.len()));
        assert!(segments.iter().all(|segment| segment.bytes & (size * engine.depth_unit - 1) == 0));
        let depth = segments.iter().map(|segment| segment.bytes).sum::<usize>() / size;
        Self { data: bytes.as_ptr(), rows: starts.len(), depth, places: Places::Listed(starts, segments) }
    }

    #[inline(always)]
    fn operands(&self, rows: &Range<usize>, panels: &Panels, upcoming: &Upcoming) -> Operands<'_> {
        let row = |index: usize| (rows.start + index).min(rows.end - 1);
        let (a, _stride, segments) = match &self.places {
            Places::Strided(stride, whole) => {
                (std::array::from_fn(|i| self.data.wrapping_offset(row(i) as isize * stride)), *stride, &whole[..])
            }
            Places::Listed(starts, segments) => {
                (std::array::from_fn(|i| self.data.wrapping_add(starts[row(i)])), 0, *segments)
            }
        };
        Operands {
            a,
            #[cfg(target_arch = "x86_64")]
            a_stride: _stride,
            segments,
            b: panels.data,
            b_step: 0,
            b_next_panel: panels.next_panel,
            upcoming: upcoming.next,
            upcoming_step: upcoming.step,
        }
    }
}

/// Columns of the right operand over one chunk of the depth, in panels that are each a tile wide.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    data: *const u8,
    dtype: DType,
    /// Both with their padding.
    cols: usize,
    depth: usize,
    /// In bytes, as is the step along the depth, which without a value is the width of each panel.
    next_panel: isize,
    step: Option<isize>,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Panels<'a> {
    /// What [`super::pack::pack`] made of a matrix of this size.
    #[inline(always)]
    pub fn packed(engine: &Engine, bytes: &'a [u8], dtype: DType, [depth, cols]: [usize; 2]) -> Self {
        let (depth, cols) = (engine.padded_depth(depth), engine.padded_cols(cols));
        assert!(depth * cols * dtype.size() <= bytes.len() && (engine.native.is_none() || dtype == DType::Bf16));
        let next_panel = (depth * engine.panel * dtype.size()) as isize;
        Self { data: bytes.as_ptr(), dtype, cols, depth, next_panel, step: None, memory: PhantomData }
    }

    /// A matrix where it lies, if the engine can read it so.
    #[inline(always)]
    pub fn in_place(engine: &Engine, matrix: &Matrix<'a>) -> Option<Self> {
        let ([depth, cols], dtype) = (matrix.size(), matrix.dtype());
        let fits = engine.native.is_none() && engine.padded_cols(cols) == cols;
        (fits && matrix.format().is_plain() && matrix.cols().stride == 1).then(|| {
            let (next_panel, step) =
                ((engine.panel * dtype.size()) as isize, matrix.rows().stride * dtype.size() as isize);
            Self { data: matrix.data(), dtype, cols, depth, next_panel, step: Some(step), memory: PhantomData }
        })
    }

    pub fn bytes(&self) -> usize {
        self.cols * self.depth * self.dtype.size()
    }
}

/// Memory that the next block will need, to be prefetched evenly while this one is worked on.
pub struct Upcoming {
    next: *const u8,
    step: usize,
}

impl Upcoming {
    /// Spreads `bytes` over so many passes over `panels`.
    #[inline(always)]
    pub fn new(bytes: &[u8], panels: &Panels, passes: usize) -> Self {
        const LINE: usize = 64;
        if bytes.is_empty() || passes < 2 {
            return Self { next: panels.data, step: 0 };
        }
        let prefetches = (passes * panels.bytes() / micro::BYTES_PER_PREFETCH).max(1);
        Self { next: bytes.as_ptr(), step: bytes.len().div_ceil(prefetches).min(LINE) }
    }
}

/// The sums of the largest tile.
#[repr(align(64))]
struct Sums(std::mem::MaybeUninit<[f32; 32 * 32]>);

/// Finishes the product of `strip` and `panels` as the part of `finish` from `corner` that is `cols` wide.
#[inline(always)]
pub fn multiply(
    engine: &Engine,
    (strip, panels): (&Strip, &Panels),
    (finish, corner, cols): (&Finish, [usize; 2], usize),
    upcoming: &mut Upcoming,
) {
    assert!(strip.depth == panels.depth && engine.padded_cols(cols) == panels.cols);
    #[cfg(target_arch = "x86_64")]
    let _tiles = (engine.native == Some(Native::Tiles)).then(crate::simd::amx::Tiles::configure);
    dispatch!(engine.isa, |s| by_tiles(s, engine, (strip, panels), (finish, corner, cols), upcoming));
}

#[inline(always)]
fn by_tiles<S: Simd>(
    s: S,
    engine: &Engine,
    (strip, panels): (&Strip, &Panels),
    (finish, [top, left], cols): (&Finish, [usize; 2], usize),
    upcoming: &mut Upcoming,
) {
    let mut sums = Sums(std::mem::MaybeUninit::uninit());
    let (sums, most) = (sums.0.as_mut_ptr().cast::<f32>(), engine.tile_rows_for(cols));
    let mut rows = 0..0;
    while rows.end < strip.rows {
        // The last two tiles share their rows, so that neither is too low to keep the multipliers busy.
        let height = match strip.rows - rows.end {
            left_over if left_over <= most => left_over,
            left_over if left_over < 2 * most && engine.row_unit == 1 => left_over.div_ceil(2),
            _ => most,
        };
        rows = rows.end..rows.end + height;
        let mut operands = strip.operands(&rows, panels, upcoming);
        let spans_panels = engine.tile_rows == super::engine::TILE_ROWS;
        let widest = if spans_panels { micro::widest::<S>(height) * S::LANES } else { engine.panel };
        let mut col = 0;
        while col < cols {
            let width = if panels.cols - col >= widest { widest } else { engine.panel.min(panels.cols - col) };
            let packed_step = width.min(engine.panel) * engine.group * panels.dtype.size();
            operands.b_step = panels.step.unwrap_or(packed_step as isize);
            let kernel = select::<S>(engine, panels.dtype, height, width / S::LANES);
            // SAFETY: the strip and the panels were checked to be readable over the same depth, and this tile is a
            // part of both. The engine exists only with its instructions, and `sums` holds the largest tile.
            let tile = unsafe {
                kernel(engine.isa, &mut operands, sums);
                std::slice::from_raw_parts(sums, height * width)
            };
            let tile = Matrix::of_f32(tile, [height, width]).some_cols(0..width.min(cols - col));
            finish.tile(s, engine.isa, &tile, [top + rows.start, left + col]);
            let mut passed = 0;
            while passed < width {
                (operands.b, passed) = (operands.b.wrapping_offset(panels.next_panel), passed + engine.panel);
            }
            col += width;
        }
        upcoming.next = operands.upcoming;
    }
}

#[inline(always)]
fn select<S: Simd>(engine: &Engine, dtype: DType, rows: usize, vectors: usize) -> Micro {
    match engine.native {
        None => micro::widening::<S>(dtype, rows, vectors),
        #[cfg(target_arch = "x86_64")]
        Some(Native::Pairs) => micro::select::<micro::Pairs>(rows, vectors),
        #[cfg(target_arch = "x86_64")]
        Some(Native::Tiles) => super::micro_tiles::select(rows, vectors),
        #[cfg(target_arch = "aarch64")]
        Some(Native::Quads) => super::micro_quads::select(rows, vectors),
    }
}
