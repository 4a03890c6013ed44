//! Shares a product of [`streams`] between threads along its depth, so that each reads whole rows of the right operand.
#![forbid(unsafe_code)]

use super::distance::Distance;
use super::engine::Engine;
use super::finish::Finish;
use super::plan::Problem;
use super::streams::{self, add_span, finish_spans, span_len, sum_span};
use crate::error::Result;
use crate::kernels::{piece, pieces};
use crate::parallel;

/// The most sums of all the spans together.
const MAX_SUMS: usize = 256 << 10;

/// Whether [`multiply`] takes this product.
pub fn can_share(engine: &Engine, problem: &Problem) -> bool {
    let ([rows, cols, depth], b) = (problem.size(), &problem.b);
    streams::is_cut(engine, rows, b) && depth.div_ceil(span_len(engine, rows, b)) <= MAX_SUMS / (rows * cols)
}

/// Finishes the product with the bits of [`streams::multiply`]. Columns are cut only where there are more threads than spans.
#[inline(never)]
pub fn multiply(engine: &Engine, (problem, distance): (&Problem, Distance), finish: &Finish, threads: usize) -> Result {
    let [rows, cols, depth] = problem.size();
    let len = span_len(engine, rows, &problem.b);
    let spans = depth.div_ceil(len);
    let width = cols.div_ceil(threads.div_ceil(spans)).next_multiple_of(streams::unit(engine));
    let bytes = streams::sizes(engine, [rows, width, len]);
    let work = |task: usize, stage: &mut [u8], sums: &mut [u8]| {
        let own = piece(cols, width, task / spans);
        sum_span(engine, &problem.a, (&problem.b, &own, distance), piece(depth, len, task % spans), [stage, sums]);
    };
    parallel::gather(threads, spans * cols.div_ceil(width), bytes, work, |mut results| {
        for own in pieces(cols, width) {
            let total = &mut results.next().expect("each task has a result")
                [..streams::sizes(engine, [rows, own.len(), len])[1]];
            results.by_ref().take(spans - 1).for_each(|sums| add_span(total, sums));
            finish_spans(engine, total, &finish.part(0..rows, own));
        }
    })
}
