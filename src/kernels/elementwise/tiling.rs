//! Cuts tensors of one shape into matching matrices, and shares those between threads.

use crate::kernels::{even_step, piece};
use crate::parallel::{self, Disjoint, Tasks};
use crate::tensor::{Loop, Matrix, MatrixMut, Nest, View, ViewMut};

/// Nanoseconds of work in a tile: few enough to share out evenly. A thread that took over a shorter one would lose more by
/// fetching it from its owner's cache.
const SMALLEST_TILE: f32 = 12_000.0;
/// The width of a tile that is transposed: a few cache lines of each output row.
const TRANSPOSED_COLS: usize = 64;

struct Tiling<'a, const N: usize> {
    inputs: [&'a View<'a>; N],
    out: Disjoint<&'a ViewMut<'a>>,
    outer: &'a Nest<N>,
    rows: Loop<N>,
    cols: Loop<N>,
    /// Of a tile.
    size: [usize; 2],
    /// Tiles down and across a matrix.
    counts: [usize; 2],
}

/// The tiles that fall to one thread.
pub struct Tiles<'a, 'b, const N: usize> {
    tiling: &'a Tiling<'a, N>,
    tasks: &'a mut Tasks<'b>,
}

impl<'a, const N: usize> Tiles<'a, '_, N> {
    /// The whole matrices at one step of the outer loops, before they are cut.
    #[inline(never)]
    pub fn matrices(&self, step: usize) -> ([Matrix<'a>; N], MatrixMut<'a>) {
        let Tiling { inputs, out, outer, rows, cols, .. } = self.tiling;
        let (lead, others) = outer.offsets(step);
        let out = out.get().matrix(lead, rows.lead_axis(), cols.lead_axis());
        let mut matrices = [out.reading(); N];
        for i in 0..N {
            matrices[i] = inputs[i].matrix(others[i], rows.axis(i), cols.axis(i));
        }
        (matrices, out)
    }

    pub fn for_each(self, work: &mut dyn FnMut(&[Matrix<'a>; N], &MatrixMut)) {
        let Tiling { rows, cols, size, counts, .. } = self.tiling;
        let tiles = counts[0] * counts[1];
        while let Some(task) = self.tasks.next() {
            let (step, tile) = if tiles == 1 { (task, 0) } else { (task / tiles, task % tiles) };
            let (down, across) = if tile == 0 { (0, 0) } else { (tile / counts[1], tile % counts[1]) };
            let (down, across) = (piece(rows.size, size[0], down), piece(cols.size, size[1], across));
            let (mut parts, out) = self.matrices(step);
            parts.iter_mut().for_each(|input| *input = input.part(down.clone(), across.clone()));
            work(&parts, &out.part(down, across));
        }
    }
}

/// How many threads to use for work that would take one about so long, and how many tasks to cut it into.
pub fn tasks_for(nanoseconds: f32) -> (usize, usize) {
    let threads = parallel::threads_for(nanoseconds);
    (threads, parallel::tasks_for(threads, nanoseconds, SMALLEST_TILE))
}

/// The height that cuts so many `rows` evenly into tiles of about `wanted`, with whole vectors in each where there are enough
/// rows. It makes no more tiles than `wanted` would, as one more would leave a thread working alone.
fn tile_height(rows: usize, wanted: usize) -> usize {
    let unit = [64, 16, 8].into_iter().find(|&unit| wanted >= 8 * unit).unwrap_or(1);
    rows.div_ceil(rows.div_ceil(wanted)).next_multiple_of(unit)
}

/// The loop to take a matrix's rows from, if the nearest would make a tiny one of this size. Starting a matrix takes as long
/// as some dozens of rows, or as a hundred elements that are moved one by one where they would be transposed.
fn longer_rows<const N: usize>(outer: &Nest<N>, [rows, cols]: [usize; 2], transposes: bool) -> Option<usize> {
    let is_tiny = rows < 32 && rows * cols < if transposes { 100 } else { 512 };
    let longest = (0..if is_tiny { outer.loops.len() } else { 0 }).max_by_key(|&index| outer.loops[index].size);
    longest.filter(|&index| outer.loops[index].size >= 2 * rows)
}

/// Calls `work` on some threads, whose tiles together cover `out` once. `cost` is in nanoseconds an element.
pub fn for_each_tile<const N: usize>(inputs: [&View; N], out: &ViewMut, cost: f32, work: &(dyn Fn(Tiles<N>) + Sync)) {
    if out.is_empty() {
        return;
    }
    let mut outer = Nest::new(&mut (0..out.rank()), out.layout(), inputs.map(View::layout));
    let cols = outer.pop();
    let strided = |i: &usize| !matches!(cols.others[*i], 0 | 1);
    // An input that runs across the output's rows is read along its own, a square at a time.
    let across = (0..N).filter(strided).find_map(|i| outer.loops.iter().position(|each| each.others[i] == 1));
    let nearest = across.or(outer.loops.len().checked_sub(1));
    let longer = nearest.and_then(|index| longer_rows(&outer, [outer.loops[index].size, cols.size], across.is_some()));
    let rows = longer.or(nearest).map_or_else(Loop::default, |index| outer.loops.remove(index));
    let across = across.filter(|_| longer.is_none());
    let elements = out.shape().elements();
    let (threads, tasks) = tasks_for(elements as f32 * (cost + if across.is_some() { 0.15 } else { 0.0 }));
    let room = match () {
        () if across.is_some() => TRANSPOSED_COLS * TRANSPOSED_COLS,
        () if threads == 1 => elements,
        () => elements.div_ceil(tasks).next_multiple_of(1024),
    };
    let (size, counts) = if rows.size * cols.size <= room {
        ([rows.size, cols.size], [1, 1])
    } else {
        let width = match across {
            Some(_) => cols.size.min(TRANSPOSED_COLS.max(room / rows.size / 64 * 64)),
            None => {
                if cols.size <= room {
                    cols.size
                } else {
                    even_step(cols.size, room, 64)
                }
            }
        };
        let height = tile_height(rows.size, room.div_ceil(width));
        let height = if across.is_some() { height.next_multiple_of(16) } else { height };
        ([height, width], [rows.size.div_ceil(height), cols.size.div_ceil(width)])
    };
    let tasks = outer.steps() * counts[0] * counts[1];
    // SAFETY: tiles do not overlap, an output's elements are distinct, and an input that is the output is read only
    // by the task that writes the same element.
    let out = unsafe { Disjoint::new(out) };
    let tiling = Tiling { inputs, out, outer: &outer, rows, cols, size, counts };
    parallel::run(threads, tasks, &|tasks: &mut Tasks| work(Tiles { tiling: &tiling, tasks }));
}

#[cfg(test)]
mod tests {
    use super::tile_height;

    #[test]
    fn rows_are_cut_into_as_many_tiles_as_there_are_tasks() {
        for (rows, tasks) in (16..8000).flat_map(|rows: usize| [2, 4].map(|tasks| (rows, tasks))) {
            assert_eq!(rows.div_ceil(tile_height(rows, rows.div_ceil(tasks))), tasks, "{rows} rows");
        }
    }
}
