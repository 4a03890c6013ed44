//! Max pooling, with a plane in each lane.
//!
//! Channels-last tensors are read and written where they lie. Any other is staged in that order, a block of pixels at
//! a time. Taps are visited in row-major order, so that of zeros with both signs the first wins, as in PyTorch.

mod fold;
#[cfg(test)]
mod tests;
mod window;

pub use window::Window;

use super::transfer::transfer;
use super::{even_step, piece};
use crate::error::Result;
use crate::parallel::{self, Disjoint, Tasks};
use crate::simd::{Isa, MAX_LANES};
use crate::tensor::{Axis, Matrix, MatrixMut, Nest, Read, View, ViewMut, Write};
use fold::Fold;
use std::ops::Range;

/// Elements in the input's stage and in the output's: a part of the second-level cache.
const STAGE: usize = 32 << 10;
/// The most planes in a tile, where they are adjacent and where they are staged.
const ADJACENT_PLANES: usize = 512;
const STAGED_PLANES: usize = 64;
/// The most outputs in a row of a tile.
const MAX_WIDTH: usize = 128;

/// Some rows and columns of an image.
type Area = [Range<usize>; 2];

/// Some planes of a tensor.
struct Planes<'a, A> {
    view: &'a View<'a, A>,
    offset: isize,
    planes: Axis,
}

impl<'a, A: Copy> Planes<'a, A> {
    /// An area with a row for each pixel and a column for each plane, if its pixels are evenly spaced.
    fn pixels(&self, [rows, cols]: &Area) -> Option<Matrix<'a, A>> {
        let (down, across) = (self.view.axis(2).stride, self.view.axis(3).stride);
        let pixels = Axis::new(rows.len(), down).merge(Axis::new(cols.len(), across))?;
        let offset = if pixels.size == 0 { 0 } else { rows.start as isize * down + cols.start as isize * across };
        Some(self.view.matrix(self.offset + offset, pixels, self.planes))
    }

    /// The whole image and its area, if vectors can reach it where it lies.
    fn in_place(&self) -> Option<(Matrix<'a, A>, Area)> {
        let whole = [2, 3].map(|dim| 0..self.view.shape()[dim]);
        Some((self.pixels(&whole).filter(|_| self.planes.is_contiguous())?, whole))
    }

    /// Calls `copy` with each evenly spaced part of an area, and the same part of its `stage`.
    fn for_parts(&self, area: &Area, stage: &MatrixMut, copy: impl Fn(&Matrix<'a, A>, &MatrixMut)) {
        if let Some(pixels) = self.pixels(area) {
            return copy(&pixels, stage);
        }
        for (index, row) in area[0].clone().enumerate() {
            let pixels = self.pixels(&[row..row + 1, area[1].clone()]).expect("one row is evenly spaced");
            copy(&pixels, &stage.some_rows(piece(stage.rows().size, area[1].len(), index)));
        }
    }
}

/// How many planes, rows and columns of outputs a tile has, so that they and the inputs they span fit the stages.
fn tile_size((planes, adjacent): (usize, bool), windows: &[Window; 2], input: &[usize], out: &[usize]) -> [usize; 3] {
    // Fewer planes leave room for more rows, so that fewer are staged for two tiles.
    let rows = input[0].min(windows[0].extent().saturating_mul(4));
    let most = if adjacent { ADJACENT_PLANES } else { (STAGE / rows / input[1]).min(STAGED_PLANES) };
    let planes = even_step(planes, most, MAX_LANES).min(planes);
    let pixels = STAGE / planes;
    if adjacent {
        let width = out[1].min(MAX_WIDTH).min(pixels);
        return [planes, even_step(out[0], pixels / width, 1), width];
    }
    let fitting = |dim: usize, len: usize| if input[dim] <= len { out[dim] } else { windows[dim].fitting(len) };
    let row = (pixels / windows[0].extent().min(input[0])).max(MAX_LANES);
    // Where one window outgrows the stage, a tile is staged in blocks whatever its width.
    let width = if windows[1].extent() > row / 2 { MAX_WIDTH } else { fitting(1, row) };
    let width = even_step(out[1], width.min(MAX_WIDTH), 1);
    let height = fitting(0, pixels / windows[1].span(width).min(input[1]));
    [planes, even_step(out[0], height.min(pixels / width), 1), width]
}

