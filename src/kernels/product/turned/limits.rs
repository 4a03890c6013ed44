//! The sizes at which a turned product is the fastest way. They are Zen 5's, which shuffles beside its multiply-adds.
#![forbid(unsafe_code)]

use super::WIDTH;
use crate::dtype::DType;
use crate::kernels::product::batch::Among;
use crate::kernels::product::engine::{Engine, SLIM_COLS};
use crate::kernels::product::small::STACKED;
use crate::simd::Isa;
use crate::tensor::{Format, Matrix};

/// Beyond this depth, dot products repay adding up their lanes, and read memory faster.
const MAX_DEPTH: usize = 256;
/// The fewest columns that repay transposing the rows, beside the other ways that need no plan.
const FEWEST_COLS: usize = 224;
/// The most rows whose tiles mostly wait for their chains.
const FEW_ROWS: usize = 4;
/// The depth below which shallow products mostly add up lanes, and transposing the weight mostly starts its loops.
const SHORT: usize = 32;
/// Of the first-level cache.
const WAYS: usize = 12;

/// What a turned product is weighed against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    Shallow,
    /// Any other way that needs no plan.
    Small,
    Plan,
}

/// The engine for products in `dtype` that are laid out like `a` and `b`, if this way beats its `rival`. `b` is not frozen.
#[inline(always)]
pub fn engine_for(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], among: Among, rival: Rival) -> Option<Engine> {
    let ([depth, cols], fewest) = (b.size(), if rival == Rival::Plan { WIDTH } else { FEWEST_COLS });
    let fits = a.rows().size <= SLIM_COLS && (1..=MAX_DEPTH).contains(&depth) && cols >= fewest;
    if fits && b.rows().stride == 1 { weigh(isa, dtype, (a.rows().size, b), among, rival) } else { None }
}

#[inline(never)]
fn weigh(isa: Isa, dtype: DType, (rows, b): (usize, &Matrix), among: Among, rival: Rival) -> Option<Engine> {
    let engine = Engine::of_vectors(isa, dtype);
    if !(engine.hides_loads() && engine.slim_reads(b.format())) {
        return None;
    }
    let ([depth, cols], format) = (b.size(), b.format());
    // A tiny product has a shorter way to a copy on the stack, which holds twice as many pairs.
    let stacked = STACKED << u32::from(rows >= 2 * FEW_ROWS && format == Format::plain(DType::Bf16));
    let is_tiny = among == Among::None && rival == Rival::Small && depth.saturating_mul(cols) <= stacked;
    // Each tile writes half a line of each row, and more rows than the cache has ways may drive each other out.
    let waits_for_stores = rows > WAYS && depth <= SHORT / 4 && dtype != DType::F32;
    let suits = depth <= deepest(&engine, rows, format, among, rival) && !is_tiny && !waits_for_stores;
    suits.then_some(engine)
}

/// The greatest depth at which so many `rows` gain against a weight in `format`.
#[inline(always)]
fn deepest(engine: &Engine, rows: usize, format: Format, among: Among, rival: Rival) -> usize {
    if rows <= FEW_ROWS {
        return match rival {
            Rival::Plan => SHORT,
            Rival::Shallow if among != Among::None => 0,
            // Shallow products need a vector of words.
            _ if rows <= 2 => engine.lanes * engine.group - 1,
            _ => SHORT - 1,
        };
    }
    // A batch has ways that get ready only once, and that prefetch from head to head.
    let for_each_row = match (among, rival, format.is_plain()) {
        (Among::Near | Among::Far, Rival::Shallow, _) | (Among::Near, Rival::Small, true) => 0,
        (Among::None, Rival::Shallow, true) if rows <= 2 * FEW_ROWS => 0,
        (Among::Near, Rival::Small, false) => 8,
        (Among::None, _, false) => 20,
        (Among::None, ..) if format.dtype == DType::F32 => 16,
        _ if format.dtype == DType::F16 => 12,
        _ => 14,
    };
    (for_each_row * rows).max(SHORT - 1)
}
