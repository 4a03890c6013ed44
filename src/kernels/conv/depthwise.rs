//! A convolution in which each filter sees one input channel. A task is a tile of pixels and a block of channels.

use super::Convolution;
use super::taps::Source;
use super::tiles::{Channels, Limits, Tiles, finish};
use super::window::Window;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::method::reorder;
use crate::kernels::transfer::transfer;
use crate::kernels::{even_step, piece, pieces};
use crate::parallel::{self, Disjoint, Tasks, carve, room_for};
use crate::simd::Isa;
use crate::simd::cpu::second_level_cache;
use crate::tensor::{MatrixMut, ViewMut};

/// The most terms in a sum, which is one chain.
pub const MAX_TAPS: usize = 4096;
/// Bytes of weights in a block whose channels are read in place, to stay in the first-level cache.
const WEIGHTS: usize = 12 << 10;
/// Channels in the widest tile, and in a block that is staged.
const CHANNELS: usize = 64;

pub fn convolve(isa: Isa, conv: &Convolution, out: &ViewMut) -> Result {
    let (engine, [down, across]) = (Engine::widening(isa), conv.sweeps);
    let (filters, taps) = (conv.weight.shape()[0] / conv.groups, down.taps * across.taps);
    let in_place = Source::can_read(isa, conv.input);
    let most = if in_place { WEIGHTS / (4 * taps) } else { CHANNELS };
    let block = even_step(conv.groups, most, CHANNELS).min(conv.groups);
    let (images, blocks, pixel) = (out.shape()[0], conv.groups.div_ceil(block), 4 * engine.padded_cols(block));
    // In nanoseconds for a vector of outputs, and for one that is read or written.
    let (summing, moving) = (0.2 * taps as f32, if in_place { 0.6 } else { 2.0 });
    let (outputs, inputs) = (out.shape().elements() as f32, conv.input.shape().elements() as f32);
    let threads = parallel::threads_for(
        (outputs * summing + (outputs + inputs.min(outputs * taps as f32)) * moving) / engine.lanes as f32,
    );
    let window = second_level_cache() / 4;
    let wanted = if threads == 1 { 1 } else { (4 * threads).div_ceil(images * blocks) };
    let tiles = Tiles::new(conv.sweeps, out, &Limits { pixel, window, most: window / pixel, fewest: 48, wanted });
    let sizes = [tiles.window_bytes(pixel), (taps + 1) * pixel, tiles.pixels() * pixel];
    // SAFETY: each task writes its own pixels and channels of one image, and the output overlaps no operand.
    let out = unsafe { Disjoint::new(out) };
    let (places, bytes) = (images * tiles.count(), sizes.into_iter().map(room_for).sum());
    parallel::run_with_scratch(threads, places * blocks, bytes, &|tasks: &mut Tasks, mut scratch: &mut [u8]| {
        let ([values, weights, sums], mut staged) = (sizes.map(|bytes| carve(&mut scratch, bytes)), None);
        for task in tasks {
            let (image, task) = (task / (blocks * tiles.count()), task % (blocks * tiles.count()));
            let (block, tile) = (piece(conv.groups, block, task / tiles.count()), tiles.tile(task % tiles.count()));
            // Fewer channels than a vector has lanes are staged with padding, and the padding's sums are dropped.
            let (padded, width) = (engine.padded_cols(block.len()), block.len().max(engine.lanes));
            let source = if in_place && width == block.len() {
                Source::in_place(conv.sweeps, tile.clone(), (conv.input, image, block.clone()))
            } else {
                let window = Window::new(&conv.sweeps, &tile, 4 * padded);
                window.fill(isa, &conv.sweeps, (conv.input, image, block.clone()), DType::F32, values);
                Source::staged(conv.sweeps, tile.clone(), &window, values)
            };
            for filter in 0..filters {
                let channels = Channels { first: block.start * filters + filter, count: block.len(), step: filters };
                let (weights, finish) = (
                    MatrixMut::over_mut(weights, DType::F32, [taps + 1, width], padded),
                    finish(conv, out.get(), image, &tile, channels),
                );
                if staged.replace(channels) != Some(channels) {
                    stage_weights(isa, conv, channels, &weights.part(0..taps, 0..block.len()));
                    if let Some(bias) = &finish.bias {
                        transfer(isa, &bias.some_rows(0..1), &weights.part(taps..taps + 1, 0..block.len()));
                    }
                    reorder(isa, &weights.some_cols(0..source.split_channels(isa, width)), false);
                }
                if finish.is_simple() && width == block.len() {
                    source.convolve(
                        isa,
                        &weights.reading().some_rows(0..taps + usize::from(finish.bias.is_some())),
                        &finish,
                    );
                } else {
                    let sums = MatrixMut::over_mut(sums, DType::F32, [finish.out.rows().size, padded], padded);
                    source.convolve(
                        isa,
                        &weights.reading().some_rows(0..taps),
                        &Finish::plain(sums.some_cols(0..width)),
                    );
                    finish.all(isa, &sums);
                }
            }
        }
    })
}

/// Writes a row for each tap, and a column for each of `channels`.
fn stage_weights(isa: Isa, conv: &Convolution, channels: Channels, to: &MatrixMut) {
    let (weight, (offset, cols)) = (conv.weight, channels.along(conv.weight.axis(0).stride));
    let taps = weight.axis(2).merge(weight.axis(3)).unwrap_or(weight.axis(3));
    for (line, rows) in pieces(to.rows().size, taps.size).enumerate() {
        transfer(isa, &weight.matrix(offset + line as isize * weight.axis(2).stride, taps, cols), &to.some_rows(rows));
    }
}
