//! A batch of products: picks its way, and shares the tasks between threads.

use super::batch::{Among, Item, Items, with_items};
use super::block::{Right, Workspace};
use super::finish::{Activation, Finish};
use super::grid::rolling;
use super::left::Staged;
use super::narrow::Narrow;
use super::pack::Form;
use super::plan::{Plan, Problem, Way};
use super::shallow::Shallow;
use super::small::{Small, WORTH_DIVIDING};
use super::{CACHED, bands, dots, spans, streams};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::{even_piece, piece};
use crate::parallel::{self, Disjoint, Tasks, carve, room_for};
use crate::simd::Isa;
use crate::simd::cpu::second_level_cache;
use crate::tensor::{Frozen, Matrix, Packed, View, ViewMut};

/// `a * b + bias`, then an activation. All the views have the output's rank, which is at least 2, and are cast to
/// `dtype`. A dimension of size 1 broadcasts, but for those that `a` and `b` multiply along.
pub struct Product<'a> {
    pub a: &'a View<'a>,
    pub b: &'a View<'a>,
    pub bias: Option<&'a View<'a>>,
    /// Its slopes are the same for the whole batch.
    pub activation: Option<Activation<&'a View<'a>>>,
    pub dtype: DType,
}

/// Writes `product` to `out`, which is not empty and overlaps no operand. Returns the name of the way that it took.
#[inline]
pub fn multiply(isa: Isa, product: &Product, out: &ViewMut) -> Result<&'static str> {
    multiply_on(isa, product, out, None)
}

/// As [`multiply`], but cuts the work for so many threads if they are given.
pub fn multiply_on(isa: Isa, product: &Product, out: &ViewMut, threads: Option<usize>) -> Result<&'static str> {
    with_items(product, out, &|items| multiply_items(isa, product.dtype, items, threads))
}

/// As [`multiply`], but never takes the order of a [`Narrow`] product, which is slow unless the rows of `a` are adjacent terms.
pub fn multiply_in_order(isa: Isa, product: &Product, out: &ViewMut) -> Result<&'static str> {
    with_items(product, out, &|items| in_order(isa, product.dtype, items, None))
}

/// Finishes one product in `dtype`, with the bits that [`multiply`] gives for views of the same elements.
pub fn multiply_matrices(
    isa: Isa,
    dtype: DType,
    [a, b]: [Matrix; 2],
    frozen: Option<Frozen>,
    finish: Finish,
) -> Result {
    // The plan depends on the strides, so they must be a view's.
    let finish = Finish { out: finish.out.as_in_view(), ..finish };
    let first = Item { a: a.as_in_view(), b: b.as_in_view(), finish, matrix: 0 };
    multiply_items(isa, dtype, &Items { first, frozen, batch: None }, None).map(drop)
}

fn multiply_items(isa: Isa, dtype: DType, items: &Items, threads: Option<usize>) -> Result<&'static str> {
    match Narrow::of(isa, dtype, [&items.first.a, &items.first.b], items.frozen.is_some()) {
        Some(narrow) => narrow.run(items, threads).map(|()| "narrow"),
        None => in_order(isa, dtype, items, threads),
    }
}

fn in_order(isa: Isa, dtype: DType, items: &Items, threads: Option<usize>) -> Result<&'static str> {
    let Items { first: Item { a, b, finish, .. }, frozen, .. } = items;
    let among = items.among();
    if frozen.is_none()
        && let Some(shallow) = Shallow::of(isa, dtype, [a, b], among)
    {
        shallow.run(items, threads);
        return Ok("shallow");
    }
    if let Some(small) = Small::of(isa, dtype, &items.first, *frozen, among) {
        return run_small(&small, items, threads).map(|()| "small");
    }
    let problem = Problem {
        a: *a,
        b: *b,
        out: [finish.out.rows(), finish.out.cols()],
        dtype,
        frozen: frozen.is_some(),
        in_far_batch: among == Among::Far,
        is_simple: Finish { activation: None, ..*finish }.is_simple(),
    };
    let plan = problem.plan(isa);
    run(&plan, &if plan.swapped { problem.swapped() } else { problem }, items, threads)?;
    Ok(plan.name())
}

#[inline(always)]
fn run_small(small: &Small, items: &Items, threads: Option<usize>) -> Result {
    let copy = if items.frozen.is_some() { Some(items.packed_copy(&small.engine, &small.form)?) } else { None };
    let (copy, bytes) = (copy.as_ref().map(|copy| copy.bytes()), small.scratch_bytes(&items.first, copy.is_some()));
    let (count, rows, [depth, cols]) = (items.count(), items.first.a.rows().size, items.first.b.size());
    let (division, nanoseconds) = (small.division(rows, copy.is_some()), small.engine.nanoseconds([rows, cols, depth]));
    let threads = threads.unwrap_or_else(|| match division {
        _ if items.batch.is_some() => parallel::threads_for(count as f32 * nanoseconds),
        // The estimate is high for a few rows.
        Some(_) if rows < WORTH_DIVIDING => parallel::threads_for(nanoseconds / 2.0),
        Some(_) => parallel::threads_for(nanoseconds),
        None => 1,
    });
    let Some(batch) = items.batch else {
        if let Some(division) = division.filter(|_| threads > 1) {
            return share_small(small, &items.first, (copy, bytes), division, threads);
        }
        return parallel::with_scratch(bytes, |scratch| small.multiply(&items.first, copy, scratch, &mut None));
    };
    let groups = small.groups(batch.first, copy.is_some());
    // SAFETY: each task writes its own product, and the output overlaps no operand.
    let items = unsafe { Disjoint::new(items) };
    let bytes = groups.map_or(bytes, |groups| groups.scratch_bytes());
    parallel::run_with_scratch(threads, count, bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
        let (mut packed, _held) = (None, small.engine.hold());
        while let Some(steps) = tasks.next_run() {
            items.get().for_lines(steps, &mut |line, products| match &groups {
                Some(groups) => small.by_groups(groups, (line, products), copy, scratch),
                None => products.for_each(|index| small.multiply(&line.at(index), copy, scratch, &mut packed)),
            });
        }
    })
}

