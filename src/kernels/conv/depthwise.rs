//! A convolution in which each filter sees one input channel. Vectors run across a block of channels.

use super::Convolution;
use super::tiles::{Channels, Limits, Tiles, finish};
use super::window::Window;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::product::CHUNK;
use crate::kernels::product::engine::{Engine, TILE_ROWS};
use crate::kernels::product::finish::Finish;
use crate::kernels::transfer::transfer;
use crate::kernels::{piece, pieces};
use crate::parallel::{self, Disjoint, Tasks};
use crate::process::block::{carve, room_for};
use crate::simd::cpu::second_level_cache;
use crate::simd::{Isa, Simd, dispatch, each, unrolled};
use crate::tensor::{MatrixMut, Span, ViewMut};

/// Channels in a task: a few cache lines of each pixel.
const BLOCK: usize = 64;

/// One task's operands, in f32. The window and the weights have the same number of bytes for each pixel and tap.
struct Operands<'a> {
    window: Window,
    values: &'a [u8],
    weights: &'a [u8],
    /// The offset of each tap in the window.
    taps: &'a [usize],
    /// Outputs across the tile.
    width: usize,
}

pub fn convolve(isa: Isa, conv: &Convolution, out: &ViewMut) -> Result {
    let (engine, weight, [down, across]) = (Engine::widening(isa), conv.weight, conv.sweeps);
    let (filters, taps, blocks) =
        (weight.shape()[0] / conv.groups, down.taps * across.taps, conv.groups.div_ceil(BLOCK));
    let pixel = 4 * engine.padded_cols(conv.groups.min(BLOCK));
    let threads =
        parallel::threads_for(out.shape().elements() as f32 * (taps as f32 + 6.0) * 0.3 / engine.lanes as f32);
    let (images, window) = (out.shape()[0], second_level_cache() / 4);
    let wanted = if threads == 1 { 1 } else { (4 * threads).div_ceil(images * blocks) };
    let tiles = Tiles::new(conv.sweeps, out, &Limits { pixel, window, most: window / pixel, fewest: 48, wanted });
    let table = |entry: usize| taps.saturating_mul(entry).min(usize::MAX / 8);
    let sizes = [tiles.window_bytes(pixel), table(pixel), table(size_of::<usize>()), tiles.pixels() * pixel];
    // SAFETY: each task writes its own pixels and channels of one image, and the output overlaps no operand.
    let out = unsafe { Disjoint::new(out) };
    let bytes = sizes.into_iter().map(room_for).sum();
    parallel::run_with_scratch(
        threads,
        images * tiles.count() * blocks,
        bytes,
        &|tasks: &mut Tasks, mut scratch: &mut [u8]| {
            let [values, weights, offsets, sums] = sizes.map(|bytes| carve(&mut scratch, bytes));
            let offsets: &mut [usize] = bytemuck::cast_slice_mut(offsets);
            for task in tasks {
                let (place, block) = (task / blocks, piece(conv.groups, BLOCK, task % blocks));
                let (image, tile) = (place / tiles.count(), tiles.tile(place % tiles.count()));
                let window = Window::new(&conv.sweeps, &tile, 4 * engine.padded_cols(block.len()));
                window.fill(isa, &conv.sweeps, (conv.input, image, block.clone()), DType::F32, values);
                offsets
                    .iter_mut()
                    .enumerate()
                    .for_each(|(tap, offset)| *offset = window.tap(tap / across.taps, tap % across.taps));
                for filter in 0..filters {
                    let channels =
                        Channels { first: block.start * filters + filter, count: block.len(), step: filters };
                    let staged = MatrixMut::over_mut(weights, DType::F32, [taps, block.len()], window.pixel / 4);
                    stage_weights(isa, conv, channels, &staged);
                    let operands = Operands { window, values, weights, taps: offsets, width: tile[1].len() };
                    let finish = finish(conv, out.get(), image, &tile, channels);
                    let sums = MatrixMut::over_mut(
                        sums,
                        DType::F32,
                        [finish.out.rows().size, window.pixel / 4],
                        window.pixel / 4,
                    );
                    dispatch!(isa, |s| by_pixels(s, isa, &operands, &sums, &finish));
                    if !finish.out.cols().is_contiguous() {
                        finish.all(isa, &sums.some_cols(0..block.len()));
                    }
                }
            }
        },
    )
}

