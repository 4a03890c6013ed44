//! Matrix products.
//!
//! One order of summation serves every path that a frozen weight can take: an output element is one chain of
//! multiply-adds for each [`CHUNK`] of the depth, the chunks are added in order, and the bias comes last. Vectors run
//! across outputs, so neither their width, nor the tiles, nor the threads have any bearing on the result. A [`narrow`] weight
//! is the exception: its size picks one path, with an order of its own.
//!
//! For the products of a [`batch`], [`matmul`] and [`plan`] pick a way, [`cuts`] sizes the [`tasks`] and [`shares`] cuts them for
//! threads. [`block`] feeds one task's right operand and its [`left`] one to [`grid`], which runs [`micro`] kernels on their tiles,
//! or special ones on the last few columns. Tiles go straight to a [`sink`], or else are [`finish`]ed from memory. A [`small`]
//! product needs no plan, and a [`tiny`] one or a [`batch_route`] skips most of the rest. Few rows against a weight that is not
//! frozen take [`dots`] or [`streams`], which may keep their values [`held`] and which threads may share by [`spans`], or are
//! [`shallow`] or [`turned`]. Up to four rows against a few vectors of any weight run their chains [`abreast`], and a plain weight
//! with few outputs takes a [`direct`] way. The narrowest weights and most direct ways are [`inner`] products. A batch of few rows
//! prefetches [`ahead`] into its later products, and a single one by the [`distance`] of its weight.

mod abreast;
mod ahead;
mod bands;
mod batch;
mod batch_route;
pub mod block;
mod cuts;
mod direct;
mod distance;
mod dots;
pub mod engine;
pub mod finish;
mod grid;
mod held;
mod inner;
pub mod left;
mod matmul;
mod mend;
pub mod method;
mod micro;
mod narrow;
pub mod pack;
mod plan;
mod shallow;
mod shares;
mod sink;
pub mod small;
mod spans;
mod streams;
pub mod strip;
mod tasks;
#[cfg(test)]
mod tests;
pub mod tiny;
mod turned;
pub mod upcoming;

pub use batch_route::BatchRoute;
pub use finish::{Activation, is_faster_apart};
pub use matmul::{Product, multiply, multiply_and_keep, multiply_in_order};

/// Terms in one chain. Changing it changes the low bits of results.
pub const CHUNK: usize = 512;
/// Bytes of an input that the operation before is likely to have left in the last-level cache.
const CACHED: usize = 4 << 20;
/// So many adjacent outputs are whole cache lines in any dtype.
const OWN_LINES: usize = crate::simd::cpu::LINE / 2;

/// How many of so many `rows` each pass along the depth takes, if it can take at `most` so many. The last two share theirs, as a low
/// tile waits for its loads, and that of one row may have other chains or read another dtype.
#[inline(always)]
fn passes(mut rows: usize, most: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let height = if rows <= most { rows } else { most.min(rows.div_ceil(2)) };
        rows -= height;
        (height > 0).then_some(height)
    })
}
