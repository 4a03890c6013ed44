//! Cuts the tasks of a planned product further, for threads to share. That has no bearing on results.
#![forbid(unsafe_code)]

use super::plan::{Plan, Problem, Way};
use super::small::DOTS_UNIT;
use super::{OWN_LINES, streams};
use crate::kernels::{even_step, real};
use crate::parallel::TASKS_FOR_THREAD;
use crate::simd::cpu::{LINE, PAGE};

/// Cycles in a task that is not worth cutting again for balance, as starting one takes about a hundredth of that.
const SHORTEST_TASK: f32 = 100_000.0;
/// So many rows in a task hide most of the time that the right operand takes to come.
const HIDING_ROWS: usize = 16;
/// So many rows hide that the CPU also fetches the other half of a plain operand's panel, which two tasks may then share.
const HALVING_ROWS: usize = 24;
/// A share of a product's time that is worth giving up for more tasks, which let a thread take over from a slower one.
const NEGLIGIBLE: f32 = 0.01;
/// Cycles that a cache line of the output costs if two threads write it, as it then passes between them in each call: where
/// the output is transposed, so that they come back to it, and otherwise.
const SHARED_LINE: [f32; 2] = [500.0, 150.0];
/// The fewest elements of a right operand whose dot products repay such lines, counted once for every so many rows. A few columns are
/// cut more evenly that way.
const WORTH_SEAMS: usize = 96 << 10;
const SEAM_ROWS: usize = 4;
/// Bytes in a row of streams that is worth cutting, where each thread has a whole product to start on. Parts of shorter ones come from
/// memory so slowly that two threads can take longer than one.
const SHORTEST_CUT: usize = 2 * PAGE;

impl Plan {
    /// What the rows and the columns of each task but the last are multiples of.
    #[inline(always)]
    pub fn units(&self, problem: &Problem, threads: usize) -> [usize; 2] {
        let (engine, [rows, cols, depth]) = (&self.engine, problem.size());
        let tile = engine.usual_rows(cols);
        match self.way {
            Way::Streams => [rows, streams::unit(engine)],
            Way::Dots if cols < 4 * OWN_LINES * threads && depth >= WORTH_SEAMS / (cols * rows.div_ceil(SEAM_ROWS)) => {
                [rows, DOTS_UNIT]
            }
            Way::Dots => [rows, OWN_LINES],
            _ if threads == 1 || !engine.in_vectors => [tile, engine.panel],
            _ if !problem.out[1].is_contiguous() && rows >= 4 * OWN_LINES * threads => [OWN_LINES, engine.panel],
            // A task shares its rows evenly between its tiles, so a few need not be whole ones.
            _ if rows <= 8 * tile * threads && engine.slim_rows(cols).is_none() => {
                let halves = rows >= HALVING_ROWS && !self.way.reads_copy();
                [1, if halves { engine.panel.min(OWN_LINES) } else { engine.panel }]
            }
            _ => [tile, engine.panel],
        }
    }

    /// About how many cycles it costs to cut the rows once more, and the columns. The other side's operand is then made ready again.
    #[inline(always)]
    fn cut_costs(&self, problem: &Problem, units: [usize; 2], threads: usize) -> [f32; 2] {
        let (out, vectors) = (&problem.out, self.cycles[2] / self.engine.cycles);
        [0, 1].map(|side| {
            let (own, other) = (out[side], out[1 - side]);
            // Even an operand that is ready has to be read again, from a cache that is further away.
            let reading = if side == 0 && own.size >= HIDING_ROWS * threads { 0.5 } else { 2.0 };
            let is_clean = (units[side] | other.stride.unsigned_abs()).is_multiple_of(LINE / problem.dtype.size());
            let shared = if own.stride == 1 && !is_clean { real(other.size) * SHARED_LINE[side] } else { 0.0 };
            self.cycles[1 - side] + reading * vectors / real(own.size) + shared
        })
    }