/// Writes a row for each tap, and a column for each of `channels`.
fn stage_weights(isa: Isa, conv: &Convolution, channels: Channels, to: &MatrixMut) {
    let (weight, (offset, cols)) = (conv.weight, channels.along(conv.weight.axis(0).stride));
    let taps = weight.axis(2).merge(weight.axis(3)).unwrap_or(weight.axis(3));
    for (line, rows) in pieces(to.rows().size, taps.size).enumerate() {
        transfer(isa, &weight.matrix(offset + line as isize * weight.axis(2).stride, taps, cols), &to.some_rows(rows));
    }
}

/// Finishes the tile if its channels are adjacent in the output, and otherwise leaves all its sums in `sums`.
#[inline(always)]
fn by_pixels<S: Simd>(s: S, isa: Isa, operands: &Operands, sums: &MatrixMut, finish: &Finish) {
    let (direct, [pixels, channels], window) = (finish.out.cols().is_contiguous(), finish.out.size(), &operands.window);
    let (mut line, mut col) = (0, 0);
    for rows in pieces(pixels, TILE_ROWS) {
        let mut starts = [0; TILE_ROWS];
        for start in &mut starts[..rows.len()] {
            *start = window.output(line, col);
            (line, col) = if col + 1 == operands.width { (line + 1, 0) } else { (line, col + 1) };
        }
        let (sums, mut at) = (sums.some_rows(if direct { 0..rows.len() } else { rows.clone() }), 0);
        while at < channels {
            let left = sums.cols().size - at;
            at += match () {
                () if S::REGISTERS >= 32 && left >= 4 * S::LANES => add_taps::<S, 4>(s, operands, starts, &sums, at),
                () if left >= 2 * S::LANES => add_taps::<S, 2>(s, operands, starts, &sums, at),
                () => add_taps::<S, 1>(s, operands, starts, &sums, at),
            };
        }
        if direct {
            finish.tile(s, isa, &sums.reading().some_cols(0..channels), [rows.start, 0]);
        }
    }
}

/// Writes the sums of `N` vectors of channels from `at`, for the pixels at `starts`. Returns how many channels that is.
#[inline(always)]
fn add_taps<S: Simd, const N: usize>(
    s: S,
    operands: &Operands,
    starts: [usize; TILE_ROWS],
    out: &MatrixMut,
    at: usize,
) -> usize {
    let (Operands { values, weights, taps, window, .. }, span) = (operands, Span::<N>::full(at));
    let (first, end) = (4 * at, 4 * (at + N * S::LANES));
    // Taps come in rising order of their offsets.
    let reach = starts.into_iter().fold(0, usize::max) + taps[taps.len() - 1];
    assert!(end <= window.pixel && reach + end <= values.len() && taps.len() * window.pixel <= weights.len());
    for chunk in pieces(taps.len(), CHUNK) {
        let mut sums = [[s.zero(); N]; TILE_ROWS];
        for tap in chunk.clone() {
            // SAFETY: the assertion covers the last byte of the weights, and of the furthest tap of the furthest pixel.
            unsafe {
                let (weights, values) =
                    (weights.as_ptr().add(tap * window.pixel + first), values.as_ptr().add(taps[tap] + first));
                let weights: [_; N] = each!(s, |v| s.load(weights.add(4 * v * S::LANES)));
                for pixel in 0..TILE_ROWS {
                    for v in 0..N {
                        sums[pixel][v] =
                            s.mul_add(s.load(values.add(starts[pixel] + 4 * v * S::LANES)), weights[v], sums[pixel][v]);
                    }
                }
            }
        }
        unrolled!(TILE_ROWS, |pixel| if pixel < out.rows().size {
            let row = out.row(pixel).known_f32();
            if chunk.start > 0 {
                let carry = row.load(s, span);
                sums[pixel] = each!(s, |v| s.add(carry[v], sums[pixel][v]));
            }
            row.store(s, span, sums[pixel]);
        });
    }
    N * S::LANES
}
