//! The tasks of a batch that repays a [`Plan`].

use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::even_piece;
use crate::kernels::product::batch::{Among, Item, Items};
use crate::kernels::product::block::{Right, Workspace};
use crate::kernels::product::distance::{Distance, note_reading};
use crate::kernels::product::finish::Finish;
use crate::kernels::product::grid::rolling;
use crate::kernels::product::left::Staged;
use crate::kernels::product::pack::Form;
use crate::kernels::product::plan::{Plan, Problem, Way};
use crate::kernels::product::{CACHED, bands, dots, spans, streams};
use crate::parallel::{self, Disjoint, Tasks, carve, room_for};
use crate::simd::Isa;
use crate::simd::cpu::second_level_cache;
use crate::tensor::{Frozen, Packed};

/// Finishes products in `dtype`, cut for so many `threads` if they are given. Returns the name of their plan.
#[inline(never)]
pub fn by_plan(isa: Isa, dtype: DType, items: &Items, threads: Option<usize>) -> Result<&'static str> {
    let Item { a, b, finish, .. } = &items.first;
    let problem = Problem {
        a: *a,
        b: *b,
        out: [finish.out.rows(), finish.out.cols()],
        dtype,
        frozen: items.frozen.is_some(),
        in_far_batch: items.among == Among::Far,
        is_simple: Finish { activation: None, ..*finish }.is_simple(),
    };
    let plan = problem.plan(isa);
    run(&plan, &if plan.swapped { problem.swapped() } else { problem }, items, threads)?;
    Ok(plan.name())
}

/// That of the right operand in a batch of so many `steps`, or of its `copy` if it is frozen.
#[inline(always)]
fn distance(plan: &Plan, problem: &Problem, copy: Option<&[u8]>, steps: usize) -> Distance {
    let (engine, [rows, ..], b) = (&plan.engine, problem.size(), &problem.b);
    let is_fetched = plan.way == Way::Streams && engine.fetches_narrow_bands();
    let heeds_batch =
        plan.way == Way::Dots || bands::fetches_whole_bands(engine, b) || (rows == 1 && engine.lanes == 16);
    let is_far = problem.is_far() || (heeds_batch && problem.in_far_batch);
    // Only a few rows wait for it, and only Zen 5, and Zen 3's streams, have been found to gain by more than its size.
    let is_known =
        if copy.is_some() { Frozen::are_copies_near() } else { steps > 1 && (problem.in_far_batch || !is_fetched) };
    if !(engine.hides_loads() || is_fetched) || rows > dots::MAX_ROWS || is_known {
        return Distance::of_streams(engine, is_far, plan.way == Way::Streams && problem.in_far_batch);
    }
    let own = (b.data().cast_const(), problem.right_bytes().saturating_mul(steps));
    let (start, bytes) = copy.map_or(own, |copy| (copy.as_ptr(), copy.len()));
    Distance { is_far, is_cold: note_reading(start, bytes) }
}

/// The product at this `step` of the batch, or its transpose if the plan is `swapped`.
#[inline(never)]
fn item<'a>(items: &Items<'a>, step: usize, swapped: bool) -> Item<'a> {
    let item = items.batch.filter(|_| step > 0).map_or(items.first, |batch| batch.at(step));
    let Item { a, b, finish, matrix } = &item;
    match swapped {
        true => Item { a: b.transposed(), b: a.transposed(), finish: finish.transposed(), matrix: *matrix },
        false => item,
    }
}