/// Each thread has so many `bytes` of scratch space, which is enough for the whole product.
#[inline(never)]
fn share_small(
    small: &Small,
    item: &Item,
    (copy, bytes): (Option<&[u8]>, usize),
    (side, unit): (usize, usize),
    threads: usize,
) -> Result {
    let size = item.finish.out.size();
    let step = size[side].div_ceil(threads).next_multiple_of(unit);
    // SAFETY: each task writes its own outputs, and the output overlaps no operand.
    let item = unsafe { Disjoint::new(*item) };
    parallel::run_with_scratch(threads, size[side].div_ceil(step), bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
        let (item, mut packed) = (item.get(), None);
        for task in tasks {
            let mut part = size.map(|len| 0..len);
            part[side] = piece(size[side], step, task);
            let ([down, across], Item { a, b, finish, .. }) = (part, item);
            let (a, b, small) = (a.some_rows(down.clone()), b.some_cols(across.clone()), small.narrowed(across.len()));
            small.multiply(&Item { a, b, finish: finish.part(down, across), ..*item }, copy, scratch, &mut packed);
        }
    })
}

#[inline(never)]
fn run(plan: &Plan, problem: &Problem, items: &Items, threads: Option<usize>) -> Result {
    let (engine, size @ [rows, cols, depth]) = (&plan.engine, problem.size());
    let steps = items.count();
    let form = Form::lasting(engine, problem.dtype, [depth, cols]);
    let copy = if plan.way.reads_copy() { Some(items.packed_copy(engine, &form)?) } else { None };
    let threads = threads.unwrap_or_else(|| parallel::threads_for(steps as f32 * engine.nanoseconds(size)));
    if plan.way == Way::Streams && threads > 1 && steps == 1 && spans::can_share(size) {
        let finish = &items.first.finish;
        return spans::multiply(engine, problem, &if plan.swapped { finish.transposed() } else { *finish }, threads);
    }
    // The line with a block's address also has its count of owners, which each call writes.
    let copy = copy.as_ref().map(Packed::bytes);
    let feed = plan.feed(problem, [copy.map_or(0, <[u8]>::len), Frozen::bytes_of_all_copies()], || {
        items.frozen?.note_reading(copy?)
    });
    let (blocking, keeps) = plan.blocking(problem, feed, steps, threads);
    let count = |len: usize, step: usize| if len <= step { 1 } else { len.div_ceil(step) };
    let (down, across, units) = (count(rows, blocking.rows), count(cols, blocking.cols), plan.units(problem, threads));

    let sizes = Workspace::sizes(engine, &blocking, depth, plan.way != Way::Frozen);
    let staged_rows = if keeps { blocking.rows } else { blocking.strip.max(rolling::STAGE_ROWS) };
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
    let heeds_batch =
        plan.way == Way::Dots || bands::fetches_whole_bands(engine, &problem.b) || (rows == 1 && engine.lanes == 16);
    let far = problem.is_far() || (heeds_batch && problem.in_far_batch);
    // SAFETY: each task writes its own rows and columns of one product, and the output overlaps no operand.
    let items = unsafe { Disjoint::new(*items) };
    // A worker fetches this frame at once, and would find the earlier ones link by link.
    let plan = &{ *plan };
    let engine = &plan.engine;
    let operands = |task: usize| {
        let (step, row, col) =
            if task == 0 { (0, 0, 0) } else { (task / down / across, task % down, task / down % across) };
        let Item { mut a, mut b, mut finish, matrix } = match items.get().batch {
            Some(batch) if step > 0 => batch.at(step),
            _ => items.get().first,
        };
        if plan.swapped {
            (a, b, finish) = (b.transposed(), a.transposed(), finish.transposed());
        }
        let (rows, cols) = (even_piece(rows, [down, units[0]], row), even_piece(cols, [across, units[1]], col));
        (a.some_rows(rows.clone()), b, finish.part(rows, cols.clone()), cols, matrix)
    };
    parallel::run_with_scratch(threads, steps * down * across, bytes, &|tasks: &mut Tasks, mut scratch: &mut [u8]| {
        if !plan.way.is_tiled() {
            let multiply = if plan.way == Way::Dots { dots::multiply } else { streams::multiply };
            for (a, b, finish, cols, _) in tasks.map(operands) {
                multiply(engine, &a, (&b, cols, far), &finish, scratch);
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
