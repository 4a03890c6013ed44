//! The reduction engine: sums of an elementwise function over some dimensions.
//!
//! The function is applied to a tile, the tile is summed in f32, and tiles are added in f64. An f32 sum therefore has
//! at most 64 terms in a chain, which bounds the error by `70 * 2^-24` of the sum of magnitudes at any length. How the
//! work is cut depends on the shapes and strides alone, never on the number of threads.

use super::elementwise::{Lanewise, Mapper, for_each_tile};
use super::transfer::{fill, transfer};
use super::{piece, pieces, specialised};
use crate::dtype::DType;
use crate::error::Result;
use crate::parallel::{self, Disjoint, Tasks};
use crate::process::block::Block;
use crate::simd::{Isa, Simd, dispatch, each, hidden, reread};
use crate::tensor::{Axis, Format, Layout, Loop, Matrix, MatrixMut, Nest, RowMut, Span, View, ViewMut, for_spans};
use std::ops::Range;

/// The most elements in a tile that is staged.
const TILE: usize = 4096;
/// The most outputs in a tile, and the most terms in one f32 chain.
const MAX_OUTPUTS: usize = 256;
const MAX_CHAIN: usize = 64;
/// With fewer blocks of outputs than this, each sum is cut into parts so that threads can share it.
const ENOUGH_TASKS: usize = 64;
/// The fewest tiles in such a part.
const TILES_IN_PART: usize = 4;

struct Plan<'a, const N: usize> {
    inputs: [&'a View<'a>; N],
    /// The outer loops and the tile's own, over the outputs and over the terms of each. The output leads in both.
    kept: (Nest<N>, Loop<N>),
    summed: (Nest<N>, Loop<N>),
    /// Whether a tile's rows are each one sum; if not, its columns are.
    along_rows: bool,
    /// Whether a tile is summed where it lies.
    direct: bool,
    /// Of a tile.
    outputs: usize,
    terms: usize,
}

impl<'a, const N: usize> Plan<'a, N> {
    /// With `as_they_are`, the inputs themselves are summed.
    #[inline(never)]
    fn new(inputs: [&'a View<'a>; N], out: &Layout, as_they_are: bool) -> Self {
        let (first, layouts) = (inputs[0].layout(), inputs.map(View::layout));
        let dims = |kept: bool| (0..out.rank()).filter(move |&dim| (out.shape[dim] != 1) == kept);
        let (mut kept, mut summed) =
            (Nest::new(&mut dims(true), out, layouts), Nest::new(&mut dims(false), first, layouts));
        let distance = |each: &Loop<N>| (each.size == 1, each.others[0].unsigned_abs().wrapping_sub(1));
        let nearest = (0..kept.loops.len()).min_by_key(|&index| distance(&kept.loops[index]));
        let (inner_kept, inner_summed) =
            (nearest.map(|index| kept.loops.remove(index)).unwrap_or_default(), summed.pop());
        let along_rows = distance(&inner_summed) <= distance(&inner_kept);
        let direct = as_they_are
            && inputs[0].format().is_plain()
            && if along_rows { inner_summed.axis(0) } else { inner_kept.axis(0) }.is_contiguous();
        let room = if direct { 4 * TILE } else { TILE };
        // A row is summed in at least sixteen chains, of which some get up to four more terms from its end.
        let (outputs, terms) = if along_rows {
            let terms = inner_summed.size.min(16 * (MAX_CHAIN - 4));
            (inner_kept.size.min(room / terms).min(MAX_OUTPUTS), terms)
        } else {
            let outputs = inner_kept.size.min(MAX_OUTPUTS);
            (outputs, inner_summed.size.min(room / outputs).min(MAX_CHAIN))
        };
        Self { inputs, kept: (kept, inner_kept), summed: (summed, inner_summed), along_rows, direct, outputs, terms }
    }

    fn blocks(&self) -> usize {
        self.kept.0.steps() * self.kept.1.size.div_ceil(self.outputs)
    }

    /// The tiles that make up one block's sums.
    fn tiles(&self) -> usize {
        self.summed.0.steps() * self.summed.1.size.div_ceil(self.terms)
    }

