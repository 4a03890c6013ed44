//! Multiplies some rows of the left operand by a block of the right one, tile by tile.
//!
//! [`Strip`] and [`Panels`] are checked when they are made, so this is where the micro kernels become safe to call.

use super::engine::{Engine, TILE_ROWS};
use super::finish::Finish;

use super::micro::{self, Micro, Operands, Target};
use super::upcoming::Upcoming;
use crate::dtype::DType;
use crate::simd::{MAX_LANES, Native, Simd, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};
use std::marker::PhantomData;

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
        // The kernels for pairs can end a row on half of one.
        let padded = (engine.depth_unit <= 2 || engine.padded_depth(depth) == depth)
            && engine.padded_rows(rows) <= matrix.rows().size;
        (padded && matrix.format() == Format::plain(dtype) && matrix.cols().is_contiguous()).then(|| {
            let whole = Segment { offset: 0, bytes: depth * dtype.size() };
            let places = Places::Strided(matrix.rows().stride * dtype.size() as isize, [whole]);
            Self { data: matrix.data(), rows, depth: engine.padded_depth(depth), places }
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

    #[cfg(target_arch = "aarch64")]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The pieces of each row, which the right operand runs through without a gap.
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
                let offsets = &offsets[first..][..ROWS];
                for row in 0..ROWS {
                    starts[row] = self.data.wrapping_add(offsets[row]);
                }
            }
        }
        starts
    }
}

/// Columns of the right operand over one chunk of the depth, in panels that are each a tile wide.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    data: *const u8,
    format: Format,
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
        Self {
            data: bytes.as_ptr(),
            format: Format::plain(dtype),
            cols,
            depth,
            next_panel,
            step: None,
            memory: PhantomData,
        }
    }

    /// A matrix where it lies, if the engine can read it so.
    #[inline(always)]
    pub fn in_place(engine: &Engine, matrix: &Matrix<'a>) -> Option<Self> {
        let ([depth, cols], dtype) = (matrix.size(), matrix.dtype());
        let fits = engine.native.is_none() && cols & (engine.in_place_unit(matrix.format()) - 1) == 0;
        (fits && engine.can_widen(matrix.format()) && matrix.cols().stride == 1).then(|| {
            let (next_panel, step) =
                ((engine.panel * dtype.size()) as isize, matrix.rows().stride * dtype.size() as isize);
            Self {
                data: matrix.data(),
                format: matrix.format(),
                cols,
                depth,
                next_panel,
                step: Some(step),
                memory: PhantomData,
            }
        })
    }

    /// How many bytes the kernels read of these panels for so many rows.
    #[inline(always)]
    pub fn reads(&self, engine: &Engine, rows: usize) -> usize {
        rows.div_ceil(engine.tile_rows_for(self.cols)) * self.cols * self.depth * self.format.dtype.size()
    }
}

/// Sums that are finished together: some tiles' worth, within the first-level cache.
const SUMS: usize = 3072;

#[repr(align(64))]
struct Sums(std::mem::MaybeUninit<[f32; SUMS]>);

/// Finishes the product of `strip` and `panels` as the part of `finish` from `corner` that is `cols` wide.
#[inline(never)]
pub fn multiply(
    engine: &Engine,
    (strip, panels): (&Strip, &Panels),
    (finish, [top, left], cols): (&Finish, [usize; 2], usize),
    upcoming: &mut Upcoming,
) {
    assert!(strip.depth == panels.depth && engine.padded_cols(cols) == panels.cols);
    #[cfg(target_arch = "x86_64")]
    let _tiles = (engine.native == Some(Native::Tiles)).then(crate::simd::amx::Tiles::configure);
    with_token!(engine.isa, |s| by_tiles(
        s,
        engine,
        (strip, panels),
        Target { finish, top, left, cols, bias: None },
        upcoming
    ));
}

/// Goes down each panel in turn, so that it stays in the nearest cache that can hold it.
#[inline(always)]
fn by_tiles<S: Simd>(
    _: S,
    engine: &Engine,
    (strip, panels): (&Strip, &Panels),
    whole: Target,
    upcoming: &mut Upcoming,
) {
    let mut sums = Sums(std::mem::MaybeUninit::uninit());
    let (sums, in_vectors) = (sums.0.as_mut_ptr().cast::<f32>(), engine.in_vectors);
    let widest = if in_vectors { micro::widest::<S>(strip.rows.min(TILE_ROWS)) * S::LANES } else { engine.panel };
    let (b_next_panel, simple) = (panels.next_panel, in_vectors && whole.finish.is_simple());
    let (mut b, mut col, mut room) = (panels.data, 0, None);
    while col < whole.cols {
        let width = if panels.cols - col >= widest { widest } else { engine.panel.min(panels.cols - col) };
        let part = Target { left: whole.left + col, cols: width.min(whole.cols - col), ..whole };
        let packed_step = width.min(engine.panel) * engine.group * panels.format.dtype.size();
        let b_step = panels.step.unwrap_or(packed_step as isize);
        let mut target = (simple && micro::can_finish::<S>(width, part.cols)).then_some(part);
        if let Some(target) = target.as_mut().filter(|_| whole.finish.bias.is_some()) {
            let room = room.get_or_insert([0.0; micro::MAX_VECTORS * MAX_LANES]);
            target.bias = whole.finish.wide_bias(engine.isa, part.left..part.left + part.cols, room);
        }
        let mut operands = Operands { strip, row: 0, b, b_step, b_next_panel, upcoming, target };
        let (most, mut waiting, mut kernel) = (engine.tile_rows_for(width), 0, None);

        while operands.row < strip.rows {
            // The last two tiles share their rows, so that neither is too low to keep the multipliers busy.
            let height = match strip.rows - operands.row {
                left_over if left_over <= most => left_over,
                left_over if left_over < 2 * most && engine.row_unit == 1 => left_over.div_ceil(2),
                _ => most,
            };
            kernel.take_if(|_| height < most);
            let kernel = kernel.get_or_insert_with(|| select::<S>(engine, panels.format, height, width / S::LANES));
            // SAFETY: the strip and the panels were checked to be readable over the same depth, and this tile is a
            // part of both. The engine exists only with its instructions, and the sums have room for a whole tile.
            unsafe { kernel(engine.isa, &mut operands, sums.add(waiting * width)) };
            operands.row += height;
            if operands.target.is_some() {
                continue;
            }
            waiting += height;
            if operands.row == strip.rows || (waiting + most) * width > SUMS {
                // SAFETY: the kernels have written that many sums.
                let sums = unsafe { std::slice::from_raw_parts_mut(sums, waiting * width) };
                let rows = part.top + operands.row - waiting..part.top + operands.row;
                let finish = part.finish.part(rows, part.left..part.left + part.cols);
                finish.all(engine.isa, &MatrixMut::over_f32(sums, [waiting, width]));
                waiting = 0;
            }
        }
        let end = col + width;
        while col < end {
            (b, col) = (b.wrapping_offset(panels.next_panel), col + engine.panel);
        }
    }
}

#[inline(always)]
fn select<S: Simd>(engine: &Engine, format: Format, rows: usize, vectors: usize) -> Micro {
    match engine.native {
        None => micro::widening::<S>(format, rows, vectors),
        #[cfg(target_arch = "x86_64")]
        Some(Native::Pairs) => micro::select::<super::method::Pairs<false>>(rows, vectors),
        #[cfg(target_arch = "x86_64")]
        Some(Native::Tiles) => super::micro_tiles::select(rows, vectors),
        #[cfg(target_arch = "aarch64")]
        Some(Native::Quads) => super::micro_quads::select(rows, vectors),
    }
}
