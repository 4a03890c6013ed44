//! How a loop that passes once along its input writes an output that outgrows a cache.
#![forbid(unsafe_code)]

use crate::simd::cpu::{LINE, gains_from_fetching_outputs, second_level_cache};
use crate::simd::{STREAM_ALIGN, prefetch};
use crate::tensor::{View, ViewMut};

/// Bytes of output of which the next operation would find little in any cache.
const BEYOND_CACHES: usize = 32 << 20;
/// Elements that repay a wait for their streams.
pub const LONG_STREAM: usize = 4 << 10;
/// How many bytes further along to prefetch: a page, at whose end the CPU's own prefetchers stop.
const AHEAD: usize = 4096;

/// It has no bearing on results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    Plain,
    /// Each line is fetched before it is written.
    Fetched,
    /// Past the caches, where that can be done.
    Streamed,
}

impl Stores {
    pub fn of(input: &View, out: &ViewMut) -> Self {
        let bytes = out.shape().elements().saturating_mul(out.dtype().size());
        match () {
            // In place, each line is in the cache already.
            () if input.data() == out.data() => Self::Plain,
            () if bytes >= BEYOND_CACHES => Self::Streamed,
            () if gains_from_fetching_outputs() && bytes > second_level_cache() / 2 => Self::Fetched,
            () => Self::Plain,
        }
    }

    /// For a loop that would wait for its streams after so many elements.
    #[inline(always)]
    pub fn over(self, elements: usize) -> Self {
        if self == Self::Streamed && elements < LONG_STREAM { Self::Plain } else { self }
    }

    /// For a row from `start` on. It is streamed only if it is aligned for that.
    #[inline(always)]
    pub fn at(self, start: *const u8) -> Self {
        if self == Self::Streamed && !start.addr().is_multiple_of(STREAM_ALIGN) { Self::Plain } else { self }
    }
}

/// Prefetches for a later turn of a loop whose present one has so many `bytes` at `start`.
#[inline(always)]
pub fn fetch_ahead(start: *const u8, bytes: usize) {
    for line in 0..bytes / LINE {
        prefetch::<1>(start.wrapping_add(AHEAD + line * LINE));
    }
}
