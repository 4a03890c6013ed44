//! Cuts a tensor into tiles of lines and those into chunks, and stages what the vector loops cannot reach.
//!
//! A chunk is summed in f32 and chunks are added in f64. How lines are cut depends on their length and strides alone.

use super::Normaliser;
use super::passes::{Chunk, MAX_LINES, Pass, Statistics, run_pass};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::transfer::{transfer, transfer_short};
use crate::kernels::{even_step, piece};
use crate::parallel::{self, Disjoint, Tasks};
use crate::simd::{Isa, MAX_LANES};
use crate::tensor::{Axis, Format, Loop, Matrix, MatrixMut, Nest, Row, View, ViewMut};
use std::ops::Range;

/// With fewer elements than this, a row is not worth a vector of its own.
const SHORT: usize = 8;
/// Elements in a tile of short lines: a part of the first-level cache.
const TILE: usize = 4096;
/// The most steps in a chunk, along a line and across lines, which bound the length of a chain of f32 additions.
const STEPS_ALONG: usize = 1024;
const STEPS_ACROSS: usize = 32;
/// The most terms that wait for the last pass: a part of the second-level cache. Beyond that they are computed again.
const MAX_KEPT: usize = 128 << 10;
/// The fewest lines to read side by side, where there are so many: whole cache lines.
const MIN_ACROSS: usize = 64;

/// Indices among a loop's other tensors. The input leads.
const OUT: usize = 0;
const AFFINE: [usize; 2] = [1, 2];
/// A weight and a bias that change nothing, not even a zero's sign.
const NEUTRAL: [f32; 2] = [1.0, -0.0];
/// The most chunks whose parameters stay staged from tile to tile.
const STAGED: usize = 8;

struct Plan<'a> {
    input: &'a View<'a>,
    /// Empty for an operation that has no weight and bias.
    affine: &'a [Option<&'a View<'a>>],
    /// The outer loops and the tile's own, over the lines and along each.
    lines: (Nest<3>, Loop<3>),
    steps: (Nest<3>, Loop<3>),
    /// Whether each lane has a line of its own; if not, vectors run along a line.
    across: bool,
    /// Of a chunk, and how many chunks the loop along a line has.
    size: [usize; 2],
    pieces: usize,
    /// Elements of scratch space for a chunk, and whether all of a tile's chunks have that at once.
    room: usize,
    keeps: bool,
}

impl<'a> Plan<'a> {
    fn new(input: &'a View, dims: Range<usize>, affine: &'a [Option<&'a View>], out: &ViewMut) -> Self {
        let [weight, bias] = [0, 1].map(|which| affine.get(which).copied().flatten().unwrap_or(input).layout());
        let nest = |along: bool| {
            let mut dims = (0..input.rank()).filter(|dim| dims.contains(dim) == along);
            let [weight, bias] = if along { [weight, bias] } else { [input.layout(); 2] };
            Nest::new(&mut dims, input.layout(), [out.layout(), weight, bias])
        };
        let (mut outer_lines, mut outer_steps) = (nest(false), nest(true));
        let (lines, steps) = (take_long(&mut outer_lines), take_long(&mut outer_steps));
        let across = steps.size < SHORT || (lines.lead == 1 && steps.lead != 1 && lines.size >= SHORT);
        let chunk = steps.size.min(if across { STEPS_ACROSS } else { STEPS_ALONG });
        let pieces = steps.size.div_ceil(chunk);
        let chunks = pieces * outer_steps.steps();
        let (count, room) = if across {
            let most = (MAX_KEPT / chunks / chunk).clamp(MIN_ACROSS, MAX_LINES);
            let count = even_step(lines.size, most, MIN_ACROSS).min(lines.size);
            (count, count.next_multiple_of(MAX_LANES) * chunk)
        } else {
            let padded = chunk.next_multiple_of(MAX_LANES);
            let least = if steps.lead == 1 && steps.others[OUT] == 1 { 1 } else { MAX_LANES };
            let count = (TILE / chunks / padded).clamp(least, MAX_LINES).min(lines.size);
            (count, count * padded)
        };
        let (lines, steps, keeps) = ((outer_lines, lines), (outer_steps, steps), chunks <= MAX_KEPT / room);
        Self { input, affine, lines, steps, across, size: [count, chunk], pieces, room, keeps }
    }

    fn chunks(&self) -> usize {
        self.pieces * self.steps.0.steps()
    }

    /// Elements of scratch space: the input's stage, the output's, the parameters' and the terms.
    fn scratch(&self) -> [usize; 4] {
        [self.room, self.room, STAGED * 2 * STEPS_ALONG, self.room * if self.keeps { self.chunks() } else { 1 }]
    }

    /// A matrix of lines by steps, turned so that vectors run along its rows.
    fn oriented<'b, A: Copy>(&self, matrix: Matrix<'b, A>) -> Matrix<'b, A> {
        if self.across { matrix.transposed() } else { matrix }
    }

    /// Normalises the tile number `tile`. Unless it `is_first`, the scratch space is as the last one left it.
    #[inline(never)]
    fn run(
        &self,
        isa: Isa,
        (tile, is_first): (usize, bool),
        out: &ViewMut,
        scratch: &mut [f32],
        pass: &mut dyn FnMut(Pass, &mut Chunk),
    ) {
        let ((outer_lines, lines), (outer_steps, steps)) = (&self.lines, &self.steps);
        let tiles = lines.size.div_ceil(self.size[0]);
        let ((start, starts), some) =
            (outer_lines.offsets(tile / tiles), piece(lines.size, self.size[0], tile % tiles));
        let (input_stage, scratch) = scratch.split_at_mut(self.room);
        let (out_stage, scratch) = scratch.split_at_mut(self.room);
        let (affine_stage, kept) = scratch.split_at_mut(STAGED * 2 * STEPS_ALONG);
        let chunks = self.chunks();
        for stage in [Pass::Centre, Pass::Terms, Pass::Scale] {
            for index in 0..chunks {
                let (outer, inner) = if index == 0 { (0, 0) } else { (index / self.pieces, index % self.pieces) };
                let ((offset, offsets), along) = (outer_steps.offsets(outer), piece(steps.size, self.size[1], inner));
                let whole = self.input.matrix(start + offset, lines.lead_axis(), steps.lead_axis());
                let input = self.oriented(whole.part(some.clone(), along.clone()));
                let size = input.size();
                let terms = &mut kept[if self.keeps { index * self.room } else { 0 }..][..self.room];
                let mut chunk = Chunk::new(input, terms, self.across, index == 0, index + 1 == chunks);
                if stage != Pass::Scale || !self.keeps {
                    chunk.input = adjacent(isa, &input, input_stage, stage == Pass::Centre || chunks > 1);
                }
                if stage != Pass::Scale {
                    pass(stage, &mut chunk);
                    continue;
                }
                let stages = affine_stage[index % STAGED * 2 * STEPS_ALONG..].chunks_exact_mut(STEPS_ALONG);
                for (which, (stage, row)) in stages.zip(&mut chunk.affine[..self.affine.len()]).enumerate() {
                    let (other, stage) = (AFFINE[which], &mut stage[..along.len()]);
                    let whole =
                        self.affine[which].map(|view| view.matrix(offsets[other], Axis::UNIT, steps.axis(other)));
                    let part = whole.map(|whole| whole.some_cols(along.clone()));
                    *row = widened(isa, part, NEUTRAL[which], stage, is_first || chunks > STAGED);
                }
                if !self.keeps {
                    pass(Pass::TermsAgain, &mut chunk);
                }
                let whole = out.matrix(starts[OUT] + offsets[OUT], lines.axis(OUT), steps.axis(OUT));
                let out = self.oriented(whole.part(some.clone(), along));
                let target = if out.cols().is_contiguous() { out } else { MatrixMut::over_f32(out_stage, size) };
                chunk.out = Some(target);
                pass(Pass::Scale, &mut chunk);
                if !out.cols().is_contiguous() {
                    transfer(isa, &target.reading(), &out);
                }
            }
        }
    }
}

