//! Cuts tensors of one shape into matching matrices, and shares those between threads.

use super::mapper::{STAGE, is_short};
use crate::kernels::piece;
use crate::parallel::{self, Disjoint, Tasks};
use crate::tensor::{Loop, Matrix, MatrixMut, Nest, View, ViewMut};

/// Elements in a tile that needs no staging: enough to hide what it costs to find one.
const LARGE_TILE: usize = 16 << 10;
/// The width of a tile that is transposed: a few cache lines of each output row.
const TRANSPOSED_COLS: usize = 64;

struct Tiling<'a, const N: usize> {
    inputs: [&'a View<'a>; N],
    out: Disjoint<&'a ViewMut<'a>>,
    outer: Nest<N>,
    rows: Loop<N>,
    cols: Loop<N>,
    /// Of a tile.
    size: [usize; 2],
    /// Tiles down and across a matrix.
    counts: [usize; 2],
    /// Whether the outer loops turn fastest, so that a staged input which they do not move is staged once.
    outer_first: bool,
}

/// The tiles that fall to one thread.
pub struct Tiles<'a, 'b, const N: usize> {
    tiling: &'a Tiling<'a, N>,
    tasks: &'a mut Tasks<'b>,
}

impl<'a, const N: usize> Tiles<'a, '_, N> {
    #[inline(always)]
    pub fn for_each(self, mut work: impl FnMut(&[Matrix<'a>; N], &MatrixMut)) {
        let Tiling { inputs, out, outer, rows, cols, size, counts, outer_first } = self.tiling;
        let (steps, tiles) = (outer.steps(), counts[0] * counts[1]);
        for task in self.tasks {
            let (step, tile) = match task {
                0 => (0, 0),
                _ if *outer_first => (task % steps, task / steps),
                _ => (task / tiles, task % tiles),
            };
            let (down, across) = if tile == 0 { (0, 0) } else { (tile / counts[1], tile % counts[1]) };
            let (down, across) = (piece(rows.size, size[0], down), piece(cols.size, size[1], across));
            let (lead, others) = outer.offsets(step);
            let input =
                |i: usize| inputs[i].matrix(others[i], rows.axis(i), cols.axis(i)).part(down.clone(), across.clone());
            let out = out.get().matrix(lead, rows.lead_axis(), cols.lead_axis()).part(down.clone(), across.clone());
            work(&std::array::from_fn(input), &out);
        }
    }
}

/// Calls `work` on some threads, whose tiles together cover `out` once. `cost` is in nanoseconds an element.
/// With `stages`, tiles that a [`super::Mapper`] would stage are small enough for that.
#[inline(always)]
pub fn for_each_tile<const N: usize>(
    inputs: [&View; N],
    out: &ViewMut,
    cost: f32,
    stages: bool,
    work: &(impl Fn(Tiles<N>) + Sync),
) {
    if out.is_empty() {
        return;
    }
    let mut outer = Nest::new(0..out.rank(), out.layout(), inputs.map(View::layout));
    let cols = outer.pop();
    let strided = |i: &usize| !matches!(cols.others[*i], 0 | 1);
    // An input that runs across the output's rows is read along its own, a square at a time.
    let across = (0..N).filter(strided).find_map(|i| outer.loops.iter().position(|each| each.others[i] == 1));
    let rows = match across {
        Some(index) => outer.loops.remove(index),
        None => outer.pop(),
    };
    let joins = stages && is_short(cols.size) && rows.lead == cols.size as isize;
    let staged = |i: &usize| strided(i) || (joins && rows.axis(*i).merge(cols.axis(*i)).is_none());
    let buffers = (0..N).filter(staged).count() + usize::from(!cols.lead_axis().is_contiguous());
    let elements = out.shape().elements();
    let room =
        if buffers > 0 && (stages || across.is_some()) { STAGE / buffers.next_power_of_two() } else { LARGE_TILE };
    let (size, counts) = if rows.size * cols.size <= room {
        ([rows.size, cols.size], [1, 1])
    } else {
        let width =
            cols.size.min(if across.is_some() { TRANSPOSED_COLS.max(room / rows.size / 64 * 64) } else { room });
        // Whole vectors in each tile, where there is room for enough rows.
        let height = room / width;
        let height = [64, 16].into_iter().find(|&unit| height >= unit).map_or(height, |unit| height / unit * unit);
        ([height, width], [rows.size.div_ceil(height), cols.size.div_ceil(width)])
    };
    let outer_first = buffers > 0 && (0..N).filter(staged).all(|i| outer.loops.iter().all(|each| each.others[i] == 0));
    let tasks = outer.steps() * counts[0] * counts[1];
    // SAFETY: tiles do not overlap, an output's elements are distinct, and an input that is the output is read only
    // by the task that writes the same element.
    let out = unsafe { Disjoint::new(out) };
    let tiling = Tiling { inputs, out, outer, rows, cols, size, counts, outer_first: stages && outer_first };
    let threads = parallel::threads_for(elements as f32 * (cost + if across.is_some() { 0.15 } else { 0.0 }));
    parallel::run(threads, tasks, &|tasks: &mut Tasks| work(Tiles { tiling: &tiling, tasks }));
}