    /// Shrinks the tasks until the threads can share them evenly. The cheaper cut is taken, and cuts that only serve
    /// balance are made while they are nearly free.
    pub(super) fn share(
        &self,
        problem: &Problem,
        mut steps: [usize; 2],
        units: [usize; 2],
        batch: usize,
        threads: usize,
    ) -> [usize; 2] {
        let (again, total, size) =
            (self.cut_costs(problem, units, threads), self.total(), problem.out.map(|axis| axis.size));
        let has_short_rows = self.way == Way::Streams && size[1] < SHORTEST_CUT / problem.b.dtype().size();
        let enough = if has_short_rows && batch >= threads { threads } else { TASKS_FOR_THREAD * threads };
        // The even cut that loses the least share of the time, and the share that costly cuts have taken since the first even one.
        let (mut best, mut spent) = (None::<([usize; 2], f32)>, 0.0);
        loop {
            let counts = [0, 1].map(|side| size[side].div_ceil(steps[side]));
            let tasks = batch.saturating_mul(counts[0]).saturating_mul(counts[1]);
            // How many times as long the longest piece of a side is as their mean.
            let excess = [0, 1].map(|side| real(steps[side] * counts[side]) / real(size[side]));
            let is_even = tasks.is_multiple_of(threads) || tasks >= enough;
            if is_even {
                let lost = (excess[0] * excess[1] - 1.0) * real(threads) / real(tasks) + spent;
                if best.is_none_or(|(_, least)| lost <= least.max(NEGLIGIBLE)) {
                    best = Some((steps, lost));
                }
            }
            // Streams are slower the shorter they are.
            let is_long = self.way != Way::Streams && total > SHORTEST_TASK * real(counts[0] * counts[1]);
            if is_even && !(is_long && tasks < TASKS_FOR_THREAD * threads) {
                break;
            }
            let smaller = [0, 1].map(|side| {
                let most = (steps[side] - 1).min(size[side].div_ceil(counts[side] + 1) + units[side] - 1);
                even_step(size[side], most, units[side])
            });
            // Until each thread has a task, none can take over from a longer one.
            let waiting = |side: usize| {
                real(smaller[side] * size[side].div_ceil(smaller[side])) / real(steps[side] * counts[side]) * total
            };
            let cost = |side: usize| again[side] * real(counts[side]);
            let loss = |side: usize| cost(side) + if tasks < threads { waiting(side) } else { 0.0 };
            let side = (0..2).filter(|&side| steps[side] > units[side]).min_by(|&a, &b| loss(a).total_cmp(&loss(b)));
            let Some(side) = side.filter(|&side| !is_even || cost(side) < NEGLIGIBLE * total) else { break };
            steps[side] = smaller[side];
            if best.is_some() && cost(side) >= NEGLIGIBLE * total {
                spent += cost(side) / total;
            }
        }
        best.map_or(steps, |(steps, _)| steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::kernels::even_piece;
    use crate::kernels::product::block::Feed;
    use crate::kernels::testing::isas;
    use crate::tensor::{Axis, Matrix};

    /// In f32. `b` is plain and lies along the depth, or else is frozen.
    fn problem(values: &[f32], [rows, cols, depth]: [usize; 3], frozen: bool) -> Problem<'_> {
        let (a, b) = (Matrix::of_f32(values, [rows, depth]), Matrix::of_f32(values, [cols, depth]).transposed());
        let out = [Axis::new(rows, cols as isize), Axis::new(cols, 1)];
        Problem { a, b, out, dtype: DType::F32, frozen, in_far_batch: false, is_simple: true }
    }

    /// Each of these has an odd number of panels, or a last one that is nearly empty.
    #[test]
    fn two_threads_start_with_even_shares() {
        let values = vec![0.0; 1 << 20];
        for size @ [rows, cols, _] in
            [[16, 192, 448], [49, 320, 960], [77, 192, 100], [200, 320, 320], [300, 200, 1000]]
        {
            let problem = problem(&values, size, true);
            for isa in isas() {
                let plan = problem.plan(isa);
                assert!(!plan.swapped);
                let (blocking, units) = (plan.blocking(&problem, Feed::Direct, 1, 2).0, plan.units(&problem, 2));
                let (down, across) = (rows.div_ceil(blocking.rows), cols.div_ceil(blocking.cols));
                let outputs = |task: usize| {
                    even_piece(rows, [down, units[0]], task % down).len()
                        * even_piece(cols, [across, units[1]], task / down).len()
                };
                let first = (0..(down * across).div_ceil(2)).map(outputs).sum::<usize>() as f32 / (rows * cols) as f32;
                assert!((0.45..=0.55).contains(&first), "{first} of {rows} by {cols} with {}", isa.name());
            }
        }
    }

    /// A cut between so few rows would even out the panels, but each half would read the whole weight.
    #[test]
    fn a_few_rows_are_not_cut_for_balance() {
        let values = vec![0.0; 2 << 20];
        for (isa, rows) in isas().into_iter().flat_map(|isa| [3, 4, 6].map(|rows| (isa, rows))) {
            let problem = problem(&values, [rows, 576, 2560], true);
            let (blocking, _) = problem.plan(isa).blocking(&problem, Feed::Direct, 1, 2);
            assert!(blocking.rows == rows && blocking.cols < 576, "{blocking:?} with {}", isa.name());
        }
    }

    #[test]
    fn many_rows_share_a_few_dot_products() {
        let values = vec![0.0; 1 << 16];
        for (isa, size) in isas().into_iter().flat_map(|isa| [[32, 32, 1024], [17, 24, 2048]].map(|size| (isa, size))) {
            let problem = problem(&values, size, false);
            let plan = Plan { way: Way::Dots, swapped: false, ..problem.plan(isa) };
            assert_eq!(plan.blocking(&problem, Feed::Direct, 1, 2).0.cols, size[1] / 2, "{}", isa.name());
        }
    }
}
