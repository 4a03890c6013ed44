//! A convolution as a product whose left operand has a row for each output pixel: its patch, read from a window.

use super::Convolution;
use super::tiles::{Channels, Limits, Tiles, finish};
use super::weights::Filters;
use super::window::Window;
use crate::error::Result;
use crate::kernels::product::CHUNK;
use crate::kernels::product::block::{Blocking, Feed, Right, TALL_STRIP, Workspace, block_cols};
use crate::kernels::product::engine::Engine;
use crate::kernels::product::left::{Left, Staged, stage_stride};
use crate::kernels::product::strip::{Segment, Strip};
use crate::kernels::{even_step, piece};
use crate::parallel::{self, Disjoint, Tasks, carve, room_for};
use crate::simd::cpu::second_level_cache;
use crate::simd::{Isa, hidden_address};
use crate::tensor::{Matrix, ViewMut};
use std::ops::Range;

/// The most filters in a task.
const MAX_FILTERS: usize = 512;
/// Pixels in a tile that make reading the filters once cheap beside using them.
const ENOUGH_PIXELS: usize = 192;

struct Patches<'a> {
    engine: &'a Engine,
    window: Window,
    values: &'a [u8],
    /// Outputs across the tile, and taps across the filter.
    width: usize,
    taps: usize,
    starts: [usize; TALL_STRIP],
    /// The pieces of a patch that make up the chunk that starts at `listed`, and how many there are.
    segments: &'a mut [Segment],
    listed: Option<(usize, usize)>,
    /// For an engine that needs a plain matrix.
    stage: &'a mut [u8],
}

impl Patches<'_> {
    fn list_segments(&mut self, depth: &Range<usize>) -> usize {
        let (size, pixel) = (self.engine.operand().size(), self.window.pixel);
        let (mut at, end, mut count) = (depth.start * size, depth.end * size, 0);
        while at < end {
            let (tap, within) = (at / pixel, at % pixel);
            let offset = self.window.tap(tap / self.taps, tap % self.taps) + within;
            let bytes = (pixel - within).min(end - at);
            match self.segments[..count].last_mut() {
                Some(last) if last.offset + last.bytes == offset => last.bytes += bytes,
                _ => (self.segments[count], count) = (Segment { offset, bytes }, count + 1),
            }
            at += bytes;
        }
        count
    }
}

impl Left for Patches<'_> {
    fn strip(&mut self, rows: Range<usize>, depth: Range<usize>, _: bool) -> Strip<'_> {
        let count = match self.listed {
            Some((start, count)) if start == depth.start => count,
            _ => self.list_segments(&depth),
        };
        self.listed = Some((depth.start, count));
        let (engine, segments, starts) = (self.engine, &self.segments[..count], &mut self.starts[..rows.len()]);
        let (mut col, steps) = (rows.start % self.width, [self.window.output(1, 0), self.window.output(0, 1)]);
        let mut line = self.window.output(rows.start / self.width, 0);
        let mut rest = &mut *starts;
        while !rest.is_empty() {
            let (own, later) = rest.split_at_mut(rest.len().min(self.width - col));
            let mut next = line + col * steps[1];
            for start in own {
                (*start, next) = (next, hidden_address(next + steps[1]));
            }
            (rest, line, col) = (later, line + steps[0], 0);
        }
        if engine.row_unit == 1 {
            return Strip::gathered(engine, self.values, starts, segments);
        }
        let (dtype, stride) = (engine.operand(), stage_stride(engine, depth.len()));
        for (row, start) in self.stage.chunks_exact_mut(stride * dtype.size()).zip(starts.iter()) {
            let mut at = 0;
            for Segment { offset, bytes } in segments {
                row[at..][..*bytes].copy_from_slice(&self.values[start + offset..][..*bytes]);
                at += bytes;
            }
            row[at..].fill(0);
        }
        let staged =
            Matrix::over(self.stage, dtype, [engine.padded_rows(rows.len()), engine.padded_depth(depth.len())], stride);
        Strip::of(engine, &staged, rows.len()).expect("a staged strip suits its engine")
    }
}

