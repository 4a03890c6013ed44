//! A batch of products: folds it where it can, packs a frozen weight once, and shares the tasks between threads.

use super::block::{Right, Staged, Workspace};
use super::dots;
use super::engine::Engine;
use super::finish::{Activation, Finish};
use super::pack::Form;
use super::plan::{Plan, Problem, Way};
use super::{small, streams};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::piece;
use crate::parallel::{self, Disjoint, Tasks, carve, room_for};
use crate::simd::Isa;
use crate::tensor::{Axis, CopyKey, Dims, Frozen, Loop, Matrix, Nest, Packed, View, ViewMut};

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

/// The places of the operands among a batch loop's strides. The last counts the matrices of `b`.
const A: usize = 0;
const B: usize = 1;
const BIAS: usize = 2;
const PACKED: usize = 3;

/// The operands of one product, what becomes of it, and the number of its matrix of `b`.
type Item<'a> = ([Matrix<'a>; 2], Finish<'a>, usize);

/// The first product, and the batch if there are more.
struct Items<'a> {
    first: Item<'a>,
    frozen: Option<Frozen>,
    batch: Option<&'a Batch<'a>>,
}

/// The loops over the batch, and over the rows of each product.
struct Batch<'a> {
    product: &'a Product<'a>,
    out: &'a ViewMut<'a>,
    outer: Nest<4>,
    rows: Loop<4>,
    /// Of the slopes.
    slope_rows: isize,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    fn new(product: &'a Product<'a>, out: &'a ViewMut<'a>) -> Self {
        let Product { a, b, bias, activation, .. } = product;
        let last = out.rank() - 2;
        let stride = |view: &View, dim: usize| view.axis(dim).stride;
        let along = |dim: usize, b: isize, packed: isize| Loop {
            size: out.shape()[dim],
            lead: out.axis(dim).stride,
            others: [stride(a, dim), b, bias.map_or(0, |bias| stride(bias, dim)), packed],
        };
        let slope_rows = activation.as_ref().map_or(0, |activation| stride(activation.slope, last));
        let mut batch = Self { product, out, outer: Nest::default(), rows: along(last, 0, 0), slope_rows };
        if last == 0 {
            return batch;
        }
        let mut matrices = 1;
        batch.outer = Nest::of((0..last).rev().map(|dim| {
            let packed = if stride(b, dim) == 0 { 0 } else { matrices };
            matrices *= if packed == 0 { 1 } else { b.shape()[dim] as isize };
            along(dim, stride(b, dim), packed)
        }));
        // Products with the same right operand are more rows of one product, if the strides agree.
        while let Some(inner) = batch.outer.loops.last().filter(|inner| inner.others[B] == 0 && slope_rows == 0) {
            let [rows] = *Nest::of([*inner, batch.rows].into_iter()).loops else { break };
            batch.rows = rows;
            batch.outer.pop();
        }
        batch
    }

    #[inline(always)]
    fn at(&self, step: usize) -> Item<'a> {
        let (Product { a, b, bias, activation, .. }, rows) = (self.product, &self.rows);
        let ((lead, offsets), last) = (self.outer.offsets(step), self.out.rank() - 1);
        let cols = |view: &View| Axis::new(self.out.shape()[last], view.axis(last).stride);
        let finish = Finish {
            carry: None,
            bias: bias.map(|bias| bias.matrix(offsets[BIAS], rows.axis(BIAS), cols(bias))),
            activation: activation
                .map(|it| it.map(|slope| slope.matrix(0, Axis::new(rows.size, self.slope_rows), cols(slope)))),
            out: self.out.matrix(lead, rows.lead_axis(), self.out.axis(last)),
        };
        let operands =
            [a.matrix(offsets[A], rows.axis(A), a.axis(last)), b.matrix(offsets[B], b.axis(last - 1), b.axis(last))];
        (operands, finish, offsets[PACKED] as usize)
    }
}

/// Every distinct matrix of a frozen `b`, packed, from the last dimension of the batch to the first.
#[inline(always)]
fn packed_copy(engine: &Engine, items: &Items, form: &Form) -> Result<Packed> {
    let frozen = items.frozen.expect("only a frozen operand is packed ahead");
    let moving =
        |b: &View<'_>| (0..b.rank() - 2).map(|dim| b.axis(dim)).filter(|axis| axis.stride != 0).collect::<Dims<_>>();
    let Some(b) = items.batch.map(|batch| batch.product.b).filter(|b| !moving(b).is_empty()) else {
        return form.frozen_copy(engine, &items.first.0[1], frozen);
    };
    let matrix = |offset: isize| b.matrix(offset, b.axis(b.rank() - 2), b.axis(b.rank() - 1));
    frozen.copy(&CopyKey::new(b, form.recipe(engine, 0)), || {
        let batch = Nest::<0> {
            loops: moving(b).iter().map(|axis| Loop { size: axis.size, lead: axis.stride, others: [] }).collect(),
        };
        let mut block = form.allocate(engine, batch.steps())?;
        for step in 0..batch.steps() {
            form.pack(engine, &matrix(batch.offsets(step).0), 0, &mut block.bytes_mut()[step * form.bytes(engine)..]);
        }
        Ok(block)
    })
}