#[inline(never)]
fn run(plan: &Plan, problem: &Problem, items: &Items, threads: Option<usize>) -> Result {
    let (engine, size @ [rows, cols, depth]) = (&plan.engine, problem.size());
    let steps = items.count();
    let form = Form::lasting(engine, problem.dtype, [depth, cols]);
    let copy = if plan.way.reads_copy() { Some(items.packed_copy(engine, &form)?) } else { None };
    let threads = threads.unwrap_or_else(|| parallel::threads_for(steps as f32 * engine.nanoseconds(size)));
    // The line with a block's address also has its count of owners, which each call writes.
    let copy = copy.as_ref().map(Packed::bytes);
    let distance = distance(plan, problem, copy, steps);
    // SAFETY: each task writes its own rows and columns of one product, and the output overlaps no operand.
    let items = unsafe { Disjoint::new(*items) };
    if plan.way == Way::Streams && spans::suit(engine, problem, steps, threads) {
        let products = &|step: usize| item(items.get(), step, plan.swapped);
        return spans::multiply(engine, (problem, distance), (products, steps), threads);
    }
    let feed = plan.feed(problem, [copy.map_or(0, <[u8]>::len), Frozen::bytes_of_all_copies()], distance.is_cold);
    let (blocking, keeps) = plan.blocking(problem, feed, steps, threads);
    let count = |len: usize, step: usize| if len <= step { 1 } else { len.div_ceil(step) };
    let (down, across, units) = (count(rows, blocking.rows), count(cols, blocking.cols), plan.units(problem, threads));

    let sizes = Workspace::sizes(engine, &blocking, depth, plan.way != Way::Frozen);
    let staged_rows =
        if keeps { blocking.rows } else { blocking.strip.max(rolling::stage_rows(engine, blocking.cols)) };
    let stage = Staged::bytes(engine, staged_rows, blocking.chunk.min(depth));
    let bytes = match plan.way {
        Way::Dots => dots::scratch_bytes(engine, problem.b.format(), [rows, blocking.cols, depth]),
        Way::Streams => streams::scratch_bytes(engine, [rows, blocking.cols, depth]),
        _ => sizes[0] + sizes[1] + room_for(stage),
    };
    let is_slim = across == 1 && problem.is_slim(engine, plan.way);
    let left_bytes = [rows, depth, problem.a.dtype().size()].into_iter().fold(steps, usize::saturating_mul);
    let is_near = threads == 1 && !plan.swapped && left_bytes <= second_level_cache() / 2;
    // One panel leaves little time for prefetches.
    let is_cached = is_near || (cols <= engine.panel && !plan.swapped && left_bytes <= CACHED);
    // A worker fetches this frame at once, and would find the earlier ones link by link.
    let plan = &{ *plan };
    let engine = &plan.engine;
    let operands = |task: usize| {
        let (step, row, col) =
            if task == 0 { (0, 0, 0) } else { (task / down / across, task % down, task / down % across) };
        let Item { a, b, finish, matrix } = item(items.get(), step, plan.swapped);
        let (rows, cols) = (even_piece(rows, [down, units[0]], row), even_piece(cols, [across, units[1]], col));
        (a.some_rows(rows.clone()), b, finish.part(rows, cols.clone()), cols, matrix)
    };
    parallel::run_with_scratch(threads, steps * down * across, bytes, &|tasks: &mut Tasks, mut scratch: &mut [u8]| {
        if !plan.way.is_tiled() {
            let multiply = if plan.way == Way::Dots { dots::multiply } else { streams::multiply };
            for (a, b, finish, cols, _) in tasks.map(operands) {
                multiply(engine, &a, (&b, cols, distance), &finish, scratch);
            }
            return;
        }
        let mut workspace = Workspace::new(blocking, sizes, &mut scratch);
        let stage = carve(&mut scratch, stage);
        for task in tasks {
            let (matrix, b, finish, cols, index) = operands(task);
            let right = match copy {
                Some(copy) => Right::Packed(form, &copy[index * form.bytes(engine)..], feed),
                None => Right::Plain(b, plan.way),
            };
            workspace.multiply(
                engine,
                &mut Staged {
                    engine,
                    matrix,
                    cols: cols.len(),
                    stage,
                    keeps,
                    is_near,
                    is_cached,
                    lead: 2 * engine.usual_rows(size[1]),
                    is_slim,
                },
                (&right, cols.start),
                depth,
                &finish,
            );
        }
    })
}