/// Both tensors are `[N, C, H, W]`, are not empty and do not overlap. `out` holds the input's values exactly.
pub fn max_pool2d(isa: Isa, input: &View, windows: &[Window; 2], out: &ViewMut) -> Result {
    let mut outer = Nest::new(&mut (0..2), input.layout(), [out.layout()]);
    let planes = outer.pop();
    let sizes = [planes.size, out.shape()[2], out.shape()[3]];
    let adjacent = planes.lead == 1 && planes.others[0] == 1 && input.format().is_plain();
    let tile = tile_size((planes.size, adjacent), windows, &input.shape()[2..], &sizes[1..]);
    let counts = [0, 1, 2].map(|dim| sizes[dim].div_ceil(tile[dim]));
    let taps = windows[0].kernel.min(input.shape()[2]) as f32 * windows[1].kernel.min(input.shape()[3]) as f32;
    let threads = parallel::threads_for(out.shape().elements() as f32 * (taps + 1.0) * isa.nanoseconds(0.06));
    // SAFETY: a task reads and writes its own tile of the output.
    let out = unsafe { Disjoint::new(out) };
    let tasks = outer.steps() * counts.iter().product::<usize>();
    parallel::run_with_scratch(
        threads,
        tasks,
        2 * STAGE * size_of::<f32>(),
        &|tasks: &mut Tasks, scratch: &mut [u8]| {
            for mut task in tasks {
                let [cols, rows, some] = [2, 1, 0].map(|dim| {
                    let index = task % counts[dim];
                    task /= counts[dim];
                    piece(sizes[dim], tile[dim], index)
                });
                let (from, [to]) = outer.offsets(task);
                let part =
                    |start: isize, stride: isize| (start + some.start as isize * stride, Axis::new(some.len(), stride));
                let ((from, from_planes), (to, to_planes)) = (part(from, planes.lead), part(to, planes.others[0]));
                let input = Planes { view: input, offset: from, planes: from_planes };
                let out = Planes { view: out.get(), offset: to, planes: to_planes };
                pool_tile(isa, &input, windows, &out, &[rows, cols], bytemuck::cast_slice_mut(scratch));
            }
        },
    )
}

fn pool_tile(
    isa: Isa,
    input: &Planes<Read>,
    windows: &[Window; 2],
    out: &Planes<Write>,
    tile: &Area,
    stages: &mut [f32],
) {
    let (input_stage, out_stage) = stages.split_at_mut(STAGE);
    let size = |[rows, cols]: &Area| [rows.len() * cols.len(), input.planes.size];
    let direct = out.in_place();
    let target = direct.clone().unwrap_or_else(|| (MatrixMut::over_f32(out_stage, size(tile)), tile.clone()));
    let fold =
        |source: &(Matrix, Area), resumes: bool| Fold { source, windows, target: &target, tile, resumes }.run(isa);
    if let Some(source) = input.in_place().filter(|_| input.view.format().is_plain()) {
        fold(&source, false);
    } else {
        let (shape, pixels, mut resumes) = (input.view.shape(), STAGE / input.planes.size, false);
        let height = (pixels / windows[1].span(tile[1].len()).min(shape[3])).max(1);
        for rows in windows[0].blocks(&tile[0], shape[2], height) {
            for cols in windows[1].blocks(&tile[1], shape[3], pixels) {
                let area = [rows.clone(), cols];
                let stage = MatrixMut::over_f32(input_stage, size(&area));
                input.for_parts(&area, &stage, |pixels, stage| transfer(isa, pixels, stage));
                fold(&(stage.reading(), area), std::mem::replace(&mut resumes, true));
            }
        }
    }
    if direct.is_none() {
        out.for_parts(tile, &target.0, |pixels, stage| transfer(isa, &stage.reading(), pixels));
    }
}