/// Takes out the innermost loop that is not short, or else the longest.
fn take_long(nest: &mut Nest<3>) -> Loop<3> {
    let best = (0..nest.loops.len()).max_by_key(|&index| nest.loops[index].size.min(SHORT));
    best.map(|index| nest.loops.remove(index)).unwrap_or_default()
}

/// The matrix itself if its columns are adjacent and need no cast, or else its copy in `stage`, which is made only if that is
/// `stale`.
#[inline(always)]
fn adjacent<'a>(isa: Isa, matrix: &Matrix<'a>, stage: &'a mut [f32], stale: bool) -> Matrix<'a> {
    if matrix.cols().is_contiguous() && matrix.format().is_plain() {
        return *matrix;
    }
    let copy = MatrixMut::over_f32(stage, matrix.size());
    if stale {
        transfer(isa, matrix, &copy);
    }
    copy.reading()
}

/// A row of a parameter as adjacent f32: where it lies, or else in `stage`, which is filled only if that is `stale`.
#[inline(never)]
fn widened<'a>(isa: Isa, row: Option<Matrix<'a>>, neutral: f32, stage: &'a mut [f32], stale: bool) -> Row<'a> {
    match row {
        Some(row) if row.cols().is_contiguous() && row.format() == Format::plain(DType::F32) => return row.row(0),
        Some(row) if stale => transfer_short(isa, &row, &MatrixMut::over_f32(stage, row.size())),
        None if stale => stage.fill(neutral),
        _ => {}
    }
    Row::over(stage)
}

/// Normalises the lines that run through the dimensions `dims`.
pub fn normalise<Op: Normaliser>(
    isa: Isa,
    op: &Op,
    input: &View,
    dims: Range<usize>,
    affine: &[Option<&View>],
    out: &ViewMut,
) -> Result {
    let len: usize = input.shape()[dims.clone()].iter().product();
    let plan = Plan::new(input, dims, affine, out);
    let tiles = plan.lines.0.steps() * plan.lines.1.size.div_ceil(plan.size[0]);
    let bytes = size_of::<Statistics>() + plan.scratch().iter().sum::<usize>() * size_of::<f32>();
    // SAFETY: a task writes its own lines, and an input that is the output is read only in those.
    let out = unsafe { Disjoint::new(out) };
    let threads =
        parallel::threads_for(input.shape().elements() as f32 * (isa.nanoseconds(Op::COST) + 4.0 / len as f32));
    parallel::run_with_scratch(threads, tiles, bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
        let (statistics, scratch) = scratch.split_at_mut(size_of::<Statistics>());
        let (statistics, scratch) = (bytemuck::from_bytes_mut(statistics), bytemuck::cast_slice_mut(scratch));
        for (done, tile) in tasks.enumerate() {
            plan.run(isa, (tile, done == 0), out.get(), scratch, &mut |pass, chunk| {
                run_pass(isa, op, pass, chunk, len, statistics)
            });
        }
    })
}