pub fn convolve(isa: Isa, conv: &Convolution, out: &ViewMut) -> Result {
    let shape = conv.weight.shape();
    let engine = &Engine::new(isa, conv.dtype, [shape[1] * shape[2] * shape[3], shape[0] / conv.groups]);
    let filters = Filters::new(engine, conv)?;
    let ([depth, count], channels) = (filters.form.size, conv.weight.shape()[1]);
    let (problems, pixels) = (out.shape()[0] * conv.groups, out.shape()[2] * out.shape()[3]);
    let threads = parallel::threads_for(problems as f32 * engine.nanoseconds([pixels, count, depth]));
    let wanted = if threads == 1 { 1 } else { (4 * threads).div_ceil(problems) };

    let (pixel, cache) = (filters.channels * engine.operand().size(), second_level_cache());
    let most = (cache / 4 / (4 * count.min(MAX_FILTERS))).max(ENOUGH_PIXELS);
    let tiles = Tiles::new(conv.sweeps, out, &Limits { pixel, window: cache / 4, most, fewest: ENOUGH_PIXELS, wanted });
    // Each further cut across the filters fills the same window again, so there are no more than the threads need.
    let even = threads == 1 || (problems * tiles.count()).is_multiple_of(threads) || tiles.count() >= wanted;
    let cols = even_step(
        count,
        MAX_FILTERS.min(count.div_ceil(if even { 1 } else { threads }).next_multiple_of(engine.panel)),
        engine.panel,
    );
    let widens = engine.widens_apart(filters.form.dtype, [tiles.pixels(), cols]);
    let block = block_cols(engine, depth.min(CHUNK), if widens { engine.operand() } else { conv.dtype }.size(), 8);
    let strip = if engine.row_unit == 1 { TALL_STRIP } else { engine.tile_rows };
    let blocking = Blocking { rows: tiles.pixels(), cols, chunk: CHUNK, block, strip };

    let sizes = Workspace::sizes(engine, &blocking, depth, widens);
    let stage = if engine.row_unit == 1 { 0 } else { Staged::bytes(engine, strip, CHUNK) };
    let own = [tiles.window_bytes(pixel), (CHUNK + 1) * size_of::<Segment>(), stage];
    let (across, bytes) = (count.div_ceil(cols), sizes.into_iter().chain(own).map(room_for).sum());
    // SAFETY: each task writes its own pixels and channels of one image, and the output overlaps no operand.
    let out = unsafe { Disjoint::new(out) };
    parallel::run_with_scratch(
        threads,
        problems * tiles.count() * across,
        bytes,
        &|tasks: &mut Tasks, mut scratch: &mut [u8]| {
            let mut workspace = Workspace::new(blocking, sizes, &mut scratch);
            let [values, segments, stage] = own.map(|bytes| carve(&mut scratch, bytes));
            let (segments, mut filled) = (bytemuck::cast_slice_mut(segments), None);
            for task in tasks {
                let (place, own) = (task / across, piece(count, cols, task % across));
                let (problem, tile) = (place / tiles.count(), tiles.tile(place % tiles.count()));
                let (image, group) = (problem / conv.groups, problem % conv.groups);
                let window = Window::new(&conv.sweeps, &tile, pixel);
                if filled.replace(place) != Some(place) {
                    let source = (conv.input, image, group * channels..(group + 1) * channels);
                    window.fill(isa, &conv.sweeps, source, engine.operand(), values);
                }
                let (width, taps) = (tile[1].len(), conv.sweeps[1].taps);
                let mut patches =
                    Patches { engine, window, values, width, taps, starts: [0; _], segments, listed: None, stage };
                let channels = Channels { first: group * count + own.start, count: own.len(), step: 1 };
                let right = Right::Packed(
                    filters.form,
                    filters.group(engine, group),
                    if widens { Feed::Widened { spreads: false } } else { Feed::Direct },
                );
                workspace.multiply(
                    engine,
                    &mut patches,
                    (&right, own.start),
                    depth,
                    &finish(conv, out.get(), image, &tile, channels),
                );
            }
        },
    )
}