    /// The offsets at which a block's loop starts, and its range in that loop.
    #[inline(never)]
    fn block(&self, block: usize) -> ((isize, [isize; N]), Range<usize>) {
        let count = self.kept.1.size.div_ceil(self.outputs);
        (self.kept.0.offsets(block / count), piece(self.kept.1.size, self.outputs, block % count))
    }

    #[inline(never)]
    fn tile(&self, offsets: [isize; N], outputs: &Range<usize>, tile: usize) -> [Matrix<'a>; N] {
        let ((_, kept), (outer, summed)) = (&self.kept, &self.summed);
        let count = summed.size.div_ceil(self.terms);
        let (more, terms) = (outer.offsets(tile / count).1, piece(summed.size, self.terms, tile % count));
        std::array::from_fn(|i| {
            let whole = self.inputs[i].matrix(offsets[i] + more[i], kept.axis(i), summed.axis(i));
            let tile = whole.part(outputs.clone(), terms.clone());
            if self.along_rows { tile } else { tile.transposed() }
        })
    }

    #[inline(never)]
    fn write(&self, isa: Isa, block: usize, sums: &[f64], divisor: f64, out: &ViewMut) {
        let ((offset, _), outputs) = self.block(block);
        // In f64, a reciprocal's error is too small to move a mean that f32 can hold.
        let (mut means, scale) = ([0.0; MAX_OUTPUTS], divisor.recip());
        means.iter_mut().zip(sums).for_each(|(mean, sum)| *mean = (sum * scale) as f32);
        let out = out.matrix(offset, Axis::UNIT, self.kept.1.lead_axis()).some_cols(outputs);
        transfer(isa, &Matrix::of_f32(&means, out.size()), &out);
    }
}

/// Writes to `out` the sums of `op` over the dimensions in which `out` has size 1, divided by `divisor`.
/// The inputs have one shape, of the rank of `out`, and do not overlap it.
pub fn reduce<const N: usize, Op: Lanewise<N>>(
    isa: Isa,
    op: &Op,
    inputs: [&View; N],
    divisor: f64,
    out: &ViewMut,
) -> Result {
    let apply =
        |inputs: &[Matrix; N], values: &MatrixMut| Mapper::with::<N>(isa, |mapper| mapper.apply(op, inputs, values));
    sum_tiles(isa, (&apply, Op::COST, Op::IS_IDENTITY), inputs, divisor, out)
}

/// Writes a function of one tile of each input.
type Apply<'a, const N: usize> = &'a (dyn Fn(&[Matrix; N], &MatrixMut) + Sync);