/// Writes `product` to `out`, which is not empty and overlaps no operand. Returns the name of the way that it took.
#[inline]
pub fn multiply(isa: Isa, product: &Product, out: &ViewMut) -> Result<&'static str> {
    multiply_on(isa, product, out, None)
}

/// As [`multiply`], but cuts the work for so many threads if they are given.
pub fn multiply_on(isa: Isa, product: &Product, out: &ViewMut, threads: Option<usize>) -> Result<&'static str> {
    let batch = Batch::new(product, out);
    let items = Items {
        first: batch.at(0),
        frozen: product.b.frozen(),
        batch: Some(&batch).filter(|batch| !batch.outer.loops.is_empty()),
    };
    multiply_items(isa, product.dtype, &items, threads)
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
    let first = ([a.as_in_view(), b.as_in_view()], Finish { out: finish.out.as_in_view(), ..finish }, 0);
    multiply_items(isa, dtype, &Items { first, frozen, batch: None }, None).map(drop)
}

fn multiply_items(isa: Isa, dtype: DType, items: &Items, threads: Option<usize>) -> Result<&'static str> {
    let Items { first: ([a, b], finish, _), frozen, batch } = items;
    if batch.is_none() && small::suits(a, b, frozen.is_some()) && finish.out.cols().is_contiguous() {
        return small::multiply(isa, dtype, a, (b, *frozen), finish).map(|()| "small");
    }
    let problem =
        Problem { a: *a, b: *b, out: [finish.out.rows(), finish.out.cols()], dtype, frozen: frozen.is_some() };
    let plan = problem.plan(isa);
    run(&plan, &if plan.swapped { problem.swapped() } else { problem }, items, threads)?;
    Ok(plan.name())
}

#[inline(always)]
fn run(plan: &Plan, problem: &Problem, items: &Items, threads: Option<usize>) -> Result {
    let (engine, size @ [rows, cols, depth]) = (&plan.engine, problem.size());
    let steps = items.batch.map_or(1, |batch| batch.outer.steps());
    let form = Form::lasting(engine, problem.dtype, [depth, cols]);
    let copy = if plan.way.reads_copy() { Some(packed_copy(engine, items, &form)?) } else { None };
    let threads = threads.unwrap_or_else(|| parallel::threads_for(steps as f32 * engine.nanoseconds(size)));
    let (blocking, keeps) = plan.blocking(problem, steps, threads);
    let count = |len: usize, step: usize| if len <= step { 1 } else { len.div_ceil(step) };
    let (down, across) = (count(rows, blocking.rows), count(cols, blocking.cols));

    let sizes = Workspace::sizes(engine, &blocking, depth, plan.way != Way::Frozen);
    let staged_rows = if keeps { blocking.rows } else { blocking.strip };
    let stage = Staged::bytes(engine, staged_rows, blocking.chunk.min(depth));
    let bytes = match plan.way {
        Way::Dots => dots::scratch_bytes(engine, [rows, blocking.cols, depth]),
        Way::Streams => streams::scratch_bytes(engine, problem.b.format(), [rows, blocking.cols, depth]),
        _ => sizes[0] + sizes[1] + room_for(stage),
    };
    let slim_cols = (across == 1 && problem.is_slim(engine, plan.way)).then_some(cols);
    // SAFETY: each task writes its own rows and columns of one product, and the output overlaps no operand.
    let items = unsafe { Disjoint::new(items) };
    let operands = |task: usize| {
        let (step, row, col) =
            if task == 0 { (0, 0, 0) } else { (task / down / across, task % down, task / down % across) };
        let ([mut a, mut b], mut finish, matrix) = match items.get().batch {
            Some(batch) if step > 0 => batch.at(step),
            _ => items.get().first,
        };
        if plan.swapped {
            (a, b, finish) = (b.transposed(), a.transposed(), finish.transposed());
        }
        let (rows, cols) = (piece(rows, blocking.rows, row), piece(cols, blocking.cols, col));
        (a.some_rows(rows.clone()), b, finish.part(rows, cols.clone()), cols, matrix)
    };
    parallel::run_with_scratch(threads, steps * down * across, bytes, &|tasks: &mut Tasks, mut scratch: &mut [u8]| {
        if !plan.way.is_tiled() {
            let multiply = if plan.way == Way::Dots { dots::multiply } else { streams::multiply };
            for (a, b, finish, cols, _) in tasks.map(operands) {
                multiply(engine, &a, (&b, cols, problem.is_far()), &finish, scratch);
            }
            return;
        }
        let mut workspace = Workspace::new(blocking, sizes, &mut scratch);
        let stage = carve(&mut scratch, stage);
        for task in tasks {
            let (matrix, b, finish, cols, index) = operands(task);
            let right = match &copy {
                Some(copy) => {
                    Right::Packed(form, &copy.bytes()[index * form.bytes(engine)..], plan.way == Way::Widening)
                }
                None => Right::Plain(b, plan.way == Way::InPlace),
            };
            workspace.multiply(
                engine,
                &mut Staged { engine, matrix, stage, keeps, lead: 2 * engine.usual_rows(size[1]), slim_cols },
                (&right, cols.start),
                depth,
                &finish,
            );
        }
    })
}
