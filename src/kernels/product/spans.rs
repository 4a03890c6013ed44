//! Shares a few products of [`streams`] between threads along their depth, so that each reads whole rows of the right operand.
#![forbid(unsafe_code)]

use super::batch::Item;
use super::distance::Distance;
use super::engine::Engine;
use super::plan::Problem;
use super::streams::{self, add_span, finish_spans, span_len, sum_span};
use crate::error::Result;
use crate::kernels::{piece, pieces};
use crate::parallel;

/// The most sums of all the spans together.
const MAX_SUMS: usize = 256 << 10;
/// Whole products for each thread, from which one more or fewer matters little.
const ENOUGH: usize = 4;

/// The product at each step of a batch.
pub type Products<'a> = &'a (dyn Fn(usize) -> Item<'a> + Sync);

/// Whether [`multiply`] takes so many such products, and the `threads` need it to.
pub fn suit(engine: &Engine, problem: &Problem, count: usize, threads: usize) -> bool {
    let ([rows, cols, depth], b) = (problem.size(), &problem.b);
    let is_uneven = !count.is_multiple_of(threads) && count < ENOUGH * threads;
    let fits = || depth.div_ceil(span_len(engine, rows, b)) <= MAX_SUMS / (rows * cols) / count;
    is_uneven && streams::is_cut(engine, rows, b) && fits()
}

/// Finishes the products with the bits of [`streams::multiply`]. Columns are cut only where there are more threads than spans.
#[inline(never)]
pub fn multiply(
    engine: &Engine,
    (problem, distance): (&Problem, Distance),
    (products, count): (Products, usize),
    threads: usize,
) -> Result {
    let [rows, cols, depth] = problem.size();
    let len = span_len(engine, rows, &problem.b);
    let spans = depth.div_ceil(len);
    let width = cols.div_ceil(threads.div_ceil(count * spans)).next_multiple_of(streams::unit(engine));
    let (bytes, each) = (streams::sizes(engine, [rows, width, len]), spans * cols.div_ceil(width));
    let work = |task: usize, stage: &mut [u8], sums: &mut [u8]| {
        let (Item { a, b, .. }, own) = (products(task / each), piece(cols, width, task % each / spans));
        sum_span(engine, &a, (&b, &own, distance), piece(depth, len, task % spans), [stage, sums]);
    };
    parallel::gather(threads, count * each, bytes, work, |mut results| {
        for Item { finish, .. } in (0..count).map(products) {
            for own in pieces(cols, width) {
                let total = &mut results.next().expect("each task has a result")
                    [..streams::sizes(engine, [rows, own.len(), len])[1]];
                results.by_ref().take(spans - 1).for_each(|sums| add_span(total, sums));
                finish_spans(engine, total, &finish.part(0..rows, own));
            }
        }
    })
}