/// [`reduce`], compiled once for all functions of as many inputs. The `cost` is in nanoseconds an element.
#[inline(never)]
fn sum_tiles<const N: usize>(
    isa: Isa,
    (apply, cost, is_identity): (Apply<N>, f32, bool),
    inputs: [&View; N],
    divisor: f64,
    out: &ViewMut,
) -> Result {
    if inputs[0].is_empty() {
        for_each_tile([&out.reading()], out, 0.1, &|tiles| {
            tiles.for_each(&mut |_, out| fill(isa, (0.0 / divisor) as f32, out));
        });
        return Ok(());
    }
    let plan = Plan::new(inputs, out.layout(), is_identity);
    let (blocks, tiles) = (plan.blocks(), plan.tiles());
    let tiles_in_part = tiles.div_ceil(ENOUGH_TASKS.div_ceil(blocks)).max(TILES_IN_PART);
    let parts = tiles.div_ceil(tiles_in_part);
    let partial_sums = if parts > 1 { blocks * parts * plan.outputs } else { 0 };
    let mut memory = (parts > 1).then(|| Block::new(partial_sums * size_of::<f64>(), "partial sums")).transpose()?;
    let size = [partial_sums / plan.outputs, plan.outputs];
    let partial = MatrixMut::over_mut(memory.as_mut().map_or(&mut [], Block::bytes_mut), DType::F64, size, size[1]);
    // SAFETY: a task writes either its own row of partial sums, or the outputs of its own block.
    let shared = unsafe { Disjoint::new((partial, out)) };
    let threads = parallel::threads_for(inputs[0].shape().elements() as f32 * (cost + 0.03));
    parallel::run_with_scratch(
        threads,
        blocks * parts,
        TILE * size_of::<f32>(),
        &|tasks: &mut Tasks, scratch: &mut [u8]| {
            let (values, (partial, out)) = (bytemuck::cast_slice_mut(scratch), shared.get());
            for task in tasks {
                let ((_, offsets), outputs) = plan.block(task / parts);
                let sums = &mut [0.0; MAX_OUTPUTS][..outputs.len()];
                for tile in piece(tiles, tiles_in_part, task % parts) {
                    let inputs = plan.tile(offsets, &outputs, tile);
                    let mut terms = inputs[0];
                    if !plan.direct {
                        let values = MatrixMut::over_f32(values, terms.size());
                        apply(&inputs, &values);
                        terms = values.reading();
                    }
                    add_tile(isa, &terms, plan.along_rows, sums);
                }
                if parts == 1 {
                    plan.write(isa, task, sums, divisor, out);
                } else {
                    sums.iter().enumerate().for_each(|(index, &sum)| partial.row(task).set(index, sum));
                }
            }
        },
    )?;
    for (block, rows) in pieces(size[0], parts).enumerate() {
        let sums = &mut [0.0; MAX_OUTPUTS][..plan.block(block).1.len()];
        for row in rows {
            sums.iter_mut().enumerate().for_each(|(index, sum)| *sum += partial.row(row).exact(index));
        }
        plan.write(isa, block, sums, divisor, out);
    }
    memory.into_iter().for_each(Block::recycle);
    Ok(())
}

fn add_tile(isa: Isa, tile: &Matrix, along_rows: bool, sums: &mut [f64]) {
    #[inline(always)]
    fn on<S: Simd>(s: S, tile: &Matrix, along_rows: bool, totals: &mut [f32]) {
        specialised!(S, tile.dtype(), |dtype| {
            let tile = &tile.adjacent().known_as(Format::plain(dtype));
            if along_rows { add_rows(s, tile, totals) } else { add_columns(s, tile, totals) }
        });
    }
    let totals = &mut [0.0; MAX_OUTPUTS][..sums.len()];
    dispatch!(isa, |s| on(s, tile, along_rows, totals));
    sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum += f64::from(*total));
}

#[inline(always)]
fn add_rows<S: Simd>(s: S, tile: &Matrix, sums: &mut [f32]) {
    // The rows may be short, so only their last vector is masked, and all in the same way. Unrolled, the loops would still wait for
    // their chains.
    let len = tile.cols().size;
    let (quads, whole) = (len - len % (4 * S::LANES), len - len % S::LANES);
    for (row, sum) in sums.iter_mut().enumerate() {
        let (row, mut chains, mut at) = (tile.row(row), [s.zero(); 4], 0);
        while at < quads {
            let values = row.load(s, Span::<4>::full(at));
            (chains, at) = (each!(s, |i| s.add(chains[i], values[i])), hidden!(reg, at + 4 * S::LANES));
        }
        while at < whole {
            (chains[0], at) = (s.add(chains[0], row.load(s, Span::<1>::full(at))[0]), hidden!(reg, at + S::LANES));
        }
        if whole < len {
            chains[0] = s.add(chains[0], row.load(s, Span::up_to(whole, len))[0]);
        }
        *sum = s.sum(s.add(s.add(chains[0], chains[1]), s.add(chains[2], chains[3])));
    }
}

#[inline(always)]
fn add_columns<S: Simd>(s: S, tile: &Matrix, sums: &mut [f32]) {
    for_spans!(S, sums.len(), |span| {
        let mut chains = span.vectors([s.zero(); _]);
        for row in 0..tile.rows().size {
            let values = tile.row(row).load(s, span);
            chains = each!(s, |i| s.add(chains[i], values[i]));
            // As above.
            reread(&mut ());
        }
        RowMut::over_mut(sums).store(s, span, chains);
    });
}
